"""Words in a note that tell of another size or length than a run's columns show."""

import re

from losscast.units import read_number

TIMES = r"(?:[\d.]+ ?[x\u00d7]|doubled?|twice|triple)[ _-]?(?:the |as )?"
LONGER = re.compile(
    rf"(?i)train\w*[ _-]longer|longer[ _-](train|run)|"
    rf"(more |{TIMES})(tokens|steps|epochs)|{TIMES}longer(;|$)|"
    r"\b(ran|trained) (for |on )?[\d.]+ ?[BT] tok"
)
LARGER = re.compile(
    rf"(?i)(bigger|larger)[ _-]model|more (param|layers)|{TIMES}(wide|width|deep|depth|param|layers|size)|"
    r"[(@] ?\d{3}M\b(?! tok)|\d[MB] (model|param)"
)
_LESS = re.compile(
    r"(?i)(half|fewer|quarter)[ _-](the |of the |as many )?(tokens|steps|epochs|length)|"
    r"short(er)?[ _-](train|run)|half as long|smaller[ _-]model"
)
_TOKENS = re.compile(r"(?i)(?<![\w.])(\d+(?:\.\d+)? ?[BT])[ _-]?tok")
_OF_ANOTHER_THING = re.compile(r"(?i)batch|\bbsz?\b|warm|cool|decay|spike|loss|\b(at|after|until)\b")


def tells_of_another_scale(note: str, tokens: float) -> bool:
    """`tokens` is what the table gives the run, or NaN."""
    if _OF_ANOTHER_THING.search(note):
        return False
    if said := _TOKENS.search(note):
        return not 0.9 < (read_number(said[1]) or 0) / tokens < 1.1
    return any(each.search(note) for each in (LONGER, LARGER, _LESS))
