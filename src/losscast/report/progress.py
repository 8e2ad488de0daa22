"""A live display of a ladder in training, on standard error."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rich import progress
from rich.console import Console

from losscast.cautions import Caution
from losscast.report.page import printable
from losscast.report.terminal import WIDTH, show
from losscast.report.words import doubts
from losscast.training.train import Progress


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

    def update(cautions: Sequence[Caution], runs: Sequence[tuple[str, float, float]]) -> None:
        done = sum(flops * share for _, flops, share in runs) / (sum(flops for _, flops, _ in runs) or 1)
        lines = [*((printable(name)[:24], share) for name, _, share in runs), ("all runs", done)]
        if not bars.tasks:
            if cautions:
                show(doubts(cautions), stderr=True)
            for name, share in lines:
                bars.add_task(name, total=100, completed=int(100 * share))
            bars.start()
        for task, (name, share) in zip(bars.tasks, lines, strict=True):
            if bars.disable and int(4 * share) > task.completed // 25:  # a log gets a line at each quarter
                left = (
                    f", about {task.time_remaining / 60:.1f} min left"
                    if task.time_remaining and share < 1
                    else ""
                )
                console.print(f"{name}: {share:.0%}{left}", markup=False, highlight=False, emoji=False)
            bars.update(task.id, completed=max(100 * share, task.completed))

    try:
        yield update
    finally:
        if not bars.disable:
            bars.stop()
