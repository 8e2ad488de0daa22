"""What `compare` finds."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from math import nan
from typing import TYPE_CHECKING, Final, Literal

from losscast.arrays import Array
from losscast.options import Equal
from losscast.results import UNLISTED, Result, frame_of
from losscast.runs.table import Runs

if TYPE_CHECKING:
    from pandas import DataFrame

Verdict = Literal["better", "worse", "cannot tell yet"]
Trend = Literal["grows", "holds", "fades", "cannot tell yet"]
Advice = Literal["adopt", "drop", "unclear", "trade-off"]
# What, other than its gap, decides a change's advice.
Remark = Literal[
    "no-result",
    "crashed",
    "void",
    "blank",
    "parent-no-result",
    "diverged",
    "unstable",
    "parent-diverged",
    "parent-unstable",
    "other-evaluation",
    "other-tokenizer",
    "other-data",
    "other-cost",
    "other-measure",
    "other-context",
    "other-code",
    "other-start",
    "undertuned",
    "other-metrics",
    "maybe-stacked",
]
UNTRIED = ("no-result", "crashed", "void", "parent-no-result")
INCOMPARABLE = (
    "other-evaluation",
    "other-tokenizer",
    "other-data",
    "other-cost",
    "other-measure",
    "other-context",
    "other-code",
    "other-start",
)
FIXES = ("parent-diverged", "parent-unstable")
UNDECIDED: Final = "cannot tell yet"
_CLEAR = 0.003  # a gap that seeds seldom make
ADVISED = 0.8  # the chance that adopting takes, and dropping its reverse


def verdict_of(low: float, high: float) -> Verdict:
    return "better" if low > 0 else "worse" if high < 0 else UNDECIDED


@dataclass(frozen=True, kw_only=True)
class Advantage:
    """A change against its parent at one budget. A positive gap is a gain, and NaN is not known.

    Where the aim is a score, `loss_gap` and `baseline_loss` are in that score. A multiplier past 1,000 either
    way is given as infinity or zero.
    """

    flops: float = nan
    multiplier: float = nan
    low: float = nan
    high: float = nan
    verdict: Verdict = UNDECIDED
    loss_gap: float = nan
    loss_gap_low: float = nan
    loss_gap_high: float = nan
    gain: float = nan  # as a share of the parent's loss, or in the score
    worth: float | None = None  # the money that the parent must add to match
    worth_low: float | None = None
    worth_high: float | None = None
    baseline_loss: float = nan  # the parent's
    chance: float = 0.5  # that the change is better. One that does nothing has an even chance


@dataclass(frozen=True)
class MetricGap:
    """A change's gain on another metric, as measured and at equal cost: a share of a loss, or in a score."""

    name: str
    is_score: bool
    gain: float
    low: float
    high: float
    chance: float
    verdict: Verdict


@dataclass(frozen=True)
class NextRun:
    """The cheapest way to settle a change: more seeds, a run to match its parent's, or a larger pair."""

    kind: Literal["seed", "match", "size", "too-small"]
    params: float
    tokens: float
    flops: float
    seeds: int


@dataclass(frozen=True, kw_only=True)
class Rival:
    """A change. `chance` is the one that the advice used: that of `target`, or else of `adjusted`."""

    name: str
    parent: str  # the recipe that it is judged against
    advice: Advice
    chance: float
    remark: Remark | None
    equal: Equal  # the cost that `adjusted` and `target` hold equal
    measured: Advantage  # the plain difference between the runs
    adjusted: Advantage
    target: Advantage | None
    speed: float | None  # tokens a second on each chip, over the parent's
    metrics: tuple[MetricGap, ...]
    trend: Trend
    crossing_flops: float | None
    pairs: int
    diverged: tuple[str, ...]  # its runs that blew up
    next_run: NextRun | None  # when the advice is unclear
    gaps: Array = field(metadata=UNLISTED)  # rows of each pair's FLOPs and its gain
    _path: Callable[[], tuple[Advantage, ...]] | None = field(metadata=UNLISTED)

    @property
    def lead(self) -> Advantage:
        return self.target or self.adjusted

    @property
    def moves_other_metrics(self) -> bool:
        """While its aim is unclear."""
        unclear = self.advice == "unclear" and not self.remark
        return self.remark == "other-metrics" or (
            unclear and any(each.verdict != UNDECIDED for each in self.metrics)
        )

    @property
    def reverses(self) -> bool:
        """Whether its measured gain falls at every size, from a clear gain to a clear loss."""
        gains = self.gaps[1].tolist()
        return gains == sorted(gains, reverse=True) and bool(gains) and min(gains[0], -gains[-1]) > _CLEAR

    @cached_property
    def by_budget(self) -> tuple[Advantage, ...]:
        return self._path() if self._path else ()


@dataclass(frozen=True)
class Stack:
    """Changes in a line that are unclear one by one, and adopted together."""

    changes: tuple[str, ...]
    whole: Rival  # the last of them, against the parent of the first


@dataclass(frozen=True)
class LeftOut:
    """A change that is not in the next recipe, though it helps by itself or lies `under` one that is."""

    name: str
    why: Literal["adds-nothing", "hurts", "not-shown", "alternative", "under", "over"]
    beside: tuple[str, ...]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Comparison(Result):
    """The first five fields are the best change's: at the target if there is one, or else as measured."""

    multiplier: float
    low: float
    high: float
    verdict: Verdict  # whether that interval leaves out no difference, which takes more than advice does
    advice: Advice
    best: str
    level: float
    baseline: str
    continued: bool  # whether runs start from checkpoints, from which tokens and costs then count
    base: str | None  # the baseline, if it is the checkpoint as it was
    branch_tokens: float | None  # of each run from a checkpoint, if they are alike in that
    aim: str
    aim_is_score: bool
    params: float | None  # of the target
    tokens: float | None
    flops: float | None
    asked: tuple[str, ...]  # which of those three were given. The rest follow from the runs
    currency: str | None
    rivals: tuple[Rival, ...]
    ranking: tuple[str, ...]  # every recipe, best first
    next_recipe: tuple[str, ...]  # the changes to take together
    stack: Stack | None
    left_out: tuple[LeftOut, ...]
    confirming_run: NextRun | None  # of the next recipe, if no run has had just those changes
    seed_noise: float  # as a share of the loss, or in the score
    repeats: int  # the runs that measured it; with none it is the published teams', or the test set's
    run_count: int
    seeds: Mapping[str, Array] = field(metadata=UNLISTED)  # each recipe's rows of FLOPs and its aim
    inputs: tuple[Runs, ...] = field(metadata=UNLISTED)

    @property
    def frame(self) -> "DataFrame":
        """A row for each change at equal cost: as measured, and at the target."""
        return frame_of(
            {"name": each.name, "parent": each.parent, **vars(at), "advice": each.advice}
            for each in self.rivals
            for at in (each.adjusted, each.target)
            if at
        )
