"""How the gap between two recipes behaves with scale. `benchmarks/build_gap_prior.py` rebuilds these."""

from dataclasses import dataclass


@dataclass(frozen=True)
class GapPrior:
    # Gaps are in log loss.
    fade: float  # e-folds lost for each decade of compute
    fade_sd: float  # between changes
    ratio_fade: float  # e-folds lost for each decade of tokens per parameter, at equal compute
    # A gap departs from that by its size plus `least`, times each of these.
    least: float
    scatter: float  # at one size alone
    walk: float  # for the root of a decade of compute
    trend: float  # for each decade of compute; this is what lets a gap reverse
    ratio_trend: float  # for each decade of tokens per parameter
    tail: float  # how many times further, or less far, some changes depart
    tail_odds: float
    growth_odds: float  # that a small gap grows
    seed_noise: float  # the standard deviation between seeds, of a usual team
    seed_noise_sd: float  # of its logarithm, between teams
