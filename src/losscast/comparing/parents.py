"""Which recipe each change was made to."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise

from losscast.cautions import Caution, caution, listing
from losscast.comparing import names
from losscast.comparing.reading import SECTION
from losscast.comparing.settings import by_settings
from losscast.comparing.stacking import Stacking, kept_rows, rows_above, undecided_rows
from losscast.errors import InputError
from losscast.runs import columns
from losscast.runs.record import Run

_HEADS = re.compile(r"(?i)(.+?)[ _(-]+(?:baseline|base|control)\)?")
_NUMBERED = re.compile(r"(?P<id>[A-Za-z#]{0,3}-?\d+[a-z]?)[ _:.)-]+(?P<rest>.+)")
_LESS = re.compile(r"(?i)(.+?)(?: [-\u2212\u2013] ?|[ _,(-]+(?:w/o|wo|without|minus|sans|but no|no)[ _-])\w")
_WITHOUT = re.compile(r"(?i)\s*([-\u2212\u2013]|w/o|without\b|minus\b)")
_ON_TOP = re.compile(
    r"(?i)(?:\b(?:on top of|buil[dt]s? on|based on|stacked on|forked from)|"
    r"(?:^|[,;(] ?|run |ran |trained |also )(?:with|w/|includes|incl\.?|uses|using|has|\+)) "
    r"([^,;()]+?)(?: too| as well| enabled| on)?(?:[,;()]|\.?$)"
)
_UNDER = re.compile(
    r"(?i)\b(?:base(?:line)? ?[:=]|base(?:line)? is|parent:?|on top of|buil[dt] on|based on|on|with|vs\.?) ?"
    r"([^,;()]+?)(?:[,;()]|$)"
)
_REFERS = re.compile(r"(?i)(?:(?:same )?(?:as|like) )?(.+?)(?:,? (?:but|with|and|plus|w/|except)|[,:]) (.+)")
_BRANCH = re.compile(r"[\u21b3\u2514\u251c\u2502\u2937\u2192>]|&nbsp;&nbsp;|&emsp;")  # one level of a tree
_ABOVE = re.compile(r"(?i)\W*((same )?(as )?(the )?(above|prev(ious)?|last)( row| run)?|\^|idem|ditto)\W*")
_FURTHER = re.compile(r"(?i)\s*(also|then|and|further|additionally)\b")
_IDS = columns.word_set("id commit sha run name version exp no nr row index")
NO_PARENT = re.compile(r"(?i)\W*(none|null|n/?a|nan|root)?\W*")


@dataclass(frozen=True)
class Lineage:
    """Each change's possible parents. Of a combination's parts the best counts; of two readings, both."""

    parents: dict[str, list[str]]
    parts: dict[str, dict[str, str]]  # of each change that is not built on another: their names, by key
    cautions: tuple[Caution, ...]
    either_way: frozenset[str] = frozenset()  # those with two readings, though neither is the baseline


def stated_parents(recipes: Mapping[str, list[Run]]) -> dict[str, str]:
    cells = {
        name: [run.labels[each] for run in runs for each in columns.candidates(run.labels, "parent")]
        for name, runs in recipes.items()
    }
    return {
        name: next(each for each in said if not NO_PARENT.fullmatch(each))
        for name, said in cells.items()
        if not all(map(NO_PARENT.fullmatch, said))
    }


def aliases(recipes: Mapping[str, list[Run]]) -> dict[str, str]:
    """A parent may be named as a recipe, by one of its runs' names or commits, or as `E1` of `E1 muon`."""
    spelt = {(each, name) for name, runs in recipes.items() for each in (name, *(run.name for run in runs))}
    numbered = [(match, name) for each, name in spelt if (match := _NUMBERED.fullmatch(each))]
    halves = {(names.key_of(half), name) for match, name in numbered for half in match.groups()}
    counts = Counter(key for key, _ in halves)
    known = {key: name for key, name in halves if counts[key] == 1}
    for name, runs in recipes.items():
        for run in runs:
            ids = [
                text
                for header, text in run.labels.items()
                if (header == "#" or _IDS.intersection(columns.words(header)))
                and not columns.fits(header, "parent")
            ]
            known |= dict.fromkeys(map(names.key_of, (run.name, *ids)), name)
    return known | {names.key_of(name): name for name in recipes}


def _by_column(recipes: Mapping[str, list[Run]]) -> tuple[dict[str, str], list[Caution]]:
    stated = stated_parents(recipes)
    known = aliases(recipes) if stated else {}
    found = {
        name: known.get(names.key_of(each)) or known.get(names.key_of(names.without_seed(each)))
        for name, each in stated.items()
    }
    if len(set(stated.values())) == 1 and not any(found.values()):  # it may be the model that all began from
        return {}, [caution("unknown-parents", parents=sorted(set(stated.values())))]
    if lost := [name for name, parent in found.items() if parent is None]:
        raise InputError(
            f"The parent of {lost[0]}, {stated[lost[0]]!r}, is not in the table. Add its run, or pass "
            f"`--no-stacked`. "
            f"The recipes are: {listing(recipes, 20)}."
        )
    return {name: parent for name, parent in found.items() if parent and parent != name}, []


def _by_words(recipes: Mapping[str, list[Run]]) -> dict[str, str]:
    """From a name such as `full w/o qk`, or a note or heading such as `on top of muon`."""
    known, found = aliases(recipes), {}
    whole = next(filter(names.is_whole, recipes), None)
    for name, runs in recipes.items():
        notes = (run.labels[each] for run in runs for each in columns.candidates(run.labels, "note"))
        heading = _UNDER.finditer(runs[0].labels.get(SECTION, ""))
        said = (_LESS.match(name), *map(_ON_TOP.search, notes), *heading)
        parents = (known.get(names.key_of(each[1].strip())) for each in said if each)
        if parent := next((each for each in parents if each and each != name), None):
            found[name] = parent
        elif whole and _WITHOUT.match(name):
            found[name] = whole
    return found


def _by_reference(recipes: Mapping[str, list[Run]]) -> dict[str, tuple[str, str]]:
    """The parent and the rest of a name such as `v2 + qk`, `previous + qk` or `also qk`."""
    known, own, found = aliases(recipes), set(map(names.key_of, recipes)), {}
    for above, name in pairwise(recipes):
        first, *rest = names.parts_of(name)
        if not rest and (match := _REFERS.fullmatch(name)):
            first, *rest = match.groups()
            if names.key_of(first) in own and not name.startswith(first):  # `same as muon but ...`
                found[name] = known[names.key_of(first)], rest[0]
        if _FURTHER.match(name):
            found[name] = above, name
        elif rest and names.key_of(first) not in own:
            parent = above if _ABOVE.fullmatch(first) else known.get(names.key_of(first), name)
            found |= {name: (parent, " + ".join(rest))} if parent != name else {}
    return found


def _by_tree(recipes: Mapping[str, list[Run]]) -> dict[str, str]:
    """Rows drawn as a tree belong to the last row above that is less deep."""
    found, path = {}, list[tuple[int, str]]()
    for name in recipes:
        depth = len(_BRANCH.findall(re.split(r"(?<![&a-z])[A-Za-z\d]", name)[0]))
        path = [each for each in path if each[0] < depth]
        if path:
            found[name] = path[-1][1]
        path.append((depth, name))
    return found


def _by_group(recipes: Mapping[str, list[Run]]) -> dict[str, str]:
    """`c4/muon` was made to `c4/baseline`, where several groups each have one."""
    heads = {
        match[1]: name for name in recipes if (match := re.fullmatch(r"(?i)(.+[/_: -])base(line)?", name))
    }
    found = {
        name: heads[start] for start in sorted(heads, key=len) for name in recipes if name.startswith(start)
    }
    return {name: head for name, head in found.items() if len(heads) > 1 and name not in heads.values()}


def with_reseeds_merged(
    recipes: Mapping[str, list[Run]], baseline: str, stacked: bool | None
) -> tuple[dict[str, list[Run]], list[Caution]]:
    """A row that changes only the seed is a repeat of its parent."""
    found, notes = dict(recipes), []
    for name in (name for name in recipes if name != baseline and names.is_only_a_seed(name)):
        if len(found) > 2 and name not in _by_column(found)[0].values():
            parent = lineage_of(found, baseline, stacked).parents[name][0]
            found[parent] = found[parent] + found.pop(name)
            notes.append(caution("reseeded", name=name, parent=parent))
    return found, notes


def lineage_of(
    recipes: Mapping[str, list[Run]], baseline: str, stacked: bool | None, seems: Stacking = "unknown"
) -> Lineage:
    order = [name for name in recipes if name != baseline]
    referred = _by_reference(recipes)
    bare = names.without_shared_ends(list(recipes)) | {name: rest for name, (_, rest) in referred.items()}
    if len(families := {name: match[1] for name in recipes if (match := _HEADS.fullmatch(bare[name]))}) > 1:
        bare |= families
    base, keys = names.key_of(bare[baseline]), {names.key_of(bare[name]) for name in order}
    parts = {
        name: {
            key: each for each in names.parts_among(bare[name], keys) if (key := names.key_of(each)) != base
        }
        for name in order
    }
    parts = {name: own if len(own) > 1 else dict.fromkeys(own, name) for name, own in parts.items()}
    above = rows_above(recipes, baseline)
    if stacked is not None:
        return Lineage({name: [above[name] if stacked else baseline] for name in order}, parts, ())
    stated, cautions = _by_column(recipes)
    worded = _by_tree(recipes) | {name: parent for name, (parent, _) in referred.items()} | _by_words(recipes)
    implied, confounded = by_settings(recipes, baseline)
    implied |= _by_group(recipes)
    others = [name for name in order if names.is_another_baseline(name)]
    listed = list(recipes)  # rows between two baselines that each head some belong to the first
    heads = bool(others) and listed[-1] not in (baseline, *others)
    earlier = listed[listed.index(baseline) : listed.index(others[0])] if heads else []
    kept, undecided = kept_rows(recipes, baseline), undecided_rows(recipes)
    by_decision = not stated and any(name in kept for name in order[:-1])
    parents, last_kept, doubtful, either_way = {}, baseline, False, set[str]()
    for name in order:
        subsets = [other for other in order if parts[other].keys() < parts[name].keys()]
        if name in stated:
            parents[name] = [stated[name]]
        elif name in worded:
            parents[name] = [worded[name]]
        elif subsets:
            parents[name] = subsets
        elif by_decision:
            parents[name] = [last_kept]
            if above[name] in undecided and above[name] != last_kept:
                parents[name].append(above[name])
                either_way.add(name)
        elif name in implied:
            parents[name] = [implied[name]]
        elif not stated and seems == "stacked":
            parents[name] = [above[name]]
        elif (
            not stated
            and seems != "flat"
            and above[name] != baseline
            and (seems == "either" or name.lstrip().startswith("+"))
        ):
            parents[name], doubtful = [baseline, above[name]], True
        else:
            parents[name] = [baseline, *(() if name in others or name in earlier else others[-1:])]
        if name in kept:
            last_kept = name
    for name in order:
        seen = [name]
        while (parent := parents[seen[-1]][0]) != baseline:
            if parent in seen:
                raise InputError(
                    f"{listing(seen)} are each other's parents. Mend that column, or pass `--no-stacked`."
                )
            seen.append(parent)
    for name in (name for name in order if parents[name] == [baseline] and name in confounded):
        cautions.append(caution("confounded", [name], headers=confounded[name]))
    if either_way:
        cautions.append(caution("stacked/undecided"))
    if by_decision:
        cautions.append(caution("stacked/kept"))
    if others and any(each == [baseline, others[-1]] for each in parents.values()):
        cautions.append(caution("stacked/baselines", first=baseline, second=others[-1]))
    if doubtful:
        cautions.append(caution("stacked/all-gain" if seems == "either" else "stacked"))
    if seems == "stacked" and not (stated or by_decision):
        cautions.append(caution("stacked/said"))
    return Lineage(parents, parts, tuple(cautions), frozenset(either_way))
