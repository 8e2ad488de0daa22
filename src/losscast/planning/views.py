"""The numbers behind a plan's plots."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from losscast.arrays import Array
from losscast.errors import DataError
from losscast.hardware.breakdown import CostBreakdown
from losscast.lazy import lazy
from losscast.planning.odds import ways_to_spend
from losscast.planning.sizes import sizes_near
from losscast.planning.solve import Solution, best_model
from losscast.planning.surface import Surface

_elementwise = lazy("scipy.optimize.elementwise")


def loss_by_size(found: Solution, surface: Surface) -> tuple[Array, Array]:
    sizes = sizes_near(found.model.params, found.spent, 8.0, 81)
    sizes = sizes[found.spent.tokens(sizes) > found.model.tokens / 30]
    return sizes, surface.loss(sizes, found.spent.tokens(sizes))


def chance_by_budget(
    found: Solution, surface: Surface, marked: list[CostBreakdown]
) -> tuple[list[CostBreakdown], list[float]]:
    """The best model for each budget around those of some models, and the chance of its hardest goal."""
    way, models = ways_to_spend(found)[-1], []
    spent = [each.training_flops + float(way.serving(each.params)) for each in marked]
    for budget in np.geomspace(min(spent) / 6, max(spent) * 3, 25):
        with suppress(DataError):  # it does not cover the serving
            models.append(best_model(found.problem, surface, replace(way, lifetime=budget)))
    goals = found.problem.goals
    return models, [min(goal.chance(surface, each.params, each.tokens) for goal in goals) for each in models]


def lifetime_by_size(
    found: Solution, surface: Surface, marked: list[CostBreakdown]
) -> tuple[Array, Array, Array, Array]:
    """Sizes, what training each to the plan's loss and serving it cost, and the totals of some models.

    Costs are in money where there is a price, and otherwise in FLOPs of training.
    """
    price, serving = found.problem.hardware.price or 1.0, found.spent.serving
    sizes = np.geomspace(min(each.params for each in marked) / 3, max(each.params for each in marked) * 3, 80)
    log_ratios = _elementwise.find_root(
        lambda ratio, size: surface.loss(size, size * np.exp(ratio)) - (found.model.loss or 0),
        np.log([1e-3, 1e7]).tolist(),
        args=(sizes,),
        tolerances={"xatol": 1e-4},
    ).x
    training = found.spent.meter.flops(sizes, sizes * np.exp(log_ratios))
    totals = np.array([each.training_flops + serving(each.params) for each in marked])
    return sizes, price * training, price * serving(sizes), price * totals
