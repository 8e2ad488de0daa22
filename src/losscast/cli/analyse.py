"""The commands that work from finished runs."""

from typing import Annotated

import typer

import losscast
from losscast.cli.groups import Output, Printing
from losscast.cli.inout import emit, needed_runs, note
from losscast.cli.options import (
    Accuracy,
    Example,
    Files,
    Level,
    ManyParams,
    ManyTokens,
    ManyTotals,
    Prior,
    several,
    text,
)
from losscast.options import Reading


def forecast(
    output: Output,
    reading: Reading,
    files: Files = None,
    params: ManyParams = None,
    tokens: ManyTokens = None,
    flops: Annotated[list[str] | None, text("Or the training FLOPs, such as 1e23.", shape="C")] = None,
    total_params: ManyTotals = None,
    level: Level = 0.9,
    prior: Prior = "pooled",
    accuracy_column: Accuracy = None,
    example: Example = False,
) -> None:
    """The loss of a large run, with an interval and a check.

    \b
    Example:
      losscast forecast --example --params 427k --tokens 8.5M --report report.html
    """
    runs = needed_runs(files, example, reading)
    if example and not (params or tokens or flops):
        params, tokens = ["427k"], ["8.5M"]  # the run that the bundled ladder was designed for
    emit(
        losscast.forecast(
            runs,
            several(params),
            several(tokens),
            several(flops),
            level=level,
            prior=prior,
            accuracy=accuracy_column,
            total_params=several(total_params),
        ),
        output,
    )


def check(
    output: Output,
    reading: Reading,
    files: Files = None,
    level: Level = 0.9,
    prior: Prior = "pooled",
    accuracy_column: Accuracy = None,
    example: Example = False,
) -> None:
    """Hold runs out and predict them. A fail exits with 1.

    \b
    Example:
      losscast check --example
    """
    result = losscast.check(
        needed_runs(files, example, reading), level=level, prior=prior, accuracy=accuracy_column
    )
    emit(result, output)
    raise typer.Exit(int(any(each.verdict == "fail" for each in (result, *result.metrics.values()))))


def fit(
    output: Output,
    reading: Reading,
    files: Files = None,
    law: Annotated[
        str | None,
        text(
            "size, data, compute, chinchilla, shared, coupled, kaplan, repeated, isoflop or envelope.",
            shape="LAW",
        ),
    ] = None,
    floor: Annotated[str | None, text("Fix E; 0 gives a pure power law.", shape="E")] = None,
    objective: Annotated[str, typer.Option(help="huber or squares.", metavar="NAME")] = "huber",
    out: Annotated[str | None, text("Save the law as JSON.", "--out", "-o", shape="FILE")] = None,
    example: Example = False,
) -> None:
    """Fit one textbook law, with no prior.

    \b
    Example:
      losscast fit --example --law chinchilla -o law.json
    """
    result = losscast.fit(needed_runs(files, example, reading), law, floor=floor, objective=objective)
    if out:
        result.save(out)
        note(f"Wrote {out}")
    emit(result, output)


def runs(
    printing: Printing,
    reading: Reading,
    files: Files = None,
    out: Annotated[str | None, text("Write the tidy table as CSV.", "--out", "-o", shape="FILE")] = None,
    example: Example = False,
) -> None:
    """Show how a table is read, and what is set aside.

    \b
    Example:
      losscast runs --example -o tidy.csv
    """
    result = needed_runs(files, example, reading)
    if out:
        result.save(out)
        note(f"Wrote {out}")
    emit(result, printing)
