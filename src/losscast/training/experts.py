"""What `transformers` leaves out of training a mixture of experts: half precision, and load balancing."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn import functional
from torch.nn.utils import parametrize

_BIAS_RATE = 0.001  # the bias update speed of the DeepSeek-V3 report
_AUX_WEIGHT = 0.001  # `aux_loss_alpha` in DeepSeek's configs


class _Autocast(nn.Module):
    """`grouped_mm` ignores autocast and takes the weights' type, so they are cast as they are read."""

    def forward(self, weight: Tensor) -> Tensor:
        kind = weight.device.type
        return weight.to(torch.get_autocast_dtype(kind)) if torch.is_autocast_enabled(kind) else weight


def _blocks(model: nn.Module) -> Iterator[Any]:
    return (
        block for block in list(model.modules()) if isinstance(getattr(block, "experts", None), nn.Module)
    )


def autocast_experts(model: nn.Module) -> None:
    for block in _blocks(model):
        for name, _ in list(block.experts.named_parameters(recurse=False)):
            parametrize.register_parametrization(block.experts, name, _Autocast(), unsafe=True)


class Balancer(nn.Module):
    """Keeps every expert in use, in families for which the library gives no auxiliary loss.

    A router with a selection bias (DeepSeek-V3, GLM) has it moved after each step, towards even loads.
    Any other (DeepSeek-V2, Llama 4) gets the auxiliary loss of the Switch Transformer.
    """

    loads: Tensor  # (layer, expert): the tokens routed since the last update

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.routers, self.losses = list[Any](), list[Tensor]()
        settings = model.config
        self.weight = getattr(
            settings, "aux_loss_alpha", getattr(settings, "router_aux_loss_coef", _AUX_WEIGHT)
        )
        for block in () if hasattr(model, "router_aux_loss_coef") else _blocks(model):
            router = block.gate if hasattr(block, "gate") else block.router
            if hasattr(router, "e_score_correction_bias"):
                block.experts.register_forward_pre_hook(partial(self._count, len(self.routers)))
                self.routers.append(router)
            else:
                block.register_forward_pre_hook(partial(self._penalise, router, settings.num_experts_per_tok))
        experts = len(self.routers[0].weight) if self.routers else 0
        self.register_buffer("loads", torch.zeros(len(self.routers), experts))

    @property
    def biases(self) -> list[Tensor]:
        return [router.e_score_correction_bias for router in self.routers]

    def _count(self, layer: int, experts: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        if experts.training:
            chosen = inputs[1].flatten()
            self.loads[layer].index_add_(0, chosen, self.loads.new_ones(len(chosen)))

    def _penalise(self, router: Any, active: int, block: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        if block.training:
            chances = functional.linear(inputs[0].flatten(0, -2), router.weight).float().softmax(-1)
            chosen = torch.zeros_like(chances).scatter_(1, chances.topk(active).indices, 1 / active)
            self.losses.append(len(router.weight) * (chosen.mean(0) * chances.mean(0)).sum())

    def loss(self) -> Tensor | float:
        """For each token of the last forward pass, summed over layers."""
        losses, self.losses = self.losses, []
        return torch.stack(losses).sum() * self.weight if losses else 0.0

    @torch.no_grad()
    def update(self) -> None:
        if self.routers and distributed.is_initialized():
            distributed.all_reduce(self.loads)
        for bias, load in zip(self.biases, self.loads, strict=True):
            bias.add_((load.mean() - load).sign(), alpha=_BIAS_RATE)
        self.loads.zero_()
