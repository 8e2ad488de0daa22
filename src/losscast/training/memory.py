"""How many sequences a device can train on at once."""

import weakref
from collections.abc import Callable

import torch
from torch import Tensor

_CPU_ROOM = 2e9  # bytes for activations; larger pieces are no faster there
_USABLE = 0.5  # of a GPU's free memory; the rest is for the backward pass, buckets and fragmentation
_LOGIT_BYTES = 8  # in the backward pass, the fp32 gradients of the logits and of their softmax


def _saved_bytes(forward: Callable[[int], Tensor], rows: int) -> int:
    """What autograd would keep of a forward pass. It is counted and dropped, so this takes little memory."""
    seen, sizes = weakref.WeakSet[torch.UntypedStorage](), []

    def count(tensor: Tensor) -> None:
        if (storage := tensor.untyped_storage()) not in seen:
            seen.add(storage)
            sizes.append(storage.nbytes())

    with torch.autograd.graph.saved_tensors_hooks(count, torch.as_tensor):
        forward(rows)
    return sum(sizes)


def row_bytes(forward: Callable[[int], Tensor], logits: int) -> int:
    """The activations of one more sequence. Measured, since experts and eager attention defeat a formula."""
    return _saved_bytes(forward, 2) - _saved_bytes(forward, 1) + _LOGIT_BYTES * logits


def activation_room(device: torch.device, state_bytes: float) -> float:
    if device.type != "cuda":
        return _CPU_ROOM
    return _USABLE * float(torch.cuda.get_device_properties(device).total_memory - state_bytes)
