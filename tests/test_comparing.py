import comparing
import numpy as np
import pandas as pd
import pytest
from simulated import Planted, grid, ladder
from studies import load

import losscast
from losscast import LosscastError


def test_planted_multipliers_lie_in_their_intervals():
    found = comparing.simulated(7)
    assert found["inside"].mean() >= 0.85
    assert found[found["multiplier"] == 1]["called different"].mean() <= 0.15
    assert found[found["multiplier"] == 4]["called different"].all()


def test_errors_that_matched_runs_share_cancel():
    law, (params, tokens) = Planted(), grid()
    base = law.runs(params, tokens, 0.01, seed=1)
    paired, unpaired = (
        law.runs(1.1 * params, 1.1 * tokens, 0.01, seed).assign(params=params, tokens=tokens)
        for seed in (1, 2)
    )
    tight, loose = losscast.compare(base, paired), losscast.compare(base, unpaired)
    assert tight.multiplier == pytest.approx(1.21, rel=0.03)
    assert np.log(tight.high / tight.low) < np.log(loose.high / loose.low) / 2
    assert (tight.verdict, tight.rivals[0].trend, tight.rivals[0].pairs) == ("better", "holds", 20)


def test_a_lead_that_fades_and_crosses():
    params, tokens = ladder(8)
    base, new = Planted(), Planted(floor=1.92, size_term=0.6, data_term=0.6)
    (rival,) = losscast.compare(base.runs(params, tokens, 0.001), new.runs(params, tokens, 0.001, 1)).rivals
    crossing = 1e8 * (0.4 / 0.12) ** (1 / 0.34)
    assert rival.crossing_flops == pytest.approx(120 * crossing**2, rel=0.5)
    assert rival.trend == "fades"


def test_groups_of_one_file_with_a_price(cli, tmp_path):
    runs = Planted().runs(*grid(), 0.002)
    pd.concat(
        [
            comparing.cheaper(runs, times).assign(corpus=name)
            for name, times in (("b", 2), ("a", 1), ("c", 0.5))
        ]
    ).to_csv(tmp_path / "all.csv")
    found = cli(
        "compare",
        "all.csv",
        "--by",
        "corpus",
        "--baseline",
        "a",
        "--flops",
        "1e21",
        "--price-per-exaflop",
        "2",
        "--json",
    ).json
    assert [(rival["name"], rival["measured"]["verdict"]) for rival in found["rivals"]] == [
        ("b", "better"),
        ("c", "worse"),
    ]
    assert found["rivals"][0]["target"]["worth"] == pytest.approx((found["multiplier"] - 1) * 2000)


def test_refusals():
    runs = Planted().runs(*ladder(), 0.002)
    with pytest.raises(LosscastError, match="validation_set"):
        losscast.compare(runs.assign(validation_set="c4"), runs.assign(validation_set="pile"))
    with pytest.raises(LosscastError, match="2 to 101 recipes"):
        losscast.compare(pd.concat(runs[:1].assign(change=at) for at in range(102)), by="change")
    with pytest.raises(LosscastError, match="`by="):
        losscast.compare(runs)


def test_dclm_beats_comma_from_the_small_runs(data):
    small = [
        losscast.read_runs(data / "studies" / f"marin-{name}.csv", where="flops<4e19")
        for name in ("comma", "dclm")
    ]
    assert losscast.compare(*small, flops=4e20).verdict == "better"


def test_one_size_each_is_compared_at_equal_compute(data):
    table = pd.read_csv(data / "experts" / "steplaw.csv").rename(columns={"active_params": "params"})
    result = losscast.compare(
        {name: table[table["name"] == name][comparing.COLUMNS] for name in ("1in89", "3in8")}
    )
    assert result.verdict == "worse"
    assert result.low < 1 / 2.6 < result.high


def test_swapping_the_recipes_inverts_the_multiplier(data):
    paths = [data / "studies" / f"kempner-{name}.csv" for name in ("fineweb", "fineweb-edu")]
    forward, back = (losscast.compare(*order, flops=1e22) for order in (paths, paths[::-1]))
    assert forward.multiplier * back.multiplier == pytest.approx(1, rel=0.06)


def test_the_baselines_loss_is_the_one_that_forecast_gives():
    base = Planted().runs(*ladder(), 0.003)
    target = (
        losscast.compare(base, base.tail(1).eval("loss = 0.99 * loss"), params="7B", tokens="140B")
        .rivals[0]
        .target
    )
    assert target.baseline_loss == pytest.approx(losscast.forecast(base, "7B", "140B").loss[0], rel=0.002)
    assert target.flops == pytest.approx(6 * 7e9 * 140e9)


@pytest.mark.cautions("different-evaluations", "multiplier-capped", "same-evaluation", "far-reach")
def test_other_evaluations_and_open_ends_are_not_priced():
    runs = Planted().runs(*ladder(), 0.002)
    alien = losscast.compare(runs, runs.eval("loss = loss / 2"), flops=1e23, price_per_exaflop=2)
    assert (alien.verdict, alien.rivals[0].target.worth) == ("cannot tell yet", None)
    assert "different-evaluations" in {caution.code for caution in alien.cautions}
    capped = losscast.compare(runs, runs.eval("loss = loss * 0.8"), flops=1e25, price_per_exaflop=2)
    assert capped.to_dict()["high"] is None
    assert capped.rivals[0].target.worth_high is None
    assert "1,000 times (" not in repr(capped)


def advice(result):
    return {rival.name: rival.advice for rival in result.rivals}


def test_fifteen_changes(cases):
    result = losscast.compare(cases / "decisions" / "fifteen-changes.csv", by="recipe", flops=1e21)
    gains = {each.name: each.measured.loss_gap / each.measured.baseline_loss for each in result.rivals}
    real = {"new-filter": 0.025, "qk-norm": 0.012, "tied": -0.015, "fp8": -0.006}
    assert {name: gains[name] for name in real} == pytest.approx(real, abs=0.002)
    assert {name: each for name, each in advice(result).items() if each != "unclear"} == {
        "new-filter": "adopt",
        "qk-norm": "adopt",
        "tied": "drop",
        "fp8": "drop",
    }
    assert (result.ranking[0], result.ranking[-1], len(result.ranking)) == ("new-filter", "tied", 16)
    assert result.seed_noise == pytest.approx(0.001, rel=0.2)
    assert all(each.next_run for each in result.rivals if each.advice == "unclear")


def test_changes_that_do_nothing_are_seldom_adopted():
    assert comparing.nulls(12)["adopted any"].sum() <= 1


def test_each_loss_column_is_a_recipe(cases):
    result = losscast.compare(cases / "decisions" / "side-by-side.md", flops=1e21)
    assert (result.ranking, advice(result)) == (("Lion loss", "Adam loss"), {"Lion loss": "adopt"})
    assert result.rivals[0].measured.multiplier == pytest.approx(1.4, abs=0.1)


def test_tasks_are_paired_by_name(cases):
    result = losscast.compare(*(cases / "decisions" / f"tasks-{each}.csv" for each in "ab"), accuracy="*_acc")
    assert {each.name: each.gain for each in result.rivals[0].metrics} == pytest.approx(
        dict.fromkeys(["easy_acc", "hard_acc", "the mean of 2 scores"], 0), abs=1e-6
    )


def one_size(**losses):
    rows = [(name, 2e8, 4e9, seed, loss) for name, each in losses.items() for seed, loss in enumerate(each)]
    return pd.DataFrame(rows, columns=["recipe", "params", "tokens", "seed", "loss"])


@pytest.mark.cautions("borrowed-slope")
def test_one_size_borrows_the_slope_and_names_the_seeds_that_would_settle_it():
    noisy = [3.0, 3.012, 2.991, 3.004]
    (rival,) = losscast.compare(one_size(base=noisy, new=[2.984]), by="recipe").rivals
    assert (rival.advice, rival.next_run.kind, rival.target) == ("unclear", "seed", None)
    again = losscast.compare(
        one_size(base=noisy * 2, new=[2.98, 2.988, 2.984]).assign(seed=range(11)), by="recipe"
    )
    assert advice(again) == {"new": "adopt"}
    assert 1.05 < again.multiplier < 1.2


@pytest.mark.parametrize(
    ("column", "values"), [("tokens_per_second", [100, 50]), ("Wall time (s)", [10, 20])]
)
def test_a_slower_step_is_a_cost(column, values):
    table = one_size(base=[3.0], new=[2.95]).assign(**{column: values})
    (rival,) = losscast.compare(table, by="recipe").rivals
    assert (rival.advice, rival.speed, rival.equal) == ("drop", pytest.approx(0.5), "time")
    assert rival.adjusted.multiplier == pytest.approx(rival.measured.multiplier / 2, rel=0.05)
    assert advice(losscast.compare(table, by="recipe", equal="compute")) == {"new": "adopt"}


@pytest.mark.cautions("change-diverged")
@pytest.mark.parametrize("last", ["nan", "diverged", 7.0])
def test_a_change_that_diverged_is_reported_as_that(last):
    base = Planted().runs(*ladder(4), 0.001).assign(recipe="base")
    new = base.assign(recipe="new", loss=[*0.98 * base["loss"][:3], last])
    result = losscast.compare(
        pd.concat([base, new, new.tail(1).assign(recipe="only")]), by="recipe", flops=1e22
    )
    assert advice(result) == {"new": "drop", "only": "drop"}
    assert (result.rivals[0].remark, len(result.rivals[0].diverged)) == ("diverged", 1)
    assert result.ranking[0] == "base"
    assert "diverged" in repr(result)


def test_a_large_gap_on_one_named_column_is_a_large_gap(data):
    paths = [data / "studies" / f"kempner-{name}.csv" for name in ("fineweb-edu", "starcoder", "fineweb")]
    result = losscast.compare(*paths, reading={"loss": "c4_loss"})
    assert result.ranking == ("kempner-fineweb", "kempner-fineweb-edu", "kempner-starcoder")
    assert (result.verdict, result.rivals[0].advice) == ("better", "drop")


def test_a_steady_multiplier_on_a_real_grid_is_not_reversed_at_scale(data):
    table = load(data / "studies" / "kempner-fineweb.csv")[comparing.COLUMNS]
    first, second = np.array_split(np.random.default_rng(1).permutation(len(table)), 2)
    found = losscast.compare(table.iloc[first], comparing.cheaper(table.iloc[second], 4), flops=3e22)
    assert (found.multiplier > 1, found.low < 4 < found.high) == (True, True)


def test_seeds_that_agree_by_luck_do_not_make_a_trifle_a_winner():
    losses = {"baseline": [2.9, 2.9005, 2.8995], "trifle": [2.8965, 2.897], "muon": [2.85, 2.8505]}
    table = pd.DataFrame([{"recipe": name, "val_loss": each} for name in losses for each in losses[name]])
    assert advice(losscast.compare(table, by="recipe")) == {"trifle": "unclear", "muon": "adopt"}
