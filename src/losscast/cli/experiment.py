"""The commands that lay out and train small runs."""

from typing import Annotated, Any

from typer import Argument, Option

import losscast
from losscast.cli.groups import Output, Printing
from losscast.cli.inout import emit, keeping_earlier, note, optional_runs
from losscast.cli.options import (
    MORE,
    Example,
    Files,
    Level,
    Params,
    Prior,
    Settings,
    Tokens,
    TotalParams,
    Vocab,
    switch,
    text,
)
from losscast.errors import DataError
from losscast.options import Reading, TrainingHardware


def design(
    output: Output,
    machine: TrainingHardware,
    reading: Reading,
    files: Files = None,
    params: Params = None,
    tokens: Tokens = None,
    budget: Annotated[
        str | None, text("What to spend on experiments: FLOPs, 500h or '$2k'.", shape="C")
    ] = None,
    like: Annotated[str | None, text("Scale down this Hugging Face config.json.", shape="FILE")] = None,
    branch: Annotated[bool, switch("--branch", "Take shorter runs as cooldowns off a longer one.")] = False,
    domains: Annotated[str | None, text("Lay out a swarm for `mix`: web,code,books.", shape="NAMES")] = None,
    total_params: TotalParams = None,
    chip_hours: Annotated[str | None, text("The budget in chip-hours.", more=MORE)] = None,
    money: Annotated[str | None, text("The budget in money.", more=MORE)] = None,
    out: Annotated[str | None, text("Write the ladder, for `train`.", "--out", "-o", shape="FILE")] = None,
    sizes: Annotated[int | None, text("How many sizes (7).", more=MORE)] = None,
    allocation: Annotated[
        bool, switch("--allocation", "Add the runs that `plan` needs to find the best size.")
    ] = False,
    isoflop: Annotated[bool, switch("--isoflop", "Lay out IsoFLOP profiles.", MORE)] = False,
    tokenizer: Annotated[str | None, text("A Hugging Face tokenizer, by name or path.", shape="NAME")] = None,
    vocab: Vocab = None,
    context: Annotated[str | None, text("The sequence length.", shape="S")] = None,
    settings: Settings = None,
    level: Level = 0.9,
    prior: Prior = "pooled",
    example: Example = False,
) -> None:
    """Which small runs to train, first or next.

    \b
    Example:
      losscast design --params 427k --tokens 8.5M --budget 5e12 -o ladder.toml
    """
    embeddings = reading.get("embeddings") if files or example else reading.pop("embeddings", None)
    result = losscast.design(
        optional_runs(files, example, reading),
        params,
        tokens,
        budget=budget,
        sizes=sizes,
        allocation=allocation,
        isoflop=isoflop,
        tokenizer=tokenizer,
        vocab=vocab,
        context=context,
        embeddings=embeddings,
        settings=settings,
        level=level,
        prior=prior,
        like=like,
        total_params=total_params,
        branch=branch,
        domains=domains,
        chip_hours=chip_hours,
        money=money,
        **machine,
    )
    if out:
        with keeping_earlier(out):
            result.save(out)
    emit(result, output)
    note(f"Wrote {out}" if out else "Add -o ladder.toml to write this for `losscast train`.")


def train(
    printing: Printing,
    ladder: Annotated[str, Argument(help="A ladder from `design`.")],
    corpus: Annotated[
        list[str] | None,
        text("Text or JSON Lines: a file, a folder, or DOMAIN=PATH. Repeatable.", shape="PATH"),
    ] = None,
    out: Annotated[
        str, Option("--out", "-o", help="The folder for records and runs.csv.", metavar="DIR")
    ] = "runs",
    validation: Annotated[
        list[str] | None, text("Evaluate on this text, not on a part of the corpus.", shape="PATH")
    ] = None,
    validation_tokens: Annotated[
        str | None, text("The most tokens to evaluate on (262,144).", more=MORE)
    ] = None,
    text_field: Annotated[
        str | None, text("The key of the text in JSON Lines (text).", shape="KEY", more=MORE)
    ] = None,
    command: Annotated[
        str | None, text("Your own trainer, with {width}, {steps}, {result} and so on.", shape="TEXT")
    ] = None,
    on: Annotated[str | None, text("local (the default) or slurm.", shape="WHERE")] = None,
    slurm: Annotated[
        list[str] | None, text("An sbatch option, such as partition=gpu. Repeatable.", shape="KEY=VALUE")
    ] = None,
    device: Annotated[str | None, text("auto (the default), cpu, cuda or mps.", shape="KIND")] = None,
    jobs: Annotated[int | None, text("Runs at a time (one for each core or GPU).")] = None,
    devices_per_run: Annotated[int | None, text("GPUs or CPU processes that share each run (1).")] = None,
    checkpoint_seconds: Annotated[str | None, text("The time between checkpoints (60).", more=MORE)] = None,
    compile: Annotated[str | None, text("auto (the default), on or off.", shape="WHEN", more=MORE)] = None,
) -> None:
    """Train a ladder. Run it again to resume.

    \b
    Example, with a ladder from `design` and a folder of your text:
      losscast train ladder.toml --corpus text/ --out runs/
    """
    from losscast.report.progress import display
    from losscast.training.slurm import parsed

    optional: dict[str, Any] = {
        "validation_tokens": validation_tokens,
        "text_field": text_field,
        "on": on,
        "compile": compile,
        "device": device,
        "devices_per_run": devices_per_run,
        "checkpoint_seconds": checkpoint_seconds,
    }
    with display() as progress:
        result = losscast.train(
            ladder,
            corpus,
            out,
            validation=validation,
            command=command,
            slurm=parsed(slurm or []),
            jobs=jobs,
            progress=progress,
            **{name: value for name, value in optional.items() if value is not None},
        )
    emit(result, printing)
    if all(run.status == "failed" for run in result.runs):
        raise DataError("Every run failed. Mend the cause that their logs show, and run `train` again.")
