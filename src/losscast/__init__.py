"""Forecast a large language-model run from small ones, with an interval that holds."""

import importlib
from typing import TYPE_CHECKING, Any

from losscast.errors import LosscastError
from losscast.version import __version__

if TYPE_CHECKING:
    from losscast.fitting.fit import fit
    from losscast.fitting.result import Fit, load_law
    from losscast.forecasting.check import Check, check
    from losscast.forecasting.forecast import Forecast, forecast
    from losscast.runs.read import read_runs
    from losscast.runs.table import Runs

# Imported on first use, so that `losscast --help` need not load NumPy.
_HOMES = {
    "runs.read": ("read_runs",),
    "runs.table": ("Runs",),
    "fitting.fit": ("fit",),
    "fitting.result": ("Fit", "load_law"),
    "forecasting.check": ("Check", "check"),
    "forecasting.forecast": ("Forecast", "forecast"),
}

__all__ = ["Check", "Fit", "Forecast", "LosscastError", "Runs", "__version__", "check", "fit", "forecast", "load_law", "read_runs"]


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"losscast.{home}"), name)
    raise AttributeError(f"module 'losscast' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
