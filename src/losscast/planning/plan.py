"""The `plan` verb."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Unpack, cast

import numpy as np

from losscast.cautions import caution
from losscast.errors import InputError, LosscastError
from losscast.forecasting.study import Study
from losscast.options import HardwareOptions
from losscast.planning.assemble import answer
from losscast.planning.budget import Basis, Question, ask
from losscast.planning.chips import BYTES
from losscast.planning.hardware import PLAUSIBLE, amount_of, hardware_of
from losscast.planning.loss_surface import LawSource, opened
from losscast.planning.optimiser import Experts
from losscast.planning.result import Plan, Sensitivity
from losscast.planning.tune import SettingsSource, settings_of
from losscast.priors import PriorSource, priors_of
from losscast.runs.read import Source
from losscast.transformer.flops import SIX_ND, Meter
from losscast.transformer.shape import meter_at, recounted
from losscast.units import Quantity, gigabytes, interval_level, optional, positive, whole

_MOST_SPARSITY = 32.0  # about that of the sparsest large open models


def plan(
    runs: Source | None = None,
    *,
    flops: Quantity | None = None,
    pf_days: Quantity | None = None,
    days: Quantity | None = None,
    money: Quantity | None = None,
    lifetime_flops: Quantity | None = None,
    loss: Quantity | None = None,
    law: LawSource | None = None,
    tokens_per_param: Quantity | None = None,
    inference_tokens: Quantity | None = None,
    max_params: Quantity | None = None,
    unique_tokens: Quantity | None = None,
    alpha_n: Quantity | None = None,
    alpha_b: Quantity | None = None,
    alpha_s: Quantity | None = None,
    settings: SettingsSource | None = None,
    vocab: Quantity | None = None,
    level: float = 0.9,
    prior: PriorSource = "pooled",
    max_total_params: Quantity | None = None,
    max_memory: Quantity | None = None,
    experts: bool = False,
    context: Quantity | None = None,
    **hardware: Unpack[HardwareOptions],
) -> Plan:
    """The model to train for a budget, or the budget for a loss, from runs, a law or the rule of 20.

    Args:
        runs: finished runs, as `Runs`, a path or a DataFrame.
        flops, pf_days, days: the training budget, in one of these units.
        money, lifetime_flops: or a budget for training and serving.
        loss: or the loss to reach at least cost.
        law: in place of runs: a published law's name, a `Fit` or a saved law.
        tokens_per_param: a fixed ratio.
        inference_tokens: the tokens to serve over the model's life.
        max_params, max_memory: the largest active size, and the most memory for a replica.
        max_total_params, experts: plan experts, up to this total size or to max_memory.
        unique_tokens: the supply of data.
        alpha_n, alpha_b, alpha_s: Kaplan's exponents.
        settings: a `Tune`, a sweep or a published law's name, for the learning rate and batch.
        vocab: for the suggested shape.
        context: the sequence length, to count attention's FLOPs.
        level: how often the interval should hold.
        prior: "pooled", or "none" to borrow no shape from published studies.
        hardware: chips and prices: the keys of `HardwareOptions`.
    """
    flags = {
        "flops": flops,
        "pf-days": pf_days,
        "days": days,
        "money": amount_of(money, "money")[0],
        "lifetime-flops": lifetime_flops,
        "loss": loss,
        "tokens-per-param": tokens_per_param,
        "inference-tokens": inference_tokens,
        "max-params": max_params,
        "unique-tokens": unique_tokens,
    }
    basis = _basis(runs, law, {"n": alpha_n, "b": alpha_b, "s": alpha_s}, vocab, level, prior)
    memory = None if max_memory is None else gigabytes(max_memory, "max-memory")
    total = optional(max_total_params, "max-total-params")
    length = None if context is None or basis.meter != SIX_ND else whole(context, "context")

    def solved(machine: HardwareOptions, meter: Meter) -> Plan:
        question = ask(flags, hardware_of(money, **machine), meter)
        return answer(basis, _within(question, basis, total, memory, experts))

    meter = basis.meter
    result = solved(hardware, meter)
    for _ in range(2 if length else 0):  # attention's share depends on the size that is found
        meter = meter_at(length or 0, result.params)
        result = solved(hardware, meter)
    notes = {
        "context-ignored": context and not length,
        "assumed-sparsity/plan": basis.study
        and result.total_params > result.params
        and not (total or memory),
        "money-unspent": (result.total_cost or math.inf) < 0.9 * (amount_of(money, "money")[0] or 0),
    }
    result = replace(
        result,
        context=length,
        sensitivity=tuple(_sensitivity(result, flags, hardware, partial(solved, meter=meter))),
        cautions=(*result.cautions, *(caution(entry) for entry, holds in notes.items() if holds)),
    )
    return result if settings is None else _tuned(result, settings)


def _basis(
    runs: Source | None,
    law: LawSource | None,
    alphas: dict[str, Quantity | None],
    vocab: Quantity | None,
    level: float,
    prior: PriorSource,
) -> Basis:
    if runs is not None and law is not None:
        raise InputError("Runs and `--law` are two sources for one curve. Give one of them.")
    source = None if law is None else opened(law)
    given = {
        f"alpha_{key}": positive(each, f"alpha-{key}") for key, each in alphas.items() if each is not None
    }
    if given and source != "kaplan":
        raise InputError(f"`--{next(iter(given)).replace('_', '-')}` goes only with `--law kaplan`.")
    size, study = (
        None if vocab is None else whole(vocab, "vocab"),
        None if runs is None else Study.of(runs, prior),
    )
    return Basis(priors_of(prior), interval_level(level), source, given, size, study)


def _sensitivity(
    result: Plan,
    flags: Mapping[str, object],
    given: HardwareOptions,
    solved: Callable[[HardwareOptions], Plan],
) -> Iterator[Sensitivity]:
    """The plan at each end of the range of a utilisation that matters and was not given."""
    machine = result.hardware
    matters = {
        "mfu": machine.mfu and (flags["days"] or machine.price_per_hour),
        "serving_mfu": result.cheapest and not machine.roofline and not flags["lifetime-flops"],
    }
    for name in (name for name in matters if matters[name] and not given.get(name)):
        for value in PLAUSIBLE[name]:
            with contextlib.suppress(LosscastError):
                other = solved(cast(HardwareOptions, {**given, name: value}))
                model = other.cheapest if name == "serving_mfu" and other.cheapest else other
                yield Sensitivity(name, value, model.params, model.tokens, model.total_cost)


def _tuned(result: Plan, settings: SettingsSource) -> Plan:
    if result.exponents:
        raise InputError("`--law kaplan` and `--settings` both set the batch size. Give one of them.")
    counted = partial(recounted, result.params, result.vocab, result.embeddings or "included")
    tuned = settings_of(settings, result.tokens, counted, result.params)
    steps = tuned.batch_tokens and result.tokens / tuned.batch_tokens
    cautions = result.cautions + tuned.cautions
    return replace(result, lr=tuned.lr, batch_tokens=tuned.batch_tokens, steps=steps, cautions=cautions)


def _within(
    question: Question, basis: Basis, total: float | None, memory: float | None, experts: bool
) -> Question:
    """Under the caps on total size and memory. A plan has experts if asked, or if the runs do."""
    hardware, runs = question.hardware, basis.study.runs if basis.study else None
    if memory and (roofline := hardware.roofline):
        hardware = replace(
            hardware,
            roofline=replace(
                roofline, most_chips=max(memory / roofline.memory, 1), memory=min(memory, roofline.memory)
            ),
        )
        limits = replace(question.limits, slowdown=question.limits.slowdown and hardware.slowdown)
        question = replace(question, hardware=hardware, limits=limits)
    cap = min(total or math.inf, memory / BYTES[hardware.serving_precision] if memory else math.inf)
    tried = float(np.nan_to_num(runs.total_params / runs.params, nan=1).max()) if runs else 1.0
    if not (experts or total or tried > 1.01):
        return replace(
            question, limits=replace(question.limits, max_params=min(cap, question.limits.max_params))
        )
    if math.isinf(cap) and experts:
        raise InputError(
            "More idle experts always help, so `--experts` needs `--max-total-params` or `--max-memory`."
        )
    usual = basis.study.model.space.sparsity if basis.study else 1.0
    chosen = Experts(cap, usual if math.isinf(cap) else max(tried, _MOST_SPARSITY))
    return replace(question, limits=replace(question.limits, experts=chosen))
