"""Whether a set of runs can answer a question at all, and which run would."""

import numpy as np

from losscast.arrays import Array, cluster, count_distinct
from losscast.errors import DataError
from losscast.units import human

NOUNS = {"params": "model sizes", "tokens": "token counts", "flops": "compute budgets"}
BUDGET_TOLERANCE = 0.1
MIN_POINTS = 3  # a floor, a scale and an exponent


def require_distinct(values: Array, variable: str, needed: int = MIN_POINTS) -> None:
    found = count_distinct(values)
    if found < needed:
        raise DataError(
            f"A scaling law needs at least {needed} different {NOUNS[variable]}, and these runs have "
            f"{found}. Add a run at {human(2 * values.max())} {variable}; with {needed + 1} or more, one "
            "can be held out to check the fit."
        )


def tells_size_from_data(params: Array, tokens: Array) -> bool:
    """False when the runs lie on one line in log size and log tokens, as a fixed ratio does."""
    points = np.log([params, tokens]).T
    points -= points.mean(axis=0)
    across = points @ np.linalg.eigh(points.T @ points)[1][:, 0]
    ratios = np.ptp(points[:, 1] - points[:, 0])
    return bool(np.ptp(across) > 0.3 and ratios > np.log(1.5))


def off_line_runs(params: Array, tokens: Array) -> str:
    """Two affordable runs that would tell size from data."""
    middle = np.argsort(params, kind="stable")[(len(params) - 1) // 2]
    size, data = human(params[middle]), tokens[middle]
    return f"Train {size} parameters on {human(4 * data)} tokens, and {size} on {human(data / 4)}."


def one_line_message(params: Array, tokens: Array) -> str:
    ratios = tokens / params
    layout = "their tokens follow from their size"
    if ratios.max() < 1.5 * ratios.min():
        layout = f"all have about {human(float(np.median(ratios)))} tokens per parameter"
    return f"These runs cannot tell size from data: {layout}. {off_line_runs(params, tokens)}"


def require_size_and_data(params: Array, tokens: Array) -> None:
    require_distinct(params, "params")
    if not tells_size_from_data(params, tokens):
        raise DataError(one_line_message(params, tokens))


def best_at_each_budget(budgets: Array, loss: Array) -> Array:
    labels = cluster(budgets, BUDGET_TOLERANCE)
    order = np.lexsort((budgets, loss, labels))
    return np.asarray(order[np.unique(labels[order], return_index=True)[1]])
