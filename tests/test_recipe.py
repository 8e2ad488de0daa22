"""The worked recipe for the Hugging Face Trainer, run in this process."""

import json
import runpy
import signal
import sys

import pytest
from test_counting import config_of
from test_ladders import RECIPE, TINY
from test_training import one_thread  # noqa: F401

transformers = pytest.importorskip("transformers")
pytest.importorskip("accelerate")


@pytest.fixture
def recipe(corpus, tmp_path, monkeypatch):
    """Gives the exit status and the result. The text lasts 5 steps, so the run crosses an epoch."""
    (tmp_path / "text.txt").write_text(corpus.read_text()[:720])
    handler = signal.getsignal(signal.SIGTERM)

    def run(name, *flags, config=TINY):
        folder = tmp_path / name
        folder.mkdir(exist_ok=True)
        (folder / "config.json").write_text(json.dumps(config))
        paths = {
            "config": folder / "config.json",
            "corpus": tmp_path / "text.txt",
            "folder": folder,
            "result": folder / "result.json",
        }
        settings = "--context=32 --batch=4 --steps=9 --warmup=1 --decay=8 --lr=0.02 --weight-decay=0.1"
        words = [*settings.split(), *flags, *(f"--{key}={path}" for key, path in paths.items())]
        monkeypatch.setattr(sys, "argv", ["recipe", *words])
        with pytest.raises(SystemExit) as ended:
            runpy.run_path(str(RECIPE))
        return ended.value.code, paths["result"].exists() and json.loads(paths["result"].read_text())

    yield run
    signal.signal(signal.SIGTERM, handler)


def before_each_piece(monkeypatch, call):
    step = transformers.Trainer.training_step

    def watched(trainer, model, inputs, *more):
        call(trainer.state.global_step, len(inputs["input_ids"]))
        return step(trainer, model, inputs, *more)

    monkeypatch.setattr(transformers.Trainer, "training_step", watched)


def test_accumulation_leaves_the_loss_alone_and_a_seed_does_not(recipe, monkeypatch):
    pieces = []
    before_each_piece(monkeypatch, lambda _, rows: pieces.append(rows))
    whole, split, other = (
        recipe(*each)[1]["loss"] for each in (["a"], ["b", "--micro-tokens=96"], ["c", "--seed=1"])
    )
    assert pieces == [4] * 9 + [2] * 18 + [4] * 9
    assert split == pytest.approx(whole, rel=1e-5)
    assert other != pytest.approx(whole, rel=1e-3)


def test_it_saves_on_sigterm_and_resumes(recipe, tmp_path, monkeypatch):
    flags, steps = ("--micro-tokens=64", "--save-at=2"), []
    whole = recipe("whole", *flags, "--checkpoint-seconds=0")
    assert sorted(path.name for path in tmp_path.glob("whole/checkpoint-*")) == [
        "checkpoint-2",
        "checkpoint-9",
    ]
    before_each_piece(
        monkeypatch, lambda step, _: steps.append(step) or (step == 6 and signal.raise_signal(signal.SIGTERM))
    )
    assert recipe("cut", *flags) == (128 + signal.SIGTERM, False)
    (tmp_path / "cut" / "checkpoint-8").mkdir()  # as a kill during a save leaves it
    assert recipe("cut", *flags) == whole
    assert steps == sorted([*range(9)] * 2)


def test_it_refuses_experts_that_it_would_not_balance(recipe):
    assert "does not balance" in recipe("sparse", config=config_of("deepseek_v3"))[0]
