"""Doubts that travel with a result: a stable code and its facts. The tables beside this file word them.

There is a table for each weight, by what a caution could change in the decision.
An entry is `code` or `code/variant`. Its fields are typed by their format: `count` (7B), `flops` (1e21),
`factor` (a ratio), `names` (a list), or any of Python's own. Flags stand in backticks, as in errors.
"""

import tomllib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.resources import files
from string import Formatter
from typing import Any

from losscast.errors import for_shell
from losscast.frozen import Frozen
from losscast.redaction import redacted
from losscast.units import factor, human, scientific

WEIGHTS = ("grave", "doubts", "assumed", "routine")
_LONGEST = 300


@dataclass(frozen=True)
class Caution:
    """A doubt about a result: a stable code, a message with the remedy, and the runs concerned."""

    code: str
    message: str
    runs: tuple[str, ...] = ()
    facts: Mapping[str, Any] = field(default=Frozen({}), compare=False, metadata={"listed": False})


def whole_name(name: object) -> str:
    """Only a cell that is too long to be a name is cut."""
    text = str(name)
    return (
        text
        if len(text) <= _LONGEST
        else f"{text[: _LONGEST // 2]}\N{HORIZONTAL ELLIPSIS}{text[-_LONGEST // 2 :]}"
    )


def listing(names: Iterable[object], most: int = 6) -> str:
    """The first few names, for a message."""
    shown = list(map(whole_name, names))
    more = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more


class _Wording(Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        types: dict[str, Callable[[Any], str]]
        types = {"count": human, "flops": scientific, "factor": factor, "names": listing}
        return types[format_spec](value) if format_spec in types else format(value, format_spec)


@cache
def _entries(name: str) -> dict[str, str]:
    return tomllib.loads(files(__package__).joinpath(f"{name}.toml").read_text(encoding="utf-8"))


@cache
def table() -> dict[str, str]:
    return {entry: text for name in (*WEIGHTS, "reasons") for entry, text in _entries(name).items()}


def ranked(cautions: Iterable[Caution], weight: str) -> list[Caution]:
    """Those of one weight, each once, in their table's order."""
    codes = [entry.partition("/")[0] for entry in _entries(weight)]
    found = (each for each in dict.fromkeys(cautions) if each.code in codes)
    return sorted(found, key=lambda each: codes.index(each.code))


def caution(entry: str, runs: Iterable[str] = (), /, **facts: Any) -> Caution:
    message = for_shell(redacted(_Wording().format(table()[entry], **facts)))
    return Caution(entry.partition("/")[0], message, tuple(map(str, runs)), Frozen(facts))


def reason(entry: str, /, **facts: Any) -> str:
    """The sentence for a verdict or a status, from the same table."""
    return caution(f"reason/{entry}", **facts).message


def merged(cautions: list[Caution]) -> tuple[Caution, ...]:
    """What is said alike of several runs or tables is said once."""
    found: dict[str, Caution] = {}
    for each in cautions:
        first = found.setdefault(each.message, each)
        found[each.message] = replace(first, runs=tuple(dict.fromkeys(first.runs + each.runs)))
    return tuple(found.values())
