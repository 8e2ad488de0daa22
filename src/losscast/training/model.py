"""A pre-norm decoder with rotary positions, squared ReLU and no biases, or a model of `transformers`."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from losscast.lazy import require
from losscast.training.experts import Balancer, autocast_experts
from losscast.transformer.config import Config
from losscast.transformer.scaling import trainable
from losscast.transformer.shape import Shape


def rotated(pairs: Tensor, turns: Tensor) -> Tensor:
    """Rotate neighbouring channels by their position's angles, which `turns` holds as (cos, sin)."""
    if pairs.device.type != "cpu":
        return rotated_by_parts(pairs, turns)
    return torch.view_as_real(torch.view_as_complex(pairs) * torch.view_as_complex(turns))


def rotated_by_parts(pairs: Tensor, turns: Tensor) -> Tensor:
    """The same without complex numbers, which neither compile nor come in bf16."""
    (real, imaginary), (cos, sin) = pairs.unbind(-1), turns.unbind(-1)
    return torch.stack([real * cos - imaginary * sin, real * sin + imaginary * cos], -1).type_as(pairs)


class Block(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.heads = shape.heads
        # LayerNorm has a fused kernel on every device; on a CPU RMSNorm does not.
        self.attention_norm = nn.LayerNorm(shape.width, bias=False)
        self.qkv = nn.Linear(shape.width, 3 * shape.width, bias=False)
        self.out = nn.Linear(shape.width, shape.width, bias=False)
        self.mlp_norm = nn.LayerNorm(shape.width, bias=False)
        self.up = nn.Linear(shape.width, shape.mlp_width, bias=False)
        self.down = nn.Linear(shape.mlp_width, shape.width, bias=False)
        nn.init.zeros_(self.out.weight)
        nn.init.zeros_(self.down.weight)

    def forward(self, hidden: Tensor, turns: Tensor) -> Tensor:
        batch, length, width = hidden.shape
        pairs = self.qkv(self.attention_norm(hidden)).view(batch, length, 3, self.heads, -1, 2)
        query, key, value = (part.transpose(1, 2) for part in rotated(pairs, turns).flatten(-2).unbind(2))
        mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        hidden = hidden + self.out(mixed.transpose(1, 2).reshape(batch, length, width))
        return torch.add(hidden, self.down(self.up(self.mlp_norm(hidden)).relu().square()))


class Decoder(nn.Module):
    turns: Tensor

    def __init__(self, shape: Shape, context: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(shape.vocab, shape.width)
        self.blocks = nn.ModuleList(Block(shape) for _ in range(shape.layers))
        self.norm = nn.LayerNorm(shape.width, bias=False)
        self.head = nn.Linear(shape.width, shape.vocab, bias=False)
        nn.init.zeros_(self.head.weight)
        speeds = 10_000.0 ** -(torch.arange(0, shape.head_size, 2) / shape.head_size)
        # Values turn by zero, so that one product serves queries, keys and values with no copy to split them.
        angles = (
            torch.arange(context)[:, None, None, None] * torch.tensor([1.0, 1.0, 0.0])[:, None, None] * speeds
        )
        self.register_buffer("turns", torch.stack([angles.cos(), angles.sin()], -1), persistent=False)

    def logits(self, tokens: Tensor) -> Tensor:
        hidden = self.embedding(tokens)
        for block in self.blocks:
            hidden = block(hidden, self.turns[: tokens.shape[1]])
        logits: Tensor = self.head(self.norm(hidden))
        return logits

    def forward(self, rows: Tensor) -> Tensor:
        return _summed_loss(self.logits(rows[:, :-1]), rows)


class Configured(nn.Module):
    """Built from a config alone, by the library's own classes: nothing is fetched."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        library = require("transformers", "like")
        settings = library.AutoConfig.for_model(**trainable(config) | {"use_cache": False})
        self.inner = library.AutoModelForCausalLM.from_config(
            settings, trust_remote_code=False, dtype=torch.float32
        )
        self.balancer = Balancer(self.inner)
        autocast_experts(self.inner)

    def forward(self, rows: Tensor) -> Tensor:
        balancing = self.training and hasattr(self.inner, "router_aux_loss_coef")
        result = self.inner(input_ids=rows[:, :-1], **({"output_router_logits": True} if balancing else {}))
        spread = self.inner.router_aux_loss_coef * result.aux_loss if balancing else self.balancer.loss()
        return torch.add(_summed_loss(result.logits, rows), spread * rows[:, 1:].numel())


def _summed_loss(logits: Tensor, rows: Tensor) -> Tensor:
    """Of predicting each row's next tokens."""
    return functional.cross_entropy(logits.flatten(0, 1).float(), rows[:, 1:].flatten(), reduction="sum")
