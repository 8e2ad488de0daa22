"""Runs as Slurm jobs: the user's `sbatch` options over ours, and what a job does when it is told to stop."""

import os
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from losscast.errors import InputError
from losscast.lazy import require
from losscast.training.execute import assist, execute
from losscast.training.folder import RECORD

Options = Mapping[str, str | bool]
_SHORT = {
    "A": "account",
    "C": "constraint",
    "c": "cpus_per_task",
    "G": "gpus",
    "J": "job_name",
    "N": "nodes",
    "n": "ntasks",
    "p": "partition",
    "q": "qos",
    "t": "time",
    "w": "nodelist",
    "x": "exclude",
}
_A_YEAR = 525_600  # minutes


def parsed(words: list[str]) -> dict[str, str | bool]:
    """`partition=gpu`, `--exclusive`, `-p gpu` and `-N2`, as a mapping."""
    found: dict[str, str | bool] = {}
    for word in words:
        parts = re.fullmatch(r"-([A-Za-z])(\d.*)", word.strip()) or re.fullmatch(
            r"-*([A-Za-z][\w-]*)(?:[= ]\s*(.*))?", word.strip()
        )
        if parts is None:
            raise InputError(f"Cannot read `--slurm` {word!r}. Write it like partition=gpu, or exclusive.")
        found[parts[1]] = True if parts[2] is None else parts[2]
    return found


def named(options: Options) -> dict[str, str | bool]:
    """By their long names, spelled as submitit spells them."""
    return {
        _SHORT.get(key.lstrip("-"), key.lstrip("-").replace("-", "_")): True if value == "" else value
        for key, value in options.items()
    }


def minutes(limit: object) -> int:
    """From any form that `sbatch` takes. submitit needs them, to tell a timeout from a pre-emption."""
    text = str(limit).lower()
    clock = re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", "0" if text in ("infinite", "unlimited") else text)
    if clock is None:
        raise InputError(f"Cannot read `--slurm time={limit}`. Write minutes, 30:00, 4:00:00 or 2-00.")
    parts = list(map(int, clock[2].split(":")))
    hours, whole, seconds = ((([0]) if (not clock[1] and len(parts) < 3) else []) + parts + [0, 0])[:3]
    return (24 * int(clock[1] or 0) + hours) * 60 + whole + -(-seconds // 60)


def sbatch_options(given: Options, gpus: int, cpus: int) -> dict[str, Any]:
    options = named(given)
    ours: dict[str, Any] = {"job_name": "losscast", "time": 240}
    if "no_requeue" not in options:
        ours["requeue"] = True
    if "cpus_per_gpu" not in options:
        ours["cpus_per_task"] = cpus
    if gpus and not any(key.startswith(("gpus", "gres", "tres")) and key != "gres_flags" for key in options):
        ours["gres"] = f"gpu:{gpus}"
    if "nodes" in options and not any(key.startswith("ntasks") for key in options):
        ours["ntasks_per_node"] = 1
    return ours | {key: value for key, value in options.items() if value is not False}


def _is_running() -> bool:
    """False once Slurm has cancelled the job, or requeued it itself."""
    state = subprocess.run(
        ["squeue", "--noheader", "--format=%T", "--jobs", os.environ["SLURM_JOB_ID"]],
        capture_output=True,
        text=True,
        check=False,
    )
    return "RUNNING" in state.stdout


class _Task:
    def __call__(self, folder: Path) -> None:
        job, stop, heard = require("submitit", "slurm").JobEnvironment(), threading.Event(), set()
        os.environ.update(
            LOSSCAST_NODES=str(job.num_nodes),
            LOSSCAST_NODE=str(job.node),
            LOSSCAST_MASTER=job.hostnames[0] if job.num_nodes > 1 else "127.0.0.1",
        )
        requeue = signal.getsignal(signal.SIGUSR2)

        def pause(number: int, _: object) -> None:
            heard.add(number)
            stop.set()

        # Pre-emption begins with SIGTERM, and the time limit is announced by SIGUSR2.
        for number in (signal.SIGTERM, signal.SIGUSR2):
            signal.signal(number, pause)
        if job.global_rank == 0:
            execute(folder, stop=stop)
        elif job.local_rank == 0:
            assist(folder, stop)
        if stop.is_set() and not (folder / RECORD).exists():
            if job.global_rank:
                sys.exit(0)  # under KillOnBadExit any other status kills rank 0 before it has requeued
            if callable(requeue) and (signal.SIGUSR2 in heard or _is_running()):
                requeue(signal.SIGUSR2, None)
            sys.exit(1)  # with no result, so that the job does not count as done

    def checkpoint(self, folder: Path) -> Any:
        """submitit calls this to requeue. The job then resumes from its checkpoint."""
        return require("submitit", "slurm").helpers.DelayedSubmission(self, folder)


def submit(folders: list[Path], options: dict[str, Any], at_once: int) -> list[Any]:
    submitit, limit = require("submitit", "slurm"), minutes(options["time"])
    # From Slurm 22.05 to 23.02, srun does not inherit this from sbatch.
    cpus = [f"--cpus-per-task={options['cpus_per_task']}"] if "cpus_per_task" in options else []
    try:
        executor = submitit.SlurmExecutor(folders[0].parent.parent / "slurm", max_num_timeout=100)
        executor.update_parameters(
            time=limit or _A_YEAR, array_parallelism=at_once, additional_parameters=options, srun_args=cpus
        )
        return list(executor.map_array(_Task(), folders))
    except RuntimeError as error:
        raise InputError(
            f"Slurm did not take the jobs: {str(error).strip()[:300]} Check `--slurm`, and that `sbatch` "
            "works here."
        ) from error
