"""The column that explains why runs disagree, found before tuning or divergence is blamed."""

from typing import Any

import numpy as np

from losscast.arrays import Array, cluster
from losscast.cautions import Caution, caution, listing
from losscast.errors import InputError
from losscast.lazy import pd
from losscast.runs import columns, numbers
from losscast.runs.columns import COUNTS, LESSER
from losscast.runs.curves import places_of
from losscast.runs.log import Log
from losscast.runs.metrics import is_per_token
from losscast.runs.record import FROM_NOTHING
from losscast.runs.rows import BASE, GROUP, POPULATION, group_ids, headers_for, judged
from losscast.runs.selection import text_of

TOO_FAR_FOR_SEEDS = 1.04
_MOST_VALUES = 8
_MOST_ROWS = 2000
_TUNING = set("trunk seconds lr learning batch warmup step steps decay beta eps seed epochs".split())  # noqa: SIM905


def cell_keys(table: Any) -> list[str]:
    """The columns on which runs must agree to be the same experiment."""
    own = [name for name in ("total_params", GROUP, POPULATION, BASE) if name in table]
    return [*columns.VARIABLES[:2], *own, *headers_for(table, "unique_tokens", *columns.RECIPE)] + (
        (["flops"]) if (table["params"].isna().all()) else []
    )


def _values(used: Any, header: str, role: str) -> list[str]:
    cells = text_of(used[header], str.casefold)
    if role == "vocab":  # padding a vocabulary changes nothing
        sizes = numbers.parse(used[header], ".")
        return list(cells[sizes > 0].groupby(cluster(sizes[sizes > 0], 0.02)).first())
    if role == "experts":
        cells = cells.replace({"": "1", "0": "1"})
    return [value for value in cells.unique() if value]


def _refuse_other_starts(used: Any) -> None:
    for header in headers_for(used, "replay"):
        if len(values := _values(used, header, "replay")) > 1:
            raise InputError(
                f"The runs differ in {header!r} ({listing(values)}), and one law cannot describe them all. "
                f"Choose one with `--where '{header}={values[0]}'`, or find the best with `losscast mix`. "
                "[mixed]"
            )
    for header in headers_for(used, "checkpoint"):
        fresh = [each for each in _values(used, header, "checkpoint") if FROM_NOTHING.fullmatch(each)]
        if fresh and (used[BASE] != "").any():
            raise InputError(
                f"By {header!r}, some runs start from a checkpoint and others from nothing. Choose with "
                f"`--where '{header}!={fresh[0]}'`, or set them side by side with `losscast compare`. [mixed]"
            )


def _goes_with_the_base(header: str, log: Log) -> bool:
    """Bases may differ in their make, and in their tokenizers if the loss is by the byte."""
    if columns.fits(header, "tokenizer"):
        return not any(map(is_per_token, log.losses))
    return bool({"model", "arch", "architecture"}.intersection(columns.words(header)))


def refuse_mixed(table: Any, log: Log) -> None:
    used, roles = table[judged(table)], list(columns.RECIPE)
    if BASE in table:
        _refuse_other_starts(used)
    lengths = pd.Series(places_of(used)[1]).fillna(used["tokens"].reset_index(drop=True))
    if max(used["params"].nunique(), lengths.nunique()) < 2 and (
        lengths.count() or used["flops"].nunique() < 2
    ):
        return  # no law can be fitted to them
    if any(map(is_per_token, log.losses)):
        roles.append("vocab")
    if "total_params" not in table:
        roles.append("experts")
    for role, header in [(each, header) for each in roles for header in headers_for(table, each)]:
        if (
            BASE in table
            and _goes_with_the_base(header, log)
            and (used.groupby(BASE)[header].nunique() < 2).all()
        ):
            continue
        if len(values := _values(used, header, role)) > 1:
            first = "Give active_params and total_params, choose" if role == "experts" else "Choose"
            raise InputError(
                f"The runs differ in {header!r} ({listing(values)}), and one law cannot describe them all. "
                f"{first} one with `--where '{header}={values[0]}'`, set them side by side with `losscast "
                f"compare --by {header}`, or pass `--keep mixed`. [mixed]"
            )


def _families(names: Any) -> Any:
    """A pattern for each name, without its numbers: `muon-400M` and `muon-1B` are `muon*`."""
    patterns = names.str.casefold().str.replace(r"[\W_]*\d[\d.]*[kmbt]?(?![a-z])[\W_]*", "*", regex=True)
    return patterns.str.replace(r"\*+", "*", regex=True)


def _labels(used: Any) -> dict[str, Array]:
    """The columns that could name a kind of run: a few values, each used more than once."""
    known = {
        *columns.TIDY,
        *COUNTS,
        *LESSER,
        *headers_for(used, "status", "setting", "id", "name", "note"),
    } - {"context"}
    found = {}
    others = zip(used.columns, used.to_numpy(dtype=object).T, strict=True)
    own = {header: cells for header, cells in others if header not in known and not header.startswith("__")}
    for header, cells in (own | {"name": _families(used["name"]).to_numpy()}).items():
        labels = pd.factorize(cells)[0] + 1
        counts = np.bincount(labels)
        labels[counts[labels] == 1] = counts.argmax()  # one run is no population, and may have blown up
        if 2 <= len(set(labels)) <= min(_MOST_VALUES, len(used) / 2) and not (
            columns.is_metric(header) or _TUNING.intersection(columns.words(header))
        ):
            found[header] = np.unique(labels, return_inverse=True)[1]
    return found


def _scatter(log_loss: Array, *keys: Array) -> float:
    return float(((log_loss - pd.Series(log_loss).groupby(list(keys)).transform("mean")) ** 2).sum())


def _among_equals(used: Any, labels: dict[str, Array]) -> list[str]:
    """Columns in which runs of equal size, tokens and settings differ, as their losses do."""
    log_loss = np.log(used["loss"].to_numpy())
    cell = group_ids(used, cell_keys(used) + headers_for(used, *columns.SETTINGS))
    if pd.Series(log_loss).groupby(cell).agg(np.ptp).max() < np.log(TOO_FAR_FOR_SEEDS):
        return []
    before = _scatter(log_loss, cell)
    return [header for header, each in labels.items() if _scatter(log_loss, cell, each) < before / 10]


def _by_offset(used: Any, labels: dict[str, Array]) -> list[str]:
    """Columns whose values lie on separate curves: an offset for each explains what size cannot."""
    known = [name for name in columns.VARIABLES if used[name].notna().all()][:2]
    if not known:
        return []
    logs, log_loss = np.log(used[known].to_numpy()), np.log(used["loss"].to_numpy())
    first, *rest = (logs - logs.mean(axis=0)).T
    smooth = np.column_stack(
        [first**0, first, first**2, *(term for d in rest for term in (d, d**2, d * first))]
    )

    def unexplained(design: Array) -> tuple[float, int, Array]:
        weights, _, rank, _ = np.linalg.lstsq(design, log_loss, rcond=1e-6)
        return float(((log_loss - design @ weights) ** 2).sum()), len(log_loss) - int(rank), weights

    before, found = unexplained(smooth)[0], []
    for header, each in labels.items():
        spans = pd.Series(first).groupby(each).agg(["min", "max"])
        if spans["min"].max() >= spans["max"].min():  # it only follows size, as depth does
            continue
        after, spare, weights = unexplained(np.hstack([smooth, np.eye(each.max() + 1)[each][:, 1:]]))
        offset = np.abs(weights[smooth.shape[1] :]).max()
        plain = spare >= 10 and after < before / 3 and offset > 0.01  # many runs show a smaller one
        if plain or (spare >= 3 and after < before / 8 and offset > 0.02):
            found.append(header)
    return found


def mark_mixtures(table: Any, _: Log) -> None:
    weights = list(columns.domains_in(table.columns).values())
    if weights and (table.loc[judged(table), weights].nunique() > 1).any():
        table[POPULATION] = group_ids(table, weights)


def mark_populations(table: Any, log: Log) -> list[Caution]:
    if POPULATION in table:
        return [caution("maybe-mixed/mixtures")]
    used = table[judged(table)]
    several_bases = BASE in used and used[BASE].nunique() > 1  # each has a level of its own
    if several_bases or not 4 <= len(used) <= _MOST_ROWS or not (labels := _labels(used)):
        return []
    found = _among_equals(used, labels) or _by_offset(used, labels)
    if not found:
        return []
    cells = _families(table["name"]) if found[0] == "name" else text_of(table[found[0]])
    table[POPULATION] = pd.factorize(cells)[0]
    values = sorted(cells[used.index].unique())
    facts = {"headers": list(map(repr, found[:3])), "values": values, "header": found[0], "value": values[0]}
    return (
        []
        if "mixed" in log.options.keep
        else [caution("maybe-mixed/column", dict.fromkeys(used["name"]), **facts)]
    )
