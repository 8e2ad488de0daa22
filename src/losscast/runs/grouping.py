"""Each row's recipe, from one column or from several columns of settings."""

import re
from typing import Any

import numpy as np

from losscast.lazy import pd
from losscast.runs import columns, selection
from losscast.runs.log import Log
from losscast.runs.rows import group_ids, headers_for

MARK = " (baseline)"
_MOST_KINDS = 200


def labels_of(log: Log, by: str, baseline: str | None) -> Any:
    """With several columns, a row is named by the settings in which it differs from the baseline.

    `baseline` is the name that this gives to the recipe that should be the baseline instead.
    """
    aliases = {header.casefold(): role for role, header in log.chosen.items()}
    whole = by.casefold() in aliases or columns.spelt(log.table, by)
    found = {
        each: selection.text_of(
            log.table[aliases.get(each.casefold()) or columns.find(log.table, each, "--by")]
        )
        for each in ([by] if whole else map(str.strip, by.split(",")))
    }
    if len(found) == 1:
        return next(iter(found.values()))
    found = {name: selection.as_switch(cells) for name, cells in found.items()}
    named = _named(found, _likely_baseline(log, found))
    return _named(found, int(np.argmax(named == baseline))) if (named == baseline).any() else named


def _likely_baseline(log: Log, settings: dict[str, Any]) -> int:
    """A row so tagged, or with every switch off, or else the one most repeated or changed in one setting."""
    tags = [
        selection.text_of(log.table[each], str.casefold) == "baseline"
        for each in headers_for(log.table, "tag", "note")
    ]
    off = sum(cells.str.fullmatch("(?i)0|false|no|off|none") for cells in settings.values()) == len(settings)
    if marked := [each for each in (*tags, off) if np.any(each)]:
        return int(np.argmax(marked[0]))
    table = pd.DataFrame({name: cells.str.casefold() for name, cells in settings.items()})
    kind = group_ids(table, list(settings))
    rows = np.sort(np.unique(kind, return_index=True)[1])[:_MOST_KINDS]
    cells = table.to_numpy()[rows]
    neighbours = ((cells[:, None] != cells).sum(axis=2) == 1).sum(axis=1)
    # A run that was tried again with its seed is no repeat.
    seeds = log.table[headers_for(log.table, "seed") or ["name"]].assign(kind=kind)
    named = (log.table["name"] != "").any() or seeds.columns[0] != "name"
    repeats = np.bincount((seeds.drop_duplicates() if named else seeds)["kind"])[kind[rows]]
    return int(rows[np.argmax(neighbours + repeats)])


def _named(settings: dict[str, Any], baseline: int) -> Any:
    base = {name: cells.iloc[baseline] for name, cells in settings.items()}
    changed = [
        (f"{name}=" + cells).where(cells.str.casefold() != base[name].casefold(), "")
        for name, cells in settings.items()
    ]
    said = (
        cell if re.fullmatch(r"(?i)(?!true|false|none|no$|off$)[a-z].*", cell) else f"{name}={cell}"
        for name, cell in base.items()
    )
    plain = ", ".join(said) + MARK
    named = ["+".join(filter(None, row)) or plain for row in zip(*changed, strict=True)]
    filled = sum(each != "" for each in settings.values()) > 0
    return pd.Series(named, changed[0].index, dtype=object).where(filled, "")
