"""A decoder-only transformer's dimensions, and the parameters and FLOPs that follow from them."""

import math
from bisect import bisect
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from losscast.arrays import Array
from losscast.transformer.flops import SERVING, TRAINING, FlopCounter, training_flops

BYTE_VOCAB = 256
_WIDTHS = [
    *range(4, 16, 2),
    *range(16, 64, 4),
    *range(64, 129, 8),
    *range(160, 257, 32),
    *range(320, 2048, 64),
]
_WIDTHS += [*range(2048, 16384, 128), *range(16384, 131073, 1024)]
_EVEN_WIDTHS = [each for each in _WIDTHS if each <= 256 or each % (128 if each < 2048 else 256) == 0]


@dataclass(frozen=True)
class Latent:
    """Attention whose keys and values pass through a narrow vector, which is all that is cached."""

    query_rank: int  # 0 for a plain projection
    rank: int
    rotary_size: int  # the part of each head's key that all heads share
    value_size: int


@dataclass(frozen=True, kw_only=True)
class Shape:
    vocab: int
    width: int
    layers: int
    heads: int
    kv_heads: int
    head_size: int
    mlp_width: int
    gated: bool = False
    tied: bool = False
    positions: int = 0  # learned position embeddings
    norms_per_layer: int = 2
    norm_bias: bool = False
    qk_norm: bool = False
    qkv_bias: bool = False
    out_bias: bool = False
    mlp_bias: bool = False
    experts: int = 0
    active_experts: int = 0
    expert_width: int = 0  # of each routed expert, if not `mlp_width`
    shared_width: int = 0  # of the expert that every token passes
    dense_layers: int = 0  # that have a plain MLP in place of experts
    window: int = 0  # the furthest that a windowed layer attends
    windowed_layers: int = 0
    latent: "Latent | None" = None
    extras_per_layer: int = 0  # parameters in no matrix: attention sinks, and norms over all heads
    router_extras: int = 0  # in each layer of experts: the router's bias, or a gate on the shared expert

    @property
    def _value_size(self) -> int:
        return self.latent.value_size if self.latent else self.head_size

    @property
    def _attention(self) -> tuple[int, int]:
        """One layer's matrices, and its other parameters."""
        width, inner, latent = self.width, self.heads * self.head_size, self.latent
        if latent is None:
            biases = self.qkv_bias * self.head_size * (self.heads + 2 * self.kv_heads)
            return 2 * width * self.head_size * (self.heads + self.kv_heads), biases + self.out_bias * width
        query = latent.query_rank * (width + inner) or width * inner
        cached, values = latent.rank + latent.rotary_size, self.heads * latent.value_size
        expanded = latent.rank * (inner - self.heads * latent.rotary_size + values)
        biases = self.qkv_bias * (latent.query_rank + cached) + self.out_bias * width
        return query + width * cached + expanded + values * width, biases + latent.query_rank + latent.rank

    @property
    def _sparse_layers(self) -> int:
        return self.layers - self.dense_layers if self.experts else 0

    def _mlps(self, experts: int, *, biases: bool = True) -> int:
        """In all layers, with this many of each one's experts."""

        def one(inner: int) -> int:
            bias = biases and self.mlp_bias and inner > 0
            return (2 + self.gated) * self.width * inner + bias * ((1 + self.gated) * inner + self.width)

        sparse = experts * one(self.expert_width or self.mlp_width) + one(self.shared_width)
        return self._sparse_layers * sparse + (self.layers - self._sparse_layers) * one(self.mlp_width)

    @property
    def parts(self) -> dict[str, int]:
        """Stored parameters by part. A tied head stores none of its own."""
        norms = (self.norms_per_layer * self.layers + 1) * self.width * (1 + self.norm_bias)
        return {
            "embedding": self.vocab * self.width,
            "positions": self.positions * self.width,
            "attention": self.layers * sum(self._attention),
            "mlp": self._mlps(self.experts),
            "router": self._sparse_layers * (self.experts * self.width + self.router_extras),
            "norms": norms + self.layers * (self.qk_norm * 2 * self.head_size + self.extras_per_layer),
            "head": 0 if self.tied else self.vocab * self.width,
        }

    @property
    def total(self) -> int:
        return sum(self.parts.values())

    @property
    def idle(self) -> int:
        """In the experts that a token does not pass."""
        return self._mlps(self.experts) - self._mlps(self.active_experts)

    @property
    def active(self) -> int:
        return self.total - self.idle

    @property
    def body(self) -> int:
        """No embedding, positions or head."""
        return sum(self.parts[part] for part in ("attention", "mlp", "router", "norms"))

    @property
    def _active_body(self) -> int:
        return self.body - self.idle

    def params(self, embeddings: str) -> int:
        """Active parameters under one of the conventions of `EMBEDDINGS`."""
        head = self._active_body + self.vocab * self.width
        return {"included": self.active, "head": head, "excluded": self._active_body}[embeddings]

    def attended(self, context: float) -> float:
        """The positions that one token attends to, summed over layers."""
        return (self.layers - self.windowed_layers) * context + self.windowed_layers * min(
            context, self.window
        )

    @property
    def attention_width(self) -> float:
        """A position's multiply-adds in a layer, for its score and again for its value."""
        return self.heads * (self.head_size + self._value_size) / 2

    @property
    def cache_width(self) -> int:
        """The numbers that a layer keeps for each position."""
        return (
            self.latent.rank + self.latent.rotary_size if self.latent else 2 * self.kv_heads * self.head_size
        )

    @property
    def _matrices(self) -> int:
        """The parameters that a token is multiplied by, short of the head."""
        routers = self._sparse_layers * self.experts * self.width
        return self.layers * self._attention[0] + self._mlps(self.active_experts, biases=False) + routers

    def flops_per_token(self, context: int) -> dict[str, float]:
        """Training FLOPs a token, by each usual convention."""
        scores = self.attended(context) * self.attention_width
        return {
            "6n": TRAINING * self.active,
            "kaplan": 3 * (SERVING * self._matrices + 2 * scores),
            # The head is a matrix product even when tied; the embedding lookup is not.
            "exact": TRAINING * self.params("head") + 12 * scores,
        }


def plain_shape(width: int, layers: int, heads: int, vocab: int) -> Shape:
    """The architecture that `losscast train` builds."""
    return Shape(
        vocab=vocab,
        width=width,
        layers=layers,
        heads=heads,
        kv_heads=heads,
        head_size=width // heads,
        mlp_width=4 * width,
    )


def _proportioned(width: int, vocab: int, extra_layers: int = 0) -> Shape:
    heads = width // (32 if width <= 256 else 64 if width < 2048 else 128)
    heads = heads if width > 128 else 1 if width % 4 else 2
    # Two layers up to width 128, 12 at 768, about 34 at 4,096: the path that published models follow.
    layers = max(2, round(min(width / 64, 12 * (width / 768) ** 0.63)))
    return plain_shape(width, layers + extra_layers, heads, vocab)


def shape_for(params: float, vocab: int, embeddings: str = "included", even_heads: bool = False) -> Shape:
    """A well-proportioned shape of nearly this size."""
    widths = _EVEN_WIDTHS if even_heads else _WIDTHS

    def miss(shape: Shape) -> float:
        return abs(math.log(shape.params(embeddings) / params))

    above = bisect(widths, params, key=lambda width: _proportioned(width, vocab).params(embeddings))
    best = min((_proportioned(width, vocab) for width in widths[max(above - 1, 0) : above + 1]), key=miss)
    slack = max(best.layers // 8, int(best.width > 128))
    return min(
        (_proportioned(best.width, vocab, extra) for extra in range(max(-slack, 2 - best.layers), slack + 1)),
        key=miss,
    )


@cache
def _usual_shapes() -> Array:
    return np.log(
        [(each.body, each.layers, each.width) for each in (_proportioned(width, 1) for width in _WIDTHS)]
    ).T


def usual_dimensions(params: Any) -> tuple[Array, Array]:
    """The layers and width of a well-proportioned model, as smooth functions of its size."""
    sizes, layers, widths = _usual_shapes()
    return np.exp(np.interp(np.log(params), sizes, layers)), np.exp(np.interp(np.log(params), sizes, widths))


def exact_meter(params: float, shape: Shape, context: int) -> FlopCounter:
    """The FLOPs of this very shape, whose size is counted as `params`."""
    return FlopCounter(shape.flops_per_token(context)["exact"] / training_flops(params, 1))


def meter_at(context: int, around: float = 7e9) -> FlopCounter:
    """6ND plus the attention of a well-proportioned model near this size."""
    layers, width = usual_dimensions(around)
    return FlopCounter(1.0, float(2 * context * layers * width / around * (around / 1e9) ** (1 / 3)))


def recounted(params: float, vocab: int, given: str, wanted: str) -> float:
    """A size under another of the conventions of `EMBEDDINGS`, for a model of the usual shape."""
    shape = shape_for(params, vocab, given)
    return params * shape.params(wanted) / shape.params(given)
