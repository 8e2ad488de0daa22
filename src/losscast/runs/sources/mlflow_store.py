"""MLflow: a server, a database or a folder."""

import logging
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from itertools import groupby, takewhile
from pathlib import Path
from typing import Any, NamedTuple

from losscast.files import note_input
from losscast.lazy import require
from losscast.runs import columns, trainers
from losscast.runs.raw import Raw, check_shape
from losscast.runs.sources import stores
from losscast.runs.sources.stores import as_raw, explained, settings_of


class _Point(NamedTuple):
    time: int
    step: int
    key: str
    value: float


def _pages(search: Callable[..., Any], *arguments: Any) -> Iterator[Any]:
    token = None
    while True:
        page = search(*arguments, max_results=stores.PAGE, page_token=token)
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


def _logged(client: Any, run: Any) -> tuple[dict[str, Any], list[_Point]]:
    """What holds for the whole run, and the rest in the order of logging."""
    about, points = settings_of(run.data.params, run.data.metrics), list[_Point]()
    for key, last in run.data.metrics.items():
        history = client.get_metric_history(run.info.run_id, key) if _has_curve(key) else []
        if len(history) <= 1 and not columns.is_metric(key):
            about[key] = last
        else:
            points += [_Point(each.timestamp, each.step, key, each.value) for each in history]
    points.sort(key=lambda each: each[:2])
    # A metric that is logged with no step gets step 0. Once training is over, that means its last step.
    for at in range(-len(list(takewhile(lambda each: each.step == 0, reversed(points)))), 0):
        stepped = any(each.key == points[at].key and each.step for each in points[:at])
        if len(points) > -at and not (stepped and run.info.status == "RUNNING"):
            points[at] = points[at]._replace(step=points[at - 1].step)
    return about, points


def _returned(points: list[_Point], has_settings: bool, earlier: list[list[_Point]]) -> list[_Point]:
    """Without the evaluation of an earlier run, which goes back to that run.

    Hugging Face Trainer ends its run with `train()`, so that `evaluate()` opens a new one.
    """
    first = list(takewhile(lambda each: each.step == points[0].step, points))
    rest = points[len(first) :]
    if not first or not first[0].step or (rest[0].step > first[0].step if rest else has_settings):
        return points
    ended = [
        each
        for each in earlier
        if each and each[0].step < each[-1].step == first[0].step and each[-1].time <= first[0].time
    ]
    if not ended or not any(columns.is_held_out(each.key) for each in first):
        return points
    max(ended, key=lambda each: each[-1].time).extend(first)
    return rest


def read_store(uri: str, name: str) -> Raw:
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
    mlflow = require("mlflow", "mlflow", f"{name} is an MLflow store. ")
    logging.getLogger("mlflow").setLevel(logging.ERROR)
    runs, count = list[tuple[dict[str, Any], list[_Point]]](), 0
    with explained(name, "Check the address, your login, and that its MLflow version is this client's."):
        client = mlflow.MlflowClient(uri)
        for experiment in _pages(client.search_experiments):
            found = _pages(client.search_runs, [experiment.experiment_id])
            for run in sorted(found, key=lambda each: each.info.start_time or 0):
                about, points = _logged(client, run)
                own = _returned(points, bool(run.data.params), [each for _, each in runs])
                info = {"name": run.info.run_name, "experiment": experiment.name, "status": run.info.status}
                if own or not points:
                    runs.append((info | {"run_id": run.info.run_id} | about, own))
                check_shape(count := count + len({each.step for each in points}), 1, name)
    return as_raw(name, [about | row for about, points in runs for row in _rows(points)])


def _rows(points: list[_Point]) -> list[dict[str, Any]]:
    if not any(each.step for each in points):
        return [{each.key: each.value for each in points}]
    steps = (list(logged) for _, logged in groupby(points, lambda each: each.step))
    return [
        {"step": logged[0].step, "timestamp": logged[0].time} | {each.key: each.value for each in logged}
        for logged in steps
    ]


def is_database(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(15) == b"SQLite format 3"


def read_database(path: Path) -> Raw:
    note_input(path)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        # The client writes to a store that it opens, so it is given a copy.
        for each in (path, path.with_name(f"{path.name}-wal")):
            if each.is_file():
                shutil.copyfile(each, Path(folder, each.name.replace(path.name, "copy.db")))
        return read_store(f"sqlite:///{folder}/copy.db", str(path))


def _run_folders(path: Path) -> Iterator[Path]:
    """Of `mlruns`, or of one experiment in it."""
    found = path.glob("*/meta.yaml" if (path / "meta.yaml").is_file() else "[0-9]*/*/meta.yaml")
    return (
        each.parent
        for each in found
        if (each.parent / "metrics").is_dir() and (each.parents[1] / each.name).is_file()
    )


def is_folder(path: Path) -> bool:
    return path.is_dir() and any(_run_folders(path))


def read_folder(path: Path) -> Raw:
    os.environ.setdefault("MLFLOW_ALLOW_FILE_STORE", "true")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        for run in _run_folders(path.resolve()):
            parts = (file for part in ("metrics", "params", "tags") for file in (run / part).rglob("*"))
            for file in filter(Path.is_file, (run.parent / "meta.yaml", run / "meta.yaml", *parts)):
                note_input(file)
                (copy := folder / file.relative_to(run.parents[1])).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, copy)
            for part in ("metrics", "params", "artifacts"):  # the client knows a run by these
                Path(folder, run.parent.name, run.name, part).mkdir(exist_ok=True)
        return read_store(Path(folder).as_uri(), str(path))
