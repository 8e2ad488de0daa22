"""What the model is conditioned on."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from losscast.arrays import Array
from losscast.forecasting.space import Points

MAX_CELLS = 150


@dataclass(frozen=True)
class Observations:
    """Measurements of one metric. Those of one run share noise."""

    points: Points
    log_loss: Array
    run: Array  # a label; the branches off one trunk have the same
    progress: Array  # the share of its run that was done: 1 for a final loss
    count: Array  # how many measurements each one averages
    metric: str

    @classmethod
    def final(
        cls, points: Points, loss: Array, run: Array | None = None, metric: str = "loss"
    ) -> "Observations":
        ones = np.ones(len(points))
        return cls(points, np.log(loss), np.arange(len(points)) if run is None else run, ones, ones, metric)

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, rows: Any) -> "Observations":
        columns = (self.log_loss, self.run, self.progress, self.count)
        log_loss, run, progress, count = (column[rows] for column in columns)
        return Observations(self.points[rows], log_loss, run, progress, count, self.metric)

    @property
    def order(self) -> Array:
        """That in which a fit takes them, so that the table's own changes nothing."""
        return np.lexsort((self.log_loss, *self.points.columns[::-1]))

    def thinned(self) -> "Observations":
        """Sorted, and near neighbours averaged until few remain, so that time grows only with the rows."""
        rows = self[self.order]
        if len(rows) <= MAX_CELLS:
            return rows
        cell, width, columns = np.arange(len(rows)), 0.02, np.array(rows.points.columns)
        while cell.max() >= MAX_CELLS:
            boxes = np.floor((columns - columns.min(axis=1, keepdims=True)) / width).astype(int)
            cell = np.unique(np.ravel_multi_index(boxes, boxes.max(axis=1) + 1), return_inverse=True)[1]
            width *= 1.2
        count = np.bincount(cell, rows.count)

        def mean(values: Array) -> Array:
            return np.asarray(np.bincount(cell, values * rows.count) / count)

        points, labels = Points(*map(mean, columns)), np.arange(len(count))
        return Observations(points, mean(rows.log_loss), labels, mean(rows.progress), count, self.metric)
