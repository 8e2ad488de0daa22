import numpy as np
import pandas as pd
import pytest
import simulated
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import losscast
from losscast import LosscastError
from losscast.forecasting.study import Study
from losscast.planning.optimiser import Limits, best_within
from losscast.planning.surface import from_law, from_runs
from losscast.priors import priors_of


def near(expected, rel=2e-4):
    return pytest.approx(expected, rel=rel)


def size(plan):
    return plan.params, plan.tokens


def test_the_rule_of_twenty():
    assert size(losscast.plan(flops=1e21)) == near((2.887e9, 57.74e9))
    assert size(losscast.plan(flops="1e23")) == near((28.87e9, 577.4e9))
    assert losscast.plan(flops=1e21, tokens_per_param=80).params == near(2.887e9 / 2)


def test_budgets_in_every_unit():
    assert losscast.plan(pf_days=10).flops == near(8.64e20)
    assert losscast.plan(gpu="H100 SXM", gpus=64, days=30).flops == near(64 * 30 * 86400 * 989e12 * 0.4)
    assert losscast.plan(money="1M", price_per_exaflop=50).flops == near(2e22)
    assert losscast.plan(money="1M", gpu="a100", price_per_hour=2, inference_tokens="1T").total_cost == near(
        1e6
    )


def test_kaplan():
    plan = losscast.plan(flops=1e21, law="kaplan")
    assert plan.params == near(4.683e9)
    assert 6 * plan.params * plan.batch_tokens * plan.steps == near(1e21, 1e-12)
    assert losscast.plan(loss=plan.loss, law="kaplan").flops == near(1e21)
    for each in plan.batch_trade:
        assert (each.steps / (plan.steps / 2) - 1) * (each.flops / 5e20 - 1) == near(1)
    taught = losscast.plan(flops=1e21, law="kaplan", alpha_n=0.076, alpha_b=0.21, alpha_s=0.17).exponents
    assert dict(taught) == near({"compute": 0.04201, "params": 0.5528, "batch": 0.2001, "steps": 0.2471})
    assert losscast.plan(flops=1e21, law="kaplan", alpha_s=0.76).exponents["compute"] == near(0.05199)


@pytest.mark.parametrize(
    ("law", "chinchilla", "gopher", "large", "small"),
    [
        ("hoffmann", 1.92085, 1.96724, (4.0361e10, 2.3785e12, 1.9184), (2.2170e9, 7.5178e10)),
        ("sardana", 1.93228, 1.97991, (4.1716e10, 2.3013e12, 1.9301), (2.2817e9, 7.3044e10)),
        ("besiroglu", 1.97388, 1.99961, (7.2249e10, 1.3287e12, 1.9744), (2.7785e9, 5.9985e10)),
    ],
)
def test_published_optima(law, chinchilla, gopher, large, small):
    assert [each.loss for each in losscast.cost(["70B", "280B"], ["1.4T", "300B"], law=law).models] == near(
        [chinchilla, gopher], 1e-5
    )
    plan = losscast.plan(flops=5.76e23, law=law)
    assert (*size(plan), plan.loss) == near(large, 5e-5)
    assert size(losscast.plan(flops=1e21, law=law)) == near(small, 5e-5)
    assert losscast.plan(loss=plan.loss, law=law).flops == near(5.76e23)


@pytest.mark.parametrize(
    ("quality", "data", "served", "best", "saving"),
    [
        (1e9, 2.7430e10, 5e10, (6.3255e8, 4.6762e10), 0.0901),
        (7e9, 2.7644e11, 1e11, (5.9997e9, 3.2502e11), 0.0085),
        (13e9, 5.7649e11, 2e12, (6.9686e9, 1.2478e12), 0.1745),
        (30e9, 1.5559e12, 1e13, (1.3613e10, 4.4262e12), 0.27985),
        (70e9, 4.2547e12, 1e13, (4.1551e10, 7.9225e12), 0.1195),
    ],
)
def test_sardana(quality, data, served, best, saving):
    capped = losscast.plan(flops=6 * quality * data, law="sardana", inference_tokens=served)
    ignoring = losscast.plan(flops=6 * quality * data, law="sardana")
    plan = losscast.plan(loss=ignoring.loss, law="sardana", inference_tokens=served)
    assert (size(ignoring), size(plan.alternative("serving-ignored"))) == (near((quality, data)),) * 2
    assert (size(plan), size(capped.alternative("trained-longer") or plan)) == (near(best), near(best))
    assert plan.saving == pytest.approx(saving, abs=1e-4)
    assert size(
        losscast.plan(lifetime_flops=plan.lifetime_flops, law="sardana", inference_tokens=served)
    ) == near(best)


def saved(plan):
    return plan.recommended.saved(plan.alternative("serving-ignored"))


def test_sardana_in_money():
    # 1.5e9 requests of 70 tokens in at 50% and 215 out at 1%, served in INT8 at twice the A100's peak.
    plan = losscast.plan(
        loss=losscast.plan(flops=6 * 30e9 * 1.5559e12, law="sardana").loss,
        law="sardana",
        inference_tokens=1.5e9 * 285,
        gpu="a100",
        mfu=0.5,
        serving_mfu=2 * 285 / (70 / 0.5 + 215 / 0.01),
        price_per_hour=1.5,
        serving_price_per_hour=1.1,
    )
    assert (*size(plan), saved(plan)) == near((1.5667e10, 3.507e12, 0.1899), 5e-4)


def test_muennighoff():
    models = losscast.cost([6.34e9, 8.67e9], [242e9, 178e9], law="muennighoff", unique_tokens=25e9).models
    assert [each.loss for each in models] == near([2.2256440890, 2.2269634075], 1e-9)
    plan = losscast.plan(flops=1e22, law="muennighoff", unique_tokens=25e9)
    assert (*size(plan), plan.loss) == near((7.026e9, 2.372e11, 2.222129))


@pytest.mark.parametrize(
    ("params", "tokens", "total", "share"),
    [("7B", "140B", 700_294_000, 0.9996), ("70B", "1.4T", 7_029_400_000, 0.9958)],
)
def test_serving_dominates(cli, params, tokens, total, share):
    found = cli(
        "cost",
        "--params",
        params,
        "--tokens",
        tokens,
        "--inference-tokens",
        "1e15",
        "--price-per-exaflop",
        50,
        "--currency",
        "SEK",
        "--json",
    ).json
    assert (found["total_cost"], round(found["inference_share"], 4)) == near((total, share), 1e-12)


def test_chip_hours():
    (model,) = losscast.cost("70B", "1.4T", gpu="h100", gpus=1024).models
    assert (model.gpu_hours, model.days) == near((412_875, 412_875 / 1024 / 24))


def powers(low, high):
    return st.floats(low, high).map(lambda exponent: 10**exponent)


LAW_NAMES = st.sampled_from(["hoffmann", "besiroglu", "sardana", "muennighoff"])


@given(
    LAW_NAMES,
    powers(19, 25),
    powers(9, 13),
    st.none() | powers(8, 11),
    st.none() | powers(10, 13),
    st.none() | powers(18, 24),
)
def test_no_feasible_point_beats_a_plan(law, budget, served, largest, unique, cap):
    plan = losscast.plan(
        lifetime_flops=budget,
        flops=cap,
        law=law,
        inference_tokens=served,
        max_params=largest,
        unique_tokens=unique,
    )
    assert plan.lifetime_flops <= budget * (1 + 1e-9)
    assert plan.flops <= (cap or np.inf) * (1 + 1e-9)
    assert plan.params <= (largest or np.inf) * (1 + 1e-9)
    params, tokens = np.meshgrid(np.geomspace(1e5, largest or 1e13, 500), np.geomspace(1e6, 1e16, 500))
    feasible = 6 * params * tokens <= np.minimum(cap or np.inf, budget - 2 * params * served)
    if unique and law != "muennighoff":
        assert plan.tokens <= 40 * unique
        feasible &= tokens <= 40 * unique
    assert (
        from_law(law, unique, priors_of().loss).loss(params[feasible], tokens[feasible]).min()
        >= plan.loss - 1e-9
    )


@given(LAW_NAMES, st.floats(2.05, 3.0), powers(9, 15), powers(0, 2))
def test_more_serving_never_gives_a_larger_model(law, loss, served, more):
    assume(more > 1.01)
    less, most = (
        losscast.plan(loss=loss, law=law, inference_tokens=volume) for volume in (served, served * more)
    )
    assert most.params <= less.params * (1 + 1e-4)
    assert (less.loss, most.loss) == near((loss, loss), 1e-9)


def test_the_valley_costs_five_percent():
    plan = losscast.plan(flops=1e22, law="besiroglu")
    for params in plan.valley:
        assert losscast.cost(params, 1.05e22 / 6 / params, law="besiroglu").models[0].loss == near(
            plan.loss, 1e-7
        )


def test_a_plan_from_runs_agrees_with_the_forecast(cases):
    plan = losscast.plan(cases / "clean.csv", flops=1e22)
    assert plan.params_low < 9.05e9 < plan.params_high
    forecast = losscast.forecast(cases / "clean.csv", plan.params, plan.tokens)
    assert (plan.loss, plan.low, plan.high) == near(
        (forecast.loss[0], forecast.low[0], forecast.high[0]), 1e-9
    )
    inverse = losscast.plan(cases / "clean.csv", loss=plan.loss)
    assert inverse.goal.least.training_flops < inverse.flops == near(1e22)
    assert losscast.plan(cases / "clean.csv", flops=1e22, unique_tokens="20B").loss > plan.loss


def test_the_interval_for_the_best_size_holds():
    """These laws are best at anything from 1 to 600 tokens per parameter, so no study's prior fits them."""
    assert simulated.best_sizes(40).mean() >= 0.85


def grows(runs, first):
    """Over four decades, in steps of about 2. The study is fitted once."""
    runs = losscast.read_runs(runs)
    surface = from_runs(Study.of(runs), None)
    budgets = first * runs.flops.max() * np.geomspace(1, 1e4, 14)
    found = np.array([best_within(surface.valley, Limits(training=each)) for each in budgets])
    return (np.diff(found, axis=0) > 0).all()


@settings(max_examples=12)
@given(st.integers(0, 10**6), st.sampled_from([0, 0.002, 0.02]), st.booleans(), powers(-2, 2))
def test_a_larger_budget_buys_more_of_both_on_planted_laws(seed, noise, one_ratio, first):
    law = simulated.Planted.random(np.random.default_rng(seed))
    assert grows(law.runs(*(simulated.ladder() if one_ratio else simulated.grid()), noise, seed), first)


def test_a_larger_budget_buys_more_of_both_on_published_runs(data):
    for name in ("tasks/olmo", "studies/chinchilla", "studies/misfitting", "studies/marin-comma"):
        table = pd.read_csv(data / f"{name}.csv")[["params", "tokens", "loss"]]
        assert (grows(table, 0.1), grows(table, 10)) == (True, True)
    less, more = (
        losscast.plan(data / "tasks/olmo.csv", gpu="h100", gpus=256, days=each) for each in (90, 180)
    )
    assert (more.params > less.params, more.tokens > less.tokens) == (True, True)


def test_with_serving_too_a_larger_budget_buys_more_of_both():
    runs = losscast.read_runs(simulated.Planted().runs(*simulated.grid(), 0.002))
    plans = [losscast.plan(runs, flops=each, inference_tokens="100B") for each in np.geomspace(3e21, 3e22, 9)]
    assert (np.diff([size(each) for each in plans], axis=0) > 0).all()


def test_one_ratio_cannot_rule_out_an_unusual_one():
    law, sizes = simulated.Planted(data_term=1.2), np.geomspace(1e8, 1e11, 2000)
    plan = losscast.plan(law.runs(*simulated.ladder(), 0.002), flops=1e22)
    assert plan.params_low < sizes[law.loss(sizes, 1e22 / 6 / sizes).argmin()] < plan.params_high
    assert ("The best size lies" in repr(plan), "Any size" in repr(plan)) == (True, False)


def test_clear_runs_win_over_the_usual_ratio():
    law, sizes = simulated.Planted(data_term=1.9), np.geomspace(1e8, 1e11, 2000)
    best = sizes[law.loss(sizes, 1e22 / 6 / sizes).argmin()]
    plan = losscast.plan(law.runs(*simulated.grid(5, (20, 80, 320, 1280)), 0.001), flops=1e22)
    assert (1e22 / 6 / best**2 > 200, plan.params_low < best < plan.params_high) == (True, True)
    assert plan.params == near(best, 0.3)


@pytest.mark.cautions("size-from-prior")
def test_one_ratio_or_one_budget_leans_on_the_prior(cases):
    valley = losscast.plan(cases / "decisions" / "one-budget.csv", flops=1e21)
    assert valley.params_low < 2.78e9 < valley.params_high
    for plan in (valley, losscast.plan(cases / "one-ratio.csv", flops=1e21)):
        assert (
            10 < plan.tokens_per_param < 60,
            "size-from-prior" in {each.code for each in plan.cautions},
        ) == (True, True)


def test_saved_laws(cases, tmp_path):
    losscast.fit(cases / "clean.csv").save(tmp_path / "law.json")
    assert losscast.plan(flops=1e22, law=tmp_path / "law.json").params == near(9.05e9, 0.25)
    with pytest.raises(LosscastError, match="one variable"):
        losscast.plan(flops=1e22, law=losscast.fit(cases / "one-ratio.csv", "size"))


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("", "--flops"),
        ("--flops 0", "--flops"),
        ("--flops -1e21", "--flops"),
        ("--flops nan", "--flops"),
        ("--flops 1e21 --pf-days 3", "--flops and --pf-days"),
        ("--flops 1e21 --loss 2.5 --law hoffmann", "--flops and --loss"),
        ("--loss 1.5 --law hoffmann", "floor of about 1.69"),
        ("--loss 2", "--law"),
        ("--lifetime-flops 1e22", "--inference-tokens"),
        ("--flops 1e21 --inference-tokens -1", "--inference-tokens"),
        ("--flops 1e21 --alpha-s 0.2", "--law kaplan"),
        ("--days 3 --gpus 8 --gpu z9", "h100"),
        ("--money 1M", "--price-per"),
        ("--flops 1e21 --gpu h100 --mfu 40", "--mfu"),
        ("--flops 1e21 --law nobody", "besiroglu"),
    ],
)
def test_refusals_name_the_argument(cli, flags, named):
    refusal = cli("plan", *flags.split())
    assert refusal.status == 2
    assert named in refusal.err


@pytest.mark.parametrize(
    ("kind", "dimensions", "tied", "total", "body"),
    [
        ("gpt2", (50257, 768, 12, 12, 12, 3072), True, 124_439_808, 85_056_000),
        ("gpt_neox", (50304, 768, 12, 12, 12, 3072), False, 162_322_944, 85_056_000),
        ("llama", (32000, 4096, 32, 32, 32, 11008), False, 6_738_415_616, 6_476_271_616),
        ("llama", (128256, 4096, 32, 32, 8, 14336), False, 8_030_261_248, 6_979_588_096),
        ("mistral", (32000, 4096, 32, 32, 8, 14336), False, 7_241_732_096, 6_979_588_096),
        ("mixtral", (32000, 4096, 32, 32, 8, 14336), False, 46_702_792_704, 46_440_648_704),
        ("qwen2", (151936, 896, 24, 14, 2, 4864), True, 494_032_768, 357_898_112),
        ("llama", (49152, 576, 30, 9, 3, 1536), True, 134_515_008, 106_203_456),
    ],
)
def test_published_parameter_counts(kind, dimensions, tied, total, body):
    keys = (
        "vocab_size",
        "hidden_size",
        "num_hidden_layers",
        "num_attention_heads",
        "num_key_value_heads",
        "intermediate_size",
    )
    count = losscast.count(
        {
            "model_type": kind,
            "tie_word_embeddings": tied,
            "num_local_experts": 8,
            **dict(zip(keys, dimensions, strict=True)),
        }
    )
    assert (count.total, count.body, count.active) == (
        total,
        body,
        12_879_925_248 if kind == "mixtral" else total,
    )


def test_flops_per_token():
    llama = losscast.count(
        width=4096, layers=32, heads=32, kv_heads=8, mlp_width=14336, vocab=128256, gated=True, context=8192
    )
    assert llama.flops_per_token == 57_914_449_920
    assert losscast.count(width=768, layers=12, context=1024).flops_per_token_kaplan == 3 * 188_743_680


@given(powers(7.5, 12))
def test_a_shape_is_found_for_any_size(params):
    assert losscast.count(params=params).total == near(params, 0.15)


def test_plans_with_serving_stay_on_sound_ground(data):
    """A search over sizes visits starved models, where a flexible curve must not dip."""
    for path in sorted((data / "studies").glob("*.csv"))[::2]:
        runs = losscast.read_runs(path)
        plan = losscast.plan(runs, flops=6e22, inference_tokens="10T")
        lowest, cheapest = plan.alternative("serving-ignored"), plan.alternative("trained-longer")
        assert cheapest.loss == pytest.approx(lowest.loss, rel=1e-5)
        assert cheapest.tokens > lowest.tokens > lowest.params
        assert plan.flops == pytest.approx(6e22)
        assert lowest.loss < plan.loss < losscast.forecast(runs, "1B", "100M").loss[0] < 20


def test_the_size_interval_follows_the_level_and_borrowed_repeats_widen_the_loss(cases):
    runs = losscast.read_runs(cases / "clean.csv")
    half, most = (losscast.plan(runs, loss=2.2, inference_tokens="10T", level=level) for level in (0.5, 0.95))
    assert most.params / 3 < most.params_low < half.params_low
    fresh, repeated = (losscast.plan(runs, flops=1e22, unique_tokens=supply) for supply in (None, "10B"))
    assert repeated.high / repeated.low > fresh.high / fresh.low


def test_a_workload_with_no_price_saves_chip_hours():
    asked = {"law": "besiroglu", "flops": 1e24, "gpu": "h100", "inference_tokens": "1T", "max_memory": "80GB"}
    free, priced = (
        losscast.plan(**asked, prompt_tokens=8000, output_tokens=1000, price_per_hour=price)
        for price in (None, 2)
    )
    assert saved(free) == pytest.approx(saved(priced))
    assert saved(free) > 0


def test_forecast_and_plan_agree_on_repeated_data(cases):
    runs = losscast.read_runs(cases / "clean.csv")
    plan = losscast.plan(runs, flops=1e22, unique_tokens="10B")
    fresh, repeated = (
        losscast.forecast(runs, plan.params, plan.tokens, unique_tokens=each) for each in (None, "10B")
    )
    assert (*repeated.loss, *repeated.low, *repeated.high) == pytest.approx((plan.loss, plan.low, plan.high))
    assert fresh.loss < repeated.loss


def test_a_sparse_plans_size_interval_is_its_own(cases):
    plan = losscast.plan(cases / "clean.csv", flops=1e22, max_total_params="30B")
    assert 1.1 * plan.params_low < plan.params < plan.params_high / 1.1


def test_one_epoch_costs_nothing(cases):
    fresh, once = (
        losscast.forecast(cases / "clean.csv", "7B", "5B", unique_tokens=each) for each in (None, "5B")
    )
    assert [*once.loss, *once.low, *once.high] == pytest.approx([*fresh.loss, *fresh.low, *fresh.high])


@pytest.mark.parametrize("decay", [5, 15.4, 46])
def test_runs_that_repeat_their_data_are_not_discounted_twice(decay):
    size, epochs = (each.ravel() for each in np.meshgrid([3e7, 7e7, 1.6e8, 4e8], [1, 2, 4, 8, 16]))
    table = simulated.Planted().runs(size, 2e9 * (1 + decay * (1 - np.exp((1 - epochs) / decay))), 0.001)
    runs = losscast.read_runs(table[["params", "loss"]].assign(dataset_tokens=2e9, epochs=epochs))
    found = losscast.forecast(runs, size, 2e9 * epochs, unique_tokens="2B")
    assert found.loss == pytest.approx(table["loss"].to_numpy(), rel=0.005)
    fresh = losscast.forecast(runs, "400M", "32B")
    assert (
        fresh.low < simulated.Planted().runs(np.array([4e8]), np.array([3.2e10]), 0)["loss"][0] < fresh.high
    )
    assert "taken to be all new" in str(fresh.cautions)


@pytest.mark.parametrize(("flops", "unique"), [(1e22, 1e10), (1e23, 1e10), (1e24, 1e11), (1e21, 1e10)])
def test_a_small_supply_is_not_escaped_by_a_huge_model(flops, unique):
    size, ratio = (each.ravel() for each in np.meshgrid([1.25e8, 2.5e8, 5e8, 1e9], [10, 30, 90]))
    runs = losscast.read_runs(simulated.Planted().runs(size, size * ratio, 0.002))
    found = losscast.plan(runs, flops=flops, unique_tokens=unique)
    published = losscast.plan(law="muennighoff", flops=flops, unique_tokens=unique)
    assert 0.5 < found.params / published.params < 2
    assert found.epochs <= 40
    assert losscast.plan(runs, flops=2 * flops, unique_tokens=unique).loss < found.loss + 1e-9
    same = losscast.forecast(runs, found.params, found.tokens, unique_tokens=unique)
    assert same.loss[0] == pytest.approx(found.loss, rel=1e-4)


@pytest.mark.cautions("data-bound")
def test_a_budget_that_the_data_cannot_use_is_left(cases):
    found = losscast.plan(cases / "clean.csv", flops=1e23, unique_tokens="1B")
    assert (found.epochs, found.flops < 1e21) == (pytest.approx(40), True)


@pytest.mark.cautions("at-chance")
def test_a_score_at_chance_is_not_said_to_stay_there():
    """Chinchilla scored 67.6% on MMLU at 5.8e23 FLOPs, and Llama 2 7B 45.3% at 8.4e22."""
    size, ratio = (each.ravel() for each in np.meshgrid([1.25e8, 2.5e8, 5e8, 1e9], [10, 30, 100]))
    table = simulated.Planted().runs(size, size * ratio, 0.002)
    runs = losscast.read_runs(table.assign(mmlu=np.random.default_rng(0).normal(0.25, 0.004, 12)))
    for flops, score in ((5.8e23, 0.676), (8.4e22, 0.453)):
        assert 0.1 < losscast.plan(runs, flops=flops, goal=f"mmlu={score}").chance < 0.6
    found = losscast.plan(runs, flops=2e21, goal="mmlu=0.45")
    assert found.chance < 0.05
    assert "at-chance" in str(found.cautions)
