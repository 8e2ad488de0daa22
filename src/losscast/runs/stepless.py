"""A job's files that hold no step: its standard error, and launches that have not got that far."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from losscast.frozen import Frozen
from losscast.runs.log import Log
from losscast.runs.raw import WRITTEN_LATE, family_of, launch_of, natural
from losscast.runs.record import Restart, Run
from losscast.runs.sources.console.handover import across_streams

_FLUSHED = 10  # seconds after a crash, within which buffered lines may still be written


def _continues(stepless: Run, run: Run) -> bool:
    """Whether a file says how a job's latest launch ended, or how its next one began."""
    own, its = Path(stepless.source), Path(run.source)
    if not (stepless.ending.crash or stepless.ending.relaunched) or not (own.is_file() and its.is_file()):
        return False
    if own.stat().st_mtime < its.stat().st_mtime - WRITTEN_LATE:  # the job went on after it
        return False
    this, last = launch_of(stepless.source), launch_of(run.source)
    if this == last:
        return bool(stepless.ending.crash)
    dead = run.state == "crashed" or bool(run.ending.crash or run.ending.handover)
    return dead and family_of(this) == family_of(last) and natural(this) > natural(last)


def _ended_by(stepless: Run, run: Run, *, launched_again: bool) -> Run:
    old, new = run.ending, stepless.ending
    saving, earlier = new.saving or (old.saving and not new.relaunched), new.earlier
    if launched_again:
        earlier = (*old.earlier, *filter(None, [old.crash]), *earlier)
    ending = replace(new, saving=saving, earlier=earlier, source=stepless.source)
    ending = replace(ending, saved=old.saved, abandoned=old.abandoned, false_starts=old.false_starts)
    if not launched_again and (ending := across_streams(ending, old, Path(run.source))).handover:
        return replace(run, ending=ending, state="running" if run.state == "crashed" else run.state)
    if run.state in ("running", "crashed"):
        return replace(run, ending=ending, state=stepless.state, reason=stepless.reason)
    return replace(run, ending=ending)


def with_stepless(
    records: Sequence[Run], stepless: Sequence[Run], log: Log, *, named: bool = False
) -> tuple[Run, ...]:
    """Each run with the ending that these files give it. A `named` one that is no part of any is a run."""
    found, launches = list(records), {launch_of(each.name) for each in log.origins}
    read = {each.name for each in log.origins}  # as part of its job's output
    for other in sorted(
        (run for run in stepless if run.source not in read), key=lambda run: natural(run.source)
    ):
        own = launch_of(other.source)
        kin = [natural(each) for each in launches if family_of(each) == family_of(own)]
        if len(rows := [row for row, run in enumerate(found) if _continues(other, run)]) == 1:
            found[rows[0]] = _ended_by(other, found[rows[0]], launched_again=own not in launches)
        elif own in launches:
            continue  # the job has gone on since
        elif len(records) == 1 and kin and min(kin) < natural(own) < max(kin):
            count = found[0].ending.false_starts + 1 + len(other.ending.earlier)
            found[0] = replace(found[0], ending=replace(found[0].ending, false_starts=count))
        elif named:
            found.append(other)
        launches.add(own)
    return tuple(found)


def outlived(run: Run) -> Run:
    """Without a crash on its standard error that is older than its latest launch, by that one's clock."""
    ending, files = run.ending, [Path(run.ending.source), Path(run.source)]
    if not (ending.crash and run.restarts and files[0] != files[1] and all(map(Path.is_file, files))):
        return run
    stamps = [each.seconds[each.progress >= run.restarts[-1].resumed] for each in run.of_kind("loss")]
    lasted = max((np.ptp(known) for each in stamps if len(known := each[np.isfinite(each)])), default=np.inf)
    if files[0].stat().st_mtime > files[1].stat().st_mtime - lasted - _FLUSHED:
        return run
    ending = replace(ending, crash="", saving=False, source="", died_before=ending.crash)
    return replace(run, ending=ending, state="running" if run.state == "crashed" else run.state)


def rewound(run: Run) -> Run:
    """A launch that has loaded a checkpoint has given up the steps after it, though it has logged none."""
    ending = run.ending
    if (
        not 0 < ending.resumed < run.step
        or ending.earlier[1:]
        or run.step >= (run.stated.steps or math.inf) - 1
    ):
        return run
    series = {
        name: each.take(kept)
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
