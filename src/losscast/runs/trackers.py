"""The logs that trainers and trackers write, as long frames: a row for each run and step."""

import os
import re
from pathlib import Path
from typing import Any

from losscast.errors import InputError, require
from losscast.files import check_size, decode, read_bytes, read_json
from losscast.lazy import pd
from losscast.runs import numbers
from losscast.runs.options import ReadOptions
from losscast.runs.sheets import check_shape, read_delimited
from losscast.transformer.config import ARCHITECTURES, shape_of
from losscast.transformer.flops import other_factor

MAX_FOLDERS = 50_000
EVENTS = "tfevents"


def unfold_chart(frame: Any, name: str) -> Any:
    """Turn a Weights & Biases chart or a TensorBoard download into a long frame; pass others through."""
    if list(frame.columns) == ["Wall time", "Step", "Value"]:
        return frame.rename(columns={"Value": "loss"}).assign(name=Path(name).stem)
    axis, *rest = frame.columns
    series = [header for header in rest if not header.endswith(("__MIN", "__MAX"))]
    if len(series) == len(rest) or not all(" - " in header for header in series):
        return frame
    by_run: dict[str, dict[str, Any]] = {}
    for header in series:
        run, _, metric = header.rpartition(" - ")
        by_run.setdefault(run, {})[metric] = frame[header]
    parts = [pd.DataFrame(metrics).dropna(how="all").assign(name=run) for run, metrics in by_run.items()]
    return pd.concat(parts).join(frame[axis])


def _countable(config: dict[str, Any]) -> bool:
    return config.get("model_type") in ARCHITECTURES


def trainer_state(state: dict[str, Any], path: Path) -> Any:
    """A Hugging Face `trainer_state.json`."""
    history = state["log_history"]
    if not (isinstance(history, list) and history and all(isinstance(row, dict) for row in history)):
        raise InputError(f"{path} has no logged steps. Train with logging or evaluation switched on.")
    wanted = re.compile(r"step|loss|eval_.*|num_input_tokens_seen")
    frame = pd.DataFrame([{key: str(row[key]) for key in row if wanted.fullmatch(key)} for row in history])
    frame["max_steps"] = str(state.get("max_steps") or "") or None
    seen, work, done = (state.get(key) for key in ("num_input_tokens_seen", "total_flos", "global_step"))
    config = _beside(path, "config.json")
    if not seen and isinstance(work, int | float) and config is not None and _countable(read_json(config)):
        # The Trainer counts 6ND with N less its embedding tables, of which a tied head is one.
        shape = shape_of(read_json(config))
        seen = other_factor(work, shape.total - shape.parts["embedding"] - shape.parts["positions"])
    frame = frame.drop(columns="num_input_tokens_seen", errors="ignore")
    if isinstance(seen, int | float) and isinstance(done, int) and seen > 0 and done > 0:
        frame["batch_tokens"] = seen / done
    return frame


def lightning_metrics(frame: Any) -> Any:
    """Lightning, known by its `epoch` column, numbers steps from 0: step 3 has seen 4 batches."""
    if not {"epoch", "step"} <= set(frame.columns) or not frame.columns.is_unique:
        return frame
    return frame.assign(step=numbers.parse(frame["step"], None) + 1)


def _events(paths: list[Path]) -> Any:
    loader = require("tensorboard.backend.event_processing.event_file_loader", "formats")
    tensors = require("tensorboard.util.tensor_util", "formats")
    scalars: dict[str, dict[int, str]] = {}
    for path in paths:
        check_size(path.stat().st_size, path)
        for event in loader.LegacyEventFileLoader(str(path)).Load():
            for value in event.summary.value:
                if value.HasField("simple_value"):
                    number = value.simple_value
                elif value.HasField("tensor") and (array := tensors.make_ndarray(value.tensor)).size == 1:
                    if array.dtype.kind not in "fiu":
                        continue
                    number = array.item()
                else:
                    continue
                # As text, so that a logged NaN stays apart from a step with no value.
                scalars.setdefault(value.tag, {})[event.step] = repr(number)
    if not scalars:
        raise InputError(f"{paths[0]} holds no scalars. Check that it is a TensorBoard event file.")
    check_shape(max(map(len, scalars.values())), len(scalars), str(paths[0]))
    frame = pd.DataFrame(scalars, dtype=object).drop(columns="step", errors="ignore")
    return frame.sort_index().rename_axis("step").reset_index()


def _beside(log: Path, name: str) -> Path | None:
    """A file in the log's folder, or in the run's folder above a `checkpoint-N` or `version_N`."""
    folders = [log.parent, *([log.parent.parent] if _is_subfolder(log.parent) else [])]
    return next((folder / name for folder in folders if (folder / name).is_file()), None)


def _is_subfolder(folder: Path) -> bool:
    return re.fullmatch(r"checkpoint-\d+|version_\d+|logs?|tb|tensorboard", folder.name) is not None


def with_settings(frame: Any, log: Path, name: str, options: ReadOptions) -> Any:
    """Add the run's name, and its size and settings from the files beside its log."""
    settings: dict[Any, Any] = {}
    if hparams := _beside(log, "hparams.yaml"):
        yaml = require("yaml", "formats")
        try:  # BaseLoader builds only strings, lists and mappings, whatever tags the file has
            loaded = yaml.load(decode(read_bytes(hparams), hparams), Loader=yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError) as error:
            raise InputError(f"{hparams} is not valid YAML. Mend it or move it away.") from error
        settings = loaded if isinstance(loaded, dict) else {}
    if config := _beside(log, "config.json"):
        loaded = read_json(config)
        if "model_type" not in loaded:
            settings |= loaded
        elif _countable(loaded):
            settings["total_params"] = shape_of(loaded).total
        elif not (options.run_size or options.join or options.params):
            raise InputError(
                f"Cannot count the parameters of model_type {loaded['model_type']!r} in {config}. Give "
                "--run-size, or --join a table of sizes by run name."
            )
    scalars = {key: item for key, item in settings.items() if isinstance(item, str | int | float)}
    return frame.assign(**{**{key: item for key, item in scalars.items() if key not in frame}, "name": name})


def run_name(log: Path) -> str:
    folder = log.resolve().parent
    return (folder.parent if folder.name.startswith("checkpoint-") else folder).name


def read_log(path: Path, name: str, options: ReadOptions) -> Any:
    if EVENTS in path.name:  # a resumed run leaves several event files
        frame = _events(sorted(path.parent.glob(f"*{EVENTS}*")))
    elif path.suffix == ".json":
        frame = trainer_state({"log_history": None, **read_json(path)}, path)
    else:
        frame = lightning_metrics(read_delimited(decode(read_bytes(path), path), str(path), options))
    return with_settings(frame, path, name, options)


def find_logs(root: Path) -> dict[str, Path]:
    """One log for each run under a folder, by run name."""
    logs: dict[str, Path] = {}
    for visited, (here, folders, files) in enumerate(os.walk(root)):
        if visited > MAX_FOLDERS:
            raise InputError(f"{root} has over {MAX_FOLDERS:,} folders. Name the folder that holds the runs.")
        folders[:] = sorted(folder for folder in folders if not folder.startswith("."))
        folder = Path(here)
        saves = [name for name in folders if re.fullmatch(r"checkpoint-\d+", name)]
        saves.sort(key=lambda name: -int(name.partition("-")[2]))
        states = [folder / place / "trainer_state.json" for place in (".", *saves)]
        found = [state for state in states if state.is_file()]
        if found:
            folders.clear()  # its checkpoints and event files repeat the same run
        found += [
            folder / name for name in sorted(files, reverse=True) if name == "metrics.csv" or EVENTS in name
        ]
        if found:
            logs[folder.relative_to(root).as_posix() if folder != root else run_name(found[0])] = found[0]
    if not logs:
        raise InputError(
            f"{root} holds no runs.csv, trainer_state.json, metrics.csv or TensorBoard events. "
            "Name a table of runs, or a folder of such logs."
        )
    return logs
