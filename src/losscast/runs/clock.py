"""When each row was logged."""

import re
from typing import Any

import numpy as np

from losscast.arrays import Array
from losscast.lazy import pd
from losscast.runs import columns, metrics, numbers

_STAMP = re.compile(
    r"(unix )?(timestamp|time stamp|date ?time|wall time|time|date|ts|created at|logged at|utc)( utc| ms)?"
)
_UNITS = {
    "ms": 1e-3,
    "min": 60,
    "mins": 60,
    "minutes": 60,
    "h": 3600,
    "hr": 3600,
    "hrs": 3600,
    "hours": 3600,
    "days": 86400,
}
_EPOCH_IN_MS = 1e11  # in seconds, that is the year 5138


def seconds_in(header: str) -> float:
    """The seconds in one unit of a column of times."""
    return next((_UNITS[word] for word in columns.words(header) if word in _UNITS), 1.0)


def clock_of(table: Any) -> Array:
    """Seconds from any origin, or NaN: from time stamps, or else from a time elapsed."""
    headers = [each for each in table.columns.tolist() if not each.startswith("__")]
    stamps = [each for each in headers if _STAMP.fullmatch(" ".join(columns.words(each)))]
    elapsed = [each for each in headers if metrics.kind_of(each) == "duration" and each not in stamps]
    for header in (*stamps, *elapsed):
        if numbers.holds_numbers(table[header]):
            values = numbers.parse(table[header], ".")
            values = values * (1e-3 if (values > _EPOCH_IN_MS).any() else seconds_in(header))
        else:
            dates = pd.to_datetime(table[header], errors="coerce", utc=True, format="ISO8601")
            values = (dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()
        changes = np.diff(values[np.isfinite(values)])
        if (changes > 0).sum() > 4 * (changes < 0).sum():  # a bare `time` may be each step's own
            return np.asarray(values)
    return np.full(len(table), np.nan)
