"""Whether a set of runs can answer a question at all, and which run would."""

import numpy as np

from losscast.arrays import Array, cluster, count_distinct
from losscast.errors import DataError
from losscast.runs.table import Runs
from losscast.units import human

NOUNS = {"params": "model sizes", "tokens": "token counts", "flops": "compute budgets"}
BUDGET_TOLERANCE = 0.1
MIN_POINTS = 3  # a floor, a scale and an exponent
_JUMP = 1.8  # times the loss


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
    """Two affordable runs that would tell size from data, outside the lengths that their size has run."""
    middle = np.sort(params)[(len(params) - 1) // 2]
    size, data = human(middle), tokens[np.isclose(params, middle, rtol=0.1)]
    longer = max(4 * np.median(data), 2 * data.max())
    shorter = min(np.median(data) / 4, data.min() / 2)
    return f"Train {size} parameters on {human(longer)} tokens, and {size} on {human(shorter)}."


def one_line_message(params: Array, tokens: Array) -> str:
    ratios = tokens / params
    layout = "their tokens follow from their size"
    if ratios.max() < 1.5 * ratios.min():
        layout = f"all have about {human(float(np.median(ratios)))} tokens per parameter"
    elif count_distinct(tokens) == 1:
        layout = f"all have {human(float(np.median(tokens)))} tokens"
    return f"These runs cannot tell size from data: {layout}. {off_line_runs(params, tokens)}"


def require_size_and_data(params: Array, tokens: Array) -> None:
    require_distinct(params, "params")
    if not tells_size_from_data(params, tokens):
        raise DataError(one_line_message(params, tokens))


def best_at_each_budget(budgets: Array, loss: Array) -> Array:
    labels = cluster(budgets, BUDGET_TOLERANCE)
    order = np.lexsort((budgets, loss, labels))
    return np.asarray(order[np.unique(labels[order], return_index=True)[1]])


def refuse_jump(runs: Runs, variable: str) -> None:
    """Two plateaus with a cliff between them are two experiments, and no curve joins them."""
    order = np.lexsort((runs.loss, getattr(runs, variable)))
    logs = np.log(runs.loss[order])
    # The gap between every run on one side of a split and every run on the other.
    cliffs = (np.minimum.accumulate(logs)[:-1] - np.maximum.accumulate(logs[::-1])[::-1][1:])[1:-1]
    if not len(cliffs) or cliffs.max() < max(np.log(_JUMP), 0.8 * np.ptp(logs)):
        return
    scales, at = np.log(getattr(runs, variable)[order]), int(cliffs.argmax()) + 1
    if scales[at + 1] - scales[at] < np.ptp(scales) / 2:
        before, after = (f"{runs.names[row]} ({runs.loss[row]:.3g})" for row in order[at : at + 2])
        raise DataError(
            f"The loss jumps between runs {before} and {after}, and hardly moves on either side, so one law "
            "cannot describe them. Check whether the data, tokenizer or evaluation changed there, and "
            "choose one side with `--where`."
        )
