"""The losses that a mixture may not let rise past a limit."""

from dataclasses import dataclass

import numpy as np

from losscast.arrays import Array
from losscast.errors import InputError
from losscast.mixing.request import Caps
from losscast.mixing.swarm import Swarm
from losscast.runs.bases import NAMED_SIZE, losses_before
from losscast.runs.read import finished_runs
from losscast.units import fraction

_NEAR = 1.5  # a number within this factor of a loss's values is a loss, and no share


@dataclass(frozen=True)
class Cap:
    limit: float
    fixed: bool  # whether it stays where it is if the baseline's loss turns out otherwise


def _of_the_base(swarm: Swarm, name: str, params: float) -> float:
    runs = finished_runs(swarm.runs, loss=name)
    found = losses_before(runs)[~(np.abs(np.log(runs.params / params)) > NAMED_SIZE)]
    if not np.isfinite(found).any():
        raise InputError(
            f"`--cap` keeps {name} where the checkpoint had it, and the table does not give that. Add a row "
            "for the checkpoint with 0 tokens, or give the limit itself, as in `--cap "
            f"{name}={runs.loss.min():.3f}`."
        )
    return float(np.nanmedian(found))


def caps_of(given: Caps, swarm: Swarm, baseline: Array | None, params: float) -> dict[int, Cap]:
    """A share is over the `baseline`'s losses. With None, it is over those of the base of this size."""
    found = {}
    for at, text in swarm.amounts(given, "cap", "0").items():
        name, value = swarm.metrics[at], fraction(text, "cap", or_zero=True)
        loss = np.log(value) if swarm.runs._log.is_perplexity(name) and value > 1 else value
        seen = swarm.losses[:, at]
        if not str(text).strip().endswith("%") and seen.min() / _NEAR < loss < _NEAR * seen.max():
            found[at] = Cap(float(loss), fixed=True)
        elif baseline is None:
            before = _of_the_base(swarm, name, params)
            room = np.log1p(value) if swarm.runs._log.is_perplexity(name) else before * value
            found[at] = Cap(float(before + room), fixed=True)
        else:
            found[at] = Cap(float(baseline[at] * (1 + value)), fixed=False)
    return found
