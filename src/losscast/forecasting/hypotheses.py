"""The explanations that the forecast averages over, each with its prior odds."""

from dataclasses import replace

import numpy as np

from losscast.arrays import Array
from losscast.forecasting.laplace import Hypothesis, NormalPrior
from losscast.forecasting.law import CoupledLaw
from losscast.forecasting.space import Points, Space
from losscast.priors import Prior

BORROWING = ("typical", "atypical", "rescaled")
REFERENCE = Points.of(1e9, 2e10)
_FIXED = 1e-4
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


def usual(law: CoupledLaw) -> dict[str, NormalPrior]:
    """The published studies' curve, as it looks from this law's centre."""
    prior = law.prior
    beliefs = {
        "slope": NormalPrior(np.log(prior.exponent * prior.reducible), prior.slope_sd),
        "balance": NormalPrior(prior.balance, prior.balance_sd),
        "exponent": NormalPrior(prior.exponent, prior.exponent_sd),
        "skew": NormalPrior(prior.skew, prior.skew_sd),
        "outer": NormalPrior(np.log(prior.outer), prior.outer_sd),
        "embeddings": NormalPrior(prior.embeddings, prior.embeddings_sd),
        "warmup": NormalPrior(prior.warmup, prior.warmup_sd),
        **usual_experts(prior),
    }
    at = {name: belief.mean for name, belief in beliefs.items()} | {"intercept": 0.0}
    slopes = replace(law, centre=REFERENCE).log_loss(at, law.centre)[1]
    by_size, by_data = (max(-slopes[name].item(), 1e-6) for name in ("size", "data"))
    lean = np.exp(prior.skew / 2)
    return beliefs | {
        "slope": NormalPrior(np.log(by_size / lean + by_data * lean), prior.slope_sd),
        "balance": NormalPrior(np.log(by_size / by_data), prior.balance_sd),
    }


def student(score: Array) -> Array:
    """The log density of Student's t with four degrees of freedom, normalised over these points."""
    density = (1 + score**2 / 4) ** -2.5
    return np.asarray(np.log(density / density.sum()))


def _errors(prior: Prior, odds: float, exact: bool = False) -> Array:
    """Rows of noise, misfit and log odds, on a grid wide enough for any family."""
    noises = 1e-4 * 2.5 ** np.arange(-3 if exact else 0, 7)
    times = np.zeros(1) if exact else 2.5 ** np.arange(-1, 3)
    of_misfit = times if exact else student(np.log(times) / prior.misfit_sd)
    log_odds = np.log(odds) + student(np.log(noises / prior.noise))[:, None] + of_misfit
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
        anywhere |= {name: replace(known[name], sd=_FIXED) for name in ("balance", "skew")}
    vague = VAGUE | {"balance": replace(VAGUE["balance"], mean=known["balance"].mean)}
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
