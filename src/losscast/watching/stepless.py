"""A job's files that hold no step: its standard error, and launches that have not got that far."""

from dataclasses import replace
from pathlib import Path

from losscast.runs.raw import family_of, natural
from losscast.runs.record import Run
from losscast.runs.sources.formats import PRINTED
from losscast.runs.table import Runs

_LATE_STEP = 300  # seconds


def _launch(source: str) -> str:
    return str(Path(source).with_suffix("")) if Path(source).suffix in PRINTED else source


def _continues(stepless: Run, run: Run) -> bool:
    """Whether a file says how a job's latest launch ended, or how its next one began."""
    own, its = Path(stepless.source), Path(run.source)
    if not (stepless.ending.crash or stepless.ending.relaunched) or not (own.is_file() and its.is_file()):
        return False
    if own.stat().st_mtime < its.stat().st_mtime - _LATE_STEP:  # the job went on after it
        return False
    this, last = _launch(stepless.source), _launch(run.source)
    if this == last:
        return bool(stepless.ending.crash)
    return run.state == "crashed" and family_of(this) == family_of(last) and natural(this) > natural(last)


def with_stepless(records: list[Run], given: list[Run], log: Runs) -> tuple[Run, ...]:
    """A file that was named and is no part of any job is a run of its own."""
    found, launches = list(records), {_launch(each.name) for each in log.sources}
    for other in sorted((*given, *log._log.stepless), key=lambda run: natural(run.source)):
        own = _launch(other.source)
        kin = [natural(each) for each in launches if family_of(each) == family_of(own)]
        if len(rows := [row for row, run in enumerate(found) if _continues(other, run)]) == 1:
            saving = other.ending.saving or (found[rows[0]].ending.saving and not other.ending.relaunched)
            old = found[rows[0]].ending
            earlier = other.ending.earlier
            if own not in launches:
                earlier = (*old.earlier, *filter(None, [old.crash]), *earlier)
            ending = replace(other.ending, saving=saving, saved=old.saved, earlier=earlier)
            found[rows[0]] = replace(found[rows[0]], ending=ending, state=other.state, reason=other.reason)
        elif own in launches or (len(records) == 1 and kin and min(kin) < natural(own) < max(kin)):
            continue  # the job has gone on since
        elif other in (*given, *log._log.stillborn):
            found.append(other)
        launches.add(own)
    return tuple(found)
