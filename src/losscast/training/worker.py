"""The process that trains one run: `python -m losscast.training.worker RUN_FOLDER`."""

import gc
import json
import os
import signal
import sys
import threading
from pathlib import Path

# Much of a short run goes on searching PyTorch for garbage, as it loads.
gc.set_threshold(100_000)

import torch
from torch import distributed

from losscast.files import write_text
from losscast.ladder.spec import Ladder
from losscast.training.devices import find_devices
from losscast.training.execute import OUT_OF_MEMORY, STOPPED
from losscast.training.folder import RESULT, load_job
from losscast.training.loop import OutOfRoomError, train_run


def _exit_with_parent() -> None:
    """The launcher holds our standard input open, so its end means that the launcher has gone."""
    os.read(0, 1)
    os._exit(1)


def _train(folder: Path) -> int:
    """The exit status."""
    job, rank = load_job(folder), int(os.environ["RANK"])
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    kind = find_devices(job.device)[0]
    device = torch.device(f"cuda:{rank}" if kind == "cuda" else kind)
    torch.set_flush_denormal(True)
    if kind == "cuda":
        torch.cuda.set_device(device)
    if job.processes > 1:
        backend = "nccl" if kind == "cuda" else "gloo"
        distributed.init_process_group(
            backend, os.environ["LOSSCAST_MEETING"], rank=rank, world_size=job.processes
        )
    try:
        result = train_run(job, Ladder(vocab=job.vocab).shape(job.spec), device, folder, stop)
    except OutOfRoomError as error:
        print(error)
        return OUT_OF_MEMORY if error.may_retry else 1
    if rank == 0 and result is not None:
        write_text(folder / RESULT, json.dumps(result))
    if job.processes > 1:
        distributed.destroy_process_group()
    return STOPPED if result is None else 0


def main(folder: Path) -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    status = _train(folder)
    sys.stdout.flush()
    # Gloo's threads outlive their group. One that frees a tensor while Python shuts down aborts the
    # process, and a finished run would count as failed.
    os._exit(status)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
