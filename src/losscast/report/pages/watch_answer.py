"""A run in progress in sentences: its status, its clock and its promise."""

import math
from datetime import datetime

from losscast.cautions import listing
from losscast.report.page import Block, Text
from losscast.report.words import percent, ranged, with_interval
from losscast.runs.columns import is_perplexity, of_no_set, split_of
from losscast.runs.metrics import kind_of
from losscast.units import duration, human
from losscast.watching.result import ALARMS, HALTED, Watch
from losscast.watching.words import alarm, place_in_words

_PROMISES = {"holds": "holds", "at-risk": "is at risk", "missed": "was missed"}
_DATED = 1800  # seconds left, under which a date adds nothing
_TIMED = 48 * 3600  # over which the time of day is not known


def since_of(watch: Watch) -> float | None:
    """In the unit of its curve."""
    return {"tokens": watch.since, "steps": watch.since_step, "epochs": watch.since_epoch}[watch.unit]


def _heading_for(watch: Watch) -> str:
    if watch.low == watch.high:
        return f"a loss of {watch.loss:.4g}"
    loss, interval = with_interval(watch.loss, watch.low, watch.high)
    return f"a loss of {loss} ({percent(watch.level)} interval {interval})"


def _missed(watch: Watch) -> str:
    if watch.promise != "missed" or not (watch.promised and watch.promised[1:]):
        return ""
    return f", which misses the plan's {with_interval(*watch.promised)[1]}"


def _status(watch: Watch) -> list[Block]:
    known = not math.isnan(watch.loss)
    end = (
        f"It {'ended at' if watch.finished else 'is heading for'} {_heading_for(watch)}{_missed(watch)}."
        if known
        else ""
    )
    if watch.status in ALARMS:
        going = watch.status not in HALTED
        return [Text(alarm(watch, named=False), "alarm"), *([Text(end)] if end and going else [])]
    if watch.status == "spiking":
        what = "Falling too fast" if (watch.gap or 0) < 0 else "Spiking"
        return [Text(f"{what}. {watch.reason}", "answer")]
    if watch.status == "too-early":
        return [Text(f"Too early to tell. {watch.reason}", "answer")]
    if watch.finished:
        where = place_in_words(watch.step, watch.tokens_seen)
        said = f"Finished at {where}" if where else "Finished"
        said += f", with {_heading_for(watch)}" if known else ""
        return [Text(f"{said}{_missed(watch)}.", "answer")]
    said = "Ahead" if watch.status == "ahead" else "Healthy" if watch.promise == "at-risk" else "On track"
    if watch.between_jobs:
        said = "Between jobs"
    return [
        Text(f"{said}: heading for {_heading_for(watch)}." if known else f"{said}.", "answer"),
        Text(watch.reason),
    ]


def _forgetting(watch: Watch) -> list[Block]:
    if not (found := watch.forgetting):
        return []
    said = listing(
        f"{each.name} is up {each.rise:.1%}, from {each.first:.4g} to {each.now:.4g}" for each in found
    )
    if found[1:] or not of_no_set([found[0].name]):
        return [Text(f"Forgetting so far: {said}.")]
    return [
        Text(
            f"So far {said}. That is usual as the rate warms up, and on old data it is forgetting. If it "
            "lasts on the data that the run trains on, the rate is too high."
        )
    ]


def _promise(watch: Watch) -> list[Block]:
    if not watch.promised:
        return []
    loss = ranged(*watch.promised) if watch.promised[1:] else f"{watch.promised[0]:.3f}"
    if watch.promise is None:
        void = any(each.code == "promise-void" for each in watch.cautions)
        return [
            Text(f"The plan of {watch.promised_on} promised {loss}{', but for another run' if void else ''}.")
        ]
    said = f"The plan of {watch.promised_on} promised {loss}, and that {_PROMISES[watch.promise]}."
    if watch.promise == "holds" and watch.status == "too-early":
        said = f"The plan of {watch.promised_on} promised {loss}, and nothing so far speaks against that."
    if watch.promise == "holds" and not watch.finished and (watch.own_loss or 0) > max(watch.promised):
        said = f"The plan of {watch.promised_on} promised {loss}, and it is too early to confirm that."
    if watch.promise == "at-risk" and watch.low > max(watch.promised):
        said += " The whole forecast lies above it."
    elif watch.promise == "at-risk" and watch.loss < max(watch.promised) and watch.status != "diverged":
        said += " Its own curve points to the top of that, or above."
    if watch.finished and watch.low == watch.high:
        said += f" The run came in {watch.loss / watch.promised[0] - 1:+.1%} from it."
    return [Text(said, "plain" if watch.promise == "holds" else "alarm")]


def _clock(watch: Watch) -> list[Block]:
    said = []
    if watch.seconds_left:
        when = ""
        if watch.finish_time and watch.seconds_left > _DATED:
            time = datetime.fromisoformat(watch.finish_time)
            when = f", to finish on {time.day} {time:%b}"
            if watch.seconds_left < _TIMED:
                when += f" at {time:%H:%M %Z}"
        if watch.status in HALTED or watch.between_jobs:
            when = " if it starts again from nothing" if watch.checkpoints_spoilt else " once it is restarted"
        late = f", {duration(watch.seconds_late)} late" if watch.seconds_late else ""
        said.append(f"About {duration(watch.seconds_left)} to go{when}{late}.")
    if count := len(watch.restarts):
        steps, seconds = (
            sum(getattr(each, name) or 0 for each in watch.restarts)
            for name in ("steps_lost", "seconds_lost")
        )
        least = "" if all(each.wait_known for each in watch.restarts) else "at least "
        lost = " and ".join(
            filter(None, [least + duration(seconds) if seconds else "", f"{steps:,} steps" if steps else ""])
        )
        said.append(
            f"{'One restart' if count == 1 else f'{count} restarts'}{f', with {lost} lost' if lost else ''}."
        )
    anew = any((each.steps_lost or 0) >= (each.step or math.inf) for each in watch.restarts)
    if anew and (watch.last_good_step or 0) <= (watch.step or 0):  # or else the alarm has said so
        said.append("It began again from its first step, and not from a checkpoint.")
    return [Text(" ".join(said))] if said else []


def headline(watch: Watch) -> list[Block]:
    first, *rest = _status(watch)
    return [
        first,
        *(_clock(watch) + rest if watch.status == "slow" else rest + _clock(watch)),
        *_forgetting(watch),
        *_promise(watch),
    ]


def progress(watch: Watch) -> Text:
    said = [f"{watch.name}:"] if watch.ranking else []
    if watch.done is not None:
        plan = f"{watch.steps:,.0f} steps" if watch.steps else "its epochs"
        if watch.tokens:
            plan = f"{human(watch.tokens)} tokens"
        said.append(f"{1 if watch.finished else min(watch.done, 0.99):.0%} of {plan} done.")
    elif place := place_in_words(watch.step, watch.tokens_seen):
        said.append(f"It is at {place}.")
    logged = [each for each in watch.series if kind_of(each.name) != "grad_norm"]
    losses = [each for each in logged if split_of(each.name) != "training"]
    if watch.loss_now and math.isfinite(watch.loss_now):
        column = watch.loss_column or "ppl"
        step = max((each.step or 0 for each in losses), default=0)
        when = (
            f", at step {step:,}"
            if watch.status in ("diverged", "spiking") and 0 < step < (watch.step or 0)
            else ""
        )
        if column.startswith("the mean"):
            parts = ", ".join(f"{each.name} {each.value:.4g}" for each in losses[:4])
            said.append(f"{column.capitalize()} is {watch.loss_now:.4g} ({parts}){when}.")
        else:
            said.append(
                f"The last {'loss' if is_perplexity(column) else column} is {watch.loss_now:.4g}{when}."
            )
    trained = [each for each in logged if split_of(each.name) == "training"]
    if (
        watch.status in ("diverged", "spiking")
        and trained
        and trained[0].name != watch.loss_column
        and math.isfinite(trained[0].value)
    ):
        said.append(f"The last {trained[0].name} is {trained[0].value:.4g}.")
    if watch.expected and watch.forecast_by == "runs" and watch.status != "diverged":
        forecast = f"The smaller runs forecast {ranged(*watch.expected)}"
        if watch.low == watch.high:
            inside = "inside" if watch.expected[1] <= watch.loss <= watch.expected[2] else "outside"
            off = watch.loss / watch.expected[0] - 1
            forecast += f", and the run came in {off:+.1%} from that, {inside} the interval"
        said.append(f"{forecast}.")
    return Text(" ".join(said))
