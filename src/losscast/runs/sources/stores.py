"""Trackers, read through their own clients. Nothing else in the reader uses the network."""

import logging
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from losscast.errors import InputError, MissingExtraError, require
from losscast.files import note_input
from losscast.runs import columns, trainers
from losscast.runs.raw import MAX_ROWS, SOURCE, Raw, check_shape, flat, from_records

ADDRESS = re.compile(r"(wandb|https?|sqlite)://")
PAGE = 100


def _public(text: str) -> str:
    """Without passwords, and without the keys that the clients take from the environment."""
    for name in ("WANDB_API_KEY", "MLFLOW_TRACKING_TOKEN", "MLFLOW_TRACKING_PASSWORD"):
        text = text.replace(os.environ.get(name) or "\0", "...")
    return re.sub(r"(?<=://)[^/\s]*@|\?\S*|\b(wandb_v1_\w+|[0-9a-f]{40})\b", "", text)


@contextmanager
def _explained(name: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except (InputError, MissingExtraError):
        raise
    except Exception as error:  # the clients have no one error type
        cause = _public(str(error)).strip().partition("\n")[0][:300]
        raise InputError(f"Cannot read {name} ({cause}). {remedy}") from None


def _pages(search: Callable[..., Any], *arguments: Any) -> Iterator[Any]:
    token = None
    while True:
        page = search(*arguments, max_results=PAGE, page_token=token)
        yield from page
        if not (token := page.token):
            return


def _has_curve(key: str) -> bool:
    """Histories take a call each, so only those that a forecast can use are fetched."""
    known = (each.headers_for(role, [key]) for each in trainers.TRAINERS for role in each.keys)
    return (
        columns.is_metric(key)
        or any(known)
        or any(columns.fits(key, role) for role in (*columns.VARIABLES, "lr", "step"))
    )


def _mlflow(uri: str, name: str) -> Raw:
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
    mlflow = require("mlflow", "mlflow", f"{name} is an MLflow store. ")
    logging.getLogger("mlflow").setLevel(logging.ERROR)
    records = []
    with _explained(name, "Check the address, and that it is an MLflow store of this client's version."):
        client = mlflow.MlflowClient(uri)
        for experiment in _pages(client.search_experiments):
            for run in _pages(client.search_runs, [experiment.experiment_id]):
                about = {"name": run.info.run_name, "experiment": experiment.name, "status": run.info.status}
                about |= {"run_id": run.info.run_id, **run.data.params}
                steps: dict[int, dict[str, Any]] = {}
                for key, last in run.data.metrics.items():
                    history = client.get_metric_history(run.info.run_id, key) if _has_curve(key) else []
                    about |= {key: last} if len(history) <= 1 and not columns.is_metric(key) else {}
                    for point in sorted(history if key not in about else [], key=lambda each: each.timestamp):
                        steps.setdefault(point.step, {})[key] = point.value
                logged = (
                    [{"step": step} | steps[step] for step in sorted(steps)]
                    if any(steps)
                    else [steps.get(0, {})]
                )
                records += [about | row for row in logged]
                check_shape(len(records), 1, name)
    return _raw(name, records)


def mlflow_file(path: Path) -> Raw:
    note_input(path)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        # The client writes to a database that it opens, so it is given a copy.
        for each in (path, path.with_name(f"{path.name}-wal")):
            if each.is_file():
                shutil.copyfile(each, Path(folder, each.name.replace(path.name, "copy.db")))
        return _mlflow(f"sqlite:///{folder}/copy.db", str(path))


def _wandb(address: str) -> Raw:
    parts = address.removeprefix("wandb://").strip("/").split("/")
    if len(parts) not in (2, 3) or not all(re.fullmatch(r"[\w .-]+", part) for part in parts):
        raise InputError(
            "Write a Weights & Biases address as wandb://entity/project or wandb://entity/project/run."
        )
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    os.environ.setdefault("WANDB_SILENT", "true")
    wandb, records = require("wandb", "wandb", f"{address} is on Weights & Biases. "), []
    with _explained(address, "Check the names, and log in with `wandb login` or WANDB_API_KEY."):
        api, path = wandb.Api(), "/".join(parts)
        for run in [api.run(path)] if parts[2:] else api.runs(path, per_page=PAGE):
            summary = flat(dict(run.summary_metrics))
            about = {key: summary[key] for key in columns.candidates(summary, "params")}
            about |= flat(dict(run.config)) | {"name": run.name, "state": run.state, "run_id": run.id}
            # The sampled history may lack the last step.
            history = [
                flat(row) for _, row in zip(range(MAX_ROWS), run.scan_history(use_cache=False), strict=False)
            ]
            records += [about | row for row in history or [summary]]
            check_shape(len(records), 1, address)
    return _raw(address, records)


def _raw(name: str, records: list[dict[str, Any]]) -> Raw:
    raw = Raw.of(name, from_records(records, name))
    # Runs may share a name. Each is a source of its own, so only those that continue another are joined.
    return replace(raw, frame=raw.frame.assign(**{SOURCE: raw.frame["run_id"]}))


def read_address(address: str) -> Raw:
    if address.startswith("wandb://"):
        return _wandb(address)
    if address.startswith("sqlite:///"):
        return mlflow_file(Path(address.removeprefix("sqlite:///")))
    return _mlflow(address, _public(address))
