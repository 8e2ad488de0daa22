"""Common benchmarks, recognised by a column's name, with the score of guessing on each."""

import re

# By the number of choices in each benchmark's own paper. Free answers cannot be guessed.
_BENCHMARKS = {
    "hellaswag": (r"hella_?swag|hswag", 1 / 4),
    "arc_easy": (r"arc_?e(asy)?", 1 / 4),
    "arc_challenge": (r"arc_?c(hallenge|hal)?", 1 / 4),
    "piqa": (r"piqa", 1 / 2),
    "winogrande": (r"wino_?grande|winog", 1 / 2),
    "openbookqa": (r"open_?book_?qa|obqa", 1 / 4),
    "lambada": (r"lambada", 0.0),
    "mmlu": (r"mmlu(?!_?pro)", 1 / 4),
    "mmlu_pro": (r"mmlu_?pro", 1 / 10),
    "boolq": (r"bool_?q", 1 / 2),
    "sciq": (r"sci_?q", 1 / 4),
    "copa": (r"copa", 1 / 2),
    "socialiqa": (r"social_?i_?qa|siqa", 1 / 3),
    "commonsenseqa": (r"commonsense_?qa|csqa", 1 / 5),
    "race": (r"race", 1 / 4),
    "gpqa": (r"gpqa", 1 / 4),
    "triviaqa": (r"trivia_?qa", 0.0),
    "squad": (r"squad", 0.0),
    "gsm8k": (r"gsm_?8k", 0.0),
    "humaneval": (r"human_?eval", 0.0),
}
CHANCE = {name: chance for name, (_, chance) in _BENCHMARKS.items()}


def benchmark_of(column: str) -> str | None:
    spelt = re.sub(r"[\W_]+", "_", column[:200].lower())
    return next(
        (name for name, (key, _) in _BENCHMARKS.items() if re.search(rf"(^|_)({key})(_|$)", spelt)), None
    )
