"""Getting runs in and results out, the same way for every command."""

import json
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, cast

import losscast
from losscast.cli import defaults
from losscast.cli.groups import Output, Printing
from losscast.errors import InputError
from losscast.files import atomic
from losscast.options import Reading
from losscast.units import one_of

if TYPE_CHECKING:
    from losscast.results import Result

EXAMPLE = Path(losscast.__file__).parent / "example" / "runs.csv"


def optional_runs(files: list[str] | None, example: bool, reading: Reading) -> "losscast.Runs | None":
    if files and example:
        raise InputError("Give a FILE or `--example`, not both.")
    if files or example:
        return losscast.read_runs(files or EXAMPLE, **reading)
    if reading:
        raise InputError("Flags for reading runs were given, but no FILE.")
    return None


def needed_runs(files: list[str] | None, example: bool, reading: Reading) -> "losscast.Runs":
    runs = optional_runs(files, example, reading)
    if runs is None:
        raise InputError("Name a FILE of runs, or try `--example`.")
    return runs


@contextmanager
def keeping_earlier(path: str) -> Iterator[None]:
    """A ladder may hold the user's edits, so one that is replaced by another is kept beside it."""
    earlier = Path(path).read_bytes() if Path(path).is_file() else None
    yield
    if earlier not in (None, Path(path).read_bytes()):
        with atomic(f"{path}.bak") as scratch:
            scratch.write_bytes(earlier or b"")
        note(f"The earlier {path} is now {path}.bak")


def note(message: str) -> None:
    from losscast.report.page import printable

    print(printable(message), file=sys.stderr)


def _without_secrets(words: list[str]) -> list[str]:
    """A report is passed around, and an alarm's command may hold a webhook's key."""
    return [
        word
        for before, word in zip(["", *words], words, strict=False)
        if "--on-alarm" not in (before, word.partition("=")[0])
    ]


def emit(result: "Result", output: Printing, *, reload: float | None = None, quiet: bool = False) -> None:
    """Files come first, so that a failure to write one leaves standard output empty.

    A page that follows a run reloads after `reload` seconds, and with 0 says that following has stopped.
    """
    from losscast import report
    from losscast.cautions import caution

    if defaults.taken:
        said = caution("defaults", file=defaults.FILE, taken=defaults.in_words())
        result = replace(result, cautions=(*result.cautions, said))
    files = cast(Output, output)
    kind = one_of(files.get("figure_format", "png"), ("png", "svg", "pdf"), "figure-format")
    written = []
    if files.get("report") or files.get("figures"):
        report.load_matplotlib_quickly()
    if path := files.get("report"):
        if Path(path).suffix.lower() in (".pdf", ".png", ".svg", ".md", ".json", ".csv"):
            raise InputError(
                f"`--report` writes HTML, so name it like {Path(path).stem}.html. For plots, use `--figures`."
            )
        report.save_report(result, path, shlex.join(["losscast", *_without_secrets(sys.argv[1:])]), reload)
        written.append(f"Wrote {path}")
    if folder := files.get("figures"):
        report.save_figures(result, folder, kind)
        written.append(f"Wrote the plots to {folder}")
    if quiet:
        return
    if output.get("json"):
        print(json.dumps(result.to_dict(), indent=2, allow_nan=False))
    else:
        from losscast.report.terminal import show

        show(report.summary(result), verbose=output.get("verbose", False))
    sys.stdout.flush()
    for message in written:
        note(message)
