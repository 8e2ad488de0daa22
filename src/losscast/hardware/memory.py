"""Whether training fits in the chips' memory, and how to split it.

States are those of mixed precision with Adam (Rajbhandari et al. 2020). Activations are those that the
Hugging Face Trainer keeps under bf16 autocast, by benchmarks/on_gpu.py. A trainer that splits has fused
kernels, and keeps what Korthikanti et al. 2022 count, which is about half.
"""

import math
from dataclasses import dataclass

from losscast.transformer.shape import Shape

NODE = 8  # devices, over which tensor parallelism splits the heads
SPLITTING = "megatron"  # the trainer whose launch file has it
_MOST_NODES = 512
_USABLE = 0.9  # the rest goes to buffers and fragments
_STATES = 16  # bytes a parameter: its weight and gradient, and in fp32 its copy and two moments
_UNSHARDED = 6  # of those, what a distributed optimiser leaves on each replica, with gradients in fp32
_CAST, _BUCKETS = 2, 4  # what autocast's weights add, and plain data parallelism's gradients
# Bytes a token, for each unit of a layer's width, its MLP, an active expert, and its normed queries and keys.
_WIDTH, _MLP, _EXPERT, _QK_NORM = 33, 8, 18, 6
_INPUT, _LOGIT = 4, 12  # and for each unit of a recomputed layer's width, and each word
_FUSED, _GEMMA = 0.55, 1.5  # times all that. Gemma has twice the norms, in fp32, and caps its logits
_MOST_TOKENS = 1 << 15  # in a micro-batch; more gain no speed


@dataclass(frozen=True)
class Layout:
    """One way to train a run. A trainer either shards, or splits by `tensor` and `pipeline`."""

    devices: int
    fits: bool
    fewest_devices: int  # in whole nodes, past one
    micro_batch: int  # the most sequences that a device should take at once
    sharded: bool  # whether one device is too small for the weights and the optimiser's state
    recompute: bool  # whether activations must be recomputed
    tensor: int  # 0 if no split of these devices fits
    pipeline: int
    split_recompute: bool = False  # `recompute`, for a trainer that splits
    fewest_to_split: int = 0  # the next number of devices that has a split, if these have none


def _activations(shape: Shape, context: int, *, recompute: bool) -> float:
    """The bytes of one sequence."""
    mlp = _MLP * shape.mlp_width
    if shape.experts:
        expert = _EXPERT * (shape.expert_width or shape.mlp_width) + _MLP * shape.width
        mlp = shape.active_experts * expert + _MLP * shape.shared_width
    normed = shape.qk_norm * (shape.heads + shape.kv_heads) * shape.head_size
    layer = (
        _WIDTH * max(shape.width, (shape.width + shape.heads * shape.head_size) / 2) + mlp + _QK_NORM * normed
    )
    layers = _INPUT * shape.width * shape.layers + layer if recompute else layer * shape.layers
    more = _GEMMA if shape.norms_per_layer > 2 else 1.0
    return more * context * (layers + _LOGIT * shape.vocab)


def tensor_sizes(shape: Shape, devices: int) -> list[int]:
    return [each for each in (1, 2, 4, NODE) if not (shape.kv_heads % each or devices % each)]


def _split(shape: Shape, devices: int, room: float, activations: float, batch: int = 0) -> tuple[int, int]:
    """The fewest devices in a replica. A pipeline's first stage holds every layer's worth of activations.

    Only tensor parallelism can share out a `batch` that does not divide among the devices.
    """
    tensors = [each for each in tensor_sizes(shape, devices) if not batch * each % devices]
    stages = [each for each in range(1, shape.layers + 1) if not shape.layers % each]
    ways = [(tensor, each) for each in stages for tensor in tensors if not devices % (tensor * each)]
    for tensor, pipeline in sorted(ways, key=math.prod):
        states = shape.total * (_UNSHARDED / tensor / pipeline + (_STATES - 4) / devices)
        if states + _FUSED * activations / tensor <= room:
            return tensor, pipeline
    return 0, 0


def layout_of(
    shape: Shape, context: int, devices: int, memory: float, total: float | None = None, batch: int = 0
) -> Layout:
    """`memory` is one device's, in bytes. `total` counts experts that the shape leaves out."""
    room, states = _USABLE * memory, float(_STATES * (total or shape.total))
    whole, least = (_activations(shape, context, recompute=each) for each in (False, True))
    spare = room - least
    while spare < room / 4:  # a long sequence is split over several devices
        least, spare = least / 2, room - least / 2
    alone = states * (1 + _CAST / _STATES)
    fewest = max(math.ceil(states / spare * (1 - 1e-9)), 2) if alone + least > room else 1
    fewest = max(fewest, round(_activations(shape, context, recompute=True) / least))
    fewest = NODE * math.ceil(fewest / NODE) if fewest > NODE else 1 << (fewest - 1).bit_length()
    replica = alone + states * _BUCKETS / _STATES if devices > 1 else alone
    sharded = devices > 1 and replica + whole > room
    left = room - (states / devices if sharded else replica)
    recompute, split_recompute = whole > left, not _split(shape, devices, room, whole, batch)[0]
    each = least if recompute else whole
    tensor, pipeline = _split(shape, devices, room, least if split_recompute else whole, batch)
    left = min(left, room - states * _UNSHARDED / _STATES)  # a trainer that does not shard has less
    micro = 1 if tensor * pipeline != 1 else max(min(int(left / each / 2), _MOST_TOKENS // context), 1)
    more = (
        range(NODE * (max(devices, fewest - 1) // NODE + 1), NODE * _MOST_NODES, NODE) if not tensor else ()
    )
    splits = next((count for count in more if _split(shape, count, room, least)[0]), 0)
    fits = devices >= fewest
    return Layout(devices, fits, fewest, micro, sharded, recompute, tensor, pipeline, split_recompute, splits)
