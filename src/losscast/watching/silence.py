"""How long a job has logged no step. Its stamps may be in any time zone, so they meet only each other."""

import time
from dataclasses import dataclass, field
from pathlib import Path

from losscast.runs.record import Run

_DAY, _SKEW = 86400, 60
_PACKAGE = Path(__file__).parents[1]


def written_at(run: Run) -> float | None:
    """The bundled example's date is only that of the install."""
    file = Path(run.ending.source or run.source)
    try:
        return file.stat().st_mtime if file.is_file() and not file.is_relative_to(_PACKAGE) else None
    except OSError:  # it was rotated just now
        return None


def may_be_recent(stamp: float, allowed: float, usual: float) -> bool:
    """Whether a time of day is within `allowed`, here or in UTC, or within `usual` in any zone."""
    age = time.time() - stamp + _SKEW
    here = min(age % _DAY, (age + time.localtime().tm_gmtoff) % _DAY)
    return here < allowed + _SKEW or age % 3600 < usual + _SKEW


@dataclass(frozen=True)
class Silence:
    seconds: float
    waits: tuple[float, ...]  # the longest that were seen to end in a step, with no restart


@dataclass
class _Heard:
    where: tuple[float, bool, int]
    when: float
    lags: tuple[float, float] = (0.0, 0.0)  # of the file's date behind this clock, at its last two steps
    waits: tuple[float, ...] = ()


@dataclass
class Silences:
    _heard: dict[str, _Heard] = field(default_factory=dict)

    def of(self, run: Run, place: float, logged_at: float | None = None) -> Silence:
        """A file's date counts at the first look, and what it has printed since its last step at any."""
        now, where = time.time(), (place, run.ending.relaunched, len(run.restarts) + len(run.ending.earlier))
        written, stepped = written_at(run) or now, logged_at or now
        heard = self._heard.setdefault(run.name, _Heard(where, logged_at or written))
        if where != heard.where:
            if heard.where[0] and where[1:] == heard.where[1:]:
                heard.waits = tuple(sorted((*heard.waits, stepped - heard.when))[-3:])
            heard.where, heard.when, heard.lags = where, stepped, (heard.lags[1], max(now - written, 0))
        age = now - written - min(heard.lags)
        if run.ending.evaluating and not run.ending.unread:
            return Silence(age, heard.waits)
        return Silence(max(now - heard.when, age + run.ending.idle), heard.waits)
