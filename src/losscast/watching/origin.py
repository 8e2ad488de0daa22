"""A run from a checkpoint whose counters go on from the base's."""

import math
from dataclasses import dataclass, replace

import numpy as np

from losscast.frozen import Frozen
from losscast.runs.record import Run
from losscast.runs.tidying.continuing import start_of_counter
from losscast.watching.request import WatchRequest


def warms_up(run: Run) -> bool:
    """Whether its log opens with a rate that rises from next to nothing, as a resumed run's does not."""
    rates = next((each.values[:1000] for each in run.of_kind("lr")), np.zeros(0))
    return bool(len(rates) > 3 and rates[0] < rates.max() / 3 and (np.diff(rates[:4]) > 0).all())


@dataclass(frozen=True)
class Origin:
    """What the counters stood at when the run began."""

    tokens: float = 0.0
    step: float = 0.0

    @classmethod
    def of(cls, run: Run) -> "Origin":
        losses = [each for each in run.of_kind("loss") if len(each.values) > 1]
        if not losses:
            return cls()
        densest = max(losses, key=lambda each: len(each.values))
        step, tokens = start_of_counter(densest.step[:200]), start_of_counter(densest.tokens[:200])
        known = np.flatnonzero(np.isfinite(densest.step[:200] + densest.tokens[:200]))[:2]
        if tokens and len(known) > 1 and np.ptp(steps := densest.step[known]):
            batch = np.ptp(densest.tokens[known]) / np.ptp(steps)
            tokens = float(densest.tokens[known[0]] - (steps[0] - step) * batch)
        return cls(tokens, step)

    def run_since(self, run: Run) -> Run:
        def since(count: float | None, start: float) -> float | None:
            return count - start if count and count > start else count

        def steps(saved: tuple[int, ...]) -> tuple[int, ...]:
            return tuple(int(each - self.step) for each in saved if each > self.step)

        series = {
            name: replace(
                each, step=(each.step - self.step).clip(0), tokens=(each.tokens - self.tokens).clip(0)
            )
            for name, each in run.series.items()
        }
        stated, ending, place = run.stated, run.ending, self.tokens if math.isnan(run.step) else self.step
        return replace(
            run,
            series=Frozen(series),
            step=run.step - self.step,
            tokens=run.tokens - self.tokens,
            stated=replace(
                stated,
                tokens=since(stated.tokens, self.tokens),
                steps=since(stated.steps, self.step),
                decay_steps=since(stated.decay_steps, self.step),
            ),
            restarts=tuple(
                replace(each, reached=each.reached - place, resumed=each.resumed - place)
                for each in run.restarts
            ),
            ending=replace(
                ending,
                resumed=ending.resumed - self.step,
                saved=steps(ending.saved),
                abandoned=steps(ending.abandoned),
                deleted=steps(ending.deleted),
                stages=steps(ending.stages),
            ),
        )

    def asked_since(self, asked: WatchRequest) -> WatchRequest:
        """A count a little past the base's includes it."""

        def since(count: float) -> float:
            start = next((each for each in (self.tokens, self.step) if each < count < 2 * each), 0)
            return count - start if start else count

        return asked.but(
            tokens=asked.tokens and since(asked.tokens),
            changes=asked.changes and tuple(map(since, asked.changes)),
            extend=asked.extend and tuple(map(since, asked.extend)),
        )
