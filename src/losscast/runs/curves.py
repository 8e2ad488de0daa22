"""Where each row of a log lies along its run."""

from typing import Any

import numpy as np

from losscast.arrays import Array
from losscast.lazy import pd
from losscast.runs import columns
from losscast.runs.log import Log
from losscast.runs.rows import CODE, RUN, numbers_in
from losscast.transformer.flops import FlopCounter

_LATELY = 0.95  # of the steps so far
_CHANGED = 0.05  # a share by which rounded or padded counts do not move a batch


def present_batch(step: Array, tokens: Array, stated: float) -> float:
    """The tokens that a step takes now, which are not the mean if the batch has been changed."""
    known = np.isfinite(step + tokens) & (step > 0)
    step, tokens = step[known], tokens[known]
    if not len(step):
        return stated
    mean, early = tokens.max() / step.max(), np.flatnonzero(step <= _LATELY * step.max())
    if not len(early):
        return float(mean)
    steps, rows = np.unique(step[early[-1] :], return_index=True)
    seen = tokens[early[-1] :][rows]
    if len(steps) < 2:
        return float(mean)
    lately, last = (seen[-1] - seen[0]) / (steps[-1] - steps[0]), (np.diff(seen) / np.diff(steps))[-3:]
    if abs(last[-1] / stated - 1) < 1e-3:
        return stated
    if not (lately > 0 and abs(lately / mean - 1) > _CHANGED):
        return float(mean)
    return float(last[-1] if np.ptp(last) < 1e-3 * last[-1] else lately)


def places_of(table: Any) -> tuple[Array, Array]:
    """Each row's tokens, and its run's planned tokens."""
    tokens, step, steps, planned = (
        numbers_in(table, each) for each in ("tokens", "step", "steps", "planned_tokens")
    )
    starts = np.flatnonzero(np.diff(table[RUN].to_numpy(), prepend=-1))
    sizes = np.diff(starts, append=len(table))

    def over_run(extreme: np.ufunc, values: Array) -> Array:
        return np.repeat(extreme.reduceat(values, starts), sizes)

    # A config's token count stands on every row of its log. It is the plan, and the steps give the way there.
    most, last = over_run(np.fmax, tokens), over_run(np.fmax, step)
    fixed = (over_run(np.fmin, tokens) == most) & (over_run(np.fmin, step) < last)
    planned = np.where(fixed & np.isnan(planned), tokens, planned)
    with np.errstate(all="ignore"):  # a log may be at step 0
        tokens = np.where(fixed, tokens * step / np.where(np.isnan(steps), last, steps), tokens)
        most, stated = over_run(np.fmax, tokens), numbers_in(table, "batch_tokens")
        batch, needed = most / last, np.isnan(planned) & (steps > last)
        for start, size in zip(starts, sizes, strict=True):
            if size > 1 and needed[rows := slice(start, start + size)].any():
                batch[rows] = present_batch(step[rows], tokens[rows], stated[rows][-1])
        planned = np.where(np.isnan(planned), most + (steps - last) * batch, planned)
    return tokens, planned


def rates_of(log: Log) -> Array:
    """Each row's learning rate. A stated peak says nothing of the schedule."""
    if "rate" not in log.table and {"peak", "max"}.intersection(columns.words(log.chosen.get("lr", ""))):
        return np.full(len(log.table), np.nan)
    return numbers_in(log.table, "rate" if "rate" in log.table else "lr")


def curve_table(log: Log, ends: Any, meter: FlopCounter) -> Any:
    """Every evaluation, by run and in order. A loss that is no number stays, as NaN: it marks a blow-up."""
    table = log.table
    run, loss, step = table[RUN].to_numpy(), table["loss"].to_numpy(), numbers_in(table, "step")
    (tokens, planned), starts = places_of(table), np.flatnonzero(np.diff(run, prepend=-1))
    sizes = np.diff(starts, append=len(run))
    names = ends[ends[CODE] != "summary-row"].drop_duplicates(RUN).set_index(RUN)["name"].reindex(run[starts])
    rates = pd.Series(rates_of(log))
    found = {
        RUN: run,
        "params": table["params"].to_numpy(),
        "loss": np.where(np.isfinite(loss), loss, np.nan),
        "name": pd.Series(np.repeat(names.to_numpy(), sizes), dtype=object),
        "total_params": numbers_in(table, "total_params"),
        "tokens": tokens,
        "step": step,
        "flops": meter.flops(table["params"].to_numpy(), tokens),
        "planned_tokens": planned,
        "lr": rates.groupby(run).ffill() if 0 < rates.count() < len(rates) else rates,
    }
    shown = (
        ~np.isnan(loss) & np.repeat(names.notna().to_numpy(), sizes) & ~(np.isnan(tokens) & np.isnan(step))
    )
    curves = pd.DataFrame(found, copy=False)
    return curves if shown.all() else curves[shown].reset_index(drop=True)
