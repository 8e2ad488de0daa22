"""Two checks on every test: it raises the cautions that mark it, and all its advice can be followed."""

import inspect
import re
from functools import cache, wraps

import pytest
import typer

import losscast
from losscast import cautions
from losscast.cli import app
from losscast.options import argument_for

FLAG = re.compile(r"(?<![\w/-])--([a-z]+(?:-[a-z]+)*)")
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


def unusable(verb, message):
    """The flags that a message names and its verb lacks. A quoted command is checked against its own."""
    found = []
    for index, part in enumerate(re.sub(r"'[^' ]*--[^']*'", "", message).split("`")):
        named = next((word for word in part.split()[:2] if index % 2 and word in VERBS.values()), None)
        for flag in FLAG.findall(part):
            if flag not in flags_of(named or VERBS[verb]) or not (named or has_argument(verb, flag)):
                found.append((verb, flag, message))
    return found


@pytest.fixture(autouse=True)
def checked_messages(request, monkeypatch):
    raised, wrong = set(), []

    class Recording(dict):
        def __getitem__(self, entry):
            raised.add(entry.partition("/")[0])
            return super().__getitem__(entry)

    def checked(verb, call):
        @wraps(call)
        def wrapper(*arguments, **options):
            try:
                result = call(*arguments, **options)
            except losscast.LosscastError as error:
                wrong.extend(unusable(verb, error.message))
                raise
            wrong.extend(each for caution in result.cautions for each in unusable(verb, caution.message))
            return result

        return wrapper

    entries = Recording(cautions.table())
    monkeypatch.setattr(cautions, "table", lambda: entries)
    for verb in VERBS:
        monkeypatch.setattr(losscast, verb, checked(verb, getattr(losscast, verb)))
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
