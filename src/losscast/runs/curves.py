"""Checkpoints of one run are not independent runs: keep each run's final evaluation."""

from typing import Any

import numpy as np

from losscast.arrays import Array
from losscast.cautions import Caution
from losscast.lazy import pd
from losscast.runs import columns
from losscast.runs.options import ReadOptions
from losscast.runs.selection import text_of
from losscast.runs.table import BLANK, ROW, RUN, SOURCE, caution_about, in_use, set_aside

COMPLETE = 0.95  # of the planned steps; before that the learning rate has not finished decaying
_UNFINISHED = ("running", "crashed", "failed", "killed", "preempted", "scheduled")


def group_ids(table: Any, keys: list[str]) -> Array:
    if not keys:
        return np.zeros(len(table), dtype=int)
    return np.asarray(table.groupby(keys, dropna=False, sort=False).ngroup())


def headers_for(table: Any, *roles: str) -> list[str]:
    own = [header for header in table.columns if not header.startswith("__")]
    return [header for role in roles for header in columns.candidates(own, role)]


def _run_ids(table: Any, progress: Any) -> Array:
    keys = ["name", "params", *headers_for(table, "seed", *columns.RECIPE)]
    # With no step column a changing `steps` is progress; with one it is the plan, and tells runs apart.
    keys += ["steps"] if "step" in table and "steps" in table else []
    # One log may be split over files, but files that start at the same point hold different runs.
    starts = table.assign(progress=progress).groupby([SOURCE, *keys], dropna=False)["progress"].min()
    if starts.reset_index().duplicated([*keys, "progress"]).any() or (table["name"] == "").any():
        keys.append(SOURCE)
    run = group_ids(table, keys)
    # So do rows that are evaluated at one point under different settings: those are a sweep's results.
    if settings := headers_for(table, *columns.SETTINGS):
        point = table["tokens"].fillna(progress)
        trials = table[settings].assign(**{RUN: run, ROW: point})[~table[BLANK]].drop_duplicates()
        if trials.duplicated([RUN, ROW]).mean() >= 0.25:
            return np.arange(len(table))
    if "step" not in table:
        return np.where(table["name"] == "", -1 - np.arange(len(table)), run)
    return run


def reduce_curves(table: Any, names_are_runs: bool, options: ReadOptions) -> tuple[Any, Any, list[Caution]]:
    """The final rows, every usable checkpoint (or None), and a note."""
    stepped = "step" in table
    identified = stepped or (names_are_runs and table["tokens"].notna().any())
    if "checkpoints" in options.keep or not identified:
        return table.assign(**{RUN: np.arange(len(table))}), None, []
    progress = table["step"] if stepped else table["tokens"]
    run = _run_ids(table, progress)
    logged = progress.groupby(run).transform("max")
    evaluated = progress.where(~table[BLANK]).groupby(run).transform("max").fillna(logged)
    is_curve = (progress.groupby(run).transform("min") < logged).to_numpy()
    last = (progress == evaluated).to_numpy()
    has_loss = pd.Series(last & ~table[BLANK].to_numpy()).groupby(run).transform("any").to_numpy()
    # Sparse logs spread one step over several rows; a run that was never evaluated keeps one of them.
    first = ~pd.Series(np.where(last, run, np.nan)).duplicated().to_numpy()
    final = (last & np.where(has_loss, ~table[BLANK], first | ~is_curve)) | progress.isna().to_numpy()
    table = table.assign(**{RUN: run})
    if stepped:
        table["steps"] = table["steps"].fillna(logged) if "steps" in table else logged.where(is_curve)
    if final.all():
        return table, None, []
    curves = table.loc[in_use(table), [RUN, "params", "tokens", "flops", "loss"]]
    note = (
        f"{len(table):,} rows are checkpoints of {len(np.unique(run)):,} runs; each run's last evaluation is "
        "used. If the rows are separate runs, pass --keep checkpoints."
    )
    return table[final].reset_index(drop=True), curves, [Caution("checkpoints", note)]


def mark_stopped(table: Any, options: ReadOptions) -> list[Caution]:
    """Completion is judged by steps. Trackers call finished runs `failed` and abandoned ones `finished`."""
    missing = pd.Series(np.nan, index=table.index)
    reached = (
        table.get("step", missing).fillna(table["tokens"] / table.get("batch_tokens", missing)).to_numpy()
    )
    planned = table.get("steps", missing).to_numpy()
    short = (reached < COMPLETE * planned) & (reached < planned - 1) & in_use(table)
    cautions = []
    if "stopped-early" not in options.keep:
        set_aside(
            table,
            short,
            "stopped-early",
            lambda row: f"its last evaluation is at step {reached[row]:,.0f} of {planned[row]:,.0f}",
        )
        note = (
            "Runs that stopped early, or were not evaluated at their end, are set aside (--keep "
            "stopped-early)."
        )
        cautions += caution_about(table, short, "stopped-early", note)
    for header in headers_for(table, "status"):
        doubted = text_of(table[header]).str.lower().isin(_UNFINISHED).to_numpy() & np.isnan(
            reached + planned
        )
        note = (
            "Some runs are not marked finished, and no step count settles it. Leave them out with --where "
            f"'{header}=finished'."
        )
        cautions += caution_about(table, doubted & in_use(table), "maybe-unfinished", note)
    return cautions
