"""The cost of `watch` inside a training loop, over a large sweep, and over a long `--follow`.

python benchmarks/on_call.py
"""

import sys
import tempfile
import time
from contextlib import redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from unittest.mock import patch

import pandas as pd
from simulated import curve, ladder_curves

import losscast
from losscast.cli import main

SIZE, TOKENS, REDRAWS = 2e9, 4e10, 500


def logging() -> None:
    watcher, start = losscast.Watcher(tokens=TOKENS), time.process_time()
    for step in range(1, 1_000_001):
        watcher.log(tokens=step * 1e4, loss=3.0, lr=1e-3)
    print(f"Watcher.log: {time.process_time() - start:.2f} microseconds")


def sweep() -> None:
    runs = pd.concat(curve(SIZE, TOKENS, seed=seed)[:50].assign(name=f"run-{seed}") for seed in range(200))
    smaller, start = ladder_curves(), time.process_time()
    losscast.watch(runs, smaller)
    print(f"200 runs beside a ladder: {(time.process_time() - start) / 200:.3f} s each")


def redraws(folder: Path) -> None:
    """Resident memory, which this reads from Linux's /proc."""
    whole, megabytes = curve(SIZE, TOKENS, REDRAWS + 100), []

    def grow(_: float) -> None:
        megabytes.append(int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 1e6)
        whole[: 99 + len(megabytes)].to_csv(folder / "log.csv", index=False)

    grow(0)
    out = (folder / "out").open("w")
    sys.argv = ["losscast", "watch", f"{folder}/log.csv", "--follow", "--report", f"{folder}/watch.html"]
    with out, patch("time.sleep", grow), suppress(SystemExit), redirect_stdout(out), redirect_stderr(out):
        main()
    print(f"--follow: {megabytes[10]:.0f} MB after 10 redraws, {megabytes[-1]:.0f} MB after {len(megabytes)}")


if __name__ == "__main__":
    logging()
    sweep()
    with tempfile.TemporaryDirectory() as scratch:
        redraws(Path(scratch))
