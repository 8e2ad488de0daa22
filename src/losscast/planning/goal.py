"""A loss or a benchmark score to reach, with the odds that are wanted."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from losscast.arrays import Array
from losscast.cautions import Caution
from losscast.errors import InputError
from losscast.fitting.result import Fit
from losscast.forecasting.study import Metric, Study
from losscast.forecasting.tasks import Task, tasks_of
from losscast.planning.request import PlanRequest
from losscast.planning.surface import Surface
from losscast.runs import columns
from losscast.runs.bases import Base
from losscast.runs.read import finished_runs
from losscast.runs.table import Runs
from losscast.units import Quantity, fraction, positive

EVEN = 0.5
_SHARES = np.linspace(0.005, 0.995, 199)


@dataclass(frozen=True)
class Goal:
    metric: str
    value: float  # a loss, or a score as a fraction
    confidence: float = EVEN
    task: Task | None = None  # for a score
    cautions: tuple[Caution, ...] = ()
    study: Study | None = None  # for another loss than the one that the plan is made on

    def __str__(self) -> str:
        return (
            f"{self.metric} of {100 * self.value:g}%" if self.task else f"{self.metric} of {self.value:.5g}"
        )

    def quantiles(self, surface: Surface, params: float, tokens: float, chances: Array) -> Array:
        """The value that a run reaches or betters with each of these chances."""
        if surface.study is None or (not (self.task or self.study) and (chances == EVEN).all()):
            return np.full(len(chances), float(surface.loss(params, tokens)))
        metric: Metric = self.task or self.study or surface.study
        shares = [EVEN, *(1 - chances if self.task else chances)]
        return metric.quantiles(surface.where(params, tokens), shares)[1:, 0]

    def reached(self, surface: Surface, params: float, tokens: float) -> float:
        """The value that a run reaches as surely as is wanted."""
        return float(self.quantiles(surface, params, tokens, np.array([self.confidence]))[0])

    def shortfall(self, surface: Surface, params: float, tokens: float) -> float:
        off = self.reached(surface, params, tokens) - self.value
        return -off if self.task else off

    def chance(self, surface: Surface, params: float, tokens: float) -> float:
        if surface.study is None:
            return float(self.shortfall(surface, params, tokens) <= 0)
        sign, values = -1 if self.task else 1, self.quantiles(surface, params, tokens, _SHARES)
        return round(float(np.interp(sign * self.value, np.maximum.accumulate(sign * values), _SHARES)), 3)


def _parts(text: str) -> tuple[str, str]:
    parts = re.fullmatch(r"\s*([^<>=]*[^<>=\s])\s*(?:[<>=]=?)\s*([^<>=]*[^<>=\s])\s*", text)
    if parts is None:
        raise InputError(f"Cannot read `--goal` {text!r}. Write it like 'hellaswag_acc=80%' or 'loss=2.4'.")
    return parts[1], parts[2]


def _is_loss(name: str) -> bool:
    return bool(columns.candidates([name], "loss"))


def _with_loss(name: str, runs: Runs) -> Runs:
    plain = [] if runs.continued and "loss" in runs.metrics else ["loss"]  # it may be one of several
    if name.lower() in (*plain, runs.columns["loss"].lower()) or not _is_loss(name):
        return runs
    return finished_runs(runs, loss=columns.find(runs.metrics, name, "--goal"))


def runs_for(texts: Sequence[str] | None, runs: Runs) -> Runs:
    """A goal for another of the runs' losses is planned on that one."""
    names = [name for name, _ in map(_parts, texts or ()) if _is_loss(name)]
    return _with_loss(names[0], runs) if names and "loss" not in map(str.lower, names) else runs


def _check_unit(name: str, law: str | Fit | None) -> None:
    """A plain `loss` is in the law's own unit, whatever that is."""
    header = law.runs.columns["loss"] if isinstance(law, Fit) and law.runs else ""
    own, asked = (columns.kind_of_loss(each)["unit"] for each in (header, name))
    if name.lower() != "loss" and asked != own:
        said = "does not record its unit" if isinstance(law, Fit) and not header else f"is in {own}"
        raise InputError(
            f"The `--goal` for {name!r} is in {asked}, and the law {said}. Write it as loss=, in the law's "
            "unit, or give your runs."
        )


def goals_of(
    request: PlanRequest, study: Study | None, law: str | Fit | None, base: Base | None = None
) -> tuple[Goal, ...]:
    if request.loss:
        return (_goal("loss", request.loss, request, study, law),)
    wanted: list[tuple[str, Quantity]] = list(dict.fromkeys(map(_parts, request.goal or ())))
    if base and study:
        wanted = [(name, _from_the_base(name, str(value), study, base)) for name, value in wanted]
    return tuple(_goal(*each, request, study, law) for each in wanted)


def _from_the_base(name: str, value: str, study: Study, base: Base) -> Quantity:
    """A loss may be given as a change, such as `+2%`."""
    if not (_is_loss(name) and (value.endswith("%") or value.startswith(("+", "-")))):
        return value
    before = Study.of(_with_loss(name, study.given), study.priors).loss_before(np.array([base.params]))[0]
    if np.isnan(before):
        raise InputError(
            f"The `--goal` {value} is a change from the {name} of {base.name}, which the table does not "
            "give. Add a row for the base with 0 tokens, or write the goal as a loss."
        )
    before = np.exp(before) if columns.is_perplexity(name) else before
    change = fraction(value.lstrip("+-"), "goal", or_zero=True) * (-1 if value.startswith("-") else 1)
    return float(before * (1 + change) if value.endswith("%") else before + change)


def _goal(
    name: str, value: Quantity, request: PlanRequest, study: Study | None, law: str | Fit | None
) -> Goal:
    odds = request.confidence or EVEN
    is_loss = _is_loss(name) or bool(study and name.lower() == study.given.columns["loss"].lower())
    if study is None and not (is_loss and odds == EVEN):
        raise InputError("A law gives neither scores nor odds. For this `--goal`, give your runs.")
    if study is None or is_loss:
        number, own = positive(value, "loss" if request.loss else "goal"), None
        if study is None:
            _check_unit(name, law)
        elif (runs := _with_loss(name, study.given)) is not study.given:
            own = Study.of(runs, request.prior)
        if not columns.is_perplexity(name):
            return Goal(name, number, odds, study=own)
        return Goal(f"log {name}", float(np.log(number)), odds, study=own)
    if (share := fraction(value, "goal")) > 1 and not str(value).endswith("%"):
        share /= 100  # as for a column of scores
    if share >= 1:
        raise InputError(f"The `--goal` for {name!r} must be a score under 100%, not {value}.")
    tasks, cautions = tasks_of(study, columns.find_all(study.runs.frame.columns, [name], "--goal"))
    return Goal(tasks[0].name, share, odds, tasks[0], tuple(cautions))
