"""A sudden and lasting rise in a dense log, found with no law of the curve. The thresholds are set by hand.

A loss that falls fast is soon under its old best again, so only its neighbours show such a rise.
"""

from dataclasses import dataclass

import numpy as np

from losscast.arrays import Array
from losscast.watching.curve import EXCUSED, NEAR
from losscast.watching.trace import LASTING, Trace

_MOST_POINTS, _FEWEST = 300, 5  # in all, and on each side
_REACH = np.log(1.5)  # in log tokens, on each side
_EARLIEST = 0.2  # of the run so far
_CLEAR = 5.0  # times what the same test usually finds along the log
_TRIES = 3  # a spike may show more clearly than the rise does
_BESIDE, _AROUND = 3, 0.05  # evaluations on each side, and a share of the tokens around each
_WIDTHS, _SUDDEN = np.array([1, 2, 4, 8, 16, 32]), 8  # of a ramp, in points
_AS_GOOD = 9.0  # variances of one point


@dataclass(frozen=True)
class Jump:
    """Places are shares of the plan."""

    since: float
    good: float  # surely before it
    size: float  # in log loss

    def is_in(self, other: Trace) -> bool:
        theirs = jump_in(other)
        return bool(theirs and abs(theirs.since - self.since) < LASTING and theirs.size > self.size / 2)

    def shows_in(self, evaluated: Trace, trained: Trace) -> bool:
        """If evaluations go on down, the training data has only become harder."""
        shares, gaps = evaluated.shares, []
        for rows in (np.flatnonzero(shares <= self.good)[-_BESIDE:], np.flatnonzero(shares >= self.since)):
            if not len(rows := rows[:_BESIDE]):
                return not len(evaluated)
            levels = [self._level(trained, each) for each in shares[rows]]
            gaps.append(np.median(evaluated.log_loss[rows] - levels))
        return bool(gaps[1] > gaps[0] - self.size / 2)

    def _level(self, trace: Trace, share: float) -> float:
        """Around a place, on its own side of the jump."""
        apart = np.abs(trace.shares / share - 1) + ((trace.shares < self.since) != (share < self.since))
        return float(np.median(trace.log_loss[apart <= max(_AROUND, apart.min())]))


class _Windows:
    """Around each point, a line in log tokens with a step at that point."""

    def __init__(self, span: Array) -> None:
        apart = span - span[:, None]
        self.apart, self.near = apart, np.abs(apart) < _REACH
        design = np.stack([np.ones_like(apart), apart, apart >= 0], axis=2) * self.near[:, :, None]
        self.design, self.solver = design, np.linalg.pinv(design)
        sides = np.minimum(*((self.near & each).sum(axis=1) for each in (apart < 0, apart >= 0)))
        self.usable = (sides >= _FEWEST) & (span > span[-1] + np.log(_EARLIEST))

    def scores(self, values: Array) -> Array:
        """Each step over its standard error, for a noise of 1."""
        weights = self.solver[:, 2]
        return np.where(self.usable, weights @ values / np.linalg.norm(weights + 1e-30, axis=1), 0)


def _noise_of(left: Array) -> float:
    """From what a fit leaves. Points in a row may share their noise, and then count as fewer."""
    shared = np.clip(left[1:] @ left[:-1] / (left @ left + 1e-30), 0, 0.5)
    return float(np.std(left, ddof=3) * np.sqrt((1 + shared) / (1 - shared)))


def _stays(apart: Array, values: Array, size: float, noise: float) -> bool:
    """A spike comes back: it falls by more than the loss did before it."""
    before, after = (apart < 0) & (apart > -_REACH), apart >= 0
    line = np.polyfit(apart[before], values[before], 1)
    above = values[after] - np.polyval(line, apart[after])
    parts = np.array_split(above, min(len(above) // 2, 4))
    levels = np.array([np.median(each) for each in parts])
    first = above[:2].min() - 2 * noise
    return bool(levels.min() > max(size, levels[0], first) / 2)


def _last_before(apart: Array, values: Array, noise: float) -> int | None:
    """Before any ramp that fits about as well as the best. None for a climb, which a bend fits as well."""
    noise = min(noise, 2 * np.median(np.abs(np.diff(values))))  # a climb leaves more than noise
    basis, rows = np.linalg.qr(np.vander(apart, 3))[0], np.arange(len(apart))
    ramps = np.clip((rows - rows[1:-2, None, None]) / _WIDTHS[:, None], 0, 1)
    ramps, values = (each - each @ basis @ basis.T for each in (ramps, values))
    gains = np.maximum(ramps @ values, 0) ** 2 / (ramps**2).sum(axis=2)
    least = gains.max() - _AS_GOOD * noise**2
    here = np.abs(rows[1:-2] - np.searchsorted(apart, 0)) <= _SUDDEN
    if not 0 < least <= gains[here][:, _WIDTHS <= _SUDDEN].max():
        return None
    return int(np.argmax(gains.max(axis=1) >= least)) + 1


def jump_in(trace: Trace) -> Jump | None:
    sound = np.isfinite(trace.log_loss)
    width = int(sound.sum()) // _MOST_POINTS + 1
    shares, values = (each[sound][sound.sum() % width :] for each in (trace.shares, trace.log_loss))
    if len(shares) < 3 * _FEWEST:
        return None
    shares, values = shares[::width], np.median(values.reshape(-1, width), axis=1)
    windows = _Windows(np.log(shares))
    scores = np.where(trace.now - shares > LASTING, windows.scores(values), 0)
    for _ in range(_TRIES):
        if scores[row := int(scores.argmax())] <= 0:
            return None
        apart, near, fit = windows.apart[row], windows.near[row], windows.solver[row] @ values
        noise = _noise_of((values - windows.design[row] @ fit)[near])
        usual = np.median(np.abs(windows.scores(values - fit[2] * (apart >= 0))[windows.usable])) / 0.6745
        clear = NEAR < fit[2] < EXCUSED and scores[row] > _CLEAR * max(usual, noise)
        good = _last_before(apart[near], values[near], noise) if clear else None
        if good and _stays(apart, values, fit[2], noise):
            return Jump(float(shares[row]), float(min(shares[near][good], shares[row - 1])), float(fit[2]))
        scores[np.abs(apart) < _REACH / 2] = 0
    return None
