"""What `plan` is asked."""

from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING

from losscast import fields
from losscast.errors import InputError
from losscast.fields import (
    MORE,
    NEEDS_CHIP,
    Amount,
    ConfigFile,
    HardwareOptions,
    Law,
    Level,
    Number,
    OptionalTable,
    Prior,
    Settings,
    Switch,
    Texts,
    Toggle,
    Whole,
)
from losscast.options import PathLike
from losscast.requests import Exclusive, Needs, Option, Unless
from losscast.units import Quantity, fraction, gigabytes, money_of

if TYPE_CHECKING:
    from losscast.mixing.mix import Mix

BUDGETS = "flops pf_days days money lifetime_flops"


def _chance(value: Quantity, flag: str) -> float:
    if not 0.005 <= (chance := fraction(value, flag)) <= 0.995:
        raise InputError(f"`--{flag}` is a chance from 1% to 99%, such as 0.8, not {value}.")
    return chance


@dataclass
class PlanRequest(HardwareOptions):
    """What to train for a budget or a goal, serving included."""

    EXAMPLE = "plan --gpu h100 --gpus 64 --days 30 --inference-tokens 10T"

    runs: OptionalTable = fields.table(needed=False)
    _: KW_ONLY
    flops: Number = fields.number("The training budget, such as 1e23.", "C")
    days: Number = fields.number("Or the days of training, with --gpu and --gpus.")
    money: Amount = fields.option("Or the money to spend, serving included.", money_of)
    params: Number = fields.number("Fix the size, such as 7B.", "N", homonym=True)
    tokens: Number = fields.number("Fix the tokens, such as 2T.", "D", homonym=True)
    goal: Texts = fields.texts("What to reach: 'hellaswag_acc=80%' or 'loss=2.4'. Repeatable.", "GOAL")
    confidence: Number = fields.option("The chance with which to reach it (0.5).", _chance, "P")
    continued: Toggle = fields.continued()
    like: ConfigFile = fields.text("Scale this Hugging Face config.json to the plan.", "FILE")
    mix: Option["Mix | PathLike | None", "Mix | PathLike | None"] = fields.text(
        "The data's weights, from `mix -o`.", "FILE"
    )
    trainer: Option["PathLike | None", "PathLike | None"] = fields.text(
        "With -o, also write a launch file: transformers, megatron, torchtitan or a template.",
        "TRAINER",
        name="for",
    )
    law: Law = fields.law()
    inference_tokens: Number = fields.inference_tokens()
    max_total_params: Number = fields.number("Plan experts, up to this total size.", "N")
    max_memory: Number = fields.option("The most memory for a replica, such as 160GB.", gigabytes)
    context: Whole = fields.context()
    pf_days: Number = fields.number("The training budget in PF-days.", heading=MORE)
    lifetime_flops: Number = fields.number("The budget for training and serving.", "C", heading=MORE)
    loss: Number = fields.number("A loss to reach at least cost.", "L", heading=MORE)
    tokens_per_param: Number = fields.number("Fix the ratio (20 if there is no law).", "R", heading=MORE)
    max_params: Number = fields.number("The largest model allowed.", "N", heading=MORE)
    experts: Switch = fields.switch("Fill --max-memory with experts.", heading=MORE)
    unique_tokens: Number = fields.unique_tokens()
    alpha_n: Number = fields.number("Kaplan's exponent for size (0.076).", heading=MORE)
    alpha_b: Number = fields.number("Kaplan's exponent for batch (0.21).", heading=MORE)
    alpha_s: Number = fields.number("Kaplan's exponent for steps (0.76).", heading=MORE)
    settings: Settings = fields.settings()
    vocab: Whole = fields.vocab()
    level: Level = fields.level()
    prior: Prior = fields.prior()

    RULES = (
        Exclusive(("law", "runs"), "are two sources for one curve"),
        Exclusive(("goal", "loss"), "each name what to reach"),
        Exclusive(("flops", "pf_days", "days"), "each fix the plan"),
        Needs("confidence", "goal loss", "a `--goal` to be the chance of"),
        Needs("goal loss", "runs law", "a curve: give your runs, or a `--law`"),
        Needs("mix", "like", "`--like`, since it sets the data of a run to launch"),
        Needs("alpha_n alpha_b alpha_s", "law", "`--law kaplan`"),
        Needs(
            "lifetime_flops", "inference_tokens", "`--inference-tokens`. For training alone, give `--flops`"
        ),
        Needs("days", "gpu peak_tflops", "`--gpu` and `--gpus`, to turn time into FLOPs"),
        Needs("days", "gpus", "`--gpu` and `--gpus`, to turn time into FLOPs"),
        Needs("gpus", "gpu peak_tflops like", NEEDS_CHIP),
        Needs(
            "money",
            "price_per_hour price_per_exaflop",
            "a price: `--price-per-exaflop`, or `--gpu` with `--price-per-hour`",
        ),
        Needs("serving_gpu serving_mfu serving_price_per_hour prompt_tokens", "inference_tokens max_memory"),
        Unless(BUDGETS, f"{BUDGETS} goal loss"),
        Unless("loss", BUDGETS),
        Unless(f"{BUDGETS} tokens_per_param", "tokens"),
    )

    @property
    def alphas(self) -> dict[str, float]:
        given = {"alpha_n": self.alpha_n, "alpha_b": self.alpha_b, "alpha_s": self.alpha_s}
        return {name: value for name, value in given.items() if value}
