"""What recipes are judged by, what that is checked against, and whether their losses compare at all."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from losscast.cautions import Caution, caution, listing
from losscast.comparing.labels import label_values
from losscast.comparing.reading import Entries
from losscast.comparing.request import CompareRequest
from losscast.comparing.tokenizers import for_any_tokenizer, tokenizers_of
from losscast.errors import DataError, InputError
from losscast.fields import Shares
from losscast.frozen import Frozen
from losscast.laws.benchmarks import CHANCE, benchmark_of, questions_in
from losscast.laws.published import EMBEDDINGS
from losscast.options import FallbackText
from losscast.runs import columns, metrics
from losscast.runs.record import Final, Run
from losscast.units import fraction, pairs_of, read_number

_MOST_CHECKS = 40
_LOSSES = 0.01, 0.12  # 1 to 12, once read as percentages
_CORPUS = re.compile(r"(?i)wiki|c4|pile|ptb|web|paloma|dclm|dolma")
_COULD_BE_BAD = re.compile(
    r"(?i)^(?!.*(win|pass|solve|success(?<!attack.success)|resolve|accept|hit|correct)).*"
    r"(?<![a-z])(rate|ratio|gap|asr|bias|refusals?|fail\w*|leak\w*|forget\w*|false|fpr|fnr|latency|dist\w*)(?![a-z])"
)
_OF_QUESTIONS = re.compile(r"((n|num|eval|test) )+(questions|problems|prompts|samples|examples|eval|test)")
_FEWEST_QUESTIONS = 10
_GUESSING = 0.025  # by hand


@dataclass(frozen=True)
class Aim:
    """A loss or a score, or a weighted mean of several of one kind."""

    name: str
    weights: Mapping[str, float]  # by column; they sum to 1
    is_score: bool

    @classmethod
    def of(cls, weights: Mapping[str, float], is_score: bool) -> "Aim":
        kind, total = "scores" if is_score else "losses", sum(weights.values())
        name = next(iter(weights)) if len(weights) == 1 else f"the mean of {len(weights)} {kind}"
        return cls(name, Frozen({column: weights[column] / total for column in sorted(weights)}), is_score)

    def _finals(self, run: Run) -> list[tuple[float, str, Final]] | None:
        if not self.weights.keys() <= run.finals.keys():
            return None
        return [(weight, column, run.finals[column]) for column, weight in self.weights.items()]

    def badness(self, run: Run) -> float:
        """Lower is better: the log of a loss, or minus a score. NaN if the run lacks it."""
        if (finals := self._finals(run)) is None:
            return math.nan
        mean = sum(weight * each.value * (1 if each.better == "lower" else -1) for weight, _, each in finals)
        return mean if self.is_score else math.log(mean)

    def is_training_loss(self, run: Run) -> bool:
        splits = (run.series[each].split if each in run.series else None for each in self.weights)
        return not self.is_score and all(each == "training" for each in splits)

    def end_variance(self, run: Run) -> float:
        """Of a badness that was estimated from a noisy curve."""
        return self._variance(run, of_curve=True)

    def stated_variance(self, run: Run) -> float:
        """Of a loss that the table gives with a spread."""
        return self._variance(run, of_curve=False)

    def _variance(self, run: Run, *, of_curve: bool) -> float:
        finals = [] if self.is_score else self._finals(run) or []
        errors = (
            weight * (each.error or 0) / each.value
            for weight, column, each in finals
            if (len(run.series[column].values) > 1) == of_curve
        )
        return sum(errors) ** 2

    def sampling_error(self, run: Run) -> float:
        """Of a score: as it was reported, or from the size of its test set."""
        variance = 0.0
        for weight, column, final in self._finals(run) or []:
            share = min(max(final.value, 0.05), 0.95)
            variance += weight**2 * (
                final.error**2 if final.error else share * (1 - share) / _questions(column, run)
            )
        return math.sqrt(variance)


def _questions(score: str, run: Run) -> float:
    """As its row says, since a quick evaluation may ask only a few."""
    for header, text in run.labels.items():
        spelt = " ".join(word for word in columns.words(header) if word not in columns.words(score))
        is_count = _OF_QUESTIONS.fullmatch(spelt) or (spelt == "n" and header.lower() != "n")
        if is_count and _FEWEST_QUESTIONS <= (count := read_number(text) or 0) < questions_in(score):
            return count
    return questions_in(score)


def aim_weights(aim: Shares | None) -> dict[str, float]:
    pairs = pairs_of(aim, "aim", "1") if isinstance(aim, str) else aim or {}
    weights = {}
    for name, value in pairs.items():  # under zero, lower is better
        sign = -1 if str(value).startswith("-") else 1
        weights[name] = sign * fraction(str(value).removeprefix("-"), "aim", or_zero=True)
    if aim is not None and not any(weights.values()):
        raise InputError("`--aim` gives nothing any weight.")
    return {name: weight for name, weight in weights.items() if weight}


def _matching(wanted: str, known: list[str], flag: str) -> list[str]:
    found = metrics.named_by(wanted, known)
    if found[1:] and not {"*", "?"} & set(wanted):
        raise InputError(
            f"`{flag}` {wanted!r} could be {listing(found)}. Name one, or give a pattern for their mean."
        )
    if not found:
        raise InputError(f"`{flag}`: there is no loss or score {wanted!r}. There are: {listing(known, 40)}.")
    return found


def _refusal(subject: str, values: Mapping[str, frozenset[str]], remedy: str) -> DataError:
    found = listing(f"{name}: {', '.join(sorted(each))}" for name, each in values.items())
    return DataError(f"These losses cannot be compared: the runs differ in {subject} ({found}). {remedy}")


def same_yardstick(entries: Entries) -> bool:
    """Refuse recipes with different evaluations, and say whether they are known to share one."""
    said = {"validation_set": label_values(entries.recipes, "evaluation")}
    for table in entries.tables:
        for subject, value in columns.kind_of_loss(table.columns.get("loss", "")).items():
            said.setdefault(f"the loss's {subject}", {})[
                f"{table.sources[0].name}, {table.columns.get('loss')}"
            ] = frozenset([value])
    for subject, values in said.items():
        if len(set(values.values())) > 1 and entries.losses:
            raise _refusal(
                subject,
                values,
                "Evaluate every recipe on one validation set; `train --validation` does that.",
            )
    if len(conventions := {each.embeddings for each in entries.tables if each.embeddings}) > 1:
        raise DataError(
            f"Some sizes {' and others '.join(EMBEDDINGS[name] for name in sorted(conventions))}. Recount "
            f"them one way."
        )
    return entries.one_yardstick or len(said["validation_set"]) == len(entries.recipes)


@dataclass(frozen=True)
class Aims:
    entries: Entries  # with any losses that had to be converted
    aim: Aim
    checks: tuple[Aim, ...]
    decide: bool  # whether the checks can turn an advice into a trade-off
    cautions: tuple[Caution, ...]

    @classmethod
    def of(cls, entries: Entries, request: CompareRequest, wanted: dict[str, float]) -> "Aims":
        losses, cautions = list(entries.losses), []
        if (tokenizers := tokenizers_of(entries.recipes)) and all(
            map(metrics.is_per_token, _measured(entries)[0])
        ):
            converted = {name: list(map(for_any_tokenizer, runs)) for name, runs in entries.recipes.items()}
            entries = replace(entries, recipes=converted)
        every_loss, scores = _measured(entries)
        # Changes that share the baseline's tokenizer can be judged, though nothing compares the others.
        shared = list(tokenizers.values()).count(tokenizers.get(entries.baseline, frozenset())) > 1
        if tokenizers and not (shared and not scores and all(map(metrics.is_per_token, every_loss))):
            barred, every_loss = (
                list(filter(metrics.is_per_token, every_loss)),
                [each for each in every_loss if not metrics.is_per_token(each)],
            )
            losses = [each for each in losses if each in every_loss] or columns.preferred_losses(every_loss)
            if set(wanted) & set(barred) or not (losses or wanted or scores):
                raise _refusal(
                    "tokenizer",
                    tokenizers,
                    "Give the loss in bits per byte, as val_bpb, or a bytes_per_token column.",
                )
            if barred:
                converted_too = any(each.startswith(f"{barred[0]} (") for each in every_loss)
                cautions.append(
                    caution("tokenizers/converted" if converted_too else "tokenizers", barred=barred)
                )
        named = [
            each
            for pattern in request.accuracy or ()
            if not isinstance(pattern, FallbackText) or metrics.named_by(pattern, scores)
            for each in _matching(pattern, scores, "--accuracy-column")
        ]
        if list(wanted) == ["mean"] and "mean" not in (*scores, *every_loss):
            wanted = dict.fromkeys(scores if len(losses) < 2 and scores else losses, 1.0)
        if list(wanted) == ["scores"] and scores and "scores" not in scores:
            wanted = dict.fromkeys(scores, 1.0)
        if isinstance(request.aim, FallbackText) and not any(
            metrics.named_by(name, every_loss + scores) for name in wanted
        ):
            wanted = {}
        weights = {
            each: weight
            for name, weight in wanted.items()
            for each in _matching(name, every_loss + scores, "--aim")
        }
        telling = named or [each for each in scores if not _is_at_chance(entries, each)]
        if not (weights := weights or dict.fromkeys(losses or telling or scores, 1.0)):
            raise DataError("No run has a result yet. Name the column to judge by with `--aim`.")
        if lower := [each for each, weight in weights.items() if weight < 0]:
            entries, weights = (
                _with_lower_better(entries, lower),
                {each: abs(weight) for each, weight in weights.items()},
            )
        if len({each in scores for each in weights}) > 1:
            raise InputError(
                "`--aim` takes the mean of losses or of scores, which are in different units. Name one kind."
            )
        aim = Aim.of(weights, next(iter(weights)) in scores)
        if unknown := [
            each
            for each in weights
            if aim.is_score and not metrics.is_score(each) and each not in (*named, *lower)
        ]:
            for each in unknown:
                _refuse_ambiguous(entries, each)
            cautions.append(
                caution(
                    "assumed-score",
                    column=unknown[0],
                    way="lower" if metrics.is_lower_better(unknown[0]) else "higher",
                )
            )
        if any(aim.is_training_loss(run) for runs in entries.recipes.values() for run in runs):
            cautions.append(caution("training-loss"))
        if not every_loss and (unread := _unread_results(entries)):
            cautions.append(caution("unread-results", columns=unread))
        held_out = [
            each
            for each in every_loss
            if columns.split_of(each) != "training"
            and columns.words(each) != ("loss",)
            and not columns.is_best_seen(each)
            and not _repeats_a_loss(each, every_loss)
        ]
        if guessed := sorted(set(named or scores) - set(telling)):
            cautions.append(caution("at-chance/compare", columns=guessed))
        checks = [Aim.of({each: 1}, False) for each in held_out] + [
            Aim.of({each: 1}, True) for each in telling
        ]
        if telling[1:]:  # scores that are each within their noise may agree
            checks.insert(len(held_out), Aim.of(dict.fromkeys(telling, 1.0), True))
        checks = [each for each in checks if each.weights != aim.weights]
        if checks[_MOST_CHECKS:]:
            cautions.append(caution("many-metrics", most=_MOST_CHECKS, count=len(checks)))
        return cls(entries, aim, tuple(checks[:_MOST_CHECKS]), not wanted, tuple(cautions))


def _repeats_a_loss(header: str, losses: list[str]) -> bool:
    """As `val/ppl` does `val/loss`."""
    spelt = tuple("loss" if columns.is_perplexity(word) else word for word in columns.words(header))
    return columns.is_perplexity(header) and spelt in map(columns.words, losses)


def _with_lower_better(entries: Entries, names: list[str]) -> Entries:
    def turned(run: Run) -> Run:
        finals = {name: replace(each, better="lower") for name, each in run.finals.items() if name in names}
        return replace(run, finals=Frozen({**run.finals, **finals}))

    return replace(entries, recipes={name: list(map(turned, runs)) for name, runs in entries.recipes.items()})


def _unread_results(entries: Entries) -> list[str]:
    """Columns of decimals that differ between nearly all the runs, as no setting does."""
    runs = [run for each in entries.recipes.values() for run in each]
    found = []
    for header in dict.fromkeys(each for run in runs for each in run.labels if not metrics.is_error(each)):
        cells = {run.labels.get(header, "") for run in runs}
        if sum(bool(re.fullmatch(r"\d+[.,]\d+ ?%?", each)) for each in cells) >= 0.75 * len(runs):
            found.append(header)
    return found


def _is_at_chance(entries: Entries, column: str) -> bool:
    """Then a model's taste for one of the letters moves it by more than its standard error."""
    chance = CHANCE.get(benchmark_of(column) or "")
    values = (
        run.finals[column].value for runs in entries.recipes.values() for run in runs if column in run.finals
    )
    return bool(chance and all(abs(each - chance) < _GUESSING for each in values))


def _refuse_ambiguous(entries: Entries, column: str) -> None:
    """A column whose header may name a fault, or whose numbers could be losses."""
    if {"\u2191", "\u2193"} & set(column) or metrics.is_lower_better(column):
        return
    values = [
        run.finals[column].value for runs in entries.recipes.values() for run in runs if column in run.finals
    ]
    if _COULD_BE_BAD.search(column):
        raise InputError(
            f"It is not clear whether a higher {column!r} is better. If it is, name it with "
            f"`--accuracy-column` too. If lower is better, give `--aim '{column}=-1'`."
        )
    if "%" not in column and (
        _LOSSES[0] < min(values) <= max(values) < _LOSSES[1] or max(values) > 1 or _CORPUS.search(column)
    ):
        raise InputError(
            f"It is not clear whether a higher {column!r} is better. If it is a score, name it with "
            "`--accuracy-column` too. If it is a loss, name it with `--loss-column`."
        )


def _measured(entries: Entries) -> tuple[list[str], list[str]]:
    """The losses and the scores that any run has."""
    kinds = {
        name: run.series[name].kind
        for runs in entries.recipes.values()
        for run in runs
        for name in run.finals
    }
    return tuple(sorted(name for name in kinds if kinds[name] == kind) for kind in ("loss", "score"))  # type: ignore[return-value]
