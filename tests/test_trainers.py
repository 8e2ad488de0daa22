"""Logs as real trainers write them, and tables as people publish them."""

import gzip
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from simulated import Planted, grid, ladder
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.event_file_writer import EventFileWriter

import losscast
from losscast import LosscastError

TRAINERS, TABLES = (Path(__file__).parent / "cases" / name for name in ("trainers", "tables"))
SIZES = TRAINERS / "sizes.csv"
RUNS = Planted().runs(*ladder(5), 0.001).assign(name=[f"m{index}" for index in range(5)])


def said(runs, code=None):
    return " ".join(each.message for each in runs.cautions if code in (None, each.code))


def numbers(runs):
    return np.array(sorted(zip(runs.params, runs.tokens, runs.loss, strict=True)))


def curve(row, points=20, share=1.0, floor=0.1):
    done = np.arange(1, round(points * share) + 1) / points
    return pd.DataFrame(
        {
            "step": (1000 * done).round(),
            "tokens": row.tokens * done,
            "val_loss": row.loss + 1 - done,
            "lr": 1e-3 * (1 - (1 - floor) * done),
        }
    )


@pytest.mark.parametrize(
    ("source", "trainer", "options"),
    [
        ("torchtitan-restarted", "torchtitan", {"join": SIZES}),
        ("tensorboard-purged", None, {"join": SIZES}),
        ("megatron", "Megatron-LM", {"join": SIZES, "batch_tokens": 524288}),
        ("composer", "Composer", {"join": SIZES}),
        ("litgpt", "litgpt", {"join": SIZES}),
        ("litgpt", "litgpt", {"join": SIZES, "batch_tokens": 524288}),
        ("wandb-litgpt.csv", "litgpt", {}),
        ("wandb-composer.csv", "Composer", {}),
        ("wandb-olmo-core.csv", "OLMo-core", {}),
        ("wandb-levanter.csv", "Levanter", {}),
        ("wandb-transformers.csv", "Hugging Face Trainer", {"batch_tokens": 524288}),
    ],
)
def test_five_runs(source, trainer, options):
    runs = losscast.read_runs(TRAINERS / source, **options)
    assert (sorted(runs.names), runs.trainer) == (["m0", "m1", "m2", "m3", "m4"], trainer)
    assert numbers(runs)[-1] == pytest.approx([3.2e8, 6.4e9, 2.888], rel=1e-3)
    assert runs.to_dict()["runs"][0].get("batch_tokens", 524288) == 524288
    codes = {each.code for each in runs.cautions} - {"checkpoints", "flops-mismatch"}
    assert codes == ({"restarted"} if source == "tensorboard-purged" else set())


@pytest.mark.parametrize(
    ("trainer", "logged"),
    [
        (
            "nanotron",
            lambda t: {
                "lm_loss": t.loss,
                "consumed_tokens": t.tokens,
                "iteration_step": t.tokens / 1e6,
                "global_batch_size": 1e6,
                "tokens.sequence_length": 2000,
            },
        ),
        (
            "nanochat",
            lambda t: {
                "val/bpb": t.loss,
                "train/loss": 3 * t.loss,
                "total_training_flops": 7 * t.params * t.tokens,
                "step": t.tokens / 1e6,
                "_step": 7,
                "total_batch_size": 1e6,
            },
        ),
        (
            "OLMo",
            lambda t: {
                "train/CrossEntropyLoss": t.loss,
                "train/ZLoss": 0.1,
                "_step": t.tokens / 1e6,
                "global_train_batch_size": 500,
                "device_train_grad_accum": 4,
                "model.max_sequence_length": 2000,
            },
        ),
        (
            "Lightning",
            lambda t: {
                "val_loss": t.loss,
                "trainer/global_step": t.tokens / 1e6,
                "_step": 7,
                "batch_tokens": 1e6,
            },
        ),
    ],
)
def test_the_other_trainers(trainer, logged):
    runs = losscast.read_runs(RUNS[["name", "params"]].assign(**logged(RUNS)))
    assert runs.trainer == trainer
    assert numbers(runs) == pytest.approx(numbers(losscast.read_runs(RUNS)))


def test_tokens_that_cannot_be_known_are_not_made_up():
    runs = losscast.read_runs(TRAINERS / "wandb-transformers.csv")
    assert np.isnan(runs.tokens).all()
    assert "--batch-tokens" in said(runs, "tokens-unknown")


def test_a_size_is_not_made_up_from_a_trainers_flops(data):
    runs = losscast.read_runs(
        data / "raw" / "olmo-history-190M-1xC.csv", loss="eval/ice-validation/CrossEntropyLoss"
    )
    assert np.isnan(runs.params).all()
    with pytest.raises(LosscastError, match=r"`read_runs\(run_size="):
        losscast.forecast(runs, tokens="1T")


def test_logs_that_are_still_being_written(tmp_path):
    runs = losscast.read_runs(TRAINERS / "still-writing.jsonl")
    assert (runs.curves["loss"].tolist(), bool(said(runs, "still-writing"))) == ([4, 3.5], True)
    text = curve(RUNS.iloc[0]).drop(columns="lr").to_csv(index=False)
    (tmp_path / "log.csv").write_text(text[:-15])
    assert len(losscast.read_runs(tmp_path / "log.csv", run_size="1M").curves) == 19


def test_logged_flops_are_the_unit_of_every_budget(tmp_path):
    path = TABLES / "logged-flops.csv"
    result = losscast.forecast(path, flops=3.525e19)
    assert (result.loss[0], result.flops[0]) == pytest.approx((2.988, 3.525e19), rel=1e-3)
    assert "1.7 times 6ND" in said(result)
    assert losscast.plan(path, flops=3.525e19, tokens_per_param=15).params == pytest.approx(4.8e8, rel=1e-3)
    bought = losscast.plan(path, money=35.25, price_per_exaflop=1, tokens_per_param=15)
    assert (bought.params, bought.flops) == pytest.approx((4.8e8, 3.525e19), rel=1e-3)
    losscast.fit(path, "compute").save(tmp_path / "law.json")
    assert losscast.load_law(tmp_path / "law.json").predict(4.8e8, 7.2e9) == pytest.approx(2.988, rel=1e-3)
    design = losscast.design(path, "7B", "105B", budget=1e20)
    assert design.total_flops == pytest.approx(
        sum(10.2 * run["params"] * run["tokens"] for run in design.runs), rel=1e-3
    )
    assert design.total_flops <= 1e20


@pytest.mark.cautions("size-summed")
def test_the_flops_show_which_sum_is_the_size():
    runs = losscast.read_runs(TABLES / "split-params.csv")
    assert runs.columns["params"] == "from params_lm_head + params_transformer"
    assert losscast.plan(runs, flops=6e18).loss == pytest.approx(0.914, abs=0.004)
    named = losscast.read_runs(TABLES / "split-params.csv", params="params_transformer + params_lm_head")
    assert named.params.tolist() == runs.params.tolist()


@pytest.mark.cautions("several-tables")
def test_markdown_with_emphasis_and_a_second_table(tmp_path):
    assert losscast.fit(TABLES / "bold-best.md", "isoflop").coefficients["a"] == pytest.approx(0.5, abs=0.01)
    text = (
        "# Runs\n\n"
        + (TABLES / "bold-best.md").read_text()
        + "\nAnd:\n\n| chip | hours |\n|:--|--:|\n| a | 1 |\n"
    )
    (tmp_path / "notes.md").write_text(text)
    runs = losscast.read_runs(tmp_path / "notes.md")
    assert (len(runs), runs.excluded) == (9, ())


def test_a_folder_for_each_run():
    runs = losscast.read_runs(TABLES / "run-folders")
    assert (runs.names, runs.tokens[-1]) == (("wren-1", "wren-2", "wren-3", "wren-4"), 6e9)


def test_other_cells_settle_the_decimal_mark():
    assert losscast.read_runs(TABLES / "steps-comma.csv").loss.tolist() == [5.031, 4.188, 3.589, 3.122]


@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("two-architectures.json", "model_type"),
        ("two-vocabularies.csv", "vocab_size"),
        ("dense-and-experts.csv", "num_experts"),
    ],
)
def test_two_populations_are_refused_by_their_column(name, column):
    with pytest.raises(LosscastError, match=rf"differ in '{column}'.*\[mixed\]"):
        losscast.read_runs(TABLES / name)


def test_the_column_that_differs_is_named_before_a_run_is_blamed():
    runs = losscast.read_runs(TABLES / "data-share.csv")
    assert (runs.excluded, "'data_pct'" in said(runs)) == ((), True)
    table = (
        Planted()
        .runs(*grid(), 0.002)
        .assign(norm=["pre", "post", "post", "pre", "pre"] * 4, host=["a", "b"] * 10)
    )
    assert not losscast.read_runs(table).cautions
    table["loss"] *= np.where(table["norm"] == "post", 1.05, 1)
    assert "'norm'" in said(losscast.read_runs(table), "maybe-mixed")


def test_no_check_depends_on_row_order():
    table = pd.read_csv(TABLES / "checkpoints-newest-first.csv")
    for rows in (table, table[::-1], table.sample(frac=1, random_state=0)):
        assert said(losscast.read_runs(rows), "maybe-checkpoints")


@pytest.mark.parametrize(
    ("total", "active"), [("N", "Na"), ("total_params", "active_params"), ("n_params", "n_active_params")]
)
def test_params_is_the_active_size(total, active, tmp_path):
    runs = losscast.read_runs(
        RUNS.drop(columns="params").assign(**{total: 11 * RUNS["params"], active: RUNS["params"]})
    )
    runs.save(tmp_path / "tidy.csv")
    for each in (runs, losscast.read_runs(tmp_path / "tidy.csv")):
        assert (each.params.tolist(), each.total_params.tolist()) == (
            list(RUNS["params"]),
            list(11 * RUNS["params"]),
        )


@pytest.mark.cautions("derived", "tokens-disagree")
def test_nothing_is_derived_or_contradicted_silently():
    passed_over = RUNS.eval("flops = 6 * params * tokens").rename(columns={"tokens": "tokens_real"})
    assert "'tokens_real'" in said(losscast.read_runs(passed_over), "derived")
    assert "8 times" in said(losscast.read_runs(RUNS.eval("total_tokens = 8 * tokens")), "tokens-disagree")
    stepped = RUNS.assign(steps=RUNS["tokens"] / 1e5, batch_tokens=4e5)
    assert "4 times" in said(losscast.read_runs(stepped), "tokens-disagree")


@pytest.mark.parametrize("every", [1, 50, 500])
def test_a_growing_batch_does_not_contradict_the_tokens(every):
    step = np.arange(1, 6001)
    batch = 2.0**17 * (1 + step // 400)
    tokens = np.cumsum(batch)
    log = pd.DataFrame({"step": step, "tokens": tokens, "batch_tokens": batch, "params": 1e9})
    log = log.assign(val_loss=2.1 + 2100 / tokens**0.37)[every - 1 :: every]
    assert not said(losscast.read_runs(log), "tokens-disagree")
    assert said(losscast.read_runs(log.eval("tokens = tokens / 8")), "tokens-disagree")


@pytest.mark.parametrize("layout", ["{}.csv", "{}.jsonl", "{}.csv.gz", "{}/log.jsonl", "{}/logs/mine.csv"])
def test_a_folder_of_logs_joined_by_file_or_folder_name(tmp_path, layout):
    for row in RUNS.itertuples():
        path, log = tmp_path / layout.format(row.name), curve(row)
        path.parent.mkdir(parents=True, exist_ok=True)
        text = log.to_json(orient="records", lines=True) if "jsonl" in layout else log.to_csv(index=False)
        path.write_bytes(gzip.compress(text.encode()) if layout.endswith("gz") else text.encode())
    RUNS[["name", "params"]].to_csv(tmp_path / "sizes.csv", index=False)
    runs = losscast.read_runs(tmp_path, join=tmp_path / "sizes.csv")
    assert numbers(runs) == pytest.approx(numbers(losscast.read_runs(RUNS)))
    assert runs.curves.groupby("name").size().to_dict() == dict.fromkeys(RUNS["name"], 20)


def test_restarts_are_one_run(tmp_path):
    whole = curve(RUNS.iloc[0], 40).assign(params=1e7)
    first, second = whole[:30].assign(val_loss=9.0), whole[20:]
    for version, part in enumerate((first, second)):
        (tmp_path / "run" / f"version_{version}").mkdir(parents=True)
        part.to_csv(tmp_path / "run" / f"version_{version}" / "metrics.csv", index=False)
    for source in (tmp_path, pd.concat([first, second])):
        assert losscast.read_runs(source).curves["loss"].tolist() == pytest.approx(
            [9] * 20 + list(second["val_loss"])
        )


def test_json_with_several_lists(tmp_path):
    document = {"chips": [{"name": "a", "tflops": 1}], "results": RUNS.to_dict("records")}
    (tmp_path / "all.json").write_text(json.dumps(document))
    assert len(losscast.read_runs(tmp_path / "all.json")) == 5


def test_unfinished_runs_keep_their_curves_and_a_warm_rate_is_a_sign():
    logs = [
        curve(row, share=0.6 if row.name == "m3" else 1).assign(
            name=row.name, params=row.params, planned_tokens=row.tokens
        )
        for row in RUNS.itertuples()
    ]
    runs = losscast.read_runs(pd.concat(logs))
    assert [(each.name, each.code) for each in runs.excluded] == [("m3", "stopped-early")]
    assert len(runs.curves.query("name == 'm3'").dropna()) == 12
    unplanned = losscast.read_runs(pd.concat(logs).drop(columns="planned_tokens"))
    assert [each.runs for each in unplanned.cautions if each.code == "maybe-unfinished"] == [("m3",)]


def test_rows_are_set_aside_for_each_metric_separately():
    table = RUNS.assign(
        loss=RUNS["loss"].mask(RUNS.index == 0), loss_code=RUNS["loss"].mask(RUNS.index == 1) / 2
    )
    runs = losscast.read_runs(table)
    other = losscast.read_runs(runs, loss="loss_code")
    assert runs.metrics == ("loss", "loss_code")
    assert [each.name for each in (*runs.excluded, *other.excluded)] == ["m0", "m1"]
    assert other.loss[0] == RUNS["loss"][0] / 2


@pytest.mark.parametrize(
    "source",
    ["wandb-levanter.csv", "wandb-transformers.csv", "composer", "litgpt", "../tables/split-params.csv"],
)
def test_the_tidy_table_reads_back(source, tmp_path):
    runs = losscast.read_runs(TRAINERS / source, **({} if "." in source else {"join": SIZES}))
    runs.save(tmp_path / "tidy.csv")
    assert losscast.read_runs(tmp_path / "tidy.csv").to_dict()["runs"] == runs.to_dict()["runs"]


def test_published_curves_give_one_curve_for_each_name(data):
    for path in (data / "curves").glob("*.csv"):
        table = pd.read_csv(path)
        assert losscast.read_runs(path).curves.groupby("name").size().equals(table.groupby("name").size()), (
            path
        )


def test_no_input_is_overwritten_and_bad_paths_are_errors(cli, tmp_path):
    shutil.copytree(TRAINERS / "litgpt", tmp_path / "logs")
    log = next((tmp_path / "logs").rglob("metrics.csv"))
    before = log.read_bytes()
    (tmp_path / "loop").symlink_to("loop")
    (tmp_path / "plots").mkdir()
    (tmp_path / "plots" / "forecast.png").symlink_to(log)
    for words in (
        ["runs", "-o", log],
        ["runs", "-o", "loop"],
        ["runs", "-o", "x" * 300],
        ["runs", "loop"],
        ["runs", "x" * 300],
        ["forecast", "--params", "1B", "--figures", "plots"],
    ):
        done = cli(*words, "logs", "--join", SIZES)
        assert (done.status, "Traceback" in done.err) == (2, False), words
    assert log.read_bytes() == before


def write_events(folder, points):
    """As PyTorch's writer does, from (tag, step, value)."""
    writer = EventFileWriter(str(folder))
    for tag, step, value in points:
        summary = Summary(value=[Summary.Value(tag=tag, simple_value=value)])
        writer.add_event(Event(step=step, summary=summary))
    writer.close()


@pytest.mark.parametrize("folders", [("loss_train", "loss_val"), ("train", "validation")])
def test_a_subfolder_for_each_series_is_one_run(tmp_path, folders):
    for run in "ab":
        write_events(tmp_path / run, [("tokens", step, 1e6 * step) for step in range(1, 11)])
        write_events(tmp_path / run / folders[0], [("loss", step, 2 + 1 / step) for step in range(1, 11)])
        write_events(tmp_path / run / folders[1], [("loss", step, 3 + 5 / step) for step in (5, 10)])
    runs = losscast.read_runs(tmp_path, run_size="1M")
    assert (runs.names, runs.tokens.tolist(), runs.loss.tolist()) == (("a", "b"), [1e7] * 2, [3.5] * 2)
    assert losscast.read_runs(tmp_path / "a", run_size="1M").curves["loss"].tolist() == [4, 3.5]


@pytest.mark.parametrize(("resumed", "lost"), [(410, 200), (10, 600)])
def test_a_restart_in_event_files_is_counted(tmp_path, resumed, lost):
    for launch, steps in enumerate((range(10, 601, 10), range(resumed, 801, 10))):
        write_events(tmp_path / "new", [("train/loss", step, 3 + 20 * step**-0.5) for step in steps])
        next((tmp_path / "new").iterdir()).rename(tmp_path / f"events.out.tfevents.{launch}")
    watch = losscast.watch(tmp_path)
    assert (watch.step, [each.steps_lost for each in watch.restarts]) == (800, [lost])


@pytest.mark.parametrize("batch", [500, 1e6])
def test_nanotrons_batch_in_either_unit(batch):
    logged = {"consumed_tokens": RUNS["tokens"], "iteration_step": RUNS["tokens"] / 1e6}
    table = RUNS[["name", "params"]].assign(lm_loss=RUNS["loss"], global_batch_size=batch, **logged)
    assert losscast.read_runs(table).frame["batch_tokens"].tolist() == pytest.approx([1e6] * 5)


def test_settings_in_a_runs_own_event_file(cases):
    runs = losscast.read_runs(cases / "logs" / "lightning-tensorboard", batch_tokens="2M")
    assert (runs.names, "hp_metric" in runs.frame) == (("m0", "m1", "m2"), False)


@pytest.mark.cautions("maybe-unfinished")
def test_a_rate_that_is_named_for_its_optimiser(cases, tmp_path):
    runs = losscast.read_runs(cases / "logs" / "torchtitan-named-rate")
    assert [each.runs for each in runs.cautions if each.code == "maybe-unfinished"] == [("m3",)]
    tags = {"loss_metrics/global_avg_loss": 3, "lr/AdamW/0": 0.5, "lr/AdamW/1": 0.25}
    write_events(tmp_path, [(tag, step, value) for step in (1, 2) for tag, value in tags.items()])
    assert losscast.read_runs(tmp_path, batch_tokens="1M").curves["lr"].tolist() == [0.5, 0.5]


def test_megatrons_test_pass_is_not_its_validation(tmp_path):
    points = [
        ("lm loss", 5, 4),
        ("lm loss", 10, 3.25),
        *(("lm loss validation", 10, loss) for loss in (3.5, 3.75)),
    ]
    write_events(tmp_path, points)
    assert losscast.read_runs(tmp_path, batch_tokens="1M").loss.tolist() == [3.5]


@pytest.mark.parametrize(
    ("header", "rival"),
    [
        ("lm loss", {"log_validation_ppl_to_tensorboard": False}),
        ("train/loss", {"eval_loss_only": "false"}),
        ("train/CE loss", {"eval/downstream/arc_easy (BPB)": 0.9, "eval/downstream/arc_easy (BPB v2)": 0.8}),
    ],
)
def test_settings_and_benchmarks_do_not_compete_for_the_loss(header, rival):
    runs = losscast.read_runs(RUNS.rename(columns={"loss": header}).assign(**rival))
    assert (runs.columns["loss"], runs.loss.tolist()) == (header, RUNS["loss"].tolist())


def test_nanochats_batch_comes_from_its_speed():
    logs = []
    for name, batch in (("d12", 2**19), ("d26", 2**20)):
        trained = [
            {"step": step, "train/lrm": 1, "train/dt": dt, "train/tok_per_sec": int(batch / dt)}
            for step, dt in ((0, 31.7), (100, 2.31), (200, 2.29))
        ]
        rows = pd.DataFrame([*trained, {"step": 250, "val/bpb": 0.9}])
        logs.append(
            rows.assign(name=name, params=100 * batch, total_training_flops=1e15, total_batch_size=-1)
        )
    runs = losscast.read_runs(pd.concat(logs).assign(num_iterations=-1))
    assert runs.tokens.tolist() == [250 * 2**19, 250 * 2**20]
