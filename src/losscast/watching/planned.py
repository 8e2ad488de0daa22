"""What a file from `plan -o` says of a run."""

from dataclasses import dataclass

import numpy as np

from losscast.errors import InputError
from losscast.files import PathLike
from losscast.forecasting.mixture import tails
from losscast.ladder.spec import Promise
from losscast.ladder.storage import load_ladder
from losscast.lazy import special
from losscast.watching.ladder import Expectation, other_loss
from losscast.watching.schedule import Schedule


@dataclass(frozen=True)
class Planned:
    params: float | None = None
    total_params: float | None = None
    tokens: float | None = None
    batch_tokens: float | None = None
    schedule: Schedule | None = None
    promise: Promise | None = None

    @classmethod
    def read(cls, path: PathLike) -> "Planned":
        ladder, _ = load_ladder(path)
        spec, *others = ladder.runs
        if others:
            raise InputError(
                f"{path} holds {len(ladder.runs)} runs, and `--plan` takes one. Write it with `plan -o`."
            )
        params, steps = float(ladder.params(spec)), spec.steps
        schedule = Schedule.named(spec.schedule, 0.0, spec.warmup_steps / steps, spec.decay / steps or 1)
        return cls(
            params,
            params + ladder.shape(spec).idle,
            float(spec.tokens),
            float(spec.batch_tokens),
            schedule,
            ladder.forecast,
        )

    @property
    def loss_column(self) -> str | None:
        return self.promise.loss_column if self.promise else None

    @property
    def date(self) -> str | None:
        return self.promise.date if self.promise else None

    def expectation(self, header: str | None, level: float) -> Expectation:
        promise = self.promise
        if not (promise and promise.low and promise.high and promise.level and promise.loss_column):
            return Expectation()
        if unlike := other_loss(header, promise.loss_column):
            return unlike
        logs = np.log([promise.loss, promise.low, promise.high])
        score, wanted = special.ndtri(np.array([tails(promise.level)[2], tails(level)[2]]))
        spread = np.full((1, 1), max((logs[2] - logs[1]) / 2 / score, 1e-6))
        ends = (promise.loss, promise.low, promise.high)
        ends = (
            ends if level == promise.level else np.exp(logs[0] + (logs - logs[0]) * wanted / score).tolist()
        )
        return Expectation((np.ones(1), logs[:1, None], spread), tuple(ends))
