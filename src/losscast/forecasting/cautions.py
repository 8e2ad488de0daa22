"""What is doubtful about a study, and about its forecast for some targets."""

import numpy as np

from losscast.arrays import count_distinct
from losscast.cautions import Caution, caution
from losscast.fitting.identify import one_line_message, tells_size_from_data
from losscast.forecasting.check import Check
from losscast.forecasting.mixture import tails
from losscast.forecasting.space import Where
from losscast.forecasting.study import Study
from losscast.units import human

TESTED_REACH = 300.0  # the backtests go this far
_CONTINUED_REACH = 10.0  # in tokens; published runs from checkpoints check less than this
_ODD = 0.2  # of log slope; under this the interval hardly widens
_FAR_RATIO = 2.0
_FAR_SPARSITY = 1.5
_FRESH_EPOCHS = 4.0  # up to which repeats are as good as new tokens (Muennighoff et al. 2023)


def _which(targets: Where, at: int, alone: str) -> str:
    """With several targets, the one that a caution is about."""
    counts = {"params": "parameters", "tokens": "tokens"}
    if np.size(next(iter(targets.values()))) == 1:
        return alone
    known = [f"{human(targets[key][at])} {noun}" for key, noun in counts.items() if targets[key][at] > 0]
    return f"{alone} for {' on '.join(known) or human(targets['flops'][at]) + ' FLOPs'}"


def about_check(check: Check) -> list[Caution]:
    return [] if check.verdict == "pass" else [caution(f"check-{check.verdict}", reason=check.reason)]


def about_outliers(check: Check) -> list[Caution]:
    """For a verb that does not lead with the check."""
    return [caution("outliers", check.outliers)] if check.outliers else []


def about_forecast(study: Study, check: Check, targets: Where, as_run: Where | None = None) -> list[Caution]:
    """The verdict if it is bad, then what is doubtful about the reading, then about the fit."""
    return [*about_check(check), *study.given.cautions, *about_fit(study, targets, check.level, as_run)]


def about_fit(study: Study, targets: Where, level: float, as_run: Where | None = None) -> list[Caution]:
    """`as_run` is the targets before their repeats were discounted."""
    limited = as_run is not None and not np.array_equal(as_run["tokens"], targets["tokens"], equal_nan=True)
    runs, model, found, as_run = study.runs, study._model, [], as_run or targets
    if not model.posterior.converged:
        found.append(caution("not-converged"))
    if len(best := study.outliers.among.runs) < len(study.given):
        found.append(caution("best-per-budget", best.names, used=len(best), count=len(study.given)))
    if (epochs := study.evidence.epochs.max()) > _FRESH_EPOCHS and not limited:
        found.append(caution("repeated-data" if study.space.plane else "repeated-data/as-run", epochs=epochs))
    found += _about_continuing(study, as_run) if study.space.continued else _far_in_compute(study, as_run)
    # With one token count throughout, size is the only question, and the runs answer it.
    if (
        study.space.plane
        and not study.space.continued
        and count_distinct(np.append(runs.tokens, targets["tokens"]), 0.1) > 1
    ):
        found += _far_in_ratio(study, as_run)
    if model.posterior.drift.decades_too_small:
        found.append(caution("tiny-runs"))
    if abs((drift := model.posterior.drift).oddness) > _ODD and drift.usual_slope:
        entry = "odd-slope" if drift.oddness < 0 else "odd-slope/steep"
        found.append(caution(entry, times=np.exp(abs(np.log(drift.slope / drift.usual_slope)))))
    found += _far_in_sparsity(study, targets)
    if model.with_outliers:
        loss, low, high = model.with_outliers.quantiles(targets, tails(level))[:, 0]
        found.append(
            caution("one-run-decides", which=_which(targets, 0, "the loss"), loss=loss, low=low, high=high)
        )
    elif (trial := study.trials.get("largest")) and trial.hidden.sum() == 1 and trial.is_off:
        loss, low, high = trial.model.quantiles(targets, tails(level))[:, 0]
        name = runs.names[trial.rows[0]]
        found.append(
            caution(
                "one-run-decides/kept",
                name=name,
                which=_which(targets, 0, "the loss"),
                loss=loss,
                low=low,
                high=high,
            )
        )
    return found + _leaning(study, targets) if study.evidence.pooled else found


def _about_continuing(study: Study, targets: Where) -> list[Caution]:
    runs, found = study.runs, []
    if len(runs) > len(study.given):
        found.append(caution("evaluations-as-runs"))
    if (reach := study.reach(targets).max()) > _CONTINUED_REACH:
        found.append(caution("far-reach/continued", reach=reach, tokens=targets["tokens"].max() / 4))
    sizes = targets["params"][np.isfinite(targets["params"])]
    if len(untried := sizes[np.abs(np.log(sizes[:, None] / runs.params)).min(axis=1) > 0.1]):
        found.append(caution("untried-base", params=untried[0]))
    return found


def _far_in_compute(study: Study, targets: Where) -> list[Caution]:
    axis = study.axis
    reach, goal = study.reach(targets).max(), targets[axis].max()
    if targets[axis].min() < getattr(study.runs, axis).min() / 3:
        return [caution("below-runs")]
    if reach <= TESTED_REACH:
        return []
    run = f"{human(goal / 100)} {axis}"
    if study.space.plane:
        ratio = (targets["tokens"] / targets["params"])[targets["flops"].argmax()]
        size = study.runs.meter.params_at_ratio(goal / 100, ratio)
        run = f"{human(size)} parameters on {human(size * ratio)} tokens"
    return [
        caution(
            "far-reach",
            which=_which(targets, int(targets[axis].argmax()), "The target"),
            reach=reach,
            tested=TESTED_REACH,
            run=run,
        )
    ]


def _far_in_ratio(study: Study, targets: Where) -> list[Caution]:
    runs, found, wanted = study.runs, [], targets["tokens"] / targets["params"]
    ratios = runs.tokens / runs.params
    gap = np.maximum(wanted / ratios.max(), ratios.min() / wanted)
    if not tells_size_from_data(runs.params, runs.tokens):
        tilt = np.polyfit(np.log(runs.params), np.log(ratios), 1)[0]
        if gap.max() > 1.5 or abs(tilt) > 0.3:
            found.append(caution("one-ratio", cause=one_line_message(runs.params, runs.tokens)))
    if gap.max() > _FAR_RATIO:
        ratio, size = wanted[gap.argmax()], np.median(runs.params)
        found.append(
            caution(
                "far-ratio",
                which=_which(targets, int(gap.argmax()), "The target"),
                ratio=ratio,
                seen=" to ".join(dict.fromkeys(map(human, (ratios.min(), ratios.max())))),
                params=size,
                tokens=size * ratio,
            )
        )
    return found


def _far_in_sparsity(study: Study, targets: Where) -> list[Caution]:
    seen, wanted = study.evidence.observations.points, study.space.place(targets).sparsity
    outside = np.abs(wanted - np.clip(wanted, seen.sparsity.min(), seen.sparsity.max()))
    if outside.max() < np.log(_FAR_SPARSITY):
        return []
    times, sizes = np.exp(wanted[outside.argmax()]), seen.log_params
    small, large = np.exp(np.quantile(sizes, [0.25, 0.75], method="nearest"))
    # Sparsity that only follows size says nothing of its own.
    own = seen.sparsity - (np.polyval(np.polyfit(sizes, seen.sparsity, 1), sizes) if np.ptp(sizes) else 0)
    entry = "borrowed-experts" if np.ptp(own) < np.log(_FAR_SPARSITY) else "borrowed-experts/outside"
    return [caution(entry, small=small, small_total=times * small, large=large, large_total=times * large)]


def _leaning(study: Study, targets: Where) -> list[Caution]:
    model, points = study._model, study.space.place(targets)
    middle, low, high = model.posterior.quantiles(points, tails(0.9))
    alone = study.alone.quantiles(points, tails(0.9))
    moved = np.abs(alone[0] - middle) > np.maximum((high - low) / 5, 0.005)
    if not (leaning := moved | (alone[2] - alone[1] > 1.5 * (high - low))).any():
        return []
    loss, least, most = model.as_loss(alone[:, leaning.argmax()])
    return [
        caution(
            "leans-on-prior",
            which=_which(targets, int(leaning.argmax()), "The answer"),
            loss=loss,
            low=least,
            high=most,
        )
    ]
