import numpy as np
import pandas as pd
import pytest
import simulated
import studies
import sweeps
from simulated import Planted, grid, ladder

import losscast
from losscast import LosscastError


def width(result):
    return (result.high - result.low)[0] / result.loss[0]


def codes(result):
    return {caution.code for caution in result.cautions}


@pytest.mark.parametrize("layout", [grid(), ladder()])
def test_clean_runs_overrule_the_prior(layout):
    assert simulated.at_reach(layout, 0, 12)[0].max() < 0.001


def test_intervals_hold_under_noise():
    assert simulated.at_reach(grid(), 0.003, 60)[1].mean() >= 0.85


@pytest.mark.parametrize("variable", ["params", "tokens", "flops"])
def test_smooth_ladders_in_one_variable(variable):
    assert simulated.smooth_ladders(variable, 15).mean() < 0.015


@pytest.mark.parametrize("track", ["sweep", "ladder"])
def test_published_studies(data, track):
    rows = []
    for cut in (cut for cut in studies.cuts(data / "studies") if cut.track == track):
        result = losscast.forecast(cut.seen, cut.targets["params"], cut.targets["tokens"])
        rows.append(
            {
                "study": cut.study,
                **studies.score(cut.targets["loss"].to_numpy(), [result.loss, result.low, result.high], 0.9),
            }
        )
    mean = pd.DataFrame(rows).groupby("study").mean().mean()
    assert mean["error"] <= 1.7
    assert 85 <= mean["coverage"] <= 95
    assert mean["score"] <= 11


@pytest.mark.parametrize("prior", ["pooled", "none"])
def test_row_order_and_the_unit_of_loss_change_nothing(prior):
    table = Planted().runs(*grid(), 0.003)
    first = losscast.forecast(table, "7B", "2T", prior=prior)
    other = losscast.forecast(table[::-1].assign(loss=table["loss"] / 3), "7B", "2T", prior=prior)
    assert [*3 * other.loss, *3 * other.high] == pytest.approx([*first.loss, *first.high], rel=1e-6)


def test_intervals_widen_with_reach_level_and_a_bad_backtest(cases):
    near = losscast.forecast(cases / "one-ratio.csv", "3B")
    assert width(losscast.forecast(cases / "one-ratio.csv", "30B")) > 1.5 * width(near)
    assert width(losscast.forecast(cases / "one-ratio.csv", "3B", level=0.5)) < 0.6 * width(near)
    assert width(losscast.forecast(cases / "bent.csv", "3B")) > 2 * width(near)


def test_cautions(cases):
    assert {"far-reach", "far-ratio", "one-ratio"} <= codes(
        losscast.forecast(cases / "one-ratio.csv", "70B", "15T")
    )
    assert "assumed-ratio" in codes(losscast.forecast(cases / "clean.csv", flops=1e22))
    few = losscast.forecast(Planted().runs(*ladder(3), 0.003), "3B")
    assert few.check.verdict == "doubtful"
    assert "leans-on-prior" in codes(few)


def test_the_check_holds_out_whole_sizes():
    table = Planted().runs(*grid(), 0.003)
    largest = table["params"] == table["params"].max()
    changed = table.assign(loss=table["loss"] * np.where(largest, 1.1, 1))
    before, after = (
        [run.predicted for run in losscast.check(each).held_out if run.kind == "largest"]
        for each in (table, changed)
    )
    assert len(before) == largest.sum()
    assert before == after


def test_draws_agree_with_the_interval(cases):
    result = losscast.forecast(cases / "clean.csv", ["7B", "8B"], "2T")
    draws = result.draws(count=4000)
    assert np.quantile(draws[:, 0], [0.05, 0.95]) == pytest.approx([result.low[0], result.high[0]], rel=0.004)
    assert np.corrcoef(draws.T)[0, 1] > 0.95


def test_results_cannot_be_changed(cases):
    result = losscast.forecast(cases / "clean.csv", "7B")
    with pytest.raises(ValueError, match="read-only"):
        result.loss[0] = 1
    with pytest.raises(AttributeError):
        result.level = 0.5


def test_accuracy_follows_a_planted_curve_and_chance_is_refused():
    def score(loss):
        return 0.25 + 0.75 / (1 + np.exp(2.5 * (loss - 2.5)))

    law, noise = Planted(), 0.004 * np.random.default_rng(1).standard_normal(20)
    table = law.runs(*grid(), 0.002)
    result = losscast.forecast(table.assign(acc=score(table["loss"]) + noise), "7B", "140B", accuracy="acc")
    assert result.accuracy_low[0] < score(law.loss(7e9, 1.4e11)) < result.accuracy_high[0]
    assert result.accuracy_check.verdict == "pass"
    chance = losscast.forecast(table.assign(acc=0.25 + noise), "7B", accuracy="acc")
    assert "at-chance" in codes(chance)
    assert chance.to_dict()["forecasts"][0]["accuracy"] is None
    with pytest.raises(LosscastError, match="at least 5 runs"):
        losscast.forecast(table.assign(acc=[0.3] * 3 + [None] * 17), "7B", accuracy="acc")


def test_olmo_tasks_at_7b_and_13b(data):
    found = sweeps.tasks(data / "studies" / "olmo.csv", "loss").query("size != '3B'")
    assert found["error"].mean() <= 2.0
    assert found["inside"].sum() >= 7
