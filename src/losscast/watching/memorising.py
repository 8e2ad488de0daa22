"""A training loss that falls where the validation loss does not. The thresholds are set by hand."""

from dataclasses import replace

import numpy as np

from losscast.arrays import Array
from losscast.runs.record import Run
from losscast.watching.curve import NEAR, Curve, Trouble, last_stretch, scatter_of

_APART = 0.05  # in log loss
_FEWEST = 3  # evaluations since the best one
_LEVEL = 30  # points of training loss


def _levels(trained: Curve, rows: Array) -> Array:
    """Over the points before these rows."""
    width = min(_LEVEL, len(trained.logs) // 20 + 1)
    return np.array([np.median(trained.logs[max(row - width, 0) : max(row, 1)]) for row in rows])


def overfitting(trained: Curve, held_out: Curve, changes: list[float]) -> Trouble | None:
    """Since the two began to part, or else since the best evaluation."""
    held_out = held_out.since_changes(changes)
    logs = held_out.logs
    if len(logs) < 2 * _FEWEST or not np.isfinite(logs).all():
        return None
    levels = _levels(trained, np.searchsorted(trained.places, held_out.places, "right"))
    if not np.isfinite(levels).all():
        return None
    apart = (logs - levels)[2:]
    parted = 1 + last_stretch(apart > np.median(apart[: len(apart) // 2]) + NEAR / 2)
    for start in (parted, int(logs.argmin())):
        fall = levels[start] - levels[-2:].max()
        plain = fall > max(_APART, 4 * scatter_of(trained.logs)) and logs[start] - logs[-2:].min() < fall / 50
        if plain and 1 < start < len(logs) - _FEWEST:
            start = min(start, int(logs.argmin()))
            return held_out.trouble(
                "overfitting", start + 1, True, gap=float(-np.expm1(levels[-1] - levels[start]))
            )
    return None


def replaying(trained: Curve, held_out: Curve, run: Run, changes: list[float]) -> Trouble | None:
    """A loader that lost its place at a restart serves text that the model has seen."""
    for row in trained.rows_of_restarts(run):
        if not 3 * _LEVEL < row < len(trained.logs) - _LEVEL or trained.follows_change(row, changes):
            continue
        earlier, before, after, now = _levels(
            trained, np.array([row - _LEVEL, row, row + _LEVEL, len(trained.logs)])
        )
        fall, first = before - max(after, now), int(np.searchsorted(held_out.places, trained.places[row]))
        if not (0 < first < len(held_out.logs) and fall > max(NEAR, 3 * abs(earlier - before))):
            continue
        if fall > 2 * scatter_of(trained.logs) and held_out.logs[first - 1] - held_out.logs[first] < fall / 3:
            return replace(trained.trouble("replaying", row, True), gap=float(-np.expm1(-fall)))
    return None
