"""One logged series along a job, and a trouble in it."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from losscast.arrays import Array
from losscast.runs.metrics import kind_of
from losscast.runs.record import Run, Series
from losscast.watching.luck import is_luck
from losscast.watching.progress import Progress
from losscast.watching.trace import SETTLING

Kind = Literal[
    "no-number",
    "blown-up",
    "reset",
    "collapsed",
    "gradient",
    "loss-scale",
    "never-learnt",
    "frozen",
    "no-rate",
    "rate-reset",
    "rate-jumped",
    "rate-dropped",
    "rate-floored",
    "skipping",
    "overfitting",
    "replaying",
    "rising",
    "risen",
]
FAR, NEAR = np.log(1.1), 0.03  # in log loss over the best level so far
EXCUSED = np.log(1.3)  # the largest step that a planned change explains
STAYED, STAYED_STEPS = 0.005, 100  # a share of the plan, or steps
_WANDER, _WANDERS_OVER = 0.15, 0.1  # the most, in log loss, and over what share of the log
_MOST_BLOCKS = 2000


@dataclass(frozen=True)
class Trouble:
    series: str
    kind: Kind
    lasting: bool  # if not, it is a spike
    since: float  # the first bad place
    good: float | None  # the last place at which this series was surely good
    value: float  # its last
    gap: float = np.inf  # as a share of its level before
    falling: bool = False
    sudden: bool = False  # whether the point before `since` was good

    @property
    def of_gradient(self) -> bool:
        return kind_of(self.series) == "grad_norm"


def scatter_of(values: Array, apart: float = 0.01) -> float:
    """Points in a row share their noise, so those this share of the log apart are compared."""
    late = values[len(values) // 3 :: len(values) // 20_000 + 1]
    late, lag = late[np.isfinite(late)], max(int(len(late) * apart), 1)
    bends = late[2 * lag :] - 2 * late[lag:-lag] + late[: -2 * lag]
    return float(np.median(np.abs(bends)) / 0.6745 / 6**0.5) if len(bends) > 3 else 0.0


def last_stretch(flags: Array) -> int:
    """Where the run of true values at the end begins."""
    return int(len(flags) - np.argmin(flags[::-1])) if not flags.all() else 0


@dataclass(frozen=True)
class Curve:
    name: str
    places: Array
    logs: Array
    progress: Progress
    wanders: bool
    of_batches: bool

    @classmethod
    def of(cls, series: Series, progress: Progress) -> "Curve":
        known = np.isfinite(places := progress.along(series))
        return cls(
            series.name,
            places[known],
            np.log(np.maximum(series.values[known], 1e-30)),
            progress,
            series.split != "validation" and known.sum() > 50,
            series.split == "training",
        )

    def coarse(self) -> "Curve":
        """The median of each stretch, at its first place. A rise shows through any noise between batches."""
        width = max(len(self.logs) // 200, 5)
        first = len(self.logs) % width
        levels = np.median(self.logs[first:].reshape(-1, width), axis=1)
        return replace(self, places=self.places[first::width], logs=levels, wanders=False)

    def rows_of_restarts(self, run: Run) -> list[int]:
        """The first of each launch but the first."""
        at = self.progress.places_of_restarts(run)
        return list(np.searchsorted(self.places, at * (1 - 1e-9)).tolist())

    def follows_change(self, row: int, changes: list[float]) -> bool:
        """Whether a planned change explains what begins at this row."""
        near, settling = 2 * np.median(np.diff(self.places)), SETTLING * self.progress.length
        return any(-near - settling / 4 <= self.places[row] - each <= near + settling for each in changes)

    def since_changes(self, changes: list[float]) -> "Curve":
        """From where the last planned change has settled."""
        past = [each + SETTLING * self.progress.length for each in changes if each <= self.progress.now]
        first = np.searchsorted(self.places, max(past, default=0))
        return replace(self, places=self.places[first:], logs=self.logs[first:])

    def share_since(self, row: int) -> float:
        return float(self.places[-1] - self.places[row]) / self.progress.length

    def steps_since(self, row: int) -> int:
        first, last = (self.progress.step_at(self.places[each]) for each in (row, -1))
        return len(self.places) - row if first is None or last is None else last - first

    def stayed(self, row: int) -> bool:
        count, share = len(self.places) - row, self.share_since(row)
        long = self.steps_since(row) >= STAYED_STEPS
        return (count > 1 and share >= 4 * STAYED) or (count > 2 and share >= STAYED) or (count > 3 and long)

    def trouble(self, kind: Kind, row: int, lasting: bool, good: int | None = None, **more: Any) -> Trouble:
        """`good` is a row, and negative if going back cannot help."""
        good = row - 1 if good is None else good
        place = float(self.places[good]) if good >= 0 else None
        since, value = float(self.places[row]), float(np.exp(self.logs[-1]))
        return Trouble(self.name, kind, lasting, since, place, value, sudden=good == row - 1, **more)

    def unless_luck(self, rise: Trouble | None) -> Trouble | None:
        if rise and self.of_batches and is_luck(self.logs, int(np.searchsorted(self.places, rise.since))):
            return None
        return rise

    def excess(self, scatter: float, changes: list[float]) -> Array:
        """Over the best level before. A noisy log's level is that of a stretch, not of its luckiest step."""
        count = len(self.logs)
        width = max(
            count // _MOST_BLOCKS,
            min(max(int(500 * scatter), count // 200), count // 8) if scatter > 0.003 else 1,
            1,
        )
        levels = np.median(self.logs[: count - count % width].reshape(-1, width), axis=1)
        best = np.minimum.accumulate(levels)
        if self.wanders:  # with the order of its data, so an old best is slowly forgotten
            most = min(_WANDER, 12 * scatter_of(self.logs, 0.06))
            slack = np.arange(len(levels)) * most / (_WANDERS_OVER * len(levels))
            best = np.minimum(np.minimum.accumulate(levels - slack) + slack, best + most)
        for change in changes:  # after one, the loss may settle at a higher level
            first = int(np.searchsorted(self.places[width - 1 :: width], change - self.progress.interval))
            if 0 < first < len(levels):
                settled = np.searchsorted(self.places[::width], change + SETTLING * self.progress.length)
                allowed = np.where(np.arange(first, len(levels)) <= settled, np.inf, levels[first:])
                best[first:] = np.minimum(np.minimum.accumulate(allowed), best[first - 1] + EXCUSED - FAR)
        earlier = np.append(self.logs[0], best)[np.minimum(np.arange(count) // width, len(best))]
        return np.asarray(self.logs - np.where(np.isfinite(earlier), earlier, 1e9))
