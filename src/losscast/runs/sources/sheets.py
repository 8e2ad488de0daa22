"""Grids of cells as frames: find the separator and the header row, and leave the parsing to pandas."""

import csv
import io
import re
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import islice, pairwise, takewhile
from typing import Any

import numpy as np

from losscast.cautions import Caution, caution, listing
from losscast.errors import InputError
from losscast.files import check_size
from losscast.lazy import pd, require
from losscast.runs import columns
from losscast.runs.clock import is_stamp
from losscast.runs.options import ReadOptions
from losscast.runs.raw import MAX_COLUMNS, TITLE, check_shape, with_distinct_headers
from losscast.runs.sources import headers
from losscast.units import read_number

_TITLE_ROWS = 50  # how far down the header may be
_LONGEST_TITLE = 2000
_SEPARATORS = (",", ";", "\t", "|", " ")
_FENCE = "```"
_LETTERS = re.compile(r"[^\W\d]+")
_RULER = re.compile(r"^(?=[^|\n]*\|)(?=[^-\n]*-)[ \t|:-]+\r?$", re.MULTILINE)
_NUMERIC = re.compile(r"\W*\d\S*\s?\w{0,8}\s*$")
_LABELLED = re.compile(
    r"(?i)(?:^|[\s:])(?:\d[\d.,e+/-]*|-?nan|-?inf)[,;:]?\s*$|="
)  # a cell that states a value is no header
_CORNER = re.compile(r"(?i)[a-z_ ()]{1,30} [\\/] [a-z_ ()]{1,30}")  # of a grid, as in `lr \ wd`
_LOG_ROWS = 8  # with so many rows in rising order, a table is a program's log and not typed by hand
_MARKUP = re.compile(r"\*\*|`|^[*_]{1,2}(?=.*[*_]$)|(?<=[^\s*_])(?:\*|__?)$|</?(?:b|i|u|em|strong)>")


@lru_cache(maxsize=256)
def _roles_among(texts: tuple[str, ...]) -> frozenset[str]:
    texts = tuple(text for text in texts if not text[0].isdigit() or len(text) > 25 or " " in text)
    return frozenset(
        found[0] for role in (*columns.TIDY, "step") if (found := columns.candidates(texts, role))
    )


def _header_score(cells: Sequence[Any], options: ReadOptions) -> int:
    """How many different cells of a row look like headers that we need."""
    texts = tuple(cell.strip() for cell in cells[:MAX_COLUMNS] if isinstance(cell, str) and cell.strip())
    named = {options.params, options.tokens, options.flops, *options.losses, options.name} & set(texts)
    figures = sum(bool(re.fullmatch(r"\d+[.,]\d+(%|[eE][-+]?\d+)?", text)) for text in texts)
    if texts and sum(cell is not None for cell in cells[:MAX_COLUMNS]) > 2 and _CORNER.fullmatch(texts[0]):
        return 1
    if len(texts) < 2 or 2 * figures >= len(texts):  # a title, or one metric's row
        return 0
    return len(named | _roles_among(texts)) or int(len(texts) > 2 and columns.fits(texts[0], "lr"))


def _padded(rows: Sequence[Sequence[Any]]) -> Any:
    width = max(map(len, rows))
    return pd.DataFrame([[*row, *[None] * (width - len(row))] for row in rows], dtype=object).to_numpy()


def _with_header(grid: Any, first_row: int, name: str) -> Any:
    """A frame from an array that begins with the header. The index holds the user's row numbers."""
    header = headers.texts_of(grid[0])
    if len(grid) > 2 and (in_units := headers.with_units(header, grid[1])):
        header, grid, first_row = in_units, grid[1:], first_row + 1
    elif len(grid) > 2 and headers.spans(grid[0], grid[1]):
        header, grid, first_row = headers.merged(header, headers.texts_of(grid[1])), grid[1:], first_row + 1
    width = max((index + 1 for index, text in enumerate(header) if text), default=0)
    spill = pd.notna(grid[1:, width:]).any(axis=1)
    if spill.any():
        raise InputError(
            f"Row {first_row + 1 + spill.argmax()} of {name} has more cells than the header. "
            "Quote cells that hold the separator, or give the extra column a header."
        )
    rows = pd.RangeIndex(first_row + 1, first_row + len(grid))
    frame = pd.DataFrame(grid[1:, :width], rows, pd.Index(header[:width], dtype=object), dtype=object)
    for step in columns.candidates(header[:width], "step")[:1]:  # a job that resumes writes its header again
        again = grid[1:, header.index(step)] == step
        frame = frame[~again] if again.any() else frame
    return frame


def _titled(frame: Any, lines: Iterable[str]) -> Any:
    frame.attrs[TITLE] = ". ".join(lines)[:_LONGEST_TITLE]
    return frame


def _find_header(lines: list[str], name: str, options: ReadOptions) -> tuple[int, str]:
    """The line that holds the header, and its separator."""
    best: tuple[tuple[bool, bool, int, int], int, str] | None = None
    for index, line in enumerate(lines):
        marks = [mark for mark in _SEPARATORS[:-1] if mark in line] or (([" "]) if (" " in line) else [])
        # Once a header is in hand, a line that is mostly digits cannot beat it.
        if best and all(best[0][:2]) and 2 * len(_LETTERS.sub("", line)) > len(line):
            continue
        for mark in marks:
            cells = next(csv.reader([line], delimiter=mark, skipinitialspace=True), [])
            if mark != " " and any(map(columns.is_message, cells)) and any(map(is_stamp, cells)):
                return index, mark  # a logger's records, whose words are no headers
            score = _header_score(cells, options)
            filled = sum(map(bool, cells[1:]))  # pandas gives its index no header
            # A title's words can look like headers, so a space separates only when nothing else does, and a
            # separator must go on below it.
            goes_on = score > 0 and mark in ("".join(lines[index + 1 :]) or mark)
            rank = (score > 0 and mark != " ", goes_on, score, -index if score else filled)
            best = max(best or (rank, index, mark), (rank, index, mark), key=lambda each: each[0])
    if best is None:
        raise InputError(f"{name} is not a table. It needs a header row, such as: params,tokens,loss")
    return best[1:]


def is_table(head: str, options: ReadOptions, *, doubted: bool) -> bool:
    """Whether text has a header with rows under it. Unless it is `doubted`, any header will do."""
    lines = [line for line in head.splitlines()[: _TITLE_ROWS * 2] if line.strip(" ,;\t|:-")]
    for index, (line, below) in enumerate(pairwise([*lines[:_TITLE_ROWS], ""])):
        for mark in (
            mark for mark in _SEPARATORS if mark in line and len(line) < csv.field_size_limit() > len(below)
        ):
            cells, row = (
                each.split() if mark == " " else next(csv.reader([each.replace("\0", "")], delimiter=mark))
                for each in (line, below)
            )
            numeric = sum(bool(_NUMERIC.match(cell)) for cell in row)
            if any(map(_LABELLED.search, cells)) or len(row) < len(cells) or numeric < min(2, len(cells) / 3):
                continue
            if _header_score(cells, options) > 1 or not (doubted or index or mark in " |"):
                return True
    return False


def read_delimited(text: str, name: str, options: ReadOptions) -> tuple[Any, list[Caution]]:
    lines = [line.rstrip("\r\n") for line in islice(io.StringIO(text[:4_000_000], newline=""), _TITLE_ROWS)]
    if "\0" in text:
        raise InputError(f"{name} is not a table of UTF-8 text. Save it as CSV (in Excel: CSV UTF-8).")
    if "|" in text and _RULER.search(text.replace("\r", "\n")):
        frame, notes = one_table(_markdown(text, name), name, options)
        return _titled(frame, (line for line in lines if "|" not in line)), notes
    try:
        skipped, separator = _find_header(lines, name, options)
        cells = next(csv.reader(lines[skipped:], delimiter=separator, skipinitialspace=True))
        if skipped and headers.heads(next(csv.reader([lines[skipped - 1]], delimiter=separator), []), cells):
            skipped -= 1
        if skipped and lines[skipped - 1].startswith(_FENCE):  # as it was pasted from a chat
            text = "".join(text.rsplit(f"\n{_FENCE}", 1)) + "\n"
        check_shape(max(text.count("\n"), text.count("\r")), len(cells), name)
        for _ in range(skipped):
            text = re.sub(r"[^\r\n]*(\r\n|\r|\n)", "", text, count=1)
        text, notes = _whole_lines(text, cells, separator, name)
        grid = _grid(
            text, separator, 2 * len(cells) + 8
        )  # room for stray separators, or for two rows run together
    except (csv.Error, pd.errors.ParserError) as error:
        raise InputError(f"{name} is not a regular table: {str(error).strip()}. Check its quotes.") from error
    if options.live and columns.candidates(cells, "step") and len(grid) > _LOG_ROWS:
        spill = np.flatnonzero(pd.notna(grid[:, len(cells) :]).any(axis=1))
        if 0 < len(spill) < len(grid) / _LOG_ROWS:
            grid = grid.copy()
            grid[spill] = np.nan
            notes.append(torn(name, (spill + skipped + 1).tolist()))
    return _titled(_with_header(grid, skipped + 1, name), lines[:skipped]), notes


def _grid(text: str, separator: str, width: int) -> Any:
    return pd.read_csv(
        io.BytesIO(text.encode()),
        sep=r"\s+" if separator == " " else separator,
        header=None,
        names=range(width),
        dtype=object,
        keep_default_na=False,
        na_values=[""],
        skip_blank_lines=False,
        skipinitialspace=True,
    ).to_numpy()


def torn(name: str, rows: list[int]) -> Caution:
    """A job that is killed leaves half a line, and its next launch writes on from there."""
    return caution("torn-lines", name=name, rows=list(map(str, rows)))


def still_writing(name: str) -> Caution:
    return caution("still-writing", name=name)


def _whole_lines(text: str, header: list[str], separator: str, name: str) -> tuple[str, list[Caution]]:
    """Without a log's last line, if it has no end and falls short of those above it."""
    axes = [each for role in ("step", "tokens") for each in columns.candidates(header, role)]
    end = "\n" if "\n" in text else "\r"
    if text.endswith(("\n", "\r")) or text.count(end) < 2 or not axes:
        return text, []
    before, _, last = text.rpartition(end)
    above, own = (
        [line.rstrip("\r").split(separator) for line in before.rsplit(end, 20)[1:]],
        last.split(separator),
    )
    at = header.index(axes[0])
    progress = [read_number("".join(cells[at : at + 1])) or 0 for cells in above]
    is_log = (
        len(above) >= _LOG_ROWS and progress == sorted(progress) and not columns.candidates(header, "params")
    )
    if not is_log and not columns.fits(axes[0], "step"):
        return text, []
    # Python writes floats in full, so one that is much shorter than all the others was cut.
    short = len(own[-1]) + (0 if is_log else 2) < min(len(cells[-1]) for cells in above) and own[
        -1
    ].lower() not in ("nan", "inf")
    if len(own) < min(map(len, above)) or short or re.search(r"\d(\.|[eE][+-]?)$", last):
        return before, [still_writing(name)]
    return text, []


def _markdown(text: str, name: str) -> dict[str, Any]:
    """Each table of a document, by the heading above it."""
    lines, tables, title = text.splitlines(), dict[str, Any](), ""
    check_shape(len(lines), 1, name)
    for number, line in enumerate(lines):
        title = line.strip("# ") if line.startswith("#") else title
        if number and _RULER.fullmatch(line):
            body = takewhile(
                lambda at: "|" in lines[at] and not _RULER.fullmatch(lines[at]), range(number + 1, len(lines))
            )
            rows = [re.split(r"(?<!\\)\|", lines[at].strip().removeprefix("|")) for at in (number - 1, *body)]
            check_shape(len(rows), max(map(len, rows)), name)
            cells = [[_MARKUP.sub("", cell.strip()).strip() or None for cell in row] for row in rows]
            label = title if title and title not in tables else f"table {len(tables) + 1}"
            tables[label] = _with_header(_padded(cells), number + 1, name)
    return tables


def one_table(tables: Mapping[str, Any], name: str, options: ReadOptions) -> tuple[Any, list[Caution]]:
    """The table of runs, in a file that holds several. Those with one header are read together."""
    if options.sheet and options.sheet in tables:
        return tables[options.sheet], []

    def rank(title: str) -> tuple[bool, int]:
        names = list(map(str, tables[title].columns))
        return columns.has_loss(names, options.losses), _header_score(names, options)

    best = max(map(rank, tables), default=(False, 0))
    found = (
        ["runs"]
        if "runs" in tables
        else [title for title in tables if rank(title) == best][: None if best[0] else 1]
    )
    if options.sheet or len({frozenset(tables[title].columns) for title in found}) != 1:
        raise InputError(f"Choose a table of {name} with `--sheet`: {listing(tables, 20)}.")
    if len(found) == len(tables) == 1:
        return tables[found[0]], []
    parts = [
        with_distinct_headers(tables[title]).assign(**({"table": title} if found[1:] else {}))
        for title in found
    ]
    return pd.concat(parts), [
        caution("several-tables", name=name, tables=len(tables), read=list(map(repr, found)))
    ]


def read_workbook(content: bytes, name: str, options: ReadOptions) -> Any:
    openpyxl = require("openpyxl", "formats")
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            check_size(sum(part.file_size for part in archive.infolist()), f"{name}, unpacked,")
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        tops = {sheet.title: list(islice(sheet.values, _TITLE_ROWS)) for sheet in book.worksheets}
        scores = {title: [_header_score(row, options) for row in top] for title, top in tops.items()}
        best = {title: max(scores[title], default=0) for title in tops}
        least = min(max(best.values()), 2)
        tables = [title for title in tops if best[title] >= least]
        title = options.sheet or (tables[0] if len(tables) == 1 else None)
        if title not in tops:
            raise InputError(f"Choose a sheet of {name} with `--sheet`: {listing(tops, 20)}.")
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
    skipped = scores[title].index(max(scores[title]))
    if skipped and headers.heads(rows[skipped - 1], rows[skipped]):
        skipped -= 1
    above = (cell for row in rows[:skipped] for cell in row if isinstance(cell, str))
    return _titled(_with_header(_padded(rows[skipped:]), skipped + 1, name), above)
