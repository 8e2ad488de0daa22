"""What `design` is asked."""

import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal, NamedTuple

from losscast import fields
from losscast.fields import (
    MORE,
    Amount,
    ChipOptions,
    ConfigFile,
    File,
    Level,
    Number,
    OptionalTable,
    Prior,
    Settings,
    Switch,
    Text,
    Whole,
)
from losscast.requests import Exclusive, Needs, Option, Unless
from losscast.units import Money, Quantity, money_of, positive

Domains = str | Sequence[str] | None


class Budget(NamedTuple):
    amount: Money
    unit: Literal["flops", "hours", "money"]


def _budget(value: Quantity, flag: str) -> Budget:
    """One that names a currency is money, and one that ends in `h` is chip-hours."""
    if timed := re.fullmatch(r"(?i)(.*?)[ -]?(?:(?:gpu|chip)[ -]?)?h(?:ours?)?", str(value)):
        return Budget(Money(positive(timed[1], flag), None), "hours")
    amount = money_of(value, flag)
    return Budget(amount, "money" if amount.currency else "flops")


@dataclass
class DesignRequest(ChipOptions):
    """Which small runs to train, first or next."""

    EXAMPLE = "design --params 427k --tokens 8.5M --budget 5e12 -o ladder.toml"

    runs: OptionalTable = fields.table("Finished runs, to propose the next ones.", needed=False)
    params: Number = fields.params()
    tokens: Number = fields.tokens()
    _: KW_ONLY
    budget: Option[Quantity | None, Budget | None] = fields.option(
        "What to spend on experiments: FLOPs, 500h or '$2k'.", _budget, "C"
    )
    like: ConfigFile = fields.text("Scale down this Hugging Face config.json.", "FILE")
    branch: Switch = fields.switch("Take shorter runs as cooldowns off a longer one.")
    domains: Option[Domains, Domains] = fields.text("Lay out a swarm for `mix`: web,code,books.", "NAMES")
    total_params: Number = fields.total_params()
    allocation: Switch = fields.switch("Add the runs that `plan` needs to find the best size.")
    tokenizer: File = fields.text("A Hugging Face tokenizer, by name or path.", "NAME")
    context: Whole = fields.context("The sequence length.")
    chip_hours: Number = fields.number("The budget in chip-hours.", heading=MORE)
    money: Amount = fields.option("The budget in money.", money_of, heading=MORE)
    sizes: Whole = fields.count("How many sizes (7).", heading=MORE)
    isoflop: Switch = fields.switch("Lay out IsoFLOP profiles.", heading=MORE)
    vocab: Whole = fields.vocab()
    embeddings: Text = fields.text("What sizes count: included, head or excluded.", "HOW", heading=MORE)
    settings: Settings = fields.settings()
    level: Level = fields.level()
    prior: Prior = fields.prior()

    RULES = (
        Exclusive(("budget", "chip_hours", "money"), "each set the budget"),
        Exclusive(("tokenizer", "vocab"), "both set the vocabulary"),
        Exclusive(("sizes isoflop domains", "runs"), "ask for a first ladder and for the next runs"),
        Needs("chip_hours", "gpu peak_tflops"),
        Needs("money", "price_per_hour price_per_exaflop"),
        Unless("params total_params vocab", "like"),
        Unless("total_params", "params"),
    )
