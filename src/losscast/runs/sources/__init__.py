"""Whatever the user names, as raw frames."""

from pathlib import Path
from typing import Any

from losscast.errors import InputError
from losscast.lazy import pd
from losscast.runs.options import ReadOptions
from losscast.runs.raw import Raw
from losscast.runs.sources import folders, formats, stores
from losscast.runs.sources.events import EVENTS

RUNS_FILE = "runs.csv"  # what `train` writes
CURVE_FILE = "curve.csv"  # and for each run


def load(source: Any, options: ReadOptions) -> list[Raw]:
    if isinstance(source, pd.DataFrame):
        frame = source.reset_index(drop=source.index.name is None or source.index.name in source)
        return [Raw.of("the table", formats.numbered(frame))]
    if not isinstance(source, str) and not hasattr(source, "__fspath__"):
        raise InputError(f"Runs come from a path or a DataFrame, not from {type(source).__name__}.")
    try:
        if isinstance(source, str) and stores.ADDRESS.match(source):
            return [stores.read_address(source)]
        return _at(Path(source), options)
    except OSError as error:
        raise InputError(f"Cannot read {source}: {error.strerror}. Check the path.") from error


def _at(path: Path, options: ReadOptions) -> list[Raw]:
    if path.is_dir():
        inside = next((path / name for name in (RUNS_FILE, "mlflow.db") if (path / name).is_file()), None)
        return _at(inside, options) if inside else folders.read_folder(path, options)
    if path.is_file():
        with path.open("rb") as file:
            if file.read(15) == b"SQLite format 3":
                return [stores.mlflow_file(path)]
        if EVENTS in path.name or path.name in (folders.STATE, "metrics.csv"):
            return folders.read_log(path, options)
    return [formats.read_file(path, options)]


def curve_files(folder: Path) -> list[Path]:
    return sorted(folder.glob(f"runs/*/{CURVE_FILE}"))


def with_curves(source: Any) -> Any:
    """The same, but with a folder from `train` replaced by its runs' curves."""
    if not isinstance(source, str | Path | list | tuple):
        return source
    inputs: list[Any] = []
    for item in source if isinstance(source, list | tuple) else [source]:
        is_folder = isinstance(item, str | Path) and Path(item).is_dir()
        inputs += (curve_files(Path(item)) if is_folder else []) or [item]
    return inputs
