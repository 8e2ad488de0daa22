"""Common benchmarks, recognised by a column's name, with their chance level and their size."""

import re

# By the number of choices in each benchmark's own paper. Free answers cannot be guessed. The sizes are
# those of the splits that lm-evaluation-harness scores.
_BENCHMARKS = {
    "hellaswag": (r"hella_?swag|hswag", 1 / 4, 10042),
    "arc_easy": (r"arc_?e(asy)?", 1 / 4, 2376),
    "arc_challenge": (r"arc_?c(hallenge|hal)?", 1 / 4, 1172),
    "piqa": (r"piqa", 1 / 2, 1838),
    "winogrande": (r"wino_?grande|winog", 1 / 2, 1267),
    "openbookqa": (r"open_?book_?qa|obqa", 1 / 4, 500),
    "lambada": (r"lambada", 0.0, 5153),
    "mmlu": (r"mmlu(?!_?pro)", 1 / 4, 14042),
    "mmlu_pro": (r"mmlu_?pro", 1 / 10, 12032),
    "boolq": (r"bool_?q", 1 / 2, 3270),
    "sciq": (r"sci_?q", 1 / 4, 1000),
    "copa": (r"copa", 1 / 2, 100),
    "socialiqa": (r"social_?i_?qa|siqa", 1 / 3, 1954),
    "commonsenseqa": (r"commonsense_?qa|csqa", 1 / 5, 1221),
    "race": (r"race", 1 / 4, 1045),
    "gpqa": (r"gpqa", 1 / 4, 448),
    "triviaqa": (r"trivia_?qa", 0.0, 17944),
    "squad": (r"squad", 0.0, 10570),
    "gsm8k": (r"gsm_?8k", 0.0, 1319),
    "humaneval": (r"human_?eval", 0.0, 164),
    "mbpp": (r"mbpp", 0.0, 500),
    "ifeval": (r"if_?eval", 0.0, 541),
}
CHANCE = {name: chance for name, (_, chance, _) in _BENCHMARKS.items()}


def benchmark_of(column: str) -> str | None:
    spelt = re.sub(r"[\W_]+", "_", column[:200].lower())
    return next(
        (name for name, (key, *_) in _BENCHMARKS.items() if re.search(rf"(^|_)({key})(_|$)", spelt)), None
    )


def questions_in(column: str) -> int:
    """In a score's test set. A guess, for a mean or a benchmark that is not known."""
    if name := benchmark_of(column):
        subject = name == "mmlu" and re.search(
            r"(?i)mmlu\W?_?(?!acc|avg|mean|score|cloze|var|cf|mc|shot)[a-z]{4}", column
        )
        return _BENCHMARKS[name][2] // (20 if subject else 1)
    return 10_000 if re.search(r"(?i)mean|avg|average|core|overall", column.replace("score", "")) else 2000
