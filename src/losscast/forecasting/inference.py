"""From runs to a posterior: Laplace's approximation under every hypothesis at once."""

from dataclasses import dataclass

import numpy as np

from losscast.arrays import Array
from losscast.forecasting import curve
from losscast.forecasting.curve import EXPONENT, LEVEL, SLOPE
from losscast.forecasting.departures import Departures
from losscast.forecasting.hypotheses import Hypotheses, lay_out
from losscast.forecasting.posterior import Components, Posterior
from losscast.forecasting.prior import Prior
from losscast.lazy import special

MAX_CELLS = 150
_LONGEST_STEP = np.array([1.0, 0.7, 1.0, 0.15, 0.5, 0.5])
_LOWEST = np.array([-np.inf, -12, -12, 0.01, -3, -2.5])
_HIGHEST = np.array([np.inf, 2, 12, 3.0, 3, 1.5])
_HOPELESS = 60.0  # nats behind the leader


def cells(points: Array, values: Array) -> tuple[Array, Array, Array]:
    """Average near neighbours until few enough remain. Time then grows only with the rows."""
    order = np.lexsort((values, points[:, 1], points[:, 0]))
    points, values = points[order], values[order]
    cell, width = np.arange(len(values)), 0.02
    while cell.max() >= MAX_CELLS:
        boxes = np.floor((points - points.min(axis=0)) / width).astype(int)
        cell = np.unique(boxes[:, 0] * 100_000 + boxes[:, 1], return_inverse=True)[1]
        width *= 1.2
    counts = np.bincount(cell)
    means = np.column_stack([np.bincount(cell, column) / counts for column in (*points.T, values)])
    return means[:, :2], means[:, 2], counts


@dataclass(frozen=True)
class _Whitened:
    """The runs in one basis, in which every hypothesis's errors are independent."""

    hypotheses: Hypotheses
    offsets: Array
    values: Array
    whitener: Array
    precision: Array

    def at(self, shapes: Array, rows: Array) -> tuple[Array, Array, Array]:
        """Residuals, gradients, and minus the log posterior."""
        mean, gradient = curve.log_loss(shapes, self.offsets)
        residual = (self.values - mean) @ self.whitener
        gradient = (gradient.reshape(-1, len(self.values)) @ self.whitener).reshape(gradient.shape)
        surprise = self.hypotheses.root[rows] @ (shapes - self.hypotheses.mean[rows])[..., None]
        cost = (self.precision[rows] * residual**2).sum(axis=1) + (surprise**2).sum(axis=(1, 2))
        return residual, gradient, cost / 2

    def newton(
        self, shapes: Array, residual: Array, gradient: Array, rows: Array
    ) -> tuple[Array, Array, Array]:
        """The Gauss-Newton step, the fall in cost it promises, and a triangular root of the curvature."""
        weight, root = np.sqrt(self.precision[rows]), self.hypotheses.root[rows]
        runs = np.concatenate([gradient, residual[:, None]], axis=1) * weight[:, None]
        prior = np.concatenate([root, root @ (self.hypotheses.mean[rows] - shapes)[..., None]], axis=2)
        # QR, because noiseless runs make the normal equations singular to working precision.
        stacked = np.concatenate([runs.transpose(0, 2, 1), prior], axis=1)
        triangle = np.asarray(np.linalg.qr(stacked, mode="r"))
        curvature, pull = triangle[:, :-1, :-1], triangle[:, :-1, -1:]
        return np.linalg.solve(curvature, pull)[..., 0], (pull**2).sum(axis=(1, 2)) / 2, curvature

    @property
    def log_weight(self) -> Array:
        roots = np.log(np.diagonal(self.hypotheses.root, axis1=1, axis2=2)).sum(axis=1)
        return np.asarray(self.hypotheses.log_weight + roots + np.log(self.precision).sum(axis=1) / 2)


def _optimise(data: _Whitened, shapes: Array) -> Components:
    """Each hypothesis's most probable curve, and its evidence."""
    everything = np.arange(len(shapes))
    shapes, stride, base = shapes.copy(), np.ones(len(shapes)), data.log_weight
    residual, gradient, cost = data.at(shapes, everything)
    rows = everything
    for turn in range(80):
        step, promised, _ = data.newton(shapes[rows], residual[rows], gradient[rows], rows)
        hopeful = base[rows] - cost[rows] + promised > (base - cost).max() - 2 * _HOPELESS
        going = (promised > 1e-6) & (stride[rows] > 1e-4) & (hopeful | (turn < 3))
        rows, step = rows[going], step[going]
        if not len(rows):
            break
        step *= (stride[rows] / np.maximum(np.abs(step / _LONGEST_STEP).max(axis=1), 1))[:, None]
        trial = np.clip(shapes[rows] + step, _LOWEST, _HIGHEST)
        new_residual, new_gradient, new_cost = data.at(trial, rows)
        # Early steps go unchecked: with little noise the valley curves, and a good step first climbs.
        better = (new_cost < cost[rows]) | (turn < 10)
        moved = rows[better]
        shapes[moved], cost[moved] = trial[better], new_cost[better]
        residual[moved], gradient[moved] = new_residual[better], new_gradient[better]
        stride[rows] = np.where(better, np.minimum(2 * stride[rows], 1), stride[rows] / 4)

    curvature = data.newton(shapes, residual, gradient, everything)[2]
    inverse = np.linalg.inv(curvature)
    covariance = inverse @ inverse.transpose(0, 2, 1)
    evidence = base - cost - np.log(np.abs(np.diagonal(curvature, axis1=1, axis2=2))).sum(axis=1)
    shift, covariance, log_share = _keep_floor_positive(shapes, covariance)
    kinds = data.hypotheses
    return Components(
        kinds.kind,
        kinds.noise,
        kinds.misfit,
        evidence + log_share,
        shapes,
        shift,
        covariance,
        data.precision,
        residual,
        gradient,
    )


def _keep_floor_positive(shapes: Array, covariance: Array) -> tuple[Array, Array, Array]:
    """The floor is negative where the slope exceeds the exponent. Cut that off, and match the moments."""
    slope = np.exp(shapes[:, SLOPE])
    along = covariance[:, EXPONENT] - slope[:, None] * covariance[:, SLOPE]
    spread = np.sqrt(np.maximum(along[:, EXPONENT] - slope * along[:, SLOPE], 1e-24))
    margin = (shapes[:, EXPONENT] - slope) / spread
    score = np.clip(margin, -30, 30)
    hazard = np.exp(-(score**2) / 2 - special.log_ndtr(score)) / np.sqrt(2 * np.pi)
    along = along / spread[:, None]
    shrink = (hazard * (hazard + score))[:, None, None] * along[:, None] * along[..., None]
    return along * hazard[:, None], covariance - shrink, special.log_ndtr(margin)


def infer(
    points: Array, values: Array, variables: tuple[str, ...], prior: Prior, pooled: bool = True
) -> Posterior:
    """Condition on log losses at points (log size, log tokens)."""
    departures = Departures.around(points, prior)
    points, values, counts = cells(points, values)
    scale = departures.noise_scale(points) / np.sqrt(counts)
    trust = scale**-2 / (scale**-2).sum()
    centre = trust @ points
    hypotheses = lay_out(prior, centre, variables, pooled)
    hypotheses.mean[:, LEVEL] = trust @ values
    shapes = hypotheses.mean.copy()
    shapes[:, SLOPE] = np.log(0.12)
    kernel = departures.misfit(points) + departures.quirks(points)

    for _ in range(2):
        spectrum, basis = np.linalg.eigh(kernel / np.outer(scale, scale))
        variance = hypotheses.noise[:, None] ** 2 + hypotheses.misfit[:, None] ** 2 * np.maximum(spectrum, 0)
        whitener = basis / scale[:, None]
        found = _optimise(_Whitened(hypotheses, points - centre, values, whitener, 1 / variance), shapes)
        # A run over two standard deviations from what the others predict is trusted less the second time.
        best = found.log_weight.argmax()
        surprise = (whitener @ (found.residual * found.precision)[best]) ** 2 / (
            whitener**2 @ found.precision[best]
        )
        if surprise.max() <= 4:
            break
        scale, shapes = scale * np.maximum((4 + surprise) / 8, 1), found.shape
    return Posterior(points, centre, whitener, departures, found)
