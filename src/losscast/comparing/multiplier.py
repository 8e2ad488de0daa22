"""From a gap in loss to a compute multiplier, and what it does with scale."""

from dataclasses import dataclass
from typing import Final, Literal

import numpy as np

from losscast.arrays import Array
from losscast.comparing.joint import draw_together
from losscast.forecasting.study import Study

Verdict = Literal["better", "worse", "cannot tell yet"]
Trend = Literal["grows", "holds", "fades", "cannot tell yet"]
UNDECIDED: Final = "cannot tell yet"
LARGEST = 1000.0  # multipliers are sought up to this factor either way
_STEADY = np.log(1.25)  # a multiplier that moves less than this in a decade of compute holds


@dataclass(frozen=True)
class Curves:
    """Joint draws (draw, budget) of two recipes' log loss, along one number of tokens per parameter."""

    log_flops: Array
    base: Array
    other: Array

    @classmethod
    def of(cls, base: Study, other: Study, low: float, high: float, ratio: float) -> "Curves":
        flops = np.geomspace(low / 3, high * LARGEST, 60)
        flops = np.append(np.geomspace(low / LARGEST, flops[0], 6, endpoint=False), flops)
        paths = [each.model.space.place(each.model.space.at_budget(flops, ratio)) for each in (base, other)]
        pair = base.model.posterior, other.model.posterior
        first, second = draw_together(pair, paths, base.evidence.prior)
        # The median gap of skewed draws is not the gap between the two forecasts, and must be.
        medians = [each.quantiles(path, [0.5])[0] for each, path in zip(pair, paths, strict=True)]
        shift = (medians[0] - medians[1] - np.median(first - second, axis=0)) / 2
        return cls(np.log(flops), first + shift, second - shift)

    def at(self, flops: float) -> tuple[Array, Array]:
        position = np.interp(np.log(flops), self.log_flops, np.arange(len(self.log_flops)))
        weights = np.maximum(1 - np.abs(np.arange(len(self.log_flops)) - position), 0)
        return self.base @ weights, self.other @ weights

    def _log_factor(self, curve: Array, flops: float, start: Array, goal: Array) -> Array:
        """For each draw, how far a curve must go from `flops` to reach a loss; infinite past the limit."""
        here, found = np.log(flops), np.empty(len(goal))
        for sign, rows in ((1, start >= goal), (-1, start < goal)):
            ahead = np.flatnonzero(sign * (self.log_flops - here) > 0)[::sign]
            distance = np.append(0, np.abs(self.log_flops[ahead] - here))
            short = sign * (np.column_stack([start[rows], curve[rows][:, ahead]]) - goal[rows, None])
            first = np.maximum((short < 0).argmax(axis=1), 1)
            before, after = (short[np.arange(len(short)), first - back] for back in (1, 0))
            share = before / np.maximum(before - after, 1e-300)
            between = distance[first - 1] + np.diff(distance)[first - 1] * share
            found[rows] = sign * np.where((after < 0) & (between < np.log(LARGEST)), between, np.inf)
        return found

    def log_to_match(self, flops: float) -> Array:
        """The factor on the baseline's budget that gives it the other's loss."""
        return self._log_factor(self.base, flops, *self.at(flops))

    def log_multiplier(self, flops: float) -> Array:
        """The factor by which the trailing recipe must outspend the leader, negative if the baseline leads.

        It is always the leader's loss that is matched, so swapping the recipes only changes the sign.
        """
        base, other = self.at(flops)
        return np.where(
            base >= other, self.log_to_match(flops), -self._log_factor(self.other, flops, other, base)
        )


def quantiles_of(draws: Array, shares: list[float]) -> Array:
    """Never between two draws, since some are infinite."""
    return np.asarray(np.quantile(draws, shares, method="nearest"))


def verdict_of(low: float, high: float) -> Verdict:
    return "better" if low > 1 else "worse" if high < 1 else UNDECIDED


def trend_of(curves: Curves, low: float, high: float, shares: list[float]) -> Trend:
    """Whether the winner's lead grows, holds or fades from one budget to another."""
    limit = np.log(LARGEST)
    start, end = (np.clip(curves.log_multiplier(flops), -limit, limit) for flops in (low, high))
    if np.median(np.abs(start)) >= limit:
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
