"""A planning question in base units, with contradictions refused by name."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from losscast.errors import InputError
from losscast.fitting.result import Fit
from losscast.forecasting.check import Check
from losscast.forecasting.study import Study
from losscast.planning.cost import Bill, bill
from losscast.planning.goal import Goal
from losscast.planning.hardware import Hardware
from losscast.planning.optimiser import FLOPS_RANGE, Experts, Limits
from losscast.priors import Priors
from losscast.transformer.flops import SIX_ND, Meter
from losscast.units import PF_DAY, Quantity, human, optional


@dataclass(frozen=True)
class Basis:
    """What a plan rests on."""

    priors: Priors
    level: float
    law: str | Fit | None = None
    alphas: Mapping[str, float] | None = None
    vocab: int | None = None
    study: Study | None = None

    @cached_property
    def check(self) -> Check | None:
        return self.study.check(self.level) if self.study else None

    @property
    def meter(self) -> Meter:
        return (
            self.study.runs.meter if self.study else self.law.meter if isinstance(self.law, Fit) else SIX_ND
        )


@dataclass(frozen=True)
class Question:
    limits: Limits
    goal: Goal | None  # to reach at least cost
    served: float
    unique: float | None
    hardware: Hardware
    guess: float = 1e21  # FLOPs, where the search for a goal starts

    def bill(self, params: float, tokens: float, loss: float | None) -> Bill:
        return bill(
            params,
            float(self.limits.experts.total(params)),
            tokens,
            loss,
            self.served,
            self.hardware,
            self.limits.meter,
        )

    def having(self, experts: Experts) -> "Question":
        """With these experts, and no size that could not be served."""
        most = min(self.limits.max_params, experts.most_total)
        if roofline := self.hardware.roofline:
            roofline.replica(1e3, 1e3)
            sizes = np.geomspace(1e3, 1e15, 4000)
            most = min(
                most,
                sizes[np.isfinite(roofline.chip_seconds(sizes, experts.total(sizes))).cumprod().sum() - 1],
            )
        return replace(self, limits=replace(self.limits, experts=experts, max_params=float(most)))

    @property
    def spends_training_budget(self) -> bool:
        return self.goal is None and math.isinf(self.limits.lifetime)


def ask(
    flags: Mapping[str, Quantity | None], goal: Goal | None, hardware: Hardware, meter: Meter
) -> Question:
    """`flags` holds the arguments by their command-line names. A budget among them overrides `goal`."""
    given = {name: optional(value, name, or_zero=name == "inference-tokens") for name, value in flags.items()}
    numbers = {name: value for name, value in given.items() if value is not None}
    served = numbers.get("inference-tokens", 0.0)
    in_flops = {"flops": 1.0, "pf-days": PF_DAY, "lifetime-flops": 1.0}
    if "days" in numbers:
        if hardware.speed is None or hardware.gpus is None:
            raise InputError("`--days` needs `--gpu` and `--gpus`, to turn time into FLOPs.")
        in_flops["days"] = 24 * hardware.speed * hardware.gpus
    if "money" in numbers:
        if hardware.price is None:
            raise InputError(
                "`--money` needs a price: `--price-per-exaflop`, or `--gpu` with `--price-per-hour`."
            )
        in_flops["money"] = 1 / hardware.price
    budgets = {name: numbers[name] * unit for name, unit in in_flops.items() if name in numbers}
    for name, flops in budgets.items():
        if not FLOPS_RANGE[0] <= flops <= FLOPS_RANGE[1]:
            span = " to ".join(map(human, FLOPS_RANGE))
            raise InputError(
                f"`--{name}` comes to {human(flops)} FLOPs, and plans cover {span}. Check its unit."
            )

    # With serving, money pays for the model's whole life, and a training budget may cap any other goal.
    goals = [name for name in ("loss", "lifetime-flops", *["money"] * bool(served)) if name in numbers]
    caps = [name for name in budgets if name not in goals]
    for rivals in (caps, goals, [] if served else caps + goals):
        if len(rivals) > 1:
            raise InputError(f"`--{rivals[0]}` and `--{rivals[1]}` each fix the plan. Give one of them.")
    if not (caps or goals or goal):
        raise InputError(
            "Give a budget (`--flops`, `--pf-days`, `--days`, `--money` or `--lifetime-flops`), or a "
            "`--goal` to reach."
        )
    if "lifetime-flops" in numbers and "inference-tokens" not in numbers:
        raise InputError("`--lifetime-flops` needs `--inference-tokens`. For training alone, give `--flops`.")
    limits = Limits(
        training=budgets[caps[0]] if caps else math.inf,
        lifetime=budgets.get(goals[0], math.inf) if goals else math.inf,
        served=served * (1.0 if "lifetime-flops" in numbers else hardware.serving_weight),
        max_params=numbers.get("max-params", math.inf),
        ratio=numbers.get("tokens-per-param"),
        meter=meter,
        slowdown=hardware.slowdown if hardware.roofline and "lifetime-flops" not in numbers else None,
    )
    aim = goal if "loss" in numbers or not budgets else None
    return Question(limits, aim, served, numbers.get("unique-tokens"), hardware)
