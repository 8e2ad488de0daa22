from losscast.laws.published import EMBEDDINGS
from losscast.planning.allocation import VALLEY
from losscast.planning.result import Plan
from losscast.report.page import Block, Facts, Section, Table, Text
from losscast.report.pages import check, cost, count, plot, runs
from losscast.report.words import (
    alarms,
    amount,
    brief,
    compute,
    doubts,
    explained,
    figure,
    limited,
    model,
    money,
    percent,
    ranged,
)
from losscast.units import factor, human


def _what(plan: Plan) -> list[Block]:
    epochs = f", {human(plan.epochs)} epochs" if plan.epochs else ""
    blocks: list[Block] = [
        Text(
            f"Train {model(plan.params, plan.tokens, plan.total_params)} ({human(plan.tokens_per_param)} per "
            f"parameter{epochs}).",
            "answer",
        )
    ]
    if plan.params_low and plan.params_high and plan.level:
        blocks.append(
            Text(
                f"At this budget the best size lies from {human(plan.params_low)} to "
                f"{human(plan.params_high)} ({percent(plan.level)} interval)."
            )
        )
    if plan.valley and plan.valley[1] > 1.01 * plan.valley[0]:
        blocks.append(
            Text(
                f"Any size from {human(plan.valley[0])} to {human(plan.valley[1])} reaches this loss for "
                f"under {VALLEY - 1:.0%} more compute."
            )
        )
    if plan.shape:
        counted = f" Sizes {EMBEDDINGS[plan.embeddings]}." if plan.embeddings else ""
        blocks.append(Text(f"A shape near that size: {count.shape_words(plan.shape)}.{counted}"))
    if dense := plan.dense_equivalent:
        times = factor(dense.training_flops / plan.flops)
        blocks.append(
            Text(
                f"A dense model of equal loss: {model(dense.params, dense.tokens)}, for {times} times "
                f"the compute."
            )
        )
    if plan.lr:
        blocks.append(Text(f"Peak learning rate: {plan.lr:.2g}."))
    if plan.batch_tokens and plan.steps:
        critical = ", the critical batch size" if plan.critical_batch_tokens else ""
        blocks.append(Text(f"{figure(plan.steps)} steps of {human(plan.batch_tokens)} tokens{critical}."))
    return blocks


def _loss(plan: Plan) -> str | None:
    if plan.loss and plan.low and plan.high:
        return ranged(plan.loss, plan.low, plan.high)
    return None if plan.loss is None else f"{plan.loss:.3f}"


def _reaches(plan: Plan) -> list[Block]:
    if plan.loss is None:
        return [Text("No loss law was given, so the loss is unknown. Give your runs, or a --law.", "aside")]
    basis = (
        f"{percent(plan.level)} interval, at {factor(plan.reach)} times the largest run"
        if plan.level and plan.reach
        else f"by the {plan.law} law"
    )
    blocks: list[Block] = [Text(f"Loss: {_loss(plan)}, {basis}.", "answer")]
    if plan.flops_low or plan.flops_high:
        most = compute(plan.flops_high) if plan.flops_high else "no limit: the floor may lie above it"
        blocks.append(Text(f"The training FLOPs that this loss takes: {compute(plan.flops_low)} to {most}."))
    return blocks


def _bills(plan: Plan) -> Table:
    if not (plan.baseline and plan.cheapest) or abs(plan.baseline.params / plan.cheapest.params - 1) < 1e-3:
        return cost.bills(["plan"], [plan._allocation.chosen], plan.currency, loss=False)
    if plan.cheapest.params == plan.params:
        return cost.bills(["plan", "alternative"], [plan.cheapest, plan.baseline], plan.currency, loss=False)
    return cost.bills(["plan", "alternative"], [plan.baseline, plan.cheapest], plan.currency, loss=False)


def _saving(plan: Plan) -> list[str]:
    if plan.saving is None or not plan.cheapest or not plan.break_even_tokens:
        return []
    share, unit = (
        (plan.saving, "lifetime FLOPs")
        if plan.cost_saving is None
        else (plan.cost_saving, "the lifetime cost")
    )
    saved, over = f"{share:.0%} of {unit}", ""
    if (capped := plan.within_budget) and capped.loss and plan.loss:
        less = capped.cost_saving(plan._allocation.chosen) or 1 - capped.lifetime_flops / plan.lifetime_flops
        over = (
            f" Its training goes past the budget. Within the budget, that size gets {human(capped.tokens)} "
            f"tokens: a loss higher by {capped.loss - plan.loss:.2g}, and {less:.0%} saved."
        )
    said = f"The alternative, {model(plan.cheapest.params, plan.cheapest.tokens)}, saves {saved}"
    if plan.baseline and plan.cheapest.params == plan.params:
        said = (
            f"The alternative, which ignores serving, is "
            f"{model(plan.baseline.params, plan.baseline.tokens)}. The plan saves {saved}"
        )
    return [
        f"{said} at equal loss, with {human(plan.inference_tokens)} tokens served. It breaks even "
        f"after {human(plan.break_even_tokens)} tokens served.{over}"
    ]


def _sensitivity(plan: Plan) -> list[Block]:
    said: list[Block] = []
    for low, high in zip(plan.sensitivity, plan.sensitivity[1:], strict=False):
        if low.assumption == high.assumption and abs(low.params / high.params - 1) > 0.05:
            what, which = ("training", "plan") if low.assumption == "mfu" else ("serving", "cheapest plan")
            said.append(
                Text(
                    f"The utilisation in {what} is assumed. At {low.value:.0%} the {which} is "
                    f"{model(low.params, low.tokens)}; at {high.value:.0%}, "
                    f"{model(high.params, high.tokens)}."
                )
            )
    return said


def _costs(plan: Plan) -> list[Block]:
    return [
        _bills(plan),
        *_sensitivity(plan),
        *cost.assumptions(plan.hardware, plan.inference_tokens, plan.context),
    ]


def _kaplan(plan: Plan) -> list[Block]:
    if not plan.exponents or not plan.growth:
        return []
    names = {"params": "params", "batch": "batch", "steps": "steps", "tokens": None, "loss": "compute"}
    powers = {
        name: "" if key is None else f"{'-' * (name == 'loss')}{plan.exponents[key]:.3g}"
        for name, key in names.items()
    }
    growth = Table(
        ["", "exponent in compute", "with 10x the compute"],
        [[name, powers[name], f"{plan.growth[name]:.3g}x"] for name in names],
    )
    trade = [
        [amount(each.batch_tokens), figure(each.steps), compute(each.flops)] for each in plan.batch_trade
    ]
    return [
        growth,
        Text("A larger batch trades compute for fewer steps, at the same loss:"),
        *limited(["batch tokens", "steps", "FLOPs"], trade, 0),
    ]


def summary(plan: Plan) -> list[Block]:
    read = (
        [*runs.used(plan.check.runs), *([check.verdict(plan.check)] * (plan.check.verdict == "pass"))]
        if plan.check
        else []
    )
    return [
        *read,
        *alarms(plan.cautions),
        *_what(plan),
        *_reaches(plan),
        *map(Text, _saving(plan)),
        *_costs(plan),
        *_kaplan(plan),
        *doubts(plan.cautions),
    ]


def _first_screen(plan: Plan) -> list[Block]:
    """One recommendation, what it reaches and costs, and its alternative."""
    facts = [
        ("Training", f"{compute(plan.flops)} FLOPs" + (f", {figure(plan.days)} days" if plan.days else ""))
    ]
    facts += (
        [(f"Loss ({percent(plan.level)} interval)" if plan.level else f"Loss, by the {plan.law} law", loss)]
        if (loss := _loss(plan))
        else []
    )
    if plan.total_cost:
        ends = sorted(
            {
                money(each.total_cost, plan.currency, 2): each.total_cost
                for each in plan.sensitivity
                if each.assumption == "mfu" and each.total_cost
            }.items(),
            key=lambda each: each[1],
        )
        span = f" ({ends[0][0]} to {ends[-1][0]}, by training's utilisation)" if ends[1:] else ""
        facts.append(
            (
                "Money" + ", with serving" * bool(plan.inference_tokens),
                money(plan.total_cost, plan.currency, 3) + span,
            )
        )
    facts += [("Held-out check", plan.check.verdict)] if plan.check else []
    slowest = [
        Text(
            f"Serving's utilisation is assumed. At {percent(each.value)}, even the cheapest plan costs "
            f"{money(each.total_cost, plan.currency, 2)}."
        )
        for each in plan.sensitivity
        if each.assumption == "serving_mfu" and each.total_cost
    ]
    return [
        *alarms(plan.cautions),
        _what(plan)[0],
        Facts(facts),
        *map(Text, _saving(plan)),
        *slowest[:1],
        *brief(plan.cautions),
    ]


def sections(plan: Plan) -> list[Section]:
    surface, reach, costs = plan._surface, _reaches(plan)[1:], _costs(plan)
    if surface and not surface.no_optimum:
        reach.append(
            plot(
                "valley",
                "The loss of each size, trained on as many tokens as the budget allows.",
                "decision_plots.valley",
                plan,
                surface,
            )
        )
        if plan.cheapest:
            costs.append(
                plot(
                    "lifetime",
                    "The cost of each size, trained to the plan's loss and then served.",
                    "decision_plots.lifetime",
                    plan,
                    surface,
                )
            )
    rule = [Text("This is a rule of thumb or a given law. Nothing here was checked on your own runs.")]
    return [
        Section("", _first_screen(plan)),
        Section("How much the size matters", [*_what(plan)[1:], *reach]),
        Section("What it costs", [*costs, *_kaplan(plan)]),
        Section(
            "Why to believe it",
            [
                *doubts(plan.cautions),
                *(check.evidence(plan.check) if plan.check else rule),
                *explained("interval", "check", "width"),
            ],
        ),
        *([Section("Each run", check.every_run(plan.check))] if plan.check else []),
        *([runs.inputs(plan.check.runs)] if plan.check else []),
    ]
