"""What `compare` finds."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Final, Literal

from losscast.arrays import Array
from losscast.results import UNLISTED, Result, frame_of
from losscast.runs.table import Runs

if TYPE_CHECKING:
    from pandas import DataFrame

Verdict = Literal["better", "worse", "cannot tell yet"]
Trend = Literal["grows", "holds", "fades", "cannot tell yet"]
Advice = Literal["adopt", "drop", "unclear"]
UNDECIDED: Final = "cannot tell yet"


def verdict_of(low: float, high: float) -> Verdict:
    return "better" if low > 0 else "worse" if high < 0 else UNDECIDED


@dataclass(frozen=True)
class Advantage:
    """A recipe against the baseline at one budget. A positive gap means that its loss is lower.

    A multiplier past 1,000 either way is not known, and is given as infinity or zero.
    """

    flops: float
    multiplier: float
    low: float
    high: float
    verdict: Verdict
    loss_gap: float
    loss_gap_low: float
    loss_gap_high: float
    worth: float | None  # the money that the baseline must add to match
    worth_low: float | None
    worth_high: float | None
    baseline_loss: float
    chance: float  # that the recipe wins


@dataclass(frozen=True)
class ScoreGap:
    """A recipe's accuracy less the baseline's."""

    column: str
    gap: float
    low: float
    high: float
    verdict: Verdict


@dataclass(frozen=True)
class NextRun:
    """The cheapest way to settle a change: more seeds of a run, or both recipes at a larger size."""

    kind: Literal["seed", "size", "too-small"]
    params: float
    tokens: float
    flops: float
    seeds: int


@dataclass(frozen=True)
class Rival:
    name: str
    advice: Advice
    measured: Advantage
    target: Advantage | None
    trend: Trend
    crossing_flops: float | None
    tokens_per_param: float
    pairs: int
    diverged_flops: tuple[float, ...]
    next_run: NextRun | None  # when the advice is unclear
    speed: float | None  # over the baseline's, from a column of throughput or time
    equal_time: Advantage | None  # at the target if there is one, or else as measured
    tasks: tuple[ScoreGap, ...]  # as measured
    gaps: Array = field(metadata=UNLISTED)  # rows of each pair's FLOPs and its gap in log loss
    _path: Callable[[], tuple[tuple[Advantage, ...], Array]] | None = field(metadata=UNLISTED)

    @property
    def lead(self) -> Advantage:
        return self.target or self.measured

    @cached_property
    def by_budget(self) -> tuple[Advantage, ...]:
        return self._path()[0] if self._path else ()

    @cached_property
    def losses(self) -> Array:
        """The baseline's and this recipe's, at those budgets."""
        return self._path()[1] if self._path else self.gaps


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Comparison(Result):
    """The first four fields are the best change's: at the target if there is one, or else as measured."""

    multiplier: float
    low: float
    high: float
    verdict: Verdict
    level: float
    baseline: str
    currency: str | None
    rivals: tuple[Rival, ...]
    ranking: tuple[str, ...]  # every recipe, best first
    seed_noise: float  # as a share of the loss
    repeats: int  # the runs that measured it; with none it is the published teams'
    metrics: Mapping[str, "Comparison"] = field(
        default_factory=dict
    )  # with several losses; this is their mean
    runs: Mapping[str, Runs] = field(metadata=UNLISTED)

    @property
    def frame(self) -> "DataFrame":
        """A row for each rival at each scale."""
        return frame_of(
            {"name": each.name, **vars(at), "advice": each.advice}
            for each in self.rivals
            for at in (each.measured, each.target)
            if at
        )
