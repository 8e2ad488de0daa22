"""A plan."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from losscast.errors import InputError
from losscast.files import PathLike
from losscast.forecasting.check import Check
from losscast.planning.allocation import Allocation
from losscast.planning.budget import Question
from losscast.planning.cost import Bill
from losscast.planning.hardware import Hardware
from losscast.planning.kaplan import BatchTrade
from losscast.planning.loss_surface import Surface
from losscast.planning.serving import Replica
from losscast.results import UNLISTED, Result
from losscast.transformer.shape import Shape


@dataclass(frozen=True)
class Sensitivity:
    assumption: str  # mfu or serving_mfu
    value: float
    params: float
    tokens: float
    total_cost: float | None


@dataclass(frozen=True)
class CostRange:
    """What the recommended model costs at the ends of an assumed utilisation's range."""

    assumption: str  # mfu or serving_mfu
    values: tuple[float, float]
    total_costs: tuple[float | None, ...]
    days: tuple[float | None, ...]


@dataclass(frozen=True)
class GoalCost:
    """A goal, how the plan does on its metric, and the plans that reach it. None is out of reach."""

    metric: str
    value: float
    is_score: bool
    confidence: float
    budgeted: bool  # whether a budget decided the plan
    expected: float
    interval: tuple[float, float] | None
    needed: Bill | None  # to reach it with that confidence
    least: Bill | None  # the ends of the interval on that cost
    most: Bill | None


@dataclass(frozen=True)
class Change:
    change: float
    low: float | None
    high: float | None


@dataclass(frozen=True)
class OtherBudget:
    """What to train for a multiple of the budget, and how it differs from the recommended model."""

    times: float
    model: Bill
    loss: Change | None
    score: Change | None  # of the goal


@dataclass(frozen=True)
class Launch:
    """The plan as a run of the user's architecture. `batch` is in sequences, and `warmup` in steps."""

    params: int
    tokens: int
    batch: int
    context: int
    steps: int
    warmup: int
    lr: float
    schedule: str
    width: int
    layers: int
    heads: int
    weights: Mapping[str, float]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Plan(Result):
    """What to train. None marks what this kind of plan does not tell.

    `params` and `tokens` give the lowest loss for the budget. `recommended` is the model to train: that
    one, or a smaller one for the same training that costs much less to serve.
    """

    params: float
    total_params: float
    tokens: float
    flops: float
    tokens_per_param: float
    epochs: float | None
    loss: float | None
    law: str | None
    embeddings: str | None
    vocab: int
    shape: Shape | None
    valley: tuple[float, float] | None = None  # the sizes that cost hardly more
    dense_equivalent: Bill | None = None  # with experts: the dense model of equal loss

    recommended: Bill
    other_budgets: tuple[OtherBudget, ...] = ()  # half and twice
    goal: GoalCost | None = None
    run: Launch | None = None

    # From runs
    chance: float | None = None  # of reaching the goal
    recommended_interval: tuple[float, float] | None = None  # of its loss
    level: float | None = None
    low: float | None = None
    high: float | None = None
    params_low: float | None = None
    params_high: float | None = None
    flops_low: float | None = None
    flops_high: float | None = None
    reach: float | None = None
    check: Check | None = None

    # Serving and money
    inference_tokens: float
    inference_flops: float
    lifetime_flops: float
    total_cost: float | None
    currency: str | None
    gpu_hours: float | None
    days: float | None
    hardware: Hardware
    replica: Replica | None  # with a workload
    context: int | None = None
    sensitivity: tuple[Sensitivity, ...] = ()  # the plan at each end of an assumed utilisation's range
    cost_ranges: tuple[CostRange, ...] = ()
    baseline: Bill | None = None  # the plan of equal loss that ignores serving
    cheapest: Bill | None = None  # the plan of equal loss that costs least over its life
    within_budget: Bill | None = None  # the size of `cheapest`, on the tokens that the training budget allows
    saving: float | None = None  # of `cheapest` against `baseline`, as a share of lifetime FLOPs
    cost_saving: float | None = None  # the same in money, or in chip-hours for a workload with no price
    break_even_tokens: float | None = None

    # From Kaplan's law, or from tuned settings
    lr: float | None = None
    batch_tokens: float | None = None
    steps: float | None = None
    critical_batch_tokens: float | None = None
    exponents: Mapping[str, float] | None = None
    growth: Mapping[str, float] | None = None  # with ten times the compute
    batch_trade: tuple[BatchTrade, ...] = ()

    _surface: Surface | None = field(metadata=UNLISTED)
    _allocation: Allocation = field(metadata=UNLISTED)
    _question: Question = field(metadata=UNLISTED)
    _save: Callable[[PathLike], Path] | None = field(default=None, metadata=UNLISTED)

    def save(self, path: PathLike) -> Path:
        """Write the run for `train` and `watch`, with its forecast. Gives the path of its model's config."""
        if self._save is None:
            raise InputError("Writing a run needs your architecture. Give its config with `--like`.")
        return self._save(path)
