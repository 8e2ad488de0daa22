"""What the forecast is measured against. Each takes runs and targets, and gives (loss, low, high)."""

from typing import Any

import numpy as np
from scipy.optimize import minimize

import losscast
from losscast.arrays import Array
from losscast.fitting.solver import HUBER_DELTA, solve
from losscast.laws.forms import LAWS


def hoffmann(seen: Any, targets: Any) -> Array:
    """Hoffmann's third approach, with a 90% interval from resampled runs plus a resampled residual."""
    law, random = LAWS["chinchilla"], np.random.default_rng(0)

    def fitted(rows: Any) -> Any:
        return solve(law, _inputs(rows), rows["loss"].to_numpy(), "huber", None).coefficients

    values = fitted(seen)
    residuals = seen["loss"].to_numpy() / law.loss(values, _inputs(seen))
    resampled = [seen.iloc[random.integers(len(seen), size=len(seen))] for _ in range(100)]
    draws = [law.loss(fitted(rows), _inputs(targets)) * random.choice(residuals) for rows in resampled]
    return np.vstack([law.loss(values, _inputs(targets)), np.quantile(draws, [0.05, 0.95], axis=0)])


def power_law(seen: Any, targets: Any) -> Array:
    """E + A / N^alpha with a fitted floor. It has no interval."""
    loss = losscast.fit(seen[["params", "loss"]], "size").predict(targets["params"].to_numpy())
    return np.vstack([loss, loss * np.nan, loss * np.nan])


def fixed_prior(seen: Any, targets: Any) -> Array:
    """The coupled law under one stiff Gaussian prior, large runs weighted up, with a fixed-rule interval."""
    centre = np.log(seen[["params", "tokens"]]).mean().to_numpy()
    starved = np.minimum(np.log(seen["tokens"] / seen["params"] / 12), 0)
    weights = ((seen["flops"] / seen["flops"].max()) ** 0.8 * np.exp(-((starved / 0.7) ** 2) / 2)).to_numpy()
    points, loss = np.log(seen[["params", "tokens"]].to_numpy()) - centre, seen["loss"].to_numpy()

    def curve(point: Array, at: Array) -> Array:
        terms = np.exp(point[1:3] - at * point[3:5] / np.exp(point[5]))
        return np.exp(point[0]) + terms.sum(axis=1) ** np.exp(point[5])

    def cost(point: Array) -> float:
        size = np.abs(np.log(curve(point, points) / loss))
        inner = np.minimum(size, HUBER_DELTA)
        off = np.array([point[3:5].mean() - 0.32, point[3] - point[4], point[5] - np.log(0.7)])
        penalty = np.sum((0.002 * off / [0.015, 0.1, 0.05]) ** 2) / 2
        return 1e6 * float(weights @ (inner * (size - inner / 2)) / weights.mean() + penalty)

    with np.errstate(all="ignore"):
        starts = [[np.log(share * loss.min()), 0, 0, 0.32, 0.32, np.log(0.7)] for share in (0.3, 0.5, 0.7)]
        best = min((minimize(cost, start) for start in starts), key=lambda found: found.fun).x
    middle = curve(best, np.log(targets[["params", "tokens"]].to_numpy()) - centre)
    half = 0.012 + 0.013 * np.log10(targets["flops"].to_numpy() / seen["flops"].max())
    return np.vstack([middle, middle * (1 - half), middle * (1 + half)])


def _inputs(table: Any) -> dict[str, Array]:
    return {name: table[name].to_numpy() for name in ("params", "tokens")}
