"""A job's files that hold no step: its standard error, and launches that have not got that far."""

import math
from dataclasses import replace
from pathlib import Path

from losscast.frozen import Frozen
from losscast.runs.raw import family_of, natural
from losscast.runs.record import Restart, Run
from losscast.runs.sources.formats import PRINTED, WRITTEN_LATE
from losscast.runs.table import Runs


def _launch(source: str) -> str:
    return str(Path(source).with_suffix("")) if Path(source).suffix in PRINTED else source


def _continues(stepless: Run, run: Run) -> bool:
    """Whether a file says how a job's latest launch ended, or how its next one began."""
    own, its = Path(stepless.source), Path(run.source)
    if not (stepless.ending.crash or stepless.ending.relaunched) or not (own.is_file() and its.is_file()):
        return False
    if own.stat().st_mtime < its.stat().st_mtime - WRITTEN_LATE:  # the job went on after it
        return False
    this, last = _launch(stepless.source), _launch(run.source)
    if this == last:
        return bool(stepless.ending.crash)
    dead = run.state == "crashed" or bool(run.ending.crash)
    return dead and family_of(this) == family_of(last) and natural(this) > natural(last)


def with_stepless(records: list[Run], given: list[Run], log: Runs) -> tuple[Run, ...]:
    """A file that was named and is no part of any job is a run of its own."""
    found, launches = list(records), {_launch(each.name) for each in log.sources}
    not_begun = log._log.not_begun
    for other in sorted((*given, *log._log.stepless), key=lambda run: natural(run.source)):
        own = _launch(other.source)
        kin = [natural(each) for each in launches if family_of(each) == family_of(own)]
        if other in not_begun:
            found.append(other)
        elif len(rows := [row for row, run in enumerate(found) if _continues(other, run)]) == 1:
            saving = other.ending.saving or (found[rows[0]].ending.saving and not other.ending.relaunched)
            old = found[rows[0]].ending
            earlier = other.ending.earlier
            if own not in launches:
                earlier = (*old.earlier, *filter(None, [old.crash]), *earlier)
            ending = replace(
                other.ending, saving=saving, saved=old.saved, earlier=earlier, source=other.source
            )
            found[rows[0]] = replace(found[rows[0]], ending=ending, state=other.state, reason=other.reason)
        elif own in launches or (len(records) == 1 and kin and min(kin) < natural(own) < max(kin)):
            continue  # the job has gone on since
        elif other in given:
            found.append(other)
        launches.add(own)
    return tuple(map(_rewound, found))


def _rewound(run: Run) -> Run:
    """A launch that has loaded a checkpoint has given up the steps after it, though it has logged none."""
    ending = run.ending
    if (
        not 0 < ending.resumed < run.step
        or ending.earlier[1:]
        or run.step >= (run.stated.steps or math.inf) - 1
    ):
        return run
    series = {
        name: replace(
            each, **{key: getattr(each, key)[kept] for key in ("values", "step", "tokens", "seconds")}
        )
        for name, each in run.series.items()
        if (kept := each.step <= ending.resumed).any()
    }
    if not (losses := [each for each in series.values() if each.kind == "loss"]):
        return run
    last = max(losses, key=lambda each: each.step[-1])
    again = run.series[last.name].step
    restart = Restart(run.step, float(again[min(len(last.step), len(again) - 1)]), math.nan)
    return replace(
        run,
        state="running",
        step=float(last.step[-1]),
        tokens=float(last.tokens[-1]),
        series=Frozen(series),
        restarts=(*run.restarts, restart),
        ending=replace(ending, earlier=()),
    )
