"""What a job printed, as a row for each step."""

import re
from collections import deque
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from losscast.arrays import Array
from losscast.cautions import caution
from losscast.errors import InputError
from losscast.lazy import pd
from losscast.options import Fallback
from losscast.runs import numbers
from losscast.runs.options import ReadOptions
from losscast.runs.raw import CURVE, RELAUNCHED, WAITED, Raw, check_shape
from losscast.runs.record import Run, Stated
from losscast.runs.rounding import is_too_coarse
from losscast.runs.sources.console import progress
from losscast.runs.sources.console.banner import (
    OPENING,
    Banner,
    names_in,
    opening_settings,
    without_other_settings,
)
from losscast.runs.sources.console.checkpoints import batches_a_step, deletions, failed_save, saved_steps
from losscast.runs.sources.console.ending import ending_of, false_starts, relaunches, span_of
from losscast.runs.sources.console.evaluations import by_set, own_batches
from losscast.runs.sources.console.generated import without_generated_text, without_last_words, without_strays
from losscast.runs.sources.console.handover import with_handover
from losscast.runs.sources.console.lines import BLANK, COLOUR, COUNTERS, MEASURES, Field, is_loss
from losscast.runs.sources.console.lost import mark_lost_losses
from losscast.runs.sources.console.progress import column
from losscast.runs.sources.console.scanning import Scan, is_cut_off, scan
from losscast.runs.sources.console.stages import stage_steps
from losscast.runs.sources.console.timing import sampled, timings
from losscast.runs.sources.console.writers import of_one_job
from losscast.units import human

GROUPS = {
    "step": "step",
    "tokens": "tokens",
    "loss": "train_loss",
    "val_loss": "val_loss",
    "lr": "lr",
    "grad_norm": "grad_norm",
}
_BESIDE = ("tokens", "consumed_samples", "lr", "grad_norm")
_SETTINGS = {
    "params": "parameters",
    "active_params": "active parameters",
    "batch_tokens": "tokens a step",
    "sequences": "sequences a step",
    "context": "tokens a sequence",
    "planned_tokens": "planned tokens",
    "steps": "planned steps",
    "epochs": "epochs",
}
_FEWEST_DEVICES = 8  # a bare batch that is this far under the planned one may be one device's
_MOST_RESTARTS = 300
_RARE = 0.2  # of the lines with a loss
_MOST_LINES = 4  # that one step takes
_ROUNDED = 0.006  # a count printed to three digits
_SAME_LOSS = 0.0006  # a loss printed again to three decimals


def read_console(content: bytes, name: str, options: ReadOptions) -> Raw | None:
    """None if no line gives a loss and how far the job had come."""
    stored, content = content, without_generated_text(content)
    whole = content[: max(content.rfind(b"\n"), content.rfind(b"\r")) + 1] if is_cut_off(content) else content
    if not whole:
        return None
    whole = without_other_settings(whole)
    found = _matched(whole, name, options.pattern) if options.pattern else scan(whole, name)
    if "warning" in found.rows:  # one may quote a step and a loss, unless the job prints everything so
        plain = found.rows[found.rows.pop("warning").isna()]
        found.rows = plain.copy() if plain[list(filter(is_loss, plain))].count().sum() > 1 else found.rows
    found.rows = without_strays(found)
    if not options.pattern:
        found.rows = without_last_words(found, whole)
    mark_lost_losses(found.rows)
    if not (losses := _losses(found.rows, options)):
        return None
    banner = Banner.of(scan(whole[:OPENING], name) if options.pattern else found)
    settings = banner.settings(guess=True)
    if (given := options.batch_tokens) is not None and not (
        isinstance(given, Fallback) and settings.get("batch_tokens", 0) * _FEWEST_DEVICES > given
    ):
        settings = banner.settings(guess=False)
    if (frame := _frame(found, losses, settings, whole)).empty:
        return None
    frame, notes = of_one_job(frame)
    if "lr" in frame and is_too_coarse(frame["lr"].to_numpy()):
        frame, notes = frame.drop(columns="lr"), [*notes, caution("rounded-rates", name=name)]
    if (batches_each := batches_a_step(whole, partial(_starts, found.rows, frame), frame)) > 1:
        frame = frame.assign(step=frame["step"] // batches_each)
        frame = _a_row_a_step(frame.drop(columns="step"), frame["step"], "step")
        settings["steps"] //= batches_each
    offsets, places = _offsets(found.rows, frame), frame.iloc[:, 0].to_numpy()
    resumed = len(places) < 2 or places[0] > places[1] - places[0]
    events = whole if found.has_events or options.pattern else b""
    ending = replace(ending_of(content, offsets, places), failed_save=failed_save(events))
    for row in np.flatnonzero(np.diff(places) < 0)[-1:]:
        before = ending_of(whole[offsets[row] : offsets[row + 1]])
        ending = replace(ending, died_before=before.crash or "".join(before.earlier[-1:]))
    if frame.columns[0] == "step" and not options.pattern:
        saved, abandoned = saved_steps(events, partial(_starts, found.rows, frame), places)
        ending = replace(ending, saved=saved, abandoned=abandoned)
        if resumed or ending.saved:  # an earlier file may have saved them
            ending = replace(ending, deleted=tuple(sorted(step for _, step in deletions(events))))
        ending = replace(ending, stages=stage_steps(events, offsets, places))
        ending = with_handover(ending, whole[offsets[-1] :], places[-1])
    losses = list(filter(is_loss, frame))
    if options.run_size is not None and not isinstance(options.run_size, Fallback):
        settings = {key: value for key, value in settings.items() if not key.endswith("params")}
    if {"step", "consumed_samples"} <= set(frame) and not settings.keys() & {"batch_tokens", "sequences"}:
        last = frame[["step", "consumed_samples"]].iloc[-20:].dropna().diff()
        settings["sequences"] = (last["consumed_samples"] / last["step"]).median()
    unused = {"epochs" if "epoch_progress" not in frame else "steps"}
    said = {key: settings[key] for key in _SETTINGS if key not in unused and settings.get(key, 0) > 0}
    headers = {
        "params": "n_params",
        "steps": "max_steps",
        "epochs": "planned_epochs",
        "sequences": "global_batch_size",
    }
    frame = frame.assign(**{headers.get(key, key): value for key, value in said.items()})
    if not options.pattern and (batches := banner.batches(frame.index.to_numpy())) is not None:
        frame["batch_tokens"] = batches
    if settings.get("lr", 0) >= 0.99 * np.nan_to_num(column(frame, "lr").max()) and "lr" in settings:
        frame["peak_lr"] = settings["lr"]
    for key, header in (
        ("weight_decay", "weight_decay"),
        ("world", "world_size"),
        ("decay_steps", "lr_decay_iters"),
        ("min_lr", "min_lr"),
    ):
        if key in settings:
            frame[header] = settings[key]
    for key, text in names_in(whole, 0 if resumed else int(offsets[0])).items():
        frame["init_from" if key == "checkpoint" else key] = pd.Categorical.from_codes(
            np.zeros(len(frame), "i1"), [text]
        )
    if not (ending.completed or said.keys() & {"steps", "planned_tokens", "epochs"}):
        start = _starts(found.rows.loc[frame.index[-2:][0] :], frame.iloc[-2:])[-1]
        frame = progress.with_status(frame, whole[start : start + 1000])
    if RELAUNCHED in frame:
        ending = replace(
            ending, false_starts=false_starts(whole, offsets, np.flatnonzero(frame[RELAUNCHED].eq(True)))
        )
    cut_off = re.search(rb"(?i)loss|step|iter", content[len(whole) :])
    marks = {CURVE: True} | {each: frame.pop(each) for each in (RELAUNCHED, WAITED) if each in frame}
    raw = Raw.of(name, frame, stored, *notes, *([caution("still-writing", name=name)] if cut_off else []))
    shown = _sample(found, next((each for each in losses if each in found.rows), "val_loss"), said)
    return replace(raw.ended(ending), frame=raw.frame.assign(**marks), shown=(shown,))


def _offsets(rows: Any, frame: Any) -> Array:
    """Of each step's line. The last step may take many: as a block, or printed again by a job that hangs."""
    offsets = rows["offset"].loc[frame.index].to_numpy(copy=True)
    own = rows.loc[frame.index[-2] + 1 if len(frame) > 1 else 0 : frame.index[-1]]
    again = own["offset"].to_numpy()[(own.filter(COUNTERS).to_numpy() == frame.iloc[-1, 0]).any(axis=1)]
    if len(again) == 1 or len(again) > _MOST_LINES:
        offsets[-1] = min(again[0], offsets[-1])
    return np.asarray(offsets)


def _starts(rows: Any, frame: Any) -> Array:
    """Of each step's first line. A save may come between that and the step's evaluation."""
    counted = np.flatnonzero(rows.filter(COUNTERS).notna().any(axis=1))
    lasts = rows.index.searchsorted(frame.index)
    firsts = np.append(counted, len(rows))[np.searchsorted(counted, lasts[:-1], "right")]
    return np.asarray(rows["offset"].to_numpy()[np.minimum(np.append(lasts[0], firsts), lasts)])


def before_its_first_step(content: bytes, name: str) -> Run:
    said, ending = opening_settings(content, name), ending_of(content)
    stated = {
        key: said.get(key)
        for key in ("params", "batch_tokens", "context", "steps", "decay_steps", "lr", "min_lr")
    }
    return Run(
        name=Path(name).stem,
        source=name,
        state="crashed" if ending.crash else "running",
        reason=ending.crash or "it has logged no step",
        stated=Stated(**stated),  # type: ignore[arg-type]
        ending=ending,
    )


def begins_anew(head: bytes, earlier: bytes, name: str) -> bool:
    """Whether a log opens with a banner, or at the step at which an earlier one did."""
    own, its = (first_loss(each, name) for each in (head, earlier))
    if own and {**own, "offset": 0} == {**its, "offset": 0}:
        return True
    opening = head[: int(own.get("offset", len(head)))]
    said = Banner.of(scan(opening, name)).settings(guess=False) if opening.strip() else {}
    return not said.keys().isdisjoint(("params", "batch_tokens", "context", "world"))


def first_loss(head: bytes, name: str) -> dict[str, float]:
    """The offset and the counts of the first line that has both a loss and a count."""
    if not head.strip():
        return {}
    rows = scan(head, name).rows
    counts = rows.filter([*COUNTERS, "bar", "epoch", "tokens"])
    found = rows[list(filter(is_loss, rows))].notna().any(axis=1) & counts.notna().any(axis=1)
    return dict(counts.assign(offset=rows["offset"])[found].iloc[0].dropna()) if found.any() else {}


def _matched(content: bytes, name: str, pattern: str) -> Scan:
    try:
        compiled = re.compile(pattern, re.MULTILINE)
    except (re.error, RecursionError, OverflowError) as error:
        raise InputError(f"`--pattern` is not a regular expression: {error}. Mend it.") from error
    groups = set(compiled.groupindex)
    if groups - set(GROUPS) or not groups & {"step", "tokens"} or not groups & {"loss", "val_loss"}:
        raise InputError(
            "`--pattern` needs a group named step or tokens and one named loss or val_loss, and may have lr "
            "and grad_norm: "
            r"'at (?P<step>\d+): (?P<loss>\S+)'."
        )
    text = COLOUR.sub("", content.decode(errors="replace")).replace("\r\n", "\n").replace("\r", "\n")
    matches = compiled.findall(text)
    check_shape(len(matches), compiled.groups, name)
    cells = pd.DataFrame(matches, range(1, len(matches) + 1), range(1, compiled.groups + 1), dtype=object)
    rows = pd.DataFrame({"shape": 0}, cells.index)
    for group, place in compiled.groupindex.items():
        values = numbers.parse(cells[place].mask(cells[place] == ""), ".")
        may_blow_up = is_loss(group) or group == "grad_norm"
        rows[GROUPS[group]] = np.where(np.isnan(values) & (cells[place] != "") & may_blow_up, np.inf, values)
    first = compiled.search(text)
    if matches:  # for the last line alone, which is where the ending starts
        last = deque(compiled.finditer(text), 1)[0]
        rows["offset"] = max(len(content) - len(text[last.start() :].encode()), 0)
    return Scan(name, rows, [first[0] if first else ""], [dict.fromkeys(rows, Field(0, 0))])


def _losses(rows: Any, options: ReadOptions) -> list[str]:
    """Validation first. Unless others are asked for, a split's plain loss stands for them."""
    found, printed = list[str](), [name for name in rows if is_loss(name) and (rows[name] > 0).any()]
    for split in ("val", "test", "train"):
        own = [name for name in printed if name.startswith(split)]
        plain = [name for each in MEASURES if (name := f"{split}_{each}") in own]
        found += own if options.losses else plain[:1] or own
    return found


def _frame(found: Scan, losses: list[str], settings: dict[str, float], content: bytes) -> Any:
    """The losses and what is printed beside them, by step. The plan joins `settings`."""
    rows = found.rows
    for name in losses:
        rows[name] = _of_one_rank(rows[name], column(rows, "rank"))
    if (inner := own_batches(rows, losses)).any():
        found.rows = rows = rows[~inner]
    progress.count_within_epochs(rows)
    usual = max(losses, key=lambda name: rows[name].count())
    if usual.startswith("train") and "epoch" in rows:
        rows[usual] = rows[usual].mask(_epoch_means(rows, usual))
    main = _under_its_usual_label(found, usual)
    if usual.startswith("train"):
        rows[usual] = rows[usual].mask(_other_losses(rows, usual, main))
    lines = rows[losses].notna().any(axis=1) | (
        column(rows, "lr").notna() & rows.filter(COUNTERS).notna().any(axis=1)
    )
    lines &= rows[losses].notna().any(axis=1) | main.cummax()  # a script sets rates too
    at, settings["steps"] = progress.steps_of(rows, main, lines, settings)
    axis = "step"
    if at.isna().all():
        axis = "tokens" if column(rows, "tokens").ffill()[main].count() > main.sum() / 2 else "epoch_progress"
        at = rows[axis] if axis == "tokens" else progress.epochs_of(rows, main)
        settings["epochs"] = np.fmax(column(rows, "epoch_of").max(), settings.get("epochs", np.nan))
    if "tokens_of" in rows:
        settings["planned_tokens"] = rows["tokens_of"].max()
    frame = rows[[*losses, *(name for name in _BESIDE if name in rows and name != axis)]]
    own = at[at >= 0]
    firsts = own.index[np.diff(own.to_numpy(), prepend=np.nan) != 0]  # the line with which each step begins
    if not at.notna().all():
        frame, at = _placed(frame, at, rows["shape"], main, usual)
    frame = frame[(at >= 0) & frame.notna().any(axis=1)]
    at = at[at >= 0].reindex(frame.index) if len(frame) < len(at) else at
    if (
        usual.startswith("val")
        or not (frame.filter(regex="^val").notna().any(axis=1) & frame[usual].notna()).any()
    ):
        frame = by_set(frame, at, lambda line: found.samples[rows["shape"][line]])
    frame = _a_row_a_step(frame, at, axis)
    for name in (name for name in losses if name != usual and {name, usual} <= set(frame)):
        frame[name] = _without_echoes(frame[name], frame[usual])
    if len(firsts) and len(frame) and rows["offset"].iloc[0] < rows["offset"].iloc[-1]:
        steps = settings.get("planned_tokens", np.nan) / settings.get("batch_tokens", np.nan)
        frame = _timed(
            frame, frame[axis].to_numpy(), firsts, rows["offset"], content, np.fmin(steps, settings["steps"])
        )
    if axis == "step" and "tokens" in frame:
        frame["tokens"] = (
            _unrounded(frame["tokens"], frame["step"]) if progress.rises(frame["tokens"]) else np.nan
        )
    frame = frame.dropna(axis=1, how="all")
    return frame if any(map(is_loss, frame)) else frame[:0]


def _timed(frame: Any, at: Array, firsts: Any, offsets: Any, content: bytes, steps: float) -> Any:
    started = np.flatnonzero(relaunches(content, offsets.loc[frame.index].to_numpy()))
    if len(started):
        frame[RELAUNCHED] = np.isin(np.arange(len(frame)), started)
    rows = sampled(at, started)
    step = np.searchsorted(firsts, frame.index[rows], "right") - 1
    rows, step = rows[step >= 0], step[step >= 0]
    starts, ends = (
        offsets.loc[firsts[np.minimum(step + each, len(firsts) - 1)]].to_numpy() for each in (0, 1)
    )
    found = (
        timings(content, starts, np.where(ends > starts, ends, len(content)), steps - at[-1])
        if len(rows)
        else {}
    )
    if "timestamp" not in found:  # the lines between two launches may still be stamped
        again, places = (
            np.union1d(np.flatnonzero(np.diff(at) < 0) + 1, started[started > 0]),
            offsets.loc[frame.index].to_numpy(),
        )
        if len(again := again[:_MOST_RESTARTS]):
            waits = [span_of(content[places[row - 1] : places[row]]) for row in again]
            frame[WAITED] = pd.Series(waits, frame.index[again])
    for name, values in found.items():
        whole = np.full(len(frame), np.nan)
        whole[rows] = values
        frame[name] = whole
    return frame


def _of_one_rank(loss: Any, rank: Any) -> Any:
    """The first rank that prints it all, unless another's is no number."""
    loss = loss.mask(loss == BLANK)
    counts = rank[loss.notna()].value_counts().sort_index()
    if len(counts) < 2:
        return loss
    last = loss.groupby(rank).last()[counts.index[counts > counts.max() / 2]]
    return loss.where(rank.isna() | (rank == np.isinf(last).idxmax()))


def _epoch_means(rows: Any, loss: str) -> Any:
    """Lines of a rare kind that give an epoch, and another loss for the step just logged."""
    own = rows[rows[loss].notna()]
    counter = next((each for each in COUNTERS if each in own), "epoch")
    again = (own[counter].diff() == 0) & (own["shape"].diff() != 0) & own["epoch"].notna()
    rare = own["shape"].map(own["shape"].value_counts()) < _RARE * len(own)
    return (again & rare & np.isfinite(own[loss]) & (counter != "epoch")).reindex(
        rows.index, fill_value=False
    )


def _other_losses(rows: Any, loss: str, main: Any) -> Any:
    """Lines that give the step just logged another loss, under another label, such as a benchmark's."""
    step = next((rows[each] for each in COUNTERS if each in rows), column(rows, ""))
    return ~main & np.isfinite(rows[loss]) & (step == step.where(main).ffill())


def _under_its_usual_label(found: Scan, name: str) -> Any:
    labels = pd.factorize(np.array([each[name].label if name in each else "" for each in found.fields]))[0]
    own, printed = labels[found.rows["shape"]], found.rows[name].notna()
    return printed & (own == np.bincount(own[printed], minlength=1).argmax())


def _placed(frame: Any, at: Any, shape: Any, main: Any, usual: str) -> tuple[Any, Any]:
    """A line with no step belongs to the step before it, unless it is a summary or part of a script."""
    begun = at.notna().cummax()
    repeats = shape.isin(shape[begun & shape.duplicated()].unique())
    counts = shape.value_counts()[shape[~begun].unique()]
    in_banner = shape.isin(counts.index[counts < main.sum() / 4])  # each launch prints it again
    frame = frame.copy()
    for name in frame:
        if name.startswith("train"):
            trusted = main & begun & (name == usual) & (at[main].count() < main.sum())
        elif is_loss(name):
            trusted = repeats | begun
        else:
            trusted = (repeats & ~in_banner) | (begun & main)
        frame[name] = frame[name].where(at.notna() | trusted)
    return frame, at.fillna(at.where(at >= 0).ffill()).fillna(0)


def _a_row_a_step(frame: Any, at: Any, axis: str) -> Any:
    """Of the lines in a row that share a step, the last that gives each value counts."""
    last = np.flatnonzero(np.diff(at.to_numpy(), append=np.inf))
    first, merged = np.append(0, last[:-1] + 1), {axis: at.to_numpy()[last]}
    for name, values in ((name, frame[name].to_numpy()) for name in frame):
        merged[name] = values[last]
        if np.isnan(merged[name]).any():
            latest = np.maximum.accumulate(np.where(np.isnan(values), -1, np.arange(len(values))))[last]
            merged[name] = np.where(latest >= first[: len(last)], values[latest], np.nan)
    return pd.DataFrame(merged, frame.index[last], copy=False)


def _without_echoes(loss: Any, usual: Any) -> Any:
    """Some jobs print their last validation loss again on every line."""
    echo = (loss.dropna().diff().abs() < _SAME_LOSS).reindex(loss.index, fill_value=False)
    return loss.mask(echo) if echo.sum() > usual.count() / 2 else loss


def _unrounded(tokens: Any, step: Any) -> Any:
    """Tokens printed as `1.05B` move by jumps. With a steady batch the steps give them."""
    latest = tokens.dropna().iloc[-20:]
    if not (latest.diff() == 0).any() and any(float(f"{each:.3g}") != round(each) for each in latest):
        return tokens
    even = step * (tokens / step).median()
    return even if ((tokens / even - 1).abs() < _ROUNDED).sum() >= (tokens * step > 0).sum() else tokens


def _sample(found: Scan, loss: str, said: dict[str, float]) -> Any:
    shapes = found.rows["shape"]
    shape = shapes[found.rows[loss].notna()].mode().iloc[0]
    values = found.rows.iloc[(shapes == shape).argmax()].dropna()
    names = {"leading": "step", "bar": "step", "iter": "step"}
    read = [
        f"{names.get(name, name).replace('_', ' ')} {value:.6g}"
        for name, value in values.items()
        if is_loss(name) or name in (*COUNTERS, "bar", "epoch", *_BESIDE)
    ]
    line = " ".join(COLOUR.sub("", found.samples[shape]).split())[:140]
    facts = [
        f"{f'{value:,g}' if value < 1e6 else human(value)} {_SETTINGS[key]}" for key, value in said.items()
    ]
    return caution("text-log/settings" if said else "text-log", line=line, read=read, settings=facts)
