"""Checks on the table as a whole: units, perplexities, logged FLOPs and mixed recipes."""

from collections.abc import Collection
from typing import Any

import numpy as np

from losscast.cautions import Caution, listing
from losscast.errors import InputError
from losscast.laws.published import TOKENS_PER_PARAM
from losscast.runs import columns
from losscast.runs.curves import group_ids, headers_for
from losscast.runs.options import ReadOptions
from losscast.runs.screening import cell_keys
from losscast.runs.selection import text_of
from losscast.runs.table import LOGGED_FLOPS, caution_about, in_use
from losscast.units import PF_DAY, factor, human, positive

_COUNT_UNITS = {"k": "thousands", "M": "millions", "B": "billions", "T": "trillions"}
_FLOP_UNITS = {name: name for name in ("GFLOPs", "TFLOPs", "PFLOPs", "EFLOPs", "PF-days")}
_HIGHEST_LOSS = 12.5  # guessing among 270,000 tokens


def refuse_mixed(table: Any, options: ReadOptions) -> None:
    if "mixed" in options.keep:
        return
    used = table[in_use(table)]
    for header in headers_for(table, *columns.RECIPE):
        values = [value for value in text_of(used[header]).str.casefold().unique() if value]
        if len(values) > 1:
            raise InputError(
                f"The runs differ in {header!r} ({listing(values)}), and one law cannot describe them all. "
                f"Choose one with --where '{header}={values[0]}', set them side by side with "
                f"`losscast compare --by {header}`, or pass --keep mixed. [mixed]"
            )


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
            raise InputError(
                f"Run {run['name']} has {' on '.join(amounts) or human(run['flops']) + ' FLOPs'}, which "
                f"suggests that {column} are in {likely} or another unit. State it with --{column}-unit "
                f"{unit}, or in the header, as in '{column} ({unit})'. If the numbers are right, pass "
                f"--{column}-unit 1. [units]"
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
        message = (
            f"A loss of {loss.min():.0f} to {loss.max():.0f} looks like perplexity. "
            "If it is, pass --perplexity to convert it; if not, --no-perplexity."
        )
        cautions.append(Caution("looks-like-perplexity", message))
    if "params" not in stated:
        message = "Some models have under 1,000 parameters. If sizes are in millions, pass --params-unit M."
        cautions += caution_about(used, used["params"] < 1000, "units", message)
    gap = used[LOGGED_FLOPS] / used["flops"]
    far = (gap > 2) | (gap < 0.5)
    if far.any():
        message = (
            f"For {far.sum()} runs the logged FLOPs are about {factor(gap[far].median())} times 6ND, which "
            "is used instead. Embeddings or attention explain this in small models; otherwise check "
            "--flops-unit."
        )
        cautions += caution_about(used, far, "flops-mismatch", message)
    if used["params"].notna().all() and used["tokens"].notna().all() and "sweep" not in options.keep:
        repeats = loss.groupby(group_ids(used, cell_keys(table)))
        apart = repeats.transform("max") > 1.04 * repeats.transform("min")
        message = (
            "Runs of equal size and tokens differ by over 4% in loss, too much for seeds. "
            "If they are different corpora or recipes, choose one with --where."
        )
        cautions += caution_about(used, apart, "maybe-mixed", message)
    if "checkpoints" not in options.keep and _evenly_spaced(used):
        message = (
            "Many rows of one size are evenly spaced in tokens, as checkpoints are, but each is taken as a "
            "finished run. If they are checkpoints, name the runs' column with --name-column; if not, pass "
            "--keep checkpoints."
        )
        cautions.append(Caution("maybe-checkpoints", message))
    return cautions


def _evenly_spaced(used: Any) -> bool:
    """Whether half the rows lie midway between the rows around them, at one size. Ladders grow by factors."""
    gaps = used["tokens"].groupby(used["params"].fillna(0)).diff().to_numpy()
    even = np.isclose(gaps[1:], gaps[:-1], rtol=0.01) & (gaps[1:] > 0)
    return bool(even.sum() >= max(len(used) / 2, 6))
