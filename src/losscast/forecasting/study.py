"""The runs, the priors and the fit, as one value that every verb asks."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

import numpy as np

from losscast.arrays import Array
from losscast.forecasting.check import Check, Trial, judge, try_hold_outs
from losscast.forecasting.model import Evidence, Model
from losscast.forecasting.space import Where
from losscast.forecasting.suspect import Suspect, find_suspect
from losscast.priors import Priors, PriorSource, priors_of
from losscast.runs.read import Source, finished_runs
from losscast.runs.table import Runs


class Metric(Protocol):
    """A loss, a mean of losses or a benchmark score, at runs not yet trained."""

    def quantiles(self, where: Where, shares: Sequence[float]) -> Array:
        """(share, target). The first share is the median's."""

    def draws(self, where: Where, count: int, seed: int = 0) -> Array:
        """Joint draws (draw, target)."""


@dataclass(frozen=True, eq=False)
class Study:
    given: Runs
    priors: Priors
    evidence: Evidence
    trials: dict[str, Trial]
    suspect: Suspect | None
    model: Model
    _checks: dict[float, Check] = field(default_factory=dict)

    @classmethod
    def of(cls, source: Source, prior: PriorSource = "pooled") -> "Study":
        """`Runs` are immutable, so they keep their study, and a second question does not fit again."""
        given, priors = finished_runs(source), priors_of(prior)
        known: dict[Priors, Study] = vars(given).setdefault("_studies", {})
        if priors not in known:
            evidence = Evidence.of(given, priors.loss, priors.pooled)
            trials = try_hold_outs(evidence)
            largest = trials.get("largest")
            whole = evidence.infer(excess_holdout_error=largest.excess_holdout_error if largest else 0.0)
            suspect = find_suspect(evidence, whole, largest.far_out if largest else np.zeros(0))
            built = partial(Model, evidence.space, ratio_prior=priors.ratio if priors.pooled else None)
            model = built(whole, without_suspect=built(suspect.without) if suspect else None)
            known[priors] = cls(given, priors, evidence, trials, suspect, model)
        return known[priors]

    def check(self, level: float) -> Check:
        if level not in self._checks:
            self._checks[level] = judge(self.given, self.evidence, self.trials, self.suspect, level)
        return self._checks[level]

    @property
    def runs(self) -> Runs:
        """Those that the fit rests on."""
        return self.evidence.runs

    @property
    def axis(self) -> str:
        """The variable that reach is measured in."""
        return self.model.space.axis

    @property
    def ratio(self) -> float:
        return float(np.median(self.runs.tokens / self.runs.params))

    def reach(self, targets: Where) -> Array:
        return np.asarray(targets[self.axis] / getattr(self.runs, self.axis).max())
