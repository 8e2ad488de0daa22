"""The plots of a run in progress."""

from dataclasses import replace
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from losscast.report import canvas
from losscast.report.canvas import BAND, BLUE, GREEN, GREY, ORANGE, PURPLE, SKY, VERMILION
from losscast.report.labels import labels
from losscast.report.pages.watch_answer import since_of
from losscast.report.words import percent
from losscast.units import human
from losscast.watching.result import ALARMS, Watch

_MARKS: list[Any] = [
    {"fmt": fmt, "color": colour} for fmt, colour in zip("Ds^v", (GREEN, PURPLE, ORANGE, SKY), strict=True)
]
_MOST_LABELS = 8
_OF_ADVICE: dict[str, Any] = {
    "keep": {"color": BLUE, "linewidth": 1.2, "zorder": 2.5},
    "done": {"color": GREEN, "linewidth": 0.9},
    "stop": {"color": GREY, "alpha": 0.5, "linewidth": 0.7},
}
_OF_ALARMS: list[Any] = [
    {"color": colour, "linestyle": dashes, "zorder": 3}
    for dashes in ("-", "--")
    for colour in (VERMILION, PURPLE, ORANGE)
]


def _tokens_axis(watch: Watch, axes: Axes) -> None:
    if (since := since_of(watch)) is not None:
        axes.axvline(since, color=VERMILION, linestyle=":", label=f"{watch.status} since")
    axes.set_xlabel(f"training {watch.unit}")
    axes.xaxis.set_major_formatter(lambda value, _: human(value))
    axes.locator_params(axis="x", nbins=5)


def over_band(watch: Watch, axes: Axes) -> None:
    (tokens, loss), ahead = watch.logged, watch.curve
    rows = canvas.thinned(tokens)
    axes.plot(tokens[rows], loss[rows], color=GREY, label="logged")
    # The first steps' loss is so high that it would flatten the rest.
    shown = [*loss[np.isfinite(loss) & (tokens >= (since_of(watch) or tokens.max(initial=0)) / 5)]]
    if watch.status != "diverged" and np.isfinite(watch.loss):
        axes.plot(ahead.tokens, ahead.loss, color=BLUE, label="expected")
        axes.fill_between(
            ahead.tokens,
            ahead.low,
            ahead.high,
            color=BLUE,
            alpha=BAND,
            linewidth=0,
            label=f"{percent(watch.level)} interval",
        )
        shown += [watch.low, watch.high]
    marks = [
        (
            (
                each.tokens,
                each.loss,
                each.low,
                each.high,
                "if ended early" if each.name.startswith("cool") else each.name,
            ),
            style,
        )
        for each, style in zip(watch.endings[1:], cycle(_MARKS[1:]))
        if each.tokens
    ]
    if watch.expected and watch.tokens and watch.status != "diverged":
        name = "as promised" if watch.forecast_by == "plan" else "from smaller runs"
        middle, low, high = watch.expected
        marks.insert(0, ((1.02 * watch.tokens, middle, low, high, name), _MARKS[0]))
    for (place, middle, low, high, name), style in marks:
        axes.errorbar(place, middle, [[middle - low], [high - middle]], label=name, **style)
        shown += [low, high]
    good = watch.last_good_tokens or watch.last_good_step
    if good and watch.status == "diverged":
        axes.plot(
            good,
            loss[max(np.searchsorted(tokens, good, "right") - 1, 0)],  # the next may have blown up
            "o",
            color=GREEN,
            label="last good point",
        )
    if shown:
        axes.set_ylim(*min(shown) + np.ptp(shown) * np.array([-0.06, 1.06]) + [-1e-6, 1e-6])
    axes.set_ylabel("loss")
    _tokens_axis(watch, axes)


def _labelled(watch: Watch) -> set[str]:
    """Those with an alarm, and the best to keep."""
    shown = [each for each in watch.ranking if each.logged.size]
    bad = [each for each in shown if each.status in ALARMS][: _MOST_LABELS - 2]
    rest = [each for each in shown if each.status not in ALARMS]
    if len(shown) > _MOST_LABELS:
        rest = [each for each in rest if each.advice == "keep"]
    return {each.name for each in (*bad, *rest[: _MOST_LABELS - len(bad)])}


def sweep(watch: Watch, axes: Axes) -> None:
    runs = [each for each in watch.ranking if each.logged.size]
    sound = [each.logged for each in runs if each.status != "diverged"] or [each.logged for each in runs]
    seen = np.concatenate([loss[np.isfinite(loss) & (tokens > tokens[-1] / 5)] for tokens, loss in sound])
    if seen.size:
        axes.set_ylim(*seen.min() + np.ptp(seen) * np.array([-0.06, 1.3]) + [-1e-6, 1e-6])
    names = labels([each.name for each in runs], 16)
    named, alarms, ends = _labelled(watch), cycle(_OF_ALARMS), []
    for each, name in reversed(list(zip(runs, names, strict=True))):
        tokens, loss = each.logged[:, canvas.thinned(each.logged[0])]
        style = next(alarms) if each.status in ALARMS else _OF_ADVICE[each.action]
        axes.plot(tokens, loss, **style)
        if each.name in named and (finite := np.flatnonzero(np.isfinite(loss))).size:
            last = max(finite[loss[finite] <= axes.get_ylim()[1]], default=finite[-1])
            text = name + (f"\n{each.status}" if each.status in ALARMS else "")
            ends.append((tokens[last], np.clip(loss[last], *axes.get_ylim()), text, style["color"]))
    for advice in sorted({each.action for each in runs if each.status not in ALARMS}):
        axes.plot([], [], label=advice, **_OF_ADVICE[advice])
    canvas.label_ends(axes, ends)
    axes.set_ylabel("loss")
    _tokens_axis(replace(watch, since=None, since_step=None), axes)
    axes.locator_params(axis="x", nbins=3)


def residual(watch: Watch, axes: Axes) -> None:
    track, loss = watch.track, np.interp(watch.track.tokens, *watch.logged)
    rows = canvas.thinned(track.tokens)
    above, low, high = (100 * (each / track.loss - 1)[rows] for each in (loss, track.low, track.high))
    axes.fill_between(
        track.tokens[rows], low, high, color=BLUE, alpha=0.2, linewidth=0, label="a healthy run's mean"
    )
    axes.plot(track.tokens[rows], above, color=GREY, label="this run")
    reach = max(np.quantile(np.abs(above[np.isfinite(above)]), 0.9), high[-1])
    axes.set(ylabel="loss above its curve, %", ylim=(-2 * reach, 2 * reach))
    _tokens_axis(watch, axes)
