"""The normal distribution. Importing SciPy's takes 0.12 s, an eighth of a whole `forecast` command."""

import math
from statistics import NormalDist

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from losscast.arrays import Array

_FURTHEST = 36.0  # standard deviations; a float cannot hold a tail much past this
_KNEE = 4.0


def _scaled_tail(reciprocal: Array) -> Array:
    far = _KNEE / reciprocal - _KNEE
    return np.array([math.erfc(each / math.sqrt(2)) * math.exp(each**2 / 2) / 2 for each in far])


# The Mills ratio is smooth in this variable: the polynomial is within 1e-10 of it.
_FITTED = Chebyshev.interpolate(_scaled_tail, 14, (_KNEE / (_KNEE + _FURTHEST), 1))
_POWERS = _FITTED.convert(kind=Polynomial).coef


def _mills_ratio(far: Array) -> Array:
    reciprocal, total = _KNEE / (_KNEE + np.minimum(far, _FURTHEST)), np.zeros(np.shape(far))
    for power in _POWERS[::-1]:
        total *= reciprocal
        total += power
    return total


def cdf(score: Array) -> Array:
    tail = _mills_ratio(np.abs(score)) * np.exp(-np.minimum(score**2, _FURTHEST**2) / 2)
    return np.asarray(np.where(score < 0, tail, 1 - tail))


def log_cdf(score: Array) -> Array:
    far = np.maximum(-score, 0)
    tail = np.log(_mills_ratio(far) / np.maximum(far / _FURTHEST, 1)) - far**2 / 2
    return np.where(score < 0, tail, np.log(cdf(np.abs(score))))


def quantile(shares: Array) -> Array:
    return np.asarray(np.vectorize(NormalDist().inv_cdf, otypes=[float])(shares))
