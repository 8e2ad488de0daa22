"""Backtests on a folder of published studies: hide the large runs, and forecast them from the small ones."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from losscast.arrays import Array

CUT_BELOW = (10, 30, 100, 300)  # times less compute than the study's largest run
# The tokens per parameter of each track's targets. `overtrain` forecasts long runs from a ladder at 20.
TARGET_RATIOS = {"sweep": (5, 1000), "ladder": (10, 40), "overtrain": (60, 1000)}


@dataclass(frozen=True)
class Cut:
    track: str
    study: str
    seen: Any
    targets: Any

    @property
    def family(self) -> str:
        return family_of(self.study)


def family_of(study: str) -> str:
    """Studies that share a name prefix share a team and a recipe."""
    return study.partition("-")[0]


def load(path: Path) -> Any:
    table = pd.read_csv(path).astype({"params": float, "tokens": float})
    return table.assign(flops=6 * table["params"] * table["tokens"])


def _visible(small: Any, track: str) -> Any:
    if track == "sweep":
        wide = (
            len(small) >= 8
            and small["params"].nunique() >= 3
            and small["flops"].max() >= 8 * small["flops"].min()
        )
        return small if wide else small[:0]
    # One run for each half-octave of size: the one nearest 20 tokens per parameter.
    off = np.abs(np.log2(small["tokens"] / small["params"] / 20))
    ranked = small.assign(off=off, rung=np.round(2 * np.log2(small["params"])))[off <= 1]
    ladder = ranked.sort_values(["rung", "off"], kind="stable").drop_duplicates("rung")[-8:]
    return ladder if len(ladder) >= 4 else small[:0]


def cuts(folder: Path) -> Iterator[Cut]:
    for path in sorted(folder.glob("*.csv")):
        table = load(path)[["params", "tokens", "flops", "loss"]]
        for track, (low, high) in TARGET_RATIOS.items():
            wanted = table[(table["tokens"] / table["params"]).between(low, high)]
            top = wanted["flops"].max()
            options = [_visible(table[table["flops"] <= top / times], track) for times in CUT_BELOW]
            for rows in dict.fromkeys(tuple(seen.index) for seen in options if len(seen)):
                yield Cut(track, path.stem, table.loc[list(rows)], wanted[wanted["flops"] >= top / 3])


def positions(table: Any) -> dict[str, Array]:
    return {name: table[name].to_numpy() for name in ("params", "tokens", "flops")}


def score(truth: Array, answer: Array, level: float) -> dict[str, float]:
    """Percentages of the true loss. The score is Gneiting and Raftery's: width plus a price for misses."""
    middle, low, high = 100 * np.asarray(answer) / truth
    outside = np.abs(np.clip(100, low, high) - 100)
    return {
        "error": float(np.abs(middle - 100).mean()),
        "bias": float((middle - 100).mean()),
        "coverage": float(100 * (1 - np.sign(outside)).mean()),
        "half_width": float((high - low).mean() / 2),
        "score": float((high - low + 2 * outside / (1 - level)).mean()),
    }
