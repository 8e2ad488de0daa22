"""The size and tokens that answer a problem."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from losscast.cautions import Caution, caution
from losscast.errors import DataError, InputError
from losscast.fitting.frontier import FRONTIERS
from losscast.fitting.result import Fit
from losscast.hardware.breakdown import CostBreakdown
from losscast.laws.published import MOST_EPOCHS, PUBLISHED, TOKENS_PER_PARAM
from losscast.planning import kaplan
from losscast.planning.goal import Goal
from losscast.planning.kaplan import Allocation
from losscast.planning.optimiser import DENSE, FLOPS_RANGE, Limits, best_within, cheapest_for, falls_to
from losscast.planning.problem import Problem
from losscast.planning.result import AlternativeKind, BaseChoice
from losscast.planning.surface import Surface, borrowed, from_law, from_runs
from losscast.priors import priors_of
from losscast.units import human

WORTH_SERVING = 0.05  # of the lifetime cost, which another model must save to be mentioned
_SAME_SIZE = 0.98
_ODDS_GIVEN_UP = 0.05  # of a goal's chance, for a model that is cheaper to serve
_ROUNDING = 1.02
_FARTHEST = 1e7  # times the largest run; a score that takes more only creeps towards its ceiling
_USUAL_BUDGET = 1e21  # FLOPs, where the search for a goal starts


@dataclass(frozen=True)
class Solution:
    """The model to train. Only a surface gives it a valley, intervals or alternatives."""

    model: CostBreakdown
    problem: Problem  # with the experts that were chosen
    spent: Limits  # the budget that it uses
    size_from: Limits | None = None  # if its size is the best for another budget than that
    surface: Surface | None = None
    alternatives: Mapping[AlternativeKind, CostBreakdown] = field(default_factory=dict)
    law: str | None = None
    embeddings: str | None = None
    kaplan: Allocation | None = None
    bases: tuple[BaseChoice, ...] = ()
    cautions: tuple[Caution, ...] = ()


def solve(problem: Problem) -> Solution:
    problem = _with_a_budget(problem)
    found = _solved(problem)
    if min(found.model.params, found.model.tokens) < 1:
        raise InputError(
            "These limits leave less than one parameter or one token. Raise the budget, or loosen the other "
            "limits."
        )
    return found


def _with_a_budget(problem: Problem) -> Problem:
    """A model that was chosen is its own budget. A size or tokens alone get that for which they are best."""
    limits = problem.limits
    if limits.params and limits.data:
        flops = float(limits.meter.flops(limits.params, limits.data))
        if limits.data > _ROUNDING * limits.tokens(limits.params):
            raise InputError(
                f"`--params` and `--tokens` take {human(flops)} FLOPs, and the budget buys only "
                f"{human(max(float(limits.tokens(limits.params)), 0))} tokens at that size. Leave one "
                "of them out."
            )
        return problem.within(training=flops, lifetime=math.inf)
    if problem.goals or math.isfinite(min(limits.training, limits.lifetime)):
        return problem
    alone = replace(
        problem,
        limits=replace(limits.freed(), served=0.0),
        budgeted=True,
        request=problem.request.but(inference_tokens=None),
    )

    def shortfall(flops: float) -> float:
        model = _solved(alone.within(training=flops)).model
        return math.log(limits.params / model.params if limits.params else (limits.data or 0) / model.tokens)

    size = limits.params or (limits.data or 0) / TOKENS_PER_PARAM
    usual = float(limits.meter.flops(size, TOKENS_PER_PARAM * size))
    flops = falls_to(shortfall, 0, usual / 1e3, usual * 1e3) or usual
    return replace(problem.within(training=flops), budgeted=True)


def _solved(problem: Problem) -> Solution:
    law, unique, prior = problem.law, problem.request.unique_tokens, priors_of(problem.request.prior).loss
    if law == "kaplan":
        return _by_kaplan(problem)
    if isinstance(law, Fit) and law.law in FRONTIERS:
        notes, limits = _only_a_budget(problem, law.law), problem.limits
        size = min(law.best_params(limits.training), limits.max_params)
        return Solution(
            _of_size(problem, size), problem, limits, law=law.law, embeddings=law.embeddings, cautions=notes
        )
    if problem.study:
        return _on_surface(problem, from_runs(problem.study, unique))
    if problem.request.continued:  # no law knows the base
        return Solution(problem.priced(*problem.limits.chosen(), None), problem, problem.limits)
    if law:
        return _on_surface(problem, from_law(law, unique, prior))
    ratio = problem.limits.ratio or TOKENS_PER_PARAM
    if unique:
        name, need = "muennighoff", "repeated data"
    elif problem.limits.experts != DENSE:
        name, need = "besiroglu", "experts"
    elif problem.limits.params or problem.limits.data:
        name, need = "besiroglu", "your choice of model"
    elif problem.served:
        name, need = "besiroglu", "serving"
        if problem.spends_training_budget:
            problem = problem.within(ratio=ratio)
    else:
        problem = problem.having(DENSE)
        return Solution(_of_size(problem, problem.limits.size_at(ratio)), problem, problem.limits)
    surface = from_law(name, unique, prior)
    note = caution("assumed-law", need=need, name=name)
    return _on_surface(problem, replace(surface, cautions=(note, *surface.cautions)))


def _of_size(problem: Problem, params: float) -> CostBreakdown:
    return problem.priced(params, float(problem.limits.tokens(params)), None)


def _only_a_budget(problem: Problem, law: str) -> tuple[Caution, ...]:
    limits = problem.limits
    used = {
        "`--tokens-per-param`": limits.ratio,
        "`--params` or `--tokens`": limits.params or limits.data,
        "`--unique-tokens`": problem.request.unique_tokens,
        "experts": limits.experts != DENSE,
        "a lifetime budget": math.isfinite(limits.lifetime),
        "a goal": problem.goals and (law != "kaplan" or math.isfinite(limits.training)),
        "a cap on size": law == "kaplan" and math.isfinite(limits.max_params),
    }
    if flag := next((name for name, value in used.items() if value), None):
        raise InputError(
            f"The {law} law sets the size from the training budget alone, so it cannot honour {flag}. Use "
            "`--law besiroglu` or your runs."
        )
    return (caution("serving-only-priced", law=law),) if problem.served else ()


def _by_kaplan(problem: Problem) -> Solution:
    notes, exponents = _only_a_budget(problem, "kaplan"), kaplan.exponents_of(problem.request.alphas)
    flops = max(
        (kaplan.flops_for(each.value, exponents) for each in problem.goals), default=problem.limits.training
    )
    found = kaplan.allocate(flops, exponents)
    return Solution(
        problem.priced(found.params, found.tokens, found.loss),
        problem,
        replace(problem.limits, training=flops),
        law="kaplan",
        embeddings=PUBLISHED["kaplan"].embeddings,
        kaplan=found,
        cautions=(*notes, borrowed("kaplan"), caution("kaplan-undertrains")),
    )


def _on_surface(problem: Problem, surface: Surface) -> Solution:
    if surface.no_optimum and problem.limits.is_free:
        raise DataError(f"{surface.no_optimum} Or fix the ratio with `--tokens-per-param`.")
    if surface.supply and not (problem.limits.ratio or problem.limits.data):
        problem = problem.within(
            max_tokens=min(MOST_EPOCHS * surface.supply.tokens, problem.limits.max_tokens)
        )
    problem = _with_best_experts(problem, surface)
    surface = surface.having(problem.limits.experts)
    limits = _budget_to_spend(problem, surface)
    best = best_model(problem, surface, limits)
    found = partial(
        Solution,
        problem=problem,
        spent=limits,
        surface=surface,
        law=surface.name,
        embeddings=surface.embeddings,
    )
    if limits.params or limits.data:
        return found(best)
    if not problem.served or surface.no_optimum or not (problem.spends_training_budget or limits.ratio):
        return found(best)
    # Serving had no say in that size, so see what the cheapest model of equal loss would be.
    free = replace(limits, training=math.inf, lifetime=math.inf, ratio=None)
    cost = best.training_flops + float(limits.serving(best.params))
    if (line := reaching(surface, Goal("loss", best.loss or 0), free, cost)) is None:
        return found(best)
    cheapest = best_model(problem, surface, line)
    if cheapest.training_flops > limits.training and not problem.request.tokens_per_param:
        sizes = np.geomspace(cheapest.params, best.params, 12)[:-1].tolist()
        smaller = [best_model(problem, surface, replace(limits, params=each, ratio=None)) for each in sizes]
        chosen = next((each for each in smaller if _keeps_its_odds(problem, surface, each, best)), best)
        notes: tuple[Caution, ...] = ()
        if chosen is not (least := smaller[0]) and least.saved(chosen) > WORTH_SERVING:
            notes = (
                caution(
                    "goal-before-serving", params=least.params, tokens=least.tokens, saved=least.saved(chosen)
                ),
            )
        if chosen.params < _SAME_SIZE * best.params:  # any larger step would make tokens fall as budgets grow
            others: dict[AlternativeKind, CostBreakdown] = {
                "serving-ignored": best,
                "trained-longer": cheapest,
            }
            line = line if chosen is least else replace(limits, params=chosen.params)  # a goal set its size
            return found(chosen, size_from=line, alternatives=others, cautions=notes)
        if notes:
            return found(best, alternatives={"trained-longer": cheapest}, cautions=notes)
    if cheapest.training_flops > (1 + WORTH_SERVING) * best.training_flops:
        return found(best, alternatives={"trained-longer": cheapest})
    return found(best)


def _keeps_its_odds(problem: Problem, surface: Surface, model: CostBreakdown, best: CostBreakdown) -> bool:
    """Each goal's chance may fall a little, or to the `--confidence` that was asked for."""
    for goal in problem.goals:
        own, most = (goal.chance(surface, each.params, each.tokens) for each in (model, best))
        least = most - _ODDS_GIVEN_UP
        if most >= goal.confidence:
            least = problem.request.confidence or max(least, goal.confidence)
        if own < least:
            return False
    return True


def best_model(problem: Problem, surface: Surface, limits: Limits) -> CostBreakdown:
    params, tokens = best_within(surface.valley, limits)
    return problem.priced(params, tokens, float(surface.loss(params, tokens)))


def reaching(surface: Surface, goal: Goal, limits: Limits, guess: float) -> Limits | None:
    """The least budget that reaches a goal, if any does."""
    tolerance = 1e-2 if surface.study else 1e-5  # a formula is cheap, and has no error of its own
    return cheapest_for(surface.valley, partial(goal.shortfall, surface), limits, guess, tolerance)


def _budget_to_spend(problem: Problem, surface: Surface) -> Limits:
    """That of the goal that takes most."""
    limits = problem.limits
    if not problem.goals or problem.budgeted:
        return limits
    least = best_within(surface.valley, replace(limits, lifetime=FLOPS_RANGE[0]))
    goals = [each for each in problem.goals if each.shortfall(surface, *least) > 0] or problem.goals
    return max((_budget_for(each, limits, surface) for each in goals), key=lambda each: each.lifetime)


def _budget_for(goal: Goal, limits: Limits, surface: Surface) -> Limits:
    if goal.task and goal.task.stage == "at-ceiling" and goal.value > (top := np.nanmax(goal.task.scores)):
        raise DataError(
            f"{goal.metric} has levelled off at its ceiling, with a best of {top:.1%}, so these runs "
            f"cannot show that any budget reaches {goal.value:.1%}. Set the goal on a harder benchmark."
        )
    farthest = FLOPS_RANGE[1]
    if goal.task and surface.study and not surface.study.space.continued:
        farthest = _FARTHEST * surface.study.runs.flops.max() + float(limits.serving(1e13))
    if (found := reaching(surface, goal, limits, _USUAL_BUDGET)) and found.lifetime <= farthest:
        return found
    least, *larger = (
        best_within(surface.valley, replace(limits, lifetime=each))
        for each in np.geomspace(FLOPS_RANGE[0], farthest, 16)
    )
    if goal.shortfall(surface, *least) <= 0:
        cause = "Even the smallest model is expected to score that." if goal.task else "Is it a perplexity?"
        raise DataError(f"A {goal} takes under {human(FLOPS_RANGE[0])} FLOPs. {cause}")
    # Doubt grows with the budget, so a sure goal comes closest at a finite one.
    best = goal.reached(surface, *min(larger, key=lambda each: goal.shortfall(surface, *each)))
    bound = (
        f"the score has a ceiling of about {best:.1%}"
        if goal.task
        else f"the fitted curve has a floor of about {best:.3f}"
    )
    if min(limits.training, limits.max_params) < math.inf or limits.params or limits.data:
        bound += " within these limits"
    remedy = "Set an easier goal, or lower `--confidence`" if goal.confidence > 0.5 else "Set an easier goal"
    if surface.supply:
        bound += ", if repeated tokens wear out at the published rate"
        remedy += ", or find more data"
    raise DataError(f"A {goal} cannot be reached: {bound}. {remedy}.")


def _with_best_experts(problem: Problem, surface: Surface) -> Problem:
    """Idle experts are free to train. With a workload they cost memory, so fewer may be better."""
    most = problem.limits.experts
    if (
        not (problem.limits.slowdown and problem.served)
        or most.most_sparsity == 1
        or math.isinf(most.most_total)
    ):
        return problem.having(most)

    def merit(each: Problem) -> tuple[float, float]:
        own = surface.having(each.limits.experts)
        try:
            limits = _budget_to_spend(each, own)
            return round(best_model(each, own, limits).loss or 0, 6), limits.lifetime
        except DataError:
            return math.inf, math.inf

    totals = (most.most_total / 2 ** (step / 2) for step in range(12))
    return min((problem.having(replace(most, most_total=total)) for total in totals), key=merit)
