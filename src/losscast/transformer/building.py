"""The process that builds a model on the meta device, where it takes no memory. JSON goes in and out."""

import json
import re
import sys
import warnings
from collections import Counter
from typing import Any

from losscast.errors import InputError, LosscastError
from losscast.lazy import require
from losscast.transformer.config import MOST_LAYERS, Config, inert, unwrapped

_PARTS = {  # by a parameter's name and its module's class; the first match wins, and the rest mixes tokens
    "positions": r"(pos|wpe).* \w*embedding$",
    "embedding": r" \w*embedding$",
    "head": r"^lm_head\.",
    "norms": r"norm\w*$",
    "router": r"\.(router|gate|shared_expert_gate)\.",
    "mlp": r"mlp|moe|expert|feed_forward|ffn|\.fc\d",
}
_EXPERTS = ("num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts")
_ACTIVE = ("num_experts_per_tok", "num_experts_per_token", "top_k_experts", "moe_k", "moe_topk", "moe_top_k")
_NO_ATTENTION = r"linear|mamba|conv|recurrent|^moe$|^mlp$"  # among `layer_types`


def _with_floats(value: Any) -> Any:
    """`transformers` saves infinity as {"__float__": "Infinity"}, and reads that back only from a file."""
    if not isinstance(value, dict):
        return list(map(_with_floats, value)) if isinstance(value, list) else value
    if "__float__" in value:
        return float(value["__float__"])
    return {key: _with_floats(item) for key, item in value.items()}


def _model(config: Config) -> Any:
    """The library's own class for the language model."""
    inner = unwrapped(config)
    kind = inner.get("model_type")
    library = require(
        "transformers.modeling_utils", "like", f"model_type {kind!r} is counted by building it. "
    )
    auto = require("transformers.models.auto", "like")
    known = auto.modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    chosen = next((each for each in (inner, config) if str(each.get("model_type")) in known), None)
    remedy = "For an estimate, use `count --width W --layers L --vocab V`."
    if chosen is None or inner.get("is_encoder_decoder") or inner.get("add_cross_attention"):
        raise InputError(
            f"model_type {kind!r} is no decoder-only model that this `transformers` knows, and remote code "
            f"is never run. {remedy}"
        )
    counts = (item for key, item in inner.items() if re.fullmatch(r"n(um)?_(\w+_)?layers?", key))
    if any(isinstance(each, int) and each > MOST_LAYERS for each in counts):
        raise InputError(f"The config has over {MOST_LAYERS:,} layers. Check it.")
    try:
        with warnings.catch_warnings(action="ignore"):
            settings = auto.AutoConfig.for_model(**_with_floats(inert(chosen)))
            with library.torch.device("meta"):
                return auto.AutoModelForCausalLM.from_config(
                    settings, trust_remote_code=False, attn_implementation="eager"
                )
    except Exception as error:  # each model's class raises what it likes
        cause = " ".join(str(error).split())[:200]
        raise InputError(f"`transformers` cannot build this {kind} config ({cause}). {remedy}") from error


def describe(config: Config) -> dict[str, Any]:
    """The fields of a `Built`, as plain data."""
    model, routed = _model(config), 0
    parts = Counter(
        dict.fromkeys(("embedding", "positions", "attention", "mlp", "router", "norms", "head"), 0)
    )
    table, head = model.get_input_embeddings().weight, getattr(model.get_output_embeddings(), "weight", None)
    for name, weight in model.named_parameters():
        label = f"{name} {type(model.get_submodule(name.rpartition('.')[0])).__name__}".lower()
        part = next((part for part, pattern in _PARTS.items() if re.search(pattern, label)), "attention")
        parts["embedding" if weight is table else "head" if weight is head else part] += weight.numel()
        if ".experts." in name:
            routed += weight.numel()
    settings = model.config.get_text_config()

    def number(*keys: str) -> int:
        owners = (settings, getattr(settings, "ffn_config", settings))
        # Read as stored, since the library refuses to give one value for a setting that varies by layer.
        found = (
            vars(owner).get(key) if key in vars(owner) else getattr(owner, key, None)
            for owner in owners
            for key in keys
        )
        return next((each for each in found if type(each) is int and each > 0), 0)

    layers, heads, width = (
        number("num_hidden_layers"),
        number("num_attention_heads"),
        number("hidden_size") or table.shape[1],
    )
    kinds = getattr(settings, "layer_types", None) or getattr(settings, "layers_block_type", None)
    windowed = bool(number("sliding_window") and getattr(settings, "use_sliding_window", True))
    kinds = kinds or ["sliding" if windowed else "full"] * layers
    rotary, rank = number("qk_rope_head_dim"), number("kv_lora_rank")
    return {
        "vocab": len(table),
        "width": width,
        "layers": layers,
        "heads": heads,
        "kv_heads": number("num_key_value_heads") or heads,
        "head_size": rotary + number("qk_nope_head_dim")
        if rank
        else number("head_dim") or (heads and width // heads),
        "latent": [number("q_lora_rank"), rank, rotary, number("v_head_dim")] if rank else None,
        "mlp_width": number("intermediate_size"),
        "tied": head is table,
        "experts": number(*_EXPERTS) if routed else 0,
        "active_experts": min(number(*_ACTIVE), number(*_EXPERTS)) if routed else 0,
        "window": number("sliding_window") if windowed else 0,
        "windowed_layers": sum("sliding" in kind for kind in kinds) if windowed else 0,
        "attention_layers": sum(not re.search(_NO_ATTENTION, kind) for kind in kinds) if heads else 0,
        "counted": dict(parts),
        "routed": routed,
    }


def answer(config: Config) -> dict[str, Any]:
    try:
        return describe(config)
    except LosscastError as error:
        return {"error": type(error).__name__, "message": error.args[0]}


if __name__ == "__main__":
    print(
        f"\n{json.dumps(answer(json.load(sys.stdin)))}"
    )  # on a line of its own, whatever the library printed
