"""The Hugging Face Trainer prints losses to standard output, and steps and saves to standard error."""

import re

import numpy as np

from losscast.runs.sources.console.banner import opening_settings
from losscast.runs.sources.console.progress import EPOCH_ROUNDING

_BAR = re.compile(rb"(\d{1,9})/(\d{1,9}) \[[^]\r\n]{0,60}(?:it/s|s/it)[^]\r\n]{0,200}\]")
_LOGGED = re.compile(rb"\{'loss': [^\n]{0,2000}'epoch': '?(\d+\.?\d*(?:e-\d+)?)")
_FEWEST = 3  # lines


def interleaved(output: bytes, errors: bytes, name: str) -> bytes | None:
    """As a terminal would have shown them, or None unless they are of one launch that logs at even steps."""
    logged = list(_LOGGED.finditer(output))
    bars = np.array([(int(each[1]), int(each[2]), each.end()) for each in _BAR.finditer(errors)])
    if len(logged) < _FEWEST or not len(bars):
        return None
    said = opening_settings(errors, name)
    plan = said["steps"] if said.get("steps") in bars[:, 1] else bars[:, 1].max()  # the others evaluate
    steps, _, ends = bars[bars[:, 1] == plan].T
    epochs, count = np.array([float(each[1]) for each in logged]), np.arange(len(logged))
    pace, first = np.polyfit(count, epochs, 1)
    is_even = np.abs(first + pace * count - epochs).max() < 2 * EPOCH_ROUNDING + pace / 2
    if not (is_even and epochs[-1] > epochs[0] and (np.diff(steps) >= 0).all()):
        return None
    length = said.get("epoch_steps") or steps[-1] / (first + pace * (len(logged) - 0.5))
    interval = max(round(pace * length), 1)
    at = interval * (round(first / pace) + count)
    places = [0, *ends[np.maximum(np.searchsorted(steps, at, "right") - 1, 0)], len(errors)]
    cuts = [0, *(each.start() for each in logged), len(output)]
    parts = (
        (output[cuts[row] : cuts[row + 1]], errors[places[row] : places[row + 1]])
        for row in range(len(cuts) - 1)
    )
    return b"\n".join(part for pair in parts for part in pair)
