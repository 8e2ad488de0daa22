"""A Hugging Face `config.json` as a Shape."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from losscast.errors import InputError
from losscast.files import PathLike, read_json
from losscast.redaction import without_secrets
from losscast.transformer.families import FAMILIES, KEYS, OTHER_NAMES, Family
from losscast.transformer.shape import Latent, Shape

ARCHITECTURES = tuple(FAMILIES)
Config = Mapping[str, Any]
DEFAULT_CONTEXT = 2048
_LONGEST_ASSUMED = 4096  # configs state the longest context that a model serves, not what it trained on
MOST_LAYERS = 10_000
_WRAPPED = ("text_config", "llm_config", "language_config", "thinker_config")
# These describe stored weights, or code to fetch.
_DROPPED = (
    "auto_map",
    "architectures",
    "quantization_config",
    "torch_dtype",
    "dtype",
    "transformers_version",
)


def read_config(source: PathLike | Config) -> Config:
    if isinstance(source, Mapping):
        return source
    return read_json(Path(source) / "config.json" if Path(source).is_dir() else source)


def unwrapped(config: Config) -> Config:
    """The language model's own config. A wrapper holds the head, so it may be the one to tie it."""
    inner = next((config[key] for key in _WRAPPED if isinstance(config.get(key), dict)), None)
    if inner is None:
        return config
    return unwrapped(
        {key: config[key] for key in ("model_type", "tie_word_embeddings") if key in config} | inner
    )


def inert(config: Config) -> dict[str, Any]:
    """Without what would have `transformers` load weights, kernels or remote code, and without secrets."""
    return {
        key: inert(item) if isinstance(item, dict) and key.endswith("config") else item
        for key, item in without_secrets(config).items()
        if key not in _DROPPED and key[:1] != "_" and "implementation" not in key
    }


def countable(config: Config) -> bool:
    """Whether it is of a family whose shape we know, and so can scale."""
    inner = unwrapped(config)
    return str(inner.get("model_type")) in (*FAMILIES, *OTHER_NAMES) and not inner.get("add_cross_attention")


def text_config(config: Config) -> dict[str, Any]:
    """The language model's own config, under its family's name."""
    inner = unwrapped(config)
    kind = inner.get("model_type")
    if not countable(config):
        raise InputError(
            f"Cannot scale model_type {kind!r}. Use a config of the nearest decoder-only type among: "
            f"{', '.join(ARCHITECTURES)}."
        )
    return {**inner, "model_type": OTHER_NAMES.get(str(kind), kind)}


def _filled(config: Config) -> tuple[dict[str, Any], Family]:
    config = text_config(config)
    family = FAMILIES[config["model_type"]]
    return {**family.defaults, **{KEYS.get(key, key): item for key, item in config.items()}}, family


def _dimension(config: Config, key: str, default: int | None = None) -> int:
    value = default if config.get(key) is None else config[key]
    if type(value) is not int or not (default != 0) <= value < 10**9:
        raise InputError(f"The config's {key} must be a whole number above zero, not {value!r}.")
    return value


def _listed(config: Config, key: str) -> list[Any] | None:
    if not isinstance(config.get(key), list | None):
        raise InputError(f"The config's {key} must be a list, not {config[key]!r}.")
    return config.get(key)


def context_of(config: Config) -> int:
    """The sequence length that every command assumes a config trains at."""
    inner = {KEYS.get(key, key): item for key, item in unwrapped(config).items()}
    stated = _filled(config)[0] if countable(config) else inner
    return min(_dimension(stated, "max_position_embeddings", DEFAULT_CONTEXT), _LONGEST_ASSUMED)


def shape_of(config: Config) -> Shape:
    config, family = _filled(config)
    gpt2 = config["model_type"] == "gpt2"
    width, heads = _dimension(config, "hidden_size"), _dimension(config, "num_attention_heads")
    layers, kv_heads = (
        _dimension(config, "num_hidden_layers"),
        _dimension(config, "num_key_value_heads", heads),
    )
    if layers > MOST_LAYERS:
        raise InputError(f"The config has {layers:,} layers, and the limit is {MOST_LAYERS:,}. Check it.")
    head_size = _dimension(config, "head_dim", width // heads or None)
    kv_heads, head_size = (heads, width // heads) if family.classic else (kv_heads, head_size)
    bias = gpt2 or (
        family.biased != "nothing"
        and bool(config.get("qkv_bias" if "qkv_bias" in family.defaults else "attention_bias"))
    )
    shape = Shape(
        vocab=_dimension(config, "vocab_size"),
        width=width,
        layers=layers,
        heads=heads,
        kv_heads=kv_heads,
        head_size=head_size,
        mlp_width=_dimension(config, "intermediate_size", 4 * width if gpt2 else None),
        gated=not family.classic,
        tied=bool(config.get("tie_word_embeddings")),
        positions=_dimension(config, "max_position_embeddings") if gpt2 else 0,
        norms_per_layer=family.norms,
        norm_bias=family.classic,
        qk_norm=family.qk_norm == "each head"
        or (config["model_type"] == "glm4_moe" and bool(config.get("use_qk_norm"))),
        qkv_bias=bias,
        out_bias=bias and family.biased == "qkv and out",
        mlp_bias=family.classic
        or family.router_extra == "bias"
        or (family.reads_mlp_bias and bool(config.get("mlp_bias"))),
        extras_per_layer=family.sinks * heads
        + (family.qk_norm == "all heads") * head_size * (heads + kv_heads),
    )
    if family.latent:
        rotary = _dimension(config, "qk_rope_head_dim")
        ranks = _dimension(config, "q_lora_rank", 0), _dimension(config, "kv_lora_rank")
        latent = Latent(*ranks, rotary, _dimension(config, "v_head_dim"))
        shape = replace(shape, latent=latent, head_size=rotary + _dimension(config, "qk_nope_head_dim"))
    shape = _with_windows(shape, config, family)
    return _with_experts(shape, config, family) if family.experts else shape


def _with_windows(shape: Shape, config: Config, family: Family) -> Shape:
    window = _dimension(
        config, "attention_chunk_size" if "attention_chunk_size" in family.defaults else "sliding_window", 0
    )
    if not window or config.get("use_sliding_window") is False:
        return shape
    if (kinds := _listed(config, "layer_types")) is not None:
        full = kinds[: shape.layers].count("full_attention")
    elif family.full_every:
        full = shape.layers // _dimension(config, "sliding_window_pattern", family.full_every)
    else:
        full = min(_dimension(config, "max_window_layers", 0), shape.layers)
    return replace(shape, window=window, windowed_layers=shape.layers - full)


def _with_experts(shape: Shape, config: Config, family: Family) -> Shape:
    experts, active = _dimension(config, "num_experts"), _dimension(config, "num_experts_per_tok")
    if active > experts:
        raise InputError("The config's num_experts_per_tok cannot exceed its number of experts.")
    width = _dimension(config, "moe_intermediate_size", shape.mlp_width)
    shared = (
        _dimension(config, "shared_expert_intermediate_size", 0)
        + _dimension(config, "n_shared_experts", 0) * width
    )
    if (
        "intermediate_size_mlp" in family.defaults
    ):  # Llama 4 names the experts' width as others name the MLP's
        shape, shared = replace(shape, mlp_width=_dimension(config, "intermediate_size_mlp")), width
    first, every = (
        _dimension(config, "first_k_dense_replace", 0),
        _dimension(config, "decoder_sparse_step", 1),
    )
    sparse = [layer for layer in range(first, shape.layers) if (layer + 1) % every == 0]
    if (kinds := _listed(config, "mlp_layer_types")) is not None:
        sparse = [layer for layer, kind in enumerate(kinds[: shape.layers]) if kind == "sparse"]
    if (named := _listed(config, "moe_layers")) is not None:
        sparse = [layer for layer in range(shape.layers) if layer in named]
    plain = _listed(config, "mlp_only_layers") or []
    return replace(
        shape,
        experts=experts,
        active_experts=active,
        expert_width=width,
        shared_width=shared,
        dense_layers=shape.layers - sum(layer not in plain for layer in sparse),
        router_extras={"none": 0, "bias": experts, "shared gate": shape.width}[family.router_extra],
    )
