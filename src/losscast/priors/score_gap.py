"""The gap between two recipes in a benchmark score. `benchmarks/build_gap_prior.py` rebuilds these."""

from dataclasses import dataclass

from losscast.priors.gap import GapPrior


@dataclass(frozen=True)
class ScoreGapPrior(GapPrior):
    """Gaps are fractions of the questions, and seed noise is in standard errors of the test set."""
