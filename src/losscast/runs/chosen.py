"""Records that the user picked from a table, as a table again. Nothing is read a second time."""

from dataclasses import replace
from typing import Any

import numpy as np

from losscast.errors import InputError
from losscast.frozen import Frozen
from losscast.runs.record import Run
from losscast.runs.records import one_a_run
from losscast.runs.rows import POSITION, RUN
from losscast.runs.screens import screened


def as_table(source: Any) -> Any:
    """Any other source stays as it is."""
    given = source if isinstance(source, list | tuple) else [source]
    if not (picked := [each for each in given if isinstance(each, Run)]):
        return source
    runs = picked[0]._among
    if len(picked) < len(given) or runs is None or not set(picked) <= set(runs.records):
        raise InputError(
            "Records must come unchanged from one `read_runs`. Read the inputs together, as in "
            "`read_runs([a, b]).records`."
        )
    log, ends = runs._log, one_a_run(runs._log, runs._table)
    wanted = np.fromiter(map(set(picked).__contains__, runs.records[: len(ends)]), bool)
    if not wanted.any():
        raise InputError(f"{picked[0].name} has no step yet. Choose a run that has one.")
    rows = log.table[RUN].isin(ends[RUN][wanted]).to_numpy(copy=True)
    rows[ends[POSITION][~wanted]] = False  # seeds may share a run's label
    old, new = np.unique(log.table[RUN][rows], return_inverse=True)
    restarts = {at: log.restarts[each] for at, each in enumerate(old) if each in log.restarts}
    table = log.table[rows].assign(**{RUN: new}).reset_index(drop=True)
    return screened(replace(log, table=table, restarts=Frozen(restarts), stepless=()), runs._screens)
