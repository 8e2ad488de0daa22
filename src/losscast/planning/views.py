"""The numbers behind a plan's plots."""

import numpy as np

from losscast.arrays import Array
from losscast.planning.allocation import sizes_near
from losscast.planning.cost import Bill
from losscast.planning.loss_surface import Surface
from losscast.planning.optimiser import falls_to
from losscast.planning.result import Plan


def loss_by_size(plan: Plan, surface: Surface) -> tuple[Array, Array]:
    sizes = sizes_near(plan._allocation, 8.0, 81)
    sizes = sizes[plan._allocation.limits.tokens(sizes) > plan.tokens / 30]
    return sizes, surface.loss(sizes, plan._allocation.limits.tokens(sizes))


def lifetime_by_size(plan: Plan, surface: Surface, marked: list[Bill]) -> tuple[Array, Array, Array, Array]:
    """Sizes, what training each to the plan's loss and serving it cost, and the totals of some models.

    Costs are in money where there is a price, and otherwise in FLOPs of training.
    """
    price, serving = plan.hardware.price or 1.0, plan._allocation.limits.serving
    sizes = np.geomspace(min(each.params for each in marked) / 3, max(each.params for each in marked) * 3, 80)
    tokens = falls_to(lambda data: surface.loss(sizes, data), plan.recommended.loss, sizes / 1e3, sizes * 1e7)
    totals = np.array([each.training_flops + serving(each.params) for each in marked])
    return (
        sizes,
        price * plan._allocation.limits.meter.flops(sizes, tokens),
        price * serving(sizes),
        price * totals,
    )
