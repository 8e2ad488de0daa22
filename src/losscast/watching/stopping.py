"""Whether to stop a job unasked. That costs far more than a page does, so it takes more. Set by hand."""

import numpy as np

from losscast.watching.curve import EXCUSED, FAR, Trouble
from losscast.watching.job import Job

_PATIENCE = 0.1  # of the plan
_NO_NUMBER, _BLOWN_UP = (10, 30), (10, 1000)  # the fewest and the most steps of that patience
_FAR = 0.5  # nats; a loss near zero doubles all the time


def _is_far_up(job: Job, trouble: Trouble) -> bool:
    """Only by training loss: an evaluation may fail by itself, and an easy task's loss may collapse."""
    if (trouble.series, trouble.kind) != ("train_loss", "blown-up"):
        return False
    loss, gap = job.run.series[trouble.series], trouble.gap
    # Its best may have come from a long stretch of easy data.
    usual = np.median(loss.values[job.progress.along(loss) < trouble.since])
    return bool(
        gap > np.expm1(EXCUSED)
        and trouble.value * gap / (1 + gap) > _FAR
        and np.log(trouble.value / usual) > FAR
    )


def is_unsound(job: Job) -> bool:
    """Whether its weights are for now no place to restart from."""
    return any(_is_far_up(job, each) for each in job.troubles)


def is_hopeless(job: Job) -> bool:
    progress = job.progress
    for each in (each for each in job.troubles if each.lasting and each.series == "train_loss"):
        steps = (progress.step_at(progress.now) or 0) - (progress.step_at(each.since) or 0)
        patience = _PATIENCE * (job.run.stated.steps or np.inf)
        if each.kind == "no-number" and steps >= np.clip(patience, *_NO_NUMBER):
            return True
        if _is_far_up(job, each) and not each.falling and steps >= np.clip(patience, *_BLOWN_UP):
            return True
    return False
