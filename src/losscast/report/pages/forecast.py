import math
import shlex

import numpy as np

from losscast.forecasting import views
from losscast.forecasting.forecast import ASSUMES, Forecast
from losscast.report.page import Ask, Block, Facts, Section, Table, Text
from losscast.report.pages import check, plot, runs
from losscast.report.words import (
    UNKNOWN,
    alarms,
    amount,
    brief,
    compute,
    doubts,
    explained,
    limited,
    model,
    percent,
    ranged,
    with_interval,
)
from losscast.units import factor, human


def _targets(result: Forecast) -> list[Block]:
    rows = [
        [
            amount(params),
            amount(total if total > params else None),
            amount(tokens),
            compute(flops),
            *with_interval(loss, low, high),
            f"{factor(reach)}x",
        ]
        for params, total, tokens, flops, loss, low, high, reach in zip(
            result.params,
            result.total_params,
            result.tokens,
            result.flops,
            result.loss,
            result.low,
            result.high,
            result.reach,
            strict=True,
        )
    ]
    return limited(
        ["params", "total", "tokens", "FLOPs", "loss", f"{percent(result.level)} interval", "reach"], rows, 0
    )


def _metrics(result: Forecast) -> list[Block]:
    if not result.metrics:
        return []
    named = {**result.metrics, "mean": result}
    rows = [
        [name, each.check.verdict, *map(ranged, each.loss[:3], each.low, each.high)]
        for name, each in named.items()
    ]
    headers = ["loss", "check", *(_name(result, at) for at in range(min(len(result.loss), 3)))]
    note = (
        "The mean is forecast from each run's own mean, so its interval allows for losses that err together."
    )
    return [Table(headers, rows, 2), Text(note, "aside")]


def _tasks(result: Forecast) -> list[Block]:
    rows = [
        [
            name,
            each.check.verdict,
            *(
                UNKNOWN if math.isnan(at[0]) else ranged(*at)
                for at in 100 * np.transpose([each.accuracy, each.low, each.high])[:3]
            ),
        ]
        for name, each in result.tasks.items()
    ]
    return (
        [
            Table(
                ["task, in %", "check", *(_name(result, at) for at in range(min(len(result.loss), 3)))],
                rows,
                2,
            )
        ]
        if rows[1:]
        else []
    )


def _accuracy(result: Forecast) -> list[Block]:
    task, middle, low, high = (
        result.accuracy_check,
        result.accuracy,
        result.accuracy_low,
        result.accuracy_high,
    )
    if task is None or middle is None or low is None or high is None:
        return []
    if math.isnan(middle[0]):
        return [Text(f"{task.column} cannot be forecast yet.", "answer")]
    lines = [
        Text(
            f"{task.column} of {_name(result, at)}, in %: "
            f"{ranged(100 * middle[at], 100 * low[at], 100 * high[at])}.",
            "answer",
        )
        for at in range(len(middle))
    ]
    return [*lines, Text(f"Its check: {task.verdict}. {task.reason}")]


def _name(result: Forecast, at: int) -> str:
    return (
        model(result.params[at], result.tokens[at], result.total_params[at])
        or f"{compute(result.flops[at])} FLOPs"
    )


def _plain_fits(result: Forecast) -> list[Block]:
    answers = "; ".join(
        f"{law} {', '.join(f'{loss:.3g}' for loss in losses[:6])}"
        for law, losses in result.plain_fits.items()
    )
    return [Text(f"Plain fits, for comparison: {answers}.", "aside")] if answers else []


def summary(result: Forecast) -> list[Block]:
    return [
        *runs.used(result.runs),
        *(
            alarms(result.cautions)
            if result.check.verdict != "pass"
            else [check.verdict(result.check), *alarms(result.cautions)]
        ),
        *_targets(result),
        *_metrics(result),
        *_tasks(result),
        *_accuracy(result),
        *doubts(result.cautions),
        *_plain_fits(result),
        Text(
            f"Reach is the target's {result._fitted.study.axis.replace('flops', 'compute')} over the "
            f"largest "
            f"run's. {ASSUMES}",
            "aside",
        ),
    ]


def _ask(result: Forecast) -> Ask:
    study = result._fitted.study
    targets = {name: getattr(result, name) for name in ("params", "total_params", "tokens", "flops")}
    grid = views.grid(study, targets, result.level)
    values = [human(targets[name][0]) for name in (grid.axis, *["tokens"] * study.model.space.plane)]
    files = [each.name for each in result.runs.sources if each.name != "the table"]
    return Ask(
        grid,
        values,
        percent(result.level),
        shlex.join(["losscast", "forecast", *(files if 0 < len(files) < 4 else ["RUNS"])]),
    )


def _first_screen(result: Forecast) -> list[Block]:
    loss, interval = with_interval(result.loss[0], result.low[0], result.high[0])
    facts = [
        ("Held-out check", result.check.verdict),
        ("Training cost", UNKNOWN if math.isnan(result.flops[0]) else f"{compute(result.flops[0])} FLOPs"),
        ("Reach", f"{factor(result.reach[0])} times the largest run"),
    ]
    return [
        *alarms(result.cautions),
        Text(f"A loss of {loss}, with a {percent(result.level)} interval of {interval}.", "answer"),
        Facts([("Target", _name(result, 0)), *facts]),
        *brief(result.cautions),
    ]


def sections(result: Forecast) -> list[Section]:
    reach = [
        *(_targets(result) if len(result.loss) > 1 else []),
        *_metrics(result),
        plot("forecast", "The runs, and the forecast from them.", "plots.forecast", result),
        *_tasks(result),
        *_accuracy(result),
        *(
            plot(
                f"accuracy-{at}" if at else "accuracy",
                task.name,
                "plots.accuracy",
                result,
                task,
                result.tasks[task.name],
                small=True,
            )
            for at, task in enumerate(result._fitted.tasks[-len(result.tasks) :])
        ),
        Text(ASSUMES, "aside"),
    ]
    residuals = plot(
        "residuals", "How far each run lies from the curve fitted to all of them.", "plots.residuals", result
    )
    return [
        Section("", _first_screen(result)),
        Section("Another target", [_ask(result)]),
        Section("What it will reach", reach),
        Section(
            "Why to believe it",
            [
                *check.evidence(result.check),
                residuals,
                *doubts(result.cautions),
                *_plain_fits(result),
                *explained("interval", "reach", "check"),
            ],
        ),
        Section("Each run", check.every_run(result.check)),
        runs.inputs(result.runs),
    ]
