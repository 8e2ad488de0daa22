"""A log to finished runs: which rows are set aside, and what is doubtful about the rest."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from losscast.cautions import Caution, caution, merged
from losscast.frozen import Frozen
from losscast.lazy import pd
from losscast.runs import columns
from losscast.runs.log import Log, stored_as
from losscast.runs.raw import CURVE, SOURCE
from losscast.runs.rows import CODE, LOGGED_FLOPS, ROW, caution_about, judged, set_aside, unusable
from losscast.runs.screens import curves, plausibility, populations, screening
from losscast.runs.table import Runs
from losscast.transformer.flops import SIX_ND

Screens = frozenset[str]
# In the order in which they judge. One with no name always does.
_SCREENS: tuple[tuple[str, Callable[[Any, Log], list[Caution] | None]], ...] = (
    ("mixed", populations.refuse_mixed),
    ("", plausibility.refuse_wrong_units),
    ("diverged", screening.mark_blown),
    ("diverged", screening.mark_astray),
    ("stopped-early", curves.mark_stopped),
    ("maybe-unfinished", curves.doubt_unfinished),
    ("", populations.mark_mixtures),
    ("maybe-mixed", populations.mark_populations),
    ("duplicates", screening.mark_duplicates),
    ("diverged", screening.mark_untrained),
    ("sweep", screening.mark_sweep),
    ("diverged", screening.mark_diverged),
    ("", plausibility.doubt_scale),
    ("maybe-mixed", plausibility.doubt_repeats),
    ("maybe-checkpoints", plausibility.doubt_checkpoints),
)
_OF_ONE_RUN = (
    plausibility.refuse_wrong_units,
    plausibility.doubt_scale,
    screening.mark_blown,
    curves.mark_stopped,
    curves.doubt_unfinished,
)
# Without "no-loss", a run with no usable loss stays in use, at NaN, and no screen judges it.
EVERY: Screens = frozenset({"checkpoints", "no-loss", "no-size", *(name for name, _ in _SCREENS if name)})
LIVE: Screens = frozenset()
_OF_STATES = frozenset({"diverged", "stopped-early"})  # with no curves, only the other runs show a blow-up
_SHOWN = (*columns.TIDY, "total_params", "planned_tokens", "lr", "batch_tokens")
_SUMMARIES = ("total", "totals", "sum", "average", "avg", "mean", "median")


def screened(log: Log, screens: Screens) -> Runs:
    table, cautions = curves.finals(log.table), list(log.cautions)
    cautions += [
        caution("perplexity-converted", header=each) for each in log.losses if log.is_perplexity(each)
    ]
    if "checkpoints" in screens and len(table) < len(log.table):
        cautions.append(caution("checkpoints", rows=len(log.table)))
    if screens != LIVE:
        cautions += curves.estimate_ends(table, log)
    cautions += _mark_unfit(table, log, screens)
    applied = _OF_STATES if screens == LIVE and log.is_of_results else screens
    for name, screen in (each for each in _SCREENS if len(table) > 1 or each[1] in _OF_ONE_RUN):
        if (not name or name in applied) and name not in log.options.keep and judged(table).any():
            cautions += screen(table, log) or []
    if applied != screens:  # each run gets a status, so none is left out
        cautions = [each for each in cautions if each.code not in {*applied, "no-size"}]
    meter, notes = plausibility.meter_of(table)
    read_from = log.chosen | {role: f"from {how}" for role, how in log.derived.items()}
    if log.losses:
        read_from["loss"] = log.loss_name
    if meter != SIX_ND:
        table["flops"] = table[LOGGED_FLOPS].fillna(meter.flops(table["params"], table["tokens"]))
        read_from["flops"] = log.chosen["flops"]
    return Runs(
        columns=Frozen({role: read_from[role] for role in _SHOWN if role in read_from}),
        embeddings=next(iter(log.embeddings), None),
        sources=log.origins,
        trainer=", ".join(log.trainers) or None,
        meter=meter,
        losses=log.losses if log.losses[1:] else (),
        cautions=merged([*cautions, *notes]),
        _table=table,
        _log=log,
        _screens=screens,
    )


def _mark_unfit(table: Any, log: Log, screens: Screens) -> list[Caution]:
    """Name the unnamed, and set aside the rows that are no runs."""
    if (CURVE in table or len(log.table) > len(table)) and table[SOURCE].is_unique:
        stems = table[SOURCE].map(lambda each: Path(each).stem)
        table["name"] = table["name"].mask((table["name"] == "") & ~stems.duplicated(keep=False), stems)
    names = [
        name or ((f"{Path(file).name} ") if (len(log.origins) > 1) else "") + f"row {row}"
        for name, file, row in zip(table["name"], table[SOURCE], table[ROW], strict=True)
    ]
    table["name"] = pd.Series(names, table.index, dtype=object)
    cells = table.pop(stored_as(log.loss_name)) if stored_as(log.loss_name) in table else table["loss"]
    if "no-loss" in screens and log.losses:
        unusable(table, "loss", cells, "no-loss")
    if np.isinf(table["loss"].to_numpy()).any():
        table["loss"] = table["loss"].where(np.isfinite(table["loss"]))
    if any(summaries := [name.lower().strip("*_:") in _SUMMARIES for name in names]):
        table.loc[summaries, CODE] = ""  # whatever else it lacks, this is the reason to give
        set_aside(table, summaries, "summary-row", "its name marks it as a summary of other rows")
    for name in columns.VARIABLES if "no-size" in screens else ():
        if (missing := np.isnan(table[name].to_numpy())).any() and not missing[judged(table)].all():
            set_aside(table, missing, "no-size", f"it has no {name}, which other runs have")
    if "total_params" in table:
        under = table["total_params"] < 0.98 * table["params"]  # beyond rounding
        set_aside(table, under, "no-size", "its total size is under its active size")
    marks = table[CODE].to_numpy()
    codes = [code for code in ("no-loss", "no-size", "summary-row") if code in marks]
    return [each for code in codes for each in caution_about(table, marks == code, code)]
