"""The working table: its own columns, and rows that are set aside with a reason."""

from typing import Any

import numpy as np

from losscast.arrays import Array
from losscast.cautions import Caution, caution
from losscast.files import PathLike, write_text
from losscast.runs import columns

# A row is in use while its CODE is empty.
CODE, REASON, ROW, RUN = "__code", "__reason", "__row", "__run"
LOGGED_FLOPS, BLANK = "__logged_flops", "__blank"
RATE_LEFT = "__rate_left"  # a run's last learning rate over its peak
POPULATION = "__population"  # runs that differ in it are not judged against each other
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def set_aside(table: Any, rows: Any, code: str, reason: Any) -> None:
    """Mark rows in place. `reason` is a text, or a function of the row; the first reason given stays."""
    rows = np.asarray(rows, dtype=bool) & in_use(table)
    if rows.any():
        table.loc[rows, CODE] = code
        table.loc[rows, REASON] = (
            reason if isinstance(reason, str) else list(map(reason, np.flatnonzero(rows)))
        )


def in_use(table: Any) -> Array:
    return np.asarray(table[CODE].to_numpy() == "", dtype=bool)


def caution_about(table: Any, rows: Any, entry: str, /, **facts: Any) -> list[Caution]:
    """A caution that names the rows, or none if there are no such rows."""
    names = tuple(dict.fromkeys(table["name"][rows]))
    return [caution(entry, names, **facts)] if names else []


def group_ids(table: Any, keys: list[str]) -> Array:
    if not keys:
        return np.zeros(len(table), dtype=int)
    return np.asarray(table[keys].groupby(keys, dropna=False, sort=False).ngroup())


def headers_for(table: Any, *roles: str) -> list[str]:
    own = [header for header in table.columns.tolist() if not header.startswith("__")]
    return [header for role in roles for header in columns.candidates(own, role)]


def write_csv(frame: Any, path: PathLike) -> None:
    """Write a table in which no text can turn into a spreadsheet formula."""

    def guarded(cell: Any) -> Any:
        risky = isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS)
        return f"'{cell}" if risky else cell

    write_text(path, frame.map(guarded).rename(columns=guarded).to_csv(index=False, lineterminator="\n"))


def unguarded(name: str) -> str:
    return name[1:] if name.startswith("'") and name[1:].startswith(_FORMULA_STARTS) else name
