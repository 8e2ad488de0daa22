"""The explanations that the forecast averages over, each with its prior odds."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from losscast.arrays import Array
from losscast.forecasting.laplace import Hypothesis, NormalPrior
from losscast.forecasting.law import CoupledLaw
from losscast.forecasting.space import DECADE, Points, Space
from losscast.priors import Prior

REFERENCE = Points.of(1e9, 2e10)
Beliefs = Mapping[str, NormalPrior]
_MOVING = ("exponent", "skew", "outer", "embeddings", "warmup")  # what moves the valley, but for the balance
_FIXED, _NUDGE = 1e-4, 1e-3
_FORMULA_ODDS = 0.05  # that runs follow the law exactly, as simulated ones do
_UNLIKE_ODDS, _FAR_MOVED = 0.2, 0.3  # of a continued run; past that log loss, the rest was its first plunge
# Wide enough for any curve that falls and flattens. Nothing here is learnt.
VAGUE = {
    "slope": NormalPrior(-2, 1),
    "balance": NormalPrior(0, 1.2),
    "exponent": NormalPrior(0.35, 0.2),
    "skew": NormalPrior(0, 0.6),
    "outer": NormalPrior(0, 0.5),
    "embeddings": NormalPrior(0, 0.5),
    "warmup": NormalPrior(0, 0.5),
    "expert_gain": NormalPrior(0.5, 0.3),
    "expert_bend": NormalPrior(-2, 1),
    "expert_fade": NormalPrior(0, 0.15),
}


def usual_experts(prior: Prior) -> dict[str, NormalPrior]:
    return {
        "expert_gain": NormalPrior(prior.expert_gain, prior.expert_gain_sd),
        "expert_bend": replace(VAGUE["expert_bend"], mean=np.log(prior.expert_bend)),
        "expert_fade": NormalPrior(prior.expert_fade, prior.expert_fade_sd),
    }


def _with_best_ratio(law: CoupledLaw, beliefs: Beliefs, sd: float) -> dict[str, NormalPrior]:
    """The balance is whatever puts the valley at the usual tokens per parameter, well past these runs.

    Small runs' valleys lie anywhere, with their embeddings and warm-ups, but large ones' agree.
    """
    prior, nudges = law.prior, _NUDGE * np.eye(len(_MOVING) + 1)[:, 1:]
    at: dict[str, Any] = {name: each.mean for name, each in beliefs.items()}
    at |= {name: at[name] + nudges[:, [index]] for index, name in enumerate(_MOVING)}
    compute, ratio = law.centre.log_compute + prior.best_ratio_decades * DECADE, np.log(prior.best_ratio)
    size, data = (compute - ratio) / 2 - [0, _NUDGE, 0], (compute + ratio) / 2 - [0, 0, _NUDGE]
    there = Points(size, data, np.repeat(law.centre.sparsity, 3))
    loss = law.log_loss(at | {"intercept": 0.0, "slope": -6.0, "balance": 0.0}, there)[0]
    level = -np.log((loss[:, 1] - loss[:, 0]) / (loss[:, 2] - loss[:, 0]))
    follows = dict(zip(_MOVING, (level[1:] - level[0]) / _NUDGE, strict=True))
    per_ratio = beliefs["exponent"].mean / np.exp(beliefs["outer"].mean)
    return {**beliefs, "balance": NormalPrior(level[0], sd * per_ratio, follows)}


def usual(law: CoupledLaw) -> dict[str, NormalPrior]:
    """The published studies' curve, as it looks from this law's centre."""
    prior, reference = law.prior, replace(law, centre=REFERENCE)
    beliefs = {
        "slope": NormalPrior(np.log(prior.exponent * prior.reducible), prior.slope_sd),
        "exponent": NormalPrior(prior.exponent, prior.exponent_sd),
        "skew": NormalPrior(prior.skew, prior.skew_sd),
        "outer": NormalPrior(np.log(prior.outer), prior.outer_sd),
        "embeddings": NormalPrior(prior.embeddings, prior.embeddings_sd),
        "warmup": NormalPrior(prior.warmup, prior.warmup_sd),
        **usual_experts(prior),
    }
    at = {name: each.mean for name, each in _with_best_ratio(reference, beliefs, 1).items()}
    slopes = reference.log_loss(at | {"intercept": 0.0}, law.centre)[1]
    by_size, by_data = (max(-slopes[name].item(), 1e-6) for name in ("size", "data"))
    lean = np.exp(prior.skew / 2)
    beliefs["slope"] = NormalPrior(np.log(by_size / lean + by_data * lean), prior.slope_sd)
    return _with_best_ratio(law, beliefs, prior.best_ratio_sd)


def student(score: Array) -> Array:
    """The log density of Student's t with four degrees of freedom, normalised over these points."""
    density = (1 + score**2 / 4) ** -2.5
    return np.asarray(np.log(density / density.sum()))


def _errors(prior: Prior, odds: float, exact: bool = False) -> Array:
    """Rows of noise, misfit and log odds, on a grid wide enough for any family."""
    noises = 1e-4 * 2.5 ** np.arange(-3 if exact else 0, 7)
    times = np.zeros(1) if exact else 2.5 ** np.arange(-1, 3)
    of_misfit = times if exact else student(np.log(times) / prior.misfit_sd)
    # A formula's noise may be no more than rounding.
    scores = np.log(noises / prior.noise).clip(-1 if exact else -np.inf)
    log_odds = np.log(odds) + student(scores)[:, None] + of_misfit
    return np.stack(np.broadcast_arrays(noises[:, None], prior.misfit * times, log_odds), -1).reshape(-1, 3)


def _from_a_checkpoint(prior: Prior, since_base: float | None) -> list[Hypothesis]:
    """Wide, and set by hand, since few such runs are published. A loss mostly goes on as it has gone."""
    moved = float(np.clip(since_base or 0, -_FAR_MOVED, _FAR_MOVED))
    change = (
        NormalPrior(-0.02, 0.04) if since_base is None else NormalPrior(moved / 5, abs(moved) / 6 + 0.005)
    )
    free = {
        "slope": NormalPrior(-2.5, 0.6),
        "exponent": NormalPrior(0.25, 0.15),
        "adaptation": change,
        "adaptation_growth": NormalPrior(-0.1, 0.13),
        "adaptation_by_size": NormalPrior(0, 0.15),
    }
    fixed = {name: NormalPrior(0, _FIXED) for name in ("skew", "outer", "embeddings", "warmup")}
    fixed |= {"balance": NormalPrior(10, _FIXED)}  # all the slope is then the size's
    wide = {name: replace(each, sd=prior.tail * each.sd) for name, each in free.items()}
    return [
        Hypothesis("continued", VAGUE | fixed | free, _errors(prior, 1)),
        Hypothesis("unusual", VAGUE | fixed | wide, _errors(prior, _UNLIKE_ODDS)),
    ]


def lay_out(law: CoupledLaw, level: float, space: Space, pooled: bool) -> list[Hypothesis]:
    anywhere = {"intercept": NormalPrior(level, 10)}
    if space.continued:
        options = _from_a_checkpoint(law.prior, space.since_base)
        return [replace(each, beliefs={**each.beliefs, **anywhere}) for each in options]
    prior, known = law.prior, usual(law)
    if space.on_line:  # size and data cannot be told apart
        anywhere |= {name: NormalPrior(known[name].mean, _FIXED) for name in ("balance", "skew")}
    vague = VAGUE | {"balance": replace(VAGUE["balance"], mean=known["balance"].mean)}
    if pooled:
        vague = _with_best_ratio(law, vague, prior.unusual_ratio_sd)
    formula = vague | dict.fromkeys(("embeddings", "warmup"), NormalPrior(0, _FIXED))
    exact = _errors(prior, _FORMULA_ODDS if pooled else 1, exact=True)
    found = [
        ("unusual", vague, _errors(prior, prior.unusual_odds if pooled else 1)),
        ("exact", formula, exact),
        ("additive", formula | {"outer": NormalPrior(0, _FIXED)}, exact),
    ]
    if pooled:
        typical = known | {
            "exponent": replace(known["exponent"], follows={"slope": prior.exponent_per_slope})
        }
        atypical = {name: replace(each, sd=each.sd * prior.tail) for name, each in typical.items()}
        # With size or tokens alone, the compute and so the usual slope are only guessed.
        placed = 1.0 if space.knows_compute else prior.rescaled_odds
        found += [
            ("typical", typical, _errors(prior, placed)),
            ("atypical", atypical, _errors(prior, placed * prior.tail_odds)),
            ("rescaled", known | {"slope": VAGUE["slope"]}, _errors(prior, prior.rescaled_odds)),
        ]
    return [Hypothesis(name, beliefs | anywhere, errors) for name, beliefs, errors in found]
