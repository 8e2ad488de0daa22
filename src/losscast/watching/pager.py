"""Each message gets through to each route, once, even if the watcher is killed and started again."""

import hashlib
import json
import math
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

from filelock import FileLock, Timeout

from losscast import files
from losscast.errors import InputError, LosscastError
from losscast.runs.raw import rotation_of
from losscast.units import duration
from losscast.watching.alarms import Alarms, Told
from losscast.watching.job import Job
from losscast.watching.result import Watch
from losscast.watching.routes import Message, Route

VERSION = 1
_LONGEST_PAUSE = 120.0  # seconds
_DELAYED = 60.0
_LAST_TRIES = 20.0  # seconds, for a process that has nothing else to wait for


def _dated(message: Message) -> Message:
    """One that was held up may no longer be so."""
    age = time.time() - message.get("raised_at", math.inf)
    return message | {"text": f"Delayed by {duration(age)}: {message['text']}"} if age > _DELAYED else message


def record_for(logs: Sequence[str], where: object, route: Route) -> Path:
    """One for each route, so that only a new one hears of the alarms that stand."""
    paths = sorted({rotation_of(Path(each).absolute())[0] for each in logs})
    name = hashlib.sha256(repr([paths, where, route.address]).encode()).hexdigest()[:24]
    home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")  # noqa: PTH111
    return Path(home, "losscast", f"alarms-{name}.json")


@contextmanager
def in_turn(records: Iterable[Path], note: Callable[[str], None]) -> Iterator[None]:
    """Two watchers would each send every alarm, so the second stands by until the first has ended."""
    with ExitStack() as held:
        for record in sorted(set(records)):
            with suppress(OSError, NotImplementedError):  # a record that cannot be kept has its own warning
                record.parent.mkdir(0o700, parents=True, exist_ok=True)
                lock = FileLock(record.with_suffix(".lock"))
                try:
                    held.enter_context(lock.acquire(timeout=0))
                except Timeout:
                    note("Another watcher is on call for these logs. This one takes over when that ends.")
                    held.enter_context(lock.acquire())
        yield


class _Queue:
    """What one route has been told, and what it has yet to be."""

    def __init__(self, route: Route, note: Callable[[str], None], record: Path | None) -> None:
        self.route, self._note, self._record = route, note, record
        self.unsent, self._alarms = list[Message](), Alarms()
        self.due = self._pause = 0.0
        self._kept, self.resumed = True, bool(record and os.path.isfile(record))  # noqa: PTH113
        if record and self.resumed:
            self._load(record)

    def _load(self, record: Path) -> None:
        try:
            stored = json.loads(record.read_bytes())
            files.check_format(stored, "alarms", VERSION, record)
            self._alarms = Alarms([Told.of(each) for each in stored["runs"]])
            self.unsent = list(map(dict, stored["unsent"]))
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            self._note(f"Cannot read {record}, so an alarm that was sent before may be sent again.")

    def _save(self) -> None:
        if self._record is None:
            return
        stored = {
            "format": "losscast-alarms",
            "version": VERSION,
            "runs": list(map(asdict, self._alarms.told)),
            "unsent": self.unsent,
        }
        try:
            self._record.parent.mkdir(0o700, parents=True, exist_ok=True)
            with files.rewriting():
                files.write_json(self._record, stored)
            self._kept = True
        except (OSError, LosscastError):
            if self._kept:
                self._note(
                    f"Cannot write {self._record}, so a watcher that is started again will repeat its "
                    "alarms. Set XDG_STATE_HOME to another folder."
                )
            self._kept = False

    def consider(self, result: Watch, jobs: Sequence[Job]) -> None:
        """A message is on disk before it is tried."""
        messages = self._alarms.news(result, jobs, will_look_again=self._record is not None)
        self.unsent += [each | {"raised_at": time.time()} for each in messages]
        if messages or not (self.resumed and self._kept):
            self._save()
        self.resumed = True

    def try_the_first(self) -> None:
        alarm = self.unsent[0]["alarm"]
        what = f"{self.route.name} ({alarm['name']}: {alarm['status']})"
        if why := self.route.send(_dated(self.unsent[0])):
            if self._pause < _LONGEST_PAUSE:
                self._note(f"Could not tell {what}, since {why}. It will be tried again.")
            self._pause = min(max(2 * self._pause, 1.0), _LONGEST_PAUSE)
            self.due = time.time() + self._pause
            # One message that is always refused must not hold up the rest.
            self.unsent.sort(key=lambda each: each["alarm"]["name"] == alarm["name"])
            return
        del self.unsent[0]
        self._pause = 0.0
        self._save()
        self._note(f"Told {what}.")


class Pager:
    def __init__(
        self,
        routes: Sequence[Route],
        note: Callable[[str], None],
        record_of: Callable[[Route], Path] | None = None,
    ) -> None:
        self._queues = [_Queue(each, note, record_of(each) if record_of else None) for each in routes]
        self._note, self.resumed = note, any(each.resumed for each in self._queues)

    def consider(self, result: Watch, jobs: Sequence[Job]) -> None:
        for queue in self._queues:
            queue.consider(result, jobs)

    def send(self) -> float:
        """Try what is due. Gives the seconds until the next try, which are infinite if all got through."""
        for queue in self._queues:
            while queue.unsent and queue.due <= time.time():
                queue.try_the_first()
        return max(min((each.due for each in self._queues if each.unsent), default=math.inf) - time.time(), 0)

    def flush(self, patience: float = _LAST_TRIES) -> None:
        end = time.time() + patience
        while time.time() + (pause := self.send()) < end:
            time.sleep(pause)
        for queue in (each for each in self._queues if each.unsent):
            self._note(
                f"An alarm has NOT got through to {queue.route.name}. Mend that, and try a test alarm."
            )


def send_test(routes: Sequence[Route], note: Callable[[str], None]) -> None:
    if not routes:
        raise InputError("`--test-alarm` needs somewhere to go. Give `--notify` or `--on-alarm`.")
    message = {
        "alarm": {"name": "test", "status": "test"},
        "text": "This is a test alarm from losscast. No run is in trouble.",
    }
    failed = []
    for route in routes:
        if why := route.send(message):
            failed.append(f"{route.name}, since {why}")
        else:
            note(f"The test alarm got through to {route.name}.")
    if failed:
        raise InputError(f"The test alarm did not get through to {'; or to '.join(failed)}. Mend that.")
