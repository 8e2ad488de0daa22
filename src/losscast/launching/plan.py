"""The `plan` verb."""

from dataclasses import replace
from functools import partial
from typing import Unpack

from losscast.cautions import caution
from losscast.errors import InputError
from losscast.files import PathLike
from losscast.forecasting.study import Study
from losscast.launching.run import Like
from losscast.mixing.mix import Mix
from losscast.options import HardwareOptions
from losscast.planning.budget import Basis
from losscast.planning.goal import goal_of, runs_for
from losscast.planning.hardware import amount_of
from losscast.planning.loss_surface import LawSource, opened
from losscast.planning.odds import described
from losscast.planning.result import Plan
from losscast.planning.solve import Request
from losscast.planning.tune import SettingsSource, settings_of
from losscast.priors import PriorSource, priors_of
from losscast.runs.read import Source, finished_runs
from losscast.transformer.config import Config
from losscast.transformer.flops import SIX_ND
from losscast.transformer.shape import meter_at, recounted
from losscast.units import Quantity, gigabytes, interval_level, optional, positive, whole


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
    goal: str | None = None,
    confidence: Quantity | None = None,
    like: PathLike | Config | None = None,
    mix: Mix | PathLike | None = None,
    **hardware: Unpack[HardwareOptions],
) -> Plan:
    """The model to train for a budget, or the budget for a goal, from runs, a law or the rule of 20.

    Args:
        runs: finished runs, as `Runs`, a path or a DataFrame.
        flops, pf_days, days: the training budget, in one of these units.
        money, lifetime_flops: or a budget for training and serving.
        loss: or the loss to reach at least cost.
        goal: a loss or a score to reach, such as "hellaswag_acc=80%". With a budget, it gets a chance.
        confidence: the chance with which to reach it (0.5).
        like, mix: a Hugging Face config to scale to the plan, and a `Mix` or its file for the data.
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
        hardware: chips and prices: the keys of `HardwareOptions`. Batches divide by gpus.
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
    basis = _basis(runs, law, {"n": alpha_n, "b": alpha_b, "s": alpha_s}, vocab, level, prior, goal)
    wanted, length = (
        goal_of(goal, loss, confidence, basis.study),
        None if context is None else whole(context, "context"),
    )
    if wanted and not (basis.study or basis.law):
        raise InputError(f"`--{'goal' if goal else 'loss'}` needs a curve: give your runs, or a `--law`.")
    if basis.law == "kaplan" and (like is not None or settings is not None):
        flag = "settings" if like is None else "like"
        raise InputError(f"`--law kaplan` and `--{flag}` both set the batch size. Give one of them.")
    if mix is not None and like is None:
        raise InputError("`--mix` sets the data of a run to launch, so it needs `--like`.")
    model = None if like is None else Like.of(like, length, hardware.get("gpus"), settings, mix)
    if model and not (hardware.get("gpu") or hardware.get("peak_tflops")):
        hardware.pop("gpus", None)  # they only divide the batch
    memory = None if max_memory is None else gigabytes(max_memory, "max-memory")
    total = optional(max_total_params, "max-total-params")
    request = Request(
        basis,
        flags,
        wanted,
        money,
        hardware,
        basis.meter,
        total,
        memory,
        experts,
        model.sparsity if model else None,
    )
    result, counted = request.answer(), basis.meter == SIX_ND and bool(length or model)
    for _ in range(2 * counted):  # attention's share depends on the size that is found
        meter = model.meter(result) if model else meter_at(length or 0, result.params)
        result = (request := replace(request, meter=meter)).answer(result)
    if model:
        result, ladder = model.launched(result, exact=counted)
    elif settings is not None:
        result = _tuned(result, settings)
    notes = [caution("context-ignored")] * bool((length or model) and not counted)
    length = result.run.context if result.run else length
    result = replace(result, context=length if counted else None, cautions=(*result.cautions, *notes))
    result = described(request.with_assumptions(result), basis, wanted)
    return model.promised(result, ladder, [flags, goal, confidence, hardware]) if model else result


def _basis(
    runs: Source | None,
    law: LawSource | None,
    alphas: dict[str, Quantity | None],
    vocab: Quantity | None,
    level: float,
    prior: PriorSource,
    goal: str | None,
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
        None if runs is None else Study.of(runs_for(goal, finished_runs(runs)), prior),
    )
    return Basis(priors_of(prior), interval_level(level), source, given, size, study)


def _tuned(result: Plan, settings: SettingsSource) -> Plan:
    counted = partial(recounted, result.params, result.vocab, result.embeddings or "included")
    tuned = settings_of(settings, result.tokens, counted, result.params)
    steps = tuned.batch_tokens and result.tokens / tuned.batch_tokens
    cautions = result.cautions + tuned.cautions
    return replace(result, lr=tuned.lr, batch_tokens=tuned.batch_tokens, steps=steps, cautions=cautions)
