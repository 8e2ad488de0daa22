"""What `design` was asked for: its budget, its vocabulary and its first layout."""

import contextlib
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from losscast.errors import InputError
from losscast.files import PathLike
from losscast.ladder import layouts
from losscast.ladder.recipe import TINY, Recipe
from losscast.ladder.spec import BYTES, Ladder
from losscast.ladder.tokenizer import load_tokenizer
from losscast.laws.published import EMBEDDINGS, TOKENS_PER_PARAM
from losscast.mixing.swarm import MOST_DOMAINS
from losscast.options import HardwareOptions
from losscast.planning.hardware import Hardware, amount_of, hardware_of
from losscast.runs.table import Runs, only_value
from losscast.transformer.config import Config, shape_of
from losscast.transformer.count import DEFAULT_VOCAB
from losscast.transformer.flops import SIX_ND
from losscast.units import Quantity, one_of, optional, whole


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
    return optional(flops, "budget") or by_time or (amount_of(money, "money")[0] or 0) / (
        machine.price or 1
    ), machine


def first_ladder(
    recipe: Recipe,
    sizes: int | None,
    isoflop: bool,
    allocation: bool,
    domains: str | Sequence[str] | None,
    ratio: float,
    vary_experts: bool,
    budget: float,
    goal: float,
) -> Ladder:
    count = (layouts.FEWEST_SIZES if isoflop else layouts.SIZES) if sizes is None else sizes
    if not 4 <= count <= 20:
        raise InputError(
            f"`--sizes` must be from 4 to 20, not {count}: three fit a law, and one more checks it."
        )
    if domains is not None:
        names = list(
            dict.fromkeys(
                each.strip() for each in (domains.split(",") if isinstance(domains, str) else domains)
            )
        )
        if not 2 <= len(names) <= MOST_DOMAINS or not all(re.fullmatch(r"[\w-]+", name) for name in names):
            raise InputError(f"`--domains` takes 2 to {MOST_DOMAINS} plain names, such as web,code,books.")
        return layouts.affordable(recipe, layouts.swarm(recipe, names, TOKENS_PER_PARAM), 4, budget, goal)
    layout = (
        layouts.isoflop_grid(recipe, count)
        if isoflop
        else layouts.rungs(recipe, count, ratio, allocation, vary_experts)
    )
    return layouts.affordable(recipe, layout, count, budget, goal)


def assumed_vocab(recipe: Recipe, size: float, laid_out: Callable[[Recipe], Ladder]) -> tuple[Recipe, str]:
    """A usual vocabulary for a real target, unless the budget cannot afford its head."""
    usual = replace(recipe, ladder=replace(recipe.ladder, tokenizer=None, vocab=DEFAULT_VOCAB))
    if size > TINY:
        with contextlib.suppress(InputError):
            laid_out(usual)
            return (
                usual,
                f"No tokenizer was named, so a vocabulary of {DEFAULT_VOCAB:,} is assumed. Give "
                "`--tokenizer`.",
            )
    return recipe, "The shapes assume byte tokens. Give the `--vocab` or `--tokenizer` that you will use."


def with_vocab(config: Config, vocab: int) -> dict[str, Any]:
    """Special tokens outside a smaller vocabulary have no row to stand in."""
    outside = {
        key: None
        for key in ("pad_token_id", "bos_token_id", "eos_token_id")
        if vocab < shape_of(config).vocab
    }
    return {**config, **outside, "vocab_size": vocab}


def blank_ladder(
    tokenizer: PathLike | None, vocab: Quantity | None, embeddings: str | None, finished: Runs | None
) -> Ladder:
    """A ladder with no runs yet, which continues the finished runs unless told otherwise."""
    if tokenizer is not None and vocab is not None:
        raise InputError("`--tokenizer` and `--vocab` both set the vocabulary. Give one.")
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
