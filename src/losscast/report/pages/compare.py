import math
from collections import Counter

from losscast.comparing.result import UNDECIDED, Advantage, Comparison, Rival
from losscast.report.page import Block, Fold, Section, Table, Text
from losscast.report.pages import plot, runs
from losscast.report.words import (
    UNKNOWN,
    alarms,
    brief,
    compute,
    explained,
    limited,
    model,
    money,
    multiple,
    percent,
    ranged,
    short_names,
)

_MOST_ROWS = 15  # on a terminal's first screen


def _names(result: Comparison) -> dict[str, str]:
    return dict(zip(result.runs, short_names(list(result.runs), 20), strict=True))


def _ranked(result: Comparison) -> list[Rival]:
    return sorted(result.rivals, key=lambda each: result.ranking.index(each.name))


def _worth(at: Advantage) -> str:
    """Always a multiplier over 1: what it saves, or what it costs."""
    if math.isnan(at.multiplier):
        return UNKNOWN
    times = at.multiplier if at.multiplier >= 1 else 1 / (at.multiplier or 1e-300)
    if times < 1.005:
        return "the same"
    return f"{'saves' if at.multiplier >= 1 else 'costs'} {'>1,000' if times > 1000 else multiple(times)}x"


def _gain(at: Advantage) -> str:
    return UNKNOWN if math.isnan(at.loss_gap) else f"{at.loss_gap / at.baseline_loss:+.2%}"


def _chance(chance: float) -> str:
    return ">99%" if chance > 0.99 else "<1%" if chance < 0.01 else f"{chance:.0%}"


def _needs(at: Advantage, base: str, name: str) -> str:
    if math.isnan(at.multiplier):
        return f"{name} diverged"
    wins = at.multiplier >= 1
    middle, low, high = (each if wins else 1 / (each or 1e-300) for each in (at.multiplier, at.low, at.high))
    low, high = sorted((low, high))
    behind, ahead = (base, name) if wins else (name, base)
    if middle > 1000:
        return f"{behind} may never match {ahead}"
    span = f"at least {multiple(low)}" if high > 1000 else f"{multiple(low)} to {multiple(high)}"
    return f"{behind} needs {multiple(middle)} times the compute ({span}) to match {ahead}"


def _next(rival: Rival) -> str:
    run = rival.next_run
    if rival.diverged_flops:
        return "diverged"
    if run is None:
        return "slower" if rival.equal_time and rival.equal_time.loss_gap < 0 < rival.lead.loss_gap else ""
    seeds = f"{run.seeds} more seed{('s' if run.seeds > 1 else '')}"
    return {"too-small": "negligible", "seed": seeds, "size": "next size"}[run.kind]


def _settling(result: Comparison) -> list[Block]:
    said: dict[str, str] = {}
    for run in (each.next_run for each in _ranked(result) if each.next_run):
        where = model(run.params, run.tokens) or f"{compute(run.flops)} FLOPs"
        said.setdefault(
            run.kind,
            {
                "seed": f"For a seed, rerun the change and the baseline at {where}.",
                "size": f"The next size, for the change and the baseline, is {where}.",
                "too-small": "Negligible means worth under 5% of the compute.",
            }[run.kind],
        )
    return [Text(" ".join(said.values()))] if said else []


def _headline(result: Comparison) -> Text:
    names, ranked = _names(result), _ranked(result)
    best, base = ranked[0], names[result.baseline]
    where = f"At {compute(best.lead.flops)} FLOPs" if best.target else "As measured"
    if not ranked[1:]:
        name = names[best.name]
        advice = {"adopt": f"Adopt {name}.", "drop": f"Drop {name}."}.get(
            best.advice, f"It is unclear whether {name} is better."
        )
        if best.next_run and best.next_run.kind == "too-small":
            return Text(f"{name} and {base} are too close to matter.", "answer")
        if best.advice == "unclear" and best.next_run is None:  # the losses may not compare
            return Text(advice, "answer")
        return Text(f"{advice} {where}, {_needs(best.lead, base, name)}.", "answer")
    counts, adopted = (
        Counter(each.advice for each in ranked),
        [names[each.name] for each in ranked if each.advice == "adopt"],
    )
    if not adopted:
        winner = f"{base} is best" if counts["drop"] == len(ranked) else f"No change clearly beats {base}"
        tally = (
            f"{counts['drop']} should be dropped, and the rest are unclear."
            if counts["drop"]
            else f"All {len(ranked)} are unclear."
        )
        rest = tally if counts["unclear"] else f"{where}, {_needs(best.lead, 'it', names[best.name])}."
        return Text(f"{winner}. {rest}", "answer")
    listed = ", ".join(adopted[:3]) + ((f" and {len(adopted) - 3} more") if (len(adopted) > 3) else "")
    which = (f" The best is {names[best.name]}.") if (adopted != [names[best.name]]) else ""
    odds = f" Its chance of being better is {_chance(best.lead.chance)}."
    return Text(f"Adopt {listed}.{which}{odds} {where}, {_needs(best.lead, base, 'it')}.", "answer")


def _table(result: Comparison, most: int) -> list[Block]:
    names, ranked = _names(result), _ranked(result)
    rows = [
        [
            names[each.name],
            each.advice,
            _next(each) or " ",
            _gain(each.measured),
            _worth(each.lead),
            _worth(each.equal_time) if each.equal_time else UNKNOWN,
            _chance(each.lead.chance),
        ]
        for each in ranked
    ]
    worth = "compute at target" if ranked[0].target else "compute"
    return limited(["change", "advice", "", "measured", worth, "equal time", "chance better"], rows, 3, most)


def _money(result: Comparison) -> list[Block]:
    best = _ranked(result)[0]
    if (at := best.lead).worth is None or at.verdict == UNDECIDED:
        return []
    sign = math.copysign(1, at.worth)
    ends = sorted(sign * each for each in (at.worth_low, at.worth_high) if each is not None)
    span = " to ".join(money(each, result.currency, 2) for each in ends) + (
        (" or more") if (len(ends) < 2) else ""
    )
    verb = "is worth" if sign > 0 else "would cost"
    return [
        Text(
            f"{_names(result)[best.name]} {verb} {money(sign * at.worth, result.currency, 2)} ({span}) at "
            "your prices."
        )
    ]


def _metrics(result: Comparison, rival: Rival) -> list[Block]:
    """Where the recipe wins, and where it loses."""
    at = [each.name for each in result.rivals].index(rival.name)
    leads = {name: each.rivals[at].lead for name, each in result.metrics.items()}
    rows = [[name, each.verdict, _gain(each), _worth(each)] for name, each in leads.items()]
    rows += [
        [
            task.column,
            task.verdict,
            UNKNOWN
            if math.isnan(task.gap)
            else f"{ranged(100 * task.gap, 100 * task.low, 100 * task.high)} points",
            UNKNOWN,
        ]
        for task in rival.tasks
    ]
    return limited(["metric", _names(result)[rival.name], "gain", "compute"], rows, 2, 200)


def _details(result: Comparison) -> list[Block]:
    names = _names(result)
    rows = [
        [
            names[each.name],
            UNKNOWN if each.trend == UNDECIDED else each.trend,
            str(each.pairs),
            *(
                UNKNOWN
                if at is None or math.isnan(at.loss_gap)
                else ranged(at.loss_gap, at.loss_gap_low, at.loss_gap_high)
                for at in (each.measured, each.target)
            ),
            compute(each.crossing_flops),
        ]
        for each in _ranked(result)
    ]
    headers = [
        "change",
        "its lead",
        "pairs",
        f"loss gap ({percent(result.level)})",
        "at the target",
        "crosses at",
    ]
    return limited(headers, rows, 2, len(rows))


def _basis(result: Comparison) -> Text:
    source = f"from {result.repeats} repeats" if result.repeats else "a guess from other teams"
    aside = sum(len(each.excluded) for each in result.runs.values())
    counted = f"{sum(map(len, result.runs.values())):,} runs" + (
        (f", {aside:,} set aside") if (aside) else ""
    )
    return Text(
        f"Measured is the fall in loss. Seed noise: {result.seed_noise:.2%}, {source}. {counted}.", "aside"
    )


def _answer(result: Comparison, most: int) -> list[Block]:
    return [
        _headline(result),
        *alarms(result.cautions),
        *_table(result, most),
        *_money(result),
        *_settling(result),
    ]


def summary(result: Comparison) -> list[Block]:
    first, *others = _ranked(result)
    return [
        *_answer(result, _MOST_ROWS),
        *_metrics(result, first),
        _basis(result),
        Fold("", [*_details(result), *(block for each in others for block in _metrics(result, each))]),
        *brief(result.cautions),
    ]


def sections(result: Comparison) -> list[Section]:
    level = percent(result.level)
    forest = plot(
        "forest",
        f"How far each change lowers the loss, with its {level} interval.",
        "compare_plots.forest",
        result,
        _names(result),
    )
    gaps = [
        plot(
            f"gap-{at}",
            f"{each.name}: its gain at each size, and as expected beyond.",
            "compare_plots.gap",
            each,
            result.rivals,
            small=len(result.rivals) > 1,
        )
        for at, each in enumerate(_ranked(result)[:_MOST_ROWS], 1)
        if each.gaps.size
    ]
    curves = plot("curves", "Each recipe's runs.", "compare_plots.losses", result, _names(result))
    metrics: list[Block | Table] = [block for each in _ranked(result) for block in _metrics(result, each)]
    return [
        Section("", [*_answer(result, len(result.rivals)), forest, *brief(result.cautions)]),
        Section("On each metric", metrics),
        Section("How each gap moves with scale", [*gaps, *_details(result)]),
        Section("Why to believe it", [_basis(result), curves, *explained("multiplier", "gap", "interval")]),
        runs.inputs(*result.runs.values()),
    ]
