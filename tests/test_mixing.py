"""`mix`, and several metrics at once."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr
from simulated import DOMAINS, Planted, grid, mixed_losses, swarm

import losscast
from losscast import LosscastError
from losscast.mixing.mix import load_weights

TARGET = 1.6e8 * 30**0.5, 3.2e9 * 30**0.5  # 30 times the largest runs
CANDIDATES = np.random.default_rng(1).dirichlet(np.full(4, 0.5), 100_000)


def codes(result):
    return {caution.code for caution in result.cautions}


def weights(result):
    return np.array([result.weights[name] for name in DOMAINS])


@pytest.fixture(scope="module")
def best():
    return losscast.mix(swarm(), *TARGET, baseline="uniform")


def test_a_planted_law_is_recovered_at_30_times_the_compute(best):
    truth = mixed_losses(CANDIDATES, *TARGET).mean(axis=1)
    reached, even = mixed_losses(np.array([weights(best), np.full(4, 0.25)]), *TARGET).mean(axis=1)
    for name, weight in zip(DOMAINS, CANDIDATES[truth.argmin()], strict=True):
        assert best.weights_low[name] - 0.005 < weight < best.weights_high[name] + 0.005
        assert best.weights[name] == pytest.approx(weight, abs=0.1)
    assert reached < 1.001 * truth.min()
    assert best.loss == pytest.approx(reached, rel=0.01)
    assert best.low < reached < best.high
    assert best.gain_low < 1 - reached / even < best.gain_high
    assert (best.check.verdict, best.check.largest_rank > 0.95, best.multiplier > 1) == ("pass", True, True)
    assert min(best.effects, key=lambda domain: best.effects[domain]["loss_code"]) == "code"


def test_a_short_supply_moves_weight_elsewhere(best):
    found = losscast.mix(swarm(), *TARGET, supply="web=1T,code=1T,books=1T,wiki=100M")
    ample = losscast.mix(swarm(), *TARGET, supply=dict.fromkeys(DOMAINS, "1T"))
    assert best.weights["wiki"] * TARGET[1] / 1e8 > 40
    assert found.weights["wiki"] < best.weights["wiki"] / 2
    assert found.epochs["wiki"] <= 16.01
    assert found.loss > best.loss
    assert weights(ample) == pytest.approx(weights(best), abs=0.01)


def test_an_aim_and_a_cap(best):
    assert losscast.mix(swarm(), *TARGET, aim="code").weights["code"] > 0.6
    present = {"web": 20, "code": 60, "wiki": 10, "books": 10}
    capped = losscast.mix(swarm(), *TARGET, baseline=present, cap="code")
    assert (
        capped.losses["loss_code"] <= 1.0002 * capped.baseline_losses["loss_code"] < best.losses["loss_code"]
    )
    assert capped.gain > 0


def test_shares_percentages_counts_and_row_order_agree(best):
    table = swarm()
    shares = table.filter(like="weight_")
    for times in (100, table[["tokens"]].to_numpy()):
        found = losscast.mix(table.assign(**shares * times)[::-1], *TARGET, baseline="uniform")
        assert weights(found) == pytest.approx(weights(best), abs=0.002)


def test_one_size_says_whose_level_it_gives():
    found = losscast.mix(swarm(1, 40), "7B", "2T")
    assert "level-not-forecast" in codes(found)
    assert (found.params, found.multiplier) == (pytest.approx(2e7), None)


def test_an_optimum_outside_is_named_and_tried_next():
    table = swarm(3, 80).query("weight_code < 0.15")
    found = losscast.mix(table, *TARGET)
    assert "mixture-edge" in codes(found)
    assert found.weights["code"] <= 0.15
    proposed = losscast.design(table, *TARGET, budget=1e19)
    assert max(run["weights"]["code"] for run in proposed.runs) > 0.15


def test_noise_alone_fails_the_check():
    table = swarm(1, 40)
    shuffled = table.assign(
        **table.filter(like="loss_").sample(frac=1, random_state=0).reset_index(drop=True)
    )
    assert losscast.mix(shuffled).check.verdict == "fail"


@pytest.mark.parametrize(
    ("table", "options", "words"),
    [
        (swarm().assign(weight_web=-0.1), {}, "negative"),
        (swarm(1, 5), {}, "at least 7 different mixtures"),
        (swarm(), {"aim": "math"}, "no loss 'math'"),
        (swarm(), {"baseline": "news=1"}, "no domain 'news'"),
        (swarm(), {"supply": "wiki=3B"}, "`tokens`"),
        (Planted().runs(*grid()), {}, "weight_web"),
    ],
)
def test_refusals(table, options, words):
    with pytest.raises(LosscastError, match=words):
        losscast.mix(table, **options)


def test_the_command_line_gives_the_same(cli, tmp_path, best):
    swarm().to_csv(tmp_path / "swarm.csv", index=False)
    target = "--params", TARGET[0], "--tokens", TARGET[1]
    done = cli("mix", "swarm.csv", *target, "--baseline", "uniform", "--json", "-o", "weights.json")
    assert done.json["weights"] == pytest.approx(dict(best.weights), abs=0.002)
    saved = json.loads((tmp_path / "weights.json").read_text())
    assert saved.pop("checksum")
    assert saved == {"format": "losscast-mix", "version": 1, "weights": done.json["weights"]}
    assert load_weights(tmp_path / "weights.json") == pytest.approx(done.json["weights"])


def test_what_gets_worse_is_said_first_with_advice_that_works(cli, tmp_path):
    swarm().to_csv(tmp_path / "swarm.csv", index=False)
    command = "mix", "swarm.csv", "--params", "1B", "--baseline", "web=20,code=60,wiki=10,books=10"
    done, found = cli(*command), cli(*command, "--json").json
    change = found["losses"]["loss_code"] / found["baseline_losses"]["loss_code"] - 1
    assert done.out.startswith("Train on ")
    assert done.out.index(f"Worse under this mixture: code by {change:.1%}") < done.out.index("Expect")
    pasted = json.loads(re.search(r"\{.*\}", done.out, re.DOTALL)[0])
    assert pasted == pytest.approx(found["weights"], abs=3e-4)
    assert sum(pasted.values()) == pytest.approx(1, abs=1e-9)
    capped = cli(*command, *re.search(r"(--cap) (\w+) prevents", done.words).groups())
    assert (capped.status, "code +" in capped.words) == (0, False)
    assert cli(*command, "--prior", "none").status == 0


def test_the_heat_map_has_whole_names_and_titles():
    domain = "science_math_and_technology"
    table = swarm(1, 40).rename(columns=lambda name: name.replace("wiki", domain))
    axes = losscast.mix(table).figures()["effects"].axes[0]
    assert domain in [each.get_text() for each in axes.get_yticklabels()]
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("evaluation", "domain with 5 points more")


def test_stored_weights_open_whole(cases):
    assert load_weights(cases.parent / "stored" / "mix-1.json") == {
        "books": 0.125,
        "code": 0.25,
        "web": 0.625,
        "wiki": 0,
    }


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        ({"format": "losscast-law"}, "not a losscast mix file"),
        ({"version": 2}, "later losscast"),
        ({"weights": [0.5, 0.5]}, 'needs "weights"'),
        ({"weights": {}}, 'needs "weights"'),
        ({"weights": {"web": 0}}, "every weight is 0"),
        *(({"weights": {"web": bad}}, "'web' is not a number") for bad in (-1, "1", True, np.nan, 10**400)),
    ],
)
def test_damaged_weights_are_refused(tmp_path, edit, words):
    (tmp_path / "mix.json").write_text(json.dumps({"format": "losscast-mix", "version": 1} | edit))
    with pytest.raises(losscast.InputError, match=words):
        load_weights(tmp_path / "mix.json")


def test_small_regmix_runs_rank_the_large_ones(data):
    table = pd.read_csv(data / "mixtures" / "regmix.csv")
    large = table[table["params"] == table["params"].max()]
    predicted = losscast.mix(table.drop(large.index)).predict(large.filter(like="weight_"))
    assert spearmanr(predicted.loss, large.filter(like="loss_").mean(axis=1))[0] > 0.7


def several(seed=0, **floors):
    layout = grid()
    losses = {name: Planted(floor).runs(*layout, 0.002, seed)["loss"] for name, floor in floors.items()}
    return pd.DataFrame({"params": layout[0], "tokens": layout[1], **losses})


def test_each_loss_gets_the_forecast_that_it_would_alone(cli, tmp_path):
    several(loss_web=1.8, loss_code=0.9).to_csv(tmp_path / "runs.csv", index=False)
    target = ("forecast", "runs.csv", "--params", "7B", "--tokens", "140B", "--json")
    both = cli(*target, "--loss-column", "loss_web", "--loss-column", "loss_code").json
    assert both == cli(*target, "--loss-column", "loss_*").json
    alone = cli(*target, "--loss-column", "loss_code").json
    assert both["metrics"]["loss_code"]["forecasts"] == alone["forecasts"]
    assert both["forecasts"][0]["loss"] == pytest.approx(Planted(1.35).loss(7e9, 1.4e11), rel=0.01)


def test_the_mean_of_losses_that_err_together_is_no_surer():
    table = several(loss_a=1.8, loss_b=1.8, loss_c=1.8)
    found = losscast.forecast(losscast.read_runs(table, loss="loss_*"), "7B", "140B")
    assert found.high - found.low == pytest.approx(found.metrics["loss_a"].high - found.metrics["loss_a"].low)
    assert list(found.frame["metric"]) == ["loss_a", "loss_b", "loss_c", "mean"]


def test_compare_shows_where_a_recipe_wins_and_loses():
    base, new = several(loss_web=1.8, loss_code=0.9), several(1, loss_web=1.86, loss_code=0.8)
    found = losscast.compare(base, new, reading={"loss": "loss_*"})
    (rival,) = found.rivals
    assert {each.name: each.verdict for each in rival.metrics} == {"loss_web": "worse", "loss_code": "better"}
    assert rival.advice == "trade-off"


def test_over_a_hundred_losses():
    table = several(**{f"loss_{index}": 1 + index / 100 for index in range(120)})
    runs = losscast.read_runs(table, loss="*")
    assert runs.loss == pytest.approx(table.filter(like="loss_").mean(axis=1).to_numpy())
    assert losscast.read_runs(runs, loss="loss_7").loss == pytest.approx(table["loss_7"].to_numpy())


def test_a_supply_table_in_either_order():
    supply = pd.DataFrame({"Tokens (B)": [1000, 0.1], "Domain": ["Web", "wiki"]})
    found = losscast.mix(swarm(), *TARGET, supply=supply)
    assert found.epochs["wiki"] == pytest.approx(found.weights["wiki"] * TARGET[1] / 1e8)
    assert "assumed-supply" in codes(found)


def test_a_doubt_about_the_level_is_not_the_swarms_check():
    found = losscast.mix(swarm().query("params > 2.1e7"), *TARGET)
    assert (found.check.verdict, "level-doubtful" in codes(found)) == ("pass", True)
    assert "check-doubtful" not in codes(found)


def test_a_short_supply_is_named_as_the_limit():
    found = losscast.mix(swarm(), *TARGET, supply={"wiki": 1e7, "code": 1e7}, baseline="uniform")
    assert {"supply-limit", "many-epochs"} <= codes(found)
