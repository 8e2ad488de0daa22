"""How sure a plan is: its intervals, the odds and cost of its goal, and what other budgets would give."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from losscast.cautions import Caution, caution
from losscast.errors import DataError, InputError
from losscast.forecasting.mixture import tails
from losscast.forecasting.study import Metric
from losscast.planning.allocation import (
    SIZE_SPAN,
    dense_equivalent,
    priced,
    reaching,
    size_interval,
    valley,
    with_repeat_doubt,
)
from losscast.planning.assemble import answer
from losscast.planning.budget import Basis
from losscast.planning.cost import Bill
from losscast.planning.goal import EVEN, Goal
from losscast.planning.loss_surface import Surface
from losscast.planning.optimiser import best_within
from losscast.planning.result import Change, GoalCost, OtherBudget, Plan

_DRAWS = 2000
_NO_LIMIT = 1e6  # times the likeliest cost


def described(plan: Plan, basis: Basis, goal: Goal | None) -> Plan:
    """With all that is worked out only for the final answer."""
    surface, found = plan._surface, plan._allocation
    if surface is None and goal and not plan._question.goal:
        raise InputError("The chance of a `--goal` within a budget needs your runs, or another `--law`.")
    plan = replace(plan, other_budgets=tuple(_other_budgets(plan, basis, goal)))
    if surface is None:
        return plan
    plan = replace(plan, cautions=(*_cautions(plan, surface, basis), *plan.cautions))
    if plan.total_params > plan.params:
        plan = replace(plan, dense_equivalent=dense_equivalent(surface, plan._question, found.chosen))
    if found.limits.ratio is None:
        plan = replace(plan, valley=valley(surface, found))
    plan = _with_intervals(plan, surface, basis) if basis.check else plan
    return _with_goal(plan, surface, goal, basis.level) if goal else plan


def _cautions(plan: Plan, surface: Surface, basis: Basis) -> list[Caution]:
    found = surface.cautions_at(plan.recommended.params, plan.recommended.tokens, basis.check)
    if plan.cheapest and plan.cheapest is not plan.recommended:
        said = {each.code for each in found}
        found += [
            replace(each, message=f"For the cheapest plan of equal loss: {each.message}")
            for each in surface.cautions_at(plan.cheapest.params, plan.cheapest.tokens, basis.check)
            if each.code not in said
        ]
    return found


def _with_intervals(plan: Plan, surface: Surface, basis: Basis) -> Plan:
    assert surface.study
    found, model, runs = plan._allocation, surface.study.model, surface.study.runs

    def interval(params: float, tokens: float) -> tuple[float, float]:
        middle, low, high = model.predict(surface.where(params, tokens), basis.level)[:, 0].tolist()
        losses = [float(each.loss(params, tokens)) for each in surface.doubted() if surface.supply]
        return with_repeat_doubt((low, high), middle, losses) if losses else (low, high)

    low, high = interval(plan.params, plan.tokens)
    plan = replace(
        plan,
        level=basis.level,
        low=low,
        high=high,
        recommended_interval=interval(plan.recommended.params, plan.recommended.tokens),
        reach=float(runs.meter.flops(plan.params, plan.tokens) / runs.flops.max()),
        check=basis.check,
    )
    if found.limits.ratio is not None:
        return plan
    ends = size_interval(model, surface, found, basis.level)
    if surface.supply:
        sizes = [best_within(each.loss, found.limits)[0] for each in surface.doubted()]
        ends = with_repeat_doubt(ends, found.chosen.params, sizes)
    smallest, largest = ends[0], min(ends[1], max(found.limits.max_params, found.chosen.params))
    unsettled = [caution("size-unsettled")] * (largest > SIZE_SPAN * smallest)
    return replace(plan, params_low=smallest, params_high=largest, cautions=(*plan.cautions, *unsettled))


def _with_goal(plan: Plan, surface: Surface, goal: Goal, level: float) -> Plan:
    """The cost runs from the budget that would do with great luck, to one that all but surely does."""
    question = plan._question
    free = replace(plan._allocation.limits, training=math.inf, lifetime=math.inf)

    def needed(confidence: float) -> Bill | None:
        found = reaching(surface, replace(goal, confidence=confidence), free, plan.lifetime_flops)
        return (
            priced(surface, question, found)
            if found and found.lifetime < _NO_LIMIT * plan.lifetime_flops
            else None
        )

    least, most = map(needed, tails(level)[1:]) if surface.study else (None, None)
    values = goal.quantiles(surface, plan.params, plan.tokens, np.array(tails(level)))
    cost = GoalCost(
        goal.metric,
        goal.value,
        goal.task is not None,
        goal.confidence,
        not question.goal,
        values[0],
        (values.min(), values.max()) if surface.study else None,
        plan._allocation.chosen if question.goal else needed(goal.confidence),
        least,
        most,
    )
    return replace(
        plan,
        goal=cost,
        chance=goal.chance(surface, plan.params, plan.tokens) if surface.study else None,
        flops_low=least.training_flops if least else None,
        flops_high=most.training_flops if most else None,
        cautions=(*plan.cautions, *goal.cautions),
    )


def _other_budgets(plan: Plan, basis: Basis, goal: Goal | None) -> Iterator[OtherBudget]:
    here, surface, spent = plan.recommended, plan._surface, plan._allocation.limits
    if plan.exponents:  # Kaplan's plan for a loss has no budget line
        spent = replace(spent, training=plan.flops)
    for times in (0.5, 2.0):
        limits = replace(
            plan._question.limits, training=times * spent.training, lifetime=times * spent.lifetime
        )
        with suppress(DataError, InputError):  # half the money may not cover the serving
            other = answer(basis, replace(plan._question, goal=None, limits=limits))
            there = other.recommended if here is plan.within_budget else other._allocation.chosen
            loss, score = None, None
            if there.loss and here.loss:
                model = surface.study.model if surface and surface.study else None
                loss = _change(there.loss - here.loss, model, surface, here, there, basis.level)
            if surface and goal and goal.task:
                now, then = (
                    goal.quantiles(surface, each.params, each.tokens, np.array([EVEN]))
                    for each in (here, there)
                )
                score = _change((then - now).item(), goal.task, surface, here, there, basis.level)
            yield OtherBudget(times, there, loss, score)


def _change(
    change: float,
    metric: Metric | None,
    surface: Surface | None,
    here: Bill,
    there: Bill,
    level: float,
) -> Change:
    """From joint draws: most of the two forecasts' errors are shared, and cancel."""
    if metric is None or surface is None:
        return Change(change, None, None)
    where = surface.where(np.array([here.params, there.params]), np.array([here.tokens, there.tokens]))
    low, high = np.quantile(np.diff(metric.draws(where, _DRAWS)), tails(level)[1:]).tolist()
    return Change(change, min(low, change), max(high, change))
