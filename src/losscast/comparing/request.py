"""What `compare` is asked."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from losscast import fields
from losscast.fields import (
    NEEDS_CHIP,
    ONE_TARGET,
    ChipOptions,
    Level,
    Number,
    Prior,
    ReadingOptions,
    Source,
    Text,
    Texts,
)
from losscast.requests import Needs, Option

Tables = Source | Mapping[str, Source]
_TARGET = "params tokens flops"


@dataclass(kw_only=True)
class CompareRequest(ChipOptions):
    """Which changes to adopt, and what each is worth."""

    EXAMPLE = "compare base.csv new.csv --flops 1e22 --price-per-exaflop 2"

    recipes: Option[tuple[Tables, ...], tuple[Any, ...]] = fields.text(
        "One table of recipes, or one for each with the baseline first.", "FILE", default=(), kind="arguments"
    )
    by: Text = fields.text("The column that names each run's recipe.", "COL", name="by")
    baseline: Text = fields.text("The baseline's name, if it is not the first.", "NAME", homonym=True)
    flops: Number = fields.number("The target's training FLOPs.", "C")
    params: Number = fields.params()
    tokens: Number = fields.tokens()
    accuracy: Texts = fields.accuracy()
    level: Level = fields.level()
    prior: Prior = fields.prior()
    reading: ReadingOptions = fields.reading()

    RULES = (
        *ONE_TARGET,
        Needs("price_per_hour price_per_exaflop", _TARGET, "the budget that it applies to. Give `--flops`"),
        Needs("gpu gpus peak_tflops mfu precision currency", "price_per_hour price_per_exaflop"),
        Needs("gpus", "gpu peak_tflops", NEEDS_CHIP),
    )
