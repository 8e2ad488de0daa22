"""A plan from a checkpoint: each base is solved at its own size, within the caps on forgetting."""

import math
from dataclasses import replace

import numpy as np

from losscast.cautions import Caution, caution, listing
from losscast.errors import DataError, InputError
from losscast.forecasting.study import Study
from losscast.planning.goal import EVEN, Goal, goals_of
from losscast.planning.optimiser import falls_to
from losscast.planning.problem import Problem
from losscast.planning.result import BaseChoice, OtherLoss
from losscast.planning.solve import WORTH_SERVING, Solution, solve
from losscast.planning.surface import Surface, from_runs
from losscast.runs.bases import Base, bases_of, bases_of_size
from losscast.runs.read import finished_runs
from losscast.runs.table import Runs
from losscast.units import human

_KEEPING = 0.8  # the chance with which a cap is kept, since forgetting cannot be undone
_SHORTEST, _LONGEST = 1 / 8, 1e4  # times the runs' own tokens: between these a cap is sought


def _bases(problem: Problem, runs: Runs) -> list[Base]:
    request, every = problem.request, bases_of(runs)
    if np.isnan([each.params for each in every]).any():
        if not request.params or every[1:]:
            raise InputError("A plan needs each base's size. Add a params column, or give `--params`.")
        return [replace(every[0], params=request.params)]
    if not request.params:
        if found := [each for each in every if each.params <= 1.001 * problem.limits.max_params]:
            return found
        raise InputError("Every base is over your limits on size and memory. Raise them.")
    if found := bases_of_size(every, request.params):
        return found
    if len({each.family for each in every}) > 1 or not every[1:]:
        raise DataError(
            f"No run starts from a base of {human(request.params)} parameters, and the others "
            f"({listing(each.name for each in every)}) do not tell how it would do. Add a short run from it."
        )
    return [Base(f"a base of {human(request.params)}", request.params, runs)]


def _studies(problem: Problem, runs: Runs) -> dict[str, Study]:
    each = {name: finished_runs(runs, loss=name) for name in runs.losses} or {runs.columns["loss"]: runs}
    return {name: Study.of(own, problem.request.prior) for name, own in each.items()}


def problems_of(problem: Problem, runs: Runs) -> list[Problem]:
    """For each base. They are judged on the loss that training lowers most, or on one that a goal names."""
    bases, request = _bases(problem, runs), problem.request
    studies = {family: _studies(problem, family) for family in dict.fromkeys(each.family for each in bases)}
    change = {
        name: np.mean([each[name].adaptation for each in studies.values()])
        for name in studies[bases[0].family]
    }
    goals = [
        each.metric for each in goals_of(request, Study.of(bases[0].family, request.prior), None, bases[0])
    ]
    aim = min(change, key=change.__getitem__)
    aim = next((each for each in goals if change.get(each, 0) < change[aim] / 2 < 0), aim)
    found = []
    for base in bases:
        own, study = studies[base.family], studies[base.family][aim]
        wanted = goals_of(request, study, None, base)
        caps = [each for each in wanted if _is_cap(each, study)]
        found.append(
            replace(
                problem.within(params=base.params, meter=study.runs.meter),
                study=study,
                base=base,
                goals=tuple(each for each in wanted if each not in caps),
                caps=tuple(replace(each, confidence=request.confidence or _KEEPING) for each in caps),
                others={name: each for name, each in own.items() if name != aim},
                budgeted=problem.budgeted or bool(request.tokens),
            )
        )
    return found


def _is_cap(goal: Goal, study: Study) -> bool:
    """More tokens take it further off."""
    return (goal.task.study if goal.task else goal.study or study).adaptation > 0


def _surface(problem: Problem) -> Surface:
    assert problem.study
    return from_runs(problem.study, problem.request.unique_tokens)


def _most_tokens(problem: Problem) -> float:
    """That keep every cap. Zero if even a short run breaks one."""
    assert problem.base
    surface, size, ran = _surface(problem), problem.base.params, problem.base.family.tokens
    grid = np.geomspace(_SHORTEST * ran.min(), _LONGEST * ran.max(), 40)

    def room(tokens: float) -> float:
        return -max(each.shortfall(replace(surface, supply=None), size, tokens) for each in problem.caps)

    # Doubt grows on both sides of the runs, so the lengths that keep a cap may lie between two that do not.
    kept = [at for at, each in enumerate(grid) if room(each) > 0] if problem.caps else [len(grid) - 1]
    if not kept or kept[-1] == len(grid) - 1:
        return math.inf if kept else 0.0
    return falls_to(room, 0, grid[kept[-1]], grid[kept[-1] + 1]) or float(grid[kept[-1]])


def _on(problem: Problem) -> Solution:
    assert problem.base
    limits, most, name = problem.limits, _most_tokens(problem), problem.base.name
    if not most:
        raise DataError(
            f"From {name}, even a short run breaks the cap of a {listing(problem.caps)}. Loosen it, or "
            "replay more of the old data: `losscast mix` finds how much."
        )
    if not (problem.goals or problem.budgeted):
        if math.isinf(most):
            raise InputError("Give a budget, such as `--flops`, the `--tokens`, or a `--goal` to reach.")
        problem = replace(problem, budgeted=True).within(
            training=float(limits.meter.flops(limits.params, most))
        )
    if limits.tokens(limits.params) < 1:
        raise DataError(f"Serving {name} takes the whole budget. Raise it.")
    if (
        problem.caps
        and problem.goals
        and not problem.budgeted
        and (needed := solve(problem).model.tokens) > most
    ):
        raise DataError(
            f"From {name}, a {listing(problem.goals)} takes {human(needed)} tokens, and the cap of a "
            f"{listing(problem.caps)} allows {human(most)}. Loosen one, or replay more of the old data."
        )
    found = solve(problem.within(max_tokens=most))
    if found.model.tokens > 0.99 * most and not limits.data:
        found = replace(found, cautions=(caution("forgetting-bound"), *found.cautions))
    return found


def _merit(found: Solution) -> tuple[float, ...]:
    """With a budget, the lowest loss among those that meet the goals. With none, the least cost."""
    problem, model = found.problem, found.model
    assert found.surface
    there = found.surface, model.params, model.tokens
    broken = sum(each.shortfall(*there) > 1e-3 for each in problem.caps)
    if problem.goals and not problem.budgeted:
        return broken, model.total_cost or model.lifetime_flops
    missed = [replace(each, confidence=EVEN).shortfall(*there) for each in problem.goals]
    return broken, max([0, *missed]), model.loss or 0


def other_losses(found: Solution) -> tuple[OtherLoss, ...]:
    assert found.surface
    problem, model, said = found.problem, found.model, []
    where = replace(found.surface, supply=None).where(model.params, model.tokens)
    for name, study in problem.others.items():
        loss, low, high = study.predict(where, problem.request.level)[:, 0].tolist()
        said.append(OtherLoss(name, loss, low, high, float(study.loss_before(where["params"])[0])))
    return tuple(said)


def _choice(found: Solution) -> BaseChoice:
    problem, model = found.problem, found.model
    assert problem.base and problem.study and found.surface
    where = replace(found.surface, supply=None).where(model.params, model.tokens)
    ends = problem.study.predict(where, problem.request.level, found.surface.supply)[:, 0].tolist()
    return BaseChoice(problem.base.name, model.params, model.tokens, model.training_flops, *ends)


def cheaper_to_serve(problems: list[Problem], found: Solution) -> list[Caution]:
    """Under a budget for training alone, serving had no say in the choice."""
    if not (found.problem.served and found.problem.spends_training_budget and found.model.loss):
        return []
    goals, model = (Goal("loss", found.model.loss),), found.model
    free = (each.within(training=math.inf, data=None) for each in problems)
    try:
        least = best_base([replace(each, goals=goals, budgeted=False) for each in free])
    except DataError:
        return []
    if (saved := least.model.saved(model)) < WORTH_SERVING:
        return []
    times = least.model.training_flops / model.training_flops
    return [
        caution(
            "cheaper-to-serve", name=least.bases[0].name, tokens=least.model.tokens, saved=saved, times=times
        )
    ]


def best_base(problems: list[Problem]) -> Solution:
    found, errors = list[Solution](), dict[str, DataError | InputError]()
    for problem in sorted(problems, key=lambda each: -(each.limits.params or 0)):
        try:
            found.append(_on(problem))
        except (DataError, InputError) as error:
            errors[problem.base.name if problem.base else ""] = error
    if not found:
        raise next(iter(errors.values()))
    found.sort(key=_merit)
    notes = [caution("base-left-out", name=name, why=error.message) for name, error in errors.items()]
    return replace(found[0], bases=tuple(map(_choice, found)), cautions=(*found[0].cautions, *notes))
