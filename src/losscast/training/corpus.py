"""Text into one file of tokens, in constant memory."""

import gzip
import hashlib
import json
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
from filelock import FileLock

from losscast.errors import InputError
from losscast.files import atomic, decode, parse_json, read_json, remove_scratch, write_json
from losscast.ladder.tokenizer import Tokenizer

_CHUNK = 1 << 18
_HASHED_WHOLE = 20_000_000
MAX_RECORD = 100_000_000  # bytes in one JSON line


@dataclass(frozen=True)
class TokenFile:
    path: str
    dtype: str
    count: int
    sha256: str


def _files_in(paths: list[Path], leave_out: list[Path]) -> list[Path]:
    """The files named, and those in the folders named, but for hidden ones."""
    found: list[Path] = []
    for path in paths:
        if not path.exists():
            raise InputError(f"There is no corpus at {path}. Check the path.")
        inside = (
            file
            for file in path.rglob("*")
            if not any(part.startswith(".") for part in file.relative_to(path).parts)
        )
        found += sorted(inside) if path.is_dir() else [path]
    skipped = [path.resolve() for path in leave_out]
    files = [file.resolve() for file in found if file.is_file()]
    return [file for file in dict.fromkeys(files) if not any(map(file.is_relative_to, skipped))]


def text_files(paths: list[Path], leave_out: list[Path]) -> list[Path]:
    if not (files := _files_in(paths, leave_out)):
        raise InputError(
            f"{paths[0]} holds no text apart from the validation corpus and the output folder. Name text "
            "files or a folder of them."
        )
    return files


def _documents(file: IO[bytes] | gzip.GzipFile, path: Path, field: str) -> Iterator[bytes]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_RECORD), b""), 1):
        where = f"Line {number} of {path}"
        if len(line) == MAX_RECORD:
            raise InputError(f"{where} is over the limit of 100 MB. Split the document.")
        if line.strip():
            record = parse_json(decode(line, where), where)
            if not isinstance(record, dict) or not isinstance(record.get(field), str):
                raise InputError(f"{where} has no text under {field!r}. Name the key with `--text-field`.")
            yield record[field].encode(errors="replace") + b"\n\n"


def _pieces(path: Path, field: str) -> Iterator[bytes]:
    try:
        with gzip.open(path) if path.suffix in (".gz", ".dz") else path.open("rb") as file:
            if {".jsonl", ".ndjson", ".json"} & set(path.suffixes):
                yield from _documents(file, path, field)
                return
            while piece := file.read(_CHUNK) + file.readline(MAX_RECORD):
                if b"\0" in piece:
                    raise InputError(
                        f"{path} is not UTF-8 text: it holds zero bytes. Convert it, or move it out of the "
                        "corpus."
                    )
                yield piece
            yield b"\n"
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {error}. Mend it, or move it out of the corpus.") from error


def _batches(files: list[Path], field: str) -> Iterator[list[tuple[Path, bytes]]]:
    """Enough pieces at a time to keep a tokenizer's threads busy."""
    batch, size = [], 0
    for path in files:
        for piece in _pieces(path, field):
            batch.append((path, piece))
            size += len(piece)
            if size >= 4 * _CHUNK:
                yield batch
                batch, size = [], 0
    yield batch


def tokenised(files: list[Path], tokenizer: Tokenizer | None, field: str, folder: Path) -> TokenFile:
    """Tokenise once: the result is kept until a file or the tokenizer changes. No tokenizer means bytes."""
    stamps = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    inputs = json.dumps([stamps, field, tokenizer.definition if tokenizer else None])
    key = hashlib.sha256(inputs.encode()).hexdigest()[:16]
    path, note = folder / f"{key}.bin", folder / f"{key}.json"
    folder.mkdir(exist_ok=True)
    with FileLock(folder / "lock"):
        remove_scratch(folder)
        if not (note.exists() and path.exists()):
            dtype = np.min_scalar_type(255 if tokenizer is None else tokenizer.vocab - 1)
            digest = hashlib.sha256()
            with atomic(path) as scratch, scratch.open("wb") as out:
                for batch in _batches(files, field):
                    if tokenizer is None:
                        block = b"".join(piece for _, piece in batch)
                    else:
                        texts = tokenizer.encode([decode(piece, file) for file, piece in batch])
                        block = b"".join(np.array(ids, dtype=dtype).tobytes() for ids in texts)
                    digest.update(block)
                    out.write(block)
            write_json(
                note,
                {
                    "dtype": dtype.name,
                    "count": path.stat().st_size // dtype.itemsize,
                    "sha256": digest.hexdigest(),
                },
            )
    return TokenFile(path=str(path), **read_json(note))


def fingerprint(paths: list[Path], leave_out: list[Path]) -> str:
    """It changes when a corpus does. A large file is slow to read, so its size and time stand for it."""
    digest = hashlib.sha256()
    for file in (file for path in paths if path.exists() for file in _files_in([path], leave_out)):
        about = file.stat()
        digest.update(f"{file.name} {about.st_size}".encode(errors="replace"))
        digest.update(file.read_bytes() if about.st_size < _HASHED_WHOLE else str(about.st_mtime_ns).encode())
    return f"c-{digest.hexdigest()[:10]}"
