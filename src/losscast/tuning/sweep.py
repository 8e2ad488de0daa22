"""The centre of the near-optimal region at each size and token count of a sweep, and its trend."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from losscast.arrays import Array, cluster, count_distinct
from losscast.cautions import Caution, caution
from losscast.errors import DataError
from losscast.fitting.identify import tells_size_from_data
from losscast.laws.published import Monomial
from losscast.lazy import pd, special
from losscast.runs.read import finished_runs
from losscast.runs.screens import EVERY
from losscast.runs.table import Runs, column_of, has_column, variables_of
from losscast.units import human

NAMES = {"lr": "learning rate", "batch_tokens": "batch size"}
NEAR = 0.002  # a run this far above its cell's best loss counts 1/e as much
MIN_CELLS = 3
_LEAST_SCATTER = 0.1  # a grid in steps of 2 cannot place a best value more closely
_DRIFT = 0.12  # the error of an exponent past the sweep: published laws differ by this much and more
_FAR = 30.0
# Prior spreads of the exponents of size and tokens. Li et al. 2025 find batch size to follow tokens alone.
_SPREADS = {"lr": (2.0, 2.0), "batch_tokens": (0.1, 2.0)}


@dataclass(frozen=True)
class BestSetting:
    params: float
    tokens: float
    lr: float | None
    batch_tokens: float | None
    on_edge: tuple[str, ...]


@dataclass(frozen=True)
class Trend:
    centre: Array
    weights: Array  # of 1, log size and log tokens, around the centre
    covariance: Array
    scatter: float
    spare: int
    bounds: Array  # the sweep's least and greatest log size and log tokens

    @classmethod
    def through(cls, points: Array, values: Array, spreads: tuple[float, float], free: int) -> "Trend":
        centre, spare = points.mean(axis=0), max(len(values) - free, 1)
        design = np.column_stack([np.ones(len(values)), points - centre])
        scatter = _LEAST_SCATTER
        for _ in range(5):
            covariance = np.linalg.inv(
                design.T @ design / scatter**2 + np.diag(np.array([1e3, *spreads]) ** -2.0)
            )
            weights = covariance @ design.T @ values / scatter**2
            scatter = max(float(np.sqrt(np.sum((values - design @ weights) ** 2) / spare)), _LEAST_SCATTER)
        return cls(centre, weights, covariance, scatter, spare, np.quantile(points, [0, 1], axis=0))

    @property
    def law(self) -> Monomial:
        return Monomial(
            float(np.exp(self.weights[0] - self.weights[1:] @ self.centre)), *self.weights[1:].tolist()
        )

    def predict(self, params: float, tokens: float, level: float) -> list[float]:
        row = np.array([1, *np.log([params, tokens]) - self.centre])
        outside = np.log([params, tokens]) - np.clip(np.log([params, tokens]), self.bounds[0], self.bounds[1])
        variance = row @ self.covariance @ row + self.scatter**2 + _DRIFT**2 * outside @ outside
        half = special.stdtrit(self.spare + 2, (1 + level) / 2) * np.sqrt(variance)
        return list(np.exp(np.clip(row @ self.weights + half * np.array([0, -1, 1]), -300, 300)).tolist())


@dataclass(frozen=True)
class Sweep:
    runs: Runs
    best: tuple[BestSetting, ...]
    trends: Mapping[str, Trend]
    cautions: tuple[Caution, ...]

    def doubts(self, params: float, tokens: float) -> list[Caution]:
        sizes, data = np.array([(cell.params, cell.tokens) for cell in self.best]).T
        if not tells_size_from_data(sizes, data) and tells_size_from_data(
            np.append(sizes, params), np.append(data, tokens)
        ):
            size = np.median(sizes) if count_distinct(sizes) > 1 else 3 * sizes[0]
            wanted = size * tokens / params if count_distinct(data) > 1 else 4 * data[0]
            raise DataError(
                "The sweep's sizes and token counts lie on one line and the target lies off it, so the "
                f"sweep cannot tell which of the two moves the best setting. Sweep {human(size)} parameters "
                f"on {human(wanted)} tokens too."
            )
        reach = max(params / sizes.max(), tokens / data.max())
        return [caution("far-reach/sweep", reach=reach)] if reach > _FAR else []


def read_sweep(given: Runs) -> Sweep:
    if len(variables_of(given)) == 1:
        raise DataError(
            "A sweep needs each run's size and tokens. Name them with `--params-column` and "
            "`--tokens-column`."
        )
    # A diverged run says that its setting is too high, so it belongs to the grid even with no loss.
    runs = finished_runs(given, screens=EVERY - {"sweep", "diverged", "no-loss", "maybe-mixed"})
    knobs = {name: column_of(runs, name) for name in NAMES if has_column(runs, name)}
    cell = cluster(np.nan_to_num(runs.params), 0.02) * len(runs) + cluster(np.nan_to_num(runs.tokens), 0.05)
    loss = np.where(runs.loss > 0.5 * given.loss.min(), runs.loss, np.inf)
    table = pd.DataFrame({"params": runs.params, "tokens": runs.tokens, "loss": loss, **knobs})
    whole = (table.drop(columns="loss") > 0).all(axis=1).to_numpy()
    cells = [rows for _, rows in table[whole].groupby(cell[whole]) if np.isfinite(rows["loss"]).any()]
    best = [found for rows in cells if knobs and ((found := _centre(rows)).lr or found.batch_tokens)]

    trends = {}
    for name in knobs:
        rows = np.array(
            [(each.params, each.tokens, getattr(each, name)) for each in best if getattr(each, name)]
        )
        if len(rows) >= MIN_CELLS:
            free = 3 if tells_size_from_data(rows[:, 0], rows[:, 1]) else 2
            trends[name] = Trend.through(np.log(rows[:, :2]), np.log(rows[:, 2]), _SPREADS[name], free)
    if not trends:
        remedy = (
            "Try 4 rates a factor of 2 apart at each of 3 small sizes, from "
            f"{human(np.nanmin(runs.params))} parameters up."
            if knobs
            else "The table has no lr or batch_tokens column: add one."
        )
        raise DataError(
            f"Tuning needs {MIN_CELLS} sizes or token counts that were each run with several learning rates "
            f"or batch sizes, and there are {len(best)}. {remedy}"
        )
    cautions = list(runs.cautions)
    if not whole.all():
        names = tuple(np.array(runs.names)[~whole].tolist())
        cautions.append(caution("no-setting", names))
    if has_column(runs, "batch_size") and "batch_tokens" not in knobs:
        cautions.append(caution("batch-not-in-tokens"))
    for name in trends:
        if edges := tuple(
            f"{human(each.params)} on {human(each.tokens)}" for each in best if name in each.on_edge
        ):
            cautions.append(caution("grid-edge", edges, name=NAMES[name], edges=len(edges), best=len(best)))
    return Sweep(replace(runs, cautions=()), tuple(best), trends, tuple(cautions))


def _centre(rows: Any) -> BestSetting:
    knobs = [name for name in NAMES if name in rows]
    trials = rows.groupby(knobs, as_index=False)["loss"].mean()  # seeds of one setting count once
    weights = np.exp(-(trials["loss"] / trials["loss"].min() - 1) / NEAR)
    swept = [name for name in knobs if trials[name].nunique() > 1]
    centre = {name: float(np.exp(np.average(np.log(trials[name]), weights=weights))) for name in swept}
    winner = trials.loc[trials["loss"].idxmin()]
    edges = tuple(name for name in swept if winner[name] in (trials[name].min(), trials[name].max()))
    return BestSetting(
        float(rows["params"].median()),
        float(rows["tokens"].median()),
        centre.get("lr"),
        centre.get("batch_tokens"),
        edges,
    )
