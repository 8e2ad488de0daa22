"""The checkpoints that a table's runs start from."""

import re
from dataclasses import dataclass, replace

import numpy as np

from losscast.arrays import Array, cluster, count_distinct
from losscast.cautions import listing
from losscast.errors import DataError
from losscast.lazy import pd
from losscast.runs.rows import BASE, CODE, RUN
from losscast.runs.screens import screened
from losscast.runs.table import Runs
from losscast.runs.tidying.continuing import loss_before
from losscast.units import human

NAMED_SIZE = 0.15  # in log size: a model that is called 7B may have 6.7B or 7.6B
_SAME = 0.02  # sizes this close are one
_FEWEST_LENGTHS, _MOST_EVALUATIONS, _EARLIEST = 3, 8, 1 / 30


@dataclass(frozen=True, eq=False)
class Base:
    name: str
    params: float
    family: Runs  # its runs, and those of its siblings of other sizes


def _labels(runs: Runs) -> Array:
    return np.asarray(runs._used[BASE].to_numpy(dtype=str))


def _family_of(label: str) -> str:
    return re.sub(r"(?i)(?<![\d.])\d+(\.\d+)?[mb](?![a-z])|[\W_]", "", label).casefold()


def _only(runs: Runs, labels: set[str]) -> Runs:
    table = runs._log.table
    kept = table[BASE].isin(labels) | ((table[CODE] == "base") & (table[BASE] == ""))
    return screened(replace(runs._log, table=table[kept].reset_index(drop=True)), runs._screens)


def bases_of(runs: Runs) -> list[Base]:
    """Only the sizes of one family lie on a curve. Another's 7B may be better or worse than its 8B."""
    labels, sizes = _labels(runs), cluster(np.nan_to_num(runs.params, nan=1), _SAME)
    families = np.array(list(map(_family_of, labels)))
    if len(set(labels)) == len(set(zip(labels, sizes, strict=True))) == len(set(sizes)) == len(set(families)):
        # Such as small, medium and large, unless their sizes are too near for that.
        is_ladder = count_distinct(np.nan_to_num(runs.params, nan=1), 0.5) == len(set(sizes))
        stems = {re.split(r"[\W_\d]", each.rpartition("/")[2].casefold())[0] for each in labels}
        families[:] = "" if is_ladder and len(stems) == 1 else families
    found = []
    for family in dict.fromkeys(families):
        own = runs if len(set(families)) == 1 else _only(runs, set(labels[families == family]))
        for label, size in dict.fromkeys(
            zip(labels[families == family], sizes[families == family], strict=True)
        ):
            params = float(np.median(runs.params[(labels == label) & (sizes == size)]))
            found.append(
                Base(str(label) or (f"the {human(params)} base" if params > 0 else "the base"), params, own)
            )
    return found


def bases_of_size(bases: list[Base], params: float) -> list[Base]:
    """The nearest, if it may go by that size."""
    apart = np.abs(np.log([each.params / params for each in bases]))
    return [
        each for each, gap in zip(bases, apart, strict=True) if gap < min(apart.min() + _SAME, NAMED_SIZE)
    ]


def one_family(runs: Runs, sizes: Array | None) -> Runs:
    """The runs that say most of bases of these sizes."""
    if not runs.continued:
        return runs
    bases = every = bases_of(runs)
    if sizes is not None:
        bases = [each for size in sizes for each in bases_of_size(every, size) or every]
    if len({each.family for each in bases}) > 1:
        raise DataError(
            "The runs start from bases of several families "
            f"({listing(dict.fromkeys(b.name for b in bases))}), which lie on no one curve. Choose one with "
            "`--where` or `--params`, or let `losscast plan` choose."
        )
    return bases[0].family


def losses_before(runs: Runs) -> Array:
    """The loss of each run's base before any training, or NaN."""
    log, labels = runs._log, _labels(runs)
    rows = log.table[(log.table[CODE] == "base") & np.isfinite(log.table["loss"])]
    found = np.full(len(runs), np.nan)
    if before := loss_before(log.loss_name, log.headers):
        found = log.loss_in(runs._used, before)
    is_placed = rows["params"].notna().any() or len(set(labels)) == 1  # or only a name ties a row to its base
    for row, (label, size) in enumerate(zip(labels, runs.params, strict=True)):
        alike = ~(np.abs(np.log(rows["params"] / size)) > _SAME) & rows[BASE].isin(["", label])
        if alike.any() and (is_placed or (rows[BASE] == label).any()):
            found[row] = rows["loss"][alike].median()
    return found


def with_evaluations(runs: Runs) -> Runs:
    """Where too few lengths were run, earlier evaluations stand in for shorter runs."""
    log = runs._log.table
    if not (runs.tokens > 0).all() or count_distinct(runs.tokens) >= _FEWEST_LENGTHS:
        return runs
    rows = []
    for run, end, loss in zip(runs._used[RUN], runs.tokens, runs.loss, strict=True):
        curve = log[(log[RUN] == run) & np.isfinite(log["loss"]) & (log["tokens"] >= _EARLIEST * end)]
        marks = np.geomspace(curve["tokens"].min(), end, _MOST_EVALUATIONS)
        nearest = np.unique(np.abs(np.log(curve["tokens"].to_numpy()[:, None] / marks)).argmin(axis=0))
        rows.append(curve.iloc[nearest].assign(loss=[*curve["loss"].iloc[nearest[:-1]], loss]))
    if sum(map(len, rows)) == len(runs):
        return runs
    table = pd.concat(rows)
    return replace(runs, _table=table.assign(name=table["name"] + " at " + table["tokens"].map(human)))
