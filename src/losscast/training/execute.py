"""Run one job to its record. Every launcher ends here."""

import os
import signal
import subprocess
import sys
import threading
import time
import zipfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from losscast.errors import InputError
from losscast.files import remove_scratch
from losscast.redaction import excerpt
from losscast.training.command import ON_ARRIVAL, without_arguments
from losscast.training.folder import (
    CHECKPOINT,
    DAMAGED,
    LOCK,
    LOG,
    MICRO_BATCH,
    RESULT,
    Job,
    Record,
    branch_point,
    is_settled,
    load_job,
    save_record,
    write_curve,
)
from losscast.training.result import read_result
from losscast.training.table import write_table

STOPPED = 128 + signal.SIGTERM  # the exit status of a trainer that was asked to stop
OUT_OF_MEMORY = 75  # EX_TEMPFAIL: our trainer has halved its micro-batch, and asks to start again
_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"


def execute(
    folder: Path, gpus: str | None = None, stop: threading.Event | None = None, wait: bool = True
) -> None:
    """Raises filelock.Timeout if another `train` has the run and `wait` is false."""
    with FileLock(folder / LOCK, timeout=-1 if wait else 0):
        if is_settled(folder):
            return
        job, started, stop = load_job(folder), time.monotonic(), stop or threading.Event()
        (folder / RESULT).unlink(missing_ok=True)
        remove_scratch(folder)
        _set_aside_if_damaged(folder)
        try:
            while (code := _run(job, folder, gpus, stop)) == OUT_OF_MEMORY and not job.command:
                remove_scratch(folder)
            if stop.is_set():
                return
            if code:
                last = (
                    (folder / LOG).read_bytes()[-2000:].decode(errors="replace").strip().rpartition("\n")[2]
                )
                said = excerpt(without_arguments(last, job.command or []), 200)
                raise InputError(f"It exited with status {code}: {said}")
            loss, run, curve = read_result(folder / RESULT, job.row)
            if curve:
                write_curve(folder, replace(job, row=run), curve)
            record = Record(
                "finished" if loss else "diverged", loss, round(time.monotonic() - started, 1), None, run
            )
        except (InputError, OSError) as error:
            record = Record("failed", None, round(time.monotonic() - started, 1), str(error), job.row)
        save_record(folder, record)
        (folder / MICRO_BATCH).unlink(missing_ok=True)
        if record.status != "failed":
            (folder / CHECKPOINT).unlink(missing_ok=True)
    write_table(folder.parent.parent)


def assist(folder: Path, stop: threading.Event) -> None:
    """Run a command on one of its other machines. The first keeps the record."""
    if (job := load_job(folder)).command and not is_settled(folder):
        _run(job, folder, None, stop)


def _set_aside_if_damaged(folder: Path) -> None:
    path = folder / CHECKPOINT
    try:
        if not path.exists():
            return
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is None:
                return
    except (zipfile.BadZipFile, OSError):
        pass
    path.replace(folder / DAMAGED)
    with (folder / LOG).open("a") as log:
        log.write(f"The checkpoint is damaged. It is kept as {DAMAGED}, and the run starts again.\n")


def _on_arrival(job: Job) -> list[str]:
    start = branch_point(Path(job.trunk), job.spec.first_step) if job.trunk else None
    values = {
        "nodes": os.environ.get("LOSSCAST_NODES", "1"),
        "node": os.environ.get("LOSSCAST_NODE", "0"),
        "master": os.environ.get("LOSSCAST_MASTER", "127.0.0.1"),
        "branch_from": str(start) if start and start.exists() else "",
    }
    words = job.command or []
    for name, mark in ON_ARRIVAL.items():
        words = [word.replace(mark, values[name]) for word in words]
    return words


def _run(job: Job, folder: Path, gpus: str | None, stop: threading.Event) -> int:
    """The first failing exit status of the job's processes, or 0."""
    settings = {
        "OMP_NUM_THREADS": str(job.threads),
        **({} if gpus is None else {"CUDA_VISIBLE_DEVICES": gpus}),
    }
    launches = [(_on_arrival(job), settings)] if job.command else []
    if not job.command:  # ranks share one machine, so they meet in a file and talk over loopback
        (folder / "meeting").unlink(missing_ok=True)
        settings |= {
            "LOSSCAST_MEETING": f"file://{folder / 'meeting'}",
            "GLOO_SOCKET_IFNAME": _LOOPBACK,
            "NCCL_SOCKET_IFNAME": _LOOPBACK,
        }
        worker = [sys.executable, "-m", "losscast.training.worker", str(folder)]
        launches = [(worker, {**settings, "RANK": str(rank)}) for rank in range(job.processes)]
    with ExitStack() as stack:
        log, running = stack.enter_context((folder / LOG).open("ab")), []
        for arguments, extra in launches:
            feed = subprocess.DEVNULL if job.command else subprocess.PIPE
            process = subprocess.Popen(
                arguments, stdin=feed, stdout=log, stderr=log, env={**os.environ, **extra}
            )
            running.append(stack.enter_context(process))
            stack.callback(_end, process)
        while not stop.wait(0.05):
            codes = [process.poll() for process in running]
            if any(codes) or None not in codes:
                # A moment for Ctrl-C or Slurm's signal to reach us too, or this would count as a failure.
                stop.wait(2 if set(codes) & {-signal.SIGTERM, STOPPED} else (0.5 if any(codes) else 0))
                if not job.command and OUT_OF_MEMORY in (process.poll() for process in running):
                    return OUT_OF_MEMORY  # the other ranks failed because that one left
                return next(filter(None, codes), 0)
    return 0


def _end(process: subprocess.Popen[bytes]) -> None:
    """With time to save a checkpoint."""
    process.terminate()
    try:
        process.wait(25)
    except subprocess.TimeoutExpired:
        process.kill()
