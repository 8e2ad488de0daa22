"""A run whose early lines are no longer held: its record as it was then, joined to what the rest gives."""

import math
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from losscast.arrays import Array
from losscast.frozen import Frozen
from losscast.runs.record import Run, Series, Stated
from losscast.runs.stepless import rewound

_AXES = ("values", "step", "tokens", "seconds")
_EXACT = ("loss", "lr", "grad_norm")  # a long log's speeds are only sampled
_FEWEST_SHARED = 50  # points
_POINTS, _CLOCK_POINTS = 50_000, 2000


def _last_unlike(whole: Series, recent: Series | None) -> float:
    """The place of its last point that the recent lines lack, or give otherwise."""
    count = min(len(whole.values), len(recent.values)) if recent else 0
    same = np.ones(count, dtype=bool)
    for axis in _AXES[:3] if count else ():
        same &= np.isclose(getattr(whole, axis)[-count:], getattr(recent, axis)[-count:], 1e-9, 0, True)
    shared = count if same.all() else int(np.argmin(same[::-1]))
    return float(whole.progress[-shared - 1]) if shared < len(whole.values) else -math.inf


def _clock_shift(whole: Run, recent: Run) -> float:
    """A clock that gives only the time of day counts its days from the first line that it is shown."""
    for each in (each for each in recent.of_kind("loss") if each.name in whole.series):
        if math.isfinite(shift := whole.series[each.name].seconds[-1] - each.seconds[-1]):
            return float(shift)
    return 0.0


def _evenly(places: Array, count: int) -> Array:
    """The rows of so many, and of the latest quarter as many. Fewer than thrice that are all kept."""
    if len(places) <= 3 * count:
        return np.arange(len(places))
    even = np.searchsorted(places, np.linspace(places[0], places[-1], count))
    return np.union1d(even, np.arange(len(places) - count // 4, len(places)))


def _thinned(series: Series) -> Series:
    """So that neither a look's time nor its memory grows. Its clock is as even as in one look."""
    stamped = np.flatnonzero(np.isfinite(series.seconds))
    stamped, seconds = stamped[_evenly(series.progress[stamped], _CLOCK_POINTS)], series.seconds * np.nan
    seconds[stamped] = series.seconds[stamped]
    rows = _evenly(series.progress, _POINTS if series.kind in _EXACT else _CLOCK_POINTS)
    rows = np.union1d(rows, stamped)
    return replace(
        series,
        values=series.values[rows],
        step=series.step[rows],
        tokens=series.tokens[rows],
        seconds=seconds[rows],
    )


@dataclass(frozen=True)
class Splice:
    whole: Run
    then: Run  # what the lines that were kept gave at that time
    seam: float  # after this place, the two agreed
    shift: float

    @classmethod
    def of(cls, whole: Run, recent: Run) -> "Splice | None":
        """None unless the recent lines alone give the run's end just as the whole log does."""
        exact = [each for each in whole.series.values() if each.kind in _EXACT]
        seam = max((_last_unlike(each, recent.series.get(each.name)) for each in exact), default=-math.inf)
        shared = max((int((each.progress > seam).sum()) for each in exact), default=0)
        if (seam > -math.inf and shared < _FEWEST_SHARED) or recent.series.keys() - whole.series.keys():
            return None
        ending, its = whole.ending, recent.ending
        if ending.relaunched or (whole.state, ending.crash) != (recent.state, its.crash):
            return None
        if len(ending.saved) == 1 and not its.saved:  # each save may overwrite it, which takes two to show
            return None
        if seam > -math.inf:
            whole = replace(
                whole, series=Frozen({name: _thinned(each) for name, each in whole.series.items()})
            )
        return cls(
            replace(whole, _among=None), replace(recent, _among=None), seam, _clock_shift(whole, recent)
        )

    def joined(self, recent: Run) -> Run:
        whole, restarts = self.whole, recent.restarts[len(self.then.restarts) :]
        start = min([np.nextafter(self.seam, math.inf), *(each.resumed for each in restarts)])
        ending, before = recent.ending, whole.ending
        back = min((each.resumed for each in restarts), default=math.inf)
        saved = {each for each in before.saved if each <= back} - {*self.then.ending.saved, *ending.deleted}
        behind = {*before.abandoned, *ending.abandoned, *(each for each in before.saved if each > back)}
        ending = replace(
            ending,
            saved=tuple(sorted({*saved, *ending.saved})),
            abandoned=tuple(sorted(behind - {*ending.deleted})),
            deleted=tuple(sorted({*before.deleted, *ending.deleted})),
            stages=tuple(sorted({*before.stages, *ending.stages})),
            false_starts=before.false_starts + ending.false_starts - self.then.ending.false_starts,
            died_before=ending.died_before or before.died_before,
        )
        if ending.saved == before.saved:
            ending = replace(ending, failed_save=ending.failed_save or before.failed_save)
        series = self._series(recent, float(start))
        restarts = (*whole.restarts, *restarts)
        return rewound(
            replace(recent, series=series, stated=self._stated(recent), restarts=restarts, ending=ending)
        )

    def _stated(self, recent: Run) -> Stated:
        """What a later launch has changed counts."""
        changed: dict[str, Any] = {
            each.name: value
            for each in fields(Stated)
            if (value := getattr(recent.stated, each.name)) != getattr(self.then.stated, each.name)
        }
        peak = max(filter(None, (self.whole.stated.lr, recent.stated.lr)), default=None)
        return replace(replace(self.whole.stated, **changed), lr=peak)

    def _series(self, recent: Run, start: float) -> Frozen[str, Series]:
        found = dict(recent.series)
        for name, old in self.whole.series.items():
            parts = [(old, old.progress < start)]
            if new := recent.series.get(name):
                parts.append((replace(new, seconds=new.seconds + self.shift), new.progress >= start))
            axes: dict[str, Any] = {
                axis: np.concatenate([getattr(each, axis)[rows] for each, rows in parts]) for axis in _AXES
            }
            if len(axes["values"]):
                found[name] = replace(old, **axes)
        return Frozen(found)
