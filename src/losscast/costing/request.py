"""What `cost` is asked."""

from dataclasses import KW_ONLY, dataclass

from losscast import fields
from losscast.fields import NEEDS_CHIP, ConfigFile, HardwareOptions, Law, Number, Numbers, Whole
from losscast.requests import Exclusive, Needs, Unless


@dataclass
class CostRequest(HardwareOptions):
    """What given models cost to train and to serve."""

    EXAMPLE = "cost --params 7B --tokens 2T --gpu h100 --gpus 64"

    params: Numbers = fields.numbers("Parameters, such as 7B. Repeat it for several.", "N")
    tokens: Numbers = fields.numbers("Training tokens, such as 2T: one, or one for each.", "D")
    _: KW_ONLY
    total_params: Numbers = fields.numbers("Parameters with every expert counted.", "N")
    like: ConfigFile = fields.text("Or the model's Hugging Face config.json.", "FILE")
    context: Whole = fields.context()
    inference_tokens: Number = fields.inference_tokens()
    law: Law = fields.law()
    unique_tokens: Number = fields.unique_tokens()
    days: Number = fields.number("The time that it took, for the utilisation reached.", "T", homonym=True)

    RULES = (
        Needs("serving_gpu serving_price_per_hour", "inference_tokens prompt_tokens"),
        Exclusive(("like", "params total_params"), "both give the model's size"),
        Unless("total_params", "params"),
        Exclusive(("days", "mfu"), "both decide the utilisation"),
        Needs("unique_tokens", "law", "a `--law`, since it changes only the loss"),
        Needs("gpus", "gpu peak_tflops", NEEDS_CHIP),
        Needs("days", "gpus", "the chips that it took: give `--gpus` and `--gpu`"),
    )
