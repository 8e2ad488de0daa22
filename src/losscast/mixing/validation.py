"""A swarm's own checks: on mixtures that were held out, and on its largest size."""

from dataclasses import dataclass

import numpy as np

from losscast.arrays import Array
from losscast.forecasting.check import CheckVerdict
from losscast.lazy import pd
from losscast.mixing.response import Response, Scales
from losscast.mixing.swarm import Swarm
from losscast.priors import MixPrior

_FOLDS = 5
PASS_RANK, FAIL_RANK = 0.7, 0.3
_FEWEST_TO_RANK = 5


@dataclass(frozen=True)
class MixCheck:
    """Ranks are Spearman's correlation between the predicted and the measured aim."""

    verdict: CheckVerdict
    reason: str
    held_out_rank: float
    held_out_error: float
    largest_rank: float | None  # of the largest size, from the smaller ones alone


def _rank(first: Array, second: Array) -> float:
    return float(np.nan_to_num(pd.DataFrame([first, second]).T.corr(method="spearman").iloc[0, 1]))


def _fitted(swarm: Swarm, rows: Array, prior: MixPrior) -> Response:
    scales = Scales.of(swarm.params[rows], swarm.tokens[rows])
    return Response.of(swarm.weights[rows], np.log(swarm.losses[rows]), scales, prior)


def held_out(swarm: Swarm, whole: Response, aim: Array) -> Array:
    """Each run's log aim, from a refit that saw no run of its mixture."""
    kinds = np.unique(swarm.weights.round(3), axis=0, return_inverse=True)[1].ravel()
    fold, group = np.random.default_rng(0).permutation(kinds.max() + 1)[kinds] % _FOLDS, whole.scales.group
    found = np.log(swarm.losses @ aim)
    for hidden in (fold == index for index in np.unique(fold)):
        response = _fitted(swarm, ~hidden, whole.prior)
        effects = (
            response.design(swarm.weights, np.minimum(response.scales.place(whole.scales.work), 0))
            @ response.effects.T
        )
        for label in np.intersect1d(group[hidden], group[~hidden]):
            level = (np.log(swarm.losses) - effects)[~hidden & (group == label)].mean(axis=0)
            found[hidden & (group == label)] = np.log(
                np.exp(level + effects[hidden & (group == label)]) @ aim
            )
    return np.asarray(found)


def scatter_of(swarm: Swarm, whole: Response, aim: Array, predicted: Array, *, inside: bool = False) -> float:
    """Of the held-out log aims. `inside` leaves out the extrapolated ends of a line of mixtures."""
    group, share = whole.scales.group, swarm.weights[:, -1]
    rows = np.bincount(group)[group] > 1
    inner = rows & (share > share.min()) & (share < share.max())
    rows = inner if inside and len(swarm.domains) == 2 and len(np.unique(share[inner])) > 1 else rows
    return float(np.sqrt(np.mean((predicted - np.log(swarm.losses @ aim))[rows] ** 2)))


def judge(swarm: Swarm, whole: Response, aim: Array, predicted: Array) -> MixCheck:
    scales, measured = whole.scales, np.log(swarm.losses @ aim)
    level = scales.levels(measured[:, None])[scales.group, 0]
    rank, error = _rank(predicted - level, measured - level), float(np.abs(predicted - measured).mean())
    reason = f"Held out, mixtures were ranked with a correlation of {rank:.2f}, and missed by {error:.1%}."
    largest, smaller, carried = np.abs(scales.work - scales.top) < 0.1, scales.work < scales.top - 0.3, None
    if largest.sum() >= _FEWEST_TO_RANK and len(np.unique(swarm.weights[smaller], axis=0)) >= _FEWEST_TO_RANK:
        response = _fitted(swarm, smaller, whole.prior)
        effects = response.design(swarm.weights[largest], 0.0) @ response.effects.T
        carried = _rank(
            np.exp(effects - effects.mean(axis=0)) @ (aim * swarm.losses[largest].mean(axis=0)),
            measured[largest],
        )
        how = "rank them much" if carried >= PASS_RANK else "rank them only loosely"
        how = "do not rank them" if carried < FAIL_RANK else how
        reason += f" Small models {how} as the largest does (correlation {carried:.2f})."
    worst = min(rank, 1 if carried is None else carried)
    if worst < PASS_RANK:
        reason += (
            f" A pass needs {PASS_RANK}. Train more mixtures, further apart, at the largest size: see "
            f"`losscast design`."
        )
    return MixCheck(
        "pass" if worst >= PASS_RANK else "doubtful" if worst >= FAIL_RANK else "fail",
        reason,
        rank,
        error,
        carried,
    )
