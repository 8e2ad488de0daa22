"""The plots of a comparison."""

from collections.abc import Mapping, Sequence
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes

from losscast.comparing.result import Advantage, Comparison, Rival
from losscast.report import canvas
from losscast.report.canvas import BAND, BLUE, GREEN, GREY, ORANGE, PURPLE, SKY, VERMILION
from losscast.report.page import printable
from losscast.report.plots import named
from losscast.runs.table import variables_of

_COLOURS = {"adopt": GREEN, "unclear": GREY, "drop": VERMILION}
_RIVALS = ((BLUE, "s"), (VERMILION, "^"), (GREEN, "D"), (PURPLE, "v"), (ORANGE, "P"), (SKY, "X"))


def _percent(at: Advantage) -> list[float]:
    return [100 * each / at.baseline_loss for each in (at.loss_gap, at.loss_gap_low, at.loss_gap_high)]


def forest(result: Comparison, names: Mapping[str, str], axes: Axes) -> None:
    ranked = sorted(result.rivals, key=lambda each: -result.ranking.index(each.name))
    axes.figure.set(figheight=1.4 + 0.26 * len(ranked))
    axes.axvline(0, color=GREY, linewidth=1)
    for advice, colour in _COLOURS.items():
        if rows := [row for row, each in enumerate(ranked) if each.advice == advice]:
            middle, low, high = np.transpose([_percent(ranked[row].lead) for row in rows])
            axes.hlines(rows, low, high, color=colour)
            axes.plot(middle, rows, "D", color=colour, markersize=5, label=advice)
    if ranked[0].target:
        measured = [_percent(each.measured)[0] for each in ranked]
        axes.plot(measured, range(len(ranked)), "|", color=BLUE, markersize=10, label="as measured")
    labels = [
        printable(names[each.name]) + ((" (diverged)") if (each.diverged_flops) else "") for each in ranked
    ]
    axes.set_yticks(range(len(ranked)), labels)
    axes.set(
        xlabel="fall in loss" + ((" at the target") if (ranked[0].target) else "") + ", %",
        ylim=(-0.7, len(ranked) - 0.3),
    )


def gap(rival: Rival, rivals: Sequence[Rival], axes: Axes) -> None:
    flops, (middle, low, high) = (
        [each.flops for each in rival.by_budget],
        np.transpose(list(map(_percent, rival.by_budget))),
    )
    axes.axhline(0, color=GREY, linewidth=1)
    axes.plot(flops, middle, color=BLUE)
    axes.fill_between(flops, low, high, color=BLUE, alpha=BAND, linewidth=0)
    axes.plot(rival.gaps[0], -100 * np.expm1(-rival.gaps[1]), "o", color=_COLOURS[rival.advice], markersize=4)
    ends = np.array([_percent(at) for each in rivals for at in each.by_budget])  # one scale for all
    axes.update_datalim([(flops[0], np.nanmin(ends)), (flops[0], np.nanmax(ends))])
    axes.set_ylabel("fall in loss, %")
    canvas.log_axes(axes, "flops", None)


def losses(result: Comparison, names: Mapping[str, str], axes: Axes) -> None:
    shown = [result.baseline, *(name for name in result.ranking if name != result.baseline)][
        : 1 + len(_RIVALS)
    ]
    axis = variables_of(result.runs[result.baseline])[-1]
    for name, (colour, marker) in zip(shown, cycle([(GREY, "o"), *_RIVALS])):
        runs = result.runs[name]
        rows = canvas.thinned(getattr(runs, axis)) if len(runs) else np.zeros(0, dtype=int)
        # The space keeps Matplotlib from hiding a name that starts with an underscore.
        style = {"color": colour, "marker": marker, "s": 16, "label": f" {printable(names[name])}"}
        canvas.points(axes, getattr(runs, axis)[rows], runs.loss[rows], named(runs, rows), **style)
    canvas.log_axes(axes, axis)
