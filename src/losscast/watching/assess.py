"""One run's curve, up to any trouble that it is in: whether it has left its track, and where it ends."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from losscast.arrays import Array
from losscast.forecasting import mixture
from losscast.forecasting.mixture import Mixture
from losscast.priors import CurvePrior
from losscast.watching.ladder import Expectation, ReferenceRuns
from losscast.watching.memorising import OVERFITTED
from losscast.watching.outlook import Outlook, ScheduledRun, either, joined, moments
from losscast.watching.progress import FINISHED
from losscast.watching.result import Band
from losscast.watching.run_model import Stages
from losscast.watching.schedule import Schedule
from losscast.watching.steps import Step, hopeless_lag, likeliest_step, surely_apart
from losscast.watching.trace import SETTLING, Trace

_LATELY = 0.8  # of the way so far
_END = np.ones(1)
_FEWEST_POINTS, _FEWEST_BATCHES = 4, 16
_EARLIEST = 0.03  # of the plan
_LOOKS = 0.05  # of the plan, between the earlier looks that a lasting alarm is traced back to
_ALWAYS_A_STEP, _CLEAR_OF_NOISE = 0.028, 1.5  # in log loss, and in the run's wander; both set by hand
_BESIDE_OTHERS, _WANDERS_BESIDE_OTHERS = 0.005, 3.0  # the same, beside smaller runs
_LOW_RATE, _LATE = 0.25, 0.6  # of the peak, and of the plan
_NOISY, _SURE = 0.005, 4.5  # in log loss, and in standard errors
_BRISK = 0.04  # of log loss in an e-fold of tokens
_FURTHER, _FURTHER_CHANCE = 0.04, 0.2  # by hand: in log loss, for each e-fold of tokens to come
_ABSURD = 1.6  # an early interval whose ends are further apart than this factor says nothing


@dataclass(frozen=True)
class Assessment:
    trace: Trace
    schedules: list[Schedule]  # equally likely
    smaller: ReferenceRuns | None
    expected: Expectation
    prior: CurvePrior
    level: float
    latest: float  # the loss, as measured
    changes: tuple[float, ...] = ()  # planned, as shares of the plan
    fine_tune: bool = False
    forgetting: float | None = None  # from a checkpoint: the rise that the trace was spared, for each e-fold

    def _outlook(self, trace: Trace, schedule: Schedule) -> Outlook:
        ladder, fits = (self.smaller.courses(schedule), self.smaller.fits) if self.smaller else ([], {})
        return Outlook.of(ScheduledRun(trace, schedule), ladder, self.prior, fits)

    @cached_property
    def _first(self) -> list[Outlook]:
        return (
            [self._outlook(self.trace, each) for each in self.schedules]
            if self.trace.steady.any() and not self.trace.warming_up
            else []
        )

    @property
    def has_points(self) -> bool:
        return bool(self.trace.steady.sum() >= _FEWEST_POINTS and self.trace.now >= _EARLIEST)

    @property
    def too_early(self) -> bool:
        trace, warm = self.trace, min(each.warmup for each in self.schedules)
        return not self.has_points or trace.now < min(2 * warm, 0.1) or trace.warming_up or trace.plunging

    @property
    def finished(self) -> bool:
        return self.trace.now >= FINISHED

    @property
    def least_step(self) -> float:
        """The least that counts, against the run's own wander. A very noisy run needs more than the cap."""
        wander = self.trace.wander
        least = min(self.prior.step_per_wander * wander, _ALWAYS_A_STEP)
        if self._first and self._first[0].references:  # what they share with it is already taken off
            least = min(least, max(_BESIDE_OTHERS, _WANDERS_BESIDE_OTHERS * wander))
        return max(least, _CLEAR_OF_NOISE * wander)

    @property
    def forecast_gap(self) -> float | None:
        """How far above the smaller runs' forecast its own curve is heading, as a share."""
        if self.expected.mixture is None or not self._outlooks:
            return None
        own, forecast = (moments(*each)[0].item() for each in (self._own(_END), self.expected.mixture))
        return self.catching_up or float(np.expm1(own - forecast))

    @property
    def own_middle(self) -> float:
        """The final loss by its curve alone, or 0."""
        return float(self._in_loss(self._own(_END))[0, 0]) if self._outlooks and not self.too_early else 0.0

    @cached_property
    def candidate(self) -> Step | None:
        """The likeliest step that every possible schedule leaves unexplained, and that was not planned."""
        if self.too_early or not (found := likeliest_step(self._first[0])):
            return None
        found = min(
            filter(None, [found, *map(likeliest_step, self._first[1:])]), key=lambda step: step.log_evidence
        )
        return (
            None
            if any(-found.width - 0.02 < found.start - each < SETTLING for each in self.changes)
            else found
        )

    def _counts(self, step: Step | None) -> bool:
        return bool(
            step and step.log_evidence > -np.log(self.prior.fault_odds) and abs(step.size) > self.least_step
        )

    def _may_be_noise(self, step: Step) -> bool:
        """A few noisy points seem to the curve's model to scatter less than they do."""
        noise, after = self.trace.noise, int((self.trace.shares > step.start).sum())
        doubt = noise * np.sqrt(1 / max(after, 1) + 1 / max(len(self.trace) - after, 1))
        return bool(noise > _NOISY and abs(step.size) < _SURE * doubt)

    def _only_flattens(self, step: Step) -> bool:
        """A run may level off at its lowest rates or after its first plunge, and a fine-tune at any time.

        Then only a rise counts.
        """
        trace, middle = self.trace, step.start + step.width / 2
        cooled = middle >= _LATE and min(each.at(middle) for each in self.schedules) <= _LOW_RATE
        if step.size < 0 or not (cooled or self.fine_tune or trace.plunged_to(step.start)):
            return False
        return not trace.has_risen(step.start, max(step.size / 4, OVERFITTED if self.fine_tune else 0))

    @property
    def stopped_falling(self) -> float | None:
        """The tokens since which a loss that fell briskly has stood still, at a rate that should lower it."""
        trace = self.trace
        cooled = trace.now > _LATE and min(each.at(trace.now) for each in self.schedules) < _LOW_RATE
        if self.too_early or cooled or self.fine_tune:
            return None
        shares, values = trace.shares[trace.steady], trace.log_loss[trace.steady]
        for times in (2.0, 1.7, 1.4):
            since = trace.now / times
            before, after = (shares >= since / times) & (shares <= since), shares >= since
            if before.sum() < 3 or after.sum() < 5 or (trace.of_batches and len(trace) < _FEWEST_BATCHES):
                continue
            if min(np.ptp(np.log(shares[each])) for each in (before, after)) < np.log(times) / 3:
                continue  # the log has a hole there
            then = np.polyfit(np.log(shares[before]), values[before], 1)[0]
            (now, _), doubt = np.polyfit(np.log(shares[after]), values[after], 1, cov=True)
            slack = 3 * np.sqrt(doubt[0, 0]) + trace.wander / np.log(times) / 3
            if then < -_BRISK and now - slack > then / 5 and now < -then / 5:
                return float(since * trace.planned)
        return None

    @cached_property
    def step(self) -> Step | None:
        found = self.candidate
        if found and (self._only_flattens(found) or self._may_be_noise(found)):
            return None
        if found and not self._counts(found):
            # A rise that counted when fresh still does while half of it remains, so no alarm flickers.
            fresh = _LOOKS * np.ceil((found.start + found.width) / _LOOKS + np.array([0, 1, 2]))
            earlier = (replace(self, trace=self.trace.until(each)) for each in fresh if each < self.trace.now)
            rises = (run.candidate.size for run in earlier if run.candidate and run._counts(run.candidate))
            return (
                found
                if found.size > self.least_step / 2 and any(0 < each < 2 * found.size for each in rises)
                else None
            )
        if not found or found.size > 0 or (forecast := self.expected.mixture) is None:
            return found
        # A fall in a run that is still above its forecast only makes up lost ground.
        end = moments(*either([each.own(_END) for each in self._first]))[0]
        return None if self._lag or end > moments(*forecast)[0] else found

    @cached_property
    def _lag(self) -> float | None:
        """One that was hopeless lately still is while it is half as bad, so that no alarm flickers."""
        if not (lag := self._lag_by(1)) or self._lag_by(2):
            return lag
        return lag if replace(self, trace=self.trace.until(_LATELY * self.trace.now))._lag_by(2) else None

    def _lag_by(self, falls: float) -> float | None:
        forecast = self.expected.mixture
        return None if forecast is None or self.too_early else hopeless_lag(self._first[0], forecast, falls)

    @cached_property
    def _outlooks(self) -> list[Outlook]:
        """Fitted without the step, which is added back to what they say."""
        step = self.step
        return (
            [self._outlook(step.removed_from(self.trace), each) for each in self.schedules]
            if step
            else self._first
        )

    def _own(self, shares: Array) -> Mixture:
        return self._own_end if shares is _END else self._own_at(shares)

    @cached_property
    def _own_end(self) -> Mixture:
        return self._own_at(_END)

    def _own_at(self, shares: Array) -> Mixture:
        return self._from_a_checkpoint(either([each.own(shares) for each in self._outlooks]), shares)

    def _from_a_checkpoint(self, belief: Mixture, shares: Array) -> Mixture:
        """A rise may go on as it has, or end now. And a loss may fall further than its start suggests."""
        if self.forgetting is None:
            return belief
        (weights, mean, spread), ahead = belief, np.log(shares / self.trace.now).clip(0)
        more, fall = self.forgetting * ahead / 2, _FURTHER * np.minimum(ahead, np.log(4))
        mean, spread = mean + more, np.hypot(spread, more)
        return (
            np.append((1 - _FURTHER_CHANCE) * weights, _FURTHER_CHANCE * weights),
            np.vstack([mean, mean - fall]),
            np.vstack([spread, np.hypot(spread, fall / 2)]),
        )

    @cached_property
    def apart(self) -> bool:
        forecast = self.expected.mixture
        if forecast is None or self.too_early:
            return False
        return bool(self._lag) or surely_apart(self._own(_END), forecast)

    @cached_property
    def catching_up(self) -> float | None:
        """The lag of a run that falls so fast that its own curve says nothing of its end."""
        forecast = self.expected.mixture
        if forecast is None or not self._lag:
            return None
        own = self._own(_END)
        return None if moments(*own)[0] > moments(*forecast)[0] and surely_apart(own, forecast) else self._lag

    @cached_property
    def end(self) -> Mixture:
        if not self._outlooks:
            assert self.expected.mixture is not None
            return self.expected.mixture
        if self.catching_up and self.expected.mixture:  # it may make up all of its lag, or none
            (weights, mean, spread), lag = self.expected.mixture, np.log1p(self.catching_up)
            return weights, mean + lag / 2, np.hypot(spread, lag / 3)
        weights, mean, spread = joined(
            self._own(_END), None if self.apart else self.expected.mixture, self.prior
        )
        if self.step is None:
            return weights, mean, spread
        if self.step.sharp:
            return weights, mean + self.step.size, np.hypot(spread, self.step.size / 5)
        # The loss may go on as before from its new level, or the step may be the start of a new slope.
        as_it_bends = either([each.own(_END) for each in self._first])
        weights, mean, spread = either([(weights, mean + self.step.size, spread), as_it_bends])
        return weights, mean, np.hypot(spread, self.step.size / 3)

    @cached_property
    def ends(self) -> Array:
        """The final loss and its interval."""
        if self.finished:
            return np.full(3, self.latest)
        if not self._outlooks:
            known = self.expected.mixture is not None
            return (
                np.array(self.expected.ends or self._in_loss(self.end)[:, 0]) if known else np.full(3, np.nan)
            )
        middle, low, high = self._in_loss(self.end)[:, 0]
        if self.expected.mixture is None and self.too_early and (high > _ABSURD * low or self.trace.plunging):
            return np.full(3, np.nan)
        return np.array([middle, low, high])

    def _in_loss(self, belief: Mixture) -> Array:
        return np.asarray(np.exp(np.clip(mixture.quantiles(mixture.tails(self.level), *belief), -30, 10)))

    def _carried(self, own: Mixture) -> Array:
        """Other points of the future move with the end, as far as they are uncertain."""
        spread, end_spread = moments(*own)[1], moments(*self._own(_END))[1]
        moved = np.log(self._in_loss(self.end)) - np.log(self._in_loss(self._own(_END)))
        size = self.step.size if self.step else 0.0
        logs = np.log(self._in_loss(own)) + size + (moved - size) * np.minimum(spread / end_spread, 1)
        return np.asarray(np.exp([logs[0], np.minimum(logs[1], logs[0]), np.maximum(logs[2], logs[0])]))

    def ahead(self) -> Band:
        if not self.has_curve:
            return Band(_END * self.trace.planned, *self.ends[:, None])
        shares = np.unique(np.linspace(min(self.trace.now, 1), 1, 40))
        return Band(shares * self.trace.planned, *self._carried(self._own(shares)))

    def track(self) -> Band:
        """The law through the run so far, without its wander and its faults."""
        if not self._outlooks:
            return Band(*np.zeros((4, 0)))
        fit = self._outlooks[0].fit
        shares = self.trace.shares[self.trace.shares >= fit.seen.shares[0]]
        middle, spread = fit.smooth(Stages.of(shares, self.schedules[0], self.prior))
        return Band(shares * self.trace.planned, *self._in_loss((np.ones(1), middle[None], spread[None])))

    def otherwise(self, schedules: list[Schedule], end: float) -> Array:
        """The final loss if the run goes on under other schedules, which end at this share of its plan."""
        outlooks = zip(self._outlooks, schedules, strict=True)
        belief = either([outlook.otherwise(each, end) for outlook, each in outlooks])
        return self._carried(self._from_a_checkpoint(belief, np.array([end])))[:, 0]

    @property
    def has_curve(self) -> bool:
        return bool(self._outlooks and self.ends[1] < self.ends[2])
