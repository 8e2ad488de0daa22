"""Whether recipes share a tokenizer, and their losses in units that do not hang on it."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace

from losscast.comparing.labels import label_values
from losscast.frozen import Frozen
from losscast.runs import columns, metrics
from losscast.runs.record import Run
from losscast.units import read_number

_PADDING = 1.02  # vocabularies this close are one, padded differently


def tokenizers_of(recipes: Mapping[str, list[Run]]) -> dict[str, frozenset[str]]:
    """What shows that the recipes' tokens are not the same, if anything does."""
    if len(set((named := label_values(recipes, "tokenizer")).values())) > 1:
        return named
    for role in ("vocab", "bytes_per_token", "fertility"):
        values = label_values(recipes, role)
        sizes = [
            number
            for each in values.values()
            for text in each
            if (number := read_number(text.replace(",", "")))
        ]
        if sizes and max(sizes) > _PADDING * min(sizes):
            return values
    lengths = ((name, token_length(run)) for name, runs in recipes.items() for run in runs)
    known = {name: each for name, each in lengths if each}
    if known and differ(min(known.values()), max(known.values())):
        return {name: frozenset([f"{each:.2f} bytes a token"]) for name, each in known.items()}
    return {}


def differ(one: float | None, other: float | None) -> bool:
    return bool(one and other and max(one / other, other / one) > _PADDING)


def token_length(run: Run) -> float | None:
    """In bytes, from one loss that is given both by token and by byte."""
    named = {columns.words(name): each.value for name, each in run.finals.items()}
    for spelt, bits in named.items():
        plain = tuple("loss" if word == "bpb" else word for word in spelt)
        if plain != spelt and plain in named:
            return named[plain] / math.log(2) / bits
    return None


def _bytes_per_token(run: Run) -> float | None:
    """As stated, or from the validation set's bytes and tokens."""
    if stated := columns.candidates(run.labels, "bytes_per_token"):
        return read_number(run.labels[stated[0]].replace(",", "."))
    counts = {
        unit: read_number(text.replace(",", ""))
        for header, text in run.labels.items()
        for unit in ("bytes", "tokens")
        if re.fullmatch(
            rf"(n|num)?(val|valid|validation|eval)(set)?(n|num)?{unit}", "".join(columns.words(header))
        )
    }
    size, tokens = counts.get("bytes"), counts.get("tokens")
    return size / tokens if size and tokens else None


def for_any_tokenizer(run: Run) -> Run:
    """With each loss that is in nats a token converted, if the run says how long its tokens are."""
    fertility = (run.labels[each].replace(",", ".") for each in columns.candidates(run.labels, "fertility"))
    if length := _bytes_per_token(run):
        scale, unit = 1 / math.log(2) / length, " (bits per byte)"
    elif tokens := read_number(next(fertility, "")):
        scale, unit = tokens, " (per word)"
    else:
        return run
    converted = {
        name + unit: replace(each, value=each.value * scale, error=each.error and each.error * scale)
        for name, each in run.finals.items()
        if run.series[name].kind == "loss" and metrics.is_per_token(name)
    }
    series = {name: run.series[name.removesuffix(unit)] for name in converted}
    return replace(run, finals=Frozen({**run.finals, **converted}), series=Frozen({**run.series, **series}))
