"""A loss or a benchmark score to reach, with the odds that are wanted."""

import re
from dataclasses import dataclass

import numpy as np

from losscast.arrays import Array
from losscast.cautions import Caution
from losscast.errors import InputError
from losscast.forecasting.study import Metric, Study
from losscast.forecasting.tasks import Task, tasks_of
from losscast.planning.request import PlanRequest
from losscast.planning.surface import Surface
from losscast.runs import columns
from losscast.runs.read import finished_runs
from losscast.runs.table import Runs
from losscast.units import fraction, positive

EVEN = 0.5
_SHARES = np.linspace(0.005, 0.995, 199)


@dataclass(frozen=True)
class Goal:
    metric: str
    value: float  # a loss, or a score as a fraction
    confidence: float = EVEN
    task: Task | None = None  # for a score
    cautions: tuple[Caution, ...] = ()

    def __str__(self) -> str:
        return f"{self.metric} of {100 * self.value:g}%" if self.task else f"{self.metric} of {self.value:g}"

    def quantiles(self, surface: Surface, params: float, tokens: float, chances: Array) -> Array:
        """The value that a run reaches or betters with each of these chances."""
        if surface.study is None or (self.task is None and (chances == EVEN).all()):
            return np.full(len(chances), float(surface.loss(params, tokens)))
        metric: Metric = self.task or surface.study
        shares = [EVEN, *(1 - chances if self.task else chances)]
        return metric.quantiles(surface.where(params, tokens), shares)[1:, 0]

    def reached(self, surface: Surface, params: float, tokens: float) -> float:
        """The value that a run reaches as surely as is wanted."""
        return float(self.quantiles(surface, params, tokens, np.array([self.confidence]))[0])

    def shortfall(self, surface: Surface, params: float, tokens: float) -> float:
        off = self.reached(surface, params, tokens) - self.value
        return -off if self.task else off

    def chance(self, surface: Surface, params: float, tokens: float) -> float:
        sign, values = -1 if self.task else 1, self.quantiles(surface, params, tokens, _SHARES)
        return round(float(np.interp(sign * self.value, np.maximum.accumulate(sign * values), _SHARES)), 3)


def _parts(text: str) -> tuple[str, str]:
    parts = re.fullmatch(r"\s*([^<>=]*[^<>=\s])\s*(?:[<>=]=?)\s*([^<>=]*[^<>=\s])\s*", text)
    if parts is None:
        raise InputError(f"Cannot read `--goal` {text!r}. Write it like 'hellaswag_acc=80%' or 'loss=2.4'.")
    return parts[1], parts[2]


def _is_loss(name: str) -> bool:
    return bool(columns.candidates([name], "loss"))


def runs_for(text: str | None, runs: Runs) -> Runs:
    """A goal for another of the runs' losses is planned on that one."""
    name = _parts(text)[0] if text else "loss"
    if name.lower() in ("loss", runs.columns["loss"].lower()) or not _is_loss(name):
        return runs
    return finished_runs(runs, loss=columns.find(runs.metrics, name, "--goal"))


def goal_of(request: PlanRequest, study: Study | None) -> Goal | None:
    text, loss, odds = request.goal, request.loss, request.confidence or EVEN
    if text is None and loss is None:
        return None
    name, value = ("loss", loss or 0) if text is None else _parts(text)
    is_loss = _is_loss(name) or bool(study and name.lower() == study.given.columns["loss"].lower())
    if study is None and not (is_loss and odds == EVEN):
        raise InputError("A law gives neither scores nor odds. For this `--goal`, give your runs.")
    if study is None or is_loss:
        number = positive(value, "goal" if text else "loss")
        if not columns.is_perplexity(name):
            return Goal(name, number, odds)
        return Goal(f"log {name}", float(np.log(number)), odds)
    if (share := fraction(value, "goal")) > 1 and not str(value).endswith("%"):
        share /= 100  # as for a column of scores
    if share >= 1:
        raise InputError(f"The `--goal` for {name!r} must be a score under 100%, not {value}.")
    tasks, cautions = tasks_of(study, columns.find_all(study.runs.frame.columns, [name], "--goal"))
    return Goal(tasks[0].name, share, odds, tasks[0], tuple(cautions))
