"""The validated table that every command works from."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from losscast.arrays import Array, frozen
from losscast.files import SEAL, PathLike, publish
from losscast.lazy import pd
from losscast.results import UNLISTED, Result, plain
from losscast.runs import columns, numbers
from losscast.runs.curves import curve_table
from losscast.runs.log import Log
from losscast.runs.metrics import is_score
from losscast.runs.options import CHECKSUM, KEPT
from losscast.runs.raw import Origin
from losscast.runs.record import Run
from losscast.runs.records import one_a_run, records_of
from losscast.runs.rows import CODE, LOGGED_FLOPS, REASON, RUN, as_csv, in_use
from losscast.runs.selection import text_of
from losscast.transformer.flops import FlopCounter

if TYPE_CHECKING:
    from pandas import DataFrame

_MOST_NAMED = 1000
_LISTED = ("total_params", "planned_tokens", "unique_tokens", "batch_tokens", "steps", "context", "lr")


@dataclass(frozen=True)
class Excluded:
    name: str
    code: str
    reason: str


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Runs(Result):
    """Finished runs, one a row. A variable that the table does not give is all NaN."""

    columns: Mapping[str, str]  # what each quantity was read from
    embeddings: str | None
    sources: tuple[Origin, ...]
    trainer: str | None  # whose conventions the logs were read by
    meter: FlopCounter  # how the table's FLOPs relate to 6ND
    losses: tuple[str, ...]  # the columns that the loss is the mean of, if several were asked for
    _table: Any = field(metadata=UNLISTED)  # the rows set aside too
    _log: Log = field(metadata=UNLISTED)  # and the checkpoints
    _screens: frozenset[str] = field(metadata=UNLISTED)

    @cached_property
    def _used(self) -> Any:
        rows = in_use(self._table)
        return (self._table if rows.all() else self._table[rows]).reset_index(drop=True)

    @cached_property
    def _curves(self) -> Any:
        return curve_table(self._log, self._table, self.meter)

    @cached_property
    def records(self) -> tuple[Run, ...]:
        """Each run with its series, its settings, its state and its final values, set aside or not."""
        found = records_of(self._log, one_a_run(self._log, self._table)) + self._log.not_begun
        return tuple(replace(run, _among=self) for run in found)

    def __len__(self) -> int:
        return len(self._used)

    @property
    def frame(self) -> "DataFrame":
        """A DataFrame copy of the runs in use, with the file's other columns."""
        rest = [name for name in self._used if name not in columns.TIDY and not name.startswith("__")]
        return self._used[[*columns.TIDY, *rest]].copy()

    @property
    def curves(self) -> "DataFrame":
        """A DataFrame with a row for each evaluation of each run, those set aside included.

        Its columns are name, params, tokens, planned_tokens, loss and lr, with NaN for the unknown.
        """
        return self._curves[["name", "params", "tokens", "planned_tokens", "loss", "lr"]].copy()

    @property
    def metrics(self) -> tuple[str, ...]:
        """Every column of losses or scores. `read_runs(runs, loss=...)` makes one of them the loss."""
        headers = (each for each in self._log.headers if columns.is_metric(each) or is_score(each))
        found = (self._log.loss_name, *headers)
        return tuple(filter(None, dict.fromkeys(found)))

    @property
    def continued(self) -> bool:
        """Whether they start from checkpoints. Their tokens then count from there."""
        return self._log.continued

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self._used["name"])

    @property
    def params(self) -> Array:
        return frozen(self._used["params"])

    @property
    def total_params(self) -> Array:
        """With every expert counted. For a dense model it equals `params`."""
        return frozen(np.fmax(self._used.get("total_params", np.nan), self._used["params"]))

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
        if len(self) == len(self._table):
            return ()
        aside = self._table.loc[~in_use(self._table), ["name", CODE, REASON]]
        return tuple(Excluded(*row) for row in aside.itertuples(index=False))

    @property
    def _states(self) -> dict[str, list[str]]:
        """The first runs that did not finish, by state."""
        ends, found = one_a_run(self._log, self._table), defaultdict(list)
        doubted = [name for each in self.cautions if each.code == "maybe-unfinished" for name in each.runs]
        aside = ends[CODE].isin(["stopped-early", "diverged", "no-loss", "no-size"])
        unfinished = ends[aside | ends["name"].isin(doubted)][:_MOST_NAMED]
        for run in (*(records_of(self._log, unfinished) if len(unfinished) else ()), *self._log.not_begun):
            if run.state != "finished":
                found[str(run.state)].append(run.name)
        return dict(found)

    def to_dict(self) -> dict[str, Any]:
        known = [name for name in _LISTED if has_column(self, name)]
        runs = self._used[[*columns.TIDY, *known]].to_dict("records")
        return {
            **super().to_dict(),
            **plain(
                {"runs": runs, "excluded": self.excluded, "states": self._states, "metrics": self.metrics}
            ),
        }

    def save(self, path: PathLike) -> None:
        """Write the runs in use as a tidy CSV."""
        said = {"embeddings": self.embeddings, KEPT: " ".join(self._log.options.keep)}
        frame = self.frame.assign(**{header: text for header, text in said.items() if text})
        publish(path, as_csv(frame.assign(**{CHECKSUM: pd.Series([SEAL])})))


def variables_of(runs: Runs) -> tuple[str, ...]:
    return tuple(name for name in columns.VARIABLES if runs._used[name].notna().any())


def column_of(runs: Runs, header: str, flag: str = "The column") -> Array:
    """Any column of the runs in use, as numbers."""
    return numbers.parse(runs._used[columns.find(runs._used.columns, header, flag)], runs._log.decimal)


def losses_of(runs: Runs, header: str) -> Array:
    """One of the columns that the loss is the mean of, converted as the loss is."""
    return runs._log.loss_in(runs._used, header)


def has_column(runs: Runs, header: str) -> bool:
    return header in runs._used and bool(runs._used[header].notna().any())


def noted(runs: Runs | None, header: str) -> Any:
    """A column that `train` writes beside the losses, in any letter case, or None if it says nothing."""
    found = [] if runs is None else [runs._used[each] for each in columns.spelt(runs._used.columns, header)]
    return next((cells for cells in found if cells.notna().any()), None)


def only_value(runs: Runs | None, header: str) -> str | None:
    """The value that every run has in a column, if there is one."""
    cells = noted(runs, header)
    return str(cells.iloc[0]) if cells is not None and len(cells.unique()) == 1 else None


def budgets_of(runs: Runs) -> Array:
    """Each run's compute as its owner counted it, which is what IsoFLOP sweeps hold fixed."""
    logged = runs._used[LOGGED_FLOPS].to_numpy()
    return np.asarray(logged if np.isfinite(logged).all() else runs.flops)


def curves_of(runs: Runs) -> Any:
    """Every evaluation of the runs in use, or None if the table had only final losses."""
    curves = runs._curves[runs._curves[RUN].isin(runs._used[RUN])]
    return curves if len(curves) > len(runs) else None


def subset(runs: Runs, rows: Array) -> Runs:
    return replace(runs, _table=runs._used[rows])


def each_curve(runs: Runs, *, finished: bool = False) -> list[Any]:
    curves = runs._curves[runs._curves[RUN].isin(runs._used[RUN])] if finished else runs._curves
    return [curve for _, curve in curves.groupby(RUN)]


def trunks_of(runs: Runs) -> Array:
    """A label for each run. A `trunk` column names the run that it branched from, and those share one."""
    if (cells := noted(runs, "trunk")) is None:
        return np.arange(len(runs))
    trunks = text_of(cells)
    names = trunks.mask(trunks == "", runs._used["name"]).to_numpy(dtype=str)
    return np.unique(names, return_inverse=True)[1]
