"""Other ways to finish a run: cool down now, or train for longer."""

from typing import Any

import numpy as np

from losscast.errors import InputError
from losscast.hardware.machine import Hardware
from losscast.transformer.flops import SIX_ND
from losscast.units import human
from losscast.watching.job import Job, flag
from losscast.watching.result import Ending
from losscast.watching.schedule import Schedule

_COOLDOWN = 0.2  # of the tokens so far, as is usual for warmup-stable-decay


def endings_of(job: Job, hardware: Hardware) -> tuple[Ending, ...]:
    run, progress, cooldown = job.assessment, job.progress, job.asked.cooldown
    trace, meter, now = (
        run.trace,
        run.smaller.runs.meter if run.smaller else SIX_ND,
        progress.now / progress.planned,
    )

    def ending(name: str, end: float, losses: Any) -> Ending:
        """Priced by the job's own speed, where its chips are counted."""
        ahead = max(end - now, 0) * trace.planned
        flops = float(meter.flops(trace.params, ahead)) if progress.in_tokens else np.nan
        seconds = ahead * job.pace.cost if job.pace and job.pace.cost else None
        hours, cost = (None, None) if np.isnan(flops) else (hardware.hours(flops), hardware.money(flops))
        if seconds is not None and (chips := flag(hardware.gpus) or job.run.stated.chips or hardware.gpus):
            hours = seconds / 3600 * chips
            cost = hours * hardware.price_per_hour if hardware.price_per_hour else cost
        tokens = progress.tokens_at(end * trace.planned)
        return Ending(
            name,
            tokens,
            losses[0],
            losses[1],
            losses[2],
            None if np.isnan(flops) else flops,
            seconds,
            hours,
            cost,
            losses[0] - job.ends[0],
        )

    found = [ending("as planned", 1.0, job.ends)]
    if not run.has_curve or job.diverged or progress.finished:
        return tuple(found)
    if (cooldown or job.asked.extend) and not progress.in_tokens:
        remedy = "--batch-tokens" if progress.unit == "steps" else "--tokens"
        raise InputError(f"A what-if is in tokens, and the log gives only {progress.unit}. Give `{remedy}`.")
    end = now + (cooldown / trace.planned if cooldown else _COOLDOWN * now)
    if cooldown or end < 1:
        cooled = [_cooled(each, now, end) for each in run.schedules]
        found.append(ending("cool down now", end, run.otherwise(cooled, end).tolist()))
    for tokens in sorted(job.asked.extend or ()):
        if (end := tokens / trace.planned) <= now:
            raise InputError(
                f"`--extend` {human(tokens)} is not past the {human(now * trace.planned)} tokens seen so far."
            )
        stretched = [_stretched(each, now, end) for each in run.schedules]
        found.append(ending(f"train to {human(tokens)}", end, run.otherwise(stretched, end).tolist()))
    return tuple(found)


def _cooled(schedule: Schedule, now: float, end: float) -> Schedule:
    return schedule.continued("", now, end, lambda at: schedule.at(now) * (end - at) / (end - now))


def _stretched(schedule: Schedule, now: float, end: float) -> Schedule:
    """The rest of a schedule, spread over the way to another end."""
    return schedule.continued(
        "", now, end, lambda at: schedule.at(now + (at - now) * (1 - now) / (end - now))
    )
