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
    tone: Literal["plain", "answer", "alarm", "caution", "aside"] = "plain"


@dataclass(frozen=True)
class Table:
    """Columns are numbers, set to the right, but for the first `words` of them."""

    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    words: int = 1


@dataclass(frozen=True)
class Plot:
    name: str
    caption: str
    paint: Callable[["Axes"], None]


@dataclass(frozen=True)
class Slider:
    label: str
    values: Sequence[float]
    texts: Sequence[str]
    start: int


@dataclass(frozen=True)
class Choice:
    table: Table
    notes: Sequence[str]


@dataclass(frozen=True)
class Controls:
    """Two sliders, and an answer for each pair of positions. They are solved only when HTML is written."""

    solve: Callable[[], tuple[Slider, Slider, Sequence[Sequence[Choice]]]]


Block = Text | Table | Plot | Controls


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


def printable(text: str) -> str:
    """Users' text without the characters that steer a terminal or reorder a line."""
    return "".join(
        " " if unicodedata.category(character) in ("Cc", "Cf", "Cs") else character for character in text
    )
