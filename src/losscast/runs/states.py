"""Whether a run is still going, has finished, crashed or diverged."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any
from unicodedata import normalize

import numpy as np

from losscast.arrays import Array
from losscast.lazy import pd
from losscast.runs import columns
from losscast.runs.record import Ending, State
from losscast.runs.selection import text_of
from losscast.units import read_number

COMPLETE = 0.95  # of the plan; before that the learning rate has not finished decaying
AT_THE_END = 0.995  # past this, a run that is marked running was only never closed
_BLOWN, _JUMPED = 1.3, 1.1  # times its best
UNTRAINED, MEMORISED = 5.0, 0.25  # losses
_FEW, _SPIKE = 12, 10  # evaluations; points
_PATIENCE = 2  # evaluations since the best
EARLY_STOP = "it stopped early, once its validation loss no longer fell"
LAGGING = "its curve is shorter than most others', and no plan says that it should be"
MARKED_DIVERGED = "it is marked diverged"
DOUBTED = " (not marked finished)"  # after a status that is not understood
NOTHING_LOGGED = "none is logged yet"
# Words that say how a run ended, wherever they stand.
_BLEW_UP = r"nan|diverge[ds]|bl[eo]wn?[ _-]?up|exploded"
_STOPPED = (
    r"crash(ed)?|fail(ed|ure)|killed|pre-?empted|oom|out[ _]of[ _]memory|cancell?ed|time[d_ -]*out|aborted|"
    r"died|segfault|wall ?time (limit|at)|time limit|abandoned|cut short|ran out of (time|quota|credit)|"
    r"went down"
)
_GOING = r"pending|queued|in[ _-]progress|ongoing|wip|unfinished|incomplete|still going|under ?way|in flight"
# A status has more, which a note may use of something else.
_WORDS: dict[State, re.Pattern[str]] = {
    "diverged": re.compile(rf"(?i)\b({_BLEW_UP}|inf(inity)?|div|divergence|blown|unstable)\b|\u221e"),
    "crashed": re.compile(
        rf"(?i)\b({_STOPPED}|fail|error|stopped|pruned|dead|dnf|interrupted|terminated)\b|^\u274c$"
    ),
    "running": re.compile(
        rf"(?i)\b({_GOING}|running|scheduled|started|training|tb[dac]|todo|planned|active|submitted|waiting|"
        r"paused|suspended|partial|launched|not (yet |marked )?(done|finished|complete\w*))\b|"
        r"^(R|PD|requeued|[1-8]?\d ?%( \w+)?)$|[\u231b\u23f3]"
    ),
}
_OF_A_SPREADSHEET = re.compile(
    r"#(N/A|DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!|ERROR!)"
)  # a formula with nothing to work on yet
_DENIED = re.compile(r"(?i)\b(no|not|never|without|didn.?t) (?!finish|done|complet|start|yet|marked)\w+")
_DONE = re.compile(
    r"(?i)\W*(training )?(?<!not )(?<!never )(?<!% )(?<!yet )(?<!marked )"
    r"\b(finished|done|completed?|succe\w+|ok)\b|^[\u2705\u2713\u2714\u2611\U0001f7e2]"
)
_JUDGED = re.compile(  # as only a finished run is
    r"(?i)\b(keep|kept|discard|drop|adopt|accept|reject|merge|revert|archiv|review|verif|confirm|eval|"
    r"good|bad|best|worse|better|win|pass|final|end|baseline|ship|ready|"
    r"log|report|converg|close|cd$)|^[-+=~?*\u2013\u2014\u2715-\u2718\u2b50\U0001f3c6\U0001f44d\U0001f44e]"
)
_ANOTHER = r"\b(first|1st|previous|prior|earlier|original|(an)?other) (try|attempt|launch|job|run|seed)s?\b"
_SOME_SEEDS = rf"\b(seed \d+|one seed|(?P<some>[1-9]) ?(of|/) ?(?!(?P=some))\d( (seeds|runs))?) ({_BLEW_UP})"
_RECOVERED = re.compile(
    r"(?i)resum|restart|requeued|re-?r[au]n|recover|then|fix|before|earlier|used to|avoid|prevent|"
    r"\b(once|twice|final|saving|baseline|parent|unlike)\b|"
    rf"{_ANOTHER}|\bthis (one|run|time)\b.{{0,12}}\b(ok|fine|finished|done|good|stable)|"
    r"\btraining (finished|done|completed?)\b"
)
_ANOTHER_BLEW_UP = re.compile(
    rf"(?i){_ANOTHER} (\w+ )?({_BLEW_UP})|\b({_BLEW_UP})\S* (once|twice|(on|in|with) (the )?{_ANOTHER})|"
    rf"{_SOME_SEEDS}|restart\w* (\S+ )?(after|on|due to) (an? )?({_BLEW_UP}|divergence)"
)
_EXPLAINED = re.compile(r"(?i)fix|bug|baseline|parent|without|\blr\b|rate|node|gpu|lower|before|unlike")
_ENDED = re.compile(
    rf"(?i)\b({_BLEW_UP}|{_STOPPED}|{_GOING}|stopped(?= (at|after|early))|still (running|training))\b"
    r"(?! (the|an?|to|idea|experiment|guard|check|test|detect\w*)\b)|^\W*running\b(?! (mean|av|on|with|at))"
)
_SHORT = re.compile(
    r"(?i)\b[1-8]?\d ?% (done|complete|through|trained)|\bonly [1-8]?\d ?% of (the )?(steps|run|training)|"
    r"\d ?(%|k|steps|tokens) so far|\beta:? (?![\d.]+(?:e-|$))|\b(now|currently) at\b|^\W*at [1-8]?\d ?%\W*$|"
    r"^\W*(partial|mid-run|[1-8]?\d ?%)\W*$|\bnot (yet )?(finished|done)\b|"
    r"(^|\b(eval\w*|only|now|currently) )(at )?(step )?(?P<step>[\d.,]+k?) ?(of|/) ?(?!(?P=step)\b)\d+[k0]"
)
_EARLY = re.compile(
    r"(?i)\bonly (ran )?[\d.]+ ?[kmbt]? of [\d.]+|half.?(way|length)|no (cool.?down|decay|anneal\w*) yet|"
    r"\beta:? (\d|mon|tue|wed|thu|fri|sat|sun|to)(?![\d.]*(e-|\.\d\d))|^\W*at [1-8]?\d ?%([,;]|$)|"
    r"not (yet )?(annealed|decayed|cooled)|stable phase only|"
    r"will (finish|end)|(intermediate|early|mid.run) (checkpoint|ckpt|eval)|\bprelim|"
    r"(before|pre).(the )?(lr )?(decay|cool.?down|anneal)|\d[^,;]{0,20}\bso far|"
    r"(^\W*|\b(at|after|only|just) )[1-8]?\d ?% (of|through|into) "
    r"(the |its )?(steps|run|train|budget|way|plan)"
)
_INTERIM = re.compile(
    r"(?i)\b(number|value|loss|result|score)s? (is |are )?(from|at) (the )?(step )?\d[\d.,]*k? (step )?"
    r"(ckpt|checkpoint)"
)
_OF_A_CHANGE = re.compile(
    r"(?i)switch|doubl|ramp|start|begin|from|average|warm|best|(decay|cool\w*) (at|after|over)"
)
_FLAGS = ("finished", "completed", "complete", "done")
_OF_SHARES = re.compile(r"progress( pct)?|(pct|percent|frac|fraction) (done|completed?)")
_MARKS = re.compile(r"[(\[]([A-Za-z][^)\]]*)[)\]]|[ _-]([A-Z]{3,})$")
_GUESSED = re.compile(r"(?i)\((projected|predicted|extrapolated|estimated?|forecast)\)")
_VOID = re.compile(r"(?i)\b(invalid|void|ignored?|disregard|do ?n.?t use)(\W*$|\s*[-:,;(]\D| this)")
_SPOILT = re.compile(
    r"(?i)\b(superseded|misconfig|not comparable|(eval\w*|data|loader|config|logging) bug|leak(ed|age)\b|"
    r"contaminated|wrong (lr|config|val|eval|data|split|tokeni|batch|learning|checkpoint)|"
    r"(?<![a-z] )bug ?:|eval\w* on (the )?train|forgot|by mistake|accidentally|botched|"
    r"suspicious|too good to|train(ing)? loss,? not|val\w* (data |set )?in (the )?train|"
    r"(old|different|other) (val|eval)\w* ?(set|split|data))"
)
_MENDED = re.compile(
    r"(?i)fix|\b(no|not(?! comparable| val)|without|removed?|checked|rerun (of|after)|after|replaces)\b"
)


def _said_in_note(note: str) -> str:
    """What it says of how the run ended. Most notes are about something else, such as what a change fixes."""
    if is_void(note):
        return note
    if re.search(f"(?i){_SOME_SEEDS}", note):  # the row holds the others' result
        return ""
    if re.search(r"(?i)spike.*\b(never|not) recover", note):
        return "diverged"
    if _EARLY.search(note) and not (_OF_A_CHANGE.search(note) or re.search("(?i)resum|restart", note)):
        return f"partial: {note}"
    if _RECOVERED.search(said := _DENIED.sub("", note)) or _DONE.match(said):
        return ""
    if ended := _ENDED.search(said):
        return ended[0]
    return "running" if _SHORT.search(note) and not _OF_A_CHANGE.search(note) else ""


def _said_by(header: str) -> Callable[[str], str] | None:
    """How a column's cells say that a run did not finish, if they can."""
    words = " ".join(columns.words(header)).removeprefix("is ").removesuffix(" unused")
    if columns.fits(header, "status"):
        return lambda cell: cell.replace("_FAIL", " FAIL")  # Slurm's NODE_FAIL
    if _OF_SHARES.fullmatch(words) or ("%" in header and words in _FLAGS):
        return lambda cell: (
            _said_in_share(cell, 1 if re.fullmatch(r"0\.\d+|1(\.0+)?", cell) else 100) or _said_in_note(cell)
        )
    if columns.fits(header, "note"):
        return _said_in_note
    if words in _FLAGS:
        return lambda cell: "unfinished" if re.fullmatch("(?i)false|no|n|0|not? .*", cell) else ""
    if words in ("diverged", "crashed", "failed"):
        return lambda cell: words if re.fullmatch("(?i)true|yes|y|x|1", cell) else ""
    if words in ("exit code", "exitcode", "return code", "exit status"):
        return lambda cell: f"failed with code {cell}" if re.search("[1-9]", cell) else _said_in_note(cell)
    if words in ("step", "steps", "iter", "iters", "iterations"):
        return _said_in_share
    return _said_in_name if header == "name" else None


def _said_in_name(name: str) -> str:
    if name.startswith("~~") or _GUESSED.search(name):
        return "invalid"
    marks = (next(filter(None, each)) for each in _MARKS.findall(name))
    return next((each for each in marks if _ENDED.fullmatch(each.split()[0]) and _said_in_note(each)), "")


def _said_in_share(cell: str, whole: float | None = None) -> str:
    """Such as `20k/64k`, or a number out of a `whole`."""
    done, _, planned = cell.replace(",", "").rstrip("% ").partition("/")
    share = (read_number(done.strip()) or math.nan) / (read_number(planned.strip()) or whole or math.nan)
    return f"running, at {share:.0%}" if share < COMPLETE else ""


def _doubted(texts: Any) -> Any:
    """Where more runs are marked done, a status in other words is not taken to mean that."""
    done = texts.map(_DONE.search).notna()
    unknown = ~done & texts.map(lambda each: each != "" and not (state_in(each) or _JUDGED.search(each)))
    return texts.mask(unknown, texts + DOUBTED) if done.sum() > unknown.sum() else texts


def statuses(cells: Mapping[str, Any], count: int) -> list[str]:
    """What each run's status column says, unless another says more: a note, a flag or an exit code."""
    found = [""] * count
    for header in sorted(cells, key=lambda each: not columns.fits(each, "status")):
        if said := _said_by(header):
            texts = text_of(text_of(pd.Series(cells[header]), partial(normalize, "NFKC")), said)
            texts = _doubted(texts) if columns.fits(header, "status") else texts
            found = [text if _says_more(text, old) else old for old, text in zip(found, texts, strict=True)]
    return found


def _says_more(text: str, old: str) -> bool:
    if not (text and old):
        return bool(text)
    # A job that diverges may run to its end. A note of a mere NaN may be of a step that was skipped.
    if state_in(text) == "diverged" and (state_in(old) in ("crashed", "running") or text.lower() != "nan"):
        return state_in(old) != "diverged"
    return is_void(text) and not is_void(old)


def tells_of_blow_up(note: str) -> bool:
    """Whether it says that another run of the same recipe blew up, with no cause that was then mended."""
    return bool(_ANOTHER_BLEW_UP.search(_DENIED.sub("", note))) and not _EXPLAINED.search(note)


def may_be_interim(note: str) -> bool:
    """Whether it tells of a stop or an early checkpoint, and does not say that the run then finished."""
    said = _DENIED.sub("", note)
    return bool(
        re.search(rf"(?i)\b({_STOPPED}|requeued)\b", said) or _INTERIM.search(said)
    ) and not _DONE.search(said)


def is_done(status: str) -> bool:
    return bool(_DONE.match(status)) and not state_in(status)


def is_void(status: str) -> bool:
    spoilt = _SPOILT.search(status) and not _MENDED.search(status)
    return bool(_VOID.search(status) or spoilt) and state_in(status) != "diverged"


@lru_cache(maxsize=4096)
def state_in(text: str) -> State | None:
    """The state that a cell names, other than finished."""
    text = _DENIED.sub("", _OF_A_SPREADSHEET.sub("", text))
    found = next((state for state, words in _WORDS.items() if words.search(text)), None)
    # What follows `done` is its history, unless it is that the loss blew up for good.
    done, recovered = _DONE.search(text), _RECOVERED.search(text)
    past = done and (recovered or (done.start() == 0 and found != "diverged"))
    return None if past else found


def blew_up(loss: Array, name: str) -> bool:
    """Whether it ends as no number, or stays far above where it had been: less far, if it was held out."""
    width = max(len(loss) // 50, 3)
    held_out = columns.is_held_out(name)
    if np.isinf(loss[-3:]).all() or len(loss) < (width + 1 if held_out else 2 * width):
        return bool(np.isinf(loss[-3:]).all())
    if held_out and len(loss) < _FEW:  # a stretch would hide the last sound evaluations
        levels = loss
    else:
        levels = np.median(loss[len(loss) % width :].reshape(-1, width), axis=1)
    jumped = held_out and (levels[1:] > _JUMPED * levels[:-1]).any()
    return bool(loss[-width:].min() > (_JUMPED if jumped else _BLOWN) * levels.min())


def is_spiking(loss: Array) -> bool:
    """Whether a curve is up, or no number, only at its very end, and has not settled there."""
    recent, earlier = loss[-_SPIKE:], loss[:-_SPIKE]
    if len(loss) < 5 * _SPIKE or not np.median(earlier[-_SPIKE:]) < _JUMPED * np.quantile(earlier, 0.1):
        return False
    if np.isinf(recent[-1]):
        return bool(np.isfinite(recent[-3:]).any()) and not blew_up(loss[np.isfinite(loss)], "")
    return bool(recent[-1] < recent[-2] < recent[-3] and recent[-1] < 0.9 * recent.max())


def ends_at_its_best(loss: Array, name: str) -> bool:
    """Then a training loss that has gone up is of harder data."""
    return columns.is_held_out(name) and len(loss) > 1 and bool(loss[-1] < loss[:-1].min())


def collapsed(loss: Array) -> bool:
    """No model that began from nothing predicts fresh text so well."""
    return bool(len(loss) > 3 and UNTRAINED < loss[0] < np.inf and loss[-3:].max() < MEMORISED)


def stopped_improving(loss: Array, name: str) -> bool:
    return columns.is_held_out(name) and 0 < int(loss.argmin()) < len(loss) - _PATIENCE


def has_steps_left(step: Array, planned: float | None) -> bool:
    """Whether a log that goes by even steps has further lines to come."""
    step = np.unique(step[np.isfinite(step)][-100:])
    if not planned or len(step) < 3:
        return False
    return bool(step[-1] < AT_THE_END * planned and planned - step[-1] > 2 * np.diff(step).max())


@dataclass(frozen=True)
class Signs:
    """What one run's rows show of how it ended."""

    status: str  # as its tracker marks it
    cell: str  # what stands in place of a loss
    has_result: bool
    blew_up: bool  # its loss has become no number
    share: float  # of its plan, or NaN
    share_of_peers: float  # of the longest finished run of its size, or NaN
    collapsed: bool = False
    stopped_improving: bool = False
    steps_left: bool = False  # by its log, though it may be past 95% of its plan
    ending: Ending = field(default_factory=Ending)

    def state(self) -> tuple[State, str]:
        """The length decides. Trackers call finished runs `failed`, and abandoned ones `finished`."""
        marked, written = state_in(self.status), "diverged" if "spike" in self.cell else state_in(self.cell)
        if is_void(self.status):
            return "crashed", f"it is marked {self.status[:80]!r}"
        if self.blew_up or written == "diverged" or marked == "diverged":
            return "diverged", MARKED_DIVERGED if marked == "diverged" else "its loss blew up"
        if self.collapsed:
            return "diverged", "its loss collapsed to almost nothing, as when a model sees its answers"
        end = AT_THE_END if marked == "running" or self.steps_left else COMPLETE
        if self.has_result and self.share >= end:
            return "finished", ""
        if self.ending.crash and (self.share < end or not (self.has_result and self.ending.completed)):
            return "crashed", f"its log ends in {self.ending.crash!r}"
        reached = min(self.share, self.share_of_peers) if self.share >= 0 else self.share_of_peers
        if "crashed" in (marked, written):
            said = f"it is marked {(self.status if marked else self.cell)[:80]!r}"
            if self.share < end:
                return "crashed", f"{said} at {self.share:.0%} of its plan"
            if reached < end:
                return "crashed", f"{said} at {reached:.0%} of a like run"
            return "finished" if self.has_result and reached >= COMPLETE else "crashed", said
        if self.share < end and not marked and (self.ending.completed or _DONE.match(self.status)):
            if self.stopped_improving or self.ending.early_stop:
                return "finished", EARLY_STOP
            return "crashed", f"it ended at {self.share:.0%} of its plan"
        if self.share < end:
            return "running", f"it has reached {self.share:.0%} of its plan"
        if marked == "running":
            return "running", f"it is marked {self.status[:80]!r}"
        if self.has_result:
            return "finished", ""
        given = written == "running" or re.search(r"\d|^\W$|^#", self.cell)
        return "running", f"its result is given as {self.cell[:40]!r}" if given else NOTHING_LOGGED
