"""The one engine behind `watch`, `--follow`, `Watcher` and the Trainer's callback."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from losscast.errors import DataError
from losscast.fields import Source
from losscast.options import Fallback, Reading
from losscast.priors import priors_of
from losscast.runs.chosen import as_table
from losscast.runs.read import finished_runs
from losscast.runs.record import Run
from losscast.runs.table import Runs
from losscast.watching.dips import without_dips
from losscast.watching.job import Job, flag
from losscast.watching.ladder import ReferenceRuns
from losscast.watching.live import Live, named_apart
from losscast.watching.opening import began_by_guessing
from losscast.watching.origin import Origin, warms_up
from losscast.watching.planned import Planned
from losscast.watching.request import WatchRequest
from losscast.watching.result import Watch
from losscast.watching.sawtooth import without_sawtooth
from losscast.watching.silence import Silences
from losscast.watching.summary import watch_of


def _reached(job: Job) -> float:
    """A training loop may report steps that have no loss."""
    run, now = job.run, job.progress.now
    return now if run.source else float(np.fmax(now, run.tokens if job.progress.in_tokens else run.step))


class Judge:
    """The smaller runs are fitted once. One that is `on_call` takes a silent log for a silent job."""

    def __init__(self, asked: WatchRequest, *, on_call: bool = False) -> None:
        self.asked, self._on_call, self._silences = asked, on_call, Silences()
        self.plan = None if asked.plan is None else Planned.read(asked.plan)
        self._smaller = None
        if asked.runs is not None:
            self._smaller = ReferenceRuns(
                finished_runs(asked.runs, continued=asked.continued), asked.level, priors_of(asked.prior)
            )

    @property
    def wanted(self) -> str | None:
        """The loss that the smaller runs, or the plan's promise, are of."""
        if self._smaller:
            return self._smaller.runs.columns["loss"]
        return self.plan.promise.loss_column if self.plan and self.plan.promise else None

    def read(self, source: Source, options: Reading) -> Live:
        """By the smaller runs' own measure, if the log has that."""
        asked, plan, source = self.asked, self.plan, as_table(source)
        # A plan only fills in what the log does not say, or it would hide a job that differs from it.
        known = {
            "run_size": flag(asked.params) or (Fallback(plan.params) if plan else asked.params),
            "batch_tokens": plan and Fallback(plan.spec.batch_tokens),
            "planned_tokens": flag(asked.tokens) or (Fallback(plan.tokens) if plan else asked.tokens),
        }
        filled: Any = {} if isinstance(source, Runs) else {key: each for key, each in known.items() if each}
        live = Live.read(source, filled | options, self.wanted)
        if plan and isinstance((filled | options).get("planned_tokens"), Fallback):
            live = live.without_assumed_plan(plan.has_other_batch)
        return live

    def _job(self, run: Run, live: Live, *, overrun: bool) -> Job:
        run, asked, said, origin = without_sawtooth(run), self.asked, self.asked.continued, Origin()
        if said is None and live.table is not None:
            said = live.table._log.options.continued
            if said is None and live.table.continued and not began_by_guessing(run):
                said = True
        if said is not False:
            origin = Origin.of(run)
            # Whoever is on call must not be told that a run is over because its counter is.
            outran = overrun and origin.tokens > (flag(asked.tokens) or math.inf)
            origin = origin if said or outran or warms_up(run) else Origin()
        if origin != Origin():
            run, asked, said = origin.run_since(run), origin.asked_since(asked), True
        run, dips = without_dips(run)
        job = Job(
            run,
            live.losses,
            live.header,
            asked,
            self.plan,
            self._smaller,
            overrun,
            live.in_epochs,
            said,
            origin,
            dips,
        )
        if job.losses[1:] and job.continued and "loss" not in asked.reading:  # a mean would hide both
            forgotten = {each.name for each in job.openings.forgetting}
            if forgotten and (learnt := [each for each in job.losses if each not in forgotten]):
                header = f"the mean of {len(learnt)} losses" if learnt[1:] else learnt[0]
                return replace(job, losses=learnt, header=header)
        return job

    def jobs(
        self, lives: Sequence[Live], *, overrun: bool = True, logged_at: float | None = None
    ) -> list[Job]:
        """A training loop knows when its last point was logged."""
        jobs = [self._job(run, live, overrun=overrun) for live in lives for run in live.records]
        if self.asked.stale or self._on_call:
            return [
                replace(job, silence=self._silences.of(job.run, _reached(job), logged_at)) for job in jobs
            ]
        return jobs

    def once(self) -> tuple[Watch, list[Job]]:
        (live,) = named_apart([self.read(self.asked.live, self.asked.reading)])
        jobs = self.jobs([live], overrun=False)
        found = watch_of(jobs, live.table)
        if found.alarming:
            return found, jobs
        if live.unread and not (self.asked.stale or live.unread.only_banner):
            raise live.unread
        if not (live.unread or any(len(job.trace) for job in jobs)) and math.isnan(found.loss):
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
        return found, jobs
