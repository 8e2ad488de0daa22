"""How much a plan's size matters, and how sure it is."""

import math
from dataclasses import replace

import numpy as np

from losscast.arrays import Array
from losscast.fitting.identify import tells_size_from_data
from losscast.forecasting.frontier import best_ratios
from losscast.forecasting.mixture import tails
from losscast.forecasting.repeats import with_repeat_doubt
from losscast.forecasting.study import Study
from losscast.planning.optimiser import Limits, best_within, falls_to
from losscast.planning.solve import Solution
from losscast.planning.surface import Surface

VALLEY = 1.05  # the extra compute that still counts as flat
_SPAN = 30.0  # the interval for the best size is sought within this factor of the plan
_NUDGE = 0.05


def sizes_near(size: float, limits: Limits, span: float, count: int) -> Array:
    return np.geomspace(size / span, min(size * span, limits.size_at(1e-3)), count)


def valley(found: Solution) -> tuple[float, float] | None:
    """The sizes that reach the plan's loss within `VALLEY` times its cost."""
    surface, model, limits = found.surface, found.model, found.size_from or found.spent
    if surface is None or not limits.is_free:
        return None
    if math.isfinite(limits.lifetime):  # a cap on training stays a cap
        roomy = replace(
            limits, lifetime=VALLEY * (model.training_flops + float(limits.serving(model.params)))
        )
    else:
        roomy = replace(limits, training=VALLEY * model.training_flops)
    size, top = model.params, roomy.size_at(1e-3)
    target = float(surface.valley(size, model.tokens))

    def loss(at: float) -> float:
        return float(surface.valley(at, roomy.tokens(at)))

    low = falls_to(loss, target, size / 1e3, size) or size
    # Past the plan the loss rises, so its mirror image falls.
    return low, max(falls_to(lambda at: -loss(at), -target, size, top) or top, size)


def best_size_interval(found: Solution) -> tuple[float, float] | None:
    """The valley may be tilted around the plan, and each tilt moves its lowest point."""
    surface, size, limits = found.surface, found.model.params, found.size_from or found.spent
    if surface is None or surface.study is None or not limits.is_free:
        return None
    sizes = sizes_near(size, limits, _SPAN, 601)
    curve = np.log(surface.valley(sizes, limits.tokens(sizes)))
    tilts = _tilts(surface, surface.study, size, limits, found.problem.request.level)
    lowest = [sizes[np.argmin(curve + tilt * np.log(sizes))] for tilt in tilts]
    step = sizes[1] / sizes[0]  # outwards, so that the grid never makes the interval too narrow
    ends = float(min(min(lowest) / step, size)), float(max(max(lowest) * step, size))
    if surface.supply:
        others = [best_within(each.valley, limits)[0] for each in surface.doubted()]
        ends = tuple(with_repeat_doubt(ends, size, others).tolist())
    return ends[0], min(ends[1], max(limits.max_params, size))


def _tilts(surface: Surface, study: Study, size: float, limits: Limits, level: float) -> Array:
    tokens = float(limits.tokens(size))
    # Those that would put the best ratio at the ends of its interval, which is a dense model's.
    if study.frontier and not limits.served and surface.experts.most_sparsity == 1:
        compute, told = np.log([size * tokens]), tells_size_from_data(study.runs.params, study.runs.tokens)
        ratios = best_ratios(
            study.frontier.posterior, compute, tails(level)[1:], unseen=not told
        ) + _NUDGE * np.array([-1, 1])
        losses = np.log(surface.valley(np.exp((compute - ratios) / 2), np.exp((compute + ratios) / 2)))
        return np.asarray(np.diff(losses)[:, 0] / _NUDGE)
    # With much serving, twice the size may leave no tokens at all.
    sides = np.array([size / 2, min(2 * size, limits.size_at(tokens / size / 4))])
    draws = study.draws(surface.where(sides, limits.tokens(sides)), 4000)
    drawn = np.diff(np.log(draws / surface.loss(sides, limits.tokens(sides)))) / np.diff(np.log(sides))
    return np.asarray(np.quantile(drawn, tails(level)[1:]))
