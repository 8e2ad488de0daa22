"""Runs that start from checkpoints: the base as it was, and branches that share a trunk."""

import math
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from losscast.arrays import count_distinct
from losscast.cautions import caution
from losscast.comparing.reading import Entries
from losscast.comparing.recipes import Recipe
from losscast.frozen import Frozen
from losscast.runs import columns
from losscast.runs.record import Run
from losscast.runs.tidying.continuing import BEFORE_TRAINING
from losscast.transformer.flops import training_flops

_UNADAPTED, _KEPT = 1.5, 1.1  # times the others' losses: on the new data, and on the old


def _losses(runs: list[Run]) -> dict[str, float]:
    done = [run for run in runs if run.finals]
    names = [each.name for run in done[:1] for each in run.of_kind("loss") if each.split != "training"]
    return {
        name: float(np.mean([r.finals[name].value for r in done if name in r.finals] or math.nan))
        for name in names
    }


def _is_unadapted(name: str, recipes: dict[str, list[Run]]) -> bool:
    """Far worse than every other on one loss and no worse on another, as no run that blew up is."""
    own, others = _losses(recipes[name]), [_losses(runs) for each, runs in recipes.items() if each != name]
    seen = {loss: [each[loss] for each in others if each.get(loss, 0) > 0] for loss in own}
    far = [own[loss] > _UNADAPTED * max(values) for loss, values in seen.items() if values]
    near = [own[loss] < _KEPT * min(values) for loss, values in seen.items() if values]
    return any(far) and (any(near) or bool(BEFORE_TRAINING.fullmatch(name)))


def _base_among(entries: Entries, *, continued: bool) -> str | None:
    """The recipe that is no training at all."""
    recipes = entries.recipes
    for name, runs in recipes.items():
        untrained = all(run.tokens == 0 and run.finals for run in runs)
        if untrained or (continued and BEFORE_TRAINING.fullmatch(name)):
            return name
    first = entries.baseline or next(iter(recipes))
    return first if _is_unadapted(first, recipes) else None


def _longest(runs: list[Run]) -> list[Run]:
    most = max((run.tokens for run in runs if run.finals and run.tokens > 0), default=0)
    return [run for run in runs if not (run.finals and run.tokens < 0.9 * most)]


def _beside_each(base: list[Run], others: list[Run]) -> list[Run]:
    """It stays as it is at any length."""
    lengths = {f"{run.tokens:.2g}": run for run in others if run.finals and run.tokens != 0}
    found = []
    for run, other in ((run, other) for run in base for other in lengths.values()):
        size = run.stated.params or other.stated.params
        flops = float(training_flops(size or math.nan, other.tokens))
        stated = replace(other.stated, params=size, checkpoint=run.stated.checkpoint)
        found.append(
            replace(run, stated=stated, tokens=other.tokens, flops=flops, step=other.step, reason="")
        )
    return found


def _of_trunks(run: Run) -> list[str]:
    return columns.candidates(run.labels, "checkpoint") + columns.candidates(run.labels, "base_tokens")


def _trunk_of(run: Run) -> str:
    return " ".join(run.labels[each] for each in _of_trunks(run))


def _paired_by_trunk(recipes: dict[str, list[Run]]) -> dict[str, list[Run]]:
    """Each trunk's own level is taken off, by the recipes that branch from more than one."""
    cells, moved = defaultdict[str, list[tuple[str, Run]]](list), dict[Run, dict[str, float]]()
    for name, run in ((name, run) for name, runs in recipes.items() for run in runs if run.finals):
        cells[f"{run.stated.params or 0:.2g} {run.tokens:.2g}"].append((name, run))
    for cell in cells.values():
        for metric in cell[0][1].finals:
            rows = [(name, run) for name, run in cell if metric in run.finals]
            recipe, trunk = (
                np.unique(each, return_inverse=True)[1]
                for each in ([name for name, _ in rows], [_trunk_of(run) for _, run in rows])
            )
            design = np.hstack([np.eye(recipe.max() + 1)[recipe], np.eye(trunk.max() + 1)[trunk][:, 1:]])
            if not trunk.any() or np.linalg.matrix_rank(design) < design.shape[1]:
                continue
            is_loss = rows[0][1].series[metric].kind == "loss"
            values = np.array([run.finals[metric].value for _, run in rows])
            values = np.log(values) if is_loss else values
            fit = np.linalg.lstsq(design, values)[0]
            effects, spare = np.append(0, fit[recipe.max() + 1 :])[trunk], len(rows) - design.shape[1]
            stretch = math.sqrt((spare + trunk.max()) / max(spare, 1))  # the trunks used up some repeats
            values = fit[recipe] + effects.mean() + stretch * (values - design @ fit)
            for (_, run), value in zip(rows, np.exp(values) if is_loss else values, strict=True):
                moved.setdefault(run, {})[metric] = float(value)

    def levelled(run: Run) -> Run:
        own = {name: replace(run.finals[name], value=value) for name, value in moved.get(run, {}).items()}
        if not own:
            return run
        labels = {each: text for each, text in run.labels.items() if each not in _of_trunks(run)}
        return replace(run, finals=Frozen({**run.finals, **own}), labels=Frozen(labels))

    return {name: list(map(levelled, runs)) for name, runs in recipes.items()} if moved else recipes


def _learnt(losses: tuple[str, ...], recipes: dict[str, list[Run]], base: str | None) -> tuple[str, ...]:
    """Those that the training is for. The rest are checked, since a mean would let one pay for another."""
    found = [each for each in losses if not columns.is_of_old_data(each)]
    if base:
        before, ends = _losses(recipes[base]), [_losses(runs) for runs in recipes.values()]
        falls = {each: 1 - min(one.get(each, math.inf) for one in ends) / before[each] for each in before}
        found = [each for each in losses if falls.get(each, 0) > max(falls.values(), default=0) / 3]
    return tuple(found) or losses


def branch_tokens(recipes: Collection[Recipe]) -> float | None:
    tokens = np.array([run.tokens for each in recipes for run in each.seeds])
    alike = all(each.continued for each in recipes) and (tokens > 0).all() and count_distinct(tokens) == 1
    return float(np.median(tokens)) if alike else None


def from_checkpoints(entries: Entries, told: bool | None) -> Entries:
    continued = any(each.continued for each in entries.tables)
    base = None if told is False else _base_among(entries, continued=continued)
    if not (continued or base):
        return entries
    baseline, notes = entries.baseline, []
    # Each of several bases may have a row of its own.
    recipes = {
        name: [run for run in runs if run.tokens != 0] or runs for name, runs in entries.recipes.items()
    }
    if base:
        own = recipes.pop(base)
        baseline = baseline if baseline != base else ""
        if baseline and recipes.keys() - {baseline}:
            notes.append(caution("continued/base-aside", name=base, baseline=baseline))
            base = None
        else:
            longest = {name: _longest(runs) for name, runs in recipes.items()}
            lengths = np.array([run.tokens for runs in recipes.values() for run in runs if run.tokens > 0])
            notes += [caution("continued/longest", name=base)] if count_distinct(lengths) > 1 else []
            recipes = longest
            recipes = {
                base: _beside_each(own, [run for runs in recipes.values() for run in runs]) or own
            } | recipes
            baseline = base
            notes += [] if continued else [caution("continued/base", name=base)]
    paired = _paired_by_trunk(recipes)
    losses = _learnt(entries.losses, recipes, base)
    notes += [] if paired is recipes else [caution("blocks", headers=["the trunk"])]
    return replace(
        entries,
        recipes=paired,
        losses=losses,
        baseline=baseline,
        cautions=(*entries.cautions, *notes),
        continued=True,
        base=base,
    )
