"""Several runs in progress: which to keep, and which to stop."""

from collections import defaultdict

import numpy as np

from losscast.arrays import Array
from losscast.watching.detectors import Finding
from losscast.watching.job import Job
from losscast.watching.result import Standing

_DRAWS = 4000
_ALIKE = 0.05  # between two schedules
_BEHIND = 0.95  # of the furthest run's way
_LATELY = 0.9  # of its own way, from which a run that lags is set beside that one
KEPT = 0.95  # the chance that the best run is among those kept


def _hindsight(run: Job, leader: Job) -> float:
    """What to add to its log forecast, so that it ends as far from the leader as it is at equal tokens."""
    own, its = run.assessment, leader.assessment
    alike = own.schedules[0].distance(its.schedules[0]) < _ALIKE
    if not alike or own.trace.now > _BEHIND * its.trace.now or its.step or not run.logged.size:
        return 0.0
    tokens, loss = run.logged[:, np.isfinite(run.logged[1])]
    rows = tokens >= max(_LATELY * tokens.max(initial=0), leader.logged[0, 0])
    if not rows.any():
        return 0.0
    gap = np.median(np.log(loss[rows] / np.interp(tokens[rows], *leader.logged)))
    return float(np.nan_to_num(np.log(leader.ends[0] / run.ends[0]) + gap, posinf=0, neginf=0))


def _contests(jobs: list[Job]) -> list[list[int]]:
    """A run competes only with those of its own size and plan."""
    plans = defaultdict(list)
    for row, job in enumerate(jobs):
        length = job.progress.now if job.progress.finished else job.progress.planned
        plans[f"{job.trace.params:.2g} {np.fmax(length, job.progress.planned):.2g}"].append(row)
    return list(plans.values())


def _has_a_forecast(job: Job) -> bool:
    return not (job.diverged or np.isnan(job.ends[0]))


def expected_ends(jobs: list[Job]) -> Array:
    """Each run's loss, low and high. One that lags is judged beside the furthest of its rivals."""
    found = np.array([job.ends for job in jobs], dtype=float)
    for rows in _contests(jobs):
        rivals = [row for row in rows if _has_a_forecast(jobs[row])]
        # Of those that are furthest, the best is the least likely to have a fault of its own.
        leader = max(rivals, key=lambda row: (jobs[row].progress.now, -jobs[row].ends[0]), default=0)
        for row in rivals:
            found[row] *= np.exp(_hindsight(jobs[row], jobs[leader]))
    return found


def _kept(chances: Array) -> Array:
    """The fewest runs that hold the best one."""
    order = np.argsort(-chances, kind="stable")
    before = (np.cumsum(chances[order]) - chances[order])[order.argsort()]
    return np.asarray((chances > 0) & (before < KEPT))


def _chances(runs: list[Job], ends: Array) -> Array:
    """Of ending lowest. Runs of one sweep err together, as a run does with a like smaller one."""
    random, shared = np.random.default_rng(0), runs[0].assessment.prior.shared
    common, draws = random.standard_normal(_DRAWS), np.full((len(runs), _DRAWS), np.inf)
    forecast = {row: run for row, run in enumerate(runs) if _has_a_forecast(run)}
    for row, run in forecast.items():
        if run.progress.finished:
            draws[row] = np.log(run.ends[0])
        else:
            weights, mean, spread = run.assessment.end
            picked = random.choice(len(weights), _DRAWS, p=weights / weights.sum())
            error = shared**0.5 * common + (1 - shared) ** 0.5 * random.standard_normal(_DRAWS)
            # By rank, so that the runs also share which schedule turns out to be theirs.
            draws[row, error.argsort()] = np.sort(random.normal(mean[picked, 0], spread[picked, 0]))
            draws[row] += np.log(ends[row] / run.ends[0])
    best = draws == draws.min(axis=0)  # a tie is shared
    return np.asarray((best / best.sum(axis=0)).mean(axis=1) * np.isfinite(draws[:, 0]))


def _unforecast(job: Job, found: Finding) -> bool:
    return bool(np.isnan(job.ends[0])) and found.status not in ("diverged", "behind")


def standings(jobs: list[Job], findings: list[Finding]) -> tuple[Standing, ...]:
    """A run with no forecast is kept."""
    chances, kept, ends = np.zeros(len(jobs)), np.zeros(len(jobs), dtype=bool), expected_ends(jobs)
    for rows in _contests(jobs):
        chances[rows] = own = _chances([jobs[row] for row in rows], ends[rows, 0])
        kept[rows] = _kept(own)
        # A run that crashed may never be restarted, so none is stopped on its account alone.
        if 0 < len(alive := [row for row in rows if findings[row].status != "crashed"]) < len(rows):
            own = _chances([jobs[row] for row in alive], ends[alive, 0])
            kept[alive] |= _kept(own)
    return tuple(
        Standing(
            name=job.run.name,
            params=job.params,
            loss=loss,
            low=low,
            high=high,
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
        for job, found, chance, keep, (loss, low, high) in zip(
            jobs, findings, chances, kept, ends.tolist(), strict=True
        )
    )
