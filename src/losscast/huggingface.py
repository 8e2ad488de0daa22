"""`watch` inside the Hugging Face Trainer."""

import inspect
import logging
import math
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from losscast.cautions import listing
from losscast.errors import InputError
from losscast.lazy import require
from losscast.runs.record import Stated
from losscast.units import optional
from losscast.watching.job import flag
from losscast.watching.request import WatchRequest
from losscast.watching.result import Watch
from losscast.watching.routes import routes_of
from losscast.watching.sawtooth import PERIOD
from losscast.watching.stopping import is_hopeless, is_unsound
from losscast.watching.trace import FEWEST_NANS
from losscast.watching.watcher import Watcher
from losscast.watching.words import alarm

__all__ = ["WatchCallback"]
_log = logging.getLogger(__name__)
_LOOKS, _MOST_BETWEEN = 200, 200  # over a run, and the steps between two
_OVERFLOWS = 50  # first steps that mixed precision may skip while it finds its scale
_CHECKED = 10  # steps between checks of the weights
_FEWEST_BATCHES = 4  # whose shapes show the batch
_Base: Any = object if TYPE_CHECKING else require("transformers", "like").TrainerCallback


def _is_sound(row: dict[str, Any]) -> bool:
    """The Trainer logs a loss that is no number as 0, or hides it in a mean, so the gradient says more."""
    norm = row.get("grad_norm")
    return math.isfinite(row["loss"]) and (row["loss"] > 0 if norm is None else math.isfinite(norm))


def _is_spoilt(optimizer: Any, *, saving: bool) -> bool:
    """By this rank's part of the weights. A NaN reaches all within a step, so between saves one will do."""
    weights = (each for group in optimizer.param_groups for each in group["params"])
    parts = (each.to_local() if hasattr(each, "to_local") else each for each in weights)
    checked = sorted((each for each in parts if each.numel()), key=lambda each: each.numel())
    return not all(each.detach().isfinite().all() for each in (checked if saving else checked[:1]))


def _evaluated(row: dict[str, Any]) -> list[tuple[str, str]]:
    """Each loss with its set's name. A set has a runtime, which a further metric of one has not."""
    names = [each for each in row if each.startswith("eval_") and each.endswith("_loss")]
    return [
        (each, each.removeprefix("eval_").removesuffix("loss").rstrip("_"))
        for each in names
        if each == "eval_loss" or each.removesuffix("loss") + "runtime" in row
    ]


class WatchCallback(_Base):  # type: ignore[misc]
    """Logs the final loss to expect beside the loss. It looks in a thread, and a fault in it only warns.

    Args:
        batch_tokens: the tokens in a step, where neither the Trainer's batches nor a plan show them.
        stop_on_divergence: stop training once a divergence has lasted.
        options: those of `Watcher`. The planned tokens follow from the Trainer's steps.
    """

    def __init__(
        self, batch_tokens: float | None = None, *, stop_on_divergence: bool = False, **options: Any
    ) -> None:
        self.latest: Watch | None = None
        self._given, self._stop = optional(batch_tokens, "batch-tokens"), stop_on_divergence
        self._options = options
        routes_of(options.get("on_alarm"), options.get("notify"))  # a bad one is refused before training
        known = {*inspect.signature(Watcher).parameters, *WatchRequest.options()}
        if unknown := options.keys() - known:
            raise InputError(f"WatchCallback has no option {listing(sorted(unknown))}. See those of Watcher.")
        self._pool = ThreadPoolExecutor(1)
        self._looking: Future[None] | None = None
        self._watcher: Watcher | None = None
        self._hook: Any = None
        self._warned = self._hopeless = self._unsound = self._put_off = False

    def attach(self, trainer: Any) -> "WatchCallback":
        """Put it after the one that says when to save, and before trackers, which then get its figures."""
        trainer.callback_handler.callbacks.insert(1, self)
        return self

    def _warn(self, error: Exception) -> None:
        if not self._warned:
            _log.warning("losscast cannot watch this run, and training goes on: %s", error)
        self._warned = True

    def on_train_begin(
        self, args: Any, state: Any, control: Any, model: Any = None, optimizer: Any = None, **_: Any
    ) -> None:
        """Afresh, from the Trainer's history, which is that of the checkpoint that it resumed from."""
        self._end()
        self.latest, self._hopeless, self._warned, self._unlogged = None, False, False, False
        self._unsound = self._put_off = False
        self._recorded, self._due, self._first, self._learning = 0, 0, state.global_step, False
        self._batch: float | None = None
        self._spoilt = 0  # the steps at which its weights were no number
        groups = getattr(optimizer, "param_groups", ())
        self._peak = max((float(each.get("initial_lr", 0)) for each in groups), default=0) or None
        self._widths, self._settled = list[int](), False
        self._by_length = getattr(args, "train_sampling_strategy", "") == "group_by_length"
        self._tooth = list[float]()
        if not state.is_world_process_zero:
            return
        try:
            if self._watcher:
                self._watcher._begin(Stated())
            else:
                name = args.run_name or Path(args.output_dir).name or "the run"
                self._watcher = Watcher(**{"name": name} | self._options)
            # A script may catch what `train` raised, and leave.
            self._watcher._if_left_open = RuntimeError("the program ended, and train() had not returned")
            if not args.torch_compile:
                self._hook = model.register_forward_pre_hook(self._measure, with_kwargs=True)
            self.on_save(args, state, control)  # the checkpoint that it resumed from
        except Exception as error:
            self._warn(error)

    def _measure(self, model: Any, _: Any, inputs: dict[str, Any]) -> None:
        """A collator may pack a batch's examples into one row."""
        if model.training and (shape := getattr(inputs.get("input_ids"), "shape", None)):
            self._widths.append(math.prod(shape))

    def _unhook(self) -> None:
        if self._hook:
            self._hook.remove()
        self._hook = None

    def _settle(self, watcher: Watcher, args: Any, state: Any, model: Any) -> None:
        """What the job is: its size, its steps, and the tokens in each."""
        self._unhook()
        asked, plan, widths = watcher._judge.asked, watcher._judge.plan, self._widths
        is_plain = not getattr(args, "parallelism_config", None)
        batches = args.gradient_accumulation_steps * args.world_size
        seen = sum(widths) / len(widths) * batches if widths and is_plain else None
        exact = seen if len(set(widths)) == 1 else None
        if tokens := flag(asked.tokens):
            self._batch = self._given or tokens / state.max_steps
        else:
            self._batch = self._given or exact or (plan and plan.spec.batch_tokens) or seen
        is_whole = is_plain and hasattr(model, "num_parameters") and not (args.fsdp or args.deepspeed)
        watcher._stated = Stated(
            params=float(model.num_parameters()) if is_whole else None,
            batch_tokens=self._given or exact,
            steps=state.max_steps,
            lr=self._peak,
        )
        self._settled = True
        if asked.runs is not None and not (self._batch or state.num_input_tokens_seen):
            _log.warning(
                "losscast cannot tell the tokens in a step, so it needs `batch_tokens` to use `runs`."
            )

    def _record(self, watcher: Watcher, state: Any) -> None:
        for row in (each for each in state.log_history[self._recorded :] if each["step"]):
            step, tokens = row["step"], row.get("num_input_tokens_seen")
            tokens = tokens or (self._batch and step * self._batch)
            seconds = None if row is state.log_history[-1] else math.nan
            if "loss" in row:
                self._learning |= _is_sound(row) or step > min(_OVERFLOWS, state.max_steps / 2)
            if self._learning and "loss" in row:
                rate, norm = row.get("learning_rate"), row.get("grad_norm")
                loss = math.nan if self._spoilt else self._loss_in(row)
                if self._by_length and loss is not None and math.isfinite(loss):
                    loss = self._of_a_tooth(loss, step, state.logging_steps)
                watcher.log(tokens, loss, rate, step=step, grad_norm=norm, seconds=seconds)
            for name, dataset in _evaluated(row):
                watcher.log(
                    tokens, row[name], None, "validation", step=step, seconds=math.nan, dataset=dataset
                )
        self._recorded = len(state.log_history)

    def _of_a_tooth(self, loss: float, step: int, between: int) -> float | None:
        """The mean over each stretch of batches that were sorted by length."""
        self._tooth.append(loss)
        if step % PERIOD >= between:
            return None
        losses, self._tooth = self._tooth, []
        return sum(losses) / len(losses)

    def _loss_in(self, row: dict[str, Any]) -> float | None:
        """A batch with no labels has no loss. Unfiltered, it spoils the Trainer's running sum for good."""
        loss, norm = row["loss"], row.get("grad_norm", math.nan)
        if math.isfinite(loss):
            return None if loss == 0 and _is_sound(row) else float(loss)
        if not math.isfinite(norm):
            return float(loss)
        if not self._unlogged:
            _log.warning(
                "The logged loss is no number while the gradients are sound, as after a batch with no "
                "labels. losscast cannot judge such lines. Set logging_nan_inf_filter=True, or drop those "
                "examples."
            )
        self._unlogged = True
        return None

    def _look(self, watcher: Watcher) -> None:
        try:
            self.latest, job = watcher._look()
            self._hopeless, self._unsound = is_hopeless(job), is_unsound(job)
        except Exception as error:
            self._warn(error)

    def _follow(self, watcher: Watcher, args: Any, state: Any, model: Any) -> None:
        if not self._settled:
            if self._hook and max(len(self._widths), state.global_step - self._first) < _FEWEST_BATCHES:
                return
            self._settle(watcher, args, state, model)
        self._record(watcher, state)
        if state.global_step >= self._due:
            if self._looking and self._stop:
                self._looking.result()  # so that a stop is never more than one look late
            if self._looking is None or self._looking.done():
                self._looking = self._pool.submit(self._look, watcher)
                self._due = state.global_step + min(state.max_steps // _LOOKS, _MOST_BETWEEN)

    def _figures(self, logs: dict[str, Any]) -> dict[str, float]:
        if (found := self.latest) is None or found.status == "too-early" or "loss" not in logs:
            return {}
        figures = {"alarm": float(found.alarming)}
        if _is_sound(logs) and found.status not in ("diverged", "spiking"):
            figures |= {"loss": found.loss, "low": found.low, "high": found.high}
        return {f"forecast_{name}": each for name, each in figures.items() if math.isfinite(each)}

    def on_log(
        self,
        args: Any,
        state: Any,
        control: Any,
        logs: dict[str, Any] | None = None,
        model: Any = None,
        **_: Any,
    ) -> None:
        if self._watcher and not self._watcher._closed and logs is not None:
            try:
                self._follow(self._watcher, args, state, model)
                logs.update(added := self._figures(logs))
                state.log_history[-1].update(added)
            except Exception as error:
                self._warn(error)
        if logs and "loss" in logs:
            self._stop_if_hopeless(args, control)

    def on_step_end(
        self, args: Any, state: Any, control: Any, model: Any = None, optimizer: Any = None, **_: Any
    ) -> None:
        """The Trainer logs only every 500 steps, unless told otherwise, and hides a NaN even then."""
        if state.global_step % _CHECKED and not (self._spoilt or control.should_save):
            return
        if (watcher := self._watcher) and not watcher._closed:
            try:
                if self._spoilt or _is_spoilt(optimizer, saving=control.should_save):
                    self._record_spoilt(watcher, args, state, model)
            except Exception as error:
                self._warn(error)
        self._stop_if_hopeless(args, control)

    def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._stop_if_hopeless(args, control)

    def _record_spoilt(self, watcher: Watcher, args: Any, state: Any, model: Any) -> None:
        if not self._settled:
            self._settle(watcher, args, state, model)
        self._record(watcher, state)
        self._spoilt, step = self._spoilt + 1, state.global_step
        watcher.log(state.num_input_tokens_seen or (self._batch and step * self._batch), math.nan, step=step)
        if self._spoilt == FEWEST_NANS:
            self._pool.submit(self._look, watcher).result()

    def _stop_if_hopeless(self, args: Any, control: Any) -> None:
        """A checkpoint of such a run could only push out a sound one."""
        if not self._stop:
            return
        goes_on = not control.should_training_stop
        pushes_out = bool(control.should_save and args.save_total_limit and goes_on)
        if (self._hopeless or pushes_out) and self._watcher and goes_on:
            self._pool.submit(self._look, self._watcher).result()  # the last look may be out of date
        verdict = [self._hopeless or self._spoilt >= FEWEST_NANS, self._spoilt, self._unsound]
        if args.world_size > 1:  # one rank stopping alone would hang the rest
            require("accelerate.utils", "like").broadcast_object_list(verdict)
        stop, self._spoilt, unsound = verdict
        if pushes_out and unsound:
            if self._watcher and not self._put_off:
                _log.warning("The loss is far up, so losscast puts off saving, to keep a sound checkpoint.")
            control.should_save, self._put_off = False, True
        elif self._put_off and not unsound:
            control.should_save, self._put_off = True, False
        if stop and self.latest and not control.should_training_stop:
            _log.warning("losscast is stopping the run. %s", alarm(self.latest, named=False))
        control.should_training_stop |= bool(stop)
        control.should_save &= not (stop or self._spoilt)

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """By the folders that are left, since the Trainer deletes old ones."""
        if self._watcher:
            named = (each.name.partition("-")[2] for each in Path(args.output_dir).glob("checkpoint-*"))
            saved = sorted(int(each) for each in named if each.isdecimal() and int(each) <= state.global_step)
            self._watcher._ending = replace(self._watcher._ending, saved=tuple(saved))

    def on_train_end(self, args: Any, state: Any, control: Any, model: Any = None, **_: Any) -> None:
        if self._watcher and not self._watcher._closed:
            self._unhook()
            try:
                self._follow(self._watcher, args, state, model)
            except Exception as error:
                self._warn(error)
            self._pool.submit(self._look, self._watcher).result()
        self._end()

    def _end(self) -> None:
        self._unhook()
        self._pool.submit(int).result()
        try:
            if self._watcher:
                self._watcher.close()
        except Exception as error:
            self._warn(error)
