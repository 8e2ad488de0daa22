"""Getting runs in and results out, the same way for every command."""

import json
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import losscast
from losscast.cli.command import READING_FLAGS, Call
from losscast.errors import InputError
from losscast.files import check_replaceable
from losscast.lazy import lazy
from losscast.options import Fallback, Flag
from losscast.units import one_of

if TYPE_CHECKING:
    from losscast.results import Result

_report, _terminal = lazy("losscast.report"), lazy("losscast.report.terminal")
EXAMPLE = Path(losscast.__file__).parent / "example" / "runs.csv"
_BUNDLED = EXAMPLE.with_name("simulated")
EXAMPLE_FLAG = {
    "example": Flag("Read FILE from the bundled examples. With none, use the tutorial's runs.", kind="switch")
}
PRINTING = {
    "json": Flag("Print one JSON object.", kind="switch", heading="Output"),
    "verbose": Flag("Print every detail and every caution.", kind="switch", heading="Output"),
}
OUTPUT = PRINTING | {
    "report": Flag("Write an offline HTML report.", "FILE", heading="Output"),
    "figures": Flag("Write the report's plots to a folder.", "DIR", heading="Output"),
    "figure-format": Flag("png (the default), svg or pdf.", "KIND", heading="Output"),
}


def _bundled(name: str) -> str:
    if name not in (known := sorted(each.name for each in _BUNDLED.glob("*.*"))):
        raise InputError(
            f"{name} is no bundled example. Leave out `--example`, or name one of: {', '.join(known)}."
        )
    return str(_BUNDLED / name)


def arguments_of(call: Call, *inputs: str) -> dict[str, Any]:
    """With `--example`, these fields name bundled files."""
    arguments = call.arguments
    for field in arguments.keys() & (inputs if call.values.get("example") else ()):
        arguments[field] = list(map(_bundled, arguments[field]))
    return arguments


def with_runs(call: Call, field: str = "runs", *, needed: bool = False) -> dict[str, Any]:
    """The call's arguments, with its files read."""
    arguments = arguments_of(call, field)
    if field in arguments or call.values.get("example"):
        return arguments | {field: losscast.read_runs(arguments.get(field, EXAMPLE), **call.reading)}
    if needed:
        raise InputError("Name a FILE of runs, or try `--example`.")
    if call.reading.keys() - (arguments.keys() & {"embeddings", "continued"}):
        raise InputError("Flags for reading runs were given, but no FILE.")
    return arguments


def note(message: str) -> None:
    _terminal.note(message)


def complain(message: str) -> None:
    _terminal.complain(message)


def _figure_format(call: Call) -> str:
    return one_of(call.values.get("figure-format", "png"), ("png", "svg", "pdf"), "figure-format")


def check_outputs(result: "Result", call: Call) -> None:
    """Before anything is written, so that a refusal changes nothing."""
    kind = _figure_format(call)
    if path := call.values.get("report"):
        if Path(path).suffix.lower() in (".pdf", ".png", ".svg", ".md", ".json", ".csv", ".toml"):
            raise InputError(
                f"`--report` writes HTML, so name it like {Path(path).stem}.html. For plots, use `--figures`."
            )
        check_replaceable(path)
    if folder := call.values.get("figures"):
        _report.check_figures(result, folder, kind)


def _with_defaults(result: "Result", call: Call) -> "Result":
    """With a note of those that it took from the project's file."""
    values = call.values
    overruled = tuple(
        key
        for key, value in values.items()
        if isinstance(value, Fallback) and getattr(result, key.replace("-", "_"), value) != value
    )
    tables: Any = [result] if hasattr(result, "columns") else getattr(result, "inputs", None)
    checked = getattr(getattr(result, "check", None), "runs", None)
    if tables := tables or ([checked] if hasattr(checked, "columns") else None):
        overruled += tuple(
            key for key, name in READING_FLAGS.items() if all(name in each._log.unused for each in tables)
        )
    if not getattr(result, "schedule_given", True):
        overruled += ("schedule",)
    said = call.defaults_note(overruled)
    return replace(result, cautions=(*result.cautions, said)) if said else result


def write_files(result: "Result", call: Call, reload: float | None = None) -> list[str]:
    """A page that follows a run reloads after `reload` seconds, and with 0 says that it is out of date."""
    result, written = _with_defaults(result, call), []
    check_outputs(result, call)
    if path := call.values.get("report"):
        _report.save_report(result, path, call.line, reload)
        written.append(f"Wrote {path}")
    if folder := call.values.get("figures"):
        _report.save_figures(result, folder, _figure_format(call))
        written.append(f"Wrote the plots to {folder}")
    return written


def show(result: "Result", call: Call) -> None:
    result = _with_defaults(result, call)
    if call.values.get("json"):
        print(json.dumps(result.to_dict(), indent=2, allow_nan=False))
    else:
        _terminal.show(_report.summary(result), verbose=call.values.get("verbose", False))
    sys.stdout.flush()


def emit(result: "Result", call: Call) -> None:
    """Files come first, so that a failure to write one leaves standard output empty."""
    written = write_files(result, call)
    show(result, call)
    for message in written:
        note(message)
