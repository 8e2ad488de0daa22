"""Forecasts and plans against planted laws, where the truth is known.

python benchmarks/simulated.py
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

import losscast
from losscast.arrays import Array

TRIALS = 60


@dataclass(frozen=True)
class Planted:
    """E + A (N / 1e8)^-alpha + B (D / 2e9)^-beta."""

    floor: float = 1.8
    size_term: float = 0.8
    data_term: float = 0.8
    alpha: float = 0.34
    beta: float = 0.34

    @classmethod
    def random(cls, random: np.random.Generator, low: float = 0.1, high: float = 0.7) -> "Planted":
        return cls(random.uniform(1, 2.2), *random.uniform(0.3, 1.3, 2), *random.uniform(low, high, 2))

    def loss(self, params: Any, tokens: Any) -> Any:
        return (
            self.floor
            + self.size_term * (params / 1e8) ** -self.alpha
            + self.data_term * (tokens / 2e9) ** -self.beta
        )

    def runs(self, params: Array, tokens: Array, noise: float = 0.0, seed: Any = 0) -> Any:
        scatter = np.exp(noise * np.random.default_rng(seed).standard_normal(len(params)))
        return pd.DataFrame({"params": params, "tokens": tokens, "loss": self.loss(params, tokens) * scatter})


def grid(sizes: int = 5, ratios: tuple[float, ...] = (10, 20, 40, 80)) -> tuple[Array, Array]:
    params = np.repeat(4e7 * 2.0 ** np.arange(sizes), len(ratios))
    return params, params * np.tile(ratios, sizes)


def ladder(sizes: int = 7) -> tuple[Array, Array]:
    return grid(sizes, (20,))


def curve(
    params: float, tokens: float, points: int = 100, noise: float = 0.0005, seed: int = 0, memory: float = 0.0
) -> Any:
    """A cosine run by the annealing law of Tissue et al. 2024, which is not the law that `watch` fits."""
    shares = np.arange(1, points + 1) / points
    rates = 0.55 + 0.45 * np.cos(np.pi * shares)
    loss = Planted().loss(params, tokens * np.cumsum(rates) / rates.sum()) + 0.12 * (rates - 0.1)
    shocks = noise * np.random.default_rng(seed).standard_normal(points)
    scatter = np.convolve(shocks, (1 - memory**2) ** 0.5 * memory ** np.arange(100))[:points]
    columns = {"tokens": shares * tokens, "loss": loss * np.exp(scatter), "lr": 1e-3 * rates}
    return pd.DataFrame({"name": f"{params:.0f}", "params": params, "planned_tokens": tokens, **columns})


def ladder_curves() -> Any:
    return pd.concat(curve(*each, seed=seed + 1) for seed, each in enumerate(zip(*ladder(5), strict=True)))


DOMAINS = ("web", "code", "wiki", "books")
# How much each domain (column) teaches each evaluation (row).
_TEACHES = np.array([[1, 0.05, 0.3, 0.4], [0.05, 1, 0.02, 0.01], [0.2, 0.02, 1, 0.1]])


def mixed_losses(weights: Array, params: Any, tokens: Any) -> Array:
    """(mixture, evaluation). Data that suits an evaluation lowers its loss by a power law."""
    return np.reshape(Planted().loss(params, tokens), (-1, 1)) * (weights @ _TEACHES.T + 0.02) ** -0.06


def swarm(sizes: int = 4, each: int = 24, noise: float = 0.001, seed: int = 0) -> Any:
    random, params = np.random.default_rng(seed), np.repeat(2e7 * 2.0 ** np.arange(sizes), each)
    weights = random.dirichlet(np.ones(len(DOMAINS)), len(params))
    losses = mixed_losses(weights, params, 20 * params)
    losses *= np.exp(noise * random.standard_normal(losses.shape))
    columns = [*(f"weight_{name}" for name in DOMAINS), *(f"loss_{name}" for name in DOMAINS[:3])]
    return pd.DataFrame(np.hstack([weights, losses]), columns=columns).assign(
        params=params, tokens=20 * params
    )


def at_reach(layout: tuple[Array, Array], noise: float, trials: int) -> tuple[Array, Array]:
    """Relative errors at 50 times reach, and whether each 90% interval held a new run there."""
    random = np.random.default_rng(0)
    params, tokens = (values[-1] * 50**0.5 for values in layout)
    errors, held = [], []
    for _ in range(trials):
        law = Planted.random(random)
        result = losscast.forecast(law.runs(*layout, noise, random), params, tokens)
        errors.append(abs(result.loss[0] / law.loss(params, tokens) - 1))
        held.append(
            result.low[0] <= law.loss(params, tokens) * np.exp(noise * random.normal()) <= result.high[0]
        )
    return np.array(errors), np.array(held)


def smooth_ladders(variable: str, trials: int) -> Array:
    """Errors at 100 to 300 times reach, from 5 to 8 points over 2 to 3 decades, at unusual exponents."""
    random = np.random.default_rng(0)
    errors = []
    for _ in range(trials):
        exponent = random.choice([0.1, 0.15, 0.2, 0.5, 0.6, 0.7]) / (2 if variable == "flops" else 1)
        smallest = {"params": 1e7, "tokens": 2e8, "flops": 1e17}[variable]
        values = smallest * np.logspace(0, random.uniform(2, 3), random.integers(5, 9))
        values = np.append(values, values[-1] * random.uniform(100, 300))
        loss = random.uniform(1, 2.2) + random.uniform(1, 3) * (values / smallest) ** -exponent
        noisy = loss[:-1] * np.exp(0.0005 * random.standard_normal(len(loss) - 1))
        result = losscast.forecast(
            pd.DataFrame({variable: values[:-1], "loss": noisy}), **{variable: values[-1]}
        )
        errors.append(abs(result.loss[0] / loss[-1] - 1))
    return np.array(errors)


def best_sizes(trials: int) -> Array:
    """Whether `plan`'s 90% interval held the true best size, at 50 times reach from a noisy grid."""
    random, (params, tokens) = np.random.default_rng(0), grid()
    flops, sizes, held = 50 * 6 * params[-1] * tokens[-1], np.geomspace(1e7, 1e13, 4000), []
    for _ in range(trials):
        law = Planted.random(random, 0.2, 0.5)
        plan = losscast.plan(law.runs(params, tokens, 0.003, random), flops=flops)
        held.append(plan.params_low <= sizes[law.loss(sizes, flops / 6 / sizes).argmin()] <= plan.params_high)
    return np.array(held)


if __name__ == "__main__":
    print(f"the interval for the best size holds {best_sizes(TRIALS).mean():.0%}")
    for name, layout in {"grid of 20": grid(), "ladder of 7": ladder()}.items():
        print(f"{name}, no noise: worst error {at_reach(layout, 0, TRIALS)[0].max():.3%}")
        errors, held = at_reach(layout, 0.003, TRIALS)
        print(f"{name}, 0.3% noise: mean error {errors.mean():.2%}, 90% interval holds {held.mean():.0%}")
    for variable in ("params", "tokens", "flops"):
        print(f"smooth ladders in {variable}: mean error {smooth_ladders(variable, TRIALS).mean():.2%}")
