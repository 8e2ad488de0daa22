"""The command for a run in progress."""

import gc
import math
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import losscast
from losscast.cli.command import Call
from losscast.cli.inout import EXAMPLE, EXAMPLE_FLAG, arguments_of, emit, note, show, write_files
from losscast.errors import InputError, LosscastError
from losscast.fields import MORE
from losscast.files import rewriting
from losscast.lazy import lazy
from losscast.options import Flag
from losscast.units import seconds
from losscast.watching.request import WatchRequest

if TYPE_CHECKING:
    from losscast.watching.job import Job
    from losscast.watching.result import Watch

_judge, _follow = lazy("losscast.watching.judge"), lazy("losscast.watching.follow")
_pager, _routes = lazy("losscast.watching.pager"), lazy("losscast.watching.routes")
_ON_CALL = "On call"
FLAGS = {
    "follow": Flag("Keep looking, until every run ends or Ctrl-C.", kind="switch", heading=_ON_CALL),
    "notify": Flag(
        "Send alarms to Slack, Discord, PagerDuty or mail. Or set LOSSCAST_NOTIFY.", "URL", "list", _ON_CALL
    ),
    "on-alarm": Flag("Run this for each new alarm, with the JSON as input.", "COMMAND", heading=_ON_CALL),
    "test-alarm": Flag("Send a test alarm first. It needs no log.", kind="switch", heading=_ON_CALL),
    "every": Flag("Seconds between looks, with --follow (30).", heading=MORE),
    **EXAMPLE_FLAG,
}
# The other reading flags apply to the smaller runs too.
_OF_THE_LIVE_RUN = ("run_size", "planned_tokens", "where")
_COLLECTED = 20  # looks between collections, which take longer than a look


def _tell(message: str) -> None:
    with suppress(OSError):  # the disk behind standard error may be full
        note(message)


@dataclass
class _View:
    """The terminal and the page. Alarms matter more than either, so a failure to write only warns."""

    call: Call
    pause: float
    may_refuse: bool
    shown: "Watch | None" = None
    _failure: str = field(default="", init=False)
    _awaited: set[str] = field(default_factory=set, init=False)

    def draw(self, result: "Watch") -> None:
        changed, self.shown = self.shown is None or result.to_dict() != self.shown.to_dict(), result
        self.write(result, self.pause)
        self.may_refuse = False
        with suppress(OSError):
            if changed and sys.stdout.isatty():
                print("\x1b[2J\x1b[H", end="")
            if changed:
                show(result, self.call)

    def awaits(self, jobs: "list[Job]") -> bool:
        """A job's last checkpoint may yet fail."""
        names = [job.run.name for job in jobs if job.owes_a_checkpoint]
        for name in sorted(set(names) - self._awaited):
            _tell(f"{name} has taken its last step. Waiting for its log to show that it was saved.")
        self._awaited.update(names)
        return bool(names)

    def write(self, result: "Watch", reload: float | None) -> None:
        failure = ""
        try:
            with rewriting():
                write_files(result, self.call, reload)
        except Exception as error:
            if self.may_refuse:
                raise
            failure = error.message if isinstance(error, LosscastError) else "The page could not be drawn."
        if failure and failure != self._failure:
            _tell(f"{failure} The watch goes on, and will try again.")
        self._failure = failure


def _has_ended(result: "Watch", *, on_call: bool) -> bool:
    """A run that crashed may be started again, and so may one that diverged, if someone is told."""
    runs: Any = result.ranking or [result]
    return all(
        (each.finished and not (on_call and each.status == "crashed"))
        or (each.status == "diverged" and not on_call)
        for each in runs
    )


@contextmanager
def _interrupts() -> Iterator[list[int]]:
    """A request to end is like Ctrl-C. It is listed too, since a finaliser may swallow the exception."""

    def stop(number: int, _: object) -> None:
        stopped.append(number)
        raise KeyboardInterrupt

    stopped = list[int]()
    usual = {each: signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    for each in (each for each in usual if usual[each] != signal.SIG_IGN):  # as under nohup
        signal.signal(each, stop)
    try:
        yield stopped
    finally:
        for each, handler in usual.items():
            signal.signal(each, handler)


def _following(asked: WatchRequest, call: Call, routes: list[Any], record_of: Callable[[Any], Path]) -> int:
    pause = seconds(call.values.get("every", 30), "every")
    logs: Any = asked.live
    pager = _pager.Pager(routes, _tell, record_of)
    follower = _follow.Follower(logs, _judge.Judge(asked, on_call=True), _tell, resumed=pager.resumed)
    view, looks, finished = _View(call, pause, may_refuse=not routes), 0, False
    with suppress(KeyboardInterrupt), closing(follower), _interrupts() as stopped:
        while not stopped:
            result, jobs = follower.look()
            pager.consider(result, jobs)
            pager.send()
            view.draw(result)
            if _has_ended(result, on_call=bool(routes)) and not view.awaits(jobs if routes else []):
                finished = all(job.progress.finished for job in jobs)
                pager.flush(math.inf)
                break
            if (looks := looks + 1) % _COLLECTED == 0 or call.values.keys() & {"report", "figures"}:
                gc.collect()  # figures are cycles, and a command seldom collects
            left = 0 if stopped else pause
            while (wait := pager.send()) < left:
                time.sleep(wait)
                left -= wait
            time.sleep(left)
    if view.shown is None:
        raise KeyboardInterrupt
    view.write(view.shown, None if finished else 0)
    return int(view.shown.alarming)


def watch(call: Call) -> int:
    options, values, reading = arguments_of(call, "live", "runs"), call.values, call.reading
    example = values.get("example", False)
    routes = _routes.routes_of(values.get("on-alarm"), values.get("notify", [] if example else None))
    if values.get("test-alarm"):
        _pager.send_test(routes, note)
        if not ("live" in options or example):
            return 0
    if not ("live" in options or example):
        raise InputError("Name the LIVE log of a run, or try `--example`.")
    if "live" not in options:
        options["live"] = [str(EXAMPLE.with_name("live.csv"))]
        options.setdefault("runs", [str(EXAMPLE.with_name("curves.csv"))])
    if "runs" in options:
        shared: Any = {name: value for name, value in reading.items() if name not in _OF_THE_LIVE_RUN}
        options["runs"] = losscast.read_runs(options["runs"], **shared)
    asked = WatchRequest(reading=reading, **options)
    if values.get("follow"):
        record_of = partial(_pager.record_for, asked.live, reading.get("where"))
        with _pager.in_turn(map(record_of, routes), _tell):
            return _following(asked, call, routes, record_of)
    result, jobs = _judge.Judge(asked).once()
    pager = _pager.Pager(routes, note)
    pager.consider(result, jobs)
    pager.flush()
    emit(result, call)
    return int(result.alarming)
