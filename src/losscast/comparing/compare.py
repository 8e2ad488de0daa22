"""The `compare` verb."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from losscast.arrays import Array
from losscast.cautions import Caution, caution
from losscast.comparing.contest import Contest
from losscast.comparing.gap import Gap
from losscast.comparing.multiplier import LARGEST
from losscast.comparing.pairs import DIVERGED, Pairs, SeedNoise, pair_up
from losscast.comparing.reading import Entries, read_recipes, same_yardstick
from losscast.comparing.recipes import Recipe
from losscast.comparing.request import CompareRequest
from losscast.comparing.result import UNDECIDED, Advantage, Comparison, Rival
from losscast.comparing.scores import score_gaps
from losscast.errors import DataError
from losscast.forecasting.cautions import TESTED_REACH
from losscast.forecasting.space import Points
from losscast.forecasting.targets import completed, read_targets
from losscast.frozen import Frozen
from losscast.hardware.machine import Hardware, hardware_of
from losscast.laws.published import TOKENS_PER_PARAM
from losscast.priors import Priors, priors_of
from losscast.requests import verb_of_tables
from losscast.runs.read import read_runs
from losscast.runs.table import Runs


def _compare(request: CompareRequest) -> Comparison:
    given = {"params": request.params, "tokens": request.tokens, "flops": request.flops}
    target, accuracy = read_targets(**given) if any(given.values()) else {}, request.accuracy
    question = _Question(target, hardware_of(request), request.level, priors_of(request.prior))
    entries = read_recipes(request.recipes, request.by, request.baseline, request.reading)
    whole = question.answer(entries, accuracy)
    if len({runs.losses for runs in entries.tables.values()}) > 1:
        raise DataError(
            "The tables do not have the same losses. Name those that they share with `--loss-column`."
        )
    metrics = {
        loss: question.answer(
            replace(
                entries, tables={name: read_runs(runs, loss=loss) for name, runs in entries.tables.items()}
            )
        )
        for loss in entries.tables[whole.baseline].losses
    }
    return replace(whole, metrics=Frozen(metrics))


compare = verb_of_tables(CompareRequest, _compare)


@dataclass(frozen=True)
class _Question:
    target: dict[str, Array]
    machine: Hardware
    level: float
    priors: Priors

    def answer(self, entries: Entries, accuracy: str | Sequence[str] | None = None) -> Comparison:
        base, *changes = recipes = Recipe.all_of(entries.tables, self.priors)
        noise, vouched = SeedNoise.of(recipes, self.priors.gap), same_yardstick(entries)
        cautions = [] if vouched else [caution("same-evaluation")]
        rivals = []
        for change in changes:
            # With two recipes the choice does not depend on their order, so swapping inverts the answer.
            ladder = max(base, change, key=lambda each: each.rank(len(changes) > 1 and each is base))
            pairs = pair_up(base, change, ladder) if len(change.points) else None
            blown = change.diverged if pairs is None else pairs.blown
            if len(blown):
                cautions.append(caution("change-diverged", name=change.name, flops=base.flops(blown).min()))
            if not pairs or blown.log_compute.max(initial=-np.inf) >= pairs.points.log_compute[-1]:
                rivals.append(self._diverged(change.name, base.flops(blown)))
                continue
            if len(pairs.baseline_blown):
                cautions.append(
                    caution("change-diverged/baseline", flops=base.flops(pairs.baseline_blown).max())
                )
            contest = Contest(
                pairs,
                Gap.of(pairs, noise, self.priors.gap),
                ladder,
                1 if ladder is base else -1,
                self.level,
                base,
            )
            rival = self._rival(contest, base, change, noise, len(changes), accuracy)
            if np.abs(pairs.gaps).min() > DIVERGED and not vouched:
                cautions.append(
                    caution("different-evaluations", name=change.name, apart=np.exp(np.abs(pairs.gaps).min()))
                )
                rival = _withheld(rival)
            cautions += _about(rival) if len(changes) == 1 else []
            cautions += ladder.cautions(self.level) + _about_reach(rival)
            rivals.append(rival)
        if base.space.on_line and base.space.axis != "flops":
            cautions.append(caution("assumed-ratio", axis=base.space.axis, ratio=TOKENS_PER_PARAM))
        gains = {each.name: np.nan_to_num(each.lead.loss_gap, nan=-np.inf) for each in rivals} | {
            base.name: 0.0
        }
        lead = max(rivals, key=lambda each: (gains[each.name], each.name)).lead
        return Comparison(
            multiplier=lead.multiplier,
            low=lead.low,
            high=lead.high,
            verdict=lead.verdict,
            level=self.level,
            baseline=base.name,
            currency=self.machine.currency,
            rivals=tuple(rivals),
            ranking=tuple(sorted(gains, key=lambda name: (-gains[name], name != base.name, name))),
            seed_noise=noise.typical,
            repeats=noise.repeats,
            runs=Frozen(entries.tables),
            cautions=tuple(dict.fromkeys([*cautions, *_about_reading(entries.tables)])),
        )

    def _place(self, contest: Contest) -> Points | None:
        """The target. What the user left out of it follows the runs' tokens per parameter."""
        if not self.target:
            return None
        ladder = contest.ladder
        where = completed(self.target, ladder.runs.meter)
        if ladder.study.space.plane or len(where) == 1:
            where, _ = ladder.study.resolve(self.target)
        if np.isnan(where["params"] * where["tokens"]).any():
            return ladder.study.space.place(where)
        return ladder.at_equal_compute(
            Points.of(where["params"], where["tokens"], np.exp(contest.top.sparsity))
        )

    def _rival(
        self,
        contest: Contest,
        base: Recipe,
        change: Recipe,
        noise: SeedNoise,
        count: int,
        accuracy: str | Sequence[str] | None,
    ) -> Rival:
        pairs, top, place = contest.pairs, contest.top, self._place(contest)
        point, belief = top, contest.gap.measured(top)
        lead = measured = contest.advantage(point, belief)
        if place is not None:
            point, belief = place, contest.gap.at(place, one_size=True)
            lead = contest.advantage(point, belief, self.machine)
        advice, next_run = contest.advise(measured, lead, noise, count)
        speed = _speed(base, change, pairs)
        return Rival(
            name=change.name,
            advice=advice,
            measured=measured,
            target=None if place is None else lead,
            trend=contest.trend(),
            crossing_flops=contest.crossing(),
            tokens_per_param=float(np.exp(point.ratio[0])),
            pairs=int(pairs.matched.sum()),
            diverged_flops=tuple(base.flops(pairs.blown).tolist()),
            next_run=next_run,
            speed=speed,
            equal_time=None if speed is None else contest.advantage(point, belief, self.machine, speed),
            tasks=score_gaps(base, change, pairs, accuracy, self.level),
            gaps=np.array([base.flops(pairs.points), pairs.gaps]),
            _path=partial(contest.path, point),
        )

    def _diverged(self, name: str, flops: Array) -> Rival:
        """A change that blew up at its largest size has no gap to carry forward."""
        nan = float("nan")
        lost = Advantage(
            float(flops.max()), nan, nan, nan, "worse", nan, nan, nan, None, None, None, nan, 0.0
        )
        target = replace(lost, flops=float(self.target.get("flops", [nan])[0])) if self.target else None
        blown, nothing = tuple(flops.tolist()), np.zeros((2, 0))
        return Rival(
            name,
            "drop",
            lost,
            target,
            UNDECIDED,
            None,
            nan,
            0,
            blown,
            None,
            None,
            None,
            (),
            nothing,
            None,
        )


def _speed(base: Recipe, change: Recipe, pairs: Pairs) -> float | None:
    """At the largest pair that has both."""
    first, second = pairs.rows[pairs.matched].T
    logs = change.log_speed[second] - base.log_speed[first]
    return float(np.exp(logs[np.isfinite(logs)][-1])) if np.isfinite(logs).any() else None


def _withheld(rival: Rival) -> Rival:
    measured, target = (
        at and replace(at, verdict=UNDECIDED, worth=None, worth_low=None, worth_high=None)
        for at in (rival.measured, rival.target)
    )
    return replace(
        rival, advice="unclear", measured=measured or rival.measured, target=target, trend=UNDECIDED
    )


def _about(rival: Rival) -> list[Caution]:
    """A table of many changes says these in its rows."""
    found = (
        ([caution("undecided", name=rival.name)])
        if (rival.next_run is not None and rival.lead.verdict == UNDECIDED)
        else []
    )
    return found + (
        ([caution("multiplier-capped", name=rival.name, largest=LARGEST)])
        if (rival.lead.low == 0 or rival.lead.high == np.inf)
        else []
    )


def _about_reach(rival: Rival) -> list[Caution]:
    found, reach = [], rival.lead.flops / rival.measured.flops
    if reach > TESTED_REACH:
        found.append(caution("far-reach/compare", reach=reach))
    if rival.advice == "adopt" and rival.equal_time and rival.speed and rival.equal_time.loss_gap < 0:
        found.append(caution("slower", name=rival.name, slower=1 - rival.speed))
    return found


def _about_reading(tables: Mapping[str, Runs]) -> list[Caution]:
    """What several recipes' tables say alike is said once, of all their runs."""
    merged: dict[tuple[str, str], Caution] = {}
    for each in (each for runs in tables.values() for each in runs.cautions):
        first = merged.setdefault((each.code, each.message), each)
        merged[each.code, each.message] = replace(first, runs=tuple(dict.fromkeys(first.runs + each.runs)))
    return list(merged.values())
