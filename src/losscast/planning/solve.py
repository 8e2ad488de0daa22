"""All that a plan was asked, and the plan again under other utilisations."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from losscast.cautions import caution
from losscast.errors import InputError, LosscastError
from losscast.options import HardwareOptions
from losscast.planning.assemble import answer
from losscast.planning.budget import Basis, Question, ask
from losscast.planning.chips import BYTES
from losscast.planning.goal import Goal
from losscast.planning.hardware import PLAUSIBLE, amount_of, hardware_of
from losscast.planning.optimiser import Experts
from losscast.planning.result import CostRange, Plan, Sensitivity
from losscast.transformer.flops import Meter
from losscast.units import Quantity

_MOST_SPARSITY = 32.0  # about that of the sparsest large open models
_WEIGHTS = 0.75  # of a replica's memory: servers use nine tenths of it, and the cache needs the rest


@dataclass(frozen=True)
class Request:
    basis: Basis
    flags: Mapping[str, Quantity | None]
    goal: Goal | None
    money: Quantity | None
    hardware: HardwareOptions
    meter: Meter
    total: float | None  # the most parameters, with every expert
    memory: float | None  # bytes
    experts: bool
    sparsity: float | None  # of the user's architecture

    def question(self) -> Question:
        """Under the caps on total size and memory."""
        hardware, cap = hardware_of(self.money, **self.hardware), self.total or math.inf
        if self.memory and (roofline := hardware.roofline):
            chips = max(self.memory / roofline.memory, 1)
            roofline = replace(roofline, most_chips=chips, memory=min(self.memory, roofline.memory))
            hardware = replace(hardware, roofline=roofline)
        question = ask(self.flags, self.goal, hardware, self.meter)
        if self.memory:  # where a workload is paid for, a cramped cache shows in its price
            share = 1.0 if hardware.roofline and question.served else _WEIGHTS
            cap = min(cap, share * self.memory / BYTES[hardware.serving_precision])
        sparsity = self._sparsity(cap)
        most = min(cap / (self.sparsity or 1), question.limits.max_params)
        experts = Experts(cap, sparsity) if sparsity > 1 else question.limits.experts
        return replace(question, limits=replace(question.limits, max_params=most, experts=experts))

    def _sparsity(self, cap: float) -> float:
        """The most. A plan has experts if asked, or if the runs do."""
        study = self.basis.study
        tried = (
            float(np.nan_to_num(study.runs.total_params / study.runs.params, nan=1).max()) if study else 1.0
        )
        if self.sparsity or not (self.experts or self.total or tried > 1.01):
            return self.sparsity or 1.0
        if math.isfinite(cap):
            return max(tried, _MOST_SPARSITY)
        if self.experts or not study:
            raise InputError(
                "More idle experts always help, so `--experts` needs `--max-total-params` or `--max-memory`."
            )
        return study.model.space.sparsity

    def answer(self, near: Plan | None = None) -> Plan:
        question = self.question()
        plan = answer(
            self.basis, replace(question, guess=near._allocation.limits.lifetime) if near else question
        )
        return replace(plan, recommended=plan._allocation.chosen) if self.goal else plan

    def with_assumptions(self, plan: Plan) -> Plan:
        """With the plan, and the recommended model's cost, at each end of an assumed utilisation's range."""
        plans, costs, model = [], [], plan.recommended
        for name, values, requests in self._varied(plan):
            questions = [each.question().having(plan._question.limits.experts) for each in requests]
            with suppress(LosscastError):
                ends = [each.bill(model.params, model.tokens, None) for each in questions]
                costs.append(
                    CostRange(
                        name, values, *zip(*((each.total_cost, each.days) for each in ends), strict=True)
                    )
                )
            for value, request in zip(values, requests, strict=True):
                if name == "mfu" or not plan.replica:
                    with suppress(LosscastError):
                        other = request.answer(plan)
                        best = other.cheapest if name == "serving_mfu" and other.cheapest else other
                        plans.append(Sensitivity(name, value, best.params, best.tokens, best.total_cost))
        notes = {
            "assumed-sparsity/plan": self.basis.study
            and plan.total_params > plan.params
            and not (self.total or self.memory or self.sparsity),
            "money-unspent": (plan.total_cost or math.inf) < 0.9 * (amount_of(self.money, "money")[0] or 0),
        }
        cautions = (*plan.cautions, *(caution(entry) for entry, holds in notes.items() if holds))
        return replace(plan, sensitivity=tuple(plans), cost_ranges=tuple(costs), cautions=cautions)

    def _varied(self, plan: Plan) -> Iterator[tuple[str, tuple[float, float], list["Request"]]]:
        """One at a time: serving's utilisation is training's by default, and must not move with it."""
        machine = plan.hardware
        held = {**self.hardware, "serving_mfu": machine.serving_mfu or machine.mfu}
        matters = {
            "mfu": machine.mfu and (self.flags["days"] or machine.price_per_hour),
            "serving_mfu": plan.cheapest and not self.flags["lifetime-flops"],
        }
        for name in (name for name in matters if matters[name] and not self.hardware.get(name)):
            values = PLAUSIBLE["mfu" if machine.roofline else name]  # on a roofline, it is that of products
            yield (
                name,
                values,
                [replace(self, hardware=cast(HardwareOptions, held | {name: each})) for each in values],
            )
