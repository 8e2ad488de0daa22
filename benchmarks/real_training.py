"""Real training, on Debian's dict-gcide, dict-wn and dict-foldoc.

python benchmarks/real_training.py llama OUT    a branched ladder, its forecast, and the target under `watch`
python benchmarks/real_training.py swarm OUT    a swarm, then its best mixture and the even one at 10 times
python benchmarks/real_training.py memory OUT   the trainer's peak memory
"""

import gzip
import resource
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pandas as pd

import losscast
from losscast.ladder.recipe import RunTemplate, Wanted
from losscast.ladder.spec import Ladder
from losscast.ladder.storage import save_ladder
from losscast.transformer.scaling import Architecture

CORPORA = {name: Path(f"/usr/share/dictd/{name}.dict.dz") for name in ("gcide", "wn", "foldoc")}
LLAMA = {
    "model_type": "llama",
    "vocab_size": 256,
    "hidden_size": 80,
    "num_hidden_layers": 3,
    "num_attention_heads": 10,
    "num_key_value_heads": 5,
    "intermediate_size": 216,
}


def _trained(ladder: Ladder, corpus: object, out: Path) -> pd.DataFrame:
    save_ladder(ladder, out.with_suffix(".toml"))
    return pd.read_csv(losscast.train(out.with_suffix(".toml"), corpus, out, validation_tokens=65536).table)


def llama(out: Path) -> None:
    """The ladder's curves and the target's first 40% are the bundled example of `watch`."""
    corpus, design = (
        CORPORA["gcide"],
        losscast.design(like=LLAMA, budget=1.1e12, branch=True, allocation=True),
    )
    branched = _trained(design._ladder, corpus, out / "ladder").set_index("name")
    forecast = losscast.forecast(out / "ladder", design.params, design.tokens)
    print(design, forecast, sep="\n", flush=True)
    recipe = RunTemplate(design._ladder, 64, like=Architecture(LLAMA, "head"), branch=True)
    print(
        _trained(recipe.ladder_of([Wanted(design.params, design.tokens)]), corpus, out / "target")[
            ["params", "tokens", "loss"]
        ]
    )
    curve = pd.read_csv(next(out.glob("target/runs/*/curve.csv")))
    for share in (0.1, 0.25, 0.5, 0.75):
        found = losscast.watch(curve[curve["tokens"] <= share * curve["planned_tokens"]], out / "ladder")
        print(
            f"at {share:.0%}: {found.status}, {found.loss:.3f} ({found.low:.3f} to {found.high:.3f})",
            flush=True,
        )
    alone = tuple(replace(spec, trunk="") for spec in design._ladder.runs if spec.trunk)
    scratch = _trained(replace(design._ladder, runs=alone), corpus, out / "scratch").set_index("name")
    print(scratch[["loss", "seconds"]].join(branched[["loss", "seconds"]].add_suffix(", branched")))
    columns = ["name", "params", "tokens", "planned_tokens", "loss", "lr"]
    curves = pd.concat(map(pd.read_csv, sorted(out.glob("ladder/runs/*/curve.csv"))))[columns]
    curves.join(branched["trunk"], on="name").round(6).to_csv(out / "curves.csv", index=False)
    curve[columns][:10].round(6).to_csv(out / "live.csv", index=False)


def swarm(out: Path) -> None:
    design = losscast.design(params="1M", budget=4e12, domains=list(CORPORA))
    top = _trained(design._ladder, CORPORA, out / "swarm").iloc[-1]
    recipe = RunTemplate(design._ladder, 64)
    wanted = recipe.at_ratio(top["params"] * 10**0.5, 20)
    mix = losscast.mix(out / "swarm", recipe.size_near(wanted.params), wanted.tokens, baseline="uniform")
    print(mix, flush=True)
    pair = recipe.ladder_of(
        [replace(wanted, weights=dict(each)) for each in (mix.weights, mix.baseline_weights)]
    )
    found = _trained(pair, CORPORA, out / "target")
    expected = mix.predict(found.filter(regex="^weight_(?!decay)"))
    print(
        found[["name", "loss"]].assign(
            times=found["flops"] / top["flops"],
            **vars(expected) | {"loss": found["loss"], "forecast": expected.loss},
        )
    )


def memory(out: Path) -> None:
    """The largest process of `train`, tokenising included. The figure is a running maximum."""
    save_ladder(RunTemplate(Ladder(), 64).ladder_of([Wanted(2e4, 1e6)]), out / "small.toml")
    for megabytes in (50, 500):
        with (out / "big.txt").open("wb") as file, gzip.open(CORPORA["gcide"]) as text:
            file.writelines([text.read(10**7)] * (megabytes // 10))
        command = [
            "train",
            out / "small.toml",
            "--corpus",
            out / "big.txt",
            "--out",
            out / f"memory-{megabytes}",
        ]
        subprocess.run([sys.executable, "-m", "losscast", *command], check=True, capture_output=True)
        print(
            f"{megabytes} MB of text: peak "
            f"{resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024:.0f} MB"
        )


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (llama, swarm, memory)}
    if len(sys.argv) != 3 or sys.argv[1] not in jobs:
        sys.exit(__doc__)
    Path(sys.argv[2]).mkdir(parents=True, exist_ok=True)
    jobs[sys.argv[1]](Path(sys.argv[2]))
