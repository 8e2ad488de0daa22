"""The `watch` verb."""

from typing import Unpack

from losscast.files import PathLike
from losscast.options import HardwareOptions, Reading
from losscast.priors import PriorSource
from losscast.runs.options import Frame
from losscast.runs.read import Source
from losscast.units import Quantities, Quantity
from losscast.watching.result import Watch
from losscast.watching.watcher import Watcher


def watch(
    live: Source,
    runs: Source | None = None,
    params: Quantity | None = None,
    tokens: Quantity | None = None,
    schedule: PathLike | Frame | None = None,
    level: float = 0.9,
    *,
    total_params: Quantity | None = None,
    extend: Quantities | None = None,
    cooldown: Quantity | None = None,
    reading: Reading | None = None,
    prior: PriorSource = "pooled",
    plan: PathLike | None = None,
    changes: Quantities | None = None,
    stale: Quantity | None = None,
    **hardware: Unpack[HardwareOptions],
) -> Watch:
    """Where a run in progress will end, and whether it is on track.

    Args:
        live: its log, or the logs of several: a path, or a DataFrame of tokens, loss and perhaps lr.
        runs: finished smaller runs, best with their curves.
        params, tokens, total_params: its size and its planned tokens, where the log does not say.
        schedule: a name such as "cosine" or "wsd:decay=0.1", or a table of tokens and lr over the whole
            plan.
        plan: a file from `plan -o`, which gives the size, tokens, batch, schedule and expected loss.
        changes: token counts at which a step in the loss is planned, and raises no alarm.
        stale: how long the log may stay silent, in seconds or as "20m".
        level: how often the interval should hold.
        extend: other token counts to ask about.
        cooldown: the tokens for cooling down now.
        reading: options of `read_runs`. They apply to `live`.
        prior: "pooled", or "none" to borrow no shape from published studies.
        hardware: chips and prices: the keys of `HardwareOptions`.
    """
    watcher = Watcher(
        tokens,
        params,
        runs,
        plan,
        schedule,
        changes,
        level=level,
        total_params=total_params,
        extend=extend,
        cooldown=cooldown,
        stale=stale,
        prior=prior,
        **hardware,
    )
    return watcher._read(live, reading or {})
