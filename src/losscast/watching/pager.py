"""Each message gets through to each route, once, even if the watcher is killed and started again."""

import hashlib
import json
import math
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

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
_LAST_TRIES = 20.0  # seconds, for a process that has nothing else to wait for


@dataclass
class _Queue:
    route: Route
    unsent: list[Message] = field(default_factory=list)
    due: float = 0.0
    pause: float = 0.0


def _dated(message: Message) -> Message:
    """One that was held up may no longer be so."""
    age = time.time() - message.get("raised_at", math.inf)
    return (
        message | {"text": f"Delayed by {duration(age)}: {message['text']}"}
        if age > _LONGEST_PAUSE
        else message
    )


def record_for(logs: Sequence[str], where: object, routes: Sequence[Route]) -> Path:
    """One for each set of logs and routes, so that a new route hears of the alarms that stand."""
    paths = sorted({rotation_of(Path(each).absolute())[0] for each in logs})
    name = hashlib.sha256(repr([paths, where, [each.address for each in routes]]).encode()).hexdigest()[:24]
    home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")  # noqa: PTH111
    return Path(home, "losscast", f"alarms-{name}.json")


class Pager:
    def __init__(
        self, routes: Sequence[Route], note: Callable[[str], None], record: Path | None = None
    ) -> None:
        self._queues, self._note, self._record = [_Queue(each) for each in routes], note, record
        self._alarms, self._kept = Alarms(), True
        self.resumed = bool(record and os.path.isfile(record))  # noqa: PTH113
        if record and self.resumed:
            self._load(record)

    def _load(self, record: Path) -> None:
        try:
            stored = json.loads(record.read_bytes())
            files.check_format(stored, "alarms", VERSION, record)
            self._alarms = Alarms([Told.of(each) for each in stored["runs"]])
            for queue, unsent in zip(self._queues, stored["unsent"], strict=True):
                queue.unsent = unsent
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            self._note(f"Cannot read {record}, so an alarm that was sent before may be sent again.")

    def _save(self) -> None:
        if self._record is None:
            return
        stored = {
            "format": "losscast-alarms",
            "version": VERSION,
            "runs": list(map(asdict, self._alarms.told)),
            "unsent": [each.unsent for each in self._queues],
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
        messages = self._alarms.news(result, jobs)
        for queue in self._queues:
            queue.unsent += [each | {"raised_at": time.time()} for each in messages]
        if messages or not (self.resumed and self._kept):
            self._save()
        self.resumed = True

    def send(self) -> float:
        """Try what is due. Gives the seconds until the next try, which are infinite if all got through."""
        for queue in self._queues:
            while queue.unsent and queue.due <= time.time():
                self._try(queue)
        return max(min((each.due for each in self._queues if each.unsent), default=math.inf) - time.time(), 0)

    def _try(self, queue: _Queue) -> None:
        alarm, route = queue.unsent[0]["alarm"], queue.route
        what = f"{alarm['name']}: {alarm['status']}"
        if why := route.send(_dated(queue.unsent[0])):
            if queue.pause < _LONGEST_PAUSE:
                self._note(f"Could not tell {route.name} ({what}), since {why}. It will be tried again.")
            queue.pause = min(max(2 * queue.pause, 1.0), _LONGEST_PAUSE)
            queue.due = time.time() + queue.pause
            # One message that is always refused must not hold up the rest.
            queue.unsent.sort(key=lambda each: each["alarm"]["name"] == alarm["name"])
            return
        del queue.unsent[0]
        queue.pause = 0.0
        self._save()
        self._note(f"Told {route.name} ({what}).")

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
