"""What a `ladder.toml` may hold."""

import json
import math
import re
from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, Field, ValidationError, field_validator, model_validator

from losscast.cautions import listing
from losscast.errors import InputError
from losscast.files import parse_json
from losscast.transformer.config import shape_of
from losscast.units import read_number

MAX_RUNS = 1000


def _typed(value: Any) -> Any:
    """People write 2M. They do not mean 1 by true."""
    if isinstance(value, bool):
        return json.dumps(value)
    number = read_number(value) if isinstance(value, str) else None
    return value if number is None else number


_Typed, _Lower = BeforeValidator(_typed), BeforeValidator(lambda value: str(value).lower())
Count = Annotated[int, Field(gt=0, lt=1e18), _Typed]
CountOrZero = Annotated[int, Field(ge=0, lt=1e18), _Typed]
Positive = Annotated[float, Field(gt=0, lt=1e18), _Typed]
NotNegative = Annotated[float, Field(ge=0, lt=1e18), _Typed]
Name = Annotated[str, BeforeValidator(str)]


class _Table(BaseModel, extra="forbid"):
    pass


class RunTable(_Table):
    name: Name | None = None
    width: Count
    layers: Count
    heads: Count
    context: Count
    batch: Count
    steps: Count | None = None
    tokens: Count | None = None
    lr: Positive
    adam_lr: Positive
    weight_decay: NotNegative = 0.0
    beta1: Annotated[NotNegative, Field(lt=1)] = 0.9
    beta2: Annotated[NotNegative, Field(lt=1)] = 0.95
    eps: Positive = 1e-8
    clip: NotNegative = 1.0
    seed: CountOrZero = 0
    optimizer: Annotated[str, Field(pattern=r"^[a-z][\w.+-]{0,40}$"), _Lower] = "muon"
    schedule: Annotated[Literal["linear", "wsd", "cosine", "constant"], _Lower] = "linear"
    floor: Annotated[NotNegative, Field(lt=1)] = 0.0
    warmup: CountOrZero = 0
    decay: CountOrZero = 0
    trunk: Name = ""
    weights: dict[str, NotNegative] = {}
    config: dict[str, Any] = {}
    # For reading. They follow from the rest.
    params: Any = None
    total_params: Any = None
    flops: Any = None

    @field_validator("config", mode="before")
    @classmethod
    def _from_json(cls, text: Any) -> Any:
        return parse_json(str(text), "it")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.config:
            shape = shape_of(self.config)
            if (shape.width, shape.layers, shape.heads) != (self.width, self.layers, self.heads):
                raise ValueError("`width`, `layers` and `heads` differ from its `config`. Change both")
        elif self.width % (2 * self.heads):
            raise ValueError("`width` must be a multiple of twice `heads`, for rotary positions")
        needed = (self.tokens or 0) / (self.batch * self.context)
        self.steps = steps = self.steps or math.ceil(needed)
        if not steps:
            raise ValueError("`steps` is missing. Give that, or `tokens`")
        if needed and abs(steps - needed) >= 1:
            raise ValueError(
                f"`tokens` takes {needed:,.0f} steps at this batch, but `steps` is {steps:,}. "
                "Delete one of the two"
            )
        if self.warmup >= steps or (self.schedule == "wsd" and not 0 < self.decay <= steps):
            raise ValueError("`warmup` and a wsd schedule's `decay` must be from 1 to under its steps")
        if self.weights and not any(self.weights.values()):
            raise ValueError("the `weights` are all zero. Give a domain some weight")
        return self


class ForecastTable(_Table):
    loss: Positive
    low: Positive | None = None
    high: Positive | None = None
    level: Annotated[Positive, Field(lt=1)] | None = None
    loss_column: str | None = None
    params: Positive | None = None
    tokens: Positive | None = None
    batch_tokens: Positive | None = None
    lr: Positive | None = None
    date: Name
    inputs_sha256: str

    @field_validator("inputs_sha256")
    @classmethod
    def _is_digest(cls, text: str) -> str:
        if not re.fullmatch("[0-9a-f]{64}", text):
            raise ValueError("must be a SHA-256")
        return text

    @field_validator("date")
    @classmethod
    def _is_date(cls, text: str) -> str:
        try:
            datetime.fromisoformat(text)
        except ValueError:
            raise ValueError("must be like 2026-01-31") from None
        return text

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if (self.low or self.high) and not (self.low and self.high and self.level):
            raise ValueError("an interval needs `low`, `high` and `level`")
        if not (self.low or 0) <= self.loss <= (self.high or math.inf):
            raise ValueError("`loss` must lie from `low` to `high`")
        return self


class LadderFile(_Table):
    format: str
    version: int
    tokenizer: str | None = None
    vocab: Count
    embeddings: Literal["included", "head", "excluded"] = "head"
    forecast: ForecastTable | None = None
    run: Annotated[list[RunTable], Field(min_length=1, max_length=MAX_RUNS)]


def validated(stored: dict[str, Any], path: object) -> LadderFile:
    try:
        return LadderFile.model_validate(stored)
    except ValidationError as error:
        # A misspelt key is also missing, and the spelling is what to mend.
        first = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
        raise InputError(_in_words(first, path)) from None


def _in_words(fault: Mapping[str, Any], path: object) -> str:
    place, where, remedy = fault["loc"], str(path), ""
    table: type[BaseModel] = LadderFile
    if place == ("run",):
        return f"{path} must hold from 1 to {MAX_RUNS:,} [[run]] tables."
    if place[0] == "run":
        place, where, table = place[2:], f"run {place[1] + 1} of {path}", RunTable
    elif place[0] == "forecast":
        place, where, table = place[1:], f"the forecast of {path}", ForecastTable
        remedy = " Write it again with `plan`, or delete [forecast]."
    if fault["type"] == "extra_forbidden":
        known = listing(sorted(table.model_fields), 30)
        return f"Unknown key in {where}: {place[-1]}. The known ones are: {known}."
    key = f"`{place[-1]}` " if place else ""
    if fault["type"] == "missing":
        return f"In {where}, {key}is missing.{remedy}"
    if fault["type"] == "model_type":
        return f"In {where}, there must be one table.{remedy}"
    if fault["type"] == "value_error":
        return f"In {where}, {key}{str(fault['ctx']['error']).rstrip('.')}.{remedy}"
    must = (
        fault["msg"]
        .partition(",")[0]
        .replace("Input should", "must")
        .replace("valid integer", "whole number")
    )
    return f"In {where}, {key}{must}, not {str(fault['input'])[:80]!r}.{remedy}"
