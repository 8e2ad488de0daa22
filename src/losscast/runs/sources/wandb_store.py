"""Weights & Biases, by its address."""

import inspect
import os
import re
from itertools import islice
from typing import Any

from losscast.cautions import caution
from losscast.errors import InputError
from losscast.lazy import require
from losscast.runs import columns
from losscast.runs.raw import MAX_ROWS, Raw, check_shape, flat
from losscast.runs.sources import stores
from losscast.runs.sources.stores import as_raw, explained, settings_of

_ROWS_A_PAGE = 1000
_WIDEST_PAGE = 2**31 - 1  # the service takes it as a 32-bit number


def _history(run: Any) -> list[dict[str, Any]]:
    """Every row: the sampled history may lack the last. A page is a range of steps, which may be tokens."""
    steps_a_row = run.lastHistoryStep // max(getattr(run, "historyLineCount", None) or 0, 1)
    asked = {"page_size": min(_ROWS_A_PAGE * max(steps_a_row, 1), _WIDEST_PAGE)}
    if "use_cache" in inspect.signature(run.scan_history).parameters:  # from wandb 0.28
        asked["use_cache"] = False
    return list(map(flat, islice(run.scan_history(**asked), MAX_ROWS + 1)))


def _final_losses(summary: dict[str, Any], logged: set[str]) -> dict[str, Any]:
    """The validation losses that only the summary has, of a run that logged none."""
    if any(map(columns.is_held_out, columns.candidates(logged, "loss"))):
        return {}
    found = (key for key in columns.candidates(summary, "loss") if key not in logged)
    wanted = (key for key in found if columns.is_held_out(key) or not columns.candidates(logged, "loss"))
    return {key: summary[key] for key in wanted if not {"best", "min"} & set(columns.words(key))}


def read_project(address: str) -> Raw:
    parts = address.removeprefix("wandb://").strip("/").split("/")
    if len(parts) not in (2, 3) or not all(re.fullmatch(r"[\w .-]+", part) for part in parts):
        raise InputError(
            "Write a Weights & Biases address as wandb://entity/project or wandb://entity/project/run."
        )
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    os.environ.setdefault("WANDB_SILENT", "true")
    wandb, records = require("wandb", "wandb", f"{address} is on Weights & Biases. "), []
    summed_up = []
    with explained(address, "Check the names, and log in with `wandb login` or WANDB_API_KEY."):
        api, path = wandb.Api(), "/".join(parts)
        for run in (
            [api.run(path)] if parts[2:] else api.runs(path, order="+created_at", per_page=stores.PAGE)
        ):
            summary, history = flat(dict(run.summary_metrics)), _history(run)
            logged = {key for row in history for key in row}
            if history and (final := _final_losses(summary, logged)):
                last = next(
                    (row for row in reversed(history) if columns.candidates(row, "loss")), history[-1]
                )
                last |= final
                summed_up.append(run.name)
            about = {key: summary[key] for key in columns.candidates(summary, "params")}
            about |= settings_of(flat(dict(run.config)), {*logged, *summary})
            about |= {"name": run.name, "state": run.state, "run_id": run.id}
            records += [about | row for row in history or [summary]]
            check_shape(len(records), 1, address)
    return as_raw(address, records, *(([caution("loss-from-summary", summed_up)]) if (summed_up) else []))
