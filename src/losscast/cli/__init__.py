"""The command line: parse, call, print. Nothing heavy is imported until a command runs."""

import atexit
import gc
import io
import os
import sys
from contextlib import nullcontext
from copy import copy
from pathlib import Path

import typer

from losscast.cli import analyse, decide, defaults, during, experiment
from losscast.cli.groups import Grouped, with_groups
from losscast.errors import LosscastError
from losscast.files import sparing_inputs
from losscast.version import __version__

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 80},
)


def _version(asked: bool) -> None:
    if asked:
        print(f"losscast {__version__}")
        raise typer.Exit


@app.callback()
def _losscast(
    version: bool = typer.Option(False, "--version", callback=_version, help="Show the version."),
) -> None:
    """Forecast a large language-model run from small ones.

    \b
    Example:
      losscast forecast --example --params 427k --tokens 8.5M
    """


for _command in (
    analyse.forecast,
    during.watch,
    decide.plan,
    decide.compare,
    decide.mix,
    analyse.check,
    analyse.fit,
    analyse.runs,
    experiment.design,
    experiment.train,
    decide.tune,
    decide.cost,
    decide.count,
):
    app.command(cls=Grouped)(with_groups(_command))


def _app_for(verb: list[str]) -> typer.Typer:
    """With only the command that was named, since Typer builds the flags of all that it is given."""
    if Path(defaults.FILE).is_file():  # its keys are checked against every command's flags
        return app
    every, narrowed = app.registered_commands, copy(app)
    narrowed.registered_commands = [
        each for each in every if each.callback and each.callback.__name__ in verb
    ] or every
    return narrowed


def main() -> None:
    # Our matrices are small, so threads only slow them. A trainer would inherit the setting.
    if "train" not in sys.argv[1:2]:
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # A command spends a fifth of its time, by default, searching pandas and Matplotlib for garbage.
    gc.set_threshold(500_000)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    defaults.taken = {}
    try:
        # A trainer rewrites its own records.
        with nullcontext() if "train" in sys.argv[1:2] else sparing_inputs():
            _app_for(sys.argv[1:2])(prog_name="losscast")
    except (LosscastError, OSError) as error:
        from losscast.report.terminal import complain

        if isinstance(error, OSError):  # such as a full disk behind standard output
            sys.stdout = io.StringIO()  # or Python tries it again on leaving
            complain(
                f"{error.strerror}: {error.filename or 'the output'}. Free some space, or check the path."
            )
        else:
            complain(error.message + f" From {defaults.FILE}: {defaults.in_words()}." * bool(defaults.taken))
        sys.exit(2)
