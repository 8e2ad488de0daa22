"""Released programs keep working, and released files keep opening. Add to `stored/`; never edit it.

After adding to the interface on purpose, pin it with: PYTHONPATH=benchmarks python tests/test_promises.py
"""

import copy
import dataclasses
import inspect
import json
import pickle
import shlex
import shutil
import sys
import tempfile
import tomllib
from pathlib import Path

import pandas as pd
import pytest
import typer
from simulated import swarm

import losscast
from losscast.cli import app
from losscast.cli.inout import EXAMPLE
from losscast.ladder.spec import load_ladder, save_ladder
from losscast.runs.options import ReadOptions

STORED = Path(__file__).parent / "stored"
CLEAN = Path(__file__).parent / "cases" / "clean.csv"
GPT2 = {"model_type": "gpt2", "n_embd": 768, "n_layer": 12, "n_head": 12, "vocab_size": 50257}
TEXT = "the quick brown fox jumps over the lazy dog\n" * 2000  # what `run-folder-1` was trained on


def results(scratch):
    runs = losscast.read_runs(CLEAN.with_name("diverged.csv"))
    scored = runs.frame.eval("score = 0.9 - loss / 8")
    writer = [sys.executable, "-c", "import sys; open(sys.argv[1], 'w').write('{\"loss\": 3}')", "{result}"]
    return {
        "runs": runs,
        "fit": losscast.fit(runs),
        "check": losscast.check(runs),
        "forecast": losscast.forecast(scored, "7B", accuracy="score"),
        "plan": losscast.plan(runs, flops=1e22, inference_tokens="1T"),
        "plan --goal --like": losscast.plan(
            scored, goal="score=62%", like=GPT2, gpu="h100", price_per_hour=2
        ),
        "plan --law kaplan": losscast.plan(law="kaplan", flops=1e21),
        "cost": losscast.cost("7B", "2T"),
        "count": losscast.count(params="7B"),
        "design": losscast.design(params="1M", budget=1e12),
        "train": losscast.train(STORED / "ladder-1.toml", out=scratch, command=shlex.join(writer)),
        "compare": losscast.compare(runs, runs, flops=1e22),
        "tune": losscast.tune(params="1B", tokens="20B", law="steplaw"),
        "watch": losscast.watch(EXAMPLE.with_name("live.csv"), EXAMPLE.with_name("curves.csv")),
        "mix": losscast.mix(swarm(), "1B", "20B"),
    }


def keys(value, prefix=""):
    if isinstance(value, list):
        return {key for item in value for key in keys(item, prefix)}
    if not isinstance(value, dict):
        return set()
    return {key for name, item in value.items() for key in (prefix + name, *keys(item, f"{prefix}{name}."))}


def members(value):
    if inspect.isfunction(value):
        parameters = inspect.signature(value).parameters.values()
        return [f"{at}:{p.name}" if p.kind < p.KEYWORD_ONLY else p.name for at, p in enumerate(parameters)]
    if not dataclasses.is_dataclass(value):
        return []
    return [name for name in {*dir(value), *value.__dataclass_fields__} if not name.startswith("_")]


def interface(found_results):
    found = {f"losscast.{name}": members(getattr(losscast, name)) for name in losscast.__all__}
    found["losscast.read_runs options"] = members(ReadOptions)
    for name, command in typer.main.get_command(app).commands.items():
        found[f"flags of {name}"] = [flag for each in command.params for flag in each.opts if flag[0] == "-"]
    found |= {f"JSON of {name}": keys(result.to_dict()) for name, result in found_results.items()}
    return {name: " ".join(sorted(items)) for name, items in found.items()}


@pytest.fixture(scope="module")
def every(tmp_path_factory):
    return results(tmp_path_factory.mktemp("out"))


def test_the_interface_is_the_pinned_one(every):
    assert interface(every) == json.loads((STORED / "interface.json").read_text())


@pytest.mark.parametrize("release", ["interface-1.json", "interface-2.json"])
def test_every_released_name_remains(every, release):
    now = interface(every)
    for name, members in json.loads((STORED / release).read_text()).items():
        assert set(members.split()) <= set(now[name].split()), name


def test_results_can_be_pickled_and_copied(every):
    for result in every.values():
        for twin in (pickle.loads(pickle.dumps(result)), copy.deepcopy(result)):
            assert twin.to_dict() == result.to_dict()


def test_tables_have_a_frame(every):
    rows = {name: len(every[name].frame) for name in ("runs", "check", "forecast", "train", "compare", "mix")}
    assert rows == {
        "runs": 17,
        "check": len(every["check"].held_out),
        "forecast": 1,
        "train": 2,
        "compare": 2,
        "mix": 4,
    }


def test_a_forecast_predicts_further_targets_without_fitting(monkeypatch):
    first, second = (losscast.forecast(CLEAN, *target) for target in (("1B", "20B"), ("7B", "2T")))
    monkeypatch.setattr("losscast.forecasting.laplace.solve", None)
    assert first.predict("7B", "2T").to_dict() == second.to_dict()


def test_an_error_names_the_argument_in_python_and_the_flag_in_a_shell(cli):
    with pytest.raises(losscast.InputError, match="`level`"):
        losscast.tune(params="1B", tokens="20B", law="steplaw", level=float("nan"))
    assert (
        "--level"
        in cli("tune", "--law", "steplaw", "--params", "1B", "--tokens", "20B", "--level", "nan").err
    )


@pytest.mark.parametrize("name", ["law-1.json", "law-1-isoflop.json", "law-2.json"])
def test_a_stored_law_opens_whole(name):
    stored = json.loads((STORED / name).read_text())
    opened = losscast.load_law(STORED / name).to_dict()
    assert {key: opened[key] for key in stored.keys() - {"format", "version"}}.items() <= stored.items()
    assert losscast.plan(law=STORED / name, flops=1e22).params == pytest.approx(9.05e9, rel=0.25)


def test_a_stored_ladder_opens_whole():
    ladder, cautions = load_ladder(STORED / "ladder-1.toml")
    assert [(ladder.params(spec), spec.tokens, spec.lr) for spec in ladder.runs] == [
        (3624, 1280, 0.02),
        (10320, 2560, 0.01),
    ]
    assert (ladder.tokenizer, cautions) == ("bytes", [])


def test_a_stored_branched_ladder_opens_whole(tmp_path):
    ladder, cautions = load_ladder(STORED / "ladder-2.toml")
    save_ladder(ladder, tmp_path / "again.toml")
    stored, again = (
        tomllib.loads(path.read_text()) for path in (STORED / "ladder-2.toml", tmp_path / "again.toml")
    )
    assert (again | {"version": 2}, cautions) == (stored, [])
    assert any(spec.trunk for spec in ladder.runs)


def test_a_stored_run_folder_is_not_trained_again(tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "text.txt").write_bytes(TEXT.encode())
    shutil.copytree(STORED / "run-folder-1", tmp_path / "out")
    result = losscast.train(STORED / "ladder-1.toml", tmp_path / "text.txt", tmp_path / "out")
    assert [run.reused for run in result.runs] == [True, True]
    before = pd.read_csv(STORED / "run-folder-1" / "runs.csv")
    assert pd.read_csv(result.table)[before.columns].equals(before)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        (STORED / "interface.json").write_text(json.dumps(interface(results(folder)), indent=1) + "\n")
