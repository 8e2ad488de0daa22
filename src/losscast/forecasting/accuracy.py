"""Task accuracy: from loss to a score, by a bounded curve."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from losscast.arrays import Array, expit, softmax
from losscast.cautions import Caution, caution
from losscast.errors import DataError
from losscast.forecasting.check import AccuracyCheck, CheckVerdict
from losscast.forecasting.holdout import hold_outs
from losscast.forecasting.mixture import tails
from losscast.forecasting.study import Study
from losscast.priors import TaskPrior
from losscast.runs.columns import find_all
from losscast.runs.table import column_of

MIN_RUNS = 5
PASS_POINTS, FAIL_POINTS = 0.03, 0.08
_DRAWS = 2000
_MAX_RUNS = 200


@dataclass(frozen=True)
class ScoreCurves:
    """Equally likely curves: chance + (ceiling - chance) * sigmoid(start + rise * progress)."""

    prior: TaskPrior
    scores: Array  # of the runs, NaN where there is none
    worst: float  # progress, in log loss, runs from 0 at this loss
    best: float  # to 1 at this one
    chance: Array
    ceiling: Array
    start: Array
    rise: Array
    noise: Array

    def at(self, loss: Array) -> Array:
        """Accuracy (draw, point) at losses given for each point, or for each draw and point."""
        progress = np.log(self.worst / loss) / np.log(self.worst / self.best)
        return np.asarray(
            self.chance + (self.ceiling - self.chance) * expit(self.start + self.rise * progress)
        )

    def draws(self, losses: Array, seed: int = 1) -> Array:
        """A new run's accuracy (draw, point), from draws of its loss."""
        score, prior = self.at(losses), self.prior
        gain = np.maximum(score - self.at(np.array([self.best])), 0)
        spread = np.sqrt(
            (prior.noise_times * self.noise) ** 2 + (prior.drift * gain) ** 2 + prior.near_drift**2 * gain
        )
        return np.asarray(
            np.clip(score + spread * np.random.default_rng(seed).standard_normal((_DRAWS, 1)), 0, 1)
        )


def fit_curves(loss: Array, accuracy: Array, prior: TaskPrior) -> ScoreCurves:
    """A grid over the curve's start, rise and ceiling; chance is linear and noise is integrated out."""
    scores, scored = accuracy, np.isfinite(accuracy)
    order = np.flatnonzero(scored)[np.lexsort((accuracy[scored], loss[scored]))]
    kept = order[:: -(-len(order) // _MAX_RUNS)]
    loss, accuracy = loss[kept], accuracy[kept]
    worst, best = loss.max(), loss.min()
    progress = np.log(worst / loss) / np.log(worst / best)
    middle, rise = (grid.ravel() for grid in np.meshgrid(np.linspace(-8, 4, 241), np.geomspace(0.2, 20, 120)))
    start = middle - 0.75 * rise
    climbed = expit(start[:, None] + rise[:, None] * progress)
    left = 1 - climbed
    room, both, climbs = (left**2).sum(axis=1), (left * climbed).sum(axis=1), (climbed**2).sum(axis=1)

    # Benchmarks have label errors, but good models come close to their top.
    ceiling = np.linspace(1, max(0.6, min(accuracy.max(), 0.99)), 21)[:, None]
    pull = left @ accuracy - ceiling * both
    chance = np.clip(pull / room, 0, accuracy.mean())
    squares = (
        accuracy @ accuracy
        - 2 * ceiling * (climbed @ accuracy)
        + ceiling**2 * climbs
        - 2 * chance * pull
        + chance**2 * room
    )
    variance = (np.maximum(squares, 0) + 2 * 0.003**2) / (len(loss) + 1)
    log_weight = -(len(loss) + 1) / 2 * np.log(variance) - np.log(room) / 2 - (1 - ceiling) / 0.08

    random = np.random.default_rng(0)
    picked = np.searchsorted(
        np.cumsum(softmax(log_weight).ravel()), (random.permutation(_DRAWS) + 0.5) / _DRAWS
    )
    row, column = np.unravel_index(picked, log_weight.shape)
    noise = np.sqrt(variance[row, column])
    chances = np.clip(
        chance[row, column] + noise / np.sqrt(room[column]) * random.standard_normal(_DRAWS), 0, 1
    )
    parts = (chances, ceiling[row, 0], start[column], rise[column], noise)
    return ScoreCurves(prior, scores, worst, best, *(part[:, None] for part in parts))


def _rises(loss: Array, accuracy: Array) -> bool:
    """Whether accuracy clearly improves as loss falls: by 2 points, and by 3 standard errors."""
    centred = loss - loss.mean()
    if len(loss) < MIN_RUNS - 1 or not centred.any():
        return False
    slope = centred @ accuracy / (centred @ centred)
    scatter = np.sum((accuracy - accuracy.mean() - slope * centred) ** 2) / (len(loss) - 2)
    return bool(-slope > 3 * np.sqrt(scatter / (centred @ centred)) and -slope * np.ptp(loss) > 0.02)


def scores_of(study: Study, column: str) -> tuple[Array, list[Caution]]:
    """Each run's accuracy as a fraction, NaN where it has none."""
    accuracy = column_of(study.runs, column, "--accuracy-column")
    scored = np.isfinite(accuracy)
    if scored.sum() < MIN_RUNS:
        raise DataError(
            f"Forecasting {column!r} needs at least {MIN_RUNS} runs with a score, and there are "
            f"{scored.sum()}. Evaluate more of the runs on this task."
        )
    if accuracy[scored].min() < 0 or accuracy[scored].max() > 100:
        raise DataError(f"{column!r} is not an accuracy: its values must lie from 0 to 1, or from 0 to 100.")
    if _rises(study.runs.loss[scored], -accuracy[scored]):
        raise DataError(
            f"{column!r} falls as models improve, so it is no accuracy. Name a column of scores, or forecast "
            "this one with `--loss-column`."
        )
    cautions = []
    if accuracy[scored].max() > 1:
        accuracy = accuracy / 100
        cautions.append(caution("accuracy-percent", column=column))
    if not scored.all():
        names = tuple(np.array(study.runs.names)[~scored].tolist())
        cautions.append(caution("accuracy-missing", names, column=column))
    return np.where(scored, accuracy, np.nan), cautions


@dataclass(frozen=True)
class Task:
    """A column of scores, with its check, and its curves unless the runs are still at chance."""

    check: AccuracyCheck
    curves: ScoreCurves | None
    cautions: tuple[Caution, ...]

    def predict(self, losses: Array, level: float) -> Array:
        """Rows of the median accuracy and the two ends of its interval."""
        if self.curves is None:
            return np.full((3, losses.shape[1]), np.nan)
        return np.asarray(np.quantile(self.curves.draws(losses), tails(level), axis=0))


def tasks_of(study: Study, wanted: str | Sequence[str] | None) -> list[Task]:
    """One for each column that is named. With several, their mean comes first."""
    named = [wanted] if isinstance(wanted, str) else wanted or []
    columns = (
        {
            each: scores_of(study, each)
            for each in find_all(study.runs.frame.columns, named, "--accuracy-column")
        }
        if named
        else {}
    )
    if len(columns) > 1:
        mean = np.mean([scores for scores, _ in columns.values()], axis=0)
        columns = {f"the mean of {len(columns)} tasks": (mean, []), **columns}
    return [_task(study, column, *found) for column, found in columns.items()]


def _task(study: Study, column: str, accuracy: Array, cautions: list[Caution]) -> Task:
    scored, runs = np.isfinite(accuracy), study.runs
    if not _rises(runs.loss[scored], accuracy[scored]):
        return Task(
            AccuracyCheck(column, "doubtful", "It is still at chance.", None),
            None,
            (
                *cautions,
                caution(
                    "at-chance", column=column, most=10 * getattr(runs, study.axis).max(), axis=study.axis
                ),
            ),
        )
    check = _check(study, column, accuracy)
    doubts = (
        [caution(f"accuracy-check-{check.verdict}", reason=check.reason)] if check.verdict != "pass" else []
    )
    return Task(check, fit_curves(runs.loss, accuracy, study.priors.task), (*cautions, *doubts))


def loss_draws(study: Study, targets: dict[str, Array]) -> Array:
    """Evenly spread (draw, target)."""
    shares, knots = (np.arange(_DRAWS) + 0.5) / _DRAWS, np.linspace(0.002, 0.998, 41).tolist()
    quantiles = study.model.posterior.quantiles(study.model.space.place(targets), knots)
    return np.column_stack([np.exp(np.interp(shares, knots, each)) for each in quantiles.T])


def _check(study: Study, column: str, accuracy: Array) -> AccuracyCheck:
    """Both steps again without the largest runs: their predicted loss goes through the refitted curve."""
    loss, scored = study.runs.loss, np.isfinite(accuracy)
    hidden = hold_outs(study.runs, study.model.space).get("largest", np.zeros_like(scored))
    seen = scored & ~hidden
    if not (hidden & scored).any() or not _rises(loss[seen], accuracy[seen]):
        reason = (
            f"{column!r} could not be checked: without the largest runs, too few rise above chance. Score "
            "one more size."
        )
        return AccuracyCheck(column, "doubtful", reason, None)
    predicted = np.array([run.predicted for run in study.check(0.9).held_out if run.kind == "largest"])
    guesses = np.median(fit_curves(loss[seen], accuracy[seen], study.priors.task).at(predicted), axis=0)
    error = float(np.nanmean(np.abs(guesses - accuracy[hidden])))
    verdict: CheckVerdict = "pass" if error <= PASS_POINTS else "doubtful" if error <= FAIL_POINTS else "fail"
    return AccuracyCheck(
        column,
        verdict,
        f"Held out, the largest runs' {column!r} was missed by {100 * error:.1f} points.",
        error,
    )
