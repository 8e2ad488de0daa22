"""Runs with a weight for each training domain, and one or more losses."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from losscast.arrays import Array, cluster, count_distinct
from losscast.cautions import Caution, caution, listing
from losscast.errors import DataError, InputError
from losscast.fields import Shares, Source
from losscast.lazy import pd
from losscast.options import Reading
from losscast.runs import columns, numbers, selection, sources
from losscast.runs.bases import losses_before
from losscast.runs.options import ANY, ReadOptions
from losscast.runs.read import finished_runs
from losscast.runs.screens import EVERY
from losscast.runs.table import Runs, losses_of, subset
from losscast.runs.tidying.layouts import with_replay
from losscast.units import Quantity, pairs_of

MOST_DOMAINS, _FEWEST_SHARES = 100, 3
# These take runs of one size for one experiment.
SCREENS = EVERY - {"sweep", "diverged", "mixed", "maybe-mixed", "maybe-checkpoints"}


def shares_of(weights: Array, names: Any) -> Array:
    """Shares, percentages or token counts as shares. A blank is a domain that was left out."""
    weights = np.nan_to_num(weights, posinf=-1)
    if (bad := (weights < 0).any(axis=1) | ~weights.any(axis=1)).any():
        raise InputError(
            f"The weights of {listing(np.array(names)[bad])} are negative or all zero. Mend them."
        )
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def _cells(frame: Any, headers: list[str], names: Any) -> Array:
    mark = numbers.decimal_mark(frame[header] for header in headers)
    values = np.column_stack(
        [
            numbers.parse(frame[header], mark) * (1 if "(" not in header else columns.unit_of(header) or 1)
            for header in headers
        ]
    )
    if (unread := np.isnan(values) & frame[headers].notna().to_numpy()).any():
        row, column = np.argwhere(unread)[0]
        raise InputError(
            f"{names[row]} has {str(frame[headers[column]].iloc[row])[:40]!r} for {headers[column]}. "
            f"Write a number."
        )
    return values


@dataclass(frozen=True)
class Swarm:
    runs: Runs
    names: Array
    domains: tuple[str, ...]
    metrics: tuple[str, ...]
    weights: Array  # (run, domain)
    losses: Array  # (run, metric)
    params: Array
    tokens: Array
    cautions: tuple[Caution, ...]
    replayed: str | None = None  # the old data, in a mixture of two

    def mixtures(self, given: Any) -> Array:
        """Rows of shares, from a table of weights, a mapping by domain, or `web=0.7,code=0.3`."""
        if isinstance(given, str):
            if given in self.names:
                return np.asarray(self.weights[self.names == given][:1])
            given = (
                dict.fromkeys(self.domains, 1) if given.lower() == "uniform" else pairs_of(given, "baseline")
            )
        frame = pd.DataFrame([dict(given)]) if isinstance(given, Mapping) else pd.DataFrame(given)
        if (
            self.replayed == "replay"
            and (share := columns.candidates(map(str, frame), "replay"))
            and "new" not in frame
        ):
            frame = frame if columns.domains_in(frame) else pd.DataFrame(with_replay(frame[share[0]], None))
        named = columns.domains_in(frame.columns) or {str(each): each for each in frame.columns}
        spelled = {domain.lower(): domain for domain in self.domains}
        if unknown := [domain for domain in named if domain.lower() not in spelled]:
            raise InputError(
                f"The runs have no domain {unknown[0]!r}. Theirs are: {listing(self.domains, 30)}."
            )
        if len({domain.lower() for domain in named}) < len(named):
            raise InputError(f"A domain is named twice among {listing(named, 30)}. Give each once.")
        rows = [f"mixture {row + 1}" for row in range(len(frame))]
        weights = np.zeros((len(frame), len(self.domains)))
        weights[:, [self.domains.index(spelled[domain.lower()]) for domain in named]] = _cells(
            frame, list(named.values()), rows
        )
        return shares_of(weights, rows)

    def amounts(self, given: Shares | Sequence[str], flag: str, default: str) -> dict[int, Quantity]:
        """For each loss that is named."""
        if not isinstance(given, Mapping):
            given = (
                pairs_of(given if isinstance(given, str) else ",".join(given), flag, default) if given else {}
            )
        return {self.metric(name, flag): value for name, value in given.items()}

    def metric(self, name: str, flag: str) -> int:
        for spelling in (name, f"loss_{name}"):
            if alike := [
                at for at, each in enumerate(self.metrics) if columns.words(each) == columns.words(spelling)
            ]:
                return alike[0]
        partly = [
            at for at, each in enumerate(self.metrics) if {*columns.words(name)} < {*columns.words(each)}
        ]
        if len(partly) == 1:
            return partly[0]
        raise InputError(
            f"`--{flag}`: there is no loss {name!r}. The losses are: {listing(self.metrics, 30)}."
        )


def _of_one_length(runs: Runs, tokens: float | None) -> Runs:
    """Forgetting grows with the length, so replay is judged at that nearest the target's, or the longest."""
    domains = list(columns.domains_in(runs.frame.columns).values())
    if not (runs.continued and (runs.tokens > 0).all() and len(domains) == 2):
        return runs
    length, shares = cluster(runs.tokens, 0.05), _cells(runs.frame, domains, runs.names)
    shares = shares_of(shares, runs.names)[:, 0].round(3)
    enough = np.array([len(set(shares[length == each])) >= _FEWEST_SHARES for each in length])
    if not enough.any() or count_distinct(runs.params) > 1:
        return runs
    best = np.where(enough, np.abs(np.log(runs.tokens / (tokens or runs.tokens.max()))), np.inf).argmin()
    if not length.any() and not (tokens or 0) > 1.1 * runs.tokens[best]:
        return runs
    note = caution("replay-length", tokens=runs.tokens[best])
    return replace(subset(runs, length == length[best]), cautions=(*runs.cautions, note))


def _replayed(runs: Runs, domains: tuple[str, ...], weights: Array, losses: dict[str, Array]) -> str | None:
    """Of two domains, by its name, or as the one that keeps a loss down which training otherwise raises."""
    if len(domains) != 2 or not (runs.continued or domains == ("new", "replay")):
        return None
    if len(named := list(filter(columns.is_of_old_data, domains))) == 1:
        return named[0]
    found = set[str]()
    for name, values in losses.items():
        if np.median(values) > np.median(losses_before(finished_runs(runs, loss=name))):
            found.add(domains[int(weights[values.argmax()].argmin())])
    return found.pop() if len(found) == 1 else None


def read_swarm(source: Source, options: Reading, tokens: float | None = None) -> Swarm:
    given = Reading() if isinstance(source, Runs) else Reading(loss=ANY, weight=ANY) | options
    runs = _of_one_length(finished_runs(source, screens=SCREENS, **given), tokens)
    frame, names = runs.frame, np.array(runs.names)
    # Domains, losses and runs are sorted, so that no answer depends on the order of the table.
    found = dict(sorted(columns.domains_in(frame.columns).items()))
    if not 2 <= len(found) <= MOST_DOMAINS:
        raise InputError(
            f"`mix` needs a column for each of 2 to {MOST_DOMAINS} domains, such as weight_web and "
            "weight_code, or a replay column of the old data's share. Name others with `--weight-column`. "
            f"The columns are: {listing(frame.columns, 20)}."
        )
    weights = shares_of(_cells(frame, list(found.values()), names), names)
    metrics = tuple(sorted(runs.losses)) or (runs.columns["loss"],)
    losses = np.column_stack([losses_of(runs, each) for each in metrics])
    cautions = list(runs.cautions)
    if (fixed := np.ptp(weights, axis=0) < 1e-3).any():
        cautions.append(caution("untried-domain", fixed=np.array(list(found))[fixed]))
    distinct, needed = len(np.unique(weights.round(3), axis=0)), int((~fixed).sum()) + 3
    replayed = _replayed(runs, tuple(found), weights, dict(zip(metrics, losses.T, strict=True)))
    if replayed and distinct < (needed := _FEWEST_SHARES):
        raise DataError(
            f"A curve takes {needed} shares of replay, and these runs have {distinct}. Add runs, such as at "
            "5%, 25% and 50%."
        )
    if distinct < needed:
        raise DataError(
            f"{len(found)} domains take at least {needed} different mixtures, and these runs have "
            f"{distinct}. Merge some domains, or lay out a swarm with `losscast design --domains`."
        )
    order = np.lexsort((*losses.T, *weights.T, runs.params, runs.flops))
    return Swarm(
        runs,
        names[order],
        tuple(found),
        metrics,
        weights[order],
        losses[order],
        runs.params[order],
        runs.tokens[order],
        tuple(cautions),
        replayed,
    )


def read_supply(source: Any, swarm: Swarm) -> tuple[Array, list[Caution]]:
    """Each domain's unique tokens, from a mapping, `web=1T,code=100B`, or a table of domains and tokens."""
    if isinstance(source, str) and "=" in source:
        source = pairs_of(source, "supply")
    if isinstance(source, Mapping):
        source = pd.DataFrame({"domain": list(source), "tokens": list(source.values())})
    raw = sources.load(source, ReadOptions())[0]
    frame = raw.frame
    counts = [header for header in frame.columns if numbers.holds_numbers(frame[header])]
    labels = [header for header in frame.columns if header not in counts]
    counts = [header for header in counts if "tokens" in columns.words(header)][:1] or counts
    if len(counts) != 1 or not labels:
        raise InputError(f"{raw.name} needs two columns: each domain, and its unique tokens.")
    names = [re.sub(r"(?i)^weight_", "", each) for each in selection.text_of(frame[labels[0]])]
    tokens, spelled = _cells(frame, counts, names)[:, 0], [domain.lower() for domain in swarm.domains]
    supply = np.full(len(spelled), np.inf)
    for name, count in zip(names, tokens, strict=True):
        if (
            name.lower() not in spelled
            or not count >= 1000
            or np.isfinite(supply[spelled.index(name.lower())])
        ):
            raise InputError(
                f"Cannot use the supply of {name!r}. List each of {listing(swarm.domains, 30)} at most once, "
                "with its tokens in full, such as 300B."
            )
        supply[spelled.index(name.lower())] = count
    return supply, (
        ([caution("assumed-supply", supply=np.array(swarm.domains)[np.isinf(supply)])])
        if (np.isinf(supply).any())
        else []
    )
