"""How fast a recipe trains on each chip, beside its parent."""

import math
import re
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from losscast.arrays import Array
from losscast.comparing.labels import note_of
from losscast.runs import columns, metrics
from losscast.runs.record import Run, Series
from losscast.units import read_number

_JITTER = 0.05  # by hand: equal jobs on one cluster differ by up to this much
_SCALING = 0.1  # by hand: the speed of each chip may change by this much when their number doubles
_CHIPS = re.compile(
    r"(?i)(?<![a-z0-9])(?:(\d+) ?[x\u00d7*] ?)?(?:nvidia[ -])?((?:[ahlvbt]|gb|gh|mi|rtx ?)\d{1,4}[sx]?|"
    r"tpu[ -]?v\d\w?|[345]090)(?: ?[x\u00d7*] ?(\d+))?(?![a-z0-9])"
)
_OF_BATCH = re.compile(r"(?i)batch|accum|(?<![a-z])g?bsz?(?![a-z])")
_COUNTED = re.compile(r"(?i)(?<![\w.])(\d+)[ x_-]{0,3}(gpus?|chips|nodes?)\b(?![ -](h|day|died|fail))")
_ANOTHER_MACHINE = math.log(1.9)  # between a recipe's own runs; a bad node costs less
_ANOTHER_UNIT = math.log(30)  # no change of recipe moves a speed this far
_NOTED = re.compile(
    r"(?i)(?P<amount>\d+(?:\.\d+)? ?[x\u00d7%]|half|twice|double) (?:the |as |of (?:the )?)?"
    r"(?:(?P<less>lower|less|fewer) |(?P<more>higher|more|longer) )?"
    r"(?:(?P<slow>slow(?:er|down)?|overhead|step.?time|time (?:per|a) step)|"
    r"fast(?:er)?|throughput|speed|tok\w*/s\w*)\b(?! (to |learn))"
)
_NOT_TRAINING = re.compile(r"(?i)\b(conver|infer|decod|eval|serv(e|ing)|generat|sampling|prefill|latency)")
_TIMES = {"half": 0.5, "twice": 2.0, "double": 2.0}
_RESTARTED = re.compile(r"(?i)resum|restart|requeue|pre-?empt")
_DISTURBED = re.compile(
    r"(?i)throttl|straggl|conten(ded|tion)|neighbou?r|(slow|bad|flaky|shared|busy|degraded|faulty) gpu|"
    r"(profil\w+|debug\w*) (on|enabled)|(another|other) jobs?|time-?outs|flap|\bstall|hiccup|outage|"
    r"(?<!same )(?<!\d )(?<!single )(?<!multi-)\b(node|nic|nfs|lustre|nccl|ib|infiniband|ecc|disk|"
    r"file ?system|cluster|machine|host|hardware|(?<!neural )network|i/o)\b"
)
_PER_CHIP = columns.word_set("gpu device chip mfu tflops tflop tgs a100 h100") | metrics.MONEY


@dataclass(frozen=True)
class Speed:
    log_ratio: float  # of tokens a second on each chip: the change's over its parent's
    noise: float  # a smaller ratio may be the machines' doing


@lru_cache(maxsize=4096)
def _chips_in(text: str, marked: bool) -> tuple[float | None, str | None]:
    """Unless it is `marked` as being of chips, a text must give a count, as `8xh100` and `16 GPUs` do."""
    found = _CHIPS.search(text)
    count = found and (found[1] or found[3])
    if found and (count or marked):
        return float(count) if count else None, re.sub(r"\W", "", found[2].lower())
    if marked and (grid := re.fullmatch(r"(\d+) ?[x\u00d7*] ?(\d\d?)", text)):  # nodes, and chips in each
        return float(grid[1]) * float(grid[2]), None
    if counted := _COUNTED.search(text):
        return float(counted[1]), None
    if not marked:
        return None, None
    return (number, None) if (number := read_number(text)) else (None, re.sub(r"\W", "", text.lower()))


def _texts(run: Run) -> list[str]:
    """Those that may name its machine. An id such as `B2` or `v3` is no chip."""
    return [run.name, *(text for text in run.labels.values() if len(text) > 3)]


def chips_of(run: Run) -> tuple[float | None, str | None]:
    """How many, and of which kind."""
    found = [_chips_in(run.labels[each], True) for each in columns.candidates(run.labels, "chip")]
    # Under any other header, such as `cluster`, the cell itself must say so.
    found += [_chips_in(text, bool(_CHIPS.fullmatch(text)) and not text.isdigit()) for text in _texts(run)]
    count, kind = (next(filter(None, each), None) for each in zip(*found, strict=True))
    sites = (run.labels[each].casefold() for each in columns.candidates(run.labels, "site"))
    kind = kind or next(sites, None)
    nodes = [read_number(run.labels[each]) for each in columns.candidates(run.labels, "nodes")]
    return count or next(filter(None, nodes), None), kind


def _log_speed(run: Run, series: Series, size: float, tokens: float) -> float:
    """Of tokens a second on each chip, up to a factor that every run shares."""
    words, values = set(columns.words(series.name)), series.values[series.values > 0]
    if not len(values):
        return math.nan
    batch = run.stated.batch_tokens or (run.stated.batch_size or 1) * (run.stated.context or 1)
    per_step = series.kind == "step_time" or words & {"steps", "step", "it", "its", "iter", "iters"}
    if per_step and batch == 1 and _OF_BATCH.search(run.name):  # nothing says how much a step then does
        return math.nan
    if series.kind == "duration":
        speed = tokens / values.max()
    elif series.kind == "step_time":
        speed = batch / np.median(values)
    elif words & {"mfu", "tflops", "tflop"}:
        speed = np.median(values) / size
    elif per_step:
        speed = np.median(values) * batch
    else:
        speed = np.median(values) * (
            (run.stated.context or 1) if words & {"samples", "examples", "seq", "seqs"} else 1
        )
    return math.log(speed / (1 if words & _PER_CHIP else chips_of(run)[0] or 1))


def _undisturbed(own: Array, others: Array, kind: str) -> Array:
    """A bad node only slows a run. A time may also be too short, if it counts from a restart."""
    if len(own) > 2:
        usual = np.median(own)
    else:
        usual = own[np.abs(own - np.median(others)).argmin()] if kind == "duration" else own.max()
    near = np.abs(own - usual) < 3 * _JITTER
    return own[near] if near.any() else own


def _was_disturbed(run: Run) -> bool:
    """By its own notes. A time counts from the last restart, and a throughput is not moved by one."""
    said = " ".join(
        run.labels[each]
        for role in ("note", "status", "tag")
        for each in columns.candidates(run.labels, role)
    )
    restarted = (run.restarts or _RESTARTED.search(f"{said} {run.name}")) and not (
        run.of_kind("throughput") or run.of_kind("step_time")
    )
    return bool(restarted or _DISTURBED.search(said))


def _noted_speed(runs: list[Run]) -> float:
    """The log of a speed that a note gives, such as `30% slower`."""
    clauses = (each for run in runs for each in re.split(r"[;,.] |\(| but ", note_of(run)))
    for match in filter(None, (_NOTED.search(each) for each in clauses if not _NOT_TRAINING.search(each))):
        amount = match["amount"].lower()
        times = _TIMES.get(amount) or float(amount[:-1])
        if amount.endswith("%"):
            if not (match["less"] or match["more"] or re.search("(?i)er$|down|overhead", match[0])):
                continue  # `80% throughput` may be a share or a gain
            times = 1 - times / 100 if match["less"] else 1 + times / 100
        elif match["less"] and times:
            times = 1 / times
        return math.log(times) * (-1 if match["slow"] else 1) if times > 0 else 0.0
    return 0.0


def has_speed(run: Run) -> bool:
    return bool(_noted_speed([run])) or logs_speed(run)


def logs_speed(run: Run) -> bool:
    return any(run.of_kind(kind) for kind in ("throughput", "step_time", "duration"))


def speed_of(
    parent: list[Run], change: list[Run], places: tuple[tuple[float, float], tuple[float, float]]
) -> Speed | None:
    """From seeds on the same kind of chip. A peak says too little of what another kind would reach.

    `places` are the size and the tokens of each.
    """
    parent, change = ([run for run in runs if not _was_disturbed(run)] for runs in (parent, change))
    kinds = [{chips_of(run)[1] for run in runs} for runs in (parent, change)]
    if not (shared := sorted(kinds[0] & kinds[1], key=str)):
        return None
    sides = [[run for run in runs if chips_of(run)[1] == shared[-1]] for runs in (parent, change)]
    counts = [{chips_of(run)[0] for run in runs} for runs in sides]
    if same := counts[0] & counts[1]:
        sides = [[run for run in runs if chips_of(run)[0] in same] for runs in sides]
    elif None in counts[0] | counts[1]:
        return None
    doublings = (
        abs(math.log2((chips_of(sides[0][0])[0] or 1) / (chips_of(sides[1][0])[0] or 1))) if not same else 0
    )
    logged = {
        each.name: each
        for run in sides[0]
        for kind in ("throughput", "step_time", "duration")
        for each in run.of_kind(kind)
    }
    for name in sorted(
        logged, key=lambda name: (logged[name].kind != "throughput", "mfu" in name.lower(), name)
    ):
        old, new = (
            np.array([_log_speed(run, run.series[name], *place) for run in runs if name in run.series])
            for runs, place in zip(sides, places, strict=True)
        )
        old, new = old[np.isfinite(old)], new[np.isfinite(new)]
        if len(old) and len(new):
            split = any(len(each) == 2 and np.ptp(each) > _ANOTHER_MACHINE for each in (old, new))
            if split and logged[name].kind != "duration":
                return None
            old, new = (_undisturbed(*each, logged[name].kind) for each in ((old, new), (new, old)))
            if abs(np.median(new) - np.median(old)) > _ANOTHER_UNIT:
                return None
            scatter = max(np.ptp(old), np.ptp(new))
            return Speed(float(np.median(new) - np.median(old)), max(_JITTER, scatter) + _SCALING * doublings)
    noted = _noted_speed(sides[1]) - _noted_speed(sides[0])
    return Speed(noted, _JITTER) if noted else None
