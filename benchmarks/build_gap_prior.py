"""Rebuild the constants of `compare` from neutral starts.

python benchmarks/build_gap_prior.py DATA [losses] [scores]
"""

import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from search import ASKED, Numbers, Search, Start, rebuild, rounded, store
from studies import family_of, load

from losscast.arrays import Array
from losscast.comparing.aims import Aim
from losscast.comparing.batch import Batch
from losscast.comparing.gap import Gap
from losscast.comparing.luck import SeedNoise
from losscast.comparing.pairs import Pairs
from losscast.comparing.reading import read_recipes
from losscast.comparing.recipes import Recipe
from losscast.comparing.request import CompareRequest
from losscast.forecasting import mixture
from losscast.forecasting.space import Points
from losscast.priors import GapPrior, ScoreGapPrior, priors_of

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
    "growth_odds": Start(0.25, 0.7),
}
SCORE_STARTS = STARTS | {
    "fade": Start(0, 0.3, True),
    "least": Start(0.01, 0.7),
    "walk": Start(0.2, 0.7),
    "trend": Start(0.2, 0.7),
    "seed_noise": Start(1, 0.5),
}
SCORE_SEEDS = {"seed_noise_sd": 0.35}  # by hand
REACHES = (8, 30, 100)
PLAIN = 0.15  # a wider gap needs no statistics


@dataclass(frozen=True)
class Case:
    family: str
    kind: tuple[str, ...]  # cases of one kind share a weight
    seen: Pairs
    target: Points
    truth: float
    unit: float  # of its seed noise


def _part(pairs: Pairs, rows: Array) -> Pairs:
    each = {name: getattr(pairs, name)[rows] for name in ("points", "gaps", "plain", "level", "matched")}
    return replace(pairs, **each, luck=pairs.luck[:, rows], known=pairs.known[np.ix_(rows, rows)])


def _batch(table: Any, aim: Aim) -> Batch:
    recipes = read_recipes(CompareRequest(recipes=(table,), by="recipe"), ()).recipes
    baseline = next(iter(recipes))
    found = Recipe.all_of(recipes, baseline, aim, None if aim.is_score else aim)
    return Batch(found, baseline, aim, "compute", priors_of(), 0.9)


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


def _cases(batch: Batch, study: str) -> Iterator[Case]:
    base, *changes = batch.recipes
    for change in changes:
        whole = batch.pairs((base, change))
        pairs = _part(whole, np.flatnonzero(whole.matched & (whole.points.ratio > np.log(5))))
        cuts = {(track, *rows): rows for track, rows in (_cuts(pairs) if len(pairs) else ())}
        for (track, *_), rows in cuts.items() if cuts and abs(pairs.gaps[-1]) < PLAIN else ():
            yield Case(
                family_of(study),
                (track, study),
                _part(pairs, rows),
                pairs.points[[-1]],
                pairs.gaps[-1],
                batch.unit_of_noise,
            )


def loss_cases(data: Path) -> Iterator[Case]:
    for path in sorted(data.glob("recipes/*.csv")):
        yield from _cases(_batch(load(path), Aim.of({"loss": 1}, False)), path.stem)


def score_cases(data: Path) -> Iterator[Case]:
    """Each team's tables in pairs, on each benchmark and on their mean."""
    for first, second in combinations(sorted(data.glob("tasks/*.csv")), 2):
        if first.stem.split("-")[0] != second.stem.split("-")[0]:
            continue
        tables = {path.stem: load(path).drop_duplicates(["params", "tokens"]) for path in (first, second)}
        both = pd.concat(tables, names=["recipe"], join="inner").reset_index("recipe")
        scores = [each for each in both if each.endswith("_acc")]
        both = both[["recipe", "params", "tokens", *scores]].dropna()
        both = both[both.duplicated(["params", "tokens"], keep=False)]
        if len(both):
            batch = _batch(both, Aim.of(dict.fromkeys(scores, 1), True))
            for aim in (batch.aim, *(Aim.of({each: 1}, True) for each in scores)):
                one = Batch(batch.recipes, batch.baseline, aim, "compute", batch.priors, batch.level)
                yield from (each for each in _cases(one, first.stem) if each.kind[0] != "any ratio")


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


def _misses(
    kind: type[GapPrior], seeds: Numbers, cases: list[Case], numbers: Numbers, nudged: dict[str, Numbers]
) -> list[Array]:
    priors, found = [kind(**each, **seeds) for each in (numbers, *nudged.values())], []
    for case in cases:
        luck = case.seen.luck.sum(axis=0)
        gaps = (
            Gap.of(case.seen, luck, SeedNoise.of({}, each.seed_noise * case.unit, each.seed_noise_sd), each)
            for each in priors
        )
        ends = [mixture.quantiles(ASKED, *gap.at(case.target, one_size=True)) for gap in gaps]
        found.append(100 * (np.array(ends) - case.truth))
    return found


def main(data: Path, kinds: list[str]) -> None:
    if "losses" in kinds:
        seeds = seed_noise(data)
        search = Search(STARTS, partial(_misses, GapPrior, seeds), _weights, ridge=0.01, tail=0.02, rounds=3)
        shipped, folds = rebuild(search, list(loss_cases(data)))
        folds = {
            family: GapPrior(**rounded(each | seed_noise(data, family))) for family, each in folds.items()
        }
        store(GapPrior(**rounded(shipped | seeds)), folds)
    if "scores" in kinds:
        misses = partial(_misses, ScoreGapPrior, SCORE_SEEDS)
        shipped, folds = rebuild(
            Search(SCORE_STARTS, misses, _weights, ridge=0.01, rounds=3), list(score_cases(data))
        )
        folds = {family: ScoreGapPrior(**rounded(each | SCORE_SEEDS)) for family, each in folds.items()}
        store(ScoreGapPrior(**rounded(shipped | SCORE_SEEDS)), folds)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), sys.argv[2:] or ["losses", "scores"])
