"""The final loss of a curve. One batch's loss scatters by more than most changes are worth."""

import numpy as np

from losscast.arrays import Array
from losscast.runs import columns

_FEWEST, _FEWEST_UNMARKED = 8, 20  # points; the second, of a loss that may be an evaluation
_MOST = 500  # points; a longer log is averaged in stretches first
_WINDOWS = (0.02, 0.05, 0.1, 0.2, 0.4)  # shares of the run
_SMOOTH = 0.003  # a curve of unknown split that scatters less than this is taken for evaluations
_SMOOTHED = 0.001  # and a training loss for a mean over many steps
_RISES = 1 / 3  # of its last steps: batches go up about as often as down, and evaluations seldom
_ONE_BATCH = 0.015  # the scatter assumed of a training loss that is logged too seldom to show its own
_AGREE = 3.0  # standard errors


def end_of(header: str, progress: Array, loss: Array) -> tuple[float, float | None]:
    """With its standard error. An evaluation stands as it is.

    A line is fitted over the longest last stretch that agrees with every shorter one (Lepski 1991).
    """
    last, split = float(loss[-1]), columns.split_of(header)
    if split == "validation" or len(loss) == 1:
        return last, None
    usable = np.isfinite(loss) & (progress > 0)
    x, y = progress[usable], np.log(loss[usable])
    if len(np.unique(x[-_MOST:])) < (_FEWEST if split else _FEWEST_UNMARKED):
        return last, _ONE_BATCH * last if split else None
    if (scatter := _scatter(y[len(y) // 3 :][-10 * _MOST :])) < (_SMOOTHED if split else _SMOOTH):
        return last, scatter * last if split else None
    if not split and np.mean(np.diff(y[-max(len(y) // 5, 16) :]) > 0) < _RISES:
        return last, None
    end = x[-1]
    if (width := len(x) // _MOST) > 1:
        x, y = (each[len(each) % width :].reshape(-1, width).mean(axis=1) for each in (x, y))
    counts = sorted({max(int((x > (1 - share) * end).sum()), _FEWEST - 2) for share in _WINDOWS})
    fits = [_line_end(np.log(x[-count:] / end), y[-count:]) for count in counts]
    # A few points show their own scatter badly, so the steadiest estimate of it is the least allowed.
    least = _scatter(y[-max(counts[-1], 20) :])
    errors = [max(scatter, least) * leverage for _, scatter, leverage in fits]
    chosen = 0
    for wider in range(1, len(fits)):
        if any(abs(fits[wider][0] - fits[each][0]) > _AGREE * errors[each] for each in range(wider)):
            break
        chosen = wider
    value = float(np.exp(fits[chosen][0]))
    return value, value * float(errors[chosen])


def _scatter(y: Array) -> float:
    """Third differences leave out a curve's own bend."""
    return float(np.median(np.abs(np.diff(y, 3))) / 0.6745 / 20**0.5)


def _line_end(x: Array, y: Array) -> tuple[float, float, float]:
    """A line's value at zero, the scatter around it, and that value's error for a scatter of 1."""
    design = np.column_stack([np.ones(len(x)), x])
    residual = y - design @ np.linalg.lstsq(design, y)[0]
    kept = (
        np.abs(residual - np.median(residual)) <= 7 * np.median(np.abs(residual - np.median(residual))) + 1e-9
    )
    weights = np.linalg.pinv(design[kept])  # without spikes
    residual = y[kept] - design[kept] @ weights @ y[kept]
    shared = np.clip(residual[1:] @ residual[:-1] / (residual @ residual + 1e-30), 0, 0.8)  # by neighbours
    variance = residual @ residual / max(len(residual) - 2, 1) * (1 + shared) / (1 - shared)
    return float(weights[0] @ y[kept]), float(np.sqrt(variance)), float(np.linalg.norm(weights[0]))
