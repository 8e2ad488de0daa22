"""The command for a run in progress."""

import sys
from typing import Annotated, Any

import typer

import losscast
from losscast.cli.groups import Output
from losscast.cli.inout import EXAMPLE, emit, note
from losscast.cli.options import MORE, Level, Params, Prior, Tokens, TotalParams, several, switch, text
from losscast.errors import InputError
from losscast.files import rewriting
from losscast.options import Reading, TrainingHardware
from losscast.units import seconds


def watch(
    output: Output,
    machine: TrainingHardware,
    reading: Reading,
    live: Annotated[
        list[str] | None,
        typer.Argument(
            help="The log of one or several runs in progress.", metavar="LIVE", show_default=False
        ),
    ] = None,
    runs: Annotated[
        list[str] | None, text("Finished smaller runs, with their curves. Repeatable.", shape="FILE")
    ] = None,
    params: Params = None,
    tokens: Tokens = None,
    schedule: Annotated[
        str | None,
        text("cosine, linear, constant, wsd:decay=0.2,floor=0, or a table of tokens and lr.", shape="S"),
    ] = None,
    follow: Annotated[
        bool, switch("--follow", "Keep the view up to date, until every run ends or Ctrl-C.")
    ] = False,
    plan: Annotated[str | None, text("The run's file from `plan -o`.", shape="FILE")] = None,
    change: Annotated[
        list[str] | None, text("A step in the loss is planned at these tokens. Repeatable.", shape="D")
    ] = None,
    stale: Annotated[
        str | None, text("Raise an alarm if the log is silent this long: 20m.", shape="TIME")
    ] = None,
    on_alarm: Annotated[
        str | None, text("Run this for each new alarm, with the JSON as input.", shape="COMMAND")
    ] = None,
    example: Annotated[bool, switch("--example", "Watch the bundled run.")] = False,
    extend: Annotated[
        list[str] | None, text("What if it trains to these tokens? Repeatable.", shape="D", more=MORE)
    ] = None,
    cooldown: Annotated[
        str | None, text("Tokens for cooling down now (a fifth of those so far).", shape="D", more=MORE)
    ] = None,
    every: Annotated[str, text("Seconds between looks, with --follow (30).", more=MORE)] = "30",
    total_params: TotalParams = None,
    level: Level = 0.9,
    prior: Prior = "pooled",
) -> None:
    """Is a run on track, and where will it end? An alarm exits with 1.

    \b
    Example:
      losscast watch --example --report watch.html
    """
    if bool(live) == example:
        raise InputError("Name the LIVE log of a run, or try `--example`; not both.")
    from losscast.report.pages.watch import alarm
    from losscast.watching import follow as following

    logs, notifier = (
        live or [str(EXAMPLE.with_name("live.csv"))],
        on_alarm and following.Notifier.of(on_alarm),
    )
    smaller = runs or ([str(EXAMPLE.with_name("curves.csv"))] if example else None)
    # These say which rows to take, or describe the run in progress.
    shared: Any = {name: value for name, value in reading.items() if name not in ("run_size", "where")}
    options: Any = {
        "plan": plan,
        "changes": several(change),
        "stale": stale,
        "total_params": total_params,
        "extend": several(extend),
        "cooldown": cooldown,
        "level": level,
        "prior": prior,
        "params": params,
        "tokens": tokens,
        "schedule": schedule,
        **machine,
    }
    options["runs"] = smaller and losscast.read_runs(smaller, **shared)
    pause = seconds(every, "every")
    looks = (
        following.follow(losscast.Watcher(**options), logs, reading, pause, note)
        if follow
        else [losscast.watch(logs, reading=reading, **options)]
    )
    shown = None
    try:
        for result in looks:
            for failure in notifier.tell(result, alarm) if notifier else ():
                note(failure)
            changed, shown = shown is None or result.to_dict() != shown.to_dict(), result
            if changed and follow and sys.stdout.isatty():
                print("\x1b[2J\x1b[H", end="")
            with rewriting():
                emit(result, output, reload=pause if follow else None, quiet=not changed)
    except KeyboardInterrupt:
        if shown is None:
            raise
    if follow and shown:
        with rewriting():
            emit(shown, output, reload=0, quiet=True)
    raise typer.Exit(int(bool(shown and shown.alarming)))
