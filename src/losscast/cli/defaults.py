"""Defaults for flags, from `losscast.toml` in the working folder."""

import re
import tomllib
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from losscast.errors import InputError
from losscast.files import decode, read_bytes

FILE = "losscast.toml"
_RUN_CODE = ("command", "on-alarm")
_PLAIN_SLURM = re.compile(  # others, such as wrap and setup, run code
    r"(account|partition|qos|reservation|time|constraint|gres|gpus|nodes|mem|cpus.per.task)=[\w:.,-]+"
)
# Flags that answer one question, so that one on the command line wins over the others in the file.
_RIVALS = (
    {"flops", "pf-days", "days", "money", "lifetime-flops", "budget", "chip-hours", "loss"},
    {"price-per-hour", "price-per-exaflop"},
    {"goal", "loss"},
)
taken: dict[str, Any] = {}  # by the command that is running


def flags_of(command: Any) -> dict[str, Any]:
    return {flag[2:]: each for each in command.params for flag in each.opts if flag.startswith("--")}


def _checked(table: Mapping[str, Any], known: set[str], where: str) -> dict[str, Any]:
    found = {key.lower().replace("_", "-").removeprefix("--"): value for key, value in table.items()}
    for key, value in found.items():
        values = value if isinstance(value, list) else [value]
        if key in _RUN_CODE or (
            key == "slurm" and not all(_PLAIN_SLURM.fullmatch(str(each)) for each in values)
        ):
            raise InputError(
                f"{FILE} may not set {key} = {value!r}, which could run code. Give it as a flag."
            )
        if key not in known:
            near = "".join(f" Did you mean {each}?" for each in get_close_matches(key, sorted(known), 1))
            raise InputError(f"{FILE} sets {key!r}, which is no flag of {where}.{near or ' Remove it.'}")
        if not all(isinstance(each, str | int | float) for each in values):
            raise InputError(f"In {FILE}, {key} must be a text, a number, true or false, or a list of them.")
    return found


def defaults_for(name: str, commands: Mapping[str, Any], words: list[str]) -> dict[str, Any]:
    """By flag, without those that the command line's `words` override."""
    if not Path(FILE).is_file():
        return {}
    try:
        stored = tomllib.loads(decode(read_bytes(FILE), FILE))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f'{FILE} is not valid TOML: {error}. Text such as "7B" needs quotes.') from error
    flags = {verb: flags_of(command) for verb, command in commands.items()}
    tables = {key: each for key, each in stored.items() if key in commands and isinstance(each, dict)}
    top = {key: each for key, each in stored.items() if key not in tables}
    found = _checked(top, set().union(*flags.values()), "any command, and no command's table")
    found |= {verb: _checked(each, set(flags[verb]), verb) for verb, each in tables.items()}.get(name, {})
    typed = {word[2:].partition("=")[0] for word in words if word.startswith("--")}
    typed = typed.union(*(group for group in _RIVALS if group & typed))
    found = {key: value for key, value in found.items() if key in flags[name] and key not in typed}
    for key, value in found.items():
        if isinstance(value, list) and not flags[name][key].multiple:
            raise InputError(f"In {FILE}, {key} takes one value for {name}, not a list.")
        if flags[name][key].multiple and not isinstance(value, list):
            found[key] = [value]
    return found


def in_words() -> str:
    values = {
        key: ",".join(map(str, each)) if isinstance(each, list) else each for key, each in taken.items()
    }
    return ", ".join(f"{key}={each}" for key, each in values.items())
