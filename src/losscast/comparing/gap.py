"""The gap between two recipes as a function of scale: a mixture of Gaussian processes on paired differences.

A gap fades by a share for each decade of compute, and departs from that by a trend, a random walk and
scatter at each size. The mixture is over that share, the size of the departures, and the seed noise.
"""

from dataclasses import dataclass

import numpy as np

from losscast.arrays import Array, softmax
from losscast.comparing.pairs import Pairs, SeedNoise
from losscast.forecasting.mixture import Mixture
from losscast.forecasting.space import DECADE, Points
from losscast.priors import GapPrior

_ANY_GAP = 0.3  # the prior's spread, wide enough that a measured gap is not shrunk
_FADES, _FADE_CHANCES = np.arange(-2.0, 3), np.array([1, 4, 6, 4, 1]) / 16  # in standard deviations
_FURTHEST_GROWTH = 1.0  # e-folds; no published gap grew by more


@dataclass(frozen=True)
class Gap:
    """Arrays have a row for each component."""

    pairs: Pairs
    prior: GapPrior
    fade: Array
    departure: Array
    weights: Array
    inverse: Array  # of the pairs' covariance

    @classmethod
    def of(cls, pairs: Pairs, noise: SeedNoise, prior: GapPrior) -> "Gap":
        kinds = (_FADE_CHANCES, np.array([prior.tail_odds, 1, prior.tail_odds]), noise.chances)
        fade, times, sigma = (index.ravel() for index in np.indices(list(map(len, kinds))))
        size = prior.least + float(np.median(np.abs(pairs.gaps)))
        departure = size * prior.tail ** (times - 1.0)
        blank = cls(pairs, prior, prior.fade + prior.fade_sd * _FADES[fade], departure, fade, fade)
        own = (prior.scatter * departure[:, None, None]) ** 2 * np.eye(len(pairs))
        luck = noise.values[sigma, None, None] ** 2 * np.diag(pairs.luck) + pairs.unmatched
        covariance = blank._between(pairs.points, pairs.points) + own + luck
        inverse = np.linalg.inv(covariance)
        log_evidence = -(inverse @ pairs.gaps @ pairs.gaps + np.linalg.slogdet(covariance)[1]) / 2
        weights = softmax(log_evidence + np.log(kinds[0][fade] * kinds[1][times] * kinds[2][sigma] + 1e-300))
        kept = weights > 1e-6
        return cls(
            pairs,
            prior,
            blank.fade[kept],
            departure[kept],
            weights[kept] / weights[kept].sum(),
            inverse[kept],
        )

    def _decades(self, points: Points) -> tuple[Array, Array]:
        """Of compute and of tokens per parameter, from the largest pair."""
        top = self.pairs.points[[-1]]
        return (points.log_compute - top.log_compute) / DECADE, (points.ratio - top.ratio) / DECADE

    def _left(self, compute: Array, ratio: Array) -> Array:
        """The share (component, point) of the largest pair's gap that fading leaves."""
        lost = np.outer(self.fade, compute) + self.prior.ratio_fade * ratio
        return np.asarray(np.exp(np.where(compute > 0, np.minimum(-lost, _FURTHEST_GROWTH), -lost)))

    def _between(self, first: Points, second: Points) -> Array:
        (c, r), (d, s), prior = self._decades(first), self._decades(second), self.prior
        walk = (np.abs(c)[:, None] + np.abs(d) - np.abs(c[:, None] - d)) / 2
        shape = prior.walk**2 * walk + prior.trend**2 * np.outer(c, d) + prior.ratio_trend**2 * np.outer(r, s)
        faded = _ANY_GAP**2 * self._left(c, r)[..., None] * self._left(d, s)[:, None]
        return np.asarray(faded + self.departure[:, None, None] ** 2 * shape)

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
            np.diagonal(covariance, 0, 1, 2) + one_size * (self.prior.scatter * self.departure[:, None]) ** 2
        )
        return self.weights, mean, np.sqrt(np.maximum(variance, 1e-14))

    def measured(self, point: Points) -> Mixture:
        """Among the runs. A lone pair is its own measurement, with nothing but luck in the way."""
        if len(self.pairs) > 1:
            return self.at(point)
        luck = 1 / self.inverse[:, 0] - _ANY_GAP**2 - (self.prior.scatter * self.departure[:, None]) ** 2
        return self.weights, np.full_like(luck, self.pairs.gaps[0]), np.sqrt(luck)
