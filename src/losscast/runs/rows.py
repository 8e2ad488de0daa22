"""The working table: its own columns, and rows that are set aside with a reason."""

from functools import cache
from typing import Any

import numpy as np

from losscast.arrays import Array
from losscast.cautions import Caution, caution
from losscast.lazy import pd
from losscast.redaction import redacted
from losscast.runs import columns
from losscast.units import LARGEST

# A row is in use while its CODE is empty.
CODE, REASON, ROW, RUN = "__code", "__reason", "__row", "__run"
LOGGED_FLOPS = "__logged_flops"
POSITION = "__position"  # of a run's last evaluation, among the rows of the log
PLANNED = "__planned"  # whether `steps` was given, rather than taken from the last row
RATE_LEFT = "__rate_left"  # a run's last learning rate over its peak
POPULATION = "__population"  # runs that differ in it are not judged against each other
GROUP = "__group"  # the recipe that the user says a row is of
BASE = "__base"  # the name of the checkpoint that a continued run starts from
ASSUMED = "__assumed "  # before a role: whether a plan or a project's default gave the row's value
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


def judged(table: Any) -> Array:
    """The rows in use that have a loss to be judged by."""
    return np.asarray(in_use(table) & np.isfinite(table["loss"].to_numpy()))


def unusable(table: Any, role: str, cells: Any, code: str) -> None:
    """Set aside the rows whose value is no number above zero, quoting their cells."""
    values, cells = table[role].to_numpy(), cells.to_numpy()
    if (bad := ~((values > 1 / LARGEST) & (values < LARGEST))).any():
        set_aside(table, bad & pd.isna(cells), code, f"it has no {role}")
        reason = f"its {role} cell, '{{}}', is not a usable number above zero"
        set_aside(table, bad & (cells == np.inf), code, f"its {role} is no number")
        set_aside(table, bad, code, lambda row: reason.format(str(cells[row])[:40]))


def caution_about(table: Any, rows: Any, entry: str, /, **facts: Any) -> list[Caution]:
    """A caution that names the rows, or none if there are no such rows."""
    names = tuple(dict.fromkeys(table["name"].to_numpy()[np.asarray(rows, dtype=bool)]))
    return [caution(entry, names, **facts)] if names else []


def excluding(table: Any, rows: Any, code: str, reason: Any) -> list[Caution]:
    """Set rows aside, with a caution that names them."""
    rows = np.asarray(rows, dtype=bool) & judged(table)
    set_aside(table, rows, code, reason)
    return caution_about(table, rows, code)


def numbers_in(table: Any, header: str) -> Array:
    """One of our own columns, or NaN if the table lacks it."""
    return np.asarray(table[header] if header in table else np.full(len(table), np.nan))


def progress_of(table: Any) -> Any:
    return table["step"] if "step" in table else table["tokens"]


def factorized(column: Any) -> tuple[Array, Array]:
    """As by pandas, but 10 times faster where a million rows point to one name."""
    cells = column.to_numpy()
    if len(cells) and isinstance(cells[0], str) and cells.tobytes() == cells[:1].tobytes() * len(cells):
        return np.zeros(len(cells), dtype=int), cells[:1]
    codes, values = pd.factorize(cells)
    return codes, values


def unnamed(names: Any) -> Array:
    codes, values = factorized(names)
    return np.append(np.asarray(values == "", dtype=bool), False)[codes]


def group_ids(table: Any, keys: list[str]) -> Array:
    """A number for each combination of values, in order of appearance. `groupby` is slow to start."""
    ids = np.zeros(len(table), dtype=int)
    for key in keys:
        codes, values = factorized(table[key])
        if codes.any():
            ids = pd.factorize(ids * (len(values) + 1) + codes)[0]
    return ids


def headers_for(table: Any, *roles: str) -> list[str]:
    own = [header for header in table.columns.tolist() if not header.startswith("__")]
    return [header for role in roles for header in columns.candidates(own, role)]


def as_csv(frame: Any) -> str:
    """A table in which no text can turn into a spreadsheet formula, or give away a secret."""

    @cache
    def guarded(text: str) -> str:
        return f"'{redacted(text)}" if text.lstrip(" ").startswith(_FORMULA_STARTS) else redacted(text)

    def shown(cell: Any) -> Any:
        return guarded(cell) if isinstance(cell, str) else cell

    return str(frame.map(shown).rename(columns=shown).to_csv(index=False, lineterminator="\n"))


def unguarded(name: str) -> str:
    return name[1:] if name.startswith("'") and name[1:].startswith(_FORMULA_STARTS) else name
