"""Every kind of input as a raw frame, before anyone asks what its columns mean."""

import hashlib
import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from losscast.errors import InputError, require
from losscast.files import PathLike, decode, parse_json, read_bytes
from losscast.lazy import pd
from losscast.runs import sheets, trackers
from losscast.runs.options import ReadOptions

RUNS_FILE = "runs.csv"  # what `train` writes


@dataclass(frozen=True)
class Raw:
    name: str
    frame: Any  # its index holds the row numbers that the user sees
    sha256: str


def load(source: PathLike | Any, options: ReadOptions) -> list[Raw]:
    if isinstance(source, pd.DataFrame):
        frame = source.reset_index(drop=source.index.name is None or source.index.name in source)
        return [_raw("the table", _numbered(frame))]
    if not isinstance(source, str) and not hasattr(source, "__fspath__"):
        raise InputError(f"Runs come from a path or a DataFrame, not from {type(source).__name__}.")
    path = Path(source)
    try:
        path = path / RUNS_FILE if (path / RUNS_FILE).is_file() else path
        logs = trackers.find_logs(path) if path.is_dir() else {}
        if trackers.EVENTS in path.name and path.is_file():
            logs = {trackers.run_name(path): path}
        if logs:
            return [_raw(str(log), trackers.read_log(log, name, options)) for name, log in logs.items()]
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    content = read_bytes(path)
    name = "standard input" if str(path) == "-" else str(path)
    return [_raw(name, _parse(content, path, name, options), hashlib.sha256(content).hexdigest())]


def _parse(content: bytes, path: Path, name: str, options: ReadOptions) -> Any:
    if content.startswith(b"PAR1"):
        return _parquet(content, name)
    if content.startswith(b"PK\x03\x04"):
        return sheets.read_workbook(content, name, options)
    if content.startswith(b"\x1f\x8b"):
        raise InputError(f"{name} is compressed. Unpack it, or pipe it in: gunzip -c FILE | losscast runs -")
    text = decode(content, name)
    if not text.strip():
        raise InputError(f"{name} is empty. It needs a header row and one row for each run.")
    suffix = path.suffix.lower()
    if suffix in (".json", ".jsonl", ".ndjson") or (
        suffix not in (".csv", ".tsv") and text.lstrip()[0] in "[{"
    ):
        return _json(text, path, name, options)
    frame = sheets.read_delimited(text, name, options)
    if path.name == "metrics.csv" and "step" in frame and "name" not in frame:
        return trackers.with_settings(
            trackers.lightning_metrics(frame), path, trackers.run_name(path), options
        )
    return trackers.unfold_chart(frame, name) if len(frame.columns) > 1 and frame.columns.is_unique else frame


def _parquet(content: bytes, name: str) -> Any:
    arrow, parquet = require("pyarrow", "formats"), require("pyarrow.parquet", "formats")
    try:
        file = parquet.ParquetFile(io.BytesIO(content))
        sheets.check_shape(file.metadata.num_rows, file.metadata.num_columns, name)
        return _numbered(file.read().to_pandas(ignore_metadata=True))
    except (arrow.ArrowException, OSError) as error:
        raise InputError(f"{name} is not a readable Parquet file ({error}). Export it again.") from error


def _json(text: str, path: Path, name: str, options: ReadOptions) -> Any:
    lines = [line for line in text.replace("\r", "\n").split("\n") if line.strip()]
    sheets.check_shape(len(lines), 1, name)
    if len(lines) > 1 and all(line.strip()[0] + line.strip()[-1] == "{}" for line in lines[:2]):
        value = [parse_json(line, f"Record {number} of {name}") for number, line in enumerate(lines, 1)]
    else:
        value = parse_json(text, name)
    if isinstance(value, dict) and "log_history" in value:
        return trackers.with_settings(
            trackers.trainer_state(value, path), path, trackers.run_name(path), options
        )
    records = _records(value)
    if not records or not all(isinstance(record, dict) for record in records):
        raise InputError(
            f'{name} holds no runs. Use a list of objects: [{{"params": 1e8, "loss": 3.2}}, ...]'
        )
    sheets.check_shape(len(records), len({key for record in records for key in record}), name)
    return _numbered(pd.json_normalize(records))


def _records(value: Any) -> list[Any]:
    """Rows from the layouts that people and pandas write."""
    if not isinstance(value, dict):
        return value if isinstance(value, list) else []
    items = list(value.values())
    lists = [item for item in items if isinstance(item, list) and item and isinstance(item[0], dict)]
    if lists:
        return list(value["runs"] if isinstance(value.get("runs"), list) else lists[0])
    if all(isinstance(item, list) for item in items) and len({len(item) for item in items}) == 1:
        return [dict(zip(value, row, strict=True)) for row in zip(*items, strict=True)]
    if not all(isinstance(item, dict) for item in items):
        return [value]
    if items and all(key.isdigit() for key in items[0]):  # DataFrame.to_json()
        return [{column: cells.get(row) for column, cells in value.items()} for row in items[0]]
    return [{"name": name, **run} for name, run in value.items()]


def _numbered(frame: Any) -> Any:
    """Number the rows from 1, and make lists and other objects text."""
    frame = frame.set_axis(range(1, len(frame) + 1))
    for index, dtype in enumerate(frame.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            cells = frame.iloc[:, index].astype(object)
            frame.isetitem(index, cells.map(lambda c: c if isinstance(c, int | float) else str(c), "ignore"))
    return frame


def _raw(name: str, frame: Any, sha256: str | None = None) -> Raw:
    sheets.check_shape(len(frame), len(frame.columns), name)
    headers, seen = [], dict[str, int]()
    for header in (str(header).strip().removeprefix("__") for header in frame.columns):
        seen[header] = seen.get(header, 0) + 1
        headers.append(header if seen[header] == 1 and header else f"{header} #{seen[header]}")
    frame = frame.set_axis(headers, axis=1).dropna(how="all")
    if frame.empty:
        raise InputError(
            f"{name} has no rows of runs. It needs a header, such as params,tokens,loss, then rows."
        )
    if sha256 is None:
        sha256 = hashlib.sha256(
            pd.util.hash_pandas_object(frame, index=False).to_numpy().tobytes()
        ).hexdigest()
    return Raw(name, frame, sha256)
