from losscast.laws.published import Monomial
from losscast.report.page import Block, Section, Text
from losscast.report.pages import plot, runs
from losscast.report.words import UNKNOWN, brief, limited, model, percent
from losscast.tuning.sweep import NAMES
from losscast.tuning.tune import Tune
from losscast.units import human


def _formula(law: Monomial) -> str:
    powers = {"N": law.params, "D": law.tokens, "C": law.flops}
    return " ".join(
        [
            f"{law.scale:.4g}",
            *(f"{symbol}^{power:.4g}" for symbol, power in powers.items() if abs(power) > 1e-4),
        ]
    )


def _answer(tune: Tune) -> list[Block]:
    rows, settings = [], []
    for name, law in tune.laws.items():
        middle, low, high = (getattr(tune, name + end) for end in ("", "_low", "_high"))
        words = "{:.2g}".format if name == "lr" else human
        settings.append(f"a {NAMES[name]} of {words(middle)}" + ((" tokens") if (name != "lr") else ""))
        rows.append([NAMES[name], f"{words(low)} to {words(high)}" if low else UNKNOWN, _formula(law)])
    swept = f"This is from the best settings at {len(tune.best)} sizes and token counts."
    return [
        Text(f"Use {' and '.join(settings)} for {model(tune.params, tune.tokens)}.", "answer"),
        *limited(["", f"{percent(tune.level or 0)} range", "law"], rows),
        *([Text(swept)] if tune.runs else []),
    ]


def summary(tune: Tune) -> list[Block]:
    read = (
        [Text(f"Runs: {len(tune.runs):,}. Columns: {runs.origins(tune.runs, *NAMES)}.")] if tune.runs else []
    )
    return [*_answer(tune), *read, *brief(tune.cautions)]


def sections(tune: Tune) -> list[Section]:
    plots = [
        plot(
            name,
            f"The best {NAMES[name]} in the sweep, and for the target.",
            "decision_plots.setting",
            tune,
            name,
            NAMES[name],
        )
        for name in tune.laws
        if tune.best
    ]
    first = Section("", [*_answer(tune), *brief(tune.cautions), *plots])
    return [first, *([runs.inputs(tune.runs)] if tune.runs else [])]
