"""Several runs in progress: which to keep, and which to stop."""

from collections import defaultdict

import numpy as np

from losscast.arrays import Array
from losscast.watching.assess import Assessment
from losscast.watching.detectors import Finding
from losscast.watching.result import Standing

_DRAWS = 4000
_KEPT = 0.95  # the chance that the best run is among those kept


def _chances(runs: list[Assessment]) -> Array:
    """Of ending lowest. Runs of one sweep err together, as a run does with a like smaller one."""
    random, shared = np.random.default_rng(0), runs[0].prior.shared
    common, draws = random.standard_normal(_DRAWS), np.full((len(runs), _DRAWS), np.inf)
    for row, run in enumerate(runs):
        if run.trace.blown_since is None and np.isfinite(run.ends[0]):
            weights, mean, spread = run.end
            picked = random.choice(len(weights), _DRAWS, p=weights / weights.sum())
            error = shared**0.5 * common + (1 - shared) ** 0.5 * random.standard_normal(_DRAWS)
            # By rank, so that the runs also share which schedule turns out to be theirs.
            draws[row, error.argsort()] = np.sort(random.normal(mean[picked, 0], spread[picked, 0]))
    return np.asarray(
        np.bincount(draws.argmin(axis=0), minlength=len(runs)) / _DRAWS * np.isfinite(draws[:, 0])
    )


def standings(runs: list[Assessment], findings: list[Finding]) -> tuple[Standing, ...]:
    """A run competes only with those of its own size and planned tokens."""
    chances, kept, plans = np.zeros(len(runs)), np.zeros(len(runs), dtype=bool), defaultdict(list)
    for row, run in enumerate(runs):
        plans[f"{run.trace.params:.2g} {run.trace.planned:.2g}"].append(row)
    for rows in plans.values():
        chances[rows] = own = _chances([runs[row] for row in rows])
        kept[rows] = (own > 0) & (np.cumsum(own) - own < _KEPT)  # the runs come best first
    return tuple(
        Standing(
            run.trace.name,
            float(run.ends[0]),
            float(run.ends[1]),
            float(run.ends[2]),
            found.status,
            float(chance),
            "keep" if keep or found.status == "too-early" else "stop",
            found.reason,
            found.since,
            run.last_good(found.status, found.since),
            run.trace.planned,
            run.trace.now * run.trace.planned,
            run.logged,
        )
        for run, found, chance, keep in zip(runs, findings, chances, kept, strict=True)
    )
