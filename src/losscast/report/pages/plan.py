from losscast.laws.published import EMBEDDINGS
from losscast.planning.allocation import VALLEY
from losscast.planning.cost import Bill
from losscast.planning.result import Change, GoalCost, Plan
from losscast.report.page import Block, Fold, Section, Table, Text
from losscast.report.pages import check, cost, count, plot, runs
from losscast.report.words import (
    UNKNOWN,
    alarms,
    amount,
    brief,
    compute,
    explained,
    figure,
    limited,
    model,
    money,
    percent,
    with_interval,
)
from losscast.transformer.shape import shape_for
from losscast.units import decimals, factor, human


def _named(bill: Bill) -> str:
    return model(bill.params, bill.tokens, bill.total_params)


def _costing(plan: Plan, bill: Bill, digits: int = 3) -> str:
    """In days and money where those are known."""
    time = f"{compute(bill.training_flops)} FLOPs"
    if spent := bill.days or bill.gpu_hours:
        time = f"{figure(float(f'{spent:.{digits}g}'))} {'days' if bill.days else 'chip-hours'}"
    if not bill.total_cost:
        return f"takes {time}"
    price = money(bill.total_cost, plan.currency, digits) + " at your prices" * (not plan.currency)
    serving = (
        f", of which {money(bill.inference_cost, plan.currency, digits)} is serving"
        if bill.inference_cost
        else ""
    )
    return f"takes {time} and costs {price}{serving}"


def _goal_words(goal: GoalCost) -> str:
    return (
        f"{percent(goal.value)} on {goal.metric}" if goal.is_score else f"a {goal.metric} of {goal.value:.4g}"
    )


def _chance(chance: float) -> str:
    return "under 1%" if chance < 0.01 else "over 99%" if chance > 0.99 else f"{chance:.0%}"


def _other_odds(plan: Plan, goal: GoalCost) -> str:
    """The ends of the interval on the goal's cost."""
    assert plan.level and goal.least
    sure, lucky = (percent(each) for each in ((1 + plan.level) / 2, (1 - plan.level) / 2))
    most = _costing(plan, goal.most, 2) if goal.most else "is out of reach"
    least = _costing(plan, goal.least, 2)
    return f"A {sure} chance {most}; a {lucky} chance {least}. --confidence sets the odds."


def _answer(plan: Plan) -> list[Block]:
    best, goal = plan.recommended, plan.goal
    epochs = f", in {human(plan.epochs * best.tokens / plan.tokens)} epochs" if plan.epochs else ""
    said = f"Train {_named(best)}{epochs}."
    if goal and plan.chance is not None:
        said += f" Its chance of reaching {_goal_words(goal)} is {_chance(plan.chance)}."
    lines = [f"It {_costing(plan, best)}. {_loss(plan)}"]
    if goal and goal.is_score and goal.interval:
        score, interval = with_interval(*(100 * each for each in (goal.expected, *goal.interval)))
        lines[0] += f" Expect {score}% on {goal.metric} ({interval})."
    if goal and not goal.needed:
        lines.append(f"No budget that can be forecast reaches {_goal_words(goal)}.")
    elif goal and goal.needed and goal.budgeted:
        odds = f", with a {goal.confidence:.0%} chance," * (plan.chance is not None)
        lines.append(f"To reach {_goal_words(goal)}{odds} {_costing(plan, goal.needed, 2)}.")
    if goal and goal.least:
        lines.append(_other_odds(plan, goal))
    return [Text(said, "answer"), *alarms(plan.cautions), *map(Text, lines), *_launch(plan), *_serving(plan)]


def _loss(plan: Plan) -> str:
    if (loss := plan.recommended.loss) is None:
        return "The loss is unknown: give your runs, or a --law."
    if not (plan.recommended_interval and plan.level):
        return f"The {plan.law} law gives it a loss of {loss:.3f}."
    middle, interval = with_interval(loss, *plan.recommended_interval)
    return f"Expect a loss of {middle} ({percent(plan.level)} interval {interval})."


def _launch(plan: Plan) -> list[Block]:
    if run := plan.run:
        said = (
            f"Launch {run.layers} layers of width {run.width:,} with {run.heads} heads: {run.steps:,} "
            f"steps of {run.batch:,} sequences of {run.context:,} tokens, at a peak rate of {run.lr:.2g} "
            f"after {run.warmup:,} steps of warm-up, then a {run.schedule} fall."
        )
        return [Text(said)]
    parts = [f"Peak learning rate: {plan.lr:.2g}."] if plan.lr else []
    if plan.batch_tokens and plan.steps:
        critical = ", the critical batch size" * bool(plan.critical_batch_tokens)
        parts.append(f"{figure(plan.steps)} steps of {human(plan.batch_tokens)} tokens{critical}.")
    if parts and plan.recommended is plan.within_budget:
        tuned = model(plan.params, plan.tokens)
        parts.append(f"Those are for {tuned}: --like gives the recommended model's.")
    return [Text(" ".join(parts))] if parts else []


def _rival(plan: Plan) -> Bill | None:
    """The model that ignores serving, if the recommended one is smaller."""
    return plan.baseline if plan.baseline and plan.baseline.params > 1.02 * plan.recommended.params else None


def _serving(plan: Plan) -> list[Block]:
    best, said = plan.recommended, []
    if rival := _rival(plan):
        more = (best.loss or 0) - (rival.loss or 0)
        trade = f"for {more:.2g} more loss" if more > 1e-3 else "at equal loss"
        price = f" ({money(rival.total_cost, plan.currency, 2)})" if rival.total_cost else ""
        said.append(
            f"It is cheaper to serve than {_named(rival)}{price}, so over its life it costs "
            f"{best.saved(rival):.0%} less, {trade}."
        )
    if best.replica:
        chips = f"{best.replica.chips} chips serve" if best.replica.chips > 1 else "One chip serves"
        said.append(f"{chips} {best.replica.batch:,} request{'s' * (best.replica.batch > 1)} at a time.")
    return [Text(" ".join(said))] if said else []


def _changed(found: Change | None, scale: float = 1) -> str:
    if found is None:
        return UNKNOWN
    if found.low is None or found.high is None:
        return f"{scale * found.change:+.3f}"
    places = min(decimals(scale * found.low, scale * found.high), 3)
    return "{:+.{places}f} ({:+.{places}f} to {:+.{places}f})".format(
        *(scale * each for each in (found.change, found.low, found.high)), places=places
    )


def _budgets(plan: Plan) -> list[Block]:
    rows = [
        [
            "half" if each.times < 1 else "twice",
            f"{human(each.model.params)} on {human(each.model.tokens)}",
            money(each.model.total_cost, plan.currency, 3) if each.model.total_cost else UNKNOWN,
            UNKNOWN if each.score else _changed(each.loss),
            _changed(each.score, 100),
        ]
        for each in plan.other_budgets
    ]
    varied = "training" if plan.inference_tokens and plan._question.spends_training_budget else "budget"
    return limited([varied, "train", "cost", "change in loss", "change in score, points"], rows, 2)


def _cost_ranges(plan: Plan) -> list[Block]:
    said = []
    for each in plan.cost_ranges:
        what, (slow, fast) = "training" if each.assumption == "mfu" else "serving", each.values
        costs = [money(price, plan.currency, 2) for price in sorted(filter(None, each.total_costs))]
        days = [figure(float(f"{time:.2g}")) for time in sorted(filter(None, each.days))]
        spans = [
            f"{verb} {ends[0]} to {ends[1]}{unit}"
            for verb, ends, unit in (("takes", days, " days"), ("costs", costs, ""))
            if len(set(ends)) > 1
        ]
        if spans:
            said.append(f"At {slow:.0%} to {fast:.0%} in {what}, it {' and '.join(spans)}.")
    assumed = f"Chips are taken to work at {plan.hardware.mfu or 0:.0%} of their peak."
    return [Text(" ".join([assumed, *said]))] if said else []


def _sizes(plan: Plan) -> list[Block]:
    """One range to choose from."""
    if not plan.valley or plan.valley[1] < 1.01 * plan.valley[0] or plan.recommended is plan.within_budget:
        return []
    low, high = map(human, plan.valley)
    return [Text(f"Any size from {low} to {high} reaches this loss for under {VALLEY - 1:.0%} more compute.")]


def _details(plan: Plan) -> list[Block]:
    said = [f"That is {human(plan.recommended.tokens / plan.recommended.params)} tokens per parameter."]
    smaller = plan.recommended is plan.within_budget and not plan.run
    if plan.params_low and plan.params_high and plan.level and not smaller:
        said.append(
            f"The size of lowest loss for this budget lies from {human(plan.params_low)} to "
            f"{human(plan.params_high)} ({percent(plan.level)} interval)."
        )
    if plan.reach:
        said.append(f"The run is {factor(plan.reach)} times the largest so far.")
    if plan.shape and not plan.run:
        shape = (
            shape_for(plan.recommended.params, plan.vocab, plan.embeddings or "included")
            if smaller
            else plan.shape
        )
        said.append(f"A shape near that size: {count.shape_words(shape)}.")
    if plan.embeddings:
        said.append(f"Sizes {EMBEDDINGS[plan.embeddings]}.")
    return [Text(" ".join(said))]


def _dense(plan: Plan) -> list[Block]:
    if not (dense := plan.dense_equivalent):
        return []
    times = factor(dense.training_flops / plan.flops)
    return [Text(f"A dense model of equal loss, {_named(dense)}, needs {times} times the compute.")]


def _bills(plan: Plan) -> list[Block]:
    models = {"recommended": plan.recommended, "serving ignored": _rival(plan)}
    if plan.cheapest and abs(plan.cheapest.training_flops / plan.recommended.training_flops - 1) > 0.05:
        models["trained for longer"] = plan.cheapest
    shown = {name: each for name, each in models.items() if each}
    even = f"The longer training pays off after {human(plan.break_even_tokens or 0)} tokens served."
    return [
        cost.bills(list(shown), list(shown.values()), plan.currency),
        *[Text(even)] * bool(plan.break_even_tokens),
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
        *_bills(plan),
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


def _first_screen(plan: Plan) -> list[Block]:
    return [*_answer(plan), *_dense(plan), *_sizes(plan), *_budgets(plan), *_cost_ranges(plan)]


def summary(plan: Plan) -> list[Block]:
    passed = [check.verdict(plan.check)] if plan.check and plan.check.verdict == "pass" else []
    read = runs.used(plan.check.runs) if plan.check else []
    return [
        *_first_screen(plan),
        *_kaplan(plan),
        *passed,
        Fold("", [*_details(plan), *_costs(plan), *read]),
        *brief(plan.cautions),
    ]


def sections(plan: Plan) -> list[Section]:
    surface, sizes, costs = plan._surface, _details(plan), _costs(plan)
    if surface and not surface.no_optimum:
        caption = "The loss of each size, trained on as many tokens as the budget allows."
        sizes.append(plot("valley", caption, "decision_plots.valley", plan, surface))
        if plan.cheapest:
            caption = "The cost of each size, trained to the recommended model's loss and then served."
            costs.append(plot("lifetime", caption, "decision_plots.lifetime", plan, surface))
    rule = [Text("This is a rule of thumb or a given law. Nothing here was checked on your own runs.")]
    evidence = check.evidence(plan.check) if plan.check else rule
    return [
        Section("", [*_first_screen(plan), *brief(plan.cautions)]),
        Section("How much the size matters", sizes),
        Section("What it costs", [*costs, *_kaplan(plan)]),
        Section("Why to believe it", [*evidence, *explained("interval", "check", "width")]),
        *(
            [Section("Each run", check.every_run(plan.check)), runs.inputs(plan.check.runs)]
            if plan.check
            else []
        ),
    ]
