"""A loss of a run from a checkpoint in words: what it learns, and what it forgets."""

import math
from collections.abc import Iterable

from losscast.cautions import listing
from losscast.forecasting.forecast import Forecast
from losscast.report.page import Block, Text
from losscast.report.words import amount, limited, percent, ranged, with_interval
from losscast.runs.bases import bases_of, bases_of_size
from losscast.runs.table import Runs
from losscast.units import human

_MOST_SAID = 4  # losses
_LEVEL = 0.001  # a change that is none


def named(loss: str, runs: Runs) -> str:
    return f"log {loss}" if runs._log.is_perplexity(loss) else loss


def as_perplexities(losses: Iterable[tuple[str, float, float, float]]) -> list[str]:
    """Of those that were `named` as logarithms."""
    said = [f"{name[4:]} {ranged(*map(math.exp, ends))}" for name, *ends in losses if name.startswith("log ")]
    return [f"As perplexities: {listing(said)}."] if said else []


def _apart(loss: float, other: float) -> str:
    return f"{abs(loss / other - 1):.1%} {'above' if loss > other else 'below'}"


def against_the_base(loss: float, base: float | None) -> str:
    if not base or math.isnan(base):
        return ""
    return f"{_apart(loss, base)} the base's {base:.4g}"


def _each_loss(result: Forecast) -> list[tuple[str, Forecast]]:
    """What is learnt comes first."""
    found = result.metrics or {result.runs.columns["loss"]: result}
    ordered = sorted(found.items(), key=lambda each: each[1]._fitted.study.adaptation)
    return [(named(name, result.runs), each) for name, each in ordered]


def answer(result: Forecast) -> str:
    said: list[str] = []
    for name, each in _each_loss(result)[:_MOST_SAID]:
        loss, interval = with_interval(each.loss[0], each.low[0], each.high[0])
        said.append(f"{name} at {loss} ({'' if said else f'{percent(result.level)} interval '}{interval})")
    base = f"a base of {human(result.params[0])}" if result.params[0] > 0 else "the base"
    if len(known := bases_of_size(bases_of(result.runs), result.params[0])) == 1:
        base = known[0].name
    return f"After {human(result.tokens[0])} tokens from {base}, expect {', and '.join(said)}."


def changes(result: Forecast) -> list[Block]:
    said = []
    for name, each in _each_loss(result)[:_MOST_SAID]:
        study, (tokens, loss) = each._fitted.study, each._fitted.study.longest_run(each.params[0])
        parts = [against_the_base(each.loss[0], each.base_loss[0])]
        if each.tokens[0] > 1.05 * tokens:
            parts.append(f"{_apart(each.loss[0], loss)} its {loss:.4g} at {human(tokens)} tokens")
        way = " rises with tokens, which is forgetting" if study.adaptation > _LEVEL else ""
        if any(parts):
            said.append(f"{name}{way and f'{way}. It'} ends {', and '.join(filter(None, parts))}.")
        elif way:
            said.append(f"{name}{way}.")
    said += as_perplexities(
        (name, each.loss[0], each.low[0], each.high[0]) for name, each in _each_loss(result)
    )
    return [Text(" ".join(said))] if said else []


def targets(result: Forecast) -> list[Block]:
    losses = _each_loss(result)[:_MOST_SAID]
    rows = [
        [
            amount(size),
            amount(tokens),
            *(ranged(one.loss[at], one.low[at], one.high[at]) for _, one in losses),
        ]
        for at, (size, tokens) in enumerate(zip(result.params, result.tokens, strict=True))
    ]
    return limited(["base", "tokens", *(name for name, _ in losses)], rows, 0)
