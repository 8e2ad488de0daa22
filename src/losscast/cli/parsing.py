"""The words of a command line as a call, with the flags and the help that its request declares."""

import argparse
import inspect
import sys
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from functools import partial
from typing import Any, NoReturn

from losscast.cli.command import Call, Command, split_quantities
from losscast.cli.defaults import defaults_for
from losscast.errors import InputError
from losscast.options import Flag
from losscast.version import __version__

_ABOUT = "Forecast a large language-model run from small ones."
_FIRST = ("Arguments", "Options", "Output")
_ACTIONS: dict[str, dict[str, Any]] = {
    "switch": {"action": "store_true"},
    "toggle": {"action": argparse.BooleanOptionalAction},
    "list": {"action": "append"},
    "quantities": {"action": "append"},
    "argument": {"nargs": "?"},
    "arguments": {"nargs": "*"},
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}. See `{self.prog} -h`.")


def _parser(name: str, usage: str, about: str, example: str) -> _Parser:
    return _Parser(
        name,
        usage=f"{name} {usage}",
        description=f"{about}\n\nExample:\n  losscast {example}",
        formatter_class=partial(argparse.RawDescriptionHelpFormatter, width=80, max_help_position=30),
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )


def _about(command: Command) -> str:
    return inspect.cleandoc(command.request.__doc__ or "")


def _parser_for(name: str, command: Command) -> _Parser:
    flags = command.flags
    shapes = [
        f"[{flag.shape}...]" if flag.kind == "arguments" else flag.shape
        for flag in flags.values()
        if flag.positional
    ]
    parser = _parser(
        f"losscast {name}", " ".join([*shapes, "[OPTIONS]"]), _about(command), command.request.EXAMPLE
    )
    groups = {
        each: parser.add_argument_group(each)
        for each in dict.fromkeys([*_FIRST, *(f.heading for f in flags.values())])
    }
    for spelt, flag in flags.items():
        declared = {"help": flag.help.replace("%", "%%"), **_ACTIONS.get(flag.kind, {})}
        if flag.kind not in ("switch", "toggle"):
            declared["metavar"] = flag.shape
        if flag.positional:
            groups["Arguments"].add_argument(spelt, default=None, **declared)
        else:
            names = ["-o", "--out"] if spelt == "out" else [f"--{spelt}"]
            groups[flag.heading].add_argument(*names, dest=spelt, **declared)
    return parser


def _nearest(word: str, known: Iterable[str]) -> str:
    return "".join(f" Did you mean {each}?" for each in get_close_matches(word, sorted(known), 1))


def _typed(name: str, command: Command, words: list[str]) -> dict[str, Any]:
    flags: dict[str, Flag] = command.flags
    found, unknown = _parser_for(name, command).parse_known_intermixed_args(words)
    if unknown:  # only the flag is repeated, since its value may be a secret
        word = next((each.partition("=")[0] for each in unknown if each.startswith("-")), None)
        if word is None:
            raise InputError(f"{name} was given {len(unknown)} words too many. See `losscast {name} -h`.")
        known = (f"--{spelt}" for spelt, flag in flags.items() if not flag.positional)
        raise InputError(f"No such option: {word}.{_nearest(word, known) or f' See `losscast {name} -h`.'}")
    return {spelt: value for spelt, value in vars(found).items() if value not in (None, [])}


def parse(words: list[str], commands: Mapping[str, Command]) -> tuple[Command, Call]:
    if not words or words[0].startswith("-"):
        parser = _parser(
            "losscast", "COMMAND [OPTIONS]", _ABOUT, "forecast --example --params 427k --tokens 8.5M"
        )
        parser.add_argument("--version", action="version", version=f"losscast {__version__}")
        parser.epilog = "\n".join(
            ["Commands:", *(f"  {name:8} {_about(each)}" for name, each in commands.items())]
        )
        parser.parse_args(words[:1])
        parser.print_help(sys.stderr)
        sys.exit(2)
    name, *rest = words
    if name not in commands:
        raise InputError(f"No such command: {name}.{_nearest(name, commands) or ' See `losscast -h`.'}")
    command = commands[name]
    typed = _typed(name, command, rest)
    written, values = defaults_for(name, commands, typed)
    values |= typed
    for spelt, flag in command.flags.items():
        if flag.kind == "quantities" and spelt in values:
            values[spelt] = split_quantities(values[spelt])
    return command, Call(command, words, values, written)
