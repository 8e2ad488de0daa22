"""Grouping by length sorts 50 batches at a time, and training loss follows the length."""

from dataclasses import replace

import numpy as np

from losscast.frozen import Frozen
from losscast.lazy import pd
from losscast.runs.record import Run, Series

PERIOD, _SHOWN_BY = 50, 150  # steps; the first is the Hugging Face Trainer's
_RECENT = 40  # periods, in which it is sought
_ALIKE, _TALL = 0.6, 0.05  # by hand: one tooth's rank correlation with the next, and its height in log loss


def _by_tooth(series: Series, count: int) -> Series:
    """The mean of each, back from the last finite point. Any that follow that stay as they are."""
    end = int(np.flatnonzero(np.isfinite(series.values))[-1]) + 1
    teeth = pd.DataFrame(series.values[end % count : end].reshape(-1, count))
    means = teeth.where(np.isfinite(teeth)).mean(axis=1).fillna(np.inf)
    rows = np.append(np.arange(end % count + count - 1, end, count), np.arange(end, len(series.values)))
    places = {name: getattr(series, name)[rows] for name in ("step", "tokens", "seconds")}
    return replace(series, values=np.append(means, series.values[end:]), **places)


def _smoothed(series: Series) -> Series:
    step = series.step
    if series.kind != "loss" or series.split == "validation" or len(step) < 3:
        return series
    between = np.median(np.diff(step[-PERIOD:]))
    if not (between >= 1 and (count := PERIOD / between) % 1 == 0 and count > 1):
        return series
    count = int(count)
    values, steps = (each[-_RECENT * count :] for each in (series.values, step))
    if len(values) * between < _SHOWN_BY or not np.isfinite(step).all():
        return series
    logs = pd.Series(np.log(values.clip(1e-30))).where(np.isfinite)
    left = logs - logs.rolling(count, center=True).mean()
    tooth = left.groupby(steps % PERIOD).median().dropna()
    ranks = left.rank()
    if left.count() < max(2 * count - 1, 9) or not (np.ptp(tooth) > _TALL and ranks.autocorr(count) > _ALIKE):
        return series
    if ranks.autocorr(count // 2) > 0:  # a slow wander is like itself at any lag
        return series
    return _by_tooth(series, count)


def without_sawtooth(run: Run) -> Run:
    series = {name: _smoothed(each) for name, each in run.series.items()}
    if all(series[name] is each for name, each in run.series.items()):
        return run
    return replace(run, series=Frozen(series))
