"""The `design` verb."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from losscast.cautions import Caution
from losscast.errors import InputError
from losscast.files import PathLike
from losscast.forecasting.cautions import TESTED_REACH
from losscast.forecasting.space import Points
from losscast.forecasting.study import Study
from losscast.frozen import Frozen
from losscast.ladder import layouts, next_runs, value
from losscast.ladder.recipe import TINY, USUAL_LAW, Recipe
from losscast.ladder.request import assumed_vocab, blank_ladder, budget_of, first_ladder, with_vocab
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
from losscast.transformer.config import Config, read_config, shape_of
from losscast.transformer.flops import SIX_ND
from losscast.transformer.scaling import Architecture, trainable, usual_experts
from losscast.transformer.shape import shape_for
from losscast.units import Quantity, factor, interval_level, optional, scientific, whole

if TYPE_CHECKING:
    from pandas import DataFrame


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
    priors = priors_of(prior)
    spend, machine = budget_of(budget, chip_hours, money, hardware)
    if runs is not None and (isoflop or sizes is not None or domains):
        raise InputError(
            "With finished runs the next ones are proposed. Leave out the options that lay out a "
            "first ladder."
        )
    finished = None if runs is None else finished_runs(runs)
    config = None if like is None else trainable(read_config(like))
    blank = blank_ladder(
        tokenizer,
        vocab or (config and not tokenizer and shape_of(config).vocab) or None,
        embeddings,
        finished,
    )
    size = optional(params, "params") or (config and float(shape_of(config).params(blank.embeddings)))
    if not size:
        raise InputError("Name the target: its `--params`, or its config with `--like`.")
    data, total = (
        optional(tokens, "tokens") or TOKENS_PER_PARAM * size,
        optional(total_params, "total-params"),
    )
    if total and (total < size or (config and not shape_of(config).experts)):
        raise InputError(
            "`--total-params` counts every expert. It cannot be under the active size, or be for a dense "
            "config."
        )
    length = only_value(finished, "context") if context is None else context
    recipe = Recipe(
        blank, None if length is None else whole(length, "context"), devices=devices, branch=branch
    )
    study = Study.of(finished, priors) if finished and not domains_in(finished.frame.columns) else None
    sparsity = (total or size) / size
    if config and not total:
        sparsity = 1 + shape_of(config).idle / shape_of(config).params(blank.embeddings)
    target, goal = Points.of(size, data, sparsity), (blank.meter or SIX_ND).flops(size, data)

    def laid_out(recipe: Recipe) -> Ladder:
        shaped = config or (
            sparsity > 1 and usual_experts(shape_for(size, recipe.ladder.vocab, blank.embeddings), sparsity)
        )
        if shaped:
            recipe = replace(
                recipe, like=Architecture(with_vocab(shaped, recipe.ladder.vocab), blank.embeddings)
            )
        if study:
            return next_runs.most_telling(recipe, study, target, spend, allocation)
        if finished:
            return next_runs.next_mixtures(
                recipe, fit_swarm(read_swarm(finished, {}), None, None, None, level, priors)[0], spend
            )
        return first_ladder(
            recipe,
            sizes,
            isoflop,
            allocation,
            domains,
            data / size,
            bool(total) or (allocation and sparsity > 1),
            spend,
            goal,
        )

    cautions = [each for each in finished.cautions if study or each.code != "maybe-mixed"] if finished else []
    if not (tokenizer or vocab or config or only_value(finished, "vocab")):
        recipe, note = assumed_vocab(recipe, size, laid_out)
        cautions += [Caution("assumed-vocab", note)] * bool(finished or size > TINY)
    # Which rules suit depends on the sizes that the budget buys, not on the target.
    ladder, followed = laid_out(recipe), noted(finished, "adam_lr") is not None
    real = max(map(ladder.params, ladder.runs)) > TINY
    adamw = only_value(finished, "optimizer") == "adamw" if followed else real or settings is not None
    if adamw or settings is not None:
        tuned = settings_of(USUAL_LAW if settings is None else settings, data, lambda _: size, size)
        ladder = laid_out(replace(recipe, settings=tuned, optimizer="adamw" if adamw else "muon"))
        cautions += tuned.cautions

    largest = [(blank.meter or SIX_ND).flops(ladder.params(spec), spec.tokens) for spec in ladder.runs]
    reach = goal / max(*largest, finished.flops.max() if finished else 0)
    points, cost = next_runs.points_of(ladder), layouts.total_flops(ladder)
    trunks = np.unique([spec.trunk or spec.name for spec in ladder.runs], return_inverse=True)[1]
    expected = value.expected_half_width(points, target, level, priors.loss, study, trunks)
    current = value.half_width(study.model.posterior, target, level) if study else None
    doubts = {
        "assumed-ratio": tokens is None
        and f"The target is given {TOKENS_PER_PARAM:.0f} tokens per parameter. Give `--tokens` to choose.",
        "own-recipe": finished
        and not followed
        and "New runs must follow your own recipe. Where these settings do not, take only sizes and tokens.",
        "far-reach": reach > TESTED_REACH
        and (
            f"The target is {factor(reach)} times the largest run, and intervals are tested only to "
            f"{TESTED_REACH:.0f} times. A `--budget` of about {scientific(spend * reach / 100)} would bring "
            "it near 100."
        ),
        "little-gain": current
        and expected > 0.95 * current
        and not allocation
        and "These runs would barely narrow the interval. Keep the budget, or raise it tenfold.",
        "over-budget": cost > spend
        and "With its attention counted, even the smallest ladder costs more than the budget.",
        "few-steps": real
        and min(spec.steps for spec in ladder.runs) < 200
        and "Some runs have under 200 steps, which bends the curve. Use fewer devices or a shorter context.",
    }
    return Design(
        params=size,
        total_params=size * sparsity,
        tokens=data,
        budget=spend,
        total_flops=cost,
        saving=1 - cost / sum(ladder.flops(replace(spec, trunk="")) for spec in ladder.runs)
        if branch
        else None,
        gpu_hours=machine.hours(cost),
        total_cost=machine.money(cost),
        hardware=machine,
        reach=float(reach),
        level=level,
        expected_half_width=expected,
        current_half_width=current,
        tokenizer=ladder.tokenizer,
        vocab=ladder.vocab,
        embeddings=ladder.embeddings,
        runs=tuple(Frozen(ladder.row(spec)) for spec in ladder.runs),
        finished=finished,
        cautions=(
            *cautions,
            *(Caution(code, note) for code, note in doubts.items() if isinstance(note, str)),
        ),
        _ladder=ladder,
    )
