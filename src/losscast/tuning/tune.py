"""The `tune` verb: the best learning rate and batch size, as power laws in size and tokens."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from losscast.cautions import caution
from losscast.errors import InputError
from losscast.fields import SettingsSource
from losscast.frozen import Frozen
from losscast.laws.published import PUBLISHED_SETTINGS, Monomial
from losscast.requests import verb
from losscast.results import UNLISTED, Result, frame_of
from losscast.runs.read import finished_runs
from losscast.runs.table import Runs
from losscast.transformer.flops import training_flops
from losscast.tuning.request import TuneRequest
from losscast.tuning.sweep import BestSetting, Sweep, read_sweep
from losscast.units import one_of

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Tune(Result):
    """None marks a setting that was not swept, or a range that a published law does not give."""

    params: float
    tokens: float
    lr: float | None
    lr_low: float | None = None
    lr_high: float | None = None
    batch_tokens: float | None
    batch_tokens_low: float | None = None
    batch_tokens_high: float | None = None
    level: float | None = None
    law: str | None = None
    laws: Mapping[str, Monomial]
    best: tuple[BestSetting, ...] = ()
    runs: Runs | None = field(default=None, metadata=UNLISTED)
    _sweep: Sweep | None = field(default=None, metadata=UNLISTED)

    @property
    def frame(self) -> "DataFrame":
        """The best setting at each size and token count of the sweep."""
        return frame_of(self.best)


@verb(TuneRequest)
def tune(request: TuneRequest) -> Tune:
    sweep, law, size, data = request.sweep, request.law, request.params, request.tokens
    if size is None or data is None:
        raise InputError("Name the run to tune for, with both `--params` and `--tokens`.")
    if sweep is not None:
        return _from_sweep(read_sweep(finished_runs(sweep)), size, data, request.level)
    if law is None:
        offers = "; ".join(f"{name} ({known.units})" for name, known in PUBLISHED_SETTINGS.items())
        raise InputError(f"Give either a sweep or one published `--law`: {offers}.")
    name = one_of(law, PUBLISHED_SETTINGS, "law")
    known, run = PUBLISHED_SETTINGS[name], (size, data, training_flops(size, data))
    return Tune(
        params=size,
        tokens=data,
        lr=known.lr.at(*run),
        batch_tokens=known.batch_tokens.at(*run),
        law=name,
        laws=Frozen({"lr": known.lr, "batch_tokens": known.batch_tokens}),
        cautions=(caution("borrowed-settings", source=known.source, units=known.units),),
    )


def _from_sweep(sweep: Sweep, params: float, tokens: float, level: float) -> Tune:
    answers: dict[str, Any] = {"lr": None, "batch_tokens": None}
    for name, trend in sweep.trends.items():
        answers |= zip(
            (name, f"{name}_low", f"{name}_high"), trend.predict(params, tokens, level), strict=True
        )
    return Tune(
        params=params,
        tokens=tokens,
        **answers,
        level=level,
        laws=Frozen({name: trend.law for name, trend in sweep.trends.items()}),
        best=sweep.best,
        runs=sweep.runs,
        cautions=(*sweep.cautions, *sweep.doubts(params, tokens)),
        _sweep=sweep,
    )


def settings_of(
    source: SettingsSource, tokens: float, counted: Callable[[str], float], params: float
) -> Tune:
    """The settings of one run, from an earlier `Tune`, a sweep, or a published law's name.

    `counted` gives the run's size under each convention, and `params` is for a sweep that names none.
    """
    if isinstance(source, str) and not Path(source).suffix and not Path(source).exists():
        source = tune(None, params, tokens, law=one_of(source, PUBLISHED_SETTINGS, "settings"))
    elif not isinstance(source, Tune):
        source = tune(source, params, tokens)
    if source._sweep is None:
        return tune(None, counted(PUBLISHED_SETTINGS[source.law or ""].embeddings), tokens, law=source.law)
    theirs = source._sweep.runs.embeddings
    return _from_sweep(source._sweep, counted(theirs) if theirs else params, tokens, source.level or 0.9)
