"""The commands that say what to train, with what, and at what cost."""

from contextlib import nullcontext
from typing import Annotated

from typer import Argument

import losscast
from losscast.cli.groups import Output, Printing
from losscast.cli.inout import emit, keeping_earlier, note, optional_runs
from losscast.cli.options import (
    MORE,
    Accuracy,
    Context,
    Example,
    Files,
    Law,
    Level,
    ManyParams,
    ManyTokens,
    ManyTotals,
    Params,
    Prior,
    Served,
    Settings,
    Tokens,
    Unique,
    Vocab,
    several,
    switch,
    text,
)
from losscast.options import HardwareOptions, Reading


def plan(
    hardware: HardwareOptions,
    output: Output,
    reading: Reading,
    files: Files = None,
    flops: Annotated[str | None, text("The training budget, such as 1e23.", shape="C")] = None,
    pf_days: Annotated[str | None, text("Or the training budget in PF-days.", more=MORE)] = None,
    days: Annotated[str | None, text("Or the days of training, with --gpu and --gpus.")] = None,
    money: Annotated[str | None, text("Or the money to spend, serving included.")] = None,
    lifetime_flops: Annotated[
        str | None, text("Or the budget for training and serving.", shape="C", more=MORE)
    ] = None,
    goal: Annotated[
        str | None, text("What to reach: 'hellaswag_acc=80%' or 'loss=2.4'.", shape="GOAL")
    ] = None,
    confidence: Annotated[str | None, text("The chance with which to reach it (0.5).", shape="P")] = None,
    loss: Annotated[str | None, text("A loss to reach at least cost.", shape="L", more=MORE)] = None,
    like: Annotated[
        str | None, text("Scale this Hugging Face config.json to the plan.", shape="FILE")
    ] = None,
    mix: Annotated[str | None, text("The data's weights, from `mix -o`.", shape="FILE")] = None,
    out: Annotated[
        str | None, text("Write the run, for `train` and `watch`.", "--out", "-o", shape="FILE")
    ] = None,
    law: Law = None,
    tokens_per_param: Annotated[
        str | None, text("Fix the ratio (20 if there is no law).", shape="R", more=MORE)
    ] = None,
    inference_tokens: Served = None,
    max_params: Annotated[str | None, text("The largest model allowed.", shape="N", more=MORE)] = None,
    max_total_params: Annotated[str | None, text("Plan experts, up to this total size.", shape="N")] = None,
    max_memory: Annotated[str | None, text("The most memory for a replica, such as 160GB.")] = None,
    experts: Annotated[bool, switch("--experts", "Fill --max-memory with experts.", MORE)] = False,
    context: Context = None,
    unique_tokens: Unique = None,
    alpha_n: Annotated[str | None, text("Kaplan's exponent for size (0.076).", more=MORE)] = None,
    alpha_b: Annotated[str | None, text("Kaplan's exponent for batch (0.21).", more=MORE)] = None,
    alpha_s: Annotated[str | None, text("Kaplan's exponent for steps (0.76).", more=MORE)] = None,
    settings: Settings = None,
    vocab: Vocab = None,
    level: Level = 0.9,
    prior: Prior = "pooled",
    example: Example = False,
) -> None:
    """What to train for a budget or a goal, serving included.

    \b
    Example:
      losscast plan --gpu h100 --gpus 64 --days 30 --inference-tokens 10T
    """
    result = losscast.plan(
        optional_runs(files, example, reading),
        flops=flops,
        pf_days=pf_days,
        days=days,
        money=money,
        lifetime_flops=lifetime_flops,
        loss=loss,
        law=law,
        tokens_per_param=tokens_per_param,
        inference_tokens=inference_tokens,
        max_params=max_params,
        max_total_params=max_total_params,
        max_memory=max_memory,
        experts=experts,
        context=context,
        goal=goal,
        confidence=confidence,
        like=like,
        mix=mix,
        unique_tokens=unique_tokens,
        alpha_n=alpha_n,
        alpha_b=alpha_b,
        alpha_s=alpha_s,
        settings=settings,
        vocab=vocab,
        level=level,
        prior=prior,
        **hardware,
    )
    with keeping_earlier(out) if out else nullcontext():
        written = out and f"Wrote {out} and {result.save(out)}"
    emit(result, output)
    if written:
        note(written)


def compare(
    hardware: HardwareOptions,
    output: Output,
    reading: Reading,
    files: Annotated[
        list[str],
        Argument(help="One table of recipes, or one for each with the baseline first.", metavar="FILE"),
    ],
    by: Annotated[str | None, text("The column that names each run's recipe.", shape="COL")] = None,
    baseline: Annotated[
        str | None, text("The baseline's name, if it is not the first.", shape="NAME")
    ] = None,
    flops: Annotated[str | None, text("The target's training FLOPs.", shape="C")] = None,
    params: Params = None,
    tokens: Tokens = None,
    accuracy_column: Accuracy = None,
    level: Level = 0.9,
    prior: Prior = "pooled",
) -> None:
    """Which changes to adopt, and what each is worth.

    \b
    Example, with two tables of your own:
      losscast compare base.csv new.csv --flops 1e22 --price-per-exaflop 2
    """
    emit(
        losscast.compare(
            *files,
            by=by,
            baseline=baseline,
            flops=flops,
            level=level,
            reading=reading,
            accuracy=accuracy_column,
            params=params,
            tokens=tokens,
            prior=prior,
            **hardware,
        ),
        output,
    )


def mix(
    output: Output,
    reading: Reading,
    files: Annotated[list[str], Argument(help="Runs with weight_* and loss_* columns.", metavar="FILE")],
    params: Params = None,
    tokens: Tokens = None,
    supply: Annotated[str | None, text("A table of each domain's unique tokens.", shape="FILE")] = None,
    baseline: Annotated[
        str | None, text("Your present mixture: web=0.7,code=0.3, uniform, or a run's name.", shape="MIX")
    ] = None,
    aim: Annotated[
        str | None, text("One loss, or weights for several: web=2,code=1 (the mean).", shape="LOSSES")
    ] = None,
    cap: Annotated[
        list[str] | None,
        text("A loss that may not get worse, or only by so much: code=1%. Repeatable.", shape="LOSS"),
    ] = None,
    out: Annotated[str | None, text("Save the weights as JSON.", "--out", "-o", shape="FILE")] = None,
    level: Level = 0.9,
    prior: Prior = "pooled",
) -> None:
    """Which data to train on.

    \b
    Example, with a table of your own:
      losscast mix swarm.csv --params 7B --tokens 2T -o weights.json
    """
    result = losscast.mix(
        files,
        params,
        tokens,
        level,
        aim=aim,
        cap=cap or (),
        baseline=baseline,
        supply=supply,
        prior=prior,
        reading=reading,
    )
    if out:
        result.save(out)
        note(f"Wrote {out}")
    emit(result, output)


def tune(
    output: Output,
    reading: Reading,
    files: Files = None,
    params: Params = None,
    tokens: Tokens = None,
    law: Annotated[str | None, text("With no sweep: steplaw, deepseek or porian.", shape="LAW")] = None,
    level: Level = 0.9,
) -> None:
    """The learning rate and batch size, from a sweep or a law.

    \b
    Example:
      losscast tune --law steplaw --params 1B --tokens 100B
    """
    emit(losscast.tune(optional_runs(files, False, reading), params, tokens, law=law, level=level), output)


def cost(
    hardware: HardwareOptions,
    printing: Printing,
    params: ManyParams = None,
    tokens: ManyTokens = None,
    total_params: ManyTotals = None,
    like: Annotated[str | None, text("Or the model's Hugging Face config.json.", shape="FILE")] = None,
    context: Context = None,
    inference_tokens: Served = None,
    law: Law = None,
    unique_tokens: Unique = None,
    days: Annotated[
        str | None, text("The time that it took, for the utilisation reached.", shape="T")
    ] = None,
) -> None:
    """What given models cost to train and to serve.

    \b
    Example:
      losscast cost --params 7B --tokens 2T --gpu h100 --gpus 64
    """
    emit(
        losscast.cost(
            several(params),
            several(tokens),
            inference_tokens=inference_tokens,
            law=law,
            unique_tokens=unique_tokens,
            total_params=several(total_params),
            like=like,
            context=context,
            days=days,
            **hardware,
        ),
        printing,
    )


def count(
    printing: Printing,
    config: Annotated[str | None, Argument(help="A Hugging Face config.json.", show_default=False)] = None,
    context: Annotated[str | None, text("The sequence length, for attention's FLOPs.", shape="S")] = None,
    params: Annotated[str | None, text("Or a size, to find a sensible shape for.", shape="N")] = None,
    width: Annotated[int | None, text("Or a shape: its width,")] = None,
    layers: Annotated[int | None, text("its layers,")] = None,
    heads: Annotated[int | None, text("its attention heads,")] = None,
    kv_heads: Annotated[int | None, text("its key and value heads,")] = None,
    mlp_width: Annotated[int | None, text("and its MLP's width (4 times the width).")] = None,
    vocab: Vocab = None,
    gated: Annotated[bool, switch("--gated", "The MLP is gated, as in Llama.")] = False,
    tied: Annotated[bool, switch("--tied", "The head shares the embedding's weights.")] = False,
) -> None:
    """Parameters and FLOPs of a config or a shape.

    \b
    Example:
      losscast count --width 768 --layers 12 --vocab 50257
    """
    result = losscast.count(
        config,
        context=context,
        params=params,
        width=width,
        layers=layers,
        heads=heads,
        kv_heads=kv_heads,
        mlp_width=mlp_width,
        vocab=vocab,
        gated=gated,
        tied=tied,
    )
    emit(result, printing)
