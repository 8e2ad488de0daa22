"""A header of two rows, as merged cells or a row of units leave it."""

import re
from collections.abc import Sequence
from itertools import pairwise, zip_longest
from typing import Any

from losscast.lazy import pd
from losscast.runs import columns
from losscast.units import MULTIPLIERS

_RESULT = re.compile(r"(?i)^\W*(\d[\d.,e+-]*(?![\w.]| ?[a-z])|\d+[.,]\d\d|(nan|inf|tbd|running|diverged)$)")
_OTHER_UNITS = re.compile(
    r"count|nats?|bits?|bytes?|tok(en)?s?|params|flops?|steps|m?s|sec(onds)?|min(utes)?|h(ours|rs)?|days|in|per"
)


def texts_of(cells: Sequence[Any]) -> list[str]:
    return ["" if pd.isna(cell) else " ".join(str(cell).split()) for cell in cells]


def spans(upper: Sequence[Any], lower: Sequence[Any]) -> bool:
    """Whether a header has two rows: a cell of the upper stands over several that the lower names."""
    pairs = list(zip_longest(texts_of(upper), texts_of(lower), fillvalue=""))
    if any(_RESULT.search(below) for _, below in pairs):
        return False
    merged = any(
        above and below and beside and following in ("", above)
        for (above, below), (following, beside) in pairwise(pairs)
    )
    return merged and sum(bool(above) for above, _ in pairs) > 1


def heads(above: Sequence[Any], header: Sequence[Any]) -> bool:
    """Whether the row above is the header's upper row. A title is not needed to tell its columns apart."""
    pairs = list(zip_longest(texts_of(above), texts_of(header), fillvalue=""))
    named = [own for _, own in pairs if own]
    needed = len(set(named)) < len(named) or any(upper and not own for upper, own in pairs)
    return needed and spans(above, header)


def with_units(header: list[str], below: Sequence[Any]) -> list[str] | None:
    """The header with each multiplier that the row below states, if that row holds only units."""
    units = texts_of(below)
    words = (word for each in units for word in columns.words(each))
    if not any(units) or not all(_OTHER_UNITS.fullmatch(each) or each in MULTIPLIERS for each in words):
        return None
    return [
        f"{text} ({unit.strip('()[]')})" if columns.unit_of(unit) else text
        for text, unit in zip(header, units, strict=True)
    ]


def merged(upper: list[str], lower: list[str]) -> list[str]:
    """A group's name is kept where it says what is measured, or tells two columns apart."""
    found, group = [], ""
    for above, own in zip(upper, lower, strict=True):
        group = above or group
        telling = columns.is_metric(group) or columns.split_of(group) or lower.count(own) > 1
        found.append(f"{group} {own}".strip() if own and telling else own or above)
    return found
