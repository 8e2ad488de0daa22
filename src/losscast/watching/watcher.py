"""The one engine behind `watch`, `--follow` and the trainer's callback."""

import math
from dataclasses import replace
from typing import Any, Literal

from losscast.errors import DataError
from losscast.fields import Source
from losscast.files import PathLike
from losscast.options import Fallback, Frame, Reading
from losscast.priors import priors_of
from losscast.runs.chosen import as_table
from losscast.runs.read import finished_runs
from losscast.runs.table import Runs
from losscast.units import Quantities, Quantity, one_of
from losscast.watching.job import Job, flag
from losscast.watching.ladder import ReferenceRuns
from losscast.watching.live import Live, Rows
from losscast.watching.planned import Planned
from losscast.watching.request import WatchRequest
from losscast.watching.result import Watch
from losscast.watching.silence import Silences
from losscast.watching.summary import watch_of

_SERIES = {"training": "train_loss", "validation": "val_loss"}


class Watcher:
    """A run in progress, from inside its training loop. The smaller runs are fitted once.

    Args:
        tokens, params, total_params: its planned tokens and its size.
        runs: finished smaller runs, best with their curves.
        plan: a file from `plan -o`, which gives the size, tokens, schedule and expected loss.
        schedule: a name such as "cosine" or "wsd:decay=0.1", or a table of tokens and lr.
        changes: token counts at which a step in the loss is planned.
        stale: how long it may log no step, in seconds or as "20m".
        level, extend, cooldown, prior, hardware: as for `watch`.
    """

    def __init__(
        self,
        tokens: Quantity | None = None,
        params: Quantity | None = None,
        runs: Source | None = None,
        plan: PathLike | None = None,
        schedule: PathLike | Frame | None = None,
        changes: Quantities | None = None,
        **options: Any,
    ) -> None:
        self._asked = asked = WatchRequest(
            (), runs, params, tokens, schedule, plan=plan, changes=changes, **options
        )
        self._plan = None if plan is None else Planned.read(plan)
        self._smaller = (
            None if runs is None else ReferenceRuns(finished_runs(runs), asked.level, priors_of(asked.prior))
        )
        self._rows, self._silences = Rows(), Silences()

    def log(
        self,
        tokens: float,
        loss: float,
        lr: float | None = None,
        kind: Literal["training", "validation"] = "training",
        *,
        step: int | None = None,
        grad_norm: float | None = None,
    ) -> None:
        """Record one point. Nothing is fitted until `look`."""
        self._rows.add(_SERIES.get(kind) or _SERIES[one_of(kind, _SERIES, "kind")], tokens, step, loss)
        for name, value in (("lr", lr), ("grad_norm", grad_norm)):
            if value is not None:
                self._rows.add(name, tokens, step, value)

    def look(self) -> Watch:
        """The status, from what was logged. The forecast is of validation loss once there is enough of it."""
        return self._judge(self._rows.live(), overrun=True)

    def _read(self, source: Source, options: Reading, *, overrun: bool = False) -> Watch:
        """The status of a log, by the smaller runs' own measure if it has that."""
        asked, plan, source = self._asked, self._plan, as_table(source)
        # A plan only fills in what the log does not say, or it would hide a job that differs from it.
        known = {
            "run_size": flag(asked.params) or (Fallback(plan.params) if plan else asked.params),
            "batch_tokens": plan and Fallback(plan.spec.batch_tokens),
            "planned_tokens": flag(asked.tokens) or (Fallback(plan.tokens) if plan else asked.tokens),
        }
        filled: Any = {} if isinstance(source, Runs) else {key: each for key, each in known.items() if each}
        wanted = (
            self._smaller.runs.columns["loss"]
            if self._smaller
            else plan and plan.promise and plan.promise.loss_column
        )
        live = Live.read(source, filled | options, wanted or None)
        if plan and isinstance((filled | options).get("planned_tokens"), Fallback):
            live = live.without_assumed_plan(plan.has_other_batch)
        return self._judge(live, overrun=overrun)

    def _judge(self, live: Live, *, overrun: bool) -> Watch:
        jobs = [
            Job(
                run, live.losses, live.header, self._asked, self._plan, self._smaller, overrun, live.in_epochs
            )
            for run in live.records
        ]
        if self._asked.stale:
            jobs = [replace(job, silent_for=self._silences.of(job.run, job.progress.now)) for job in jobs]
        found = watch_of(jobs, live.table)
        starting = live.unread and (self._asked.stale or live.unread.only_banner) and not overrun
        if live.unread and not (found.alarming or starting):
            raise live.unread
        if not (
            overrun or live.unread or found.alarming or any(len(job.trace) for job in jobs)
        ) and math.isnan(found.loss):
            if any(run.of_kind("loss") for run in live.records):
                blown = any(run.state == "diverged" for run in live.records)
                raise DataError(
                    f"The log gives a loss{' that blew up' if blown else ''}, but no step, tokens or epoch. "
                    "Add the output that holds its progress bar."
                )
            raise DataError(
                "The run has logged no loss yet. Wait for one, or give smaller runs with `--runs` and "
                "`--params`."
            )
        return found
