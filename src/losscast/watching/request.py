"""What `watch` is asked."""

from dataclasses import KW_ONLY, dataclass

from losscast import fields
from losscast.fields import (
    CHIPS,
    MORE,
    NEEDS_CHIP,
    ChipOptions,
    File,
    Level,
    Number,
    Numbers,
    OptionalTable,
    Prior,
    ReadingOptions,
    Table,
    Toggle,
    Whole,
)
from losscast.options import Frame, PathLike
from losscast.requests import REQUIRED, Needs, Option, Unless
from losscast.units import seconds

Rates = Option[PathLike | Frame | None, PathLike | Frame | None]


@dataclass
class WatchRequest(ChipOptions):
    """Is a run on track, and where will it end? An alarm exits with 1."""

    EXAMPLE = "watch --example --report watch.html"

    live: Table = fields.text(
        "The log of one or several runs in progress.", "LIVE", default=REQUIRED, kind="arguments"
    )
    runs: OptionalTable = fields.text(
        "Finished smaller runs, with their curves. Repeatable.", "FILE", kind="list"
    )
    params: Number = fields.number("The run's parameters, such as 7B.", "N", fallback=True)
    tokens: Number = fields.number("The run's planned tokens, such as 2T.", "D", fallback=True)
    schedule: Rates = fields.text(
        "cosine, linear, constant, wsd:decay=0.2,floor=0, or a table of tokens and lr.", "S"
    )
    level: Level = fields.level()
    _: KW_ONLY
    plan: File = fields.text("The run's file from `plan -o`.", "FILE")
    continued: Toggle = fields.continued()
    changes: Numbers = fields.numbers(
        "A step in the loss is planned at these tokens, or this step. Repeatable.", "D", name="change"
    )
    stale: Number = fields.option("Raise an alarm if no step is logged for this long: 20m.", seconds, "TIME")
    extend: Numbers = fields.numbers("What if it trains to these tokens? Repeatable.", "D", heading=MORE)
    cooldown: Number = fields.number(
        "Tokens for cooling down now (a fifth of those so far).", "D", heading=MORE
    )
    total_params: Number = fields.number("Its parameters with every expert counted.", "N", fallback=True)
    gpus: Whole = fields.count("How many chips the job has.", heading=CHIPS, fallback=True)
    prior: Prior = fields.prior()
    reading: ReadingOptions = fields.reading()

    RULES = (
        Needs("gpus", "gpu peak_tflops", NEEDS_CHIP),
        Unless("schedule", "plan"),
        Unless("total_params", "params"),
    )
