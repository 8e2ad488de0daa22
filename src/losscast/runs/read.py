"""The one path from any input to `Runs`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np

from losscast.cautions import Caution, listing
from losscast.errors import DataError, InputError
from losscast.files import PathLike
from losscast.laws.published import EMBEDDINGS
from losscast.lazy import pd
from losscast.runs import columns, curves, plausibility, screening, selection, sources
from losscast.runs.options import ReadOptions
from losscast.runs.table import CODE, REASON, ROW, SOURCE, Origin, Runs, caution_about, in_use, set_aside
from losscast.runs.tidy import Tidy, tidy

Source = Runs | PathLike | Sequence[PathLike] | Any  # Any is a DataFrame
_SHOWN = (*columns.TIDY, "lr", "batch_tokens")
_SUMMARIES = ("total", "totals", "sum", "average", "avg", "mean", "median")


def read_runs(source: Source, **options: Any) -> Runs:
    """Read runs from files, folders of logs or a DataFrame.

    `params`, `tokens`, `flops`, `loss`, `name` and `lr` name columns. The other options are the command
    line's reading flags: where, params_unit, tokens_unit, flops_unit, decimal, perplexity, embeddings,
    run_size, batch_tokens, join, sheet and keep.
    """
    if isinstance(source, Runs):
        if not options:
            return source
        source = source.frame
    chosen = ReadOptions(**options)
    return _assemble(*_gather(source, chosen), chosen)


def read_groups(source: Source, by: str, **options: Any) -> dict[str, Runs]:
    """One `Runs` for each value of a column, in order of appearance, each screened on its own."""
    chosen = ReadOptions(**options)
    whole, origins = _gather(source.frame if isinstance(source, Runs) else source, chosen)
    labels = selection.text_of(whole.table[columns.find(whole.table.columns, by, "--by")])
    if (labels == "").any():
        raise InputError(f"Rows {listing(whole.table[ROW][labels == ''])} have no {by!r}. Fill it in.")
    parts = whole.table.groupby(labels.to_numpy(), sort=False)
    return {
        label: _assemble(replace(whole, table=part.reset_index(drop=True)), origins, chosen)
        for label, part in parts
    }


def _gather(source: Any, options: ReadOptions) -> tuple[Tidy, tuple[Origin, ...]]:
    """Every row of every input that `where` selects, in our columns."""
    inputs = source if isinstance(source, list | tuple) else [source]
    raws = [raw for item in inputs for raw in sources.load(item, options)]
    if not raws:
        raise InputError("No input was given. Name a table of runs.")
    origins = [Origin(raw.name, raw.sha256) for raw in raws]
    if options.join is not None:
        extra = sources.load(options.join, ReadOptions())[0]
        raws = [selection.joined(raw, extra, options.name) for raw in raws]
        origins.append(Origin(extra.name, extra.sha256))
    parts = [tidy(raw, options) for raw in raws]
    whole = _merged(parts)
    aliases = {header: role for role, header in whole.chosen.items()}
    for condition in options.conditions:
        rows = selection.matching(whole.table, condition, aliases, whole.decimal)
        if not rows.any():
            raise InputError(f"No row meets --where {condition!r}. Loosen it.")
        whole.table = whole.table[rows].reset_index(drop=True)
        whole.cautions.append(Caution("where", f"{condition} selects {rows.sum():,} of {len(rows):,} rows."))
    return whole, tuple(origins)


def _merged(parts: list[Tidy]) -> Tidy:
    conventions = set().union(*(part.embeddings for part in parts))
    if len(conventions) > 1:
        said = " and others ".join(EMBEDDINGS[name] for name in sorted(conventions))
        raise InputError(
            f"Some sizes {said}. Recount them one way (`losscast count` gives both), "
            "or pass --embeddings if they do agree. [embeddings]"
        )
    cautions = [caution for part in parts for caution in part.cautions]
    losses = dict.fromkeys(part.chosen["loss"] for part in parts)
    if len(losses) > 1:
        message = (
            f"The inputs name their loss differently ({listing(losses)}). Check that it is one measurement."
        )
        cautions.append(Caution("maybe-mixed", message))
    return Tidy(
        pd.concat([part.table for part in parts], ignore_index=True),
        {role: header for part in reversed(parts) for role, header in part.chosen.items()},
        {role: how for part in reversed(parts) for role, how in part.derived.items()},
        set.intersection(*(part.stated_units for part in parts)),
        conventions,
        parts[0].decimal,
        list(dict.fromkeys(cautions)),
    )


def _assemble(whole: Tidy, origins: tuple[Origin, ...], options: ReadOptions) -> Runs:
    named_by = whole.chosen.get("name", "")
    names_are_runs = (
        options.name is not None or columns.fits(named_by, "name") or columns.fits(named_by, "id")
    )
    table, checkpoints, notes = curves.reduce_curves(whole.table, names_are_runs, options)
    unnamed = table["name"] == ""
    prefix = table[SOURCE].map(lambda name: f"{Path(name).name} ") if len(origins) > 1 else ""
    table["name"] = table["name"].mask(unnamed, prefix + "row " + table[ROW].astype(str)).astype(object)
    summaries = table["name"].str.lower().str.rstrip(":").isin(_SUMMARIES)
    set_aside(table, summaries, "summary-row", "its name marks it as a summary of other rows")
    for name in columns.VARIABLES:
        if table.loc[in_use(table), name].notna().any():
            set_aside(table, table[name].isna(), "no-size", f"it has no {name}, which other runs have")
    cautions = whole.cautions + notes
    for code, what in (("no-loss", "loss"), ("no-size", "size, tokens or FLOPs")):
        cautions += caution_about(
            table, table[CODE] == code, code, f"Rows with no usable {what} are set aside."
        )
    note = "Totals and averages are set aside. If such a row is a run, rename it."
    cautions += caution_about(table, table[CODE] == "summary-row", "summary-row", note)
    plausibility.refuse_mixed(table, options)
    plausibility.refuse_wrong_units(table, whole.stated_units, whole.chosen)
    cautions += curves.mark_stopped(table, options)
    cautions += screening.screen(table, options)
    if not np.any(in_use(table)):
        reasons = listing(
            (f"{name}: {why}" for name, why in zip(table["name"], table[REASON], strict=True)), 3
        )
        remedy = (
            "pass --keep stopped-early" if (table[CODE] == "stopped-early").any() else "name other columns"
        )
        raise DataError(f"No row of {origins[0].name} is a usable run ({reasons}). Mend them, or {remedy}.")
    cautions += plausibility.doubts(table, options, whole.stated_units)
    read_from = {**whole.chosen, **{role: f"from {how}" for role, how in whole.derived.items()}}
    return Runs(
        columns=MappingProxyType({role: read_from[role] for role in _SHOWN if role in read_from}),
        embeddings=next(iter(whole.embeddings), None),
        sources=origins,
        cautions=tuple(cautions),
        _table=table,
        _curves=checkpoints,
        _decimal=whole.decimal,
    )
