"""Whether a run is still going, has finished, crashed or diverged."""

import re
from dataclasses import dataclass

from losscast.runs.record import State

COMPLETE = 0.95  # of the plan; before that the learning rate has not finished decaying
NOTHING_LOGGED = "none is logged yet"
_WORDS: dict[State, re.Pattern[str]] = {
    "diverged": re.compile(
        r"(?i)\b(nan|inf(inity)?|div|diverge[ds]?|divergence|bl[eo]wn?[ _-]?up|exploded|unstable)\b|\u221e"
    ),
    "crashed": re.compile(
        r"(?i)\b(crash(ed)?|fail(ed|ure)?|killed|pre-?empted|oom|out[ _]of[ _]memory|error|cancell?ed|"
        r"time[d_ -]*out|"
        r"aborted|stopped|died|dnf|interrupted)\b"
    ),
    "running": re.compile(
        r"(?i)\b(running|pending|queued|scheduled|in[ _-]progress|ongoing|started|training|wip|tb[dac]|todo|"
        r"planned)\b"
    ),
}
_VOID = re.compile(r"(?i)\b(invalid|void|ignored?|disregard|do ?n.?t use)(\W*$|\s*[-:,;(]| this)")


def said_in_note(note: str) -> str:
    """The note, if it is about how the run ended. Most are about something else, such as what it fixes."""
    if _VOID.search(note):
        return note
    if re.search(r"(?i)resum|restart|re-?r[au]n|recover|then|fix|before|earlier|used to", note):
        return ""
    if re.search(
        r"(?i)\b[1-8]?\d ?% (done|complete|through)|\b(unfinished|incomplete|not (yet )?(finished|done))\b",
        note,
    ):
        return "running"
    said = re.search(
        r"(?i)(?:^\W*|\b(?:still|job|run|node) )(running(?! (mean|av|on|with|at))|in progress|ongoing|queued|"
        r"crashed|killed|"
        r"died|oom|pre-?empted|diverged|blew up)\b|\b(died|crashed|killed|stopped|timed out|diverged|"
        r"nan) (?:at|after) \D{0,6}\d",
        note,
    )
    return said[1] or said[3] if said else ""


def state_in(text: str) -> State | None:
    """The state that a cell names, other than finished."""
    return next((state for state, words in _WORDS.items() if words.search(text)), None)


@dataclass(frozen=True)
class Signs:
    """What one run's rows show of how it ended."""

    status: str  # as its tracker marks it
    cell: str  # what stands in place of a loss
    has_result: bool
    blew_up: bool  # its loss has become no number
    share: float  # of its plan, or NaN
    share_of_peers: float  # of the longest finished run of its size, or NaN
    crash: str = ""  # the line with which its log ends

    def state(self) -> tuple[State, str]:
        """The length decides. Trackers call finished runs `failed`, and abandoned ones `finished`."""
        marked, written = state_in(self.status), state_in(self.cell)
        if _VOID.search(self.status):
            return "crashed", f"it is marked {self.status[:80]!r}"
        if self.blew_up or written == "diverged" or marked == "diverged":
            return "diverged", "it is marked diverged" if marked == "diverged" else "its loss blew up"
        if self.has_result and self.share >= COMPLETE:
            return "finished", ""
        if self.crash:
            return "crashed", f"its log ends in {self.crash!r}"
        reached = min(self.share, self.share_of_peers) if self.share >= 0 else self.share_of_peers
        if "crashed" in (marked, written):
            said = f"it is marked {(self.status if marked else self.cell)[:80]!r}"
            if reached < COMPLETE:
                return "crashed", f"{said} at {reached:.0%} of its length"
            return "finished" if self.has_result and reached >= COMPLETE else "crashed", said
        if self.share < COMPLETE:
            return "running", f"it has reached {self.share:.0%} of its plan"
        if marked == "running":
            return "running", f"it is marked {self.status[:80]!r}"
        return ("finished", "") if self.has_result else ("running", NOTHING_LOGGED)
