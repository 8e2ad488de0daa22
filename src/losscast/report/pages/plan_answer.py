"""A plan in sentences: what to train, what it takes, and its odds."""

import math

from losscast.forecasting.cautions import TESTED_REACH
from losscast.hardware.breakdown import CostBreakdown
from losscast.planning.result import GoalCost, Plan
from losscast.report.page import Block, Text
from losscast.report.pages import continued
from losscast.report.words import (
    UNKNOWN,
    alarms,
    brief,
    compute,
    days,
    figure,
    limited,
    model,
    money,
    percent,
    with_interval,
)
from losscast.units import factor, human

_OF_GOALS = "accuracy-check-"


def named(bill: CostBreakdown) -> str:
    return model(bill.params, bill.tokens, bill.total_params)


def in_short(bill: CostBreakdown) -> str:
    return named(bill).replace(" parameters", "").replace(" tokens", "")


def _costing(plan: Plan, bill: CostBreakdown, digits: int = 3) -> str:
    """In days and money where those are known."""
    time = f"{compute(bill.training_flops)} FLOPs"
    if bill.days:
        time = days(bill.days, digits)
    elif bill.gpu_hours:
        time = f"{figure(float(f'{bill.gpu_hours:.{digits}g}'))} chip-hours"
    if not bill.total_cost:
        return f"takes {time}"
    price = money(bill.total_cost, plan.currency, digits) + (
        (" at your prices") if (not plan.currency) else ""
    )
    serving = (
        f", of which {money(bill.inference_cost, plan.currency, digits)} is serving"
        if bill.inference_cost
        else ""
    )
    return f"takes {time} and costs {price}{serving}"


def _goal_words(goal: GoalCost) -> str:
    if goal.is_score:
        return f"{percent(goal.value)} on {goal.metric}"
    if goal.metric.startswith("log "):  # a perplexity, as it was asked for
        return f"a {goal.metric.removeprefix('log ')} of {math.exp(goal.value):.4g}"
    return f"a {goal.metric} of {goal.value:.4g}"


def _chance(chance: float) -> str:
    return "under 1%" if chance < 0.01 else "over 99%" if chance > 0.99 else f"{chance:.0%}"


def odds_table(plan: Plan) -> list[Block]:
    rows, far = [], [each for each in plan.odds if (each.reach or 0) > TESTED_REACH]
    for each in plan.odds:
        if (bill := each.model) is None:
            rows.append([f"{each.chance:.0%}", "out of reach", " ", UNKNOWN, UNKNOWN, UNKNOWN])
            continue
        digits = 3 if bill is plan.recommended else 2  # as the answer has it
        rows.append(
            [
                f"{each.chance:.0%}",
                in_short(bill),
                "a guess" if each in far else " ",
                UNKNOWN if bill.days or bill.total_cost else compute(bill.training_flops),
                days(bill.days, digits) if bill.days else UNKNOWN,
                money(bill.total_cost, plan.currency, digits) if bill.total_cost else UNKNOWN,
            ]
        )
    if not far:
        rows = [[*row[:2], UNKNOWN, *row[3:]] for row in rows]
    goals = " and ".join(_goal_words(each) for each in plan.goals if not each.is_cap)
    said: list[Block] = [Text(line) for line in _to_reach(plan)]
    if table := limited(["chance", "train", "", "FLOPs", "time", "cost"], rows, 3):
        said += [Text(f"To reach {goals}, at the odds that --confidence can set:"), *table]
    if far:
        times = factor(far[0].reach or 0)
        said.append(
            Text(f"A guess is at least {times} times the largest run, further than intervals are tested.")
        )
    return said


def _to_reach(plan: Plan) -> list[str]:
    """Where the table of odds does not say."""
    goal = plan.goal
    if goal and not goal.needed:
        return [f"No budget that can be forecast reaches {_goal_words(goal)}."]
    if not (goal and goal.needed and goal.budgeted) or goal.confidence in [each.chance for each in plan.odds]:
        return []
    sure = f", with a {goal.confidence:.0%} chance," if goal.interval else ""
    return [f"To reach {_goal_words(goal)}{sure} {_costing(plan, goal.needed, 2)}."]


def _goal_checks(plan: Plan) -> list[Block]:
    """The plan rests on these as much as on the loss."""
    said = {"fail": "FAILED, so do not rely on its odds or its cost", "doubtful": "is doubtful"}
    why = {
        each.facts.get("reason"): each.message for each in plan.cautions if each.code.startswith(_OF_GOALS)
    }
    return [
        Text(f"The check of {each.column} {said[each.verdict]}. {why.get(each.reason, '')}".strip(), "alarm")
        for each in (goal.check for goal in plan.goals)
        if each and each.verdict != "pass"
    ]


def cautions_of(plan: Plan) -> list[Block]:
    return brief([each for each in plan.cautions if not each.code.startswith(_OF_GOALS)])


def _too_few_chips(plan: Plan) -> list[Block]:
    if plan.fits is not False:
        return []
    chips = f"{plan.hardware.gpus:,} {plan.hardware.gpu}"
    return [
        Text(
            f"Training does not fit in the memory of {chips}. It takes at least {plan.fewest_gpus:,} chips.",
            "alarm",
        )
    ]


def _loss(plan: Plan) -> str:
    if plan.loss is None and plan._solution.model.loss:
        return "No loss is promised."
    if (loss := plan.recommended.loss) is None:
        law = "" if plan._solution.problem.request.continued else ", or a --law"
        return f"The loss is unknown: give your runs{law}."
    if not (plan.low and plan.high and plan.level):
        return f"The {plan.law} law gives it a loss of {loss:.3f}."
    middle, interval = with_interval(loss, plan.low, plan.high)
    noun = (
        continued.named(plan.check.runs.columns["loss"], plan.check.runs)
        if plan.check and plan.base
        else "loss"
    )
    return f"Expect a {noun} of {middle} ({percent(plan.level)} interval {interval})."


def headline(plan: Plan) -> list[Block]:
    best, goal = plan.recommended, plan.goal
    epochs = f", in {human(plan.epochs)} epochs" if plan.epochs else ""
    said = f"Train {named(best)}{epochs}."
    if plan._solution.problem.request.continued:
        base = plan.base or f"a base of {human(best.params)}"
        said = f"Continue {base} for {human(best.tokens)} tokens{epochs}."
    if odds := [
        f"{_chance(each.chance)} likely to reach {_goal_words(each)}"
        for each in plan.goals
        if each.chance is not None and not each.is_cap
    ]:
        said += f" It is {', and '.join(odds)}."
    for cap in (each for each in plan.goals if each.is_cap):
        limit = f"over {percent(cap.value)}" if cap.is_score else f"under {cap.value:.4g}"
        said += f" It is {_chance(cap.chance or 0)} likely to keep {cap.metric} {limit}."
    chips = f"On {plan.hardware.gpus:,} {plan.hardware.gpu or 'chips'} it" if best.days else "It"
    lines = [f"{chips} {_costing(plan, best)}. {_loss(plan)}"]
    for each in plan.goals:
        if each.is_score and each.interval and each.chance is not None:
            score, interval = with_interval(*(100 * value for value in (each.expected, *each.interval)))
            lines[0] += f" Expect {score}% on {each.metric} ({interval})."
    if goal and plan.goals[1:] and not plan.base:
        lines.append(
            f"The hardest goal is {_goal_words(goal)}. The chance of all together is at most that one's."
        )
    answer, doubts = [Text(said, "answer")], [*alarms(plan.cautions), *_goal_checks(plan)]
    checks = [plan.check, *(each.check for each in plan.goals)]
    failed = any(each and each.verdict == "fail" for each in checks)
    return [
        *([*doubts, *answer] if failed else [*answer, *doubts]),  # a failed check disowns the numbers
        *_too_few_chips(plan),
        *map(Text, lines),
    ]
