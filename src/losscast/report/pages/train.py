from losscast.report.page import Block, Text
from losscast.report.words import UNKNOWN, caution_blocks, limited
from losscast.training.train import Training
from losscast.units import human


def _answer(training: Training) -> str:
    count, finished = len(training.runs), sum(run.status == "finished" for run in training.runs)
    if not finished:
        return "No run finished."
    which = (
        "The run"
        if count == 1
        else f"All {count} runs"
        if finished == count
        else f"{finished} of {count} runs"
    )
    return f"{which} finished, and {training.table} is ready for `losscast forecast`."


def summary(training: Training) -> list[Block]:
    rows = [
        [
            run.name,
            f"{run.status} earlier" if run.reused else run.status,
            human(run.params),
            human(run.tokens),
            f"{run.loss:.4f}" if run.loss else UNKNOWN,
            f"{run.seconds:,.0f}",
        ]
        for run in training.runs
    ]
    table = limited(["run", "status", "params", "tokens", "loss", "seconds"], rows, 2)
    return [Text(_answer(training), "answer"), *table, *caution_blocks(training.cautions)]
