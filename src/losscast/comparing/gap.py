"""The gap between two recipes as a function of scale: a mixture of Gaussian processes on paired differences.

A gap fades by a share for each decade of compute, and departs from that by a trend, a random walk and
scatter at each size. The mixture is over that share, the size of the departures, and the seed noise.
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from losscast.arrays import Array, softmax
from losscast.comparing.luck import SeedNoise
from losscast.comparing.pairs import Pairs
from losscast.forecasting.mixture import Mixture
from losscast.forecasting.space import DECADE, Points
from losscast.forecasting.study import Study
from losscast.priors import GapPrior

_ANY_GAP = 0.3  # the prior's spread, wide enough that a measured gap is not shrunk
_FADES, _FADE_CHANCES = np.arange(-2.0, 3), np.array([1, 4, 6, 4, 1]) / 16  # in standard deviations
# Several sizes can show that a gap is smoother than usual, or moves steadily: times its walk and scatter,
# times its trend, and their chances.
_ROUGHNESS, _STEEPNESS = np.array([1, 0.3, 0.08, 0.2]), np.array([0, 0, 0, 8])
_ROUGHNESS_CHANCES = np.array([0.85, 0.1, 0.05, 0.05])
# By hand. Runs at several ratios can show how their own gap moves with tokens per parameter.
_RATIO_FADES, _RATIO_FADE_CHANCES = np.array([0, 0.33, -0.33, 0.66]), np.array([0.45, 0.3, 0.15, 0.1])
# By hand. Small gaps sometimes double or treble: their size, and the e-folds for each decade.
_SMALL, _GROWTH = 0.007, 0.6
_FURTHEST_GROWTH = 1.1  # e-folds; no published gap grew by more


@dataclass(frozen=True)
class Gap:
    """Arrays have a row for each component."""

    pairs: Pairs
    prior: GapPrior
    fade: Array
    ratio_fade: Array
    departure: Array
    rough: Array  # the same, for the walk and the scatter
    steep: Array  # and for a further trend up to the largest pair; carried on, it forecasts worse
    weights: Array
    inverse: Array  # of the pairs' covariance

    @classmethod
    def of(cls, pairs: Pairs, luck: Array, noise: SeedNoise, prior: GapPrior) -> "Gap":
        usual = float(np.median(np.abs(pairs.gaps)))
        kinds = (
            np.append(_FADE_CHANCES, prior.growth_odds / (1 + (usual / _SMALL) ** 2)),
            np.array([prior.tail_odds, 1, prior.tail_odds]),
            noise.chances,
            _ROUGHNESS_CHANCES[: 4 if len(pairs) > 2 else 1],
            _RATIO_FADE_CHANCES[: 4 if len(pairs) > 3 and np.ptp(pairs.points.ratio) > DECADE / 2 else 1],
        )
        fade, times, sigma, smooth, ratio = (index.ravel() for index in np.indices(list(map(len, kinds))))
        size = prior.least + usual
        departure = size * prior.tail ** (times - 1.0)
        blank = cls(
            pairs,
            prior,
            np.append(prior.fade + prior.fade_sd * _FADES, -_GROWTH)[fade],
            prior.ratio_fade + _RATIO_FADES[ratio],
            departure,
            departure * _ROUGHNESS[smooth],
            departure * _STEEPNESS[smooth],
            fade,
            fade,
        )
        own = (prior.scatter * blank.rough[:, None, None]) ** 2 * np.eye(len(pairs))
        seeds = noise.values[sigma, None, None] ** 2 * np.diag(luck) + pairs.known
        covariance = blank._between(pairs.points, pairs.points) + own + seeds
        inverse = np.linalg.inv(covariance)
        log_evidence = -(inverse @ pairs.gaps @ pairs.gaps + np.linalg.slogdet(covariance)[1]) / 2
        chances = reduce(np.multiply.outer, kinds).ravel()
        weights = softmax(log_evidence + np.log(chances + 1e-300))
        kept = weights > 1e-6
        return cls(
            pairs,
            prior,
            blank.fade[kept],
            blank.ratio_fade[kept],
            departure[kept],
            blank.rough[kept],
            blank.steep[kept],
            weights[kept] / weights[kept].sum(),
            inverse[kept],
        )

    def _decades(self, points: Points) -> tuple[Array, Array]:
        """Of compute and of tokens per parameter, from the largest pair."""
        top = self.pairs.points[[-1]]
        return (points.log_compute - top.log_compute) / DECADE, (points.ratio - top.ratio) / DECADE

    def _left(self, compute: Array, ratio: Array) -> Array:
        """The share (component, point) of the largest pair's gap that fading leaves."""
        # That a gap will grow does not show in the sizes so far.
        so_far = np.where(self.fade == -_GROWTH, self.prior.fade, self.fade)
        lost = (
            np.where(compute > 0, self.fade[:, None], so_far[:, None]) * compute
            + self.ratio_fade[:, None] * ratio
        )
        return np.asarray(np.exp(np.where(compute > 0, np.minimum(-lost, _FURTHEST_GROWTH), -lost)))

    def _between(self, first: Points, second: Points) -> Array:
        (c, r), (d, s), prior = self._decades(first), self._decades(second), self.prior
        walk = (np.abs(c)[:, None] + np.abs(d) - np.abs(c[:, None] - d)) / 2
        faded = _ANY_GAP**2 * self._left(c, r)[..., None] * self._left(d, s)[:, None]
        parts = (
            (prior.trend * self.departure, np.outer(c, d)),
            (prior.trend * self.steep, np.outer(np.minimum(c, 0), np.minimum(d, 0))),
            (prior.ratio_trend * self.departure, np.outer(r, s)),
            (prior.walk * self.rough, walk),
        )
        own = sum(size[:, None, None] ** 2 * shape for size, shape in parts)
        return np.asarray(faded + own)

    def at(self, points: Points, combined: Array | None = None, *, one_size: bool = False) -> Mixture:
        """The smooth gap at each point, or at sums of them. `one_size` adds a new size's own scatter."""
        shared = self._between(points, self.pairs.points)
        pull = shared @ self.inverse
        mean, covariance = (
            pull @ self.pairs.gaps,
            self._between(points, points) - pull @ shared.transpose(0, 2, 1),
        )
        if combined is not None:
            mean, covariance = mean @ combined.T, combined @ covariance @ combined.T
        variance = (
            np.diagonal(covariance, 0, 1, 2) + one_size * (self.prior.scatter * self.rough[:, None]) ** 2
        )
        return self.weights, mean, np.sqrt(np.maximum(variance, 1e-14))


@dataclass(frozen=True)
class Apart:
    """The gap between runs from a checkpoint and from nothing, which catch up. Each has its own curve."""

    parent: Study
    change: Study

    def at(self, points: Points, combined: Array | None = None, *, one_size: bool = False) -> Mixture:
        """As that of a `Gap`. A forecast holds a new run's scatter already."""
        where = points.where(self.parent.runs.meter)
        mean = np.log(self.parent.quantiles(where, [0.5]) / self.change.quantiles(where, [0.5]))
        covariance = self.parent.covariance(where) + self.change.covariance(where)
        if combined is not None:
            mean, covariance = mean @ combined.T, combined @ covariance @ combined.T
        return np.ones(1), mean, np.sqrt(np.diag(covariance))[None]
