"""The kinds of option that requests are made of, and the options that several verbs share."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Union

from losscast.errors import InputError
from losscast.options import CONTINUED, FallbackText, Flag, Frame, PathLike, Reading
from losscast.requests import REQUIRED, Exclusive, Needs, Option, Request, Rule, Unless
from losscast.units import (
    Money,
    Quantities,
    Quantity,
    fraction,
    interval_level,
    money_of,
    one_of,
    positive,
    sequence_length,
    whole,
)

if TYPE_CHECKING:
    from losscast.fitting.result import Fit
    from losscast.priors import Priors
    from losscast.runs.record import Run
    from losscast.runs.table import Runs
    from losscast.tuning.tune import Tune

# Results are named in quotes, so that `--help` need not import them.
Source = Union["Runs", "Run", PathLike, Frame, Sequence[PathLike | Frame], Sequence["Run"]]
LawSource = Union["Fit", PathLike]
SettingsSource = Union["Tune", Source]
Shares = str | Mapping[str, Quantity]

Number = Option[Quantity | None, float | None]
Numbers = Option[Quantities | None, tuple[float, ...] | None]
Whole = Option[Quantity | None, int | None]
Amount = Option[Quantity | None, Money | None]
Text = Option[str | None, str | None]
Texts = Option[str | Sequence[str] | None, tuple[str, ...] | None]
Choice = Option[str, str]
Switch = Option[bool, bool]
Toggle = Option[bool | None, bool | None]
File = Option[PathLike | None, PathLike | None]
Table = Option[Source, Source]
ConfigFile = Option[PathLike | Mapping[str, Any] | None, PathLike | Mapping[str, Any] | None]
Law = Option[LawSource | None, LawSource | None]
Settings = Option[SettingsSource | None, SettingsSource | None]
OptionalShares = Option[Shares | None, Shares | None]
OptionalTable = Option[Source | None, Source | None]
Level = Option[float, float]
Prior = Option[Union[str, "Priors"], Union[str, "Priors"]]
ReadingOptions = Option[Reading | None, Reading]

MORE, CHIPS = "More options", "Chips and prices"


def option(
    help: str,
    parse: Callable[[Any, str], Any] | None = None,
    shape: str = "X",
    default: Any = None,
    **flag: Any,
) -> Any:
    return Option(Flag(help, shape, **flag), parse, default)


def number(help: str, shape: str = "X", **more: Any) -> Any:
    return option(help, positive, shape, **more)


def count(help: str, shape: str = "X", **more: Any) -> Any:
    return option(help, whole, shape, **more)


def text(help: str, shape: str = "X", **more: Any) -> Any:
    return option(help, None, shape, **more)


def switch(help: str, **more: Any) -> Any:
    return option(help, default=False, kind="switch", **more)


def choice(help: str, known: Collection[str], default: str | None = None, **more: Any) -> Any:
    def parse(value: Any, flag: str) -> str:
        found = one_of(value, known, flag)
        return FallbackText(found) if isinstance(value, FallbackText) else found

    return option(help, parse, "NAME", default, **more)


def _numbers(given: Any, flag: str) -> tuple[float, ...]:
    if hasattr(given, "ravel"):  # an array, of any number of dimensions
        given = given.ravel()
    items = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    return tuple(positive(each, flag) for each in items)


def numbers(help: str, shape: str, **more: Any) -> Any:
    return option(help, _numbers, shape, kind="quantities", **more)


def texts(help: str, shape: str, **more: Any) -> Any:
    return option(
        help,
        lambda given, _: (given,) if isinstance(given, str) else tuple(given),
        shape,
        kind="list",
        **more,
    )


def or_zero(value: Quantity, flag: str) -> float:
    return positive(value, flag, or_zero=True)


def table(
    help: str = "Tables of runs or folders of logs; - is standard input.", *, needed: bool = True
) -> Any:
    return option(help, shape="FILE", default=REQUIRED if needed else None, kind="arguments")


def params() -> Any:
    return number("The target's parameters, such as 7B.", "N")


def tokens() -> Any:
    return number("The target's training tokens, such as 2T.", "D")


def total_params() -> Any:
    return number("Its parameters with every expert counted.", "N")


def context(help: str = "The sequence length, to count attention's FLOPs.") -> Any:
    return option(help, sequence_length, "S")


def vocab() -> Any:
    return count("The vocabulary's size.", "V", heading=MORE)


def accuracy() -> Any:
    return texts("Task scores too: columns, or '*_acc'. Repeatable.", "COL")


def law() -> Any:
    return text("hoffmann, besiroglu, sardana, muennighoff, kaplan, or a file from `fit -o`.", "LAW")


def inference_tokens() -> Any:
    return option("Tokens to serve over the model's life.", or_zero, "T")


def unique_tokens(**more: Any) -> Any:
    return number("The supply of unique tokens.", "U", heading=MORE, **more)


def settings() -> Any:
    return text(
        "Learning rate and batch from a sweep, or steplaw, deepseek or porian.", "SOURCE", heading=MORE
    )


def level() -> Any:
    return option("How often the interval should hold (0.9).", interval_level, "P", 0.9, heading=MORE)


def prior() -> Any:
    return text("pooled, or none to borrow no shape from studies.", "NAME", default="pooled", heading=MORE)


def continued() -> Any:
    return Option(CONTINUED)


def reading() -> Any:
    return option("Options of `read_runs`.", lambda given, _: dict(given), default=(), kind="python")


# Any two of these fix the third, so a budget that is asked for displaces a default model, and the reverse.
ONE_TARGET = (
    Unless("params tokens total_params", "flops"),
    Unless("flops", "params tokens"),
    Unless("total_params", "params"),  # it is another model's
)


def _utilisation(value: Quantity, flag: str) -> float:
    if (share := fraction(value, flag)) > 1:
        raise InputError(f"`--{flag}` is a fraction of the chip's peak, such as 0.4 or 40%, not {value}.")
    return share


PRECISIONS = ("bf16", "fp8")
NEEDS_CHIP = "the chip: give `--gpu`, or its `--peak-tflops`"


@dataclass(kw_only=True)
class ChipOptions(Request):
    """The chips that train, and their price."""

    gpu: Text = text("The chip, such as h100.", heading=CHIPS)
    gpus: Whole = count("How many chips. The batches of runs to launch divide by it.", heading=CHIPS)
    peak_tflops: Number = number("A chip's dense peak, in place of the table's.", heading=CHIPS)
    mfu: Number = option("The share of the peak reached in training (0.4).", _utilisation, heading=CHIPS)
    precision: Text = choice("bf16 (the default) or fp8.", PRECISIONS, heading=CHIPS)
    price_per_hour: Amount = option("The price of a chip-hour.", money_of, heading=CHIPS)
    price_per_exaflop: Amount = option("Or the price of 1e18 FLOPs.", money_of, heading=CHIPS)
    currency: Text = text("A label for prices, such as SEK.", heading=CHIPS)

    RULES: ClassVar[tuple[Rule, ...]] = (
        Exclusive(("price_per_hour", "price_per_exaflop"), "both set the price"),
        Needs("price_per_hour", "gpu peak_tflops", NEEDS_CHIP),
        Unless("peak_tflops", "gpu precision"),
    )


@dataclass(kw_only=True)
class HardwareOptions(ChipOptions):
    """The chips and prices of training and of serving, which `plan` and `cost` take as keywords."""

    serving_gpu: Text = text("The chip for serving, if it differs.", heading=CHIPS)
    serving_mfu: Number = option("The share of the peak reached in serving.", _utilisation, heading=CHIPS)
    serving_precision: Text = choice("The precision for serving, if it differs.", PRECISIONS, heading=CHIPS)
    prompt_tokens: Number = number("A workload, to cost serving by: a request's prompt,", heading=CHIPS)
    output_tokens: Number = number("its output,", heading=CHIPS)
    user_speed: Number = number("and the least tokens a second for each user.", heading=CHIPS)
    serving_price_per_hour: Amount = option("The price of a chip-hour for serving.", money_of, heading=CHIPS)

    RULES: ClassVar[tuple[Rule, ...]] = (
        Needs("serving_gpu", "gpu peak_tflops", NEEDS_CHIP),
        Needs("serving_price_per_hour", "price_per_hour", "`--price-per-hour` too, for training"),
        Needs("prompt_tokens user_speed", "output_tokens", "`--output-tokens`, to make a workload"),
        Needs("output_tokens", "prompt_tokens", "`--prompt-tokens`, to make a workload"),
        Needs("prompt_tokens", "gpu serving_gpu", "a `--gpu` from the table of chips"),
    )
