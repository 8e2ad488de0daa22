"""What `watch` finds."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from losscast.arrays import Array
from losscast.results import UNLISTED, Result, frame_of
from losscast.runs.table import Runs
from losscast.watching.trace import Spike

if TYPE_CHECKING:
    from pandas import DataFrame

Status = Literal["on-track", "ahead", "behind", "diverged", "too-early", "stalled"]
ALARMS = ("diverged", "stalled", "behind")  # the gravest first
FINISHED = 0.999  # of the plan


@dataclass(frozen=True)
class Ending:
    """One way to finish the run. Its costs are for the tokens still to come."""

    name: str
    tokens: float
    loss: float
    low: float
    high: float
    flops: float | None
    gpu_hours: float | None
    cost: float | None


@dataclass(frozen=True)
class Standing:
    """One of several runs in progress."""

    name: str
    loss: float
    low: float
    high: float
    status: Status
    chance_best: float  # among the runs of its size and planned tokens
    advice: Literal["keep", "stop"]
    reason: str
    since: float | None
    last_good_tokens: float | None
    tokens: float
    tokens_seen: float
    logged: Array = field(metadata=UNLISTED, compare=False, repr=False)


@dataclass(frozen=True)
class Band:
    """The expected loss along the run, with its interval."""

    tokens: Array
    loss: Array
    low: Array
    high: Array


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Watch(Result):
    """A run in progress. Of several, it is the one expected to end lowest, and `ranking` has them all.

    `loss`, `low` and `high` are at the planned end. `since` is in tokens, and `gap` is how far the loss
    lies above its track, as a share. `expected` is the end that the smaller runs alone forecast.
    """

    name: str
    status: Status
    reason: str
    since: float | None
    gap: float | None
    last_good_tokens: float | None  # after an alarm: restore a checkpoint at or before this
    loss: float
    low: float
    high: float
    level: float
    params: float | None
    tokens: float
    tokens_seen: float
    loss_now: float | None
    loss_column: str | None
    schedule: str
    expected: tuple[float, ...] | None
    promised_on: str | None  # the date of the plan that `expected` comes from
    events: tuple[Spike, ...]
    endings: tuple[Ending, ...]
    currency: str | None
    curve: Band  # from here to the end
    ranking: tuple[Standing, ...] = ()
    track: Band = field(metadata=UNLISTED)  # up to here, as it would be without any fault
    logged: Array = field(metadata=UNLISTED)  # rows of tokens and loss
    inputs: tuple[Runs, ...] = field(default=(), metadata=UNLISTED)

    @property
    def frame(self) -> "DataFrame":
        """The expected curve from here to the end."""
        return frame_of(
            dict(zip(vars(self.curve), row, strict=True))
            for row in zip(*vars(self.curve).values(), strict=True)
        )

    @property
    def ended(self) -> bool:
        """Whether every run has diverged or reached its planned tokens."""
        return all(
            each.status == "diverged" or each.tokens_seen >= FINISHED * each.tokens
            for each in self.ranking or [self]
        )

    @property
    def alarming(self) -> bool:
        """Whether any of the runs is behind, has stalled or has diverged."""
        return self.status in ALARMS or any(each.status in ALARMS for each in self.ranking)
