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
from losscast.transformer.config import Config
from losscast.transformer.count import count
from losscast.transformer.flops import SIX_ND, Meter, serving_flops, training_flops
from losscast.transformer.shape import Shape, meter_at
from losscast.units import Quantities, Quantity, optional, positive, whole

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

    def saved(self, other: "Bill") -> float:
        """The share of the other's lifetime cost, or of its FLOPs where no cost is known."""
        return self.cost_saving(other) or 1 - self.lifetime_flops / other.lifetime_flops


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
    mfu: float | None = None  # the utilisation that a measured time implies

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
    days: Quantity | None = None,
    **hardware: Unpack[HardwareOptions],
) -> Cost:
    """What one or several models cost to train and to serve.

    Args:
        params, tokens, total_params: the models. Each may be a sequence.
        like: in place of the sizes, a Hugging Face config.
        inference_tokens: the tokens to serve.
        law, unique_tokens: a law that gives the loss too, and a supply of data for it.
        context: the sequence length, to count attention's FLOPs. A config has a usual one.
        days: the time that training took on `gpus` chips, for the utilisation that it implies.
        hardware: chips and prices: the keys of `HardwareOptions`.
    """
    if like is not None and (params or total_params):
        raise InputError("`--like` gives the model's size. Leave out the other sizes.")
    length, shape, cautions = None if context is None else whole(context, "context"), None, []
    if like is not None:
        counted = count(like, context=length)
        params, total_params = counted.active, counted.total
        length, shape, cautions = counted.context, counted.shape, list(counted.cautions)
    if params is None or tokens is None:
        raise InputError("Name a model with `--tokens`, and `--params` or `--like`.")
    if unique_tokens is not None and law is None:
        raise InputError("`--unique-tokens` changes only the loss, so it needs a `--law`.")
    models, machine = (
        read_targets(params=params, tokens=tokens, total_params=total_params),
        hardware_of(**hardware),
    )
    rows = np.column_stack([models["params"], totals_of(models), models["tokens"]]).tolist()
    if days is not None:
        if len(rows) > 1 or hardware.get("mfu") is not None:
            raise InputError("A measured time is one model's, and decides `--mfu`. Give one, without that.")
        flops = meter_for(rows[0][0], shape, length).flops(rows[0][0], rows[0][2])
        hardware["mfu"] = _implied_mfu(float(flops), positive(days, "days"), machine)
        machine = hardware_of(**hardware)
    if shape and machine.roofline:
        machine = replace(machine, roofline=replace(machine.roofline, shape=shape))
    served = optional(inference_tokens, "inference-tokens", or_zero=True) or 0.0
    surface = (
        None
        if law is None
        else from_law(opened(law), optional(unique_tokens, "unique-tokens"), priors_of().loss)
    )
    bills = []
    for size, total, data in rows:
        loss = float(surface.having(Experts(total, total / size)).loss(size, data)) if surface else None
        bills.append(bill(size, total, data, loss, served, machine, meter_for(size, shape, length)))
    cautions += surface.cautions_at(models["params"], models["tokens"]) if surface else ()
    return Cost(
        models=tuple(bills),
        inference_tokens=served,
        law=surface.name if surface else None,
        currency=machine.currency,
        cautions=tuple(cautions),
        context=length,
        hardware=machine,
        mfu=None if days is None else machine.mfu,
    )


def meter_for(params: float, shape: Shape | None, context: int | None) -> Meter:
    if context is None:
        return SIX_ND
    if shape is None:
        return meter_at(context, params)
    return Meter(shape.flops_per_token(context)["exact"] / training_flops(params, 1))


def _implied_mfu(flops: float, days: float, machine: Hardware) -> float:
    if (usual := machine.days(flops)) is None or machine.mfu is None:
        raise InputError("A measured time needs the chips that it took: give `--gpus` and `--gpu`.")
    if (least := usual * machine.mfu) > days:
        raise InputError(
            f"Even at their peak these chips need {least:.3g} days, not {days:.3g}. Check `--gpus`, "
            "`--tokens` and `--precision`."
        )
    return least / days
