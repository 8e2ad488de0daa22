from losscast.comparing.compare import Advantage, Comparison, Rival
from losscast.comparing.multiplier import LARGEST, UNDECIDED
from losscast.report.page import Block, Section, Table, Text
from losscast.report.pages import plot, runs
from losscast.report.words import alarms, compute, doubts, money, percent, ranged
from losscast.units import factor, human


def _times(at: Advantage) -> tuple[str, str]:
    words = "{:.2f}".format if at.high < 3 and at.high < 1.3 * at.low and at.low > 0.1 else factor
    middle, low, high = (
        f"over {LARGEST:,.0f}"
        if times > 0.999 * LARGEST
        else f"under {1 / LARGEST:g}"
        if times < 1.001 / LARGEST
        else words(times)
        for times in (at.multiplier, at.low, at.high)
    )
    return middle, "or never" if low.startswith("over") else f"{low} to {high}"


def _rival(result: Comparison, rival: Rival) -> list[Block]:
    lead = rival.target or rival.measured
    verdict = (
        f"Cannot tell yet whether {rival.name} is better"
        if lead.verdict == UNDECIDED
        else f"{rival.name} is {lead.verdict}"
    )
    scales = [("measured", rival.measured), *([("target", rival.target)] if rival.target else [])]
    rows = [
        [
            label,
            compute(at.flops),
            "{} ({})".format(*_times(at)),
            ranged(at.loss_gap, at.loss_gap_low, at.loss_gap_high),
        ]
        for label, at in scales
    ]
    leader = rival.name if rival.measured.multiplier > 1 else result.baseline
    trend = (
        "Cannot tell yet how the multiplier changes with scale."
        if rival.trend == UNDECIDED
        else f"Counted in compute, the lead of {leader} {rival.trend} with scale."
    )
    if rival.trend == "holds" and lead.verdict == UNDECIDED:
        trend = "The multiplier barely changes with scale."
    blocks: list[Block] = [
        Text(
            f"{verdict}: {result.baseline} needs {_times(lead)[0]} times ({_times(lead)[1]}) the compute to "
            "match.",
            "answer",
        ),
        Table(["scale", "FLOPs", f"multiplier ({percent(result.level)})", "gain in loss"], rows),
        Text(
            trend
            + (
                f" The curves cross near {compute(rival.crossing_flops)} FLOPs."
                if rival.crossing_flops
                else ""
            )
        ),
    ]
    if lead.worth is not None and lead.worth_low is not None and lead.worth_high is not None:
        span = f"{money(lead.worth_low, None, 2)} to {money(lead.worth_high, None, 2)}"
        blocks.append(
            Text(
                f"At this budget {rival.name} is worth {money(lead.worth, result.currency, 2)} ({span}): "
                f"what {result.baseline} must add to match."
            )
        )
    return [
        *blocks,
        Text(
            f"Compared at {human(rival.tokens_per_param)} tokens per parameter, with {rival.pairs} matched "
            "pairs of runs.",
            "aside",
        ),
    ]


def _answers(result: Comparison) -> list[Block]:
    return [*alarms(result.cautions), *(block for rival in result.rivals for block in _rival(result, rival))]


def summary(result: Comparison) -> list[Block]:
    read = "; ".join(
        f"{name} {len(table):,} ({table.columns['loss']})" for name, table in result.runs.items()
    )
    return [Text(f"Runs: {read}."), *_answers(result), *doubts(result.cautions)]


def sections(result: Comparison) -> list[Section]:
    plots = [
        plot(
            "curves",
            "Each recipe's runs, and its curve at the compared tokens per parameter.",
            "decision_plots.both_curves",
            result,
        ),
        plot(
            "multiplier",
            f"The compute that the baseline needs to match, with its {percent(result.level)} interval.",
            "decision_plots.multipliers",
            result,
        ),
    ]
    return [
        Section("Which recipe to train with", _answers(result)),
        Section("Why to believe it", [*plots, *doubts(result.cautions)]),
        runs.inputs(*result.runs.values()),
    ]
