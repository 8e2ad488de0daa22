"""What `design` was asked for: its budget, its target, its vocabulary and its first layout."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from losscast.errors import InputError
from losscast.files import PathLike
from losscast.forecasting.space import Points
from losscast.ladder import layouts
from losscast.ladder.recipe import Recipe
from losscast.ladder.spec import BYTES, Ladder
from losscast.ladder.tokenizer import load_tokenizer
from losscast.laws.published import EMBEDDINGS, TOKENS_PER_PARAM
from losscast.mixing.swarm import MOST_DOMAINS
from losscast.options import HardwareOptions
from losscast.planning.hardware import Hardware, amount_of, hardware_of
from losscast.runs.table import Runs, only_value
from losscast.transformer.config import Config, shape_of
from losscast.transformer.flops import SIX_ND, Meter
from losscast.transformer.scaling import Architecture, usual_experts
from losscast.transformer.shape import shape_for
from losscast.units import Quantity, one_of, optional, whole

LayOut = Callable[[Recipe], Ladder]


def budget_of(
    flops: Quantity | None, hours: Quantity | None, money: Quantity | None, hardware: HardwareOptions
) -> tuple[float, Hardware]:
    """In FLOPs. A budget that names a currency is money, and one that ends in `h` is chip-hours."""
    if (flops is not None) + (hours is not None) + (money is not None) != 1:
        raise InputError(
            "Give one budget for the experiments: `--budget` in FLOPs, `--chip-hours` or `--money`."
        )
    if isinstance(flops, str) and (
        timed := re.fullmatch(r"(?i)(.*?)[ -]?(?:(?:gpu|chip)[ -]?)?h(?:ours?)?", flops)
    ):
        flops, hours = None, timed[1]
    elif amount_of(flops, "budget")[1]:
        flops, money = None, flops
    machine = hardware_of(money, **hardware)
    if hours is not None and machine.speed is None:
        raise InputError("A budget in chip-hours needs the chip: give `--gpu`.")
    if money is not None and machine.price is None:
        raise InputError(
            "A budget in money needs a price: `--price-per-exaflop`, or `--gpu` with `--price-per-hour`."
        )
    by_time = (optional(hours, "chip-hours") or 0) * (machine.speed or 0)
    by_price = (amount_of(money, "money")[0] or 0) / (machine.price or 1)
    return optional(flops, "budget") or by_time or by_price, machine


@dataclass(frozen=True)
class Target:
    """The run to forecast."""

    params: float
    tokens: float
    sparsity: float  # total parameters over active ones
    config: Config | None
    meter: Meter

    @property
    def points(self) -> Points:
        return Points.of(self.params, self.tokens, self.sparsity)

    @property
    def flops(self) -> float:
        return float(self.meter.flops(self.params, self.tokens))

    def scaled_by(self, recipe: Recipe) -> Recipe:
        """The recipe, with this architecture at the recipe's vocabulary."""
        vocab, embeddings = recipe.ladder.vocab, recipe.ladder.embeddings
        if not self.config and self.sparsity == 1:
            return recipe
        config = self.config or usual_experts(shape_for(self.params, vocab, embeddings), self.sparsity)
        if vocab < shape_of(config).vocab:  # special tokens outside it have no row to stand in
            config = {**config, **dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"))}
        return replace(
            recipe, like=Architecture({**config, "vocab_size": vocab}, embeddings, not self.config)
        )


def target_of(
    params: Quantity | None,
    tokens: Quantity | None,
    total: Quantity | None,
    like: Config | None,
    blank: Ladder,
) -> Target:
    shape, total = shape_of(like) if like else None, optional(total, "total-params")
    if not (size := optional(params, "params") or (shape and float(shape.params(blank.embeddings)))):
        raise InputError("Name the target: its `--params`, or its config with `--like`.")
    if total and (total < size or (shape and not shape.experts)):
        raise InputError(
            "`--total-params` counts every expert. It cannot be under the active size, or be for a dense "
            "config."
        )
    data, sparsity = optional(tokens, "tokens") or TOKENS_PER_PARAM * size, (total or size) / size
    if shape and not total:
        sparsity = 1 + shape.idle / shape.params(blank.embeddings)
    return Target(size, data, sparsity, like, blank.meter or SIX_ND)


def first_ladder(
    target: Target,
    budget: float,
    sizes: int | None,
    isoflop: bool,
    allocation: bool,
    domains: str | Sequence[str] | None,
    vary_experts: bool,
) -> LayOut:
    count = (layouts.FEWEST_SIZES if isoflop else layouts.SIZES) if sizes is None else sizes
    if not 4 <= count <= 20:
        raise InputError(
            f"`--sizes` must be from 4 to 20, not {count}: three fit a law, and one more checks it."
        )
    if domains is not None:
        given = domains.split(",") if isinstance(domains, str) else domains
        names = list(dict.fromkeys(each.strip() for each in given))
        if not 2 <= len(names) <= MOST_DOMAINS or not all(re.fullmatch(r"[\w-]+", name) for name in names):
            raise InputError(f"`--domains` takes 2 to {MOST_DOMAINS} plain names, such as web,code,books.")
        count, layout = 4, layouts.swarm(names)
    elif isoflop:
        layout = layouts.isoflop_grid(count)
    else:
        layout = layouts.rungs(count, target.tokens / target.params, allocation, vary_experts)
    return lambda recipe: layouts.affordable(recipe, layout, count, budget, target.flops)


def blank_ladder(
    tokenizer: PathLike | None,
    vocab: Quantity | None,
    config: Config | None,
    embeddings: str | None,
    finished: Runs | None,
) -> Ladder:
    """A ladder with no runs yet, which continues the finished runs unless told otherwise."""
    if tokenizer is not None and vocab is not None:
        raise InputError("`--tokenizer` and `--vocab` both set the vocabulary. Give one.")
    if config and not (tokenizer or vocab):
        vocab = shape_of(config).vocab
    convention = embeddings or (finished and finished.embeddings) or Ladder.embeddings
    blank = Ladder(
        embeddings=one_of(convention, EMBEDDINGS, "embeddings"),
        meter=finished.meter if finished and finished.meter != SIX_ND else None,
    )
    if tokenizer is not None and tokenizer != BYTES:
        name = str(Path(tokenizer).resolve() if Path(tokenizer).exists() else tokenizer)
        return replace(blank, tokenizer=name, vocab=load_tokenizer(name).vocab)
    if vocab is not None:
        size = whole(vocab, "vocab")
        return blank if size == blank.vocab else replace(blank, tokenizer=None, vocab=size)
    if tokenizer is None and (known := only_value(finished, "vocab")):
        return replace(blank, tokenizer=only_value(finished, "tokenizer"), vocab=whole(known, "vocab"))
    return blank
