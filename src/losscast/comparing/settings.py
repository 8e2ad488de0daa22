"""What a table's columns of settings say that each change holds, beyond its name."""

import math
from collections.abc import Mapping

from losscast.comparing import names
from losscast.comparing.labels import settings_in
from losscast.runs import columns
from losscast.runs.record import Run
from losscast.units import read_number

_STATED = {"lr": "lr learning rate", "batch_tokens": "batch bs bsz", "batch_size": "batch bs bsz"}
_DATA = "data dataset corpus mix mixture"


def _settings(runs: list[Run], headers: list[str]) -> dict[str, str]:
    """Those in which its runs agree."""
    seen = {header: {run.labels.get(header, "").casefold() for run in runs} for header in headers}
    seen |= {name: {f"{getattr(run.stated, name) or 0:.2g}" for run in runs} - {"0"} for name in _STATED}
    return {header: text for header, texts in seen.items() if len(texts) == 1 and (text := min(texts))}


def _is_named_for(name: str, header: str, text: str) -> bool:
    """As `muon` is for optimizer=muon, and `higher lr` for lr=0.001."""
    own, spelt = names.words_of(name), "".join(names.words_of(name))
    about = _STATED.get(header) or (_DATA if set(columns.words(header)) & set(_DATA.split()) else header)
    if (number := read_number(text)) is not None:
        said = any(math.isclose(read_number(word) or math.nan, number) for word in own)
    else:
        said = any(len(word) > 1 and word in spelt for word in names.words_of(text))
    return said or bool(set(own) & set(names.words_of(about))) or "".join(columns.words(header)) in spelt


def by_settings(
    recipes: Mapping[str, list[Run]], baseline: str
) -> tuple[dict[str, str], dict[str, list[str]]]:
    """The parent of each change that holds another's setting, and the choices that no name explains."""
    headers = settings_in([run for runs in recipes.values() for run in runs])
    headers += [
        each for each in columns.candidates(recipes[baseline][0].labels, "recipe") if each not in headers
    ]
    held = {name: _settings(runs, headers) for name, runs in recipes.items()}
    # A column with a value for each recipe only names them.
    base = {
        header: text
        for header, text in held[baseline].items()
        if len({each.get(header) for each in held.values()}) < len(recipes)
    }
    moved = {
        name: {each for each in own.items() if base.get(each[0], each[1]) != each[1]}
        for name, own in held.items()
    }
    named = {name: {each for each in own if _is_named_for(name, *each)} for name, own in moved.items()}
    parents, unexplained = {}, {}
    for name, own in moved.items():
        under = [
            other
            for other in moved
            if named[other] and named[other] <= own - named[name] and moved[other] <= own
        ]
        if under := [other for other in under if moved[other] < own or not named[name]]:
            parents[name] = max(under, key=lambda other: len(moved[other]))
        elif found := sorted(header for header, _ in own - named[name] if columns.fits(header, "recipe")):
            unexplained[name] = found
    return parents, unexplained
