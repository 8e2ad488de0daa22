"""A comparison in sentences: what to adopt, what each trade-off trades, and the next recipe."""

import math
import re
from collections import Counter, defaultdict

from losscast.cautions import listing
from losscast.comparing.result import (
    FIXES,
    INCOMPARABLE,
    UNTRIED,
    Advantage,
    Comparison,
    LeftOut,
    NextRun,
    Rival,
)
from losscast.report.page import Block, Text
from losscast.report.words import LONGEST_HEADLINE, UNKNOWN, compute, model, multiple
from losscast.units import human


def in_rank(result: Comparison) -> list[Rival]:
    return sorted(result.rivals, key=lambda each: result.ranking.index(each.name))


def gain_in_words(gain: float, is_score: bool) -> str:
    if math.isnan(gain):
        return UNKNOWN
    return f"{100 * gain:+z.2f} points" if is_score else f"{gain:+z.2%}"


def chance_in_words(chance: float) -> str:
    return ">99%" if chance > 0.99 else "<1%" if chance < 0.01 else f"{chance:.0%}"


def worth(at: Advantage) -> float:
    """The multiplier of whichever leads."""
    return at.multiplier if at.multiplier >= 1 else 1 / (at.multiplier or 1e-300)


def spoken(name: str) -> str:
    """`- dropout` is its removal."""
    return re.sub(r"^[-\u2212\u2013] ?", "no ", name.lstrip("+ "))


def _and(names: list[str] | tuple[str, ...]) -> str:
    names = list(map(spoken, names))
    if len(names) > 4:
        return listing(names, 3)
    return f"{', '.join(names[:-1])} and {names[-1]}" if names[1:] else names[0]


def _target(result: Comparison) -> str:
    """As it was asked."""
    said = {
        "params": f"{human(result.params or 0)} parameters",
        "tokens": f"{human(result.tokens or 0)} tokens",
        "flops": f"{compute(result.flops)} FLOPs",
    }
    if result.asked[:2] == ("params", "tokens"):
        return f"{human(result.params or 0)} on {said['tokens']}"
    return " and ".join(said[each] for each in result.asked)


def _lead(result: Comparison, rival: Rival, *, wins: bool) -> str:
    """Of whichever is likelier to win. The table has the range."""
    at, sign = rival.lead, 1 if wins else -1
    if result.aim_is_score:
        return f", by about {100 * sign * at.gain:z.1f} points"
    if rival.parent == result.base:  # a base never catches up
        return f", by about {sign * at.gain:z.1%} of {result.aim}"
    if (at.multiplier >= 1) != wins or not worth(at) > 1.005:
        return ""
    if worth(at) > 1000:
        return ", and the other may never catch up"
    cost = "training time" if rival.equal == "time" else "compute"
    return f", and worth about {multiple(worth(at))} times the {cost}"


def _odds(result: Comparison, rival: Rival, subject: str) -> str:
    if rival.remark in FIXES:
        return f"{rival.parent} blows up where {subject} does not."
    said = {
        "diverged": "blew up",
        "crashed": "crashed",
        "void": "is marked invalid",
        "no-result": "has no result yet",
        "parent-no-result": f"waits for {rival.parent}",
    }
    if rival.remark in said:
        subject = "It" if subject == "it" else subject
        return f"{subject} {said[rival.remark]}."
    if rival.remark == "other-metrics":
        return ""  # the next line says why
    if rival.remark in INCOMPARABLE:
        return "The losses may not compare."
    where = f"At {_target(result)}" if result.asked else "As measured"
    if rival.equal == "time":
        where = f"{where}, in equal time," if result.asked else "In equal time"
    wins = rival.advice != "drop"
    subject, chance = (subject, rival.chance) if wins else (spoken(rival.parent), 1 - rival.chance)
    return f"{where} {subject} is {chance_in_words(chance)} likely to win{_lead(result, rival, wins=wins)}."


def _next_recipe(result: Comparison) -> str:
    return f"Next recipe: {' + '.join(map(spoken, result.next_recipe))}."


def _verdict(result: Comparison) -> str:
    ranked, base = in_rank(result), result.baseline
    best = next(each for each in ranked if each.name == result.best)
    if not ranked[1:]:
        if best.next_run and best.next_run.kind == "too-small" and not best.moves_other_metrics:
            return f"{best.name} and {base} are too close to matter."
        said = {"adopt": "Adopt {}.", "drop": "Drop {}.", "unclear": "It is unclear whether {} is better."}
        return (
            ""
            if best.advice == "trade-off"
            else f"{said[best.advice].format(best.name)} {_odds(result, best, 'it')}"
        )
    adopted = [each.name for each in ranked if each.advice == "adopt"]
    if result.next_recipe[1:] and (adopted or result.stack):
        return f"{_next_recipe(result)} {_odds(result, best, spoken(best.name)) if adopted else ''}"
    if adopted:
        taken = result.next_recipe or adopted
        return (
            f"Adopt {_and(taken)}. {_odds(result, best, 'it' if list(taken) == [best.name] else best.name)}"
        )
    counts = Counter(each.advice for each in ranked)
    if counts["drop"] == len(ranked):
        return f"Keep {base}, and drop the rest. The nearest is {best.name}. {_odds(result, best, best.name)}"
    tally = ", ".join(
        f"{counts[advice]} {advice}" for advice in ("trade-off", "unclear", "drop") if counts[advice]
    )
    if all(each.remark in UNTRIED and each.advice == "unclear" for each in ranked):
        return f"No change can be judged against {base} yet."
    return f"Keep {base} for now. No change clearly beats it ({tally})."


def _stack(result: Comparison) -> str:
    if (stack := result.stack) is None:
        return ""
    names = "They" if stack.changes == result.next_recipe else _and(stack.changes)
    return f"{names} are unclear one by one. {_odds(result, stack.whole, 'their stack')}"


def basis_of(rival: Rival) -> str:
    """Of the gaps in its other metrics."""
    return f"at equal {rival.equal}" if rival.speed or rival.pairs < rival.gaps.shape[1] else "as measured"


def _trade_off(result: Comparison, rival: Rival) -> str:
    sides = [
        (each.gain, each.name, each.is_score) for each in rival.metrics if each.verdict in ("better", "worse")
    ]
    sides.sort(key=lambda each: (not each[1].startswith("the mean of "), -abs(each[0])))
    if abs(rival.chance - 0.5) >= 0.295 and not rival.remark:
        sides.insert(0, (rival.adjusted.gain, result.aim, result.aim_is_score))
    gains, losses = (
        listing(
            [
                f"{name} ({gain_in_words(gain, is_score)})"
                for gain, name, is_score in sides
                if (gain > 0) == up
            ],
            3,
        )
        for up in (True, False)
    )
    if rival.advice == "trade-off":
        return f"{rival.name} is a trade-off: it gains on {gains}, and loses on {losses}."
    if rival.advice == "adopt" and losses:
        return f"{rival.name} wins on {result.aim}, but {basis_of(rival)} it surely loses on {losses}."
    moves = " and ".join(f"{verb} on {each}" for verb, each in (("gains", gains), ("loses", losses)) if each)
    if rival.remark:
        return f"{rival.name} surely {moves}, which decides, since {result.aim} does not."
    return f"{rival.name} is unclear on {result.aim}, but {basis_of(rival)} it surely {moves}."


def headline(result: Comparison) -> list[Block]:
    traded = [
        _trade_off(result, each)
        for each in in_rank(result)
        if each.advice == "trade-off"
        or each.moves_other_metrics
        or (each.advice == "adopt" and any(other.verdict == "worse" for other in each.metrics))
    ]
    first, *rest = filter(None, [_verdict(result).strip(), _stack(result), *traded])
    if len(first) > LONGEST_HEADLINE and first.startswith(recipe := _next_recipe(result)):
        first, rest = recipe, [first.removeprefix(recipe).strip(), *rest]
    undecided = any(each.advice == "trade-off" or each.remark == "other-metrics" for each in result.rivals)
    return [
        Text(first, "answer"),
        *map(Text, filter(None, rest)),
        *([Text("Choose what counts with --aim.", "aside")] if undecided else []),
    ]


def _where(run: NextRun) -> str:
    if place := model(run.params, run.tokens):
        return place
    if math.isnan(run.flops):
        return "4 times the compute" if run.kind == "size" else "the same size"
    return f"{compute(run.flops)} FLOPs"


def _left_out(changes: tuple[LeftOut, ...]) -> list[str]:
    """The alternatives to one change share a sentence."""
    alike = defaultdict[tuple[str, tuple[str, ...], str], list[str]](list)
    for each in changes:
        alike[each.why, each.beside, "" if each.why == "alternative" else each.name].append(each.name)
    words = {
        "alternative": "is left out as an alternative to",
        "adds-nothing": "adds nothing on top of",
        "hurts": "does harm on top of",
        "under": "does not earn its place, and is left out from under",
        "over": "is worth trying on it, having only been run on top of",
        "not-shown": "has yet to show a gain on top of",
    }
    said = []
    for (why, beside, _), names in alike.items():
        verb = "are left out as alternatives to" if names[1:] else words[why]
        said.append(f"{_and(names)} {verb} {_and(beside)}.")
    return said


def next_steps(result: Comparison) -> list[Block]:
    said: dict[str, str] = {}
    for rival in in_rank(result):
        if (run := rival.next_run) is None or ((rival.remark or rival.diverged) and run.kind == "too-small"):
            continue
        sentences = {
            "seed": f"For another seed, rerun the change and its parent at {_where(run)}.",
            "match": f"To match its parent, rerun the change at {_where(run)}.",
            "size": f"The next size, for the change and its parent, is {_where(run)}.",
            "too-small": "Negligible means worth under 5% of the compute.",
        }
        said.setdefault(run.kind, sentences[run.kind])
    if (
        sum(bool(each.next_run and each.next_run.kind == "seed") for each in result.rivals)
        > 2
        > result.repeats / 2
    ):
        said["seed"] += f" Two more seeds of {result.baseline} would help them all."
    flops = next((each.measured.flops for each in result.rivals if each.measured.flops > 0), None)
    if result.continued and not (result.repeats or result.base) and (tokens := result.branch_tokens):
        cost = f", or {compute(flops)} FLOPs" if flops else ""
        said["branch"] = f"Another seed costs only the branch: {human(tokens)} tokens{cost}."
    return [Text(" ".join(said.values()))] if said else []


def about_the_recipe(result: Comparison) -> list[Block]:
    if not (result.next_recipe and result.rivals[1:]):
        return []
    is_said = _verdict(result).startswith(("Next recipe", "Adopt"))
    recipe = [*([] if is_said else [_next_recipe(result)]), *_left_out(result.left_out)]
    if any(each.why == "alternative" for each in result.left_out):
        recipe.append("Their names or settings suggest that only one can be used.")
    if result.confirming_run:
        place = _where(result.confirming_run)
        recipe.append(f"That the changes combine is assumed: confirm it with one run at {place}.")
        recipe.append("If two cannot be used together, take the first.")
    top = in_rank(result)[0]
    leans = top.advice == "unclear" and top.chance > 0.5 and not result.stack
    if leans and top.parent != result.baseline:
        recipe.append(f"The best result so far is that of {top.name}, which may be luck.")
    return [Text(" ".join(recipe))] if recipe else []
