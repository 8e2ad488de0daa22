"""Blocks as one offline HTML file, or as a fragment for a notebook."""

import re
from datetime import datetime
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from losscast.files import SEAL
from losscast.report.canvas import inline_svg
from losscast.report.page import Block, Section, Table, printable
from losscast.version import __version__

_STATUS = (
    r"^(?:(?:on-track|ahead|too-early|spiking): |(\S+: ))"  # a tab that is out of date keeps only an alarm
)
_HYPHENATED = re.compile(r"((?<!\S)(?=\S*[^\W\d])\S+-\S+)")
_AFTER_A_SEPARATOR = re.compile(r"(?<=[^\s]{8}[_+/])")  # where a long name may break
_PROSE = 28  # characters, at which a cell of several words wraps
_CHARACTER, _PADDING = 0.6, 1.0  # rem, in a table of the widest usual font


def _is_prose(cell: str) -> bool:
    return len(cell) > _PROSE and " " in cell


def _width(table: Table) -> float:
    """In rem, with no number or name wrapped. A narrower screen gets a card for each row."""
    total = 0.0
    for header, *cells in zip(table.headers, *table.rows, strict=True):
        unbroken = [" ", *header.split(), *(each[:_PROSE] if _is_prose(each) else each for each in cells)]
        total += _CHARACTER * max(map(len, unbroken)) + _PADDING
    return round(total, 1)


@cache
def _templates() -> Environment:
    def tidy(value: Any) -> Any:
        return printable(value) if type(value) is str else value

    environment = Environment(
        loader=PackageLoader("losscast.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=tidy,
    )
    environment.filters.update(
        inline_svg=inline_svg,
        at_hyphens=_HYPHENATED.split,
        at_separators=_AFTER_A_SEPARATOR.split,
        width=_width,
        kind=lambda block: type(block).__name__,
    )
    environment.tests["prose"] = _is_prose
    return environment


def document(
    verb: str,
    title: str | None,
    subject: str | None,
    sections: list[Section],
    command: str | None,
    reload: float | None,
) -> str:
    template = _templates().get_template("report.html")
    return template.render(
        verb=verb,
        subject=subject,
        seal=SEAL,
        sections=[each for each in sections if each.blocks],
        command=command,
        version=__version__,
        title=re.sub(_STATUS, r"\1out of date: ", title) if title and reload == 0 else title,
        status=_STATUS,
        reload=reload,
        written=datetime.now().astimezone(),
    )


def fragment(blocks: list[Block]) -> str:
    return _templates().get_template("blocks.html").render(blocks=blocks)
