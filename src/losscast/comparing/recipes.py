"""One recipe's runs: which count as its seeds, which blew up, and where they lie."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from losscast.arrays import Array, cluster, count_distinct
from losscast.cautions import Caution, caution
from losscast.comparing.aims import Aim
from losscast.comparing.labels import counts_a_blow_up
from losscast.forecasting.space import Points
from losscast.laws.published import TOKENS_PER_PARAM
from losscast.runs.metrics import is_per_token
from losscast.runs.record import Run
from losscast.runs.states import COMPLETE
from losscast.transformer.flops import params_at_ratio

_USUAL_SIZE = 3e8  # of an ablation, for runs that give neither size nor tokens
_BLOWN_SEED = math.log(1.05)  # over the best of its siblings; published seeds scatter by under 0.6%
_BLOWN_SIZE = math.log(1.15)  # over a run of its own recipe with no more parameters and tokens
_BLOWN_RECIPE = math.log(1.8)  # over any other recipe; code alone does not do that badly on prose
_UNTRAINED = {True: 4.0, False: 1.5}  # a loss by token, and by byte; under it, the other run is the odd one
_ODD = "its loss is far below its other seeds', which agree. Check it for a typo or a leak"
_AGREE, _STRAY = 0.005, 0.02  # in log loss: among seeds, and from three such
_SAME = 0.02  # sizes or token counts this close are one
_COOLED = 0.35  # of the peak rate
_OF_BATCH = re.compile(r"(?i)batch|bsz?(?![a-z])|accum|seq|ctx|context")


def _length(run: Run) -> tuple[float, float]:
    """Its steps, and a measure of its batch."""
    stated = run.stated
    batch = stated.batch_tokens or (stated.batch_size or math.nan) * (stated.context or 1)
    return run.step if run.step > 0 else stated.steps or stated.epochs or math.nan, batch


@dataclass(frozen=True)
class Layout:
    """Where runs are placed, given what the baseline's runs say of their size and their tokens."""

    known: tuple[str, ...]
    params: float  # the baseline's, for a run that does not say; NaN if it has several
    tokens: float
    length: tuple[float, float]  # the baseline's steps and batch, which stand in for tokens

    @classmethod
    def of(cls, baseline: list[Run]) -> "Layout":
        values = np.array([(run.stated.params or np.nan, run.tokens, run.flops) for run in baseline])
        known = [
            name
            for name, each in zip(("params", "tokens", "flops"), values.T, strict=True)
            if (each > 0).any()
        ]
        size, data = (
            float(np.median(each[each > 0])) if count_distinct(each[each > 0], 0.1) == 1 else math.nan
            for each in values.T[:2]
        )
        steps, batch = np.median(np.reshape([_length(run) for run in baseline], (-1, 2)), axis=0).tolist()
        return cls(tuple(known), size, data, (steps, batch))

    def times_as_long(self, run: Run) -> float:
        """As the baseline, in a table with no tokens. Other steps may go with a batch that is not given."""
        if set(self.known) - {"params"} or self.on_line:
            return 1.0
        steps, batch = np.divide(_length(run), self.length).tolist()
        if math.isnan(steps):
            return 1.0
        if run.stated.epochs and not (run.step > 0 or run.stated.steps):
            batch = 1.0
        elif math.isnan(batch):
            batch = 1 / steps if _OF_BATCH.search(" ".join([run.name, *run.labels.values()])) else 1.0
        return 1.0 if math.isclose(steps * batch, 1, rel_tol=1 - COMPLETE) else steps * batch

    @property
    def on_line(self) -> bool:
        """Whether the baseline is a ladder in the only variable that it gives."""
        return len(self.known) == 1 and math.isnan(self.params) and math.isnan(self.tokens)

    def size_and_tokens(self, run: Run) -> tuple[float, float]:
        """What the table leaves out is taken to be the same for every run."""
        size = (run.stated.params or self.params) if "params" in self.known else math.nan
        data = (run.tokens if run.tokens > 0 else self.tokens) if "tokens" in self.known else math.nan
        if len(self.known) > 1:
            return size, data
        if self.known == ("params",):
            return size, TOKENS_PER_PARAM * (size if self.on_line else self.params) * self.times_as_long(run)
        if self.known == ("tokens",):
            return (data if self.on_line else self.tokens) / TOKENS_PER_PARAM, data
        size = params_at_ratio(run.flops, TOKENS_PER_PARAM) if self.known else _USUAL_SIZE
        return size, TOKENS_PER_PARAM * size * self.times_as_long(run)

    def place(self, runs: list[Run]) -> Points:
        size, data = np.array([self.size_and_tokens(run) for run in runs]).reshape(-1, 2).T
        totals = np.array([run.stated.total_params or 0.0 for run in runs])
        return Points.of(size, data, np.fmax(totals / size, 1))


@dataclass(frozen=True)
class Cells:
    """One metric at each size and token count, over the seeds that have it."""

    points: Points
    badness: Array
    seeds: Array
    end_variance: Array  # of the mean, from noisy curves
    squares: float  # of the seeds around their means
    repeats: int  # the degrees of freedom in that
    runs: list[list[Run]]


@dataclass(frozen=True, eq=False)
class Recipe:
    name: str
    seeds: list[Run]
    blown: list[Run]
    waiting: list[Run]  # still going, crashed, or with no result
    trials: list[Run]  # of other learning rates, which blew up
    layout: Layout
    _cells: dict[str, Cells] = field(default_factory=dict)

    @classmethod
    def all_of(
        cls,
        tables: Mapping[str, list[Run]],
        baseline: str,
        aim: Aim,
        loss: Aim | None,
        *,
        one_yardstick: bool = False,
    ) -> dict[str, "Recipe"]:
        """`loss` shows a blow-up, whatever the aim. With `one_yardstick`, other recipes' losses can too."""
        ended = [run for run in tables[baseline] if run.state == "finished"] or tables[baseline]
        layout, found = Layout.of(ended), {}
        placed = {
            run
            for runs in tables.values()
            for run in runs
            if not math.isnan(sum(layout.size_and_tokens(run)))
        }
        done = {
            name: [
                run
                for run in runs
                if run in placed
                and not run.superseded
                and run.state == "finished"
                and not _cut_short(run, ended)
            ]
            for name, runs in tables.items()
        }
        lucky = _too_good(done, layout, loss)
        done = {name: [run for run in runs if run not in lucky] for name, runs in done.items()}
        wild = {run for runs in done.values() for run in _blown(runs, layout, loss, one_recipe=True)}
        if one_yardstick and loss:
            every, by_token = (
                [run for runs in done.values() for run in runs],
                any(map(is_per_token, loss.weights)),
            )
            far = _blown(every, layout, loss, one_recipe=False)
            wild.update(run for run in far if loss.badness(run) > math.log(_UNTRAINED[by_token]))
        for name, runs in tables.items():
            runs = [replace(run, reason=_ODD) if run in lucky else run for run in runs]
            trials = [run for run in runs if _is_lost_trial(run, done[name], layout)]
            runs = sorted(
                (run for run in runs if not (run.superseded or run in trials)),
                key=lambda run: (np.nan_to_num(aim.badness(run), nan=np.inf), run.name),
            )
            # A job that is marked failed and ended far from its siblings did not run its length.
            blown = [
                run
                for run in runs
                if run in placed and (run.state == "diverged" or (run in wild and not run.reason))
            ]
            sound = set(done[name]) - wild
            if not blown:  # a blow-up may have no row of its own
                told = [run for run in runs if run in sound and counts_a_blow_up(run)]
                blown = [replace(run, state="diverged") for run in told[:1]]
            seeds = [run for run in runs if run in sound and not math.isnan(aim.badness(run))]
            found[name] = cls(
                name, seeds, blown, [run for run in runs if run not in (*seeds, *blown)], trials, layout
            )
        return found

    def cells(self, aim: Aim) -> Cells:
        if aim.name not in self._cells:
            values = np.array([aim.badness(run) for run in self.seeds])
            runs, values = (
                [run for run, each in zip(self.seeds, values, strict=True) if each == each],
                values[~np.isnan(values)],
            )
            points = self.layout.place(runs)
            cell = cells_of(points)
            count = np.bincount(cell)

            def mean(each: Array) -> Array:
                return np.asarray(np.bincount(cell, each, len(count)) / count)

            # A stated spread took two seeds at least. Its row counts as one, since it may be their mean's.
            stated = np.array([aim.stated_variance(run) for run in runs])
            self._cells[aim.name] = Cells(
                points=Points(*map(mean, points.columns)),
                badness=mean(values),
                seeds=count,
                end_variance=mean(np.array([aim.end_variance(run) for run in runs])) / count,
                squares=float(np.sum((values - mean(values)[cell]) ** 2) + stated.sum()),
                repeats=int((count - 1).sum() + np.count_nonzero(stated)),
                runs=[[runs[row] for row in np.flatnonzero(cell == each)] for each in range(len(count))],
            )
        return self._cells[aim.name]

    @property
    def is_measured_in_steps(self) -> bool:
        return any(self.layout.times_as_long(run) != 1 for run in self.seeds)

    @cached_property
    def lost(self) -> Points:
        """Where every run that it has blew up."""
        blown, healthy = self.layout.place(self.blown), self.layout.place(self.seeds)
        return blown[~(blown.squared_distance(healthy) < 0.1**2).any(axis=1)]

    def cautions(self) -> list[Caution]:
        found = [caution("sweep/diverged", [run.name for run in self.trials])] if self.trials else []
        for run in self.waiting:
            why = run.reason or "it lacks the metric, a size or tokens"
            if run.state == "finished" and run.of_kind("loss") and len(run.of_kind("loss")[0].values) > 1:
                why = "its log ends well before the baseline's"
            entry = (
                "crashed-run"
                if run.state == "crashed" or (run.state == "finished" and run.reason)
                else "no-result"
            )
            found.append(caution(entry, [run.name], name=self.name, why=why))
        if self.blown:
            found.append(
                caution(
                    "change-diverged",
                    [run.name for run in self.blown],
                    name=self.name,
                    blown=len(self.blown),
                    count=len(self.blown) + len(self.seeds),
                )
            )
        return found


def cells_of(points: Points) -> Array:
    """A label for each size and token count, by rising compute."""
    if len(points) < 2:
        return np.zeros(len(points), dtype=int)
    labels = np.array([cluster(np.exp(each), _SAME) for each in points.columns])
    _, first, cell = np.unique(labels, axis=1, return_index=True, return_inverse=True)
    order = np.lexsort((points.log_params[first], points.log_compute[first].round(6)))
    return np.asarray(np.argsort(order)[cell.ravel()])


def _blown(runs: list[Run], layout: Layout, loss: Aim | None, *, one_recipe: bool) -> list[Run]:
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
        (size <= size[:, None] + _SAME)
        & (data - size <= (data - size)[:, None] + 1)
        & (data <= data[:, None] + _SAME)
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


def _too_good(done: Mapping[str, list[Run]], layout: Layout, loss: Aim | None) -> set[Run]:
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


def _is_lost_trial(run: Run, done: list[Run], layout: Layout) -> bool:
    """In a sweep, a rate that blew up is no seed of the rate that did best."""
    if run.state != "diverged" or not (rate := run.stated.lr):
        return False
    place = layout.size_and_tokens(run)
    rates = [each.stated.lr for each in done if np.allclose(layout.size_and_tokens(each), place, rtol=_SAME)]
    return bool(rates) and all(each and not math.isclose(each, rate, rel_tol=0.1) for each in rates)


def _cut_short(run: Run, baseline: list[Run]) -> bool:
    """A log with no plan, which stops before the baseline's of its size and before its rate came down."""
    curve = max((len(each.values) for each in run.of_kind("loss")), default=0) > 2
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
