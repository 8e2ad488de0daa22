"""Whether to stop a job unasked. That costs far more than a page does, so it takes more. Set by hand."""

import numpy as np

from losscast.watching.curve import EXCUSED, FAR
from losscast.watching.job import Job

_PATIENCE = 0.1  # of the plan
_NO_NUMBER, _BLOWN_UP = (10, 30), (10, 1000)  # the fewest and the most steps of that patience
_FAR = 0.5  # nats; a loss near zero doubles all the time


def is_hopeless(job: Job) -> bool:
    """Only by training loss: an evaluation may fail by itself, and an easy task's loss may collapse."""
    progress = job.progress
    for each in (each for each in job.troubles if each.lasting and each.series == "train_loss"):
        steps = (progress.step_at(progress.now) or 0) - (progress.step_at(each.since) or 0)
        patience = _PATIENCE * (job.run.stated.steps or np.inf)
        if each.kind == "no-number" and steps >= np.clip(patience, *_NO_NUMBER):
            return True
        is_far = each.gap > np.expm1(EXCUSED) and each.value * each.gap / (1 + each.gap) > _FAR
        if each.kind == "blown-up" and is_far and not each.falling and steps >= np.clip(patience, *_BLOWN_UP):
            # Its best may have come from a long stretch of easy data.
            loss = job.run.series[each.series]
            return bool(np.log(each.value / np.median(loss.values[progress.along(loss) < each.since])) > FAR)
    return False
