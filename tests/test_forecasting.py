from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import search
import simulated
import studies
from simulated import Planted, grid, ladder

import losscast
from losscast import LosscastError
from losscast.priors import priors_of


def width(result):
    return (result.high - result.low)[0] / result.loss[0]


def codes(result):
    return {caution.code for caution in result.cautions}


@pytest.mark.parametrize("layout", [grid(), ladder()])
def test_clean_runs_overrule_the_prior(layout):
    assert simulated.at_reach(layout, 0, 12)[0].max() < 0.005


def test_intervals_hold_under_noise():
    assert simulated.at_reach(grid(), 0.003, 60)[1].mean() >= 0.85


@pytest.mark.parametrize("variable", ["params", "tokens", "flops"])
def test_smooth_ladders_in_one_variable(variable):
    assert simulated.smooth_ladders(variable, 15).mean() < 0.015


def test_published_studies_with_their_family_left_out(data):
    rows = []
    for cut in studies.cuts(studies.tables(data), (30,)):
        result = losscast.forecast(
            cut.seen, cut.targets["params"], cut.targets["tokens"], prior=search.without(cut.family)
        )
        figures = studies.score(cut.targets["loss"].to_numpy(), [result.loss, result.low, result.high], 0.9)
        rows.append({"study": cut.study, "track": cut.track, **figures})
    mean = studies.by_family(pd.DataFrame(rows))
    assert mean["error"] <= 1.7
    assert mean["coverage"] >= 85
    assert mean["score"] <= 11


def test_intervals_hold_close_to_the_runs(data):
    table, inside = pd.read_csv(data / "losses" / "olmo.csv"), []
    small, large = table[table["params"] < 2e9], table[table["params"].between(2e9, 5e9)]
    for column in table.filter(like="loss_"):
        result = losscast.forecast(losscast.read_runs(small, loss=column), large["params"], large["tokens"])
        inside += list(large[column].between(result.low, result.high))
    assert np.mean(inside) >= 0.75


@pytest.mark.parametrize("prior", [{}, {"prior": "none"}])
def test_runs_that_fall_ever_faster_do_not_run_the_law_through_zero(prior):
    random = np.random.default_rng(0)
    ladders = [(np.array([1428, 2430, 3624, 5010, 6588]), np.array([2.258, 1.721, 1.861, 1.376, 1.079]))]
    for _ in range(12):
        reach = np.linspace(0, random.uniform(1, 3), random.integers(4, 8))
        fall = random.uniform(0.05, 0.4) * reach + random.uniform(0, 0.15) * reach**2
        ladders.append((1e6 * np.exp(reach), 3 * np.exp(random.normal(-fall, 0.02))))
    for params, loss in ladders:
        runs = pd.DataFrame({"params": params, "tokens": 20 * params, "loss": loss})
        result = losscast.forecast(runs, 10 * params[-1], 200 * params[-1], **prior)
        assert loss[-1] / 20 < result.low[0] < result.loss[0] < loss[-1]
        assert result.high[0] < loss[0]


def test_a_forecast_never_rises(data):
    sizes, tokens = np.meshgrid(np.geomspace(2e7, 1e11, 15), np.geomspace(1e8, 1e13, 25))
    for study in ("chinchilla", "misfitting"):
        loss = losscast.forecast(data / "studies" / f"{study}.csv", sizes, tokens).loss.reshape(sizes.shape)
        assert (np.diff(loss, axis=0) <= 0).all()
        assert (np.diff(loss, axis=1) <= 0).all()
    short, long = (
        losscast.forecast(data / "studies" / "chinchilla.csv", "57M", d).loss for d in ("200B", "5.7T")
    )
    assert long <= short * 1.0002


def test_a_bad_largest_run_is_named_and_the_answer_given_without_it(cases):
    result = losscast.forecast(cases / "statistics" / "bad-largest-run.csv", "3B", "120B")
    assert (result.check.verdict, result.check.outliers) == ("doubtful", ("row 16",))
    assert result.loss[0] == pytest.approx(2.246, abs=0.005)
    assert result.low[0] < 2.246 < result.high[0]
    assert [run.name for run in result.check.held_out if run.missed] == ["row 16"]
    assert "OUTLIER" in repr(result.check)


def test_a_rising_loss_fails(cases):
    check = losscast.check(cases / "statistics" / "rising.csv")
    assert check.verdict == "fail"
    assert "does not fall" in check.reason


def test_two_regimes_are_refused_at_the_jump(cases):
    with pytest.raises(LosscastError, match=r"between runs c \(2.35\) and d"):
        losscast.forecast(cases / "statistics" / "two-regimes.csv", "1B")


def test_one_token_count_needs_no_ratios(cases):
    result = losscast.forecast(cases / "statistics" / "same-tokens.csv", "1B", "2B")
    assert result.loss[0] == pytest.approx(3.188, rel=0.003)
    assert not codes(result)


@pytest.mark.cautions("tiny-runs")
def test_the_tiny_runs_caution_comes_with_the_widening():
    params, tokens = ladder(5)
    for shrink in (1, 30, 100, 1000):
        table = Planted().runs(params, tokens, 0.002).assign(params=params / shrink, tokens=tokens / shrink)
        shipped = priors_of()
        untouched = replace(shipped, loss=replace(shipped.loss, smallest_tested=1.0))
        result, plain = (losscast.forecast(table, 3e9 / shrink, prior=each) for each in (shipped, untouched))
        assert ("tiny-runs" in codes(result)) == (width(result) > width(plain)) == (shrink >= 100)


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


@pytest.mark.cautions("leans-on-prior")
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


def test_accuracy_follows_a_planted_curve_and_chance_is_wide():
    def score(loss):
        return 0.25 + 0.75 / (1 + np.exp(2.5 * (loss - 2.5)))

    law, noise = Planted(), 0.004 * np.random.default_rng(1).standard_normal(20)
    table = law.runs(*grid(), 0.002)
    result = losscast.forecast(table.assign(acc=score(table["loss"]) + noise), "7B", "140B", accuracy="acc")
    assert result.tasks["acc"].low[0] < score(law.loss(7e9, 1.4e11)) < result.tasks["acc"].high[0]
    assert result.tasks["acc"].check.verdict == "pass"
    chance = losscast.forecast(table.assign(acc=0.25 + noise), "7B", accuracy="acc")
    assert "at-chance" in codes(chance)
    low, middle, high = (getattr(chance.tasks["acc"], name)[0] for name in ("low", "accuracy", "high"))
    assert (low < 0.25 < high, high - middle > middle - low) == (True, True)
    with pytest.raises(LosscastError, match="at least 4 runs"):
        losscast.forecast(table.assign(acc=[0.3] * 3 + [None] * 17), "7B", accuracy="acc")


@pytest.mark.cautions("at-chance", "at-ceiling", "taking-off", "flat-score")
def test_scores_at_their_ends(cases):
    table = pd.read_csv(cases / "launch" / "emergent.csv")
    table = table.assign(humaneval_acc=(3.5 - table["val_loss"]) / 25, boolq_acc=0.61 + table["gsm8k_acc"])
    found = losscast.forecast(table, "7B", "2T", accuracy="*_acc")
    said = {each.code: each.facts["columns"] for each in found.cautions if "columns" in each.facts}
    assert said == {
        "at-chance": ["gsm8k_acc"],
        "at-ceiling": ["ceil_acc"],
        "taking-off": ["humaneval_acc"],
        "flat-score": ["boolq_acc"],
    }
    highs = [found.tasks[each].high[0] for each in ("gsm8k_acc", "humaneval_acc", "boolq_acc")]
    assert (np.greater(highs, [0.15, 0.15, 0.72]).all(), found.tasks["ceil_acc"].low[0] > 0.97) == (
        True,
        True,
    )


def test_a_score_that_only_the_largest_run_has_left_chance_on_is_taking_off():
    runs = Planted().runs(*ladder(6), 0.002).assign(mmlu_acc=[0.25, 0.246, 0.253, 0.258, 0.27, 0.38])
    assert codes(losscast.forecast(runs, "7B", accuracy="mmlu_acc")) & {"at-chance", "taking-off"} == {
        "taking-off"
    }


def test_a_goal_above_a_ceiling_is_refused():
    runs = Planted().runs(*grid(), 0.002).eval("sciq_acc = 0.955 - 40 * exp(-22 / loss)")
    with pytest.raises(LosscastError, match="ceiling"):
        losscast.plan(runs, goal="sciq_acc=99.5%")


def test_a_plan_says_beside_its_answer_that_a_goals_check_failed(cases):
    plan = losscast.plan(cases / "launch" / "emergent.csv", goal="gsm8k_cot_acc=60%")
    assert plan.to_dict()["goal"]["check"]["verdict"] == "fail"
    assert repr(plan).startswith("The check of gsm8k_cot_acc FAILED")


def test_olmo_tasks_at_7b_and_13b(data):
    table = studies.load(data / "studies" / "olmo.csv")
    small, large = table.query("params < 2e9 and tokens > 19 * params"), table.query("params > 5e9")
    found = losscast.forecast(small, large["params"], large["tokens"], accuracy="*_acc").tasks
    assert np.mean([np.abs(each.accuracy - large[name]) for name, each in found.items()]) <= 0.02
    assert sum(large[name].between(each.low, each.high).sum() for name, each in found.items()) >= 7
