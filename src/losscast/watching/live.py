"""The runs to watch, as records."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from losscast.errors import InputError
from losscast.fields import Source
from losscast.lazy import pd
from losscast.options import Reading
from losscast.runs.live import IN_EPOCHS
from losscast.runs.read import EmptyLogError, read_live, read_runs
from losscast.runs.record import Run, Stated
from losscast.runs.rows import ASSUMED
from losscast.runs.sources import with_curves
from losscast.runs.stepless import outlived, rewound, with_stepless
from losscast.runs.table import Runs

MOST_RUNS = 200


@dataclass(frozen=True)
class Live:
    records: tuple[Run, ...]
    losses: tuple[str, ...]  # the series that the forecast is of, or of whose mean
    header: str | None = None  # what they are called
    table: Runs | None = None
    unread: EmptyLogError | None = None  # why a log has no steps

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
            return cls((Run(name="the run", source="", stated=Stated()),), ())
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
                    return cls(tuple(waiting), (), unread=unread)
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
        return cls(
            tuple(rewound(outlived(run)) for run in records), log._log.losses, log.columns.get("loss"), log
        )


def named_apart(lives: Sequence[Live], *, may_be_more: bool = False) -> list[Live]:
    """Files that are named alike, but were not read together, are known by their folders.

    So is a lone one, if there `may_be_more` at another look.
    """
    runs = [run for live in lives for run in live.records]
    stems = Counter(Path(source).stem for source in {run.source for run in runs})
    alike = {stem for stem, count in stems.items() if count > 1 or may_be_more}
    names = [(Path(run.source).parent.name or run.name) if run.name in alike else run.name for run in runs]
    counts = Counter(names)
    found = iter(
        replace(run, name=name if counts[name] == 1 else f"{run.name} ({run.source})")
        for run, name in zip(runs, names, strict=True)
    )
    return [replace(live, records=tuple(islice(found, len(live.records)))) for live in lives]
