from losscast.ladder.design import Design
from losscast.report.page import Block, Section, Text
from losscast.report.pages import cost, plot, runs
from losscast.report.words import (
    UNKNOWN,
    brief,
    compute,
    explained,
    figure,
    limited,
    model,
    money,
    percent,
)
from losscast.units import factor, human


def _answer(design: Design) -> list[Block]:
    target = model(design.params, design.tokens, design.total_params)
    said = f"Train these {len(design.runs)} runs to" if design.runs[1:] else "Train this run next, to"
    return [Text(f"{said} forecast {target}.", "answer"), *_cost(design), _gain(design)]


def _table(design: Design) -> list[Block]:
    rows = [
        [
            human(run["params"]),
            human(run["total_params"]) if "total_params" in run else UNKNOWN,
            human(run["tokens"]),
            *(f"{run[key]:,}" for key in ("width", "layers", "heads", "batch", "steps")),
            f"{run['lr']:.2g}",
            compute(run["flops"]) + (("*") if ("trunk" in run) else ""),
        ]
        for run in design.runs
    ]
    return [
        *limited(
            ["params", "total", "tokens", "width", "layers", "heads", "batch", "steps", "lr", "FLOPs"],
            rows,
            0,
        ),
        *_mixtures(design),
        Text(
            f"Batches are in sequences of {design.runs[0]['context']:,} tokens. The vocabulary is "
            f"{design.vocab:,} ({design.tokenizer or 'no tokenizer named'}).",
            "aside",
        ),
    ]


def _mixtures(design: Design) -> list[Block]:
    domains = list(design.runs[0].get("weights", ()))
    rows = [
        [human(run["params"]), *(f"{run['weights'][each]:.1%}" for each in domains)]
        for run in design.runs
        if domains
    ]
    return limited(["params", *domains], rows, 0)


def _settings(design: Design) -> Text:
    first = design.runs[0]
    rule = (
        "AdamW, with weight decay 0.1"
        if "optimizer" in first
        else "Muon and Adam, by our rules for tiny models"
    )
    schedule = (
        "is constant between a warm-up and a cooldown"
        if "schedule" in first
        else "warms up, then falls linearly to zero"
    )
    return Text(f"The settings are for {rule}. The rate {schedule}.", "aside")


def _gain(design: Design) -> Text:
    now = (
        f", from +/-{design.current_half_width:.1%} now"
        if design.current_half_width
        else ", if the runs are as smooth as published ones"
    )
    reach = f" The target is {factor(design.reach)} times the largest run." if design.reach > 1.05 else ""
    width = f"{percent(design.level)} interval of about +/-{design.expected_half_width:.1%}"
    return Text(f"Expect the forecast to have a {width} of the loss{now}.{reach}")


def _cost(design: Design) -> list[Block]:
    said = (
        f"Cost: {compute(design.total_flops)} of the {compute(design.budget)} FLOPs allowed, attention "
        f"included"
    )
    said += f", or {figure(design.gpu_hours)} chip-hours" if design.gpu_hours else ""
    said += (
        f", or {money(design.total_cost, design.hardware.currency, 3)}"
        + " at your prices" * (not design.hardware.currency)
        if design.total_cost
        else ""
    )
    if design.share < 1:
        said += f". That is about {float(f'{100 * design.share:.2g}'):g}% of the target's"
    saved = (" No two runs are near enough in length to share a trunk.") if (design.saving == 0) else ""
    if design.saving:
        saved = f" Runs marked * branch from a longer one, which saves {design.saving:.0%}."
    return [Text(f"{said}.{saved}")]


def summary(design: Design) -> list[Block]:
    return [
        *_answer(design),
        *_table(design),
        _settings(design),
        *cost.assumptions(design.hardware),
        *(runs.used(design.finished) if design.finished else []),
        *brief(design.cautions),
    ]


def sections(design: Design) -> list[Section]:
    method = Text(
        "The interval comes from simulating these runs several times and forecasting from each outcome.",
        "aside",
    )
    ladder = plot("ladder", "The runs and the target.", "decision_plots.ladder", design)
    return [
        Section("", [*_answer(design), *brief(design.cautions)]),
        Section("What to train", [*_table(design), _settings(design), ladder]),
        Section(
            "Why to believe it", [method, *cost.assumptions(design.hardware), *explained("width", "interval")]
        ),
        *([runs.inputs(design.finished)] if design.finished else []),
    ]
