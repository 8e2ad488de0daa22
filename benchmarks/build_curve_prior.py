"""Rebuild the constants of `watch` from neutral starts. Run build_prior.py first.

python benchmarks/build_curve_prior.py DATA
"""

import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from curves import HEALTHY, SHARES, Target, targets, validation_runs
from search import ASKED, Numbers, Search, Start, rebuild, rounded, store, without

from losscast.arrays import Array
from losscast.forecasting import mixture
from losscast.forecasting.mixture import Mixture
from losscast.priors import CurvePrior
from losscast.runs.read import finished_runs
from losscast.watching.ladder import ReferenceRuns
from losscast.watching.outlook import Outlook, ScheduledRun, joined, nearest
from losscast.watching.run_model import RunFit
from losscast.watching.schedule import Schedule
from losscast.watching.steps import likeliest_step
from losscast.watching.trace import Trace

FITTED = {
    "slope": Start(0.05, 0.5),
    "exponent": Start(0.5, 0.5),
    "exponent_sd": Start(0.2, 0.6),
    "exponent_per_slope": Start(0, 0.15, True),
    "annealing": Start(0.04, 0.6),
    "annealing_sd": Start(0.4, 0.6),
    "annealing_per_slope": Start(0, 0.4, True),
    "rate_power": Start(0.7, 0.4),
    "progress_power": Start(0.7, 0.5),
    "lag": Start(0.01, 1),
    "lag_power": Start(0.5, 0.7),
    "unusual_odds": Start(0.25, 0.5),
    "wander": Start(0.001, 1),
    "wander_length": Start(1, 0.7),
    "wander_growth": Start(1, 0.5),
}
STARTS = FITTED | {
    "drift": Start(0.003, 1),
    "drift_per_fall": Start(0.05, 1),
    "drift_tail": Start(3, 0.3),
    "shared": Start(3, 1),  # as odds
    "scale_length": Start(5, 1),
    "ratio_length": Start(5, 1),
    "schedule_length": Start(0.3, 1),
    "scale_trust": Start(3, 1),
    "unlike_odds": Start(0.1, 1),
}
FALSE_ALARMS = 0.04
_UNSEEN = 1.3  # without this, early looks at a family that was left out were covered 3 times in 4
_COOLDOWNS_DIFFER = 0.3  # between teams, in watching.py. The search's early looks cannot tell it from drift
_FAULT = np.log(1.02)


@dataclass(frozen=True)
class Case:
    family: str
    study: str
    share: float
    whole: ScheduledRun
    ladder: list[ScheduledRun]
    forecast: Mixture | None

    @property
    def seen(self) -> ScheduledRun:
        return replace(self.whole, trace=self.whole.trace.until(self.share))


def cases_of(target: Target) -> Iterator[Case]:
    curve = target.curve
    trace = Trace.of(curve["name"].iloc[0], curve["params"].iloc[0], curve["tokens"].max(), curve)
    course, ladders = ScheduledRun(trace, Schedule.through("", trace.shares, trace.rates)), [([], None)]
    if target.smaller is not None:
        smaller, where = (
            ReferenceRuns(finished_runs(target.smaller), 0.9, without(target.family)),
            {"params": trace.params, "tokens": trace.planned},
        )
        ladders.append(
            (smaller.courses(course.schedule), smaller.expectation(where, course.schedule, None).mixture)
        )
    for ladder, forecast in ladders:
        for share in (share for share in SHARES if len(trace.until(share)) >= 4):
            yield Case(target.family, target.study, share, course, ladder, forecast)


def _prior(numbers: Numbers, fault_odds: float = 1.0) -> CurvePrior:
    return CurvePrior(
        **numbers | {"shared": numbers["shared"] / (1 + numbers["shared"])},
        fault_odds=fault_odds,
        step_per_wander=0,
    )


def _misses(cases: list[Case], numbers: Numbers, nudged: dict[str, Numbers]) -> list[Array]:
    priors, fits = {"": _prior(numbers)} | {name: _prior(each) for name, each in nudged.items()}, {}

    def fitted(study: str, course: ScheduledRun, share: float, name: str) -> RunFit:
        key = study, course.trace.name, round(share, 2)
        if (key, "") not in fits:
            first = RunFit.of(course.trace.until(share), course.schedule, priors[""])
            fits[key, ""] = replace(first, fits=first.fits.take(first.weights > 1e-3))
        if name in FITTED and (key, name) not in fits:
            fits[key, name] = RunFit.of(
                course.trace.until(share), course.schedule, priors[name], fits[key, ""].fits
            )
        return replace(fits.get((key, name), fits[key, ""]), prior=priors[name])

    def missed(case: Case) -> Iterator[Array]:
        seen = case.seen
        references, fit = nearest(seen, case.ladder), partial(fitted, case.study, share=seen.trace.now)
        for name, prior in priors.items():
            outlook = Outlook(
                seen, fit(seen, name=name), [(each, fit(each, name=name)) for each in references], prior
            )
            end = joined(outlook.own(np.ones(1)), case.forecast, prior)
            yield 100 * (mixture.quantiles(ASKED, *end) - case.whole.trace.log_loss[-1])

    return [np.array(list(missed(case))) for case in cases]


def _weights(cases: list[Case]) -> Array:
    """Each family counts once on each track. Later looks count more, since their misses are smaller."""
    keys = [(case.family, case.share, bool(case.ladder)) for case in cases]
    each = np.array([case.share**0.5 / Counter(keys)[key] for case, key in zip(cases, keys, strict=True)])
    return each / each.sum()


SEARCH = Search(STARTS, _misses, _weights, ridge=0.002, tail=0.012, rounds=5, caution=0.002)


def _fault_odds(cases: list[Case], prior: CurvePrior) -> float:
    """The odds at which few healthy runs are called behind, and at most even."""
    chosen = [case for case in cases if case.share == SHARES[-1]]
    steps = [
        likeliest_step(Outlook.of(replace(case, share=share).seen, case.ladder, prior))
        for case in chosen
        for _, _, share in HEALTHY
    ]
    evidence = [step.log_evidence if step and step.size > 0 else 0 for step in steps]
    return float(np.exp(-max(np.quantile(evidence, 1 - FALSE_ALARMS), 0)))


def steps_per_wander(data: Path) -> list[tuple[str, float]]:
    """By family: a fault worth a wake-up, in units of each validation run's wander halfway through.

    The least of them is the threshold. It is as high as it can be, since data order moves training loss.
    """
    traces = [
        (family, Trace.of("", 1, curve["tokens"].max(), curve)) for family, curve in validation_runs(data)
    ]
    return [(family, _FAULT / max(trace.until(0.5).wander, 1e-9)) for family, trace in traces]


def main(data: Path) -> None:
    cases = [case for target in targets(data) for case in cases_of(target)]
    shipped, folds = rebuild(SEARCH, cases)
    steps = steps_per_wander(data)
    odds = _fault_odds(cases, _prior(shipped))

    def built(family: str | None) -> CurvePrior:
        least = min(step for name, step in steps if name != family)
        numbers = rounded(vars(_prior(folds.get(family, shipped), odds)) | {"step_per_wander": least})
        wider = {name: _UNSEEN * numbers[name] for name in ("drift", "drift_per_fall")}
        wider["annealing_sd"] = max(numbers["annealing_sd"], _COOLDOWNS_DIFFER)
        return CurvePrior(**rounded(numbers | wider))

    store(built(None), {family: built(family) for family in sorted({*folds, *dict(steps)})})


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
