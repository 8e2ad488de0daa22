"""Which of a table's columns name its recipes, or hold their settings."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from losscast.comparing import names
from losscast.frozen import Frozen
from losscast.runs import columns, metrics
from losscast.runs.read import Grouped
from losscast.runs.record import Run
from losscast.runs.selection import is_ticked
from losscast.runs.states import NOTHING_LOGGED, tells_of_blow_up

_ASIDES = columns.word_set(
    "owner author user who by date day created notes note comment comments link url commit sha host "
    "hostname node cluster memory mem seed seeds rep repeat replicate trial id decision verdict updated "
    "section protocol"
)
_OF_BLOW_UPS = re.compile(
    r"(?i)(n|num|#|seeds|runs)?[ _]?(diverged|divergences|blow.?ups)([ _](seeds|runs))?"
)
NEW_YARDSTICK = re.compile(
    r"(?i)\b(?:(?:new|different|fixed|updated|changed|rebuilt|switched) (?:the )?"
    r"(?:val(?!ue)|eval|test|data ?load|cluster|code)|(?:val|eval|test)\w* (?:set|data|split) "
    r"(?:was |has |is )?(?:rebuilt|changed|fixed|updated|regenerated|new)|"
    r"(?:new|switch|mov|chang|clean|dedup|decontam|rebuil|regenerat|refresh|replac|swap)\w* (?:[\w-]+ ){0,3}"
    r"(?:val(?!ue)|eval|test|held.?out)\w*[ _-](?:set|data|split|shard))"
)
_WORD = re.compile("[A-Za-z]{2}")
_MADE_UP = re.compile(r"[a-z]+-[a-z]+-\d+")
_OF_RECIPES = re.compile(
    r"(recipe|change|variant|ablation|treatment|arm|method|description|intervention)s?( name)?"
)


def summaries_in(runs: Sequence[Run]) -> dict[Run, str]:
    """Rows that say only `Total` or the like, where most rows have words in several columns."""
    worded = {run: [text for text in run.labels.values() if _WORD.search(text)] for run in runs}
    if 2 * sum(len(each) > 1 for each in worded.values()) <= len(runs):
        return {}
    return {run: each[0] for run, each in worded.items() if len(each) == 1 and names.is_no_run(each[0], ())}


def recipe_column(table: Grouped) -> str | None:
    """The column that names the recipes, if the table plainly has one."""
    summaries = summaries_in(table.records)
    runs = [run for run in table.records if run.series or run.reason != NOTHING_LOGGED]
    runs = [run for run in runs if run not in summaries]
    texts = defaultdict[str, set[str]](set)
    for run in runs:
        for header, text in run.labels.items():
            texts[header].add(text)
    if named := table.runs.columns.get("name"):
        texts[named] = {names.without_seed(run.name) for run in runs}
    ticked = [header for header, values in texts.items() if is_ticked(values) and not _is_aside(header)]
    if ticked[1:] and not named:
        return ",".join(ticked)
    varied = [header for header, values in texts.items() if len(values) > 1]
    plain = [header for header in varied if _OF_RECIPES.fullmatch(" ".join(columns.words(header)))]
    plain += [
        header for header in varied if names.named_baseline(sorted(texts[header])) and not _is_aside(header)
    ]
    plain.sort(
        key=lambda header: header != named and not all(header in run.labels for run in runs if run.series)
    )
    if plain or table.losses[1:]:
        return plain[0] if plain else None
    # A tracker makes up its runs' names, and their settings say what they are.
    if named and all(_MADE_UP.fullmatch(run.name) for run in runs):
        swept = [table.runs.columns["lr"]] if len({run.stated.lr for run in runs}) > 1 else []
        if swept := swept + settings_in(runs):
            return ",".join(swept)
    worded = [each for each in varied if not _is_aside(each) and any(map(_WORD.search, texts[each]))]
    settings = [each for each in worded if 2 * len(texts[each]) <= len(runs)]
    if settings and (both := [*settings, *_ablated(runs, settings, table.runs.columns)])[1:]:
        return ",".join(both)
    if len({run.stated.params for run in runs}) > 1:  # then a run's name is apt to be its size's
        worded = [each for each in worded if each != named]
    if switches := [each for each in settings_in(runs) if texts[each] <= {"0", "1"}]:
        return ",".join([*settings, *switches])
    return worded[0] if len(worded) == 1 else None


def label_values(recipes: Mapping[str, list[Run]], role: str) -> dict[str, frozenset[str]]:
    found = {
        name: frozenset(
            run.labels[each].casefold() for run in runs for each in columns.candidates(run.labels, role)
        )
        for name, runs in recipes.items()
    }
    return {name: values for name, values in found.items() if values}


def note_of(run: Run) -> str:
    notes = (run.labels[each] for each in columns.candidates(run.labels, "note"))
    return "; ".join(each for each in notes if re.search(r"\w", each))


def in_time(rows: Sequence[Run]) -> list[Run]:
    """By their dates, if each has one that sorts, or else as they stand."""
    dates = [
        next((text for text in run.labels.values() if re.match(r"20\d\d-\d\d-\d\d", text)), "")
        for run in rows
    ]
    return [rows[at] for at in sorted(range(len(rows)), key=dates.__getitem__)] if all(dates) else list(rows)


def with_news_carried(labelled: list[tuple[str, Run]]) -> list[tuple[str, Run]]:
    """A note such as `new val set` is written once, and holds for the runs that follow."""
    rows = in_time([run for _, run in labelled])
    told = [(label, run) for label, run in labelled if NEW_YARDSTICK.search(note_of(run))]
    if len({names.key_of(names.without_seed(label)) for label, _ in told}) != 1:
        return labelled
    first = min(rows.index(run) for _, run in told)
    news, later = NEW_YARDSTICK.findall(note_of(rows[first]))[0], set(rows[first + 1 :])
    return [
        (label, replace(run, labels=Frozen({**run.labels, "remark": news})) if run in later else run)
        for label, run in labelled
    ]


def counts_a_blow_up(run: Run) -> bool:
    """Whether a finished row's note, or a count such as `2/3`, says that another of its runs blew up."""
    counts = (text for header, text in run.labels.items() if _OF_BLOW_UPS.fullmatch(header))
    return tells_of_blow_up(note_of(run)) or any(re.match("[1-9]", each) for each in counts)


def settings_in(runs: list[Run]) -> list[str]:
    """The columns in which runs differ by choice: a known setting, or one whose values come again."""
    found = []
    for header in dict.fromkeys(each for run in runs for each in run.labels):
        values = {run.labels[header].casefold() for run in runs if header in run.labels}
        known = any(columns.fits(header, role) for role in ("setting", "optimizer", "schedule"))
        aside = _is_aside(header) or columns.fits(header, "tag") or metrics.is_error(header)
        if len(values) > 1 and not aside and (known or 2 * len(values) <= len(runs)):
            found.append(header)
    return found


def _ablated(runs: list[Run], named_by: list[str], headers: Mapping[str, str]) -> list[str]:
    """Further settings that few recipes vary, from a value that all share.

    Taken for a sweep, their best would stand against the others' untuned runs.
    """
    settings: dict[str, list[object]] = {
        header: [run.labels.get(header) for run in runs]
        for header in settings_in(runs)
        if header not in named_by
    }
    if named_by[1:] and len({run.stated.params for run in runs}) == 1:  # or these go with a choice or a size
        roles = (
            each
            for each in ("lr", "batch_tokens")
            if each in headers and not headers[each].startswith("from ")
        )
        settings |= {headers[role]: [getattr(run.stated, role) for run in runs] for role in roles}
    found = []
    for header, cells in settings.items():
        values = defaultdict[tuple[str, ...], set[object]](set)
        for run, cell in zip(runs, cells, strict=True):
            values[tuple(run.labels.get(each, "").casefold() for each in named_by)].add(cell)
        varying = sum(len(each - {None}) > 1 for each in values.values())
        if 0 < 2 * varying < len(values) and set.intersection(*values.values()):
            found.append(header)
    return found


def _is_aside(header: str) -> bool:
    return bool(_ASIDES.intersection(columns.words(header))) or any(
        columns.fits(header, role) for role in ("status", "seed", "parent", "chip", "nodes", "checkpoint")
    )
