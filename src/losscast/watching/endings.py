"""Other ways to finish a run: cool down now, or train for longer."""

from typing import Any

import numpy as np

from losscast.errors import InputError
from losscast.hardware.machine import Hardware
from losscast.transformer.flops import SIX_ND
from losscast.units import human
from losscast.watching.assess import Assessment
from losscast.watching.result import Ending
from losscast.watching.schedule import Schedule

_COOLDOWN = 0.2  # of the tokens so far, as is usual for warmup-stable-decay


def endings_of(
    run: Assessment, cooldown: float | None, longer: list[float], hardware: Hardware
) -> tuple[Ending, ...]:
    trace, meter = run.trace, run.smaller.runs.meter if run.smaller else SIX_ND
    now = trace.now

    def ending(name: str, end: float, losses: Any) -> Ending:
        flops = float(meter.flops(trace.params, max(end - now, 0) * trace.planned))
        costs = (None,) * 3 if np.isnan(flops) else (flops, hardware.hours(flops), hardware.money(flops))
        return Ending(name, end * trace.planned, losses[0], losses[1], losses[2], *costs)

    found = [ending("as planned", 1.0, run.ends.tolist())]
    if not run.has_curve:
        return tuple(found)
    first, end = run.schedules[0], now + (cooldown / trace.planned if cooldown else _COOLDOWN * now)
    if cooldown or end < 1:
        cooled = first.continued("", now, end, lambda at: first.at(now) * (end - at) / (end - now))
        found.append(ending("cool down now", end, run.otherwise([cooled], end).tolist()))
    for tokens in longer:
        if (end := tokens / trace.planned) <= now:
            raise InputError(
                f"`--extend` {human(tokens)} is not past the {human(now * trace.planned)} tokens seen so far."
            )
        stretched = [_stretched(each, now, end) for each in run.schedules]
        found.append(ending(f"train to {human(tokens)}", end, run.otherwise(stretched, end).tolist()))
    return tuple(found)


def _stretched(schedule: Schedule, now: float, end: float) -> Schedule:
    """The rest of a schedule, spread over the way to another end."""
    return schedule.continued(
        "", now, end, lambda at: schedule.at(now + (at - now) * (1 - now) / (end - now))
    )
