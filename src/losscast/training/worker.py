"""The process that trains one run: `python -m losscast.training.worker RUN_FOLDER`."""

import math
import os
import sys
import threading
from pathlib import Path

import torch
from torch import distributed

from losscast.files import write_json
from losscast.training.devices import find_devices
from losscast.training.folder import RESULT, load_job
from losscast.training.loop import train_run
from losscast.transformer.shape import plain_shape


def _exit_with_parent() -> None:
    """The launcher holds our standard input open, so its end means that the launcher has gone."""
    os.read(0, 1)
    os._exit(1)


def main(folder: Path) -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    job, rank = load_job(folder), int(os.environ["RANK"])
    assert job.data is not None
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
    shape = plain_shape(job.spec.width, job.spec.layers, job.spec.heads, job.vocab)
    loss = train_run(job.spec, shape, job.data, device, folder, job.checkpoint_seconds)
    if rank == 0:
        write_json(folder / RESULT, {"loss": loss if math.isfinite(loss) else None})
    if job.processes > 1:
        distributed.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
