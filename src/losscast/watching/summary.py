"""Jobs and their findings as a `Watch`."""

import math
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np

from losscast.cautions import caution
from losscast.hardware.machine import hardware_of
from losscast.runs.states import EARLY_STOP
from losscast.runs.table import Runs
from losscast.watching.cautions import cautions_of, relaunches_among
from losscast.watching.detectors import finding_of
from losscast.watching.endings import endings_of
from losscast.watching.job import Job, flag
from losscast.watching.pace import losses_to
from losscast.watching.result import HALTED, Band, Latest, Restarted, Watch
from losscast.watching.silence import written_at
from losscast.watching.sweep import expected_ends, standings
from losscast.watching.trouble import watched

_LATEST_DATE = 1e10  # seconds ahead


def watch_of(jobs: list[Job], table: Runs | None) -> Watch:
    ends = np.nan_to_num(expected_ends(jobs)[:, 0], nan=np.inf)
    order = sorted(range(len(jobs)), key=lambda at: (jobs[at].diverged, ends[at], jobs[at].run.name))
    jobs = [jobs[at] for at in order]
    findings = list(map(finding_of, jobs))
    job, found = jobs[0], findings[0]
    progress, run = job.progress, job.assessment
    machine, left = hardware_of(job.asked), found.seconds_left(job)
    slowdown, promise = job.pace and job.pace.slowdown, job.plan and job.plan.promise
    inputs = tuple(each for each in (table, job.smaller and job.smaller.as_read) if isinstance(each, Runs))
    cautions = [*relaunches_among([each.run for each in jobs]), *cautions_of(job)]
    if promise and job.other_run:
        cautions.append(caution("promise-void", differences="; ".join(map(str, job.other_run))))
    if (
        job.plan
        and not flag(job.asked.params)
        and table is not None
        and table.columns.get("params") == "from --run-size"
        and "params" not in table._log.chosen
    ):
        cautions.append(caution("size-unchecked"))
    last = [job.run.series[each].values[-1] for each in job.losses if each in job.run.series]
    forecast = progress.planned > 0 and not job.diverged
    watch = Watch(
        name=job.run.name,
        status=found.status,
        reason=found.reason,
        finished=progress.finished,
        between_jobs=job.between_jobs,
        since=progress.tokens_at(found.since),
        since_step=progress.logged_step(found.since),
        since_epoch=progress.epoch_at(found.since),
        gap=found.gap,
        last_good_tokens=progress.tokens_at(found.last_good),
        last_good_step=progress.logged_step(found.last_good),
        last_good_epoch=progress.epoch_at(found.last_good),
        checkpoint_step=job.progress.as_logged(job.checkpoint_by(found.last_good)),
        checkpoints_spoilt=job.has_none_by(found.last_good),
        loss=job.ends[0],
        low=job.ends[1],
        high=job.ends[2],
        level=job.asked.level,
        params=job.params,
        tokens=progress.tokens_at(progress.planned),
        tokens_seen=progress.tokens_at(progress.now),
        step=progress.logged_step(progress.now),
        steps=job.run.stated.steps,
        done=_done(job),
        seconds_left=left,
        finish_time=None if found.status in HALTED or job.between_jobs else _finish_time(job, left),
        seconds_late=_lateness(job) if slowdown and left and not job.rebatched else None,
        restarts=_restarts(job),
        loss_now=float(np.mean(last)) if last else None,
        loss_column=job.header,
        series=tuple(
            Latest(each.name, float(each.values[-1]), progress.logged_step(progress.along(each)[-1]))
            for each in (*watched(job.run), *job.run.of_kind("grad_norm"))
        ),
        continued=job.continued,
        forgetting=job.openings.forgetting if job.continued and not job.diverged else (),
        schedule=job.schedules.words,
        schedule_given=job.schedules.given,
        expected=job.expected.ends,
        own_loss=(run.own_middle or None) if job.expected.ends and forecast else None,
        promise=job.promise,
        promised=tuple(filter(None, (promise.loss, promise.low, promise.high))) if promise else None,
        promised_on=promise.date if promise else None,
        differences=tuple(job.differences),
        events=job.spikes,
        endings=endings_of(job, machine) if progress.planned > 0 else (),
        currency=machine.currency,
        curve=run.ahead() if forecast else Band(*np.array([[progress.planned, *job.ends]]).T),
        ranking=standings(jobs, findings) if jobs[1:] else (),
        unit=progress.unit,
        forecast_by="runs" if job.smaller else "plan",
        track=run.track(),
        logged=job.logged,
        inputs=inputs,
        cautions=tuple(dict.fromkeys([*cautions, *(each for table in inputs for each in table.cautions)])),
    )
    return _as_ranked(watch) if watch.ranking and forecast else watch


def _as_ranked(watch: Watch) -> Watch:
    """A best run that lags has one forecast: that beside its rivals. Its curve shifts more as it goes."""
    best, curve = watch.ranking[0], watch.curve
    if not abs(math.log(times := best.loss / watch.loss)) > 0:
        return watch
    shift = times ** np.linspace(0, 1, len(curve.loss))
    endings = [
        replace(
            each,
            loss=each.loss * times,
            low=each.low * times,
            high=each.high * times,
            change=each.change * times,
        )
        for each in watch.endings
    ]
    band = Band(curve.tokens, curve.loss * shift, curve.low * shift, curve.high * shift)
    return replace(watch, loss=best.loss, low=best.low, high=best.high, endings=tuple(endings), curve=band)


def _done(job: Job) -> float | None:
    run, progress = job.run, job.progress
    if run.reason == EARLY_STOP:  # its end stands in for its plan
        return None
    return progress.now / progress.planned if progress.planned > 0 else None


def _finish_time(job: Job, left: float | None) -> str | None:
    """From when the log was last written, since its own stamps may be in any time zone."""
    written = written_at(job.run)
    if not (written and left and left < _LATEST_DATE):
        return None
    return datetime.fromtimestamp(written + left, UTC).astimezone().isoformat(timespec="minutes")


def _lateness(job: Job) -> float | None:
    """Beside its end at the earlier speed."""
    if not (job.pace and job.pace.cost and (slowdown := job.pace.slowdown)):
        return None
    return (job.progress.planned - slowdown.since) * (job.pace.cost - slowdown.before)


def _restarts(job: Job) -> tuple[Restarted, ...]:
    by_steps, found = not math.isnan(job.run.step), []
    for each in job.run.restarts:
        again, seconds = losses_to(each, job.progress, job.pace)
        found.append(
            Restarted(
                job.progress.as_logged(each.reached) if by_steps else None,
                round(again) if by_steps else None,
                seconds,
                each.pause >= 0,
            )
        )
    found += [Restarted(None, None, None, True)] * job.run.ending.false_starts  # their time is in those
    # What these lost is not known until one of them takes a step.
    found += [Restarted(job.progress.logged_step(job.progress.now), None, None, False)] * len(
        job.run.ending.earlier
    )
    return tuple(found)
