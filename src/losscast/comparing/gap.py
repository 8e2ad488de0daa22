"""Two recipes as one forecast curve midway between them, and a gap in log loss.

Whatever both share, such as the law's misfit or a badly tuned size, goes into the midway curve and
cancels. The gap has the curve's own degrees of freedom, a smooth departure, and drift past the runs.
"""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from losscast.arrays import Array
from losscast.forecasting import curve
from losscast.forecasting.hypotheses import NOISES, noise_log_weight
from losscast.forecasting.inference import cells, infer
from losscast.forecasting.posterior import Posterior, gaussian
from losscast.forecasting.prior import shipped
from losscast.lazy import special

# Prior spreads of the curve's coordinates: of what the midway fit may have left, and of the gap.
_SHARED = np.array([0.1, 0.3, 0.5, 0.05, 0.3, 0.3])
_APART = np.array([0.3, 0.2, 0.4, 0.015, 0.05, 0.05])
_MISFITS = (0.3, 1.0, 3.0)  # times the usual misfit
_UNSHARED = (0.05, 0.25, 1.0)  # the gap's misfit, against the shared misfit
_PAIRED = (0.0, 4.0)  # the noise that runs of equal size and tokens have in common, against a run's own
_DRIFT, _DRIFT_OF_GAP = 0.001, 0.15  # for each decade past the runs
_SAME_RUN = 0.03


@dataclass(frozen=True)
class _Fitted:
    """One setting of the noise and misfit, after seeing the runs."""

    log_weight: float
    apart: float
    root: tuple[Array, bool]
    pull: Array


@dataclass(frozen=True)
class Gap:
    midway: Posterior
    points: Array
    side: Array  # -1/2 for the baseline's runs, +1/2 for the other's
    fits: tuple[_Fitted, ...]

    def _given(self, fit: _Fitted, at: Array) -> tuple[Array, Array]:
        """The gap's mean at some points, and their covariance with the runs."""
        misfit = fit.apart**2 * self.midway.departures.misfit_between(at, self.points)
        cross = (_apart(self.midway, at, self.points) + misfit) * self.side
        return cross @ fit.pull, cross

    def mean(self, at: Array) -> Array:
        return self._given(max(self.fits, key=lambda fit: fit.log_weight), at)[0]

    def draws(self, at: Array, count: int) -> Array:
        """Joint draws (draw, point) of the other recipe's log loss less the baseline's."""
        random = np.random.default_rng(1)
        shares = np.cumsum(special.softmax([fit.log_weight for fit in self.fits]))
        picked, parts = np.searchsorted(shares, (np.arange(count) + 0.5) / count), []
        curves, misfit = _apart(self.midway, at, at), self.midway.departures.asked.misfit(at)
        for index, times in zip(*np.unique(picked, return_counts=True), strict=True):
            fit = self.fits[index]
            mean, cross = self._given(fit, at)
            covariance = curves + fit.apart**2 * misfit - cross @ cho_solve(fit.root, cross.T)
            parts.append(mean + gaussian(covariance, times, random))
        drift = np.hypot(
            _DRIFT, _DRIFT_OF_GAP * np.abs(self.mean(self.points[[self.points.sum(axis=1).argmax()]]))
        )
        return np.asarray(
            np.vstack(parts)
            + drift * self.midway.departures.decades_past(at) * random.standard_t(5, (count, 1))
        )


def _linearised(midway: Posterior, at: Array) -> tuple[Array, Array]:
    mean, gradient = curve.log_loss(midway.components.shape[[midway.weights.argmax()]], at - midway.centre)
    return mean[0], gradient[0].T


def _apart(midway: Posterior, first: Array, second: Array) -> Array:
    left, right = (_linearised(midway, at)[1] * _APART for at in (first, second))
    return np.asarray(left @ right.T)


def _condition(midway: Posterior, points: Array, values: Array, side: Array, distrust: Array) -> Gap:
    mean, gradient = _linearised(midway, points)
    departures, sides = midway.departures, np.outer(side, side)
    curves = (gradient * _SHARED) @ (gradient * _SHARED).T + sides * _apart(midway, points, points)
    smooth = departures.misfit(points) + departures.quirks(points)
    same = np.exp(-((points[:, None] - points) ** 2).sum(axis=2) / (2 * _SAME_RUN**2))
    # Small runs are usually the noisier ones. Assuming so when they are not would flatter the large ones.
    scatters = [
        np.outer(scale, scale) * (paired**2 * same + np.eye(len(scale)))
        for scale in (distrust * departures.noise_scale(points), distrust)
        for paired in _PAIRED
    ]
    fits: list[_Fitted] = []
    for noise, times, unshared, scatter in itertools.product(NOISES, _MISFITS, _UNSHARED, scatters):
        misfit = times * departures.prior.misfit
        total = curves + misfit**2 * (1 + unshared**2 * sides) * smooth + noise**2 * scatter
        root = cho_factor(total, check_finite=False)
        pull = cho_solve(root, values - mean, check_finite=False)
        # Twice the usual noise is expected: a few runs that happen to agree must not make a verdict.
        evidence = noise_log_weight(noise / 2) - pull @ (values - mean) / 2 - np.log(np.diag(root[0])).sum()
        fits.append(_Fitted(float(evidence), misfit * unshared, root, pull))
        fits = [fit for fit in fits if fit.log_weight > max(each.log_weight for each in fits) - 10]
    return Gap(midway, points, side, tuple(fits))


def fit_gap(base: tuple[Array, Array], other: tuple[Array, Array], variables: tuple[str, ...]) -> Gap:
    """Each recipe is its points (log size, log tokens) and its log losses."""
    parts = [cells(*recipe) for recipe in (base, other)]
    points, values, counts = (np.concatenate(pair) for pair in zip(*parts, strict=True))
    side = np.repeat([-0.5, 0.5], [len(part[1]) for part in parts])
    # A first gap, from a plane through all the runs, lets the midway curve be fitted at all.
    plane = np.column_stack([side, np.ones(len(side)), points - points.mean(axis=0)])
    shift = np.linalg.lstsq(plane, values, rcond=None)[0][0]
    distrust = np.ones(len(side))
    for _ in range(2):
        midway = infer(points, values - side * shift, variables, shipped()).likely()
        gap = _condition(midway, points, values, side, distrust / np.sqrt(counts))
        best, shift = max(gap.fits, key=lambda fit: fit.log_weight), gap.mean(points)
        surprise = best.pull**2 / np.diag(cho_solve(best.root, np.eye(len(side))))
        distrust = np.maximum((4 + surprise) / 8, 1)
    return gap
