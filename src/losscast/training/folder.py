"""The output folder: a job and a record for each run."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from losscast.errors import InputError
from losscast.files import check_format, read_json, write_json, write_text
from losscast.ladder.spec import Spec
from losscast.lazy import pd
from losscast.redaction import without_secrets
from losscast.runs.rows import as_csv
from losscast.runs.sources import CURVE_FILE
from losscast.training.corpus import TokenFile
from losscast.training.data import Data

RunStatus = Literal["finished", "diverged", "failed"]
RECORD_VERSION = 1
JOB, RECORD, RESULT, LOG, LOCK = "job.json", "record.json", "result.json", "log.txt", "lock"
CHECKPOINT, DAMAGED, PROGRESS, CONFIG = "checkpoint.npz", "checkpoint.damaged", "progress", "config.json"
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
