"""The Hugging Face Trainer prints losses to standard output, and steps and saves to standard error."""

import re

import numpy as np

from losscast.arrays import Array
from losscast.runs.sources.console.banner import opening_settings
from losscast.runs.sources.console.progress import EPOCH_ROUNDING

_BAR = re.compile(rb"(\d{1,9})/(\d{1,9}) \[[^]\r\n]{0,60}(?:it/s|s/it)[^]\r\n]{0,200}\]")
_LOGGED = re.compile(rb"\{'loss': [^\n]{0,2000}'epoch': '?(\d+\.?\d*(?:e-\d+)?)")
_FEWEST = 3  # lines


def _evened(epochs: Array) -> tuple[list[Array], float] | None:
    """Each launch's epochs without their rounding, and the epochs between two lines."""
    launches = np.split(epochs, np.flatnonzero(np.diff(epochs) < 0) + 1)
    longest = max(launches, key=len)
    if len(longest) < _FEWEST or not longest[-1] > longest[0]:
        return None
    pace = float(np.polyfit(np.arange(len(longest)), longest, 1)[0])
    lines = [each.mean() + pace * (np.arange(len(each)) - (len(each) - 1) / 2) for each in launches]
    is_even = np.abs(np.concatenate(lines) - epochs).max() < 2 * EPOCH_ROUNDING + pace / 2
    return (lines, pace) if is_even else None


def _bars_at(launches: list[Array], steps: Array) -> list[int] | None:
    """The bar that each logged step follows. A launch that logged nothing has only bars."""
    edges = [0, *(np.flatnonzero(np.diff(steps) < 0) + 1), len(steps)]
    found, launch, last = list[int](), -1, len(edges) - 2
    for logged in launches:
        if (launch := launch + 1) > last:
            return None
        for step in logged:
            while launch < last and steps[edges[launch + 1] - 1] < step:
                launch += 1
            row = int(np.searchsorted(steps[edges[launch] : edges[launch + 1]], step, "right"))
            found.append(edges[launch] + max(row - 1, 0))
    return found


def interleaved(output: bytes, errors: bytes, name: str) -> bytes | None:
    """As a terminal would have shown them, or None unless it logs at even steps."""
    logged = list(_LOGGED.finditer(output))
    bars = np.array([(int(each[1]), int(each[2]), each.end()) for each in _BAR.finditer(errors)])
    if not len(bars) or not (evened := _evened(np.array([float(each[1]) for each in logged]))):
        return None
    said, (launches, pace) = opening_settings(errors, name), evened
    plan = said["steps"] if said.get("steps") in bars[:, 1] else bars[:, 1].max()  # the others evaluate
    steps, _, ends = bars[bars[:, 1] == plan].T
    length = said.get("epoch_steps") or steps.max() / (max(each[-1] for each in launches) + pace / 2)
    interval = max(round(pace * length), 1)
    at = [interval * (round(each[0] / pace) + np.arange(len(each))) for each in launches]
    if (rows := _bars_at(at, steps)) is None:
        return None
    places = [0, *ends[rows], len(errors)]
    cuts = [0, *(each.start() for each in logged), len(output)]
    parts = (
        (output[cuts[row] : cuts[row + 1]], errors[places[row] : places[row + 1]])
        for row in range(len(cuts) - 1)
    )
    return b"\n".join(part for pair in parts for part in pair)
