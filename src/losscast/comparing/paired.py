"""One change against its parent, on one metric: its advantage at any scale."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from losscast.arrays import Array
from losscast.comparing.aims import Aim
from losscast.comparing.gap import Apart, Gap
from losscast.comparing.luck import NOTHING, SeedNoise, Summary
from losscast.comparing.multiplier import STEPS, Curves
from losscast.comparing.pairs import Pairs
from losscast.comparing.recipes import Recipe
from losscast.comparing.result import ADVISED, UNDECIDED, Advantage, MetricGap, Trend, verdict_of
from losscast.comparing.slopes import LossSlope, Slope
from losscast.forecasting import mixture
from losscast.forecasting.mixture import Mixture, tails
from losscast.forecasting.space import DECADE, Points
from losscast.hardware.machine import Hardware
from losscast.laws.published import TOKENS_PER_PARAM
from losscast.lazy import special
from losscast.priors import GapPrior

NEXT_SIZE = np.log(4)  # times the compute
_FEWEST_SCATTERED = 5  # pairs
_STEADY = np.log(1.25)  # a multiplier that moves less than this in a decade of compute holds


def chance_above_zero(belief: Mixture) -> Array:
    return 1 - mixture.share_below(np.zeros(belief[1].shape[1]), *belief)


@dataclass(frozen=True, eq=False)
class PairedComparison:
    parent: Recipe
    change: Recipe
    aim: Aim
    pairs: Pairs
    slope: Slope
    noise: SeedNoise
    prior: GapPrior
    real: float  # the chance that the change moves this metric at all
    level: float
    own_slopes: tuple[Slope, ...] = ()  # the parent's and the change's, if their curves have unlike shapes

    @cached_property
    def luck(self) -> Array:
        return self.noise.luck(self.pairs, self.parent.name, self.change.name)

    @cached_property
    def gap(self) -> Gap | Apart:
        if self.own_slopes:
            return Apart(*(each.study for each in self.own_slopes if isinstance(each, LossSlope)))
        return Gap.of(self.pairs, self.luck, self.noise, self.prior)

    @cached_property
    def top(self) -> Points:
        """The largest compute that both ran, as near the usual tokens per parameter as they went."""
        points = self.pairs.points
        near = points[points.log_compute > points.log_compute[-1] - DECADE]
        ratio = np.clip(np.log(TOKENS_PER_PARAM), near.ratio.min(), near.ratio.max())
        compute = points.log_compute[-1:]
        own = Points((compute - ratio) / 2, (compute + ratio) / 2, points.sparsity[-1:])
        return self.slope.at_equal_compute(own) if len(points) > 1 else points

    def beyond(self, steps: Array, start: Points | None = None) -> Points:
        """Points at these steps of log compute."""
        start = self.top if start is None else start
        moved = Points(start.log_params + steps / 2, start.log_tokens + steps / 2, start.sparsity + 0 * steps)
        return self.slope.at_equal_compute(moved)

    def flops(self, points: Points) -> Array:
        """NaN where the table does not give what they follow from."""
        known = self.parent.layout.known
        flops = points.where(self.slope.meter)["flops"]
        return flops if known[1:] or known == ("flops",) or self.parent.layout.on_line else flops * np.nan

    def curves(self, point: Points) -> Curves:
        path = self.beyond(STEPS, point)
        weights, mean, _ = self.gap.at(path[::6])
        own, slope_sd = self.slope.ahead(path)
        gaps, slope_sd = np.interp(STEPS, STEPS[::6], weights @ mean), max(slope_sd, self.slope.doubt)
        if self.slope.recipe is self.change:
            return Curves(own + gaps, own, slope_sd)
        return Curves(own, own - gaps, slope_sd)

    def _seeds_only(self, gap: float, luck: float, known: float) -> Mixture:
        spread = np.sqrt(self.noise.values**2 * luck + known)[:, None]
        return self.noise.chances, np.full_like(spread, gap), spread

    def _at_equal_time(self, belief: Mixture, slope: float, doubt: float) -> tuple[Mixture, float]:
        """With what the time saved would buy, and the chance of being better, luck allowed for."""
        bought = slope * self.pairs.saving
        belief = belief[0], belief[1] + bought, np.hypot(belief[2], doubt * bought)
        if_idle = float(special.ndtr(bought / np.hypot(NOTHING, doubt * bought)))
        return belief, self._chance(belief, if_idle if self.pairs.sure_saving else None)

    def _chance(self, belief: Mixture, if_idle: float | None = None) -> float:
        """That the change is better. Doing nothing counts against whichever side leads (Stephens 2017)."""
        ahead = float(chance_above_zero(belief)[0])
        better, worse = self.real * ahead, self.real * (1 - ahead)
        if if_idle is not None:  # its speed decides
            return better + (1 - self.real) * if_idle
        return float(np.clip(0.5, better, 1 - worse))

    def _gaps(self, belief: Mixture, chance: float) -> Array:
        """The gap and its interval, which reaches zero wherever the gap may be luck."""
        shares = tails(self.level)
        gap, low, high = mixture.quantiles(shares, *belief)[:, 0]
        if shares[1] < chance < shares[2]:
            low, high = min(low, 0.0), max(high, 0.0)
        return np.array([gap, low, high])

    def measured(self) -> Advantage:
        """The plain difference between the largest runs that can be set side by side."""
        pairs = self.pairs
        rows = (
            np.flatnonzero(pairs.matched)
            if pairs.matched.any()
            else np.flatnonzero(np.isfinite(pairs.plain[-1:])) + len(pairs) - 1
        )
        if not len(rows):  # the parent has no such run, so its curve is all that there is
            return self._advantage(self.top, self.gap.at(self.top), timed=False)
        row = rows[-1]
        known = pairs.known[row, row] if pairs.matched[row] else 0.0
        if len(pairs) >= _FEWEST_SCATTERED and not self.noise.repeats:  # they show what no seeds do
            weights, smooth, _ = self.gap.at(pairs.points)
            known = max(known, np.sum((pairs.gaps - weights @ smooth) ** 2) / (len(pairs) - 2))
        belief = self._seeds_only(pairs.plain[row], self.luck[row], known)
        return self._advantage(pairs.points[[row]], belief, timed=False, level=pairs.level[row])

    def adjusted(self) -> Advantage:
        """At equal cost, among the runs. A lone pair is its own measurement, with only luck in the way."""
        pairs = self.pairs
        if len(pairs) > 1:
            return self._advantage(self.top, self.gap.at(self.top))
        belief = self._seeds_only(pairs.gaps[0], self.luck[0], pairs.known[0, 0])
        return self._advantage(self.top, belief, level=pairs.level[0] if pairs.matched[0] else None)

    def at(self, point: Points, hardware: Hardware | None = None, level: float | None = None) -> Advantage:
        """At equal cost, for a run not yet trained."""
        return self._advantage(point, self.gap.at(point, one_size=True), hardware=hardware, level=level)

    def _advantage(
        self,
        point: Points,
        belief: Mixture,
        *,
        timed: bool = True,
        hardware: Hardware | None = None,
        level: float | None = None,
    ) -> Advantage:
        """`level` is the parent's badness there, if its curve is not the best guess at that."""
        curves, flops = self.curves(point), float(self.flops(point)[0])
        if timed:
            belief, chance = self._at_equal_time(belief, curves.slope, curves.slope_sd)
        else:
            chance = self._chance(belief)
        gaps = self._gaps(belief, chance)
        logs = curves.interval(gaps, float(special.ndtri(tails(self.level)[2])))
        level = float(curves.base[0]) if level is None else float(level)
        base = abs(level) if self.aim.is_score else float(np.exp(level))
        gap, low, high = (gaps if self.aim.is_score else -base * np.expm1(-gaps)).tolist()
        multiplier, least, most = np.exp(logs).tolist()
        worth, worth_low, worth_high = (
            hardware.money(float(np.expm1(each)) * flops) if hardware and np.isfinite(each) else None
            for each in logs
        )
        return Advantage(
            flops=flops,
            multiplier=multiplier,
            low=least,
            high=most,
            verdict=verdict_of(low, high),
            loss_gap=gap,
            loss_gap_low=low,
            loss_gap_high=high,
            gain=gap if self.aim.is_score else gap / base,
            worth=worth,
            worth_low=worth_low,
            worth_high=worth_high,
            baseline_loss=base,
            chance=chance,
        )

    def as_check(self, sure: float) -> MetricGap:
        """At the largest size that was run, at equal cost. A verdict takes the chance `sure`."""
        summary = Summary.of(self.pairs, self.luck, self.noise.typical)
        slope, doubt = 0.0, 0.0
        if self.pairs.saving:
            curve, doubt = self.slope.ahead(self.beyond(STEPS))
            slope, doubt = float(curve[0] - curve[1]) / STEPS[1], max(doubt, self.slope.doubt)
        belief = self._seeds_only(summary.gap, summary.luck, summary.known)
        if np.ptp(self.pairs.points.log_compute) > NEXT_SIZE / 2:  # a gap may have closed with size
            belief = self.gap.at(self.top)
        belief, chance = self._at_equal_time(belief, slope, doubt)
        verdict = verdict_of(chance - sure, chance - (1 - sure))
        gaps = self._gaps(belief, 0.5 if verdict == UNDECIDED else chance)
        gain, low, high = (gaps if self.aim.is_score else -np.expm1(-gaps)).tolist()
        return MetricGap(self.aim.name, self.aim.is_score, gain, low, high, chance, verdict)

    def path(self, end: Points) -> tuple[Advantage, ...]:
        """From the smallest pair to a point."""
        ends = np.append(self.pairs.points.log_compute[[0, -1]], end.log_compute) - end.log_compute
        points = self.beyond(np.linspace(ends.min(), ends.max(), 25), end)
        return tuple(self.at(points[[at]]) for at in range(len(points)))

    def trend(self) -> Trend:
        """Whether its lead in compute grows, holds or fades, or its parent's if it never leads."""
        span = np.ptp(self.pairs.points.log_compute)
        if span < NEXT_SIZE / 2:
            return UNDECIDED
        ends = self.beyond(np.array([-span, 0]) * 0.75)
        slopes = np.array([self.curves(ends[[at]]).slope for at in (0, 1)])
        both = self.gap.at(ends, np.array([[1, 0], [-1, 1]]) / slopes)
        (start, move), (_, least), (_, most) = mixture.quantiles(tails(self.level), *both)
        least, most = sorted(
            (1 if max(start, start + move) > 0 else -1) * np.array([least, most]) / (0.75 * span / DECADE)
        )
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
        if min(ahead.max(), 1 - ahead.min()) < ADVISED:
            return None
        first, last = sorted((int(ahead.argmax()), int(ahead.argmin())))
        at = first + int(np.argmax(middle[first : last + 1] * middle[first] <= 0))
        before, after = np.log(self.flops(points[[at - 1, at]]))
        return float(np.exp(before + (after - before) * middle[at - 1] / (middle[at - 1] - middle[at])))
