"""Checks on the table as a whole: units, perplexities, logged FLOPs and mixed recipes."""

from typing import Any

import numpy as np

from losscast.cautions import Caution, listing
from losscast.errors import InputError
from losscast.runs.curves import group_ids, headers_for
from losscast.runs.options import ReadOptions
from losscast.runs.screening import cell_keys
from losscast.runs.selection import text_of
from losscast.runs.table import LOGGED_FLOPS, caution_about, in_use
from losscast.units import factor, human

_HIGHEST_LOSS = 12.5  # guessing among 270,000 tokens


def refuse_mixed(table: Any, options: ReadOptions) -> None:
    if "mixed" in options.keep:
        return
    used = table[in_use(table)]
    for header in headers_for(table, "recipe", "evaluation"):
        values = [value for value in text_of(used[header]).str.casefold().unique() if value]
        if len(values) > 1:
            raise InputError(
                f"The runs differ in {header!r} ({listing(values)}), and one law cannot describe them all. "
                f"Choose one with --where '{header}={values[0]}', set them side by side with "
                f"`losscast compare --by {header}`, or pass --keep mixed. [mixed]"
            )


def refuse_wrong_units(table: Any, stated: set[str]) -> None:
    used = table[in_use(table)]
    if used.empty:
        return
    ratio = (used["tokens"] / used["params"]).fillna(1.0)
    suspects = {
        "params": ((used["params"] < 100) | ((ratio > 5e5) & (used["params"] < 1e5)), "millions", "M"),
        "tokens": ((used["tokens"] < 100) | ((ratio < 1e-3) & (used["tokens"] < 1e6)), "billions", "B"),
        "flops": ((used["flops"] < 1e5) & used["params"].isna(), "PF-days", "PF-days"),
    }
    for role, (odd, likely, unit) in suspects.items():
        if role not in stated and odd.any():
            run = used[odd].iloc[0]
            amounts = [
                f"{human(run[name])} {name}" for name in ("params", "tokens") if np.isfinite(run[name])
            ]
            raise InputError(
                f"Run {run['name']} has {' on '.join(amounts) or human(run['flops']) + ' FLOPs'}, which "
                f"suggests that {role} are in {likely} or another unit. State it with --{role}-unit {unit}, "
                f"or in the header, as in '{role} ({unit})'. If the numbers are right, pass --{role}-unit "
                "1. [units]"
            )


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
    return cautions
