"""The one path from any input to `Runs`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from losscast.arrays import Array
from losscast.cautions import Caution, caution, listing
from losscast.errors import DataError, InputError
from losscast.files import PathLike
from losscast.frozen import Frozen
from losscast.laws.published import EMBEDDINGS
from losscast.lazy import pd
from losscast.options import Reading
from losscast.runs import columns, numbers, selection, sources
from losscast.runs.live import labels
from losscast.runs.options import ANY_LOSSES, KEEPABLE, KEPT, Frame, ReadOptions
from losscast.runs.raw import SOURCE, Origin
from losscast.runs.rows import CODE, LOGGED_FLOPS, ROW, RUN, caution_about, in_use, set_aside
from losscast.runs.screens import curves, plausibility, populations, screening
from losscast.runs.table import Runs
from losscast.runs.tidying.tidy import Tidy, metric_headers, tidy, with_mean, with_metric
from losscast.transformer.flops import SIX_ND

Source = Runs | PathLike | Frame | Sequence[PathLike | Frame]
_SHOWN = (*columns.TIDY, "total_params", "planned_tokens", "lr", "batch_tokens")
_SUMMARIES = ("total", "totals", "sum", "average", "avg", "mean", "median")


def read_runs(source: Source, **options: Unpack[Reading]) -> Runs:
    """Read runs from files, folders of logs, a tracker or a DataFrame.

    Args:
        source: one of those, or a list of them.
        options: the keys of `Reading`. params, tokens, flops, loss, name and lr name columns, and loss may
            be several or a pattern. The rest are the reading flags: where, params_unit, tokens_unit,
            flops_unit, decimal, perplexity, embeddings, run_size, batch_tokens, join, sheet and keep.
    """
    if isinstance(source, Runs) and not options:
        return source
    if isinstance(source, Runs) and list(options) == ["loss"] and options["loss"]:
        own = source._options
        wanted = ReadOptions(**options).losses
        headers = (
            columns.every_loss(source.metrics)
            if wanted == (ANY_LOSSES,)
            else columns.find_all(metric_headers(source._whole), wanted, "--loss-column")
        )
        whole = (
            with_mean(source._whole, headers, own)
            if headers[1:]
            else with_metric(source._whole, headers[0], own)
        )
        runs = _assemble(whole, source.sources, own)
    else:
        runs = _assemble(*_gather(source, ReadOptions(**options)))
    # Runs in progress have no final loss, but their curves are worth having.
    return (
        runs
        if len(runs) or runs._curves.dropna(subset="loss")[RUN].duplicated().any()
        else finished_runs(runs)
    )


def finished_runs(source: Source, **options: Unpack[Reading]) -> Runs:
    """As `read_runs`, for the verbs that need final losses."""
    runs = read_runs(source, **options)
    if len(runs):
        return runs
    reasons = listing((f"{each.name}: {each.reason}" for each in runs.excluded), 3)
    remedy = "name other columns"
    if any(each.code == "stopped-early" for each in runs.excluded):
        remedy = "pass `--keep stopped-early`. For a run in progress, use `losscast watch`"
    raise DataError(f"No row of {runs.sources[0].name} is a usable run ({reasons}). Mend them, or {remedy}.")


def read_groups(source: Source, by: str, **options: Unpack[Reading]) -> dict[str, Runs]:
    """One `Runs` for each value of a column, in order of appearance, each screened on its own."""
    whole, origins, chosen = _gather(source, ReadOptions(**options))
    aliases = {header: role for role, header in whole.chosen.items()}
    labels = selection.text_of(whole.table[aliases.get(by) or columns.find(whole.table.columns, by, "--by")])
    if (labels == "").any():
        raise InputError(f"Rows {listing(whole.table[ROW][labels == ''])} have no {by!r}. Fill it in.")
    return {
        label: finished_runs(_assemble(replace(whole, table=part.reset_index(drop=True)), origins, chosen))
        for label, part in whole.table.groupby(labels.to_numpy(), sort=False)
    }


def _gather(source: Any, options: ReadOptions) -> tuple[Tidy, tuple[Origin, ...], ReadOptions]:
    """Every row of every input that `where` selects, in our columns."""
    inputs = (
        source if isinstance(source, list | tuple) else [source.frame if isinstance(source, Runs) else source]
    )
    raws = [raw for item in inputs for raw in sources.load(item, options)]
    if not raws:
        raise InputError("No input was given. Name a table of runs.")
    origins = [origin for raw in raws for origin in raw.origins]
    if options.join is not None:
        extra = sources.load(options.join, ReadOptions())[0]
        raws = [selection.joined(raw, extra, options.name) for raw in raws]
        origins += extra.origins
    whole = _merged([tidy(raws.pop(0), options) for _ in range(len(raws))])
    for header in columns.spelt(whole.table.columns, KEPT):
        kept = " ".join(selection.text_of(whole.table.pop(header)).unique()).split()
        options = replace(options, keep=(*options.keep, *(check for check in kept if check in KEEPABLE)))
    aliases = {header: role for role, header in whole.chosen.items()}
    for condition in options.conditions:
        rows = selection.matching(whole.table, condition, aliases, whole.decimal)
        if not rows.any():
            raise InputError(f"No row meets `--where` {condition!r}. Loosen it.")
        note = caution("where", condition=condition, rows=rows.sum(), rows2=len(rows))
        whole = replace(
            whole, table=whole.table[rows].reset_index(drop=True), cautions=(*whole.cautions, note)
        )
    return whole, tuple(origins), options


def _merged(parts: list[Tidy]) -> Tidy:
    conventions = set().union(*(part.embeddings for part in parts))
    if len(conventions) > 1:
        said = " and others ".join(EMBEDDINGS[name] for name in sorted(conventions))
        raise InputError(
            f"Some sizes {said}. Recount them one way (`losscast count` gives both), or pass `--embeddings` "
            "if they do agree. [embeddings]"
        )
    cautions = [caution for part in parts for caution in part.cautions]
    losses = dict.fromkeys(part.chosen["loss"] for part in parts)
    if len(losses) > 1:
        cautions.append(caution("maybe-mixed/read", losses=losses))
    return Tidy(
        pd.concat([part.table for part in parts], ignore_index=True),
        {role: header for part in reversed(parts) for role, header in part.chosen.items()},
        {role: how for part in reversed(parts) for role, how in part.derived.items()},
        set.intersection(*(part.stated_units for part in parts)),
        conventions,
        parts[0].decimal,
        tuple(dict.fromkeys(name for part in parts for name in part.trainers)),
        tuple(dict.fromkeys(cautions)),
        parts[0].losses,
    )


def _by_run(whole: Tidy, options: ReadOptions) -> Tidy:
    named_by = whole.chosen.get("name", "")
    names_are_runs = (
        options.name is not None or columns.fits(named_by, "name") or columns.fits(named_by, "id")
    )
    table = whole.table.copy(deep=False)
    table[RUN] = curves.run_ids(table, names_are_runs, options)
    if not (abandoned := curves.superseded(table)).any():
        return replace(whole, table=table)
    cautions = (*whole.cautions, *caution_about(table, abandoned, "restarted", abandoned=abandoned.sum()))
    return replace(whole, table=table[~abandoned].reset_index(drop=True), cautions=cautions)


def _mark_unfit(table: Any, several_files: bool) -> list[Caution]:
    """Name the unnamed, and set aside the rows that are no runs."""
    prefix = table[SOURCE].map(lambda name: f"{Path(name).name} ") if several_files else ""
    table["name"] = (
        table["name"].mask(table["name"] == "", prefix + "row " + table[ROW].astype(str)).astype(object)
    )
    summaries = table["name"].str.lower().str.strip("*_:").isin(_SUMMARIES)
    table.loc[summaries, CODE] = ""  # whatever else it lacks, this is the reason to give
    set_aside(table, summaries, "summary-row", "its name marks it as a summary of other rows")
    for name in columns.VARIABLES:
        if table.loc[in_use(table), name].notna().any():
            set_aside(table, table[name].isna(), "no-size", f"it has no {name}, which other runs have")
    if "total_params" in table:
        set_aside(
            table,
            table["total_params"] < 0.98 * table["params"],
            "no-size",
            "its total size is under its active size",
        )
    codes = ("no-loss", "no-size", "summary-row")
    return [each for code in codes for each in caution_about(table, table[CODE] == code, code)]


def _assemble(whole: Tidy, origins: tuple[Origin, ...], options: ReadOptions) -> Runs:
    whole = _by_run(whole, options)
    table, notes = curves.finals(whole.table)
    cautions = [*whole.cautions, *notes, *_mark_unfit(table, len(origins) > 1)]
    populations.refuse_mixed(table, options, whole.chosen["loss"])
    plausibility.refuse_wrong_units(table, whole.stated_units, whole.chosen)
    cautions += curves.mark_stopped(table, options)
    explained = populations.mark_populations(table, options)
    cautions += explained + screening.screen(table, options)
    meter, notes = plausibility.meter_of(table)
    read_from = {**whole.chosen, **{role: f"from {how}" for role, how in whole.derived.items()}}
    if meter != SIX_ND:
        table["flops"] = table[LOGGED_FLOPS].fillna(meter.flops(table["params"], table["tokens"]))
        read_from["flops"] = whole.chosen["flops"]
    if np.any(in_use(table)):
        cautions += notes + plausibility.doubts(table, options, whole.stated_units)
    return Runs(
        columns=Frozen({role: read_from[role] for role in _SHOWN if role in read_from}),
        embeddings=next(iter(whole.embeddings), None),
        sources=origins,
        trainer=", ".join(whole.trainers) or None,
        meter=meter,
        losses=whole.losses,
        cautions=tuple(cautions),
        _table=table,
        _whole=whole,
        _options=options,
    )


def read_live(source: Source, **options: Unpack[Reading]) -> Runs:
    """Runs in progress. Rows that name no run are one run's, and nothing is judged by its last loss."""
    if isinstance(source, Runs):
        return read_runs(source, **options)
    if isinstance(source, list | tuple) and source[1:]:
        source = [
            each.assign(name=f"run {number}")
            if isinstance(each, pd.DataFrame)
            and not selection.name_column(list(map(str, each.columns)), None)
            else each
            for number, each in enumerate(source, 1)
        ]
    whole, origins, chosen = _gather(source, ReadOptions(**options))
    names = whole.table[SOURCE].map(labels(whole.table[SOURCE].unique().tolist()))
    whole.table["name"] = whole.table["name"].mask(
        whole.table["name"] == "", names.replace("the table", "the run")
    )
    return _assemble(
        whole, origins, replace(chosen, name="name", keep=("mixed", "duplicates", "sweep", "diverged"))
    )


def read_rates(source: PathLike | Frame) -> tuple[Array, Array]:
    """A schedule's tokens and learning rates, in order."""
    raw = sources.load(source, ReadOptions())[0]
    found = [columns.candidates(raw.frame.columns, role) for role in ("tokens", "lr")]
    if not all(found):
        raise InputError(
            f"A schedule needs the columns tokens and lr, and {raw.name} has: {listing(raw.frame.columns)}."
        )
    mark = numbers.decimal_mark(raw.frame[each[0]] for each in found)
    tokens, rates = (
        numbers.parse(raw.frame[each[0]], mark) * (columns.unit_of(each[0]) or 1) for each in found
    )
    if (bad := ~((tokens >= 0) & (rates >= 0) & np.isfinite(tokens + rates))).any() or not rates.any():
        raise InputError(
            f"Row {raw.frame.index[bad.argmax()]} of {raw.name} needs tokens and a learning rate above zero."
        )
    return np.sort(tokens), rates[np.argsort(tokens, kind="stable")]
