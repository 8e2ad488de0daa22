"""The `watch` verb."""

from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from losscast.cautions import Caution, caution
from losscast.errors import DataError, InputError
from losscast.files import PathLike
from losscast.forecasting.targets import read_targets
from losscast.forecasting.terms import decades_too_small
from losscast.lazy import pd
from losscast.options import HardwareOptions, Reading
from losscast.planning.hardware import Hardware, hardware_of
from losscast.priors import Priors, PriorSource, priors_of
from losscast.runs.live import with_blowups
from losscast.runs.options import Frame
from losscast.runs.read import Source, finished_runs, read_live, read_runs
from losscast.runs.sources import with_curves
from losscast.runs.table import Runs, each_curve
from losscast.transformer.flops import SIX_ND
from losscast.units import Quantities, Quantity, human, interval_level, optional
from losscast.watching.assess import Assessment
from losscast.watching.ladder import Expectation, Smaller
from losscast.watching.result import Ending, Standing, Watch
from losscast.watching.schedule import Schedule, possible, read_schedule
from losscast.watching.trace import Trace

MOST_RUNS = 200
_COOLDOWN = 0.2  # of the tokens so far, as is usual for warmup-stable-decay
_DRAWS = 4000
_NOTHING_YET: dict[str, Any] = {
    "name": "the run",
    "params": np.nan,
    "total_params": np.nan,
    "planned_tokens": np.nan,
}


def watch(
    live: Source,
    runs: Source | None = None,
    params: Quantity | None = None,
    tokens: Quantity | None = None,
    schedule: PathLike | Frame | None = None,
    level: float = 0.9,
    *,
    total_params: Quantity | None = None,
    extend: Quantities | None = None,
    cooldown: Quantity | None = None,
    reading: Reading | None = None,
    prior: PriorSource = "pooled",
    **hardware: Unpack[HardwareOptions],
) -> Watch:
    """Where a run in progress will end, and whether it is on track.

    Args:
        live: its log, or the logs of several: a path, or a DataFrame of tokens, loss and perhaps lr.
        runs: finished smaller runs, best with their curves.
        params, tokens, total_params: its size and its planned tokens, where the log does not say.
        schedule: a name such as "cosine" or "wsd:decay=0.1", or a table of tokens and lr over the whole
            plan.
        level: how often the interval should hold.
        extend: other token counts to ask about.
        cooldown: the tokens for cooling down now.
        reading: options of `read_runs`. They apply to `live`.
        prior: "pooled", or "none" to borrow no shape from published studies.
        hardware: chips and prices: the keys of `HardwareOptions`.
    """
    size, plan, level = optional(params, "params"), optional(tokens, "tokens"), interval_level(level)
    machine, priors = hardware_of(**hardware), priors_of(prior)
    smaller = None if runs is None else Smaller(finished_runs(runs), level, priors)
    log = _read(live, size, smaller, reading or {})
    curves = each_curve(log) if log is not None else [pd.DataFrame(columns=["tokens", "loss", "lr"])]
    if not 0 < len(curves) <= MOST_RUNS:
        raise InputError(
            f"`watch` takes 1 to {MOST_RUNS} runs with a logged loss, and there are {len(curves)}. Use "
            "`--where`."
        )
    about = _About(
        size,
        optional(total_params, "total-params"),
        plan,
        schedule,
        log.columns["loss"] if log is not None else None,
    )
    assessed = [about.assess(curve, smaller, level, priors) for curve in curves]
    assessed.sort(key=lambda each: (each[0].trace.blown_since is not None, each[0].ends[0]))
    best, source, cautions = assessed[0]
    trace, finding = best.trace, best.finding
    inputs = tuple(each for each in (log, smaller.as_read if smaller else None) if each is not None)
    expected = ("checkpoints", "stopped-early", "maybe-unfinished", "no-loss", "sweep")
    cautions += [each for table in inputs for each in table.cautions if each.code not in expected]
    longer = [] if extend is None else read_targets(extend=extend)["extend"].tolist()
    return Watch(
        name=trace.name,
        status=finding.status,
        reason=finding.reason,
        since=finding.since,
        gap=finding.gap,
        loss=float(best.ends[0]),
        low=float(best.ends[1]),
        high=float(best.ends[2]),
        level=level,
        params=None if np.isnan(trace.params) else trace.params,
        tokens=trace.planned,
        tokens_seen=trace.now * trace.planned,
        loss_now=float(np.exp(trace.log_loss[-1])) if len(trace) else None,
        loss_column=about.header,
        schedule=source,
        expected=best.expected.ends,
        events=trace.spikes,
        endings=_endings(best, optional(cooldown, "cooldown"), longer, machine),
        currency=machine.currency,
        curve=best.ahead(),
        ranking=_ranking([each for each, _, _ in assessed]),
        track=best.track(),
        logged=np.array([trace.shares * trace.planned, np.exp(trace.log_loss)]),
        inputs=inputs,
        cautions=tuple(dict.fromkeys(cautions)),
    )


def _read(live: Source, size: float | None, smaller: Smaller | None, options: Reading) -> Runs | None:
    """The log, by the smaller runs' own measure if it has that. None before its first row."""
    if isinstance(live, pd.DataFrame) and live.empty:
        return None
    sized: Reading = {"run_size": size} if size and not isinstance(live, Runs) else {}
    log = read_live(with_curves(live), **sized | options)
    theirs = smaller.runs.columns["loss"] if smaller and "loss" not in options else None
    return with_blowups(
        read_runs(log, loss=theirs) if theirs != "loss" and theirs in log.metrics[1:] else log
    )


@dataclass(frozen=True)
class _About:
    """What the user said of the run. Its log fills in the rest."""

    params: float | None
    total_params: float | None
    tokens: float | None
    schedule: Any
    header: str | None

    def assess(
        self, curve: Any, smaller: Smaller | None, level: float, priors: Priors
    ) -> tuple[Assessment, str, list[Caution]]:
        logged = curve.iloc[-1] if len(curve) else _NOTHING_YET
        if len(curve) and curve["tokens"].isna().all():
            raise InputError("The log gives steps but no tokens. Give `--batch-tokens`.")
        planned, size = self.tokens or float(logged["planned_tokens"]), self.params or float(logged["params"])
        if np.isnan(planned):
            raise InputError("The log does not say where the run is to end. Give `--tokens`.")
        trace = Trace.of(logged["name"], size, planned, curve)
        if trace.now > 1.05:
            raise InputError(
                f"The run has seen {human(trace.now * planned)} tokens, past its `--tokens` of "
                f"{human(planned)}. Raise it."
            )
        pace = curve["tokens"].max() / curve["step"].max() if len(curve) else np.nan
        given, notes = (None, []) if self.schedule is None else read_schedule(self.schedule, planned, pace)
        theirs = [each for _, each in smaller.curves if each] if smaller else []
        schedules, source, cautions = possible(given, trace.shares, trace.rates, theirs)
        where = {
            "params": size,
            "tokens": planned,
            "total_params": self.total_params or float(logged["total_params"]),
        }
        expected = smaller.expectation(where, schedules[0], self.header) if smaller else Expectation()
        if expected.mixture is None and not len(trace):
            raise DataError(
                "The run has logged no loss yet. Wait for one, or give smaller runs with `--runs` and "
                "`--params`."
            )
        tiny = decades_too_small(priors.loss, np.log(size * planned))
        return (
            Assessment(trace, schedules, smaller, expected, priors.curve.rougher(1 + tiny), level),
            source,
            notes + cautions + expected.cautions + [caution("tiny-runs")] * bool(tiny),
        )


def _endings(
    run: Assessment, cooldown: float | None, longer: list[float], hardware: Hardware
) -> tuple[Ending, ...]:
    trace, meter = run.trace, run.smaller.runs.meter if run.smaller else SIX_ND
    now = trace.now

    def ending(name: str, end: float, losses: Any) -> Ending:
        flops = float(meter.flops(trace.params, max(end - now, 0) * trace.planned))
        costs = (None,) * 3 if np.isnan(flops) else (flops, hardware.hours(flops), hardware.money(flops))
        return Ending(name, end * trace.planned, losses[0], losses[1], losses[2], *costs)

    found = [ending("as planned", 1.0, run.ends.tolist())]
    if not run.has_curve:
        return tuple(found)
    first, end = run.schedules[0], now + (cooldown / trace.planned if cooldown else _COOLDOWN * now)
    if cooldown or end < 1:
        cooled = first.continued("", now, end, lambda at: first.at(now) * (end - at) / (end - now))
        found.append(ending("cool down now", end, run.otherwise([cooled], end).tolist()))
    for tokens in longer:
        if (end := tokens / trace.planned) <= now:
            raise InputError(
                f"`--extend` {human(tokens)} is not past the {human(now * trace.planned)} tokens seen so far."
            )
        stretched = [_stretched(each, now, end) for each in run.schedules]
        found.append(ending(f"train to {human(tokens)}", end, run.otherwise(stretched, end).tolist()))
    return tuple(found)


def _stretched(schedule: Schedule, now: float, end: float) -> Schedule:
    """The rest of a schedule, spread over the way to another end."""
    return schedule.continued(
        "", now, end, lambda at: schedule.at(now + (at - now) * (1 - now) / (end - now))
    )


def _ranking(runs: list[Assessment]) -> tuple[Standing, ...]:
    if len(runs) < 2:
        return ()
    random, shared = np.random.default_rng(0), runs[0].prior.shared
    common, draws = random.standard_normal(_DRAWS), []
    for run in runs:  # runs of one sweep err together, as a run does with a like smaller one
        if run.trace.blown_since is not None:
            draws.append(np.full(_DRAWS, np.inf))
            continue
        weights, mean, spread = run.end
        picked = random.choice(len(weights), _DRAWS, p=weights / weights.sum())
        error = shared**0.5 * common + (1 - shared) ** 0.5 * random.standard_normal(_DRAWS)
        draws.append(mean[picked, 0] + spread[picked, 0] * error)
    chances = np.bincount(np.argmin(draws, axis=0), minlength=len(runs)) / _DRAWS
    chances *= [run.trace.blown_since is None for run in runs]
    return tuple(
        Standing(
            run.trace.name,
            float(run.ends[0]),
            float(run.ends[1]),
            float(run.ends[2]),
            run.finding.status,
            chance,
        )
        for run, chance in zip(runs, chances.tolist(), strict=True)
    )
