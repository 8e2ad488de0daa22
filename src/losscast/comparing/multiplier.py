"""From a gap in loss to a compute multiplier."""

from dataclasses import dataclass

import numpy as np

from losscast.arrays import Array

LARGEST = 1000.0  # multipliers are sought up to this factor either way
_SLOPES_DIFFER = 0.06  # by hand, from halves of real studies: the two curves are not quite parallel
STEPS = np.linspace(0, np.log(LARGEST), 25)  # of log compute, from the budget in question


@dataclass(frozen=True)
class Curves:
    """Two recipes' log loss at `STEPS` past a budget."""

    base: Array
    change: Array
    slope_sd: float  # of the logarithm of their slope

    @property
    def slope(self) -> float:
        """The fall in log loss for an e-fold of compute."""
        return float(
            max((self.base[0] - self.base[1] + self.change[0] - self.change[1]) / 2 / STEPS[1], 1e-9)
        )

    def log_multiplier(self, gaps: Array) -> Array:
        """How far the trailing recipe must outspend the leader; negative if the baseline leads.

        It is always the leader's loss that is matched, so swapping the recipes only changes the sign.
        """
        falls = (np.maximum.accumulate(each[0] - each) for each in (self.base, self.change))
        ahead, behind = (np.interp(np.abs(gaps), each, STEPS, right=np.inf) for each in falls)
        return np.where(gaps >= 0, ahead, -behind)

    def interval(self, gaps: Array, score: float) -> Array:
        """The log multiplier and its two ends, from the gap's, with the slope's doubt added in quadrature."""
        times = np.log(np.maximum(gaps / (gaps[0] or np.nan), 1e-9, where=gaps[0] != 0, out=np.ones(3)))
        wider = np.sign(times) * np.hypot(times, score * np.hypot(self.slope_sd, _SLOPES_DIFFER)) - times
        return self.log_multiplier(gaps * np.exp(wider))
