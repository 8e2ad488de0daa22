"""The best tokens per parameter, and its drift. `benchmarks/build_ratio_prior.py` rebuilds these."""

from dataclasses import dataclass


@dataclass(frozen=True)
class RatioPrior:
    # Spreads are in the ratio's logarithm.
    usual: float  # tokens per parameter, for text
    usual_sd: float  # between teams
    unusual_sd: float  # for other data and objectives
    unusual_odds: float
    overconfidence: float  # how many times further the fit misses the valley among the runs than it expects
    drift_sd: float  # of a real drift, for each decade of compute
    unusual_drift_sd: float
    drift_overconfidence: float
    reversion: float  # how fast a usual team's ratio returns to the usual one, for each decade
    scatter: float  # of the best ratio at one budget
    walk: float  # for the root of a decade past the runs
