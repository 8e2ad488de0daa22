"""The names of learning-rate schedules."""

import re

USUAL_FLOOR = {"cosine": 0.1}  # of the peak
OTHER_NAMES = {
    "warmup-stable-decay": "wsd",
    "constant-with-linear-decay": "wsd",
    "trapezoid": "wsd",
    "cooldown": "wsd",
    "flat": "constant",
    "cos": "cosine",
    "d2z": "linear",
    "warmupdecaylr": "linear",
}


def kind_in(name: str) -> str | None:
    """Of a schedule as a trainer names it, such as `cosine_with_min_lr`."""
    spelt = name.lower().replace("_", "-")
    spelt = re.sub(r"linear[ -]?warm-?up", "", spelt)
    if "restart" in spelt:
        return None
    if re.search(r"(constant|stable).*(decay|anneal|linear|cosine)", spelt):
        return "wsd"
    names = {"wsd": "wsd"} | OTHER_NAMES | {each: each for each in ("constant", "linear")}
    return next((kind for each, kind in names.items() if each in spelt), None)
