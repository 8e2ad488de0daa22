"""The `compare` verb."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from losscast.arrays import Array
from losscast.cautions import Caution, caution, merged
from losscast.comparing.advice import Evidence, run_at
from losscast.comparing.aims import Aim, Aims, aim_weights, same_yardstick
from losscast.comparing.baseline import likely_baseline
from losscast.comparing.batch import Batch, Match
from losscast.comparing.blocks import drifts, without_blocks
from losscast.comparing.branches import branch_tokens, from_checkpoints
from losscast.comparing.labels import in_time, note_of
from losscast.comparing.multiplier import LARGEST
from losscast.comparing.paired import PairedComparison
from losscast.comparing.parents import Lineage, lineage_of, with_reseeds_merged
from losscast.comparing.ranking import Ranking
from losscast.comparing.rates import headroom
from losscast.comparing.reading import read_recipes
from losscast.comparing.recipes import Recipe
from losscast.comparing.request import CompareRequest
from losscast.comparing.result import Comparison, MetricGap, Rival, Stack
from losscast.comparing.retries import with_retries_apart
from losscast.comparing.speeds import has_speed, logs_speed
from losscast.comparing.stacking import stacking_of
from losscast.comparing.target import Target
from losscast.comparing.yardsticks import refuse_a_ladder, refuse_two_levels, unlike_seeds
from losscast.errors import DataError, InputError
from losscast.forecasting.cautions import TESTED_REACH
from losscast.frozen import Frozen
from losscast.hardware.machine import hardware_of
from losscast.options import Equal, FallbackText
from losscast.priors import priors_of
from losscast.requests import verb_of_tables
from losscast.runs import metrics
from losscast.runs.options import several

_CAUTIONS = {
    "other-tokenizer": "tokenizers/named",
    "other-data": "training-loss/named",
    "other-cost": "other-cost",
    "other-start": "other-cost/start",
    "other-measure": "different-evaluations/said",
    "other-context": "other-contexts",
    "undertuned": "undertuned",
}
_APART = 0.003
_LARGE = 0.04  # few changes move a loss or a score this far
_SURE = 0.1  # the chance that luck gives a verdict on any of a change's other metrics


def _compare(request: CompareRequest) -> Comparison:
    wanted, named = aim_weights(request.aim), several(request.reading.get("loss"))
    if named and all(map(metrics.is_score, named)):  # a score is never taken for a loss
        wanted = wanted or dict.fromkeys(named, 1.0)
        request = request.but(reading={key: each for key, each in request.reading.items() if key != "loss"})
    entries = with_retries_apart(read_recipes(request, (*wanted, *(request.accuracy or ()))))
    entries = from_checkpoints(entries, request.continued)
    aims = Aims.of(entries, request, wanted)
    baseline = entries.baseline or likely_baseline(entries.recipes, aims.aim if entries.by else None)
    tables, reseeds = with_reseeds_merged(aims.entries.recipes, baseline, request.stacked)
    losses = [name for each in (aims.aim, *aims.checks) if not each.is_score for name in each.weights]
    tables, blocks = without_blocks(tables, baseline, tuple(dict.fromkeys(losses)), in_time(entries.rows))
    entries = replace(aims.entries, recipes=tables)
    loss = (
        aims.aim
        if not aims.aim.is_score
        else Aim.of(dict.fromkeys(entries.losses, 1.0), False)
        if entries.losses
        else None
    )
    recipes = Recipe.all_of(entries, baseline, aims.aim, loss)
    if not (recipes[baseline].seeds or recipes[baseline].blown):
        why = (
            recipes[baseline].cautions()[-1].facts["why"]
            if recipes[baseline].waiting
            else "its runs were set aside"
        )
        raise DataError(
            f"The baseline, {baseline}, has no result: {why}. Wait for it, or choose another with "
            f"`--baseline`."
        )
    doubts = unlike_seeds(recipes, entries, aims.aim)
    refuse_two_levels(recipes, baseline, aims.aim)
    refuse_a_ladder(recipes, baseline)
    aims = replace(aims, entries=entries, cautions=(*aims.cautions, *reseeds, *blocks, *doubts))
    timed = any(has_speed(run) for each in recipes.values() for run in each.seeds)
    if request.equal == "time" and not timed and isinstance(request.equal, FallbackText):
        request = request.but(equal=None)
    if request.equal == "time" and not timed:
        raise InputError(
            "`--equal time` needs a column of speed or time, such as tokens_per_sec or gpu_hours."
        )
    equal: Equal = request.equal or ("time" if timed else "compute")  # type: ignore[assignment]
    batch = Batch(recipes, baseline, aims.aim, equal, priors_of(request.prior), request.level)
    title = entries.tables[0].sources[0].title
    seems = stacking_of(entries.recipes, baseline, aims.aim, title) if entries.by else "unknown"
    lineage = lineage_of(entries.recipes, baseline, request.stacked, seems)
    return _Judge(request, aims, batch, lineage).comparison()


compare = verb_of_tables(CompareRequest, _compare)


@dataclass(frozen=True)
class _Judge:
    request: CompareRequest
    aims: Aims
    batch: Batch
    lineage: Lineage

    @cached_property
    def _parents(self) -> dict[str, list[str]]:
        """What each change is judged against. Where rows may be stacked, the other reading follows."""
        baseline, found = self.batch.baseline, {}
        for name, options in self.lineage.parents.items():
            if baseline in options or name in self.lineage.either_way:
                found[name] = sorted(options, key=lambda parent: abs(self.batch.rough_gain((parent, name))))
            elif options[1:] or self.lineage.parts[options[0]].keys() < self.lineage.parts[name].keys():
                steady = [each for each in options if not self.batch.recipes[each].blown] or options
                best = max(steady, key=lambda part: (self.batch.rough_gain((baseline, part)), part))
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
    def _target(self) -> Target | None:
        return Target.of(self.request, self.batch)

    @cached_property
    def _drifts(self) -> dict[str, float]:
        batch = self.batch
        direct = [
            batch.baseline,
            *(name for name, each in self._parents.items() if each[0] == batch.baseline),
        ]
        return drifts({name: batch.recipes[name] for name in direct}, batch.baseline, batch.aim)

    def _rival(self, name: str, vouched: bool) -> Rival:
        room = headroom(self.batch.recipes[name], self.batch.recipes, self.batch.aim)

        def judged(parent: str, other: float | None = None) -> Rival:
            paired = self._paired.get((parent, name))
            return Evidence(
                parent=self.batch.recipes[parent],
                change=self.batch.recipes[name],
                paired=paired,
                checks=self._checks[parent, name],
                target=self._target,
                equal=self.batch.equal,
                one_yardstick=vouched,
                checks_decide=self.aims.decide,
                headroom=room,
                drift=self._drifts.get(name, 0) if parent == self.batch.baseline else 0,
                other_reading=other,
                asked_either_start=bool(self.request.continued),
            ).rival()

        parent, *others = self._parents[name]
        return judged(parent, judged(others[0]).chance if others else None)

    def _stack(self, steps: list[Rival], vouched: bool) -> Stack | None:
        """Gains that are each within the noise may add up to one that is not."""
        if not steps:
            return None
        top = steps[-1].name
        lineage = replace(self.lineage, parents={**self.lineage.parents, top: [steps[0].parent]})
        whole = replace(self, lineage=lineage)._rival(top, vouched)
        gaining = tuple(each.name for each in steps if each.lead.gain > 0)
        return Stack(gaining, whole) if whole.advice == "adopt" and gaining[1:] else None

    def comparison(self) -> Comparison:
        batch, entries, vouched = self.batch, self.aims.entries, same_yardstick(self.aims.entries)
        rivals = {name: self._rival(name, vouched) for name in self._parents}
        ranking = Ranking(batch, rivals, self.lineage, entries.by)
        ranked, best, stack = (
            ranking.rivals_in_order,
            ranking.best,
            self._stack(ranking.unclear_steps, vouched),
        )
        taken = ranking.next_recipe(stack.changes if stack else ())
        paired, where = self._paired.get((best.parent, best.name)), self._target and self._target.where
        return Comparison(
            multiplier=best.lead.multiplier,
            low=best.lead.low,
            high=best.lead.high,
            verdict=best.lead.verdict,
            advice=best.advice,
            best=best.name,
            level=batch.level,
            baseline=batch.baseline,
            continued=entries.continued,
            base=entries.base,
            branch_tokens=branch_tokens(batch.recipes.values()),
            aim=batch.aim.name,
            aim_is_score=batch.aim.is_score,
            params=where["params"].item() if where else None,
            tokens=where["tokens"].item() if where else None,
            flops=where["flops"].item() if where else None,
            asked=tuple(each for each in ("params", "tokens", "flops") if getattr(self.request, each)),
            currency=hardware_of(self.request).currency,
            rivals=tuple(rivals.values()),
            ranking=tuple(ranking.names),
            next_recipe=taken.changes,
            stack=stack,
            left_out=taken.left_out,
            confirming_run=run_at(paired, "seed", paired.pairs.points[[-1]])
            if paired and not taken.tested
            else None,
            seed_noise=next((each.noise for each in self._paired.values()), batch.noise).typical,
            repeats=batch.noise.repeats,
            run_count=sum(len(each.seeds) for each in batch.recipes.values()),
            seeds=Frozen({name: self._seeds(each) for name, each in batch.recipes.items()}),
            inputs=entries.tables,
            cautions=merged(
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

    def _against_its_own_forecast(self, rival: Rival) -> Iterator[Caution]:
        """`forecast` on one recipe's runs has its own error, which a gap between pairs does not."""
        paired, at = self._paired.get((rival.parent, rival.name)), rival.target
        if not (self._target and paired and at and len(paired.pairs) > 2) or self.batch.aim.is_score:
            return
        if not (slope := self.batch.slope_of(rival.name)).borrowed:
            alone, loss = (
                math.exp(
                    slope.badness(self._target.point(paired)).item() + self._target.repeats(slope, paired)
                ),
                at.baseline_loss - at.loss_gap,
            )
            if abs(alone / loss - 1) > _APART:
                yield caution("paired-gap", name=rival.name, loss=loss, alone=alone)

    def _cautions(self, rivals: list[Rival], vouched: bool) -> Iterator[Caution]:
        batch, layout = self.batch, self.batch.recipes[self.batch.baseline].layout
        for name in sorted(batch.recipes):
            yield from batch.recipes[name].cautions()
        entries = self.aims.entries
        by_settings = "," in (entries.by or "") and self.request.baseline is None
        if (by_settings or not entries.baseline) and entries.by and rivals[1:]:
            yield caution("assumed-baseline", name=batch.baseline)
        swept = [
            batch.recipes[name]
            for name, runs in entries.recipes.items()
            if len({run.stated.lr for run in runs}) > 1
        ]
        if best := [
            f"{each.name} {run.stated.lr:.2g}"
            for each in swept
            for run in each.seeds[:1]
            if run.stated.lr and len({one.stated.lr for one in each.seeds}) == 1
        ]:
            yield caution("sweep/rates", best=best)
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
            yield caution("assumed-equal/target" if self._target else "assumed-equal", missing=missing)
        if uneven := [name for name, each in batch.recipes.items() if each.is_measured_in_steps]:
            yield caution("unequal-steps", uneven)
        for rival in rivals:
            if (paired := self._paired.get((rival.parent, rival.name))) is None:
                continue
            if rival.remark == "other-evaluation":
                entry = "different-evaluations/leak" if vouched else "different-evaluations"
                yield caution(entry, name=rival.name, apart=np.exp(np.abs(paired.pairs.gaps).min()))
            if paired.parent.continued != paired.change.continued:
                tokens = (
                    (rival.crossing_flops or math.nan)
                    / paired.flops(paired.top)[0]
                    * np.exp(paired.top.log_tokens[0])
                )
                if not self._target:
                    yield caution("catches-up/at" if tokens > 0 else "catches-up", tokens=tokens)
                elif tokens > 0:
                    yield caution("catches-up/target", tokens=tokens)
            if rival.remark == "other-code":
                yield caution("lone-baseline/code", [rival.name], name=batch.baseline)
            if rival.remark in _CAUTIONS:
                yield caution(_CAUTIONS[rival.remark], name=rival.name)
            note = next(filter(None, map(note_of, paired.change.seeds)), None)
            if note and abs(rival.measured.gain) > _LARGE:
                yield caution("noted", name=rival.name, note=note[:100])
            elif (
                note
                and rival.speed
                and rival.advice != "unclear"
                and rival.measured.gain * rival.adjusted.gain < 0
            ):
                yield caution("noted/speed", name=rival.name, note=note[:100])
            if rival.equal != batch.equal and any(map(logs_speed, paired.parent.seeds + paired.change.seeds)):
                yield caution("speed-unknown", [rival.name])
            if len(rivals) == 1 and (rival.lead.low == 0 or rival.lead.high == np.inf):
                yield caution("multiplier-capped", name=rival.name, largest=LARGEST)
            yield from paired.slope.cautions(batch.level)
        if self._target:
            yield from self._target.cautions()
        yield from self._against_its_own_forecast(rivals[0])
        reaches = [each.lead.flops / each.adjusted.flops for each in rivals]
        if (reach := np.fmax.reduce(reaches)) > TESTED_REACH:
            yield caution("far-reach/compare", reach=reach)
