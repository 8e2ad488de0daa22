"""Which alarms are new since the last look, and which are over."""

import math
import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from losscast.redaction import redacted
from losscast.runs.record import Run
from losscast.watching.job import Job
from losscast.watching.result import ALARMS, HALTED, Standing, Watch
from losscast.watching.routes import Message, inert
from losscast.watching.silence import written_at
from losscast.watching.summary import watch_of
from losscast.watching.words import alarm, recovery

Key = tuple[str, str]  # a run's file and its name
_SETTLED = 0.02  # of the way so far, for which a run that never halted must be clear, so that none flickers
_WARIER = 5  # times that, after each recovery of a run whose loss may be on the edge of an alarm
_SLOWEST = 0.1  # the most of it, after a divergence
_FASTER = 1.05  # times its speed while it was slow
_HIGH, _LINES = 1.3, 9  # times its loss before it diverged, by the median of this many
_MOST_REPEATS = 2  # with no gain between them. After that it is one alarm: that it keeps dying


def key_of(run: Run) -> Key:
    return run.source, run.name


def paired(old: Sequence[Key], new: Sequence[Key]) -> dict[Key, Key]:
    """By each new key. A requeued run has another file, and a run's name may change as others appear."""
    found = {key: key for key in set(old) & set(new)}
    for part in (slice(1, 2), slice(0, 1), slice(0, 0)):
        before, now = (
            [key for key in old if key not in found.values()],
            [key for key in new if key not in found],
        )
        for key in now:
            alike, rivals = ([each for each in keys if each[part] == key[part]] for keys in (before, now))
            if len(alike) == len(rivals) == 1 and (key[part] or len(old) == len(new) == 1):
                found[key] = alike[0]
    return found


@dataclass
class Raised:
    """Places are in steps, where the log has them."""

    since: float
    at: float  # where it was raised
    seen: float  # and where it last stood
    restarts: int
    launches: int  # those, and the ones that took no step
    repeats: int = 0
    reached: float = 0.0  # by the last restart
    in_steps: bool = True
    cost: float = 0.0  # the seconds that a unit of progress took when it last stood, if known
    loss: float = 0.0  # before it began, if known


@dataclass
class Told:
    source: str
    name: str
    opening: list[float]  # its first place and loss, by which another run in the same file is known
    raised: dict[str, Raised] = field(default_factory=dict)  # by status
    recoveries: int = 0  # from being behind
    looping: str = ""  # the `_death` that it was said to keep dying
    sped_up: float = 0.0  # where it last recovered from being slow
    died: float | None = None  # the date of the file that last showed a crash

    @classmethod
    def of(cls, stored: dict[str, Any]) -> "Told":
        raised = {status: Raised(**each) for status, each in stored["raised"].items()}
        return replace(cls(**stored), raised=raised)


def _now(job: Job) -> float:
    return job.progress.step_at(job.progress.now) or job.progress.now


def _cost(job: Job) -> float:
    return (job.pace.cost if job.pace else None) or 0.0


def _loss_by(job: Job, place: float) -> float:
    """The level of its last few losses before a place, in steps where it has them. Zero if it has none."""
    series = min(job.run.of_kind("loss"), key=lambda each: each.split != "training", default=None)
    if series is None:
        return 0.0
    places = series.step if _in_steps(job) else job.progress.along(series)
    values = series.values[(places < place) & np.isfinite(series.values)][-_LINES:]
    return float(np.median(values)) if len(values) else 0.0


def _in_steps(job: Job) -> bool:
    return bool(job.progress.step_at(job.progress.now))


def _keep_up_with_its_unit(told: Told, job: Job) -> None:
    """A log may lose or gain its steps with a launch, and a place in another unit is no progress."""
    for old in told.raised.values():
        if old.seen and (now := _now(job)) and old.in_steps != _in_steps(job):
            old.since = old.at = old.seen = now
            old.in_steps = not old.in_steps


def _opening(job: Job) -> list[float]:
    losses = (each for each in job.run.of_kind("loss") if np.isfinite(each.values[0] + each.progress[0]))
    first = min(losses, key=lambda each: (each.progress[0], each.name), default=None)
    return [float(first.progress[0]), float(first.values[0])] if first else []


def _was(told: Told, job: Job) -> bool:
    """Whether it is that run, renamed. A sweep's runs may open alike, but a new one is not as far."""
    is_as_far = bool(told.raised) and all(0 < each.seen <= _now(job) for each in told.raised.values())
    return is_as_far and told.opening == _opening(job) and not Path(told.source).exists()


def _death(job: Job) -> str:
    """Where and of what its latest launch died, if one before it did too."""
    ending = job.run.ending
    if not ending.earlier:
        return ""
    cause = re.sub(r"\[rank\d+\]|[\d\W]", "", ending.crash or ending.earlier[-1])
    return f"{_now(job)} {zlib.crc32(cause.encode())}"


def _reached(job: Job) -> float:
    return job.run.restarts[-1].reached if job.run.restarts else 0.0


def _restarted(old: Raised, job: Job) -> bool:
    """Since it last stood. Their count alone cannot say, as it falls when old logs are pruned."""
    return len(job.run.restarts) > old.restarts or _reached(job) not in (0, old.reached)


def _is_its_aftermath(told: Told, job: Job, status: str) -> bool:
    """A loss that blew up comes down slowly, and is by turns each of these."""
    old = told.raised.get("diverged")
    return bool(old and status in ("behind", "spiking") and not _restarted(old, job))


def _halted_anew(old: Raised, new: Raised, job: Job, status: str) -> bool:
    """A run may have been restarted, and have halted again, between two looks."""
    if status != "diverged":
        return new.since > old.at or new.at < old.at or new.launches > old.launches
    if not job.run.restarts:
        return new.at < old.at  # its log was overwritten
    # One that went on from spoilt weights has the same fault.
    return _restarted(old, job) and (new.since > old.seen or job.run.restarts[-1].resumed <= old.since)


def _raise(told: Told, job: Job, found: Watch | Standing, *, another_run: bool) -> bool:
    """Whether it is a new alarm."""
    now, restarts, old = _now(job), len(job.run.restarts), told.raised.get(found.status)
    since = found.since_step or found.since or found.since_epoch or 0
    new = Raised(since, now, now, restarts, restarts + len(job.run.ending.earlier), reached=_reached(job))
    new.in_steps, new.cost = _in_steps(job), _cost(job)
    new.loss = _loss_by(job, since - job.progress.first_step) if found.status == "diverged" else 0.0
    if old and (job.run.ending.unread or (old.at and not now)):  # where it is now is not known
        return False
    if old and not another_run:
        new.repeats = 0 if since > old.at else old.repeats + 1
        anew = found.status in HALTED and _halted_anew(old, new, job, found.status)
        anew |= found.status == "slow" and since > old.seen + _SETTLED * old.seen
        if not anew or new.repeats > _MOST_REPEATS:
            old.seen, old.restarts, old.reached = now, restarts, new.reached
            old.at, old.cost = min(old.at, now), new.cost
            return False
    if found.status == "slow" and since < told.sped_up <= now < (1 + _SLOWEST) * told.sped_up:
        return False  # it is the slowdown that has passed, seen through a coarse clock
    told.raised[found.status] = new
    return True


def _settling(told: Told, job: Job, status: str) -> float:
    """How far a run must go with no alarm. A loss that comes down by itself takes as long as it was up."""
    old = told.raised[status]
    if status == "diverged" and not _restarted(old, job):
        return min(old.seen - old.since, _SLOWEST * old.seen)
    warier = _WARIER ** min(told.recoveries, 2) if status == "behind" else 1
    return 0.0 if status in HALTED else _SETTLED * warier * old.seen


def _is_as_slow(old: Raised, job: Job) -> bool:
    """A speed that has lasted long enough becomes its usual one, and that is no recovery."""
    return 0 < old.cost < _FASTER * _cost(job) and not (job.progress.finished or _restarted(old, job))


def _is_as_high(old: Raised, job: Job) -> bool:
    """A log that begins again from spoilt weights shows no rise, and that is no recovery."""
    return (
        _now(job) > old.since
        and not _loss_by(job, old.since)
        and 0 < _HIGH * old.loss < _loss_by(job, math.inf)
    )


def _over(told: Told, job: Job, status: str) -> Iterator[str]:
    """A graver alarm hides the others, and a launch proves nothing before it takes a step."""
    now = _now(job)
    if job.run.ending.relaunched or not now:
        return
    for each in ALARMS[: ALARMS.index(status)] if status in ALARMS else ALARMS:
        if (old := told.raised.get(each)) is None or (status == "spiking" and each in ("diverged", "behind")):
            continue
        if (each == "slow" and _is_as_slow(old, job)) or _is_as_high(old, job):
            continue
        if not old.seen <= now <= old.seen + _settling(told, job, each) or job.progress.finished:
            yield each


def _look_at(job: Job, result: Watch) -> dict[str, Any]:
    """Of the run in question, since a hook may roll back by its figures."""
    if job.run.name != result.name:
        result = replace(watch_of([job], None), ranking=result.ranking)
    return result.to_dict()


@dataclass
class Alarms:
    told: list[Told] = field(default_factory=list)

    def news(self, result: Watch, jobs: Sequence[Job], *, will_look_again: bool = False) -> list[Message]:
        known = {(each.source, each.name): each for each in self.told}
        same = paired(list(known), [key_of(job.run) for job in jobs])
        standings: Sequence[Watch | Standing] = result.ranking or [result]
        by_name, messages = {each.name: each for each in standings}, []
        for job in jobs:
            if key_of(job.run) in same:
                told = known[same[key_of(job.run)]]
            elif moved := [
                each for key, each in known.items() if key not in same.values() and _was(each, job)
            ]:
                told = moved[0]
            else:
                self.told.append(told := Told("", "", []))
            told.source, told.name = key_of(job.run)
            for key in known.keys() - same.values():  # a launch's file, from before it had a step
                if not known[key].opening and key[0] == told.source and known[key] in self.told:
                    told.raised = known[key].raised | told.raised
                    self.told.remove(known[key])
            if will_look_again and abs(job.age) < job.run.ending.grace:
                continue
            messages += [(job, *each) for each in self._of_one(told, job, by_name[job.run.name])]
        return [
            _look_at(job, result) | {"alarm": about, "text": inert(text)} for job, about, text in messages
        ]

    @staticmethod
    def _of_one(told: Told, job: Job, found: Watch | Standing) -> list[tuple[dict[str, str], str]]:
        opening, old = _opening(job), told.opening
        another_run = bool(opening and old and opening[0] == old[0] and not math.isclose(opening[1], old[1]))
        told.opening = opening or old
        _keep_up_with_its_unit(told, job)
        if _is_its_aftermath(told, job, found.status) and not another_run:
            return []
        if found.status == "crashed" and job.run.ending.crash:
            died, told.died = told.died, written_at(job.run)
            if died and died == told.died and "crashed" not in told.raised:
                return []  # a watcher that was started again has met an old crash on standard error
        if found.status in ("crashed", "stalled") and _death(job) == told.looping != "":
            return []
        told.looping = _death(job) if found.status == "stalled" else ""
        over = list(_over(told, job, found.status))
        told.recoveries += "behind" in over
        told.sped_up = _now(job) if "slow" in over else told.sped_up
        for each in over:
            del told.raised[each]
        log = job.run.ending.source or job.run.source
        where = f" Its log is {log}." if log and str(Path(log).with_suffix("")) != found.name else ""
        if found.status in ALARMS and _raise(told, job, found, another_run=another_run):
            return [({"name": found.name, "status": found.status}, alarm(found) + redacted(where))]
        if over:
            about = {"name": found.name, "status": "recovered", "was": over[0]}
            return [(about, recovery(found, job.progress.words(job.progress.now)) + redacted(where))]
        return []
