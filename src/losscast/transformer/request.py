"""What `count` is asked."""

from dataclasses import KW_ONLY, dataclass

from losscast import fields
from losscast.fields import ConfigFile, Number, Switch, Whole
from losscast.requests import Exclusive, Needs, Request

_SHAPE = "width layers heads kv_heads mlp_width gated tied"


@dataclass
class CountRequest(Request):
    """Parameters and FLOPs of a config or a shape."""

    EXAMPLE = "count --width 768 --layers 12 --vocab 50257"

    config: ConfigFile = fields.text("A Hugging Face config.json.", "CONFIG", kind="argument")
    _: KW_ONLY
    context: Whole = fields.context()
    params: Number = fields.number("Or a size, to find a sensible shape for.", "N")
    width: Whole = fields.count("Or a shape: its width,")
    layers: Whole = fields.count("its layers,")
    heads: Whole = fields.count("its attention heads,")
    kv_heads: Whole = fields.count("its key and value heads,")
    mlp_width: Whole = fields.count("and its MLP's width (4 times the width).")
    vocab: Whole = fields.vocab()
    gated: Switch = fields.switch("The MLP is gated, as in Llama.")
    tied: Switch = fields.switch("The head shares the embedding's weights.")

    RULES = (
        Exclusive(("config", "params", _SHAPE), "each describe the model"),
        Exclusive(("config", "vocab"), "both give the vocabulary"),
        Needs("kv_heads", "heads", "`--heads`"),
    )
