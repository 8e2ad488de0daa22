"""What a job printed after its last step."""

import re
from collections.abc import Callable
from functools import partial
from itertools import islice, takewhile

import numpy as np

from losscast.arrays import Array
from losscast.redaction import excerpt, redacted
from losscast.runs.record import Ending, Warnings
from losscast.runs.sources.console.checkpoints import loaded_step, reports_ends
from losscast.runs.sources.console.lines import COLOUR
from losscast.runs.sources.console.timing import is_stamped, stamps_of

_MOST = 1 << 18  # bytes, from each end of it
_LONGEST = 200
_NONE = np.zeros(0, dtype=int)
_TRACEBACK = "Traceback (most recent call last)"
_EXCEPTION = re.compile(
    r"(?<![\w.\"'/(])((?:\w+\.)*(?:\w*(?:Error|Exception|Exit|Interrupt)|StopIteration)(?:: .*|:)?|"
    r"^(?:\w+\.)+[A-Z]\w+: .*)$"
)
_FATAL = re.compile(
    r"CANCELLED AT|srun: (error: .*(task|Node failure)|Job step aborted|Force Terminated)|oom[-_ ]kill|"
    r"(^|\d +|[]:] )(Killed|Terminated|Aborted|Segmentation fault|Bus error|Illegal instruction|Hangup)"
    r"(\"?\s*$| +\(core| {3,}|: \d| (python|torchrun|accelerate|deepspeed))|"
    r"terminate called|Fatal Python error|job killed|TERM_[A-Z]+|OOMKilled|ChildFailedError|"
    r"failed \(exitcode|[Ee]xited with (exit |return )?(code|status) ?=? ?-?[1-9]|"
    r"exits with return code = -?[1-9]|"
    r"exited on signal|[Rr]eceived (signal )?(SIGTERM|SIGKILL|.*death signal)|taking the entire process down|"
    r"exiting program (after|at)|[Cc]aught (signal )?SIG[A-Z]|SIG(ABRT|SEGV|BUS) received|"
    r"[Rr]eceived (signal )?SIGUSR|[Rr]equeu(e)?ing|(job|was|been|being|node|instance) [Pp]reempted|"
    r"[Pp]reemption (notice|signal)|terminated with exit code [1-9]|\(failed \d+\)|"
    r"(OutOfMemory|DistBackend|XlaRuntime)Error|CUDA error: |\[CUDA ERROR\]|core dumped|MPI_ABORT|"
    r"Check failed: |panicked at|fallen off the bus|being killed|was evicted|Reason: +Evicted|"
    r"^F\d{4} \d\d:|Check failure stack trace|Terminating process because|User defined signal \d|"
    r"ray\.exceptions\.\w+Error|Heartbeat monitor timed out|Detected KeyboardInterrupt"
)
_OTHER_RANK = re.compile(r"\[rank[1-9]\d*\]: ?")  # which says what machine to look at
_ERRNO = re.compile(r"\[Errno (28|122)\][\w ]+")  # a full disk
_TIMEOUT = re.compile(r"Watchdog caught collective operation timeout.*")  # says why, if NCCL then aborts
# Fatal only if nothing follows.
_LAST_WORDS = re.compile(
    r"\b(ERROR|CRITICAL|FATAL)\b.*(Error\b|[Ee]xiting|[Aa]bort|out of memory|\bOOM\b|crash)|\bFATAL\b|"
    r"^(\[[^]]*\]:? ?)*(\w+\.)*(\w*(Error|Exception): |KeyboardInterrupt)|^\^C|"
    r"\bexit (code|status):? -?[1-9]|closed by remote host|(?i:uncorrectable (ECC|NVLink)|illegal memory)|"
    r"(?i:(stopping|aborting|halting|terminating) (the )?(training|run|job))|"
    r"(?i:\b(training|run|job|process|rank|worker|pod|container)( \d+)? (has |was )?"
    r"(failed(?! to)|crashed|died|aborted|interrupted|killed|evicted)\b|(unhandled|uncaught) exception)|"
    r"(?i:CUDA out of memory|disk quota exceeded|no space left)|\bmake: \*\*\*|Assertion .* failed|"
    r"(?i:\b(nan|inf|non-finite|diverg\w+)\b.*\b(aborting|exiting|stopping|terminating|giving up)\b)"
)
# So are these, even as warnings.
_GIVES_UP = re.compile(
    r"(?i)(time.?limit|wall.?(time|clock)|deadline|exhausted|ran out of|no more (data|batch|sample)|signal|"
    r"interruption)"
    r".*\b(exiting|stopping|shutting down|terminating)\b|\b(exiting|stopping) (for|due to|because)|"
    r"Watchdog caught collective operation timeout"
)
# A job outlives these.
_ASIDE = re.compile(r"(?i)upload|wandb|mlflow|tensorboard|telemetry|webhook|\bWARN")
_READINESS = re.compile(
    r"(?i)handler(?!\])|enabled|registered|(?<!exited )\b(on|if|when|upon) (preempt|SIG)|retry|skipping"
)
_SURVIVED = re.compile(r"(?i)exception ignored|logging error|exception in thread|retry|continuing|skipping")
# A traceback that was logged as a warning, or that begins in a library's housekeeping.
_HANDLED = re.compile(
    r"(\b[WEIV]\d{4} \d\d:|\bWARN).*Traceback \(most|"
    r"multiprocessing\S*\", line \d+, in (_run_finalizers|_feed|_serve)$"
)
_GOES_ON = re.compile(r"(?i)retrying|retry (loop|in|\d)|will (re)?try|continuing|skipping|ignoring|respawn")
# Megatron-LM gives its size in billions only after a launch's first step.
_STARTING = re.compile(
    r"(?i)\b(resum(ing|ed)|restarting|load(ing|ed) (\w+ ){0,3}checkpoint|"
    r"number of parameters(?!.*in billions)|continuing training from|running training|"
    r"restor(ing|ed) (all )?states? from|rolling back to|loaded \S*(step|ckpt)\w*|"
    r"starting (job|training)|training starts)\b"
)
_HINT = re.compile(r"(?i)\b(to (continue|resume|restart)|you (can|may)|consider|please|try|hint)\b")
_COMPLETED = re.compile(
    r"(?i)\btraining (is |has )?(completed?|finished|done)\b|\b(finished|done) training|"
    r"after training is done|"
    r"train_samples_per_second|Trainer.fit. stopped|\bfinal (evaluation|checkpoint)|"
    r"early stopping( triggered|[.!:]| at)"
)
_OF_A_PART = re.compile(r"(?i)\b(epoch|stage|phase|shard|chunk)\b(?!['\"=s])(?!.*reached)")
_RELAUNCH = re.compile(
    rb"(?i)\b(resum\w+ (\w+ )?(from|at)|load(ing|ed) (\w+ ){0,3}checkpoint|"
    rb"number of parameters(?!.*in billions)|restored all states)"
)
_EVALUATING = re.compile(r"(?i)\b(eval|valid)\w*\b.*\d ?[/%]")
_COUNTS_UP = re.compile(r"%\|.*?(?<![\d/])(\d{1,15})/\d")  # a progress bar
_BEGINS_EVALUATING = re.compile(r"(?i)\b(evaluating|(running|starting) (\w+ ){0,2}(eval|benchmark))")
SAVING = re.compile(r"(?i)\b(saving|writing)\b.*(checkpoint|ckpt)|File .*, in \w*save\w*$|checkpoint\W.*fail")
_OF_STORAGE = re.compile(r"(?i)sav(e|ing)|checkpoint(?!_activ)|serializ|disk|quota|space left|OSError")
_OF_ANOTHER_RANK = re.compile(r"ChildFailed|SignalException|DistBackend|NCCL|CalledProcess|Connection")
_OF_LOADING = re.compile(
    r"(?i)unpickl|StreamReader|SafetensorError(?!.*while serializing)|BadZip|"
    r", in _?load(_\w*(checkpoint|state\w*))?$|"
    r"(error|fail\w*) (while |to )?(load|read|restor)\w* (the )?(checkpoint|ckpt)|"
    r"corrupt\w* (checkpoint|ckpt)"
)
SAVED = re.compile(r"(?i)\b(saved|wrote|finished saving)\b|checkpoint\w* (is )?(done|complete|written)")
_TROUBLED = re.compile(
    r"(?i)warn|error|time[d ]*out|waiting|retry|unreachable|refused|stale|stuck|hang|heartbeat|idle|monitor"
)
_OWN_WORDS = re.compile(r"(?i)\b(step|iter|epoch|loss|saving|number)|\{")
_ZEROED = str.maketrans("123456789", "0" * 9)
_FEWEST_WARNINGS = 3
_ZONE = 3500  # seconds
_MOST_GAPS = 300
_GRACE, _GRACE_SECONDS = 1 << 12, 300  # the first in bytes


def _is_start(line: str) -> bool:
    return bool(_STARTING.search(line)) and not (
        re.match("  (?!Continuing|successfully loaded)", line) or _HINT.search(line)
    )


def _is_fatal(line: str) -> bool:
    return bool(_FATAL.search(line)) and not _READINESS.search(line)


def _crashes(lines: list[str], survived: Callable[[str], bool]) -> list[str]:
    """Each launch's first cause, since launchers print their own errors after the job's.

    The last is empty if the last launch is alive.
    """
    earlier, cause, timeout, tracing, handled = list[str](), "", "", False, False
    for at, line in enumerate(lines):
        timeout = timeout or "".join(_TIMEOUT.findall(line))
        if _TRACEBACK in line:
            handled = any(map(_HANDLED.search, lines[at : at + 2]))
            tracing = not (handled or _SURVIVED.search(" ".join(lines[max(at - 1, 0) : at + 1])))
        elif (
            tracing
            and (raised := _EXCEPTION.search(line.rstrip()))
            and not re.search(r"\b(raise|except) ", line)
        ):
            tracing = False
            if not (cause or _GOES_ON.search(" ".join(lines[at + 1 : at + 3])) or survived(raised[1])):
                cause = "".join(_OTHER_RANK.findall(line)[:1]) + raised[1]
        elif not tracing and _is_fatal(line):
            cause = cause or timeout or re.sub(r"^.*\d/\d+ \[.*?\]", "", line).strip()  # it may follow a bar
        elif _is_start(line) and not (tracing and 'File "' in "".join(lines[max(at - 1, 0) : at + 1])):
            if cause or tracing:
                earlier.append(cause or _TRACEBACK)
            cause, timeout, tracing = "", "", False
    last = next(filter(str.strip, lines[:0:-1]), "")
    if not cause and _LAST_WORDS.search(last) and not (_GOES_ON.search(last) or _ASIDE.search(last)):
        ignored = (handled or any(map(_SURVIVED.search, lines[-30:]))) and _EXCEPTION.search(last)
        cause = "" if ignored or survived(last[-40:]) else last
    if (
        not cause
        and _GIVES_UP.search(last)
        and not (_READINESS.search(last) or any(map(_COMPLETED.search, lines)))
    ):
        cause = timeout or last
    # A library's own error often wraps the system's, which says what to mend.
    system = next(filter(None, map(_ERRNO.search, lines)), None) if cause and "Errno" not in cause else None
    # Half a secret is not recognised, so it is masked before the cut.
    cause = f"{redacted(cause)[:100]} ({system[0]})" if system else cause
    causes = [*earlier, cause or (_TRACEBACK if tracing else "")]
    return [excerpt(each, _LONGEST) for each in causes]


def _is_saving(lines: list[str], content: bytes) -> bool:
    """By its last word on a checkpoint. If it never reports their ends, an unrelated error shows one."""
    over = (SAVED.search(line) or (_COMPLETED.search(line) and not SAVING.search(line)) for line in lines)
    done = max((at + 1 for at, each in enumerate(over) if each), default=0)
    begun = next((at for at in range(done, len(lines)) if SAVING.search(lines[at])), None)
    if begun is None:
        return False
    errors = " ".join(lines[begun:]).split(_TRACEBACK)[1:]
    if not errors or _OF_STORAGE.search(errors[0]) or _OF_ANOTHER_RANK.search(errors[0]):
        return True
    return 'File "' in lines[begun] or reports_ends(content)


def _is_evaluating(lines: list[str]) -> bool:
    """An evaluation that counts on, or goes from task to task, is no hang."""
    if lines and _EVALUATING.search(lines[-1]):
        counts = [found[0] for line in lines[-3:] if (found := _EVALUATING.search(line))]
        return len(counts) < 3 or len(set(counts)) > 1
    latest = [line for line in lines[1:][-3:] if not _TROUBLED.search(line)]
    tasks = {re.sub(r"[\d\W]", "", line) for line in latest}
    done = [int(found[1]) for line in latest if (found := _COUNTS_UP.search(line))]
    goes_on = len(tasks) == 3 or (len(done) == 3 and done[0] < done[1] < done[2])
    return goes_on and any(map(_BEGINS_EVALUATING.search, lines[1:-3]))


def _died_loading(lines: list[str], *, begun: bool) -> bool:
    starts = [at for at, line in enumerate(lines) if _is_start(line)] or ([] if begun else [0])
    return bool(starts) and any(map(_OF_LOADING.search, lines[starts[-1] :]))


def lines_of(text: bytes) -> list[str]:
    if len(text) > 2 * _MOST:
        text = text[:_MOST] + b"\n" + text[-_MOST:]
    plain = COLOUR.sub("", text.decode(errors="replace")).replace("\N{NO-BREAK SPACE}", " ")
    return [line[:1000] for line in plain.splitlines()]


def _unprefixed(lines: list[str]) -> list[str]:
    """Without a launcher's or a logger's prefix: what each shares with the first, but for digits."""
    lead = _OWN_WORDS.split(lines[0].translate(_ZEROED), 1)[0] if lines else ""
    found = lines[:1]
    for line in lines[1:]:
        alike = takewhile(lambda pair: pair[0] == pair[1], zip(lead, line.translate(_ZEROED), strict=False))
        shared = "".join(each for each, _ in alike)
        found.append(line[len(re.sub(r"[^ \t:\"]*$", "", shared)) :] if shared.strip() else line)
    return found


def _stamps(lines: list[str]) -> Array:
    stamps = stamps_of(list(filter(is_stamped, lines)) or [""])
    return np.asarray(stamps[np.isfinite(stamps)])


def span_of(text: bytes) -> float:
    """The seconds from its first stamp to its last."""
    stamps = _stamps(lines_of(text))
    return float(stamps[-1] - stamps[0]) if len(stamps) > 1 else np.nan


def _survived(content: bytes, offsets: Array, places: Array, error: str) -> bool:
    """Whether the job printed this error before, and went straight on to its next step."""
    if not len(offsets) or (found := content.rfind(error.encode(), offsets[0], offsets[-1])) < 0:
        return False
    row = int(np.searchsorted(offsets, found))
    between = lines_of(content[offsets[row - 1] : offsets[row]])
    relaunched = any(_is_start(line) or _FATAL.search(line) for line in between)
    return bool(places[row] > places[row - 1]) and not relaunched


def _warnings(content: bytes, offsets: Array, lines: list[str]) -> Warnings | None:
    """Not if the job has printed nearly as many before, and gone on."""
    said = [line for line in lines[1:] if _TROUBLED.search(line)]
    if len(said) < _FEWEST_WARNINGS or not len(offsets) or len(_stamps(said)):
        return None
    words = max(re.findall(r"\D+", said[-1]), key=len)
    earlier = [each.start() for each in islice(re.finditer(re.escape(words.encode()), content), _MOST)]
    most = np.bincount(np.searchsorted(offsets, earlier).astype(int), minlength=len(offsets))[
        1 : len(offsets)
    ].max(initial=0)
    if sum(words in line for line in said) < 3 * (most + 1):
        return None
    stamps = _stamps([*lines_of(content[offsets[max(len(offsets) - 2, 0)] : offsets[-1]]), lines[0]])
    line = excerpt(said[-1], _LONGEST)
    return Warnings(len(said), line, float(stamps[-1] % 86400) if len(stamps) else np.nan)


def death_after(content: bytes, start: int) -> int | None:
    """The offset of the first line from here on that may tell of the job's death."""
    for line in content[start : start + _MOST].splitlines(keepends=True):
        said = line[:1000].decode(errors="replace")
        if _TRACEBACK in said:  # it may follow a progress bar on its line
            return start + line.index(_TRACEBACK.encode())
        if _is_fatal(said):
            return start
        start += len(line)
    return None


def _cancelled_before(content: bytes, offsets: Array, places: Array) -> str:
    """Slurm lets a job live for a little after it has cancelled it, so a few steps may follow its line."""
    if (
        not len(offsets)
        or (at := content.rfind(b"CANCELLED AT", max(offsets[-1] - _GRACE, 0), offsets[-1])) < 0
    ):
        return ""
    row = int(np.searchsorted(offsets, at)) - 1
    if row < 0 or (np.diff(places[row:]) <= 0).any():
        return ""
    lines = lines_of(content[offsets[row] : offsets[-1] + _LONGEST])
    stamps = _stamps([line for line in lines if "CANCELLED AT" not in line])
    if any(map(_is_start, lines_of(content[at:]))) or (len(stamps) and np.ptp(stamps) > _GRACE_SECONDS):
        return ""  # it has been launched again
    # It may end a long line of dots, which is masked before it is cut.
    head, rest = content[offsets[row] : at + 1].splitlines()[-1], content[at + 1 : at + _LONGEST]
    said = redacted(COLOUR.sub("", (head + rest.splitlines()[0]).decode(errors="replace")))
    return excerpt(said[max(said.rfind("CANCELLED AT") - _LONGEST // 2, 0) :], _LONGEST)


def relaunches(content: bytes, offsets: Array) -> Array:
    """Which of the steps at these offsets follow a new start. That prints more than a step does."""
    starts = np.append(0, offsets[:-1])
    found = np.zeros(len(offsets), dtype=bool)
    lengths = offsets - starts
    least = np.sort(lengths)[-_MOST_GAPS:][0]  # partitioning is slow among ties
    for row in np.append(np.flatnonzero(lengths > least), np.flatnonzero(lengths == least)[:_MOST_GAPS]):
        found[row] = bool(_RELAUNCH.search(content, max(starts[row], offsets[row] - _MOST), offsets[row]))
    return found if found.sum() < _MOST_GAPS / 2 else found & False  # or it is said at every evaluation


def false_starts(content: bytes, offsets: Array, rows: Array) -> int:
    """The launches that began and died between these steps and the ones before them."""
    count = 0
    for row in rows:
        lines = lines_of(content[offsets[row - 1] if row else 0 : offsets[row]])
        first = next((at for at, line in enumerate(lines) if _is_start(line)), len(lines))
        count += len(_crashes(lines[first:], lambda _: False)) - 1
    return count


def ending_of(content: bytes, offsets: Array = _NONE, places: Array = _NONE) -> Ending:
    """From the line of the last step on, or all of a log that has none. `offsets` are its steps' lines."""
    whole = lines_of(content[offsets[-1] if len(offsets) else 0 :])
    lines, stamps = _unprefixed(whole), _stamps(whole)
    # The step's own stamp counts, unless the next is so far from it that its time zone may be another.
    first = int(len(stamps) > 1 and not 0 <= stamps[1] - stamps[0] < _ZONE)
    *earlier, crash = _crashes(lines, partial(_survived, content, offsets, places))
    crash = _cancelled_before(content, offsets, places) or crash
    relaunched = not crash and any(map(_is_start, lines))
    busy = _is_evaluating(lines)
    idle, waits = stamps, stamps[first:]
    if relaunched:  # a wait in the queue is no hang
        idle = waits = _stamps(whole[max(at for at, line in enumerate(lines) if _is_start(line)) :])
    said = (line for line in lines if not line.startswith("    ") and not _OF_A_PART.search(line))
    return Ending(
        crash=crash,
        earlier=tuple(earlier),
        completed=any(map(_COMPLETED.search, said)),
        idle=float(idle[-1] - idle[0]) if len(idle) else 0.0,
        waited=float(waits[-1] - waits[0]) if len(waits) and not busy else 0.0,
        evaluating=busy,
        saving=_is_saving(lines, content) and not relaunched,
        loading=bool(crash) and _died_loading(lines, begun=bool(len(offsets))),
        relaunched=relaunched,
        resumed=loaded_step([line for line in lines if _is_start(line)]) if relaunched else np.nan,
        complaint=excerpt(lines[-1], _LONGEST) if lines[1:] and _TROUBLED.search(lines[-1]) else "",
        warnings=None if relaunched or busy else _warnings(content, offsets, whole),
    )
