import math
from collections import Counter, defaultdict
from collections.abc import Sequence

from losscast.cautions import listing
from losscast.laws.published import EMBEDDINGS
from losscast.report.page import Block, Section, Text
from losscast.report.pages import plot
from losscast.report.words import MOST_ROWS, UNKNOWN, amount, caution_blocks, compute, folded, limited
from losscast.runs.metrics import is_score
from losscast.runs.table import Excluded, Runs, column_of, has_column, variables_of

_MOST_SCORES = 3


def origins(runs: Runs, *roles: str) -> str:
    named = dict(runs.columns)
    if runs.continued and runs.losses[1:]:  # each has its own answer
        named["loss"] = listing(runs.losses, 3)
    return ", ".join(
        f"{role} {header}" if header.startswith("from ") else f"{role} = {header}"
        for role, header in named.items()
        if role in ("params", "total_params", "tokens", "flops", "loss", *roles)
    )


def used(*tables: Runs) -> list[Block]:
    """Several tables are told as one."""
    counts = Counter(each.code for runs in tables for each in runs.excluded)
    aside = ""
    if counts:
        kinds = ", ".join(f"{count:,} {code}" for code, count in counts.items())
        aside = f"; {counts.total():,} set aside ({kinds})"
    if trainers := dict.fromkeys(runs.trainer for runs in tables if runs.trainer):
        aside += f", as logged by {listing(trainers)}"
    sources = dict.fromkeys(each.name for runs in tables for each in runs.sources)
    files = Counter(each.rpartition("/")[2] for each in sources)
    named = (name if count == 1 else f"{count} files named {name}" for name, count in files.items())
    columns = dict.fromkeys(
        f"Columns: {origins(runs) or listing(runs.metrics)}."
        + (f" Sizes {EMBEDDINGS[runs.embeddings]}." if runs.embeddings else "")
        for runs in tables
    )
    return [Text(f"Runs: {sum(map(len, tables)):,} from {listing(named, 3)}{aside}."), *map(Text, columns)]


def set_aside(excluded: Sequence[Excluded], most: int) -> list[Block]:
    # The losers of a sweep are many and expected, so the others come first.
    alike = defaultdict(list)
    for each in sorted(excluded, key=lambda each: each.code in ("sweep", "duplicates")):
        alike[each.reason].append(each.name)
    return limited(
        ["set aside", "why"], [[listing(names, 10), reason] for reason, names in alike.items()], 2, most
    )


def inputs(*tables: Runs, also: Runs | None = None) -> Section:
    """What a later reader needs in order to hold the answer against the real run."""
    files = dict.fromkeys(origin for runs in (*tables, also) if runs is not None for origin in runs.sources)
    excluded = [each for runs in tables for each in runs.excluded]
    blocks = (
        [*used(*tables), *folded(f"The {len(excluded):,} set aside", set_aside(excluded, 200))]
        if tables
        else []
    )
    hashes = limited(["input", "SHA-256"], [[each.name, each.sha256] for each in files], 2, 200)
    return Section("The input", [*blocks, *folded("Its files and their hashes", hashes)])


def _table(runs: Runs) -> list[Block]:
    rows = zip(runs.names, runs.params, runs.tokens, runs.flops, runs.loss, strict=True)
    cells = [
        [name, amount(params), amount(tokens), compute(flops), f"{loss:.4f}" if loss > 0 else UNKNOWN]
        for name, params, tokens, flops, loss in rows
    ]
    scores = [each for each in runs.metrics if is_score(each) and has_column(runs, each)]
    scores, more = scores[:_MOST_SCORES], scores[_MOST_SCORES:]
    for values in (column_of(runs, each) for each in scores):
        for row, value in zip(cells, values, strict=True):
            row.append(UNKNOWN if math.isnan(value) else f"{value:.4g}")
    table = limited(["name", "params", "tokens", "FLOPs", "loss", *scores], cells, at_all=MOST_ROWS)
    return [*table, Text(f"Other scores: {listing(more, 20)}.", "aside")] if more else table


def summary(runs: Runs) -> list[Block]:
    states = (Text(f"{state.capitalize()}: {listing(names)}.") for state, names in runs._states.items())
    return [
        *used(runs),
        *_table(runs),
        *states,
        *set_aside(runs.excluded, 20),
        *caution_blocks(runs.cautions),
    ]


def sections(runs: Runs) -> list[Section]:
    drawn = variables_of(runs) and "loss" in runs.columns
    picture = [plot("runs", "The runs in use.", "plots.runs_alone", runs)] if drawn else []
    return [Section("Runs", [*picture, *_table(runs), *caution_blocks(runs.cautions)]), inputs(runs)]
