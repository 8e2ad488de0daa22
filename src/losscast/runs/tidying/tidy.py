"""One raw frame into our columns, in base units."""

from copy import copy
from typing import Any

import numpy as np

from losscast.arrays import Array
from losscast.cautions import Caution, caution
from losscast.errors import InputError
from losscast.laws.published import EMBEDDINGS
from losscast.lazy import pd
from losscast.options import FallbackText
from losscast.runs import columns, numbers, selection
from losscast.runs.columns import COUNTS
from losscast.runs.log import Log, stored_as
from losscast.runs.options import CHECKSUM, ReadOptions
from losscast.runs.raw import SOURCE, Raw
from losscast.runs.rows import (
    ASSUMED,
    CODE,
    LOGGED_FLOPS,
    REASON,
    ROW,
    factorized,
    group_ids,
    unguarded,
    unnamed,
    unusable,
)
from losscast.runs.tidying import layouts
from losscast.runs.tidying.carrying import carried, with_whole_evaluations
from losscast.runs.tidying.choosing import Chooser
from losscast.runs.tidying.deriving import Derivation
from losscast.runs.tidying.merged import with_merged_cells
from losscast.runs.tidying.placeholders import without_placeholders
from losscast.transformer.flops import training_flops
from losscast.units import LARGEST, ROUND_LENGTHS, read_number

_MOST_PARAMS, _MOST_TOKENS = 5e12, 1e14
_PLAIN_COUNT = {"params": 1e6, "tokens": 1e7, "flops": 1e12}  # a number this large needs no unit


def tidy(raw: Raw, options: ReadOptions) -> Log:
    frame = with_whole_evaluations(carried(layouts.with_named_sets(raw.frame.reset_index(drop=True))))
    lines = raw.frame.index[frame.index].to_numpy()
    frame, merged = with_merged_cells(frame.reset_index(drop=True))
    frame = layouts.with_sum(frame, options)
    frame, splits = layouts.by_split(frame, options)
    frame, weights = layouts.with_weights(frame, options)
    chooser = Chooser(frame, raw.name, options)
    chosen = chooser.choose()
    losses = chooser.losses or ([chosen["loss"]] if "loss" in chosen else [])
    read = {role: frame[header] for role, header in chosen.items() if role != "name"}
    mark = options.decimal or numbers.decimal_mark(read.values())
    mark = mark or numbers.decimal_mark(
        frame[header] for header in chooser.filled[:50] if header != chosen.get("name")
    )
    if mark is None and "loss" in read and not (options.perplexity or columns.is_perplexity(chosen["loss"])):
        cells = selection.text_of(read["loss"].iloc[:200])  # no loss is in the thousands
        mark = "," if cells.str.fullmatch(r"\d,\d{3}").any() else None
    read.pop("loss", None)
    chosen.pop("loss", None)
    values = {role: numbers.parse(cells, mark, stated=bool(options.decimal)) for role, cells in read.items()}
    stated, units = set(), _fitting_units(chosen, values, options)
    for role in (*columns.VARIABLES, *COUNTS):
        if role in read and (unit := _unit(role, chosen[role], values[role], units)):
            values[role] = values[role] * np.where(numbers.has_suffix(read[role]), 1.0, unit)
            stated.add(role)
    if "context" in read:
        binary = numbers.has_suffix(read["context"]) & np.isin(values["context"], ROUND_LENGTHS)
        values["context"] = np.where(binary, values["context"] * 1024 / 1000, values["context"])
    for role in (role for role in ("steps", "batch_size", "context", *COUNTS) if role in values):
        is_set = (values[role] > 0) & (values[role] < LARGEST)  # configs say -1 or inf for "not set"
        values[role] = np.where(is_set, values[role], np.nan)
        if np.isnan(values[role]).all():
            del values[role], chosen[role]
    if "step" in values:
        values["step"] = np.where(np.isinf(values["step"]), np.nan, values["step"])
    names = (
        selection.text_of(frame[chosen["name"]], unguarded)
        if "name" in chosen
        else pd.Series("", frame.index, dtype=object)
    )
    sources = frame[SOURCE] if SOURCE in frame else pd.Series(raw.name, frame.index, dtype=object)
    cautions = [*raw.cautions, *merged, *splits, *weights, *_fill_down(values, read, names)]
    runs = _rough_runs(names, sources, values)
    if {"step", "tokens"} & values.keys() and len(runs) > runs.max(initial=0) + 2:
        frame, blanked = without_placeholders(frame, runs, mark)
        cautions += blanked
    derivation = Derivation(values, runs, chooser, chosen, mark)
    with np.errstate(all="ignore"):  # impossible values are set aside below
        derivation.complete()
        logged = values.get("flops", np.nan)
        if "flops" in values:
            logged = np.where(logged > 0, logged, np.nan)  # a count that overflowed int64 is negative
        if {"params", "tokens"} <= values.keys():
            values["flops"], derivation.how["flops"] = (
                training_flops(values["params"], values["tokens"]),
                "6ND",
            )
    stated |= {"tokens"} if "tokens" in derivation.how and "flops" not in chosen else set()
    working = {LOGGED_FLOPS: logged, SOURCE: sources, ROW: lines}
    working |= {ASSUMED + role: rows for role, rows in derivation.assumed.items() if rows.any()}
    ours = {"name": names.astype(object), **dict.fromkeys((*columns.VARIABLES, "loss"), np.nan), **values}
    others = frame.drop(columns=[*set(chosen.values()) - set(losses), SOURCE, CHECKSUM], errors="ignore")
    clashes = {stored_as(each): f"{stored_as(each)} #2" for each in others if stored_as(each) != each}
    others = others.rename(columns=lambda each: clashes.get(each) or stored_as(each))
    # One at a time: letting pandas stack them takes 25 MB more for a million lines.
    copies = {name: copy(column) for name, column in (ours | working).items()}
    table = pd.concat([pd.DataFrame(copies, copy=False), others], axis=1)
    table = table.copy() if len(others.columns) > 50 else table  # pandas warns of many separate columns
    table[CODE] = table[REASON] = pd.Series("", table.index, dtype=object)
    for role in (role for role in columns.VARIABLES if role in values):
        unusable(table, role, frame[chosen[role]] if role in chosen else table[role], "no-size")
        table[role] = table[role].where(table[role].between(0, LARGEST, "left"))  # or it would end its curve
    return Log(
        table,
        options,
        raw.origins,
        (),
        chosen,
        derivation.how,
        stated,
        _embeddings(chooser, chosen),
        mark,
        (chooser.trainer.name,) if chooser.trainer else raw.trainers,
        (*cautions, *derivation.cautions),
        frozenset(chooser.filled).difference(chooser.headers),
    ).with_losses(losses)


def _rough_runs(names: Any, sources: Any, values: dict[str, Array]) -> Array:
    files = factorized(sources)[0] + 1
    keys = pd.DataFrame({"name": factorized(names)[0], "file": files * unnamed(names)})
    if "params" in values and np.isfinite(values["params"]).all():
        keys["params"] = values["params"]
    return group_ids(keys, list(keys))


def _fitting_units(chosen: dict[str, str], values: dict[str, Array], options: ReadOptions) -> ReadOptions:
    """Without the project's default units, if they would make runs that nobody trains."""
    most = {
        role: np.fmax.reduce(values[role], initial=0)
        * (_unit(role, chosen[role], values[role], options) or 1)
        for role in ("params", "tokens")
        if role in values
    }
    size, tokens = most.get("params", np.nan), most.get("tokens", np.nan)
    if not (size > _MOST_PARAMS or tokens > _MOST_TOKENS or size > 100 * tokens):
        return options
    flags = (f"{role}_unit" for role in columns.VARIABLES)
    return options._but(**{each: None for each in flags if isinstance(getattr(options, each), FallbackText)})


def _unit(role: str, header: str, values: Array, options: ReadOptions) -> float | None:
    kind, own = role.removeprefix("total_").removeprefix("planned_"), columns.unit_of(header)
    stated = getattr(options, f"{kind}_unit", None)
    if stated is None or (isinstance(stated, FallbackText) and (own or (values >= _PLAIN_COUNT[kind]).any())):
        return own
    unit = read_number(stated) or read_number(f"1{stated}")
    if unit is None or not 0 < unit < LARGEST:
        raise InputError(f"Cannot read `--{role}-unit` {stated!r}. Use 1, k, M, B, T, PF-days or a number.")
    return unit


def _embeddings(chooser: Chooser, chosen: dict[str, str]) -> set[str]:
    if (given := chooser.options.embeddings) and not isinstance(given, FallbackText):
        return {given}
    listed = [
        selection.text_of(chooser.frame[each]) for each in columns.candidates(chooser.filled, "embeddings")
    ]
    said = {value.lower() for column in listed for value in column.unique() if value.lower() in EMBEDDINGS}
    from_header = columns.embeddings_of(chosen.get("params", ""))
    if given and not (said or columns.EMBEDDING.intersection(columns.words(chosen.get("params", "")))):
        return {str(given)}
    return said or ({from_header} if from_header else set())


def _fill_down(values: dict[str, Array], read: dict[str, Any], names: Any) -> list[Caution]:
    blank = read["params"].isna().to_numpy() if "params" in read else np.zeros(1, dtype=bool)
    if not blank.any():
        return []
    # A log may give a run's size on one of its rows only, and a dense model has no active size of its own.
    sizes = pd.Series(values["params"]).where(names != "").groupby(names)
    own = sizes.transform("max").where(sizes.transform("nunique") == 1).to_numpy()
    own = np.where(np.isnan(own), values.get("total_params", np.nan), own)
    values["params"], blank = np.where(blank, own, values["params"]), blank & np.isnan(own)
    if {"tokens", "flops"} <= values.keys() or not selection.written_once(values["params"], blank):
        return []
    values["params"] = values["params"][np.maximum.accumulate(np.where(blank, 0, np.arange(len(blank))))]
    return [caution("sizes-filled-down", rows=blank.sum())]
