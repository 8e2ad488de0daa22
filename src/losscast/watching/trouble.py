"""What the newest lines of each series show, with no model of the curve. The thresholds are set by hand."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from losscast.arrays import Array
from losscast.runs import columns
from losscast.runs.record import Run, Series
from losscast.watching.progress import Progress
from losscast.watching.trace import FEWEST_NANS, SETTLING

Kind = Literal[
    "no-number",
    "blown-up",
    "reset",
    "collapsed",
    "gradient",
    "never-learnt",
    "frozen",
    "no-rate",
    "rising",
    "risen",
]
NOT_LEARNING = ("never-learnt", "frozen", "no-rate")
BEHIND = (*NOT_LEARNING, "rising", "risen")  # the others are blow-ups
_FAR, _NEAR = np.log(1.1), 0.03  # in log loss over the best level so far
_EXCUSED = np.log(1.3)  # the largest step that a planned change explains
_STAYED, _STAYED_STEPS, _PATIENCE = (
    0.005,
    100,
    0.03,
)  # shares of the plan; the last is for a spike that is falling
_NOTHING, _MEMORISED, _UNTRAINED = 0.01, 0.25, 5.0  # losses
_WANDER, _WANDERS_OVER = 0.15, 0.1  # the most, in log loss, and over what share of the log
_GRADIENT, _WILD_GRADIENT = np.log(5), np.log(20)  # over its usual size: for three points, and for one
_SUDDEN = np.log(1.15)  # a fall from one stretch to the next
_FEWEST_FROZEN = 12  # points
_MOST_BLOCKS = 2000
# These add nothing to the loss that is trained, or move for reasons of their own.
_ASIDE = columns.word_set("balance balancing lb router moe mtp kl reg sop best min max downstream")


@dataclass(frozen=True)
class Trouble:
    series: str
    kind: Kind
    lasting: bool  # if not, it is a spike
    since: float  # the first bad place
    good: float | None  # the last place at which this series was surely good
    value: float  # its last
    gap: float = np.inf  # as a share of its level before
    falling: bool = False


def watched(run: Run) -> list[Series]:
    """Its losses. A perplexity repeats one of them."""
    found = [each for each in run.of_kind("loss") if not _ASIDE.intersection(columns.words(each.name))]
    return [each for each in found if not columns.is_perplexity(each.name)] or found


def _scatter(values: Array, apart: float = 0.01) -> float:
    """Points in a row share their noise, so those this share of the log apart are compared."""
    late = values[len(values) // 3 :: len(values) // 20_000 + 1]
    late, lag = late[np.isfinite(late)], max(int(len(late) * apart), 1)
    bends = late[2 * lag :] - 2 * late[lag:-lag] + late[: -2 * lag]
    return float(np.median(np.abs(bends)) / 0.6745 / 6**0.5) if len(bends) > 3 else 0.0


def _last_stretch(flags: Array) -> int:
    """Where the run of true values at the end begins."""
    return int(len(flags) - np.argmin(flags[::-1])) if not flags.all() else 0


@dataclass(frozen=True)
class _Curve:
    name: str
    places: Array
    logs: Array
    progress: Progress
    wanders: bool

    @classmethod
    def of(cls, series: Series, progress: Progress) -> "_Curve":
        known = np.isfinite(places := progress.along(series))
        return cls(
            series.name,
            places[known],
            np.log(np.maximum(series.values[known], 1e-30)),
            progress,
            series.split != "validation" and known.sum() > 50,
        )

    def coarse(self) -> "_Curve":
        """The median of each stretch, at its first place. A rise shows through any noise between batches."""
        width = max(len(self.logs) // 200, 5)
        first = len(self.logs) % width
        levels = np.median(self.logs[first:].reshape(-1, width), axis=1)
        return replace(self, places=self.places[first::width], logs=levels, wanders=False)

    def share_since(self, row: int) -> float:
        return float(self.places[-1] - self.places[row]) / self.progress.length

    def steps_since(self, row: int) -> int:
        first, last = (self.progress.step_at(self.places[each]) for each in (row, -1))
        return len(self.places) - row if first is None or last is None else last - first

    def stayed(self, row: int) -> bool:
        count, share = len(self.places) - row, self.share_since(row)
        long = self.steps_since(row) >= _STAYED_STEPS
        return (
            (count > 1 and share >= 4 * _STAYED) or (count > 2 and share >= _STAYED) or (count > 3 and long)
        )

    def trouble(self, kind: Kind, row: int, lasting: bool, good: int | None = None, **more: Any) -> Trouble:
        """`good` is a row, and negative if going back cannot help."""
        good = row - 1 if good is None else good
        place = float(self.places[good]) if good >= 0 else None
        return Trouble(
            self.name, kind, lasting, float(self.places[row]), place, float(np.exp(self.logs[-1])), **more
        )

    def excess(self, scatter: float, changes: list[float]) -> Array:
        """Over the best level before. A noisy log's level is that of a stretch, not of its luckiest step."""
        count = len(self.logs)
        width = max(
            count // _MOST_BLOCKS,
            min(max(int(500 * scatter), count // 200), count // 8) if scatter > 0.003 else 1,
            1,
        )
        levels = np.median(self.logs[: count - count % width].reshape(-1, width), axis=1)
        best = np.minimum.accumulate(levels)
        if self.wanders:  # with the order of its data, so an old best is slowly forgotten
            most = min(_WANDER, 12 * _scatter(self.logs, 0.06))
            slack = np.arange(len(levels)) * most / (_WANDERS_OVER * len(levels))
            best = np.minimum(np.minimum.accumulate(levels - slack) + slack, best + most)
        for change in changes:  # after one, the loss may settle at a higher level
            first = int(np.searchsorted(self.places[width - 1 :: width], change - self.progress.interval))
            if 0 < first < len(levels):
                settled = np.searchsorted(self.places[::width], change + SETTLING * self.progress.length)
                allowed = np.where(np.arange(first, len(levels)) <= settled, np.inf, levels[first:])
                best[first:] = np.minimum(np.minimum.accumulate(allowed), best[first - 1] + _EXCUSED - _FAR)
        earlier = np.append(self.logs[0], best)[np.minimum(np.arange(count) // width, len(best))]
        return np.asarray(self.logs - np.where(np.isfinite(earlier), earlier, 1e9))


def _raised(curve: _Curve, changes: list[float]) -> Trouble | None:
    scatter = _scatter(curve.logs)
    excess, far = curve.excess(scatter, changes), max(_FAR, 6 * scatter)
    if not excess[-1] > max(_NEAR, 3 * scatter):
        return None
    near = max(_NEAR / 2, 2 * scatter)
    if not (high := np.flatnonzero(excess[(start := _last_stretch(excess > near)) :] >= far)).size:
        return None
    # A loss may lie a little above a lucky best for long, and that is no sign yet.
    onset = _last_stretch(excess[: start + high[-1] + 1] > far / 2)
    usual = np.quantile(excess[onset // 2 : onset], 0.8, method="lower") if onset > 20 else 0.0
    start = min(_last_stretch(np.append(excess[:onset] > max(near, usual), True)), onset)
    above, climb = excess[onset:], int(np.argmax(excess[start:] >= far))
    good = max(
        start - 1 - (3 * climb // 2 if climb > 2 and curve.wanders else 0), min(start - 1, 0)
    )  # a slow climb began under the noise
    if np.isinf(above[-1]):
        lost = _last_stretch(np.isinf(excess))
        count = len(excess) - lost
        lasting = count >= FEWEST_NANS or (count > 1 and curve.steps_since(lost) >= 10) or curve.stayed(onset)
        return curve.trouble("no-number", start, lasting, good)
    above = above[np.isfinite(above)]
    # On its way down, it has gone on falling since the middle of its way from the peak.
    after = above[above.argmax() :]
    width = max(len(after) // 4, 1)
    middle, now = np.median(after[(len(after) - 1) // 2 :][:width]), np.median(after[-width:])
    high = np.quantile(above, 0.75, method="higher")  # a plateau's own peak is only noise
    falling = bool(
        min(middle, high) - now > max(0.1 * middle, 2 * scatter / width**0.5) and now < 0.85 * high
    )
    patient = falling and (curve.share_since(onset) < _PATIENCE or now < above.max() / 3)
    lasting = curve.stayed(onset) and not patient
    if (lasting and now < far) or (above[-1] < far and curve.share_since(onset) > _PATIENCE):
        return None  # a step in the loss, which the curve's model judges
    return curve.trouble("blown-up", start, lasting, good, gap=float(np.expm1(above[-1])), falling=falling)


def _blown_up(curve: _Curve, changes: list[float]) -> Trouble | None:
    """A loss that swings wildly comes back to its old level now and then."""
    found = _raised(curve, changes)
    if (found and found.lasting) or not (curve.wanders and np.isfinite(curve.logs[-12:]).all()):
        return found
    if np.median(np.abs(np.diff(curve.logs[-12:]))) < 4 * _scatter(curve.logs[: len(curve.logs) // 2]):
        return found
    swings = _raised(curve.coarse(), changes)
    return swings if swings and swings.lasting and swings.kind == "blown-up" else found


def _risen(curve: _Curve, held_out: list[_Curve], changes: list[float]) -> Trouble | None:
    """A modest step in training loss. It lasts if an evaluation bears it out, or none comes for long."""
    coarse = curve.coarse()
    scatter, excess = max(_scatter(coarse.logs, each) for each in (0.01, 0.04)), coarse.excess(0.0, changes)
    if not max(_NEAR, 6 * scatter) < min(excess[-2:]) < _EXCUSED:
        return None
    start = _last_stretch(excess > max(_NEAR / 3, 3 * scatter))
    since = [each for each in held_out if each.places[-1] > coarse.places[start + 1]]
    shown = [each.excess(0.0, changes)[-1] > _NEAR / 2 for each in since]
    if (shown and not any(shown)) or start < 4 or coarse.share_since(start) > 3 * _PATIENCE:
        return None
    steady = excess[-1] > 0.7 * excess[start:].max() and coarse.stayed(start)
    lasting = steady and (any(shown) or (bool(held_out) and coarse.share_since(start) > _PATIENCE))
    good = start - 1 - int(np.argmax(excess[start:] > _NEAR))  # a slow climb began under the noise
    return coarse.trouble("risen", start, lasting, max(good, 0), gap=float(np.expm1(excess[-1])))


def _reset(curve: _Curve, run: Run) -> Trouble | None:
    """A job that resumed at an untrained model's loss did not load its weights."""
    progress, logs = curve.progress, curve.logs
    for at in (each.resumed for each in run.restarts):
        at = at if np.isnan(run.step) else np.interp(at, progress.steps, progress.places)
        if 4 < (row := int(np.searchsorted(curve.places, at * (1 - 1e-9)))) < len(logs) - 1:
            before, after = np.median(logs[row - 5 : row]), logs[row : row + 2].min()
            if max(np.log(_UNTRAINED), before + np.log(1.8)) < after < np.inf and logs[-1] > before + _NEAR:
                return curve.trouble("reset", row, True)
    return None


def _collapsed(curve: _Curve) -> Trouble | None:
    """No model predicts fresh text that well: it is shown its answers, or the loss is not the text's."""
    loss = np.exp(curve.logs)
    from_scratch = loss[0] > _UNTRAINED
    start = _last_stretch(loss < (_MEMORISED if from_scratch else _NOTHING))
    if len(loss) - start < 2 or (start == 0 and curve.steps_since(0) == 0):
        return None
    usual = np.median(loss[max(start - 20, 0) : start]) if start else 0.0
    sudden = start > 3 and usual > 4 * loss[start]
    if not (sudden or from_scratch or start <= 3):
        return None  # fine-tuning may learn its examples by heart
    first = _last_stretch(loss < usual / 1.3) if sudden else start
    return curve.trouble("collapsed", first, True, first - 1 if sudden else -1)


def _plunged(curve: _Curve, changes: list[float]) -> Trouble | None:
    """Once it has settled, a loss falls by a third only if data comes again and again, or leaks."""
    count, width = len(curve.logs), max(len(curve.logs) // 50, 3)
    if count < 50 or changes or curve.logs[0] < np.log(_UNTRAINED):
        return None
    levels = np.median(curve.logs[count % width :].reshape(-1, width), axis=1)
    settled = levels[len(levels) // 2]
    if not (levels[-1] < settled - np.log(1.5) and levels[len(levels) // 4] - settled < np.log(1.2)):
        return None
    falls = -np.diff(levels, prepend=np.inf) > 0.03
    first = _last_stretch(falls[: np.argmax(levels < settled - np.log(1.3)) + 1])
    return curve.trouble("collapsed", count % width + max(first - 1, 1) * width, True)


def _dropped(curve: _Curve, changes: list[float]) -> Trouble | None:
    """A settled loss that falls at once, by far more than it did over as many points again before."""
    if any(each <= curve.places[-1] for each in changes):
        return None
    curve = curve.coarse() if curve.wanders else curve
    logs, rows = curve.logs, np.arange(max(len(curve.logs) // 4, 5), len(curve.logs) - 1)
    if not len(rows) or not np.isfinite(logs).all():
        return None
    best = np.minimum.accumulate(logs)
    falls = best[rows - 2] - np.maximum.accumulate(logs[::-1])[::-1][rows]
    sudden = falls > np.maximum(_SUDDEN, 5 * np.maximum(best[rows - 5] - best[rows - 2], 2 * _scatter(logs)))
    if not sudden.any():
        return None
    row = int(rows[sudden.argmax()])
    return curve.trouble("collapsed", row - int(logs[row - 1] < best[row - 2] - _SUDDEN / 3), True)


def _no_rate(curve: _Curve) -> Trouble | None:
    """A schedule that was set for fewer steps than the job takes."""
    start = _last_stretch(curve.logs < curve.logs.max() + np.log(1e-6))
    early = 0 < start < len(curve.logs) - 3 and curve.places[start] < 0.9 * curve.progress.planned
    return curve.trouble("no-rate", start, True, -1) if early and curve.stayed(start) else None


def _rising(curve: _Curve, changes: list[float]) -> Trouble | None:
    """A held-out loss that has gone up twice in a row, and by more than its noise."""
    scatter = _scatter(curve.logs)
    excess = curve.excess(scatter, changes)
    start = _last_stretch(excess > max(2 * scatter, 0.002))
    if (
        len(excess) - start < 2
        or not max(_NEAR, 8 * scatter) < excess[-1] < np.inf
        or excess[-1] < excess[start:].max() - scatter
    ):
        return None
    return curve.trouble("rising", start, True, gap=float(np.expm1(excess[-1])))


def _never_learnt(curve: _Curve) -> Trouble | None:
    logs = curve.logs[np.isfinite(curve.logs)]
    width, long = (
        max(len(logs) // 10, 1),
        curve.steps_since(0) >= _STAYED_STEPS / 2 or curve.share_since(0) >= 4 * _STAYED,
    )
    if len(logs) < 4 or not long or curve.places[0] > curve.places[-1] / 2:
        return None
    first, now = logs[:width].mean(), np.median(logs[-width:])
    return (
        curve.trouble("never-learnt", 0, True)
        if now > np.log(_UNTRAINED) and abs(first - now) < 0.005
        else None
    )


def _frozen(curve: _Curve) -> Trouble | None:
    """A training loss that repeats one value, where it used to scatter, or a gradient that is now zero."""
    start = _last_stretch(curve.logs == curve.logs[-1])
    count, earlier = len(curve.logs) - start, curve.logs[max(start - 200, 0) : start]
    if min(count, start) < _FEWEST_FROZEN or np.mean(earlier[1:] == earlier[:-1]) > 0.3:
        return None
    return curve.trouble("frozen", start, True) if np.isfinite(curve.logs[-1]) else None


def _gradient(curve: _Curve) -> Trouble | None:
    """Mixed precision skips a step now and then, and some trainers never print a norm that is a number."""
    if not np.isfinite(curve.logs).any():
        return None
    usual = curve.logs[np.isfinite(curve.logs)]
    level, scatter = np.median(usual), _scatter(curve.logs)
    start = _last_stretch(curve.logs > level + max(_GRADIENT, 6 * scatter))
    if start == len(curve.logs) or (len(curve.logs) - start < 3 and curve.logs[-1] < level + _WILD_GRADIENT):
        return None
    good = _last_stretch(np.append(curve.logs[:start] > level + max(0.2, 3 * scatter), True)) - 1
    good = max(good - 2 * (start - good - 1) // 3, min(good, 0))  # as for a loss
    lost = len(curve.logs) - _last_stretch(np.isinf(curve.logs))
    if lost:
        return curve.trouble("no-number", start, lost >= FEWEST_NANS and curve.steps_since(-lost) >= 20, good)
    stayed = curve.stayed(start) and len(curve.logs) - start >= 10
    return curve.trouble(
        "gradient",
        start,
        stayed and curve.logs[-1] > level + _GRADIENT + np.log(2),
        good,
        gap=float(np.expm1(curve.logs[-1] - level)),
    )


def _rewarmed(rates: _Curve, since: float) -> bool:
    return bool(rates.logs[-1] > np.interp(0.9 * since, rates.places, rates.logs) + np.log(1.1))


def troubles_of(run: Run, progress: Progress, changes: list[float]) -> list[Trouble]:
    """The lasting ones first, and of those the earliest."""
    curves = [curve for each in watched(run) if len((curve := _Curve.of(each, progress)).logs)]
    norms = [curve for each in run.of_kind("grad_norm") if len((curve := _Curve.of(each, progress)).logs)]
    from_scratch = any(each.logs[0] > np.log(_UNTRAINED) for each in curves)
    found = {
        each.name: trouble
        for each in curves
        if (
            trouble := _collapsed(each)
            or _reset(each, run)
            or _blown_up(each, changes)
            or _plunged(each, changes)
            or (_dropped(each, changes) if from_scratch else None)
            or _never_learnt(each)
            or (_frozen(each) if each.wanders else None)
        )
    }
    for curve in (each for each in curves if each.name in found and not found[each.name].lasting):
        # One high evaluation is old news if training was as high then, and has come down since.
        for other in (
            each for each in curves if each.name not in found and (each.places > curve.places[-1]).sum() > 2
        ):
            then = np.abs(other.places - curve.places[-1]) <= 2 * progress.interval
            if (other.excess(_scatter(other.logs), changes)[then] > _FAR).any():
                found.pop(curve.name, None)
    held_out = [each for each in curves if columns.split_of(each.name) == "validation"]
    rates = [curve for each in run.of_kind("lr") if len((curve := _Curve.of(each, progress)).logs)]
    risen = (_risen(each, held_out, changes) for each in curves if each.wanders and each.name not in found)
    troubles = [
        *found.values(),
        *filter(None, (_rising(each, changes) for each in held_out if each.name not in found)),
        *(each for each in risen if each and not any(_rewarmed(rate, each.since) for rate in rates)),
        *filter(None, map(_no_rate, rates)),
        *filter(None, map(_gradient, norms)),
        *filter(None, (_frozen(each) for each in norms if each.logs[-1] < np.log(1e-9))),
    ]
    return sorted(troubles, key=lambda each: (not each.lasting, each.kind in BEHIND, each.since, each.series))


def last_good(troubles: list[Trouble]) -> float | None:
    """The earliest of their last good places, but for a sparse series whose gap another one narrows."""
    narrowed = (
        each
        for each in troubles
        if not any(
            each.good and other.good and each.good < other.good < other.since <= each.since
            for other in troubles
        )
    )
    places = [each.good for each in narrowed if each.good is not None or each.kind == "collapsed"]
    return None if None in places else min(filter(None, places), default=None)
