"""The plots of a swarm of mixtures."""

from collections.abc import Sized

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure

from losscast.mixing.mix import Mix
from losscast.report import canvas
from losscast.report.canvas import BLUE, GREY
from losscast.report.labels import labels

_MOST = 13


def _some(shown: Sized, every: Sized) -> str:
    return (f" ({len(shown)} of {len(every)})") if (len(shown) < len(every)) else ""


def effects(mix: Mix, axes: Axes) -> None:
    """The heaviest domains, and the losses that move most."""
    domains = sorted(mix.weights, key=lambda name: -mix.weights[name])[:_MOST]
    losses = sorted(mix.losses, key=lambda name: min(mix.effects[each][name] for each in domains))
    losses = losses[: _MOST if max(map(len, domains)) < 20 else _MOST - 3]  # long names leave less room
    # Losses follow the domains that help them, so that those pairs lie on the diagonal.
    losses.sort(key=lambda name: np.argmin([mix.effects[each][name] for each in domains]).item())
    gains = -100 * np.array([[mix.effects[domain][loss] for loss in losses] for domain in domains])
    mesh = axes.pcolormesh(gains, cmap="RdBu", norm=CenteredNorm())
    across, down = labels([name.removeprefix("loss_") for name in losses], 60), labels(domains, 28)
    axes.set_xticks(np.arange(len(losses)) + 0.5, across, rotation=90)
    axes.set_yticks(np.arange(len(domains)) + 0.5, down)
    axes.set_xlabel("evaluation" + _some(losses, mix.losses))
    axes.set_ylabel("domain with 5 points more" + _some(domains, mix.weights))
    axes.invert_yaxis()
    axes.grid(False)
    lines = max(len(each.splitlines()) for each in down)
    assert isinstance(axes.figure, Figure)
    axes.figure.set_figheight(1.4 + max(0.19 * lines * len(domains), 2) + 0.075 * max(map(len, across)))
    canvas.colour_bar(axes, mesh, "gain, %", "top")


def held_out(mix: Mix, axes: Axes) -> None:
    measured, predicted = 100 * mix.held_out[:, canvas.thinned(mix.held_out[0])]
    axes.axline((0, 0), slope=1, color=GREY, linewidth=1)
    axes.plot(measured, predicted, "o", color=BLUE, markersize=4, alpha=0.6)
    axes.set(xlabel="measured loss, % above its size's mean", ylabel="predicted, % above that mean")
