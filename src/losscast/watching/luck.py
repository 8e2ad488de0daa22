"""Whether a rise in a loss of batches is more than their luck. The thresholds are set by hand.

Small batches scatter widely and unevenly: one of easy examples may have a hundredth of the usual loss. So
this works on the losses and not on their logarithms, and no single line is a level.
"""

import numpy as np

from losscast.arrays import Array
from losscast.runs.states import UNTRAINED

_WIDTHS = 3 * 2 ** np.arange(12)  # lines that may show a level
_NEARBY = 100  # lines on each side that show the noise
_USUAL, _ALIKE = 0.06, 0.01  # the noise of a log that has not shown its own, under and over an untrained loss
_WIDE = 0.1  # a noise, as a share of the loss
_WORTH = 3  # the lines that the usual noise counts for
_SURE, _FEW = 5.0, 5  # standard errors, and the earlier lines at which it takes twice as many
_SETTLED, _LESS = 9, 0.5  # lines since the rise, after which a smooth log needs only this share of that


def _noise(before: Array, after: Array, usual: float) -> float:
    """From the moves against its trend, which is down before the rise and may be either since."""
    since = np.diff(after[-_NEARBY:])
    moves = np.append(np.diff(before[-_NEARBY:]), -since if since.sum() > 0 else since).clip(min=0)
    moves = moves[moves < 2 * np.quantile(before[-_NEARBY:], 0.75)]  # a taller one was a spike
    return float(
        np.sqrt((moves @ moves + _WORTH * (usual * np.median(before[-3:])) ** 2) / (len(moves) + _WORTH))
    )


def is_luck(logs: Array, onset: int) -> bool:
    """`onset` is the row of the first high loss."""
    sides = (each[-_WIDTHS[-1] :] for each in (logs[:onset], logs[onset:]))
    before, after = (np.exp(each[np.isfinite(each)]) for each in sides)
    if not (len(before) and len(after) and np.isfinite(logs[-1])):
        return False
    lows, highs = [before[-each:] for each in _WIDTHS], [after[-each:] for each in (1, *_WIDTHS)]
    if len(after) >= _WIDTHS[0]:  # a blow-up that has partly come down is still no luck
        highs += [after[:each] for each in _WIDTHS]
    if after[-1] > UNTRAINED:  # there batches are alike, and one line shows how far a run had come
        lows, least = [before[-1:], *lows], _SURE * _noise(before, after, _ALIKE)
    else:
        noise = _noise(before, after, _USUAL)
        least = _SURE * noise * (1 + _FEW / len(before))
        if noise > _WIDE * np.median(before[-_NEARBY:]):  # a few easy batches in a row are no level
            lows = lows[3:]
        elif len(after) >= _SETTLED:
            least *= _LESS
    levels = [each.max() if len(each) <= _WIDTHS[0] else max(np.median(each), each.mean()) for each in lows]
    rises = np.subtract.outer([np.median(each) for each in highs], levels)
    errors = np.sqrt(np.add.outer(*([1 / len(each) for each in side] for side in (highs, lows))))
    return bool((rises < least * errors).all())
