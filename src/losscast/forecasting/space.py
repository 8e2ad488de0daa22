"""Where runs lie: the model's inputs by name, and the compute, ratio and distance that follow from them."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from losscast.arrays import Array, count_distinct
from losscast.laws.published import TOKENS_PER_PARAM
from losscast.runs.bases import losses_before
from losscast.runs.table import Runs, variables_of
from losscast.transformer.flops import SIX_ND, FlopCounter, params_at_ratio

Where = Mapping[str, Array]  # in the user's units: params, tokens and flops, with NaN for the unknown
DECADE = float(np.log(10))
_ANY_SIZE = 1e9  # for one base whose size is not given


@dataclass(frozen=True)
class Points:
    """Logarithms, with one value for each point."""

    log_params: Array  # active
    log_tokens: Array
    sparsity: Array  # total over active parameters, so zero for a dense model

    @classmethod
    def of(cls, params: Any, tokens: Any, total_over_active: Any = 1.0) -> "Points":
        columns = np.broadcast_arrays(params, tokens, total_over_active)
        return cls(*(np.log(np.asarray(column, dtype=float)).ravel() for column in columns))

    @classmethod
    def join(cls, *parts: "Points") -> "Points":
        return cls(*(np.concatenate(each) for each in zip(*(part.columns for part in parts), strict=True)))

    @property
    def columns(self) -> tuple[Array, ...]:
        return tuple(getattr(self, field.name) for field in fields(self))

    @property
    def log_compute(self) -> Array:
        """Of size times tokens, which is compute up to a factor."""
        return np.asarray(self.log_params + self.log_tokens)

    @property
    def ratio(self) -> Array:
        """Tokens per parameter."""
        return np.asarray(self.log_tokens - self.log_params)

    def where(self, meter: FlopCounter) -> dict[str, Array]:
        """In the user's units."""
        params, tokens = np.exp(self.log_params), np.exp(self.log_tokens)
        totals = params * np.exp(self.sparsity)
        return {
            "params": params,
            "tokens": tokens,
            "total_params": totals,
            "flops": meter.flops(params, tokens),
        }

    def __len__(self) -> int:
        return len(self.log_params)

    def __getitem__(self, rows: Any) -> "Points":
        return Points(*(column[rows] for column in self.columns))

    def mean(self, weights: Array | None = None) -> "Points":
        return Points(*(np.average(column, weights=weights, keepdims=True) for column in self.columns))

    def squared_distance(self, other: "Points") -> Array:
        return np.asarray(
            self.squared_shape_distance(other) + (self.log_tokens[:, None] - other.log_tokens) ** 2
        )

    def squared_shape_distance(self, other: "Points") -> Array:
        """Between the models, however long they are trained."""
        apart = (self.log_params[:, None] - other.log_params) ** 2 + (
            self.sparsity[:, None] - other.sparsity
        ) ** 2
        return np.asarray(apart)


@dataclass(frozen=True)
class Space:
    """What a table varies, and so how its runs and targets become points."""

    axis: str  # what reach is measured in: params, tokens or flops
    plane: bool  # whether size and tokens both vary
    only_size: float | None = None  # the size that every run has, when only tokens vary
    meter: FlopCounter = SIX_ND
    sparsity: float = 1.0  # the total over the active size of a target that gives no total
    continued: bool = False  # whether tokens count from a checkpoint
    since_base: float | None = None  # then, how far the longest runs' log loss lies above their bases'

    @classmethod
    def of(cls, runs: Runs) -> "Space":
        known, times = variables_of(runs), np.nan_to_num(runs.total_params / runs.params, nan=1)
        sparsity = (
            1.0 if times.min() < 1.01 else float(times[np.lexsort((times, runs.flops, runs.params))[-1]])
        )
        space = replace(PLANE, meter=runs.meter, sparsity=sparsity)
        if runs.continued and "tokens" in known:
            sizes, moved = np.nan_to_num(runs.params, nan=_ANY_SIZE), np.log(runs.loss / losses_before(runs))
            moved = moved[np.isfinite(moved) & (runs.tokens > runs.tokens.max() / 2)]
            size = None if count_distinct(sizes) > 1 else float(np.median(sizes))
            since = float(np.median(moved)) if len(moved) else None
            return cls("tokens", size is None, size, runs.meter, sparsity, continued=True, since_base=since)
        if len(known) == 1:
            return replace(space, axis=known[0], plane=False)
        if count_distinct(runs.params) == 1 and count_distinct(runs.tokens) > 1:
            return replace(space, axis="tokens", plane=False, only_size=float(np.median(runs.params)))
        return space

    @property
    def rungs(self) -> str:
        """The variable whose distinct values a law needs."""
        return "params" if self.plane else self.axis

    @property
    def knows_compute(self) -> bool:
        return self.axis == "flops" or self.only_size is not None or self.continued

    @property
    def on_line(self) -> bool:
        """Whether the table gives only one of size, tokens and compute."""
        return not self.plane and self.only_size is None

    def place(self, where: Where) -> Points:
        """A lone variable is laid along the usual tokens per parameter."""
        totals = where.get("total_params", np.nan) / where.get("params", np.nan)
        sparsity = np.nan_to_num(totals, nan=self.sparsity)
        if not self.on_line:
            return Points.of(self.only_size or where["params"], where["tokens"], sparsity)
        value = np.asarray(where[self.axis])
        sizes = {
            "params": value,
            "tokens": value / TOKENS_PER_PARAM,
            "flops": params_at_ratio(value, TOKENS_PER_PARAM),
        }
        return Points.of(sizes[self.axis], sizes[self.axis] * TOKENS_PER_PARAM, sparsity)


PLANE = Space("flops", plane=True)


def positions(runs: Runs) -> dict[str, Array]:
    return {name: getattr(runs, name) for name in ("params", "total_params", "tokens", "flops")}


def rows_of(where: Where, rows: Any) -> dict[str, Array]:
    return {name: values[rows] for name, values in where.items()}
