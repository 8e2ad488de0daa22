"""The `plan` verb."""

from losscast.planning.evaluate import evaluate
from losscast.planning.problem import Problem
from losscast.planning.request import PlanRequest
from losscast.planning.result import Plan
from losscast.planning.rounding import Template
from losscast.planning.solve import solve
from losscast.requests import verb
from losscast.transformer.flops import SIX_ND
from losscast.transformer.shape import meter_at


@verb(PlanRequest)
def plan(request: PlanRequest) -> Plan:
    template, ladder = Template.of(request), None
    problem = Problem.of(request, template.sparsity if template else None)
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
    return evaluate(problem, found, ladder, counts_attention)
