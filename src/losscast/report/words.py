"""Numbers and cautions in the words that every page shares."""

import math
import re
from collections.abc import Iterable, Sequence

from losscast.cautions import Caution, listing
from losscast.report.page import Block, Fold, Table, Text
from losscast.units import decimals, factor, human, scientific

UNKNOWN = "-"
MOST_ROWS = 40
_GRAVEST = (
    "different-evaluations",
    "two-jobs",
    "slow-spell",
    "norm-growing",
    "ignored-target",
    "looks-like-perplexity",
    "looks-like-sum",
    "below-runs",
    "one-run-decides",
    "odd-slope",
    "data-bound",
    "size-unsettled",
    "many-epochs",
    "training-loss",
    "maybe-mixed",
    "maybe-unfinished",
    "maybe-checkpoints",
    "not-converged",
    "borrowed-experts",
    "at-chance",
    "taking-off",
    "flat-score",
    "far-reach",
    "level-not-forecast",
    "level-doubtful",
    "schedule-unknown",
    "far-ratio",
    "size-from-prior",
)
_ROUTINE = ("flops-mismatch", "where", "checkpoints", "same-evaluation", "curve-ends", "text-log")
# Rows that were left out and quantities that were guessed are never held back.
_ALWAYS = """
    no-loss no-size no-setting summary-row diverged change-diverged stopped-early duplicates sweep
    best-per-budget restarted still-writing skipped-files several-tables split joined derived size-summed
    sizes-filled-down total-unused units tokens-from-batch-size tokens-disagree tokens-guessed
    tokens-unknown epochs-assumed steps-by-epoch loss-from-summary assumed-ratio assumed-sparsity no-promise
    no-rate set-by-hand batch-raised ladder-rate grid-edge other-schedule other-rate better-in-sweep
    as-baseline one-parametrization assumed-recipe no-difference not-mup maybe-mup one-at-a-time
    trial-unfinished trial-blank sweep-unsized not-compared not-swept borrowed-exponents budget-unspent
    assumed-schedule goal-before-serving sparsity-fixed no-plan log-unread size-unchecked promise-void
    no-what-if crashed-at-end batch-changed assumed-loss shared-config placeholders ignored-target defaults
    assumed-equal assumed-score crashed-run no-result taken-as-finished unread-results training-loss
    assumed-baseline lone-baseline recipes-from unlike-seeds unequal-steps other-contexts not-runs spellings
    speed-unknown stacked tokenizers unknown-parents blocks reseeded confounded noted paired-gap one-recipe
    other-cost scale-from-title continued evaluations-as-runs untried-base forgetting-bound
    base-left-out other-families ranking-flips sizes-from-names replay-length cooldown-shape grid-gap
    at-ceiling one-run-decides outliers
    unread-in-names maybe-unloaded catches-up cheaper-to-serve easy-stretch
""".split()  # noqa: SIM905
_MOST_SHOWN = 2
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


def alarm(verdict: str, reason: str) -> Text:
    said = (
        "The check FAILED, so do not rely on these runs." if verdict == "fail" else "The check is doubtful."
    )
    return Text(f"{said} {reason}", "alarm")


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
    headers: Sequence[str], rows: Sequence[Sequence[str]], words: int = 1, most: int = MOST_ROWS
) -> list[Block]:
    """A table cut to a readable length, without the columns that hold nothing."""
    used = [index for index in range(len(headers)) if any(row[index] != UNKNOWN for row in rows[:most])]
    cells = [[row[index] for index in used] for row in rows[:most]]
    table = Table([headers[index] for index in used], cells, sum(index < words for index in used))
    more = (
        [Text(f"And {len(rows) - most:,} more; --json and --report list them all.", "aside")]
        if len(rows) > most
        else []
    )
    return [table, *more] if rows else []


def abridged(headers: Sequence[str], rows: Sequence[Sequence[str]], words: int, most: int) -> list[Block]:
    """As `limited`, with the other rows folded away."""
    most += len(rows) == most + 1
    rest = rows[most:]
    return [
        *limited(headers, rows[:most], words, most),
        *folded(f"{len(rest):,} more rows", limited(headers, rest, words, len(rest))),
    ]


def brief(cautions: Sequence[Caution]) -> list[Block]:
    """Those that most change how far to trust the answer, with the rest folded away. Each is said once."""
    rank = {code: at for at, code in enumerate(_GRAVEST)}
    ranked = sorted(dict.fromkeys(cautions), key=lambda each: rank.get(each.code, len(rank)))
    weighty = [
        each
        for each in ranked
        if each.code not in (*_ROUTINE, *_ALWAYS) and not each.code.startswith("check-")
    ]
    shown = [each for each in ranked if each in weighty[:_MOST_SHOWN] or each.code in _ALWAYS]
    rest = caution_blocks(each for each in ranked if each not in shown)
    return [*caution_blocks(shown), *folded(f"{len(rest)} more note{('s' if len(rest) > 1 else '')}", rest)]


def folded(title: str, blocks: Sequence[Block]) -> list[Block]:
    return [Fold(title, blocks)] if blocks else []


def explained(*terms: str) -> list[Block]:
    return folded("What the words mean", [Text(_MEANINGS[term]) for term in terms])


def short_names(names: Sequence[str], most: int = 18) -> list[str]:
    """Labels that stay distinct: long names lose what they all share."""
    if max(map(len, names)) <= most:
        return list(names)
    parts = [re.split(r"(?<=[-_./ ])", name) for name in names]
    for end in (0, -1):
        while all(len(each) > 1 and each[end] == parts[0][end] for each in parts):
            parts = [each[1:] if end == 0 else each[:-1] for each in parts]
    short = ["".join(each).strip("-_./ ")[:most] for each in parts]
    return (
        short
        if len(set(short)) == len(short)
        else [f"{at + 1}. {name[: most - 3]}" for at, name in enumerate(short)]
    )
