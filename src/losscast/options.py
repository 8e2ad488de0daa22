"""How an option is shown as a flag, and the options for reading runs."""

import os
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple, Protocol, TypedDict

Quantity = float | str
PathLike = str | os.PathLike[str]


class Flag(NamedTuple):
    help: str
    shape: str = "X"  # COL marks a column, whose flag ends in -column
    # `toggle` has a --no- form, `quantities` may be joined by commas, and `python` is no flag at all.
    kind: Literal["value", "switch", "toggle", "list", "quantities", "argument", "arguments", "python"] = (
        "value"
    )
    heading: str = "Options"
    name: str = ""  # where the flag is not the argument's name
    homonym: bool = False  # other commands mean something else by it, so it takes no shared default
    fallback: bool = False  # a log may state it, and then outranks a default

    @property
    def positional(self) -> bool:
        return self.kind in ("argument", "arguments")


class Frame(Protocol):
    """A pandas DataFrame. pandas ships no types, so naming it would let any value through."""

    @property
    def columns(self) -> Any: ...

    @property
    def iloc(self) -> Any: ...


class Fallback(float):
    """A quantity that counts only where the input does not state its own."""


class FallbackText(str):
    """A project's default, which counts only for the inputs that it fits."""

    __slots__ = ()


CONTINUED = Flag("The runs start from checkpoints, and tokens count from there.", kind="toggle")


class Reading(TypedDict, total=False):
    """The options of `read_runs`, as other verbs take them in `reading`."""

    loss: Annotated[
        str | Sequence[str] | None,
        Flag("The column of losses. Repeat it, or give 'loss_*', for several.", "COL", "list"),
    ]
    params: Annotated[str | None, Flag("The column of model sizes, or a sum: 'a+b'.", "COL")]
    tokens: Annotated[str | None, Flag("The column of training tokens.", "COL")]
    flops: Annotated[str | None, Flag("The column of FLOPs.", "COL")]
    name: Annotated[str | None, Flag("The column of run names.", "COL")]
    lr: Annotated[str | None, Flag("The column of peak learning rates.", "COL")]
    weight: Annotated[
        str | Sequence[str] | None,
        Flag("The columns of a swarm's weights, such as 'train_*'.", "COL", "list"),
    ]
    where: Annotated[
        str | Sequence[str] | Mapping[str, object],
        Flag("Select rows: 'corpus=c4', 'params<1B'. Repeatable.", "TEST", "list"),
    ]
    params_unit: Annotated[str | None, Flag("The unit of model sizes, such as M.", "UNIT")]
    tokens_unit: Annotated[str | None, Flag("The unit of training tokens, such as B.", "UNIT")]
    flops_unit: Annotated[str | None, Flag("The unit of FLOPs, such as PF-days.", "UNIT")]
    decimal: Annotated[str | None, Flag("The decimal mark: '.' or ','.", "MARK")]
    embeddings: Annotated[str | None, Flag("What sizes count: included, head or excluded.", "HOW")]
    run_size: Annotated[
        Quantity | None, Flag("The model's size, for a log that has none.", "N", fallback=True)
    ]
    batch_tokens: Annotated[
        Quantity | None, Flag("Tokens in a step, for a log that has only steps.", "B", fallback=True)
    ]
    planned_tokens: Annotated[
        Quantity | None,
        Flag("The whole run's tokens, for a log that has only epochs or 'step N/M'.", "D", fallback=True),
    ]
    pattern: Annotated[
        str | None,
        Flag("A text log's lines, with groups named step, tokens, loss, val_loss and lr.", "REGEX"),
    ]
    join: Annotated[PathLike | None, Flag("A table of sizes, matched by run name.", "FILE")]
    sheet: Annotated[str | None, Flag("The sheet or table, in a file that has several.", "NAME")]
    perplexity: Annotated[bool | None, Flag("Whether the loss column is a perplexity.", kind="toggle")]
    continued: Annotated[bool | None, CONTINUED]
    keep: Annotated[
        str | Sequence[str],
        Flag(
            "Switch off a check: checkpoints, stopped-early, duplicates, sweep, diverged or mixed.",
            "CHECK",
            "list",
        ),
    ]


def flag_for(name: str, about: Flag) -> str:
    spelt = about.name or name.replace("_", "-")
    return f"{spelt}-column" if about.shape == "COL" and not about.name else spelt


READING: dict[str, Flag] = {name: kind.__metadata__[0] for name, kind in Reading.__annotations__.items()}
_READING = {flag_for(name, about): name for name, about in READING.items()}
_RENAMED = {"accuracy-column": "accuracy", "change": "changes", "for": "trainer"}


def argument_for(flag: str) -> str:
    """`keep sweep` as Python writes it. Any verb takes what `read_runs` returns, so its options name it."""
    name, _, value = flag.partition(" ")
    bare = name.removeprefix("no-")
    argument = _READING.get(bare) or _RENAMED.get(bare) or bare.replace("-", "_")
    given = "False" if bare != name else value and repr(value.strip("'"))
    if bare == "continued":
        return f"read_runs(continued={bare == name})"
    if bare in _READING:
        return f"read_runs({argument}={given or '...'})"
    return f"{argument}={given}" if given else argument


Equal = Literal["time", "compute", "tokens"]  # the cost that a comparison holds equal
