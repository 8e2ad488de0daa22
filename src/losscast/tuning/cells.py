"""The best settings at one size and token count: the centre of its near-optimal region."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from losscast.arrays import Array
from losscast.frozen import Frozen
from losscast.lazy import pd
from losscast.results import UNLISTED
from losscast.tuning.scatter import Scatter

NEAR = 0.002  # a run this far above its cell's best loss counts 1/e as much, on a fine grid
RUINED = 0.05  # a loss this far above the best is as bad as any
_GRID = 0.8  # the share of trials that lie on a setting's lines
_LITTLE_DROPOUT = 0.04
_LONGEST_STEP = np.log(4)  # past the edge
_MOST_STEPS = 2.0  # likewise
_WIDE_GAP = np.log(2.5)
_FLAT, _NEVER_FLAT = 0.0002, 0.01
_LEAST_ERROR = 0.03


def is_a_momentum(name: str) -> bool:
    return bool(re.search(r"(^|_)(beta|momentum)", name))


@dataclass(frozen=True)
class Scale:
    """A setting's values as logarithms. Zero stands two doublings under the least that was tried."""

    zero: float
    from_one: bool  # as for a momentum
    shift: float  # for a share that may as well be zero

    @classmethod
    def of(cls, name: str, values: Array) -> "Scale":
        if "dropout" in name:
            return cls(0.0, False, _LITTLE_DROPOUT)
        from_one = is_a_momentum(name) and bool(np.nanmax(values) < 1)
        least = float(np.min(values[values > 0], initial=np.inf))
        return cls(least / 4 if (values == 0).any() else 0.0, from_one, 0.0)

    def logs(self, values: Array) -> Array:
        with np.errstate(all="ignore"):
            if self.from_one:
                return np.asarray(-np.log(1 - values))
            return np.asarray(np.log(np.maximum(values, self.zero) + self.shift))

    def value(self, log: float) -> float:
        if self.from_one:
            return max(float(1 - np.exp(-log)), 0.0)
        value = float(np.exp(np.clip(log, -300, 300))) - self.shift
        value = float(f"{value:.12g}")  # so that one which was tried comes back as it was
        return value if value > 2 * self.zero + self.shift / 2 else 0.0


@dataclass(frozen=True)
class Best:
    """One setting in one cell. Its centre, error, width and places are logarithms."""

    centre: float
    error: float
    width: float  # of the region that does as well
    profile: Array  # rows of the values tried, and of the least excess loss at each
    tried: float  # the best of those
    beyond: float | None  # the next to try, if that one is at the edge
    is_flat: bool = False  # whether all did as well, within noise
    room: tuple[float, float] = (0.0, 0.0)  # how far under and over the centre the runs leave the best open
    between: float | None = None  # the next to try, if the one over the best is far off and ruined


@dataclass(frozen=True)
class BestSetting:
    params: float
    tokens: float
    lr: float | None
    batch_tokens: float | None
    on_edge: tuple[str, ...]
    tried: Mapping[str, float | str]  # the best value tried of each setting that was swept
    loss: float
    in_lines: bool  # whether its settings were varied one at a time
    _knobs: Mapping[str, Best] = field(metadata=UNLISTED, repr=False)


def _profile(places: Array, excess: Array) -> Array:
    """A run that failed under the best value did so for another reason."""
    known = np.isfinite(places)
    values = np.unique(places[known])
    least = np.array([excess[places == each].min() for each in values])
    kept = np.isfinite(least) | (values > values[least.argmin()])
    return np.array([values, least])[:, kept if kept.sum() > 1 else slice(None)]


def _past_the_edge(places: Array, excess: Array) -> float:
    """In steps, by the bend of its last three points. The edge comes first."""
    if len(places) < 3 or not np.isfinite(excess[:3]).all():
        return 0.5
    bend, slope, _ = np.polyfit((places[:3] - places[0]) / (places[0] - places[1]), excess[:3], 2)
    return float(np.clip(-slope / bend / 2, -0.5, _MOST_STEPS)) if bend > 0 else 1.0


def _best(places: Array, weights: Array, profile: Array, scale: Scale, doubt: float, noise: float) -> Best:
    """`doubt` is the error of the centre, as a share of the region's width."""
    known, (values, excess) = np.isfinite(places), profile
    centre = float(np.average(places[known], weights=weights[known] + 1e-300))
    width = float(np.sqrt(np.average((places[known] - centre) ** 2, weights=weights[known] + 1e-300)))
    at = int(excess.argmin())
    around = values[max(at - 1, 0) : at + 2]
    step, tried = float(np.ptp(around) / (len(around) - 1)), scale.value(values[at])
    order = slice(None, None, -1 if at else 1)
    # A loss that falls again on its way from the edge shows how much of the rest is noise.
    inward = np.minimum(excess[order], RUINED)
    bump = 0.0 if 0 < at < len(values) - 1 else min((np.maximum.accumulate(inward) - inward).max(), NEAR)
    if np.ptp(inward) < max(min(3 * noise, _NEVER_FLAT), NEAR + 2 * bump if len(values) > 2 else NEAR / 2):
        return Best(centre, max(np.ptp(values) / 3, _LEAST_ERROR), width, profile, tried, None, True)
    if 0 < at < len(values) - 1 or not tried or inward[1] < _FLAT:
        error, top, between = max(width * doubt, step / 6, _LEAST_ERROR), values[at], None
        # A run that blew up says that its rate is too high, and nothing of where the loss turns.
        if 0 < at < len(values) - 1 and excess[at + 1] >= RUINED:
            under, over = np.diff(around)
            past = under * (_past_the_edge(values[at::-1], excess[at::-1]) + 0.5)
            top += min(past, over / 2, _LONGEST_STEP)
            if over > _WIDE_GAP:
                between = scale.value(values[at] + min(over / 2, _LONGEST_STEP))
        return Best(
            centre, error, width, profile, tried, None, False, (values[at] - centre, top - centre), between
        )
    step = min(step, _LONGEST_STEP)
    step, past = step if at else -step, _past_the_edge(values[order], excess[order])
    furthest = np.sign(step) * min(abs(step) * (max(past, 0) + 0.5), 1.5 * _LONGEST_STEP)
    error = abs(step) * (0.35 + np.clip(past, 0, 1) / 2)
    past = min(past, 0.5 if at else 1.0) * step  # a cliff may lie just above
    room = (min(furthest, 0) - past, max(furthest, 0) - past)
    return Best(values[at] + past, error, width, profile, tried, scale.value(values[at] + step), False, room)


def _deciding(trials: Any, name: str, others: list[str]) -> Any:
    """The trials that show a setting. Where it was varied only with the rest held, those of its best line."""
    if not others:
        return trials
    lines = [line for _, line in trials.groupby(others, dropna=False) if len(line) > 1]
    fullest = [line for line in lines if line[name].nunique() == trials[name].nunique()]
    if not fullest or sum(map(len, lines)) > _GRID * len(trials):
        return trials
    return min(fullest, key=lambda line: line["loss"].min())


def _knob(
    places: Array, leading: Array, excess: Array, scale: Scale, noise: float, *, at_random: bool
) -> Best:
    """`leading` has each trial's value of the first setting that they differ in."""
    # On a coarse grid the neighbours must count too, or the centre would stick to a point.
    first = _profile(leading, excess)[1]
    beside = np.minimum(first[max(first.argmin() - 1, 0) : first.argmin() + 2], RUINED / 2)
    rise = beside.sum() / (len(beside) - 1)
    weights, doubt = (
        np.exp(-excess / max(NEAR, 0.6 * rise, noise)),
        np.clip(noise / max(rise, NEAR), 0.25, 1.0),
    )
    if at_random:  # a few runs decide
        doubt = max(doubt, np.linalg.norm(weights) / weights.sum())
    return _best(places, weights, _profile(places, excess), scale, float(doubt), noise)


def best_in(rows: Any, scales: Mapping[str, Scale], choices: Sequence[str]) -> BestSetting | None:
    """None if nothing was swept here."""
    swept, chosen = ([name for name in each if rows[name].nunique() > 1] for each in (scales, choices))
    if not (swept and np.isfinite(rows["loss"]).any()):
        return None
    # Seeds of one setting count once.
    names = [*swept, *chosen]
    trials = rows.groupby(names, as_index=False, dropna=False)["loss"].mean()
    if not np.isfinite(least := trials["loss"].min()):
        return None
    seeds = rows[np.isfinite(rows["loss"])].groupby(names, dropna=False)["loss"].sem()
    noise, knobs, tried, in_lines = float(seeds.median() / least) if seeds.count() else 0.0, {}, {}, False
    logs = pd.DataFrame({name: scales[name].logs(trials[name].to_numpy(dtype=float)) for name in swept})
    at_random = len(names) > 1 and trials[swept[0]].nunique() > _GRID * len(trials)
    excess = trials["loss"].to_numpy() / least - 1
    scatter = Scatter.of(logs.to_numpy(), trials[chosen], excess) if at_random else None
    for name in names:
        own = _deciding(trials, name, [each for each in names if each != name])
        own = own if np.isfinite(own["loss"]).any() else trials
        winner, in_lines = own.loc[own["loss"].idxmin()], in_lines or own is not trials
        tried[name] = float(winner[name]) if name in swept else str(winner[name])
        if name in chosen and own.groupby(name)["loss"].min().max() / winner["loss"] - 1 < 4 * noise:
            tried[name] = str(rows[name].mode().iloc[0])  # it makes no difference, so it stays
        if name in swept:
            alike = own[(own[chosen] == winner[chosen]).all(axis=1)]
            own = alike if alike[name].nunique() == own[name].nunique() else own
            first = next(each for each in swept if own[each].nunique() > 1)
            places, leading = (logs.loc[own.index, each].to_numpy() for each in (name, first))
            excess = own["loss"].to_numpy() / own["loss"].min() - 1
            if scatter:
                places, excess = scatter.profile(swept.index(name), has_cliff=name == "lr")
                leading = places
            knobs[name] = _knob(places, leading, excess, scales[name], noise, at_random=at_random)
    tried |= scatter.choices if scatter else {}
    lr, batch = (
        scales[each].value(knobs[each].centre) if each in knobs else None for each in ("lr", "batch_tokens")
    )
    edges = tuple(name for name in swept if knobs[name].beyond is not None)
    params, tokens = (float(rows[each].median()) for each in ("params", "tokens"))
    return BestSetting(params, tokens, lr, batch, edges, Frozen(tried), float(least), in_lines, Frozen(knobs))
