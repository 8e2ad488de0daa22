"""What makes runs unlike, other than their recipes."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from losscast.cautions import Caution, caution, listing
from losscast.comparing.aims import Aim
from losscast.comparing.alternatives import is_corpus, is_known_choice
from losscast.comparing.labels import NEW_YARDSTICK, note_of, settings_in
from losscast.comparing.layout import cells_of
from losscast.comparing.names import size_in
from losscast.comparing.pairs import Pairs
from losscast.comparing.reading import Entries
from losscast.comparing.recipes import FROM_SCRATCH, Recipe
from losscast.comparing.tokenizers import tokenizers_of
from losscast.errors import DataError
from losscast.runs import columns, metrics
from losscast.runs.record import AT_THE_START, FROM_NOTHING, Run
from losscast.runs.scale_words import LARGER, LONGER, TIMES
from losscast.units import read_number

_NEAR = math.log(2.5)  # in compute; by hand
_APART = 0.01  # in log loss, or in a score
_TOKENIZER = re.compile(
    r"(?i)tokeni[sz]er|vocab|bpe|sentencepiece|unigram|tiktoken|byte.?level|(?<![\d.][mbt] )\btok\b(?!/)|"
    r"(llama|gpt|gemma|qwen|mistral|neox|\bspm?(?![a-z]))\S* ?\d{2,3}k\b|\b[co]l?\d00k"
)
_OF_DATA = re.compile(
    r"(?i)(?<![a-z])(data(?!.?(order|load|par|shuf))|corpus|dataset|code|math|mix(?!ed|ture.of)|dedup|filter|synthetic|"
    r"\d ?epochs|dropout|label.?smooth|aux|mtp|mask|packing|"
    r"github|starcoder|stack.?(exch|over|v\d)|wiki|arxiv|books?|web|crawl|"
    r"reddit|news|text|multiling|(up|down|re).?(sampl|weight)|curricul|rephras|repeat(ed|s)|quality|fim(?![a-z]))"
)
_OF_MODEL = re.compile(
    r"(?i)(?<![a-z])(lr|wd|bs|moe)(?![a-z])|learning.?rate|batch|warm|decay|beta|norm|init|layer|head|att|"
    r"embed|bias|expert|residual|clip|optim|sched|arch|width|depth"
)
_OF_THE_LOSS = re.compile(r"(?i)mask|smooth|completion.only|loss.?(weight|norm|scal)|\b(mtp|aux)")
_REDEFINED = 0.05  # by hand: a gap that such a change makes only by changing what the loss counts
_OF_OTHER_TEXT = 0.1  # by hand: few changes to a model move its loss this far
_GROWN = re.compile(
    r"(?i)(?=.*(layers?|depth|width|d_?model|hidden|dim)\b)\D*(\d+) ?(?:->|\u2192|to) ?(\d+)\D*"
)
_IN_TOKENS = re.compile(r"(?i)(?<![a-z\d.])(\d[\d.]*[mb])[ _-]?t(?:ok(?:ens)?)?(?![a-z])")
_DEARER = re.compile(rf"(?i)({TIMES}|\d ?% )(more |extra )?(the |training )?(flops|compute)\b")
_CONTINUED = re.compile(
    r"(?i)warm.?start|(init\w*|continued) from (the )?(\w+ )?(checkpoint|ckpt|pretrained)"
)
_GOES_ON = re.compile(r"(?i)continu|(?<![a-z])cpt(?![a-z])|warm.?start|from.(the.)?(checkpoint|ckpt|base)")
_OF_CHECKPOINT = re.compile(r"(?i)checkpoint|ckpt|resum|load")
_START = 0.05  # of a run's length
_TRAINED, _UNTRAINED = 1.25, 1.5  # a first loss, in times the last
_EVALUATED_AT = re.compile(
    r"(eval|val)\w* (seq ?len(gth)?|sequence length|(ctx|context)( len(gth)?)?|block size)"
)
_OF_CONTEXT = re.compile(
    r"(?i)(?<![a-z])((seq(uence)?|ctx|context)[ _-]?(len(gth)?)?[ _=-]?(\d+k|\d{4,})$|"
    r"(\d+k|long(er)?)[ _-]?(seq(uence)?s?|ctx|context)$)"
)
_SHOTS = re.compile(r"(n|num|k)?(few)?shots?|(eval)?limit")
_TAKEN_OTHERWISE = re.compile(
    r"(?i)\b(eval|val)\w* (is |was )?(on|with|over) [^;,]{0,20}(subset|sample|only|\d ?%)|"
    r"\b(best|min|lowest) (of \d|ckpt|checkpoint|seed)|(paper|reported|published) (number|value|result)|"
    r"(number|value|result|copied|taken) from (the |their )?paper|cherry.?pick|"
    r"\bown (held|val|eval|test)|\((public|published|paper|official|external|reference)\)|"
    r"\bloss (includes|incl\.?|contains|is (the )?sum)\b|\b(includes|incl\.?) (the )?\S+ (term|penalty)\b"
)
_SHAPE = re.compile(
    r"(n|num)?(hidden)?layers?|depth|g?flops(per)?tok(en)?|(?P<width>dmodel|width|hiddensize|nembd|dim)"
)
_MADE_UP_FOR = re.compile(r"(?i)same|equal|iso|match|half|narrow|thin|shallow|fewer|warm|decay|cool")
_SAME_TOKENS = re.compile(r"(?i)pad|parallel|shard|tie|lr|init|dropout|same")


def _alike(recipe: Recipe) -> Iterator[list[Run]]:
    """Its runs at each size and token count."""
    runs = [run for run in (*recipe.seeds, *recipe.blown) if run.state == "finished"]
    cell = cells_of(recipe.layout.place(runs))
    return ([runs[row] for row in np.flatnonzero(cell == each)] for each in np.unique(cell))


def _levels(runs: list[Run], header: str, aim: Aim) -> dict[str, list[float]]:
    found = defaultdict(list)
    for run in runs:
        if header in run.labels and not math.isnan(badness := aim.badness(run)):
            found[run.labels[header].casefold()].append(badness)
    return found


def _surely_best(split: list[dict[str, list[float]]]) -> str | None:
    """The value that gives far better results than another, in two pairs of runs or more, and in all."""
    worst, best = (pick(split[0], key=lambda level: np.mean(split[0][level])) for pick in (max, min))
    both = [(each[worst], each[best]) for each in split if {worst, best} <= each.keys()]
    pairs = sum(min(map(len, each)) for each in both)
    return best if pairs > 1 and all(min(high) - max(low) > _APART for high, low in both) else None


def unlike_seeds(recipes: Mapping[str, Recipe], entries: Entries, aim: Aim) -> list[Caution]:
    """Runs that would be taken for seeds, though a column tells them apart. It may show in their results."""
    if (by := entries.by) is None:
        return []
    name, used, found = entries.tables[0].columns.get("name"), set(map(columns.words, by.split(","))), []
    cells = [
        [replace(run, labels={**run.labels, name: run.name}) if name else run for run in runs]
        for each in recipes.values()
        for runs in _alike(each)
        if runs[1:]
    ]
    for header in settings_in([run for runs in cells for run in runs]):
        split = [each for runs in cells if len(each := _levels(runs, header, aim)) > 1]
        if not split or columns.words(header) in used:
            continue
        if best := _surely_best(split):
            raise DataError(
                f"Runs of one recipe differ with {header!r} ({listing(sorted(split[0]))}), by more than "
                f"seeds do. If it is a setting, give `--by '{by},{header}'`. If not, choose one with "
                f"`--where '{header}={best}'`, or add the runs' sizes and tokens."
            )
        if header != name:
            found.append(header)
    return [caution("unlike-seeds", headers=found, by=",".join([by, *found]))] if found else []


def refuse_two_levels(recipes: Mapping[str, Recipe], baseline: str, aim: Aim) -> None:
    """Runs of the baseline that seem to have blown up did not, if several others ended just as high."""
    base = recipes[baseline]
    ends = [aim.badness(run) for each in recipes.values() for run in (*each.seeds, *each.blown)]
    for level in (aim.badness(run) for run in base.blown if base.seeds and not aim.is_score):
        if sum(abs(each - level) < _APART * 1.5 for each in ends) > len(base.blown) + 1:
            low = min(map(aim.badness, base.seeds))
            raise DataError(
                f"The runs of {baseline} end near both {math.exp(low):.3g} and {math.exp(level):.3g}, and so "
                "do others. If they differ in size, tokens or evaluation, add that as a column. If some blew "
                "up, mark them diverged."
            )


def refuse_a_ladder(recipes: Mapping[str, Recipe], baseline: str) -> None:
    """Its gaps would show only how the ladder's slope differs from the usual one."""
    computes = {
        name: each.layout.place(each.seeds).log_compute for name, each in recipes.items() if each.seeds
    }
    if (
        len(computes) < 4
        or baseline not in computes
        or any(np.ptp(each) > _NEAR for each in computes.values())
    ):
        return
    base = computes.pop(baseline)[0]
    others = np.array([each[0] for each in computes.values()])
    if np.abs(others - base).min() > _NEAR and np.ptp(others) > 2 * _NEAR:
        raise DataError(
            f"Each recipe has a size or a length of its own, and none is near that of {baseline}. For a "
            "ladder, use `forecast` or `plan`. To judge changes, run the baseline at their sizes, or name "
            "the column of recipes with `--by`."
        )


def _own_words(change: Recipe, parent: Recipe) -> str:
    """Without a prefix that it shares, but for that one's last word, as in `vocab-64k` beside `vocab-32k`."""
    if parent.name in change.name:
        return change.name.replace(parent.name, "")
    own, its = (re.split(r"(?<=[-_/ ])", each.name) for each in (change, parent))
    shared = next((at for at, pair in enumerate(zip(own, its, strict=False)) if pair[0] != pair[1]), 0)
    return "".join(own[max(shared - 1, 0) :])


def _described(change: Recipe, parent: Recipe) -> str:
    """What its name and its notes say, and its parent's do not."""
    theirs = set(map(note_of, parent.seeds))
    notes = sorted({note for run in change.seeds if (note := note_of(run)) not in theirs})
    return "; ".join([_own_words(change, parent), *notes])


def other_tokenizer(parent: Recipe, change: Recipe, aim: Aim) -> bool:
    """Whether its columns, or else its name, say that a change's loss per token is on another scale."""
    if aim.is_score or not all(map(metrics.is_per_token, aim.weights)):
        return False
    if tokenizers_of({each.name: each.seeds for each in (parent, change)}):
        return True
    if any(columns.candidates(run.labels, role) for run in change.seeds for role in ("tokenizer", "vocab")):
        return False
    own = _described(change, parent)
    return bool(_TOKENIZER.search(own)) and not _SAME_TOKENS.search(own)


def other_data(parent: Recipe, change: Recipe, aim: Aim, gap: float) -> bool:
    """Whether a training loss may be of other text, or hold a penalty: by the change's name, or its size."""
    if not aim.is_training_loss(change.seeds[0]):
        return False
    own = _own_words(change, parent)
    if is_corpus(own) or _OF_DATA.search(own):
        return True
    return abs(gap) > _OF_OTHER_TEXT and not (is_known_choice(own) or _OF_MODEL.search(own))


def other_objective(parent: Recipe, change: Recipe, aim: Aim, gap: float) -> bool:
    own = _own_words(change, parent)
    return not aim.is_score and abs(gap) > _REDEFINED and bool(_OF_THE_LOSS.search(own))


def _bulk(run: Run) -> float:
    """Its depth times its width squared, as far as it gives them."""
    bulk = 1.0
    for header, text in run.labels.items():
        if shape := _SHAPE.fullmatch("".join(columns.words(header))):
            bulk *= (read_number(text) or 1) ** (2 if shape["width"] else 1)
    return bulk


def _starts(recipe: Recipe) -> set[str]:
    """The trained models that its runs began from, without its own name, since each may have its own trunk.

    A branch of a trunk counts the trunk's tokens, and so does a run that resumed its own checkpoint.
    """
    found, spelt = set(), columns.words(recipe.name)
    for header, text in (each for run in recipe.seeds for each in run.labels.items()):
        if columns.fits(header, "checkpoint") and (recipe.continued or AT_THE_START.search(header)):
            trained = not FROM_NOTHING.fullmatch(text)
        else:
            trained = bool(_OF_CHECKPOINT.search(header)) and "final" in columns.words(text)
            trained = trained and recipe.name not in text
        if trained and text.startswith(recipe.name):
            found.add("")
        elif trained:
            found.add(" ".join(word for word in columns.words(text) if word not in spelt))
    return found


def _fall(run: Run) -> float:
    """Its first loss over its last, if its curve is there from the start."""
    for each in run.of_kind("loss"):
        if each.progress[0] < _START * each.progress[-1]:
            return float(each.values[0] / each.values[-1])
    return math.nan


def _protocols(recipe: Recipe, aim: Aim) -> dict[str, set[str]]:
    """How the aim's scores were taken: the shots, or a limit on the questions."""
    found = defaultdict(set)
    for header, text in (each for run in recipe.seeds for each in run.labels.items()):
        of_task = header.endswith("_protocol") and any(
            each.startswith(header.removesuffix("protocol")) for each in aim.weights
        )
        if of_task or (aim.is_score and _SHOTS.fullmatch("".join(columns.words(header)))):
            found[header].add(text)
    return found


def _has_new_set(recipe: Recipe) -> bool:
    news = (each for run in recipe.seeds for each in NEW_YARDSTICK.findall(note_of(run)))
    return any(re.search("(?i)val|test", each) for each in news)


def measured_otherwise(parent: Recipe, change: Recipe, aim: Aim) -> bool:
    """Whether the table says that its result was taken in another way, or at another length."""
    if _TAKEN_OTHERWISE.search(_described(change, parent)) and not any(
        _TAKEN_OTHERWISE.search(note_of(run)) for run in parent.seeds
    ):
        return True
    if _has_new_set(change) and not _has_new_set(parent):
        return True
    ours, theirs = (_protocols(each, aim) for each in (change, parent))
    if any(not ours[header] & theirs[header] for header in ours.keys() & theirs.keys()):
        return True
    own, its = map(_evaluated_at, (change, parent))
    return bool(own and its and not own & its) and not aim.is_score


def _evaluated_at(recipe: Recipe) -> set[float | None]:
    return {
        read_number(text)
        for run in recipe.seeds
        for header, text in run.labels.items()
        if _EVALUATED_AT.fullmatch(" ".join(columns.words(header)))
    }


def other_context(parent: Recipe, change: Recipe, aim: Aim, gap: float) -> bool:
    """Whether its context length may explain its gap: more context lowers any model's loss."""
    said = _described(change, parent)
    if aim.is_score or _evaluated_at(change) or re.search(r"(?i)\b(eval|val)\w* .{0,20}(at|same)\b", said):
        return False
    own, its = (each.seeds[0].stated.context for each in (change, parent))
    if own and its:
        return (own - its) * gap > 0
    return gap > 0 and bool(_OF_CONTEXT.search(_own_words(change, parent)))


def named_unequal(parent: Recipe, change: Recipe, pairs: Pairs) -> bool:
    """Whether their names give them different sizes or tokens, which no column does."""
    tokens = [
        match[1].lower() if (match := _IN_TOKENS.search(each.name)) else None for each in (parent, change)
    ]
    sizes = [size_in(_IN_TOKENS.sub("", each.name)) for each in (parent, change)]
    counts: dict[str, Sequence[object]] = {"tokens": tokens, "params": sizes}
    unlike = {name for name, (its, own) in counts.items() if its and own and its != own}
    return bool(unlike - set(change.layout.known)) and not (pairs.speed or "flops" in change.layout.known)


def other_start(parent: Recipe, change: Recipe, gap: float) -> bool:
    """Whether the winner had a head start, by what is stated or by its curve, or may have had."""
    ahead, behind = (change, parent) if gap > 0 else (parent, change)
    own, its = _starts(ahead), _starts(behind)
    if own and its:
        is_the_change = "" in own | its  # the recipes are named by their checkpoints
        return not (own & its or is_the_change)
    if (own or _CONTINUED.search(_described(ahead, behind))) and not its:
        # Going on or starting again may be the very question.
        return not (
            FROM_SCRATCH.search(_described(behind, ahead))
            and (ahead is parent or _GOES_ON.search(ahead.name))
        )
    return _fall(ahead.seeds[0]) < _TRAINED < _UNTRAINED < _fall(behind.seeds[0])


def more_compute(parent: Recipe, change: Recipe, pairs: Pairs) -> bool:
    """Whether a change seems larger or to have run longer, and no column says by how much."""
    own, known, run = _described(change, parent), change.layout.known, change.seeds[0]
    if pairs.speed or "flops" in known:
        return False
    if _DEARER.search(own) and not re.search(r"(?i)less|fewer|sav|effici|worth|gain", own):
        return True
    if "params" not in known and _bulk(run) > 1.2 * _bulk(parent.seeds[0]) > 1.2:
        return True
    grown = (_GROWN.fullmatch(each) for each in own.split("; "))
    if "params" not in known and any(int(each[3]) > int(each[2]) for each in grown if each):
        return not _MADE_UP_FOR.search(own)
    has_length = "tokens" in known or run.step > 0 or run.stated.steps or run.stated.epochs
    said = (LONGER.search(own) and not has_length) or (LARGER.search(own) and "params" not in known)
    return bool(said) and not _MADE_UP_FOR.search(own)
