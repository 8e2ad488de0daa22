"""How a metric improves with scale. It matches unequal runs, and turns gaps into compute."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from losscast.arrays import Array
from losscast.cautions import Caution, caution
from losscast.comparing.aims import Aim
from losscast.comparing.recipes import Recipe
from losscast.fitting.identify import MIN_POINTS
from losscast.forecasting.space import Points
from losscast.forecasting.study import Study
from losscast.lazy import pd
from losscast.priors import Priors
from losscast.runs import metrics
from losscast.runs.read import read_runs
from losscast.transformer.flops import SIX_ND, FlopCounter

# All by hand. The first two are doubts, as shares of the slope.
_BORROWED, _UNPLACED = 0.25, 0.5
_SCORE_SLOPE, _SCORE_DOUBT = 0.025, 0.6  # for each e-fold of compute, once a benchmark has taken off


@dataclass(frozen=True, eq=False)
class LossSlope:
    """A recipe's log loss at any scale, as `forecast` gives it."""

    recipe: Recipe
    aim: Aim
    priors: Priors
    _ahead: dict[bytes, tuple[Array, float]] = field(default_factory=dict)

    @cached_property
    def study(self) -> Study:
        layout, runs = self.recipe.layout, self.recipe.seeds
        where = layout.place(runs).where(SIX_ND)
        table = {name: where[name] for name in (layout.known if layout.on_line else ("params", "tokens"))}
        if len(layout.known) > 1:
            table |= {"flops": np.array([run.flops for run in runs]), "total_params": where["total_params"]}
        if not (where["total_params"] > 1.01 * where["params"]).any():
            table.pop("total_params", None)
        if any(run.stated.unique_tokens for run in runs):
            table["unique_tokens"] = np.array([run.stated.unique_tokens or np.nan for run in runs])
        frame = pd.DataFrame(
            {"name": [run.name for run in runs], **dict.fromkeys(("params", "tokens", "flops"), np.nan)}
        )
        frame = frame.assign(loss=np.exp([self.aim.badness(run) for run in runs]))
        frame = frame.assign(**table, trunk=[run.stated.checkpoint for run in runs])
        if self.recipe.continued:  # their trunks are paired off, and a base's name would set it aside
            frame = frame.drop(columns=["trunk", *["name"] * self.recipe.is_base])
        tidy = read_runs(
            frame,
            keep=("checkpoints", "duplicates"),
            params_unit="1",
            tokens_unit="1",
            perplexity=False,
            continued=self.recipe.continued,
        )
        return Study.of_any(tidy, self.priors)

    @property
    def borrowed(self) -> bool:
        if self.recipe.continued:
            return len(self.recipe.cells(self.aim).points) < MIN_POINTS
        return self.study.borrowed

    @property
    def meter(self) -> FlopCounter:
        return self.study.runs.meter

    @property
    def doubt(self) -> float:
        """The least that its slope is taken to be off by, as a share."""
        if not self.borrowed:
            return 0.0
        return _BORROWED if self.recipe.layout.known[1:] and not self.recipe.continued else _UNPLACED

    def at_equal_compute(self, points: Points) -> Points:
        """Its own runs of the same compute. A recipe that ran one size on several lengths keeps that size."""
        own, size = self.recipe.cells(self.aim).points, points.log_params
        if self.study.space.only_size:
            size = np.full(len(points), np.log(self.study.space.only_size))
        sparsity = own.sparsity[np.abs(size[:, None] - own.log_params).argmin(axis=1)]
        return Points(size, points.log_compute - size, sparsity)

    def badness(self, points: Points) -> Array:
        return np.asarray(np.log(self.study.quantiles(points.where(self.meter), [0.5])[0]))

    def ahead(self, path: Points) -> tuple[Array, float]:
        """Along a path, with the spread of its log slope at the start. Changes share their paths."""
        key = np.round(path.columns, 6).tobytes()
        if key not in self._ahead:
            curve = self.badness(path)
            first, second = np.log(self.study.draws(path[[0, 3]].where(self.meter), 400)).T
            spread = np.subtract(*np.quantile(first - second, [0.84, 0.16])) / 2
            self._ahead[key] = curve, float(min(spread / max(curve[0] - curve[3], 1e-9), 1))
        return self._ahead[key]

    def cautions(self, level: float) -> list[Caution]:
        if self.recipe.is_base:
            return []
        if self.borrowed:
            return [
                caution(
                    "borrowed-slope/continued" if self.recipe.continued else "borrowed-slope",
                    sizes=MIN_POINTS,
                )
            ]
        check = self.study.check(level)
        return (
            [caution("check-fail", reason=f"{self.recipe.name}: {check.reason}")]
            if check.verdict == "fail"
            else []
        )


@dataclass(frozen=True, eq=False)
class ScoreSlope:
    """A line in log compute through the recipe's largest run. Its slope is the usual one, and its runs'."""

    recipe: Recipe
    aim: Aim
    borrowed = True
    meter = SIX_ND
    doubt = _SCORE_DOUBT

    @cached_property
    def _line(self) -> tuple[float, float, float]:
        cells = self.recipe.cells(self.aim)
        compute, badness = cells.points.log_compute[-4:], cells.badness[-4:]
        if all(
            map(metrics.is_lower_better, self.aim.weights)
        ):  # toxicity and its like need not fall with scale
            return float(compute[-1]), float(badness[-1]), _SCORE_SLOPE / 100
        centred, usual = compute - compute.mean(), (0.01 / (_SCORE_DOUBT * _SCORE_SLOPE)) ** 2
        slope = (usual * _SCORE_SLOPE - centred @ badness) / (usual + centred @ centred)
        return float(compute[-1]), float(badness[-1]), max(float(slope), _SCORE_SLOPE / 10)

    def at_equal_compute(self, points: Points) -> Points:
        return points

    def badness(self, points: Points) -> Array:
        compute, level, slope = self._line
        return np.asarray(level - slope * (points.log_compute - compute))

    def ahead(self, path: Points) -> tuple[Array, float]:
        return self.badness(path), _SCORE_DOUBT

    def cautions(self, level: float) -> list[Caution]:
        return []


Slope = LossSlope | ScoreSlope
