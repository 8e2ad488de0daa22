"""Accelerators and prices: FLOPs into chip-hours, days and money."""

import re
from dataclasses import dataclass

from losscast.errors import InputError
from losscast.units import Quantity, optional, positive, whole

# Dense bf16 TFLOP/s a chip, from vendors' sheets. Their headline figures assume sparsity, and are double.
PEAK_TFLOPS = {
    "a100": 312.0,
    "h100": 989.0,
    "h100-pcie": 756.0,
    "h200": 989.0,
    "b200": 2250.0,
    "gb200": 2500.0,
    "mi300x": 1307.0,
    "l40s": 362.0,
    "rtx4090": 165.2,
    "tpu-v4": 275.0,
    "tpu-v5e": 197.0,
    "tpu-v5p": 459.0,
    "tpu-v6e": 918.0,
}
USUAL_MFU = 0.4  # Llama 3 reports 38 to 43%, PaLM 46%
_EXAFLOP = 1e18


@dataclass(frozen=True)
class Hardware:
    """None marks what the user did not say. Speeds are achieved FLOPs an hour; prices are for one FLOP."""

    gpu: str | None
    gpus: int | None
    mfu: float | None
    serving_mfu: float | None
    currency: str | None
    speed: float | None
    serving_speed: float | None
    price: float | None
    serving_weight: float  # what a FLOP of serving costs, in FLOPs of training

    def hours(self, flops: float) -> float | None:
        return None if self.speed is None else flops / self.speed

    def days(self, flops: float) -> float | None:
        return None if self.speed is None or self.gpus is None else flops / self.speed / self.gpus / 24

    def money(self, training: float, serving: float = 0.0) -> float | None:
        return None if self.price is None else self.price * (training + self.serving_weight * serving)


def hardware_of(
    *,
    gpu: str | None = None,
    gpus: Quantity | None = None,
    peak_tflops: Quantity | None = None,
    mfu: Quantity | None = None,
    price_per_hour: Quantity | None = None,
    price_per_exaflop: Quantity | None = None,
    currency: str | None = None,
    serving_gpu: str | None = None,
    serving_mfu: Quantity | None = None,
    serving_price_per_hour: Quantity | None = None,
) -> Hardware:
    peak = optional(peak_tflops, "peak-tflops") or (None if gpu is None else _peak(gpu, "gpu"))
    per_hour, per_exaflop = (
        optional(price_per_hour, "price-per-hour"),
        optional(price_per_exaflop, "price-per-exaflop"),
    )
    if per_hour and per_exaflop:
        raise InputError("--price-per-hour and --price-per-exaflop both set the price. Give one.")
    for flag, value in {"gpus": gpus, "price-per-hour": per_hour, "serving-gpu": serving_gpu}.items():
        if value is not None and peak is None:
            raise InputError(f"--{flag} needs the chip: give --gpu, or its --peak-tflops.")
    if (serving_price_per_hour is not None and not per_hour) or (
        serving_gpu and per_hour and serving_price_per_hour is None
    ):
        raise InputError(
            "To price serving on its own chip, give both --price-per-hour and --serving-price-per-hour."
        )
    training_share = USUAL_MFU if mfu is None else _share(mfu, "mfu")
    serving_share = training_share if serving_mfu is None else _share(serving_mfu, "serving-mfu")
    slowdown = training_share / serving_share
    if serving_gpu and peak:
        slowdown *= peak / _peak(serving_gpu, "serving-gpu")
    speed = None if peak is None else peak * 1e12 * training_share * 3600
    dearer = (optional(serving_price_per_hour, "serving-price-per-hour") or per_hour or 1) / (per_hour or 1)
    return Hardware(
        gpu=gpu,
        gpus=None if gpus is None else whole(gpus, "gpus"),
        mfu=training_share if peak else None,
        serving_mfu=None if serving_mfu is None else serving_share,
        currency=currency,
        speed=speed,
        serving_speed=speed and speed / slowdown,
        price=per_hour / speed if per_hour and speed else per_exaflop and per_exaflop / _EXAFLOP,
        serving_weight=slowdown * dearer,
    )


def _peak(chip: str, flag: str) -> float:
    def bare(name: str) -> str:
        return re.sub(r"[\W_]|sxm\d?|nvidia|amd", "", name.lower())

    for name, peak in PEAK_TFLOPS.items():
        if bare(name) == bare(chip):
            return peak
    raise InputError(
        f"Unknown --{flag} {chip!r}. Known chips: {', '.join(PEAK_TFLOPS)}. For another, give --peak-tflops."
    )


def _share(value: Quantity, flag: str) -> float:
    share = positive(value, flag)
    if share > 1:
        raise InputError(f"--{flag} is a fraction of the chip's peak, such as 0.4, not {value}.")
    return share
