"""The numbers behind a forecast's plots."""

import numpy as np

from losscast.arrays import Array
from losscast.forecasting.space import rows_of
from losscast.forecasting.study import Study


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
