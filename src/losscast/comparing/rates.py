"""What a change may yet gain from a learning rate that was not tried."""

import math
from collections.abc import Iterator, Mapping

from losscast.comparing.aims import Aim
from losscast.comparing.names import key_of, rate_in
from losscast.comparing.recipes import Recipe
from losscast.runs.record import Run


def _swept(name: str) -> tuple[str, float | None]:
    stem, rate = rate_in(name)
    return key_of(stem), rate


def _trials(change: Recipe, recipes: Mapping[str, Recipe]) -> Iterator[tuple[float, Run]]:
    stem, named = _swept(change.name)
    for each in recipes.values() if named else (change,):
        own, rate = _swept(each.name)
        for run in (*each.seeds, *each.outdone, *each.trials, *each.blown) if own == stem else ():
            if known := rate or run.stated.lr:
                yield known, run


def headroom(change: Recipe, recipes: Mapping[str, Recipe], aim: Aim) -> float:
    """If its rate is the best, and at the edge of those tried: what the last step there gained."""
    if not change.seeds:
        return 0.0
    best, place = change.seeds[-1], change.layout.size_and_tokens
    if not (rate := _swept(change.name)[1] or best.stated.lr):
        return 0.0
    others = sorted(
        (each, aim.badness(run))
        for each, run in _trials(change, recipes)
        if each != rate and place(run) == place(best)
    )
    if not others or others[0][0] < rate < others[-1][0]:
        return 0.0
    gain = others[0 if rate < others[0][0] else -1][1] - aim.badness(best)
    return 0.0 if math.isnan(gain) else max(gain, 0.0)
