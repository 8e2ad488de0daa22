"""What finished smaller runs give a run in progress: their curves, and a forecast of its end."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from losscast.cautions import Caution, caution
from losscast.forecasting.cautions import about_check, about_fit, about_outliers
from losscast.forecasting.mixture import Mixture
from losscast.forecasting.study import Study
from losscast.priors import Priors
from losscast.runs import columns
from losscast.runs.read import read_live
from losscast.runs.sources import RUNS_FILE, curve_files
from losscast.runs.table import Runs, each_curve, subset
from losscast.watching.outlook import ScheduledRun
from losscast.watching.run_model import RunFit
from losscast.watching.schedule import Schedule, described
from losscast.watching.trace import Trace

_MOST_CURVES = 200
_SAME_END = 0.3  # schedules whose last rates differ by more, as shares of the peak, end at different losses


@dataclass(frozen=True)
class Expectation:
    """The forecast of a run's final log loss from final losses alone."""

    mixture: Mixture | None = None
    ends: tuple[float, ...] | None = None  # as `forecast` gives them
    cautions: list[Caution] = field(default_factory=list)


def other_loss(logged: str | None, forecast: str) -> Expectation | None:
    """No forecast, if the two columns name kinds of loss that do not compare."""
    ours, theirs = (columns.kind_of_loss(each) for each in (logged or forecast, forecast))
    if all(theirs.get(key, kind) == kind for key, kind in ours.items()):
        return None
    return Expectation(cautions=[caution("other-loss", ours=logged, theirs=forecast)])


@dataclass(frozen=True)
class ReferenceRuns:
    runs: Runs
    level: float
    priors: Priors
    fits: dict[Any, RunFit] = field(default_factory=dict)
    _expected: dict[Any, Expectation] = field(default_factory=dict)
    _subsets: dict[bytes, Runs] = field(default_factory=dict)

    @cached_property
    def _logs(self) -> Runs | None:
        """`train` keeps curves apart from its table. The table alone gives the forecast, as in `forecast`."""
        tables = [Path(each.name) for each in self.runs.sources if Path(each.name).name == RUNS_FILE]
        files = [file for table in tables for file in curve_files(table.parent)]
        return read_live(files) if files else None

    @property
    def as_read(self) -> Runs:
        """The runs, with the files of their curves among their sources."""
        more = () if self._logs is None else self._logs.sources
        return replace(self.runs, sources=(*self.runs.sources, *more))

    @cached_property
    def curves(self) -> list[tuple[Trace, Schedule | None]]:
        """Largest first."""
        found = [each for each in each_curve(self.runs, finished=True) if len(each) > 1]
        if self._logs is not None:
            names = set(self.runs.names)
            found += [each for each in each_curve(self._logs) if each["name"].iloc[0] in names]
        found.sort(key=lambda each: -np.nan_to_num(each["flops"].max()))
        traces = [
            Trace.of(curve["name"].iloc[0], curve["params"].iloc[0], curve["tokens"].max(), curve)
            for curve in found[:_MOST_CURVES]
            if len(curve) > 3 and curve["tokens"].max() > 0
        ]
        return [(trace, described(trace.shares, trace.rates)) for trace in traces]

    def courses(self, assumed: Schedule) -> list[ScheduledRun]:
        return [ScheduledRun(trace, schedule or assumed) for trace, schedule in self.curves]

    def expectation(
        self, where: dict[str, float], schedule: Schedule, loss_header: str | None
    ) -> Expectation:
        theirs = self.runs.columns["loss"]
        if unlike_loss := other_loss(loss_header, theirs):
            return unlike_loss
        same = columns.kind_of_loss(loss_header or theirs) == columns.kind_of_loss(theirs)
        notes = [] if same else [caution("other-loss/assumed", ours=loss_header, theirs=theirs)]
        if np.isnan(where["params"]) or np.isnan(self.runs.params + self.runs.tokens).any():
            return Expectation(cautions=[caution("thin-ladder")])
        unlike = {
            trace.name
            for trace, own in self.curves
            if own and abs(own.rates[-1] - schedule.rates[-1]) > _SAME_END
        }
        rows = ~np.isin(self.runs.names, list(unlike))
        if not rows.any():
            return Expectation(cautions=[caution("schedule-differs")])
        key = rows.tobytes(), repr(where)
        if key not in self._expected:
            self._expected[key] = self._forecast(
                rows, {name: np.array([value]) for name, value in where.items()}
            )
        found = self._expected[key]
        return Expectation(found.mixture, found.ends, notes + found.cautions)

    def _forecast(self, rows: np.ndarray, where: dict[str, np.ndarray]) -> Expectation:
        runs = self.runs if rows.all() else self._subsets.setdefault(rows.tobytes(), subset(self.runs, rows))
        study = Study.of_any(runs, self.priors, any_size=True)
        where, _ = study.resolve(
            {name: values for name, values in where.items() if np.isfinite(values).all()}
        )
        weights, mean, spread = study.belief(where)
        if study.borrowed:
            return Expectation(
                (weights, mean, 2 * spread), None, [caution("thin-ladder/few", count=len(runs))]
            )
        check = study.check(self.level)
        cautions = about_check(check) + about_outliers(check) + about_fit(study, where, self.level)
        return Expectation(
            (weights, mean, spread), tuple(study.predict(where, self.level)[:, 0].tolist()), cautions
        )
