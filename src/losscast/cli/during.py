"""The command for a run in progress."""

import sys
import time
from contextlib import nullcontext
from typing import Annotated, Any

import typer

import losscast
from losscast.cli.groups import Output
from losscast.cli.inout import EXAMPLE, emit, note
from losscast.cli.options import MORE, Level, Params, Prior, Tokens, TotalParams, several, switch, text
from losscast.errors import InputError, LosscastError
from losscast.files import sparing_inputs
from losscast.options import Reading, TrainingHardware
from losscast.units import positive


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
        bool, switch("--follow", "Keep the view up to date, until the run ends or Ctrl-C.")
    ] = False,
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
    logs, pause, options = (
        live or [str(EXAMPLE.with_name("live.csv"))],
        positive(every, "every"),
        reading,
    )
    smaller = runs or ([str(EXAMPLE.with_name("curves.csv"))] if example else None)
    # These say which rows to take, or describe the run in progress.
    shared: Any = {name: value for name, value in options.items() if name not in ("run_size", "where")}
    shown = None
    try:
        while True:
            with sparing_inputs() if follow else nullcontext():
                try:
                    result = losscast.watch(
                        logs,
                        smaller and losscast.read_runs(smaller, **shared),
                        params,
                        tokens,
                        schedule,
                        level,
                        total_params=total_params,
                        extend=several(extend),
                        cooldown=cooldown,
                        reading=options,
                        prior=prior,
                        **machine,
                    )
                    if shown is None or result.to_dict() != shown.to_dict():
                        if follow and sys.stdout.isatty():
                            print("\x1b[2J\x1b[H", end="")
                        emit(shown := result, output)
                except LosscastError as error:
                    if shown is None or not follow:
                        raise
                    note(f"{error.message} Trying again.")  # a log may be caught between two writes
            if not follow or shown.tokens_seen >= 0.999 * shown.tokens or shown.status == "diverged":
                break
            time.sleep(pause)
    except KeyboardInterrupt:
        if shown is None:
            raise
    raise typer.Exit(int(shown.alarming))
