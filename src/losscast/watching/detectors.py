"""A job's status: the first of these detectors that finds something. Each looks for one fault."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from losscast.arrays import Array
from losscast.cautions import reason
from losscast.runs.record import Series
from losscast.runs.states import COMPLETE, UNTRAINED
from losscast.units import duration
from losscast.watching.cautions import batch_changed
from losscast.watching.curve import FAR, Trouble, scatter_of
from losscast.watching.job import SHORT_DECAY, Job
from losscast.watching.onset import before_the_norm_grew, last_good, rise_at_a_restart
from losscast.watching.opening import began_by_guessing
from losscast.watching.pace import Slowdown
from losscast.watching.result import HALTED, Status
from losscast.watching.silence import Silence, may_be_recent
from losscast.watching.steps import sharpened
from losscast.watching.trouble import BEHIND, MISCONFIGURED, watched

_HUNG = 1800  # seconds; collectives time out by then
_STARTING = 3600  # to compile, and to find its place in the data
_LEAST_SILENCE = 600  # for a first evaluation or save, which its pace cannot foretell
_SLOWEST_STEP, _DAY = 60, 86400
_LOOPS = 3
_HELD = 0.1  # speeds this close are one
_TIMED = 3  # blocks of a launch, which show its speed
_ERRATIC, _FEW_ERRATIC = 0.04, 30  # a scatter in log loss, at which so many points may be high by chance
_UNIFORM, _SHOWN_BY = 9.5, 100  # the loss of a guess; steps
_DROWNED = 5  # warnings, after a step with no stamp; fewer are only mentioned
_BY_SCHEDULER = re.compile(r"(?i)cancelled|pre-?empt|requeu|SIGTERM|SIGUSR|evicted|time.?limit")
_NUMERICAL = re.compile(r"(?i)\b(nans?|inf|non-?finite|overflow|diverg\w+)\b|loss.?scale")
_TRIAL, _TRIAL_STEPS = 0.03, 1000  # a launch as short as this, of its plan or in steps, may have been a test
_SUDDEN, _GRADUAL = 0.01, 0.05  # of the run so far
_LATEST_PEAK = 0.52  # of the plan; a one-cycle schedule peaks by the middle
_SUSPICIOUS = -0.1  # a fall that no change of schedule gives


@dataclass(frozen=True)
class Finding:
    """Places are in the job's own unit of progress."""

    status: Status
    reason: str
    since: float | None = None
    gap: float | None = None
    last_good: float | None = None  # None where going back cannot help

    def seconds_left(self, job: Job) -> float | None:
        """A job that has to be restarted goes on from its checkpoint."""
        if self.status not in HALTED:
            return 0.0 if job.progress.finished else job.seconds_from(job.progress.now)
        if saved := job.checkpoint_by(self.last_good):
            return job.seconds_from(job.progress.place_at(saved))
        if job.has_none_by(self.last_good):
            return job.seconds_from(0)
        if self.status == "diverged":
            return job.seconds_from(self.last_good) if self.last_good else None
        return job.seconds_from(job.progress.now)


def _said(job: Job, trouble: Trouble) -> str:
    entry = (
        trouble.kind
        if trouble.lasting
        else f"{trouble.kind}/falling"
        if trouble.falling
        else f"{trouble.kind}/spike"
    )
    opening = job.openings.each.get(trouble.series) if job.continued else None
    return reason(
        entry,
        best="the rise that was expected" if opening and opening.peak else "its best",
        series=trouble.series,
        since=job.progress.words(trouble.since),
        gap=trouble.gap,
        loss=trouble.value,
        times=1 + trouble.gap,
    )


def _before_numbers_failed(job: Job) -> float | None:
    """A gradient may grow for no bad reason, but not in a job that then dies of a NaN."""
    return (
        before_the_norm_grew([], job.run, job.progress) if _NUMERICAL.search(job.run.ending.crash) else None
    )


def _last_good(job: Job) -> float | None:
    if job.troubles:
        return last_good(job.troubles, job.run, job.progress)
    if sound := _before_numbers_failed(job):
        return sound
    ending, places = job.run.ending, job.progress.places
    if ending.loading:  # the last one is the damaged one
        places = places[job.progress.steps < ending.saved[-1]] if ending.saved else places[:0]
    elif ending.saving:
        places = places[:-1]
    elif ending.saved and (step := job.progress.step_at(job.progress.now)):
        past = (ending.saved[-1] / step - 1) * job.progress.now
        if 0 < past <= job.progress.interval:  # a job that is told to stop saves at once, between two lines
            return job.progress.now + past
    return float(places[-1]) or None if len(places) else None


def _and_checkpoint(job: Job, said: str) -> str:
    if job.run.ending.loading:
        return f"{said} {reason('loading')}"
    return f"{said} {reason('saving')}" if job.run.ending.saving and not job.run.ending.earlier else said


def _before(job: Job, place: float) -> float | None:
    """On the curve that showed a fault. Nothing vouches for the steps between two evaluations."""
    places = job.trace.logged[0]
    rises = [each for each in job.troubles if each.kind == "risen"]
    earlier = last_good(rises, job.run, job.progress) or np.inf
    return max(places[(places < place * (1 - 1e-9)) & (places <= earlier)].tolist(), default=None)


def _diverged(job: Job) -> Finding | None:
    if not job.diverged:
        return None
    if not (lasting := [each for each in job.troubles if each.lasting and each.kind not in BEHIND]):
        said = reason("by-its-row", why=job.run.reason.removeprefix("diverged: "))
        if job.is_one_row:  # its tokens may be only its plan
            return Finding("diverged", said)
        good = last_good(job.troubles, job.run, job.progress)
        return Finding("diverged", said, job.first_sign, None, good)
    worst = min(
        lasting,
        key=lambda each: (each.series not in job.losses, each.of_gradient),
    )
    said = _said(job, worst)
    first = min(job.troubles, key=lambda each: each.since)
    grew = before_the_norm_grew(job.troubles, job.run, job.progress)
    if grew and grew < first.since and not first.of_gradient:
        said += " " + reason("norm-grew", since=job.progress.words(grew))
    elif first.since < worst.since and first.since == job.first_sign:
        said += " " + reason("first-sign", series=first.series)
    elif first.since < worst.since:
        said += " " + reason("troubled-before", series=first.series, since=job.progress.words(first.since))
    if job.run.ending.crash:
        said += " " + reason("crashed", line=job.run.ending.crash.rstrip("."))
    elif job.run.ending.relaunched:
        said += " " + reason("relaunched")
    of_loss = worst.kind not in ("loss-scale", "skipping") and not worst.of_gradient
    return Finding("diverged", said, job.first_sign, worst.gap if of_loss else None, _last_good(job))


def _crashed(job: Job) -> Finding | None:
    run, progress = job.run, job.progress
    if progress.finished or not (run.ending.crash or run.state == "crashed"):
        return None
    said = (
        reason("crashed", line=run.ending.crash.rstrip("."))
        if run.ending.crash
        else reason("marked", why=run.reason)
    )
    if job.is_one_row:  # its tokens may be only its plan
        return Finding("crashed", said)
    if job.troubles:  # which is why the step to restart from is an earlier one
        first = min(job.troubles, key=lambda each: each.since)
        said += " " + reason("troubled-before", series=first.series, since=progress.words(first.since))
    elif sound := _before_numbers_failed(job):
        said += " " + reason("norm-grew", since=progress.words(sound))
    return Finding("crashed", _and_checkpoint(job, said), progress.now or None, None, _last_good(job))


def _unsaved(job: Job) -> Finding | None:
    """It took its last step, but the weights are lost."""
    ending, progress = job.run.ending, job.progress
    line = ending.failed_save or (ending.crash if ending.saving else "")
    if not (progress.finished and line) or progress.step_at(progress.now) in ending.saved:
        return None
    good = float(progress.places[-2]) if len(progress.places) > 1 else None
    return Finding("crashed", reason("unsaved", line=line.rstrip(".")), progress.now, None, good)


def _ended_early(job: Job) -> Finding | None:
    progress = job.progress
    if progress.finished or not (progress.completed and progress.now < COMPLETE * progress.planned):
        return None
    return Finding(
        "crashed", reason("ended-early", done=progress.now / progress.planned), progress.now or None
    )


def _looping(job: Job) -> Finding | None:
    """It falls back from the same place again and again."""
    restarts, reached = job.run.restarts[-_LOOPS:], np.fmin(job.run.step, job.run.tokens)
    if len(restarts) < _LOOPS or job.progress.finished:
        return None
    if max(reached, *(each.resumed for each in restarts)) > min(each.reached for each in restarts):
        return None
    since = job.progress.reached_by(restarts[-1])
    line = job.run.ending.died_before.rstrip(".")
    place = job.progress.as_logged(restarts[-1].reached)
    said = reason("looping/said" if line else "looping", count=_LOOPS, place=place, line=line)
    return Finding("stalled", said, since)


def _dying(job: Job) -> Finding | None:
    """Its launches die before they take a step. Two deaths of different causes may be bad luck."""
    causes, progress = job.run.ending.earlier, job.progress
    alike = {re.sub(r"\[rank\d+\]|[\d\W]", "", each) for each in causes[-2:]}
    twice = len(causes) > 1 and len(alike) == 1 and not _BY_SCHEDULER.search(causes[-1])
    if progress.finished or not (twice or len(causes) >= _LOOPS):
        return None
    said = reason("dying", count=len(causes), line=causes[-1].rstrip("."))
    return Finding("stalled", said, progress.now or None, None, _last_good(job))


def _not_resumed(job: Job) -> Finding | None:
    """The log itself says that it stopped, so its age counts even with no `--stale`."""
    if not (job.between_jobs and job.age > (job.asked.stale or _STARTING)):
        return None
    said = reason("not-resumed", time=duration(job.age), line=job.run.ending.handover.rstrip("."))
    return Finding("stalled", said, job.progress.now, None, _last_good(job))


def _allowed(job: Job, silence: Silence) -> float:
    """The seconds that it may be silent. With no `--stale` they follow from its own pace."""
    pace, steps = job.pace, job.progress.steps[-20:]
    if job.asked.stale:
        return max(job.asked.stale, pace.usual_wait if pace else 0)
    waits = list(silence.waits)
    if pace and pace.timed:
        usual, waits = pace.usual_wait, [*waits, *pace.pauses[-1:]]
    elif len(waits) > 2:
        usual = waits[0]
    else:  # nothing has timed it yet
        between = np.median(np.diff(steps)) if len(steps) > 1 else 0
        usual = np.clip(np.nan_to_num(_SLOWEST_STEP * between, nan=np.inf), _STARTING, _DAY) / 2
    least = _STARTING if job.run.ending.relaunched or job.between_jobs or len(steps) < 2 else _LEAST_SILENCE
    return float(max(least, 2 * usual, min(1.5 * max(waits, default=0), _STARTING)))


def _stalled(job: Job) -> Finding | None:
    progress, ending, wait = job.progress, job.run.ending, job.pace.usual_wait if job.pace else 0
    if job.silence:
        silence, allowed = job.silence.seconds, _allowed(job, job.silence)
    else:  # the log may be a copy, so only its own stamps count
        # A single pause may have been a wait in the queue.
        pause = job.pace.pauses[-2:][0] if job.pace else np.inf
        silence, allowed = ending.waited, max(_HUNG, 3 * max(wait, pause))
        if ending.relaunched or not len(progress.places):
            allowed = _STARTING
    if progress.finished or silence <= allowed:
        return None
    if ending.unread:
        return Finding(
            "stalled", reason("unread", why=ending.unread, time=duration(silence)), progress.now or None
        )
    if (
        progress.completed
        or 0 < progress.planned - progress.now <= progress.interval < 0.02 * progress.planned
    ):
        return None  # no other line may be due
    entry = "silent" if len(progress.places) else "silent/no-step"
    said = reason(entry, time=duration(silence), since=progress.words(progress.now))
    if ending.complaint:
        said += " " + reason("last-line", line=ending.complaint.rstrip("."))
    return Finding("stalled", _and_checkpoint(job, said), progress.now or None, None, _last_good(job))


def _drowned(job: Job) -> Finding | None:
    """Warnings with no stamps hide how long it has been, so only a fresh stamp on its last step clears it."""
    said, progress, wait = job.run.ending.warnings, job.progress, job.pace.usual_wait if job.pace else 0
    if not (said and job.asked.stale) or progress.finished or progress.completed:
        return None
    if np.isnan(said.after) and said.count < _DROWNED:
        return None
    if may_be_recent(said.after, max(job.asked.stale, wait), wait):
        return None
    why = reason("only-warnings", since=progress.words(progress.now), count=said.count, line=said.line)
    return Finding("stalled", _and_checkpoint(job, why), progress.now, None, _last_good(job))


def _off_plan(job: Job) -> Finding | None:
    if not job.differences:
        return None
    said = reason("off-plan", differences="; ".join(map(str, job.differences)))
    of_schedule = job.differences[0].name in ("lr_now", "decay_steps")
    if job.plan and of_schedule and (astray := job.plan.rate_astray(job.run)) and astray[1]:
        place = job.progress.place_at(astray[1])
        return Finding("off-plan", said, place, None, place)
    if not (job.rebatched and job.plan):
        return Finding("off-plan", said)
    progress = job.progress
    since = min(progress.places_of_restarts(job.run), key=lambda each: abs(each - progress.batch_since))
    good = float(progress.places[progress.places < since * (1 - 1e-9)].max(initial=0))
    if not np.isclose(good / (progress.step_at(good) or np.nan), job.plan.spec.batch_tokens, rtol=0.02):
        return Finding("off-plan", said)
    return Finding("off-plan", said, float(since), None, good)


def _begun_anew(job: Job) -> Finding | None:
    """An alarm for as long as the old launch's checkpoints are well ahead."""
    progress = job.progress
    for restart in (each for each in reversed(job.run.restarts) if each.needless):
        lost = progress.reached_by(restart)
        share = lost / progress.planned
        long = _TRIAL < share < COMPLETE if share > 0 else restart.reached > _TRIAL_STEPS
        if long and progress.now < 0.8 * lost:
            return Finding("behind", reason("begun-anew", reached=progress.words(lost)), None, None, lost)
    return None


def _misconfigured(job: Job) -> Finding | None:
    found = next((each for each in job.troubles if each.kind in MISCONFIGURED), None)
    return Finding("behind", _said(job, found), found.since, None, found.good) if found else None


def _unloaded(job: Job) -> Finding | None:
    """New embeddings also begin at a guess, but the rest of the base soon shows."""
    if not (job.said_continued and began_by_guessing(job.run)) or job.origin.step or job.origin.tokens:
        return None
    loss = max(watched(job.run), key=lambda each: len(each.values))
    late = (loss.step >= _SHOWN_BY) | (job.progress.along(loss) >= _GRADUAL * job.progress.length)
    if loss.values[0] > _UNIFORM and late.any() and loss.values[late][0] > UNTRAINED:
        return Finding("behind", reason("unloaded", loss=loss.values[0]))
    return None


def _never_warm(job: Job) -> Finding | None:
    done = job.progress.now / job.progress.planned
    if not (job.trace.warming_up and done > _LATEST_PEAK):
        return None
    return Finding("behind", reason("never-warm", done=min(done, 1)))


def _runs_out(job: Job) -> Finding | None:
    """Its banner ends the decay at zero long before the last step, and its rates bear that out."""
    stated, rates = job.run.stated, job.run.of_kind("lr")
    if not (rates and stated.min_lr == 0 and stated.decay_steps and stated.steps) or job.progress.finished:
        return None
    share, values = job.run.step / stated.steps, rates[0].values
    if stated.decay_steps < SHORT_DECAY * stated.steps and values[-1] < (1 - share) * values.max():
        return Finding("behind", reason("runs-out", decay=stated.decay_steps, steps=stated.steps))
    return None


def _flat(job: Job, since: float | None) -> Finding | None:
    if since is None:
        return None
    said = reason("stuck", loss=np.exp(job.assessment.trace.log_loss[-1]), since=job.progress.words(since))
    return Finding("behind", said, since)


def _stuck(job: Job) -> Finding | None:
    run = job.assessment
    if job.continued and run.latest < UNTRAINED:  # it may have little left to learn
        return None
    return _flat(job, run.trace.flat_since) if run.has_points and not run.trace.warming_up else None


def _stepped(job: Job) -> Finding | None:
    run = job.assessment
    if (step := run.step) is None or (
        step.size < 0 and (run.trace.raised_since is not None or not job.progress.planned > 0)
    ):
        return None
    if step.size > 0 and run.trace.in_a_tail:
        return None
    few = (run.trace.shares > step.start).sum() < _FEW_ERRATIC
    if few and scatter_of(run.trace.log_loss) > max(_ERRATIC, abs(step.size) / 5):
        return None
    # A modest step in a smooth and falling loss never shows as a rise.
    if step.size > (0 if run.trace.noise > _ERRATIC / 2 else FAR) and run.trace.rose_by_luck(step.start):
        return None
    if step.size > 0 and run.trace.excess[-2:].min() <= 0 and run.trace.excess[-2:].max() > FAR:
        if not (gap := float(np.expm1(run.trace.excess[-1]))):  # one high point, and it has passed
            return None
        since = run.trace.now * run.trace.planned
        return Finding(
            "spiking",
            reason("blown-up/spike", series=job.header, since=job.progress.words(since), gap=gap),
            since,
            gap,
        )
    if job.training_trace and not step.sharp:  # its lines lie closer than the evaluations do
        sudden = sharpened(step, job.training_trace)
        step = replace(sudden, size=step.size) if sudden.width < _SUDDEN * run.trace.now else step
    since, gap = step.start * run.trace.planned, float(np.expm1(step.size))
    # A sudden step is first seen as a rise, which dates it better than the grid of starts does.
    since = min(
        [since, *(each.start for each in run.trace.spikes if gap > 0 and (each.end or np.inf) > since)]
    )
    said = reason(
        "fell" if gap < _SUSPICIOUS else "stepped" if gap > 0 else "stepped/down",
        since=job.progress.words(since),
        gap=gap,
    )
    if gap <= 0:  # at its very start, that is only the first plunge
        return Finding("ahead", said, since, gap) if since > _GRADUAL * job.progress.now else None
    start = since
    if step.sharp and step.width * run.trace.planned < job.progress.interval / 2:
        # At once, so an evaluation at that very point is still good if it is the best so far.
        if run.trace.until(step.start).excess[-1:].sum() == 0 and since == step.start * run.trace.planned:
            start = since + job.progress.interval / 2
    elif step.sharp or step.width > _GRADUAL * run.trace.now:  # a climb begins under the noise
        start = min(since, (step.start - step.width / 2) * run.trace.planned)
    return Finding("behind", said, since, gap, _before(job, start))


def _jumped(job: Job) -> Finding | None:
    if (jump := job.jump) is None:
        return None
    since, good = (each * job.progress.length for each in (jump.since, jump.good))
    gap = float(np.expm1(jump.size))
    return Finding("behind", reason("stepped", since=job.progress.words(since), gap=gap), since, gap, good)


def _raised(job: Job) -> Finding | None:
    run = job.assessment
    if run.too_early or (since := run.trace.raised_since) is None:
        return None
    gap = float(np.expm1(run.trace.excess[-1]))
    return Finding(
        "behind",
        reason("raised", since=job.progress.words(since), gap=gap),
        since,
        gap,
        _before(job, since),
    )


def _off_forecast(job: Job) -> Finding | None:
    """With no step in the curve, there is no point to go back to."""
    run = job.assessment
    if not run.apart or (gap := run.forecast_gap) is None:
        return None
    entry = "lagging" if run.catching_up else "off-forecast" if gap > 0 else "off-forecast/ahead"
    if job.progress.finished and gap > 0:
        entry = "off-forecast/finished"
    return Finding(
        "behind" if gap > 0 else "ahead", reason(entry, gap=gap), float(job.progress.places[0]), gap
    )


def _off_track(job: Job) -> Finding | None:
    if job.rides_a_cycle:
        return None
    found = next(filter(None, (each(job) for each in (_stuck, _stepped, _raised, _off_forecast))), None)
    return found or _flat(job, job.assessment.stopped_falling)


def _behind(job: Job) -> Finding | None:
    """Of several sets, the one that rises says more than their mean does."""
    if job.rides_a_cycle:
        return None
    found, rising = _jumped(job) or _off_track(job), _rising(job)
    return found if found and found.status == "behind" and not (rising and job.losses[1:]) else rising


def _since_a_restart(job: Job, found: Finding) -> Finding:
    """Its checkpoint is sound, so an earlier one would meet the same fault."""
    losses = watched(job.run)
    if not (job.run.restarts and losses and found.since and found.last_good and (found.gap or 0) > 0):
        return found
    densest = max(losses, key=lambda each: len(each.values))
    places = rise_at_a_restart(densest, job.run, job.progress, found.last_good, found.since)
    grew = before_the_norm_grew(job.troubles, job.run, job.progress)
    if places is None or (grew and grew < places[0] - _SUDDEN * job.progress.now):
        return found
    good, since = places
    said = reason("rose-at-restart", place=job.progress.words(good), gap=found.gap)
    return replace(found, reason=said, since=since, last_good=good)


def _rising(job: Job) -> Finding | None:
    found = next((each for each in job.troubles if each.lasting and each.kind in ("rising", "risen")), None)
    if found is None or job.trace.warming_up:
        return None
    return Finding(
        "behind", _said(job, found), found.since, found.gap, last_good([found], job.run, job.progress)
    )


def _is_a_larger_batch(job: Job, slowdown: Slowdown) -> bool:
    """Every step takes a round multiple of its old time, while the log's own tokens a second hold.

    That speed may leave out waits for data. But those vary, and the log's own step time leaves them out too.
    """

    def change(series: Series, values: Array, quantile: float = 0.5) -> float:
        late = job.progress.along(series)[-len(values) :] >= slowdown.since
        sides = [values[side & np.isfinite(values)] for side in (late, ~late)]
        after, before = (np.quantile(each, quantile) if len(each) else np.nan for each in sides)
        return float(after / before) if before > 0 else np.nan

    speed = next((each for each in job.run.of_kind("throughput") if "tok" in each.name.lower()), None)
    if speed is None or len(speed.values) < _TIMED or not change(speed, speed.values) > 1 - _HELD:
        return False
    with np.errstate(all="ignore"):
        waits = np.diff(speed.seconds) / np.diff(job.progress.along(speed))
    changes = [slowdown.times, change(speed, waits, 0.1)]
    changes += [change(each, each.values) for each in job.run.of_kind("step_time")]
    return not any(abs(each / (round(2 * slowdown.times) / 2) - 1) > _HELD for each in changes)


def _slow(job: Job) -> Finding | None:
    if job.progress.finished or not (job.pace and (found := job.pace.slowdown)):
        return None
    if _is_a_larger_batch(job, found):
        return None
    launched = job.progress.places_of_restarts(job.run)[-1:].max(initial=0)
    if launched > found.since and (job.pace.starts >= launched).sum() < _TIMED:
        return None  # it was the last launch that was slow
    said = [reason("slow", times=found.times, since=job.progress.words(found.since))]
    said += [changed.message] if (changed := batch_changed(job)) else []
    said += [spike.reason] if (spike := _spiking(job)) else []
    return Finding("slow", " ".join(said), found.since)


def _spiking(job: Job) -> Finding | None:
    if not (spikes := [each for each in job.troubles if not each.lasting]):
        return None
    first = min(spikes, key=lambda each: each.of_gradient)
    return Finding("spiking", _said(job, first), job.first_sign or first.since, first.gap)


def _too_early(job: Job) -> Finding | None:
    run = job.assessment
    if job.progress.finished or not run.too_early:
        return None
    plunging = run.has_points and run.trace.plunging
    return Finding(
        "too-early",
        reason("warming-up" if run.trace.warming_up else "plunging" if plunging else "too-little"),
    )


DETECTORS: tuple[Callable[[Job], Finding | None], ...] = (
    _diverged,
    _crashed,
    _unsaved,
    _ended_early,
    _dying,
    _not_resumed,
    _stalled,
    _drowned,
    _looping,
    _off_plan,
    _begun_anew,
    _misconfigured,
    _unloaded,
    _never_warm,
    _runs_out,
    _behind,
    _slow,
    _spiking,
    _too_early,
    _off_track,
)


def finding_of(job: Job) -> Finding:
    if found := next(filter(None, (detector(job) for detector in DETECTORS)), None):
        if found.status == "behind":
            found = _since_a_restart(job, found)
        if job.has_none_by(found.last_good):
            lost = reason("no-checkpoint", step=job.progress.logged_step(found.last_good))
            return replace(found, reason=f"{found.reason} {lost}")
        return found
    if job.between_jobs:
        return Finding("on-track", reason("handover", line=job.run.ending.handover.rstrip(".")))
    if job.run.ending.relaunched and not job.progress.finished:
        return Finding("on-track", reason("relaunched"))
    if (said := job.run.ending.warnings) and not (job.progress.finished or job.progress.completed):
        return Finding("on-track", reason("may-hang", count=said.count, line=said.line))
    if (gap := job.assessment.forecast_gap) is None:
        return Finding("on-track", reason("own-curve"))
    _, low, high = job.expected.ends or (0, 0, np.inf)
    entry = "as-forecast" if low <= job.ends[0] <= high else "past-forecast"
    if entry == "as-forecast" and job.assessment.own_middle > high:
        return Finding("on-track", reason("leans-on-forecast", loss=job.assessment.own_middle), None, gap)
    return Finding("on-track", reason(entry, side="above" if job.ends[0] > high else "below"), None, gap)
