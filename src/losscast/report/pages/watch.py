import math
from collections import Counter
from dataclasses import replace

from losscast.cautions import listing
from losscast.report.page import Block, Fold, Section, Text
from losscast.report.pages import plot, runs
from losscast.report.pages.watch_answer import headline, progress, since_of
from losscast.report.words import (
    LONGEST_HEADLINE,
    UNKNOWN,
    alarms,
    amount,
    brief,
    compute,
    explained,
    figure,
    limited,
    loss_explained,
    money,
    ranged,
    worse_or_better,
)
from losscast.units import duration, human
from losscast.watching.result import ALARMS, HALTED, Standing, Watch
from losscast.watching.sweep import KEPT
from losscast.watching.trace import Spike
from losscast.watching.words import alarm

_MOST_ROWS = 10


def subject(watch: Watch) -> str:
    return f"{len(watch.ranking)} runs" if watch.ranking else watch.name


def title(watch: Watch) -> str:
    worst = min(
        (each.status for each in watch.ranking or [watch]), key=lambda each: (*ALARMS, each).index(each)
    )
    return f"{worst if watch.alarming else watch.status}: {subject(watch)}"


def _change(rise: float) -> str:
    return worse_or_better(f"{abs(rise):.3f}", is_worse=rise > 0)


def _endings(watch: Watch) -> list[Block]:
    rows = [
        [
            each.name,
            amount(each.tokens),
            ranged(each.loss, each.low, each.high),
            UNKNOWN if each is watch.endings[0] else _change(each.change),
            UNKNOWN if each.seconds is None else duration(each.seconds),
            compute(each.flops) if each.gpu_hours is None and each.seconds is None else UNKNOWN,
            UNKNOWN if each.gpu_hours is None else figure(each.gpu_hours),
            UNKNOWN if each.cost is None else money(each.cost, watch.currency, 3),
        ]
        for each in (watch.endings if watch.endings[1:] else ())
    ]
    return limited(
        ["what if", "tokens", "final loss", "change", "time to go", "FLOPs to go", "chip-hours", "money"],
        rows,
    )


def _end_of(run: Standing) -> str:
    return f"{run.loss:.4g}" if run.low == run.high else ranged(run.loss, run.low, run.high)


def _in_a_sweep(run: Standing) -> str:
    if run.action != "stop":
        return alarm(run)
    return f"{alarm(run).replace('Restart from', 'If you need it, restart from')} It is one to stop."


def _in_numbers(watch: Watch) -> str:
    statuses = Counter(each.status for each in watch.ranking if each.status in ALARMS)
    actions = Counter(each.action for each in watch.ranking if each.action != "done")
    bad = ", ".join(f"{count} {status}" for status, count in statuses.items())
    todo = ", ".join(f"{action} {count}" for action, count in sorted(actions.items())) or "all are done"
    return (
        f"Of {len(watch.ranking)} runs, {bad}. {todo.capitalize()}."
        if bad
        else f"Of {len(watch.ranking)} runs, {todo}."
    )


def _by_action(watch: Watch) -> list[Text]:
    lists = {
        action.capitalize(): [each.name for each in watch.ranking if each.action == action]
        for action in ("keep", "restart", "stop")
    }
    lists["Finished best"] = [
        each.name for each in watch.ranking if (each.action, each.advice) == ("done", "keep")
    ]
    return [Text(f"{what}: {listing(names, len(names))}.") for what, names in lists.items() if names]


def _sweep(watch: Watch, most: int) -> list[Block]:
    """Every alarm, however many there are."""
    bad = sorted(
        (each for each in watch.ranking if each.status in ALARMS), key=lambda each: ALARMS.index(each.status)
    )
    kept = [each.name for each in watch.ranking if each.advice == "keep"]
    stopped = [each.name for each in watch.ranking if each.advice == "stop" and not each.finished]
    stop = listing(stopped, 3) if len(stopped) <= 3 else f"the other {len(stopped)}"
    going = [each.name for each in watch.ranking if each.advice == "keep" and not each.finished]
    down = {each.name for each in bad if each.status == "crashed"}
    up, again = ([name for name in going if (name in down) == each] for each in (False, True))
    kept_on = f"Keep {listing(up, 15)}"
    if again:
        kept_on = f"{kept_on}; restart {listing(again, 15)}" if up else f"Restart {listing(again, 15)}"
    advice = (
        kept_on + (f", and stop {stop}" if stopped else "")
        if going
        else f"{listing(kept, 15)} finished best" + (f". Stop {stop}" if stopped else "")
        if kept
        else "Stop every run"
    )
    named = [
        f"{listing(names, 3)} {status}. "
        for status in ALARMS
        if (names := [each.name for each in bad if each.status == status])
    ]
    sizes, lengths = (
        [*{amount(getattr(each, key)) for each in watch.ranking}] for key in ("params", "tokens")
    )
    rivalled = any(each.chance_best < 1 and each.status != "diverged" for each in watch.ranking)
    rows = [
        [
            each.name,
            each.action,
            each.status,
            amount(each.params) if sizes[1:] else UNKNOWN,
            amount(each.tokens) if lengths[1:] else UNKNOWN,
            UNKNOWN if each.status == "diverged" or math.isnan(each.loss) else _end_of(each),
            f"{each.chance_best:.0%}" if rivalled and not math.isnan(each.chance_best) else UNKNOWN,
        ]
        for each in watch.ranking
    ]
    headers = ["run", "action", "status", "params", "tokens", "expected loss", "chance of being best"]
    said = [Text(f"{''.join(named)}{advice}.", "alarm" if bad else "answer")]
    if len(said[0].text) > LONGEST_HEADLINE:
        said = [replace(said[0], text=_in_numbers(watch)), *_by_action(watch)]
    return [
        *said,
        *(Text(_in_a_sweep(each)) for each in bad),
        Text(
            f"The best run is {KEPT:.0%} likely to be among those kept or restarted. A run competes "
            "only with others of its own size and length."
        ),
        *limited(
            headers, rows, 3, most, ["alarm" if each.status in ALARMS else "" for each in watch.ranking]
        ),
    ]


def _where(spike: Spike, unit: str) -> str:
    if unit == "epochs":
        return f"epoch {spike.start:.3g}"
    return f"{human(spike.start)} tokens" if spike.step is None else f"step {spike.step:,}"


def _events(watch: Watch) -> list[Block]:
    rows = [
        [
            UNKNOWN if each.step is None else f"{each.step:,}",
            human(each.start) if watch.unit != "steps" else UNKNOWN,
            f"{each.rise:+.1%}" if math.isfinite(each.rise) else "no number",
            human(each.end) if each.end else "not yet",
        ]
        for each in watch.events
    ]
    return limited(
        ["spike at step", f"at {watch.unit}", "rise", f"recovered by, {watch.unit}"], rows, 0, _MOST_ROWS
    )


def _details(watch: Watch) -> list[Block]:
    rows = [
        [
            each.name,
            f"{each.value:.4g}".replace("inf", "no number"),
            UNKNOWN if each.step is None else f"{each.step:,}",
        ]
        for each in watch.series
    ]
    return [
        Text(f"The learning rate's schedule: {watch.schedule}.", "aside"),
        *limited(["series", "last", "at step"], rows),
        *_events(watch),
    ]


def _cautions(watch: Watch) -> list[Block]:
    """Doubts about a forecast can wait while the job is down. An alarm has said how it left its plan."""
    held = ["promise-void"] if watch.status == "off-plan" else []
    return brief(watch.cautions, doubts=watch.status not in HALTED, held=held)


def summary(watch: Watch) -> list[Block]:
    if watch.ranking:
        return [
            *_sweep(watch, 2 * _MOST_ROWS),
            Fold("", [progress(watch), *_endings(watch), *_details(watch)]),
            *_cautions(watch),
        ]
    passed = [
        _where(each, watch.unit)
        for each in watch.events
        if each.end and each.start < (since_of(watch) or math.inf)
        if (each.step or 0) <= (watch.last_good_step or math.inf)
    ]
    what = "spikes" if passed[1:] else "a spike"
    spikes = [Text(f"It recovered from {what} at {listing(passed, 3)}.")] if passed else []
    return [
        *headline(watch),
        progress(watch),
        *spikes,
        *alarms(watch.cautions),
        *(_endings(watch) if watch.status in ("on-track", "ahead") or len(watch.endings) > 2 else []),
        Fold("", _details(watch)),
        *_cautions(watch),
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
    drawn = [curve] if watch.logged.size else []
    first = [
        *headline(watch),
        progress(watch),
        *alarms(watch.cautions),
        *_cautions(watch),
        *([loss_explained()] if ahead and not watch.alarming else []),
        *drawn,
        *_endings(watch),
    ]
    if watch.ranking:
        caption = "Every run. The best, and those with an alarm, are named where they end."
        *said, table = _sweep(watch, len(watch.ranking))
        first = [*said, *_cautions(watch), plot("sweep", caption, "curve_plots.sweep", watch), table]
    why = [
        *(([residual]) if (len(watch.track.tokens) and watch.status != "diverged") else []),
        *_details(watch),
        *(explained("interval") if ahead else []),
    ]
    return [
        Section("", first),
        Section("The best run", [progress(watch), *drawn, *_endings(watch)] if watch.ranking else []),
        Section("Why to believe it", why),
        *([runs.inputs(*watch.inputs[1:], also=watch.inputs[0])] if watch.inputs else []),
    ]
