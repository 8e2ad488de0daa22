"""One run's curve: a law in the training done so far, a term for the schedule, and noise along the run."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from losscast.arrays import Array, softmax
from losscast.forecasting import laplace
from losscast.forecasting.hypotheses import student
from losscast.forecasting.laplace import Bounds, Fits, Hypothesis, Named, NormalPrior, Whitened
from losscast.forecasting.mixture import Mixture
from losscast.forecasting.terms import TAIL_CHANCES
from losscast.priors import CurvePrior
from losscast.watching.schedule import SHARES, Schedule
from losscast.watching.trace import Trace

_COSINE_FALL = 1.7  # just over the steepest fall of a cosine schedule, in peaks for each plan
_UNUSUAL = 3.0  # times the usual spread
_COORDINATES = {
    "intercept": Bounds(),
    "slope": Bounds(-9, 1, 0.7),  # log
    "exponent": Bounds(0.02, 3, 0.2),
    "annealing": Bounds(-8, 0, 0.7),  # log
    "promptness": Bounds(),
}


@dataclass(frozen=True)
class Stages:
    """Places along a run, as the law sees them."""

    shares: Array
    log_progress: Array  # the area under the rate
    cooled: Array  # from 0 at the peak rate to 1 when a full cooldown has paid
    annealing_lead: Array  # in a quick cooldown, how far the rate's own fall is ahead of that

    @classmethod
    def of(cls, shares: Array, schedule: Schedule, prior: CurvePrior) -> "Stages":
        def area(power: float) -> Array:
            heights = np.maximum(schedule.rates, 1e-3) ** power
            return np.append(0, np.cumsum(heights[1:] + heights[:-1]) * SHARES[1] / 2)

        # A fall in the rate pays late, and later still once the rate is low.
        annealing_target = (
            1 - (schedule.rates / np.maximum.accumulate(np.maximum(schedule.rates, 1e-9))) ** prior.rate_power
        )
        lr_area = area(prior.lag_power)
        ticks = SHARES * lr_area[-1]
        falls = np.diff(np.interp(ticks, lr_area, annealing_target), prepend=0)
        annealing_area = np.convolve(falls, 1 - np.exp(-(ticks + ticks[1]) / prior.lag))[: len(SHARES)]
        progress, times = (np.interp(shares, SHARES, each) for each in (area(prior.progress_power), lr_area))
        cooled, rates = (
            np.interp(times, ticks, annealing_area),
            schedule.rates[int(schedule.rates.argmax()) :],
        )
        quick = np.clip(np.max(rates[:-25] - rates[25:], initial=0) / SHARES[25] / _COSINE_FALL - 1, 0, 1)
        fallen = np.interp(shares, SHARES, np.maximum.accumulate(schedule.rates) - schedule.rates)
        return cls(shares, np.log(progress), cooled, quick * (fallen - cooled) * (1 - fallen))


def log_loss(at: Named, progress: Array, cooled: Array, annealing_lead: Array) -> tuple[Array, Named]:
    """At log progress and cooling measured from the present, with its derivative in each coordinate."""
    slope, exponent, annealing = np.exp(at["slope"]), at["exponent"], np.exp(at["annealing"])
    reducible = np.exp(np.minimum(-exponent * progress, 50))
    change = slope * (reducible - 1) / exponent
    loss = np.maximum(1 + change, 1e-2)
    return at["intercept"] + np.log(loss) - annealing * cooled - at["promptness"] * annealing_lead, {
        "intercept": 1.0,
        "slope": change / loss,
        "exponent": -(slope * progress * reducible + change) / (exponent * loss),
        "annealing": -annealing * cooled,
        "promptness": -annealing_lead,
    }


@dataclass(frozen=True)
class Wander:
    """Noise that neighbouring points of a run share: a Matern process in log tokens."""

    now: float
    prior: CurvePrior

    def scale(self, shares: Array) -> Array:
        return np.asarray(np.maximum(self.now / shares, 1) ** self.prior.wander_growth)

    def between(self, first: Array, second: Array) -> Array:
        apart = np.abs(np.log(first[:, None] / second)) * 3**0.5 / self.prior.wander_length
        return np.asarray(np.outer(self.scale(first), self.scale(second)) * (1 + apart) * np.exp(-apart))


def _hypotheses(prior: CurvePrior, level: float) -> list[Hypothesis]:
    beliefs = {
        "intercept": NormalPrior(level, 10),
        "slope": NormalPrior(np.log(prior.slope), 1),
        # A cooldown may pay sooner or later than the law has it, so its start says little of its whole.
        "promptness": NormalPrior(0, 2 * prior.annealing),
        "exponent": NormalPrior(prior.exponent, prior.exponent_sd, {"slope": prior.exponent_per_slope}),
        "annealing": NormalPrior(
            np.log(prior.annealing), prior.annealing_sd, {"slope": prior.annealing_per_slope}
        ),
    }
    noises, times = 1e-4 * 4.0 ** np.arange(5), 3.0 ** np.arange(-1, 5)
    odds = student(np.log(times)) + student(np.log(noises / 1e-3) / 1.5)[:, None]
    errors = np.stack(np.broadcast_arrays(noises[:, None], prior.wander * times, odds), -1).reshape(-1, 3)
    wide = {name: replace(each, sd=_UNUSUAL * each.sd) for name, each in beliefs.items()}
    unusual = Hypothesis("unusual", wide, errors + np.log([1, 1, prior.unusual_odds]))
    return [Hypothesis("usual", beliefs, errors), unusual]


@dataclass(frozen=True)
class RunFit:
    """A run so far. Shares are of the plan that its schedule spans."""

    seen: Stages
    values: Array
    prior: CurvePrior
    errors: Whitened
    fits: Fits

    @classmethod
    def of(cls, trace: Trace, schedule: Schedule, prior: CurvePrior, start: Fits | None = None) -> "RunFit":
        shares, values, count = trace.binned()
        seen, wander = Stages.of(shares, schedule, prior), Wander(shares[-1], prior)
        # Steps in a row are not independent, so a bin of many counts for less than their number.
        errors = Whitened.of(np.diag(np.sqrt(count[-1] / count)), wander.between(shares, shares))
        law = partial(
            log_loss,
            progress=seen.log_progress - seen.log_progress[-1],
            cooled=seen.cooled - seen.cooled[-1],
            annealing_lead=seen.annealing_lead - seen.annealing_lead[-1],
        )
        fits = laplace.solve(law, _COORDINATES, values, errors, _hypotheses(prior, values[-1]), start)
        return cls(seen, values, prior, errors, fits)

    @cached_property
    def weights(self) -> Array:
        return softmax(self.fits.log_weight)

    def _law(self, at: Stages) -> tuple[Array, Named]:
        progress, cooled = at.log_progress - self.seen.log_progress[-1], at.cooled - self.seen.cooled[-1]
        return log_loss(
            laplace.named(list(_COORDINATES), self.fits.mode),
            progress,
            cooled,
            at.annealing_lead - self.seen.annealing_lead[-1],
        )

    def smooth(self, at: Stages) -> tuple[Array, Array]:
        """The law alone, and how far a healthy run strays from it."""
        wander = np.outer(self.fits.misfit, Wander(self.seen.shares[-1], self.prior).scale(at.shares))
        return self.weights @ self._law(at)[0], self.weights @ np.hypot(wander, self.fits.noise[:, None])

    def predict(self, ahead: Stages) -> Mixture:
        """The log loss that will be logged."""
        fits, seen, prior, names = self.fits, self.seen, self.prior, list(_COORDINATES)
        wander = Wander(seen.shares[-1], prior)
        law, slopes = self._law(ahead)
        shared = wander.between(ahead.shares, seen.shares) @ self.errors.basis
        mean, gradient = fits.corrected(law, laplace.stacked(names, slopes, law.shape), shared)
        variance = fits.variance(gradient, shared, wander.scale(ahead.shares)) + fits.noise[:, None] ** 2
        further = np.maximum(np.log(ahead.shares / seen.shares[-1]), 0)
        drift = np.hypot(
            prior.drift * further, prior.drift_per_fall * (fits.mode[:, :1] - law) * (further > 0)
        )
        spread = np.sqrt(np.vstack([variance + (times * drift) ** 2 for times in (1, prior.drift_tail)]))
        return np.outer(TAIL_CHANCES, self.weights).ravel(), np.tile(mean, (2, 1)), spread

    @cached_property
    def _linear(self) -> Fits:
        """With the law held straight at its best fit, so that every size of errors is solved exactly."""
        best = int(self.weights.argmax())
        centre, (law, slopes) = (
            laplace.named(list(_COORDINATES), self.fits.mode[[best]]),
            self._law(self.seen),
        )
        slopes = {name: np.broadcast_to(slopes[name], law.shape)[best] for name in centre}

        def straight(at: Named) -> tuple[Array, Named]:
            return law[best] + sum(slopes[name] * (at[name] - centre[name]) for name in centre), slopes

        free = dict.fromkeys(_COORDINATES, Bounds(longest_step=np.inf))
        return laplace.solve(
            straight, free, self.values, self.errors, _hypotheses(self.prior, self.values[-1])
        )

    def steps(self, shapes: Array) -> tuple[Array, Array, Array]:
        """How much of each shape (shape, point) the curve holds beyond the law, and the variance of that.

        Both have a row for each size of errors. First come those rows' log probabilities.
        """
        fits, whitened = self._linear, shapes @ self.errors.basis
        through_law = (fits.gradient * fits.precision[:, None]) @ whitened.T
        information = fits.precision @ whitened.T**2 - (through_law * (fits.covariance @ through_law)).sum(
            axis=1
        )
        variance, log_chance = (
            1 / np.maximum(information, 1e-9),
            fits.log_weight - np.logaddexp.reduce(fits.log_weight),
        )
        return log_chance, (fits.residual * fits.precision) @ whitened.T * variance, variance
