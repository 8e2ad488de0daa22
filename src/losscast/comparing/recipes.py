"""The recipes to compare, and whether their losses can be compared at all."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from losscast.cautions import Caution, caution, listing
from losscast.errors import DataError, InputError
from losscast.laws.published import EMBEDDINGS
from losscast.options import Reading
from losscast.runs.columns import kind_of_loss
from losscast.runs.read import finished_runs, read_groups
from losscast.runs.rows import headers_for
from losscast.runs.selection import text_of
from losscast.runs.table import Runs
from losscast.units import one_of

MAX_RECIPES = 12
_YARDSTICKS = {"evaluation": "validation_set", "tokenizer": "tokenizer", "vocab": "vocabulary"}


def read_recipes(
    sources: tuple[Any, ...], by: str | None, baseline: str | None, options: Reading
) -> dict[str, Runs]:
    """Runs by recipe name, the baseline first."""
    if len(sources) == 1 and isinstance(sources[0], list | tuple):
        sources = tuple(sources[0])
    if by is not None:
        recipes = read_groups(sources[0] if len(sources) == 1 else list(sources), by, **options)
    else:
        named = (
            sources[0]
            if len(sources) == 1 and isinstance(sources[0], Mapping)
            else dict(zip(_names(sources), sources, strict=True))
        )
        recipes = {str(name): finished_runs(source, **options) for name, source in named.items()}
    if not 2 <= len(recipes) <= MAX_RECIPES:
        raise InputError(
            f"A comparison takes 2 to {MAX_RECIPES} recipes, and there are {len(recipes)}. Give several "
            "files, or one file and `--by COLUMN`."
        )
    if baseline is None:
        return recipes
    spelled = {name.lower(): name for name in recipes}
    first = spelled[one_of(baseline, spelled, "baseline")]
    return {first: recipes[first], **recipes}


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


def comparability(recipes: dict[str, Runs]) -> list[Caution]:
    """Refuse recipes whose records show different yardsticks, and warn when the records do not say."""
    said: dict[str, dict[str, frozenset[str]]] = {}
    for name, runs in recipes.items():
        frame = runs.frame
        for role, subject in _YARDSTICKS.items():
            cells = (text_of(frame[header]).str.casefold() for header in headers_for(frame, role))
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
    if len(said.get(_YARDSTICKS["evaluation"], ())) == len(recipes):
        return []
    return [caution("same-evaluation")]
