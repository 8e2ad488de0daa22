"""What to do about one change, from its gap, its other metrics and its blow-ups."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from losscast.comparing.paired import NEXT_SIZE, PairedComparison
from losscast.comparing.pairs import DIVERGED
from losscast.comparing.recipes import Recipe
from losscast.comparing.result import (
    ADVISED,
    INCOMPARABLE,
    UNDECIDED,
    Advantage,
    Advice,
    MetricGap,
    NextRun,
    Remark,
    Rival,
)
from losscast.comparing.target import Target
from losscast.comparing.yardsticks import (
    measured_otherwise,
    more_compute,
    named_unequal,
    other_context,
    other_data,
    other_objective,
    other_start,
    other_tokenizer,
)
from losscast.forecasting.space import Points
from losscast.options import Equal
from losscast.runs.metrics import is_per_token
from losscast.runs.raw import FRAME
from losscast.runs.states import NOTHING_LOGGED, is_void

TRIFLING = np.log(1.05)  # a multiplier that is not worth another run
_TOO_GOOD = np.log(1.5)  # by hand: so large a fall in the overall loss is likelier a leak
_ALL_BUT_SURE = 0.99  # where one recipe trains and the other blows up
_STEADIER = 0.9  # more than for a gap, since any of a batch may survive by luck
_CLEAR = 3.0  # standard errors at which a gap stands out of a batch
_UNMOVED = 0.003  # of a loss, or in a score
_SLIGHT = 0.01  # of a loss, or in a score: any training from a checkpoint may forget this much
_OF_EVERY_LOSS = ("other-tokenizer", "other-context")
_MOST_SEEDS = 4  # past this a larger size tells more for the money


@dataclass(frozen=True)
class Evidence:
    """All that bears on one change."""

    parent: Recipe
    change: Recipe
    paired: PairedComparison | None  # None if one of the two has no result
    checks: tuple[MetricGap, ...]
    target: Target | None
    equal: Equal
    one_yardstick: bool
    checks_decide: bool  # as they do when the user has named no aim
    headroom: float  # what it may gain at a rate that was not tried
    drift: float  # the gain that it may owe to code on which its parent never ran
    other_reading: float | None = None  # its chance against the other parent, where rows may be stacked
    asked_either_start: bool = False  # whether to go on from a checkpoint or to start again

    def _blow_up(self) -> Remark | None:
        """One that decides: at the largest size that a recipe ran, or where the other did not blow up."""
        pairs = self.paired.pairs if self.paired else None
        own = Points.join(self.change.lost, *([pairs.blown] if pairs else []))
        theirs = Points.join(self.parent.lost, *([pairs.parent_blown] if pairs else []))
        healthy = self.change.layout.place(self.change.seeds)
        top = pairs.points.log_compute[-1] if pairs else -np.inf
        alone = ~(own.squared_distance(theirs) < 0.2**2).any(axis=1)
        if (own.log_compute[alone] >= top).any():
            return "diverged"
        survived = (theirs.squared_distance(healthy) < 0.2**2).any(axis=1)
        if (theirs.log_compute[survived] >= top).any():
            return "unstable" if self.change.blown else "parent-diverged"
        if pairs and len(self.parent.blown) > 1 and not self.change.blown and self._steadier >= _STEADIER:
            return "parent-unstable"
        return (
            "unstable"
            if pairs and ((self.change.blown and self._steadier < 0.5) or len(pairs.blown))
            else None
        )

    @property
    def _steadier(self) -> float:
        """The chance that it blows up less often than its parent, from flat priors on both rates."""
        rates = np.linspace(0.0025, 0.9975, 200)
        own, theirs = (
            rates ** len(each.blown) * (1 - rates) ** len(each.seeds) for each in (self.change, self.parent)
        )
        return round(float((np.cumsum(own) - own / 2) @ theirs / own.sum() / theirs.sum()), 6)

    def _remark(self) -> Remark | None:
        if remark := self._blow_up():
            return remark
        if self.paired is None:
            if self.change.seeds or self.change.blown:
                return "parent-no-result" if self.change.seeds else "diverged"
            if all(is_void(run.reason.rstrip("'")) for run in self.change.waiting):
                return "void"
            return "crashed" if all(run.state == "crashed" for run in self.change.waiting) else "no-result"
        # In a DataFrame, NaN is a blank and a blow-up alike.
        blanks = [run for run in self.change.waiting if run.source == FRAME and run.reason == NOTHING_LOGGED]
        if (
            self.change.layout.place(blanks).log_compute > self.paired.pairs.points.log_compute[-1] + 0.1
        ).any():
            return "blank"
        if other_tokenizer(self.parent, self.change, self.paired.aim):
            return "other-tokenizer"
        if measured_otherwise(self.parent, self.change, self.paired.aim):
            return "other-measure"
        gaps = self.paired.pairs.gaps
        if self.checks_decide and other_data(self.parent, self.change, self.paired.aim, gaps[-1]):
            return "other-data"
        if self.checks_decide and other_context(self.parent, self.change, self.paired.aim, gaps[-1]):
            return "other-context"
        if self.checks_decide and other_objective(self.parent, self.change, self.paired.aim, gaps[-1]):
            return "other-measure"
        if self.drift and 0 < gaps[-1] / self.drift < 1 + _CLEAR * self.paired.noise.typical / abs(
            self.drift
        ):
            return "other-code"
        if self.headroom > -gaps[-1] > 0:
            return "undertuned"
        if self.parent.is_base:  # it has had no training, so it differs in cost and by any amount
            return None
        either = self.asked_either_start and self.parent.continued != self.change.continued
        if self.checks_decide and not either and other_start(self.parent, self.change, gaps[-1]):
            return "other-start"
        if self.checks_decide and gaps[-1] > 0 and more_compute(self.parent, self.change, self.paired.pairs):
            return "other-cost"
        if self.checks_decide and named_unequal(self.parent, self.change, self.paired.pairs):
            return "other-cost"
        if self.one_yardstick:
            doubtful = self.checks_decide and gaps.min() > _TOO_GOOD and not self.change.continued
        else:
            doubtful = np.abs(gaps).min() > DIVERGED
        return "other-evaluation" if doubtful and not self.paired.aim.is_score else None

    def _deciding_check(self, adjusted: Advantage) -> MetricGap | None:
        """Where the other metrics that surely move all go one way, and the aim does not lean the other."""
        sure = [each for each in self.checks if each.verdict != UNDECIDED]
        if not (self.checks_decide and len({each.verdict for each in sure}) == 1):
            return None
        if adjusted.gain * math.copysign(1, sure[0].gain) <= -_UNMOVED:
            return None
        surest = max(sure, key=lambda each: abs(each.chance - 0.5))
        return surest if abs(surest.chance - 0.5) > _ALL_BUT_SURE - 0.5 else None

    def rival(self) -> Rival:
        paired, target, remark = self.paired, self.target, self._remark()
        measured, adjusted, ahead = Advantage(), Advantage(), Advantage() if target else None
        if paired:
            measured, adjusted = paired.measured(), paired.adjusted()
            ahead = (
                paired.at(target.point(paired), target.hardware, target.parent_level(paired))
                if target
                else None
            )
        chance = (ahead or adjusted).chance
        if remark in ("diverged", "parent-diverged"):  # a gap from smaller runs says nothing of what is ahead
            chance = _ALL_BUT_SURE if remark == "parent-diverged" else 1 - _ALL_BUT_SURE
            adjusted = Advantage(verdict="better" if chance > 0.5 else "worse")
            ahead = adjusted if target else None
        elif remark == "parent-unstable":
            chance = 0.5 if advice_at(chance) == "drop" else max(chance, self._steadier)
        elif remark == "unstable" and self._steadier <= 1 - _STEADIER and self.change.blown[1:]:
            chance = min(chance, self._steadier)  # it blows up too often for luck
        elif remark in ("unstable", "blank"):  # it may have been one bad run
            chance = min(chance, 0.5)
        elif remark == "undertuned":
            chance = max(chance, 0.5)
        elif remark in INCOMPARABLE:
            chance = 0.5
            measured, adjusted = (
                replace(each, verdict=UNDECIDED, chance=chance) for each in (measured, adjusted)
            )
            ahead = ahead and replace(ahead, verdict=UNDECIDED, worth=None, worth_low=None, worth_high=None)
        else:
            if not remark and advice_at(chance) == "unclear" and (other := self._deciding_check(adjusted)):
                remark, chance = "other-metrics", other.chance
            if self.other_reading is not None:
                both = (chance, self.other_reading)
                chance = float(np.median([*both, 0.5]))
                if advice_at(both[0]) != advice_at(both[1]):
                    remark = "maybe-stacked"
        if ahead:
            ahead = replace(ahead, chance=chance)
        else:
            adjusted = replace(adjusted, chance=chance)
        advice = advice_at(chance)
        weighed = (each for each in self.checks if not (self.parent.is_base and -_SLIGHT < each.gain < 0))
        verdicts = {each.verdict for each in weighed} | {{"adopt": "better", "drop": "worse"}.get(advice)}
        if self.checks_decide and remark is None and {"better", "worse"} <= verdicts:
            advice = "trade-off"
        return Rival(
            name=self.change.name,
            parent=self.parent.name,
            advice=advice,
            chance=chance,
            remark=remark,
            equal=paired.pairs.equal if paired else self.equal,
            measured=measured,
            adjusted=adjusted,
            target=ahead,
            speed=paired.pairs.speed if paired else None,
            metrics=tuple(map(_withheld, self.checks)) if remark in _OF_EVERY_LOSS else self.checks,
            trend=paired.trend() if paired and remark is None else UNDECIDED,
            crossing_flops=paired.crossing() if paired else None,
            pairs=int(paired.pairs.matched.sum()) if paired else 0,
            diverged=tuple(sorted(run.name for run in self.change.blown)),
            next_run=_settling_run(paired, remark, adjusted, ahead)
            if paired and advice == "unclear"
            else None,
            gaps=np.array([paired.flops(paired.pairs.points), paired.pairs.gaps])
            if paired
            else np.zeros((2, 0)),
            _path=partial(paired.path, target.point(paired) if target else paired.top) if paired else None,
        )


def _withheld(gap: MetricGap) -> MetricGap:
    """What spoils one loss per token spoils the others."""
    if gap.is_score or not is_per_token(gap.name):
        return gap
    return replace(gap, verdict=UNDECIDED, chance=0.5, gain=math.nan, low=math.nan, high=math.nan)


def advice_at(chance: float) -> Advice:
    """By the chance as it is shown, in whole percent."""
    if round(chance, 2) >= ADVISED:
        return "adopt"
    return "drop" if round(1 - chance, 2) >= ADVISED else "unclear"


def run_at(paired: PairedComparison, kind: str, point: Points, seeds: int = 1) -> NextRun:
    known = paired.parent.layout.known
    params, tokens = (
        float(np.exp(each[0])) if name in known else math.nan
        for name, each in zip(("params", "tokens"), point.columns, strict=False)
    )
    return NextRun(kind, params, tokens, float(paired.flops(point)[0]), seeds)  # type: ignore[arg-type]


def _matching(paired: PairedComparison) -> Points:
    """The change's own size, on the tokens that give it the compute of its parent's largest run."""
    own, theirs = (each.cells(paired.aim).points[[-1]] for each in (paired.change, paired.parent))
    tokens = theirs.log_tokens if paired.pairs.equal == "tokens" else theirs.log_compute - own.log_params
    return Points(own.log_params, tokens, own.sparsity)


def _settling_run(
    paired: PairedComparison, remark: Remark | None, adjusted: Advantage, ahead: Advantage | None
) -> NextRun | None:
    pairs, last = paired.pairs, paired.pairs.points[[-1]]
    if paired.parent.blown and not (remark or paired.change.blown):  # it may be the cure
        return run_at(paired, "seed", last, 2)
    if remark:
        return run_at(paired, "seed", last) if remark == "unstable" else None
    larger = run_at(paired, "size", paired.beyond(np.array([NEXT_SIZE])))
    negligible = replace(larger, kind="too-small", seeds=0)
    ends = [each for at in (adjusted, ahead or adjusted) for each in (at.multiplier,)] + [
        adjusted.low,
        adjusted.high,
    ]
    if all(abs(math.log(each or 1e-300)) < TRIFLING * (1 if at < 2 else 2) for at, each in enumerate(ends)):
        return negligible
    if not pairs.matched.any() and advice_at(adjusted.chance) == "unclear" and paired.slope.borrowed:
        return run_at(paired, "match", _matching(paired))
    if advice_at(adjusted.chance) != "unclear" or not pairs.matched.any() or pairs.sure_saving:
        return larger
    # Seeds of each recipe that would bring a gap of this size, or the least that matters, clear of luck.
    variance = paired.noise.typical**2 + pairs.known[-1, -1] / pairs.luck[:, -1].sum()
    wanted = max(abs(pairs.gaps[-1]), paired.curves(last).slope * TRIFLING)
    more = math.ceil(2 * variance * (_CLEAR / wanted) ** 2 - 2 / paired.luck[-1])
    if more < 1 and len(pairs) > 1 and paired.noise.repeats:  # the doubt is how it moves with size
        return larger
    if more <= _MOST_SEEDS:
        return run_at(paired, "seed", last, max(more, 1))
    return negligible if abs(pairs.gaps[-1]) < wanted / 4 and not paired.aim.is_score else larger
