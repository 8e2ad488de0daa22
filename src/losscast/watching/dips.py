"""A stretch of easy data, after which training loss is back where it was. The thresholds are set by hand.

Its low losses are no level that the run had reached, so the way back is no rise.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from losscast.arrays import Array
from losscast.frozen import Frozen
from losscast.runs.record import Run, Series
from losscast.runs.states import UNTRAINED
from losscast.watching.curve import FAR, scatter_of

_BLOCKS = 1000
_BEFORE, _SUDDEN = 5, 3  # blocks that show the level, and in which it falls
_BRIEF = 4  # the run before it is this many times as long, which a fine-tune's second epoch is not
_CLEAR = 5  # times the scatter
_OVERSHOOT = np.log(1.6)  # of a model that has fitted the easy data


def _spans(levels: Array) -> Iterator[tuple[int, int]]:
    depth, end = max(FAR, _CLEAR * scatter_of(levels)), 0
    lowest = np.lib.stride_tricks.sliding_window_view(levels, _SUDDEN).min(axis=1)
    falls = (lowest[1:] < levels[:-_SUDDEN] - depth) & (np.diff(levels)[: 1 - _SUDDEN] < -depth / 3)
    for start in map(int, np.flatnonzero(falls) + 1):
        if start <= max(end, _BEFORE):
            continue
        level, most = np.median(levels[start - _BEFORE : start]), start // _BRIEF
        is_settled = level < np.log(UNTRAINED) and levels[start - max(most, _BEFORE)] < level + FAR
        back = np.flatnonzero(levels[start + 1 : start + 1 + most] > level - depth / 3)
        if is_settled and len(back) and lowest[start] < level - depth:
            after = levels[(over := start + 1 + int(back[0])) :][:most]
            if after.min() < level + _OVERSHOOT and np.median(after) > level - depth:
                yield start, (end := over)


def _dips(series: Series) -> list[tuple[int, int]]:
    """The rows of each, with the blocks at its edges, which hold a part of it."""
    rows = np.flatnonzero(np.isfinite(series.values))
    if len(rows) < 2 * _BEFORE:
        return []
    width = len(rows) // _BLOCKS + 1
    blocks = rows[len(rows) % width :].reshape(-1, width)
    levels = np.log(np.median(series.values[blocks], axis=1).clip(1e-30))
    edge = int(width > 1)
    return [(blocks[start - edge, edge], blocks[end, -edge]) for start, end in _spans(levels)]


def without_dips(run: Run) -> tuple[Run, list[Series]]:
    """And the lines that were left out."""
    series, left_out = dict(run.series), []
    for each in (each for each in run.of_kind("loss") if each.split == "training"):
        if dips := _dips(each):
            kept = np.ones(len(each.values), dtype=bool)
            for start, end in dips:
                kept[start:end] = False
                left_out.append(each.take(slice(start, end)))
            series[each.name] = each.take(kept)
    return replace(run, series=Frozen(series)) if left_out else run, left_out
