"""The logs of runs in progress, whose last rows matter most."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from losscast.arrays import Array
from losscast.cautions import caution
from losscast.lazy import pd
from losscast.runs import columns, numbers
from losscast.runs.epochs import STREAMED
from losscast.runs.log import CONVERTED, Log, stored_as
from losscast.runs.raw import CURVE, FRAME, SOURCE
from losscast.runs.rows import RUN, factorized, numbers_in, progress_of, unnamed

IN_EPOCHS = "nothing, so places are epochs"
FEWEST_BLANK = 3  # steps without a number; one or two may be an overflow that the trainer skipped
_FEWEST_OF_A_CURVE = 8  # rows of one size
_MOST_LOSSES = 8
EVERY_ROW = 0.95
_FEWEST_POINTS = 3  # that show a bend


def named_by_file(log: Log) -> Log:
    """Rows that name no run take their file's name, or its folder's where files are named alike."""
    table = log.table
    if "step" not in table and CURVE not in table and table["params"].nunique() > 1:
        sizes = table["params"].groupby([table[SOURCE], table["params"]]).size()
        if sizes.index.get_level_values(0).has_duplicates and sizes.max() < _FEWEST_OF_A_CURVE:
            return replace(log, options=log.options._but(keep=()))  # a table of results
    position, files = factorized(table[SOURCE])
    paths = list(map(Path, files))
    options = ([path.stem for path in paths], [path.parent.name for path in paths], files)
    found = next(each for each in options if all(each) and len(set(each)) == len(each))
    names = np.array(["the run" if each == FRAME else each for each in found], dtype=object)[position]
    if not (blank := unnamed(table["name"])).all():
        names = np.where(blank, names, table["name"].to_numpy())
    table = table.assign(name=pd.Series(names, table.index, dtype=object))
    return replace(log, table=table, options=log.options._but(name="name", keep=()))


def along_epochs(log: Log) -> Log:
    """A log with neither steps nor tokens has its epochs in the place of tokens, which `IN_EPOCHS` marks."""
    table, headers = log.table, [each for each in ("epoch_progress", "epoch") if each in log.table]
    if not headers or progress_of(table).notna().any():
        return log
    planned = numbers_in(table, "planned_epochs")
    table = table.assign(
        tokens=numbers.parse(table[headers[0]], log.decimal or "."),
        planned_tokens=np.where(planned < STREAMED, planned, np.nan),
        **{CURVE: True},
    )
    return replace(
        log,
        table=table,
        derived=log.derived | {"tokens": IN_EPOCHS},
        stated_units=log.stated_units | {"tokens"},
    )


def with_true_steps(log: Log) -> Log:
    """W&B's `_step` counts the rows that were logged, unless the job gave its own steps."""
    table = log.table
    if log.chosen.get("step") != "_step" or "tokens" not in log.chosen:
        return log
    counts = table["step"].groupby(table[RUN])
    if not ((counts.min() == 0) & (counts.diff().groupby(table[RUN]).max() == 1)).all():
        return log
    if table["tokens"].groupby(table[RUN]).nunique().min() < 2:  # a config's total, which counts nothing
        return log
    steps = (table["tokens"] / numbers_in(table, "batch_tokens")).round()
    if steps.notna().all():
        return replace(log, table=table.assign(step=steps))
    table = table.drop(columns=["step", "steps"], errors="ignore")
    return replace(log, table=table, cautions=(*log.cautions, caution("row-counter")))


def with_enough_points(log: Log) -> Log:
    """By training loss, until every run has a validation curve, or most have long had one."""

    def enough(loss: Array) -> int:
        counts = np.bincount(log.table[RUN], ~np.isnan(loss) & (progress_of(log.table) > 0))
        return int(max(counts.min(), np.quantile(counts, 0.5, method="lower") // 2))

    if log.options.losses or (points := enough(log.table["loss"].to_numpy())) >= _FEWEST_POINTS:
        return log
    at_the_end = (numbers_in(log.table, "step") >= numbers_in(log.table, "steps") - 1) & log.table[
        "loss"
    ].notna()
    if np.bincount(log.table[RUN], at_the_end).all():  # each has its result, so no curve is needed
        return log
    found = [
        each
        for each in columns.candidates(log.headers, "loss")
        if not columns.is_held_out(each) and each not in log.traps
    ]
    if not all(map(columns.is_held_out, log.losses)) or len(found := columns.preferred_losses(found)) != 1:
        return log
    if enough(log.loss_in(log.table, found[0])) <= points:
        return log
    note = caution("not-yet-validated", header=found[0], other=log.loss_name)
    return replace(log.with_losses(found), cautions=(*log.cautions, note))


def with_blowups(log: Log, *, live: bool = True) -> Log:
    """JSON and pandas write a loss that is no number as a blank, in a column that is otherwise filled.

    In a table of results that goes only for training loss, since an evaluation may be still to come.
    """
    table = log.table
    if CURVE in table or np.isfinite(table["loss"].to_numpy()).all() or table[RUN].is_unique:
        return log
    headers = [each for each in columns.candidates(log.headers, "loss") if each not in log.traps][
        :_MOST_LOSSES
    ]
    losses = {each: log.loss_in(table, each) for each in (*log.losses, *headers)}
    if not losses:
        return log
    densest = max(losses, key=lambda each: np.isfinite(losses[each]).sum())
    if not (live or columns.split_of(densest) == "training"):
        return log
    progress, blown = progress_of(table).to_numpy(), np.zeros(len(table), dtype=bool)
    filled = table[[stored_as(each) if each == "loss" else each for each in log.headers]].notna().to_numpy()
    # A row with a value that few rows have was logged for that value's sake.
    ordinary = ~filled[:, filled.mean(axis=0) < 0.5].any(axis=1)
    finite = np.isfinite(np.column_stack(list(losses.values())))
    for rows in table.groupby(RUN).indices.values():
        blown[rows] = _blown(progress[rows], finite[rows], ordinary[rows])
    if not blown.any():
        return log
    marked = table.assign(**{CONVERTED + densest: np.where(blown, np.inf, losses[densest])})
    return replace(log, table=marked).with_losses(log.losses)


def _blown(progress: Array, finite: Array, ordinary: Array) -> Any:
    """The rows after the last number, and single ones, if a loss is on every other."""
    before = progress <= np.fmax.reduce(progress[finite.any(axis=1)], initial=-np.inf)
    after = ~before & np.isfinite(progress)
    if before.sum() <= FEWEST_BLANK or finite[before].any(axis=1).mean() <= EVERY_ROW:
        return np.zeros(len(progress), dtype=bool)
    gaps = ordinary & (progress > 0) & ~np.isin(progress, progress[finite.any(axis=1)])
    return gaps | (after & (len(np.unique(progress[after])) >= FEWEST_BLANK))
