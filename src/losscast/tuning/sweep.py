"""One optimiser's sweep, and what it says of a run at any scale."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from losscast.arrays import Array, count_distinct
from losscast.cautions import Caution, caution
from losscast.errors import DataError
from losscast.fitting.identify import tells_size_from_data
from losscast.forecasting.mixture import tails
from losscast.laws.published import TOKENS_PER_PARAM, Monomial
from losscast.lazy import special
from losscast.priors import RatePrior
from losscast.tuning.cells import BestSetting, Scale, best_in, is_a_momentum
from losscast.tuning.trend import Exponents, Trend, step_back
from losscast.tuning.trials import IS_MUP, Trials
from losscast.units import human, read_number

_NAMES = {
    "lr": "learning rate",
    "batch_tokens": "batch size",
    "batch_size": "batch size",
    "warmup": "warm-up",
    "adam_lr": "AdamW rate",
}
_FAR = 30.0
_MOST_CELLS = 200
_UNTRAINED, _ENOUGH = (6.5, 12.0), 5e8  # losses that word counts alone give, and the tokens to do better
# Set by hand. Li et al. 2025 find the batch to follow about the root of the tokens, and not the size.
_OF_BATCHES: Exponents = ((0.0, 0.1), (0.5, 0.2))
_OF_OTHERS: Exponents = ((0.0, 0.2), (0.0, 0.2))
_AS_GOOD = 0.0003  # a share of the loss
_UNDER_MUP = 0.02  # the spread of the rate's exponent in size
_UNKNOWN_RATIO = 1.0  # the spread of the log tokens that a sweep with none is taken to have had


def name_of(key: str) -> str:
    return _NAMES.get(key, key.replace("warmup", "warm-up").replace("_", " "))


def _best_of_each(trials: Trials, scales: Mapping[str, Scale]) -> list[BestSetting]:
    """The costliest cell last. The rest keep to its choices if they can, or they would bend the trend."""
    cells, choices = [rows for _, rows in trials.table.groupby("cell")], list(trials.choices)
    cells.sort(key=lambda rows: np.nanprod([rows["params"].median(), rows["tokens"].median()]))
    best, won = list[BestSetting](), dict[str, float | str]()
    for rows in reversed(cells):
        found = None
        if won:
            found = best_in(rows[(rows[list(won)] == list(won.values())).all(axis=1)], scales, choices)
        if found := found or best_in(rows, scales, choices):
            won = won or {name: each for name, each in found.tried.items() if name in choices}
            best.insert(0, found)
    return best


@dataclass(frozen=True)
class Setting:
    value: float
    low: float | None = None
    high: float | None = None
    next: float | None = None  # to try, if the best at the largest scale is at the edge of the grid
    matters: bool = True  # whether it made a difference beyond noise


@dataclass(frozen=True)
class Sweep:
    trials: Trials
    scales: Mapping[str, Scale]
    best: tuple[BestSetting, ...]  # the costliest last
    prior: RatePrior
    mup: bool
    notes: tuple[Caution, ...] = ()
    standard: "Sweep | None" = None  # its runs with no muP, if those with it won

    @classmethod
    def of(cls, trials: Trials, prior: RatePrior, *, mup: bool) -> "Sweep":
        table = trials.table
        scales = {
            name: Scale.of(name, table[name].to_numpy()) for name in trials.knobs if table[name].max() > 0
        }
        best = _best_of_each(trials, scales)
        if not best:
            remedy = "Try 4 rates a factor of 2 apart at one size."
            if "lr" not in scales:
                remedy = "The table has no lr column: add one, or name it with `--lr-column`."
            raise DataError(f"Tuning needs runs of one size and length that differ in a setting. {remedy}")
        last = best[-1]
        if _UNTRAINED[0] < last.loss < _UNTRAINED[1] and last.tokens > _ENOUGH and "lr" in last.on_edge:
            raise DataError(
                f"No run has trained: the best, at a rate of {last.tried['lr']:.2g}, ended at "
                f"{last.loss:.3g}. Check the set-up, or sweep rates ten times further out."
            )
        return cls(trials, scales, tuple(best[-_MOST_CELLS:]), prior, mup)

    def of_one_parametrization(self) -> "Sweep":
        """The best, if it tried several. Their rates are of different kinds."""
        swept = [key for key, each in self.trials.choices.items() if each in self.trials.parametrizations]
        for name in (each for each in swept if each in self.best[-1].tried):
            best = str(self.best[-1].tried[name])
            found = self.only(name, (self.trials.table[name] == best).to_numpy())
            note = caution("one-parametrization", name=name, best=best)
            plain = ~self.trials.table[name].str.fullmatch(IS_MUP).to_numpy(bool)
            with suppress(DataError):
                if IS_MUP.fullmatch(best) and plain.any():
                    found = replace(found, standard=replace(self.only(name, plain), mup=False))
            return replace(found, mup=bool(IS_MUP.fullmatch(best)), notes=(note,))
        return self

    def only(self, name: str, rows: Array) -> "Sweep":
        """At one value of a choice."""
        choices = {key: each for key, each in self.trials.choices.items() if key != name}
        trials = replace(self.trials, table=self.trials.table[rows], choices=choices)
        return replace(Sweep.of(trials, self.prior, mup=self.mup), notes=self.notes)

    @property
    def knobs(self) -> list[str]:
        return [name for name in self.scales if self._cells(name)]

    def _cells(self, name: str) -> list[BestSetting]:
        return [each for each in self.best if name in each._knobs]

    @staticmethod
    def _place(params: float, tokens: float) -> Array:
        tokens = tokens if tokens > 0 else TOKENS_PER_PARAM * params
        return np.asarray(np.nan_to_num(np.log([params, tokens])))

    def _trend(self, name: str, exponents: Exponents) -> Trend:
        cells = self._cells(name)
        points = np.array([self._place(each.params, each.tokens) for each in cells])
        centres, errors = np.array([(each._knobs[name].centre, each._knobs[name].error) for each in cells]).T
        return Trend(points, centres, errors, exponents, self.prior)

    @cached_property
    def defies_mup(self) -> bool:
        """Whether its best base rate moves by a factor of 2 with size."""
        if not (self.mup and self._cells("lr")):
            return False
        free = self._trend("lr", ((0.0, 1.0), (0.0, 0.05)))
        return bool(abs(free.slopes()[0]) * np.ptp(free.points[:, 0]) > np.log(2))

    def trend(self, name: str) -> Trend:
        prior = self.prior
        if name not in ("lr", "adam_lr"):
            return self._trend(name, _OF_BATCHES if name.startswith("batch") else _OF_OTHERS)
        if self.mup and not self.defies_mup:
            return self._trend(name, ((0.0, _UNDER_MUP), (0.0, prior.tokens_sd)))
        return self._trend(name, ((prior.size, prior.size_sd), (prior.tokens, prior.tokens_sd)))

    def likeliest(self, name: str, params: float, tokens: float) -> tuple[float, float]:
        """The mean and the spread of its best value's logarithm. A NaN is the sweep's own."""
        last = self._cells(name)[-1]
        size = params if params > 0 and last.params > 0 else last.params
        point = self._place(size, tokens if last.tokens > 0 or last.params > 0 else np.nan)
        mean, spread = (trend := self.trend(name)).at(point)
        if tokens > 0 and not last.tokens > 0:
            spread = float(np.hypot(spread, _UNKNOWN_RATIO * trend.exponents[1][1]))
        return mean, spread

    def setting(self, name: str, params: float, tokens: float, level: float) -> Setting:
        cells, (mean, spread) = (
            [each._knobs[name] for each in self._cells(name)],
            self.likeliest(name, params, tokens),
        )
        reach = special.ndtri(tails(level)[2])
        if name == "lr":
            back = step_back(cells, spread, self.prior) - self._unearned(mean, params, tokens)
            as_good = np.log(2) * np.sqrt(_AS_GOOD / self.prior.above)  # so far beside the best
            half = max(reach * spread - as_good, reach * spread / 2)
        else:  # one that hardly matters may lie anywhere in the grid
            back, half = 0.0, reach * np.hypot(spread, cells[-1].width / 2)
        if name not in ("lr", "adam_lr") and not name.startswith("batch"):  # no law carries it past the grid
            tried = np.concatenate([each.profile[0] for each in cells])
            mean = float(np.clip(mean, tried.min(), tried.max()))
        under, over = cells[-1].room if name in ("lr", "adam_lr") else (0.0, 0.0)
        offsets = np.array([back, min(-half, back, under), max(half, over)])
        value, low, high = map(self.scales[name].value, mean + offsets)
        matters = name == "lr" or name.startswith("batch") or not all(each.is_flat for each in cells)
        if not matters:  # nothing speaks for an untried one, or against the usual one
            shares = self.trials.table[name].value_counts(normalize=True)
            value = float(shares.index[0] if shares.iloc[0] > 0.5 else self._cells(name)[-1].tried[name])
        high = min(high, 1.0) if name.endswith(("_frac", "_ratio")) and value <= 1 else high
        return Setting(value, min(low, value), max(high, value), cells[-1].beyond, matters)

    def _unearned(self, mean: float, params: float, tokens: float) -> float:
        """A rise with tokens that the sweep has not shown, since its sizes and tokens go together."""
        sizes, data = np.array([(each.params, each.tokens) for each in self._cells("lr")]).T
        in_line = (
            (sizes * data > 0).all() and count_distinct(sizes) > 1 and not tells_size_from_data(sizes, data)
        )
        if not (in_line and tokens > params * data[-1] / sizes[-1]):
            return 0.0
        return max(mean - self.likeliest("lr", params, params * data[-1] / sizes[-1])[0], 0.0)

    def law(self, name: str, params: float, tokens: float, value: float) -> Monomial:
        """Through the answer."""
        slopes = self.trend(name).slopes()
        return Monomial(float(value / np.exp(slopes @ self._place(params, tokens))), *slopes.tolist())

    def cautions(self, params: float, tokens: float) -> Iterator[Caution]:
        for name in self.knobs:
            cells = self._cells(name)
            if all(each._knobs[name].is_flat for each in cells):
                ends = sorted(map(self.scales[name].value, cells[-1]._knobs[name].profile[0, [0, -1]]))
                low, high = (in_words(name, each) for each in ends)
                yield caution("no-difference", name=name_of(name), low=low, high=high)
            if name == "lr" and (last := cells[-1]._knobs[name]).between:
                yield caution("grid-gap", tried=in_words(name, last.tried), next=in_words(name, last.between))
            if edges := [each for each in cells if name in each.on_edge]:
                last = edges[-1]._knobs[name]
                yield caution(
                    "grid-edge" if cells[1:] else "grid-edge/one",
                    tuple(
                        f"{human(each.params)} on {human(each.tokens)}"
                        for each in edges
                        if each.params * each.tokens > 0
                    ),
                    name=name_of(name),
                    edges=len(edges),
                    best=len(cells),
                    tried=in_words(name, last.tried),
                    next=in_words(name, last.beyond or 0),
                )
        yield from self._edges_of_choices()
        if not (self.mup or self.trials.parametrizations) and "lr" in self.knobs and self.trials.hints_at_mup:
            yield caution("maybe-mup")
        if any(each.in_lines for each in self.best):
            yield caution("one-at-a-time")
        if self.defies_mup:
            yield caution("not-mup")
        yield from self._borrowed(params, tokens)
        yield from self.trials.runs.cautions
        yield from self.trials.cautions
        table = self.trials.table
        for name in (each for each in self.scales if each not in self.knobs):
            if table.groupby("params", dropna=False)[name].nunique().max() > 2:
                yield caution("not-compared", name=name_of(name))
        if "batch_size" in self.knobs:
            yield caution("batch-not-in-tokens")

    def _edges_of_choices(self) -> Iterator[Caution]:
        """A setting that losscast does not know may still be a number."""
        for name in (each for each in self.trials.choices if each in self.best[-1].tried):
            tried = np.unique([read_number(each) or np.nan for each in self.trials.table[name].unique()])
            best = read_number(str(self.best[-1].tried[name])) or np.nan
            if len(tried) > 2 and np.isfinite(tried).all() and best in (tried[0], tried[-1]):
                beyond = best**2 / (tried[1] if best == tried[0] else tried[-2])
                yield caution("grid-edge/one", name=name, tried=f"{best:g}", next=in_words(name, beyond))

    def _borrowed(self, params: float, tokens: float) -> Iterator[Caution]:
        sizes, data = np.array([(cell.params, cell.tokens) for cell in self.best]).T
        if tokens > 0 and not data[-1] > 0:
            yield caution("sweep-tokens-unknown")
        sizes, data = np.exp(np.array([self._place(*each) for each in zip(sizes, data, strict=True)])).T
        size, length = np.exp(self._place(params if params > 0 else sizes[-1], tokens))
        if not params > 0 and not tokens > 0:
            return
        moved = {"size": abs(np.log(size / sizes[-1])) > 0.2, "tokens": abs(np.log(length / data[-1])) > 0.2}
        unseen = {"size": count_distinct(sizes) < 2 and not self.mup, "tokens": count_distinct(data) < 2}
        if borrowed := [each for each in moved if moved[each] and unseen[each]]:
            times = [4 if each in borrowed else 1 for each in moved]
            run = f"{human(times[0] * sizes[-1])} parameters on {human(times[1] * data[-1])} tokens"
            run = run if self.best[-1].params > 0 else "a longer run"
            yield caution("borrowed-exponents", axes=" and ".join(borrowed), run=run)
        elif not (self.mup or tells_size_from_data(sizes, data)) and tells_size_from_data(
            np.append(sizes, size), np.append(data, length)
        ):
            middle = np.median(sizes)
            yield caution("borrowed-exponents/line", params=middle, tokens=middle * length / size)
        if (reach := max(size / sizes.max(), length / data.max())) > _FAR and self.best[-1].params > 0:
            yield caution("far-reach/sweep", reach=reach)


def in_words(name: str, value: float) -> str:
    if name == "batch_tokens":
        return f"{human(value)} tokens"
    if value == round(value) and 10 <= value < 1e4:
        return f"{value:,.0f}"
    if is_a_momentum(name):
        return f"{value:.3g}"
    return f"{float(f'{value:.2g}'):,.0f}" if value >= 10 else f"{value:.2g}"
