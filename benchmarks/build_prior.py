"""Rebuild every constant of the prior from neutral starts.

python benchmarks/build_prior.py DATA

It writes the shipped prior, and to left_out/ one prior for each family, built without that family.
"""

import sys
from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from search import ASKED, Numbers, Search, Start, rebuild, rounded, store
from studies import FAR, NEAR, Cut, cuts, expert_cuts, other_sets, positions, size_cuts, tables, valley_cuts

from losscast.arrays import Array
from losscast.forecasting.check import unexplained_drift
from losscast.forecasting.frontier import best_ratios
from losscast.forecasting.holdout import hold_outs
from losscast.forecasting.model import Evidence
from losscast.forecasting.observations import Observations
from losscast.forecasting.posterior import Posterior, condition, infer
from losscast.forecasting.space import PLANE
from losscast.priors import Prior
from losscast.runs.read import finished_runs

SHAPE = {
    "reducible": Start(0.33, 0.3),
    "slope_sd": Start(0.3, 0.6),
    "best_ratio": Start(20, 0.3),
    "best_ratio_sd": Start(0.4, 0.5),
    "best_ratio_decades": Start(3, 0.3),
    "exponent": Start(0.3, 0.3),
    "exponent_sd": Start(0.05, 0.6),
    "exponent_per_slope": Start(0, 0.2, True),
    "skew": Start(0, 0.1, True),
    "skew_sd": Start(0.1, 0.6),
    "outer": Start(1, 0.5),
    "outer_sd": Start(0.2, 0.6),
    "embeddings": Start(0.5, 0.7, True),
    "embeddings_sd": Start(0.5, 0.6),
    "embeddings_below": Start(1e8, 1),
    "warmup": Start(0.5, 0.7, True),
    "warmup_sd": Start(0.5, 0.6),
    "warmup_below": Start(1e9, 1),
    "tail": Start(3, 0.3),
    "tail_odds": Start(0.1, 1),
    "rescaled_odds": Start(0.1, 1),
    "unusual_odds": Start(0.01, 1),
    "unusual_ratio_sd": Start(2, 0.3),
    "noise": Start(0.001, 0.7),
    "noise_growth": Start(0.25, 0.5),
    "misfit": Start(0.003, 0.7),
    "misfit_sd": Start(0.7, 0.5),
    "misfit_growth": Start(0.5, 0.5),
    "misfit_length": Start(2, 0.5),
    "model_effect": Start(0.3, 0.7),
    "min_tokens_per_param": Start(10, 0.7),
}
EXPERTS = {
    "expert_gain": Start(0.5, 0.3),
    "expert_gain_sd": Start(0.2, 0.5),
    "expert_bend": Start(0.1, 1),
    "expert_fade": Start(0, 0.1, True),
    "expert_fade_sd": Start(0.1, 0.5),
}
DRIFT = {
    "drift": Start(0.005, 1),
    "near_drift": Start(0.005, 1),
    "size_drift": Start(0.005, 1),
    "ratio_drift": Start(0.005, 1),
    "sparsity_drift": Start(0.01, 1),
    "drift_per_slope": Start(1, 0.5, True),
    "drift_per_roughness": Start(0, 0.4, True),
    "drift_tail": Start(3, 0.3),
    "excess_holdout_error": Start(0.5, 0.7),
    "ratio_scatter": Start(0.3, 0.3),
    "ratio_walk": Start(0.3, 0.3),
}
STARTS = SHAPE | EXPERTS | DRIFT
MOST_CUTS = 24  # of one family, to save time
UNBOUNDED = {"smallest_tested": 1.0, "flattest": -9.0, "steepest": 9.0}


def _fitted(cut: Cut, prior: Prior) -> Posterior:
    evidence = Evidence.of(finished_runs(cut.seen[["params", "tokens", "loss"]]), prior)
    seen = Observations.final(PLANE.place(positions(cut.seen)), cut.seen["loss"].to_numpy())
    hidden, excess_holdout_error = hold_outs(evidence.runs, evidence.space).get("largest"), 0.0
    if hidden is not None and "total_params" not in cut.seen:
        excess_holdout_error = unexplained_drift(evidence.infer(~hidden), evidence, hidden)
    fitted = infer(seen, PLANE, prior, excess_holdout_error=excess_holdout_error).likely(1e-3)
    return condition(fitted.seen, PLANE, prior, True, excess_holdout_error, fitted.fits)


def _misses_of(cut: Cut, fitted: Posterior, nudged: dict[str, Prior]) -> Array:
    """In percent of the loss, or for a valley in fifths of log ratio, which are about as large."""
    targets, excess_holdout_error = PLANE.place(positions(cut.targets)), fitted.drift.excess_holdout_error
    found = [fitted]
    for name, other in nudged.items():
        moved = replace(fitted, drift=replace(fitted.drift, prior=other))
        if name in SHAPE or (name in EXPERTS and targets.sparsity.any()):
            moved = condition(fitted.seen, PLANE, other, True, excess_holdout_error, fitted.fits)
        found.append(moved)
    if cut.track == "valley":
        return 5 * (
            np.array([best_ratios(each, targets.log_compute, ASKED) for each in found]) - targets.ratio
        )
    answers = np.array([each.quantiles(targets, ASKED) for each in found])
    return 100 * (answers - np.log(cut.targets["loss"].to_numpy()))


def _misses(found: list[Cut], numbers: Numbers, nudged: dict[str, Numbers]) -> list[Array]:
    prior = partial(Prior, **UNBOUNDED)
    return [
        _misses_of(
            cut, _fitted(cut, prior(**numbers)), {name: prior(**each) for name, each in nudged.items()}
        )
        for cut in found
    ]


def _is_near(cut: Cut) -> bool:
    return (cut.reach < min(FAR) and cut.track != "valley") or cut.track == "next-size"


def _tails(found: list[Cut]) -> Array:
    """Chosen so that nine in ten targets are covered, near and far. Two families would widen all far ones.

    Few teams show a valley, and the next may be unlike them all.
    """
    tails = [0.01 if cut.track == "valley" else 0.02 if _is_near(cut) else 0.13 for cut in found]
    return np.repeat(tails, [len(cut.targets) for cut in found])


def _weights(found: list[Cut], enough: int = 1, near: float = 0.5) -> Array:
    """A weight for each target. Each family counts once on each track, and a near cut `near` times.

    A family with under `enough` cuts on a track counts for less.
    """
    keys = [(cut.track, _is_near(cut), cut.family) for cut in found]
    repeats = Counter(zip(keys, (cut.study for cut in found), strict=True))
    siblings = Counter(key for key, _ in repeats)
    each = np.array(
        [
            (near if key[1] else 1) / siblings[key] / repeats[key, cut.study]
            for key, cut in zip(keys, found, strict=True)
        ]
    )
    each *= [min(keys.count(key) / enough, 1) for key in keys]
    sizes = [len(cut.targets) for cut in found]
    return np.repeat(each / each.sum() / sizes, sizes)


SEARCH = Search(STARTS, _misses, _weights, ridge=0.005)


def calibrated(
    found: list[Cut], shipped: Numbers, folds: dict[str, Numbers]
) -> tuple[Prior, dict[str, Prior]]:
    """Drift is the error on a family never seen. So it is fitted again, to the misses with each left out."""
    fitted = {id(cut): _fitted(cut, Prior(**folds[cut.family], **UNBOUNDED)) for cut in found}

    def misses(chosen: list[Cut], numbers: Numbers, nudged: dict[str, Numbers]) -> list[Array]:
        here, *others = (Prior(**shipped | each | UNBOUNDED) for each in (numbers, *nudged.values()))
        moved = (replace(each := fitted[id(cut)], drift=replace(each.drift, prior=here)) for cut in chosen)
        return [
            _misses_of(cut, each, dict(zip(nudged, others, strict=True)))
            for cut, each in zip(chosen, moved, strict=True)
        ]

    def whole(family: str | None, numbers: Numbers) -> Prior:
        kept = [cut for cut in found if cut.family != family and cut.track != "valley"]
        slopes = [np.log((each := fitted[id(cut)].drift).slope / each.usual_slope) for cut in kept]
        smallest = min(cut.seen["flops"].max() for cut in kept)
        return Prior(
            **rounded(
                numbers | {"smallest_tested": smallest, "flattest": min(slopes), "steepest": max(slopes)}
            )
        )

    # Near cuts miss by less, and would otherwise have no say in their own intervals.
    search = Search(
        DRIFT, misses, partial(_weights, enough=4, near=3), ridge=0.003, tail=_tails, rounds=3, caution=0.003
    )
    drift, drifts = rebuild(search, found)
    return whole(None, shipped | drift), {
        family: whole(family, folds[family] | drifts[family]) for family in folds
    }


def every_cut(data: Path) -> list[Cut]:
    studies = tables(data)
    found = [
        *cuts(studies),
        *(cut for cut in cuts(studies, NEAR) if cut.reach < min(FAR)),
        *expert_cuts(data),
        *size_cuts(studies | other_sets(data)),
    ]
    order, taken = np.random.default_rng(0).permutation(len(found)), Counter()
    kept = [
        found[at] for at in order if taken.update([found[at].family]) or taken[found[at].family] <= MOST_CUTS
    ]
    return [*kept, *valley_cuts(studies, data)]


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    chosen = every_cut(Path(sys.argv[1]))
    store(*calibrated(chosen, *rebuild(SEARCH, chosen)))
