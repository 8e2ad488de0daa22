"""One run's logged losses: without their spikes, and averaged until few remain."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from losscast.arrays import Array
from losscast.watching.luck import is_luck

_BINS = 32
_EARLIEST = 1 / 16  # of the tokens so far; what came before says little of what is ahead
_MOST_POINTS = 2000
_USUAL = 30  # points that show the level before a spike
_SPIKE, _BATCH_NOISE = 0.015, 0.02  # in log loss
_TALL, _TAIL = np.log(1.2), 0.5  # by hand: a spike, and the share of its length that its tail adds
LASTING = 0.03  # of the plan
FEWEST_NANS = 3  # in a row; one or two may be an overflow that the trainer skipped
_HIGH, _FLAT = (
    np.log(5),
    0.005,
)  # a language model that stays above this loss has learnt little but word counts
_HIDDEN, _SURE = 0.02, 2.0  # a fall in log loss that must show, and by how many standard errors
_PLUNGE, _LATEST_PLUNGE = 0.1, 0.2  # of log loss in the last doubling of tokens, up to this share of the plan
_PAST_A_PEAK, _FEWEST_PAST = 2.0, 6  # times its tokens, and points
SETTLING, _SPLICE = 0.06, 8  # the share of the plan that a planned change takes, and the points on each side


@dataclass(frozen=True)
class Spike:
    """A rise in the loss from `start` tokens on. `end` is None while it has not come back."""

    start: float
    end: float | None
    rise: float  # as a share of the loss
    step: int | None = None  # at `start`


@dataclass(frozen=True)
class Trace:
    name: str
    params: float
    planned: float  # tokens
    shares: Array  # of the plan, rising
    log_loss: Array  # infinite where the loss was no number
    rates: Array

    skipped: tuple[Spike, ...] = ()  # losses that were no number, after which the run went on
    of_batches: bool = False  # a training loss, which is noisy even where its few points do not show it

    @classmethod
    def of(cls, name: str, params: float, planned: float, curve: Any) -> "Trace":
        tokens, loss, rates = (np.asarray(curve[column], dtype=float) for column in ("tokens", "loss", "lr"))
        columns = np.array([tokens, loss, rates])
        columns = columns if (tokens > 0).all() else columns[:, tokens > 0]
        columns[0] /= planned
        np.log(columns[1], where=(positive := columns[1] > 0), out=columns[1])
        columns[1, ~positive] = np.inf
        sound, places = np.isfinite(columns[1]), tokens[tokens > 0]
        gaps = np.flatnonzero(np.diff(~sound, prepend=False, append=False)).reshape(-1, 2).tolist()
        lost = columns[:, :0]
        if (
            gaps
            and gaps[-1][1] == len(sound)
            and (len(sound) - gaps[-1][0] >= FEWEST_NANS or not sound.any())
        ):
            lost = columns[:, sorted({gaps.pop()[0], len(sound) - 1})]
        columns = columns if sound.all() else columns[:, sound]
        if (width := -(-columns.shape[1] // _MOST_POINTS)) > 1:  # the median of each stretch, and the last
            last, start = columns[:, -1:], (columns.shape[1] - 1) % width
            columns = np.hstack(
                [[np.median(each[start:-1].reshape(-1, width), axis=1) for each in columns], last]
            )
        skipped = tuple(
            Spike(float(places[start]), None if end == len(sound) else float(places[end]), np.inf)
            for start, end in gaps[-_MOST_POINTS:]
        )
        shares, log_loss, rates = np.hstack([columns, lost])
        return cls(name, params, planned, shares, log_loss, rates, skipped)

    @property
    def logged(self) -> Array:
        """Rows of tokens and loss."""
        return np.array([self.shares * self.planned, np.exp(self.log_loss)])

    def spliced(self, changes: tuple[float, ...]) -> "Trace":
        """With what came before each planned change moved to the level after it."""
        log_loss, kept = self.log_loss.copy(), np.ones(len(self), dtype=bool)
        for change in changes:
            # A noisy log needs more points on each side.
            count = max(_SPLICE, int(((self.shares < change) & (self.shares > change - SETTLING)).sum()))
            settled = change + min(
                SETTLING, (self.now - change) / 2 if count > _SPLICE else self.now - change
            )
            before = np.flatnonzero(self.shares < change)[-count:]
            after = np.flatnonzero((self.shares >= settled * (1 - 1e-9)) & (self.shares >= change))[:count]
            if len(before) and len(after) and np.isfinite(log_loss[after]).all():
                # One slope in log tokens through both sides, and the step between them.
                rows = np.append(before, after)
                design = np.column_stack([np.ones(len(rows)), rows >= after[0], np.log(self.shares[rows])])
                step = np.linalg.lstsq(design[:, : 2 + (len(rows) > 3)], log_loss[rows], rcond=None)[0][1]
                log_loss[: before[-1] + 1] += step
                kept[before[-1] + 1 : after[0]] = False
        return replace(self, shares=self.shares[kept], log_loss=log_loss[kept], rates=self.rates[kept])

    @property
    def warming_up(self) -> bool:
        """Whether the rate has only ever risen, and still does."""
        rates = self.rates[np.isfinite(self.rates)]
        return bool(
            len(rates) > 1
            and rates[-1] > 1.001 * rates[-1 - max(len(rates) // 20, 1)]
            and (np.diff(rates) >= 0).all()
        )

    @property
    def plunging(self) -> bool:
        """Whether the loss still falls far faster than any law has it, as before the first circuits form."""
        return self.now <= _LATEST_PLUNGE and bool(self.steady.any()) and self.plunged_to(self.now)

    def plunged_to(self, share: float) -> bool:
        earlier, then = self.level_at(share * np.array([0.5, 1]))
        return bool(earlier - then > _PLUNGE)

    def has_risen(self, share: float, least: float) -> bool:
        """Whether its level has since gone up by so much, and by more than the noise of that level."""
        values = self.log_loss[self.steady & (self.shares >= share)]
        if (width := min(len(values) // 3, int(self.scatter / (_SPIKE / 5)) ** 2)) < 2:
            levels, noise = self.level_at(np.linspace(share, self.now, 12)), 2 * self.wander
        else:
            values = np.append(self.log_loss[self.steady & (self.shares < share)][-width:], values)
            levels = values[len(values) % width :].reshape(-1, width).mean(axis=1)
            noise = 5 * self.wander / width**0.5
        return bool((levels - np.minimum.accumulate(levels)).max() >= max(least, noise))

    @cached_property
    def wander(self) -> float:
        """How far the loss usually strays from the line through its neighbours, near or far, of late."""
        late = self.log_loss[(self.shares > self.now / 3) & np.isfinite(self.log_loss)]
        lags = {max(len(late) // each, 1) for each in (200, 50, 25)}
        bends = [
            late[2 * lag :] - 2 * late[lag:-lag] + late[: -2 * lag] for lag in lags if len(late) > 2 * lag + 5
        ]
        return max(
            (float(np.median(np.abs(each - np.median(each))) / 0.6745 / 6**0.5) for each in bends),
            default=0.0,
        )

    @cached_property
    def noise(self) -> float:
        """In a log too short to show its wander, by how far it goes up from one point to the next."""
        moves = np.diff(self.log_loss[np.isfinite(self.log_loss)])
        ups = np.sort(moves[moves > 0])[:-1] if len(moves) < _USUAL else moves[:0]
        least = _BATCH_NOISE if self.of_batches and len(moves) < _USUAL / 2 else 0.0
        return max(self.wander, self.scatter, float(ups.mean()) if len(ups) else 0.0, least)

    def __len__(self) -> int:
        return len(self.shares)

    @property
    def now(self) -> float:
        return float(self.shares[-1]) if len(self) else 0.0

    def until(self, share: float) -> "Trace":
        rows = self.shares <= share * (1 + 1e-9)
        return replace(self._only(rows), skipped=())

    def _only(self, rows: Any) -> "Trace":
        return replace(self, shares=self.shares[rows], log_loss=self.log_loss[rows], rates=self.rates[rows])

    def past(self, peak: float) -> "Trace":
        """From well after the top of an opening rise, or as near that as leaves enough points."""
        first = min(int(np.searchsorted(self.shares, _PAST_A_PEAK * peak)), len(self) - _FEWEST_PAST)
        rows = slice(max(min(first, int(np.searchsorted(self.shares, self.now / 2))), 0), None)
        return self._only(rows)

    def outside(self, spikes: tuple[Spike, ...]) -> "Trace":
        """Without the evaluations that fell in another series' brief spikes. Its last point always stays."""
        kept, places = np.ones(len(self), dtype=bool), self.shares[:-1] * self.planned * (1 + 1e-9)
        for each in spikes:
            length, tall = (each.end or np.inf) - each.start, _TALL < np.log1p(each.rise) < np.inf
            if length < LASTING * self.planned * (3 if tall else 1):
                kept[:-1] &= (places < each.start) | (places >= each.start + length * (1 + _TAIL * tall))
        return self._only(kept)

    @cached_property
    def scatter(self) -> float:
        """In the later half. Steps in a row share their noise, so points a hundredth apart are compared."""
        late, lag = self.log_loss[len(self) // 2 :], max(len(self) // 100, 1)
        late = late[np.isfinite(late)]
        bends = late[2 * lag :] - 2 * late[lag:-lag] + late[: -2 * lag]
        return float(np.median(np.abs(bends)) / 0.6745 / 6**0.5) if len(bends) > 3 else 0.0

    @cached_property
    def excess(self) -> Array:
        """Over the best level so far. A noisy log's level is that of a stretch, not of its luckiest step."""
        width = (
            max(len(self) // 100, min(int(500 * self.scatter), len(self) // 5), 1)
            if self.scatter > _SPIKE / 8
            else 1
        )
        padded = np.append(np.full(width - 1, np.inf), self.log_loss)
        level = (
            np.median(np.lib.stride_tricks.sliding_window_view(padded, width), axis=1)
            if len(self)
            else padded
        )
        best = np.minimum.accumulate(level)
        return np.asarray(
            np.subtract(
                self.log_loss,
                best,
                where=np.isfinite(best),
                out=np.where(np.isfinite(self.log_loss), 0, np.inf),
            )
        )

    @cached_property
    def _spans(self) -> list[tuple[int, int]]:
        """Stretches above the best level that at some point are far above it."""
        edges = np.flatnonzero(
            np.diff(self.excess > max(2 * self.scatter, _SPIKE / 5), prepend=False, append=False)
        )
        high = max(_SPIKE, 6 * self.scatter)
        return [
            (start, end)
            for start, end in edges.reshape(-1, 2).tolist()
            if self.excess[start:end].max() > high
        ]

    def _stands_out(self, start: int, end: int) -> bool:
        """In a flat and noisy log, most points lie above the best level."""
        usual = np.median(self.excess[start - _USUAL : start]) if start > _USUAL else 0.0
        return bool(self.excess[start:end].max() - min(usual, 3 * self.scatter) > 6 * self.scatter)

    @property
    def spikes(self) -> tuple[Spike, ...]:
        tokens = (self.shares * self.planned).tolist()
        rises = (
            Spike(
                tokens[start],
                tokens[end] if end < len(self) else None,
                float(np.expm1(self.excess[start:end].max())),
            )
            for start, end in self._spans
            if self._stands_out(start, end)
        )
        return tuple(sorted((*rises, *self.skipped), key=lambda each: each.start))

    @property
    def flat_since(self) -> float | None:
        """The tokens since which it has learnt nothing: ever, or for half the run at a high loss."""
        shares, values = self.shares[self.steady], self.log_loss[self.steady]
        ends = max(len(values) // 20, int(np.ceil(2 * (_SURE * self.noise / _HIDDEN) ** 2)), 1)
        if ends > max(len(values) // 3, 1):
            return None  # its noise could hide a fall
        now, half = values[-ends:].mean(), np.searchsorted(shares, self.now / 2)
        if self.now > 4 * shares[0] and values[:ends].mean() - min(now, np.median(values)) < _SPIKE / 10:
            is_sure = self.noise * np.sqrt(2 / ends) < _FLAT / _SURE and self.now > _LATEST_PLUNGE
            return float(shares[0] * self.planned) if is_sure or now > _HIGH else None
        if (
            now < _HIGH
            or len(values) - half < 2 * ends + 2
            or shares[half] > 0.6 * self.now
            or values[half : half + ends].mean() - now > _FLAT
        ):
            return None
        return float(shares[np.argmax(values < now + _FLAT)] * self.planned)

    @property
    def raised_since(self) -> float | None:
        """The tokens since which the loss has stayed above its best, with no higher rate to explain it."""
        if not self._spans or self._spans[-1][1] < len(self):
            return None
        start = self._spans[-1][0]
        excess, lasted = self.excess[start:], self.now - self.shares[start] > LASTING
        high = excess[-1] > max(_SPIKE, 6 * self.wander, 4 * self.noise, np.median(excess) / 2)
        rewarmed = self.rates[-1] > 1.1 * self.rates[max(start - 1, 0)]
        if not (lasted and high) or rewarmed or self.rose_by_luck(self.shares[start]):
            return None
        return float(self.shares[start] * self.planned)

    def rose_by_luck(self, share: float) -> bool:
        return self.of_batches and is_luck(self.log_loss, int(np.searchsorted(self.shares, share)))

    def _end_of_tail(self, start: int, end: int) -> int:
        """Of a tall spike on its way back, which stays above the curve a while after it is under its best."""
        excess = self.excess[start:end]
        returns = _TALL < excess.max() < np.inf and excess[-1] < np.median(excess) / 2
        return end + int(_TAIL * len(excess)) if returns else 0

    @property
    def in_a_tail(self) -> bool:
        """Of a spike that is back under its best level."""
        return any(end < len(self) < self._end_of_tail(start, end) for start, end in self._spans)

    @cached_property
    def steady(self) -> Array:
        """The points to fit: no spikes, but a rise that has lasted is the run's new level."""
        kept = np.isfinite(self.log_loss)
        for start, end in self._spans:
            sudden = self.excess[start:end].argmax() < 3
            if tail := self._end_of_tail(start, end):
                kept[start : max(end, min(tail, len(self) - 1))] = False
            kept[start:end] &= (
                not (sudden and (end < len(self) or end - start <= 2))
                and self.shares[end - 1] - self.shares[start] > LASTING
            )
        return np.asarray(kept)

    def level_at(self, shares: Array) -> Array:
        """The log loss, smoothed if it is noisy."""
        places, values = self.shares[self.steady], self.log_loss[self.steady]
        if self.scatter > _SPIKE / 5 and (width := len(places) // 100) > 1:
            places, values = (
                each[len(each) % width :].reshape(-1, width).mean(axis=1) for each in (places, values)
            )
        return np.asarray(np.interp(shares, places, values))

    def binned(self) -> tuple[Array, Array, Array]:
        """Shares, log losses and counts."""
        shares, log_loss = self.shares[self.steady], self.log_loss[self.steady]
        rows = shares >= min(_EARLIEST * shares[-1], shares[-4:][0])
        edges = shares[-1] * np.linspace(_EARLIEST**0.5, 1, _BINS, endpoint=False) ** 2
        label = np.unique(np.searchsorted(edges, shares[rows]), return_inverse=True)[1]
        count = np.bincount(label)
        return (
            np.exp(np.bincount(label, np.log(shares[rows])) / count),
            np.bincount(label, log_loss[rows]) / count,
            count,
        )
