from losscast.ladder.design import Design
from losscast.report.page import Block, Section, Text
from losscast.report.pages import plot, runs
from losscast.report.words import compute, doubts, limited, model, percent
from losscast.units import factor, human


def _table(design: Design) -> list[Block]:
    rows = [
        [
            human(run["params"]),
            human(run["tokens"]),
            *(f"{run[key]:,}" for key in ("width", "layers", "batch", "steps")),
            f"{run['lr']:.2g}",
            compute(run["flops"]),
        ]
        for run in design.runs
    ]
    return [
        Text(
            f"Train these {len(rows)} runs to forecast {model(design.params, design.tokens)}."
            if len(rows) > 1
            else "Train this run next.",
            "answer",
        ),
        *limited(["params", "tokens", "width", "layers", "batch", "steps", "lr", "FLOPs"], rows, 0),
        Text(
            f"Batches are in sequences of {design.runs[0]['context']:,} tokens. The vocabulary is "
            f"{design.vocab:,} ({design.tokenizer or 'no tokenizer named'}).",
            "aside",
        ),
    ]


def _gain(design: Design) -> Text:
    now = (
        f", from +/-{design.current_half_width:.1%} now"
        if design.current_half_width
        else ", if the runs are as smooth as published ones"
    )
    return Text(
        f"Expect a {percent(design.level)} interval of about +/-{design.expected_half_width:.1%} of the "
        f"loss{now}. The target is {factor(design.reach)} times the largest run."
    )


def _cost(design: Design) -> Text:
    return Text(f"Cost: {compute(design.total_flops)} of the {compute(design.budget)} FLOPs allowed.")


def summary(design: Design) -> list[Block]:
    return [
        *(runs.used(design.finished) if design.finished else []),
        *_table(design),
        _cost(design),
        _gain(design),
        *doubts(design.cautions),
    ]


def sections(design: Design) -> list[Section]:
    method = Text(
        "The width comes from simulating these runs several times and forecasting from each outcome.", "aside"
    )
    return [
        Section(
            "What to train",
            [*_table(design), plot("ladder", "The runs and the target.", "decision_plots.ladder", design)],
        ),
        Section("What it will tell", [_gain(design)]),
        Section("What it costs", [_cost(design)]),
        Section("Why to believe it", [method, *doubts(design.cautions)]),
        *([runs.inputs(design.finished)] if design.finished else []),
    ]
