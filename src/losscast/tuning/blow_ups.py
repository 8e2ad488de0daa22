"""Runs that were stopped because their rate blew them up. They show that it is too high for the whole run."""

import re
from dataclasses import replace

import numpy as np

from losscast.arrays import Array, cluster
from losscast.lazy import pd
from losscast.runs.record import Run
from losscast.runs.rows import CODE, group_ids, headers_for, judged, numbers_in
from losscast.runs.table import Runs

_STOPPED = "stopped-early"
_HIGHER, _EXPONENT = 1.1, 0.2  # by hand: the most that a shorter run's loss lies above, by its length
_SAME_LENGTH = 0.95
_NO_NUMBER = re.compile(r"(?i)\b(nan|inf|non-?finite|diverg\w+)\b|loss scale")


def _blown(tokens: Array, rates: Array, loss: Array, used: Array) -> tuple[Array, float]:
    """Among runs of one size, with the tokens of the longest."""
    longest = tokens[used].max(initial=0)
    whole = used & (tokens > _SAME_LENGTH * longest)
    if len(set(rates[whole])) < 2:
        return np.zeros(len(tokens), dtype=bool), longest
    best = np.flatnonzero(whole)[loss[whole].argmin()]
    ruined = loss > _HIGHER * (longest / tokens) ** _EXPONENT * loss[best]
    is_own_sweep = pd.Series(used & ~ruined).groupby(cluster(tokens, 0.05)).transform("any").to_numpy()
    untried = (rates > rates[best]) & ~np.isin(rates, rates[whole])
    return ruined & untried & ~(used & is_own_sweep), longest


def _ends_blown(run: Run) -> bool:
    """Its last evaluation, which the table has, may be from before that."""
    is_lost = any(np.isinf(each.values[-1:]).any() for each in run.of_kind("loss"))
    return is_lost or run.state == "diverged" or bool(_NO_NUMBER.search(run.ending.crash))


def with_blow_ups(runs: Runs) -> Runs:
    table = runs._table.reset_index(drop=True)
    tokens, rates, loss = (numbers_in(table, each).copy() for each in ("tokens", "lr", "loss"))
    used, blown = judged(table), np.zeros(len(table), dtype=bool)
    if (stopped := table[CODE] == _STOPPED).any():
        loss[stopped & table["name"].isin([run.name for run in runs.records if _ends_blown(run)])] = np.inf
    known = np.flatnonzero((used | (table[CODE] == _STOPPED)) & (tokens > 0) & (rates > 0))
    sizes = table.assign(params=cluster(np.nan_to_num(numbers_in(table, "params")), 0.02))
    groups = group_ids(sizes, ["params", *headers_for(table, "optimizer")])[known]
    for rows in (known[groups == each] for each in np.unique(groups)):
        found, longest = _blown(tokens[rows], rates[rows], loss[rows], used[rows])
        blown[rows[found]], tokens[rows[found]] = True, longest
    if not blown.any():
        return runs
    table = table.assign(
        tokens=tokens, loss=table["loss"].mask(blown, loss), **{CODE: table[CODE].mask(blown, "")}
    )
    left = tuple(table["name"][table[CODE] == _STOPPED])
    cautions = (replace(each, runs=left) if each.code == _STOPPED else each for each in runs.cautions)
    return replace(
        runs, _table=table, cautions=tuple(each for each in cautions if left or each.code != _STOPPED)
    )
