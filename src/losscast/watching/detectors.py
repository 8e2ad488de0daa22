"""A run's status: the first of these detectors that finds something. Each looks for one fault."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from losscast.cautions import reason
from losscast.watching.assess import Assessment
from losscast.watching.result import Status

_SUSPICIOUS = -0.1  # a fall that no change of schedule gives


@dataclass(frozen=True)
class Finding:
    status: Status
    reason: str
    since: float | None = None  # tokens
    gap: float | None = None


def _blown_up(run: Assessment) -> Finding | None:
    if (since := run.trace.blown_since) is None:
        return None
    gap = float(np.expm1(run.trace.excess[-1]))
    return Finding(
        "diverged", reason("blown-up", gap=gap) if np.isfinite(gap) else reason("no-number"), since, gap
    )


def _silent(run: Assessment) -> Finding | None:
    if run.silent_for is None or run.finished:
        return None
    return Finding(
        "stalled", reason("silent", minutes=run.silent_for / 60), run.trace.now * run.trace.planned
    )


def _warming_up(run: Assessment) -> Finding | None:
    return Finding("too-early", reason("warming-up")) if run.trace.warming_up else None


def _stuck(run: Assessment) -> Finding | None:
    if not run.has_points or (since := run.trace.flat_since) is None:
        return None
    return Finding("behind", reason("stuck", loss=np.exp(run.trace.log_loss[-1]), since=since), since)


def _too_early(run: Assessment) -> Finding | None:
    return Finding("too-early", reason("too-little")) if run.too_early else None


def _stepped(run: Assessment) -> Finding | None:
    if (step := run.step) is None or (step.size < 0 and run.trace.raised_since is not None):
        return None
    since, gap = step.start * run.trace.planned, float(np.expm1(step.size))
    # A sudden step is first seen as a rise, which dates it better than the grid of starts does.
    since = min(
        [since, *(each.start for each in run.trace.spikes if gap > 0 and (each.end or np.inf) > since)]
    )
    said = reason("fell" if gap < _SUSPICIOUS else "stepped", since=since, gap=gap)
    return Finding("behind" if gap > 0 else "ahead", said, since, gap)


def _raised(run: Assessment) -> Finding | None:
    if (since := run.trace.raised_since) is None:
        return None
    gap = float(np.expm1(run.trace.excess[-1]))
    return Finding("behind", reason("raised", since=since, gap=gap), since, gap)


def _off_forecast(run: Assessment) -> Finding | None:
    if not run.apart or run.forecast_gap is None:
        return None
    since, gap = run.trace.now, run.forecast_gap
    for share in run.trace.now * np.array([0.8, 0.6, 0.4, 0.2, 0.1]):
        if not replace(run, trace=run.trace.until(share)).apart:
            break
        since = share
    since *= run.trace.planned
    said = reason("lagging" if run.catching_up else "off-forecast", gap=gap, since=since)
    return Finding("behind" if gap > 0 else "ahead", said, since, gap)


DETECTORS: tuple[Callable[[Assessment], Finding | None], ...] = (
    _blown_up,
    _silent,
    _warming_up,
    _stuck,
    _too_early,
    _stepped,
    _raised,
    _off_forecast,
)


def finding_of(run: Assessment) -> Finding:
    found = next(filter(None, (detector(run) for detector in DETECTORS)), None)
    if found:
        return found
    gap = run.forecast_gap
    return Finding("on-track", reason("own-curve") if gap is None else reason("as-forecast"), None, gap)
