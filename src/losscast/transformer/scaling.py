"""A user's architecture at other sizes, with widths and heads that hardware likes."""

import math
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from losscast.transformer.config import Config, inert, shape_of, text_config
from losscast.transformer.families import FAMILIES, KEYS
from losscast.transformer.shape import Shape

_HEADS = (1, 2, 4, 6, 8, 10, 12, 14, 16, 20, 24, 28, 32, 40, 48, 56, 64, 80, 96, 128)
_SMALL_HEAD, _USUAL_HEAD = 64, 128  # the head sizes of published models of over 1B parameters
_DEPTH_POWER = 0.7  # layers grow as this power of width, along the path that published models follow
_BESIDE, _MLPS = [1.0, 0.6, 0.8, 1.25, 1.6], [1.0, 0.9375, 1.0625, 0.875, 1.125]
_STRAIN = 20  # a miss in proportions counts this many times less than one in size
_DEPTHS = (1.0, 0.85, 1.15)
_WIDTHS = (
    "intermediate_size",
    "moe_intermediate_size",
    "shared_expert_intermediate_size",
    "intermediate_size_mlp",
    "q_lora_rank",
    "kv_lora_rank",
)
_BY_HEAD = ("qk_rope_head_dim", "qk_nope_head_dim", "v_head_dim", "query_pre_attn_scalar")
_ROPES = ("rope_scaling", "rope_parameters")
_BY_LAYER = ("layer_types", "no_rope_layers")


def trainable(config: Config) -> dict[str, Any]:
    own = inert(text_config(config))
    for key in ("qk_head_dim", "vision_config"):  # the first follows from two other keys
        own.pop(key, None)
    for key in _ROPES:
        if isinstance(own.get(key), dict) and "mrope_section" in own[key]:  # on text alone, the plain kind
            own[key] = {name: item for name, item in own[key].items() if "mrope" not in f"{name} {item}"}
    return own


def _rounded(size: float, step: int) -> int:
    return max(round(size / step), 1) * step


@dataclass(frozen=True)
class Architecture:
    config: Config
    embeddings: str
    invented: bool = False  # our stand-in for a config that the user did not give
    head_multiple: int = 1  # the devices that attention must split over
    layer_multiple: int = 1  # and the stages of a pipeline

    @cached_property
    def shape(self) -> Shape:
        return shape_of(self.config)

    @cached_property
    def _trainable(self) -> dict[str, Any]:
        return trainable(self.config)

    def _scaled(
        self, heads: int, head_size: int, width: int, layers: int, mlp: float = 1.0
    ) -> dict[str, Any]:
        base, config, split = self.shape, deepcopy(self._trainable), self.head_multiple
        spelled = {KEYS.get(key, key): key for key in config}
        known = {
            **FAMILIES[config["model_type"]].defaults,
            **{KEYS.get(key, key): item for key, item in config.items()},
        }
        step = 64 if width >= 256 else 8
        changes: dict[str, Any] = {
            "hidden_size": width,
            "num_hidden_layers": layers,
            "num_attention_heads": heads,
        }
        if not FAMILIES[config["model_type"]].classic:
            groups = [count for count in range(1, heads + 1) if heads % count == 0]
            groups = [count for count in groups if not count % split or not split % count]
            changes["num_key_value_heads"] = min(
                groups, key=lambda count: abs(math.log(count * base.heads / heads / base.kv_heads))
            )
            changes |= {} if base.latent else {"head_dim": head_size}
        for key in (key for key in _WIDTHS if known.get(key)):
            changes[key] = _rounded(known[key] * width / base.width * (mlp if "size" in key else 1), step)
        changes |= {
            key: _rounded(known[key] * head_size / base.head_size, 4) for key in _BY_HEAD if known.get(key)
        }
        changes |= {key: (known[key] * layers)[:layers] for key in _BY_LAYER if known.get(key)}
        changes |= {
            key: [at for at in range(layers) if at % base.layers in known[key]]
            for key in ("moe_layers", "mlp_only_layers")
            if known.get(key)
        }
        if kinds := known.get("mlp_layer_types"):  # its dense layers come first, and do not repeat
            changes["mlp_layer_types"] = (kinds + kinds[-1:] * layers)[:layers]
        if known.get("first_k_dense_replace"):
            changes["first_k_dense_replace"] = max(known["first_k_dense_replace"] * layers // base.layers, 1)
        if base.latent:
            config.pop("head_dim", None)
        for key in _ROPES:  # a factor for each channel fits only the old heads
            if isinstance(config.get(key), dict) and "long_factor" in config[key]:
                del config[key]
        return config | {spelled.get(key, key): item for key, item in changes.items()}

    def _head_counts(self, head_size: int, shrunk: bool) -> list[int]:
        """Heads shrink only once there would be too few of them, and toy models take any number."""
        if (split := self.head_multiple) > 1:
            return (
                (([split]) if (head_size >= _SMALL_HEAD) else [])
                if shrunk
                else list(range(split, 2 * _HEADS[-1] + 1, split))
            )
        usual = [
            count for count in _HEADS if (count <= 6 or not shrunk) and count >= min(self.shape.heads, 4)
        ]
        return (usual if head_size >= 8 else []) + (([1, 2, 3, 5, 7]) if (head_size == 8) else [])

    def _usual_layers(self, width: int) -> float:
        return float(self.shape.layers * (width / self.shape.width) ** _DEPTH_POWER)

    def _candidates(self) -> Iterator[tuple[dict[str, Any], float]]:
        """Each with how far its depth is from the architecture's own proportions."""
        base, seen = self.shape, set()
        full = _USUAL_HEAD if self.head_multiple > 1 and base.head_size < _SMALL_HEAD else base.head_size
        for halvings in range(7):
            head_size = 2 ** (math.ceil(math.log2(full)) - halvings) if halvings else full
            for heads in self._head_counts(head_size, bool(halvings)):
                exact = base.width * heads * head_size / (base.heads * base.head_size)
                width = (
                    int(exact)
                    if base.width == base.heads * base.head_size
                    else _rounded(exact, math.lcm(64 if exact >= 256 else 8, heads))
                )
                usual = self._usual_layers(width)
                for layers in (max(round(usual * times), 2) for times in _DEPTHS):
                    if (width, layers) not in seen:
                        seen.add((width, layers))
                        yield (
                            self._scaled(heads, head_size, width, layers),
                            abs(math.log(layers / max(usual, 2))),
                        )

    @cached_property
    def _options(self) -> list[tuple[dict[str, Any], Shape, int, float]]:
        found = [(config, shape_of(config), strain) for config, strain in self._candidates()]
        return [(config, shape, shape.params(self.embeddings), strain) for config, shape, strain in found]

    @property
    def smallest(self) -> int:
        return min(size for _, _, size, _ in self._options)

    def near(self, params: float) -> dict[str, Any]:
        return min(self._options, key=lambda each: abs(math.log(each[2] / params)) + each[3] / 3)[0]

    def closest(self, params: float, most: float = math.inf, most_total: float = math.inf) -> dict[str, Any]:
        """`near`, with its depth then chosen to meet the size, within caps on its active and total."""
        shapes, step, mlps = [shape_of(self.near(params))], self.layer_multiple, _MLPS[:1]
        if step > 1:  # few depths are left, so other widths are tried too, and a wider or narrower MLP
            shapes, mlps = [shape_of(self.near(params * times)) for times in _BESIDE], _MLPS

        def miss(config: Config, mlp: float) -> tuple[float, float]:
            size = (own := shape_of(config)).params(self.embeddings)
            depth = abs(math.log(own.layers / self._usual_layers(own.width)))
            strain = depth + 4 * depth**2 + abs(math.log(mlp)) if step > 1 else 0
            over = max(size / most, (size + own.idle) / most_total, 1)
            off = abs(math.log(size / params))
            return over, off + _STRAIN * off**2 + strain / _STRAIN

        options = (
            (self._scaled(shape.heads, shape.head_size, shape.width, layers, mlp), mlp)
            for shape in {each.width: each for each in shapes}.values()
            for layers in range(max(shape.layers // 2, 2), 2 * shape.layers + step)
            if not layers % step
            for mlp in mlps
        )
        return min(options, key=lambda each: miss(*each))[0]


def with_experts(config: Config, share: float) -> dict[str, Any]:
    """With this share of its idle experts."""
    shape = shape_of(config)
    key = next((key for key in config if KEYS.get(key, key) == "num_experts"), "num_local_experts")
    groups = {"n_group": 1, "topk_group": 1} if "n_group" in config else {}
    count = shape.active_experts + round(share * (shape.experts - shape.active_experts))
    return dict(config) if share == 1 else {**config, **groups, key: count}


def usual_experts(plain: Shape, sparsity: float) -> dict[str, Any]:
    """A config near a plain shape's active size, whose total is this many times as large."""
    config = {
        "model_type": "mixtral",
        "vocab_size": plain.vocab,
        "hidden_size": plain.width,
        "num_hidden_layers": plain.layers,
        "num_attention_heads": plain.heads,
        "num_key_value_heads": plain.heads,
        "intermediate_size": plain.width * 2 // 3,
        "num_experts_per_tok": 4,
        "num_local_experts": 5,
    }
    one = shape_of(config)
    return config | {"num_local_experts": 4 + max(round((sparsity - 1) * one.params("head") / one.idle), 1)}


def plain_config(shape: Shape) -> dict[str, Any]:
    """The class of `transformers` that has our own model's blocks, and so its count."""
    sizes = {
        "hidden_size": shape.width,
        "num_hidden_layers": shape.layers,
        "num_attention_heads": shape.heads,
    }
    return {
        "model_type": "arcee",
        "vocab_size": shape.vocab,
        "intermediate_size": shape.mlp_width,
        **sizes,
        "bos_token_id": None,
        "eos_token_id": None,
    }
