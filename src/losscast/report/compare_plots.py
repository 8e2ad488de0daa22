"""The plots of a comparison."""

from itertools import cycle

import numpy as np
from matplotlib.axes import Axes

from losscast.comparing.result import INCOMPARABLE, Advantage, Comparison, Rival
from losscast.report import canvas
from losscast.report.canvas import BAND, BLUE, GREEN, GREY, ORANGE, PURPLE, SKY, VERMILION
from losscast.report.labels import labels
from losscast.report.page import printable

_COLOURS = {"adopt": GREEN, "trade-off": ORANGE, "unclear": GREY, "drop": VERMILION}
_ASIDES: dict[str | None, str] = {
    "diverged": " (diverged)",
    **dict.fromkeys(INCOMPARABLE, "\n(does not compare)"),
}
_RIVALS = ((BLUE, "s"), (VERMILION, "^"), (GREEN, "D"), (PURPLE, "v"), (ORANGE, "P"), (SKY, "X"))


def _percent(at: Advantage, result: Comparison) -> list[float]:
    whole = 1 if result.aim_is_score else at.baseline_loss
    return [100 * each / whole for each in (at.loss_gap, at.loss_gap_low, at.loss_gap_high)]


def _unit(result: Comparison, where: str = "") -> str:
    return f"gain{where}, {'points' if result.aim_is_score else '%'}"


def _labels(result: Comparison, width: int = 24) -> dict[str, str]:
    return dict(zip(result.ranking, labels(result.ranking, width), strict=True))


def forest(result: Comparison, axes: Axes) -> None:
    ranked, names = sorted(result.rivals, key=lambda each: -result.ranking.index(each.name)), _labels(result)
    axes.axvline(0, color=GREY, linewidth=1)
    for advice, colour in _COLOURS.items():
        if rows := [
            row
            for row, each in enumerate(ranked)
            if each.advice == advice and each.remark not in INCOMPARABLE
        ]:
            middle, low, high = np.transpose([_percent(ranked[row].lead, result) for row in rows])
            axes.hlines(rows, low, high, color=colour)
            axes.plot(middle, rows, "D", color=colour, markersize=5, label=advice)
    if any(abs(each.lead.gain - each.measured.gain) > 1e-4 for each in ranked):
        measured = [
            np.nan if each.remark in INCOMPARABLE else _percent(each.measured, result)[0] for each in ranked
        ]
        axes.plot(measured, range(len(ranked)), "|", color=BLUE, markersize=10, label="as measured")
    canvas.rows_for(axes, [names[each.name] + _ASIDES.get(each.remark, "") for each in ranked])
    axes.set_xlabel(_unit(result, " at the target" if ranked[0].target else ""))


def gap(rival: Rival, result: Comparison, axes: Axes) -> None:
    flops = [each.flops for each in rival.by_budget]
    middle, low, high = np.transpose([_percent(each, result) for each in rival.by_budget])
    axes.axhline(0, color=GREY, linewidth=1)
    axes.plot(flops, middle, color=BLUE)
    axes.fill_between(flops, low, high, color=BLUE, alpha=BAND, linewidth=0)
    gains = rival.gaps[1] if result.aim_is_score else -np.expm1(-rival.gaps[1])
    axes.plot(rival.gaps[0], 100 * gains, "o", color=_COLOURS[rival.advice], markersize=4)
    ends = np.array(
        [
            _percent(at, result)
            for each in result.rivals
            if each.remark not in INCOMPARABLE
            for at in each.by_budget
        ]
    )  # one scale for all
    axes.update_datalim([(flops[0], np.nanmin(ends)), (flops[0], np.nanmax(ends))])
    axes.set_ylabel(_unit(result))
    canvas.log_axes(axes, "flops", None)


def seeds(result: Comparison, axes: Axes) -> None:
    """Against compute, or side by side where every run had the same."""
    names, flops = _labels(result), np.concatenate([each[0] for each in result.seeds.values()])
    if not len(flops) or flops.max() < 1.5 * flops.min():
        for row, name in enumerate(reversed(result.ranking)):
            values = result.seeds[name][1]
            axes.plot(
                values,
                np.full(len(values), row),
                "o",
                color=GREY if name == result.baseline else BLUE,
                markersize=4,
            )
        canvas.rows_for(axes, list(names.values())[::-1])
        axes.set(xlabel=printable(result.aim))
        return
    names = _labels(result, 18)  # two to a row of the legend
    shown = [result.baseline, *(name for name in result.ranking if name != result.baseline)][
        : 1 + len(_RIVALS)
    ]
    for name, (colour, marker) in zip(shown, cycle([(GREY, "o"), *_RIVALS])):
        x, y = result.seeds[name]
        rows = canvas.thinned(x) if len(x) else np.zeros(0, dtype=int)
        # The space keeps Matplotlib from hiding a name that starts with an underscore.
        style = {"color": colour, "marker": marker, "s": 16, "label": f" {names[name]}"}
        canvas.points(axes, x[rows], y[rows], [name] * len(rows), **style)
    canvas.log_axes(axes, "flops", None if result.aim_is_score else "loss")
    axes.set_ylabel(printable(result.aim))
