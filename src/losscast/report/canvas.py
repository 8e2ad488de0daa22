"""What all plots share: style, axes that read `7B`, named points, and saving."""

import html
import io
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.collections import Collection
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, FuncFormatter, LogLocator, MaxNLocator, NullLocator

from losscast.arrays import Array
from losscast.cautions import whole_name
from losscast.files import SEAL, publish
from losscast.report.page import Plot, printable
from losscast.units import human, scientific

# Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY, GREY = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#CC79A7",
    "#E69F00",
    "#56B4E9",
    "#808080",
)
BAND = 0.25  # the opacity of an interval
MOST_POINTS = 500
_SMALL, _LARGE = (3, 2.3), (4.5, 3.7)  # inches
_LETTER, _LINE, _BESIDE = 6.5, 12, 72  # points: a digit's width, a line's height, and an axis's margins
_LABELS = {"params": "parameters", "tokens": "training tokens", "flops": "training compute, FLOPs"}
_STYLE: Any = {
    "font.size": 10,
    "text.parse_math": False,  # a run may be called $x$
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "losscast",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "legend.fontsize": 10,
    "legend.columnspacing": 1.0,
    "legend.handlelength": 1.5,
}
_NAMES: WeakKeyDictionary[Collection, Sequence[str]] = WeakKeyDictionary()


@contextmanager
def _styled() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def draw(plot: Plot) -> Figure:
    with _styled():
        figure = Figure(figsize=_SMALL if plot.small else _LARGE, layout="constrained")
        axes = figure.subplots()
        plot.paint(axes)
        if axes.get_legend_handles_labels()[0] and not plot.small:
            figure.legend(loc="outside lower center", ncols=2)
    return figure


def fixed_margins(axes: Axes) -> None:
    """For a plot with only numbers on its axes. Measuring its text would take half as long again."""
    figure, rows = axes.figure, -(-len(axes.get_legend_handles_labels()[0]) // 2)
    assert isinstance(figure, Figure)
    width, height = figure.get_size_inches()
    below = 0.6 + 0.21 * rows if rows and width > _SMALL[0] else 0.5
    figure.set_layout_engine(None)
    figure.subplots_adjust(0.78 / width, below / height, 1 - 0.22 / width, 1 - 0.1 / height)
    axes.xaxis.set_label_coords(0.5, -0.27 / (height - below - 0.1))
    axes.yaxis.set_label_coords(-0.56 / (width - 1), 0.5)


def thinned(values: Array) -> Array:
    """The rows to plot: all of them, or an even sample that keeps both ends."""
    return np.asarray(
        np.argsort(values, kind="stable")[np.unique(np.linspace(0, len(values) - 1, MOST_POINTS).astype(int))]
    )


def rows_for(axes: Axes, names: Sequence[str]) -> None:
    """A row for each label, from the bottom up."""
    lines = max(len(each.splitlines()) for each in names)
    axes.figure.set(figheight=1.4 + (0.09 + 0.17 * lines) * len(names))
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(-0.7, len(names) - 0.3)


def points(axes: Axes, x: Any, y: Any, names: Sequence[str], **style: Any) -> Collection:
    collection = axes.scatter(x, y, **{"s": 26, "zorder": 3, "linewidths": 0.8, **style})
    _NAMES[collection] = names
    return collection


def colour_bar(axes: Axes, marks: Collection, label: str, side: str = "right") -> Axis:
    bar = axes.figure.colorbar(marks, label=label, aspect=30, location=side)
    assert bar.solids is not None
    bar.solids.set(rasterized=False, edgecolor="face")  # an image would not be offline text
    return bar.ax.yaxis


def log_ticks(axis: Axis, words: Callable[[float], str]) -> None:
    low, high = sorted(axis.get_view_interval())
    across = axis is axis.axes.xaxis
    steps = (1.0,) if high > 150 * low else (1.0, 3.0) if high > 30 * low else (1.0, 2.0, 5.0)
    locator = (
        LogLocator(subs=steps, numticks=9 if across else 5)
        if high > 8 * low
        else MaxNLocator(4, steps=[1, 2, 5, 10])
    )
    ticks = [each for each in locator.tick_values(low, high) if low <= each <= high]
    if across:
        length = 72 * axis.axes.figure.get_figwidth() - _BESIDE  # type: ignore[union-attr]
        room = _LETTER * (1 + max((len(words(each)) for each in ticks), default=0))
        while ticks[1:] and length * np.diff(np.log(ticks)).min() / np.log(high / low) < room:
            ticks = ticks[::2]
    axis.set_major_locator(FixedLocator(ticks))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: words(value)))


def label_ends(axes: Axes, ends: Sequence[tuple[float, float, str, str]]) -> None:
    """Each `(x, y, text, colour)` in a column on the right, tied to its line. Set the limits first."""
    bottom, top = axes.get_ylim()
    ends = sorted(ends, key=lambda each: each[1])
    heights = np.array([_LINE * (0.3 + len(text.splitlines())) for _, _, text, _ in ends])
    axes.figure.set(figheight=max(_LARGE[1], heights.sum() / 72 + 1.2))
    heights /= 72 * (axes.figure.get_figheight() - 1.1)  # type: ignore[union-attr]
    below = np.cumsum(heights) - heights / 2
    wanted = (np.array([each[1] for each in ends]) - bottom) / (top - bottom)
    places = below + np.maximum.accumulate((wanted - below).clip(0, 1 - heights.sum()))
    for (x, y, text, colour), place in zip(ends, places, strict=True):
        tie = {"arrowstyle": "-", "color": colour, "linewidth": 0.6, "linestyle": ":", "relpos": (0, 0.5)}
        axes.annotate(
            text, (x, y), (1.05, place), textcoords="axes fraction", va="center", color=colour, arrowprops=tie
        )


def log_axes(
    axes: Axes,
    x: str,
    y: str | None = "loss",
    y_words: Callable[[float], str] = "{:.4g}".format,
    x_words: Callable[[float], str] = human,
) -> None:
    """Call this last, since ticks follow from the limits. With no `y` that axis stays linear."""
    axes.set(
        xscale="log",
        xlabel=_LABELS.get(x, x),
        **({"yscale": "log", "ylabel": _LABELS.get(y, y)} if y else {}),
    )
    log_ticks(axes.xaxis, scientific if x == "flops" else x_words)
    if y:
        log_ticks(axes.yaxis, y_words)


def save(figure: Figure, path: Path) -> None:
    undated = {".svg": {"Date": None}, ".pdf": {"CreationDate": None}}.get(path.suffix, {})
    image = io.BytesIO()
    with _styled():
        figure.savefig(image, format=path.suffix[1:], dpi=220, metadata=undated)
    # Viewers stop at an image's own end.
    trailer = f"<!-- {SEAL} -->\n" if path.suffix == ".svg" else f"%{SEAL}\n"
    publish(path, image.getvalue() + trailer.encode())


def inline_svg(plot: Plot) -> str:
    """The plot as an element whose points show their names on hover."""
    figure, names, buffer = draw(plot), list[str](), io.StringIO()
    for collection in figure.axes[0].collections:
        if collection in _NAMES:  # Matplotlib marks single points only as links, so links become titles below
            collection.set_urls([f"#point-{len(names) + index}" for index in range(len(_NAMES[collection]))])
            names += _NAMES[collection]
    with _styled():
        # Laid out here, because `savefig` would draw everything twice to do it.
        canvas = FigureCanvasSVG(figure)
        figure.set_dpi(72)  # SVG measures in points
        if engine := figure.get_layout_engine():
            engine.execute(figure)
            figure.set_layout_engine(None)
        undated = dict.fromkeys(["Date", "Creator", "Format", "Type"])
        canvas.print_svg(buffer, metadata=undated)  # type: ignore[no-untyped-call]
    svg = buffer.getvalue()
    # Ink and paper follow the page, so that plots can be read in dark mode.
    svg = (
        svg.replace("#000000", "currentColor")
        .replace("fill: #ffffff", "fill: none")
        .replace("#e8e8e8", "#80808033")
        .replace(f": {BLUE.lower()}", f": var(--blue, {BLUE})")
    )
    svg = re.sub(r'<g id="\w+_\d+">', "<g>", svg[svg.index("<svg") :])
    svg = re.sub(r'( id="|href="#|url\(#)(?=[A-Za-z]\w*[0-9a-f]{10})', rf"\1{plot.name}-", svg)
    svg = re.sub(
        r'<a xlink:href="#point-(\d+)"[^>]*>',
        lambda m: f"<g><title>{html.escape(printable(whole_name(names[int(m[1])])))}</title>",
        svg,
    )
    return svg.replace("</a>", "</g>").replace(
        "<svg ", f'<svg fill="currentColor" role="img" aria-label="{html.escape(plot.caption)}" ', 1
    )
