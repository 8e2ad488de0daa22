"""The plots of runs, fits, checks and forecasts."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, LogNorm

from losscast.arrays import Array, count_distinct
from losscast.fitting.result import Fit
from losscast.forecasting import views
from losscast.forecasting.check import Check, HeldOut, above
from losscast.forecasting.forecast import Forecast, Scores
from losscast.forecasting.mixture import tails
from losscast.forecasting.space import Space, rows_of
from losscast.forecasting.study import Study
from losscast.forecasting.tasks import Task
from losscast.laws.forms import LAWS
from losscast.report import canvas
from losscast.report.canvas import BAND, BLUE, GREEN, GREY, ORANGE, VERMILION
from losscast.report.labels import labels
from losscast.report.words import model, percent
from losscast.runs.columns import VARIABLES
from losscast.runs.table import Runs, column_of, variables_of
from losscast.units import decimals, human

_MOST_RINGED = 5
_RATIOS = LinearSegmentedColormap.from_list("ratios", [BLUE, GREEN, ORANGE])  # on white and on black


def named(runs: Runs, rows: np.ndarray) -> list[str]:
    names, params, tokens, loss = runs.names, runs.params, runs.tokens, runs.loss
    return [
        f"{names[row]}: {model(params[row], tokens[row])}, loss {loss[row]:.4g}" for row in map(int, rows)
    ]


def _runs(axes: Axes, runs: Runs, axis: str) -> None:
    rows = canvas.thinned(getattr(runs, axis))
    x, loss, ratio = getattr(runs, axis)[rows], runs.loss[rows], (runs.tokens / runs.params)[rows]
    label = "runs" if len(rows) == len(runs) else f"{len(rows)} of {len(runs):,} runs"
    if not ratio.max() > 2 * ratio.min():
        canvas.points(axes, x, loss, named(runs, rows), color=GREY, label=label)
        return
    dots = canvas.points(axes, x, loss, named(runs, rows), c=ratio, norm=LogNorm(), cmap=_RATIOS, label=label)
    canvas.log_ticks(canvas.colour_bar(axes, dots, "tokens per parameter"), human)


def runs_alone(runs: Runs, axes: Axes) -> None:
    _runs(axes, runs, variables_of(runs)[-1])
    canvas.log_axes(axes, variables_of(runs)[-1])


def fitted(fit: Fit, runs: Runs, axes: Axes) -> None:
    if fit.optima:
        flops, params = np.array([(optimum.flops, optimum.params) for optimum in fit.optima]).T
        axes.plot(flops, params, "o", color=GREY, label="best size at a budget")
        axes.plot(flops, fit.best_params(flops), color=BLUE, label="fitted")
        canvas.log_axes(axes, "flops", "params", human)
        return
    variables = LAWS[fit.law].variables
    axis = variables[0] if len(variables) == 1 else "flops"
    _runs(axes, runs, axis)
    rows = canvas.thinned(getattr(runs, axis))
    inputs = {
        name: np.fmin(column_of(runs, name), np.inf if name != "unique_tokens" else runs.tokens)[rows]
        for name in variables
    }
    axes.plot(
        getattr(runs, axis)[rows],
        fit.predict(**inputs),
        "-" if len(variables) == 1 else "+",
        color="black",  # which a dark page turns to its own ink
        label="fitted",
        zorder=4,
    )
    canvas.log_axes(axes, axis)


def _rings(axes: Axes, odd: Sequence[HeldOut], axis: str, heights: Any, runs: Runs, lift: float = 0) -> None:
    """Call this once the axes are set, since the label keeps to the side with room. `lift` is in points."""
    places, first = [getattr(run, axis) for run in odd], odd[0]
    axes.plot(places, heights, "o", markersize=13, markerfacecolor="none", color=VERMILION, zorder=4)
    others = [each for each in runs.names[: canvas.MOST_POINTS] if each != first.name]
    # Several labels would lie on one another, and the text names every run.
    said = (
        f"{len(odd)} outliers" if odd[1:] else f"{labels([first.name, *others], 16)[0]}\n{above(first.miss)}"
    )
    across = axes.transLimits.transform(axes.transScale.transform((places[0], heights[0])))[0]
    left = across > (0.35 if lift and first.miss < 0 else 0.68)  # clear of a falling curve
    axes.annotate(
        said,
        (places[0], heights[0]),
        (-10 if left else 10, -lift if left else lift),
        textcoords="offset points",
        ha="right" if left else "left",
        va="center",
        color=VERMILION,
    )


def _path(result: Forecast) -> tuple[Array, dict[str, Array]]:
    study = result._fitted.study
    far = int(getattr(result, study.axis).argmax())
    return views.path(study, {name: getattr(result, name)[far] for name in (*VARIABLES, "total_params")})


def _with_outliers(study: Study) -> Array:
    """The rows to plot."""
    rows = canvas.thinned(getattr(study.outliers.among.runs, study.axis))
    return np.union1d(rows, study.outliers.rows[:_MOST_RINGED]).astype(int)


def _ring_outliers(result: Forecast, axes: Axes, height: Callable[[Array], Array], lift: float = 0) -> None:
    study = result._fitted.study
    rows, runs = (
        np.array(study.outliers.rows[:_MOST_RINGED], dtype=int),
        result.check.held_out[: len(study.outliers.rows)],
    )
    if len(rows):
        _rings(axes, runs[:_MOST_RINGED], study.axis, height(rows), result.runs, lift)


def loss(result: Forecast, axes: Axes) -> None:
    study, (x, where) = result._fitted.study, _path(result)
    runs, targets = study.outliers.among.runs, getattr(result, study.axis)
    middle, low, high = study.predict(where, result.level)
    known = getattr(runs, study.axis)
    rows = _with_outliers(study)
    shifted = views.shifted(study, rows, x, middle)
    canvas.points(axes, known[rows], shifted, named(runs, rows), color=GREY, s=16, label="runs")
    axes.plot(x, middle, color=BLUE, label="fitted curve")
    axes.fill_between(
        x, low, high, color=BLUE, alpha=BAND, linewidth=0, label=f"{percent(result.level)} interval"
    )
    axes.vlines(targets, result.low, result.high, color=VERMILION)
    names = [
        f"forecast: {model(*run[:2])}, loss {run[2]:.4g}"
        for run in zip(result.params, result.tokens, result.loss, strict=True)
    ]
    canvas.points(axes, targets, result.loss, names, color=VERMILION, marker="D", s=45, label="forecast")
    canvas.log_axes(axes, study.axis)
    # The answer is a tick of its own, and the ticks too near it give way.
    answer, (bottom, top) = result.loss[0], axes.get_ylim()
    ticks = [each for each in axes.get_yticks() if bottom < each < top]
    ticks = [each for each in ticks if abs(np.log(each / answer)) > 0.11 * np.log(top / bottom)]
    places = decimals(result.low[0], result.high[0])
    axes.set_yticks([*ticks, answer], [*(f"{each:.4g}" for each in ticks), f"{answer:.{places}f}"])
    axes.get_yticklabels()[-1].set(color=VERMILION, weight="bold")
    axes.axhline(answer, color=VERMILION, linewidth=0.8, linestyle=":")
    canvas.fixed_margins(axes)


def forecast(result: Forecast, axes: Axes) -> None:
    loss(result, axes)
    study, (x, where) = result._fitted.study, _path(result)
    _ring_outliers(
        result, axes, lambda rows: views.shifted(study, rows, x, study.quantiles(where, [0.5])[0]), 16
    )


def residuals(result: Forecast, axes: Axes) -> None:
    study = result._fitted.study
    runs, rows = study.outliers.among.runs, _with_outliers(study)
    axes.axhline(0, color=GREY, linewidth=1)
    x, misses = getattr(runs, study.axis)[rows], 100 * views.residuals(study, rows)
    canvas.points(axes, x, misses, named(runs, rows), color=BLUE)
    axes.set_ylabel("loss above the curve, %")
    axes.margins(0.08)
    canvas.log_axes(axes, study.axis, None)
    canvas.fixed_margins(axes)
    _ring_outliers(result, axes, lambda rows: 100 * views.residuals(study, rows))


def held_out(check: Check, axes: Axes) -> None:
    space = Space.of(check.runs)
    # Whichever keeps more of the bars apart: runs share sizes in a ladder, and budgets in a sweep.
    axis = max(
        (space.axis, space.rungs),
        key=lambda name: count_distinct(np.array([getattr(run, name) for run in check.held_out]), 0.05),
    )
    axes.axhline(0, color=GREY, linewidth=1)
    ringed = [run for run in check.held_out if run.kind == "outlier"][:_MOST_RINGED]
    ringed = ringed or [run for run in check.held_out if run.name == check.largest_missed][:1]
    bars = list[tuple[float, Array]]()
    for kind, colour, marker in (("middle", GREY, "o"), ("largest", BLUE, "s"), ("outlier", VERMILION, "o")):
        if not (runs := [run for run in check.held_out if run.kind == kind]):
            continue
        runs = runs[:: len(runs) // 100 + 1]
        x = [getattr(run, axis) for run in runs]
        miss = 100 * np.array([np.array([run.loss, run.low, run.high]) / run.predicted - 1 for run in runs])
        bars += zip(x, miss[:, 1:], strict=True)
        axes.vlines(x, miss[:, 1], miss[:, 2], color=colour, alpha=0.5, linewidth=3)
        canvas.points(
            axes, x, miss[:, 0], [run.name for run in runs], color=colour, marker=marker, label=f"{kind} runs"
        )
    axes.margins(0.08)
    # A starved run's interval can be ten times the others', and would flatten them.
    reach = 150 * max(0.02, *(abs(run.miss) for run in check.held_out))
    axes.set_ylim(*np.clip(axes.get_ylim(), -reach, reach))
    for side, edge, arrow in zip((-1, 1), axes.get_ylim(), "v^", strict=True):
        if cut := [x for x, ends in bars if (side * (ends - edge)).max() > 0]:
            axes.plot(cut, [edge] * len(cut), arrow, color="black", markersize=5, clip_on=False, zorder=4)
    axes.set_ylabel("loss above its forecast, %")
    canvas.log_axes(axes, axis, None)
    canvas.fixed_margins(axes)
    if ringed:
        _rings(axes, ringed, axis, [100 * run.miss for run in ringed], check.runs)


def accuracy(result: Forecast, task: Task, scores: Scores, axes: Axes) -> None:
    runs = task.study.runs
    rows = canvas.thinned(runs.loss)
    rows = rows[np.isfinite(task.scores[rows])]
    axis, (x, where) = task.study.axis, _path(result)
    middle, low, high = 100 * task.quantiles(rows_of(where, np.s_[::4]), tails(result.level))
    axes.plot(x[::4], middle, color=BLUE)
    axes.fill_between(x[::4], low, high, color=BLUE, alpha=BAND, linewidth=0)
    canvas.points(
        axes, getattr(runs, axis)[rows], 100 * task.scores[rows], named(runs, rows), color=GREY, s=14
    )
    axes.plot(getattr(result, axis), 100 * scores.accuracy, "D", color=VERMILION)
    axes.set_ylabel("score, %")
    canvas.log_axes(axes, axis, None)
    canvas.fixed_margins(axes)
