"""One recipe's runs: which count as its seeds, and which blew up."""

import math
import re
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from losscast.arrays import Array
from losscast.cautions import Caution, caution
from losscast.comparing import suspects
from losscast.comparing.aims import Aim
from losscast.comparing.labels import counts_a_blow_up, note_of
from losscast.comparing.layout import Layout, cells_of
from losscast.comparing.reading import Entries
from losscast.forecasting.space import Points
from losscast.runs import columns
from losscast.runs.record import FROM_NOTHING, Run

FROM_SCRATCH = re.compile(r"(?i)scratch|cold.?start|random.?init")
_ODD = "its loss is far below its other seeds', which agree. Check it for a typo or a leak"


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


def _is_continued(runs: list[Run], entries: Entries) -> bool:
    """A table may set runs from a checkpoint beside runs from nothing."""
    starts = [run.labels[each] for run in runs for each in columns.candidates(run.labels, "checkpoint")]
    fresh = any(map(FROM_NOTHING.fullmatch, starts)) or any(FROM_SCRATCH.search(run.name) for run in runs)
    return entries.continued and not fresh


@dataclass(frozen=True, eq=False)
class Recipe:
    name: str
    seeds: list[Run]
    blown: list[Run]
    waiting: list[Run]  # still going, crashed, or with no result
    trials: list[Run]  # of other learning rates, which blew up
    outdone: list[Run]  # by a run at another learning rate
    layout: Layout
    continued: bool = False
    is_base: bool = False  # a checkpoint as it was
    _cells: dict[str, Cells] = field(default_factory=dict)

    @classmethod
    def all_of(cls, entries: Entries, baseline: str, aim: Aim, loss: Aim | None) -> dict[str, "Recipe"]:
        """`loss` shows a blow-up, whatever the aim. In one table, other recipes' losses can too."""
        tables = entries.recipes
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
                and not suspects.cut_short(run, ended)
            ]
            for name, runs in tables.items()
        }
        left_out = {
            run: run.reason or f"it ends high, and its note is {note_of(run)[:80]!r}"
            for run in suspects.stopped_after_all(done, layout, loss)
        } | dict.fromkeys(suspects.too_good(done, layout, loss), _ODD)
        done = {name: [run for run in runs if run not in left_out] for name, runs in done.items()}
        trained = {name: runs for name, runs in done.items() if name != entries.base}
        wild = suspects.blown(
            trained, layout, loss, one_yardstick=entries.by is not None, continued=entries.continued
        )
        for name, runs in tables.items():
            runs = [replace(run, reason=left_out[run]) if run in left_out else run for run in runs]
            trials = [run for run in runs if suspects.is_lost_trial(run, done[name], layout)]
            outdone = [run for run in runs if run.superseded]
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
                name,
                seeds,
                blown,
                [run for run in runs if run not in (*seeds, *blown)],
                trials,
                outdone,
                layout,
                _is_continued(runs, entries),
                name == entries.base,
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
        found += [
            caution("taken-as-finished", [run.name], name=self.name, why=run.reason)
            for run in self.seeds
            if run.reason
        ]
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
