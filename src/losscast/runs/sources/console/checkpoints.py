"""What a job says of its checkpoints."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from losscast.arrays import Array
from losscast.redaction import excerpt
from losscast.runs.sources.console.lines import COLOUR

_MOST = 300  # of the latest
_ROUND = 5  # lines; a lone save must come at a multiple of their steps
_HEAD = 1 << 24  # bytes
_REPORTED = 500  # bytes after a save, within which its failure is told
_REACH = 300  # bytes on each side of the word
_OF_CHECKPOINT = re.compile(r"(?i)checkpoint|ckpt")
_IN_SOURCE = re.compile(r"(?<=[_.]checkpoint):\d+")  # a logger's line number, as in `model_checkpoint:522`
_FAILED = re.compile(r"(?i)failed to (save|write)|(save|saving|write|checkpoint\w*)( \S+){0,4} failed")
_STEP = re.compile(
    r"(?i)(?:step|iter(?:ation)?s?|checkpoint|ckpt|@(?= \d+ updates)|"
    r"(?:checkpoint|ckpt)(?:s/|/(?=\d+/?(?!\S))))[ _=:-]*"
    r"(\d+(?:,\d{3})*)(?![\w:-]|\.\d|,\d)"
)
# One file, or nanoGPT's folder, which holds one. Any other folder may get a new file each time.
_PATH = re.compile(
    r"(\S+\.(?:pth?|ckpt|bin|safetensors)|\S*/(?:latest|last)/?|(?<=^saving checkpoint to )\S+)\s*$"
)
_FILE = re.compile(r"(?<!\S)\S*/\S*")
_ENDED = (b"aved", b"inalized", b"omplete", b"ritten", b"ready now")
_GLOBAL_STEP = re.compile(r"global step (\d+):|epoch=\d+-step=(\d+)")
_NO_WHOLE_SAVE = re.compile(
    r"(?i)fail|error|skip|incomplete|partial|overwrit|eval\w* compl|remov|delet|load|resum|"
    r"\b(not|every|will|next)\b|(configuration|config|weights|file) saved"
)


def _holding(content: bytes, word: bytes) -> Iterator[tuple[int, str]]:
    """The offset and the text of the lines on checkpoints that hold a word, the latest first."""
    at = len(content)
    for _ in range(_MOST):
        if (at := content.rfind(word, 0, at)) < 0:
            return
        before = content[max(at - _REACH, 0) : at + 1].splitlines()[-1]
        line = (before + content[at : at + _REACH].splitlines()[0][1:]).decode(errors="replace")
        if _OF_CHECKPOINT.search(line):
            yield at, _IN_SOURCE.sub("", line)


def _named(lines: list[tuple[int, str]]) -> Iterator[tuple[int, int]]:
    for at, line in lines:
        steps = {int(each.replace(",", "")) for each in _STEP.findall(line)}
        if len(steps) > 1:  # a file's name may count from zero
            steps = {int(each.replace(",", "")) for each in _STEP.findall(_FILE.sub("", line))}
        if len(steps) == 1 and not _NO_WHOLE_SAVE.search(line):
            yield at, steps.pop()


def loaded_step(lines: list[str]) -> float:
    """From the last of a launch's lines that names a step to go on from."""
    named = (_STEP.findall(line) for line in reversed(lines) if re.search(r"(?i)load|resum|continu", line))
    return next((float(each[-1].replace(",", "")) for each in named if each), np.nan)


def _ends(content: bytes) -> Iterator[int]:
    for word in (b"inished saving", *_ENDED):
        yield from (at for at, line in _holding(content, word) if not _NO_WHOLE_SAVE.search(line))


def reports_ends(content: bytes) -> bool:
    """Whether the job says so when it has saved a checkpoint."""
    return any(_ends(content))


def _after_steps(content: bytes, offsets: Array, steps: Array, named: set[int]) -> list[tuple[int, int]]:
    """Saves that name no step are of the last one logged, if that gives round and even steps."""
    taken = set(np.searchsorted(offsets, list(named)).tolist())
    ends = [at for at in _ends(content) if at > offsets[0] and np.searchsorted(offsets, at) not in taken]
    found = steps[np.searchsorted(offsets, ends).astype(int) - 1].astype(int)
    between = 0
    if len(gaps := np.diff(np.unique(found))):
        between = gaps.min()
    elif len(steps) > 1:
        between = _ROUND * np.median(np.diff(steps[-20:]))
    even = between > 0 and not (found % between).any()
    return list(zip(ends, found.tolist(), strict=True)) if even else []


def _overwritten(content: bytes) -> list[int]:
    """The offsets of saves that all name one path and no step, the latest first. Only that one is left."""
    for word in (b"aved", b"aving"):
        saves = [(at, line) for at, line in _holding(content, word) if not _NO_WHOLE_SAVE.search(line)]
        paths = {match[1] if (match := _PATH.search(line)) else "" for _, line in saves}
        if saves[1:] and len(paths) == 1 and "" not in paths and not any(_named(saves)):
            return [at for at, _ in saves]
    return []


def _failures(content: bytes) -> Iterator[tuple[int, str]]:
    return ((at, line) for at, line in _holding(content, b"ailed") if _FAILED.search(line))


def failed_save(content: bytes) -> str:
    """The job's last word on saving, if that is a failure."""
    at, line = next(_failures(content), (0, ""))
    if not line or re.search(rb"(?i)\bsav(ed|ing)\b", content[at + len(line) :]):
        return ""
    return excerpt(COLOUR.sub("", line), _REACH)


def deletions(content: bytes) -> set[tuple[int, int]]:
    """The offset of each, and the step of its checkpoint."""
    return {
        (at, int(step.replace(",", "")))
        for word in (b"elet", b"emov")
        for at, line in _holding(content, word)
        for step in _STEP.findall(line.partition(word.decode())[2])[:1]
    }


def batches_a_step(content: bytes, starts: Callable[[], Array], frame: Any) -> int:
    """Lightning's bar counts batches, and its checkpoints the optimiser's steps."""
    if frame.columns[0] != "step" or content.find(b"epoch=", 0, _HEAD) < 0:
        return 1
    said = [(at, match) for at, line in _holding(content, b"aving") if (match := _GLOBAL_STEP.search(line))]
    if not said:
        return 1
    batches = frame["step"].to_numpy()[np.searchsorted(starts(), [at for at, _ in said]) - 1]
    ratios = batches / [max(int(match[1] or match[2]), 1) for _, match in said]
    return max(round(ratios[0]), 1) if np.allclose(ratios, round(ratios[0]), rtol=0.03) else 1


def saved_steps(
    content: bytes, starts: Callable[[], Array], steps: Array
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Those that stand, and those that a restart went back behind. `starts` finds the lines of `steps`."""
    lines = [[each for word in words for each in _holding(content, word)] for words in (_ENDED, [b"aving"])]
    if not any(lines):
        return (), ()
    offsets = starts()
    said, begun = (list(_named(each)) for each in lines)
    if not (said or begun) and (same := _overwritten(content)):
        said = [(same[0], int(steps[max(int(np.searchsorted(offsets, same[0])) - 1, 0)]))]
    elif len({step for _, step in begun} - {step for _, step in said}) < 2:  # torchtitan names only the last
        said += _after_steps(content, offsets, steps, {at for at, _ in (*said, *begun)})
    if not {step for _, step in said} & {step for _, step in begun}:  # it does not report their ends
        # So a save counts once the job has gone on.
        said += [(at, step) for at, step in begun if at < offsets[-1]]
    failed = [at for at, _ in _failures(content)] if said else []
    said = [(at, step) for at, step in said if not any(0 < each - at < _REPORTED for each in failed)]
    gone = deletions(content) if said else set()
    said = [(at, step) for at, step in said if not any(step == old and at < when for when, old in gone)]
    if not said:
        return (), ()
    lowest = np.append(np.minimum.accumulate(steps[::-1])[::-1], np.inf)
    kept = {step for at, step in said if step <= lowest[np.searchsorted(offsets, at)]}
    return tuple(sorted(kept)), tuple(sorted({step for _, step in said} - kept))
