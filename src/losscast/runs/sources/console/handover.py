"""A job that saves its last step and leaves in good order, by itself or on notice, has not crashed."""

import re
from dataclasses import replace
from pathlib import Path

from losscast.runs.record import Ending
from losscast.runs.sources.console.ending import SAVED, SAVING, lines_of

_BY_ITSELF = re.compile(
    r"(?i)exiting program a\w+ (\d|iter|receiving)|(time.?limit|wall.?(time|clock)).*(exit|stopping)"
)
_REQUEUES = re.compile(r"(?i)requeue?ing")
_NOTICE = re.compile(
    r"(?i)DUE TO (TIME LIMIT|PREEMPTION|JOB REQUEUE)|SIG(TERM|USR)|preemption (notice|signal)|requeue?ing"
)
# A bare SIGTERM may be anyone's.
_WILL_RETURN = re.compile(r"(?i)time.?limit|wall.?time|pre-?empt|requeu|SIGUSR|exiting program")
_KILLED = re.compile(r"(?i)traceback|killed|terminated|SIGKILL")
_FORCED = re.compile(r"(?i)traceback|cancelled|error|killed|\bsig(nal|[a-z]{3,4})\b")
_TO_BEGIN, _TO_SAVE = 8.0, 120.0  # seconds, by hand


def is_notice(crash: str) -> bool:
    return bool(_NOTICE.search(crash))


def _handed_over(ending: Ending) -> Ending:
    return replace(ending, crash="", handover=ending.crash, saving=False)


def _after_notice(ending: Ending, lines: list[str]) -> Ending:
    """What a launcher prints once the job has saved is noise."""
    since = lines[next((at + 1 for at, line in enumerate(lines) if is_notice(line)), 0) :]
    in_answer = any(map(SAVED.search, since)) or any(map(_REQUEUES.search, lines))
    if ending.all_saved and in_answer and any(map(_WILL_RETURN.search, [ending.crash, *lines])):
        return _handed_over(ending)
    if any(map(_KILLED.search, since)):
        return ending
    return replace(ending, grace=_TO_SAVE if any(map(SAVING.search, since)) else _TO_BEGIN)


def with_handover(ending: Ending, rest: bytes, step: float) -> Ending:
    """`rest` is from its last step on."""
    if requeued := re.search(rb"Requeued SLURM job: \d+", rest):  # Lightning says so once it has saved
        ending = replace(ending, saved=(*ending.saved, int(step)))
        if "REQUEUE" in ending.crash or not (ending.crash or ending.relaunched):
            return replace(ending, crash="", handover=requeued[0].decode(), all_saved=True)
    ending, lines = replace(ending, all_saved=max(ending.saved, default=0) >= step), lines_of(rest)[1:]
    if is_notice(ending.crash) and "exiting program" not in ending.crash:
        return _after_notice(ending, lines)
    forced = any(_FORCED.search(line) for line in lines if "exiting program" not in line)
    return (
        _handed_over(ending)
        if _BY_ITSELF.search(ending.crash) and ending.all_saved and not forced
        else ending
    )


def across_streams(ending: Ending, own: Ending, output: Path) -> Ending:
    """Slurm gives its notice on standard error, which is `ending`'s source. `own` is the output's."""
    if not (is_notice(ending.crash) and _WILL_RETURN.search(ending.crash)):
        return ending
    is_later = output.stat().st_mtime > Path(ending.source).stat().st_mtime
    if own.all_saved and (own.handover or is_notice(own.crash) or is_later):
        return _handed_over(ending)
    return replace(ending, grace=_TO_SAVE if own.saving else _TO_BEGIN)
