"""How many chips a run had, and of which kind, from whichever cell says so."""

import math
import re
from functools import lru_cache
from typing import NamedTuple

from losscast.hardware.chips import CHIPS
from losscast.runs import columns
from losscast.runs.record import Run
from losscast.units import read_number

_TIMES = r" ?[x\u00d7*] ?"
_CHIPS = re.compile(
    rf"(?i)(?<![a-z0-9])(?:(?:(?P<nodes>\d+){_TIMES})?(?P<before>\d+)(?:{_TIMES}| ))?(?:nvidia[ -])?"
    r"(?P<kind>(?:[ahlvbt]|gb|gh|mi|rtx ?)\d{1,4}[sx]?|tpu[ -]?v\d\w?|[345]090)"
    rf"(?:{_TIMES}(?P<after>\d+)(?! ?nodes))?(?![a-z0-9])"
)
_GRID = re.compile(rf"(\d+){_TIMES}(\d\d?)")  # nodes, and chips in each
_COUNTED = re.compile(r"(?i)(?<![\w.])(\d+)[ x_-]{0,3}(?:gpus?|chips)\b(?![ -](h|day|died|fail))")
_NODES = re.compile(r"(?i)(?<![\d.])(\d+)[ x_-]{0,3}nodes?\b(?! (died|fail))")
_OF_EACH_NODE = re.compile(rf"(?i)nodes?(?:{_TIMES}| of )\d|{_TIMES}\d+ nodes|\beach\b|(per |/)node")
_MOST_IN_A_NODE = 8
_LEAST_SHARE, _BUILDS = 0.8, 0.1  # by hand; builds of one chip differ too


class Machine(NamedTuple):
    chips: float | None = None
    kind: str | None = None
    nodes: float | None = None


@lru_cache(maxsize=4096)
def _said_in(text: str, marked: bool) -> Machine:
    """Unless it is `marked` as being of chips, a text must give a count, as `8xh100` and `16 GPUs` do."""
    found, counted, said = _CHIPS.search(text), _COUNTED.search(text), _NODES.search(text)
    count = (found and (found["before"] or found["after"])) or (counted and counted[1])
    chips, nodes = float(count) if count else None, float(said[1]) if said else None
    kind = re.sub(r"\W", "", found["kind"].lower()) if found and (count or marked) else None
    if chips and found and found["nodes"]:
        return Machine(chips * float(found["nodes"]), kind)
    if chips and nodes and _OF_EACH_NODE.search(text):
        return Machine(chips * nodes, kind)
    if chips or kind or nodes or not marked:
        return Machine(chips, kind, nodes)
    if grid := _GRID.fullmatch(text):
        return Machine(float(grid[1]) * float(grid[2]))
    number = read_number(text)
    return Machine(number) if number else Machine(kind=re.sub(r"\W", "", text.lower()))


def chips_of(run: Run) -> tuple[float | None, str | None]:
    """Runs whose counts may mean different things are of different kinds, so that they are not compared."""
    found = [_said_in(run.labels[each], True) for each in columns.candidates(run.labels, "chip")]
    # Under any other header the cell itself must say so. An id such as `B2` is no chip.
    for text in (run.name, *(text for text in run.labels.values() if len(text) > 3)):
        found.append(_said_in(text, bool(_CHIPS.fullmatch(text)) and not text.isdigit()))
    found += [Machine(kind=run.labels[each].casefold()) for each in columns.candidates(run.labels, "site")]
    found += [
        Machine(nodes=read_number(run.labels[each])) for each in columns.candidates(run.labels, "nodes")
    ]
    chips, kind, nodes = (next(filter(None, each), None) for each in zip(*found, strict=True))
    if nodes and not chips:
        return nodes, f"{kind} nodes"
    if chips and nodes and nodes > 1 and chips <= _MOST_IN_A_NODE:  # in each, or in all
        return chips, f"{kind} on {nodes:g} nodes"
    return chips, kind


def speed_range(old: set[str | None], new: set[str | None]) -> tuple[float, float] | None:
    """The log ratios of speed that a move from one kind of chip to another may give by itself."""
    known = {re.sub(r"\W", "", name): chip for name, chip in CHIPS.items()}
    if len(old) != 1 or len(new) != 1 or not old | new <= known.keys():
        return None
    first, second = (known[str(kind)] for kind in (*old, *new))
    # A job is bound by arithmetic or by memory, and often gets only part of a gain in either.
    ratios = math.log(second.bf16 / first.bf16), math.log(second.bandwidth / first.bandwidth)
    ends = [each * share for each in ratios for share in (_LEAST_SHARE, 1)]
    return min(ends) - _BUILDS, max(ends) + _BUILDS
