"""The exceptions that losscast raises. Each message gives the cause, then the remedy."""

from collections.abc import Callable
from typing import Self

from losscast.options import argument_for
from losscast.redaction import redacted


def _with_flags(text: str, spell: Callable[[str], str]) -> str:
    """A message writes a flag in backticks, with its value if it has one: `--keep sweep`."""
    first, *rest = text.split("`--")
    for part in rest:
        flag, _, after = part.partition("`")
        first += spell(flag) + after
    return first


def for_shell(text: str) -> str:
    return _with_flags(text, "--{}".format)


class LosscastError(ValueError):
    """Base class. `message` names flags, for the command line, and `str` names arguments."""

    def __init__(self, message: str = "") -> None:
        super().__init__(redacted(message))
        self.message = for_shell(self.args[0])

    def __str__(self) -> str:
        return _with_flags(self.args[0], lambda flag: f"`{argument_for(flag)}`")

    def about(self, name: str) -> Self:
        """The same error, said of one table or column among several."""
        return type(self)(f"{name}: {self.args[0]}")


class InputError(LosscastError):
    """A file or an argument cannot be understood."""


class DataError(LosscastError):
    """The runs were read, but cannot answer the question."""


class MissingExtraError(LosscastError):
    """An optional dependency is not installed."""
