"""`watch` as someone on call uses it: alarms, their command, following, and inside a training loop."""

import json
import os
import shlex
import shutil
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pandas as pd
import pytest
from simulated import curve, ladder_curves
from test_jobs import NOTICE, SAVED, SAVING, lines
from test_watching import END, SIZE, TOKENS, codes, raised, until, watch

import losscast
from losscast.watching.alarms import Alarms
from losscast.watching.judge import Judge
from losscast.watching.request import WatchRequest

APPEND = shlex.join([sys.executable, "-c", "import sys; open('told', 'a').write(sys.stdin.read() + '\\n')"])


@pytest.mark.parametrize(
    ("name", "flags", "status", "words"),
    [
        ("healthy-wandering", "--batch-tokens 262144 --tokens 2621440000", "on-track", "On track"),
        ("stuck-high", "--batch-tokens 16384 --tokens 500M", "behind", "flat at 7.3"),
        ("mid-warmup", "--batch-tokens 500k --tokens 3B", "too-early", "still rising"),
        ("one-nan", "--tokens 2.1B", "spiking", "is no number"),
        ("new-data-at-1B", "--tokens 2.1B", "behind", "last good point"),
        ("new-data-at-1B", "--tokens 2.1B --change 1.05B", "on-track", "On track"),
        (
            "blow-up",
            "--tokens 2.1B",
            "diverged",
            "Diverged at step 3,850. Restart from a checkpoint at or before step 3,800",
        ),
    ],
)
def test_cases(cli, cases, name, flags, status, words):
    command = ["watch", cases / "watching" / f"{name}.csv", *flags.split()]
    found, done = cli(*command, "--json").json, cli(*command)
    assert (found["status"], done.status, words in done.words) == (
        status,
        status in ("behind", "diverged"),
        True,
    )
    assert (found["loss"] is None) == (name == "mid-warmup")
    assert bool(found["events"]) or name != "one-nan"
    assert len(done.out.splitlines()) <= 24


def test_a_sweep_leads_with_its_alarm_and_the_runs_to_keep(cases):
    found = losscast.watch(cases / "watching" / "sweep-of-45.csv")
    assert repr(found).startswith(f"lr-17 diverged. Keep {found.name}")
    assert 1 <= sum(each.advice == "keep" for each in found.ranking) <= len(found.ranking) / 3


def test_several_nans_at_the_end_of_a_long_log_have_diverged():
    log = curve(SIZE, TOKENS, 200_000, 0.005)[:100_000][["tokens", "loss", "lr"]]
    one, several = (watch(log.assign(loss=log["loss"].mask(log.index >= 100_000 - each))) for each in (1, 5))
    assert (one.status, several.status) == ("spiking", "diverged")
    assert log["tokens"].iloc[-100] < several.last_good_tokens < log["tokens"].iloc[-5]


def test_a_finished_run_ends_where_it_measured():
    found = watch(until(1))
    assert (found.low, found.loss, found.high) == pytest.approx((END, END, END))


def test_an_alarm_does_not_flicker():
    statuses = [watch(until(share, raised(0.02, 0.3))).status for share in np.arange(0.45, 0.96, 0.05)]
    assert set(statuses) == {"behind"}


def test_the_start_of_a_cooldown_gives_no_absurd_end(data):
    run = pd.read_csv(data / "curves" / "hagele-wsd.csv").query("name == '209M-wsd0.2-linear-lr0.0005-50000'")
    found = losscast.watch(run[["tokens", "loss", "lr"]][:165], tokens=run["tokens"].max())
    assert (found.low < 2.83 < found.high, found.high < 1.1 * found.low) == (True, True)


def test_a_real_divergence_is_caught(data):
    runs = pd.read_csv(data / "more-curves" / "xlstm-diverged.csv")
    for _, run in runs.groupby("name"):
        assert losscast.watch(run[["tokens", "loss", "lr"]], tokens=2 * run["tokens"].max()).alarming


@pytest.mark.cautions("planned-change")
def test_a_change_still_to_come_is_noted():
    assert "planned-change" in codes(watch(until(0.3), changes=["30B"]))


def test_a_silent_log_has_stalled(cli, tmp_path):
    until(0.5).to_csv(tmp_path / "log.csv", index=False)
    command = ("watch", "log.csv", "--tokens", TOKENS, "--stale", "20m", "--json")
    assert cli(*command).status == 0
    os.utime(tmp_path / "log.csv", (0, time.time() - 1500))
    assert (cli(*command).status, cli(*command).json["status"]) == (1, "stalled")


def grow(monkeypatch, log, *stages):
    """Write each stage in place of a wait."""
    left, sleep = list(stages), time.sleep
    monkeypatch.setattr(
        time, "sleep", lambda each: left.pop(0).to_csv(log, index=False) if each == 30 else sleep(each)
    )
    return left


@pytest.mark.parametrize("lead", ["n01:12:34 [0]", "gpu-node-07:41:58 [3] misc/socket.cc:49"])
def test_nccls_prefix_is_no_time_of_day(tmp_path, lead):
    warnings = f"n-00:10:11 [0] NCCL WARN retrying\n{lead} NCCL WARN retrying\n"
    (tmp_path / "job.log").write_text("".join(line[20:] for line in lines()) + warnings)
    assert losscast.watch(tmp_path / "job.log").status == "on-track"


def test_a_fine_tunes_plateau_has_not_diverged():
    losses = [4.03, 3.35, 2.33, 1.38, 0.91, 0.77, 0.72, 0.78, 0.79, 0.82, 0.73, 0.75]
    watcher = losscast.Watcher(tokens=40e3)
    for step, loss in enumerate(losses, 1):
        watcher.log(step * 1e3, loss, step=10 * step)
        assert not watcher.look().alarming


@pytest.mark.cautions("past-plan")
def test_follow_waits_for_an_empty_log_and_survives_an_overrun(cli, tmp_path, monkeypatch):
    (tmp_path / "log.csv").touch()
    left = grow(monkeypatch, tmp_path / "log.csv", until(0.4), until(1))
    done = cli("watch", "log.csv", "--tokens", 0.8 * TOKENS, "--follow")
    assert (done.status, left, "Waiting" in done.err, "passed its plan" in done.words) == (0, [], True, True)


def test_each_new_alarm_is_told_once_until_every_run_ends(cli, tmp_path, monkeypatch):
    def sweep(share):
        blown = until(share).assign(name="b", loss=lambda table: table["loss"].mask(table.index > 44, 9.0))
        return pd.concat([until(share).assign(name="a"), blown])

    sweep(0.4).to_csv(tmp_path / "log.csv", index=False)
    left = grow(monkeypatch, tmp_path / "log.csv", sweep(0.6), sweep(0.7), sweep(1))
    done = cli("watch", "log.csv", "--tokens", TOKENS, "--follow", "--on-alarm", f"{APPEND} '; touch shell'")
    (told,) = map(json.loads, (tmp_path / "told").read_text().splitlines())
    assert (done.status, left, told["alarm"]) == (1, [], {"name": "b", "status": "diverged"})
    assert (told["name"], told["status"], len(told["ranking"])) == ("b", "diverged", 2)
    assert not (tmp_path / "shell").exists()


def test_the_manuals_webhook_line(cli, cases):
    if not shutil.which("curl"):
        pytest.skip("curl is not installed")
    posted = []

    class Chat(BaseHTTPRequestHandler):
        def do_POST(self):
            posted.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    manual = (cases.parent.parent / "docs" / "on-call.md").read_text()
    command = manual.partition('--on-alarm "')[2].partition('"')[0]
    with HTTPServer(("127.0.0.1", 0), Chat) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        command = command.replace(
            "$WEBHOOK", f"--noproxy 127.0.0.1 http://127.0.0.1:{server.server_port}/key"
        )
        cli(
            "watch",
            cases / "watching" / "blow-up.csv",
            "--tokens",
            "2.1B",
            "--on-alarm",
            command,
            "--report",
            "a.html",
        )
    assert "Restart from a checkpoint" in posted[0]["text"]
    with open("a.html", encoding="utf-8") as page:  # noqa: PTH123
        assert "/key" not in page.read()


def test_a_watcher_gives_the_commands_answer():
    smaller = losscast.read_runs(ladder_curves())
    watcher = losscast.Watcher(tokens=TOKENS, params=SIZE, runs=smaller, schedule="cosine")
    assert watcher.look().status == "too-early"
    for rows in (until(0.3).assign(loss=9.0), until(0.5)):  # it restarts
        for tokens, loss, lr in rows.itertuples(index=False):
            watcher.log(tokens=tokens, loss=loss, lr=lr, kind="validation")
    assert (watcher.look().status, watcher.look().loss) == (
        "on-track",
        pytest.approx(watch(until(0.5), smaller).loss),
    )


def test_following_goes_on_when_its_page_is_edited(cli, tmp_path, monkeypatch):
    until(0.4).to_csv(tmp_path / "log.csv", index=False)
    left, wait = grow(monkeypatch, tmp_path / "log.csv", until(0.6), until(1)), time.sleep
    monkeypatch.setattr(time, "sleep", lambda each: ((tmp_path / "w.html").write_text("mine"), wait(each)))
    done = cli("watch", "log.csv", "--tokens", TOKENS, "--follow", "--report", "w.html")
    assert (done.status, left, (tmp_path / "w.html").read_text()) == (0, [], "mine")


def test_a_loss_that_comes_only_part_of_the_way_back_has_not_recovered():
    step = np.arange(10, 601, 10)
    loss = np.where(step <= 150, 2.5 + 30 / step, 3.3 + 12 * np.exp((160 - step) / 25))
    table = pd.DataFrame({"step": step, "train_loss": loss * np.random.default_rng(0).normal(1, 0.01, 60)})
    assert losscast.watch(table.assign(tokens=1e3 * step), tokens=6e5).alarming


def test_a_job_that_stays_slow_has_not_recovered_and_may_slow_again(tmp_path):
    def pace(step):
        return 2 if step <= 300 else 4 if step <= 8000 else 8

    alarms, told, log = Alarms(), [], tmp_path / "job.log"
    for last in (1000, 7000, 8000, 9000):
        log.write_text("".join(lines(range(10, last + 1, 10), pace=pace)))
        told.append([each["alarm"]["status"] for each in alarms.news(*Judge(WatchRequest([log])).once())])
    assert told == [["slow"], [], [], ["slow"]]


def test_a_watchers_silence_counts_from_its_last_point(monkeypatch):
    watcher = losscast.Watcher(tokens=1e6, stale="10m")
    for step in range(1, 20):
        watcher.log(step * 1e3, 3 + 5 / step, step=step)
    later = time.time() + 700
    monkeypatch.setattr(time, "time", lambda: later)
    assert watcher.look().status == "stalled"


def test_a_job_that_was_told_to_go_has_a_little_time_to_save(tmp_path):
    def told(ending, age):
        (log := tmp_path / "job.log").write_text("".join([*lines(), *ending]))
        os.utime(log, (0, time.time() - age))
        return len(Alarms().news(*Judge(WatchRequest([log])).once(), will_look_again=True))

    assert [told([NOTICE], 1), told([NOTICE, SAVING], 60)] == [0, 0]
    assert [told([NOTICE], 20), told([NOTICE, SAVING], 200), told([NOTICE, SAVING, "Killed\n"], 1)] == [
        1,
        1,
        1,
    ]


def test_a_slowdown_that_has_passed_is_not_raised_again(tmp_path):
    def news(last, until):
        rows = lines(range(10, last + 1, 10), pace=lambda step: 4 if 1500 < step <= until else 2)
        (log := tmp_path / "job.log").write_text("".join(rows))
        return [each["alarm"]["status"] for each in alarms.news(*Judge(WatchRequest([log])).once())]

    alarms = Alarms()
    looks = [
        (2200, 2300),
        (2600, 2300),
        (2650, 2650),
        (3200, 3200),
    ]  # the third as a coarse clock may show it
    assert [news(*each) for each in looks] == [["slow"], ["recovered"], [], ["slow"]]


STALE = "Traceback (most recent call last):\nOSError: [Errno 116] Stale file handle\n"
BEGINS = "Starting job: wren\nnumber of parameters: 124M\n"


def _told(folder, *changes):
    """What is sent as each of these texts is added to its launch's file."""
    alarms, told = Alarms(), []
    for launch, text in changes:
        with (folder / f"slurm-{launch}.out").open("a") as file:
            file.write(text)
        found = alarms.news(*Judge(WatchRequest([folder])).once())
        told += [(each["alarm"]["name"], each["alarm"]["status"]) for each in found]
    return told


def test_a_job_that_keeps_dying_is_paged_as_that_once(tmp_path):
    deaths = [(launch, text) for launch in (2, 3, 4, 5) for text in (BEGINS, STALE)]
    other = [(6, BEGINS), (6, STALE.replace("OSError: [Errno 116] Stale file handle", "KeyError: 'model'"))]
    told = _told(tmp_path, (1, "".join(lines()) + STALE), *deaths, *other)
    assert [status for _, status in told] == ["crashed", "crashed", "stalled", "crashed"]


def test_a_launch_that_dies_after_a_handover_is_of_that_run(tmp_path):
    left = "".join(lines()) + SAVED + "Time limit near. Exiting\n"
    resumed = "Resuming from step 4000\n" + "".join(lines(range(4010, 5001, 10)))
    told = _told(tmp_path, (1, left), (2, BEGINS + STALE), (3, resumed))
    assert told == [("slurm-1", "crashed"), ("slurm-1", "recovered")]
