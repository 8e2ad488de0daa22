"""Logs that are followed. Each is one text that only grows, however its files are rotated or overwritten."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO

from losscast import files
from losscast.errors import InputError
from losscast.runs.options import ReadOptions
from losscast.runs.raw import PRINTED
from losscast.runs.sources import sheets

_REWRITTEN = (".json", ".gz", ".parquet", ".xlsx", ".md")  # and never appended to
_MARK = 1 << 16  # bytes at each end of a file, by which it is known again
_LINE_END = re.compile(rb"\r\n?|\n")
_following: ContextVar["Tails | None"] = ContextVar("following", default=None)


class Tail:
    def __init__(self, path: Path, earlier: bytes) -> None:
        self.path, self.text = path, earlier
        self._replaced = False
        self.lost = ""  # why the file cannot be read now
        self._file: BinaryIO | None = None
        self._first = self._last = b""  # of what was read from that file
        self._read = 0

    def close(self) -> None:
        if self._file:
            self._file.close()

    def advance(self) -> None:
        try:
            files.note_input(self.path)
            file = self.path.open("rb", buffering=0)
        except OSError as error:
            if self._file is None:
                raise InputError(f"Cannot read {self.path}: {error.strerror}. Check the path.") from error
            self.lost = f"Cannot read {self.path}: {error.strerror}."
            self._drain(self._file)  # a job goes on writing to a file that was renamed
            return
        self.lost = ""
        if not self._drain(file):
            rotated = self._finish_the_old_file(file)
            if not self._turn_to(file, rotated=rotated):
                file.close()
                return
        self.close()
        self._file = file

    def _drain(self, file: BinaryIO) -> bool:
        """Take its new bytes, if it holds what was read."""
        with suppress(OSError):
            file.seek(0)
            first = file.read(len(self._first))
            file.seek(self._read - len(self._last))
            if (first, file.read(len(self._last))) == (self._first, self._last):
                self._take(file.read())
                return True
        return False

    def _take(self, new: bytes) -> None:
        self._read += len(new)
        self._first += new[: _MARK - len(self._first)]
        self._last = (self._last + new[-_MARK:])[-_MARK:]
        self.text += new.lstrip(b"\0")  # a job that was truncated under may keep its place in the file

    def _finish_the_old_file(self, new: BinaryIO) -> bool:
        """Its last lines may have come since the last look. False if it was not rotated, but is no more."""
        for path in named_like(self.path):
            with suppress(OSError), path.open("rb") as file:
                if self._drain(file):
                    return True
        if self._file is None or os.path.sameopenfile(self._file.fileno(), new.fileno()):
            return False
        return self._drain(self._file) and os.fstat(self._file.fileno()).st_nlink > 0

    def _turn_to(self, file: BinaryIO, *, rotated: bool) -> bool:
        """False while too little is written to tell a new log from the old one being written again."""
        file.seek(0)
        new = file.read()
        if not new or (not rotated and self._first.startswith(new) and len(new) < len(self._first)):
            return False
        is_table = sheets.is_table(
            new[:_MARK].decode("utf-8-sig", errors="replace"),
            ReadOptions(),
            doubted=self.path.suffix in PRINTED,
        )
        header = self.text[: line_after(self.text, 0)]
        repeated = 0
        if is_table and rotated and new.startswith(header):
            repeated = len(header)
        elif is_table or (not rotated and self._is_rewritten(new)):
            self.text, self._replaced = b"", True
        elif not (rotated or self.text.endswith((b"\n", b"\r"))):
            self.text = self.text[: self.text.rfind(b"\n") + 1]  # half a line, which will never be finished
        kept, self._first, self._last, self._read = len(self.text), b"", b"", 0
        self._take(new)
        self.text = self.text[:kept] + self.text[kept + repeated :]
        return True

    def _is_rewritten(self, new: bytes) -> bool:
        """Whether it begins as before: in its first record, or else in all that is known of it."""
        record = self._first[: line_after(self._first, 0)]
        return new.startswith(record if new.startswith(b"{") else self._first)

    def begun_anew(self) -> bool:
        """Whether its text was replaced since this was last asked."""
        replaced, self._replaced = self._replaced, False
        return replaced


def line_after(text: bytes, offset: int) -> int:
    return match.end() if (match := _LINE_END.search(text, offset)) else len(text)


def named_like(live: Path) -> list[Path]:
    """The files beside it such as job.log.1 and job-old.log."""
    try:
        named = (each for each in live.parent.iterdir() if each.name.startswith(live.stem) and each != live)
        return [each for each in named if each.is_file()]
    except OSError:
        return []


class Tails:
    def __init__(self) -> None:
        self.by_path: dict[Path, Tail] = {}
        self.spent: dict[Path, int] = {}  # the bytes of a standard error that an earlier launch wrote
        self._advanced: set[Path] = set()

    @contextmanager
    def look(self) -> Iterator[None]:
        """Within the block, each log is read once, from where the last look ended."""
        self._advanced.clear()
        token = _following.set(self)
        try:
            yield
        finally:
            _following.reset(token)

    def begin(self, path: Path, earlier: Sequence[bytes] = ()) -> None:
        self.by_path[path] = Tail(path, b"".join(earlier))

    def text_of(self, path: Path, *, whole: bool) -> bytes:
        if path not in self.by_path:
            self.begin(path)
        if path not in self._advanced:
            self.by_path[path].advance()
            self._advanced.add(path)
        return self.by_path[path].text[0 if whole else self.spent.get(path, 0) :]

    def close(self) -> None:
        for tail in self.by_path.values():
            tail.close()


def following() -> Tails | None:
    return _following.get()


def read(path: Path, *, whole: bool = False) -> bytes:
    """A file's contents, or what is held of a log that is followed."""
    tails = following()
    if tails is None or path.suffix.lower() in _REWRITTEN or not (path in tails.by_path or path.is_file()):
        return files.read_bytes(path)
    return tails.text_of(path, whole=whole)
