"""The `compare` verb."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import Any

import numpy as np

from losscast.arrays import Array
from losscast.cautions import Caution
from losscast.comparing.gap import fit_gap
from losscast.comparing.multiplier import LARGEST, UNDECIDED, Curves, crossing_of, trend_of, verdict_of
from losscast.comparing.recipes import comparability, read_recipes
from losscast.errors import DataError, InputError
from losscast.fitting.identify import tells_size_from_data
from losscast.forecasting.checked import TESTED_REACH, Checked
from losscast.forecasting.model import place, positions, tails
from losscast.forecasting.posterior import Posterior
from losscast.laws.published import TOKENS_PER_PARAM
from losscast.planning.hardware import Hardware, hardware_of
from losscast.results import UNLISTED, Result
from losscast.runs.table import Runs
from losscast.transformer.flops import params_at_ratio, training_flops
from losscast.units import Quantity, factor, human, optional, scientific


@dataclass(frozen=True)
class Advantage:
    """A recipe against the baseline at one budget. A positive gap means that its loss is lower."""

    flops: float
    multiplier: float
    low: float
    high: float
    verdict: str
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
    trend: str
    crossing_flops: float | None
    tokens_per_param: float
    pairs: int
    by_budget: tuple[Advantage, ...] = field(metadata=UNLISTED)
    losses: Array = field(metadata=UNLISTED)  # the baseline's and this recipe's, at those budgets


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Comparison(Result):
    """The first four fields are the first rival's: at the target if there is one, or else as measured."""

    multiplier: float
    low: float
    high: float
    verdict: str
    level: float
    baseline: str
    currency: str | None
    rivals: tuple[Rival, ...]
    runs: Mapping[str, Runs] = field(metadata=UNLISTED)


def compare(
    *recipes: Any,
    by: str | None = None,
    baseline: str | None = None,
    flops: Quantity | None = None,
    level: float = 0.9,
    reading: Mapping[str, Any] | None = None,
    **hardware: Any,
) -> Comparison:
    """How many times the compute the first recipe needs, to match each of the others.

    Recipes are tables, one mapping from names to tables, or the groups of the column `by`.
    `reading` holds options of `read_runs`, and `hardware` is as for `cost`.
    """
    target, machine = optional(flops, "flops"), hardware_of(**hardware)
    if machine.price and target is None:
        raise InputError("A price needs the budget that it applies to. Give --flops.")
    tables = read_recipes(recipes, by, baseline, dict(reading or {}))
    cautions, checked = comparability(tables), {}
    for name, runs in tables.items():
        try:
            checked[name] = Checked.of(runs, level)
        except DataError as error:
            raise DataError(f"{name}: {error}") from error
        cautions += [
            replace(caution, message=f"{name}: {caution.message}")
            for caution in checked[name].standing_cautions()
        ]
    first, *others = checked
    if len({each.model.variables for each in checked.values()}) > 1:
        raise DataError(
            "The tables do not vary the same quantities. Give every recipe runs at 3 or more sizes, with "
            "their tokens."
        )
    if checked[first].axis != "flops":
        note = (
            f"The runs vary only in {checked[first].axis}, so compute is taken at {TOKENS_PER_PARAM:.0f} "
            "tokens per parameter."
        )
        cautions.append(Caution("assumed-ratio", note))
    rivals = tuple(_rival(name, checked[first], checked[name], target, machine, cautions) for name in others)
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
        runs=MappingProxyType(tables),
        cautions=tuple(dict.fromkeys(cautions)),
    )


def _path_ratio(midway: Posterior, points: Array, flops: float) -> float:
    """The tokens per parameter to compare at: the best for this budget, among those that were measured."""
    ratios = np.exp(points[:, 1] - points[:, 0])
    if not tells_size_from_data(*np.exp(points).T):
        return float(np.median(ratios))
    options = np.geomspace(np.quantile(ratios, 0.1), np.quantile(ratios, 0.9), 25)
    params = params_at_ratio(flops, options)
    return float(options[midway.quantiles(np.log([params, params * options]).T, [0.5]).argmin()])


def _rival(
    name: str,
    base: Checked,
    other: Checked,
    target: float | None,
    hardware: Hardware,
    cautions: list[Caution],
) -> Rival:
    variables, level = base.model.variables, base.check.level
    points = [place(variables, positions(each.runs)) for each in (base, other)]
    spent = [training_flops(*np.exp(each).T) for each in points]
    low, high = max(each.min() for each in spent), min(each.max() for each in spent)
    if high < 2 * low:
        raise DataError(
            f"The runs of {name} and the baseline hardly overlap in compute. Train both at "
            f"{scientific(min(low, high))} and at {scientific(4 * max(low, high))} FLOPs."
        )
    gap = fit_gap((points[0], np.log(base.runs.loss)), (points[1], np.log(other.runs.loss)), variables)
    middle, far = low ** (1 / 3) * high ** (2 / 3), max(target or 10 * high, high)
    ratio, near = _path_ratio(gap.midway, gap.points, middle), min(low, target or low)
    curves = Curves.of(gap, near, far, ratio)
    measured, at_target = (
        _advantage(curves, middle, level),
        None if target is None else _advantage(curves, target, level, hardware),
    )

    lead = at_target or measured
    if lead.verdict == UNDECIDED:
        size = params_at_ratio(4 * high, ratio)
        note = (
            f"The runs cannot yet tell {name} from the baseline. Train both at {human(size)} parameters on "
            f"{human(size * ratio)} tokens, with the same seed."
        )
        cautions.append(Caution("undecided", note))
    if max(lead.high, 1 / lead.low) > 0.999 * LARGEST:
        note = (
            f"One of {name} and the baseline may never match the other's loss: the multiplier is cut off at "
            f"{LARGEST:,.0f}. Go by the loss gap."
        )
        cautions.append(Caution("multiplier-capped", note))
    if target and not low / 3 <= target <= TESTED_REACH * high:
        note = (
            f"--flops is {factor(target / high)} times the largest budget that both recipes ran, far "
            "outside the runs."
        )
        cautions.append(Caution("far-reach", note))
    start, end = (middle, target) if target and target > high else (low ** (2 / 3) * high ** (1 / 3), high)
    budgets = np.geomspace(near, far, 25).tolist()
    return Rival(
        name=name,
        measured=measured,
        target=at_target,
        trend=trend_of(curves, start, end, tails(level)),
        crossing_flops=crossing_of(curves, low, max(far, 100 * high), level),
        tokens_per_param=ratio,
        pairs=len({*map(tuple, np.round(points[0], 2))} & {*map(tuple, np.round(points[1], 2))}),
        by_budget=tuple(_advantage(curves, budget, level) for budget in budgets),
        losses=np.exp(np.median([curves.at(budget) for budget in budgets], axis=2)).T,
    )


def _advantage(curves: Curves, flops: float, level: float, hardware: Hardware | None = None) -> Advantage:
    middle, low, high = np.exp(np.quantile(curves.log_multiplier(flops), tails(level))).tolist()
    base, other = np.exp(curves.at(flops))
    gaps = np.quantile(base - other, tails(level)).tolist()
    worth = [hardware.money((times - 1) * flops) if hardware else None for times in (middle, low, high)]
    return Advantage(float(flops), middle, low, high, verdict_of(low, high), *gaps, *worth)
