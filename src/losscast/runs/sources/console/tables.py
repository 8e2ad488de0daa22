"""A job that prints its steps as a table's rows, among its other lines."""

import re
from dataclasses import dataclass

from losscast.runs import columns

_HEAD = 1 << 18  # bytes in which the header is looked for
_HEADER = re.compile(r"(?i)(?=.*(step|iter))(?=.*(loss|ppl|bpb))")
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
        return self.separator.split(line[self.indent :].strip(" \r").strip("|").strip(" "))

    def row(self, line: str) -> list[str] | None:
        cells = self.cells(line)
        return cells if len(cells) == len(self.header) and _STEP.fullmatch(cells[self.step]) else None


def _table_under(line: str, below: list[str]) -> _Table | None:
    """Of one job: a table that names its runs is a table of results."""
    prefix = _LOGGERS.match(line)
    indent = prefix.end() if prefix else 0
    for separator in _SEPARATORS:
        header = _Table(indent, separator, [], 0).cells(line)
        steps = columns.candidates(header, "step")
        if not (steps and columns.has_loss(header, ())) or any(
            re.search(r"\d\.\d|=", each) for each in header
        ):
            continue
        table = _Table(indent, separator, header, header.index(steps[0]))
        if any(map(table.row, below)) and not any(
            columns.candidates(header, each) for each in ("name", "params")
        ):
            return table
    return None


def labelled(content: bytes) -> bytes | None:
    """With each cell after its header, line for line. None with no such table, or with nothing below it."""
    head = content[:_HEAD].decode(errors="replace").split("\n")
    for first, line in enumerate(head):
        if _HEADER.match(line[:1000]) and (table := _table_under(line, head[first + 1 : first + 6])):
            break
    else:
        return None
    units = [said.groups() if (said := _UNIT.fullmatch(each)) else (each, "") for each in table.header]
    lines, has_others = content.decode(errors="replace").split("\n"), False
    for at, line in enumerate(lines[first:], first):
        if cells := table.row(line):
            pairs = (f"{name} {cell}{unit}" for (name, unit), cell in zip(units, cells, strict=True) if cell)
            lines[at] = line[: table.indent] + " | ".join(pairs)
        elif _WORDS.match(line) and table.cells(line) != table.header:
            has_others = True
    return "\n".join(lines).encode() if has_others or table.indent else None
