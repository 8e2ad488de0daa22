"""An alarm in a sentence, for the terminal, the page and the pager alike."""

import math

from losscast.units import human
from losscast.watching.result import ALARMS, Standing, Watch

_STATES = {
    "diverged": "diverged",
    "crashed": "crashed",
    "stalled": "has stalled",
    "off-plan": "is off its plan",
    "behind": "is behind",
    "slow": "is slow",
}


def place_in_words(step: int | None, tokens: float | None, epoch: float | None = None) -> str:
    """Never rounded up, since a checkpoint after it may be spoilt."""
    if step is not None:
        return f"step {step:,}"
    if not (place := tokens or epoch):
        return ""
    digit = 10 ** (math.floor(math.log10(place)) - 2)
    place = math.floor(place / digit + 1e-9) * digit
    return f"{human(place)} tokens" if tokens else f"epoch {place:g}"


def alarm(run: Watch | Standing, *, named: bool = True) -> str:
    """What is wrong, and what to do."""
    what, good = (
        _STATES[run.status],
        place_in_words(run.last_good_step, run.last_good_tokens, run.last_good_epoch),
    )
    if run.status in ("diverged", "crashed") and (
        since := place_in_words(run.since_step, run.since, run.since_epoch)
    ):
        if run.since_step is None and run.since:  # no checkpoint hangs on it, so it is rounded as elsewhere
            since = f"{human(run.since)} tokens"
        what += f" {'at' if run.status == 'diverged' else 'after'} {since}"
    if run.status == "behind" and run.finished:
        what = "finished behind"
    alone = what.removeprefix("is ").removeprefix("has ")
    what = f"{run.name} {what}" if named else alone[0].upper() + alone[1:]
    back = ""
    if good and (run.status == "behind" or run.checkpoints_spoilt):
        back = f" The last good point is at {good}."
    elif good:
        back = f" Restart from a checkpoint at or before {good}."
    if run.checkpoint_step:
        back += f" The log shows a checkpoint at step {run.checkpoint_step:,}."
    return f"{what}.{back} {run.reason}" if run.status == "diverged" else f"{what}. {run.reason}{back}"


def recovery(run: Watch | Standing, where: str) -> str:
    if run.status in ALARMS:
        return f"{run.name} has recovered from its last alarm, and is at {where}, but {_STATES[run.status]}."
    if run.finished:
        return f"{run.name} has recovered, and has finished at {where}."
    return f"{run.name} has recovered, and is at {where}."
