"""One file's bytes as a raw frame, before anyone asks what its columns mean."""

import codecs
import gzip
import hashlib
import io
import os
import re
import zlib
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from losscast import files
from losscast.cautions import Caution
from losscast.errors import InputError
from losscast.lazy import lazy, pd, require
from losscast.options import FallbackText
from losscast.runs import columns
from losscast.runs.options import ReadOptions
from losscast.runs.raw import PRINTED, EmptyLogError, Origin, Raw, check_shape, from_records
from losscast.runs.record import Stated
from losscast.runs.sources import exports, harness, histories, sheets, tails

_console = lazy("losscast.runs.sources.console")  # its patterns are slow to compile, and a table needs none
_jobs = lazy("losscast.runs.sources.console.jobs")
_messages = lazy("losscast.runs.sources.console.messages")
_streams = lazy("losscast.runs.sources.console.streams")
_printed_tables = lazy("losscast.runs.sources.console.tables")
JSON = (".json", ".jsonl", ".ndjson")
SHEETS = (".csv", ".tsv", ".md")
_HEAD = 1 << 22  # bytes that show what a file is
_FEWEST_STEPS = 3  # lines that differ only in their digits
_A_LOSS = re.compile(rb"(?i)(?:loss|\b(?:cost|nll|xent|ppl|obj\w*|l))[\"']?[-=:> ]+\d+\.\d")
_MESSAGE = re.compile(rf'(?im)^\{{.{{0,500}}?"({"|".join(columns.MESSAGES)})": ?"')
_OPENS_JSON = re.compile(r'\s*(\{\s*["}]|\[\s*[][{])')


def read_file(path: Path, options: ReadOptions) -> Raw:
    content = tails.read(path)
    raw = read_content(content, path, options)
    if "epoch_progress" not in raw.frame or not (errors := errors_of(path)):
        return raw
    said = tails.read(errors, whole=True)
    if (whole := _streams.interleaved(content, said, str(errors))) is None:
        return raw
    both = read_content(whole, path, options)
    newest = max(path, errors, key=lambda each: each.stat().st_mtime)
    own = replace(raw.origins[0], ending=replace(both.origins[0].ending, source=str(newest)))
    return replace(both, origins=(own, Origin(str(errors), hashlib.sha256(said).hexdigest())))


def errors_of(path: Path) -> Path | None:
    """A job's standard error, which need not be named."""
    if not path.is_file() or (found := path.with_suffix(".err")) == path:
        return None
    return found if found.is_file() and os.access(found, os.R_OK) else None


def read_content(content: bytes, path: Path, options: ReadOptions) -> Raw:
    name = "standard input" if str(path) == "-" else str(path)
    if content.startswith(b":W&B") or path.suffix == ".wandb":
        raise InputError(
            f"{name} is Weights & Biases' own record of a run. Sync it, then give wandb://entity/project, or "
            "export the run as CSV."
        )
    if content.startswith(b"PAR1"):
        return Raw.of(name, exports.by_metric(_parquet(content, name)), content)
    if content.startswith(b"PK\x03\x04"):
        return Raw.of(name, sheets.read_workbook(content, name, options), content)
    plain = unpacked(content, name)
    if not plain or plain.isspace():
        raise _not_begun(f"{name} is empty. It needs a header row and one row for each run.", plain, name)
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if isinstance(options.pattern, FallbackText):
        try:
            return _read_text(plain, content, path, name, options)
        except EmptyLogError:  # it describes other files
            options = options._but(pattern=None)
    if suffix in JSON[1:] and b"\n" not in plain and plain.count(b"{") > plain.count(b"}"):
        raise EmptyLogError(f"{name} has no whole record yet. Wait for the job to write one.")
    if options.pattern or suffix not in (*JSON, *SHEETS):
        return _read_text(plain, content, path, name, options)
    read = _read_json if suffix in JSON else _read_sheet
    table = read(files.decode(plain, name), content, path, name, options)
    if not _is_of_messages(table) or columns.has_loss(table.frame.columns, options.losses):
        return table
    printed = _messages.printed_in(table.frame.to_dict("records"))
    if raw := _read_printed(printed, content, name, options):
        return raw
    empty = _not_begun(
        f"{name} has no line with a step and a loss. Wait for the job to print.", printed, name
    )
    if empty.run and (empty.run.ending.crash or empty.only_banner):
        raise empty
    return table


def _read_printed(printed: bytes, content: bytes, name: str, options: ReadOptions) -> Raw | None:
    """`content` is the file as it is stored."""
    raw: Raw | None = _jobs.read_jobs(printed, name, options)
    if raw is None or printed is content:
        return raw
    return replace(raw, origins=(replace(raw.origins[0], sha256=hashlib.sha256(content).hexdigest()),))


def _read_text(plain: bytes, content: bytes, path: Path, name: str, options: ReadOptions) -> Raw:
    """A file whose name does not say what it is: JSON, a table, or what a job printed."""
    head, failure, table = plain[:_HEAD].decode("utf-8-sig", errors="replace"), None, None
    is_json = _OPENS_JSON.match(head)
    if not (options.pattern or is_json):
        printed = _printed_tables.labelled(plain, named_a_log=path.suffix in PRINTED)
        if printed and (raw := _read_printed(printed, content, name, options)):
            return raw
    if not options.pattern and (is_json or sheets.is_table(head, options, doubted=path.suffix in PRINTED)):
        try:
            table = (_read_json if is_json else _read_sheet)(
                files.decode(plain, name), content, path, name, options
            )
            if (is_json and not _is_of_messages(table)) or columns.has_loss(
                table.frame.columns, options.losses
            ):
                return table
        except InputError as error:  # a job may print records or a table among other lines
            failure = error
    if not options.pattern and _MESSAGE.search(head):
        plain = _messages.unwrapped(plain)
    if raw := _read_printed(plain, content, name, options):
        return raw
    if table is not None and path.suffix not in PRINTED:
        return table
    if options.pattern:
        said = f"No whole line of {name} matches `--pattern`. Mend it, or wait for the job to print."
        raise _not_begun(said, plain, name)
    if path.suffix not in PRINTED or plain.startswith(codecs.BOM_UTF16):
        files.decode(plain, name)  # if it is no text, that is the cause
    if failure and path.suffix not in PRINTED:
        raise failure
    raise _not_begun(
        f"{name} is not a table, and no line of it gives a step and a loss in words that losscast knows. "
        "Wait for the job to print, or describe its lines with `--pattern`, as in "
        r"'at (?P<step>\d+): (?P<loss>\S+)'.",
        plain,
        name,
    )


def _is_of_messages(table: Raw) -> bool:
    """A logger's records, whose text is what the job printed."""
    return any(map(columns.is_message, table.frame.columns))


def _not_begun(message: str, content: bytes, name: str) -> EmptyLogError:
    run = _console.before_its_first_step(content, name)
    error = EmptyLogError(
        f"{name} has no step, and ends in: {run.reason.rstrip('.')}. Mend that, and run the job again."
        if run.ending.crash
        else message
    )
    if not run.ending.crash and len(_A_LOSS.findall(content[-_HEAD:])) >= _FEWEST_STEPS:
        return error  # it does take steps, in other words, so nothing says that it hangs
    kinds = Counter(re.sub(rb"[\d\s]+", b"", line) for line in content[:_HEAD].splitlines() if line.strip())
    error.run, error.only_banner = run, run.stated != Stated() and max(kinds.values()) < _FEWEST_STEPS
    return error


def _read_sheet(text: str, content: bytes, path: Path, name: str, options: ReadOptions) -> Raw:
    frame, notes = sheets.read_delimited(text, name, options)
    return Raw.of(
        name, exports.as_log(exports.by_metric(histories.with_comments(frame)), path), content, *notes
    )


def _read_json(text: str, content: bytes, path: Path, name: str, options: ReadOptions) -> Raw:
    text, printed = _before_any_traceback(text)
    value, notes = _json(text, name, live=options.live)
    if isinstance(value, dict) and "log_history" in value:
        raw = Raw.of(name, exports.trainer_state(value, path), content)
        ending = exports.trainer_ending(value["log_history"], value.get("stateful_callbacks"))
        return replace(raw.ended(ending), trainers=("Hugging Face Trainer",))
    if harness.is_results(value):
        return harness.read_results(value, path, name, content)
    frame, more = None if options.sheet else histories.history_in(value, name), list[Caution]()
    if frame is None:
        frame, more = sheets.one_table(_tables(value, name), name, options)
    frame = exports.with_opening_settings(exports.with_fractions(exports.by_metric(frame)))
    raw = Raw.of(name, frame, content, *notes, *more)
    if not (isinstance(value, list) and columns.candidates(frame.columns, "step")):
        return raw
    ending = exports.trainer_ending(value)
    logged = raw.frame[columns.candidates(raw.frame.columns, "loss")].notna().any(axis=1)
    after = value[logged[logged].index[-1] - 1 :] if logged.any() else []
    if after and (after[1:] or printed) and not ending.completed:
        ending = _messages.printed_after(after, printed)
    return raw.ended(replace(ending, saved=exports.saves_in(value)))


def _before_any_traceback(text: str) -> tuple[str, str]:
    """A job that writes records to its standard output leaves its last words there too."""
    records, mark, rest = text.rpartition("}\n")
    if rest.lstrip()[:1] in ("", "{", "]", "}", ",") or not text.startswith("{") or "}\n{" not in records:
        return text, ""
    return (records + mark, rest) if _messages.printed_after([{}], rest).crash else (text, "")


def unpacked(content: bytes, name: str) -> bytes:
    if not content.startswith(b"\x1f\x8b"):
        return content
    try:
        content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(files.MAX_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{name} is a damaged gzip file ({error}). Copy or compress it again.") from error
    files.check_size(len(content), f"{name}, unpacked,")
    return content


def _parquet(content: bytes, name: str) -> Any:
    arrow, parquet = require("pyarrow", "formats"), require("pyarrow.parquet", "formats")
    try:
        file = parquet.ParquetFile(io.BytesIO(content))
        check_shape(file.metadata.num_rows, file.metadata.num_columns, name)
        return numbered(file.read().to_pandas(ignore_metadata=True))
    except (arrow.ArrowException, OSError) as error:
        raise InputError(f"{name} is not a readable Parquet file ({error}). Export it again.") from error


def _json(text: str, name: str, *, live: bool) -> tuple[Any, list[Caution]]:
    lines = [line.strip() for line in text.replace("\r", "\n").split("\n") if line.strip()]
    check_shape(len(lines), 1, name)
    if len(lines) < 2 or lines[0][0] + lines[0][-1] + lines[1][0] != "{}{":
        return files.parse_json(text, name), []
    records, torn, notes = [], list[int](), []
    for number, line in enumerate(lines, 1):
        try:
            records.append(files.parse_json(line, f"Record {number} of {name}"))
        except InputError:
            if number == len(lines) and (line.count("{") > line.count("}") or not line.endswith("}")):
                notes.append(sheets.still_writing(name))
            elif live and len(torn) < len(records):
                torn.append(number)
            else:
                raise
    if torn:
        return [each for each in records if isinstance(each, dict)], [sheets.torn(name, torn), *notes]
    return records, notes


def _tables(value: Any, name: str) -> dict[str, Any]:
    """Frames from the layouts that people and pandas write."""
    lists = {"runs": value} if isinstance(value, list) else {}
    if isinstance(value, dict):
        lists = {
            key: item
            for key, item in value.items()
            if isinstance(item, list) and item and isinstance(item[0], dict)
        }
        lists = lists or {"runs": _records(value)}
    lists = {key: rows for key, rows in lists.items() if rows and all(isinstance(row, dict) for row in rows)}
    if not lists:
        raise InputError(
            f'{name} holds no runs. Use a list of objects: [{{"params": 1e8, "loss": 3.2}}, ...]'
        )
    return {key: from_records(rows, name) for key, rows in lists.items()}


def _records(value: dict[str, Any]) -> list[Any]:
    items = list(value.values())
    if all(isinstance(item, list) for item in items) and len({len(item) for item in items}) == 1:
        return [dict(zip(value, row, strict=True)) for row in zip(*items, strict=True)]
    if not all(isinstance(item, dict) for item in items) or not items:
        return [value]
    if all(key.isdigit() for key in items[0]):  # DataFrame.to_json()
        return [{column: cells.get(row) for column, cells in value.items()} for row in items[0]]
    if not set(items[0]).intersection(*items[1:]):  # sections of one record, such as config and summary
        return [value]
    return [{"name": name, **run} for name, run in value.items()]


def numbered(frame: Any) -> Any:
    """Number the rows from 1, and make lists and other objects text."""
    frame = frame.set_axis(range(1, len(frame) + 1))
    for index, dtype in enumerate(frame.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            cells = frame.iloc[:, index].astype(object)
            frame.isetitem(index, cells.map(lambda c: c if isinstance(c, int | float) else str(c), "ignore"))
    return frame
