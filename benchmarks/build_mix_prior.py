"""Rebuild the constants of `mix` from neutral starts, and score it with each study left out.

python benchmarks/build_mix_prior.py DATA
"""

import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from search import ASKED, Numbers, Search, Start, rebuild, rounded, store

from losscast.arrays import Array
from losscast.mixing.response import Response, Scales
from losscast.priors import MixPrior

STARTS = dict.fromkeys(("linear", "joint", "with_scale", "pooling"), Start(1, 1))
FEW = 40
_MOST_LOSSES = 12  # while searching, to save time


@dataclass(frozen=True)
class Case:
    family: str
    track: str
    seen: Any
    hidden: Any

    def missed(self, prior: MixPrior) -> Array:
        """In standard deviations of the hidden runs. Only the order matters, so the level is taken out."""
        seen, weights = self.seen, self.hidden.filter(like="weight_").to_numpy()
        names = seen.filter(like="loss_").columns
        names = names[:: -(-len(names) // _MOST_LOSSES)]
        scales = Scales.of(seen["params"].to_numpy(), seen["tokens"].to_numpy())
        found = Response.of(
            seen.filter(like="weight_").to_numpy(), np.log(seen[names].to_numpy()), scales, prior
        )
        both = (
            (found.design(weights, 0.0) @ found.effects.T).mean(axis=1),
            np.log(self.hidden[names]).mean(axis=1),
        )
        predicted, truth = (np.asarray((each - each.mean()) / each.std(ddof=0)) for each in both)
        return np.tile(predicted - truth, (len(ASKED), 1))


def every_case(data: Path) -> list[Case]:
    """The largest size with 15 runs, from sizes a third as large; a study of one size is halved."""
    found = []
    for path in sorted(data.glob("mixtures/*.csv")):
        table = (
            pd.read_csv(path).filter(regex="^(params$|tokens$|weight_|loss_)").dropna(axis=1).astype(float)
        )
        top = table.groupby("params").filter(lambda rows: len(rows) >= 15)["params"].max()
        seen, hidden = table[table["params"] <= top / 3], table[table["params"] == top]
        seen, hidden = (seen, hidden) if len(seen) else (table[1::2], table[::2])
        found.append(Case(path.stem, "all runs", seen, hidden))
        found += [
            Case(path.stem, f"{FEW} runs", seen.sample(FEW, random_state=seed), hidden)
            for seed in range(10, 16)
        ]
    return found


def _misses(cases: list[Case], numbers: Numbers, nudged: dict[str, Numbers]) -> list[Array]:
    return [
        np.array([case.missed(MixPrior(**each)) for each in (numbers, *nudged.values())]) for case in cases
    ]


def _weights(cases: list[Case]) -> Array:
    alike = Counter((case.family, case.track) for case in cases)
    each = np.concatenate(
        [np.full(len(case.hidden), 1 / len(case.hidden) / alike[case.family, case.track]) for case in cases]
    )
    return each / each.sum()


SEARCH = Search(STARTS, _misses, _weights, ridge=0.005)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    shipped, folds = rebuild(SEARCH, every_case(Path(sys.argv[1])))
    store(MixPrior(**rounded(shipped)), {family: MixPrior(**rounded(each)) for family, each in folds.items()})
