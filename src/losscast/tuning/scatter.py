"""A random search, whose runs share no values. A parabola in each setting tells their effects apart."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from losscast.arrays import Array
from losscast.lazy import pd

_USABLE, _FADING = 0.15, 0.1  # the excess loss past which a run is left out, and over which its weight fades
_SHOWN = 6.0  # variances that a parabola must explain, which noise does about one time in twenty
_POINTS = 7  # along a setting's range


def _misfit(design: Array, excess: Array, weights: Array) -> float:
    design, excess = design * weights[:, None], excess * weights
    return float(np.sum((excess - design @ np.linalg.lstsq(design, excess, rcond=None)[0]) ** 2))


@dataclass(frozen=True)
class Scatter:
    logs: Array  # a column for each setting that is a number
    sound: Array
    fitted: Array  # the slopes, and then the bends
    choices: dict[str, str]  # the best of each other setting

    @classmethod
    def of(cls, logs: Array, choices: Any, excess: Array) -> "Scatter | None":
        """None without runs to spare."""
        sound = (excess < _USABLE) & np.isfinite(logs).all(axis=1)
        levels = {name: pd.get_dummies(choices[name][sound], dtype=float) for name in choices}
        if sound.sum() < 2 * logs.shape[1] + sum(each.shape[1] - 1 for each in levels.values()) + 4:
            return None
        centred, weights = logs[sound] - logs[sound].mean(axis=0), np.exp(-excess[sound] / _FADING)
        design = np.column_stack([centred, centred**2, np.ones(len(centred)), *levels.values()])
        fitted = np.linalg.lstsq(design * weights[:, None], excess[sound] * weights, rcond=None)[0]
        left = _misfit(design, excess[sound], weights)
        for both in (slice(at, 2 * logs.shape[1], logs.shape[1]) for at in range(logs.shape[1])):
            gained = _misfit(np.delete(design, both, axis=1), excess[sound], weights) - left
            if gained < _SHOWN * left / (len(design) - np.linalg.matrix_rank(design)):
                fitted[both] = 0
        effects, best = fitted[2 * logs.shape[1] + 1 :], {}
        for name, each in levels.items():
            best[name], effects = (
                str(each.columns[effects[: each.shape[1]].argmin()]),
                effects[each.shape[1] :],
            )
        return cls(logs, sound, fitted, best)

    def profile(self, column: int, *, has_cliff: bool) -> Array:
        """Rows of a setting's values, and of the excess loss at each."""
        tried = self.logs[self.sound, column]
        places = np.linspace(tried.min(), tried.max(), _POINTS)
        line = np.polyval(
            [self.fitted[column + self.logs.shape[1]], self.fitted[column], 0], places - tried.mean()
        )
        failed = self.logs[~self.sound, column]
        cliff = np.sort(failed[failed > places[-1]])[:has_cliff]
        return np.array([np.append(places, cliff), np.append(line - line.min(), np.full(len(cliff), np.inf))])
