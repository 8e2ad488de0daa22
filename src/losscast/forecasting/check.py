"""Refit without some runs, predict them, and judge the misses."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from losscast.arrays import Array
from losscast.cautions import reason
from losscast.fitting.identify import MIN_POINTS, NOUNS
from losscast.forecasting.holdout import Kind, hold_outs
from losscast.forecasting.mixture import tails
from losscast.forecasting.model import Evidence, Model
from losscast.forecasting.posterior import Posterior
from losscast.forecasting.space import Points, Space
from losscast.forecasting.suspect import PROBE_REACH, Suspect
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
_STRAYS = 0.2  # the share of a large sweep's runs that may lie far outside


@dataclass(frozen=True)
class HeldOut:
    """A run, as predicted by a refit that did not see it. `missed` means outside the interval."""

    kind: Kind
    name: str
    params: float
    tokens: float
    flops: float
    loss: float
    predicted: float
    low: float
    high: float
    missed: bool = False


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

    `suspect` names a run that the others do not predict and that moves the forecast. With several
    losses this is the check of their mean, and `metrics` has each one's.
    """

    verdict: CheckVerdict
    reason: str
    level: float
    middle_error: float | None = None
    largest_error: float | None = None
    held_out: tuple[HeldOut, ...] = ()
    suspect: str | None = None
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


def _judged(points: Points, space: Space) -> Array:
    ratio = np.exp(points.ratio)
    usual = (ratio >= 0.99 * _JUDGED_RATIOS[0]) & (ratio <= _JUDGED_RATIOS[1])
    return np.asarray(usual if space.plane and usual.any() else np.ones_like(usual))


def unexplained_drift(without: Posterior, evidence: Evidence, hidden: Array) -> float:
    """The part of the held-out miss that the model did not expect, for each decade of reach."""
    held = evidence.observations[hidden]
    held = held[_judged(held.points, evidence.space)]
    predicted, low, high = without.likely().quantiles(held.points, tails(_ONE_SIGMA))
    excess = np.sqrt(np.maximum((predicted - held.log_loss) ** 2 - ((high - low) / 2) ** 2, 0))
    return float(np.median(excess / np.maximum(without.drift.decades_past(held.points), 0.5)))


def try_hold_outs(evidence: Evidence) -> dict[str, Trial]:
    runs, trials = evidence.runs, dict[str, Trial]()
    for kind, hidden in hold_outs(runs, evidence.space).items():
        model, points = Model(evidence.space, evidence.infer(~hidden)), evidence.observations.points[hidden]
        middle, lowest, highest = model.as_loss(model.posterior.quantiles(points, tails(_FAR_OUTSIDE)))
        loss, rows = runs.loss[hidden], np.flatnonzero(hidden)
        judged, misses = _judged(points, evidence.space), middle / loss - 1
        beyond = (
            np.maximum(lowest - loss, loss - highest) / (highest - lowest) * (np.abs(misses) > _TRIFLE[kind])
        )
        worst = np.argsort(-beyond * judged, kind="stable")[: int(((beyond > 0) & judged).sum())]
        excess = unexplained_drift(model.posterior, evidence, hidden)
        trials[kind] = Trial(model, hidden, rows[judged], misses[judged], rows[worst], excess)
    return trials


def _held_out(evidence: Evidence, kind: Any, trial: Trial, level: float) -> Iterator[HeldOut]:
    runs, points = evidence.runs, evidence.observations.points[trial.hidden]
    ends = trial.model.as_loss(trial.model.posterior.quantiles(points, tails(level)))
    known = np.column_stack([runs.params, runs.tokens, runs.flops, runs.loss])[trial.hidden].tolist()
    names = np.array(runs.names, dtype=object)[trial.hidden]
    for name, (params, tokens, flops, loss), (middle, low, high) in zip(
        names, known, ends.T.tolist(), strict=True
    ):
        yield HeldOut(kind, name, params, tokens, flops, loss, middle, low, high, not low <= loss <= high)


def _falls(evidence: Evidence) -> bool:
    """Whether the larger half of the runs gets below the smaller half."""
    seen = evidence.observations
    larger = seen.points.log_compute > np.median(np.unique(seen.points.log_compute))
    return bool(not larger.any() or seen.log_loss[larger].min() < seen.log_loss[~larger].min())


def _faults(
    evidence: Evidence, trials: dict[str, Trial], suspect: Suspect | None
) -> Iterator[tuple[bool, str]]:
    """What stands in the way of a pass: whether it fails the check, and why."""
    names = evidence.runs.names
    if not _falls(evidence):
        yield True, reason("not-falling")
    if suspect:
        yield (
            False,
            reason(
                "suspect", name=names[suspect.row], miss=suspect.miss, reach=PROBE_REACH, shift=suspect.shift
            ),
        )
    for kind, trial in trials.items():
        leading = trial.rows[evidence.observations.points.log_compute[trial.rows].argmax()]
        strays = len(trial.far_out) > _STRAYS * len(trial.rows) or (
            kind == "largest" and leading in trial.far_out
        )
        if trial.error > PASS_WITHIN or strays:
            row = trial.far_out[0] if strays else trial.rows[np.abs(trial.misses).argmax()]
            miss = 1 / (1 + trial.misses[trial.rows == row].item()) - 1
            said = suspect and suspect.row == row
            yield trial.error > FAIL_BEYOND, "" if said else reason("missed", name=names[row], miss=miss)


def judge(
    given: Runs, evidence: Evidence, trials: dict[str, Trial], suspect: Suspect | None, level: float
) -> Check:
    faults, rungs = list(_faults(evidence, trials, suspect)), evidence.space.rungs
    if trials:
        summary = reason("held-out", largest=trials["largest"].error, middle=trials["middle"].error)
    else:
        larger = 2 * getattr(evidence.runs, rungs).max()
        summary = reason(
            "nothing-held-out", needed=MIN_POINTS + 1, noun=NOUNS[rungs], larger=larger, axis=rungs
        )
    return Check(
        verdict="fail"
        if any(fails for fails, _ in faults)
        else "doubtful"
        if faults or not trials
        else "pass",
        reason=" ".join([*(why for _, why in faults if why), summary]),
        level=interval_level(level),
        middle_error=trials["middle"].error if trials else None,
        largest_error=trials["largest"].error if trials else None,
        held_out=tuple(
            run for kind, each in trials.items() for run in _held_out(evidence, kind, each, level)
        ),
        suspect=evidence.runs.names[suspect.row] if suspect else None,
        runs=given,
        cautions=given.cautions,
    )
