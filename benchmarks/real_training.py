"""Real training: a forecast put to the test, a polluted corpus found out, and the trainer's memory.

python benchmarks/real_training.py {target,polluted,memory} CORPUS.gz OUT
"""

import gzip
import random
import resource
import subprocess
import sys
import time
from pathlib import Path

import losscast
from losscast.ladder.recipe import Recipe
from losscast.ladder.spec import Ladder, save_ladder


def _one_run(params: float, tokens: float, path: Path) -> Path:
    save_ladder(Recipe(Ladder(), 64).ladder_of([(params, tokens)]), path)
    return path


def target(corpus: Path, out: Path) -> None:
    """Train a ladder, forecast a run 14 times its largest, then train that. GCIDE gives the bundled runs."""
    start, ladder = (
        time.monotonic(),
        losscast.design(params="427k", tokens="8.5M", budget=5e12, allocation=True),
    )
    losscast.train(ladder, corpus, out / "ladder")
    print(f"The ladder took {time.monotonic() - start:.0f} s.", losscast.check(out / "ladder"), sep="\n")
    print(losscast.forecast(out / "ladder", "427k", "8.5M"), flush=True)
    print(losscast.train(_one_run(427e3, 8.5e6, out / "target.toml"), corpus, out / "target"))


def polluted(corpus: Path, out: Path) -> None:
    """Shuffle the words within half of the lines, and evaluate both ladders on unseen clean text."""
    lines, chance = gzip.decompress(corpus.read_bytes()).splitlines(), random.Random(0)
    held = [line for number, line in enumerate(lines) if number // 1000 % 50 == 0]
    clean = [line for number, line in enumerate(lines) if number // 1000 % 50]
    dirty = [
        b" ".join(chance.sample(words := line.split(), len(words))) if chance.random() < 0.5 else line
        for line in clean
    ]
    for name, text in {"validation": held, "clean": clean, "polluted": dirty}.items():
        (out / f"{name}.txt").write_bytes(b"\n".join(text))
    ladder = losscast.design(params="1M", budget=1e12)
    for name in ("clean", "polluted"):
        losscast.train(ladder, out / f"{name}.txt", out / name, validation=out / "validation.txt")
    print(losscast.compare(out / "polluted", out / "clean"))


def memory(corpus: Path, out: Path) -> None:
    """The largest process of `train`, tokenising included. The figure is a running maximum."""
    ladder = _one_run(2e4, 1e6, out / "small.toml")
    for megabytes in (50, 500):
        with (out / "big.txt").open("wb") as file, gzip.open(corpus) as text:
            piece = text.read(10**7)
            file.writelines([piece] * (megabytes // 10))
        command = ["train", ladder, "--corpus", out / "big.txt", "--out", out / f"memory-{megabytes}"]
        subprocess.run([sys.executable, "-m", "losscast", *command], check=True, capture_output=True)
        print(
            f"{megabytes} MB of text: peak "
            f"{resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024:.0f} MB"
        )


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (target, polluted, memory)}
    if len(sys.argv) != 4 or sys.argv[1] not in jobs:
        sys.exit(__doc__)
    Path(sys.argv[3]).mkdir(parents=True, exist_ok=True)
    jobs[sys.argv[1]](Path(sys.argv[2]), Path(sys.argv[3]))
