"""Options that several verbs share, declared once. The command line builds its flags from these."""

import os
from collections.abc import Mapping, Sequence
from typing import Annotated, NamedTuple, TypedDict

Quantity = float | str
PathLike = str | os.PathLike[str]


class Flag(NamedTuple):
    help: str
    shape: str = "X"  # COL marks a column, whose flag ends in -column


class Reading(TypedDict, total=False):
    """The options of `read_runs`, as other verbs take them in `reading`."""

    loss: Annotated[
        str | Sequence[str] | None,
        Flag("The column of losses. Repeat it, or give 'loss_*', for several.", "COL"),
    ]
    params: Annotated[str | None, Flag("The column of model sizes, or a sum: 'a+b'.", "COL")]
    tokens: Annotated[str | None, Flag("The column of training tokens.", "COL")]
    flops: Annotated[str | None, Flag("The column of FLOPs.", "COL")]
    name: Annotated[str | None, Flag("The column of run names.", "COL")]
    lr: Annotated[str | None, Flag("The column of peak learning rates.", "COL")]
    weight: Annotated[
        str | Sequence[str] | None, Flag("The columns of a swarm's weights, such as 'train_*'.", "COL")
    ]
    where: Annotated[
        str | Sequence[str] | Mapping[str, object],
        Flag("Select rows: 'corpus=c4', 'params<1B'. Repeatable.", "TEST"),
    ]
    params_unit: Annotated[str | None, Flag("The unit of model sizes, such as M.", "UNIT")]
    tokens_unit: Annotated[str | None, Flag("The unit of training tokens, such as B.", "UNIT")]
    flops_unit: Annotated[str | None, Flag("The unit of FLOPs, such as PF-days.", "UNIT")]
    decimal: Annotated[str | None, Flag("The decimal mark: '.' or ','.", "MARK")]
    embeddings: Annotated[str | None, Flag("What sizes count: included, head or excluded.", "HOW")]
    run_size: Annotated[Quantity | None, Flag("The model's size, for a log that has none.", "N")]
    batch_tokens: Annotated[Quantity | None, Flag("Tokens in a step, for a log that has only steps.", "B")]
    planned_tokens: Annotated[
        Quantity | None, Flag("The whole run's tokens, for a log that has only epochs or 'step N/M'.", "D")
    ]
    pattern: Annotated[
        str | None,
        Flag("A text log's lines, with groups named step, tokens, loss, val_loss and lr.", "REGEX"),
    ]
    join: Annotated[PathLike | None, Flag("A table of sizes, matched by run name.", "FILE")]
    sheet: Annotated[str | None, Flag("The sheet or table, in a file that has several.", "NAME")]
    perplexity: Annotated[bool | None, Flag("Whether the loss column is a perplexity.")]
    keep: Annotated[
        str | Sequence[str],
        Flag(
            "Switch off a check: checkpoints, stopped-early, duplicates, sweep, diverged or mixed.", "CHECK"
        ),
    ]


class TrainingHardware(TypedDict, total=False):
    gpu: Annotated[str | None, Flag("The chip, such as h100.")]
    gpus: Annotated[Quantity | None, Flag("How many chips. `design` makes batches divide by it.")]
    peak_tflops: Annotated[Quantity | None, Flag("A chip's dense peak, in place of the table's.")]
    mfu: Annotated[Quantity | None, Flag("The share of the peak reached in training (0.4).")]
    precision: Annotated[str | None, Flag("bf16 (the default) or fp8.")]
    price_per_hour: Annotated[Quantity | None, Flag("The price of a chip-hour.")]
    price_per_exaflop: Annotated[Quantity | None, Flag("Or the price of 1e18 FLOPs.")]
    currency: Annotated[str | None, Flag("A label for prices, such as SEK.")]


class HardwareOptions(TrainingHardware, total=False):
    """The chips and prices that `plan`, `cost`, `compare`, `design` and `watch` take as keywords."""

    serving_gpu: Annotated[str | None, Flag("The chip for serving, if it differs.")]
    serving_mfu: Annotated[Quantity | None, Flag("The share of the peak reached in serving.")]
    serving_precision: Annotated[str | None, Flag("The precision for serving, if it differs.")]
    prompt_tokens: Annotated[Quantity | None, Flag("A workload, to cost serving by: a request's prompt,")]
    output_tokens: Annotated[Quantity | None, Flag("its output,")]
    user_speed: Annotated[Quantity | None, Flag("and the least tokens a second for each user.")]
    serving_price_per_hour: Annotated[Quantity | None, Flag("The price of a chip-hour for serving.")]


def flag_for(name: str, about: Flag) -> str:
    return name.replace("_", "-") + "-column" * (about.shape == "COL")


_READING = {flag_for(name, kind.__metadata__[0]): name for name, kind in Reading.__annotations__.items()}
_RENAMED = {"accuracy-column": "accuracy", "change": "changes"}


def argument_for(flag: str) -> str:
    """`keep sweep` as Python writes it. Any verb takes what `read_runs` returns, so its options name it."""
    name, _, value = flag.partition(" ")
    bare = name.removeprefix("no-")
    argument = _READING.get(bare) or _RENAMED.get(bare) or bare.replace("-", "_")
    given = "False" if bare != name else value and repr(value.strip("'"))
    if bare in _READING:
        return f"read_runs({argument}={given or '...'})"
    return f"{argument}={given}" if given else argument
