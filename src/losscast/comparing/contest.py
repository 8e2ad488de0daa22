"""One change against the baseline: its advantage at any scale, and what to do about it."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil

import numpy as np

from losscast.arrays import Array
from losscast.comparing.gap import Gap
from losscast.comparing.multiplier import STEPS, Curves
from losscast.comparing.pairs import Pairs, SeedNoise
from losscast.comparing.recipes import Recipe
from losscast.comparing.result import UNDECIDED, Advantage, Advice, NextRun, Trend, verdict_of
from losscast.forecasting import mixture
from losscast.forecasting.mixture import Mixture, tails
from losscast.forecasting.space import DECADE, Points
from losscast.hardware.machine import Hardware
from losscast.laws.published import TOKENS_PER_PARAM
from losscast.lazy import special

STILL_WINS = 0.8  # the chance at the target that adopting takes
LUCK = 0.05  # the chance that luck passes any of a batch's changes in one direction
TRIFLING = np.log(1.05)  # a multiplier that is not worth another run
_STEADY = np.log(1.25)  # a multiplier that moves less than this in a decade of compute holds
_MOST_SEEDS = 4  # past this a larger size tells more for the money
_NEXT_SIZE = np.log(4)  # times the compute


def chance_above_zero(belief: Mixture) -> Array:
    return 1 - mixture.share_below(np.zeros(belief[1].shape[1]), *belief)


@dataclass(frozen=True)
class Contest:
    pairs: Pairs
    gap: Gap
    ladder: Recipe  # whose curve turns gaps into compute
    sign: int  # 1 if that is the baseline
    level: float
    baseline: Recipe

    @cached_property
    def top(self) -> Points:
        """The largest compute that both ran, as near the usual tokens per parameter as they went."""
        points = self.pairs.points
        near = points[points.log_compute > points.log_compute[-1] - DECADE]
        ratio = np.clip(np.log(TOKENS_PER_PARAM), near.ratio.min(), near.ratio.max())
        compute = points.log_compute[-1:]
        own = Points((compute - ratio) / 2, (compute + ratio) / 2, points.sparsity[-1:])
        return self.ladder.at_equal_compute(own) if len(points) > 1 else points

    def beyond(self, steps: Array, start: Points | None = None) -> Points:
        """Points at these steps of log compute."""
        start = self.top if start is None else start
        moved = Points(start.log_params + steps / 2, start.log_tokens + steps / 2, start.sparsity + 0 * steps)
        return self.ladder.at_equal_compute(moved)

    def curves(self, point: Points) -> Curves:
        path = self.beyond(STEPS, point)
        weights, mean, _ = self.gap.at(path[::6])
        own, slope_sd = self.ladder.curve_ahead(path)
        other = own - self.sign * np.interp(STEPS, STEPS[::6], weights @ mean)
        return Curves(own, other, slope_sd) if self.sign > 0 else Curves(other, own, slope_sd)

    def advantage(
        self, point: Points, belief: Mixture, hardware: Hardware | None = None, speed: float = 1.0
    ) -> Advantage:
        curves, flops = self.curves(point), float(self.ladder.flops(point)[0])
        belief = (belief[0], belief[1] + curves.slope * np.log(speed), belief[2])
        gaps = mixture.quantiles(tails(self.level), *belief)[:, 0]
        logs = curves.interval(gaps, float(special.ndtri(np.array(tails(self.level)[2]))))
        middle, low, high = np.exp(logs).tolist()
        loss = float(
            np.exp(curves.base[0] if self.baseline.study.borrowed else self.baseline.curve(point)[0])
        )
        gap, gap_low, gap_high = (-loss * np.expm1(-gaps)).tolist()
        worth, worth_low, worth_high = (
            hardware.money(float(np.expm1(each)) * flops) if hardware and np.isfinite(each) else None
            for each in logs
        )
        verdict, chance = verdict_of(gap_low, gap_high), float(chance_above_zero(belief)[0])
        return Advantage(
            flops,
            middle,
            low,
            high,
            verdict,
            gap,
            gap_low,
            gap_high,
            worth,
            worth_low,
            worth_high,
            loss,
            chance,
        )

    def path(self, end: Points) -> tuple[tuple[Advantage, ...], Array]:
        """Advantages from the smallest pair to a point, and both recipes' losses there."""
        ends = np.append(self.pairs.points.log_compute[[0, -1]], end.log_compute) - end.log_compute
        points = self.beyond(np.linspace(ends.min(), ends.max(), 25), end)
        found = tuple(
            self.advantage(points[[at]], self.gap.at(points[[at]], one_size=True)) for at in range(25)
        )
        return found, np.array([(each.baseline_loss, each.baseline_loss - each.loss_gap) for each in found]).T

    def trend(self) -> Trend:
        """Whether the winner's lead in compute grows, holds or fades across the runs."""
        span = np.ptp(self.pairs.points.log_compute)
        if span < _NEXT_SIZE / 2:
            return UNDECIDED
        ends = self.beyond(np.array([-span, 0]) * 0.75)
        slopes = np.array([self.curves(ends[[at]]).slope for at in (0, 1)])
        both = self.gap.at(ends, np.array([[1, 0], [-1, 1]]) / slopes)
        (start, _), (_, least), (_, most) = mixture.quantiles(tails(self.level), *both)
        least, most = sorted(np.sign(start) * np.array([least, most]) / (0.75 * span / DECADE))
        if max(-least, most) > _STEADY / 2 and (least > 0 or most < 0):
            return "grows" if least > 0 else "fades"
        return "holds" if max(-least, most) < _STEADY else UNDECIDED

    def crossing(self) -> float | None:
        """The budget at which the lead changes hands, if each recipe probably leads somewhere."""
        if len(self.pairs) == 1:
            return None
        points = self.beyond(np.linspace(-np.ptp(self.pairs.points.log_compute), 2 * DECADE, 30))
        belief = self.gap.at(points)
        ahead, middle = chance_above_zero(belief), belief[0] @ belief[1]
        if min(ahead.max(), 1 - ahead.min()) < STILL_WINS:
            return None
        first, last = sorted((int(ahead.argmax()), int(ahead.argmin())))
        at = first + int(np.argmax(middle[first : last + 1] * middle[first] <= 0))
        before, after = np.log(self.ladder.flops(points[[at - 1, at]]))
        return float(np.exp(before + (after - before) * middle[at - 1] / (middle[at - 1] - middle[at])))

    def advise(
        self, measured: Advantage, lead: Advantage, noise: SeedNoise, changes: int
    ) -> tuple[Advice, NextRun | None]:
        """Luck is judged over the whole batch of changes (Bonferroni)."""
        luck, blown = LUCK / changes, self.pairs.blown
        if len(blown):  # at smaller sizes only, so it may have been one bad run
            return "unclear", self._run("seed", blown[[blown.log_compute.argmax()]])
        if measured.chance > 1 - luck and lead.chance >= STILL_WINS:
            return "adopt", None
        if measured.chance < luck and 1 - lead.chance >= STILL_WINS:
            return "drop", None
        larger = self._run("size", self.beyond(np.array([_NEXT_SIZE])))
        if min(measured.chance, 1 - measured.chance) < luck:
            return "unclear", larger
        if all(abs(np.log(each.multiplier or 1e-300)) < TRIFLING for each in (measured, lead)):
            return "unclear", replace(larger, kind="too-small", seeds=0)
        # Seeds of each recipe that would bring a gap of this size clear of luck.
        score = special.ndtri(np.array(1 - luck)) * noise.typical * measured.baseline_loss / measured.loss_gap
        more = max(ceil(2 * score**2 - 2 / self.pairs.luck[-1]), 1)
        return "unclear", self._run("seed", self.pairs.points[[-1]], more) if more <= _MOST_SEEDS else larger

    def _run(self, kind: str, point: Points, seeds: int = 1) -> NextRun:
        sizes = np.exp([point.log_params[0], point.log_tokens[0]]) * (
            np.nan if self.ladder.space.on_line else 1
        )
        return NextRun(kind, *sizes.tolist(), float(self.ladder.flops(point)[0]), seeds)  # type: ignore[arg-type, call-arg]
