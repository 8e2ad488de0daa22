"""The output folder: a job and a record for each run, and the `runs.csv` that lists them."""

import hashlib
import json
from collections import Counter
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock

from losscast.errors import InputError
from losscast.files import check_format, read_json, write_json, write_text
from losscast.ladder.spec import Spec
from losscast.lazy import pd
from losscast.redaction import without_secrets
from losscast.runs.numbers import decimal_mark
from losscast.runs.options import ReadOptions
from losscast.runs.rows import as_csv, unguarded
from losscast.runs.selection import text_of
from losscast.runs.sources import CURVE_FILE, RUNS_FILE
from losscast.runs.sources.formats import read_file
from losscast.training.corpus import TokenFile
from losscast.training.data import Data

RunStatus = Literal["finished", "diverged", "failed"]
RECORD_VERSION = 1
JOB, RECORD, RESULT, LOG, LOCK = "job.json", "record.json", "result.json", "log.txt", "lock"
CHECKPOINT, DAMAGED, PROGRESS, CONFIG = "checkpoint.npz", "checkpoint.damaged", "progress", "config.json"
LISTED = "listed"  # the digest of the record whose row has been added to runs.csv
MICRO_BATCH = "micro-batch"  # the most sequences at once, after a run has run out of memory
_NOT_IN_KEY = ("name", "params", "flops", "embeddings", "tokenizer", "unique_tokens", "total_params", "trunk")


@dataclass(frozen=True, kw_only=True)
class Job:
    """All that a launcher needs for one run. It is written afresh by every `train`."""

    spec: Spec
    vocab: int
    row: dict[str, Any]  # the run's line in runs.csv, before its outcome
    data: dict[str, Data]  # for our trainer, by domain
    command: list[str] | None  # for the user's
    device: str
    processes: int
    threads: int
    checkpoint_seconds: float
    compile: str = "auto"
    save_at: tuple[int, ...] = ()  # the steps at which branches leave this run
    trunk: str | None = None  # the folder of the run that this one branches from


@dataclass(frozen=True)
class Record:
    """`status` is finished, diverged or failed. Only a failed run is tried again."""

    status: RunStatus
    loss: float | None
    seconds: float
    reason: str | None
    run: dict[str, Any]


def folder_of(out: Path, row: dict[str, Any]) -> Path:
    """Named by everything that decides the loss, so a renamed run is not repeated and an edited one is."""
    decisive = {key: value for key, value in row.items() if key not in _NOT_IN_KEY}
    return out / "runs" / hashlib.sha256(json.dumps(decisive, sort_keys=True).encode()).hexdigest()[:16]


def save_job(folder: Path, job: Job) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    write_json(folder / JOB, asdict(job))


def load_job(folder: Path) -> Job:
    stored = read_json(folder / JOB)
    data = stored["data"] or {}
    stored["data"] = {
        name: Data(
            TokenFile(**each["corpus"]),
            each["common"] and TokenFile(**each["common"]),
            each["validation_tokens"],
        )
        for name, each in (
            {"": data} if "validation_tokens" in data else data
        ).items()  # once there was only one
    }
    return Job(**{**stored, "spec": Spec(**stored["spec"])})


def branch_point(trunk: Path, step: int) -> Path:
    """Named as the Hugging Face Trainer names its own."""
    return trunk / f"checkpoint-{step}"


def write_curve(folder: Path, job: Job, points: list[tuple[float, float]]) -> None:
    """Validation losses by tokens, as `watch` reads them."""
    spec, row = job.spec, job.row
    about = {
        name: row[name]
        for name in ("name", "params", "total_params", "corpus", "validation_set")
        if row.get(name)
    }
    rates = [
        spec.lr * spec.rate(min(max(round(tokens / spec.batch_tokens), 1), spec.steps) - 1)
        for tokens, _ in points
    ]
    curve = pd.DataFrame(points, columns=["tokens", "loss"]).astype(object).fillna("nan")
    table = pd.DataFrame(about, index=curve.index).join(curve).assign(planned_tokens=row["tokens"], lr=rates)
    write_text(folder / CURVE_FILE, as_csv(table))


def read_curve(folder: Path, until: float) -> list[tuple[float, float]]:
    if not (folder / CURVE_FILE).exists():
        return []
    curve = pd.read_csv(folder / CURVE_FILE, converters={"tokens": float, "loss": float})
    return [
        (tokens, loss) for tokens, loss in zip(curve["tokens"], curve["loss"], strict=True) if tokens <= until
    ]


def save_record(folder: Path, record: Record) -> None:
    write_json(
        folder / RECORD,
        {"format": "losscast-run", "version": RECORD_VERSION, **without_secrets(asdict(record))},
    )


def load_record(folder: Path) -> Record | None:
    path = folder / RECORD
    if not path.exists():
        return None
    stored = read_json(path)
    check_format(stored, "run", RECORD_VERSION, path)
    try:
        return Record(
            stored["status"], stored["loss"], stored["seconds"], stored["reason"], dict(stored["run"])
        )
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged ({error!r}). Delete it to train that run again.") from error


def is_settled(folder: Path) -> bool:
    record = load_record(folder)
    return record is not None and record.status != "failed"


def progress_of(folder: Path) -> float:
    try:
        return 1.0 if (folder / RECORD).exists() else float((folder / PROGRESS).read_text())
    except (OSError, ValueError):  # not started, or caught mid-write
        return 0.0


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
            if folder in fresh or not (folder / LISTED).exists():
                write_text(folder / LISTED, _digest(record))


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
    if marked := [folder for folder in records if (folder / LISTED).exists()]:
        return {folder for folder in marked if (folder / LISTED).read_text() == _digest(records[folder])}
    names, written = set(table["name"]), path.stat().st_mtime
    return {
        folder
        for folder, record in records.items()
        if record.run["name"] in names and (folder / RECORD).stat().st_mtime < written
    }


def _as_left(path: Path) -> Any:
    """The table as the user left it. One that cannot be added to is kept under another name."""
    if not path.exists():
        return None
    try:
        table = read_file(path, ReadOptions()).frame.rename(columns=unguarded)
        table["name"] = text_of(table["name"], unguarded)
        commas = decimal_mark([table["loss"]]) == ","
    except (InputError, KeyError):
        path.replace(path.with_name(f"runs-{hashlib.sha256(path.read_bytes()).hexdigest()[:6]}.csv.bak"))
        return None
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
