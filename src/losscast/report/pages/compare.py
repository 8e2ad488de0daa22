"""A comparison's tables and plots."""

import math

from losscast.comparing.result import ADVISED, INCOMPARABLE, UNDECIDED, UNTRIED, Comparison, Rival
from losscast.report.page import Block, Fold, Section, Text
from losscast.report.pages import plot, runs
from losscast.report.pages.compare_answer import (
    about_the_recipe,
    basis_of,
    chance_in_words,
    gain_in_words,
    headline,
    in_rank,
    next_steps,
    spoken,
    worth,
)
from losscast.report.words import (
    LOSS_MEANS,
    UNKNOWN,
    alarms,
    brief,
    compute,
    explained,
    limited,
    money,
    multiple,
    percent,
    ranged,
)
from losscast.runs.columns import is_perplexity
from losscast.runs.metrics import is_lower_better

_MOST_ROWS = 15  # on a terminal's first screen
_REMARKS = {
    "no-result": "no result yet",
    "parent-no-result": "parent has no result",
    "crashed": "crashed",
    "blank": "no loss at its largest",
    "diverged": "diverged",
    "unstable": "a run blew up",
    "parent-diverged": "parent diverged",
    "parent-unstable": "parent blows up",
    "other-evaluation": "other evaluation?",
    "other-tokenizer": "other tokenizer?",
    "other-data": "needs a validation loss",
    "other-cost": "more compute?",
    "other-start": "other checkpoint",
    "other-measure": "measured another way",
    "other-context": "other context length",
    "other-code": "rerun the baseline",
    "undertuned": "try another rate",
    "other-metrics": "by other metrics",
    "void": "marked invalid",
    "maybe-stacked": "stacked?",
}


def _at_the_end(result: Comparison, rival: Rival, *, moved: bool) -> str:
    """What it is worth, with the range of that."""
    at, score = rival.lead, result.aim_is_score
    if rival.remark in INCOMPARABLE or math.isnan(at.gain):
        return UNKNOWN
    if score or rival.parent == result.base or (moved and not rival.target):
        ends = (each if score else each / at.baseline_loss for each in (at.loss_gap_low, at.loss_gap_high))
        span = " to ".join(f"{100 * each:+z.1f}" for each in ends) + ("" if score else "%")
        return f"{gain_in_words(at.gain, score)} ({span})" if rival.target else span
    if not worth(at) >= 1.005:
        return UNKNOWN if math.isnan(worth(at)) else "the same"
    low, high = sorted(each if at.multiplier >= 1 else 1 / (each or 1e-300) for each in (at.low, at.high))
    span = f"over {multiple(min(low, 1000))}" if high > 1000 else f"{multiple(low)} to {multiple(high)}"
    times = ">1,000" if worth(at) > 1000 else multiple(worth(at))
    return f"{'saves' if at.multiplier >= 1 else 'costs'} {times}x ({span})"


def _note(rival: Rival) -> str:
    if rival.diverged[1:] and rival.remark in ("unstable", None):
        return f"{len(rival.diverged)} runs blew up"
    if rival.remark:
        return _REMARKS[rival.remark]
    if rival.diverged:
        return _REMARKS["unstable"]
    if rival.moves_other_metrics:
        return "see other metrics"
    if rival.advice != "adopt" and rival.reverses:
        return "reverses with size"
    if (run := rival.next_run) is None:
        return (
            "slower" if rival.advice == "drop" and rival.measured.gain > 0 and (rival.speed or 1) < 1 else ""
        )
    seeds = "1 more seed" if run.seeds == 1 else f"{run.seeds} more seeds"
    return {"too-small": "negligible", "seed": seeds, "match": "match its parent", "size": "next size"}[
        run.kind
    ]


def _table(result: Comparison, most: int) -> list[Block]:
    ranked, score = in_rank(result), result.aim_is_score
    # Unclear rows are the first to be cut.
    shown = {each.name for each in sorted(ranked, key=lambda each: each.advice == "unclear")[:most]}
    ranked.sort(key=lambda each: each.name not in shown)
    parents = ["" if each.parent == result.baseline else each.parent for each in ranked]
    spare = {
        each.name: "second choice" if each.why == "alternative" else "alone, not on top"
        for each in result.left_out
        if each.name not in result.next_recipe
    }
    notes = [_note(each) or (spare.get(each.name, "") if each.advice == "adopt" else "") for each in ranked]
    plain, adjusted = (
        [gain_in_words(getattr(each, at).gain, score) for each in ranked] for at in ("measured", "adjusted")
    )
    equal = "time" if any(each.equal == "time" for each in ranked) else ranked[0].equal
    moved = any(abs(each.adjusted.gain - each.measured.gain) > 5e-4 for each in ranked)
    rows = [
        [
            each.name if each.name.startswith("+") else spoken(each.name),
            parents[at] or (" " if any(parents) else UNKNOWN),
            each.advice,
            notes[at] or (" " if any(notes) else UNKNOWN),
            plain[at],
            f"{each.speed:.2f}x" if each.speed else UNKNOWN,
            adjusted[at] if moved and (each.equal == "time") == (equal == "time") else UNKNOWN,
            _at_the_end(result, each, moved=moved),
            UNKNOWN if each.remark in UNTRIED else chance_in_words(each.chance),
        ]
        for at, each in enumerate(ranked)
    ]
    alike = all(each.pairs == each.gaps.shape[1] and not each.speed for each in ranked)
    headers = ["change", "on top of", "advice", "", "measured", "speed"]
    headers.append(
        "from all sizes" if alike and any(each.pairs > 1 for each in ranked) else f"at equal {equal}"
    )
    unit = "time" if equal == "time" else "compute"
    if ranked[0].target:
        unit = "at target"
    elif score or moved or result.base:
        unit = "gain"
    headers += [f"{unit} ({percent(result.level)} range)", "chance better"]
    return limited(headers, rows, 4, most)


def _money(result: Comparison) -> list[Block]:
    best = next(each for each in result.rivals if each.name == result.best)
    if (at := best.lead).worth is None:
        return []
    sign = math.copysign(1, at.worth)
    verb, gain, reverse = ("saves", "saving", "cost") if sign > 0 else ("costs", "cost", "saving")
    ends = sorted(sign * each for each in (at.worth_low, at.worth_high) if each is not None)
    said = [money(abs(each), result.currency, 2) for each in ends]
    if ends and ends[0] < 0:
        said = [f"a {reverse} of {said[0]}", *(f"a {gain} of {each}" for each in said[1:])]
    span = f"anything from {said[0]} to {said[1]}" if said[1:] else f"{''.join(said)} or more"
    amount = money(sign * at.worth, result.currency, 2)
    return [Text(f"At your prices {spoken(best.name)} {verb} about {amount} ({span}).")]


def _metrics(rival: Rival) -> list[Block]:
    """Where the change wins, and where it loses."""
    rows = [
        [
            each.name,
            "may be luck"
            if each.verdict == UNDECIDED and max(each.chance, 1 - each.chance) >= ADVISED
            else each.verdict,
            ranged(100 * each.gain, 100 * each.low, 100 * each.high) + (" points" if each.is_score else " %"),
            chance_in_words(each.chance),
        ]
        for each in (() if rival.remark == "other-measure" else rival.metrics)
        if not math.isnan(each.gain)
    ]
    return limited(["other metric", rival.name, f"gain {basis_of(rival)}", "chance better"], rows, 2, 200)


def _details(result: Comparison) -> list[Block]:
    rows = [
        [
            each.name,
            "reverses" if each.reverses else UNKNOWN if each.trend == UNDECIDED else each.trend,
            str(each.pairs),
            *(
                UNKNOWN
                if at is None or math.isnan(at.loss_gap) or each.remark in INCOMPARABLE
                else ranged(at.loss_gap, at.loss_gap_low, at.loss_gap_high)
                for at in (each.measured, each.target)
            ),
            compute(each.crossing_flops),
        ]
        for each in in_rank(result)
    ]
    headers = ["change", "its gap", "pairs", f"as measured ({percent(result.level)})"]
    headers += ["at the target, at equal cost", "crosses at"]
    return limited(headers, rows, 2, len(rows))


def _basis(result: Comparison) -> Text:
    guess = "from the test set, with no repeats" if result.aim_is_score else "a guess, with no repeats"
    source = f"from {result.repeats} repeat{'s' if result.repeats > 1 else ''}" if result.repeats else guess
    source += " and the test set" if result.repeats and result.aim_is_score else ""
    noise = gain_in_words(result.seed_noise, result.aim_is_score).lstrip("+")
    count = "1 run" if result.run_count == 1 else f"{result.run_count:,} runs"
    way = "gain" if result.aim_is_score and not is_lower_better(result.aim) else "fall"
    against = (
        f" from {result.baseline}" if {each.parent for each in result.rivals} == {result.baseline} else ""
    )
    aim = f"the logarithm of {result.aim}" if is_perplexity(result.aim) else result.aim
    return Text(
        f"Measured is the {way} in {aim}{against}, so + is better. Adopting takes a chance of {ADVISED:.0%}. "
        f"Seed noise: {noise}, {source}. {count}.",
        "aside",
    )


def _answer(result: Comparison) -> list[Block]:
    return [
        *headline(result),
        *alarms(result.cautions),
        *_money(result),
    ]


def summary(result: Comparison) -> list[Block]:
    # With nothing to adopt, a trade-off is what is left to decide.
    first, *others = sorted(
        in_rank(result),
        key=lambda each: (each.advice != "adopt", each.advice != "trade-off", each.name != result.best),
    )
    return [
        *_answer(result),
        *_table(result, _MOST_ROWS),
        *_metrics(first),
        *about_the_recipe(result),
        *next_steps(result),
        _basis(result),
        Fold("", [*_details(result), *(block for each in others for block in _metrics(each))]),
        *brief(result.cautions),
    ]


def _meaning(result: Comparison) -> list[Block]:
    said = f"To win is to do better on {result.aim} than the recipe that was changed, at the same cost."
    said += "" if result.aim_is_score else f" {LOSS_MEANS}."
    said += " Below, + is a gain."
    guessed = (
        [] if result.repeats else [Text("No run was repeated, so the odds rest on a guess at the noise.")]
    )
    return [*guessed, Text(said, "aside")]


def sections(result: Comparison) -> list[Section]:
    ranked = in_rank(result)
    forest = plot(
        "forest",
        f"What each change gains, with its {percent(result.level)} interval.",
        "compare_plots.forest",
        result,
    )
    plotted = sorted(ranked, key=lambda each: each.advice == "unclear")[:_MOST_ROWS]
    gaps: list[Block] = [
        plot(
            f"gap-{at}",
            f"{each.name}: dots as measured, and the curve as expected at equal {each.equal}.",
            "compare_plots.gap",
            each,
            result,
            small=len(ranked) > 1,
        )
        for at, each in enumerate(plotted, 1)
        if each.remark not in INCOMPARABLE
        if each.gaps.size and max(at.flops for at in each.by_budget) > 1.01 * each.gaps[0].min()
    ]
    if gaps and len(ranked) > _MOST_ROWS:
        gaps.insert(0, Text("Only some are plotted, the unclear ones last.", "aside"))
    seeds = plot("curves", "Each recipe's runs.", "compare_plots.seeds", result)
    return [
        Section(
            "", [*_answer(result), *about_the_recipe(result), *_meaning(result), *brief(result.cautions)]
        ),
        Section("Each change", [*_table(result, len(ranked)), *next_steps(result), _basis(result), forest]),
        Section("On each metric", [block for each in ranked for block in _metrics(each)]),
        Section("How each gap moves with scale", [*gaps, *_details(result)]),
        Section("Why to believe it", [seeds, *explained("multiplier", "gap", "interval")]),
        runs.inputs(*result.inputs),
    ]
