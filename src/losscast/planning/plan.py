"""The `plan` verb."""

import contextlib
import math
from dataclasses import replace
from functools import partial
from typing import Unpack, cast

import numpy as np

from losscast.cautions import caution
from losscast.errors import InputError, LosscastError
from losscast.fitting.result import Fit
from losscast.forecasting.checked import Checked
from losscast.options import HardwareOptions
from losscast.planning.assemble import answer
from losscast.planning.budget import Basis, Question, ask
from losscast.planning.chips import BYTES
from losscast.planning.hardware import PLAUSIBLE, Hardware, amount_of, hardware_of
from losscast.planning.loss_surface import LawSource, opened
from losscast.planning.optimiser import Experts
from losscast.planning.result import Plan, Sensitivity
from losscast.planning.tune import SettingsSource, settings_of
from losscast.runs.read import Source, finished_runs
from losscast.transformer.flops import SIX_ND, Meter
from losscast.transformer.shape import meter_at, recounted
from losscast.units import Quantity, gigabytes, optional, positive, whole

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
    prior: str = "pooled",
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
    if runs is not None and law is not None:
        raise InputError("Runs and `--law` are two sources for one curve. Give one of them.")
    source = None if law is None else opened(law)
    table = None if runs is None else finished_runs(runs)
    meter = table.meter if table else source.meter if isinstance(source, Fit) else SIX_ND
    length, notes = None if context is None else whole(context, "context"), []
    if length and meter != SIX_ND:
        length, notes = None, [caution("context-ignored")]
    memory = None if max_memory is None else gigabytes(max_memory, "max-memory")
    total = optional(max_total_params, "max-total-params")
    given = {"alpha_n": alpha_n, "alpha_b": alpha_b, "alpha_s": alpha_s}
    alphas = {
        name: positive(value, name.replace("_", "-")) for name, value in given.items() if value is not None
    }
    if alphas and source != "kaplan":
        raise InputError(f"`--{next(iter(alphas)).replace('_', '-')}` goes only with `--law kaplan`.")

    basis = Basis(source, alphas, None if vocab is None else whole(vocab, "vocab"))
    if table:
        basis = replace(basis, checked=Checked.of(table, level, prior))

    def solved(machine: Hardware, meter: Meter) -> Plan:
        return answer(basis, _within(ask(flags, machine, meter), basis, total, memory, experts))

    machine = hardware_of(money, **hardware)
    result = solved(machine, meter)
    for _ in range(2 if length else 0):  # attention's share depends on the size that is found
        meter = meter_at(length or 0, result.params)
        result = solved(machine, meter)
    assumed = ["mfu"] * bool(machine.mfu and not hardware.get("mfu") and (days or machine.price_per_hour))
    assumed += ["serving_mfu"] * bool(
        result.cheapest and not machine.serving_mfu and not machine.roofline and not lifetime_flops
    )
    ends = []
    for name, value in [(each, end) for each in assumed for end in PLAUSIBLE[each]]:
        with contextlib.suppress(LosscastError):
            other = solved(hardware_of(money, **cast(HardwareOptions, {**hardware, name: value})), meter)
            model = other.cheapest if name == "serving_mfu" and other.cheapest else other
            ends.append(Sensitivity(name, value, model.params, model.tokens, model.total_cost))
    if table and result.total_params > result.params and not (total or memory):
        notes.append(caution("assumed-sparsity/plan"))
    if money and result.total_cost and result.total_cost < 0.9 * (amount_of(money, "money")[0] or 0):
        notes.append(caution("money-unspent"))
    result = replace(result, context=length, sensitivity=tuple(ends), cautions=(*result.cautions, *notes))
    if settings is None:
        return result
    if result.exponents:
        raise InputError("`--law kaplan` and `--settings` both set the batch size. Give one of them.")
    tuned = settings_of(
        settings,
        result.tokens,
        partial(recounted, result.params, result.vocab, result.embeddings or "included"),
        result.params,
    )
    steps = tuned.batch_tokens and result.tokens / tuned.batch_tokens
    return replace(
        result,
        lr=tuned.lr,
        batch_tokens=tuned.batch_tokens,
        steps=steps,
        cautions=result.cautions + tuned.cautions,
    )


def _within(
    question: Question, basis: Basis, total: float | None, memory: float | None, experts: bool
) -> Question:
    """Under the caps on total size and memory. A plan has experts if asked, or if the runs do."""
    hardware, runs = question.hardware, basis.checked.runs if basis.checked else None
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
    usual = basis.checked.model.space.sparsity if basis.checked else 1.0
    chosen = Experts(cap, usual if math.isinf(cap) else max(tried, _MOST_SPARSITY))
    return replace(question, limits=replace(question.limits, experts=chosen))
