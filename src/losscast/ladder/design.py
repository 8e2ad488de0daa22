"""The `design` verb."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from losscast.cautions import Caution, caution
from losscast.errors import InputError
from losscast.fields import SettingsSource
from losscast.files import PathLike
from losscast.forecasting import information
from losscast.forecasting.cautions import TESTED_REACH, about_outliers
from losscast.forecasting.study import Study
from losscast.frozen import Frozen
from losscast.hardware.machine import Hardware
from losscast.ladder import layouts, next_runs
from losscast.ladder.recipe import FEWEST_STEPS, TINY, USUAL_LAW, RunTemplate, is_tiny, unlike_count
from losscast.ladder.request import DesignRequest
from losscast.ladder.spec import Ladder
from losscast.ladder.storage import save_ladder
from losscast.ladder.target import LayOut, Target, blank_ladder, budget_of, first_ladder, target_of
from losscast.mixing.mix import fit_swarm
from losscast.mixing.swarm import read_swarm
from losscast.priors import priors_of
from losscast.requests import verb
from losscast.results import UNLISTED, Result, frame_of
from losscast.runs.columns import domains_in
from losscast.runs.read import finished_runs
from losscast.runs.table import Runs, noted, only_value
from losscast.transformer.config import read_config, shape_of
from losscast.transformer.count import DEFAULT_VOCAB
from losscast.transformer.flops import training_flops
from losscast.transformer.scaling import trainable
from losscast.tuning.tune import settings_of, tuned_from
from losscast.units import whole

if TYPE_CHECKING:
    from pandas import DataFrame

_BARELY_NARROWER = 0.95  # of today's interval: a smaller gain changes no decision


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Design(Result):
    """The runs to train. `total_flops` is their true cost, and half-widths are shares of the target's loss.

    `saving` is the share of that cost which branching removes.
    """

    params: float  # of a config, as `count` has it
    total_params: float
    ladder_params: float  # the same, counted as the runs are
    tokens: float
    budget: float
    total_flops: float
    share: float  # that cost over the large run's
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


@verb(DesignRequest)
def design(request: DesignRequest) -> Design:
    level, allocation, branch, settings = request.level, request.allocation, request.branch, request.settings
    priors, (spend, machine) = priors_of(request.prior), budget_of(request)
    finished = None if request.runs is None else finished_runs(request.runs)
    config = None if request.like is None else trainable(read_config(request.like))
    blank = blank_ladder(request.tokenizer, request.vocab, config, request.embeddings, finished)
    if finished and finished.continued:
        raise InputError(
            "These runs start from a checkpoint, and `design` lays out runs from nothing. `losscast "
            "forecast` and `losscast plan` name the run that would tell most."
        )
    study = Study.of(finished, priors) if finished and not domains_in(finished.frame.columns) else None
    target, cautions = target_of(request, config, blank, study), list[Caution]()
    if request.tokens is None:
        cautions.append(caution("assumed-ratio/design", tokens_per_param=target.tokens / target.params))
    if finished is None:
        lay_out = first_ladder(request, target, spend)
    elif study is None:
        model = fit_swarm(read_swarm(finished, {}), None, None, None, level, priors)[0]
        lay_out = partial(next_runs.next_mixtures, model, spend)
        cautions += model.swarm.cautions
    else:
        lay_out = partial(next_runs.most_telling, study, target.points, spend, allocation)
        cautions += [*finished.cautions, *about_outliers(study.check(level))]

    context = request.context or only_value(finished, "context")
    length = None if context is None else whole(context, "context")
    recipe = RunTemplate(blank, length, devices=request.gpus or 1, branch=branch)
    if not (request.tokenizer or request.vocab or config or only_value(finished, "vocab")):
        recipe, assumed = _assume_vocab(lay_out, recipe, target)
        if finished or target.params > TINY:
            cautions.append(assumed)
    ladder, borrowed = _tuned(lay_out, target.scaled_by(recipe), target, finished, settings)
    cautions += unlike_count(config, ladder, length) if config else ()

    largest = max(target.meter.flops(ladder.params(spec), spec.tokens) for spec in ladder.runs)
    points, cost = next_runs.points_of(ladder), layouts.total_flops(ladder)
    unbranched = sum(ladder.flops(replace(spec, trunk="")) for spec in ladder.runs)
    trunks = np.unique([spec.trunk or spec.name for spec in ladder.runs], return_inverse=True)[1]
    reach = float(target.flops / max(largest, finished.flops.max() if finished else 0))
    expected = information.expected_half_width(points, target.points, level, priors.loss, study, trunks)
    present = information.present_half_width(study, target.points, level) if study else None
    cautions += borrowed
    if reach > TESTED_REACH:
        cautions.append(
            caution("far-reach/design", reach=reach, tested=TESTED_REACH, flops=spend * reach / 100)
        )
    if present and expected > _BARELY_NARROWER * present and not allocation:
        cautions.append(caution("little-gain"))
    if cost > spend:
        cautions.append(caution("over-budget"))
    if not is_tiny(ladder) and min(spec.steps for spec in ladder.runs) < FEWEST_STEPS:
        cautions.append(caution("few-steps", steps=FEWEST_STEPS))
    uncounted = shape_of(config).active - target.params if config and not request.params else 0.0
    return Design(
        params=target.params + uncounted,
        total_params=target.params * target.sparsity + uncounted,
        ladder_params=target.params,
        tokens=target.tokens,
        budget=spend,
        total_flops=cost,
        share=cost / training_flops(target.params, target.tokens),
        saving=1 - cost / unbranched if branch else None,
        gpu_hours=machine.hours(cost),
        total_cost=machine.money(cost),
        hardware=machine,
        reach=reach,
        level=level,
        expected_half_width=expected,
        current_half_width=present,
        tokenizer=ladder.tokenizer,
        vocab=ladder.vocab,
        embeddings=ladder.embeddings,
        runs=tuple(Frozen(ladder.row(spec)) for spec in ladder.runs),
        finished=finished,
        _ladder=ladder,
        cautions=tuple(cautions),
    )


def _assume_vocab(lay_out: LayOut, recipe: RunTemplate, target: Target) -> tuple[RunTemplate, Caution]:
    """A usual vocabulary for a real target, unless the budget cannot afford its head."""
    usual = replace(recipe, ladder=replace(recipe.ladder, tokenizer=None, vocab=DEFAULT_VOCAB))
    with suppress(InputError):
        if target.params > TINY and lay_out(target.scaled_by(usual)):
            return usual, caution("assumed-vocab/design", vocab=DEFAULT_VOCAB)
    return recipe, caution("assumed-vocab/bytes")


def _tuned(
    lay_out: LayOut,
    recipe: RunTemplate,
    target: Target,
    finished: Runs | None,
    settings: SettingsSource | None,
) -> tuple[Ladder, list[Caution]]:
    """Which optimiser and rules suit depends on the sizes that the budget buys, not on the target."""
    ladder, ours, given = lay_out(recipe), noted(finished, "adam_lr") is not None, settings is not None
    cautions = [caution("own-recipe")] if finished and not ours else []
    adamw = only_value(finished, "optimizer") == "adamw" if ours else given or not is_tiny(ladder)
    if not (adamw or given):
        return ladder, cautions
    optimizer = ("adamw" if adamw else "muon") if ours else None
    source = tuned_from(USUAL_LAW if settings is None else settings, optimizer)
    tuned = settings_of(source, target.tokens, lambda _: target.params, target.params)
    recipe = replace(recipe, settings=tuned, optimizer=optimizer or tuned.optimizer or "adamw")
    return lay_out(recipe), [*tuned.cautions, *cautions]
