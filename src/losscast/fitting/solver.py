"""One solver for every law.

A grid over the nonlinear coefficients, with the linear ones projected out, finds the starts.
Damped Newton steps then polish them on the real objective.
"""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from losscast.arrays import Array
from losscast.errors import DataError
from losscast.laws.forms import Law, Values
from losscast.lazy import optimize

HUBER_DELTA = 1e-3
_GRID_SIDES = {1: 48, 2: 16, 3: 9, 4: 6}
_GRID_RUNS = 64  # enough to rank the starts
_LOG_SCALE = 600.0  # keeps a scale inside the range of a float
_AT_BOUND = 1e-7


@dataclass(frozen=True)
class Solution:
    coefficients: dict[str, float]
    objective: float
    errors: dict[str, float]  # standard errors; NaN without spare runs, infinite where unidentified
    on_bound: tuple[str, ...]


@dataclass(frozen=True)
class _Problem:
    """A law and its data. A point holds the free coefficients, with the scales as logarithms."""

    law: Law
    inputs: Mapping[str, Array]
    loss: Array
    fixed: Mapping[str, float]
    huber: bool

    @property
    def free(self) -> list[str]:
        return [name for name in self.law.coefficients if name not in self.fixed]

    @property
    def bounds(self) -> Array:
        known = {"E": (0.0, self.loss.max()), **self.law.searched}
        return np.array([known.get(name, (-_LOG_SCALE, _LOG_SCALE)) for name in self.free]).T

    def values(self, points: Array) -> Values:
        named = {name: points[..., index, None] for index, name in enumerate(self.free)}
        return {**self.fixed, **named, **{name: np.exp(named[name]) for name in self.law.scales}}

    def residuals(self, points: Array) -> Array:
        predicted = self.law.loss(self.values(points), self.inputs)
        return np.asarray(np.log(predicted / self.loss) if self.huber else predicted - self.loss)

    def jacobian(self, point: Array) -> Array:
        # Complex-step derivatives are the analytic ones to the last digit, with nothing to write by hand.
        return np.asarray(self.residuals(point + 1e-30j * np.eye(len(point))).imag.T * 1e30)

    def cost(self, points: Array) -> Array:
        size = np.abs(self.residuals(points))
        inner = np.minimum(size, HUBER_DELTA)
        total = (inner * (size - inner / 2) if self.huber else size**2).sum(axis=-1)
        return np.where(np.isnan(total), np.inf, total)


def solve(
    law: Law, inputs: Mapping[str, Array], loss: Array, objective: str, floor: float | None
) -> Solution:
    order = np.lexsort((loss, *inputs.values()))  # the same arithmetic for any row order
    inputs = {name: values[order] for name, values in inputs.items()}
    problem = _Problem(law, inputs, loss[order], {} if floor is None else {"E": floor}, objective == "huber")
    with np.errstate(all="ignore"):  # far-off trial points overflow, and simply lose
        polished = [_polish(problem, start) for start in _starts(problem)]
        if not polished:
            raise DataError(f"The {law.name} law cannot be fitted to these numbers. Check their units.")
        best = min(polished, key=lambda point: float(problem.cost(point)))
        return _describe(problem, best)


def _non_negative(columns: Array, target: Array) -> Array:
    """Non-negative least squares for a stack of problems with two or three columns: try every subset."""
    norms = np.linalg.norm(columns, axis=2, keepdims=True)
    columns = columns / norms
    gram, moment = columns @ columns.transpose(0, 2, 1), columns @ target[..., None]
    count = columns.shape[1]
    masks = np.array(list(itertools.product((0.0, 1.0), repeat=count))[1:])[:, None, :, None]
    systems = np.nan_to_num(gram) * masks * masks.transpose(0, 1, 3, 2) + np.eye(count) * (1 - masks + 1e-12)
    weights = np.linalg.solve(systems, np.nan_to_num(moment) * masks)
    gain = np.where((weights >= 0).all(axis=(2, 3)), (weights * moment).sum(axis=(2, 3)), -np.inf)
    best = weights[gain.argmax(axis=0), np.arange(len(gram))]
    # A term left at zero would have no gradient to come back by.
    return np.asarray((np.maximum(best, 1e-4 * best.max(axis=1, keepdims=True)) / norms)[..., 0])


def _starts(problem: _Problem) -> list[Array]:
    law = problem.law
    rows = np.unique(np.linspace(0, len(problem.loss) - 1, _GRID_RUNS).astype(int))
    inputs, loss = {name: values[rows] for name, values in problem.inputs.items()}, problem.loss[rows]
    search_floor = "E" in problem.free and law.outer is not None
    side = _GRID_SIDES[len(law.searched) + search_floor]
    axes = {name: np.geomspace(low * 4, high / 1.5, side) for name, (low, high) in law.searched.items()}
    if search_floor:
        axes["E"] = np.linspace(0, 0.92, side) * problem.loss.min()
    grid = {name: mesh.reshape(-1, 1) for name, mesh in zip(axes, np.meshgrid(*axes.values()), strict=True)}
    values: Values = {**problem.fixed, **grid, **dict.fromkeys(law.scales, 1.0)}

    linear, terms = list(law.scales), list(law.terms(values, inputs))
    if "E" in problem.free and not search_floor:
        linear, terms = [*linear, "E"], [*terms, 1.0]
    power = values[law.outer] if law.outer else 1.0
    excess = np.maximum(loss - values.get("E", 0.0), 1e-6 * loss)
    target = excess ** (1 / power)
    weight = excess / (target * loss)  # makes each residual a relative error in the loss
    columns = np.stack(np.broadcast_arrays(*(term * weight for term in terms)), axis=1)
    weights = _non_negative(columns, np.broadcast_to(target * weight, columns[:, 0].shape))
    found = law.to_scales({**values, **{name: weights[:, [index]] for index, name in enumerate(linear)}})

    points = np.hstack([np.log(found[name]) if name in law.scales else found[name] for name in problem.free])
    points = np.clip(points, *problem.bounds)
    costs = _Problem(law, inputs, loss, problem.fixed, problem.huber).cost(points)
    best = np.argsort(costs, kind="stable")[: 2 if len(axes) <= 2 and law.outer is None else 6]
    return [points[index] for index in best if np.isfinite(costs[index])]


def _polish(problem: _Problem, point: Array) -> Array:
    low, high = problem.bounds
    found = optimize.least_squares(
        problem.residuals,
        point,
        lambda at: np.nan_to_num(problem.jacobian(at)),
        bounds=(low, high),
        loss="huber" if problem.huber else "linear",
        f_scale=HUBER_DELTA,
        x_scale="jac",
        ftol=1e-12,
        xtol=1e-12,
        gtol=None,
        max_nfev=1000,
    )
    # It only ever comes near a bound.
    near = [found.x < low + _AT_BOUND, found.x > high - _AT_BOUND]
    return np.asarray(np.select(near, [low, high], found.x))


def _describe(problem: _Problem, point: Array) -> Solution:
    residuals, jacobian = problem.residuals(point), np.nan_to_num(problem.jacobian(point))
    spare = len(residuals) - len(point)
    if problem.huber and spare >= 20:  # outliers barely move a Huber fit, so they must not swell its errors
        limit = 3.5 * np.median(np.abs(residuals))
        residuals = np.clip(residuals, -limit, limit)
    norms = np.linalg.norm(jacobian, axis=0) + 1e-300
    basis, spread, turn = np.linalg.svd(jacobian / norms, full_matrices=False)
    inverse = turn.T / np.maximum(spread, 1e-300) / norms[:, None]
    # The larger of the classical and the sandwich estimate. Far outside its core Huber acts as
    # least absolute deviations, whose variance is pi/2 times that of least squares.
    classical = (inverse**2).sum(axis=1) * np.mean(residuals**2)
    sandwich = (inverse @ basis.T) ** 2 @ residuals**2
    penalty = 1 + problem.huber * (np.pi / 2 - 1) * np.mean(np.abs(residuals) > HUBER_DELTA)
    errors = np.sqrt(
        np.maximum(classical, sandwich) * penalty * (len(residuals) / spare if spare else np.nan)
    )
    errors[(np.abs(turn[spread < 1e-9]) > 1e-3).any(axis=0)] = np.inf
    values = {name: float(np.squeeze(value)) for name, value in problem.values(point).items()}
    scale = [values[name] if name in problem.law.scales else 1.0 for name in problem.free]
    low, high = problem.bounds
    return Solution(
        {name: values[name] for name in problem.law.coefficients},
        float(problem.cost(point)),
        dict(zip(problem.free, (errors * scale).tolist(), strict=True)),
        tuple(
            name for name, stuck in zip(problem.free, (point <= low) | (point >= high), strict=True) if stuck
        ),
    )
