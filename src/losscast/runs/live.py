"""The logs of runs in progress, whose last rows matter most."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from losscast.arrays import Array
from losscast.cautions import caution
from losscast.lazy import pd
from losscast.runs import columns
from losscast.runs.log import Log, stored_as
from losscast.runs.raw import SOURCE
from losscast.runs.rows import RUN, progress_of
from losscast.runs.table import Runs

_FEWEST = 3  # steps without a number; one or two may be an overflow that the trainer skipped
_EVERY_ROW = 0.95
_FEWEST_POINTS = 3  # that show a bend


def named_by_file(log: Log) -> Log:
    """Rows that name no run take their file's name, or its folder's where files are named alike."""
    table = log.table
    position, files = pd.factorize(table[SOURCE].to_numpy())
    paths = list(map(Path, files))
    options = ([path.stem for path in paths], [path.parent.name for path in paths], files)
    found = next(each for each in options if all(each) and len(set(each)) == len(each))
    names = np.array(["the run" if each == "the table" else each for each in found], dtype=object)[position]
    own = table["name"].to_numpy()
    table = table.assign(name=pd.Series(np.where(own == "", names, own), table.index, dtype=object))
    return replace(log, table=table, options=log.options._but(name="name", keep=()))


def with_enough_points(log: Log) -> Log:
    """By training loss, until every run has validated often enough to have a curve."""

    def fewest(loss: Array) -> int:
        return int(np.bincount(log.table[RUN], ~np.isnan(loss) & (progress_of(log.table) > 0)).min())

    if log.options.losses or (points := fewest(log.table["loss"].to_numpy())) >= _FEWEST_POINTS:
        return log
    found = [each for each in columns.candidates(log.headers, "loss") if not columns.is_held_out(each)]
    if not columns.is_held_out(log.loss_name) or len(found := columns.preferred_losses(found)) != 1:
        return log
    if fewest(log.loss_in(log.table, found[0])) <= points:
        return log
    note = caution("not-yet-validated", header=found[0], other=log.loss_name)
    return replace(log.with_losses(found), cautions=(*log.cautions, note))


def with_blowups(runs: Runs) -> Runs:
    """With a loss that is no number wherever any of a run's losses has become one.

    Training loss shows a blow-up long before the next evaluation does. JSON and pandas write it as a blank.
    """
    log, table = runs._log, runs._log.table
    values = np.column_stack([table["loss"], *log.training_losses()])
    progress, blown = progress_of(table).to_numpy(), np.zeros(len(table), dtype=bool)
    if np.isfinite(values[:, 0]).all():
        return runs
    filled = table[[stored_as(each) if each == "loss" else each for each in log.headers]].notna().to_numpy()
    # A row with a value that few rows have was logged for that value's sake.
    ordinary = ~filled[:, filled.mean(axis=0) < 0.5].any(axis=1)
    for rows in table.groupby(RUN).indices.values():
        blown[rows] = _blown(
            progress[rows], np.isfinite(values[rows]), ~np.isnan(values[rows]), ordinary[rows]
        )
    return replace(runs, _log=replace(log, table=table.assign(loss=table["loss"].mask(blown, np.inf))))


def _blown(progress: Array, finite: Array, written: Array, ordinary: Array) -> Any:
    """The rows after the last number, and single ones, if a loss was written on them or is on every other."""
    before = progress <= np.fmax.reduce(progress[finite.any(axis=1)], initial=-np.inf)
    after = ~before & np.isfinite(progress)
    if before.sum() > _FEWEST and (shares := finite[before].mean(axis=0)).max() > _EVERY_ROW:
        gaps = (
            ordinary
            & (shares[0] > _EVERY_ROW)
            & (progress > 0)
            & ~np.isin(progress, progress[finite.any(axis=1)])
        )
        return gaps | (after & (len(np.unique(progress[after])) >= _FEWEST))
    after &= written.any(axis=1)
    return after & (after.sum() >= _FEWEST)
