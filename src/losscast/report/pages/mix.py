from losscast.mixing.mix import Mix
from losscast.report.page import Block, Section, Text
from losscast.report.pages import plot, runs
from losscast.report.words import (
    UNKNOWN,
    alarms,
    brief,
    doubts,
    explained,
    limited,
    model,
    percent,
    ranged,
)
from losscast.units import human


def _answer(mix: Mix) -> list[Block]:
    priced = mix.multiplier if mix.gain_low > 0 else None
    worth = f", worth about {priced:.{3 if priced < 2 else 2}g} times the compute" if priced else ""
    aimed = [name for name, share in mix.aim.items() if share]
    aim = aimed[0] if len(aimed) == 1 else f"mean of {len(aimed)} losses"
    sure = "" if mix.gain_low > 0 else " The runs cannot yet tell the two apart."
    return [
        Text(
            f"This mixture lowers the loss by {mix.gain:.1%} ({mix.gain_low:.1%} to "
            f"{mix.gain_high:.1%}) against "
            f"{mix.baseline}{worth}.{sure}",
            "answer",
        ),
        Text(f"The {aim}, at {model(mix.params, mix.tokens)}: {ranged(mix.loss, mix.low, mix.high)}."),
    ]


def _weights(mix: Mix) -> list[Block]:
    rows = [
        [
            name,
            f"{weight:.1%}",
            f"{mix.weights_low[name]:.1%} to {mix.weights_high[name]:.1%}",
            f"{mix.baseline_weights[name]:.1%}",
            human(mix.epochs[name]) if mix.epochs and mix.epochs[name] else UNKNOWN,
        ]
        for name, weight in sorted(mix.weights.items(), key=lambda each: -each[1])
    ]
    return limited(["domain", "weight", f"{percent(mix.level)} range", "baseline", "epochs"], rows, 1, 100)


def _losses(mix: Mix) -> list[Block]:
    rows = []
    for name, loss in mix.losses.items():
        helper = min(mix.effects, key=lambda domain: mix.effects[domain][name])
        helps = (
            f"{helper} ({mix.effects[helper][name]:+.1%})" if mix.effects[helper][name] < -5e-4 else "none"
        )
        rows.append([name, helps, f"{loss:.3f}", f"{loss / mix.baseline_losses[name] - 1:+.1%}"])
    return (
        limited(["loss", "helped most by 5 points more of", "value", "against baseline"], rows, 2, 25)
        if rows[1:]
        else []
    )


def _verdict(mix: Mix) -> list[Block]:
    return [Text(f"Check: pass. {mix.check.reason}")] if mix.check.verdict == "pass" else []


def summary(mix: Mix) -> list[Block]:
    return [
        *runs.used(mix.runs),
        *_verdict(mix),
        *alarms(mix.cautions),
        *_answer(mix),
        *_weights(mix),
        *_losses(mix),
        *doubts(mix.cautions),
    ]


def sections(mix: Mix) -> list[Section]:
    effects = plot(
        "effects", "What 5 points more of each domain do to each loss. Blue helps.", "mix_plots.effects", mix
    )
    held = plot(
        "held-out", "Each run, as predicted by a refit that never saw its mixture.", "mix_plots.held_out", mix
    )
    return [
        Section("", [*alarms(mix.cautions), *_answer(mix), *_verdict(mix), *brief(mix.cautions)]),
        Section("What to train on", _weights(mix)),
        Section("Which domain helps which loss", [*_losses(mix), effects]),
        Section("Why to believe it", [held, *doubts(mix.cautions), *explained("interval")]),
        runs.inputs(mix.runs),
    ]
