"""The command line: parse, call, print. Nothing heavy is imported until a command runs."""

import atexit
import gc
import io
import os
import sys
from contextlib import nullcontext

from losscast.cli.commands import COMMANDS
from losscast.cli.inout import complain
from losscast.cli.parsing import parse
from losscast.errors import LosscastError
from losscast.files import sparing_inputs


def main() -> None:
    training = sys.argv[1:2] == ["train"]
    if not training:  # our matrices are small, so threads only slow them. A trainer would inherit the setting
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # A command spends a fifth of its time, by default, searching pandas and Matplotlib for garbage.
    gc.set_threshold(500_000)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    call = None
    try:
        with nullcontext() if training else sparing_inputs():  # a trainer rewrites its own records
            command, call = parse(sys.argv[1:], COMMANDS)
            sys.exit(command.run(call))
    except LosscastError as error:
        said = call.defaults_note() if call else None
        complain(f"{error.message} {said.message}" if said else error.message)
    except BrokenPipeError:  # whoever was reading has had enough
        sys.stdout = io.StringIO()
        sys.exit(141)
    except OSError as error:  # such as a full disk behind standard output
        sys.stdout = io.StringIO()  # or Python tries it again on leaving
        complain(f"{error.strerror}: {error.filename or 'the output'}. Free some space, or check the path.")
    except KeyboardInterrupt:
        sys.exit(130)
    sys.exit(2)
