"""Lines of held-out loss that are not one evaluation each: its own batches, and several sets."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from losscast.runs import columns
from losscast.runs.sources.console.lines import COUNTERS, plain_text

_MOST_SETS = 32
_APART = 0.02  # in log loss; closer values at one step are ranks' or repeats
_FIRST_BATCH = 10


def own_batches(rows: Any, losses: list[str]) -> Any:
    """The lines of a kind that counts from about 1 again and again, with no training in between."""
    trained = rows[[name for name in losses if name.startswith("train")]].notna().any(axis=1)
    found = trained & False
    held_out = rows[[name for name in losses if not name.startswith("train")]].notna().any(axis=1) & ~trained
    if not (trained.any() and held_out.any()):
        return found
    count, own = trained.cumsum()[held_out], rows[held_out]
    counter = own.filter(COUNTERS).max(axis=1)
    for _, each in counter.groupby(own["shape"]):
        goes_on = (each.diff() > 0) & (count[each.index].diff() == 0)
        if (
            each.min() <= _FIRST_BATCH
            and goes_on.mean() >= 0.5
            and each.diff()[goes_on].max() <= _FIRST_BATCH
        ):
            found[each.index] = True
    return found


def _names(lines: list[str]) -> list[str]:
    """The words that tell these lines apart, or else their places."""
    words = [
        columns.words(" ".join(re.findall(r"(?<![\w.])[A-Za-z]\w*", plain_text(each)))) for each in lines
    ]
    shared = set(words[0]).intersection(*words)
    own = ["_".join(dict.fromkeys(word for word in each if word not in shared))[:40] for each in words]
    return own if all(own) and len(set(own)) == len(own) else [str(place) for place in range(len(own))]


def by_set(frame: Any, at: Any, line_at: Callable[[int], str]) -> Any:
    """A loss that is printed several times at each step, at levels of its own, is of several sets."""
    for name in [name for name in frame if name.startswith("val")]:
        values = frame[name].dropna()
        step = at[values.index].diff().ne(0).cumsum()
        place, sizes = values.groupby(step).cumcount(), step.value_counts()
        count = int(sizes.median()) if len(sizes) else 1
        if not 1 < count <= _MOST_SETS or (sizes != count).sum() > max(len(sizes) // 5, len(sizes) > 2):
            continue
        if np.ptp(np.log(values.clip(1e-9, 1e9)).groupby(place).median()[:count]) > _APART:
            split, _, measure = name.rpartition("_")
            whole = step.index[step == sizes.index[sizes == count].min()] if count in sizes.array else []
            names = _names(list(map(line_at, whole)) or [""] * count)
            sets = {f"{split}_{names[each]}_{measure}": values[place == each] for each in range(count)}
            frame = frame.drop(columns=name).assign(**sets)
    return frame
