"""Accelerators. Peaks are dense: makers' headline figures assume sparsity, and are double."""

import re
from dataclasses import dataclass

from losscast.errors import InputError
from losscast.units import GIB


@dataclass(frozen=True)
class Chip:
    bf16: float  # TFLOP/s
    fp8: float | None  # None where it is no faster, or absent
    memory: float  # GiB, which is what makers mean by GB
    bandwidth: float  # TB/s
    source: str

    @property
    def memory_bytes(self) -> float:
        return self.memory * GIB


_SYSTEMS, _TPU = "NVIDIA's system files in ai-dynamo/aiconfigurator", "Google Cloud's TPU documentation"
# Training accumulates in fp32, at which a GeForce card has half its headline rate.
_GEFORCE = "nanochat's table of peaks"
CHIPS = {
    "a100": Chip(312, None, 80, 2.039, _SYSTEMS),
    "h100": Chip(989, 1979, 80, 3.35, _SYSTEMS),
    "h100-pcie": Chip(756, 1513, 80, 2.0, "NVIDIA's product brief PB-11133; peaks as resellers quote them"),
    "h200": Chip(989, 1979, 141, 4.8, _SYSTEMS),
    "h800": Chip(989, 1979, 80, 3.35, _SYSTEMS),
    "h20": Chip(148, 294, 96, 4.0, f"{_SYSTEMS}; memory as nvidia-smi reports it"),
    "b200": Chip(2250, 4500, 180, 7.7, "NVIDIA/dgxc-benchmarking"),
    "gb200": Chip(2500, 5000, 186, 8.0, f"{_SYSTEMS}; memory from NVIDIA/dgxc-benchmarking"),
    "mi300x": Chip(1307, 2615, 192, 5.3, "AMD's ROCm documentation, and its MLPerf 4.1 system file"),
    "l40s": Chip(362, 733, 45, 0.864, _SYSTEMS),  # of 48, less what error correction takes
    "rtx3090": Chip(71, None, 24, 0.936, f"{_GEFORCE}; memory from xiaozheyao/triteia"),
    "rtx4090": Chip(165.2, 330.3, 24, 1.008, "NVIDIA's Ada whitepaper, as others quote it"),
    "rtx5090": Chip(209.5, 419, 32, 1.792, f"{_GEFORCE}, doubled for fp8; memory from {_SYSTEMS}"),
    "tpu-v4": Chip(275, None, 32, 1.2, _TPU),
    "tpu-v5e": Chip(197, None, 16, 0.819, _TPU),
    "tpu-v5p": Chip(459, None, 95, 2.765, _TPU),
    "tpu-v6e": Chip(918, None, 32, 1.638, _TPU),
}
BYTES = {"bf16": 2, "fp8": 1}


def chip_named(name: str, flag: str) -> Chip:
    def bare(text: str) -> str:
        return re.sub(r"[\W_]|sxm\d?|nvidia|amd", "", text.lower())

    if found := next((chip for known, chip in CHIPS.items() if bare(known) == bare(name)), None):
        return found
    raise InputError(
        f"Unknown `--{flag}` {name!r}. Known chips: {', '.join(CHIPS)}. For another, give `--peak-tflops`."
    )


def peak_of(name: str, precision: str, flag: str) -> float:
    chip = chip_named(name, flag)
    if (peak := chip.fp8 if precision == "fp8" else chip.bf16) is None:
        raise InputError(f"The {name} has no fp8 peak. Use bf16, or give its `--peak-tflops`.")
    return peak
