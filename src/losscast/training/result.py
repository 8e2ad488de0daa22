"""What a trainer wrote to its result file."""

import math
from pathlib import Path
from typing import Any

from losscast.errors import InputError
from losscast.files import read_json
from losscast.runs.raw import flat
from losscast.runs.rows import unguarded
from losscast.transformer.flops import training_flops

_COUNTS = ("params", "total_params", "tokens", "unique_tokens")
_OURS = ("loss", "status", "seconds")


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def read_result(
    path: Path, row: dict[str, Any]
) -> tuple[float | None, dict[str, Any], list[tuple[float, float]]]:
    """The loss (None if the run diverged), the row with every other number that was given, and any curve."""
    result = read_json(path) if path.exists() else {}
    loss, curve = result.get("loss", "missing"), result.pop("curve", [])
    if not isinstance(loss, int | float | None) or (loss is not None and loss <= 0):
        raise InputError('It left no loss above zero. It must write {"loss": 3.21} to the {result} path.')
    counts = {name: result[name] for name in _COUNTS if name in result}
    if not all(_is_number(count) and count > 0 for count in counts.values()):
        raise InputError("In its result, params, tokens and unique_tokens must be numbers above zero.")
    # A number under one of our own names is kept too, beside ours. Names are as runs.csv will read back.
    extra = {
        f"reported_{name}" if name in (*row, *_OURS) else name: value
        for key, value in flat(result).items()
        if _is_number(value) and (name := unguarded(key.strip())) not in (*counts, "loss", "")
    }
    row = {**row, **counts, **({"embeddings": None} if "params" in counts else {}), **extra}
    row["flops"] = training_flops(row["params"], row["tokens"])
    try:
        points = [(each["tokens"], each["loss"]) if isinstance(each, dict) else each for each in curve]
        points = [(float(tokens), math.nan if value is None else float(value)) for tokens, value in points]
    except (KeyError, TypeError, ValueError):
        raise InputError('In its result, "curve" must be a list of [tokens, loss] pairs.') from None
    return loss if loss and math.isfinite(loss) else None, row, points
