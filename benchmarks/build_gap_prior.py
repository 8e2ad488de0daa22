"""Rebuild the constants of `compare` from neutral starts.

python benchmarks/build_gap_prior.py DATA
"""

import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from search import ASKED, Numbers, Search, Start, rebuild, rounded, store
from studies import family_of, load

from losscast.arrays import Array
from losscast.comparing.gap import Gap
from losscast.comparing.pairs import Pairs, SeedNoise, pair_up
from losscast.comparing.recipes import Recipe
from losscast.forecasting import mixture
from losscast.forecasting.space import Points
from losscast.priors import GapPrior, priors_of
from losscast.runs.read import read_groups

STARTS = {
    "fade": Start(0.25, 0.15, True),  # about what a steady compute multiplier would give
    "fade_sd": Start(0.2, 0.5),
    "ratio_fade": Start(0, 0.3, True),
    "least": Start(0.005, 0.7),
    "scatter": Start(0.1, 0.7),
    "walk": Start(0.1, 0.7),
    "trend": Start(0.1, 0.7),
    "ratio_trend": Start(0.2, 0.7),
    "tail": Start(3, 0.3),
    "tail_odds": Start(0.25, 0.7),
}
REACHES = (8, 30, 100)
PLAIN = 0.15  # a wider gap needs no statistics


@dataclass(frozen=True)
class Case:
    family: str
    kind: tuple[str, ...]  # cases of one kind share a weight
    seen: Pairs
    target: Points
    truth: float


def _part(pairs: Pairs, rows: Array) -> Pairs:
    columns = (pairs.gaps[rows], pairs.luck[rows], pairs.unmatched[np.ix_(rows, rows)], pairs.rows[rows])
    return Pairs(pairs.points[rows], *columns, pairs.blown, pairs.baseline_blown)


def _cuts(pairs: Pairs) -> Iterator[tuple[str, Array]]:
    """The rows seen: one size, or several, near the target's tokens per parameter; or at any ratio."""
    compute, off = pairs.points.log_compute, np.abs(pairs.points.ratio - pairs.points.ratio[-1])
    sizes = pd.Series(off).groupby(pairs.points.log_params.round(1)).idxmin().sort_values().to_numpy()
    for reach in REACHES:
        small = np.flatnonzero(compute <= compute[-1] - np.log(reach))
        ladder = np.intersect1d(small, sizes)
        if len(ladder) and np.abs(pairs.gaps[ladder]).max() < PLAIN:
            yield "one size", ladder[-1:]
            yield from (([("several", ladder)]) if (len(ladder) > 1) else [])
            if len(small) > len(ladder):
                yield from (("any ratio", each) for each in (small, small[-1:]))


def every_case(data: Path) -> Iterator[Case]:
    for path in sorted(data.glob("recipes/*.csv")):
        base, *changes = Recipe.all_of(read_groups(load(path), "recipe"), priors_of())
        for change in changes:
            whole = pair_up(base, change, base)
            trained = whole.points.ratio > np.log(5)
            pairs = _part(whole, np.flatnonzero(whole.matched & trained))
            cuts = {(track, *rows): rows for track, rows in (_cuts(pairs) if len(pairs) else ())}
            for (track, *_), rows in cuts.items() if cuts and abs(pairs.gaps[-1]) < PLAIN else ():
                yield Case(
                    family_of(path.stem),
                    (track, path.stem),
                    _part(pairs, rows),
                    pairs.points[[-1]],
                    pairs.gaps[-1],
                )


def seed_noise(data: Path, without: str | None = None) -> Numbers:
    seeds = pd.read_csv(data / "seeds.csv").query("family != @without")
    spreads = np.log(seeds["loss"]).groupby([seeds["family"], seeds["config"]]).std()
    teams = np.log(spreads.groupby("family").median())
    return {"seed_noise": float(np.exp(teams.mean())), "seed_noise_sd": float(teams.std())}


def _weights(cases: list[Case]) -> Array:
    """Each team counts once on each track, and each of its tables alike."""
    alike = Counter(case.kind for case in cases)
    tables = Counter((track, family_of(table)) for track, table in alike)
    each = np.array([1 / alike[case.kind] / tables[case.kind[0], case.family] for case in cases])
    each *= [0.3 if case.kind[0] == "any ratio" else 1 for case in cases]  # only five tables have these
    return each / each.sum()


def main(data: Path) -> None:
    seeds = seed_noise(data)

    def misses(cases: list[Case], numbers: Numbers, nudged: dict[str, Numbers]) -> list[Array]:
        priors = [GapPrior(**each, **seeds) for each in (numbers, *nudged.values())]
        noise = SeedNoise.of([], priors[0])
        beliefs = (
            [Gap.of(case.seen, noise, prior).at(case.target, one_size=True) for prior in priors]
            for case in cases
        )
        return [
            100 * (np.array([mixture.quantiles(ASKED, *each) for each in own]) - case.truth)
            for case, own in zip(cases, beliefs, strict=True)
        ]

    shipped, folds = rebuild(
        Search(STARTS, misses, _weights, ridge=0.01, tail=0.045, rounds=3), list(every_case(data))
    )
    store(
        GapPrior(**rounded(shipped | seeds)),
        {family: GapPrior(**rounded(each | seed_noise(data, family))) for family, each in folds.items()},
    )


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
