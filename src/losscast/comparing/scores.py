"""Two recipes' task scores, paired by name."""

from collections.abc import Sequence

import numpy as np

from losscast.comparing.pairs import Pairs
from losscast.comparing.recipes import Recipe
from losscast.comparing.result import ScoreGap, verdict_of
from losscast.forecasting.mixture import tails
from losscast.forecasting.scores import scores_of
from losscast.lazy import special

_TOP_PAIRS = 3  # nearest to the target, and enough to average some noise away


def score_gaps(
    base: Recipe, change: Recipe, pairs: Pairs, wanted: str | Sequence[str] | None, level: float
) -> tuple[ScoreGap, ...]:
    """As measured on the largest pairs. Their scatter counts beside the published noise of a score."""
    ours, theirs = (scores_of(each.runs, wanted)[0] for each in (base, change))
    first, second = pairs.rows[pairs.matched].T
    found = []
    for name in (name for name in ours if name in theirs):
        gaps = change.mean(theirs[name])[second] - base.mean(ours[name])[first]
        gaps, ends = gaps[np.isfinite(gaps)], np.full(3, np.nan)
        if len(gaps):
            variance = (2 * base.priors.task.noise**2 + np.sum(np.diff(gaps) ** 2) / 2) / len(gaps)
            top = gaps[-_TOP_PAIRS:]
            ends = top.mean() + special.ndtri(np.array(tails(level))) * np.sqrt(variance / len(top))
        gap, low, high = ends.tolist()
        found.append(ScoreGap(name, gap, low, high, verdict_of(low, high)))
    return tuple(found)
