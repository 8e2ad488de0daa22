"""A container's or a logger's JSON records, as the lines that the job printed."""

import json
from datetime import UTC, datetime
from typing import Any

from losscast.runs.clock import EPOCH_IN_MS, UNIX_TIME, is_stamp
from losscast.runs.columns import MESSAGES

_LEVELS = ("level", "levelname", "severity")


def _stamp(said: Any) -> str:
    if isinstance(said, int | float) and UNIX_TIME < said < 1e3 * EPOCH_IN_MS:
        seconds = said / 1e3 if said > EPOCH_IN_MS else said
        return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S.%f}"
    return str(said)[:10] + " " + str(said)[11:].rstrip("Z") if str(said)[10:11] == "T" else str(said)


def _printed(line: bytes) -> bytes:
    try:
        record = json.loads(line) if line.startswith(b"{") else {}
    except (ValueError, RecursionError):
        return line
    text = next((record[key] for key in MESSAGES if isinstance(record.get(key), str)), None)
    if text is None:
        return line
    stamps = [key for key in record if is_stamp(key)]
    start = "".join(f"{_stamp(record[key])} " for key in stamps[:1])
    start += "".join(f"{str(record[key]).upper()} " for key in _LEVELS if key in record)
    counts = (key for key, item in record.items() if isinstance(item, int | float) and key not in stamps)
    lines = (text.rstrip("\n") + "".join(f" | {key}={record[key]}" for key in counts)).splitlines()
    return "".join(f"{start}{each}\n" for each in lines or [""]).encode(errors="replace")


def unwrapped(content: bytes) -> bytes:
    """With each record's stamp before its text. Other lines stay as they are."""
    return b"".join(map(_printed, content.splitlines(keepends=True)))
