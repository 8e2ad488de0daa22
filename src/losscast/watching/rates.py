"""A logged learning rate that no schedule would give. The thresholds are set by hand."""

import numpy as np

from losscast.runs.record import Run
from losscast.runs.rounding import is_too_coarse, rounding_of
from losscast.watching.curve import STAYED, Curve, Trouble, last_stretch

_RATE_FALLS = np.log(25)  # at once
_FEWEST_LEVEL = 12  # points since the warm-up
_VAST = 10  # times its peak: a leap that takes fewer of those to show


def _no_rate(curve: Curve) -> Trouble | None:
    """A schedule that was set for fewer steps than the job takes."""
    start = last_stretch(curve.logs < curve.logs.max() + np.log(1e-6))
    early = 0 < start < len(curve.logs) - 3 and curve.places[start] < 0.9 * curve.progress.planned
    return curve.trouble("no-rate", start, True, -1) if early and curve.stayed(start) else None


def _rate_floored(rates: Curve) -> Trouble | None:
    """The same, for a schedule that ends above zero."""
    row = last_stretch(np.isclose(rates.logs, rates.logs[-1], rtol=0, atol=1e-3))
    if not 0 < row < len(rates.logs) - 3 or not rates.places[row] < rates.progress.planned / 2:
        return None
    fall = rates.logs[:row].max() - rates.logs[-1]
    if fall < np.log(5) or -np.diff(rates.logs).min() > fall / 2 or rates.share_since(row) < 4 * STAYED:
        return None
    return rates.trouble("rate-floored", row, True, -1)


def _rate_dropped(rates: Curve, changes: list[float]) -> Trouble | None:
    """Schedules that go by steps lower the rate tenfold at most, and seldom early."""
    row = last_stretch(rates.logs < rates.logs.max() - _RATE_FALLS)
    if not 0 < row < len(rates.logs) - 3 or rates.logs[row - 1] - rates.logs[row:].max() < _RATE_FALLS:
        return None
    if not rates.places[row] < 0.8 * rates.progress.planned or rates.follows_change(row, changes):
        return None
    return rates.trouble("rate-dropped", row, True) if rates.stayed(row) else None


def _rate_reset(rates: Curve, run: Run, changes: list[float]) -> Trouble | None:
    """A scheduler that lost its state warms up again, to a rate that the run had left behind."""
    for row in (row for row in rates.rows_of_restarts(run) if 0 < row < len(rates.logs)):
        if rates.follows_change(row, changes):
            continue
        before = rates.logs[row - 1]
        decayed = before < rates.logs[:row].max() - 0.1
        anew = rates.logs[row] < before - np.log(2) or rates.logs[row] > rates.logs[:row].max() - 0.1
        if (
            decayed
            and anew
            and rates.logs[row:].max() > before + np.log(1.3)
            and rates.logs[-1] > before + 0.1
        ):
            return rates.trouble("rate-reset", row, True)
    return None


def _rate_jumped(rates: Curve, changes: list[float]) -> Trouble | None:
    """Once a warm-up is over, no schedule leaps to twice its peak."""
    peaks, level = np.maximum.accumulate(rates.logs), np.diff(rates.logs) <= 0
    leaps = rates.logs[1:] > peaks[:-1] + np.log(1.9)
    is_vast = rates.logs[1:] > peaks[:-1] + np.log(_VAST)
    leaps &= np.cumsum(level) >= np.where(is_vast, _FEWEST_LEVEL / 4, _FEWEST_LEVEL)
    # One that is logged as zero has yet to begin, and a rounded one doubles in its second stair.
    leaps &= rates.logs[:-1] > np.log(max(1e-9, 1.5 * rounding_of(np.exp(rates.logs))))
    if not leaps.any() or rates.follows_change(row := int(leaps.argmax()) + 1, changes):
        return None
    settled = rates.logs[row - 1] <= rates.logs[row // 2]
    stays = settled and rates.logs[-1] > peaks[row - 1] and rates.stayed(row)
    gap = float(np.expm1(rates.logs[row] - rates.logs[row - 1]))
    return rates.trouble("rate-jumped", row, True, gap=gap) if stays else None


def rewarmed(rates: Curve, since: float) -> bool:
    return bool(rates.logs[-1] > np.interp(0.9 * since, rates.places, rates.logs) + np.log(1.1))


def rate_troubles(rates: Curve, run: Run, changes: list[float]) -> list[Trouble]:
    if is_too_coarse(np.exp(rates.logs).round(20)):
        return []
    fallen = _no_rate(rates) or _rate_floored(rates) or _rate_dropped(rates, changes)
    return list(filter(None, (fallen or _rate_reset(rates, run, changes), _rate_jumped(rates, changes))))
