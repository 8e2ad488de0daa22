"""Rebuild the constants of benchmark scores from neutral starts. Run build_prior.py first.

python benchmarks/build_task_prior.py DATA
"""

import sys
from collections import Counter
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import special
from scipy.optimize import least_squares
from search import ASKED, Numbers, Search, Start, rebuild, rounded, store, without
from studies import family_of, load, positions

from losscast.arrays import Array
from losscast.forecasting.score_curve import DRAWS, REFERENCE, Progress, fit_curves
from losscast.forecasting.study import Study
from losscast.laws.benchmarks import CHANCE, benchmark_of
from losscast.priors import TaskPrior

STARTS = {
    "through_loss": Start(0.5, 0.4, True),
    "floor_sd": Start(0.03, 0.5),
    "start_sd": Start(1, 0.5),
    "slope_sd": Start(0.3, 0.5),
    "memory": Start(1.5, 0.7),
    "noise": Start(0.01, 0.4),
    "speed": Start(1, 0.3),
    "drift": Start(0.2, 0.7),
    "near_drift": Start(0.15, 0.7),
    "noise_times": Start(1.3, 0.4),
}
REACHES = (10, 30, 100)
TABLES: dict[str, Any] = {}


@dataclass(frozen=True)
class Case:
    family: str
    study: str
    column: str
    seen: Any
    target: Any
    losses: Array  # draws of the target's


def _decades(table: Any) -> Array:
    return np.asarray(np.log10(table["params"] * table["tokens"]))


def _whole_curve(table: Any, column: str, through_loss: float) -> Array:
    """The floor less chance, the start and the log slope, with each decade of the runs counting alike."""
    table = table.dropna(subset=column)
    decades, chance = _decades(table), CHANCE[benchmark_of(column)]
    loss = np.exp(np.polyval(np.polyfit(decades, np.log(table["loss"]), 2), REFERENCE))
    places = Progress(loss, REFERENCE, through_loss).at(table["loss"].to_numpy(), decades)
    weights = (np.abs(decades[:, None] - decades) < 0.5).sum(axis=1) ** -0.5 * (decades > REFERENCE - 2.5)

    def misses(at: Array) -> Array:
        fitted = chance + at[0] + (0.9 - chance - at[0]) * special.expit(at[1] + np.exp(at[2]) * places)
        return np.append(weights * (fitted - table[column]) / 0.01, (at - [0, -1, 0]) / [0.03, 3, 0.7])

    return np.asarray(least_squares(misses, [0, -1, 0]).x)


@cache
def _curves(through_loss: float) -> Any:
    rows = [
        (benchmark_of(column), family_of(study), *_whole_curve(table, column, through_loss))
        for study, table in TABLES.items()
        for column in table.filter(regex="_acc$")
    ]
    return (
        pd.DataFrame(rows, columns=["name", "family", "floor", "start", "slope"])
        .groupby(["name", "family"])
        .median()
    )


@cache
def usual_curves(through_loss: float, left_out: str | None) -> dict[str, Numbers]:
    """Each benchmark's mean over teams, with the pool of all counting as a fifth of one more."""
    teams = _curves(through_loss).query("family != @left_out").groupby("name")
    pooled = teams.mean().mean()
    means = (teams.sum() + pooled / 5).div(teams.size() + 1 / 5, axis=0)
    means.loc["pooled"] = pooled
    return {name: rounded(dict(row)) for name, row in means.assign(slope=np.exp(means["slope"])).iterrows()}


def every_case() -> list[Case]:
    found, even = [], (np.arange(DRAWS) + 0.5) / DRAWS
    for study, table in TABLES.items():
        target = table.loc[[table["flops"].idxmax()]]
        cuts = {
            len(seen): seen
            for reach in REACHES
            for seen in [table[table["flops"] <= table["flops"].max() / reach]]
        }
        for seen in (seen for seen in cuts.values() if seen["params"].nunique() >= 4):
            model = Study.of(seen[["params", "tokens", "loss"]], without(family_of(study)))
            losses = model.quantiles(positions(target), [0.5, *even[10::20]])[1:].repeat(20, axis=0)
            columns = table.dropna(axis="columns").filter(regex="_acc$")
            found += [Case(family_of(study), study, column, seen, target, losses) for column in columns]
    return found


def _prior(numbers: Numbers, left_out: str | None) -> TaskPrior:
    share = float(np.clip(numbers["through_loss"], 0, 1))
    return TaskPrior(**numbers | {"through_loss": share}, curves=usual_curves(share, left_out))


def _misses(cases: list[Case], numbers: Numbers, nudged: dict[str, Numbers]) -> list[Array]:
    """In points. A team's scores are always forecast from the other teams' curves."""

    def missed(case: Case, prior: TaskPrior) -> Array:
        seen = case.seen
        curves = fit_curves(
            case.column, seen["loss"].to_numpy(), _decades(seen), seen[case.column].to_numpy(), prior
        )
        scores = np.quantile(curves.at(case.losses, _decades(case.target)), ASKED, axis=0)
        return np.asarray(100 * (scores - case.target[case.column].to_numpy()))

    return [
        np.array([missed(case, _prior(each, case.family)) for each in (numbers, *nudged.values())])
        for case in cases
    ]


def _weights(cases: list[Case]) -> Array:
    alike = Counter(case.family for case in cases)
    each = np.array([1 / alike[case.family] for case in cases])
    return each / each.sum()


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    TABLES |= {path.stem: load(path) for path in sorted(Path(sys.argv[1]).glob("tasks/*.csv"))}
    shipped, folds = rebuild(
        Search(STARTS, _misses, _weights, ridge=0.05, tail=0.045, rounds=2), every_case()
    )
    store(
        _prior(rounded(shipped), None),
        {family: _prior(rounded(each), family) for family, each in folds.items()},
    )
