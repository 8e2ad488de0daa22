import math

from losscast.cautions import listing
from losscast.report.page import Block, Fold, Section, Text
from losscast.report.pages import plot, runs
from losscast.report.words import (
    UNKNOWN,
    alarms,
    brief,
    compute,
    explained,
    figure,
    limited,
    money,
    percent,
    ranged,
    with_interval,
)
from losscast.runs.columns import is_perplexity
from losscast.units import human
from losscast.watching.result import ALARMS, Standing, Watch

_MOST_ROWS = 10


def title(watch: Watch) -> str:
    worst = min(
        (each.status for each in watch.ranking or [watch]), key=lambda each: (*ALARMS, each).index(each)
    )
    name = f"{len(watch.ranking)} runs" if watch.ranking else watch.name
    return f"{worst if watch.alarming else watch.status}: {name}"


def alarm(run: Watch | Standing, *, named: bool = True) -> str:
    """What is wrong, and what to do."""
    what = {
        "diverged": f"diverged at {human(run.since or 0)} tokens",
        "behind": "is behind",
        "stalled": "has stalled",
    }[run.status]
    alone = what.removeprefix("is ").removeprefix("has ")
    what = f"{run.name} {what}" if named else alone[0].upper() + alone[1:]
    back = f" Restart from a checkpoint at or before {human(run.last_good_tokens or 0)} tokens."
    if run.status == "behind":
        back = f" The last good point is at {human(run.last_good_tokens or 0)} tokens."
    if not run.last_good_tokens or run.status == "stalled":
        back = ""
    return f"{what}.{back} {run.reason}" if run.status == "diverged" else f"{what}. {run.reason}{back}"


def _heading_for(watch: Watch) -> str:
    if watch.low == watch.high:
        return f"finished at a loss of {watch.loss:.4g}"
    loss, interval = with_interval(watch.loss, watch.low, watch.high)
    return f"heading for a loss of {loss} ({percent(watch.level)} interval {interval})"


def _status(watch: Watch) -> list[Block]:
    if watch.status in ALARMS:
        end = (
            []
            if watch.status == "diverged" or math.isnan(watch.loss)
            else [Text(f"It is {_heading_for(watch)}.")]
        )
        return [Text(alarm(watch, named=False), "alarm"), *end]
    if watch.status == "too-early":
        return [Text(f"Too early to tell. {watch.reason}", "answer")]
    said = "Ahead" if watch.status == "ahead" else "On track"
    return [
        Text(f"{said}: {_heading_for(watch)}.", "answer"),
        *(([Text(watch.reason)]) if (watch.low < watch.high) else []),
    ]


def _progress(watch: Watch) -> Text:
    said = (f"{watch.name}: ") if (watch.ranking) else ""
    said += f"{watch.tokens_seen / watch.tokens:.0%} of {human(watch.tokens)} tokens done."
    if watch.loss_now and math.isfinite(watch.loss_now):
        name = "loss" if is_perplexity(watch.loss_column or "ppl") else watch.loss_column
        said += f" The last {name} is {watch.loss_now:.4g}."
    if watch.expected:
        source = (
            f"The plan of {watch.promised_on} promised" if watch.promised_on else "The smaller runs forecast"
        )
        said += f" {source} {ranged(*watch.expected)}"
        if watch.low == watch.high:
            inside = "inside" if watch.expected[1] <= watch.loss <= watch.expected[2] else "outside"
            off = watch.loss / watch.expected[0] - 1
            said += f", and the run came in {off:+.1%} from that, {inside} the interval"
        said += "."
    return Text(said)


def _endings(watch: Watch) -> list[Block]:
    rows = [
        [
            each.name,
            human(each.tokens),
            ranged(each.loss, each.low, each.high),
            UNKNOWN if each is watch.endings[0] else f"{each.loss - watch.loss:+.3f}",
            compute(each.flops) if each.gpu_hours is None else UNKNOWN,
            UNKNOWN if each.gpu_hours is None else figure(each.gpu_hours),
            UNKNOWN if each.cost is None else money(each.cost, watch.currency, 3),
        ]
        for each in (watch.endings if watch.endings[1:] else ())
    ]
    return limited(["what if", "tokens", "final loss", "change", "FLOPs to go", "chip-hours", "money"], rows)


def _sweep(watch: Watch, most: int) -> list[Block]:
    """Every alarm, however many there are."""
    bad = sorted(
        (each for each in watch.ranking if each.status in ALARMS), key=lambda each: ALARMS.index(each.status)
    )
    kept = [each.name for each in watch.ranking if each.advice == "keep"]
    stopped = len(watch.ranking) - len(kept)
    advice = (
        f"Keep {listing(kept, 15)}" + ((f", and stop the other {stopped}") if (stopped) else "")
        if kept
        else "Stop every run"
    )
    named = [
        f"{listing(names, 3)} {status}. "
        for status in ALARMS
        if (names := [each.name for each in bad if each.status == status])
    ]
    rows = [
        [
            each.name,
            each.advice,
            each.status,
            UNKNOWN
            if each.status == "diverged" or math.isnan(each.loss)
            else ranged(each.loss, each.low, each.high),
            f"{each.chance_best:.0%}",
        ]
        for each in watch.ranking
    ]
    return [
        Text(f"{''.join(named)}{advice}.", "alarm" if bad else "answer"),
        *(Text(alarm(each).replace("Restart from", "To go on, restart from")) for each in bad),
        *limited(["run", "advice", "status", "expected loss", "chance of being best"], rows, 3, most),
    ]


def _events(watch: Watch) -> list[Block]:
    rows = [
        [
            human(each.start),
            f"{each.rise:+.1%}" if math.isfinite(each.rise) else "no number",
            human(each.end) if each.end else "not yet",
        ]
        for each in watch.events
    ]
    return limited(["spike at, tokens", "rise", "recovered by"], rows, 0, _MOST_ROWS)


def _details(watch: Watch) -> list[Block]:
    return [Text(f"Schedule: {watch.schedule}.", "aside"), *_events(watch)]


def summary(watch: Watch) -> list[Block]:
    if watch.ranking:
        return [
            *_sweep(watch, _MOST_ROWS),
            Fold("", [_progress(watch), *_endings(watch), *_details(watch)]),
            *brief(watch.cautions),
        ]
    passed = [
        human(each.start) for each in watch.events if each.end and each.start < (watch.since or math.inf)
    ]
    spikes = ([Text(f"It recovered from a spike at {listing(passed, 3)} tokens.")]) if (passed) else []
    return [
        *_status(watch),
        _progress(watch),
        *spikes,
        *alarms(watch.cautions),
        *(_endings(watch) if not watch.alarming or len(watch.endings) > 2 else []),
        Fold("", _details(watch)),
        *brief(watch.cautions),
    ]


def sections(watch: Watch) -> list[Section]:
    ahead = watch.status != "diverged" and math.isfinite(watch.loss)
    curve = plot(
        "curve",
        "The run so far, and the loss expected from here." if ahead else "The run so far.",
        "curve_plots.over_band",
        watch,
    )
    residual = plot(
        "residual",
        "How far the loss lies above its own smooth curve. A fault shows here first.",
        "curve_plots.residual",
        watch,
    )
    first = [
        *_status(watch),
        _progress(watch),
        *alarms(watch.cautions),
        *(([curve]) if (watch.logged.size) else []),
        *_endings(watch),
    ]
    if watch.ranking:
        every = plot(
            "sweep", "Every run. The best, and those with an alarm, are named.", "curve_plots.sweep", watch
        )
        first = [*(blocks := _sweep(watch, len(watch.ranking)))[:-1], every, blocks[-1]]
    why = [
        *(([residual]) if (len(watch.track.tokens) and watch.status != "diverged") else []),
        *_details(watch),
        *(explained("interval") if ahead else []),
    ]
    return [
        Section("", [*first, *brief(watch.cautions)]),
        Section(
            "The best run",
            [_progress(watch), *(([curve]) if (watch.logged.size) else []), *_endings(watch)]
            if watch.ranking
            else [],
        ),
        Section("Why to believe it", why),
        *([runs.inputs(*watch.inputs[1:], also=watch.inputs[0])] if watch.inputs else []),
    ]
