"""Which columns were measured along a run, judged from the words of their headers."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

from losscast.laws.benchmarks import benchmark_of
from losscast.runs import columns
from losscast.runs.record import Kind

_SCORES = columns.word_set(
    "acc accuracy score f1 em mcc bleu rouge chrf meteor mauve auroc auc mc1 mc2 ruler niah passkey "
    "longbench bbh truthfulqa simpleqa agieval mgsm blimp xnli belebele"
)
_ERRORS = frozenset(["stderr", "se", "sem", "std", "sd", "err"])
_NOT_SCORES = _ERRORS | {
    "steps",
    "step",
    "time",
    "runtime",
    "samples",
    "shots",
    "fewshot",
    "protocol",
    "n",
    "grad",
    "gradient",
    "tokens",
    "seed",
}
MONEY = frozenset(["cost", "spend"])  # it stands for chip-hours, but is no clock
_OF_SEEDS = frozenset(["mean", "avg", "seed", "seeds"])
_LOWER = frozenset(["error", "mse", "mae", "rmse", "fid"])
# Shares of what goes wrong. With other words, as in `toxicity filter`, they may be something else.
_FAULTS = columns.word_set(
    "wer cer ece brier toxicity toxic toxigen hallucination hallucinations hallucinated jailbreak harmful "
    "harmfulness unsafe violation violations repetition memorization memorisation"
)
_OF_A_FAULT = columns.word_set("eval val test rate pct percent score mean avg")
_ERROR_RATE = re.compile(r".+ (wer|cer|ece|brier)|.*top ?\d error")
_WORK = "(tokens?|toks?|words|samples|examples|seqs?|steps|batches|its?|iters?)"
_PER_SECOND = rf"{_WORK} (per )?(gpu )?(per )?(s|sec|second)\b.*"
_TIME_UNIT = r"( (in )?(ms|s|sec|secs|seconds|min|mins|minutes|h|hr|hrs|hours|d|days))?"
# A group's name, a machine's or a yardstick's.
_GROUP = re.compile(
    r"(?i)^(system|timings?|timer|performance|metrics|stats)[/.]|[(\[ ](on )?\d+ ?[x\u00d7] ?\w+[)\]]?$|"
    r"[ _(]vs\.?[ _]\w+\)?$"
)
_BY_WORDS: dict[Kind, re.Pattern[str]] = {
    "grad_norm": re.compile(
        r"(\w+ )?((total|global) )?(grad(ient)?s? ?((l ?2|2 0|global|total) )?norm|gnorm|"
        r"grad l ?2|l ?2 norm grad)"
        r"( (total|global|l ?2|step|(pre|before) ?clip\w*|unclipped))*"
    ),
    "throughput": re.compile(
        rf"((train|training|perf|avg|mean|device|throughput|speed|relative|rel|delta|\u03b4|[km]) )*"
        rf"(throughput|speed|speedup|tps|wps|tgs|"
        rf"mfu|tflops per \w+|tflops?( s)?( per)?( gpu| device| chip)?|[km]?{_PER_SECOND})"
        r"( per (gpu|device|chip))?"
    ),
    "step_time": re.compile(
        rf"((train|training|perf|avg|mean|relative|rel|speed|time|delta|\u03b4) )*"
        rf"((step|iter|iteration|batch) (time|duration|ms|s|secs?|seconds)|"
        rf"dt|slowdown|overhead|(train )?time per \d+k? steps|"
        rf"(m?s|sec|seconds|time) (per )?(step|iter|it)){_TIME_UNIT}"
    ),
    "duration": re.compile(
        r"((train|training|wall|total|gpu|chip|device|elapsed|relative|rel|a100|h100) )*"
        rf"(time|time elapsed|uptime|clock|wallclock|walltime|runtime|elapsed|seconds|minutes|hours|hrs?|"
        rf"(?<=\w )h|days|duration|{'|'.join(sorted(MONEY))})({_TIME_UNIT}| usd| eur)"
    ),
}


def _is_fault(header: str) -> bool:
    spelt = [each for each in columns.words(header) if each not in _OF_A_FAULT]
    if "\u2193" in header and _FAULTS.intersection(spelt) and not columns.fits(header, "loss"):
        return True
    return bool(spelt) and (set(spelt) <= _FAULTS or _ERROR_RATE.fullmatch(" ".join(spelt)) is not None)


def is_score(header: str) -> bool:
    found = set(columns.words(header))
    if _is_fault(header):
        return True
    named = bool(found & _SCORES or benchmark_of(header)) or bool(
        re.search(r"exactmatch|winrate|(?<!by)pass(at)?\d+$", "".join(columns.words(header)))
    )
    return named and not found & _NOT_SCORES and not columns.fits(header, "loss")


def is_error(header: str) -> bool:
    return bool(_ERRORS.intersection(columns.words(header))) or header.strip() in ("\u00b1", "+/-")


def is_per_token(header: str) -> bool:
    """Whether a loss hangs on the tokenizer."""
    return not {"bpb", "bpc", "byte", "bytes", "char", "word"}.intersection(columns.words(header))


def named_by(wanted: str, headers: Iterable[str]) -> list[str]:
    """By name, by pattern, or by part of a name."""
    headers, asked = list(headers), set(columns.words(wanted))
    if wanted in headers:
        return [wanted]
    headers = [each for each in headers if not is_error(each)]
    if {"*", "?"} & set(wanted):
        return [each for each in headers if fnmatchcase(each.lower(), wanted.lower())]
    return columns.spelt(headers, wanted) or [
        each
        for each in headers
        if asked and asked <= {*columns.words(each), *re.split(r"[\W_]", each.lower())}
    ]


def is_lower_better(header: str) -> bool:
    found = set(columns.words(header))
    if columns.fits(header, "loss") or "\u2193" in header:
        return True
    if "\u2191" in header:
        return False
    if found & _LOWER:
        return True
    return bool(found & _FAULTS) and not found & (_SCORES - {"score"} | {"non", "not", "free"})


def kind_of(header: str) -> Kind | None:
    if columns.fits(header, "loss"):
        return "loss"
    if is_score(header):
        return "score"
    spelt = " ".join(columns.words(_GROUP.sub("", header)))
    return next((kind for kind, pattern in _BY_WORDS.items() if pattern.fullmatch(spelt)), None)


def error_columns(measured: list[str], headers: Iterable[str]) -> dict[str, str]:
    """The column of each metric's errors, if it has one. A bare `std` is of the table's only metric."""

    def subject(header: str, *asides: frozenset[str]) -> frozenset[str]:
        return frozenset(columns.words(header)).difference(_ERRORS, *asides)

    known = {subject(each, _OF_SEEDS): each for each in headers if is_error(each)}
    bare = None if measured[1:] else known.get(frozenset())
    found = {
        each: known.get(subject(each, _OF_SEEDS)) or known.get(subject(each, _SCORES | {"norm"})) or bare
        for each in measured
    }
    return {name: header for name, header in found.items() if header}
