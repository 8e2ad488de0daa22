"""Grids of cells as frames: find the separator and the header row, and leave the parsing to pandas."""

import csv
import io
import re
import zipfile
from collections.abc import Sequence
from itertools import islice
from typing import Any

from losscast.cautions import listing
from losscast.errors import InputError, require
from losscast.files import check_size
from losscast.lazy import pd
from losscast.runs import columns
from losscast.runs.options import ReadOptions

MAX_ROWS = 5_000_000
MAX_COLUMNS = 20_000
MAX_CELLS = 100_000_000
_TITLE_ROWS = 50  # how far down the header may be
_SEPARATORS = (",", ";", "\t", "|", " ")


def check_shape(rows: int, width: int, name: str) -> None:
    if rows > MAX_ROWS or width > MAX_COLUMNS or rows * width > MAX_CELLS:
        raise InputError(
            f"{name} has {rows:,} rows and {width:,} columns. The limits are {MAX_ROWS:,} rows, "
            f"{MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells. Export fewer checkpoints or columns."
        )


def _header_score(cells: Sequence[Any], options: ReadOptions) -> int:
    """How many different cells of a row look like headers that we need."""
    texts = [cell.strip() for cell in cells[:MAX_COLUMNS] if isinstance(cell, str) and cell.strip()]
    named = {options.params, options.tokens, options.flops, options.loss, options.name} & set(texts)
    roles = (*columns.TIDY, "step")
    known = {next(iter(columns.candidates(texts, role)), None) for role in roles} - {None}
    return len(named | known) if len(texts) > 1 else 0


def _with_header(grid: Any, name: str) -> Any:
    """A frame from a grid whose first row is the header. The index holds the user's row numbers."""
    header = ["" if pd.isna(cell) else " ".join(str(cell).split()) for cell in grid.iloc[0]]
    body = grid.iloc[1:]
    width = max((index + 1 for index, text in enumerate(header) if text), default=0)
    spill = body.iloc[:, width:].notna().any(axis=1)
    if spill.any():
        raise InputError(
            f"Row {spill.idxmax()} of {name} has more cells than the header. "
            "Quote cells that hold the separator, or give the extra column a header."
        )
    return body.iloc[:, :width].set_axis(header[:width], axis=1)


def read_delimited(text: str, name: str, options: ReadOptions) -> Any:
    lines = [line.rstrip("\r\n") for line in islice(io.StringIO(text[:4_000_000], newline=""), _TITLE_ROWS)]
    if "\0" in text:
        raise InputError(f"{name} is not a table of UTF-8 text. Save it as CSV (in Excel: CSV UTF-8).")
    try:
        rows = {
            (index, mark): next(csv.reader([line], delimiter=mark, skipinitialspace=True), [])
            for mark in _SEPARATORS
            for index, line in enumerate(lines)
            if mark in line and (mark != " " or not re.search(r"[,;\t|]", line))
        }

        def rank(key: tuple[int, str]) -> tuple[bool, int, int]:
            score = _header_score(rows[key], options)
            # A title's words can look like headers, so a space separates only when nothing else does.
            return (score > 0 and key[1] != " ", score, -key[0] if score else len(rows[key]))

        if not rows:
            raise InputError(f"{name} is not a table. It needs a header row, such as: params,tokens,loss")
        skipped, separator = max(rows, key=rank)
        cells = next(csv.reader(lines[skipped:], delimiter=separator, skipinitialspace=True))
        check_shape(max(text.count("\n"), text.count("\r")), len(cells), name)
        for _ in range(skipped):
            text = re.sub(r"[^\r\n]*(\r\n|\r|\n)", "", text, count=1)
        grid = pd.read_csv(
            io.BytesIO(text.encode()),
            sep=r"\s+" if separator == " " else separator,
            header=None,
            names=range(len(cells) + 8),  # room for stray separators at the end of a row
            dtype=object,
            keep_default_na=False,
            na_values=[""],
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except (csv.Error, pd.errors.ParserError) as error:
        raise InputError(f"{name} is not a regular table: {str(error).strip()}. Check its quotes.") from error
    grid = grid.set_axis(pd.RangeIndex(skipped + 1, skipped + 1 + len(grid)))
    if separator == "|":  # a Markdown table has a ruler under its header, and padded cells
        grid = grid.map(lambda cell: cell.strip() or None, na_action="ignore")
        grid = grid[~grid[1].astype(str).str.fullmatch(r":?-+:?")]
    return _with_header(grid, name)


def read_workbook(content: bytes, name: str, options: ReadOptions) -> Any:
    openpyxl = require("openpyxl", "formats")
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            check_size(sum(part.file_size for part in archive.infolist()), f"{name}, unpacked,")
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        tops = {sheet.title: list(islice(sheet.values, _TITLE_ROWS)) for sheet in book.worksheets}
        scores = {title: [_header_score(row, options) for row in top] for title, top in tops.items()}
        tables = [title for title in tops if max(scores[title], default=0) > 1] or list(tops)[:1]
        title = options.sheet or (tables[0] if len(tables) == 1 else None)
        if title not in tops:
            raise InputError(f"Choose a sheet of {name} with --sheet: {listing(tops, 20)}.")
        if not tops[title]:
            raise InputError(f"{name} is empty. It needs a header row and one row for each run.")
        rows = []
        for row in book[title].values:
            rows.append(row)
            check_shape(len(rows), len(row), name)
    except InputError:
        raise
    except Exception as error:  # openpyxl has no one error type for a damaged file
        raise InputError(f"{name} is not a readable .xlsx workbook ({error}). Save it again.") from error
    grid = pd.DataFrame(rows, index=range(1, len(rows) + 1), dtype=object)
    return _with_header(grid.iloc[scores[title].index(max(scores[title])) :], name)
