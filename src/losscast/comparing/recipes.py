"""One recipe's runs, with its seeds averaged, and the curve through them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from losscast.arrays import Array, count_distinct
from losscast.cautions import Caution, caution
from losscast.comparing.reading import headers_of
from losscast.errors import DataError
from losscast.fitting.identify import MIN_POINTS
from losscast.forecasting.space import PLANE, Points, Space, positions
from losscast.forecasting.study import Study
from losscast.priors import Priors
from losscast.runs.columns import words
from losscast.runs.read import finished_runs
from losscast.runs.screens import EVERY
from losscast.runs.table import Runs, column_of, subset, variables_of

# Headers by their words. A step's time is for equal batches, and a run's is for its own tokens.
_SPEEDS = {
    r"(train )?(throughput|speed|tps|mfu|(tokens?|toks?|samples|steps|its?) (per )?(s|sec|second).*)": (
        1,
        0,
    ),
    r"(step|iter|iteration) time( m?s)?|(m?s|sec|seconds|time) per (step|iter)": (-1, 0),
    r"((train|training|wall|total|gpu|chip|elapsed) )*"
    r"(time|clock|wallclock|walltime|runtime|seconds|minutes|hours|duration)( \w+)?": (
        -1,
        1,
    ),
}


@dataclass(frozen=True)
class Recipe:
    """Arrays have a value for each size and token count."""

    name: str
    runs: Runs
    priors: Priors
    space: Space  # the baseline's variables, so that every recipe is placed alike
    points: Points
    cell: Array  # each run's place among the points
    diverged: Points  # where it has a run with no usable loss
    _ahead: dict[bytes, tuple[Array, float]] = field(default_factory=dict)

    @classmethod
    def all_of(cls, tables: Mapping[str, Runs], priors: Priors) -> list["Recipe"]:
        name, first = next(iter(tables.items()))
        if not (first.loss > 0).any():
            raise DataError(f"The baseline, {name}, has no usable run. Choose another with `--baseline`.")
        space = Space.of(first) if len(variables_of(first)) == 1 else replace(PLANE, meter=first.meter)
        found = []
        for name, runs in tables.items():
            points, ended = space.place(positions(runs)), runs.loss > 0
            if not np.isfinite(points.log_compute).all():
                raise DataError(
                    "The tables do not give the same quantities. Give every run its size and its tokens."
                )
            if not ended.all():
                runs = subset(runs, ended)
            points, lost = points[ended], points[~ended]
            _, rows, cell = np.unique(
                np.round(points.columns, 3), axis=1, return_index=True, return_inverse=True
            )
            found.append(cls(name, runs, priors, space, points[rows], cell.ravel(), lost))
        return found

    def mean(self, values: Array) -> Array:
        """Over each point's seeds."""
        return np.asarray(np.bincount(self.cell, values) / self.seeds)

    @cached_property
    def seeds(self) -> Array:
        return np.asarray(np.bincount(self.cell))

    @cached_property
    def log_loss(self) -> Array:
        return self.mean(np.log(self.runs.loss))

    @property
    def seed_squares(self) -> float:
        return float(np.sum((np.log(self.runs.loss) - self.log_loss[self.cell]) ** 2))

    @cached_property
    def log_speed(self) -> Array:
        """Of tokens a second, up to a factor; NaN without a column of throughput or time."""
        for pattern, (power, per_run) in _SPEEDS.items():
            for header in headers_of(self.runs):
                if re.fullmatch(pattern, " ".join(words(header))):
                    values = column_of(self.runs, header)
                    logs = self.mean(np.log(np.where(values > 0, values, np.nan)))
                    return np.asarray(power * logs + per_run * self.points.log_tokens)
        return np.full(len(self.points), np.nan)

    @cached_property
    def budgets(self) -> int:
        return count_distinct(np.exp(self.points.log_compute))

    def rank(self, preferred: bool) -> tuple[float, ...]:
        """The recipe of higher rank lends its curve."""
        return min(self.budgets, MIN_POINTS + 1), preferred, self.budgets, -self.log_loss.sum()

    @cached_property
    def study(self) -> Study:
        try:
            return Study.of(finished_runs(self.runs, screens=EVERY), self.priors)
        except DataError:
            return Study.of_any(self.runs, self.priors)

    def cautions(self, level: float) -> list[Caution]:
        if self.study.borrowed:
            return [caution("borrowed-slope", name=self.name, sizes=MIN_POINTS)]
        check = self.study.check(level)
        return (
            [] if check.verdict != "fail" else [caution("check-fail", reason=f"{self.name}: {check.reason}")]
        )

    def at_equal_compute(self, points: Points) -> Points:
        """Its own runs of the same compute. A recipe that ran one size on several lengths keeps that size."""
        size = points.log_params
        if self.study.space.only_size:
            size = np.full(len(points), np.log(self.study.space.only_size))
        sparsity = self.points.sparsity[np.abs(size[:, None] - self.points.log_params).argmin(axis=1)]
        return Points(size, points.log_compute - size, sparsity)

    def flops(self, points: Points) -> Array:
        return np.asarray(self.space.meter.flops(np.exp(points.log_params), np.exp(points.log_tokens)))

    def curve(self, points: Points) -> Array:
        """The median log loss."""
        return np.asarray(np.log(self.study.quantiles(points.where(self.space.meter), [0.5])[0]))

    def curve_ahead(self, path: Points) -> tuple[Array, float]:
        """The curve along a path, and the spread of its log slope at the start. Changes share their paths."""
        key = np.round(path.columns, 6).tobytes()
        if key not in self._ahead:
            curve, (first, second) = (
                self.curve(path),
                np.log(self.study.draws(path[[0, 3]].where(self.space.meter), 400)).T,
            )
            spread = np.subtract(*np.quantile(first - second, [0.84, 0.16])) / 2
            self._ahead[key] = curve, float(min(spread / max(curve[0] - curve[3], 1e-9), 1))
        return self._ahead[key]

    def covariance(self, points: Points) -> Array:
        """Of new runs' log loss."""
        return self.study.covariance(points.where(self.space.meter))
