"""The search behind every learnt constant.

It lowers the backtests' pinball loss, a proper score for quantiles, with a ridge to neutral starts. Each
round measures how every case's quantiles move with each constant, and steps as if they moved in a line.
"""

import json
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.stats import norm

from losscast.arrays import Array
from losscast.files import write_json
from losscast.priors import Priors, priors_of

ASKED = np.array([0.5, 0.25, 0.75, 0.05, 0.95])
_WORTH = np.array([0.5, 0.05, 0.05, 0.2, 0.2]) * 0.8
NUDGE = 0.15
_SMOOTH = 0.1  # percent: rounds the corner of the loss
Numbers = dict[str, float]
Local = list[
    tuple[Array, Array]
]  # for each case: misses (quantile, target), and their change with each constant


@dataclass(frozen=True)
class Start:
    """A round number that favours no study, and the move from it that would be no surprise."""

    value: float
    spread: float
    additive: bool = False  # otherwise the move is in its logarithm

    def moved(self, step: float) -> float:
        return float(
            self.value + step * self.spread if self.additive else self.value * np.exp(step * self.spread)
        )


@dataclass(frozen=True)
class Search:
    starts: Mapping[str, Start]
    # From cases, the constants, and the same with each one nudged, to the misses in percent under each.
    misses: Callable[[Sequence[Any], Numbers, dict[str, Numbers]], list[Array]]
    weights: Callable[[Sequence[Any]], Array]
    ridge: float  # points of error that a move of one spread must gain
    # The share left in each tail. By default under 5%, because a search flatters the families that it sees.
    tail: float | Callable[[Sequence[Any]], Array] = 0.035
    rounds: int = 5
    caution: float = 0.01  # the price of a long step, which grows with each round

    def at(self, steps: Array) -> Numbers:
        return {
            name: start.moved(step) for (name, start), step in zip(self.starts.items(), steps, strict=True)
        }

    def linearise(self, cases: Sequence[Any], steps: Array, earlier: Local | None = None) -> Local:
        """The slopes of constants that have hardly moved are not measured again."""
        fresh = np.abs(steps) > 0.25 if earlier else np.ones(len(steps), dtype=bool)
        units = zip(np.array(list(self.starts))[fresh], np.eye(len(steps))[fresh], strict=True)
        found = self.misses(
            cases, self.at(steps), {name: self.at(steps + NUDGE * unit) for name, unit in units}
        )
        local = []
        for index, each in enumerate(found):
            slopes = earlier[index][1].copy() if earlier else np.zeros_like(each[1:])
            slopes[fresh] = (each[1:] - each[0]) / NUDGE
            local.append((each[0], slopes))
        return local

    def improve(self, cases: Sequence[Any], steps: Array, local: Local, caution: float) -> Array:
        """The best constants if the quantiles were linear in them, held back by `caution`."""
        misses, slopes = (np.concatenate(part, axis=-1) for part in zip(*local, strict=True))
        tail = self.tail(cases) if callable(self.tail) else np.array([self.tail])
        aimed = np.array(np.broadcast_arrays(0.5, 0.23, 0.77, tail, 1 - tail))
        weights = _WORTH[:, None] / norm.pdf(norm.ppf(aimed)) * self.weights(cases)

        def loss(move: Array) -> tuple[float, Array]:
            miss, tilt = misses + np.tensordot(move, slopes, 1), 0.5 - aimed
            size = np.hypot(miss, _SMOOTH)
            held = self.ridge * (steps + move) @ (steps + move) + caution * move @ move
            pull = np.tensordot(slopes, weights * (miss / size / 2 + tilt), 2)
            return (weights * (size / 2 + tilt * miss)).sum() + held, pull + 2 * (
                self.ridge * (steps + move) + caution * move
            )

        return np.asarray(steps + minimize(loss, 0 * steps, jac=True, bounds=[(-0.8, 0.8)] * len(steps)).x)

    def run(self, cases: Sequence[Any]) -> list[tuple[Array, Local]]:
        """The constants at the start of each round, and the cases' linearisation there."""
        steps, local, path = np.zeros(len(self.starts)), None, []
        for turn in range(self.rounds):
            local = self.linearise(cases, steps, local)
            path.append((steps, local))
            steps = self.improve(cases, steps, local, self.caution * (1 + turn))
        return path


def rounded(numbers: Numbers) -> Numbers:
    return {name: float(f"{value:.3g}") for name, value in numbers.items()}


def _left_out_file(kind: type) -> Path:
    return Path(__file__).parent / "left_out" / f"{kind.__name__}.json"


@cache
def left_out(kind: type) -> dict[str, Any]:
    """For each family, the constants that were built without it."""
    return {
        family: kind(**numbers) for family, numbers in json.loads(_left_out_file(kind).read_text()).items()
    }


def store(shipped: Any, folds: Mapping[str, Any]) -> None:
    kind = type(shipped)
    write_json(Path(sys.modules[kind.__module__].__file__).with_suffix(".json"), asdict(shipped))
    write_json(_left_out_file(kind), {family: asdict(each) for family, each in folds.items()})


def without(family: str) -> Priors:
    """Every set of constants, as built without one family."""
    shipped = priors_of()
    parts = {
        name: left_out(type(each)).get(family, each)
        for name, each in vars(shipped).items()
        if name != "pooled"
    }
    return replace(shipped, **parts)


def rebuild(search: Search, cases: Sequence[Any]) -> tuple[Numbers, dict[str, Numbers]]:
    """The constants from every case, and those with each family left out.

    A family is left out of every step from the neutral starts. To save hours, the other cases' misses are
    not measured again on the way: they are extrapolated from the path of the search on all families.
    """
    path = search.run(cases)

    def fitted(family: str | None) -> Numbers:
        kept, steps = [at for at, case in enumerate(cases) if case.family != family], path[0][0]
        for turn, (there, local) in enumerate(path):
            moved = [
                (local[at][0] + np.tensordot(steps - there, local[at][1], 1), local[at][1]) for at in kept
            ]
            steps = search.improve([cases[at] for at in kept], steps, moved, search.caution * (1 + turn))
        return search.at(steps)

    return fitted(None), {family: fitted(family) for family in sorted({case.family for case in cases})}
