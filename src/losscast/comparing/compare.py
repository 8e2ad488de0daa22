"""The `compare` verb."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Unpack

import numpy as np

from losscast.arrays import Array
from losscast.cautions import Caution, caution
from losscast.comparing.joint import matched
from losscast.comparing.multiplier import (
    LARGEST,
    UNDECIDED,
    Curves,
    Trend,
    Verdict,
    crossing_of,
    quantiles_of,
    trend_of,
    verdict_of,
)
from losscast.comparing.recipes import comparability, read_recipes
from losscast.comparing.scores import ScoreGap, score_gaps
from losscast.errors import DataError, InputError
from losscast.fitting.identify import tells_size_from_data
from losscast.forecasting.cautions import TESTED_REACH, about_check
from losscast.forecasting.forecast import for_each_loss
from losscast.forecasting.mixture import tails
from losscast.forecasting.space import positions
from losscast.forecasting.study import Study
from losscast.frozen import Frozen
from losscast.laws.published import TOKENS_PER_PARAM
from losscast.options import HardwareOptions, Reading
from losscast.planning.hardware import Hardware, hardware_of
from losscast.results import UNLISTED, Result, frame_of
from losscast.runs.read import Source
from losscast.runs.table import Runs
from losscast.transformer.flops import training_flops
from losscast.units import Quantity, optional, scientific

if TYPE_CHECKING:
    from pandas import DataFrame

_OTHER_YARDSTICK = 0.25  # a gap in log loss that no recipe opens at equal compute


@dataclass(frozen=True)
class Advantage:
    """A recipe against the baseline at one budget. A positive gap means that its loss is lower.

    A multiplier past 1,000 either way is not known, and is given as infinity or zero.
    """

    flops: float
    multiplier: float
    low: float
    high: float
    verdict: Verdict
    loss_gap: float
    loss_gap_low: float
    loss_gap_high: float
    worth: float | None  # the money that the baseline must add to match
    worth_low: float | None
    worth_high: float | None


@dataclass(frozen=True)
class Rival:
    name: str
    measured: Advantage
    target: Advantage | None
    trend: Trend
    crossing_flops: float | None
    tokens_per_param: float
    pairs: int
    largest_flops: float  # the largest budget that both ran; past it a figure is an extrapolation
    tasks: tuple[ScoreGap, ...]  # at the target if there is one, or else as measured
    by_budget: tuple[Advantage, ...] = field(metadata=UNLISTED)
    losses: Array = field(metadata=UNLISTED)  # the baseline's and this recipe's, at those budgets


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Comparison(Result):
    """The first four fields are the first rival's: at the target if there is one, or else as measured."""

    multiplier: float
    low: float
    high: float
    verdict: Verdict
    level: float
    baseline: str
    currency: str | None
    rivals: tuple[Rival, ...]
    metrics: Mapping[str, "Comparison"] = field(
        default_factory=dict
    )  # with several losses; this is their mean
    runs: Mapping[str, Runs] = field(metadata=UNLISTED)

    @property
    def frame(self) -> "DataFrame":
        """A row for each rival at each scale."""
        return frame_of(
            {"name": each.name, **vars(at)}
            for each in self.rivals
            for at in (each.measured, each.target)
            if at
        )


def compare(
    *recipes: Source | Mapping[str, Source],
    by: str | None = None,
    baseline: str | None = None,
    flops: Quantity | None = None,
    level: float = 0.9,
    reading: Reading | None = None,
    accuracy: str | Sequence[str] | None = None,
    **hardware: Unpack[HardwareOptions],
) -> Comparison:
    """How many times the compute the first recipe needs, to match each of the others.

    Args:
        recipes: tables of runs, or one mapping from names to tables.
        by: or the column that divides one table into recipes.
        baseline: its name, if it is not the first.
        flops: a target budget to compare at.
        level: how often the interval should hold.
        reading: options of `read_runs`.
        accuracy: columns of task scores, by name or pattern.
        hardware: chips and prices: the keys of `HardwareOptions`.
    """
    target, machine = optional(flops, "flops"), hardware_of(**hardware)
    if machine.price and target is None:
        raise InputError("A price needs the budget that it applies to. Give `--flops`.")
    tables = read_recipes(recipes, by, baseline, reading or {})
    whole = _compared(tables, target, machine, level, accuracy)
    if len({runs.losses for runs in tables.values()}) > 1:
        raise DataError(
            "The tables do not have the same losses. Name those that they share with `--loss-column`."
        )
    each = {name: for_each_loss(runs, lambda one: one) for name, runs in tables.items()}
    metrics = {
        loss: _compared({name: each[name][loss] for name in tables}, target, machine, level, None)
        for loss in tables[whole.baseline].losses
    }
    return replace(whole, metrics=Frozen(metrics))


def _compared(
    tables: dict[str, Runs],
    target: float | None,
    machine: Hardware,
    level: float,
    accuracy: str | Sequence[str] | None,
) -> Comparison:
    cautions, study = comparability(tables), {}
    for name, runs in tables.items():
        try:
            study[name] = Study.of(runs)
        except DataError as error:
            raise error.about(name) from error
        cautions += [
            replace(caution, message=f"{name}: {caution.message}")
            for caution in (*about_check(study[name].check(level)), *runs.cautions)
        ]
    first, *others = study
    spaces = [each.model.space for each in study.values()]
    unplaced = {space.axis for space in spaces if not space.knows_compute}
    if unplaced and (len(unplaced) > 1 or any(space.knows_compute for space in spaces)):
        raise DataError("The tables do not give the same quantities. Give every run its size and its tokens.")
    if unplaced:
        cautions.append(caution("assumed-ratio", axis=study[first].axis, tokens_per_param=TOKENS_PER_PARAM))
    rivals = tuple(
        _rival(name, study[first], study[name], target, machine, cautions, accuracy, level) for name in others
    )
    lead = rivals[0].target or rivals[0].measured
    return Comparison(
        multiplier=lead.multiplier,
        low=lead.low,
        high=lead.high,
        verdict=lead.verdict,
        level=level,
        baseline=first,
        currency=machine.currency,
        rivals=rivals,
        runs=Frozen(tables),
        cautions=tuple(dict.fromkeys(cautions)),
    )


def _path_ratio(pair: tuple[Study, Study], flops: float) -> float:
    """The tokens per parameter to compare at: the best for this budget, among those that were measured."""
    free = [each for each in pair if each.model.space.plane]
    if not free:
        size = pair[1].model.space.only_size
        return (
            TOKENS_PER_PARAM
            if size is None
            else float(pair[1].model.space.at_budget(np.array(flops), 1)["tokens"] / size)
        )
    params, tokens = np.hstack([(each.runs.params, each.runs.tokens) for each in free])
    if not tells_size_from_data(params, tokens):
        return float(np.median(tokens / params))
    options = np.geomspace(np.quantile(tokens / params, 0.1), np.quantile(tokens / params, 0.9), 25)
    losses = [
        each.model.predict(each.model.space.at_budget(np.full(25, flops), options), 0.5)[0] for each in free
    ]
    return float(options[np.log(losses).sum(axis=0).argmin()])


def _spent(study: Study) -> Array:
    if study.model.space.knows_compute:
        return study.runs.flops
    points = study.model.space.place(positions(study.runs))
    return np.asarray(training_flops(np.exp(points.log_params), np.exp(points.log_tokens)))


def _rival(
    name: str,
    base: Study,
    other: Study,
    target: float | None,
    hardware: Hardware,
    cautions: list[Caution],
    accuracy: str | Sequence[str] | None,
    level: float,
) -> Rival:
    spent = [_spent(base), _spent(other)]
    low, high = max(each.min() for each in spent), min(each.max() for each in spent)
    if high < 1.5 * low:
        raise DataError(
            f"The runs of {name} and the baseline hardly overlap in compute. Train both at "
            f"{scientific(min(low, high))} and at {scientific(4 * max(low, high))} FLOPs."
        )
    middle, far = low ** (1 / 3) * high ** (2 / 3), max(target or 10 * high, high)
    ratio, near = _path_ratio((base, other), middle), min(low, target or low)
    curves = Curves.of(base, other, near, far, ratio)
    measured = _advantage(curves, middle, level)
    vouched = all(caution.code != "same-evaluation" for caution in cautions)
    apart = abs(float(np.median(np.subtract(*curves.at(middle)))))
    alien = apart > _OTHER_YARDSTICK and not vouched
    at_target = None if target is None else _advantage(curves, target, level, None if alien else hardware)
    if alien:
        measured, at_target = (
            replace(measured, verdict=UNDECIDED),
            at_target and replace(at_target, verdict=UNDECIDED),
        )
        cautions.append(caution("different-evaluations", name=name, apart=np.exp(apart)))
    else:
        cautions += _doubts(name, other, at_target or measured, (low, high), ratio)
    start, end = (middle, target) if target and target > high else (low ** (2 / 3) * high ** (1 / 3), high)
    budgets = np.geomspace(near, far, 25).tolist()
    return Rival(
        name=name,
        measured=measured,
        target=at_target,
        trend=UNDECIDED if alien else trend_of(curves, start, end, tails(level)),
        crossing_flops=crossing_of(curves, low, max(far, 100 * high), level),
        tokens_per_param=ratio,
        pairs=len(matched(*(each.model.posterior.seen.points for each in (base, other)))[0]),
        largest_flops=float(high),
        tasks=score_gaps(base, other, curves.at(target or middle), accuracy, level),
        by_budget=tuple(_advantage(curves, budget, level) for budget in budgets),
        losses=np.exp(np.median([curves.at(budget) for budget in budgets], axis=2)).T,
    )


def _doubts(
    name: str, other: Study, lead: Advantage, ran: tuple[float, float], ratio: float
) -> list[Caution]:
    found = []
    if lead.verdict == UNDECIDED:
        run = other.model.space.at_budget(np.array(4 * ran[1]), ratio)
        found.append(
            caution("undecided", name=name, params=float(run["params"]), tokens=float(run["tokens"]))
        )
    if lead.low == 0 or np.isinf(lead.high):
        found.append(caution("multiplier-capped", name=name, largest=LARGEST))
    if not ran[0] / 3 <= lead.flops <= TESTED_REACH * ran[1]:
        found.append(caution("far-reach/compare", reach=lead.flops / ran[1]))
    return found


def _advantage(curves: Curves, flops: float, level: float, hardware: Hardware | None = None) -> Advantage:
    middle, low, high = np.exp(quantiles_of(curves.log_multiplier(flops), tails(level))).tolist()
    base, other = np.exp(curves.at(flops))
    gaps = np.quantile(base - other, tails(level)).tolist()
    worth = [
        hardware.money(float(np.expm1(log_times)) * flops) if hardware and np.isfinite(log_times) else None
        for log_times in quantiles_of(curves.log_to_match(flops), tails(level))
    ]
    return Advantage(float(flops), middle, low, high, verdict_of(low, high), *gaps, *worth)
