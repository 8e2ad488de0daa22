"""A run that was launched several times is one run."""

import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from losscast.lazy import pd
from losscast.runs import columns, numbers
from losscast.runs.raw import Raw

LAUNCH = re.compile(
    r"version_\d+|(\d{4}-?\d\d-?\d\d[-_T]?\d\d[-:]?\d\d([-:]?\d\d)?|[A-Z][a-z]{2}\d\d_\d\d-\d\d-\d\d_.*)"
)
_AT_STEP = re.compile(r"(?i)(step|iter|ckpt|checkpoint|eval)[_=-]?\d+")


@dataclass
class Launch:
    """One launch of a run, or one part of a launch."""

    raw: Raw
    name: str
    settings: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def headers(self) -> list[str]:
        return list(self.raw.frame.columns.tolist())

    @cached_property
    def steps(self) -> Any:
        found = columns.candidates(self.headers, "step")
        return numbers.parse(self.raw.frame[found[0]], ".") if found else np.zeros(len(self.raw.frame))


def _is_restart(earlier: Launch, later: Launch, run_is_root: bool) -> bool:
    """A launch that resumes is one. From scratch, it is one only where its folder says so."""
    if any(
        earlier.settings.get(key, item) != item for key, item in later.settings.items() if _identifies(key)
    ):
        return False
    launches = [list(filter(LAUNCH.fullmatch, log.name.split("/"))) for log in (earlier, later)]
    if (
        launches[0] == launches[1]
        or np.nanmin(later.steps, initial=np.inf) > np.nanmin(earlier.steps, initial=np.inf) + 1
    ):
        return True
    return not run_is_root and not any(each.startswith("version_") for each in launches[1])


def _identifies(key: str) -> bool:
    return any(columns.fits(key, role) for role in ("params", "seed", "lr", "tokens", "planned_tokens"))


def join_launches(logs: list[Launch], name: str, run_is_root: bool) -> list[Launch]:
    """The runs that one run folder's logs make. A later launch replaces what it goes back over."""
    runs = [[logs[0]]]
    for log in logs[1:]:
        if _is_restart(runs[-1][0], log, run_is_root):
            runs[-1].append(log)
        else:
            runs.append([log])
    found = []
    for run in runs:
        own = name if len(runs) == 1 and (run[1:] or not run_is_root) else run[0].name
        settings = {key: item for log in run for key, item in log.settings.items()}
        for index, log in enumerate(run):
            losses = set(columns.candidates(log.headers, "loss"))
            # Training and validation logs of one launch share no loss, and ranks of one launch repeat it.
            starts = [
                np.nanmin(each.steps, initial=np.inf)
                for each in run[index + 1 :]
                if losses.intersection(each.headers)
            ]
            # What a launch that resumed goes back over is left for the timeline, which counts it as lost.
            starts = [each for each in starts if each <= np.nanmin(log.steps, initial=np.inf) + 1]
            frame = log.raw.frame[~(log.steps >= min(starts))] if starts else log.raw.frame
            found.append(Launch(replace(log.raw, frame=frame, name=run[-1].raw.name), own, settings))
    return found


def with_snapshots(
    runs: dict[Path, list[Launch]], alone: list[Launch]
) -> tuple[dict[Path, list[Launch]], list[Launch]]:
    """One step's results, in a file such as `evals/step_500.json`, belong to the log in a folder above."""
    logged = {folder: parts for folder, parts in runs.items() if any(len(log.raw.frame) > 1 for log in parts)}
    found = defaultdict[Path, list[Launch]](list)
    for log in (*alone, *(log for parts in runs.values() for log in parts)):
        path = Path(log.raw.name)
        home = next((each for each in path.parents[:3] if each in logged), None)
        if (
            home
            and len(log.raw.frame) == 1
            and log.steps[0] > 0
            and _AT_STEP.search(str(path.relative_to(home)))
        ):
            found[home].append(log)
    for home, logs in found.items():
        logs.sort(key=lambda log: log.steps[0])
        frame = pd.concat([log.raw.frame for log in logs], ignore_index=True)
        known = {header for log in logged[home] for header in columns.candidates(log.headers, "loss")}
        if columns.candidates(frame.columns.difference(known), "loss"):
            origins = tuple(origin for log in logs for origin in log.raw.origins)
            raw = replace(logs[-1].raw, frame=frame.drop(columns=known, errors="ignore"), origins=origins)
            logged[home].insert(0, Launch(raw, logged[home][0].name, logged[home][0].settings))
    taken = {id(log) for logs in found.values() for log in logs}
    left = {folder: [log for log in parts if id(log) not in taken] for folder, parts in runs.items()}
    return {folder: parts for folder, parts in left.items() if parts}, [
        log for log in alone if id(log) not in taken
    ]
