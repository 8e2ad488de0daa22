"""Forecast a large language-model run from small ones, with an interval that holds."""

from typing import TYPE_CHECKING

from losscast.cautions import Caution
from losscast.errors import DataError, InputError, LosscastError, MissingExtraError
from losscast.fields import HardwareOptions
from losscast.lazy import lazy
from losscast.options import Reading
from losscast.version import __version__

if TYPE_CHECKING:
    from losscast.comparing.compare import compare
    from losscast.comparing.result import Comparison
    from losscast.costing.cost import Cost, cost
    from losscast.fitting.fit import fit
    from losscast.fitting.result import Fit, load_law
    from losscast.forecasting.check import Check
    from losscast.forecasting.forecast import Forecast, check, forecast
    from losscast.ladder.design import Design, design
    from losscast.mixing.mix import Mix, mix
    from losscast.planning.plan import plan
    from losscast.planning.result import Plan
    from losscast.runs.read import read_runs
    from losscast.runs.table import Runs
    from losscast.training.train import Training, train
    from losscast.transformer.count import Count, count
    from losscast.tuning.tune import Tune, tune
    from losscast.watching.result import Watch
    from losscast.watching.watch import watch
    from losscast.watching.watcher import Watcher

# Imported on first use, so that `losscast --help` need not load NumPy.
_HOMES = {
    "runs.read": ("read_runs",),
    "runs.table": ("Runs",),
    "fitting.fit": ("fit",),
    "fitting.result": ("Fit", "load_law"),
    "forecasting.check": ("Check",),
    "forecasting.forecast": ("Forecast", "check", "forecast"),
    "transformer.count": ("Count", "count"),
    "costing.cost": ("Cost", "cost"),
    "planning.plan": ("plan",),
    "planning.result": ("Plan",),
    "tuning.tune": ("Tune", "tune"),
    "comparing.compare": ("compare",),
    "comparing.result": ("Comparison",),
    "watching.watch": ("watch",),
    "watching.watcher": ("Watcher",),
    "watching.result": ("Watch",),
    "mixing.mix": ("Mix", "mix"),
    "ladder.design": ("Design", "design"),
    "training.train": ("Training", "train"),
}

__all__ = [
    "Caution",
    "Check",
    "Comparison",
    "Cost",
    "Count",
    "DataError",
    "Design",
    "Fit",
    "Forecast",
    "HardwareOptions",
    "InputError",
    "LosscastError",
    "MissingExtraError",
    "Mix",
    "Plan",
    "Reading",
    "Runs",
    "Training",
    "Tune",
    "Watch",
    "Watcher",
    "__version__",
    "check",
    "compare",
    "cost",
    "count",
    "design",
    "fit",
    "forecast",
    "load_law",
    "mix",
    "plan",
    "read_runs",
    "train",
    "tune",
    "watch",
]


if not TYPE_CHECKING:  # hidden from type checkers, so that they catch a misspelt name

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(lazy(f"losscast.{home}"), name)
        raise AttributeError(f"module 'losscast' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
