"""A decoder-only transformer's dimensions, and the parameters and FLOPs that follow from them."""

import math
from bisect import bisect
from dataclasses import dataclass

from losscast.transformer.flops import SERVING, TRAINING

BYTE_VOCAB = 256
_WIDTHS = [
    *range(4, 16, 2),
    *range(16, 64, 4),
    *range(64, 129, 8),
    *range(160, 257, 32),
    *range(320, 2048, 64),
]
_WIDTHS += [*range(2048, 16384, 128), *range(16384, 131073, 1024)]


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

    @property
    def _attention_matrices(self) -> int:
        return 2 * self.width * self.head_size * (self.heads + self.kv_heads)

    @property
    def _mlp_matrices(self) -> int:
        return (2 + self.gated) * self.width * self.mlp_width

    @property
    def _one_mlp(self) -> int:
        return self._mlp_matrices + self.mlp_bias * ((1 + self.gated) * self.mlp_width + self.width)

    @property
    def parts(self) -> dict[str, int]:
        """Stored parameters by part. A tied head stores none of its own."""
        qkv = self.head_size * (self.heads + 2 * self.kv_heads)
        attention = self._attention_matrices + self.qkv_bias * qkv + self.out_bias * self.width
        norms = (self.norms_per_layer * self.layers + 1) * self.width * (1 + self.norm_bias)
        return {
            "embedding": self.vocab * self.width,
            "positions": self.positions * self.width,
            "attention": self.layers * attention,
            "mlp": self.layers * max(self.experts, 1) * self._one_mlp,
            "router": self.layers * self.experts * self.width,
            "norms": norms + self.qk_norm * self.layers * 2 * self.head_size,
            "head": 0 if self.tied else self.vocab * self.width,
        }

    @property
    def total(self) -> int:
        return sum(self.parts.values())

    @property
    def active(self) -> int:
        return self.total - self.layers * (self.experts - self.active_experts) * self._one_mlp

    @property
    def body(self) -> int:
        """No embedding, positions or head."""
        return sum(self.parts[part] for part in ("attention", "mlp", "router", "norms"))

    @property
    def _active_body(self) -> int:
        return self.body - (self.total - self.active)

    def params(self, embeddings: str) -> int:
        """Active parameters under one of the conventions of `EMBEDDINGS`."""
        head = self._active_body + self.vocab * self.width
        return {"included": self.active, "head": head, "excluded": self._active_body}[embeddings]

    def flops_per_token(self, context: int) -> dict[str, float]:
        """Training FLOPs a token, by each usual convention."""
        scores = self.layers * context * self.heads * self.head_size
        mlp = max(self.active_experts, 1) * self._mlp_matrices + self.experts * self.width
        matrices = self.layers * (self._attention_matrices + mlp)
        return {
            "6n": TRAINING * self.active,
            "kaplan": 3 * (SERVING * matrices + 2 * scores),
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


def shape_for(params: float, vocab: int, embeddings: str = "included") -> Shape:
    """A well-proportioned shape of nearly this size."""

    def miss(shape: Shape) -> float:
        return abs(math.log(shape.params(embeddings) / params))

    above = bisect(_WIDTHS, params, key=lambda width: _proportioned(width, vocab).params(embeddings))
    best = min((_proportioned(width, vocab) for width in _WIDTHS[max(above - 1, 0) : above + 1]), key=miss)
    slack = max(best.layers // 8, int(best.width > 128))
    return min(
        (_proportioned(best.width, vocab, extra) for extra in range(max(-slack, 2 - best.layers), slack + 1)),
        key=miss,
    )
