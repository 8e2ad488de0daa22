"""Laplace's approximation for any mean law, under many hypotheses at once."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from losscast.arrays import Array

Named = Mapping[str, Any]  # a value for each coordinate, with a row for each hypothesis
MAX_TURNS = 80
_HOPELESS = 60.0  # nats behind the leader
_SETTLED = 1e-4  # nats that one more step would gain
_UNSETTLED = 0.05


@dataclass(frozen=True)
class Bounds:
    lowest: float = -np.inf
    highest: float = np.inf
    longest_step: float = 1.0


@dataclass(frozen=True)
class NormalPrior:
    """A Gaussian prior on one coordinate. Its mean may move with other coordinates' departures."""

    mean: float
    sd: float
    follows: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Hypothesis:
    """One explanation of the runs: beliefs about the law, and the sizes that its errors may have."""

    name: str
    beliefs: Mapping[str, NormalPrior]
    errors: Array  # rows of noise, misfit, and the log of their prior odds


@dataclass(frozen=True)
class Fits:
    """A row for each hypothesis and size of errors. Runs are in the basis that makes errors independent."""

    row: Array  # its place among all that were tried
    hypothesis: Array
    noise: Array
    misfit: Array
    log_weight: Array  # the prior odds times the evidence
    converged: Array
    mode: Array
    shift: Array  # from the mode to the mean, where a bound cuts the posterior
    covariance: Array
    precision: Array  # of each run
    residual: Array
    gradient: Array

    def take(self, rows: Any) -> "Fits":
        return Fits(**{each.name: getattr(self, each.name)[rows] for each in fields(self)})

    def corrected(self, mean: Array, gradient: Array, shared: Array) -> tuple[Array, Array]:
        """The law at new points plus the misfit expected there, and what is left of its gradient.

        `shared` is the misfit's covariance (point, run), in the whitened basis and for a misfit of 1.
        """
        pull = self.misfit[:, None] ** 2 * self.precision
        gradient = gradient - (self.gradient * pull[:, None]) @ shared.T
        return mean + (pull * self.residual) @ shared.T + (gradient * self.shift[..., None]).sum(
            axis=1
        ), gradient

    def variance(self, gradient: Array, shared: Array, scale: Array) -> Array:
        """Of the corrected mean, where the misfit is `scale` times its size."""
        size = self.misfit[:, None] ** 2
        misfit = size * scale**2 - size**2 * self.precision @ shared.T**2
        return np.asarray(np.maximum((gradient * (self.covariance @ gradient)).sum(axis=1) + misfit, 0))


@dataclass(frozen=True)
class Whitened:
    """Errors have covariance noise^2 * one matrix + misfit^2 * another. This basis diagonalises both."""

    basis: Array
    spectrum: Array
    log_volume: float

    @classmethod
    def of(cls, noise: Array, misfit: Array) -> "Whitened":
        root = np.linalg.inv(np.linalg.cholesky(noise))
        spectrum, turn = np.linalg.eigh(root @ misfit @ root.T)
        return cls(
            root.T @ turn, np.maximum(spectrum, 0), float(np.log(np.diag(root) / np.sqrt(2 * np.pi)).sum())
        )

    def left_out(self, fits: Fits, *, with_the_law: bool = False) -> tuple[Array, Array]:
        """How far each run lies from what the others predict, and the spread expected: (hypothesis, run).

        `with_the_law` lets the law move too, as a refit would.
        """
        own = fits.precision @ self.basis.T**2
        if with_the_law:
            pull = (fits.gradient * fits.precision[:, None]) @ self.basis.T
            own = np.maximum(own - (pull * (fits.covariance @ pull)).sum(axis=1), 1e-6 * own)
        return (fits.residual * fits.precision) @ self.basis.T / own, own**-0.5


def named(names: Sequence[str], coordinates: Array) -> dict[str, Array]:
    return {name: coordinates[:, [index]] for index, name in enumerate(names)}


def stacked(names: Sequence[str], gradient: Named, shape: tuple[int, ...]) -> Array:
    """Derivatives as (hypothesis, coordinate, point)."""
    result = np.zeros((shape[0], len(names), shape[1]))
    for index, name in enumerate(names):
        result[:, index] = gradient.get(name, 0)
    return result


def _prior_root(beliefs: Mapping[str, NormalPrior], names: Sequence[str]) -> Array:
    root = np.eye(len(names))
    for row, name in enumerate(names):
        for other, slope in beliefs[name].follows.items():
            root[row, names.index(other)] = -slope
    return np.asarray(root / np.array([beliefs[name].sd for name in names])[:, None])


def solve(
    law: Callable[[Named], tuple[Array, Named]],
    bounds: Mapping[str, Bounds],
    values: Array,
    errors: Whitened,
    hypotheses: Sequence[Hypothesis],
    start: Fits | None = None,
) -> Fits:
    """Each row's most probable coordinates, by Gauss-Newton steps, with their covariance and its evidence.

    With a `start`, only its rows are solved.
    """
    names, owner = list(bounds), np.repeat(range(len(hypotheses)), [len(each.errors) for each in hypotheses])
    tried = np.arange(len(owner)) if start is None else start.row
    noise, misfit, log_odds = np.concatenate([each.errors for each in hypotheses])[tried].T
    mean = np.array([[each.beliefs[name].mean for name in names] for each in hypotheses])[owner[tried]]
    root = np.array([_prior_root(each.beliefs, names) for each in hypotheses])[owner[tried]]
    stiffness = root.transpose(0, 2, 1) @ root
    precision = 1 / (noise[:, None] ** 2 + misfit[:, None] ** 2 * errors.spectrum)
    base = log_odds + np.log(np.diagonal(root, axis1=1, axis2=2)).sum(axis=1)
    base += np.log(precision).sum(axis=1) / 2 + errors.log_volume
    lowest, highest, longest = np.array([(b.lowest, b.highest, b.longest_step) for b in bounds.values()]).T

    def evaluate(at: Array, rows: Array) -> tuple[Array, Array, Array]:
        predicted, slopes = law(named(names, at))
        residual, gradient = (values - predicted) @ errors.basis, stacked(names, slopes, predicted.shape)
        gradient = (gradient.reshape(-1, len(values)) @ errors.basis).reshape(gradient.shape)
        surprise = root[rows] @ (at - mean[rows])[..., None]
        cost = (precision[rows] * residual**2).sum(axis=1) + (surprise**2).sum(axis=(1, 2))
        return residual, gradient, cost / 2

    def newton(rows: Array) -> tuple[Array, Array]:
        weighted = gradient[rows] * precision[rows, None]
        pull = weighted @ residual[rows, :, None] + stiffness[rows] @ (mean - mode)[rows, :, None]
        return weighted @ gradient[rows].transpose(0, 2, 1) + stiffness[rows], pull[..., 0]

    rows = everything = np.arange(len(mean))
    mode = np.clip(mean if start is None else start.mode, lowest, highest)
    stride, left = np.ones(len(rows)), np.zeros(len(rows))
    residual, gradient, cost = evaluate(mode, rows)
    for turn in range(MAX_TURNS):
        curvature, pull = newton(rows)
        held = ((mode[rows] <= lowest) & (pull < 0)) | ((mode[rows] >= highest) & (pull > 0))
        step = np.linalg.solve(curvature * (1 + 1e12 * held[:, None] * np.eye(len(names))), pull[..., None])[
            ..., 0
        ]
        left[rows] = (step * pull).sum(axis=1) / 2
        hopeful = (base - cost + left)[rows] > (base - cost).max() - _HOPELESS
        going = ((left[rows] > _SETTLED) | (turn == 0)) & (stride[rows] > 1e-4) & (hopeful | (turn < 3))
        rows, step = rows[going], step[going]
        if not len(rows):
            break
        step *= (stride[rows] / np.maximum(np.abs(step / longest).max(axis=1), 1))[:, None]
        trial = np.clip(mode[rows] + step, lowest, highest)
        new_residual, new_gradient, new_cost = evaluate(trial, rows)
        # Early steps go unchecked: with little noise the valley curves, and a good step first climbs.
        better = (new_cost < cost[rows]) | (turn < 10)
        moved = rows[better]
        mode[moved], cost[moved] = trial[better], new_cost[better]
        residual[moved], gradient[moved] = new_residual[better], new_gradient[better]
        stride[rows] = np.where(better, np.minimum(2 * stride[rows], 1), stride[rows] / 4)

    curvature = newton(everything)[0]
    return Fits(
        row=tried,
        hypothesis=np.array([each.name for each in hypotheses])[owner[tried]],
        noise=noise,
        misfit=misfit,
        log_weight=base - cost - np.linalg.slogdet(curvature)[1] / 2,
        converged=left < _UNSETTLED,
        mode=mode,
        shift=np.zeros_like(mode),
        covariance=np.linalg.inv(curvature),
        precision=precision,
        residual=residual,
        gradient=gradient,
    )
