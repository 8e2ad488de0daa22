"""The answer to a planning question on a loss surface, and how sure it is."""

import math
from dataclasses import dataclass, replace

import numpy as np

from losscast.arrays import Array
from losscast.errors import DataError
from losscast.forecasting.mixture import quantiles, tails
from losscast.forecasting.model import Model
from losscast.planning.budget import Question
from losscast.planning.cost import Bill
from losscast.planning.loss_surface import Surface
from losscast.planning.optimiser import DENSE, Limits, best_within, cheapest_for, falls_to

VALLEY = 1.05  # the extra compute that still counts as flat
_NUDGE = 0.05
SIZE_SPAN = 30.0  # the interval for the best size is sought within this factor of the plan


@dataclass(frozen=True)
class Allocation:
    chosen: Bill
    limits: Limits  # the budget line that the plan lies on
    baseline: Bill | None = None  # with serving: the plan of equal loss that ignores serving,
    cheapest: Bill | None = None  # and the one that costs least over its life


def allocate(surface: Surface, question: Question) -> Allocation:
    limits = question.limits
    if surface.no_optimum and limits.ratio is None:
        raise DataError(f"{surface.no_optimum} Or fix the ratio with `--tokens-per-param`.")

    def priced(within: Limits) -> Bill:
        params, tokens = best_within(surface.loss, within)
        return question.bill(params, tokens, float(surface.loss(params, tokens)))

    if question.loss is not None:
        limits = cheapest_for(surface.loss, question.loss, limits)
    chosen = priced(limits)
    if not question.served or surface.no_optimum:
        return Allocation(chosen, limits)
    loss = float(surface.loss(chosen.params, chosen.tokens))
    free = replace(limits, training=math.inf, lifetime=math.inf, served=0.0, ratio=None)
    if question.spends_training_budget or limits.ratio is not None:
        spent = chosen.training_flops + float(limits.serving(chosen.params))
        return Allocation(
            chosen,
            limits,
            chosen,
            priced(cheapest_for(surface.loss, loss, replace(free, served=limits.served), spent)),
        )
    return Allocation(
        chosen, limits, priced(cheapest_for(surface.loss, loss, free, chosen.training_flops)), chosen
    )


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
    try:
        params, tokens = best_within(
            dense.loss, cheapest_for(dense.loss, chosen.loss or 0, limits, chosen.training_flops)
        )
        return replace(question, limits=limits).bill(params, tokens, chosen.loss)
    except DataError:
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
    return float(np.fmin(ends[0], size)), float(np.fmin(ends[1], top))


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


def flops_interval(
    model: Model, surface: Surface, chosen: Bill, target: float, level: float
) -> list[float | None]:
    """The training compute at which the loss interval's ends meet the target, at the plan's ratio."""

    def ends(scale: Array) -> Array:
        return np.diagonal(
            model.predict(surface.where(chosen.params * scale, chosen.tokens * scale), level)[1:]
        )

    scales = falls_to(ends, target, [1e-3, 1.0], [1.0, 1e3]).tolist()
    return [
        None if math.isnan(s) else model.space.meter.flops(chosen.params * s, chosen.tokens * s)
        for s in scales
    ]
