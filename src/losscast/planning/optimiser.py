"""One optimiser for every plan: the best size within some limits. Reaching a loss is its inverse."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from losscast.arrays import Array
from losscast.lazy import optimize
from losscast.transformer.flops import SERVING, SIX_ND, TRAINING, FlopCounter, params_at_ratio, serving_flops

Loss = Callable[[Any, Any], Array]
FLOPS_RANGE = (1e6, 1e36)
_SPAN = 3000.0  # sizes are searched this far on each side of one token per parameter, and further down


@dataclass(frozen=True)
class Experts:
    """A model has as many idle experts as a total size and a greatest sparsity allow."""

    most_total: float = math.inf
    most_sparsity: float = 1.0

    def total(self, params: Any) -> Any:
        return np.maximum(np.minimum(self.most_total, self.most_sparsity * params), params)


DENSE = Experts()


@dataclass(frozen=True)
class Limits:
    training: float = math.inf
    lifetime: float = math.inf
    served: float = 0.0  # tokens, weighted by what a FLOP of serving costs
    max_params: float = math.inf
    max_tokens: float = math.inf
    ratio: float | None = None
    params: float | None = None  # these two were chosen by the user
    data: float | None = None
    meter: FlopCounter = SIX_ND
    experts: Experts = DENSE
    slowdown: Callable[[Any, Any], Any] | None = None  # of serving, by active and total size

    @property
    def is_free(self) -> bool:
        """Whether the size is left to the plan."""
        return not (self.ratio or self.params or self.data)

    def freed(self) -> "Limits":
        return replace(self, params=None, data=None)

    def chosen(self) -> tuple[float, float]:
        """The size and tokens, of limits that leave no choice."""
        if self.ratio and not (self.params or self.data):
            size = self.size_at(self.ratio)
        else:
            afforded = replace(self, max_tokens=math.inf).tokens
            size = self.params or falls_to(afforded, self.data or 0, 1e-9, 1e30) or 1e30
            size = min(size, self.max_params)
        return size, self.data or max(float(self.tokens(size)), 1e-9)

    def serving(self, params: Any) -> Any:
        """What a size costs to serve, in FLOPs of training."""
        times = self.slowdown(params, self.experts.total(params)) if self.slowdown and self.served else 1.0
        return serving_flops(params, self.served) * times

    def tokens(self, params: Any) -> Any:
        """The most tokens that a size can afford."""
        flops = np.minimum(self.training, self.lifetime - np.minimum(self.serving(params), 1e60))
        return np.minimum(self.meter.tokens(flops, params), self.max_tokens)

    def size_at(self, ratio: float) -> float:
        """The largest size that can afford this many tokens per parameter."""

        def largest(times: float) -> float:
            size = params_at_ratio(self.training, ratio * times)
            if math.isinf(self.lifetime):
                return float(size)
            linear = SERVING * self.served  # the root of a quadratic, in the form that does not cancel
            root = linear + math.sqrt(linear**2 + 4 * TRAINING * ratio * times * self.lifetime)
            return float(min(size, 2 * self.lifetime / root))

        size = float(min(self.meter.solve(largest), self.max_params, self.max_tokens / ratio))
        if self.slowdown and self.tokens(size) < ratio * size:  # a workload only makes serving dearer
            size = falls_to(lambda at: self.tokens(at) / at, ratio, size / 1e9, size) or size
        return size


def best_within(loss: Loss, limits: Limits, tolerance: float = 1e-5) -> tuple[float, float]:
    """The size and tokens of lowest loss. A grid finds the valley, since limits may give it two."""
    if not limits.is_free:
        return limits.chosen()

    def at(sizes: Any) -> Array:
        return loss(sizes, np.maximum(limits.tokens(sizes), 1e-9))

    grid = np.geomspace(limits.size_at(1.0) / _SPAN**2, limits.size_at(1 / _SPAN), 61)
    losses = at(grid)
    best = int(np.argmin(losses))
    bounds = np.log(grid[[max(best - 1, 0), min(best + 1, len(grid) - 1)]])
    found = optimize.minimize_scalar(
        lambda size: float(at(math.exp(size))), bounds=bounds, options={"xatol": tolerance}
    )
    size = math.exp(found.x) if found.fun < losses[best] else float(grid[best])
    return size, max(float(limits.tokens(size)), 1e-9)


def cheapest_for(
    loss: Loss, shortfall: Callable[[float, float], float], limits: Limits, guess: float, tolerance: float
) -> Limits | None:
    """The smallest lifetime budget whose best size and tokens leave no shortfall. None if there is none."""

    @cache
    def excess(log_budget: float) -> float:
        return shortfall(*best_within(loss, replace(limits, lifetime=math.exp(log_budget)), tolerance))

    least, most = map(math.log, FLOPS_RANGE)
    here, step = math.log(guess), 0.5
    while True:  # walk, in growing steps, until the target lies between two budgets
        there = min(here + step, most) if excess(here) > 0 else max(here - step, least)
        if (excess(there) > 0) != (excess(here) > 0):
            break
        if there in (least, most):
            return None
        here, step = there, 2.5 * step
    # The valley is flat, so a rough size gives a fine loss.
    return replace(limits, lifetime=math.exp(optimize.brentq(excess, here, there, xtol=tolerance**2)))


def falls_to(curve: Callable[[float], float], target: float, low: float, high: float) -> float | None:
    """Where a falling curve meets its target, if it does between two positive ends."""
    if not curve(high) <= target:
        return None
    if curve(low) <= target:
        return low
    root = optimize.brentq(lambda at: curve(low * (high / low) ** at) - target, 0, 1, xtol=1e-8)
    return float(low * (high / low) ** root)
