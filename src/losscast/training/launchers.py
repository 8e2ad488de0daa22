"""Where jobs run. A launcher takes run folders, and calls `tick` until all have ended."""

import os
import queue
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from losscast.training.execute import execute
from losscast.training.folder import LOCK, RECORD, Record, load_job, save_record
from losscast.training.slurm import sbatch_options, submit
from losscast.training.table import write_table


@dataclass(frozen=True)
class Resources:
    jobs: int  # runs at a time
    gpus: int  # for each run
    cpus: int
    slurm: Mapping[str, str | bool]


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


def slurm(folders: list[Path], resources: Resources, tick: Callable[[], None]) -> None:
    out = folders[0].parent.parent
    jobs = submit(folders, sbatch_options(resources.slurm, resources.gpus, resources.cpus), resources.jobs)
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
