"""The plots of plans, ladders, comparisons and sweeps."""

from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from losscast.hardware.breakdown import CostBreakdown
from losscast.ladder.design import Design
from losscast.planning import views
from losscast.planning.result import Plan
from losscast.planning.sizes import VALLEY
from losscast.planning.surface import Surface
from losscast.report import canvas
from losscast.report.canvas import BLUE, GREEN, GREY, VERMILION
from losscast.report.page import printable
from losscast.report.plots import named
from losscast.report.words import model
from losscast.tuning.cells import RUINED
from losscast.tuning.tune import Tune
from losscast.units import human, scientific


def _mark(axes: Axes, bill: CostBreakdown, height: Any, *, recommended: bool) -> None:
    """The diamond is the recommended model in every plot."""
    colour, marker, label = (
        (VERMILION, "D", "recommended") if recommended else (GREEN, "s", "serving ignored")
    )
    names = [model(bill.params, bill.tokens)]
    canvas.points(axes, [bill.params], [height], names, color=colour, marker=marker, s=45, label=label)


def valley(plan: Plan, surface: Surface, axes: Axes) -> None:
    axes.plot(*views.loss_by_size(plan._solution, surface), color=BLUE, label="at this budget")
    if plan.valley:
        label = f"under {VALLEY - 1:.0%} more compute"
        axes.axvspan(*plan.valley, color=GREEN, alpha=canvas.BAND, linewidth=0, label=label)
    if plan._solution.size_from and (other := plan.alternative("serving-ignored")):
        _mark(axes, other, other.loss, recommended=False)
    _mark(axes, plan.recommended, plan._solution.model.loss, recommended=True)
    canvas.log_axes(axes, "params")


def odds(plan: Plan, surface: Surface, axes: Axes) -> None:
    def cost(bill: CostBreakdown) -> float:
        return bill.total_cost or bill.lifetime_flops

    priced = [(each.chance, each.model) for each in plan.odds if each.model]
    marked = [plan.recommended, *(bill for _, bill in priced)]
    models, chances = views.chance_by_budget(plan._solution, surface, marked)
    axes.plot(list(map(cost, models)), 100 * np.array(chances), color=BLUE)
    x, y = [cost(bill) for _, bill in priced], [100 * chance for chance, _ in priced]
    names = [model(bill.params, bill.tokens) for _, bill in priced]
    canvas.points(axes, x, y, names, color=BLUE, label="in the table")
    axes.plot(
        cost(plan.recommended), 100 * (plan.chance or 0), "D", color=VERMILION, zorder=4, label="the plan"
    )
    axes.set(ylabel="chance of reaching the goal, %", ylim=(0, 100))
    canvas.log_axes(
        axes, "flops" if plan.total_cost is None else printable(f"cost {plan.currency or ''}"), None
    )
    if plan.total_cost is None and plan.inference_tokens:
        axes.set_xlabel("lifetime compute, FLOPs")


def lifetime(plan: Plan, surface: Surface, axes: Axes) -> None:
    other = plan.alternative("serving-ignored")
    sizes, training, serving, marks = views.lifetime_by_size(
        plan._solution, surface, [other or plan.recommended, plan.recommended]
    )
    axes.plot(sizes, training + serving, color=BLUE, label="lifetime")
    axes.plot(sizes, training, "--", color=GREY, label="training")
    axes.plot(sizes, serving, ":", color=GREY, label="serving")
    if other:
        _mark(axes, other, marks[0], recommended=False)
    _mark(axes, plan.recommended, marks[1], recommended=True)
    axes.set_yscale("log")
    axes.set_ylim(min(marks) / 12, max(marks) * 3)
    if plan.total_cost is None:
        canvas.log_axes(axes, "params", "cost, in FLOPs of training", scientific)
    else:
        canvas.log_axes(axes, "params", printable(f"cost {plan.currency or ''}"), human)


def ladder(design: Design, axes: Axes) -> None:
    if design.finished:
        rows = canvas.thinned(design.finished.flops)
        canvas.points(
            axes,
            design.finished.params[rows],
            design.finished.tokens[rows],
            named(design.finished, rows),
            color=GREY,
            label="finished",
        )
    params, tokens, names = ([run[key] for run in design.runs] for key in ("params", "tokens", "name"))
    canvas.points(
        axes,
        np.array(params, dtype=float),
        np.array(tokens, dtype=float),
        names,
        color=BLUE,
        marker="s",
        label="to train",
    )
    canvas.points(
        axes,
        [design.ladder_params],
        [design.tokens],
        [model(design.params, design.tokens)],
        color=VERMILION,
        marker="D",
        label="target",
    )
    canvas.log_axes(axes, "params", "tokens", human)


def sweep(result: Tune, axes: Axes) -> None:
    top = (1 + 2 * RUINED) * result.best[-1].loss
    for each, colour in zip((result, *result.others), cycle((BLUE, VERMILION, GREEN, GREY))):
        if not (each._sweep and each.lr):
            continue
        table, last = each._sweep.trials.table, each.best[-1]
        rows = table[table["cell"] == table["cell"][table["loss"] == last.loss].iloc[0]].dropna(subset="lr")
        sound, ruined = rows[rows["loss"] < top], rows[rows["loss"] >= top]
        axes.plot(
            sound["lr"],
            sound["loss"],
            "o",
            color=colour,
            markersize=4,
            label=printable(each.optimizer or "runs"),
        )
        axes.plot(ruined["lr"], [top] * len(ruined), "^", color=colour)
    canvas.log_axes(axes, "learning rate", x_words="{:.2g}".format)


def setting(result: Tune, name: str, label: str, axes: Axes) -> None:
    cells = [cell for cell in result.best if getattr(cell, name)]
    axis = "params" if name == "lr" else "tokens"
    x, y = ([getattr(cell, key) for cell in cells] for key in (axis, name))
    canvas.points(
        axes, x, y, [model(cell.params, cell.tokens) for cell in cells], color=BLUE, label="estimated best"
    )
    axes.vlines(
        getattr(result, axis),
        getattr(result, f"{name}_low"),
        getattr(result, f"{name}_high"),
        color=VERMILION,
    )
    axes.plot(getattr(result, axis), getattr(result, name), "D", color=VERMILION, label="for the target")
    canvas.log_axes(axes, axis, label, human)
