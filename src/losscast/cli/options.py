"""The flags that commands share, so that they are spelled and explained once."""

import functools
import inspect
import re
from collections.abc import Callable
from typing import Annotated, Any

from typer import Argument, Option

Values = dict[str, Any]


def text(explanation: str, *names: str, shape: str = "X") -> Any:
    return Option(*names, help=explanation, metavar=shape, show_default=False)


def switch(name: str, explanation: str) -> Any:
    return Option(name, help=explanation)


Files = Annotated[
    list[str] | None,
    Argument(
        help="Tables of runs or folders of logs; - is standard input.", metavar="FILE", show_default=False
    ),
]
Example = Annotated[bool, switch("--example", "Use the bundled runs, trained by `losscast train`.")]
Params = Annotated[str | None, text("The target's parameters, such as 7B.", shape="N")]
Tokens = Annotated[str | None, text("The target's training tokens, such as 2T.", shape="D")]
ManyParams = Annotated[list[str] | None, text("Parameters, such as 7B. Repeat it for several.", shape="N")]
ManyTokens = Annotated[
    list[str] | None, text("Training tokens, such as 2T: one, or one for each.", shape="D")
]
Level = Annotated[float, Option(help="How often the interval should hold.", metavar="P")]
Prior = Annotated[str, Option(help="pooled, or none to borrow no shape from studies.", metavar="NAME")]
Law = Annotated[
    str | None,
    text("hoffmann, besiroglu, sardana, muennighoff, kaplan, or a file from `fit -o`.", shape="LAW"),
]
Served = Annotated[str | None, text("Tokens to serve over the model's life.", shape="T")]
Unique = Annotated[str | None, text("The supply of unique tokens.", shape="U")]
Vocab = Annotated[str | None, text("The vocabulary's size.", shape="V")]
Settings = Annotated[
    str | None,
    text("Learning rate and batch from a sweep file, or steplaw, deepseek or porian.", shape="SOURCE"),
]

_COLUMNS = {
    "params": "model sizes",
    "tokens": "training tokens",
    "flops": "FLOPs",
    "loss": "losses",
    "name": "run names",
    "lr": "peak learning rates",
}
_JSON = {"json": (bool, switch("--json", "Print one JSON object."))}

# A command that has a parameter of one of these names gets the group's flags, and a dict of those given.
GROUPS: dict[str, dict[str, tuple[Any, Any]]] = {
    "printing": _JSON,
    "output": {
        **_JSON,
        "report": (str | None, text("Write an offline HTML report.", "--report", shape="FILE")),
        "figures": (str | None, text("Write the report's plots to a folder.", "--figures", shape="DIR")),
        "figure_format": (
            str | None,
            text("png (the default), svg or pdf.", "--figure-format", shape="KIND"),
        ),
    },
    "hardware": {
        name: (str | None, text(explanation, f"--{name.replace('_', '-')}"))
        for name, explanation in {
            "gpu": "The chip, such as h100.",
            "gpus": "How many chips.",
            "peak_tflops": "A chip's dense peak, in place of the table's.",
            "mfu": "The share of the peak reached in training (0.4).",
            "price_per_hour": "The price of a chip-hour.",
            "price_per_exaflop": "Or the price of 1e18 FLOPs.",
            "currency": "A label for prices, such as SEK.",
            "serving_gpu": "The chip for serving, if it differs.",
            "serving_mfu": "The share of the peak reached in serving.",
            "serving_price_per_hour": "The price of a chip-hour for serving.",
        }.items()
    },
    "reading": {
        **{
            role: (str | None, text(f"The column of {what}.", f"--{role}-column", shape="COL"))
            for role, what in _COLUMNS.items()
        },
        "where": (
            list[str] | None,
            text("Select rows: 'corpus=c4', 'params<1B'. Repeatable.", "--where", shape="TEST"),
        ),
        **{
            f"{role}_unit": (
                str | None,
                text(f"The unit of {_COLUMNS[role]}, such as {unit}.", f"--{role}-unit", shape="UNIT"),
            )
            for role, unit in (("params", "M"), ("tokens", "B"), ("flops", "PF-days"))
        },
        "decimal": (str | None, text("The decimal mark: '.' or ','.", "--decimal", shape="MARK")),
        "perplexity": (
            bool | None,
            Option(
                "--perplexity/--no-perplexity",
                help="Whether the loss column is a perplexity.",
                show_default=False,
            ),
        ),
        "embeddings": (
            str | None,
            text("What sizes count: included, head or excluded.", "--embeddings", shape="HOW"),
        ),
        "run_size": (str | None, text("The model's size, for a log that has none.", "--run-size", shape="N")),
        "batch_tokens": (
            str | None,
            text("Tokens in a step, for a log that has only steps.", "--batch-tokens", shape="B"),
        ),
        "join": (str | None, text("A table of sizes, matched by run name.", "--join", shape="FILE")),
        "sheet": (str | None, text("The sheet of a workbook.", "--sheet", shape="NAME")),
        "keep": (
            list[str] | None,
            text(
                "Switch off a check: checkpoints, stopped-early, duplicates, sweep, diverged or mixed.",
                "--keep",
                shape="CHECK",
            ),
        ),
    },
}


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    own = inspect.signature(command).parameters
    groups = [name for name in own if name in GROUPS]
    kind = inspect.Parameter.KEYWORD_ONLY
    parameters = [parameter.replace(kind=kind) for name, parameter in own.items() if name not in groups]
    for group in groups:
        for name, (hint, option) in GROUPS[group].items():
            parameters.append(
                inspect.Parameter(
                    f"{group}_{name}",
                    kind,
                    default=False if hint is bool else None,
                    annotation=Annotated[hint, option],
                )
            )

    @functools.wraps(command)
    def expanded(**values: Any) -> None:
        for group in groups:
            given = {name: values.pop(f"{group}_{name}") for name in GROUPS[group]}
            values[group] = {name: value for name, value in given.items() if value not in (None, [])}
        command(**values)

    expanded.__dict__["__signature__"] = inspect.Signature(parameters)
    expanded.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return expanded


def several(values: list[str] | None) -> list[str] | None:
    """Split `7B,70B`, but not `1,5B` or `1,500M`, whose comma may be part of one number."""
    found = []
    for value in values or []:
        parts = value.split(",")
        found += parts if all(re.search(r"[A-Za-z]|\d{4}", part) for part in parts) else [value]
    return found or None
