"""The numbers behind a forecast's plots."""

from dataclasses import dataclass

import numpy as np

from losscast.arrays import Array
from losscast.forecasting.space import positions
from losscast.forecasting.study import Study

_STEP = 0.2
_AROUND = np.array([-0.3, -0.15, -0.06, 0, 0.06, 0.15, 0.3])
_RATIOS = (5, 5000)


def path(study: Study, target: dict[str, float]) -> tuple[Array, dict[str, Array]]:
    """Positions from the smallest run to a target, at its ratio."""
    known, end = getattr(study.runs, study.axis), target[study.axis]
    values = np.geomspace(min(known.min(), end), max(known.max(), end), 61)
    where = {study.axis: values}
    if study.model.space.plane:
        where |= {name: target[name] * np.sqrt(values / end) for name in ("params", "total_params", "tokens")}
    return values, where


def residuals(study: Study, rows: Array) -> Array:
    """How far runs lie above the fitted curve, as a share of it."""
    where = {name: values[rows] for name, values in positions(study.runs).items()}
    return np.asarray(study.runs.loss[rows] / study.model.predict(where, 0.5)[0] - 1)


@dataclass(frozen=True)
class Grid:
    """Forecasts close enough together to interpolate."""

    axis: str
    rows: list[float]  # log `axis`
    columns: list[float]  # log tokens per parameter
    logs: list[int]  # by loss, low and high, then row, then column; in units of 1e-5


def _knots(low: float, high: float, edges: Array) -> Array:
    """Closer together at the edges of the runs, where the interval starts to widen."""
    near = (edges[:, None] + _AROUND).ravel()
    even = np.arange(low, high + _STEP, _STEP)
    return np.unique(np.append(even, near[(near > low) & (near < high)]).round(2))


def grid(study: Study, targets: dict[str, Array], level: float) -> Grid:
    """From the larger runs to 30 times the targets, at the first target's sparsity."""
    space, axis = study.model.space, study.model.space.rungs
    ran, asked, ratios = (
        getattr(study.runs, axis),
        targets[axis],
        study.evidence.observations.points.ratio,
    )
    first = min(np.median(ran), asked.min())
    last = min(30 * max(ran.max(), asked.max()), 1e7 * first)
    rows = _knots(np.log(first) - _STEP, np.log(last), np.log(ran.max(keepdims=True)))
    columns = np.zeros(1)
    if space.plane:
        columns = _knots(np.log(_RATIOS[0]), np.log(_RATIOS[1]), np.array([ratios.min(), ratios.max()]))
    values = np.repeat(np.exp(rows), len(columns))
    where = {axis: values}
    if space.plane:
        where |= {
            "tokens": values * np.tile(np.exp(columns), len(rows)),
            "total_params": values * targets["total_params"][0] / asked[0],
        }
    logs = np.round(1e5 * np.log(study.model.predict(where, level))).astype(int)
    return Grid(axis, rows.tolist(), columns.tolist(), logs.ravel().tolist())
