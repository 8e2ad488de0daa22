"""The `plan` verb."""

from dataclasses import replace

from losscast.cautions import caution
from losscast.planning.bases import best_base, cheaper_to_serve, problems_of
from losscast.planning.evaluate import evaluate
from losscast.planning.problem import Problem
from losscast.planning.request import PlanRequest
from losscast.planning.result import Plan
from losscast.planning.rounding import Template
from losscast.planning.solve import solve
from losscast.requests import verb
from losscast.runs.metrics import is_per_token
from losscast.runs.read import finished_runs
from losscast.runs.table import Runs
from losscast.transformer.flops import SIX_ND
from losscast.transformer.shape import meter_at


@verb(PlanRequest)
def plan(request: PlanRequest) -> Plan:
    runs = None if request.runs is None else finished_runs(request.runs, continued=request.continued)
    if runs is not None and runs.continued:
        return _from_a_checkpoint(request.but(continued=True), runs)
    template, ladder = Template.of(request), None
    problem = Problem.of(request, runs, template.sparsity if template else None)
    found = solve(problem)
    counts_attention = problem.limits.meter == SIX_ND and bool(request.context or template)
    counts_attention |= bool(template and template.counts_as_logged(found))
    if counts_attention:
        for _ in range(2):  # attention's share depends on the size that is found
            meter = template.meter(found) if template else meter_at(request.context or 0, found.model.params)
            problem = problem.within(meter=meter)
            found = solve(problem)
    if template:
        found, ladder = template.rounded(
            found, template.meter(found) if counts_attention else problem.limits.meter
        )
    return evaluate([problem], found, ladder, counts_attention)


def _from_a_checkpoint(request: PlanRequest, runs: Runs) -> Plan:
    if request.tokens and request.tokens > (start := runs._log.counted_from):
        request = request.but(tokens=request.tokens - start)
    problems = problems_of(Problem.of(request, runs, None), runs)
    counts_attention = bool(request.context) and runs.meter == SIX_ND
    if counts_attention:
        problems = [
            each.within(meter=meter_at(request.context or 0, each.limits.params or 0)) for each in problems
        ]
    found = best_base(problems)
    notes = cheaper_to_serve(problems, found)
    if len({each.study for each in problems}) > 1 and all(map(is_per_token, runs._log.losses)):
        notes.append(caution("other-families"))
    found = replace(found, cautions=(*found.cautions, *notes))
    return evaluate(problems, found, None, counts_attention)
