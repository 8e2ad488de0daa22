"""Cells as numbers, in whichever spelling the table uses."""

import contextlib
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np

from losscast.arrays import Array
from losscast.errors import InputError
from losscast.lazy import pd
from losscast.units import read_number

_SPACING = re.compile("[\\s'\u2019_~\u2248]")
_EMPHASIS = re.compile(r"^[*`$]+|[*`$\u2020\u2021]+$|</?(?:b|i|u|em|strong)>")
# As Python prints a tensor, a NumPy scalar or a list of one.
_WRAPPED = re.compile(r"^(?:(?:tensor|[aA]rray|np\.\w+)\(\[?([\w.+-]+)\]?(?:, *\w+=.*)?\)|\[([\w.+-]+)\])$")
_PLUS_OR_MINUS = r"(?:\u00b1|\+/?-|\\pm)"
# After a result: its error, its difference from another, or an arrow.
_REMARK = re.compile(
    rf"(?<=[\d*%])\s*(?:{_PLUS_OR_MINUS}\s*[\d.,]+%?|\(\s*(?:[-+\u2212\u00b1\u2191\u2193]\s*[\d.,]+ ?%?|"
    r"0[.,]\d+)\s*\)|[\u2191\u2193])"
)
_ERROR = rf"{_PLUS_OR_MINUS}[\s$]*([\d.,]+%?)"
_DIGITS = re.compile(r"[+-]?([\d.,]+)")
_EITHER = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")  # 1,300 is 1300 or 1.3
_GROUPED = {mark: re.compile(rf"[1-9]\d{{0,2}}(\{mark}\d{{2,3}})*\{mark}\d{{3}}") for mark in ".,"}
_OTHER = {".": ",", ",": "."}


def _squeezed(cell: str) -> str:
    cell = re.sub("10(?=[\u00b2\u00b3\u00b9\u2070-\u207b])", "10^", cell[:200])  # a superscript power
    cell = _EMPHASIS.sub("", _REMARK.sub("", _WRAPPED.sub(r"\1\2", cell)))
    cell = _SPACING.sub("", unicodedata.normalize("NFKC", cell).replace("\u2212", "-"))
    return re.sub(
        r"(?i)(tokens|params|parameters|(tok(en)?s?/s(ec)?|tps)(/gpu)?)$",
        "",
        re.sub("[x*\u00d7]10\\^", "e", cell),
    )


def _shown_mark(cell: str) -> str | None:
    """The decimal mark that this cell proves, '?' if it reads both ways, None if it has no mark."""
    match = _DIGITS.match(cell)
    digits = match[1] if match else ""
    marks = [char for char in digits if char in ".,"]
    if not marks:
        return None
    if _EITHER.fullmatch(digits):
        return "?"
    return _OTHER[marks[-1]] if marks.count(marks[-1]) > 1 else marks[-1]


def _evidence(column: Any) -> set[str]:
    if pd.api.types.is_numeric_dtype(column):
        return set()
    sample = column.iloc[:20_000].dropna().unique()[:2000]
    sample = sample if "," in "".join(map(str, sample)) else sample[:200]
    cells = (_squeezed(cell) for cell in sample if isinstance(cell, str))
    return {
        mark
        for cell in cells
        if (mark := _shown_mark(cell)) in (".", ",") and _read(cell.rstrip("%"), mark) is not None
    }


def decimal_mark(columns: Iterable[Any]) -> str | None:
    """The table's decimal mark: None if no cell shows it, '?' if its cells disagree."""
    marks = set().union(*map(_evidence, columns))
    return "?" if len(marks) > 1 else next(iter(marks), None)


def _read(cell: str, mark: str) -> float | None:
    match = _DIGITS.match(cell)
    integer = match[1].partition(mark)[0] if match else ""
    if _OTHER[mark] in integer:
        if not _GROUPED[_OTHER[mark]].fullmatch(integer):
            return None
        cell = cell.replace(_OTHER[mark], "", integer.count(_OTHER[mark]))
    return read_number(cell.replace(mark, "."))


def _number(cell: object, mark: str | None, header: str) -> float:
    if not isinstance(cell, str):
        plain = isinstance(cell, int | float | np.number) and not isinstance(cell, bool)
        return float(cell) if plain and abs(cell) < 1e300 else np.nan  # type: ignore[arg-type]
    text = _squeezed(cell)
    own = _shown_mark(text)
    if own == "?" and (mark == "?" or (mark is None and "," in text)):
        raise InputError(
            f"Column {header!r}: {cell!r} could have a decimal mark or a thousands separator, and the table "
            "does not settle it. Say which mark is the decimal one: `--decimal .` or `--decimal ,`"
        )
    chosen = own if own in _OTHER else mark if mark in _OTHER else "."
    if text.endswith("%"):
        share = _read(text[:-1], chosen)
        return np.nan if share is None else share / 100
    number = _read(text, chosen)
    return np.nan if number is None else number


def _refuse_stray_mark(read: dict[Any, float], header: str) -> None:
    """Among 3,21 and 3,15, a 3.205 is more likely typed with the other mark than a thousand times as much."""
    grouped = {cell: each for cell, each in read.items() if each >= 1000 and _EITHER.fullmatch(str(cell))}
    rest = [each for cell, each in read.items() if cell not in grouped and np.isfinite(each)]
    if not rest or max(rest) >= 100 or all(each.is_integer() for each in rest):
        return
    for cell, each in grouped.items():
        if min(rest) / 1.5 <= each / 1000 <= 1.5 * max(rest):
            raise InputError(
                f"Column {header!r}: {cell!r} could be {each:g} or, like the cells around it, "
                f"{each / 1000:g}. Write the column with one decimal mark, or say which it is: `--decimal .` "
                "or `--decimal ,`"
            )


def parse(column: Any, table_mark: str | None, *, stated: bool = False) -> Array:
    """A column as floats, NaN where a cell is no number. Its own cells outrank the table's mark."""
    if pd.api.types.is_numeric_dtype(column):
        return np.array(column.to_numpy(dtype=float, na_value=np.nan))
    mark = table_mark if stated else decimal_mark([column]) or table_mark
    if mark in (".", None):
        with contextlib.suppress(ValueError, TypeError, OverflowError):
            return np.asarray(column.to_numpy(dtype=object).astype(float))  # the usual case, at C speed
    position, cells = pd.factorize(column)
    header = str(column.name).removesuffix(" (unused)")
    values = [_number(cell, mark, header) for cell in cells]
    if mark and not stated:
        _refuse_stray_mark(dict(zip(cells[:2000], values, strict=False)), header)
    return np.asarray(np.array([*values, np.nan], dtype=float)[position])


def errors_in(column: Any, table_mark: str) -> Array:
    """What follows the sign in cells such as `3.21 +/- 0.01`."""
    if pd.api.types.is_numeric_dtype(column) or not re.search(_ERROR, " ".join(map(str, column.iloc[:2000]))):
        return np.full(len(column), np.nan)
    return parse(column.astype(str).str.extract(_ERROR, expand=False), table_mark)


def ratios_in(column: Any) -> Array | None:
    """From cells such as `1.4x` or `+40%`, where a blank is the yardstick itself."""
    if pd.api.types.is_numeric_dtype(column):
        return None
    if not any(
        re.fullmatch(r"[-+\u2212][\d.,]+ ?%|[\d.,]+ ?[x\u00d7]", str(each)) for each in column.iloc[:200]
    ):
        return None
    texts = column.fillna("1").astype(str).str.rstrip("x\u00d7 ").replace(r"^\W$", "1", regex=True)
    return np.asarray(parse(texts, None) + texts.str.endswith("%").to_numpy())


def holds_numbers(column: Any) -> bool:
    """False for a column of words, such as sizes called `small` and `large`."""
    if pd.api.types.is_numeric_dtype(column):
        return not pd.api.types.is_bool_dtype(column)
    cells = column.iloc[np.flatnonzero(column.notna())[:200]]
    return any(np.isfinite(_number(cell, mark, "")) for cell in cells for mark in ".,")


def has_suffix(column: Any) -> Array:
    """Cells such as `350M` carry their own unit, so the header's does not apply to them."""
    if pd.api.types.is_numeric_dtype(column):
        return np.zeros(len(column), dtype=bool)
    return np.asarray(column.astype(str).str.contains(r"(?i)\d\s*[kmbgt]", na=False), dtype=bool)
