"""A log's clock, speeds and loss scale. A few thousand steps show those as well as a million would."""

import re
from collections.abc import Sequence
from datetime import date

import numpy as np

from losscast.arrays import Array
from losscast.runs.clock import TIME_LEFT, duration_in, unix_seconds
from losscast.runs.sources.console.lines import COLOUR
from losscast.units import MULTIPLIERS

_SPREAD, _LATEST = 2000, 500  # steps that are read, over the log and at its end
_LONGEST_STEP = 1500  # bytes
_STAMPED = 140  # characters at the start of a line
_DAY = 86400
_LEAP_YEAR = 2004  # for stamps with none
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_TIME = r"(?P<h>\d\d?):(?P<min>\d\d):(?P<s>\d\d(?:[.,]\d+)?)(?: ?(?P<half>[ap])m\b)?"
_STAMPS = [
    re.compile(each, re.IGNORECASE)
    for each in (
        rf"(?P<y>\d{{4}})[-/.](?P<m>\d\d)[-/.](?P<d>\d\d)[ T_]+{_TIME}",
        rf"(?P<m>\d\d)[-/.](?P<d>\d\d)(?:[-/.](?P<y>\d{{4}}|\d\d))? +{_TIME}",
        rf"\b(?P<m>\d\d?)[/.](?P<d>\d\d?)[/.](?P<y>\d{{4}}),? +{_TIME}",
        rf"\b[DIWE](?P<m>\d\d)(?P<d>\d\d) {_TIME}",  # Google's glog
        rf"\b(?P<m>{'|'.join(_MONTHS)})\w* +(?P<d>\d\d?),? (?:(?P<y>\d{{4}}) )?{_TIME}",
        rf"\b(?P<d>\d\d?)[/ -](?P<m>{'|'.join(_MONTHS)})[/ -](?P<y>\d{{4}})[: ]{_TIME}",
        r"\b(?P<y>20\d\d)(?P<m>\d\d)(?P<d>\d\d)[T_ -](?P<h>\d\d):?(?P<min>\d\d):?(?P<s>\d\d)",
        r"(?P<y>\d{4})-(?P<m>\d\d)-(?P<d>\d\d)[ T](?P<h>\d\d):(?P<min>\d\d)(?P<s>)(?![:\d])",
        # NCCL begins its lines with host:process:thread [device].
        rf"^(?:(?!eta|remain|left|step|iter|epoch|loss|[%<]|\d/\d).){{0,40}}?(?<![\d:a-z]){_TIME}"
        r"(?!\d| \[\d+\] .*NCCL)",
    )
]
_ELAPSED = re.compile(
    r"(?i)(?:\[(?=[\d:]+<)|elapsed(?: time)?[ :=]+)(?:(\d+)[:h] ?)?(\d+)[:m] ?(\d\d?)(?!\d)"
)
_COUNTED = re.compile(
    r"(?:^\W?|\b(?:ts|time|timestamp)['\"]?[=: ] ?)(1\d{12}|1\d{9}(?:\.\d+)?)\b|^\[ *(\d+\.\d+)s?\]"
)
_VALUE = r"(?P<value>\d[\d,]*(?:\.\d+)?(?:e[-+]?\d+)?)"
_LEADS = r"[ _(]*(?:(?P<stated>ms|s|sec)|t(?=\)))?[)'\" :=]+"
_TAKES = rf"{_LEADS}{_VALUE}(?P<scale>k)? ?(?P<unit>ms|s|sec|m|min|h)?\b"
_PER_CHIP = r"(?P<chip>[ _/]+(?:per[ _])?(?:gpu|device|chip))?"
_TOKENS_A_SECOND = rf"(?:tok(?:en)?s?(?:/|[ _]per[ _])s(?:ec(?:ond)?)?|wps){_PER_CHIP}"
_SAMPLES = r"(?:samples|examples|seqs?)(?:/|[ _]per[ _])s(?:ec(?:ond)?)?\b"
# The best wording first.
_WORDINGS = {
    name: [re.compile(each, re.IGNORECASE) for each in wordings]
    for name, wordings in {
        "elapsed": (
            rf"(?:(?:train|total|wall|elapsed)[ _]?(?:run)?time|elapsed){_TAKES}",
            rf"\b(?:wall(?:[ _]?clock)?|uptime|runtime|t){_TAKES}",
        ),
        "step_time": (
            rf"(?:time[ _]per[ _](?:iteration|iter|step)|(?:step|iter|batch)[ _]tim(?:e|ing in)|"
            rf"\b(?:(?:iter|step)_)?dt|\bbatch (?=\(t\))){_TAKES}",
            rf"\b(?P<unit>ms|s|sec)/(?:batch|step|iter|it)[ :=]+{_VALUE}",
            rf"{_VALUE} ?(?P<unit>ms|s|secs?)(?:/| per )(?:batch|step|it)",
            rf"(?:^|[,|] *|\d +)(?:time|seconds){_TAKES}",
            rf"[,|(] *{_VALUE} ?(?P<unit>ms)\b",
        ),
        "tokens_per_sec": (
            rf"{_TOKENS_A_SECOND}['\" :=]+{_VALUE}(?P<scale>[km])?",
            rf"{_VALUE}(?P<scale>[km])? {_TOKENS_A_SECOND}",
            rf"\b(?P<chip>tps|tgs)['\" :=]+{_VALUE}(?P<scale>[km])?",
        ),
        "steps_per_sec": (
            rf"\b(?:it|iters?|steps?)(?:/|_per_)s(?:ec(?:ond)?)?['\"]?[:=] ?'?{_VALUE}",
            rf"(?<!device/)\bbatches(?:/|_per_)sec['\" :=]+{_VALUE}",
            rf"{_VALUE} ?(?:it|iters?|steps?)/s(?:ec)?\b",
            rf"\b(?:it|iters?|steps?)(?:/|_per_)s(?:ec(?:ond)?)? +{_VALUE}",
        ),
        # These show only a change of speed, and are read if nothing else does.
        "samples_per_sec": (rf"{_SAMPLES}{_LEADS}{_VALUE}", rf"{_VALUE} {_SAMPLES}"),
        "throughput": (rf"\b(?:throughput|speed){_LEADS}{_VALUE}(?P<scale>[km])?",),
        "tflops": (rf"\btflops?(?:/s)?(?:/gpu)?{_LEADS}{_VALUE}", rf"{_VALUE} tflop"),
        "mfu": (rf"\bmfu{_LEADS}{_VALUE}", rf"{_VALUE}% (?:\w+ )?mfu"),
        "time": (
            rf"\b(?:took|(?<![a-z] )(?:time|duration)){_TAKES}(?![:/-]\d)",
            rf"[,|(] *{_VALUE} ?(?P<unit>s)\b",
        ),
        "loss_scale": (rf"\b(?:loss|grad)[ _]scale['\" :=]+{_VALUE}",),
        "skipped": (rf"number of skipped iterations: +{_VALUE}",),  # Megatron-LM's, since the last line
    }.items()
}
_RELATIVE = ("samples_per_sec", "throughput", "tflops", "mfu", "time")
_SECONDS = {"ms": 1e-3, "m": 60, "min": 60, "h": 3600}
_EVALUATING = re.compile(r"(?i)\b(val(id\w*)?|eval\w*)[ _]")
_REMAINING = re.compile(
    r"(?i)\b(?:eta|remaining(?:[ _]time)?|time[ _]left)['\" :=]+"
    r"((?:\d+ ?d(?:ays?)?,? ?)?\d+:\d\d:\d\d|(?:[\d.]+ ?(?:d|days?|h|hours?|m|min|s)(?![a-z]) ?)+)"
)
_MICRO_STEPS = re.compile(r"iter (\d+) step (\d+).*iter time")


def stamps_of(lines: Sequence[str]) -> Array:
    """In seconds from any origin, by the kind of stamp that most lines have."""
    sample = [line[:_STAMPED] for line in lines[:: len(lines) // 20 + 1]]
    pattern = max(_STAMPS, key=lambda each: sum(map(bool, map(each.search, sample))))
    if not any(map(pattern.search, sample)):
        return np.array(list(map(_counted_seconds, lines)))
    matches = [pattern.search(line[:_STAMPED]) for line in lines]
    found, rows = np.full(len(lines), np.nan), [at for at, each in enumerate(matches) if each]
    parts = [each.groupdict() for each in matches if each]
    times = np.array(
        [
            3600 * _hour(at["h"], at.get("half"))
            + 60 * int(at["min"])
            + float(at["s"].replace(",", ".") or 0)
            for at in parts
        ]
    )
    if parts and "d" in parts[0]:  # of the two orders of day and month, the one with the smaller jumps
        orders = (np.array([_day(at.get("y"), *map(at.get, keys)) for at in parts]) for keys in ("md", "dm"))
        times += _DAY * min(
            orders, key=lambda days: np.nan_to_num(np.abs(np.diff(days)), nan=1e9).sum() + np.isnan(days[0])
        )
    elif parts:
        times += _DAY * np.cumsum(np.diff(times, prepend=0) < -3600)
    found[rows] = times
    return found


def _hour(hour: str, half: str | None) -> int:
    return int(hour) % 12 + 12 * (half.lower() == "p") if half else int(hour)


def _day(year: str | None, *month_and_day: str | None) -> float:
    try:
        month, day = (
            int(each) if each.isdigit() else _MONTHS.index(each.lower()) + 1
            for each in map(str, month_and_day)
        )
        known = int(year or 0)
        return (date(2000 + known % 100 if known else _LEAP_YEAR, month, day) - date(1970, 1, 1)).days
    except ValueError:
        return np.nan


def _value(match: re.Match[str] | None) -> float:
    if match is None:
        return np.nan
    said = {key: (text or "").lower() for key, text in match.groupdict().items()}
    unit = _SECONDS.get(said.get("unit") or said.get("stated", ""), 1)
    return float(said["value"].replace(",", "")) * MULTIPLIERS.get(said.get("scale", ""), 1) * unit


def is_stamped(line: str) -> bool:
    return bool(re.search(r"\d:\d\d:\d\d", line[:_STAMPED]) or _COUNTED.search(line))


def _counted_seconds(line: str) -> float:
    """Since 1970, or since the job began."""
    if (match := _COUNTED.search(line)) is None:
        return np.nan
    return unix_seconds(float(match[1] or match[2]))


def _elapsed(line: str) -> float:
    """By a progress bar or the time elapsed."""
    match = _ELAPSED.search(line)
    return 3600 * int(match[1] or 0) + 60 * int(match[2]) + int(match[3]) if match else np.nan


def sampled(at: Array, started: Array) -> Array:
    """The steps to read: evenly, at the end, and on each side of a restart."""
    back = np.append(np.flatnonzero(np.diff(at) < 0)[:_LATEST], started[started > 0] - 1)
    evenly, latest = (
        np.arange(0, len(at), len(at) // _SPREAD + 1),
        np.arange(max(len(at) - _LATEST, 0), len(at)),
    )
    return np.unique(np.concatenate([evenly, latest, back, back + 1]))


def _whole_steps(times: Array, last: str, left: float) -> Array:
    """The micro-batch that ends a step takes longer. The job's own time left shows by how much."""
    said = _REMAINING.search(last)
    if not (said and left > 0):
        return times
    seconds = duration_in(said[1], 1)
    share = seconds / left / np.nanmean(times)
    return np.asarray(times * share) if seconds > 60 and 0.5 < share < 1.5 else times


def timings(content: bytes, starts: Array, ends: Array, left: float) -> dict[str, Array]:
    """Columns for the steps whose lines lie between these bytes. `left` counts the steps still to come."""
    texts = (
        content[start : min(end, start + _LONGEST_STEP)] for start, end in zip(starts, ends, strict=True)
    )
    steps = [COLOUR.sub("", each.decode(errors="replace")).splitlines() or [""] for each in texts]
    found = {"timestamp": stamps_of([lines[0] for lines in steps])}
    if np.isnan(found["timestamp"]).all():
        found["timestamp"] = np.array([_elapsed(lines[0]) for lines in steps])
    training = ["\n".join(line for line in lines if not _EVALUATING.search(line)) for lines in steps]
    if sum(map(bool, training)) < len(steps) / 2:  # its steps' own lines repeat the last evaluation
        training = [lines[0] for lines in steps]
    sample = training[:: len(training) // 20 + 1]
    for name, wordings in _WORDINGS.items():
        pattern = next(
            (each for each in wordings if 2 * sum(map(bool, map(each.search, sample))) > len(sample)), None
        )
        if pattern is None or (name in _RELATIVE and any(np.isfinite(each).any() for each in found.values())):
            continue
        matches = list(map(pattern.search, training))
        values, first = np.array(list(map(_value, matches))), next(filter(None, matches))
        changes = np.diff(values[np.isfinite(values)])
        adds_up = len(changes) > 3 and (changes > 0).sum() > max(9 * (changes < 0).sum(), len(changes) / 10)
        if name in ("elapsed", "step_time", "time") and adds_up:
            found["timestamp"] = values if np.isnan(found["timestamp"]).all() else found["timestamp"]
        elif name == "step_time":
            if micro := _MICRO_STEPS.search(training[-1]):
                means = [np.mean(list(map(_value, pattern.finditer(text))) or np.nan) for text in training]
                values = np.array(means) * round(int(micro[1]) / max(int(micro[2]), 1))
                values = _whole_steps(values, training[-1], left)
            averaged = re.search(r"(?i)per|/", first[0])  # since the last line
            found["time_per_step" if averaged else name] = values
        elif name != "elapsed":
            found[f"{name}_per_device" if first.groupdict().get("chip") else name] = values
    if np.isnan(left) and _REMAINING.search(training[-1]) and "epoch" not in training[-1].lower():
        said = map(_REMAINING.search, training)
        found[TIME_LEFT] = np.array([duration_in(each[1], 1) if each else np.nan for each in said])
    return {name: values for name, values in found.items() if np.isfinite(values).any()}
