"""Checks on the table as a whole: units, perplexities and logged FLOPs."""

from typing import Any

import numpy as np

from losscast.cautions import Caution, caution
from losscast.errors import InputError
from losscast.laws.published import TOKENS_PER_PARAM
from losscast.runs import columns
from losscast.runs.log import Log
from losscast.runs.rows import LOGGED_FLOPS, RUN, caution_about, group_ids, judged, progress_of
from losscast.runs.screens.populations import TOO_FAR_FOR_SEEDS, cell_keys
from losscast.transformer.flops import SIX_ND, FlopCounter
from losscast.units import PF_DAY, human, positive

_COUNT_UNITS = {"k": "thousands", "M": "millions", "B": "billions", "T": "trillions"}
_FLOP_UNITS = {name: name for name in ("GFLOPs", "TFLOPs", "PFLOPs", "EFLOPs", "PF-days")}
_ROUNDING = 0.02
_UNTRAINED = 10.8  # the log of a usual vocabulary, 50,000
_START = 0.01  # of a log, within which its model is hardly trained
_WHOLE_FALL = 8  # a loss falls by less than this factor over a run, and a perplexity by far more
_HIGHEST_LOSS = 12.5  # guessing among 270,000 tokens


def refuse_wrong_units(table: Any, log: Log) -> None:
    rows = judged(table)
    used = {name: table[name].to_numpy()[rows] for name in columns.TIDY}
    stated, chosen, ratio = log.stated_units, log.chosen, used["tokens"] / used["params"]
    suspects = {
        "params": (used["params"] < 100) | ((ratio > 5e5) & (used["params"] < 1e5)),
        "tokens": (used["tokens"] < 100) | ((ratio < 1e-3) & (used["tokens"] < 1e6)),
        "flops": (used["flops"] < 1e5) & np.isnan(used["params"]),
    }
    for role, odd in suspects.items():
        column = "flops" if role not in chosen and "flops" in chosen else role  # what it was derived from
        if column not in stated and odd.any():
            run = {name: values[odd][0] for name, values in used.items()}
            amounts = [
                f"{human(run[name])} {name}" for name in ("params", "tokens") if np.isfinite(run[name])
            ]
            unit, likely = _likely_unit(role, column, table[judged(table)])
            lone = (" If only that cell lacks its unit, mend it.") if (odd.mean() < 0.5) else ""
            raise InputError(
                f"Run {run['name']} has {' on '.join(amounts) or human(run['flops']) + ' FLOPs'}, which "
                f"suggests that {column} are in {likely} or another unit.{lone} State it with "
                f"`--{column}-unit {unit}`, or in the header, as in '{column} ({unit})'. If the numbers are "
                f"right, pass `--{column}-unit 1`. [units]"
            )


def _likely_unit(role: str, column: str, used: Any) -> tuple[str, str]:
    """The unit that brings the runs nearest to the usual tokens per parameter, or else to a usual size."""
    # pandas 2 warns about the median of a column that is all missing.
    params, tokens = used["params"].dropna().median(), used["tokens"].dropna().median()
    short = {
        "params": tokens / TOKENS_PER_PARAM / params if tokens > 1e6 else 2e8 / params,
        "tokens": TOKENS_PER_PARAM * params / tokens if params > 0 else 1e10 / tokens,
        "flops": PF_DAY,
    }[role]
    options = _FLOP_UNITS if column == "flops" else _COUNT_UNITS
    return min(options.items(), key=lambda unit: abs(np.log(positive(f"1{unit[0]}", column) / short)))


def doubt_scale(table: Any, log: Log) -> list[Caution]:
    loss, cautions = table["loss"].to_numpy()[judged(table)], []
    if log.options.perplexity is None and np.median(loss) > _HIGHEST_LOSS:
        perplexity = caution("looks-like-perplexity", least=loss.min(), most=loss.max())
        cautions.append(_summed(log.table) or perplexity)
    tiny = judged(table) & (table["params"].to_numpy() < 1000) & ("params" not in log.stated_units)
    return cautions + caution_about(table, tiny, "units")


def _summed(table: Any) -> Caution | None:
    """An untrained model's loss is the log of its vocabulary. Its perplexity would be the vocabulary."""
    curve = table[(table[RUN] == table[RUN].iloc[0]) & np.isfinite(table["loss"])]
    at, loss = progress_of(curve).to_numpy(), curve["loss"].to_numpy()
    if len(curve) < 2 or not at[0] <= _START * at[-1] or not 1 < loss[0] / loss[-1] < _WHOLE_FALL:
        return None
    times = round(loss[0] / _UNTRAINED)
    return caution("looks-like-sum", first=loss[0], times=times) if times > 1 else None


def doubt_repeats(table: Any, log: Log) -> list[Caution]:
    rows = judged(table)
    if (
        "sweep" in log.options.keep
        or np.isnan(table["params"].to_numpy() + table["tokens"].to_numpy())[rows].any()
    ):
        return []
    cell, loss = group_ids(table, cell_keys(table)), table["loss"].to_numpy()
    least, most = np.full(len(table), np.inf), np.zeros(len(table))
    np.minimum.at(least, cell[rows], loss[rows])
    np.maximum.at(most, cell[rows], loss[rows])
    return caution_about(table, rows & (most > TOO_FAR_FOR_SEEDS * least)[cell], "maybe-mixed/repeats")


def doubt_checkpoints(table: Any, log: Log) -> list[Caution]:
    """Whether half the rows lie midway between the rows around them, at one size. Ladders grow by factors."""
    params, tokens = (table[name].to_numpy()[judged(table)] for name in ("params", "tokens"))
    order = np.lexsort((tokens, params))
    gaps = np.where(np.diff(np.nan_to_num(params[order])) == 0, np.diff(tokens[order]), np.nan)
    even = np.isclose(gaps[1:], gaps[:-1], rtol=0.01) & (gaps[1:] > 0)
    doubted = even.sum() >= max(len(order) / 2, 6) and "checkpoints" not in log.options.keep
    return [caution("maybe-checkpoints")] if doubted else []


def meter_of(table: Any) -> tuple[FlopCounter, list[Caution]]:
    """How the table's owner counts compute. A logged count becomes the unit of every budget."""
    if table[LOGGED_FLOPS].isna().all():
        return SIX_ND, []
    used = table[judged(table) & np.isfinite(table[LOGGED_FLOPS] / table["flops"]) & table["params"].notna()]
    times = (used[LOGGED_FLOPS] / used["flops"]).to_numpy()
    if not len(times) or np.quantile(np.abs(times - 1), 0.8) < _ROUNDING:
        return SIX_ND, []
    span = " to ".join(dict.fromkeys(f"{each:.3g}" for each in (times.min(), times.max())))
    meter = FlopCounter.fitted(used["params"].to_numpy(), times) if times.min() > 0 else SIX_ND
    stray = np.quantile(
        np.abs(np.log(meter.factor(used["params"].to_numpy()) / np.abs(times).clip(1e-30))), 0.8
    )
    if (
        meter == SIX_ND
        or not 0.1 < np.median(times) < 30
        or stray > 0.3
        or len(used) < judged(table).sum() / 2
    ):
        return SIX_ND, [caution("flops-mismatch/unexplained", span=span)]
    return meter, [caution("flops-mismatch/adopted", span=span)]
