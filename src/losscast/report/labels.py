"""Names as a plot's labels, where there is little room."""

import re
import textwrap
from collections import Counter
from collections.abc import Sequence

from losscast.cautions import whole_name
from losscast.report.page import printable

_CUT = "\N{HORIZONTAL ELLIPSIS}"
_SEPARATORS = "-_/ ,+"
# A word with the separators after it. `6e-4` is one number, and a long hash goes in pieces.
_PART = re.compile(rf"(?:(?<=\de)-(?=\d)|[^{_SEPARATORS}]){{1,16}}[{_SEPARATORS}]*|[{_SEPARATORS}]+")


def _joined(parts: list[str], kept: set[int]) -> str:
    said = "".join(part if at in kept else _CUT for at, part in enumerate(parts))
    return re.sub(f"[{_SEPARATORS}]*{_CUT}+", _CUT, said)


def labels(names: Sequence[str], width: int) -> list[str]:
    """A long name loses its commonest parts while the rest tells it apart. What is still long wraps."""
    split = [_PART.findall(printable(whole_name(name))) for name in names]
    words = [[part.rstrip(_SEPARATORS) for part in parts] for parts in split]
    shared, every = Counter(word for each in words for word in set(each)), list(map(set, words))
    found = []
    for row, (parts, own) in enumerate(zip(split, words, strict=True)):
        kept, others = set(range(len(parts))), every[:row] + every[row + 1 :]
        for at in sorted(kept, key=lambda at: -shared[own[at]]):
            rest = {own[each] for each in kept - {at}}
            if len(_joined(parts, kept)) > width and rest and not any(rest <= each for each in others):
                kept.remove(at)
        found.append(textwrap.fill(_joined(parts, kept), width))
    return found
