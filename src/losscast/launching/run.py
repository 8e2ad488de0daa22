"""A plan as one run of the user's own architecture, with the forecast that it is launched on."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from typing import Any

from losscast.cautions import Caution
from losscast.files import PathLike
from losscast.ladder.launch import launchable
from losscast.ladder.spec import Ladder, Promise, save_run
from losscast.mixing.mix import Mix, load_weights
from losscast.planning.assemble import figures_of
from losscast.planning.cost import meter_for
from losscast.planning.optimiser import Experts
from losscast.planning.result import Launch, Plan
from losscast.planning.tune import SettingsSource
from losscast.transformer.config import Config, read_config, shape_of
from losscast.transformer.flops import Meter
from losscast.transformer.scaling import trainable
from losscast.units import Quantity, whole


@dataclass(frozen=True)
class Like:
    config: Config
    context: int | None
    devices: int
    settings: SettingsSource | None
    weights: Mapping[str, float]

    @classmethod
    def of(
        cls,
        like: PathLike | Config,
        context: int | None,
        gpus: Quantity | None,
        settings: SettingsSource | None,
        mix: Mix | PathLike | None,
    ) -> "Like":
        weights = {} if mix is None else mix.weights if isinstance(mix, Mix) else load_weights(mix)
        return cls(trainable(read_config(like)), context, whole(gpus or 1, "gpus"), settings, weights)

    @property
    def sparsity(self) -> float:
        shape = shape_of(self.config)
        return shape.total / shape.active

    def _ladder(self, plan: Plan, params: float, tokens: float, meter: Meter) -> tuple[Ladder, list[Caution]]:
        return launchable(
            self.config,
            params,
            tokens,
            embeddings=plan.embeddings or "included",
            devices=self.devices,
            context=self.context,
            settings=self.settings,
            weights=self.weights,
            meter=meter,
        )

    def meter(self, plan: Plan) -> Meter:
        """The exact FLOPs of the architecture at the plan's size, as `count` gives them."""
        model = plan.recommended
        ladder, _ = self._ladder(plan, model.params, model.tokens, plan._question.limits.meter)
        (spec,) = ladder.runs
        return meter_for(ladder.params(spec), ladder.shape(spec), spec.context)

    def launched(self, plan: Plan, *, exact: bool) -> tuple[Plan, Ladder]:
        """The plan for the rounded run, which is never dearer to train."""
        model, limits = plan.recommended, plan._question.limits
        meter = self.meter(plan) if exact else limits.meter
        tokens = float(meter.tokens(model.training_flops, model.params))
        ladder, cautions = self._ladder(plan, model.params, tokens, meter)
        (spec,) = ladder.runs
        size = ladder.params(spec)
        experts = Experts(most_sparsity=1 + ladder.shape(spec).idle / size)
        surface = plan._surface and plan._surface.having(experts)
        question = replace(plan._question, limits=replace(limits, meter=meter, experts=experts))
        rounded = question.bill(
            float(size), float(spec.tokens), float(surface.loss(size, spec.tokens)) if surface else None
        )
        same = (
            "batch",
            "context",
            "steps",
            "warmup",
            "lr",
            "schedule",
            "width",
            "layers",
            "heads",
            "weights",
        )
        return replace(
            plan,
            **figures_of(rounded),
            run=Launch(size, spec.tokens, **{name: getattr(spec, name) for name in same}),
            within_budget=rounded if model is plan.within_budget else plan.within_budget,
            shape=ladder.shape(spec),
            vocab=ladder.vocab,
            lr=spec.lr,
            batch_tokens=spec.batch_tokens,
            steps=spec.steps,
            cautions=(*plan.cautions, *cautions),
            _surface=surface,
        ), ladder

    def promised(self, plan: Plan, ladder: Ladder, asked: Any) -> Plan:
        """The file to be saved gets the forecast, its date, and a hash of what it came from."""
        if plan.loss is None:
            return replace(plan, _save=partial(save_run, ladder))
        runs = plan.check.runs if plan.check else None
        table = runs and sorted(
            zip(runs.params.tolist(), runs.tokens.tolist(), runs.loss.tolist(), strict=True)
        )
        inputs = json.dumps(
            [table, plan.law, self.config, dict(self.weights), asked], sort_keys=True, default=str
        )
        promise = Promise(
            loss=plan.loss,
            low=plan.low,
            high=plan.high,
            level=plan.level,
            loss_column=runs.columns["loss"] if runs else None,
            date=date.today().isoformat(),
            inputs_sha256=hashlib.sha256(inputs.encode()).hexdigest(),
        )
        return replace(plan, _save=partial(save_run, replace(ladder, forecast=promise)))
