"""Every constant that was learnt from published runs. A script in `benchmarks/` rebuilds each JSON file."""

import json
from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import files

from losscast.priors.curve import CurvePrior
from losscast.priors.gap import GapPrior
from losscast.priors.loss import Prior
from losscast.priors.mix import MixPrior
from losscast.priors.rate import RatePrior
from losscast.priors.score_gap import ScoreGapPrior
from losscast.priors.task import TaskPrior
from losscast.units import one_of

__all__ = [
    "CurvePrior",
    "GapPrior",
    "MixPrior",
    "Prior",
    "PriorSource",
    "Priors",
    "RatePrior",
    "ScoreGapPrior",
    "TaskPrior",
    "priors_of",
]


@dataclass(frozen=True)
class Priors:
    loss: Prior
    task: TaskPrior
    curve: CurvePrior
    mix: MixPrior
    gap: GapPrior
    score_gap: ScoreGapPrior
    rate: RatePrior
    pooled: bool = True  # whether the loss curve's usual shape is borrowed


PriorSource = str | Priors


@cache
def _shipped() -> Priors:
    kinds = {name: kind for name, kind in Priors.__annotations__.items() if kind is not bool}
    stored = {name: json.loads(files(__package__).joinpath(f"{name}.json").read_bytes()) for name in kinds}
    return Priors(**{name: kind(**stored[name]) for name, kind in kinds.items()})


def priors_of(source: PriorSource = "pooled") -> Priors:
    """The shipped constants, by name. A backtest passes others, built with a family left out."""
    if isinstance(source, Priors):
        return source
    return replace(_shipped(), pooled=one_of(source, ("pooled", "none"), "prior") == "pooled")
