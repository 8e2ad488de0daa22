"""A loss that has fallen further than learning can. The thresholds are set by hand."""

import numpy as np

from losscast.arrays import Array
from losscast.runs.states import MEMORISED, UNTRAINED
from losscast.watching.curve import FAR, Curve, Trouble, last_stretch, scatter_of
from losscast.watching.onset import ramp_start

_NOTHING = 0.01  # a loss
_SUDDEN, _THIRD = np.log(1.15), np.log(1.5)
_PAST_AN_EPOCH, _BY_HEART = np.log(4), 0.4  # a fall, and a loss under which a fine-tune may fall so far
_PLUNGE, _LATE = 50, 1000  # steps
_RAW_TEXT, _LATE_RAW_TEXT = 3.0, 1.8  # the least first loss, before those steps and after
_FEWEST, _STEEP = 12, 4  # points
_AS_FAR, _COOLING = 0.005, 0.8  # in log loss; of the plan
_BACK = 1.5  # its slope is taken from this many times fewer tokens
_SLACK = 1.5  # times that slope


def fallen(curve: Curve, changes: list[float], *, from_scratch: bool) -> Trouble | None:
    """A fine-tune must fall further than an epoch takes it. A log may also begin in the middle of a run."""
    if from_scratch:
        found = _sinking(curve, changes, MEMORISED)
        return found if found and found.lasting else _dropped(curve, changes, _SUDDEN) or found
    late = (curve.progress.step_at(curve.places[0]) or 0) > _LATE
    if not curve.logs[0] > np.log(_LATE_RAW_TEXT if late else _RAW_TEXT):
        return _dropped(curve, changes, _PAST_AN_EPOCH, _BY_HEART)
    return _sinking(curve, changes, _LATE_RAW_TEXT)


def collapsed(curve: Curve) -> Trouble | None:
    """No model predicts fresh text that well: it is shown its answers, or the loss is not the text's."""
    loss = np.exp(curve.logs)
    from_scratch = loss[0] > UNTRAINED
    start = last_stretch(loss < (MEMORISED if from_scratch else _NOTHING))
    if len(loss) - start < 2 or (start == 0 and curve.steps_since(0) == 0):
        return None
    usual = np.median(loss[max(start - 20, 0) : start]) if start else 0.0
    sudden = start > 3 and usual > 4 * loss[start]
    if not (sudden or from_scratch or start <= 3):
        return None  # fine-tuning may learn its examples by heart
    first = last_stretch(loss < usual / 1.3) if sudden else start
    return curve.trouble("collapsed", first, True, first - 1 if sudden else -1)


def _dropped(curve: Curve, changes: list[float], least: float, lowest: float = 0.0) -> Trouble | None:
    """A settled loss that falls at once, by far more than it did over as many points again before."""
    curve = curve.coarse() if curve.wanders else curve
    logs, rows = curve.logs, np.arange(max(len(curve.logs) // 4, 5), len(curve.logs) - 1)
    if not len(rows) or not np.isfinite(logs).all():
        return None
    best = np.minimum.accumulate(logs)
    falls = best[rows - 2] - np.maximum.accumulate(logs[::-1])[::-1][rows]
    usual = np.maximum(best[rows - 5] - best[rows - 2], 2 * scatter_of(logs))
    sudden = (falls > np.maximum(least, 5 * usual)) & (np.exp(best[rows - 2]) > lowest)
    if not sudden.any():
        return None
    if curve.follows_change(row := int(rows[sudden.argmax()]), changes):
        return None
    return curve.trouble("collapsed", row - int(logs[row - 1] < best[row - 2] - _SUDDEN / 3), True)


def _sinking(curve: Curve, changes: list[float], lowest: float) -> Trouble | None:
    """Past its first plunge, a loss falls ever more slowly in log tokens, but for a cooldown.

    A fall from under the `lowest` loss does not count.
    """
    sound = (curve.places > 0) & np.isfinite(curve.logs)
    places, logs = curve.places[sound], curve.logs[sound]
    if len(logs) < _FEWEST or not sound[-1]:
        return None
    width = max(len(logs) // 200, 3 if curve.wanders else 1)
    levels, at = (np.median(each[len(each) % width :].reshape(-1, width), axis=1) for each in (logs, places))
    level, span = np.minimum.accumulate(levels), np.log(at)  # a spike that comes down is no fall
    slope = (np.interp(span - np.log(_BACK), span, level) - level) / np.log(_BACK)
    beyond = level - levels[-1] - _SLACK * slope * (span[-1] - span)
    beyond[
        (at < _BACK * at[0]) | (at < at[-1] / 3) | (level > np.log(UNTRAINED)) | (level < np.log(lowest))
    ] = 0
    start = int(np.flatnonzero(beyond >= beyond.max() - _AS_FAR)[-1])
    progress, brief = curve.progress, at[start] > 0.9 * at[-1]
    scatter = scatter_of(levels[: start + 1], 0.04)
    lasting = bool(beyond[start] > _THIRD and (curve.wanders or levels[-2] < level[start] - _SUDDEN))
    if beyond[start] < max(FAR if brief else _SUDDEN, 6 * scatter):
        return None
    if (progress.step_at(at[start]) or np.inf) < _PLUNGE and levels[-1] > np.log(lowest):
        return None
    # A loss may speed up as the first circuits form, and as its rate comes down.
    early = at[start] < progress.length / 4 and (progress.step_at(at[start]) or 0) < 2 * _LATE
    cooling = at[-1] > _COOLING * progress.length and at[start] < 0.97 * at[-1]
    if not lasting and (early or cooling or progress.finished or not curve.wanders):
        return None
    began = _start_of_fall(places, logs, at[start], level[start], beyond[start])
    good = max(int(np.searchsorted(curve.places, began, "right")) - 1, 0)
    if any(curve.follows_change(good + 1, changes) or began < each < at[-1] for each in changes):
        return None
    return curve.trouble("collapsed", good + 1, lasting, gap=float(np.expm1(levels[-1] - level[start])))


def _start_of_fall(places: Array, logs: Array, place: float, level: float, fall: float) -> float:
    """The last good place, of a loss that has fallen this far from its `level` at about this `place`."""
    seen = min(last_stretch(logs < level - min(fall / 2, _SUDDEN)), len(logs) - 1)
    noise = scatter_of(logs[:seen])
    steep = min(last_stretch(logs[: seen + 1] < level - 3 * noise), seen)
    if seen - steep < _STEEP and logs[steep - 1] - logs[steep] > 6 * noise:
        return float(places[steep - 1])
    rows = slice(int(np.searchsorted(places, place / 2)), seen + 1)
    began = ramp_start(places[rows], np.exp(logs[rows]), places[seen]) or place
    return float(min(began - (places[seen] - began) / 4, place))  # it began under the noise
