"""What runs are worth before they are trained: which narrow the interval most, and to what width."""

from dataclasses import replace

import numpy as np

from losscast.arrays import Array
from losscast.forecasting import curve
from losscast.forecasting.checked import Checked
from losscast.forecasting.departures import Departures
from losscast.forecasting.hypotheses import USUAL_NOISE, usual_balance, usual_log_slope
from losscast.forecasting.inference import infer
from losscast.forecasting.model import BOTH, place, positions, tails
from losscast.forecasting.posterior import Posterior, gaussian
from losscast.forecasting.prior import shipped

MOST_PICKS = 16
_TRIALS = 9
_WORTHWHILE = 1e-4  # of the variance left; low, because cheap runs also reveal the noise


def pick(
    posterior: Posterior, points: Array, costs: Array, target: Array, budget: float, allocation: bool = False
) -> list[int]:
    """The candidate points that leave the least doubt about the target, within a budget.

    Greedy picks by gain per FLOP can fill up on cheap runs, and picks by gain alone can spend everything
    at once. Both are tried, with a rule between them, and the best set is kept.
    """
    across = np.log(2) * np.array([1, -1])
    joint = posterior.covariance(np.vstack([points, target, target + across, target - across]))
    noise = posterior.weights @ posterior.run_variance(points)
    questions = np.zeros((1 + allocation, len(joint)))  # the target's loss, and the tilt of its valley
    questions[:, -3:] = np.array([[1, 0, 0], [0, 1, -1]])[: len(questions)]
    questions /= np.sqrt(np.diag(questions @ joint @ questions.T))[:, None]

    def greedy(thrift: float) -> tuple[float, list[int]]:
        covariance, chosen = joint.copy(), list[int]()
        left = float(len(questions))
        while len(chosen) < MOST_PICKS:
            spread = np.diag(covariance)[:-3] + noise
            gain = ((questions @ covariance[:, :-3]) ** 2).sum(axis=0) / spread
            open_ = (costs <= budget - costs[chosen].sum()) & (gain > _WORTHWHILE * left * bool(chosen))
            open_[chosen] = False
            if not open_.any():
                break
            best = int(np.argmax(np.where(open_, gain / costs**thrift, -1)))
            covariance -= np.outer(covariance[best], covariance[best]) / spread[best]
            chosen, left = [*chosen, best], left - gain[best]
        return left, chosen

    return min(map(greedy, (1.0, 0.5, 0.25, 0.0)))[1]


def half_width(posterior: Posterior, target: Array, level: float) -> float:
    """As a share of the loss."""
    middle, low, high = np.exp(posterior.quantiles(target, tails(level))[:, 0])
    return float((high - low) / 2 / middle)


def _usual_runs(points: Array, random: np.random.Generator) -> Array:
    """Log losses (trial, point) of a study like the published ones."""
    prior, centre = shipped(), points.mean(axis=0)
    shape = [
        1,
        usual_log_slope(centre.sum()),
        usual_balance(centre[1] - centre[0]),
        prior.exponent,
        0,
        np.log(prior.outer),
    ]
    departures = Departures.around(points, prior)
    misfit = departures.misfit(points) + departures.quirks(points)
    scatter = prior.misfit**2 * misfit + np.diag(USUAL_NOISE * departures.noise_scale(points)) ** 2
    return np.asarray(
        curve.log_loss(np.array([shape]), points - centre)[0] + gaussian(scatter, _TRIALS, random)
    )


def expected_half_width(points: Array, target: Array, level: float, checked: Checked | None) -> float:
    """Simulate the new runs several times, forecast from each outcome, and take the median width."""
    random, own_drift = np.random.default_rng(0), 0.0
    if checked is None:
        outcomes = _usual_runs(points, random)
    else:
        known = checked.model.posterior
        noise = np.sqrt(known.weights @ known.run_variance(points))
        new = known.draws(points, _TRIALS) + noise * random.standard_normal((_TRIALS, len(points)))
        points = np.vstack([place(BOTH, positions(checked.runs)), points])
        outcomes, own_drift = (
            np.hstack([np.tile(np.log(checked.runs.loss), (_TRIALS, 1)), new]),
            known.own_drift,
        )
    posteriors = (
        replace(infer(points, values, BOTH, shipped()).likely(), own_drift=own_drift) for values in outcomes
    )
    return float(np.median([half_width(posterior, target, level) for posterior in posteriors]))
