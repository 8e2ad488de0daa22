"""Paired differences between two recipes' runs, and the seed noise that they are judged against."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from losscast.arrays import Array, softmax
from losscast.comparing.recipes import Recipe
from losscast.forecasting.hypotheses import student
from losscast.forecasting.space import Points
from losscast.priors import GapPrior

_ALIKE = 0.2  # in log size plus log tokens: nearer runs are a pair, and the curve makes up the rest
_MOST_PAIRS = 40  # the largest, to bound the time
DIVERGED = np.log(1.25)  # a gap that opens this much wider than the change's others is a blow-up
_HOPELESS = np.log(2)  # and so is this one, whatever the others
_ROUNDING = 2e-5  # repeats that agree exactly were rounded, or are copies


@dataclass(frozen=True)
class SeedNoise:
    """Standard deviations of log loss between seeds, with their chances."""

    values: Array
    chances: Array
    repeats: int  # degrees of freedom behind them

    @classmethod
    def of(cls, recipes: Sequence[Recipe], prior: GapPrior) -> "SeedNoise":
        """The prior, updated by the repeats of every recipe."""
        repeats = sum(int(np.sum(each.seeds - 1)) for each in recipes)
        squares = sum(each.seed_squares for each in recipes) + repeats * _ROUNDING**2
        scores = np.arange(-4, 4.1, 0.02)
        values = prior.seed_noise * np.exp(prior.seed_noise_sd * scores)
        chances = softmax(student(scores) - repeats * np.log(values) - squares / 2 / values**2)
        # A few slices stand for it. The last are thin, since the upper tail is what luck is judged by.
        edges = np.array([0, 0.25, 0.55, 0.8, 0.93, 0.98, 0.997, 1])
        return cls(
            np.interp((edges[1:] + edges[:-1]) / 2, np.cumsum(chances), values), np.diff(edges), repeats
        )

    @property
    def typical(self) -> float:
        return float(np.exp(self.chances @ np.log(self.values)))


@dataclass(frozen=True)
class Pairs:
    """By rising compute. A gap is the baseline's log loss less the change's."""

    points: Points
    gaps: Array
    luck: Array  # each gap's variance, in units of one seed's
    unmatched: Array  # the covariance of the curve, where it stands in for a run
    rows: Array  # (pair, 2): the baseline's run and the change's, or -1
    blown: Points  # where the change diverged
    baseline_blown: Points

    def __len__(self) -> int:
        return len(self.gaps)

    @property
    def matched(self) -> Array:
        return np.asarray((self.rows >= 0).all(axis=1))


def pair_up(base: Recipe, change: Recipe, ladder: Recipe) -> Pairs:
    """`ladder` is the one of the two whose curve matches unequal runs."""
    other, sign = (change, 1) if ladder is base else (base, -1)
    ours, theirs = other.points, ladder.points
    apart = sum(
        np.abs(mine[:, None] - its) for mine, its in zip(ours.columns[:2], theirs.columns[:2], strict=True)
    )
    twin = np.argmin(apart, axis=1)
    near = np.min(apart, axis=1) < _ALIKE
    gaps, unmatched = theirs.log_compute[twin] * 0, np.zeros((len(ours), len(ours)))
    if np.min(apart, axis=1).max() > 0:
        places = ladder.at_equal_compute(ours)
        level = ladder.curve(Points.join(places, theirs[twin]))
        gaps = level[: len(ours)] - np.where(near, level[len(ours) :], ladder.log_loss[twin])
        if not near.all():
            unmatched[np.ix_(~near, ~near)] = ladder.covariance(places[~near])
    gaps = sign * (gaps + ladder.log_loss[twin] - other.log_loss)
    luck = 1 / other.seeds + np.where(near, 1 / ladder.seeds[twin], 0)
    rows = np.column_stack([np.where(near, twin, -1), np.arange(len(ours))])[:, ::sign]

    # A blow-up shows against the change's own usual gap, which a different evaluation would shift too.
    usual = gaps[np.abs(gaps).argmin()]
    wild = np.abs(gaps - usual) > DIVERGED + 3 * np.sqrt(np.diag(unmatched))
    blown = (wild & (gaps < 0)) | ((len(gaps) == 1) & (gaps < -_HOPELESS))
    order = np.lexsort((ours.log_params, ours.log_compute))
    kept = order[~(wild | blown)[order]][-_MOST_PAIRS:]
    return Pairs(
        ours[kept],
        gaps[kept],
        luck[kept],
        unmatched[np.ix_(kept, kept)],
        rows[kept],
        Points.join(ours[blown], change.diverged),
        Points.join(ours[wild & ~blown], base.diverged),
    )
