import math
import re

from losscast.fitting.result import Fit
from losscast.report.page import Block, Section, Table, Text
from losscast.report.pages import plot, runs
from losscast.report.words import caution_blocks, compute, explained, limited
from losscast.units import human

_LETTERS = {"L": "loss", "N": "parameters", "D": "tokens", "C": "FLOPs"}
_METHODS = {"huber": "Huber sum on log loss", "squares": "Sum of squares"}


def _law(fit: Fit) -> list[Block]:
    rows = []
    for name, value in fit.coefficients.items():
        error = fit.standard_errors.get(name, math.nan)
        spread = f"{float(f'{error:.2g}'):g}" if math.isfinite(error) else "unknown"
        rows.append([name, f"{value:.5g}", "fixed" if error == 0 and name == "E" else spread])
    values = {name: f"{float(f'{value:.4g}'):g}" for name, value in fit.coefficients.items()}
    filled = re.sub(r"\w+", lambda word: values.get(word[0], word[0]), fit.formula)
    letters = ", ".join(f"{noun} {each}" for each, noun in _LETTERS.items() if each in fit.formula)
    blocks: list[Block] = [
        Text(f"Fitted to these runs, the {fit.law} law is: {filled}.", "answer"),
        Text(f"The form is {fit.formula}, with {letters}.", "aside"),
        Text("It describes these runs, and extrapolates badly. For a larger run, use `losscast forecast`."),
        Table(["coefficient", "value", "standard error"], rows),
    ]
    if fit.critical_scale:
        symbol = fit.formula.partition("/")[2][0]
        blocks.append(
            Text(f"The same law: E + ({symbol}c/{symbol})^alpha, with {symbol}c = {fit.critical_scale:.4g}.")
        )
    fitted = f"{_METHODS.get(fit.method, fit.method)}: {fit.objective:.7g}, over {fit.run_count:,} runs."
    if fit.optima:
        exact = (" Two points fix a line, so nothing tests it.") if (len(fit.optima) == 2) else ""
        fitted = (
            f"This is a line through the best size at {len(fit.optima)} budgets, found among "
            f"{fit.run_count:,} runs.{exact}"
        )
    blocks.append(Text(fitted))
    optima = [
        [compute(each.flops), human(each.params), f"{each.loss:.3f}"]
        for each in fit.optima[:: len(fit.optima) // 15 + 1]
    ]
    return [*blocks, *limited(["FLOPs", "best size", "loss"], optima)]


def summary(fit: Fit) -> list[Block]:
    return [*_law(fit), *(runs.used(fit.runs) if fit.runs else []), *caution_blocks(fit.cautions)]


def sections(fit: Fit) -> list[Section]:
    if fit.runs is None:
        return [Section("", summary(fit))]
    return [
        Section(
            "",
            [
                *_law(fit),
                *caution_blocks(fit.cautions),
                plot("fit", "The runs and the fitted law.", "plots.fitted", fit, fit.runs),
                *explained("law"),
            ],
        ),
        runs.inputs(fit.runs),
    ]
