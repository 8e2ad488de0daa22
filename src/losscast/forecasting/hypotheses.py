"""The explanations that the forecast averages over, each with its prior weight."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from losscast.arrays import Array
from losscast.forecasting.curve import BALANCE, COORDINATES, EXPONENT, OUTER, SKEW, SLOPE
from losscast.forecasting.prior import Prior
from losscast.lazy import special
from losscast.transformer.flops import TRAINING

# TYPICAL: like the studies, in shape and in steepness for its compute.
# RESCALED: the studies' shape at any steepness, as with bytes, tiny models or a table of sizes alone.
# UNUSUAL: any shape. EXACT and ADDITIVE: any shape, and the coupled or the Chinchilla law has no misfit.
TYPICAL, RESCALED, UNUSUAL, EXACT, ADDITIVE = range(5)
_WEIGHTS = np.array([1.0, 0.15, 0.01, 0.05, 0.05])
_MISFITS = {0.4: 0.25, 1.0: 0.5, 2.5: 0.22, 7.0: 0.03}  # multiples of the usual misfit, and their weights
NOISES = 1e-4 * 2.0 ** np.arange(9)
_TINY_NOISES = 1e-4 / 4.0 ** np.arange(1, 5)
USUAL_NOISE = 1e-3
_BEST_RATIO = 15.0  # tokens per parameter at which size and data usually matter equally


@dataclass(frozen=True)
class Hypotheses:
    """Arrays with a row for each hypothesis."""

    kind: Array
    noise: Array
    misfit: Array
    log_weight: Array
    mean: Array  # of the Gaussian prior on the curve's coordinates
    root: Array  # a triangular root of its precision


def usual_log_slope(log_work: float) -> float:
    """The studies' slope at this log(N * D): a third of their loss is reducible at 1e20 FLOPs."""
    return float(np.log(0.33 * special.expit(-0.7 - 0.165 * (log_work + np.log(TRAINING / 1e20)))))


def usual_balance(log_ratio: float) -> float:
    return float(0.45 * (log_ratio - np.log(_BEST_RATIO)))


def noise_log_weight(noise: Any) -> Any:
    """Student's t in log noise."""
    return -2.5 * np.log1p(np.log(noise / USUAL_NOISE) ** 2 / 4)


def lay_out(prior: Prior, centre: Array, variables: tuple[str, ...], pooled: bool) -> Hypotheses:
    kinds = [TYPICAL, RESCALED, UNUSUAL] if pooled else [UNUSUAL]
    if "flops" not in variables and pooled:
        kinds.remove(TYPICAL)
    rows = [(k, noise, times, share) for k in kinds for noise in NOISES for times, share in _MISFITS.items()]
    rows += [(k, noise, 0.0, 1.0) for k in (EXACT, ADDITIVE) for noise in (*_TINY_NOISES, *NOISES)]
    labels, noise, times, share = np.array(rows).T
    kind = labels.astype(int)
    weights = _WEIGHTS.copy() if pooled else np.ones(len(_WEIGHTS))
    if TYPICAL not in kinds:
        weights[RESCALED] = _WEIGHTS[TYPICAL] / 2

    balance = usual_balance(centre[1] - centre[0])
    studies, anything = (
        [0, -2, balance, prior.exponent, 0, np.log(prior.outer)],
        [0, -2, balance, 0.35, 0, -0.2],
    )
    mean = np.array([studies, studies, anything, anything, anything], dtype=float)
    spread = np.array(2 * [[10, 1, 0.4, prior.exponent_sd, 0.15, 0.15]] + 3 * [[10, 1, 1, 0.2, 0.6, 0.4]])
    mean[TYPICAL, SLOPE], spread[TYPICAL, SLOPE] = usual_log_slope(centre.sum()), prior.slope_sd
    spread[RESCALED, EXPONENT] = np.hypot(prior.exponent_sd, 0.04)
    mean[ADDITIVE, OUTER], spread[ADDITIVE, OUTER] = 0.0, 1e-4
    if len(variables) == 1:  # along one line the skew would only mimic a second exponent
        spread[:, [BALANCE, SKEW]] = 1e-4
    root = np.eye(COORDINATES) / spread[:, None]
    root[TYPICAL, EXPONENT, SLOPE] = -prior.exponent_per_slope / prior.exponent_sd
    log_weight = np.log(weights[kind] * share) + noise_log_weight(noise)
    return Hypotheses(kind, noise, prior.misfit * times, log_weight, mean[kind], root[kind])
