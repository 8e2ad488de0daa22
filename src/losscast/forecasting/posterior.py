"""What the runs leave possible: a mixture of Gaussian processes over log loss."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from losscast.arrays import Array, gaussian, softmax
from losscast.forecasting import laplace, mixture
from losscast.forecasting.hypotheses import lay_out, usual
from losscast.forecasting.laplace import Fits, Whitened
from losscast.forecasting.law import CoupledLaw
from losscast.forecasting.observations import Observations
from losscast.forecasting.space import Points, Space
from losscast.forecasting.terms import Drift, Terms
from losscast.priors import Prior

_AT_ONCE = 500


@dataclass(frozen=True)
class Posterior:
    seen: Observations
    law: CoupledLaw
    terms: Terms
    errors: Whitened
    fits: Fits
    drift: Drift

    def likely(self, least: float = 1e-6) -> "Posterior":
        """Without the hypotheses too unlikely to change an answer."""
        return replace(self, fits=self.fits.take(self.weights > least))

    @property
    def weights(self) -> Array:
        return softmax(self.fits.log_weight)

    @property
    def converged(self) -> bool:
        return bool(self.weights @ self.fits.converged > 0.9)

    def coordinate(self, name: str) -> float:
        return float(self.weights @ self.fits.mode[:, list(self.law.coordinates).index(name)])

    def mean_law(self, points: Points) -> tuple[Array, Array]:
        """The law's tangent: its value at each mode, and its gradient."""
        names, at = list(self.law.coordinates), self.law.tangent_point(self.fits)
        mean, slopes = self.law.log_loss(laplace.named(names, at), points)
        gradient = laplace.stacked(names, slopes, mean.shape)
        return mean + (gradient * (self.fits.mode - at)[..., None]).sum(axis=1), gradient

    def law_alone(self, points: Points) -> Array:
        """The mean over hypotheses, with no misfit."""
        at = laplace.named(list(self.law.coordinates), self.law.tangent_point(self.fits))
        return np.asarray(self.weights @ self.law.log_loss(at, points)[0])

    def linearised(self, points: Points) -> tuple[Array, Array, Array]:
        """Means, their sensitivity to the law's coordinates, and the misfit's covariance with the runs."""
        shared = self.terms.misfit.between(points, self.seen.points) @ self.errors.basis
        return *self.fits.corrected(*self.mean_law(points), shared), shared

    def mean(self, points: Points) -> Array:
        return np.asarray(self.weights @ self.linearised(points)[0])

    def run_variance(self, points: Points) -> Array:
        """How far one new run falls from the curve, as a variance for each hypothesis and point."""
        own = np.outer(self.fits.noise, self.terms.noise.growth(points)) ** 2
        return np.asarray(own + np.outer(self.fits.misfit, self.terms.model_effect.scale(points)) ** 2)

    def predictive(self, points: Points) -> tuple[Array, Array, Array]:
        """A new run's log loss as a mixture: weights, and means and spreads (component, point)."""
        fits, (mean, gradient, shared) = self.fits, self.linearised(points)
        variance = fits.variance(gradient, shared, self.terms.misfit.growth(points)) + self.run_variance(
            points
        )
        times, chances = self.drift.tails
        drift = times[:, None, None] * self.drift.scale(points)
        spread = np.sqrt(variance + drift**2).reshape(-1, len(points))
        return np.outer(chances, self.weights).ravel(), np.tile(mean, (len(times), 1)), spread

    def quantiles(self, points: Points, shares: Sequence[float]) -> Array:
        """Quantiles (share, point) of a new run's log loss."""
        parts = (points[at : at + _AT_ONCE] for at in range(0, len(points), _AT_ONCE))
        return np.hstack([mixture.quantiles(shares, *self.predictive(part)) for part in parts])

    def joint(self, points: Points) -> tuple[Array, Array]:
        """Each hypothesis's mean and covariance of the curve, before drift."""
        fits, (mean, gradient, shared) = self.fits, self.linearised(points)
        size = fits.misfit[:, None, None] ** 2
        covariance = gradient.transpose(0, 2, 1) @ fits.covariance @ gradient
        explained = (shared * fits.precision[:, None]) @ shared.T
        return mean, covariance + size * self.terms.misfit.between(points, points) - size**2 * explained

    def covariance(self, points: Points) -> Array:
        """The covariance of the curve over all hypotheses, before drift."""
        mean, covariance = self.joint(points)
        apart = mean - self.weights @ mean
        between = (apart.T * self.weights) @ apart
        return np.asarray(np.tensordot(self.weights, covariance, 1) + between)

    def sampled(self, count: int) -> tuple["Posterior", Array]:
        """The hypotheses that `count` evenly spread draws fall on, and the one for each draw."""
        picked = np.searchsorted(np.cumsum(self.weights), (np.arange(count) + 0.5) / count)
        used, slot = np.unique(picked, return_inverse=True)
        return replace(self, fits=self.fits.take(used)), slot

    def draws(self, points: Points, count: int, seed: int = 0) -> Array:
        """Joint draws (draw, point) of the curve itself, without a new run's noise."""
        random, (used, slot) = np.random.default_rng(seed), self.sampled(count)
        mean, covariance = used.joint(points)
        draws = mean[slot]
        for index, matrix in enumerate(covariance):
            draws[slot == index] += gaussian(matrix, int((slot == index).sum()), random)
        times, chances = self.drift.tails
        tails = random.choice(times, (count, 1), p=chances)
        draws += tails * gaussian(self.drift.between(points, points), count, random)
        return np.asarray(random.permutation(draws))


def condition(
    seen: Observations,
    space: Space,
    prior: Prior,
    pooled: bool,
    excess_holdout_error: float,
    start: Fits | None = None,
) -> Posterior:
    """One pass over runs that are already thinned and weighted."""
    terms, points = Terms.around(seen.points, prior), seen.points
    trust = seen.count / terms.noise.growth(points) ** 2
    law = CoupledLaw(points.mean(trust), prior, space.continued)
    hypotheses = lay_out(law, float(np.average(seen.log_loss, weights=trust)), space, pooled)
    smooth = terms.misfit.between(points, points) + terms.model_effect.between(points, points)
    errors = Whitened.of(terms.noise.among(seen), smooth)
    fits = laplace.solve(
        partial(law.log_loss, points=points), law.coordinates, seen.log_loss, errors, hypotheses, start
    )
    found = Posterior(seen, law, terms, errors, law.with_positive_floor(fits), Drift(prior, points))
    slope, roughness = np.exp(found.coordinate("slope")), found.weights @ np.hypot(fits.noise, fits.misfit)
    if space.continued:
        change = abs(found.coordinate("adaptation"))
        return replace(found, drift=Drift(prior, points, change, excess_holdout_error, continued=True))
    typical = None if space.on_line and not space.knows_compute else float(np.exp(usual(law)["slope"].mean))
    drift = Drift(prior, points, float(slope), excess_holdout_error, float(roughness), typical)
    return replace(found, drift=drift)


def infer(
    seen: Observations, space: Space, prior: Prior, pooled: bool = True, excess_holdout_error: float = 0.0
) -> Posterior:
    first = condition(seen.thinned(), space, prior, pooled, excess_holdout_error)
    # A run over two standard deviations from what the others predict is trusted less the second time.
    surprise = np.divide(*first.errors.left_out(first.fits.take([first.weights.argmax()])))[0] ** 2
    if surprise.max() <= 4:
        return first
    seen = replace(first.seen, count=first.seen.count / np.maximum((4 + surprise) / 8, 1) ** 2)
    return condition(seen, space, prior, pooled, excess_holdout_error, first.fits)
