"""How far task scores stray from their curve. `benchmarks/build_task_prior.py` rebuilds these."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TaskPrior:
    drift: float  # as a share of the gain that is forecast past the best run
    near_drift: float  # for the root of that gain
    noise_times: float  # a new size's own model_effect, in units of the runs' scatter
