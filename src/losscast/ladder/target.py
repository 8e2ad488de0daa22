"""A design's budget, its target, its vocabulary and its first layout."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from losscast.errors import InputError
from losscast.files import PathLike
from losscast.forecasting.space import Points
from losscast.forecasting.study import Study
from losscast.forecasting.targets import read_targets
from losscast.hardware.machine import Hardware, hardware_of
from losscast.ladder import layouts
from losscast.ladder.recipe import RunTemplate
from losscast.ladder.request import Budget, DesignRequest
from losscast.ladder.spec import BYTES, Ladder
from losscast.ladder.tokenizer import load_tokenizer
from losscast.laws.published import EMBEDDINGS, TOKENS_PER_PARAM
from losscast.mixing.swarm import MOST_DOMAINS
from losscast.runs.table import Runs, only_value
from losscast.transformer.config import Config, shape_of
from losscast.transformer.flops import SIX_ND, FlopCounter
from losscast.transformer.scaling import Architecture, usual_experts
from losscast.transformer.shape import shape_for
from losscast.units import Money, Quantity, one_of, whole

LayOut = Callable[[RunTemplate], Ladder]


def budget_of(request: DesignRequest) -> tuple[float, Hardware]:
    """In FLOPs."""
    budget = request.budget
    if request.chip_hours:
        budget = Budget(Money(request.chip_hours, None), "hours")
    elif request.money:
        budget = Budget(request.money, "money")
    if budget is None:
        raise InputError(
            "Give one budget for the experiments: `--budget` in FLOPs, `--chip-hours` or `--money`."
        )
    amount, machine = budget.amount.amount, hardware_of(request.but(gpus=None), budget.amount)
    if budget.unit == "hours":
        if machine.speed is None:
            raise InputError("A budget in chip-hours needs the chip: give `--gpu`.")
        return amount * machine.speed, machine
    if budget.unit == "money":
        if machine.price is None:
            raise InputError(
                "A budget in money needs a price: `--price-per-exaflop`, or `--gpu` with `--price-per-hour`."
            )
        return amount / machine.price, machine
    return amount, machine


@dataclass(frozen=True)
class Target:
    """The run to forecast."""

    params: float
    tokens: float
    sparsity: float  # total parameters over active ones
    config: Config | None
    meter: FlopCounter

    @property
    def points(self) -> Points:
        return Points.of(self.params, self.tokens, self.sparsity)

    @property
    def flops(self) -> float:
        return float(self.meter.flops(self.params, self.tokens))

    def scaled_by(self, recipe: RunTemplate) -> RunTemplate:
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


def target_of(request: DesignRequest, like: Config | None, blank: Ladder, study: Study | None) -> Target:
    shape, total, tokens = shape_of(like) if like else None, request.total_params, request.tokens
    if not (size := request.params or (shape and float(shape.params(blank.embeddings)))):
        raise InputError("Name the target: its `--params`, or its config with `--like`.")
    if total and (total < size or (shape and not shape.experts)):
        raise InputError(
            "`--total-params` counts every expert. It cannot be under the active size, or be for a dense "
            "config."
        )
    if tokens is None and study and study.space.plane:
        tokens = float(study.resolve(read_targets(params=size))[0]["tokens"][0])
    data, sparsity = tokens or TOKENS_PER_PARAM * size, (total or size) / size
    if shape and not total:
        sparsity = 1 + shape.idle / shape.params(blank.embeddings)
    return Target(size, data, sparsity, like, blank.meter or SIX_ND)


def first_ladder(request: DesignRequest, target: Target, budget: float) -> LayOut:
    sizes, isoflop, allocation, domains = request.sizes, request.isoflop, request.allocation, request.domains
    vary_experts = request.total_params is not None or (allocation and target.sparsity > 1)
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
