import gc
import json
import os
import random
import sys
import threading
import time
from contextlib import redirect_stdout
from pathlib import Path
from types import SimpleNamespace

os.environ["HF_HUB_OFFLINE"] = "1"
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")
gc.set_threshold(500_000)  # as the command line does

import pytest
from hypothesis import settings

import losscast
from losscast.cli import main
from losscast.ladder.spec import Ladder
from losscast.training import execute
from losscast.training.folder import LOG, RESULT
from losscast.transformer import building, built

pytest_plugins = ["messages"]

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")

TESTS = Path(__file__).parent


@pytest.fixture(scope="session")
def cases():
    return TESTS / "cases"


@pytest.fixture(scope="session")
def data():
    folder = TESTS.parent.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the published runs are not in ../shared/data")
    return folder


@pytest.fixture(autouse=True)
def without_new_processes(request, monkeypatch):
    """Each would spend seconds importing PyTorch. A test that is about them is marked `processes`."""
    if request.node.get_closest_marker("processes"):
        return
    launch, one_at_a_time = execute._run, threading.Lock()

    def run(job, folder, gpus, stop):
        if job.command or job.processes > 1 or job.device == "cuda":
            return launch(job, folder, gpus, stop)
        import torch

        from losscast.training.loop import train_run

        with one_at_a_time, (folder / LOG).open("a") as log, redirect_stdout(log):
            torch.set_num_threads(1)
            result = train_run(
                job, Ladder(vocab=job.vocab).shape(job.spec), torch.device("cpu"), folder, stop
            )
        (folder / RESULT).write_text(json.dumps(result))
        return 0

    monkeypatch.setattr(execute, "_run", run)
    monkeypatch.setattr(built, "_build", building.answer)


@pytest.fixture(autouse=True)
def off_call(monkeypatch, tmp_path_factory):
    monkeypatch.delenv("LOSSCAST_NOTIFY", raising=False)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.getbasetemp() / "state"))


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Run the command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["losscast", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capsys.readouterr()
        found = json.loads(out) if "--json" in arguments and out else None
        return SimpleNamespace(
            status=ended.value.code, out=out, err=err, json=found, words=" ".join(out.split())
        )

    return run


@pytest.fixture
def watch(tmp_path):
    """Watch a log of these lines, last written `age` seconds ago."""

    def written(*parts, age=0, **options):
        (tmp_path / "job.log").write_text("".join(line for part in parts for line in part))
        os.utime(tmp_path / "job.log", (0, time.time() - age))
        return losscast.watch(tmp_path / "job.log", **options)

    return written


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """Sentences of a small grammar: a model of a few thousand parameters has something to learn."""
    chance = random.Random(0)
    words = ["".join(chance.choices("etaoinshrdlu", k=chance.randint(2, 7))) for _ in range(150)]
    weights = [1 / rank for rank in range(1, 151)]
    path = tmp_path_factory.mktemp("corpus") / "text.txt"
    path.write_text("\n".join(" ".join(chance.choices(words, weights, k=9)) + "." for _ in range(12_000)))
    return path
