"""Two checks on every test: it raises the cautions that mark it, and all its advice can be followed."""

import inspect
import re
import sys
from functools import cache

import pytest
import typer

import losscast
from losscast import cautions, errors
from losscast.cli import app
from losscast.options import argument_for

FLAG = re.compile(r"`--([^`]+)`")
VERBS = {"read_runs" if name == "runs" else name: name for name in typer.main.get_command(app).commands}


@cache
def flags_of(command):
    options = typer.main.get_command(app).commands[command].params
    return {flag[2:] for each in options for flag in (*each.opts, *each.secondary_opts)}


@cache
def arguments_of(verb):
    own = set(inspect.signature(getattr(losscast, verb)).parameters)
    return own | (set(losscast.HardwareOptions.__annotations__) if "hardware" in own else set())


def has_argument(verb, flag):
    spelt = argument_for(flag)
    if spelt.startswith("read_runs("):
        return True  # it is spelt from the declaration of those options
    return spelt.partition("=")[0] in arguments_of(verb)


def outermost_verb():
    frame, found = sys._getframe(), None
    while frame:
        module, name = frame.f_globals.get("__name__", ""), frame.f_code.co_qualname
        if name in VERBS and module.startswith("losscast.") and ".cli." not in module:
            found = name
        frame = frame.f_back
    return found


@pytest.fixture(autouse=True)
def checked_messages(request, monkeypatch):
    raised, wrong, for_shell = set(), [], errors.for_shell

    class Recording(dict):
        def __getitem__(self, entry):
            raised.add(entry.partition("/")[0])
            return super().__getitem__(entry)

    def checked(text):
        if verb := outermost_verb():
            for flag in FLAG.findall(text):
                name = flag.partition(" ")[0]
                if not (name in flags_of(VERBS[verb]) and has_argument(verb, name)):
                    wrong.append((verb, name, text))
        return for_shell(text)

    entries = Recording(cautions.table())
    monkeypatch.setattr(cautions, "table", lambda: entries)
    for module in (cautions, errors):
        monkeypatch.setattr(module, "for_shell", checked)
    yield
    assert not wrong, "a message names a flag or an argument that its verb lacks"
    for mark in request.node.iter_markers("cautions"):
        assert set(mark.args) <= raised or request.node.stash.get(SKIPPED, False)


SKIPPED = pytest.StashKey()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    item.stash[SKIPPED] = item.stash.get(SKIPPED, False) or not report.passed
    return report
