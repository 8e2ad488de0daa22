"""Sweeps that are not laid out as a run to a row, with a column that is plainly the loss."""

import re
from pathlib import Path
from typing import Any

from losscast.fields import Source
from losscast.options import Reading
from losscast.runs import columns, numbers, sources
from losscast.runs.options import ReadOptions
from losscast.runs.recipe import names_an_optimizer
from losscast.units import read_number

_IN_A_HEADER = re.compile(r"([A-Za-z][\w ]*?) ?[=: ] ?(\d[\d.]*(?:e-?\d+)?)")
_OBJECTIVES = {("value",), ("objective",)}  # as Optuna and Ax call it
_LOSSES = (1.0, 12.0)  # an objective outside these may be a score
_FASTEST_RATE = 0.5


def _in_header(header: str, headers: list[str]) -> tuple[str, str] | None:
    """The setting and its value, as in `wd=0.1`, `muon` or a bare `3e-4`."""
    if said := _IN_A_HEADER.fullmatch(header):
        return said[1], said[2]
    if names_an_optimizer(header):
        return "optimizer", header
    if 0 < (read_number(header) or 0) < _FASTEST_RATE and not columns.candidates(headers, "lr"):
        return "lr", header
    return None


def as_rows(source: Source, reading: Reading) -> Any:
    """None if it is neither a grid of losses with a setting in its headers, nor a search's export."""
    path, *more = source if isinstance(source, list | tuple) else [source]
    if more or not (isinstance(path, str | Path) and Path(path).is_file()):
        return None
    frame = sources.load(path, ReadOptions(sheet=reading.get("sheet")))[0].frame
    if columns.has_loss(frame.columns, ()):
        return None
    for header in (each for each in frame if columns.words(each) in _OBJECTIVES):
        values = numbers.parse(frame[header], None)
        if _LOSSES[0] < values[values > 0].min(initial=_LOSSES[1]) < _LOSSES[1]:
            return frame.rename(columns={header: "loss"})
    said = {each: found for each in frame if (found := _in_header(each, list(frame)))}
    names = {name for name, _ in said.values()}
    if len(said) < 2 or len(names) > 1:
        return None
    rows = frame.rename(columns={header: value for header, (_, value) in said.items()})
    return rows.melt([each for each in frame if each not in said], var_name=names.pop(), value_name="loss")
