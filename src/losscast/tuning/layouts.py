"""Sweeps that are not laid out as a run to a row, with a column that is plainly the loss."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from losscast.cautions import caution, listing
from losscast.errors import InputError
from losscast.fields import Source
from losscast.options import Reading
from losscast.runs import columns, numbers, sources
from losscast.runs.options import ReadOptions
from losscast.runs.recipe import names_an_optimizer
from losscast.runs.table import Runs, has_column
from losscast.units import human, read_number

_IN_A_HEADER = re.compile(r"([A-Za-z][\w ]*?) ?[=: ] ?(\d[\d.]*(?:e-?\d+)?)")
_DECIMAL_COMMA = re.compile(r"(?<=(?<!\d)0),|(?<=\d),(?=\d{1,2}(?!\d))")
_OBJECTIVES = {("value",), ("objective",)}  # as Optuna and Ax call it
_LOSSES = (1.0, 12.0)  # an objective outside these may be a score
_COUNT = re.compile(
    r"(?<![\w.])(?<![Bb]atch )(?<![Bb]atch size )(?<![Bb]atch of )"
    r"(\d+(?:\.\d+)? ?[MBT])\b(?! ?(?:batch|tokens? (?:batch|per|a )))( ?tok)?"
)
_IN_A_NAME = re.compile(r"(?i)(?<![\da-z.])(?<!warmup.)(?<!tokens.)(\d+(?:\.\d+)?[mb])(?![a-z\d]|.?tok)")
_LENGTH = r"(?:seq(?:uence)?[ _.-]*len(?:gth)?|seq|c(?:onte)?xt(?:[ _]len(?:gth)?)?|ctx|block[ _]size)"
_CONTEXT = re.compile(
    rf"(?i)\b{_LENGTH}(?: of)?[ =:]*(\d{{1,3}}k|\d,\d{{3}}|\d{{3,6}})\b|\b(\d{{1,3}}k|\d{{3,6}}) {_LENGTH}\b"
)
_SMALLEST = 1e7  # a smaller count in a name may be a batch
_CORNER = re.compile(r"\s*(?:\\+|/| vs\.? | [x\u00d7] )\s*")
_SLOW_RATE, _FASTEST_RATE = 0.01, 0.5  # a sweep of rates reaches under the first, and stays under the second


def _in_header(header: str) -> tuple[str, str] | None:
    """The setting and its value, as in `wd=0.1` or `muon`. A bare number has no name."""
    header = _DECIMAL_COMMA.sub(".", header)
    if said := _IN_A_HEADER.fullmatch(header):
        return said[1], said[2]
    if names_an_optimizer(header):
        return "optimizer", header
    return None if read_number(header) is None else ("", header)


def _may_be_rates(values: Any) -> bool:
    return bool(0 < np.nanmin(values) < _SLOW_RATE and np.nanmax(values) < _FASTEST_RATE)


def _axes(frame: Any, values: dict[str, str]) -> tuple[str, str]:
    """The names of the rows' setting and of the headers' one, from a corner such as `lr \\ wd`."""
    corner, across = frame.columns[0], np.array(list(map(read_number, values.values())), dtype=float)
    if len(names := _CORNER.split(corner)) == 2 and len(values) == frame.shape[1] - 1:
        down = numbers.parse(frame[corner], None)
        rates = [columns.fits(each, "lr") for each in names]
        if any(rates) and _may_be_rates((down, across)[rates[1]]):
            return names[0], names[1]
        if any(rates) and _may_be_rates((down, across)[rates[0]]):  # it names the headers first
            return names[1], names[0]
        if not any(rates):
            return names[0], names[1]
    elif all(columns.fits(each, "params") for each in frame if each not in values) and _may_be_rates(across):
        return corner, "lr"
    raise InputError(
        f"The headers ({listing(values)}) seem to be the values of a setting, but it is not clear which. "
        f"Write each with its name, as in wd={[*values][-1]}."
    )


def with_titled_scale(runs: Runs, title: str) -> Runs:
    """A sweep of one size may give it only above the table, as in `350M, 7B tokens, seq len 2048`."""
    counts = [(read_number(each[1]), bool(each[2])) for each in _COUNT.finditer(title)]
    sizes, tokens = ([value for value, of_tokens in counts if of_tokens == each] for each in (False, True))
    given: dict[str, Any] = {}
    if len(sizes) == 1 and np.isnan(runs.params).all():
        given["params"] = sizes[0]
        if len(tokens) == 1 and np.isnan(runs.tokens).all():
            given["tokens"] = tokens[0]
    said = [f"{human(each or 0)} {name}" for name, each in given.items()]
    if (found := _CONTEXT.search(title)) and not has_column(runs, "context"):
        length = (found[1] or found[2]).lower().replace(",", "")
        given["context"] = 1024 * int(length[:-1]) if length.endswith("k") else int(length)
        said.append(f"a context of {given['context']:,}")
    if not given:
        return runs
    cautions = (*runs.cautions, caution("scale-from-title", said=listing(said)))
    return replace(runs, _table=runs._table.assign(**given), cautions=cautions)


def with_named_sizes(runs: Runs) -> Runs:
    """As in `pythia-410m_lr2e-3`. Beside no tokens, such a count may be a length."""
    counts = [_IN_A_NAME.findall(each) for each in runs._table["name"]]
    if not (np.isnan(runs.params).all() and all(len(each) == 1 for each in counts)):
        return runs
    table = runs._table.assign(params=[read_number(each[0]) for each in counts])
    sized = replace(runs, _table=table, cautions=(*runs.cautions, caution("sizes-from-names/sweep")))
    return sized if sized.params.min() >= _SMALLEST and np.median(sized.tokens / sized.params) > 1.2 else runs


def as_rows(source: Source, reading: Reading) -> tuple[Any, str] | None:
    """The rows and the title of a grid of losses with a setting in its headers, or of a search's export."""
    path, *more = source if isinstance(source, list | tuple) else [source]
    if more or not (isinstance(path, str | Path) and Path(path).is_file()):
        return None
    raw = sources.load(path, ReadOptions(sheet=reading.get("sheet")))[0]
    frame, title = raw.frame, raw.origins[0].title
    if columns.has_loss(frame.columns, ()):
        return None
    for header in (each for each in frame if columns.words(each) in _OBJECTIVES):
        losses = numbers.parse(frame[header], None)
        if _LOSSES[0] < losses[losses > 0].min(initial=_LOSSES[1]) < _LOSSES[1]:
            return frame.rename(columns={header: "loss"}), title
    said = {each: found for each in frame if (found := _in_header(each))}
    names = {name for name, _ in said.values()}
    if len(said) < 2 or len(names) > 1:
        return None
    values = {header: value for header, (_, value) in said.items()}
    if not (name := names.pop()):
        down, name = _axes(frame, values)
        frame = frame.rename(columns={frame.columns[0]: down})
    rows = frame.rename(columns=values)
    return rows.melt([each for each in frame if each not in said], var_name=name, value_name="loss"), title
