"""What `mix` is asked."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass

from losscast import fields
from losscast.fields import Level, Number, OptionalShares, Prior, ReadingOptions, Shares, Table
from losscast.options import Frame, PathLike, Quantity
from losscast.requests import Needs, Option, Request

Caps = Shares | Sequence[str]
Supply = Mapping[str, Quantity] | PathLike | Frame | None


@dataclass
class MixRequest(Request):
    """Which data to train on."""

    EXAMPLE = "mix swarm.csv --params 7B --tokens 2T -o weights.json"

    runs: Table = fields.table("Runs with loss_* columns, and weight_* columns or one of replay.")
    params: Number = fields.params()
    tokens: Number = fields.tokens()
    level: Level = fields.level()
    _: KW_ONLY
    aim: OptionalShares = fields.text("One loss, or weights for several: web=2,code=1 (the mean).", "LOSSES")
    cap: Option[Caps, Caps] = fields.text(
        "A loss that may not get worse, or only so far: code=1% or code=1.85. Repeatable.",
        "LOSS",
        default=(),
        kind="list",
    )
    baseline: OptionalShares = fields.text(
        "Your present mixture: web=0.7,code=0.3, uniform, or a run's name.", "MIX", homonym=True
    )
    supply: Option[Supply, Supply] = fields.text("A table of each domain's unique tokens.", "FILE")
    reading: ReadingOptions = fields.reading()
    prior: Prior = fields.prior()

    RULES = (Needs("supply", "tokens", "the target's `--tokens`"),)
