"""A container's or a logger's records, as the lines that the job printed."""

import json
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from losscast.runs.clock import EPOCH_IN_MS, UNIX_TIME, is_stamp
from losscast.runs.columns import MESSAGES
from losscast.units import read_number

_DATED = re.compile(r"\d{4}-\d\d-\d\d.\d\d:\d\d.*")
_LEVELS = ("level", "levelname", "severity")


def _stamp(record: dict[str, Any]) -> str:
    said = str(next((item for key, item in record.items() if is_stamp(key)), ""))
    if not UNIX_TIME < (count := read_number(said) or 0) < 1e3 * EPOCH_IN_MS:
        return said
    return datetime.fromtimestamp(count / 1e3 if count > EPOCH_IN_MS else count, UTC).isoformat(" ")


def _level(record: dict[str, Any]) -> str:
    return next((str(record[key]).upper() for key in _LEVELS if key in record), "")


def _printed(record: dict[str, Any], usual: str) -> str:
    """Some clouds mark all of standard error as ERROR, so the `usual` level is left out."""
    text = next((record[key] for key in MESSAGES if isinstance(record.get(key), str)), "").rstrip("\n")
    start = "".join(f"{each} " for each in (_stamp(record), _level(record).replace(usual, "")) if each)
    counts = (key for key, item in record.items() if isinstance(item, int) and not is_stamp(key))
    text += "".join(f" | {key}={record[key]}" for key in counts if "step" in key or "iter" in key)
    return "".join(f"{start}{each}\n" for each in text.splitlines() or [""])


def printed_in(records: Sequence[dict[str, Any]]) -> bytes:
    """With each one's stamp before its text, the oldest first."""
    first, last = (_DATED.match(_stamp(records[each])) for each in (0, -1))
    if first and last and first[0] > last[0]:
        records = records[::-1]
    usual = _level(records[len(records) // 2])
    return "".join(_printed(each, usual) for each in records).encode(errors="replace")


def _record(line: bytes) -> dict[str, Any]:
    try:
        record = json.loads(line) if line.startswith(b"{") else {}
    except (ValueError, RecursionError):
        record = {}
    is_message = any(isinstance(record.get(key), str) for key in MESSAGES)
    return record if is_message else {MESSAGES[0]: line.decode(errors="replace")}


def unwrapped(content: bytes) -> bytes:
    """Of records among other lines."""
    text = printed_in(list(map(_record, content.splitlines())))
    return text if content.endswith((b"\n", b"}")) else text[:-1]
