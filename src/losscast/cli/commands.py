"""What each command adds to its verb: reading files, saving a result, and an exit status."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import losscast
from losscast import fields
from losscast.cli import during
from losscast.cli.command import Call, Command
from losscast.cli.inout import (
    EXAMPLE_FLAG,
    OUTPUT,
    PRINTING,
    arguments_of,
    check_outputs,
    emit,
    note,
    with_runs,
)
from losscast.comparing.request import CompareRequest
from losscast.costing.request import CostRequest
from losscast.errors import DataError, InputError
from losscast.fitting.request import FitRequest
from losscast.forecasting.request import CheckRequest, ForecastRequest
from losscast.ladder.request import DesignRequest
from losscast.lazy import lazy
from losscast.mixing.request import MixRequest
from losscast.options import Flag
from losscast.planning.request import PlanRequest
from losscast.requests import Request
from losscast.training.request import TrainRequest
from losscast.transformer.request import CountRequest
from losscast.tuning.request import TuneRequest
from losscast.watching.request import WatchRequest

_progress = lazy("losscast.report.progress")


def _out(help: str) -> dict[str, Flag]:
    return {"out": Flag(help, "FILE", homonym=True)}


def _finish(result: Any, call: Call, save: Callable[[str], list[Path]] | None = None) -> int:
    """`save` writes the result, and gives the files that it wrote beside it."""
    out = call.values.get("out")
    if out:
        check_outputs(result, call)
        if (page := call.values.get("report")) and os.path.realpath(page) == os.path.realpath(out):
            raise InputError(f"`--out` and `--report` both name {out}. Choose another path for one.")
    beside = (save or result.save)(out) if out else None
    emit(result, call)
    if out:
        note(f"Wrote {' and '.join(map(str, [out, *(beside or ())]))}")
    return 0


def _needing(call: Call, field: str, what: str) -> dict[str, Any]:
    if field not in call.arguments:
        raise InputError(f"Name {what}, as in: losscast {call.command.request.EXAMPLE}")
    return arguments_of(call, field)


def _forecast(call: Call) -> int:
    arguments = with_runs(call, needed=True)
    if not {"runs", "params", "tokens", "flops"} & call.arguments.keys():
        arguments |= {"params": "427k", "tokens": "8.5M"}  # the run that the bundled ladder was designed for
    return _finish(losscast.forecast(**arguments), call)


def _check(call: Call) -> int:
    result = losscast.check(**with_runs(call, needed=True))
    emit(result, call)
    return int(any(each.verdict == "fail" for each in (result, *result.metrics.values())))


def _compare(call: Call) -> int:
    arguments = _needing(call, "recipes", "a table of recipes")
    return _finish(losscast.compare(*arguments.pop("recipes"), reading=call.reading, **arguments), call)


def _mix(call: Call) -> int:
    return _finish(losscast.mix(**_needing(call, "runs", "a swarm of runs"), reading=call.reading), call)


def _plan(call: Call) -> int:
    if "for" in call.values and "out" not in call.values and "for" not in call.defaults:
        raise InputError("`--for` writes its file beside the run. Add -o run.toml.")
    plan = losscast.plan(**with_runs(call))
    return _finish(plan, call, plan._launch.save if plan._launch else None)


def _tune(call: Call) -> int:
    if "sweep" not in call.arguments:
        return _finish(losscast.tune(**with_runs(call, "sweep")), call)
    return _finish(losscast.tune(**call.arguments, reading=call.reading), call)


def _design(call: Call) -> int:
    _finish(losscast.design(**with_runs(call)), call)
    if "out" not in call.values:
        note("Add -o ladder.toml to write this for `losscast train`.")
    return 0


def _train(call: Call) -> int:
    arguments = _needing(call, "ladder", "a ladder")
    with _progress.display() as progress:
        result = losscast.train(**arguments, progress=progress)
    emit(result, call)
    if all(run.status == "failed" for run in result.runs):
        raise DataError("Every run failed. Mend the cause that their logs show, and run `train` again.")
    return 0


@dataclass
class _RunsRequest(Request):
    """Show how a table is read, and what is set aside."""

    EXAMPLE = "runs --example -o tidy.csv"

    runs: fields.Table = fields.table()


COMMANDS = {
    "forecast": Command(ForecastRequest, _forecast, EXAMPLE_FLAG | OUTPUT),
    "watch": Command(WatchRequest, during.watch, during.FLAGS | OUTPUT),
    "plan": Command(
        PlanRequest,
        _plan,
        _out("Write the run, for `train` and `watch`.") | EXAMPLE_FLAG | OUTPUT,
    ),
    "compare": Command(CompareRequest, _compare, EXAMPLE_FLAG | OUTPUT),
    "mix": Command(MixRequest, _mix, _out("Save the weights as JSON.") | OUTPUT),
    "check": Command(CheckRequest, _check, EXAMPLE_FLAG | OUTPUT),
    "fit": Command(
        FitRequest,
        lambda call: _finish(losscast.fit(**with_runs(call, needed=True)), call),
        _out("Save the law as JSON.") | EXAMPLE_FLAG | OUTPUT,
    ),
    "runs": Command(
        _RunsRequest,
        lambda call: _finish(with_runs(call, needed=True)["runs"], call),
        _out("Write the tidy table as CSV.") | EXAMPLE_FLAG | PRINTING,
    ),
    "design": Command(DesignRequest, _design, _out("Write the ladder, for `train`.") | EXAMPLE_FLAG | OUTPUT),
    "train": Command(TrainRequest, _train, PRINTING, reads=False),
    "tune": Command(TuneRequest, _tune, OUTPUT),
    "cost": Command(
        CostRequest, lambda call: _finish(losscast.cost(**call.arguments), call), PRINTING, reads=False
    ),
    "count": Command(
        CountRequest, lambda call: _finish(losscast.count(**call.arguments), call), PRINTING, reads=False
    ),
}
