"""A job that prints its steps as a table's rows, among its other lines."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass

from losscast.runs import columns
from losscast.runs.sources.console.ending import ending_of

_HEAD, _LONGEST = 1 << 18, 1000  # bytes: in which the header is looked for, and of its line
_HEADER = re.compile(r"(?i)(?=.*(step|iter))(?=.*(loss|ppl|bpb))")
_VALUE = re.compile(r"\d\.\d|=|[ :]\d+\b")  # a line that states one is no header
_LOGGERS = re.compile(r".*\d\d:\d\d:\d\d\S*(.*\bINFO\b\S*)?( [:|-])? ")  # what it puts before each line
_SEPARATORS = ("|", "\t", ",", "  ", " ")
_STEP = re.compile(r" *\d[\d,_]*k?( ?/ ?\d[\d,_]*k?)? *")
_UNIT = re.compile(r"(.*?) ?[(\[](ms|s|[KMBT])[)\]]")
_WORDS = re.compile(r"(?i)(?!#).*[a-z]{4}")


def _lines(content: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", "replace")


def _cells(text: str, separator: str) -> list[str]:
    cells = text.strip(" \n").strip("|").split(separator)
    return list(filter(None, cells)) if separator[0] == " " else cells


@dataclass(frozen=True)
class _Table:
    indent: int
    separator: str
    header: list[str]
    step: int  # its column

    def row(self, line: str) -> list[str] | None:
        cells = _cells(line[self.indent :], self.separator)
        return cells if len(cells) == len(self.header) and _STEP.fullmatch(cells[self.step]) else None

    def is_header(self, line: str) -> bool:
        return list(map(str.strip, _cells(line[self.indent :], self.separator))) == self.header

    @property
    def template(self) -> str:
        """Of a row, with each cell after its header and before its unit."""
        named = (said.groups() if (said := _UNIT.fullmatch(each)) else (each, "") for each in self.header)
        return " | ".join(f"{name.replace('%', '%%')} %s{unit}" for name, unit in named) + "\n"


def _table_under(line: str, below: list[str]) -> _Table | None:
    """Of one job: a table that names its runs is a table of results."""
    prefix = _LOGGERS.match(line)
    indent = prefix.end() if prefix else 0
    if _VALUE.search(line, indent):
        return None
    for separator in _SEPARATORS:
        header = list(map(str.strip, _cells(line[indent:], separator)))
        steps, named = columns.candidates(header, "step"), columns.candidates(header, "name")
        if steps and columns.has_loss(header, ()) and not (named or columns.candidates(header, "params")):
            table = _Table(indent, separator, header, header.index(steps[0]))
            if any(map(table.row, below)):
                return table
    return None


def _first_table(content: bytes) -> tuple[int, _Table] | None:
    """With the line of its header."""
    head = list(_lines(content[:_HEAD]))
    for at, line in enumerate(head):
        if (
            len(line) < _LONGEST
            and _HEADER.match(line)
            and (table := _table_under(line, head[at + 1 : at + 6]))
        ):
            return at, table
    return None


def labelled(content: bytes, *, named_a_log: bool) -> bytes | None:
    """With each cell after its header, line for line. None with no such table, or with only that.

    A file with another name may be a person's, with notes below its table, or with a table for each run.
    """
    if (found := _first_table(content)) is None:
        return None
    header_at, table = found
    template, printed = table.template, io.BytesIO()
    first_step, starts, last_row, first_other = "", 0, 0, 0  # the last two are offsets
    for at, line in enumerate(_lines(content)):
        cells = table.row(line) if at > header_at else None
        if cells:
            first_step = first_step or cells[table.step]
            starts += cells[table.step] == first_step
            last_row = printed.tell()
            said = line[: table.indent] + template % tuple(map(str.strip, cells))
            printed.write((said if line.endswith("\n") else said[:-1]).encode())  # it may be cut off
            continue
        if not first_other and at > header_at and _WORDS.match(line) and not table.is_header(line):
            first_other = printed.tell()
        printed.write(line.encode())
    if not (first_other or table.indent):
        return None
    text, interleaved = printed.getvalue(), first_other < last_row and starts == 1
    return text if named_a_log or interleaved or ending_of(text[last_row:]).crash else None
