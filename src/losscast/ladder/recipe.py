"""Shape, batch and learning rate from size and tokens. One rule for all sizes keeps the curve smooth."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from losscast.cautions import Caution, caution
from losscast.ladder.spec import Ladder, Spec
from losscast.laws.published import EMBEDDINGS
from losscast.transformer.config import Config, context_of, shape_of
from losscast.transformer.scaling import Architecture, with_experts
from losscast.transformer.shape import Shape, plain_shape, shape_for
from losscast.tuning.tune import Tune, settings_of
from losscast.units import human

TINY = 1e7  # parameters: our own rules were tuned under a tenth of this, and the published laws above it
USUAL_LAW = "steplaw"
FEWEST_STEPS = 200  # a shorter run is limited by its number of updates, not by its tokens
FASTEST_RATE = 0.01  # Step Law's rate grows without limit as the body shrinks
LONGEST_WARMUP = 2000  # steps, as in Step Law
COOLDOWN = 0.2  # of a run (Hägele et al. 2024)
# A branch keeps its trunk's batch, which at 5 times its tokens is 2.5 times its own by Step Law.
_LONGEST_TRUNK = 5.0


@dataclass(frozen=True)
class Wanted:
    """A run to lay out."""

    params: float
    tokens: float
    experts: float = 1.0  # the share of the architecture's idle experts
    weights: Mapping[str, float] = field(default_factory=dict)


def is_tiny(ladder: Ladder) -> bool:
    return max(map(ladder.params, ladder.runs)) <= TINY


def _by_size(spec: Spec) -> tuple[int, int, int]:
    return spec.width, spec.layers, spec.tokens


def unlike_count(config: Config, ladder: Ladder, given_context: int | None) -> Iterator[Caution]:
    """What was assumed of a config, and why its figures here differ from those of `count`."""
    shape, context, usual = shape_of(config), ladder.runs[0].context, context_of(config)
    if given_context is None:
        yield caution(
            "assumed-context" if context == usual else "assumed-context/tiny", context=context, usual=usual
        )
    if (size := shape.params(ladder.embeddings)) != shape.active:
        yield caution(
            "size-convention", params=size, active=shape.active, embeddings=EMBEDDINGS[ladder.embeddings]
        )


def context_for(width: int) -> int:
    return 64 if width <= 128 else min(1 << width.bit_length(), 2048)


@dataclass(frozen=True)
class RunTemplate:
    ladder: Ladder
    context: int | None = None  # None: the config's, or one to suit the ladder's widest run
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
        context = self.context_at(self._model(max(run.params for run in runs))[0])
        found = (self.spec(run, *self._model(run.params, run.experts), context) for run in runs)
        specs = list({spec.name: spec for spec in found}.values())
        specs.sort(key=_by_size)
        return replace(self.ladder, runs=tuple(self.branched(specs) if self.branch else specs))

    def context_at(self, largest: Shape) -> int:
        """At a real model's context a tiny one would spend its FLOPs on attention, in a handful of steps."""
        if self.context or self.like is None or self.like.invented:
            return self.context or context_for(largest.width)
        tiny, own = largest.params(self.ladder.embeddings) <= TINY, context_of(self.like.config)
        return min(own, context_for(largest.width)) if tiny else own

    def spec(self, run: Wanted, shape: Shape, config: dict[str, Any], context: int) -> Spec:
        size = shape.params(self.ladder.embeddings)
        lr, batch_tokens = 0.64 / shape.width, 0.17 * run.tokens**0.6
        if self.settings:
            tuned = settings_of(self.settings, run.tokens, shape.params, size)
            lr = min(tuned.used("lr") or lr, FASTEST_RATE if tuned.law else math.inf)
            batch_tokens = tuned.used("batch_tokens") or batch_tokens
        batch = max(round(batch_tokens / context / self.devices), 1) * self.devices
        steps, mixed = (
            max(round(run.tokens / batch / context), 1),
            "-".join(f"{100 * each:.0f}" for each in run.weights.values()),
        )
        for key in (key for key in ("max_position_embeddings", "n_positions") if key in config):
            config = config | {key: max(config[key], context)}
        spec = Spec(
            name=f"{human(size)}-x{human(run.tokens / size)}"
            + ((f"-e{shape.experts}") if (run.experts != 1) else "")
            + ((f"-m{mixed}") if (mixed) else ""),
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
            optimizer=self.optimizer,
            adam_lr=spec.lr,
            weight_decay=0.1,
            warmup=min(steps // 10, LONGEST_WARMUP),
        )

    def branched(self, specs: list[Spec]) -> list[Spec]:
        """A model's longest run is a trunk, with its own settings. Far shorter runs start another."""
        found, left = list[Spec](), list(specs)
        while left:
            trunk = left[-1]
            model = [
                spec
                for spec in left
                if (spec.width, spec.layers, spec.config, spec.weights)
                == (trunk.width, trunk.layers, trunk.config, trunk.weights)
                and trunk.tokens <= _LONGEST_TRUNK * spec.tokens
            ]
            left = [spec for spec in left if spec not in model]
            steps = [max(round(spec.tokens / trunk.batch_tokens), 5) for spec in model]
            shared = replace(trunk, schedule="wsd", warmup=min(max(steps[0] // 10, 1), LONGEST_WARMUP))
            found[:0] = [
                replace(
                    shared,
                    name=spec.name,
                    steps=count,
                    decay=round(COOLDOWN * count),
                    trunk="" if spec is trunk else trunk.name,
                )
                for spec, count in zip(model, steps, strict=True)
            ]
        return sorted(found, key=_by_size)
