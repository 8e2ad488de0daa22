"""What a job printed after its last step."""

import re
from textwrap import shorten

import numpy as np

from losscast.redaction import redacted
from losscast.runs.record import Ending
from losscast.runs.sources.console.lines import COLOUR
from losscast.runs.sources.console.timing import stamps_of

_MOST = 1 << 18  # bytes, from each end of it
_LONGEST = 200
_TRACEBACK = "Traceback (most recent call last)"
_EXCEPTION = re.compile(
    r"(?<![\w.\"'/(])((?:\w+\.)*(?:\w*(?:Error|Exception|Exit|Interrupt)|StopIteration)(?:: .*)?)$"
)
_FATAL = re.compile(
    r"CANCELLED AT|srun: (error: .*(task|Node failure)|Job step aborted|Force Terminated)|oom[-_ ]kill|"
    r"(^|\d +|: )(Killed|Terminated|Aborted|Segmentation fault|Bus error)(\s*$| +\(core| {3,}|: \d)|"
    r"terminate called|Fatal Python error|job killed|TERM_[A-Z]+|OOMKilled|ChildFailedError|"
    r"failed \(exitcode|[Ee]xited with (exit |return )?(code|status) ?=? ?-?[1-9]|"
    r"exits with return code = -?[1-9]|"
    r"exited on signal|[Rr]eceived (signal )?(SIGTERM|SIGKILL|.*death signal)|taking the entire process down|"
    r"(OutOfMemory|DistBackend|XlaRuntime)Error|CUDA error: "
)
_TIMEOUT = re.compile(r"Watchdog caught collective operation timeout.*")  # says why, if NCCL then aborts
_SURVIVED = re.compile(r"(?i)exception ignored|logging error|exception in thread|retry|continuing|skipping")
_STARTING = re.compile(
    r"(?i)\b(resum(ing|ed)|restarting|load(ing|ed) (\w+ ){0,3}checkpoint|number of parameters|"
    r"running training|"
    r"starting (job|training)|training starts)\b"
)
_COMPLETED = re.compile(
    r"(?i)\btraining (is |has )?(completed?|finished|done)\b|\b(finished|done) training|"
    r"after training is done|"
    r"train_samples_per_second|Trainer.fit. stopped|\bfinal evaluation"
)


def _crash(lines: list[str]) -> str:
    """The first cause that no new start follows. Launchers print their own errors after the job's."""
    cause, timeout, tracing = "", "", False
    for at, line in enumerate(lines):
        timeout = timeout or "".join(_TIMEOUT.findall(line))
        if _TRACEBACK in line:
            tracing = not _SURVIVED.search(" ".join(lines[max(at - 1, 0) : at + 1]))
        elif (
            tracing
            and (raised := _EXCEPTION.search(line.rstrip()))
            and not re.search(r"\b(raise|except) ", line)
        ):
            cause, tracing = cause or raised[1], False
        elif not tracing and _FATAL.search(line) and not re.search(r"(?i)retry|skipping", line):
            cause = cause or timeout or re.sub(r"^.*\d/\d+ \[.*?\]", "", line).strip()  # it may follow a bar
        elif not tracing and _STARTING.search(line) and not line.startswith("  "):
            cause = timeout = ""
    return shorten(redacted(cause or (_TRACEBACK if tracing else "")), _LONGEST, placeholder="")


def ending_of(rest: bytes) -> Ending:
    """From the line of the last step on, or all of a log that has none."""
    if len(rest) > 2 * _MOST:
        rest = rest[:_MOST] + b"\n" + rest[-_MOST:]
    lines = [line[:1000] for line in COLOUR.sub("", rest.decode(errors="replace")).splitlines()]
    stamps = stamps_of([line for line in lines if re.search(r"\d:\d\d:\d\d", line[:100])] or [""])
    stamps = stamps[np.isfinite(stamps)]
    completed = any(_COMPLETED.search(line) and not line.startswith("    ") for line in lines)
    return Ending(_crash(lines), completed, float(stamps[-1] - stamps[0]) if len(stamps) else 0.0)
