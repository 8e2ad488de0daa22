"""Text that the model wrote or an error quotes, which may look like a step, a loss or a crash."""

import re
from typing import Any

import numpy as np

from losscast.arrays import Array
from losscast.runs.sources.console.ending import death_after
from losscast.runs.sources.console.lines import COUNTERS, is_loss
from losscast.runs.sources.console.scanning import Scan, blanked

_TAIL = 1 << 16  # bytes; what a job outlived needs no blanking
_PREFIX = rb"^(?:\[[^]\n]{0,60}\]|rank|info|[^a-z\n[]){0,60}"  # of a logger
_LABEL = (
    _PREFIX + rb"(?:generat(?:ing|ed|ions?)|sampl(?:ing|es?)|prompt|completion)(?: (?:text|samples?))?"
    rb"(?: (?:#|at step |at iter )?\d+)?"
)
_FENCED = re.compile(
    rb"(?im)" + _LABEL + rb"[:. \r]*\n[^\n]{0,60}?(?P<fence>([-=*`\"~])\2{2,}+)\r?\n"
    rb"(?P<text>(?:(?!" + _LABEL + rb":)[^\n]*\n){1,60}?)[^\n]{0,60}?(?P=fence)\r?$"
)
_LABELLED = re.compile(
    rb"(?im)(?:" + _LABEL + rb":(?=[^\n=|:]{0,80}(?: [a-z]{1,20}){3})|^<\|(?:bos|endoftext|begin_of_text)\|>)"
    rb"(?P<text>[^\n]*)"
)
_STAMP = rb"[^\n]{0,60}?\d:\d\d:\d\d"
# A logger stamps only a message's first line. A dead job prints no next sample, nor a rule and a stamp.
_UNSTAMPED = re.compile(
    rb"(?im)^(?=" + _STAMP + rb")" + _LABEL + rb":[ \r]*\n"
    rb"(?P<text>(?!Traceback)(?:(?!" + _STAMP + rb"|[^\n]*ChildFailed)[^\n]*\n){1,40}?)"
    rb"(?=[-=*]{3,}\r?\n" + _STAMP + rb"|" + _STAMP + rb"[^\n]{0,40}sample #?[2-9]:)"
)
_RARE = 3  # lines of one shape
_MANY = 20  # lines of the usual one
_FAR = 3  # times the steps between two lines
_OF_ANY_STEP = ("nan", "inf", "train", "val", "valid", "validation", "eval")
_LAST_ROWS = 1000
_WORD = re.compile(r"[a-z]{2,}")


def without_generated_text(content: bytes) -> bytes:
    """With blanks for the last samples that are marked as such, so that every other byte keeps its place."""
    start = max(len(content) - _TAIL, 0)
    tail = bytearray(content[start:])
    matches = [match for each in (_FENCED, _LABELLED) for match in each.finditer(content, start)]
    # Steps that are printed with no stamp may follow a sample.
    matches += [each for each in _UNSTAMPED.finditer(content, start) if each["text"].count(b"loss") < 2]
    for match in matches:
        tail[match.start("text") - start : match.end("text") - start] = blanked(match["text"])
    return content if content.endswith(tail) else b"".join((memoryview(content)[:start], tail))


def _is_worded_as(found: Scan, shape: int, usual: int) -> bool:
    own, its = (set(_WORD.findall(found.samples[each].lower())) for each in (shape, usual))
    return own <= its.union(_OF_ANY_STEP)


def _last_step(found: Scan) -> tuple[Array, int]:
    """The rows that give the last loss in the job's usual words, and the last row with any loss."""
    rows, shapes = found.rows, found.rows["shape"].to_numpy()
    logged = np.flatnonzero(rows[list(filter(is_loss, rows))].notna().any(axis=1))
    if not len(logged):
        return logged, -1
    commonest, logged = int(np.bincount(shapes[logged]).argmax()), logged[-_LAST_ROWS:]
    kinds = [each for each in set(shapes[logged]) if _is_worded_as(found, each, commonest)]
    if not (usual := np.isin(shapes[logged], kinds)).any():
        return logged[:0], -1
    values = rows.iloc[logged].drop(columns=["offset", "shape"]).fillna(0).to_numpy()
    same = (values == values[usual][-1]).all(axis=1)
    return logged[same & (logged > logged[usual & ~same].max(initial=-1))], int(logged[-1])


def without_last_words(found: Scan, content: bytes) -> Any:
    """Its rows, but for losses after it died: in an error, a tracker's summary, or a bar drawn once more."""
    rows, (step, last) = found.rows, _last_step(found)
    offsets, shapes = rows["offset"].to_numpy(), rows["shape"].to_numpy()
    if not len(step) or step[0] == last or (died := death_after(content, offsets[step[0]])) is None:
        return rows
    known = np.isin(shapes, shapes[offsets < died])  # such as an evaluation, which shows that it lived on
    known[step] = False
    return rows[known | (offsets < died)]


def without_strays(found: Scan) -> Any:
    """Its rows, but for rare lines in other words whose training loss is of a step far from the job's."""
    rows = found.rows
    if "train_loss" not in rows:
        return rows
    shapes, has_loss = rows["shape"].to_numpy(), rows["train_loss"].notna().to_numpy()
    counts = np.bincount(shapes[has_loss], minlength=len(found.samples))
    usual = np.flatnonzero(has_loss & (counts > _RARE)[shapes])
    if len(usual) < _MANY:
        return rows
    commonest, strays = int(counts.argmax()), []
    for row in np.flatnonzero(has_loss & (counts <= _RARE)[shapes]).tolist():
        before = usual[: np.searchsorted(usual, row)][-2:]
        if len(before) < 2 or _is_worded_as(found, shapes[row], commonest):
            continue
        earlier, last, own = (_step_at(rows, each) for each in (*before, row))
        if abs(own - last) > _FAR * abs(last - earlier):
            strays.append(rows.index[row])
    return rows.drop(strays) if strays else rows


def _step_at(rows: Any, row: int) -> float:
    steps = (rows[name].iloc[row] for name in COUNTERS if name in rows)
    return float(next(filter(np.isfinite, steps), np.nan))
