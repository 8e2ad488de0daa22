"""Every change against its parent, on one metric. They share their noise and their luck."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from losscast.arrays import Array, count_distinct
from losscast.comparing.aims import Aim
from losscast.comparing.luck import SeedNoise, Summary, chances_real
from losscast.comparing.paired import PairedComparison
from losscast.comparing.pairs import Pairs, pair_up
from losscast.comparing.recipes import Recipe
from losscast.comparing.slopes import LossSlope, ScoreSlope, Slope
from losscast.comparing.speeds import jitter_of
from losscast.fitting.identify import MIN_POINTS
from losscast.forecasting.space import Points
from losscast.options import Equal
from losscast.priors import GapPrior, Priors

Match = tuple[str, str]  # a parent and a change


@dataclass(frozen=True, eq=False)
class Batch:
    recipes: dict[str, Recipe]
    baseline: str
    aim: Aim
    equal: Equal
    priors: Priors
    level: float
    slopes_from: "Batch | None" = None  # another loss's, which falls much alike
    _slopes: dict[str, Slope] = field(default_factory=dict)
    _pairs: dict[Match, Pairs | None] = field(default_factory=dict)

    @property
    def prior(self) -> GapPrior:
        return self.priors.score_gap if self.aim.is_score else self.priors.gap

    @cached_property
    def unit_of_noise(self) -> float:
        """A score's is the standard error of its test set."""
        if not self.aim.is_score:
            return 1.0
        errors = [self.aim.sampling_error(run) for each in self.recipes.values() for run in each.seeds]
        return float(np.median([each for each in errors if each] or [1.0]))

    @cached_property
    def noise(self) -> SeedNoise:
        cells = {name: each.cells(self.aim) for name, each in self.recipes.items()}
        found = SeedNoise.of(cells, self.prior.seed_noise * self.unit_of_noise, self.prior.seed_noise_sd)
        if not self.aim.is_score:
            return found
        # A recipe that was scored on fewer questions has more noise than the others.
        errors = {
            name: max(map(self.aim.sampling_error, each.seeds), default=0)
            for name, each in self.recipes.items()
        }
        times = {
            name: max(found.times.get(name, 1), each / self.unit_of_noise) for name, each in errors.items()
        }
        return replace(found, times=times)

    @cached_property
    def jitter(self) -> float:
        return jitter_of([run for each in self.recipes.values() for run in each.seeds])

    def slope_of(self, name: str) -> Slope:
        if self.slopes_from:
            return self.slopes_from.slope_of(name)
        if name not in self._slopes:
            recipe = self.recipes[name]
            self._slopes[name] = (
                ScoreSlope(recipe, self.aim)
                if self.aim.is_score
                else LossSlope(recipe, self.aim, self.priors)
            )
        return self._slopes[name]

    def slope_for(self, match: Match) -> Slope:
        """The longest ladder's. Of only two recipes, order has no say, so that swapping inverts."""

        def rank(name: str) -> tuple[float, ...]:
            cells = self.recipes[name].cells(self.aim)
            budgets = count_distinct(np.exp(cells.points.log_compute))
            if len(self.recipes) == 2:
                return min(budgets, MIN_POINTS + 1), budgets, -cells.badness.sum()
            ladder = min(budgets, MIN_POINTS + 1) if budgets >= MIN_POINTS else min(budgets, 1)
            return ladder, name == self.baseline, name == match[0]

        return self.slope_of(max((self.baseline, *match), key=rank))

    def pairs(self, match: Match) -> Pairs | None:
        if match not in self._pairs:
            parent, change = (self.recipes[name] for name in match)
            found = (
                pair_up(parent, change, self.aim, self.slope_for(match), self.equal, self.jitter)
                if parent.seeds and change.seeds
                else None
            )
            self._pairs[match] = found
        return self._pairs[match]

    def rough_gain(self, match: Match) -> float:
        """At equal cost, before any doubt is weighed."""
        if (pairs := self.pairs(match)) is None:
            return -np.inf
        if not pairs.saving:
            return float(pairs.gaps[-1])
        top, step = pairs.points[[-1, -1]], np.array([0, 0.5])
        now, later = self.slope_for(match).badness(
            Points(top.log_params + step, top.log_tokens + step, top.sparsity)
        )
        return float(pairs.gaps[-1] + (now - later) * pairs.saving)

    def _shared_luck(self, matches: list[Match]) -> Array | None:
        """The correlation of gaps that have a recipe in common, if any change is another's parent."""
        parents, changes = {parent for parent, _ in matches}, {change for _, change in matches}
        if not parents & changes or len(changes) < len(matches):
            return None
        names = sorted(parents | changes)
        signs = np.array(
            [[(name == change) - (name == parent) for name in names] for parent, change in matches]
        )
        luck = signs / np.sqrt([len(self.recipes[name].seeds) for name in names])
        luck /= np.linalg.norm(luck, axis=1, keepdims=True)
        return np.asarray(luck @ luck.T)

    def _own_slopes(self, match: Match) -> tuple[Slope, ...]:
        if self.slopes_from or len({self.recipes[name].continued for name in match}) < 2:
            return ()
        slopes = tuple(map(self.slope_of, match))
        return () if any(each.borrowed for each in slopes) else slopes

    def compared(self, matches: list[Match]) -> dict[Match, PairedComparison]:
        """Those that have results."""
        found = {match: pairs for match in sorted(matches) if (pairs := self.pairs(match))}
        noise, typical = self.noise, self.noise.typical
        real, noise = chances_real(
            [Summary.of(pairs, noise.luck(pairs, *match), typical) for match, pairs in found.items()],
            noise,
            is_score=self.aim.is_score,
            shared=self._shared_luck(list(found)),
        )
        return {
            match: PairedComparison(
                parent=self.recipes[match[0]],
                change=self.recipes[match[1]],
                aim=self.aim,
                pairs=pairs,
                slope=self.slope_for(match),
                noise=noise,
                prior=self.prior,
                real=float(chance),
                level=self.level,
                own_slopes=self._own_slopes(match),
            )
            for (match, pairs), chance in zip(found.items(), real, strict=True)
        }
