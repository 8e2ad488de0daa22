"""Whether to stop a job unasked. That costs far more than a page does, so it takes more. Set by hand."""

import numpy as np

from losscast.watching.curve import EXCUSED, FAR, Curve, Trouble
from losscast.watching.job import Job

_PATIENCE = 0.1  # of the plan
_NO_NUMBER, _BLOWN_UP = (10, 30), (10, 1000)  # the fewest and the most steps of that patience
_LOWER = 0.98  # from one half of that patience to the next
_WRECKED, _PAST_ITS_START = 8.0, 1.25  # nats, and times its first loss: other data raises no loss past both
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


def _may_yet_learn(job: Job, trouble: Trouble, steps: float) -> bool:
    """Whether it has come down over its last steps, or rose at a planned change and no further."""
    loss, progress = job.run.series[trouble.series], job.progress
    since = loss.values[progress.along(loss) >= trouble.since]
    recent = since[-max(int((loss.step > loss.step[-1] - steps).sum()), 2) :]
    earlier, later = map(np.median, np.array_split(recent, 2)) if len(recent) > 1 else (0, 0)
    curve = Curve.of(loss, progress)
    planned = curve.follows_change(int(np.searchsorted(curve.places, trouble.since)), job.changes)
    return bool(trouble.falling or later < _LOWER * earlier or (planned and later <= since[:3].max()))


def _was_wrecked(job: Job, trouble: Trouble) -> bool:
    """Such a run comes down as a new one would, which is no recovery."""
    loss = job.run.series[trouble.series]
    since = np.sort(loss.values[job.progress.along(loss) >= trouble.since])
    return bool(since[-2:][0] > max(_WRECKED, _PAST_ITS_START * loss.values[0]))  # one batch may be junk


def is_hopeless(job: Job) -> bool:
    progress, patience = job.progress, _PATIENCE * (job.run.stated.steps or np.inf)
    for each in (each for each in job.troubles if each.series == "train_loss"):
        steps = (progress.step_at(progress.now) or 0) - (progress.step_at(each.since) or 0)
        if each.lasting and each.kind == "no-number" and steps >= np.clip(patience, *_NO_NUMBER):
            return True
        if not (_is_far_up(job, each) and steps >= (wait := np.clip(patience, *_BLOWN_UP))):
            continue
        if each.lasting and not _may_yet_learn(job, each, wait):
            return True
        if steps >= 2 * wait and _was_wrecked(job, each):
            return True
    return False
