"""The `cost` verb, and the bill of any one model."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from losscast.errors import InputError
from losscast.files import PathLike
from losscast.forecasting.targets import read_targets, totals_of
from losscast.options import HardwareOptions
from losscast.planning.hardware import Hardware, hardware_of
from losscast.planning.loss_surface import LawSource, from_law, opened
from losscast.planning.optimiser import Experts
from losscast.planning.serving import Replica
from losscast.priors import priors_of
from losscast.results import Result, frame_of, plain
from losscast.transformer.config import Config, read_config, shape_of
from losscast.transformer.flops import SIX_ND, Meter, serving_flops, training_flops
from losscast.transformer.shape import meter_at
from losscast.units import Quantities, Quantity, optional, whole

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True)
class Bill:
    """Hours and days are for training. None marks what needs a chip, a price or a law."""

    params: float
    tokens: float
    loss: float | None
    training_flops: float
    inference_flops: float
    lifetime_flops: float
    inference_share: float  # of the FLOPs
    training_cost: float | None
    inference_cost: float | None
    total_cost: float | None
    gpu_hours: float | None
    days: float | None
    inference_gpu_hours: float | None
    total_params: float | None = None  # with every expert counted
    replica: Replica | None = None  # with a workload

    def cost_saving(self, other: "Bill") -> float | None:
        """In money. With a workload FLOPs no longer tell the cost, so chip-hours stand in for a price."""
        if self.total_cost and other.total_cost:
            return 1 - self.total_cost / other.total_cost
        own, theirs = ((each.gpu_hours or 0) + (each.inference_gpu_hours or 0) for each in (self, other))
        return 1 - own / theirs if self.replica else None


def bill(
    params: float,
    total: float,
    tokens: float,
    loss: float | None,
    served: float,
    hardware: Hardware,
    meter: Meter,
) -> Bill:
    replica = hardware.roofline.replica(params, total) if hardware.roofline else None
    training, serving = float(meter.flops(params, tokens)), serving_flops(params, served)
    spent = serving * float(hardware.slowdown(params, total))
    return Bill(
        params=params,
        tokens=tokens,
        loss=loss,
        training_flops=training,
        inference_flops=serving,
        lifetime_flops=training + serving,
        inference_share=serving / (training + serving),
        training_cost=hardware.money(training),
        inference_cost=hardware.money(hardware.serving_weight * spent),
        total_cost=hardware.money(training + hardware.serving_weight * spent),
        gpu_hours=hardware.hours(training),
        days=hardware.days(training),
        inference_gpu_hours=hardware.serving_speed and spent / hardware.serving_speed,
        total_params=total,
        replica=replica,
    )


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Cost(Result):
    """A bill for each model, and the hardware that it assumes."""

    models: tuple[Bill, ...]
    inference_tokens: float
    law: str | None
    currency: str | None
    context: int | None
    hardware: Hardware

    @property
    def frame(self) -> "DataFrame":
        """A row for each model."""
        return frame_of(self.models)

    def to_dict(self) -> dict[str, Any]:
        """The first model's figures stand at the top level too."""
        return {**super().to_dict(), **plain(self.models[0])}


def cost(
    params: Quantities | None = None,
    tokens: Quantities | None = None,
    *,
    inference_tokens: Quantity | None = None,
    law: LawSource | None = None,
    unique_tokens: Quantity | None = None,
    total_params: Quantities | None = None,
    like: PathLike | Config | None = None,
    context: Quantity | None = None,
    **hardware: Unpack[HardwareOptions],
) -> Cost:
    """What one or several models cost to train and to serve.

    Args:
        params, tokens, total_params: the models. Each may be a sequence.
        like: in place of the sizes, a Hugging Face config.
        inference_tokens: the tokens to serve.
        law, unique_tokens: a law that gives the loss too, and a supply of data for it.
        context: the sequence length, to count attention's FLOPs.
        hardware: chips and prices: the keys of `HardwareOptions`.
    """
    shape = None if like is None else shape_of(read_config(like))
    if shape and (params or total_params):
        raise InputError("`--like` gives the model's size. Leave out the other sizes.")
    if shape:
        params, total_params = shape.active, shape.total
    if params is None or tokens is None:
        raise InputError("Name a model with `--tokens`, and `--params` or `--like`.")
    if unique_tokens is not None and law is None:
        raise InputError("`--unique-tokens` changes only the loss, so it needs a `--law`.")
    models, machine = (
        read_targets(params=params, tokens=tokens, total_params=total_params),
        hardware_of(**hardware),
    )
    if shape and machine.roofline:
        machine = replace(machine, roofline=replace(machine.roofline, shape=shape))
    served = optional(inference_tokens, "inference-tokens", or_zero=True) or 0.0
    surface = (
        None
        if law is None
        else from_law(opened(law), optional(unique_tokens, "unique-tokens"), priors_of().loss)
    )
    length, bills = None if context is None else whole(context, "context"), []
    for size, total, data in np.column_stack(
        [models["params"], totals_of(models), models["tokens"]]
    ).tolist():
        meter = SIX_ND
        if length:
            meter = (
                Meter(shape.flops_per_token(length)["exact"] / training_flops(size, 1))
                if shape
                else meter_at(length, size)
            )
        loss = float(surface.having(Experts(total, total / size)).loss(size, data)) if surface else None
        bills.append(bill(size, total, data, loss, served, machine, meter))
    return Cost(
        models=tuple(bills),
        inference_tokens=served,
        law=surface.name if surface else None,
        currency=machine.currency,
        cautions=tuple(surface.cautions_at(models["params"], models["tokens"])) if surface else (),
        context=length,
        hardware=machine,
    )
