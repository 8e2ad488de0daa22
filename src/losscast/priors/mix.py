"""The constants that were learnt from published swarms. `benchmarks/build_mix_prior.py` rebuilds them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class MixPrior:
    # The usual size of each kind of effect, beside that of a weight's logarithm.
    linear: float
    joint: float  # of several domains together
    with_scale: float  # of its change from the smallest runs to the largest
    pooling: float  # how firmly each effect's size is held to the others'
