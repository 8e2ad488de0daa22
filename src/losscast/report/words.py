"""Numbers and cautions in the words that every page shares."""

import math
from collections.abc import Iterable, Sequence

from losscast.cautions import WEIGHTS, Caution, listing, ranked
from losscast.report.page import Block, Fold, Table, Text
from losscast.units import decimals, duration, factor, human, scientific

UNKNOWN = "-"
MOST_ROWS, MOST_LISTED = 40, 1000
LONGEST_HEADLINE = 200
_MOST_SHOWN = 2
TONES = {"pass": "", "doubtful": "caution", "fail": "alarm"}
LOSS_MEANS = "A loss measures how badly a model predicts text, so lower is better"
_MEANINGS = {
    "interval": "Interval: the range that should hold the real result, as often as its percentage says.",
    "reach": "Reach: the target's compute over the largest run's. The further, the less certain.",
    "check": (
        "The check refits without some runs and predicts them: once without a middle size, and once without "
        "the largest. MISSED marks a run outside its interval."
    ),
    "multiplier": "Multiplier: how many times the compute one recipe needs to reach the other's loss.",
    "gap": "Loss gap: the parent's loss less the change's. A parent is the recipe that a change was made to.",
    "width": "Width: the size of the vector that a model keeps for each token. Batch: sequences in one step.",
    "law": (
        "L is the loss, N the parameters, D the tokens and C the FLOPs. E is the loss that no scale removes. "
        "A and B say how much a small model and few tokens add to it, and alpha and beta how fast that fades."
    ),
}


def amount(count: float | None) -> str:
    return UNKNOWN if count is None or math.isnan(count) else human(count)


def compute(flops: float | None) -> str:
    return UNKNOWN if flops is None or math.isnan(flops) else scientific(flops)


def with_interval(middle: float, low: float, high: float) -> tuple[str, str]:
    """A value and its interval, to the digits that the interval supports."""
    places = decimals(low, high)
    return f"{middle:z.{places}f}", f"{low:z.{places}f} to {high:z.{places}f}"


def ranged(middle: float, low: float, high: float) -> str:
    return "{} ({})".format(*with_interval(middle, low, high))


def multiple(times: float) -> str:
    """A compute multiplier, with a digit more near 1."""
    return f"{times:.2f}" if times < 1.2 else factor(times)


def percent(level: float) -> str:
    return f"{100 * level:.4g}%"


def figure(value: float) -> str:
    """Whole units with separators, or three digits when it is small."""
    return f"{value:,.0f}" if 100 <= abs(value) < 1e15 else f"{value:.3g}"


def days(count: float, digits: int = 3) -> str:
    """In hours or minutes if it is under a day."""
    if count < 1:
        return duration(86400 * count)
    number = figure(float(f"{count:.{digits}g}"))
    return f"{number} day{'' if number == '1' else 's'}"


def money(value: float, currency: str | None, digits: int = 15) -> str:
    number = figure(float(f"{value:.{digits}g}"))
    return f"{currency}{number}" if currency and len(currency) == 1 else f"{number} {currency or ''}".rstrip()


def model(params: float, tokens: float, total: float | None = None) -> str:
    if total and total > 1.001 * params:
        return f"{human(params)} active of {model(total, tokens)}"
    parts = [
        f"{human(count)} {noun}"
        for count, noun in ((params, "parameters"), (tokens, "tokens"))
        if not math.isnan(count)
    ]
    return " on ".join(parts)


def worse_or_better(change: str, *, is_worse: bool) -> str:
    """Of a loss, where a sign would mean the opposite of a gain's."""
    return f"{change} {'worse' if is_worse else 'better'}"


def verdict_word(verdict: str) -> str:
    return "FAILED" if verdict == "fail" else verdict


def alarm(verdict: str, reason: str) -> Text:
    said = (
        "The check FAILED, so do not rely on these runs." if verdict == "fail" else "The check is doubtful."
    )
    return Text(f"{said} {reason}", "alarm" if verdict == "fail" else "warning")


def alarms(cautions: Iterable[Caution]) -> list[Block]:
    """Checks of the loss that did not pass, which stand beside the answer."""
    return [
        alarm(each.code.removeprefix("check-"), each.message)
        for each in cautions
        if each.code.startswith("check-")
    ]


def caution_blocks(cautions: Iterable[Caution]) -> list[Block]:
    return [
        Text(f"{c.message}{f' Runs: {listing(c.runs)}.' if c.runs else ''}", "caution", c.code)
        for c in cautions
        if not c.code.startswith("check-")
    ]


def limited(
    headers: Sequence[str],
    rows: Sequence[Sequence[str]],
    words: int = 1,
    most: int = MOST_ROWS,
    tones: Sequence[str] = (),
    at_all: int = MOST_LISTED,
) -> list[Block]:
    """A table without the columns that hold nothing. A terminal shows `most` rows at first."""
    listed = rows[:at_all]
    used = [index for index in range(len(headers)) if any(row[index] != UNKNOWN for row in listed)]
    cells = [[row[index] for index in used] for row in listed]
    names = sum(index < words for index in used)
    table = Table([headers[index] for index in used], cells, names, most=most, tones=tones)
    more = f"And {len(rows) - len(listed):,} more; --json lists them all."
    return [table, *([Text(more, "aside")] if len(rows) > len(listed) else [])] if rows else []


def brief(cautions: Sequence[Caution], *, doubts: bool = True, held: Sequence[str] = ()) -> list[Block]:
    """By what each could change in the decision. The rest are folded away, as are the codes in `held`."""
    unheld = [each for each in cautions if each.code not in held]
    grave, doubted, assumed, routine = (ranked(unheld, each) for each in WEIGHTS)
    room = max(_MOST_SHOWN - len(caution_blocks(grave)), 1) if doubts else 0
    shown = [*grave, *doubted[:room], *assumed]
    rest = [each for each in dict.fromkeys([*doubted, *cautions]) if each not in (*shown, *routine)]
    count = len(rest) + len(routine)
    title = f"{count} more note{'s' if count > 1 else ''}" if rest else ""
    return [*caution_blocks(shown), *folded(title, caution_blocks([*rest, *routine]))]


def loss_explained() -> Text:
    """For a page, whose reader may not train models."""
    return Text(f"{LOSS_MEANS}.", "aside")


def folded(title: str, blocks: Sequence[Block]) -> list[Block]:
    return [Fold(title, blocks)] if blocks else []


def explained(*terms: str) -> list[Block]:
    return folded("What the words mean", [Text(_MEANINGS[term]) for term in terms])
