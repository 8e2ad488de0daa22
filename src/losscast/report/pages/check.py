import math
from collections.abc import Iterable, Sequence

import numpy as np

from losscast.cautions import listing
from losscast.forecasting.check import Check, HeldOut
from losscast.forecasting.space import Space
from losscast.report.page import Block, Fold, Section, Table, Text
from losscast.report.pages import plot, runs
from losscast.report.words import (
    MOST_LISTED,
    TONES,
    UNKNOWN,
    alarm,
    amount,
    brief,
    explained,
    limited,
    percent,
    verdict_word,
    with_interval,
)
from losscast.runs.table import Runs

_MOST_ROWS = 11  # on a terminal's first screen
_MARKS = ("OUTLIER", "MISSED", "inside", "")


def verdict(check: Check, of: str = "") -> Text:
    if check.verdict != "pass":
        return alarm(check.verdict, check.reason)
    passed = f"The check of {of} passed" if of else "The check passed"
    if check.largest_missed:
        return Text(f"{passed}, but {check.reason[0].lower()}{check.reason[1:]}", "caution")
    return Text(f"{passed}. {check.reason}")


def of_metrics(check: Check) -> list[Block]:
    each = {name: one.verdict for name, one in check.metrics.items()}
    tasks = check.tasks[1:] if any(task.verdict != "pass" for task in check.tasks[1:]) else check.tasks
    each |= {task.column: task.verdict for task in tasks}  # the first of several is their mean
    said = [
        f"{words} for {listing(names, 3)}"
        for kind, words in (("fail", "FAILED"), ("doubtful", "is doubtful"))
        if (names := [name for name in each if each[name] == kind])
    ]
    return [Text(f"The check {', and '.join(said)}.", "alarm")] if said else []


def basis(table: Runs) -> list[Block]:
    """Where the runs are from. Their columns are held back only if each has the usual name."""
    source, *columns = runs.used(table)
    usual = all(header in (role, "from 6ND") for role, header in table.columns.items() if role != "loss")
    usual &= table.columns["loss"] == "loss" or bool(table.losses)
    return [source, Fold("", columns)] if usual else [source, *columns]


def _headline(check: Check) -> list[Block]:
    said = verdict(check)
    if check.verdict == "pass":
        said = Text(said.text.replace("passed.", "passed, so these runs can be forecast from.", 1), "answer")
    remedy = "Mend or rerun what is named. Until then, forecasts use the other runs."
    if (
        check.outliers
        and check.runs.names[int(np.argmax(getattr(check.runs, Space.of(check.runs).axis)))] in check.outliers
    ):
        remedy += " It is the largest run, so the trouble may come with scale."
    return [said, *([Text(remedy)] if check.outliers and check.verdict != "fail" else []), *of_metrics(check)]


def _mark(run: HeldOut) -> str:
    return "OUTLIER" if run.kind == "outlier" else "MISSED" if run.missed else "inside"


def _tones(rows: Iterable[Sequence[str]]) -> list[str]:
    return ["alarm" if row[-1] in _MARKS[:2] else "" for row in rows]


def by_verdict(headers: list[str], rows: list[list[str]], most: int) -> list[Block]:
    """Of metrics, whose second cell is a check's verdict. None that did not pass is among those cut."""
    if len(rows) > most + 1:
        rows = sorted(rows, key=lambda row: ("fail", "doubtful", "pass").index(row[1]))
    cells = [[name, verdict_word(verdict), *rest] for name, verdict, *rest in rows]
    return limited(
        ["metric", "check", "recognised as", *headers], cells, 3, most, [TONES[row[1]] for row in rows]
    )


def _table(check: Check) -> list[Block]:
    rows = []
    for run in sorted(
        check.held_out,
        key=lambda run: (_MARKS.index(_mark(run)), run.kind, run.params, run.tokens, run.flops),
    ):
        predicted, interval = with_interval(run.predicted, run.low, run.high)
        loss = f"{run.loss:.{len(predicted.partition('.')[2])}f}"
        sizes, mark = (amount(run.params), amount(run.tokens)), _mark(run).removeprefix("inside")
        rows.append([run.name, *sizes, loss, predicted, interval, f"{run.miss:+z.1%}", mark])
    headers = [
        "left out",
        "params",
        "tokens",
        "loss",
        "forecast",
        f"{percent(check.level)} interval",
        "off by",
        "",
    ]
    return limited(headers, rows, 1, _MOST_ROWS, _tones(rows))


def _metrics(check: Check, most: int) -> list[Block]:
    rows = [
        [name, each.verdict, UNKNOWN]
        + [UNKNOWN if error is None else f"{error:.1%}" for error in (each.largest_error, each.middle_error)]
        for name, each in check.metrics.items()
    ]
    rows += [
        [
            each.column,
            each.verdict,
            each.benchmark or UNKNOWN,
            UNKNOWN if each.error is None else f"{100 * each.error:.1f} points",
            UNKNOWN,
        ]
        for each in check.tasks
    ]
    return by_verdict(["largest off by", "middle off by"], rows, most)


def _held_out(check: Check) -> list[Block]:
    inside = sum(not run.missed for run in check.held_out)
    caption = (
        f"Each dot is a run hidden from the fit, and each bar the {percent(check.level)} interval that the "
        f"other runs gave it. {inside:,} of {len(check.held_out):,} fell inside. A bar that is cut "
        "off ends in an arrow."
    )
    return [plot("check", caption, "plots.held_out", check)] if check.held_out else []


def evidence(check: Check) -> list[Block]:
    """The verdict comes first."""
    return [verdict(check), *_metrics(check, 40), *_held_out(check)]


def every_run(check: Check) -> list[Block]:
    """Misses first. A page can sort and search it."""
    table, held = check.runs, {(run.name, run.params, run.tokens, run.loss): run for run in check.held_out}
    by_name, found = {run.name: run for run in held.values()}, []
    for name, params, tokens, loss in zip(table.names, table.params, table.tokens, table.loss, strict=True):
        run = held.get((name, params, tokens, loss)) or (
            by_name.get(name) if math.isnan(params + tokens) else None
        )
        miss, verdict = (run.miss, _mark(run)) if run else (0.0, "")
        cells = [
            name,
            amount(params),
            amount(tokens),
            f"{loss:.4f}",
            f"{miss:+z.1%}" if run else "",
            verdict,
        ]
        found.append((cells, [name, params, tokens, loss, miss, verdict]))
    found.sort(key=lambda each: _MARKS.index(each[0][-1]))
    rows, keys = zip(*found[:MOST_LISTED], strict=True)
    more = (
        ([Text(f"And {len(found) - MOST_LISTED:,} more; `losscast runs` lists them.", "aside")])
        if (len(found) > MOST_LISTED)
        else []
    )
    headers = ["run", "params", "tokens", "loss", "left out: off by", "interval"]
    return [Table(headers, rows, 1, keys, tones=_tones(rows)), *more]


def summary(check: Check) -> list[Block]:
    metrics = _metrics(check, _MOST_ROWS)
    return [
        *_headline(check),
        *([*metrics, Fold("", _table(check))] if metrics else _table(check)),
        *basis(check.runs),
        *brief(check.cautions),
    ]


def sections(check: Check) -> list[Section]:
    first = [*_headline(check), *brief(check.cautions), *evidence(check)[1:], *explained("check", "interval")]
    return [Section("", first), Section("Each run", every_run(check)), runs.inputs(check.runs)]
