"""Rebuild the widths of task intervals from neutral starts. Run build_prior.py first.

python benchmarks/build_task_prior.py DATA

Only one study has task scores, so it is each task that is left out in turn.
"""

import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from search import ASKED, Local, Numbers, Search, Start, left_out, rebuild, rounded, store
from studies import load, positions

import losscast
from losscast.arrays import Array
from losscast.forecasting.accuracy import ScoreCurves, loss_draws, tasks_of
from losscast.forecasting.study import Study
from losscast.priors import Prior, TaskPrior, using

STARTS = {"drift": Start(0.1, 1), "near_drift": Start(0.03, 1), "noise_times": Start(1, 0.5)}
LARGEST_SEEN = (1e9, 2e9, 5e9)


@dataclass(frozen=True)
class Case:
    family: str  # the task
    sizes: Array
    curves: ScoreCurves
    losses: Array
    truth: Array

    def missed(self, prior: TaskPrior) -> Array:
        """Points of accuracy (quantile, target)."""
        with using(prior):
            return 100 * (np.quantile(self.curves.draws(self.losses), ASKED, axis=0) - self.truth)


def every_case(data: Path) -> list[Case]:
    table, found = load(data / "studies" / "olmo.csv"), []
    for most in LARGEST_SEEN:
        seen, hidden = table[table["params"] < most], table[table["params"] >= most]
        with using(left_out(Prior)["olmo"]):
            study = Study.of(losscast.read_runs(seen, loss="loss"), 0.9)
        losses = loss_draws(study, positions(hidden))
        found += [
            Case(name, hidden["params"].to_numpy(), task.curves, losses, hidden[name].to_numpy())
            for task in tasks_of(study, "*_acc")[1:]
            for name in [task.check.column]
            if task.curves
        ]
    return found


def _misses(cases: list[Case], numbers: Numbers, nudged: dict[str, Numbers]) -> list[Array]:
    return [
        np.array([case.missed(TaskPrior(**each)) for each in (numbers, *nudged.values())]) for case in cases
    ]


def _weights(cases: list[Case]) -> Array:
    each = np.concatenate([np.full(len(case.truth), 1 / len(case.truth)) for case in cases])
    return each / each.sum()


SEARCH = Search(STARTS, _misses, _weights, ridge=0.005)


def build(cases: list[Case], local: Local | None = None) -> TaskPrior:
    return TaskPrior(**rounded(SEARCH.run(cases, local)[0]))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    cases = every_case(Path(sys.argv[1]))
    shipped, folds = rebuild(SEARCH, build, cases)
    store(shipped, folds)
    rows = [
        (abs(middle), low <= 0 <= high, (high - low) / 2, f"{size / 1e9:.0f}B")
        for case in cases
        for size, (middle, _, _, low, high) in zip(case.sizes, case.missed(folds[case.family]).T, strict=True)
    ]
    print("With each task left out")
    print(
        pd.DataFrame(rows, columns=["error", "inside", "half_width", "size"]).groupby("size").mean().round(2)
    )
