"""C = 6ND for training, 2N a token for serving, and the counts that differ from 6ND."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

TRAINING = 6.0  # FLOPs per parameter and token: a multiply-add forward, two backward
SERVING = 2.0


def training_flops(params: Any, tokens: Any) -> Any:
    return TRAINING * params * tokens


def serving_flops(params: Any, tokens: Any) -> Any:
    return SERVING * params * tokens


def other_factor(flops: Any, known: Any) -> Any:
    """Tokens from FLOPs and size, or size from FLOPs and tokens."""
    return flops / (TRAINING * known)


def params_at_ratio(flops: Any, tokens_per_param: Any) -> Any:
    return (flops / (TRAINING * tokens_per_param)) ** 0.5


@dataclass(frozen=True)
class FlopCounter:
    """A way to count training FLOPs: 6ND times `base + small_extra * (N / 1B)^(-1/3)`, within two bounds.

    Attention's FLOPs shrink about so beside the rest as a model grows, and so do embeddings.
    """

    base: float = 1.0
    small_extra: float = 0.0
    least: float = 0.0
    most: float = 1e9

    @classmethod
    def fitted(cls, params: Any, times: Any) -> "FlopCounter":
        extra = (params / 1e9) ** (-1 / 3)
        if extra.max() < 1.2 * extra.min():
            return cls(float(np.median(times)))
        slope, base = np.polyfit(extra, times, 1, w=1 / times)
        # Larger models come nearer to 6ND, and do not overshoot it.
        return cls(float(base), float(slope), float(min(times.min(), 1)), float(max(times.max(), 1)))

    def factor(self, params: Any) -> Any:
        if not self.small_extra:
            return self.base
        return np.clip(self.base + self.small_extra * (params / 1e9) ** (-1 / 3), self.least, self.most)

    def flops(self, params: Any, tokens: Any) -> Any:
        return training_flops(params, tokens) * self.factor(params)

    def tokens(self, flops: Any, params: Any) -> Any:
        return other_factor(flops, params) / self.factor(params)

    def solve(self, size_given: Callable[[Any], Any]) -> Any:
        """The size that agrees with its own factor, from the size that each factor would give."""
        size = size_given(self.base if self.base > 0 else 1.0)
        for _ in range(30 if self.small_extra else 0):
            size = size_given(self.factor(size))
        return size

    def params(self, flops: Any, tokens: Any) -> Any:
        return self.solve(lambda times: other_factor(flops / times, tokens))

    def params_at_ratio(self, flops: Any, tokens_per_param: Any) -> Any:
        return self.solve(lambda times: params_at_ratio(flops / times, tokens_per_param))


SIX_ND = FlopCounter()
