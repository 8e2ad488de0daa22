"""A planned run as the file that launches it in a trainer.

Each template makes its own refusals, so a lab's copy of one keeps them.
"""

import math
import shlex
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from losscast.cautions import listing
from losscast.errors import InputError
from losscast.files import SEAL, PathLike, decode, read_bytes
from losscast.hardware.memory import SPLITTING, Layout
from losscast.ladder.spec import Ladder, Spec
from losscast.lazy import lazy
from losscast.transformer.config import Config, text_config
from losscast.transformer.shape import Shape

_jinja, _sandbox = lazy("jinja2"), lazy("jinja2.sandbox")
TEMPLATES = {
    name: Path(__file__).with_name("templates") / f"{name}.{kind}.j2"
    for name, kind in (("transformers", "yaml"), ("megatron", "sh"), ("torchtitan", "py"))
}
# The families whose blocks are Llama's but for what `_extras` names, with `transformers`' defaults.
_LLAMA = {"rope_theta": 1e4, "rms_norm_eps": 1e-6, "initializer_range": 0.02, "router_aux_loss_coef": 1e-3}
_LLAMA_LIKE: dict[str, dict[str, Any]] = {
    **dict.fromkeys(("llama", "mistral", "qwen2", "qwen3", "qwen3_moe"), _LLAMA),
    "mixtral": _LLAMA | {"rope_theta": 1e6, "rms_norm_eps": 1e-5},
}
_LLAMA3_ROPE = ("factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings")
_LOG_EVERY, _FEWEST_LINES, _SAVE_EVERY, _MOST_SAVES = 10, 100, 1000, 300


def _quoted(text: object) -> str:
    """A string on one line, which YAML, TOML and Python all read alike."""
    escaped = (
        each if each.isprintable() and each not in '"\\' else f"\\U{ord(each):08x}" for each in str(text)
    )
    return '"' + "".join(escaped) + '"'


def _written(value: Any) -> Any:
    """YAML reads 1e-05 as text, so floats are written in full."""
    return (
        np.format_float_positional(value, 12, fractional=False, trim="0")
        if isinstance(value, float)
        else value
    )


def _number(config: Config, key: str) -> float:
    value = config.get(key)
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < 1e18:
        raise InputError(f"The config's {key} must be a number from zero up, not {value!r}. Mend it.")
    return value


def _extras(config: Config, shape: Shape, context: int) -> list[str]:
    """What the model has that a plain Llama lacks. `config` holds its rope's keys too."""
    rope = config.get("rope_type", config.get("type", "default"))
    windowed = shape.windowed_layers if shape.window < context else 0
    has = {
        "qk-norm": shape.qk_norm,
        "qkv biases": shape.qkv_bias,
        "output biases": shape.out_bias,
        "MLP biases": shape.mlp_bias,
        "experts": shape.experts,
        "dense layers among experts": shape.dense_layers,
        "router jitter": config.get("router_jitter_noise"),
        "a sliding window": windowed == shape.layers,
        "windows in only some layers": 0 < windowed < shape.layers,
        "dropout": config.get("attention_dropout"),
        f"{config.get('hidden_act')} activations": config.get("hidden_act", "silu") not in ("silu", "swish"),
        "partial rope": config.get("partial_rotary_factor") not in (None, 1),
        f"{rope} rope": rope != "default",
    }
    return [name for name, present in has.items() if present]


def _model(spec: Spec, shape: Shape) -> dict[str, Any]:
    """What a trainer needs beside the shape, if it does not read the config itself."""
    config = text_config(spec.config)
    if (family := config["model_type"]) not in _LLAMA_LIKE:
        return {"extras": [f"{family} blocks"]}
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    if not isinstance(rope, dict):
        raise InputError(f"The config's rope parameters must be an object, not {rope!r}. Mend it.")
    config = _LLAMA_LIKE[family] | config | rope
    extras = _extras(config, shape, spec.context)
    return {key: _number(config, key) for key in _LLAMA} | {
        "extras": extras,
        "llama3_rope": {key: _number(config, key) for key in _LLAMA3_ROPE if "llama3 rope" in extras},
        "norm_topk_prob": family == "mixtral" or bool(config.get("norm_topk_prob")),
    }


def _variables(ladder: Ladder, layout: Layout, *, splits: bool) -> dict[str, Any]:
    (spec,) = ladder.runs
    shape, each_device = ladder.shape(spec), max(spec.batch // layout.devices, 1)
    warmup = min(math.ceil(spec.warmup_steps), spec.steps - 1)
    if spec.batch * (layout.tensor if splits else 1) % layout.devices:
        raise InputError(
            f"A batch of {spec.batch:,} sequences does not divide among {layout.devices:,} devices. "
            "Give `--gpus` that divide it."
        )
    if spec.schedule == "wsd" and warmup + spec.decay > spec.steps:
        raise InputError("The run's cooldown starts before its warm-up ends. Shorten one of them.")
    micro = max(size for size in range(1, layout.micro_batch + 1) if not each_device % size)
    total = sum(spec.weights.values())
    return {
        **asdict(spec),
        **asdict(layout),
        **_model(spec, shape),
        "shape": shape,
        "tokens": spec.tokens,
        "warmup": warmup,
        "micro_batch": micro,
        "accumulation": each_device // micro,
        "weights": {domain: each / total for domain, each in spec.weights.items() if each},
        "log_every": min(max(spec.steps // _FEWEST_LINES, 1), _LOG_EVERY),
        "save_every": min(spec.steps, _SAVE_EVERY * math.ceil(spec.steps / _SAVE_EVERY / _MOST_SAVES)),
        "checksum": SEAL,
    }


def _refuse(trainer: PathLike, what: str, remedy: str = "") -> NoReturn:
    own = "ive `--for` a template of your own. docs/launch-files.md lists what each trainer can express."
    raise InputError(
        f"The launch file for {trainer} cannot express {what}. "
        + (f"{remedy}, or g{own}" if remedy else f"G{own}")
    )


def launch_file(
    ladder: Ladder, layout: Layout, trainer: PathLike, stem: str, by_hand: Sequence[str] = ()
) -> tuple[str, str]:
    """The name and the text of the file for a trainer in `TEMPLATES`, or from the template at a path."""
    path = TEMPLATES.get(str(trainer), Path(trainer))
    if not path.is_file():
        raise InputError(
            f"{trainer} is neither a known trainer nor a file. Give `--for` one of {listing(TEMPLATES)}, "
            "or the path of a template."
        )
    kind = path.name.removesuffix(".j2").removesuffix(".jinja")
    if kind.lower() in ("", "toml", "config.json"):
        raise InputError(f"The template {path} would give a file named {stem}.{kind}. Rename the template.")
    source, variables = (
        decode(read_bytes(path), path),
        _variables(ladder, layout, splits=trainer == SPLITTING),
    )

    def builds(*known: str) -> str:
        if unknown := [each for each in variables["extras"] if each not in known]:
            _refuse(trainer, f"a model with {listing(unknown)}")
        return ""

    environment = _sandbox.SandboxedEnvironment(
        undefined=_jinja.StrictUndefined,
        finalize=_written,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"quoted": _quoted, "shell": lambda text: shlex.quote(str(text))}
    try:
        template = environment.from_string(source)
        text = template.render(
            variables, stem=stem, by_hand=by_hand, builds=builds, refuse=partial(_refuse, trainer)
        )
    except InputError:
        raise
    except Exception as error:  # a template's expressions can raise anything
        line = f" at line {error.lineno}" if isinstance(error, _jinja.TemplateSyntaxError) else ""
        raise InputError(f"The template {path} fails{line}: {str(error).rstrip('.')}. Mend it.") from error
    return f"{stem}.{kind}", text
