"""Run one job to its record. Every launcher ends here."""

import math
import os
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from filelock import FileLock

from losscast.errors import InputError
from losscast.files import read_json
from losscast.training.folder import (
    CHECKPOINT,
    LOCK,
    LOG,
    RESULT,
    Job,
    Record,
    is_settled,
    load_job,
    save_record,
    write_table,
)
from losscast.transformer.flops import training_flops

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
        try:
            code = _run(job, folder, gpus, stop)
            if stop.is_set():
                return
            if code:
                last = (
                    (folder / LOG).read_bytes()[-2000:].decode(errors="replace").strip().rpartition("\n")[2]
                )
                raise InputError(f"It exited with status {code}: {last[:200]}")
            loss, run = _result(folder / RESULT, job.row)
            record = Record(
                "finished" if loss else "diverged", loss, round(time.monotonic() - started, 1), None, run
            )
        except (InputError, OSError) as error:
            record = Record("failed", None, round(time.monotonic() - started, 1), str(error), job.row)
        save_record(folder, record)
        if record.status != "failed":
            (folder / CHECKPOINT).unlink(missing_ok=True)
    write_table(folder.parent.parent)


def _run(job: Job, folder: Path, gpus: str | None, stop: threading.Event) -> int:
    """The first failing exit status of the job's processes, or 0."""
    settings = {
        "OMP_NUM_THREADS": str(job.threads),
        **({} if gpus is None else {"CUDA_VISIBLE_DEVICES": gpus}),
    }
    launches = [(job.command, settings)] if job.command else []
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
            stack.callback(process.terminate)
        while not stop.wait(0.05):
            codes = [process.poll() for process in running]
            if any(codes) or None not in codes:
                # A moment for Ctrl-C to reach us too, so that it is not recorded as a failure.
                stop.wait(0.5 * any(codes))
                return next(filter(None, codes), 0)
    return 0


def _result(path: Path, row: dict[str, Any]) -> tuple[float | None, dict[str, Any]]:
    """The loss (None if the run diverged), and the row with any counts that the trainer corrected."""
    result = read_json(path) if path.exists() else {}
    loss = result.get("loss", "missing")
    if not isinstance(loss, int | float | None) or (loss is not None and loss <= 0):
        raise InputError('It left no loss above zero. It must write {"loss": 3.21} to the {result} path.')
    counts: dict[str, Any] = {
        name: result[name] for name in ("params", "tokens", "unique_tokens") if name in result
    }
    if not all(isinstance(count, int | float) and 0 < count < math.inf for count in counts.values()):
        raise InputError("In its result, params, tokens and unique_tokens must be numbers above zero.")
    row = {**row, **counts, **({"embeddings": None} if "params" in counts else {})}
    row["flops"] = training_flops(row["params"], row["tokens"])
    return loss if loss and math.isfinite(loss) else None, row
