"""The best tokens per parameter at each budget.

Small errors in the law's two exponents swing its optimum freely, while published optima hardly move. So the
valley that the fit finds at the largest runs, and its drift beyond them, are weighed against a prior.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from losscast.arrays import Array, softmax
from losscast.forecasting.mixture import Mixture
from losscast.forecasting.posterior import Posterior
from losscast.forecasting.space import DECADE, Points
from losscast.priors import RatioPrior

_DECADES = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6.0])  # past the largest run
_RATIOS = np.linspace(-1, 8, 37)  # logarithms
_PROBE = 3  # the budget at which the drift's error is measured
_ONE_RATIO = 0.2
_SIDE = 0.5  # of log ratio, to measure the tilt across the valley


def _at(compute: Array, ratio: Array, sparsity: float | Array) -> Points:
    compute, ratio = (each.ravel() for each in np.broadcast_arrays(compute, ratio))
    return Points((compute - ratio) / 2, (compute + ratio) / 2, sparsity + 0 * ratio)


@dataclass(frozen=True)
class Valley:
    """Ratios are logarithms."""

    prior: RatioPrior
    top: float  # the largest run's log compute
    losses: Array  # (budget, ratio)
    fitted: Array  # the fit's own best ratio at each of `_DECADES`
    near_sd: float  # of the first of those
    drift_sd: float  # of their change, for each decade
    posterior: Posterior

    @classmethod
    def of(cls, posterior: Posterior, prior: RatioPrior) -> "Valley":
        runs, posterior = posterior.seen.points, posterior.likely(1e-3)
        top, sparsity = runs.log_compute.max(), float(np.median(runs.sparsity))
        compute = top + DECADE * _DECADES
        losses = posterior.mean(_at(compute[:, None], _RATIOS, sparsity)).reshape(len(compute), -1)
        lowest = np.clip(losses.argmin(axis=1), 1, len(_RATIOS) - 2)
        left, middle, right = (losses[np.arange(len(compute)), lowest + side] for side in (-1, 0, 1))
        step, bend = _RATIOS[1] - _RATIOS[0], np.maximum(left - 2 * middle + right, 1e-9)
        fitted = _RATIOS[lowest] + step * np.clip((left - right) / bend / 2, -1, 1)
        # A tilt across the valley moves its bottom by the tilt over the curvature.
        both = [0, _PROBE]
        sides = _at(compute[both, None], fitted[both, None] + [-_SIDE, _SIDE], sparsity)
        moves = np.array([[1, -1, 0, 0], [0, 0, 1, -1]]) * step**2 / bend[both, None] / (2 * _SIDE)
        moves[1] = (moves[1] - moves[0]) / _DECADES[_PROBE]
        variances = np.diag(moves @ posterior.covariance(sides) @ moves.T)
        # Along one ratio, only the law's assumed form could place the valley.
        near_sd, drift_sd = np.sqrt(np.maximum(variances, 1e-12 if np.ptp(runs.ratio) > _ONE_RATIO else 100))
        return cls(prior, float(top), losses, fitted, near_sd, drift_sd, posterior)

    def best_ratio(self, log_compute: Array) -> Mixture:
        """With a component for a usual team, and one for an unusual, whose ratio may also drift."""
        prior, decades = self.prior, np.maximum(log_compute - self.top, 0) / DECADE
        teams = np.array([[prior.usual_sd], [prior.unusual_sd]]) ** 2
        drifts = np.array([[prior.drift_sd], [prior.unusual_drift_sd]]) ** 2
        error = (prior.overconfidence * self.near_sd) ** 2
        drift_error = (np.array([[prior.drift_overconfidence], [prior.overconfidence]]) * self.drift_sd) ** 2
        off, rate = (
            self.fitted[0] - np.log(prior.usual),
            (self.fitted[_PROBE] - self.fitted[0]) / _DECADES[_PROBE],
        )
        seen = ((off, teams + error + prior.scatter**2), (rate, drifts + drift_error))
        surprise = sum(value**2 / variance + np.log(variance) for value, variance in seen) / 2
        weights = softmax((np.log([[1.0], [prior.unusual_odds]]) - surprise)[:, 0])
        believed, carried = teams / (teams + error), drifts / (drifts + drift_error)
        kept = np.exp(-np.outer([prior.reversion, 0], decades) * (1 - carried))
        drift = np.interp(decades, _DECADES, self.fitted) - self.fitted[0]
        variance = (
            believed * error + prior.scatter**2 + prior.walk**2 * decades + carried * drift_error * decades**2
        )
        return weights, np.log(prior.usual) + kept * believed * off + carried * drift, np.sqrt(variance)

    @property
    def leans_on_prior(self) -> bool:
        return self.prior.overconfidence * self.near_sd > self.prior.usual_sd

    @cached_property
    def _moves(self) -> tuple[Array, Array, Array]:
        """At each of `_DECADES`: the best ratio, the fit's tilt there, and how far around it to correct."""
        weights, mean, _ = self.best_ratio(self.top + DECADE * _DECADES)
        best, slopes = weights @ mean, np.gradient(self.losses, _RATIOS, axis=1)
        tilts = np.array([np.interp(at, _RATIOS, each) for at, each in zip(best, slopes, strict=True)])
        # Any narrower, and the fit's own bottom would stay the lower one.
        return best, tilts * (_DECADES > 0), np.maximum(1.2 * np.abs(best - self.fitted), 1)

    def correction(self, points: Points) -> Array:
        """The change in log loss that levels the fit at the best ratio. Nil at the nearest ratio run."""
        decades = (points.log_compute - self.top) / DECADE
        best, tilt, width = (np.interp(decades, _DECADES, each) for each in self._moves)
        ran = self.posterior.seen.points.ratio
        off = np.array([points.ratio, np.clip(best, ran.min(), ran.max())]) - best
        change = tilt * np.diff(off * np.exp(-((off / width) ** 2) / 2), axis=0)[0]
        if np.ptp(ran) <= _ONE_RATIO:
            # Hypotheses cross at that ratio, so their median has kinks. Their mean has none.
            both = Points.join(points, _at(points.log_compute, ran.mean(), points.sparsity))
            here, along = (self.posterior.mean(both) - self.posterior.quantiles(both, [0.5])).reshape(2, -1)
            change += here - along
        return np.asarray(change)
