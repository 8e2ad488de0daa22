"""Loggers that fill every field write NaN, inf or 0 for what a step did not measure. That is no blow-up."""

from typing import Any

import numpy as np

from losscast.arrays import Array
from losscast.cautions import Caution, caution
from losscast.runs import columns, metrics, numbers

_HEAD = 5000  # rows; a logger that does so has shown it by then
_MOST_COLUMNS = 50
# Of the rows on which another loss is sound. Evaluations may come on every other line.
_OF_HELD_OUT, _OF_OTHERS = 0.4, 0.9


def without_placeholders(frame: Any, runs: Array, mark: str | None) -> tuple[Any, list[Caution]]:
    """`runs` numbers each row's run. A cell stays if no other loss is sound beside it."""
    kinds = {each: metrics.kind_of(each) for each in frame}
    headers = [each for each in frame if kinds[each] in ("loss", "grad_norm")][:_MOST_COLUMNS]
    head = frame.iloc[:_HEAD]
    if len(headers) < 2 or not any(
        (head[each].notna() & ~_sound(head[each], mark)).any() for each in headers
    ):
        return frame, []
    order = np.argsort(runs, kind="stable")
    runs, sound = runs[order], {each: _sound(frame[each], mark)[order] for each in headers}
    losses, found = sum(sound[each] * int(kinds[each] == "loss") for each in headers), {}
    for header in headers:
        beside = losses > (sound[header] if kinds[header] == "loss" else 0)
        filled = beside & frame[header].notna().to_numpy()[order] & ~sound[header]
        if filled.any() and _stands_in(header, filled, sound[header], filled.sum() / np.sum(beside), runs):
            found[header] = frame[header].mask(filled[np.argsort(order)])
    if not found:
        return frame, []
    return frame.assign(**found), [caution("placeholders", headers=list(found))]


def _sound(cells: Any, mark: str | None) -> Array:
    values = numbers.parse(cells, mark)
    return np.asarray(np.isfinite(values) & (values > 0))


def _stands_in(header: str, filled: Array, sound: Array, share: float, runs: Array) -> bool:
    """A real NaN stays, where these give way to a value again and again."""
    same_run = runs[1:] == runs[:-1]
    returns = np.flatnonzero(filled[:-1] & sound[1:] & same_run)
    if metrics.kind_of(header) == "grad_norm":  # an overflow comes at uneven steps
        gaps = np.diff(returns)
        return share > _OF_HELD_OUT and len(gaps) > 1 and bool(np.mean(gaps == np.median(gaps)) > _OF_OTHERS)
    if not columns.is_held_out(header):
        return share > _OF_OTHERS and len(returns) > 0
    awaited = not sound.any() and filled.all() and same_run.mean() > 0.5  # its first evaluation
    return bool(share > _OF_HELD_OUT and (len(returns) or awaited))
