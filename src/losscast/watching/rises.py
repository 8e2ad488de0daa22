"""A loss that has gone up: a spike, a blow-up or a modest step. The thresholds are set by hand."""

import numpy as np

from losscast.runs.record import Run
from losscast.runs.states import UNTRAINED
from losscast.watching.curve import (
    EXCUSED,
    FAR,
    NEAR,
    Curve,
    Trouble,
    last_stretch,
    scatter_of,
)
from losscast.watching.trace import FEWEST_NANS

_PATIENCE = 0.03  # of the plan, for a spike that is falling
_LEAP, _FEWEST_SOUND = np.log(2), 8  # over its level, and the lines before that
_BRIEF = (10, 25)  # steps, around a fifth of the plan; a few bad batches are a spike in any plan


def _leap(curve: Curve, changes: list[float]) -> int | None:
    """The row at which a steady loss more than doubled, if it has not been back since."""
    logs = curve.logs
    level = np.maximum(logs[:-2], logs[1:-1])  # of the two lines before
    lowest_since = np.minimum.accumulate(logs[::-1])[::-1]
    rows = 2 + np.flatnonzero((logs[2:] > level + _LEAP) & (lowest_since[2:] > level + FAR))
    if not len(rows) or (row := int(rows[0])) < _FEWEST_SOUND or curve.follows_change(row, changes):
        return None
    was_easy = level[row - 2] < np.median(logs[row // 2 : row]) - _LEAP / 2
    return None if was_easy or 10 * scatter_of(logs[:row]) > _LEAP else row


def _raised(curve: Curve, changes: list[float]) -> Trouble | None:
    scatter = scatter_of(curve.logs)
    excess = curve.excess(scatter, changes)
    if leap := _leap(curve, changes):  # its swings since are no noise, and its level before is not forgotten
        scatter = min(scatter, scatter_of(curve.logs[:leap]))
        excess[leap:] = np.maximum(excess[leap:], curve.logs[leap:] - curve.logs[leap - 2 : leap].max())
    far = FAR if leap else max(FAR, 6 * scatter)
    if not excess[-1] > max(NEAR, 3 * scatter):
        return None
    near = max(NEAR / 2, 2 * scatter)
    if not (high := np.flatnonzero(excess[(start := last_stretch(excess > near)) :] >= far)).size:
        return None
    # A loss may lie a little above a lucky best for long, and that is no sign yet.
    onset = last_stretch(excess[: start + high[-1] + 1] > far / 2)
    usual = np.quantile(excess[onset // 2 : onset], 0.8, method="lower") if onset > 20 else 0.0
    start = min(last_stretch(np.append(excess[:onset] > max(near, usual), True)), onset)
    above, climb = excess[onset:], int(np.argmax(excess[start:] >= far))
    good = max(
        start - 1 - (3 * climb // 2 if climb > 2 and curve.wanders else 0), min(start - 1, 0)
    )  # a slow climb began under the noise
    if np.isinf(above[-1]):
        lost = last_stretch(np.isinf(excess))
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
    longer = 4 if now < above.max() / 3 else above.max() / now  # the further it has come down
    patient = falling and curve.share_since(onset) < longer * _PATIENCE
    brief = np.clip((curve.progress.step_at(curve.progress.length) or 0) / 5, *_BRIEF)
    counted = np.isfinite(curve.progress.steps[-1]) and not curve.progress.finished
    lasting = curve.stayed(onset) and not patient and not (counted and curve.steps_since(onset) < brief)
    if (lasting and now < far) or (above[-1] < far and curve.share_since(onset) > _PATIENCE):
        return None  # a step in the loss, which the curve's model judges
    return curve.trouble("blown-up", start, lasting, good, gap=float(np.expm1(above[-1])), falling=falling)


def blown_up(curve: Curve, changes: list[float]) -> Trouble | None:
    """A loss that swings wildly comes back to its old level now and then, and noise can hide a large rise."""
    found = curve.unless_luck(_raised(curve, changes))
    if (found and found.lasting) or not (curve.wanders and np.isfinite(curve.logs[-12:]).all()):
        return found
    scatter = scatter_of(curve.logs[: len(curve.logs) // 2])
    swings = np.median(np.abs(np.diff(curve.logs[-12:]))) >= 4 * scatter
    level = _raised(curve.coarse(), changes) if swings or 6 * scatter > FAR else None
    if level is None or level.kind != "blown-up" or not curve.unless_luck(level):
        return found
    is_far = level.gap > np.expm1(EXCUSED)  # less is a modest step
    return level if (level.lasting and (swings or is_far)) or (is_far and not found) else found


def risen(curve: Curve, held_out: list[Curve], changes: list[float]) -> Trouble | None:
    """A modest step in training loss. It lasts if an evaluation bears it out, or none comes for long."""
    coarse = curve.coarse()
    scatter, excess = max(scatter_of(coarse.logs, each) for each in (0.01, 0.04)), coarse.excess(0.0, changes)
    if not max(NEAR, 6 * scatter) < min(excess[-2:]) < EXCUSED:
        return None
    start = last_stretch(excess > max(NEAR / 3, 3 * scatter))
    since = [each for each in held_out if each.places[-1] > coarse.places[start + 1]]
    shown = [each.excess(0.0, changes)[-1] > NEAR / 2 for each in since]
    old = (shown and not any(shown)) or coarse.share_since(start) > 3 * _PATIENCE
    if start < 4 or (old and excess[-1] < 1.5 * FAR):
        return None
    steady = excess[-1] > 0.7 * excess[start:].max() and coarse.stayed(start)
    lasting = steady and (
        any(shown) or excess[-1] > 1.5 * FAR or (bool(held_out) and coarse.share_since(start) > _PATIENCE)
    )
    good = start - 1 - int(np.argmax(excess[start:] > NEAR))  # a slow climb began under the noise
    return curve.unless_luck(
        coarse.trouble("risen", start, lasting, max(good, 0), gap=float(np.expm1(excess[-1])))
    )


def reset(curve: Curve, run: Run) -> Trouble | None:
    """A job that resumed at an untrained model's loss did not load its weights."""
    logs = curve.logs
    for row in curve.rows_of_restarts(run):
        if 4 < row < len(logs) - 1:
            before, after = np.median(logs[row - 5 : row]), logs[row : row + 2].min()
            if max(np.log(UNTRAINED), before + np.log(1.8)) < after < np.inf and logs[-1] > before + NEAR:
                return curve.trouble("reset", row, True)
    return None
