"""The laws that `fit` knows. Each is `E + (sum of terms)^outer`, which lets one solver serve them all."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

# Numbers or broadcastable arrays. They may be complex: the solver differentiates by complex step.
Values = Mapping[str, Any]
EXPONENT = (0.01, 2.0)


@dataclass(frozen=True)
class Law:
    name: str
    formula: str
    variables: tuple[str, ...]
    scales: tuple[str, ...]  # positive, one for each term
    searched: Mapping[str, tuple[float, float]]  # the nonlinear coefficients, with their bounds
    terms: Callable[[Values, Values], tuple[Any, ...]]
    outer: str | None = None  # the coefficient that the sum is raised to
    has_floor: bool = True
    # Turns the linear weights of the terms into scales, where a scale does not simply multiply its term.
    to_scales: Callable[[Values], Values] = dict

    @property
    def coefficients(self) -> tuple[str, ...]:
        return (*(["E"] if self.has_floor else []), *self.scales, *self.searched)

    def loss(self, values: Values, inputs: Values) -> Any:
        total = sum(self.terms(values, inputs))
        return values.get("E", 0.0) + (total ** values[self.outer] if self.outer else total)


def _power_law(name: str, variable: str, symbol: str) -> Law:
    return Law(
        name,
        f"E + A/{symbol}^alpha",
        (variable,),
        ("A",),
        {"alpha": (0.001, 2.0)},
        lambda c, x: (c["A"] * x[variable] ** -c["alpha"],),
    )


def _two_terms(c: Values, x: Values) -> tuple[Any, ...]:
    return c["A"] * x["params"] ** -c["alpha"], c["B"] * x["tokens"] ** -c.get("beta", c["alpha"])


def _smaller(first: Any, second: Any) -> Any:
    return np.where(np.real(first) < np.real(second), first, second)


def worth(total: Any, fresh: Any, decay: Any) -> Any:
    """What `total` tokens or parameters are worth when only `fresh` of them count in full."""
    fresh = _smaller(total, fresh)
    return fresh * (1 + decay * (1 - np.exp((1 - total / fresh) / decay)))


def matching_params(c: Values, tokens: Any) -> Any:
    """The size for which `tokens` is the compute-optimal amount of data."""
    alpha, beta = c["alpha"], c.get("beta", c["alpha"])
    return (alpha * c["A"] / (beta * c["B"])) ** (1 / alpha) * tokens ** (beta / alpha)


def _repeated_terms(c: Values, x: Values) -> tuple[Any, ...]:
    unique = _smaller(x["unique_tokens"], x["tokens"])
    effective = {
        "params": worth(x["params"], matching_params(c, unique), c["params_decay"]),
        "tokens": worth(x["tokens"], unique, c["tokens_decay"]),
    }
    return _two_terms(c, effective)


_BOTH = ("params", "tokens")
_EXPONENTS = {"alpha": EXPONENT, "beta": EXPONENT}

LAWS = {
    law.name: law
    for law in (
        _power_law("size", "params", "N"),
        _power_law("data", "tokens", "D"),
        _power_law("compute", "flops", "C"),
        Law("chinchilla", "E + A/N^alpha + B/D^beta", _BOTH, ("A", "B"), _EXPONENTS, _two_terms),
        Law("shared", "E + A/N^alpha + B/D^alpha", _BOTH, ("A", "B"), {"alpha": EXPONENT}, _two_terms),
        Law(
            "coupled",
            "E + (A/N^alpha + B/D^beta)^k",
            _BOTH,
            ("A", "B"),
            {**_EXPONENTS, "k": (0.05, 2.0)},
            _two_terms,
            outer="k",
        ),
        Law(
            "kaplan",
            "((Nc/N)^(alpha_n/alpha_d) + Dc/D)^alpha_d",
            _BOTH,
            ("Nc", "Dc"),
            {"alpha_n": (0.01, 1.0), "alpha_d": (0.01, 1.0)},
            lambda c, x: ((c["Nc"] / x["params"]) ** (c["alpha_n"] / c["alpha_d"]), c["Dc"] / x["tokens"]),
            outer="alpha_d",
            has_floor=False,
            to_scales=lambda c: {**c, "Nc": c["Nc"] ** (c["alpha_d"] / c["alpha_n"])},
        ),
        Law(
            "repeated",
            "E + A/N'^alpha + B/D'^beta, with N' and D' discounted for repeats",
            (*_BOTH, "unique_tokens"),
            ("A", "B"),
            {**_EXPONENTS, "tokens_decay": (0.3, 1000.0), "params_decay": (0.3, 1000.0)},
            _repeated_terms,
        ),
    )
}
LAW_OF_VARIABLE = {law.variables[0]: name for name, law in LAWS.items() if len(law.variables) == 1}
