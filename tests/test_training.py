import gzip
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import losscast
from losscast import LosscastError
from losscast.ladder.spec import Ladder, Spec
from losscast.ladder.storage import save_ladder
from losscast.training.corpus import text_files, tokenised
from losscast.training.data import Data
from losscast.transformer.shape import plain_shape, shape_for

SPEC = Spec(name="one", width=16, layers=2, heads=2, context=32, batch=5, steps=30, lr=0.02, adam_lr=0.03)
OWN_TRAINER = """
import json, sys
width, name, result, calls = sys.argv[1:]
open(calls, "a").write(name + "\\n")
if width == "8":
    sys.exit("out of memory")
json.dump({"loss": float("nan") if width == "12" else 2 + 10 / int(width)}, open(result, "w"))
"""


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    """Models this small gain nothing from threads, which spin when the cores are shared."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def ladder_file(folder, *specs, **fields):
    save_ladder(Ladder(runs=specs, **fields), folder / "ladder.toml")
    return folder / "ladder.toml"


def losses(training):
    return [run.loss for run in training.runs]


@pytest.mark.parametrize("params", [2e3, 5e3, 1e5, 1e6, 3e7, 7e9])
@pytest.mark.parametrize("vocab", [256, 1000])
def test_the_counter_agrees_with_the_model(torch, params, vocab):
    from losscast.training.model import Decoder

    shape = shape_for(params, vocab)
    with torch.device("meta"):
        assert sum(each.numel() for each in Decoder(shape, 8).parameters()) == shape.total


def test_the_model_cannot_see_the_future_and_its_gradients_are_right(torch):
    from losscast.training.model import Decoder

    torch.manual_seed(0)
    model = Decoder(plain_shape(16, 2, 2, 256), 12).double()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    tokens = torch.randint(256, (2, 12))
    changed = torch.cat([tokens[:, :7], (tokens[:, 7:] + 1) % 256], dim=1)
    before, after = model.logits(tokens), model.logits(changed)
    assert torch.equal(before[:, :7], after[:, :7])
    assert not torch.allclose(before[:, 7:], after[:, 7:])
    assert torch.autograd.gradcheck(
        lambda hidden: model.blocks[0](hidden, model.turns[:3]),
        torch.randn(1, 3, 16).double().requires_grad_(),
    )


def test_the_gpu_form_of_the_rotation_agrees(torch):
    from losscast.training.model import rotated, rotated_by_parts

    pairs, turns = torch.randn(2, 4, 3, 2, 5, 2), torch.randn(4, 3, 1, 5, 2)
    assert torch.allclose(rotated(pairs, turns), rotated_by_parts(pairs, turns), atol=1e-5)


def test_validation_is_never_trained_on_and_nothing_repeats_early(tmp_path):
    from losscast.training.corpus import TokenFile

    np.arange(350_000, dtype="uint32").tofile(tmp_path / "tokens")
    data = Data(TokenFile(str(tmp_path / "tokens"), "uint32", 350_000, ""), None, 9000)
    epoch = data.rows(range(data.unique_tokens(64) // 64), 64, seed=3)
    assert len(np.unique(epoch[:, 1:])) == data.unique_tokens(64) > 340_000
    assert len(data.validation()) == 9000
    assert not np.isin(data.validation(), epoch).any()


def test_corpus_formats(tmp_path):
    folder = tmp_path / "text"
    (folder / ".git").mkdir(parents=True)
    (folder / ".git" / "index").write_bytes(b"\0")
    (folder / "a.txt").write_text("one")
    (folder / "b.jsonl.gz").write_bytes(gzip.compress(b'{"text": "two"}\n\n{"text": "three"}\n'))
    tokens = tokenised(text_files([folder], []), None, "text", tmp_path / "cache")
    assert Path(tokens.path).read_bytes() == b"one\ntwo\n\nthree\n\n"
    with pytest.raises(LosscastError, match=r"Line 1 .*`text_field`"):
        tokenised(text_files([folder], []), None, "body", tmp_path / "cache")


def test_from_text_to_a_forecast(torch, cli, corpus):
    assert (
        cli("design", "--params", "50k", "--budget", "1.5e10", "--sizes", 4, "-o", "ladder.toml").status == 0
    )
    train = ("train", "ladder.toml", "--corpus", corpus, "--out", "out", "--json")
    first = cli(*train).json["runs"]
    assert {run["status"] for run in first} == {"finished"}
    assert first[-1]["loss"] < 0.8 * first[0]["loss"] < np.log(15)
    assert [(run["loss"], run["reused"]) for run in cli(*train).json["runs"]] == [
        (run["loss"], True) for run in first
    ]
    found = cli("forecast", "out/runs.csv", "--params", "50k", "--json").json
    assert (found["run_count"], found["excluded"]) == (len(first), [])
    assert found["forecasts"][0]["loss"] < first[-1]["loss"]


@pytest.mark.processes
def test_killed_and_restarted(torch, corpus, tmp_path):
    ladder = ladder_file(tmp_path, replace(SPEC, steps=400))
    command = ["train", ladder, "--corpus", corpus, "--out", tmp_path / "cut", "--checkpoint-seconds", "0.01"]
    with subprocess.Popen([sys.executable, "-m", "losscast", *command], start_new_session=True) as process:
        while not any(
            'steps": 400' in (path.parent / "job.json").read_text()
            for path in tmp_path.glob("cut/runs/*/checkpoint.npz")
        ):
            assert process.poll() is None
            time.sleep(0.02)
        os.killpg(process.pid, signal.SIGKILL)
    resumed = losscast.train(ladder, corpus, tmp_path / "cut")
    assert losses(resumed) == losses(losscast.train(ladder, corpus, tmp_path / "whole"))
    assert Path(resumed.runs[0].folder, "log.txt").read_text().count("starting at step 0 ") == 1


@pytest.mark.processes
def test_two_processes_match_one(torch, corpus, tmp_path):
    ladder = ladder_file(tmp_path, SPEC)
    one, two = (
        losscast.train(ladder, corpus, tmp_path / str(count), device="cpu", devices_per_run=count)
        for count in (1, 2)
    )
    assert losses(two) == pytest.approx(losses(one), rel=1e-5)
    assert Path(two.runs[0].folder, "log.txt").read_text().count("starting") == 2


@pytest.mark.cautions("corpus-too-small", "run-diverged")
def test_a_tokenizer_repeats_and_a_diverged_run(torch, corpus, tmp_path):
    pytest.importorskip("tokenizers")
    (tmp_path / "short.txt").write_text(corpus.read_text()[:8000])
    merges = [(first, second) for first in "etaoin" for second in "etaoin"]
    words = [*"etaoinshrdlu .\n", *map("".join, merges)]
    model = {"type": "BPE", "vocab": {word: at for at, word in enumerate(words)}, "merges": merges}
    cut = {"max_length": 8, "strategy": "LongestFirst", "stride": 0, "direction": "Right"}  # to be ignored
    stored = {"version": "1.0", "added_tokens": [], "truncation": cut, "model": model}
    (tmp_path / "tokenizer.json").write_text(json.dumps(stored))
    assert losscast.design(params="1M", budget=1e12, tokenizer=tmp_path / "tokenizer.json").vocab == 51
    ladder = ladder_file(
        tmp_path,
        replace(SPEC, steps=60),
        replace(SPEC, name="hot", lr=1e9, adam_lr=1e9),
        tokenizer=str(tmp_path),
        vocab=51,
    )
    told = []
    result = losscast.train(
        ladder,
        tmp_path / "short.txt",
        tmp_path / "out",
        validation=corpus,
        progress=lambda cautions, runs: told.append((list(cautions), runs)),
    )
    assert ([each.code for each in told[0][0]], [share for *_, share in told[0][1]]) == (
        ["corpus-too-small"],
        [0, 0],
    )
    assert [run.status for run in result.runs] == ["finished", "diverged"]
    (row,) = losscast.read_runs(tmp_path / "out").frame.itertuples()
    assert 4000 < row.unique_tokens < 7500 < row.tokens


@pytest.mark.cautions("run-failed")
def test_a_command_twice_at_once(tmp_path):
    (tmp_path / "own.py").write_text(OWN_TRAINER)
    ladder = ladder_file(
        tmp_path, *(replace(SPEC, width=width, name=f"=w{width}; touch x") for width in (12, 16, 20, 24))
    )
    command = shlex.join(
        [sys.executable, str(tmp_path / "own.py"), "{width}", "{name}", "{result}", str(tmp_path / "calls")]
    )
    with ThreadPoolExecutor() as pool:
        results = list(
            pool.map(lambda _: losscast.train(ladder, out=tmp_path / "out", command=command), range(2))
        )
    assert losses(results[0]) == losses(results[1]) == [None, 2.625, 2.5, 2 + 10 / 24]
    assert sorted((tmp_path / "calls").read_text().splitlines()) == [
        f"=w{width}; touch x" for width in (12, 16, 20, 24)
    ]

    later = losscast.train(
        ladder_file(tmp_path, replace(SPEC, width=8), replace(SPEC, width=28)),
        out=tmp_path / "out",
        command=command,
    )
    assert "out of memory" in later.cautions[0].message
    assert pd.read_csv(later.table)["status"].tolist() == ["failed", "diverged", *["finished"] * 4]
    with pytest.raises(LosscastError, match="depth"):
        losscast.train(ladder, out=tmp_path / "out", command="train {depth} {result}")


def test_a_variable_before_the_command_is_refused_and_its_value_is_not_stored(tmp_path):
    with pytest.raises(LosscastError, match="starts by setting LAB") as refusal:
        losscast.train(ladder_file(tmp_path, SPEC), out=tmp_path, command="LAB=hunter22 true {result}")
    assert "hunter22" not in str(refusal.value)
    assert not any(b"hunter22" in each.read_bytes() for each in tmp_path.rglob("*") if each.is_file())


def test_a_users_table_is_not_overwritten(tmp_path):
    (tmp_path / "runs.csv").write_text("mine")
    with pytest.raises(LosscastError, match="did not write"):
        losscast.train(ladder_file(tmp_path, SPEC), out=tmp_path, command="true {result}")


def test_a_table_that_cannot_be_added_to_is_refused_before_training(tmp_path):
    (tmp_path / "runs" / "abcd").mkdir(parents=True)
    (tmp_path / "runs.csv").write_text("name,my_loss\na,3.1\n")
    with pytest.raises(LosscastError, match="no column 'loss'"):
        losscast.train(ladder_file(tmp_path, SPEC), out=tmp_path, command="true {result}")
    assert (tmp_path / "runs.csv").read_text() == "name,my_loss\na,3.1\n"


def test_without_torch(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert cli("design", "--params", "1M", "--budget", "1e12", "-o", "ladder.toml").status == 0
    refusal = cli("train", "ladder.toml", "--corpus", "text")
    assert (refusal.status, "pip install '.[train]'" in refusal.err) == (2, True)


@pytest.mark.skipif("LOSSCAST_TEST_SLURM" not in os.environ, reason="opt in with tests/slurm.sh")
@pytest.mark.parametrize("how", ["USR2", "TERM", "requeue"])
@pytest.mark.processes
def test_slurm_requeues_a_preempted_run(torch, corpus, tmp_path, how):
    ladder, signalled = (
        ladder_file(tmp_path, replace(SPEC, steps=1500), replace(SPEC, width=8, name="two")),
        [],
    )

    def preempt(cautions, runs):
        if not signalled and runs[0][2] > 0.1:
            first = subprocess.check_output(
                ["squeue", "--noheader", "--format=%i", "--sort=i"], text=True
            ).split()[0]
            # A requeue sends SIGTERM to every process of the job, as pre-emption does.
            words = ["scontrol", "requeue"] if how == "requeue" else ["scancel", f"--signal={how}"]
            signalled.append(subprocess.check_call([*words, first]))
        if signalled:  # Slurm would hold a requeued job for two minutes
            for job in subprocess.check_output(
                ["squeue", "--noheader", "--states=PD", "--format=%i"], text=True
            ).split():
                subprocess.run(["scontrol", "update", f"JobId={job}", "StartTime=now"], check=False)

    result = losscast.train(
        ladder,
        corpus,
        tmp_path / "cluster",
        on="slurm",
        slurm={"time": "30:00", "job-name": "mine", "cpus-per-task": "1"},
        device="cpu",
        checkpoint_seconds=0.5,
        progress=preempt,
    )
    log = Path(result.runs[0].folder, "log.txt").read_text()
    assert (log.count("starting at step"), log.count("starting at step 0 ")) == (2, 1)
    assert losses(result) == losses(losscast.train(ladder, corpus, tmp_path / "local", jobs=2))
    assert json.loads(Path(result.runs[0].folder, "record.json").read_text())["status"] == "finished"
