"""The law of final losses, and its errors. `benchmarks/build_prior.py` rebuilds these."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Prior:
    # The usual curve. Each `_sd` is the spread between families, in the law's own coordinate.
    reducible: float  # the share of the loss that scale can remove, at 1B parameters on 20B tokens
    slope_sd: float
    best_ratio: float  # tokens per parameter
    best_ratio_sd: float  # of its logarithm
    best_ratio_decades: float  # of compute past the runs' centre, where that holds
    exponent: float  # of the reducible loss in size, when tokens grow in step
    exponent_sd: float
    exponent_per_slope: float  # a curve steeper than usual for its compute also bends sooner
    skew: float
    skew_sd: float
    outer: float
    outer_sd: float
    embeddings: float  # how much of a small model's count does no work
    embeddings_sd: float
    embeddings_below: float  # parameters
    warmup: float  # how much of a short run's tokens do none
    warmup_sd: float
    warmup_below: float  # tokens
    expert_gain: float  # the power of total over active size that counts as size
    expert_gain_sd: float
    expert_bend: float  # how soon more experts stop helping
    expert_fade: float  # the gain's change for each e-fold of size past 100M
    expert_fade_sd: float
    # Families far from the usual: how many times the spread, and the odds of each kind.
    tail: float
    tail_odds: float
    rescaled_odds: float
    unusual_odds: float
    unusual_ratio_sd: float
    # Errors in log loss at the largest run, and how they grow for the others.
    noise: float
    noise_growth: float  # as this power of (largest compute / compute)
    misfit: float
    misfit_sd: float  # of its logarithm
    misfit_growth: float
    misfit_length: float  # in e-folds of size and tokens
    model_effect: float  # as a share of the misfit
    min_tokens_per_param: float  # errors grow again under this many tokens per parameter
    # The law's error past the runs, in log loss.
    drift: float  # for each decade of compute
    near_drift: float  # on leaving the runs at all
    size_drift: float  # for each decade of size
    ratio_drift: float  # for each decade of tokens per parameter
    sparsity_drift: float  # for each decade of total over active size
    drift_per_slope: float  # steep curves drift further, by this power of their slope
    drift_per_roughness: float  # and rough ones, by this power of their scatter around the law
    drift_tail: float  # how many times further one family in six drifts
    excess_holdout_error: float  # the share of a held-out surprise that is expected again
    ratio_scatter: float  # of the log of the best ratio at one budget, around the law's
    ratio_walk: float  # and for the root of a decade past the runs
    flattest: float  # the log of a curve's slope over the usual one: no text study's lies outside these
    steepest: float
    smallest_tested: float  # FLOPs: no backtest's largest run is smaller

    def for_continued(self) -> "Prior":
        """A base is never starved of tokens or too small to learn, and each has a level of its own."""
        return replace(
            self, min_tokens_per_param=0, smallest_tested=1, misfit_growth=self.noise_growth, model_effect=1
        )
