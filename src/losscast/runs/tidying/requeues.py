"""The files of a job that was requeued are one run."""

import re
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import numpy as np

from losscast.arrays import Array
from losscast.runs.raw import AGAIN, SOURCE, as_written, family_of
from losscast.runs.rows import factorized, progress_of

_GAP = 2.5  # logging intervals: a log that starts later did not start at the beginning
_MOST_FILES = 1000  # each is held against all those before it
_RESUMES = re.compile(rf"(?i)[\W_]+({AGAIN})[\W_]*\d*\)?$")


@dataclass
class _File:
    path: str
    rows: Array
    at: Array  # its distinct steps, in order
    params: float

    def continues(self, earlier: list["_File"]) -> bool:
        first = earlier[0]
        if (
            self.at[0] <= first.at[0]
            or family_of(self.path) != family_of(first.path)
            or abs(self.params - first.params) > 0
        ):
            return False
        if len(before := np.unique(np.concatenate([each.at for each in earlier]))) < 2:
            return False
        interval = np.median(np.diff(self.at if len(self.at) > 1 else before))
        return bool(before[0] + _GAP * interval < self.at[0] <= before[-1] + _GAP * interval)


def _shared_start(first: str, second: str) -> int:
    return next(
        (at for at, pair in enumerate(zip(first, second, strict=False)) if len(set(pair)) > 1), len(first)
    )


def renamed(table: Any) -> Any:
    """A tracker's run such as `a-resume` under the name `a`, after its rows, if it starts in their middle."""
    names = factorized(table["name"])[1] if "step" in table else ()
    stems = {name: stem for name in names if (stem := _RESUMES.sub("", name)) != name and stem in names}
    if not stems:
        return table
    starts = table["step"].groupby(table["name"]).min()
    stems = {name: stem for name, stem in stems.items() if starts[name] > starts[stem] + 1}
    order = np.argsort(
        table["name"].map(starts).where(table["name"].isin(stems), 0).to_numpy(), kind="stable"
    )
    return table.assign(name=table["name"].replace(stems)).take(order).reset_index(drop=True)


def joined(table: Any) -> tuple[Any, list[str]]:
    """With each file that resumes another under the first one's name, and the names of those files.

    A file resumes another if it is named alike, has the same size, and starts in the middle of it.
    """
    if not 1 < len(factorized(table[SOURCE])[1]) <= _MOST_FILES:
        return table, []
    progress, names, params = (
        progress_of(table).to_numpy(),
        table["name"].to_numpy(),
        table["params"].to_numpy(),
    )
    chains: list[list[_File]] = []
    for path, rows in sorted(table.groupby(SOURCE).indices.items(), key=lambda item: as_written(item[0])):
        at, own = np.unique(progress[rows][np.isfinite(progress[rows])]), set(names[rows])
        if len(own) > 1 or not len(at) or PurePath(own.pop()).name not in PurePath(path).name:
            continue  # it names its runs itself
        file = _File(path, rows, at, params[rows[0]])
        found = [chain for chain in chains if file.continues(chain)]
        if found:  # in a sweep, the nearest name
            max(reversed(found), key=lambda chain: _shared_start(chain[-1].path, path)).append(file)
        else:
            chains.append([file])
    if not (chains := [chain for chain in chains if chain[1:]]):
        return table, []
    table, order = table.copy(), np.arange(len(table))
    for chain in chains:
        rows = np.concatenate([each.rows for each in chain])
        order[np.sort(rows)] = rows
        for header in table.columns.intersection(
            ["name", SOURCE, "params", "steps", "planned_tokens", "batch_tokens", "context"]
        ):
            if header == "batch_tokens" and table[header].iloc[rows].nunique() > 1:
                continue
            if len(values := table[header].iloc[rows].dropna()):  # the first name; the last file and plan
                table.loc[table.index[rows], header] = values.iloc[0 if header == "name" else -1]
    if {"step", "batch_tokens"} <= set(table):  # only the first file may have printed the batch
        table["tokens"] = table["tokens"].fillna(table["step"] * table["batch_tokens"])
    return table.take(order).reset_index(drop=True), [
        PurePath(each.path).name for chain in chains for each in chain[1:]
    ]
