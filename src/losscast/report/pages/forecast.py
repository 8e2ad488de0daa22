import itertools
import math
from dataclasses import replace

from losscast.forecasting.forecast import ASSUMES, Forecast, Scores
from losscast.report import terminal
from losscast.report.page import Block, Choice, Facts, Fold, Plot, Section, Text
from losscast.report.pages import check, continued, plot, runs
from losscast.report.words import (
    LOSS_MEANS,
    TONES,
    UNKNOWN,
    amount,
    brief,
    compute,
    explained,
    limited,
    model,
    percent,
    ranged,
    with_interval,
)
from losscast.units import decimals, factor

_MOST_TARGETS = 3  # as columns
_MOST_PLOTS = 24
_FEWEST_ROWS = 5
_COUNTS = ("params", "total_params", "tokens", "flops")
_AROUND, _ALONG = (0.5, 1, 2), (0.25, 0.5, 1, 2, 4, 10)  # times the target, for other ones
_NOTES = {"pass": "", "doubtful": " Its check is doubtful.", "fail": " Its check FAILED."}


def _name(result: Forecast, at: int) -> str:
    return (
        model(result.params[at], result.tokens[at], result.total_params[at])
        or f"{compute(result.flops[at])} FLOPs"
    )


def _best(result: Forecast) -> str:
    return f"{result.best_loss:.{max(decimals(result.low[0], result.high[0]), 2)}f}"


def _answer(result: Forecast) -> str:
    if result.continued:
        return continued.answer(result)
    loss, interval = with_interval(result.loss[0], result.low[0], result.high[0])
    noun = "mean loss" if result.metrics else "loss"
    return f"Expect a {noun} of {loss} ({percent(result.level)} interval {interval}) for {_name(result, 0)}."


def _points(scores: Scores, at: int = 0) -> str:
    middle, interval = with_interval(*(100 * each[at] for each in (scores.accuracy, scores.low, scores.high)))
    return f"{middle}% ({interval})"


def _score(result: Forecast) -> list[Block]:
    """Of the one task, or of the mean of several."""
    if (scores := result.mean_task or next(iter(result.tasks.values()), None)) is None:
        return []
    task, best, score = scores.check, scores.best, _points(scores)
    level = ", so a gain is not sure" if scores.low[0] < best < scores.high[0] and result.reach[0] > 1 else ""
    known = [Text(f"That column is recognised as the benchmark {task.benchmark}.")] if task.benchmark else []
    said = f"Expect {score} on {task.column}. Your best is {best:.1%}{level}."
    sound = all(each.check.verdict != "fail" for each in (scores, *result.tasks.values()))
    return [Text(said, "answer" if sound else "plain"), *check.of_metrics(result._fitted.check), *known]


def _reach(result: Forecast) -> str:
    noun = {"flops": "compute", "params": "size"}.get(result._fitted.study.axis, "tokens")
    if result.reach[0] < 1.05:
        return f"within the runs' {noun}"
    return f"{factor(result.reach[0])} times the largest run's {noun}"


def _targets(result: Forecast) -> list[Block]:
    if result.continued:
        return continued.targets(result)
    rows = [
        [
            amount(result.params[at]),
            amount(total if total > result.params[at] else None),
            amount(result.tokens[at]),
            compute(result.flops[at]),
            *with_interval(result.loss[at], result.low[at], result.high[at]),
            f"{factor(result.reach[at])}x",
        ]
        for at, total in enumerate(result.total_params)
    ]
    headers = ["params", "total", "tokens", "FLOPs", "loss", f"{percent(result.level)} interval", "reach"]
    return limited(headers, rows, 0)


def _metrics(result: Forecast, most: int) -> list[Block]:
    """A row for each loss and each task."""
    shown = range(min(len(result.loss), 1 if result.continued else _MOST_TARGETS))
    rows = [
        [
            name,
            each.check.verdict,
            UNKNOWN,
            *(ranged(each.loss[at], each.low[at], each.high[at]) for at in shown),
        ]
        for name, each in result.metrics.items()
    ]
    rows += [
        [name, each.check.verdict, each.check.benchmark or UNKNOWN, *(_points(each, at) for at in shown)]
        for name, each in result.tasks.items()
    ]
    if len(rows) == len(shown) == 1:
        return []  # the answer has said it
    targets = [_name(result, at).replace(" parameters", "").replace(" tokens", "") for at in shown]
    return check.by_verdict(targets if shown[1:] else ["forecast"], rows, most)


def _cautions(result: Forecast) -> list[Block]:
    """The table of several metrics has each one's verdict already."""
    tabled = ["metric-doubtful"]
    if len(result.tasks) > 1:
        tabled += ["accuracy-check-doubtful", "accuracy-check-fail"]
    return brief(result.cautions, held=tabled)


def _judged(result: Forecast, *answer: Block) -> list[Block]:
    """A failed check comes before the numbers that it disowns."""
    verdict = check.verdict(result.check, "the loss" if result.tasks else "")
    if result.check.verdict != "fail":
        return [*answer, verdict]
    return [
        verdict,
        *(
            replace(each, tone="plain") if isinstance(each, Text) and each.tone == "answer" else each
            for each in answer
        ),
    ]


def summary(result: Forecast) -> list[Block]:
    several = len(result.loss) > 1
    answer = Text(f"{_answer(result)} Your best run so far is {_best(result)}.", "answer")
    reach: list[Block] = [] if several else [Text(f"The target is {_reach(result)}.")]
    if result.continued:
        answer, reach = Text(_answer(result), "answer"), [*continued.changes(result), *reach]
    head = _judged(result, answer, *_score(result), *reach)
    head += _targets(result) if several else [Fold("", _targets(result))]
    reasons = [each.check.reason for each in result._fitted.tasks]
    tasks = [Text(each) for each in reasons if each not in [one.message for one in result.cautions]]
    tail = [*check.basis(result.runs), Fold("", [*tasks]), *_cautions(result)]
    # A table takes four lines besides its rows: its header, a gap on each side, and the count of the rest.
    left, assumes = terminal.lines_left([*head, *tail]), Text(ASSUMES, "aside")
    metrics = _metrics(result, max(left - 4, _FEWEST_ROWS))
    return [*head, *metrics, *tail, Fold("", [assumes]) if metrics or left < 2 else assumes]


def _neighbours(result: Forecast) -> list[dict[str, float]]:
    """Round targets around the first, as they would be typed."""
    space, first = result._fitted.study.space, {name: getattr(result, name)[0] for name in _COUNTS}
    varied = ["params", "tokens"] if space.plane and not result.continued else [space.axis]
    found = []
    for times in itertools.product(_AROUND if varied[1:] else _ALONG, repeat=len(varied)):
        target = {name: float(f"{each * first[name]:.2g}") for name, each in zip(varied, times, strict=True)}
        if result.continued and first["params"] > 0:
            target["params"] = first["params"]
        if "params" in target and abs(first["total_params"] / first["params"] / space.sparsity - 1) > 1e-3:
            target["total_params"] = float(
                f"{target['params'] * first['total_params'] / first['params']:.3g}"
            )
        found += [target] if set(times) != {1} else []
    return found


def _another_target(result: Forecast) -> Choice:
    options = []
    for target in _neighbours(result):
        other = result.predict(**target)
        answer = Text(_answer(other), "answer"), *_score(other), Text(f"The target is {_reach(other)}.")
        blocks = [*_judged(other, *answer), *_metrics(other, 40), *_cautions(other)]
        options.append(Fold(_name(other, 0), blocks))
    return Choice("Choose another target", options)


def _first_screen(result: Forecast) -> list[Block]:
    meaning = (
        f"{LOSS_MEANS}: the forecast is "
        f"{abs(result.gain):.1%} {'lower' if result.gain > 0 else 'higher'} "
        f"than your best run so far, {_best(result)}."
    )
    facts = (
        ([("Training takes", f"{compute(result.flops[0])} FLOPs")])
        if (not math.isnan(result.flops[0]))
        else []
    )
    meaning = f"{LOSS_MEANS}." if result.check.verdict == "fail" else meaning
    said = continued.changes(result) if result.continued else [Text(meaning)]
    answer = Text(_answer(result), "answer"), *_score(result), *said
    tiles: list[Block] = [Facts([*facts, ("How far past the runs", _reach(result))])]
    return [
        *_judged(result, *answer, *(_targets(result) if len(result.loss) > 1 else tiles)),
        *_cautions(result),
    ]


def _small_plots(result: Forecast) -> list[Block]:
    def small(name: str, said: str, verdict: str, painter: str, *values: object) -> Plot:
        return plot(name, f"{said}.{_NOTES[verdict]}", painter, *values, small=True, tone=TONES[verdict])

    found = []
    for at, (name, each) in enumerate(result.metrics.items()):
        said = f"{name}: {ranged(each.loss[0], each.low[0], each.high[0])}"
        found.append(small(f"loss-{at}", said, each.check.verdict, "plots.loss", each))
    for at, task in enumerate(result._fitted.tasks[-len(result.tasks) :]):
        scores, name = result.tasks[task.name], f"accuracy-{at}" if at else "accuracy"
        said = f"{task.name}: {_points(scores)}"
        found.append(small(name, said, scores.check.verdict, "plots.accuracy", result, task, scores))
    if len(found) <= _MOST_PLOTS:
        return [*found]
    note = Text(f"{_MOST_PLOTS} of the {len(found)} are plotted, the doubtful ones first.", "aside")
    return [note, *sorted(found, key=lambda each: not each.tone)[:_MOST_PLOTS]]


def sections(result: Forecast) -> list[Section]:
    caption = "The runs, the curve fitted to them, and the forecast."
    if result.continued and result.metrics:
        caption = "The mean of the losses: its runs, its curve and its forecast."
    elif result._fitted.study.space.plane and not result.continued:
        caption += (
            " The curve is for the target's tokens per parameter. Each run is adjusted to that, so its "
            "distance from the curve is the fit's error."
        )
    if result._fitted.supply:
        caption += " The curve is for fresh data, and the forecast for your supply."
    residuals = "How far each run lies from the fitted curve."
    if result.check.outliers:
        residuals += " A ringed run is an outlier, which the fit leaves out."
    curve: list[Block] = [plot("forecast", caption, "plots.forecast", result), Text(ASSUMES, "aside")]
    why = [
        *check.evidence(result._fitted.check)[1:],
        plot("residuals", residuals, "plots.residuals", result),
        *explained("interval", "reach", "check"),
    ]
    return [
        Section("", _first_screen(result)),
        Section("Each metric", [*_metrics(result, 40), *_small_plots(result)]),
        Section("Another target", [_another_target(result)]),
        Section("The curve", curve),
        Section("Why to believe it", why),
        Section("Each run", check.every_run(result.check)),
        runs.inputs(result.runs),
    ]
