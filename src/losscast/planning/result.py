"""A plan."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from losscast.errors import InputError
from losscast.files import PathLike
from losscast.forecasting.check import AccuracyCheck, Check
from losscast.hardware.breakdown import CostBreakdown
from losscast.hardware.machine import Hardware
from losscast.hardware.serving import Replica
from losscast.ladder.launch import Launch
from losscast.planning.kaplan import BatchTrade
from losscast.results import UNLISTED, Result
from losscast.transformer.shape import Shape

if TYPE_CHECKING:
    from losscast.planning.solve import Solution

AlternativeKind = Literal["serving-ignored", "trained-longer", "dense", "best-size", "least-cost"]


@dataclass(frozen=True)
class Alternative(CostBreakdown):
    """Another model than the plan's.

    `serving-ignored` is the plan with nothing to serve. `trained-longer` reaches that one's loss at the least
    lifetime cost, on more training than the budget allows. `dense` reaches the plan's loss with no experts.
    Beside a size or tokens that you chose, `best-size` has the lowest loss for the same training, and
    `least-cost` the same loss at the least lifetime cost.
    """

    kind: AlternativeKind
    plan_saves: float  # the share of its lifetime cost


@dataclass(frozen=True)
class CostRange:
    """What the plan's model costs at the ends of an assumed utilisation's range."""

    assumption: str  # mfu or serving_mfu
    values: tuple[float, float]
    total_costs: tuple[float | None, ...]


@dataclass(frozen=True)
class Odds:
    """The cheapest plan that reaches every goal with a chance. None is out of reach."""

    chance: float
    model: CostBreakdown | None
    reach: float | None  # its compute over the largest run's


@dataclass(frozen=True)
class GoalCost:
    """A goal, how the plan does on its metric, and the plans that reach it. None is out of reach."""

    metric: str
    value: float
    is_score: bool
    confidence: float
    chance: float | None  # that the plan reaches it
    budgeted: bool  # whether a budget decided the plan
    expected: float
    interval: tuple[float, float] | None
    needed: CostBreakdown | None  # to reach it with that confidence
    least: CostBreakdown | None  # the ends of the interval on that cost
    most: CostBreakdown | None
    check: AccuracyCheck | None = None  # of a score
    is_cap: bool = False  # on a loss that rises with tokens


@dataclass(frozen=True)
class BaseChoice:
    """A checkpoint to go on from, at its own best length."""

    name: str
    params: float
    tokens: float
    flops: float
    loss: float
    low: float
    high: float


@dataclass(frozen=True)
class OtherLoss:
    """Of a plan from a checkpoint, as on the data that it forgets."""

    name: str
    loss: float
    low: float
    high: float
    base_loss: float  # before any training, or NaN


@dataclass(frozen=True)
class Change:
    change: float
    low: float | None
    high: float | None


@dataclass(frozen=True)
class OtherBudget:
    """What to train for a multiple of the budget, and how it differs from the plan's model."""

    times: float
    model: CostBreakdown
    loss: Change | None
    score: Change | None  # of the goal


@dataclass(frozen=True)
class PlannedRun:
    """The plan as a run of the user's architecture. `batch` is in sequences, and `warmup` in steps."""

    params: int
    tokens: int
    batch: int
    context: int
    steps: int
    warmup: int
    lr: float
    adam_lr: float  # of the weights that Muon leaves to AdamW
    optimizer: str
    weight_decay: float
    schedule: str
    floor: float
    beta1: float
    beta2: float
    eps: float
    clip: float
    decay: int
    width: int
    layers: int
    heads: int
    weights: Mapping[str, float]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Plan(Result):
    """The model to train. Only `alternatives`, `other_budgets` and `goal` speak of any other.

    None marks what this kind of plan does not tell.
    """

    params: float
    total_params: float
    tokens: float
    flops: float
    tokens_per_param: float
    epochs: float | None
    loss: float | None
    low: float | None
    high: float | None
    level: float | None
    params_low: float | None  # the interval for the best size
    params_high: float | None
    valley: tuple[float, float] | None  # the sizes that cost hardly more
    reach: float | None
    check: Check | None
    goal: GoalCost | None  # the least likely of `goals`
    goals: tuple[GoalCost, ...]
    chance: float | None  # of reaching that one
    odds: tuple[Odds, ...]
    law: str | None

    # From a checkpoint. Tokens and costs are then those still to come.
    base: str | None
    bases: tuple[BaseChoice, ...]  # the plan's first
    other_losses: tuple[OtherLoss, ...]

    embeddings: str | None
    vocab: int
    shape: Shape | None
    context: int | None  # at which its FLOPs count attention
    optimizer: str | None
    lr: float | None
    batch_tokens: float | None
    steps: float | None
    run: PlannedRun | None

    # From Kaplan's law
    exponents: Mapping[str, float] | None
    growth: Mapping[str, float] | None  # with ten times the compute
    batch_trade: tuple[BatchTrade, ...]

    recommended: CostBreakdown  # the same model, with its costs
    days: float | None
    days_low: float | None  # on the calendar, lost time included
    days_high: float | None
    fits: bool | None  # whether training fits in the chips' memory
    fewest_gpus: int | None  # in whose memory it does
    gpu_hours: float | None
    total_cost: float | None
    currency: str | None
    hardware: Hardware
    inference_tokens: float
    inference_flops: float
    lifetime_flops: float
    replica: Replica | None  # with a workload
    saving: float  # of lifetime FLOPs, against the plan of equal loss that ignores serving
    cost_ranges: tuple[CostRange, ...]

    alternatives: tuple[Alternative, ...]
    other_budgets: tuple[OtherBudget, ...]  # half and twice

    _solution: "Solution" = field(metadata=UNLISTED)
    _launch: Launch | None = field(metadata=UNLISTED)

    def alternative(self, kind: AlternativeKind) -> Alternative | None:
        return next((each for each in self.alternatives if each.kind == kind), None)

    def save(self, path: PathLike, trainer: PathLike | None = None) -> Path:
        """Write the run for `train` and `watch`, with its forecast, and its model's config.

        With a `trainer` (transformers, megatron, torchtitan or a template's path), also its launch file.
        Gives the config's path.
        """
        if self._launch is None:
            raise InputError("Writing a run needs your architecture. Give its config with `--like`.")
        return self._launch.save(path, trainer)[0]
