"""The mean law, E + (A/N^a + B/D^b)^k, in coordinates that a few runs can speak to.

At a centre point the curve has a level, a slope, and a balance between size and data, all of which
runs measure well. The exponent, skew and outer power say how it bends, which is what they measure badly.
N and D are the parameters and tokens that do work, which the remaining coordinates get from the counts.
`fit` has the same curve in its textbook coefficients, which have no such centre. A test holds the two equal.

From a checkpoint, tokens may lower a loss or raise it, so their part is a term of either sign.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from losscast.arrays import Array
from losscast.forecasting.laplace import Bounds, Fits, Named
from losscast.forecasting.space import Points
from losscast.lazy import special
from losscast.priors import Prior

_COORDINATES = {
    "intercept": Bounds(),  # log
    "slope": Bounds(-12, 2, 0.7),  # log
    "balance": Bounds(-12, 12, 1.0),  # log
    "exponent": Bounds(0.01, 3, 0.15),
    "skew": Bounds(-3, 3, 0.5),  # log
    "outer": Bounds(-2.5, 1.5, 0.5),  # log
    "embeddings": Bounds(-1, 6, 0.7),
    "warmup": Bounds(-1, 6, 0.7),
    "expert_gain": Bounds(-1, 2, 0.5),
    "expert_bend": Bounds(-6, 2, 0.7),  # log
    "expert_fade": Bounds(-1, 1, 0.2),
}
_CONTINUED = {
    "adaptation": Bounds(-1, 1, 0.1),  # the change in log loss for each e-fold of tokens
    "adaptation_growth": Bounds(-1.5, 1, 0.2),  # in that change's logarithm, for each e-fold of tokens
    "adaptation_by_size": Bounds(-1, 1, 0.2),  # and of size
}
_SLOPE, _EXPONENT = map(list(_COORDINATES).index, ("slope", "exponent"))
_EMBEDDING_POWER = 2 / 3  # embeddings grow as the cube root of the rest (Pearce and Song 2024)
_EXPERTS_AT = float(np.log(1e8))


def _idle(shortfall: Array) -> Array:
    """The log of a count over its working part. It levels off, since toy models have toy vocabularies."""
    return np.asarray(np.logaddexp(0, shortfall) - np.logaddexp(0, shortfall - 3))


def coupled(at: Named, size: Array, data: Array) -> tuple[Array, dict[str, Array]]:
    """Log loss, at log size and log tokens measured from the centre, with its derivative in everything."""
    exponent, slope, outer = at["exponent"], np.exp(at["slope"]), np.exp(at["outer"])
    weight = special.expit(at["balance"] - at["skew"])
    size_power, data_power = exponent * np.exp(at["skew"] / 2), exponent * np.exp(-at["skew"] / 2)
    by_size, by_data = -size_power * size, -data_power * data
    size_term = weight * np.exp(np.clip(by_size / outer, -100, 100))
    total = size_term + (1 - weight) * np.exp(np.clip(by_data / outer, -100, 100))
    log_reducible = np.minimum(outer * np.log(total), 100)
    reducible, share = np.exp(log_reducible), size_term / total
    change = slope * (reducible - 1) / exponent
    loss = np.maximum(1 + change, 1e-3)

    gain = slope * reducible / (exponent * loss)
    by_size, by_data = share * by_size, (1 - share) * by_data
    by_balance = gain * outer * (share - weight)
    return at["intercept"] + np.log(loss), {
        "intercept": np.ones(1),
        "slope": change / loss,
        "balance": by_balance,
        "exponent": (gain * (by_size + by_data) - change / loss) / exponent,
        "skew": gain * (by_size - by_data) / 2 - by_balance,
        "outer": gain * (log_reducible - by_size - by_data),
        "size": -gain * share * size_power,
        "data": -gain * (1 - share) * data_power,
    }


def expert_size(at: Named, points: Points) -> tuple[Array, dict[str, Array]]:
    """What idle experts add to a model's log size, with its derivatives."""
    bend, scale = np.exp(at["expert_bend"]), np.tanh((points.log_params - _EXPERTS_AT) / 4) * 4
    left, fade = np.exp(-bend * points.sparsity), np.exp(at["expert_fade"] * scale)
    counted = fade * (1 - left) / bend
    added = at["expert_gain"] * counted
    by_bend = at["expert_gain"] * fade * points.sparsity * left - added
    return added, {"expert_gain": counted, "expert_bend": by_bend, "expert_fade": added * scale}


def adaptation(at: Named, size: Array, data: Array) -> tuple[Array, dict[str, Array]]:
    """What the tokens since a checkpoint add to log loss, with its derivatives."""
    bend = np.clip(at["adaptation_growth"] * data, -30, 30)
    scale = np.exp(np.clip(at["adaptation_by_size"] * size, -10, 10))
    added = at["adaptation"] * (shape := scale * data * special.exprel(bend))
    by_bend = (special.exprel(bend + 1e-4) - special.exprel(bend - 1e-4)) / 2e-4
    return added, {
        "adaptation": shape,
        "adaptation_growth": at["adaptation"] * scale * data**2 * by_bend,
        "adaptation_by_size": added * size,
    }


@dataclass(frozen=True)
class CoupledLaw:
    centre: Points
    prior: Prior
    continued: bool = False

    @property
    def coordinates(self) -> Mapping[str, Bounds]:
        return _COORDINATES | _CONTINUED if self.continued else _COORDINATES

    def log_loss(self, at: Named, points: Points) -> tuple[Array, Named]:
        """Log loss (hypothesis, point), and its derivative in each coordinate that moves it."""
        both = Points.join(self.centre, points)

        def from_centre(values: Array) -> Array:
            return np.asarray(values[..., 1:] - values[..., :1])

        embeddings = from_centre(
            _idle(_EMBEDDING_POWER * (np.log(self.prior.embeddings_below) - both.log_params))
        )
        warmup = from_centre(_idle(np.log(self.prior.warmup_below) - both.log_tokens))
        added, by_experts = expert_size(at, both) if both.sparsity.any() else (both.sparsity, {})
        size = from_centre(both.log_params + added) - at["embeddings"] * embeddings
        data = from_centre(both.log_tokens)
        log_loss, slopes = coupled(at, size, (0 if self.continued else data) - at["warmup"] * warmup)
        if self.continued:
            change, by_tokens = adaptation(at, from_centre(both.log_params), data)
            log_loss, slopes = log_loss + change, slopes | by_tokens
        slopes |= {name: slopes["size"] * from_centre(each) for name, each in by_experts.items()}
        return log_loss, slopes | {
            "embeddings": -slopes["size"] * embeddings,
            "warmup": -slopes["data"] * warmup,
        }

    def tangent_point(self, fits: Fits) -> Array:
        """The mode, unless its floor is negative: that curve reaches zero, where its log has no tangent."""
        negative = np.exp(fits.mode[:, _SLOPE]) > fits.mode[:, _EXPONENT]
        at = fits.mode + negative[:, None] * fits.shift
        at[:, _EXPONENT] = np.maximum(at[:, _EXPONENT], np.exp(at[:, _SLOPE]))
        return np.asarray(at)

    def with_positive_floor(self, fits: Fits) -> Fits:
        """The floor is negative where the slope exceeds the exponent. Cut that off, and match the moments."""
        slope = np.exp(fits.mode[:, _SLOPE])
        along = fits.covariance[:, _EXPONENT] - slope[:, None] * fits.covariance[:, _SLOPE]
        spread = np.sqrt(np.maximum(along[:, _EXPONENT] - slope * along[:, _SLOPE], 1e-24))
        margin = (fits.mode[:, _EXPONENT] - slope) / spread
        score = np.clip(margin, -30, 30)
        hazard = np.exp(-(score**2) / 2 - special.log_ndtr(score)) / np.sqrt(2 * np.pi)
        along = along / spread[:, None]
        shrink = (hazard * (hazard + score))[:, None, None] * along[:, None] * along[..., None]
        return replace(
            fits,
            shift=along * hazard[:, None],
            covariance=fits.covariance - shrink,
            log_weight=fits.log_weight + special.log_ndtr(margin),
        )
