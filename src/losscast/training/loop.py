"""Train one run, alone or as one rank of several, resuming from its checkpoint."""

import math
import threading
import time
import zipfile
from contextlib import nullcontext
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed

from losscast.arrays import Array
from losscast.files import atomic, write_text
from losscast.ladder.spec import Spec
from losscast.training.data import batches
from losscast.training.devices import state_bytes
from losscast.training.folder import (
    CHECKPOINT,
    MICRO_BATCH,
    PROGRESS,
    Job,
    branch_point,
    read_curve,
    write_curve,
)
from losscast.training.memory import activation_room, row_bytes
from losscast.training.model import Configured, Decoder
from losscast.training.optimiser import Optimiser
from losscast.transformer.flops import training_flops
from losscast.transformer.shape import Shape

_WORTH_COMPILING = 1e16  # FLOPs; compiling takes about a minute, and slows a CPU down
_SYNC_STEPS = 10
_CURVE_POINTS = 25
_CURVE_COST = 0.1  # of the training, at most


class OutOfRoomError(Exception):
    def __init__(self, message: str, *, may_retry: bool) -> None:
        super().__init__(message)
        self.may_retry = may_retry


class TrainingLoop:
    def __init__(self, spec: Spec, shape: Shape, device: torch.device, compile: str = "auto") -> None:
        torch.manual_seed(spec.seed)
        self.spec, self.device = spec, device
        self.rank, self.world = (
            (distributed.get_rank(), distributed.get_world_size()) if distributed.is_initialized() else (0, 1)
        )
        self.decoder = (Configured(spec.config) if spec.config else Decoder(shape, spec.context)).to(device)
        self.optimiser = Optimiser(self.decoder, spec)
        self.balancer = self.decoder.balancer if isinstance(self.decoder, Configured) else None
        self.model: Any = self.decoder
        if self.world > 1:
            self.model = torch.nn.parallel.DistributedDataParallel(
                self.decoder, forward_sync_buffers=False, find_unused_parameters=bool(shape.experts)
            )
        self.half = device.type == "cuda" and torch.cuda.is_bf16_supported(False)
        if device.type == "cuda":
            torch.set_float32_matmul_precision("high")
        self.row_bytes = row_bytes(self._probe, spec.context * shape.vocab)
        self.micro_batch = max(int(activation_room(device, state_bytes(spec, shape)) / self.row_bytes), 1)
        worth_it = device.type == "cuda" and training_flops(shape.active, spec.tokens) > _WORTH_COMPILING
        if compile == "auto" and worth_it and not find_spec("triton"):
            print("Triton is not installed, so the model is not compiled.", flush=True)
        elif compile == "on" or (compile == "auto" and worth_it):
            self.model = torch.compile(self.model)

    def _probe(self, count: int) -> Tensor:
        rows = torch.zeros(count, self.spec.context + 1, dtype=torch.long, device=self.device)
        with self._precision():
            loss: Tensor = self.decoder(rows)
        if self.balancer:
            self.balancer.loads.zero_()
        return loss

    def _parts(self, rows: Array) -> tuple[Tensor, ...]:
        """This rank's rows, in pieces that fit in memory."""
        mine = torch.from_numpy(np.ascontiguousarray(rows[self.rank :: self.world])).to(self.device)
        return mine.chunk(-(-len(mine) // self.micro_batch)) if len(mine) else ()

    def _precision(self) -> Any:
        return torch.autocast("cuda", torch.bfloat16) if self.half else nullcontext()

    def summed(self, values: Tensor) -> list[float]:
        if self.world > 1:
            distributed.all_reduce(values)
        return values.tolist()

    def step(self, step: int, rows: Array) -> Tensor:
        """One update. Gives this rank's share of the batch's mean loss."""
        if self.spec.config:  # dropout must not depend on where the run was resumed
            torch.manual_seed(hash((self.spec.seed, step, self.rank)) % 2**63)
        parts, total = self._parts(rows), torch.zeros((), device=self.device)
        for part in parts:
            with self.model.no_sync() if self.world > 1 and part is not parts[-1] else nullcontext():
                with self._precision():
                    loss = self.model(part) / self.spec.batch_tokens
                (loss * self.world).backward()  # ranks' gradients are averaged
            total += loss.detach()
        self.optimiser.step(step)
        if self.balancer:
            self.balancer.update()
        return total

    @torch.no_grad()
    def evaluate(self, tokens: Array, every: int = 1) -> float:
        """On every so many windows."""
        self.decoder.eval()
        rows = np.lib.stride_tricks.sliding_window_view(tokens, self.spec.context + 1)[
            :: self.spec.context * every
        ]
        total, size = 0.0, max(self.spec.batch, 32) * self.world
        for start in range(0, len(rows), size):
            with self._precision():
                total += sum(
                    self.decoder(part).item() for part in self._parts(rows[start : start + size].copy())
                )
        self.decoder.train()
        return self.summed(torch.tensor([total / (len(rows) * self.spec.context)], device=self.device))[0]

    def _state(self) -> list[Tensor]:
        return self.optimiser.state() + (self.balancer.biases if self.balancer else [])

    def save(self, path: Path, step: int) -> None:
        with atomic(path) as scratch, scratch.open("wb") as file:
            np.savez(file, *(tensor.detach().cpu().numpy() for tensor in self._state()), step=step)

    @torch.no_grad()
    def restore(self, path: Path) -> int:
        with np.load(path, allow_pickle=False) as saved:
            # Earlier releases saved no routers' biases, which come last.
            for index, tensor in enumerate(self._state()[: max(len(saved) - 1, len(self.optimiser.state()))]):
                tensor.copy_(torch.from_numpy(saved[f"arr_{index}"]))
            self.optimiser.resume(int(saved["step"]))
            return int(saved["step"])


def _start(trainer: TrainingLoop, job: Job, folder: Path) -> tuple[int, list[tuple[float, float]]]:
    """The first step and the curve so far: from the run's checkpoint, its trunk's, or from scratch."""
    places = {folder: folder / CHECKPOINT}
    if job.trunk:
        places[Path(job.trunk)] = branch_point(Path(job.trunk), job.spec.first_step)
    for source, path in places.items():
        if zipfile.is_zipfile(path):
            first = trainer.restore(path)
            return first, read_curve(source, first * job.spec.batch_tokens)
    return 0, []


def train_run(
    job: Job, shape: Shape, device: torch.device, folder: Path, stop: threading.Event
) -> dict[str, Any] | None:
    """The result, whose loss is None if the run diverged. None if it was asked to stop."""
    trainer = TrainingLoop(job.spec, shape, device, job.compile)
    if (folder / MICRO_BATCH).exists():
        trainer.micro_batch = min(trainer.micro_batch, int((folder / MICRO_BATCH).read_text()))
    try:
        return _train(trainer, job, shape, folder, stop)
    except torch.OutOfMemoryError as error:
        # The ranks are now out of step, so all start again from the checkpoint.
        if not (fewer := min(trainer.micro_batch, math.ceil(job.spec.batch / trainer.world)) // 2):
            said = "Even one sequence does not fit in memory. Shorten `context`, or use a larger GPU."
            raise OutOfRoomError(said, may_retry=False) from error
        write_text(folder / MICRO_BATCH, str(fewer))
        said = f"Out of memory: starting again with {fewer} sequences at a time."
        raise OutOfRoomError(said, may_retry=True) from error


def _train(
    trainer: TrainingLoop, job: Job, shape: Shape, folder: Path, stop: threading.Event
) -> dict[str, Any] | None:
    spec, device = job.spec, trainer.device
    (first, curve), leads = _start(trainer, job, folder), trainer.rank == 0
    sets = {name: data.validation() for name, data in job.data.items()}
    # A forward pass costs a third of a step's work for each token.
    every = math.ceil(_CURVE_POINTS * sum(map(len, sets.values())) / 3 / (_CURVE_COST * spec.tokens))
    marks = set(np.linspace(0, spec.steps, _CURVE_POINTS + 1).astype(int).tolist()[1:-1])

    def sampled() -> float:
        return float(np.mean([trainer.evaluate(tokens, every) for tokens in sets.values()]))

    print(f"starting at step {first} of {spec.steps} on {device}", flush=True)
    saved = shown = time.monotonic()
    for done, rows in enumerate(batches(job.data, spec, first), first + 1):
        loss = trainer.step(done - 1, rows)
        if done in marks:
            curve.append((done * spec.batch_tokens, sampled()))
            if leads:
                write_curve(folder, job, curve)
        if leads and done in job.save_at:
            trainer.save(branch_point(folder, done), done)
        if (done - 1) % _SYNC_STEPS:
            continue
        (value, stopping), now = (
            trainer.summed(torch.stack([loss, loss.new_tensor(stop.is_set())])),
            time.monotonic(),
        )
        if not math.isfinite(value):
            return {"loss": None, "curve": [*curve, (done * spec.batch_tokens, None)]}
        if leads and now - shown > 1:
            (folder / PROGRESS).write_text(f"{(done - spec.first_step) / (spec.steps - spec.first_step):.4f}")
            print(f"step {done} loss {value:.4f}", flush=True)
            shown = now
        if leads and (stopping or now - saved > job.checkpoint_seconds):
            trainer.save(folder / CHECKPOINT, done)
            saved = time.monotonic()
        if stopping:
            return None
    losses = {name: trainer.evaluate(tokens) for name, tokens in sets.items()}
    final = float(np.mean(list(losses.values())))
    if not final < math.log(shape.vocab):  # no better than guessing
        return {"loss": None}
    # The curve was measured on a sample of the validation text, whose level differs a little from the
    # whole's.
    times, own = (
        1.0 if every == 1 else final / sampled(),
        (spec.first_step * spec.batch_tokens if first else 0),
    )
    curve = [
        *((tokens, value * (times if tokens > own else 1)) for tokens, value in curve),
        (spec.tokens, final),
    ]
    return {
        "loss": final,
        "curve": curve,
        **{f"loss_{name}": value for name, value in losses.items() if name},
    }
