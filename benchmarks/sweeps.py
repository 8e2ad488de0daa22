"""`tune` and the repeated-data law, on published runs that they did not see.

python benchmarks/sweeps.py DATA
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from studies import load

import losscast
from losscast.laws.forms import LAWS
from losscast.laws.published import PUBLISHED, PUBLISHED_SETTINGS


def regrets(path: Path, law: str | None) -> list[float]:
    """In each cell of 1B parameters, the loss given up by the tried setting nearest to the answer."""
    table, found = load(path), []
    for (params, tokens), cell in table[table["params"] >= 1e9].groupby(["params", "tokens"]):
        answer = losscast.tune(None if law else table[table["params"] < 1e9], params, tokens, law=law)
        distance = (
            np.log(cell["lr"] / answer.lr) ** 2 + np.log(cell["batch_tokens"] / answer.batch_tokens) ** 2
        )
        found.append(cell["loss"][distance.idxmin()] / cell["loss"].min() - 1)
    return found


def repeats(path: Path) -> None:
    """Each fifth of the model sizes is held out in turn."""
    table = load(path)
    table["epochs"], fold = table["tokens"] / table["unique_tokens"], table["params"].rank(method="dense") % 5
    inputs = {name: table[name].to_numpy() for name in ("params", "tokens", "unique_tokens")}
    errors = {"published": LAWS["repeated"].loss(PUBLISHED["muennighoff"].coefficients, inputs)}
    for name, most in {"fitted to all": np.inf, "fitted to 64 epochs": 64}.items():
        fits = [
            losscast.fit(table[(fold != index) & (table["epochs"] <= most)], "repeated") for index in range(5)
        ]
        errors[name] = np.choose(fold.astype(int), [fit.predict(**inputs) for fit in fits])
    fresh = losscast.read_runs(table[table["epochs"] < 1.1].drop(columns="epochs"), keep="diverged")
    errors["forecast, from one epoch"] = table.groupby("unique_tokens", group_keys=False)[list(table)].apply(
        lambda runs: pd.Series(
            losscast.forecast(fresh, runs["params"], runs["tokens"], unique_tokens=runs.name).loss, runs.index
        )
    )[table.index]
    percent = 100 * (pd.DataFrame(errors).div(table["loss"], axis=0) - 1).abs()
    bands = percent.groupby(pd.cut(table["epochs"], [0, 1.5, 4.5, 16.5, 64.5, np.inf]), observed=True)
    print(
        bands.mean().assign(runs=bands.size()).round(1).to_string(),
        percent.mean().round(1).to_string(),
        sep="\n",
    )


def own_repeats(path: Path) -> None:
    """`forecast` from the smaller models' runs of up to 16 epochs, for the larger ones'."""
    table = load(path).query("tokens < 16.5 * unique_tokens")
    for size in (1.5e8, 5e8, 2e9):
        seen, held = (
            losscast.read_runs(table[table["params"] < size], keep="diverged"),
            table[table["params"] >= size],
        )
        found = pd.concat(
            losscast.forecast(seen, run.params, run.tokens, unique_tokens=run.unique_tokens).frame
            for run in held.itertuples()
        ).set_index(held.index)
        error, inside = (
            (found["loss"] / held["loss"] - 1).abs(),
            held["loss"].between(found["low"], found["high"]),
        )
        print(f"under {size:.2g}: error {error.mean():.1%}, coverage {inside.mean():.0%}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    data = Path(sys.argv[1])
    for law in (None, *PUBLISHED_SETTINGS):
        print(law or "tune", *(f"{regret:.3%}" for regret in regrets(data / "sweeps" / "steplaw.csv", law)))
    repeats(data / "sweeps" / "datablations.csv")
    own_repeats(data / "sweeps" / "datablations.csv")
