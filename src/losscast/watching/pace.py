"""How fast a job goes, from its stamps, its step times or its throughput. The thresholds are set by hand."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from losscast.arrays import Array
from losscast.runs import columns, metrics
from losscast.runs.clock import TIME_LEFT, seconds_in
from losscast.runs.record import Restart, Run, Series
from losscast.watching.progress import Progress

_MOST_BLOCKS = 1000
_FEWEST_COARSE = 30
_SHORTEST = 6.0  # ticks of the clock in a block
_FEWEST = 5  # blocks at each speed
_SLOWER = np.log(1.2)
_LASTED, _LASTED_SECONDS = 0.01, 1800  # a share of the way so far, or a time
_SETTLED, _MOVED = 0.15, np.log(1.13)  # a share of the way so far; real jobs come back from a smaller change
_SURE = 6.0  # standard errors, since the stretches were chosen to differ
_PAUSE = 3.0  # times a block's usual time
_MOST_CHANGES = 4
_AVERAGED = columns.word_set("avg mean per")  # over the steps since the last line
_OF_STEPS = {"steps", "batches", "it", "its", "iters"}
_OF_ONE_CHIP = columns.word_set("gpu device chip tps tgs")


@dataclass(frozen=True)
class Slowdown:
    since: float
    times: float
    before: float  # the seconds that a unit of progress took


@dataclass(frozen=True)
class Pace:
    """Blocks of the log: where each begins, how far it goes and how long it takes."""

    starts: Array
    lengths: Array
    seconds: Array
    timed: bool  # if not, the seconds are right only up to a factor
    usual_wait: float  # the longest that it is usually silent
    batch_since: float = 0.0  # before this place a token had another cost

    @classmethod
    def of(cls, run: Run, progress: Progress) -> "Pace | None":
        if found := _by_clock(run, progress):
            places, seconds, wait = found
            again = np.searchsorted(places, progress.places_of_restarts(run) * (1 - 1e-9)) - 1
            seconds[again[(again >= 0) & (again < len(seconds))]] = -1  # a wait in the queue is no pause
            pace = cls._in_blocks(places, seconds, True, wait, _SHORTEST * _tick(seconds[seconds >= 0]))
        elif found_speed := _by_speed(run, progress):
            places, seconds, timed = found_speed
            wait = 2 * float(np.median(seconds[-20:])) if timed else 0.0
            pace = cls._in_blocks(places, seconds, timed, wait, 0.0)
        else:
            return None
        if pace and not pace.slowdown and (coarse := pace._coarse()).slowdown:
            pace = coarse
        return pace and replace(pace, batch_since=progress.batch_since)

    def _coarse(self) -> "Pace":
        """In long blocks, which show stalls that come often while the usual step is as fast as before."""
        width = len(self.seconds) // _FEWEST_COARSE
        if width < 2:
            return self
        edges = np.arange(len(self.seconds) % width, len(self.seconds), width)
        lengths, seconds = (np.add.reduceat(each, edges) for each in (self.lengths, self.seconds))
        return replace(self, starts=self.starts[edges], lengths=lengths, seconds=seconds)

    @classmethod
    def _in_blocks(
        cls, places: Array, seconds: Array, timed: bool, wait: float, shortest: float
    ) -> "Pace | None":
        kept = (seconds >= 0) & (np.diff(places) > 0)  # a clock starts again with the job
        starts, lengths, seconds = places[:-1][kept], np.diff(places)[kept], seconds[kept]
        if not seconds.sum() > 0:
            return None
        usual = max(np.median(seconds), np.minimum(seconds, np.quantile(seconds, 0.9)).mean(), 1e-3)
        width = min(max(len(seconds) // _MOST_BLOCKS + 1, int(np.ceil(shortest / usual))), len(seconds))
        edges = np.arange(len(seconds) % width, len(seconds), width)
        return cls(
            starts[edges], np.add.reduceat(lengths, edges), np.add.reduceat(seconds, edges), timed, wait
        )

    @cached_property
    def _costs(self) -> Array:
        return np.asarray(np.log(np.maximum(self.seconds, 1e-3) / self.lengths))

    @cached_property
    def _stretches(self) -> list[slice]:
        """Of one speed each, up to the present one. The first block holds the start-up."""
        edges = [min(1, len(self._costs) - 1)]
        for _ in range(_MOST_CHANGES):
            # A slow spell that has passed makes no one change in the whole, but does in its later part.
            left, spell = len(self._costs) - edges[-1], edges[-1] + _slowest_spell(self._costs[edges[-1] :])
            for start in (*(len(self._costs) - left // part for part in (1, 2, 4)), spell):
                if first := _change_in(self._costs[start:]):
                    edges.append(start + first)
                    break
        return [slice(*each) for each in pairwise([*edges, len(self._costs)])]

    @property
    def pauses(self) -> Array:
        """The seconds that each block lost, the longest last."""
        pauses = np.sort(self.seconds - np.median(self.seconds / self.lengths) * self.lengths)
        return pauses if self.timed else np.zeros(1)

    @cached_property
    def slowdown(self) -> Slowdown | None:
        """Against the last stretch that was much faster, and was no mere beginning."""
        *earlier, now = self._stretches
        level, done = _level(self._costs[now]), self.lengths.sum()
        earlier, found = [each for each in earlier if self.lengths[each].sum() >= 0.05 * done], None
        for stretch in reversed(earlier):
            since, change = slice(stretch.stop, None), level - _level(self._costs[stretch])
            if found and change < np.log(found.times) + _SLOWER / 4:  # until then, it crept up
                break
            if (
                change >= max(_SLOWER, self._by_chance(stretch, now))
                and self._lasted(since)
                and (self._costs[now][-3:] > level - change / 2).sum() >= 2
            ):
                first = float(self.starts[stretch.stop] + self.lengths[stretch.stop])
                found = Slowdown(first, float(np.exp(change)), self._cost(stretch))
        return found

    def _by_chance(self, *stretches: slice) -> float:
        """The most that the levels of two stretches differ through the jitter within them."""
        jitter = np.median(np.abs(np.diff(self._costs))) / 0.6745 / 2**0.5
        return float(_SURE * jitter * np.sqrt(sum(1 / len(self._costs[each]) for each in stretches)))

    def _lasted(self, blocks: slice) -> bool:
        long = self.timed and self.seconds[blocks].sum() >= _LASTED_SECONDS
        return bool(long or self.lengths[blocks].sum() >= _LASTED * self.lengths.sum())

    @property
    def slow_spell(self) -> Slowdown | None:
        """One that is under way, and has not lasted long enough to count."""
        *earlier, now = self._stretches
        if not earlier or self.slowdown or self._lasted(now):
            return None
        change = _level(self._costs[now]) - _level(self._costs[earlier[-1]])
        found = Slowdown(float(self.starts[now.start]), float(np.exp(change)), self._cost(earlier[-1]))
        return found if change >= _SLOWER and found.since > self.batch_since else None

    def _cost(self, blocks: slice) -> float:
        """Pauses count if they come again and again, as those to evaluate and save do."""
        seconds, lengths = self.seconds[blocks], self.lengths[blocks]
        pauses = seconds - np.median(seconds / lengths) * lengths
        long = np.flatnonzero(pauses > max(_PAUSE * np.median(seconds), pauses.max() / 2))
        if period := _period(starts := self.starts[blocks][long], self.starts[-1]):
            # They count at their present length, however long ago the last was.
            since = self.starts[blocks] > starts[0] - 0.95 * period
            others = (seconds[since].sum() - pauses[long].sum()) / lengths[since].sum()
            return float(others + np.median(pauses[long[-3:]]) / period)
        if len(seconds) > _FEWEST:
            most = max(_PAUSE * np.median(seconds), 1.5 * np.sort(pauses)[-3])
            seconds = np.where(pauses > most, seconds - pauses, seconds)
        return float(seconds.sum() / lengths.sum())

    @property
    def cost(self) -> float | None:
        """The seconds that a unit of progress takes from here on."""
        if self.timed and (spell := self.slow_spell):
            return spell.before
        *earlier, now = self._stretches
        # A short stretch may hold no evaluation, and a small change in it may not last.
        while earlier and abs(_level(self._costs[earlier[-1]]) - _level(self._costs[now])) < _SLOWER:
            settled = self.lengths[now].sum() > _SETTLED * self.lengths.sum()
            if settled and abs(np.log(self._cost(earlier[-1]) / self._cost(now))) > _MOVED:
                break
            now = slice(earlier.pop().start, None)
        latest = slice(max(len(self._costs) - max(len(self._costs[now]) // 4, 2 * _FEWEST), now.start), None)
        crept = max(_level(self._costs[latest]) - _level(self._costs[now]), 0) if self.slowdown else 0
        first = int(np.searchsorted(self.starts, self.batch_since))
        if now.start < first <= len(self.starts) - 2 * _FEWEST:
            now, crept = slice(first, None), 0
        return self._cost(now) * float(np.exp(crept if crept > _SLOWER / 4 else 0)) if self.timed else None


def _period(places: Array, now: float) -> float | None:
    """Of pauses that come at even steps, and still do. Two show that only if the first came after one."""
    gaps = np.diff(places if len(places) > 2 else np.append(0, places))
    if len(places) < 2 or np.ptp(gaps) > 0.1 * gaps.min() or now - places[-1] > 1.1 * gaps[-1]:
        return None
    return float(gaps.mean())


def _tick(seconds: Array) -> float:
    """What a clock is rounded to. One that is coarser than a second shows as a stutter."""
    stutters = len(seconds) > 1 and np.mean(np.abs(np.diff(seconds)) > 1e-6) > 0.1
    ticks = (86400, 360, 60, 36, 6, 1) if stutters else (1,)
    return next((each for each in ticks if np.allclose(seconds / each, (seconds / each).round(), 0, 1e-6)), 0)


def _level(costs: Array) -> float:
    """The mean of the middle half, since rounded stamps make a median jump."""
    return float(np.sort(costs)[len(costs) // 4 : len(costs) - len(costs) // 4].mean())


def _slowest_spell(costs: Array) -> int:
    """The block at which it begins."""
    lost = np.cumsum(np.minimum(costs - _level(costs), 2 * _SLOWER) - _SLOWER)  # one pause is no spell
    return int(lost[: np.argmax(lost - np.minimum.accumulate(lost)) + 1].argmin())


def _change_in(costs: Array) -> int:
    """The block at which the speed most plainly changed, or 0."""
    if (count := len(costs)) < 2 * _FEWEST:
        return 0
    # A running median leaves out single pauses.
    smooth = np.median(np.lib.stride_tricks.sliding_window_view(np.pad(costs, 2, mode="reflect"), 5), axis=1)
    first, total = np.arange(_FEWEST, count - _FEWEST + 1), np.cumsum(smooth)
    moved = (total[-1] - total[first - 1]) / (count - first) - total[first - 1] / first
    best = int(first[np.argmax(np.abs(moved) * np.sqrt(first * (count - first)))])
    change = _level(costs[best:]) - _level(costs[:best])
    beyond = np.sign(change) * (costs[best:] - _level(costs[:best])) > abs(change) / 3
    return best if abs(change) > _SLOWER / 4 and beyond.mean() >= 0.7 else 0


def _by_clock(run: Run, progress: Progress) -> tuple[Array, Array, float] | None:
    """Places, the seconds between them, and the longest usual wait."""
    stamped = [(each, np.isfinite(each.seconds + progress.along(each))) for each in run.of_kind("loss")]
    series, rows = max(stamped, key=lambda each: each[1].sum(), default=(None, None))
    if series is None or rows is None or rows.sum() < 3:
        return None
    places, seconds = progress.along(series)[rows], np.diff(series.seconds[rows])
    # A long log's clock is read at only some of its lines.
    waits = seconds / np.maximum(np.diff(np.flatnonzero(rows)), 1)
    wait = 2 * np.median(waits[-50:])
    for other in (each for each in run.of_kind("loss") if each.split == "validation" and each is not series):
        beside = np.searchsorted(places, progress.along(other)[-20:]).clip(1, len(waits))
        wait = max(
            wait, 1.2 * np.median(np.maximum(waits[beside - 1], waits[np.minimum(beside, len(waits) - 1)]))
        )
    return places, seconds, float(wait)


def _by_speed(run: Run, progress: Progress) -> tuple[Array, Array, bool] | None:
    """The same, and whether the seconds are real: a speed may be one chip's."""
    times, speeds = (
        max(
            filter(None, (_seconds_by(each, run, progress) for each in run.of_kind(kind))),
            key=lambda each: each[2],
            default=None,
        )
        for kind in ("step_time", "throughput")
    )
    if not (times and speeds and speeds[2]):
        return times or speeds
    # A bare `time` may be that of all the steps since the last line.
    steps = np.median(np.diff(progress.steps[-20:]))
    return (
        speeds if steps > 1 and abs(np.median(times[1]) / np.median(speeds[1]) / steps - 1) < 0.1 else times
    )


def _seconds_by(series: Series, run: Run, progress: Progress) -> tuple[Array, Array, bool] | None:
    rows = np.isfinite(progress.along(series)) & (series.values > 0) & np.isfinite(series.values)
    places, values = progress.along(series)[rows], series.values[rows][1:]
    steps, tokens = np.diff(series.step[rows]), np.diff(series.tokens[rows])
    if len(values) < 2:
        return None
    words = set(columns.words(series.name))
    if series.kind == "step_time":
        work, seconds = steps, values * seconds_in(series.name)
        if metrics.kind_of(series.name) != "step_time":  # a bare `time` may be one step's, or one line's
            work = steps * np.nan
        if not words & _AVERAGED:
            seconds = _with_evaluations_once(run, series.step[rows], seconds)
    else:
        counts = steps if words & _OF_STEPS else tokens
        known = words & {*_OF_STEPS, "tokens", "token", "tok", "toks"}
        work, seconds = (
            counts if known and not words & _OF_ONE_CHIP else np.full(len(values), np.nan),
            1 / values,
        )
    if np.isfinite(work).all():
        return places, seconds * work, True
    seconds = seconds * np.diff(places)
    return places, seconds / (np.median(seconds) or 1), False  # so that no unit is too small to count


def _with_evaluations_once(run: Run, step: Array, seconds: Array) -> Array:
    """One step's time stands for those between two lines, but an evaluation in it happened only once."""
    held_out = [each.step for each in run.of_kind("loss") if each.split == "validation"]
    evaluated = np.isin(step[1:], np.concatenate([[], *held_out]))
    if evaluated.mean() > 0.5 or not evaluated.any():
        return seconds
    usual = np.interp(step[1:], step[1:][~evaluated], seconds[~evaluated])
    return np.where(evaluated, usual + (seconds - usual) / np.maximum(np.diff(step), 1), seconds)


def losses_to(restart: Restart, progress: Progress, pace: Pace | None) -> tuple[float, float | None]:
    """The steps, or tokens, that were trained again, and the seconds that those and the pause took."""
    places, steps = progress.places[-20:], progress.steps[-20:]
    between = float(np.median(np.diff(places if np.isnan(steps).any() else steps))) if len(steps) > 1 else 1.0
    first = 1 if between > 1 and restart.resumed % between == 1 else between  # some log their first step
    unit, again = progress.interval / between, max(restart.reached - restart.resumed + first, 0)
    if not (pace and pace.cost):
        return again, None
    cost = pace.cost
    if pace.slowdown and restart.resumed * unit <= pace.slowdown.since:  # they were lost at the old speed
        cost = pace.slowdown.before
    seconds = (restart.reached - restart.resumed) * unit * cost + max(np.nan_to_num(restart.pause), 0)
    return again, max(float(seconds), 0)


def own_estimate(run: Run) -> float | None:
    """The time left that the job prints, if that counts down. It may be one epoch's, or a time of day."""
    said = run.series[TIME_LEFT].values if TIME_LEFT in run.series else np.zeros(0)
    if len(said := said[len(said) // 10 :]) < 2 * _FEWEST or not said[-1] > 0:
        return None
    levels = [np.median(each) for each in np.array_split(said, _FEWEST)]
    return float(said[-1]) if (np.diff(levels) < 0).all() and (said[1:] < 2 * said[:-1]).all() else None
