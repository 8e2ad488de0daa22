"""How each loss responds to the weights: a Bayesian regression that learns which effects matter to it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from losscast.arrays import Array, cluster, gaussian
from losscast.priors import MixPrior

_OFFSETS = np.geomspace(
    3e-4, 0.3, 7
)  # inside log(weight + offset): where a little of a domain stops mattering
_RIDGES = np.geomspace(1e-4, 1e2, 13)
_LANDMARKS = 40
_ROUNDS = 4
_SWARM = 5  # runs of one size, below which they say little of the mixture


@dataclass(frozen=True)
class Features:
    """Each weight, its logarithm, and the nearness of the whole mixture to some that were tried."""

    offset: float
    scales: tuple[float, float]
    landmarks: Array
    length: float
    turn: Array

    @classmethod
    def of(cls, weights: Array, offset: float, prior: MixPrior) -> "Features":
        distinct = np.unique(weights, axis=0)
        marks = np.sqrt(
            distinct[np.linspace(0, len(distinct) - 1, min(_LANDMARKS, len(distinct))).astype(int)]
        )
        apart = 2 - 2 * marks @ marks.T
        values, vectors = np.linalg.eigh(np.exp(-apart / apart.mean()))
        scales = 1 / np.log(weights + offset).std(axis=0).mean(), prior.linear / weights.std(axis=0).mean()
        return cls(
            offset, scales, marks, apart.mean(), prior.joint * vectors / np.sqrt(np.maximum(values, 0) + 1e-6)
        )

    def __call__(self, weights: Array) -> Array:
        # The root is rounded at zero, where a search needs a finite slope.
        near = np.exp(-(2 - 2 * (weights / np.sqrt(weights + 1e-4)) @ self.landmarks.T) / self.length)
        return np.hstack(
            [self.scales[0] * np.log(weights + self.offset), self.scales[1] * weights, near @ self.turn]
        )


@dataclass(frozen=True)
class Scales:
    """The sizes that a swarm was trained at. Runs of nearly one size and length share a level."""

    group: Array
    work: Array  # each run's log compute
    top: float  # that of the largest size with enough mixtures
    span: float

    @classmethod
    def of(cls, params: Array, tokens: Array) -> "Scales":
        params, tokens = np.nan_to_num([params, tokens], nan=1)
        group = np.unique([cluster(params, 0.05), cluster(tokens, 0.05)], axis=1, return_inverse=True)[
            1
        ].ravel()
        work, crowded = np.log(params * tokens), np.bincount(group)[group] >= _SWARM
        swarmed = work[crowded] if crowded.any() else work
        return cls(
            group, work, float(swarmed.max()), float(np.ptp(swarmed)) if np.ptp(swarmed) > 0.3 else 0.0
        )

    def place(self, work: Array | float) -> Array:
        """From -1 at the smallest runs to 0 at the largest."""
        return np.asarray((work - self.top) / (self.span or np.inf))

    def levels(self, values: Array) -> Array:
        """The mean (group, column)."""
        return np.asarray(
            np.eye(self.group.max() + 1)[self.group].T @ values / np.bincount(self.group)[:, None]
        )


def _ridge(design: Array, values: Array, spare: int) -> tuple[float, float]:
    """The best log evidence over one ridge for every loss, and that ridge."""
    spectrum, turn = np.linalg.eigh(design.T @ design)
    ridged, along = np.maximum(spectrum, 0) + _RIDGES[:, None], (turn.T @ design.T @ values) ** 2
    left = np.maximum((values**2).sum(axis=0) - (1 / ridged) @ along, 1e-12)
    evidence = -spare * np.log(left).sum(axis=1) - values.shape[1] * np.log(ridged / _RIDGES[:, None]).sum(
        axis=1
    )
    return float(evidence.max() / 2), float(_RIDGES[evidence.argmax()])


@dataclass(frozen=True)
class Response:
    features: Features
    scales: Scales
    prior: MixPrior
    effects: Array  # (loss, feature)
    covariance: Array  # (loss, feature, feature)
    levels: Array  # (group, loss): the log loss with no effect at all
    residuals: Array  # (run, loss)

    @classmethod
    def of(cls, weights: Array, log_losses: Array, scales: Scales, prior: MixPrior) -> "Response":
        def centred(values: Array) -> Array:
            return np.asarray(values - scales.levels(values)[scales.group])

        values, spare = centred(log_losses), max(len(weights) - scales.group.max() - 1, 1)
        options = [Features.of(weights, offset, prior) for offset in _OFFSETS.tolist()]
        designs = [
            _design(each(weights), np.minimum(scales.place(scales.work), 0), scales, prior)
            for each in options
        ]
        tried = [_ridge(centred(design), values, spare) for design in designs]
        best = int(np.argmax([evidence for evidence, _ in tried]))
        design = centred(designs[best])
        gram, pull = design.T @ design, (design.T @ values).T
        sizes = np.full(pull.shape, 1 / tried[best][1])
        # A loss depends mostly on a few domains, so each effect's size is learnt in turn.
        for _ in range(_ROUNDS + 1):
            inverse = np.linalg.inv(gram + np.eye(len(gram)) / sizes[:, None])
            effects = (inverse @ pull[..., None])[..., 0]
            noise = np.maximum((values**2).sum(axis=0) - (effects * pull).sum(axis=1), 1e-12) / spare
            seen = effects**2 / noise[:, None] + np.diagonal(inverse, axis1=1, axis2=2)
            sizes = (seen + prior.pooling * np.exp(np.log(sizes).mean(axis=1, keepdims=True))) / (
                1 + prior.pooling
            )
        levels = scales.levels(log_losses - designs[best] @ effects.T)
        return cls(
            options[best],
            scales,
            prior,
            effects,
            noise[:, None, None] * inverse,
            levels,
            values - design @ effects.T,
        )

    def design(self, weights: Array, place: Array | float) -> Array:
        return _design(self.features(weights), place, self.scales, self.prior)

    @cached_property
    def correlation(self) -> Array:
        """Between the losses' errors: a lucky run is lucky on all of them."""
        unit = self.residuals / np.maximum(np.linalg.norm(self.residuals, axis=0), 1e-12)
        return np.asarray(unit.T @ unit)

    def draws(self, count: int) -> Array:
        """Effects (draw, loss, feature) that the runs leave possible."""
        shocks = gaussian(self.correlation, count * self.effects.shape[1], np.random.default_rng(0))
        values, vectors = np.linalg.eigh(self.covariance)
        roots = (vectors * np.sqrt(np.maximum(values, 0))[:, None]) @ vectors.transpose(0, 2, 1)
        return np.asarray(self.effects + (roots @ shocks.reshape(count, -1, len(roots)).T).transpose(2, 0, 1))


def _design(features: Array, place: Array | float, scales: Scales, prior: MixPrior) -> Array:
    return (
        np.hstack([features, prior.with_scale * np.reshape(place, (-1, 1)) * features])
        if scales.span
        else features
    )
