"""A follower that holds only a log's ends says what one look at it all does."""

import json
import os
import shutil
import time
from pathlib import Path

import numpy as np
import pytest

import losscast
from losscast.watching import follow
from losscast.watching.alarms import Alarms
from losscast.watching.judge import Judge
from losscast.watching.request import WatchRequest

BANNER = "number of parameters: 124M\ntokens per step: 65536\nmax_steps: 20000\n"
FORMS = {
    "log": lambda row: (
        f"{row['time'] // 3600 % 24:02d}:{row['time'] // 60 % 60:02d}:{row['time'] % 60:02d} "
        f"step {row['step']} | loss {row['loss']} | lr {row['lr']}\n"
        + f"step {row['step']} | val loss {row.get('val_loss')}\nSaved checkpoint at step {row['step']}\n"
        * ("val_loss" in row)
    ),
    "csv": lambda row: f"{row['step']},{row['time']},{row['loss']},{row['lr']},{row.get('val_loss', '')}\n",
    "jsonl": lambda row: json.dumps(row) + "\n",
}
OPENINGS = {"log": BANNER, "csv": "step,time,loss,lr,val_loss\n", "jsonl": ""}
SAME = ("status", "step", "last_good_step", "checkpoint_step", "loss_column", "loss_now", "tokens", "params")


def written(form, first, last, times=1.0):
    random, found = np.random.default_rng(first), []
    for step in range(first, last + 1):
        loss = (2.3 + 8.6 / (1 + step / 6) ** 0.55) * times
        row = {"step": step, "time": 30 * step, "loss": round(loss * random.normal(1, 0.005), 4), "lr": 3e-4}
        found.append(FORMS[form](row | ({"val_loss": round(loss, 4)} if step % 500 == 0 else {})))
    return "".join(found)


@pytest.fixture
def follower(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(follow, "LONG", 50_000)
    monkeypatch.setattr(follow, "RECENT", 8000)
    made = []

    def start(*logs, **options):
        made.append(follow.Follower(logs, Judge(WatchRequest((), **options), on_call=True), print))
        return made[-1]

    yield start
    for each in made:
        each.close()


def add(path, text):
    with Path(path).open("a") as file:
        file.write(text)


@pytest.mark.parametrize("form", FORMS)
def test_its_ends_give_the_whole_logs_answer(follower, form):
    log, options = f"job.{form}", {"tokens": 20_000 * 65536, "reading": {"batch_tokens": 65536}}
    following, again = follower(log, **options), BANNER * (form == "log")
    for text in (
        OPENINGS[form] + written(form, 1, 6200),
        written(form, 6201, 7100),
        written(form, 7101, 7300, 3.0),
        again + written(form, 4001, 4100),  # far behind the lines that it holds
        written(form, 4101, 5600),
        again + written(form, 5501, 5700),
    ):
        add(log, text)
        found, whole = following.look()[0], losscast.watch(log, **options)
        assert [getattr(found, each) for each in SAME] == [getattr(whole, each) for each in SAME]
        assert (found.loss, len(found.restarts)) == (pytest.approx(whole.loss, rel=1e-3), len(whole.restarts))
        assert found.seconds_left == pytest.approx(whole.seconds_left, rel=0.02)
        assert len(following._tails.by_path[Path(log)].text) < Path(log).stat().st_size / 2


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("how", ["rename", "copy", "rewrite"])
def test_no_line_is_lost_or_doubled_by_rotation(follower, form, how):
    log, first = Path(f"job.{form}"), OPENINGS[form] + written(form, 1, 300)
    log.write_text(first)
    following = follower(str(log))
    following.look()
    add(log, unseen := written(form, 301, 310))
    rest = written(form, 311, 400)
    if how == "rewrite":
        log.write_text(first[:900])
        assert following.look()[0].step == 300
        log.write_text(first + unseen + rest)
    else:
        (shutil.move if how == "rename" else shutil.copy)(log, f"{log}.1")
        log.write_text(OPENINGS[form] * (form == "csv") + rest)
    (job,) = following.look()[1]
    assert (job.progress.steps.tolist(), job.run.restarts) == (list(range(1, 401)), ())


def test_a_quoted_pattern_finds_the_next_launch(follower):
    Path("slurm-11.out").write_text(
        BANNER
        + written("log", 1, 700)
        + "slurmstepd: error: *** JOB 11 ON n1 CANCELLED AT 2026-03-02T00:13:20 ***\n"
    )
    following = follower("slurm-*.out")
    assert following.look()[0].status == "crashed"
    Path("slurm-12.out").write_text(BANNER + written("log", 501, 900))
    assert (following.look()[0].step, following.look()[0].alarming) == (900, False)


@pytest.mark.cautions("log-unread")
def test_a_run_that_can_no_longer_be_read_stands_where_it_was(follower):
    for name in "ab":
        Path(name).mkdir()
        Path(name, "log.csv").write_text(OPENINGS["csv"] + written("csv", 1, 300))
    following = follower("a/log.csv", "b/log.csv")
    following.look()
    shutil.rmtree("a")
    add("b/log.csv", "\0\0\0")
    found = following.look()[0]
    assert (sorted(each.name for each in found.ranking), found.step) == (["a", "b"], 300)
    assert "log-unread" in [each.code for each in found.cautions]


@pytest.mark.cautions("torn-lines")
@pytest.mark.parametrize("form", ["csv", "jsonl"])
def test_a_launch_may_write_on_from_half_a_line(tmp_path, form):
    log = tmp_path / f"job.{form}"
    log.write_text(OPENINGS[form] + written(form, 1, 700)[:-12] + written(form, 501, 900))
    found = losscast.watch(log)
    assert (found.status, found.step, len(found.restarts)) == ("on-track", 900, 1)


@pytest.mark.parametrize("named", [["job.out"], ["job.out", "job.err"]])
def test_a_crash_on_standard_error_is_not_the_next_launchs(follower, named):
    died = 'Traceback (most recent call last):\n  File "t.py"\nRuntimeError: {}\n'.format
    add("job.out", BANNER + written("log", 1, 700))
    add("job.err", died("first"))
    following = follower(*named)
    assert following.look()[0].status == "crashed"
    add("job.out", BANNER + written("log", 501, 503))
    add("job.err", "UserWarning: this is slow\n")
    assert not following.look()[0].alarming
    add("job.err", died("second"))
    assert "second" in following.look()[0].reason


def test_one_look_dates_such_a_crash_by_the_launchs_clock(tmp_path):
    add(tmp_path / "job.out", BANNER + written("log", 1, 700) + BANNER + written("log", 501, 503))
    add(tmp_path / "job.err", 'Traceback (most recent call last):\n  File "t.py"\nRuntimeError: ECC\n')
    for age, alarming in ((40, True), (200, False)):
        os.utime(tmp_path / "job.err", (0, time.time() - age))
        assert losscast.watch(tmp_path / "job.out").alarming == alarming


def test_one_divergence_is_one_alarm_whatever_follows(follower):
    following, alarms, told = follower("job.log"), Alarms(), []
    relearning = [
        written("log", 3300 + 400 * at + 1, 3700 + 400 * at, 1.2 + 1.5 / 1.5**at) for at in range(9)
    ]
    for text in (
        BANNER + written("log", 1, 3000) + written("log", 3001, 3300, 3.0),
        BANNER + "Resuming from checkpoint at step 3200\n",
        written("log", 3201, 3300, 3.0),
        *relearning,
    ):
        add("job.log", text)
        told += [each["alarm"]["status"] for each in alarms.news(*following.look())]
    assert told == ["diverged"]


def test_a_launchs_file_may_be_seen_before_its_first_step(follower):
    cancelled = "slurmstepd: error: *** JOB 9 ON n1 CANCELLED AT 2026-03-02T00:13:20 ***\n"
    following, alarms, told = follower("slurm-*.out"), Alarms(), []
    for number, text in (
        (9, BANNER + written("log", 1, 700) + cancelled),
        (10, ""),
        (10, BANNER + written("log", 501, 900)),
        (10, cancelled),
        (11, ""),
        (11, BANNER + written("log", 501, 1000)),
    ):
        add(f"slurm-{number}.out", text)
        told += [each["alarm"]["status"] for each in alarms.news(*following.look())]
    assert told == ["crashed", "recovered"] * 2


def test_one_high_point_of_a_short_run_is_no_alarm():
    losses = [5.467, 4.864, 3.844, 3.21, 2.913, 2.798, 2.677, 2.542, 2.326, 2.312, 2.267, 2.118, 2.12, 2.233]
    watcher, statuses = losscast.Watcher(tokens=102400), []
    for at, loss in enumerate([*losses, 2.113, 2.599, 2.08, 2.03], 1):
        watcher.log(at * 2560, loss, 3e-3 * min(at / 2, (40 - at) / 38), step=10 * at)
        statuses += [watcher.look().alarming] * (at > 14)
    assert statuses == [False] * 4


def test_a_long_spike_that_passes_is_one_alarm_and_one_recovery():
    random, watcher, alarms, told = np.random.default_rng(0), losscast.Watcher(tokens=4e5), Alarms(), []
    for step in range(1, 300):
        loss = (1.7 + 9 / step**0.5) * np.exp(random.normal(0, 0.06))
        if step > 200:
            loss += 3.3 * min(1, np.exp((227 - step) / 7))
        watcher.log(step * 1e3, loss, step=step)
        if step > 215:
            result, job = watcher._look()
            assert step < 242 or not result.alarming
            told += [each["alarm"]["status"] for each in alarms.news(result, [job])]
    assert told == ["diverged", "recovered"]


def test_a_blow_up_that_comes_only_partly_down_is_one_alarm_and_no_recovery():
    random, watcher, alarms, told = np.random.default_rng(0), losscast.Watcher(tokens=6e5), Alarms(), []
    for step in range(10, 601, 10):
        loss = 2.4 + 3.3 * np.exp(-step / 35) + random.normal(0, 0.05)
        if step > 120:
            loss = (
                3.2 + 20 * np.exp((125 - step) / 45) * np.exp(random.normal(0, 0.3)) + random.normal(0, 0.07)
            )
        watcher.log(step * 1e3, loss, step=step)
        if step > 150:
            result, job = watcher._look()
            told += [each["alarm"]["status"] for each in alarms.news(result, [job])]
            assert result.status == "diverged"
    assert told == ["diverged"]


def test_a_lone_run_of_a_sweep_is_still_known_by_its_folder(follower):
    Path("sweep/z").mkdir(parents=True)
    add(
        "sweep/z/train.log",
        BANNER + written("log", 1, 700) + "Traceback (most recent call last):\nOSError: x\n",
    )
    (page,) = Alarms().news(*follower("sweep/*/train.log").look())
    assert (page["alarm"]["name"], "sweep/z/train.log" in page["text"]) == ("z", True)


@pytest.mark.parametrize(("after", "told"), [(7.2, []), (3.1, ["recovered"])])
def test_a_log_that_begins_again_from_spoilt_weights_is_no_recovery(follower, after, told):
    def write(losses):
        Path("job.log").write_text("".join(f"step {step}/5000 | loss {each:.4f}\n" for step, each in losses))
        return [each["alarm"]["status"] for each in alarms.news(*follower("job.log").look())]

    alarms = Alarms()
    assert write((at, 3 + 6 / at**0.5 + 4 * (at > 900)) for at in range(10, 1101, 10)) == ["diverged"]
    assert write((at, after + 50 / at) for at in range(1010, 1601, 10)) == told


def test_a_crash_is_not_told_again_by_a_watcher_that_finds_only_its_traceback(follower):
    crash, alarms = 'Traceback (most recent call last):\n  File "t.py"\nRuntimeError: ECC\n', Alarms()
    add("job.log", BANNER + written("log", 1, 700) + crash)
    assert len(alarms.news(*follower("job.log").look())) == 1
    Path("job.log").write_text(crash)
    assert alarms.news(*follower("job.log").look()) == []


def test_a_watcher_forecasts_the_loss_that_its_plan_promised():
    plan = Path(__file__).parent / "cases" / "launch" / "run.toml"
    watcher = losscast.Watcher(plan=plan)
    for step in range(1, 50):
        watcher.log(step * 1e8, 2 + 9 / step**0.5)
    watcher.log(49e8, 3.3, kind="validation")
    assert "other-loss" not in [each.code for each in watcher.look().cautions]


def test_a_divergence_is_not_told_again_once_old_restarts_are_pruned(follower):
    late = written("log", 901, 1500) + BANNER + written("log", 1401, 3000) + written("log", 3001, 3300, 3.0)
    add("job.log", BANNER + written("log", 1, 700) + BANNER + written("log", 501, 900) + late)
    alarms = Alarms()
    assert len(alarms.news(*follower("job.log").look())) == 1
    Path("job.log").write_text(late)
    assert alarms.news(*follower("job.log").look()) == []


def trainer_writes(first, last):
    bar = "\r 40%|####      | {}/1000 [00:10<10:00,  2.00s/it]".format
    if first % 100 == 1:
        add("job.err", "***** Running training *****\n  Total optimization steps = 1,000\n" + bar(0))
    for step in range(first, last + 1):
        add("job.err", bar(step) + f"Saving model checkpoint to out/checkpoint-{step}\n" * (step % 200 == 0))
        if step % 10 == 0:
            add("job.out", f"{ {'loss': round(2.6 + 8 * step**-0.6, 4), 'epoch': step / 1000} }\n")


@pytest.mark.parametrize("truncated", [False, True])
def test_the_trainers_two_streams_are_followed_through_a_requeue(follower, truncated):
    following, alarms = follower("job.out", "job.err"), Alarms()

    def news():
        return [
            (each["alarm"]["status"], each["step"], each["checkpoint_step"])
            for each in alarms.news(*following.look())
        ]

    trainer_writes(1, 470)
    add("job.err", "slurmstepd: error: *** JOB 88 CANCELLED AT noon DUE TO PREEMPTION ***\n")
    assert news() == [("crashed", 470, 400)]
    for name in ("job.out", "job.err") * truncated:
        Path(name).write_text("")
    trainer_writes(401, 400)
    assert news() == []
    trainer_writes(402, 750)
    assert news() == [("recovered", 750, None)]
    add("job.err", 'Traceback (most recent call last):\n  File "t.py"\nRuntimeError: ECC\n')
    assert news() == [("crashed", 750, 600)]
