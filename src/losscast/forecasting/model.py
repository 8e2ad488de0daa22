"""The posterior in the user's units."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from losscast.arrays import Array, count_distinct
from losscast.errors import DataError
from losscast.fitting.identify import best_at_each_budget, refuse_jump, require_distinct
from losscast.forecasting.frontier import Frontier
from losscast.forecasting.monotone import Rises, falling
from losscast.forecasting.observations import Observations
from losscast.forecasting.posterior import Posterior, condition, infer
from losscast.forecasting.repeats import FEW_EPOCHS, RATES, Supply
from losscast.forecasting.space import Points, Space, Where, positions
from losscast.priors import Prior
from losscast.runs.bases import with_evaluations
from losscast.runs.table import Runs, column_of, has_column, subset, trunks_of

_READABLE = float(np.log(1000))  # no end of an interval is further than this from the runs
_RULED_OUT = 10.0  # in log odds. On one supply, a rate can pass for the curve's usual shape


@dataclass(frozen=True)
class Evidence:
    """The runs that a forecast rests on, and how they are to be weighed."""

    runs: Runs
    space: Space
    prior: Prior
    pooled: bool
    rates: tuple[float, float] = (1, 1)  # at which repeats wear out: the scales of a `Supply`
    other_rates: tuple[tuple[float, float], ...] = ()  # that the runs do not rule out

    @classmethod
    def of(cls, runs: Runs, prior: Prior, pooled: bool = True) -> "Evidence":
        space = Space.of(runs)
        if space.continued:  # any few runs give a wide answer
            return cls(with_evaluations(runs), space, prior.for_continued(), pooled=False)
        if space.rungs == "flops":
            runs = subset(runs, np.isin(np.arange(len(runs)), best_at_each_budget(runs.flops, runs.loss)))
        close = len(set(runs.tokens)) > 2 and runs.tokens.max() < 1.1 * runs.tokens.min()
        if close and count_distinct(runs.params) == 1 and space.rungs == "params":
            raise DataError(
                "These runs have one size, and nearly one length. If their tokens go on from a checkpoint's, "
                "give `--continued`. If not, add runs of other sizes."
            )
        require_distinct(getattr(runs, space.rungs), space.rungs)
        refuse_jump(runs, space.rungs)
        found = cls(runs, space, prior, pooled)
        if not (space.plane and found.epochs.max() > FEW_EPOCHS):
            return found
        odds = {each: replace(found, rates=each)._log_odds() for each in RATES}
        best, *others = sorted(odds, key=lambda each: -odds[each])
        return replace(
            found,
            rates=best,
            other_rates=tuple(each for each in others if odds[each] > odds[best] - _RULED_OUT),
        )

    def _log_odds(self) -> float:
        return float(np.logaddexp.reduce(self.first_pass().fits.log_weight)) + RATES[self.rates]

    def without(self, rows: Sequence[int]) -> "Evidence":
        return replace(self, runs=subset(self.runs, ~np.isin(np.arange(len(self.runs)), rows)))

    def first_pass(self, rows: Array | slice = slice(None)) -> Posterior:
        """With every run trusted alike."""
        return condition(self.observations[rows].thinned(), self.space, self.prior, self.pooled, 0.0)

    @cached_property
    def epochs(self) -> Array:
        runs = self.runs
        unique = column_of(runs, "unique_tokens") if has_column(runs, "unique_tokens") else np.nan
        return np.asarray(np.fmax(runs.tokens / np.where(unique > 0, unique, np.nan), 1))

    @cached_property
    def positions(self) -> Where:
        """The curve is of fresh data, so a run that repeats its own lies at its effective counts."""
        where = positions(self.runs)
        if not self.space.plane or self.epochs.max() == 1:
            return where
        supply = Supply(self.runs.tokens / self.epochs, *self.rates, self.space.continued)
        return supply.as_fresh(where, self.runs.meter)

    @cached_property
    def observations(self) -> Observations:
        runs = self.runs
        trunks = None if self.space.continued else trunks_of(runs)  # they share none of these tokens
        return Observations.final(self.space.place(self.positions), runs.loss, trunks, runs.columns["loss"])

    def infer(self, rows: Array | slice = slice(None), excess_holdout_error: float = 0.0) -> Posterior:
        seen = self.observations[rows]
        return infer(seen, self.space, self.prior, self.pooled, excess_holdout_error).likely()


@dataclass(frozen=True)
class Model:
    space: Space
    posterior: Posterior
    with_outliers: "Model | None" = None  # if one is the largest run, which may show a real bend

    @cached_property
    def frontier(self) -> Frontier | None:
        return Frontier.of(self.posterior) if self.space.plane and not self.space.continued else None

    def _correction(self, points: Points) -> Array:
        """Of log loss, so that more never raises a forecast."""
        return -self._rises.at(points) if self._rises else np.zeros(len(points))

    @cached_property
    def _rises(self) -> Rises | None:
        if self.space.continued:  # more tokens may raise a loss, and a larger base may be worse
            return None
        return Rises.of(self.posterior, self.space.on_line)

    def quantiles(self, where: Where, shares: Sequence[float]) -> Array:
        """(share, target) of a new run's loss. The tails also cover the answer `with_outliers`."""
        points, side = self.space.place(where), np.sign(np.array(shares) - 0.5)[:, None]
        logs = self.posterior.quantiles(points, shares)
        moved = 0 if self.space.continued else falling(points, logs[0] + self._correction(points)) - logs[0]
        answer = self.as_loss(logs + moved * (side * moved >= 0))
        if self.with_outliers:
            answer += side * np.maximum(side * (self.with_outliers.quantiles(where, shares) - answer), 0)
        return answer

    def as_loss(self, logs: Array) -> Array:
        seen = self.posterior.seen.log_loss
        return np.asarray(np.exp(np.clip(logs, seen.min() - _READABLE, seen.max() + _READABLE)))

    def median(self, params: Array, tokens: Array, total_params: Array) -> Array:
        points = self.space.place({"params": params, "tokens": tokens, "total_params": total_params})
        logs = self.posterior.quantiles(points, [0.5])[0] + self._correction(points)
        return self.as_loss(logs).reshape(np.broadcast(params, tokens).shape)

    def valley(self, params: Array, tokens: Array, total_params: Array) -> Array:
        """What a size is chosen on. It only ranks runs, and is no forecast."""
        if self.frontier is None:
            return self.median(params, tokens, total_params)
        points = self.space.place({"params": params, "tokens": tokens, "total_params": total_params})
        return np.exp(self.frontier.valley(points)).reshape(np.broadcast(params, tokens).shape)

    def draws(self, where: Where, count: int, seed: int = 0) -> Array:
        points = self.space.place(where)
        draws = self.as_loss(self.posterior.draws(points, count, seed) + self._correction(points))
        if self.with_outliers:
            draws[::4] = self.with_outliers.draws(where, count, seed)[::4]
        return draws
