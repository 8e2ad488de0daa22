"""One run in progress, from its curve to its status and its end."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from losscast.arrays import Array
from losscast.forecasting import mixture
from losscast.forecasting.mixture import Mixture
from losscast.priors import CurvePrior
from losscast.units import human
from losscast.watching.ladder import Expectation, Smaller
from losscast.watching.outlook import Course, Outlook, either, joined, moments
from losscast.watching.result import Band, Status
from losscast.watching.run_model import Stages
from losscast.watching.schedule import Schedule
from losscast.watching.status import Step, hopeless_lag, likeliest_step, surely_apart
from losscast.watching.trace import Trace

_END = np.ones(1)
_SUSPICIOUS = -0.1
_FEWEST_POINTS = 4
_EARLIEST = 0.03  # of the plan


@dataclass(frozen=True)
class Finding:
    status: Status
    reason: str
    since: float | None = None
    gap: float | None = None


@dataclass(frozen=True)
class Assessment:
    trace: Trace
    schedules: list[Schedule]  # equally likely
    smaller: Smaller | None
    expected: Expectation
    prior: CurvePrior
    level: float

    def _outlook(self, trace: Trace, schedule: Schedule) -> Outlook:
        return Outlook.of(
            Course(trace, schedule), self.smaller.courses(schedule) if self.smaller else [], self.prior
        )

    @cached_property
    def _healthy(self) -> Trace:
        blown = self.trace.blown_since
        return self.trace if blown is None else self.trace.until(blown / self.trace.planned * (1 - 1e-6))

    @cached_property
    def _first(self) -> list[Outlook]:
        return (
            [self._outlook(self._healthy, each) for each in self.schedules]
            if self._healthy.steady.any()
            else []
        )

    @property
    def _too_early(self) -> bool:
        warm = min(each.warmup for each in self.schedules)
        return bool(
            self._healthy.steady.sum() < _FEWEST_POINTS
            or self._healthy.now < max(_EARLIEST, min(2 * warm, 0.1))
        )

    @cached_property
    def step(self) -> Step | None:
        """A step that every possible schedule leaves unexplained."""
        steps = [] if self._too_early else [likeliest_step(each) for each in self._first]
        found = min(filter(None, steps), key=lambda step: step.log_evidence, default=None)
        if not found or found.log_evidence <= -np.log(self.prior.fault_odds):
            return None
        forecast = self.expected.mixture
        if found.size > 0 or forecast is None:
            return found
        # A fall in a run that is still above its forecast only makes up lost ground.
        end = moments(*either([each.own(_END) for each in self._first]))[0]
        return None if self._lag or end > moments(*forecast)[0] else found

    @cached_property
    def _lag(self) -> float | None:
        forecast = self.expected.mixture
        return None if forecast is None or self._too_early else hopeless_lag(self._first[0], forecast)

    @cached_property
    def _outlooks(self) -> list[Outlook]:
        """Fitted without the step, which is added back to what they say."""
        step = self.step
        return (
            [self._outlook(step.removed_from(self._healthy), each) for each in self.schedules]
            if step
            else self._first
        )

    def _own(self, shares: Array) -> Mixture:
        return either([each.own(shares) for each in self._outlooks])

    @cached_property
    def _apart(self) -> bool:
        forecast = self.expected.mixture
        if forecast is None or self._too_early:
            return False
        return bool(self._lag) or surely_apart(self._own(_END), forecast)

    @cached_property
    def _catching_up(self) -> float | None:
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
        if self._catching_up and self.expected.mixture:  # it may make up all of its lag, or none
            (weights, mean, spread), lag = self.expected.mixture, np.log1p(self._catching_up)
            return weights, mean + lag / 2, np.hypot(spread, lag / 3)
        weights, mean, spread = joined(
            self._own(_END), None if self._apart else self.expected.mixture, self.prior
        )
        if self.step is None:
            return weights, mean, spread
        # The loss may go on as before from its new level, or the step may be the start of a new slope.
        as_it_bends = either([each.own(_END) for each in self._first])
        weights, mean, spread = either([(weights, mean + self.step.size, spread), as_it_bends])
        return weights, mean, np.hypot(spread, self.step.size / 3)

    @cached_property
    def ends(self) -> Array:
        """The final loss and its interval."""
        if not self._outlooks and self.trace.blown_since is not None:
            return np.full(3, np.nan)
        if not self._outlooks and self.expected.ends:
            return np.array(self.expected.ends)
        middle, low, high = self._in_loss(self.end)[:, 0]
        if self.trace.blown_since is None:
            return np.array([middle, low, high])
        finite = np.exp(self.trace.log_loss[np.isfinite(self.trace.log_loss)])
        now = max(finite[-1] if np.isfinite(self.trace.log_loss[-1]) else finite.max(initial=high), middle)
        return np.array([now, low, max(now, high)])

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
        if not self._outlooks or self.trace.blown_since is not None:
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
        trace = self._outlooks[0].course.trace
        trace = replace(trace, planned=trace.planned * end, shares=trace.shares / end)
        return self._carried(either([self._outlook(trace, each).own(_END) for each in schedules]))[:, 0]

    @property
    def has_curve(self) -> bool:
        return bool(self._outlooks) and self.trace.blown_since is None

    @cached_property
    def finding(self) -> Finding:
        trace, forecast = self.trace, self.expected.mixture
        if (since := trace.blown_since) is not None:
            gap = float(np.expm1(trace.excess[-1]))
            state = f"is {gap:.0%} above its best" if np.isfinite(gap) else "is no longer a number"
            return Finding(
                "diverged", f"The loss {state}, and left its track at {human(since)} tokens.", since, gap
            )
        if self._too_early:
            return Finding("too-early", "Too little of the run is logged to judge it.")
        if trace.is_flat:
            return Finding(
                "behind", "The loss has not fallen since the log began.", trace.shares[0] * trace.planned
            )
        if (since := trace.raised_since) is not None and not (self.step and self.step.size > 0):
            gap = float(np.expm1(trace.excess[-1]))
            reason = f"The loss has been above its best since {human(since)} tokens, and is now {gap:+.1%}."
            return Finding("behind", reason, since, gap)
        if step := self.step:
            since, gap = step.start * trace.planned, float(np.expm1(step.size))
            return Finding(
                "behind" if gap > 0 else "ahead",
                f"Since {human(since)} tokens the loss has moved {gap:+.1%} off its own curve."
                + " So large a fall suggests a leak, or another evaluation." * (gap < _SUSPICIOUS),
                since,
                gap,
            )
        if forecast is None:
            return Finding(
                "on-track",
                "The loss follows its own curve. Only smaller runs can show a run that was slow all along.",
            )
        gap = float(np.expm1(moments(*self._own(_END))[0] - moments(*forecast)[0]).item())
        reason = f"The curve points to an end {gap:+.1%} from the smaller runs' forecast"
        if lag := self._catching_up:
            gap, reason = lag, f"The loss lies {lag:+.1%} from where the smaller runs put it by now"
        if not self._apart:
            return Finding("on-track", f"{reason}, too little to be sure of.", None, gap)
        since = trace.now
        for share in trace.now * np.arange(9, 0, -1) / 10:
            if not replace(self, trace=trace.until(share))._apart:
                break
            since = share
        since *= trace.planned
        return Finding(
            "behind" if gap > 0 else "ahead", f"{reason}, and has since {human(since)} tokens.", since, gap
        )
