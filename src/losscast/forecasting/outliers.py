"""The runs that lie off the curve of the others.

Each run is either on the curve or spoilt, by any amount. Its odds of being spoilt are the ratio of the two
densities at its loss, given the other runs. Those odds also weigh one culprit against another.
"""

from dataclasses import dataclass, replace

import numpy as np

from losscast.arrays import Array, count_distinct
from losscast.fitting.identify import MIN_POINTS
from losscast.forecasting.model import Evidence
from losscast.forecasting.observations import MAX_CELLS
from losscast.forecasting.posterior import Posterior
from losscast.lazy import special

# Set by hand: the share of runs that are spoilt, of those the share too high, and their usual log error.
_SPOILT, _TOO_HIGH, _USUAL_ERROR = 0.05, 2 / 3, 0.1
_SAME = 0.1  # of log compute
_LEAST = 0.02  # of log loss; a smaller miss is not worth a rerun
_CLEAR, _WORTH_A_FIT = float(np.log(4)), -2.0  # log odds
_FEWEST_RUNS, _MOST_NAMED, _MOST_TRIED, _MOST_SCREENED = 5, 4, 3, 200


@dataclass(frozen=True)
class Outliers:
    among: Evidence
    rows: tuple[int, ...] = ()
    rivals: tuple[int, ...] = ()  # one of these is off too, and the runs cannot tell which

    def lie_beyond(self, sound: Evidence) -> bool:
        """Whether no larger run shows that the curve goes on as before."""
        own = self.among.observations.points.log_compute[list(self.rows)]
        return bool((own > sound.observations.points.log_compute.max() + _SAME).any())


def _log_odds(miss: Array, log_density: Array) -> Array:
    """Of being spoilt, whose misses are Cauchy's."""
    side = np.where(miss > 0, _TOO_HIGH, 1 - _TOO_HIGH)
    spoilt = _SPOILT * side * 2 / np.pi / _USUAL_ERROR / (1 + (miss / _USUAL_ERROR) ** 2)
    return np.asarray(np.log(spoilt) - log_density)


def _odds_given(others: Posterior, evidence: Evidence, rows: Array) -> Array:
    """They lie among the runs, where the model has no drift."""
    seen, drift = evidence.observations[rows], replace(others.drift, runs=evidence.observations.points)
    weights, mean, spread = replace(others, drift=drift).likely().predictive(seen.points)
    logs = -(((seen.log_loss - mean) / spread) ** 2) / 2 - np.log(spread * np.sqrt(2 * np.pi))
    miss = seen.log_loss - weights @ mean
    odds = _log_odds(miss, special.logsumexp(logs, axis=0, b=weights[:, None]))
    return np.where(np.abs(miss) > _LEAST, odds, -np.inf)


def _candidates(fitted: Posterior, evidence: Evidence, kept: Array) -> Array:
    """By the same odds in closed form, as if the law were linear, so that a sound table needs no refit."""
    miss, spread = fitted.errors.left_out(fitted.fits, with_the_law=True)
    odds = _log_odds(miss, -((miss / spread) ** 2) / 2 - np.log(spread * np.sqrt(2 * np.pi)))
    odds = np.where(np.abs(miss) > _LEAST / 2, odds, -np.inf)
    odds = special.logsumexp(odds + special.log_softmax(fitted.fits.log_weight)[:, None], axis=0)
    rows = kept[evidence.observations[kept].order]
    return np.asarray(rows[[at for at in np.argsort(-odds)[:_MOST_TRIED] if odds[at] > _WORTH_A_FIT]])


def _among_many(evidence: Evidence) -> Outliers:
    """Then no one run bends the curve, so each is judged by the fit of all."""
    whole = evidence.infer()
    seen, best = evidence.observations, whole.likely(whole.weights.max() * 0.999)
    off = np.abs(seen.log_loss - best.law_alone(seen.points)) / whole.terms.misfit.growth(seen.points)
    rows = np.argsort(-off, kind="stable")[:_MOST_SCREENED]
    odds = _odds_given(whole, evidence, rows)
    return Outliers(
        evidence, tuple(int(rows[at]) for at in np.argsort(-odds, kind="stable") if odds[at] > _CLEAR)
    )


def find_outliers(evidence: Evidence) -> Outliers:
    """The likeliest culprit is set aside, and then the next. One may hide another, so it looks past each."""
    # A forecast may all but ignore small runs, but one that is far off is still odd.
    evidence = replace(evidence, prior=replace(evidence.prior, misfit_growth=evidence.prior.noise_growth))
    kept, scales = np.arange(len(evidence.observations)), getattr(evidence.runs, evidence.space.rungs)
    if len(kept) > MAX_CELLS:
        return _among_many(evidence)
    fewest, steps = min(count_distinct(scales), MIN_POINTS), list[dict[int, float]]()
    while len(kept) >= max(_FEWEST_RUNS, len(scales) * 3 / 4) and len(steps) < _MOST_NAMED:
        rows = _candidates(evidence.first_pass(kept), evidence, kept).tolist()
        odds = {
            row: _odds_given(evidence.infer(kept[kept != row]), evidence, np.array([row])).item()
            for row in rows
            if count_distinct(scales[kept[kept != row]]) >= fewest
        }
        if max(odds.values(), default=-np.inf) < _WORTH_A_FIT:
            break
        steps.append(dict(sorted(odds.items(), key=lambda each: -each[1])))
        kept = kept[kept != next(iter(steps[-1]))]
    count = int(np.argmax(np.cumsum([0, *(max(each.values()) - _CLEAR for each in steps)])))
    named = [next(iter(each)) for each in steps[:count]]
    for at, odds in enumerate(steps[:count]):
        if rivals := [row for row in odds if row not in named and odds[row] > odds[named[at]] - _CLEAR]:
            return Outliers(evidence, tuple(named[:at]), (named[at], *rivals))
    return Outliers(evidence, tuple(named))
