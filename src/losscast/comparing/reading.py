"""The runs of each recipe, from rows of one table, from several tables, or from columns side by side."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from losscast.cautions import Caution, caution, listing
from losscast.comparing import names
from losscast.comparing.labels import recipe_column, summaries_in, with_news_carried
from losscast.comparing.request import CompareRequest
from losscast.errors import InputError
from losscast.frozen import Frozen
from losscast.options import FallbackText, Reading
from losscast.runs import columns, metrics
from losscast.runs.grouping import MARK
from losscast.runs.options import several
from losscast.runs.read import Grouped, read_groups
from losscast.runs.record import Run
from losscast.runs.states import NOTHING_LOGGED
from losscast.runs.table import Runs
from losscast.transformer.flops import training_flops
from losscast.units import read_number

MAX_RECIPES = 101  # a hundred changes and their baseline
SECTION = "section"  # the label that holds the heading above a run
_TOKENS = re.compile(r"(?i)(\d[\d.]* ?[mbt]) ?tok\w*")
_ID = re.compile(r"[A-Za-z]{0,3}-?\d{1,3}[a-z']?|[A-Z]'?")
_DITTO = ('"', "\u3003", "\u2033", "ditto")


@dataclass(frozen=True)
class Entries:
    recipes: dict[str, list[Run]]  # in the table's order
    baseline: str
    losses: tuple[str, ...]  # the columns that the loss is, or is the mean of. A table may have none
    tables: tuple[Runs, ...]
    by: str | None  # the column that names the recipes
    one_yardstick: bool  # whether they come from one table, or from a column that the user named
    cautions: tuple[Caution, ...]
    rows: tuple[Run, ...] = ()  # of one table, in its order
    continued: bool = False  # whether any run starts from a checkpoint
    base: str | None = None  # the baseline, if it is that checkpoint as it was


def read_recipes(request: CompareRequest, scores: tuple[str, ...]) -> Entries:
    """`scores` name or match the columns to read as scores, whatever they are called."""
    sources, options = request.recipes, Reading(continued=request.continued) | request.reading
    if len(sources) == 1 and isinstance(sources[0], list | tuple):
        sources = tuple(sources[0])
    if sources and all(isinstance(each, Run) for each in sources):  # they name their own recipes
        sources = (sources,)
    if not sources:
        raise InputError("Give a table of recipes, or one table for each.")
    one_table = request.by is not None or (len(sources) == 1 and not isinstance(sources[0], Mapping))
    if one_table:
        read = partial(
            _one_table, sources[0] if len(sources) == 1 else list(sources), request.by, options, scores
        )
        found = read(None)
    else:
        found = _several_tables(sources, options, scores)
    if not 2 <= len(found.recipes) <= MAX_RECIPES:
        raise InputError(
            f"A comparison takes 2 to {MAX_RECIPES} recipes, and there are {len(found.recipes)}. Give "
            f"several "
            "files, a column of losses for each recipe, or one file and `--by COLUMN`."
        )
    listed = list(found.recipes)
    if request.baseline is not None and (chosen := _recipe_called(request.baseline, found)):
        if one_table and "," in (found.by or "") and not chosen.endswith(MARK):
            found = read(chosen)  # the others are named by how they differ from it
            chosen = next((name for name in found.recipes if name.endswith(MARK)), chosen)
        return replace(found, baseline=chosen)
    # Two tables are given in an order that says which is the baseline.
    return replace(
        found, baseline=names.named_baseline(listed, sure=len(listed) == 2 and not one_table) or ""
    )


def _recipe_called(name: str, entries: Entries) -> str | None:
    """By its own name, or that of one of its runs. A project's default may be another table's."""
    known = {names.key_of(run.name): each for each, runs in entries.recipes.items() for run in runs}
    as_written = [
        each for each, runs in entries.recipes.items() if any(name in run.labels.values() for run in runs)
    ]
    known |= {names.key_of(name): as_written[0]} if len(as_written) == 1 else {}
    known |= {names.key_of(each): each for each in entries.recipes}
    if names.key_of(name) not in known and not isinstance(name, FallbackText):
        raise InputError(f"Unknown `--baseline` {name!r}. Choose from: {listing(entries.recipes, 20)}.")
    return known.get(names.key_of(name))


def _gathered(labelled: list[tuple[str, Run]]) -> tuple[dict[str, list[Run]], list[Caution]]:
    """Each recipe goes under its most usual spelling."""
    spellings, runs = defaultdict[str, Counter[str]](Counter), defaultdict[str, list[Run]](list)
    short = names.without_shared_folders({label for label, _ in labelled})
    labelled = [(short.get(label, label), run) for label, run in labelled]
    bare = names.without_serials({label for label, _ in labelled})
    labelled = [(names.without_seed(bare.get(label, label)), run) for label, run in labelled]
    repeated = names.repeats_in({label for label, _ in labelled})
    for label, run in ((repeated.get(label, label), run) for label, run in labelled):
        spellings[names.key_of(label)][label] += 1
        runs[names.key_of(label)].append(run)
    usual = {
        key: min(seen, key=lambda each: (-seen[each], len(each), each.swapcase()))
        for key, seen in spellings.items()
    }
    merged = [" = ".join(sorted(seen)) for seen in spellings.values() if len(seen) > 1]
    return {usual[key]: each for key, each in runs.items()}, [
        caution("spellings", merged=sorted(merged))
    ] if merged else []


def _recipe_name(label: str, run: Run, sized: bool) -> str:
    label = names.without_seed(names.plain(label))
    if not sized:
        return label
    label = names.without_size(label, run.stated.params)
    return names.without_length(label, run.stated.params, run.tokens) if run.tokens > 0 else label


def _one_table(
    source: Any, by: str | None, options: Reading, scores: tuple[str, ...], baseline: str | None
) -> Entries:
    cautions = []
    whole = None
    if by is None or isinstance(by, FallbackText):  # a default may be another table's column
        whole = read_groups(source, scores=scores, **options)
    if whole and not (by and _has_columns(whole, by)):
        picked = isinstance(source, tuple) and isinstance(source[0], Run)
        # Then a row is a recipe, and its losses are on several sets.
        picked |= whole.runs.continued or (len(whole.runs.sources) > 1 and len(whole.losses) > 1)
        picked |= baseline in {run.name for run in whole.records}
        if (by := recipe_column(whole) or (whole.runs.columns.get("name") if picked else None)) is None:
            if not whole.losses[1:] and (known := {each for run in whole.records for each in run.labels}):
                known |= {whole.runs.columns.get("name", "name")}
                raise InputError(
                    f"Name the column of recipes with `--by`. The table has: {listing(sorted(known), 20)}."
                )
            return _side_by_side(source, options)
        cautions.append(caution("recipes-from", header=by))
    assert by is not None
    table = read_groups(source, by, scores, baseline, **options)
    labelled, skipped, heading = list[tuple[str, Run]](), [], ""
    every = set(table.labels)
    spelt_out = names.spelt_out(every)
    summaries = summaries_in(table.records) if "," in by else {}
    for own, run in zip(table.labels, table.records, strict=True):
        label = summaries.get(run) or spelt_out.get(own, own)
        # A name may be written once above its seeds.
        if labelled and (
            label in _DITTO or (not label and run.series and columns.candidates(run.labels, "seed"))
        ):
            label = labelled[-1][0]
        if _is_bare(run, by) or names.is_no_run(label or run.name, every) or not (label or run.series):
            skipped.append(label or run.name)
            heading = label if _is_bare(run, by) else heading
        elif not label:
            raise InputError(f"{run.name} has no {by!r}. Fill it in.")
        else:
            labelled.append(
                (label, replace(run, labels=Frozen({**run.labels, SECTION: heading})) if heading else run)
            )
    if skipped:
        cautions.append(caution("not-runs", sorted(set(skipped))))
    labelled = _sized_by_name(_sized_by_section(_without_own_seeds(with_news_carried(labelled))))
    described = names.described_once({label for label, _ in labelled})
    labelled = _with_ids_spelt_out([(described.get(label, label), run) for label, run in labelled])
    sized = _names_hold_sizes(labelled)
    unsized = _swept_by_name(
        [(_recipe_name(label, run, sized), run) for label, run in labelled], table.losses
    )
    recipes, notes = _gathered(unsized)
    return Entries(
        recipes,
        "",
        table.losses,
        (table.runs,),
        by,
        True,
        (*cautions, *notes),
        tuple(run for _, run in unsized),
    )


def _has_columns(table: Grouped, by: str) -> bool:
    headers = {*table.runs.columns.values(), *(each for run in table.records for each in run.labels)}
    return all(columns.spelt(headers, each) for each in by.split(","))


def _with_ids_spelt_out(labelled: list[tuple[str, Run]]) -> list[tuple[str, Run]]:
    """`1 + 2` is made of the rows that a column numbers so."""
    combined = {label: parts for label, _ in labelled if (parts := names.parts_of(label))[1:]}
    for header in dict.fromkeys(each for _, run in labelled for each in ("", *run.labels) if combined):
        ids = {run.labels.get(header, run.name).lstrip("#"): label for label, run in labelled}
        if len(ids) < len(labelled) or not all(map(_ID.fullmatch, ids)):
            continue
        spelt = {
            label: " + ".join(ids[each.lstrip("#")] for each in parts)
            for label, parts in combined.items()
            if all(each.lstrip("#") in ids for each in parts)
        }
        return [(spelt.get(label, label), run) for label, run in labelled]
    return labelled


def _without_own_seeds(labelled: list[tuple[str, Run]]) -> list[tuple[str, Run]]:
    """Where most names end in their run's seed. One that does so alone, as `decay to 0` may, is chance."""
    bare = [
        (names.without_ending(label, seed), run)
        for label, run in labelled
        for seed in [run.labels[each] for each in columns.candidates(run.labels, "seed")][:1] or [""]
    ]
    shortened = sum(old != new for old, new in zip(labelled, bare, strict=True))
    return bare if 2 * shortened > len(labelled) else labelled


def _sized_by_section(labelled: list[tuple[str, Run]]) -> list[tuple[str, Run]]:
    """From headings such as `350M runs` or `1.3B / 26B tokens`, if every run is under one."""
    headings = [run.labels.get(SECTION) or run.labels.get("table", "") for _, run in labelled]
    sizes = [names.size_in(_TOKENS.sub("", each)) for each in headings]
    if any(run.stated.params for _, run in labelled) or None in sizes or len(set(sizes)) < 2:
        return labelled
    tokens = [read_number(match[1]) if (match := _TOKENS.search(each)) else None for each in headings]
    known = all(tokens) and not any(run.tokens > 0 for _, run in labelled)
    found = []
    for (label, run), size, count in zip(labelled, sizes, tokens, strict=True):
        if known and size and count:
            run = replace(run, tokens=count, flops=float(training_flops(size, count)))
        found.append((label, replace(run, stated=replace(run.stated, params=size))))
    return found


def _sized_by_name(labelled: list[tuple[str, Run]]) -> list[tuple[str, Run]]:
    """With no column of sizes, a baseline that is named at several shows that the names give them."""
    if any(run.stated.params for _, run in labelled):
        return labelled
    sized = [
        (label, replace(run, stated=replace(run.stated, params=names.size_in(label))))
        for label, run in labelled
    ]
    return sized if _names_hold_sizes(sized) else labelled


def _swept_by_name(labelled: list[tuple[str, Run]], losses: tuple[str, ...]) -> list[tuple[str, Run]]:
    """Where the baseline is named at several learning rates, each recipe stands at its best."""
    named = [names.rate_in(label) for label, _ in labelled]
    stems, rates = [stem for stem, _ in named], [rate for _, rate in named]
    if len(set(stems)) < 2 or not (all(stems) and losses):
        return labelled
    baseline = names.named_baseline(sorted(set(stems))) or "adamw"
    own = {
        rate for stem, rate in zip(stems, rates, strict=True) if names.key_of(stem) == names.key_of(baseline)
    }
    if len(own) < 2 or None in own:
        return labelled
    trials = defaultdict[object, dict[float | None, list[float]]](dict)
    cells = [
        (names.key_of(stem), run.stated.params, f"{run.tokens:.2g}")
        for stem, (_, run) in zip(stems, labelled, strict=True)
    ]
    for cell, rate, (_, run) in zip(cells, rates, labelled, strict=True):
        if run.finals.keys() >= set(losses):
            trials[cell].setdefault(rate, []).append(fmean(run.finals[each].value for each in losses))
    best = {cell: min(ends, key=lambda rate: fmean(ends[rate])) for cell, ends in trials.items()}
    return [
        (
            stem,
            replace(
                run,
                stated=replace(run.stated, lr=rate or run.stated.lr),
                superseded=run.superseded or (run.state == "finished" and rate != best.get(cell, rate)),
            ),
        )
        for stem, cell, rate, (_, run) in zip(stems, cells, rates, labelled, strict=True)
    ]


def _names_hold_sizes(labelled: list[tuple[str, Run]]) -> bool:
    """`muon-190M` and `muon-600M` are one recipe, unless size is all that tells the recipes apart."""
    sizes, spelt = defaultdict[str, set[float | None]](set), dict[str, str]()
    for label, run in labelled:
        name = _recipe_name(label, run, True)
        sizes[spelt.setdefault(names.key_of(name), name)].add(run.stated.params)
    baseline = names.named_baseline(list(sizes)) or max(sizes, key=lambda name: len(sizes[name]), default="")
    return len(sizes) > 1 and len(sizes[baseline] - {None}) > 1


def _is_bare(run: Run, by: str) -> bool:
    """A heading has nothing but its name."""
    others = [text for header, text in run.labels.items() if columns.words(header) != columns.words(by)]
    others += [run.reason] if run.reason != NOTHING_LOGGED else []
    said = (text for text in others if text.strip("-\u2013\u2014=_*: "))
    return not (
        run.series or run.tokens > 0 or run.step > 0 or any(said) or (run.stated.params and run.flops > 0)
    )


def _side_by_side(source: Any, options: Reading) -> Entries:
    table = read_groups(source, **Reading(loss="*") | options)
    recipes = {
        header: [
            replace(
                run,
                state="finished",
                series=Frozen({"loss": run.series[header]}),
                finals=Frozen({"loss": run.finals[header]}),
            )
            for run in table.records
            if header in run.finals
        ]
        for header in table.losses
    }
    if empty := [header for header, runs in recipes.items() if not runs]:
        raise InputError(
            "Each column of losses is taken for a recipe, and no finished run has a value in "
            f"{listing(empty)}. Fill it in, choose the columns with `--loss-column`, or name a column of "
            "recipes with `--by`."
        )
    return Entries(recipes, "", ("loss",), (table.runs,), None, True, ())


def _several_tables(sources: tuple[Any, ...], options: Reading, scores: tuple[str, ...]) -> Entries:
    named = sources[0] if len(sources) == 1 else dict(zip(_table_names(sources), sources, strict=True))
    tables = {str(name): read_groups(source, scores=scores, **options) for name, source in named.items()}
    first, labelled = next(iter(tables.values())), []
    kinds = {name: each.losses for name, each in tables.items()}
    if len({frozenset(each) if len(each) != 1 else None for each in kinds.values()}) > 1:
        raise InputError(
            "The tables do not have the same losses. Name those that they share with `--loss-column`."
        )
    for name, table in tables.items():
        label = names.without_seed(name)
        if re.fullmatch(r"results(_\d{4}-.*)?", Path(name).stem) and len(table.records) == 1:
            label = names.without_seed(table.records[0].name)  # the harness names its files by date
        for run in table.records:
            own = replace(run, name=name) if len(table.records) == 1 else run
            if len(table.losses) == 1 and table.losses != first.losses:
                own = _renamed(own, table.losses[0], first.losses[0])
            labelled.append((label, own))
    recipes, notes = _gathered(labelled)
    headers = {each.losses for each in tables.values()}
    vouched = not first.losses or (bool(several(options.get("loss"))) and headers != {("loss",)})
    vouched |= not any(map(metrics.is_per_token, first.losses)) and len(headers) == 1
    return Entries(
        recipes, "", first.losses, tuple(each.runs for each in tables.values()), None, vouched, tuple(notes)
    )


def _renamed(run: Run, old: str, new: str) -> Run:
    series, finals = (
        Frozen({new if name == old else name: each for name, each in found.items() if name != new})
        for found in (run.series, run.finals)
    )
    return replace(run, series=series, finals=finals)  # type: ignore[arg-type]


def _table_names(sources: tuple[Any, ...]) -> list[str]:
    if all(isinstance(source, str | os.PathLike) for source in sources):
        paths = [Path(source) for source in sources]
        for found in (
            [path.stem for path in paths],
            [path.parent.name for path in paths],
            list(map(str, paths)),
        ):
            if len(set(map(names.key_of, found))) == len(found) and all(found):
                return found
    return ["base", "new"] if len(sources) == 2 else [f"recipe {index + 1}" for index in range(len(sources))]
