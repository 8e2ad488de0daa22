"""Faster forms of the model's two costliest steps."""

from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

_WORTH_ONEDNN = 2e6  # multiply-adds; below this its set-up outweighs its speed


@cache
def _onednn_is_faster() -> bool:
    """PyTorch multiplies fp32 matrices with MKL, which runs at half speed on AMD's AVX-512 processors."""
    processor = Path("/proc/cpuinfo")
    return (
        torch.backends.cpu.get_cpu_capability() == "AVX512"
        and hasattr(torch.ops.mkldnn, "_linear_pointwise")
        and processor.exists()
        and "AuthenticAMD" in processor.read_text()
    )


def onednn_product(rows: Tensor, columns: Tensor) -> Tensor:
    """`rows @ columns.T`."""
    product: Tensor = torch.ops.mkldnn._linear_pointwise(rows, columns, None, "none", [], "")
    return product


class _OnednnLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(inputs, weight)
        return onednn_product(inputs, weight)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor]:
        inputs, weight = context.saved_tensors
        before, after = inputs.flatten(0, -2).T, gradients[0].flatten(0, -2).T
        # oneDNN copies its first argument if that is transposed, so the narrower one goes first.
        by_weight = (
            onednn_product(after, before) if len(after) <= len(before) else onednn_product(before, after).T
        )
        return onednn_product(gradients[0], weight.T), by_weight


class Linear(nn.Linear):
    """A linear layer with no bias."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, bias=False)

    def forward(self, inputs: Tensor) -> Tensor:
        large = inputs.numel() * self.out_features > _WORTH_ONEDNN
        if inputs.is_cpu and inputs.dtype == torch.float32 and large and _onednn_is_faster():
            return _OnednnLinear.apply(inputs, self.weight)  # type: ignore[no-any-return,no-untyped-call]
        return super().forward(inputs)


class _SquaredRelu(torch.autograd.Function):
    """Autograd's own backward makes four passes over the widest tensor in the model; this makes two."""

    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        positive = values.relu()
        context.save_for_backward(positive)
        return positive * positive

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Tensor:
        positive: Tensor = context.saved_tensors[0]
        return (gradients[0] * positive).mul_(2)


def squared_relu(values: Tensor) -> Tensor:
    return _SquaredRelu.apply(values)  # type: ignore[no-any-return,no-untyped-call]
