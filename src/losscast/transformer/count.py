"""The `count` verb."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from losscast.cautions import caution
from losscast.errors import InputError
from losscast.frozen import Frozen
from losscast.requests import verb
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
from losscast.transformer.request import CountRequest
from losscast.transformer.shape import Shape, plain_shape, shape_for
from losscast.units import human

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


@verb(CountRequest)
def count(request: CountRequest) -> Count:
    config, size, vocab, context = request.config, request.params, request.vocab, request.context
    cautions, length, words = [], DEFAULT_CONTEXT, vocab or DEFAULT_VOCAB
    if config is not None:
        config = read_config(config)
        shape, length = shape_of(config) if countable(config) else built_shape(config), context_of(config)
        if unwrapped(config) is not config or (countable(config) and "vision_config" in config):
            cautions.append(caution("text-only"))
        if not countable(config):
            cautions.append(caution("approximate-count", model_type=unwrapped(config).get("model_type")))
    elif size is not None:
        shape = shape_for(size, words)
        if not 0.7 < shape.total / size < 1.4:
            raise InputError(
                f"No sensible shape has `--params {human(size)}` with `--vocab {words}`. Change one."
            )
    else:
        shape = _described(request, words)
    if config is None and vocab is None:
        cautions.append(caution("assumed-vocab", vocab=words))
    if context is None:
        cautions.append(caution("assumed-context", context=length))
    length = context or length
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


def _described(request: CountRequest, vocab: int) -> Shape:
    if request.width is None or request.layers is None:
        raise InputError(
            "Give one of: a config.json, a shape (`--width` and `--layers`), or a size (`--params`)."
        )
    heads = request.heads or 1
    kv_heads = request.kv_heads or heads
    if request.width % heads or heads % kv_heads:
        raise InputError("`--heads` must divide `--width`, and `--kv-heads` must divide `--heads`.")
    shape = plain_shape(request.width, request.layers, heads, vocab)
    mlp_width = request.mlp_width or shape.mlp_width
    return replace(shape, kv_heads=kv_heads, mlp_width=mlp_width, gated=request.gated, tied=request.tied)
