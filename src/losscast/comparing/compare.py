"""The `compare` verb."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from losscast.arrays import Array
from losscast.cautions import Caution, caution
from losscast.comparing import names
from losscast.comparing.advice import Evidence, Target, run_at
from losscast.comparing.aims import Aim, Aims, aim_weights, same_yardstick
from losscast.comparing.alternatives import are_alternatives
from losscast.comparing.batch import Batch, Match
from losscast.comparing.multiplier import LARGEST
from losscast.comparing.next_recipe import next_recipe
from losscast.comparing.paired import PairedComparison
from losscast.comparing.parents import Lineage, likely_baseline, lineage_of
from losscast.comparing.reading import read_recipes
from losscast.comparing.recipes import Recipe
from losscast.comparing.request import CompareRequest
from losscast.comparing.result import Comparison, MetricGap, Rival
from losscast.comparing.slopes import LossSlope
from losscast.comparing.speeds import has_speed
from losscast.errors import DataError, InputError
from losscast.forecasting.cautions import TESTED_REACH
from losscast.forecasting.space import Points
from losscast.forecasting.targets import at_ratio, completed, read_targets
from losscast.frozen import Frozen
from losscast.hardware.machine import hardware_of
from losscast.options import Equal
from losscast.priors import priors_of
from losscast.requests import verb_of_tables
from losscast.runs import metrics
from losscast.runs.options import several

_SURE = 0.1  # the chance that luck gives a verdict on any of a change's other metrics


def _compare(request: CompareRequest) -> Comparison:
    wanted, named = aim_weights(request.aim), several(request.reading.get("loss"))
    if named and all(map(metrics.is_score, named)):  # a score is never taken for a loss
        wanted = wanted or dict.fromkeys(named, 1.0)
        request = request.but(reading={key: each for key, each in request.reading.items() if key != "loss"})
    entries = read_recipes(request, (*wanted, *(request.accuracy or ())))
    aims = Aims.of(entries, request, wanted)
    entries, baseline = aims.entries, entries.baseline or likely_baseline(entries.recipes)
    loss = (
        aims.aim
        if not aims.aim.is_score
        else Aim.of(dict.fromkeys(entries.losses, 1.0), False)
        if entries.losses
        else None
    )
    recipes = Recipe.all_of(entries.recipes, baseline, aims.aim, loss, one_yardstick=entries.by is not None)
    if not (recipes[baseline].seeds or recipes[baseline].blown):
        why = (
            recipes[baseline].cautions()[0].facts["why"]
            if recipes[baseline].waiting
            else "its runs were set aside"
        )
        raise DataError(
            f"The baseline, {baseline}, has no result: {why}. Wait for it, or choose another with "
            f"`--baseline`."
        )
    timed = any(has_speed(run) for each in recipes.values() for run in each.seeds)
    if request.equal == "time" and not timed:
        raise InputError(
            "`--equal time` needs a column of speed or time, such as tokens_per_sec or gpu_hours."
        )
    equal: Equal = request.equal or ("time" if timed else "compute")  # type: ignore[assignment]
    batch = Batch(recipes, baseline, aims.aim, equal, priors_of(request.prior), request.level)
    return _Judge(request, aims, batch, lineage_of(entries.recipes, baseline, request.stacked)).comparison()


compare = verb_of_tables(CompareRequest, _compare)


@dataclass(frozen=True)
class _Judge:
    request: CompareRequest
    aims: Aims
    batch: Batch
    lineage: Lineage

    def _rough_gain(self, match: Match) -> float:
        """At equal cost, before any doubt is weighed."""
        if (pairs := self.batch.pairs(match)) is None:
            return -math.inf
        top = pairs.points[[-1, -1]]
        fall = 0.0
        if pairs.saving:
            step = np.array([0, 0.5])
            fall = -np.diff(
                self.batch.slope_for(match).badness(
                    Points(top.log_params + step, top.log_tokens + step, top.sparsity)
                )
            ).item()
        return float(pairs.gaps[-1] + fall * pairs.saving)

    @cached_property
    def _parents(self) -> dict[str, list[str]]:
        """What each change is judged against. Where rows may be stacked, the other reading follows."""
        baseline, found = self.batch.baseline, {}
        for name, options in self.lineage.parents.items():
            if baseline in options:
                found[name] = sorted(options, key=lambda parent: abs(self._rough_gain((parent, name))))
            elif options[1:] or self.lineage.parts[options[0]].keys() < self.lineage.parts[name].keys():
                best = max(options, key=lambda part: (self._rough_gain((baseline, part)), part))
                found[name] = [best if self.batch.recipes[best].seeds else baseline]
            else:
                found[name] = options
        return found

    @cached_property
    def _matches(self) -> list[Match]:
        return [(parent, name) for name, parents in self._parents.items() for parent in parents]

    @cached_property
    def _paired(self) -> dict[Match, PairedComparison]:
        return self.batch.compared(self._matches)

    @cached_property
    def _checks(self) -> dict[Match, tuple[MetricGap, ...]]:
        batch, found = self.batch, {match: list[MetricGap]() for match in self._matches}
        for aim in self.aims.checks:
            shared = None if aim.is_score or batch.aim.is_score else batch
            other = Batch(batch.recipes, batch.baseline, aim, batch.equal, batch.priors, batch.level, shared)
            for match, paired in other.compared(self._matches).items():
                found[match].append(paired.as_check(1 - _SURE / math.sqrt(len(self.aims.checks))))
        return {match: tuple(each) for match, each in found.items()}

    @cached_property
    def _where(self) -> dict[str, Array] | None:
        """The target, as `forecast` would complete it from the baseline's runs."""
        request, batch = self.request, self.batch
        if not (request.params or request.tokens or request.flops):
            return None
        given = read_targets(params=request.params, tokens=request.tokens, flops=request.flops)
        known = next(
            each
            for each in (batch.recipes[batch.baseline], *batch.recipes.values())
            if each.seeds or each is [*batch.recipes.values()][-1]
        )
        meter, points = (
            batch.slope_of(known.name).meter if known.seeds else self.aims.entries.tables[0].meter,
            known.layout.place(known.seeds or known.blown),
        )
        if len(given) > 1:
            return completed(given, meter)
        slope = batch.slope_of(known.name)
        if (
            known.seeds
            and isinstance(slope, LossSlope)
            and slope.study.space.only_size
            and "params" not in given
        ):
            return slope.study.resolve(given)[0]
        return at_ratio(given, float(np.median(np.exp(points.ratio))), meter)

    def _target(self, paired: PairedComparison | None) -> Target | None:
        if self._where is None:
            return None
        point = Points.of(self._where["params"], self._where["tokens"])
        if paired is None:
            return Target(point, None, hardware_of(self.request))
        layout, space = (
            paired.parent.layout,
            paired.slope.study.space if isinstance(paired.slope, LossSlope) else None,
        )
        point = space.place(self._where) if space and layout.on_line else paired.slope.at_equal_compute(point)
        return Target(point, self._parent_level(paired, point), hardware_of(self.request))

    def _parent_level(self, paired: PairedComparison, point: Points) -> float | None:
        """Its own forecast, or the baseline's moved to pass through its largest run."""
        parent, baseline = paired.parent, self.batch.recipes[self.batch.baseline]
        if paired.slope.recipe is parent or not baseline.seeds:
            return None
        slope, cells = self.batch.slope_of(baseline.name), parent.cells(self.batch.aim)
        if parent is baseline:
            return None if slope.borrowed else slope.badness(point).item()
        there, here = slope.badness(Points.join(point, cells.points[[-1]]))
        return float(there - here + cells.badness[-1])

    def _rival(self, name: str, vouched: bool) -> Rival:
        def judged(parent: str, other: float | None = None) -> Rival:
            paired = self._paired.get((parent, name))
            return Evidence(
                parent=self.batch.recipes[parent],
                change=self.batch.recipes[name],
                paired=paired,
                checks=self._checks[parent, name],
                target=self._target(paired),
                equal=self.batch.equal,
                one_yardstick=vouched,
                other_reading=other,
            ).rival(checks_decide=self.aims.decide)

        parent, *others = self._parents[name]
        return judged(parent, judged(others[0]).chance if others else None)

    def comparison(self) -> Comparison:
        batch, entries, vouched = self.batch, self.aims.entries, same_yardstick(self.aims.entries)
        rivals = {name: self._rival(name, vouched) for name in self._parents}

        @cache
        def gain(name: str) -> float:
            """Over the baseline."""
            if name == batch.baseline:
                return 0.0
            if math.isnan((rival := rivals[name]).lead.gain):
                return math.inf if rival.remark == "parent-diverged" else -math.inf
            return (
                gain(rival.parent) + rival.lead.gain
                if math.isfinite(gain(rival.parent))
                else self._rough_gain((batch.baseline, name))
            )

        @cache
        def contents(name: str) -> dict[str, str]:
            parent = rivals[name].parent
            alone = parent == batch.baseline or (self.lineage.doubtful and len(self._parents[name]) > 1)
            return (
                self.lineage.parts[name]
                if alone
                else contents(parent)
                | {key: each for key, each in self.lineage.parts[name].items() if key not in contents(parent)}
            )

        def alternatives(*two: str) -> bool:
            if all(each in rivals and rivals[each].remark == "parent-diverged" for each in two):
                return True  # one cure is enough, and no run shows what either costs
            seeds = [
                batch.recipes[each].seeds if each in batch.recipes else [] for each in (*two, batch.baseline)
            ]
            runs = (seeds[0][0], seeds[1][0], seeds[2][0]) if all(seeds) else None
            first, second = (names.without_shared(each, batch.recipes) for each in two)
            return are_alternatives(first, second, entries.by, runs)

        # Where the baseline blew up, the changes that did not still differ among themselves.
        ends = {
            name: each.cells(batch.aim).badness[-1] if each.seeds else math.inf
            for name, each in batch.recipes.items()
        }
        ranking = sorted(
            batch.recipes, key=lambda name: (-gain(name), ends[name], name != batch.baseline, name)
        )
        ranked = [rivals[name] for name in ranking if name in rivals]
        taken = next_recipe(
            ranked,
            {name: contents(name) for name in rivals},
            {name: gain(name) for name in rivals},
            alternatives,
        )
        best = max(
            ranked,
            key=lambda each: (
                each.advice == "adopt",
                np.nan_to_num(each.lead.gain, nan=math.inf if each.chance > 0.5 else -math.inf),
            ),
        )
        paired, where = self._paired.get((best.parent, best.name)), self._where
        return Comparison(
            multiplier=best.lead.multiplier,
            low=best.lead.low,
            high=best.lead.high,
            verdict=best.lead.verdict,
            best=best.name,
            level=batch.level,
            baseline=batch.baseline,
            aim=batch.aim.name,
            aim_is_score=batch.aim.is_score,
            params=where["params"].item() if where else None,
            tokens=where["tokens"].item() if where else None,
            currency=hardware_of(self.request).currency,
            rivals=tuple(rivals.values()),
            ranking=tuple(ranking),
            next_recipe=taken.changes,
            left_out=taken.left_out,
            confirming_run=run_at(paired, "seed", paired.pairs.points[[-1]])
            if paired and not taken.tested
            else None,
            seed_noise=next((each.noise for each in self._paired.values()), batch.noise).typical,
            repeats=batch.noise.repeats,
            run_count=sum(len(each.seeds) for each in batch.recipes.values()),
            seeds=Frozen({name: self._seeds(each) for name, each in batch.recipes.items()}),
            inputs=entries.tables,
            cautions=_merged(
                [
                    *self._cautions(ranked, vouched),
                    *entries.cautions,
                    *self.aims.cautions,
                    *self.lineage.cautions,
                    *(each for table in entries.tables for each in table.cautions),
                ]
            ),
        )

    def _seeds(self, recipe: Recipe) -> Array:
        values = np.array([self.batch.aim.badness(run) for run in recipe.seeds])
        flops = recipe.layout.place(recipe.seeds).where(self.aims.entries.tables[0].meter)["flops"]
        return np.array([flops, np.abs(values) if self.batch.aim.is_score else np.exp(values)])

    def _cautions(self, rivals: list[Rival], vouched: bool) -> Iterator[Caution]:
        batch, layout = self.batch, self.batch.recipes[self.batch.baseline].layout
        for name in sorted(batch.recipes):
            yield from batch.recipes[name].cautions()
        entries = self.aims.entries
        if not entries.baseline and entries.by and rivals[1:]:
            yield caution("assumed-baseline", name=batch.baseline)
        ways = np.sign([each.measured.gain for each in rivals if each.parent == batch.baseline])
        if len(batch.recipes[batch.baseline].seeds) == 1 and abs(np.nansum(ways)) >= max(0.8 * len(ways), 6):
            yield caution("lone-baseline", name=batch.baseline)
        if not vouched:
            yield caution("same-evaluation")
        if layout.on_line and layout.known != ("flops",):
            yield caution(
                "assumed-ratio",
                axis=layout.known[0],
                ratio=np.exp(layout.place(batch.recipes[batch.baseline].seeds[:1]).ratio.sum()),
            )
        elif len(layout.known) < 2 and layout.known != ("flops",):
            missing = " or ".join(
                word for key, word in (("params", "size"), ("tokens", "tokens")) if key not in layout.known
            )
            yield caution("assumed-equal/target" if self._where else "assumed-equal", missing=missing)
        for rival in rivals:
            if (paired := self._paired.get((rival.parent, rival.name))) is None:
                continue
            if rival.remark == "other-evaluation":
                yield caution(
                    "different-evaluations", name=rival.name, apart=np.exp(np.abs(paired.pairs.gaps).min())
                )
            if rival.equal != batch.equal:
                yield caution("speed-unknown", [rival.name])
            if len(rivals) == 1 and (rival.lead.low == 0 or rival.lead.high == np.inf):
                yield caution("multiplier-capped", name=rival.name, largest=LARGEST)
            yield from paired.slope.cautions(batch.level)
        reaches = [each.lead.flops / each.adjusted.flops for each in rivals]
        if (reach := np.fmax.reduce(reaches)) > TESTED_REACH:
            yield caution("far-reach/compare", reach=reach)


def _merged(cautions: list[Caution]) -> tuple[Caution, ...]:
    """What is said alike of several runs or tables is said once."""
    merged: dict[str, Caution] = {}
    for each in cautions:
        first = merged.setdefault(each.message, each)
        merged[each.message] = replace(first, runs=tuple(dict.fromkeys(first.runs + each.runs)))
    return tuple(merged.values())
