"""Backtests on published studies: hide the large runs, and forecast them from the small ones."""

import importlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from losscast.arrays import Array

FAR = (10, 30, 100, 300)  # times less compute than the study's largest target
NEAR = (2, 4)
# The tokens per parameter of each track's targets. `overtrain` forecasts long runs from a ladder at 20.
TARGET_RATIOS = {
    "sweep": (5, 1000),
    "ladder": (10, 40),
    "overtrain": (60, 1000),
    "same-tokens": (1, 1000),
    "other-ratio": (1, 1000),
}
FIGURES = ["error", "bias", "coverage", "half_width", "score"]


@dataclass(frozen=True)
class Cut:
    track: str
    study: str
    seen: Any
    targets: Any

    @property
    def family(self) -> str:
        return family_of(self.study)

    @property
    def reach(self) -> float:
        return float(self.targets["flops"].max() / self.seen["flops"].max())


def family_of(study: str) -> str:
    """Studies that share a name prefix share a team and a recipe."""
    return study.partition("-")[0].rstrip("0123456789")


def load(path: Path) -> Any:
    table = pd.read_csv(path).rename(columns={"active_params": "params"})
    table = table.astype({"params": float, "tokens": float})
    return table.assign(flops=6 * table["params"] * table["tokens"])


def tables(data: Path, *folders: str) -> dict[str, Any]:
    folders = folders or ("studies", "new-studies", "more-runs")
    paths = sorted(
        (path for each in folders for path in data.glob(f"{each}/*.csv")), key=lambda path: path.name
    )
    return {path.stem: load(path)[["params", "tokens", "flops", "loss"]] for path in paths}


def _visible(small: Any, track: str) -> Any:
    sizes = small["params"]
    if track == "sweep":
        wide = len(small) >= 8 and sizes.nunique() >= 3 and small["flops"].max() >= 8 * small["flops"].min()
        return small if wide else small[:0]
    if track == "same-tokens":
        return small if sizes.nunique() >= 4 and sizes.max() >= 4 * sizes.min() else small[:0]
    if track == "other-ratio":
        return small if sizes.nunique() >= 3 else small[:0]
    # One run for each half-octave of size: the one nearest 20 tokens per parameter.
    off = np.abs(np.log2(small["tokens"] / sizes / 20))
    ranked = small.assign(off=off, rung=np.round(2 * np.log2(sizes)))[off <= 1]
    ladder = ranked.sort_values(["rung", "off"], kind="stable").drop_duplicates("rung")[-8:]
    return ladder if len(ladder) >= 4 else small[:0]


def _one_length(table: Any) -> Any:
    """The runs of the token count that was tried on the widest range of sizes, or the longest such."""
    rows = [row for _, row in table.groupby(np.log(table["tokens"]).round(2))]
    return max(reversed(rows), key=lambda row: row["params"].max() / row["params"].min())


def cuts(studies: dict[str, Any], reaches: tuple[int, ...] = FAR) -> Iterator[Cut]:
    for study, whole in studies.items():
        for track, (low, high) in TARGET_RATIOS.items():
            table = _one_length(whole) if track == "same-tokens" else whole
            ratios = table["tokens"] / table["params"]
            one_ray = table["params"].is_unique and ratios.max() <= 2 * ratios.min()
            if track == "other-ratio" and (not one_ray or 10 <= ratios.median() <= 40):
                continue
            wanted = table[ratios.between(low, high)]
            top = wanted["flops"].max()
            options = [_visible(table[table["flops"] <= top / times], track) for times in reaches]
            for rows in dict.fromkeys(tuple(seen.index) for seen in options if len(seen)):
                targets = wanted[wanted["flops"] >= top / min(3, 0.75 * min(reaches))]
                yield Cut(track, study, table.loc[list(rows)], targets)


def size_cuts(studies: dict[str, Any]) -> Iterator[Cut]:
    """Models two to three times as large as any that was seen, at every usual length."""
    for study, table in studies.items():
        wanted = table[(table["tokens"] / table["params"]).between(*TARGET_RATIOS["sweep"])]
        sizes = wanted["params"].value_counts()
        top = sizes.index[sizes >= 3].max()
        if len(seen := _visible(table[table["params"] <= top / 2], "sweep")):
            yield Cut("next-size", study, seen, wanted[wanted["params"] == top])


def valley_cuts(studies: dict[str, Any], data: Path) -> Iterator[Cut]:
    """The target is the best size at a study's largest budget, as the size scorer beside `data` finds it."""
    sys.path.append(str(data.parent / "bench"))
    sizes = importlib.import_module("sizes")
    for study, table in studies.items():
        if truth := sizes.largest_valley(table):
            best = {"params": truth.params, "tokens": truth.flops / 6 / truth.params, "flops": truth.flops}
            for rows in dict.fromkeys(
                tuple(table.index[table["flops"] <= truth.flops / each]) for each in FAR
            ):
                if len(rows) >= 8 and (seen := table.loc[list(rows)])["params"].nunique() >= 3:
                    yield Cut("valley", study, seen, pd.DataFrame([best]))


def other_sets(data: Path) -> dict[str, Any]:
    """Studies that were scored on several validation sets, as one table for each set."""
    return {
        f"{path.stem}-{column}": table.assign(loss=table[column])[["params", "tokens", "flops", "loss"]]
        for path in sorted(data.glob("losses/*.csv"))
        for table in [load(path)]
        for column in table.filter(like="loss_")
    }


def expert_cuts(data: Path) -> Iterator[Cut]:
    """Larger mixtures of experts from smaller ones, sparser from denser, and any from dense models."""
    for path in sorted(data.glob("experts/*.csv")):
        table = load(path)[["params", "total_params", "tokens", "flops", "loss"]]
        work, sparsity = table["flops"] / table["flops"].max(), table["total_params"] / table["params"]
        splits = [("larger", work <= 1 / times, work >= 1 / 1.5) for times in (3, 10)]
        dense = sparsity <= sparsity.max() / 4
        splits += [("sparser", dense, ~dense), ("from-dense", sparsity == 1, sparsity > 1)]
        for track, seen, hidden in splits:
            if seen.sum() >= (6 if track == "from-dense" else 8) and table["params"][seen].nunique() >= 4:
                yield Cut(track, path.stem, table[seen], table[hidden])


def positions(table: Any) -> dict[str, Array]:
    names = ("params", "total_params", "tokens", "flops")
    return {name: table[name].to_numpy() for name in names if name in table}


def by_family(table: Any, *keys: str) -> Any:
    """Means over cuts, then studies, then each track's families, and then over all but the keys."""
    table = table.assign(family=table["study"].map(family_of))
    levels = list(dict.fromkeys([*keys, "track", "family"]))
    families = (
        table.groupby([*levels, "study"], observed=True)[FIGURES].mean().groupby(levels, observed=True).mean()
    )
    return families.groupby(list(keys), observed=True).mean() if keys else families.mean()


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
