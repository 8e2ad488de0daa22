"""The runs to watch, as records: from a log, or from inside a training loop."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from losscast.errors import InputError
from losscast.fields import Source
from losscast.frozen import Frozen
from losscast.lazy import pd
from losscast.options import Reading
from losscast.runs.live import IN_EPOCHS
from losscast.runs.read import EmptyLogError, read_live, read_runs
from losscast.runs.record import Kind, Run, Series, Stated
from losscast.runs.rows import ASSUMED
from losscast.runs.sources import with_curves
from losscast.runs.stepless import rewound, with_stepless
from losscast.runs.table import Runs

MOST_RUNS = 200
_FEWEST_EVALUATIONS = 8  # before which the training loss says more
_KINDS: dict[str, tuple[Kind, str | None]] = {
    "train_loss": ("loss", "training"),
    "val_loss": ("loss", "validation"),
    "lr": ("lr", None),
    "grad_norm": ("grad_norm", None),
}


@dataclass(frozen=True)
class Live:
    records: tuple[Run, ...]
    losses: tuple[str, ...]  # the series that the forecast is of, or of whose mean
    table: Runs | None = None
    unread: EmptyLogError | None = None  # why a log has no steps

    @property
    def header(self) -> str | None:
        return self.table.columns.get("loss") if self.table is not None else next(iter(self.losses), None)

    @property
    def in_epochs(self) -> bool:
        return self.table is not None and self.table._log.derived.get("tokens") == IN_EPOCHS

    def without_assumed_plan(self, unfit: Callable[[Run], bool]) -> "Live":
        """For the `unfit` runs, if their planned tokens were given to the reader and not logged."""
        if self.table is None or ASSUMED + "planned_tokens" not in self.table._log.table:
            return self
        records = (
            replace(run, stated=replace(run.stated, tokens=None))
            if not run.stated.steps and unfit(run)
            else run
            for run in self.records
        )
        return replace(self, records=tuple(records))

    @classmethod
    def read(cls, source: Source, options: Reading, wanted: str | None) -> "Live":
        """By the loss that is `wanted`, if the log has it."""
        if isinstance(source, pd.DataFrame) and source.empty:
            return Rows().live()
        source, waiting, unread = with_curves(source), list[Run](), None
        while True:
            try:
                log = read_live(source, **options)
                break
            except EmptyLogError as error:  # a job that has not begun may have hung or crashed
                others = [
                    each
                    for each in source
                    if isinstance(each, pd.DataFrame) or not error.run or str(each) != error.run.source
                ]
                if error.run is None or (len(others) == len(source) > 1):
                    raise
                waiting.append(error.run)
                source, unread = others if source[1:] else [], unread or error
                if not source:
                    return cls(tuple(waiting), (), None, unread)
        if "loss" not in options and wanted != "loss" and wanted in log.metrics[1:]:
            log = read_runs(log, loss=wanted)
        if (count := log._table["name"].nunique()) > MOST_RUNS:
            raise InputError(
                f"`watch` takes 1 to {MOST_RUNS} runs with a logged loss, and there are {count}. Use "
                f"`--where`."
            )
        if not any(run.of_kind("loss") for run in log.records):
            raise EmptyLogError(f"{log.sources[0].name} has no loss yet. Wait for the job to log one.")
        records = with_stepless(log.records, waiting, log._log, named=True)
        return cls(tuple(map(rewound, records)), log._log.losses, log)


@dataclass
class Rows:
    """What a training loop has logged: tokens, a step and a value, for each series."""

    series: dict[str, list[tuple[float, float, float]]] = field(
        default_factory=lambda: {name: [] for name in _KINDS}
    )

    def add(self, name: str, tokens: float, step: float | None, value: float) -> None:
        rows = self.series[name]
        if rows and rows[-1][0] >= tokens:  # a restart replaces what it went back behind
            for each in self.series.values() if rows[-1][0] > tokens else (rows,):
                while each and each[-1][0] >= tokens + (each is not rows):
                    each.pop()
        rows.append((float(tokens), math.nan if step is None else float(step), float(value)))

    def live(self) -> Live:
        found = {}
        for name, rows in self.series.items():
            if logged := rows[:]:  # another thread may be adding to them
                tokens, step, values = np.array(logged).T
                sound = values > 0 if name.endswith("loss") else ~np.isnan(values)
                found[name] = Series(
                    name, *_KINDS[name], np.where(sound, values, np.inf), step, tokens, tokens * np.nan
                )
        counts = [len(found[each].values) if each in found else 0 for each in ("train_loss", "val_loss")]
        main = "val_loss" if counts[1] >= min(_FEWEST_EVALUATIONS, max(counts[0], 1)) else "train_loss"
        reached = {
            axis: max((float(getattr(each, axis)[-1]) for each in found.values()), default=math.nan)
            for axis in ("step", "tokens")
        }
        peak = float(found["lr"].values.max()) if "lr" in found else None
        run = Run(
            name="the run",
            source="",
            stated=Stated(lr=peak),
            step=reached["step"],
            tokens=reached["tokens"],
            series=Frozen(found),
        )
        return Live((run,), (main,) if found else ())
