"""One job in progress: its curve's model beside its newest lines, its clock and its plan."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from losscast.arrays import Array
from losscast.cautions import Caution, caution
from losscast.errors import InputError
from losscast.forecasting.terms import decades_too_small
from losscast.laws.schedules import kind_in
from losscast.options import Fallback, FallbackText
from losscast.priors import priors_of
from losscast.runs import columns, metrics
from losscast.runs.record import Run, Series
from losscast.runs.states import MARKED_DIVERGED, UNTRAINED
from losscast.units import human
from losscast.watching.assess import Assessment
from losscast.watching.curve import Curve, Trouble
from losscast.watching.cycles import is_as_before, warm_restarts
from losscast.watching.jumps import Jump, jump_in
from losscast.watching.ladder import Expectation, ReferenceRuns
from losscast.watching.opening import Openings, began_by_guessing
from losscast.watching.origin import Origin
from losscast.watching.pace import Pace, own_estimate
from losscast.watching.planned import Planned
from losscast.watching.progress import Progress
from losscast.watching.rates import rewarmed
from losscast.watching.request import WatchRequest
from losscast.watching.result import Difference, Promised
from losscast.watching.schedule import (
    SHARES,
    Possible,
    Schedule,
    follows,
    misfit,
    possible,
    read_schedule,
)
from losscast.watching.silence import Silence, written_at
from losscast.watching.trace import Spike, Trace
from losscast.watching.trouble import BEHIND, troubles_of, watched

_RISES = ("blown-up", "risen", "rising")
OVERRUN = 1.05  # of the plan; a few steps past it are rounding
SHORT_DECAY = 0.7  # of the planned steps
_SAME = 0.02
_LAST_SAVE, _LAST_WORD = 600, 60  # seconds of silence, and those after it says that training is over
_OUT_OF_REACH = ((100, 3.0), (1000, 1.5))  # by hand: steps, and a loss that takes a fresh model longer
_SHOWN = 0.4  # of the plan; by then a curve alone says about as much as a ladder did


def flag(value: float | None) -> float | None:
    """A value that was given for this question, and is no project's default."""
    return None if isinstance(value, Fallback) else value


@dataclass(frozen=True, eq=False)
class Job:
    run: Run
    losses: Sequence[str]
    header: str | None
    asked: WatchRequest
    plan: Planned | None
    smaller: ReferenceRuns | None
    overrun: bool  # whether a run that has passed its plan is let through
    in_epochs: bool
    said_continued: bool | None  # by a flag or a column
    origin: Origin  # that was taken off the run's counters
    dips: Sequence[Series] = ()  # the stretches of easy data that were left out
    silence: Silence | None = None  # if the log is taken to be the job's own, and no copy

    @cached_property
    def differences(self) -> list[Difference]:
        """What a flag overrides is known to differ."""
        found = self.plan.differences(self.run) if self.plan else ()
        known = {"params": self.asked.params, "steps": self.asked.tokens, "tokens": self.asked.tokens}
        return [each for each in found if not flag(known.get(each.name))]

    def count(self, name: str) -> float | None:
        """A flag, then the plan, the log and a project's default. A job off its plan has its own."""
        given, stated = getattr(self.asked, name), getattr(self.run.stated, name)
        planned = getattr(self.plan, name) if self.plan else None
        if name == "total_params" and not flag(given) and self.params != self.asked.params:
            given = None  # it is another model's
        if name == "tokens" and self.plan and self.plan.has_other_batch(self.run):
            return flag(given) or stated
        return flag(given) or (stated if self.differences else None) or planned or stated or given

    @property
    def params(self) -> float | None:
        return self.count("params")

    @cached_property
    def progress(self) -> Progress:
        found = Progress.of(self.run, self.count("tokens"), in_epochs=self.in_epochs)
        found = replace(found, first_step=self.origin.step)
        if not found.now > OVERRUN * found.planned:
            return found
        if flag(self.asked.tokens) and not self.overrun:
            raise InputError(
                f"The run has seen {human(found.now)} tokens, past its `--tokens` of {human(found.planned)}. "
                "Raise it. If it starts from a checkpoint and counts on from there, give `--continued`."
            )
        # A plan that the log itself outran was misread, or has been extended.
        return replace(found, planned=found.now if self.overrun and flag(self.asked.tokens) else math.nan)

    @cached_property
    def changes(self) -> list[float]:
        found = sorted(map(self.progress.place_of, self.asked.changes or ()))
        if found and not self.progress.in_tokens and found[-1] > 100 * self.progress.length:
            raise InputError(f"The log gives no tokens, so give `--change` in {self.progress.unit}.")
        return found or sorted(map(self.progress.place_at, set(self.run.ending.stages)))

    @cached_property
    def rides_a_cycle(self) -> bool:
        """Whether a warm restart of its schedule explains how high its losses are."""
        restarts = warm_restarts(self.run, self.progress)
        losses = (Curve.of(each, self.progress) for each in watched(self.run))
        return bool(restarts) and all(is_as_before(each, restarts) for each in losses)

    @cached_property
    def rebatched(self) -> tuple[float, float] | None:
        """The tokens in a step before and after a restart that changed them."""
        progress = self.progress
        step, last = progress.step_at(progress.batch_since), progress.step_at(progress.now)
        if not (step and last and last > step):
            return None
        earlier = progress.place_at(0.9 * step)
        before = (progress.batch_since - earlier) / (0.1 * step)
        after = (progress.now - progress.batch_since) / (last - step)
        restarted = any(abs(each.resumed / step - 1) < 0.05 for each in self.run.restarts)
        return (before, after) if restarted and not math.isclose(before, after, rel_tol=0.1) else None

    @cached_property
    def openings(self) -> Openings:
        return Openings.of(self.run, self.progress)

    @cached_property
    def continued(self) -> bool:
        """Whether it starts from a checkpoint: as is said, or by a low first loss, or by a first rise."""
        if self.said_continued is not None:
            return self.said_continued
        if began_by_guessing(self.run):
            return False
        return (self.is_fine_tune and not (self.smaller or self.plan)) or self.openings.show_a_checkpoint

    @cached_property
    def _levelled(self) -> Run:
        return self.openings.levelled if self.continued else self.run

    @cached_property
    def troubles(self) -> list[Trouble]:
        found = troubles_of(self._levelled, self.progress, self.changes, continued=self.continued)
        found = [each for each in found if not (each.kind in _RISES and self.rides_a_cycle)]
        return list(map(self._at_the_end, found)) if self.progress.finished else found

    def _at_the_end(self, trouble: Trouble) -> Trouble:
        """It can no longer come back."""
        if trouble.kind == "no-number" and self.run.state == "diverged":
            return replace(trouble, lasting=True)
        if trouble.kind == "blown-up" and not trouble.lasting and columns.is_held_out(trouble.series):
            return replace(trouble, kind="risen", lasting=True)
        return trouble

    @property
    def first_sign(self) -> float | None:
        """Of the trouble that it is in now."""
        return min((each.since for each in self.troubles if each.kind not in BEHIND), default=None)

    @property
    def diverged(self) -> bool:
        return self.said_to_have_diverged or any(
            each.lasting and each.kind not in BEHIND for each in self.troubles
        )

    @property
    def has_stopped(self) -> bool:
        return self.progress.finished or self.diverged or self.run.state == "crashed"

    @property
    def is_one_row(self) -> bool:
        """Of a table of results, with no curve and no step."""
        return len(self.progress.places) < 2 and math.isnan(self.run.step) and not self.run.ending.crash

    @property
    def said_to_have_diverged(self) -> bool:
        """By its mark, or by its one row in a table of results, where no curve could come back."""
        run = self.run
        blown = sum(not np.isfinite(each.values[-1]) for each in run.of_kind("loss"))
        may_be_a_spike = blown == 1 and not run.ending.completed
        is_result = self.is_one_row or (len(self.progress.places) < 2 and not may_be_a_spike)
        return run.state == "diverged" and (run.reason == MARKED_DIVERGED or is_result)

    @property
    def _is_past_the_law(self) -> bool:
        """It learns nothing, or its rate leapt, which the law would take for a long decay to come."""
        kinds = ("never-learnt",) if self.progress.finished else ("never-learnt", "frozen", "rate-jumped")
        return any(each.kind in kinds for each in self.troubles)

    @property
    def _has_no_rate(self) -> bool:
        """So it stays where it is."""
        stopped = any(each.kind == "no-rate" for each in self.troubles)
        return stopped and not self.progress.finished and bool(self.trace.steady.any())

    def checkpoint_by(self, place: float | None) -> int | None:
        """The step of the last one that its log shows saved."""
        step, saved = self.progress.step_at(place) or 0, self.run.ending.saved
        if self._is_ahead(place):
            saved = tuple(each for each in self.run.ending.abandoned if each > self.run.step)
        return max((each for each in saved if 0 < each <= step), default=None)

    def _is_ahead(self, place: float | None) -> bool:
        """Whether only a launch that it needlessly left behind got so far."""
        return (place or 0) > self.progress.now and any(each.needless for each in self.run.restarts)

    def has_none_by(self, place: float | None) -> bool:
        """Whether its log shows that the only checkpoints lie after a place."""
        ending, places = self.run.ending, self.progress.places
        if not (place and ending.saved) or self.checkpoint_by(place) or self._is_ahead(place):
            return False
        return bool(ending.deleted) or bool(places[0] <= 2 * self.progress.interval)

    @property
    def owes_a_checkpoint(self) -> bool:
        """A job that reports its saves has only just taken its last step, and has not reported that one."""
        ending, last = self.run.ending, self.progress.step_at(self.progress.now) or 0
        due = ending.saving or (bool(ending.saved) and ending.saved[-1] < last)
        patience = _LAST_WORD if ending.completed and not ending.saving else _LAST_SAVE
        return self.progress.finished and due and 0 <= self.age < (self.asked.stale or patience)

    @property
    def between_jobs(self) -> bool:
        return bool(self.run.ending.handover) and not self.progress.finished

    @property
    def age(self) -> float:
        """The seconds since its log was written."""
        return time.time() - (written_at(self.run) or math.inf)

    @cached_property
    def pace(self) -> Pace | None:
        return Pace.of(self.run, self.progress)

    @cached_property
    def trace(self) -> Trace:
        return self._trace_of(self._levelled)

    @property
    def logged(self) -> Array:
        return (self._trace_of(self.run) if self.continued else self.trace).logged

    def _trace_of(self, run: Run) -> Trace:
        progress = self.progress
        series = [run.series[each] for each in self.losses if each in run.series]
        places = reduce(np.intersect1d, map(progress.along, series)) if series else np.zeros(0)
        loss = (
            [each.values[np.searchsorted(progress.along(each), places)] for each in series]
            if series[1:]
            else [each.values for each in series]
        )
        rates = np.full(len(places), np.nan)
        for each in run.of_kind("lr"):
            known = np.isfinite(at := progress.along(each))
            rates = np.interp(places, at[known], each.values[known]) if known.any() else rates
        curve = {"tokens": places, "loss": np.mean(loss, axis=0) if series else places, "lr": rates}
        found = Trace.of(run.name, self.params or math.nan, progress.length, curve)
        return replace(found, of_batches=any(each.split == "training" for each in series))

    @cached_property
    def training_trace(self) -> Trace | None:
        """Where the forecast is of another loss."""
        trained = [each for each in watched(self._levelled) if each.split == "training"]
        if not trained or trained[0].name in self.losses:
            return None
        places = self.progress.along(trained[0])
        curve = {"tokens": places, "loss": trained[0].values, "lr": places * np.nan}
        return Trace.of(self.run.name, math.nan, self.progress.length, curve)

    @cached_property
    def _training_spikes(self) -> tuple[Spike, ...]:
        return self.training_trace.spikes if self.training_trace else ()

    @property
    def spikes(self) -> tuple[Spike, ...]:
        """Those of training loss, which dates them best, and any others of the forecast's loss."""
        trained = self._training_spikes
        others = (
            each
            for each in self.trace.spikes
            if not any(
                other.start < (each.end or math.inf) and each.start < (other.end or math.inf)
                for other in trained
            )
        )
        found = sorted((*trained, *others), key=lambda each: each.start)
        rises = [each.since for each in self.troubles if each.kind not in (*BEHIND, "collapsed")]
        if found and found[-1].end is None and (since := min(rises, default=0)):  # dated line by line
            earliest = max((each.end or 0 for each in found[:-1]), default=0)
            found[-1] = replace(found[-1], start=since) if since >= earliest else found[-1]
        return tuple(replace(each, step=self.progress.step_at(each.start)) for each in found)

    def _states_another_schedule(self, default: str) -> bool:
        """By its banner, or by its rates over its own plan, which `--tokens` may have lengthened."""
        stated, own = self.run.stated, Progress.of(self.run, self.run.stated.tokens, in_epochs=self.in_epochs)
        if (kind := kind_in(stated.schedule or "")) and kind != kind_in(default):
            return True
        if not own.planned > own.now:
            return False
        schedule, _ = read_schedule(default, own.planned, own.now / (own.step_at(own.now) or math.nan))
        if stated.lr and stated.min_lr and not schedule.ends_at(stated.min_lr / stated.lr):
            return True
        shares = self.trace.shares * self.progress.length / own.planned
        return not follows(schedule, shares, self.trace.rates)

    @cached_property
    def schedules(self) -> Possible:
        progress, trace, notes = self.progress, self.trace, list[Caution]()
        if not progress.planned > 0:
            known = np.isfinite(trace.rates) & (trace.rates > 0)
            held = (
                Schedule.through("", trace.shares[known], trace.rates[known])
                if known.any()
                else Schedule.named("constant")
            )
            return Possible([held], "unknown")
        given = self.asked.schedule if self.asked.schedule is not None else self.plan and self.plan.schedule
        if isinstance(given, FallbackText) and self._states_another_schedule(given):
            given = self.plan and self.plan.schedule
        if given is not None and progress.planned != progress.now:
            given, notes = read_schedule(
                given, progress.planned, progress.now / (progress.step_at(progress.now) or math.nan)
            )
        theirs = [each for _, each in self.smaller.curves if each] if self.smaller else []
        # Where the batch has changed, a schedule that is set in steps is bent along the tokens.
        in_steps = progress.share_of_steps(trace.shares, self.run.stated.steps)
        weak = self.asked.schedule is None or isinstance(self.asked.schedule, FallbackText)
        if not isinstance(given, Schedule):
            given = None
        elif weak and not any(follows(given, each, trace.rates) for each in (trace.shares, in_steps)):
            if self.asked.schedule is None and not self.differences:
                notes.append(caution("schedule-differs/planned", name=given.name))
            given = None  # the logged rates are what the job does
        bent = np.abs(in_steps - trace.shares).max(initial=0) > _SAME
        if bent and misfit(given, in_steps, trace.rates) < misfit(given, trace.shares, trace.rates):
            found = possible(given, in_steps, trace.rates, theirs, self.run.stated)
            along = progress.share_of_steps(SHARES, self.run.stated.steps)
            found = replace(found, options=[replace(each, rates=each.at(along)) for each in found.options])
        else:
            found = possible(given, trace.shares, trace.rates, theirs, self.run.stated)
        return replace(found, cautions=(*notes, *found.cautions))

    @cached_property
    def other_run(self) -> list[Difference]:
        """How this run differs from the one that the plan's promise was made for."""
        if self.plan is None:
            return []
        overridden = [
            Difference(name, given, planned)
            for name in ("params", "tokens", "total_params")
            if (given := flag(getattr(self.asked, name)))
            and abs(given / (planned := getattr(self.plan, name)) - 1) > _SAME
            if name == "tokens" or not self.plan.has_size(given)
        ]
        return self.plan.edits() or overridden or self.differences

    @cached_property
    def promised(self) -> Expectation:
        return (
            self.plan.expectation(self.header, self.asked.level)
            if self.plan and not self.other_run
            else Expectation()
        )

    @cached_property
    def expected(self) -> Expectation:
        progress = self.progress
        if self.smaller is None:
            found = self.promised
        elif self.smaller.runs.continued != self.continued:
            found = Expectation(cautions=[caution("thin-ladder/other-start")])
        elif not (progress.in_tokens and progress.planned > 0):
            found = Expectation(cautions=[caution("thin-ladder")])
        else:
            where = {
                "params": self.trace.params,
                "tokens": progress.planned,
                "total_params": self.count("total_params") or math.nan,
            }
            found = self.smaller.expectation(where, self.schedules.options[0], self.header)
        # The smaller runs had no such change.
        return replace(found, mixture=None) if any(each < progress.now for each in self.changes) else found

    @property
    def is_fine_tune(self) -> bool:
        """By a loss that is low before a fresh model could have learnt so much."""
        return any(
            each.values[0] < UNTRAINED and (each.values[each.step <= steps] < loss).any()
            for each in watched(self.run)
            for steps, loss in _OUT_OF_REACH
            if metrics.is_per_token(each.name)
        )

    @property
    def too_small(self) -> float:
        if self.continued:
            return 0.0
        size = self.trace.params * (self.progress.tokens_at(self.progress.planned) or math.nan)
        return float(decades_too_small(priors_of(self.asked.prior).loss, np.log(size)))

    @cached_property
    def assessment(self) -> Assessment:
        trace, length = self.trace, self.progress.length
        changes, since = tuple(each / length for each in self.changes), self.first_sign
        healthy = trace if since is None else trace.until(since / length * (1 - 1e-6))
        if (
            self.rebatched
            and self.progress.now < 2 * self.progress.batch_since
            and not self.progress.finished
        ):
            # Its slope in tokens has changed, which a short stretch would carry to the end.
            healthy = healthy.until(self.progress.batch_since / length)
        final = self.run.finals.get(self.losses[0]) if len(self.losses) == 1 else None
        fitted, prior = healthy.outside(self._training_spikes), priors_of(self.asked.prior).curve
        own = (
            [each for name, each in self.openings.each.items() if name in self.losses]
            if self.continued
            else []
        )
        if own:
            fitted = fitted.past(max(each.peak for each in own) / length)
            prior = prior.for_continued(float(np.mean([each.rise[-1] for each in own])))
        alike = self.smaller and self.smaller.runs.continued == self.continued
        return Assessment(
            fitted.spliced(changes),
            self.schedules.options,
            self.smaller if alike and self.progress.planned > 0 else None,
            self.expected,
            prior.rougher(1 + self.too_small),
            self.asked.level,
            final.value
            if final and since is None
            else float(np.exp(healthy.log_loss[-1]))
            if len(healthy)
            else math.nan,
            changes,
            self.continued or self.is_fine_tune,
            float(np.mean([each.slope for each in own])) if own else None,
        )

    @cached_property
    def jump(self) -> Jump | None:
        """In its densest loss, unless a higher rate explains it or the smaller runs had it too."""
        if self.first_sign:
            return None
        trained = self.training_trace
        dense = (trained or self.trace).spliced(self.assessment.changes)
        if dense.warming_up or not (found := jump_in(dense)):
            return None
        rates = (Curve.of(each, self.progress) for each in self.run.of_kind("lr"))
        if any(rewarmed(each, found.since * self.progress.length) for each in rates if len(each.logs)):
            return None
        if self.smaller and any(found.is_in(each) for each, _ in self.smaller.curves):
            return None
        return found if trained is None or found.shows_in(self.trace, trained) else None

    @cached_property
    def ends(self) -> tuple[float, float, float]:
        """The final loss and its interval. If it diverged, from where it was heading to where it is."""
        if not self.progress.planned > 0:
            return (
                (self.assessment.latest,) * 3
                if self.progress.finished and not self.diverged
                else (math.nan,) * 3
            )
        if self._is_past_the_law or any(each.kind == "collapsed" and each.lasting for each in self.troubles):
            return (math.nan,) * 3
        middle, low, high = self.assessment.ends.tolist()
        if self._has_no_rate and not self.diverged:
            level = float(self.trace.level_at(np.array([self.trace.now]))[0])
            middle, low, high = np.exp(level + np.array([0, -2, 2]) * self.trace.wander).tolist()
        rise = next((each for each in self.troubles if each.kind == "risen"), None)
        if rise and not (self.diverged or self.progress.finished or self.assessment.step):
            # The curve's model has yet to see it, and it may stay.
            return middle * (1 + rise.gap / 2 if rise.lasting else 1), low, high * (1 + rise.gap)
        if self.jump and not (self.progress.finished or self.assessment.step):
            return middle, low, high * math.exp(self.jump.size / 2)
        rising = next(
            (
                each
                for each in self.troubles
                if each.kind in ("rising", "overfitting") and (each.series,) == tuple(self.losses)
            ),
            None,
        )
        if rising and not (self.diverged or self.progress.finished):  # the law can only fall
            return (
                max(middle, rising.value),
                low,
                max(high, rising.value**2 / np.exp(self.trace.log_loss.min())),
            )
        if not self.diverged:
            return middle, low, high
        finite = np.exp(self.trace.log_loss[np.isfinite(self.trace.log_loss)])
        if not self.assessment.trace.steady.any() or math.isnan(middle):
            return (math.nan,) * 3
        troubled = {each.series for each in self.troubles if each.lasting}
        since_evaluated = (each.values[-1] for each in watched(self.run) if each.name in troubled)
        now = max(finite[-1], middle, *filter(np.isfinite, since_evaluated))
        return float(now), low, float(max(now, high))

    @property
    def promise(self) -> Promised | None:
        """At risk once a miss is about as likely as not."""
        if self.promised.ends is None:  # a blow-up spoils every kind of loss
            made = self.plan and self.plan.promise and not self.other_run
            return ("missed" if self.progress.finished else "at-risk") if made and self.diverged else None
        middle, low, high = self.ends
        limit = self.promised.ends[2]
        if self.progress.finished and (self.diverged or low > limit):
            return "missed"
        likely = middle if self.assessment.too_early else middle + (high - middle) / 4
        if self.progress.now > _SHOWN * self.progress.planned and not self.progress.finished:
            likely = max(likely, self.assessment.own_middle)  # the forecast leans on the promise itself
        return "at-risk" if self.diverged or self._is_past_the_law or likely > limit else "holds"

    def seconds_from(self, place: float) -> float | None:
        """To its planned end, at its present speed."""
        left, pace = self.progress.planned - place, self.pace
        if math.isnan(left):  # a job's own estimate may rest on its mean speed
            steady = place == self.progress.now and not (pace and pace.slowdown)
            return own_estimate(self.run) if steady else None
        return max(left, 0) * pace.cost if pace and pace.cost else None
