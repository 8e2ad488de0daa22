"""A run is one record, whatever its source."""

import json

import numpy as np
import pandas as pd
import pytest
from simulated import Planted, grid
from test_counting import config_of

import losscast


def test_a_record_has_every_series_its_settings_and_its_finals():
    step = np.arange(1, 11) * 100
    log = pd.DataFrame(
        {
            "step": step,
            "_timestamp": 1.7e9 + 2 * step,
            "train/loss": 3 + 100 / step,
            "val/wiki_loss": np.where(step % 500, np.nan, 3.5),
            "grad_norm": 0.5,
            "hellaswag_acc": np.where(step == 1000, 41.0, np.nan),
            "hellaswag_acc_stderr": 0.5,
        }
    ).assign(
        name="a", max_steps=1000, batch_tokens=4096, optimizer="muon", weight_decay=0.1, init_from="base-1b"
    )
    (run,) = losscast.read_runs(log).records
    assert {name: (each.kind, each.split) for name, each in run.series.items()} == {
        "val/wiki_loss": ("loss", "validation"),
        "train/loss": ("loss", "training"),
        "grad_norm": ("grad_norm", None),
        "hellaswag_acc": ("score", None),
    }
    held_out, stated = run.series["val/wiki_loss"], run.stated
    assert (held_out.step.tolist(), held_out.tokens[-1], *np.diff(held_out.seconds)) == (
        [500, 1000],
        4096e3,
        1000,
    )
    assert (stated.params, stated.steps, stated.tokens) == (None, 1000, 4096e3)
    assert (stated.optimizer, stated.weight_decay, stated.checkpoint) == ("muon", 0.1, "base-1b")
    score = run.finals["hellaswag_acc"]
    assert (run.state, score.value, score.error, score.better) == ("finished", 0.41, 0.005, "higher")


@pytest.mark.parametrize(
    ("loss", "status", "tokens", "state"),
    [
        ("3.1", "", "6B", "finished"),
        ("", "", "6B", "running"),
        ("TBD", "", "6B", "running"),
        ("3.4", "Running", "6B", "running"),
        ("NaN", "", "6B", "diverged"),
        ("diverged", "finished", "6B", "diverged"),
        ("OOM", "", "6B", "crashed"),
        ("3.4", "crashed", "2B", "crashed"),
        ("3.1", "failed", "6B", "finished"),
    ],
)
def test_no_result_yet_is_not_diverged(tmp_path, loss, status, tokens, state):
    (tmp_path / "runs.csv").write_text(
        f"name,tokens,loss,status\na,6B,3.0,finished\nb,{tokens},{loss},{status}\n"
    )
    assert losscast.read_runs(tmp_path / "runs.csv").records[1].state == state


def test_size_and_tokens_are_asked_for_only_by_a_verb_that_needs_them(cli, tmp_path):
    (tmp_path / "runs.csv").write_text("name,val_loss\na,3.0\nb,3.1\nc,3.2\nd,3.3\n")
    assert [run["loss"] for run in cli("runs", "runs.csv", "--json").json["runs"]] == [3.0, 3.1, 3.2, 3.3]
    assert "gives no model size" in cli("forecast", "runs.csv", "--params", "7B").err
    (tmp_path / "scores.csv").write_text("name,params,piqa\na,1B,70.1\n")
    assert cli("runs", "scores.csv").status == 0
    assert "no column of losses" in cli("fit", "scores.csv").err


@pytest.mark.parametrize(
    ("column", "usual", "cell", "state"),
    [
        ("notes", "", "still running, 40% done", "running"),
        ("notes", "", "eval leak - ignore", "crashed"),
        ("notes", "", "OOM at 70%, not resumed", "crashed"),
        ("progress", "100%", "45%", "running"),
        ("State", "COMPLETED", "NODE_FAIL", "crashed"),
        ("status", "done", "diverged", "diverged"),
        ("status", "done (crashed once, resumed)", "diverged, do not use", "diverged"),
        ("status", "finished, no divergence", "crashed", "crashed"),
        ("finished", True, False, "running"),
        ("exit_code", 0, 137, "crashed"),
    ],
)
def test_a_run_that_is_marked_unfinished_is_in_no_forecast(column, usual, cell, state):
    table = Planted().runs(*grid())
    runs = losscast.read_runs(table.assign(**{column: [usual] * (len(table) - 1) + [cell]}))
    assert (len(runs), runs.records[-1].state) == (len(table) - 1, state)
    assert runs.to_dict()["states"] == {state: [runs.records[-1].name]}


def test_tokens_follow_from_a_ratio_or_from_epochs():
    table = Planted().runs(*grid())
    bare = table.drop(columns="tokens")
    for columns in (
        {"tokens_per_param": table["tokens"] / table["params"]},
        {"dataset_tokens": table["tokens"] / 2, "epochs": 2},
    ):
        assert losscast.read_runs(bare.assign(**columns)).tokens == pytest.approx(table["tokens"].to_numpy())


@pytest.mark.cautions("shared-config")
def test_a_config_near_several_logs_does_not_outrank_them(tmp_path):
    (logs := tmp_path / "logs").mkdir()
    (tmp_path / "config.json").write_text('{"n_params": 284000000}')
    steps = "step 1/2 loss 4.0\nstep 2/2 loss 3.0\n"
    (logs / "small.log").write_text(f"number of parameters: 30M\n{steps}")
    (logs / "bare.log").write_text(steps)

    def sizes():
        return {each.name: each.stated.params for each in losscast.read_runs(logs).records}

    assert sizes() == {"small": 30e6, "bare": None}
    (tmp_path / "config.json").rename(logs / "config.json")
    assert sizes() == {"small": 30e6, "bare": 284e6}


def test_a_star_on_the_command_line_means_every_loss(cli, tmp_path):
    table = Planted().runs(*grid()).rename(columns={"loss": "val/web/loss"})
    table.assign(**{"val/code/loss": table["val/web/loss"] - 1}).to_csv(tmp_path / "runs.csv", index=False)
    found = cli("runs", "runs.csv", "--loss-column", "*", "--json").json
    assert found["runs"][0]["loss"] == pytest.approx(table["val/web/loss"][0] - 0.5)


@pytest.mark.parametrize(
    ("state", "notes"),
    [
        (
            "finished",
            "fixes the NaN;no crash this time;preempted at 40%, resumed;killed the dropout;ignore index -100;"
            "loss spike at step 2k of 20k;10% of tokens are code;failed to help;"
            "warmup for only 10% of steps;best of 3 so far;baseline diverged",
        ),
        (
            "crashed",
            "NCCL timeout at step 4k;node failure;hit walltime at 60%;crash @ 8k;never finished: OOM",
        ),
        ("diverged", "loss exploded;went NaN;spiked and never recovered"),
        (
            "running",
            "ETA tomorrow;still going - ETA Friday;at 60% so far;"
            "at 12k/20k steps;still training;WIP;not done yet",
        ),
    ],
)
def test_what_a_note_says_of_a_run(state, notes):
    table = Planted().runs(*grid())
    for note in notes.split(";"):
        runs = losscast.read_runs(table.assign(notes=[""] * (len(table) - 1) + [note]))
        assert runs.records[-1].state == state, note


@pytest.mark.parametrize(
    ("done", "last", "state"),
    [
        ({"slurm_state": "COMPLETED"}, {"slurm_state": "TIMEOUT"}, "crashed"),
        ({"stop_reason": "max steps"}, {"stop_reason": "OOM"}, "crashed"),
        ({"name": "a run (no crash)"}, {"name": "a run (crashed)"}, "crashed"),
        ({"pct_done": 100}, {"pct_done": 35}, "running"),
        ({"progress": 1.0}, {"progress": 0.35}, "running"),
        ({"step": "64k/64k"}, {"step": "20k/64k"}, "running"),
        ({"steps_done": 640, "steps_planned": 640}, {"steps_done": 200, "steps_planned": 640}, "running"),
    ],
)
def test_a_run_that_did_not_finish_has_no_finals(done, last, state):
    table = Planted().runs(*grid())
    table = table.assign(**{key: [cell] * (len(table) - 1) + [last[key]] for key, cell in done.items()})
    table["name"] = [f"{row} {name}" for row, name in enumerate(table.get("name", table.index))]
    runs = losscast.read_runs(table)
    assert (len(runs), runs.records[-1].state, dict(runs.records[-1].finals)) == (len(table) - 1, state, {})


def test_a_banner_states_the_optimiser_the_schedule_and_the_checkpoint(tmp_path):
    banner = (
        "optimizer: muon\nlr_decay_style ....... cosine\nconfig: init_from='base/step-9', weight_decay=0.1\n"
    )
    (tmp_path / "job.log").write_text(banner + "".join(f"step {at} loss {9 - at}.5\n" for at in range(1, 5)))
    stated = losscast.read_runs(tmp_path / "job.log", batch_tokens="1M").records[0].stated
    assert (stated.optimizer, stated.schedule, stated.checkpoint) == ("muon", "cosine", "base/step-9")
    assert stated.weight_decay == 0.1


@pytest.mark.parametrize(
    ("status", "step", "state"),
    [("finished", 350, "crashed"), ("running", 960, "running"), ("running", 1000, "finished")],
)
def test_a_trackers_state_beside_its_steps(status, step, state):
    table = Planted().runs(*grid()).assign(state="finished", step=1000, max_steps=1000)
    table.loc[table.index[-1], ["state", "step"]] = status, step
    runs = losscast.read_runs(table.assign(name=table.index))
    assert (runs.records[-1].state, len(runs)) == (state, len(table) - (state != "finished"))


def test_a_curve_that_blew_up_is_diverged_everywhere():
    step = np.arange(1, 101)
    log = pd.DataFrame({"step": step, "val_loss": np.where(step < 50, 3 + 5 / step, 7.5)})
    runs = losscast.read_runs(log.assign(name="hot", params=1e8, batch_tokens=1e6))
    assert (len(runs), runs.to_dict()["states"], runs.records[0].state) == (
        0,
        {"diverged": ["hot"]},
        "diverged",
    )


@pytest.mark.parametrize(
    ("last", "ending", "state"),
    [
        (970, "", "running"),
        (970, "Killed\n", "crashed"),
        (450, "Training complete\n", "crashed"),
        (990, "", "finished"),
    ],
)
def test_a_log_near_its_end(tmp_path, last, ending, state):
    steps = "".join(f"step {at}/1000 val loss {3 + 50 / at:.4f}\n" for at in range(10, last + 1, 10))
    (tmp_path / "job.log").write_text(steps + ending)
    runs = losscast.read_runs(tmp_path / "job.log", batch_tokens="1M")
    assert (runs.records[0].state, len(runs)) == (state, state == "finished")


def test_two_ids_under_one_name_are_two_runs_unless_one_resumes():
    def launch(run_id, first, last):
        step = np.arange(first, last + 1, 100)
        rows = {"run_id": run_id, "run_name": "a", "step": step, "val_loss": 3 + 100 / step}
        return pd.DataFrame(rows).assign(max_steps=1000, batch_tokens=1e6)

    def states(*launches):
        return [run.state for run in losscast.read_runs(pd.concat(launches)).records]

    assert states(launch("x", 100, 1000), launch("y", 100, 400)) == ["finished", "running"]
    assert states(launch("x", 100, 600), launch("y", 500, 1000)) == ["finished"]


@pytest.mark.parametrize(("last", "state"), [(1500, "crashed"), (700, "crashed"), (1000, "finished")])
def test_a_failed_curve_with_no_plan_counts_only_at_a_finished_twins_length(last, state):
    def curve(name, last, status):
        step = np.arange(100, last + 1, 100)
        rows = {"name": name, "status": status, "step": step, "val_loss": 3 + 100 / step}
        return pd.DataFrame(rows).assign(params=1e8, batch_tokens=1e6)

    others = [curve(name, steps, "FINISHED") for name, steps in (("a", 300), ("b", 500), ("c", 1000))]
    runs = losscast.read_runs(pd.concat([*others, curve("d", last, "FAILED")]), keep="duplicates")
    assert (runs.records[-1].state, "d" in runs.names) == (state, state == "finished")


@pytest.mark.parametrize(
    ("arguments", "ranks", "size"),
    [
        ("", ["0, 0"], 1e8),
        ("", ["0, 0", "1, 0"], 2e8),
        ("tensor_model_parallel_size ... 1\npipeline_model_parallel_size ... 2\n", ["0, 0", "0, 1"], 2e8),
        ("tensor_model_parallel_size ... 1\npipeline_model_parallel_size ... 2\n", ["0, 0"], None),
    ],
)
def test_megatrons_shards_add_up_if_all_are_printed(tmp_path, arguments, ranks, size):
    line = " > number of parameters on (tensor, pipeline) model parallel rank ({}): 100000000\n"
    steps = "".join(f"iteration {at}/ 100 | lm loss: {3 + 5 / at:.4f}\n" for at in range(10, 101, 10))
    (tmp_path / "job.log").write_text(arguments + "".join(map(line.format, ranks)) + steps)
    assert losscast.read_runs(tmp_path / "job.log").records[0].stated.params == size


def test_no_run_is_blamed_for_a_size_that_was_not_read():
    table = Planted().runs(*grid(), 0.001)
    assert losscast.check(table[["tokens", "loss"]]).reason.startswith("No size could be read")


def test_a_default_number_of_epochs_is_no_repeat():
    table = Planted().runs(*grid(), 0.001).assign(max_steps=1000, num_epochs=100)
    assert "unique_tokens" not in losscast.read_runs(table).frame


def test_verbs_take_records():
    ladder = grid()
    table = Planted().runs(*ladder, 0.003).assign(recipe="baseline")
    both = pd.concat([table, table.assign(recipe="muon", loss=0.98 * table["loss"])], ignore_index=True)
    records = losscast.read_runs(both.drop(columns="name", errors="ignore"), keep="mixed").records
    base, muon = ([run for run in records if run.labels["recipe"] == each] for each in ("baseline", "muon"))
    assert losscast.forecast(base, "7B").loss == pytest.approx(losscast.forecast(table, "7B").loss)
    for compared in (losscast.compare(records, by="recipe"), losscast.compare(base, muon)):
        assert [
            (each.advice, each.measured.loss_gap / each.measured.baseline_loss) for each in compared.rivals
        ] == [("adopt", pytest.approx(0.02, abs=1e-3))]
    with pytest.raises(losscast.LosscastError, match="one `read_runs`"):
        losscast.forecast([*base, *losscast.read_runs(table).records], "7B")


def test_watch_takes_one_record_with_its_restarts():
    step = np.r_[10:2001:10, 1510:3001:10]
    log = pd.DataFrame({"step": step, "train_loss": 2.5 + 8 * step**-0.4})
    first, second = losscast.read_runs(pd.concat([log[:200].assign(name="a"), log.assign(name="b")])).records
    assert [each.steps_lost for each in losscast.watch(second).restarts] == [500]
    assert (losscast.watch(first).restarts, losscast.watch(first).step) == ((), 2000)


def test_a_tracker_names_its_optimiser_and_schedule_by_section():
    row = {"loss": 3.0, "optim.name": "adamw", "scheduler.name": "cosine", "init_from": "scratch"}
    stated = losscast.read_runs(pd.DataFrame([row])).records[0].stated
    assert (stated.optimizer, stated.schedule, stated.checkpoint) == ("adamw", "cosine", None)


def test_records_keep_their_names_in_a_comparison():
    table = pd.DataFrame({"name": ["base", "muon"], "optimizer": ["adamw", "muon"], "loss": [3.0, 2.95]})
    base, muon = losscast.read_runs(table).records
    for found in (losscast.compare([muon, base]), losscast.compare(muon, base)):
        assert (found.baseline, found.next_recipe) == ("base", ("muon",))


@pytest.mark.parametrize(("header", "better"), [("toxicity", "lower"), ("toxicity \u2191", "higher")])
def test_an_arrow_says_which_way_is_better(header, better):
    run = losscast.read_runs(pd.DataFrame({"name": ["a", "b"], header: [0.3, 0.4]})).records[0]
    assert run.finals[header].better == better


def test_runs_shows_scores(cli, tmp_path):
    (tmp_path / "runs.csv").write_text("name,mmlu\na,0.412\nb,0.437\n")
    assert "0.437" in cli("runs", "runs.csv").out


def test_a_model_that_is_named_by_its_size():
    table = pd.DataFrame({"Model": ["60M", "160M", "1.4B"], "tokens": 3e10, "loss": [3.6, 3.2, 2.7]})
    assert losscast.read_runs(table).params.tolist() == [6e7, 1.6e8, 1.4e9]


def test_a_setting_that_never_trained_has_diverged_for_every_verb():
    table = pd.DataFrame({"name": list("abc"), "lr": [1e-3, 2e-3, 8e-3], "val_loss": [3.11, 3.09, 7.44]})
    assert [run.state for run in losscast.read_runs(table).records] == ["finished", "finished", "diverged"]


@pytest.mark.parametrize("header", ["asr_wer", "top1_error"])
def test_an_error_rate_is_a_score_that_is_better_lower(header):
    run = losscast.read_runs(pd.DataFrame({"name": ["a", "b"], header: [0.3, 0.4]})).records[0]
    assert run.finals[header].better == "lower"


def test_a_mark_stands_however_many_runs_have_it():
    states = ["finished"] * 2 + ["crashed", "running", "failed", "killed"]
    table = pd.DataFrame({"name": list("abcdef"), "state": states, "val_loss": np.linspace(2.9, 3.1, 6)})
    runs = losscast.read_runs(table)
    assert runs.names == tuple(run.name for run in runs.records if run.state == "finished") == ("a", "b")


def test_a_last_evaluation_that_is_done_again_is_no_second_run():
    log = pd.DataFrame({"name": "a", "step": [100, 200, 300, 300], "eval_loss": [3.2, 2.9, 2.95, 2.9]})
    assert losscast.read_runs(log).loss.tolist() == [2.9]


def test_a_trainers_own_flops_ask_for_a_size_only_in_a_forecast():
    log = pd.DataFrame({"step": [100, 200], "eval_loss": [3.2, 2.9], "total_flos": [None, 1e18]})
    log["num_input_tokens_seen"] = log["step"] * 1e6
    assert losscast.read_runs(log).loss.tolist() == [2.9]
    with pytest.raises(losscast.InputError, match="gives no model size"):
        losscast.forecast(log, tokens="1T")


def test_an_overall_loss_is_chosen_by_every_verb():
    table = pd.DataFrame({"val_loss_web": [3.1], "val_loss": [2.5], "val_bpb": [0.9], "val_loss_code": [1.9]})
    assert losscast.read_runs(table).columns["loss"] == "val_loss"


def test_a_table_whose_every_run_is_marked_says_so():
    table = pd.DataFrame({"JobName": ["a", "b"], "state": ["crashed", "running"], "val_loss": [3.1, 3.3]})
    assert losscast.read_runs(table).to_dict()["states"] == {"crashed": ["a"], "running": ["b"]}


def logged(tmp_path, train, evaluation, last=3000, head=(), tail=()):
    """A JSON line every 50 steps, and another for an evaluation every 500."""
    lines = list(head)
    for step in range(50, last + 1, 50):
        loss = 2.2 + 12 * step**-0.35
        lines += [train(step, loss), *([evaluation(step, round(loss + 0.02, 2))] if step % 500 == 0 else [])]
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, [*lines, *tail])))
    return losscast.read_runs(tmp_path / "log.jsonl")


def line(header, **more):
    return lambda step, loss: {"step": step, header: loss, **more}


TRAIN, VAL = line("train_loss", max_steps=3000), line("val_loss")


@pytest.mark.parametrize(
    ("train", "evaluation"),
    [
        *((line("train_loss", **each), VAL) for each in ({"n_params": 1e8}, {"seed": 1}, {"run_name": "a"})),
        (TRAIN, VAL),
        (TRAIN, lambda step, loss: {"val_loss": loss}),
        (line("loss", event="train_step", max_steps=3000), line("loss", event="validation")),
        (line("loss", mode="train", n_params=1e8), line("loss", mode="eval")),
        (line("train_loss", name="trainer"), line("val_loss", name="evaluator")),
        (line("train_loss", dataset="fineweb"), line("val_loss", dataset="c4")),
        (lambda step, loss: TRAIN(step, loss) | {"max_steps": 2000 if step < 1500 else 3000}, VAL),
    ],
)
def test_lines_of_two_kinds_are_one_run(tmp_path, train, evaluation):
    runs = logged(tmp_path, train, evaluation)
    assert ([(run.state, len(run.finals)) for run in runs.records], *runs.loss) == ([("finished", 2)], 2.95)


def test_how_a_log_of_events_ends(tmp_path):
    died = {"event": "error", "step": 1520, "message": "CUDA out of memory"}
    (crashed,) = logged(tmp_path, TRAIN, VAL, 1500, tail=[died]).records
    nulls = [TRAIN(step, None) for step in range(1550, 3001, 50)]
    (blown,) = logged(tmp_path, TRAIN, VAL, 1500, tail=nulls).records
    assert (crashed.state, blown.state) == ("crashed", "diverged")


@pytest.mark.cautions("tokens-guessed")
def test_tokens_that_do_not_grow_are_a_batch_or_a_total(tmp_path):
    found = [logged(tmp_path, line("train_loss", tokens=each), VAL).tokens[0] for each in (524_288, 2e9)]
    assert found == [3000 * 524_288, 2e9]


def layouts(last):
    """One run's files, by layout and then by path."""
    steps, config = list(range(50, last + 1, 50)), {"n_params": 1e8, "max_steps": 3000, "batch_tokens": 4096}
    train = [{"step": step, "loss": 2.2 + 12 * step**-0.35} for step in steps]
    held_out = [{"step": row["step"], "loss": round(row["loss"] + 0.02, 2)} for row in train[9::10]]
    table = pd.DataFrame(train).merge(pd.DataFrame(held_out), "left", "step")
    table.columns = ["step", "train_loss", "val_loss"]
    series = {
        "step": steps,
        "train_loss": [row["loss"] for row in train],
        "val_steps": steps[9::10],
        "val_loss": [row["loss"] for row in held_out],
    }
    saves = {row["step"]: {"step": row["step"], "val_loss": row["loss"]} for row in held_out}
    whole, beside = table.to_csv(index=False), {"config.json": config}
    return {
        "a file a split": beside | {"train_log.json": train, "eval_log.json": held_out},
        "a file a rank": beside | {f"metrics_rank{rank}.csv": whole for rank in range(3)},
        "a file an evaluation": beside
        | {"train.csv": table[["step", "train_loss"]].to_csv(index=False)}
        | {f"evals/step_{step}.json": each for step, each in saves.items()},
        "checkpoints": beside
        | {"metrics.csv": whole}
        | {f"checkpoints/step_{step}/meta.json": each for step, each in saves.items()},
        "two headers": beside
        | {"metrics.csv": table[:25].to_csv(index=False) + table[20:].to_csv(index=False)},
        "comments": {"metrics.csv": f"# n_params: 100000000\n# max_steps: 3000\n{whole}"},
        "a list a split": {"history.json": {"config": config, "train": train, "eval": held_out}},
        "a list a series": {"history.json": {"config": config, **series}},
    }


@pytest.mark.parametrize("layout", layouts(3000))
def test_a_folder_is_one_run_however_it_is_laid_out(tmp_path, layout):
    for run, last in (("done", 3000), ("live", 1650)):
        for name, content in layouts(last)[layout].items():
            (path := tmp_path / run / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content if isinstance(content, str) else json.dumps(content))
    runs = losscast.read_runs(tmp_path)
    assert {run.name: run.state for run in runs.records} == {"done": "finished", "live": "running"}
    assert (*runs.params, *runs.loss) == (1e8, 2.95)


@pytest.mark.cautions("requeued")
def test_a_job_that_resumes_under_a_new_id_is_one_run():
    def launch(run_id, first, last, plan=2000):
        step = np.arange(first, last + 1, 100)
        rows = {"run_id": run_id, "step": step, "val_loss": 3 + 100 / step}
        return pd.DataFrame(rows).assign(max_steps=plan, batch_tokens=1e6)

    def states(*launches):
        return {run.name: run.state for run in losscast.read_runs(pd.concat(launches)).records}

    first = launch("x", 100, 800)
    assert states(launch("z", 1500, 2000), launch("y", 700, 1400), first) == {"x": "finished"}
    assert len(states(first, launch("cooldown", 900, 1200, plan=1200))) == 2
    assert len(states(first, launch("a", 900, 2000), launch("b", 900, 2000))) == 3
    assert len(states(launch("x", 100, 2000), launch("branch", 1500, 2000))) == 2


def test_a_final_loss_outranks_the_last_one_logged():
    table = Planted().runs(*grid()).rename(columns={"loss": "final_val_loss"})
    runs = losscast.read_runs(table.assign(val_loss=table["final_val_loss"] + 0.02))
    assert runs.loss == pytest.approx(table["final_val_loss"].to_numpy())


@pytest.mark.parametrize(
    "place", ["s3://lab/base-410m/step2000", "./out/step=200.ckpt", "~/ckpt/a", "org/model@step1000"]
)
@pytest.mark.parametrize(
    "line", ["init_from: {}", "Args(init_from='{}', x=1)", "Loading checkpoint from {}..."]
)
def test_a_banner_gives_the_whole_place_of_its_checkpoint(tmp_path, line, place):
    steps = (f"step {step}: val loss {3 + 1 / step:.4f}" for step in range(1, 9))
    (path := tmp_path / "job.log").write_text("\n".join([line.format(place), *steps, ""]))
    assert losscast.read_runs(path).records[0].stated.checkpoint == place


def test_sets_and_scores_on_lines_of_their_own_are_one_evaluation(tmp_path):
    lines = []
    for step in range(100, 1001, 100):
        own = {"loss": 1.0, "eval_code_loss": 1.1, "eval_chat_loss": 1.5, "hellaswag_acc": 0.3}
        lines += [{"step": step, "max_steps": 1000, name: value + 10 / step} for name, value in own.items()]
    (path := tmp_path / "log.jsonl").write_text("".join(f"{json.dumps(each)}\n" for each in lines))
    assert losscast.watch(path).loss == pytest.approx(1.31)
    (row,) = losscast.read_runs(path, loss="*").frame.itertuples()
    assert (row.loss, row.hellaswag_acc) == pytest.approx((1.31, 0.31))


@pytest.mark.parametrize("first", ["", '{"event": "start"}\n'])
def test_a_folder_with_a_config_and_no_loss_yet_is_running(tmp_path, first):
    lines = "".join(f"{json.dumps({'step': at, 'val_loss': 3 + 1 / at})}\n" for at in range(1, 11))
    for name, size, text in (("a", 1e8, lines), ("b", 2e8, lines), ("new", 4e8, first)):
        (folder := tmp_path / name).mkdir()
        (folder / "config.json").write_text(
            json.dumps({"n_params": size, "max_steps": 10, "batch_tokens": 1e8})
        )
        (folder / "metrics.jsonl").write_text(text)
    found = {run.name: (run.state, run.stated.params) for run in losscast.read_runs(tmp_path).records}
    assert found == {"a": ("finished", 1e8), "b": ("finished", 2e8), "new": ("running", 4e8)}
    watched = losscast.watch(tmp_path)
    assert {each.name: each.status for each in watched.ranking}["new"] == "too-early"
    watched.save_report(page := tmp_path / "sweep.html")
    assert "too-early" in page.read_text()


def test_a_job_at_step_0_hides_no_other_jobs_alarm():
    rows = [("new", "running", 0, None), ("hot", "crashed", 300, 3.5), ("old", "finished", 1000, 3.0)]
    table = pd.DataFrame(rows, columns=["name", "state", "step", "val_loss"])
    found = losscast.watch(table.assign(max_steps=1000, lr=1e-3))
    assert found.alarming and "hot crashed. " in str(found) and "restart" in str(found)


@pytest.mark.parametrize(
    "name", ["val_loss_{}", "valid/loss/{}", "eval/{}/loss", "val loss ({})", "val[{}] loss", "{} val loss"]
)
def test_how_a_console_line_names_its_sets(tmp_path, name):
    line = f"step %d/9: {name.format('c4')}: %.1f, {name.format('code')}: %.1f, val_loss_std: 0.01\n"
    lines = (line % (step, 4.1 - step / 10, 2.7 - step / 10) for step in range(1, 10))
    (path := tmp_path / "job.log").write_text("".join(lines))
    assert losscast.watch(path).loss == pytest.approx(2.5)


def test_watch_and_runs_agree_on_a_table_of_results(cases):
    states = {run.name: run.state for run in losscast.read_runs(cases / "diverged.csv").records}
    found = {each.name: each for each in losscast.watch(cases / "diverged.csv").ranking}
    assert (states["640m-x80"], found["640m-x80"].status) == ("diverged", "diverged")
    assert all(found[name].finished for name, state in states.items() if state == "finished")


@pytest.mark.parametrize(
    ("share", "val", "train", "state"),
    [
        (0.5, 1.1, 1.1, "running"),
        (0.02, 2.0, 2.0, "running"),
        (0.5, 2.0, 2.0, "diverged"),
        (0.5, 1.1, 2.2, "diverged"),
        (0.5, np.inf, np.inf, "diverged"),
    ],
)
def test_an_export_shows_a_running_job_that_blew_up(share, val, train, state):
    done = Planted().runs(*grid()).rename(columns={"loss": "val_loss"})
    done = done.assign(step=1000, max_steps=1000, state="finished", train_loss=done["val_loss"])
    live = done.iloc[[-1]].assign(name="live", state="running", step=1000 * share)
    live[["tokens", "val_loss", "train_loss"]] *= [share, val, train]
    table = pd.concat([done.assign(name=[f"run{at}" for at in range(len(done))]), live])
    assert losscast.read_runs(table).records[-1].state == state
    assert losscast.watch(table).alarming == (state == "diverged")


@pytest.mark.parametrize(
    ("column", "cell"), [("tokens", -1), ("step", np.inf), ("max_steps", np.inf), ("time", "-1")]
)
def test_a_filler_in_a_count_or_a_clock_is_no_value(column, cell):
    rows = {
        "name": ["a", "b"],
        "params": 1e8,
        "tokens": 2e9,
        "step": 900,
        "max_steps": 900,
        "loss": [3.1, 3.0],
    }
    table = pd.DataFrame(rows).assign(time="2026-01-02").astype(object)
    table.loc[0, column] = cell
    found = losscast.watch(table)
    assert not found.alarming and "b" in str(found) and "-1" not in str(found)


def test_recipes_side_by_side_with_no_result():
    with pytest.raises(losscast.InputError, match="no finished run has a value in Adam loss"):
        losscast.compare(pd.DataFrame({"flops": [1e17, 1e18], "Adam loss": "nan", "Lion loss": "nan"}))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("config.toml", "[training]\nsteps = 10\nseq_len = 2048\nglobal_batch_size = 256\n"),
        (".hydra/config.yaml", "trainer:\n  max_steps: 10\n  max_seq_length: 2048\n  global_batch: 256\n"),
        (
            "train_config.json",
            '{"eval": {"seq_len": 512}, "warmup": {"steps": 2}, '
            '"train": {"seq_len": 2048, "max_steps": 10, "global_batch_size": 256}}',
        ),
        ("args.yaml", "steps: 10\nseq_len: 2048\nmicro_batch_size: 8\ngrad_accum: 4\nworld_size: 8\n"),
        ("args.yaml", "steps: 10\nseq_len: 2048\nbatch_size: 8\ngrad_accum: 4\nnum_gpus: 8\n"),
        ("args.yaml", "steps: 10\nblock_size: 2048\nbatch_size: 8\ngrad_accum: 32\nworld_size: 8\n"),
    ],
)
def test_the_settings_beside_a_log(tmp_path, name, text):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text(text)
    pd.DataFrame({"step": range(1, 7), "val_loss": np.linspace(4, 3, 6)}).to_csv(
        tmp_path / "log.csv", index=False
    )
    (run,) = losscast.read_runs(tmp_path).records
    assert (run.state, run.stated.steps, run.stated.batch_tokens) == ("running", 10, 256 * 2048)


def test_a_finished_job_that_was_evaluated_once_ends_at_that_loss():
    step = np.arange(10, 1001, 10)
    log = pd.DataFrame({"step": step, "max_steps": 1000, "train_loss": 2.8 + 20 / step})
    assert losscast.watch(log.assign(val_loss=np.where(step == 1000, 3.0, np.nan))).loss == pytest.approx(3.0)


def evaluations(last=1000, **more):
    step = np.arange(100, last + 1, 100)
    return pd.DataFrame({"step": step, "val_loss": 3 + 100 / step}).assign(**more)


@pytest.mark.parametrize("spelt", ["tensor({}, device='cuda:0')", "tensor({})", "np.float32({})", "[{}]"])
def test_a_loss_as_python_prints_it(spelt):
    log = evaluations(max_steps=1000)
    found = losscast.watch(log.assign(val_loss=log["val_loss"].map(spelt.format)))
    assert (found.status, found.loss) == ("on-track", pytest.approx(3.1))


@pytest.mark.parametrize(
    "plan",
    [
        {"train_tokens": 2e9, "batch_tokens": 1e6},
        {"total_tokens": 2e9, "tokens_seen": np.arange(1, 11) * 1e8},
        {"num_epochs": 2, "epoch": np.arange(1, 11) / 10, "batch_tokens": 1e6},
    ],
)
def test_a_log_half_way_through_its_configs_plan_is_running(plan):
    runs = losscast.read_runs(evaluations(**plan))
    (run,) = runs.records
    assert (len(runs), run.state, run.tokens, run.stated.tokens) == (0, "running", 1e9, 2e9)


def test_a_closing_line_does_not_replace_the_curve():
    log = pd.concat([evaluations(), pd.DataFrame({"final_val_loss": [3.1]})]).assign(max_steps=1000)
    assert losscast.read_runs(log).loss == pytest.approx([3.1])


def test_validation_sets_in_files_or_in_a_column(tmp_path):
    base = evaluations(max_steps=1000).rename(columns={"val_loss": "loss"})
    parts = {
        name: base.assign(loss=base["loss"] + up) for name, up in (("train", 0), ("c4", 0.2), ("code", -1))
    }
    for name, part in parts.items():
        part.to_csv(tmp_path / f"{'' if name == 'train' else 'eval_'}{name}.csv", index=False)
    lines = [parts.pop("train").assign(split="train")]
    lines += [part.assign(split="val", dataset=name) for name, part in parts.items()]
    for source in (tmp_path, pd.concat(lines).sort_values("step", kind="stable")):
        found = losscast.watch(source)
        assert (found.ranking, found.loss) == ((), pytest.approx(2.7))


def test_a_status_file_beside_a_log(tmp_path):
    evaluations(max_steps=2000).to_csv(tmp_path / "metrics.csv", index=False)
    (tmp_path / "status.json").write_text('{"status": "failed", "global_step": 1040}')
    assert losscast.watch(tmp_path).status == "crashed"


@pytest.mark.parametrize(
    ("evaluation", "loss"),
    [
        ("step {step} train/val loss: 2.9/{loss}", 3.1),
        ("step {step} held-out loss {loss}", 3.1),
        ("Evaluation results at step {step}:\n  accuracy: 0.3\n  loss: {loss}", 3.1),
        ("\x1b[1mValidation at step {step}:\x1b[0m\n  loss: {loss}", 3.1),
        ("Validation at step {step}:\n  web: loss={loss}\n  code: loss={other}", 2.6),
        ("step {step} val losses: {{'web': {loss}, 'code': {other}}}", 2.6),
    ],
)
def test_how_a_console_log_prints_an_evaluation(tmp_path, evaluation, loss):
    lines = ["max_steps: 1000"]
    for step in range(20, 1001, 20):
        lines.append(f"step {step} | loss {2.8 + 100 / step:.4f}")
        if step % 100 == 0:
            lines.append(
                evaluation.format(step=step, loss=f"{3 + 100 / step:.4f}", other=f"{2 + 100 / step:.4f}")
            )
    (path := tmp_path / "job.log").write_text("\n".join([*lines, ""]))
    assert losscast.watch(path).loss == pytest.approx(loss)


@pytest.mark.parametrize(
    ("banner", "mark", "state"),
    [
        ("total_tokens: 2000000000", "", "running"),
        ("total_tokens: 2000000000\nmax_steps: 1000", "", "finished"),
        ("", "[ 50.0%]", "running"),
        ("", "[100.0%]", "finished"),
        ("", "eta 1:20:00 |", "running"),
        ("", "eta 0:00:03 |", "finished"),
        ("", "Epoch 2/4", "running"),
        ("", "Epoch 4/4", "finished"),
    ],
)
def test_a_console_log_shows_that_it_has_some_way_to_go(tmp_path, banner, mark, state):
    lines = (f"{mark} step {step} val loss {3 + 100 / step:.4f}\n" for step in range(100, 1001, 100))
    (path := tmp_path / "job.log").write_text(f"tokens_per_step: 1000000\n{banner}\n" + "".join(lines))
    assert losscast.read_runs(path).records[0].state == state


@pytest.mark.parametrize(
    ("column", "cell"), [("notes", "loss spike never recovered"), ("notes", "rerun"), ("node", "n7")]
)
def test_a_remark_on_a_seed_that_blew_up_does_not_keep_it(column, cell):
    table = Planted().runs(*grid()).assign(status="done", **{column: None})
    seed = table.iloc[[3]].assign(loss=2 * table["loss"].iloc[3], **{column: cell})
    runs = losscast.read_runs(pd.concat([table, seed]))
    assert (len(runs), runs.records[-1].state) == (len(table), "diverged")


@pytest.mark.parametrize(
    ("note", "state"), [("diverged", "diverged"), ("NaN at step 30, skipped", "finished")]
)
def test_a_job_that_is_done_may_have_diverged(note, state):
    table = pd.DataFrame({"name": ["a", "b"], "loss": [3.0, 3.3], "status": "done", "notes": ["", note]})
    assert losscast.read_runs(table).records[-1].state == state


def test_a_sweeps_late_starter_has_no_result():
    curves = [evaluations(last, name=name) for name, last in (("a", 1000), ("b", 1000), ("late", 300))]
    curves[1]["val_loss"] += 0.1
    runs = losscast.read_runs(pd.concat(curves))
    assert (runs.names, runs.to_dict()["states"]) == (("a", "b"), {"running": ["late"]})


def test_a_finished_trainers_config_may_lie_only_in_its_checkpoint(tmp_path):
    history = evaluations().rename(columns={"val_loss": "eval_loss"}).to_dict("records")
    state = json.dumps({"max_steps": 1000, "global_step": 1000, "total_flos": 1e18, "log_history": history})
    (save := tmp_path / "sft" / "checkpoint-1000").mkdir(parents=True)
    (save / "config.json").write_text(json.dumps(config_of("llama")))
    found = []
    for folder in (save, save.parent):
        (folder / "trainer_state.json").write_text(state)
        found += [
            (run.name, run.stated.params, run.tokens) for run in losscast.read_runs(save.parent).records
        ]
    assert found[0] == found[1] and found[0][0] == "sft" and min(found[0][1:]) > 0


def test_watch_keeps_every_row_of_a_table_with_no_names():
    table = Planted().runs(*grid())[["params", "tokens", "loss"]]
    assert len({each.name for each in losscast.watch(table).ranking}) == len(table)


def test_no_run_is_stopped_for_one_that_crashed():
    def run(name, state, level):
        step = np.arange(100, 5001, 100)
        rows = {"name": name, "state": state, "step": step, "val_loss": level + 5 / step**0.5}
        return pd.DataFrame(rows).assign(max_steps=8000, batch_tokens=1e6)

    found = losscast.watch(
        pd.concat([run("a", "crashed", 2.5), run("b", "running", 2.8), run("c", "running", 3.2)])
    )
    assert {each.name: each.advice for each in found.ranking} == {"a": "keep", "b": "keep", "c": "stop"}


def test_a_job_that_has_just_gone_back_to_its_logs_first_step():
    log = evaluations(max_steps=2000)[4:].assign(train_loss=lambda rows: rows["val_loss"] - 0.1)
    found = losscast.watch(pd.concat([log, log[:1].assign(train_loss=3.11)]))
    assert (found.step, found.alarming) == (500, False)


def printed(path, last=4000, train=lambda step: 1, held_out=lambda step: 1, every=500):
    lines = []
    for step in range(20, last + 1, 20):
        loss = 2.5 + 8 * step**-0.4
        lines.append(f"2026-03-01 22:{step // 100:02}:00 step {step}/4000 | loss {loss * train(step):.4f}")
        lines += [f"step {step} | val loss {loss * held_out(step):.4f}"] * (step % every == 0)
    path.write_text("\n".join(lines) + "\n")


@pytest.mark.parametrize("whole_folder", [True, False])
def test_a_crash_in_standard_error_is_the_runs(tmp_path, whole_folder):
    printed(tmp_path / "a.out")
    printed(tmp_path / "b.out", 1000)
    for name in "ab":
        (tmp_path / f"{name}.err").write_text("Traceback (most recent call last):\nOSError: gone\n")
    runs = losscast.read_runs(tmp_path if whole_folder else sorted(tmp_path.iterdir()))
    assert [run.state for run in runs.records] == ["finished", "crashed"]
    assert runs.to_dict()["states"] == {"crashed": ["b"]}
    assert 1.77e9 < runs.records[0].series["train_loss"].seconds[-1] < 1.78e9


@pytest.mark.parametrize(
    ("every", "held_out", "state"),
    [(500, 2.3, "diverged"), (1000, 2.3, "diverged"), (4000, 2.3, "diverged"), (500, 1.001, "finished")],
)
def test_a_table_and_its_records_agree_on_a_blow_up(tmp_path, every, held_out, state):
    printed(tmp_path / "a.out")
    printed(
        tmp_path / "b.out",
        train=lambda step: 2.3 if step > 1900 else 1,
        held_out=lambda step: held_out if step > 1900 else 1,
        every=every,
    )
    runs = losscast.read_runs(tmp_path)
    assert (runs.records[1].state, "b" in runs.names) == (state, state == "finished")


@pytest.mark.parametrize("header", ["train_loss", "lm_loss"])
def test_a_routers_loss_is_not_the_runs(header):
    step = np.arange(1, 41) * 100
    log = pd.DataFrame({"step": step, "max_steps": 4000, header: 3 + 90 / step, "router_loss": step / 1e4})
    assert losscast.read_runs(log).records[0].state == "finished"
    assert losscast.read_runs(log).columns["loss"] == losscast.watch(log).loss_column == header


def test_jobs_that_share_a_file_keep_their_own_settings(tmp_path):
    rates = {"a": 1e-3, "b": 2e-3, "c": 4e-3}
    lines = [{"run": name, "config": {"lr": lr, "max_steps": 500}} for name, lr in rates.items()]
    lines += [
        {"run": name, "step": at, "val_loss": 3 + 9 / at} for at in range(50, 501, 50) for name in rates
    ]
    (tmp_path / "all.jsonl").write_text("\n".join(map(json.dumps, lines)))
    assert {run.name: run.stated.lr for run in losscast.read_runs(tmp_path / "all.jsonl").records} == rates


def test_lightnings_own_words_for_its_settings(tmp_path):
    (tmp_path / "metrics.csv").write_text("epoch,step,val_loss\n0,49,4.1\n0,99,3.5\n")
    (tmp_path / "hparams.yaml").write_text(
        "block_size: 1024\nmicro_batch_size: 8\naccumulate_grad_batches: 4\ndevices: 4\nnum_nodes: 2\n"
        "optimizer:\n  class_path: AdamW\n  init_args:\n    weight_decay: 0.1\n"
    )
    stated = losscast.read_runs(tmp_path).records[0].stated
    assert (stated.batch_tokens, stated.optimizer, stated.weight_decay) == (262144, "AdamW", 0.1)


@pytest.mark.parametrize(
    ("name", "text"), [("FAILED", ""), ("status.txt", "killed\n"), ("job.err", "Killed\n")]
)
def test_a_file_that_tells_of_a_crash(tmp_path, name, text):
    for run, last in (("a", 2000), ("b", 900)):
        (tmp_path / run).mkdir()
        rows = (f"{step},{3 + 90 / step}" for step in range(100, last + 1, 100))
        (tmp_path / run / "metrics.csv").write_text("\n".join(["step,val_loss", *rows]) + "\n")
    (tmp_path / "b" / name).write_text(text)
    runs = losscast.read_runs(tmp_path)
    assert (runs.names, runs.to_dict()["states"]) == (("a",), {"crashed": ["b"]})


def test_the_settings_in_wandbs_own_folder(tmp_path):
    (tmp_path / "config.yaml").write_text("wandb_version: 1\nmax_steps:\n  value: 2000\n")
    (tmp_path / "wandb-summary.json").write_text('{"_step": 900, "val/loss": 3.5}')
    (tmp_path / "done").mkdir()
    (tmp_path / "done" / "wandb-summary.json").write_text('{"_step": 2000, "val/loss": 3.1}')
    assert [run.state for run in losscast.read_runs(tmp_path).records] == ["running", "finished"]


@pytest.mark.parametrize(
    ("ends", "state"),
    [
        ([np.inf], "running"),
        ([7, 6, 5, 4.5], "running"),
        ([7, 7.1, 7, 7.1], "diverged"),
        ([np.inf] * 3, "diverged"),
    ],
)
def test_a_spike_under_way_is_no_divergence(ends, state):
    loss = np.append(3 + 9 / np.arange(1, 101), ends)
    log = pd.DataFrame({"step": 10 * np.arange(1, len(loss) + 1), "max_steps": 3000, "train_loss": loss})
    assert losscast.read_runs(log).records[0].state == state


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_jobs_one_after_another_in_one_log(tmp_path, end):
    lines = []
    for size, lr, last in ((50, 1e-3, 1000), (50, 3e-3, 400), (50, 2e-3, 1000), (200, 1e-3, 600)):
        lines += [f"Namespace(lr={lr}, max_steps=1000)", f"number of parameters: {size}M"]
        lines += [f"step {at}: val loss {3 + 90 / at - lr:.4f}" for at in range(100, last + 1, 100)]
    (tmp_path / "job.log").write_bytes((end.join(lines) + end).encode())
    found = losscast.read_runs(tmp_path / "job.log").records
    assert [(run.name, run.state, run.stated.params) for run in found] == [
        ("job:1", "finished", 5e7),
        ("job:13", "finished", 5e7),
        ("job:31", "running", 2e8),
    ]
    assert [run.finals["val_loss"].value for run in found[:2]] == [3.089, 3.088]
    assert found[0].stated.lr == 1e-3
    assert losscast.watch(tmp_path / "job.log").step == 600


def test_a_job_that_has_logged_only_its_plan(tmp_path):
    logged(tmp_path, TRAIN, VAL, head=[{"n_params": 1e8, "max_steps": 3000}])
    (tmp_path / "log.jsonl").rename(tmp_path / "a.jsonl")
    (tmp_path / "b.jsonl").write_text('{"n_params": 2e8, "max_steps": 6000}\n')
    assert losscast.read_runs(tmp_path).to_dict()["states"] == {"running": ["b"]}


def test_a_row_for_each_validation_set_beside_the_training_log(tmp_path):
    (tmp_path / "train.csv").write_text("step,loss\n" + "".join(f"{at},{3 + 1 / at}\n" for at in range(1, 9)))
    (tmp_path / "eval.csv").write_text("step,dataset,loss\n4,c4,3.4\n4,code,2\n8,c4,3.2\n8,code,1.8\n")
    (run,) = losscast.read_runs(tmp_path, loss="*").records
    assert [run.finals[f"val_loss/{each}"].value for each in ("c4", "code")] == [3.2, 1.8]


def test_an_ablation_at_one_size_is_listed():
    table = pd.DataFrame(
        {"optimizer": ["adamw", "muon", "soap"], "step": [900, 900, 300], "loss": [3.1, 3, 3.6]}
    )
    runs = losscast.read_runs(table.assign(params=1e8, max_steps=900, batch_tokens=2**19))
    assert [run.state for run in runs.records] == ["finished", "finished", "running"]
