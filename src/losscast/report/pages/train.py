from losscast.report.page import Block, Text
from losscast.report.words import UNKNOWN, doubts, limited
from losscast.training.train import Training
from losscast.units import human


def summary(training: Training) -> list[Block]:
    rows = [
        [
            run.name,
            run.status + " earlier" * run.reused,
            human(run.params),
            human(run.tokens),
            f"{run.loss:.4f}" if run.loss else UNKNOWN,
            f"{run.seconds:,.0f}",
        ]
        for run in training.runs
    ]
    table = limited(["run", "status", "params", "tokens", "loss", "seconds"], rows, 2)
    return [
        *table,
        *doubts(training.cautions),
        Text(f"The runs are in {training.table}, ready for `losscast forecast`."),
    ]
