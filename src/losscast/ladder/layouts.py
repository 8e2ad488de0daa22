"""First ladders: the largest one of a given layout that a budget affords."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from losscast.errors import InputError
from losscast.ladder.recipe import RunTemplate, Wanted
from losscast.ladder.spec import Ladder
from losscast.laws.published import TOKENS_PER_PARAM
from losscast.transformer.flops import params_at_ratio, training_flops
from losscast.units import human, scientific

Layout = Callable[[RunTemplate, float], list[Wanted]]  # from the top size
SIZES, FEWEST_SIZES = 7, 5
FEWER_EXPERTS = (0.0, 0.25)
_SPAN = 16.0  # largest size over smallest
_SAME_RATIO = 1.5


def rungs(count: int, target_ratio: float, allocation: bool, vary_experts: bool) -> Layout:
    """Sizes at 20 tokens per parameter, with a few cheap runs at the other ratios that matter."""
    times = target_ratio / TOKENS_PER_PARAM
    others = [0.25, 4.0] if allocation else []
    if max(times, 1 / times) > _SAME_RATIO and all(max(times / m, m / times) > _SAME_RATIO for m in others):
        others += [times] + (([times**0.5]) if (times > 8 and not allocation) else [])

    def layout(recipe: RunTemplate, top: float) -> list[Wanted]:
        steady = min(recipe.smallest(12), top / 5)  # narrower models are noisy
        sizes = np.geomspace(max(top / _SPAN, steady), top, count).tolist()
        runs = [recipe.at_ratio(size, TOKENS_PER_PARAM) for size in sizes]
        # Each goes on the largest size that costs well under the top run, and on one further down.
        for multiple in others or ([0.5] if recipe.branch else []):  # a shorter branch is nearly free
            index = max(
                (i for i, size in enumerate(sizes[:-1]) if multiple * size**2 <= 0.7 * top**2), default=0
            )
            runs += [
                recipe.at_ratio(sizes[i], multiple * TOKENS_PER_PARAM) for i in (index, max(index - 2, 0))
            ]
        return runs + [
            replace(runs[i], experts=share) for share in FEWER_EXPERTS * vary_experts for i in (1, count // 2)
        ]

    return layout


def isoflop_grid(count: int) -> Layout:
    """Four budgets a factor of 3 apart, each with sizes on both sides of 20 tokens per parameter."""

    def layout(recipe: RunTemplate, top: float) -> list[Wanted]:
        return [
            Wanted(size, TOKENS_PER_PARAM * centre**2 / recipe.size_near(size))
            for centre in (top / 3 ** (step / 2) for step in range(4))
            for size in np.maximum(centre * np.geomspace(0.35, 2.5, count), recipe.smallest()).tolist()
        ]

    return layout


def swarm(domains: Sequence[str]) -> Layout:
    """Mixtures from even to lopsided at three sizes, so that their ranking can be seen to carry."""
    random, count = np.random.default_rng(0), 2 * len(domains) + 4
    even = dict.fromkeys(domains, round(1 / len(domains), 3))
    mixtures = [
        dict(zip(domains, random.dirichlet(np.full(len(domains), evenness)).round(3).tolist(), strict=True))
        for evenness in np.resize([0.7, 1.5, 4.0], 3 * count)
    ]
    # The even mixture is at every size, and alone at the largest, which the forecast of the level needs.
    sizes = {
        1 / 6: mixtures[:count],
        1 / 3.3: mixtures[count : 2 * count],
        1 / 1.8: mixtures[2 * count :][: max(count // 2, 5)],
        1.0: [],
    }

    def layout(recipe: RunTemplate, top: float) -> list[Wanted]:
        return [
            replace(recipe.at_ratio(top * times, TOKENS_PER_PARAM), weights=each)
            for times, some in sizes.items()
            for each in (even, *some)
        ]

    return layout


def total_flops(ladder: Ladder) -> float:
    return sum(map(ladder.flops, ladder.runs))


def affordable(recipe: RunTemplate, layout: Layout, count: int, budget: float, target_flops: float) -> Ladder:
    """The smallest ladder may go over the budget, if only by its attention."""

    def enough(ladder: Ladder) -> bool:
        return len({ladder.params(spec) for spec in ladder.runs}) >= min(count, FEWEST_SIZES)

    # Past a quarter of the target's compute, one might as well train the target.
    top = params_at_ratio(min(budget, target_flops / 4), TOKENS_PER_PARAM)
    while top > recipe.smallest():
        # Shapes come in steps, so a ladder that repeats a size can lie between two that do not.
        if enough(ladder := recipe.ladder_of(layout(recipe, top))) and total_flops(ladder) <= budget:
            return ladder
        top *= min(0.98, (2 * budget / total_flops(ladder)) ** 0.5)
    top = recipe.smallest()  # whatever the budget, so that the least cost quoted is one that is accepted
    while not enough(ladder := recipe.ladder_of(layout(recipe, top))) and top < 1e14:
        top *= 1.05
    plain = [training_flops(ladder.params(spec), spec.tokens) for spec in ladder.runs]
    if max(plain) >= target_flops:
        raise InputError(
            f"The target is too small for a ladder: the smallest one reaches {human(top)} parameters. Train "
            "the target itself."
        )
    if min(sum(plain), total_flops(ladder)) <= budget:
        return ladder
    raise InputError(
        f"The budget of {scientific(budget)} FLOPs is too small. With a vocabulary of {ladder.vocab:,}, the "
        f"smallest ladder costs about {scientific(1.01 * total_flops(ladder))}."
    )
