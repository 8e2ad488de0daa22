"""A training loss that falls where the validation loss does not. The thresholds are set by hand."""

from dataclasses import replace

import numpy as np

from losscast.arrays import Array
from losscast.runs.record import Run
from losscast.runs.states import UNTRAINED
from losscast.watching.curve import NEAR, Curve, Trouble, last_stretch, scatter_of

_APART = 0.05  # in log loss
OVERFITTED = 0.01  # above the best evaluation
_FEWEST = 3  # evaluations since the best one
_LEVEL = 30  # points of training loss


def _levels(trained: Curve, rows: Array) -> Array:
    """Over the points before these rows."""
    width = min(_LEVEL, len(trained.logs) // 20 + 1)
    return np.array([np.median(trained.logs[max(row - width, 0) : max(row, 1)]) for row in rows])


def overfitting(trained: Curve, held_out: Curve, changes: list[float], *, continued: bool) -> Trouble | None:
    """Since the two began to part, or else since the best evaluation."""
    held_out = held_out.since_changes(changes)
    logs = held_out.logs
    if len(logs) < 2 * _FEWEST or not np.isfinite(logs).all():
        return None
    levels = _levels(trained, np.searchsorted(trained.places, held_out.places, "right"))
    if not np.isfinite(levels).all():
        return None
    # A fine-tune's training loss drops at each new epoch, which is no harm until validation rises.
    fine_tune, best = continued or trained.logs[0] < np.log(UNTRAINED), int(logs.argmin())
    if fine_tune and logs[-1] - logs[best] < OVERFITTED:
        return None
    apart = (logs - levels)[2:]
    parted = 1 + last_stretch(apart > np.median(apart[: len(apart) // 2]) + NEAR / 2)
    gained_since = logs[parted] - logs[best] > (0 if fine_tune else OVERFITTED) and parted < best
    for start in (best,) if gained_since else (parted, best):
        fall = levels[start] - levels[-2:].max()
        plain = fall > max(_APART, 4 * scatter_of(trained.logs)) and logs[start] - logs[-2:].min() < fall / 50
        if plain and 1 < start < len(logs) - _FEWEST:
            start = min(start, best)
            return held_out.trouble(
                "overfitting", start + 1, True, gap=float(-np.expm1(levels[-1] - levels[start]))
            )
    return None


def _fall_across(held_out: Curve | None, place: float) -> float | None:
    """Between the evaluations on each side of a place, if it has both."""
    if held_out and 0 < (first := np.searchsorted(held_out.places, place)) < len(held_out.logs):
        return float(held_out.logs[first - 1] - held_out.logs[first])
    return None


def replaying(trained: Curve, held_out: Curve | None, run: Run, changes: list[float]) -> Trouble | None:
    """A loader that lost its place at a restart serves text that the model has seen."""
    scatter = scatter_of(trained.logs)
    for restart, row in zip(run.restarts, trained.rows_of_restarts(run), strict=True):
        if not 3 * _LEVEL < row < len(trained.logs) - _LEVEL or trained.follows_change(row, changes):
            continue
        earlier, before, after, now = _levels(
            trained, np.array([row - _LEVEL, row, row + _LEVEL, len(trained.logs)])
        )
        fall = before - max(after, now)
        if restart.recounted:  # the log itself says so, and the loss need only bear it out
            least = max(NEAR / 5, scatter, 2 * (earlier - before))
        elif (learnt := _fall_across(held_out, trained.places[row])) is not None:
            least = max(NEAR, 3 * abs(earlier - before), 2 * scatter, 3 * learnt)
        else:
            continue
        if fall > least:
            return replace(trained.trouble("replaying", row, True), gap=float(-np.expm1(-fall)))
    return None
