"""`watch` from inside a training loop."""

import atexit
import logging
import math
import sys
import threading
import time
import traceback
from array import array
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np

from losscast.errors import InputError
from losscast.fields import Source
from losscast.files import PathLike
from losscast.frozen import Frozen
from losscast.options import Frame
from losscast.redaction import excerpt
from losscast.runs.columns import split_of
from losscast.runs.record import Ending, Kind, Restart, Run, Series, Stated
from losscast.units import Quantities, Quantity, one_of
from losscast.watching.job import Job
from losscast.watching.judge import Judge
from losscast.watching.live import Live
from losscast.watching.pager import Pager
from losscast.watching.request import WatchRequest
from losscast.watching.result import Watch
from losscast.watching.routes import routes_of
from losscast.watching.summary import watch_of

_log = logging.getLogger(__name__)
_SERIES = {"training": "train_loss", "validation": "val_loss"}
_KINDS: dict[str, tuple[Kind, str | None]] = {
    "train_loss": ("loss", "training"),
    "lr": ("lr", None),
    "grad_norm": ("grad_norm", None),
}
_FEWEST_EVALUATIONS = 8  # before which the training loss says more
_AT_ONCE = 0.005  # seconds; points that come faster are being replayed, and say nothing of its speed
_EVERY = 30.0  # seconds between the looks of a watcher that is on call


class Watcher:
    """A run in progress, from inside its training loop. The smaller runs are fitted once.

    With somewhere to send alarms, it also looks by itself, in a thread, until it is closed.

    Args:
        tokens, params, total_params: its planned tokens and its size.
        runs: finished smaller runs, best with their curves.
        plan: a file from `plan -o`, which gives the size, tokens, schedule and expected loss.
        schedule: a name such as "cosine" or "wsd:decay=0.1", or a table of tokens and lr.
        changes: token counts at which a step in the loss is planned.
        name: what alarms call the run.
        notify, on_alarm: Apprise's addresses (by default those in LOSSCAST_NOTIFY), and a command.
        stale: how long it may log no step, in seconds or as "20m".
        level, extend, cooldown, prior, hardware: as for `watch`.
    """

    def __init__(
        self,
        tokens: Quantity | None = None,
        params: Quantity | None = None,
        runs: Source | None = None,
        plan: PathLike | None = None,
        schedule: PathLike | Frame | None = None,
        changes: Quantities | None = None,
        *,
        name: str = "the run",
        notify: str | Sequence[str] | None = None,
        on_alarm: str | None = None,
        **options: Any,
    ) -> None:
        routes = routes_of(on_alarm, notify)
        asked = WatchRequest((), runs, params, tokens, schedule, plan=plan, changes=changes, **options)
        self._judge = Judge(asked, on_call=bool(routes))
        self._pager = Pager(routes, _log.warning) if routes else None
        self._name, self._wake = name, threading.Event()
        self._logging, self._looking = threading.Lock(), threading.Lock()
        self._sentry: threading.Thread | None = None
        self._if_left_open: Exception | None = None  # what the program's end then means
        self._begin(Stated())

    def _begin(self, stated: Stated) -> None:
        self._points: dict[str, array[float]] = {}  # place, tokens, step, value and seconds
        self._stated, self._ending, self._restarts = stated, Ending(), list[Restart]()
        self._called, self._looked, self._closed = 0.0, time.time(), False
        self._logged_at = time.time()
        if self._pager:
            self._sentry = threading.Thread(target=self._stand_by, daemon=True)
            self._sentry.start()
            atexit.register(self._at_exit)

    def log(
        self,
        tokens: float | None,
        loss: float | None,
        lr: float | None = None,
        kind: Literal["training", "validation"] = "training",
        *,
        step: int | None = None,
        grad_norm: float | None = None,
        seconds: float | None = None,
        dataset: str | None = None,
    ) -> None:
        """Record one point, at `seconds` on any clock or else now. Nothing is fitted until `look`.

        `dataset` names one of several validation sets. A step with no loss to judge gives None.
        """
        if dataset and kind != "validation":
            raise InputError('`dataset` names a validation set. Give kind="validation" with it.')
        if (place := step if tokens is None else tokens) is None:
            raise InputError("A point needs its tokens or its step. Give one.")
        now = self._logged_at = time.time()
        if seconds is None:  # in whole seconds, as a log's are, so that a moment's delay is no slowdown
            seconds = now // 1 if now - self._called > _AT_ONCE else math.nan
        self._called, series = now, _SERIES.get(kind) or _SERIES[one_of(kind, _SERIES, "kind")]
        series = f"val_{dataset}_loss" if dataset else series
        where = (
            float(place),
            math.nan if tokens is None else float(tokens),
            math.nan if step is None else step,
        )
        with self._logging:
            for name, value in ((series, loss), ("lr", lr), ("grad_norm", grad_norm)):
                if value is not None:
                    if (points := self._points.setdefault(name, array("d"))) and points[-5] >= place:
                        self._go_back(points, where, seconds)
                    points.extend((*where, float(value), seconds))

    def _go_back(self, points: "array[float]", where: tuple[float, float, float], seconds: float) -> None:
        """A point replaces one at its place, and a restart all that it went back behind."""
        if points[-5] > where[0]:
            by = 0 if math.isnan(where[2]) else 2
            self._restarts.append(Restart(points[by - 5], where[by], seconds - points[-1]))
            for each in self._points.values():
                while each and each[-5] > where[0]:
                    del each[-5:]
        if points and points[-5] == where[0]:
            del points[-5:]

    def _live(self) -> Live:
        with self._logging:
            logged = {name: np.array(each).reshape(-1, 5).T for name, each in self._points.items() if each}
        found = {}
        for name, (_, tokens, step, values, seconds) in logged.items():
            sound = values > 0 if name.endswith("loss") else ~np.isnan(values)
            kind = _KINDS.get(name, ("loss", "validation"))
            found[name] = Series(name, *kind, np.where(sound, values, np.inf), step, tokens, seconds)
        step, tokens = (
            max((float(getattr(each, axis)[-1]) for each in found.values()), default=math.nan)
            for axis in ("step", "tokens")
        )
        peak = float(found["lr"].values.max()) if "lr" in found else None
        stated = replace(self._stated, lr=self._stated.lr or peak)
        if stated.steps and step > 0 and tokens > 0:
            stated = replace(stated, tokens=tokens / step * stated.steps)
        run = Run(
            name=self._name,
            source="",
            stated=stated,
            step=step,
            tokens=tokens,
            series=Frozen(found),
            restarts=tuple(self._restarts),
            ending=self._ending,
        )
        losses = self._forecast_of(found)
        header = f"the mean of {len(losses)} validation losses" if losses[1:] else next(iter(losses), None)
        return Live((run,), losses, header)

    def _forecast_of(self, found: dict[str, Series]) -> tuple[str, ...]:
        trained = ("train_loss",) if "train_loss" in found else ()
        held_out = ("val_loss",) if "val_loss" in found else tuple(sorted(found.keys() - _KINDS.keys()))
        if not (trained and held_out):
            return trained or held_out
        if wanted := split_of(self._judge.wanted or ""):
            return trained if wanted == "training" else held_out
        fewest = min(_FEWEST_EVALUATIONS, len(found["train_loss"].values))
        return held_out if all(len(found[each].values) >= fewest for each in held_out) else trained

    def _look(self) -> tuple[Watch, Job]:
        with self._looking:
            self._looked, jobs = time.time(), self._judge.jobs([self._live()], logged_at=self._logged_at)
            result = watch_of(jobs, None)
            if self._pager:
                self._pager.consider(result, jobs)
                self._wake.set()
        return result, jobs[0]

    def look(self) -> Watch:
        """The status, from what was logged. The forecast is of the smaller runs' kind of loss."""
        result, self._called = self._look()[0], time.time()
        return result

    def _stand_by(self) -> None:
        """A loop that hangs never looks, and none should wait for a slow service."""
        assert self._pager
        warned = False
        while not self._closed:
            self._wake.wait(min(self._pager.send(), max(self._looked + _EVERY - time.time(), 0)))
            self._wake.clear()
            try:
                if time.time() >= self._looked + _EVERY and not self._closed:
                    self._look()
            except Exception as error:
                if not warned:
                    _log.warning("losscast cannot watch this run, and training goes on: %s", error)
                warned = True

    def close(self, error: BaseException | None = None) -> None:
        """Stop being on call, after a last look. An `error` is what the run crashed with."""
        if self._closed:
            return
        self._closed = True
        if isinstance(error, Exception) or (isinstance(error, SystemExit) and error.code):
            line = traceback.format_exception_only(error)[0].strip()
            self._ending = replace(self._ending, crash=excerpt(line.splitlines()[0], 300))
        if self._pager and self._sentry:
            atexit.unregister(self._at_exit)
            self._wake.set()
            self._sentry.join()
            try:
                self._look()
            finally:
                self._pager.flush()

    def _at_exit(self) -> None:
        self.close(getattr(sys, "last_value", self._if_left_open))  # an exception that nothing caught

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.close(error)
