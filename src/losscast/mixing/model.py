"""The aim of any mixture at the target's scale, and the mixture that lowers it most."""

import importlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from losscast.arrays import Array
from losscast.errors import DataError
from losscast.laws.forms import worth
from losscast.laws.published import PUBLISHED, TRUSTED_EPOCHS
from losscast.mixing.level import Level
from losscast.mixing.response import Response
from losscast.mixing.swarm import Swarm

_CARRIED = 0.5  # of the effects' trend with scale that is expected to go on; the rest is doubt
_PESSIMISM = 0.5  # standard deviations, which keep the answer near what was tried
_NUDGE = 1e-6


@dataclass(frozen=True)
class MixModel:
    swarm: Swarm
    response: Response
    aim: Array  # each loss's weight
    level: Level
    scatter: float  # of a held-out run's log aim
    tokens: float
    supply: Array | None = None  # each domain's unique tokens

    @cached_property
    def centre(self) -> Array:
        """The mixture whose level is forecast."""
        return np.asarray(self.swarm.weights.mean(axis=0, keepdims=True))

    @cached_property
    def _place(self) -> float:
        place = float(np.clip(self.response.scales.place(self.level.work), -1, 1))
        return place if place < 0 else place * _CARRIED * self.level.extrapolated

    def _design(self, weights: Array, place: float) -> tuple[Array, Array]:
        """Features measured from the centre, and what repeats add to every log loss."""
        lost = np.zeros((len(weights), 1))
        if self.supply is not None:
            decay = PUBLISHED["muennighoff"].coefficients["tokens_decay"]
            fresh = worth(
                np.maximum(weights * self.tokens, 1e-9), np.minimum(self.supply, self.tokens), decay
            )
            weights, lost = (
                fresh / fresh.sum(axis=1, keepdims=True),
                np.log(self.tokens / fresh.sum(axis=1, keepdims=True)),
            )
        design = self.response.design(np.vstack([weights, self.centre]), place)
        return design[:-1] - design[-1], self.level.data_slope * lost

    def losses(self, weights: Array, effects: Array | None = None) -> Array:
        """(mixture, loss) at the target."""
        design, repeats = self._design(weights, self._place)
        return np.asarray(
            self.level.losses
            * np.exp(design @ (self.response.effects if effects is None else effects).T + repeats)
        )

    @cached_property
    def _covariance(self) -> Array:
        """Of the effects on the log aim, allowing for losses that err together."""
        response, shares = self.response, self.aim * self.level.losses / (self.aim @ self.level.losses)
        sizes = np.sqrt(np.trace(response.covariance, axis1=1, axis2=2))
        together = (shares * sizes) @ response.correlation @ (shares * sizes)
        return np.asarray(
            np.tensordot(shares * sizes, response.covariance / sizes[:, None, None] ** 2, 1)
            * together
            / (shares @ sizes)
        )

    def std(self, weights: Array, against: Array | None = None) -> Array:
        """The standard deviation of each mixture's log aim, or of its difference from another's."""
        both = np.vstack([weights, self.centre if against is None else against])
        here, further = (self._design(both, self._place + more)[0] for more in (0, 1))
        here, further = here[:-1] - here[-1], further[:-1] - further[-1]
        shares = self.aim * self.level.losses / (self.aim @ self.level.losses)
        past = np.clip(self.response.scales.place(self.level.work), 0, 2) * self.level.extrapolated
        drift = (1 - _CARRIED) * past * (further - here) @ self.response.effects.T @ shares
        return np.asarray(np.sqrt(np.maximum(((here @ self._covariance) * here).sum(axis=1), 0) + drift**2))

    def spread(self, weights: Array) -> Array:
        """Of a new run's log aim. Among the mixtures tried it is what the held-out ones showed."""
        usual = np.mean(self._tried_std**2)
        return np.asarray(
            np.sqrt(np.maximum(self.scatter**2 - usual, self.scatter**2 / 2) + self.std(weights) ** 2)
        )

    @cached_property
    def _tried_std(self) -> Array:
        return self.std(self.swarm.weights)

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        """Each domain's least and greatest weight: as tried, and within the repeats that can be trusted."""
        lowest, highest = self.swarm.weights.min(axis=0), self.swarm.weights.max(axis=0)
        if self.supply is None:
            return lowest, highest
        most = TRUSTED_EPOCHS * self.supply / self.tokens
        if np.minimum(highest, most).sum() < 1:
            raise DataError(
                f"No mixture like those tried fills these tokens within {TRUSTED_EPOCHS:.0f} passes over "
                "each domain. Find more data, lower `--tokens`, or try mixtures with more of the largest "
                "domains."
            )
        return np.minimum(lowest, most), np.minimum(highest, most)

    def best(self, start: Array, caps: Mapping[int, float], effects: Array | None = None) -> Array | None:
        """The weights of lowest aim with each capped loss under its cap, or None if none are found."""
        capped, limits, unit = (
            list(caps),
            np.array(list(caps.values())),
            max(np.ptp(np.log(self.losses(self.swarm.weights[:200]) @ self.aim)), 1e-6),
        )

        def measured(weights: Array) -> Array:
            """Columns of the objective and each cap's slack, at these weights and a nudge along each."""
            rows = np.maximum(weights, 0) + _NUDGE * np.eye(len(weights) + 1, len(weights), -1)
            rows /= rows.sum(axis=1, keepdims=True)
            losses = self.losses(rows, effects)
            wary = _PESSIMISM * self.std(rows) if effects is None else 0
            values = (
                np.column_stack([np.log(losses @ self.aim) + wary, np.log(limits / losses[:, capped])]) / unit
            )
            return np.vstack([values[0], (values[1:] - values[0]) / _NUDGE])

        def objective(weights: Array) -> tuple[float, Array]:
            found = measured(weights)[:, 0]
            return found[0], found[1:].copy()

        rules = [{"type": "eq", "fun": lambda weights: weights.sum() - 1, "jac": np.ones_like}]
        if caps:
            rules.append(
                {
                    "type": "ineq",
                    "fun": lambda at: measured(at)[0, 1:],
                    "jac": lambda at: measured(at)[1:, 1:].T,
                }
            )
        found = (
            importlib.import_module("scipy.optimize")
            .minimize(
                objective,
                np.clip(start, *self.bounds),
                jac=True,
                method="SLSQP",
                bounds=np.transpose(self.bounds),
                constraints=rules,
                options={
                    "maxiter": 200 if effects is None else 30,
                    "ftol": 1e-7 if effects is None else 1e-4,
                },
            )
            .x
        )
        met = abs(found.sum() - 1) < 1e-3 and (measured(found)[0, 1:] * unit > -1e-4).all()
        return np.where(found > 1e-6, found, 0) / found[found > 1e-6].sum() if met else None
