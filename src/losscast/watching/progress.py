"""How far a job has come: in tokens, or else in steps, or else in epochs."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from losscast.arrays import Array
from losscast.runs.record import Restart, Run, Series
from losscast.runs.states import EARLY_STOP
from losscast.units import human

Unit = Literal["tokens", "steps", "epochs"]
_HOLE = 20  # lines
FINISHED = 0.999  # of the planned tokens


@dataclass(frozen=True)
class Progress:
    unit: Unit
    places: Array  # of every loss that was logged, rising
    steps: Array  # at those places, or NaN
    planned: float  # NaN if nothing says
    completed: bool  # by the job's own word
    has_result: bool
    first_step: float = 0.0  # the base's, where the log's steps go on from those

    @classmethod
    def of(cls, run: Run, tokens: float | None, *, in_epochs: bool) -> "Progress":
        """`tokens` is the plan, where it is not the log's own."""
        losses = run.of_kind("loss")
        steps, seen = (
            np.concatenate([np.zeros(0), *(getattr(each, axis) for each in losses)])
            for axis in ("step", "tokens")
        )
        in_tokens = bool(np.isfinite(seen).any() or not len(seen))
        places = seen if in_tokens else steps
        places, rows = (
            np.unique(places, return_index=True) if losses[1:] else (places, np.arange(len(places)))
        )
        known = np.isfinite(places)
        planned = (tokens or run.stated.tokens) if in_tokens else run.stated.steps
        if run.reason == EARLY_STOP and known.any():
            planned = float(places[known][-1])
        return cls(
            "epochs" if in_epochs else "tokens" if in_tokens else "steps",
            places[known],
            steps[rows][known],
            planned or math.nan,
            run.ending.completed and not run.ending.crash,
            bool(losses),
        )

    @property
    def in_tokens(self) -> bool:
        return self.unit == "tokens"

    def along(self, series: Series) -> Array:
        return series.step if self.unit == "steps" else series.tokens

    @property
    def now(self) -> float:
        return float(self.places[-1]) if len(self.places) else 0.0

    @property
    def length(self) -> float:
        """The plan, or a stand-in for it."""
        return self.planned if self.planned > 0 else 2 * self.now or 1.0

    @property
    def interval(self) -> float:
        """Between two lines, of late."""
        return float(np.median(np.diff(self.places[-20:]))) if len(self.places) > 1 else 0.0

    def hole(self, left_out: list[Array]) -> tuple[float, float] | None:
        """The ends of a long stretch with no lines, between two with many. `left_out` places had lines."""
        places = np.union1d(self.places, np.concatenate(left_out)) if left_out else self.places
        if len(places) < 2 * _HOLE:
            return None
        gaps = np.diff(places)
        row = int(gaps[1:-1].argmax()) + 1
        if gaps[row] < max(_HOLE * max(gaps[row - 1], gaps[row + 1], np.median(gaps)), self.now / _HOLE):
            return None
        return float(places[row]), float(places[row + 1])

    @property
    def batch_since(self) -> float:
        """The place from which its steps have had their present size."""
        places, steps = (each[:: -(len(each) // 1000 + 1)][::-1] for each in (self.places, self.steps))
        with np.errstate(all="ignore"):
            batches = np.diff(places) / np.diff(steps)
            other = np.flatnonzero(np.abs(batches / batches[-1:] - 1) > 0.02)
        return float(places[other[-1] + 1]) if len(other) else 0.0

    @property
    def finished(self) -> bool:
        """At its last step. Steps may count from 0, and the last may fall between two lines."""
        if not self.planned > 0:
            return self.completed and self.has_result
        left, one_step = (
            self.planned - self.now,
            np.nan_to_num(self.now / (self.step_at(self.now) or math.nan)),
        )
        if self.completed and left <= max(self.interval, 0.02 * self.planned):
            return True
        if one_step:
            return bool(left <= 1.01 * one_step and (left < 0.01 * self.planned or left < one_step / 2))
        return self.now >= FINISHED * self.planned

    def places_of_restarts(self, run: Run) -> Array:
        at = np.array([each.resumed for each in run.restarts])
        return at if np.isnan(run.step) or not len(at) else np.asarray(np.interp(at, self.steps, self.places))

    def reached_by(self, restart: Restart) -> float:
        """The place that it went back from, which may lie ahead."""
        step = self.step_at(self.now)
        return restart.reached * self.now / step if step else restart.reached

    def share_of_steps(self, shares: Array, planned: float | None) -> Array:
        """At these shares of its plan."""
        known = np.isfinite(self.steps)
        if not (planned and known.any() and self.planned > self.now):
            return shares
        places, steps = np.append(self.places[known], self.planned), np.append(self.steps[known], planned)
        return np.asarray(
            np.interp(shares * self.planned, np.append(0, places), np.append(0, steps)) / planned
        )

    def tokens_at(self, place: float | None) -> float | None:
        return place if self.in_tokens and place is not None and not math.isnan(place) else None

    def epoch_at(self, place: float | None) -> float | None:
        return place if self.unit == "epochs" else None

    def step_at(self, place: float | None) -> int | None:
        """The last that was logged at or before a place, or the one that it will reach there."""
        if place and 0 < self.now < place < math.inf and self.steps[-1] > 0:
            return round(float(self.steps[-1]) * place / self.now)
        row = np.searchsorted(self.places, (place or 0) * (1 + 1e-12), "right") - 1
        return None if place is None or row < 0 or np.isnan(self.steps[row]) else int(self.steps[row])

    def as_logged(self, step: float | None) -> int | None:
        return None if step is None else int(step + self.first_step)

    def logged_step(self, place: float | None) -> int | None:
        return self.as_logged(self.step_at(place))

    def words(self, place: float) -> str:
        if self.unit == "epochs":
            return f"epoch {place:.3g}"
        step = self.logged_step(place)
        return f"{human(place)} tokens" if step is None and self.in_tokens else f"step {step or place:,.0f}"

    def place_of(self, given: float) -> float:
        """A number under one batch of tokens can only be a step."""
        step = self.step_at(self.now)
        if self.in_tokens and step and given < self.now / step:
            return self.place_at(given)
        return given

    def place_at(self, step: float) -> float:
        last = self.step_at(self.now) or math.nan
        return float(np.interp(step, [0, *self.steps, 1e3 * last], [0, *self.places, 1e3 * self.now]))
