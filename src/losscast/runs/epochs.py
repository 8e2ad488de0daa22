"""Logs that count epochs."""

import numpy as np

from losscast.arrays import Array

STREAMED = 2**62  # a streamed data set is one epoch, which Hugging Face Trainer announces as 2^63


def resets(step: Array, epoch: Array) -> bool:
    """Whether the step falls whenever the epoch rises."""
    onward = np.diff(epoch) >= 1
    return bool(onward.any() and (np.diff(step)[onward] < 0).all())


def unrolled(step: Array, epoch: Array, length: float) -> Array:
    """Steps since the start. Without a `length`, an epoch is as long as the most steps logged in one."""
    length = length if length >= step.max() else step.max() + (step.min() == 0)
    return np.asarray(step + (epoch - min(epoch.min(), 1)) * length)
