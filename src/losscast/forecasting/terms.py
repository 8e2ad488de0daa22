"""How real runs depart from the law. Each covariance term is one small value."""

from dataclasses import dataclass, replace

import numpy as np

from losscast.arrays import Array
from losscast.forecasting.observations import Observations
from losscast.forecasting.space import DECADE, Points
from losscast.priors import Prior
from losscast.transformer.flops import TRAINING

TAIL_CHANCES = np.array([5, 1]) / 6  # of the usual drift and the far one; `drift_tail` is learnt given these
_ROUGHEST = 50.0  # times the largest run's errors: past this a run says nothing anyway
_BEFORE_COOLDOWN = 0.8  # of a branch's tokens
_UNIT_SLOPE = 0.1  # about the published studies' slope; `drift_per_slope` is learnt relative to it
_UNIT_ROUGHNESS = 0.005  # likewise for `drift_per_roughness`
_CATCHING_UP = 1.3  # set by hand: a run that leaves a plateau falls faster than usual for a while
_ODDEST = 0.2  # of log loss, also by hand: past this an interval's low end is absurd
# By hand, from a checkpoint: a share of the change that is forecast, and log loss for each decade of size.
_BENDING, _OTHER_BASE = 0.15, 0.03
_FIRST_STEP = 0.5  # decades, by hand: a new size's own surprise is nearly whole by then
_SAME_SHAPE = 0.01  # sizes this close, in logs, are one model
_DRIFT_LENGTH = 3.0  # e-folds, chosen by hand. It shapes joint draws, and so the interval on a difference


def rbf_kernel(squared_distance: Array, length: float) -> Array:
    return np.asarray(np.exp(-squared_distance / (2 * length**2)))


def decades_too_small(prior: Prior, log_compute: float) -> float:
    """How far a run's compute lies under anything that the intervals were tested on."""
    return float(np.fmax(np.log(prior.smallest_tested / TRAINING) - log_compute, 0) / DECADE)


@dataclass(frozen=True)
class Growth:
    """How much further than the largest run a smaller or a starved one may stray."""

    top: float  # the largest run's log compute
    power: float
    min_tokens_per_param: float  # tokens per parameter

    def __call__(self, points: Points) -> Array:
        below = np.minimum(np.logaddexp(0, self.top - points.log_compute), 6 * DECADE) - np.log(
            2
        )  # no corner at the top
        starved = np.minimum(self.min_tokens_per_param * np.exp(-points.ratio), 100)
        return np.asarray(1 / np.hypot(np.exp(-self.power * below) / np.hypot(1, starved), 1 / _ROUGHEST))


@dataclass(frozen=True)
class Noise:
    """A run's own luck, in units of the hypothesis's noise."""

    growth: Growth

    def among(self, seen: Observations) -> Array:
        """Branches off one trunk share the luck of the tokens that they have in common."""
        scale, data = self.growth(seen.points) / np.sqrt(seen.count), seen.points.log_tokens
        shared = (
            (seen.run[:, None] == seen.run) * _BEFORE_COOLDOWN * np.exp(-np.abs(data[:, None] - data) / 2)
        )
        return np.asarray(np.outer(scale, scale) * np.maximum(shared, np.eye(len(seen))))


@dataclass(frozen=True)
class Misfit:
    """The law's smooth error, in units of the hypothesis's misfit."""

    growth: Growth
    length: float

    def between(self, first: Points, second: Points) -> Array:
        scales = np.outer(self.growth(first), self.growth(second))
        return np.asarray(scales * rbf_kernel(first.squared_distance(second), self.length))


@dataclass(frozen=True)
class ModelEffect:
    """What the runs of one model share, such as an awkward depth, in units of the misfit."""

    growth: Growth
    size: float

    def scale(self, points: Points) -> Array:
        return self.size * self.growth(points)

    def correlation(self, first: Points, second: Points) -> Array:
        return rbf_kernel(first.squared_shape_distance(second), _SAME_SHAPE)

    def between(self, first: Points, second: Points) -> Array:
        return np.asarray(np.outer(self.scale(first), self.scale(second)) * self.correlation(first, second))


@dataclass(frozen=True)
class Drift:
    """The law's error where there are no runs, in log loss. It is zero among them."""

    prior: Prior
    runs: Points
    slope: float = _UNIT_SLOPE  # the fall in log loss for each e-fold of size and tokens
    excess_holdout_error: float = 0.0  # for each decade: what the user's own check found beyond the usual
    roughness: float = _UNIT_ROUGHNESS  # the runs' scatter around the law
    usual_slope: float | None = None  # of the published studies at this compute, if that is known
    continued: bool = False  # then the slope and the reach are in tokens alone

    @property
    def oddness(self) -> float:
        """How far the slope lies outside every published study's, in its logarithm. Negative is flatter."""
        off = np.log(self.slope / (self.usual_slope or self.slope))
        return float(off - np.clip(off, self.prior.flattest, self.prior.steepest))

    def decades_past(self, points: Points) -> Array:
        if self.continued:
            return np.asarray(np.maximum(points.log_tokens - self.runs.log_tokens.max(), 0) / DECADE)
        return np.asarray(np.maximum(points.log_compute - self.runs.log_compute.max(), 0) / DECADE)

    @property
    def decades_too_small(self) -> float:
        return decades_too_small(self.prior, self.runs.log_compute.max())

    def scale(self, points: Points) -> Array:
        prior, past = self.prior, self.decades_past(points)

        def outside(name: str) -> Array:
            asked, ran = getattr(points, name), getattr(self.runs, name)
            return np.asarray(np.abs(asked - np.clip(asked, ran.min(), ran.max())) / DECADE)

        found = prior.excess_holdout_error * self.excess_holdout_error * np.maximum(past, 0.3)
        if self.continued:
            by_tokens = np.hypot(prior.drift, _BENDING * self.slope * DECADE) * outside("log_tokens")
            return np.asarray(np.linalg.norm([by_tokens, _OTHER_BASE * outside("log_params"), found], axis=0))
        usual = (
            # Tiny models learn in spurts, so their curves wander further than the studies' do.
            prior.drift * (1 + self.decades_too_small) * past,
            prior.near_drift * np.sqrt(-np.expm1(-(past + outside("log_params")) / _FIRST_STEP)),
            prior.size_drift * outside("log_params"),
            prior.ratio_drift * outside("ratio"),
            prior.sparsity_drift * outside("sparsity"),
        )
        steepness = np.clip(self.slope / _UNIT_SLOPE, 0.5, 4) ** prior.drift_per_slope
        # A short run of a larger model hangs on its batch and warm-up, which the law does not see.
        steepness = steepness * np.hypot(1, np.minimum(prior.min_tokens_per_param * np.exp(-points.ratio), 2))
        steepness *= np.clip(self.roughness / _UNIT_ROUGHNESS, 0.2, 5) ** prior.drift_per_roughness
        # A curve unlike any other may be on a plateau, or in a spurt, and return to the usual slope.
        change = abs(self.slope - (self.usual_slope or self.slope)) * past * DECADE / 2
        odd = np.minimum(min(self.oddness**2, 1) * _CATCHING_UP * change, _ODDEST)
        return np.asarray(np.linalg.norm([steepness * np.linalg.norm(usual, axis=0), found, odd], axis=0))

    def correlation(self, first: Points, second: Points) -> Array:
        return rbf_kernel(first.squared_distance(second), _DRIFT_LENGTH)

    def between(self, first: Points, second: Points) -> Array:
        return np.asarray(np.outer(self.scale(first), self.scale(second)) * self.correlation(first, second))

    @property
    def tails(self) -> tuple[Array, Array]:
        """Multiples of its usual size, and their chances."""
        return np.array([1.0, self.prior.drift_tail]), TAIL_CHANCES


@dataclass(frozen=True)
class Terms:
    """The errors among the runs."""

    noise: Noise
    misfit: Misfit
    model_effect: ModelEffect

    @classmethod
    def around(cls, points: Points, prior: Prior) -> "Terms":
        rough = Growth(points.log_compute.max(), prior.noise_growth, prior.min_tokens_per_param)
        return cls(
            Noise(rough),
            Misfit(replace(rough, power=prior.misfit_growth), prior.misfit_length),
            ModelEffect(rough, prior.model_effect),
        )
