"""The coupled law, E + (A/N^a + B/D^b)^k, in coordinates that a few runs can speak to.

At a centre point the curve has a level, a slope, and a balance between size and data, all of which
runs measure well. The exponent, skew and outer power say how it bends, which is what they measure badly.
"""

import numpy as np

from losscast.arrays import Array
from losscast.lazy import special

LEVEL, SLOPE, BALANCE, EXPONENT, SKEW, OUTER = range(6)  # all but the exponent are logarithms
COORDINATES = 6


def log_loss(shapes: Array, offsets: Array) -> tuple[Array, Array]:
    """Log loss (shape, point) and its gradient (shape, coordinate, point) at log offsets from the centre."""
    level, slope, balance, exponent, skew, outer = shapes.T[..., None]
    slope, outer, weight = np.exp(slope), np.exp(outer), special.expit(balance - skew)
    by_size = -exponent * np.exp(skew / 2) * offsets[:, 0]
    by_data = -exponent * np.exp(-skew / 2) * offsets[:, 1]
    size_term = weight * np.exp(np.clip(by_size / outer, -100, 100))
    total = size_term + (1 - weight) * np.exp(np.clip(by_data / outer, -100, 100))
    log_reducible = np.minimum(outer * np.log(total), 100)
    reducible, share = np.exp(log_reducible), size_term / total
    change = slope * (reducible - 1) / exponent
    loss = np.maximum(1 + change, 1e-3)

    gain = slope * reducible / (exponent * loss)
    by_size, by_data = share * by_size, (1 - share) * by_data
    by_balance = gain * outer * (share - weight)
    gradient = [
        np.ones_like(loss),
        change / loss,
        by_balance,
        (gain * (by_size + by_data) - change / loss) / exponent,
        gain * (by_size - by_data) / 2 - by_balance,
        gain * (log_reducible - by_size - by_data),
    ]
    return level + np.log(loss), np.stack(gradient, axis=1)
