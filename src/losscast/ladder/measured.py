"""The recipe that the runs measured, and the settings for a larger run of it."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from losscast.cautions import Caution, caution
from losscast.errors import DataError
from losscast.fields import SettingsSource
from losscast.ladder.measured_schedule import READ, MeasuredSchedule
from losscast.ladder.recipe import USUAL_LAW
from losscast.ladder.traits import spelt, trait_of, traits_of
from losscast.laws.schedules import kind_in
from losscast.runs import columns
from losscast.runs.recipe import optimizers_of
from losscast.runs.rows import headers_for
from losscast.runs.selection import text_of
from losscast.runs.table import Runs, column_of, has_column
from losscast.transformer.config import Config
from losscast.tuning.settings import OFF, key_of
from losscast.tuning.sweep import in_words, name_of
from losscast.tuning.trials import Trials, trials_of
from losscast.tuning.tune import (
    Tune,
    no_rate,
    schedule_key,
    settings_of,
    tune,
    tuned_from,
    with_choice,
    without_mup,
)
from losscast.units import read_number

_RATES = (1e-5, 0.5)  # under this a logged rate is a schedule's last, and over it a multiplier
_UNLIKE = 3.0  # times the published law's rate
_HOT, _MUONS = 5.0, 0.008  # the same, and a rate, over both of which an unnamed optimiser may not be AdamW
_APART = 1.5  # times the ladder's own
_MOST_STEPS = 1e6  # a longer warm-up is in tokens
_WARMUPS = ("warmup_steps", "warmup", "warmup_ratio")
_LAUNCHED = (
    "clip",
    "lr",
    "adam_lr",
    "batch_tokens",
    "batch_size",
    "weight_decay",
    "beta1",
    "beta2",
    "eps",
    *READ,
)
_INIT_STD = re.compile(r"init(_method)?_std|initializer_range")
_NOT_HELD = re.compile(
    r"(?i)ramp.?up|batch.?(size.?)?schedule|soft.?cap|parallel.?(attn|attention|resid)|fp8"
)
_OF_THE_RECIPE = re.compile(
    r"warm|cooldown|beta|init_|clip|dropout|_?loss|smoothing|(embed\w*|head|scalar)_lr"
)


@dataclass(frozen=True)
class Settings:
    """None marks what nothing says. `warmup` is in steps, or under 1 a share of them."""

    optimizer: str
    lr: float | None
    adam_lr: float
    batch_tokens: float
    weight_decay: float | None
    warmup: float | None
    decay: float | None  # a share
    floor: float | None
    betas: tuple[float | None, float | None]
    eps: float | None
    clip: float | None
    cautions: tuple[Caution, ...]


def _warmup(first: Callable[..., float | None], batch: float, context: int | None) -> float | None:
    """`first` gives the value of the first of some settings that has one."""
    given = first(*_WARMUPS)
    # Beside a ratio, no steps means that the ratio counts.
    if warmup := given or next(filter(None, map(first, _WARMUPS)), None):
        return warmup if warmup < _MOST_STEPS else max(warmup / batch, 1)
    tokens = first("warmup_tokens") or (first("warmup_samples") or 0) * (context or 0)
    return max(tokens / batch, 1) if tokens else given


def _by_hand(name: str, value: float) -> bool:
    """A plan has no dropout, and a plain loss."""
    return bool(value) if re.search("dropout|loss|smoothing", name) else name not in _LAUNCHED


def _is_spelt(own: str, value: str) -> bool:
    return spelt(value) == own


def _of_the_largest(runs: Runs, role: str) -> str | None:
    for header in headers_for(runs._used, role):
        cells = text_of(runs._used[header]).to_numpy()[np.argsort(runs.flops)]
        if said := [each for each in cells if each]:
            # The Trainer has another name for a cosine with a floor.
            to_zero = columns.words(header)[-3:] == ("lr", "scheduler", "type") and said[-1] == "cosine"
            return "cosine to zero" if to_zero else str(said[-1])
    return None


@dataclass(frozen=True)
class Measured:
    optimizer: str | None = None
    schedule: str | None = None  # as the runs name it
    context: int | None = None
    vocab: float | None = None
    weights: Mapping[str, float] = field(default_factory=dict)
    trials: Trials | None = None
    tuned: Tune | None = None
    notes: tuple[Caution, ...] = ()
    traits: Mapping[str, str] = field(default_factory=dict)  # each column's value in the largest run

    @classmethod
    def of(cls, runs: Runs | None, settings: SettingsSource | None, config: Config | None) -> "Measured":
        """With no `settings`, runs that are a sweep are their own."""
        found = cls()
        if runs is not None:
            largest = int(np.argmax(runs.flops))
            optimizer = optimizers_of(runs)[largest] or None
            context = column_of(runs, "context")[largest] if has_column(runs, "context") else math.nan
            shares = {
                name: column_of(runs, each) for name, each in columns.domains_in(runs._used.columns).items()
            }
            found = cls(
                optimizer,
                _of_the_largest(runs, "schedule"),
                int(context) if context > 0 else None,
                read_number(_of_the_largest(runs, "vocab") or ""),
                {name: each[0] for name, each in shares.items() if not np.ptp(each)},
                trials_of(runs, optimizer),
                traits={
                    trait_of(str(header)): spelt(cell)
                    for header, cell in text_of(runs._used.iloc[largest]).items()
                    if cell
                },
            )
            if settings is None and any(each.code == "sweep" for each in runs.excluded):
                with suppress(DataError):
                    settings = tune(runs)
        if settings is None:
            return found
        tuned = tuned_from(settings, found.optimizer)
        if not (found.trials and found.trials.says_mup) and (standard := without_mup(tuned)):
            note = caution("better-in-sweep", best="muP", own="the standard parametrization")
            found, tuned = replace(found, notes=(note,)), standard
        best = tuned.choices.get(schedule_key(tuned) or "")
        if best and found.kind and kind_in(best) != found.kind:
            tuned = with_choice(tuned, schedule_key(tuned) or "", lambda each: kind_in(each) == found.kind)
            found = replace(
                found, notes=(*found.notes, caution("better-in-sweep", best=best, own=found.kind))
            )
        found, tuned = found._at_its_own_choices(tuned, traits_of(config) if config else {})
        schedule = found.schedule or best or (tuned.runs and _of_the_largest(tuned.runs, "schedule"))
        return replace(
            found, optimizer=found.optimizer or tuned.optimizer, schedule=schedule or None, tuned=tuned
        )

    def _at_its_own_choices(self, tuned: Tune, built: Mapping[str, str]) -> tuple["Measured", Tune]:
        """A rate that is best with qk-norm may ruin a model that has none."""
        notes = self.notes
        for key in [key for key in tuned.choices if key not in ("clip", schedule_key(tuned))]:
            own, best = {**self.traits, **built}.get(trait_of(key)), tuned.choices.get(key)
            if own and best and own != spelt(best):
                tuned = with_choice(tuned, key, partial(_is_spelt, own))
                if key not in tuned.choices:
                    notes += (caution("better-in-sweep", best=f"{key} {best}", own=f"{key} {own}"),)
        return replace(self, notes=notes), tuned

    @property
    def course(self) -> MeasuredSchedule:
        return MeasuredSchedule(self.schedule or "", self.trials)

    @property
    def kind(self) -> str | None:
        return self.course.kind

    def settings(
        self, params: float, tokens: float, counted: Callable[[str], float], fastest: float = math.inf
    ) -> Settings:
        """What was swept comes first, then what the runs had, and for AdamW a law, up to `fastest`."""
        tuned = self.tuned and settings_of(self.tuned, tokens, counted, params)
        law, optimizer = (
            settings_of(tuned_from(USUAL_LAW), tokens, counted, params),
            self.optimizer or "adamw",
        )

        chosen = {name: each.value for name, each in tuned.settings.items() if each.matters} if tuned else {}

        def own(name: str) -> float | None:
            return self.trials.carried(name, params, tokens) if self.trials else None

        def first(*names: str) -> float | None:
            swept = [chosen[each] for each in names if each in chosen]
            held = [tuned.used(each) for each in names if tuned]
            return next((each for each in (*swept, *map(own, names), *held) if each is not None), None)

        cautions, usual = list(tuned.cautions if tuned else ()), min(law.lr or 0, fastest)
        lr, batch = (tuned.used(name) if tuned else None for name in ("lr", "batch_tokens"))
        sequences = tuned.settings.get("batch_size") if tuned else None
        if sequences and self.context and sequences.value > columns.MOST_ON_A_DEVICE:
            batch = sequences.value * self.context
            assumed = caution("batch-not-in-tokens/assumed", context=self.context)
            cautions = [assumed if each.code == assumed.code else each for each in cautions]
        lr = min(lr, fastest) if lr and tuned and tuned.law else lr
        if lr is None and _RATES[0] < (rate := own("lr") or 0) < _RATES[1]:
            lr, unlike = rate, optimizer == "adamw" and abs(math.log(rate / usual)) > math.log(_UNLIKE)
            cautions.append(caution("ladder-rate/unlike" if unlike else "ladder-rate", lr=lr, usual=usual))
        elif lr is None and optimizer == "adamw":
            lr, cautions = usual, [*cautions, *law.cautions]
        unnamed = not self.optimizer and (lr or 0) > max(_HOT * usual, _MUONS)
        if unnamed or self._is_mup:
            lr, cautions = None, [each for each in cautions if each.code != "ladder-rate"]
        if lr is None:
            cautions.append(caution("no-rate", why=self.why_no_rate))
        if batch is None and (batch := own("batch_tokens")) is None and not set(law.cautions) & set(cautions):
            cautions.append(caution("borrowed-batch"))
        elif tuned and "batch_tokens" not in tuned.settings and batch and not sequences:
            cautions.append(caution("batch-not-swept", batch=batch))
        adam_lr = first("adam_lr") if optimizer == "muon" and not self._has_one_rate else lr
        if lr and not adam_lr:
            cautions.append(caution("borrowed-adam-rate", lr=usual))
        floor, batch = first("min_lr_ratio"), batch or law.batch_tokens or 1
        swept = bool(chosen.keys() & set(_WARMUPS))
        warmup = (not swept and self.course.warmup_share) or _warmup(first, batch, self.context)
        clip = tuned.choices.get("clip") if tuned else None  # swept against none
        held = {name: own(name) for name in self.trials.knobs} if self.trials else {}
        return Settings(
            optimizer,
            lr,
            adam_lr or usual,
            batch,
            first("weight_decay"),
            warmup,
            first("decay_frac") or self.course.cooldown,
            self.course.floor(lr) if floor is None else floor,
            (first("beta1"), first("beta2")),
            first("eps"),
            first("clip") if clip is None else read_number(re.sub(OFF, "0", clip)),
            (*cautions, *self.notes, *self._apart(tuned, held)),
        )

    @property
    def init_std(self) -> float | None:
        """If every run had the same. One that follows the width is left to the user."""
        used = self.trials.runs._used if self.trials else {}
        said = {
            each for header in used if _INIT_STD.fullmatch(key_of(header)) for each in text_of(used[header])
        }
        std = read_number(said.pop()) if len(said) == 1 else None
        return std if std and 0 < std < 1 else None

    @property
    def _has_one_rate(self) -> bool:
        """The sweep says, if it gives both rates."""
        tables = (self.tuned and self.tuned._sweep and self.tuned._sweep.trials, self.trials)
        return next((each.has_one_rate for each in tables if each and "adam_lr" in each.table), False)

    @property
    def _is_mup(self) -> bool:
        return self.tuned.mup if self.tuned else bool(self.trials and self.trials.says_mup)

    @property
    def why_no_rate(self) -> str:
        if self._is_mup:
            return "The runs give muP's base rate, and a config has no muP. Set it in your own trainer."
        if self.optimizer:
            return no_rate(self.optimizer)
        return "The rate is far above AdamW's usual one, as Muon's would be. Add an optimizer column."

    def _apart(self, tuned: Tune | None, held: Mapping[str, float | None]) -> Iterator[Caution]:
        values = {key: each for key, each in held.items() if each is not None and _OF_THE_RECIPE.search(key)}
        if self.optimizer not in (None, "adamw"):  # a trainer's dump has these for every run
            values |= {key: each for key, each in held.items() if each is not None and "momentum" in key}
        if self.init_std:
            values = {key: each for key, each in values.items() if not _INIT_STD.fullmatch(key)}
        values |= {name: each.value for name, each in tuned.settings.items() if each.matters} if tuned else {}
        others = [
            f"{name_of(key)} {in_words(key, each)}" for key, each in values.items() if _by_hand(key, each)
        ]
        others += (
            [
                f"{key} {each}"
                for key, each in tuned.choices.items()
                if key not in ("clip", schedule_key(tuned))
            ]
            if tuned
            else []
        )
        if end := self.course.end:
            others.append(f"a decay that ends at {end:.0%} of the steps")
        used = self.trials.runs._used if self.trials else {}
        for header in filter(_NOT_HELD.search, used):
            if (cell := text_of(used[header]).iloc[-1]) and not re.fullmatch(f"{OFF}|0", cell):
                others.append(f"{header} {cell}")
        if others:
            yield caution("set-by-hand", settings=", ".join(others))
        theirs = tuned and tuned.runs and kind_in(_of_the_largest(tuned.runs, "schedule") or "")
        if tuned and theirs and self.kind not in (None, theirs) and not (self.notes or schedule_key(tuned)):
            yield caution("other-schedule", swept=theirs, own=self.kind)
        own, best = held.get("lr"), tuned.lr if tuned and not tuned.mup else None
        if own and best and _RATES[0] < own < _RATES[1] and abs(math.log(best / own)) > math.log(_APART):
            yield caution("other-rate", best=best, own=own)
        decay, swept = held.get("weight_decay"), tuned and tuned.settings.get("weight_decay")
        if decay is not None and swept and swept.matters and not decay / 2 <= swept.value <= 2 * decay:
            yield caution("other-decay", best=swept.value, own=decay)


UNMEASURED = Measured()
