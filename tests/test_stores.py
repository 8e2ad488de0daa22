"""Trackers through their real clients: MLflow on its SQLite store, W&B against a stand-in on loopback."""

import itertools
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from typing import ClassVar

import pytest

import losscast
from losscast import LosscastError
from losscast.runs.sources import stores

SIZES = (1e7, 2e7, 4e7)
KEY = "0123456789" * 4


def history(size, steps):
    return [
        {"_step": step, "tokens": 20 * size * (step + 1) / steps, "val_loss": 3 + 1e7 / size + 1 / (step + 1)}
        for step in range(steps)
    ]


@pytest.fixture
def mlflow(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.chdir(tmp_path)
    return pytest.importorskip("mlflow")


def logger(mlflow, uri):
    """A function that logs a run from its settings and (step, metrics) pairs, one after the other."""
    client, clock = mlflow.MlflowClient(uri), itertools.count(1)

    def log(name, settings, rows):
        run = client.create_run("0", next(clock), run_name=name).info.run_id
        times = [next(clock) for _ in rows]
        metrics = [
            mlflow.entities.Metric(key, value, time, step)
            for time, (step, row) in zip(times, rows, strict=True)
            for key, value in row.items()
        ]
        client.log_batch(run, metrics, [mlflow.entities.Param(*map(str, each)) for each in settings.items()])
        client.set_terminated(run)

    return log


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_an_mlflow_store_is_read_whole_and_left_as_it_was(mlflow, tmp_path, monkeypatch):
    log = logger(mlflow, f"sqlite:///{tmp_path}/mlflow.db")
    for size in SIZES:
        log(f"n{size:.0f}", {"n_params": size}, [(row.pop("_step"), row) for row in history(size, 10)])
    before = contents(tmp_path)
    monkeypatch.setattr(stores, "PAGE", 2)
    runs = losscast.read_runs(tmp_path / "mlflow.db")
    assert sorted(zip(runs.params, runs.tokens, runs.loss, strict=True)) == [
        (n, 20 * n, 3.1 + 1e7 / n) for n in SIZES
    ]
    assert (len(runs.curves), contents(tmp_path) == before) == (30, True)


def test_mlflow_runs_as_trainers_leave_them_in_a_folder(mlflow, tmp_path, monkeypatch):
    log = logger(mlflow, (tmp_path / "mlruns").as_uri())

    def training(steps):
        return [(step, {"loss": 3 + 10 / step}) for step in steps]

    def sized(size):
        return {"n_params": size, "batch_tokens": 1e6, "eval_loss_weighting": 1}

    whole = training(range(10, 101, 10))
    log("no step", sized(1e7), [*whole, (0, {"eval_loss": 3.6})])
    log("evaluated after", sized(2e7), whole)
    log("nameless-owl-1", {}, [(100, {"eval_loss": 3.5})])
    log("first of a loop", sized(3e7), whole)
    log("second of a loop", sized(4e7), [(100, {"eval_loss": 3.4}), *whole, (100, {"eval_loss": 3.3})])
    abandoned = [(step, {"loss": 9.0, "eval_loss": 9.0}) for step in range(60, 151, 10)]
    log("restarted", sized(5e7), [*whole[:5], *abandoned, *training([55, 65, 75]), (100, {"eval_loss": 3.2})])
    log("resumed", sized(6e7), [*whole[:5], *abandoned])
    log("resumed", sized(6e7), [*whole[5:], (100, {"eval_loss": 3.1})])
    monkeypatch.delenv("MLFLOW_ALLOW_FILE_STORE")
    before = contents(tmp_path)
    for source in (tmp_path, tmp_path / "mlruns", tmp_path / "mlruns" / "0"):
        runs = losscast.read_runs(source)
        assert (runs.loss.tolist(), set(runs.tokens), runs.excluded) == (
            [3.6, 3.5, 3.4, 3.3, 3.2, 3.1],
            {1e8},
            (),
        )
    assert contents(tmp_path) == before


def test_a_trackers_own_file_is_named_for_what_it_is(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    (tmp_path / "mlflow.db").write_bytes(b"SQLite format 3\0\xff")
    (tmp_path / "run-a1.wandb").write_bytes(b":W&B\xe1\xbe\0")
    for name, what in (
        ("mlflow.db", r"is an MLflow store.*\[mlflow\]"),
        ("run-a1.wandb", "Weights & Biases"),
    ):
        with pytest.raises(LosscastError, match=what):
            losscast.read_runs(tmp_path / name)


class StandIn(BaseHTTPRequestHandler):
    """Just enough of the GraphQL service: one run to a page, and 1,200 rows to a run.

    The last run's steps are tokens, and its validation loss is only in its summary.
    """

    asked_for_history = 0

    def rows(self, index):
        rows = history(SIZES[index], 1200)
        by_tokens = [{"_step": int(row["tokens"]), "tokens": row["tokens"], "loss": 9.0} for row in rows]
        return by_tokens if index == 2 else rows

    def run(self, index):
        about = {
            "id": f"r{index}",
            "name": f"r{index}",
            "displayName": f"run-{index}",
            "state": "finished",
            "projectId": "1",
        }
        config = json.dumps({"n_params": {"value": SIZES[index]}, "val_loss_cap": {"value": 5}})
        return about | {
            "config": config,
            "summaryMetrics": json.dumps({"val_loss": history(SIZES[index], 1200)[-1]["val_loss"]}),
            "systemMetrics": "{}",
            "historyKeys": {"lastStep": self.rows(index)[-1]["_step"]},
            "historyLineCount": 1200,
            "sweepName": None,
            "user": {"name": "me", "username": "me"},
            "tags": [],
        }

    def answer(self, query, asked):
        if "__type(" in query:  # older clients ask which fields the service has
            return {"RunType": {"fields": [{"name": "projectId"}]}}
        if "viewer" in query:
            return {"viewer": {"id": "1", "entity": "team", "username": "me", "teams": {"edges": []}}}
        if asked.get("project") == "secret":
            raise KeyError(f"the key {KEY} may not see this")
        if "runs(" in query:
            index = int(asked.get("cursor") or 0)
            page = {"endCursor": str(index + 1), "hasNextPage": index < 2}
            edges = [{"node": self.run(index), "cursor": str(index + 1)}]
            return {
                "project": {
                    "internalId": "1",
                    "runCount": 3,
                    "readOnly": False,
                    "runs": {"edges": edges, "pageInfo": page},
                }
            }
        index = int(next(value for key, value in asked.items() if key in ("name", "run", "runName"))[1:])
        rows = [
            row
            for row in self.rows(index)
            if asked.get("minStep", 0) <= row["_step"] < asked.get("maxStep", 0)
        ]
        StandIn.asked_for_history += "maxStep" in asked
        extra = {
            "parquetHistory": {"parquetUrls": [], "liveData": [{"_step": 0}]},
            "history": list(map(json.dumps, rows)),
        }
        return {"project": {"internalId": "1", "run": self.run(index) | extra}}

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        try:
            reply = {"data": self.answer(request["query"], request.get("variables") or {})}
        except (KeyError, StopIteration) as error:
            reply = {"errors": [{"message": f"{error} {request['query'][:80]}"}]}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_):
        pass


def test_wandb_pages_through_runs_and_history_and_never_shows_the_key(tmp_path):
    pytest.importorskip("wandb")
    server = ThreadingHTTPServer(("127.0.0.1", 0), StandIn)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    settings = {
        "BASE_URL": f"http://127.0.0.1:{server.server_port}",
        "API_KEY": KEY,
        "ERROR_REPORTING": "false",
    }
    settings |= dict.fromkeys(("DIR", "CACHE_DIR", "CONFIG_DIR", "DATA_DIR"), str(tmp_path))
    env = (
        os.environ
        | {f"WANDB_{key}": value for key, value in settings.items()}
        | {"HOME": str(tmp_path), "NO_PROXY": "127.0.0.1"}
    )
    project, one, refused = (
        subprocess.run(
            [sys.executable, "-m", "losscast", "runs", f"wandb://team/{path}", "--json"],
            env=env,
            capture_output=True,
            text=True,
            timeout=90,
        )
        for path in ("ladder", "ladder/r1", "secret")
    )
    server.shutdown()
    assert project.returncode == 0, project.stderr
    found = [(run["name"], run["tokens"], run["loss"]) for run in json.loads(project.stdout)["runs"]]
    assert found == [(f"run-{index}", 20 * n, 3 + 1e7 / n + 1 / 1200) for index, n in enumerate(SIZES)]
    assert StandIn.asked_for_history < 12
    assert [
        each["runs"] for each in json.loads(project.stdout)["cautions"] if each["code"] == "loss-from-summary"
    ] == [["run-2"]]
    assert [run["name"] for run in json.loads(one.stdout)["runs"]] == ["run-1"]
    assert (refused.returncode, KEY in refused.stderr, "Traceback" in refused.stderr) == (2, False, False)


@pytest.mark.cautions("loss-from-summary")
def test_a_client_whose_history_takes_no_cache(monkeypatch):
    class Run:
        name = id = state = "a"
        lastHistoryStep = 9
        config: ClassVar = {"n_params": 1e7}
        summary_metrics: ClassVar = {"val_loss": 3.5, "best_val_loss": 3.4}

        def scan_history(self, page_size):
            return [{"_step": step, "tokens": 1e8 * step, "loss": 4.0} for step in range(10)]

    api = SimpleNamespace(run=lambda path: Run())
    monkeypatch.setitem(sys.modules, "wandb", SimpleNamespace(Api=lambda: api))
    runs = losscast.read_runs("wandb://team/ladder/a")
    assert (runs.tokens.tolist(), runs.loss.tolist()) == ([9e8], [3.5])
