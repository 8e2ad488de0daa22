"""Serving on a roofline: prefill is bound by FLOPs, and decoding by the bytes of weights and cache."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from losscast.arrays import Array
from losscast.errors import DataError
from losscast.transformer.flops import SERVING
from losscast.transformer.shape import Shape, usual_dimensions
from losscast.units import human

# Round figures, set before any comparison with measurements. docs/accuracy.md has that.
_USABLE_MEMORY = 0.9
_USABLE_BANDWIDTH = 0.8
_KEPT_PER_DOUBLING = 0.9  # of each chip's speed, when a replica has twice the chips
_USUAL_CACHE_WIDTH = 2048  # 8 grouped heads of 128, for keys and for values
_LARGEST_BATCH = 1024
_REPLICAS = 2.0 ** np.arange(9)


@dataclass(frozen=True)
class Replica:
    """One copy of the model, serving. Its tokens a second are output tokens."""

    chips: int
    batch: int  # requests at a time
    tokens_per_second: float
    tokens_per_second_per_user: float
    utilisation: float  # 2N a token, as a share of the chips' peak
    price_per_million_tokens: float | None  # of prompt and output together
    price_per_million_output_tokens: float | None


@dataclass(frozen=True)
class Roofline:
    """A workload on one kind of chip, in FLOPs, bytes and seconds."""

    prompt: float
    output: float
    user_speed: float | None  # the least tokens a second for each user
    peak: float
    efficiency: float  # the share of the peak that matrix products reach
    memory: float
    bandwidth: float
    bytes_per_number: int
    price_per_hour: float | None = None
    most_chips: float = np.inf
    shape: Shape | None = None  # without one, the usual proportions for each size

    def _attention(self, params: Array, context: float) -> tuple[Any, Any]:
        """For one token at this context: FLOPs, and bytes of cache."""
        if self.shape:
            positions, width, cached = (
                self.shape.attended(context),
                self.shape.attention_width,
                self.shape.cache_width,
            )
            return 4 * positions * width, positions * cached * self.bytes_per_number
        layers, widths = usual_dimensions(params)
        return 4 * layers * context * widths, layers * context * np.minimum(
            2 * widths, _USUAL_CACHE_WIDTH
        ) * self.bytes_per_number

    def rates(self, params: Any, total: Any, chips: Any) -> tuple[Array, Array]:
        """The largest batch that memory and speed allow, and its output tokens a second. Zero if none."""
        share = chips * _KEPT_PER_DOUBLING ** np.log2(chips)
        speed, bandwidth = share * self.peak * self.efficiency, share * self.bandwidth * _USABLE_BANDWIDTH
        cache = self._attention(params, self.prompt + self.output / 2)[1]
        prefill = self.prompt * (SERVING * params + self._attention(params, self.prompt / 2)[0]) / speed

        def step(batch: Array) -> Array:
            # A small batch leaves some experts unread.
            read = total - (total - params) * (1 - params / total) ** np.maximum(batch - 1, 0)
            matrices = np.maximum(read * self.bytes_per_number / bandwidth, batch * SERVING * params / speed)
            return np.asarray(matrices + batch * (cache / bandwidth + prefill / self.output))

        room = (chips * self.memory * _USABLE_MEMORY - total * self.bytes_per_number) / cache
        batch = np.clip(room, 0, _LARGEST_BATCH)
        if self.user_speed:
            low, high = np.zeros_like(batch), batch
            for _ in range(24):
                middle = (low + high) / 2
                fast = step(middle) <= 1 / self.user_speed
                low, high = np.where(fast, middle, low), np.where(fast, high, middle)
            batch = low
        batch = np.where((batch >= 1) & (chips <= self.most_chips), batch, 0)
        return batch, batch / step(batch)

    def chip_seconds(self, params: Any, total: Any) -> Array:
        """For each token of prompt and output, on the best replica. Infinite where there is none."""
        per_chip = (
            self.rates(np.asarray(params)[..., None], np.asarray(total)[..., None], _REPLICAS)[1] / _REPLICAS
        )
        with np.errstate(divide="ignore"):
            return np.asarray(self.output / (self.prompt + self.output) / per_chip.max(axis=-1))

    def replica(self, params: float, total: float) -> Replica:
        batch, rate = self.rates(params, total, _REPLICAS)
        best = int((rate / _REPLICAS).argmax())
        if not rate[best]:
            speed = f" at {human(self.user_speed)} tokens a second for each user" if self.user_speed else ""
            raise DataError(
                f"No replica of up to {min(self.most_chips, _REPLICAS[-1]):.0f} chips serves {human(total)} "
                f"parameters{speed}. Choose a smaller model, a faster chip or fp8, or loosen the limits."
            )
        seconds = float(self.chip_seconds(params, total))
        price = self.price_per_hour and self.price_per_hour / 3600 * seconds * 1e6
        return Replica(
            int(_REPLICAS[best]),
            round(batch[best]),
            float(rate[best]),
            float(rate[best] / batch[best]),
            SERVING * params / seconds / self.peak,
            price,
            price and price * (self.prompt + self.output) / self.output,
        )
