"""Checkpoints of one run are not independent runs: each run has one curve, and one final evaluation."""

from typing import Any

import numpy as np

from losscast.arrays import Array
from losscast.cautions import Caution, caution
from losscast.lazy import pd
from losscast.runs import columns
from losscast.runs.options import ReadOptions
from losscast.runs.raw import SOURCE
from losscast.runs.rows import (
    BLANK,
    CODE,
    RATE_LEFT,
    ROW,
    RUN,
    caution_about,
    group_ids,
    headers_for,
    in_use,
    set_aside,
)
from losscast.runs.selection import text_of
from losscast.transformer.flops import Meter

COMPLETE = 0.95  # of the plan; before that the learning rate has not finished decaying
PLANNED = "__planned"  # whether `steps` was given, rather than taken from the last row
_UNFINISHED = ("running", "crashed", "failed", "killed", "preempted", "scheduled")


def _progress(table: Any) -> Any:
    return table["step"] if "step" in table else table["tokens"]


def run_ids(table: Any, names_are_runs: bool, options: ReadOptions) -> Array:
    """The run that each row belongs to."""
    identified = "step" in table or (names_are_runs and table["tokens"].notna().any())
    if "checkpoints" in options.keep or not identified:
        return np.arange(len(table))
    progress, unnamed = _progress(table), table["name"].to_numpy() == ""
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
        trials = table[settings].assign(**{RUN: run, ROW: point})[~table[BLANK]]
        if (
            trials.duplicated([RUN, ROW]).any()
            and trials.drop_duplicates().duplicated([RUN, ROW]).mean() >= 0.25
        ):
            return np.arange(len(table))
    return run if "step" in table else np.where(unnamed, -1 - np.arange(len(table)), run)


def superseded(table: Any) -> Array:
    """Rows of an attempt that a restart, further down the same log, went back behind."""
    progress, run = _progress(table), table[RUN]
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
    repeats = pd.concat([run, progress], axis=1)[~table[BLANK]].duplicated().groupby(run).any()
    return np.asarray(~kept & run.map(repeats).eq(True))


def finals(table: Any) -> tuple[Any, list[Caution]]:
    """Each run's last evaluation, with its peak learning rate."""
    run, progress, blank = table[RUN].to_numpy(), _progress(table), table[BLANK].to_numpy()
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
    ends = table[final].copy()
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
    if final.all():
        return ends, []
    return ends.drop(columns="rate", errors="ignore").reset_index(drop=True), [
        caution("checkpoints", table=len(table), run=len(np.unique(run)))
    ]


def curve_table(table: Any, ends: Any, meter: Meter) -> Any:
    """Every evaluation, by run and in order. A loss that is no number stays, as NaN: it marks a blow-up."""
    missing, run = pd.Series(np.nan, index=table.index), table[RUN]
    tokens, step, planned = table["tokens"], table.get("step", missing), table.get("planned_tokens", missing)
    # A config's token count stands on every row of its log. It is the plan, and the steps give the way there.
    fixed = (tokens.groupby(run).transform("nunique") == 1) & (step.groupby(run).transform("nunique") > 1)
    last = table.get("steps", missing).fillna(step.groupby(run).transform("max"))
    planned, tokens = planned.fillna(tokens.where(fixed)), tokens.mask(fixed, tokens * step / last)
    pace = tokens.groupby(run).transform("max") / step.groupby(run).transform("max")
    curves = table[[RUN, "params", "loss", BLANK]].assign(
        name=run.map(ends[ends[CODE] != "summary-row"].drop_duplicates(RUN).set_index(RUN)["name"]),
        total_params=table.get("total_params", missing),
        tokens=tokens,
        step=step,
        flops=meter.flops(table["params"], tokens),
        planned_tokens=planned.fillna(table.get("steps", missing) * pace),
        lr=table.get("rate", table.get("lr", missing)),
    )
    curves = curves.sort_values([RUN, "tokens", "step"], kind="stable")
    curves["lr"] = curves["lr"].groupby(curves[RUN]).ffill()
    shown = ~curves.pop(BLANK) & curves["name"].notna() & (curves["tokens"].notna() | curves["step"].notna())
    return curves[shown].reset_index(drop=True)


def mark_stopped(table: Any, options: ReadOptions) -> list[Caution]:
    """The plan decides. Trackers call finished runs `failed` and abandoned ones `finished`."""
    missing, tokens = pd.Series(np.nan, index=table.index), table["tokens"].to_numpy()
    reached = table.get("step", missing).fillna(tokens / table.get("batch_tokens", missing)).to_numpy()
    planned, goal = table.get("steps", missing).to_numpy(), table.get("planned_tokens", missing).to_numpy()
    share = reached / planned
    if "step" not in table and len(table) > 2 and np.ptp(share) < 0.02 * share.max():
        reached = np.full(len(table), np.nan)  # runs do not all stop at one share; a count is one device's
    by_tokens = tokens < COMPLETE * goal
    short = (by_tokens | ((reached < COMPLETE * planned) & (reached < planned - 1))) & in_use(table)
    cautions = []
    if "stopped-early" not in options.keep:

        def reason(row: int) -> str:
            if by_tokens[row]:
                return f"its last evaluation is at {tokens[row] / goal[row]:.0%} of its planned tokens"
            return f"its last evaluation is at step {reached[row]:,.0f} of {planned[row]:,.0f}"

        set_aside(table, short, "stopped-early", reason)
        cautions += caution_about(table, short, "stopped-early")
    for header in headers_for(table, "status"):
        doubted = text_of(table[header]).str.lower().isin(_UNFINISHED).to_numpy() & np.isnan(
            reached + planned
        )
        cautions += caution_about(
            table, doubted & np.isnan(goal) & in_use(table), "maybe-unfinished", header=header
        )
    left = table.get(RATE_LEFT, missing).to_numpy()
    if (judged := in_use(table) & np.isfinite(left)).sum() > 1:
        usual = np.quantile(left[judged], 0.25, method="lower")
        unplanned = np.isnan(goal) & ~np.asarray(table.get(PLANNED, False), dtype=bool)
        warm = judged & unplanned & (left > usual + 0.1) & (usual < 0.35)
        cautions += caution_about(table, warm, "maybe-unfinished/curves")
    return cautions
