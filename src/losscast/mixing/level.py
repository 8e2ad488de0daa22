"""The loss of one mixture at the target's scale. The forecasting model gives it, when the sizes allow."""

from dataclasses import dataclass

import numpy as np

from losscast.arrays import Array, count_distinct
from losscast.cautions import Caution, caution
from losscast.fitting.identify import MIN_POINTS
from losscast.forecasting.cautions import about_fit
from losscast.forecasting.hypotheses import usual
from losscast.forecasting.law import CoupledLaw
from losscast.forecasting.space import Points
from losscast.forecasting.study import Study
from losscast.laws.published import TOKENS_PER_PARAM
from losscast.lazy import pd
from losscast.mixing.response import Response
from losscast.mixing.swarm import Swarm
from losscast.priors import Prior, Priors
from losscast.runs.read import finished_runs
from losscast.units import human


@dataclass(frozen=True)
class Level:
    losses: Array
    below: float  # the ends of its interval, in log loss from the middle
    above: float
    work: float
    params: float  # the scale that it is for
    tokens: float
    extrapolated: bool
    compute_slope: float | None  # the fall in log loss for each e-fold
    data_slope: float


def level_of(
    swarm: Swarm,
    response: Response,
    aim: Array,
    params: float | None,
    tokens: float | None,
    level: float,
    priors: Priors,
) -> tuple[Level, list[Caution]]:
    scales, centre = response.scales, swarm.weights.mean(axis=0, keepdims=True)
    sizes, lengths, work = scales.levels(np.column_stack([swarm.params, swarm.tokens, scales.work])).T
    at_centre = response.design(np.repeat(centre, len(work), axis=0), np.minimum(scales.place(work), 0))
    losses, top = np.exp(response.levels + at_centre @ response.effects.T), int(work.argmax())
    size = params or sizes[top]
    data = tokens or (size * lengths[top] / sizes[top] if params else lengths[top])
    slope = float(-np.polyfit(work, np.log(losses @ aim), 1)[0]) if np.ptp(work) > 1 else None
    apart = np.abs(np.nan_to_num(np.log([sizes / size, lengths / data]))).max(axis=0)
    if apart.min() > 0.1 and count_distinct(sizes) >= MIN_POINTS and np.isfinite(sizes + lengths).all():
        names = [f"{human(one)} on {human(other)}" for one, other in zip(sizes, lengths, strict=True)]
        table = pd.DataFrame({"name": names, "params": sizes, "tokens": lengths, "loss": losses @ aim})
        study = Study.of(finished_runs(table, keep="diverged", continued=swarm.runs.continued), priors)
        where, _ = study.resolve(
            {"params": size * np.array([1, 1.1, 1]), "tokens": data * np.array([1, 1.1, 1.1])}
        )
        (middle, larger, longer), low, high = np.log(study.predict(where, level))
        # The swarm has a check of its own, which is about the weights.
        check = study.check(level)
        cautions = [] if check.verdict == "pass" else [caution("level-doubtful", reason=check.reason)]
        # That caution's figures would be the average mixture's, which is not the one advised.
        cautions += [
            caution("leans-on-prior/mix") if each.code == "leans-on-prior" else each
            for each in about_fit(study, {name: values[:1] for name, values in where.items()}, level)
        ]
        return Level(
            losses[top] * np.exp(middle) / (losses[top] @ aim),
            middle - low[0],
            high[0] - middle,
            np.log(size * data),
            size,
            data,
            True,
            (middle - larger) / np.log(1.21),
            (middle - longer) / np.log(1.1),
        ), cautions
    used, notes = int(apart.argmin()) if apart.min() <= 0.1 else top, []
    if (
        apart.min() > 0.1
        and not abs(np.log(size / sizes[top])) > 0.1
        and (swarm.runs.continued or np.isnan(sizes[top]))
    ):
        notes.append(caution("level-not-forecast/length", tokens=lengths[top]))
    elif apart.min() > 0.1:
        ranking = "assumed" if not scales.span else "checked only between the sizes that were run"
        notes.append(
            caution(
                "level-not-forecast",
                ranking=ranking,
                params=sizes[top],
                tokens=lengths[top],
                sizes=MIN_POINTS,
                twice=2 * sizes[top],
                fourfold=4 * sizes[top],
            )
        )
    found = Level(
        losses[used],
        0.0,
        0.0,
        work[used],
        sizes[used],
        lengths[used],
        False,
        slope,
        _usual_data_slope(size, data, priors.loss),
    )
    return found, notes


def _usual_data_slope(params: float, tokens: float, prior: Prior) -> float:
    params = params if np.isfinite(params) else np.nan_to_num(tokens / TOKENS_PER_PARAM, nan=1e9)
    point = Points.of(params, tokens if np.isfinite(tokens) else TOKENS_PER_PARAM * params)
    law = CoupledLaw(point, prior)
    return float(
        -law.log_loss({name: each.mean for name, each in usual(law).items()} | {"intercept": 0.0}, point)[1][
            "data"
        ].item()
    )
