"""What the runs leave possible: a mixture of Gaussian processes over log loss, one for each hypothesis."""

from dataclasses import dataclass, fields, replace

import numpy as np

from losscast.arrays import Array
from losscast.forecasting import curve
from losscast.forecasting.departures import QUIRK, Departures
from losscast.forecasting.hypotheses import UNUSUAL
from losscast.lazy import special

_TAILS = np.array([1.0, 3.0])  # drift is sometimes three times its usual size
_TAIL_WEIGHTS = np.array([0.85, 0.15])


@dataclass(frozen=True)
class Components:
    """Arrays with a row for each hypothesis, after seeing the runs. Runs are in the whitened basis."""

    kind: Array
    noise: Array
    misfit: Array
    log_weight: Array
    shape: Array  # where the curve was linearised
    shift: Array  # from there to the posterior mean
    covariance: Array
    precision: Array  # of each whitened run
    residual: Array
    gradient: Array

    def take(self, rows: Array) -> "Components":
        return Components(**{field.name: getattr(self, field.name)[rows] for field in fields(self)})


@dataclass(frozen=True)
class Posterior:
    """Points are rows of (log size, log tokens); values are log losses."""

    points: Array
    centre: Array
    whitener: Array
    departures: Departures
    components: Components
    own_drift: float = 0.0  # from the user's own held-out error

    def likely(self) -> "Posterior":
        """Without the hypotheses too unlikely to change an answer."""
        return replace(self, components=self.components.take(self.weights > 1e-6))

    def without_studies(self) -> "Posterior":
        return replace(self, components=self.components.take(self.components.kind >= UNUSUAL)).likely()

    @property
    def weights(self) -> Array:
        return np.asarray(special.softmax(self.components.log_weight))

    def _linearised(self, points: Array) -> tuple[Array, Array, Array]:
        """Means, their sensitivity to the curve's coordinates, and the misfit's covariance with the runs."""
        parts = self.components
        mean, gradient = curve.log_loss(parts.shape, points - self.centre)
        shared = self.departures.misfit_between(points, self.points) @ self.whitener
        pull = parts.misfit[:, None] ** 2 * parts.precision
        gradient = gradient - (parts.gradient * pull[:, None]) @ shared.T
        mean = mean + (pull * parts.residual) @ shared.T + (gradient * parts.shift[..., None]).sum(axis=1)
        return mean, gradient, shared

    def run_variance(self, points: Array) -> Array:
        """How far one new run falls from the curve, as a variance for each hypothesis and point."""
        parts = self.components
        return np.outer(
            parts.noise**2 + (QUIRK * parts.misfit) ** 2, self.departures.asked.noise_scale(points) ** 2
        )

    def quantiles(self, points: Array, shares: list[float]) -> Array:
        """Quantiles (share, point) of a new run's log loss."""
        if len(points) > 500:
            return np.hstack(
                [self.quantiles(points[at : at + 500], shares) for at in range(0, len(points), 500)]
            )
        parts = self.components
        mean, gradient, shared = self._linearised(points)
        size = parts.misfit[:, None] ** 2
        misfit = (
            size * self.departures.asked.misfit_scale(points) ** 2 - size**2 * parts.precision @ shared.T**2
        )
        variance = (gradient * (parts.covariance @ gradient)).sum(axis=1) + misfit
        variance = np.maximum(variance, 0) + self.run_variance(points)
        drift = _TAILS[:, None, None] * self.departures.drift_scale(points, self.own_drift)
        spread = np.sqrt(variance + drift**2).reshape(-1, len(points))
        mean, weights = np.tile(mean, (len(_TAILS), 1)), np.outer(_TAIL_WEIGHTS, self.weights).ravel()

        wanted = np.array(shares)[:, None]
        each = mean + spread * special.ndtri(wanted)[..., None]
        low, high = each.min(axis=1), each.max(axis=1)
        guess = weights @ each
        for _ in range(60):  # Newton's method, falling back on bisection when it leaves the bracket
            score = (guess[:, None] - mean) / spread
            excess = weights @ special.ndtr(score) - wanted
            if ((np.abs(excess) < 1e-11) | (high - low < 1e-13)).all():
                break
            low, high = np.where(excess < 0, guess, low), np.where(excess < 0, high, guess)
            density = weights @ (np.exp(-(score**2) / 2) / spread) / np.sqrt(2 * np.pi)
            guess = guess - excess / np.maximum(density, 1e-12)
            guess = np.where((low <= guess) & (guess <= high), guess, (low + high) / 2)
        return np.asarray(guess)

    def _joint(self, points: Array) -> tuple[Array, Array]:
        """Each hypothesis's mean and covariance of the curve, before drift."""
        parts = self.components
        mean, gradient, shared = self._linearised(points)
        size = parts.misfit[:, None, None] ** 2
        covariance = gradient.transpose(0, 2, 1) @ parts.covariance @ gradient
        explained = (shared * parts.precision[:, None]) @ shared.T
        return mean, covariance + size * self.departures.asked.misfit(points) - size**2 * explained

    def covariance(self, points: Array) -> Array:
        """The covariance of the curve over all hypotheses."""
        mean, covariance = self._joint(points)
        apart = mean - self.weights @ mean
        drift = _TAIL_WEIGHTS @ _TAILS**2 * self.departures.drift(points, self.own_drift)
        return np.asarray(
            np.tensordot(self.weights, covariance, 1) + (apart.T * self.weights) @ apart + drift
        )

    def draws(self, points: Array, count: int, seed: int = 0, *, drift: bool = True) -> Array:
        """Joint draws (draw, point) of the curve itself, without a new run's noise."""
        random = np.random.default_rng(seed)
        picked = np.searchsorted(np.cumsum(self.weights), (np.arange(count) + 0.5) / count)
        used, slot = np.unique(picked, return_inverse=True)
        mean, covariance = replace(self, components=self.components.take(used))._joint(points)
        draws = mean[slot]
        for index, matrix in enumerate(covariance):
            draws[slot == index] += gaussian(matrix, int((slot == index).sum()), random)
        if drift:
            tails = random.choice(_TAILS, (count, 1), p=_TAIL_WEIGHTS)
            draws += tails * gaussian(self.departures.drift(points, self.own_drift), count, random)
        return np.asarray(random.permutation(draws))


def gaussian(covariance: Array, count: int, random: np.random.Generator) -> Array:
    # The symmetric root is unique, so a seed gives the same draws whatever signs the eigenvectors have.
    values, vectors = np.linalg.eigh(covariance)
    root = (vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T
    return np.asarray(random.standard_normal((count, len(root))) @ root)
