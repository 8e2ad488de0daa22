"""Where a run is heading: its curve, corrected by how smaller runs went on, joined with their forecast."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from losscast.arrays import Array
from losscast.forecasting import mixture
from losscast.forecasting.mixture import Mixture
from losscast.priors import CurvePrior
from losscast.watching.run_model import RunFit, Stages
from losscast.watching.schedule import Schedule
from losscast.watching.trace import Trace

MOST_REFERENCES = 4
_MOST_FITS = 64
_UNLIKE = 0.1  # the spread in log loss around a forecast that does not apply


@dataclass(frozen=True)
class ScheduledRun:
    """A run with the schedule that it follows."""

    trace: Trace
    schedule: Schedule

    def unlikeness(self, other: "ScheduledRun") -> Array:
        """Distances in scale, in tokens per parameter, and between the schedules."""
        size, data = np.nan_to_num(
            np.log([self.trace.params / other.trace.params, self.trace.planned / other.trace.planned]),
            nan=1.0,
        )
        return np.array([abs(size + data) / 2, abs(data - size), self.schedule.distance(other.schedule)])


def nearest(course: ScheduledRun, ladder: list[ScheduledRun]) -> list[ScheduledRun]:
    """The smaller runs to learn from: large, of like length for their size, and on a like schedule."""
    ranked = sorted(ladder, key=lambda each: each.unlikeness(course) @ [1, 1, 10])
    return list(
        islice(
            (each for each in ranked if each.trace.until(course.trace.now).steady.sum() >= 3), MOST_REFERENCES
        )
    )


def moments(weights: Array, mean: Array, spread: Array) -> tuple[Array, Array]:
    middle = weights @ mean
    return middle, np.sqrt(weights @ (spread**2 + (mean - middle) ** 2))


@dataclass(frozen=True)
class Outlook:
    course: ScheduledRun
    fit: RunFit
    references: list[tuple[ScheduledRun, RunFit]]  # each fitted to the same share of its own run
    prior: CurvePrior

    @classmethod
    def of(
        cls,
        course: ScheduledRun,
        ladder: list[ScheduledRun],
        prior: CurvePrior,
        fits: dict[Any, RunFit] | None = None,
    ) -> "Outlook":
        """`fits` keeps the smaller runs' fits, which the runs of a sweep and later looks share."""
        fits, references = {} if fits is None else fits, []
        for each in nearest(course, ladder):
            seen = each.trace.until(course.trace.now)
            key = id(each.trace), len(seen), each.schedule.rates.tobytes(), prior
            if key not in fits:
                if len(fits) >= _MOST_FITS:
                    del fits[next(iter(fits))]
                fits[key] = RunFit.of(seen, each.schedule, prior)
            references.append((each, fits[key]))
        return cls(course, RunFit.of(course.trace, course.schedule, prior), references, prior)

    @cached_property
    def _related(self) -> Array:
        """The correlations between the misses of this run, which is first, and of the references."""
        prior, courses = self.prior, [self.course, *(each for each, _ in self.references)]
        lengths = np.array([prior.scale_length, prior.ratio_length, prior.schedule_length])
        apart = np.array([[one.unlikeness(other) for other in courses] for one in courses]) / lengths
        return np.asarray(
            prior.shared * np.exp(-np.linalg.norm(apart, axis=2)) + (1 - prior.shared) * np.eye(len(courses))
        )

    @cached_property
    def trust(self) -> Array:
        """The weight of each reference's miss."""
        return np.linalg.solve(self._related[1:, 1:], self._related[0, 1:])

    def own(self, shares: Array) -> Mixture:
        """From curves alone."""
        return self._corrected(self.fit.predict(Stages.of(shares, self.course.schedule, self.prior)), shares)

    def otherwise(self, schedule: Schedule, end: float) -> Mixture:
        """The end under a schedule that spans this share of the plan. It is from the same fit."""
        last = Stages.of(np.ones(1), schedule, self.prior)
        last = replace(last, shares=last.shares * end, log_progress=last.log_progress + np.log(end))
        return self._corrected(self.fit.predict(last), last.shares)

    def _corrected(self, belief: Mixture, shares: Array) -> Mixture:
        """The references' misses move it, and their size sets its width."""
        weights, mean, spread = belief
        if not self.references:
            return weights, mean, spread
        scores, reached = [], np.append(np.minimum(shares, 1), 1)
        for course, fit in self.references:
            expected, width = moments(*fit.predict(Stages.of(reached, course.schedule, self.prior)))
            scores.append((course.trace.level_at(reached) - expected) / width)
        at_end, sure = np.array(scores)[:, -1], self.prior.scale_trust
        size = (sure + at_end @ np.linalg.solve(self._related[1:, 1:], at_end)) / (sure + len(scores))
        narrowing = np.sqrt(size * (1 - self.trust @ self._related[0, 1:]))
        # Close to the present there is only noise, which runs do not share.
        ahead = np.clip(np.log(shares / self.course.trace.now) * 5, 0, 1)
        shift = ahead * (self.trust @ np.array(scores)[:, :-1]) * moments(weights, mean, spread)[1]
        return weights, mean + shift, spread * (1 - ahead * (1 - narrowing))


def either(mixtures: list[Mixture]) -> Mixture:
    weights, mean, spread = map(np.concatenate, zip(*mixtures, strict=True))
    return weights / len(mixtures), mean, spread


def joined(own: Mixture, forecast: Mixture | None, prior: CurvePrior) -> Mixture:
    """The end of the run, from its curve and from the forecast, which may turn out not to apply."""
    if forecast is None:
        return own
    weights, mean, spread = forecast
    doubted = (
        np.append(weights, prior.unlike_odds),
        np.append(mean, weights @ mean),
        np.append(spread, _UNLIKE),
    )
    return mixture.multiplied(own, doubted)
