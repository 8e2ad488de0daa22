"""The `mix` verb."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from losscast.arrays import Array, frozen
from losscast.cautions import Caution, caution
from losscast.errors import DataError, InputError
from losscast.fields import Shares
from losscast.files import PathLike, check_format, publish_json, read_json
from losscast.forecasting.mixture import tails
from losscast.frozen import Frozen
from losscast.lazy import special
from losscast.mixing.caps import Cap, caps_of
from losscast.mixing.cautions import about_mixture
from losscast.mixing.level import level_of
from losscast.mixing.model import MixModel
from losscast.mixing.request import MixRequest
from losscast.mixing.response import Response, Scales
from losscast.mixing.swarm import Swarm, read_supply, read_swarm
from losscast.mixing.validation import MixCheck, held_out, judge, scatter_of
from losscast.options import Frame
from losscast.priors import Priors, priors_of
from losscast.requests import verb
from losscast.results import UNLISTED, Result, frame_of
from losscast.runs.table import Runs
from losscast.units import LARGEST, fraction

if TYPE_CHECKING:
    from pandas import DataFrame

MIX_VERSION = 1
_DRAWS = 40
_SMOOTH = 0.1  # by hand: two domains have no effects together beyond each one's own
_MORE = 0.05  # of the mixture, to show what each domain does


@dataclass(frozen=True)
class Predicted:
    """The aim of each mixture that was asked about, with its interval."""

    loss: Array
    low: Array
    high: Array


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Mix(Result):
    """The best mixture. `loss`, `low` and `high` are its aim, at `params` and `tokens`.

    `gain` is the share of the baseline's aim that it removes, and `multiplier` the compute that would do
    as much. `effects` has, for each domain and loss, the change from 5 points more of that domain.
    """

    weights: Mapping[str, float]
    weights_low: Mapping[str, float]
    weights_high: Mapping[str, float]
    epochs: Mapping[str, float] | None
    loss: float
    low: float
    high: float
    level: float
    params: float
    tokens: float
    aim: Mapping[str, float]
    losses: Mapping[str, float]
    caps: Mapping[str, float]  # the most that each capped loss may be
    baseline: str
    baseline_weights: Mapping[str, float]
    baseline_loss: float
    baseline_losses: Mapping[str, float]
    gain: float
    gain_low: float
    gain_high: float
    multiplier: float | None
    effects: Mapping[str, Mapping[str, float]]
    check: MixCheck
    runs: Runs = field(metadata=UNLISTED)
    held_out: Array = field(
        metadata=UNLISTED
    )  # rows of each run's measured and predicted aim, over its size's
    _model: MixModel = field(metadata=UNLISTED)

    SHOWN = ("gains",)

    @property
    def gains(self) -> dict[str, float]:
        """The share of each of the baseline's losses that it removes."""
        return {name: 1 - loss / self.baseline_losses[name] for name, loss in self.losses.items()}

    @property
    def frame(self) -> "DataFrame":
        """A row for each domain."""
        return frame_of(
            {"domain": name, "weight": weight, "low": self.weights_low[name], "high": self.weights_high[name]}
            for name, weight in self.weights.items()
        )

    def predict(self, weights: Frame | Shares) -> Predicted:
        """The aim of other mixtures: a table of `weight_*` columns, or a mapping by domain."""
        return _predicted(self._model, self._model.swarm.mixtures(weights), self.level)

    def save(self, path: PathLike) -> None:
        """Write the weights as JSON, by domain."""
        publish_json(path, {"format": "losscast-mix", "version": MIX_VERSION, "weights": dict(self.weights)})


def load_weights(path: PathLike) -> dict[str, float]:
    """Each domain's share, from a file of `Mix.save`. The shares sum to 1, even after an edit by hand."""
    stored = read_json(path)
    check_format(stored, "mix", MIX_VERSION, path)
    weights, remedy = stored.get("weights"), "Mend it, or save it again with `mix -o`."
    if not isinstance(weights, dict) or not weights:
        raise InputError(f'{path} needs "weights", such as {{"web": 0.7, "code": 0.3}}. {remedy}')
    for domain, share in weights.items():
        if type(share) not in (int, float) or not 0 <= share < LARGEST:
            raise InputError(f"In {path}, the weight of {domain!r} is not a number of 0 or more. {remedy}")
    if not (total := sum(weights.values())):
        raise InputError(f"In {path}, every weight is 0. {remedy}")
    return {domain: share / total for domain, share in weights.items()}


def _score(model: MixModel, level: float) -> float:
    return float(special.stdtrit(max(len(model.swarm.names) // 2, 3), tails(level)[2]))


def _predicted(model: MixModel, weights: Array, level: float) -> Predicted:
    middle, half = model.losses(weights) @ model.aim, _score(model, level) * model.spread(weights)
    low, high = (
        middle / np.exp(np.hypot(half, model.level.below)),
        middle * np.exp(np.hypot(half, model.level.above)),
    )
    return Predicted(frozen(middle), frozen(low), frozen(high))


def fit_swarm(
    swarm: Swarm, aim: Shares | None, params: float | None, tokens: float | None, level: float, priors: Priors
) -> tuple[MixModel, Array, list[Caution]]:
    """The model, each run's held-out log aim, and what is doubtful about the level."""
    shares = np.ones(len(swarm.metrics))
    if aim is not None and aim != "mean":
        named = swarm.amounts(aim, "aim", "1")
        shares = np.array([fraction(named.get(at, 0), "aim", or_zero=True) for at in range(len(shares))])
    if not shares.any():
        raise InputError("`--aim` gives no loss any weight.")
    shares, scales = shares / shares.sum(), Scales.of(swarm.params, swarm.tokens)
    if len(swarm.names) - scales.group.max() <= len(swarm.domains):
        raise DataError(
            "Mixtures compare only at one size and token count, and too few runs share those. Add some."
        )
    prior = replace(priors.mix, joint=_SMOOTH) if swarm.replayed else priors.mix
    response = Response.of(swarm.weights, np.log(swarm.losses), scales, prior)
    predicted = held_out(swarm, response, shares)
    found, notes = level_of(swarm, response, shares, params, tokens, level, priors)
    return (
        MixModel(
            swarm,
            response,
            shares,
            found,
            scatter_of(swarm, response, shares, predicted),
            tokens or found.tokens,
        ),
        predicted,
        notes,
    )


def _doubt(model: MixModel, metric: int) -> float:
    """About the level of one log loss."""
    swarm, alone = model.swarm, np.eye(len(model.aim))[metric]
    missed = scatter_of(swarm, model.response, alone, held_out(swarm, model.response, alone), inside=True)
    return float(np.hypot(missed, priors_of().loss.noise))


def best_weights(model: MixModel, caps: Mapping[int, Cap], draws: int, *starts: Array) -> tuple[Array, Array]:
    """The best mixture, and the best under each of several draws of the effects."""
    tried, limits = model.swarm.weights, {at: each.limit for at, each in caps.items()}
    found = [
        model.best(each, limits)
        for each in (tried[(model.losses(tried) @ model.aim).argmin()], model.centre[0], *starts)
    ]
    rows = np.array([each for each in found if each is not None])
    if not len(rows) and model.swarm.replayed:
        most = tried[:, model.swarm.domains.index(model.swarm.replayed)].max()
        raise DataError(
            f"No share of replay up to the {most:.0%} that was tried keeps every capped loss. "
            "Run a larger share, or loosen `--cap`."
        )
    if not len(rows):
        raise DataError("No mixture near those tried keeps every capped loss. Loosen `--cap`, as in code=1%.")
    best = rows[(model.losses(rows) @ model.aim).argmin()]
    here, others = model.losses(best[None])[0], []
    doubts = {at: _doubt(model, at) for at, cap in caps.items() if cap.fixed}
    for each, luck in zip(
        model.response.draws(draws), special.ndtri((np.arange(draws) + 0.5) / draws), strict=True
    ):
        # A draw moves a capped loss at the best mixture too, and a baseline's with it.
        moved = model.losses(best[None], each)[0] / here
        drawn = {
            at: cap.limit * (np.exp(luck * doubts[at]) if cap.fixed else moved[at])
            for at, cap in caps.items()
        }
        others.append(model.best(best, drawn, each))
    return best, np.array([best, *(each for each in others if each is not None)])


@verb(MixRequest)
def mix(request: MixRequest) -> Mix:
    level, cap, baseline, supply = request.level, request.cap, request.baseline, request.supply
    swarm, priors = read_swarm(request.runs, request.reading, request.tokens), priors_of(request.prior)
    aim = request.aim
    if aim is None and (swarm.replayed or swarm.runs.continued):  # what is capped need only be kept
        capped = swarm.amounts(cap, "cap", "0")
        aim = {name: 1 for at, name in enumerate(swarm.metrics) if at not in capped} or None
    model, predicted, cautions = fit_swarm(swarm, aim, request.params, request.tokens, level, priors)
    if supply is not None:
        unique, notes = read_supply(supply, swarm)
        model, cautions = (
            replace(model, supply=unique),
            [*cautions, *notes, caution("borrowed-repeats")],
        )
    row = int((model.losses(swarm.weights) @ model.aim).argmin())
    present = swarm.weights[[row]] if baseline is None else swarm.mixtures(baseline)
    before = model.losses(present)[0]
    caps = caps_of(cap, swarm, None if swarm.runs.continued and not baseline else before, model.level.params)
    best, others = best_weights(model, caps, _DRAWS, present[0])
    after, answer = model.losses(best[None])[0], _predicted(model, best[None], level)
    gap, half = (
        np.log(before @ model.aim / answer.loss[0]),
        _score(model, level) * model.std(best[None], present)[0],
    )
    check, slope = judge(swarm, model.response, model.aim, predicted), model.level.compute_slope
    more = best + _MORE * np.eye(len(best))
    changes = model.losses(more / more.sum(axis=1, keepdims=True)) / after - 1
    low, high = np.quantile(others, tails(level)[1:], axis=0)
    measured, scales = np.log(swarm.losses @ model.aim), model.response.scales

    def by(names: Sequence[str], values: Array) -> Mapping[str, float]:
        return Frozen(dict(zip(names, values.tolist(), strict=True)))

    return Mix(
        weights=by(swarm.domains, best),
        weights_low=by(swarm.domains, np.minimum(low, best)),
        weights_high=by(swarm.domains, np.maximum(high, best)),
        epochs=None if model.supply is None else by(swarm.domains, best * model.tokens / model.supply),
        loss=float(answer.loss[0]),
        low=float(answer.low[0]),
        high=float(answer.high[0]),
        level=level,
        params=float(model.level.params),
        tokens=float(model.level.tokens),
        aim=by(swarm.metrics, model.aim),
        losses=by(swarm.metrics, after),
        caps=Frozen({swarm.metrics[at]: each.limit for at, each in caps.items()}),
        baseline=f"the best mixture tried, {swarm.names[row]}" if baseline is None else "your baseline",
        baseline_weights=by(swarm.domains, present[0]),
        baseline_loss=float(before @ model.aim),
        baseline_losses=by(swarm.metrics, before),
        gain=float(-np.expm1(-gap)),
        gain_low=float(-np.expm1(half - gap)),
        gain_high=float(-np.expm1(-half - gap)),
        multiplier=float(np.exp(gap / slope))
        if slope and slope > 0 and abs(gap / slope) < np.log(1000)
        else None,
        effects=Frozen(
            {domain: by(swarm.metrics, each) for domain, each in zip(swarm.domains, changes, strict=True)}
        ),
        check=check,
        runs=swarm.runs,
        held_out=np.expm1([measured, predicted] - scales.levels(measured[:, None])[scales.group, 0]),
        cautions=(
            *([] if check.verdict == "pass" else [caution(f"check-{check.verdict}", reason=check.reason)]),
            *swarm.cautions,
            *cautions,
            *about_mixture(model, best, present[0], predicted),
        ),
        _model=model,
    )
