"""Names as a plot's labels, where there is little room."""

import re
from collections import Counter
from collections.abc import Sequence

from losscast.cautions import whole_name
from losscast.report.page import printable

_CUT = "\N{HORIZONTAL ELLIPSIS}"
_MOST_LINES = 2
_SEPARATORS = "-_/ ,+"
# A word with the separators after it. `6e-4` is one number, and a long hash goes in pieces.
_PART = re.compile(rf"(?:(?<=\de)-(?=\d)|[^{_SEPARATORS}]){{1,14}}[{_SEPARATORS}]*|[{_SEPARATORS}]+")


def _joined(parts: list[str], kept: set[int]) -> str:
    said = "".join(part if at in kept else _CUT for at, part in enumerate(parts))
    return re.sub(f"[{_SEPARATORS}]*{_CUT}+", _CUT, said)


def _wrapped(label: str, width: int) -> list[str]:
    """Between words, where they are short enough."""
    lines = [""]
    for part in _PART.findall(label):
        if lines[-1] and len(lines[-1] + part.rstrip()) > width:
            lines.append("")
        lines[-1] += part
    return [each.strip() for each in lines]


def labels(names: Sequence[str], width: int) -> list[str]:
    """Long names lose what nearly all share, and wrap. They lose more only if the rest tells them apart."""
    split = [_PART.findall(printable(whole_name(name))) for name in names]
    words = [[part.rstrip(_SEPARATORS) for part in parts] for parts in split]
    shared, every = Counter(word for each in words for word in set(each)), list(map(set, words))
    found, common = [], max(len(names) - 1, 2)
    for row, (parts, own) in enumerate(zip(split, words, strict=True)):
        kept, others = set(range(len(parts))), every[:row] + every[row + 1 :]
        for at in sorted(kept, key=lambda at: (-shared[own[at]], -at)) if len(names[row]) > width else ():
            rest = {own[each] for each in kept - {at}}
            is_spare = shared[own[at]] >= common or len(_wrapped(_joined(parts, kept), width)) > _MOST_LINES
            if is_spare and rest and not any(rest <= each for each in others):
                kept.remove(at)
        found.append("\n".join(_wrapped(_joined(parts, kept), width)))
    return found
