"""What runs are worth before they are trained: which narrow the interval most, and to what width."""

from dataclasses import replace
from functools import cache

import numpy as np

from losscast.arrays import Array, gaussian
from losscast.forecasting.hypotheses import usual
from losscast.forecasting.law import CoupledLaw
from losscast.forecasting.mixture import tails
from losscast.forecasting.observations import Observations
from losscast.forecasting.posterior import Posterior, infer
from losscast.forecasting.space import PLANE, Points
from losscast.forecasting.study import Study
from losscast.forecasting.terms import Terms
from losscast.priors import Prior

MOST_PICKS = 16
_TRIALS = 9
_WORTHWHILE = 1e-4  # of the variance left; low, because cheap runs also reveal the noise


def pick(
    study: Study,
    points: Points,
    costs: Array,
    target: Points,
    budget: float,
    allocation: bool = False,
) -> list[int]:
    """The candidate points that leave the least variance about the target, within a budget.

    Greedy picks by gain per FLOP can fill up on cheap runs, and picks by gain alone can spend everything
    at once. Both are tried, with a rule between them, and the best set is kept.
    """
    posterior = study._model.posterior
    sides = [
        replace(target, log_params=target.log_params + step, log_tokens=target.log_tokens - step)
        for step in np.log([2, 0.5])
    ]
    joint = posterior.covariance(Points.join(points, target, *sides))
    noise = posterior.weights @ posterior.run_variance(points)
    questions = np.zeros((1 + allocation, len(joint)))  # the target's loss, and the tilt of its valley
    questions[:, -3:] = np.array([[1, 0, 0], [0, 1, -1]])[: len(questions)]
    times, chances = posterior.drift.tails

    @cache
    def drift(chosen: frozenset[int]) -> float:
        """The target's variance from drift, which starts anew from the edge of the runs."""
        runs = Points.join(posterior.drift.runs, points[list(chosen)])
        return float(chances @ times**2 * replace(posterior.drift, runs=runs).scale(target)[0] ** 2)

    now = np.diag(questions @ joint @ questions.T) + drift(frozenset()) * np.eye(len(questions))[0]
    questions /= np.sqrt(now)[:, None]

    def greedy(thrift: float) -> tuple[float, list[int]]:
        covariance, chosen = joint.copy(), list[int]()
        left = float(len(questions))
        while len(chosen) < MOST_PICKS:
            spread, taken = np.diag(covariance)[:-3] + noise, frozenset(chosen)
            gain = ((questions @ covariance[:, :-3]) ** 2).sum(axis=0) / spread
            open_ = costs <= budget - costs[chosen].sum()
            gain[open_] += [(drift(taken) - drift(taken | {at})) / now[0] for at in np.flatnonzero(open_)]
            open_ &= gain > (_WORTHWHILE * left if chosen else 0)
            open_[chosen] = False
            if not open_.any():
                break
            best = int(np.argmax(np.where(open_, gain / costs**thrift, -1)))
            covariance -= np.outer(covariance[best], covariance[best]) / spread[best]
            chosen, left = [*chosen, best], left - gain[best]
        return left, chosen

    return min(map(greedy, (1.0, 0.5, 0.25, 0.0)))[1]


def _half_width(posterior: Posterior, target: Points, level: float) -> float:
    """As a share of the loss."""
    middle, low, high = np.exp(posterior.quantiles(target, tails(level))[:, 0])
    return float((high - low) / 2 / middle)


def present_half_width(study: Study, target: Points, level: float) -> float:
    """Of the interval that `forecast` gives, as a share of the loss."""
    middle, low, high = study.predict(target.where(study.runs.meter), level)[:, 0]
    return float((high - low) / 2 / middle)


def _usual_runs(planned: Observations, prior: Prior, random: np.random.Generator) -> Array:
    """Log losses (trial, point) of a study like the published ones."""
    points = planned.points
    law, terms = CoupledLaw(points.mean(), prior), Terms.around(points, prior)
    misfit = terms.misfit.between(points, points) + terms.model_effect.between(points, points)
    scatter = prior.misfit**2 * misfit + prior.noise**2 * terms.noise.among(planned)
    coefficients = {name: each.mean for name, each in usual(law).items()} | {"intercept": 1.0}
    curve = law.log_loss(coefficients, points)[0]
    return np.asarray(curve + gaussian(scatter, _TRIALS, random))


def expected_half_width(
    points: Points, target: Points, level: float, prior: Prior, study: Study | None, trunks: Array | None
) -> float:
    """Simulate the new runs several times, forecast from each outcome, and take the median width."""
    random, excess = np.random.default_rng(0), 0.0
    planned = Observations.final(points, np.ones(len(points)), trunks)
    if study is None:
        outcomes = _usual_runs(planned, prior, random)
    else:
        known, done = study._model.posterior, study.evidence.observations
        noise = np.sqrt(known.weights @ known.run_variance(points))
        new = known.draws(points, _TRIALS) + noise * random.standard_normal((_TRIALS, len(points)))
        outcomes = np.hstack([np.tile(done.log_loss, (_TRIALS, 1)), new])
        excess = known.drift.excess_holdout_error
        runs = np.append(done.run, done.run.max() + 1 + planned.run)
        planned = Observations.final(Points.join(done.points, points), np.ones(len(runs)), runs)
    trials = (
        infer(replace(planned, log_loss=each), PLANE, prior, excess_holdout_error=excess) for each in outcomes
    )
    return float(np.median([_half_width(posterior.likely(), target, level) for posterior in trials]))
