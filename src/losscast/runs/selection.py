"""Choosing and completing raw rows: `--where`, `--join`, and values written once for the rows below."""

import operator
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from fnmatch import translate
from pathlib import PurePath
from typing import Any

import numpy as np

from losscast.arrays import Array
from losscast.cautions import listing
from losscast.errors import InputError
from losscast.lazy import pd
from losscast.redaction import redacted
from losscast.runs import columns, numbers
from losscast.runs.raw import SOURCE, Raw
from losscast.units import read_number

_ORDER = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt}
_TICKS = {*"\u2713\u2714\u2705\u2611xX", "\u2714\ufe0f"}
_CROSSES = {"", *"-\u2013\u2014\u2717\u2718\u274c"}


def text_of(column: Any, mend: Callable[[str], str] = str) -> Any:
    """A column as stripped text, empty where it has no value."""
    position, cells = pd.factorize(column)
    texts = [f"{cell:.15g}" if isinstance(cell, float) else mend(str(cell).strip()) for cell in cells]
    return pd.Series(np.array([*texts, ""], dtype=object)[position], index=column.index, dtype=object)


def name_column(headers: list[str], wanted: str | None) -> str | None:
    if wanted is not None:
        return columns.find(headers, wanted, "--name-column")
    return next(
        (found for role in ("name", "id", "label") for found in columns.candidates(headers, role)), None
    )


def subject_of(condition: str) -> str:
    """The column that a condition tests."""
    return re.split("[<>=!]", condition)[0].strip()


def matching(table: Any, condition: str, aliases: dict[str, str], mark: str | None) -> Array:
    """The rows that meet a condition such as `corpus=c4` or `params<1B`."""
    parts = re.fullmatch(r"([^<>=!]+)(<=|>=|!=|==|=|<|>)(.*)", condition, re.DOTALL)
    if parts is None:
        raise InputError(f"Cannot read `--where` {condition!r}. Write it like 'corpus=c4' or 'params<1B'.")
    wanted, sign, value = parts[1].strip(), parts[2], redacted(parts[3].strip().strip("'\""))
    column = table[aliases.get(wanted) or columns.find(table.columns, wanted, "--where")]
    number = read_number(value)
    if sign in _ORDER:
        if re.fullmatch(r"\d{4}-\d\d-\d\d", value):
            days = text_of(column).str[:10]
            return np.asarray(_ORDER[sign](days, value) & days.str.fullmatch(r"\d{4}-\d\d-\d\d"))
        if number is None:
            raise InputError(f"`--where` {condition!r} compares with {value!r}, which is not a number.")
        return np.asarray(_ORDER[sign](numbers.parse(column, mark), number))
    texts = text_of(column)
    same = np.array(texts.str.casefold() == value.casefold(), dtype=bool)
    if "*" in value and not same.any():
        same = np.array(texts.str.fullmatch(translate(value), case=False), dtype=bool)
    if number is not None:
        same |= np.isclose(numbers.parse(column, mark), number, rtol=1e-9, atol=0)
    if sign != "!=" and not same.any():
        raise InputError(f"No row has {wanted}={value}. Its values are: {listing(texts.unique(), 12)}.")
    return ~same if sign == "!=" else same


def is_ticked(cells: Iterable[str]) -> bool:
    """Whether a column holds only ticks, and blanks or crosses for the rest."""
    found = set(cells)
    return bool(found & _TICKS) and found <= _TICKS | _CROSSES


def as_switch(cells: Any) -> Any:
    return cells.isin(_TICKS).map({True: "yes", False: "no"}) if is_ticked(cells.unique()) else cells


def _spellings(name: str) -> list[str]:
    """What a run in a file or folder may be called: its path, the folders above it, or one part."""
    path = PurePath(name)
    above = [each.as_posix() for each in path.parents[:-1]]
    return [name, *above, path.name.partition(".")[0], path.stem, *reversed(path.parts)]


def shared_keys(raw: Raw, extra: Raw) -> list[str]:
    """The columns of both that tell the rows of `extra` apart, and measure nothing."""
    shared = [header for header in extra.frame if header in raw.frame and extra.frame[header].is_unique]
    roles = (*columns.VARIABLES, "loss", "step")
    return [header for header in shared if not any(columns.fits(header, role) for role in roles)]


def joined(raw: Raw, extra: Raw, wanted: str | None) -> Raw:
    """Add the columns of a small table, matched by run, file or folder name. Its values win."""
    left, right = name_column(list(raw.frame), wanted), name_column(list(extra.frame), None)
    if shared := [] if left and right else shared_keys(raw, extra):
        left = right = shared[0]
    if right is None:
        raise InputError(f"`--join` matches runs by name, but {extra.name} has no name column.")
    lookup = extra.frame.drop(columns=right).set_axis(text_of(extra.frame[right], str.casefold))
    if not lookup.index.is_unique:
        twice = listing(lookup.index[lookup.index.duplicated()])
        raise InputError(f"{extra.name} lists these runs twice: {twice}. Keep one row for each.")
    frame, listed = raw.frame, set(lookup.index)
    sources = frame[SOURCE] if SOURCE in frame else pd.Series(raw.name, frame.index)
    names = text_of(frame[left]) if left else pd.Series("", frame.index)
    position, pairs = pd.MultiIndex.from_arrays([names, sources]).factorize()
    keys = [
        next((each for each in _spellings(name) + _spellings(source) if each.casefold() in listed), None)
        for name, source in pairs
    ]
    if not left and not any(keys):
        raise InputError(
            f"`--join` matches by name, but {raw.name} has no name column, and {extra.name} does not list it."
        )
    added = lookup.reindex([key and key.casefold() for key in keys]).iloc[position].set_axis(frame.index)
    added = {header: cells.where(cells.notna(), frame.get(header)) for header, cells in added.items()}
    if not name_column(list(frame), wanted) and (left or columns.candidates(frame.columns, "step")):
        added["name"] = np.array(keys, dtype=object)[position]
    return replace(raw, frame=frame.assign(**added))


def written_once(sizes: Array, blank: Array) -> bool:
    """Whether blanks mean "as above": they are common, and no size is written twice in a row."""
    written = sizes[~blank]
    return bool(not blank[0] and blank.mean() >= 0.3 and (written[1:] != written[:-1]).all())
