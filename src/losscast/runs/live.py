"""The logs of runs in progress, whose last rows matter most."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from losscast.arrays import Array
from losscast.runs import columns
from losscast.runs.log import Log
from losscast.runs.raw import SOURCE
from losscast.runs.rows import RUN, progress_of
from losscast.runs.table import Runs

_FEWEST = 3  # steps without a number; one or two may be an overflow that the trainer skipped
_EVERY_ROW = 0.95


def named_by_file(log: Log) -> Log:
    """Rows that name no run take their file's name, or its folder's where files are named alike."""
    table, files = log.table, log.table[SOURCE].unique().tolist()
    paths = list(map(Path, files))
    options = ([path.stem for path in paths], [path.parent.name for path in paths], files)
    found = next(each for each in options if all(each) and len(set(each)) == len(each))
    names = table[SOURCE].map(dict(zip(files, found, strict=True))).replace("the table", "the run")
    table = table.assign(name=table["name"].mask(table["name"] == "", names))
    return replace(log, table=table, options=log.options._but(name="name", keep=()))


def with_blowups(runs: Runs) -> Runs:
    """With a loss that is no number wherever any of a run's losses has become one.

    Training loss shows a blow-up long before the next evaluation does. JSON and pandas write it as a blank.
    """
    log, table = runs._log, runs._log.table
    others = [each for each in columns.candidates(log.headers, "loss") if not columns.is_held_out(each)]
    values = np.column_stack([table["loss"], *(log.loss_in(table, each) for each in others)])
    progress, blown = progress_of(table).to_numpy(), np.zeros(len(table), dtype=bool)
    for rows in table.groupby(RUN).indices.values():
        blown[rows] = _blown(progress[rows], np.isfinite(values[rows]), ~np.isnan(values[rows]))
    return replace(runs, _log=replace(log, table=table.assign(loss=table["loss"].mask(blown, np.inf))))


def _blown(progress: Array, finite: Array, written: Array) -> Any:
    """The rows after the last number, if a loss was written on them, or had been on every row before."""
    before = progress <= np.fmax.reduce(progress[finite.any(axis=1)], initial=-np.inf)
    after = ~before & np.isfinite(progress)
    if before.sum() > _FEWEST and finite[before].mean(axis=0).max() > _EVERY_ROW:
        return after & (len(np.unique(progress[after])) >= _FEWEST)
    after &= written.any(axis=1)
    return after & (after.sum() >= _FEWEST)
