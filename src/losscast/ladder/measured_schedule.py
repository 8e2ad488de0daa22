"""The schedule that the runs had, from its name and from whichever columns describe it."""

import math
import re
from dataclasses import dataclass
from typing import Any

from losscast.laws.schedules import kind_in
from losscast.runs import columns
from losscast.runs.selection import text_of
from losscast.runs.table import column_of, has_column
from losscast.tuning.settings import SAME_SHARE
from losscast.tuning.trials import Trials

_SHORT_DECAY = 0.85  # of the steps; a longer one is all but the warm-up
_AT_THE_END = 0.03  # of the steps
_HIGHEST_FLOOR = 0.2  # of the peak
# In a schedule's own name, as in `cosine to 10%` and `WSD (20% decay)`.
_FLOOR = re.compile(
    r"(?i)(?:(?<![a-z])to|floor|->)[ _=-]*(?:zero|(\d+(?:\.\d+)?(?![\d.e])(?: ?%)?))|"
    r"(\d+ ?%)[ _-]*(?:floor|min)"
)
_SHARE = re.compile(r"(\d+(?:\.\d+)? ?%|0\.\d+(?![\d%]))(?! ?warm)")
_SHAPE = re.compile(r"(?i)cosine|(1-|minus_)?sqrt|exponential")
READ = (
    *("warmup_steps", "warmup", "warmup_ratio", "warmup_tokens", "warmup_samples", "min_lr", "min_lr_ratio"),
    *("decay_frac", "decay_steps", "decay_tokens", "decay_start", "stable_frac", "decay"),
)


def _as_share(said: str | None) -> float:
    return float(said.rstrip("% ")) / (100 if "%" in said else 1) if said else 0.0


@dataclass(frozen=True)
class MeasuredSchedule:
    name: str  # as the runs give it, or empty
    trials: Trials | None

    def _column(self, key: str) -> Any:
        return self.trials.table[key] if self.trials and key in self.trials.knobs else None

    @property
    def _steps(self) -> Any:
        """Of each run, or None."""
        if self.trials is None:
            return None
        if has_column(runs := self.trials.runs, "steps"):
            return column_of(runs, "steps")[self.trials.table.index]
        batch = self._column("batch_tokens")
        return None if batch is None else self.trials.table["tokens"] / batch

    @property
    def kind(self) -> str | None:
        """A decay over only the last steps is wsd, whatever its shape is called."""
        kind = kind_in(self.name)
        only_a_shape = kind or not self.name or _SHAPE.fullmatch(self.name)
        if kind != "constant" and 0 < (self.cooldown or 0) < _SHORT_DECAY and only_a_shape:
            return "wsd"
        return kind

    @property
    def cooldown(self) -> float | None:
        """As a share of the runs' steps. A bare count of steps may be a whole decay's, so it needs wsd."""
        is_wsd, steps = kind_in(self.name) == "wsd", self._steps
        if is_wsd and (said := _SHARE.search(_FLOOR.sub("", self.name))):
            return _as_share(said[1])
        shares = self._column("decay_frac")
        if shares is None and (stable := self._column("stable_frac")) is not None:
            shares = 1 - stable
        if shares is None and (start := self._column("decay_start")) is not None:
            shares = 1 - start / (1 if steps is None or start.max() < 1 else steps)
        if shares is None and is_wsd and self.trials and (tokens := self._column("decay_tokens")) is not None:
            shares = tokens / self.trials.table["tokens"]
        if (
            shares is None
            and is_wsd
            and steps is not None
            and (own := self._column("decay_steps")) is not None
        ):
            shares = own / steps
        if shares is None and is_wsd and (bare := self._column("decay")) is not None:
            if bare.max() >= 1:
                shares = None if steps is None else bare / steps
            elif self._column("weight_decay") is not None:  # or this may be that
                shares = bare
        return round(float(shares.median()), 3) if shares is not None and shares.median() > 0 else None

    @property
    def end(self) -> float | None:
        """Where the schedule ends, as a share of the runs, if not at their last step."""
        if self.trials is None or self.kind == "constant":
            return None
        steps, tokens, runs = self._steps, self.trials.table["tokens"], self.trials.runs
        context = column_of(runs, "context")[tokens.index] if has_column(runs, "context") else math.nan
        wholes = {"lr_decay_iters": steps, "lr_decay_steps": steps, "lr_decay_samples": tokens / context}
        if self.kind != "wsd":
            wholes |= {"decay_tokens": tokens, "decay_steps": steps}
        for key, whole in wholes.items():
            if (own := self._column(key)) is not None and whole is not None:
                share = float((own / whole).median())
                return share if share > 0 and abs(share - 1) > _AT_THE_END else None
        return None

    @property
    def cooldown_shape(self) -> str | None:
        """If the runs had one that is no line."""
        used = self.trials.runs._used if self.trials else {}
        others = (each for each in used if {"style", "type", "shape", "kwargs"} & set(columns.words(each)))
        said = " ".join([self.name, *(text_of(used[each]).iloc[-1] for each in others)])
        if found := _SHAPE.search(said):
            return found[0].lower()
        is_the_trainers = self.name == "warmup_stable_decay" and "linear" not in said
        return "cosine" if is_the_trainers else None  # its default

    def floor(self, lr: float | None) -> float | None:
        """As a share of the runs' own peak. One last rate under several peaks is kept as it is."""
        least, peaks = self._column("min_lr"), self._column("lr")
        if least is not None and peaks is not None and least.nunique() == 1 < peaks.nunique():
            peaks = None if lr and least.max() < _HIGHEST_FLOOR * lr else peaks
        if least is not None and (peaks is not None or lr):
            share = float((least / (lr if peaks is None else peaks)).median())
            return share if share <= 1 else float(least.median())  # or it is a share already
        return _as_share(said[1] or said[2]) if (said := _FLOOR.search(self.name)) else None

    @property
    def warmup_share(self) -> float | None:
        """If the runs' warm-ups grow with their steps."""
        own, steps = self._column("warmup_steps"), self._steps
        if own is None or steps is None or not own.max() > 2 * own.min() > 0:
            return None
        shares = own / steps
        return float(shares.median()) if shares.max() < SAME_SHARE * shares.min() else None
