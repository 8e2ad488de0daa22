"""The checks that set runs aside: duplicates, the losers of a sweep, and diverged runs."""

from typing import Any

import numpy as np

from losscast.arrays import Array, cluster
from losscast.cautions import Caution
from losscast.lazy import pd
from losscast.runs import columns, metrics
from losscast.runs.curves import places_of
from losscast.runs.log import Log
from losscast.runs.rows import (
    BASE,
    POPULATION,
    RUN,
    excluding,
    group_ids,
    headers_for,
    judged,
    numbers_in,
)
from losscast.runs.screens.populations import cell_keys
from losscast.runs.selection import text_of
from losscast.runs.states import COMPLETE, blew_up, ends_at_its_best, is_spiking, state_in, statuses

DIVERGED = 1.25  # times the loss that other runs show to be within reach
BLOWN = 1.8  # times any other recipe's; code alone does not do that badly on prose
_ASTRAY, _WARM = 1.5, 0.1  # by hand: the same for a run that has not cooled down, past this share of its plan
UNTRAINED = {True: 4.0, False: 1.5}  # a loss by token, and by byte; under it, the other run is the odd one
STEEPEST = 0.75  # no loss falls faster than this power of size or tokens
_WITNESSES = 500
_DECAYED = 1e-6  # learning rates all under this were logged at the end of their schedule, and are no setting


def _settings(table: Any) -> list[str]:
    return headers_for(table, *columns.SETTINGS)


def mark_duplicates(table: Any, _: Log) -> list[Caution]:
    if table["loss"].is_unique:
        return []
    used = table[judged(table)]
    keys = used[[*cell_keys(table), "loss", *_settings(table)]].copy()
    for header in headers_for(table, "seed"):
        keys[header] = text_of(used[header])
    # Two seeds can agree to three decimals, so a rounded loss alone does not make a copy.
    rounded = np.isclose(used["loss"], used["loss"].round(3), rtol=1e-12, atol=0)
    keys["name"] = used["name"].where(rounded & ~used["name"].str.fullmatch(r"(.* )?row \d+"), "")
    for header in (each for each in used if metrics.kind_of(each) in ("duration", "throughput", "step_time")):
        keys[header] = text_of(used[header])
    copies = keys.duplicated().reindex(table.index, fill_value=False)
    return excluding(table, copies, "duplicates", "it repeats an earlier row")


def mark_untrained(table: Any, log: Log) -> list[Caution]:
    """Before a sweep is judged, since a setting that blew up is no mere loser of it."""
    loss = table["loss"].where(judged(table))
    best = loss.groupby(group_ids(table, cell_keys(table))).transform("min")
    far = (loss > BLOWN * best) & (loss > UNTRAINED[metrics.is_per_token(log.loss_name)])
    return excluding(table, far, "diverged", "diverged: other runs of its size end far lower")


def mark_sweep(table: Any, _: Log) -> list[Caution]:
    settings = _settings(table)
    if not settings:
        return []
    used = table[judged(table)]
    if "lr" in used and used["lr"].max() < _DECAYED:
        settings = [header for header in settings if not columns.fits(header, "lr")]
    # Whole batches round each run's tokens differently.
    counts = [name for name in ("tokens", "flops", "unique_tokens") if name in used]
    used = used.assign(**{name: cluster(np.nan_to_num(used[name].to_numpy()), 0.01) for name in counts})
    keys = cell_keys(table)
    cell, trial = group_ids(used, keys), group_ids(used, keys + settings)
    mean = used["loss"].groupby(trial).transform("mean")  # seeds of one setting stand together
    best = pd.Series(trial, index=used.index).loc[mean.groupby(cell).transform("idxmin")].to_numpy()
    worse = pd.Series(trial != best, index=used.index).reindex(table.index, fill_value=False)
    return excluding(table, worse, "sweep", "another setting did better at this size and token count")


def _reachable(position: Array, log_loss: Array) -> Array:
    """The log loss that each run should manage, judged from the two best witnesses among the others.

    A witness with no more parameters and tokens vouches for its own loss. A larger one vouches for
    its loss scaled up by the steepest believable law, so a run that is merely short is never blamed.
    """
    order = np.lexsort((log_loss, position[:, 0], position.sum(axis=1)))
    witnesses = order[:: -(-len(order) // _WITNESSES)]
    reachable = np.empty(len(order))
    for start in range(0, len(order), 2000):
        rows = np.arange(start, min(start + 2000, len(order)))
        lead = np.maximum(position[witnesses] - position[rows, None], 0).sum(axis=2)
        vouched = np.where(witnesses == rows[:, None], np.inf, log_loss[witnesses] + STEEPEST * lead)
        reachable[rows] = np.partition(vouched, 1, axis=1)[:, 1]
    return reachable


def mark_blown(table: Any, log: Log) -> list[Caution]:
    """By its own mark or its own curve, as its record has it."""
    marked = np.array([state_in(each) == "diverged" for each in statuses(table, len(table))])
    blown = np.zeros(len(table), dtype=bool)
    if len(log.table) > len(table):
        rows, losses = log.table.groupby(RUN).indices, [log.table["loss"].to_numpy(), *log.training_losses()]
        going = numbers_in(table, "step") < COMPLETE * numbers_in(table, "steps")
        for row, run in enumerate(table[RUN]):
            own, *trained = (each[rows[run]][~np.isnan(each[rows[run]])] for each in losses)
            curves = [(own, log.loss_name)]
            if not ends_at_its_best(own, log.loss_name):
                curves += [(each, "") for each in trained]
            blown[row] = any(
                len(loss) > 1 and blew_up(loss, name) and not (going[row] and is_spiking(loss))
                for loss, name in curves
            )
        blown &= ~table[RUN].duplicated(keep=False).to_numpy()
    return excluding(
        table,
        marked | blown,
        "diverged",
        lambda row: "it is marked diverged" if marked[row] else "its loss blew up",
    )


def mark_astray(table: Any, log: Log) -> list[Caution]:
    """Unfinished runs with no curve, whose last loss is far above what the others reached by then."""
    if not (log.is_of_results and log.losses):
        return []
    (tokens, planned), loss = places_of(table), table["loss"].to_numpy()
    place = np.column_stack([table["params"], tokens])
    known = judged(table) & (place > 0).all(axis=1)
    midway = known & (tokens > _WARM * planned) & (tokens < COMPLETE * planned)
    if known.sum() < 4 or not midway.any():
        return []
    reachable = np.full(len(table), np.inf)
    reachable[known] = np.exp(_reachable(np.log(place[known]), np.log(loss[known])))
    for trained in log.training_losses():  # they are newer than the last evaluation
        if np.mean(trained[known] < DIVERGED * loss[known]) > 0.5:  # and on its scale
            loss = np.fmax(loss, np.where(np.isfinite(trained), trained, np.nan))
    far = midway & (loss > np.maximum(_ASTRAY * reachable, UNTRAINED[metrics.is_per_token(log.loss_name)]))
    return excluding(table, far, "diverged", lambda row: _too_high(loss[row], reachable[row]))


def _too_high(loss: float, reachable: float) -> str:
    return f"diverged: its loss is {loss:.4g}, where other runs put {reachable:.3g} within reach"


def _mark_ruined(table: Any, log: Log) -> list[Caution]:
    """A longer run from a checkpoint may really end higher, on the data that it forgets."""
    loss = table["loss"].where(judged(table))
    usual = loss.groupby(group_ids(table, [BASE, "params"])).transform("median")
    far = (loss > _ASTRAY * usual) & (loss > UNTRAINED[metrics.is_per_token(log.loss_name)])
    return excluding(table, far, "diverged", "diverged: other runs from its base end far lower")


def mark_diverged(table: Any, log: Log) -> list[Caution]:
    if BASE in table and log.continued:
        return _mark_ruined(table, log)
    # More epochs over the same tokens can really raise the loss, so such runs are not judged.
    repeats = table["tokens"].to_numpy() > 4 * np.asarray(table.get("unique_tokens", np.nan))
    rated = judged(table) & ~repeats
    known = [name for name in columns.VARIABLES if np.isfinite(table[name].to_numpy()[rated]).any()][:2]
    if not known:
        return []
    loss = table["loss"].to_numpy()
    logs = np.log(np.column_stack([table[name].to_numpy().clip(1e-30) for name in known]))
    reachable, lowest = np.full(len(table), np.inf), np.zeros(len(table), dtype=bool)
    groups = group_ids(
        table, headers_for(table, *columns.RECIPE) + (([POPULATION]) if (POPULATION in table) else [])
    )
    for rows in (np.flatnonzero(rated & (groups == group)) for group in np.unique(groups[rated])):
        if len(rows) < 4:
            continue
        position = logs[rows]
        if "total_params" in table:  # idle experts help too
            position = np.column_stack(
                [position, np.log(table[["total_params", "params"]].max(axis=1).to_numpy()[rows])]
            )
        reachable[rows] = np.exp(_reachable(position, np.log(loss[rows])))
        # The same test mirrored finds a loss too good to be true, such as a slipped decimal point.
        lowest[rows] = loss[rows] < 0.5 * np.exp(-_reachable(-position, -np.log(loss[rows])))
        lowest[rows] &= loss[rows] < 0.5 * np.partition(loss[rows], 1)[1]

    def reason(row: int) -> str:
        if lowest[row]:
            return f"its loss of {loss[row]:.4g} is far below every other run's"
        return _too_high(loss[row], reachable[row])

    return excluding(table, lowest | (loss > DIVERGED * reachable), "diverged", reason)
