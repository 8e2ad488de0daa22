"""Quantities as people say them: `7B` and `1e21` in and out."""

import math
import re
from collections.abc import Collection, Iterable
from typing import NamedTuple, cast

from losscast.errors import InputError
from losscast.options import Fallback
from losscast.options import Quantity as Quantity

PF_DAY = 8.64e19
GIB = 2.0**30
ROUND_LENGTHS = tuple(1000 * 2**each for each in range(10))  # of a context, whose k is then 1,024
LARGEST = 1e40  # far past any budget, and small enough that products stay finite

Quantities = Quantity | Iterable[Quantity]

MULTIPLIERS = {
    "": 1.0,
    **dict.fromkeys(["k", "thousand", "thousands"], 1e3),
    **dict.fromkeys(["m", "mn", "mio", "million", "millions"], 1e6),
    **dict.fromkeys(["b", "g", "bn", "billion", "billions", "gflop", "gflops"], 1e9),
    **dict.fromkeys(["t", "tn", "trillion", "trillions", "tflop", "tflops"], 1e12),
    **dict.fromkeys(["pflop", "pflops", "petaflop", "petaflops"], 1e15),
    **dict.fromkeys(["eflop", "eflops", "exaflop", "exaflops"], 1e18),
    **dict.fromkeys(["zflop", "zflops"], 1e21),
    **dict.fromkeys(["pfday", "pfdays"], PF_DAY),
}
_NUMBER = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?)([a-z-]*)")

_CURRENCY = re.compile(
    r"\s*([$\u20ac\u00a3\u00a5]|[A-Z]{3}(?=[\s\d]))?\s*(.*?)\s*([$\u20ac\u00a3\u00a5]|(?<=\s)[A-Z]{3})?\s*"
)


def read_number(text: str) -> float | None:
    """`350M`, `1e21` or `12 PF-days` as a float; None if it is no such thing."""
    match = _NUMBER.fullmatch(re.sub(r"[\s_]", "", text.lower())) if len(text) < 100 else None
    scale = MULTIPLIERS.get(match[2].replace("-", "")) if match else None
    if match is None or scale is None:
        return None
    # Rounding makes 8.2B the same float as 8200000000.
    return float(match[1]) if scale == 1 else float(f"{float(match[1]) * scale:.15g}")


def positive(value: Quantity, name: str, *, or_zero: bool = False) -> float:
    """An argument as a checked float. `name` is its flag, without the dashes."""
    if isinstance(value, Fallback):
        return value
    if isinstance(value, str) and re.fullmatch(r"[1-9]\d{0,2}(,\d{3}){2,}", value):
        value = value.replace(",", "")
    number = read_number(value) if isinstance(value, str) else float(value)
    if number is None:
        raise InputError(f"Cannot read `--{name}` {value!r}. Write a number such as 7B, 350M, 0.4 or 1e21.")
    if not (1 / LARGEST < number < LARGEST or (or_zero and number == 0)):
        least = "zero or more" if or_zero else "above zero"
        raise InputError(f"`--{name}` must be {least} and below {LARGEST:.0e}, not {value}.")
    return number


def fraction(value: Quantity, name: str, *, or_zero: bool = False) -> float:
    """As `positive`, with `45%` for 0.45."""
    if isinstance(value, str) and value.strip().endswith("%"):
        return positive(value.strip()[:-1], name, or_zero=or_zero) / 100
    return positive(value, name, or_zero=or_zero)


def optional(value: Quantity | None, name: str, *, or_zero: bool = False) -> float | None:
    return None if value is None else positive(value, name, or_zero=or_zero)


def gigabytes(value: Quantity, name: str) -> float:
    """`80GB`, `1.5TB` or a bare 80, in bytes. As on a chip's label, a GB is 2**30 of them."""
    text = re.sub(r"(?i)(?<=[kmgt])i?b$", "", value.strip()) if isinstance(value, str) else value
    number = positive(text, name)
    return number * GIB if number < 1e6 else number * GIB / 1e9 if text != value else number


def seconds(value: Quantity, name: str) -> float:
    """`90s`, `20m`, `2 hours` or `1d`. A bare number is seconds."""
    if not isinstance(value, str):
        return positive(value, name)
    parts = re.fullmatch(
        r"([\d.]+) ?(s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?|)", str(value).strip().lower()
    )
    if parts is None:
        raise InputError(f"Cannot read `--{name}` {value!r}. Write a time such as 90s, 20m or 2h.")
    return positive(parts[1], name) * {"m": 60, "h": 3600, "d": 86400}.get(parts[2][:1], 1)


def whole(value: Quantity, name: str) -> int:
    number = positive(value, name)
    if not number.is_integer():
        raise InputError(f"`--{name}` must be a whole number, not {value}.")
    return cast(int, number) if isinstance(number, Fallback) else int(number)


def sequence_length(value: Quantity, name: str) -> int:
    """`8k` is 8,192."""
    length = whole(value, name)
    return (
        length * 1024 // 1000
        if str(value).strip().lower().endswith("k") and length in ROUND_LENGTHS
        else length
    )


def interval_level(value: Quantity, name: str = "level") -> float:
    level = read_number(value.rstrip("% ")) if isinstance(value, str) else value
    if level is not None and str(value).strip().endswith("%"):
        level /= 100
    if level is None or not 0 < level < 1:
        raise InputError(f"`--{name}` must lie between 0 and 1, such as 0.9, not {value}.")
    return level


class Money(NamedTuple):
    amount: float
    currency: str | None


def money_of(value: Quantity | Money, name: str) -> Money:
    """`$100k` or `2 EUR` as a number and its currency."""
    if isinstance(value, Money):
        return value
    parts = _CURRENCY.fullmatch(value) if isinstance(value, str) and len(value) < 100 else None
    if parts is None:
        return Money(positive(value, name), None)
    symbol = parts[1] or parts[3]
    return Money(positive(re.sub(r",(?=\d{3}\b)", "", parts[2]) if symbol else parts[2], name), symbol)


def one_of(value: str, known: Collection[str], name: str) -> str:
    if value.lower() not in known:
        raise InputError(f"Unknown `--{name}` {value!r}. Choose from: {', '.join(known)}.")
    return value.lower()


def human(count: float) -> str:
    """7e9 as `7B`, to three digits; compute-sized numbers as `1e21`."""
    count = float(f"{count:.3g}")
    if abs(count) >= 1e15:
        return scientific(count)
    for suffix, scale in (("T", 1e12), ("B", 1e9), ("M", 1e6), ("k", 1e3)):
        if abs(count) >= scale:
            return f"{count / scale:.3g}{suffix}"
    return f"{count:.3g}"


def duration(time: float) -> str:
    """Seconds, in the unit that suits them."""
    for unit, length, least in (("day", 86400, 2.5), ("hour", 3600, 1.5), ("minute", 60, 1.5)):
        if time >= least * length:
            return (
                f"{float(f'{time / length:.2g}') if time < 10 * length else round(time / length):,g} {unit}s"
            )
    return f"{max(time, 2):.0f} seconds"


def scientific(number: float) -> str:
    mantissa, _, exponent = f"{number:.2e}".partition("e")
    return f"{float(mantissa):g}e{int(exponent)}" if exponent else mantissa


def factor(ratio: float) -> str:
    """A ratio to two digits: 1.8, 270, 14,000."""
    rounded = float(f"{ratio:.2g}")
    return f"{rounded:,.0f}" if 10 <= rounded < 1e7 else f"{rounded:.2g}"


def decimals(low: float, high: float) -> int:
    """The decimal places that an interval supports: its width keeps two digits."""
    return min(max(1 - math.floor(math.log10(high - low)), 0), 6) if high > low else 4


def pairs_of(text: str, flag: str, default: str | None = None) -> dict[str, str]:
    """`a=1,b=2` as a mapping."""
    parts = [part.partition("=") for part in re.split(r"\s*[,;]\s*", text.strip()) if part]
    if not parts or (default is None and not all(sign for _, sign, _ in parts)):
        raise InputError(f"Cannot read `--{flag}` {text!r}. Write it like web=0.7,code=0.3.")
    names = [name.strip().lower() for name, _, _ in parts]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"`--{flag}` names {twice[0]!r} twice. Give each name once.")
    return {name.strip(): value.strip() or default or "" for name, _, value in parts}
