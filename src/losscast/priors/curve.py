"""The constants that were learnt from published curves. `benchmarks/build_curve_prior.py` rebuilds them."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class CurvePrior:
    # The usual curve. Each `_sd` is the spread between runs.
    slope: float  # the fall in log loss for each e-fold of training, at a constant rate
    exponent: float  # how fast that slope fades
    exponent_sd: float
    exponent_per_slope: float
    annealing: float  # the log loss that a full cooldown removes
    annealing_sd: float  # of its logarithm
    annealing_per_slope: float
    rate_power: float  # a cooldown pays as this power of the rate
    progress_power: float  # and a step teaches as this power of it
    lag: float  # the share of the run that a fall in the rate takes to pay
    lag_power: float  # on a clock that runs as this power of the rate
    unusual_odds: float  # of a curve far from all this
    # Noise shared along a run, in log loss.
    wander: float
    wander_length: float  # in e-folds of tokens
    wander_growth: float  # earlier points stray further, as this power of (tokens now / tokens)
    # The law's error ahead.
    drift: float  # for each e-fold of tokens
    drift_per_fall: float  # as a share of the fall that is forecast
    drift_tail: float
    # What smaller runs tell.
    shared: float  # the correlation between the misses of two runs that are alike
    scale_length: float  # it fades over this many e-folds of size and tokens,
    ratio_length: float  # of tokens per parameter,
    schedule_length: float  # and this root-mean-square difference between their rates
    scale_trust: float  # how many smaller runs it takes to show that a family errs more or less than usual
    unlike_odds: float  # that the forecast from final losses does not apply
    fault_odds: float  # of a lasting step in the loss, before the curve is seen
    step_per_wander: float  # the least step that counts, in units of the run's own wander

    def for_continued(self, rise: float) -> "CurvePrior":
        """Wider, by hand. A cooldown may pay little, or at least the `rise` that warming up again cost."""
        return replace(
            self,
            exponent_sd=2 * self.exponent_sd,
            annealing=max(self.annealing / 2, min(rise, self.annealing)),
            annealing_sd=2.5 * self.annealing_sd,
            annealing_per_slope=0.0,
            drift=3 * self.drift,
        )

    def rougher(self, times: float) -> "CurvePrior":
        """For a run that strays this many times further from the law."""
        return replace(
            self, **{name: times * getattr(self, name) for name in ("wander", "drift", "drift_per_fall")}
        )
