"""The `train` verb."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout

from losscast.cautions import Caution, caution
from losscast.errors import InputError
from losscast.files import PathLike, write_json
from losscast.ladder.design import Design
from losscast.ladder.storage import load_ladder
from losscast.lazy import require
from losscast.requests import verb
from losscast.results import Result, frame_of
from losscast.runs.sources import RUNS_FILE
from losscast.training.devices import cores, find_devices, threads
from losscast.training.folder import (
    CONFIG,
    DAMAGED,
    LOCK,
    LOG,
    RECORD,
    Job,
    RunStatus,
    branch_point,
    is_settled,
    load_record,
    progress_of,
    save_job,
)
from losscast.training.jobs import check_memory, command_jobs, own_jobs, prepare
from losscast.training.launchers import LAUNCHERS, Resources
from losscast.training.request import Paths, TrainRequest
from losscast.training.slurm import minutes, named, parsed
from losscast.training.table import editable_table, write_table
from losscast.transformer.scaling import plain_config
from losscast.transformer.shape import plain_shape
from losscast.units import one_of, whole

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True)
class Outcome:
    name: str
    params: float
    tokens: float
    loss: float | None
    status: RunStatus
    seconds: float
    reused: bool
    folder: str


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Training(Result):
    """How each run of a ladder ended. One that is `reused` had ended before this call."""

    table: str  # the path of runs.csv
    runs: tuple[Outcome, ...]

    @property
    def frame(self) -> "DataFrame":
        """A row for each run."""
        return frame_of(self.runs)


@verb(TrainRequest)
def train(request: TrainRequest) -> Training:
    ladder, command, out, progress = request.ladder, request.command, request.out, request.progress
    corpus, validation = _paths(request.corpus), _paths(request.validation)
    if command is None:
        require("torch", "train")
    planned, cautions = (ladder._ladder, []) if isinstance(ladder, Design) else load_ladder(ladder)
    if command is None and any(spec.config for spec in planned.runs):
        require("transformers", "like")
    on, device, ranks = one_of(request.on, LAUNCHERS, "on"), request.device, request.devices_per_run
    slurm = parsed(request.slurm) if isinstance(request.slurm, list) else request.slurm
    if command is None and not corpus:
        raise InputError("Give the text to train on with `--corpus`, or your own trainer with `--command`.")
    if slurm and on != "slurm":
        raise InputError("`--slurm` options need `--on slurm`.")
    resources = _resources(
        on, device, command is not None, len(planned.runs), request.jobs, ranks, slurm or {}
    )
    blank = Job(
        spec=planned.runs[0],
        vocab=planned.vocab,
        row={},
        data={},
        command=None,
        device=device,
        processes=ranks,
        threads=threads(resources.cpus if command else max(resources.cpus // ranks, 1)),
        compile=request.compile,
        checkpoint_seconds=request.checkpoint_seconds,
    )
    root = _output_folder(out)
    if command is None:
        data, found = prepare(
            planned, corpus, validation, request.validation_tokens, request.text_field, root
        )
        cautions += found
        work, found = own_jobs(planned, data, blank, root)
    else:
        work, found = command_jobs(planned, command, corpus, validation, blank, root)
    cautions += found

    # The longest first, so that the last to finish is a short one.
    pending = sorted(
        (folder for folder in work if not is_settled(folder)), key=lambda folder: -work[folder].row["flops"]
    )
    if command is None and pending:
        cautions += check_memory(
            planned, [work[folder].spec for folder in pending], None if on == "slurm" else device
        )
    for folder in pending:
        _queue(folder, work[folder])

    def tick() -> None:
        if progress:
            progress(
                cautions,
                [
                    (work[folder].spec.name, planned.flops(work[folder].spec), progress_of(folder))
                    for folder in pending
                ],
            )

    tick()
    for branches in (False, True):  # they wait for their trunks
        if wave := [folder for folder in pending if bool(work[folder].trunk) == branches]:
            LAUNCHERS[on](wave, resources, tick)
            tick()
    for folder, job in work.items():
        if job.trunk and not command and is_settled(folder):
            branch_point(Path(job.trunk), job.spec.first_step).unlink(missing_ok=True)
    write_table(root)
    return _outcomes(work, pending, Path(out) / RUNS_FILE, cautions)


def _paths(given: Paths) -> list[Path]:
    if isinstance(given, Mapping):
        return [Path(f"{domain}={path}") for domain, path in given.items()]
    return [Path(given)] if isinstance(given, str | os.PathLike) else [Path(path) for path in given or ()]


def _output_folder(out: PathLike) -> Path:
    root = Path(out).resolve()
    if (root / RUNS_FILE).exists() and not any(root.glob("runs/*/")):
        raise InputError(
            f"{out} has a {RUNS_FILE} that `train` did not write and would replace. Choose another `--out`."
        )
    if (root / RUNS_FILE).exists():
        editable_table(root / RUNS_FILE)  # so that it is refused before any training
    try:
        root.mkdir(parents=True, exist_ok=True)
        (root / LOCK).touch()
    except OSError as error:
        raise InputError(f"Cannot write to {out}: {error.strerror}. Choose another `--out`.") from error
    return root


def _resources(
    on: str,
    device: str,
    own_trainer: bool,
    runs: int,
    jobs: int | None,
    ranks: int,
    slurm: Mapping[str, str | bool],
) -> Resources:
    """They follow from the whole ladder, not from what is left, so a restart computes the same way."""
    if on == "slurm":
        options, gpus = named(slurm), 0 if device == "cpu" else ranks
        if str(options.get("nodes", 1)) != "1" and not own_trainer:
            raise InputError(
                "The built-in trainer uses one machine for each run. For several nodes, give `--command`."
            )
        cpus = whole(str(options.get("cpus_per_task", 4 * gpus or ranks)), "slurm cpus-per-task")
        minutes(options.get("time", 1))
        return Resources(jobs or runs, gpus, cpus, slurm)
    if own_trainer:
        return Resources(jobs or 1, ranks if device == "cuda" else 0, max(cores() // (jobs or 1), 1), slurm)
    kind, count = find_devices(device)
    jobs = min(jobs or max(count // ranks, 1), runs)
    if kind != "cpu" and jobs * ranks > count:
        raise InputError(
            f"`--jobs {jobs}` with `--devices-per-run {ranks}` takes {jobs * ranks} GPUs, and there are "
            f"{count}."
        )
    return Resources(jobs, ranks if kind == "cuda" else 0, max(cores() // jobs, 1), slurm)


def _queue(folder: Path, job: Job) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(folder / LOCK, timeout=0):
            save_job(folder, job)
            if job.command:
                plain = plain_config(plain_shape(job.spec.width, job.spec.layers, job.spec.heads, job.vocab))
                write_json(folder / CONFIG, dict(job.spec.config) or plain)
            if not is_settled(folder):
                (folder / RECORD).unlink(missing_ok=True)  # of an earlier failure
    except Timeout:
        pass  # another `train` has the run


def _outcomes(work: dict[Path, Job], trained: list[Path], table: Path, cautions: list[Caution]) -> Training:
    outcomes = []
    for folder, job in work.items():
        if (record := load_record(folder)) is None:
            continue  # it failed here, and another `train` is trying it again
        name, run = job.spec.name, record.run
        outcomes.append(
            Outcome(
                name,
                run["params"],
                run["tokens"],
                record.loss,
                record.status,
                record.seconds,
                folder not in trained,
                str(folder),
            )
        )
        if folder in trained and (folder / DAMAGED).exists():
            cautions.append(caution("checkpoint-damaged", (name,), path=folder / DAMAGED))
        if record.status == "failed":
            cautions.append(caution("run-failed", (name,), reason=record.reason, log=folder / LOG))
        elif record.status == "diverged":
            cautions.append(caution("run-diverged", (name,)))
    return Training(table=str(table), runs=tuple(outcomes), cautions=tuple(cautions))
