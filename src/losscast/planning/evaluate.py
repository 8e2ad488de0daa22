"""All that there is to say of the model to train, as a `Plan`."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import partial

from losscast.cautions import Caution, caution
from losscast.errors import DataError, InputError
from losscast.forecasting.repeats import many_epochs
from losscast.hardware.breakdown import CostBreakdown
from losscast.hardware.chips import chip_named
from losscast.hardware.machine import PLAUSIBLE
from losscast.hardware.memory import Layout, layout_of
from losscast.ladder.launch import Launch, left_to_set
from losscast.ladder.spec import Ladder
from losscast.planning import odds, sizes
from losscast.planning.bases import other_losses
from losscast.planning.goal import Goal
from losscast.planning.optimiser import DENSE, Limits
from losscast.planning.problem import Problem, hardware_for
from losscast.planning.promise import promise_of, unlike_the_runs
from losscast.planning.result import Alternative, AlternativeKind, CostRange, Plan, PlannedRun
from losscast.planning.solve import Solution, best_model, reaching
from losscast.runs.table import only_value
from losscast.transformer.count import DEFAULT_VOCAB
from losscast.transformer.flops import SIX_ND
from losscast.transformer.shape import Shape, meter_at, recounted, shape_for
from losscast.units import whole

_USUAL_CONTEXT = 4096
_UNSETTLED = 6.0  # the span of the best size's interval, which is usually under 3


def evaluate(problems: list[Problem], found: Solution, ladder: Ladder | None, counts_attention: bool) -> Plan:
    """There is a problem for each base, or just one. `ladder` is the run that `found` was rounded to."""
    asked = next(each for each in problems if each.base is found.problem.base)
    request, study, model = asked.request, asked.study, found.model
    if asked.goals and asked.budgeted and found.surface is None:
        raise InputError("The chance of a `--goal` within a budget needs your runs, or another `--law`.")
    check = study.check(request.level) if study else None
    low, high = odds.loss_interval(found) or (None, None)
    smallest, largest = sizes.best_size_interval(found) or (None, None)
    setup, ignoring = _Setup.of(found, ladder), _ignoring_serving(found)
    context = ladder.runs[0].context if ladder else request.context

    cautions = found.surface.cautions_at(model.params, model.tokens, check) if found.surface else []
    cautions += [*found.cautions, *setup.cautions, *_doubts(asked, found)]
    if context and not counts_attention:
        cautions.append(caution("context-ignored"))
    if smallest and largest and largest > _UNSETTLED * smallest:
        cautions.append(caution("size-unsettled", low=smallest, high=largest))
    cautions += [each for goal in asked.goals for each in goal.cautions]
    goals = [odds.goal_cost(found, each, decides=not at) for at, each in enumerate(odds.goals_of(found))]
    goals += [odds.cap_kept(found, each) for each in asked.caps]
    layout, launch = _layout(found, ladder), None
    if ladder and model.loss is not None:
        if unlike := unlike_the_runs(found, ladder):
            cautions.insert(0, caution("no-promise", unlike=unlike, loss=model.loss))
            model, low, high = replace(model, loss=None), None, None
            goals = [replace(each, chance=None) for each in goals]
        elif study or request.law or not (request.params or request.tokens):  # or a law was only assumed
            ladder = replace(ladder, forecast=promise_of(found, ladder, low, high))
    if ladder:
        refusal = "" if setup.lr else asked.measured.why_no_rate
        launch = Launch(
            ladder, layout if request.gpus else None, refusal, left_to_set(cautions), request.trainer
        )
    return Plan(
        params=model.params,
        total_params=model.total_params,
        tokens=model.tokens,
        flops=model.training_flops,
        tokens_per_param=model.tokens / model.params,
        epochs=model.tokens / request.unique_tokens if request.unique_tokens else None,
        loss=model.loss,
        low=low,
        high=high,
        level=request.level if study else None,
        params_low=smallest,
        params_high=largest,
        valley=sizes.valley(found),
        reach=odds.reach_of(study, model) if study else None,
        check=check,
        goal=goals[0] if goals else None,
        goals=tuple(goals),
        chance=goals[0].chance if goals else None,
        odds=tuple(odds.priced_odds(found)) if goals and goals[0].chance is not None else (),
        law=found.law,
        base=asked.base.name if asked.base else None,
        bases=found.bases,
        other_losses=other_losses(found) if asked.base else (),
        embeddings=found.embeddings,
        vocab=setup.vocab,
        shape=setup.shape,
        context=context if counts_attention else None,
        optimizer=setup.optimizer,
        lr=setup.lr,
        batch_tokens=setup.batch_tokens,
        steps=model.tokens / setup.batch_tokens if setup.batch_tokens else None,
        run=_planned_run(ladder) if ladder and setup.lr else None,
        exponents=found.kaplan.exponents if found.kaplan else None,
        growth=found.kaplan.growth if found.kaplan else None,
        batch_trade=found.kaplan.trade if found.kaplan else (),
        recommended=model,
        days=model.days,
        days_low=model.days_low,
        days_high=model.days_high,
        fits=layout.fits if layout and request.gpu and request.gpus else None,
        fewest_gpus=layout.fewest_devices if layout and request.gpu else None,
        gpu_hours=model.gpu_hours,
        total_cost=model.total_cost,
        currency=asked.hardware.currency,
        hardware=asked.hardware,
        inference_tokens=asked.served,
        inference_flops=model.inference_flops,
        lifetime_flops=model.lifetime_flops,
        replica=model.replica,
        saving=_saving(found, ignoring),
        cost_ranges=tuple(_cost_ranges(found)),
        alternatives=tuple(_alternatives(found, ignoring, context if counts_attention else None)),
        other_budgets=tuple(odds.other_budgets(problems, found)),
        cautions=tuple(dict.fromkeys(cautions)),
        _solution=found,
        _launch=launch,
    )


@dataclass(frozen=True)
class _Setup:
    """The model's shape and settings, as far as they are known."""

    vocab: int
    shape: Shape | None
    lr: float | None = None
    batch_tokens: float | None = None
    cautions: tuple[Caution, ...] = ()
    optimizer: str | None = None

    @classmethod
    def of(cls, found: Solution, ladder: Ladder | None) -> "_Setup":
        if ladder:
            (spec,) = ladder.runs
            lr = None if any(each.code == "no-rate" for each in found.cautions) else spec.lr
            return cls(ladder.vocab, ladder.shape(spec), lr, spec.batch_tokens, (), spec.optimizer)
        request, study, model = found.problem.request, found.problem.study, found.model
        recorded = only_value(study.runs, "vocab") if study else None
        vocab, embeddings = (
            request.vocab or whole(recorded or DEFAULT_VOCAB, "vocab"),
            found.embeddings or "included",
        )
        near = shape_for(model.params, vocab, embeddings)
        fits = model.total_params <= model.params and 0.7 < near.params(embeddings) / model.params < 1.4
        shape = near if fits and not request.continued else None
        if request.settings is None:
            return cls(vocab, shape, batch_tokens=found.kaplan.batch_tokens if found.kaplan else None)
        counted = partial(recounted, model.params, vocab, embeddings)
        tuned = found.problem.measured.settings(model.params, model.tokens, counted)
        return cls(vocab, shape, tuned.lr, tuned.batch_tokens, tuned.cautions, tuned.optimizer)


def _layout(found: Solution, ladder: Ladder | None) -> Layout | None:
    """With no config, of a usual shape. With no chip, a launch file is laid out for the commonest."""
    request, model = found.problem.request, found.model
    if not (request.gpu or ladder):
        return None
    memory, devices = chip_named(request.gpu or "h100", "gpu").memory_bytes, request.gpus or 1
    if ladder:
        (spec,) = ladder.runs
        return layout_of(ladder.shape(spec), spec.context, devices, memory, batch=spec.batch)
    shape = shape_for(model.params, request.vocab or DEFAULT_VOCAB, found.embeddings or "included")
    total = shape.total + model.total_params - model.params
    return layout_of(shape, request.context or _USUAL_CONTEXT, devices, memory, total)


def _planned_run(ladder: Ladder) -> PlannedRun:
    (spec,) = ladder.runs
    own = {each.name: getattr(spec, each.name) for each in fields(PlannedRun) if each.name != "params"}
    return PlannedRun(params=ladder.params(spec), **own)


def _doubts(asked: Problem, found: Solution) -> Iterator[Caution]:
    request, model = found.problem.request, found.model
    affordable = replace(found.spent, max_tokens=math.inf).tokens(model.params)
    short_of_data = affordable > 1.1 * found.spent.max_tokens
    if short_of_data and not any(each.code == "forgetting-bound" for each in found.cautions):
        yield caution("data-bound", flops=model.training_flops)
    if model.params >= found.problem.limits.max_params * (1 - 1e-4) and not (request.params or asked.base):
        yield caution("size-capped", params=model.params)
    budget = asked.limits
    if (
        budget.data
        and math.isfinite(min(budget.training, budget.lifetime))
        and budget.tokens(model.params) > 1.1 * model.tokens
    ):
        yield caution("budget-unspent", tokens=float(budget.tokens(model.params)))
    yield from many_epochs(model.tokens / (request.unique_tokens or math.inf))
    chosen = request.max_total_params or request.max_memory or request.like
    if found.problem.study and model.total_params > model.params and not chosen:
        yield caution("assumed-sparsity/plan")
    if request.like and request.max_total_params and model.total_params < 0.8 * request.max_total_params:
        yield caution("sparsity-fixed")
    if request.money and not short_of_data and 0 < (model.total_cost or 0) < 0.9 * request.money.amount:
        yield caution("money-unspent")


def _of_equal_loss(found: Solution, limits: Limits) -> CostBreakdown | None:
    """The model that takes the least training, within other limits."""
    if found.surface is None:
        return None
    surface = found.surface.having(limits.experts)
    line = reaching(surface, Goal("loss", found.model.loss or 0), limits, found.model.training_flops)
    with suppress(DataError):  # it is too large to serve
        return best_model(replace(found.problem, limits=limits), surface, line) if line else None
    return None


def _ignoring_serving(found: Solution) -> CostBreakdown | None:
    """The plan that ignores serving, if serving had a say in this one: of equal budget, or equal loss."""
    problem = found.problem
    if not problem.served or problem.spends_training_budget or not problem.limits.is_free:
        return found.alternatives.get("serving-ignored")
    return _of_equal_loss(
        found, replace(problem.limits, training=math.inf, lifetime=math.inf, served=0.0, ratio=None)
    )


def _saving(found: Solution, ignoring: CostBreakdown | None) -> float:
    return 1 - found.model.lifetime_flops / ignoring.lifetime_flops if ignoring else 0.0


def _alternatives(
    found: Solution, ignoring: CostBreakdown | None, context: int | None
) -> Iterator[Alternative]:
    model, limits = found.model, found.problem.limits
    others: dict[AlternativeKind, CostBreakdown | None] = {"serving-ignored": ignoring, **found.alternatives}
    if model.total_params > model.params:
        meter = found.problem.study.runs.meter if found.problem.study else SIX_ND
        if context and meter == SIX_ND:  # attention is a smaller share of the larger model
            meter = meter_at(context, model.total_params)
        meter = meter if context else limits.meter
        others["dense"] = _of_equal_loss(found, Limits(meter=meter, ratio=limits.ratio, experts=DENSE))
    if (limits.params or limits.data) and found.surface and not found.surface.no_optimum:
        free = replace(limits.freed(), training=math.inf, lifetime=math.inf)
        with suppress(DataError):  # it is too large to serve
            same = replace(free, training=model.training_flops)
            others["best-size"] = best_model(found.problem, found.surface, same)
        others["least-cost"] = _of_equal_loss(found, free)
    for kind, other in others.items():
        if other and (
            kind in ("dense", "best-size", "least-cost")
            or abs(other.params / model.params - 1) > 0.02
            or other.tokens > 1.02 * model.tokens
        ):
            yield Alternative(kind=kind, plan_saves=model.saved(other), **vars(other))


def _cost_ranges(found: Solution) -> Iterator[CostRange]:
    """One utilisation at a time: serving's is training's by default, and must not move with it."""
    problem, model = found.problem, found.model
    request, machine = problem.request, problem.hardware
    assumed = {
        "mfu": not request.mfu and request.price_per_hour,
        "serving_mfu": not request.serving_mfu
        and problem.served
        and machine.price
        and not request.lifetime_flops,
    }
    held = request.but(serving_mfu=machine.serving_mfu or machine.mfu)
    for name in (name for name in assumed if assumed[name]):
        values = PLAUSIBLE["mfu" if machine.roofline else name]  # on a roofline, it is that of products
        used = getattr(machine, name) or (not machine.roofline and machine.mfu) or values[0]
        values = min(values[0], used), max(values[1], used)
        with suppress(DataError):  # a slower chip may not keep up with its users
            ends = [
                replace(problem, hardware=hardware_for(held.but(**{name: each}))).priced(
                    model.params, model.tokens, None
                )
                for each in values
            ]
            yield CostRange(name, values, tuple(each.total_cost for each in ends))
