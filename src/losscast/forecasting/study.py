"""The runs, the priors and the fit, as one value. Every verb gets its forecasts here, and nowhere else."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from losscast.arrays import Array
from losscast.cautions import Caution
from losscast.errors import DataError
from losscast.fields import Source
from losscast.forecasting.check import Check, Trial, judge, try_hold_outs
from losscast.forecasting.frontier import Frontier
from losscast.forecasting.mixture import Mixture, quantiles, tails
from losscast.forecasting.model import Evidence, Model
from losscast.forecasting.outliers import Outliers, find_outliers
from losscast.forecasting.posterior import Posterior
from losscast.forecasting.repeats import Supply, with_repeat_doubt
from losscast.forecasting.space import PLANE, Space, Where
from losscast.forecasting.targets import resolve
from losscast.priors import Priors, PriorSource, priors_of
from losscast.runs.bases import NAMED_SIZE, losses_before
from losscast.runs.read import finished_runs
from losscast.runs.table import Runs, variables_of
from losscast.units import LARGEST


class Metric(Protocol):
    """A loss, a mean of losses or a benchmark score, at runs not yet trained."""

    def quantiles(self, where: Where, shares: Sequence[float]) -> Array:
        """(share, target). The first share is the median's."""

    def draws(self, where: Where, count: int, seed: int = 0) -> Array:
        """Joint draws (draw, target)."""


def _model_of(evidence: Evidence, trials: dict[str, Trial]) -> Model:
    excess = trials["largest"].excess_holdout_error if trials else 0.0
    return Model(evidence.space, evidence.infer(excess_holdout_error=excess))


@dataclass(frozen=True, eq=False)
class Study:
    given: Runs
    priors: Priors
    evidence: Evidence  # without the outliers
    trials: dict[str, Trial]
    outliers: Outliers
    _model: Model
    borrowed: bool = False  # whether the runs are too few for a curve, so that the usual one stands in
    _checks: dict[float, Check] = field(default_factory=dict)

    @classmethod
    def of(cls, source: Source, prior: PriorSource = "pooled") -> "Study":
        """`Runs` are immutable, so they keep their study, and a second question does not fit again."""
        given, priors = finished_runs(source), priors_of(prior)
        known: dict[Priors, Study] = vars(given).setdefault("_studies", {})
        if priors not in known:
            known[priors] = cls._fitted(given, priors)
        return known[priors]

    @classmethod
    def _fitted(cls, given: Runs, priors: Priors) -> "Study":
        every = Evidence.of(given, priors.loss, priors.pooled)
        # A run's evaluations may stand in for runs, and then none is a run to name.
        outliers = find_outliers(every) if len(every.runs) <= len(given) else Outliers(every)
        evidence = every.without(outliers.rows) if outliers.rows else every
        trials = try_hold_outs(evidence)
        model = _model_of(evidence, trials)
        if outliers.lie_beyond(evidence):
            model = replace(model, with_outliers=_model_of(every, try_hold_outs(every)))
        return cls(given, priors, evidence, trials, outliers, model)

    @classmethod
    def of_any(cls, runs: Runs, priors: Priors, *, any_size: bool = False) -> "Study":
        """Of as few runs as one. With `any_size`, also for another size than they all have."""
        try:
            if not any_size or runs.continued or Space.of(runs).plane:
                return cls.of(runs, priors)
        except DataError:
            pass
        space = Space.of(runs) if len(variables_of(runs)) == 1 else replace(PLANE, meter=runs.meter)
        evidence = Evidence(runs, space, priors.loss, pooled=True)
        return cls(
            runs, priors, evidence, {}, Outliers(evidence), Model(space, evidence.infer()), borrowed=True
        )

    def check(self, level: float) -> Check:
        if level not in self._checks:
            self._checks[level] = judge(
                self.given, self.evidence, self.trials, self.outliers, self._model, level
            )
        return self._checks[level]

    def resolve(self, given: dict[str, Array]) -> tuple[dict[str, Array], list[Caution]]:
        """Sizes, tokens and FLOPs of each target, from whichever of them were given."""
        return resolve(given, self.runs, self.space)

    def quantiles(self, where: Where, shares: Sequence[float]) -> Array:
        """(share, target) of a new run's loss. The first share is the median's."""
        return self._model.quantiles(where, shares)

    def predict(self, where: Where, level: float, supply: Supply | None = None) -> Array:
        """Rows of the median loss and the two ends of its interval."""
        loss, low, high = self.quantiles(self.as_fresh(where, supply), tails(level))
        if supply:
            others = [self.quantiles(self.as_fresh(where, each), [0.5])[0] for each in supply.doubted()]
            low, high = with_repeat_doubt([low, high], loss, others)
        for rates, model in self._at_other_rates.items():
            fresh = self.as_fresh(where, supply and Supply(supply.tokens, *rates))
            _, least, most = model.quantiles(fresh, tails(level))
            low, high = np.minimum(low, least), np.maximum(high, most)
        return np.array([loss, low, high])

    @cached_property
    def _at_other_rates(self) -> dict[tuple[float, float], Model]:
        fits = {each: replace(self.evidence, rates=each).infer() for each in self.evidence.other_rates}
        return {rates: Model(self.space, each) for rates, each in fits.items()}

    @cached_property
    def alone(self) -> Posterior:
        """With nothing borrowed from the published studies."""
        excess = self._model.posterior.drift.excess_holdout_error
        return replace(self.evidence, pooled=False).infer(excess_holdout_error=excess)

    @property
    def adaptation(self) -> float:
        """From a checkpoint, the change in log loss for each e-fold of tokens. Forgetting is positive."""
        return self._model.posterior.coordinate("adaptation") if self.space.continued else 0.0

    def longest_run(self, params: float) -> tuple[float, float]:
        """The tokens and the loss, from the base of this size. NaN if none is."""
        runs = self.given
        own = ~(np.abs(np.log(runs.params / params)) > NAMED_SIZE)
        last = own & (runs.tokens >= 0.98 * runs.tokens.max(where=own, initial=0))
        return (
            (float(runs.tokens[last].max()), float(runs.loss[last].mean())) if own.any() else (np.nan, np.nan)
        )

    def loss_before(self, params: Array) -> Array:
        """Of the bases of these sizes, where the table gives it."""
        if not self.space.continued:
            return params * np.nan
        apart = np.nan_to_num(np.abs(np.log(params[:, None] / self.given.params)))
        return np.where(
            apart.min(axis=1) < NAMED_SIZE, losses_before(self.given)[apart.argmin(axis=1)], np.nan
        )

    def supply(self, unique_tokens: float) -> Supply:
        """With repeats wearing out at the rate that suits these runs."""
        if self.adaptation > 0:  # a repeated token makes it forget as a new one does
            unique_tokens = max(unique_tokens, LARGEST)
        return Supply(unique_tokens, *self.evidence.rates, self.space.continued)

    def as_fresh(self, where: Where, supply: Supply | None) -> Where:
        return supply.as_fresh(where, self.runs.meter) if supply else where

    def median(self, params: Array, tokens: Array, total_params: Array) -> Array:
        return self._model.median(params, tokens, total_params)

    def valley(self, params: Array, tokens: Array, total_params: Array) -> Array:
        return self._model.valley(params, tokens, total_params)

    def draws(self, where: Where, count: int, seed: int = 0) -> Array:
        return self._model.draws(where, count, seed)

    def belief(self, where: Where) -> Mixture:
        """A new run's log loss as a mixture, whose median is the forecast's."""
        weights, mean, spread = self._model.posterior.predictive(self.space.place(where))
        moved = np.log(self.quantiles(where, [0.5])) - quantiles([0.5], weights, mean, spread)
        return weights, mean + moved, spread

    def covariance(self, where: Where) -> Array:
        """Of new runs' log loss."""
        posterior, points = self._model.posterior, self.space.place(where)
        own = np.diag(posterior.weights @ posterior.run_variance(points))
        return np.asarray(posterior.covariance(points) + posterior.drift.between(points, points) + own)

    @property
    def runs(self) -> Runs:
        """Those that the fit rests on."""
        return self.evidence.runs

    @property
    def space(self) -> Space:
        return self.evidence.space

    @property
    def frontier(self) -> Frontier | None:
        return self._model.frontier

    @property
    def axis(self) -> str:
        """The variable that reach is measured in."""
        return self.space.axis

    def reach(self, targets: Where) -> Array:
        return np.asarray(targets[self.axis] / getattr(self.runs, self.axis).max())
