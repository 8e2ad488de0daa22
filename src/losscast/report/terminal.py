"""Blocks as text of at most 80 columns."""

import io
import shutil
import sys
from collections.abc import Iterator, Sequence

from rich import table
from rich import text as rich_text
from rich.console import Console

from losscast.report.page import Block, Fold, Table, Text, printable

WIDTH = 80
_STYLES = {"plain": "", "answer": "bold", "alarm": "bold red", "caution": "yellow", "aside": "dim"}


def _unfolded(blocks: Sequence[Block], verbose: bool) -> Iterator[Block]:
    for block in blocks:
        if not isinstance(block, Fold):
            yield block
        elif verbose:
            yield from _unfolded(block.blocks, verbose)
        elif block.title:
            yield Text(f"{block.title}: see --verbose.", "aside")


def _render(blocks: list[Block], console: Console) -> str:
    with console.capture() as captured:
        for before, block in zip([None, *blocks], blocks, strict=False):
            if (isinstance(block, Table) and before is not None) or isinstance(before, Table):
                console.print()
            if isinstance(block, Text):
                words = rich_text.Text(
                    printable(block.text + f" [{block.code}]" * bool(block.code)), _STYLES[block.tone]
                )
                if block.tone == "caution":
                    grid = table.Table.grid(table.Column(width=2), table.Column(overflow="fold"))
                    grid.add_row("!", words)
                    console.print(grid)
                else:
                    console.print(words, overflow="fold")
            elif isinstance(block, Table):
                grid = table.Table(box=None, padding=(0, 0, 0, 2), show_header=any(block.headers))
                for index, header in enumerate(block.headers):
                    grid.add_column(
                        rich_text.Text(printable(header)),
                        justify="left" if index < block.words else "right",
                        no_wrap=index == 0 and len(block.headers) > 2,
                        overflow="fold",
                    )
                for row in block.rows:
                    grid.add_row(*(rich_text.Text(printable(cell)) for cell in row))
                console.print(grid)
    return "\n".join(line.rstrip() for line in captured.get().splitlines())


def text(blocks: list[Block]) -> str:
    return _render(
        list(_unfolded(blocks, True)),
        Console(file=io.StringIO(), width=WIDTH, color_system=None, force_jupyter=False),
    )


def show(blocks: list[Block], *, stderr: bool = False, verbose: bool = False) -> None:
    console = Console(stderr=stderr, width=min(WIDTH, max(shutil.get_terminal_size().columns, 40)))
    if console.no_color:
        console = Console(stderr=stderr, width=console.width, color_system=None)
    print(_render(list(_unfolded(blocks, verbose)), console), file=console.file)


def complain(message: str) -> None:
    """Unwrapped in a pipe or a log, so that it can be searched for."""
    if sys.stderr.isatty():
        show([Text(f"Error: {message}", "alarm")], stderr=True)
    else:
        print(f"Error: {printable(message)}", file=sys.stderr)
