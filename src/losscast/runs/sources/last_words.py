"""What a job printed beside its tables. It repeats their losses, and alone says how the job died."""

import re
from dataclasses import replace
from pathlib import Path

from losscast import files
from losscast.errors import InputError
from losscast.runs import columns
from losscast.runs.options import ReadOptions
from losscast.runs.raw import CURVE, WRITTEN_LATE, EmptyLogError, Raw, as_written, family_of
from losscast.runs.record import Run
from losscast.runs.selection import name_column
from losscast.runs.sources import tails
from losscast.runs.sources.console.handover import across_streams
from losscast.runs.sources.formats import read_content

_TAIL = 1 << 20  # bytes
_OF_OTHER_PROGRAMS = re.compile(r"(?i)eval|convert|upload|debug|prep|sync|tokeni")


def _tail(path: Path, options: ReadOptions) -> Raw | Run | None:
    """A run, if it holds no step."""
    files.note_input(path)
    spent = following.spent.get(path, 0) if (following := tails.following()) else 0
    with path.open("rb") as file:
        size = path.stat().st_size
        file.seek(max(size - _TAIL, spent if spent <= size else 0))
        content = file.read(_TAIL)
    try:
        return read_content(content, path, options)
    except EmptyLogError as error:
        return error.run
    except InputError:  # it may be any program's
        return None


def _latest(printed: list[Path]) -> list[Path]:
    """The last launch's, of each stream."""
    return list({family_of(str(path)): path for path in sorted(printed, key=as_written)}.values())


def _is_one_curve(raw: Raw) -> bool:
    frame = raw.frame
    name = name_column(list(frame), None)
    is_log = CURVE in frame or bool(columns.candidates(frame.columns, "step"))
    return is_log and not (name and frame[name].nunique() > 1)


def with_crash(raw: Raw, printed: list[Path], options: ReadOptions) -> Raw:
    printed = [path for path in printed if not _OF_OTHER_PROGRAMS.search(path.name)]
    if not (printed and _is_one_curve(raw)):
        return raw
    newest = max(path.stat().st_mtime for path in (Path(raw.origins[0].name), *printed))
    for path in (path for path in _latest(printed) if path.stat().st_mtime > newest - WRITTEN_LATE):
        read = _tail(path, options)
        ending = read.origins[0].ending if isinstance(read, Raw) else read and read.ending
        if ending and ending.crash:
            own = raw.origins[0].ending
            saving = ending.saving or own.saving
            both = replace(own, crash=ending.crash, saving=saving, source=str(path))
            return raw.ended(across_streams(both, own, Path(raw.origins[0].name)))
    return raw


def stepless_in(printed: list[Path], options: ReadOptions) -> list[Run]:
    """Of a job that has written no table."""
    return [each for path in _latest(printed) if isinstance(each := _tail(path, options), Run)][:1]
