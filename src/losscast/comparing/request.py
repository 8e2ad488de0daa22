"""What `compare` is asked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, get_args

from losscast import fields
from losscast.fields import (
    NEEDS_CHIP,
    ONE_TARGET,
    ChipOptions,
    Level,
    Number,
    OptionalShares,
    Prior,
    ReadingOptions,
    Source,
    Text,
    Texts,
    Toggle,
)
from losscast.options import Equal
from losscast.requests import Needs, Option

Tables = Source | Mapping[str, Source]
_TARGET = "params tokens flops"


def _columns(given: str | Sequence[str], _: str) -> str:
    if isinstance(given, str):
        return given
    return given[0] if len(given) == 1 else ",".join(given)


@dataclass(kw_only=True)
class CompareRequest(ChipOptions):
    """Which changes to adopt, and what each is worth."""

    EXAMPLE = "compare base.csv new.csv --flops 1e22 --price-per-exaflop 2"

    recipes: Option[tuple[Tables, ...], tuple[Any, ...]] = fields.text(
        "One table of recipes, or one for each with the baseline first.", "FILE", default=(), kind="arguments"
    )
    by: Option[str | Sequence[str] | None, str | None] = fields.option(
        "The column that names each run's recipe, or the columns of its settings.",
        _columns,
        "COL",
        name="by",
        kind="list",
    )
    baseline: Text = fields.text("The baseline's name, if its name does not say.", "NAME", homonym=True)
    aim: OptionalShares = fields.text(
        "The loss or score to judge by. A pattern means their mean.", "METRIC", homonym=True
    )
    equal: Text = fields.choice(
        "The cost to hold equal: time, compute or tokens. By default time, where speeds are logged.",
        get_args(Equal),
    )
    stacked: Toggle = fields.option(
        "Judge each row against the row above, or against the baseline.", kind="toggle"
    )
    continued: Toggle = fields.continued()
    flops: Number = fields.number("The target's training FLOPs.", "C")
    params: Number = fields.params()
    tokens: Number = fields.tokens()
    unique_tokens: Number = fields.unique_tokens(fallback=True)
    accuracy: Texts = fields.accuracy()
    level: Level = fields.level()
    prior: Prior = fields.prior()
    reading: ReadingOptions = fields.reading()

    RULES = (
        *ONE_TARGET,
        Needs("price_per_hour price_per_exaflop", _TARGET, "the budget that it applies to. Give `--flops`"),
        Needs("unique_tokens", _TARGET, "the run that would repeat them. Give `--params` and `--tokens`"),
        Needs("gpu gpus peak_tflops mfu precision currency", "price_per_hour price_per_exaflop"),
        Needs("gpus", "gpu peak_tflops", NEEDS_CHIP),
    )
