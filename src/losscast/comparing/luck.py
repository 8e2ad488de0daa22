"""Seed noise, and the chance that each of a batch's gaps is more than luck.

Most changes do nothing. How many of a batch do is learnt from the batch itself, so that trying more changes
does not make a winner (Scott and Berger 2010).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from losscast.arrays import Array, softmax
from losscast.comparing.pairs import Pairs
from losscast.comparing.recipes import Cells
from losscast.forecasting.hypotheses import student
from losscast.lazy import special

_SCORES = np.arange(-4, 4.01, 0.05)
_ROUNDING = 2e-5  # repeats that agree exactly were rounded, or are copies
# The rest is by hand. A recipe's seeds may scatter this many times further than the others'.
_TIMES, _TIMES_CHANCES = np.array([1.0, 3, 10, 30]), np.array([0.94, 0.04, 0.015, 0.005])
# In the prior's standard deviations: about the noisiest published runs. Only repeats can show more.
_NOISIEST, _PAST_THAT, _PAST_QUIET = 1.2, 0.25, 0.18
_QUIET = 2.2  # with two repeats or more, the limit is this many times twice their scatter
_FEW = 4  # changes
NOTHING = 0.001  # a change that does nothing may still move a metric by about this much
_SHARES_REAL = np.array([0.02, 0.15, 0.35, 0.6, 0.85])  # of a batch's changes, each as likely
_EFFECTS, _EFFECT_CHANCES = (
    np.array([0.005, 0.015, 0.05, 0.3]),
    np.array([0.3, 0.45, 0.2, 0.05]),
)  # their spread
_SCORE_EFFECTS = np.array([0.01, 0.03, 0.08, 0.3])
# A few slices stand for the noise. The last are thin, since its upper tail is what an interval must allow
# for.
_EDGES = np.array([0, 0.25, 0.55, 0.8, 0.93, 0.98, 0.997, 1])


@dataclass(frozen=True)
class SeedNoise:
    """The standard deviation between seeds, on a grid."""

    grid: Array
    log_chances: Array
    times: Mapping[str, float]  # each recipe's own noise, over that
    repeats: int  # the degrees of freedom behind it

    @classmethod
    def of(cls, recipes: Mapping[str, Cells], usual: float, spread: float) -> "SeedNoise":
        """A prior of this median and this spread in its logarithm, updated by every recipe's repeats."""
        grid, own = usual * np.exp(spread * _SCORES), {}
        for name, cells in ((name, cells) for name, cells in recipes.items() if cells.repeats):
            variance = np.outer(_TIMES, grid) ** 2 + np.mean(cells.end_variance * cells.seeds) + _ROUNDING**2
            own[name] = (
                np.log(_TIMES_CHANCES)[:, None]
                - (cells.repeats * np.log(variance) + cells.squares / variance) / 2
            )
        each = {name: np.logaddexp.reduce(logs) for name, logs in own.items()}
        repeats = sum(cells.repeats for cells in recipes.values())
        shown = [
            np.log(2 * np.sqrt(cells.squares / cells.repeats) / usual + 1e-9) / spread
            for cells in recipes.values()
            if cells.repeats
        ]
        most = max(_NOISIEST, np.median(shown or [0]))
        if repeats > 1:  # quiet repeats count against it as loud ones count for it
            most = min(most, max(np.max(shown) + np.log(_QUIET) / spread, 0))
        beyond = np.maximum(_SCORES - most, 0)
        past = _PAST_QUIET if shown and max(shown) < _NOISIEST else _PAST_THAT
        total = student(_SCORES) - (beyond / past) ** 2 / 2 + sum(each[name] for name in sorted(each))
        times = {
            name: float(np.exp(np.log(_TIMES) @ softmax(logs + total - each[name]).sum(axis=1)))
            for name, logs in own.items()
        }
        return cls(grid, total, times, repeats)

    @property
    def chances(self) -> Array:
        return np.diff(_EDGES)

    @property
    def values(self) -> Array:
        return np.asarray(
            np.interp((_EDGES[1:] + _EDGES[:-1]) / 2, np.cumsum(softmax(self.log_chances)), self.grid)
        )

    @property
    def typical(self) -> float:
        return float(np.exp(softmax(self.log_chances) @ np.log(self.grid)))

    def luck(self, pairs: Pairs, parent: str, change: str) -> Array:
        """Each gap's variance, in units of this noise's."""
        return np.asarray(
            np.array([self.times.get(each, 1.0) for each in (parent, change)]) ** 2 @ pairs.luck
        )


@dataclass(frozen=True)
class Summary:
    """A change's gaps as one number."""

    gap: float
    luck: float  # its variance, in units of one seed's
    known: float  # and the rest of its variance

    @classmethod
    def of(cls, pairs: Pairs, luck: Array, noise: float) -> "Summary":
        """Their mean, or the largest pair's where that says more, as when a lead changes hands."""
        covariance = noise**2 * np.diag(luck) + pairs.known
        mean = 1 / np.diag(covariance)
        options = (mean / mean.sum(), np.eye(len(pairs))[-1])
        weights = max(options, key=lambda each: abs(each @ pairs.gaps) / np.sqrt(each @ covariance @ each))
        return cls(
            float(weights @ pairs.gaps), float(weights**2 @ luck), float(weights @ pairs.known @ weights)
        )


def _linked(gap: Array, luck: Array, shared: Array, grid: Array, effect: float) -> Array:
    """The log evidence (share, noise) in how a chain's gaps go together, taking effects to be normal.

    A lucky run makes its own gap up and the next one down, so gains in a row are no luck.
    """
    values, vectors = np.linalg.eigh(shared * np.sqrt(np.outer(luck, luck)))
    effects = (_SHARES_REAL * effect**2 + (NOTHING / 2) ** 2)[:, None, None]

    def log_density(gaps: Array, lucks: Array) -> Array:
        variance = grid[:, None] ** 2 * lucks + effects
        return np.asarray(-(gaps**2 / variance + np.log(variance)).sum(axis=2) / 2)

    return log_density(gap @ vectors, values.clip(0)) - log_density(gap, luck)


def chances_real(
    batch: Sequence[Summary], noise: SeedNoise, *, is_score: bool, shared: Array | None = None
) -> tuple[Array, SeedNoise]:
    """For each change, that it does anything at all. The others show how large the noise is.

    `shared` is the correlation between the gaps' luck, where changes build on each other.
    """
    if not batch:
        return np.zeros(0), noise
    gap, luck, known = np.array([(each.gap, each.luck, each.known) for each in batch]).T[..., None]
    variance = luck * noise.grid**2 + known  # (change, noise)

    def log_density(variance: Array) -> Array:
        return np.asarray(-(gap**2 / variance + np.log(variance)) / 2)

    sizes = _SCORE_EFFECTS if is_score else _EFFECTS
    idle = log_density(variance + (NOTHING / 2) ** 2)
    real = np.logaddexp.reduce(
        [
            np.log(chance) + log_density(variance + size**2)
            for size, chance in zip(sizes, _EFFECT_CHANCES, strict=True)
        ]
    )
    share = _SHARES_REAL[:, None, None]
    either = np.logaddexp(np.log(share) + real, np.log1p(-share) + idle)  # (share, change, noise)
    evidence = either.sum(axis=1) + noise.log_chances
    if shared is not None:
        evidence += _linked(gap[:, 0], luck[:, 0], shared, noise.grid, sizes[1])
    elif noise.repeats > 1 and len(batch) > _FEW:
        # Effects only add to the scatter among changes, so gaps that all stand together are not all luck.
        squares = np.sum((gap - gap.mean()) ** 2) / (variance.mean(axis=0) / 2)
        evidence += np.log(np.minimum(2 * special.chdtr(len(batch) - 1, squares), 1) + 1e-12)
    weights = softmax(evidence)
    chances = (np.exp(np.log(share) + real - either) * weights[:, None]).sum(axis=(0, 2))
    return chances, replace(noise, log_chances=np.log(weights.sum(axis=0) + 1e-300))
