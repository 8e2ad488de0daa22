"""The numbers of a whole log, at the speed of arrays.

Lines that differ only in their digits have one shape. One line of each shape is understood by its words,
and says which runs of digits hold each field in all the others.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from losscast.arrays import Array
from losscast.errors import InputError
from losscast.lazy import pd
from losscast.runs.raw import check_shape
from losscast.runs.sources.console.lines import COLOUR, HEADING, Field, fields_in, is_loss
from losscast.units import LARGEST

MAX_SHAPES = 50_000
MAX_FIELDS = 200
_CHUNK = 1 << 20  # bytes at a time, so that the arrays stay in the cache
_LONGEST_LINE = 5000
_RARE = 50  # lines of one shape in a chunk; more are no banner's
_BLOCK = 3  # lines
_WIDEST = 24  # the characters of a float written in full
_POWERS = np.array([float(10**power) for power in range(23)])
_VARYING = b"0123456789 #" + bytes(range(128, 256))  # digits, padding, and the blocks of a progress bar
_ASCII = bytes(range(128)).ljust(256)  # a space for every other byte, so that places agree
_ZEROED = bytes.maketrans(b"123456789", b"0" * 9)
_EVENT = re.compile(rb"(?i)checkpoint|ckpt|witch|tarting|ntering")
_TELLING = re.compile(
    rb"(?i)loss|step|iter|update|batch|param|token|seq|epoch|examples|bpb|ppl|perplex|nll|entropy|lr|rate|size|"
    rb"context|ctx|[gm]bs|accum|gpus|[dtpc]p\b|decay|len|norm|total|train|val|tel:|trl:|\W/\W"
)


@dataclass
class Scan:
    """`rows` has each line that holds a field, under its line number, with its `shape` and `offset`."""

    name: str
    rows: Any = None
    samples: list[str] = field(default_factory=list)  # the first line of each shape
    fields: list[dict[str, Field]] = field(default_factory=list)  # by runs of digits, first and last
    first_lines: list[int] = field(default_factory=list)  # the numbers of the samples
    repeats: list[tuple[int, int, bytes]] = field(default_factory=list)  # of a banner: number, shape, line
    has_events: bool = False  # whether a line may tell of a save or a stage, which take a search to find
    _known: dict[tuple[bytes, int], int] = field(default_factory=dict)
    _done: int = 1  # the number of the next line
    _block_end: int = 0  # the last line that may still be under an evaluation's heading

    def _shape(self, key: tuple[bytes, int], line: bytes, number: int) -> int:
        if key not in self._known:
            if len(self.samples) == MAX_SHAPES:
                raise InputError(
                    f"{self.name} has over {MAX_SHAPES:,} kinds of line. If it is a log, give `--pattern`."
                )
            text = line[:_LONGEST_LINE].translate(_ASCII).decode()
            ends = [match.end() for match in re.finditer("[0-9]+", text)]
            shown = COLOUR.sub("", text[:200])
            evaluating = shown[:1] in (" ", "\t") and number <= self._block_end
            self._block_end = number + _BLOCK if evaluating or HEADING.search(shown) else 0
            self._known[key] = len(self.samples)
            self.samples.append(line[:_LONGEST_LINE].decode(errors="replace"))
            self.first_lines.append(number)
            self.fields.append(
                {
                    name: each._replace(
                        start=sum(end <= each.start for end in ends), end=sum(end <= each.end for end in ends)
                    )
                    for name, each in fields_in(text, evaluating=evaluating).items()
                }
            )
        return self._known[key]

    def _keep_repeats(self, chunk: bytes, breaks: Array, kinds: Array, shapes: Array) -> None:
        """A job that is launched again prints the lines before its first loss again, perhaps changed."""
        losses = (at for at, each in enumerate(self.fields) if any(map(is_loss, each)))
        rare = (shapes >= 0) & (shapes < next(losses, 0)) & (np.bincount(kinds) <= _RARE)
        for at in np.flatnonzero(rare[kinds]).tolist():
            line = chunk[breaks[at] : breaks[at + 1] - 1][:_LONGEST_LINE]
            self.repeats.append((self._done + at, int(shapes[kinds[at]]), line))

    def read(self, chunk: bytes) -> dict[str, Array]:
        """The fields of those lines that have any."""
        data = np.frombuffer(b"\n" + chunk + b" " * _WIDEST, dtype=np.uint8)
        digit, breaks = data - ord("0") < 10, np.flatnonzero(data == ord("\n"))
        edges = np.flatnonzero(digit[1:] != digit[:-1])  # the place before each run of digits, and its last
        first = np.searchsorted(edges, breaks) // 2
        outlines = np.array(chunk.translate(None, _VARYING).split(b"\n")[:-1], dtype=object)
        kinds = pd.factorize(pd.factorize(outlines)[0] * len(data) + np.diff(first))[0]
        firsts = np.flatnonzero(np.diff(np.maximum.accumulate(kinds), prepend=-1)).tolist()
        self.has_events = self.has_events or any(map(_EVENT.search, outlines[firsts]))
        shapes = [
            self._shape(
                (outlines[at], first[at + 1] - first[at]),
                chunk[breaks[at] : breaks[at + 1] - 1],
                self._done + at,
            )
            if _TELLING.search(outlines[at][:_LONGEST_LINE])
            else -1
            for at in firsts
        ]
        self._keep_repeats(chunk, breaks, kinds, np.array(shapes))
        places = defaultdict[str, Array](lambda: np.full((3, len(shapes)), np.nan))
        for kind, shape in enumerate(shapes):
            for name, each in self.fields[shape].items() if shape >= 0 else ():
                places[name][:, kind] = each[:3]
        check_fields(len(places), self.name)
        lines = np.flatnonzero(np.array([each >= 0 and bool(self.fields[each]) for each in shapes])[kinds])
        kinds, first = kinds[lines], first[lines]
        found = {"line": lines + self._done, "shape": np.array(shapes)[kinds], "offset": breaks[lines]}
        for name, (start, end, scale) in places.items():
            found[name], rows = scale[kinds], np.flatnonzero((end > start)[kinds])
            runs = [first[rows] + each[kinds[rows]].astype(int) for each in (start, end)]
            found[name][rows] *= _floats(data, edges[2 * runs[0]] + 1, edges[2 * runs[1] - 1] + 1)
            if not is_loss(name) and name != "grad_norm":
                found[name][found[name] > LARGEST] = np.nan
        self._done += len(breaks) - 1
        return found


def check_fields(count: int, name: str) -> None:
    if count > MAX_FIELDS:
        raise InputError(f"{name} prints over {MAX_FIELDS} kinds of loss. Choose one with `--pattern`.")


def _floats(data: Array, starts: Array, ends: Array) -> Array:
    width = int(min((ends - starts).max(initial=1), _WIDEST))
    cells = np.lib.stride_tricks.sliding_window_view(data, width)[starts]
    if (ends - starts != width).any():
        cells *= np.arange(width) < (ends - starts)[:, None]
    layouts = cells.tobytes().translate(_ZEROED)
    if layouts == layouts[:width] * len(cells) and (found := _aligned(cells, layouts[:width])) is not None:
        return found
    texts = cells.view(f"S{width}")[:, 0]
    for mark in b",_'":
        if (cells == mark).any():
            texts = np.char.replace(texts, bytes([mark]), b"")
    try:
        return np.asarray(texts.astype(float))
    except ValueError:  # two lines ran into each other
        return np.asarray(pd.to_numeric(np.char.decode(texts, "latin-1"), errors="coerce"), dtype=float)


def _aligned(cells: Array, layout: bytes) -> Array | None:
    """Numbers of one layout, such as `0.00e-00`, five times faster than by parsing each.

    Under 16 digits times or over a power of ten under 23 rounds exactly as parsing does (Clinger 1990).
    """
    match = re.fullmatch(rb"([0,]+)(?:\.(0+))?(?:[eE]([+-]?)(0+))?", layout)
    if match is None or layout.count(b"0") > 15:
        return None

    def whole(start: int, end: int) -> Array:
        total = np.zeros(len(cells))  # a matrix product would leave BLAS's threads spinning
        for at in (at for at in range(start, end) if layout[at] == ord("0")):
            total *= 10
            total += cells[:, at] - ord("0")
        return total

    digits = whole(0, max(match.end(1), match.end(2)))
    power = whole(*match.span(4)) * (-1 if match[3] == b"-" else 1) - len(match[2] or b"")
    if np.abs(power).max() > 22:
        return None
    scale = _POWERS[np.abs(power).astype(int)]
    return np.asarray(np.where(power < 0, digits / scale, digits * scale))


def _chunks(content: bytes) -> Iterator[bytes]:
    """Whole lines, with every byte in its place. A progress bar's carriage return ends a line too."""
    start, line_end = 0, re.compile(rb"\r\n?|\n")
    while start < len(content):
        end = match.end() if (match := line_end.search(content, start + _CHUNK)) else len(content)
        chunk, start = content[start:end], end
        chunk = chunk.replace(b"\r\n", b" \n").replace(b"\r", b"\n") if b"\r" in chunk else chunk
        yield chunk if chunk.endswith(b"\n") else chunk + b"\n"


def scan(content: bytes, name: str) -> Scan:
    found, parts, offset, rows = Scan(name), [], 0, 0
    for chunk in _chunks(content):
        part = found.read(chunk)
        parts.append(part | {"offset": part["offset"] + offset})
        offset, rows = offset + len(chunk), rows + len(part["line"])
        check_shape(rows, len(part), name)
    names = dict.fromkeys(each for part in parts for each in part)
    check_fields(len(names), name)
    check_shape(rows, len(names), name)
    sizes = [len(part["line"]) for part in parts]
    columns = {
        each: np.concatenate(
            [
                part.pop(each) if each in part else np.full(size, np.nan)
                for part, size in zip(parts, sizes, strict=True)
            ]
        )
        for each in names
    }
    found.rows = pd.DataFrame(columns, index=columns.pop("line"), copy=False)
    return found


def blanked(text: bytes) -> bytes:
    """With its lines, so that every byte after it stays in its place."""
    return re.sub(rb"[^\r\n]", b" ", text)


def is_cut_off(content: bytes) -> bool:
    """Whether the last line has no end, and is not as long as the last one of its kind."""
    *above, last = re.split(rb"[\r\n]", content[-_CHUNK:])
    outline = last.translate(None, _VARYING)
    alike = (line for line in reversed(above) if line.translate(None, _VARYING) == outline)
    closed = last.rstrip().endswith((b"]", b"}"))  # a progress bar never ends its line
    return bool(last) and not closed and len(last) < len(next(alike, last + b"?"))
