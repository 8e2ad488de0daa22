"""Benchmark scores as a metric: draws of the loss pass through draws of each score's curve."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from losscast.arrays import Array
from losscast.cautions import Caution, caution, reason
from losscast.errors import DataError
from losscast.forecasting.check import AccuracyCheck, CheckVerdict
from losscast.forecasting.score_curve import DRAWS, ScoreCurves, fit_curves
from losscast.forecasting.scores import Stage, scores_of, stage_of
from losscast.forecasting.space import DECADE, Where
from losscast.forecasting.study import Study
from losscast.laws.benchmarks import benchmark_of
from losscast.lazy import pd
from losscast.runs.columns import find_all
from losscast.runs.options import several
from losscast.runs.read import finished_runs
from losscast.runs.table import column_of
from losscast.runs.tidying.continuing import losses_apart

MIN_RUNS = 4
PASS_POINTS, FAIL_POINTS = 0.03, 0.08
_UNMOVED = ("at-chance", "flat-score")
_KNOTS = [0.5, *np.linspace(0.002, 0.998, 20)]


@dataclass(frozen=True)
class Task:
    """One column of scores, or the mean of several."""

    study: Study
    scores: Array  # of the runs, NaN where there is none
    curves: tuple[ScoreCurves, ...]
    held_out: Array | None  # the largest runs' scores, as predicted without them
    name: str

    def through(self, losses: Array, where: Where, *, new_run: bool = True) -> Array:
        decades = self.study.space.place(where).log_compute / DECADE
        return np.asarray(
            np.mean([each.at(losses, decades, new_run=new_run) for each in self.curves], axis=0)
        )

    def quantiles(self, where: Where, shares: Sequence[float]) -> Array:
        knots, even = self.study.quantiles(where, _KNOTS)[1:], (np.arange(DRAWS) + 0.5) / DRAWS
        losses = np.column_stack([np.interp(even, _KNOTS[1:], each) for each in knots.T])
        return np.asarray(np.quantile(self.through(losses, where), shares, axis=0))

    def draws(self, where: Where, count: int, seed: int = 0) -> Array:
        scores = self.through(self.study.draws(where, DRAWS, seed), where, new_run=False)
        return np.asarray(scores[np.arange(count) % DRAWS])

    @property
    def stage(self) -> Stage:
        return stage_of(self.name, self.study.runs.loss, self.scores)

    @property
    def check(self) -> AccuracyCheck:
        benchmark = benchmark_of(self.name) if len(self.curves) == 1 else None
        misses = (
            np.zeros(0)
            if self.held_out is None
            else self.held_out - self.scores[self.study.trials["largest"].hidden]
        )
        if not np.isfinite(misses).any():
            return AccuracyCheck(
                self.name, "doubtful", reason("task-unchecked", column=self.name), None, benchmark
            )
        error = float(np.nanmean(np.abs(misses)))
        verdict: CheckVerdict = "doubtful" if error > PASS_POINTS or self.stage in _UNMOVED else "pass"
        verdict = "fail" if error > FAIL_POINTS else verdict
        return AccuracyCheck(
            self.name,
            verdict,
            reason("task-held-out", column=self.name, points=100 * error),
            error,
            benchmark,
        )


def task_of(study: Study, column: str, scores: Array) -> Task:
    loss, decades = study.runs.loss, study.evidence.observations.points.log_compute / DECADE
    if (count := np.isfinite(scores).sum()) < MIN_RUNS:
        raise DataError(
            f"Forecasting {column!r} needs at least {MIN_RUNS} runs with a score, and there are {count}. "
            "Evaluate more of the runs on this task."
        )
    held_out, trial, prior = None, study.trials.get("largest"), study.priors.task
    prior = prior.for_continued() if study.space.continued else prior
    if trial and np.isfinite(scores[~trial.hidden]).sum() >= MIN_RUNS - 1:
        predicted = np.exp(trial.model.posterior.mean(study.evidence.observations.points[trial.hidden]))
        smaller = fit_curves(column, loss, decades, np.where(trial.hidden, np.nan, scores), prior)
        held_out = np.median(smaller.at(predicted, decades[trial.hidden]), axis=0)
    return Task(study, scores, (fit_curves(column, loss, decades, scores, prior),), held_out, column)


def _followed_by(study: Study, wanted: str | Sequence[str]) -> Study:
    """From a checkpoint, one score may rise with what is learnt, and another fall with what is not kept."""
    losses = losses_apart(study.given._log)
    studies = [Study.of(finished_runs(study.given, loss=each), study.priors) for each in losses] or [study]
    best = set()
    for column in find_all(study.runs.frame.columns, several(wanted), "--accuracy-column"):
        fits = {
            each: pd.Series(column_of(each.runs, column)).corr(pd.Series(each.runs.loss)) for each in studies
        }
        best.add(min(fits, key=lambda each: np.nan_to_num(fits[each])))
    if len(best) > 1:
        raise DataError(
            "Some of these scores follow what is learnt, and others what is forgotten. Ask for them apart."
        )
    return best.pop()


def tasks_of(study: Study, wanted: str | Sequence[str] | None) -> tuple[list[Task], list[Caution]]:
    """One for each column that is named. With several, their mean comes first."""
    if wanted and study.space.continued:
        study = _followed_by(study, wanted)
    columns, cautions = scores_of(study.runs, wanted)
    tasks = [task_of(study, *each) for each in columns.items()]
    larger = 10 * getattr(study.runs, study.axis).max()
    for stage in (*_UNMOVED, "taking-off", "at-ceiling"):
        if names := [each.name for each in tasks if each.stage == stage]:
            cautions.append(caution(stage, columns=names, larger=larger, axis=study.axis))
    checks = [each.check for each in tasks if each.stage not in _UNMOVED or each.check.verdict == "fail"]
    cautions += [
        caution(f"accuracy-check-{each.verdict}", reason=each.reason)
        for each in checks
        if each.verdict != "pass"
    ]
    if len(tasks) < 2:
        return tasks, cautions
    parts = sorted(tasks, key=lambda each: each.name)
    guesses = [each.held_out for each in parts if each.held_out is not None]
    held_out = np.mean(guesses, axis=0) if len(guesses) == len(parts) else None
    scores, curves = np.mean([each.scores for each in parts], axis=0), tuple(each.curves[0] for each in parts)
    return [Task(study, scores, curves, held_out, f"the mean of {len(tasks)} tasks"), *tasks], cautions
