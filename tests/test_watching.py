"""`watch`, on planted curves and on real runs that went wrong."""

import time

import numpy as np
import pandas as pd
import pytest
import watching
from simulated import curve, ladder_curves

import losscast
from losscast import LosscastError
from losscast.cli.inout import EXAMPLE

SIZE, TOKENS = 2e9, 4e10
WHOLE = curve(SIZE, TOKENS)
END = WHOLE["loss"].iloc[-1]


@pytest.fixture(scope="module")
def smaller():
    return losscast.read_runs(ladder_curves())


def until(share, table=WHOLE):
    return table.loc[table["tokens"] <= share * TOKENS, ["tokens", "loss", "lr"]]


def watch(live, runs=None, schedule="cosine", **options):
    return losscast.watch(live, runs, SIZE, TOKENS, schedule, **options)


def width(result):
    return result.high - result.low


def codes(result):
    return {caution.code for caution in result.cautions}


def raised(rise, start):
    return WHOLE.assign(
        loss=WHOLE["loss"] * (1 + rise * np.clip((WHOLE["tokens"] / TOKENS - start) / 0.1, 0, 1))
    )


@pytest.mark.parametrize("cell", [np.inf, np.nan])
def test_an_impossible_token_count_costs_only_its_row(cell):
    log = until(0.5)
    found = watch(log.assign(tokens=log["tokens"].mask(log.index == 3, cell)))
    assert (found.loss, "no-size" in codes(found)) == (watch(log.drop(3)).loss, True)


def test_it_starts_from_the_forecast_and_narrows(smaller):
    found, forecast = (
        [watch(until(share), smaller) for share in (0, 0.1, 0.5, 0.9)],
        losscast.forecast(smaller, SIZE, TOKENS),
    )
    assert [found[0].loss, found[0].low, found[0].high] == pytest.approx(
        [*forecast.loss, *forecast.low, *forecast.high]
    )
    assert [each.status for each in found] == ["too-early", "on-track", "on-track", "on-track"]
    assert (np.diff([width(each) for each in found]) < 0).all()
    assert all(each.low < END < each.high for each in found)
    assert found[2].loss == pytest.approx(END, rel=0.004)
    ahead = found[2].frame
    assert np.interp(ahead["tokens"], WHOLE["tokens"], WHOLE["loss"]) == pytest.approx(
        ahead["loss"], rel=0.005
    )
    assert ahead["loss"].iloc[-1] == pytest.approx(found[2].loss)


def test_alone_it_is_wider_and_one_smaller_run_is_used(smaller):
    alone, thin = watch(until(0.25)), watch(until(0.25), curve(2e8, 4e9))
    assert alone.low < END < alone.high
    assert width(watch(until(0.25), smaller)) < width(thin) < width(alone)
    assert "thin-ladder" in codes(thin)


@pytest.mark.cautions("schedule-unknown")
def test_schedules_are_inferred_or_covered(smaller):
    assert watch(until(0.4), schedule=None).schedule == "cosine to 10%, from the logged rates"
    blind = until(0.4).drop(columns="lr")
    assert "as in the smaller runs" in watch(blind, smaller, None).schedule
    unknown = watch(blind, schedule=None)
    assert "schedule-unknown" in codes(unknown)
    assert unknown.low < END < unknown.high
    assert watch(until(0.4), schedule=WHOLE[["tokens", "lr"]]).loss == pytest.approx(
        watch(until(0.4)).loss, rel=0.002
    )
    assert "schedule-differs" in codes(watch(until(0.6), schedule="constant"))


@pytest.mark.parametrize(("rise", "status"), [(0.02, "behind"), (-0.04, "ahead")])
def test_a_lasting_step_is_dated_and_measured(smaller, rise, status):
    found = watch(until(0.6, raised(rise, 0.3)), smaller)
    assert found.status == status
    assert found.since / TOKENS == pytest.approx(0.3, abs=0.06)
    assert found.gap == pytest.approx(rise, rel=0.4)
    assert found.low < END * (1 + rise) < found.high


def test_a_spike_that_recovers_is_an_event(smaller):
    spiked = WHOLE.copy()
    spiked.loc[30:32, "loss"] *= [1.4, 1.1, 1.03]
    found = watch(until(0.6, spiked), smaller)
    assert (found.status, [event.start for event in found.events]) == ("on-track", [WHOLE["tokens"][30]])
    assert found.loss == pytest.approx(watch(until(0.6), smaller).loss, rel=0.001)


def test_a_loss_that_is_no_number_has_diverged(cli, tmp_path):
    live = until(0.5).copy()
    live.loc[40:, "loss"] = np.nan
    live.to_csv(tmp_path / "log.csv", index=False, na_rep="nan")
    done = cli("watch", "log.csv", "--tokens", TOKENS, "--json")
    assert (done.status, done.json["status"], done.json["since"]) == (1, "diverged", WHOLE["tokens"][40])


def test_noisy_training_loss_raises_few_alarms():
    found = [watch(until(0.5, curve(SIZE, TOKENS, 5000, 0.01, seed, 0.9))) for seed in range(10)]
    assert sum(each.status == "on-track" and each.low < END < each.high for each in found) >= 9
    assert sum(len(each.events) for each in found) <= 2


def test_training_loss_is_not_compared_with_validation_loss():
    live = until(0.5).assign(loss=lambda table: 1.2 * table["loss"]).rename(columns={"loss": "train_loss"})
    found = watch(live, ladder_curves().rename(columns={"loss": "val_loss"}))
    assert (found.status, found.expected, "other-loss" in codes(found)) == ("on-track", None, True)


def test_other_endings_have_their_costs():
    planned, cooled, longer = watch(until(0.5), extend="80B", gpu="h100", price_per_hour=2).endings
    assert longer.loss < planned.loss < cooled.loss < until(0.5)["loss"].iloc[-1]
    assert [each.flops for each in (planned, cooled, longer)] == pytest.approx(
        6 * SIZE * np.array([2e10, 4e9, 6e10])
    )
    assert longer.cost == pytest.approx(2 * longer.gpu_hours)


def test_a_sweep_is_ranked():
    runs = {"a": 1.05, "b": 1.0, "c": 1.001}
    live = pd.concat(
        until(0.5).eval(f"loss = loss * {times}").assign(name=name) for name, times in runs.items()
    )
    chances = {each.name: each.chance_best for each in watch(live).ranking}
    assert list(chances) == ["b", "c", "a"]
    assert (chances["a"] < 0.02, chances["c"] > 0.25, sum(chances.values())) == (True, True, pytest.approx(1))


def test_follow_keeps_up_with_a_log_that_is_being_written(cli, tmp_path, monkeypatch):
    text, log = until(1).to_json(orient="records", lines=True), tmp_path / "log.jsonl"
    stages = iter([text[: len(text) // 2], text[: len(text) // 2], text])
    log.write_text(text[: len(text) // 4])
    monkeypatch.setattr(time, "sleep", lambda _: log.write_text(next(stages)))
    done = cli("watch", log, "--tokens", TOKENS, "--follow", "--report", "watch.html")
    assert (done.status, done.out.count("On track"), done.out.count("Finished")) == (0, 2, 1)
    assert "100% of 40B tokens done" in (tmp_path / "watch.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"tokens": "1B"}, "past its"),
        ({"tokens": TOKENS, "schedule": "zigzag"}, "cosine"),
        ({"tokens": TOKENS, "schedule": until(0.5)}, "whole plan"),
        ({"tokens": TOKENS, "extend": "1B"}, "not past"),
    ],
)
def test_refusals(options, words):
    with pytest.raises(LosscastError, match=words):
        losscast.watch(until(0.5), **options)


def test_points_in_the_warm_up_do_not_make_a_healthy_run_look_behind():
    live, runs = (
        pd.read_csv(EXAMPLE.with_name("live.csv")),
        losscast.read_runs(EXAMPLE.with_name("curves.csv")),
    )
    found = [losscast.watch(live[:rows], runs).status for rows in range(5, 9)]
    assert (set(found) <= {"too-early", "on-track"}, found[-1]) == (True, "on-track")


def test_the_example_holds_its_true_end(cli):
    found = cli("watch", "--example", "--json").json
    assert found == cli("watch", "--example", "--json").json
    assert found["status"] == "on-track"
    assert found["low"] < 1.233 < found["high"]


@pytest.mark.parametrize(("study", "name", "statuses"), watching.FAULTS)
def test_real_runs_that_went_wrong(data, study, name, statuses):
    assert watching.at_share(data, study, name, 1).status in statuses


def test_real_spikes_are_events(data):
    assert watching.at_share(data, "datablations-c4", "8.7B-4ep", 1).events


def test_olmo_13b_at_a_fifth(data):
    found, truth = watching.olmo_13b(data)
    assert found.low < truth < found.high


def test_a_stalled_run_is_never_ahead_as_it_catches_up(data):
    for share in (0.35, 0.45, 0.5, 0.55, 0.8):
        found = watching.at_share(data, "misfitting", "1183M-lr0.004-20000", share)
        assert (found.status, found.low < 2.969 < found.high) == ("behind", True)


def test_a_loss_that_keeps_rising_is_behind(data):
    assert watching.at_share(data, "datablations-c4", "8.7B-44ep", 0.92).status == "behind"


def per_step(blown):
    log = curve(SIZE, TOKENS, 2000, 0.005)[:800][["tokens", "loss", "lr"]].astype({"loss": object})
    log.loc[760:, "loss"] = blown
    return log


def test_a_blow_up_between_evaluations(tmp_path):
    log = per_step("nan").rename(columns={"loss": "train_loss"})
    log.assign(val_loss=log["train_loss"][49:750:50]).to_csv(tmp_path / "log.csv", index=False)
    found = watch(tmp_path / "log.csv")
    assert (found.status, found.loss_column, found.since) == ("diverged", "val_loss", 761 / 2000 * TOKENS)
    assert "heading for" not in repr(found)
    log.assign(val_loss=log["train_loss"][49:750:50])[:760].to_csv(tmp_path / "log.csv", index=False)
    assert watch(tmp_path / "log.csv").status == "on-track"


def test_a_blow_up_written_as_null(tmp_path):
    per_step(None).to_json(tmp_path / "log.jsonl", orient="records", lines=True)
    assert watch(tmp_path / "log.jsonl").status == watch(per_step(None)).status == "diverged"


def test_runs_of_a_sweep_are_told_apart_and_one_may_never_log_a_number(tmp_path):
    for name, log in {"good": until(0.4), "dead": until(0.4).assign(loss="nan")}.items():
        (tmp_path / name).mkdir()
        log.to_csv(tmp_path / name / "log.csv", index=False)
    found = watch(sorted(tmp_path.glob("*/log.csv")))
    assert [(each.name, each.status, each.chance_best) for each in found.ranking] == [
        ("good", "on-track", 1),
        ("dead", "diverged", 0),
    ]
    dead = watch(tmp_path / "dead" / "log.csv")
    dead.save_report(tmp_path / "dead.html")
    assert (dead.status, dead.to_dict()["loss"]) == ("diverged", None)
    frames = watch([until(0.4, raised(0.02, -1)), until(0.4)])
    assert [each.name for each in frames.ranking] == ["run 2", "run 1"]


def test_a_run_that_never_learns_is_behind():
    assert watch(until(0.4).assign(loss=10.82)).status == "behind"


@pytest.mark.parametrize("step", [10, 1000])
def test_a_few_noisy_training_losses_that_level_off_are_no_alarm(step):
    losses = [4.07, 3.59, 2.93, 2.28, 1.96, 1.89, 1.96, 1.96, 1.94, 2.04, 2.0, 1.9, 1.95, 1.93]
    log = pd.DataFrame({"step": step * np.arange(1, 15), "train_loss": losses, "max_steps": 40 * step})
    assert not any(losscast.watch(log[:count]).alarming for count in range(6, 15))
