"""Rebuild the prior on the best tokens per parameter from neutral starts. Run build_prior.py first.

python benchmarks/build_ratio_prior.py DATA

The truth at a budget is the valley that the size scorer, beside DATA, finds there.
"""

import importlib
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from search import ASKED, Numbers, Search, Start, rebuild, rounded, store, without
from studies import family_of, positions, tables

from losscast.arrays import Array
from losscast.forecasting import mixture
from losscast.forecasting.observations import Observations
from losscast.forecasting.posterior import infer
from losscast.forecasting.space import PLANE
from losscast.forecasting.valley import Valley
from losscast.priors import RatioPrior

STARTS = {
    "usual": Start(20, 0.3),
    "usual_sd": Start(0.4, 0.5),
    "unusual_sd": Start(1.5, 0.3),
    "unusual_odds": Start(0.1, 0.7),
    "overconfidence": Start(1.5, 0.7),
    "drift_sd": Start(0.1, 0.7),
    "unusual_drift_sd": Start(0.4, 0.3),
    "drift_overconfidence": Start(3, 0.7),
    "reversion": Start(0.2, 1),
    "scatter": Start(0.2, 0.5),
    "walk": Start(0.1, 0.7),
}
REACHES = (4, 10, 30, 100)


@dataclass(frozen=True)
class Case:
    family: str
    valley: Valley
    log_compute: Array
    truth: float


def every_case(data: Path) -> Iterator[Case]:
    """The largest valley of each study, and the largest at a third of its compute."""
    sys.path.append(str(data.parent / "bench"))
    sizes = importlib.import_module("sizes")
    for study, table in (tables(data) | tables(data, "unusual")).items():
        priors, first = without(family_of(study)), sizes.largest_valley(table)
        second = first and sizes.largest_valley(table[table["flops"] < first.flops / 3])
        for truth, reach in ((each, reach) for each in (first, second) if each for reach in REACHES):
            seen = table[table["flops"] <= 1.05 * truth.flops / reach]
            if len(seen) >= 8 and seen["params"].nunique() >= 3:
                runs = Observations.final(PLANE.place(positions(seen)), seen["loss"].to_numpy())
                valley, compute = (
                    Valley.of(infer(runs, PLANE, priors.loss), priors.ratio),
                    np.log(truth.flops / 6),
                )
                yield Case(family_of(study), valley, np.array([compute]), compute - 2 * np.log(truth.params))


def _misses(cases: list[Case], numbers: Numbers, nudged: dict[str, Numbers]) -> list[Array]:
    """In tenths of log ratio, which are about as large as the other searches' percentages."""
    priors = [RatioPrior(**each) for each in (numbers, *nudged.values())]
    return [
        10
        * np.array(
            [
                mixture.quantiles(ASKED, *replace(case.valley, prior=each).best_ratio(case.log_compute))
                - case.truth
                for each in priors
            ]
        )
        for case in cases
    ]


def _weights(cases: list[Case]) -> Array:
    alike = Counter(case.family for case in cases)
    each = np.array([1 / max(alike[case.family], 4) for case in cases])
    return each / each.sum()


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    shipped, folds = rebuild(
        Search(STARTS, _misses, _weights, ridge=0.03, tail=0.03, rounds=4),
        list(every_case(Path(sys.argv[1]))),
    )
    store(
        RatioPrior(**rounded(shipped)),
        {family: RatioPrior(**rounded(each)) for family, each in folds.items()},
    )
