"""The plots of a run in progress."""

from dataclasses import replace
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from losscast.report import canvas
from losscast.report.canvas import BAND, BLUE, GREEN, GREY, ORANGE, PURPLE, SKY, VERMILION
from losscast.report.page import printable
from losscast.report.pages.watch_answer import since_of
from losscast.report.words import percent
from losscast.units import human
from losscast.watching.result import ALARMS, Watch

_MARKS: list[Any] = [
    {"fmt": fmt, "color": colour} for fmt, colour in zip("Ds^v", (GREEN, PURPLE, ORANGE, SKY), strict=True)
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
        (each.tokens, each.loss, each.low, each.high, each.name) for each in watch.endings[1:] if each.tokens
    ]
    if watch.expected and watch.tokens and watch.status != "diverged":
        middle, low, high = watch.expected
        marks.insert(
            0,
            (
                1.02 * watch.tokens,
                middle,
                low,
                high,
                "as promised" if watch.forecast_by == "plan" else "from smaller runs",
            ),
        )
    for (place, middle, low, high, name), style in zip(marks, cycle(_MARKS)):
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


def sweep(watch: Watch, axes: Axes) -> None:
    """Those to keep and those with an alarm are named, as far as a legend has room."""
    named = [each for each in watch.ranking if each.status in ALARMS][:4]
    named += [each for each in watch.ranking if each.advice == "keep" and each.status not in ALARMS][:5]
    if len(watch.ranking) <= 5:
        named = list(watch.ranking)
    colours, ends = cycle([BLUE, GREEN, PURPLE, ORANGE, SKY]), []
    for each in (each for each in reversed(watch.ranking) if each.logged.size):
        tokens, loss = each.logged[:, canvas.thinned(each.logged[0])]
        style: Any = {"color": GREY, "alpha": 0.4, "linewidth": 0.6}
        if each in named:
            state = each.status if each.status in ALARMS else each.advice
            style = {
                "color": VERMILION if each.status in ALARMS else next(colours),
                "zorder": 3,
                "label": f" {printable(each.name)[:24]} ({state})",
            }
        axes.plot(tokens, loss, **style)
        if each.status != "diverged":
            ends += [*loss[np.isfinite(loss) & (tokens > tokens[-1] / 5)]]
    if ends:
        axes.set_ylim(*min(ends) + np.ptp(ends) * np.array([-0.06, 1.3]) + [-1e-6, 1e-6])
    axes.set_ylabel("loss")
    _tokens_axis(replace(watch, since=None, since_step=None), axes)


def residual(watch: Watch, axes: Axes) -> None:
    track, loss = watch.track, np.interp(watch.track.tokens, *watch.logged)
    rows = canvas.thinned(track.tokens)
    above, low, high = (100 * (each / track.loss - 1)[rows] for each in (loss, track.low, track.high))
    axes.fill_between(
        track.tokens[rows], low, high, color=BLUE, alpha=0.2, linewidth=0, label="a healthy run"
    )
    axes.plot(track.tokens[rows], above, color=GREY, label="this run")
    reach = max(np.quantile(np.abs(above[np.isfinite(above)]), 0.9), high[-1])
    axes.set(ylabel="loss above its curve, %", ylim=(-2 * reach, 2 * reach))
    _tokens_axis(watch, axes)
