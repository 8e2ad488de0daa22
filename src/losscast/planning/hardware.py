"""Chips and prices: FLOPs into chip-hours, days and money."""

import re
from dataclasses import dataclass
from typing import Any, Unpack, cast

from losscast.errors import InputError
from losscast.options import HardwareOptions
from losscast.planning.chips import BYTES, chip_named, peak_of
from losscast.planning.serving import Roofline
from losscast.transformer.flops import SERVING
from losscast.units import Quantity, fraction, one_of, optional, positive, whole

USUAL_MFU = 0.4  # Llama 3 reports 38 to 43%, PaLM 46%
PLAUSIBLE = {"mfu": (0.25, 0.55), "serving_mfu": (0.04, 0.4)}
_EXAFLOP = 1e18
_CURRENCY = re.compile(
    r"\s*([$\u20ac\u00a3\u00a5]|[A-Z]{3}(?=[\s\d]))?\s*(.*?)\s*([$\u20ac\u00a3\u00a5]|(?<=\s)[A-Z]{3})?\s*"
)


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
    precision: str
    serving_precision: str
    serving_gpu: str | None
    price_per_hour: float | None
    serving_price_per_hour: float | None
    roofline: Roofline | None  # with a workload

    def hours(self, flops: float) -> float | None:
        return None if self.speed is None else flops / self.speed

    def days(self, flops: float) -> float | None:
        return None if self.speed is None or self.gpus is None else flops / self.speed / self.gpus / 24

    def money(self, flops: float) -> float | None:
        return None if self.price is None else self.price * flops

    def slowdown(self, params: Any, total: Any) -> Any:
        """How many times longer a workload takes than 2N a token would."""
        if self.roofline is None:
            return 1.0
        return (
            self.roofline.chip_seconds(params, total)
            * self.roofline.peak
            * self.roofline.efficiency
            / (SERVING * params)
        )


def amount_of(money: Quantity | None, flag: str) -> tuple[float | None, str | None]:
    """`$100k` or `2 EUR` as a number and its currency."""
    parts = _CURRENCY.fullmatch(money) if isinstance(money, str) and len(money) < 100 else None
    if parts is None:
        return optional(money, flag), None
    symbol = parts[1] or parts[3]
    return positive(re.sub(r",(?=\d{3}\b)", "", parts[2]) if symbol else parts[2], flag), symbol


@dataclass(frozen=True)
class _Prices:
    hour: float | None
    exaflop: float | None
    serving_hour: float | None
    currency: str | None

    @classmethod
    def of(cls, given: HardwareOptions, spent: tuple[Quantity | None, ...]) -> "_Prices":
        keys = ("price_per_hour", "price_per_exaflop", "serving_price_per_hour")
        amounts = [amount_of(cast(Any, given).get(key), key.replace("_", "-")) for key in keys]
        labels = {label for _, label in [*amounts, *(amount_of(each, "money") for each in spent)] if label}
        hour, exaflop, serving_hour = (amount for amount, _ in amounts)
        if len(labels) > 1:
            raise InputError(
                f"The amounts are in {' and '.join(sorted(labels))}. Convert them to one currency."
            )
        if hour and exaflop:
            raise InputError("`--price-per-hour` and `--price-per-exaflop` both set the price. Give one.")
        if (serving_hour and not hour) or (given.get("serving_gpu") and hour and not serving_hour):
            raise InputError(
                "To price serving on its own chip, give both `--price-per-hour` and "
                "`--serving-price-per-hour`."
            )
        return cls(hour, exaflop, serving_hour, given.get("currency") or next(iter(labels), None))

    def per_flop(self, speed: float | None) -> float | None:
        return self.hour / speed if self.hour and speed else self.exaflop and self.exaflop / _EXAFLOP


def _peaks(given: HardwareOptions, precision: str, served_in: str) -> tuple[float | None, float | None]:
    """TFLOP/s, of the chip that trains and of the one that serves."""
    gpu, serving_gpu = given.get("gpu"), given.get("serving_gpu")
    peak = optional(given.get("peak_tflops"), "peak-tflops") or (
        peak_of(gpu, precision, "gpu") if gpu else None
    )
    for key in ("gpus", "price_per_hour", "serving_gpu"):
        if given.get(key) is not None and peak is None:
            raise InputError(
                f"`--{key.replace('_', '-')}` needs the chip: give `--gpu`, or its `--peak-tflops`."
            )
    if serving_gpu:
        return peak, peak_of(serving_gpu, served_in, "serving-gpu")
    return peak, peak_of(gpu, served_in, "gpu") if gpu and served_in != precision else peak


def hardware_of(*spent: Quantity | None, **given: Unpack[HardwareOptions]) -> Hardware:
    """`spent` holds any other amounts of money, whose currency must agree with the prices'."""
    if unknown := given.keys() - HardwareOptions.__annotations__.keys():
        raise TypeError(f"Unexpected keyword argument {min(unknown)!r}.")
    precision = one_of(given.get("precision") or "bf16", BYTES, "precision")
    served_in = one_of(given.get("serving_precision") or precision, BYTES, "serving-precision")
    (peak, serving_peak), prices = _peaks(given, precision, served_in), _Prices.of(given, spent)
    mfu, serving_mfu = (
        _share(given.get("mfu"), "mfu") or USUAL_MFU,
        _share(given.get("serving_mfu"), "serving-mfu"),
    )
    slowdown = mfu / (serving_mfu or mfu) * (peak or 1) / (serving_peak or 1)
    speed, gpus = peak and peak * 1e12 * mfu * 3600, given.get("gpus")
    price = prices.per_flop(speed)
    return Hardware(
        gpu=given.get("gpu"),
        gpus=None if gpus is None else whole(gpus, "gpus"),
        mfu=peak and mfu,
        serving_mfu=serving_mfu,
        currency=prices.currency,
        speed=speed,
        serving_speed=speed and speed / slowdown,
        price=price,
        serving_weight=slowdown
        * (prices.serving_hour / prices.hour if prices.serving_hour and prices.hour else 1),
        precision=precision,
        serving_precision=served_in,
        serving_gpu=given.get("serving_gpu"),
        price_per_hour=prices.hour,
        serving_price_per_hour=prices.serving_hour,
        roofline=_roofline(
            given,
            serving_peak,
            serving_mfu or mfu,
            served_in,
            prices.serving_hour or (price and speed and price * speed),
        ),
    )


def _roofline(
    given: HardwareOptions, peak: float | None, efficiency: float, precision: str, hourly: float | None
) -> Roofline | None:
    prompt, output = (
        optional(given.get("prompt_tokens"), "prompt-tokens"),
        optional(given.get("output_tokens"), "output-tokens"),
    )
    speed, name = (
        optional(given.get("user_speed"), "user-speed"),
        given.get("serving_gpu") or given.get("gpu"),
    )
    if not (prompt or output or speed):
        return None
    if not (prompt and output and name and peak):
        raise InputError(
            "A workload needs `--prompt-tokens`, `--output-tokens`, and a `--gpu` from the table of chips."
        )
    chip = chip_named(name, "gpu")
    return Roofline(
        prompt,
        output,
        speed,
        peak * 1e12,
        efficiency,
        chip.memory_bytes,
        chip.bandwidth * 1e12,
        BYTES[precision],
        hourly,
    )


def _share(value: Quantity | None, flag: str) -> float | None:
    share = None if value is None else fraction(value, flag)
    if share and share > 1:
        raise InputError(f"`--{flag}` is a fraction of the chip's peak, such as 0.4 or 40%, not {value}.")
    return share
