"""The names of learning-rate schedules."""

USUAL_FLOOR = {"cosine": 0.1}  # of the peak
OTHER_NAMES = {
    "warmup-stable-decay": "wsd",
    "constant-with-linear-decay": "wsd",
    "trapezoid": "wsd",
    "cooldown": "wsd",
    "flat": "constant",
}


def kind_in(name: str) -> str | None:
    """Of a schedule as a trainer names it, such as `cosine_with_min_lr`."""
    spelt = name.lower().replace("_", "-")
    if "restart" in spelt:
        return None
    names = OTHER_NAMES | {each: each for each in ("wsd", "cosine", "constant", "linear")}
    return next((kind for each, kind in names.items() if each in spelt), None)
