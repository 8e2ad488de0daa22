"""The one engine behind `watch`, `--follow` and the trainer's callback."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from losscast.cautions import Caution, caution
from losscast.errors import DataError, InputError
from losscast.fields import Source
from losscast.files import PathLike
from losscast.forecasting.terms import decades_too_small
from losscast.hardware.machine import hardware_of
from losscast.lazy import pd
from losscast.options import Fallback, Frame, Reading
from losscast.priors import priors_of
from losscast.runs.live import with_blowups
from losscast.runs.raw import SOURCE
from losscast.runs.read import finished_runs, read_live, read_runs
from losscast.runs.rows import RUN
from losscast.runs.sources import with_curves
from losscast.runs.table import Runs, each_curve
from losscast.units import Quantities, Quantity, human, one_of
from losscast.watching.assess import Assessment
from losscast.watching.detectors import finding_of
from losscast.watching.endings import endings_of
from losscast.watching.ladder import Expectation, ReferenceRuns
from losscast.watching.planned import Planned
from losscast.watching.request import WatchRequest
from losscast.watching.result import Watch
from losscast.watching.schedule import possible, read_schedule
from losscast.watching.sweep import standings
from losscast.watching.trace import FEWEST_NANS, Trace

MOST_RUNS = 200
_OVERRUN = 1.05  # of the plan; a few steps past it are rounding
_FEWEST_EVALUATIONS = 8  # before which the training loss says more
_CURVE = ["tokens", "loss", "lr"]


class Watcher:
    """A run in progress, from inside its training loop. The smaller runs are fitted once.

    Args:
        tokens, params, total_params: its planned tokens and its size.
        runs: finished smaller runs, best with their curves.
        plan: a file from `plan -o`, which gives the size, tokens, schedule and expected loss.
        schedule: a name such as "cosine" or "wsd:decay=0.1", or a table of tokens and lr.
        changes: token counts at which a step in the loss is planned.
        stale: how long a log may stay silent, in seconds or as "20m".
        level, extend, cooldown, prior, hardware: as for `watch`.
    """

    def __init__(
        self,
        tokens: Quantity | None = None,
        params: Quantity | None = None,
        runs: Source | None = None,
        plan: PathLike | None = None,
        schedule: PathLike | Frame | None = None,
        changes: Quantities | None = None,
        **options: Any,
    ) -> None:
        asked = WatchRequest((), runs, params, tokens, schedule, plan=plan, changes=changes, **options)
        self._plan = Planned() if plan is None else Planned.read(plan)
        self._tokens = _flag_or_plan(asked.tokens, self._plan.tokens)
        self._params = _flag_or_plan(asked.params, self._plan.params)
        self._total = _flag_or_plan(asked.total_params, self._plan.total_params)
        self._schedule = self._plan.schedule if schedule is None else schedule
        self._changes, self._extend = sorted(asked.changes or ()), sorted(asked.extend or ())
        self._level, self._cooldown, self._stale = asked.level, asked.cooldown, asked.stale
        self._machine, self._priors = hardware_of(asked), priors_of(asked.prior)
        self._smaller = (
            None if runs is None else ReferenceRuns(finished_runs(runs), self._level, self._priors)
        )
        self._rows: dict[str, list[tuple[float, float, float | None]]] = {"training": [], "validation": []}
        self._grown: dict[str, tuple[float, float]] = {}  # by run: its tokens, and when they were first seen

    def log(
        self,
        tokens: float,
        loss: float,
        lr: float | None = None,
        kind: Literal["training", "validation"] = "training",
    ) -> None:
        """Record one point. Nothing is fitted until `look`."""
        rows = self._rows[kind if kind in self._rows else one_of(kind, self._rows, "kind")]
        while rows and rows[-1][0] >= tokens:  # a restart replaces what it went back behind
            rows.pop()
        rows.append((float(tokens), float(loss), None if lr is None else float(lr)))

    def look(self) -> Watch:
        """The status, from what was logged: by validation loss once there is enough of it."""
        training, validation = (
            pd.DataFrame(rows[:], columns=_CURVE, dtype=float) for rows in self._rows.values()
        )
        curve, header = training, "train_loss"
        if len(validation) >= min(_FEWEST_EVALUATIONS, max(len(training), 1)):
            curve, header, rated = validation, "val_loss", training.dropna(subset="lr")
            if len(rated):
                curve["lr"] = curve["lr"].fillna(
                    pd.Series(np.interp(curve["tokens"], rated["tokens"], rated["lr"]))
                )
            if not np.isfinite(training["loss"][-FEWEST_NANS:]).any() and len(training) >= FEWEST_NANS:
                curve, header = training, "train_loss"  # it shows a blow-up long before the next evaluation
        return self._judge([(curve, None)], header, None, overrun=True)

    def _read(self, live: Source, options: Reading, *, overrun: bool = False) -> Watch:
        """The status of a log, by the smaller runs' own measure if it has that."""
        if isinstance(live, pd.DataFrame) and live.empty:
            return self._judge([(pd.DataFrame(columns=_CURVE), None)], None, None, overrun)
        known: Reading = {
            "run_size": self._params,
            "batch_tokens": self._plan.batch_tokens,
            "planned_tokens": self._tokens,
        }
        known = {} if isinstance(live, Runs) else {key: each for key, each in known.items() if each}  # type: ignore[assignment]
        log = read_live(with_curves(live), **known | options)
        theirs = self._smaller.runs.columns["loss"] if self._smaller else self._plan.loss_column
        if "loss" not in options and theirs != "loss" and theirs in log.metrics[1:]:
            log = read_runs(log, loss=theirs)
        log = with_blowups(log)
        files = log._log.table.groupby(RUN)[SOURCE].last()
        curves = [(curve, Path(files[curve[RUN].iloc[0]])) for curve in each_curve(log)]
        if not 0 < len(curves) <= MOST_RUNS:
            raise InputError(
                f"`watch` takes 1 to {MOST_RUNS} runs with a logged loss, and there are {len(curves)}. Use "
                "`--where`."
            )
        return self._judge(curves, log.columns["loss"], log, overrun)

    def _silent_for(self, trace: Trace, file: Path | None) -> float | None:
        """Seconds since the log grew, if that is too long. A file's own date counts for the first look."""
        tokens, when = self._grown.get(trace.name, (None, time.time()))
        if tokens is None and file and file.exists():
            when = file.stat().st_mtime
        elif tokens != trace.now:
            when = time.time()
        self._grown[trace.name] = trace.now, when
        return time.time() - when if self._stale and time.time() - when > self._stale else None

    def _assess(
        self, curve: Any, file: Path | None, header: str | None, overrun: bool
    ) -> tuple[Assessment, str, list[Caution]]:
        logged = curve.iloc[-1] if len(curve) else {}
        if len(curve) and curve["tokens"].isna().all():
            raise InputError("The log gives steps but no tokens. Give `--batch-tokens`.")
        planned, size, total = (
            _given_or_logged(given, float(logged.get(name, np.nan)))
            for name, given in (
                ("planned_tokens", self._tokens),
                ("params", self._params),
                ("total_params", self._total),
            )
        )
        if np.isnan(planned):
            raise InputError("The log does not say where the run is to end. Give `--tokens`.")
        seen = curve["tokens"].max()
        given, notes = (
            (None, [])
            if self._schedule is None
            else read_schedule(self._schedule, planned, seen / logged.get("step", np.nan))
        )
        if seen > _OVERRUN * planned:
            if not overrun:
                raise InputError(
                    f"The run has seen {human(seen)} tokens, past its `--tokens` of {human(planned)}. Raise "
                    "it."
                )
            notes, planned, given = [caution("past-plan", planned=planned)], seen, None
        trace, smaller = Trace.of(logged.get("name", "the run"), size, planned, curve), self._smaller
        theirs = [each for _, each in smaller.curves if each] if smaller else []
        schedules, source, cautions = possible(given, trace.shares, trace.rates, theirs)
        where = {"params": size, "tokens": planned, "total_params": total}
        expected = (
            smaller.expectation(where, schedules[0], header)
            if smaller
            else self._plan.expectation(header, self._level)
        )
        if expected.mixture is None and not len(trace) and not overrun:
            raise DataError(
                "The run has logged no loss yet. Wait for one, or give smaller runs with `--runs` and "
                "`--params`."
            )
        changes = tuple(each / planned for each in self._changes)
        if any(each < trace.now for each in changes):  # the smaller runs had no such change
            expected = Expectation(None, expected.ends)
        notes += [
            caution("planned-change", tokens=each * planned) for each in changes if trace.now <= each < 1
        ]
        tiny = decades_too_small(self._priors.loss, np.log(size * planned))
        prior, silent = self._priors.curve.rougher(1 + tiny), self._silent_for(trace, file)
        run = Assessment(
            trace.spliced(changes),
            schedules,
            smaller,
            expected,
            prior,
            self._level,
            trace.logged,
            changes,
            silent,
        )
        return (
            run,
            source,
            notes + cautions + expected.cautions + (([caution("tiny-runs")]) if (tiny) else []),
        )

    def _judge(
        self, curves: Sequence[tuple[Any, Path | None]], header: str | None, log: Runs | None, overrun: bool
    ) -> Watch:
        assessed = [self._assess(*each, header, overrun) for each in curves]
        assessed.sort(
            key=lambda each: (
                each[0].trace.blown_since is not None,
                np.nan_to_num(each[0].ends[0], nan=np.inf),
                each[0].trace.name,
            )
        )
        runs = [each for each, _, _ in assessed]
        (best, source, cautions), findings = assessed[0], list(map(finding_of, runs))
        trace, finding = best.trace, findings[0]
        inputs = tuple(
            each for each in (log, self._smaller and self._smaller.as_read) if isinstance(each, Runs)
        )
        return Watch(
            name=trace.name,
            status=finding.status,
            reason=finding.reason,
            since=finding.since,
            gap=finding.gap,
            last_good_tokens=best.last_good(finding.status, finding.since),
            loss=float(best.ends[0]),
            low=float(best.ends[1]),
            high=float(best.ends[2]),
            level=self._level,
            params=None if np.isnan(trace.params) else trace.params,
            tokens=trace.planned,
            tokens_seen=trace.now * trace.planned,
            loss_now=float(best.logged[1, -1]) if len(trace) else None,
            loss_column=header,
            schedule=source,
            expected=best.expected.ends,
            promised_on=self._plan.date if self._smaller is None else None,
            events=trace.spikes,
            endings=endings_of(best, self._cooldown, self._extend, self._machine),
            currency=self._machine.currency,
            curve=best.ahead(),
            ranking=standings(runs, findings) if runs[1:] else (),
            track=best.track(),
            logged=best.logged,
            inputs=inputs,
            cautions=tuple(
                dict.fromkeys([*cautions, *(each for table in inputs for each in table.cautions)])
            ),
        )


def _flag_or_plan(given: float | None, planned: float | None) -> float | None:
    return planned if planned and (given is None or isinstance(given, Fallback)) else given


def _given_or_logged(given: float | None, logged: float) -> float:
    return logged if given is None or (isinstance(given, Fallback) and logged > 0) else float(given)
