"""What recipes' names say: which are one recipe, which is the baseline, and what each is made of."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache

from losscast.runs.columns import word_set
from losscast.units import read_number

_SEED = re.compile(
    r"(?i)(?:(?<![ld]ora)[\s_./,(-]+r(?=[ _=#:-]?0?[0-7](?!\d))|"  # any other r is a rank
    r"[\s_./,(-]+(?:s|seed|rep|repeat|run|rerun|trial)|(?<=\w)seed)[ _=#:-]?\d+\)?(?![\w.])|"
    r"[\s_(,-]+(?:re-?(?:run|peat)|again|repro|replicate|retry|resumed?|restarted)\)?$"
)
_NUMBERED = re.compile(r"(?P<stem>.*\w)(?:(?P<marked> ?#| ?\()|[ _-])(?P<number>\d+|[a-eA-E])\)?")
_SERIALS = (
    re.compile(r"(?i)(?P<word>(?:exp|run|abl|e|r|job)[_-]?|0)(?P<number>\d+)[ _:.-]+(?P<rest>[a-z].+)"),
    re.compile(r"(?P<rest>.+)(?P<word>[_.-])(?P<number>\d{5,}|(?=[a-z]*\d)[a-z\d]{7,8})"),
)
_TRIMMINGS = re.compile(
    r"\x1b\[[\d;]*m|"
    r"[_-]?(?<!\d)20\d\d-?[01]\d-?[0-3]\d(?:[_T-]\d\d[:-]?\d\d(?:[:-]?\d\d)?)?(?!\d)[_-]?|"
    r"[\u2605\u2705\u2713-\u2718\u274c\u2b50\ufe0f\U0001f300-\U0001faff]"
)
_LETTERED = re.compile(r"(?P<key>[A-Za-z]{0,3}\d{0,3})(?: ?[:=.)] (?P<text>.+)| \((?P<aside>.+)\))")
_RATIO = re.compile(r"(?i)[\s_/-]+(?:(?:x|tpp|ratio)[_=]?(\d+)|(\d+) ?(?:x|tpp))(?![a-z\d.])")
_BETWEEN = re.compile(r"(?:[\s_/]|(?<!\d[eE])-)+")  # not the sign of 3e-4
_RATE = re.compile(
    r"(?i)(?<![a-z])(?:lr|learning[ _-]?rate)[ _=:-]*(\d[\d.]*(?:e-?\d+)?)(?![\dx\u00d7])|"
    r"(?:@ ?|\()(\d[\d.]*e-\d+)\)?$"
)
_AND = re.compile(r"(?i), +| (?:and|with|plus|w/) ")
_PLUS = re.compile(r"(?<!\+)(?<!\d[eE])\+(?!\+)| & ")  # not that of 1e+3, or of Transformer++
_SURELY = {"baseline", "baselines", "control"}
# These are common in the names of changes too, such as `larger rope base`.
_PROBABLY = word_set(
    "base ctrl default defaults vanilla reference ref standard original orig stock current none nochange "
    "unchanged statusquo main bl full fullmodel prod production currentprod currentrecipe currentbest "
    "incumbent asis unmodified champion anchor bsln mainbranch"
)
_OPENS = word_set("base vanilla default control reference current prod existing")  # a baseline's name
_RESEEDING = word_set(
    "seed reseed rerun change changed random rng new different another other try use set switch to from with "
    "the a only same config just init"
)
_SINCE = word_set("new after post fixed updated upgraded commit week")  # in a remark on a second baseline
_VERSIONS = word_set("v new old prev previous updated fixed week wk last this")
_SUMMARY = (
    r"(?:grand |sub-?)?totals?|sum|averages?|avg|mean|median|std|st\.? ?dev|overall|all runs|"
    r"mittelwert|summe|gesamt|moyenne|promedio"
)
_OF_ALL = re.compile(
    r"(?i)\W*((best|worst|lowest|highest)( (run|loss|result|so far))?|min(imum)?|max(imum)?|range|spread|"
    r"variance|noise|delta|diff(erence)?|winner|count|n|summary|target|goal|sota)\W*"
)


def words_of(name: str) -> list[str]:
    text = unicodedata.normalize("NFKC", name).casefold()
    return re.findall(r"\d+(?:\.\d+)?(?:e[-+]?\d+)?|[^\W\d_]+|\+\+|[^\x00-\x7f\w\s\u2010-\u2015]", text)


def _spelling(name: str) -> str:
    """Letters are run together. Numbers are kept apart, and written one way."""
    words = (
        f"({float(word):g})" if word[0].isdigit() and word.isascii() else word for word in words_of(name)
    )
    sign = "-" if re.match(r"\s*[-\u2212\u2013]", name) else ""
    return sign + "".join(words) or name


def parts_of(name: str) -> list[str]:
    """`a+b` is made of a and b."""
    return [part.strip() for part in _PLUS.split(name) if part.strip()] or [name]


def parts_among(name: str, keys: set[str]) -> list[str]:
    """`a_b` is made of a and b if both are recipes, and `a with b` if either is."""
    if len(parts := parts_of(name)) > 1:
        return parts
    if len(parts := _AND.split(name)) > 1 and keys.intersection(map(key_of, parts)):
        return parts
    for mark in re.finditer(r"(?<=\w)[\s_/-]+(?=\w)", name):
        if key_of(first := name[: mark.start()]) in keys:
            rest = parts_among(name[mark.end() :], keys)
            if keys.issuperset(map(key_of, rest)):
                return [first, *rest]
    return [name]


@lru_cache(maxsize=4096)
def key_of(name: str) -> str:
    """The same for every spelling of a recipe."""
    return "+".join(sorted(map(_spelling, parts_of(name))))


def spelt_out(names: set[str]) -> dict[str, str]:
    """`C: B + qk` with what B stands for in its place."""
    found = {name: match for name in names if (match := _LETTERED.fullmatch(name))}
    means = {match["key"]: match["text"] or match["aside"] for match in found.values()}
    others = (name for name in names - found.keys() if parts_of(name)[1:])
    sums = {name: name for name in others if means.keys() >= set(parts_of(name))}  # such as `A+B`
    if not (sums or any(part in means for text in means.values() for part in parts_of(text))):
        return {}
    means |= sums
    for _ in range(len(means).bit_length()):  # each pass doubles the depth
        means = {
            key: " + ".join(
                dict.fromkeys(each for part in parts_of(text) for each in parts_of(means.get(part, part)))
            )
            for key, text in means.items()
        }
    return {name: means[found[name]["key"] if name in found else name] for name in (*found, *sums)}


def plain(name: str) -> str:
    """Without its link, its colour, its date or a mark of approval."""
    return " ".join(_TRIMMINGS.sub(" ", re.sub(r"\[([^\]]+)\]\(\S+\)", r"\1", name)).split()) or name


def without_seed(name: str) -> str:
    return name if is_only_a_seed(name) else _SEED.sub("", name).strip() or name


def seed_in(name: str) -> str:
    return "".join(re.findall(r"\d+", "".join(_SEED.findall(name))))


def is_only_a_seed(name: str) -> bool:
    """Such as `change seed 42 to 137`."""
    words = {word for word in words_of(name) if word.isalpha()}
    return bool(words & {"seed", "reseed", "rerun"}) and words <= _RESEEDING


def without_ending(name: str, ending: str) -> str:
    return re.sub(rf"[\s_/-]+{re.escape(ending)}$", "", name) if ending else name


def without_serials(names: set[str]) -> dict[str, str]:
    """`exp03_muon` and `muon-48213` are muon, if every run has its own such number."""
    dated = {name: match[1] for name in names if (match := re.fullmatch(r"[01]\d[0-3]\d[_-](\D.*)", name))}
    if len(dated) == len(names):
        return dated
    for pattern in _SERIALS:
        found = {name: match for name in names if (match := pattern.fullmatch(name))}
        numbers, words = ({match[group] for match in found.values()} for group in ("number", "word"))
        others = names - found.keys()  # the baseline may have none
        plain = not others or (len(others) == 1 and named_baseline(sorted(names)) in others)
        if plain and 2 < len(found) == len(numbers) and len(words) == 1:
            return {name: match["rest"] for name, match in found.items()}
    return {}


def without_shared_folders(names: set[str]) -> dict[str, str]:
    """`/ckpt/muon/hf` and `/ckpt/baseline/hf` are muon and baseline."""
    parts = {name: name.rstrip("/").split("/") for name in names}
    if len(names) < 2 or not all(name.startswith(("/", "./")) or "://" in name for name in names):
        return {}
    for end in (0, -1):
        while all(each[1:] for each in parts.values()) and len({each[end] for each in parts.values()}) == 1:
            for each in parts.values():
                each.pop(end)
    return {name: "/".join(each) for name, each in parts.items()}


def without_shared_ends(names: Sequence[str]) -> dict[str, str]:
    """Without the start and the end that they all have, as in `124m_muon_c4`."""
    parts = [re.split(r"(?<=[\s_/-])", name) for name in names]
    while all(each[1:] and each[0] == parts[0][0] for each in parts):
        parts = [each[1:] for each in parts]
    while all(each[1:] and each[-1] == parts[0][-1] for each in parts):
        parts = [each[:-1] for each in parts]
    return {name: "".join(each).rstrip(" _/-") for name, each in zip(names, parts, strict=True)}


def repeats_in(names: set[str]) -> dict[str, str]:
    """Numbered runs of one recipe. `muon 2` may be a second design, unless the baseline is numbered too."""
    numbered = {name: match for name in names if (match := _NUMBERED.fullmatch(name))}
    stems, keys = Counter(key_of(match["stem"]) for match in numbered.values()), set(map(key_of, names))
    baseline = named_baseline(
        sorted({match["stem"] for match in numbered.values()} | names - numbered.keys())
    )
    marks = {match["number"] for match in numbered.values() if match["stem"] == baseline}
    return {
        name: match["stem"]
        for name, match in numbered.items()
        if "".join(words_of(match["stem"])) in _SURELY
        or (match["marked"] and key_of(match["stem"]) in keys)
        or (len(marks) > 1 and match["number"] in marks and stems[key_of(match["stem"])] > 1)
    }


def described_once(names: set[str]) -> dict[str, str]:
    """`Baseline (Llama, AdamW)` is the baseline, if the only others so called are its further seeds."""
    described = [name for name in names if re.fullmatch(r"(?i)(baseline|control) ?\([^()+]+\)", name)]
    stem = described[0].partition("(")[0].strip() if len(described) == 1 else ""
    others = [name for name in names if stem and key_of(without_seed(name)) == key_of(stem)]
    if not others or not all(seed_in(name) for name in others) or is_another_baseline(described[0]):
        return {}
    return {described[0]: stem}


def _sizes_in(name: str) -> list[tuple[re.Match[str], float]]:
    found = re.finditer(r"(?i)(?:^|[\s_/(=*#-]+)(\d+(?:\.\d+)?)([mb])\)?(?![a-z0-9])", name)
    return [(match, float(match[1]) * {"m": 1e6, "b": 1e9}[match[2].lower()]) for match in found]


def size_in(name: str) -> float | None:
    return min((size for _, size in _sizes_in(name)), default=None)


def without_size(name: str, params: float | None) -> str:
    """`muon-190M` is muon, if the run has about that size."""
    for match, size in _sizes_in(name):
        if params and 0.7 < size / params < 1.4:
            return (name[: match.start()] + name[match.end() :]).strip(" _-/") or name
    return name


def without_length(name: str, params: float | None, tokens: float) -> str:
    """`muon-x20` and `muon-4B` are muon, if the run has about that many tokens, or that many a parameter."""
    for match in _RATIO.finditer(name):
        if params and 0.9 < float(match[1] or match[2]) * params / tokens < 1.1:
            return (name[: match.start()] + name[match.end() :]).strip(" _-/") or name
    return without_size(name, tokens)


def rate_in(name: str) -> tuple[str, float | None]:
    """`lion_lr1e-4` is lion at a rate."""
    if not (match := _RATE.search(name)):
        return name, None
    return re.sub(r"\(\W*\)", "", _RATE.sub("", name)).strip(" _-/,"), read_number(match[1] or match[2])


def is_no_run(name: str, others: Iterable[str]) -> bool:
    """`Total`, a row that is struck out, or `muon (mean)` beside muon's own rows."""
    if (
        name.startswith(("~~", "```"))
        or _OF_ALL.fullmatch(name)
        or re.fullmatch(
            rf"(?i)\W*(?:{_SUMMARY})\b\W*(?:\(.*\)|(?:of|over|across) .*|tokens|compute|cost|\d+ \w+)?\W*",
            name,
        )
    ):
        return True
    match = re.fullmatch(rf"(?i)(.+?)[\s_(,-]+(?:{_SUMMARY})\)?", name)
    return bool(match and key_of(match[1]) in (key_of(without_seed(each)) for each in others))


def named_baseline(names: Sequence[str], *, sure: bool = False) -> str | None:
    """The recipe whose name says that it is the baseline. With `sure`, only in so many words."""
    words = {name: words_of(re.sub(r"(?i)dclm\W?_?baseline", "dclm", name)) for name in names}  # a corpus
    shared = set.intersection(*map(set, words.values()))

    def rank(name: str) -> int:
        own = [word for word in words[name] if word not in shared] or words[name] or [""]
        remarks = {word for aside in re.findall(r"[(\[](.*?)[)\]]", name) for word in words_of(aside)}
        plain = len(parts_of(name)) == 1 and not {"with", "without", "w", "no", "plus", "minus", "vs"} & set(
            own
        )
        if "".join(words[name]) in _SURELY:
            return 0
        if plain and ("baseline" in own or _SURELY & remarks or "".join(own) in _SURELY):
            return 2
        letters = "".join(word for word in own if word.isalpha() and len(word) > 1)
        if sure:
            return 9
        if "".join(words[name]) in _PROBABLY:
            return 1
        unremarked = "".join(word for word in own if word not in remarks)
        if {letters, unremarked} & (_PROBABLY | _SURELY) or _PROBABLY & remarks:
            return 3
        return 4 if plain and own[0] in _OPENS else 9

    best = min(names, key=lambda name: (rank(name), len(words[name]), name))
    return best if rank(best) < 9 else None


def is_another_baseline(name: str) -> bool:
    """Such as `baseline v2`, `new baseline` or `baseline (after the loader's fix)`."""
    words = words_of(name)
    if words[:1] == ["baseline"] and _SINCE.intersection(words[1:3]) and not parts_of(name)[1:]:
        return True
    words = words_of(re.sub(r"(?i)(?<=new baseline) ?[(=:].*", "", name))
    return [each for each in words if each not in _VERSIONS and not each.isdigit()] == ["baseline"]


def is_whole(name: str) -> bool:
    """The recipe that a leave-one-out study takes its parts from."""
    return bool(re.fullmatch(r"(?i)\W*(ours?|full|all|final|complete|proposed)\b[\w\s()]{0,12}\W*", name))


def without_shared(name: str, everyone: Iterable[str]) -> str:
    """Without the parts that every recipe's name has, such as a folder."""
    shared = set.intersection(*(set(_BETWEEN.split(each)) for each in everyone))
    return " ".join(part for part in _BETWEEN.split(name) if part not in shared) or name
