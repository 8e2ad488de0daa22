"""Backtests on published curves: hide the rest of a large run, and forecast its end."""

import importlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from studies import family_of

SHARES = (0.1, 0.25, 0.5)
# A rise in the loss, the share of the run at which it sets in, and the share at which the run is looked at.
HEALTHY = [(0.0, 0.0, share) for share in (0.3, 0.5, 0.7, 0.9)]
FAULTY = [(0.02, 0.2, 0.4), (0.01, 0.3, 0.6), (0.01, 0.6, 0.85)]


@dataclass(frozen=True)
class Target:
    study: str
    curve: Any
    smaller: Any  # the curves of smaller models that cost a tenth as much or less; None if there are none

    @property
    def family(self) -> str:
        return family_of(self.study)

    def faulty(self, rise: float, start: float) -> "Target":
        ramp = np.clip((self.curve["tokens"] / self.curve["tokens"].max() - start) / 0.1, 0, 1)
        return replace(self, curve=self.curve.assign(loss=self.curve["loss"] * (1 + rise * ramp)))


def targets(data: Path, most: int = 3) -> Iterator[Target]:
    """In each study, the two largest healthy runs and one of the next size, each the best of its sweep."""
    for path in sorted(data.glob("*curves/*.csv")):
        table = pd.read_csv(path).astype({"params": float, "tokens": float}).dropna(subset=["lr", "params"])
        table["planned_tokens"] = table.groupby("name")["tokens"].transform("max")
        ends = (
            table.groupby("name")
            .last()
            .assign(
                rise=(table["loss"] / table.groupby("name")["loss"].cummin()).groupby(table["name"]).max()
            )
            .eval("work = params * tokens")
        )
        healthy = ends.query("rise < 1.015").sort_values("loss").drop_duplicates(["params", "tokens"])
        healthy = healthy.sort_values("work", ascending=False, kind="stable")
        rest = healthy[2:][~healthy["params"][2:].isin(healthy["params"][:2])]
        for name, end in pd.concat([healthy[:2], rest])[:most].iterrows():
            smaller = table[
                table["name"].isin(
                    ends.index[(ends["work"] <= end["work"] / 10) & (ends["params"] < end["params"])]
                )
            ]
            yield Target(path.stem, table[table["name"] == name], smaller if len(smaller) else None)


def validation_runs(data: Path) -> Iterator[tuple[str, Any]]:
    """The shared scorer's healthy runs that log validation loss, with their families."""
    sys.path.append(str(data.parent / "bench"))
    for (kind, study), curves in importlib.import_module("alarms").read_healthy().items():
        for name in curves.groupby("name")["tokens"].max().nlargest(4 * (kind == "validation")).index:
            yield family_of(study), curves.loc[curves["name"] == name, ["tokens", "loss", "lr"]].astype(float)
