"""The settings that lie beside a log, as columns."""

from pathlib import Path
from typing import Any

from losscast.errors import InputError
from losscast.files import decode, read_bytes, read_json, read_toml
from losscast.lazy import require
from losscast.redaction import without_secrets
from losscast.runs import columns
from losscast.runs.options import ReadOptions
from losscast.runs.raw import flat
from losscast.transformer.config import countable, shape_of

_STATUS = "status.json"
# Files whose name, or whose one line, says how a job ended.
_MARKERS = ("RUNNING", "KILLED", "CRASHED", "FAILED", "DONE", "FINISHED", "COMPLETED", "DIVERGED")
_STATUS_LINES = ("STATUS", "status", "status.txt")
_NAMES = "hparams hyperparameters training_args run_config training_config train_config args config"
SETTINGS_FILES = (  # a later one outranks an earlier
    *_MARKERS,
    *_STATUS_LINES,
    _STATUS,
    ".hydra/config.yaml",
    *(f"{name}.{kind}" for kind in ("toml", "yml", "yaml", "json") for name in _NAMES.split()),
)


def settings_in(folder: Path, names: list[str], options: ReadOptions) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for path in (folder / name for name in SETTINGS_FILES if name in names):
        loaded: dict[str, Any]
        if path.name in _MARKERS:
            loaded = {"status": path.name.lower()}
        elif path.name in _STATUS_LINES:
            loaded = {"status": decode(read_bytes(path), path).strip().partition("\n")[0][:200]}
        elif path.suffix == ".json":
            loaded = read_json(path)
        elif path.suffix == ".toml":
            loaded = read_toml(path)
        else:
            yaml = require("yaml", "formats")
            text = decode(read_bytes(path), path)
            try:  # a base loader builds only strings, lists and mappings, whatever tags the file has
                loaded = _shallow(
                    yaml.load(
                        text,
                        Loader=getattr(yaml, "CBaseLoader", yaml.BaseLoader)
                        if len(text) < 5000
                        else yaml.BaseLoader,
                    )
                )
            except (yaml.YAMLError, RecursionError) as error:
                raise InputError(f"{path} is not valid YAML. Mend it or move it away.") from error
        if {"wandb_version", "_wandb"} & loaded.keys():  # it wraps each setting
            loaded = {
                key: item["value"]
                for key, item in loaded.items()
                if isinstance(item, dict) and "value" in item and key != "_wandb"
            }
        if path.name == _STATUS:  # its counts are of one moment
            loaded = {key: loaded[key] for key in columns.candidates(loaded, "status")}
        if countable(loaded):
            shape = shape_of(loaded)
            loaded = {"total_params": shape.total} | (
                {"active_params": shape.active} if shape.experts else {}
            )
        elif (
            "model_type" in loaded
            and path.name == "config.json"
            and not columns.candidates(flat(loaded), "params")
        ):
            if not (options.run_size or options.join or options.params):
                raise InputError(
                    f"Cannot count the parameters of model_type {loaded['model_type']!r} in {path}. Give "
                    "`--run-size`, or `--join` a table of sizes by run name."
                )
            loaded = {}
        # A config's loss is the name of a function, and a measured one belongs to its own step.
        settings |= {
            key: item for key, item in flat(without_secrets(loaded)).items() if not columns.is_metric(key)
        }
    return settings


def _shallow(value: Any, depth: int = 3) -> dict[str, Any]:
    """Mappings and scalars only, and few of them: YAML's aliases can make a small file hold billions."""
    items = list(value.items())[: 10 * 3**depth] if isinstance(value, dict) else []
    return {
        key: _shallow(item, depth - 1) if isinstance(item, dict) else item
        for key, item in items
        if isinstance(item, str) or (depth and isinstance(item, dict))
    }
