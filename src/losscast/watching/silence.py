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
    return file.stat().st_mtime if file.is_file() and not file.is_relative_to(_PACKAGE) else None


def may_be_recent(stamp: float, allowed: float, usual: float) -> bool:
    """Whether a time of day is within `allowed`, here or in UTC, or within `usual` in any zone."""
    age = time.time() - stamp + _SKEW
    here = min(age % _DAY, (age + time.localtime().tm_gmtoff) % _DAY)
    return here < allowed + _SKEW or age % 3600 < usual + _SKEW


@dataclass
class Silences:
    _grown: dict[str, tuple[object, float]] = field(
        default_factory=dict
    )  # by run: where it was, and since when

    def of(self, run: Run, place: float) -> float:
        """A file's date counts at the first look, and what it has printed since its last step at any."""
        now, where = time.time(), (place, run.ending.relaunched)
        last, when = self._grown.get(run.name, (None, written_at(run) or now))
        when = when if last in (None, where) else now
        self._grown[run.name] = where, when
        return max(now - when, now - (written_at(run) or now) + run.ending.idle)
