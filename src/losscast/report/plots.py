"""The plots of runs, fits, checks and forecasts."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm

from losscast.fitting.result import Fit
from losscast.forecasting import views
from losscast.forecasting.check import Check
from losscast.forecasting.forecast import Forecast, Scores
from losscast.forecasting.mixture import tails
from losscast.forecasting.space import Space, rows_of
from losscast.forecasting.tasks import Task
from losscast.laws.forms import LAWS
from losscast.report import canvas
from losscast.report.canvas import BAND, BLUE, GREEN, GREY, VERMILION
from losscast.report.words import model, percent
from losscast.runs.columns import VARIABLES
from losscast.runs.table import Runs, column_of, variables_of
from losscast.units import human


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
    dots = canvas.points(
        axes, x, loss, named(runs, rows), c=ratio, norm=LogNorm(), cmap="cividis", label=label
    )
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
        color=VERMILION,
        label="fitted",
        zorder=4,
    )
    canvas.log_axes(axes, axis)


def forecast(result: Forecast, axes: Axes) -> None:
    study = result._fitted.study
    axis, targets = study.axis, getattr(result, study.axis)
    far = int(targets.argmax())
    x, where = views.path(study, {name: getattr(result, name)[far] for name in (*VARIABLES, "total_params")})
    middle, low, high = study.model.predict(where, result.level)
    ratio = (
        f", {human(result.tokens[far] / result.params[far])} tokens each" if study.model.space.plane else ""
    )
    axes.plot(x, middle, color=BLUE, label=f"curve{ratio}")
    axes.fill_between(
        x, low, high, color=BLUE, alpha=0.18, linewidth=0, label=f"{percent(result.level)} interval"
    )
    _runs(axes, study.runs, axis)
    if held := [run for run in result.check.held_out if run.kind == "largest"][:100]:
        spots = [getattr(run, axis) for run in held], [run.predicted for run in held]
        axes.plot(
            *spots,
            "o",
            markersize=9,
            markerfacecolor="none",
            color=GREEN,
            label="held out",
            zorder=2,
        )
    axes.vlines(targets, result.low, result.high, color=VERMILION)
    names = [
        f"forecast: {model(*run[:2])}, loss {run[2]:.4g}"
        for run in zip(result.params, result.tokens, result.loss, strict=True)
    ]
    canvas.points(axes, targets, result.loss, names, color=VERMILION, marker="D", s=45, label="forecast")
    canvas.log_axes(axes, axis)


def residuals(result: Forecast, axes: Axes) -> None:
    study = result._fitted.study
    x = getattr(study.runs, study.axis)
    rows = canvas.thinned(x)
    axes.axhline(0, color=GREY, linewidth=1)
    canvas.points(axes, x[rows], 100 * views.residuals(study, rows), named(study.runs, rows), color=BLUE)
    axes.set_ylabel("loss above the curve, %")
    canvas.log_axes(axes, study.axis, None)


def held_out(check: Check, axes: Axes) -> None:
    axis = Space.of(check.runs).rungs
    axes.axhline(0, color=GREY, linewidth=1)
    for kind, colour, marker in (("middle", BLUE, "o"), ("largest", VERMILION, "s")):
        runs = [run for run in check.held_out if run.kind == kind]
        runs = runs[:: len(runs) // 100 + 1]
        x, miss = (
            [getattr(run, axis) for run in runs],
            100 * np.array([(run.predicted, run.low, run.high) / np.array(run.loss) - 1 for run in runs]),
        )
        axes.vlines(x, miss[:, 1], miss[:, 2], color=colour, alpha=0.4)
        canvas.points(
            axes, x, miss[:, 0], [run.name for run in runs], color=colour, marker=marker, label=f"{kind} runs"
        )
    # A starved run's interval can be ten times the others', and would flatten them.
    reach = max(3.0, 150 * max(abs(run.predicted / run.loss - 1) for run in check.held_out))
    axes.set_ylim(*np.clip(axes.get_ylim(), -reach, reach))
    axes.set_ylabel("predicted too high by, %")
    canvas.log_axes(axes, axis, None)


def accuracy(result: Forecast, task: Task, scores: Scores, axes: Axes) -> None:
    runs = task.study.runs
    rows = canvas.thinned(runs.loss)
    rows = rows[np.isfinite(task.scores[rows])]
    axis, far = task.study.axis, int(getattr(result, task.study.axis).argmax())
    x, where = views.path(
        task.study, {name: getattr(result, name)[far] for name in (*VARIABLES, "total_params")}
    )
    middle, low, high = 100 * task.quantiles(rows_of(where, np.s_[::4]), tails(result.level))
    axes.plot(x[::4], middle, color=BLUE)
    axes.fill_between(x[::4], low, high, color=BLUE, alpha=BAND, linewidth=0)
    canvas.points(
        axes, getattr(runs, axis)[rows], 100 * task.scores[rows], named(runs, rows), color=GREY, s=14
    )
    axes.plot(getattr(result, axis), 100 * scores.accuracy, "D", color=VERMILION)
    axes.set_ylabel("score, %")
    canvas.log_axes(axes, axis, None)
