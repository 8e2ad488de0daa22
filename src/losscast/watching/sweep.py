"""Several runs in progress: which to keep, and which to stop."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from losscast.arrays import Array
from losscast.watching.detectors import Finding
from losscast.watching.job import Job
from losscast.watching.result import Standing

_DRAWS = 4000
_ALIKE = 0.05  # between two schedules
_BEHIND = 0.95  # of the furthest run's way
KEPT = 0.95  # the chance that the best run is among those kept


def _hindsight(run: Job, leader: Job) -> float:
    """How far the furthest run's forecast has moved since it was where this one is, in log loss."""
    own, its = run.assessment, leader.assessment
    alike = own.schedules[0].distance(its.schedules[0]) < _ALIKE
    if not alike or own.trace.now > _BEHIND * its.trace.now or its.step:
        return 0.0
    then = replace(its, trace=its.trace.until(own.trace.now))
    return float(np.log(leader.ends[0] / then.ends[0])) if then.has_curve else 0.0


def _kept(chances: Array) -> Array:
    """The fewest runs that hold the best one."""
    order = np.argsort(-chances, kind="stable")
    before = (np.cumsum(chances[order]) - chances[order])[order.argsort()]
    return np.asarray((chances > 0) & (before < KEPT))


def _chances(runs: list[Job]) -> Array:
    """Of ending lowest. Runs of one sweep err together, as a run does with a like smaller one."""
    random, shared = np.random.default_rng(0), runs[0].assessment.prior.shared
    common, draws = random.standard_normal(_DRAWS), np.full((len(runs), _DRAWS), np.inf)
    forecast = {row: run for row, run in enumerate(runs) if not (run.diverged or np.isnan(run.ends[0]))}
    for row, run in forecast.items():
        if run.progress.finished:
            draws[row] = np.log(run.ends[0])
        else:
            weights, mean, spread = run.assessment.end
            picked = random.choice(len(weights), _DRAWS, p=weights / weights.sum())
            error = shared**0.5 * common + (1 - shared) ** 0.5 * random.standard_normal(_DRAWS)
            # By rank, so that the runs also share which schedule turns out to be theirs.
            draws[row, error.argsort()] = np.sort(random.normal(mean[picked, 0], spread[picked, 0]))
            draws[row] += _hindsight(run, max(forecast.values(), key=lambda each: each.progress.now))
    best = draws == draws.min(axis=0)  # a tie is shared
    return np.asarray((best / best.sum(axis=0)).mean(axis=1) * np.isfinite(draws[:, 0]))


def _unforecast(job: Job, found: Finding) -> bool:
    return bool(np.isnan(job.ends[0])) and found.status not in ("diverged", "behind")


def standings(jobs: list[Job], findings: list[Finding]) -> tuple[Standing, ...]:
    """A run competes only with those of its own size and plan. One with no forecast is kept."""
    chances, kept, plans = np.zeros(len(jobs)), np.zeros(len(jobs), dtype=bool), defaultdict(list)
    for row, job in enumerate(jobs):
        length = job.progress.now if job.progress.finished else job.progress.planned
        plans[f"{job.trace.params:.2g} {np.fmax(length, job.progress.planned):.2g}"].append(row)
    for rows in plans.values():
        chances[rows] = own = _chances([jobs[row] for row in rows])
        kept[rows] = _kept(own)
        # A run that crashed may never be restarted, so none is stopped on its account alone.
        if 0 < len(alive := [row for row in rows if findings[row].status != "crashed"]) < len(rows):
            own = _chances([jobs[row] for row in alive])
            kept[alive] |= _kept(own)
    return tuple(
        Standing(
            name=job.run.name,
            loss=job.ends[0],
            low=job.ends[1],
            high=job.ends[2],
            status=found.status,
            chance_best=np.nan if _unforecast(job, found) else float(chance),
            advice="keep" if keep or found.status == "too-early" or _unforecast(job, found) else "stop",
            reason=found.reason,
            finished=job.progress.finished,
            since=job.progress.tokens_at(found.since),
            since_step=job.progress.logged_step(found.since),
            since_epoch=job.progress.epoch_at(found.since),
            last_good_tokens=job.progress.tokens_at(found.last_good),
            last_good_step=job.progress.logged_step(found.last_good),
            last_good_epoch=job.progress.epoch_at(found.last_good),
            checkpoint_step=job.progress.as_logged(job.checkpoint_by(found.last_good)),
            checkpoints_spoilt=job.has_none_by(found.last_good),
            tokens=job.progress.tokens_at(job.progress.planned),
            tokens_seen=job.progress.tokens_at(job.progress.now),
            seconds_left=found.seconds_left(job),
            logged=job.logged,
        )
        for job, found, chance, keep in zip(jobs, findings, chances, kept, strict=True)
    )
