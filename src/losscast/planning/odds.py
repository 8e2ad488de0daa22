"""How sure a plan is: its loss, the odds and cost of its goal, and what other budgets would give."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from losscast.errors import DataError, InputError
from losscast.forecasting.mixture import tails
from losscast.forecasting.study import Metric, Study
from losscast.hardware.breakdown import CostBreakdown
from losscast.planning.bases import best_base
from losscast.planning.goal import EVEN, Goal
from losscast.planning.optimiser import Limits
from losscast.planning.problem import Problem
from losscast.planning.result import Change, GoalCost, Odds, OtherBudget
from losscast.planning.solve import Solution, best_model, reaching, solve

_DRAWS = 2000
_CHANCES = (0.5, 0.8, 0.9)
_NO_LIMIT = 1e6  # times the likeliest cost


def loss_interval(found: Solution) -> tuple[float, float] | None:
    surface, params, tokens = found.surface, found.model.params, found.model.tokens
    if surface is None or surface.study is None:
        return None
    where = replace(surface, supply=None).where(params, tokens)
    _, low, high = surface.study.predict(where, found.problem.request.level, surface.supply)[:, 0].tolist()
    return low, high


def _extensible(limits: Limits) -> Limits:
    """Another budget changes the tokens of a model that was wholly chosen."""
    return replace(limits, data=None) if limits.params else limits


def goals_of(found: Solution) -> list[Goal]:
    """The least likely first."""
    surface, model = found.surface, found.model
    if surface is None:
        return []
    there = surface, model.params, model.tokens
    return sorted(found.problem.goals, key=lambda each: (each.chance(*there), -each.shortfall(*there)))


def ways_to_spend(found: Solution) -> list[Limits]:
    """With no bound on the budget, but for a cap on training. The first that reaches a goal counts."""
    problem = found.problem
    free = replace(_extensible(found.spent), training=math.inf, lifetime=math.inf)
    if not problem.budgeted:  # a cap on training holds at any odds
        free = replace(free, training=problem.limits.training)
    if problem.spends_training_budget and problem.served:
        # The cheapest over its life within the budget, or else the least budget that would do.
        return [replace(free, training=problem.limits.training), replace(free, served=0.0)]
    return [free]


def _needed(found: Solution, goal: Goal, confidence: float) -> CostBreakdown | None:
    assert found.surface
    spent = found.model.lifetime_flops
    for way in ways_to_spend(found):
        line = reaching(found.surface, replace(goal, confidence=confidence), way, spent)
        if line is not None and line.lifetime <= _NO_LIMIT * spent:
            return best_model(found.problem, found.surface, line)
    return None


def reach_of(study: Study, model: CostBreakdown) -> float:
    flops = study.runs.meter.flops(model.params, model.tokens)
    return float(study.reach({"tokens": np.array(model.tokens), "flops": flops}))


def priced_odds(found: Solution) -> Iterator[Odds]:
    goals = found.problem.goals
    if not (goals and found.surface and (study := found.surface.study)):
        return
    for chance in _CHANCES:
        models = [found.model] * len(goals)
        if chance != goals[0].confidence or found.problem.budgeted:
            models = [model for each in goals if (model := _needed(found, each, chance))]
        dearest = max(models, key=lambda each: each.lifetime_flops) if len(models) == len(goals) else None
        yield Odds(chance, dearest, reach_of(study, dearest) if dearest else None)


def goal_cost(found: Solution, goal: Goal, *, decides: bool) -> GoalCost:
    """The cost runs from the budget that would do with great luck, to one that all but surely does."""
    problem, surface, model = found.problem, found.surface, found.model
    assert surface
    shares, needed = tails(problem.request.level), partial(_needed, found, goal)
    least, most = map(needed, shares[1:]) if surface.study and decides else (None, None)
    values = goal.quantiles(surface, model.params, model.tokens, np.array(shares))
    return GoalCost(
        metric=goal.metric,
        value=goal.value,
        is_score=goal.task is not None,
        confidence=goal.confidence,
        chance=goal.chance(surface, model.params, model.tokens) if surface.study else None,
        budgeted=problem.budgeted,
        expected=values[0],
        interval=(values.min(), values.max()) if surface.study else None,
        needed=needed(goal.confidence) if problem.budgeted or not decides else model,
        least=least,
        most=most,
        check=goal.task.check if goal.task else None,
    )


def cap_kept(found: Solution, cap: Goal) -> GoalCost:
    assert found.surface
    there = replace(found.surface, supply=None), found.model.params, found.model.tokens
    values = cap.quantiles(*there, np.array(tails(found.problem.request.level)))
    return GoalCost(
        metric=cap.metric,
        value=cap.value,
        is_score=cap.task is not None,
        confidence=cap.confidence,
        chance=cap.chance(*there),
        budgeted=False,
        expected=values[0],
        interval=(values.min(), values.max()),
        needed=found.model,
        least=None,
        most=None,
        is_cap=True,
    )


def other_budgets(problems: list[Problem], found: Solution) -> Iterator[OtherBudget]:
    here, surface, goal = found.model, found.surface, next(iter(goals_of(found)), None)
    study, spent = found.problem.study, found.spent
    problems = [
        replace(each, goals=each.goals if surface else (), budgeted=True, limits=_extensible(each.limits))
        for each in problems
        if each.study is study  # or the change would have no interval
    ]
    for times in (0.5, 2.0):
        with suppress(DataError, InputError):  # half the money may not cover the serving
            scaled = [
                each.within(training=times * spent.training, lifetime=times * spent.lifetime)
                for each in problems
            ]
            there, loss, score = (best_base(scaled) if found.bases else solve(*scaled)).model, None, None
            if math.isclose(there.tokens, spent.max_tokens) and math.isclose(
                there.params, here.params, rel_tol=0.02
            ):
                continue  # the data is the limit of both
            if there.loss and here.loss:
                loss = _change(there.loss - here.loss, study, found, there)
            if surface and goal and goal.task:
                now, then = (
                    replace(goal, confidence=EVEN).reached(surface, each.params, each.tokens)
                    for each in (here, there)
                )
                score = _change(then - now, goal.task, found, there)
            yield OtherBudget(times, there, loss, score)


def _change(change: float, metric: Metric | None, found: Solution, there: CostBreakdown) -> Change:
    """From joint draws: most of the two forecasts' errors are shared, and cancel."""
    if metric is None or found.surface is None:
        return Change(change, None, None)
    here, shares = found.model, tails(found.problem.request.level)[1:]
    counts = np.array([[here.params, there.params], [here.tokens, there.tokens]])
    ends = [
        np.quantile(np.diff(metric.draws(each.where(*counts), _DRAWS)), shares)
        for each in (found.surface, *found.surface.doubted())
    ]
    return Change(change, min(float(np.min(ends)), change), max(float(np.max(ends)), change))
