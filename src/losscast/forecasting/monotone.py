"""More parameters or more tokens never raise a forecast.

The law falls by construction, but the misfit added to it need not, where the law is nearly flat.
There the forecast is lowered to the least that any smaller, shorter run is given.
"""

from dataclasses import dataclass

import numpy as np

from losscast.arrays import Array
from losscast.forecasting.posterior import Posterior
from losscast.forecasting.space import Points
from losscast.lazy import ndimage

_STEPS, _FINE = 32, 200
_BELOW, _ABOVE = 2.0, 7.0  # e-folds outside the runs; further out only the law is left
_MOST_COMPARED = 2000


@dataclass(frozen=True)
class Rises:
    """How far the median lies above its falling envelope, on a lattice. Nearly all of it is zero."""

    sizes: Array
    data: Array
    excess: Array

    @classmethod
    def of(cls, posterior: Posterior, on_line: bool) -> "Rises | None":
        runs = posterior.seen.points
        sizes, data = (
            np.linspace(v.min() - _BELOW, v.max() + _ABOVE, _STEPS)
            for v in (runs.log_params, runs.log_tokens)
        )
        size, tokens = (sizes, data) if on_line else np.meshgrid(sizes, data, indexing="ij")
        lattice = Points(size.ravel(), tokens.ravel(), np.full(size.size, np.median(runs.sparsity)))
        median = posterior.likely(1e-4).quantiles(lattice, [0.5])[0].reshape(_STEPS, -1)
        if all((np.diff(median, axis=axis) < 0).all() for axis in (0, 1)):
            return None  # as is usual, which saves importing the interpolator
        fine = np.linspace(1, _STEPS - 2, _FINE)
        median = ndimage.map_coordinates(
            np.broadcast_to(median, (_STEPS, _STEPS)),
            np.meshgrid(fine, fine, indexing="ij"),
            order=3,
            mode="nearest",
        )
        excess = median - np.minimum.accumulate(np.minimum.accumulate(median, axis=0), axis=1)
        return cls(np.linspace(sizes[1], sizes[-2], _FINE), np.linspace(data[1], data[-2], _FINE), excess)

    def at(self, points: Points) -> Array:
        places = [
            np.interp(asked, knots, np.arange(_FINE))
            for asked, knots in ((points.log_params, self.sizes), (points.log_tokens, self.data))
        ]
        return np.asarray(ndimage.map_coordinates(self.excess, places, order=1, mode="nearest"))


def falling(points: Points, median: Array) -> Array:
    """The last trace of a rise between lattice points, removed among points that are asked together."""
    if not 1 < len(points) <= _MOST_COMPARED:
        return median
    order = np.argsort(median, kind="stable")
    others, kind = points[order], np.unique(points.sparsity.round(8), return_inverse=True)[1]
    smaller = (others.log_params <= points.log_params[:, None]) & (
        others.log_tokens <= points.log_tokens[:, None]
    )
    return np.asarray(median[order][(smaller & (kind[order] == kind[:, None])).argmax(axis=1)])
