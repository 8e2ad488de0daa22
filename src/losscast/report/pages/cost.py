from collections.abc import Callable, Sequence

from losscast.planning.cost import Bill, Cost
from losscast.report.page import Block, Table, Text
from losscast.report.words import compute, doubts, figure, money
from losscast.units import human


def bills(
    headers: Sequence[str], models: Sequence[Bill], currency: str | None, *, loss: bool = True
) -> Table:
    """Models side by side, with only the lines that are known."""

    def price(value: float) -> str:
        return money(value, currency)

    serves = any(each.inference_flops for each in models)
    lines: list[tuple[str, str, Callable[[float], str], bool]] = [
        ("parameters", "params", human, True),
        ("tokens", "tokens", human, True),
        ("loss", "loss", "{:.3f}".format, loss),
        ("training FLOPs", "training_flops", compute, True),
        ("serving FLOPs", "inference_flops", compute, serves),
        ("lifetime FLOPs", "lifetime_flops", compute, serves),
        ("serving's share", "inference_share", "{:.2%}".format, serves),
        ("training chip-hours", "gpu_hours", figure, True),
        ("training days", "days", figure, True),
        ("serving chip-hours", "inference_gpu_hours", figure, serves),
        ("training cost", "training_cost", price, serves),
        ("serving cost", "inference_cost", price, serves),
        ("total cost", "total_cost", price, True),
    ]
    known = [line for line in lines if line[3] and getattr(models[0], line[1]) is not None]
    return Table(
        ["", *headers],
        [[label, *(words(getattr(each, name)) for each in models)] for label, name, words, _ in known],
    )


def assumptions(mfu: float | None, serving_mfu: float | None, served: float) -> list[Block]:
    if mfu is None:
        return []
    serving = (
        f" Serving is taken at {serving_mfu:.0%}."
        if serving_mfu
        else " So is serving, which is usually less efficient: see --serving-mfu."
    )
    return [
        Text(f"Training is taken at {mfu:.0%} of the chip's dense peak.{serving if served else ''}", "aside")
    ]


def summary(cost: Cost) -> list[Block]:
    groups = [cost.models[start : start + 3] for start in range(0, len(cost.models), 3)]
    tables = [bills([""] * len(group), group, cost.currency) for group in groups]
    return [
        *tables,
        *assumptions(cost._hardware.mfu, cost._hardware.serving_mfu, cost.inference_tokens),
        *doubts(cost.cautions),
    ]
