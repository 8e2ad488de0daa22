"""Ladders of the user's own model, with branches and mixtures, and what can go wrong in training."""

import json
import os
import shlex
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from simulated import Planted, ladder, ladder_curves
from test_counting import SMALL, config_of
from test_promises import STORED, TEXT
from test_training import SPEC, ladder_file, losses, one_thread  # noqa: F401

import losscast
from losscast import LosscastError
from losscast.ladder.storage import load_ladder
from losscast.training import devices, slurm
from losscast.transformer.config import ARCHITECTURES

LLAMA_3B = {
    "model_type": "llama",
    "hidden_size": 3072,
    "num_hidden_layers": 28,
    "num_attention_heads": 24,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "intermediate_size": 8192,
    "vocab_size": 128256,
    "tie_word_embeddings": True,
}
TINY = {
    "model_type": "llama",
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 40,
    "vocab_size": 256,
}
TRUNK = replace(
    SPEC,
    name="trunk",
    schedule="wsd",
    warmup=2,
    steps=40,
    decay=8,
    batch=4,
    config=TINY,
    optimizer="adamw",
    lr=0.01,
    adam_lr=0.01,
)
BRANCH = replace(TRUNK, name="branch", steps=20, decay=4, trunk="trunk")
RECIPE = Path(__file__).parent.parent / "examples" / "train_with_transformers.py"


@pytest.fixture
def one_trial(monkeypatch):
    """For tests of a design's runs: simulating its interval takes most of the time."""
    monkeypatch.setattr("losscast.forecasting.information._TRIALS", 1)


def writer(result, *more):
    code = f"import json, sys; json.dump({result}, open(sys.argv[1], 'w'))"
    return shlex.join([sys.executable, "-c", code, "{result}", *more])


def bought(design):
    return sum(float(run["params"]) * run["tokens"] for run in design.runs)


@pytest.mark.usefixtures("one_trial")
def test_a_ladder_of_llama_for_eight_gpus(tmp_path):
    short, long, branched = (
        losscast.design(
            like=LLAMA_3B, tokens="600B", budget=3e20, gpus=8, allocation=True, context=context, branch=branch
        )
        for context, branch in ((4096, False), (32768, False), (4096, True))
    )
    assert bought(long) < 0.6 * bought(short) < 0.6 * bought(branched) / 1.03
    assert branched.saving > 0.05
    for design in (short, long, branched):
        assert 2.4e20 < design.total_flops <= 3e20
        for run in design.runs:
            counted = losscast.count(run["config"], context=run["context"])
            assert (run["batch"] % 8, run["width"] % 64, run["heads"] % 2, run["optimizer"]) == (
                0,
                0,
                0,
                "adamw",
            )
            assert (counted.total, counted.shape.vocab) == (run["params"], 128256)
            assert "trunk" in run or run["flops"] == counted.flops_per_token * run["tokens"]
    branched.save(tmp_path / "ladder.toml")
    assert load_ladder(tmp_path / "ladder.toml") == (branched._ladder, [])


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_every_family_scales_down_to_a_model_that_runs(kind):
    torch = pytest.importorskip("torch")
    pytest.importorskip("transformers")
    from losscast.training.model import Configured
    from losscast.transformer.scaling import Architecture

    config = Architecture(config_of(kind), "included").near(SMALL)
    model = Configured(config)
    assert sum(each.numel() for each in model.parameters()) == losscast.count(config).total
    assert model(torch.randint(200, (2, 9))).isfinite()


@pytest.mark.usefixtures("one_trial")
@pytest.mark.cautions("assumed-vocab")
def test_defaults_suit_the_scale_and_budgets_come_in_any_unit():
    real, tiny = losscast.design(params="7B", budget=1e20), losscast.design(params="1M", budget=1e12)
    assert (real.vocab, real.runs[0]["weight_decay"], tiny.vocab, "optimizer" in tiny.runs[0]) == (
        50304,
        0.1,
        256,
        False,
    )
    assert {"assumed-vocab", "borrowed-settings"} <= {each.code for each in real.cautions}
    run = real.runs[-1]
    body = run["params"] - 50304 * run["width"]
    assert run["lr"] == pytest.approx(1.79 * body**-0.713 * run["tokens"] ** 0.307, rel=0.01)
    for budget in ("100h", "$250"):
        priced = losscast.design(params="7B", budget=budget, gpu="h100", price_per_hour=2.5)
        assert priced.budget == pytest.approx(100 * 3600 * 989e12 * 0.4)
    assert losscast.design(params="7B", budget=1e11).vocab == 256


def test_a_ladder_for_experts_varies_sparsity():
    first = losscast.design(params="3B", total_params="30B", budget=1e20)
    assert len({round(run["total_params"] / run["params"]) for run in first.runs}) >= 3
    after = losscast.design(Planted().runs(*ladder(5), 0.003), "3B", total_params="30B", budget=1e20)
    assert max(run["total_params"] / run["params"] for run in after.runs) > 2
    assert after.expected_half_width < 0.8 * after.current_half_width


@pytest.mark.parametrize("header", ["trunk", "TRUNK"])
def test_a_trunk_column_reaches_the_model(header):
    table = Planted().runs(np.repeat(ladder(4)[0], 3), np.outer(ladder(4)[1], [1, 1.2, 1.5]).ravel(), 0.004)
    table["name"] = [f"r{index}" for index in range(12)]
    alone, shared = (
        losscast.forecast(each, "300M")
        for each in (table, table.assign(**{header: np.repeat(table["name"][2::3], 3).to_numpy()}))
    )
    assert shared._fitted.study.evidence.observations.run.tolist().count(0) == 3
    assert shared.loss[0] != alone.loss[0]


def test_a_branch_is_the_run_from_scratch_and_leaves_a_curve(corpus, tmp_path):
    pytest.importorskip("transformers")
    branched = losscast.train(
        ladder_file(tmp_path, BRANCH, TRUNK), corpus, tmp_path / "a", validation_tokens=2000
    )
    scratch = losscast.train(
        ladder_file(tmp_path, replace(BRANCH, trunk="")), corpus, tmp_path / "b", validation_tokens=2000
    )
    assert losses(branched)[0] == losses(scratch)[0]
    assert "starting at step 16 " in Path(branched.runs[0].folder, "log.txt").read_text()
    ranking = losscast.watch(tmp_path / "a").ranking
    assert [each.name for each in ranking] == ["trunk", "branch"]


def test_the_outside_recipe_on_two_ranks_with_a_branch(corpus, tmp_path, monkeypatch):
    pytest.importorskip("accelerate")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    flags = (
        "config",
        "corpus",
        "folder",
        "result",
        "save_at",
        "branch_from",
        "context",
        "batch",
        "steps",
        "warmup",
        "decay",
        "lr",
        "weight_decay",
        "seed",
    )
    command = shlex.join(
        [
            *(
                sys.executable,
                "-m",
                "torch.distributed.run",
                "--nproc-per-node=2",
                "--nnodes={nodes}",
                "--node-rank={node}",
            ),
            *("--master-addr={master}", f"--master-port={20000 + os.getpid() % 9000}", str(RECIPE)),
            "--micro-tokens=32",
            *(f"--{flag.replace('_', '-')}={{{flag}}}" for flag in flags),
        ]
    )
    (tmp_path / "text.txt").write_text(corpus.read_text()[:40_000])
    result = losscast.train(
        ladder_file(tmp_path, BRANCH, TRUNK), tmp_path / "text.txt", tmp_path / "out", command=command
    )
    assert [run.status for run in result.runs] == ["finished"] * 2, result.cautions
    assert losses(result)[1] < losses(result)[0] < 4
    branch, trunk = (
        pd.read_csv(Path(run.folder, "curve.csv")).set_index("tokens")["loss"] for run in result.runs
    )
    assert branch[16 * 128] == trunk[16 * 128]


def test_a_mixture_is_trained_at_its_weights_with_a_loss_for_each_domain(corpus, tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "digits.txt").write_text("0123456789 " * 5000)
    specs = [
        replace(SPEC, name=f"w{share}", weights={"words": share, "digits": 1 - share}) for share in (0.0, 0.9)
    ]
    table = pd.read_csv(
        losscast.train(
            ladder_file(tmp_path, *specs),
            {"words": corpus, "digits": tmp_path / "digits.txt"},
            tmp_path / "out",
        ).table
    )
    none, most = table.sort_values("weight_words").itertuples()
    assert (most.loss_words < none.loss_words - 1, none.loss_digits < most.loss_digits) == (True, True)
    assert most.loss == pytest.approx((most.loss_words + most.loss_digits) / 2)


@pytest.mark.cautions("checkpoint-damaged")
def test_a_checkpoint_of_the_first_release_resumes_and_a_cut_one_is_set_aside(tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "text.txt").write_bytes(TEXT.encode())
    shutil.copytree(STORED / "run-folder-1-interrupted", tmp_path / "out")
    before = pd.read_csv(STORED / "run-folder-1" / "runs.csv")["loss"].tolist()
    other = tmp_path / "out" / "runs" / "20ac5326bcd249ee"
    other.mkdir()
    (other / "checkpoint.npz").write_bytes(
        next(tmp_path.glob("out/runs/8*/checkpoint.npz")).read_bytes()[:5000]
    )
    result = losscast.train(STORED / "ladder-1.toml", tmp_path / "text.txt", tmp_path / "out")
    assert losses(result) == pytest.approx(before, rel=1e-3)
    assert "starting at step 10 " in Path(result.runs[0].folder, "log.txt").read_text()
    assert [each.code for each in result.cautions] == ["checkpoint-damaged"]


@pytest.mark.cautions("corpus-unchecked")
def test_a_changed_corpus_means_new_runs_but_for_those_under_the_old_key(tmp_path):
    from losscast.training.folder import folder_of

    text, path, command = tmp_path / "text.txt", ladder_file(tmp_path, SPEC), writer("dict(loss=3)")

    def trained(content, out):
        text.write_text(content)
        return losscast.train(path, text, tmp_path / out, command=command)

    assert [trained(content, "new").runs[0].reused for content in ("one", "one", "two")] == [
        False,
        True,
        False,
    ]
    folder = Path(trained("one", "old").runs[0].folder)
    row = json.loads((folder / "record.json").read_text())["run"] | {"command": command}
    folder.rename(
        folder_of(tmp_path / "old", {key: value for key, value in row.items() if key != "corpus_hash"})
    )
    assert [each.code for each in trained("one", "old").cautions] == ["corpus-unchecked"]
    assert not trained("two", "old").runs[0].reused


def test_extra_numbers_and_what_the_user_added_stay_in_the_table(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "7")
    command = writer(
        "dict(loss=3, loss_code=2, eval=dict(acc=0.5), "
        "threads=int(__import__('os').environ['OMP_NUM_THREADS']))"
    )
    table = Path(
        losscast.train(ladder_file(tmp_path, SPEC), out=tmp_path / "out", command=command, jobs=1).table
    )
    mine = pd.DataFrame([{"name": "mine", "params": 1e6, "tokens": 2e7, "loss": 2.5}])
    pd.concat([pd.read_csv(table).assign(note="kept"), mine]).to_csv(table, index=False)
    losscast.train(
        ladder_file(tmp_path, replace(SPEC, name="two", width=20)), out=tmp_path / "out", command=command
    )
    found = pd.read_csv(table).set_index("name")
    assert found["loss"].to_dict() == {"one": 3, "two": 3, "mine": 2.5}
    assert found.loc["one", ["loss_code", "eval.acc", "threads", "note"]].tolist() == [2, 0.5, 7, "kept"]


@pytest.mark.cautions("no-branching")
def test_a_key_like_a_formula_keeps_one_column(tmp_path):
    command = writer("dict([('loss', 3), ('=sum', 1), (' +one ', 2)])")
    for specs in ([SPEC], [BRANCH, TRUNK]):
        table = losscast.train(ladder_file(tmp_path, *specs), out=tmp_path / "out", command=command).table
    found = pd.read_csv(table).filter(regex="sum|one")
    assert found.to_dict("list") == {"'=sum": [1] * 3, "'+one": [2] * 3}


def test_watch_starts_from_the_forecast_of_a_trained_folder(tmp_path):
    """Its table holds what its curves lack: the trunks, and the runs that left no curve."""
    curves = ladder_curves()
    finals = curves.groupby("name", sort=False).last().reset_index()[["name", "params", "tokens", "loss"]]
    finals.assign(trunk=finals["name"].shift(-1).where(finals.index == 1)).to_csv(tmp_path / "runs.csv")
    for name, curve in curves[curves["name"] != finals["name"][0]].groupby("name"):
        (tmp_path / "runs" / name).mkdir(parents=True)
        curve.to_csv(tmp_path / "runs" / name / "curve.csv", index=False)
    found, forecast = (
        losscast.watch(pd.DataFrame(), tmp_path, 2e9, 4e10),
        losscast.forecast(tmp_path, 2e9, 4e10),
    )
    assert [found.loss, found.low, found.high] == pytest.approx(
        [*forecast.loss, *forecast.low, *forecast.high]
    )
    assert "smaller runs" in found.schedule


def test_what_a_killed_tokeniser_left_is_removed(corpus, tmp_path):
    from losscast.training.corpus import tokenised

    left = tmp_path / f".{'a' * 32}.bin"
    left.write_bytes(b"half")
    tokenised([corpus], None, "text", tmp_path)
    assert not left.exists()


def test_an_unusable_gpu_is_not_chosen(monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert devices.find_devices("auto")[0] != "cuda"
    with pytest.raises(LosscastError, match="cannot use the GPU"):
        devices.find_devices("cuda")


def test_the_users_slurm_options_win():
    given = slurm.parsed(
        ["cpus-per-task=16", "-J mine", "gpus-per-node=8", "--exclusive", "-N2", "time=2-00"]
    )
    assert slurm.sbatch_options(given, 1, 4) == {
        "cpus_per_task": "16",
        "job_name": "mine",
        "gpus_per_node": "8",
        "exclusive": True,
        "nodes": "2",
        "time": "2-00",
        "ntasks_per_node": 1,
        "requeue": True,
    }
    forms = {"45": 45, "30:00": 30, "1:30:01": 91, "2-00": 2880, "1-2:30": 1590, "1-0:0:30": 1441}
    assert {form: slurm.minutes(form) for form in forms} == forms


@pytest.mark.parametrize("saved", [{}, {"sep": ";", "decimal": ","}])
def test_edits_to_the_table_outlast_the_next_ladder(tmp_path, saved):
    specs = [replace(SPEC, name=f"w{width}", width=width) for width in (16, 20, 24)]
    options = {"out": tmp_path / "out", "command": writer("dict(loss=2.25)")}
    table = Path(losscast.train(ladder_file(tmp_path, *specs[:2]), **options).table)
    pd.read_csv(table)[:1].assign(name="renamed", loss=1.2345).to_csv(table, index=False, **saved)
    losscast.train(ladder_file(tmp_path, *specs), **options)
    assert pd.read_csv(table).set_index("name")["loss"].to_dict() == {"renamed": 1.2345, "w24": 2.25}
    table.unlink()
    losscast.train(ladder_file(tmp_path, *specs), **options)
    assert pd.read_csv(table)["name"].tolist() == ["w16", "w20", "w24"]


@pytest.mark.parametrize("marks", [True, False])
def test_a_run_that_is_edited_under_its_old_name_is_listed_too(tmp_path, marks):
    for seed, loss in enumerate((2.25, 2.5)):
        ladder = ladder_file(tmp_path, replace(SPEC, seed=seed))
        table = losscast.train(ladder, out=tmp_path / "out", command=writer(f"dict(loss={loss})")).table
        for mark in () if marks else (tmp_path / "out").glob("runs/*/listed"):
            mark.unlink()
    found = pd.read_csv(table)
    assert (found["loss"].tolist(), found["name"].is_unique) == ([2.25, 2.5], True)
