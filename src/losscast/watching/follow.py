"""Looking at a log again and again, and telling someone of each new alarm."""

import gc
import json
import re
import shlex
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from losscast.errors import InputError, LosscastError
from losscast.fields import Source
from losscast.options import Reading
from losscast.runs.read import EmptyLogError
from losscast.watching.result import ALARMS, Watch
from losscast.watching.watcher import Watcher

_PATIENCE = 60  # seconds for an alarm's command, so that one which hangs does not end the watch


def follow(
    watcher: Watcher, live: Source, reading: Reading, every: float, note: Callable[[str], None]
) -> Iterator[Watch]:
    """A look every so many seconds, until every run has ended."""
    started, said = False, ""
    while True:
        try:
            result = watcher._read(live, reading, overrun=True)
        except LosscastError as error:  # a log may be caught between two writes
            if not (started or isinstance(error, EmptyLogError)):
                raise
            if error.message != said:
                note(f"{error.message} Waiting for the log.")
            said = error.message
        else:
            started = True
            yield result
            if result.ended:
                return
        gc.collect()  # figures are cycles, and a command seldom collects
        time.sleep(every)


@dataclass
class Notifier:
    """Runs a command, with no shell, once for each new alarm."""

    words: list[str]
    raised: set[tuple[str, str]] = field(default_factory=set)

    @classmethod
    def of(cls, command: str) -> "Notifier":
        try:
            words = shlex.split(command)
        except ValueError:
            words = []
        if not words:
            raise InputError("Cannot read `--on-alarm`. Give a command, and check its quotes.")
        if re.match(r"\w+(=|://)", words[0]):  # it may be a secret, so it is not quoted
            raise InputError(
                "`--on-alarm` runs with no shell, so it must start with a program. Put `env` before a "
                "variable, or `curl` before an address."
            )
        return cls(words)

    def tell(self, result: Watch, text: Callable[[Any], str]) -> Iterator[str]:
        """Yields what went wrong. A command that failed is tried again at the next look."""
        alarms = {
            (each.name, each.status): each for each in result.ranking or [result] if each.status in ALARMS
        }
        self.raised &= alarms.keys()
        for (name, status), each in alarms.items():
            if (name, status) not in self.raised:
                told = result.to_dict() | {"alarm": {"name": name, "status": status}, "text": text(each)}
                try:
                    # Its output goes to standard error, so that --json stays one object.
                    subprocess.run(
                        self.words, input=json.dumps(told).encode(), stdout=2, timeout=_PATIENCE, check=True
                    )
                    self.raised.add((name, status))
                except (OSError, subprocess.SubprocessError) as error:
                    # Only the program is named: a webhook's address is a secret.
                    cause = (
                        getattr(error, "strerror", None)
                        or f"status {getattr(error, 'returncode', 'unknown')}"
                    )
                    yield f"The --on-alarm command, {self.words[0]}, failed: {cause}."
