"""How real runs depart from the law: noise, a smooth misfit, and drift past the last run."""

from dataclasses import dataclass, replace

import numpy as np

from losscast.arrays import Array
from losscast.forecasting.prior import Prior
from losscast.transformer.flops import TRAINING

_DECADE = np.log(10)
_MISFIT_LENGTH = 2.0  # in log size and log tokens
_DRIFT_LENGTH = 3.0
_SAME_SIZE = 0.01
CALIBRATED_FROM = 4e17  # FLOPs: no backtest's largest run is smaller
QUIRK = 0.15  # of the misfit: what runs of one size share, such as an awkward depth


def _nearness(first: Array, second: Array, length: float) -> Array:
    squared = (first[:, None, 0] - second[:, 0]) ** 2 + (first[:, None, 1] - second[:, 1]) ** 2
    return np.asarray(np.exp(-squared / (2 * length**2)))


@dataclass(frozen=True)
class Departures:
    """Points are rows of (log size, log tokens). Scales are relative to the largest run's."""

    prior: Prior
    top: float  # the largest run's log(N * D)
    ratios: tuple[float, float]  # the runs' lowest and highest log tokens per parameter
    most_scale: float = np.inf

    @classmethod
    def around(cls, points: Array, prior: Prior) -> "Departures":
        ratio = points[:, 1] - points[:, 0]
        return cls(prior, points.sum(axis=1).max(), (ratio.min(), ratio.max()))

    @property
    def asked(self) -> "Departures":
        """At points to predict. A small, starved run may stray without limit, but a prediction must not."""
        return replace(self, most_scale=50.0)

    def _scale(self, points: Array, growth: float) -> Array:
        below = np.clip(self.top - points.sum(axis=1), 0, 6 * _DECADE)
        starved = np.minimum(self.prior.undertrained * np.exp(points[:, 0] - points[:, 1]), 100)
        return np.asarray(np.minimum(np.exp(growth * below) * np.hypot(1, starved), self.most_scale))

    def noise_scale(self, points: Array) -> Array:
        return self._scale(points, self.prior.noise_growth)

    def misfit_scale(self, points: Array) -> Array:
        return self._scale(points, self.prior.misfit_growth)

    def misfit(self, points: Array) -> Array:
        scale = self.misfit_scale(points)
        return np.asarray(np.outer(scale, scale) * _nearness(points, points, _MISFIT_LENGTH))

    def misfit_between(self, asked: Array, runs: Array) -> Array:
        scales = np.outer(self.asked.misfit_scale(asked), self.misfit_scale(runs))
        return np.asarray(scales * _nearness(asked, runs, _MISFIT_LENGTH))

    def quirks(self, points: Array) -> Array:
        scale = QUIRK * self.noise_scale(points)
        sizes = points * [1, 0]
        return np.asarray(np.outer(scale, scale) * _nearness(sizes, sizes, _SAME_SIZE))

    def decades_past(self, points: Array) -> Array:
        return np.asarray(np.maximum(points.sum(axis=1) - self.top, 0) / _DECADE)

    def drift_scale(self, points: Array, own_drift: float) -> Array:
        ratio = points[:, 1] - points[:, 0]
        outside = np.abs(ratio - np.clip(ratio, *self.ratios)) / _DECADE
        past = self.decades_past(points)
        # Tiny models learn in spurts, so their curves wander further than the studies' do.
        tiny = max(np.log(CALIBRATED_FROM / TRAINING) - self.top, 0) / _DECADE
        drift = self.prior.drift * (1 + tiny)
        parts = (drift * past, self.prior.ratio_drift * outside, own_drift * np.maximum(past, 0.3))
        return np.asarray(np.linalg.norm(parts, axis=0))

    def drift(self, points: Array, own_drift: float) -> Array:
        scale = self.drift_scale(points, own_drift)
        return np.asarray(np.outer(scale, scale) * _nearness(points, points, _DRIFT_LENGTH))
