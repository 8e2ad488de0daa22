"""A solution as one run of the user's own architecture."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from losscast.cautions import Caution
from losscast.hardware.breakdown import CostBreakdown
from losscast.ladder.launch import launchable
from losscast.ladder.spec import Ladder
from losscast.laws.published import TOKENS_PER_PARAM
from losscast.lazy import optimize
from losscast.mixing.mix import Mix, load_weights
from losscast.planning.optimiser import Experts
from losscast.planning.request import PlanRequest
from losscast.planning.solve import Solution
from losscast.transformer.config import Config, read_config, shape_of
from losscast.transformer.flops import SIX_ND, FlopCounter
from losscast.transformer.scaling import trainable
from losscast.transformer.shape import exact_meter

_UNSPENT, _MOST_ADDED = 1.02, 1.5  # times its tokens


@dataclass(frozen=True)
class Template:
    """What the run to launch has, whatever its size."""

    request: PlanRequest
    config: Config
    weights: Mapping[str, float]

    @classmethod
    def of(cls, request: PlanRequest) -> "Template | None":
        if request.like is None:
            return None
        weights: Mapping[str, float] = {}
        if request.mix is not None:
            weights = request.mix.weights if isinstance(request.mix, Mix) else load_weights(request.mix)
        return cls(request, trainable(read_config(request.like)), weights)

    @property
    def sparsity(self) -> float:
        shape = shape_of(self.config)
        return shape.total / shape.active

    def _ladder(self, found: Solution, meter: FlopCounter) -> tuple[Ladder, list[Caution]]:
        limits, caps = found.problem.limits, found.problem.limits.max_params
        if limits.data and not limits.params and found.problem.budgeted:  # a larger one would overspend
            caps = min(caps, found.model.params)
        return launchable(
            self.config,
            found.model.params,
            limits.data or float(meter.tokens(found.model.training_flops, found.model.params)),
            found.problem.measured,
            embeddings=found.embeddings or "included",
            devices=self.request.gpus or 1,
            context=self.request.context,
            chosen=(bool(limits.params), bool(limits.data)),
            weights=self.weights,
            trainer=self.request.trainer,
            meter=meter,
            caps=(caps, limits.experts.most_total),
        )

    def meter(self, found: Solution) -> FlopCounter:
        """The exact FLOPs of the architecture at the solution's size, as `count` gives them."""
        ladder, _ = self._ladder(found, found.problem.limits.meter)
        (spec,) = ladder.runs
        return exact_meter(ladder.params(spec), ladder.shape(spec), spec.context)

    def counts_as_logged(self, found: Solution) -> bool:
        """Whether the runs' own FLOPs are this architecture's exact ones, which then beat their trend."""
        if (study := found.problem.study) is None or study.runs.meter == SIX_ND:
            return False
        size = float(study.runs.params.max())
        exact = self.meter(replace(found, model=found.problem.priced(size, TOKENS_PER_PARAM * size, None)))
        return math.isclose(exact.factor(size), study.runs.meter.factor(size), rel_tol=0.1)

    def rounded(self, found: Solution, meter: FlopCounter) -> tuple[Solution, Ladder]:
        """The nearest run that can be launched. It keeps within a budget, or else still reaches the goal."""
        ladder, cautions = self._ladder(found, meter)
        if longer := _reaching(found, ladder) or _spending(found, ladder, meter):
            far = [each for each in cautions if each.code == "rounded-size"]
            ladder, cautions = self._ladder(replace(found, model=longer), meter)
            cautions += far
        (spec,) = ladder.runs
        size, tokens = float(ladder.params(spec)), float(spec.tokens)
        experts = Experts(most_sparsity=1 + ladder.shape(spec).idle / size)
        problem, surface = found.problem.within(meter=meter, experts=experts), found.surface
        if surface:
            surface = surface.having(experts)
        model = problem.priced(size, tokens, float(surface.loss(size, tokens)) if surface else None)
        cautions = [*found.cautions, *cautions]
        if problem.study and problem.study.runs.meter != SIX_ND:  # the file is in the table's unit too
            ladder = replace(ladder, meter=meter)
        return replace(found, model=model, problem=problem, surface=surface, cautions=tuple(cautions)), ladder


def _reaching(found: Solution, ladder: Ladder) -> CostBreakdown | None:
    """The rounded model on a few more tokens, if rounding made it fall short of its goal."""
    problem, surface, (spec,) = found.problem, found.surface, ladder.runs
    if problem.budgeted or not (problem.goals and surface) or problem.limits.ratio or problem.limits.data:
        return None
    size, tokens = float(ladder.params(spec)), float(spec.tokens)
    most = min(_MOST_ADDED * tokens, problem.limits.max_tokens)

    def shortfall(data: float) -> float:
        return max(each.shortfall(surface, size, data) for each in problem.goals)

    if not shortfall(tokens) > 0 >= shortfall(most):
        return None
    enough = optimize.brentq(shortfall, tokens, most, rtol=1e-4)
    return problem.priced(size, min(1.001 * enough + spec.batch_tokens, most), None)


def _spending(found: Solution, ladder: Ladder, meter: FlopCounter) -> CostBreakdown | None:
    """The rounded model on the tokens that its budget then buys, if that is fewer, or many more."""
    problem, (spec,) = found.problem.within(meter=meter), ladder.runs
    if not problem.budgeted or problem.limits.ratio or problem.limits.data:
        return None
    size = float(ladder.params(spec))
    tokens = float(problem.limits.tokens(size))
    if 1 <= tokens / spec.tokens < _UNSPENT or not 1 / _MOST_ADDED < tokens / spec.tokens < _MOST_ADDED:
        return None
    return problem.priced(size, tokens, None)
