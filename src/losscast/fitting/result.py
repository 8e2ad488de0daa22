"""A fitted law, and its stored form."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar, cast

import numpy as np

from losscast.arrays import Array
from losscast.cautions import Caution
from losscast.errors import InputError
from losscast.files import PathLike, check_format, publish_json, read_json
from losscast.fitting.frontier import FRONTIERS, Optimum
from losscast.frozen import Frozen
from losscast.laws.forms import LAWS
from losscast.laws.published import EMBEDDINGS
from losscast.results import UNLISTED, Result, frame_of
from losscast.runs.table import Runs
from losscast.transformer.flops import SIX_ND, FlopCounter
from losscast.units import Quantities, positive

if TYPE_CHECKING:
    from pandas import DataFrame

LAW_VERSION = 2
Budgets = TypeVar("Budgets", float, Array)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Fit(Result):
    """One law's coefficients. `objective` is the least sum that `method` reached."""

    law: str
    formula: str
    coefficients: Mapping[str, float]
    standard_errors: Mapping[str, float]
    objective: float
    method: str
    run_count: int
    ranges: Mapping[str, tuple[float, float]]  # what the runs spanned
    embeddings: str | None
    critical_scale: float | None = None  # Nc of E + (Nc/N)^alpha, for a one-variable law
    optima: tuple[Optimum, ...] = ()
    meter: FlopCounter = SIX_ND  # how its FLOPs relate to 6ND
    runs: Runs | None = field(default=None, metadata=UNLISTED)

    @property
    def frame(self) -> "DataFrame":
        """A row for each coefficient."""
        return frame_of(
            {"name": name, "value": value, "standard_error": self.standard_errors.get(name)}
            for name, value in self.coefficients.items()
        )

    def predict(
        self,
        params: Quantities | None = None,
        tokens: Quantities | None = None,
        flops: Quantities | None = None,
        unique_tokens: Quantities | None = None,
    ) -> float | Array:
        """The law's loss: a float for numbers, an array for sequences."""
        if self.law not in LAWS:
            raise InputError(
                f"The {self.law} fit gives the best size, not a loss. Use another law, or `forecast`."
            )
        given = {"params": params, "tokens": tokens, "flops": flops, "unique_tokens": unique_tokens}
        inputs = {
            name: np.vectorize(positive, otypes=[float])(np.asarray(value, dtype=object), name)
            for name, value in given.items()
            if value is not None
        }
        if {"params", "tokens"} <= inputs.keys():
            inputs.setdefault("flops", self.meter.flops(inputs["params"], inputs["tokens"]))
            inputs.setdefault("unique_tokens", inputs["tokens"])
        if missing := [name for name in LAWS[self.law].variables if name not in inputs]:
            raise InputError(f"The {self.law} law needs {' and '.join(missing)} to predict a loss.")
        loss = LAWS[self.law].loss(self.coefficients, inputs)
        return float(loss) if np.ndim(loss) == 0 else loss

    def best_params(self, flops: Budgets) -> Budgets:
        """The best size at a budget, for an `isoflop` or `envelope` fit."""
        if self.law not in FRONTIERS:
            raise InputError(f"The {self.law} fit gives a loss. Use `plan` to find its best size.")
        return cast(Budgets, self.coefficients["G"] * flops ** self.coefficients["a"])

    def save(self, path: PathLike) -> None:
        """Write the law as versioned JSON, which `load_law` reads back exactly."""
        publish_json(path, {"format": "losscast-law", "version": LAW_VERSION, **self.to_dict()})


def load_law(path: PathLike) -> Fit:
    """Open a saved law.

    Args:
        path: a file from `Fit.save` or `losscast fit -o`.
    """
    stored = read_json(path)
    check_format(stored, "law", LAW_VERSION, path)
    try:
        names = ("G", "a", "b") if stored["law"] in FRONTIERS else LAWS[stored["law"]].coefficients
        coefficients = {name: float(stored["coefficients"][name]) for name in names}
        for name, value in coefficients.items():
            if not math.isfinite(value) or (value <= 0 and name not in ("E", "a", "b")):
                raise ValueError(f"{name} is {value}")
        errors = {
            name: math.nan if error is None else float(error)
            for name, error in stored["standard_errors"].items()
        }
        return Fit(
            law=stored["law"],
            formula=str(stored["formula"]),
            coefficients=Frozen(coefficients),
            standard_errors=Frozen(errors),
            objective=float(stored["objective"]),
            method=str(stored["method"]),
            run_count=int(stored["run_count"]),
            ranges=Frozen(
                {name: (float(low), float(high)) for name, (low, high) in stored["ranges"].items()}
            ),
            embeddings=stored["embeddings"] if stored["embeddings"] in EMBEDDINGS else None,
            critical_scale=stored["critical_scale"],
            meter=FlopCounter(**{key: float(value) for key, value in stored.get("meter", {}).items()}),
            optima=tuple(Optimum(**optimum) for optimum in stored["optima"]),
            cautions=tuple(Caution(c["code"], c["message"], tuple(c["runs"])) for c in stored["cautions"]),
        )
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{path} is a damaged law file ({error!r}). Save it again with `fit -o`.") from error
