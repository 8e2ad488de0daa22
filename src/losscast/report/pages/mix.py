import json
import shlex

from losscast.cautions import listing
from losscast.mixing.mix import Mix
from losscast.report.page import Block, Fold, Section, Text
from losscast.report.pages import check, plot, runs
from losscast.report.words import (
    UNKNOWN,
    alarm,
    brief,
    explained,
    limited,
    loss_explained,
    model,
    multiple,
    percent,
    ranged,
)
from losscast.units import human


def _replay(mix: Mix, old: str) -> Text:
    share, low, high = (each[old] for each in (mix.weights, mix.weights_low, mix.weights_high))
    data = "the old data" if old == "replay" else old
    said = f"Replay {share:.0%} of {data} ({percent(mix.level)} range {low:.0%} to {high:.0%})."
    if bound := [f"{name} at {cap:.4g}" for name, cap in mix.caps.items() if mix.losses[name] > cap - 1e-3]:
        return Text(f"{said} That is the least that keeps {listing(bound)}.", "answer")
    if mix.caps:
        kept = listing(f"{name} at {mix.losses[name]:.4g}" for name in mix.caps)
        return Text(f"{said} That leaves {kept}, within the cap.", "answer")
    aimed = [name for name, weight in mix.aim.items() if weight]
    aim = f"the mean of {listing(aimed)}" if aimed[1:] else aimed[0]
    return Text(f"{said} That is best for {aim}. --cap gives the least that keeps a loss.", "answer")


def _is_advised(mix: Mix) -> bool:
    """Over the baseline."""
    return mix.gain_low > 0 or bool(mix._model.swarm.replayed)


def _answer(mix: Mix) -> Text:
    if old := mix._model.swarm.replayed:
        return _replay(mix, old)
    gain = f"{mix.gain:.1%} ({mix.gain_low:.1%} to {mix.gain_high:.1%})"
    if mix.gain_low <= 0:
        return Text(
            f"Keep {mix.baseline}. No mixture clearly beats it: the best guess gains {gain}.", "answer"
        )
    parts = [f"{weight:.0%} {name}" for name, weight in _heaviest(mix) if weight >= 0.0005]
    named = ", ".join(parts[:3]) + ((" and the rest as below") if (len(parts) > 3) else "")
    return Text(f"Train on {named}. That lowers the loss by {gain} against {mix.baseline}.", "answer")


def _worst_first(mix: Mix) -> list[tuple[str, float]]:
    return sorted(mix.gains.items(), key=lambda each: each[1])


def _worse(mix: Mix) -> list[Block]:
    free = [(name, gain) for name, gain in _worst_first(mix) if not (mix.runs.continued and name in mix.caps)]
    worse = [(name.removeprefix("loss_"), -gain) for name, gain in free if gain <= -0.0005]
    if mix.caps and mix._model.swarm.replayed:
        return []
    if not worse:
        return (
            [Text("No loss is expected to get worse.")] if free[1:] and len(free) == len(mix.losses) else []
        )
    named = listing((f"{name} by {change:.1%}" for name, change in worse), 3)
    which = "this mixture" if _is_advised(mix) else "that guess"
    advice = f"--cap {shlex.quote(worse[0][0])} prevents {'the first' if worse[1:] else 'that'}."
    return [Text(f"Worse under {which}: {named}. {advice}", "caution")]


def _first_screen(mix: Mix) -> list[Block]:
    aimed = [name for name, share in mix.aim.items() if share]
    aim = "a loss" if len(mix.aim) == 1 else "a mean loss" if aimed[1:] else f"a {aimed[0]}"
    level = f"Expect {aim} of {ranged(mix.loss, mix.low, mix.high)} for {model(mix.params, mix.tokens)}."
    if mix.runs.continued and mix.caps and not mix._model.swarm.replayed:
        kept = (
            f"{name} is {mix.losses[name]:.4g}, under a cap of {cap:.4g}" for name, cap in mix.caps.items()
        )
        level += f" {listing(kept)}."
    if mix.gain_low > 0 and not mix.runs.continued and (times := mix.multiplier or 1) > 1.005:
        level += f" That baseline needs about {multiple(times)} times the compute to match it."
    answer, verdict, reason = [_answer(mix), *_worse(mix), Text(level)], mix.check.verdict, mix.check.reason
    judged = (
        Text(f"The check of the weights passed. {reason}") if verdict == "pass" else alarm(verdict, reason)
    )
    return [judged, *answer] if verdict == "fail" else [*answer, judged]


def _heaviest(mix: Mix) -> list[tuple[str, float]]:
    return sorted(mix.weights.items(), key=lambda each: -each[1])


def _to_paste(mix: Mix) -> list[Block]:
    """JSON, which YAML and Python read too. The heaviest takes up the rounding, so that they sum to 1."""
    if not _is_advised(mix):
        return []
    (first, _), *others = _heaviest(mix)
    rounded = {name: round(weight, 4) for name, weight in others}
    rounded = {first: round(1 - sum(rounded.values()), 4), **rounded}
    return [
        Text("To paste into a config (-o FILE saves them):"),
        Text(json.dumps(rounded, ensure_ascii=False), "code"),
    ]


def _weights(mix: Mix, most: int) -> list[Block]:
    best, present = ("weight", "baseline") if _is_advised(mix) else ("guess", "keep")
    rows = [
        [
            name,
            f"{weight:.1%}",
            f"{mix.weights_low[name]:.1%} to {mix.weights_high[name]:.1%}",
            f"{mix.baseline_weights[name]:.1%}",
            human(mix.epochs[name]) if mix.epochs and mix.epochs[name] else UNKNOWN,
        ]
        for name, weight in _heaviest(mix)
    ]
    return limited(["domain", best, f"{percent(mix.level)} range", present, "epochs"], rows, 1, most)


def _losses(mix: Mix) -> list[Block]:
    rows = []
    for name, gain in _worst_first(mix):
        helper = min(mix.effects, key=lambda domain: mix.effects[domain][name])
        helps = helper if mix.effects[helper][name] < -5e-4 else "none"
        rows.append([name.removeprefix("loss_"), helps, f"{mix.losses[name]:.3f}", f"{gain:+z.1%}"])
    return limited(["evaluation", "gains most from more", "loss", "gain"], rows, 2, 25) if rows[1:] else []


def summary(mix: Mix) -> list[Block]:
    return [
        *_first_screen(mix),
        *_weights(mix, 8),
        *_to_paste(mix),
        Fold("", _losses(mix)),
        *check.basis(mix.runs),
        *brief(mix.cautions),
    ]


def sections(mix: Mix) -> list[Section]:
    caption = (
        "The gain in each loss when a domain gets 5 points more of the mixture. Blue helps, and red hurts."
    )
    effects = plot("effects", caption, "mix_plots.effects", mix)
    held = plot(
        "held-out", "Each run, as predicted by a refit that never saw its mixture.", "mix_plots.held_out", mix
    )
    return [
        Section("", [*_first_screen(mix), *brief(mix.cautions), loss_explained()]),
        Section(
            "What to train on" if _is_advised(mix) else "The guess, beside what to keep",
            [*_weights(mix, len(mix.weights)), *_to_paste(mix)],
        ),
        Section("Each loss, against the baseline", [*_losses(mix), effects]),
        Section("Why to believe it", [held, *explained("interval")]),
        runs.inputs(mix.runs),
    ]
