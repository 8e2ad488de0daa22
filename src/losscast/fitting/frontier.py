"""The best size at each budget, read off the runs with no loss law: Hoffmann's first two approaches."""

from dataclasses import dataclass

import numpy as np

from losscast.arrays import Array, cluster, count_distinct
from losscast.cautions import Caution, caution, listing
from losscast.errors import DataError
from losscast.fitting.identify import BUDGET_TOLERANCE
from losscast.runs.rows import RUN
from losscast.runs.table import Runs, budgets_of, curves_of
from losscast.units import human

FRONTIER_FORMULA = "best N = G * C^a, and best D grows as C^b"


@dataclass(frozen=True)
class Optimum:
    flops: float
    params: float
    loss: float


def isoflop_optima(runs: Runs) -> tuple[list[Optimum], list[Caution]]:
    """The minimum of a parabola in log size at each shared budget."""
    labels = cluster(budgets_of(runs), BUDGET_TOLERANCE)
    optima, unusable = [], np.zeros(len(runs), dtype=bool)
    for label in np.unique(labels):
        rows = labels == label
        size = np.log(runs.params[rows])
        if count_distinct(runs.params[rows]) >= 3:
            parabola = np.polyfit(size - size.mean(), runs.loss[rows], 2)
            best = -parabola[1] / (2 * parabola[0]) if parabola[0] > 0 else np.inf
            if size.min() <= best + size.mean() <= size.max():
                # The runs' own FLOPs at the minimum, since a budget is often rounded.
                flops = np.polyval(np.polyfit(size - size.mean(), np.log(runs.flops[rows]), 2), best)
                loss = float(np.polyval(parabola, best))
                optima.append(Optimum(float(np.exp(flops)), float(np.exp(best + size.mean())), loss))
                continue
        unusable |= rows
    if len(optima) < 2:
        raise DataError(
            "IsoFLOP profiles need 2 or more budgets, each with 3 or more sizes on both sides of its best; "
            f"these runs have {len(optima)}. `losscast design --isoflop` lays out such a grid."
        )
    skipped = listing(dict.fromkeys(map(human, np.sort(runs.flops[unusable]))))
    names = tuple(np.array(runs.names)[unusable].tolist())
    return optima, [caution("profile-skipped", names, skipped=skipped)] if names else []


def envelope_optima(runs: Runs) -> tuple[list[Optimum], list[Caution]]:
    """The run with the lowest training curve, at each of 200 budgets."""
    curves = curves_of(runs)
    if curves is None:
        raise DataError("The envelope needs training curves. Give a table with each run's checkpoints.")
    curves = curves[(curves["flops"] > 0) & (curves["loss"] > 0)]
    budgets = np.geomspace(curves["flops"].min(), curves["flops"].max(), 200)
    lowest, winner = np.full(len(budgets), np.inf), np.zeros(len(budgets))
    for _, curve in curves.sort_values("flops").groupby(RUN):
        loss = np.interp(np.log(budgets), np.log(curve["flops"]), curve["loss"], left=np.inf, right=np.inf)
        winner = np.where(loss < lowest, curve["params"].iloc[0], winner)
        lowest = np.minimum(loss, lowest)
    # The smallest and the largest size win at the ends only for want of a rival.
    inner = (winner > runs.params.min()) & (winner < runs.params.max())
    if count_distinct(winner[inner]) < 2:
        raise DataError(
            "The envelope needs 4 or more sizes whose curves cross. Train the small sizes for longer."
        )
    return [Optimum(*row) for row in zip(budgets[inner], winner[inner], lowest[inner], strict=True)], []


def power_law_through(optima: list[Optimum]) -> tuple[dict[str, float], dict[str, float], float]:
    """Coefficients, their standard errors, and the sum of squared log residuals."""
    flops, params = np.log([(optimum.flops, optimum.params) for optimum in optima]).T
    design: Array = np.column_stack([np.ones(len(flops)), flops])
    (intercept, slope), *_ = np.linalg.lstsq(design, params, rcond=None)
    squares = float(np.sum((params - intercept - slope * flops) ** 2))
    spare = count_distinct(np.exp(params), 1e-9) - 2  # a size that wins many budgets counts once
    variance = squares / spare if spare > 0 else np.nan
    errors = np.sqrt(variance * np.diag(np.linalg.inv(design.T @ design)))
    scale = float(np.exp(intercept))
    return (
        {"G": scale, "a": float(slope), "b": float(1 - slope)},
        {"G": float(errors[0] * scale), "a": float(errors[1]), "b": float(errors[1])},
        squares,
    )


FRONTIERS = {"isoflop": isoflop_optima, "envelope": envelope_optima}
