"""Loss as a function of size and tokens, from a published law, a saved law or the user's runs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from losscast.arrays import Array
from losscast.cautions import Caution, caution
from losscast.errors import DataError, InputError
from losscast.fields import LawSource
from losscast.fitting.identify import off_line_runs, one_line_message, tells_size_from_data
from losscast.fitting.result import Fit, load_law
from losscast.forecasting.cautions import about_forecast
from losscast.forecasting.check import Check
from losscast.forecasting.hypotheses import usual_experts
from losscast.forecasting.law import expert_size
from losscast.forecasting.repeats import Supply, about_repeats
from losscast.forecasting.space import Points
from losscast.forecasting.study import Study
from losscast.laws.forms import LAWS
from losscast.laws.published import EMBEDDINGS, PUBLISHED
from losscast.planning.optimiser import DENSE, Experts
from losscast.priors import Prior
from losscast.transformer.flops import SIX_ND, FlopCounter

_PAST_MEASURED = 2.0


@dataclass(frozen=True)
class Surface:
    name: str
    fresh_loss: Callable[[Array, Array, Array], Array]  # of active size, tokens and total size
    embeddings: str | None
    ratios: tuple[float, float] | None  # the tokens per parameter that were measured
    cautions: tuple[Caution, ...] = ()
    no_optimum: str | None = None  # why it cannot divide a budget between size and data
    study: Study | None = None
    supply: Supply | None = None
    experts: Experts = DENSE

    def having(self, experts: Experts) -> "Surface":
        return replace(self, experts=experts)

    def doubted(self) -> list["Surface"]:
        return [replace(self, supply=each) for each in self.supply.doubted()] if self.supply else []

    def loss(self, params: Any, tokens: Any) -> Array:
        return self.fresh_loss(*self._as_fresh(params, tokens))

    def valley(self, params: Any, tokens: Any) -> Array:
        """What a size is chosen on: the loss, without a forecast's wiggles."""
        return (self.study.valley if self.study else self.fresh_loss)(*self._as_fresh(params, tokens))

    def _as_fresh(self, params: Any, tokens: Any) -> tuple[Array, Array, Array]:
        size, data = (
            self.supply.effective(params, tokens) if self.supply else (np.asarray(params), np.asarray(tokens))
        )
        return size, data, size * self.experts.total(params) / params

    def where(self, params: Any, tokens: Any) -> dict[str, Array]:
        size, data = np.broadcast_arrays(*map(np.atleast_1d, (params, tokens)))
        meter = self.study.runs.meter if self.study else SIX_ND
        run = {
            "params": size,
            "total_params": self.experts.total(size),
            "tokens": data,
            "flops": meter.flops(size, data),
        }
        return self.supply.as_fresh(run, meter) if self.supply else run

    def cautions_at(self, params: Any, tokens: Any, check: Check | None = None) -> list[Caution]:
        if self.study and check:
            fresh, run = (each.where(params, tokens) for each in (self, replace(self, supply=None)))
            return [*about_forecast(self.study, check, fresh, run), *self.cautions]
        found = list(self.cautions)
        if np.any(self.experts.total(params) > params):
            found.append(caution("borrowed-experts/law"))
        low, high = self.ratios or (0, np.inf)
        ratios = np.ravel(np.divide(tokens, params))
        far = ratios[(ratios < low / _PAST_MEASURED) | (ratios > high * _PAST_MEASURED)]
        return found + [caution("far-ratio/law", far=each, low=low, high=high) for each in far[:1]]


def opened(law: LawSource) -> str | Fit:
    """A published law's name, or a fitted law."""
    if isinstance(law, Fit):
        return law
    if str(law).lower() in PUBLISHED:
        return str(law).lower()
    if not Path(law).suffix and not Path(law).exists():
        raise InputError(
            f"Unknown `--law` {str(law)!r}. Give a file from `fit -o`, or one of: {', '.join(PUBLISHED)}."
        )
    return load_law(law)


def borrowed(name: str) -> Caution:
    law = PUBLISHED[name]
    return caution("borrowed-law", source=law.source, embeddings=EMBEDDINGS[law.embeddings])


@dataclass(frozen=True)
class _Formula:
    form: str
    values: Mapping[str, float]
    unique: float | None
    prior: Prior
    meter: FlopCounter = SIX_ND

    def __call__(self, params: Array, tokens: Array, total: Array) -> Array:
        if np.any(total > params):
            points = Points.of(params, 1.0, total / params)
            usual = {name: each.mean for name, each in usual_experts(self.prior).items()}
            params = params * np.exp(expert_size(usual, points)[0]).reshape(np.shape(params))
        inputs = {"params": params, "tokens": tokens, "flops": self.meter.flops(params, tokens)}
        return np.asarray(
            LAWS[self.form].loss(self.values, {**inputs, "unique_tokens": self.unique or tokens})
        )


def from_law(law: str | Fit, unique: float | None, prior: Prior) -> Surface:
    if isinstance(law, str):
        form, known = PUBLISHED[law].form, PUBLISHED[law]
        surface = Surface(
            law,
            _Formula(form, known.coefficients, unique, prior),
            known.embeddings,
            known.ratios,
            (borrowed(law),),
        )
    else:
        form = law.law
        if form not in LAWS:
            raise DataError(
                f"The {form} fit gives the best size, not a loss. Fit `--law chinchilla` for this question."
            )
        surface = Surface(
            form,
            _Formula(form, law.coefficients, unique, prior, law.meter),
            law.embeddings,
            law.ranges.get("tokens_per_param"),
            (*(each for each in law.cautions if not each.runs), caution("unchecked-law")),
        )
        if len(LAWS[form].variables) == 1:
            why = f"The {form} law has one variable, so it cannot divide a budget between size and data."
            surface = replace(surface, no_optimum=f"{why} Fit `--law chinchilla`.")
    return surface if form == "repeated" else _limited(surface, unique)


def from_runs(study: Study, unique: float | None) -> Surface:
    runs = study.runs
    if study.space.continued:
        fixed = "A base has the size that it has."
        return _limited(Surface("runs", study.median, runs.embeddings, None, (), fixed, study), unique)
    if not study.space.plane:
        remedy = "`losscast design --allocation` lays them out."
        if np.isnan(runs.params + runs.tokens).all():
            remedy = "If they do, add what the table lacks as a column, or with `--join`."
        raise DataError(
            f"These runs vary only in {study.axis}, and a plan needs runs that vary in both size and "
            f"tokens. {remedy}"
        )
    told = tells_size_from_data(runs.params, runs.tokens)
    cause = None if told or study.evidence.pooled else one_line_message(runs.params, runs.tokens)
    leaning = study.evidence.pooled and study.frontier and (not told or study.frontier.leans_on_prior)
    advice = off_line_runs if told or np.ptp(np.log(runs.flops)) < np.log(2) else one_line_message
    notes = (caution("size-from-prior", advice=advice(runs.params, runs.tokens)),) if leaning else ()
    return _limited(Surface("runs", study.median, runs.embeddings, None, notes, cause, study), unique)


def _limited(surface: Surface, unique: float | None) -> Surface:
    if unique is None:
        return surface
    supply = surface.study.supply(unique) if surface.study else Supply(unique)
    return replace(surface, supply=supply, cautions=(*surface.cautions, about_repeats(supply)))
