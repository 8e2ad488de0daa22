"""The baseline of a table that names none."""

import re
from collections import Counter
from collections.abc import Mapping
from itertools import pairwise

from losscast.cautions import listing
from losscast.comparing.aims import Aim
from losscast.comparing.names import key_of
from losscast.comparing.parents import stated_parents
from losscast.comparing.stacking import YES
from losscast.errors import InputError
from losscast.runs import columns
from losscast.runs.record import Run

_RELATIVE = re.compile(r"(?i)\s*([-+\u2212\u2013]|w/|with(out)?\b|no\b)")  # to some other recipe
_IN_USE = re.compile(
    r"(?i)\W*(this is )?(the |our )?(baseline|control|reference|what we (use|run|have)( now| today)?|"
    r"(current|prod(uction)?)( prod(uction)?)?( recipe| config| setup| default)?)( run)?\W*"
)


def _is_marked_baseline(header: str, text: str) -> bool:
    words = set(columns.words(header))
    if columns.fits(header, "parent"):
        return False
    if words & {"delta", "diff", "\u03b4"}:
        return bool(re.fullmatch(r"0([.,]0+)?%?", text))
    if words & {"baseline", "control"}:
        return text.casefold() in YES
    return bool(_IN_USE.fullmatch(text))


def likely_baseline(recipes: Mapping[str, list[Run]], aim: Aim | None) -> str:
    """With none named: one that is marked so, or was repeated more than any other, AdamW, or the first."""
    stated = stated_parents(recipes)
    marked = [
        name
        for name, runs in recipes.items()
        if _IN_USE.fullmatch("".join(re.findall(r"\((.*)\)", name)))
        or any(_is_marked_baseline(*each) for run in runs for each in run.labels.items())
    ]
    if marked and len(marked) < len(recipes):
        return marked[0]
    roots = [name for name in recipes if name not in stated and not _RELATIVE.match(name)] or list(recipes)
    repeats = {
        name: max(
            Counter(
                (run.stated.params, f"{run.tokens:.2g}", run.stated.lr)
                for run in runs
                if run.state != "crashed"
            ).values(),
            default=0,
        )
        for name, runs in recipes.items()
    }
    most = [name for name in recipes if repeats[name] == max(repeats.values())]
    if len(recipes) > 2 and not most[1:] and most[0] in roots:
        return most[0]
    if (
        aim
        and roots[3:]
        and all(aim.badness(one[0]) < aim.badness(other[0]) for one, other in pairwise(recipes.values()))
    ):
        raise InputError(
            f"The rows run from best to worst, so the first may not be the baseline. Name it with "
            f"`--baseline`: {listing(recipes, 20)}."
        )
    return next((name for name in roots if key_of(name) == "adamw"), roots[0])
