"""`watch` inside the Hugging Face Trainer."""

import logging
import math
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

from losscast.lazy import require
from losscast.watching.result import Watch
from losscast.watching.watcher import Watcher

__all__ = ["WatchCallback"]
_log = logging.getLogger(__name__)
_LOOKS = 200  # at most, over a run
_Base: Any = object if TYPE_CHECKING else require("transformers", "like").TrainerCallback


class WatchCallback(_Base):  # type: ignore[misc]
    """Logs the final loss to expect beside the loss. It looks in a thread, and a fault in it only warns.

    Args:
        batch_tokens: the tokens in a step, unless the Trainer counts them. Only smaller runs need them.
        stop_on_divergence: stop training once the run has diverged.
        options: those of `Watcher`. The planned tokens follow from the Trainer's steps.
    """

    def __init__(
        self, batch_tokens: float | None = None, *, stop_on_divergence: bool = False, **options: Any
    ) -> None:
        self.latest: Watch | None = None
        self._batch, self._stop, self._options = batch_tokens, stop_on_divergence, options
        self._pool = ThreadPoolExecutor(1)
        self._looking: Future[None] | None = None
        self._watcher: Watcher | None = None
        self._recorded = self._due = 0
        self._warned = False

    def attach(self, trainer: Any) -> "WatchCallback":
        """Put it before the Trainer's own callbacks, so that trackers get its figures too."""
        trainer.callback_handler.callbacks.insert(0, self)
        return self

    def _look(self, history: list[dict[str, Any]], batch: float, steps: int) -> None:
        """From the Trainer's history, which outlives a restart."""
        try:
            plan: dict[str, Any] = {} if "plan" in self._options else {"tokens": batch * steps}
            self._watcher = self._watcher or Watcher(**plan | self._options)
            for row in history[self._recorded :]:
                tokens = row.get("num_input_tokens_seen") or row["step"] * batch
                if "loss" in row:
                    rate, norm = row.get("learning_rate"), row.get("grad_norm")
                    self._watcher.log(tokens, row["loss"], rate, step=row["step"], grad_norm=norm)
                if "eval_loss" in row:
                    self._watcher.log(tokens, row["eval_loss"], kind="validation", step=row["step"])
            self._recorded, self.latest = len(history), self._watcher.look()
        except Exception as error:
            if not self._warned:
                _log.warning("losscast cannot watch this run, and training goes on: %s", error)
            self._warned = True

    def _start(self, state: Any) -> None:
        batch = self._batch or state.num_input_tokens_seen / max(state.global_step, 1) or 1
        self._looking = self._pool.submit(self._look, list(state.log_history), batch, state.max_steps)
        self._due = state.global_step + state.max_steps // _LOOKS

    def on_log(
        self, args: Any, state: Any, control: Any, logs: dict[str, Any] | None = None, **_: Any
    ) -> None:
        if state.is_world_process_zero and logs is not None:
            if state.global_step >= self._due and (self._looking is None or self._looking.done()):
                self._start(state)
            if (found := self.latest) and found.status != "too-early" and "loss" in logs:
                figures = {
                    "loss": found.loss,
                    "low": found.low,
                    "high": found.high,
                    "alarm": float(found.alarming),
                }
                added = {f"forecast_{name}": each for name, each in figures.items() if math.isfinite(each)}
                logs.update(added)
                state.log_history[-1].update(added)
        if self._stop:
            diverged = [bool(self.latest and self.latest.status == "diverged")]
            if args.world_size > 1:  # one rank stopping alone would hang the rest
                require("accelerate.utils", "like").broadcast_object_list(diverged)
            control.should_training_stop |= diverged[0]

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.is_world_process_zero:
            self._start(state)
            self._pool.submit(int).result()
