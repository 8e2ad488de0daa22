"""What a model is, apart from its size, in the same words for a table's columns and for a config."""

import re

from losscast.transformer.config import Config, shape_of, text_config
from losscast.transformer.families import FAMILIES
from losscast.tuning.settings import OFF, key_of
from losscast.units import read_number

_TRAITS = {
    "rope_theta": r"rope_(theta|base)|rotary_(emb_)?base",
    "tied embeddings": r"tied?(_(word_)?(embed\w*|weights))?|(enable_)?weight_tying|share_embed\w*",
    "qk-norm": r"(use_)?qk_?(layer_?)?norm",
    "activation": r"(hidden_|mlp_)?act(ivation)?(_fn|_func|_function|_type)?",
    "norm": r"norm(alization|_type)?",
    "positions": r"pos(ition(al)?)?_(emb|enc)\w*",
    "attention biases": r"(add_)?(attention|attn|qkv)_bias",
    "sliding window": r"sliding_window",
    "rms_norm_eps": r"(rms_)?norm_eps(ilon)?",
}
_SAME = {
    "on": r"true|yes|on|1",
    "off": rf"{OFF.removeprefix('(?i)')}|0",
    "silu": r"silu|swish|swiglu",
    "gelu": r"gelu\w*|geglu",
    "rmsnorm": r"rms_?(norm)?",
    "layernorm": r"layer_?norm|ln",
    "rope": r"rope|rotary",
    "learned": r"learn(ed|t)\w*|absolute",
}


def trait_of(header: str) -> str:
    """Any other setting goes by its key."""
    key = key_of(header)
    return next((name for name, pattern in _TRAITS.items() if re.fullmatch(pattern, key)), key)


def spelt(value: object) -> str:
    text = str(value).strip().lower()
    if (number := read_number(text)) is not None:
        text = f"{number:.10g}"
    return next((name for name, pattern in _SAME.items() if re.fullmatch(pattern, text)), text)


def traits_of(config: Config) -> dict[str, str]:
    shape, config = shape_of(config), text_config(config)
    rope = config.get("rope_parameters")
    stated = {
        trait_of(key): each for key, each in (config | (rope if isinstance(rope, dict) else {})).items()
    }
    built = {
        "tied embeddings": shape.tied,
        "qk-norm": shape.qk_norm or FAMILIES[config["model_type"]].qk_norm != "none",
        "norm": "layernorm" if shape.norm_bias else "rmsnorm",
        "positions": "learned" if shape.positions else "rope",
        "attention biases": shape.qkv_bias,
        "sliding window": shape.window if shape.windowed_layers else 0,
    }
    return {name: spelt(each) for name, each in (stated | built).items() if name in _TRAITS}
