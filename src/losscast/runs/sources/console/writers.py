"""A log that two jobs wrote to at once, as when a requeued job's old launch lives on."""

from typing import Any

import numpy as np

from losscast.cautions import Caution, caution

_FEWEST_TURNS = 10
_APART = 3  # logging intervals; ranks' lines may swap places by less


def of_one_job(frame: Any) -> tuple[Any, list[Caution]]:
    """The job that is ahead, or that outlived the other. A restart never leaps ahead again."""
    if frame.columns[0] != "step" or "train_loss" not in frame:
        return frame, []
    step, rows = frame["step"].to_numpy(), np.flatnonzero(frame["train_loss"].notna())
    moves, lead = np.diff(at := step[rows]), np.maximum.accumulate(at)
    if (moves < 0).sum() < _FEWEST_TURNS:
        return frame, []
    apart = _APART * np.median(np.diff(np.unique(at)))
    turns = np.flatnonzero((moves > apart) & (at[1:] > lead[:-1]) & (at[:-1] < lead[:-1] - apart))
    # Both go on. A second counter, such as that of an inner loop, would start again.
    if len(turns) < _FEWEST_TURNS or (np.diff(at[turns]) <= 0).any():
        return frame, []
    first = rows[np.flatnonzero(moves[: turns[0] + 1] < 0)[-1]]
    other = step < np.maximum.accumulate(step) - apart
    back = turns[-1] + 1 + np.flatnonzero(moves[turns[-1] + 1 :] < -apart)
    if len(back) and len(rows) - back[0] > 2 * np.diff(turns).max() + 2:
        other = ~other
        other[rows[back[0] + 1] :] = False
    other[: first + 1] = False
    said = caution("two-jobs", first=step[first], leader=at[turns[-1] + 1], other=at[turns[-1]])
    return frame[~other], [said]
