"""Published constants. They describe their authors' corpus, tokenizer and recipe, and no other."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

TOKENS_PER_PARAM = 20.0  # Hoffmann et al. 2022, approaches 1 and 2
TRUSTED_EPOCHS = 16.0  # of the repeated-data law; docs/benchmarks.md measures it by epochs
MOST_EPOCHS = 40.0  # Muennighoff et al. 2023, figure 1: past this, repeating is worthless

# How a parameter count treats the embeddings.
EMBEDDINGS = {
    "included": "include the embeddings",
    "head": "include the output head but not the input embedding",
    "excluded": "leave out the embeddings",
}


@dataclass(frozen=True)
class Published:
    form: str
    coefficients: Mapping[str, float]
    source: str
    embeddings: str
    ratios: tuple[float, float]  # roughly the tokens per parameter that the study measured


_CHINCHILLA_RATIOS = (1.0, 300.0)

PUBLISHED = {
    "hoffmann": Published(
        "chinchilla",
        {
            "E": math.exp(0.5267228),
            "A": math.exp(6.0073404),
            "B": math.exp(6.0179186),
            "alpha": 0.33917084,
            "beta": 0.2849083,
        },
        "Hoffmann et al. 2022",
        "included",
        _CHINCHILLA_RATIOS,
    ),
    "besiroglu": Published(
        "chinchilla",
        {"E": 1.8172, "A": 482.01, "B": 2085.43, "alpha": 0.3478, "beta": 0.3658},
        "Besiroglu et al. 2024",
        "included",
        _CHINCHILLA_RATIOS,
    ),
    "sardana": Published(
        "chinchilla",
        {"E": 1.69, "A": 406.4, "B": 410.7, "alpha": 0.336, "beta": 0.283},
        "Sardana et al. 2024",
        "included",
        _CHINCHILLA_RATIOS,  # its constants are Hoffmann's, rounded differently
    ),
    "muennighoff": Published(
        "repeated",
        {
            "E": math.exp(0.6254804),
            "A": math.exp(6.255414),
            "B": math.exp(7.3049974),
            "alpha": 0.3526596,
            "beta": 0.3526596,
            "tokens_decay": 15.387756,
            "params_decay": 5.309743,
        },
        "Muennighoff et al. 2023",
        "included",
        _CHINCHILLA_RATIOS,
    ),
    "kaplan": Published(
        "kaplan",
        {"Nc": 6.4e13, "Dc": 1.8e13, "alpha_n": 0.076, "alpha_d": 0.103},  # table 2, the joint fit
        "Kaplan et al. 2020",
        "excluded",
        (0.1, 1000.0),
    ),
}

# Kaplan et al. 2020, tables 5 and 6. Pivots are the values at Cmin = 1 PF-day.
KAPLAN_ALPHAS = {"alpha_n": PUBLISHED["kaplan"].coefficients["alpha_n"], "alpha_b": 0.21, "alpha_s": 0.76}
KAPLAN_EXPONENTS = {"compute": 0.050, "params": 0.73, "batch": 0.24, "steps": 0.03}
KAPLAN_PIVOT = {"params": 1.3e9, "batch": 2.0e6, "loss": 3.1e8 ** KAPLAN_EXPONENTS["compute"]}


@dataclass(frozen=True)
class Monomial:
    """`scale * params^a * tokens^b * flops^c`."""

    scale: float
    params: float = 0.0
    tokens: float = 0.0
    flops: float = 0.0

    def at(self, params: float, tokens: float, flops: float) -> float:
        return float(self.scale * params**self.params * tokens**self.tokens * flops**self.flops)


@dataclass(frozen=True)
class PublishedSettings:
    lr: Monomial  # peak AdamW learning rate
    batch_tokens: Monomial
    source: str
    units: str
    embeddings: str


PUBLISHED_SETTINGS = {
    "steplaw": PublishedSettings(
        Monomial(1.79, params=-0.713, tokens=0.307),
        Monomial(0.58, tokens=0.571),
        "Li et al. 2025, Step Law",
        "N leaves out the embeddings",
        "excluded",
    ),
    "deepseek": PublishedSettings(
        Monomial(0.3118, flops=-0.1250),
        Monomial(0.2920, flops=0.3271),
        "DeepSeek LLM, 2024",
        "its C counts attention but no embeddings, and 6ND stands in for it here",
        "excluded",
    ),
    "porian": PublishedSettings(
        Monomial(3.7, params=-0.36),
        Monomial(0.7576, params=0.703),
        "Porian et al. 2024",
        "N counts the output head, and was fitted from 25M to 110M only",
        "head",
    ),
}
