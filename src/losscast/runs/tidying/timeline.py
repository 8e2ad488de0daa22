"""The run that each row belongs to, and the rows that a restart cancelled."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from losscast.arrays import Array
from losscast.cautions import caution
from losscast.frozen import Frozen
from losscast.lazy import pd
from losscast.runs import columns, numbers
from losscast.runs.clock import UNIX_TIME, clock_of
from losscast.runs.log import Log
from losscast.runs.raw import CURVE, RELAUNCHED, SOURCE, WAITED
from losscast.runs.record import Restart
from losscast.runs.rows import (
    GROUP,
    ROW,
    RUN,
    caution_about,
    factorized,
    group_ids,
    headers_for,
    numbers_in,
    progress_of,
    unnamed,
)
from losscast.runs.tidying import requeues
from losscast.runs.tidying.deriving import BY_STEPS
from losscast.transformer.flops import training_flops

_FEW_TURNS, _SHUFFLED = 2, 0.1  # a log goes back a few times, or on under this share of its rows
_FEWEST_LOGGED = 8
_MOST_RESETS = 100
_SOUND = 1.15  # times its best level


def by_epochs(log: Log) -> Log:
    """With neither steps nor tokens, rows of one name at epoch after epoch are a curve, and no seeds."""
    table, headers = log.table, columns.spelt(log.table.columns, "epoch")
    if not headers or progress_of(table).notna().any() or not numbers.holds_numbers(table[headers[0]]):
        return log
    epoch = pd.Series(numbers.parse(table[headers[0]], log.decimal or "."), table.index)
    keys = [SOURCE, "name", *headers_for(table, "seed"), *table.columns.intersection([GROUP])]
    if CURVE in table or "steps" in table or (epoch.groupby(group_ids(table, keys)).diff() > 0).mean() < 0.5:
        return log
    return replace(log, table=table.assign(step=epoch), chosen=log.chosen | {"step": headers[0]})


def by_run(log: Log) -> Log:
    """The log with the run of each row, in time order."""
    if "checkpoints" not in log.options.keep:
        table, names = requeues.renamed(log.table, log.chosen.get("name", ""))
        table, origins, files = requeues.joined(table, log.origins)
        notes = [caution("requeued", files=names + files)] if names or files else []
        log = replace(log, table=table, origins=origins, cautions=(*log.cautions, *notes))
    table = log.table.assign(**{RUN: _run_ids(log)})
    if np.bincount(table[RUN]).max() == 1:
        return replace(log, table=table)
    table = _as_logged(table)
    abandoned = _superseded(log, table)
    cautions = (*log.cautions, *caution_about(table, abandoned, "restarted", rows=abandoned.sum()))
    if abandoned.any() or (RELAUNCHED in table and table[RELAUNCHED].iloc[1:].any()):
        log = replace(log, restarts=_restarts(log, table, abandoned))
    table = table[~abandoned] if abandoned.any() else table
    if log.derived.get("tokens") == BY_STEPS and "step" in table:
        table = _ramped(table)
    elif "step" in table:
        table = _counted_on(table)
    order = np.lexsort((progress_of(table), table["tokens"], table[RUN]))
    table = table.take(order) if (np.diff(order) < 0).any() else table
    return replace(log, table=table.reset_index(drop=True), cautions=cautions)


def _run_ids(log: Log) -> Array:
    """The run that each row belongs to."""
    table, options, named_by = log.table, log.options, log.chosen.get("name", "")
    names_are_runs = (
        options.name is not None or columns.fits(named_by, "name") or columns.fits(named_by, "id")
    )
    is_log = "step" in table or CURVE in table
    keys = ["name", "params", *headers_for(table, "seed", "planned_tokens", *columns.RECIPE)]
    keys += [GROUP] if GROUP in table else []
    if not is_log and (GROUP in table or columns.split_of(log.loss_name) == "training"):
        is_log = _evenly_logged(table, keys)
    identified = is_log or (names_are_runs and table["tokens"].notna().any())
    if "checkpoints" in options.keep or not identified:
        return np.arange(len(table))
    progress, blank = progress_of(table), unnamed(table["name"])
    # With no step column a changing `steps` is progress; with one it is the plan, and tells runs apart.
    keys += ["steps"] if "step" in table and "steps" in table else []
    run, source = group_ids(table, keys), factorized(table[SOURCE])[0]
    # One log may be split over files, but files that start at the same point hold different runs.
    if source.any():
        starts = progress.groupby([run, source]).min().droplevel(1)
        if starts.reset_index().duplicated().any() or blank.any():
            run = pd.factorize(run * (source.max() + 1) + source)[0]
    # The same goes for a tracker's ids under one display name.
    for ids in (factorized(table[each])[0] + 1 for each in headers_for(table, "id")):
        starts = progress.groupby([run, ids]).min().droplevel(1).reset_index()
        twins = np.isin(run, starts[starts.duplicated()].iloc[:, 0])
        run = pd.factorize(run * (ids.max() + 1) + ids * twins)[0]
    if "step" in table and GROUP not in table and run.any():
        run = _unbroken(table, run, source)
    # Rows that are evaluated at one point under different settings are a sweep's results.
    if (settings := headers_for(table, *columns.SETTINGS)) and not (np.diff(progress) > 0).all():
        point = table["tokens"].fillna(progress)
        if CURVE in table:
            return run
        trials = table[settings].assign(**{RUN: run, ROW: point})[table["loss"].notna()]
        if (
            trials.duplicated([RUN, ROW]).any()
            and trials.drop_duplicates().duplicated([RUN, ROW]).mean() >= 0.25
        ):
            return np.arange(len(table))
    return run if is_log else pd.factorize(np.where(blank, -1 - np.arange(len(table)), run))[0]


def _unbroken(table: Any, run: Array, source: Array) -> Array:
    """A log that goes on at its pace is one run, though its plan, its data or its job's id may change."""
    log = group_ids(table.assign(**{SOURCE: source}), ["name", "params", SOURCE])
    parts = pd.Series(run).groupby(log).nunique()
    step, run = table["step"].to_numpy(), run.copy()
    if not 0 < (parts > 1).sum() <= _MOST_RESETS:
        return run
    for rows in (np.flatnonzero(log == each) for each in parts.index[parts > 1]):
        known = rows[np.isfinite(step[rows])]
        gaps, sizes = np.diff(step[known]), np.unique(run[rows], return_counts=True)[1]
        if len(known) < _FEWEST_LOGGED or sizes.min() < 2 or gaps.min() < 0 or not gaps.any():
            continue
        again = pd.Series(step[known][table["loss"].notna().to_numpy()[known]]).duplicated()
        if not again.any() and gaps.max() <= 2 * np.median(gaps[gaps > 0]):
            run[rows] = run[rows[0]]
    return np.asarray(pd.factorize(run)[0])


def _evenly_logged(table: Any, keys: list[str]) -> bool:
    """Whether most rows lie at even steps of tokens. A ladder's runs grow by factors."""
    if len(table) < _FEWEST_LOGGED:
        return False
    run, tokens = group_ids(table, keys), table["tokens"].to_numpy()
    order = np.lexsort((tokens, run))
    steps = np.where(np.diff(run[order]) == 0, np.diff(tokens[order]), np.nan)
    even = (steps[1:] > 0) & np.isclose(steps[1:], steps[:-1], rtol=0.02)
    return bool(even.sum() >= (1 - 2 / _FEWEST_LOGGED) * len(table))


def _as_logged(table: Any) -> Any:
    """A tracker may sort by step what was logged before and after a restart. Its stamps tell them apart."""
    if CURVE in table or "step" not in table or not table.duplicated([RUN, "step"]).any():
        return table
    clock = clock_of(table)
    return table.take(np.argsort(clock, kind="stable")) if (clock > UNIX_TIME).all() else table


def _superseded(log: Log, table: Any) -> Array:
    """Rows that a restart, further down the log, went back behind, and old rows written again."""
    order = np.argsort(table[RUN].to_numpy(), kind="stable")
    run, progress = table[RUN].to_numpy()[order], progress_of(table).to_numpy()[order]
    gone = np.zeros(len(table), dtype=bool)
    known = np.isfinite(progress)
    if not ((np.diff(progress[known]) < 0) & (np.diff(run[known]) == 0)).any():
        return gone
    stray, first = gone.copy(), gone.copy()
    # Each loss is followed alone, since a log may list one after the other.
    for number, loss in enumerate((table["loss"].to_numpy(), *log.training_losses())):
        rows = np.flatnonzero(known & ~np.isnan(loss[order]))
        restarts, strays = _turns(
            pd.DataFrame({RUN: run[rows], "at": progress[rows], "loss": loss[order][rows]}),
            trained=number > 0 or columns.split_of(log.loss_name) == "training",
        )
        resumed, begun = np.full(len(run), np.inf), np.zeros(len(run), dtype=bool)
        resumed[rows[restarts]], begun[rows] = progress[rows[restarts]], True
        later = pd.Series(resumed[::-1]).groupby(run[::-1]).cummin().groupby(run[::-1]).shift()[::-1]
        gone[order] |= (progress >= later.to_numpy()) & pd.Series(begun).groupby(run).cummax().to_numpy()
        stray[order[rows[strays]]] = first[order[rows[restarts]]] = True
    return gone | (stray & ~first)  # a restart may begin by evaluating its checkpoint again


def _restarts(log: Log, table: Any, abandoned: Array) -> Frozen[int, tuple[Restart, ...]]:
    order = np.argsort(table[RUN].to_numpy(), kind="stable")
    order = order[np.isfinite(progress_of(table).to_numpy()[order])]
    run, at, clock = (np.asarray(each)[order] for each in (table[RUN], progress_of(table), clock_of(table)))
    found = defaultdict[int, tuple[Restart, ...]](tuple)
    again = (np.diff(at) < 0) & abandoned[order][:-1]
    if RELAUNCHED in table:  # one that lost no step still lost time
        marked = table[RELAUNCHED].eq(True).to_numpy()[order][1:] & (np.diff(at) > 0) & (at[:-1] > 0)
        # An opening evaluation joins the old launch's last step, and is no restart of its own.
        again |= marked & ~np.append(again[1:], False)
    pauses = np.where(np.isnan(np.diff(clock)), numbers_in(table, WAITED)[order][1:], np.diff(clock))
    for row in np.flatnonzero(again & (np.diff(run) == 0)):
        first, end = np.searchsorted(run, run[row] + np.array([0, 1]))
        anew = at[row + 1] <= at[first] < at[row] / 10
        needless = anew and _is_needless(log, table, order[first : row + 1], order[row + 1 : end])
        before, after = table["tokens"].to_numpy()[order[row : row + 2]] / np.maximum(
            at[row : row + 2], 1e-30
        )
        recounted = bool(at[row + 1] > 0 and after < before / 10)
        found[int(run[row])] += (
            Restart(float(at[row]), float(at[row + 1]), float(pauses[row]), bool(needless), recounted),
        )
    return Frozen(found)


def _is_needless(log: Log, table: Any, before: Array, after: Array) -> bool:
    """Whether a launch retraces a sound one. People start again after a blow-up, or with other settings."""
    at = progress_of(table).to_numpy()
    for loss in (table["loss"].to_numpy(), *replace(log, table=table).training_losses()):
        seen = loss[before][~np.isnan(loss[before])]
        if len(seen) and not np.median(seen[-3:]) < _SOUND * np.quantile(seen, 0.1, method="lower"):
            return False
    for values in (numbers_in(table, name) for name in ("rate", "lr", "batch_tokens", "steps")):
        old, new = (rows[np.isfinite(values[rows])] for rows in (before, after))
        same = old[at[old] == at[new[-1]]] if len(new) else new
        if len(same) and not np.isclose(values[same[-1]], values[new[-1]], rtol=0.02, atol=0):
            return False
    return True


def _turns(points: Any, *, trained: bool) -> tuple[Array, Array]:
    """Where one loss goes back: the first points of restarts, and the single old rows written again."""
    at, of_run = points["at"], points["at"].groupby(points[RUN])
    before, after = of_run.shift(), of_run.shift(-1)
    back = at < before
    turns = back.groupby(points[RUN]).transform("sum")
    ordered = (turns <= _FEW_TURNS) | (turns < _SHUFFLED * of_run.transform("size"))
    repeated = points.duplicated([RUN, "at"])
    # Off the old steps, the old interval tells a restart from a second list of checkpoints.
    pace = (after - at) / (at - before).where(~back).groupby(points[RUN]).transform("median")
    resumed = repeated | (pace.between(0.5, 2) & (at > of_run.cummin()))
    # Two passes from the same start to the same end are two runs under one name.
    last = of_run.transform("max")
    twice = (at == of_run.transform("min")) & (before == last) & (of_run.transform("last") == last)
    goes_on = (at < after) & (after <= before)
    if trained:  # it may have logged only one step since. An old checkpoint may be evaluated again, though
        goes_on |= after.isna() & ~points.duplicated()
    stray = back & ordered & ~goes_on & points.duplicated() & ~twice
    return (back & ordered & goes_on & resumed & ~twice).to_numpy(), stray.to_numpy()


def _counted_on(table: Any) -> Any:
    """A job that loses its place in the data counts its tokens from nothing again, while its steps go on."""
    step, tokens, run = (table[each].to_numpy() for each in ("step", "tokens", RUN))
    rows = np.flatnonzero(np.isfinite(step + tokens) & (step > 0))
    old, new = rows[:-1], rows[1:]
    resets = (tokens[new] < tokens[old] / 2) & (step[new] > step[old]) & (run[new] == run[old])
    if not 0 < resets.sum() <= min(_MOST_RESETS, len(rows) / _FEWEST_LOGGED):
        return table
    tokens = tokens.copy()
    for before, after in zip(old[resets], new[resets], strict=True):
        later = after + np.flatnonzero(run[after:] == run[after])
        tokens[later] += tokens[before] * step[after] / step[before] - tokens[after]
    return table.assign(tokens=tokens, flops=training_flops(table["params"].to_numpy(), tokens))


def _ramped(table: Any) -> Any:
    """Under a batch that grows, or is changed a few times, tokens are the sum over the steps."""
    step, batch = table["step"].to_numpy(), table["batch_tokens"].to_numpy()
    tokens = table["tokens"].to_numpy(copy=True)
    for rows in table.groupby(RUN).indices.values() if np.fmin.reduce(batch) < np.fmax.reduce(batch) else ():
        known = rows[np.isfinite(step[rows] + batch[rows])]
        known = known[np.argsort(step[known], kind="stable")]
        growth, gaps = np.diff(batch[known]), np.diff(step[known], prepend=0)
        planned = (growth >= 0).all() or np.count_nonzero(growth) < _SHUFFLED * len(growth)
        if growth.any() and planned and not growth[gaps[1:] == 0].any():
            tokens[rows] = np.interp(step[rows], [0, *step[known]], [0, *np.cumsum(gaps * batch[known])])
    return table.assign(tokens=tokens, flops=training_flops(table["params"].to_numpy(), tokens))
