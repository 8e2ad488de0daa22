"""Runs that start from a checkpoint: each one's base, its tokens from there, and the base's own rows."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from losscast.arrays import Array
from losscast.cautions import caution
from losscast.lazy import pd
from losscast.runs import columns, metrics, numbers
from losscast.runs.log import Log
from losscast.runs.options import ANY
from losscast.runs.record import AT_THE_START, FROM_NOTHING
from losscast.runs.rows import BASE, CODE, REASON, group_ids, headers_for, unusable
from losscast.runs.selection import text_of
from losscast.transformer.flops import training_flops
from losscast.units import read_number

BEFORE_TRAINING = re.compile(
    r"(?i)\W*(the )?(start|before( \w+)?|unadapted|untouched|original|init(ial)?|pre.?trained|zero.?shot|"
    r"no.?(cpt|training|anneal\w*|adapt\w*)|base.(model|checkpoint|ckpt)|(step|tokens).?0)"
    r"([ _-](model|checkpoint|ckpt|point))?( ?\(.*\))?\W*|.*\((base|base model|original|before)\)"
)
_NAMED_BASE = re.compile(r"(?i)(?<![a-z])base(line)?\W*$|^\W*base(?![a-z])")
_OWN = re.compile(r"(?i)resume|auto|latest")  # a job's own checkpoint
_SIZE = r"(?i)(?<![\d.x@])(\d+(?:\.\d+)?[mb])(?![a-z]| ?tok)"
_BEFORE = columns.word_set("base before initial init start starting checkpoint ckpt step0")
_COUNTED_ON = 1.5  # the least count, in times the base's, under which it includes the base's
_LATE, _CLOSE, _LONGER = 8, 1.5, 2e8  # gaps before a counter's first; times its least; tokens past rounding
# By hand: no model of this size reaches this loss from nothing on so few tokens for each parameter.
_LARGE, _LOW, _STARVED, _MOSTLY_STARVED = 3e8, 2.3, 1.0, 5.0
_TRAINED, _TRAINED_BYTES = 4.0, 2.0  # under any guess, by the token and by the byte
_OTHER_BASE = 1.01  # times one base's loss


def _counts(frame: Any, header: str, mark: str | None) -> Array:
    unit = np.where(numbers.has_suffix(frame[header]), 1.0, columns.unit_of(header) or 1.0)
    return np.asarray(numbers.parse(frame[header], mark) * unit)


def start_of_counter(counts: Array) -> float:
    """The roundest count within a gap before the first. Zero if they begin near nothing."""
    counts = np.unique(counts[np.isfinite(counts)])
    if len(counts) < 2 or counts[0] < _LATE * (gap := np.diff(counts[:3]).max()):
        return 0.0
    options = (counts[0] // 10.0**power * 10.0**power for power in range(18, -1, -1))
    return float(next(each for each in options if each >= counts[0] - gap * (1 + 1e-6)))


def _starts_of(table: Any) -> Array:
    """Of each base whose runs' tokens all lie close together, and are surely several lengths."""

    def start(tokens: Any) -> float:
        close = tokens.nunique() > 2 and tokens.max() < _CLOSE * tokens.min()
        return start_of_counter(tokens.to_numpy()) if close and tokens.max() - tokens.min() > _LONGER else 0.0

    return np.asarray(table["tokens"].groupby(group_ids(table, [BASE, "params"])).transform(start))


def _bases_in(cells: Any) -> Any:
    return text_of(cells, lambda text: "" if FROM_NOTHING.fullmatch(text) or _OWN.fullmatch(text) else text)


def _is_of_branches(frame: Any, added: str) -> bool:
    """A fresh run may state its cooldown's tokens too, but no other run leaves its trunk at that point."""
    totals, trunks = headers_for(frame, "tokens"), headers_for(frame, "checkpoint")
    if not {"anneal", "annealing", "branch"}.intersection(columns.words(added)):
        return True
    left = _counts(frame, totals[0], None) - _counts(frame, added, None)
    at = pd.Series(left).groupby(text_of(frame[trunks[0]]).to_numpy()) if trunks else None
    return bool(at is not None and at.size().max() > 1 and (at.max() <= 1.01 * at.min()).all())


def _said_by(frame: Any, *, counted: bool) -> str | None:
    """The column by which the runs start from checkpoints. `counted` runs have tokens of their own."""
    for header in filter(AT_THE_START.search, headers_for(frame, "checkpoint")):
        if (_bases_in(frame[header].drop_duplicates()) != "").any():
            return header
    found = [
        each for each in headers_for(frame, "added_tokens") if not counted or _is_of_branches(frame, each)
    ]
    if found or counted:  # or the tokens of pre-training are the runs' own
        found += [
            each for each in headers_for(frame, "base_tokens") if (_counts(frame, each, None) > 0).any()
        ]
    return next(iter(found + headers_for(frame, "replay")), None)


def _is_out_of_reach(log: Log) -> bool:
    table = log.table
    has_curves = "step" in table or table["name"][table["name"] != ""].duplicated().any()
    if has_curves or not all(map(metrics.is_per_token, log.losses)):
        return False
    ratio = (table["tokens"] / table["params"]).to_numpy()
    low = (ratio > 0) & (ratio < _STARVED) & (table["params"] > _LARGE) & (table["loss"] < _LOW)
    return bool(low.sum() > 1 and np.nanmedian(ratio) < _MOSTLY_STARVED)


def _was_trained_before(log: Log) -> bool:
    """A size has a trained model's loss on no tokens, and its runs are short for runs from nothing."""
    table = log.table
    before = table[table["tokens"] == 0]
    most = _TRAINED if all(map(metrics.is_per_token, log.losses)) else _TRAINED_BYTES
    if before.empty or not before["loss"].between(0, most, "neither").all():
        return False
    after = table.loc[table["tokens"] > 0, ["params", "tokens"]]
    is_long = (after["tokens"] / after["params"]).median() > _MOSTLY_STARVED
    return bool(len(after) > 1 and before["params"].isin(after["params"]).all() and not is_long)


def _labels_by_their_rows(table: Any) -> Any:
    """A column under any header names bases, if each of its names has another loss on no tokens."""
    before = (table["tokens"] == 0) & table["loss"].notna()
    if table["loss"][before].max() > _OTHER_BASE * table["loss"][before].min():
        for header in (each for each in table.select_dtypes(exclude="number") if not each.startswith("__")):
            labels = text_of(table[header])
            if labels[before].is_unique and set(labels[before]) == set(labels[~before]):
                return labels
    return pd.Series("", table.index, dtype=object)


def _base_labels(log: Log) -> Any:
    table = log.table
    headers = headers_for(table, "checkpoint") + columns.spelt(table.columns, "base")
    headers = sorted(headers, key=lambda each: not AT_THE_START.search(each))
    if named := [each for each in headers if not text_of(table[each]).str.lower().eq("true").any()]:
        return _bases_in(table[named[0]])
    if columns.words(log.chosen.get("name", ""))[:1] == ("model",) and table["name"].duplicated().any():
        return table["name"].copy()
    models = columns.spelt(table.columns, "model")
    return text_of(table[models[0]]) if models else _labels_by_their_rows(table)


def _counted_from_the_base(log: Log) -> tuple[Log, Array]:
    """With what was taken off each row's tokens."""
    table = log.table
    added, before = headers_for(table, "added_tokens"), headers_for(table, "base_tokens")
    if added and "step" not in table:
        tokens = _counts(table, added[0], log.decimal)
        notes = tuple(each for each in log.cautions if each.code not in ("tokens-unknown", "tokens-disagree"))
        log = replace(log, chosen=log.chosen | {"tokens": added[0]}, cautions=notes)
    elif before:
        tokens = table["tokens"].to_numpy() - (start := np.nan_to_num(_counts(table, before[0], log.decimal)))
        further = (tokens / np.where(start > 0, start, np.nan))[tokens != 0]
        if (tokens < 0).any() or not (further < _COUNTED_ON - 1).any():
            # Beside runs that count from it, a base may give its own tokens.
            tokens = np.where((tokens == 0) & (tokens < 0).any(), 0, table["tokens"])
        else:
            log = replace(log, derived=log.derived | {"tokens": f"tokens less {before[0]}"})
    elif "step" not in table and (start := _starts_of(table)).any():
        tokens = table["tokens"].to_numpy() - start
        log = replace(log, cautions=(*log.cautions, caution("continued/counted", start=start.max())))
    else:
        return log, np.zeros(len(table))
    flops = training_flops(table["params"].to_numpy(), tokens)
    taken = np.nan_to_num(table["tokens"].to_numpy() - tokens).clip(0)
    return replace(log, table=table.assign(tokens=tokens, flops=flops)), taken


def _before_training(table: Any) -> Array:
    """The rows that measure a base as it was."""
    tokens, names = table["tokens"].to_numpy(), table["name"]
    if "step" in table:
        return np.asarray((table["step"] == 0) | (tokens == 0))
    is_a_base = names.isin(set(table[BASE]) - {""}) & (table[BASE] == "")
    named = names.map(lambda each: bool(BEFORE_TRAINING.fullmatch(each)))
    blank = np.isnan(tokens) & np.isfinite(tokens).any()
    return np.asarray((tokens == 0) | is_a_base | named | (blank & names.map(_NAMED_BASE.search).notna()))


def loss_before(header: str, headers: list[str]) -> str | None:
    """The column that gives the base's own value of this one, such as `base_val_loss`."""
    own = set(columns.words(header))
    others = {each: set(columns.words(each)) for each in headers if each != header}
    return next((each for each, its in others.items() if its > own and its - own <= _BEFORE), None)


def losses_apart(log: Log) -> list[str]:
    """On new and on old data. Beside one other loss, a plain `loss` is no overall one."""
    headers = columns.candidates(log.headers, "loss")
    for header in headers.copy():
        if (before := loss_before(header, headers)) and log.table[before].nunique() < len(log.table) / 1.5:
            headers.remove(before)
    found = columns.every_loss(headers)
    if len(found) == 1 and not columns.of_no_set(found):
        found += [each for each in columns.of_no_set(headers) if columns.split_of(each) != "training"][:1]
    return sorted(found, key=headers.index)


def from_checkpoints(log: Log) -> Log:
    """As the user says, or else a column, or else losses that no fresh run could have."""
    told = log.options.continued
    said = _said_by(log.table, counted="tokens" in log.chosen or "tokens" in log.derived)
    if told is False or not (
        told or said or (not log.options.live and (_is_out_of_reach(log) or _was_trained_before(log)))
    ):
        return log
    if log.options.live:  # `watch` counts for itself
        return replace(log, continued=True)
    notes = [] if told else [caution("continued" if said else "continued/plainly", header=said)]
    log, taken = _counted_from_the_base(replace(log, table=log.table.assign(**{BASE: _base_labels(log)})))
    table = log.table
    rows = _before_training(table)
    own = table["name"].where(table["name"].isin(set(table[BASE])), "")
    table = table.assign(**{BASE: table[BASE].mask(rows & (table[BASE] == ""), own)})
    table["tokens"] = table["tokens"].mask(rows & table["tokens"].notna().any(), 0.0)
    if table["params"].isna().all() and "step" not in table:
        sizes = table[BASE].str.extract(_SIZE)[0].map(read_number, na_action="ignore")
        if sizes[~rows & (table[BASE] != "")].notna().all() and sizes.notna().any():
            table["params"] = sizes.astype(float)
            log = replace(log, derived=log.derived | {"params": "names"})
            notes.append(caution("sizes-from-names"))
    table["flops"] = table["flops"].fillna(training_flops(table["params"], table["tokens"]))
    table.loc[table[CODE] == "no-size", [CODE, REASON]] = ""
    table.loc[rows, [CODE, REASON]] = "base", "it measures the base, before any training"
    for role in (each for each in ("params", "tokens") if table[each].notna().any()):
        unusable(table, role, table[role], "no-size")
    log = replace(log, table=table, continued=True, counted_from=float(taken.max(initial=0)))
    log = replace(log, cautions=(*log.cautions, *notes))
    return log.with_losses(losses_apart(log)) if log.options.losses in ((), (ANY,)) else log
