"""Time and memory: of the solver beside its peers, of whole commands, and of large tables.

python benchmarks/speed.py DATA [peers]    # peers takes minutes, and `pip install chinchilla`
"""

import compileall
import itertools
import os
import subprocess
import sys
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from simulated import Planted, curve, ladder
from studies import load

import losscast
from losscast.arrays import Array
from losscast.fitting.solver import HUBER_DELTA

IMPORTS = "-c", "import pandas, scipy.special"
FORECAST = "forecast raw/wandb-runs-dclm.csv --params 7B --tokens 2T"
COMMANDS = [
    FORECAST,
    FORECAST + " --report {scratch}/report.html",
    "watch {scratch}/live.csv --params 7B --tokens 800B",
    "mix mixtures/regmix.csv --params 7B --tokens 2T",
    "forecast {scratch}/losses.csv --params 70B --tokens 4T --loss-column loss_*",
    "--help",
    "plan --law besiroglu --flops 1e23 --inference-tokens 10T",
    "fit studies/chinchilla.csv",
    "forecast studies/olmo.csv --params 70B --tokens 4T --accuracy-column hellaswag_acc",
    "compare studies/marin-comma.csv studies/marin-dclm.csv --flops 1e22",
    "compare {scratch}/changes.csv --by recipe --flops 1e22",
    "plan studies/olmo.csv --goal hellaswag_acc=85% --gpu h100 --gpus 256 --price-per-hour 2",
    "tune sweeps/steplaw.csv --params 7B --tokens 2T",
]
# A child's peak memory starts from its parent's, so a small process in between does the measuring.
MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run([sys.executable, *sys.argv[1:]], check=True, capture_output=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


def side_by_side(commands: dict[str, str], turns: int) -> None:
    """Each turn runs every command once, so that a slow spell of the machine falls on all alike."""
    lines = [IMPORTS, *(("-m", "losscast", *command.split()) for command in commands.values())]
    tries = [
        [subprocess.check_output([sys.executable, "-c", MEASURE, *line]).split() for line in lines]
        for _ in range(turns)
    ]
    found = np.median(np.array(tries).astype(float), axis=0)
    for name, (seconds, megabytes) in zip([IMPORTS[1], *commands], found, strict=True):
        print(f"{seconds:5.2f} s {seconds / found[0, 0]:5.2f} times {megabytes:4.0f} MB  {name}")


def median_seconds(work: Any) -> float:
    return float(np.median(timeit.repeat(work, number=1, repeat=15)))


def large_table(runs: int, checkpoints: int) -> Any:
    random = np.random.default_rng(0)
    params = np.round(10 ** random.uniform(7, 9, runs))
    final = np.round(params * 10 ** random.uniform(0.7, 2.3, runs))
    run, step = np.divmod(np.arange(runs * checkpoints), checkpoints)
    table = Planted().runs(params[run], np.round(final[run] * (step + 1) / checkpoints), 0.003)
    return table.assign(name=[f"run-{index}" for index in run], step=step + 1)


def many_logs(folder: Path, count: int) -> None:
    """Lightning's layout: a folder for each run, with its metrics and its settings."""
    for name, log in large_table(count, 20).groupby("name"):
        (folder / name).mkdir(parents=True)
        log[["step", "tokens", "loss"]].assign(epoch=0).to_csv(folder / name / "metrics.csv", index=False)
        (folder / name / "hparams.yaml").write_text(f"n_params: {log['params'].iloc[0]}\nlr: 0.001\n")


def wide_table(width: int) -> Any:
    extra = (
        pd.DataFrame(np.random.default_rng(0).random((85, width))).add_prefix("eval/task_").add_suffix("/acc")
    )
    return pd.concat([large_table(85, 1), extra], axis=1)


def reading(scratch: str) -> None:
    many_logs(Path(scratch, "logs"), 2000)
    wide_table(5000).to_csv(f"{scratch}/wide.csv", index=False)
    large_table(1000, 1000).to_csv(f"{scratch}/long.csv", index=False)
    large_table(10_000, 1).to_csv(f"{scratch}/many.csv", index=False)
    inputs = {
        "2,000 logs": f"runs {scratch}/logs",
        "5,000 columns": f"runs {scratch}/wide.csv",
        "1 million rows": f"runs {scratch}/long.csv",
        "forecast from 10,000 runs": f"forecast {scratch}/many.csv --params 7B",
    }
    side_by_side(inputs, 3)


def hundred_changes() -> Any:
    """A ladder for the baseline, and 99 changes at its largest size."""
    rows = np.minimum(np.arange(105), 5)
    names = ["base"] * 6 + [f"change-{at}" for at in range(99)]
    return Planted().runs(*(each[rows] for each in ladder(6)), 0.003).assign(recipe=names)


def commands(scratch: str) -> None:
    curve(7e9, 8e11, 200_000, 0.01, memory=0.5)[:100_000].to_csv(f"{scratch}/live.csv", index=False)
    hundred_changes().to_csv(f"{scratch}/changes.csv", index=False)
    losses = pd.read_csv("losses/olmo.csv")
    losses.eval("loss_extra = (loss_pile + loss_ice) / 2").to_csv(f"{scratch}/losses.csv", index=False)
    side_by_side({command: command.format(scratch=scratch) for command in COMMANDS}, 5)


def hoffmann_starts(table: Any) -> float:
    """The least Huber sum from Hoffmann's 4,500 L-BFGS starts, with analytic gradients."""
    size, data, loss = np.log(table[["params", "tokens", "loss"]].to_numpy()).T

    def cost(point: Array) -> tuple[float, Array]:
        terms = np.array([point[0] - point[3] * size, point[1] - point[4] * data, 0 * size + point[2]])
        total = np.logaddexp.reduce(terms)
        slope = np.clip(total - loss, -HUBER_DELTA, HUBER_DELTA)
        pulls = np.exp(terms - total) * slope
        gradient = np.append(pulls.sum(axis=1), [-pulls[0] @ size, -pulls[1] @ data])
        return slope @ (total - loss - slope / 2), gradient

    scales, exponents = np.linspace(0, 25, 6), np.linspace(0, 2, 5)
    starts = itertools.product(scales, scales, np.linspace(-1, 1, 5), exponents, exponents)
    return min(minimize(cost, start, jac=True, method="L-BFGS-B").fun for start in starts)


def chinchilla_package(table: Any, scratch: str) -> float:
    """The Huber sum that PyPI's `chinchilla` reaches from 3,125 starts, on one core."""
    from chinchilla import Chinchilla
    from chinchilla._metrics import log_huber

    runs = {"C": table["flops"], "N": table["params"], "D": table["tokens"], "loss": table["loss"]}
    pd.DataFrame(runs).to_csv(Path(scratch) / "df.csv", index=False)
    spans = {"E": (1, 2), "a": (1, 10), "b": (1, 10), "alpha": (0.1, 0.7), "beta": (0.1, 0.7)}
    grid, huber = (
        {name: np.linspace(*span, 5) for name, span in spans.items()},
        partial(log_huber, delta=HUBER_DELTA),
    )
    peer = Chinchilla(scratch, grid, loss_fn=huber, log_level=40)
    peer.fit(parallel=False)
    return float(
        huber(table["loss"].to_numpy(), peer.predict_loss(table["params"], table["tokens"]).to_numpy()).sum()
    )


def main(scratch: str, peers: bool) -> None:
    every = load(Path("studies/chinchilla.csv"))
    table = every.nsmallest(240, "loss")
    runs = losscast.read_runs(table)
    ours = median_seconds(lambda: losscast.fit(runs))
    print(f"fit, 240 runs: {1000 * ours:.1f} ms, Huber sum {losscast.fit(runs).objective:.7g}")
    print(f"forecast, 245 runs: {median_seconds(lambda: losscast.forecast(every, '70B', '1.4T')):.3f} s")
    compileall.compile_dir(Path(losscast.__file__).parent, quiet=1)  # as pip does when it installs
    commands(scratch)
    reading(scratch)
    rivals = {
        "4,500 L-BFGS starts": hoffmann_starts,
        "chinchilla": partial(chinchilla_package, scratch=scratch),
    }
    for name, rival in rivals.items() if peers else ():
        start = time.perf_counter()
        reached, seconds = rival(table), time.perf_counter() - start
        print(f"{name}: {seconds:.1f} s, {seconds / ours:,.0f} times ours, Huber sum {reached:.7g}")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    os.chdir(sys.argv[1])
    with tempfile.TemporaryDirectory() as folder:
        main(folder, sys.argv[2:] == ["peers"])
