"""From a question and what it rests on to a plan."""

import math
from dataclasses import replace

from losscast.cautions import Caution, caution
from losscast.errors import InputError
from losscast.fitting.frontier import FRONTIERS
from losscast.fitting.result import Fit
from losscast.forecasting.check import Check
from losscast.laws.published import PUBLISHED, TOKENS_PER_PARAM, TRUSTED_EPOCHS
from losscast.planning import kaplan
from losscast.planning.allocation import (
    SIZE_SPAN,
    Allocation,
    allocate,
    best_experts,
    break_even,
    dense_equivalent,
    flops_interval,
    size_interval,
    valley,
    with_repeat_doubt,
)
from losscast.planning.budget import Basis, Question
from losscast.planning.loss_surface import Surface, borrowed, from_law, from_runs
from losscast.planning.optimiser import DENSE, best_within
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
    if question.loss is not None:
        raise InputError("`--loss` needs a curve: give your runs, or a `--law`.")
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
        "`--loss`": question.loss and (law != "kaplan" or math.isfinite(limits.training)),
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
    flops = question.limits.training if question.loss is None else kaplan.flops_for(question.loss, exponents)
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
    chosen = found.chosen
    cautions = surface.cautions_at(chosen.params, chosen.tokens, basis.check)
    if found.cheapest and found.cheapest is not chosen:
        said = {caution.code for caution in cautions}
        cautions += [
            replace(caution, message=f"For the cheapest plan of equal loss: {caution.message}")
            for caution in surface.cautions_at(found.cheapest.params, found.cheapest.tokens, basis.check)
            if caution.code not in said
        ]
    result = replace(
        _assemble(basis, asked, found, surface.name, surface.embeddings, cautions), _surface=surface
    )
    if found.cheapest and found.cheapest.training_flops > 1.001 * found.limits.training:
        size = found.cheapest.params
        data = float(found.limits.tokens(size))
        result = replace(
            result,
            within_budget=asked.bill(size, data, float(surface.loss(size, data))),
        )
    if result.total_params > chosen.params:
        result = replace(result, dense_equivalent=dense_equivalent(surface, asked, chosen))
    if found.limits.ratio is None:
        result = replace(result, valley=valley(surface, found))
    return _with_intervals(result, surface, asked, basis.check) if basis.check else result


def _with_intervals(result: Plan, surface: Surface, asked: Question, check: Check) -> Plan:
    assert surface.study
    found, chosen = result._allocation, result._allocation.chosen
    model = surface.study.model
    where = surface.where(chosen.params, chosen.tokens)
    middle, low, high = model.predict(where, check.level)[:, 0].tolist()
    if surface.supply:
        losses = [float(each.loss(chosen.params, chosen.tokens)) for each in surface.doubted()]
        low, high = with_repeat_doubt((low, high), middle, losses)
    reach = float(
        surface.study.runs.meter.flops(chosen.params, chosen.tokens) / surface.study.runs.flops.max()
    )
    result = replace(result, level=check.level, low=low, high=high, reach=reach, check=check)
    if asked.loss is not None:
        least, most = flops_interval(model, surface, chosen, asked.loss, check.level)
        result = replace(result, flops_low=least, flops_high=most)
    if found.limits.ratio is None:
        ends = size_interval(model, surface, found, check.level)
        if surface.supply:
            sizes = [best_within(each.loss, found.limits)[0] for each in surface.doubted()]
            ends = with_repeat_doubt(ends, chosen.params, sizes)
        smallest, largest = ends[0], min(ends[1], max(found.limits.max_params, chosen.params))
        result = replace(result, params_low=smallest, params_high=largest)
        if largest > SIZE_SPAN * smallest:
            result = replace(result, cautions=(*result.cautions, caution("size-unsettled")))
    return result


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
        params=chosen.params,
        total_params=chosen.total_params or chosen.params,
        tokens=chosen.tokens,
        replica=chosen.replica,
        hardware=question.hardware,
        flops=chosen.training_flops,
        tokens_per_param=chosen.tokens / chosen.params,
        epochs=epochs,
        loss=chosen.loss,
        law=law,
        embeddings=embeddings,
        shape=shape if dense and 0.7 < shape.params(embeddings or "included") / chosen.params < 1.4 else None,
        inference_tokens=question.served,
        inference_flops=chosen.inference_flops,
        lifetime_flops=chosen.lifetime_flops,
        total_cost=chosen.total_cost,
        currency=question.hardware.currency,
        gpu_hours=chosen.gpu_hours,
        days=chosen.days,
        saving=None if question.served else 0.0,
        cautions=tuple(cautions),
        vocab=vocab,
        _surface=None,
        _allocation=found,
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
