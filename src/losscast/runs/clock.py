"""When each row was logged."""

import re
from typing import Any

import numpy as np

from losscast.arrays import Array
from losscast.lazy import lazy, pd
from losscast.runs import columns, metrics, numbers
from losscast.units import read_number

_timing = lazy("losscast.runs.sources.console.timing")
_STAMP = re.compile(
    r"(unix )?(timestamp|time stamp|date ?time|wall time|time|date|ts|asctime|created at|logged at|utc)"
    r"( utc| ms)?"
)
_DATE = re.compile(r"(?i)\d+([-/.])\d+\1\d|\b(jan|feb|mar|apr|may|ju[nl]|aug|sep|oct|nov|dec|[ap]m\b)")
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
TIME_LEFT = "seconds_to_go"  # the column of a job's own estimate
UNIX_TIME = 1e9  # a clock past this does not start again with the job
EPOCH_IN_MS = 1e11  # in seconds, that is the year 5138


def unix_seconds(count: float) -> float:
    return count / 1e3 if count > EPOCH_IN_MS else count


def seconds_in(header: str) -> float:
    """The seconds in one unit of a column of times."""
    return next((_UNITS[word] for word in columns.words(header) if word in _UNITS), 1.0)


def times_in(cells: Any, mark: str) -> Array:
    """A column of durations, in its header's unit. Cells may be written as 20:05:00 or 1d 3h."""
    if pd.api.types.is_numeric_dtype(cells) or not re.search(
        r"(?i)\d ?[:dhms]", " ".join(map(str, cells[:200]))
    ):
        return numbers.parse(cells, mark)
    position, texts = pd.factorize(cells)
    return np.asarray(
        np.array([*(duration_in(str(each), seconds_in(str(cells.name))) for each in texts), np.nan])[position]
    )


def duration_in(text: str, unit: float) -> float:
    if _DATE.search(text):
        return np.nan
    text = re.sub(r"^(\d+)-(?=\d+:)", r"\1d ", text.strip().lower().replace(",", "."))  # as Slurm writes days
    if clock := re.search(r"(\d+):(\d\d)(?::(\d\d(?:\.\d+)?))?$", text):
        text = f"{text[: clock.start()]} {clock[1]}h {clock[2]}m {clock[3] or 0}s"
    if not (parts := re.findall(r"(\d+(?:\.\d+)?) ?(ms|[dhms])", text)):
        return read_number(text) or np.nan
    return (
        sum(
            float(count) * {"d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 1e-3}[each] for count, each in parts
        )
        / unit
    )


def is_stamp(header: str) -> bool:
    return bool(_STAMP.fullmatch(" ".join(columns.words(header))))


def clock_of(table: Any) -> Array:
    """Seconds from any origin, or NaN: from time stamps, or else from a time elapsed."""
    headers = [each for each in table.columns.tolist() if not each.startswith("__")]
    stamps = list(filter(is_stamp, headers))
    elapsed = [each for each in headers if metrics.kind_of(each) == "duration" and each not in stamps]
    elapsed = [each for each in elapsed if not metrics.MONEY.intersection(columns.words(each))]
    for header in (*stamps, *elapsed):
        if header in elapsed or numbers.holds_numbers(table[header]):
            values = times_in(table[header], ".")
            values = values * (1e-3 if (values > EPOCH_IN_MS).any() else seconds_in(header))
        else:
            dates = pd.to_datetime(table[header], errors="coerce", utc=True, format="ISO8601")
            values = (
                (dates.where(dates.dt.year > 1900) - pd.Timestamp(0, tz="UTC"))
                .dt.total_seconds()
                .to_numpy(copy=True)
            )
            if np.isnan(values).all():  # other spellings are slow to read, so only some rows are
                rows = _timing.sampled(np.arange(len(values)), np.zeros(0, dtype=int))
                values[rows] = _timing.stamps_of(list(map(str, table[header].iloc[rows])))
        changes = np.diff(values[np.isfinite(values)])
        if (changes > 0).sum() > 4 * (changes < 0).sum():  # a bare `time` may be each step's own
            return np.asarray(values)
    return np.full(len(table), np.nan)
