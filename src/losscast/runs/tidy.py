"""One raw frame into our columns, in base units."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from losscast.arrays import Array
from losscast.cautions import Caution, listing
from losscast.errors import InputError
from losscast.laws.published import EMBEDDINGS
from losscast.lazy import pd
from losscast.runs import columns, numbers, selection
from losscast.runs.options import ReadOptions
from losscast.runs.sources import Raw
from losscast.runs.table import BLANK, CODE, LOGGED_FLOPS, REASON, ROW, SOURCE, set_aside, unguarded
from losscast.transformer.flops import other_factor, training_flops
from losscast.units import LARGEST, positive, read_number

_NUMERIC = (
    "step",
    "steps",
    "batch_tokens",
    "batch_size",
    "context",
    "lr",
    "unique_tokens",
    "epochs",
    "accumulation",
)


@dataclass
class Tidy:
    table: Any
    chosen: dict[str, str]  # role: header
    derived: dict[str, str]  # role: how it was computed
    stated_units: set[str]
    embeddings: set[str]
    decimal: str | None
    cautions: list[Caution] = field(default_factory=list)


def tidy(raw: Raw, options: ReadOptions) -> Tidy:
    frame = raw.frame.reset_index(drop=True)
    chosen = _choose_columns(raw, options)
    read = {role: frame[header] for role, header in chosen.items() if role != "name"}
    mark = options.decimal or numbers.decimal_mark(read.values())
    values = {role: numbers.parse(cells, mark, stated=bool(options.decimal)) for role, cells in read.items()}
    result = Tidy(None, chosen, {}, set(), _embeddings(frame, chosen, options), mark)
    for role in (*columns.VARIABLES, "unique_tokens", "batch_tokens"):
        if role in read and (unit := _unit(role, chosen[role], options)):
            values[role] = values[role] * np.where(numbers.has_suffix(read[role]), 1.0, unit)
            result.stated_units.add(role)
    blank = read["loss"].isna().to_numpy()
    names = selection.text_of(frame[chosen["name"]]) if "name" in chosen else pd.Series("", frame.index)
    if options.perplexity or (options.perplexity is None and columns.is_perplexity(chosen["loss"])):
        values["loss"] = np.log(values["loss"], where=values["loss"] > 0, out=np.full(len(frame), np.nan))
        note = (
            f"{chosen['loss']!r} is a perplexity, so its logarithm is used as the loss (--no-perplexity "
            "undoes this)."
        )
        result.cautions.append(Caution("perplexity-converted", note))
    if "params" in read:
        _fill_down(values, read["params"].isna().to_numpy(), names, result)
    with np.errstate(all="ignore"):  # impossible values are set aside below
        _derive(values, options, result)
    if not any(role in values for role in columns.VARIABLES):
        raise InputError(
            f"{raw.name} gives no model size, tokens or FLOPs. Its columns are: "
            f"{listing(frame.columns, 20)}. Name one with --params-column, --tokens-column or "
            "--flops-column. For a training log, give --run-size, or --join a table of sizes by run name."
        )
    others = frame.drop(columns=list(set(chosen.values())))
    taken = {*columns.TIDY, *_NUMERIC}
    others = others.rename(columns=lambda header: f"{header} (unused)" if header in taken else header)
    working = {CODE: "", REASON: "", SOURCE: raw.name, ROW: raw.frame.index.to_numpy(), BLANK: blank}
    unknown = dict.fromkeys((*columns.VARIABLES, LOGGED_FLOPS), np.nan)
    table = pd.DataFrame({"name": names, **unknown, **values, **working}, index=frame.index)
    table["name"] = (
        table["name"].astype(object).map({name: unguarded(name) for name in table["name"].unique()})
    )
    result.table = pd.concat(
        [table.astype({"name": object, CODE: object, REASON: object}), others], axis=1
    ).copy()
    _mark_unusable(result.table, read, values)
    return result


def _choose_columns(raw: Raw, options: ReadOptions) -> dict[str, str]:
    named = {getattr(options, role) for role in columns.TIDY}
    headers = [header for header in raw.frame if header in named or raw.frame[header].notna().any()]
    if tuple(raw.frame.columns[: len(columns.TIDY)]) == columns.TIDY:
        headers = list(dict.fromkeys([*columns.TIDY, *headers]))
    chosen = {
        role: columns.choose(headers, role, getattr(options, role)) for role in ("loss", "params", "tokens")
    }
    if chosen["loss"] is None:
        raise InputError(
            f"{raw.name} has no column of losses that losscast recognises. Its filled columns are: "
            f"{listing(headers, 20)}. Name it with --loss-column."
        )
    spare = bool(chosen["params"] and chosen["tokens"])
    chosen["flops"] = columns.choose(headers, "flops", options.flops, needed=not spare)
    chosen["name"] = selection.name_column(headers, options.name)
    for role in _NUMERIC:
        free = [header for header in columns.candidates(headers, role) if header not in chosen.values()]
        chosen[role] = _likeliest(role, free, raw.frame) if free else None
    if options.lr is not None:
        chosen["lr"] = columns.find(headers, options.lr, "--lr-column")
    filled = raw.frame.notna().any()
    return {role: header for role, header in chosen.items() if header and (filled[header] or role == "loss")}


def _likeliest(role: str, headers: list[str], frame: Any) -> str:
    if role == "lr" and len(headers) > 1:  # a tracker also keeps the last rate logged, which has decayed
        return max(headers, key=lambda header: np.nansum(numbers.parse(frame[header], ".")))
    # Weights & Biases' own `_step` may count calls to its logger.
    return max(headers, key=lambda header: ("global" in columns.words(header), header == role))


def _unit(role: str, header: str, options: ReadOptions) -> float | None:
    stated = getattr(options, f"{role}_unit", None)
    if stated is None:
        return columns.unit_of(header)
    unit = read_number(stated) or read_number(f"1{stated}")
    if unit is None or not 0 < unit < LARGEST:
        raise InputError(f"Cannot read --{role}-unit {stated!r}. Use 1, k, M, B, T, PF-days or a number.")
    return unit


def _embeddings(frame: Any, chosen: dict[str, str], options: ReadOptions) -> set[str]:
    if options.embeddings:
        return {options.embeddings}
    listed = [
        selection.text_of(frame[header]).str.lower() for header in columns.candidates(frame, "embeddings")
    ]
    said = {value for column in listed for value in column.unique() if value in EMBEDDINGS}
    from_header = columns.embeddings_of(chosen.get("params", ""))
    return said or ({from_header} if from_header else set())


def _fill_down(values: dict[str, Array], blank: Array, names: Any, result: Tidy) -> None:
    if blank.any():  # a log may give a run's size on one of its rows only
        sizes = pd.Series(values["params"]).where(names != "").groupby(names)
        own = sizes.transform("max").where(sizes.transform("nunique") == 1).to_numpy()
        values["params"], blank = np.where(blank, own, values["params"]), blank & np.isnan(own)
    if {"tokens", "flops"} <= values.keys() or not selection.written_once(values["params"], blank):
        return
    above = np.maximum.accumulate(np.where(blank, 0, np.arange(len(blank))))
    values["params"] = values["params"][above]
    note = f"{blank.sum()} rows with no size take the size written above them. Fill them in if that is wrong."
    result.cautions.append(Caution("sizes-filled-down", note))


def _derive(values: dict[str, Array], options: ReadOptions, result: Tidy) -> None:
    """Complete size, tokens and FLOPs from whatever is known."""
    rows = len(values["loss"])

    def complete(role: str, computed: Any, how: str) -> None:
        if role not in values:
            result.derived[role] = how
        known = values.get(role, np.full(rows, np.nan))
        values[role] = np.where(np.isnan(known), computed, known)

    if options.run_size is not None:
        complete("params", positive(options.run_size, "run-size"), "--run-size")
    if options.batch_tokens is not None:
        values["batch_tokens"] = np.full(rows, positive(options.batch_tokens, "batch-tokens"))
    progress = values.get("step", values.get("steps"))
    if {"batch_size", "context"} <= values.keys() and "batch_tokens" not in values:
        values["batch_tokens"] = values["batch_size"] * values["context"]
        result.derived["batch_tokens"] = "batch size x context"
        if "accumulation" in values and "global" not in columns.words(result.chosen["batch_size"]):
            values["batch_tokens"] *= np.nan_to_num(values["accumulation"], nan=1.0)
            result.derived["batch_tokens"] += " x accumulation"
        if "tokens" not in values and progress is not None:
            how = result.derived["batch_tokens"]
            note = f"Tokens are steps x {how}. If that batch is one device's, give --batch-tokens."
            result.cautions.append(Caution("tokens-from-batch-size", note))
    if progress is not None and "batch_tokens" in values:
        complete("tokens", progress * values["batch_tokens"], "steps x batch")
    if "flops" in values:
        values[LOGGED_FLOPS] = values["flops"]
        for role, other in (("tokens", "params"), ("params", "tokens")):
            if other in values:
                complete(role, other_factor(values["flops"], values[other]), "FLOPs by 6ND")
    if {"params", "tokens"} <= values.keys():
        values["flops"] = training_flops(values["params"], values["tokens"])
        result.derived["flops"] = "6ND"
    if {"tokens", "epochs"} <= values.keys():
        complete("unique_tokens", values["tokens"] / np.maximum(values["epochs"], 1), "tokens / epochs")


def _mark_unusable(table: Any, read: dict[str, Any], values: dict[str, Array]) -> None:
    for role in (role for role in ("loss", *columns.VARIABLES) if role in values):
        bad = ~((values[role] > 1 / LARGEST) & (values[role] < LARGEST))
        empty = read[role].isna().to_numpy() if role in read else np.isnan(values[role])
        cells = read[role].to_numpy() if role in read else values[role]
        code = "no-loss" if role == "loss" else "no-size"
        set_aside(table, bad & empty, code, f"it has no {role}")

        def reason(row: int, role: str = role, cells: Array = cells) -> str:
            return f"its {role} cell, '{str(cells[row])[:40]}', is not a usable number above zero"

        set_aside(table, bad, code, reason)
