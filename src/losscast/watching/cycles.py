"""A schedule with warm restarts raises the loss each time, and that is no fault. Set by hand."""

import numpy as np

from losscast.runs.record import Run
from losscast.watching.curve import FAR, Curve
from losscast.watching.progress import Progress

_COOL, _HOT, _OVER = np.log([0.3, 0.7, 1.1])  # of the rate's first peak
_EARLY = 0.05, 0.25  # the shares of a cycle between which its loss is that of the peak rate


def warm_restarts(run: Run, progress: Progress) -> list[float]:
    """Where the rate came back to its peak, with no new launch that might have lost the scheduler."""
    for rates in (Curve.of(each, progress) for each in run.of_kind("lr")):
        level = rates.logs - np.maximum.accumulate(rates.logs)
        ends = np.flatnonzero((level < _COOL) | (level > _HOT))
        turns = np.flatnonzero(np.diff((level[ends] > _HOT).astype(int)) > 0)
        return [
            float(rates.places[cool + 1])
            for cool, hot in zip(ends[turns], ends[turns + 1], strict=True)
            if rates.logs[hot:].max() < rates.logs[:hot].max() + _OVER
            if not any(cool <= row <= hot for row in rates.rows_of_restarts(run))
        ]
    return []


def is_as_before(loss: Curve, restarts: list[float]) -> bool:
    """Whether it is no higher than it was at the last cycle's peak rate."""
    if not (restarts and len(loss.logs)):
        return False
    start, end = [0.0, *restarts][-2:]
    then = np.interp(start + (end - start) * np.linspace(*_EARLY, 5), loss.places, loss.logs)
    return bool(loss.logs[-1] < np.median(then) + FAR)
