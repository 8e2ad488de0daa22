"""The command for a run in progress."""

import sys
from dataclasses import replace
from typing import Any

import losscast
from losscast.cli.command import Call
from losscast.cli.inout import EXAMPLE, emit, note
from losscast.errors import InputError
from losscast.fields import MORE
from losscast.files import rewriting
from losscast.lazy import lazy
from losscast.options import Flag
from losscast.units import seconds

_page, _following = lazy("losscast.report.pages.watch_answer"), lazy("losscast.watching.follow")
FLAGS = {
    "follow": Flag("Keep the view up to date, until every run ends or Ctrl-C.", kind="switch"),
    "on-alarm": Flag("Run this for each new alarm, with the JSON as input.", "COMMAND"),
    "example": Flag("Watch the bundled run.", kind="switch"),
    "every": Flag("Seconds between looks, with --follow (30).", heading=MORE),
}
# The other reading flags apply to the smaller runs too.
_OF_THE_LIVE_RUN = ("run_size", "planned_tokens", "where")


def watch(call: Call) -> int:
    options, values, reading = call.arguments, call.values, call.reading
    if ("live" in options) == values.get("example", False):
        raise InputError("Name the LIVE log of a run, or try `--example`; not both.")
    logs, follow = options.pop("live", [str(EXAMPLE.with_name("live.csv"))]), values.get("follow", False)
    notifier = _following.Notifier.of(values["on-alarm"]) if "on-alarm" in values else None
    if values.get("example"):
        options.setdefault("runs", [str(EXAMPLE.with_name("curves.csv"))])
    if "runs" in options:
        shared: Any = {name: value for name, value in reading.items() if name not in _OF_THE_LIVE_RUN}
        options["runs"] = losscast.read_runs(options["runs"], **shared)
    pause = seconds(values.get("every", 30), "every")
    if follow:
        looks = _following.follow(losscast.Watcher(**options), logs, reading, pause, note)
    else:
        looks = [losscast.watch(logs, reading=reading, **options)]
    shown = None
    try:
        for result in looks:
            for failure in notifier.tell(result, _page.alarm) if notifier else ():
                note(failure)
            first = shown is None
            changed = shown is None or result.to_dict() != shown.to_dict()
            shown = result
            if changed and follow and sys.stdout.isatty():
                print("\x1b[2J\x1b[H", end="")
            try:
                with rewriting():
                    emit(result, call, reload=pause if follow else None, quiet=not changed)
            except InputError as error:  # the alarms matter more than the page
                if first:
                    raise
                note(f"{error.message} The watch goes on, and writes no more files.")
                kept = {key: each for key, each in values.items() if key not in ("report", "figures")}
                emit(result, call := replace(call, values=kept), quiet=not changed)
    except KeyboardInterrupt:
        if shown is None:
            raise
    if follow and shown:
        with rewriting():
            emit(shown, call, reload=0, quiet=True)
    return int(bool(shown and shown.alarming))
