"""An input as it was found: cells under their own headers."""

import hashlib
import re
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from losscast.cautions import Caution
from losscast.errors import InputError
from losscast.lazy import pd
from losscast.redaction import is_secret, redacted
from losscast.runs.record import Ending, Run
from losscast.runs.rows import unguarded
from losscast.units import read_number

SOURCE = "__source"  # the column that names each row's file, where a frame holds several
CURVE = "__curve"  # marks a file that is one run's log, even with no steps
RELAUNCHED = "__relaunched"  # marks the first row after a job was started
WAITED = "__waited"  # the seconds before that row, where the steps have no clock
TITLE = "__title"  # among a frame's attributes
FRAME = "the table"  # what a DataFrame is called
AGAIN = "resumed?|restart(ed)?|requeued?|continued|retry"
_RESUMED = re.compile(rf"(?i)[\W_]*(\d+|{AGAIN}|part)")
PRINTED = (".log", ".out", ".err")
WRITTEN_LATE = 300  # seconds by which a job's other files may be written after its last line
_STREAM = re.compile(r"(?i)(?<![a-z])((rank|worker|node)[_-]?\d+|std(out|err))$")
MAX_ROWS = 5_000_000
MAX_COLUMNS = 20_000
MAX_CELLS = 100_000_000


class EmptyLogError(InputError):
    """A file has no rows yet. If a job is writing it, they may come."""

    run: Run | None = None  # what the job has printed so far
    only_banner = False  # whether that is its settings, and nothing that may be steps in unknown words


@dataclass(frozen=True)
class Origin:
    name: str
    sha256: str
    ending: Ending = field(default=Ending(), metadata={"listed": False})
    title: str = field(default="", repr=False, metadata={"listed": False})  # the words above its table


@dataclass(frozen=True)
class Raw:
    name: str
    frame: Any  # its index holds the row numbers that the user sees
    origins: tuple[Origin, ...]
    cautions: tuple[Caution, ...] = ()
    trainers: tuple[str, ...] = ()  # when the file's kind tells, and its headers do not
    shown: tuple[Caution, ...] = ()  # a sample of how it was read; one is enough for all the inputs
    stepless: tuple[Run, ...] = ()  # the console logs beside it that hold no step

    @classmethod
    def of(cls, name: str, frame: Any, content: bytes | None = None, *cautions: Caution) -> "Raw":
        check_shape(len(frame), len(frame.columns), name)
        title, frame = frame.attrs.pop(TITLE, ""), without_secrets(with_distinct_headers(frame))
        if not (filled := frame.notna().to_numpy().any(axis=1)).any():
            raise EmptyLogError(
                f"{name} has no rows of runs. It needs a header, such as params,tokens,loss, then rows."
            )
        if content is None:
            content = pd.util.hash_pandas_object(frame, index=False).to_numpy().tobytes()
        origin = Origin(name, hashlib.sha256(content).hexdigest(), title=title)
        return cls(name, frame if filled.all() else frame[filled], (origin,), cautions)

    def ended(self, ending: Ending) -> "Raw":
        return replace(self, origins=(replace(self.origins[0], ending=ending), *self.origins[1:]))


def check_shape(rows: int, width: int, name: str) -> None:
    if rows > MAX_ROWS or width > MAX_COLUMNS or rows * width > MAX_CELLS:
        raise InputError(
            f"{name} has {rows:,} rows and {width:,} columns. The limits are {MAX_ROWS:,} rows, "
            f"{MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells. Export fewer checkpoints or columns."
        )


def with_distinct_headers(frame: Any) -> Any:
    headers, seen = [], dict[str, int]()
    for header in (
        str(header).strip().lstrip("_") if str(header).startswith("__") else unguarded(str(header).strip())
        for header in frame.columns.tolist()
    ):
        seen[header] = seen.get(header, 0) + 1
        headers.append(header if seen[header] == 1 and header else f"{header} #{seen[header]}")
    return frame if headers == frame.columns.tolist() else frame.set_axis(headers, axis=1)


def without_secrets(frame: Any) -> Any:
    """A tracker's export holds a job's whole config, keys included."""
    named = (header for header in frame.columns.tolist() if is_secret(header, "AnyKey1234"))
    if secret := [each for each in named if any(is_secret(each, cell) for cell in frame[each].unique())]:
        frame = frame.drop(columns=secret)
    texts = frame.select_dtypes(exclude="number")
    for header, cells in zip(texts.columns, texts.to_numpy(dtype=object).T, strict=True):
        first = next((cell for cell in cells if isinstance(cell, str)), "0")
        if read_number(first) is None:
            words = "\n".join(cell for cell in pd.unique(cells) if isinstance(cell, str))
            if redacted(words) != words:
                frame = frame.assign(**{header: frame[header].map(cache(_redacted))})
    return frame


def _redacted(cell: Any) -> Any:
    return redacted(cell) if isinstance(cell, str) else cell


def flat(record: dict[Any, Any], prefix: str = "") -> dict[str, Any]:
    """Nested keys joined with dots. Lists become text, and so does a logged NaN, which is not a blank."""
    found: dict[str, Any] = {}
    for key, item in record.items():
        if isinstance(item, dict):
            found |= flat(item, f"{prefix}{key}.")
        else:
            plain = (
                item is None or isinstance(item, str) or (isinstance(item, int | float) and abs(item) < 1e300)
            )
            found[f"{prefix}{key}"] = item if plain else str(item)
    return found


def from_records(records: list[dict[Any, Any]], name: str) -> Any:
    rows = list(map(flat, records))
    check_shape(len(rows), len({key for row in rows for key in row}), name)
    return pd.DataFrame(rows, index=range(1, len(rows) + 1), dtype=object)


def launch_of(path: str) -> str:
    """The same for a job's standard output, its standard error, and those of its other ranks."""
    if Path(path).suffix not in PRINTED:
        return path
    return str(Path(path).with_name(_STREAM.sub("job", Path(path).stem)))


def family_of(path: str) -> str:
    """Without job numbers. The older of rotated files are often compressed."""
    return _RESUMED.sub("", path.removesuffix(".gz"))


def rotation_of(name: object) -> tuple[str, str]:
    """The live file's name, and this one's number or date, if it is a rotated log."""
    base, turn = re.fullmatch(r"(?s)(.*?)(?:(?<=[a-z])[.-](\d[\d_-]*))?(?:\.gz)?", str(name)).groups()  # type: ignore[union-attr]
    if turn is None or not re.search(r"\.(log|out|err|txt)$", base):
        return str(name), ""
    return base, turn


def as_written(name: object) -> tuple[Any, ...]:
    """An order for files. Of job.log.2, job.log.1 and job.log, the last is the newest."""
    base, turn = rotation_of(name)
    if not turn:
        return natural(name), 1
    return natural(base), 0, natural(turn) if len(turn) > 3 else [(-natural(turn)[1][0], "")]


def natural(text: object) -> list[tuple[int, str]]:
    return [
        (int(part), "") if part.isdecimal() else (-1, part) for part in re.split(r"(\d{1,18})", str(text))
    ]
