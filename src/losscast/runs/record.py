"""One run, whatever it was read from. None or NaN marks what its source does not say."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from math import nan
from typing import Any, Literal

import numpy as np

from losscast.arrays import Array
from losscast.frozen import Frozen

State = Literal["running", "finished", "crashed", "diverged"]
Kind = Literal["loss", "score", "grad_norm", "lr", "throughput", "step_time", "duration", "other"]
# What people write in place of a checkpoint.
AT_THE_START = re.compile(
    r"(?i)init|start|pretrained|base"
)  # in the header of a checkpoint that a run began at
FROM_NOTHING = re.compile(r"(?i)(from )?scratch|random|none?|null|n/?a|false|no|0|\W*")


@dataclass(frozen=True, eq=False)
class Series:
    """One logged quantity, in order. A loss is infinite where what was logged is no usable number."""

    name: str
    kind: Kind
    split: str | None  # training or validation
    values: Array
    step: Array
    tokens: Array
    seconds: Array  # on the log's own clock, so only differences mean anything

    def __post_init__(self) -> None:
        for each in (self.values, self.step, self.tokens, self.seconds):
            each.setflags(write=False)  # they may be the table's own columns

    @property
    def progress(self) -> Array:
        """In steps, if every point has one."""
        return self.tokens if np.isnan(self.step).any() else self.step

    def take(self, rows: slice | Array) -> "Series":
        return replace(
            self, **{key: getattr(self, key)[rows] for key in ("values", "step", "tokens", "seconds")}
        )


@dataclass(frozen=True, kw_only=True)
class Stated:
    """What the job said of itself."""

    params: float | None = None
    total_params: float | None = None
    batch_tokens: float | None = None
    batch_size: float | None = None  # in sequences, perhaps on each device
    global_batch: float | None = None  # in sequences, on all devices
    context: float | None = None
    steps: float | None = None  # planned
    epochs: float | None = None  # planned
    tokens: float | None = None  # planned
    unique_tokens: float | None = None
    chips: float | None = None
    optimizer: str | None = None
    lr: float | None = None  # the peak
    min_lr: float | None = None
    schedule: str | None = None
    decay_steps: float | None = None  # at which its schedule ends
    weight_decay: float | None = None
    checkpoint: str | None = None  # that it began from


@dataclass(frozen=True)
class Final:
    """A metric's last value: a loss in nats or bits, or a score as a fraction."""

    value: float
    error: float | None  # its standard error: of a noisy curve's end, or of a test set
    better: Literal["lower", "higher"]


@dataclass(frozen=True)
class Warnings:
    """Lines with no stamp and of a new kind, which keep a file fresh while its job hangs."""

    count: int
    line: str
    after: float  # the last step's stamp, in seconds of its day, or NaN


@dataclass(frozen=True)
class Ending:
    """What a job printed after its last step."""

    crash: str = ""  # the line that says why it died
    earlier: tuple[str, ...] = ()  # the same, for each death since its last step that a new launch followed
    false_starts: int = 0  # the launches that died before a step, and that a later one has got past
    died_before: str = ""  # the same, for the last launch before this one that took steps
    handover: str = ""  # the line with which it stopped by itself, having saved its last step
    all_saved: bool = False  # whether it has saved its last step
    grace: float = 0.0  # the seconds in which a job that was told to go may yet do that
    completed: bool = False  # whether it says that training is over
    early_stop: bool = False  # whether it says that its patience ran out
    idle: float = 0.0  # the seconds that those lines span, by their own stamps
    waited: float = 0.0  # the same among themselves, which holds even if their time zone is not the steps'
    evaluating: bool = False  # whether they show an evaluation that goes on
    saving: bool = False  # whether it began to save a checkpoint, and has not said that it finished
    loading: bool = False  # whether it died in loading one
    relaunched: bool = False  # whether it has started again, with no step yet
    resumed: float = nan  # the step of the checkpoint that it then loaded
    source: str = ""  # the file of those lines, if it is not that of the steps
    warnings: Warnings | None = None
    complaint: str = ""  # its last line, if that tells of trouble
    unread: str = ""  # why a log that is followed cannot be read now
    failed_save: str = ""  # the line, if none has succeeded since
    saved: tuple[int, ...] = ()  # the steps of the checkpoints that it leaves
    abandoned: tuple[int, ...] = ()  # of those that a restart went back behind
    deleted: tuple[int, ...] = ()  # and of those that it removed
    stages: tuple[int, ...] = ()  # the steps at which it said that it moved on to other data


@dataclass(frozen=True)
class Restart:
    """The log went back. Places are in steps, or in tokens if it has no steps."""

    reached: float
    resumed: float  # the first that it logged afterwards
    pause: float  # the seconds between those two lines
    needless: bool = False  # whether it began anew with the same settings, though its loss was sound
    recounted: bool = False  # whether its count of samples or tokens began again, while its steps went on


@dataclass(frozen=True, kw_only=True, eq=False)
class Run:
    name: str
    source: str
    state: State = "running"
    reason: str = ""  # for a state other than finished, or for a finished run that is marked otherwise
    superseded: bool = False  # a copy of another row, or the loser of a sweep
    stated: Stated
    step: float = nan  # how far it has come
    tokens: float = nan
    flops: float = nan
    series: Mapping[str, Series] = Frozen({})
    finals: Mapping[str, Final] = Frozen({})
    labels: Mapping[str, str] = Frozen({})  # its other columns, as text
    restarts: tuple[Restart, ...] = ()  # what they went back behind is not in the series
    ending: Ending = Ending()
    _among: Any = field(default=None, repr=False)  # the `Runs` that listed it, so that a verb can take it

    def of_kind(self, kind: Kind) -> list[Series]:
        return [each for each in self.series.values() if each.kind == kind]
