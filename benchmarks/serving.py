"""The serving roofline beside published measurements.

python benchmarks/serving.py

The measurements are NVIDIA's, in TensorRT-LLM 0.12 (docs/source/performance/perf-overview.md): output
tokens a second of a whole replica at full load. Its "Mixed" precision is taken as 16 bits.
"""

from dataclasses import replace
from typing import Any

import pandas as pd

import losscast
from losscast.hardware.machine import hardware_of
from losscast.transformer.config import shape_of

_LLAMA = {"model_type": "llama", "vocab_size": 128256, "num_key_value_heads": 8}
MODELS = {
    "8B": _LLAMA
    | {"hidden_size": 4096, "num_hidden_layers": 32, "num_attention_heads": 32, "intermediate_size": 14336},
    "70B": _LLAMA
    | {"hidden_size": 8192, "num_hidden_layers": 80, "num_attention_heads": 64, "intermediate_size": 28672},
}
LENGTHS = ((128, 128), (128, 2048), (2048, 128), (2048, 2048))
MEASURED = {
    ("8B", "h200", 1, "fp8"): (28289, 23231, 3624, 11094),
    ("8B", "h100", 1, "fp8"): (27400, 19199, 3463, 8894),
    ("8B", "h100", 1, "bf16"): (15567, 8817, 1852, 3987),
    ("8B", "a100", 1, "bf16"): (6587, 4882, 782, 2268),
    ("8B", "l40s", 1, "fp8"): (8746, 5084, 981, 2052),
    ("70B", "h200", 2, "fp8"): (5387, 7007, 697, 3525),
    ("70B", "h100", 4, "fp8"): (8642, 8979, 1022, 4870),
    ("70B", "a100", 4, "bf16"): (2414, 2380, 279, 1210),
}


def compared() -> list[dict[str, Any]]:
    rows = []
    for (model, gpu, chips, precision), speeds in MEASURED.items():
        shape = shape_of(MODELS[model])
        for (prompt, output), measured in zip(LENGTHS, speeds, strict=True):
            roofline = hardware_of(
                losscast.HardwareOptions(
                    gpu=gpu, precision=precision, prompt_tokens=prompt, output_tokens=output
                )
            ).roofline
            ours = float(replace(roofline, shape=shape).rates(shape.active, shape.total, chips)[1])
            rows.append(
                {
                    "setup": f"{model} {chips}x{gpu} {precision}",
                    "lengths": f"{prompt}/{output}",
                    "ratio": ours / measured,
                }
            )
    return rows


if __name__ == "__main__":
    table = pd.DataFrame(compared())
    print(
        table.pivot(index="setup", columns="lengths", values="ratio").round(2),
        table["ratio"].describe().round(2),
        sep="\n",
    )
