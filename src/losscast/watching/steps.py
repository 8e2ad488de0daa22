"""Whether a run has left its track: a lasting step in its curve, or an end far from the forecast."""

from dataclasses import dataclass, replace

import numpy as np

from losscast.arrays import Array
from losscast.forecasting import mixture
from losscast.forecasting.mixture import Mixture
from losscast.lazy import special
from losscast.watching.outlook import Outlook, moments
from losscast.watching.trace import Trace

_USUAL_STEP = 0.015  # in log loss
_LEAST_STEP = 0.004  # nobody would act on less
_WORTH_A_REFIT = -2.0  # log evidence
_PLAIN = 10.0  # log evidence
_DENSE = 60  # points
_SURE = 0.99
_STARTS, _WIDTHS = np.linspace(0.15, 0.95, 17), np.array([0.02, 0.1, 0.25, 0.6])  # shares of the run so far


@dataclass(frozen=True)
class Step:
    """A change in log loss that set in over `width` from `start`, both as shares of the plan."""

    start: float
    width: float
    size: float
    log_evidence: float  # against a curve without one
    sharp: bool = False

    def removed_from(self, trace: Trace) -> Trace:
        return replace(
            trace, log_loss=trace.log_loss - self.size * _ramp(trace.shares, self.start, self.width)
        )


def _ramp(shares: Array, start: Array | float, width: Array | float) -> Array:
    return np.asarray(np.clip((shares - start) / width, 0, 1))


def likeliest_step(outlook: Outlook) -> Step | None:
    """Every start and width is weighed against the law and its wander, less what the references show too."""
    fit, now = outlook.fit, outlook.course.trace.now
    starts, widths = (now * each.reshape(-1, 1) for each in np.meshgrid(_STARTS, _WIDTHS))
    widths, shares = np.minimum(widths, now - starts), fit.seen.shares
    # The law does not describe a warm-up, so points in it cannot set the curve that a step leaves.
    before = (shares <= starts) & (shares >= outlook.course.schedule.warmup)
    usable = (before.sum(axis=1) >= 4) & ((shares > starts).sum(axis=1) >= 2)
    if not usable.any():
        return None
    starts, widths = starts[usable], widths[usable]
    log_chance, size, variance = fit.steps(_ramp(shares, starts, widths))
    for weight, (_, other) in zip(outlook.trust, outlook.references, strict=True):
        log_theirs, theirs, doubt = other.steps(_ramp(other.seen.shares, starts, widths))
        size = size - weight * (np.exp(log_theirs) @ (theirs * _USUAL_STEP**2 / (_USUAL_STEP**2 + doubt)))
    # The law follows a quick cooldown only roughly, and what it misses there is no fault.
    cooled = np.interp(starts + widths, shares, fit.seen.cooled) - np.interp(starts, shares, fit.seen.cooled)
    variance = variance + (outlook.prior.annealing * cooled[:, 0] / 4) ** 2
    # One step in fifty is far larger than usual, and must not be shrunk as the others are.
    usual = np.repeat(_USUAL_STEP * np.array([1, 4]), len(size))[:, None]
    log_chance = np.append(log_chance + np.log(0.98), log_chance + np.log(0.02))
    size, variance = np.tile(size, (2, 1)), np.tile(variance, (2, 1))
    kept = usual**2 / (usual**2 + variance)
    found = []
    for sign in (1, -1):
        beyond = special.log_ndtr((sign * size * kept - _LEAST_STEP) / np.sqrt(variance * kept))
        logs = log_chance[:, None] + (np.log1p(-kept) + size**2 * kept / variance) / 2 + beyond
        # A tiny step can be so sharp that it hides a large one.
        logs = np.where(sign * size * kept > _LEAST_STEP / 1.5, logs, np.minimum(logs, log_chance[:, None]))
        row, best = np.unravel_index(logs.argmax(), logs.shape)
        evidence = np.logaddexp.reduce(logs.ravel()) - np.log(len(starts))
        found.append(Step(starts[best, 0], widths[best, 0], float((size * kept)[row, best]), float(evidence)))
    step = max(found, key=lambda step: step.log_evidence)
    if not (step.log_evidence > _WORTH_A_REFIT and _confirmed(step, outlook)):
        return None
    return sharpened(step, outlook.course.trace) if step.log_evidence > 0 else step


def sharpened(step: Step, trace: Trace) -> Step:
    """A dense log shows just where a sudden step is, and how large, which bins and a grid blur."""
    near = (trace.shares > step.start - 0.15 * trace.now) & (
        trace.shares < step.start + step.width + 0.1 * trace.now
    )
    shares, values = (each[near & trace.steady] for each in (trace.shares, trace.log_loss))
    if len(shares) < _DENSE:
        return step
    basis = np.linalg.qr(np.vander(shares - shares.mean(), 3))[0]
    starts = shares[5 : -5 : len(shares) // 200 + 1]
    widths = trace.now * np.array([1e-9, 0.005, 0.02, 0.05, 0.1])
    ramps = _ramp(shares, starts[:, None, None], widths[:, None]).reshape(-1, len(shares))
    ramps, values = (each - each @ basis @ basis.T for each in (ramps, values))
    sizes = ramps @ values / (ramps**2).sum(axis=1)
    left = values @ values - sizes * (ramps @ values)
    start, width = divmod(best := int(left.argmin()), len(widths))
    plain = width < 3 and left[best] < 0.7 * (values @ values) and sizes[best] / step.size > 0.7
    return (
        replace(step, start=starts[start], width=widths[width], size=float(sizes[best]), sharp=True)
        if plain
        else step
    )


def _confirmed(step: Step, outlook: Outlook) -> bool:
    """A step can also patch the law's misfit early in a run. A real one shows from the curve before it."""
    course, seen = outlook.course, outlook.fit.seen.shares
    after = min(int(np.searchsorted(seen, step.start + step.width)), len(seen) - 2)
    rows = np.array([[after, after + 1], [-2, -1]])  # just after it, where that curve is surest, and now
    before = replace(course, trace=course.trace.until(step.start))
    earlier = Outlook.of(before, [each for each, _ in outlook.references], outlook.prior)
    expected, spread = (each.reshape(2, 2).mean(axis=1) for each in moments(*earlier.own(seen[rows.ravel()])))
    above = np.sign(step.size) * (outlook.fit.values[rows].mean(axis=1) - expected)
    clear = (above > spread)[0 if outlook.references else 1 :].any() or step.log_evidence > _PLAIN
    return bool(above[1] > _LEAST_STEP and clear)


def surely_apart(own: Mixture, forecast: Mixture) -> bool:
    """Whether the curve and the forecast disagree about the end, by more than both can explain."""
    scores = (own[1] - forecast[1].T) / np.hypot(own[2], forecast[2].T)
    above = own[0] @ special.ndtr(scores) @ forecast[0]
    return bool(max(above, 1 - above) > _SURE)


def hopeless_lag(outlook: Outlook, forecast: Mixture, times: float) -> float | None:
    """How far the loss lies above its expected level now, if `times` the smaller runs' fall is too little.

    This needs no law for the run's own curve, which one that has stalled does not follow.
    """
    places = np.array([min(outlook.course.trace.now, 1), 1])
    falls = [-np.diff(course.trace.level_at(places)).item() for course, _ in outlook.references]
    if not falls:
        return None
    middle, highest = mixture.quantiles([0.5, _SURE], *forecast)[:, 0]
    now, cooling = outlook.fit.values[-1], outlook.prior.annealing * (1 - outlook.fit.seen.cooled[-1])
    hopeless = now > highest + times * max(*falls, 0) + cooling
    return float(np.expm1(now - middle - np.median(falls))) if hopeless else None
