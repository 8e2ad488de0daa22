"""The final loss of a curve."""

from losscast.arrays import Array


def end_of(header: str, progress: Array, loss: Array) -> tuple[float, float | None]:
    return float(loss[-1]), None
