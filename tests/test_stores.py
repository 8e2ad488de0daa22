"""Trackers through their real clients: MLflow on its SQLite store, W&B against a stand-in on loopback."""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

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


def test_an_mlflow_store_is_read_whole_and_left_as_it_was(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.chdir(tmp_path)
    mlflow = pytest.importorskip("mlflow")
    client = mlflow.MlflowClient(f"sqlite:///{tmp_path}/mlflow.db")
    for size in SIZES:
        run = client.create_run("0", run_name=f"n{size:.0f}").info.run_id
        client.log_param(run, "n_params", size)
        rows = history(size, 10)
        client.log_batch(
            run,
            [
                mlflow.entities.Metric(key, row[key], 0, row["_step"])
                for row in rows
                for key in ("tokens", "val_loss")
            ],
        )
    before = (tmp_path / "mlflow.db").read_bytes()
    monkeypatch.setattr(stores, "PAGE", 2)
    runs = losscast.read_runs(tmp_path / "mlflow.db")
    assert sorted(zip(runs.params, runs.tokens, runs.loss, strict=True)) == [
        (n, 20 * n, 3.1 + 1e7 / n) for n in SIZES
    ]
    assert (len(runs.curves), (tmp_path / "mlflow.db").read_bytes() == before) == (30, True)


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
    """Just enough of the GraphQL service: one run to a page, and 1,200 steps to a run."""

    def run(self, index):
        about = {
            "id": f"r{index}",
            "name": f"r{index}",
            "displayName": f"run-{index}",
            "state": "finished",
            "projectId": "1",
        }
        config = json.dumps({"n_params": {"value": SIZES[index]}})
        return about | {
            "config": config,
            "summaryMetrics": "{}",
            "systemMetrics": "{}",
            "historyKeys": {"lastStep": 1199},
            "sweepName": None,
            "user": {"name": "me", "username": "me"},
            "tags": [],
        }

    def answer(self, query, asked):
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
        rows = history(SIZES[index], 1200)[asked.get("minStep", 0) : asked.get("maxStep", 0)]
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
    assert [run["name"] for run in json.loads(one.stdout)["runs"]] == ["run-1"]
    assert (refused.returncode, KEY in refused.stderr, "Traceback" in refused.stderr) == (2, False, False)
