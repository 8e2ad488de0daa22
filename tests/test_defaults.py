"""What must hold with no flag: one model in a plan, one forecast, no secret shown and no file lost."""

import json
import shlex
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from simulated import Planted, curve, grid, swarm
from test_ladders import LLAMA_3B, writer
from test_promises import GPT2

import losscast
from losscast.cli.inout import EXAMPLE
from losscast.redaction import redacted
from losscast.transformer.scaling import usual_experts
from losscast.transformer.shape import plain_shape

ROOT = Path(__file__).parent.parent
RUNS, ABLATIONS = ROOT / "examples" / "runs.csv", ROOT / "examples" / "ablations.csv"
README = ("--gpu", "h100", "--gpus", 64, "--days", 30, "--inference-tokens", "10T")
SECRET = "s3cr3t-Value"


@pytest.mark.parametrize("more", [(), ("--settings", "steplaw"), ("--like", "config.json")])
def test_a_plan_is_about_one_model(cli, tmp_path, more):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA_3B))
    plan = cli("plan", RUNS, *README, *more, "--json").json
    params, tokens = plan["params"], plan["tokens"]
    assert 6e9 < params < 9e9
    assert [plan["recommended"][key] for key in ("params", "tokens", "loss")] == [
        params,
        tokens,
        plan["loss"],
    ]
    forecast = losscast.forecast(RUNS, params, tokens)
    assert [plan[key] for key in ("loss", "low", "high")] == pytest.approx(
        [*forecast.loss, *forecast.low, *forecast.high]
    )
    assert plan["params_low"] < params < plan["params_high"]
    assert plan["valley"][0] < params < plan["valley"][1]
    assert {each.message for each in forecast.cautions} <= {each["message"] for each in plan["cautions"]}
    assert not any("far-ratio" in each["code"] for each in plan["cautions"])
    assert plan["alternatives"][0]["kind"] == "serving-ignored"
    assert plan["alternatives"][0]["params"] > 2 * params
    if more:
        assert plan["steps"] * plan["batch_tokens"] == pytest.approx(tokens)
        assert plan["lr"] == pytest.approx(losscast.tune(None, params, tokens, law="steplaw").lr, rel=0.15)


def test_epochs_are_those_of_the_run_to_launch():
    plan = losscast.plan(
        law="muennighoff", flops=1e23, unique_tokens="500B", inference_tokens="30T", like=LLAMA_3B
    )
    assert plan.epochs == plan.run.tokens / 5e11 > 2
    assert f"in {plan.epochs:.3g} epochs" in repr(plan)


@pytest.mark.parametrize("target", [{"params": "70B", "tokens": "1.4T"}, {"flops": 1e23}, {"params": "7B"}])
def test_every_verb_forecasts_the_same_loss(data, target):
    runs = data / "studies" / "gadre-c4.csv"
    forecast = losscast.forecast(runs, **target)
    compared = losscast.compare(runs, runs.with_name("gadre-redpajama.csv"), **target).rivals[0].target
    assert (compared.baseline_loss, compared.flops) == pytest.approx((*forecast.loss, *forecast.flops))
    watched = losscast.watch(curve(2e9, 4e10)[:9], runs, *forecast.params, *forecast.tokens)
    assert watched.expected[0] == pytest.approx(forecast.loss[0])


def everything(done, folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != "job.json")
    return done.out + done.err + "".join(path.read_text(errors="replace") for path in files)


def test_a_password_in_an_address_is_in_no_output(cli, tmp_path, monkeypatch):
    store = losscast.runs.sources.mlflow_store
    table = losscast.runs.raw.Raw.of
    monkeypatch.setattr(store, "read_store", lambda _, name: table(name, losscast.read_runs(RUNS).frame))
    done = cli(
        "forecast", f"http://me:{SECRET}@127.0.0.1:1?key={SECRET}", "--params", "7B", "--report", "r.html"
    )
    assert done.status == 0
    assert SECRET not in everything(done, tmp_path)


@pytest.mark.parametrize(
    "words",
    [
        ("watch", "--example", "--report", "r.html", f"--on-alarm=true {SECRET}"),
        ("watch", "--example", "--on-alrm", f"curl {SECRET}"),
        ("watch", "--example", "--on-alarm", f"curl '{SECRET}"),
        ("plan", "--law", f"https://me:{SECRET}@127.0.0.1/law.json", "--flops", "1e21"),
    ],
)
def test_a_secret_that_was_typed_is_not_repeated(cli, tmp_path, words):
    assert SECRET not in everything(cli(*words), tmp_path)


def test_a_secret_in_an_input_is_not_copied(cli, tmp_path, tmp_path_factory):
    inputs = tmp_path_factory.mktemp("inputs")
    (inputs / "config.json").write_text(json.dumps(GPT2 | {"token": SECRET, "wandb": {"api_key": SECRET}}))
    table = (
        Planted()
        .runs(*grid())
        .assign(hub_token=SECRET, uri=f"https://me:{SECRET}@127.0.0.1", eos_token="</s>")
    )
    table.to_csv(inputs / "runs.csv")
    command = f"{writer('dict(loss=3)')} --hf-token {SECRET}"
    for words in (
        ("plan", "--flops", "1e20", "--like", inputs / "config.json", "-o", "run.toml", "--json"),
        ("design", "--like", inputs / "config.json", "--budget", "1e18", "-o", "ladder.toml", "--json"),
        ("runs", inputs / "runs.csv", "-o", "tidy.csv"),
        ("train", "run.toml", "--command", command),
    ):
        done = cli(*words)
        assert (done.status, SECRET in everything(done, tmp_path)) == (0, False), words
    assert "</s>" in (tmp_path / "tidy.csv").read_text()
    (tmp_path / "losscast.toml").write_text(f'on-alarm = "curl {SECRET}"')
    assert SECRET not in cli("watch", "--example").err


@pytest.mark.parametrize(
    "text", ["time/token=5", "tokens: 5B", "a token: 512", "eos_token=</s>", "https://a.b/c"]
)
def test_what_is_no_secret_stays(text):
    assert redacted(text) == text


WRITERS = {
    "page.html": ("forecast", EXAMPLE, "--params", "{size}", "--report", "page.html"),
    "plots/fit.png": ("fit", EXAMPLE, "--where", "params<{size}", "--figures", "plots"),
    "law.json": ("fit", EXAMPLE, "--where", "params<{size}", "-o", "law.json"),
    "tidy.csv": ("runs", RUNS, "--where", "params>{size}00", "-o", "tidy.csv"),
    "weights.json": ("mix", "swarm.csv", "--params", "{size}", "-o", "weights.json"),
    "ladder.toml": ("design", "--params", "{size}", "--budget", "1e12", "-o", "ladder.toml"),
    "run.toml": ("plan", "--flops", "{size}e13", "--like", "config.json", "-o", "run.toml"),
    "run.config.json": ("plan", "--flops", "{size}e13", "--like", "config.json", "-o", "run.toml"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_only_what_we_wrote_and_nobody_changed_is_replaced(cli, tmp_path, name, monkeypatch):
    monkeypatch.setattr("losscast.forecasting.information._TRIALS", 1)
    (tmp_path / "config.json").write_text(json.dumps(GPT2))
    swarm(1, 20).to_csv(tmp_path / "swarm.csv")
    path = tmp_path / name
    path.parent.mkdir(exist_ok=True)

    def write(size):
        return cli(*(str(word).format(size=size) for word in WRITERS[name]))

    path.write_text("print('mine')\n")
    assert (write(1000000).status, path.read_text()) == (2, "print('mine')\n")
    path.unlink()
    assert (write(1000000).status, write(2000000).status) == (0, 0)
    path.write_bytes(edited := path.read_bytes() + b" \n")
    done = write(1000000)
    assert (done.status, name in done.err, path.read_bytes()) == (2, True, edited)


def test_a_flag_then_the_plan_then_the_log_then_the_project_file(cli, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(GPT2))
    plan = cli("plan", RUNS, "--flops", "1e21", "--like", "config.json", "-o", "run.toml", "--json").json
    log = curve(plan["params"], 8e10)[:20]
    log.to_csv(tmp_path / "stated.csv")
    log[["tokens", "loss"]].to_csv(tmp_path / "bare.csv")
    (tmp_path / "losscast.toml").write_text('tokens = "2T"\nparams = "70B"')
    found = [
        cli("watch", *words, "--json").json
        for words in (
            ("stated.csv", "--plan", "run.toml", "--tokens", "500B"),
            ("bare.csv", "--plan", "run.toml"),
            ("stated.csv",),
            ("bare.csv",),
        )
    ]
    assert [each["tokens"] for each in found] == [5e11, plan["tokens"], 8e10, 2e12]
    assert ["tokens=2T" in json.dumps(each["cautions"]) for each in found] == [False, False, False, True]


@pytest.mark.parametrize(
    ("defaults", "words"),
    [
        ('gpu = "h100"\nprice-per-hour = 2.5', f"compare {ABLATIONS} --by recipe"),
        ('gpu = "h100"\n[plan]\ndays = 30\ngpus = 256', f"plan {RUNS} --goal loss=2.4"),
        ('law = "besiroglu"\nconfidence = 0.8\nalpha-n = 0.07', f"plan {RUNS} --flops 1e21"),
        ('law = "besiroglu"\ndecimal = ","', "tune --law steplaw --params 1B --tokens 20B"),
        ('law = "besiroglu"', f"fit {RUNS}"),
        ('params = "7B"\ntokens = "2T"', f"forecast {RUNS} --flops 1e21"),
        ('days = 30\ngpus = 8\ngpu = "h100"\nunique-tokens = "1B"', "cost --params 7B --tokens 2T"),
        ('params-unit = "M"\ntokens-unit = "B"\ndecimal = ","', f"plan {RUNS} --flops 1e21"),
        ('planned-tokens = "2T"\nrun-size = "7B"', f"forecast {RUNS} --flops 1e21"),
        ('loss-column = "eval/c4"\nwhere = "corpus=c4"', f"forecast {RUNS} --flops 1e21"),
        ('[forecast]\ntotal-params = "60B"', f"forecast {RUNS} --params 1B --tokens 20B"),
        ("perplexity = true\npattern = 's(?P<step>\\d+) l(?P<loss>\\S+)'", f"plan {RUNS} --goal loss=2.4"),
        ('[forecast]\nplanned-tokens = "2T"', f"forecast {RUNS} --flops 1e21"),
        ('by = "variant"\naccuracy-column = "mmlu_acc"', f"compare {ABLATIONS}"),
        ('accuracy-column = "mmlu_acc"', f"forecast {RUNS} --flops 1e21"),
        ('params = "7B"', "count --width 768 --layers 12"),
    ],
)
def test_a_default_that_does_not_apply_is_not_used(cli, tmp_path, defaults, words):
    def answer():
        found = cli(*shlex.split(words), "--json").json
        return [
            found.get(key) for key in ("params", "tokens", "mfu", "total", "multiplier", "forecasts", "law")
        ]

    plain = answer()
    (tmp_path / "losscast.toml").write_text(defaults)
    assert answer() == plain


def test_a_default_supply_of_data_is_not_used_on_runs_of_one_size(cli, tmp_path):
    tokens = np.geomspace(1e9, 3e10, 6)
    pd.DataFrame({"tokens": tokens, "loss": 2.4 + 400 / tokens**0.3}).to_csv("one.csv", index=False)
    words = ("forecast", "one.csv", "--tokens", "100B", "--json")
    plain = cli(*words).json
    (tmp_path / "losscast.toml").write_text('unique-tokens = "50B"')
    assert cli(*words).json == plain
    assert cli("forecast", RUNS, "--flops", "1e22", "--json").json["unique_tokens"] == 50e9


def test_a_request_cannot_be_changed():
    request = losscast.HardwareOptions(gpus="1k")
    with pytest.raises(AttributeError):
        request.gpus = 2
    assert request.gpus == 1000


def test_a_secret_in_a_cell_names_no_recipe_and_no_label(cli, tmp_path, tmp_path_factory):
    path = tmp_path_factory.mktemp("inputs") / "runs.csv"
    path.write_text(
        f"dataset,command,loss\nbase,x,3.0\nhttps://me:{SECRET}@127.0.0.1/a,run --api-key {SECRET},2.9\n"
    )
    assert SECRET not in everything(
        cli("compare", path, "--by", "dataset", "--report", "page.html"), tmp_path
    )
    assert SECRET not in repr(losscast.read_runs(path, keep="mixed").records)


@pytest.mark.parametrize("cap", [{"max_params": 3e9}, {"max_total_params": 6e10}])
def test_a_rounded_plan_keeps_to_its_caps(cap):
    like = GPT2 if "max_params" in cap else usual_experts(plain_shape(2048, 16, 16, 50304), 8)
    for flops in (2e22, 1e23, 3e23):
        found = losscast.plan(law="besiroglu", flops=flops, like=like, **cap)
        assert found.total_params <= sum(cap.values())


def test_the_odds_of_a_goal_are_those_of_its_budget():
    found = losscast.plan(Planted().runs(*grid(), 0.002), goal="loss=2.3", flops=2e22, inference_tokens="20T")
    assert (found.chance > 0.95) == (found.goal.most.training_flops < 2e22)


def test_defaults_for_another_chip_or_question_are_not_used(cli, tmp_path):
    command = ("plan", "--law", "hoffmann", "--flops", "1e22", "--gpus", "8", "--gpu", "b200", "--json")
    plain = cli(*command).json
    (tmp_path / "losscast.toml").write_text(
        'gpu = "h100"\npeak-tflops = 500\nprice-per-hour = 2\nserving-gpu = "l40s"\nby = "recipe"'
    )
    assert (cli(*command).json["days"], cli(*command).json["total_cost"]) == (plain["days"], None)
    assert cli("plan", "--money", "20k").status == 0
    for name, loss in (("base", 3), ("new", 2.9)):
        (tmp_path / f"{name}.csv").write_text(f"seed,loss\n1,{loss}\n")
    assert cli("compare", "base.csv", "new.csv").status == 0


def test_a_refused_report_leaves_the_plan_as_it_was(cli, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(GPT2))
    (tmp_path / "mine.html").write_text("mine")
    assert (
        cli(
            "plan", "--flops", "1e20", "--like", "config.json", "-o", "run.toml", "--report", "mine.html"
        ).status
        == 2
    )
    assert not (tmp_path / "run.toml").exists()


@pytest.mark.cautions("goal-before-serving")
def test_serving_shrinks_a_model_only_if_its_goal_is_safe():
    runs, asked = Planted().runs(*grid(), 0.002), {"flops": 2e22, "inference_tokens": "30T"}
    best, served = losscast.plan(runs, flops=2e22), losscast.plan(runs, **asked)
    assert losscast.plan(runs, goal=f"loss={best.loss}", **asked).params == pytest.approx(
        best.params, rel=0.02
    )
    assert losscast.plan(runs, goal="loss=3", **asked).params == pytest.approx(served.params, rel=0.02)


def test_a_run_marked_crashed_is_left_out_by_every_verb():
    runs = Planted().runs(*grid(), 0.002).assign(status="finished")
    runs.loc[19, ["status", "loss"]] = "crashed", 1.1 * runs["loss"][19]
    assert [each.code for each in losscast.read_runs(runs).excluded] == ["stopped-early"]


def test_a_default_unit_reads_the_tables_that_need_it(cli, tmp_path):
    table = losscast.read_runs(RUNS).frame[["name", "params", "tokens", "loss"]]
    table.assign(params=table["params"] / 1e6).to_csv(tmp_path / "millions.csv", index=False)
    (tmp_path / "losscast.toml").write_text('params-unit = "M"')
    for source in ("millions.csv", RUNS):
        sizes = [each["params"] for each in cli("runs", source, "--json").json["runs"]]
        assert sizes == pytest.approx(table["params"].tolist())


def test_a_run_that_is_set_aside_as_diverged_has_that_state():
    table = Planted().runs(*grid())
    table.loc[table.index[-1], "loss"] = 6.9
    runs = losscast.read_runs(table)
    assert [each.state for each in runs.records] == ["finished"] * (len(table) - 1) + ["diverged"]


def test_two_corpora_two_percent_apart_are_told_apart():
    both = pd.concat([Planted().runs(*grid()).assign(data_path=each) for each in "ab"], ignore_index=True)
    both["loss"] *= np.where(both["data_path"] == "a", 1, 1.018) * np.random.default_rng(0).normal(
        1, 0.003, len(both)
    )
    assert "maybe-mixed" in [each.code for each in losscast.read_runs(both).cautions]


def test_a_live_runs_plan_is_not_the_smaller_runs(cli, tmp_path):
    words = ("watch", ROOT / "examples" / "job.log", "--runs", RUNS, "--params", "7B", "--json")
    plain = cli(*words).json["expected"]
    (tmp_path / "losscast.toml").write_text('planned-tokens = "2T"')
    assert cli(*words).json["expected"] == plain


@pytest.mark.parametrize(("default", "flags"), [("wsd", ()), ("constant", ("--tokens", "2T"))])
def test_logged_rates_outrank_a_default_schedule(cli, tmp_path, default, flags):
    plain = cli("watch", ROOT / "examples" / "job.log", *flags, "--json").json
    (tmp_path / "losscast.toml").write_text(f'schedule = "{default}"')
    assert cli("watch", ROOT / "examples" / "job.log", *flags, "--json").json["loss"] == plain["loss"]


def test_a_stated_floor_outranks_a_default_schedule(cli, tmp_path):
    banner = "max_iters = 4000\nlearning_rate = 6e-4\nmin_lr = 6e-5\ntokens per iteration will be: 491,520\n"
    steps = (f"step {step}: val loss {3 + 9 / step**0.5:.4f}\n" for step in range(100, 2001, 100))
    (tmp_path / "job.log").write_text(banner + "".join(steps))
    plain = cli("watch", "job.log", "--json").json
    (tmp_path / "losscast.toml").write_text('schedule = "wsd"')
    assert cli("watch", "job.log", "--json").json["loss"] == plain["loss"]


@pytest.mark.parametrize(
    "text",
    [
        "['huggingface-cli', 'upload', '--token', '%s', 'lab/model']",
        '{"token":"%s"}',
        "token = %s",
        "Authorization: Token %s",
        "wandb login %s",
        "WANDB_API_KEY %s",
        "curl -u me:%s https://a.b",
        "AccountKey=%s",
    ],
)
def test_a_key_is_hidden_however_it_is_quoted(text):
    assert SECRET not in redacted(text % SECRET)


@pytest.mark.cautions("sparsity-fixed")
def test_a_config_that_leaves_the_cap_on_experts_unused():
    experts = LLAMA_3B | {"model_type": "mixtral", "num_local_experts": 4, "num_experts_per_tok": 2}
    assert losscast.plan(RUNS, flops=1e21, like=experts, max_total_params="60B").total_params < 20e9


def test_logged_flops_that_are_the_exact_ones_give_way_to_the_configs():
    table = Planted().runs(*grid())
    table["flops"] = 6 * table["params"] * table["tokens"] * (1 + 0.25 * (table["params"] / 1e9) ** -0.6)
    plans = [losscast.plan(each, flops=1e22, like=LLAMA_3B) for each in (table, table.drop(columns="flops"))]
    assert plans[0].flops / plans[0].params / plans[0].tokens == pytest.approx(
        plans[1].flops / plans[1].params / plans[1].tokens, 0.01
    )


def test_a_plan_outranks_a_default_for_reading(cli, tmp_path):
    plan = Path(__file__).parent / "cases" / "launch" / "run.toml"
    lines = (f"step {step} | val_loss {2.5 + 8 * step**-0.4:.4f}\n" for step in range(100, 3000, 100))
    (tmp_path / "job.log").write_text("".join(lines))
    plain = cli("watch", "job.log", "--plan", plan, "--json").json
    (tmp_path / "losscast.toml").write_text('batch-tokens = "64M"\nrun-size = "1B"\nplanned-tokens = "2T"')
    assert cli("watch", "job.log", "--plan", plan, "--json").json == plain


@pytest.mark.cautions("repeated-target")
def test_compare_discounts_repeats_as_forecast_does(cli, tmp_path):
    table = pd.read_csv(RUNS)
    table.assign(val_loss=0.98 * table["val_loss"]).to_csv(tmp_path / "new.csv", index=False)
    (tmp_path / "losscast.toml").write_text('unique-tokens = "100B"')
    target = ("--params", "7B", "--tokens", "2T", "--json")
    (alone,) = cli("forecast", RUNS, *target).json["forecasts"]
    (rival,) = cli("compare", RUNS, "new.csv", *target).json["rivals"]
    assert rival["target"]["baseline_loss"] == pytest.approx(alone["loss"], rel=1e-4)


@pytest.mark.parametrize("key", ["hub_auth", "auth", "hf_key", "storage_key", "registry_pat"])
def test_a_configs_key_under_any_name_is_not_written(tmp_path, key):
    found = losscast.plan(RUNS, flops=1e21, like={**LLAMA_3B, key: "SEKRET24x", "hidden_act": "silu"})
    found.save(tmp_path / "run.toml")
    assert not any("SEKRET" in path.read_text() for path in tmp_path.iterdir())


def test_a_nested_key_is_not_written(tmp_path):
    secret = {"wandb": {"key": "sekret", "project": "x"}, "storage_key": "sekretA1b2"}
    losscast.plan(RUNS, flops=1e21, like=LLAMA_3B | secret).save(tmp_path / "run.toml")
    rows = (json.dumps({"name": name, "val_loss": 3.1, "config": secret}) for name in "ab")
    (tmp_path / "log.jsonl").write_text("\n".join(rows))
    losscast.read_runs(tmp_path / "log.jsonl").save(tmp_path / "tidy.csv")
    assert [path.name for path in tmp_path.iterdir() if "sekret" in path.read_text()] == ["log.jsonl"]


@pytest.mark.parametrize(
    "defaults",
    [
        'params-unit = "M"\ntokens-unit = "B"',
        'params-unit = "M"',
        'embeddings = "excluded"',
        'where = "corpus=c4"',
    ],
)
def test_a_default_for_a_spreadsheet_leaves_a_table_of_plain_counts_alone(cli, tmp_path, defaults):
    pd.read_csv(EXAMPLE).assign(corpus=None, embeddings="head").to_csv(tmp_path / "tiny.csv", index=False)
    plain = cli("runs", "tiny.csv", "--json").json
    (tmp_path / "losscast.toml").write_text(defaults)
    found = cli("runs", "tiny.csv", "--json").json
    assert (found["runs"], found["embeddings"]) == (plain["runs"], "head")


def test_a_header_that_says_what_sizes_count_beats_a_default(cli, tmp_path):
    pd.read_csv(EXAMPLE).rename(columns={"params": "nonembed_params"}).drop(
        columns="embeddings", errors="ignore"
    ).to_csv(tmp_path / "runs.csv", index=False)
    (tmp_path / "losscast.toml").write_text('embeddings = "included"')
    assert cli("runs", "runs.csv", "--json").json["embeddings"] == "excluded"


@pytest.mark.parametrize("flag", ["--key {}", "--handle {}", "--handle={}"])
def test_no_argument_of_a_trainers_command_is_shown_or_listed(cli, tmp_path, tmp_path_factory, flag):
    script = tmp_path_factory.mktemp("inputs") / "fails.py"
    script.write_text("import sys; sys.exit('no luck with ' + sys.argv[-1].split('=')[-1])")
    cli("plan", "--flops", "1e20", "--like", config_file(script.parent), "-o", "run.toml")
    done = cli(
        "train", "run.toml", "--command", f"{sys.executable} {script} {{result}} {flag.format('opensesame')}"
    )
    kept = [path for path in tmp_path.rglob("*.*") if path.name not in ("job.json", "log.txt")]
    assert "no luck with [hidden]" in (everywhere := done.err + "".join(each.read_text() for each in kept))
    assert "opensesame" not in everywhere + done.words


def config_file(folder):
    (folder / "config.json").write_text(json.dumps(GPT2))
    return folder / "config.json"


def test_a_range_of_costs_holds_the_plans_own():
    plan = losscast.plan(
        RUNS, gpu="h100", gpus=64, days=30, price_per_hour=2, mfu=0.45, inference_tokens="5T"
    )
    (span,) = plan.to_dict()["cost_ranges"]
    assert min(span["total_costs"]) == pytest.approx(plan.to_dict()["total_cost"])


def test_an_edited_figure_stops_a_plan_before_it_writes_anything(cli, tmp_path):
    outputs = ("--like", config_file(tmp_path), "-o", "run.toml", "--report", "r.html", "--figures", "figs")
    assert cli("plan", RUNS, "--flops", "1e21", *outputs).status == 0
    (tmp_path / "figs" / "valley.png").write_text("mine")
    before = [(tmp_path / name).read_text() for name in ("run.toml", "r.html")]
    assert cli("plan", RUNS, "--flops", "8e21", *outputs).status == 2
    assert [(tmp_path / name).read_text() for name in ("run.toml", "r.html")] == before


@pytest.mark.parametrize(
    "said",
    ["https://api.example.org/bot1:{}/send", "routing_key={} was refused", "headers={{'Cookie': 'sid={}'}}"],
)
def test_a_crash_is_quoted_without_a_path_or_a_key(tmp_path, said):
    crash = f"Traceback (most recent call last):\nOSError: {said.format(SECRET)}\n"
    (tmp_path / "job.log").write_text((ROOT / "examples" / "job.log").read_text() + crash)
    found = losscast.watch(tmp_path / "job.log")
    assert (found.status, SECRET in found.reason) == ("crashed", False)


def test_any_key_of_a_config_that_is_no_plain_word_is_left_out(cli, tmp_path, tmp_path_factory):
    secrets = dict.fromkeys(("license_key", "pat", "sas"), "OpenSesame")
    path = tmp_path_factory.mktemp("inputs") / "config.json"
    path.write_text(json.dumps(GPT2 | secrets | {"text_key": "Contents", "eos_token": "<|end_2|>"}))
    cli("plan", "--flops", "1e20", "--like", path, "-o", "run.toml")
    written = json.loads((tmp_path / "run.config.json").read_text())
    assert (written.keys() & secrets, written["text_key"], written["eos_token"]) == (
        set(),
        "Contents",
        "<|end_2|>",
    )


def test_flops_that_overflowed_give_the_same_forecast():
    runs = pd.read_csv(RUNS)
    wrapped = runs.assign(flops=6 * runs["params"].to_numpy("int64") * runs["tokens"].to_numpy("int64"))
    assert (wrapped["flops"] < 0).any()
    plain, found = (losscast.forecast(each, "7B", "400B").loss for each in (runs, wrapped))
    assert found == pytest.approx(plain, 1e-3)


def test_a_budget_that_does_not_bind_leaves_a_goals_cost_alone():
    asked = {"goal": "loss=2.3", "gpu": "h100", "gpus": 128, "price_per_hour": 2, "inference_tokens": "10T"}
    free, budgeted = (losscast.plan(RUNS, **asked, **more).goal.needed for more in ({}, {"days": 60}))
    assert budgeted.total_cost == pytest.approx(free.total_cost, 0.03)


@pytest.mark.parametrize("default", ['equal = "time"', 'aim = "mmlu"', 'baseline = "prod"'])
def test_a_default_of_compare_that_the_table_lacks_is_not_used(cli, tmp_path, default):
    plain = cli("compare", ABLATIONS, "--json").json
    (tmp_path / "losscast.toml").write_text(f"[compare]\n{default}")
    assert cli("compare", ABLATIONS, "--json").json["rivals"] == plain["rivals"]
