"""What was measured is what is launched, at the size that was chosen."""

import json
import logging
import re
import tomllib
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import calendar_days
import numpy as np
import pandas as pd
import pytest
from simulated import Planted, grid

import losscast
from losscast import LosscastError
from losscast.hardware.machine import CALENDAR
from losscast.hardware.memory import layout_of
from losscast.transformer.config import shape_of

CASES = Path(__file__).parent / "cases" / "launch"
LADDER, SWEEP, CONFIG = (CASES / each for each in ("muon-ladder.csv", "muon-sweep.csv", "config.json"))
LAW = Planted()
RUNS = LAW.runs(*grid(), 0.002).eval("hellaswag_acc = 0.95 - loss / 6")


def codes(result):
    return {each.code for each in result.cautions}


def stored(plan, folder):
    plan.save(folder / "run.toml")
    return tomllib.loads((folder / "run.toml").read_text())


@pytest.mark.cautions("borrowed-adam-rate", "borrowed-batch", "assumed-schedule")
def test_a_muon_ladder_launches_muon(tmp_path):
    (run,) = stored(losscast.plan(LADDER, flops=1e22, like=CONFIG, settings=SWEEP), tmp_path)["run"]
    assert (run.get("optimizer", "muon"), run["schedule"], run["weight_decay"]) == ("muon", "wsd", 0.01)
    assert (0.012 < run["lr"] < 0.025, run["adam_lr"] < run["lr"] / 10, run["layers"] % 4) == (True, True, 0)


@pytest.mark.cautions("no-rate")
def test_no_optimiser_gets_anothers_rate(tmp_path):
    plan = losscast.plan(LADDER, flops=1e22, like=CONFIG)
    assert (plan.lr, plan.run, plan.optimizer) == (None, None, "muon")
    with pytest.raises(LosscastError, match="Sweep 4 rates of muon"):
        plan.save(tmp_path / "run.toml")
    assert not list(tmp_path.iterdir())
    for runs, settings in ((LADDER, "steplaw"), (RUNS.assign(optimizer="AdamW"), SWEEP)):
        with pytest.raises(LosscastError, match="would not suit"):
            losscast.plan(runs, flops=1e22, settings=settings)


@pytest.mark.cautions("ladder-rate", "assumed-recipe")
def test_with_no_sweep_the_ladders_own_recipe_goes_on():
    runs = RUNS.eval("lr = 0.002 * (params / 1e8) ** -0.3").eval("min_lr = lr / 20")
    runs = runs.assign(context=2048, batch_tokens=2**20, lr_scheduler_type="cosine_with_min_lr", wd=0.05)
    run = losscast.plan(runs, flops=1e22, like=CONFIG).run
    assert (run.context, run.batch, run.schedule, run.floor, run.weight_decay) == (
        2048,
        512,
        "cosine",
        0.05,
        0.05,
    )
    as_megatron = runs.assign(lr_warmup_iters=750, adam_beta2=0.99, clip_grad=0.5)
    plan = losscast.plan(as_megatron, flops=1e22, like=CONFIG)
    assert (plan.run.warmup, plan.run.beta2, plan.run.clip) == (750, 0.99, 0.5)
    assert run.lr == pytest.approx(0.002 * (run.params / 1e8) ** -0.3, rel=0.03)


@pytest.mark.parametrize("share", [0.8, 1.0])
def test_a_decay_that_ends_early_and_a_batch_that_ramps_are_left_to_set(share):
    steps = (RUNS["tokens"] / 2**20).round()
    runs = RUNS.assign(train_iters=steps, lr_decay_iters=(share * steps).round(), lr_decay_style="cosine")
    runs["rampup_batch_size"] = "32 32 5000" if share < 1 else "None"
    said = " ".join(each.message for each in losscast.plan(runs, flops=1e22, like=CONFIG).cautions)
    assert ("decay that ends at" in said, "rampup_batch_size 32 32 5000" in said) == (share < 1, share < 1)


@pytest.mark.cautions("batch-not-swept", "batch-raised", "other-decay", "set-by-hand")
def test_a_sweeps_batch_and_decay_are_launched():
    sweep = pd.concat(pd.read_csv(CASES / "decay-sweep.csv").assign(dropout=each) for each in (0, 0.1))
    sweep["val_loss"] *= 1 - sweep["dropout"] / 10
    few, many = (
        losscast.plan(RUNS.assign(wd=0.1), flops=1e21, like=CONFIG, settings=sweep, gpus=each)
        for each in (8, 512)
    )
    assert (few.batch_tokens, few.run.weight_decay) == (524288, pytest.approx(0.4, rel=0.25))
    assert ("batch-raised" in codes(few), "batch-raised" in codes(many)) == (False, True)


@pytest.mark.cautions("better-in-sweep")
@pytest.mark.parametrize(
    ("header", "stated"), [("qk_norm", {}), ("qk_norm", {"qk_layernorm": "no"}), ("use_mup", {})]
)
def test_a_rate_that_is_best_with_a_change_is_not_launched_without_it(header, stated):
    sweep = pd.DataFrame(
        {"params": 1e8, "tokens": 2e9, header: on, "lr": rate}
        | {"loss": 3.2 - 0.03 * on + 0.03 * np.log(rate / (4e-3 if on else 1e-3)) ** 2}
        for on in (False, True)
        for rate in 2.5e-4 * 2 ** np.arange(7)
    )
    found, plain = (
        losscast.plan(RUNS.assign(**stated), flops=1e21, like=CONFIG, settings=each)
        for each in (sweep, sweep[~sweep[header]])
    )
    assert (found.lr, found.loss, "set-by-hand" in codes(found)) == (plain.lr, plain.loss, False)


@pytest.mark.parametrize(
    ("same", "other"),
    [
        ({"rotary_base": "5e5"}, {"rotary_base": 1e4}),
        ({"tie_embeddings": 0}, {"model.tie_word_embeddings": True}),
        ({"activation": "SwiGLU"}, {"activation": "relu2"}),
        ({"norm_type": "RMSNorm"}, {"position_embedding_type": "alibi"}),
    ],
)
def test_a_config_unlike_the_runs_model_is_promised_no_loss(same, other):
    config = json.loads(CONFIG.read_text()) | {"rope_theta": 5e5, "hidden_act": "silu"}
    config["tie_word_embeddings"] = False
    plans = [losscast.plan(RUNS.assign(**each), flops=1e21, like=config) for each in (same, other)]
    assert [each.loss is None for each in plans] == [False, True]


def test_one_last_rate_under_every_peak_is_kept():
    runs = RUNS.eval("lr = 0.002 * (params / 1e8) ** -0.3").assign(min_lr=3e-5, schedule="cosine")
    run = losscast.plan(runs, flops=1e21, like=CONFIG).run
    assert run.floor * run.lr == pytest.approx(3e-5, rel=0.01)


@pytest.mark.cautions("batch-not-swept", "batch-raised", "no-promise")
def test_many_chips_keep_the_measured_batch_by_a_split_or_lose_the_promise(tmp_path):
    asked = {"flops": 1e21, "like": CONFIG, "settings": CASES / "decay-sweep.csv", "gpus": 4096}
    raised = losscast.plan(RUNS, **asked)
    assert (raised.run.batch, raised.loss) == (4096, None)
    split = losscast.plan(RUNS, trainer="megatron", **asked | {"gpus": 512})
    assert (split.batch_tokens, "batch-raised" in codes(split)) == (524288, False)
    assert split.loss == pytest.approx(losscast.plan(RUNS, **asked | {"gpus": 8}).loss, rel=1e-3)
    split.save(tmp_path / "run.toml")
    text = (tmp_path / "run.megatron.sh").read_text()
    assert f"--tensor-model-parallel-size {512 // split.run.batch} --pipeline-model-parallel-size 1" in text
    assert "accumulates 1 micro-batch." in text


@pytest.mark.cautions("no-promise")
@pytest.mark.parametrize("change", ["mix", "context"])
def test_another_recipe_is_promised_nothing(tmp_path, change):
    weights = {"format": "losscast-mix", "version": 1, "weights": {"code": 1.0, "web": 0.0}}
    (tmp_path / "mix.json").write_text(json.dumps(weights))
    options = {"mix": tmp_path / "mix.json"} if change == "mix" else {"context": 8192}
    plan = losscast.plan(RUNS.assign(context=1024), flops=1e21, like=CONFIG, **options)
    assert (plan.loss, plan.high, "forecast" in stored(plan, tmp_path)) == (None, None, False)
    assert "No loss is promised" in repr(plan)
    plan.save_report(tmp_path / "plan.html")


def test_the_digest_covers_scores_and_sweeps(tmp_path):
    sweep = pd.read_csv(SWEEP)
    inputs = [
        (RUNS, sweep),
        (RUNS[::-1], sweep),
        (RUNS.eval("hellaswag_acc = hellaswag_acc + 1e-6"), sweep),
        (RUNS, sweep.eval("val_loss = val_loss + 1e-7")),
    ]
    plans = (losscast.plan(runs, flops=1e21, like=CONFIG, settings=each) for runs, each in inputs)
    first, again, *others = (stored(plan, tmp_path)["forecast"]["inputs_sha256"] for plan in plans)
    assert (first == again, len({first, *others})) == (True, 3)


@pytest.mark.parametrize(
    ("chosen", "model"),
    [
        ({"params": "1B", "flops": 1.2e22}, (1e9, 2e12)),
        ({"tokens": "2T", "flops": 1.2e22}, (1e9, 2e12)),
        ({"params": "1B", "tokens": "2T"}, (1e9, 2e12)),
        ({"params": "1B", "tokens_per_param": 2000}, (1e9, 2e12)),
    ],
)
def test_a_chosen_model_and_what_it_costs(chosen, model):
    plan, free = losscast.plan(law="besiroglu", **chosen), losscast.plan(law="besiroglu", flops=1.2e22)
    assert (plan.params, plan.tokens) == pytest.approx(model, rel=1e-4)
    best, least = plan.alternative("best-size"), plan.alternative("least-cost")
    assert (best.params, best.loss) == pytest.approx((free.params, free.loss), rel=1e-3)
    assert least.training_flops == pytest.approx(
        losscast.plan(law="besiroglu", loss=plan.loss).flops, rel=0.01
    )
    assert "times as much as" in repr(plan)


def test_a_size_alone_gets_the_tokens_for_which_it_is_best():
    plan = losscast.plan(law="besiroglu", params="9.05B")
    assert plan.flops == pytest.approx(1e22, rel=0.01)


@pytest.mark.cautions("budget-unspent")
def test_a_choice_meets_its_budget_or_its_goal():
    assert "budget-unspent" in codes(losscast.plan(RUNS, params="1B", tokens="20B", flops=1e21))
    with pytest.raises(LosscastError, match="the budget buys only"):
        losscast.plan(RUNS, params="70B", tokens="2T", flops=1e21)
    plan = losscast.plan(RUNS, params="3B", goal="loss=2.3")
    assert (plan.params, plan.loss) == pytest.approx((3e9, 2.3), rel=1e-3)


def test_a_config_of_the_chosen_size_is_launched_as_it_is():
    run = losscast.plan(RUNS, params="1.5B", tokens="100B", like=CONFIG, gpus=8).run
    assert (run.width, run.layers, run.tokens) == (2048, 16, pytest.approx(1e11, rel=1e-4))


def test_every_goal_is_met():
    runs = RUNS.eval("loss_code = 0.5 * loss")
    goals = ["loss=2.4", "hellaswag_acc=55%", "loss_code=1.1"]
    for order in (goals, goals[::-1]):
        plan = losscast.plan(losscast.read_runs(runs, loss="loss"), goal=order)
        assert (plan.goal.metric, plan.loss) == ("loss_code", pytest.approx(2.2, rel=0.005))
        assert [each.chance > 0.49 for each in plan.goals] == [True] * 3


def test_a_goal_with_a_budget_still_weighs_serving():
    asked = {"flops": 1e22, "inference_tokens": "50T"}
    free, blind = losscast.plan(RUNS, **asked), losscast.plan(RUNS, flops=1e22)
    assert losscast.plan(RUNS, goal="loss=3", **asked).params == pytest.approx(free.params)
    close = losscast.plan(RUNS, goal=f"loss={(free.loss + blind.loss) / 2:.4f}", confidence=0.5, **asked)
    assert (free.params < close.params < 0.8 * blind.params, close.chance >= 0.5) == (True, True)


def test_a_goal_in_other_units_than_the_laws_is_refused():
    with pytest.raises(LosscastError, match="bits a byte"):
        losscast.plan(law="besiroglu", goal="val_bpb=1.9")


@pytest.mark.parametrize(
    ("params", "gpus", "fewest"), [("1B", 1, (1, 1)), ("7B", 1, (2, 4)), ("70B", 8, (16, 32))]
)
def test_whether_training_fits(params, gpus, fewest):
    plan = losscast.plan(params=params, tokens="1T", gpu="h100", gpus=gpus)
    assert fewest[0] <= plan.fewest_gpus <= fewest[1]
    assert (plan.fits, "does not fit" in repr(plan)) == (params == "1B", params != "1B")


@pytest.mark.parametrize(
    ("model", "context", "micro_batch", "recompute"),
    [(2, 32768, 1, True), (7, 2048, 1, True), (9, 4096, 8, False), (11, 4096, 1, False)],
)
def test_no_layout_is_one_that_ran_out_of_an_h100s_memory(model, context, micro_batch, recompute):
    pytest.importorskip("transformers")
    from on_gpu import MODELS

    layout = layout_of(shape_of(MODELS[model][0]), context, 1, 80 * 2**30)
    assert not layout.fits or (not layout.recompute, layout.micro_batch) < (not recompute, micro_batch)


def test_the_days_hold_published_runs():
    found = calendar_days.ratios()
    assert (tuple(calendar_days.interval(found).round(2)), np.mean(calendar_days.held(found)) >= 0.8) == (
        CALENDAR,
        True,
    )
    glm = {"params": "130B", "tokens": "400B", "gpu": "a100", "gpus": 768}
    for cost in (losscast.cost(**glm), losscast.cost(**glm, mfu=0.43)):
        assert cost.days_low < 55 < cost.to_dict()["days_high"]


def test_a_trainer_that_cannot_express_the_plan_gets_nothing(cli, tmp_path):
    flags = ["--flops", 1e22, "--like", CONFIG, "--settings", SWEEP, "--gpus", 64, "--for", "transformers"]
    assert "-o" in cli("plan", LADDER, *flags).err
    done = cli("plan", LADDER, *flags, "-o", "run.toml")
    assert (done.status, "cannot express" in done.err, list(tmp_path.iterdir())) == (2, True, [])


@pytest.mark.parametrize("halved", [False, True])
def test_from_a_sweep_to_a_real_training_that_is_watched(cli, monkeypatch, halved):
    transformers, torch = pytest.importorskip("transformers"), pytest.importorskip("torch")
    tiny = json.loads(CONFIG.read_text()) | {
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
    }
    tiny |= {
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "vocab_size": 64,
        "max_position_embeddings": 32,
    }
    Path("config.json").write_text(json.dumps(tiny))
    sweep = pd.DataFrame({"lr": [0.002, 0.004, 0.008, 0.016], "loss": [2.2, 2.05, 2.0, 2.4]})
    sweep.assign(params=1e4, tokens=1e4, batch_tokens=256).to_csv("sweep.csv", index=False)
    flags = [
        "--params",
        22688,
        "--tokens",
        15360,
        "--like",
        "config.json",
        "--settings",
        "sweep.csv",
        "--gpus",
        1,
    ]
    assert cli("plan", *flags, "-o", "run.toml", "--for", "transformers").status == 0

    parser = transformers.HfArgumentParser(transformers.TrainingArguments)
    (arguments,) = parser.parse_yaml_file("run.transformers.yaml")
    arguments.per_device_train_batch_size //= 1 + halved
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.from_pretrained("run.config.json")
    )
    rows = [{"input_ids": (ids := (torch.arange(32) + at) % 64), "labels": ids} for at in range(480)]
    with Path("job.log").open("w") as log, redirect_stdout(log), redirect_stderr(log):
        monkeypatch.setattr(transformers.logging.get_logger(), "handlers", [logging.StreamHandler(log)])
        transformers.Trainer(model, arguments, train_dataset=rows).train()
    transformers.logging.set_verbosity_warning()
    for printed in ("job.log", arguments.output_dir):
        found = cli("watch", printed, "--plan", "run.toml", "--json").json
        assert (found["status"] == "off-plan", found["finished"]) == (halved, True)


@pytest.mark.parametrize(
    "said",
    [
        {"lr_scheduler.decay_type": "linear", "lr_scheduler.decay_ratio": 0.1},
        {"lr_decay_style": "WSD", "lr_wsd_decay_iters": RUNS["tokens"] / 2**19 / 10},
    ],
)
def test_a_cooldown_and_a_batch_as_trainers_state_them(said):
    parts = {
        "per_device_train_batch_size": 8,
        "gradient_accumulation_steps": 4,
        "world_size": 8,
        "block_size": 2048,
    }
    runs = RUNS.assign(**said, **parts).rename(columns={"tokens": "train/num_input_tokens_seen"})
    run = losscast.plan(runs, flops=1e22, like=CONFIG).run
    assert (run.schedule, run.decay / run.steps, run.batch) == ("wsd", pytest.approx(0.1, rel=0.01), 256)


@pytest.mark.parametrize(
    ("name", "decay", "floor"),
    [
        ("WSD (10% decay)", 0.1, 0),
        ("cosine to 0", 0, 0),
        ("linear to 5%", 0, 0.05),
        ("wsd-0.3 to zero", 0.3, 0),
    ],
)
def test_a_schedule_whose_name_has_its_numbers(name, decay, floor):
    run = losscast.plan(RUNS.assign(schedule=name), flops=1e21, like=CONFIG).run
    assert (run.decay / run.steps, run.floor) == pytest.approx((decay, floor), abs=1e-3)


def test_a_new_plan_leaves_no_launch_file_of_the_old_one(tmp_path):
    old, new = (losscast.plan(RUNS, flops=each, like=CONFIG, gpus=8) for each in (1e21, 2e21))
    for trainer in ("megatron", "torchtitan"):
        old.save(tmp_path / "run.toml", trainer)
    assert len(list(tmp_path.iterdir())) == 4
    new.save(tmp_path / "run.toml", "torchtitan")
    assert sorted(each.name for each in tmp_path.iterdir()) == [
        "run.config.json",
        "run.toml",
        "run.torchtitan.py",
    ]


@pytest.mark.parametrize("swept", [False, True])
def test_beside_muons_rate_a_plain_one_is_for_the_other_weights(swept):
    sweep = pd.read_csv(SWEEP).rename(columns={"lr": "muon_lr"}).assign(lr=0.003) if swept else None
    runs = RUNS if swept else RUNS.assign(muon_lr=0.02, lr=0.003)
    run = losscast.plan(runs, flops=1e21, like=CONFIG, settings=sweep).run
    assert (run.optimizer, run.lr, run.adam_lr) == ("muon", pytest.approx(0.02, rel=0.2), 0.003)


@pytest.mark.parametrize(
    ("columns", "why"), [({"lr": 0.02}, "Add an optimizer column"), ({"notes": "with Muon"}, "rates of muon")]
)
def test_what_may_be_muons_is_not_launched_as_adamw(columns, why, tmp_path):
    with pytest.raises(LosscastError, match=why):
        losscast.plan(RUNS.assign(**columns), flops=1e22, like=CONFIG).save(tmp_path / "run.toml")


def test_a_recipe_as_people_write_it():
    plan = losscast.plan(
        RUNS.assign(seq_len="8k", betas="(0.9, 0.99)"), flops=1e22, like=CONFIG, context="8k"
    )
    assert (plan.run.context, plan.run.beta2, plan.loss > 0) == (8192, 0.99, True)
    assert losscast.plan(RUNS.assign(vocab_size=1000), flops=1e22, like=CONFIG).loss is None


@pytest.mark.cautions("other-schedule")
def test_a_rate_that_was_swept_with_another_schedule_is_doubted():
    sweep = pd.read_csv(CASES / "decay-sweep.csv").assign(schedule="cosine")
    plan = losscast.plan(RUNS.assign(schedule="wsd"), flops=1e22, like=CONFIG, settings=sweep)
    assert (plan.run.schedule, "other-schedule" in codes(plan)) == ("wsd", True)


@pytest.mark.cautions("better-in-sweep", "other-rate")
def test_the_ladders_schedule_is_launched_at_its_own_best_rate():
    rates = 2.0 ** np.arange(-12, -5)
    one = pd.DataFrame({"params": 1e9, "tokens": 2e10, "lr": rates, "optimizer": "adamw"})
    cosine = one.assign(schedule="cosine", loss=3 + np.log(rates / 4e-3) ** 2 / 50)
    wsd = one.assign(schedule="wsd", loss=2.9 + np.log(rates / 1e-3) ** 2 / 50)
    sweep = pd.concat([cosine, wsd, cosine.assign(optimizer="muon", loss=cosine["loss"] - 0.2)])
    runs = RUNS.assign(optimizer="adamw", lr_scheduler_type="cosine", lr=1e-3)
    plan = losscast.plan(runs, params=1e9, tokens=2e10, like=CONFIG, settings=sweep)
    assert (plan.run.schedule, plan.run.floor, plan.run.lr) == ("cosine", 0, pytest.approx(4e-3, rel=0.25))
    said = " ".join(each.message for each in plan.cautions)
    assert ("wsd did better" in said, "muon did better" in said, "set-by-hand" in codes(plan)) == (
        True,
        True,
        False,
    )


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"Batch size": "1M tokens", "ctx": 4000, "Warmup": "1B tokens"}, {"batch": 250, "warmup": 1000}),
        (
            {"sched": "cosine", "lr": 1e-3, "final_lr": 1e-5, "max_length": 1024},
            {"floor": 0.01, "context": 1024},
        ),
        (
            {"scheduler.name": "cosine", "scheduler.alpha_f": 0.02, "t_warmup": 700},
            {"floor": 0.02, "warmup": 700},
        ),
        ({"schedule": "cosine_with_min_lr", "lr_scheduler_kwargs": '{"min_lr_rate": 0.05}'}, {"floor": 0.05}),
        ({"schedule": "1-sqrt cooldown"}, {"schedule": "wsd"}),
        ({"lr_scheduler.decay_type": "sqrt", "lr_scheduler.decay_ratio": 0.2}, {"schedule": "wsd"}),
        ({"lr_warmup_samples": 250_000, "batch_tokens": 1e6, "ctx": 4000}, {"warmup": 1000}),
        ({"schedule": "cos (5% floor)", "adam_b2": 0.99}, {"floor": 0.05, "beta2": 0.99}),
        ({"warmup_steps": 0, "warmup_tokens": 1e9, "batch_tokens": 1e6, "ctx": 4000}, {"warmup": 1000}),
    ],
)
def test_a_recipe_under_other_names(columns, expected):
    plan = losscast.plan(RUNS.assign(**columns), flops=1e22, like=CONFIG)
    assert {key: getattr(plan.run, key) for key in expected} == expected
    assert ("sqrt, and the plan" in " ".join(repr(plan).split())) == ("schedule" in expected)


def test_no_warm_up_steps_beside_a_ratio_leave_it_to_the_ratio():
    run = losscast.plan(RUNS.assign(warmup_steps=0, warmup_ratio=0.02), flops=1e22, like=CONFIG).run
    assert run.warmup == round(0.02 * run.steps)


@pytest.mark.parametrize(
    "columns",
    [
        {"decay_pct": 10},
        {"stable_frac": 0.9},
        {"decay_tokens": RUNS["tokens"] / 10},
        {"decay_start_step": 0.9 * RUNS["tokens"] / 1e6},
        {"schedule": "linear warmup, constant, 10% linear decay"},
    ],
)
def test_a_cooldown_and_a_warm_up_keep_their_shares(columns):
    runs = RUNS.assign(schedule="wsd", batch_tokens=1e6, warmup_steps=RUNS["tokens"] / 5e7).assign(**columns)
    run = losscast.plan(runs, flops=1e22, like=CONFIG).run
    assert (run.decay / run.steps, run.warmup / run.steps) == pytest.approx((0.1, 0.02), rel=0.01)


@pytest.mark.parametrize("trainer", ["transformers", "megatron", "torchtitan"])
def test_the_runs_clip_and_epsilon_reach_the_launch_file(trainer, tmp_path):
    plan = losscast.plan(RUNS.assign(clip_grad=0.37, adam_eps=1e-6), flops=1e21, like=CONFIG, gpus=8)
    plan.save(tmp_path / "run.toml", trainer)
    text = next(tmp_path.glob(f"run.{trainer}.*")).read_text()
    assert re.search(r"(norm|grad)\W+0\.37\b", text) and re.search(
        r"(adam.eps\w*|\), eps)\W+0\.000001\b", text
    )


def test_a_ladders_base_rate_is_not_launched_without_mup():
    assert (
        losscast.plan(RUNS.assign(optimizer="adamw", lr=0.01, mup=True), flops=1e22, like=CONFIG).lr is None
    )


def test_a_batch_in_sequences_is_launched_at_the_ladders_context_and_a_z_loss_is_named():
    rate, batch = (each.ravel() for each in np.meshgrid(5e-4 * 2.0 ** np.arange(5), [128, 256, 512, 1024]))
    loss = 3.3 + 0.02 * np.log(rate / 2e-3) ** 2 + 0.01 * np.log(batch / 512) ** 2
    sweep = pd.DataFrame({"params": 1e9, "tokens": 2e10, "lr": rate, "batch (seqs)": batch, "loss": loss})
    runs = RUNS.assign(context=2048, z_loss=1e-4)
    plan = losscast.plan(runs, params="1B", tokens="20B", like=CONFIG, settings=sweep)
    assert plan.run.batch == pytest.approx(512, rel=0.1)
    assert any("z loss 0.0001" in each.message for each in plan.cautions)


@pytest.mark.parametrize("off", ["none", "off", False, 0])
def test_runs_that_never_clipped_are_launched_so(off):
    assert losscast.plan(RUNS.assign(grad_clip=off), flops=1e21, like=CONFIG, gpus=8).run.clip == 0


@pytest.mark.cautions("cooldown-shape")
def test_what_a_plan_cannot_hold_is_marked_in_the_launch_file(tmp_path):
    recipe = {"optimizer": "muon", "lr": 0.006, "adam_lr": 0.006, "muon_momentum": 0.9}
    runs = RUNS.assign(**recipe, schedule="wsd", decay_frac=0.2, decay_type="sqrt")
    rates = 2.0 ** np.arange(-11, -6)
    sweep = pd.DataFrame({"lr": rates, "adam_lr": rates, "loss": 3 + np.log(rates / 2e-3) ** 2 / 50})
    sweep = sweep.assign(optimizer="muon", params=3e8, tokens=6e9)
    plan = losscast.plan(runs, flops=1e21, like=CONFIG, gpus=8, settings=sweep)
    plan.save(tmp_path / "run.toml", "megatron")
    text = (tmp_path / "run.megatron.sh").read_text()
    assert plan.run.adam_lr == plan.run.lr < 2e-3
    assert re.search("FILL IN.*momentum 0.9", text) and re.search("FILL IN.*sqrt", text)


@pytest.mark.parametrize("shape", [{}, {"lr_scheduler_kwargs.decay_type": "linear"}])
def test_the_trainers_cooldown_is_a_cosine_unless_it_is_told_otherwise(shape):
    runs = RUNS.assign(lr_scheduler_type="warmup_stable_decay", decay_frac=0.2, **shape)
    assert ("cooldown-shape" in codes(losscast.plan(runs, flops=1e21, like=CONFIG))) == (not shape)


def test_a_sweep_in_sequences_of_no_stated_length_says_what_was_assumed():
    batch = np.array([64, 128, 256, 512, 1024])
    sweep = pd.DataFrame({"params": 1e9, "tokens": 2e10, "lr": 1e-3, "bs": batch})
    sweep["loss"] = 3 + np.log(batch / 256) ** 2 / 50
    plan = losscast.plan(RUNS.assign(context=4096), params="1B", tokens="20B", like=CONFIG, settings=sweep)
    assert "taken to have 4,096 tokens" in " ".join(repr(plan).split())


def test_a_goal_finds_its_benchmark_under_a_sheets_header():
    sheet = RUNS.rename(columns={"hellaswag_acc": "HellaSwag (%)"})
    assert losscast.plan(sheet, goal="hellaswag=55%").goal.metric == "HellaSwag (%)"


def test_the_runs_own_initial_scale_is_launched(tmp_path):
    plan = losscast.plan(RUNS.assign(init_method_std=0.006), flops=1e21, like=CONFIG, gpus=8)
    config = plan.save(tmp_path / "run.toml", "megatron")
    assert json.loads(config.read_text())["initializer_range"] == 0.006
    assert "--init-method-std 0.006" in (tmp_path / "run.megatron.sh").read_text()
    assert "set-by-hand" not in codes(plan)


def test_a_setting_that_made_no_difference_stays_as_it_was():
    rows = [(rate, 0.1, 3 + np.log(rate / 1e-3) ** 2 / 50) for rate in 1e-3 * 2.0 ** np.arange(-2, 3)]
    rows += [(1e-3, 0.01, 2.9999), (1e-3, 0.3, 3.0001)]
    sweep = pd.DataFrame(rows, columns=["lr", "wd", "loss"]).assign(params=3e8, tokens=6e9)
    assert losscast.tune(sweep).weight_decay == 0.1
    assert (
        losscast.plan(RUNS.assign(wd=0.05), flops=1e21, like=CONFIG, settings=sweep).run.weight_decay == 0.05
    )
