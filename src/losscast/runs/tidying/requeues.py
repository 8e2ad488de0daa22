"""The files of a job that was requeued are one run."""

import re
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import PurePath
from typing import Any

import numpy as np

from losscast.arrays import Array
from losscast.lazy import pd
from losscast.runs import columns
from losscast.runs.raw import AGAIN, SOURCE, Origin, as_written, family_of
from losscast.runs.rows import ASSUMED, factorized, group_ids, headers_for, numbers_in, progress_of
from losscast.runs.states import COMPLETE

_GAP = 2.5  # logging intervals: a log that starts later did not start at the beginning
_ROUNDED = 0.02  # one launch may give its size to two digits, and another in full
_MOST_LOST = 0.5  # of its steps, on going back to a checkpoint
_MOST_FILES = 1000  # each is held against all those before it
_OF_THE_LAUNCH = ["params", "total_params", "steps", "planned_tokens", "context", "batch_size"]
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
            or abs(self.params / first.params - 1) > _ROUNDED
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


def _taken_over(table: Any) -> dict[str, str]:
    """Ids that go on where one other, with the same settings, broke off. Two that do so are its branches."""
    settings = ["params", "steps", *headers_for(table, "seed", "planned_tokens", *columns.RECIPE)]
    by_id = table.groupby("name")
    own = by_id[list(table.columns.intersection(settings))].first()
    alike = group_ids(own, list(own))
    first, last = by_id["step"].min().to_numpy(), by_id["step"].max().to_numpy()
    gap = _GAP * (last - first) / np.maximum(by_id["step"].nunique().to_numpy() - 1, 1)
    broke_off = ~(last >= COMPLETE * numbers_in(own, "steps"))
    resumes = (first[:, None] > np.maximum(first + gap, _MOST_LOST * last)) & (first[:, None] <= last + gap)
    resumes &= (alike[:, None] == alike) & broke_off
    resumes &= (resumes.sum(axis=0) == 1) & (resumes.sum(axis=1) == 1)[:, None]
    stems: dict[str, str] = {}
    for later, earlier in sorted(np.argwhere(resumes), key=lambda pair: first[pair[0]]):
        stems[own.index[later]] = stems.get(own.index[earlier], own.index[earlier])
    return stems


def renamed(table: Any, named_by: str) -> tuple[Any, list[str]]:
    """A tracker's run that resumes another, under that one's name and after its rows, and their old names.

    It starts in the other's middle, and is named like `a-resume`, or only by an id.
    """
    names = factorized(table["name"])[1] if "step" in table else ()
    stems = {name: stem for name in names if (stem := _RESUMES.sub("", name)) != name and stem in names}
    if 1 < len(names) <= _MOST_FILES and columns.words(named_by)[-1:] == ("id",):
        stems |= _taken_over(table)
    if not stems:
        return table, []
    starts = table["step"].groupby(table["name"]).min()
    stems = {name: stem for name, stem in stems.items() if starts[name] > starts[stem] + 1}
    order = np.argsort(
        table["name"].map(starts).where(table["name"].isin(stems), 0).to_numpy(), kind="stable"
    )
    return table.assign(name=table["name"].replace(stems)).take(order).reset_index(drop=True), list(stems)


def _stated(table: Any, role: str) -> Array:
    """What the files themselves say, without a plan's or a project's defaults."""
    return np.where(numbers_in(table, ASSUMED + role) == 1, np.nan, numbers_in(table, role))


def _share_settings(table: Any, rows: Array) -> None:
    """In place, among one job's rows. A job that resumes may not print its settings again."""
    own = table.iloc[rows]
    table.loc[own.index, "name"], table.loc[own.index, SOURCE] = own["name"].iloc[0], own[SOURCE].iloc[-1]
    for role in table.columns.intersection(_OF_THE_LAUNCH):
        stated = _stated(own, role)
        if len(stated := stated[~np.isnan(stated)]):
            table.loc[own.index, role] = stated[-1]
        elif role == "planned_tokens" and np.isfinite(numbers_in(own, "steps")).any():
            table.loc[own.index, role] = np.nan  # its steps say
    if {"rate", "lr"} <= set(table):  # a file that states no peak has its logged rates under `lr`
        logged = own["lr"].where(own["lr"].groupby(own[SOURCE]).transform("nunique") > 1)
        table.loc[own.index, "rate"] = own["rate"].fillna(logged)
    stated = _stated(own, "batch_tokens")
    if "step" in table and not np.isnan(stated).all():
        batch = pd.Series(stated, own.index).ffill().bfill()
        unknown = own["tokens"].isna() | (numbers_in(own, ASSUMED + "batch_tokens") == 1)
        table.loc[own.index, "batch_tokens"] = batch
        table.loc[own.index, "tokens"] = own["tokens"].mask(unknown, own["step"] * batch)


def _with_checkpoints(origins: tuple[Origin, ...], chains: list[list[_File]]) -> tuple[Origin, ...]:
    """A launch inherits those that it neither went back behind nor deleted."""
    endings = {each.name: each.ending for each in origins}
    for before, file in (pair for chain in chains for pair in pairwise(chain)):
        if (own := endings.get(file.path)) and (its := endings.get(before.path)):
            kept = {step for step in its.saved if step <= file.at[0]}.difference(own.deleted)
            endings[file.path] = replace(
                own,
                saved=tuple(sorted(kept.union(own.saved))),
                abandoned=tuple(sorted({*its.saved, *its.abandoned, *own.abandoned} - {*kept, *own.deleted})),
                stages=its.stages + own.stages,
                false_starts=its.false_starts + own.false_starts,
                died_before=own.died_before or its.crash,
            )
    return tuple(replace(each, ending=endings[each.name]) for each in origins)


def joined(table: Any, origins: tuple[Origin, ...]) -> tuple[Any, tuple[Origin, ...], list[str]]:
    """With each file that resumes another under the first one's name, and the names of those files.

    A file resumes another if it is named alike, has the same size, and starts in the middle of it.
    """
    if not 1 < len(factorized(table[SOURCE])[1]) <= _MOST_FILES:
        return table, origins, []
    progress, names = progress_of(table).to_numpy(), table["name"].to_numpy()
    params = _stated(table, "params")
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
        return table, origins, []
    table, order = table.copy(), np.arange(len(table))
    for chain in chains:
        rows = np.concatenate([each.rows for each in chain])
        order[np.sort(rows)] = rows
        _share_settings(table, rows)
    return (
        table.take(order).reset_index(drop=True),
        _with_checkpoints(origins, chains),
        [PurePath(each.path).name for chain in chains for each in chain[1:]],
    )
