"""The steps at which a job says that it moves on to other data."""

import re

import numpy as np

from losscast.arrays import Array

_MOST, _REACH = 20, 150  # lines for each word, and bytes after it
_WORDS = (b"witch", b"tarting ", b"ntering ", b"oading ")
_MOVES_ON = re.compile(
    rb"(?i)(witch(ing|ed)|tarting|ntering) (to |the |over )*([\w-]+ ){0,2}"
    rb"(data ?mix|mixture|curriculum|anneal\w* (data|mix|stage|phase)|(stage|phase) ?[2-9]|long.context)|"
    rb"oading (the )?(anneal\w*|new|next|cooldown|decay) (data|mix)"  # any launch loads its usual one
)


def stage_steps(content: bytes, offsets: Array, steps: Array) -> tuple[int, ...]:
    """`offsets` are the lines of `steps`."""
    found = set()
    for word in _WORDS:
        at = len(content)
        for _ in range(_MOST):
            if (at := content.rfind(word, int(offsets[0]), at)) < 0:
                break
            if _MOVES_ON.match(content, at, at + _REACH):
                found.add(int(steps[np.searchsorted(offsets, at) - 1]))
    return tuple(sorted(found)) if len(found) < _MOST / 4 else ()  # or it is said of every shard
