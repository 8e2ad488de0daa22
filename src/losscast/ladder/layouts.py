"""First ladders: the largest one of a given layout that a budget affords."""

from collections.abc import Callable

import numpy as np

from losscast.errors import InputError
from losscast.ladder.recipe import Recipe
from losscast.ladder.spec import Ladder
from losscast.laws.published import TOKENS_PER_PARAM
from losscast.transformer.flops import params_at_ratio, training_flops
from losscast.transformer.shape import plain_shape
from losscast.units import human, scientific

Layout = Callable[[float], list[tuple[float, float]]]  # from the top size to (size, tokens) pairs
SIZES, FEWEST_SIZES = 7, 5
_SPAN = 16.0  # largest size over smallest
_SAME_RATIO = 1.5


def smallest_size(ladder: Ladder, width: int = 4) -> int:
    return plain_shape(width, 2, 1, ladder.vocab).params(ladder.embeddings)


def rungs(recipe: Recipe, count: int, target_ratio: float, allocation: bool) -> Layout:
    """Sizes at 20 tokens per parameter, with a few cheap runs at the other ratios that matter."""
    times = target_ratio / TOKENS_PER_PARAM
    others = [0.25, 4.0] if allocation else []
    if max(times, 1 / times) > _SAME_RATIO and all(max(times / m, m / times) > _SAME_RATIO for m in others):
        others += [times] + [times**0.5] * (times > 8 and not allocation)

    def layout(top: float) -> list[tuple[float, float]]:
        steady = min(smallest_size(recipe.ladder, 12), top / 5)  # narrower models are noisy
        sizes = np.geomspace(max(top / _SPAN, steady), top, count).tolist()
        runs = [recipe.at_ratio(size, TOKENS_PER_PARAM) for size in sizes]
        # Each goes on the largest size that costs well under the top run, and on one further down.
        for multiple in others:
            index = max(
                (i for i, size in enumerate(sizes[:-1]) if multiple * size**2 <= 0.7 * top**2), default=0
            )
            runs += [
                recipe.at_ratio(sizes[i], multiple * TOKENS_PER_PARAM) for i in (index, max(index - 2, 0))
            ]
        return runs

    return layout


def isoflop_grid(recipe: Recipe, count: int) -> Layout:
    """Four budgets a factor of 3 apart, each with sizes on both sides of 20 tokens per parameter."""

    def layout(top: float) -> list[tuple[float, float]]:
        return [
            recipe.at_budget(
                max(centre * times, smallest_size(recipe.ladder)),
                training_flops(centre, TOKENS_PER_PARAM * centre),
            )
            for centre in (top / 3 ** (step / 2) for step in range(4))
            for times in np.geomspace(0.35, 2.5, count).tolist()
        ]

    return layout


def total_flops(ladder: Ladder) -> float:
    return sum(map(ladder.flops, ladder.runs))


def affordable(recipe: Recipe, layout: Layout, count: int, budget: float, target_flops: float) -> Ladder:
    def enough(ladder: Ladder) -> bool:
        return len({ladder.params(spec) for spec in ladder.runs}) >= min(count, FEWEST_SIZES)

    # Past a quarter of the target's compute, one might as well train the target.
    top = params_at_ratio(min(budget, target_flops / 4), TOKENS_PER_PARAM)
    while enough(ladder := recipe.ladder_of(layout(top))):
        if total_flops(ladder) <= budget:
            return ladder
        top *= min(0.98, (2 * budget / total_flops(ladder)) ** 0.5)
    while not enough(ladder := recipe.ladder_of(layout(top))):
        top *= 1.05
    if max(map(ladder.flops, ladder.runs)) >= target_flops:
        raise InputError(
            f"The target is too small for a ladder: the smallest one reaches {human(top)} parameters. Train "
            "the target itself."
        )
    if total_flops(ladder) <= budget:
        return ladder
    raise InputError(
        f"--budget {scientific(budget)} FLOPs is too small. With a vocabulary of {ladder.vocab:,}, the "
        f"smallest ladder costs about {scientific(1.01 * total_flops(ladder))}."
    )
