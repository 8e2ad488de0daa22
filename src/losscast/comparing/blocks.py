"""What moves every recipe alike, such as a shared seed or a new commit, is taken off their losses."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from losscast.arrays import Array
from losscast.cautions import Caution, caution
from losscast.comparing import names
from losscast.comparing.aims import Aim
from losscast.comparing.labels import NEW_YARDSTICK, note_of
from losscast.comparing.layout import SAME
from losscast.comparing.recipes import Recipe
from losscast.frozen import Frozen
from losscast.lazy import special
from losscast.runs import columns
from losscast.runs.record import Run

_OF_CODE = columns.word_set("commit sha code env")
_BLOCKS = _OF_CODE | columns.word_set("seed date day version cluster hardware section table")
_ROUNDS = columns.word_set("week round sprint wave")  # each may well have a new baseline
_NOTED = "the notes"
_SINCE = "the baseline's last run"
# By hand, in log loss: published seeds scatter by less than the first, and past the second sizes may differ.
_MOVED, _FAR = 0.006, 0.05
_NOISE = 0.001  # by hand, in log loss: it stands for two further repeats
_LUCK, _LUCK_IF_SAID = 0.001, 0.05  # the chance that noise alone makes such blocks


def _levels(runs: list[Run]) -> dict[str, list[str]]:
    """Each way to block the runs."""
    shared = sorted(set.intersection(*(set(run.labels) for run in runs)))
    found = {
        header: [run.labels[header] for run in runs]
        for header in shared
        if (_BLOCKS | _ROUNDS).intersection(columns.words(header)) and not columns.fits(header, "parent")
    }
    found[_NOTED] = [str(bool(NEW_YARDSTICK.search(note_of(run)))) for run in runs]
    return found | {"seed in the name": [names.seed_in(run.name) for run in runs]}


def _eras(values: Array, of_baseline: Array, order: list[int]) -> list[str]:
    """Runs between moves of the baseline. It is often rerun only after several changes have moved."""
    rows = np.argsort(order)
    values, eras = values[rows], np.zeros(len(rows), dtype=int)
    last, *later = np.flatnonzero(of_baseline[rows])
    level = values[last]
    for at in later:
        if abs(values[at] - level) > _MOVED:
            before, after = (
                np.abs(values[last + 1 : at] - each) < _MOVED / 2 for each in (level, values[at])
            )
            # One change at the new level may be a real gain, so it takes two.
            agreeing = np.cumsum((after.astype(int) - before)[::-1])
            sooner = int(agreeing.argmax()) + 1 if agreeing.max(initial=0) > 1 else 0
            eras[at - sooner :] += 1
            level = values[at]
        last = at
    return [str(each) for each in eras[np.argsort(rows)]]


def _unblocked(values: Array, recipe: Array, level: Array, of_baseline: Array, header: str) -> Array | None:
    """Without the blocks' effects, if the baseline ran in each and the changes moved with it."""
    if not 1 < len(set(level[of_baseline])) == level.max() + 1:
        return None
    said = header == _NOTED or bool(_ROUNDS.intersection(columns.words(header)))
    own = np.eye(recipe.max() + 1)[recipe]
    design = np.hstack([own, np.eye(level.max() + 1)[level][:, 1:]])
    plain, blocked = (np.linalg.lstsq(each, values)[0] for each in (own, design))
    before, after = values - own @ plain, values - design @ blocked
    spare = len(values) - design.shape[1]
    variance = (after @ after + 2 * _NOISE**2) / (spare + 2)
    if special.fdtrc(level.max(), spare + 2, (before @ before - after @ after) / level.max() / variance) > (
        _LUCK_IF_SAID if said or header == _SINCE else _LUCK
    ):
        return None
    effects = np.append(0, blocked[own.shape[1] :])[level]
    base = blocked[recipe[of_baseline][0]]
    alone = (effects.min(), *(set(effects) if header == _SINCE else ()))
    near, *far = (np.abs(values - base - each)[~of_baseline].sum() for each in (effects, *alone))
    if not (said or near < min(far) - 1e-9):  # one run of the baseline went wrong
        return None
    # The effects used up some repeats, which are still counted.
    stretch = math.sqrt((spare + level.max()) / max(spare, 1))
    return np.asarray(own @ blocked[: own.shape[1]] + effects[of_baseline].mean() + stretch * after)


def without_blocks(
    recipes: Mapping[str, list[Run]], baseline: str, losses: tuple[str, ...], rows: Sequence[Run]
) -> tuple[dict[str, list[Run]], list[Caution]]:
    """`rows` are the runs in order of time, if that is known."""
    order = {run: at for at, run in enumerate(rows)}
    cells, moved, used = defaultdict[str, list[tuple[str, Run]]](list), dict[Run, Run](), set[str]()
    for name, run in ((name, run) for name, runs in recipes.items() for run in runs):
        if not run.superseded and run.finals.keys() >= set(losses):
            cells[f"{run.stated.params or 0:.2g} {run.tokens:.2g} {run.step:.2g}"].append((name, run))
    for cell in cells.values():
        labels, runs = np.array([name for name, _ in cell]), [run for _, run in cell]
        recipe = np.unique(labels, return_inverse=True)[1]
        for loss in losses:
            values = np.log([run.finals[loss].value for run in runs])
            ways = _levels(runs)
            if baseline in labels and order.keys() >= set(runs) and np.ptp(values[labels == baseline]) < _FAR:
                ways[_SINCE] = _eras(values, labels == baseline, [order[run] for run in runs])
            for header, texts in ways.items():
                found = _unblocked(
                    values,
                    recipe,
                    np.unique(texts, return_inverse=True)[1],
                    labels == baseline,
                    header,
                )
                if found is not None:
                    used.add(header)
                    for run, value in zip(runs, np.exp(found).tolist(), strict=True):
                        finals = moved.get(run, run).finals
                        final = replace(finals[loss], value=value)
                        moved[run] = replace(run, finals=Frozen({**finals, loss: final}))
                    break
    notes = [caution("blocks", headers=sorted(used))] if used else []
    return {name: [moved.get(run, run) for run in runs] for name, runs in recipes.items()}, notes


def drifts(recipes: Mapping[str, Recipe], baseline: str, aim: Aim) -> dict[str, float]:
    """The gain that most changes share, on code or in a week in which the baseline never ran."""
    base, found = recipes[baseline], dict[str, float]()
    if aim.is_score or not base.seeds or len(base.cells(aim).points) > 1:
        return found
    level, place = np.mean(list(map(aim.badness, base.seeds))), base.layout.size_and_tokens(base.seeds[0])
    for header in base.seeds[0].labels:
        if not (_OF_CODE | _ROUNDS).intersection(columns.words(header)) or columns.fits(header, "parent"):
            continue
        gains = defaultdict[str | None, dict[str, float]](dict)
        for name, recipe in recipes.items():
            texts = {run.labels.get(header) for run in recipe.seeds}
            alike = all(np.allclose(recipe.layout.size_and_tokens(run), place, SAME) for run in recipe.seeds)
            if alike and len(texts) == 1 and texts.isdisjoint(run.labels.get(header) for run in base.seeds):
                gains[texts.pop()][name] = float(level - np.mean(list(map(aim.badness, recipe.seeds))))
        for text, own in gains.items():
            usual = float(np.median(values := np.array(list(own.values()))))
            if text and len(own) > 2 and np.mean(np.sign(usual) * values > _MOVED * 2 / 3) > 0.7:
                found |= dict.fromkeys(own, usual)
    return found
