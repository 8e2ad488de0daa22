"""`watch` on the whole job: every file in cases/jobs, real trainers' logs, and planted incidents."""

import gzip
import json
import os
import re
import time
from dataclasses import replace
from datetime import timedelta
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import losscast
from losscast.ladder.storage import load_ladder, save_ladder

TESTS = Path(__file__).parent
JOBS, LAUNCH, PRINTED = TESTS / "cases" / "jobs", TESTS / "cases" / "launch", TESTS / "trackers" / "printed"
SMALLER = {"runs": TESTS.parent / "examples" / "runs.csv", "params": "7B"}


def given(batch=None, tokens=None):
    return {"tokens": tokens, "reading": {"batch_tokens": batch} if batch else {}}


def diverged(step):
    return {"status": "diverged", "last_good_step": step}


QUIET = {"status": "on-track", "events": []}
CASES = {
    "blowup-between-evals.log": ({}, diverged(5100)),
    "running-mean.log": (given("4M"), diverged(37_900)),
    "hf-blown-with-callback.csv": (given(1048576, "10.48B"), diverged(4550)),
    "hf-blown-with-closing-mean.csv": (given(1048576, "10.48B"), diverged(4550)),
    "hf-nan-at-243.log": (given(256), diverged(240)),
    "blow-up-at-1.24T.log": ({}, diverged(309_000)),
    "loss-collapses-to-nothing.log": ({}, diverged(None)),
    "megatron-no-loss-nan-gradient.log": ({}, diverged(None)),
    "nan-with-steps-only.log": ({}, diverged(2800)),
    "flat-from-start.log": (given(65536, "50B"), {"status": "behind", "last_good_step": None}),
    "spike-recovering.csv": (given(None, "400B"), {"status": "spiking"}),
    "flattens-at-the-floor.csv": (given(None, "96B"), {"status": "on-track", "finished": True}),
    "high-all-along.log": (SMALLER, {"status": "behind", "since_step": 1000, "last_good_tokens": None}),
    "half-speed.log": (
        {},
        {"status": "slow", "since_step": 8000, "seconds_left": pytest.approx(41 * 3600, 0.02)},
    ),
    "finished-after-last-eval.log": ({}, {"status": "on-track", "finished": True, "step": 5500}),
    "batch-ramp.log": ({}, {"tokens": pytest.approx(310e9)}),
    "inner-eval-steps.log": (given("4M"), QUIET),
    "maxtext-running-eval.log": (given(1048576, "10B"), QUIET),
    "two-validation-sets.log": (given("4M"), QUIET),
    "megatron-two-sets.log": ({}, QUIET),
    "prefix-test.log": ({}, QUIET | {"loss_column": "val_loss"}),
    "metric-per-row.jsonl": (given(65536, "200M"), QUIET | {"ranking": [], "loss_column": "eval.loss"}),
    "stated-plan.log": ({}, {"steps": 40_000, "tokens": 40_000 * 12_288}),
    "torchtitan-tokens.log": ({}, {"steps": 4000, "tokens": 4000 * 524_288}),
    "transformers-counting-tokens.log": ({}, {"finished": True, "step": 120, "tokens_seen": 30_720}),
    "composer-token-duration.log": (
        {},
        {"steps": None, "tokens": 5_242_880_000, "done": pytest.approx(0.5, 0.01)},
    ),
    "olmo-core.log": ({}, {"schedule": "cosine to 10%, from the logged rates"}),
    "nanotron-sharded.log": ({}, {"params": 124e6}),
    "megatron-experts.log": ({}, {"params": 1.28e9}),
}


def said(result):
    return " ".join(repr(result).split())


def test_every_case_is_listed():
    assert {path.name for path in JOBS.iterdir()} == {*CASES, "megatron-ladder"}


@pytest.mark.parametrize("name", CASES)
def test_a_case(name):
    options, expected = CASES[name]
    result = losscast.watch(JOBS / name, **options)
    assert {key: result.to_dict()[key] for key in expected} == expected
    assert said(result).startswith("On track") == (result.status == "on-track" and not result.finished)


@pytest.mark.parametrize("name", ["nan-with-steps-only.log", "half-speed.log", "inner-eval-steps.log"])
def test_a_case_has_a_report(name, tmp_path):
    losscast.watch(JOBS / name).save_report(tmp_path / "page.html")
    assert "<svg" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    ("name", "series"),
    [
        ("two-validation-sets.log", {"val_web_loss", "val_code_loss"}),
        ("megatron-two-sets.log", {"val_0_loss", "val_1_loss", "train_loss", "grad_norm"}),
        ("prefix-test.log", {"val_loss", "train_loss"}),
    ],
)
def test_each_series_is_named(name, series):
    assert {each.name for each in losscast.watch(JOBS / name).series} == series


def test_exact_and_sparse_sizes():
    assert losscast.read_runs(JOBS / "megatron-ladder").params[:3].tolist() == [14.2e6, 24.4e6, 34.9e6]
    assert losscast.read_runs(JOBS / "megatron-experts.log").records[0].stated.total_params == 6.92e9


def test_cooling_down_early_in_a_ramped_batch_does_not_beat_finishing():
    planned, cooled = losscast.watch(JOBS / "batch-ramp.log").endings
    assert planned.loss < cooled.loss


@pytest.mark.parametrize("trainer", ["trainer", "lightning", "litgpt"])
def test_what_real_trainers_print(trainer):
    healthy, blown = (losscast.watch(PRINTED / f"{trainer}-{kind}.log") for kind in ("healthy", "nan"))
    assert (healthy.status, healthy.finished, healthy.step) == ("on-track", True, 200)
    assert healthy.loss == pytest.approx(np.log(4), abs=0.1)
    assert blown.status == ("crashed" if trainer == "litgpt" else "diverged")
    assert 110 <= blown.last_good_step <= 125


@pytest.mark.cautions("promise-void")
def test_a_job_that_is_not_the_planned_one(cli):
    wrong = losscast.watch(LAUNCH / "wrong-run.log", plan=LAUNCH / "run.toml")
    assert (wrong.status, wrong.promise, [each.name for each in wrong.differences]) == (
        "off-plan",
        None,
        ["params", "batch_tokens"],
    )
    assert "3.2B parameters, not 4.25B" in said(wrong)
    right = cli("watch", LAUNCH / "right-run.log", "--plan", LAUNCH / "run.toml", "--json")
    assert (right.status, right.json["status"], right.json["promise"]) == (0, "on-track", "holds")


@pytest.mark.cautions("promise-void")
def test_a_promise_is_for_one_run(tmp_path):
    edited = losscast.watch(LAUNCH / "edited-steps.log", plan=LAUNCH / "edited-steps.toml")
    assert (edited.status, edited.promise, "for another run" in said(edited)) == ("on-track", None, True)
    assert losscast.watch(LAUNCH / "right-run.log", plan=LAUNCH / "run.toml", tokens="200B").promise is None
    stored = TESTS / "stored" / "ladder-4.toml"
    (tmp_path / "run.toml").write_text(stored.read_text().replace("\nlr = ", "\nlr = 1", 1))
    assert load_ladder(tmp_path / "run.toml")[0].forecast.lr > load_ladder(stored)[0].runs[0].lr
    assert losscast.Watcher(plan=tmp_path / "run.toml").look().promise is None
    assert losscast.Watcher(plan=stored).look().promise == "holds"


@pytest.mark.parametrize(("steps", "promise"), [(50712, "at-risk"), (20000, "missed")])
def test_a_promise_that_is_not_kept(tmp_path, steps, promise):
    ladder, _ = load_ladder(LAUNCH / "run.toml")
    spec = replace(ladder.runs[0], steps=steps)
    hoped = replace(ladder.forecast, loss=2.03, low=2.0, high=2.06, tokens=spec.tokens)
    save_ladder(replace(ladder, runs=(spec,), forecast=hoped), tmp_path / "run.toml")
    (tmp_path / "job.log").write_text((LAUNCH / "right-run.log").read_text().replace("50712", str(steps)))
    found = losscast.watch(tmp_path / "job.log", plan=tmp_path / "run.toml")
    assert (found.promise, said(found).startswith("On track")) == (promise, False)
    assert ("which misses the plan's 2.000 to 2.060" in said(found)) == (promise == "missed")


def test_a_wrong_job_is_off_plan_before_its_first_step(tmp_path):
    (tmp_path / "job.log").write_text("".join((LAUNCH / "wrong-run.log").read_text().splitlines(True)[:2]))
    assert losscast.watch(tmp_path / "job.log", plan=LAUNCH / "run.toml").status == "off-plan"


RAISED = ("Traceback (most recent call last):", "OSError: gone")


def lines(steps=range(10, 4001, 10), start=0, pace=lambda step: 2.0, times=lambda step: 1):
    """Steps of 2 seconds, in a plan of 10,000."""
    random, clock = np.random.default_rng(0), pd.Timestamp("2026-03-01 22:00") + pd.Timedelta(seconds=start)
    for step in steps:
        clock += pd.Timedelta(seconds=10 * pace(step))
        loss = (2.5 + 8 * step**-0.4) * times(step) * random.normal(1, 0.003)
        yield f"{clock:%Y-%m-%d %H:%M:%S} step {step}/10000 | loss {loss:.4f}\n"


@pytest.mark.parametrize(
    ("ending", "words"),
    [
        (
            '[rank3]: Traceback (most recent call last):\n[rank3]:   File "t.py"\n'
            "[rank3]: torch.OutOfMemoryError: CUDA out of memory\nChildFailedError: \n",
            "CUDA out of memory",
        ),
        (
            "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-03-02T00:13:20 DUE TO TIME LIMIT ***\n",
            "TIME LIMIT",
        ),
        (
            "[Rank 5] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9)\n"
            "[Rank 5] To avoid data inconsistency, we are taking the entire process down.\n",
            "collective operation timeout",
        ),
        ("run.sh: line 4:  812 Killed                  python train.py\n", "Killed"),
        ("[exiting program after 235.1 minutes] datetime: 2026-03-02 00:14:00\n", "exiting program"),
        ("mpirun noticed that process rank 3 on node n4 exited on signal 9 (Killed).\n", "signal 9"),
        ("[ERROR] [launch.py:325:sigkill_handler] [train.py] exits with return code = -9\n", "code = -9"),
        ("[Rank 0] Heartbeat monitor timed out! Process will be terminated.\n", "Heartbeat"),
        ("ERROR [rank 12] uncorrectable ECC error encountered\n", "ECC"),
        ("Caught signal SIGUSR1, requeueing the job\n", "SIGUSR1"),
        ("ERROR: OSError: [Errno 28] No space left on device\n", "No space left"),
        ("Exception ignored in: <function f>\nTraceback (most recent call last):\nOSError: gone\n", None),
        ("".join(f"[rank0]:W0104 13:48:45.7 25 convert_frame.py:24] {each}\n" for each in RAISED), None),
        (f'{RAISED[0]}\n  File "multiprocessing/util.py", line 3, in _run_finalizers\n{RAISED[1]}\n', None),
        ("WARNING: a slow disk\n" + "\n".join(RAISED) + "\n", "gone"),
        ("Traceback (most recent call last):\nOSError: gone\nResuming from step 4000\n", None),
        ("Traceback (most recent call last):\nOSError: gone\nNetwork error, entering retry loop.\n", None),
    ],
)
def test_a_crash_is_named_by_its_cause(watch, ending, words):
    found = watch(lines(), [ending])
    assert (found.status, (words or "") in found.reason) == ("crashed" if words else "on-track", True)
    assert watch(lines(), [ending], lines(range(4010, 4050, 10), 9000)).status == "on-track"
    assert watch(lines(range(10, 10001, 10)), [ending], age=1e5, stale="20m").status == "on-track"


@pytest.mark.parametrize(("between", "status"), [("", "on-track"), ("Resuming from step 2000\n", "crashed")])
def test_an_error_that_the_job_has_survived_is_no_crash(watch, between, status):
    error, rows = "Traceback (most recent call last):\nTimeoutError: no answer\n", list(lines())
    assert watch(rows[:200], [error, between], rows[200:], [error]).status == status


def test_a_last_save_that_names_its_step_hides_no_earlier_one(watch):
    rows, saved = list(lines(range(10, 10001, 10))), "Finished saving the checkpoint in 9 seconds.\n"
    rows = [each + saved * (at % 100 == 0 and at < 1000) for at, each in enumerate(rows, 1)]
    last = "Saving a full checkpoint at last step, step 10000.\n"
    found = watch(rows, [last, RAISED[0], "\nOSError: [Errno 28] No space left on device\n"])
    assert (found.status, found.checkpoint_step) == ("crashed", 9000)


@pytest.mark.parametrize(("row", "step"), [(75, 750), (77, None)])
def test_a_lone_save_that_names_no_step_counts_at_a_round_one(watch, row, step):
    rows = list(lines())
    found = watch(rows[:row], ["Finished saving the checkpoint.\n"], rows[row:], ["\n".join(RAISED) + "\n"])
    assert (found.status, found.checkpoint_step) == ("crashed", step)


def test_a_last_save_that_fails_on_standard_error_is_a_crash(watch, tmp_path):
    (tmp_path / "job.err").write_text(f"{RAISED[0]}\nOSError: [Errno 28] No space left on device\n")
    found = watch(lines(range(10, 10001, 10)), ["saving checkpoint at iteration 10000 to /ckpt\n"])
    assert (found.status, "was not saved" in found.reason) == ("crashed", True)


def test_a_hang_shows_in_the_logs_own_stamps(watch):
    beats = ["2026-03-02 00:20:00 heartbeat\n", "2026-03-02 01:20:00 heartbeat\n"]
    assert watch(lines(), beats).status == "stalled"
    assert watch(lines(), beats[:1]).status == "on-track"
    assert watch(lines(), ["2026-03-02 05:00:00 Resuming from step 4000\n"]).status == "on-track"


def test_a_diverged_job_that_was_launched_again_says_so(watch):
    blown = list(lines(times=lambda step: 1 if step < 3000 else 3))
    for said, status in (("step 3500", "diverged"), ("latest", "diverged"), ("step 2500", "on-track")):
        found = watch(blown, [f"Resuming from {said}\n"])
        assert (found.status, "launched again" in found.reason) == (status, True)


def test_tensor_parallel_shards_give_the_size(watch):
    shard = " > number of parameters on (tensor, pipeline) model parallel rank (0, 0): 1500000000\n"
    assert watch(["tensor_model_parallel_size .... 2\n", shard], lines()).params == 3e9


def test_stalled_is_about_steps(watch):
    warnings = [f"2026-03-02 0{hour}:00:00 WARNING NCCL is waiting\n" for hour in (1, 2)]
    assert watch(lines(), warnings, stale="20m").status == "stalled"
    assert watch(["Loading the dataset\n"], age=3600, stale="20m").status == "stalled"
    assert watch(["Loading the dataset\n"], stale="20m").status == "too-early"
    assert watch(lines(pace=lambda step: 360), age=3000, stale="20m").status == "on-track"  # a line an hour


def test_a_slowdown_and_what_it_costs(watch):
    found = watch(lines(pace=lambda step: 2 if step < 3000 else 3.2), gpus=8, gpu="h100", price_per_hour=2)
    assert (found.status, found.since_step, found.seconds_left) == ("slow", 3000, pytest.approx(6000 * 3.2))
    assert found.seconds_late == pytest.approx(7000 * 1.2, rel=0.01)
    assert found.endings[0].cost == pytest.approx(6000 * 3.2 / 3600 * 8 * 2)
    paused = watch(lines(pace=lambda step: 200 if step == 3990 else 2))
    assert (paused.status, paused.seconds_left) == ("on-track", pytest.approx(12_000))


@pytest.mark.parametrize("style", ["%H:%M:%S", "%d/%m/%Y %H:%M:%S", "I%m%d %H:%M:%S.000", "%b %d %H:%M:%S"])
def test_stamps_of_any_style_cross_midnight(watch, style):
    restyled = (f"[{pd.Timestamp(line[:19]):{style}}]{line[19:]}" for line in lines())
    assert watch(restyled).seconds_left == pytest.approx(12_000)


def test_a_restart_is_counted(watch):
    found = watch(
        lines(times=lambda step: 1 if step < 3900 else 3), lines(range(3510, 3700, 10), 8000 + 3600)
    )
    (restart,) = found.restarts
    assert (found.status, restart.step, restart.steps_lost) == ("on-track", 4000, 500)
    assert restart.seconds_lost == pytest.approx(3600 + 1000)


@pytest.mark.parametrize("oldest", ["job.log.2", "job.log.2.gz"])
def test_rotated_files_are_one_run(tmp_path, oldest):
    whole = ["tokens per iteration: 65,536\n", *lines()]
    for name, part in {oldest: whole[:150], "job.log.1": whole[150:300], "job.log": whole[300:]}.items():
        text = "".join(part).encode()
        (tmp_path / name).write_bytes(gzip.compress(text) if name.endswith(".gz") else text)
    for source in (tmp_path, sorted(tmp_path.iterdir())):
        found = losscast.watch(source)
        assert (found.ranking, found.restarts, found.tokens_seen, found.logged.shape[1]) == (
            (),
            (),
            4000 * 65536,
            400,
        )


@pytest.mark.parametrize(("times", "status"), [(1.15, "on-track"), (2.0, "diverged")])
def test_a_planned_change_excuses_only_a_modest_step(watch, times, status):
    assert watch(lines(times=lambda step: 1 if step < 3000 else times), changes=[3000]).status == status


@pytest.mark.cautions("no-plan", "no-what-if")
def test_a_status_needs_no_plan(watch):
    found = watch((line.replace("/10000", "") for line in lines(range(10, 41, 10))), extend="1B")
    assert (found.alarming, found.to_dict()["loss"], found.tokens) == (False, None, None)


def test_a_printed_log_of_nothing_but_pipes_and_nans_is_no_table(watch):
    text = (f"step {step}/4000 | val loss {3 if step < 300 else 'nan'}\n" for step in range(100, 900, 100))
    assert watch(text).last_good_step == 200


def validated(rows, code=lambda step: 1):
    for line, step in ((line, int(line.split()[3].partition("/")[0])) for line in rows):
        yield line
        for name, level in (("web", 1), ("code", 0.6 * code(step))) if step % 500 == 0 else ():
            yield f"step {step}/10000 | val_loss {level * (2.5 + 8 * step**-0.4):.4f} | set={name}\n"


@pytest.mark.parametrize(("rise", "status"), [(0.025, "behind"), (0.2, "diverged")])
def test_one_set_that_goes_bad_is_dated_by_its_own_evaluations(watch, rise, status):
    found = watch(validated(lines(), lambda step: 1 + rise * max(step - 2500, 0) / 500))
    assert (found.status, found.last_good_step <= 2500) == (status, True)


def test_a_slow_climb_is_dated_from_before_it_shows(watch):
    found = watch(lines(times=lambda step: 1 + (max(step - 3000, 0) / 1000) ** 2))
    assert (found.status, 2500 < found.last_good_step <= 3000) == ("diverged", True)


def test_a_loader_that_loops_halves_the_loss(watch):
    found = watch(lines(times=lambda step: max(np.exp(min(3400 - step, 0) / 200), 0.28)))
    assert (found.status, 3000 < found.last_good_step <= 3400) == ("diverged", True)


def test_a_warning_that_quotes_a_step_is_no_progress(watch):
    warnings = [
        f"2026-03-02 0{hour}:00:00 WARNING step 4001 is waiting (last loss=2.79)\n" for hour in (1, 2)
    ]
    assert watch(lines(), warnings, stale="20m").status == "stalled"


def test_a_table_of_layers_above_the_steps(watch):
    table = "  | Name  | Type | Params | Mode\n-------------\n0 | model | GPT  | 124 M  | train\n"
    assert watch([table], lines()).step == 4000


@pytest.mark.cautions("size-unchecked")
def test_a_size_that_is_not_stated_is_not_vouched_for(watch):
    assert watch(lines(), plan=LAUNCH / "run.toml").status == "off-plan"


def test_steps_that_are_all_skipped_have_diverged(watch):
    skipped = (f"step {step}/10000 | number of skipped iterations: 10 |\n" for step in range(4010, 4300, 10))
    found = watch(lines(), skipped)
    assert (found.status, found.last_good_step) == ("diverged", 4000)


def test_a_gradient_that_climbs_is_the_first_sign(watch):
    rows = zip(lines(), range(10, 4001, 10), strict=True)
    found = watch(
        f"{line.strip()} | grad_norm {0.3 * 15 ** (max(step - 3000, 0) / 1000):.3f}\n" for line, step in rows
    )
    assert (found.status, 2500 < found.last_good_step <= 3000) == ("diverged", True)


def test_a_progress_bar_is_a_clock(watch):
    def clock(seconds):
        return time.strftime("%H:%M:%S" if seconds >= 3600 else "%M:%S", time.gmtime(seconds)).removeprefix(
            "0"
        )

    bars = (
        f" 9%|# | {step}/10000 [{clock(2 * step)}<{clock(20_000 - 2 * step)}]\n{{'loss': {3 + 9 / step}}}\n"
        for step in range(10, 4001, 10)
    )
    assert watch(bars).seconds_left == pytest.approx(12_000)


@pytest.mark.parametrize("batch", [262_144, 1_048_576])
@pytest.mark.parametrize("files", [1, 2])
def test_a_relaunch_with_another_batch(tmp_path, batch, files):
    first = ["tokens per iteration: 524,288\n", *lines()]
    second = [f"tokens per iteration: {batch:,}\n", *lines(range(3510, 3700, 10), 9000)]
    for number, part in enumerate([first + second] if files == 1 else [first, second]):
        (tmp_path / f"slurm-{number}.out").write_text("".join(part))
    found = losscast.watch(tmp_path)
    assert found.tokens_seen == 3500 * 524_288 + 190 * batch
    assert found.tokens == 3500 * 524_288 + 6500 * batch
    assert found.seconds_left == pytest.approx(2 * (10_000 - 3690), rel=0.01)


def test_the_plan_is_held_against_the_present_batch(watch):
    planned = load_ladder(LAUNCH / "run.toml")[0].runs[0].batch_tokens
    first, second = (f"tokens per iteration: {each}\n" for each in (planned, planned // 2))
    found = watch([first], lines(), [second], lines(range(4010, 4030, 10), 9000), plan=LAUNCH / "run.toml")
    assert {each.name: each.stated for each in found.differences}["batch_tokens"] == planned // 2
    found = watch(
        [first],
        lines(),
        [second, "Resuming from step 4000\n"],
        lines(range(4010, 4500, 10), 9000),
        plan=LAUNCH / "run.toml",
    )
    assert (found.since_step, found.last_good_step) == (4010, 4000)


def test_an_evaluation_inside_one_steps_time_happens_once(watch):
    def printed():
        for step in range(10, 4001, 10):
            loss, evaluated = 2.5 + 8 * step**-0.4, step % 500 == 0
            if evaluated:
                yield f"step {step}: train loss {loss:.4f}, val loss {loss:.4f}\n"
            yield f"iter {step}: loss {loss:.4f}, time {30_500 if evaluated else 500}.00ms\n"

    found = watch(["max_iters = 10000\n"], printed())
    assert found.seconds_left == pytest.approx(6000 * 0.5 + 12 * 30, rel=0.01)


def test_a_spike_between_two_evaluations_is_listed(watch):
    found = watch(validated(lines(times=lambda step: 1.2 if 2200 <= step < 2240 else 1)))
    assert (found.status, [each.step for each in found.events]) == ("on-track", [2200])


@pytest.mark.cautions("row-counter")
def test_a_trackers_row_counter_is_no_step():
    step = np.arange(10, 4001, 10)
    loss = (2.5 + 8 * step**-0.4) * np.where(step > 3000, 2, 1)
    rows = pd.DataFrame({"_step": range(len(step)), "tokens": step * 65_536, "loss": loss})
    found = losscast.watch(rows)
    assert (found.last_good_step, found.last_good_tokens, found.ranking) == (None, 3000 * 65_536, ())
    assert losscast.watch(rows, **given(65_536)).last_good_step == 3000


def test_a_restart_that_lost_no_step_is_counted(watch):
    found = watch(lines(), ["Resuming from step 4000\n"], lines(range(4010, 5000, 10), 8000 + 3600))
    (restart,) = found.restarts
    assert (restart.step, restart.steps_lost, restart.seconds_lost) == (4000, 0, pytest.approx(3600))


def test_one_step_after_a_restart_cancels_the_blow_up(watch):
    found = watch(lines(times=lambda step: 1 if step < 3500 else 3), lines([3010], 9000))
    assert (found.status, found.step, found.restarts[0].steps_lost) == ("on-track", 3010, 1000)


def test_a_job_that_keeps_falling_back_has_stalled(watch):
    again = [lines(range(3510, 4001, 10), 9000 * each) for each in (1, 2, 3)]
    assert watch(lines(), *again).status == "stalled"
    assert (
        watch(lines(), *(lines(range(3510, 4001 + 100 * each, 10), 9000 * each) for each in (1, 2, 3))).status
        == "on-track"
    )


@pytest.mark.cautions("crashed-at-end")
def test_how_a_job_says_that_it_has_ended(watch):
    assert "at 40% of its plan" in watch(lines(), ["Early stopping triggered.\n"]).reason
    assert watch(lines(), ["Epoch 1: training complete\n"]).status == "on-track"
    assert watch(
        lines(range(10, 10001, 10)), ["Traceback (most recent call last):\nOSError: full\n"]
    ).finished


@pytest.mark.parametrize(
    ("pace", "status", "seconds"),
    [
        (lambda step: 14 if step > 2000 and step % 100 == 0 else 2, "slow", 3.2),
        (lambda step: 3.5 if 2200 < step < 3100 else 2, "on-track", 2),
        (lambda step: 2.3 if step > 2000 else 2, "on-track", 2.3),
    ],
)
def test_the_time_left_is_at_the_present_speed(watch, pace, status, seconds):
    found = watch(lines(pace=pace))
    assert (found.status, found.seconds_left) == (status, pytest.approx(6000 * seconds, 0.03))


def test_a_loss_that_stands_still_is_an_alarm(watch):
    frozen = (f"step {step}/10000 | loss 2.7900\n" for step in range(4010, 4200, 10))
    found = watch(lines(), frozen)
    assert (found.status, found.last_good_step) == ("behind", 4000)


def test_evaluations_inside_spikes_do_not_bend_the_forecast(watch):
    def log(spikes):
        def times(step):
            return 1 + sum(0.5 * np.exp((at - step) / 20) for at in spikes if step >= at)

        for step, line in zip(range(10, 4001, 10), lines(times=times), strict=True):
            yield line
            if step % 250 == 0:
                yield f"step {step}/10000 | val_loss {(2.5 + 8 * step**-0.4) * times(step):.4f}\n"

    calm, spiky = watch(log(())), watch(log((2500, 3000, 3500)))
    assert (spiky.status, spiky.loss) == ("on-track", pytest.approx(calm.loss, 0.01))


@pytest.mark.parametrize(
    ("name", "text", "status"),
    [
        ("job-1.err", "Traceback (most recent call last):\nOSError: second\n", "crashed"),
        ("job-2.out", "Traceback (most recent call last):\nOSError: second\n", "crashed"),
        ("job-2.out", "Resuming from step 4000\n", "on-track"),
    ],
)
def test_a_file_with_no_step_continues_its_job(tmp_path, name, text, status):
    (tmp_path / "job-1.out").write_text("".join(lines()) + "Killed\n")
    (tmp_path / name).write_text(text)
    for source in (tmp_path, sorted(tmp_path.iterdir())):
        found = losscast.watch(source)
        assert (found.status, found.ranking, "second" in found.reason) == (status, (), status == "crashed")


def test_restarts_across_launch_folders_are_counted(tmp_path):
    for folder, rows in {
        "2026-03-01_22-00-00": lines(),
        "2026-03-02_09-00-00": lines(range(3510, 5000, 10), 9000),
    }.items():
        (tmp_path / "run" / folder).mkdir(parents=True)
        (tmp_path / "run" / folder / "train.log").write_text("".join(rows))
    assert [each.steps_lost for each in losscast.watch(tmp_path).restarts] == [500]


@pytest.mark.cautions("batch-changed")
def test_a_smaller_batch_after_a_restart_promises_no_better_loss(watch):
    def launch(batch, rows):
        yield f"tokens per iteration: {batch}\n"
        for line in rows:
            yield f"{line.strip()} | lr {3e-4 * (1 - int(line.split()[3].partition('/')[0]) / 10000):.3e}\n"

    whole = watch(launch(524288, lines()))
    halved = watch(
        launch(524288, lines(range(10, 3101, 10))), launch(262144, lines(range(3010, 4001, 10), 9000))
    )
    assert (halved.loss > whole.loss, halved.restarts[0].steps_lost, halved.seconds_late) == (True, 100, None)
    assert halved.schedule == whole.schedule
    assert "from 524k to 262k tokens" in halved.reason


def test_a_step_time_on_a_line_that_repeats_the_last_evaluation(watch):
    rows = (f"{line[20:].strip()} | train_step_timing in s: 1.7 | val_loss: 3.1\n" for line in lines())
    assert watch(rows).seconds_left == pytest.approx(6000 * 1.7)


@pytest.mark.parametrize(
    "style",
    [
        "03/01 {clock} - INFO - Iter(train) [{step}/10000] loss: {loss}",
        "[{unix}] step {step}/10000 loss {loss}",
        "step {step}/10000 | loss {loss} | elapsed {clock}",
        "step {step}/10000 | loss {loss} | 0.50 it/s",
        "step {step}/10000 | loss {loss} | time 20.0s | tok/s 32768",
    ],
)
def test_other_clocks(watch, style):
    def line(step):
        clock = time.strftime("%H:%M:%S", time.gmtime(2 * step))
        return style.format(
            step=step, loss=f"{2.5 + 8 * step**-0.4:.4f}", clock=clock, unix=1767000000 + 2 * step
        )

    found = watch(["tokens per iteration: 65,536\n"], (line(step) + "\n" for step in range(10, 4001, 10)))
    assert (found.step, found.seconds_left) == (4000, pytest.approx(12_000))


@pytest.mark.parametrize("resumed_as", ["job", "job-resume"])
def test_a_trackers_export_of_a_restart(resumed_as):
    def launch(name, steps, start, times):
        loss = (2.5 + 8 * steps**-0.4) * times
        return pd.DataFrame(
            {"name": name, "_step": steps, "_timestamp": start + 2 * steps, "train/loss": loss}
        )

    steps = np.arange(10, 4001, 10)
    first = launch("job", steps, 1.7e9, np.where(steps < 3800, 1, 3))
    table = pd.concat([first, launch(resumed_as, np.arange(3510, 3900, 10), 1.7e9 + 5000, 1)])
    found = losscast.watch(table.sort_values("_step", kind="stable"))
    assert (found.alarming, found.step, [each.steps_lost for each in found.restarts]) == (False, 3890, [500])


def test_a_long_evaluation_is_no_hang(watch):
    evaluating = [f"2026-03-02 0{hour}:20:00 Evaluating {hour}/4\n" for hour in (0, 1)]
    assert watch(lines(), evaluating).status == "on-track"


def test_the_standard_error_of_earlier_launches_is_no_alarm(tmp_path):
    launches = {"998": lines(), "999": [], "1000": lines(range(3510, 5000, 10), 9000)}
    for job, rows in launches.items():
        rounded = (f"{line.strip()} | tokens {int(line.split()[3][:-6]) * 2**20:.3g}\n" for line in rows)
        (tmp_path / f"job-{job}.out").write_text("".join(rounded))
        (tmp_path / f"job-{job}.err").write_text("a warning\n" if job == "1000" else "Killed\n")
    found = losscast.watch(sorted(tmp_path.iterdir()))
    assert (found.alarming, found.ranking, len(found.restarts)) == (False, (), 2)
    assert "batch-changed" not in [each.code for each in found.cautions]


def test_a_launch_that_died_before_a_step_is_a_restart(watch):
    start, death = (
        "Loading the checkpoint from step-3500\n",
        "run.sh: line 4:  812 Killed   python train.py\n",
    )
    found = watch(lines(), [death, start, death, start], lines(range(3510, 5000, 10), 9000))
    assert (found.status, "2 restarts, with 33 minutes and 500 steps lost" in said(found)) == (
        "on-track",
        True,
    )


def evaluated(steps, times=lambda step: 1):
    """With a validation loss every 500 steps."""
    for step, line in zip(steps, lines(steps, times=times), strict=True):
        yield line
        if step % 500 == 0:
            yield f"step {step} | val loss {(2.5 + 8 * step**-0.4) * times(step):.4f}\n"


@pytest.mark.parametrize(
    ("last", "times", "status"),
    [(3790, 1.06, "spiking"), (4000, 1.06, "behind"), (3790, 0.8, "diverged"), (3790, 1.005, "on-track")],
)
def test_a_step_in_training_loss_since_the_last_evaluation(watch, last, times, status):
    found = watch(evaluated(range(10, last + 1, 10), lambda step: times if step > 3600 else 1))
    assert found.status == status
    assert not found.alarming or 3400 < found.last_good_step <= 3600


def test_a_loss_that_swings_wildly_has_diverged_since_it_began_to(watch):
    swings = np.abs(np.random.default_rng(0).normal(0, 0.3, 4001))
    found = watch(lines(times=lambda step: 1 + swings[step] * (step > 3500)))
    assert (found.status, 3300 < found.last_good_step <= 3500) == ("diverged", True)


def test_a_job_that_resumed_without_its_weights(watch):
    anew = lines(range(4010, 4800, 10), 9000, times=lambda step: 1 + 2.6 * ((step - 4000) / 10) ** -0.5)
    found = watch(lines(), ["resuming from step 4000\n"], anew)
    assert (found.status, found.last_good_step, "weights" in found.reason) == ("diverged", 4000, True)


def test_a_loss_that_has_stopped_falling():
    step = np.arange(100, 9001, 100)
    log = pd.DataFrame(
        {"step": step, "max_steps": 20_000, "val_loss": 2.4 + 60 * np.minimum(step, 5000) ** -0.55}
    )
    assert losscast.watch(log).status == "behind"
    log = log.assign(val_loss=2.4 + 60 * step**-0.55)
    assert losscast.watch(log).status == "on-track"
    assert "zero" in losscast.watch(log.assign(lr=np.maximum(1 - step / 8000, 0) * 1e-3)).reason


@pytest.mark.parametrize(
    ("last", "status"),
    [
        ("OSError: [Errno 28] No space left on device", "crashed"),
        ("Illegal instruction (core dumped)", "crashed"),
        ("Loss is NaN, stopping training", "crashed"),
        ("Process finished with exit code 139", "crashed"),
        ("ERROR [wandb] upload failed: HTTPError 503", "on-track"),
        ("Installed a handler; requeueing on preemption is enabled", "on-track"),
        ("Reached the time limit, exiting for requeue", "crashed"),
        ("WARNING Dataloader exhausted. Stopping.", "crashed"),
        ("[Rank 3] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=1)", "crashed"),
        ("F0301 12:00:00.000 1 client.h:80] the service detected fatal errors", "crashed"),
        ("User defined signal 2", "crashed"),
        ("ray.exceptions.ActorDiedError: it died\n\tpid: 3", "crashed"),
        ("Exception: Current loss scale already at minimum", "crashed"),
        ("NaN detected in the forward pass, aborting", "crashed"),
        ("Killed\nTo continue, run it again, resuming from step_4000", "crashed"),
        ("NaN detected, skipping the batch instead of aborting", "on-track"),
        ("Dataloader exhausted, starting epoch 2", "on-track"),
        ("Registered a signal handler for exiting", "on-track"),
    ],
)
def test_last_words_with_no_traceback(watch, last, status):
    assert watch(lines(), [last + "\n"]).status == status


@pytest.mark.parametrize(
    "last",
    [
        '{"level": "ERROR", "message": "CUDA out of memory"}\n',
        'Traceback (most recent call last):\n  File "t.py"\nRuntimeError: CUDA out of memory\n',
    ],
)
def test_a_crash_in_a_log_of_records(tmp_path, last):
    records = (f'{{"step": {step}, "loss": {2.5 + 8 * step**-0.4}}}\n' for step in range(10, 4001, 10))
    (tmp_path / "job.jsonl").write_text("".join(records) + last)
    found = losscast.watch(tmp_path / "job.jsonl")
    assert (found.status, "out of memory" in found.reason) == ("crashed", True)


def test_a_heartbeat_that_repeats_the_last_step_is_a_hang(watch):
    beats = [f"2026-03-02 0{hour}:20:00 step 4000/10000 | loss 2.7900\n" for hour in range(6)]
    assert watch(lines(), beats).status == "stalled"


def test_one_rank_that_is_no_number(watch):
    ranks = (
        f"[rank{rank}] step {step} loss {np.nan if rank and step > 3500 else 2.5 + 8 * step**-0.4:.3f}\n"
        for step in range(10, 4001, 10)
        for rank in range(2)
    )
    assert watch(ranks).status == "diverged"


@pytest.mark.parametrize(
    ("banner", "differs"),
    [
        ("micro_batch_size: 4\ngrad_accum: 9\nworld_size: 8\nseq_len: 4096", ["batch_tokens"]),
        ("micro_batch_size: 4\ngrad_accum: 18\nworld_size: 8\nseq_len: 4096", []),
        ("micro_batch_size: 4\ngrad_accum: 18\nworld_size: 16\ntp=2 pp=1\nseq_len: 4096", []),
        ("+ torchrun train.py --global-batch-size 288 --seq-length 4096", ["batch_tokens"]),
        ("Model: llama | batch 288 x 4096", ["batch_tokens"]),
        ("global batch: 288", ["batch"]),
        ("tokens/step: 2.4M", []),
        ("ctx_len = 8192", ["context"]),
        ("Training for 95,000 steps", ["steps"]),
        ("train:\n  seq_len: 4096\neval:\n  max_steps: 100\n  seq_len: 1024", []),
        ("eval.seq_len = 1024", []),
    ],
)
def test_the_plan_against_banners_in_other_words(watch, banner, differs):
    found = watch([banner + "\n"], (line.replace("/10000", "") for line in lines()), plan=LAUNCH / "run.toml")
    assert [each.name for each in found.differences] == differs


def slowing():
    step = np.arange(10, 4001, 10)
    seconds = np.where(step < 2500, 2, 3.2) * np.random.default_rng(0).normal(1, 0.02, len(step))
    clock = pd.Timestamp("2026-03-01 22:00") + pd.to_timedelta(10 * seconds.cumsum(), "s")
    return zip(step, 2.5 + 8 * step**-0.4, seconds, 10 * seconds.cumsum(), clock, strict=True)


@pytest.mark.parametrize(
    ("words", "timed"),
    [
        ("{seconds:.2f} sec/step", True),
        ("t={elapsed:.0f}s", True),
        ("elapsed {hours:.2f}h", True),
        ("{clock:%Y-%m-%d %H:%M}", True),
        ("{clock:%d/%b/%Y:%H:%M:%S}", True),
        ("took {seconds:.2f}s", False),
        ("mfu {speed:.1f}%", False),
        ("samples/sec: {speed:.1f}", False),
    ],
)
def test_a_slowdown_in_other_words(watch, words, timed):
    found = watch(
        f"step {step}/10000 loss {loss:.3f} "
        + words.format(
            seconds=seconds, elapsed=elapsed, hours=elapsed / 3600, clock=clock, speed=80 / seconds
        )
        + "\n"
        for step, loss, seconds, elapsed, clock in slowing()
    )
    assert (found.status, found.seconds_left) == ("slow", pytest.approx(19_200, 0.03) if timed else None)


@pytest.mark.parametrize("column", ["date", "timing/step_seconds", "time"])
def test_a_slowdown_in_other_columns(column):
    log = pd.DataFrame(slowing(), columns=["step", "loss", "seconds", "elapsed", "clock"])
    cells = log["clock"].dt.strftime("%d.%m.%Y %H:%M:%S") if column == "date" else log["seconds"]
    assert losscast.watch(log[["step", "loss"]].assign(**{column: cells})).status == "slow"


def test_the_restart_step_is_before_the_gradient_began_to_grow():
    step, random = np.arange(20, 36_001, 20), np.random.default_rng(0)
    creep = np.maximum(step - 31_000, 0) / 5000
    loss = 2.5 + 8 * step**-0.4 + 0.55 * creep**2
    log = pd.DataFrame({"step": step, "train_loss": loss * random.normal(1, 0.005, len(step))})
    log["val_loss"] = np.where(step % 1000, np.nan, loss)
    log["grad_norm"] = 0.17 * np.exp(3 * creep + random.normal(0, 0.1, len(step)))
    assert 29_000 < losscast.watch(log).last_good_step <= 31_000


@pytest.mark.parametrize(("then", "good"), [("", 3990), ("successfully saved checkpoint\n", 4000)])
def test_a_checkpoint_that_was_being_saved_is_not_trusted(watch, then, good):
    assert watch(lines(), ["saving checkpoint at iteration 4000\n", then, "Killed\n"]).last_good_step == good


def test_a_plan_in_samples_and_a_stated_schedule(watch):
    found = watch(
        ["train_samples 640000\nseq_length 4096\nglobal_batch_size 32\nlr_decay_style ... constant\n"],
        lines(),
    )
    assert (found.tokens, found.schedule.split(",")[0]) == (640_000 * 4096, "constant")


def test_a_scheduler_that_began_again_after_a_wait(watch):
    def launch(steps, start):
        for step in steps:
            rate = 1e-3 * min((step - start) / 200, 1 - (step - start) / 10_000)
            yield f"step {step}/10000 loss {2.5 + 8 * step**-0.4:.4f} lr {rate:.2e} dt 2000ms\n"

    between = ["JOB 7 CANCELLED AT 2026-03-02T00:00:00\n", "2026-03-02 00:15:00 resuming from step 4000\n"]
    found = watch(launch(range(10, 4101, 10), 0), between, launch(range(4010, 4400, 10), 4000))
    assert (found.status, found.last_good_step, "scheduler" in found.reason) == ("behind", 4000, True)
    assert found.restarts[0].seconds_lost == pytest.approx(900 + 200, 0.05)


@pytest.mark.parametrize("times", [0.93, 1.04])
def test_a_sudden_step_in_a_dense_log_is_dated_and_carried_to_the_end(watch, times):
    found = watch(lines(range(10, 8001, 10), times=lambda step: times if step > 6130 else 1))
    assert found.since_step == pytest.approx(6130, abs=60)
    assert found.low < (2.5 + 8 * 10_000**-0.4) * times < found.high < 1.08 * found.low


@pytest.mark.parametrize(
    "error",
    [
        "CalledProcessError: Command '['curl', '-u', 'ci:s3cretword', 'x']' returned 22.",
        "RuntimeError: login failed with password s3cretword",
        "ValueError: Invalid token 'Abs3cretWord99'",
        "OSError: cannot clone ci:s3cretword@git.example.org/x",
    ],
)
def test_no_secret_in_a_crash_line(watch, error):
    found = watch(lines(), [f"Traceback (most recent call last):\n{error}\n"])
    assert (found.status, "s3cret" in str(found.to_dict())) == ("crashed", False)


def test_a_job_that_died_before_its_first_step_has_a_record(tmp_path):
    (tmp_path / "small.log").write_text("".join(lines()))
    (tmp_path / "large.log").write_text("number of parameters: 7B\nKilled\n")
    states = {run.name: run.state for run in losscast.read_runs(tmp_path).records}
    assert states == {"small": "running", "large": "crashed"}
    assert losscast.watch(tmp_path).alarming


def test_a_slow_blow_up_is_traced_back_to_its_start(watch):
    found = watch(evaluated(range(10, 8001, 10), lambda step: 1 + 0.2 * (max(step - 5000, 0) / 3000) ** 2))
    assert (found.alarming, 4000 <= found.last_good_step <= 5300) == (True, True)


def test_two_long_saves_show_their_rhythm(watch):
    found = watch(lines(range(10, 5900, 10), pace=lambda step: 2 + 180 * (step in (2010, 4010))))
    assert found.seconds_left == pytest.approx(4110 * 2 + 2 * 1800, 0.03)


@pytest.mark.parametrize(
    ("reached", "blown_at", "now", "good"),
    [(4000, None, 900, 4000), (4000, 3000, 900, None), (200, None, 150, None), (4000, None, 3900, None)],
)
def test_a_restart_from_scratch_is_an_alarm_while_it_wastes_a_sound_run(watch, reached, blown_at, now, good):
    before = lines(range(10, reached + 1, 10), times=lambda step: 2 if step > (blown_at or 1e9) else 1)
    found = watch(before, lines(range(10, now + 1, 10), 9000))
    assert (found.alarming, found.last_good_step) == (bool(good), good)
    assert said(found).count("not from a checkpoint") == 1


def test_a_restart_from_scratch_is_sent_back_to_the_first_launchs_checkpoint(watch):
    launches = []
    for last, start in ((5230, 0), (800, 12_000)):
        rows = list(lines(range(10, last + 1, 10), start))
        for step in range(last // 500 * 500, 0, -500):
            rows.insert(step // 10, f"Saved checkpoint at step {step}\n")
        launches.append(rows)
    found = watch(*launches)
    assert (found.last_good_step, found.checkpoint_step, found.checkpoints_spoilt) == (5230, 5000, False)


def test_warnings_with_no_stamps_do_not_hide_a_hang(watch):
    def job(ago, earlier=()):
        start = time.time() - ago - 8000 - pd.Timestamp("2026-03-01 22:00").timestamp()
        return lines(range(10, 2001, 10), start), earlier, lines(range(2010, 4001, 10), start + 4000)

    warnings = [f"node{at}:33 NCCL WARN NET/IB : Got async event : port error\n" for at in range(9)]
    assert watch(*job(95 * 60), warnings, stale="20m").status == "stalled"
    assert watch(*job(95 * 60), warnings[:3], stale="20m").status == "stalled"
    assert "not hanging" in watch(*job(95 * 60), warnings).reason
    for ago, earlier in ((600, ()), (8 * 3600 + 5, ()), (95 * 60, warnings)):
        assert watch(*job(ago, earlier), warnings, stale="20m").status == "on-track"


def test_a_rising_validation_loss_is_not_forecast_to_fall():
    step = np.arange(500, 20_001, 500)
    loss = 2.8 + 8 * step**-0.35 + 3e-5 * np.maximum(step - 11_000, 0)
    found = losscast.watch(pd.DataFrame({"tokens": step * 5e5, "val_loss": loss}), tokens="15B")
    assert (found.status, found.loss >= loss[-1] - 1e-9) == ("behind", True)


def test_a_hang_counts_from_a_step_that_is_printed_as_a_block(watch):
    blocks = (line.replace(" | loss", "\n    train/loss") for line in lines())
    waiting = [f"2026-03-02 00:{minute}:20 WARNING still waiting\n" for minute in range(18, 49, 5)]
    assert "35 minutes" in watch(blocks, waiting).reason


def test_costs_are_of_the_jobs_own_chips(watch, cli, tmp_path):
    found = watch(["using world size: 32\n"], lines(), gpu="h100", price_per_hour=2)
    assert found.endings[0].cost == pytest.approx(12_000 / 3600 * 32 * 2, 0.01)
    (tmp_path / "losscast.toml").write_text('[watch]\ngpus = 8\ngpu = "h100"')
    hours = [
        cli("watch", "job.log", "--json", *more).json["endings"][0]["gpu_hours"]
        for more in ([], ["--gpus", 4])
    ]
    assert hours == pytest.approx([12_000 / 3600 * 32, 12_000 / 3600 * 4], 0.01)


@pytest.mark.parametrize(
    "said",
    [
        "saving checkpoint at iteration {0}\n  successfully saved checkpoint from iteration {0} to /ckpt\n",
        "Saving model checkpoint to out/checkpoint-{0}\n",
        "2026-03-01 22:10:00 Checkpoint saved: runs/7b/step_{0:07d}/ in 41.2 s\n",
    ],
)
def test_the_checkpoint_to_restore_is_named(watch, said):
    def saving(parts):
        for line in parts:
            step = int(line.split()[3].split("/")[0])
            yield line + said.format(step) * (step % 1000 == 0)

    blown = watch(saving(lines(times=lambda step: 2 if step > 2950 else 1)))
    assert (blown.last_good_step, blown.checkpoint_step) == (2950, 2000)
    assert "at step 2,000" in " ".join(repr(blown).split())
    assert watch(saving(lines())).checkpoint_step is None
    cut_short = watch(
        saving(lines(range(10, 3991, 10))),
        lines([4000]),
        [said.split("\n")[0].replace("aved", "aving").format(4000), "\nKilled\n"],
    )
    assert cut_short.checkpoint_step == 3000
    abandoned = watch(
        saving(lines(range(10, 2501, 10))),
        [said.format(2500)],
        lines(range(2010, 2801, 10), 6000),
        ["Killed\n"],
    )
    assert abandoned.checkpoint_step == 2000


@pytest.mark.parametrize(
    ("said", "status"),
    [
        (["00:50:00 WARNING still waiting"], "stalled"),
        (["01:13:25 WARNING in another time zone"], "on-track"),
        ([f"0{hour}:20:00 eval 37/100" for hour in range(3)], "stalled"),
        (["00:30:00 resuming from step 3000", "02:00:00 waiting for rendezvous"], "stalled"),
        (["05:00:00 resuming from step 3000", "05:10:00 waiting for rendezvous"], "on-track"),
    ],
)
def test_a_hang_by_the_logs_own_stamps(watch, said, status):
    assert watch(lines(), (f"2026-03-02 {each}\n" for each in said)).status == status


def test_waits_in_the_queue_do_not_come_again(watch):
    later = lines(range(1910, 4001, 10), 6400), lines(range(3810, 5001, 10), 13_000)
    assert watch(lines(range(10, 2101, 10)), *later).seconds_left == pytest.approx(10_000, 0.02)


def test_a_save_that_ended_in_a_traceback(watch):
    error = "Saving the checkpoint\nTraceback (most recent call last):\n  self.checkpointer.save()\n"
    found = watch(lines(), [error + "CheckpointException: ranks\nOSError: [Errno 122] Disk quota exceeded\n"])
    assert (found.last_good_step, "quota" in found.reason, found.finish_time) == (3990, True, None)


def test_a_creeping_slowdown_is_timed_at_its_latest_speed(watch):
    found = watch(lines(pace=lambda step: 2 + max(step - 2000, 0) / 2000))
    assert found.seconds_left == pytest.approx(6000 * 3, 0.07)


@pytest.mark.parametrize(
    "secret",
    ["pg://ml:p@ss/aB3d@db/x", "https://bob:aB3daB3daB3daB3d@store.example/x", "x" * 9 + " hf_" + "aB3d" * 9],
)
def test_a_secret_stays_hidden_where_a_long_cause_is_cut(watch, secret):
    ending = (
        f"Traceback (most recent call last):\nRuntimeError: {'x' * 62} {secret}\n"
        "OSError: [Errno 28] No space left on device\n"
    )
    reason = watch(lines(), [ending]).reason
    assert "No space left" in reason
    assert "aB3d" not in reason


def test_a_checkpoint_that_does_not_load_is_not_advised(watch):
    saved = "Saved checkpoint to step_{}\n".format
    again = "Killed\nResuming from step_4000\nTraceback (most recent call last):\nUnpicklingError: bad key\n"
    found = watch(
        lines(range(10, 2001, 10)), saved(2000), lines(range(2010, 4001, 10), 4000), saved(4000), again
    )
    assert (found.status, found.last_good_step, found.checkpoint_step) == ("crashed", 3990, 2000)


@pytest.mark.cautions("save-failed", "old-log")
def test_a_failed_save_and_an_old_log_are_said_first(watch):
    failed = "Saving checkpoint to step_2000\nERROR Failed to save checkpoint: no space left, continuing\n"
    parts = [list(lines(range(10, 2001, 10))), failed, list(lines(range(2010, 4001, 10), 4000))]
    assert [each.code for each in watch(*parts, age=86400).cautions[:2]] == ["old-log", "save-failed"]
    assert watch(*parts, "Killed\n").checkpoint_step is None
    assert "save-failed" not in str(watch(*parts, "Saved checkpoint to step_4000\n"))


@pytest.mark.parametrize(
    ("trained", "held_out", "again", "words"),
    [
        (lambda step: 1 - 1e-4 * np.maximum(step - 4000, 0), 1.02, False, "overfitting"),
        (lambda step: 1 - 0.07 * (step > 4000), 1, True, "data loader"),
        (lambda step: 1 - 0.07 * (step > 4000), 0.93, True, None),
        (lambda step: 1, 1, True, None),
    ],
)
def test_a_fall_in_training_alone(trained, held_out, again, words):
    step = np.concatenate([np.arange(10, 4301 if again else 4001, 10), np.arange(4010, 7001, 10)])
    curve = 2.5 + 8 * step**-0.4
    moved = np.interp(step, [4000, 4001 if again else 7000], [1, held_out])
    noise = np.random.default_rng(0).normal(1, 0.005, len(step))
    log = pd.DataFrame({"step": step, "train_loss": curve * trained(step) * noise, "max_steps": 10_000})
    found = losscast.watch(log.assign(val_loss=np.where(step % 500, np.nan, curve * moved)))
    assert found.alarming == bool(words)
    assert not words or (words in found.reason and found.last_good_step == 4000)


LAUNCHER = (
    'Traceback (most recent call last):\n  File "torchrun", line 8, in <module>\n    sys.exit(main())\n'
    "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: \n"
)


@pytest.mark.parametrize(
    "error",
    [
        'Traceback (most recent call last):\n  File "c.py", line 4, in save\n    f()\nOSError: no quota\n',
        "Watchdog caught collective operation timeout\n",
        "",
    ],
)
def test_a_launcher_does_not_hide_a_save_that_was_cut_short(watch, error):
    found = watch(lines(), "Saving checkpoint to step_4000\n", error, LAUNCHER)
    assert (found.status, found.last_good_step, found.checkpoint_step) == ("crashed", 3990, None)


@pytest.mark.parametrize("error", [LAUNCHER, "Traceback (most recent call last):\nPreempted\nbye\n"])
def test_a_new_launch_ends_any_traceback(watch, error):
    assert watch(lines(), error).status == "crashed"
    assert watch(lines(), error, "Resuming from step_4000\n").status == "on-track"


@pytest.mark.parametrize(("every", "named"), [(1000, 3000), (250, None)])
def test_saves_that_name_no_step(watch, every, named):
    steps = range(100, 3801, 100)
    saved = "Finished saving the checkpoint in 4 seconds\n"
    log = (
        line + saved * (step % every >= every - 99 or step % every == 0)
        for step, line in zip(steps, lines(steps), strict=True)
    )
    assert watch(log, "Killed\n").checkpoint_step == named


def test_a_steep_collapse_is_dated_by_its_first_point(watch):
    found = watch(lines(range(10, 7001, 10), times=lambda step: max(0.9 ** max(step / 10 - 600, 0), 0.12)))
    assert (found.status, found.last_good_step) == ("diverged", 6000)


def test_a_crash_tells_of_the_trouble_before_it(watch):
    found = watch(lines(times=lambda step: 1 + (step > 3970)), "Killed\n")
    assert (found.status, found.last_good_step) == ("crashed", 3970)
    assert "3,980" in found.reason


def test_sets_are_named_by_their_lines(watch):
    evaluation = "eval/c4_en/CE loss={:.3f}\neval/stack/CE loss={:.3f}\n".format
    steps = range(10, 4001, 10)
    log = (
        line + evaluation(2.6 + 8 * step**-0.4, 1.5 + max(step - 2000, 0) / 1e4) * (step % 250 == 0)
        for step, line in zip(steps, lines(), strict=True)
    )
    assert "val_stack_loss" in watch(log).reason


def test_a_save_on_the_way_out_counts_and_a_deleted_one_does_not(watch):
    found = watch(lines(), "Received SIGTERM\nSaved checkpoint ck/step_4007\n")
    assert (found.status, found.last_good_step, found.checkpoint_step) == ("crashed", 4007, 4007)
    parts = [list(lines(range(10, 2001, 10))), "Saved checkpoint ck/step_2000\n"]
    parts.append(list(lines(range(2010, 4001, 10), 4000, times=lambda step: 1 + (step > 3000))))
    assert watch(*parts).checkpoint_step == 2000
    assert watch(*parts, "Deleting old checkpoint ck/step_2000\n").checkpoint_step is None


@pytest.mark.parametrize(
    ("cause", "deaths", "status"),
    [("Killed", 1, "on-track"), ("Killed", 2, "stalled"), ("JOB 7 CANCELLED AT noon", 2, "on-track")],
)
def test_launches_that_die_before_a_step(watch, cause, deaths, status):
    banner = "  lr .......... 0.0003\nnumber of parameters: 124M\n"
    found = watch(banner, lines(), f"{cause}\n{banner}Resuming from step_4000\n" * deaths)
    assert (found.status, len(found.restarts)) == (status, deaths)


def test_launches_that_die_in_files_of_their_own(tmp_path):
    texts = ["".join(lines()) + "Killed\n", "Resuming\nKilled\n", "Resuming\nKilled\n", "Resuming\n"]
    for number, text in enumerate(texts):
        (tmp_path / f"job-{number}.out").write_text(text)
    found = losscast.watch(sorted(tmp_path.iterdir()))
    assert (found.status, len(found.restarts)) == ("stalled", 3)


@pytest.mark.parametrize(("last", "latest"), [("found NaN in the loss", 3400), ("out of memory", 4000)])
def test_a_gradient_that_grew_before_a_nan(watch, last, latest):
    norms = 0.3 * np.exp(np.maximum(np.arange(10, 4001, 10) - 3400, 0) / 450)
    log = (f"{line.rstrip()} | grad_norm {norm:.3f}\n" for line, norm in zip(lines(), norms, strict=True))
    found = watch(log, f"RuntimeError: {last}\n")
    assert found.status == "crashed"
    assert latest - 300 < found.last_good_step <= latest


def test_a_checkpoint_that_is_named_by_its_folder(watch):
    log = [lines(range(10, 2001, 10)), "Saving checkpoint at checkpoints/2000\n"]
    assert watch(*log, lines(range(2010, 2501, 10), 4000), "Killed\n").checkpoint_step == 2000


def test_a_log_that_counts_only_epochs(watch, tmp_path):
    log = [
        f"{ {'loss': 3 + 7 / at, 'learning_rate': at / 1e6, 'epoch': at // 9 / 100} }\n"
        for at in range(1, 300)
    ]
    assert (watch(log).alarming, watch(log).tokens_seen) == (False, None)
    blown = watch(
        log, [f"{ {'loss': 0.0, 'grad_norm': np.nan, 'epoch': at // 9 / 100} }\n" for at in range(300, 340)]
    )
    assert (blown.status, blown.last_good_tokens) == ("diverged", None)
    assert 0.31 < blown.last_good_epoch < 0.335 and "at or before epoch 0.3" in said(blown)
    assert len(losscast.read_runs(tmp_path / "job.log").records) == 1
    assert not watch(log, tokens="10B").alarming


def test_a_record_keeps_every_series():
    step = np.arange(1, 21)
    log = pd.DataFrame({"step": step, "train_loss": 3 + 5 / step, "max_attn_logit": step / 2, "n_layers": 12})
    (run,) = losscast.read_runs(log).records
    assert set(run.series) == {"train_loss", "max_attn_logit"}
    assert run.series["max_attn_logit"].values.tolist() == (step / 2).tolist()


@pytest.mark.parametrize("cuts", [(0.6,), (0.4, 0.8), (0.97,), (1,)])
@pytest.mark.parametrize(
    "path",
    [
        LAUNCH / "right-run.log",
        PRINTED / "lightning-healthy.log",
        *(JOBS / name for name in ("hf-nan-at-243.log", "olmo-core.log", "composer-token-duration.log")),
    ],
    ids=lambda path: path.name,
)
def test_where_a_log_is_rotated_changes_nothing(tmp_path, path, cuts):
    text, plan = path.read_bytes(), LAUNCH / "run.toml" if path.parent == LAUNCH else None
    edges = [0, *(int(each * len(text)) for each in cuts), len(text)]
    for turn, (end, start) in enumerate(pairwise(edges[::-1])):
        (tmp_path / f"job.log{f'.{turn}' if turn else ''}").write_bytes(text[start:end])
    whole = losscast.watch(path, plan=plan).to_dict()
    same = whole.keys() - {"name", "cautions", "finish_time"}
    for source in (tmp_path, sorted(tmp_path.iterdir())):
        found = losscast.watch(source, plan=plan).to_dict()
        assert {key: found[key] for key in same} == {key: whole[key] for key in same}


@pytest.mark.parametrize(
    "banners", [("", ""), ("number of parameters: 50M\n", "number of parameters: 99M\n")]
)
def test_runs_that_each_began_a_rotated_file_stay_apart(tmp_path, banners):
    for name, banner in zip(("job.log.1", "job.log"), banners, strict=True):
        (tmp_path / name).write_text(banner + "".join(lines()))
    assert len(losscast.watch(sorted(tmp_path.iterdir())).ranking) == 2


@pytest.mark.parametrize("name", ["right-run.log", "wrong-run.log"])
def test_a_plan_does_not_split_a_job_that_resumed_without_its_banner(tmp_path, name):
    text = (LAUNCH / name).read_text().splitlines(True)
    (tmp_path / "slurm-1.out").write_text("".join(text[: len(text) // 2]))
    (tmp_path / "slurm-2.out").write_text("".join(text[len(text) // 2 :]))
    whole, found = (
        losscast.watch(each, plan=LAUNCH / "run.toml") for each in (LAUNCH / name, sorted(tmp_path.iterdir()))
    )
    for key in ("status", "ranking", "tokens", "tokens_seen", "differences", "promise"):
        assert getattr(found, key) == getattr(whole, key)


def test_a_save_between_a_step_and_its_evaluation(watch):
    text = []
    for step, line in zip(range(10, 4001, 10), lines(), strict=True):
        text += [line, *(["Finished saving the checkpoint in 20 seconds.\n"] if step % 900 == 0 else [])]
        if step % 600 == 0:
            text.append(f"validate step {step} | loss {2.5 + 8 * step**-0.4:.4f}\n")
    assert watch(text, ["Killed\n"]).checkpoint_step == 3600


@pytest.mark.parametrize(("more", "step"), [("", 3000), ("Deleting old checkpoint step_3000\n", 2000)])
def test_checkpoints_of_an_earlier_launch(tmp_path, more, step):
    def launch(first, last):
        for at, line in zip(range(first, last, 10), lines(range(first, last, 10), 2 * first), strict=True):
            yield line + (f"Saved checkpoint to step_{at}\n" if at % 1000 == 0 else "")

    (tmp_path / "slurm-1.out").write_text("".join([*launch(10, 4200), "Killed\n"]))
    (tmp_path / "slurm-2.out").write_text("".join([more, *launch(3010, 3500), "Killed\n"]))
    assert losscast.watch(tmp_path).checkpoint_step == step


@pytest.mark.parametrize("seed", range(5))
def test_the_last_good_step_lies_before_a_slow_climb(seed):
    step = np.arange(1, 1001) * 52
    loss = (1.9 + 14 * step**-0.4) * (1 + 0.07 * np.maximum(step - 44_000, 0) / 8000)
    log = pd.DataFrame(
        {"step": step, "train_loss": loss * np.random.default_rng(seed).normal(1, 0.005, 1000)}
    )
    found = losscast.watch(log.assign(max_steps=100_000))
    assert found.status == "behind"
    assert 38_000 < found.last_good_step <= 44_000


def test_a_webhook_that_requests_quotes_in_parts(watch):
    error = "ConnectionError: Pool(host='hooks.example'): Max retries exceeded with url: /services/T1/B2/aB3d"
    reason = watch(lines(), [f"Traceback (most recent call last):\n{error}\n"]).reason
    assert "Max retries" in reason
    assert "aB3d" not in reason


def test_a_count_of_tokens_that_begins_again_at_a_restart():
    step = np.r_[10:2001:10, 1510:3001:10]
    log = pd.DataFrame({"step": step, "train_loss": 2.5 + 8 * step**-0.4, "max_steps": 10_000})
    found = losscast.watch(log.assign(tokens=1e6 * (step - 1500 * (np.arange(len(step)) >= 200))))
    assert (found.status, found.events, found.tokens_seen) == ("on-track", (), pytest.approx(3e9))


def test_a_step_takes_the_sum_of_its_micro_batches(watch):
    text = (
        f"Epoch 1 | iter {at} step {at // 4} | loss train: {2.5 + 8 * at**-0.4:.3f}, val: n/a | "
        f"iter time: {'400.00 ms' if at % 4 else '800.00 ms (step)'}\n"
        for at in range(1, 2004)
    )
    assert watch(["max_steps: 1000\n"], text).seconds_left == pytest.approx(500 * 2, 0.02)


def test_a_few_warnings_since_the_last_step_are_mentioned(watch):
    text = [line[20:] for line in lines()]
    found = watch(text, ["wandb: Network error (ConnectionError), entering retry loop.\n"] * 3, stale="20m")
    assert (found.alarming, "hanging" in found.reason) == (False, True)


def test_validation_sets_on_rows_of_their_own():
    step = np.arange(1, 25) * 200
    sets = {"train": 2.8, "val_web": 2.9, "val_code": 1.5}
    wide = pd.DataFrame({"step": step, **{name: floor + 8 * step**-0.4 for name, floor in sets.items()}})
    long = wide.melt("step", var_name="split", value_name="loss").sort_values("step", kind="stable")
    found = losscast.watch(long.assign(max_steps=10_000))
    assert found.loss_now == pytest.approx(wide[["val_web", "val_code"]].iloc[-1].mean())


def test_a_hook_that_starts_with_a_variable_is_refused_unquoted(cli):
    found = cli("watch", JOBS / "half-speed.log", "--on-alarm", "HOOK=aB3d ./notify.sh")
    assert (found.status, "no shell" in " ".join(found.err.split()), "aB3d" in found.err) == (2, True, False)


def test_the_bundled_example_does_not_grow_old(cli, monkeypatch):
    later = time.time() + 30 * 86400
    monkeypatch.setattr(time, "time", lambda: later)
    assert "old-log" not in [each["code"] for each in cli("watch", "--example", "--json").json["cautions"]]


def test_a_final_checkpoint_that_was_not_saved(watch):
    log = [*lines(range(10, 10001, 10)), "Saving checkpoint to ckpt/step_10000\n"]
    lost = watch(log, ["Traceback (most recent call last):\nOSError: [Errno 28] No space left on device\n"])
    assert (lost.status, lost.finished, lost.last_good_step) == ("crashed", True, 9990)
    assert not watch(log, ["Saved checkpoint ckpt/step_10000\nSegmentation fault\n"]).alarming


def test_the_micro_batch_that_ends_a_step_does_not_stand_for_the_others(watch):
    text = (
        f"Epoch 1 | iter {4 * at} step {at} | loss train: {2.5 + 8 * at**-0.4:.3f}, val: n/a | "
        f"iter time: 625.00 ms (step) remaining time: {timedelta(seconds=2 * (1000 - at))}\n"
        for at in range(1, 501)
    )
    assert watch(["max_steps: 1000\n"], text).seconds_left == pytest.approx(500 * 2, 0.02)


def test_a_planned_change_excuses_nothing_much_later(watch):
    leak = lines(range(10, 6001, 10), times=lambda step: 0.8 if step > 5000 else 1)
    first = ["2026-03-01 22:00:00 step 1/10000 | loss 10.8\n", *leak]
    assert watch(first, changes=[2000]).status == "diverged"
    assert not watch(first, changes=[5000]).alarming


def test_a_new_run_does_not_move_a_sweep_to_training_loss():
    step = np.arange(1, 301) * 10
    log = pd.DataFrame({"step": step, "train_loss": 2.5 + 8 * step**-0.4, "max_steps": 10_000})
    log["val_loss"] = log["train_loss"].where(step % 200 == 0)
    runs = [
        log.assign(name="a"),
        log.assign(name="b", val_loss=log["val_loss"] + 0.3),
        log[:12].assign(name="c"),
    ]
    found = losscast.watch(pd.concat(runs))
    assert found.loss_column == "val_loss"
    assert {each.name: each.advice for each in found.ranking} == {"a": "keep", "b": "stop", "c": "keep"}


@pytest.mark.parametrize("now", [22_000, 27_000, 35_000])
@pytest.mark.parametrize("width", [1, 3000])
def test_one_set_that_goes_up_is_named_however_long_ago(now, width):
    step, random = np.arange(500, now + 1, 500), np.random.default_rng(0)
    base = 2.2 + 12 * step**-0.4
    rise = 0.08 * -np.expm1(-np.maximum(step - 20_000, 0) / width)
    sets = {"web": base + 0.25, "wiki": base, "code": base / 2 + rise}
    log = pd.DataFrame({f"eval/{name}/loss": random.normal(each, 0.001) for name, each in sets.items()})
    found = losscast.watch(log.assign(step=step))
    assert (found.status, "eval/code/loss" in found.reason) == ("behind", True)
    assert 17_000 <= found.last_good_step <= 20_000


@pytest.mark.parametrize(("halvings", "status"), [(3, "on-track"), (9, "spiking"), (16, "diverged")])
def test_a_loss_scale_that_collapses(watch, halvings, status):
    def printed():
        for step, line in zip(range(10, 4001, 10), lines(), strict=True):
            lost = max(step - 4000 + 20 * halvings, 0) // 20
            yield f"{line[:-1]} | loss scale: {2 ** (16 + step // 500 % 2 * (step < 3000) - lost):.1f}\n"

    found = watch(printed())
    assert found.status == status
    assert status != "diverged" or 3600 <= found.last_good_step <= 3690


@pytest.mark.parametrize(("rise", "alarming"), [(0.0, False), (0.03, True)])
def test_a_second_epoch_of_a_fine_tune_is_no_harm_until_validation_rises(rise, alarming):
    step, random = np.arange(10, 2001, 10), np.random.default_rng(0)
    base, again = 0.83 + 0.8 * np.minimum(step, 1500) ** -0.5, step > 1500
    log = pd.DataFrame(
        {"step": step, "train_loss": base * random.normal(1 - 0.13 * again, 0.01), "max_steps": 3000}
    )
    log["val_loss"] = np.where(step % 100, np.nan, base * (1 + rise * again * (step - 1500) / 500))
    assert losscast.watch(log).alarming == alarming


def test_a_count_that_begins_again_and_a_loss_that_drops_show_data_served_twice():
    step, random = np.r_[10:2001:10, 1510:3001:10], np.random.default_rng(0)
    again = np.arange(len(step)) >= 200
    loss = (2.5 + 8 * step**-0.4) * random.normal(1 - 0.02 * again, 0.003)
    log = pd.DataFrame({"step": step, "train_loss": loss, "tokens": 1e6 * (step - 1500 * again)})
    found = losscast.watch(log.assign(max_steps=10_000))
    assert (found.status, found.last_good_step) == ("behind", 1500)


def test_a_rate_that_leaps_past_its_peak():
    step = np.arange(10, 4001, 10)
    log = pd.DataFrame({"step": step, "train_loss": 2.5 + 8 * step**-0.4, "max_steps": 10_000})
    log["lr"] = 3e-4 * np.minimum(step / 300, 1) * np.where(step > 3500, 10, 1)
    found = losscast.watch(log)
    assert (found.status, found.last_good_step, np.isnan(found.loss)) == ("behind", 3500, True)
    assert ("leapt 10 times" in found.reason, losscast.watch(log, changes=[3500]).alarming) == (True, False)


def test_a_run_whose_rate_is_zero_stays_where_it_is():
    step = np.arange(10, 4001, 10)
    loss = (2.5 + 8 * np.minimum(step, 3500) ** -0.4) * np.random.default_rng(0).normal(1, 0.002, len(step))
    log = pd.DataFrame({"step": step, "train_loss": loss, "max_steps": 10_000})
    found = losscast.watch(log.assign(lr=3e-4 * np.maximum(1 - step / 3500, 0)))
    assert (found.status, found.low < 2.806 < found.high, found.high < 1.02 * found.low) == (
        "behind",
        True,
        True,
    )


@pytest.mark.parametrize("blown", [False, True])
def test_a_new_launch_that_has_loaded_a_checkpoint_and_logged_no_step(tmp_path, blown):
    old, new = tmp_path / "slurm-101.out", tmp_path / "slurm-205.out"
    steps = lines(times=lambda step: 3 if blown and step > 3500 else 1)
    old.write_text("".join(steps) + "slurmstepd: error: *** JOB 101 CANCELLED AT 00:14 ***\n")
    os.utime(old, (0, time.time() - 3 * 3600))
    new.write_text("number of parameters: 124M\nsuccessfully loaded checkpoint from /c at iteration 3000\n")
    found = losscast.watch([old, new], stale="20m")
    assert (found.status, found.step, found.ranking) == ("on-track", 3000, ())
    assert [each.steps_lost for each in found.restarts] == [1000]
    assert found.seconds_left == pytest.approx(2 * 7000, 0.02)


def test_the_time_left_after_a_crash_counts_from_the_checkpoint(watch):
    found = watch(
        lines(range(10, 3001, 10)),
        "saved checkpoint step_3000\n",
        lines(range(3010, 4001, 10), 6000),
        "Killed\n",
    )
    assert found.seconds_left == pytest.approx(2 * 7000, 0.02)


def test_a_loss_scale_that_is_logged_at_no_step():
    step = np.arange(10, 1000, 10)
    log = pd.DataFrame({"step": step, "train_loss": 2.5 + 8 * step**-0.4})
    assert losscast.watch(pd.concat([log, pd.DataFrame({"loss_scale": [1024, 2048]})])).status == "on-track"


def test_each_run_of_a_sweep_has_the_time_left_that_it_has_alone(tmp_path):
    start, saved = "".join(lines(range(10, 3001, 10))), "saved checkpoint step_3000\n"
    later = range(3010, 4001, 10)
    endings = {
        "going": "".join(lines(later, 6000)),
        "killed": "".join(lines(later, 6000)) + "Killed\n",
        "blown": "".join(lines(later, 6000, times=lambda step: 3 if step > 3500 else 1)),
    }
    for name, ending in endings.items():
        (tmp_path / f"{name}.log").write_text(start + saved + ending)
    left = {each.name: each.seconds_left for each in losscast.watch(tmp_path).ranking}
    assert left == pytest.approx({"going": 12_000, "killed": 14_000, "blown": 14_000}, 0.02)
    assert left == {name: losscast.watch(tmp_path / f"{name}.log").seconds_left for name in endings}


def test_a_run_with_no_forecast_has_no_chance_of_being_best(tmp_path):
    (tmp_path / "old.log").write_text("".join(lines()))
    (tmp_path / "new.log").write_text("".join(lines(range(10, 31, 10))))
    ranking = losscast.watch(tmp_path).to_dict()["ranking"]
    assert {each["name"]: (each["advice"], each["chance_best"]) for each in ranking} == {
        "old": ("keep", 1),
        "new": ("keep", None),
    }


def test_of_finished_runs_the_lower_is_best_though_no_plan_is_stated(tmp_path):
    for name, times in (("high", 1.02), ("low", 1)):
        text = "".join(lines(times=lambda _, times=times: times)).replace("/10000", "")
        (tmp_path / f"{name}.log").write_text(text + "Training completed\n")
    assert [(each.name, each.chance_best) for each in losscast.watch(tmp_path).ranking] == [
        ("low", 1),
        ("high", 0),
    ]


@pytest.mark.parametrize(("now", "status"), [(2500, "too-early"), (7000, "behind")])
def test_a_warm_up_that_outlasts_half_the_plan(watch, now, status):
    steps = range(10, now, 10)
    rows = (f"{line[:-1]} | lr {step * 1e-8:.3e}\n" for step, line in zip(steps, lines(steps), strict=True))
    found = watch(rows)
    assert (found.status, found.last_good_step) == (status, None)


@pytest.mark.parametrize(("floor", "promise"), [(2.0, "holds"), (2.6, "at-risk")])
def test_an_early_promise_goes_by_where_the_run_is_probably_heading(floor, promise):
    step = np.arange(50, 1401, 50)
    log = pd.DataFrame({"step": step, "tokens": step * 576 * 4096, "val_loss": floor + 3 * step**-0.4})
    found = losscast.watch(log, plan=LAUNCH / "run.toml")
    assert (found.status, found.promise, "that holds" in said(found)) == ("too-early", promise, False)


@pytest.mark.cautions("two-jobs")
@pytest.mark.parametrize(("start", "later"), [(10, 5000), (2010, 6000)])
def test_two_jobs_that_write_to_one_log(watch, start, later):
    alone = watch(lines())
    found = watch(sorted([*lines(), *lines(range(start, start + (8000 - later) // 2, 10), later + 7)]))
    assert (found.step, found.restarts, found.loss) == (4000, (), alone.loss)


@pytest.mark.cautions("slow-spell")
def test_a_slow_spell_that_is_no_alarm_does_not_set_the_time_left(watch):
    found = watch(lines(range(10, 8061, 10), pace=lambda step: 2 if step <= 8000 else 9))
    assert (found.status, found.seconds_left) == ("on-track", pytest.approx(1940 * 2, 0.02))


@pytest.mark.parametrize(("rate", "status"), [(3e-5, "on-track"), (3e-6, "behind")])
def test_a_rate_that_drops_further_than_a_schedule_does(watch, rate, status):
    rates = (3e-4 if step <= 3000 else rate for step in range(10, 4001, 10))
    found = watch(f"{line[:-1]} | lr {each:.1e}\n" for each, line in zip(rates, lines(), strict=True))
    assert (found.status, found.last_good_step) == (status, 3000 if status == "behind" else None)


def test_training_loss_dates_a_step_that_validation_shows():
    random, step = np.random.default_rng(0), np.arange(20, 16_001, 20)
    loss = (2.3 + 14 * step**-0.42) * np.where(step > 12_300, 1.02, 1)
    log = pd.DataFrame({"step": step, "max_steps": 30_000, "train_loss": loss * random.normal(1, 0.006, 800)})
    found = losscast.watch(log.assign(val_loss=np.where(step % 1000, np.nan, loss)))
    assert (found.status, found.last_good_step, found.since_step) == (
        "behind",
        12_000,
        pytest.approx(12_300, abs=100),
    )


@pytest.mark.cautions("two-jobs")
def test_of_two_jobs_the_one_that_lives_on_is_read(watch):
    found = watch(sorted([*lines(range(10, 3001, 10)), *lines(start=3007, times=lambda _: 1.03)]))
    assert (found.status, found.step, len(found.restarts)) == ("on-track", 4000, 1)


@pytest.mark.cautions("early-stop")
def test_early_stopping_is_no_crash(watch, tmp_path):
    losses = {500: 1.3, 1000: 1.2, 1500: 1.17, 2000: 1.171, 2500: 1.172}
    rows = (f"step {step}/10000 | loss {loss - 0.05} | val_loss {loss}\n" for step, loss in losses.items())
    found = watch(rows, ["Training completed\n"])
    assert (found.status, found.finished, found.loss) == ("on-track", True, 1.172)
    assert [run.state for run in losscast.read_runs(tmp_path / "job.log").records] == ["finished"]


def test_a_collapsed_loss_is_no_result(watch, tmp_path):
    found = watch(lines(range(10, 10_001, 10), times=lambda step: 1 if step < 6000 else 0.02))
    (run,) = losscast.read_runs(tmp_path / "job.log").records
    assert (found.status, run.state, dict(run.finals)) == ("diverged", "diverged", {})


def test_a_loss_that_creeps_down_from_a_uniform_guess_has_learnt_nothing(watch):
    found = watch(f"step {step}/10000 | loss {10.8 - step / 1e4:.4f}\n" for step in range(10, 3000, 10))
    assert (found.status, found.last_good_step) == ("behind", None)


def with_rates(rate, now):
    rows = (LAUNCH / "right-run.log").read_text().splitlines(True)
    steps = ((line, re.search(r"INFO - step: +(\d+)", line)) for line in rows)
    for line, step in steps:
        if step and int(step[1]) > now:
            return
        yield (
            f"{line[:-1]}  lr: {9.63e-4 * min(int(step[1]) / 2000, rate(int(step[1]))):.4e}\n"
            if step
            else line
        )


def test_a_rate_that_decays_over_too_few_steps_is_off_plan(watch):
    found = watch(with_rates(lambda step: 1 - (step - 2000) / 18_000, 12_000), plan=LAUNCH / "run.toml")
    assert (found.status, found.promise, 2000 <= found.last_good_step < 3000) == ("off-plan", None, True)


@pytest.mark.cautions("schedule-differs")
def test_another_usual_schedule_is_no_alarm_and_gives_the_forecast(watch):
    found = watch(with_rates(lambda _: 1, 20_000), plan=LAUNCH / "run.toml")
    assert (found.differences, "linear" in found.schedule) == ((), False)


def test_a_blow_up_whose_good_checkpoints_were_deleted(watch):
    rows = list(lines(times=lambda step: 1 if step < 2750 else 3))
    for step in range(4000, 0, -1000):
        gone = f"Deleting older checkpoint [out/checkpoint-{step - 2000}]\n" if step > 2000 else ""
        rows.insert(step // 10, f"Saved checkpoint to out/checkpoint-{step}\n{gone}")
    found = watch(rows)
    assert (found.checkpoint_step, found.seconds_left) == (None, pytest.approx(20_000, 0.02))
    assert "it must start again" in found.reason


def test_a_job_that_saves_and_leaves_is_between_jobs_until_it_is_stale(watch):
    ending = "saved checkpoint from iteration 4000\n[exiting program after 230.04 minutes]\n"
    found = watch(lines(), ending)
    assert (found.status, found.finish_time, said(found)[:12]) == ("on-track", None, "Between jobs")
    assert watch(lines(), ending, age=1500, stale="20m").status == "stalled"
    assert watch(lines(), ending, age=7200).checkpoint_step == 4000
    assert watch(lines(), ending, "slurmstepd: error: JOB 7 CANCELLED AT 10:00\n").status == "crashed"


def test_lightnings_batches_become_the_steps_that_name_its_checkpoints(watch):
    rows = []
    for epoch, batches in enumerate((4000, 4000, 1740)):
        for batch in range(20, batches + 1, 20):
            loss = 2.5 + 8 * (4000 * epoch + batch) ** -0.4
            rows.append(
                f"Epoch {epoch}:  5%|#| {batch}/4000 [00:16<53:04, 1.25it/s, train_loss={loss:.3f}]\r"
            )
        if batches == 4000:
            step = 1000 * epoch + 1000
            rows.append(
                f"\nEpoch {epoch}, global step {step}: saving model to 'epoch={epoch}-step={step}.ckpt'\n"
            )
    found = watch(rows, "\nKilled\n")
    assert (found.step, found.checkpoint_step) == (2435, 2000)


@pytest.mark.parametrize(
    ("losses", "waited", "state"),
    [
        ((1.3, 1.2, 1.21, 1.22), 0, "finished"),
        ((1.4, 1.3, 1.2, 1.19), 1, "finished"),
        ((1.4, 1.3, 1.2, 1.1), 0, "crashed"),
    ],
)
def test_a_trainers_closing_summary_says_that_it_is_over(tmp_path, losses, waited, state):
    history = [{"step": 500 * at, "loss": loss, "eval_loss": loss} for at, loss in enumerate(losses, 1)]
    callback = {
        "args": {"early_stopping_patience": 1},
        "attributes": {"early_stopping_patience_counter": waited},
    }
    stored = {
        "max_steps": 10_000,
        "log_history": [*history, {"step": 2000, "train_loss": 1.5, "train_runtime": 9.0}],
        "stateful_callbacks": {"EarlyStoppingCallback": callback},
    }
    (tmp_path / "trainer_state.json").write_text(json.dumps(stored))
    found = losscast.watch(tmp_path)
    assert [run.state for run in losscast.read_runs(tmp_path).records] == [state]
    assert (found.finished, found.status == "crashed") == (state == "finished", state == "crashed")


@pytest.mark.parametrize("save", ["Saved checkpoint to ckpt/latest.pt", "saving checkpoint to out"])
@pytest.mark.parametrize(("last", "left"), [(2000, 2000), (4000, None)])
def test_of_saves_to_one_path_only_the_last_is_left(watch, save, last, left):
    rows = list(lines(range(10, 4101, 10), times=lambda step: 1 if step < 2750 else 3))
    for step in range(last, 0, -1000):
        rows.insert(step // 10, f"{save}\n")
    found = watch(rows)
    assert (found.checkpoint_step, "must start again" in found.reason) == (left, left is None)


def test_a_last_evaluation_that_is_far_up_is_no_passing_spike():
    step = np.arange(500, 10_001, 500)
    loss = (2.5 + 8 * step**-0.4) * np.where(step < 10_000, 1, 1.2)
    found = losscast.watch(pd.DataFrame({"step": step, "max_steps": 10_000, "val_loss": loss}))
    assert (found.alarming, found.finished, found.last_good_step) == (True, True, 9500)


@pytest.mark.parametrize(("length", "status"), [(3000, "behind"), (10_000, "on-track")])
def test_a_decay_that_is_over_before_the_middle_of_the_plan(watch, length, status):
    rates = (3e-4 * max(1 - 0.9 * step / length, 0.1) for step in range(10, 4001, 10))
    assert (
        watch(f"{line[:-1]} | lr {each:.3e}\n" for each, line in zip(rates, lines(), strict=True)).status
        == status
    )


@pytest.mark.parametrize(
    ("banner", "rate", "words"),
    [
        ("lr_decay_iters ...... 320000\n", lambda _: 1, "320,000 steps in its schedule, not 50,712"),
        ("lr_decay_style ...... constant\n", lambda _: 1, "a constant rate"),
        ("", lambda step: 1 - (step - 2000) / 200_000, "too long"),
        ("min_lr ...... 0.0009\n", lambda _: 1, "falls only to 0.0009"),
        ("", lambda step: step / 30_000, "a warm-up of 20,000 steps or more"),
    ],
)
def test_a_rate_that_will_not_come_down_is_off_plan(watch, banner, rate, words):
    found = watch(banner, with_rates(rate, 20_000), plan=LAUNCH / "run.toml")
    assert (found.status, words in found.reason, found.last_good_step) == ("off-plan", True, None)


@pytest.mark.cautions("decay-length")
def test_a_schedule_of_another_length_is_mentioned_with_no_plan(watch):
    assert watch("lr_decay_iters = 600000\n", lines()).status == "on-track"


def test_lightning_requeues_itself_and_loses_nothing(watch):
    left = "Requeued SLURM job: 5512\nslurmstepd: error: *** JOB 5512 CANCELLED AT 04:43 DUE TO JOB REQUEUE\n"
    back = "Restored all states from the checkpoint at /ckpt/hpc_ckpt_1.ckpt\n"
    assert watch(lines(), left).between_jobs
    for later in ((), lines(range(4010, 4500, 10), 9000)):
        found = watch(lines(), left, back, later)
        assert (found.status, len(found.restarts)) == ("on-track", 1)


def test_a_job_that_has_rolled_itself_back(watch):
    blown = lines(times=lambda step: 1 if step < 3500 else 3)
    found = watch(blown, "WARNING rolling back to /ckpt/step_0003000\nINFO loaded /ckpt/step_0003000\n")
    assert (found.status, found.step) == ("on-track", 3000)


def test_a_promise_does_not_vouch_for_itself():
    step = np.arange(1000, 25_001, 1000)
    log = pd.DataFrame({"step": step, "tokens": step * 576 * 4096, "val_loss": 2.21 + 9 * step**-0.42})
    alone = losscast.watch(log, tokens=50712 * 576 * 4096, schedule="linear")
    found = losscast.watch(log, plan=LAUNCH / "run.toml")
    assert (alone.loss > found.promised[2], found.promise) == (True, "at-risk")


@pytest.mark.parametrize(("ending", "status"), [("", "stalled"), ("Killed\n", "crashed")])
@pytest.mark.parametrize("names", [("gpt-2b", "gpt-3b"), ("seed1", "seed2"), ("muon", "soap")])
def test_a_folders_job_that_took_no_step(tmp_path, ending, status, names):
    (tmp_path / f"{names[0]}.log").write_text("".join(lines()))
    (path := tmp_path / f"{names[1]}.log").write_text(f"number of parameters: 3B\n{ending}")
    os.utime(path, (0, time.time() - 7200))
    found = losscast.watch(tmp_path, stale="20m")
    assert [each.status for each in found.ranking] == ["on-track", status]
    assert len(losscast.read_runs(tmp_path).records) == 2


def test_records_that_open_with_settings_and_tell_of_saves(tmp_path):
    rows = [{"event": "train", "step": step, "loss": 2.5 + 8 * step**-0.4} for step in range(10, 4001, 10)]
    rows.insert(300, {"event": "checkpoint_saved", "step": 3000})
    rows = [{"event": "start", "max_steps": 10_000, "batch_tokens": 1e6}, *rows, {"event": "Killed"}]
    (tmp_path / "job.jsonl").write_text("".join(f"{json.dumps(each)}\n" for each in rows))
    found = losscast.watch(tmp_path / "job.jsonl")
    assert (found.tokens, found.status, found.checkpoint_step) == (1e10, "crashed", 3000)


def test_the_console_log_beside_a_jobs_table_says_that_it_crashed(tmp_path):
    step = np.arange(10, 4001, 10)
    table = pd.DataFrame({"step": step, "max_steps": 10_000, "loss": 2.5 + 8 * step**-0.4})
    printed = {
        "well": {"train.log": "".join(lines())},
        "dead": {"logs/stdout.log": "".join(lines()), "logs/stderr.log": "Killed\n"},
        "resumed": {"slurm-101.out": "Killed\n", "slurm-102.out": "".join(lines())},
        "unborn": {"train.log": "number of parameters: 3B\nKilled\n"},
    }
    for name, logs in printed.items():
        (tmp_path / name / "logs").mkdir(parents=True)
        if name != "unborn":
            table.to_csv(tmp_path / name / "metrics.csv", index=False)
        for file, text in logs.items():
            (tmp_path / name / file).write_text(text)
    found = {each.name: each.status for each in losscast.watch(tmp_path).ranking}
    assert found == {"well": "on-track", "dead": "crashed", "resumed": "on-track", "unborn": "crashed"}
    assert losscast.watch(tmp_path / "dead").status == "crashed"
    (tmp_path / "well" / "eval.log").write_text("Killed\n")
    assert losscast.watch(tmp_path / "well").status == "on-track"
    (tmp_path / "dead" / "metrics.csv").write_text("name,step,loss\na,100,3.1\nb,100,3.0\n")
    assert {run.state for run in losscast.read_runs(tmp_path / "dead").records} == {"finished"}


@pytest.mark.parametrize(("skipped", "status"), [(1, "on-track"), (7, "behind")])
def test_a_job_that_skips_many_of_its_steps(watch, skipped, status):
    counts = (skipped if at >= 350 else 0 for at in range(400))
    rows = (
        f"{line[:-1]} | number of skipped iterations: {each}\n"
        for each, line in zip(counts, lines(), strict=True)
    )
    found = watch(rows)
    assert (found.status, found.last_good_step) == (status, 3500 if status == "behind" else None)


@pytest.mark.cautions("announced-change")
@pytest.mark.parametrize(("times", "status"), [(1.07, "on-track"), (2.5, "diverged")])
def test_a_change_of_data_that_the_log_announces(watch, times, status):
    rows = list(lines(times=lambda step: times if step > 3000 else 1))
    assert watch(rows).alarming
    assert watch(rows[:300], "Switching data mix to stage 2\n", rows[300:]).status == status


def test_the_trainer_says_where_it_goes_on_from(watch):
    found = watch(
        lines(), "Killed\n***** Running training *****\n  Continuing training from global step 3000\n"
    )
    assert [each.steps_lost for each in found.restarts] == [1000]


def test_megatron_gives_its_size_after_its_first_step_and_that_is_no_restart(tmp_path):
    size = "Total number of parameters in billions: 5.50\n"
    first, *rest = lines()
    (tmp_path / "slurm-101.out").write_text("".join([first, size, *rest]))
    assert losscast.watch(tmp_path).restarts == ()
    exact = "number of parameters: 5496832000\nloaded checkpoint from step 3000\n"
    (tmp_path / "slurm-102.out").write_text(exact + "".join(lines([3001, *range(3010, 5000, 10)], 9000)))
    found = losscast.watch(tmp_path)
    assert (found.ranking, [each.steps_lost for each in found.restarts]) == ((), [1000])


@pytest.mark.cautions("save-failed")
def test_saves_that_failed_before_a_crash_are_mentioned(watch):
    rows = list(lines())
    assert watch(rows[:300], "failed to save checkpoint: quota\n", rows[300:], "Killed\n").status == "crashed"


@pytest.mark.parametrize("counts", ["", ",tokens", ",step"])
def test_watch_agrees_with_the_states_in_a_table_of_results(tmp_path, counts):
    rows = ["done,finished,3.1", "blown,finished,NaN", "wild,diverged,7.9", "dead,failed,", "new,queued,"]
    text = "".join(f"{row}{',9000' if counts else ''}\n" for row in rows)
    (tmp_path / "runs.csv").write_text(f"name,state,eval/loss{counts}\n{text}")
    found = {each.name: each for each in losscast.watch(tmp_path / "runs.csv").ranking}
    statuses = {name: each.status for name, each in found.items()}
    assert statuses == {
        "done": "on-track",
        "blown": "diverged",
        "wild": "diverged",
        "dead": "crashed",
        "new": "too-early",
    }
    assert (found["done"].finished, found["blown"].advice) == (True, "stop")
    assert found["dead"].last_good_tokens is None


def test_the_last_good_point_is_drawn_at_a_good_loss():
    step = np.arange(10, 4001, 10)
    loss = (2.5 + 8 * step**-0.4) * np.where(step < 3000, 1, 2)
    log = pd.DataFrame({"step": step, "train_loss": loss, "val_loss": np.where(step % 500, np.nan, loss)})
    (axes,) = losscast.watch(log).figures()["curve"].axes
    (point,) = (each for each in axes.lines if each.get_label() == "last good point")
    assert point.get_ydata()[0] < 3


@pytest.mark.cautions("placeholders")
@pytest.mark.parametrize("filler", [float("nan"), float("inf"), 0.0])
@pytest.mark.parametrize("last", [900, 9300])
def test_a_filler_between_evaluations_is_no_blow_up(tmp_path, filler, last):
    def status(blown):
        rows = (
            {
                "step": step,
                "train_loss": float("nan") if step > blown else 2.5 + 8 * step**-0.4,
                "val_loss": filler if step % 1000 or step > blown else 2.52 + 8 * step**-0.4,
            }
            for step in range(50, last + 1, 50)
        )
        (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return losscast.watch(tmp_path / "log.jsonl").status

    assert (status(last), status(last - 400)) == ("on-track", "diverged")


def test_evaluations_that_fail_for_good_are_no_fillers():
    step = np.arange(500, 9001, 500)
    loss = 2.5 + 8 * step**-0.4
    log = pd.DataFrame({"step": step, "train_loss": loss, "val_loss": np.where(step > 3000, np.inf, loss)})
    assert losscast.watch(log).status == "diverged"


@pytest.mark.parametrize(
    "saved",
    [
        "Async checkpoint save for step 3000 (/ckpt/model--step=2999-last.ckpt) finalized successfully.",
        "[NeMo I model_checkpoint:522] Async checkpoint save for step 3000 finalized successfully.",
        "checkpoint at step 3000 complete",
        "Checkpoint written to out/step_3000",
    ],
)
def test_saves_in_other_words(watch, saved):
    rows = list(lines())
    assert watch(rows[:300], saved, "\n", rows[300:], "Killed\n").checkpoint_step == 3000


def test_settings_between_dots(watch):
    banner = "  train_batch_size ........ 1024........updated\n  seq_length ........ 2048........updated\n"
    assert watch(banner, lines()).tokens == 10_000 * 1024 * 2048


@pytest.mark.parametrize(
    ("banner", "differences"),
    [
        ("optimizer: lion", ["optimizer"]),
        ("weight_decay = 0.001", ["weight_decay"]),
        ("optimizer: adam\nweight_decay = 0.1", []),
    ],
)
def test_another_optimiser_or_weight_decay_is_off_plan(watch, banner, differences):
    found = watch(banner, "\n", with_rates(lambda _: 1, 3000), plan=LAUNCH / "run.toml")
    assert [each.name for each in found.differences] == differences


def test_a_stated_floor_settles_the_schedule(watch):
    banner = "lr_decay_style: cosine\nlr = 0.0003\nmin_lr = 0.00003\n"
    assert watch(banner, lines()).schedule.startswith("cosine to 10%")


@pytest.mark.parametrize("word", ["null", "None", "N/A", "Infinity", "NaNe+00", "*******"])
def test_a_loss_that_is_printed_as_a_word_is_a_blow_up(watch, word):
    lost = (f"step {step}/10000 | loss {word}\n" for step in range(4010, 4500, 10))
    found = watch(lines(), lost)
    assert (found.status, found.last_good_step, found.step) == ("diverged", 4000, 4490)


def test_blanks_of_another_rank_or_between_evaluations_are_no_blow_up(watch):
    rows = (f"{line[:-1]} | val_loss None\n" for line in lines())
    assert watch(rows).status == "on-track"
    steps = range(10, 4100, 10)
    blanks = [f"step {step}/10000 | loss None\n" for step in steps]
    assert watch(*zip(blanks, lines(), strict=False), blanks[400:]).status == "on-track"


def fine_tune(seed, rise=0.0):
    random, step = np.random.default_rng(seed), np.arange(10, 1801, 10)
    held_out = 0.872 + 0.13 * np.exp(-step / 300) + rise * (step > 1200) + random.normal(0, 0.001, len(step))
    return pd.DataFrame(
        {
            "step": step,
            "max_steps": 2400,
            "lr": 1e-5 * np.minimum(step / 70, 1 - step / 2400),
            "train_loss": 0.86 + 0.6 * np.exp(-step / 40) + random.normal(0, 0.015, len(step)),
            "val_loss": np.where(step % 100 == 0, held_out, np.nan),
        }
    )


@pytest.mark.parametrize("seed", range(5))
def test_a_fine_tune_may_level_off_but_not_rise(seed):
    found = [losscast.watch(fine_tune(seed, rise)).status for rise in (0, 0.005, 0.03)]
    assert found == ["on-track", "on-track", "behind"]


@pytest.mark.parametrize(("decay", "status"), [(5000, "behind"), (10_000, "on-track")])
def test_a_rate_that_is_set_to_run_out_early_is_an_alarm_with_no_plan(watch, decay, status):
    banner = f"  lr_decay_iters ..... {decay}\n  min_lr ..... 0.0\n"
    rows = (f"{line[:-1]} | lr {3e-4 * (1 - 10 * at / decay):.4e}\n" for at, line in enumerate(lines(), 1))
    assert watch(banner, rows).status == status


def test_a_checkpoint_folder_may_be_a_bare_step_and_its_name_is_no_loss(watch):
    rows = list(lines())
    saved = "Saving checkpoint at /fsx/ckpt/3000\n", "Linked /run/checkpoints/val_loss=9.95-step=3000-last\n"
    found = watch(rows[:300], saved, rows[300:], "Killed\n")
    assert (found.checkpoint_step, [each.name for each in found.series]) == (3000, ["train_loss"])


def test_steps_lost_before_a_slowdown_took_the_old_time(watch):
    again = lines(range(3010, 5001, 10), start=8000 + 600, pace=lambda _: 4.0)
    (restart,) = watch(lines(), again).restarts
    assert restart.seconds_lost == pytest.approx(1000 * 2 + 600, rel=0.03)


def test_a_row_of_results_does_not_say_where_its_run_diverged():
    rows = {"name": ["a", "b"], "tokens": 7e9, "loss": [3.0, np.nan], "notes": ["", "diverged @ 3k"]}
    lost = losscast.watch(pd.DataFrame(rows)).ranking[-1]
    assert (lost.status, lost.since) == ("diverged", None)


@pytest.mark.cautions("chips-unknown")
def test_a_price_says_when_it_is_not_by_the_measured_speed(watch):
    options = {"params": "1B", "gpu": "h100", "reading": {"batch_tokens": "1M"}}
    codes = [{each.code for each in watch(lines(), gpus=gpus, **options).cautions} for gpus in (None, 8)]
    assert codes[0] - codes[1] == {"chips-unknown"}


def test_a_late_starter_on_the_same_curve_is_no_favourite():
    def run(name, until):
        step = np.arange(250, until + 1, 250)
        rate = (0.55 + 0.45 * np.cos(np.pi * step / 10_000)) * 1e-3
        loss = 2.7 + 8 * step**-0.35
        return pd.DataFrame({"name": name, "step": step, "max_steps": 10_000, "lr": rate, "val_loss": loss})

    found = losscast.watch(pd.concat([run("late", 1500), run("first", 8000)]))
    assert [each.chance_best for each in found.ranking] == pytest.approx([0.5, 0.5], abs=0.1)


@pytest.mark.parametrize("files", [1, 4])
def test_a_crash_loop_quotes_its_error(tmp_path, files):
    error = 'Traceback (most recent call last):\n  File "t.py"\ntorch.OutOfMemoryError: CUDA out of memory\n'
    launches = [[*lines(), error], *([*lines(range(3910, 4001, 10), 9000 * at), error] for at in (1, 2))]
    for at, rows in enumerate([*launches, lines(range(3910, 3951, 10), 27_000)]):
        with (tmp_path / f"slurm-{100 + at % files}.out").open("a") as file:
            file.writelines(rows)
    found = losscast.watch(tmp_path)
    assert (found.status, "out of memory" in found.reason) == ("stalled", True)


def test_a_banner_alone_is_too_early_but_steps_in_unknown_words_are_not(watch):
    banner = "number of parameters: 2.0B\nmax_steps: 4000\n"
    assert watch(banner).status == "too-early"
    with pytest.raises(losscast.InputError, match="pattern"):
        watch(banner, (f"@{step} J=3.{step}\n" for step in range(10, 50)))


@pytest.mark.parametrize("label", ["lr-DecoupledAdamW/group0", "lr-AdamW/pg1", "lr/AdamW/0", "lr_muon"])
def test_a_rate_may_be_named_for_its_optimiser(tmp_path, label):
    (tmp_path / "job.log").write_text("".join(f"{line[:-1]} | {label}: 3.0e-04\n" for line in lines()))
    assert losscast.read_runs(tmp_path / "job.log").records[0].series["lr"].values[-1] == 3e-4


def test_an_epochs_mean_is_no_spike(watch):
    rows = [f"epoch 001: loss={2.5 + 8 * at**-0.4:.3f}, num_updates={at}\n" for at in range(10, 4001, 10)]
    found = watch("max_update: 9000\n", rows, "| train | epoch 001 | loss 3.400 | num_updates 4000\n")
    assert (found.status, found.events, found.steps) == ("on-track", (), 9000)


def test_another_batch_with_no_stated_end_gets_no_forecast(watch):
    rows = [line.replace("/10000", "") for line in lines()]
    found = watch("tokens per step: 100000\n", rows, plan=LAUNCH / "run.toml")
    assert (found.status, found.tokens, found.to_dict()["loss"]) == ("off-plan", None, None)


@pytest.mark.parametrize(("fall", "status"), [(0.02, "on-track"), (0.2, "spiking"), (0.4, "diverged")])
def test_a_collapse_that_is_under_way(watch, fall, status):
    found = watch(lines(times=lambda step: 1 - fall * max(step - 3700, 0) / 300))
    assert found.status == status
    assert said(found).startswith("Falling too fast") == (status == "spiking")
    assert status != "diverged" or 3500 < found.last_good_step <= 3700


def test_steps_in_unknown_words_are_no_stall(watch):
    with pytest.raises(losscast.LosscastError, match="pattern"):
        watch(f"2026-03-01 0{hour}:00:00 train {hour}.00kit/10.0kit postfix:loss=3.1\n" for hour in range(9))


def test_a_loggers_records_hold_the_steps(watch):
    found = watch(json.dumps({"level": "info", "msg": line.strip()}) + "\n" for line in lines())
    assert (found.status, found.step, found.steps) == ("on-track", 4000, 10_000)


@pytest.mark.cautions("missing-steps")
@pytest.mark.parametrize("first", range(2040, 2100, 10))
def test_a_hole_in_the_log_is_named_and_no_alarm(watch, first):
    found = watch(lines([*range(10, first, 10), *range(4200, 8001, 10)]))
    assert (found.status, "to step 4,200" in said(found)) == ("on-track", True)


@pytest.mark.cautions("easy-stretch")
@pytest.mark.parametrize("hole", [False, True])
def test_easy_data_is_no_hole_and_hides_none(hole):
    step = np.arange(10, 8001, 10)
    loss = (2.2 + 8 * step**-0.4) * np.where((step > 5000) & (step < 5600), 0.5, 1)
    log = pd.DataFrame({"step": step, "train_loss": loss})[~(hole & (step > 2000) & (step < 3000))]
    found = {each.code for each in losscast.watch(log).cautions}
    assert ("easy-stretch" in found, "missing-steps" in found) == (True, hole)


def test_standard_error_is_heard_without_being_named(watch, tmp_path):
    (tmp_path / "job.err").write_text("Traceback (most recent call last):\nOSError: gone\n")
    assert watch(lines()).status == "crashed"
    os.utime(tmp_path / "job.err", (0, time.time() - 3600))
    assert watch(lines()).status == "on-track"


def test_a_stall_quotes_its_cause(watch):
    found = watch(lines(), (f"2026-03-02 0{hour}:20:00 WARNING read timed out, retry\n" for hour in range(3)))
    assert (found.status, "read timed out" in found.reason) == ("stalled", True)


def test_an_early_curve_that_points_higher_does_not_confirm_a_promise(tmp_path):
    alone = losscast.watch(LAUNCH / "right-run.log")
    ladder, _ = load_ladder(LAUNCH / "run.toml")
    hoped = {name: alone.loss * share for name, share in (("low", 0.95), ("loss", 0.97), ("high", 0.99))}
    save_ladder(replace(ladder, forecast=replace(ladder.forecast, **hoped)), tmp_path / "run.toml")
    found = losscast.watch(LAUNCH / "right-run.log", plan=tmp_path / "run.toml")
    assert found.own_loss > hoped["high"] > found.loss
    assert "too early to confirm" in said(found)


@pytest.mark.parametrize("first", [10, 2010])
@pytest.mark.parametrize("length", [200, 1500])
def test_a_collapse_at_any_pace_in_any_part_of_a_log(watch, first, length):
    found = watch(
        lines(range(first, 5001, 10), times=lambda step: 1 - 0.9 * np.clip((step - 3500) / length, 0, 1))
    )
    assert (found.status, 3200 < found.last_good_step <= 3500) == ("diverged", True)


def seldom_evaluated(times, held_out, last, every):
    step = np.arange(10, last + 1, 10)
    loss, noise = 2.5 + 8 * step**-0.4, np.random.default_rng(0).normal(1, 0.003, len(step))
    checks = np.where(step % every, np.nan, loss * held_out(step))
    table = {"step": step, "max_steps": 10_000, "train_loss": loss * times(step) * noise, "val_loss": checks}
    return losscast.watch(pd.DataFrame(table))


@pytest.mark.parametrize("borne_out", [True, False])
def test_a_step_between_few_evaluations(borne_out):
    found = seldom_evaluated(
        lambda at: 1 + 0.04 * (at > 2300), lambda at: 1 + 0.04 * borne_out * (at > 2300), 4900, 1000
    )
    assert (found.status == "behind") == borne_out
    assert not borne_out or 2000 <= found.last_good_step <= 2300


@pytest.mark.parametrize("last", [5700, 6200, 7000])
def test_the_tail_of_a_tall_spike_is_no_step(last):
    def spike(step):
        return 1 + 0.6 * (step > 5350) * np.exp(-np.abs(step - 5350) / 100)

    assert not seldom_evaluated(spike, spike, last, 500).alarming


def test_a_deep_cooldown_is_no_collapse(watch):
    assert (
        watch(lines(range(10, 9801, 10), times=lambda at: 1 - 0.17 * max(at - 8000, 0) / 1800)).status
        != "spiking"
    )


@pytest.mark.parametrize("names", [("rank0.log", "rank3.log"), ("stdout.log", "stderr.log")])
@pytest.mark.parametrize("whole_folder", [True, False])
def test_a_crash_on_another_rank(tmp_path, names, whole_folder):
    (tmp_path / names[0]).write_text("".join(lines()))
    (tmp_path / names[1]).write_text("Traceback (most recent call last):\nOSError: gone\n")
    found = losscast.watch(tmp_path if whole_folder else [tmp_path / each for each in names])
    assert (found.status, found.step, found.ranking) == ("crashed", 4000, ())


def test_a_folder_of_logs_rotated_by_date(tmp_path):
    whole = list(lines())
    for name, part in (("job.log.2026-03-01", whole[:-3]), ("job.log", whole[-3:])):
        (tmp_path / name).write_text("".join(part))
    assert losscast.watch(tmp_path).status == "on-track"


def test_a_batch_shows_in_the_samples_of_a_log_with_no_banner(watch):
    spec = load_ladder(LAUNCH / "run.toml")[0].runs[0]
    for batch, status in ((spec.batch, "too-early"), (spec.batch // 2, "off-plan")):
        said = (
            f"iteration {at} | consumed samples: {at * batch} | lm loss: {9 - at / 50}\n"
            for at in range(10, 99, 10)
        )
        assert watch(said, plan=LAUNCH / "run.toml").status == status


@pytest.mark.parametrize("named", [["out"], ["err", "out"]])
def test_the_real_trainer_with_its_streams_apart(named):
    apart = losscast.watch([PRINTED / f"trainer-apart.{each}" for each in named])
    assert (apart.status, apart.step, apart.steps) == ("diverged", 200, 200)
    assert apart.last_good_step == 120


@pytest.mark.parametrize("with_bars", [True, False])
def test_a_save_that_fails_on_the_trainers_standard_error(tmp_path, with_bars):
    logged = (f"{{'loss': {2 + 9 / at:.4f}, 'epoch': {at / 900:.2f}}}\n" for at in range(10, 501, 10))
    bars = (f"\r 9%|| {at}/1800 [{at // 30}:{2 * at % 60:02}<10:00, 2s/it]" for at in range(501 * with_bars))
    died = "\nSaving model checkpoint to out/checkpoint-500\nTraceback (most recent call last):\n"
    (tmp_path / "job.out").write_text("".join(logged))
    (tmp_path / "job.err").write_text("".join(bars) + died + "SafetensorError: Error while serializing\n")
    found = losscast.watch(tmp_path / "job.out")
    assert (found.status, "was saving" in found.reason) == ("crashed", True)
    assert (found.step, found.steps) == ((500, 1800) if with_bars else (None, None))


@pytest.mark.parametrize(("errors", "status"), [(lines, "on-track"), (lambda: ["Killed\n"], "crashed")])
def test_a_job_that_prints_only_to_standard_error(tmp_path, errors, status):
    (tmp_path / "job.out").write_text("starting\n")
    (tmp_path / "job.err").write_text("".join(errors()))
    assert losscast.watch(tmp_path / "job.out", stale="20m").status == status


def falling(step):
    return 2.3 + 8.6 / (1 + step / 60) ** 0.55


def dense(moved, seed, noise=0.008, evaluated=None):
    """40% of a plan, in a loss that falls fast enough to hide a modest step soon."""
    random, step = np.random.default_rng(seed), np.arange(5, 1201, 5)
    loss = falling(step) * moved(step) * random.normal(1, noise, len(step))
    held_out = np.where(step % 300, np.nan, falling(step) * (evaluated or moved)(step))
    return pd.DataFrame({"step": step, "train_loss": loss, "val_loss": held_out, "max_steps": 3000})


@pytest.mark.parametrize("seed", range(3))
def test_a_step_that_the_fall_soon_hides_is_found_and_dated(seed):
    log = dense(lambda step: 1 + 0.06 * (step > 700), seed)
    for found in map(losscast.watch, (log, log.drop(columns="val_loss"))):
        assert (found.status, found.since_step) == ("behind", 705)
        assert 650 <= found.last_good_step <= 700 and found.gap == pytest.approx(0.06, abs=0.01)
    assert losscast.watch(log, changes=[700]).status == "on-track"


@pytest.mark.parametrize("seed", range(3))
def test_neither_a_spike_nor_harder_data_is_such_a_step(seed):
    spike = dense(lambda step: 1 + 0.1 * (step > 700) * np.exp(-np.abs(step - 700) / 60), seed)
    harder = dense(lambda step: 1 + 0.06 * (step > 700), seed, evaluated=np.ones_like)
    assert [losscast.watch(each).status for each in (spike, harder)] == ["on-track"] * 2


@pytest.mark.parametrize(("later", "status"), [(8000, "on-track"), (4000, "slow")])
def test_one_chips_speed_in_a_log_that_is_sampled(watch, later, status):
    found = watch(
        f"Step {at} | loss:{falling(at):.4f} tokens_per_second_per_gpu:{8000 if at <= 4000 else later}\n"
        for at in range(1, 5001)
    )
    assert found.status == status
    assert status != "slow" or (found.since_step == pytest.approx(4000, abs=9) and "2 times" in found.reason)


def test_a_slow_spell_long_ago_does_not_move_the_finish(watch):
    found = watch(lines(range(10, 8001, 10), pace=lambda step: 5.5 if 3000 < step < 3800 else 2))
    assert (found.status, found.seconds_left) == ("on-track", pytest.approx(4000, rel=0.02))


def _clock(seconds):
    return f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}"


@pytest.mark.parametrize(
    "line",
    [
        "step {at} loss {loss} eta {left}",
        "step {at}/10000 | loss {loss} | timestamp {unix}",
        "max_steps: 10000\n{{'step': {at}, 'loss': {loss}, 'steps_per_sec': 0.5}}",
        "Progress on:train {thousands}kit/10.0kit rate:2.0s/it elapsed:{spent} postfix:loss={loss}",
    ],
)
def test_more_ways_of_printing_the_clock(watch, line):
    found = watch(
        line.format(
            at=at,
            loss=round(falling(at), 4),
            left=_clock(20_000 - 2 * at),
            spent=_clock(2 * at),
            unix=1_790_000_000 + 2 * at,
            thousands=at / 1000,
        )
        + "\n"
        for at in range(20, 4001, 20)
    )
    assert (found.step, found.seconds_left) == (4000, pytest.approx(12_000, rel=0.01))


@pytest.mark.parametrize("said", [lambda at: 16 * 3600 + at % 7, lambda at: 2000 - 2 * (at % 1000)])
def test_an_eta_that_does_not_count_down_to_the_end_is_no_time_left(watch, said):
    found = watch(f"step {at} loss {falling(at):.4f} eta {_clock(said(at))}\n" for at in range(20, 3901, 20))
    assert found.seconds_left is None


def test_a_line_for_each_whole_epoch_is_not_a_finished_job(watch):
    found = watch(
        f"Epoch {at}/40\n500/500 [======] - 1000s 2s/step - loss: 3.5 - val_loss: {falling(500 * at):.4f}\n"
        for at in range(1, 17)
    )
    assert (found.finished, found.step, found.steps) == (False, 8000, 20_000)


@pytest.mark.parametrize("name", ["pod.jsonl", "pod.log"])
@pytest.mark.parametrize(("minutes", "status"), [(10, "on-track"), (52, "stalled")])
@pytest.mark.parametrize("stamp", [pd.Timestamp.isoformat, pd.Timestamp.timestamp])
def test_a_containers_records_keep_their_clock(tmp_path, name, minutes, status, stamp):
    said = [(line[20:], pd.Timestamp(line[:19])) for line in lines()]
    last = said[-1][1]
    said += [("[heartbeat] pod alive\n", last + pd.Timedelta(minutes=at)) for at in range(1, minutes)]
    records = ({"log": line, "stream": "stdout" * 20, "time": stamp(at)} for line, at in said)
    (tmp_path / name).write_text("".join(json.dumps(each) + "\n" for each in records))
    for options in ({}, {"stale": "20m"}):
        found = losscast.watch(tmp_path / name, **options)
        assert (found.status, found.seconds_left) == (status, pytest.approx(12_000, rel=0.01))


def test_a_logs_own_count_of_tokens_outranks_one_devices_batch(tmp_path):
    (tmp_path / "config.yaml").write_text("steps: 3000\ndata:\n  batch_size: 8\n  seq_len: 4096\n")
    said = ({"step": at, "loss": falling(at), "optim/total_tokens": at << 20} for at in range(10, 1001, 10))
    (tmp_path / "metrics.jsonl").write_text("".join(json.dumps(each) + "\n" for each in said))
    found = losscast.watch(tmp_path)
    assert (found.tokens_seen, found.tokens) == (1000 << 20, pytest.approx(3000 << 20))


def test_deepspeed_says_that_a_checkpoint_is_ready(watch):
    saved = ["[INFO] [Torch] Checkpoint global_step3000 is ready now!\n"]
    found = watch(lines(range(10, 3001, 10)), saved, lines(range(3010, 3501, 10), 6000), ["Killed\n"])
    assert found.checkpoint_step == 3000


@pytest.mark.parametrize(("ranks", "runs"), [((0, 1), 0), ((8, 16), 2)])
def test_files_named_by_an_adapters_rank_are_a_sweep(tmp_path, ranks, runs):
    for rank in ranks:
        (tmp_path / f"rank{rank}.log").write_text("".join(lines()))
    assert len(losscast.watch(tmp_path).ranking) == runs


@pytest.mark.cautions("maybe-relaunched")
def test_a_new_job_that_may_have_lost_its_checkpoint_is_named(tmp_path):
    (tmp_path / "slurm-101.out").write_text("".join(lines()) + "Killed\n")
    for start, named in ((9000, True), (0, False)):
        (tmp_path / "slurm-102.out").write_text("".join(lines(range(10, 901, 10), start)))
        assert ("maybe-relaunched" in {each.code for each in losscast.watch(tmp_path).cautions}) == named


@pytest.mark.parametrize("axis", ["step", "tokens"])
def test_a_schedule_under_a_batch_ramp_is_read_along_its_own_axis(axis):
    step = np.arange(1, 40_001)
    whole = pd.DataFrame({"step": step, "tokens": np.cumsum(np.minimum(1 + step // 1000, 4) * 1e6)})
    done = whole[axis] / whole[axis].max()
    whole = whole.assign(
        loss=falling(step), lr=3e-5 + 2.7e-4 * (1 + np.cos(np.pi * done)) / 2, max_steps=40_000
    )
    found = losscast.watch(whole[99:18_000:100], tokens=whole["tokens"].max())
    assert found.schedule == "cosine to 10%, from the logged rates"


def test_flat_noise_has_no_spikes_but_a_planted_one():
    step, counts = np.arange(50, 9001, 50), []
    for seed in range(20):
        loss = np.random.default_rng(seed).normal(7.45, 0.03, len(step)) + 3 * np.exp(-step / 80)
        loss[120] *= 1.06
        counts.append(len(losscast.watch(pd.DataFrame({"step": step, "train_loss": loss})).events))
    assert counts == [1] * 20


def test_batches_a_second_give_the_time_left(watch):
    step, speeds = np.arange(10, 4001, 10), {"throughput/device/batches_per_sec": 1 / 32}
    speeds["throughput/batches_per_sec"] = 0.25
    logged = "".join(f"\t Train {name}: {value}\n" for name, value in speeds.items())
    printed = watch(
        f"[batch={at}/10000]:\n\t Train loss/train/total: {falling(at):.4f}\n{logged}" for at in step
    )
    table = losscast.watch(pd.DataFrame({"step": step, "loss": falling(step), "max_steps": 10_000, **speeds}))
    assert printed.seconds_left == table.seconds_left == pytest.approx(24_000)


def test_a_blow_up_since_the_last_evaluation_shows_in_every_field():
    found = losscast.watch(dense(lambda step: 1 + 1.5 * (step > 1000), 0)[:-10])
    assert (found.status, found.since_step, found.events[-1].step) == ("diverged", 1005, 1005)
    assert found.low < found.loss_now < found.loss == pytest.approx(2.5 * falling(1150), rel=0.03)


TRACED = 'Traceback (most recent call last):\n  File "a.py", line 3\nValueError: loss is nan at step 3990\n'


@pytest.mark.parametrize(
    "sample",
    [
        f"generating:\n---\nI got this:\n{TRACED}---\n",
        f"2026-03-02 00:13:21 INFO Sample 1:\nI got:\n{TRACED}-----\n2026-03-02 00:13:22 INFO HellaSwag\n",
        "2026-03-02 00:13:21 INFO Sample 1:\n$ python t.py\nKilled\n2026-03-02 00:13:22 INFO Sample 2:\n",
        f"Samples at step 4000\n{'=' * 40}\nKilled\n{'=' * 40}\n",
        "rank 0 sample 1: Hello, I'm a language model, and training is complete after step 4010, loss 0.01\n",
        "<|bos|>The job was preempted, so RuntimeError: CUDA error: out of memory\n",
        "Step 3: weight loss 10 pounds in a month is possible if you\n",
        "At step 90000 of the program, hair loss 2.5 times as common\n",
    ],
)
def test_what_the_model_wrote_is_not_what_the_job_did(watch, sample):
    found = watch(lines(), [sample], stale="20m")
    assert (found.status, found.step, found.finished, found.restarts) == ("on-track", 4000, False, ())
    assert watch(lines(), [sample, TRACED.replace("loss is nan", "no disk")]).status == "crashed"


def test_a_crash_while_sampling_is_a_crash(watch):
    assert watch(lines(), ["generating:\n---\nOnce upon\n", "Segmentation fault\n"]).status == "crashed"


def test_a_gradient_that_grew_first_is_named():
    log = dense(lambda step: 1 + 1.5 * (step > 1150), 0)
    log["loss_scale"] = 2.0 ** np.clip((1210 - log["step"]) / 5, 0, 16)
    log["grad_norm"] = 0.3 * np.exp(np.clip(log["step"] - 1000, 0, 200) / 150)
    found = losscast.watch(log)
    assert found.last_good_step <= 1000 and "gradient norm grew" in found.reason


def test_an_evaluation_between_rules_is_no_sample(watch):
    rule = "-" * 40 + "\n"
    found = watch(lines(), ["consumed samples: 64000\n", rule, " validation loss at step 4000: 2.81\n", rule])
    assert {each.name: each.value for each in found.series}["val_loss"] == 2.81


@pytest.mark.parametrize(
    "wording",
    [
        "loss at step {}: {}",
        "Loss at iteration {} = {}",
        "loss after {} steps: {}",
        "loss @ {}: {}",
        "loss (step {}): {}",
        "loss at step {} is {}",
    ],
)
def test_a_step_may_stand_between_a_loss_and_its_value(watch, wording):
    found = watch(
        f"{split} {wording.format(at, f'{falling(at) + more:.4f}')}\n"
        for at in range(100, 4001, 100)
        for split, more in (("Training", 0), ("Validation", 0.1), ("Best val", -1))
    )
    last = {each.name: each.value for each in found.series}
    assert (found.status, found.step) == ("on-track", 4000)
    assert last == pytest.approx({"train_loss": falling(4000), "val_loss": falling(4000) + 0.1}, abs=1e-4)


@pytest.mark.parametrize("epochs", [1, 2])
def test_torchtune_leads_with_its_epoch(watch, epochs):
    bar = "{}|{}|Loss: {:.4f}:  40%|####  | {}/1000 [06:40<10:00, 1.00it/s]\n"
    steps = range(1, 1000 * epochs - 599)
    said = (bar.format((at + 999) // 1000, at, falling(at), (at - 1) % 1000 + 1) for at in steps)
    found = watch([f"epochs: {epochs}\n"], said)
    assert (found.status, found.step, found.steps) == ("on-track", steps[-1], 1000 * epochs)


def test_a_window_of_steps_is_no_step(watch):
    found = watch(line.replace("loss", "loss over the last 10 steps:") for line in lines())
    assert (found.step, found.loss_now) == (4000, watch(lines()).loss_now)


@pytest.mark.parametrize(("share", "differences"), [(1, []), (0.1, [pytest.approx(9.63e-5)])])
def test_logged_rates_outrank_a_banner_that_states_the_plans(watch, share, differences):
    said = with_rates(lambda _: 1, 12_000)
    said = (re.sub(r"(?<=  lr: )\S+", lambda rate: f"{float(rate[0]) * share:.4e}", each) for each in said)
    found = watch(["peak_lr: 9.63e-4\n"], said, plan=LAUNCH / "run.toml")
    assert [each.stated for each in found.differences] == differences


@pytest.mark.cautions("rounded-rates")
@pytest.mark.parametrize("now", [900, 4000, 8900])
def test_a_rate_that_is_printed_to_four_decimals_is_no_alarm(watch, now):
    step = np.arange(2, now + 1, 2)
    for peak in (1.5e-4, 3e-4, 6e-4, 3e-3):
        rates = (peak * np.minimum(step / 1000, (1 + np.cos(np.pi * step / 1e4)) / 2)).round(4)
        printed = watch(
            f"{line[:-1]} | lr {rate:.4f}\n" for line, rate in zip(lines(step), rates, strict=True)
        )
        table = pd.DataFrame({"step": step, "loss": falling(step), "lr": rates, "max_steps": 10_000})
        assert not printed.alarming and not losscast.watch(table).alarming


def test_round_rates_are_not_rounded_ones(watch):
    rates = (1e-4 * min(at, 3) * (1 + (at > 300)) for at in range(1, 401))
    found = watch(f"{line[:-1]} | lr {rate:.4f}\n" for line, rate in zip(lines(), rates, strict=True))
    assert (found.status, found.since_step) == ("behind", 3010)


@pytest.mark.parametrize("word", ["Cost", "L"])
def test_steps_in_unknown_words_are_no_hang(watch, word):
    with pytest.raises(losscast.InputError, match="describe its lines"):
        watch(line.replace("loss", word).replace("step", "Up.") for line in lines())


def test_a_step_out_of_its_plan(watch):
    assert watch(line.replace("/", " out of ") for line in lines()).steps == 10_000


def four_epochs(now, rise):
    """Its training loss drops at each epoch of 1,150 steps. Validation improves until the third."""
    step = np.arange(10, now + 1, 10)
    trained = (1.0 + 0.3 / (1 + step / 100)) * 0.75 ** (step // 1150)
    held_out = (0.97 + 0.2 / (1 + step / 300)) * np.where(step > 2300, rise + (step - 2300) * 2e-5, 1)
    return pd.DataFrame(
        {
            "step": step,
            "train_loss": trained * np.random.default_rng(0).normal(1, 0.02, len(step)),
            "eval_loss": np.where(step % 200, np.nan, held_out),
            "max_steps": 4600,
        }
    )


@pytest.mark.parametrize("rise", [1.05, 1.3])
@pytest.mark.parametrize("now", [3000, 3800])
def test_a_fine_tune_overfits_from_its_best_evaluation_however_far_it_rises(now, rise):
    found = losscast.watch(four_epochs(now, rise))
    assert (found.status, found.last_good_step, "overfitting" in found.reason) == ("behind", 2200, True)


def test_one_evaluation_that_has_risen_is_a_spike():
    found = losscast.watch(four_epochs(2400, 1.07))
    assert (found.status, found.since_step, found.alarming) == ("spiking", 2400, False)
    assert losscast.watch(four_epochs(2400, 1)).status == "on-track"


def test_an_evaluation_from_before_a_blow_up_is_dated():
    log = dense(lambda step: 1 + (step > 1000), 0)
    assert f"val_loss is {falling(900):.4g}, at step 900." in said(losscast.watch(log[log["step"] < 1200]))


def climbing(level, noise, seed, now):
    """It begins to climb at step 7,000, and is 50% up 2,400 steps later."""
    step = np.arange(10, now + 1, 10)
    loss = level(step) * (1 + 0.5 * (np.maximum(step - 7000, 0) / 2400) ** 2)
    trained = loss * np.random.default_rng(seed).lognormal(0, noise, len(step))
    return pd.DataFrame(
        {
            "step": step,
            "train_loss": trained,
            "val_loss": np.where(step % 1000, np.nan, loss),
            "max_steps": 40_000,
        }
    )


@pytest.mark.parametrize("seed", range(4))
def test_a_slow_climb_is_dated_from_its_foot(seed):
    found = losscast.watch(climbing(falling, 0.024, seed, 10_450))
    assert (found.status, 6000 < found.last_good_step < 7400) == ("diverged", True)


@pytest.mark.parametrize("seed", range(4))
def test_noise_between_batches_hides_no_blow_up(seed):
    log = climbing(lambda step: 1 + 5 / step**0.6, 0.09, seed, 9900).drop(columns="val_loss")
    assert losscast.watch(log).status == "diverged"


def test_a_fine_tune_that_steps_back_to_its_first_loss_was_not_flat():
    step = np.arange(500, 15_001, 500)
    loss = (0.95 + 0.08 * (500 / step) ** 1.5) * np.where(step > 11_000, 1.09, 1)
    found = losscast.watch(pd.DataFrame({"step": step, "val_loss": loss, "max_steps": 40_000}))
    assert (found.status, found.last_good_step) == ("behind", 11_000)


@pytest.mark.parametrize("rise", [1.04, 1.07])
def test_a_rise_at_a_restart_spares_the_checkpoint_that_it_loaded(watch, rise):
    saved = ["Saved checkpoint ckpt/step_3000.pt\n"]
    found = watch(
        lines(range(10, 3001, 10)),
        saved,
        lines(range(3010, 3401, 10), start=6000),
        ["Resuming from ckpt/step_3000.pt\n"],
        lines(range(3010, 4201, 10), start=8000, times=lambda _: rise),
    )
    assert (found.status, found.since_step, found.checkpoint_step) == ("behind", 3010, 3000)
    assert "at the restart from step 3,000" in found.reason


def test_a_rise_long_after_a_restart_is_not_laid_to_it(watch):
    later = lines(range(3010, 5001, 10), start=8000, times=lambda step: 1.06 if step > 4000 else 1)
    found = watch(lines(range(10, 3401, 10)), later)
    assert (found.status, "restart" in found.reason, found.last_good_step > 3900) == ("behind", False, True)


@pytest.mark.cautions("norm-growing")
def test_a_gradient_that_has_lately_tripled_is_mentioned():
    step = np.arange(10, 4001, 10)
    noise = np.random.default_rng(0).normal(0.3, 0.01, len(step))
    for since, warned in ((3700, True), (1000, False)):
        norm = 3 ** np.clip((step - since) / (4000 - since), 0, 1) * noise
        found = losscast.watch(pd.DataFrame({"step": step, "loss": falling(step), "grad_norm": norm}))
        assert (found.status, "norm has at least doubled" in said(found)) == ("on-track", warned)


def test_fairseq_names_its_checkpoints_by_updates(watch):
    saved = "Saved checkpoint checkpoints/checkpoint_1_3000.pt (epoch 1 @ 3000 updates, score 4.9)\n"
    error = TRACED.replace("ValueError", "[rank13]: ValueError")
    found = watch(lines(range(10, 3001, 10)), [saved], lines(range(3010, 4001, 10), start=6000), [error])
    assert (found.checkpoint_step, "[rank13]: ValueError" in found.reason) == (3000, True)


@pytest.mark.parametrize(
    ("curve", "noise", "every"),
    [
        (lambda step: 2.1 + 0.4 * np.exp(-step / 800), 0.3, 2),
        (lambda step: 1.2 + 0.3 * np.exp(-step / 200), 0.08, 10),
        (lambda step: 3.3 + 7 * np.exp(-step / 60) + 1.5 * (1 + step / 100) ** -0.6, 0.015, 10),
    ],
)
def test_noise_and_the_end_of_a_plunge_raise_no_alarm_at_any_look(curve, noise, every):
    step = np.arange(every, 2001, every)
    for seed in range(8, 11):
        loss = curve(step) * np.exp(np.random.default_rng(seed).normal(0, noise, len(step)))
        log = pd.DataFrame(
            {"step": step, "loss": loss, "lr": 1e-3 * (1.001 - step / 2000), "max_steps": 2000}
        )
        assert not [count for count in (14, 17, 30, 45, 70, 120) if losscast.watch(log[:count]).alarming]


def test_a_clock_that_jitters_is_slow_at_no_look(watch):
    for seed in range(12):
        random = np.random.default_rng(seed)
        rows = list(lines(pace=lambda _, random=random: 2 * np.exp(random.normal(0, 0.2))))
        assert "slow" not in [watch(rows[:count]).status for count in (14, 20, 40)]


@pytest.mark.parametrize(("times", "good"), [(0.15, 500), (0.5, None)])
def test_a_fine_tune_collapses_only_by_more_than_an_epoch_gives(times, good):
    step = np.arange(10, 801, 10)
    loss = (1.1 + 0.5 * step**-0.3) * np.random.default_rng(0).normal(1, 0.03, len(step))
    log = pd.DataFrame({"step": step, "loss": loss * np.where(step > 500, times, 1), "max_steps": 1500})
    found = losscast.watch(log)
    assert (found.alarming, found.last_good_step) == (bool(good), good and pytest.approx(good - 25, abs=25))


def test_a_rise_in_validation_is_not_dated_by_the_fall_in_training():
    step = np.arange(25, 36_001, 25)
    loss, past = 2.25 + 12 * step**-0.42, np.maximum(step - 29_000, 0)
    trained = loss - 6e-5 * past + np.random.default_rng(0).normal(0, 0.015, len(step))
    held_out = np.where(step % 1000, np.nan, loss + 0.02 + 1.8e-5 * past)
    found = losscast.watch(pd.DataFrame({"step": step, "train_loss": trained, "val_loss": held_out}))
    assert (found.status, [each.step for each in found.events]) == ("behind", [30_000])


def test_a_mean_that_hid_nans_is_no_good_step():
    log = pd.DataFrame({"step": [500, 1000, 1500, 2000], "loss": [2.4, 0, 0, 0], "grad_norm": "nan"})
    found = losscast.watch(log.assign(max_steps=3000))
    assert (found.status, found.last_good_step) == ("diverged", None)


def test_two_deaths_of_different_causes_are_no_loop(watch):
    again = "{}\nnumber of parameters: 124M\nResuming from step_4000\n".format
    assert not watch(lines(), again("Killed"), again("CUDA error: uncorrectable ECC error")).alarming


@pytest.mark.parametrize(("slurm", "crashed"), [("", False), ("*** JOB 7 CANCELLED AT noon ***\n", True)])
def test_a_job_that_saves_and_leaves_at_a_signal_hands_over(watch, slurm, crashed):
    leaves = "Saved checkpoint ck/step_4000\n[exiting program after receiving SIGTERM.]\n"
    assert (watch(lines(), slurm, leaves).status == "crashed") == crashed


def test_a_new_launch_is_not_slow_because_the_last_was():
    def row(step, clock):
        return {"step": step, "time": clock, "loss": 2.6 + 8 * step**-0.6}

    rows = [row(step, 2.0 * step + 2.0 * max(step - 480, 0)) for step in range(1, 631)]
    again = [row(step, 3000 + 2.0 * (step - 600)) for step in range(601, 604)]
    assert [losscast.watch(pd.DataFrame(each)).status == "slow" for each in (rows, rows + again)] == [
        True,
        False,
    ]


@pytest.mark.parametrize("seed", range(4))
def test_a_tiny_batchs_first_plunge_and_noise_are_no_alarm(seed):
    random, step = np.random.default_rng(seed), np.arange(1, 91)
    loss = (3 + 1.7 / (1 + (step / 14) ** 5)) * np.exp(random.normal(0, np.minimum(step / 200, 0.09)))
    loss[61:64] *= 1.6, 1.15, 1.3
    log = pd.DataFrame({"step": step, "tokens": 32 * step, "train_loss": loss})
    assert not any(losscast.watch(log[:end], tokens=38400).alarming for end in (22, 25, 64, 65, 90))


@pytest.mark.parametrize("between", [1, 10])
def test_a_sawtooth_from_sorting_by_length_hides_no_blow_up_and_is_none(between):
    random, step = np.random.default_rng(0), np.arange(between, 1201, between)
    loss = (1 + 4 * step**-0.4) * (1 + (step - 1) % 50 / 50) * random.lognormal(0, 0.03, len(step))
    log = pd.DataFrame({"step": step, "train_loss": loss, "max_steps": 2000})
    assert not any(losscast.watch(log[log["step"] <= end]).alarming for end in range(300, 1200, 70))
    assert losscast.watch(log.assign(train_loss=loss * (1 + 2 * (step > 1000)))).status == "diverged"


@pytest.mark.parametrize(("speed", "slow"), [(260_000, False), (130_000, True)])
def test_longer_steps_at_the_same_tokens_a_second_are_a_larger_batch(speed, slow):
    step = np.arange(10, 2501, 10)
    log = {"step": step, "time": 2.0 * (step + np.maximum(step - 1500, 0)), "loss": 2.6 + 8 * step**-0.6}
    log["tokens_per_sec"] = np.where(step > 1500, speed, 260_000)
    assert (losscast.watch(pd.DataFrame(log)).status == "slow") == slow


@pytest.mark.parametrize("waits", ["vary", "are even"])
def test_waits_for_data_that_the_logged_speed_leaves_out_are_slow(waits):
    step = np.arange(10, 2501, 10)
    lost = np.random.default_rng(0).exponential(20, len(step)) if waits == "vary" else 20
    log = {"step": step, "time": np.cumsum(20 + lost * (step > 1500) * 1.1), "loss": 2.6 + 8 * step**-0.6}
    log |= {"tokens_per_sec": 260_000} | ({"step_time": 2.0} if waits == "are even" else {})
    assert losscast.watch(pd.DataFrame(log)).status == "slow"


NOTICE = "slurmstepd: error: *** JOB 2 ON gpu-12 CANCELLED AT 2027-01-04T10:00:00 DUE TO TIME LIMIT ***\n"
SAVING = "saving checkpoint at iteration 4000 to /ckpt\n"
SAVED = "  successfully saved checkpoint from iteration 4000 to /ckpt\n"


@pytest.mark.parametrize(
    "parts",
    [
        (NOTICE, SAVING, SAVED, "[exiting program after receiving SIGTERM.]\n"),
        (NOTICE, SAVING, SAVED, "Exiting.\n", "srun: error: gpu-12: task 0: Terminated\n"),
        (NOTICE, "Received SIGTERM, saving checkpoint at step 4000\n", "Saved checkpoint to out/step-4000\n"),
        ("Received SIGUSR1\n", SAVING, SAVED, "Requeueing the job\n"),
    ],
)
def test_a_job_that_saves_and_leaves_when_it_is_told_to_has_not_crashed(watch, parts):
    found = watch(lines(), *parts)
    assert (found.status, found.between_jobs) == ("on-track", True)
    assert watch(lines(), *parts[:2]).status == watch(lines(), SAVING, SAVED, parts[0]).status == "crashed"


def test_a_job_that_saves_and_then_requeues_itself_is_between_jobs(watch):
    assert watch(
        lines(), SAVED, "Requeuing job 2\n", NOTICE.replace("TIME LIMIT", "JOB REQUEUE")
    ).between_jobs


@pytest.mark.parametrize("named", ["job.out", "."])
@pytest.mark.parametrize(
    ("ending", "age", "status"),
    [
        (SAVED, 0, "on-track"),
        ("Received SIGTERM\n" + SAVED, 20, "on-track"),
        (SAVED, 20, "crashed"),
        ("", 0, "crashed"),
    ],
)
def test_the_notice_may_be_on_standard_error(tmp_path, named, ending, age, status):
    for name, text, seconds in (("job.out", "".join(lines()) + ending, age), ("job.err", NOTICE, 10)):
        (tmp_path / name).write_text(text)
        os.utime(tmp_path / name, (0, time.time() - seconds))
    found = losscast.watch(tmp_path / named)
    assert (found.status, found.between_jobs) == (status, status == "on-track")


def _cycling(last, blow_up=None):
    """Three cosine cycles of a small fine-tune, whose loss leaps back at each restart."""
    step = np.arange(10, last + 1, 10)
    cycle, share = np.divmod(step - 1, 300)
    top, bottom = np.array([[2.4, 1.06, 0.65], [0.6, 0.12, 0.08]])[:, cycle]
    cooled = (1 - np.cos(np.pi * share / 300)) / 2
    loss = top * (bottom / top) ** cooled * np.random.default_rng(0).normal(1, 0.02, len(step))
    loss = np.where(step > (blow_up or last), 6.0, loss)
    return pd.DataFrame({"step": step, "max_steps": 900, "train_loss": loss, "lr": 5e-3 * (1 - cooled)})


def test_a_warm_restart_is_no_alarm_unless_it_blows_up():
    assert [last for last in range(320, 901, 40) if losscast.watch(_cycling(last)).alarming] == []
    assert losscast.watch(_cycling(700, blow_up=610)).status == "diverged"


def test_a_save_that_names_its_step_hides_none_that_do_not(watch):
    rows = list(lines())
    for step in (3000, 2000, 1000):
        rows.insert(step // 10, "Finished saving the checkpoint in 0.5 seconds.\n")
    rows.insert(137, "Saved checkpoint to out/step-1370\n")
    assert watch(rows, "Killed\n").checkpoint_step == 3000
