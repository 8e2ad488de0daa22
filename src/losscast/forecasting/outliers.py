"""The runs that lie off the curve of the others.

Each run is either on the curve or spoilt, by any amount. Its odds of being spoilt are the ratio of the two
densities at its loss, given the other runs. Those odds also weigh one culprit against another.
"""

from dataclasses import dataclass, replace

import numpy as np

from losscast.arrays import Array, cluster, count_distinct
from losscast.fitting.identify import MIN_POINTS
from losscast.forecasting.holdout import at_a_new_ratio
from losscast.forecasting.model import Evidence
from losscast.forecasting.observations import MAX_CELLS
from losscast.forecasting.posterior import Posterior
from losscast.forecasting.space import Points
from losscast.lazy import special

# Set by hand: the share of runs that are spoilt, of those the share too high, and their usual log error.
_SPOILT, _TOO_HIGH, _USUAL_ERROR = 0.05, 2 / 3, 0.1
_ALIKE, _MOST_SIZES = 0.15, 10  # how far the misses of one model's runs differ, as a share of them
_SAME, _RUNG = 0.1, 0.8  # of log size or compute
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


def _log_normal(miss: Array, spread: Array) -> Array:
    return np.asarray(-((miss / spread) ** 2) / 2 - np.log(spread * np.sqrt(2 * np.pi)))


def _odds_given(others: Posterior, evidence: Evidence, rows: Array) -> Array:
    """The next rung counts as among the runs, where there is no drift. Only other teams know a new ratio."""
    seen, known = evidence.observations[rows], others.seen.points
    if at_a_new_ratio(seen.points, known).all():
        return np.full(len(rows), -np.inf)
    rungs = (
        Points(known.log_params + each, known.log_tokens + each, known.sparsity) for each in (-_RUNG, _RUNG)
    )
    drift = replace(others.drift, runs=Points.join(*rungs))
    weights, mean, spread = replace(others, drift=drift).predictive(seen.points)
    logs = _log_normal(seen.log_loss - mean, spread)
    miss = seen.log_loss - weights @ mean
    odds = _log_odds(miss, special.logsumexp(logs, axis=0, b=weights[:, None]))
    return np.where(np.abs(miss) > _LEAST, odds, -np.inf)


def _candidates(fitted: Posterior, evidence: Evidence, kept: Array) -> Array:
    """By the same odds in closed form, as if the law were linear, so that a sound table needs no refit."""
    miss, spread = fitted.errors.left_out(fitted.fits, with_the_law=True)
    odds = _log_odds(miss, _log_normal(miss, spread))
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
    if _is_a_bend(evidence, rows[odds > _CLEAR].tolist()):
        return Outliers(evidence)
    return Outliers(
        evidence, tuple(int(rows[at]) for at in np.argsort(-odds, kind="stable") if odds[at] > _CLEAR)
    )


def _is_a_bend(evidence: Evidence, rows: list[int]) -> bool:
    """Several of the largest runs that are off alike show what comes with scale, and must stay in."""
    seen = evidence.observations
    sound = ~np.isin(np.arange(len(seen)), rows)
    compute, size = seen.points.log_compute, seen.points.log_params
    is_top = (compute > compute[sound].max() - _SAME) | ((size > size.max() - _SAME) & (np.ptp(size) > _SAME))
    if (top := is_top & ~sound).sum() < 2:
        return False
    misses = seen.log_loss[top] - evidence.infer(sound).mean(seen.points[top])
    return bool(max((misses > 0).sum(), (misses < 0).sum()) > 1)


def _support(evidence: Evidence, rows: list[int], *, alike: bool) -> float:
    """The log density of every loss, if these runs are spoilt: each in its own way, or all `alike`."""
    sound = ~np.isin(np.arange(len(evidence.observations)), rows)
    rest, seen = evidence.first_pass(sound), evidence.observations[~sound]
    support = float(special.logsumexp(rest.fits.log_weight))
    miss = seen.log_loss - rest.likely().mean(seen.points) if rows else np.zeros(0)
    if not alike:
        return support + float(_log_odds(miss, 0 * miss).sum())
    if np.abs(miss).min() < _LEAST or np.ptp(np.sign(miss)):
        return -np.inf
    spread = np.hypot(_ALIKE * miss.mean(), _LEAST / 5)
    return support + float(_log_odds(miss.mean(), -_log_normal(np.diff(miss) / 2**0.5, spread).sum()))


def _odd_size(evidence: Evidence, named: list[int]) -> list[int]:
    """The runs of one model, if one fault in them all explains more, as a wrong count of parameters would."""
    sizes = cluster(np.nan_to_num(evidence.runs.params), 0.02)
    groups = [np.flatnonzero(sizes == each).tolist() for each in np.unique(sizes)]
    if not MIN_POINTS < len(groups) <= _MOST_SIZES:
        return []
    # All the sizes from one up are a rival, and if they explain more they are a bend.
    groups += [np.flatnonzero(sizes >= each).tolist() for each in np.unique(sizes)[MIN_POINTS:-1]]
    found = [(_support(evidence, each, alike=True), each) for each in groups if each[1:]]
    support, rows = max(found, default=(-np.inf, []))
    return rows if support > _CLEAR + _support(evidence, named, alike=False) else []


def find_outliers(evidence: Evidence) -> Outliers:
    """The likeliest culprit is set aside, and then the next. One may hide another, so it looks past each."""
    # A forecast may all but ignore small runs, but one that is far off is still odd.
    evidence = replace(evidence, prior=replace(evidence.prior, misfit_growth=evidence.prior.noise_growth))
    kept, scales = np.arange(len(evidence.observations)), getattr(evidence.runs, evidence.space.rungs)
    if len(kept) < _FEWEST_RUNS:
        return Outliers(evidence)
    if len(kept) > MAX_CELLS:
        return _among_many(evidence)
    whole = evidence.first_pass()
    fewest, steps = min(count_distinct(scales), MIN_POINTS), list[dict[int, float]]()
    while len(kept) >= max(_FEWEST_RUNS, len(scales) * 3 / 4) and len(steps) < _MOST_NAMED:
        rows = _candidates(evidence.first_pass(kept) if steps else whole, evidence, kept).tolist()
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
    is_rough = whole.weights @ np.hypot(whole.fits.noise, whole.fits.misfit) > _LEAST / 4
    if (steps or is_rough) and (rows := _odd_size(evidence, named)):
        named, count = rows, 0
    if _is_a_bend(evidence, named):
        return Outliers(evidence)
    for at, odds in enumerate(steps[:count]):
        if rivals := [row for row in odds if row not in named and odds[row] > odds[named[at]] - _CLEAR]:
            return Outliers(evidence, tuple(named[:at]), (named[at], *rivals))
    return Outliers(evidence, tuple(named))
