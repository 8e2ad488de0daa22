"""The posterior in the user's units, for tables with one variable or with size and tokens."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from losscast.arrays import Array, count_distinct
from losscast.fitting.identify import best_at_each_budget, require_distinct
from losscast.forecasting.inference import infer
from losscast.forecasting.posterior import Posterior
from losscast.forecasting.prior import Prior
from losscast.laws.published import TOKENS_PER_PARAM
from losscast.runs.table import Runs, subset, variables_of
from losscast.transformer.flops import params_at_ratio

BOTH = ("params", "tokens", "flops")


def usable(runs: Runs) -> tuple[Runs, tuple[str, ...]]:
    """The runs that a forecast rests on, and the variables that it is a function of."""
    variables = variables_of(runs)
    if variables == BOTH and count_distinct(runs.params) == 1 and count_distinct(runs.tokens) > 1:
        variables = ("tokens",)
    if variables == ("flops",):
        runs = subset(runs, np.isin(np.arange(len(runs)), best_at_each_budget(runs.flops, runs.loss)))
    require_distinct(getattr(runs, variables[0]), variables[0])
    return runs, variables


def place(variables: tuple[str, ...], where: Mapping[str, Array]) -> Array:
    """Points (log size, log tokens). A lone variable is laid along the usual tokens per parameter."""
    if variables == BOTH:
        params, tokens = np.broadcast_arrays(where["params"], where["tokens"])
    else:
        value = np.asarray(where[variables[0]])
        sizes = {
            "params": value,
            "tokens": value / TOKENS_PER_PARAM,
            "flops": params_at_ratio(value, TOKENS_PER_PARAM),
        }
        params, tokens = sizes[variables[0]], sizes[variables[0]] * TOKENS_PER_PARAM
    return np.column_stack([np.log(params.ravel()), np.log(tokens.ravel())])


def positions(runs: Runs) -> dict[str, Array]:
    return {name: getattr(runs, name) for name in BOTH}


def tails(level: float) -> list[float]:
    return [0.5, (1 - level) / 2, (1 + level) / 2]


@dataclass(frozen=True)
class Model:
    variables: tuple[str, ...]
    full: Posterior

    @classmethod
    def of(
        cls, where: Mapping[str, Array], loss: Array, variables: tuple[str, ...], prior: Prior, pooled: bool
    ) -> "Model":
        return cls(variables, infer(place(variables, where), np.log(loss), variables, prior, pooled))

    @cached_property
    def posterior(self) -> Posterior:
        return self.full.likely()

    def predict(self, where: Mapping[str, Array], level: float) -> Array:
        """Rows of the median loss and the two ends of its interval."""
        logs = self.posterior.quantiles(place(self.variables, where), tails(level))
        return np.asarray(np.exp(np.clip(logs, -300, 300)))

    def median(self, params: Array, tokens: Array) -> Array:
        points = place(self.variables, {"params": params, "tokens": tokens})
        return np.exp(self.posterior.quantiles(points, [0.5])).reshape(np.broadcast(params, tokens).shape)

    def draws(self, where: Mapping[str, Array], count: int, seed: int = 0) -> Array:
        return np.exp(self.posterior.draws(place(self.variables, where), count, seed))
