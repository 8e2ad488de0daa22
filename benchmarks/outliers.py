"""How often the check names a run that was spoilt, and how often it blames a sound one.

python benchmarks/outliers.py [DATA]
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from search import without
from simulated import Planted, grid, ladder
from studies import cuts, family_of, tables

import losscast

LAYOUTS = {
    "grid of 12": grid(4, (10, 30, 100)),
    "grid of 20": grid(),
    "ladder of 6": ladder(6),
    "ladder of 8": ladder(8),
}
CHANGES = (0.1, 0.2, -0.1, -0.2)


def spoilt(layout: str, change: float, trials: int) -> Any:
    """Each run in turn, on random laws with 0.2% noise. A run that is set aside as diverged is named too."""
    random, (params, tokens), rows = np.random.default_rng(0), LAYOUTS[layout], []
    for trial in range(trials):
        runs = Planted.random(random, 0.2, 0.5).runs(params, tokens, 0.002, random)
        runs.loc[(row := trial % len(runs)), "loss"] *= 1 + change
        check = losscast.check(runs.assign(name=[f"run-{at}" for at in runs.index]))
        named = {*check.outliers, *(each.name for each in check.runs.excluded)}
        own = {f"run-{row}"} if change else set()
        rows.append(
            {"named": bool(named & own), "blamed": bool(named - own), "passed": check.verdict == "pass"}
        )
    return 100 * pd.DataFrame(rows).mean()


if __name__ == "__main__":
    found = {(name, each): spoilt(name, each, 60) for name in LAYOUTS for each in (*CHANGES, 0.05, 0)}
    print((table := pd.DataFrame(found).T).round(1).to_string())
    print("10% or more:", table[table.index.get_level_values(1).isin(CHANGES)].mean().round(1).to_dict())
    for data in map(Path, sys.argv[1:]):
        studies = tables(data)
        for what, each in (
            ("whole studies", list(studies.items())),
            ("backtest cuts", [(cut.study, cut.seen) for cut in cuts(studies)]),
        ):
            counts = [
                (
                    name,
                    len(
                        losscast.check(
                            runs[["params", "tokens", "loss"]], prior=without(family_of(name))
                        ).outliers
                    ),
                    len(runs),
                )
                for name, runs in each
            ]
            named = [each for each in counts if each[1]]
            runs = f"{sum(each[1] for each in counts)} of {sum(each[2] for each in counts):,} runs"
            print(f"{what}: a run is named in {len(named)} of {len(counts)}, {runs}:", named)
