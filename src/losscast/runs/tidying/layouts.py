"""Columns that a table holds in another form than ours: a sum, a split column, or unmarked weights."""

import re
from collections import defaultdict
from typing import Any

import numpy as np

from losscast.arrays import Array
from losscast.cautions import Caution, caution
from losscast.errors import InputError
from losscast.runs import columns, numbers, selection
from losscast.runs.options import ANY, ReadOptions, several
from losscast.runs.rows import group_ids, headers_for

_OF_LINES = ("event", "record", "tag", "prefix", "logger", "name")  # in a log, these may give a line's kind
_OF_SETS = ("dataset", "data", "domain", "task", "source", "set", "subset", "eval_set", "val_set")
_DOER = re.compile(r"(?<=train)er$|(?<=eval)uator$")
_SUMS_TO_ONE = 0.03  # room for the rounding of a few dozen shares to three decimals


def with_sum(frame: Any, options: ReadOptions) -> Any:
    """`--params-column a+b` names a column that is their sum."""
    wanted = options.params or ""
    if "+" not in wanted or wanted in frame:
        return frame
    headers = [columns.find(frame.columns, part.strip(), "--params-column") for part in wanted.split("+")]
    return frame.assign(**{wanted: sum(numbers.parse(frame[each], options.decimal) for each in headers)})


def split_columns(frame: Any) -> dict[str, Any]:
    """Those that say which split each row was measured on, with those splits. Other lines have none."""
    headers, found = columns.candidates(frame.columns, "split"), {}
    if headers_for(frame, "step"):
        headers += [each for each in frame if each.lower() in _OF_LINES]
    losses = columns.candidates(frame.columns, "loss") if headers else []
    for header in headers:
        splits = selection.text_of(frame[header], lambda text: _DOER.sub("", text.lower()))
        splits = splits.where(frame[losses].notna().any(axis=1), "") if losses else splits
        kinds = [columns.split_of(each) for each in splits.unique() if each]
        named = header.lower() == "name" and sorted(map(len, map(columns.words, set(splits) - {""}))) != [
            1,
            1,
        ]
        if kinds[1:] and all(kinds) and not named:  # a run may be called `train-1b`
            found[header] = splits
    return found


def with_named_sets(frame: Any) -> Any:
    """With `val` as `val_c4`, where a log names the set on its validation lines alone."""
    if not headers_for(frame, "step") or not (sets := [each for each in frame if each.lower() in _OF_SETS]):
        return frame
    names = selection.text_of(frame[sets[0]])
    for header, splits in split_columns(frame).items():
        held_out = splits.map({each: columns.is_held_out(each) for each in splits.unique()})
        if header != sets[0] and names[held_out].nunique() > 1 and not (names[~held_out] != "").any():
            return frame.assign(**{header: frame[header].mask(held_out, splits + "_" + names)}).drop(
                columns=sets[0]
            )
    losses = columns.candidates(frame.columns, "loss")
    held = list(filter(columns.is_held_out, losses))
    trained = frame[[each for each in losses if each not in held]].notna().any(axis=1)
    if len(held) != 1 or not trained.any() or (names[trained] != "").any():
        return frame
    if (own := names[frame[held[0]].notna()]).nunique() < 2 or (own == "").any():
        return frame
    apart = {f"{held[0]}/{each}": frame[held[0]].where(names == each) for each in own.unique()}
    return frame.drop(columns=[held[0], sets[0]]).assign(**apart)


def by_split(frame: Any, options: ReadOptions) -> tuple[Any, list[Caution]]:
    """A column for each loss and split, where one column says which split a row was measured on."""
    selected = {columns.words(selection.subject_of(each)) for each in options.conditions}
    for header, splits in split_columns(frame).items():
        found = [each for each in splits.unique() if each]
        if columns.words(header) in selected:
            continue
        best = columns.preferred_losses(found)[0]
        if not _same_runs(frame.drop(columns=header), (splits == best).to_numpy()):
            continue
        asked = [each for each in options.losses if each in frame and not columns.split_of(each)]
        pooled = [each for each in columns.candidates(frame.columns, "loss") if not columns.split_of(each)]
        apart = {
            loss if loss in asked and split == best else f"{split}_{loss}": frame[loss].where(splits == split)
            for loss in dict.fromkeys(pooled + asked)
            for split in found
        }
        if apart:
            if headers_for(frame, "step"):
                measured = frame[list(dict.fromkeys(pooled + asked))].notna().any(axis=1)
                apart = _on_one_row(apart, frame.drop(columns=header), (splits == best) & measured)
            note = caution("split", header=header, split=best, other=min(set(found) - {best}))
            # Of several sets, such as val_c4 and val_code, all count.
            alone = sum(columns.words(each)[:1] == columns.words(best)[:1] for each in found) == 1
            return frame.drop(columns=[header, *{*pooled, *asked}]).assign(**apart), [note] if alone else []
        if header.lower() in _OF_LINES:  # the losses have a column each already
            return frame.drop(columns=header), []
    return frame, []


def _on_one_row(losses: dict[str, Any], frame: Any, best: Any) -> dict[str, Any]:
    """A step's validation sets on the row of the best one, since their mean needs them all."""
    step = group_ids(frame, headers_for(frame, "name", "id", "label", "params", "seed", "step"))
    movable = best.groupby(step).transform("sum") == 1
    return {
        name: cells.mask(movable, cells.groupby(step).transform("last").where(best))
        if columns.is_held_out(name) and not cells[best].notna().any()
        else cells
        for name, cells in losses.items()
    }


def _same_runs(frame: Any, preferred: Array) -> bool:
    """Whether the splits measure the same runs. A study may instead split its runs."""
    roles = ["name", "id", "label", "params", "seed"]
    roles += [] if headers_for(frame, "step") else ["tokens", "flops"]
    run = group_ids(frame, [*headers_for(frame, *roles), *columns.domains_in(frame.columns).values()])
    return bool(np.isin(run[preferred], run[~preferred]).mean() > 0.5)


def with_replay(cells: Any, mark: str | None) -> dict[str, Array]:
    """The weights of a mixture of two, from the old data's share or percentage."""
    share = numbers.parse(cells.mask(selection.text_of(cells).str.fullmatch("(?i)none|no|off"), 0), mark)
    in_points = np.nanmax(share, initial=0) > 1 or re.search("(?i)%|pct|percent", str(cells.name))
    share = np.where(selection.text_of(cells).str.endswith("%") | (not in_points), share, share / 100)
    return {"weight_replay": share, "weight_new": 1 - share}


def with_weights(frame: Any, options: ReadOptions) -> tuple[Any, list[Caution]]:
    """With the domains' columns named weight_*, as everything after this knows them."""
    wanted, marked = several(options.weight), list(columns.domains_in(frame.columns).values())
    if wanted == (ANY,) and not marked and (replayed := columns.candidates(frame.columns, "replay")):
        return frame.assign(**with_replay(frame[replayed[0]], options.decimal)), []
    if not wanted or (wanted == (ANY,) and marked):
        return frame, []
    if wanted != (ANY,):
        found, notes = columns.find_all(frame.columns, wanted, "--weight-column"), []
        if len(found) < 2:
            raise InputError("`--weight-column` must name two domains or more. Repeat it, or use a pattern.")
    else:
        if not (found := _summing_to_one(frame, options)):
            return frame, []
        notes = [caution("weights-found", headers=found)]
    starts = (found[0][: mark.end()] for mark in re.finditer(r"[\W_]", found[0]))
    shared = max((each for each in starts if all(header.startswith(each) for header in found)), default="")
    names = {each: f"unused {each} column" for each in marked} | {
        each: f"weight_{each[len(shared) :]}" for each in found
    }
    return frame.rename(columns=names), notes


def _summing_to_one(frame: Any, options: ReadOptions) -> list[str]:
    """All the columns of shares, or those of them that begin with one word."""
    shares, alike = {}, defaultdict(list)
    for header in frame.columns:
        if not columns.is_metric(header) and numbers.holds_numbers(frame[header]):
            values = np.nan_to_num(numbers.parse(frame[header], options.decimal or "."))
            if values.min() >= 0 and values.max() <= 1 and not columns.fits(header, "lr"):
                shares[header] = values
                alike[columns.words(header)[:1]].append(header)
    for headers in (*alike.values(), list(shares)):
        total = np.sum([shares[each] for each in headers], axis=0)
        if len(headers) > 1 and np.median(np.abs(total - 1)) < _SUMS_TO_ONE:
            return headers
    return []
