"""PyTorch's AdamW, with Muon for the hidden matrices if the run asks for it.

The Muon is our own because PyTorch's works in bf16 and on one matrix at a time, which is slow on a CPU:
`benchmarks/throughput.py` measures both, and docs/benchmarks.md has the figure.
"""

import torch
from torch import Tensor, nn

from losscast.ladder.spec import Spec

_MOMENTUM = 0.95
_QUINTIC = (3.4445, -4.7750, 2.0315)  # Jordan et al. 2024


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
        self.others, decayed = list[Tensor](), list[Tensor]()
        for name, parameter in model.named_parameters():
            hidden = parameter.ndim > 1 and not any(part in name for part in ("embed", "head", "wte", "wpe"))
            if hidden and parameter.ndim == 2 and spec.optimizer == "muon":
                groups.setdefault(_wide(parameter).shape, []).append(parameter)
            else:
                self.others.append(parameter)
                decayed += [parameter] if hidden else []
        self.groups = list(groups.values())  # matrices of one shape are updated in one batch
        self.momenta = [self.others[0].new_zeros(len(group), *shape) for shape, group in groups.items()]
        plain = [each for each in self.others if all(each is not other for other in decayed)]
        self.adam = torch.optim.AdamW(
            [
                {"params": plain, "weight_decay": 0.0, "peak": spec.adam_lr},
                {"params": decayed, "peak": spec.lr},
            ],
            betas=(spec.beta1, spec.beta2),
            eps=spec.eps,
            weight_decay=spec.weight_decay,
            fused=True,
        )
        # AdamW's moments are views of one tensor, which is how checkpoints store them.
        self.moments = self.others[0].new_zeros(2, sum(each.numel() for each in self.others))
        self.resume(0)

    def state(self) -> list[Tensor]:
        """Every tensor that a checkpoint must hold."""
        return [*self.parameters, *self.momenta, self.moments]

    def resume(self, step: int) -> None:
        parts = self.moments.split([each.numel() for each in self.others], dim=1)  # type: ignore[no-untyped-call]
        for parameter, (mean, square) in zip(self.others, parts, strict=True):
            count = torch.tensor(float(step), device=parameter.device)
            self.adam.state[parameter] = {
                "step": count,
                "exp_avg": mean.view_as(parameter),
                "exp_avg_sq": square.view_as(parameter),
            }

    @torch.no_grad()
    def step(self, step: int) -> None:
        for parameter in self.parameters:  # an expert that no token chose has none
            parameter.grad = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
        if self.spec.clip:
            foreach = self.parameters[0].device.type != "mps"
            nn.utils.clip_grad_norm_(self.parameters, self.spec.clip, foreach=foreach)
        share = self.spec.rate(step)
        for settings in self.adam.param_groups:
            settings["lr"] = share * settings["peak"]
        self.adam.step()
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
