"""From a gap in loss to a compute multiplier, and what it does with scale."""

from dataclasses import dataclass

import numpy as np

from losscast.arrays import Array
from losscast.comparing.gap import Gap
from losscast.transformer.flops import params_at_ratio

UNDECIDED = "cannot tell yet"
LARGEST = 1000.0  # multipliers are sought up to this factor either way
_DRAWS = 2000
# A gap in loss becomes a multiplier through the curve's local slope, which is less sure than its fit says.
_SLOPE_ERRORS = np.exp(0.035 * np.random.default_rng(2).standard_normal(_DRAWS))
_STEADY = np.log(1.25)  # a multiplier that moves less than this in a decade of compute holds


@dataclass(frozen=True)
class Curves:
    """Joint draws (draw, budget) of two recipes' log loss, along one number of tokens per parameter."""

    log_flops: Array
    base: Array
    other: Array

    @classmethod
    def of(cls, gap: Gap, low: float, high: float, ratio: float) -> "Curves":
        flops = np.geomspace(low / LARGEST, high * LARGEST, 100)
        params = params_at_ratio(flops, ratio)
        points = np.log([params, ratio * params]).T
        midway, apart = gap.midway.draws(points, _DRAWS), gap.draws(points, _DRAWS)
        return cls(np.log(flops), midway - apart / 2, midway + apart / 2)

    def at(self, flops: float) -> tuple[Array, Array]:
        position = np.interp(np.log(flops), self.log_flops, np.arange(len(self.log_flops)))
        weights = np.maximum(1 - np.abs(np.arange(len(self.log_flops)) - position), 0)
        return self.base @ weights, self.other @ weights

    def log_multiplier(self, flops: float) -> Array:
        """For each draw, how far the baseline must go from `flops` to have the other's loss."""
        here, (base, goal) = np.log(flops), self.at(flops)
        found = np.empty(len(goal))
        for sign, rows in ((1, base >= goal), (-1, base < goal)):
            ahead = np.flatnonzero(sign * (self.log_flops - here) > 0)[::sign]
            distance = np.append(0, np.abs(self.log_flops[ahead] - here))
            short = sign * (np.column_stack([base[rows], self.base[rows][:, ahead]]) - goal[rows, None])
            first = np.maximum((short < 0).argmax(axis=1), 1)
            before, after = (short[np.arange(len(short)), first - back] for back in (1, 0))
            between = distance[first - 1] + np.diff(distance)[first - 1] * before / np.maximum(
                before - after, 1e-300
            )
            found[rows] = sign * np.where(after < 0, between, np.inf)
        return np.asarray(np.clip(found * _SLOPE_ERRORS, -np.log(LARGEST), np.log(LARGEST)))


def verdict_of(low: float, high: float) -> str:
    return "better" if low > 1 else "worse" if high < 1 else UNDECIDED


def trend_of(curves: Curves, low: float, high: float, shares: list[float]) -> str:
    """Whether the winner's lead grows, holds or fades from one budget to another."""
    start, end = curves.log_multiplier(low), curves.log_multiplier(high)
    if np.median(np.abs(start)) >= np.log(LARGEST):
        return UNDECIDED
    lead = np.sign(np.median(start)) * (end - start) / np.log10(high / low)
    _, least, most = np.quantile(lead, shares)
    if max(-least, most) < _STEADY / 2:
        return "holds"
    if least > 0 or most < 0:
        return "grows" if least > 0 else "fades"
    return "holds" if max(-least, most) < _STEADY else UNDECIDED


def crossing_of(curves: Curves, low: float, high: float, level: float) -> float | None:
    """The budget at which the lead changes hands, if each recipe surely leads somewhere in the range."""
    inside = (curves.log_flops >= np.log(low)) & (curves.log_flops <= np.log(high))
    apart, log_flops = (curves.other - curves.base)[:, inside], curves.log_flops[inside]
    ahead = (apart < 0).mean(axis=0)
    if min(ahead.max(), 1 - ahead.min()) < (1 + level) / 2:
        return None
    first, last = sorted((int(ahead.argmax()), int(ahead.argmin())))
    middle = np.median(apart, axis=0)
    index = first + int(np.argmax(middle[first : last + 1] * middle[first] <= 0))
    share = middle[index - 1] / (middle[index - 1] - middle[index])
    return float(np.exp(log_flops[index - 1] + share * (log_flops[index] - log_flops[index - 1])))
