"""`design`'s proposals against random and cheapest-first picks, and its promised width against the real one.

python benchmarks/next_runs.py DATA
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from simulated import Planted, grid
from studies import cuts, positions, score, tables

import losscast
from losscast.arrays import Array
from losscast.forecasting import information
from losscast.forecasting.space import Points
from losscast.forecasting.study import Study
from losscast.priors import priors_of


def _points(table: Any) -> Points:
    return Points.of(table["params"], table["tokens"])


def _fill(order: Array, costs: Array, budget: float) -> list[int]:
    chosen: list[int] = []
    for index in order:
        if costs[chosen].sum() + costs[index] <= budget:
            chosen.append(index)
    return chosen


def contest(
    known: Any, pool: Any, targets: Any, budget: float, random: np.random.Generator
) -> list[dict[str, Any]]:
    """Each way of picking spends the same budget on runs of the pool, whose losses are then revealed."""
    costs, study = pool["flops"].to_numpy(), Study.of(losscast.read_runs(known))
    picks = [
        ("proposed", information.pick(study, _points(pool), costs, _points(targets).mean(), budget)),
        ("cheapest", _fill(np.argsort(costs), costs, budget)),
        *(("random", _fill(random.permutation(len(pool)), costs, budget)) for _ in range(4)),
    ]
    rows = []
    for name, chosen in picks:
        model = Study.of(losscast.read_runs(pd.concat([known, pool.iloc[chosen]])))
        rows.append(
            {"picks": name, **score(targets["loss"].to_numpy(), model.predict(positions(targets), 0.9), 0.9)}
        )
    return rows


def simulated(trials: int) -> Any:
    random, rows = np.random.default_rng(0), []
    for _ in range(trials):
        law = Planted.random(random, 0.25, 0.45)
        layouts = (
            grid(4, (20,)),
            grid(7, (5, 10, 15, 30, 40, 80, 160, 320)),
            (np.array([7e9]), np.array([7e11])),
        )
        known, pool, target = (
            law.runs(*layout, 0.003, random).eval("flops = 6 * params * tokens") for layout in layouts
        )
        rows += contest(known, pool, target, 3e20, random)
    return pd.DataFrame(rows)


def real(folder: Path) -> Any:
    """The runs under 1/300 of a study's largest are known, and 1/30 or 1/10 of that largest may be spent."""
    random, rows = np.random.default_rng(0), []
    for study, table in tables(folder).items():
        usual = table[(table["tokens"] / table["params"]).between(5, 1000)]
        top = usual["flops"].max()
        small = table["flops"] <= max(top / 300, table["flops"].nsmallest(8).max())
        pool = table[~small & (table["flops"] <= top / 10)]
        if table[small]["params"].nunique() >= 3 and len(pool) >= 4:
            for times in (30, 10):
                rows += [
                    {"study": study, **row}
                    for row in contest(
                        table[small], pool, usual[usual["flops"] >= top / 3], top / times, random
                    )
                ]
    return pd.DataFrame(rows).groupby(["picks", "study"], as_index=False).mean()


def promises(folder: Path) -> Array:
    """On the studies' ladders: the real interval's width over the one promised before training."""
    ratios = []
    for cut in (cut for cut in cuts(tables(folder)) if cut.track == "ladder"):
        target, study = (
            _points(cut.targets)[-1:],
            Study.of(losscast.read_runs(cut.seen)),
        )
        ratios.append(
            information.present_half_width(study, target, 0.9)
            / information.expected_half_width(_points(cut.seen), target, 0.9, priors_of().loss, None, None)
        )
    return np.array(ratios)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    for title, found in {"Simulated": simulated(40), "Real sweeps": real(Path(sys.argv[1]))}.items():
        print(f"{title}\n{found.groupby('picks').mean(numeric_only=True).round(2).to_string()}")
        print("Median half-width:", found.groupby("picks")["half_width"].median().round(2).to_dict())
    print(
        "Real over promised width: 10%, 50%, 90%:",
        np.quantile(promises(Path(sys.argv[1])), [0.1, 0.5, 0.9]).round(2),
    )
