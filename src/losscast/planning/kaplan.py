"""Kaplan et al. 2020: size, batch and steps for a budget, training at the critical batch size."""

from collections.abc import Mapping
from dataclasses import dataclass

from losscast.errors import InputError
from losscast.frozen import Frozen
from losscast.laws.published import KAPLAN_ALPHAS, KAPLAN_EXPONENTS, KAPLAN_PIVOT
from losscast.planning.optimiser import FLOPS_RANGE
from losscast.transformer.flops import other_factor
from losscast.units import PF_DAY, human

_BATCH_MULTIPLES = (0.125, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0)


@dataclass(frozen=True)
class BatchTrade:
    """Another way to the same loss."""

    batch_tokens: float
    steps: float
    flops: float


@dataclass(frozen=True)
class Allocation:
    params: float
    tokens: float
    batch_tokens: float
    steps: float
    loss: float
    trade: tuple[BatchTrade, ...]
    exponents: Mapping[str, float]
    growth: Mapping[str, float]  # with ten times the compute


def exponents_of(alphas: Mapping[str, float]) -> Mapping[str, float]:
    """The measured exponents, or those of equations 1.7 and 1.8 once any alpha is given."""
    if not alphas:
        return Frozen(KAPLAN_EXPONENTS)
    known = {**KAPLAN_ALPHAS, **alphas}
    compute = 1 / sum(1 / alpha for alpha in known.values())
    shares = {
        name: compute / known[f"alpha_{letter}"]
        for name, letter in (("params", "n"), ("batch", "b"), ("steps", "s"))
    }
    return Frozen({"compute": compute, **shares})


def _growth(exponents: Mapping[str, float]) -> Mapping[str, float]:
    """What ten times the compute multiplies each by."""
    powers = {**exponents, "tokens": exponents["batch"] + exponents["steps"], "loss": -exponents["compute"]}
    return Frozen({name: 10 ** powers[name] for name in ("params", "tokens", "batch", "steps", "loss")})


def flops_for(loss: float, exponents: Mapping[str, float]) -> float:
    lowest, highest = (allocate(flops, exponents).loss for flops in reversed(FLOPS_RANGE))
    if not lowest <= loss <= highest:
        span = " to ".join(map(human, FLOPS_RANGE))
        raise InputError(
            f"`--loss` must lie from {lowest:.3g} to {highest:.3g}, which {span} FLOPs reach under this law."
        )
    return float(2 * PF_DAY * (KAPLAN_PIVOT["loss"] / loss) ** (1 / exponents["compute"]))


def allocate(flops: float, exponents: Mapping[str, float]) -> Allocation:
    # At the critical batch size a run takes twice the least compute and twice the fewest steps.
    least = flops / 2 / PF_DAY
    params = KAPLAN_PIVOT["params"] * least ** exponents["params"]
    batch = KAPLAN_PIVOT["batch"] * least ** exponents["batch"]
    tokens = other_factor(flops, params)
    steps = tokens / batch
    trade = tuple(
        BatchTrade(m * batch, steps / 2 * (1 + 1 / m), flops / 2 * (1 + m)) for m in _BATCH_MULTIPLES
    )
    loss = KAPLAN_PIVOT["loss"] * least ** -exponents["compute"]
    return Allocation(params, tokens, batch, steps, loss, trade, exponents, _growth(exponents))
