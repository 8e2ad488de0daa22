"""Which runs a check holds out: whole sizes or whole budgets, so that nothing leaks."""

from typing import Literal

import numpy as np

from losscast.arrays import Array, cluster, count_distinct
from losscast.fitting.identify import BUDGET_TOLERANCE, MIN_POINTS
from losscast.forecasting.space import Points, Space, positions
from losscast.runs.table import Runs, budgets_of

Kind = Literal["middle", "largest"]
_MANY_SIZES = 12
_NEW_RATIO = float(np.log(2.5))


def at_a_new_ratio(points: Points, others: Points) -> Array:
    """Whether the others all have much the same tokens per parameter, and each of these has not."""
    apart = np.abs(points.ratio - np.clip(points.ratio, others.ratio.min(), others.ratio.max()))
    return np.asarray((apart > _NEW_RATIO) & (np.ptp(others.ratio) < _NEW_RATIO))


def _groups(runs: Runs, space: Space) -> tuple[Array, Array]:
    """A label for each run, and each run's scale, as a number that grows like compute."""
    if not space.plane or (space.continued and count_distinct(runs.tokens) > MIN_POINTS):
        values = getattr(runs, space.axis)
        return cluster(values, 0.02), values if space.axis == "flops" else values**2
    sizes, budgets = cluster(runs.params, 0.02), cluster(budgets_of(runs), BUDGET_TOLERANCE)
    shared = np.mean(np.bincount(budgets)[budgets] >= 3) >= 0.7
    by_budget = sizes.max() >= _MANY_SIZES or (shared and budgets.max() < sizes.max())
    if by_budget and budgets.max() >= MIN_POINTS:
        return budgets, budgets_of(runs)
    return sizes, runs.params**2


def hold_outs(runs: Runs, space: Space) -> dict[Kind, Array]:
    """Masks of the runs to hold out, by kind. Empty when too few would remain to fit."""
    labels, scale = _groups(runs, space)
    top = int(labels.max())
    if top < MIN_POINTS:
        return {}
    # Holding out only the top group says little if the next is nearly as large.
    first = max(int(labels[scale > scale.max() / 1.9].min()), MIN_POINTS)
    points = space.place(positions(runs))
    middles = [labels == each for each in sorted(range(1, top), key=lambda each: abs(each - top // 2))]
    if space.plane and not space.continued:  # the others could not predict such a run
        middles.sort(key=lambda rows: at_a_new_ratio(points[rows], points[~rows]).all())
    return {"middle": middles[0], "largest": labels >= first}
