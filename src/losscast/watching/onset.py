"""The last good place of a job in trouble. A slow blow-up begins long before any series is far up."""

from dataclasses import replace

import numpy as np

from losscast.arrays import Array
from losscast.runs.record import Run, Series
from losscast.watching.curve import FAR, NEAR, Curve, Trouble, last_stretch, scatter_of
from losscast.watching.progress import Progress

_DENSE, _BESIDE = 100, 15  # points: in all, and on each side of a restart


def last_good(troubles: list[Trouble], run: Run, progress: Progress) -> float | None:
    """The earliest of their last good places, but for a sparse series whose gap another one narrows."""
    narrowed = [
        each
        for each in troubles
        if not any(
            each.sudden and each.good and other.good and each.good < other.good < other.since <= each.since
            for other in troubles
        )
    ]
    places = [each.good for each in narrowed if each.good is not None or each.kind == "collapsed"]
    if None in places or not any(places):
        return None
    places.append(before_the_norm_grew(troubles, run, progress))
    places += [
        _before_it_climbed(run.series[each.series], progress, each.since)
        for each in narrowed
        if each.kind in ("blown-up", "rising", "risen", "no-number")
        and run.series[each.series].kind == "loss"
    ]
    return min(filter(None, places))


def rise_at_a_restart(
    loss: Series, run: Run, progress: Progress, good: float, since: float
) -> tuple[float, float] | None:
    """The places on each side of a restart at which the loss stepped up, if a trouble is dated near it."""
    curve = Curve.of(loss, progress)
    scatter = scatter_of(curve.logs)
    for row in curve.rows_of_restarts(run):
        width = min(_BESIDE, row // 3, len(curve.logs) - row)
        if width < 3 or not (good < curve.places[row + width - 1] and curve.places[row - width] <= since):
            continue
        earlier, before, after = np.median(curve.logs[row - 2 * width : row + width].reshape(3, -1), axis=1)
        noise, trend = 4 * scatter / width**0.5, before - earlier
        if after - before - min(trend, 0) > max(NEAR / 2, noise) and trend < noise:
            return float(curve.places[row - 1]), float(curve.places[row])
    return None


def _levels(series: Series, progress: Progress) -> Curve:
    curve = Curve.of(series, progress)
    sound = np.isfinite(curve.logs) & (curve.places > 0)
    curve = replace(curve, places=curve.places[sound], logs=curve.logs[sound])
    return curve.coarse() if sound.sum() >= _DENSE else curve


def before_the_norm_grew(troubles: list[Trouble], run: Run, progress: Progress) -> float | None:
    """None if it only jumped, or rose with the troubles, which date that better."""
    norms = run.of_kind("grad_norm")
    if not norms or len((curve := _levels(norms[0], progress)).logs) < _DENSE / 5:
        return None
    logs, level = curve.logs, np.median(curve.logs)
    least = max(0.1, 3 * scatter_of(logs, 0.04))
    start = last_stretch(logs > level + least)
    if len(logs) - start < 3 or logs[-1] < level + np.log(2):
        return None
    climb = int(np.argmax(logs[start:] > level + 2 * least))  # it began under the noise
    ahead = all(curve.places[start + 1] < each.since for each in troubles)
    if climb or (ahead and logs[start] < (level + logs[-1]) / 2):
        return float(curve.places[max(start - 1 - max(climb, 1), 0)])
    return None


def _before_it_climbed(loss: Series, progress: Progress, since: float) -> float | None:
    curve = _levels(loss, progress)
    excess = curve.excess(0.0, []) if len(curve.logs) else curve.logs
    first = int(np.searchsorted(curve.places, since))
    # Line by line a climb shows late, since noise hides it and an old best is slowly forgotten.
    least = max(NEAR, 4 * scatter_of(curve.logs[:first]))
    if (shown := last_stretch(np.append(excess[:first] > least, True))) < first:
        first, since = shown, float(curve.places[shown])
    last = first + np.argmax(np.append(excess[first:] > 2 * FAR, True))
    if (
        last - first < 2
        or np.diff(excess[max(first - 1, 0) : last + 1]).max() > excess[first : last + 1].max() / 2
    ):
        return None  # it jumped
    rows = np.arange(np.searchsorted(curve.places, since / 3), min(int(last) + 1, len(excess)))
    found = ramp_start(curve.places[rows], np.exp(curve.logs[rows]), since)
    return found if found and found > since - 5 * (curve.places[rows[-1]] - since) else None


def ramp_start(places: Array, values: Array, since: float) -> float | None:
    """The earliest start of a ramp that fits about as well as any, on top of the curve's own fall."""
    if not len(starts := places[5:-1][places[5:-1] <= since]):
        return None
    basis = np.linalg.qr(np.vander(np.log(places), 3))[0]
    ramps = np.maximum(places / starts[:, None] - 1, 0)[:, None] ** np.array([1, 1.5, 2, 3])[:, None]
    ramps, values = (each - each @ basis @ basis.T for each in (ramps, values))
    left = (values @ values - (ramps @ values) ** 2 / (ramps**2).sum(axis=2)).min(axis=1)
    return float(starts[np.argmax(left <= left.min() * (1 + 4 / len(places)))])
