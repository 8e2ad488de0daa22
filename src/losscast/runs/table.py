"""The validated table that every command works from."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from losscast.arrays import Array, frozen
from losscast.cautions import Caution
from losscast.files import PathLike, write_text
from losscast.results import UNLISTED, Result, plain
from losscast.runs import columns, numbers

# Working columns. A row is in use while its CODE is empty.
CODE, REASON, SOURCE, ROW, RUN = "__code", "__reason", "__source", "__row", "__run"
LOGGED_FLOPS, BLANK = "__logged_flops", "__blank"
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
    return np.asarray(table[CODE] == "", dtype=bool)


def caution_about(table: Any, rows: Any, code: str, message: str) -> list[Caution]:
    """A caution that names the rows, or none if there are no such rows."""
    names = tuple(dict.fromkeys(table["name"][rows]))
    return [Caution(code, message, names)] if names else []


@dataclass(frozen=True)
class Excluded:
    name: str
    code: str
    reason: str


@dataclass(frozen=True)
class Origin:
    name: str
    sha256: str


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Runs(Result):
    """Finished runs, one a row. A variable that the table does not give is all NaN."""

    columns: Mapping[str, str]  # what each quantity was read from
    embeddings: str | None
    sources: tuple[Origin, ...]
    _table: Any = field(metadata=UNLISTED)  # the rows set aside too
    _curves: Any = field(default=None, metadata=UNLISTED)
    _decimal: str | None = field(default=None, metadata=UNLISTED)

    @cached_property
    def _used(self) -> Any:
        return self._table[in_use(self._table)].reset_index(drop=True)

    def __len__(self) -> int:
        return len(self._used)

    @property
    def frame(self) -> Any:
        """A DataFrame copy of the runs in use, with the file's other columns."""
        rest = [name for name in self._used if name not in columns.TIDY and not name.startswith("__")]
        return self._used[[*columns.TIDY, *rest]].copy()

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self._used["name"])

    @property
    def params(self) -> Array:
        return frozen(self._used["params"])

    @property
    def tokens(self) -> Array:
        return frozen(self._used["tokens"])

    @property
    def flops(self) -> Array:
        return frozen(self._used["flops"])

    @property
    def loss(self) -> Array:
        return frozen(self._used["loss"])

    @property
    def excluded(self) -> tuple[Excluded, ...]:
        aside = self._table.loc[~in_use(self._table), ["name", CODE, REASON]]
        return tuple(Excluded(*row) for row in aside.itertuples(index=False))

    def to_dict(self) -> dict[str, Any]:
        runs = self._used[list(columns.TIDY)].to_dict("records")
        return {**super().to_dict(), "runs": plain(runs), "excluded": plain(self.excluded)}

    def save(self, path: PathLike) -> None:
        """Write the runs in use as a tidy CSV."""
        write_csv(self.frame.assign(**({"embeddings": self.embeddings} if self.embeddings else {})), path)


def write_csv(frame: Any, path: PathLike) -> None:
    """Write a table in which no text can turn into a spreadsheet formula."""

    def guarded(cell: Any) -> Any:
        risky = isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS)
        return f"'{cell}" if risky else cell

    write_text(path, frame.map(guarded).rename(columns=guarded).to_csv(index=False, lineterminator="\n"))


def unguarded(name: str) -> str:
    return name[1:] if name.startswith("'") and name[1:].startswith(_FORMULA_STARTS) else name


def variables_of(runs: Runs) -> tuple[str, ...]:
    return tuple(name for name in columns.VARIABLES if runs._used[name].notna().any())


def column_of(runs: Runs, header: str, flag: str = "The column") -> Array:
    """Any column of the runs in use, as numbers."""
    return numbers.parse(runs._used[columns.find(runs._used.columns, header, flag)], runs._decimal)


def has_column(runs: Runs, header: str) -> bool:
    return header in runs._used and bool(runs._used[header].notna().any())


def only_value(runs: Runs | None, header: str) -> str | None:
    """The value that every run has in a column, if there is one."""
    values = runs._used[header].unique() if runs and has_column(runs, header) else []
    return str(values[0]) if len(values) == 1 else None


def budgets_of(runs: Runs) -> Array:
    """Each run's compute as its owner counted it, which is what IsoFLOP sweeps hold fixed."""
    logged = runs._used[LOGGED_FLOPS].to_numpy()
    return np.asarray(logged if np.isfinite(logged).all() else runs.flops)


def curves_of(runs: Runs) -> Any:
    """Every checkpoint of the runs in use, or None if the table had only final losses."""
    return None if runs._curves is None else runs._curves[runs._curves[RUN].isin(runs._used[RUN])]


def subset(runs: Runs, rows: Array) -> Runs:
    return replace(runs, _table=runs._used[rows])


def restored(runs: Runs, *codes: str) -> Runs:
    """Bring back the rows that some checks set aside."""
    table = runs._table.copy()
    table.loc[table[CODE].isin(codes), [CODE, REASON]] = ""
    return replace(runs, _table=table, cautions=tuple(c for c in runs.cautions if c.code not in codes))
