"""The changes to take together."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from losscast.comparing.alternatives import same_setting
from losscast.comparing.result import UNTRIED, LeftOut, Rival

_LEANS, _KEPT = 0.5, 0.6  # a chance; and by hand, a share of a gain


@dataclass(frozen=True)
class NextRecipe:
    changes: tuple[str, ...]
    left_out: tuple[LeftOut, ...]
    tested: bool  # whether a run had just these changes


def next_recipe(
    ranked: list[Rival],
    contents: Mapping[str, dict[str, str]],
    gains: Mapping[str, float],
    are_alternatives: Callable[[str, str], bool],
) -> NextRecipe:
    """Greedily, from the best recipe down.

    `contents` has the names of the changes in each recipe, by key, and `gains` its gain over the baseline.
    """
    by_name = {each.name: each for each in ranked}
    tried = [each for each in ranked if each.remark not in UNTRIED]
    taken, left_out = dict[str, str](), dict[str, LeftOut]()

    def own(rival: Rival) -> dict[str, str]:
        return {
            key: name
            for key, name in contents[rival.name].items()
            if key not in contents.get(rival.parent, {})
        }

    def kept(rival: Rival) -> dict[str, str]:
        """A change that an adopted one was measured on stays, if it leans to a gain."""
        leans = rival.advice == "unclear" and rival.chance > _LEANS
        return own(rival) if rival.advice == "adopt" or leans else {}

    def earned(rival: Rival) -> dict[str, str]:
        """What an adopted recipe brings: its own change, and those under it that were not found wanting."""
        # Where it may not have been run on its parent, it holds only its own change.
        if rival.parent not in by_name or contents[rival.name].keys().isdisjoint(contents[rival.parent]):
            return kept(rival)
        if (
            len(contents[rival.name]) > 1
            and rival.advice == "adopt"
            and rival.name not in contents[rival.name].values()
        ):
            if gains[rival.name] > 0:  # a combination stands as it was run
                return contents[rival.name]
            return {}
        return earned(by_name[rival.parent]) | kept(rival)

    def bears_out(together: Rival, name: str) -> bool:
        """A change that was adopted alone needs only to keep most of its gain on top of the others."""
        alone = by_name.get(name)
        if not alone or alone.advice != "adopt" or together.advice != "unclear" or together.remark:
            return False
        return name in own(together).values() and together.lead.gain > _KEPT * alone.lead.gain

    def objection(key: str, name: str, brought: dict[str, str]) -> LeftOut | None:
        for other in tried:
            beside = [each for each in contents[other.name] if each != key]
            together = key in contents[other.name] and beside and set(beside) <= taken.keys()
            doubted = together and other.advice != "adopt" and not bears_out(other, name)
            if doubted and not contents[other.name].keys() <= brought.keys():
                names = tuple(taken[each] for each in beside)
                if other.advice == "drop":
                    return LeftOut(name, "hurts", names)
                settled = other.next_run and other.next_run.kind == "too-small"
                return LeftOut(name, "adds-nothing" if settled else "not-shown", names)
        for other_key, other_name in taken.items():
            run_together = any({key, other_key} <= contents[each.name].keys() for each in tried)
            if not run_together and are_alternatives(name, other_name):
                return LeftOut(name, "alternative", (other_name,))
        return None

    for rival in (each for each in ranked if each.advice == "adopt"):
        brought = earned(rival)
        found = {key: objection(key, name, brought) for key, name in brought.items() if key not in taken}
        blocked = next(filter(None, found.values()), None)
        for key, reason in found.items():
            if blocked:  # what was only seen on top of a change goes where that one does
                if not reason and blocked.name in contents.get(brought[key], {}).values():
                    reason = LeftOut(brought[key], "over", (blocked.name,))
                left_out.setdefault(key, reason or LeftOut(brought[key], blocked.why, blocked.beside))
            else:
                taken[key] = brought[key]
    for rival in (each for each in ranked if each.advice == "adopt" and own(each).keys() <= taken.keys()):
        for key, name in contents[rival.name].items():
            left_out.setdefault(key, LeftOut(name, "under", (rival.name,)))
    tested = not taken or any(contents[each.name].keys() == taken.keys() for each in tried)
    for key, name in list(taken.items()):  # in a chain, a later value of a setting replaces an earlier one
        later = (each for each in taken.values() if each != name and key in contents.get(each, ()))
        if (newer := next((each for each in later if same_setting(name, each)), None)) is not None:
            left_out[key] = LeftOut(taken.pop(key), "alternative", (newer,))
    return NextRecipe(
        tuple(taken.values()), tuple(each for key, each in left_out.items() if key not in taken), tested
    )
