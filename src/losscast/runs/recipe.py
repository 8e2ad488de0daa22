"""What a table says of how its runs were trained."""

import re
from pathlib import Path

from losscast.runs import columns
from losscast.runs.raw import SOURCE
from losscast.runs.rows import headers_for
from losscast.runs.selection import text_of
from losscast.runs.table import Runs, column_of, has_column

_KNOWN = r"adamw|adam|muon|soap|shampoo|lion|sgd|adafactor|sophia|lamb|ademamix|scion|kron|mars"
_MATRIX_RATE = re.compile(r"(^|_)((muon|matrix)_(lr|learning_rate)|lr_muon)$")
_IN_A_NAME = re.compile(rf"(?i)(?<![a-z])({_KNOWN})(?![a-z])")
_ADAM = re.compile(
    r"(torch\.optim\.|fused.?|cpu.?|paged.?|distributed.?)*adamw?(.?(torch|hf|fused|apex|\d+bit))*"
)


def optimizer_named(text: str) -> str:
    """One spelling for each. Trainers call AdamW adam, and Muon runs beside it."""
    spelt = text.strip().lower()
    if _ADAM.fullmatch(spelt):
        return "adamw"
    if re.fullmatch(r"(torch\.optim\.|dist.?)?muon(\W*(with)?.?(aux)?.?adamw?)?", spelt):
        return "muon"
    return re.sub(r"[^\w.+]+", "-", spelt).strip("-")[:40]


def names_an_optimizer(text: str) -> bool:
    return bool(_IN_A_NAME.fullmatch(text.strip()))


def matrix_rates_in(runs: Runs) -> list[str]:
    """The columns that give Muon's own rate."""
    return [each for each in runs._used if _MATRIX_RATE.search("_".join(columns.words(each)))]


def optimizers_of(runs: Runs) -> list[str]:
    """Each run's, from its column, or a word in its name, heading, file or title. It may be empty."""
    for header in headers_for(runs._used, "optimizer"):
        if any(found := list(map(optimizer_named, text_of(runs._used[header])))):
            return found
    for header in matrix_rates_in(runs):
        return ["muon" if each > 0 else "adamw" for each in column_of(runs, header)]
    if has_column(runs, "adam_lr"):  # as `train` writes it, for the weights that Muon leaves
        return ["muon"] * len(runs)
    used, titles = runs._used, {each.name: each.title for each in runs.sources}
    places = [
        text_of(used[each])
        for each in ("name", "table", *headers_for(used, *columns.RECIPE, "note", "tag", "label"))
        if each in used
    ]
    places += [[Path(each).stem for each in used[SOURCE]], [titles.get(each, "") for each in used[SOURCE]]]
    for texts in places:
        said = [set(map(optimizer_named, _IN_A_NAME.findall(each))) for each in texts]
        if all(len(each) == 1 or (each == {"muon", "adamw"} and texts is places[0]) for each in said):
            return ["muon" if "muon" in each else min(each) for each in said]
    return [""] * len(runs)
