"""One optimiser for every plan: the best size within some limits. Reaching a loss is its inverse."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from losscast.arrays import Array
from losscast.transformer.flops import SERVING, SIX_ND, TRAINING, Meter, params_at_ratio, serving_flops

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
    ratio: float | None = None
    meter: Meter = SIX_ND
    experts: Experts = DENSE
    slowdown: Callable[[Any, Any], Any] | None = None  # of serving, by active and total size

    def serving(self, params: Any) -> Any:
        """What a size costs to serve, in FLOPs of training."""
        times = self.slowdown(params, self.experts.total(params)) if self.slowdown and self.served else 1.0
        return serving_flops(params, self.served) * times

    def tokens(self, params: Any) -> Any:
        """The most tokens that a size can afford."""
        return self.meter.tokens(
            np.minimum(self.training, self.lifetime - np.minimum(self.serving(params), 1e60)), params
        )

    def size_at(self, ratio: float) -> float:
        """The largest size that can afford this many tokens per parameter."""

        def largest(times: float) -> float:
            size = params_at_ratio(self.training, ratio * times)
            if math.isinf(self.lifetime):
                return float(size)
            linear = SERVING * self.served  # the root of a quadratic, in the form that does not cancel
            root = linear + math.sqrt(linear**2 + 4 * TRAINING * ratio * times * self.lifetime)
            return float(min(size, 2 * self.lifetime / root))

        size = float(min(self.meter.solve(largest), self.max_params))
        if self.slowdown and self.tokens(size) < ratio * size:  # a workload only makes serving dearer
            size = float(np.fmin(falls_to(lambda at: self.tokens(at) / at, ratio, size / 1e9, size), size))
        return size


def best_within(loss: Loss, limits: Limits, tolerance: float = 1e-5) -> tuple[float, float]:
    """The size and tokens of lowest loss, by a grid that closes in on its best point."""
    if limits.ratio is not None:
        size = limits.size_at(limits.ratio)
        return size, float(limits.tokens(size))
    top = limits.size_at(1 / _SPAN)
    low, high, count = limits.size_at(1.0) / _SPAN**2, top, 61
    while high > low * (1 + tolerance):
        sizes = np.geomspace(low, high, count)
        best = int(np.argmin(loss(sizes, np.maximum(limits.tokens(sizes), 1e-9))))
        low, high, count = sizes[max(best - 1, 0)], sizes[min(best + 1, count - 1)], 21
    return float(sizes[best]), max(float(limits.tokens(sizes[best])), 1e-9)


def cheapest_for(
    loss: Loss, shortfall: Callable[[float, float], float], limits: Limits, guess: float, tolerance: float
) -> Limits | None:
    """The smallest lifetime budget whose best size and tokens leave no shortfall. None if there is none."""

    def excess(log_budget: float) -> float:
        return shortfall(*best_within(loss, replace(limits, lifetime=math.exp(log_budget)), tolerance))

    least, most = map(math.log, FLOPS_RANGE)
    here, step = math.log(guess), 0.5
    met = max(tolerance**2 / 1000, 1e-12)  # the valley is flat, so a rough size gives a fine loss
    if abs(value := excess(here)) < met:
        return replace(limits, lifetime=guess)
    while True:  # walk, in growing steps, until the target lies between two budgets
        there = min(here + step, most) if value > 0 else max(here - step, least)
        other = excess(there)
        if (other > 0) != (value > 0):
            break
        if there in (least, most):
            return None
        here, value, step = there, other, 2.5 * step
    for _ in range(100):  # the Illinois method; SciPy's solvers take longer to import than a plan takes
        if abs(other) < met or abs(there - here) < met:
            break
        middle = there - other * (there - here) / (other - value)
        found = excess(middle)
        here, value = (here, value / 2) if (found > 0) == (other > 0) else (there, other)
        there, other = middle, found
    return replace(limits, lifetime=math.exp(there))


def falls_to(curve: Callable[[Array], Array], target: Any, low: Any, high: Any) -> Array:
    """Where each falling curve meets its target, by bisection in the logarithm. NaN if it never does."""
    low, high = np.broadcast_arrays(np.asarray(low, dtype=float), np.asarray(high, dtype=float))
    meets = curve(high) <= target
    for _ in range(28):
        middle = np.sqrt(low * high)
        above = curve(middle) > target
        low, high = np.where(above, middle, low), np.where(above, high, middle)
    return np.where(meets, high, np.nan)
