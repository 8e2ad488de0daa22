"""A limited supply of data. Repeats are discounted as Muennighoff et al. do, with their decay constants."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from losscast.arrays import Array
from losscast.cautions import Caution, caution
from losscast.laws.forms import worth
from losscast.laws.published import PUBLISHED, TOKENS_PER_PARAM, TRUSTED_EPOCHS
from losscast.lazy import optimize

_RATIOS = np.log([0.01, 1e4])  # of tokens per parameter, among which the best is sought


@dataclass(frozen=True)
class Supply:
    """The parameters and tokens that count in full."""

    params: float
    tokens: float
    scale: float = 1.0  # times the published number of repeats that still teach something

    @classmethod
    def of(cls, unique: float, loss: Callable[[Any, Any, Any], Array] | None) -> "Supply":
        """The size is the one for which these tokens are the best amount, by a `loss` if there is one."""
        ratio = float(TOKENS_PER_PARAM)

        def along_budget(log_ratio: float) -> float:
            assert loss
            size = np.asarray(unique / np.sqrt(ratio * np.exp(log_ratio)))
            return float(loss(size, size * np.exp(log_ratio), size))

        for _ in range(3 if loss else 0):
            ratio = float(np.exp(optimize.minimize_scalar(along_budget, bounds=_RATIOS).x))
        return cls(unique / ratio, unique)

    def effective(self, params: Any, tokens: Any) -> tuple[Array, Array]:
        """The size and fresh tokens that would do as well."""
        decay = PUBLISHED["muennighoff"].coefficients
        size = worth(params, self.params, self.scale * decay["params_decay"])
        return size, worth(tokens, self.tokens, self.scale * decay["tokens_decay"])

    def doubted(self) -> list["Supply"]:
        """With repeats wearing out much faster and much slower, since their rate is borrowed."""
        return [replace(self, scale=times) for times in (1 / 3, 3.0)]


def borrowed_repeats() -> Caution:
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
