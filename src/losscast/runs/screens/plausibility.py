"""Checks on the table as a whole: units, perplexities and logged FLOPs."""

from collections.abc import Collection
from typing import Any

import numpy as np

from losscast.cautions import Caution, caution
from losscast.errors import InputError
from losscast.laws.published import TOKENS_PER_PARAM
from losscast.runs.options import ReadOptions
from losscast.runs.rows import LOGGED_FLOPS, caution_about, group_ids, in_use
from losscast.runs.screens.populations import TOO_FAR_FOR_SEEDS, cell_keys
from losscast.transformer.flops import SIX_ND, Meter
from losscast.units import PF_DAY, human, positive

_COUNT_UNITS = {"k": "thousands", "M": "millions", "B": "billions", "T": "trillions"}
_FLOP_UNITS = {name: name for name in ("GFLOPs", "TFLOPs", "PFLOPs", "EFLOPs", "PF-days")}
_ROUNDING = 0.02
_HIGHEST_LOSS = 12.5  # guessing among 270,000 tokens


def refuse_wrong_units(table: Any, stated: set[str], chosen: Collection[str]) -> None:
    used = table[in_use(table)]
    if used.empty:
        return
    ratio = (used["tokens"] / used["params"]).fillna(1.0)
    suspects = {
        "params": (used["params"] < 100) | ((ratio > 5e5) & (used["params"] < 1e5)),
        "tokens": (used["tokens"] < 100) | ((ratio < 1e-3) & (used["tokens"] < 1e6)),
        "flops": (used["flops"] < 1e5) & used["params"].isna(),
    }
    for role, odd in suspects.items():
        column = "flops" if role not in chosen and "flops" in chosen else role  # what it was derived from
        if column not in stated and odd.any():
            run = used[odd].iloc[0]
            amounts = [
                f"{human(run[name])} {name}" for name in ("params", "tokens") if np.isfinite(run[name])
            ]
            unit, likely = _likely_unit(role, column, used)
            lone = " If only that cell lacks its unit, mend it." * bool(odd.mean() < 0.5)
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


def doubts(table: Any, options: ReadOptions, stated: set[str]) -> list[Caution]:
    used = table[in_use(table)]
    loss = used["loss"]
    cautions = []
    if options.perplexity is None and loss.median() > _HIGHEST_LOSS:
        cautions.append(caution("looks-like-perplexity", least=loss.min(), most=loss.max()))
    if "params" not in stated:
        cautions += caution_about(used, used["params"] < 1000, "units")
    if used["params"].notna().all() and used["tokens"].notna().all() and "sweep" not in options.keep:
        repeats = loss.groupby(group_ids(used, cell_keys(table)))
        apart = repeats.transform("max") > TOO_FAR_FOR_SEEDS * repeats.transform("min")
        cautions += caution_about(used, apart, "maybe-mixed")
    if "checkpoints" not in options.keep and _evenly_spaced(used):
        cautions.append(caution("maybe-checkpoints"))
    return cautions


def _evenly_spaced(used: Any) -> bool:
    """Whether half the rows lie midway between the rows around them, at one size. Ladders grow by factors."""
    used = used[["params", "tokens"]].sort_values(["params", "tokens"])
    gaps = used["tokens"].groupby(used["params"].fillna(0)).diff().to_numpy()
    even = np.isclose(gaps[1:], gaps[:-1], rtol=0.01) & (gaps[1:] > 0)
    return bool(even.sum() >= max(len(used) / 2, 6))


def meter_of(table: Any) -> tuple[Meter, list[Caution]]:
    """How the table's owner counts compute. A logged count becomes the unit of every budget."""
    used = table[in_use(table) & np.isfinite(table[LOGGED_FLOPS] / table["flops"]) & table["params"].notna()]
    times = (used[LOGGED_FLOPS] / used["flops"]).to_numpy()
    if not len(times) or np.quantile(np.abs(times - 1), 0.8) < _ROUNDING:
        return SIX_ND, []
    span = " to ".join(dict.fromkeys(f"{each:.3g}" for each in (times.min(), times.max())))
    meter = Meter.fitted(used["params"].to_numpy(), times) if times.min() > 0 else SIX_ND
    stray = np.quantile(
        np.abs(np.log(meter.factor(used["params"].to_numpy()) / np.abs(times).clip(1e-30))), 0.8
    )
    if (
        meter == SIX_ND
        or not 0.1 < np.median(times) < 30
        or stray > 0.3
        or len(used) < in_use(table).sum() / 2
    ):
        return SIX_ND, [caution("flops-mismatch", span=span)]
    return meter, [caution("flops-mismatch/plausibility", span=span)]
