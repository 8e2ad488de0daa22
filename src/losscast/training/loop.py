"""Train one run, alone or as one rank of several, resuming from its checkpoint."""

import math
import time
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed

from losscast.arrays import Array
from losscast.files import atomic
from losscast.ladder.spec import Spec
from losscast.training.data import Data
from losscast.training.folder import CHECKPOINT, PROGRESS
from losscast.training.model import Decoder
from losscast.training.optimiser import Optimiser
from losscast.transformer.flops import training_flops
from losscast.transformer.shape import Shape

_WORTH_COMPILING = 1e16  # FLOPs; compiling takes about a minute, and slows a CPU down
_SYNC_STEPS = 10


class Trainer:
    def __init__(self, spec: Spec, shape: Shape, device: torch.device) -> None:
        torch.manual_seed(spec.seed)
        self.spec, self.device = spec, device
        self.rank, self.world = (
            (distributed.get_rank(), distributed.get_world_size()) if distributed.is_initialized() else (0, 1)
        )
        self.decoder = Decoder(shape, spec.context).to(device)
        self.optimiser = Optimiser(self.decoder, spec)
        self.model: Any = self.decoder
        if self.world > 1:
            self.model = torch.nn.parallel.DistributedDataParallel(self.decoder, broadcast_buffers=False)
        room, self.half = 2e9, False  # bytes for activations
        if device.type == "cuda":
            torch.set_float32_matmul_precision("high")
            room, self.half = (
                torch.cuda.get_device_properties(device).total_memory / 2 - 8 * shape.total,
                torch.cuda.is_bf16_supported(False),
            )
            if training_flops(shape.total, spec.tokens) > _WORTH_COMPILING:
                self.model = torch.compile(self.model)
        self.rows_at_once = max(
            int(room / (spec.context * (80 * shape.width * shape.layers + 12 * shape.vocab))), 1
        )

    def _parts(self, rows: Array) -> tuple[Tensor, ...]:
        """This rank's rows, in pieces that fit in memory."""
        mine = torch.from_numpy(np.ascontiguousarray(rows[self.rank :: self.world])).to(self.device)
        return mine.chunk(-(-len(mine) // self.rows_at_once)) if len(mine) else ()

    def _precision(self) -> Any:
        return torch.autocast("cuda", torch.bfloat16) if self.half else nullcontext()

    def summed(self, values: Tensor) -> list[float]:
        if self.world > 1:
            distributed.all_reduce(values)
        return values.tolist()

    def step(self, step: int, rows: Array) -> Tensor:
        """One update. Gives this rank's share of the batch's mean loss."""
        parts, total = self._parts(rows), torch.zeros((), device=self.device)
        for part in parts:
            with self.model.no_sync() if self.world > 1 and part is not parts[-1] else nullcontext():
                with self._precision():
                    loss = self.model(part) / self.spec.batch_tokens
                (loss * self.world).backward()  # ranks' gradients are averaged
            total += loss.detach()
        self.optimiser.step(step)
        return total

    @torch.no_grad()
    def evaluate(self, tokens: Array) -> float:
        rows = np.lib.stride_tricks.sliding_window_view(tokens, self.spec.context + 1)[:: self.spec.context]
        total, size = 0.0, max(self.spec.batch, 32) * self.world
        for start in range(0, len(rows), size):
            with self._precision():
                total += sum(
                    self.decoder(part).item() for part in self._parts(rows[start : start + size].copy())
                )
        return self.summed(torch.tensor([total / (len(rows) * self.spec.context)], device=self.device))[0]

    def save(self, path: Path, step: int) -> None:
        with atomic(path) as scratch:
            np.savez(
                scratch, *(tensor.detach().cpu().numpy() for tensor in self.optimiser.state()), step=step
            )

    @torch.no_grad()
    def restore(self, path: Path) -> int:
        with np.load(path, allow_pickle=False) as saved:
            for index, tensor in enumerate(self.optimiser.state()):
                tensor.copy_(torch.from_numpy(saved[f"arr_{index}"]))
            return int(saved["step"])


def train_run(
    spec: Spec, shape: Shape, data: Data, device: torch.device, folder: Path, checkpoint_seconds: float
) -> float:
    """The final validation loss, or NaN if the run diverged."""
    trainer = Trainer(spec, shape, device)
    first = trainer.restore(folder / CHECKPOINT) if (folder / CHECKPOINT).exists() else 0
    print(f"starting at step {first} of {spec.steps} on {device}", flush=True)
    saved = shown = time.monotonic()
    for step in range(first, spec.steps):
        loss = trainer.step(step, data.batch(step, spec.batch, spec.context, spec.seed))
        if step % _SYNC_STEPS:
            continue
        (value,), now = trainer.summed(loss[None]), time.monotonic()
        if not math.isfinite(value):
            return math.nan
        if trainer.rank == 0 and now - shown > 1:
            (folder / PROGRESS).write_text(f"{step / spec.steps:.4f}")
            print(f"step {step} loss {value:.4f}", flush=True)
            shown = now
        if trainer.rank == 0 and now - saved > checkpoint_seconds:
            trainer.save(folder / CHECKPOINT, step + 1)
            saved = time.monotonic()
    final = trainer.evaluate(data.validation())
    return final if final < math.log(shape.vocab) else math.nan  # no better than guessing
