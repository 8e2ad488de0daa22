"""Whether training fits in the chips' memory, and how to split it.

States are those of mixed precision with Adam (Rajbhandari et al. 2020), and activations are counted as by
Korthikanti et al. 2022, with a fused attention.
"""

import math
from dataclasses import dataclass

from losscast.transformer.shape import Shape

NODE = 8  # devices, over which tensor parallelism splits the heads
_MOST_NODES = 512
_USABLE = 0.9  # the rest goes to buffers and fragments
_STATES = 16  # bytes a parameter: its weight and gradient, and in fp32 its copy and two moments
_UNSHARDED = 6  # of those, what a distributed optimiser leaves on each replica, with gradients in fp32
_COPIES = 6  # what plain data parallelism adds: its buckets of gradients, and the weights in bf16
_KEPT, _INPUT, _LOGIT = 34, 2, 8  # bytes a token: for each unit of a layer's width, and for each word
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
    fewest_to_split: int = 0  # the next number of devices that has a split, if these have none


def _activations(shape: Shape, context: int, *, recompute: bool) -> float:
    """The bytes of one sequence."""
    layers = _INPUT * shape.layers + _KEPT if recompute else _KEPT * shape.layers
    return float(context) * (layers * shape.width + _LOGIT * shape.vocab)


def _split(shape: Shape, devices: int, room: float, activations: float) -> tuple[int, int]:
    """The fewest devices in a replica. A pipeline's first stage holds every layer's worth of activations."""
    tensors = [each for each in (1, 2, 4, NODE) if not shape.kv_heads % each]
    stages = [each for each in range(1, shape.layers + 1) if not shape.layers % each]
    ways = [(tensor, each) for each in stages for tensor in tensors if not devices % (tensor * each)]
    for tensor, pipeline in sorted(ways, key=math.prod):
        states = shape.total * (_UNSHARDED / tensor / pipeline + (_STATES - 4) / devices)
        if states + activations / tensor <= room:
            return tensor, pipeline
    return 0, 0


def layout_of(shape: Shape, context: int, devices: int, memory: float, total: float | None = None) -> Layout:
    """`memory` is one device's, in bytes. `total` counts experts that the shape leaves out."""
    room, states = _USABLE * memory, float(_STATES * (total or shape.total))
    whole, least = (_activations(shape, context, recompute=each) for each in (False, True))
    spare = room - least
    while spare < room / 4:  # a long sequence is split over several devices
        least, spare = least / 2, room - least / 2
    fewest = math.ceil(states / spare * (1 - 1e-9)) if states + least > room else 1
    fewest = max(fewest, round(_activations(shape, context, recompute=True) / least))
    fewest = NODE * math.ceil(fewest / NODE) if fewest > NODE else 1 << (fewest - 1).bit_length()
    replica = states * (1 + _COPIES / _STATES) if devices > 1 else states
    sharded = devices > 1 and replica + whole > room
    left = room - (states / devices if sharded else replica)
    recompute = whole > left or not _split(shape, devices, room, whole)[0]
    each = least if recompute else whole
    tensor, pipeline = _split(shape, devices, room, each)
    left = min(left, room - states * _UNSHARDED / _STATES)  # a trainer that does not shard has less
    micro = 1 if tensor * pipeline != 1 else max(min(int(left / each / 2), _MOST_TOKENS // context), 1)
    more = (
        range(NODE * (max(devices, fewest - 1) // NODE + 1), NODE * _MOST_NODES, NODE) if not tensor else ()
    )
    splits = next((count for count in more if _split(shape, count, room, least)[0]), 0)
    return Layout(devices, devices >= fewest, fewest, micro, sharded, recompute, tensor, pipeline, splits)
