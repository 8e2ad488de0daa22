"""Released programs keep working, and released files keep opening. Add to `stored/`; never edit a sample."""

import copy
import inspect
import json
import pickle
import shlex
import shutil
import sys
import tomllib
from pathlib import Path

import pandas as pd
import pytest
from simulated import swarm

import losscast
from losscast.cli.commands import COMMANDS
from losscast.cli.inout import EXAMPLE
from losscast.ladder.storage import load_ladder, save_ladder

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


def keys(value):
    """At any depth."""
    if isinstance(value, list):
        return {key for item in value for key in keys(item)}
    return (
        {key for name, item in value.items() for key in (name, *keys(item))}
        if isinstance(value, dict)
        else set()
    )


@pytest.fixture(scope="module")
def every(tmp_path_factory):
    return results(tmp_path_factory.mktemp("out"))


def test_every_name_in_the_manual_remains(every):
    names = json.loads((STORED / "documented.json").read_text())
    assert set(names["exported"].split()) <= set(losscast.__all__)
    for command, flags in names["flags"].items():
        assert set(flags.split()) <= set(COMMANDS[command].flags), command
    for verb, first in names["first arguments"].items():
        assert (
            list(inspect.signature(getattr(losscast, verb)).parameters)[: len(first.split())] == first.split()
        )
    for verb, listed in names["keys"].items():
        found = [result.to_dict() for name, result in every.items() if name.split()[0] == verb]
        assert {"schema", "cautions", *listed.split()} <= keys(found), verb


def test_each_flag_is_an_argument_with_the_same_help():
    for name, command in COMMANDS.items():
        if name != "runs":
            verb = getattr(losscast, name)
            for field, option in command.request.options().items():
                assert field in inspect.signature(verb).parameters
                assert option.flag.help in verb.__doc__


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
    assert {
        key: opened[key] for key in stored.keys() - {"format", "version", "schema"}
    }.items() <= stored.items()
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
    assert (again, cautions) == (stored | {"version": 4}, [])
    assert any(spec.trunk for spec in ladder.runs)


def test_a_stored_run_folder_is_not_trained_again(tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "text.txt").write_bytes(TEXT.encode())
    shutil.copytree(STORED / "run-folder-1", tmp_path / "out")
    result = losscast.train(STORED / "ladder-1.toml", tmp_path / "text.txt", tmp_path / "out")
    assert [run.reused for run in result.runs] == [True, True]
    before = pd.read_csv(STORED / "run-folder-1" / "runs.csv")
    assert pd.read_csv(result.table)[before.columns].equals(before)
