"""What `watch` finds."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from losscast.arrays import Array
from losscast.results import UNLISTED, Result, frame_of
from losscast.runs.table import Runs
from losscast.units import human
from losscast.watching.progress import Unit
from losscast.watching.trace import Spike

if TYPE_CHECKING:
    from pandas import DataFrame

Status = Literal[
    "on-track",
    "ahead",
    "too-early",
    "spiking",
    "behind",
    "slow",
    "off-plan",
    "stalled",
    "crashed",
    "diverged",
]
Promised = Literal["holds", "at-risk", "missed"]
ALARMS = ("diverged", "crashed", "stalled", "off-plan", "behind", "slow")  # the gravest first
HALTED = ("diverged", "crashed", "stalled")  # it ends only if it is restarted
_NOUNS = {
    "params": "parameters",
    "total_params": "parameters in all",
    "tokens": "tokens",
    "batch_tokens": "tokens a step",
    "batch": "sequences a step",
    "context": "tokens of context",
    "steps": "steps",
    "decay_steps": "steps in its schedule",
}


@dataclass(frozen=True)
class Difference:
    """Between a job and its plan."""

    name: str
    stated: float | str
    planned: float | str

    def __str__(self) -> str:
        if isinstance(self.stated, str) or isinstance(self.planned, str):
            return f"{self.stated} as its optimiser, not {self.planned}"
        if self.name == "weight_decay":
            return f"a weight decay of {self.stated:.3g}, not {self.planned:.3g}"
        if self.name == "lr":
            return f"a peak rate of {self.stated:.3g}, not {self.planned:.3g}"
        if self.name == "lr_now":
            length = "short" if self.stated < self.planned else "long"
            return f"a schedule that is too {length}: a rate of {self.stated:.2g}, not {self.planned:.2g}"
        if self.name == "min_lr":
            return f"a rate that falls only to {self.stated:.2g}, not to 0"
        if self.name == "warmup":
            return f"a warm-up of {self.stated:,.0f} steps or more, not {self.planned:,.0f}"
        if self.name == "decay_steps" and not self.stated:
            return "a constant rate, not one that decays"
        stated, planned = (
            f"{each:,.0f}" if each < 1e6 else human(each) for each in (self.stated, self.planned)
        )
        return f"{stated} {_NOUNS[self.name]}, not {planned}"


@dataclass(frozen=True)
class Latest:
    """A series that was checked, with its last value."""

    name: str
    value: float
    step: int | None


@dataclass(frozen=True)
class Forgetting:
    """A held-out loss of a run from a checkpoint, which lies above its first value."""

    name: str
    first: float
    now: float
    rise: float  # as a share


@dataclass(frozen=True)
class Restarted:
    step: int | None  # that it had reached
    steps_lost: int | None
    seconds_lost: float | None
    wait_known: bool  # whether those include the wait between the two launches


@dataclass(frozen=True)
class Ending:
    """One way to finish the run. Its costs are for the tokens still to come."""

    name: str
    tokens: float | None
    loss: float
    low: float
    high: float
    flops: float | None
    seconds: float | None  # at the measured speed
    gpu_hours: float | None
    cost: float | None
    change: float  # in loss, from the planned ending


@dataclass(frozen=True, kw_only=True)
class Standing:
    """One of several runs in progress."""

    name: str
    params: float | None
    loss: float
    low: float
    high: float
    status: Status
    chance_best: float  # among the runs of its size and planned tokens; NaN with no forecast
    advice: Literal["keep", "stop"]
    reason: str
    finished: bool
    since: float | None
    since_step: int | None
    since_epoch: float | None
    last_good_tokens: float | None
    last_good_step: int | None
    last_good_epoch: float | None  # of a log that counts nothing else
    checkpoint_step: int | None
    checkpoints_spoilt: bool
    tokens: float | None
    tokens_seen: float | None
    seconds_left: float | None
    logged: Array = field(metadata=UNLISTED, compare=False, repr=False)

    SHOWN = ("action",)

    @property
    def action(self) -> str:
        """The advice, but `restart` for one to keep that has crashed, and `done` for one that has ended."""
        if self.status == "crashed" and self.advice == "keep":
            return "restart"
        return "done" if self.finished and self.status not in ("diverged", "crashed") else self.advice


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
    finished: bool
    between_jobs: bool  # it saved and stopped by itself, as at a time limit
    since: float | None
    since_step: int | None
    since_epoch: float | None
    gap: float | None
    last_good_tokens: float | None  # after an alarm: restore a checkpoint at or before this
    last_good_step: int | None
    last_good_epoch: float | None  # of a log that counts nothing else
    checkpoint_step: int | None  # the last by then that the log shows saved
    checkpoints_spoilt: bool  # whether all that it shows kept are later
    loss: float
    low: float
    high: float
    level: float
    params: float | None
    tokens: float | None
    tokens_seen: float | None
    step: int | None
    steps: float | None
    done: float | None  # the share of its plan
    seconds_left: float | None
    finish_time: str | None  # ISO 8601
    seconds_late: float | None  # through a slowdown
    restarts: tuple[Restarted, ...]
    loss_now: float | None
    loss_column: str | None
    series: tuple[Latest, ...]
    continued: bool  # whether it starts from a checkpoint, from which its tokens then count
    forgetting: tuple[Forgetting, ...]
    schedule: str
    schedule_given: bool = field(metadata=UNLISTED)  # and not inferred
    expected: tuple[float, ...] | None
    own_loss: float | None  # at the planned end, by its curve alone, where that is set against `expected`
    promise: Promised | None
    promised: tuple[float, ...] | None  # the plan's loss, with its interval if it has one
    promised_on: str | None
    differences: tuple[Difference, ...]
    unit: Unit  # of the places in `events` and `curve`
    forecast_by: Literal["runs", "plan"] = field(metadata=UNLISTED)  # where `expected` comes from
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

    def to_dict(self) -> dict[str, Any]:
        return {**super().to_dict(), "alarming": self.alarming}

    @property
    def alarming(self) -> bool:
        """Whether any of the runs has an alarm."""
        return self.status in ALARMS or any(each.status in ALARMS for each in self.ranking)
