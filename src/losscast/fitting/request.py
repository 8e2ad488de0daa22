"""What `fit` is asked."""

from dataclasses import KW_ONLY, dataclass

from losscast import fields
from losscast.fields import Choice, Number, Table, Text
from losscast.requests import Request


@dataclass
class FitRequest(Request):
    """Fit one textbook law, with no prior."""

    EXAMPLE = "fit --example --law chinchilla -o law.json"

    runs: Table = fields.table()
    law: Text = fields.text(
        "size, data, compute, chinchilla, shared, coupled, kaplan, repeated, isoflop or envelope.",
        "LAW",
        homonym=True,
    )
    _: KW_ONLY
    floor: Number = fields.option("Fix E; 0 gives a pure power law.", fields.or_zero, "E")
    objective: Choice = fields.choice("huber (the default) or squares.", ("huber", "squares"), "huber")
