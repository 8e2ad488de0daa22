"""A benchmark score as a bounded curve in progress, with a grid posterior over its shape."""

from dataclasses import dataclass
from functools import cache
from zlib import crc32

import numpy as np

from losscast.arrays import Array, softmax
from losscast.forecasting.scores import stage_of
from losscast.laws.benchmarks import CHANCE, benchmark_of
from losscast.lazy import special
from losscast.priors import TaskPrior

DRAWS = 2000
REFERENCE = float(np.log10(1e20 / 6))  # the compute at which priors give a curve's start
_FALL_PER_DECADE = 0.1  # of log loss, about that of text at the reference; it only sets the slope's unit
_STARTS, _SLOPES = (each.ravel() for each in np.meshgrid(np.linspace(-8, 4, 121), np.geomspace(0.08, 8, 48)))
# Labels have errors.
_CEILINGS, _CEILING_ODDS = np.array([0.7, 0.8, 0.88, 0.93, 0.965, 1.0]), np.array([2, 3, 3, 2, 2, 4]) / 16
_NOISES = 2.0 ** np.arange(-2, 3)  # times the usual
_UNKNOWN = 2.0  # times the spreads of a benchmark that the published studies have
_SHARED = 0.5  # of the variance of drift, between the tasks of one model
_MOST_RUNS = 200
# A score at chance may stay there, and then rise steeply, as MMLU and GSM8K did (Wei et al. 2022). By hand:
_LATE_SHARES = {"at-chance": 2 / 3, "taking-off": 1 / 3, "flat-score": 1 / 3}
_LATE_FROM, _LATE_SPAN = float(np.log10(1e22 / 6)), 2.5  # decades in which it gets halfway
_LATE_SLOPE, _LATE_LEAD = 2.5, 1.5  # log odds a decade; the least decades past the runs


@dataclass(frozen=True)
class Progress:
    """Decades past the best run, from its loss and its compute."""

    loss: float
    decades: float  # log10 of size times tokens
    through_loss: float

    def at(self, loss: Array, decades: Array) -> Array:
        by_loss = np.log(self.loss / loss) / _FALL_PER_DECADE
        return np.asarray(self.through_loss * by_loss + (1 - self.through_loss) * (decades - self.decades))


@dataclass(frozen=True)
class ScoreCurves:
    """Equally likely curves. Arrays are (draw, 1)."""

    prior: TaskPrior
    progress: Progress
    floor: Array
    ceiling: Array
    start: Array
    slope: Array
    noise: Array
    take_off: Array  # the decade at which a late rise is halfway, or infinite
    shocks: Array  # (2, draw, 1): for the drift, and for a new run's own noise

    def at(self, loss: Array, decades: Array, *, new_run: bool = True) -> Array:
        """Scores (draw, point), at losses given for each point or for each draw and point."""
        prior, progress = self.prior, self.progress.at(loss, decades)
        ahead = np.maximum(progress, 0)
        rise = prior.speed * self.slope * ahead
        drift = np.hypot(prior.drift * rise, prior.near_drift * np.sqrt(ahead)) * self.shocks[0]
        # More scale may teach less than expected, but never unlearns.
        odds = self.start + self.slope * (progress - ahead) + np.maximum(rise + drift, 0)
        odds = np.maximum(odds, _LATE_SLOPE * (decades - self.take_off))
        score = self.floor + (self.ceiling - self.floor) * special.expit(odds)
        return np.asarray(np.clip(score + new_run * prior.noise_times * self.noise * self.shocks[1], 0, 1))


@cache
def _normal_steps() -> Array:
    return np.asarray(special.ndtri((np.arange(DRAWS) + 0.5) / DRAWS))[:, None]


def fit_curves(column: str, loss: Array, decades: Array, scores: Array, prior: TaskPrior) -> ScoreCurves:
    order = np.flatnonzero(np.isfinite(scores))
    order = order[np.lexsort((scores[order], loss[order]))]
    loss, decades, scores = (each[order[:: -(-len(order) // _MOST_RUNS)]] for each in (loss, decades, scores))
    progress, name = Progress(loss[0], decades[0], prior.through_loss), benchmark_of(column)
    places = progress.at(loss, decades)
    trust = 0.5 ** (np.abs(places) / prior.memory)
    usual, wider = (
        prior.curves.get(name or "", prior.curves["pooled"]),
        1 if name in prior.curves else _UNKNOWN,
    )
    floor, floor_sd = (CHANCE[name] + usual["floor"], prior.floor_sd) if name else (scores.min() / 2, 0.3)

    # The floor is linear, so it integrates out. Axes are (noise, ceiling, grid).
    climbed = special.expit(_STARTS[:, None] + _SLOPES[:, None] * places)
    left, ceiling, variance = 1 - climbed, _CEILINGS[:, None], (prior.noise * _NOISES[:, None, None]) ** 2
    above, span = scores - floor, ceiling - floor
    pull = (left @ (trust * above) - span * ((left * climbed) @ trust)) / variance
    precision = left**2 @ trust / variance + floor_sd**-2 + 0 * pull
    squares = trust @ above**2 - 2 * span * (climbed @ (trust * above)) + span**2 * (climbed**2 @ trust)
    log_weight = (
        pull**2 / precision - squares / variance - np.log(precision) - trust.sum() * np.log(variance)
    ) / 2
    start = usual["start"] + usual["slope"] * (progress.decades - REFERENCE)
    for score in ((_STARTS - start) / prior.start_sd, np.log(_SLOPES / usual["slope"]) / prior.slope_sd):
        log_weight -= 2.5 * np.log1p((score / wider) ** 2 / 4)  # Student's t, with four degrees of freedom
    log_weight += np.log(_CEILING_ODDS[:, None]) - np.log(_NOISES[:, None, None]) ** 2 / 2

    own, every = np.random.default_rng(crc32(column.encode(errors="replace"))), np.random.default_rng(0)
    shares = (own.permutation(DRAWS) + 0.5) / DRAWS
    picked = np.unravel_index(
        np.searchsorted(np.cumsum(softmax(log_weight)), shares)[:, None], log_weight.shape
    )
    steps = _normal_steps()
    drift = _SHARED**0.5 * every.permutation(steps) + (1 - _SHARED) ** 0.5 * own.permutation(steps)
    floors = np.clip(
        floor + (pull / precision)[picked] + precision[picked] ** -0.5 * own.permutation(steps), 0, 1
    )
    shocks, late = np.array([drift, own.permutation(steps)]), own.permutation(shares)[:, None]
    # A late rise comes with compute.
    share = _LATE_SHARES.get(stage_of(column, loss, scores), 0) if prior.through_loss < 1 else 0
    earliest = max(_LATE_FROM, decades.max() + _LATE_LEAD)
    return ScoreCurves(
        prior,
        progress,
        floors,
        np.maximum(_CEILINGS[picked[1]], floors),
        _STARTS[picked[2]],
        _SLOPES[picked[2]],
        prior.noise * _NOISES[picked[0]],
        np.where(late < share, earliest + _LATE_SPAN * late / (share or 1), np.inf),
        shocks,
    )
