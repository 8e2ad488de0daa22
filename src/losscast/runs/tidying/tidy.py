"""One raw frame into our columns, in base units."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from losscast.arrays import Array
from losscast.cautions import Caution, caution, listing
from losscast.errors import InputError
from losscast.laws.published import EMBEDDINGS
from losscast.lazy import pd
from losscast.runs import columns, numbers, selection
from losscast.runs.options import ReadOptions
from losscast.runs.raw import SOURCE, Raw
from losscast.runs.rows import BLANK, CODE, LOGGED_FLOPS, REASON, ROW, set_aside, unguarded
from losscast.runs.tidying.choosing import COUNTS, LESSER, Chooser
from losscast.runs.tidying.deriving import Derivation
from losscast.transformer.flops import training_flops
from losscast.units import LARGEST, read_number


@dataclass(frozen=True)
class Tidy:
    """Every row that was read, checkpoints included, before any is judged against the others."""

    table: Any
    chosen: dict[str, str]  # role: header
    derived: dict[str, str]  # role: how it was computed
    stated_units: set[str]
    embeddings: set[str]
    decimal: str | None
    trainers: tuple[str, ...]
    cautions: tuple[Caution, ...]
    losses: tuple[str, ...] = ()  # the columns that the loss is the mean of, if several


def tidy(raw: Raw, options: ReadOptions) -> Tidy:
    frame = _with_sum(raw.frame.reset_index(drop=True), options)
    chooser = Chooser(frame, raw.name, options)
    chosen = chooser.choose()
    read = {role: frame[header] for role, header in chosen.items() if role != "name"}
    mark = options.decimal or numbers.decimal_mark(read.values())
    mark = mark or numbers.decimal_mark(
        frame[header] for header in chooser.filled[:50] if header != chosen.get("name")
    )
    values = {role: numbers.parse(cells, mark, stated=bool(options.decimal)) for role, cells in read.items()}
    stated = set()
    for role in (*columns.VARIABLES, *COUNTS):
        if role in read and (unit := _unit(role, chosen[role], options)):
            values[role] = values[role] * np.where(numbers.has_suffix(read[role]), 1.0, unit)
            stated.add(role)
    for role in (role for role in ("steps", "batch_size", "context", *COUNTS) if role in values):
        values[role] = np.where(values[role] > 0, values[role], np.nan)  # configs say -1 for "not set"
        if np.isnan(values[role]).all():
            del values[role], chosen[role]
    names = (
        selection.text_of(frame[chosen["name"]], unguarded)
        if "name" in chosen
        else pd.Series("", frame.index)
    )
    sources = frame[SOURCE] if SOURCE in frame else pd.Series(raw.name, frame.index, dtype=object)
    cautions = [*raw.cautions, *_fill_down(values, read, names)]
    derivation = Derivation(values, _rough_runs(names, sources, values), chooser, chosen, mark)
    with np.errstate(all="ignore"):  # impossible values are set aside below
        derivation.complete()
        logged = values.get("flops", np.nan)
        if {"params", "tokens"} <= values.keys():
            values["flops"], derivation.how["flops"] = (
                training_flops(values["params"], values["tokens"]),
                "6ND",
            )
    if "step" in values and not any(role in values for role in columns.VARIABLES):
        raise InputError(
            f"{raw.name} gives steps, but no tokens and no model size. Give `--batch-tokens`, the tokens in "
            "a step. A forecast needs the size too: give `--run-size`, or `--join` a table of sizes by run "
            "name."
        )
    if not any(role in values for role in columns.VARIABLES):
        raise InputError(
            f"{raw.name} gives no model size, tokens or FLOPs. Its columns are: "
            f"{listing(chooser.every, 20)}. Name one with `--params-column`, `--tokens-column` or "
            "`--flops-column`. For a training log, give `--run-size`, or `--join` a table of sizes by run "
            "name."
        )
    working = {LOGGED_FLOPS: logged, SOURCE: sources, ROW: raw.frame.index.to_numpy()}
    table = pd.DataFrame(
        {"name": names.astype(object), **dict.fromkeys(columns.VARIABLES, np.nan), **values, **working}
    )
    others, taken = (
        frame.drop(columns=[*chosen.values(), SOURCE], errors="ignore"),
        {*columns.TIDY, *COUNTS, *LESSER},
    )
    table = pd.concat(
        [table, others.set_axis([f"{h} (unused)" if h in taken else h for h in others], axis=1)], axis=1
    )
    table = table.copy() if len(others.columns) > 50 else table  # pandas warns of many separate columns
    table[CODE] = table[REASON] = pd.Series("", table.index, dtype=object)
    for role in (role for role in columns.VARIABLES if role in values):
        _mark_unusable(table, role, read.get(role) if role in chosen else None)
        table[role] = table[role].mask(table[role] >= LARGEST)  # or it would pass for the end of its curve
    trainer = (chooser.trainer.name,) if chooser.trainer else raw.trainers
    found = Tidy(
        table,
        chosen,
        derivation.how,
        stated,
        _embeddings(chooser, chosen),
        mark,
        trainer,
        (*cautions, *derivation.cautions),
    )
    found = _with_loss(found, read["loss"], options)
    return with_mean(found, chooser.losses, options) if chooser.losses[1:] else found


def stored_as(header: str) -> str:
    """Where a column lies while another is the loss."""
    return "loss (unused)" if header == "loss" else header


def metric_headers(whole: Tidy) -> list[str]:
    others = [
        "loss" if each == stored_as("loss") else each for each in whole.table.columns.drop("loss").tolist()
    ]
    return [whole.chosen["loss"], *others]


def with_metric(whole: Tidy, wanted: str, options: ReadOptions) -> Tidy:
    """The same rows with another column as their loss. What was set aside for the last one comes back."""
    present = whole.chosen["loss"]
    header = columns.find(metric_headers(whole), wanted, "--loss-column")
    if header == present:
        return whole
    cells = whole.table[stored_as(header)]
    table = whole.table.rename(columns={stored_as(header): stored_as(present)})
    converted = any(caution.code == "perplexity-converted" for caution in whole.cautions)
    table[stored_as(present)] = np.exp(table["loss"]) if converted else table["loss"]
    for column in (REASON, CODE):
        table[column] = table[column].where(table[CODE] != "no-loss", "")
    cautions = tuple(caution for caution in whole.cautions if caution.code != "perplexity-converted")
    return _with_loss(
        replace(whole, table=table, chosen=whole.chosen | {"loss": header}, cautions=cautions, losses=()),
        cells,
        options,
    )


def with_mean(whole: Tidy, headers: list[str], options: ReadOptions) -> Tidy:
    """With the mean of several losses as the loss. A row needs every one of them."""
    parts, notes = [], list(whole.cautions)
    for header in headers:
        each = with_metric(whole, header, options)
        parts.append(
            np.where(each.table[BLANK], np.nan, np.where(each.table["loss"] > 0, each.table["loss"], np.inf))
        )
        notes += each.cautions
    name = f"the mean of {len(headers)} losses"
    found = with_metric(
        replace(whole, table=whole.table.assign(**{name: np.mean(parts, axis=0)})),
        name,
        replace(options, perplexity=False),
    )
    return replace(found, losses=tuple(headers), cautions=tuple(dict.fromkeys(notes)))


def _with_loss(whole: Tidy, cells: Any, options: ReadOptions) -> Tidy:
    table, header = whole.table, whole.chosen["loss"]
    loss = (
        table["loss"].to_numpy()
        if BLANK not in table
        else numbers.parse(cells, whole.decimal, stated=bool(options.decimal))
    )
    if options.perplexity or (options.perplexity is None and columns.is_perplexity(header)):
        loss = np.log(loss, where=loss > 0, out=np.full(len(loss), np.nan))
        whole = replace(whole, cautions=(*whole.cautions, caution("perplexity-converted", header=header)))
    table["loss"], table[BLANK] = loss, cells.isna().to_numpy()
    _mark_unusable(table, "loss", cells)
    return whole


def _with_sum(frame: Any, options: ReadOptions) -> Any:
    """`--params-column a+b` names a column that is their sum."""
    wanted = options.params or ""
    if "+" not in wanted or wanted in frame:
        return frame
    headers = [columns.find(frame.columns, part.strip(), "--params-column") for part in wanted.split("+")]
    return frame.assign(**{wanted: sum(numbers.parse(frame[each], options.decimal) for each in headers)})


def _rough_runs(names: Any, sources: Any, values: dict[str, Array]) -> Array:
    keys = pd.DataFrame({"name": names, "source": sources.where(names == "", "")})
    if "params" in values and np.isfinite(values["params"]).all():
        keys["params"] = values["params"]
    return np.asarray(keys.groupby(list(keys), sort=False).ngroup())


def _unit(role: str, header: str, options: ReadOptions) -> float | None:
    stated = getattr(options, f"{role.removeprefix('total_').removeprefix('planned_')}_unit", None)
    if stated is None:
        return columns.unit_of(header)
    unit = read_number(stated) or read_number(f"1{stated}")
    if unit is None or not 0 < unit < LARGEST:
        raise InputError(f"Cannot read `--{role}-unit` {stated!r}. Use 1, k, M, B, T, PF-days or a number.")
    return unit


def _embeddings(chooser: Chooser, chosen: dict[str, str]) -> set[str]:
    if chooser.options.embeddings:
        return {chooser.options.embeddings}
    listed = [
        selection.text_of(chooser.frame[each]) for each in columns.candidates(chooser.filled, "embeddings")
    ]
    said = {value.lower() for column in listed for value in column.unique() if value.lower() in EMBEDDINGS}
    from_header = columns.embeddings_of(chosen.get("params", ""))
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
    return [caution("sizes-filled-down", blank=blank.sum())]


def _mark_unusable(table: Any, role: str, cells: Any) -> None:
    values, cells = table[role].to_numpy(), (table[role] if cells is None else cells).to_numpy()
    bad, code = ~((values > 1 / LARGEST) & (values < LARGEST)), "no-loss" if role == "loss" else "no-size"
    if bad.any():
        set_aside(table, bad & pd.isna(cells), code, f"it has no {role}")
        reason = f"its {role} cell, '{{}}', is not a usable number above zero"
        set_aside(table, bad, code, lambda row: reason.format(str(cells[row])[:40]))
