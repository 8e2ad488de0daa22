"""From a question and what it rests on to a plan."""

import math
from dataclasses import replace
from typing import Any

from losscast.cautions import Caution, caution
from losscast.errors import InputError
from losscast.fitting.frontier import FRONTIERS
from losscast.fitting.result import Fit
from losscast.laws.published import PUBLISHED, TOKENS_PER_PARAM, TRUSTED_EPOCHS
from losscast.planning import kaplan
from losscast.planning.allocation import (
    VALLEY,
    Allocation,
    allocate,
    best_experts,
    break_even,
)
from losscast.planning.budget import Basis, Question
from losscast.planning.cost import Bill
from losscast.planning.loss_surface import Surface, borrowed, from_law, from_runs
from losscast.planning.optimiser import DENSE
from losscast.planning.result import Plan
from losscast.runs.table import only_value
from losscast.transformer.count import DEFAULT_VOCAB
from losscast.transformer.shape import shape_for
from losscast.units import whole


def answer(basis: Basis, question: Question) -> Plan:
    if basis.law == "kaplan":
        return _by_kaplan(basis, question)
    if isinstance(basis.law, Fit) and basis.law.law in FRONTIERS:
        return _by_frontier(basis, basis.law, question)
    if basis.study:
        return _on_surface(basis, question, question, from_runs(basis.study, question.unique))
    if basis.law:
        return _on_surface(basis, question, question, from_law(basis.law, question.unique, basis.priors.loss))
    ruled = replace(
        question, limits=replace(question.limits, ratio=question.limits.ratio or TOKENS_PER_PARAM)
    )
    sparse = question.limits.experts != DENSE
    if not question.served and not question.unique and not sparse:
        ruled = ruled.having(DENSE)
        return _of_size(basis, question, ruled.limits.size_at(ruled.limits.ratio or TOKENS_PER_PARAM))
    name, need = (
        ("muennighoff", "repeated data")
        if question.unique
        else ("besiroglu", "experts" if sparse else "serving")
    )
    surface = from_law(name, question.unique, basis.priors.loss)
    note = caution("assumed-law", need=need, name=name)
    solved = ruled if question.spends_training_budget and not (question.unique or sparse) else question
    return _on_surface(basis, question, solved, replace(surface, cautions=(note, *surface.cautions)))


def _only_a_budget(question: Question, law: str) -> list[Caution]:
    limits = question.limits
    used = {
        "`--tokens-per-param`": limits.ratio,
        "`--unique-tokens`": question.unique,
        "experts": limits.experts != DENSE,
        "a lifetime budget": math.isfinite(limits.lifetime),
        "a goal": question.goal and (law != "kaplan" or math.isfinite(limits.training)),
        "a cap on size": law == "kaplan" and math.isfinite(limits.max_params),
    }
    if flag := next((name for name, value in used.items() if value), None):
        raise InputError(
            f"The {law} law sets the size from the training budget alone, so it cannot honour {flag}. Use "
            "`--law besiroglu` or your runs."
        )
    return [caution("serving-only-priced", law=law)] if question.served else []


def _by_kaplan(basis: Basis, question: Question) -> Plan:
    cautions, exponents = _only_a_budget(question, "kaplan"), kaplan.exponents_of(basis.alphas or {})
    flops = kaplan.flops_for(question.goal.value, exponents) if question.goal else question.limits.training
    found = kaplan.schedule(flops, exponents)
    chosen = question.bill(found.params, found.tokens, found.loss)
    cautions += [borrowed("kaplan"), caution("kaplan-undertrains")]
    return replace(
        _assemble(
            basis,
            question,
            Allocation(chosen, question.limits),
            "kaplan",
            PUBLISHED["kaplan"].embeddings,
            cautions,
        ),
        batch_tokens=found.batch_tokens,
        critical_batch_tokens=found.batch_tokens,
        steps=found.steps,
        exponents=exponents,
        growth=kaplan.growth_of(exponents),
        batch_trade=found.trade,
    )


def _by_frontier(basis: Basis, law: Fit, question: Question) -> Plan:
    cautions = _only_a_budget(question, law.law)
    size = law.best_params(question.limits.training)
    result = _of_size(basis, question, min(size, question.limits.max_params), law.embeddings)
    return replace(result, law=law.law, cautions=(*cautions, *result.cautions))


def _of_size(basis: Basis, question: Question, params: float, embeddings: str | None = None) -> Plan:
    chosen = question.bill(params, float(question.limits.tokens(params)), None)
    return _assemble(basis, question, Allocation(chosen, question.limits), None, embeddings, [])


def _on_surface(basis: Basis, asked: Question, solved: Question, surface: Surface) -> Plan:
    solved = best_experts(surface, solved)
    asked, surface = asked.having(solved.limits.experts), surface.having(solved.limits.experts)
    found = allocate(surface, solved)
    result = replace(_assemble(basis, asked, found, surface.name, surface.embeddings, []), _surface=surface)
    if not (found.cheapest and found.cheapest.training_flops > 1.001 * found.limits.training):
        return result
    size, chosen = found.cheapest.params, found.chosen
    data = float(found.limits.tokens(size))
    smaller = asked.bill(size, data, float(surface.loss(size, data)))
    worth_it = not asked.limits.ratio and smaller.saved(chosen) > VALLEY - 1
    return replace(result, within_budget=smaller, recommended=smaller if worth_it else chosen)


def figures_of(chosen: Bill) -> dict[str, Any]:
    """The fields of a plan that describe its model."""
    same = ("params", "tokens", "replica", "loss", "inference_flops", "lifetime_flops", "total_cost")
    return {name: getattr(chosen, name) for name in (*same, "gpu_hours", "days")} | {
        "total_params": chosen.total_params or chosen.params,
        "flops": chosen.training_flops,
        "tokens_per_param": chosen.tokens / chosen.params,
        "recommended": chosen,
    }


def _assemble(
    basis: Basis,
    question: Question,
    found: Allocation,
    law: str | None,
    embeddings: str | None,
    cautions: list[Caution],
) -> Plan:
    chosen, baseline, cheapest = found.chosen, found.baseline, found.cheapest
    if min(chosen.params, chosen.tokens) < 1:
        raise InputError(
            "These limits leave less than one parameter or one token. Raise the budget, "
            "or loosen the other limits."
        )
    epochs = question.unique and chosen.tokens / question.unique
    if chosen.params >= question.limits.max_params * (1 - 1e-4):
        cautions.append(caution("size-capped", params=chosen.params))
    most = max(chosen.tokens, (cheapest or chosen).tokens) / (question.unique or math.inf)
    if most > TRUSTED_EPOCHS:
        cautions.append(caution("many-epochs/plan", most=most, trusted_epochs=TRUSTED_EPOCHS))
    recorded = only_value(basis.study.runs, "vocab") if basis.study else None
    vocab = basis.vocab or whole(recorded or DEFAULT_VOCAB, "vocab")
    shape = shape_for(chosen.params, vocab, embeddings or "included")
    dense = (chosen.total_params or 0) <= chosen.params
    result = Plan(
        **figures_of(chosen),
        hardware=question.hardware,
        epochs=epochs,
        law=law,
        embeddings=embeddings,
        shape=shape if dense and 0.7 < shape.params(embeddings or "included") / chosen.params < 1.4 else None,
        inference_tokens=question.served,
        currency=question.hardware.currency,
        saving=None if question.served else 0.0,
        cautions=tuple(cautions),
        vocab=vocab,
        _surface=None,
        _allocation=found,
        _question=question,
    )
    if baseline is None or cheapest is None:
        return result
    return replace(
        result,
        baseline=baseline,
        cheapest=cheapest,
        saving=1 - cheapest.lifetime_flops / baseline.lifetime_flops,
        cost_saving=cheapest.cost_saving(baseline),
        break_even_tokens=break_even(baseline, cheapest, found.limits, question.served),
    )
