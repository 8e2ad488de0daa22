"""The `runs.csv` that lists an output folder's records, and that the user may edit."""

import hashlib
import json
from collections import Counter
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock

from losscast.errors import InputError
from losscast.files import write_text
from losscast.lazy import pd
from losscast.runs.numbers import decimal_mark
from losscast.runs.options import ReadOptions
from losscast.runs.rows import as_csv, unguarded
from losscast.runs.selection import text_of
from losscast.runs.sources import RUNS_FILE
from losscast.runs.sources.formats import read_file
from losscast.training.folder import LOCK, RECORD, Record, load_record

_LISTED = "listed"  # the digest of the record whose row has been added to runs.csv


def write_table(out: Path) -> None:
    """List every record in the folder, earlier ladders' too. A row that has been listed is the user's."""
    with FileLock(out / LOCK):
        records = {
            path.parent: record
            for path in sorted(out.glob(f"runs/*/{RECORD}"))
            if (record := load_record(path.parent))
        }
        earlier = _as_left(out / RUNS_FILE) if records else None
        listed = set() if earlier is None else _listed(records, earlier, out / RUNS_FILE)
        names = Counter(record.run["name"] for record in records.values())
        fresh = {
            folder: _row_of(record, folder, shared=names[record.run["name"]] > 1)
            for folder, record in records.items()
            if folder not in listed
        }
        if fresh:
            table = pd.DataFrame(fresh.values()).drop(columns="config", errors="ignore")
            write_text(
                out / RUNS_FILE, as_csv(_by_size(table if earlier is None else _added(table, earlier)))
            )
        for folder, record in records.items():
            if folder in fresh or not (folder / _LISTED).exists():
                write_text(folder / _LISTED, _digest(record))


def _row_of(record: Record, folder: Path, *, shared: bool) -> dict[str, Any]:
    run = record.run  # runs that shared a name would be read as one run's checkpoints
    first = {
        "name": f"{run['name']}-{folder.name[:4]}" if shared else run["name"],
        **{name: run[name] for name in ("params", "tokens", "flops")},
    }
    return {
        **first,
        "loss": record.loss,
        "status": record.status,
        **{**run, **first},
        "seconds": record.seconds,
    }


def _digest(record: Record) -> str:
    return hashlib.sha256(json.dumps(asdict(record), sort_keys=True).encode()).hexdigest()


def _listed(records: dict[Path, Record], table: Any, path: Path) -> set[Path]:
    """In a folder with no marks, those that are older than the table and are named in it."""
    if marked := [folder for folder in records if (folder / _LISTED).exists()]:
        return {folder for folder in marked if (folder / _LISTED).read_text() == _digest(records[folder])}
    names, written = set(table["name"]), path.stat().st_mtime
    return {
        folder
        for folder, record in records.items()
        if record.run["name"] in names and (folder / RECORD).stat().st_mtime < written
    }


def _as_left(path: Path) -> Any:
    """The table as the user left it. One that was spoilt during training is kept under another name."""
    if not path.exists():
        return None
    try:
        return editable_table(path)
    except InputError:
        path.replace(path.with_name(f"runs-{hashlib.sha256(path.read_bytes()).hexdigest()[:6]}.csv.bak"))
        return None


def editable_table(path: Path) -> Any:
    table = read_file(path, ReadOptions()).frame.rename(columns=unguarded)
    if missing := [each for each in ("name", "loss") if each not in table]:
        raise InputError(
            f"{path} has no column {missing[0]!r}, so runs cannot be added to it. "
            "Restore that header, or move the file away."
        )
    table["name"] = text_of(table["name"], unguarded)
    commas = decimal_mark([table["loss"]]) == ","
    return table.replace(r"^(-?\d+),(\d+(?:[eE][+-]?\d+)?)$", r"\1.\2", regex=True) if commas else table


def _added(table: Any, earlier: Any) -> Any:
    """A run that was trained again replaces its row, but for the user's own columns."""
    again = earlier["name"].isin(table["name"])
    own = (
        earlier[again].drop_duplicates("name").set_index("name").drop(columns=table.columns, errors="ignore")
    )
    return pd.concat([earlier[~again], table.join(own, on="name").astype(object)], ignore_index=True)


def _by_size(table: Any) -> Any:
    return table.sort_values(["params", "tokens"], kind="stable", key=partial(pd.to_numeric, errors="coerce"))
