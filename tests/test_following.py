"""`watch --follow` as a real process, beside a job that writes, fails and is rotated."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from soak import FAULTS, soak
from test_jobs import lines

import losscast
from losscast.watching.pager import Pager
from losscast.watching.routes import Hook

HEALTHY = "".join(lines())
CRASH = 'Traceback (most recent call last):\n  File "t.py"\nRuntimeError: CUDA error\n'


def later(first, last, times=1.0):
    return "".join(lines(range(first, last + 1, 10), start=2 * first, times=lambda _: times))


BLOWN = later(4010, 4100, float("nan"))


def add(path, text):
    with Path(path).open("a") as file:
        file.write(text)


def soon(check):
    end = time.time() + 60
    while not (found := check()):
        assert time.time() < end
        time.sleep(0.02)
    return found


class Watching:
    """Its hook fails for as long as a file called `refuse` is there."""

    def __init__(self, *flags):
        hook = shlex.join(["sh", "-c", "date +%s.%N >> tried; test ! -e refuse && (cat; echo) >> told"])
        command = [sys.executable, "-m", "losscast", "watch", "--follow", "--every", "0.05", *flags]
        with Path("out").open("w") as out, Path("err").open("w") as err:
            self.process = subprocess.Popen([*command, "--on-alarm", hook], stdout=out, stderr=err)
        soon(lambda: Path("out").read_text() or self.process.poll() is not None)

    def told(self, count):
        soon(lambda: Path("told").exists() and Path("told").read_text().count("\n") >= count)
        self.messages = list(map(json.loads, Path("told").read_text().splitlines()))
        return [(each["alarm"]["name"], each["alarm"]["status"]) for each in self.messages]

    def stop(self, how=signal.SIGKILL):
        self.process.send_signal(how)
        return self.process.wait(60)


@pytest.fixture
def watching(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("job.log").write_text(HEALTHY)
    started = []
    yield lambda *flags: started.append(Watching(*flags)) or started[-1]
    for each in started:
        each.stop()


def test_a_hook_is_tried_until_it_gets_through_and_a_recovery_is_told_once(watching):
    Path("refuse").touch()
    add("job.log", BLOWN)
    watcher = watching("job.log", "--every", "0.2")
    soon(lambda: len(Path("tried").read_text().split()) == 2)
    Path("refuse").unlink()
    assert watcher.told(1) == [("job", "diverged")]
    first, second, third = map(float, Path("tried").read_text().split())
    assert second - first >= 1 and third - second >= 2

    add("job.log", later(3510, 3700))
    assert watcher.told(2)[1:] == [("job", "recovered")]
    add("job.log", later(3710, 10_000))
    assert (watcher.process.wait(60), len(watcher.told(2))) == (0, 2)


def test_each_run_is_judged_alone(watching):
    Path("empty.log").touch()
    Path("dead.log").write_text(CRASH)
    Path("bytes.csv").write_bytes(b"\xff\x00" * 99)
    add("job.log", BLOWN)
    watcher = watching("empty.log", "bytes.csv", "dead.log", "job.log")
    assert sorted(watcher.told(2)) == [("dead", "crashed"), ("job", "diverged")]


def test_a_log_that_is_rotated_overwritten_or_renamed_is_followed(watching):
    watcher = watching("job.log")
    Path("job.log").rename("job.log.1")
    Path("job.log").write_text(BLOWN)
    assert watcher.told(1) == [("job", "diverged")]
    assert watcher.messages[0]["last_good_step"] == 4000

    Path("job.log").write_text(later(3510, 3700))  # overwritten by the next launch
    assert watcher.told(2)[1:] == [("job", "recovered")]
    Path("job.log").rename("elsewhere")
    add("elsewhere", later(3710, 3800) + CRASH)
    assert watcher.told(3)[2:] == [("job", "crashed")]


def test_a_run_whose_folder_is_renamed_is_the_same_run(watching):
    for name, text in {"a": HEALTHY, "b": later(10, 4000, 1.1), "c": later(10, 4000, 1.2) + BLOWN}.items():
        Path("sweep", name).mkdir(parents=True)
        Path("sweep", name, "job.log").write_text(text)
    watcher = watching("sweep", "--json")
    assert watcher.told(1) == [("c", "diverged")]
    Path("sweep/b").rename("sweep/keep")
    Path("sweep/c").rename("sweep/bad")
    add("sweep/keep/job.log", CRASH)
    assert watcher.told(2)[1:] == [("keep", "crashed")]
    add("sweep/a/job.log", CRASH)
    assert watcher.told(3)[2:] == [("a", "crashed")]
    assert {each["name"] for each in watcher.messages[2]["ranking"]} == {"a", "keep", "bad"}


def test_a_log_that_is_gone_is_an_alarm_once_it_is_stale(watching):
    Path("job.log").write_text("".join(line[20:] for line in lines()))
    watcher = watching("job.log", "--stale", "4s", "--json")
    Path("job.log").unlink()
    soon(lambda: "log-unread" in Path("out").read_text())
    assert watcher.told(1) == [("job", "stalled")]


def test_it_outlives_its_pages_folder_and_then_says_that_the_page_is_out_of_date(watching):
    Path("pages").mkdir()
    watcher = watching("job.log", "--report", "pages/watch.html")
    Path("pages").rename("moved")
    soon(lambda: "The watch goes on" in Path("err").read_text())
    add("job.log", CRASH)
    assert watcher.told(1) == [("job", "crashed")]

    add("job.log", later(3510, 3700))
    watcher.told(2)
    Path("pages").mkdir()
    soon(Path("pages/watch.html").exists)
    assert watcher.stop(signal.SIGTERM) == 0
    page = Path("pages/watch.html").read_text()
    assert ("<title>out of date: job" in page, "so this page is out of date" in page) == (True, True)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
def test_a_full_disk_loses_no_alarm(watching, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", "/dev/full")
    command = [sys.executable, "-m", "losscast", "watch", "job.log", "--follow", "--every", "0.05"]
    with Path("/dev/full").open("w") as full:
        process = subprocess.Popen([*command, "--on-alarm", "sh -c 'cat >> told'"], stdout=full, stderr=full)
    try:
        add("job.log", BLOWN)
        soon(Path("told").exists)
        add("job.log", later(3510, 3700))
        soon(lambda: "recovered" in Path("told").read_text())
    finally:
        process.kill()
        process.wait()


def test_a_watcher_that_is_started_again_sends_only_what_is_unsent(watching):
    add("job.log", BLOWN)
    watcher = watching("job.log")
    soon(lambda: "Told" in Path("err").read_text())
    Path("refuse").touch()
    add("job.log", later(3510, 3700) + CRASH)
    soon(lambda: "crashed" in Path("err").read_text())
    watcher.stop()

    Path("refuse").unlink()
    add("job.log", later(3510, 3900))
    told = [status for _, status in watching("job.log").told(3)]
    assert [each for each in told if each != "recovered"] == ["diverged", "crashed"]
    assert told[-1] == "recovered"


def test_a_watcher_that_is_started_again_does_not_repeat_a_crash_on_standard_error(watching):
    Path("job.log").rename("job.out")
    Path("job.err").write_text(CRASH)
    watcher = watching("job.out")
    watcher.told(1)
    add("job.out", later(3510, 3700))
    assert watcher.told(2) == [("job", "crashed"), ("job", "recovered")]
    soon(lambda: "recovered" in Path("err").read_text())
    watcher.stop(signal.SIGTERM)
    watcher = watching("job.out")
    add("job.out", later(3710, 10_000))
    assert (watcher.process.wait(60), len(watcher.told(2))) == (0, 2)


@pytest.mark.parametrize(("last", "status"), [("saved checkpoint at step 10000\n", 0), (CRASH, None)])
def test_it_waits_for_the_last_checkpoint(watching, last, status):
    add("job.log", "saved checkpoint at step 4000\n" + later(4010, 10_000) + "Training is done\n")
    watcher = watching("job.log")
    soon(lambda: "Waiting for its log" in Path("err").read_text())
    add("job.log", "saving checkpoint at step 10000\n" + last)
    if status is None:
        assert watcher.told(1) == [("job", "crashed")]
    else:
        assert (watcher.process.wait(60), Path("told").exists()) == (status, False)


def test_only_a_new_route_hears_of_an_alarm_that_stands(watching, service):
    add("job.log", CRASH)
    watcher = watching("job.log")
    soon(lambda: "Told" in Path("err").read_text())
    watcher.stop()
    watcher = watching("job.log", "--notify", service.address)
    soon(lambda: "Told JSON" in Path("err").read_text())
    assert (watcher.told(1), len(service.posted)) == ([("job", "crashed")], 1)


def test_a_second_watcher_stands_by(watching):
    first = watching("job.log")
    (second := threading.Thread(target=watching, args=["job.log"])).start()
    soon(lambda: "Another watcher" in Path("err").read_text())
    add("job.log", CRASH)
    soon(lambda: "Told" in Path("err").read_text())
    first.stop()
    second.join()
    add("job.log", later(3510, 3700))
    assert first.told(2) == [("job", "crashed"), ("job", "recovered")]


def test_a_stall_needs_no_flag(watching):
    os.utime("job.log", (0, time.time() - 500))
    watcher = watching("job.log")
    assert "On track" in Path("out").read_text()
    os.utime("job.log", (0, time.time() - 700))
    assert watcher.told(1) == [("job", "stalled")]


def test_six_days_of_the_soak():
    counts = soak(0, days=6)
    assert (counts["planted"] > 0, [each for each in FAULTS if counts[each]]) == (True, [])


def test_a_hook_that_cannot_run_is_refused_at_the_start(cli):
    done = cli("watch", "--example", "--follow", "--on-alarm", "./page.sh secret")
    assert (done.status, "cannot run ./page.sh" in done.err, "secret" in done.err) == (2, True, False)


@pytest.fixture
def service(monkeypatch):
    """It refuses with each of `refusals`, and then accepts."""
    pytest.importorskip("apprise")
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    class Service(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            code = server.refusals.pop() if server.refusals else 200
            server.posted += [body] * (code == 200)
            self.send_response(code)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Service) as server:
        server.posted, server.refusals = [], []
        server.address = f"json://127.0.0.1:{server.server_port}/T0ps3cretKey"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_notify_gets_past_a_429_and_never_shows_its_address(cli, service):
    Path("job.log").write_text(HEALTHY + CRASH.replace("CUDA", "@everyone"))
    service.refusals = [429]
    done = cli("watch", "job.log", "--notify", service.address, "--report", "a.html")
    (posted,) = service.posted
    assert (done.status, "answered 429" in done.err, posted["title"]) == (1, True, "losscast: job: crashed")
    assert ("RuntimeError" in posted["message"], "@everyone" in posted["message"]) == (True, False)
    assert "T0ps3cretKey" not in done.out + done.err + Path("a.html").read_text()


def test_a_test_alarm_goes_to_the_environments_address(cli, service, monkeypatch):
    monkeypatch.setenv("LOSSCAST_NOTIFY", service.address)
    assert (cli("watch", "--test-alarm").status, "test alarm" in service.posted[0]["message"]) == (0, True)
    service.refusals = [404]
    done = cli("watch", "--test-alarm")
    assert (done.status, "404" in done.err, "T0ps3cretKey" in done.err) == (2, True, False)


@pytest.mark.parametrize("flags", [["--notify", "nosuch://T0ps3cretKey"], ["slack://T0ps3cretKey/B1/x"]])
def test_a_misplaced_address_is_not_repeated(cli, service, flags):
    done = cli("watch", *flags)
    assert (done.status, "T0ps3cretKey" in done.err) == (2, False)


def test_pagerduty_closes_the_incident_that_it_opened(service, monkeypatch):
    from apprise.plugins.pagerduty import PAGERDUTY_API_LOOKUP

    for region in PAGERDUTY_API_LOOKUP:
        monkeypatch.setitem(PAGERDUTY_API_LOOKUP, region, f"http://127.0.0.1:{service.server_port}")
    with losscast.Watcher(notify="pagerduty://integration@key") as watcher:
        for steps, loss in ((range(1, 50), 3.0), (range(50, 90), float("nan")), (range(40, 45), 3.0)):
            for step in steps:
                watcher.log(None, loss + 9 / step, step=step)
            watcher.look()
    opened, closed = service.posted
    assert (opened["event_action"], closed["event_action"]) == ("trigger", "resolve")
    assert opened["dedup_key"] == closed["dedup_key"]


def test_a_watcher_pages_for_a_loop_that_hangs_or_dies(service, monkeypatch):
    monkeypatch.setattr("losscast.watching.watcher._EVERY", 0.05)
    with (
        pytest.raises(MemoryError),
        losscast.Watcher(notify=service.address, stale=0.2, name="7b") as watcher,
    ):
        for step in range(1, 50):
            watcher.log(None, 3 + 9 / step, step=step)
        soon(lambda: service.posted)
        raise MemoryError("CUDA out of memory")
    assert [each["title"] for each in service.posted] == ["losscast: 7b: stalled", "losscast: 7b: crashed"]


def test_an_exception_that_ends_the_program_is_paged(service):
    loop = f"import losscast; losscast.Watcher(notify='{service.address}', name='7b').log(1, 3.0); 1 / 0"
    subprocess.run([sys.executable, "-c", loop], capture_output=True, check=False)
    assert [each["title"] for each in service.posted] == ["losscast: 7b: crashed"]


def test_a_watcher_sees_a_slowdown_but_none_in_a_replay():
    timed, replayed = losscast.Watcher(tokens=1e9), losscast.Watcher(tokens=1e9)
    for step in range(1, 600):
        timed.log(step * 1e6, 3 + 9 / step**0.5, step=step, seconds=2 * step + max(step - 400, 0))
        replayed.log(step * 1e6, 3 + 9 / step**0.5, step=step)
    assert (timed.look().status, timed.look().seconds_left) == ("slow", pytest.approx(3 * 401, rel=0.02))
    assert (replayed.look().status, replayed.look().seconds_left) == ("on-track", None)


def test_a_message_that_was_held_up_says_so(tmp_path):
    stored = json.loads((Path(__file__).parent / "stored" / "alarms-1.json").read_text())
    stored["unsent"][0]["raised_at"] = time.time() - 3 * 3600
    (tmp_path / "alarms.json").write_text(json.dumps(stored))
    Pager([Hook.of(f"sh -c 'cat > {tmp_path}/told'")], print, lambda _: tmp_path / "alarms.json").flush()
    assert json.loads((tmp_path / "told").read_text())["text"].startswith("Delayed by 3 hours: job crashed")


def test_a_stored_record_of_alarms_opens(tmp_path):
    shutil.copy(Path(__file__).parent / "stored" / "alarms-1.json", tmp_path)
    notes, hook = [], Hook.of(shlex.join(["sh", "-c", f"cat > {tmp_path}/told"]))
    Pager([hook], notes.append, lambda _: tmp_path / "alarms-1.json").flush()
    assert notes == ["Told the command sh (job: crashed)."]
    assert json.loads((tmp_path / "alarms-1.json").read_text())["runs"][0]["raised"]["crashed"]["at"] == 4000
