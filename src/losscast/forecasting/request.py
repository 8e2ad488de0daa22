"""What `forecast` and `check` are asked."""

from dataclasses import KW_ONLY, dataclass

from losscast import fields
from losscast.fields import ONE_TARGET, Level, Number, Numbers, Prior, Table, Texts, Toggle
from losscast.requests import Request


@dataclass
class CheckRequest(Request):
    """Hold runs out and predict them. A fail exits with 1."""

    EXAMPLE = "check --example"

    runs: Table = fields.table()
    _: KW_ONLY
    accuracy: Texts = fields.accuracy()
    continued: Toggle = fields.continued()
    level: Level = fields.level()
    prior: Prior = fields.prior()


@dataclass
class ForecastRequest(CheckRequest):
    """The loss of a large run, with an interval and a check."""

    EXAMPLE = "forecast --example --params 427k --tokens 8.5M --report report.html"

    params: Numbers = fields.numbers("Parameters, such as 7B. Repeat it for several.", "N")
    tokens: Numbers = fields.numbers("Training tokens, such as 2T: one, or one for each.", "D")
    flops: Numbers = fields.numbers("Or the training FLOPs, such as 1e23.", "C")
    _: KW_ONLY
    total_params: Numbers = fields.numbers("Parameters with every expert counted.", "N")
    unique_tokens: Number = fields.unique_tokens(fallback=True)

    RULES = ONE_TARGET
