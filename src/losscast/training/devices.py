"""What this machine can train on."""

import os

from losscast.errors import InputError, require

DEVICES = ("auto", "cpu", "cuda", "mps")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def find_devices(wanted: str) -> tuple[str, int]:
    """The kind of device to use, and how many there are."""
    torch = require("torch", "train")
    counts = {
        "cuda": torch.cuda.device_count(),
        "mps": int(torch.backends.mps.is_available()),
        "cpu": cores(),
    }
    kind = next(kind for kind, count in counts.items() if count) if wanted == "auto" else wanted
    if not counts[kind]:
        raise InputError(
            f"PyTorch sees no {kind} device here. Leave out --device, or install a build of torch for it."
        )
    return kind, counts[kind]
