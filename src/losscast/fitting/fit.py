"""The `fit` verb."""

import math

import numpy as np

from losscast.arrays import Array
from losscast.cautions import Caution, caution
from losscast.errors import DataError, InputError
from losscast.fitting import identify
from losscast.fitting.frontier import FRONTIER_FORMULA, FRONTIERS, power_law_through
from losscast.fitting.request import FitRequest
from losscast.fitting.result import Fit
from losscast.fitting.solver import Solution, solve
from losscast.frozen import Frozen
from losscast.laws.forms import LAW_OF_VARIABLE, LAWS, Law
from losscast.requests import verb
from losscast.runs.read import finished_runs
from losscast.runs.table import Runs, budgets_of, column_of, has_column, subset, variables_of
from losscast.units import human, one_of


@verb(FitRequest)
def fit(request: FitRequest) -> Fit:
    runs, law, method, fixed = finished_runs(request.runs), request.law, request.objective, request.floor
    known = variables_of(runs)
    name = one_of(
        law or ("chinchilla" if len(known) > 1 else LAW_OF_VARIABLE[known[0]]), [*LAWS, *FRONTIERS], "law"
    )
    if fixed is not None and (name in FRONTIERS or not LAWS[name].has_floor):
        raise InputError(f"The {name} law has no floor. Leave out `--floor`.")
    if fixed is not None and fixed >= runs.loss.min():
        raise InputError(f"`--floor` must lie below the lowest loss, {runs.loss.min():.4g}.")
    for variable in LAWS[name].variables if name in LAWS else ("params", "tokens"):
        if not has_column(runs, variable):
            remedy = (
                "Add a unique_tokens or epochs column"
                if variable == "unique_tokens"
                else f"Name them with `--{variable}-column`, or choose another `--law`"
            )
            raise DataError(f"The {name} law needs each run's {variable}. {remedy}.")
    return _fit_frontier(runs, name) if name in FRONTIERS else _fit_law(runs, LAWS[name], fixed, method)


def _ranges(runs: Runs) -> Frozen[str, tuple[float, float]]:
    spans = {name: column_of(runs, name) for name in variables_of(runs)}
    if len(spans) > 1:
        spans["tokens_per_param"] = runs.tokens / runs.params
    return Frozen({name: (float(values.min()), float(values.max())) for name, values in spans.items()})


def _fit_frontier(runs: Runs, name: str) -> Fit:
    optima, cautions = FRONTIERS[name](runs)
    coefficients, errors, squares = power_law_through(optima)
    return Fit(
        law=name,
        formula=FRONTIER_FORMULA,
        coefficients=Frozen(coefficients),
        standard_errors=Frozen(errors),
        objective=squares,
        method="squares",
        run_count=len(runs),
        ranges=_ranges(runs),
        embeddings=runs.embeddings,
        optima=tuple(optima),
        runs=runs,
        meter=runs.meter,
        cautions=(*runs.cautions, *cautions),
    )


def _fit_law(runs: Runs, law: Law, floor: float | None, method: str) -> Fit:
    cautions = list(runs.cautions)
    used = runs
    if law.variables == ("flops",):
        best = identify.best_at_each_budget(budgets_of(runs), runs.loss)
        used = subset(runs, np.isin(np.arange(len(runs)), best))
        if len(used) < len(runs):
            cautions.append(caution("best-per-budget", used.names, used=len(used), count=len(runs)))
    inputs = {name: column_of(used, name) for name in law.variables}
    if "unique_tokens" in inputs:
        inputs["unique_tokens"] = np.where(
            inputs["unique_tokens"] > 0, inputs["unique_tokens"], inputs["tokens"]
        )
    cautions += _require_enough(used, law, inputs, len(law.coefficients) - (floor is not None))
    solution = solve(law, inputs, used.loss, method, floor)
    values = solution.coefficients
    log_scale = math.log(values["A"]) / values["alpha"] if len(law.variables) == 1 else math.inf
    return Fit(
        law=law.name,
        formula=f"L = {law.formula}",
        coefficients=Frozen(values),
        standard_errors=Frozen({name: solution.errors.get(name, 0.0) for name in values}),
        objective=solution.objective,
        method=method,
        run_count=len(used),
        ranges=_ranges(used),
        embeddings=runs.embeddings,
        critical_scale=math.exp(log_scale) if log_scale < 700 else None,
        runs=runs,
        meter=runs.meter,
        cautions=(*cautions, *_doubts(law, solution)),
    )


def _require_enough(runs: Runs, law: Law, inputs: dict[str, Array], free: int) -> list[Caution]:
    if len(law.variables) == 1:
        identify.require_distinct(inputs[law.variables[0]], law.variables[0], free)
        if (
            law.name != "compute"
            and len(variables_of(runs)) > 1
            and identify.tells_size_from_data(runs.params, runs.tokens)
        ):
            return [caution("ignored-variable", name=law.name)]
        return []
    identify.require_size_and_data(runs.params, runs.tokens)
    distinct = np.unique(np.array(list(inputs.values())), axis=1).shape[1]
    if distinct < free:
        raise DataError(
            f"The {law.name} law has {free} coefficients, and there are only {distinct} different runs. "
            + identify.off_line_runs(runs.params, runs.tokens)
        )
    if "unique_tokens" in inputs and not (runs.tokens > 1.5 * inputs["unique_tokens"]).any():
        raise DataError(
            "No run repeats its data, so the worth of repeats cannot be fitted. "
            f"Train for 4 and for 16 epochs on {human(runs.tokens.min())} tokens."
        )
    return []


def _doubts(law: Law, solution: Solution) -> list[Caution]:
    values, errors = solution.coefficients, solution.errors
    cautions = []
    if solution.on_bound:
        at = ", ".join(f"{name} = {values[name]:.3g}" for name in solution.on_bound)
        cautions.append(caution("on-bound", at=at))
    if any(math.isnan(error) for error in errors.values()):
        return [*cautions, caution("no-spare-runs")]
    # A scale is a value at N = 1, far from any run, so it is loose even in a good fit.
    limits = {name: 3.0 if name in law.scales else 0.5 for name in errors if name not in solution.on_bound}
    if loose := [name for name, limit in limits.items() if errors[name] > limit * values[name] + 1e-6]:
        cautions.append(caution("unidentified", loose=", ".join(loose)))
    return cautions
