"""Whatever the user names, as raw frames."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from losscast.errors import InputError
from losscast.lazy import pd
from losscast.runs.options import ReadOptions
from losscast.runs.raw import FRAME, EmptyLogError, Raw, launch_of
from losscast.runs.sources import (
    exports,
    folders,
    formats,
    last_words,
    mlflow_store,
    rotation,
    stores,
    wandb_store,
)
from losscast.runs.sources.console.handover import is_notice

RUNS_FILE = "runs.csv"  # what `train` writes
CURVE_FILE = "curve.csv"  # and for each run


def _index_of(path: Path) -> Path:
    """What stands for a folder, if something in it does."""
    found = [path / name for name in (RUNS_FILE, "mlflow.db") if (path / name).is_file()]
    return found[0] if found else path / "mlruns" if mlflow_store.is_folder(path / "mlruns") else path


def _at_address(address: str) -> Raw:
    if address.startswith("wandb://"):
        return wandb_store.read_project(address)
    if address.startswith("sqlite:///"):
        return mlflow_store.read_database(Path(address.removeprefix("sqlite:///")))
    return mlflow_store.read_store(address, stores.public(address))


# What a path can be, and its reader. The first that fits reads it.
READERS: tuple[tuple[Callable[[Path], bool], Callable[[Path, ReadOptions], list[Raw]]], ...] = (
    (mlflow_store.is_folder, lambda path, _: [mlflow_store.read_folder(path)]),
    (Path.is_dir, folders.read_folder),
    (mlflow_store.is_database, lambda path, _: [mlflow_store.read_database(path)]),
    (lambda path: path.is_file() and folders.is_trainers_own(path), folders.read_log),
    (lambda _: True, lambda path, options: [formats.read_file(path, options)]),
)


def load(source: Any, options: ReadOptions) -> list[Raw]:
    if isinstance(source, pd.DataFrame):
        frame = source.reset_index(drop=source.index.name is None or source.index.name in source)
        return [Raw.of(FRAME, exports.by_metric(formats.numbered(frame)))]
    if not isinstance(source, str) and not hasattr(source, "__fspath__"):
        raise InputError(f"Runs come from a path or a DataFrame, not from {type(source).__name__}.")
    try:
        if isinstance(source, str) and re.match(r"(wandb|https?|sqlite)://", source):
            return [_at_address(source)]
        path = _index_of(Path(source))
        return next(read for fits, read in READERS if fits(path))(path, options)
    except OSError as error:
        raise InputError(f"Cannot read {source}: {error.strerror}. Check the path.") from error


def _either_stream(output: Path, errors: Path, options: ReadOptions) -> Raw:
    """A job may log its steps, or die before its first, on standard error alone."""
    try:
        return formats.read_file(output, options)
    except EmptyLogError as empty:
        try:
            return formats.read_file(errors, options)
        except EmptyLogError as other:
            if not (empty.run and other.run and other.run.ending.crash):
                raise empty from None
            other.run = replace(other.run, source=str(output), stated=empty.run.stated)
            raise


def load_all(inputs: Sequence[Any], options: ReadOptions) -> list[Raw]:
    paths = [Path(each) if isinstance(each, str | PathLike) else None for each in inputs]
    earlier = rotation.earlier_parts(list(filter(None, paths)), options)
    joined, found = {path for parts in earlier.values() for path in parts}, []
    stepless = []
    for source, path in zip(inputs, paths, strict=True):
        try:
            if path in earlier:
                found.append(rotation.read_parts(path, earlier[path], options))
            elif (
                path and path.suffix == ".out" and (errors := formats.errors_of(path)) and errors not in paths
            ):
                found.append(_either_stream(path, errors, options))
            elif path not in joined:
                found += load(source, options)
        except EmptyLogError as error:
            stepless.append(error)
    for row, raw in enumerate(found):
        errors = formats.errors_of(Path(raw.name)) if Path(raw.name) in paths else None
        crash = raw.origins[0].ending.crash if errors else ""
        if errors and errors not in paths and (not crash or is_notice(crash)):
            found[row] = last_words.with_crash(raw, [errors], options)
    launches = {launch_of(raw.name) for raw in found}
    for empty in stepless:  # a job's other stream may say how it died
        if not (empty.run and launch_of(empty.run.source) in launches):
            raise empty
        found[0] = replace(found[0], stepless=(*found[0].stepless, empty.run))
    return found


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
