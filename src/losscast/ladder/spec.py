"""Run specifications, as plain data."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from losscast.transformer.config import shape_of
from losscast.transformer.flops import FlopCounter
from losscast.transformer.shape import BYTE_VOCAB, Shape, plain_shape

BYTES = "bytes"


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
    beta1: float = 0.9  # AdamW's
    beta2: float = 0.95
    eps: float = 1e-8
    clip: float = 1.0  # the gradient's largest norm, or 0 for any
    seed: int = 0
    optimizer: str = "muon"  # for the matrices. Our own trainer has only this and adamw
    schedule: str = "linear"  # or wsd, cosine or constant
    floor: float = 0.0  # the last rate, as a share of the peak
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
        """Over its peak: a linear warm-up, and then its schedule's fall to its floor."""
        decay = self.decay if self.schedule == "wsd" else self.steps - self.warmup_steps
        left = 1.0 if self.schedule == "constant" else min((self.steps - step - 0.5) / decay, 1.0)
        if self.schedule == "cosine":
            left = (1 - math.cos(math.pi * left)) / 2
        return min((step + 0.5) / self.warmup_steps, self.floor + (1 - self.floor) * left)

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
    params: float | None = None  # these four are of the run that it was made for
    tokens: float | None = None
    batch_tokens: float | None = None
    lr: float | None = None
    date: str  # ISO 8601
    inputs_sha256: str


@dataclass(frozen=True, kw_only=True)
class Ladder:
    tokenizer: str | None = BYTES  # None when only the vocabulary's size is known
    vocab: int = BYTE_VOCAB
    embeddings: str = "head"  # the convention under which 6ND is the true cost
    runs: tuple[Spec, ...] = ()
    meter: FlopCounter | None = None  # the unit of cost, where finished runs have their own; not stored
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
    "floor": 0.0,
    "beta1": 0.9,
    "beta2": 0.95,
    "eps": 1e-8,
    "clip": 1.0,
    "warmup": 0,
    "decay": 0,
    "trunk": "",
    "weights": {},
    "config": {},
}
