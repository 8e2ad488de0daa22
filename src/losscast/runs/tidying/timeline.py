"""The run that each row belongs to, and the rows that a restart cancelled."""

from dataclasses import replace
from typing import Any

import numpy as np

from losscast.arrays import Array
from losscast.lazy import pd
from losscast.runs import columns
from losscast.runs.log import Log
from losscast.runs.raw import SOURCE
from losscast.runs.rows import ROW, RUN, caution_about, group_ids, headers_for, progress_of


def by_run(log: Log) -> Log:
    """The log with the run of each row, in time order."""
    table = log.table.assign(**{RUN: _run_ids(log)})
    if table[RUN].is_unique:
        return replace(log, table=table)
    abandoned = _superseded(table)
    cautions = (*log.cautions, *caution_about(table, abandoned, "restarted", rows=abandoned.sum()))
    order = np.lexsort((progress_of(table), table["tokens"], table[RUN]))
    return replace(log, table=table.take(order[~abandoned[order]]).reset_index(drop=True), cautions=cautions)


def _run_ids(log: Log) -> Array:
    """The run that each row belongs to."""
    table, options, named_by = log.table, log.options, log.chosen.get("name", "")
    names_are_runs = (
        options.name is not None or columns.fits(named_by, "name") or columns.fits(named_by, "id")
    )
    identified = "step" in table or (names_are_runs and table["tokens"].notna().any())
    if "checkpoints" in options.keep or not identified:
        return np.arange(len(table))
    progress, unnamed = progress_of(table), table["name"].to_numpy() == ""
    keys = ["name", "params", *headers_for(table, "seed", "planned_tokens", *columns.RECIPE)]
    # With no step column a changing `steps` is progress; with one it is the plan, and tells runs apart.
    keys += ["steps"] if "step" in table and "steps" in table else []
    run, source = group_ids(table, keys), pd.factorize(table[SOURCE])[0]
    # One log may be split over files, but files that start at the same point hold different runs.
    if source.any():
        starts = progress.groupby([run, source]).min().droplevel(1)
        if starts.reset_index().duplicated().any() or unnamed.any():
            run = pd.factorize(run * (source.max() + 1) + source)[0]
    # So do rows that are evaluated at one point under different settings: those are a sweep's results.
    if settings := headers_for(table, *columns.SETTINGS):
        point = table["tokens"].fillna(progress)
        trials = table[settings].assign(**{RUN: run, ROW: point})[table["loss"].notna()]
        if (
            trials.duplicated([RUN, ROW]).any()
            and trials.drop_duplicates().duplicated([RUN, ROW]).mean() >= 0.25
        ):
            return np.arange(len(table))
    return run if "step" in table else pd.factorize(np.where(unnamed, -1 - np.arange(len(table)), run))[0]


def _superseded(table: Any) -> Array:
    """Rows of an attempt that a restart, further down the same log, went back behind."""
    progress, run = progress_of(table), table[RUN]
    back = (progress < progress.groupby(run).shift()) & (progress > progress.groupby(run).transform("min"))
    if not back.any():
        return np.zeros(len(table), dtype=bool)
    # A shuffled table goes back all the time, and a second metric's rows bring no loss of their own.
    rare = back.groupby(run).transform("mean") < 0.1
    resumed = (
        progress.where(back & rare)[::-1].fillna(np.inf).groupby(run).cummin().groupby(run).shift()[::-1]
    )
    kept = (progress < resumed.fillna(np.inf)) | progress.isna()
    # Sorted another way, a log would seem to restart too, but it would never repeat a point.
    repeats = pd.concat([run, progress], axis=1)[table["loss"].notna()].duplicated().groupby(run).any()
    return np.asarray(~kept & run.map(repeats).eq(True))
