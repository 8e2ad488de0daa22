"""What to say about each result: `summary` for a terminal, `sections` for a report, from the same parts."""

from typing import Any

from losscast.lazy import lazy
from losscast.report.page import Plot


def plot(name: str, caption: str, painter: str, *values: Any, small: bool = False, tone: str = "") -> Plot:
    """`painter` is `module.function` in `report`, named so that printing text never loads Matplotlib."""
    module, _, function = painter.partition(".")
    return Plot(
        name,
        caption,
        lambda axes: getattr(lazy(f"losscast.report.{module}"), function)(*values, axes),
        small,
        tone,
    )
