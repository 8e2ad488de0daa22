"""The `design` verb."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from losscast.cautions import Caution, caution
from losscast.errors import InputError
from losscast.files import PathLike
from losscast.forecasting.cautions import TESTED_REACH
from losscast.forecasting.study import Study
from losscast.frozen import Frozen
from losscast.ladder import layouts, next_runs, value
from losscast.ladder.recipe import FEWEST_STEPS, TINY, USUAL_LAW, Recipe, is_tiny, unlike_count
from losscast.ladder.request import LayOut, Target, blank_ladder, budget_of, first_ladder, target_of
from losscast.ladder.spec import Ladder, save_ladder
from losscast.laws.published import TOKENS_PER_PARAM
from losscast.mixing.mix import fit_swarm
from losscast.mixing.swarm import read_swarm
from losscast.options import HardwareOptions
from losscast.planning.hardware import Hardware
from losscast.planning.tune import SettingsSource, settings_of
from losscast.priors import PriorSource, priors_of
from losscast.results import UNLISTED, Result, frame_of
from losscast.runs.columns import domains_in
from losscast.runs.read import Source, finished_runs
from losscast.runs.table import Runs, noted, only_value
from losscast.transformer.config import Config, read_config
from losscast.transformer.count import DEFAULT_VOCAB
from losscast.transformer.scaling import trainable
from losscast.units import Quantity, interval_level, whole

if TYPE_CHECKING:
    from pandas import DataFrame

_BARELY_NARROWER = 0.95  # of today's interval: a smaller gain changes no decision


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Design(Result):
    """The runs to train. `total_flops` is their true cost, and half-widths are shares of the target's loss.

    `saving` is the share of that cost which branching removes.
    """

    params: float
    total_params: float
    tokens: float
    budget: float
    total_flops: float
    saving: float | None
    gpu_hours: float | None
    total_cost: float | None
    hardware: Hardware
    reach: float
    level: float
    expected_half_width: float
    current_half_width: float | None  # from the finished runs alone
    tokenizer: str | None
    vocab: int
    embeddings: str
    runs: tuple[Mapping[str, Any], ...]
    finished: Runs | None = field(metadata=UNLISTED)
    _ladder: Ladder = field(metadata=UNLISTED)

    @property
    def frame(self) -> "DataFrame":
        """A row for each run."""
        return frame_of(self.runs)

    def save(self, path: PathLike) -> None:
        """Write the editable `ladder.toml` that `train` takes."""
        save_ladder(self._ladder, path)


def design(
    runs: Source | None = None,
    params: Quantity | None = None,
    tokens: Quantity | None = None,
    *,
    budget: Quantity | None = None,
    sizes: int | None = None,
    allocation: bool = False,
    isoflop: bool = False,
    tokenizer: PathLike | None = None,
    vocab: Quantity | None = None,
    context: Quantity | None = None,
    embeddings: str | None = None,
    settings: SettingsSource | None = None,
    level: float = 0.9,
    like: PathLike | Config | None = None,
    total_params: Quantity | None = None,
    branch: bool = False,
    domains: str | Sequence[str] | None = None,
    chip_hours: Quantity | None = None,
    money: Quantity | None = None,
    prior: PriorSource = "pooled",
    **hardware: Unpack[HardwareOptions],
) -> Design:
    """The small runs to train, within a budget, in order to forecast a target.

    Args:
        runs: finished runs, to propose the next ones.
        params, tokens, total_params: the target.
        like: the target's Hugging Face config, to scale down.
        budget, chip_hours, money: what to spend, as FLOPs or in one of the other two.
        sizes: how many model sizes.
        allocation: add the runs that `plan` needs.
        isoflop: lay out IsoFLOP profiles.
        branch: take shorter runs as cooldowns off a longer one.
        domains: lay out a swarm of mixtures of these.
        tokenizer, vocab: a Hugging Face tokenizer, or only its size.
        context: the sequence length.
        embeddings: what sizes count: "included", "head" or "excluded".
        settings: a `Tune`, a sweep or a published law's name, for the learning rate and batch.
        level: how often the interval should hold.
        prior: "pooled", or "none" to borrow no shape from published studies.
        hardware: chips and prices: the keys of `HardwareOptions`. Batches divide by gpus.
    """
    level, devices = interval_level(level), whole(hardware.pop("gpus", None) or 1, "gpus")
    priors, (spend, machine) = priors_of(prior), budget_of(budget, chip_hours, money, hardware)
    if runs is not None and (isoflop or sizes is not None or domains):
        raise InputError("`--sizes`, `--isoflop` and `--domains` are for a first ladder. Leave them out.")
    finished = None if runs is None else finished_runs(runs)
    config = None if like is None else trainable(read_config(like))
    blank = blank_ladder(tokenizer, vocab, config, embeddings, finished)
    target, study = target_of(params, tokens, total_params, config, blank), None
    cautions = [caution("assumed-ratio/design", tokens_per_param=TOKENS_PER_PARAM)] * (tokens is None)
    if finished is None:
        vary_experts = total_params is not None or (allocation and target.sparsity > 1)
        lay_out = first_ladder(target, spend, sizes, isoflop, allocation, domains, vary_experts)
    elif domains_in(finished.frame.columns):
        model = fit_swarm(read_swarm(finished, {}), None, None, None, level, priors)[0]
        lay_out = partial(next_runs.next_mixtures, model, spend)
        cautions += model.swarm.cautions
    else:
        study = Study.of(finished, priors)
        lay_out = partial(next_runs.most_telling, study, target.points, spend, allocation)
        cautions += finished.cautions

    context = only_value(finished, "context") if context is None else context
    length = None if context is None else whole(context, "context")
    recipe = Recipe(blank, length, devices=devices, branch=branch)
    if not (tokenizer or vocab or config or only_value(finished, "vocab")):
        recipe, assumed = _assume_vocab(lay_out, recipe, target)
        cautions += [assumed] * bool(finished or target.params > TINY)
    ladder, borrowed = _tuned(lay_out, target.scaled_by(recipe), target, finished, settings)
    cautions += unlike_count(config, ladder, length) if config else ()

    largest = max(target.meter.flops(ladder.params(spec), spec.tokens) for spec in ladder.runs)
    points, cost = next_runs.points_of(ladder), layouts.total_flops(ladder)
    unbranched = sum(ladder.flops(replace(spec, trunk="")) for spec in ladder.runs)
    trunks = np.unique([spec.trunk or spec.name for spec in ladder.runs], return_inverse=True)[1]
    found = Design(
        params=target.params,
        total_params=target.params * target.sparsity,
        tokens=target.tokens,
        budget=spend,
        total_flops=cost,
        saving=1 - cost / unbranched if branch else None,
        gpu_hours=machine.hours(cost),
        total_cost=machine.money(cost),
        hardware=machine,
        reach=float(target.flops / max(largest, finished.flops.max() if finished else 0)),
        level=level,
        expected_half_width=value.expected_half_width(
            points, target.points, level, priors.loss, study, trunks
        ),
        current_half_width=value.half_width(study.model.posterior, target.points, level) if study else None,
        tokenizer=ladder.tokenizer,
        vocab=ladder.vocab,
        embeddings=ladder.embeddings,
        runs=tuple(Frozen(ladder.row(spec)) for spec in ladder.runs),
        finished=finished,
        _ladder=ladder,
    )
    return replace(found, cautions=(*cautions, *borrowed, *_weaknesses(found, allocation)))


def _assume_vocab(lay_out: LayOut, recipe: Recipe, target: Target) -> tuple[Recipe, Caution]:
    """A usual vocabulary for a real target, unless the budget cannot afford its head."""
    usual = replace(recipe, ladder=replace(recipe.ladder, tokenizer=None, vocab=DEFAULT_VOCAB))
    with suppress(InputError):
        if target.params > TINY and lay_out(target.scaled_by(usual)):
            return usual, caution("assumed-vocab/design", vocab=DEFAULT_VOCAB)
    return recipe, caution("assumed-vocab/bytes")


def _tuned(
    lay_out: LayOut, recipe: Recipe, target: Target, finished: Runs | None, settings: SettingsSource | None
) -> tuple[Ladder, list[Caution]]:
    """Which optimiser and rules suit depends on the sizes that the budget buys, not on the target."""
    ladder, ours, given = lay_out(recipe), noted(finished, "adam_lr") is not None, settings is not None
    cautions = [caution("own-recipe")] * bool(finished and not ours)
    adamw = only_value(finished, "optimizer") == "adamw" if ours else given or not is_tiny(ladder)
    if not (adamw or given):
        return ladder, cautions
    source = USUAL_LAW if settings is None else settings
    tuned = settings_of(source, target.tokens, lambda _: target.params, target.params)
    recipe = replace(recipe, settings=tuned, optimizer="adamw" if adamw else "muon")
    return lay_out(recipe), [*tuned.cautions, *cautions]


def _weaknesses(design: Design, allocation: bool) -> Iterator[Caution]:
    reach, current = design.reach, design.current_half_width
    if reach > TESTED_REACH:
        yield caution("far-reach/design", reach=reach, tested=TESTED_REACH, flops=design.budget * reach / 100)
    if current and design.expected_half_width > _BARELY_NARROWER * current and not allocation:
        yield caution("little-gain")
    if design.total_flops > design.budget:
        yield caution("over-budget")
    if not is_tiny(design._ladder) and min(run["steps"] for run in design.runs) < FEWEST_STEPS:
        yield caution("few-steps", steps=FEWEST_STEPS)
