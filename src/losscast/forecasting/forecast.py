"""The `forecast` and `check` verbs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from losscast.arrays import Array, frozen
from losscast.cautions import Caution, caution
from losscast.errors import DataError
from losscast.forecasting.cautions import about_forecast
from losscast.forecasting.check import AccuracyCheck, Check
from losscast.forecasting.mixture import tails
from losscast.forecasting.repeats import Supply, about_repeats, many_epochs
from losscast.forecasting.request import CheckRequest, ForecastRequest
from losscast.forecasting.study import Study
from losscast.forecasting.targets import read_targets
from losscast.forecasting.tasks import Task, tasks_of
from losscast.frozen import Frozen
from losscast.options import Fallback
from losscast.priors import PriorSource
from losscast.requests import verb
from losscast.results import UNLISTED, Result, frame_of, plain
from losscast.runs.bases import one_family
from losscast.runs.columns import VARIABLES
from losscast.runs.read import finished_runs
from losscast.runs.table import Runs
from losscast.units import Quantities

if TYPE_CHECKING:
    from pandas import DataFrame

ASSUMES = "This assumes the same data, tokenizer and recipe as the runs."
_PLACE = (*VARIABLES, "total_params")
Each = TypeVar("Each")


@dataclass(frozen=True)
class Scores:
    """One task's accuracy at each target."""

    accuracy: Array
    low: Array
    high: Array
    check: AccuracyCheck
    best: float  # of the runs


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Forecast(Result):
    """Each array has one value for each target; NaN marks what the runs cannot tell.

    With several losses, `loss` is their mean, and `metrics` has each. `tasks` has each score, and
    `mean_task` the mean of several.
    """

    level: float
    prior: str
    check: Check
    metrics: Mapping[str, "Forecast"]
    tasks: Mapping[str, Scores]
    mean_task: Scores | None
    unique_tokens: float | None
    continued: bool
    base_loss: Array = field(metadata=UNLISTED)  # of a continued run's base, before any training
    params: Array = field(metadata=UNLISTED)
    total_params: Array = field(metadata=UNLISTED)
    tokens: Array = field(metadata=UNLISTED)
    flops: Array = field(metadata=UNLISTED)
    loss: Array = field(metadata=UNLISTED)
    low: Array = field(metadata=UNLISTED)
    high: Array = field(metadata=UNLISTED)
    reach: Array = field(metadata=UNLISTED)
    runs: Runs = field(metadata=UNLISTED)
    _fitted: "Fitted" = field(metadata=UNLISTED)

    SHOWN = ("best_loss", "gain")

    @property
    def best_loss(self) -> float:
        """Of the runs, but for one that is too good to be true."""
        study = self._fitted.study
        return float((study.runs if study.outliers.rows else self.runs).loss.min())

    @property
    def gain(self) -> float:
        """The share of that loss by which the first target is lower."""
        return float(1 - self.loss[0] / self.best_loss)

    @property
    def frame(self) -> "DataFrame":
        """A row for each target. With several losses, one for each of those and for their mean too."""
        return frame_of(
            {"metric": name, **row} if self.metrics else row
            for name, each in {**self.metrics, "mean": self}.items()
            for row in each.to_dict()["forecasts"]
        )

    def predict(
        self,
        params: Quantities | None = None,
        tokens: Quantities | None = None,
        flops: Quantities | None = None,
        *,
        total_params: Quantities | None = None,
    ) -> "Forecast":
        """The forecast for other targets, named as in `forecast`, without fitting again."""
        return self._fitted.at(
            read_targets(params=params, tokens=tokens, flops=flops, total_params=total_params)
        )

    def draws(
        self,
        params: Quantities | None = None,
        tokens: Quantities | None = None,
        flops: Quantities | None = None,
        *,
        count: int = 1000,
        seed: int = 0,
    ) -> Array:
        """Joint draws (draw, point) of the loss curve, at the targets or at other points."""
        where, study = {name: getattr(self, name) for name in _PLACE}, self._fitted.study
        if any(value is not None for value in (params, tokens, flops)):
            where = study.resolve(read_targets(params=params, tokens=tokens, flops=flops))[0]
        return study.draws(study.as_fresh(where, self._fitted.supply), count, seed)

    def to_dict(self) -> dict[str, Any]:
        names = [*_PLACE, "loss", "low", "high", "reach", *["base_loss"] * self.continued]
        forecasts = [{name: getattr(self, name)[index] for name in names} for index in range(len(self.loss))]
        used = {
            "run_count": len(self._fitted.study.runs),
            "columns": self.runs.columns,
            "excluded": self.runs.excluded,
        }
        return {**super().to_dict(), **plain({"forecasts": forecasts, **used, "sources": self.runs.sources})}


@dataclass(frozen=True)
class Fitted:
    """Everything that does not depend on the targets."""

    study: Study
    level: float
    tasks: list[Task]
    notes: list[Caution]
    metrics: dict[str, "Fitted"]
    supply: Supply | None

    @classmethod
    def of(
        cls,
        runs: Runs,
        level: float,
        prior: PriorSource,
        accuracy: str | Sequence[str] | None = None,
        unique: float | None = None,
    ) -> "Fitted":
        study, supply = Study.of(runs, prior), None
        if unique and (study.space.plane or study.space.continued):
            supply = study.supply(unique)
        elif unique and not isinstance(unique, Fallback):
            raise DataError("`--unique-tokens` needs runs that vary in both size and tokens. Add such runs.")
        metrics = for_each_loss(runs, lambda each: cls.of(each, level, prior, None, unique))
        return cls(study, level, *tasks_of(study, accuracy), metrics, supply)

    @property
    def check(self) -> Check:
        metrics = Frozen({name: each.check for name, each in self.metrics.items()})
        return replace(
            self.study.check(self.level), metrics=metrics, tasks=tuple(task.check for task in self.tasks)
        )

    def at(self, given: dict[str, Array]) -> Forecast:
        study, level, check = self.study, self.level, self.study.check(self.level)
        targets, notes = study.resolve(given)
        loss, low, high = map(frozen, study.predict(targets, level, self.supply))
        fresh = study.as_fresh(targets, self.supply)
        if self.supply and study.adaptation <= 0:
            notes += [about_repeats(self.supply), *many_epochs(targets["tokens"].max() / self.supply.tokens)]
        scores = {}
        for task in self.tasks:
            middle, least, most = map(frozen, task.quantiles(fresh, tails(level)))
            scores[task.name] = Scores(middle, least, most, task.check, float(np.nanmax(task.scores)))
        mean = scores.pop(self.tasks[0].name) if self.tasks[1:] else None
        metrics = {name: each.at(given) for name, each in self.metrics.items()}
        if doubted := tuple(name for name, each in metrics.items() if each.check.verdict != "pass"):
            notes.append(caution("metric-doubtful", doubted=doubted))
        return Forecast(
            level=level,
            prior="pooled" if study.evidence.pooled else "none",
            check=check,
            metrics=Frozen(metrics),
            tasks=Frozen(scores),
            mean_task=mean,
            unique_tokens=self.supply.tokens if self.supply else None,
            continued=study.space.continued,
            base_loss=frozen(study.loss_before(targets["params"])),
            params=frozen(targets["params"]),
            total_params=frozen(targets["total_params"]),
            tokens=frozen(targets["tokens"]),
            flops=frozen(targets["flops"]),
            loss=loss,
            low=low,
            high=high,
            reach=frozen(study.reach(targets)),
            runs=study.given,
            cautions=(
                *about_forecast(study, check, fresh, targets),
                *notes,
                *self.notes,
            ),
            _fitted=self,
        )


def for_each_loss(runs: Runs, work: Callable[[Runs], Each]) -> dict[str, Each]:
    """`work` on each loss by itself, when there are several."""
    found = {}
    for name in runs.losses:
        try:
            found[name] = work(finished_runs(runs, loss=name))
        except DataError as error:
            raise error.about(name) from error
    return found


@verb(ForecastRequest)
def forecast(request: ForecastRequest) -> Forecast:
    given = read_targets(**{name: getattr(request, name) for name in _PLACE})
    runs = one_family(finished_runs(request.runs, continued=request.continued), given.get("params"))
    return Fitted.of(runs, request.level, request.prior, request.accuracy, request.unique_tokens).at(given)


@verb(CheckRequest)
def check(request: CheckRequest) -> Check:
    runs = one_family(finished_runs(request.runs, continued=request.continued), None)
    return Fitted.of(runs, request.level, request.prior, request.accuracy).check
