"""Two recipes' task scores, each through its own curve from loss to accuracy."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from losscast.arrays import Array
from losscast.comparing.multiplier import UNDECIDED, Verdict
from losscast.forecasting.accuracy import tasks_of
from losscast.forecasting.mixture import tails
from losscast.forecasting.study import Study


@dataclass(frozen=True)
class ScoreGap:
    """A recipe's accuracy less the baseline's. It is NaN while either is at chance."""

    column: str
    gap: float
    low: float
    high: float
    verdict: Verdict


def score_gaps(
    base: Study,
    other: Study,
    log_losses: tuple[Array, Array],
    wanted: str | Sequence[str] | None,
    level: float,
) -> tuple[ScoreGap, ...]:
    found, (first, second) = [], np.exp(log_losses)[..., None]
    by_name = {task.check.column: task for task in tasks_of(other, wanted)}
    for ours in tasks_of(base, wanted):
        theirs = by_name.get(ours.check.column)
        gap = low = high = np.nan
        if ours.curves and theirs and theirs.curves:
            gap, low, high = np.quantile(
                theirs.curves.draws(second, 2) - ours.curves.draws(first), tails(level)
            )
        found.append(
            ScoreGap(
                ours.check.column, gap, low, high, "better" if low > 0 else "worse" if high < 0 else UNDECIDED
            )
        )
    return tuple(found)
