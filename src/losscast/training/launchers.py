"""Where jobs run. A launcher takes run folders, and calls `tick` until all have ended."""

import os
import queue
import re
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from losscast.errors import InputError, require
from losscast.training.execute import execute
from losscast.training.folder import LOCK, RECORD, Record, load_job, save_record, write_table


@dataclass(frozen=True)
class Resources:
    jobs: int  # runs at a time
    gpus: int  # for each run
    cpus: int
    slurm: Mapping[str, str]


def local(folders: list[Path], resources: Resources, tick: Callable[[], None]) -> None:
    waiting: queue.SimpleQueue[Path] = queue.SimpleQueue()
    for folder in folders:
        waiting.put(folder)
    stop = threading.Event()
    visible = os.environ.get(
        "CUDA_VISIBLE_DEVICES", ",".join(map(str, range(resources.jobs * resources.gpus)))
    ).split(",")

    def work(slot: int) -> None:
        gpus = (
            ",".join(visible[slot * resources.gpus : (slot + 1) * resources.gpus]) if resources.gpus else None
        )
        while not stop.is_set():
            try:
                folder = waiting.get_nowait()
                execute(folder, gpus, stop, wait=False)
            except queue.Empty:
                return
            except Timeout:  # another `train` has it: come back later
                waiting.put(folder)
                stop.wait(0.2)

    with ThreadPoolExecutor(resources.jobs) as pool:
        slots = [pool.submit(work, slot) for slot in range(resources.jobs)]
        try:
            while wait(slots, timeout=0.5).not_done:
                tick()
        finally:
            stop.set()
        for slot in slots:
            slot.result()


class _Task:
    def __call__(self, folder: Path) -> None:
        execute(folder)

    def checkpoint(self, folder: Path) -> Any:
        """submitit calls this on pre-emption or timeout. The requeued job resumes from its checkpoint."""
        return require("submitit", "slurm").helpers.DelayedSubmission(self, folder)


def _minutes(limit: str) -> int:
    """submitit tells a timeout from a pre-emption by the limit, and needs it in minutes."""
    clock = re.fullmatch(r"(?:(\d+)-)?(\d+):(\d\d):(\d\d)", str(limit))
    if clock:
        days, hours, minutes, seconds = (int(part or 0) for part in clock.groups())
        return (24 * days + hours) * 60 + minutes + (seconds > 0)
    if not str(limit).isdecimal():
        raise InputError(f"Cannot read --slurm time={limit}. Write minutes, 4:00:00 or 2-00:00:00.")
    return int(limit)


def slurm(folders: list[Path], resources: Resources, tick: Callable[[], None]) -> None:
    submitit, out = require("submitit", "slurm"), folders[0].parent.parent
    try:
        executor = submitit.SlurmExecutor(out / "slurm", max_num_timeout=100)
        options = {"time": "240", **resources.slurm}
        executor.update_parameters(
            job_name="losscast",
            time=_minutes(options.pop("time")),
            cpus_per_task=resources.cpus,
            array_parallelism=resources.jobs,
            additional_parameters={"requeue": True, **options},
            **({"gres": f"gpu:{resources.gpus}"} if resources.gpus and "gres" not in options else {}),
        )
        jobs = executor.map_array(_Task(), folders)
    except RuntimeError as error:
        raise InputError(
            f"Slurm did not take the jobs: {str(error).strip()[:300]} Check --slurm, and that `sbatch` "
            "works here."
        ) from error
    while not all(
        (folder / RECORD).exists() or job.done() for folder, job in zip(folders, jobs, strict=True)
    ):
        tick()
        time.sleep(2)
    for folder, job in zip(folders, jobs, strict=True):
        with FileLock(folder / LOCK):
            if not (folder / RECORD).exists():
                reason = f"Slurm job {job.job_id} ended as {job.state}; its output is in {out / 'slurm'}."
                save_record(folder, Record("failed", None, 0.0, reason, load_job(folder).row))
    write_table(out)


LAUNCHERS = {"local": local, "slurm": slurm}
