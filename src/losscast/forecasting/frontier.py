"""The best tokens per parameter at each budget, read off the posterior. Ratios are logarithms.

A valley is so flat that a wiggle of the forecast, too small to matter to a loss, can move its lowest point
severalfold. So a size is chosen on a smooth valley, whose bottom is the median of where the best one lies.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from losscast.arrays import Array
from losscast.forecasting.posterior import Posterior
from losscast.forecasting.space import DECADE, Points
from losscast.lazy import special

_DECADES = np.array([-3, -2, -1, -0.5, 0, 0.5, 1, 1.5, 2, 3, 4, 6, 9])  # past the largest run
_STEP = 0.25
_RATIOS = np.arange(-2, 10.1, _STEP)
_STEEPEST = 0.8  # in log compute. At 1, a larger budget would buy no more parameters, or no more tokens
_UNSEEN = 2.0  # by hand: times the spread between text teams, which takes in code and diffusion
_NUDGE = 1e-3


def _at(posterior: Posterior, compute: Array, ratio: Array) -> Points:
    compute, ratio = (each.ravel() for each in np.broadcast_arrays(compute, ratio))
    sparsity = np.median(posterior.seen.points.sparsity)
    return Points((compute - ratio) / 2, (compute + ratio) / 2, np.full(len(ratio), sparsity))


def best_ratios(
    posterior: Posterior, log_compute: Array, shares: Sequence[float], *, unseen: bool = False
) -> Array:
    """Quantiles (share, budget). The best ratio lies under any at which the loss rises with the ratio.

    If the runs leave it `unseen`, a curve of the usual shape does not show that their data is usual too.
    """
    prior, points = posterior.drift.prior, _at(posterior, log_compute[:, None], _RATIOS)
    mean, gradient, _ = posterior.linearised(points)
    tilt, gradient = (np.diff(each.reshape(*each.shape[:-1], -1, len(_RATIOS))) for each in (mean, gradient))
    variance = np.einsum("hibr,hij,hjbr->hbr", gradient, posterior.fits.covariance, gradient, optimize=True)
    # The bottom also wanders, which tilts the valley by its curvature.
    decades = np.maximum(log_compute - posterior.seen.points.log_compute.max(), 0)[:, None] / DECADE
    wander = (
        prior.ratio_scatter**2 + prior.ratio_walk**2 * decades + unseen * (_UNSEEN * prior.best_ratio_sd) ** 2
    )
    variance += wander * np.gradient(tilt, _STEP, axis=-1) ** 2
    chances = np.tensordot(posterior.weights, special.ndtr(tilt / np.sqrt(variance + 1e-30)), 1)
    found = []
    for chance in chances.clip(1e-12, 1 - 1e-12):
        # Outwards from the deepest valley, since there may be a second.
        scores, middle = special.ndtri(chance), int(np.cumsum(chance - 0.5).argmin())
        scores[: middle + 1] = np.minimum.accumulate(scores[middle::-1])[::-1]
        scores[middle + 1 :] = np.maximum.accumulate(scores[middle + 1 :])
        found.append(np.interp(special.ndtri(shares), scores, _RATIOS[1:] - _STEP / 2))
    return np.array(found).T


@dataclass(frozen=True)
class Frontier:
    posterior: Posterior
    budgets: Array  # log compute
    ratios: Array  # at each of those. Both the size and the tokens grow from one to the next

    @classmethod
    def of(cls, posterior: Posterior) -> "Frontier":
        posterior = posterior.likely(1e-3)
        budgets = posterior.seen.points.log_compute.max() + DECADE * _DECADES
        ratios, top = best_ratios(posterior, budgets, [0.5])[0], int(np.flatnonzero(_DECADES == 0)[0])
        for at in (*range(top + 1, len(budgets)), *range(top - 1, -1, -1)):
            inner = at - 1 if at > top else at + 1
            most = _STEEPEST * abs(budgets[at] - budgets[inner])
            ratios[at] = np.clip(ratios[at], ratios[inner] - most, ratios[inner] + most)
        return cls(posterior, budgets, ratios)

    def valley(self, points: Points) -> Array:
        """Log loss by the law alone, tilted so that its bottom lies on the frontier."""
        posterior, best = self.posterior, np.interp(points.log_compute, self.budgets, self.ratios)
        sides = [_at(posterior, points.log_compute, best + side) for side in (-_NUDGE, _NUDGE)]
        here, below, above = posterior.law_alone(Points.join(points, *sides)).reshape(3, -1)
        return np.asarray(here - (above - below) / (2 * _NUDGE) * (points.ratio - best))

    @property
    def leans_on_prior(self) -> bool:
        """Whether the best ratio at the runs' own budget may be the usual one, and is no surer than that."""
        prior, top = self.posterior.law.prior, self.budgets[_DECADES == 0]
        low, high = best_ratios(self.posterior, top, special.ndtr([-1, 1]).tolist())[:, 0]
        is_vague = (high - low) / 2 > np.hypot(prior.best_ratio_sd, prior.ratio_scatter)
        return bool(is_vague and low < np.log(prior.best_ratio) < high)
