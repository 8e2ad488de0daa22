"""Shape, batch and learning rate from size and tokens. One rule for all sizes keeps the curve smooth."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from losscast.ladder.spec import Ladder, Spec
from losscast.planning.tune import Tune, settings_of
from losscast.transformer.config import shape_of
from losscast.transformer.scaling import Architecture, with_experts
from losscast.transformer.shape import Shape, plain_shape, shape_for
from losscast.units import human

TINY = 1e7  # parameters: our own rules were tuned under a tenth of this, and the published laws above it
USUAL_LAW = "steplaw"
FEWEST_STEPS = 200  # a shorter run is limited by its number of updates, not by its tokens
_FASTEST_RATE = 0.01  # Step Law's rate grows without limit as the body shrinks
_LONGEST_WARMUP = 2000  # steps, as in Step Law
_COOLDOWN = 0.2  # of a run (Hägele et al. 2024)


@dataclass(frozen=True)
class Wanted:
    """A run to lay out."""

    params: float
    tokens: float
    experts: float = 1.0  # the share of the architecture's idle experts
    weights: Mapping[str, float] = field(default_factory=dict)


def is_tiny(ladder: Ladder) -> bool:
    return max(map(ladder.params, ladder.runs)) <= TINY


def context_for(width: int) -> int:
    return 64 if width <= 128 else min(1 << width.bit_length(), 2048)


@dataclass(frozen=True)
class Recipe:
    ladder: Ladder
    context: int | None = None  # None: to suit the ladder's widest run
    settings: Tune | None = None  # None: our rules for tiny models
    like: Architecture | None = None
    devices: int = 1
    branch: bool = False
    optimizer: str = "muon"

    def _model(self, params: float, experts: float = 1.0) -> tuple[Shape, dict[str, Any]]:
        if self.like is None:
            return shape_for(params, self.ladder.vocab, self.ladder.embeddings, even_heads=True), {}
        config = with_experts(self.like.near(params), experts)
        return shape_of(config), config

    def smallest(self, width: int = 4) -> int:
        return (
            self.like.smallest
            if self.like
            else plain_shape(width, 2, 1, self.ladder.vocab).params(self.ladder.embeddings)
        )

    def size_near(self, params: float) -> int:
        return self._model(params)[0].params(self.ladder.embeddings)

    def at_ratio(self, params: float, ratio: float) -> Wanted:
        return Wanted(params, ratio * self.size_near(params))

    def ladder_of(self, runs: list[Wanted]) -> Ladder:
        """One context serves all, so that their losses compare."""
        context = self.context or context_for(self._model(max(run.params for run in runs))[0].width)
        specs = list({spec.name: spec for spec in (self._spec(run, context) for run in runs)}.values())
        specs.sort(key=lambda spec: (spec.width, spec.layers, spec.tokens))
        return replace(self.ladder, runs=tuple(self.branched(specs) if self.branch else specs))

    def _spec(self, run: Wanted, context: int) -> Spec:
        shape, config = self._model(run.params, run.experts)
        size = shape.params(self.ladder.embeddings)
        lr, batch_tokens = 0.64 / shape.width, 0.17 * run.tokens**0.6
        if self.settings:
            tuned = settings_of(self.settings, run.tokens, shape.params, size)
            lr = min(tuned.lr, _FASTEST_RATE if tuned.law else math.inf) if tuned.lr else lr
            batch_tokens = tuned.batch_tokens or batch_tokens
        batch = max(round(batch_tokens / context / self.devices), 1) * self.devices
        steps, mixed = (
            max(round(run.tokens / batch / context), 1),
            "-".join(f"{100 * each:.0f}" for each in run.weights.values()),
        )
        for key in (key for key in ("max_position_embeddings", "n_positions") if key in config):
            config = config | {key: max(config[key], context)}
        spec = Spec(
            name=f"{human(size)}-x{human(run.tokens / size)}"
            + f"-e{shape.experts}" * (run.experts != 1)
            + f"-m{mixed}" * bool(mixed),
            width=shape.width,
            layers=shape.layers,
            heads=shape.heads,
            context=context,
            batch=batch,
            steps=steps,
            lr=float(f"{lr:.3g}"),
            adam_lr=float(f"{0.2 / shape.width**0.5:.3g}"),
            weights=run.weights,
            config=config,
        )
        if self.optimizer == "muon":
            return spec
        return replace(
            spec,
            optimizer="adamw",
            adam_lr=spec.lr,
            weight_decay=0.1,
            warmup=min(steps // 10, _LONGEST_WARMUP),
        )

    def branched(self, specs: list[Spec]) -> list[Spec]:
        """The longest run of each model is its trunk. All take the settings that suit a middling length."""
        found, left = [], list(specs)
        while left:
            model = [
                spec
                for spec in left
                if (spec.width, spec.layers, spec.config, spec.weights)
                == (left[0].width, left[0].layers, left[0].config, left[0].weights)
            ]
            left, middle = [spec for spec in left if spec not in model], model[(len(model) - 1) // 2]
            steps = [max(round(spec.tokens / middle.batch_tokens), 5) for spec in model]
            shared = replace(middle, schedule="wsd", warmup=min(max(steps[0] // 10, 1), _LONGEST_WARMUP))
            found += [
                replace(
                    shared,
                    name=spec.name,
                    steps=count,
                    decay=round(_COOLDOWN * count),
                    trunk=model[-1].name * (spec is not model[-1]),
                )
                for spec, count in zip(model, steps, strict=True)
            ]
        return found
