"""Where runs lie, in size and tokens, when a table gives only some of these."""

import math
import re
from dataclasses import dataclass

import numpy as np

from losscast.arrays import Array, cluster, count_distinct
from losscast.forecasting.space import Points
from losscast.laws.published import TOKENS_PER_PARAM
from losscast.runs.record import Run
from losscast.runs.states import COMPLETE
from losscast.transformer.flops import params_at_ratio

_USUAL_SIZE = 3e8  # of an ablation, for runs that give neither size nor tokens
SAME = 0.02  # sizes or token counts this close are one
_OF_BATCH = re.compile(r"(?i)batch|bsz?(?![a-z])|accum|seq|ctx|context")


def _length(run: Run) -> tuple[float, float]:
    """Its steps, and a measure of its batch."""
    stated = run.stated
    batch = stated.batch_tokens or (stated.batch_size or math.nan) * (stated.context or 1)
    return run.step if run.step > 0 else stated.steps or stated.epochs or math.nan, batch


@dataclass(frozen=True)
class Layout:
    """Where runs are placed, given what the baseline's runs say of their size and their tokens."""

    known: tuple[str, ...]
    params: float  # the baseline's, for a run that does not say; NaN if it has several
    tokens: float
    length: tuple[float, float]  # the baseline's steps and batch, which stand in for tokens

    @classmethod
    def of(cls, baseline: list[Run]) -> "Layout":
        values = np.array([(run.stated.params or np.nan, run.tokens, run.flops) for run in baseline])
        known = [
            name
            for name, each in zip(("params", "tokens", "flops"), values.T, strict=True)
            if (each > 0).any()
        ]
        size, data = (
            float(np.median(each[each > 0])) if count_distinct(each[each > 0], 0.1) == 1 else math.nan
            for each in values.T[:2]
        )
        steps, batch = np.median(np.reshape([_length(run) for run in baseline], (-1, 2)), axis=0).tolist()
        return cls(tuple(known), size, data, (steps, batch))

    def times_as_long(self, run: Run) -> float:
        """As the baseline, in a table with no tokens. Other steps may go with a batch that is not given."""
        if set(self.known) - {"params"} or self.on_line:
            return 1.0
        steps, batch = np.divide(_length(run), self.length).tolist()
        if math.isnan(steps):
            return 1.0
        if run.stated.epochs and not (run.step > 0 or run.stated.steps):
            batch = 1.0
        elif math.isnan(batch):
            batch = 1 / steps if _OF_BATCH.search(" ".join([run.name, *run.labels.values()])) else 1.0
        return 1.0 if math.isclose(steps * batch, 1, rel_tol=1 - COMPLETE) else steps * batch

    @property
    def on_line(self) -> bool:
        """Whether the baseline is a ladder in the only variable that it gives."""
        return len(self.known) == 1 and math.isnan(self.params) and math.isnan(self.tokens)

    def size_and_tokens(self, run: Run) -> tuple[float, float]:
        """What the table leaves out is taken to be the same for every run."""
        size = (run.stated.params or self.params) if "params" in self.known else math.nan
        data = (run.tokens if run.tokens > 0 else self.tokens) if "tokens" in self.known else math.nan
        if len(self.known) > 1:
            return size, data
        if self.known == ("params",):
            return size, TOKENS_PER_PARAM * (size if self.on_line else self.params) * self.times_as_long(run)
        if self.known == ("tokens",):
            return (data if self.on_line else self.tokens) / TOKENS_PER_PARAM, data
        size = params_at_ratio(run.flops, TOKENS_PER_PARAM) if self.known else _USUAL_SIZE
        return size, TOKENS_PER_PARAM * size * self.times_as_long(run)

    def place(self, runs: list[Run]) -> Points:
        size, data = np.array([self.size_and_tokens(run) for run in runs]).reshape(-1, 2).T
        totals = np.array([run.stated.total_params or 0.0 for run in runs])
        return Points.of(size, data, np.fmax(totals / size, 1))


def cells_of(points: Points) -> Array:
    """A label for each size and token count, by rising compute."""
    if len(points) < 2:
        return np.zeros(len(points), dtype=int)
    labels = np.array([cluster(np.exp(each), SAME) for each in points.columns])
    _, first, cell = np.unique(labels, axis=1, return_index=True, return_inverse=True)
    order = np.lexsort((points.log_params[first], points.log_compute[first].round(6)))
    return np.asarray(np.argsort(order)[cell.ravel()])
