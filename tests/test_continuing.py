"""Runs that start from a checkpoint, in every verb."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from continuing import TOKENS, curve, looked_at
from test_watching import codes

import losscast
from losscast import LosscastError

LENGTHS = (0.5e9, 1e9, 2e9, 4e9)
SIZES = {"wren-1B": 1e9, "wren-3B": 3e9, "wren-8B": 8e9}


def losses(size, tokens, level=1.0):
    new = level * (1.2 + 0.5 * (size / 1e9) ** -0.3 + 0.9 * (1 + tokens / 5e7) ** -0.25)
    return {
        "loss_new": new,
        "loss_old": (1.7 + 0.7 * (size / 1e9) ** -0.3) * (1 + np.log1p(tokens / 2e8) / 100),
    }


def table(bases=SIZES, lengths=(0, *LENGTHS), level=1.0):
    return pd.DataFrame(
        {"init_from": name, "params": size, "tokens": tokens, **losses(size, tokens, level)}
        for name, size in bases.items()
        for tokens in lengths
    )


ONE = table({"wren-8B": 8e9})


def holds(result, size, tokens):
    truth = losses(size, tokens)
    return all(each.low[0] < truth[name] < each.high[0] for name, each in result.metrics.items())


@pytest.fixture
def case(cli, cases):
    return lambda verb, name, *flags: cli(verb, cases / "continued" / name, *flags)


@pytest.mark.parametrize("flag", [[], ["--continued"]])
def test_a_rise_while_the_rate_warms_up_is_on_track_and_a_blow_up_is_not(case, flag):
    rewarmed, blown = (
        case("watch", name, "--tokens", "50B", "--json", *flag).json
        for name in ("rewarmed.csv", "blow-up.csv")
    )
    assert (rewarmed["status"], rewarmed["events"], rewarmed["high"] < 2.12) == ("on-track", [], True)
    assert (blown["status"], blown["last_good_tokens"]) == ("diverged", 13e9)


@pytest.mark.parametrize("tokens", ["50B", "15.05T"])
def test_a_counter_that_goes_on_from_the_bases(case, tokens):
    assert "--continued" in case("watch", "counted-from-15T.csv", "--tokens", "50B").err
    found = case("watch", "counted-from-15T.csv", "--tokens", tokens, "--continued", "--json").json
    assert (found["tokens_seen"], found["tokens"], found["loss"] < found["loss_now"]) == (15e9, 50e9, True)


def test_a_plan_is_for_one_of_the_bases(case):
    plan = case("plan", "four-bases.csv", "--flops", "1e22", "--json").json
    assert (plan["base"], plan["params"], plan["tokens"]) == ("qwen-7b", 7e9, pytest.approx(1e22 / 6 / 7e9))


def test_forgetting_goes_on_rising(case):
    found = case("forecast", "forgetting.csv", "--tokens", "100B", "--loss-column", "loss_*", "--json").json
    old, new = (found["metrics"][each] for each in ("loss_general", "loss_domain"))
    assert (old["forecasts"][0]["loss"] > 2.1, new["forecasts"][0]["loss"] < 1.45) == (True, True)
    assert old["check"]["verdict"] == "pass"


def test_an_anneal_is_a_trade_off_and_is_priced_by_its_branch(case):
    words = case("compare", "anneals.csv", "--by", "recipe").words
    assert (
        "math-heavy is a trade-off: it gains on gsm8k_acc (+23.00 points), and loses on val_loss (-1.7"
        in words
    )
    assert ("only the branch: 50B tokens" in words, "2.05T" in words) == (True, False)


@pytest.mark.parametrize("flag", [[], ["--continued"]])
@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("replay.md", ["--by", "Checkpoint", "--loss-column", "*PPL"]),
        ("row-per-split.csv", ["--by", "model"]),
    ],
)
def test_forgetting_is_a_trade_off_and_replay_is_adopted(case, name, flags, flag):
    found = case("compare", name, *flags, *flag, "--json").json
    assert [each["advice"] for each in found["rivals"]] == ["trade-off", "adopt"]
    assert (found["base"], found["next_recipe"]) == ("start", [found["rivals"][1]["name"]])


@pytest.mark.parametrize("row", [1, 2, 3])
@pytest.mark.parametrize("loss", ["loss", "old_loss"])
def test_a_published_share_of_replay_is_predicted_from_the_others(data, row, loss):
    runs = pd.read_csv(data / "continued/tables/ye-python.csv")
    found = losscast.mix(runs.drop(row), aim=loss).predict({"replay": runs.replay[row]})
    assert found.low[0] < runs[loss][row] < found.high[0] < 1.03 * found.low[0]


def test_the_published_least_replay_keeps_the_checkpoints_loss(data):
    runs = pd.read_csv(data / "continued/tables/ye-python.csv").drop(2)  # Ye et al. found 28.5%
    assert losscast.mix(runs, cap="old_loss=2.873").weights["replay"] == pytest.approx(0.285, abs=0.02)


@pytest.mark.parametrize("spelt", [lambda share: share, lambda share: 100 * share, "{:.0%}".format])
def test_the_least_replay_is_measured_from_the_base(spelt):
    shares = np.array([0, 0.05, 0.1, 0.25, 0.5])
    runs = pd.DataFrame(
        {"params": 1e9, "tokens": 5e9, "replay": list(map(spelt, shares)), "loss": 1.5 + shares / 5}
    ).assign(old_loss=2 * (1 + 0.2 / (1 + 40 * shares)))
    with pytest.raises(LosscastError, match="Add a row for the checkpoint"):
        losscast.mix(runs, cap="old_loss=3%")
    runs = pd.concat([runs, pd.DataFrame([{"params": 1e9, "tokens": 0, "loss": 2.4, "old_loss": 2.0}])])
    found = losscast.mix(runs, cap="old_loss=3%")
    assert (found.caps, found.weights["replay"]) == ({"old_loss": 2.06}, pytest.approx(0.142, abs=0.02))
    with pytest.raises(LosscastError, match="No share of replay up to the 50%"):
        losscast.mix(runs, cap="old_loss")


@pytest.mark.parametrize(
    "runs",
    [
        ONE,
        ONE.assign(pretrain_tokens=15e12, tokens=ONE.tokens + 15e12).drop(columns="init_from"),
        ONE.assign(cpt_tokens=ONE.tokens, tokens=ONE.tokens + 15e12).drop(columns="init_from"),
        ONE.drop(columns="params"),
        ONE.assign(tokens=ONE.tokens + 2.1e12),
        ONE.drop(columns="init_from"),
        ONE.assign(name=["wren-8B", *"abcd"], init_from=[None, *ONE.init_from[1:]], tokens=[None, *LENGTHS]),
        ONE[1:].assign(base_loss_new=ONE.loss_new[0], base_loss_old=ONE.loss_old[0]),
    ],
)
def test_each_way_to_write_a_table_gives_one_forecast(runs):
    found, usual = (losscast.forecast(each, tokens="30B") for each in (runs, ONE))
    assert (found.continued, list(found.metrics), holds(found, 8e9, 3e10)) == (True, list(losses(1, 1)), True)
    for name, each in found.metrics.items():
        assert (each.loss, each.base_loss) == (pytest.approx(usual.metrics[name].loss), ONE[name][0])


@pytest.mark.parametrize(
    "columns", [{"init_from": "scratch"}, {"anneal_tokens": 1e8}, {"resume_from": "out/ckpt"}, {"trunk": "a"}]
)
def test_a_fresh_ladder_stays_fresh(cases, columns):
    assert not losscast.read_runs(pd.read_csv(cases / "clean.csv").assign(**columns)).continued


@pytest.mark.cautions("continued")
def test_losses_out_of_a_fresh_runs_reach_need_no_flag():
    runs = table(lengths=LENGTHS).drop(columns=["init_from", "loss_old"])
    assert losscast.plan(runs, flops=1e22).params == 8e9
    assert losscast.plan(runs, flops=1e22, continued=False).base is None


@pytest.mark.cautions("evaluations-as-runs", "untried-base", "far-reach")
def test_little_to_go_on_gives_a_wide_answer():
    lone, whole = (losscast.forecast(each, tokens="100B") for each in (ONE[ONE.tokens.isin([0, 2e9])], ONE))
    assert (holds(lone, 8e9, 1e11), lone.high - lone.low > 2 * (whole.high - whole.low)) == (True, True)
    assert holds(losscast.forecast(ONE.assign(name="pilot"), tokens="30B"), 8e9, 3e10)
    assert holds(losscast.forecast(table(), "14B", "30B"), 14e9, 3e10)
    with pytest.raises(LosscastError, match="says little of another"):
        losscast.forecast(ONE, "70B", "30B")


def test_runs_that_do_not_belong_on_one_curve_are_refused():
    fresh = ONE[1:].assign(init_from="scratch", loss_new=4.0)
    for runs in (pd.concat([ONE, fresh]), pd.concat([ONE.assign(replay=0), ONE.assign(replay=0.2)])):
        with pytest.raises(LosscastError, match=r"\[mixed\]"):
            losscast.forecast(runs, tokens="30B")


@pytest.mark.cautions("other-families")
def test_a_smaller_base_of_a_better_family_wins():
    runs = pd.concat([table(), table({"finch-7B": 7e9}, level=0.95), table({"crow-8B": 8e9}, level=1.05)])
    plan = losscast.plan(runs, flops=1e21)
    assert (plan.base, plan.low < losses(7e9, plan.tokens, 0.95)["loss_new"] < plan.high) == (
        "finch-7B",
        True,
    )
    assert losscast.plan(runs, flops=1e21, params="8B").base == "wren-8B"
    with pytest.raises(LosscastError, match="several families"):
        losscast.forecast(runs, tokens="30B")


@pytest.mark.cautions("forgetting-bound", "base-left-out")
def test_a_goal_caps_forgetting():
    plan = losscast.plan(table(), flops=1e23, goal="loss_old<=+4.5%")
    assert (plan.base, plan.goal.is_cap, plan.chance) == ("wren-8B", True, pytest.approx(0.8, abs=0.01))
    assert 0.4 < plan.tokens / (2e8 * np.expm1(4.5)) < 1
    assert [each.name for each in losscast.plan(table(), flops=1e23, goal="loss_old<=2.2").bases] == [
        "wren-8B"
    ]
    with pytest.raises(LosscastError, match=r"takes .* tokens, and the cap of a loss_old"):
        losscast.plan(table(), goal=["loss_old<=2.14", "loss_new=1.6"])


@pytest.mark.cautions("cheaper-to-serve")
def test_a_goal_is_reached_at_least_cost_with_serving():
    plans = [losscast.plan(table(), goal="loss_new=1.85", inference_tokens=each) for each in (0, "10T")]
    assert [each.base for each in plans] == ["wren-8B", "wren-1B"]
    assert losses(8e9, plans[0].tokens)["loss_new"] == pytest.approx(1.85, abs=0.005)
    assert "cheaper-to-serve" in codes(losscast.plan(table(), flops=1e20, inference_tokens="10T"))


def test_with_no_runs_a_base_gets_its_tokens_and_no_loss(cli, cases):
    plan = cli("plan", "--continued", "--params", "8B", "--flops", "4.8e21", "--json").json
    assert (plan["params"], plan["tokens"], plan["loss"]) == (8e9, 1e11, None)
    with pytest.raises(LosscastError, match="for a run from nothing"):
        losscast.plan(table(), flops=1e21, like=cases / "launch" / "config.json")


def test_branches_of_one_trunk_are_paired():
    rows = [
        {
            "recipe": name,
            "trunk": trunk,
            "tokens": total + 5e10,
            "anneal_tokens": 5e10,
            "val_loss": level * gain,
        }
        for trunk, total, level in (("a", 1e12, 2.2), ("b", 2e12, 2.1), ("c", 3e12, 2.05))
        for name, gain in (("baseline", 1 + total / 2e16), ("books", 0.996), ("code", 1.004))
        if (name, trunk) != ("code", "a")  # so its mean is the best
    ]
    found = losscast.compare(pd.DataFrame(rows), by="recipe")
    assert {each.name: each.advice for each in found.rivals} == {"books": "adopt", "code": "drop"}


@pytest.mark.parametrize(("loss", "advice"), [(2.0, "adopt"), (2.6, "drop")])
def test_to_go_on_or_to_start_again(loss, advice):
    runs = pd.DataFrame({"name": ["baseline", "b"], "init_from": ["scratch", "v1"], "val_loss": [2.3, loss]})
    found = losscast.compare(runs.assign(params=1e9, tokens=5e10), by="name", continued=True)
    assert found.advice == advice


def test_a_base_beside_a_baseline_is_no_recipe():
    runs = pd.DataFrame(
        {"recipe": ["wren", "baseline", "books"], "tokens": [0, 1e10, 1e10], "loss": [2.4, 2.2, 2.1]}
    )
    found = losscast.compare(runs, by="recipe", continued=True)
    assert (found.baseline, [each.name for each in found.rivals], found.advice) == (
        "baseline",
        ["books"],
        "adopt",
    )


@pytest.mark.parametrize("kind", ["new", "same", "old"])
@pytest.mark.parametrize("seed", range(4))
def test_a_healthy_run_has_no_alarm_and_a_blow_up_has(seed, kind):
    run = curve(np.random.default_rng(seed), kind)
    assert not any(looked_at(run, share).alarming for share in (0.1, 0.3, 0.6, 0.95))
    blown = run.assign(val_loss=run.val_loss * np.clip(1 + 8 * (run.tokens / TOKENS - 0.4), 1, 3))
    assert looked_at(blown, 0.55).status == "diverged"


@pytest.mark.parametrize("told", [None, True])
def test_forgetting_is_a_figure_and_the_forecast_is_of_what_is_learnt(told):
    log = table({"wren": 8e9}, np.arange(13) * 1e9).drop(columns="init_from")
    found = losscast.watch(log, tokens="30B", continued=told)
    (old,) = found.forgetting
    assert (found.status, found.loss_column, old.name) == ("on-track", "loss_new", "loss_old")
    assert old.rise == pytest.approx(np.log1p(60) / 100)
    assert found.low < losses(8e9, 3e10)["loss_new"] < found.high


def test_steps_that_go_on_from_the_bases_are_reported_as_logged():
    step = 10 * np.arange(1, 101)
    loss = np.where(step > 950, np.nan, 1.5 + step**-0.3)
    log = pd.DataFrame(
        {"step": 500_000 + step, "train_loss": loss, "max_steps": 504_000, "batch_tokens": 4e6}
    )
    found = losscast.watch(log.fillna("nan"), continued=True)
    assert (found.status, found.last_good_step, found.step, found.done) == (
        "diverged",
        500_950,
        501_000,
        0.25,
    )


def test_fresh_smaller_runs_say_nothing_of_a_continued_one(cases):
    log = table({"wren": 8e9}, np.arange(1, 13) * 1e9).drop(columns="loss_old")
    found = losscast.watch(log, cases / "clean.csv", tokens="30B")
    assert (found.status, found.expected, "thin-ladder" in codes(found)) == ("on-track", None, True)


def test_each_page_is_drawn(case, cli, tmp_path):
    calls = [
        ("forecast", "four-bases.csv", "--tokens", "50B"),
        ("forecast", "forgetting.csv", "--flops", "1e22"),
    ]
    calls += [
        ("plan", "four-bases.csv", "--flops", "1e22"),
        ("compare", "row-per-split.csv", "--by", "model"),
    ]
    for at, call in enumerate([*calls, ("watch", "rewarmed.csv", "--tokens", "50B")]):
        assert case(*call, "--report", f"{at}.html").status == 0
        assert "<svg" in (tmp_path / f"{at}.html").read_text()


def test_a_score_follows_the_loss_that_it_goes_with():
    runs = ONE.assign(mmlu_acc=2.7 - ONE.loss_old, belebele_acc=1 - ONE.loss_new / 4)
    truth = losses(8e9, 5e10)
    for name, score in (("mmlu_acc", 2.7 - truth["loss_old"]), ("belebele_acc", 1 - truth["loss_new"] / 4)):
        found = losscast.forecast(runs, tokens="50B", accuracy=name).tasks[name]
        assert found.low[0] < score < found.high[0] < found.low[0] + 0.13
        assert (found.accuracy[0] > runs[name].iloc[-1]) == (name == "belebele_acc")


def test_a_row_for_each_language_and_length_is_set_against_the_base():
    rows = [
        {"model": name, "tokens": tokens, "language": language, "loss": loss}
        for name, lengths in (("wren (base)", [0]), ("cpt", [1e9, 4e9]))
        for tokens in lengths
        for language, loss in zip(("fi", "en"), losses(8e9, tokens).values(), strict=True)
    ]
    (rival,) = losscast.compare(pd.DataFrame(rows), by="model", continued=True).rivals
    gain = 1 - losses(8e9, 4e9)["loss_new"] / losses(8e9, 0)["loss_new"]
    assert (rival.advice, rival.lead.gain) == ("trade-off", pytest.approx(gain, abs=1e-3))


@pytest.mark.cautions("catches-up")
def test_a_fresh_run_overtakes():
    tokens = np.array([2e9, 5e9, 1e10, 2e10])
    curves = {"wren": 2.35 + 0.2 * (tokens / 2e9) ** -0.33, "scratch": 1.97 + 1.12 * (tokens / 2e9) ** -0.35}
    runs = pd.concat(
        pd.DataFrame({"init_from": name, "params": 1.7e9, "tokens": tokens, "loss": loss})
        for name, loss in curves.items()
    )
    found = [
        losscast.compare(runs, by="init_from", tokens=each, continued=True) for each in ("10B", "200B", None)
    ]
    assert [each.advice for each in found] == ["drop", "adopt", "drop"]
    (crossing,) = (each.facts["tokens"] for each in found[2].cautions if each.code == "catches-up")
    assert 2e10 < crossing < 4e10  # the planted curves cross at 27B


@pytest.mark.cautions("maybe-unloaded")
def test_a_base_that_did_not_load():
    step = 10 * np.arange(1, 101)
    fresh = pd.DataFrame({"step": step, "train_loss": 2.5 + 9 * (step / 10) ** -0.4, "max_steps": 5000})
    assert "not loaded" in losscast.watch(fresh, continued=True).reason
    assert not losscast.watch(fresh.assign(init_from="wren")).alarming
    assert not losscast.watch(fresh.assign(train_loss=2 + 9 * (step / 10) ** -1.0), continued=True).alarming


@pytest.mark.cautions("replay-length", "sizes-from-names")
def test_replay_is_judged_at_one_length():
    rows = [
        {"tokens": tokens, "replay": share, "loss": 1.5 + share / 5, "old_loss": 2 + most / (1 + 40 * share)}
        for tokens, most in ((2e9, 0.1), (2e10, 0.3))
        for share in (0, 0.05, 0.1, 0.2, 0.4)
    ]
    runs = pd.DataFrame(rows).assign(base_model="wren-8B")
    found = [losscast.mix(runs, tokens=each, cap="old_loss=2.03").weights["replay"] for each in ("2B", None)]
    assert found == pytest.approx([0.058, 0.225], abs=0.02)


def test_sets_with_no_word_for_loss_count_beside_a_training_loss():
    log = table({"wren": 8e9}, np.arange(13) * 1e9).drop(columns="init_from")
    log = log.rename(columns={"loss_new": "val/code", "loss_old": "val/web"}).assign(**{"val/gen_len": 3.5})
    found = losscast.watch(log.assign(**{"train/loss": log["val/code"] - 0.1}), tokens="30B")
    assert {each.name for each in found.series} == {"train/loss", "val/code loss", "val/web loss"}


def test_a_file_for_each_branch_is_a_recipe_and_its_sets_are_not(tmp_path):
    for name, loss in (("raw", 1.9), ("filtered", 1.86), ("translated", 1.95)):
        (tmp_path / f"{name}.csv").write_text(f"name,eval_polish_loss,eval_english_loss\n{name},{loss},2.2\n")
    found = losscast.compare(tmp_path, baseline="raw", continued=True)
    assert {each.name: each.advice for each in found.rivals} == {"filtered": "adopt", "translated": "drop"}


@pytest.mark.parametrize("flag", [None, True])
def test_a_trained_loss_on_no_tokens_shows_a_base_in_a_table_with_a_row_for_each_set(flag):
    rows = ONE.rename(columns={"init_from": "model", "loss_new": "code", "loss_old": "wiki"})
    rows = rows.melt(["model", "params", "tokens"], var_name="eval_set", value_name="loss")
    found = losscast.forecast(rows, params=8e9, tokens=20e9, continued=flag)
    assert (
        found.metrics["wiki_loss"].low[0] < losses(8e9, 20e9)["loss_old"] < found.metrics["wiki_loss"].high[0]
    )


def test_a_fresh_ladder_with_a_zero_for_a_missing_count_has_no_base():
    rows = [
        (size, size * ratio, 2 + 400 / size**0.34) for size in (1e8, 3e8, 1e9) for ratio in (0, 10, 20, 40)
    ]
    assert not losscast.read_runs(pd.DataFrame(rows, columns=["params", "tokens", "loss"])).continued


def test_bases_are_told_apart_by_their_own_rows():
    rows = pd.concat([table({"owl": 8e9}, level=1.1), table({"wren": 8e9})]).drop(columns="loss_old")
    assert losscast.plan(rows.rename(columns={"init_from": "checkpoint"}), flops=1e21).base == "wren"


def test_two_weights_are_a_share_of_replay():
    rows = [{"tokens": 0, "loss_law": 2.6, "loss_pile": 2.2}] + [
        {"tokens": tokens, "weight_law": 1 - share, "weight_pile": share}
        | {"loss_law": 1.8 + share / 10, "loss_pile": 2.2 + tokens / 2e10 * 0.3 / (1 + 30 * share)}
        for tokens in (2e9, 2e10)
        for share in (0, 0.05, 0.1, 0.25, 0.5)
    ]
    found = losscast.mix(pd.DataFrame(rows), cap="loss_pile=2%")
    assert found.weights_low["pile"] < (0.3 / 0.044 - 1) / 30 < found.weights_high["pile"] < 0.3
    assert "least that keeps" in str(found)


def test_tokens_that_go_on_from_a_bases_are_refused_by_naming_the_flag():
    rows = ONE.assign(tokens=3.9e12 + ONE["tokens"], loss=ONE["loss_new"])[["params", "tokens", "loss"]]
    with pytest.raises(LosscastError, match="continued"):
        losscast.forecast(rows, params=8e9, tokens=4e12)


def test_replay_for_a_longer_run_says_which_length_it_is_for():
    rows = [
        {
            "tokens": 8e9,
            "replay": share,
            "loss_new": 1.8 + share / 10,
            "loss_old": 2.2 + 0.3 / (1 + 30 * share),
        }
        for share in (0, 0.05, 0.1, 0.25, 0.5)
    ]
    said = str(losscast.mix(pd.DataFrame(rows), cap="loss_old=2.25", tokens=50e9))
    assert "is for 8B tokens" in said and "nan" not in said


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_branches_of_one_length_have_no_plot_against_scale(cli, tmp_path):
    data = Path(__file__).parents[1] / "examples" / "continuing" / "data.csv"
    assert cli("compare", data, "--by", "data", "--report", tmp_path / "page.html").status == 0
    assert "gain at each size" not in (tmp_path / "page.html").read_text()
