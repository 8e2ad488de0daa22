"""What this machine can train on."""

import math
import os
from types import ModuleType

from losscast.errors import InputError
from losscast.ladder.spec import Spec
from losscast.lazy import require
from losscast.transformer.shape import Shape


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


def state_bytes(spec: Spec, shape: Shape) -> float:
    """Weights and gradients in fp32, with AdamW's two moments or Muon's one. Every device holds them all."""
    return 4.0 * (4 if spec.optimizer == "adamw" else 3) * shape.total


def memory_of(kind: str) -> float:
    """The bytes of one device. Apple's GPU shares the machine's."""
    if kind == "cuda":
        cuda = require("torch", "train").cuda
        return float(min(cuda.get_device_properties(at).total_memory for at in range(cuda.device_count())))
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else math.inf


def find_devices(wanted: str) -> tuple[str, int]:
    """The kind of device to use, and how many there are."""
    torch = require("torch", "train")
    unusable = _why_not_cuda(torch) if wanted in ("auto", "cuda") and torch.cuda.device_count() else None
    if unusable and wanted == "cuda":
        raise InputError(
            f"PyTorch cannot use the GPU here ({unusable}). Mend the driver, or give `--device cpu`."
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
