"""A plan's reasons, tables and plots."""

import math

from losscast.laws.published import EMBEDDINGS
from losscast.planning.result import Change, Plan
from losscast.planning.sizes import VALLEY
from losscast.report.page import Block, Fold, Section, Table, Text
from losscast.report.pages import check, continued, cost, count, plot, runs
from losscast.report.pages.plan_answer import cautions_of, headline, in_short, named, odds_table
from losscast.report.words import (
    UNKNOWN,
    amount,
    compute,
    explained,
    figure,
    folded,
    limited,
    loss_explained,
    money,
    percent,
    ranged,
    worse_or_better,
)
from losscast.units import decimals, factor, human


def _from_a_checkpoint(plan: Plan) -> list[Block]:
    if not (plan.bases and plan.check):
        return []
    said, runs, first = [], plan.check.runs, plan.bases[0]
    losses = [(continued.named(runs.columns["loss"], runs), first.loss, first.low, first.high)]
    for each in plan.other_losses:
        losses.append((name := continued.named(each.name, runs), each.loss, each.low, each.high))
        against = continued.against_the_base(each.loss, each.base_loss)
        said.append(f"Expect {name} at {ranged(each.loss, each.low, each.high)}{against and f', {against}'}.")
    said += continued.as_perplexities(losses)
    rows = [
        [each.name, amount(each.tokens), compute(each.flops), ranged(each.loss, each.low, each.high)]
        for each in plan.bases
    ]
    if rows[1:] and plan._solution.problem.budgeted:
        second = plan.bases[1]
        apart = first.high - first.loss, second.loss - second.low
        if 0 < second.loss - first.loss < math.hypot(*apart) / 3:
            said.append(f"{second.name} may do as well. A longer run from each would tell.")
    table = limited(["base", "tokens", "FLOPs", "loss"], rows, 1) if rows[1:] else []
    return [*([Text(" ".join(said))] if said else []), *table]


def _choice(plan: Plan) -> list[Block]:
    """What a size or tokens that were fixed cost."""
    best, least, model = plan.alternative("best-size"), plan.alternative("least-cost"), plan._solution.model
    if not (best and least):
        return []
    if abs(best.params / model.params - 1) < 0.02 and not plan.inference_tokens:
        return [Text("That is the best size for this much compute.")]
    if (dearer := -least.plan_saves) < 0.01:
        return [Text(f"Your choice costs under 1% more than the best one, {named(least)}.")]
    more = f"{dearer:.0%} more than" if dearer < 1 else f"{factor(1 + dearer)} times as much as"
    life = " over its life" if plan.inference_tokens else " to train"
    said = f"Your choice costs {more} {named(least)}{life}, which reaches the same loss."
    if (lower := (model.loss or 0) - (best.loss or 0)) > 5e-4:
        said += f" For the same training, {named(best)} would end {lower:.3f} lower."
    return [Text(said)]


def _chips(plan: Plan) -> list[Block]:
    if not plan.fewest_gpus or plan.fits is False:
        return []
    if plan.fits:
        return [Text("The plan's training fits in the chips' memory.")]
    return [Text(f"Training needs the memory of at least {plan.fewest_gpus:,} {plan.hardware.gpu}.")]


def _launch(plan: Plan) -> list[Block]:
    if run := plan.run:
        others = f" ({run.adam_lr:.2g} for the other weights)" if run.optimizer == "muon" else ""
        said = (
            f"Launch {run.layers} layers of width {run.width:,} with {run.heads} heads: {run.steps:,} "
            f"steps of {run.batch:,} sequences of {run.context:,} tokens, with {run.optimizer} at a peak "
            f"rate of {run.lr:.2g}{others}, a weight decay of {run.weight_decay:g}, a {run.warmup:,}-step "
            f"warm-up and a {run.schedule} schedule."
        )
        return [Text(said)]
    parts = [f"Peak learning rate: {plan.lr:.2g}, for {plan.optimizer}."] if plan.lr else []
    if plan.batch_tokens and plan.steps:
        critical = ", the critical batch size" if plan.batch_trade else ""
        parts.append(f"{figure(plan.steps)} steps of {human(plan.batch_tokens)} tokens{critical}.")
    return [Text(" ".join(parts))] if parts else []


def _serving(plan: Plan) -> list[Block]:
    best, said = plan.recommended, []
    if rival := plan.alternative("serving-ignored"):
        more = (plan._solution.model.loss or 0) - (rival.loss or 0)
        trade = f"for a loss that is {more:.2g} worse" if more > 1e-3 else "at equal loss"
        price = f" (costing {money(rival.total_cost, plan.currency, 2)})" if rival.total_cost else ""
        said.append(
            f"It is cheaper to serve than the usual choice, {named(rival)}{price}, "
            f"so over its life it costs {best.saved(rival):.0%} less, {trade}."
        )
    if best.replica:
        chips = f"{best.replica.chips} chips serve" if best.replica.chips > 1 else "One chip serves"
        said.append(
            f"{chips} {best.replica.batch:,} request{('s' if best.replica.batch > 1 else '')} at a time."
        )
    return [Text(" ".join(said))] if said else []


def _changed(found: Change | None, *, is_score: bool = False) -> str:
    if found is None:
        return UNKNOWN
    scale = math.copysign(100 if is_score else 1, found.change)
    places, span = 3, ""
    if found.low is not None and found.high is not None:
        low, high = sorted([scale * found.low, scale * found.high])
        places = min(decimals(low, high), 3)
        span = f" ({low:z.{places}f} to {high:z.{places}f})"
    return worse_or_better(f"{scale * found.change:.{places}f}", is_worse=(scale > 0) != is_score) + span


def _budgets(plan: Plan) -> list[Block]:
    rows = [
        [
            "halved" if each.times < 1 else "doubled",
            in_short(each.model),
            money(each.model.total_cost, plan.currency, 3) if each.model.total_cost else UNKNOWN,
            UNKNOWN if each.score else _changed(each.loss),
            _changed(each.score, is_score=True),
        ]
        for each in plan.other_budgets
    ]
    varied = (
        "training budget"
        if plan.inference_tokens and plan._solution.problem.spends_training_budget
        else "budget"
    )
    return limited([varied, "train", "cost", "loss", "score, points"], rows, 2)


def _cost_ranges(plan: Plan) -> list[Block]:
    said = []
    for each in plan.cost_ranges:
        what, (slow, fast) = "training" if each.assumption == "mfu" else "serving", each.values
        costs = [money(price, plan.currency, 2) for price in sorted(filter(None, each.total_costs))]
        if len(set(costs)) > 1:
            said.append(f"At {slow:.0%} to {fast:.0%} in {what}, it costs {costs[0]} to {costs[1]}.")
    assumed = f"Chips are taken to work at {plan.hardware.mfu or 0:.0%} of their peak."
    return (
        [Text(" ".join([assumed, *said]))]
        if said or (plan.days and not plan._solution.problem.request.mfu)
        else []
    )


def _best_size(plan: Plan) -> str:
    low, high = human(plan.params_low or 0), human(plan.params_high or 0)
    return f"The best size lies from {low} to {high} ({percent(plan.level or 0)} interval)."


def _sizes(plan: Plan) -> list[Block]:
    """One range to choose from."""
    if not plan.valley or plan.valley[1] < 1.01 * plan.valley[0] or plan._solution.size_from:
        return []
    if any(each.code == "size-unsettled" for each in plan.cautions):
        return []
    if plan.params_low and any(each.code == "size-from-prior" for each in plan.cautions):
        return [Text(_best_size(plan))]
    low, high = map(human, plan.valley)
    return [
        Text(f"Any size from {low} to {high} should reach this loss for under {VALLEY - 1:.0%} more compute.")
    ]


def _details(plan: Plan) -> list[Block]:
    said = [f"That is {human(plan.tokens_per_param)} tokens per parameter."]
    if plan.params_low and _sizes(plan) != [Text(_best_size(plan))]:
        said.append(_best_size(plan))
    if (plan.reach or 0) > 1.05:
        said.append(f"The run is {factor(plan.reach or 0)} times the largest so far.")
    if plan.fits:
        said.append(f"For memory alone, {plan.fewest_gpus:,} {plan.hardware.gpu} would do.")
    if plan.shape and not plan.run:
        said.append(f"A shape near that size: {count.shape_words(plan.shape)}.")
    if plan.embeddings:
        said.append(f"Sizes {EMBEDDINGS[plan.embeddings]}.")
    return [Text(" ".join(said))]


def _dense(plan: Plan) -> list[Block]:
    if not (dense := plan.alternative("dense")):
        return []
    times = factor(dense.training_flops / plan.flops)
    return [Text(f"A dense model of equal loss, {named(dense)}, needs {times} times the compute.")]


def _costs(plan: Plan) -> list[Block]:
    headers = ["the plan", *(each.kind.replace("-", " ") for each in plan.alternatives)]
    return [
        cost.side_by_side(headers, [plan.recommended, *plan.alternatives], plan.currency),
        *cost.assumptions(plan.hardware, plan.inference_tokens, plan.context),
    ]


def _kaplan(plan: Plan) -> list[Block]:
    if not plan.exponents or not plan.growth:
        return []
    names = {"params": "params", "batch": "batch", "steps": "steps", "tokens": None, "loss": "compute"}
    powers = {
        name: "" if key is None else f"{('-' if name == 'loss' else '')}{plan.exponents[key]:.3g}"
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


def _reasons(plan: Plan) -> list[Block]:
    """With a goal, other odds say more than other budgets do."""
    budgets = folded("", _budgets(plan)) if plan.odds else _budgets(plan)
    return [
        *_from_a_checkpoint(plan),
        *_choice(plan),
        *_launch(plan),
        *_serving(plan),
        *_dense(plan),
        *_sizes(plan),
        *budgets,
        *_chips(plan),
    ]


def _passed(plan: Plan) -> list[Block]:
    return [check.verdict(plan.check)] if plan.check and plan.check.verdict == "pass" else []


def summary(plan: Plan) -> list[Block]:
    read = runs.used(plan.check.runs) if plan.check else []
    return [
        *headline(plan),
        *cost.calendar(plan.recommended, plan.hardware),
        *odds_table(plan),
        *_reasons(plan),
        *_cost_ranges(plan),
        *_kaplan(plan),
        *_passed(plan),
        Fold("", [*_details(plan), *_costs(plan), *read]),
        *cautions_of(plan),
    ]


def sections(plan: Plan) -> list[Section]:
    surface, sizes, costs = plan._solution.surface, _details(plan), _costs(plan)
    if surface and not surface.no_optimum:
        caption = "The loss of each size, trained on as many tokens as the budget allows."
        sizes.append(plot("valley", caption, "decision_plots.valley", plan, surface))
        if plan.inference_tokens:
            caption = "The cost of each size, trained to the plan's loss and then served."
            costs.append(plot("lifetime", caption, "decision_plots.lifetime", plan, surface))
    odds = odds_table(plan)
    if surface and plan.odds:
        caption = "The chance of the hardest goal, with the best model that each budget buys."
        odds.append(plot("odds", caption, "decision_plots.odds", plan, surface))
    rule = [Text("This is a rule of thumb or a given law. Nothing here was checked on your own runs.")]
    evidence = check.evidence(plan.check)[1:] if plan.check else rule
    return [
        Section(
            "",
            [
                *headline(plan),
                *cost.calendar(plan.recommended, plan.hardware),
                *_cost_ranges(plan),
                *_passed(plan),
                *cautions_of(plan),
                loss_explained(),
            ],
        ),
        Section("What better odds cost", odds),
        Section("The plan", _reasons(plan)),
        Section("How much the size matters", sizes),
        Section("What it costs", [*costs, *_kaplan(plan)]),
        Section("Why to believe it", [*evidence, *explained("interval", "check", "width")]),
        *(
            [Section("Each run", check.every_run(plan.check)), runs.inputs(plan.check.runs)]
            if plan.check
            else []
        ),
    ]
