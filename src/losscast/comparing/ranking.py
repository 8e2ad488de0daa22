"""Every recipe against the baseline, through its line of parents."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from losscast.comparing.alternatives import are_alternatives, is_variant
from losscast.comparing.batch import Batch
from losscast.comparing.names import without_shared
from losscast.comparing.next_recipe import NextRecipe, next_recipe
from losscast.comparing.parents import Lineage
from losscast.comparing.result import Rival


@dataclass(frozen=True)
class Ranking:
    batch: Batch
    rivals: Mapping[str, Rival]
    lineage: Lineage
    by: str | None

    def _gain(self, name: str) -> float:
        if name == self.batch.baseline:
            return 0.0
        if math.isnan((rival := self.rivals[name]).lead.gain):
            return math.inf if rival.remark == "parent-diverged" else -math.inf
        if math.isfinite(before := self._gain(rival.parent)):
            return before + rival.lead.gain
        return self.batch.rough_gain((self.batch.baseline, name))

    def _contents(self, name: str) -> dict[str, str]:
        """The changes that a recipe holds. Where rows may or may not be stacked, only its own."""
        parent, own = self.rivals[name].parent, self.lineage.parts[name]
        if parent == self.batch.baseline or self.batch.baseline in self.lineage.parents[name]:
            return own
        earlier = self._contents(parent)
        return earlier | {key: each for key, each in own.items() if key not in earlier}

    @cached_property
    def names(self) -> list[str]:
        """Best first. Where the baseline blew up, the changes that did not still differ among themselves."""

        def rank(name: str) -> tuple[float, float, bool, str]:
            recipe = self.batch.recipes[name]
            end = recipe.cells(self.batch.aim).badness[-1] if recipe.seeds else math.inf
            return -self._gain(name), end, name != self.batch.baseline, name

        return sorted(self.batch.recipes, key=rank)

    @property
    def rivals_in_order(self) -> list[Rival]:
        return [self.rivals[name] for name in self.names if name in self.rivals]

    @property
    def best(self) -> Rival:
        """The change that adds most to its own parent."""

        def merit(rival: Rival) -> tuple[bool, float]:
            unmeasured = math.inf if rival.chance > 0.5 else -math.inf
            return rival.advice == "adopt", unmeasured if math.isnan(rival.lead.gain) else rival.lead.gain

        return max(self.rivals_in_order, key=merit)

    @property
    def unclear_steps(self) -> list[Rival]:
        """The changes at the top of the best recipe's line, if several, from the lowest up."""
        name, steps = self.names[0], list[Rival]()
        while (rival := self.rivals.get(name)) and rival.advice == "unclear" and not rival.remark:
            if steps or rival.lead.gain > self.batch.noise.typical:  # the top one may be there by luck
                steps.insert(0, rival)
            name = rival.parent
        is_sound = rival is None or rival.advice == "adopt"
        return steps if is_sound and steps[1:] else []

    def _are_alternatives(self, *two: str) -> bool:
        recipes = self.batch.recipes
        if all(each in self.rivals and self.rivals[each].remark == "parent-diverged" for each in two):
            return True  # one cure is enough, and no run shows what either costs
        if recipes[self.batch.baseline].is_base:
            return True  # each is a whole way to go on
        seeds = [recipes[each].seeds if each in recipes else [] for each in (*two, self.batch.baseline)]
        first, second = (without_shared(each, recipes) for each in two)
        return are_alternatives(
            first, second, self.by, (seeds[0][0], seeds[1][0], seeds[2][0]) if all(seeds) else None
        )

    def next_recipe(self, proven: Collection[str]) -> NextRecipe:
        """`proven` are unclear one by one, and gain together."""
        ranked = [
            replace(each, advice="adopt") if each.name in proven else each for each in self.rivals_in_order
        ]
        contents = {name: self._contents(name) for name in self.rivals}
        gains = {name: self._gain(name) for name in self.rivals}
        adopted = [name for name, each in self.rivals.items() if each.advice == "adopt"]

        def merit(rival: Rival) -> float:
            """A variant has to beat the plain change by more than luck."""
            varies = len(contents[rival.name]) == 1 and any(is_variant(rival.name, each) for each in adopted)
            return gains[rival.name] - (2 * self.batch.noise.typical if varies else 0)

        return next_recipe(sorted(ranked, key=merit, reverse=True), contents, gains, self._are_alternatives)
