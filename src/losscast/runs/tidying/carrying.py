"""A log may give its run's name, a setting or the step on only one kind of line. It holds for the others."""

from typing import Any

import numpy as np

from losscast.arrays import Array
from losscast.lazy import pd
from losscast.runs import columns, metrics, numbers
from losscast.runs.raw import CURVE, SOURCE
from losscast.runs.rows import factorized, group_ids, headers_for
from losscast.runs.tidying.layouts import split_columns

_OF_A_RUN = ("name", "id", "params", "active_params", "seed", "steps", "planned_tokens", *columns.RECIPE)
_FEWEST_LINES = 6


def carried(frame: Any) -> Any:
    steps = headers_for(frame, "step")
    if not steps or CURVE in frame or len(frame) < _FEWEST_LINES:
        return frame
    splits = list(split_columns(frame))
    headers = [
        each for each in dict.fromkeys(headers_for(frame, *_OF_A_RUN)) if each not in (*steps, *splits)
    ]
    partial = [each for each in headers if 0 < frame[each].count() < len(frame)]
    counter = max(steps, key=lambda each: frame[each].count())
    if not partial and frame[counter].count() == len(frame):
        return frame
    losses = [each for each in frame if metrics.kind_of(each) == "loss"]
    kind = group_ids(frame[losses].notna().join(frame[splits]), losses + splits)
    run = group_ids(frame, [each for each in (*headers, SOURCE) if each in frame and each not in partial])
    step = pd.Series(numbers.parse(frame[counter], None)).groupby(run).bfill()
    launch = (step.groupby(run).diff() < 0).groupby(run).cumsum()
    stretch = factorized(run * (launch.max() + 1) + launch)[0]
    settings = {each: _setting(_setting(frame[each], kind, run), kind, stretch) for each in partial}
    return frame.assign(**settings, **{counter: _steps(frame[counter], frame[losses].notna(), run)})


def with_whole_evaluations(frame: Any) -> Any:
    """Each validation set or benchmark may have a line of its own. Those of one step become one row."""
    steps = headers_for(frame, "step")
    if not steps or CURVE in frame or frame[steps[0]].is_unique:
        return frame
    results = [
        each
        for each in frame
        if metrics.is_score(each) or (columns.fits(each, "loss") and columns.is_held_out(each))
    ]
    counter = max(steps, key=lambda each: frame[each].count())
    own = frame[frame[results].notna().any(axis=1) & frame[counter].notna()] if results[1:] else frame[:0]
    if (logged := own[results].notna()).all(axis=None):
        return frame
    keys = [counter, *headers_for(frame, *_OF_A_RUN, "label", "split"), *frame.columns.intersection([SOURCE])]
    point = group_ids(own, list(dict.fromkeys(keys)))
    # A result that comes again is of a later launch.
    turn = logged.groupby(point).cumsum().where(logged).max(axis=1).to_numpy()
    last = own.index.to_series().groupby([point, turn]).transform("last")
    if last.is_unique:
        return frame
    return pd.concat([frame.drop(own.index), own.groupby(last).last()]).sort_index()


def _setting(cells: Any, kind: Array, group: Array) -> Any:
    """Through each group with one value, which stands on its first line or on every line of some kinds."""
    given, grouped = cells.notna(), cells.groupby(group)
    by_kind = (given.groupby([group, kind]).transform("nunique") == 1).groupby(group).transform("all")
    at_the_top = (given == (grouped.cumcount() == 0)).groupby(group).transform("all")
    is_log = np.bincount(group)[group] >= _FEWEST_LINES
    whole = (grouped.transform("nunique") == 1) & is_log & (by_kind | at_the_top)
    return cells.mask(whole & ~given, grouped.transform("first"))


def _steps(cells: Any, logged: Any, run: Array) -> Any:
    """Evaluations that never have a step belong to the step before."""
    held_out = list(filter(columns.is_held_out, logged))
    evaluations = logged[held_out].any(axis=1)
    if cells[evaluations].count() or logged[evaluations].drop(columns=held_out).any(axis=None):
        return cells
    return cells.mask(evaluations, cells.groupby(run).ffill())
