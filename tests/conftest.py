import gc
import json
import os
import random
import sys
from pathlib import Path
from types import SimpleNamespace

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
gc.set_threshold(500_000)  # as the command line does

import pytest
from hypothesis import settings

from losscast.cli import main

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


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """Sentences of a small grammar: a model of a few thousand parameters has something to learn."""
    chance = random.Random(0)
    words = ["".join(chance.choices("etaoinshrdlu", k=chance.randint(2, 7))) for _ in range(150)]
    weights = [1 / rank for rank in range(1, 151)]
    path = tmp_path_factory.mktemp("corpus") / "text.txt"
    path.write_text("\n".join(" ".join(chance.choices(words, weights, k=9)) + "." for _ in range(12_000)))
    return path
