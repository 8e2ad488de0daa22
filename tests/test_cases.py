"""Awkward inputs, simulated from Besiroglu's constants, and their right answers."""

import pytest

import losscast
from losscast import LosscastError

TARGET = ("--params", "7B", "--tokens", "2T")


def answer(source, **options):
    result = losscast.forecast(losscast.read_runs(source, **options), "7B", "2T")
    return [result.loss[0], result.low[0], result.high[0]]


def codes(result):
    return {caution.code for caution in result.cautions}


def test_clean(cases):
    result = losscast.forecast(cases / "clean.csv", "7B", "2T")
    assert result.low[0] < 2.065 < result.high[0]
    assert result.check.verdict == "pass"
    assert not result.runs.excluded


@pytest.mark.parametrize(
    ("name", "note"),
    [
        ("perplexity", "perplexity-converted"),
        ("units-in-header", None),
        ("spreadsheet", None),
        ("lr-sweep", "sweep"),
        ("exported-twice", "duplicates"),
    ],
)
def test_same_as_clean(cases, name, note):
    assert answer(cases / f"{name}.csv") == pytest.approx(answer(cases / "clean.csv"), rel=1e-4)
    assert codes(losscast.read_runs(cases / f"{name}.csv")) == ({note} if note else set())


def test_one_ratio_forecasts_and_plans_from_the_prior(cases, cli):
    path = cases / "one-ratio.csv"
    result = losscast.forecast(path, "7B", "140B")
    assert result.low[0] < losscast.cost("7B", "140B", law="besiroglu").models[0].loss < result.high[0]
    refusal, plan = cli("fit", path, "--law", "chinchilla"), cli("plan", path, "--flops", "1e22")
    assert (refusal.status, plan.status, "cannot tell size from data" in refusal.err) == (2, 0, True)
    assert " ".join(refusal.err.split()).removeprefix("Error: ") in plan.words


def test_bent_fails_before_its_number(cases, cli):
    assert cli("check", cases / "bent.csv").status == 1
    printed = cli("forecast", cases / "bent.csv", *TARGET)
    assert printed.status == 0
    assert printed.out.index("FAILED") < printed.out.index("90% interval")


def test_diverged_runs_are_named(cases):
    runs = losscast.read_runs(cases / "diverged.csv")
    assert {each.name for each in runs.excluded if each.reason} == {"640m-x80", "160m-x20", "80m-x40"}
    _, low, high = answer(runs)
    assert low < 2.065 < high


def test_unlabelled_perplexity(cases):
    path = cases / "perplexity-unlabelled.csv"
    (caution,) = [each for each in losscast.read_runs(path).cautions if each.code == "looks-like-perplexity"]
    assert "12 to 81" in caution.message
    assert "--perplexity" in caution.message
    assert answer(path, perplexity=True) == pytest.approx(answer(cases / "clean.csv"), rel=1e-4)


@pytest.mark.parametrize(
    ("name", "words"),
    [("two-sizes", "at least 3"), ("units-missing", "params_unit='M'"), ("two-losses", "`read_runs\\(loss=")],
)
def test_refusals(cases, name, words):
    with pytest.raises(LosscastError, match=words):
        answer(cases / f"{name}.csv")


def test_a_stated_unit_settles_it(cases):
    assert answer(cases / "units-missing.csv", params_unit="M") == pytest.approx(answer(cases / "clean.csv"))


@pytest.mark.parametrize(
    "content", [None, b"", b"\x89PNG\r\n\x1a\n\x00\xff", b"Dear colleague\nhere are the runs\n", b"{"]
)
def test_a_file_that_is_no_table(cli, tmp_path, content):
    if content is not None:
        (tmp_path / "runs.csv").write_bytes(content)
    refusal = cli("forecast", "runs.csv", *TARGET, "--json")
    assert (refusal.status, refusal.out, refusal.err.count("\n")) == (2, "", 1)
    assert "runs.csv" in refusal.err
