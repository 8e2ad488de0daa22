"""Results as terminal text, figures and HTML. Matplotlib and Jinja load only when they are needed."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from losscast.errors import InputError
from losscast.files import PathLike, check_replaceable, publish
from losscast.lazy import lazy
from losscast.report import terminal
from losscast.report.page import Block, Fold, Plot, Section, Text
from losscast.results import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_canvas, _html = lazy("losscast.report.canvas"), lazy("losscast.report.html")
# The module of `report.pages` that describes each kind of result, with `summary` and `sections`.
_PAGES = {
    "Runs": "runs",
    "Fit": "fit",
    "Check": "check",
    "Forecast": "forecast",
    "Plan": "plan",
    "Cost": "cost",
    "Count": "count",
    "Tune": "tune",
    "Comparison": "compare",
    "Watch": "watch",
    "Mix": "mix",
    "Design": "design",
    "Training": "train",
}


def summary(result: Result) -> list[Block]:
    return list(lazy(f"losscast.report.pages.{_PAGES[type(result).__name__]}").summary(result))


def _unsaid(blocks: Sequence[Block], said: set[str]) -> Iterator[Block]:
    """A caution stands only where a page first gives it."""
    for block in blocks:
        if isinstance(block, Fold):
            yield from [Fold(block.title, rest)] if (rest := list(_unsaid(block.blocks, said))) else []
        elif not isinstance(block, Text) or block.tone not in ("caution", "warning", "alarm"):
            yield block
        elif block.text not in said:
            said.add(block.text)
            yield block


def sections(result: Result) -> list[Section]:
    page = lazy(f"losscast.report.pages.{_PAGES[type(result).__name__]}")
    found = page.sections(result) if hasattr(page, "sections") else [Section("Result", summary(result))]
    said: set[str] = set()
    return [Section(each.title, list(_unsaid(each.blocks, said))) for each in found]


def _plots(result: Result) -> list[Plot]:
    return [block for section in sections(result) for block in section.blocks if isinstance(block, Plot)]


def figures(result: Result) -> dict[str, "Figure"]:
    return {plot.name: _canvas.draw(plot) for plot in _plots(result)}


def check_figures(result: Result, folder: PathLike, kind: str) -> None:
    for plot in _plots(result):
        check_replaceable(Path(folder) / f"{plot.name}.{kind}")


def save_figures(result: Result, folder: PathLike, kind: str) -> None:
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {folder}: {error.strerror}. Choose another.") from error
    for name, figure in figures(result).items():
        _canvas.save(figure, Path(folder) / f"{name}.{kind}")


def save_report(
    result: Result, path: PathLike, command: str | None = None, reload: float | None = None
) -> None:
    verb = _PAGES[type(result).__name__]
    page = lazy(f"losscast.report.pages.{verb}")
    title, subject = (
        getattr(page, each)(result) if hasattr(page, each) else None for each in ("title", "subject")
    )
    publish(path, _html.document(verb, title, subject, sections(result), command, reload))


def as_text(result: Result) -> str:
    return terminal.text(summary(result))


def as_fragment(result: Result) -> str:
    return str(_html.fragment([*summary(result), *_plots(result)[:1]]))
