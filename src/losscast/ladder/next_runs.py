"""The runs to train after some that are finished."""

from dataclasses import replace

import numpy as np

from losscast.errors import DataError, InputError
from losscast.forecasting import information
from losscast.forecasting.space import Points
from losscast.forecasting.study import Study
from losscast.ladder.layouts import FEWER_EXPERTS, total_flops
from losscast.ladder.recipe import RunTemplate, Wanted
from losscast.ladder.spec import Ladder
from losscast.laws.published import TOKENS_PER_PARAM
from losscast.mixing.mix import best_weights
from losscast.mixing.model import MixModel
from losscast.units import scientific

_NEXT_MIXTURES = 8
_FURTHER = 0.25  # of the way from the swarm's centre, past the best mixture


def points_of(ladder: Ladder) -> Points:
    sizes = np.array([ladder.params(spec) for spec in ladder.runs], dtype=float)
    idle = np.array([ladder.shape(spec).idle for spec in ladder.runs], dtype=float)
    return Points.of(sizes, [float(spec.tokens) for spec in ladder.runs], 1 + idle / sizes)


def most_telling(
    study: Study, target: Points, budget: float, allocation: bool, recipe: RunTemplate
) -> Ladder:
    if not study.space.plane:
        raise DataError(
            "To propose the next runs, the finished ones need sizes and tokens, at 3 or more sizes."
        )
    (size, data), meter = np.exp([target.log_params[0], target.log_tokens[0]]).tolist(), study.runs.meter
    ceiling, least = (
        min(budget, meter.flops(size, data) / 4),
        max(recipe.smallest(), study.runs.params.min() / 2),
    )
    ratios = {5.0, 10.0, TOKENS_PER_PARAM, 40.0, 80.0, data / size, (TOKENS_PER_PARAM * data / size) ** 0.5}
    shares = (1.0, *FEWER_EXPERTS[1:]) if target.sparsity[0] else (1.0,)
    options = [
        replace(recipe.at_ratio(params, ratio), experts=share)
        for ratio in sorted(ratios)
        for params in meter.params_at_ratio(np.geomspace(ceiling / 100, 0.96 * ceiling, 18), ratio).tolist()
        for share in shares
        if params >= least
    ]
    if options:
        offered = replace(recipe, branch=False).ladder_of(options)
        costs, points = np.array([offered.flops(spec) for spec in offered.runs]), points_of(offered)
        if chosen := information.pick(study, points, costs, target, budget, allocation):
            specs = [offered.runs[index] for index in sorted(chosen)]
            return replace(offered, runs=tuple(recipe.branched(specs) if recipe.branch else specs))
    raise InputError(
        f"No useful run fits a budget of {scientific(budget)} FLOPs and stays well under the target. "
        f"The largest finished run cost {scientific(study.runs.flops.max())}."
    )


def next_mixtures(model: MixModel, budget: float, recipe: RunTemplate) -> Ladder:
    """The best mixture, one beyond it, and others that may yet be best, at the largest affordable size."""
    swarm, (best, others) = model.swarm, best_weights(model, {}, 5 * _NEXT_MIXTURES)
    beyond = np.maximum(best + _FURTHER * (best - model.centre[0]), 0)
    chosen = [best, beyond / beyond.sum()]
    while len(chosen) < _NEXT_MIXTURES:
        chosen.append(others[np.abs(others[:, None] - chosen).sum(axis=2).min(axis=1).argmax()])
    scales = sorted(
        set(zip(swarm.params.tolist(), swarm.tokens.tolist(), strict=True)), key=np.prod, reverse=True
    )
    if not np.isfinite(scales).all():
        raise DataError("To propose the next mixtures, the finished runs need sizes and tokens.")
    mixtures = [dict(zip(swarm.domains, each.round(3).tolist(), strict=True)) for each in chosen]
    # Mixtures compare only at one size, so the new ones join a size that was run.
    for fewest in (_NEXT_MIXTURES // 2, 1):
        for params, tokens in scales:
            for count in range(_NEXT_MIXTURES, fewest - 1, -1):
                ladder = recipe.ladder_of([Wanted(params, tokens, 1.0, each) for each in mixtures[:count]])
                if total_flops(ladder) <= budget:
                    return ladder
    raise InputError(
        f"One more run of the smallest size costs {scientific(total_flops(ladder))} FLOPs. Raise the budget."
    )
