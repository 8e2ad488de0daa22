"""A job that prints its steps as a table's rows, among its other lines."""

import re
from dataclasses import dataclass

from losscast.runs import columns
from losscast.runs.sources.console.ending import ending_of

_HEAD, _LONGEST = 1 << 18, 1000  # bytes: in which the header is looked for, and of its line
_HEADER = re.compile(r"(?i)(?=.*(step|iter))(?=.*(loss|ppl|bpb))")
_VALUE = re.compile(r"\d\.\d|=|[ :]\d+\b")  # a line that states one is no header
_LOGGERS = re.compile(r".*\d\d:\d\d:\d\d\S*(.*\bINFO\b\S*)?( [:|-])? ")  # what it puts before each line
_SEPARATORS = [re.compile(each) for each in (r" *\| *", r" *\t *", " *, *", " {2,}", " +")]
_STEP = re.compile(r"\d[\d,_]*k?( ?/ ?\d[\d,_]*k?)?")
_UNIT = re.compile(r"(.*?) ?[(\[](ms|s|[KMBT])[)\]]")
_WORDS = re.compile(r"(?i)(?!#).*[a-z]{4}")


@dataclass(frozen=True)
class _Table:
    indent: int
    separator: re.Pattern[str]
    header: list[str]
    step: int  # its column

    def cells(self, line: str) -> list[str]:
        return self.separator.split(line[self.indent :].strip(" ").strip("|").strip(" "))

    def row(self, line: str) -> list[str] | None:
        cells = self.cells(line)
        return cells if len(cells) == len(self.header) and _STEP.fullmatch(cells[self.step]) else None


def _lines(content: bytes) -> list[str]:
    return re.split(r"\r\n?|\n", content.decode(errors="replace"))


def _table_under(line: str, below: list[str]) -> _Table | None:
    """Of one job: a table that names its runs is a table of results."""
    prefix = _LOGGERS.match(line)
    indent = prefix.end() if prefix else 0
    if _VALUE.search(line, indent):
        return None
    for separator in _SEPARATORS:
        header = _Table(indent, separator, [], 0).cells(line)
        steps, named = columns.candidates(header, "step"), columns.candidates(header, "name")
        if steps and columns.has_loss(header, ()) and not (named or columns.candidates(header, "params")):
            table = _Table(indent, separator, header, header.index(steps[0]))
            if any(map(table.row, below)):
                return table
    return None


def _first_table(content: bytes) -> tuple[int, _Table] | None:
    """With the line of its header."""
    head = _lines(content[:_HEAD])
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
    (first, table), lines = found, _lines(content)
    units = [said.groups() if (said := _UNIT.fullmatch(each)) else (each, "") for each in table.header]
    steps, others, last = list[str](), list[int](), first
    for at, line in enumerate(lines[first:], first):
        if cells := table.row(line):
            pairs = (f"{name} {cell}{unit}" for (name, unit), cell in zip(units, cells, strict=True) if cell)
            lines[at], last = line[: table.indent] + " | ".join(pairs), at
            steps.append(cells[table.step])
        elif _WORDS.match(line) and table.cells(line) != table.header:
            others.append(at)
    if not (others or table.indent):
        return None
    interleaved = bool(table.indent or others[0] < last) and steps.count(steps[0]) == 1
    if named_a_log or interleaved or ending_of("\n".join(lines[last:]).encode()).crash:
        return "\n".join(lines).encode()
    return None
