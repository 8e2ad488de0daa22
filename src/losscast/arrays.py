"""Array helpers shared by every numerical layer."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from losscast.lazy import special

Array = NDArray[Any]


def frozen(values: Any) -> Array:
    """A read-only copy, so that results cannot be changed through their arrays."""
    array = np.array(values, dtype=float)
    array.flags.writeable = False
    return array


def cluster(values: Array, tolerance: float) -> Array:
    """Label positive values 0, 1, 2... from the smallest up; those within `tolerance` share a label."""
    distinct, position = np.unique(values, return_inverse=True)
    labels = np.empty(len(distinct), dtype=int)
    start = label = 0
    while start < len(distinct):
        end = int(np.searchsorted(distinct, distinct[start] * (1 + tolerance), side="right"))
        end = max(end, start + 1)
        labels[start:end] = label
        start, label = end, label + 1
    return labels[position]


def count_distinct(values: Array, tolerance: float = 0.02) -> int:
    return int(cluster(values, tolerance).max(initial=-1)) + 1


def softmax(logs: Array) -> Array:
    return np.asarray(special.softmax(logs))


def gaussian(covariance: Array, count: int, random: np.random.Generator) -> Array:
    """Draws (draw, point) around zero."""
    # The symmetric root is unique, so a seed gives the same draws whatever signs the eigenvectors have.
    values, vectors = np.linalg.eigh(covariance)
    root = (vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T
    return np.asarray(random.standard_normal((count, len(root))) @ root)
