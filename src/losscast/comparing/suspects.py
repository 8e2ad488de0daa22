"""Runs that are marked or look finished, and whose results show that they are no seeds."""

import math
from collections.abc import Mapping

import numpy as np

from losscast.comparing.aims import Aim
from losscast.comparing.labels import note_of
from losscast.comparing.layout import SAME, Layout, cells_of
from losscast.lazy import pd
from losscast.runs.metrics import is_per_token
from losscast.runs.record import Run
from losscast.runs.screens.screening import BLOWN, UNTRAINED
from losscast.runs.states import COMPLETE, may_be_interim

_BLOWN_SEED = math.log(1.05)  # over the best of its siblings; published seeds scatter by under 0.6%
_BLOWN_SIZE = math.log(1.15)  # over a run of its own recipe with no more parameters and tokens
_BLOWN_RECIPE = math.log(BLOWN)
_AGREE, _STRAY = 0.005, 0.02  # in log loss: among seeds, and from three such
_UNLIKE, _UNLIKE_ANY = 0.015, 0.03  # in log loss: from what its own recipe shows, and from other recipes
_RUINED = {True: 6.0, False: 2.2}  # a loss by token, and by byte
_COOLED = 0.35  # of the peak rate


def blown(
    done: Mapping[str, list[Run]], layout: Layout, loss: Aim | None, *, one_yardstick: bool, continued: bool
) -> set[Run]:
    found = {run for runs in done.values() for run in _far_above(runs, layout, loss, one_recipe=True)}
    if continued:  # a longer run may forget more, and another recipe may learn other data
        every = [run for runs in done.values() for run in runs]
        return {run for run in found if _has_sibling(run, done, layout)} | set(filter(_is_ruined, every))
    if one_yardstick and loss:
        every = [run for runs in done.values() for run in runs]
        untrained = math.log(UNTRAINED[any(map(is_per_token, loss.weights))])
        far = _far_above(every, layout, loss, one_recipe=False)
        found.update(run for run in far if loss.badness(run) > untrained)
    return found


def _has_sibling(run: Run, done: Mapping[str, list[Run]], layout: Layout) -> bool:
    """Of its recipe, its length and its base."""
    own, place = next(runs for runs in done.values() if run in runs), layout.size_and_tokens(run)
    alike = (each for each in own if each is not run and each.stated.checkpoint == run.stated.checkpoint)
    return any(np.allclose(layout.size_and_tokens(each), place, rtol=SAME) for each in alike)


def _is_ruined(run: Run) -> bool:
    """On every loss that it has."""
    losses = [each.name for each in run.of_kind("loss") if each.name in run.finals]
    return bool(losses) and all(run.finals[each].value > _RUINED[is_per_token(each)] for each in losses)


def _far_above(runs: list[Run], layout: Layout, loss: Aim | None, *, one_recipe: bool) -> list[Run]:
    """Those far above a sibling, or above a smaller run."""
    if len(runs) < 2 or loss is None:
        return []
    points, values = layout.place(runs), np.array([loss.badness(run) for run in runs])
    cell = cells_of(points)
    best = np.full(cell.max() + 1, np.nan)
    np.fmin.at(best, cell, values)
    first = np.unique(cell, return_index=True)[1]
    size, data = points.log_params[first], points.log_tokens[first]
    # A large model on few tokens can really do worse, so only runs that are as well fed are compared.
    smaller = (
        (size <= size[:, None] + SAME)
        & (data - size <= (data - size)[:, None] + 1)
        & (data <= data[:, None] + SAME)
    )
    within_reach = np.fmin.reduce(np.where(smaller, best, np.nan), axis=1)
    over_sibling, over_smaller = (_BLOWN_SEED, _BLOWN_SIZE) if one_recipe else (_BLOWN_RECIPE, _BLOWN_RECIPE)
    wild = (values > best[cell] + over_sibling) | (values > within_reach[cell] + over_smaller)
    if one_recipe:  # so is a seed that strays from three that agree
        for each in np.flatnonzero(np.bincount(cell[~wild]) > 3):
            rows = np.flatnonzero((cell == each) & ~wild)
            rows = rows[np.argsort(values[rows])]
            *others, worst = values[rows]
            wild[rows[-1]] = np.ptp(others) < _AGREE / 2 and worst > others[-1] + _STRAY
    return [run for run, each in zip(runs, wild, strict=True) if each]


def too_good(done: Mapping[str, list[Run]], layout: Layout, loss: Aim | None) -> set[Run]:
    """A seed far below siblings that agree, at the other recipes' level. They are not the odd ones."""
    every = [(name, run) for name, runs in done.items() for run in runs]
    if loss is None or len(every) < 4:
        return set()
    names, values = np.array([name for name, _ in every]), np.array([loss.badness(run) for _, run in every])
    cell, found = cells_of(layout.place([run for _, run in every])), set()
    for name, each in set(zip(names, cell, strict=True)):
        rows, rest = (np.flatnonzero((cell == each) & side) for side in (names == name, names != name))
        lowest, *others = values[rows := rows[np.argsort(values[rows])]]
        apart = others[1:] and np.ptp(others) < _AGREE and lowest < others[0] - _BLOWN_SEED
        if apart and len(rest) and others[0] < np.median(values[rest]) + _BLOWN_SEED:
            found.add(every[rows[0]][1])
    return found


def stopped_after_all(done: Mapping[str, list[Run]], layout: Layout, loss: Aim | None) -> set[Run]:
    """Runs said to have stopped that end higher than the others suggest. Their tokens were only a plan."""
    names = np.array([name for name, runs in done.items() for _ in runs])
    every = [run for runs in done.values() for run in runs]
    marked = np.array([bool(run.reason) or may_be_interim(note_of(run)) for run in every])
    if loss is None or not marked.any():
        return set()
    values, cell, found = np.array([loss.badness(run) for run in every]), cells_of(layout.place(every)), set()
    levels = pd.Series(np.where(marked, np.nan, values)).groupby([cell, names]).mean().unstack()
    for row in np.flatnonzero(marked):
        own, beside = levels[names[row]], levels.loc[cell[row]]
        by_gaps = (beside + levels.rsub(own, axis=0).mean()).dropna()  # as the recipes differ elsewhere
        if not math.isnan(own[cell[row]]):
            limit = own[cell[row]] + _UNLIKE
        elif len(by_gaps):
            limit = by_gaps.median() + _UNLIKE
        else:
            limit = beside.dropna().median() + _UNLIKE_ANY
        if values[row] > limit and not every[row].step > 0:
            found.add(every[row])
    return found


def is_lost_trial(run: Run, done: list[Run], layout: Layout) -> bool:
    """In a sweep, a rate that blew up is no seed of the rate that did best."""
    if run.state != "diverged" or not (rate := run.stated.lr):
        return False
    place = layout.size_and_tokens(run)
    rates = [each.stated.lr for each in done if np.allclose(layout.size_and_tokens(each), place, rtol=SAME)]
    return bool(rates) and all(each and not math.isclose(each, rate, rel_tol=0.1) for each in rates)


def cut_short(run: Run, baseline: list[Run]) -> bool:
    """A log with no plan, which stops before the baseline's of its size and before its rate came down."""
    curve = max((len(each.values) for each in run.of_kind("loss")), default=0) > 1
    if not curve or run.stated.steps or run.stated.tokens:
        return False
    if (rates := run.of_kind("lr")) and rates[0].values[-1] < _COOLED * rates[0].values.max():
        return False
    alike = [
        each
        for each in baseline
        if math.isclose(each.stated.params or 1, run.stated.params or 1, rel_tol=0.1)
    ]
    shares = [
        run.tokens / each.tokens if each.tokens > 0 else run.step / (each.step or math.nan) for each in alike
    ]
    if run in baseline:  # it may be a shorter rung of a ladder, but not as one seed among longer ones
        return (
            sum(each < COMPLETE for each in shares) > len(shares) / 2
            and len({round(each, 1) for each in shares}) == 2
        )
    return bool(shares) and all(each < COMPLETE for each in shares)
