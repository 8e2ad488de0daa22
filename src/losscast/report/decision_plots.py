"""The plots of plans, ladders, comparisons and sweeps."""

import numpy as np
from matplotlib.axes import Axes

from losscast.ladder.design import Design
from losscast.planning import views
from losscast.planning.allocation import VALLEY
from losscast.planning.loss_surface import Surface
from losscast.planning.result import Plan
from losscast.planning.tune import Tune
from losscast.report import canvas
from losscast.report.canvas import BLUE, GREEN, GREY, VERMILION
from losscast.report.page import printable
from losscast.report.plots import named
from losscast.report.words import model, percent
from losscast.units import human, scientific


def valley(plan: Plan, surface: Surface, axes: Axes) -> None:
    axes.plot(*views.loss_by_size(plan, surface), color=BLUE, label="at this budget")
    if plan.valley:
        axes.axvspan(
            *plan.valley, color=GREEN, alpha=0.15, linewidth=0, label=f"under {VALLEY - 1:.0%} more compute"
        )
    if plan.params_low and plan.params_high and plan.level and plan.loss:
        axes.hlines(
            plan.loss,
            plan.params_low,
            plan.params_high,
            color=VERMILION,
            label=f"best size, {percent(plan.level)}",
        )
    canvas.points(
        axes,
        [plan.params],
        [plan.loss],
        [model(plan.params, plan.tokens)],
        color=VERMILION,
        marker="D",
        label="plan",
    )
    canvas.log_axes(axes, "params")


def lifetime(plan: Plan, surface: Surface, axes: Axes) -> None:
    assert plan.baseline and plan.cheapest
    sizes, training, serving, marks = views.lifetime_by_size(plan, surface, [plan.baseline, plan.cheapest])
    axes.plot(sizes, training + serving, color=BLUE, label="lifetime")
    axes.plot(sizes, training, "--", color=GREY, label="training")
    axes.plot(sizes, serving, ":", color=GREY, label="serving")
    for each, height, colour, marker, label in zip(
        (plan.baseline, plan.cheapest),
        marks,
        (GREEN, VERMILION),
        "sD",
        ("serving ignored", "cheapest"),
        strict=True,
    ):
        canvas.points(
            axes,
            [each.params],
            [height],
            [model(each.params, each.tokens)],
            color=colour,
            marker=marker,
            s=45,
            label=label,
        )
    axes.set_yscale("log")
    axes.set_ylim(marks[1] / 12, marks[0] * 3)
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
        [design.params],
        [design.tokens],
        [model(design.params, design.tokens)],
        color=VERMILION,
        marker="D",
        label="target",
    )
    canvas.log_axes(axes, "params", "tokens", human)


def setting(result: Tune, name: str, label: str, axes: Axes) -> None:
    cells = [cell for cell in result.best if getattr(cell, name)]
    axis = "params" if name == "lr" else "tokens"
    x, y = ([getattr(cell, key) for cell in cells] for key in (axis, name))
    canvas.points(
        axes, x, y, [model(cell.params, cell.tokens) for cell in cells], color=BLUE, label="best in the sweep"
    )
    axes.vlines(
        getattr(result, axis),
        getattr(result, f"{name}_low"),
        getattr(result, f"{name}_high"),
        color=VERMILION,
    )
    axes.plot(getattr(result, axis), getattr(result, name), "D", color=VERMILION, label="for the target")
    canvas.log_axes(axes, axis, label, human)
