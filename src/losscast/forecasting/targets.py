"""The runs to forecast, completed from whatever the user gave."""

from typing import Any

import numpy as np

from losscast.arrays import Array, count_distinct
from losscast.cautions import Caution, caution
from losscast.errors import DataError, InputError
from losscast.forecasting.space import Space
from losscast.runs.bases import NAMED_SIZE, bases_of
from losscast.runs.columns import VARIABLES
from losscast.runs.table import Runs
from losscast.transformer.flops import FlopCounter
from losscast.units import human, positive


def read_targets(**given: Any) -> dict[str, Array]:
    """Each flag's values as arrays of one length; a single value goes with every target."""
    lists = {
        name: [positive(item, name.replace("_", "-")) for item in np.asarray(value, dtype=object).ravel()]
        for name, value in given.items()
        if value is not None
    }
    lengths = {len(values) for values in lists.values()}
    if not lists.keys() - {"total_params"} or 0 in lengths:
        raise InputError("Name a run: `--params` with `--tokens`, or `--flops`.")
    if len(lengths - {1}) > 1:
        counts = " and ".join(f"{len(values)} of `--{name}`" for name, values in lists.items())
        raise InputError(f"There are {counts}. Give the same number of each, or one for all.")
    return {name: np.broadcast_to(values, max(lengths)) for name, values in lists.items()}


def totals_of(targets: dict[str, Array]) -> Array:
    totals = targets.get("total_params", targets["params"])
    if (totals < 0.999 * targets["params"]).any():
        raise InputError("`--total-params` counts every expert, so it cannot be under the active size.")
    return totals


def completed(given: dict[str, Array], meter: FlopCounter) -> dict[str, Array]:
    """Any two of size, tokens and FLOPs give the third."""
    if len(given) < 2:
        return given
    params = given["params"] if "params" in given else meter.params(given["flops"], given["tokens"])
    tokens = given["tokens"] if "tokens" in given else meter.tokens(given["flops"], params)
    flops = meter.flops(params, tokens)
    if len(given) == 3 and not np.allclose(flops, given["flops"], rtol=0.01):
        raise InputError("`--params`, `--tokens` and `--flops` disagree with each other. Give two of them.")
    return {"params": params, "tokens": tokens, "flops": flops}


def at_ratio(given: dict[str, Array], ratio: float, meter: FlopCounter) -> dict[str, Array]:
    """One of size, tokens and FLOPs gives the others, at these tokens per parameter."""
    ((name, values),) = given.items()
    params = {"params": values, "tokens": values / ratio, "flops": meter.params_at_ratio(values, ratio)}[name]
    return completed({"params": params, "tokens": params * ratio}, meter)


def resolve(given: dict[str, Array], runs: Runs, space: Space) -> tuple[dict[str, Array], list[Caution]]:
    """Sizes, tokens and FLOPs of each target, with NaN for what cannot be known."""
    found, notes = _placed({name: values for name, values in given.items() if name in VARIABLES}, runs, space)
    usual = space.sparsity
    if "total_params" in given and np.isnan(found["params"]).any():
        raise DataError("`--total-params` needs runs that give their sizes.")
    if "total_params" not in given and (runs.total_params > 1.01 * runs.params).any():
        kind = (
            "dense"
            if usual == 1
            else f"as sparse as the largest run, with {human(usual)} times its active size"
        )
        notes.append(caution("assumed-sparsity", kind=kind))
    found["total_params"] = given.get("total_params", usual * found["params"])
    return found | {"total_params": totals_of(found)}, notes


def _continuing(given: dict[str, Array], runs: Runs) -> dict[str, Array]:
    """With no size, each of the runs' bases is a target."""
    if given.keys() == {"params"}:
        raise InputError("Give the `--tokens` to train for, counted from the checkpoint.")
    if "tokens" in given and (start := runs._log.counted_from):  # the target may count as the table did
        given = given | {"tokens": given["tokens"] - start * (given["tokens"] > start)}
    sizes = np.unique([each.params for each in bases_of(runs)])
    if len(given) == 1:
        if np.isnan(sizes).any() and "flops" in given:
            raise DataError("The runs give no size, so name the target with `--tokens`.")
        ((name, values),) = given.items()
        given = {"params": np.tile(sizes[::-1], len(values)), name: np.repeat(values, len(sizes))}
    known = completed(given, runs.meter)
    if count_distinct(sizes) == 1 and (np.abs(np.log(known["params"] / sizes[0])) > NAMED_SIZE).any():
        raise DataError(
            f"Every run starts from a base of {human(sizes[0])} parameters, which says little of another. "
            "Add a short run from that base, or give only `--tokens`."
        )
    return known


def _placed(given: dict[str, Array], runs: Runs, space: Space) -> tuple[dict[str, Array], list[Caution]]:
    meter = runs.meter
    if space.continued:
        return _continuing(given, runs), []
    known = completed(given, meter)
    first = next(iter(known.values()))
    if space.plane:
        if len(known) > 1:
            return known, []
        ratio = float(np.median(runs.tokens / runs.params))
        return at_ratio(known, ratio, meter), [caution("assumed-ratio/median", ratio=ratio)]

    variable, size = space.axis, runs.params[0]
    if np.isfinite(size) and variable == "tokens":  # every run has this one size
        known = completed({"params": np.full(len(first), size), **known}, meter) if len(known) == 1 else known
        if not np.allclose(known["params"], size, rtol=0.02):
            raise DataError(
                f"Every run has {human(size)} parameters, and forecasting another size needs at least 3 "
                f"different model sizes. Add runs at {human(size / 2)} and {human(size * 2)}, or give only "
                "`--tokens`."
            )
    elif variable in known and len(known) > 1 and variable != "flops":
        return {**dict.fromkeys(VARIABLES, first * np.nan), variable: known[variable]}, [
            caution("ignored-target", variable=variable)
        ]
    if variable not in known:
        raise DataError(f"The runs give only {variable}, so name the target with `--{variable}`.")
    return {**dict.fromkeys(VARIABLES, first * np.nan), **known}, []
