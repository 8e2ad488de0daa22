"""The rise with which a run from a checkpoint opens: as its rate warms up, and on the data that it forgets.

Such a rise slows down, and a blow-up speeds up. It is taken off each series, so that the usual detectors
judge what is left. The thresholds are set by hand.
"""

import re
from dataclasses import dataclass, replace

import numpy as np

from losscast.arrays import Array
from losscast.frozen import Frozen
from losscast.runs import columns
from losscast.runs.record import Run, Series
from losscast.runs.states import UNTRAINED
from losscast.watching.curve import EXCUSED, NEAR, Curve, scatter_of
from losscast.watching.progress import Progress
from losscast.watching.result import Forgetting
from losscast.watching.trouble import watched

_NEW = re.compile(r"(?i)(?<![a-z])(new|target|cpt|(?<!of.)domain)(?![a-z])")
_QUIET, _MOST_BLOCKS = 0.004, 400  # the noise in log loss that blocks of points are averaged down to
_WARMUP, _SETTLING, _LEAST_OPENING = 0.04, 3.0, 0.1  # of the plan if unknown; in warm-ups; of the plan
_SEED, _FALLEN = 0.02, 0.015  # in log loss: a rise that is always within reach, and a fall that ends one
_STEEPER = 3.0, 1.5  # than its mean slope so far, while it opens and afterwards
_FORGOTTEN = np.log(1.7), np.log(3)  # the most, alone and beside a loss that falls
_SAME_DATA = 0.15  # in log loss, between a validation and a training loss
_SURE = 0.01
GUESSING = 8.0  # a first loss that no trained model has on the data that it knows


@dataclass(frozen=True)
class Opening:
    """One series, in blocks."""

    places: Array
    levels: Array
    noise: float
    rise: Array  # so far, as far as it is taken off

    @classmethod
    def of(cls, curve: Curve) -> "Opening":
        places, logs = (each[np.isfinite(curve.logs)] for each in (curve.places, curve.logs))
        scatter, first = scatter_of(logs), int(len(places) > 1 and places[0] == 0)  # the base stands alone
        width = max(min(int((scatter / _QUIET) ** 2), len(logs) // 12), len(logs) // _MOST_BLOCKS, 1)
        last = len(logs) - (len(logs) - first) % width
        at, levels = (
            np.append(each[:first], np.median(each[first:last].reshape(-1, width), axis=1))
            for each in (places, logs)
        )
        return cls(at, levels, scatter / width**0.5, np.zeros(len(at)))

    def rising(self, warm: float, until: float, most: float, *, patient: bool) -> "Opening":
        """`warm` is the end of the warm-up. A `patient` one may first fall a little, for any length."""
        at, levels, rise = self.places, self.levels, np.zeros(len(self.places))
        start = int(levels[: max(np.searchsorted(at, warm, "right"), 1)].argmin())
        if patient and levels[0] - levels.min() < NEAR and levels[-1] > levels[start:].min() + 4 * self.noise:
            start = (
                start
                if levels.argmin() > start and levels[start] - levels.min() < _FALLEN
                else int(levels.argmin())
            )
        top, top_at, fallen = levels[start], at[start], max(_FALLEN, 4 * self.noise)
        for row in range(start + 1, len(at)):
            total, opening = rise[row - 1], at[row] <= _SETTLING * warm
            if row > 2 and (at[row - 1] > until or levels[row] < levels[start] + total - fallen):
                break
            if levels[row] < top - fallen:  # a spike has come down
                top = max(levels[row], levels[start] + total)
            if levels[row] > top:
                since = min(max(top_at, at[row] / 1.3), at[row - 1])
                slope = (
                    _STEEPER[not opening]
                    * (total + _SEED)
                    / max(since - at[start], at[0] if start else 1e-9, 1e-9)
                )
                allowed = slope * (at[row] - since) + 2 * self.noise
                rise[row:] = min(total + min(levels[row] - top, allowed), most)
                top, top_at = levels[row], at[row]
        return replace(self, rise=rise)

    @property
    def change(self) -> float:
        return float(self.levels[-1] - self.levels[0])

    @property
    def peak(self) -> float:
        """The place at which the rise ended, or 0."""
        total = self.rise[-1]
        return float(self.places[np.argmax(self.rise >= 0.95 * total)]) if total > 4 * self.noise else 0.0

    @property
    def slope(self) -> float:
        """Of the rise lately, for each e-fold of tokens."""
        return float((self.rise[-1] - np.interp(self.places[-1] / 1.5, self.places, self.rise)) / np.log(1.5))

    @property
    def is_plain(self) -> bool:
        """Whether it rose from its first points on, and ever more slowly, as no fresh run's loss does."""
        end = int(np.argmax(self.levels >= self.levels[0] + 0.9 * self.rise[-1]))
        if end < 2 or self.rise[-1] < max(_SURE, 6 * self.noise) or self.levels[0] > np.log(UNTRAINED):
            return False
        halfway = np.interp((self.places[0] + self.places[end]) / 2, self.places, self.levels)
        return bool(
            halfway - self.levels[0] > 0.4 * (self.levels[end] - self.levels[0]) > 0 and len(self.places) > 3
        )


def began_by_guessing(run: Run) -> bool:
    """A config may name a model for its shape alone. New data can puzzle a base, but not on every set."""
    firsts = [each.values[0] for each in watched(run) if each.values[0] < np.inf]
    return bool(firsts) and min(firsts) > GUESSING


def _end_of_warmup(run: Run, progress: Progress) -> float:
    for rates in (Curve.of(each, progress) for each in run.of_kind("lr")):
        if len(rates.logs) > 1:
            return float(rates.places[np.argmax(rates.logs >= rates.logs.max() - 0.01)])
    return _WARMUP * progress.length


@dataclass(frozen=True)
class Openings:
    """Of each of a run's losses."""

    run: Run
    progress: Progress
    each: dict[str, Opening]
    old: frozenset[str]  # the losses that may be of data that it no longer trains on

    @classmethod
    def of(cls, run: Run, progress: Progress) -> "Openings":
        curves = {each.name: Curve.of(each, progress) for each in watched(run)}
        plain = {name: Opening.of(each) for name, each in curves.items() if np.isfinite(each.logs).sum() > 1}
        trained = [each for name, each in plain.items() if run.series[name].split == "training"]
        held_out = [name for name in plain if run.series[name].split != "training"]
        old = {name for name in held_out if not _NEW.search(name)}
        if trained and len(held_out) == 1 and columns.of_no_set(held_out):
            own = plain[held_out[0]]
            level = np.interp(own.places[0], trained[0].places, trained[0].levels)
            old = old if abs(own.levels[0] - level) > _SAME_DATA else set()
        warm, found = min(_end_of_warmup(run, progress), progress.length / 3), {}
        for name, each in plain.items():
            others = [other.change for other in plain.values() if other is not each]
            if name in old and (not others or min(others) < NEAR):
                most = _FORGOTTEN[bool(others)]
                found[name] = each.rising(warm, np.inf, most, patient=bool(others))
            else:
                until = max(_SETTLING * warm, _LEAST_OPENING * progress.length)
                found[name] = each.rising(warm, until, EXCUSED, patient=False)
        return cls(run, progress, found, frozenset(old))

    @property
    def show_a_checkpoint(self) -> bool:
        places = self.progress.places
        if len(places) < 2 or places[0] > min(3 * (places[1] - places[0]), self.progress.length / 8):
            return False
        fresh = any(self.run.series[each].values[0] > GUESSING for each in self.each)
        return not fresh and any(each.is_plain for each in self.each.values())

    def _levelled(self, series: Series) -> Series:
        if (own := self.each.get(series.name)) is None or not own.rise[-1]:
            return series
        left = own.rise[-1] - np.interp(self.progress.along(series), own.places, own.rise)
        return replace(series, values=series.values * np.exp(np.nan_to_num(left)))

    @property
    def levelled(self) -> Run:
        """As if each loss had begun at the top of its rise."""
        return replace(
            self.run, series=Frozen({n: self._levelled(each) for n, each in self.run.series.items()})
        )

    @property
    def forgetting(self) -> tuple[Forgetting, ...]:
        found = []
        for name, each in self.each.items():
            values = self.run.series[name].values
            if name in self.old and each.change > max(3 * each.noise, 0.002) and np.isfinite(values[-1]):
                found.append(
                    Forgetting(name, float(values[0]), float(values[-1]), float(values[-1] / values[0] - 1))
                )
        return tuple(found)
