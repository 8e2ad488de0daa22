"""One spoilt run is named, left out, and charged to no other."""

from pathlib import Path

import numpy as np
import outliers
import pandas as pd
import pytest
from simulated import Planted, grid, ladder

import losscast

EXAMPLES = Path(__file__).parent.parent / "examples"
RUNS = pd.read_csv(EXAMPLES / "runs.csv")


def spoilt(runs, **changes):
    runs, loss = runs.copy(), runs.filter(like="loss").columns[0]
    for row, change in changes.items():
        runs.loc[int(row[1:]), loss] *= 1 + change
    return runs.assign(name=[f"r{at}" for at in runs.index])


def test_most_spoilt_runs_are_named_and_few_sound_ones():
    found = pd.DataFrame(
        outliers.spoilt(layout, change, count)
        for layout, change, count in (
            ("grid of 12", -0.1, 12),
            ("ladder of 6", 0.1, 6),
            ("ladder of 8", 0.2, 8),
        )
    ).mean()
    assert (found["named"] >= 85, found["blamed"] <= 5) == (True, True)


@pytest.mark.parametrize(("row", "change"), [(7, 0.2), (8, 0.2), (9, 0.2), (4, 0.05), (5, -0.1)])
def test_the_answer_is_that_without_it(row, change):
    found, without = (
        losscast.forecast(each, "7B", "2T") for each in (spoilt(RUNS, **{f"r{row}": change}), RUNS.drop(row))
    )
    assert (found.check.outliers, found.check.verdict) == ((f"r{row}",), "doubtful")
    assert np.allclose([found.loss, found.low, found.high], [without.loss, without.low, without.high])
    assert found.check.reason.count("'r") == 1
    assert ("badly tuned" in found.check.reason) == (change > 0)
    assert found.check.held_out[0].miss == pytest.approx(change, abs=0.01)


def test_a_run_that_is_too_good_is_not_the_best_so_far():
    assert "best run so far is 2.49" in repr(losscast.forecast(spoilt(RUNS, r10=-0.15), "7B"))


@pytest.mark.cautions("outliers")
def test_every_verb_that_leaves_it_out_says_so():
    runs = spoilt(RUNS, r7=0.2)
    for found in (
        losscast.design(runs, "7B", budget=1e21),
        losscast.watch(EXAMPLES / "job.log", runs=runs, params="7B"),
        losscast.plan(runs, flops=1e22),
        losscast.forecast(spoilt(Planted().runs(*ladder(9), 0.002), r7=0.1).drop(columns="tokens"), "20B"),
    ):
        assert "r7" in repr(found)


def test_several_are_named():
    check = losscast.check(spoilt(Planted().runs(*grid(), 0.002), r6=0.08, r9=-0.06, r14=0.1))
    assert (sorted(check.outliers), "3 runs lie off" in check.reason) == (["r14", "r6", "r9"], True)


@pytest.mark.parametrize(("first", "named"), [(8, True), (16, False)])
def test_a_fault_of_one_size_is_not_charged_to_the_next(first, named):
    """At the largest size it is a bend, which the forecast must keep."""
    rows = {f"r{each}": 0.1 for each in range(first, first + 4)}
    check = losscast.check(spoilt(Planted().runs(*grid(), 0.003), **rows))
    assert (set(check.outliers), check.verdict) == ((set(rows), "doubtful") if named else (set(), "fail"))


@pytest.mark.cautions("one-run-decides")
@pytest.mark.parametrize("change", [-0.035, -0.045, 0.04])
def test_named_or_not_an_odd_largest_run_comes_with_the_answer_without_it(change):
    runs = Planted().runs(*ladder(5), 0.003)
    found, without = (losscast.forecast(each, "7B") for each in (spoilt(runs, r4=change), runs[:4]))
    (said,) = (each.facts["loss"] for each in found.cautions if each.code == "one-run-decides")
    assert (found.loss[0] if found.check.outliers else said) == pytest.approx(without.loss[0], rel=0.002)


def test_a_sound_run_at_a_new_ratio_fails_no_check():
    params, tokens = (np.append(*each) for each in zip(ladder(6), (2e8, 1e11), strict=True))
    check = losscast.check(Planted(size_term=0.4, data_term=1.2).runs(params, tokens, 0.003))
    assert (check.verdict, check.outliers) == ("pass", ())


def test_one_among_hundreds_is_named():
    params, tokens = (np.repeat(each, 10) * np.tile(1.03 ** np.arange(10), 20) for each in grid())
    check = losscast.check(spoilt(Planted().runs(params, tokens, 0.002), r105=0.1, r199=-0.08))
    assert sorted(check.outliers) == ["r105", "r199"]


def test_of_two_seeds_that_disagree_at_the_top_neither_is_blamed():
    params, tokens = (np.append(each, each[-1]) for each in ladder(5))
    check = losscast.check(spoilt(Planted().runs(params, tokens, 0.001), r4=0.025, r5=-0.025))
    assert (check.verdict, len(check.outliers) != 1) == ("doubtful", True)


def test_published_studies_seldom_have_one(data):
    for name in ("chinchilla", "olmo"):
        assert not losscast.check(data / "studies" / f"{name}.csv").outliers
