"""The answer to a planning question on a loss surface, and how sure it is."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from losscast.arrays import Array
from losscast.errors import DataError
from losscast.forecasting.mixture import quantiles, tails
from losscast.forecasting.model import Model
from losscast.planning.budget import Question
from losscast.planning.cost import Bill
from losscast.planning.goal import EVEN, Goal
from losscast.planning.loss_surface import Surface
from losscast.planning.optimiser import DENSE, FLOPS_RANGE, Limits, best_within, cheapest_for, falls_to
from losscast.units import human

VALLEY = 1.05  # the extra compute that still counts as flat
_NUDGE = 0.05
_LOPSIDED = 1.2  # by hand: in log size, one side of a valley may be this many times the other
SIZE_SPAN = 30.0  # the interval for the best size is sought within this factor of the plan


@dataclass(frozen=True)
class Allocation:
    chosen: Bill
    limits: Limits  # the budget line that the plan lies on
    baseline: Bill | None = None  # with serving: the plan of equal loss that ignores serving,
    cheapest: Bill | None = None  # and the one that costs least over its life


def priced(surface: Surface, question: Question, within: Limits) -> Bill:
    params, tokens = best_within(surface.loss, within)
    return question.bill(params, tokens, float(surface.loss(params, tokens)))


def reaching(surface: Surface, goal: Goal, limits: Limits, guess: float) -> Limits | None:
    tolerance = 1e-2 if surface.study else 1e-5  # a formula is cheap, and has no error of its own
    return cheapest_for(surface.loss, partial(goal.shortfall, surface), limits, guess, tolerance)


def _out_of_reach(surface: Surface, goal: Goal, limits: Limits) -> DataError:
    least, most = (best_within(surface.loss, replace(limits, lifetime=each)) for each in FLOPS_RANGE)
    if goal.shortfall(surface, *least) <= 0:
        cause = "Any model scores that by chance." if goal.task else "Is it a perplexity?"
        return DataError(f"A {goal} takes under {human(FLOPS_RANGE[0])} FLOPs. {cause}")
    best = goal.quantiles(surface, *most, np.array([goal.confidence])).item()
    bound = (
        f"the score has a ceiling of about {best:.0%}"
        if goal.task
        else f"the loss has a floor of about {best:.3f}"
    )
    within = " within these limits" * (min(limits.training, limits.max_params) < math.inf)
    remedy = "Ask for less" + ", or lower `--confidence`" * (goal.confidence > EVEN)
    return DataError(f"A {goal} cannot be reached: {bound}{within}. {remedy}.")


def allocate(surface: Surface, question: Question) -> Allocation:
    limits = question.limits
    if surface.no_optimum and limits.ratio is None:
        raise DataError(f"{surface.no_optimum} Or fix the ratio with `--tokens-per-param`.")
    if question.goal:
        if (found := reaching(surface, question.goal, limits, question.guess)) is None:
            raise _out_of_reach(surface, question.goal, limits)
        limits = found
    chosen = priced(surface, question, limits)
    if not question.served or surface.no_optimum:
        return Allocation(chosen, limits)

    def of_equal_loss(served: float, guess: float) -> Bill:
        free = replace(limits, training=math.inf, lifetime=math.inf, served=served, ratio=None)
        found = reaching(surface, Goal("loss", chosen.loss or 0), free, guess)
        return priced(surface, question, found) if found else chosen

    if question.spends_training_budget or limits.ratio is not None:
        spent = chosen.training_flops + float(limits.serving(chosen.params))
        return Allocation(chosen, limits, chosen, of_equal_loss(limits.served, spent))
    return Allocation(chosen, limits, of_equal_loss(0.0, chosen.training_flops), chosen)


def best_experts(surface: Surface, question: Question) -> Question:
    """Idle experts are free to train. With a workload they cost memory, so fewer may be better."""
    most = question.limits.experts
    if (
        not (question.limits.slowdown and question.served)
        or most.most_sparsity == 1
        or math.isinf(most.most_total)
    ):
        return question.having(most)

    def merit(asked: Question) -> tuple[float, float]:
        try:
            found = allocate(surface.having(asked.limits.experts), asked)
        except DataError:
            return math.inf, math.inf
        return round(found.chosen.loss or 0, 6), found.limits.lifetime

    return min(
        (question.having(replace(most, most_total=most.most_total / 2 ** (step / 2))) for step in range(12)),
        key=merit,
    )


def dense_equivalent(surface: Surface, question: Question, chosen: Bill) -> Bill | None:
    """The dense model that reaches the same loss for the least training, if any does."""
    dense, limits = surface.having(DENSE), Limits(meter=question.limits.meter, ratio=question.limits.ratio)
    found = reaching(dense, Goal("loss", chosen.loss or 0), limits, chosen.training_flops)
    try:
        return priced(dense, replace(question, limits=limits), found) if found else None
    except DataError:  # it is too large to serve
        return None


def break_even(baseline: Bill, cheapest: Bill, limits: Limits, served: float) -> float | None:
    """The tokens served at which the smaller model has paid for its longer training."""
    if cheapest.params > 0.999 * baseline.params:
        return None
    extra = max(cheapest.training_flops - baseline.training_flops, 0.0)
    saved = float(limits.serving(baseline.params) - limits.serving(cheapest.params))
    return served * extra / saved if saved > 0 else None


def sizes_near(allocation: Allocation, span: float, count: int) -> Array:
    size = allocation.chosen.params
    return np.geomspace(size / span, min(size * span, allocation.limits.size_at(1e-3)), count)


def valley(surface: Surface, allocation: Allocation) -> tuple[float, float]:
    """The sizes that reach the plan's loss within `VALLEY` times its budget."""
    limits, size = allocation.limits, allocation.chosen.params
    # A cap on training stays a cap when the goal is a lifetime budget.
    roomy = replace(limits, lifetime=VALLEY * limits.lifetime)
    roomy = roomy if math.isfinite(limits.lifetime) else replace(limits, training=VALLEY * limits.training)
    target, top = surface.loss(size, allocation.chosen.tokens), roomy.size_at(1e-3)
    sides = np.array([1.0, -1.0])  # past the plan the loss rises, so its mirror image falls
    ends = falls_to(
        lambda at: sides * surface.loss(at, roomy.tokens(at)), sides * target, [size / 1e3, size], [size, top]
    )
    low, high = float(np.fmin(ends[0], size)), float(np.fmin(ends[1], top))
    if surface.study and high < top and not limits.served:
        # Where the prior has moved the lowest point, the side towards the fit's own is too flat.
        span = min(size / low, high / size) ** _LOPSIDED
        return max(low, size / span), min(high, size * span)
    return low, high


def size_interval(
    model: Model, surface: Surface, allocation: Allocation, level: float
) -> tuple[float, float]:
    """The valley may be tilted around the plan, and each tilt moves its lowest point."""
    limits, chosen = allocation.limits, allocation.chosen
    if model.valley:  # the tilts that would put the best ratio at the ends of its interval
        compute = np.log([chosen.params * chosen.tokens])
        ratios = quantiles(tails(level)[1:], *model.valley.best_ratio(compute)) + _NUDGE * np.array([-1, 1])
        losses = np.log(surface.loss(np.exp((compute - ratios) / 2), np.exp((compute + ratios) / 2)))
        tilts = np.diff(losses)[:, 0] / _NUDGE
    else:
        # With much serving, twice the size may leave no tokens at all.
        sides = np.array(
            [chosen.params / 2, min(2 * chosen.params, limits.size_at(chosen.tokens / chosen.params / 4))]
        )
        draws = model.draws(surface.where(sides, limits.tokens(sides)), 4000)
        drawn = np.diff(np.log(draws / surface.loss(sides, limits.tokens(sides)))) / np.diff(np.log(sides))
        tilts = np.quantile(drawn, tails(level)[1:])
    sizes = sizes_near(allocation, SIZE_SPAN, 601)
    curve = np.log(surface.loss(sizes, limits.tokens(sizes)))
    ends = [sizes[np.argmin(curve + tilt * np.log(sizes))] for tilt in tilts]
    step = sizes[1] / sizes[0]  # outwards, so that the grid never makes the interval too narrow
    return float(min(min(ends) / step, chosen.params)), float(
        max(min(max(ends) * step, limits.max_params), chosen.params)
    )


def with_repeat_doubt(ends: tuple[float, float], middle: float, others: list[float]) -> tuple[float, float]:
    """Widen an interval, in quadrature of logarithms, by the answers under other rates of decay."""
    low, high = np.hypot(
        np.log(np.divide(ends, middle)),
        np.log(np.divide([min(*others, middle), max(*others, middle)], middle)),
    )
    return float(middle / np.exp(low)), float(middle * np.exp(high))
