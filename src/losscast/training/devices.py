"""What this machine can train on."""

import os
from types import ModuleType

from losscast.errors import InputError, require

DEVICES = ("auto", "cpu", "cuda", "mps")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _why_not_cuda(torch: ModuleType) -> str | None:
    """A GPU can be counted and still be unusable, as with a driver that is too old."""
    try:
        if not torch.cuda.is_available():
            return "CUDA does not start"
        torch.ones(1, device="cuda").sum().item()
    except (RuntimeError, AssertionError) as error:
        return str(error).strip().partition("\n")[0][:200]
    return None


def threads(usual: int) -> int:
    """The user's own setting comes first."""
    given = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    return int(given) if given.isdecimal() and int(given) else usual


def find_devices(wanted: str) -> tuple[str, int]:
    """The kind of device to use, and how many there are."""
    torch = require("torch", "train")
    unusable = _why_not_cuda(torch) if wanted in ("auto", "cuda") and torch.cuda.device_count() else None
    if unusable and wanted == "cuda":
        raise InputError(
            f"PyTorch cannot use the GPU here ({unusable}). Mend the driver, or give `--device` cpu."
        )
    counts = {
        "cuda": 0 if unusable else torch.cuda.device_count(),
        "mps": int(torch.backends.mps.is_available()),
        "cpu": cores(),
    }
    kind = next(kind for kind, count in counts.items() if count) if wanted == "auto" else wanted
    if not counts[kind]:
        raise InputError(
            f"PyTorch sees no {kind} device here. Leave out `--device`, or install a build of torch for it."
        )
    return kind, counts[kind]
