"""Two checks on every test: its results hold the cautions that mark it, and its advice can be followed."""

import inspect
import re
from functools import cache, wraps

import pytest

import losscast
from losscast.cli.commands import COMMANDS
from losscast.options import argument_for
from losscast.results import Result

FLAG = re.compile(r"(?<![\w/-])--([a-z]+(?:-[a-z]+)*)")
VERBS = {"read_runs" if name == "runs" else name: name for name in COMMANDS}
RESULTS = [
    kind
    for name in losscast.__all__
    if inspect.isclass(kind := getattr(losscast, name)) and issubclass(kind, Result)
]


@cache
def flags_of(command):
    flags = {spelt: flag for spelt, flag in COMMANDS[command].flags.items() if not flag.positional}
    return {"help", *flags, *(f"no-{spelt}" for spelt, flag in flags.items() if flag.kind == "toggle")}


@cache
def arguments_of(verb):
    return set(inspect.signature(getattr(losscast, verb)).parameters)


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

    def counted(kind):
        build = kind.__init__

        def built(self, **values):
            raised.update(each.code for each in values.get("cautions", ()))
            build(self, **values)

        monkeypatch.setattr(kind, "__init__", built)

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

    for kind in RESULTS:
        counted(kind)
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
