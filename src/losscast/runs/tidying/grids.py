"""Results as people lay them out, as a row for each run and a column for each metric."""

import re
from collections import defaultdict
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from losscast.cautions import caution
from losscast.lazy import pd
from losscast.runs import columns, metrics, numbers, selection
from losscast.runs.options import ANY, ReadOptions
from losscast.runs.raw import Raw
from losscast.runs.rows import ROW, group_ids
from losscast.units import read_number

_MOST_ROWS, _MOST_METRICS = 100_000, 200
_SEED = re.compile(r"(?i)[\W_]*(?:seed|run|rep|trial|(?<![a-z\d])s(?=\d)|^s)[ _#=-]?(\d+)\)?")
_STEP = re.compile(r"(?i)(?<![a-z])step[ _]?(\d[\d.]*k?)(?!\w)|(?<![\w.])(\d[\d.]* ?k)(?: steps)?(?= *\)?$)")
_COUNT = re.compile(
    r"(?i)(?:\bon |\b[nd] ?= ?)?(?<![a-z\d.])(\d+(?:\.\d+)? ?[mbt])(?![a-z\d])"
    r"(?:[ _](?:(?P<tokens>tok(?:en)?s?)|(?P<params>param(?:eter)?s?|model))(?![a-z]))?"
)
_PACE = r"(?i)^(\d+(?:\.\d+)?) ?(?:(m)?s(?:ec)?/(?:it|iter|step)|(it|iter|step)s?/s(?:ec)?)$"
_WITH_SPREAD = r"^(\d+\.\d+) ?[(\[](?:(\d\.\d+)|(\d+\.\d+)(?:, ?| to | ?[-\u2013] ?)(\d+\.\d+))[)\]]$"
_SEVERAL = r"\s*[/;|]\s*|,\s+"
_NO_RUN = re.compile(r"(?i)delta|diff|gain|change|shot|chance|random|std|[\u0394\u2206]")
_OF_SETS = re.compile(
    r"(eval |val |validation |test )?(task|benchmark|domain|split|subset|set|eval|lang|language)( name)?|"
    r"(eval|val|validation|test) (data|dataset|corpus)"
)
_NO_LOSS = columns.word_set(
    "len length epoch time step steps norm tokens entropy reward rewards logits margins"
)
_PLAIN_SPLIT = re.compile(r"(?i)train(ing)?|val(id|idation)?|eval(uation)?|test|dev")


def as_runs(raw: Raw, options: ReadOptions) -> Raw:
    """A column that the user names is left as it is."""
    frame = raw.frame
    named = [*options.losses, *map(selection.subject_of, options.conditions)]
    if len(frame) > _MOST_ROWS or raw.trainers:
        return raw
    free = [each for each in frame if not any(columns.spelt([each], name) for name in named)]
    if not columns.candidates(frame.columns, "step"):
        if len(free) == len(frame.columns) and not set(options.scores) & set(frame):
            titled = any(columns.is_perplexity(each.title) for each in raw.origins)
            unit = "ppl" if options.perplexity or (titled and options.perplexity is None) else ""
            frame = _runs_across(_upright(frame), options.losses, unit)
        frame = _with_step_times(_seeds_in_cells(_with_spreads(frame)))
    frame, notes = _a_row_a_set(frame, free), []
    named = [each for each in frame if metrics.kind_of(each) == "loss"]
    if not (options.losses or any(columns.split_of(each) != "training" for each in named)):
        unnamed = [each for each in frame if columns.split_of(each) and _could_be_losses(frame[each])]
        if named:  # beside a training loss, only what lies near it
            unnamed = [
                each for each in unnamed if columns.is_held_out(each) and _is_near(frame, each, named[0])
            ]
        unnamed = [each for each in unnamed if not (metrics.kind_of(each) or metrics.is_error(each))]
        scored = options.scores or any(map(_is_measure, frame))
        if unnamed and (unnamed[1:] or not scored):  # beside scores, one alone may be another
            frame = frame.rename(columns={each: f"{each} loss" for each in unnamed})
            notes.append(caution("assumed-loss", headers=unnamed))
    return raw if frame is raw.frame else replace(raw, frame=frame, cautions=(*raw.cautions, *notes))


def _could_be_losses(cells: Any) -> bool:
    """Numbers with decimals, mostly from 1 to 12."""
    texts = selection.text_of(cells.dropna().iloc[-200:])
    return bool(texts.str.fullmatch(r"([1-9]|1[01])[.,]\d+([eE]\+?0+)?").mean() >= 0.5)


def _is_near(frame: Any, header: str, loss: str) -> bool:
    own, its = (pd.Series(numbers.parse(frame[each], ".")).abs().median() for each in (header, loss))
    return bool(
        _NO_LOSS.isdisjoint(columns.words(header)) and not abs(np.log(own / (its or np.nan))) > np.log(2.5)
    )


def _is_measure(header: str) -> bool:
    return metrics.kind_of(header) in ("loss", "score")


def _upright(frame: Any) -> Any:
    """Papers often give a row for each metric, and a column for each run."""
    if len(frame) > _MOST_METRICS or len(frame.columns) < 3 or any(map(_is_measure, frame)):
        return frame
    rows = selection.text_of(frame.iloc[:, 0])
    known = [
        bool(metrics.kind_of(each)) or any(columns.fits(each, role) for role in columns.VARIABLES)
        for each in rows
    ]
    if np.mean(known) <= 0.5 or not any(map(_is_measure, rows)) or not rows.is_unique:
        return frame
    runs = [
        each for each in frame.columns[1:] if numbers.holds_numbers(frame[each]) and not _NO_RUN.search(each)
    ]
    return frame[runs].set_axis(rows).T.rename_axis(index="name", columns=None).reset_index()


def _place_in(header: str) -> tuple[dict[str, str], str]:
    """What a header says of its run, such as its seed, step or size, and the rest of the header."""
    place = {}
    if match := _SEED.search(header):
        place["seed"], header = match[1], _SEED.sub(" ", header)
    if match := _STEP.search(header):
        place["step"], header = match[1] or match[2], _STEP.sub(" ", header)
    counts = sorted(_COUNT.finditer(header), key=lambda each: (bool(each["tokens"]), read_number(each[1])))
    if len(counts) == 2:
        place |= {"params": counts[0][1], "tokens": counts[1][1]}
    elif len(counts) == 1:
        role = next((each for each in ("tokens", "params") if counts[0][each]), "count")
        place[role] = counts[0][1]
    rest = re.sub(r"\( *\)|\[ *\]|\bat\b|@", " ", _COUNT.sub(" ", header))
    return place, " ".join(rest.split()).strip(" _-/:,x()\u00d7\u2193")


def _runs_across(frame: Any, patterns: tuple[str, ...], unit: str) -> Any:
    """A column for each seed, size or checkpoint. They go under the user's pattern for them, or `unit`."""
    runs, kinds = defaultdict[tuple[str, ...], dict[str, str]](dict), set()
    for header in frame:
        place, rest = _place_in(header)
        if place and numbers.holds_numbers(frame[header]):
            asked = [each for each in patterns if each != ANY and fnmatchcase(header.lower(), each.lower())]
            if _is_measure(rest) or (not rest and (asked or unit or _could_be_losses(frame[header]))):
                runs[*place.values()][header] = rest or (asked or [unit or "loss"])[0]
                kinds.add(tuple(place))
    if len(runs) < 2 or len(kinds) > 1:
        return frame
    if "count" in (roles := list(kinds.pop())):
        # Few studies train on under a billion tokens, or only above 1B.
        is_size = any(each[-1][-1] in "mM" for each in runs) and not columns.candidates(frame, "params")
        roles[-1] = "params" if is_size else "tokens"
    spread = [header for own in runs.values() for header in own]
    held = {frozenset(columns.words(name)) for own in runs.values() for name in ("", *own.values())}
    summaries = [
        each
        for each in frame
        if metrics.is_error(each) or frozenset(columns.words(each)) - {"mean", "avg", "average"} in held
    ]
    shared = frame.drop(columns=[*spread, *summaries])
    if "step" in roles and not selection.name_column(list(shared), None):
        shared["name"] = [f"row {row}" for row in shared.index]
    parts: list[Any] = []
    for value, own in runs.items():
        run = frame[list(own)].notna().any(axis=1) | (not parts and frame[spread].isna().all(axis=1))
        part = pd.concat([shared, frame[list(own)].rename(columns=own)], axis=1)
        part = part.assign(**dict(zip(roles, value, strict=True)))
        if roles == ["seed"]:  # a heading has none
            part["seed"] = part["seed"].where(frame[spread].notna().any(axis=1))
        parts.append(part[run])
    return pd.concat(parts).sort_index(kind="stable")


def _with_spreads(frame: Any) -> Any:
    """`3.10 (0.02)` and `3.10 [3.06, 3.14]` as `3.10 +/- 0.02`. A difference would have a sign."""
    for header in [each for each in frame if _is_measure(each) and frame[each].dtype == object]:
        parts = selection.text_of(frame[header]).str.extract(_WITH_SPREAD).astype(float)
        spread = parts[1].fillna((parts[3] - parts[2]) / 4)
        if (spread > 0).sum() == frame[header].count() > 0 and (spread < parts[0] / 10).any():
            cells = parts[0].astype(str) + " \u00b1 " + spread.astype(str)
            frame = frame.assign(**{header: cells.where(spread > 0).astype(object)})
    return frame


def _seeds_in_cells(frame: Any) -> Any:
    """Such as `3.01 / 3.02 / 2.99`, under a header that names one loss."""
    found = [each for each in columns.candidates(frame.columns, "loss") if not re.search(r" /|/ |[(,]", each)]
    if len(found) != 1 or pd.api.types.is_numeric_dtype(frame[found[0]]) or "train/val" in found[0].lower():
        return frame
    cells = frame[found[0]]
    lists = cells.astype(str).str.fullmatch(rf"[\d.]+(?:(?:{_SEVERAL})(?:[\d.]+|nan))+", case=False)
    if not lists.any():
        return frame
    frame = frame.assign(**{found[0]: cells.mask(lists, cells.astype(str).str.split(_SEVERAL, regex=True))})
    frame = frame.explode(found[0])
    return frame.assign(seed=frame.groupby(level=0).cumcount())


def _with_step_times(frame: Any) -> Any:
    """A progress bar gives `1.2 s/it` or `3 it/s`, whichever is over 1, so the cells say which it is."""
    for header in [each for each in frame if metrics.kind_of(each) in ("throughput", "step_time")]:
        parts = selection.text_of(frame[header]).str.extract(_PACE)
        if parts[0].count() and parts[0].count() == frame[header].count():
            values = parts[0].astype(float)
            seconds = values.where(parts[1].isna(), values / 1000).where(parts[2].isna(), 1 / values)
            return frame.drop(columns=header).assign(**{"step time (s)": seconds})
    return frame


def _a_row_a_set(frame: Any, free: list[str]) -> Any:
    """Each run has a row for each task or validation set."""
    keys = [each for each in free if each in frame and _OF_SETS.fullmatch(" ".join(columns.words(each)))]
    if not keys:
        return frame
    values = [each for each in frame if _is_measure(each) or columns.words(each) in (("value",), ("result",))]
    sets = selection.text_of(frame[keys[0]], str.casefold)
    if not (values and set(values) <= set(free) and 1 < sets.nunique() <= _MOST_METRICS):
        return frame
    if sets.str.fullmatch(_PLAIN_SPLIT).all() or (blank := sets == "").mean() > 0.2:
        return frame
    if blank.any():  # headings and totals
        return pd.concat([_a_row_a_set(frame[~blank], free), frame[blank].drop(columns=values)])
    values += [each for each in frame if metrics.is_error(each) and each not in values]
    rest = frame.drop(columns=[keys[0], *values])
    # Such columns as a task's number of questions tell no run from another.
    own = [
        each
        for each in rest
        if not rest[each].nunique() > 1 or rest[each].groupby(sets.to_numpy()).nunique().max() > 1
    ]
    run = group_ids(rest, own) if own else np.zeros(len(frame), dtype=int)
    again = sets.groupby([run, sets.to_numpy()]).cumcount().to_numpy()  # seeds with no column of their own
    run = group_ids(pd.DataFrame({"run": run, "again": again}), ["run", "again"])
    if np.bincount(run).mean() < 0.8 * sets.nunique():
        return frame
    wide = frame[values].assign(**{ROW: run, "set": sets}).pivot(index=ROW, columns="set", values=values)
    names = [
        name if not (_is_measure(value) or metrics.is_error(value)) else f"{name}_{value}"
        for value, name in wide
    ]
    first = np.unique(run, return_index=True)[1]
    return pd.concat(
        [rest[own].iloc[first], wide.set_axis(names, axis=1).set_axis(frame.index[first])], axis=1
    )
