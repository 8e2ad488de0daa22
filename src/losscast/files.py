"""Reading within limits, and writing atomically, over nothing but what we wrote."""

import hashlib
import io
import json
import os
import re
import sys
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from copy import copy
from pathlib import Path
from typing import Any
from uuid import uuid4

from losscast.errors import InputError
from losscast.options import PathLike as PathLike

MAX_BYTES = 1_000_000_000
MAX_NESTING = 50
SEAL = "losscast-checksum-" + "?" * 16
_SEALED = re.compile(rb"losscast-checksum-[0-9a-f]{16}")
_spared: ContextVar[set[str] | None] = ContextVar("spared", default=None)


def check_size(size: int, name: object) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{name} is over the limit of 1 GB. Export fewer columns or checkpoints.")


@contextmanager
def sparing_inputs() -> Iterator[None]:
    """Within the block, no file that was read or written is written over."""
    token = _spared.set(set())
    try:
        yield
    finally:
        _spared.reset(token)


@contextmanager
def rewriting() -> Iterator[None]:
    """What is written within the block may be written again after it."""
    token = _spared.set(copy(_spared.get()))
    try:
        yield
    finally:
        _spared.reset(token)


def note_input(path: PathLike) -> None:
    check_size(Path(path).stat().st_size, path)
    if (spared := _spared.get()) is not None:
        spared.add(os.path.realpath(path))


def read_bytes(path: PathLike) -> bytes:
    """The contents of a file, or of standard input for `-`."""
    try:
        if str(path) == "-":
            content = sys.stdin.buffer.read(MAX_BYTES + 1)
        else:
            note_input(path)
            with Path(path).open("rb") as file:
                content = file.read() if Path(path).is_file() else file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    check_size(len(content), path)
    return content


def decode(content: bytes, name: object) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{name} is not UTF-8 text. Save it as UTF-8 (in Excel: CSV UTF-8).") from error


def parse_json(text: str, name: object) -> Any:
    too_deep = InputError(f"{name} nests deeper than the limit of {MAX_NESTING} levels. Flatten it.")
    try:
        value = json.loads(text)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise InputError(f"{name} is not valid JSON: {error}. Mend it or export it again.") from error
    level = [value]
    for _ in range(MAX_NESTING):
        level = [
            child
            for parent in level
            if isinstance(parent, dict | list)
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, dict | list)
        ]
        if not level:
            return value
    raise too_deep


def read_json(path: PathLike) -> dict[str, Any]:
    value = parse_json(decode(read_bytes(path), path), path)
    if not isinstance(value, dict):
        raise InputError(f"{path} must hold one JSON object, {{...}}. Check that it is the right file.")
    return value


def read_toml(path: PathLike, remedy: str = "Mend it or move it away.") -> dict[str, Any]:
    try:
        return tomllib.loads(decode(read_bytes(path), path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}. {remedy}") from error


def check_format(stored: dict[str, Any], kind: str, newest: int, path: PathLike) -> None:
    """Refuse a stored file of another kind, or one written by a later release."""
    version = stored.get("version")
    if stored.get("format") != f"losscast-{kind}" or not isinstance(version, int):
        raise InputError(f"{path} is not a losscast {kind} file: it lacks that format name or a version.")
    if version > newest:
        raise InputError(f"{path} has format version {version}, from a later losscast. Upgrade to open it.")


@contextmanager
def atomic(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` only once the block has finished."""
    target, spared = Path(os.path.realpath(path)), _spared.get()
    scratch = target.parent / f".{uuid4().hex}{target.suffix[:10]}"
    if spared is not None:
        if str(target) in spared:
            raise InputError(
                f"{path} would be overwritten, and this command uses it already. Choose another path."
            )
        spared.add(str(target))
    try:
        if os.path.lexists(target) and not target.is_file():
            raise InputError(f"Cannot write {path}: it is not a plain file. Choose another path.")
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(target)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another path.") from error
    finally:
        with suppress(OSError):
            scratch.unlink()


def remove_scratch(folder: Path) -> None:
    """What `atomic` left when its process was killed. The caller holds the folder's lock."""
    for path in folder.glob("." + "[0-9a-f]" * 32 + "*"):
        path.unlink(missing_ok=True)


def check_replaceable(path: PathLike) -> None:
    """Refuse a path that holds anything but a file of ours, as we wrote it."""
    try:
        with Path(path).open("rb") if Path(path).is_file() else io.BytesIO() as file:
            content = file.read(MAX_BYTES)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another path.") from error
    if not content:
        return
    seal = _SEALED.search(content)
    if seal is None:
        raise InputError(
            f"{path} exists, and losscast cannot tell that it wrote it. Move it away, or choose another path."
        )
    if _sealed(content.replace(seal[0], SEAL.encode())) != content:
        raise InputError(
            f"{path} was changed after losscast wrote it, and those changes would be lost. Move it away, or "
            "choose another path."
        )


def _sealed(content: bytes) -> bytes:
    checksum = hashlib.sha256(content).hexdigest()[:16]
    return content.replace(SEAL.encode(), f"losscast-checksum-{checksum}".encode())


def publish(path: PathLike, content: str | bytes) -> None:
    """Write a file for the user. `content` holds `SEAL`, where the checksum of the whole goes."""
    with atomic(path) as scratch:
        check_replaceable(path)
        scratch.write_bytes(_sealed(content.encode() if isinstance(content, str) else content))


def publish_json(path: PathLike, value: dict[str, Any]) -> None:
    publish(path, json.dumps(value | {"checksum": SEAL}, indent=2, allow_nan=False) + "\n")


def write_text(path: PathLike, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def write_json(path: PathLike, value: dict[str, Any]) -> None:
    write_text(path, json.dumps(value, indent=2, allow_nan=False) + "\n")
