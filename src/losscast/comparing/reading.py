"""The recipes to compare, and whether their losses can be compared at all."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from losscast.cautions import listing
from losscast.errors import DataError, InputError
from losscast.laws.published import EMBEDDINGS
from losscast.options import Reading
from losscast.runs.columns import candidates, kind_of_loss
from losscast.runs.read import finished_runs, read_groups, read_runs
from losscast.runs.screens import EVERY
from losscast.runs.selection import text_of
from losscast.runs.table import Runs
from losscast.units import one_of

MAX_RECIPES = 101  # a hundred changes and their baseline
# A change that diverged is a finding. Only the pairs can tell, since most of its runs may have.
_SCREENS = EVERY - {"no-loss", "diverged", "maybe-mixed", "maybe-checkpoints"}
_YARDSTICKS = {"evaluation": "validation_set", "tokenizer": "tokenizer", "vocab": "vocabulary"}


@dataclass(frozen=True)
class Entries:
    tables: dict[str, Runs]  # by recipe, the baseline first
    one_yardstick: bool  # whether they come from one table, or from a column that the user named


def read_recipes(sources: tuple[Any, ...], by: str | None, baseline: str | None, options: Reading) -> Entries:
    """Recipes may be rows of one table, tables, or the loss columns of one table."""
    if len(sources) == 1 and isinstance(sources[0], list | tuple):
        sources = tuple(sources[0])
    if by is not None:
        tables = read_groups(
            sources[0] if len(sources) == 1 else list(sources), by, screens=_SCREENS, **options
        )
    elif len(sources) == 1 and not isinstance(sources[0], Mapping):
        whole = read_runs(sources[0], **Reading(loss="*") | options)
        tables = {
            name: finished_runs(whole, screens=_SCREENS | {"no-loss"}, loss=name) for name in whole.losses
        } or {"": whole}
    else:
        named = sources[0] if len(sources) == 1 else dict(zip(_names(sources), sources, strict=True))
        tables = {
            str(name): finished_runs(source, screens=_SCREENS, **options) for name, source in named.items()
        }
    if not 2 <= len(tables) <= MAX_RECIPES:
        raise InputError(
            f"A comparison takes 2 to {MAX_RECIPES} recipes, and there are {len(tables)}. Give several "
            "files, a column of losses for each recipe, or one file and `--by COLUMN`."
        )
    spelled = {name.lower(): name for name in tables}
    first = next(iter(tables)) if baseline is None else spelled[one_of(baseline, spelled, "baseline")]
    headers = {runs.columns["loss"] for runs in tables.values()}
    one_table = len(sources) == 1 and not isinstance(sources[0], Mapping)
    return Entries({first: tables[first], **tables}, one_table or ("loss" in options and headers != {"loss"}))


def headers_of(runs: Runs) -> list[str]:
    return [header for header in runs._table.columns.tolist() if not header.startswith("__")]


def _names(sources: tuple[Any, ...]) -> list[str]:
    if all(isinstance(source, str | os.PathLike) for source in sources):
        paths = [Path(source) for source in sources]
        for names in (
            [path.stem for path in paths],
            [path.parent.name for path in paths],
            list(map(str, paths)),
        ):
            if len(set(names)) == len(names) and all(names):
                return names
    return ["base", "new"] if len(sources) == 2 else [f"recipe {index + 1}" for index in range(len(sources))]


def same_yardstick(entries: Entries) -> bool:
    """Refuse recipes whose records show different yardsticks, and say whether they are known to share one."""
    said: dict[str, dict[str, frozenset[str]]] = {}
    recipes = entries.tables
    for name, runs in recipes.items():
        for role, subject in _YARDSTICKS.items():
            cells = (text_of(runs.frame[each]).str.casefold() for each in candidates(headers_of(runs), role))
            if values := frozenset().union(*cells) - {""}:
                said.setdefault(subject, {})[name] = values
        for subject, value in kind_of_loss(runs.columns["loss"]).items():
            said.setdefault(f"the loss's {subject}", {})[name] = frozenset([value])
    for header, values_of in said.items():
        if len(set(values_of.values())) > 1:
            found = listing(f"{name}: {', '.join(sorted(values))}" for name, values in values_of.items())
            raise DataError(
                f"These losses cannot be compared: the runs differ in {header} ({found}). Evaluate every "
                "recipe on one validation set with one tokenizer; `train --validation` does that."
            )
    if len(conventions := {runs.embeddings for runs in recipes.values() if runs.embeddings}) > 1:
        raise DataError(
            f"Some sizes {' and others '.join(EMBEDDINGS[name] for name in sorted(conventions))}. Recount "
            "them one way."
        )
    return entries.one_yardstick or len(said.get(_YARDSTICKS["evaluation"], ())) == len(recipes)
