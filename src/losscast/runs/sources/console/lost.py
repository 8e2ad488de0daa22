"""Steps whose training loss was no number, in a log that does not print NaN for it."""

from typing import Any

import numpy as np

from losscast.runs.live import EVERY_ROW, FEWEST_BLANK
from losscast.runs.sources.console.lines import BLANK, COUNTERS, is_loss
from losscast.runs.sources.console.progress import column


def mark_lost_losses(rows: Any) -> None:
    for lost in (_left_out(rows), _blank_at_the_end(rows)):
        if np.any(lost):
            rows["train_loss"] = column(rows, "train_loss").mask(lost, np.inf)


def _left_out(rows: Any) -> Any:
    """Megatron-LM prints the step without it."""
    if not {"grad_norm", "skipped"} & set(rows):
        return False
    lost = np.isinf(column(rows, "grad_norm")) | (column(rows, "skipped") > 0)
    lost &= rows.filter(COUNTERS).notna().any(axis=1)
    return lost.any() and lost & rows[list(filter(is_loss, rows))].isna().all(axis=1)


def _blank_at_the_end(rows: Any) -> Any:
    """JSON has no NaN, so loggers write null. Blanks that came all along are of other ranks or lines."""
    loss = column(rows, "train_loss").to_numpy()
    if not (blank := loss == BLANK).any() or not len(sound := np.flatnonzero(loss > 0)):
        return False
    after = blank & (np.arange(len(loss)) > sound[-1])
    counts = rows.filter([*COUNTERS, "epoch"])
    gaps = counts[blank & ~after].drop_duplicates()
    if len(gaps) > (1 - EVERY_ROW) * len(sound) and (blank & ~after)[: sound[len(sound) // 2]].any():
        return False
    return len(counts[after].drop_duplicates()) >= FEWEST_BLANK and after
