"""How fast a recipe trains on each chip, beside its parent."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from losscast.arrays import Array
from losscast.comparing.labels import note_of
from losscast.comparing.machines import chips_of, speed_range
from losscast.runs import columns, metrics
from losscast.runs.record import Run, Series

_JITTER = 0.05  # by hand: equal jobs on one cluster differ by up to this much
_CLEAR = 5.0  # standard deviations of one run that stand out of a batch
_MOST_SPREAD = 0.04  # runs that differ by more than this differ by their changes
_SHORTEST_HALF = 0.95  # standard deviations in its length, for a dozen or so normal draws
_FEWEST_TIMED = 10
_FEWEST_STRETCHES, _TICKING = 3, 0.9  # stamps that often stand still are too coarse to time a run
_SCALING = 0.1  # by hand: the speed of each chip may change by this much when their number doubles
_OF_BATCH = re.compile(r"(?i)batch|accum|(?<![a-z])g?bsz?(?![a-z])")
_ANOTHER_MACHINE = math.log(1.8)  # between a recipe's own runs; a bad node costs less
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
_OF_THE_CHIP = columns.word_set("mfu hfu a100 h100") | metrics.MONEY  # these allow for its kind already
_PER_CHIP = columns.word_set("gpu device chip mfu tflops tflop tgs a100 h100") | metrics.MONEY


@dataclass(frozen=True)
class Speed:
    log_ratio: float  # of tokens a second on each chip: the change's over its parent's
    noise: float  # a smaller ratio may be the machines' doing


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
    restarted = (run.restarts or _RESTARTED.search(f"{said} {run.name}")) and all(
        each.kind == "duration" for each in _speeds(run)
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
    return bool(_speeds(run))


def _speeds(run: Run) -> list[Series]:
    logged = [each for kind in ("throughput", "step_time", "duration") for each in run.of_kind(kind)]
    return logged or _by_the_clock(run)


def _by_the_clock(run: Run) -> list[Series]:
    """Between the stamps of its lines. Their median leaves out restarts and other pauses."""
    for loss in sorted(run.of_kind("loss"), key=lambda each: -np.isfinite(each.seconds).sum())[:1]:
        in_tokens, rows = np.isfinite(loss.tokens).all(), np.flatnonzero(np.isfinite(loss.seconds))
        done, spent = (
            np.diff(each[rows]) for each in (loss.tokens if in_tokens else loss.step, loss.seconds)
        )
        if (going := (done > 0) & (spent > 0)).sum() >= max(_FEWEST_STRETCHES, _TICKING * len(going)):
            name, rows = f"{'tokens' if in_tokens else 'steps'} a second", rows[1:][going]
            axes = (each[rows] for each in (loss.step, loss.tokens, loss.seconds))
            return [Series(name, "throughput", None, done[going] / spent[going], *axes)]
    return []


def jitter_of(runs: list[Run]) -> float:
    """The log ratio of speeds that luck may give, from the half of the runs that agree best."""
    alike = defaultdict[object, list[float]](list)
    for run in runs:
        for series in _speeds(run)[:1]:
            alike[series.name, chips_of(run), run.stated.params, f"{run.tokens:.2g}"].append(
                _log_speed(run, series, 1.0, 1.0)
            )
    speeds = np.sort([each for each in max(alike.values(), key=len, default=[]) if math.isfinite(each)])
    if len(speeds) < _FEWEST_TIMED:
        return _JITTER
    half = len(speeds) // 2
    spread = (speeds[half:] - speeds[:-half]).min() * _SHORTEST_HALF
    return max(_CLEAR * float(spread), _JITTER) if spread < _MOST_SPREAD else _JITTER


def speed_of(
    parent: list[Run],
    change: list[Run],
    places: tuple[tuple[float, float], tuple[float, float]],
    jitter: float,
) -> Speed | None:
    """From seeds on the same kind of chip, or else only what no difference between the chips explains.

    `places` are the size and the tokens of each.
    """
    parent, change = ([run for run in runs if not _was_disturbed(run)] for runs in (parent, change))
    kinds = [{chips_of(run)[1] for run in runs} for runs in (parent, change)]
    sides, by_chips = [parent, change], None
    if shared := sorted(kinds[0] & kinds[1], key=str):
        sides = [[run for run in runs if chips_of(run)[1] == shared[-1]] for runs in sides]
    elif not (by_chips := speed_range(*kinds)):
        return None
    counts = [{chips_of(run)[0] for run in runs} for runs in sides]
    if same := counts[0] & counts[1]:
        sides = [[run for run in runs if chips_of(run)[0] in same] for runs in sides]
    elif None in counts[0] | counts[1]:
        return None
    more_chips = 0 if same else math.log((chips_of(sides[1][0])[0] or 1) / (chips_of(sides[0][0])[0] or 1))
    doublings = abs(more_chips) / math.log(2)
    logged = {each.name: each for run in sides[0] for each in _speeds(run)}
    for name in sorted(
        logged, key=lambda name: (logged[name].kind != "throughput", "mfu" in name.lower(), name)
    ):
        old, new = (
            np.array(
                [_log_speed(run, each, *place) for run in runs for each in _speeds(run) if each.name == name]
            )
            for runs, place in zip(sides, places, strict=True)
        )
        old, new = old[np.isfinite(old)], new[np.isfinite(new)]
        if len(old) and len(new):
            split = any(len(each) == 2 and np.ptp(each) > _ANOTHER_MACHINE for each in (old, new))
            if split and logged[name].kind != "duration":
                return None
            old, new = (_undisturbed(*each, logged[name].kind) for each in ((old, new), (new, old)))
            ratio = float(np.median(new) - np.median(old))
            # One that is the same on more chips was probably each chip's already.
            of_one_chip = (
                doublings and logged[name].kind == "throughput" and abs(ratio + more_chips) < 2 * jitter
            )
            if of_one_chip or abs(ratio) > _ANOTHER_UNIT:
                return None
            if by_chips:
                if _OF_THE_CHIP.intersection(columns.words(name)) or by_chips[0] <= ratio <= by_chips[1]:
                    return None
                ratio -= float(np.clip(ratio, *by_chips))
            scatter = max(np.ptp(old), np.ptp(new))
            return Speed(ratio, max(jitter, scatter) + _SCALING * doublings)
    noted = _noted_speed(sides[1]) - _noted_speed(sides[0])
    return Speed(noted, _JITTER) if noted else None
