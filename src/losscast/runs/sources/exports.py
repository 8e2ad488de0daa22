"""Files that trackers and trainers export in a layout of their own, as a row for each run and step."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from losscast.errors import InputError
from losscast.files import read_json
from losscast.lazy import pd
from losscast.runs import columns, numbers
from losscast.runs.clock import is_stamp
from losscast.runs.raw import check_shape, flat
from losscast.runs.record import Ending
from losscast.runs.rows import ROW, group_ids
from losscast.runs.selection import name_column
from losscast.transformer.config import countable, shape_of
from losscast.transformer.flops import other_factor

_SAVED = re.compile(r"(?i)(checkpoint|ckpt)[ _.]?(saved|done|written)|saved[ _.]?(checkpoint|ckpt)")
_WHOLE_MEAN = 0.995  # of the mean of the logged losses, which are rounded
_OF_METRICS = columns.word_set("metric name key tag event variable")


def as_log(frame: Any, path: Path) -> Any:
    headers = frame.columns.tolist()
    if len(set(headers)) != len(headers) or len(headers) < 2:
        return frame
    if headers == ["Wall time", "Step", "Value"]:  # a download from TensorBoard
        return frame.rename(columns={"Value": "loss"}).assign(name=path.stem)
    if path.name == "metrics.csv" and {"epoch", "step"} <= set(headers):
        # Lightning numbers steps from 0: step 3 has seen 4 batches.
        return frame.assign(step=numbers.parse(frame["step"], None) + 1)
    return _unfolded(frame, headers)


def by_metric(frame: Any) -> Any:
    """A row for each metric, with its name in one column and its number in `value`."""
    headers = [each for each in frame.columns.tolist() if isinstance(each, str)]
    value, step = columns.spelt(headers, "value"), columns.candidates(headers, "step")
    if len(value) != 1 or columns.candidates(headers, "loss") or not frame.columns.is_unique:
        return frame
    names = (each for each in headers if _OF_METRICS.intersection(columns.words(each)))
    key = next(
        (each for each in names if columns.candidates(map(str, frame[each].unique()[:500]), "loss")), None
    )
    if key is None:
        return frame
    rest = frame.drop(columns=[key, value[0]])
    own = [
        each for each in rest if step and not {"time", "timestamp", "ts"}.intersection(columns.words(each))
    ]
    alike = frame[own] if step else rest
    # Rows in a row that agree in all else are one step's, until a metric comes again.
    point = np.cumsum(np.diff(group_ids(alike, list(alike)), prepend=-1) != 0)
    point = group_ids(
        pd.DataFrame({"at": point, "again": frame.groupby([point, key], dropna=False).cumcount().to_numpy()}),
        ["at", "again"],
    )
    check_shape(point.max() + 1, frame[key].nunique(), "The table of metrics")
    wide = frame.assign(**{ROW: point}).dropna(subset=key).pivot(index=ROW, columns=key, values=value[0])
    first = np.unique(point, return_index=True)[1]
    return pd.concat([rest.iloc[first], wide.reindex(range(len(first))).set_axis(frame.index[first])], axis=1)


def with_opening_settings(frame: Any) -> Any:
    """A job's first record may have no step, and hold its settings."""
    steps = columns.candidates(frame.columns, "step")
    if not steps or len(frame) < 3 or pd.notna(frame[steps[0]].iloc[0]) or not frame.columns.is_unique:
        return frame
    stepped = frame[steps[0]].notna()
    own = frame.columns[frame.iloc[0].notna() & frame[stepped].isna().all()]
    if own.empty or not stepped.any() or columns.candidates(own, "loss"):
        return frame
    named = name_column(list(frame.columns.difference(own)), None)
    if named and frame.loc[frame[own].notna().any(axis=1), named].notna().all():  # jobs may share a file
        return frame.assign(**frame[own].groupby(frame[named].ffill()).ffill()).iloc[1:]
    return frame.assign(**frame[own].ffill()).iloc[1:]


def _tells_of_a_save(record: dict[str, Any]) -> bool:
    """A bare `checkpoint` may be a load or a failure, unless a path is all that it adds."""
    if "path" in record:
        texts = [each for key, each in record.items() if isinstance(each, str) and not is_stamp(key)]
        if len(texts) == 2 and not {"checkpoint", "save"}.isdisjoint(texts):
            return True
    return any(_SAVED.fullmatch(each) for each in record.values() if isinstance(each, str))


def saves_in(records: list[dict[str, Any]]) -> tuple[int, ...]:
    """The steps of the records that say that a checkpoint was saved."""
    steps = (record.get("step") for record in records if "loss" not in record and _tells_of_a_save(record))
    return tuple(sorted({each for each in steps if isinstance(each, int)}))


def with_fractions(frame: Any) -> Any:
    """ms-swift logs its step and its plan in one cell, as `10/1635`."""
    if (header := "global_step/max_steps") not in frame:
        return frame
    parts = frame[header].astype(str).str.extract(r"(\d+)/(\d+)")
    return (
        frame.drop(columns=header)
        .assign(global_step=parts[0], max_steps=parts[1])
        .dropna(subset="global_step")
    )


def _unfolded(frame: Any, headers: list[str]) -> Any:
    """A Weights & Biases chart has three columns for each run."""
    axis, *rest = headers
    series = [header for header in rest if not header.endswith(("__MIN", "__MAX"))]
    if len(series) == len(rest) or not all(" - " in header for header in series):
        return frame
    by_run: dict[str, dict[str, Any]] = {}
    for header in series:
        run, _, metric = header.rpartition(" - ")
        by_run.setdefault(run, {})[metric] = frame[header]
    parts = [pd.DataFrame(metrics).dropna(how="all").assign(name=run) for run, metrics in by_run.items()]
    return pd.concat(parts).join(frame[axis])


def trainer_state(state: dict[str, Any], path: Path) -> Any:
    """A Hugging Face `trainer_state.json`."""
    history = state["log_history"]
    if not (isinstance(history, list) and history and all(isinstance(row, dict) for row in history)):
        raise InputError(f"{path} has no logged steps. Train with logging or evaluation switched on.")
    wanted = re.compile(r"step|loss|eval_.*|learning_rate|grad_norm")
    frame = pd.DataFrame([{key: str(row[key]) for key in row if wanted.fullmatch(key)} for row in history])
    frame["max_steps"] = str(state.get("max_steps") or "") or None
    if (seconds := _runtime(history)) is not None:
        frame["train_runtime"] = seconds
    seen, work, done = (state.get(key) for key in ("num_input_tokens_seen", "total_flos", "global_step"))
    if counted := [row for row in history if row.get("num_input_tokens_seen")]:
        seen, done = counted[-1]["num_input_tokens_seen"], counted[-1].get("step")
    config = beside(path, "config.json")
    if config is None and path.is_file():  # it may have been saved only with the checkpoints
        config = min(path.parent.glob("checkpoint-*/config.json"), default=None)
    if not seen and isinstance(work, int | float) and config is not None and countable(read_json(config)):
        # The Trainer counts 6ND with N less its embedding tables, of which a tied head is one.
        shape = shape_of(read_json(config))
        seen = other_factor(work, shape.total - shape.parts["embedding"] - shape.parts["positions"])
    if isinstance(seen, int | float) and isinstance(done, int) and seen > 0 and done > 0:
        frame["batch_tokens"] = seen / done
    return frame


def _runtime(history: list[dict[str, Any]]) -> float | None:
    """None after a resume. It then counts from there, as the mean loss does, which shows it."""
    log = pd.DataFrame(history, columns=["step", "loss", "train_loss", "train_runtime"])
    log = log.apply(pd.to_numeric, errors="coerce")
    if len(closing := log.dropna(subset="train_runtime")) != 1:
        return None
    end, lines = closing.iloc[0], log.dropna(subset=["step", "loss"])
    if len(lines):  # each has the mean since the one before, and the last stands for the steps after it
        steps = np.diff([0, *lines["step"].iloc[:-1], end["step"]])
        if end["train_loss"] * end["step"] < _WHOLE_MEAN * (steps @ lines["loss"]):
            return None
    return float(end["train_runtime"])


def trainer_ending(history: list[dict[str, Any]], callbacks: object = None) -> Ending:
    """The Trainer closes its history with a summary, which only evaluations follow."""
    last: dict[str, Any] = next(
        (row for row in reversed(history) if {"loss", "train_runtime"} & row.keys()), {}
    )
    said = flat(callbacks) if isinstance(callbacks, dict) else {}
    waited = said.get("EarlyStoppingCallback.attributes.early_stopping_patience_counter")
    patience = said.get("EarlyStoppingCallback.args.early_stopping_patience")
    early = bool(waited) and waited == patience
    return Ending(completed=early or "train_runtime" in last, early_stop=early)


def beside(log: Path, name: str) -> Path | None:
    """A file in the log's folder, or in the run's folder above a checkpoint."""
    folders = [log.parent, *([log.parent.parent] if log.parent.name.startswith("checkpoint-") else [])]
    return next((folder / name for folder in folders if (folder / name).is_file()), None)
