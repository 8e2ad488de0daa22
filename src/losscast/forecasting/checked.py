"""The one model behind `forecast`, `plan`, `compare` and `design`, with its check and its doubts."""

from dataclasses import dataclass

import numpy as np

from losscast.arrays import Array, count_distinct
from losscast.cautions import Caution, caution
from losscast.fitting.identify import one_line_message, tells_size_from_data
from losscast.forecasting.check import Check, judge, try_hold_outs
from losscast.forecasting.model import Evidence, Model
from losscast.forecasting.prior import PRIORS, Prior, current
from losscast.forecasting.suspect import find_suspect
from losscast.runs.table import Runs, column_of, has_column
from losscast.units import human, interval_level, one_of

TESTED_REACH = 300.0  # the backtests go this far
_FAR_RATIO = 2.0
_FAR_SPARSITY = 1.5
TINY_RUNS = caution("tiny-runs")


@dataclass(frozen=True)
class Checked:
    evidence: Evidence
    model: Model
    check: Check

    @classmethod
    def of(cls, given: Runs, level: float, prior: str = "pooled") -> "Checked":
        evidence = Evidence.of(given, current(Prior), one_of(prior, PRIORS, "prior") == "pooled")
        level = interval_level(level)
        trials = try_hold_outs(evidence, level)
        largest = trials.get("largest")
        whole = evidence.infer(surplus=largest.surplus if largest else 0.0)
        suspect = find_suspect(evidence, whole, largest.far_out if largest else np.zeros(0))
        model = Model(evidence.space, whole, Model(evidence.space, suspect.without) if suspect else None)
        return cls(evidence, model, judge(given, evidence, trials, suspect, level))

    @property
    def runs(self) -> Runs:
        return self.evidence.runs

    @property
    def axis(self) -> str:
        """The variable that reach is measured in."""
        return self.model.space.axis

    @property
    def ratio(self) -> float:
        return float(np.median(self.runs.tokens / self.runs.params))

    def reach(self, targets: dict[str, Array]) -> Array:
        return np.asarray(targets[self.axis] / getattr(self.runs, self.axis).max())

    def standing_cautions(self) -> list[Caution]:
        """The verdict if it is bad, then whatever is doubtful about the runs."""
        found = (
            []
            if self.check.verdict == "pass"
            else [Caution(f"check-{self.check.verdict}", self.check.reason)]
        )
        found += self.check.runs.cautions
        if not self.model.posterior.converged:
            found.append(caution("not-converged"))
        if len(self.runs) < len(self.check.runs):
            found.append(caution("best-per-budget/checked", self.runs.names))
        if (
            has_column(self.runs, "unique_tokens")
            and (self.runs.tokens > 4 * column_of(self.runs, "unique_tokens")).any()
        ):
            found.append(caution("repeated-data"))
        return found

    def cautions(self, targets: dict[str, Array]) -> list[Caution]:
        found = self.standing_cautions() + self._far_in_compute(targets)
        # With one token count throughout, size is the only question, and the runs answer it.
        if self.model.space.plane and count_distinct(np.append(self.runs.tokens, targets["tokens"]), 0.1) > 1:
            found += self._far_in_ratio(targets["tokens"] / targets["params"])
        if self.model.posterior.drift.decades_too_small:
            found.append(TINY_RUNS)
        found += self._far_in_sparsity(targets)
        if other := self.model.without_suspect:
            middle, low, high = other.predict(targets, self.check.level)[:, 0]
            found.append(
                caution("one-run-decides", suspect=self.check.suspect, middle=middle, low=low, high=high)
            )
        return found + self._leaning(targets)

    def _far_in_compute(self, targets: dict[str, Array]) -> list[Caution]:
        reach, goal = self.reach(targets).max(), targets[self.axis].max()
        if targets[self.axis].min() < getattr(self.runs, self.axis).min() / 3:
            return [caution("below-runs")]
        if reach <= TESTED_REACH:
            return []
        step = f"{human(goal / 100)} {self.axis}"
        if self.model.space.plane:
            ratio = (targets["tokens"] / targets["params"])[targets["flops"].argmax()]
            size = self.runs.meter.params_at_ratio(goal / 100, ratio)
            step = f"{human(size)} parameters on {human(size * ratio)} tokens"
        return [caution("far-reach/checked", reach=reach, tested_reach=TESTED_REACH, step=step)]

    def _far_in_ratio(self, wanted: Array) -> list[Caution]:
        runs = self.runs
        ratios = runs.tokens / runs.params
        gap = np.maximum(wanted / ratios.max(), ratios.min() / wanted)
        found = []
        if not tells_size_from_data(runs.params, runs.tokens):
            line = np.polyfit(np.log(runs.params), np.log(ratios), 1)
            if gap.max() > 1.5 or abs(line[0]) > 0.3:
                found.append(Caution("one-ratio", one_line_message(runs.params, runs.tokens)))
        if gap.max() > _FAR_RATIO:
            ratio, size = wanted[gap.argmax()], np.median(runs.params)
            found.append(
                caution(
                    "far-ratio",
                    ratio=ratio,
                    least=ratios.min(),
                    most=ratios.max(),
                    size=size,
                    ratio2=size * ratio,
                )
            )
        return found

    def _far_in_sparsity(self, targets: dict[str, Array]) -> list[Caution]:
        seen, wanted = self.evidence.observations.points, self.model.space.place(targets).sparsity
        outside = np.abs(wanted - np.clip(wanted, seen.sparsity.min(), seen.sparsity.max()))
        if outside.max() < np.log(_FAR_SPARSITY):
            return []
        times, size = (
            np.exp(wanted[outside.argmax()]),
            np.exp(np.quantile(seen.size, [0.25, 0.75], method="nearest")),
        )
        which = " and ".join(f"{human(each)} active of {human(times * each)}" for each in size)
        # Sparsity that only follows size says nothing of its own.
        own = (
            seen.sparsity - np.polyval(np.polyfit(seen.size, seen.sparsity, 1), seen.size)
            if np.ptp(seen.size)
            else seen.sparsity
        )
        why = (
            "The runs do not vary sparsity, so what experts gain is borrowed from published studies"
            if np.ptp(own) < np.log(_FAR_SPARSITY)
            else "The target's sparsity lies outside the runs'"
        )
        return [caution("borrowed-experts", why=why, which=which)]

    def _leaning(self, targets: dict[str, Array]) -> list[Caution]:
        if not self.evidence.pooled:
            return []
        shares = [0.5, 0.05, 0.95]
        points = self.model.space.place(targets)
        middle, low, high = self.model.posterior.quantiles(points, shares)
        alone, alone_low, alone_high = self.model.every_hypothesis.without_studies().quantiles(points, shares)
        leaning = (np.abs(alone - middle) > np.maximum((high - low) / 4, 0.005)) | (
            alone_high - alone_low > 1.5 * (high - low)
        )
        if not leaning.any():
            return []
        first = int(leaning.argmax())
        loss, least, most = self.model.as_loss(np.array([alone, alone_low, alone_high])[:, first])
        return [caution("leans-on-prior", loss=loss, least=least, most=most)]
