"""The few kinds of block that every output is made of. They hold text that is already rounded."""

import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class Text:
    text: str
    tone: Literal["plain", "answer", "alarm", "warning", "caution", "aside", "code"] = "plain"
    code: str = ""  # a caution's, which only a terminal shows


@dataclass(frozen=True)
class Table:
    """Columns are numbers, set to the right, but for the first `words` of them."""

    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    words: int = 1
    keys: Sequence[Sequence[float | str]] = ()  # for each cell; with these a page can sort and search it
    most: int | None = None  # the rows that a terminal shows without --verbose
    tones: Sequence[str] = ()  # for each row: alarm, caution or none


@dataclass(frozen=True)
class Plot:
    name: str
    caption: str
    paint: Callable[["Axes"], None]
    small: bool = False  # one of several that stand side by side
    tone: str = ""  # alarm or caution, if its check did not pass


@dataclass(frozen=True)
class Facts:
    """Labelled figures for the first screen."""

    items: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Fold:
    """Blocks that a page shows only when asked, and a terminal with --verbose."""

    title: str
    blocks: Sequence["Block"]


@dataclass(frozen=True)
class Choice:
    """Answers to other questions, of which a page shows the one that is chosen."""

    prompt: str
    options: Sequence[Fold]


Block = Text | Table | Plot | Facts | Fold | Choice


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


def printable(text: str) -> str:
    """Users' text without the characters that steer a terminal or reorder a line."""
    return "".join(
        " " if unicodedata.category(character) in ("Cc", "Cf", "Cs") else character for character in text
    )
