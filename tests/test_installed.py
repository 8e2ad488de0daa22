"""The wheel, unpacked outside the checkout."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest
from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parent.parent
SCRIPT = ROOT / "examples" / "every_verb.py"


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    site, elsewhere = tmp_path_factory.mktemp("site"), tmp_path_factory.mktemp("elsewhere")
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(elsewhere), versions=["standard"])
    ZipFile(wheel).extractall(site)

    def run(*arguments):
        environment = os.environ | {"PYTHONPATH": str(site)}
        return subprocess.run(
            [sys.executable, *arguments], cwd=elsewhere, env=environment, capture_output=True, text=True
        )

    assert str(site) in run("-c", "import losscast; print(losscast.__file__)").stdout
    return run


def test_the_examples_and_reports_ship(python):
    done = python("-m", "losscast", "watch", "--example", "--report", "report.html")
    assert (done.returncode, "90% interval" in done.stdout) == (0, True), done.stderr


def test_the_readmes_commands_run(python):
    commands = re.findall(r"^(?:\$ )?losscast (.*)", (ROOT / "README.md").read_text(), re.MULTILINE)
    assert [python("-m", "losscast", *shlex.split(each)).returncode for each in commands] == [0] * 5


def test_every_verb_runs(python):
    done = python(SCRIPT)
    assert (done.returncode, done.stderr) == (0, "")


def test_types_hold_and_catch_misspellings(python, tmp_path):
    slips = [
        "losscast.forcast(runs)",
        "forecast.los",
        "losscast.cost('7B', '2T', gup='h100')",
        "forecast.check.verdict == 'passed'",
        "losscast.forecast(3)",
    ]
    (tmp_path / "slips.py").write_text(SCRIPT.read_text() + "\n".join(slips))
    errors = [
        line
        for line in python("-m", "mypy", "--strict", tmp_path / "slips.py").stdout.splitlines()
        if ": error:" in line
    ]
    first = len(SCRIPT.read_text().splitlines()) + 1
    assert [int(line.split(":")[1]) for line in errors] == list(range(first, first + len(slips))), errors
