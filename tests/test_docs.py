"""The commands, output and code that the manual and `--help` show."""

import re
import shlex
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from messages import FLAG
from simulated import Planted, grid, swarm

from losscast.cautions import WEIGHTS, table
from losscast.cli.commands import COMMANDS
from losscast.cli.inout import EXAMPLE
from losscast.hardware.chips import CHIPS
from losscast.ladder.storage import load_ladder, save_ladder
from losscast.training.launchers import LAUNCHERS
from losscast.transformer.config import ARCHITECTURES

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture
def run(cli, corpus, tmp_path, monkeypatch):
    """Run a command among the files that the manual speaks of."""
    (tmp_path / "runs").mkdir()
    shutil.copy(EXAMPLE, tmp_path / "runs")
    for name in ("live.csv", "curves.csv"):
        shutil.copy(EXAMPLE.with_name(name), tmp_path)
    swarm().to_csv(tmp_path / "swarm.csv")
    (tmp_path / "supply.csv").write_text("domain,tokens\nweb,5T\ncode,1T\nwiki,20B\nbooks,100B\n")
    shutil.copytree(corpus.parent, tmp_path / "text")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (tmp_path / "held-out.txt").write_text("a held-out line\n" * 100)
    (tmp_path / "train.py").write_text("import sys; open(sys.argv[-1], 'w').write('{\"loss\": 3.21}')")
    (tmp_path / "config.json").write_text(
        '{"model_type": "gpt2", "n_embd": 2560, "n_layer": 32, "n_head": 32, "vocab_size": 50257}'
    )
    base = Planted().runs(*grid(), 0.002)
    base.eval("hellaswag_acc = 0.9 - loss / 8").to_csv(tmp_path / "base.csv")
    base.eval("loss = 0.98 * loss").to_csv(tmp_path / "new.csv")
    metrics = base.eval("loss_code = 0.7 * loss").eval("piqa_acc = 1 - loss / 9")
    metrics.rename(columns={"loss": "loss_web"}).to_csv(tmp_path / "scores.csv")
    rates = 1e-3 * 2.0 ** np.arange(-2, 3)
    sweep = [base.assign(lr=lr, loss=base["loss"] + np.log(lr / 1e-3) ** 2 / 50) for lr in rates]
    pd.concat(sweep).to_csv(tmp_path / "sweep.csv")
    monkeypatch.setitem(LAUNCHERS, "slurm", LAUNCHERS["local"])

    def command(line):
        words = shlex.split(line.replace("'python ", f"'{sys.executable} "))[1:]
        if words[0] == "train":  # a few steps of its first run, into a folder of its own
            pytest.importorskip("torch")
            ladder = load_ladder("ladder.toml")[0]
            save_ladder(replace(ladder, runs=(replace(ladder.runs[0], steps=10),)), "ladder.toml")
            words += ["--out", "trained", "--device", "cpu"]
        done = cli(*words)
        assert done.status == 0, (line, done.err)
        return done

    return command


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page(run, page):
    text = page.read_text(encoding="utf-8")
    for kind, block in re.findall(r"^```(\w+)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        if kind == "python":
            exec(block, {})
        elif kind == "console":
            line, _, shown = block.removeprefix("$ ").partition("\n")
            out = run(line).out
            assert out.startswith(shown.removesuffix("…\n")) if shown.endswith("…\n") else out == shown
        elif kind == "sh":
            for line in re.findall(r"^losscast .*", block, re.MULTILINE):
                run(line)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / (target or page.name)
        headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE) if anchor else []
        assert linked.exists()
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings
        ]


@pytest.mark.parametrize("name", ["", *COMMANDS])
def test_each_help_has_a_working_example(cli, run, name):
    shown = cli(*name.split(), "--help").out
    assert max(map(len, shown.splitlines())) <= 80
    (example,) = re.findall(r"^ +(losscast .*)", shown, re.MULTILINE)
    if name == "train":
        run("losscast design --params 1M --budget 1e12 -o ladder.toml")
    assert run(example).out


def test_the_manual_is_short_and_has_every_flag():
    manual = " ".join(page.read_text(encoding="utf-8") for page in PAGES)
    flags = {name for each in COMMANDS.values() for name, flag in each.flags.items() if not flag.positional}
    assert flags - set(FLAG.findall(manual)) == set()
    assert len(manual.split()) <= 14_000


def test_the_manual_lists_every_chip_and_architecture_and_only_real_cautions():
    manual = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    assert [name for name in (*CHIPS, *ARCHITECTURES) if f"`{name}`" not in manual] == []
    assert all(f"cautions/{each}.toml" in manual for each in WEIGHTS)
    assert set(re.findall(r" \[([a-z-]+)\]$", manual, re.MULTILINE)) <= {
        entry.partition("/")[0] for entry in table()
    }
