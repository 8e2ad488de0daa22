"""Checkpoints of one run are not independent runs: each run has one curve, and one final evaluation."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from losscast.arrays import Array
from losscast.cautions import Caution, caution
from losscast.lazy import pd
from losscast.runs import columns
from losscast.runs.ends import end_of
from losscast.runs.log import Log
from losscast.runs.raw import CURVE, SOURCE
from losscast.runs.rows import (
    PLANNED,
    POSITION,
    RATE_LEFT,
    RUN,
    caution_about,
    excluding,
    group_ids,
    judged,
    numbers_in,
    progress_of,
)
from losscast.runs.screens.populations import TOO_FAR_FOR_SEEDS
from losscast.runs.states import (
    AT_THE_END,
    COMPLETE,
    LAGGING,
    has_steps_left,
    is_done,
    is_void,
    state_in,
    statuses,
)

# Shares of the peak rate: usual schedules end at 0 to 0.1 of it, and a few at a third.
_COOLED, _WARMER = 0.35, 0.1
_FEWEST_PEERS = 3


def _order(table: Any) -> Any:
    """A job's log that counts neither steps nor tokens is in the order of its lines."""
    progress = progress_of(table)
    if CURVE in table and table[CURVE].eq(True).all() and progress.isna().all():
        return table.groupby(RUN).cumcount() + 1.0
    return progress


def finals(table: Any) -> Any:
    """Each run's last evaluation, with its peak learning rate."""
    if table[RUN].is_unique and "step" not in table and "rate" not in table:
        return table.assign(**{POSITION: np.arange(len(table))})
    run, progress, blank = table[RUN].to_numpy(), _order(table), table["loss"].isna().to_numpy()
    logged = progress.groupby(run).transform("max")
    evaluated = progress.where(~blank).groupby(run).transform("max").fillna(logged)
    is_curve = (progress.groupby(run).transform("min") < logged).to_numpy()
    last = (progress == evaluated).to_numpy()
    has_loss = pd.Series(last & ~blank).groupby(run).transform("any").to_numpy()
    # Sparse logs spread one step over several rows; a run that was never evaluated keeps one of them.
    first = ~pd.Series(np.where(last, run, np.nan)).duplicated().to_numpy()
    final = (last & np.where(has_loss, ~blank, first | ~is_curve)) | (
        progress.isna().to_numpy() & ~(blank & is_curve)
    )
    if final.sum() > len(np.unique(run[final])):  # a last evaluation that was done again is no second run
        again = pd.DataFrame({RUN: run, "at": progress})[~blank].duplicated(keep="last")
        again = again.reindex(table.index, fill_value=False).to_numpy()
        final &= ~(again & is_curve & ~np.isin(run, run[again & ~last]) & ("step" in table))
    ends = table[final].assign(**{POSITION: np.flatnonzero(final)})
    if "step" in table:
        ends[PLANNED] = ends["steps"].notna() if "steps" in table else False
        seen = logged.where(is_curve)[final]
        ends["steps"] = ends["steps"].fillna(seen) if "steps" in table else seen
    if (rates := table.get("rate", table.get("lr"))) is not None:
        peak = rates.groupby(run).transform("max")[final]
        latest = rates.where(progress == progress.where(rates.notna()).groupby(run).transform("max"))
        ends["lr"] = (
            table["lr"].groupby(run).transform("max")[final] if "lr" in table else peak.where(is_curve[final])
        )
        ends[RATE_LEFT] = latest.groupby(run).transform("max")[final] / peak.where(
            is_curve[final], ends["lr"]
        )
    return ends if final.all() else ends.drop(columns="rate", errors="ignore").reset_index(drop=True)


def estimate_ends(ends: Any, log: Log) -> list[Caution]:
    """A training loss's last value is one batch's, so the end of its curve takes its place."""
    table = log.table
    if len(ends) == len(table) or log.losses[1:] or columns.split_of(log.loss_name) == "validation":
        return []
    progress, loss, final = (
        _order(table).to_numpy(),
        table["loss"].to_numpy(),
        ends["loss"].to_numpy(copy=True),
    )
    of_run, errors = table.groupby(RUN).indices, np.zeros(len(ends))
    for row in np.flatnonzero(np.isfinite(final) & ~ends[RUN].duplicated(keep=False)):
        rows = of_run[ends[RUN].iat[row]]
        rows = rows[~np.isnan(loss[rows])]
        if np.isfinite(loss[rows[-1]]):
            final[row], error = end_of(log.loss_name, progress[rows], loss[rows])
            errors[row] = (error or 0) / final[row]
    ends["loss"] = final
    return [caution("curve-ends", error=np.median(errors[errors > 0]))] if errors.any() else []


def _against_plan(table: Any) -> tuple[Array, Array, Array]:
    """The steps reached, the steps planned and the tokens planned."""
    step, planned = numbers_in(table, "step"), numbers_in(table, "steps")
    reached = np.where(np.isnan(step), numbers_in(table, "tokens") / numbers_in(table, "batch_tokens"), step)
    share = reached / planned
    if "step" not in table and len(table) > 2 and np.ptp(share) < 0.02 * share.max():
        reached[:] = np.nan  # runs do not all stop at one share; a count is one device's
    return reached, planned, numbers_in(table, "planned_tokens")


def mark_stopped(table: Any, log: Log) -> list[Caution]:
    """The plan decides. Trackers call finished runs `failed` and abandoned ones `finished`."""
    tokens, (reached, planned, goal) = numbers_in(table, "tokens"), _against_plan(table)
    by_tokens = tokens < COMPLETE * goal

    def reason(row: int) -> str:
        if by_tokens[row]:
            return f"its last evaluation is at {tokens[row] / goal[row]:.0%} of its planned tokens"
        return f"its last evaluation is at step {reached[row]:,.0f} of {planned[row]:,.0f}"

    short = by_tokens | ((reached < COMPLETE * planned) & (reached < planned - 1))
    if len(log.table) > len(table) and (late := ~short & (reached < AT_THE_END * planned)).any():
        rows, step = log.table.groupby(RUN).indices, numbers_in(log.table, "step")
        for row in np.flatnonzero(late):
            short[row] = has_steps_left(step[rows[table[RUN].iat[row]]], planned[row])
    said = np.array(statuses(table, len(table)), dtype=object)
    said[(said == "") & table[SOURCE].isin(log.crashed).to_numpy()] = "crashed"
    doubted, void = _marked_unfinished(table, said), np.array(list(map(is_void, said)), dtype=bool)
    # With no plan, a tracker's word stands, unless it says that of every run.
    going = np.array([state_in(each) == "running" for each in said], dtype=bool)
    going &= (tokens < AT_THE_END * goal) | (reached < np.minimum(AT_THE_END * planned, planned - 1))
    done = judged(table) & ~short & ~doubted
    if doubted.sum() >= done.sum():  # then a failure as long as a finished twin is likely the tracker's habit
        doubted &= ~(
            _has_twin(table, done) & np.array([state_in(each) == "crashed" for each in said], dtype=bool)
        )
    marked = void | going | (doubted & done.any())
    lagging = _lagging(table) & ~np.array(list(map(is_done, said)), dtype=bool)
    return excluding(
        table,
        short | marked | lagging,
        "stopped-early",
        lambda row: (
            reason(row)
            if short[row] and not lagging[row]
            else f"it is marked {said[row][:80]!r}"
            if marked[row]
            else LAGGING
        ),
    )


def _lagging(table: Any) -> Array:
    """Curves with no plan, short of the length that most end at. A ladder's lengths differ on purpose."""
    if PLANNED not in table or len(table) < _FEWEST_PEERS or table["params"].notna().any():
        return np.zeros(len(table), dtype=bool)
    length = table["tokens"].fillna(table["step"]).where(table["steps"].notna()).to_numpy()
    whole = length >= COMPLETE * np.fmax.reduce(length)
    unplanned = ~table[PLANNED].to_numpy(dtype=bool) & np.isnan(numbers_in(table, "planned_tokens"))
    return np.asarray(unplanned & (length > 0) & ~whole & (whole[judged(table)].mean() > 0.5))


def _has_twin(table: Any, among: Array) -> Array:
    """Of the same size and tokens, and with about the same loss."""
    theirs = table["loss"].where(among).groupby(group_ids(table, ["params", "tokens"])).transform("mean")
    return np.asarray((table["loss"] < TOO_FAR_FOR_SEEDS * theirs) & table["tokens"].notna())


def _marked_unfinished(table: Any, said: Sequence[str] | Array) -> Array:
    """Of the runs with no plan to settle it."""
    reached, planned, goal = _against_plan(table)
    marked = np.array([state_in(each) in ("running", "crashed") for each in said], dtype=bool)
    unplanned = np.isnan(reached + planned)
    if PLANNED in table:  # a curve's steps are then only those seen, which count if a finished twin has them
        sizes = np.nan_to_num(numbers_in(table, "params"))
        for row in np.flatnonzero(marked & ~table[PLANNED].to_numpy(dtype=bool)):
            twins = ~marked & np.isclose(sizes, sizes[row], rtol=0.1)
            unplanned[row] |= not np.isclose(reached[twins], reached[row], rtol=1 - AT_THE_END).any()
    return np.asarray(marked & unplanned & np.isnan(goal) & judged(table))


def doubt_unfinished(table: Any, _: Log) -> list[Caution]:
    """Signs of an early stop, in runs with no plan to settle it."""
    goal, marked = _against_plan(table)[2], _marked_unfinished(table, statuses(table, len(table)))
    cautions = caution_about(table, marked, "maybe-unfinished/status")
    left = numbers_in(table, RATE_LEFT)
    if (known := judged(table) & np.isfinite(left)).sum() > 1:
        usual = np.quantile(left[known], 0.25, method="lower")
        unplanned = np.isnan(goal) & ~np.asarray(table.get(PLANNED, False), dtype=bool)
        warm = known & unplanned & (left > usual + _WARMER) & (usual < _COOLED)
        cautions += caution_about(table, warm, "maybe-unfinished/rate")
    return cautions
