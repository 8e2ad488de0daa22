"""Blocks as text of at most 80 columns, but for a longer name."""

import io
import re
import shutil
import sys
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import replace

from rich import table
from rich import text as rich_text
from rich.cells import cell_len
from rich.console import Console

from losscast.report.page import Block, Fold, Table, Text, printable

WIDTH, HEIGHT = 80, 24
_STYLES = {
    "answer": "bold",
    "alarm": "bold red",
    "warning": "bold yellow",
    "caution": "yellow",
    "aside": "dim",
}
_QUOTED = re.compile(r"""(?<!\w)'[^']{1,60}'(?!\w)|`[^`]{1,70}`|"[^"]{1,60}": """)
_GLUE = "\ue000"  # stands for a space at which no line may break
_GAP = 2
_PROSE = 36  # a longer cell of several words is a sentence, and may wrap


def _unfolded(blocks: Sequence[Block], verbose: bool) -> Iterator[Block]:
    for block in blocks:
        if isinstance(block, Table) and not verbose and block.most and len(block.rows) > block.most + 1:
            yield replace(block, rows=block.rows[: block.most])
            yield Text(f"{len(block.rows) - block.most:,} more rows: see --verbose.", "aside")
        elif not isinstance(block, Fold):
            yield block
        elif verbose:
            yield from _unfolded(block.blocks, verbose)
        elif block.title:
            yield Text(f"{block.title}: see --verbose.", "aside")


def _least_width(cells: Sequence[str], header: str, words: bool) -> int:
    parts = [
        part for cell in cells for part in (cell.split() if words and cell_len(cell) > _PROSE else [cell])
    ]
    return max(map(cell_len, [*parts, *header.split(), " "]))


def _tables(block: Table, width: int) -> Iterator[table.Table]:
    """Names and numbers never wrap. Columns that do not fit go into another table, with the same names."""
    headers = [printable(header) for header in block.headers]
    columns = [[printable(row[at]) for row in block.rows] for at in range(len(headers))]
    least = [_least_width(cells, headers[at], at < block.words) for at, cells in enumerate(columns)]
    groups = [[0]]
    for at in range(1, len(headers)):
        if groups[-1][1:] and sum(least[each] + _GAP for each in (*groups[-1], at)) > width:
            groups.append([0])
        groups[-1].append(at)
    for group in groups:
        grid = table.Table(box=None, padding=(0, 0, 0, _GAP), show_header=any(headers))
        spare = width - sum(least[at] + _GAP for at in group)
        wanted = {at: max(map(cell_len, [headers[at], *columns[at], " "])) - least[at] for at in group}
        for place, at in enumerate(sorted(group, key=wanted.__getitem__)):
            wanted[at] = min(wanted[at], max(spare, 0) // (len(group) - place))
            spare -= wanted[at]
        for at in group:
            grid.add_column(
                rich_text.Text(headers[at]),
                justify="left" if at < block.words else "right",
                width=least[at] + wanted[at] if spare >= 0 else None,
                overflow="fold",
            )
        for row in zip(*(columns[at] for at in group), strict=True):
            grid.add_row(*map(rich_text.Text, row))
        yield grid


def _with_names_apart(block: Table, console: Console) -> list[str]:
    """Each name on a line of its own above its row, where names are too long to stand beside their rows."""
    rest = replace(
        block, headers=block.headers[1:], rows=[row[1:] for row in block.rows], words=block.words - 1
    )
    is_long = block.words and max(cell_len(row[0]) for row in block.rows) > _PROSE
    if not (is_long and rest.headers and len([*_tables(block, console.width)]) > 1):
        return []
    grid, *others = _tables(rest, console.width - _GAP)
    if others or any(cell_len(cell) > _PROSE for row in rest.rows for cell in row):
        head, rows = [], [_as_pairs(rest.headers, row, console.width - _GAP) for row in rest.rows]
    else:
        lines = ["".join(each.text for each in line) for line in console.render_lines(grid, pad=False)]
        head, rows = lines[: -len(rest.rows)], [[each] for each in lines[-len(rest.rows) :]]
    named = (each for row, own in zip(block.rows, rows, strict=True) for each in (printable(row[0]), *own))
    return [" " * _GAP + each for each in (*head, *named)]


def _as_pairs(headers: Sequence[str], row: Sequence[str], width: int) -> list[str]:
    pairs = (f"{header} {cell}".strip() for header, cell in zip(headers, row, strict=True) if cell.strip())
    said = "; ".join(printable(each).replace(" ", _GLUE if len(each) < width else " ") for each in pairs)
    return [" " * _GAP + each for each in _filled(said, width - _GAP)]


def _filled(words: str, width: int) -> list[str]:
    """A name that is longer than a line stays whole, so that it can be copied."""
    return textwrap.wrap(words, width, break_long_words=False, break_on_hyphens=False)


def _render(blocks: list[Block], console: Console) -> str:
    with console.capture() as captured:
        for before, block in zip([None, *blocks], blocks, strict=False):
            if isinstance(block, Text):
                if isinstance(before, Table):
                    console.print()
                said = printable(block.text + ((f" [{block.code}]") if (block.code) else ""))
                words = rich_text.Text(
                    _QUOTED.sub(lambda name: name[0].replace(" ", _GLUE), said), _STYLES.get(block.tone, "")
                )
                if block.tone == "caution":
                    grid = table.Table.grid(table.Column(width=2), table.Column(overflow="fold"))
                    grid.add_row("!", words)
                    console.print(grid)
                else:
                    plain = "\n".join(_filled(words.plain, console.width))
                    is_long = max(map(cell_len, said.split()), default=0) > console.width
                    console.print(rich_text.Text(plain, words.style) if is_long else words, soft_wrap=is_long)
            elif isinstance(block, Table) and (lines := _with_names_apart(block, console)):
                console.print(
                    rich_text.Text("\n".join([*[""] * (before is not None), *lines])), soft_wrap=True
                )
            elif isinstance(block, Table):
                for at, grid in enumerate(_tables(block, console.width)):
                    if at or before is not None:
                        console.print()
                    console.print(grid)
    return "\n".join(line.rstrip() for line in captured.get().replace(_GLUE, " ").splitlines())


def text(blocks: list[Block], *, verbose: bool = True) -> str:
    return _render(
        list(_unfolded(blocks, verbose)),
        Console(file=io.StringIO(), width=WIDTH, color_system=None, force_jupyter=False),
    )


def lines_left(blocks: list[Block]) -> int:
    """Of one screen, without --verbose."""
    return HEIGHT - len(text(blocks, verbose=False).splitlines())


def show(blocks: list[Block], *, stderr: bool = False, verbose: bool = False) -> None:
    console = Console(stderr=stderr, width=min(WIDTH, max(shutil.get_terminal_size().columns, 40)))
    if console.no_color:
        console = Console(stderr=stderr, width=console.width, color_system=None)
    print(_render(list(_unfolded(blocks, verbose)), console), file=console.file)


def note(message: str) -> None:
    print(printable(message), file=sys.stderr)


def complain(message: str) -> None:
    """Unwrapped in a pipe or a log, so that it can be searched for."""
    if sys.stderr.isatty():
        show([Text(f"Error: {message}", "alarm")], stderr=True)
    else:
        print(f"Error: {printable(message)}", file=sys.stderr)
