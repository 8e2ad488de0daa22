"""What `tune` is asked."""

from dataclasses import KW_ONLY, dataclass

from losscast import fields
from losscast.fields import Level, Number, OptionalTable, Text
from losscast.requests import Exclusive, Request


@dataclass
class TuneRequest(Request):
    """The learning rate and batch size, from a sweep or a law."""

    EXAMPLE = "tune --law steplaw --params 1B --tokens 100B"

    sweep: OptionalTable = fields.table("Runs at several settings.", needed=False)
    params: Number = fields.params()
    tokens: Number = fields.tokens()
    _: KW_ONLY
    law: Text = fields.text("With no sweep: steplaw, deepseek or porian.", "LAW", homonym=True)
    level: Level = fields.level()

    RULES = (Exclusive(("law", "sweep"), "are two sources for the settings"),)
