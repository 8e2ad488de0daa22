"""A limited supply of data. Repeats are discounted as Muennighoff et al. do, with their decay constants."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from losscast.arrays import Array
from losscast.cautions import Caution, caution
from losscast.forecasting.space import Where
from losscast.laws.forms import worth
from losscast.laws.published import PUBLISHED, TOKENS_PER_PARAM, TRUSTED_EPOCHS
from losscast.transformer.flops import FlopCounter

_NO_LOSS = 1e-6
_STARVED = 0.5  # tokens per parameter, by hand; a fresh curve is too hopeful under it, even at one epoch
FEW_EPOCHS = 2.0  # these lose too little to measure a rate by
# The rates that a lab's own repeats may choose among, with their log odds against the published ones.
RATES = {
    (tokens, size): -1.0 * ((tokens != 1) + (size != 1))
    for tokens in (1, 1 / 3, 3)
    for size in (1, 1 / 3, 100)
}


@dataclass(frozen=True)
class Supply:
    tokens: Any  # unique: one count, or one for each run
    scale: float = 1.0  # times the published number of repeats that still teach something
    size_scale: float = 1.0  # the same for parameters beyond those that the supply suits
    continued: bool = False  # a base's parameters were trained on other data, so they keep their worth

    def effective(self, params: Any, tokens: Any) -> tuple[Array, Array]:
        """The size and fresh tokens that would do as well.

        Their law also discounts a large model at one epoch, which a curve of fresh runs already holds. So
        here the size is discounted only as fast as tokens lose their worth. Those are the tokens that its
        size would usually take, or a plan would escape the discount with a huge model and few epochs.
        """
        decay = PUBLISHED["muennighoff"].coefficients
        passes = self.scale * decay["tokens_decay"]
        if self.continued:
            return np.asarray(params), worth(tokens, self.tokens, passes)
        usual = TOKENS_PER_PARAM * np.asarray(params)
        lost = np.maximum(1 - worth(usual, self.tokens, passes) / usual, _NO_LOSS)
        size = worth(params, self.tokens / TOKENS_PER_PARAM, self.size_scale * decay["params_decay"] / lost)
        fresh = (lost == _NO_LOSS) | ((tokens <= self.tokens) & (tokens >= _STARVED * params))
        return np.where(fresh, params, size), worth(tokens, self.tokens, passes)

    def as_fresh(self, where: Where, meter: FlopCounter) -> dict[str, Array]:
        """The runs on fresh data that would do as well."""
        size, data = self.effective(where["params"], where["tokens"])
        total = size * where["total_params"] / where["params"]
        return {"params": size, "total_params": total, "tokens": data, "flops": meter.flops(size, data)}

    def doubted(self) -> list["Supply"]:
        """With repeats wearing out much faster and much slower, since their rate is borrowed."""
        return [
            replace(self, scale=tokens * self.scale, size_scale=size * self.size_scale)
            for tokens, size in ((1 / 3, 1 / 3), (3.0, 10.0))
        ]


def about_repeats(supply: Supply) -> Caution:
    if (supply.scale, supply.size_scale) != (1, 1):
        return caution("borrowed-repeats/adjusted", source=PUBLISHED["muennighoff"].source)
    return caution("borrowed-repeats/plan", source=PUBLISHED["muennighoff"].source)


def many_epochs(epochs: float) -> list[Caution]:
    if epochs <= TRUSTED_EPOCHS:
        return []
    return [caution("many-epochs/plan", most=epochs, trusted_epochs=TRUSTED_EPOCHS)]


def with_repeat_doubt(ends: Any, middle: Any, others: list[Any]) -> Array:
    """Widen an interval, in quadrature of logarithms, by the answers under other rates of decay."""
    answers = np.array([*others, middle])
    low, high = np.hypot(
        np.log(np.divide(ends, middle)), np.log([answers.min(axis=0) / middle, answers.max(axis=0) / middle])
    )
    return np.array([middle / np.exp(low), middle * np.exp(high)])
