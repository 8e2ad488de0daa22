"""Refit without some runs, predict them, and judge the misses."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from losscast.arrays import Array
from losscast.cautions import reason
from losscast.fitting.identify import MIN_POINTS, NOUNS
from losscast.forecasting.holdout import Kind, at_a_new_ratio, hold_outs
from losscast.forecasting.mixture import tails
from losscast.forecasting.model import Evidence, Model
from losscast.forecasting.outliers import Outliers
from losscast.forecasting.posterior import Posterior
from losscast.results import UNLISTED, Result, frame_of
from losscast.runs.table import Runs
from losscast.units import interval_level

if TYPE_CHECKING:
    from pandas import DataFrame

CheckVerdict = Literal["pass", "doubtful", "fail"]
PASS_WITHIN = 0.02
FAIL_BEYOND = 0.05
_JUDGED_RATIOS = (5.0, 1000.0)  # runs outside these are not what anyone forecasts
_ONE_SIGMA = 0.6827
_FAR_OUTSIDE = 0.98  # whatever level the user asks for, so that the verdict does not depend on it
_TRIFLE = {"largest": 0.01, "middle": PASS_WITHIN}  # a middle run hardly moves a forecast
_MOST_SPELT_OUT = 2
_STRAYS = 0.2  # the share of a large sweep's runs that may lie far outside


@dataclass(frozen=True)
class HeldOut:
    """A run, as predicted by a refit that did not see it. `missed` means outside the interval."""

    kind: Kind | Literal["outlier"]
    name: str
    params: float
    tokens: float
    flops: float
    loss: float
    predicted: float
    low: float
    high: float
    missed: bool = False

    SHOWN = ("miss",)

    @property
    def miss(self) -> float:
        """How far the loss came in above its forecast, as a share of it."""
        return self.loss / self.predicted - 1


@dataclass(frozen=True)
class AccuracyCheck:
    column: str
    verdict: CheckVerdict
    reason: str
    error: float | None  # the mean miss on the held-out largest runs
    benchmark: str | None = None  # the common one that the column was recognised as


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Check(Result):
    """Whether the runs predict each other. The errors are median relative misses.

    `outliers` names the runs that lie off the others' curve, which every answer then leaves out. `held_out`
    has their misses. `largest_missed` names the largest other run if it fell outside its interval. With
    several losses this is the check of their mean, and `metrics` has each one's.
    """

    verdict: CheckVerdict
    reason: str
    level: float
    middle_error: float | None = None
    largest_error: float | None = None
    held_out: tuple[HeldOut, ...] = ()
    outliers: tuple[str, ...] = ()
    largest_missed: str | None = None
    metrics: Mapping[str, "Check"] = field(default_factory=dict)
    tasks: tuple[AccuracyCheck, ...] = ()
    runs: Runs = field(metadata=UNLISTED)

    @property
    def frame(self) -> "DataFrame":
        """A row for each run that was held out."""
        return frame_of(self.held_out)


@dataclass(frozen=True)
class Trial:
    """One refit, and how it did on the hidden runs that are judged."""

    model: Model
    hidden: Array
    rows: Array
    misses: Array
    far_out: Array  # rows, the worst first
    excess_holdout_error: float

    @property
    def error(self) -> float:
        return float(np.median(np.abs(self.misses)))

    @property
    def is_off(self) -> bool:
        return bool(len(self.far_out)) or self.error > PASS_WITHIN

    def leading(self, evidence: Evidence) -> int:
        """The row of the judged run with most compute."""
        return int(self.rows[evidence.observations.points.log_compute[self.rows].argmax()])


def _judged(evidence: Evidence, hidden: Array) -> Array:
    points, space = evidence.observations.points, evidence.space
    ratio = np.exp(points.ratio[hidden])
    usual = (ratio >= 0.99 * _JUDGED_RATIOS[0]) & (ratio <= _JUDGED_RATIOS[1])
    usual &= ~at_a_new_ratio(points[hidden], points[~hidden])
    return np.asarray(usual if space.plane and not space.continued and usual.any() else np.ones_like(usual))


def unexplained_drift(without: Posterior, evidence: Evidence, hidden: Array) -> float:
    """The part of the held-out miss that the model did not expect, for each decade of reach."""
    held = evidence.observations[hidden]
    held = held[_judged(evidence, hidden)]
    predicted, low, high = without.quantiles(held.points, tails(_ONE_SIGMA))
    excess = np.sqrt(np.maximum((predicted - held.log_loss) ** 2 - ((high - low) / 2) ** 2, 0))
    return float(np.median(excess / np.maximum(without.drift.decades_past(held.points), 0.5)))


def try_hold_outs(evidence: Evidence) -> dict[str, Trial]:
    runs, trials = evidence.runs, dict[str, Trial]()
    for kind, hidden in hold_outs(runs, evidence.space).items():
        model, points = Model(evidence.space, evidence.infer(~hidden)), evidence.observations.points[hidden]
        middle, lowest, highest = model.as_loss(model.posterior.quantiles(points, tails(_FAR_OUTSIDE)))
        loss, rows = runs.loss[hidden], np.flatnonzero(hidden)
        judged, misses = _judged(evidence, hidden), middle / loss - 1
        beyond = (
            np.maximum(lowest - loss, loss - highest) / (highest - lowest) * (np.abs(misses) > _TRIFLE[kind])
        )
        worst = np.argsort(-beyond * judged, kind="stable")[: int(((beyond > 0) & judged).sum())]
        excess = unexplained_drift(model.posterior, evidence, hidden)
        trials[kind] = Trial(model, hidden, rows[judged], misses[judged], rows[worst], excess)
    return trials


def _held_out(evidence: Evidence, kind: Any, rows: Array, model: Model, level: float) -> dict[int, HeldOut]:
    """By each of these rows, which the model has not seen."""
    if not len(rows):
        return {}
    runs, points = evidence.runs, evidence.observations.points[rows]
    ends = model.as_loss(model.posterior.quantiles(points, tails(level))).T.tolist()
    known = np.column_stack([runs.params, runs.tokens, runs.flops, runs.loss])[rows].tolist()
    names, found = runs.names, {}
    for row, (params, tokens, flops, loss), (middle, low, high) in zip(
        rows.tolist(), known, ends, strict=True
    ):
        missed = not low <= loss <= high
        found[row] = HeldOut(kind, names[row], params, tokens, flops, loss, middle, low, high, missed)
    return found


def _falls(evidence: Evidence) -> bool:
    """Whether the larger half of the runs gets below the smaller half."""
    seen = evidence.observations
    larger = seen.points.log_compute > np.median(np.unique(seen.points.log_compute))
    return bool(not larger.any() or seen.log_loss[larger].min() < seen.log_loss[~larger].min())


def _faults(evidence: Evidence, trials: dict[str, Trial]) -> Iterator[int]:
    """The row of the run that most stands in the way of a pass, for each refit that has one."""
    for kind, trial in trials.items():
        if len(trial.far_out) > _STRAYS * len(trial.rows) or (
            kind == "largest" and trial.leading(evidence) in trial.far_out
        ):
            yield int(trial.far_out[0])
        elif trial.error > PASS_WITHIN:
            yield int(trial.rows[np.abs(trial.misses).argmax()])


def above(miss: float) -> str:
    return f"{abs(miss):.1%} {'above' if miss > 0 else 'below'}"


def _about_outliers(outliers: Outliers, odd: list[HeldOut]) -> Iterator[str]:
    if len(odd) > _MOST_SPELT_OUT:
        yield reason("outliers", count=len(odd), names=[f"{run.name} ({run.miss:+.0%})" for run in odd])
    for run in odd if len(odd) <= _MOST_SPELT_OUT else ():
        yield reason("outlier/high" if run.miss > 0 else "outlier/low", name=run.name, miss=above(run.miss))
    if outliers.rivals:
        runs = outliers.among.runs
        cheapest = min(outliers.rivals, key=lambda row: outliers.among.observations.points.log_compute[row])
        names = [runs.names[row] for row in sorted(outliers.rivals)]
        yield reason("rivals", names=names, cheapest=runs.names[cheapest])


def _about_held_out(held: dict[int, HeldOut], faults: list[int], leading: int) -> Iterator[str]:
    """These blame no run, since none stands out from its neighbours."""
    worst = max(faults, key=lambda row: abs(held[row].miss), default=None)
    if worst is not None:
        run = held[worst]
        yield reason("missed/high" if run.miss > 0 else "missed/low", name=run.name, miss=above(run.miss))
    if leading != worst and held[leading].missed:
        yield reason("outside", name=held[leading].name, miss=above(held[leading].miss))


def judge(
    given: Runs, evidence: Evidence, trials: dict[str, Trial], outliers: Outliers, model: Model, level: float
) -> Check:
    """`evidence`, and the `model` of it, are without the outliers."""
    space, held = evidence.space, dict[int, HeldOut]()
    rungs, falls = "tokens" if space.continued else space.rungs, space.continued or _falls(evidence)
    for kind, each in trials.items():
        held |= _held_out(evidence, kind, np.flatnonzero(each.hidden), each.model, level)
    odd = list(_held_out(outliers.among, "outlier", np.array(outliers.rows), model, level).values())
    faults, leading = list(_faults(evidence, trials)), trials["largest"].leading(evidence) if trials else -1
    verdict: CheckVerdict = "doubtful" if odd or outliers.rivals or faults or not trials else "pass"
    if not falls or any(each.error > FAIL_BEYOND for each in trials.values()):
        verdict = "fail"
    reasons = [*([] if falls else [reason("not-falling")]), *_about_outliers(outliers, odd)]
    if trials and not outliers.rivals and (faults or not odd):
        reasons += _about_held_out(held, faults, leading)
    if (named := [*odd, *map(held.__getitem__, faults)]) and not space.knows_compute:  # no run is to blame
        lacking = "size" if rungs == "tokens" else "tokens"
        reasons = [reason("lacks-variable", lacking=lacking, name=named[0].name)]
        reasons += [reason("left-out", names=[run.name for run in odd])] if odd else []
    if not trials:
        larger = 2 * getattr(evidence.runs, rungs).max()
        reasons.append(
            reason("nothing-held-out", needed=MIN_POINTS + 1, noun=NOUNS[rungs], larger=larger, axis=rungs)
        )
    return Check(
        verdict=verdict,
        reason=" ".join(reasons)
        or reason("held-out", largest=trials["largest"].error, middle=trials["middle"].error),
        level=interval_level(level),
        middle_error=trials["middle"].error if trials else None,
        largest_error=trials["largest"].error if trials else None,
        held_out=(*odd, *held.values()),
        outliers=tuple(run.name for run in odd),
        largest_missed=held[leading].name if trials and held[leading].missed else None,
        runs=given,
        cautions=given.cautions,
    )
