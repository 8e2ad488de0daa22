"""The user's own training command, as an argument list for each run."""

import hashlib
import re
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from losscast.errors import InputError
from losscast.redaction import HIDDEN
from losscast.units import read_number

# Known only where the run starts, so `execute` fills these in.
ON_ARRIVAL = {name: f"\0{name}\0" for name in ("nodes", "node", "master", "branch_from")}
_SHORTEST_KEY = 6
_FIELD = re.compile(r"\{([a-z_]+|weight_[\w-]+)\}")


def arguments(command: str, values: Mapping[str, Any]) -> list[str]:
    """Split first and fill in afterwards, so that no value can become another argument."""
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise InputError(f"Cannot read `--command`: {error}. Check its quotes.") from error
    if words and (variable := re.match(r"([A-Za-z_]\w*)=", words[0])):  # its value may be a key
        raise InputError(
            f"`--command` starts by setting {variable[1]}, but no shell runs it. "
            "Export the variable, or start the command with `env`."
        )
    used = _FIELD.findall(command)
    if unknown := [name for name in used if values.get(name) is None]:
        known = ", ".join(name for name, value in values.items() if value is not None)
        raise InputError(f"`--command` uses {{{unknown[0]}}}, which has no value. It can use: {known}.")
    if "result" not in used:
        raise InputError('`--command` must use {result}: the path to which it writes {"loss": 3.21}.')
    return [_FIELD.sub(lambda match: str(values[match[1]]), word) for word in words]


def described(command: str) -> str:
    """Its program and script, and a digest of the whole, since any argument may be a key."""
    program, *rest = command.split() or [""]
    script = [Path(each).name for each in rest if re.fullmatch(r"[\w./-]+\.(py|sh)", each)]
    return " ".join(
        [Path(program).name, *script[:1], f"({hashlib.sha256(command.encode()).hexdigest()[:6]})"]
    )


def without_arguments(text: str, words: list[str]) -> str:
    """A trainer that fails may repeat a key that it was given."""
    values = {part for word in words[1:] for part in (word, *re.split(r"[\s=:@,]", word))}
    for value in sorted(values, key=len, reverse=True):
        plain = value.startswith(("-", "/")) or read_number(value) is not None or value.endswith(".py")
        if len(value) >= _SHORTEST_KEY and not (plain or shutil.which(value)):
            text = text.replace(value, HIDDEN)
    return text
