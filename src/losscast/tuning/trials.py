"""A sweep's runs, with the settings that they differ in. Each optimiser's stand apart."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from losscast.arrays import Array, cluster
from losscast.cautions import Caution, caution, listing
from losscast.errors import DataError, InputError
from losscast.fields import Source
from losscast.lazy import pd
from losscast.options import Reading
from losscast.runs import metrics
from losscast.runs.log import stored_as
from losscast.runs.read import finished_runs
from losscast.runs.recipe import optimizers_of
from losscast.runs.rows import POSITION, group_ids, headers_for
from losscast.runs.scale_words import tells_of_another_scale
from losscast.runs.screens import EVERY
from losscast.runs.screens.populations import refuse_mixed
from losscast.runs.selection import text_of
from losscast.runs.states import state_in, statuses
from losscast.runs.table import Runs, column_of, has_column, subset
from losscast.tuning.blow_ups import with_blow_ups
from losscast.tuning.layouts import as_rows, with_named_sizes, with_titled_scale
from losscast.tuning.settings import (
    OFF,
    changes_the_measure,
    follows,
    key_of,
    refuse_one_batch_for_all,
    sequences_of,
    settings_in,
    unread_in_names,
)

# A diverged run says that its setting is too high, so it belongs to the grid even with no loss.
_SCREENS = EVERY - {"sweep", "diverged", "no-loss", "mixed", "maybe-mixed", "duplicates"}
# Ridges on the exponents of size and tokens. Along a line, a rate follows size and a batch tokens.
_SCALED = {"lr": (0.001, 0.1), "adam_lr": (0.001, 0.1), "batch_tokens": (0.1, 0.001)}
_OF_SIZE = re.compile(
    r"(model_)?(width|size)|d_?model|hidden(_size|_dim)?|n_?embd|dim|depth|(n_?|num_(hidden_)?)?layers?|model"
)
_BY_CHANCE = re.compile(
    r"(?i)\boom\b|out.of.memory|pre-?empt|cancel|time[d_ -]*(out|limit)|node|not run|\btbd\b"
)
_UNTRAINED = 12.0  # no loss of a run that trained is above this
_MUP_COLUMNS = ("mup", "use_mup", "parametrization", "parameterization", "parametrisation")
_MUP = r"(u-?)?(mu|[\u03bc\u00b5])-?p"
_MUP_IN_A_NAME = re.compile(rf"(?i)(?<![a-z])(?<!no[-_])(?<!non[-_]){_MUP}(?![a-z])")
IS_MUP = re.compile(rf"(?i)true|yes|1|{_MUP}")
_BASE_WIDTH = re.compile(r"(mup_)?base_(width|d_?model|dim|hidden(_size)?)")
_SAME_LENGTH = 1.05
_SELDOM = 0.6  # a setting on under this share of the rows is written only where it changes
_TOO_GOOD = 0.5  # of the cell's usual loss, as a zero that marks a failure is


@dataclass(frozen=True)
class Trials:
    runs: Runs
    optimizer: str | None
    table: Any  # cell, params, tokens, loss, and each setting
    knobs: tuple[str, ...]  # the settings that are numbers, and can be carried to another scale
    choices: Mapping[str, str]  # the others, with their headers
    cautions: tuple[Caution, ...]

    @cached_property
    def parametrizations(self) -> list[str]:
        """The columns that say which it is, by their header or by a cell."""
        used = self.runs._used
        texts = used.select_dtypes(exclude="number")
        return [
            each
            for each in used
            if key_of(each) in _MUP_COLUMNS
            or (each in texts and text_of(used[each]).str.fullmatch(_MUP, case=False).any())
        ]

    @property
    def hints_at_mup(self) -> bool:
        """By the names of its runs, its file or its rate."""
        words = [*self.runs.names, *(f"{each.title} {Path(each.name).name}" for each in self.runs.sources)]
        is_base = any("base" in each.lower() and "lr" in each.lower() for each in self.runs._used)
        return is_base or any(map(_MUP_IN_A_NAME.search, words))

    @property
    def has_one_rate(self) -> bool:
        """For Muon's weights and the rest alike."""
        return {"lr", "adam_lr"} <= set(self.table) and np.allclose(self.table["lr"], self.table["adam_lr"])

    @property
    def says_mup(self) -> bool:
        """By a column for that or for one of its settings, by every name, or by a base rate and width."""
        used = self.runs._used
        marked = any(text_of(used[each]).str.fullmatch(IS_MUP).all() for each in self.parametrizations)
        if self.parametrizations:
            return marked
        keys, own = set(map(key_of, used)), filter(_MUP_IN_A_NAME.search, used)
        is_base = "base_lr" in keys and any(map(_BASE_WIDTH.fullmatch, keys))
        is_set = any(not text_of(used[each]).str.fullmatch(f"{OFF}|0|").any() for each in own)
        return is_base or is_set or all(map(_MUP_IN_A_NAME.search, self.runs.names))

    def carried(self, name: str, params: float, tokens: float) -> float | None:
        """A setting that was not swept, by the power law that the runs' own values follow."""
        if name not in self.knobs or (known := self.table.dropna(subset=name)).empty:
            return None
        with np.errstate(all="ignore"):
            apart = np.nan_to_num(np.log(known[["params", "tokens"]].to_numpy() / [params, tokens]))
        values, nearest = known[name].to_numpy(), np.abs(apart).sum(axis=1).argmin()
        if name not in _SCALED or not (values > 0).all():
            return float(values[nearest])
        apart -= (there := apart[nearest].copy())
        design, logs = apart - apart.mean(axis=0), np.log(values)
        slopes = np.linalg.solve(design.T @ design + np.diag(_SCALED[name]), design.T @ (logs - logs.mean()))
        return float(values[nearest] * np.exp(-slopes.clip(-1, 1) @ there))


def _cells(runs: Runs, loss: Array) -> Array:
    """A run that blew up and was stopped joins the cell that it was meant for."""
    size, tokens = cluster(np.nan_to_num(runs.params), 0.02), cluster(np.nan_to_num(runs.tokens), 0.05)
    cell = size * len(runs) + tokens
    sound = np.unique(cell[np.isfinite(loss)])
    later = sound[np.searchsorted(sound, cell).clip(max=len(sound) - 1)] if len(sound) else cell
    return np.asarray(np.where(later // len(runs) == size, later, cell))


def _outcomes(runs: Runs) -> tuple[Array, list[Caution]]:
    """Which runs say something of their settings. One with no loss blew up, unless something else is said."""
    used, names = runs._used, np.array(runs.names)
    header = stored_as(runs._log.loss_name)
    cells = (
        text_of(runs._log.table[header].iloc[used[POSITION]])
        if header in runs._log.table
        else [""] * len(runs)
    )
    said = [f"{status} {cell}".strip() for status, cell in zip(statuses(used, len(used)), cells, strict=True)]
    lost, states = ~(runs.loss > 0), np.array([state_in(each) or "" for each in said])
    awaited = (
        lost
        & (states != "diverged")
        & ((states == "running") | [bool(_BY_CHANCE.search(each)) for each in said])
    )
    guessed = lost & ~awaited & (states != "diverged")
    if has_column(runs, "lr") and not lost.all():  # too low a rate does not blow up
        rates = pd.Series(column_of(runs, "lr"))
        lowest = rates.where(~lost).groupby(np.nan_to_num(runs.params)).transform("min")
        too_low = guessed & (rates < lowest).to_numpy()
        awaited, guessed = awaited | too_low, guessed & ~too_low
    notes = {"trial-unfinished": awaited, "trial-blank": guessed}
    return ~awaited, [
        caution(code, tuple(names[rows].tolist())) for code, rows in notes.items() if rows.any()
    ]


def _largest(runs: Runs, loss: Array) -> tuple[Array, list[Caution]]:
    """Where no sizes or tokens are given, other columns may show that the runs are of several scales."""
    used = runs._used
    headers = (
        [each for each in used if _OF_SIZE.fullmatch(key_of(each))] if np.isnan(runs.params).all() else []
    )
    if np.isnan(runs.tokens).all() and has_column(runs, "steps"):
        batch = column_of(runs, "batch_tokens") if has_column(runs, "batch_tokens") else sequences_of(runs)
        lengths = column_of(runs, "steps") * (1 if batch is None else batch)
        if np.nanmax(lengths) > _SAME_LENGTH * np.nanmin(lengths):
            headers.append("steps" if batch is None else "steps x batch")
            used = used.assign(**{headers[-1]: [f"{each:.2g}" for each in lengths]})
    headers = [each for each in headers if 1 < used[each].nunique() <= len(used) / 2]
    if not headers:
        return np.ones(len(runs), dtype=bool), []
    group, best = group_ids(used, headers), int(loss.argmin())
    where = " and ".join(f"{each} {text_of(used[each]).iloc[best]}" for each in headers)
    return group == group[best], [caution("sweep-unsized", where=where)]


def _of_another_scale(runs: Runs, cell: Array) -> Array:
    """By a note or a name, where the columns put it beside runs of which nothing such is said."""
    used, said = runs._used, np.zeros(len(runs), dtype=bool)
    for header in headers_for(used, "name", "note", "tag", "status"):
        said |= list(map(tells_of_another_scale, text_of(used[header]).str[:300], runs.tokens))
    return np.asarray(said & (pd.Series(said).groupby(cell).transform("mean") <= 0.5))


def _as_the_baseline(table: Any, names: list[str]) -> tuple[Any, bool]:
    """Under a first row that gives the settings, a sheet may fill in only what each run changes."""
    given = table[names].mask(table[names] == "")
    stated = given.notna()
    if not (len(table) > 2 and (stated.iloc[0] & stated.iloc[1:].mean().lt(_SELDOM)).sum() > 1):
        return table, False
    return table.assign(**given.fillna(given.iloc[0].dropna())), True


def trials_of(runs: Runs, optimizer: str | None) -> Trials:
    loss = np.where(runs.loss > 0, runs.loss, np.inf)
    (judged, notes), (largest, more) = _outcomes(runs), _largest(runs, loss)
    cell = np.where(largest, _cells(runs, loss), -1 - np.arange(len(runs)))
    if (apart := _of_another_scale(runs, cell)).any():
        notes.append(caution("not-compared/scale", tuple(np.array(runs.names)[apart].tolist())))
        judged &= ~apart
    usual = pd.Series(loss).where(np.isfinite(loss)).groupby(cell).transform("quantile", 0.25, "higher")
    loss = np.where((loss < _TOO_GOOD * usual) & (usual < _UNTRAINED), np.inf, loss)
    knobs, choices = settings_in(runs, cell, optimizer)
    for key, header in [each for each in choices.items() if changes_the_measure(each[1])]:
        losses, kinds = pd.Series(loss), text_of(runs._used[header]).to_numpy()
        level = losses.groupby([cell, kinds]).transform("min") / losses.groupby(cell).transform("min")
        loss = np.where(np.isfinite(loss), loss / level, np.inf)
        notes.append(caution("not-compared/measure", header=choices.pop(key)))
    texts = {key: text_of(runs._used[header]).to_numpy() for key, header in choices.items()}
    table = pd.DataFrame(
        {"cell": cell, "params": runs.params, "tokens": runs.tokens, "loss": loss} | knobs | texts
    )
    table, filled = _as_the_baseline(table, [*knobs, *choices])
    notes += [caution("as-baseline", name=runs.names[0])] if filled else []
    for name in [name for name in (*knobs, *choices) if name != "lr" and follows(table, name, list(knobs))]:
        knobs.pop(name, None)
        choices.pop(name, None)
    if words := unread_in_names(runs, table, [*knobs, *choices]):
        notes.append(caution("unread-in-names", words=listing(words, 4)))
    # A setting that only some runs state was left at its default in the others.
    needed = [name for name in ("lr", "batch_tokens") if name in knobs and table[name].notna().mean() > 0.5]
    if not (whole := (table[needed] > 0).all(axis=1).to_numpy()).all():
        notes.append(caution("no-setting", tuple(np.array(runs.names)[~whole].tolist())))
    return Trials(runs, optimizer, table[whole & judged & largest], tuple(knobs), choices, (*notes, *more))


def _optimizers(runs: Runs) -> list[str]:
    """Beside two that are named, the runs with none could be of either."""
    names = optimizers_of(runs)
    blank = np.array(names) == ""
    if len(set(names) - {""}) < 2 or not has_column(runs, "lr"):
        return names
    rated = column_of(runs, "lr") > 0
    if names[0] and rated[1:].mean() < _SELDOM:
        return [each or names[0] for each in names]
    if (blank & rated).sum() > 1:
        raise InputError(
            f"Some runs name no optimiser, beside those of {listing(filter(None, dict.fromkeys(names)))}: "
            f"{listing(np.array(runs.names)[blank])}. Fill it in for each run."
        )
    return names


def read_trials(source: Source, reading: Reading) -> list[Trials]:
    reading = Reading(continued=False) | reading  # a rate is judged by one loss
    try:
        runs = finished_runs(source, screens=_SCREENS, sized=False, **reading)
        title = runs.sources[0].title if len(runs.sources) == 1 else ""
    except InputError:
        if (grid := as_rows(source, reading)) is None:
            raise
        runs, title = finished_runs(grid[0], screens=_SCREENS, sized=False, **reading), grid[1]
    if metrics.is_score(header := runs.columns["loss"]) and not metrics.is_lower_better(header):
        raise InputError(
            f"{header!r} is a score, and `tune` looks for the least loss. Give the runs' validation loss, "
            "which is far less noisy, or set them side by side with `losscast compare`."
        )
    if np.isnan(runs.params).all() and np.isnan(runs.tokens).all() and np.isfinite(runs.flops).any():
        raise DataError(
            "A sweep needs each run's size and tokens, not its FLOPs. Name them with `--params-column` and "
            "`--tokens-column`."
        )
    refuse_one_batch_for_all(runs)
    runs = with_blow_ups(with_named_sizes(with_titled_scale(runs, title)))
    names, found = _optimizers(runs), []
    for name in dict.fromkeys(names):
        own = runs if len(set(names)) == 1 else subset(runs, np.array(names) == name)
        if "mixed" not in runs._log.options.keep:
            refuse_mixed(own._used.drop(columns=headers_for(own._used, "optimizer")), own._log)
        found.append(trials_of(replace(own, cautions=runs.cautions), name or None))
    return found
