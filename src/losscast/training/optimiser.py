"""Muon for the hidden matrices and Adam for the rest, under one schedule."""

import torch
from torch import Tensor, nn

from losscast.ladder.spec import Spec

WARMUP = 0.1
_MOMENTUM = 0.95
_BETAS = (0.9, 0.95)
_QUINTIC = (3.4445, -4.7750, 2.0315)  # Jordan et al. 2024


def schedule(step: int, steps: int) -> float:
    """Linear warm-up, then linear decay to zero at the run's own end."""
    done = (step + 0.5) / steps
    return min(done / WARMUP, (1 - done) / (1 - WARMUP))


def _orthogonalised(stack: Tensor) -> Tensor:
    """Newton-Schulz on a stack of wide matrices. bf16 pays only on a GPU."""
    stack = stack.bfloat16() if stack.is_cuda and torch.cuda.is_bf16_supported(False) else stack
    stack = stack / (stack.square().sum((1, 2), keepdim=True).sqrt() + 1e-7)
    linear, cubic, quintic = _QUINTIC
    for _ in range(5):
        gram = stack @ stack.mT
        stack = torch.baddbmm(
            stack, torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic), stack, beta=linear
        )
    return stack


def _wide(matrix: Tensor) -> Tensor:
    return matrix.T if matrix.shape[0] > matrix.shape[1] else matrix


class Optimiser:
    def __init__(self, model: nn.Module, spec: Spec) -> None:
        self.spec, self.parameters = spec, list(model.parameters())
        groups: dict[torch.Size, list[Tensor]] = {}
        others = []
        for name, parameter in model.named_parameters():
            if parameter.ndim == 2 and "embed" not in name and "head" not in name:
                groups.setdefault(_wide(parameter).shape, []).append(parameter)
            else:
                others.append(parameter)
        self.groups = list(groups.values())  # matrices of one shape are updated in one batch
        self.momenta = [others[0].new_zeros(len(group), *shape) for shape, group in groups.items()]
        self.others = others
        self.moments = others[0].new_zeros(2, sum(parameter.numel() for parameter in others))

    def state(self) -> list[Tensor]:
        """Every tensor that a checkpoint must hold."""
        return [*self.parameters, *self.momenta, self.moments]

    def _adam(self, step: int, lr: float) -> None:
        # Not torch.optim, whose import takes longer than a small run trains.
        gradient = torch.cat([each.grad.flatten() for each in self.others if each.grad is not None])
        mean = self.moments[0].lerp_(gradient, 1 - _BETAS[0])
        square = self.moments[1].lerp_(gradient.square_(), 1 - _BETAS[1])
        update = mean / (square / (1 - _BETAS[1] ** (step + 1))).sqrt_().add_(1e-8)
        parts = torch.split(update, [each.numel() for each in self.others])
        for parameter, part in zip(self.others, parts, strict=True):
            parameter.sub_(part.view_as(parameter), alpha=lr / (1 - _BETAS[0] ** (step + 1)))

    @torch.no_grad()
    def step(self, step: int) -> None:
        nn.utils.clip_grad_norm_(self.parameters, 1.0, foreach=self.parameters[0].device.type != "mps")
        share = schedule(step, self.spec.steps)
        self._adam(step, share * self.spec.adam_lr)
        lr = share * self.spec.lr
        for group, momentum in zip(self.groups, self.momenta, strict=True):
            gradients = torch.stack([_wide(matrix.grad) for matrix in group if matrix.grad is not None])
            updates = _orthogonalised(gradients.lerp_(momentum.lerp_(gradients, 1 - _MOMENTUM), _MOMENTUM))
            size = 0.2 * updates.shape[2] ** 0.5  # matches AdamW's update size (Liu et al. 2025)
            for matrix, update in zip(group, updates, strict=True):
                if self.spec.weight_decay:
                    matrix.mul_(1 - lr * self.spec.weight_decay)
                _wide(matrix).sub_(update, alpha=lr * size)
        for parameter in self.parameters:
            parameter.grad = None
