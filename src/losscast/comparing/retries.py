"""A change that was tried again on another parent. That is another recipe, and no seed of the first."""

from collections import defaultdict
from dataclasses import replace

from losscast.cautions import caution
from losscast.comparing import names
from losscast.comparing.parents import NO_PARENT, aliases
from losscast.comparing.reading import Entries
from losscast.comparing.stacking import is_kept
from losscast.runs import columns
from losscast.runs.record import Run


def _label(run: Run, role: str) -> str:
    return next((run.labels[each] for each in columns.candidates(run.labels, role)), "")


def _seed(run: Run) -> str:
    return _label(run, "seed") or names.seed_in(run.name)


def _parents(entries: Entries, recipe_of: dict[Run, str]) -> dict[Run, str]:
    """Of each row, by its cell or else by the last row kept. The baseline is left blank."""
    known, found = aliases(entries.recipes), dict[Run, str]()
    stated = not all(NO_PARENT.fullmatch(_label(run, "parent")) for run in entries.rows)
    base, kept, above = entries.baseline or next(iter(entries.recipes)), "", entries.rows[0]
    for run in entries.rows:
        name, cell = recipe_of[run], _label(run, "parent")
        parent = known.get(names.key_of(cell), "") if stated else kept
        first = entries.recipes[name][0]
        if parent == name or (not stated and _seed(run) != _seed(first)):
            parent = found.get(first, "")
        elif stated and NO_PARENT.fullmatch(cell) and recipe_of[above] == name:
            # It may be written once, above its seeds.
            parent = found.get(above, "")
        found[run], above = "" if base in (parent, name) else parent, run
        kept = name if is_kept([run]) else kept
    return found


def with_retries_apart(entries: Entries) -> Entries:
    """The later one is named `parent + change`."""
    recipe_of = {run: name for name, runs in entries.recipes.items() for run in runs}
    if len(entries.rows) in (0, len(entries.recipes)):
        return entries
    parent_of = _parents(entries, recipe_of)
    spelt = {names.key_of(name): name for name in entries.recipes}
    for run in entries.rows:
        name, parent = recipe_of[run], parent_of[run]
        tried_on = [parent_of[each] for each in entries.recipes[name]]
        if parent and parent != ("" if "" in tried_on else tried_on[0]) and not names.parts_of(name)[1:]:
            both = f"{parent} + {name}"
            recipe_of[run] = spelt.setdefault(names.key_of(both), both)
    recipes = defaultdict(list)
    for run in entries.rows:
        recipes[recipe_of[run]].append(run)
    if not (new := [name for name in recipes if len(recipes[name]) > len(entries.recipes.get(name, ()))]):
        return entries
    cautions = (*entries.cautions, caution("retried", names=new))
    # Its own changes may have been tried on both.
    return with_retries_apart(replace(entries, recipes=dict(recipes), cautions=cautions))
