"""How benchmark scores rise with scale. `benchmarks/build_task_prior.py` rebuilds these."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class TaskPrior:
    # A score is floor + (ceiling - floor) * sigmoid(start + slope * progress). For each benchmark, and for
    # "pooled": its floor less chance, its start at 1e20 FLOPs, and its slope for a decade of progress.
    curves: Mapping[str, Mapping[str, float]] = field(hash=False)
    through_loss: float  # the share of progress that is read from the loss, and not from compute
    floor_sd: float
    start_sd: float
    slope_sd: float  # of its logarithm
    memory: float  # decades of progress over which smaller runs come to count half as much
    noise: float  # of one run's score
    # Past the best run.
    speed: float  # the slope there, over the one among the runs
    drift: float  # as a share of the rise in log odds that is forecast
    near_drift: float  # in log odds, for the root of a decade
    noise_times: float  # a new size's own effect, in units of the runs' scatter

    def for_continued(self) -> "TaskPrior":
        """The compute since a checkpoint says nothing of a score, so it follows the loss alone."""
        wide = {"start_sd": 3 * self.start_sd, "slope_sd": 2 * self.slope_sd, "memory": 3 * self.memory}
        return replace(self, curves={"pooled": self.curves["pooled"]}, through_loss=1.0, speed=1.0, **wide)
