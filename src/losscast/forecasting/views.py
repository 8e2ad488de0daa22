"""The numbers behind a forecast's plots."""

from dataclasses import dataclass

import numpy as np

from losscast.arrays import Array, count_distinct
from losscast.forecasting.cautions import FAR_RATIO, TESTED_REACH
from losscast.forecasting.space import rows_of
from losscast.forecasting.study import Study

_STEP = 0.2
_AROUND = np.array([-0.3, -0.15, -0.06, 0, 0.06, 0.15, 0.3])
_RATIOS = (5, 5000)


def path(study: Study, target: dict[str, float]) -> tuple[Array, dict[str, Array]]:
    """Positions from the smallest run to a target, at its ratio."""
    known, end = getattr(study.outliers.among.runs, study.axis), target[study.axis]
    values = np.geomspace(min(known.min(), end), max(known.max(), end), 61)
    where = {study.axis: values}
    if study.space.continued:
        where |= {name: np.full(len(values), target[name]) for name in ("params", "total_params")}
    elif study.space.plane:
        where |= {name: target[name] * np.sqrt(values / end) for name in ("params", "total_params", "tokens")}
    return values, where


def residuals(study: Study, rows: Array) -> Array:
    """How far runs lie above the curve, as a share of it. The rows count the outliers too."""
    every = study.outliers.among
    return np.asarray(every.runs.loss[rows] / study.quantiles(rows_of(every.positions, rows), [0.5])[0] - 1)


def shifted(study: Study, rows: Array, values: Array, curve: Array) -> Array:
    """The runs' losses as if they had lain on a path: each keeps its compute and its error of fit."""
    places = np.log(getattr(study.outliers.among.runs, study.axis)[rows])
    return np.asarray(np.exp(np.interp(places, np.log(values), np.log(curve))) * (1 + residuals(study, rows)))


@dataclass(frozen=True)
class Grid:
    """Forecasts close enough together to interpolate."""

    axis: str
    rows: list[float]  # log `axis`
    columns: list[float]  # log tokens per parameter
    logs: list[int]  # by loss, low, high and reach, then row, then column; in units of 1e-5
    sparsity: float | None  # the total over the active size, if it is not the one that would be assumed
    ratios: list[float]  # the runs' least and most tokens per parameter, if both vary
    only_tokens: float | None  # the token count that every run has
    far_ratio: float = FAR_RATIO
    tested_reach: float = TESTED_REACH


def _knots(low: float, high: float, edges: Array) -> Array:
    """Closer together at the edges of the runs, where the interval starts to widen."""
    near = (edges[:, None] + _AROUND).ravel()
    even = np.arange(low, high + _STEP, _STEP)
    return np.unique(np.append(even, near[(near > low) & (near < high)]).round(2))


def grid(study: Study, targets: dict[str, Array], level: float) -> Grid:
    """From the larger runs to 30 times the targets, at the first target's sparsity."""
    space, axis = study.space, study.space.rungs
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
    where, sparsity, runs = (
        {axis: values},
        float(targets["total_params"][0] / targets["params"][0]),
        study.runs,
    )
    if space.plane:
        tokens = values * np.tile(np.exp(columns), len(rows))
        where |= {
            "tokens": tokens,
            "total_params": values * sparsity,
            "flops": runs.meter.flops(values, tokens),
        }
    logs = np.round(1e5 * np.log([*study.predict(where, level), study.reach(where)])).astype(int)
    return Grid(
        axis,
        rows.tolist(),
        columns.tolist(),
        logs.ravel().tolist(),
        sparsity if abs(sparsity / space.sparsity - 1) > 1e-3 else None,
        np.exp([ratios.min(), ratios.max()]).tolist() if space.plane else [],
        float(runs.tokens[0]) if space.plane and count_distinct(runs.tokens, 0.1) == 1 else None,
    )
