"""The `count` verb."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from losscast.cautions import caution
from losscast.errors import InputError
from losscast.files import PathLike
from losscast.frozen import Frozen
from losscast.results import Result, frame_of
from losscast.transformer.built import built_shape
from losscast.transformer.config import (
    DEFAULT_CONTEXT,
    context_of,
    countable,
    read_config,
    shape_of,
    unwrapped,
)
from losscast.transformer.shape import Shape, plain_shape, shape_for
from losscast.units import Quantity, human, positive, whole

if TYPE_CHECKING:
    from pandas import DataFrame

DEFAULT_VOCAB = 50_304


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Count(Result):
    """Parameters, and training FLOPs for one token. `body` has no embedding or head."""

    total: int
    active: int
    body: int
    parts: Mapping[str, int]
    context: int
    flops_per_token: float
    flops_per_token_6n: float
    flops_per_token_kaplan: float
    shape: Shape

    @property
    def frame(self) -> "DataFrame":
        """A row for each part."""
        return frame_of({"part": name, "params": size} for name, size in self.parts.items())


def count(
    config: PathLike | Mapping[str, Any] | None = None,
    *,
    context: Quantity | None = None,
    params: Quantity | None = None,
    width: int | None = None,
    layers: int | None = None,
    heads: int | None = None,
    kv_heads: int | None = None,
    mlp_width: int | None = None,
    vocab: Quantity | None = None,
    gated: bool = False,
    tied: bool = False,
) -> Count:
    """Parameters and training FLOPs of a config, of a shape, or of a sensible shape for a size.

    Args:
        config: a Hugging Face config, or its path.
        context: the sequence length.
        params: or a size to find a shape for.
        width, layers, heads, kv_heads, mlp_width, vocab, gated, tied: or a shape.
    """
    described = (
        any(value is not None for value in (width, layers, heads, kv_heads, mlp_width)) or gated or tied
    )
    if (config is not None) + (params is not None) + described != 1 or (config and vocab is not None):
        raise InputError(
            "Give one of: a config.json, a shape (`--width` and `--layers`), or a size (`--params`)."
        )
    cautions = []
    length = DEFAULT_CONTEXT
    words = DEFAULT_VOCAB if vocab is None else whole(vocab, "vocab")
    if config is not None:
        config = read_config(config)
        shape, length = shape_of(config) if countable(config) else built_shape(config), context_of(config)
        if unwrapped(config) is not config or (countable(config) and "vision_config" in config):
            cautions.append(caution("text-only"))
        if not countable(config):
            cautions.append(caution("approximate-count", model_type=unwrapped(config).get("model_type")))
    elif params is not None:
        size = positive(params, "params")
        shape = shape_for(size, words)
        if not 0.7 < shape.total / size < 1.4:
            raise InputError(
                f"No sensible shape has `--params {human(size)}` with `--vocab {words}`. Change one."
            )
    else:
        shape = replace(_from_flags(width, layers, heads, kv_heads, mlp_width, words), gated=gated, tied=tied)
    if config is None and vocab is None:
        cautions.append(caution("assumed-vocab", vocab=words))
    if context is None:
        cautions.append(caution("assumed-context", context=length))
    length = length if context is None else whole(context, "context")
    flops = shape.flops_per_token(length)
    return Count(
        total=shape.total,
        active=shape.active,
        body=shape.body,
        parts=Frozen(shape.parts),
        context=length,
        flops_per_token=flops["exact"],
        flops_per_token_6n=flops["6n"],
        flops_per_token_kaplan=flops["kaplan"],
        shape=shape,
        cautions=tuple(cautions),
    )


def _from_flags(
    width: int | None,
    layers: int | None,
    heads: int | None,
    kv_heads: int | None,
    mlp_width: int | None,
    vocab: int,
) -> Shape:
    if width is None or layers is None:
        raise InputError("A shape needs both `--width` and `--layers`.")
    if heads is None and kv_heads is not None:
        raise InputError("`--kv-heads` needs `--heads`.")
    heads = 1 if heads is None else whole(heads, "heads")
    kv_heads = heads if kv_heads is None else whole(kv_heads, "kv-heads")
    if width % heads or heads % kv_heads:
        raise InputError("`--heads` must divide `--width`, and `--kv-heads` must divide `--heads`.")
    shape = plain_shape(whole(width, "width"), whole(layers, "layers"), heads, vocab)
    mlp_width = shape.mlp_width if mlp_width is None else whole(mlp_width, "mlp-width")
    return replace(shape, kv_heads=kv_heads, mlp_width=mlp_width)
