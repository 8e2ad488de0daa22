"""Columns of benchmark scores, as fractions."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from losscast.arrays import Array
from losscast.cautions import Caution, caution
from losscast.errors import DataError
from losscast.laws.benchmarks import CHANCE, benchmark_of
from losscast.options import FallbackText
from losscast.runs.columns import find_all
from losscast.runs.metrics import named_by
from losscast.runs.table import Runs, column_of

Stage = Literal["at-chance", "taking-off", "rising", "flat-score", "at-ceiling"]
_NEAR_CHANCE, _CEILING = 0.06, 0.9  # by hand


def rises(loss: Array, accuracy: Array) -> bool:
    """Whether accuracy clearly improves as loss falls: by 2 points, and by 3 standard errors."""
    centred = loss - loss.mean()
    if len(loss) < 4 or not centred.any():
        return False
    slope = centred @ accuracy / (centred @ centred)
    scatter = np.sum((accuracy - accuracy.mean() - slope * centred) ** 2) / (len(loss) - 2)
    return bool(-slope > 3 * np.sqrt(scatter / (centred @ centred)) and -slope * np.ptp(loss) > 0.02)


def stage_of(column: str, loss: Array, scores: Array) -> Stage:
    """Where on its curve a score is. With no known benchmark, chance may be that of two choices."""
    order = np.flatnonzero(np.isfinite(scores))
    order = order[np.argsort(loss[order], kind="stable")]
    loss, scores, half = loss[order], scores[order], max(len(order) // 2, 4)
    best, is_rising = np.median(scores[:3]), rises(loss, scores)
    chance = CHANCE.get(benchmark_of(column) or "", 0.0 if is_rising else 0.5)
    if best > _CEILING and not rises(loss[:half], scores[:half]):
        return "at-ceiling"
    if is_rising:
        return "taking-off" if best < chance + _NEAR_CHANCE else "rising"
    # A take-off that only the best run or two show fits no line.
    rest = scores[min(2, len(scores) - 1) :]
    if scores[:2].max() > rest.mean() + max(_NEAR_CHANCE / 2, 4 * rest.std()):
        return "taking-off"
    return "at-chance" if best < chance + _NEAR_CHANCE else "flat-score"


def scores_of(runs: Runs, wanted: str | Sequence[str] | None) -> tuple[dict[str, Array], list[Caution]]:
    """Each named column, with NaN where a run has no score."""
    named = [wanted] if isinstance(wanted, str) else wanted or []
    named = [
        each for each in named if not isinstance(each, FallbackText) or named_by(each, runs.frame.columns)
    ]
    found, cautions = {}, []
    for column in find_all(runs.frame.columns, named, "--accuracy-column") if named else ():
        accuracy = column_of(runs, column, "--accuracy-column")
        scored = np.isfinite(accuracy)
        if ((accuracy < 0) | (accuracy > 100)).any():
            raise DataError(
                f"{column!r} is not an accuracy: its values must lie from 0 to 1, or from 0 to 100."
            )
        if (accuracy > 1).any():
            accuracy = accuracy / 100
            cautions.append(caution("accuracy-percent", column=column))
        if scored.any() and rises(runs.loss[scored], -accuracy[scored]) and np.ptp(accuracy[scored]) > 0.1:
            raise DataError(
                f"{column!r} falls as models improve, so it is no accuracy. Name a column of scores, or "
                "forecast this one with `--loss-column`."
            )
        if not scored.all():
            cautions.append(caution("accuracy-missing", np.array(runs.names)[~scored], column=column))
        found[column] = accuracy
    return found, cautions
