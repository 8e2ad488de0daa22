import math

from losscast.laws.published import Monomial
from losscast.report.page import Block, Fold, Section, Text
from losscast.report.pages import plot, runs
from losscast.report.words import brief, limited, percent
from losscast.runs.recipe import matrix_rates_in
from losscast.tuning.sweep import in_words, name_of
from losscast.tuning.tune import Tune
from losscast.units import factor, human


def _formula(law: Monomial) -> str:
    powers = {"N": law.params, "D": law.tokens, "C": law.flops}
    terms = (f"{symbol}^{power:.4g}" for symbol, power in powers.items() if abs(power) > 1e-4)
    return " ".join([f"{law.scale:.4g}", *terms])


def _listed(parts: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))


def _one(name: str, value: str) -> str:
    if name.endswith(" steps"):
        return f"{value} {name}"
    return f"{'an' if name[0] in 'Aaeiou' else 'a'} {name} of {value}"


def _settings(tune: Tune) -> str:
    names = {key: "base rate" if key == "lr" and tune.mup else name_of(key) for key in tune.settings}
    said = [_one(names[key], in_words(key, each.value)) for key, each in tune.settings.items()]
    return _listed([*said, *(f"{key} {each}" for key, each in tune.choices.items())])


def _tried(value: float | str) -> str:
    if isinstance(value, str):
        return value or "left blank"
    if math.isnan(value):
        return "left blank"
    return f"{value:.4g}" if value < 1e4 else human(value)


def _target(tune: Tune) -> str:
    counts = {"parameters": tune.params, "tokens": tune.tokens}
    said = " on ".join(f"{human(each)} {name}" for name, each in counts.items() if each)
    return said or "a run like the sweep's"


def _laws(tune: Tune) -> list[Block]:
    rows = [[name_of(key), _formula(each)] for key, each in tune.laws.items()]
    said = Text("For another run, with N its parameters, D its tokens and C its FLOPs:")
    return [said, *limited(["setting", "law"], rows, 2)] if rows else []


def _behind(other: Tune, best: Tune) -> str:
    if not best.is_ranked:
        return ""
    own, its = other.best[-1], best.best[-1]
    if own.loss > its.loss and f"{own.params:.2g} {own.tokens:.2g}" == f"{its.params:.2g} {its.tokens:.2g}":
        return f", whose best run did worse ({own.loss:.3f} against {its.loss:.3f})"
    return ", whose best run did worse"


def _answer(tune: Tune) -> list[Block]:
    rows = [
        [name_of(key), f"{in_words(key, each.low or 0)} to {in_words(key, each.high)}"]
        for key, each in tune.settings.items()
        if each.high is not None
    ]
    with_its = f", with {tune.optimizer}" if tune.optimizer and not tune.law else ""
    found: list[Block] = [Text(f"Use {_settings(tune)} for {_target(tune)}{with_its}.", "answer")]
    found += limited(["", f"{percent(tune.level or 0)} range"], rows)
    if tune.best:
        last = tune.best[-1]
        tried = [f"{name_of(key)} {_tried(each)}" for key, each in last.tried.items()]
        where = " At the largest scale, the" if tune.best[1:] else " The"
        best = last.tried.get("lr")
        is_lower = tune.lr and isinstance(best, float) and float(in_words("lr", tune.lr)) < 0.96 * best
        safe = " Too high a rate costs more than too low a one, so the advice leans low." if is_lower else ""
        found.append(Text(f"{where} best tried: {_listed(tried)}.{safe}".strip()))
    if tune.reach and tune.reach > 2 and not any(each.code == "far-reach" for each in tune.cautions):
        found.append(
            Text(f"The target is {factor(tune.reach)} times the largest run. The range allows for that.")
        )
    if tune.optimizer == "muon" and "adam_lr" not in tune.settings and (rate := tune.used("adam_lr")):
        found.append(Text(f"The weights that Muon leaves to AdamW were not swept. Keep {rate:.2g} for them."))
    found += [
        Text(f"With {other.optimizer}{_behind(other, tune)}, use {_settings(other)}.")
        for other in tune.others
    ]
    return found


def summary(tune: Tune) -> list[Block]:
    read = []
    if tune.runs:
        own = matrix_rates_in(tune.runs)[:1] if tune.optimizer == "muon" else []
        named = runs.origins(tune.runs, "batch_tokens", *([] if own else ["lr"]))
        named += "".join(f", lr = {each}" for each in own)
        whose = f" of {tune.optimizer}" if tune.others else ""
        read = [Text(f"Runs{whose}: {len(tune.runs):,}. Columns: {named}.")]
    return [
        *_answer(tune),
        *(_laws(tune) if tune.law else [Fold("", _laws(tune))]),
        *read,
        *brief(tune.cautions),
    ]


def sections(tune: Tune) -> list[Section]:
    plots = [
        plot(
            name,
            f"The best {name_of(name)} as estimated at each scale of the sweep, and for the target.",
            "decision_plots.setting",
            tune,
            name,
            name_of(name),
        )
        for name in ("lr", "batch_tokens")
        if tune.best and name in tune.laws and tune.best[-1].tokens > 0
    ]
    tried: list[Block] = []
    if tune.best and tune.lr:
        caption = "Each run at the sweep's largest scale. An arrow marks one that blew up, or lies far above."
        tried = [plot("sweep", caption, "decision_plots.sweep", tune)]
    first = Section("", [*_answer(tune), *brief(tune.cautions), *tried])
    read = [each.runs for each in (tune, *tune.others) if each.runs]
    return [
        first,
        Section("How it moves with scale", [*plots, *_laws(tune)]),
        *([runs.inputs(*read)] if read else []),
    ]
