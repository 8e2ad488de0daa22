"""What a job printed, as a row for each step."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from losscast.cautions import caution
from losscast.errors import InputError
from losscast.lazy import pd
from losscast.options import Fallback
from losscast.runs import numbers
from losscast.runs.options import ReadOptions
from losscast.runs.raw import CURVE, Raw, check_shape
from losscast.runs.sources.console import progress
from losscast.runs.sources.console.banner import settings_in
from losscast.runs.sources.console.lines import COLOUR, COUNTERS, MEASURES, Field, is_loss
from losscast.runs.sources.console.progress import column
from losscast.runs.sources.console.scanning import Scan, is_cut_off, scan
from losscast.units import human

GROUPS = {"step": "step", "tokens": "tokens", "loss": "train_loss", "val_loss": "val_loss", "lr": "lr"}
_BESIDE = ("tokens", "consumed_samples", "lr")
_SETTINGS = {
    "params": "parameters",
    "active_params": "active parameters",
    "batch_tokens": "tokens a step",
    "context": "tokens a sequence",
    "planned_tokens": "planned tokens",
    "steps": "planned steps",
    "epochs": "epochs",
}
_BANNER = 1 << 20  # bytes in which settings are looked for, beside a pattern
_ROUNDED = 0.006  # a count printed to three digits
_SAME_LOSS = 0.0006  # a loss printed again to three decimals


def read_console(content: bytes, name: str, options: ReadOptions) -> Raw | None:
    """None if no line gives a loss and how far the job had come."""
    whole = content[: max(content.rfind(b"\n"), content.rfind(b"\r")) + 1] if is_cut_off(content) else content
    if not whole:
        return None
    found = _matched(whole, name, options.pattern) if options.pattern else scan(whole, name)
    banner = scan(whole[:_BANNER], name) if options.pattern else found
    quiet = (
        line
        for line, fields in zip(banner.samples, banner.fields, strict=True)
        if not any(map(is_loss, fields))
    )
    settings = settings_in(quiet) if (losses := _losses(found.rows, options)) else {}
    if not losses or (frame := _frame(found, losses, settings)).empty:
        return None
    if options.run_size is not None and not isinstance(options.run_size, Fallback):
        settings = {key: value for key, value in settings.items() if not key.endswith("params")}
    unused = {
        "epochs" if "epoch_progress" not in frame else "steps",
        (("context") if ("consumed_samples" not in frame) else ""),
    }
    said = {key: settings[key] for key in _SETTINGS if key not in unused and settings.get(key, 0) > 0}
    headers = {"params": "n_params", "steps": "max_steps", "epochs": "planned_epochs"}
    frame = frame.assign(**{headers.get(key, key): value for key, value in said.items()})
    notes = (
        ([caution("still-writing", name=name)])
        if (re.search(rb"(?i)loss|step|iter", content[len(whole) :]))
        else []
    )
    raw = Raw.of(name, frame, content, *notes)
    shown = _sample(found, next(each for each in losses if each in frame), said)
    return replace(raw, frame=raw.frame.assign(**{CURVE: True}), shown=(shown,))


def _matched(content: bytes, name: str, pattern: str) -> Scan:
    try:
        compiled = re.compile(pattern, re.MULTILINE)
    except (re.error, RecursionError, OverflowError) as error:
        raise InputError(f"`--pattern` is not a regular expression: {error}. Mend it.") from error
    groups = set(compiled.groupindex)
    if groups - set(GROUPS) or not groups & {"step", "tokens"} or not groups & {"loss", "val_loss"}:
        raise InputError(
            "`--pattern` needs a group named step or tokens and one named loss or val_loss, and may have lr: "
            r"'at (?P<step>\d+): (?P<loss>\S+)'."
        )
    text = COLOUR.sub("", content.decode(errors="replace")).replace("\r\n", "\n").replace("\r", "\n")
    matches = compiled.findall(text)
    check_shape(len(matches), compiled.groups, name)
    cells = pd.DataFrame(matches, range(1, len(matches) + 1), range(1, compiled.groups + 1), dtype=object)
    rows = pd.DataFrame({"shape": 0}, cells.index)
    for group, place in compiled.groupindex.items():
        values = numbers.parse(cells[place].mask(cells[place] == ""), ".")
        rows[GROUPS[group]] = np.where(
            np.isnan(values) & (cells[place] != "") & is_loss(group), np.inf, values
        )
    first = compiled.search(text)
    return Scan(name, rows, [first[0] if first else ""], [dict.fromkeys(rows, Field(0, 0))])


def _losses(rows: Any, options: ReadOptions) -> list[str]:
    """Validation first. Unless others are asked for, a split's plain loss stands for them."""
    found, printed = list[str](), [name for name in rows if is_loss(name) and (rows[name] > 0).any()]
    for split in ("val", "test", "train"):
        own = [name for name in printed if name.startswith(split)]
        plain = [name for each in MEASURES if (name := f"{split}_{each}") in own]
        found += own if options.losses else plain[:1] or own
    return found


def _frame(found: Scan, losses: list[str], settings: dict[str, float]) -> Any:
    """The losses and what is printed beside them, by step. The plan joins `settings`."""
    rows = found.rows
    for name in losses:
        rows[name] = _of_one_rank(rows[name], column(rows, "rank"))
    usual = max(losses, key=lambda name: rows[name].count())
    main = _under_its_usual_label(found, usual)
    lines = rows[losses].notna().any(axis=1) | (
        column(rows, "lr").notna() & rows.filter(COUNTERS).notna().any(axis=1)
    )
    lines &= rows[losses].notna().any(axis=1) | main.cummax()  # a script sets rates too
    at, settings["steps"] = progress.steps_of(rows, main, lines, settings)
    axis = "step"
    if at.isna().all():
        axis = "tokens" if column(rows, "tokens")[main].count() else "epoch_progress"
        at = rows[axis] if axis == "tokens" else progress.epochs_of(rows, main)
        settings["epochs"] = np.fmax(column(rows, "epoch_of").max(), settings.get("epochs", np.nan))
    if "tokens_of" in rows:
        settings["planned_tokens"] = rows["tokens_of"].max()
    frame = rows[[*losses, *(name for name in _BESIDE if name in rows and name != axis)]]
    if not at.notna().all():
        frame, at = _placed(frame, at, rows["shape"], main, usual)
    frame = frame[(at >= 0) & frame.notna().any(axis=1)]
    frame = _a_row_a_step(frame, at[at >= 0].reindex(frame.index) if len(frame) < len(at) else at, axis)
    for name in (name for name in losses if name != usual):
        frame[name] = _without_echoes(frame[name], frame[usual])
    if axis == "step" and "tokens" in frame:
        frame["tokens"] = (
            _unrounded(frame["tokens"], frame["step"]) if progress.rises(frame["tokens"]) else np.nan
        )
    frame = frame.dropna(axis=1, how="all")
    return frame if set(losses) & set(frame) else frame[:0]


def _of_one_rank(loss: Any, rank: Any) -> Any:
    """The first rank that prints it all. A pipeline's earlier stages print -1."""
    loss = loss.mask(loss == -1)
    counts = rank[loss.notna()].value_counts().sort_index()
    return (
        loss.where(rank.isna() | (rank == (counts > counts.max() / 2).idxmax())) if len(counts) > 1 else loss
    )


def _under_its_usual_label(found: Scan, name: str) -> Any:
    labels = pd.factorize(np.array([each[name].label if name in each else "" for each in found.fields]))[0]
    own, printed = labels[found.rows["shape"]], found.rows[name].notna()
    return printed & (own == np.bincount(own[printed], minlength=1).argmax())


def _placed(frame: Any, at: Any, shape: Any, main: Any, usual: str) -> tuple[Any, Any]:
    """A line with no step belongs to the step before it, unless it is a summary or part of a script."""
    begun = at.notna().cummax()
    repeats = shape.isin(shape[begun & shape.duplicated()].unique())
    frame = frame.copy()
    for name in frame:
        if name.startswith("train"):
            trusted = main & begun & (name == usual) & (at[main].count() < main.sum())
        else:
            trusted = repeats | (begun & is_loss(name))
        frame[name] = frame[name].where(at.notna() | trusted)
    return frame, at.fillna(at.where(at >= 0).ffill()).fillna(0)


def _a_row_a_step(frame: Any, at: Any, axis: str) -> Any:
    """Of the lines in a row that share a step, the last that gives each value counts."""
    last = np.flatnonzero(np.diff(at.to_numpy(), append=np.inf))
    first, merged = np.append(0, last[:-1] + 1), {axis: at.to_numpy()[last]}
    for name, values in ((name, frame[name].to_numpy()) for name in frame):
        latest = np.maximum.accumulate(np.where(np.isnan(values), -1, np.arange(len(values))))[last]
        merged[name] = np.where(latest >= first[: len(last)], values[latest], np.nan)
    return pd.DataFrame(merged, frame.index[last], copy=False)


def _without_echoes(loss: Any, usual: Any) -> Any:
    """Some jobs print their last validation loss again on every line."""
    echo = (loss.dropna().diff().abs() < _SAME_LOSS).reindex(loss.index, fill_value=False)
    return loss.mask(echo) if echo.sum() > usual.count() / 2 else loss


def _unrounded(tokens: Any, step: Any) -> Any:
    """Tokens printed as `1.05B` stand still for many steps. With a steady batch the steps give them."""
    if not (tokens.dropna().diff() == 0).any():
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
    line = " ".join(COLOUR.sub("", found.samples[shape]).split())[:200]
    facts = [f"{human(value)} {_SETTINGS[key]}" for key, value in said.items()]
    return caution("text-log/settings" if said else "text-log", line=line, read=read, settings=facts)
