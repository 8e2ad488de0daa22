"""What a job's answer assumes, and what may yet become an alarm."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from losscast.arrays import Array
from losscast.cautions import Caution, caution
from losscast.runs.clock import UNIX_TIME
from losscast.runs.raw import PRINTED, family_of
from losscast.runs.record import Run
from losscast.runs.states import EARLY_STOP
from losscast.units import duration, human
from losscast.watching.job import OVERRUN, SHORT_DECAY, Job
from losscast.watching.onset import before_the_norm_grew
from losscast.watching.opening import began_by_guessing

_OLD = 1800  # seconds
_LATELY = 0.85  # of the way so far; a healthy norm may double over a longer stretch
_FEWEST_TIMED = 10  # lines; fewer would show no slowdown even with a clock


def batch_changed(job: Job) -> Caution | None:
    if not job.rebatched:
        return None
    before, after = job.rebatched
    since = job.progress.words(job.progress.batch_since)
    return caution("batch-changed", since=since, before=before, after=after)


def cautions_of(job: Job) -> list[Caution]:
    progress, asked = job.progress, job.asked
    ahead = not (job.diverged or progress.finished or math.isnan(job.ends[0]))
    found = [
        *(each for each in job.schedules.cautions if ahead or each.code != "schedule-unknown"),
        *(() if job.diverged else job.expected.cautions),
        *job.promised.cautions,
    ]
    if (planned := job.count("tokens")) and progress.in_tokens and progress.now > OVERRUN * planned:
        found.append(caution("past-plan" if progress.planned > 0 else "past-plan/logged", planned=planned))
    elif not (progress.planned > 0 or progress.finished or job.diverged) and len(progress.places):
        found.append(caution("no-plan/steps" if asked.tokens and not progress.in_tokens else "no-plan"))
    found += [
        caution("planned-change", place=f"{human(each)} {progress.unit}")
        for each in job.changes
        if progress.now <= each < progress.length
    ]
    decay, steps = job.run.stated.decay_steps, job.run.stated.steps
    if decay and steps and not (SHORT_DECAY < decay / steps < 1.3 or job.differences):
        found.insert(0, caution("decay-length", decay=decay, steps=steps))
    if job.changes and not asked.changes:
        found.append(caution("announced-change", places=list(map(progress.words, job.changes))))
    if job.said_continued is None and job.run.stated.checkpoint and began_by_guessing(job.run):
        found.append(caution("maybe-unloaded"))
    if job.origin.tokens or job.origin.step:
        start = f"step {job.origin.step:,.0f}" if job.origin.step else f"{human(job.origin.tokens)} tokens"
        found.append(caution("continued/counter", start=start))
    elif job.continued and job.said_continued is None and not job.is_fine_tune:
        found.append(caution("continued/rise"))
    if job.run.reason == EARLY_STOP:
        found.append(caution("early-stop"))
    if job.dips:
        place = progress.words(progress.along(job.dips[-1])[0])
        found.append(caution("easy-stretch", count=len(job.dips), place=place))
    if hole := progress.hole(list(map(progress.along, job.dips))):
        found.append(caution("missing-steps", first=progress.words(hole[0]), last=progress.words(hole[1])))
    if changed := batch_changed(job):
        found.insert(0, changed)
    if job.pace and (spell := job.pace.slow_spell) and not progress.finished:
        found.insert(0, caution("slow-spell", times=spell.times, since=progress.words(spell.since)))
    if not job.has_stopped:
        grew = before_the_norm_grew([], job.run, progress)
        if grew and grew > _LATELY * progress.now:
            found.insert(0, caution("norm-growing", since=progress.words(grew)))
    is_printed = job.run.source.endswith(PRINTED)  # a table shows its columns at a glance
    if is_printed and job.pace is None and len(progress.places) > _FEWEST_TIMED and not job.has_stopped:
        found.append(caution("no-clock"))
    if progress.finished and job.run.ending.crash and not job.run.ending.saving:
        found.append(caution("crashed-at-end", line=job.run.ending.crash.rstrip(".")))
    if job.run.ending.failed_save and not (job.run.ending.saving or progress.finished):
        found.insert(0, caution("save-failed", line=job.run.ending.failed_save.rstrip(".")))
    age, wait = job.age, job.pace.usual_wait if job.pace else 0
    if age > max(_OLD, 3 * wait) and not (job.silence or job.between_jobs or job.has_stopped):
        found.insert(0, caution("old-log", time=duration(age)))
    if job.run.ending.unread:
        found.insert(0, caution("log-unread", why=job.run.ending.unread))
    priced = ahead and (asked.gpu or asked.peak_tflops) and job.params and progress.in_tokens
    if priced and job.pace and job.pace.cost and not (asked.gpus or job.run.stated.chips):
        found.insert(0, caution("chips-unknown"))
    if asked.extend and not (ahead and job.assessment.has_curve):
        found.append(caution("no-what-if"))
    return [*found, *([caution("tiny-runs")] if job.too_small and not job.diverged else [])]


def _stamps(run: Run) -> Array:
    stamps = np.concatenate([[], *(each.seconds for each in run.of_kind("loss"))])
    return np.asarray(stamps[stamps > UNIX_TIME])


def relaunches_among(runs: list[Run]) -> Iterator[Caution]:
    """A job that lost its checkpoint in a new file looks just like the next run of a sweep."""
    for dead in (each for each in runs if each.state == "crashed"):
        if not len(stamps := _stamps(dead)):
            continue
        for later in (each for each in runs if family_of(each.source) == family_of(dead.source)):
            alike = replace(later.stated, lr=None) == replace(dead.stated, lr=None)
            if alike and later.step < dead.step and len(own := _stamps(later)) and own.min() > stamps.max():
                yield caution("maybe-relaunched", later=later.name, earlier=dead.name, steps=dead.step)
