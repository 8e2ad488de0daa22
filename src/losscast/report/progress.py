"""A live display of a ladder in training, on standard error."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rich import progress
from rich.console import Console

from losscast.cautions import Caution
from losscast.report.page import printable
from losscast.report.terminal import WIDTH, show
from losscast.report.words import caution_blocks
from losscast.training.request import Progress

_PAUSE = 5.0  # seconds between lines at first; it grows as the ladder goes on


@contextmanager
def display() -> Iterator[Progress]:
    console = Console(stderr=True)
    console.width = min(console.width, WIDTH)
    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
    )
    bars = progress.Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal, speed_estimate_period=120
    )

    said = -math.inf
    console.print("Preparing the runs.")

    def update(cautions: Sequence[Caution], runs: Sequence[tuple[str, float, float]]) -> None:
        done = sum(flops * share for _, flops, share in runs) / (sum(flops for _, flops, _ in runs) or 1)
        lines = [*((printable(name), share) for name, _, share in runs), ("all runs", done)]
        if not bars.tasks:
            if cautions:
                show(caution_blocks(cautions), stderr=True)
            for name, share in lines:
                bars.add_task(name, total=100, completed=int(100 * share))
            bars.start()
        nonlocal said
        for task, (name, share) in zip(bars.tasks, lines, strict=True):
            due = name == "all runs" and time.monotonic() - said > min(_PAUSE + (task.elapsed or 0) / 20, 600)
            if bars.disable and (due or (share == 1 and task.completed < 100)):  # a log gets plain lines
                left = (
                    f", about {task.time_remaining / 60:.1f} min left"
                    if task.time_remaining and share < 1
                    else ""
                )
                console.print(f"{name}: {share:.0%}{left}", markup=False, highlight=False, emoji=False)
                said = time.monotonic()
            bars.update(task.id, completed=max(100 * share, task.completed))

    try:
        yield update
    finally:
        if not bars.disable:
            bars.stop()
