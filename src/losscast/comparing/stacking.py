"""Whether rows build on the rows above: by their marks, the title, a column of differences or the results."""

import re
from collections.abc import Mapping
from itertools import pairwise
from typing import Literal

import numpy as np

from losscast.comparing.aims import Aim
from losscast.comparing.alternatives import is_known_choice, is_variant, same_setting
from losscast.comparing.labels import NEW_YARDSTICK, note_of
from losscast.runs import columns
from losscast.runs.record import Run
from losscast.units import read_number

Stacking = Literal["stacked", "flat", "either", "unknown"]
YES = ("yes", "y", "true", "1", "x", "\u2713", "\u2714", "\u2705", "\U0001f44d")
_NO = ("no", "n", "false", "\u2717", "\u2718", "\u274c", "\U0001f44e")
_OF_DECISIONS = re.compile(r"(?i)\W*(keep|kept|accept(ed)?|adopt(ed)?|merged?|decision|verdict)\W*")
_PROMOTED = re.compile(
    r"(?i)\b(promoted|(becomes|now) (the |our )?(new )?base(line)?\b(?! run)\W*$)|^\W*new base(line)?\b|"
    r"\b(runs|rows|everything) (below|after)\b.{0,12}\b(uses?|includes?|ha(s|ve)|builds?)\b|from here on"
)
_KEPT = re.compile(r"(?i)\W*(keep|kept|accept(ed)?|adopt(ed)?|merged?)\W*")
_REVERTED = re.compile(r"(?i)\W*(revert(ed)?|rolled.?back|backed out|undone)\b(?! (to|the)\b).*")
_REJECTED = re.compile(r"(?i)\W*(discard(ed)?|reject(ed)?|dropped|not kept|removed( again)?)\W*")
_OPEN = re.compile(r"(?i)\?+|\W*(tb[dc]|undecided|maybe|unsure)\W*")
_SAID_FLAT = re.compile(
    r"(?i)\b(not|non|never)[ -](cumulative|stacked|incremental)|in isolation|independently|"
    r"(each|every|all)\b[^.;]{0,30}\b(against|vs\.?|on top of|to|from) (the )?(same )?(base|control)"
)
_SAID_STACKED = re.compile(
    r"(?i)\bcumulative(?! (tok|flop|comp|time))|\bincremental(ly)?\b|\b(are|is) stacked|\bstacked (abl|chan)|"
    r"(builds?|built|on top|added|adds|includes|keeps|stacks)\b[^.;|]{0,30}"
    r"\b(previous\b(?! (week|month|sprint|round|table|best|rec))|above\b|one before|last (one|row))"
)
_DIFFERENCES = columns.word_set("delta diff \u03b4 \u2206 vs change gain improvement")
_FEWEST_GAINS, _GAIN = 4, 0.005  # by hand: so many changes seldom all gain this much alone


def _is_marked(runs: list[Run], mark: re.Pattern[str]) -> bool:
    return any(mark.fullmatch(text) for run in runs for text in run.labels.values() if text != run.name)


def _is_taken_back(runs: list[Run]) -> bool:
    return _is_marked(runs, _REVERTED) or _is_marked(runs, _REJECTED) or _is_decided(runs, _NO)


def _is_decided(runs: list[Run], answers: tuple[str, ...]) -> bool:
    cells = (text for run in runs for header, text in run.labels.items() if _OF_DECISIONS.fullmatch(header))
    return any(each.lower().rstrip("\ufe0f") in answers for each in cells)


def is_kept(runs: list[Run]) -> bool:
    notes = (note for run in runs if not NEW_YARDSTICK.search(note := note_of(run)))
    return _is_marked(runs, _KEPT) or _is_decided(runs, YES) or any(map(_PROMOTED.search, notes))


def rows_above(recipes: Mapping[str, list[Run]], baseline: str) -> dict[str, str]:
    """Nothing is built on a row that was taken back."""
    found, last = {}, baseline
    for name, runs in recipes.items():
        if name != baseline:
            found[name] = last
        if name == baseline or not _is_taken_back(runs):
            last = name
    return found


def kept_rows(recipes: Mapping[str, list[Run]], baseline: str) -> set[str]:
    """Those marked so, or else those that stayed in where others were reverted."""
    if kept := {name for name, runs in recipes.items() if name != baseline and is_kept(runs)}:
        return kept
    reverted = any(_is_marked(runs, _REVERTED) for runs in recipes.values())
    return set(rows_above(recipes, baseline).values()) if reverted else set()


def undecided_rows(recipes: Mapping[str, list[Run]]) -> set[str]:
    """Neither kept nor rejected. Where none is marked rejected, a blank may mean that."""
    some_rejected = any(map(_is_taken_back, recipes.values()))
    return {
        name
        for name, runs in recipes.items()
        if all(run.state == "finished" for run in runs) and (some_rejected or _is_marked(runs, _OPEN))
    }


def _by_differences(firsts: list[Run], aim: Aim) -> bool:
    """Whether a column holds each row's difference from the row above."""
    for header in (each for each in firsts[-1].labels if _DIFFERENCES.intersection(columns.words(each))):
        if re.search(r"(?i)prev|above|last", header):
            return True
        given = np.abs(
            [read_number(run.labels.get(header, "").lstrip("+-\u2212")) or 0 for run in firsts[1:]]
        )
        values = np.array([aim.badness(run) for run in firsts])
        values = 100 * values if aim.is_score else np.exp(values)
        by_row, by_first = (
            np.abs(given - np.abs(each)) for each in (np.diff(values), values[1:] - values[0])
        )
        if by_row.sum() < by_first.sum() / 10:
            return True
    return False


def _all_gain(recipes: Mapping[str, list[Run]], aim: Aim) -> bool:
    """Whether every change has at least most of the first one's gain, as it would on top of that."""
    base, *rest = (min(map(aim.badness, runs)) for runs in recipes.values())
    gains, changes = base - np.array(rest), list(recipes)[1:]
    gains = gains[np.isfinite(gains)]
    if aim.is_score or len(gains) < _FEWEST_GAINS or gains.min() < max(_GAIN, 0.6 * gains[0]):
        return False
    rivals = any(same_setting(*each) for each in pairwise(changes) if all(map(is_known_choice, each)))
    rivals |= 2 * sum(same_setting(*each) for each in pairwise(changes)) > len(changes)
    spelt_out = any(is_variant(later, first) for first, later in pairwise(changes))  # as `muon_qk` is
    return bool(gains[0] < gains.max() / 1.3) and not (rivals or spelt_out)


def stacking_of(recipes: Mapping[str, list[Run]], baseline: str, aim: Aim, title: str) -> Stacking:
    if _SAID_FLAT.search(title):
        return "flat"
    if _SAID_STACKED.search(title):
        return "stacked"
    if next(iter(recipes)) != baseline:
        return "unknown"
    if _by_differences([runs[0] for runs in recipes.values()], aim):
        return "stacked"
    return "either" if _all_gain(recipes, aim) else "unknown"
