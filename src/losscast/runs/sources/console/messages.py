"""A container's or a logger's records, as the lines that the job printed."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np

from losscast.runs.clock import EPOCH_IN_MS, UNIX_TIME, is_stamp, unix_seconds
from losscast.runs.columns import MESSAGES, is_message
from losscast.runs.raw import flat
from losscast.runs.record import Ending
from losscast.runs.sources.console.ending import ending_of
from losscast.runs.sources.console.timing import stamps_of
from losscast.units import read_number

_SAMPLED = 200  # records that show their order
_LEVELS = ("level", "levelname", "severity")
# An event's name, in the words in which a job would print it.
_EVENTS = {
    "error": "ERROR",
    **dict.fromkeys(("fatal", "crash", "crashed", "exception"), "FATAL"),
    **{each: f"job {each}" for each in ("preempted", "aborted", "interrupted")},
    **dict.fromkeys(("train_end", "training_end"), "training is done"),
}
_GENERATED = ("sample", "samples", "generation")


def _stamp(record: dict[str, Any]) -> str:
    said = str(next((item for key, item in record.items() if is_stamp(key)), ""))
    if not UNIX_TIME < (count := read_number(said) or 0) < 1e3 * EPOCH_IN_MS:
        return said
    return datetime.fromtimestamp(unix_seconds(count), UTC).isoformat(" ")


def _text(record: dict[str, Any]) -> str | None:
    return next((item for key, item in record.items() if isinstance(item, str) and is_message(key)), None)


def _level(record: dict[str, Any]) -> str:
    return next((str(record[key]).upper() for key in _LEVELS if key in record), "")


def _printed(record: dict[str, Any], usual: str) -> str:
    """Some clouds mark all of standard error as ERROR, so the `usual` level is left out."""
    text = (_text(record) or "").rstrip("\n")
    start = "".join(f"{each} " for each in (_stamp(record), _level(record).replace(usual, "")) if each)
    counts = (key for key, item in record.items() if isinstance(item, int) and not is_stamp(key))
    text += "".join(f" | {key}={record[key]}" for key in counts if "step" in key or "iter" in key)
    return "".join(f"{start}{each}\n" for each in text.splitlines() or [""])


def printed_in(records: Sequence[dict[str, Any]]) -> bytes:
    """With each one's stamp before its text, the oldest first."""
    changes = np.diff(stamps_of([_stamp(each) for each in records[:: len(records) // _SAMPLED + 1]]))
    if (changes < 0).sum() > (changes > 0).sum():
        records = records[::-1]
    usual = _level(records[len(records) // 2])
    return "".join(_printed(each, usual) for each in records).encode(errors="replace")


def _record(line: bytes) -> dict[str, Any]:
    try:
        record = json.loads(line) if line.startswith(b"{") else {}
    except (ValueError, RecursionError):
        record = {}
    return {MESSAGES[0]: line.decode(errors="replace")} if _text(record) is None else record


def unwrapped(content: bytes) -> bytes:
    """Of records among other lines."""
    text = printed_in(list(map(_record, content.splitlines())))
    return text if content.endswith((b"\n", b"}")) else text[:-1]


def _event(record: Any) -> str:
    fields = flat(record)
    texts = list(map(str, fields.values()))
    if any(each.lower() in _GENERATED for each in texts):
        return ""
    said = " ".join(_EVENTS.get(each.lower(), each) for each in texts)
    if code := fields.get("exit_code") or ("exit" in texts and fields.get("code")):
        return f"{said} exit code {code}"
    return said


def printed_after(records: list[Any], rest: str) -> Ending:
    """From the records that follow a log's last loss, and the lines that are no records."""
    return ending_of("\n".join([*map(_event, records), rest]).encode())
