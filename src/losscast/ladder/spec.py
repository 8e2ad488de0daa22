"""Run specifications, and the `ladder.toml` that stores them."""

import json
import math
import re
import tomllib
from collections.abc import Mapping
from dataclasses import MISSING, asdict, dataclass, field, fields, replace
from datetime import datetime
from pathlib import Path
from typing import Any

import tomli_w

from losscast.cautions import Caution, caution, listing
from losscast.errors import InputError
from losscast.files import PathLike, atomic, check_format, decode, parse_json, read_bytes, write_text
from losscast.laws.published import EMBEDDINGS
from losscast.transformer.config import shape_of
from losscast.transformer.flops import Meter
from losscast.transformer.shape import BYTE_VOCAB, Shape, plain_shape
from losscast.units import read_number

LADDER_VERSION = 3  # which added [forecast]; a ladder without one is still written as version 2
BYTES = "bytes"
MAX_RUNS = 1000
_CHOICES = {"optimizer": ("muon", "adamw"), "schedule": ("linear", "wsd")}
_HEADER = """\
# Edit freely. `batch` is in sequences of `context` tokens. Give `steps` or `tokens`; if both, they
# must agree. `params` and `flops` are for reading, and are recomputed from the shape.
"""


@dataclass(frozen=True, kw_only=True)
class Spec:
    """Everything that decides a run's loss, but for its corpus."""

    name: str
    width: int
    layers: int
    heads: int
    context: int
    batch: int
    steps: int
    lr: float  # peak, for the matrices
    adam_lr: float  # peak, for the embedding, the head and the norms
    weight_decay: float = 0.0
    seed: int = 0
    optimizer: str = "muon"  # for the matrices
    schedule: str = "linear"
    warmup: int = 0  # steps; 0 for a tenth of the run
    decay: int = 0  # the steps of a wsd schedule's cooldown
    trunk: str = ""  # the run whose constant-rate part this one starts from
    weights: Mapping[str, float] = field(default_factory=dict)  # of each training domain
    config: Mapping[str, Any] = field(default_factory=dict)  # for `transformers`, in place of our own model

    @property
    def warmup_steps(self) -> float:
        return self.warmup or self.steps / 10

    @property
    def first_step(self) -> int:
        """Where a branch leaves its trunk."""
        return self.steps - self.decay if self.trunk else 0

    def rate(self, step: int) -> float:
        """Over its peak: a linear warm-up, and at the end a linear fall to zero."""
        decay = self.decay if self.schedule == "wsd" else self.steps - self.warmup_steps
        return min((step + 0.5) / self.warmup_steps, (self.steps - step - 0.5) / decay, 1.0)

    def continues(self, trunk: "Spec") -> bool:
        """Whether the two are one run up to this one's cooldown."""
        same = replace(self, name=trunk.name, steps=trunk.steps, decay=trunk.decay, trunk="") == trunk
        return (
            same
            and self.schedule == "wsd"
            and 0 < self.warmup <= self.first_step <= trunk.steps - trunk.decay
        )

    @property
    def batch_tokens(self) -> int:
        return self.batch * self.context

    @property
    def tokens(self) -> int:
        return self.steps * self.batch_tokens


@dataclass(frozen=True, kw_only=True)
class Promise:
    """The forecast that a run was launched on. A plain law gives no interval, and names no column."""

    loss: float
    low: float | None = None
    high: float | None = None
    level: float | None = None
    loss_column: str | None = None
    date: str  # ISO 8601
    inputs_sha256: str


@dataclass(frozen=True, kw_only=True)
class Ladder:
    tokenizer: str | None = BYTES  # None when only the vocabulary's size is known
    vocab: int = BYTE_VOCAB
    embeddings: str = "head"  # the convention under which 6ND is the true cost
    runs: tuple[Spec, ...] = ()
    meter: Meter | None = None  # the unit of cost, where finished runs have their own; not stored
    forecast: Promise | None = None

    def shape(self, spec: Spec) -> Shape:
        return (
            shape_of(spec.config)
            if spec.config
            else plain_shape(spec.width, spec.layers, spec.heads, self.vocab)
        )

    def params(self, spec: Spec) -> int:
        return self.shape(spec).params(self.embeddings)

    def flops(self, spec: Spec) -> float:
        """What a run costs: with its attention, and without what it takes from a trunk."""
        tokens = float(spec.tokens - spec.first_step * spec.batch_tokens)
        if self.meter:
            return float(self.meter.flops(self.params(spec), tokens))
        return self.shape(spec).flops_per_token(spec.context)["exact"] * tokens

    def row(self, spec: Spec) -> dict[str, Any]:
        """What a run does not use is left out, so that its key is the one that earlier releases gave it."""
        shape, plain = self.shape(spec), replace(spec, **_UNUSED)
        counts = {"params": self.params(spec), "tokens": spec.tokens, "flops": self.flops(spec)}
        counts |= {"total_params": self.params(spec) + shape.idle} if shape.experts else {}
        own = {
            key: item
            for key, item in asdict(spec).items()
            if key not in _UNUSED or item != getattr(plain, key)
        }
        return {"name": spec.name, **counts, **own}


_UNUSED: dict[str, Any] = {
    "optimizer": "muon",
    "schedule": "linear",
    "warmup": 0,
    "decay": 0,
    "trunk": "",
    "weights": {},
    "config": {},
}


def save_ladder(ladder: Ladder, path: PathLike) -> None:
    head = {
        "format": "losscast-ladder",
        "version": LADDER_VERSION if ladder.forecast else 2,
        "tokenizer": ladder.tokenizer,
        "vocab": ladder.vocab,
        "embeddings": ladder.embeddings,
        "forecast": ladder.forecast and _without_none(asdict(ladder.forecast)),
    }
    tables = []
    for row in map(ladder.row, ladder.runs):
        # TOML has no null, and a config is JSON wherever else it is used.
        nested = {"weights": tomli_w.dumps(row.pop("weights"))} if "weights" in row else {}
        config = json.dumps(row.pop("config"), indent=2).replace("'", "\\u0027") if "config" in row else None
        tables.append(f"\n[[run]]\n{tomli_w.dumps(row)}" + (f"config = '''\n{config}'''\n" if config else ""))
        tables += [f"[run.{key}]\n{text}" for key, text in nested.items()]
    write_text(path, _HEADER + tomli_w.dumps(_without_none(head)) + "".join(tables))


def _without_none(table: dict[str, Any]) -> dict[str, Any]:
    return {key: item for key, item in table.items() if item is not None}


def save_run(ladder: Ladder, path: PathLike) -> Path:
    """Write a ladder of one run, and its model's config beside it. Gives the config's path."""
    (spec,), beside = ladder.runs, Path(path).parent / f"{Path(path).stem}.config.json"
    with atomic(beside) as scratch:  # it appears only once the ladder has been written
        scratch.write_text(json.dumps(dict(spec.config), indent=2) + "\n", encoding="utf-8")
        save_ladder(ladder, path)
    return beside


def load_ladder(path: PathLike) -> tuple[Ladder, list[Caution]]:
    try:
        stored = tomllib.loads(decode(read_bytes(path), path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(
            f"{path} is not valid TOML: {error}. Mend it, or write it again with `design`."
        ) from error
    check_format(stored, "ladder", LADDER_VERSION, path)
    known = {"format", "version", "tokenizer", "vocab", "embeddings", "forecast", "run"}
    _refuse_unknown(stored, known, str(path))
    rows, tokenizer, embeddings = (
        stored.get("run"),
        stored.get("tokenizer"),
        stored.get("embeddings", Ladder.embeddings),
    )
    if not (
        isinstance(rows, list) and 0 < len(rows) <= MAX_RUNS and all(isinstance(row, dict) for row in rows)
    ):
        raise InputError(f"{path} must hold from 1 to {MAX_RUNS:,} [[run]] tables.")
    if not isinstance(tokenizer, str | None) or str(embeddings) not in EMBEDDINGS:
        raise InputError(
            f"In {path}, tokenizer must be a name or path, and embeddings one of: {', '.join(EMBEDDINGS)}."
        )
    tokenizer = BYTES if str(tokenizer).strip().lower() == BYTES else tokenizer or None
    specs = tuple(_spec(row, f"run {number} of {path}") for number, row in enumerate(rows, 1))
    vocab = int(_number(stored, "vocab", str(path)))
    promise = _promise(stored["forecast"], f"the forecast of {path}") if "forecast" in stored else None
    ladder = Ladder(tokenizer=tokenizer, vocab=vocab, embeddings=embeddings, runs=specs, forecast=promise)
    trunks = {spec.name: spec for spec in specs}
    if loose := [
        spec.name
        for spec in specs
        if spec.trunk and not (spec.trunk in trunks and spec.continues(trunks[spec.trunk]))
    ]:
        raise InputError(
            f"In {path}, {listing(loose)} cannot branch from its trunk: they must agree in all but "
            f"`steps` and "
            "`decay`. Make them agree, or delete `trunk`."
        )
    stale = tuple(
        spec.name
        for spec, row in zip(specs, rows, strict=True)
        if row.get("params", ladder.params(spec)) != ladder.params(spec)
    )
    return ladder, [caution("stale-params", stale)] if stale else []


def _refuse_unknown(table: dict[str, Any], known: set[str], where: str) -> None:
    if unknown := sorted(table.keys() - known):
        raise InputError(
            f"Unknown keys in {where}: {listing(unknown)}. The known ones are: {', '.join(sorted(known))}."
        )


def _number(
    table: dict[str, Any], key: str, where: str, *, whole: bool = True, or_zero: bool = False
) -> float:
    value = table.get(key)
    number = read_number(value) if isinstance(value, str) else value
    if (
        isinstance(number, bool)
        or not isinstance(number, int | float)
        or not 0 <= number < 1e18
        or not (number or or_zero)
        or (whole and number % 1)
    ):
        kind = f"a {'whole ' * whole}number {'of zero or more' if or_zero else 'above zero'}"
        raise InputError(
            f"In {where}, `{key}` must be {kind}, not {'missing' if value is None else repr(value)}."
        )
    return int(number) if whole else float(number)


def _promise(table: object, where: str) -> Promise:
    remedy = "Write it again with `plan`, or delete [forecast]."
    if not isinstance(table, dict):
        raise InputError(f"In {where}, there must be one table. {remedy}")
    _refuse_unknown(table, {each.name for each in fields(Promise)}, where)
    keys = ("loss", "low", "high", "level") if table.keys() & {"low", "high"} else ("loss",)
    numbers = {key: _number(table, key, where, whole=False) for key in keys}
    if "low" in numbers and not (
        numbers["low"] <= numbers["loss"] <= numbers["high"] and numbers["level"] < 1
    ):
        raise InputError(f"In {where}, `loss` must lie from `low` to `high`, and `level` under 1. {remedy}")
    date, digest, column = str(table.get("date")), str(table.get("inputs_sha256")), table.get("loss_column")
    try:
        datetime.fromisoformat(date)
    except ValueError:
        raise InputError(f"In {where}, `date` must be like 2026-01-31. {remedy}") from None
    if not re.fullmatch("[0-9a-f]{64}", digest) or not isinstance(column, str | None):
        raise InputError(f"In {where}, `inputs_sha256` must be a SHA-256, and `loss_column` a name. {remedy}")
    return Promise(**numbers, loss_column=column, date=date, inputs_sha256=digest)


def _spec(row: dict[str, Any], where: str) -> Spec:
    _refuse_unknown(
        row, {each.name for each in fields(Spec)} | {"total_params", "params", "tokens", "flops"}, where
    )
    values: dict[str, Any] = {"name": str(row.get("name", where.partition(" of ")[0]))}
    for each in (each for each in fields(Spec) if each.type in (int, float) and each.name != "steps"):
        if each.name in row or each.default is MISSING:
            values[each.name] = _number(
                row, each.name, where, whole=each.type is int, or_zero=each.default == 0
            )
    values |= _settings(row, where)
    if "config" in values:
        shape = shape_of(values["config"])
        if (shape.width, shape.layers, shape.heads) != (values["width"], values["layers"], values["heads"]):
            raise InputError(
                f"In {where}, `width`, `layers` and `heads` differ from its `config`. Change both."
            )
    elif values["width"] % (2 * values["heads"]):
        raise InputError(f"In {where}, `width` must be a multiple of twice `heads`, for rotary positions.")
    needed = (
        _number(row, "tokens", where) / (values["batch"] * values["context"]) if "tokens" in row else None
    )
    steps = math.ceil(needed) if needed and "steps" not in row else int(_number(row, "steps", where))
    if needed and abs(steps - needed) >= 1:
        raise InputError(
            f"In {where}, `tokens` takes {needed:,.0f} steps at this batch, but `steps` is {steps:,}. "
            "Delete one of the two."
        )
    spec = Spec(**values, steps=steps)
    if spec.warmup >= steps or (spec.schedule == "wsd" and not 0 < spec.decay <= steps):
        raise InputError(
            f"In {where}, `warmup` and a wsd schedule's `decay` must be from 1 to under its steps."
        )
    return spec


def _settings(row: dict[str, Any], where: str) -> dict[str, Any]:
    """Those that are not numbers."""
    found: dict[str, Any] = {key: str(row[key]).lower() for key in _CHOICES if key in row}
    if wrong := [key for key, choice in found.items() if choice not in _CHOICES[key]]:
        raise InputError(f"In {where}, `{wrong[0]}` must be {' or '.join(_CHOICES[wrong[0]])}.")
    found["trunk"], weights = str(row.get("trunk", "")), row.get("weights", {})
    if "config" in row:
        found["config"] = parse_json(str(row["config"]), f"The config in {where}")
    if not isinstance(weights, dict) or not isinstance(found.get("config", {}), dict):
        raise InputError(f"In {where}, `weights` must be a table by domain, and `config` one JSON object.")
    found["weights"] = {
        domain: _number(weights, domain, where, whole=False, or_zero=True) for domain in weights
    }
    if weights and not any(found["weights"].values()):
        raise InputError(f"In {where}, the `weights` are all zero. Give a domain some weight.")
    return found
