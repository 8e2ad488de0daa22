"""The steps at which a job says that it saved a checkpoint."""

import re
from collections.abc import Iterator

import numpy as np

from losscast.arrays import Array

_MOST = 300  # of the latest
_REACH = 300  # bytes on each side of the word
_OF_CHECKPOINT = re.compile(r"(?i)checkpoint|ckpt")
_STEP = re.compile(
    r"(?i)(?:step|iter(?:ation)?s?|checkpoint|ckpt)[ _=:-]*(\d+(?:,\d{3})*)(?![\w:-]|\.\d|,\d)"
)
_NO_WHOLE_SAVE = re.compile(
    r"(?i)fail|error|skip|remov|delet|load|resum|\b(not|every|will|next)\b|"
    r"(configuration|config|weights|file) saved"
)


def _named(content: bytes, word: bytes) -> Iterator[tuple[int, int]]:
    """The offset and the step of the lines that hold a word, the latest first."""
    at = len(content)
    for _ in range(_MOST):
        if (at := content.rfind(word, 0, at)) < 0:
            return
        before = content[max(at - _REACH, 0) : at + 1].splitlines()[-1]
        line = (before + content[at : at + _REACH].splitlines()[0][1:]).decode(errors="replace")
        steps = {int(each.replace(",", "")) for each in _STEP.findall(line)}
        if len(steps) == 1 and _OF_CHECKPOINT.search(line) and not _NO_WHOLE_SAVE.search(line):
            yield at, steps.pop()


def saved_steps(content: bytes, offsets: Array, steps: Array) -> tuple[int, ...]:
    """`offsets` are the lines of `steps`. A save that was only begun counts once the job has gone on."""
    said, begun = (list(_named(content, word)) for word in (b"aved", b"aving"))
    if not {step for _, step in said} & {step for _, step in begun}:  # it does not report their ends
        said += [(at, step) for at, step in begun if at < offsets[-1]]
    if not said:
        return ()
    # A restart that went back behind a checkpoint has abandoned it.
    lowest = np.append(np.minimum.accumulate(steps[::-1])[::-1], np.inf)
    return tuple(sorted({step for at, step in said if step <= lowest[np.searchsorted(offsets, at)]}))
