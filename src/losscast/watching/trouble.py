"""What the newest lines of each series show, with no model of the curve. The thresholds are set by hand."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from losscast.runs import columns
from losscast.runs.record import Run, Series
from losscast.runs.states import UNTRAINED
from losscast.watching.curve import (
    FAR,
    NEAR,
    STAYED,
    STAYED_STEPS,
    Curve,
    Trouble,
    last_stretch,
    scatter_of,
)
from losscast.watching.falls import collapsed, fallen
from losscast.watching.memorising import overfitting, replaying
from losscast.watching.progress import Progress
from losscast.watching.rates import rate_troubles, rewarmed
from losscast.watching.rises import blown_up, reset, risen
from losscast.watching.trace import FEWEST_NANS

MISCONFIGURED = (
    "never-learnt",
    "frozen",
    "no-rate",
    "rate-reset",
    "rate-jumped",
    "rate-dropped",
    "rate-floored",
    "skipping",
    "overfitting",
    "replaying",
)
BEHIND = (*MISCONFIGURED, "rising", "risen")  # the others are blow-ups
_UNIFORM = np.log([9.5, 12.6])  # the loss of a guess among 13,000 to 300,000 tokens
_LONG_UNLEARNT = 1000  # steps
_GRADIENT, _WILD_GRADIENT = np.log(5), np.log(20)  # over its usual size: for three points, and for one
_SCALE_FALLS = np.log(60)  # from the usual loss scale
_SKIPPED = 0.2  # of the steps between two lines
_SOUND_SCALE, _LOST_SCALE = 512, 8
_FEWEST_FROZEN = 12  # points
_FEWEST_EVALUATIONS = 9  # that show their noise


def watched(run: Run) -> list[Series]:
    """Its losses. A perplexity repeats one of them."""
    found = [each for each in run.of_kind("loss") if not columns.is_auxiliary(each.name)]
    return [each for each in found if not columns.is_perplexity(each.name)] or found


def _rising(curve: Curve, changes: list[float], *, alone: bool) -> Trouble | None:
    """A held-out loss that has gone up twice in a row, and by more than its noise.

    The curve's model sees only the mean of several sets, so one of those also counts if it has stayed up.
    """
    scatter = scatter_of(curve.logs)
    excess = curve.excess(scatter, changes)
    start = last_stretch(excess > max(2 * scatter, 0.002))
    count = len(excess) - start
    if count < 2 or not max(NEAR if alone or count < 3 else NEAR / 2, 8 * scatter) < excess[-1] < np.inf:
        return None
    gap, peak = float(np.expm1(excess[-1])), excess[start:].max()
    if excess[-1] >= peak - scatter:
        return curve.trouble("rising", start, True, gap=gap)
    stayed = not alone and count > 2 and excess[-1] > peak / 2 and start > 1
    return curve.trouble("risen", start, True, gap=gap) if stayed else None


def _just_rose(curve: Curve, changes: list[float]) -> Trouble | None:
    """The newest evaluation alone, by too little for a blow-up."""
    if len(curve.logs) < _FEWEST_EVALUATIONS or curve.progress.finished:
        return None
    scatter = scatter_of(curve.logs[:-1])
    before, now = curve.excess(scatter, changes)[-2:]
    if before > max(2 * scatter, 0.002) or not max(NEAR, 8 * scatter) < now < np.inf:
        return None
    return curve.trouble("risen", len(curve.logs) - 1, False, gap=float(np.expm1(now)))


def _is_old_news(curve: Curve, sound: list[Curve], changes: list[float], least: float) -> bool:
    """One high evaluation is, if training was high then too, and has come down since."""
    for other in (each for each in sound if (each.places > curve.places[-1]).sum() > 2):
        then = np.abs(other.places - curve.places[-1]) <= 2 * curve.progress.interval
        excess = other.excess(scatter_of(other.logs), changes)
        if (excess[then] > least).any() and np.median(excess[-3:]) < excess[then].max() / 2:
            return True
    return False


def _never_learnt(curve: Curve) -> Trouble | None:
    logs = curve.logs[np.isfinite(curve.logs)]
    width, long = (
        max(len(logs) // 10, 1),
        curve.steps_since(0) >= STAYED_STEPS / 2 or curve.share_since(0) >= 4 * STAYED,
    )
    if len(logs) < 4 or not long or curve.places[0] > curve.places[-1] / 2:
        return None
    first, now = logs[:width].mean(), np.median(logs[-width:])
    flat = now > np.log(UNTRAINED) and abs(first - now) < 0.005
    # Word counts alone take a third off a uniform guess.
    guessing = _UNIFORM[0] < first < _UNIFORM[1] and abs(first - now) < 0.1
    if flat or (guessing and curve.steps_since(0) >= _LONG_UNLEARNT):
        return curve.trouble("never-learnt", 0, True)
    return None


def _frozen(curve: Curve) -> Trouble | None:
    """A training loss that repeats one value, where it used to scatter, or a gradient that is now zero."""
    start = last_stretch(curve.logs == curve.logs[-1])
    count, earlier = len(curve.logs) - start, curve.logs[max(start - 200, 0) : start]
    if min(count, start) < _FEWEST_FROZEN or np.mean(earlier[1:] == earlier[:-1]) > 0.3:
        return None
    return curve.trouble("frozen", start, True) if np.isfinite(curve.logs[-1]) else None


def _gradient(curve: Curve) -> Trouble | None:
    """Mixed precision skips a step now and then, and some trainers never print a norm that is a number."""
    if not np.isfinite(curve.logs).any():
        return None
    usual = curve.logs[np.isfinite(curve.logs)]
    level, scatter = np.median(usual), scatter_of(curve.logs)
    start = last_stretch(curve.logs > level + max(_GRADIENT, 6 * scatter))
    if start == len(curve.logs) or (len(curve.logs) - start < 3 and curve.logs[-1] < level + _WILD_GRADIENT):
        return None
    good = last_stretch(np.append(curve.logs[:start] > level + max(0.2, 3 * scatter), True)) - 1
    good = max(good - 2 * (start - good - 1) // 3, min(good, 0))  # as for a loss
    lost = len(curve.logs) - last_stretch(np.isinf(curve.logs))
    if lost:
        return curve.trouble("no-number", start, lost >= FEWEST_NANS and curve.steps_since(-lost) >= 20, good)
    stayed = curve.stayed(start) and len(curve.logs) - start >= 10
    return curve.trouble(
        "gradient",
        start,
        stayed and curve.logs[-1] > level + _GRADIENT + np.log(2),
        good,
        gap=float(np.expm1(curve.logs[-1] - level)),
    )


def _from_the_start(curve: Curve, trouble: Trouble) -> Trouble:
    """With no gradient that was ever a number, a first loss or two may be only a mean that left NaNs out."""
    if trouble.kind != "no-number" or np.isfinite(curve.logs).sum() > 2:
        return trouble
    return replace(trouble, since=float(curve.places[0]), good=None)


def _scale_collapsed(curve: Curve) -> Trouble | None:
    """Mixed precision halves its scale at each overflow, and usually wins that back."""
    usual = np.quantile(curve.logs[len(curve.logs) // 10 :], 0.75, method="lower")
    fall = usual - curve.logs[-1]
    if len(curve.logs) < _FEWEST_FROZEN or not fall > _SCALE_FALLS or curve.logs[-1] > np.log(_SOUND_SCALE):
        return None
    # From the first of the halvings that came one after another.
    start = last_stretch(curve.logs < usual - np.log(4.1))
    drops = np.flatnonzero(np.diff(curve.logs[: start + 1]) < 0) + 1
    pace = max((len(curve.logs) - start) / (fall / np.log(2)), 1)
    start = (
        int(drops[last_stretch(np.append(False, np.diff(drops) <= 3 * pace)) - 1]) if len(drops) else start
    )
    lasting = curve.logs[-1] <= np.log(_LOST_SCALE)
    return curve.trouble("loss-scale", start, bool(lasting), gap=float(np.expm1(fall)))


def _skipping(skips: Curve) -> Trouble | None:
    """Mixed precision skips one step in hundreds."""
    progress = skips.progress
    between = np.median(np.diff(progress.steps[-20:])) if len(progress.steps) > 1 else np.nan
    start = last_stretch(skips.logs >= np.log(max(_SKIPPED * between, 0.5)))
    if len(skips.logs) - start < _FEWEST_FROZEN or not skips.stayed(start):
        return None
    return skips.trouble("skipping", start, True, gap=float(np.exp(skips.logs[-1]) / between))


def _memorised(
    curves: list[Curve], held_out: Curve | None, run: Run, changes: list[float], *, continued: bool
) -> Trouble | None:
    if (trained := next((each for each in curves if each.wanders), None)) is None:
        return None
    found = replaying(trained, held_out, run, changes)
    return found or (overfitting(trained, held_out, changes, continued=continued) if held_out else None)


def _worse(*found: Trouble | None) -> Trouble | None:
    """A loss that has collapsed is so small that its noise looks like spikes."""
    return max(filter(None, found), key=lambda each: each.lasting, default=None)


def troubles_of(run: Run, progress: Progress, changes: list[float], *, continued: bool) -> list[Trouble]:
    """The lasting ones first, and of those the earliest."""

    def curves_of(series: Iterable[Series]) -> list[Curve]:
        return [curve for each in series if len((curve := Curve.of(each, progress)).logs)]

    curves, norms, rates = map(curves_of, (watched(run), run.of_kind("grad_norm"), run.of_kind("lr")))
    scales = curves_of(
        each for each in run.of_kind("other") if columns.words(each.name)[-2:] == ("loss", "scale")
    )
    skips = curves_of(each for each in run.of_kind("other") if each.name == "skipped")
    from_scratch = any(each.logs[0] > np.log(UNTRAINED) for each in curves)
    found = {
        each.name: trouble
        for each in curves
        if (
            trouble := collapsed(each)
            or reset(each, run)
            or _worse(blown_up(each, changes), fallen(each, changes, from_scratch=from_scratch))
            or _never_learnt(each)
            or (_frozen(each) if each.wanders else None)
        )
    }
    if norms and not any(np.isfinite(each.logs).any() for each in norms):
        found |= {each.name: _from_the_start(each, found[each.name]) for each in curves if each.name in found}
    sound = [each for each in curves if each.name not in found]
    for curve in (each for each in curves if each.name in found and not found[each.name].lasting):
        if _is_old_news(curve, sound, changes, FAR):
            del found[curve.name]
    held_out = [each for each in curves if columns.split_of(each.name) == "validation"]
    steps = (risen(each, held_out, changes) for each in curves if each.wanders and each.name not in found)
    # With several sets, one may be forgotten while the others are learnt.
    only = held_out[0] if len(held_out) == 1 else None
    memorised = _memorised(curves, only, run, changes, continued=continued)
    if only and memorised and memorised.kind == "overfitting" and list(found) == [only.name]:
        # However far it has risen, a restart would only do the same again.
        found = {name: each for name, each in found.items() if each.value > UNTRAINED}
    leaps = (
        leap
        for each in held_out
        if each.name not in found and (leap := _just_rose(each, changes))
        if not _is_old_news(each, sound, changes, NEAR)
    )
    troubles = [
        *found.values(),
        *filter(None, [memorised, *leaps]),
        *filter(
            None,
            (_rising(each, changes, alone=each is only) for each in held_out if each.name not in found),
        ),
        *(each for each in steps if each and not any(rewarmed(rate, each.since) for rate in rates)),
        *(trouble for each in rates for trouble in rate_troubles(each, run, changes)),
        *filter(None, map(_gradient, norms)),
        *filter(None, map(_scale_collapsed, scales)),
        *filter(None, map(_skipping, skips)),
        *filter(None, (_frozen(each) for each in norms if each.logs[-1] < np.log(1e-9))),
    ]
    return sorted(troubles, key=lambda each: (not each.lasting, each.kind in BEHIND, each.since, each.series))
