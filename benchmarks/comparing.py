"""`compare` on planted multipliers, and on changes that do nothing.

python benchmarks/comparing.py STUDIES
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from simulated import Planted, grid, ladder
from studies import load

import losscast

MULTIPLIERS = (1.0, 1.5, 4.0)
COLUMNS = ["params", "tokens", "loss"]


def cheaper(runs: Any, multiplier: float) -> Any:
    """The same losses for less compute."""
    return runs.assign(params=runs["params"] / multiplier**0.5, tokens=runs["tokens"] / multiplier**0.5)


def _scored(name: str, multiplier: float, base: Any, new: Any) -> dict[str, Any]:
    far = losscast.compare(base, new, flops=30 * 6 * (base["params"] * base["tokens"]).max())
    near = far.rivals[0].adjusted
    return {
        "runs": name,
        "multiplier": multiplier,
        "a side": len(base),
        "inside": near.low <= multiplier <= near.high,
        "span": near.high / near.low,
        "called different": near.verdict in ("better", "worse"),
        "inside at 30x": far.low <= multiplier <= far.high,
    }


def simulated(trials: int, multipliers: tuple[float, ...] = MULTIPLIERS, seed: int = 0) -> Any:
    random, rows = np.random.default_rng(seed), []
    for name, (params, tokens) in {"ladder": ladder(), "grid": grid()}.items():
        for multiplier in multipliers * trials:
            law, gain = Planted.random(random, 0.25, 0.45), multiplier**0.5
            new = cheaper(law.runs(params * gain, tokens * gain, 0.003, random), multiplier)
            rows.append(_scored(name, multiplier, law.runs(params, tokens, 0.003, random), new))
    return pd.DataFrame(rows)


def halves(folder: Path, trials: int) -> Any:
    random, rows = np.random.default_rng(0), []
    for path in sorted(folder.glob("*.csv")):
        table = load(path)[COLUMNS]
        for multiplier in MULTIPLIERS * trials:
            first, second = np.array_split(random.permutation(len(table)), 2)
            rows.append(
                _scored(path.stem, multiplier, table.iloc[first], cheaper(table.iloc[second], multiplier))
            )
    return pd.DataFrame(rows)


def nulls(batches: int, changes: int = 15) -> Any:
    """Changes that do nothing, at one size with one or two seeds, beside a ladder with 0 to 2 repeats."""
    random, rows, (params, tokens) = np.random.default_rng(0), [], ladder(4)
    for batch in range(batches):
        noise, repeats = (0.0005, 0.001, 0.003)[batch % 3], batch // 3 % 3
        names = ["base"] * (4 + repeats) + [
            f"change {at}" for at in range(changes) for _ in range(1 + (repeats and at % 5 == 0))
        ]
        sizes = np.minimum(np.arange(len(names)), 3)
        runs = (
            Planted()
            .runs(params[sizes], tokens[sizes], noise, random)
            .assign(recipe=names, seed=range(len(names)))
        )
        adopted = any(
            each.advice == "adopt" for each in losscast.compare(runs, by="recipe", flops=1e21).rivals
        )
        rows.append({"noise": noise, "repeats": repeats, "adopted any": adopted})
    return pd.DataFrame(rows)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    batches = nulls(300)
    print(f"Batches of 15 changes that do nothing, with any adopted: {batches['adopted any'].mean():.1%}")
    print(batches.groupby(["noise", "repeats"]).mean().unstack().round(2).to_string())
    for title, found in {
        "Simulated": simulated(20),
        "Equal recipes, on a seed that set nothing": simulated(100, (1.0,), 2026),
        "Halves of real studies": halves(Path(sys.argv[1]), 3),
    }.items():
        for key in ("multiplier", "runs"):
            print(f"\n{title}\n{found.groupby(key).mean(numeric_only=True).round(2).to_string()}")
