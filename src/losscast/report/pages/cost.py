from collections.abc import Callable, Sequence
from operator import attrgetter

from losscast.costing.cost import Cost
from losscast.hardware.breakdown import CostBreakdown
from losscast.hardware.machine import Hardware
from losscast.report.page import Block, Table, Text
from losscast.report.words import caution_blocks, compute, days, figure, model, money
from losscast.units import human


def side_by_side(
    headers: Sequence[str], models: Sequence[CostBreakdown], currency: str | None, *, loss: bool = True
) -> Table:
    """Models side by side, with only the lines that are known."""

    def price(value: float) -> str:
        return money(value, currency)

    replicas = models[0].replica is not None
    serves = any(each.inference_flops for each in models)
    lines: list[tuple[str, str, Callable[[float], str], bool]] = [
        ("parameters", "params", human, True),
        (
            "with every expert",
            "total_params",
            human,
            any((each.total_params or 0) > each.params for each in models),
        ),
        ("tokens", "tokens", human, True),
        ("loss", "loss", "{:.3f}".format, loss),
        ("training FLOPs", "training_flops", compute, True),
        ("serving FLOPs", "inference_flops", compute, serves),
        ("lifetime FLOPs", "lifetime_flops", compute, serves),
        ("serving's share of FLOPs", "inference_share", "{:.2%}".format, serves),
        ("training chip-hours", "gpu_hours", figure, True),
        ("training days", "days", figure, True),
        ("calendar days, at least", "days_low", figure, len(models) > 1),
        ("and at most", "days_high", figure, len(models) > 1),
        ("serving chip-hours", "inference_gpu_hours", figure, serves),
        ("training cost", "training_cost", price, serves),
        ("serving cost", "inference_cost", price, serves),
        ("total cost", "total_cost", price, True),
        ("chips in a replica", "replica.chips", figure, replicas),
        ("requests at a time", "replica.batch", figure, replicas),
        ("output tokens a second", "replica.tokens_per_second", figure, replicas),
        ("the same for each user", "replica.tokens_per_second_per_user", figure, replicas),
        ("serving utilisation", "replica.utilisation", "{:.1%}".format, replicas),
        ("a million tokens", "replica.price_per_million_tokens", price, replicas),
        ("a million output tokens", "replica.price_per_million_output_tokens", price, replicas),
    ]
    known = [line for line in lines if line[3] and attrgetter(line[1])(models[0]) is not None]
    return Table(
        ["", *headers],
        [[label, *(words(attrgetter(name)(each)) for each in models)] for label, name, words, _ in known],
    )


def assumptions(hardware: Hardware, served: float = 0.0, context: int | None = None) -> list[Block]:
    """What the hours and the money rest on."""
    chip, currency = hardware.gpu or "chip", hardware.currency
    said = [f"Training FLOPs count attention at a context of {context:,}."] if context else []
    if hardware.mfu:
        said.append(
            f"Training is taken at {hardware.mfu:.0%} of the {chip}'s dense {hardware.precision} peak."
        )
    if roofline := hardware.roofline:
        said.append(
            f"Serving is costed on a roofline, in {hardware.serving_precision}, for prompts of "
            f"{human(roofline.prompt)} tokens and outputs of {human(roofline.output)}."
        )
    elif served and hardware.mfu:
        said.append(
            f"Serving is taken at {hardware.serving_mfu or hardware.mfu:.0%}. Decoding often reaches "
            f"far less: "
            "give --prompt-tokens and --output-tokens to cost it."
        )
    if hardware.price_per_hour:
        said.append(f"An hour of one {chip} costs {money(hardware.price_per_hour, currency)}.")
    elif hardware.price:
        said.append(f"1e18 FLOPs cost {money(hardware.price * 1e18, currency)}.")
    if hardware.serving_price_per_hour:
        price = money(hardware.serving_price_per_hour, currency)
        said.append(f"For serving, an hour of one {hardware.serving_gpu or chip} costs {price}.")
    return [Text(" ".join(said), "aside")] if said else []


def calendar(bill: CostBreakdown, hardware: Hardware) -> list[Block]:
    if not (bill.days_low and bill.days_high and max(bill.days_low, 1) < bill.days_high):
        return []
    low, high = (figure(float(f"{each:.2g}")) for each in (bill.days_low, bill.days_high))
    why = "That allows for failures and restarts"
    if hardware.calendar[0] < 1:
        why = "That held for 8 in 10 published runs, with real speeds and lost time. Your --mfu narrows it"
    return [Text(f"Expect {low} to {high} calendar days. {why}.")]


def _answer(cost: Cost) -> str:
    serves, chips = cost.inference_tokens > 0, cost.hardware.gpus
    best = min(cost.models, key=lambda each: each.total_cost or each.lifetime_flops)
    named, spent = model(best.params, best.tokens, best.total_params), f"{compute(best.training_flops)} FLOPs"
    if best.days:
        spent = f"{days(best.days)} on {chips:,} chip{('s' if chips != 1 else '')}"
    elif best.gpu_hours:
        spent = f"{figure(best.gpu_hours)} chip-hours"
    if cost.mfu:
        return f"Training {named} in {spent} means a utilisation of {cost.mfu:.0%}."
    if best.total_cost:
        spent += f", and costs {money(best.total_cost, cost.currency, 3)}"
        if serves:
            spent += " with its serving"
    if len(cost.models) == 1:
        return f"Training {named} takes {spent}."
    return f"The cheapest{' over its life' if serves else ''} is {named}: training it takes {spent}."


def summary(cost: Cost) -> list[Block]:
    groups = [cost.models[start : start + 3] for start in range(0, len(cost.models), 3)]
    tables = [side_by_side([""] * len(group), group, cost.currency) for group in groups]
    return [
        Text(_answer(cost), "answer"),
        *(calendar(cost.models[0], cost.hardware) if len(cost.models) == 1 else []),
        *tables,
        *assumptions(cost.hardware, cost.inference_tokens, cost.context),
        *caution_blocks(cost.cautions),
    ]
