"""A request as a problem to solve: its curve, its limits and its goal, in base units."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from losscast.errors import InputError
from losscast.fitting.result import Fit
from losscast.forecasting.study import Study
from losscast.frozen import Frozen
from losscast.hardware.breakdown import CostBreakdown, breakdown
from losscast.hardware.chips import BYTES
from losscast.hardware.machine import Hardware, hardware_of
from losscast.ladder.measured import UNMEASURED, Measured
from losscast.laws.published import PUBLISHED_SETTINGS
from losscast.planning.goal import Goal, goals_of, runs_for
from losscast.planning.optimiser import DENSE, FLOPS_RANGE, Experts, Limits
from losscast.planning.request import BUDGETS, PlanRequest
from losscast.planning.surface import opened
from losscast.runs.bases import Base
from losscast.runs.table import Runs
from losscast.transformer.config import read_config
from losscast.transformer.flops import SIX_ND
from losscast.units import PF_DAY, human

_MOST_SPARSITY = 32.0  # about that of the sparsest large open models
_WEIGHTS = 0.75  # of a replica's memory: servers use nine tenths of it, and the cache needs the rest


@dataclass(frozen=True)
class Problem:
    request: PlanRequest
    study: Study | None
    law: str | Fit | None
    hardware: Hardware
    limits: Limits
    goals: tuple[Goal, ...]
    measured: Measured
    budgeted: bool  # whether a budget decides the plan. If not, the goal does
    base: Base | None = None
    caps: tuple[Goal, ...] = ()  # on the losses that rise with tokens
    others: Mapping[str, Study] = Frozen({})  # of the losses that it is not planned on

    @classmethod
    def of(cls, request: PlanRequest, runs: Runs | None, sparsity: float | None) -> "Problem":
        """`sparsity` is that of the user's architecture, if one was given."""
        law, study, meter = None if request.law is None else opened(request.law), None, SIX_ND
        if request.alphas and law != "kaplan":
            raise InputError(f"`--{next(iter(request.alphas)).replace('_', '-')}` needs `--law kaplan`.")
        if law == "kaplan" and (request.like is not None or request.settings is not None):
            flag = "settings" if request.like is None else "like"
            raise InputError(f"`--law kaplan` and `--{flag}` both set the batch size. Give one of them.")
        if request.continued:
            _refuse_fresh_options(request, runs)
        elif runs is not None:
            study = Study.of(runs_for(request.goal, runs), request.prior)
            meter = study.runs.meter
        elif isinstance(law, Fit):
            meter = law.meter
        hardware = hardware_for(request)
        limits = replace(_budget_limits(request, hardware), meter=meter)
        limits = _size_limits(limits, request, hardware, study, sparsity)
        limits = _with_choices(limits, request)
        budgeted = request.loss is None and math.isfinite(min(limits.training, limits.lifetime))
        goals = () if request.continued else goals_of(request, study, law)
        measured = UNMEASURED
        if request.like is not None or request.settings is not None:
            config = None if request.like is None else read_config(request.like)
            measured = Measured.of(study.given if study else None, request.settings, config)
        budgeted |= bool(limits.params and limits.data)
        return cls(request, study, law, hardware, limits, goals, measured, budgeted)

    @property
    def served(self) -> float:
        return self.request.inference_tokens or 0.0

    @property
    def spends_training_budget(self) -> bool:
        return self.budgeted and math.isinf(self.limits.lifetime)

    def within(self, **limits: object) -> "Problem":
        return replace(self, limits=replace(self.limits, **limits))  # type: ignore[arg-type]

    def having(self, experts: Experts) -> "Problem":
        """With these experts, and no size that could not be served."""
        most = min(self.limits.max_params, experts.most_total)
        if roofline := self.hardware.roofline:
            roofline.replica(1e3, 1e3)  # it explains why, if nothing can be served
            sizes = np.geomspace(1e3, 1e15, 4000)
            servable = np.isfinite(roofline.chip_seconds(sizes, experts.total(sizes)))
            most = min(most, sizes[servable.cumprod().sum() - 1])
        return self.within(experts=experts, max_params=float(most))

    def priced(self, params: float, tokens: float, loss: float | None) -> CostBreakdown:
        total = float(self.limits.experts.total(params))
        return breakdown(params, total, tokens, loss, self.served, self.hardware, self.limits.meter)


def _refuse_fresh_options(request: PlanRequest, runs: Runs | None) -> None:
    used = {
        "law": request.law,
        "like": request.like,
        "experts": request.experts,
        "tokens-per-param": request.tokens_per_param,
        "settings": isinstance(request.settings, str) and request.settings.lower() in PUBLISHED_SETTINGS,
    }
    if flag := next((name for name, value in used.items() if value), None):
        raise InputError(
            f"`--{flag}` is for a run from nothing, and this one starts from a checkpoint. Leave it out, or "
            "give `--no-continued`."
        )
    if runs is None and not request.params:
        raise InputError(
            "Give the base's `--params`, or a table of short runs from each base to choose among."
        )
    if runs is None and not any(getattr(request, each) for each in (*BUDGETS.split(), "tokens")):
        raise InputError("Give a budget, such as `--flops`, or the `--tokens`.")


def hardware_for(request: PlanRequest) -> Hardware:
    """With no replica over the cap on memory."""
    hardware = hardware_of(request, request.money)
    if not (request.max_memory and (roofline := hardware.roofline)):
        return hardware
    chips, memory = max(request.max_memory / roofline.memory, 1), min(request.max_memory, roofline.memory)
    return replace(hardware, roofline=replace(roofline, most_chips=chips, memory=memory))


def _budgets(request: PlanRequest, hardware: Hardware) -> dict[str, float]:
    """In FLOPs, by flag."""
    found = {"flops": request.flops, "lifetime-flops": request.lifetime_flops}
    if request.pf_days:
        found["pf-days"] = request.pf_days * PF_DAY
    if request.days and hardware.speed and hardware.gpus:
        found["days"] = request.days * 24 * hardware.speed * hardware.gpus
    if request.money and hardware.price:
        found["money"] = request.money.amount / hardware.price
    budgets = {flag: flops for flag, flops in found.items() if flops}
    for flag, flops in budgets.items():
        if not FLOPS_RANGE[0] <= flops <= FLOPS_RANGE[1]:
            span = " to ".join(map(human, FLOPS_RANGE))
            raise InputError(
                f"`--{flag}` comes to {human(flops)} FLOPs, and plans cover {span}. Check its unit."
            )
    return budgets


def _budget_limits(request: PlanRequest, hardware: Hardware) -> Limits:
    budgets, served = _budgets(request, hardware), request.inference_tokens or 0.0
    # With serving, money pays for the model's whole life, and a training budget may cap any other aim.
    aims = [flag for flag in budgets if flag == "lifetime-flops" or (flag == "money" and served)]
    caps = [flag for flag in budgets if flag not in aims]
    if request.loss:
        aims.insert(0, "loss")
    for rivals in (caps, aims) if served else (caps + aims,):
        if len(rivals) > 1:
            raise InputError(f"`--{rivals[0]}` and `--{rivals[1]}` each fix the plan. Give one of them.")
    if not (caps or aims or request.goal or request.params or request.tokens):
        raise InputError(
            "Give a budget (`--flops`, `--pf-days`, `--days`, `--money` or `--lifetime-flops`), a "
            "`--goal` to reach, or the `--params` that you have chosen."
        )
    limits = Limits(
        training=budgets[caps[0]] if caps else math.inf,
        lifetime=budgets.get(aims[0], math.inf) if aims else math.inf,
        served=served,
        max_params=request.max_params or math.inf,
        ratio=request.tokens_per_param,
    )
    if request.lifetime_flops:
        return limits
    slowdown = hardware.slowdown if hardware.roofline else None
    return replace(limits, served=served * hardware.serving_weight, slowdown=slowdown)


def _with_choices(limits: Limits, request: PlanRequest) -> Limits:
    params, data, ratio = request.params, request.tokens, limits.ratio
    if params and data and ratio:
        raise InputError("`--params` and `--tokens` fix `--tokens-per-param` too. Give two of them.")
    if ratio and (params or data):
        params, data, ratio = params or (data or 0) / ratio, data or (params or 0) * ratio, None
    if params and params > 1.001 * limits.max_params:
        raise InputError(
            f"`--params` is {human(params)}, and your limits on size and memory allow "
            f"{human(limits.max_params)}. Change one of them."
        )
    return replace(limits, params=params, data=data, ratio=ratio)


def _size_limits(
    limits: Limits, request: PlanRequest, hardware: Hardware, study: Study | None, fixed: float | None
) -> Limits:
    """A plan has experts if they are asked for, or if its architecture or its runs have them."""
    cap = request.max_total_params or math.inf
    if request.max_memory:  # where a workload is paid for, a cramped cache shows in its price
        share = 1.0 if hardware.roofline and request.inference_tokens else _WEIGHTS
        cap = min(cap, share * request.max_memory / BYTES[hardware.serving_precision])
    tried = float(np.nan_to_num(study.runs.total_params / study.runs.params, nan=1).max()) if study else 1.0
    if fixed or not (request.experts or request.max_total_params or tried > 1.01):
        sparsity = fixed or 1.0
    elif math.isfinite(cap):
        sparsity = max(tried, _MOST_SPARSITY)
    elif study and not request.experts:
        sparsity = study.space.sparsity
    else:
        raise InputError(
            "More idle experts always help, so `--experts` needs `--max-total-params` or `--max-memory`."
        )
    most = min(cap / (fixed or 1), limits.max_params)
    return replace(limits, max_params=most, experts=Experts(cap, sparsity) if sparsity > 1 else DENSE)
