"""The user's own training command, as an argument list for each run."""

import re
import shlex
from collections.abc import Mapping
from typing import Any

from losscast.errors import InputError

# Known only where the run starts, so `execute` fills these in.
ON_ARRIVAL = {name: f"\0{name}\0" for name in ("nodes", "node", "master", "branch_from")}
_FIELD = re.compile(r"\{([a-z_]+|weight_[\w-]+)\}")


def arguments(command: str, values: Mapping[str, Any]) -> list[str]:
    """Split first and fill in afterwards, so that no value can become another argument."""
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise InputError(f"Cannot read `--command`: {error}. Check its quotes.") from error
    used = _FIELD.findall(command)
    if unknown := [name for name in used if values.get(name) is None]:
        known = ", ".join(name for name, value in values.items() if value is not None)
        raise InputError(f"`--command` uses {{{unknown[0]}}}, which has no value. It can use: {known}.")
    if "result" not in used:
        raise InputError('`--command` must use {result}: the path to which it writes {"loss": 3.21}.')
    return [_FIELD.sub(lambda match: str(values[match[1]]), word) for word in words]
