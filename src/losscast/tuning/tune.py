"""The `tune` verb: the best value of each setting that was swept, carried to the target."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from losscast.cautions import caution, listing
from losscast.errors import DataError, InputError
from losscast.fields import SettingsSource
from losscast.frozen import Frozen
from losscast.laws.published import PUBLISHED_SETTINGS, Monomial
from losscast.priors import priors_of
from losscast.requests import verb
from losscast.results import UNLISTED, Result, frame_of
from losscast.runs import columns
from losscast.runs.table import Runs
from losscast.transformer.flops import training_flops
from losscast.tuning.cells import BestSetting
from losscast.tuning.request import TuneRequest
from losscast.tuning.sweep import Setting, Sweep
from losscast.tuning.trials import read_trials
from losscast.units import human, one_of

if TYPE_CHECKING:
    from pandas import DataFrame

_ALWAYS = ("lr", "batch_tokens", "weight_decay")

_BY_TOKENS, _LEADS = 0.25, 0.002  # how far tokens count beside size; a share of the loss that is no luck


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Tune(Result):
    """Each of `settings` is an attribute too, as are its ends: `lr`, `lr_low` and `lr_high`.

    None marks a setting that was not swept, or a range that a published law does not give.
    """

    params: float | None
    tokens: float | None
    optimizer: str | None
    settings: Mapping[str, Setting]
    choices: Mapping[str, str] = Frozen({})  # the best of each setting that is no number
    mup: bool = False
    level: float | None = None
    law: str | None = None
    laws: Mapping[str, Monomial]
    best: tuple[BestSetting, ...] = ()
    others: tuple["Tune", ...] = ()  # for the sweep's other optimisers, which did worse
    runs: Runs | None = field(default=None, metadata=UNLISTED)
    _sweep: Sweep | None = field(default=None, metadata=UNLISTED)

    def _flat(self) -> dict[str, float | None]:
        found: dict[str, float | None] = {}
        for name in (*_ALWAYS, *vars(self).get("settings", ())):
            each = vars(self).get("settings", {}).get(name)
            values = (each.value, each.low, each.high) if each else (None,) * 3
            found |= zip((name, f"{name}_low", f"{name}_high"), values, strict=True)
        return found

    def __getattr__(self, name: str) -> float | None:
        if name not in (flat := self._flat()):
            raise AttributeError(name)
        return flat[name]

    def used(self, name: str) -> float | None:
        """The answer, or else the value that the sweep held, which its other answers go with."""
        if name in self.settings:
            return self.settings[name].value
        scale = self.params or math.nan, self.tokens or math.nan
        return self._sweep.trials.carried(name, *scale) if self._sweep else None

    SHOWN = ("reach",)

    @property
    def reach(self) -> float | None:
        """The target's compute over that of the sweep's largest runs."""
        if not (self.best and self.params and self.tokens):
            return None
        return self.params * self.tokens / (self.best[-1].params * self.best[-1].tokens)

    @property
    def is_ranked(self) -> bool:
        """Whether its optimisers met at some scale."""
        return caution("not-compared/optimizers") not in self.cautions

    def to_dict(self) -> dict[str, Any]:
        return self._flat() | super().to_dict()

    @property
    def frame(self) -> "DataFrame":
        """The best setting at each size and token count of the sweep."""
        return frame_of(self.best)


@verb(TuneRequest)
def tune(request: TuneRequest) -> Tune:
    size, data = request.params, request.tokens
    if request.sweep is not None:
        best, *others = _sweeps(request)
        first = _from_sweep(best, size, data, request.level)
        rest = [
            _from_sweep(each, first.params if each.best[-1].params > 0 else size, first.tokens, request.level)
            for each in others
        ]
        edges = (
            replace(each, message=f"For {other.optimizer}: {each.message}")
            for other in rest
            for each in other.cautions
            if each.code == "grid-edge"
        )
        return replace(first, others=tuple(rest), cautions=(*first.cautions, *edges))
    if request.law is None:
        offers = "; ".join(f"{name} ({known.units})" for name, known in PUBLISHED_SETTINGS.items())
        raise InputError(f"Give either a sweep or one published `--law`: {offers}.")
    if size is None or data is None:
        raise InputError("Name the run to tune for, with both `--params` and `--tokens`.")
    name = one_of(request.law, PUBLISHED_SETTINGS, "law")
    known, run = PUBLISHED_SETTINGS[name], (size, data, training_flops(size, data))
    laws = {"lr": known.lr, "batch_tokens": known.batch_tokens}
    return Tune(
        params=size,
        tokens=data,
        optimizer="adamw",
        settings=Frozen({key: Setting(law.at(*run)) for key, law in laws.items()}),
        law=name,
        laws=Frozen(laws),
        cautions=(caution("borrowed-settings", source=known.source, units=known.units),),
    )


def _sweeps(request: TuneRequest) -> list[Sweep]:
    """The best first, by the cell that they share which is nearest the target, or else the costliest."""
    assert request.sweep is not None
    found, errors = list[Sweep](), list[DataError]()
    for trials in read_trials(request.sweep, request.reading):
        try:
            sweep = Sweep.of(trials, priors_of(request.prior).rate, mup=request.mup or trials.says_mup)
            found.append(sweep.of_one_parametrization())
        except DataError as error:
            errors.append(error.about(trials.optimizer) if trials.optimizer else error)
    if not found:
        raise errors[0]
    losses = [{f"{cell.params:.2g} {cell.tokens:.2g}": cell.loss for cell in each.best} for each in found]
    shared = [cell for cell in losses[0] if all(cell in each for each in losses)]
    places = {cell: np.array(cell.split(), dtype=float) for cell in shared}
    target = np.array([request.params, request.tokens], dtype=float)
    shared.sort(key=lambda cell: -np.nansum(np.log(places[cell] / target) ** 2 * [1, _BY_TOKENS]))
    scores = [each[shared[-1]] if shared else min(each.values()) for each in losses]
    notes = tuple(caution("not-swept", why=each.message) for each in errors)
    for cell in reversed(shared):
        there = [each[cell] for each in losses]
        if min(there) < (1 - _LEADS) * there[int(np.argmin(scores))]:
            name, where = found[int(np.argmin(there))].trials.optimizer, map(human, places[cell])
            notes += (caution("ranking-flips", name=name, where=" parameters on ".join(where)),)
            break
    if not shared:
        notes += (caution("not-compared/optimizers"),)
    ranked = (found[at] for at in sorted(range(len(found)), key=scores.__getitem__))
    return [replace(each, notes=(*each.notes, *notes)) for each in ranked]


def _from_sweep(sweep: Sweep, params: float | None, tokens: float | None, level: float) -> Tune:
    """What the target lacks is as in the sweep's costliest cell, at its tokens per parameter."""
    last = sweep.best[-1]
    if params and not (last.params > 0 or sweep.mup):
        raise InputError(
            "The sweep does not give its model's size, so its settings cannot be carried to another. Add "
            "a params column, or give `tune` the `--run-size`."
        )
    size = params or last.params
    data = tokens or (last.tokens * size / last.params if last.params > 0 else last.tokens)
    settings = {name: sweep.setting(name, size, data, level) for name in sweep.knobs}
    choices = {
        name: str(cell.tried[name])
        for name in sweep.trials.choices
        for cell in sweep.best
        if name in cell.tried
    }
    carried = size > 0 and data > 0 and last.params > 0
    return Tune(
        params=None if math.isnan(size) else size,
        tokens=None if math.isnan(data) else data,
        optimizer=sweep.trials.optimizer,
        settings=Frozen(settings),
        choices=Frozen(choices),
        mup=sweep.mup,
        level=level,
        laws=Frozen(
            {
                name: sweep.law(name, size, data, each.value)
                for name, each in settings.items()
                if carried and each.value and not sweep.scales[name].from_one
            }
        ),
        best=sweep.best,
        runs=replace(sweep.trials.runs, cautions=()),
        cautions=(*sweep.cautions(size, data), *sweep.notes),
        _sweep=sweep,
    )


def schedule_key(tuned: Tune) -> str | None:
    return next((key for key in tuned.choices if columns.fits(key, "schedule")), None)


def with_choice(tuned: Tune, name: str, is_wanted: Callable[[str], bool]) -> Tune:
    """From the runs with some values of a choice alone, if those are enough."""
    if tuned._sweep and (rows := tuned._sweep.trials.table[name].map(is_wanted).to_numpy(bool)).any():
        with suppress(DataError):
            return _from_sweep(tuned._sweep.only(name, rows), tuned.params, tuned.tokens, tuned.level or 0.9)
    return tuned


def without_mup(tuned: Tune) -> Tune | None:
    """From the sweep's other runs, if muP won it."""
    standard = tuned._sweep and tuned._sweep.standard
    return _from_sweep(standard, tuned.params, tuned.tokens, tuned.level or 0.9) if standard else None


def tuned_from(source: SettingsSource, optimizer: str | None = None) -> Tune:
    """From an earlier `Tune`, a sweep, or a published law's name. Never another optimiser's than this one."""
    if isinstance(source, str) and not Path(source).suffix and not Path(source).exists():
        source = tune(None, 1e9, 2e10, law=one_of(source, PUBLISHED_SETTINGS, "settings"))
    elif not isinstance(source, Tune):
        source = tune(source)
    offered = (source, *source.others)
    if found := [each for each in offered if optimizer is None or each.optimizer == optimizer]:
        if found[0] is source or not (source.is_ranked and (sweep := found[0]._sweep)):
            return found[0]
        better = caution("better-in-sweep", best=source.optimizer, own=optimizer)
        return replace(found[0], _sweep=replace(sweep, notes=(*sweep.notes, better)))
    if source.optimizer is None:
        if optimizer == "adamw":
            return source
        raise DataError(
            f"The runs use {optimizer}, and the sweep does not name its optimiser. If it is the same, add an "
            "optimizer column to the sweep."
        )
    known, what = listing(str(each.optimizer) for each in offered), source.law or "`--settings`"
    raise DataError(
        f"The runs use {optimizer}, and {what} is for {known}. {no_rate(str(optimizer))} If the runs state "
        "their own rates, leave it out to go on with those."
    )


def no_rate(optimizer: str) -> str:
    return (
        f"No rate is known for {optimizer}, and another optimiser's would not suit it. Sweep 4 rates of "
        f"{optimizer}, a factor of 2 apart, at one small size or more, and give that table, with an "
        "optimizer column, as `--settings`."
    )


def settings_of(tuned: Tune, tokens: float, counted: Callable[[str], float], params: float) -> Tune:
    """Those of another run.

    `counted` gives the run's size under each convention, and `params` is for a sweep that names none.
    """
    if tuned._sweep is None:
        return tune(None, counted(PUBLISHED_SETTINGS[tuned.law or ""].embeddings), tokens, law=tuned.law)
    theirs = tuned._sweep.trials.runs.embeddings
    return _from_sweep(tuned._sweep, counted(theirs) if theirs else params, tokens, tuned.level or 0.9)
