import itertools

import numpy as np
import pandas as pd
import pytest
import sweeps
from simulated import Planted

import losscast
from losscast import LosscastError


def best(params, tokens):
    return 2e-3 * (params / 1e8) ** -0.5 * (tokens / 2e9) ** 0.2, 2e5 * (tokens / 2e9) ** 0.5


def sweep(rates=range(-13, -5), batches=range(15, 22)):
    grid = itertools.product([5e7, 1e8, 2e8], [1e9, 4e9], 2.0 ** np.array(rates), 2.0 ** np.array(batches))
    table = pd.DataFrame(grid, columns=["params", "tokens", "lr", "batch_tokens"])
    lr, batch = best(table["params"], table["tokens"])
    off = np.log(table["lr"] / lr) ** 2 + np.log(table["batch_tokens"] / batch) ** 2
    return table.assign(
        loss=(Planted().loss(table["params"], table["tokens"]) * (1 + 0.005 * off)).mask(table["lr"] > 4 * lr)
    )


def codes(result):
    return {each.code for each in result.cautions}


def test_planted_settings_among_diverged_runs():
    result, (lr, batch) = losscast.tune(sweep(), "1B", "20B"), best(1e9, 2e10)
    assert (0.85 * lr < result.lr < lr, result.batch_tokens) == (True, pytest.approx(batch, rel=0.05))
    assert result.lr_low < lr < result.lr_high
    assert "grid-edge" not in codes(result)


def test_a_cliff_beside_the_best_rate_lowers_the_advice():
    gentle = sweep(batches=[18])
    cliff = gentle.assign(
        loss=gentle["loss"].mask(gentle["lr"] > 1.3 * best(gentle["params"], gentle["tokens"])[0])
    )
    assert losscast.tune(cliff, "7B", "2T").lr < 0.8 * losscast.tune(gentle, "7B", "2T").lr


@pytest.mark.cautions("grid-edge")
def test_at_the_edge_of_the_grid_the_next_rate_is_named():
    table = sweep(range(-13, -9), [18]).query("params == 1e8 and tokens == 1e9").drop(columns="batch_tokens")
    result = losscast.tune(table)
    assert (result.batch_tokens, result.settings["lr"].next) == (None, pytest.approx(2**-9))
    assert ("Try 0.002 next" in repr(result), result.lr_high > 2**-9) == (True, True)


@pytest.mark.cautions("no-setting", "batch-not-in-tokens", "far-reach")
def test_what_a_sweep_cannot_use_is_named():
    table = sweep().eval("batch_size = batch_tokens / 2048").drop(columns="batch_tokens")
    table.loc[0, "lr"] = np.nan
    result = losscast.tune(table, "70B", "2T")
    found = {each.code: each.runs for each in result.cautions}
    assert (found["no-setting"], {"batch-not-in-tokens", "far-reach"} <= set(found)) == (("row 1",), True)
    assert result.batch_size_low < best(7e10, 2e12)[1] / 2048 < result.batch_size_high


@pytest.mark.cautions("borrowed-exponents", "sweep-tokens-unknown")
def test_one_size_is_carried_by_borrowed_exponents():
    one = sweep(batches=[18]).query("params == 1e8 and tokens == 4e9")
    near, far = (losscast.tune(one, *each) for each in [(), ("3B", "120B")])
    assert far.lr_low < best(3e9, 1.2e11)[0] < far.lr_high
    assert (far.lr < near.lr / 2, far.lr_high / far.lr_low > 2 * near.lr_high / near.lr_low) == (True, True)
    assert "sweep-tokens-unknown" in codes(losscast.tune(one.drop(columns="tokens"), "3B", "120B"))


@pytest.mark.cautions("not-mup")
def test_under_mup_the_base_rate_stays_unless_the_sweep_says_otherwise():
    table = sweep(batches=[18]).query("tokens == 4e9")
    near, far = (
        losscast.tune(table.query("params == 1e8"), each, "4B", mup=True) for each in ("100M", "70B")
    )
    assert far.lr == pytest.approx(near.lr, rel=0.05)
    moved = losscast.tune(
        table.eval("params = params ** 3 / 1e16").eval("lr = lr * 1e4 / params ** 0.5"), "70B", "4B", mup=True
    )
    assert "not-mup" in codes(moved)


def test_what_is_missing_is_named(cases):
    with pytest.raises(LosscastError, match="no lr"):
        losscast.tune(sweep().drop(columns=["lr", "batch_tokens"]), "1B", "20B")
    with pytest.raises(LosscastError, match="run_size"):
        losscast.tune(cases / "launch" / "one-size-sweep.md", "1B", "20B")


@pytest.mark.parametrize(("name", "lr"), [("one-size-sweep.md", 0.002), ("sweep-at-one-size.json", 0.003)])
def test_a_sweep_with_no_size(cli, cases, name, lr):
    found = cli("tune", cases / "launch" / name, "--json").json
    assert (found["lr"], found["lr_low"] < lr < found["lr_high"]) == (pytest.approx(lr, rel=0.12), True)


def test_the_rate_and_the_decay_together(cases):
    found = losscast.tune(cases / "launch" / "decay-sweep.csv")
    assert (found.lr, found.weight_decay) == pytest.approx((0.002, 0.4), rel=0.2)
    assert found.to_dict()["weight_decay_low"] < 0.4 < found.weight_decay_high


def test_every_setting_that_was_swept_has_an_answer():
    grid = itertools.product([1e-3, 2e-3, 4e-3], [0, 200, 800, 3200], [0.9, 0.95, 0.99], ["cosine", "wsd"])
    table = pd.DataFrame(grid, columns=["lr", "Warmup Steps", "beta2", "schedule"]).eval("min_lr = lr / 10")
    off = np.log(table["lr"] / 2e-3) ** 2 + np.log((table["Warmup Steps"] + 50) / 850) ** 2
    off += np.log((1 - table["beta2"]) / 0.05) ** 2 + (table["schedule"] == "cosine")
    found = losscast.tune(table.assign(loss=3 + off / 50))
    assert (set(found.settings), dict(found.choices)) == (
        {"lr", "warmup_steps", "beta2"},
        {"schedule": "wsd"},
    )
    assert (found.warmup_steps, 1 - found.beta2) == pytest.approx((800, 0.05), rel=0.25)


@pytest.mark.cautions("not-swept")
@pytest.mark.parametrize("by", ["optimizer", "name"])
def test_optimisers_are_never_pooled(cli, by):
    adam = sweep(batches=[18]).dropna()
    muon, lion = adam.eval("lr = 10 * lr").eval("loss = 0.99 * loss"), adam[:1].assign(loss=4.5)
    table = pd.concat(
        [adam.assign(o="AdamW"), muon.assign(o="Muon"), lion.assign(o="lion")], ignore_index=True
    )
    table[by] = table.pop("o") + (table.index.map("-{}".format) if by == "name" else "")
    table.to_csv("sweep.csv", index=False)
    found = cli("tune", "sweep.csv", "--params", "1B", "--tokens", "20B", "--json").json
    (other,) = found["others"]
    assert (found["optimizer"], other["optimizer"]) == ("muon", "adamw")
    assert (found["lr"] / other["lr"], "lion" in str(found["cautions"])) == (pytest.approx(10), True)


@pytest.mark.parametrize(
    ("law", "tokens", "expected"),
    [
        ("steplaw", 1e11, (1.6325e-3, 1.1077e6)),
        ("deepseek", 1e21 / 6e9, (7.3939e-4, 2.1601e6)),
        ("porian", 1e11, (2.1291e-3, 1.6086e6)),
    ],
)
def test_published_laws(law, tokens, expected):
    result = losscast.tune(params=1e9, tokens=tokens, law=law)
    assert (result.lr, result.batch_tokens) == pytest.approx(expected, rel=1e-4)


def test_plan_and_design_use_the_result():
    tuned = losscast.tune(sweep(), "1B", "20B")
    plan = losscast.plan(flops=1e21, settings=tuned)
    assert (plan.lr, plan.batch_tokens) == pytest.approx(best(plan.params, plan.tokens), rel=0.2)
    for run in losscast.design(params="7B", budget=1e20, settings=tuned).runs:
        assert (run["lr"], run["batch"] * run["context"]) == pytest.approx(
            best(run["params"], run["tokens"]), rel=0.2
        )


def test_step_law_at_one_billion(data):
    assert max(sweeps.regrets(data / "sweeps" / "steplaw.csv", None)) <= 0.0015


@pytest.mark.cautions("trial-unfinished")
@pytest.mark.parametrize(("status", "loss"), [("running", None), ("OOM", None), ("", "TBD")])
def test_a_run_with_no_result_is_no_cliff(status, loss):
    table = pd.DataFrame(
        {"name": ["lr1e-4", "lr3e-4", "lr1e-3", "lr3e-3"], "val_loss": [3.4, 3.2, 3.1, loss]}
    )
    assert "grid-edge" in codes(losscast.tune(table.assign(status=["", "", "", status])))


@pytest.mark.cautions("trial-blank")
def test_a_blank_loss_is_said_to_count_as_a_blow_up():
    assert (
        losscast.tune(pd.DataFrame({"lr": [1e-4, 3e-4, 1e-3, 3e-3], "loss": [3.4, 3.2, 3.1, None]})).lr < 1e-3
    )


@pytest.mark.cautions("sweep-unsized")
def test_widths_are_no_setting():
    rows = [
        (w, lr, 3 + np.log(lr * w / 2.56) ** 2 / 50 + 30 / w)
        for w in (128, 512)
        for lr in 0.0025 * 2.0 ** np.arange(5)
    ]
    found = losscast.tune(pd.DataFrame(rows, columns=["d_model", "lr", "loss"]))
    assert (found.lr, dict(found.choices)) == (pytest.approx(0.005, rel=0.1), {})


@pytest.mark.cautions("not-compared")
def test_batches_at_equal_steps_are_not_compared():
    table = sweep().query("tokens == 1e9 and params == 1e8").drop(columns="tokens").assign(steps=5000)
    assert losscast.tune(table.dropna()).batch_tokens is None


def test_noisy_seeds_widen_the_range():
    table = pd.DataFrame({"lr": [1e-3, 2e-3, 4e-3] * 2, "loss": [3.10, 3.13, 3.11, 3.13, 3.09, 3.12]})
    found = losscast.tune(table.assign(seed=[0, 0, 0, 1, 1, 1]))
    assert found.lr_low < 1.1e-3 and found.lr_high > 3.6e-3


@pytest.mark.cautions("one-at-a-time")
def test_settings_that_were_varied_one_at_a_time():
    base = {"lr": 1e-3, "warmup_steps": 500, "wd": 0.1}
    changes = {"lr": (5e-4, 2e-3, 4e-3), "warmup_steps": (125, 2000, 8000), "wd": (0.03, 0.3, 1.0)}
    table = pd.DataFrame([base, *(base | {key: each} for key in changes for each in changes[key])])
    off = np.log(table / [2e-3, 2000, 0.3]) ** 2 @ np.array([1, 0.25, 1])
    found = losscast.tune(
        table.assign(loss=3 + off / 30, date=[f"2026-03-0{at // 3 + 1}" for at in range(10)])
    )
    assert (found.lr, found.warmup_steps, found.weight_decay) == pytest.approx((2e-3, 2000, 0.3), rel=0.15)
    assert not found.choices


@pytest.mark.cautions("maybe-mup")
def test_other_names_of_the_rate():
    table = sweep(batches=[18]).query("params == 1e8 and tokens == 1e9")
    plain = losscast.tune(table, "7B", "70B").lr
    for header in ("params_lr", "base_lr"):
        assert losscast.tune(table.rename(columns={"lr": header}), "7B", "70B").lr == pytest.approx(plain)
    assert losscast.tune(table.assign(mup=True), "7B", "70B").mup


def test_optimisers_under_headings(tmp_path):
    table = "## {}\n\n| lr | loss |\n|---|---|\n| {} | 3.1 |\n| {} | {} |\n| {} | 3.1 |\n\n".format
    (tmp_path / "both.md").write_text(
        table("AdamW", 1e-3, 2e-3, 3.05, 4e-3) + table("Muon", 0.01, 0.02, 3, 0.04)
    )
    found = losscast.tune(tmp_path / "both.md")
    assert (found.optimizer, found.others[0].optimizer) == ("muon", "adamw")
    assert (found.lr, found.others[0].lr) == pytest.approx((0.02, 0.002), rel=0.1)


def test_a_grid_with_a_setting_in_its_headers(tmp_path):
    (tmp_path / "grid.csv").write_text(
        "lr,wd=0.03,wd=0.1,wd=0.3\n1e-3,3.2,3.1,3.2\n2e-3,3.1,3,3.1\n4e-3,3.2,3.1,3.2\n"
    )
    found = losscast.tune([tmp_path / "grid.csv"])
    assert (found.lr, found.weight_decay) == pytest.approx((0.002, 0.1), rel=0.1)


@pytest.mark.parametrize("seed", range(5))
def test_a_random_search(seed):
    random = np.random.default_rng(seed)
    lr, decay, dropout = (
        10 ** random.uniform(-4, -2, 20),
        10 ** random.uniform(-2, 0, 20),
        random.uniform(0, 0.3, 20),
    )
    loss = (
        3
        + np.log(lr / 2e-3) ** 2 / 30
        + np.log(decay / 0.1) ** 2 / 100
        + dropout / 4
        + random.normal(0, 0.002, 20)
    )
    kind = random.choice(["linear", "constant"], 20)
    table = pd.DataFrame({"lr": lr, "wd": decay, "dropout": dropout, "schedule": kind})
    found = losscast.tune(table.assign(loss=loss + (kind == "constant") / 20))
    assert found.choices["schedule"] == "linear"
    assert (found.lr, found.weight_decay) == pytest.approx((2e-3, 0.1), rel=0.3)
    assert found.dropout < 0.04


def test_a_rate_that_is_flat_along_a_ladder_is_not_raised_for_a_longer_run(cases):
    assert 0.012 < losscast.tune(cases / "launch" / "muon-sweep.csv", "3B", "1.2T").lr < 0.021


def test_a_setting_that_may_be_off_is_a_choice():
    rows = [(1e-3, 0.95, "1.0", 2.95), (2e-3, 0.95, "1.0", 2.94), (4e-3, 0.95, "1.0", 2.96)]
    rows += [(1e-3, 0.99, "1.0", 2.93), (1e-3, 0.9, "1.0", 2.97), (1e-3, 0.95, "none", 2.98)]
    found = losscast.tune(
        pd.DataFrame(rows, columns=["LR", "\N{GREEK SMALL LETTER BETA}2", "Grad clip", "loss"])
    )
    assert (found.choices["clip"], found.beta2 >= 0.99) == ("1.0", True)


POWERS = np.arange(-12, -5)
LOSSES = 3 + np.log(2.0**POWERS / 2e-3) ** 2 / 50


@pytest.mark.parametrize(
    "table",
    [
        {"log2_lr": POWERS, "loss": LOSSES},
        {"lr": [f"2^{each}" for each in POWERS], "loss": LOSSES},
        {"LR (x1e-4)": 2.0**POWERS * 1e4, "loss": LOSSES},
        {"number": range(7), "value": LOSSES, "params_lr": 2.0**POWERS},
        {"size": ["100M"]} | {str(2.0**power): [loss] for power, loss in zip(POWERS, LOSSES, strict=True)},
        {"lr": 2.0**POWERS, "AdamW": LOSSES, "Lion": LOSSES[::-1] + 0.1},
    ],
)
def test_other_ways_to_write_a_sweep(table, tmp_path):
    pd.DataFrame(table).to_csv(tmp_path / "sweep.csv", index=False)
    plain = losscast.tune(pd.DataFrame({"lr": 2.0**POWERS, "loss": LOSSES}))
    assert losscast.tune(tmp_path / "sweep.csv").lr == pytest.approx(plain.lr)


@pytest.mark.parametrize("corner", ["lr \\ wd", "LR / weight decay", "wd \\ lr", "lr", "rows"])
def test_a_grids_corner_names_its_settings_or_it_is_refused(corner, tmp_path):
    grid = {str(each): LOSSES + abs(each - 0.1) / 5 for each in (0, 0.03, 0.1, 0.3, 1.0)}
    pd.DataFrame({corner: 2.0**POWERS} | grid).to_csv(tmp_path / "grid.csv", index=False)
    if corner in ("lr", "rows"):
        with pytest.raises(LosscastError, match="as in wd=1"):
            losscast.tune(tmp_path / "grid.csv")
    else:
        found = losscast.tune(tmp_path / "grid.csv")
        assert (found.lr, found.weight_decay) == pytest.approx((2e-3, 0.1), rel=0.4)
        path = tmp_path / "grid.csv"
        path.write_text(path.read_text().replace(",", ";").replace(".", ","))
        assert losscast.tune(path).weight_decay == pytest.approx(found.weight_decay)


@pytest.mark.cautions("scale-from-title")
def test_a_title_gives_the_size_and_tokens(tmp_path):
    table = pd.DataFrame({"lr": 2.0**POWERS, "loss": LOSSES})
    (tmp_path / "sweep.csv").write_text(
        f"LR sweep: 350M on 7B tokens with a 1M batch\n{table.to_csv(index=False)}"
    )
    stated = losscast.tune(table.assign(params=3.5e8, tokens=7e9), "1B", "20B")
    assert losscast.tune(tmp_path / "sweep.csv", "1B", "20B").lr == pytest.approx(stated.lr)


@pytest.mark.parametrize("stopped", [1, 3])
def test_runs_that_were_stopped_as_they_blew_up_are_no_shorter_sweep(stopped):
    table = pd.DataFrame({"params": 1e8, "tokens": 2e9, "lr": 2.0**POWERS, "loss": LOSSES})[: 4 + stopped]
    table.loc[4:, ["tokens", "loss"]] = 6e8, 6.9
    found = losscast.tune(table)
    assert (found.lr < 2e-3, found.settings["lr"].next) == (True, None)


@pytest.mark.cautions("not-compared", "sweep-unsized")
def test_losses_that_do_not_compare_choose_nothing():
    one = pd.DataFrame({"lr": 2.0**POWERS, "loss": LOSSES})
    found = losscast.tune(pd.concat([one.assign(dataset="web"), one.assign(dataset="code", loss=LOSSES / 2)]))
    assert (dict(found.choices), found.lr) == ({}, pytest.approx(2e-3, rel=0.25))
    longer = pd.concat([one.assign(batch_size=64), one.assign(batch_size=128, loss=LOSSES - 0.1)])
    assert list(losscast.tune(longer.assign(steps=4000)).settings) == ["lr"]


def test_a_sweep_with_no_loss_worth_lowering_is_refused():
    with pytest.raises(LosscastError, match="is a score"):
        losscast.tune(pd.DataFrame({"lr": 2.0**POWERS, "acc": 1 / LOSSES}), reading={"loss": "acc"})
    blown = pd.DataFrame({"params": 1e8, "tokens": 2e9, "lr": [0.01, 0.02, 0.04], "loss": [6.9, 7.3, 7.4]})
    with pytest.raises(LosscastError, match="No run has trained"):
        losscast.tune(blown)


@pytest.mark.parametrize("seed", range(4))
def test_a_random_search_finds_no_edge_in_a_setting_that_does_nothing(seed):
    random = np.random.default_rng(seed)
    lr, decay = 10 ** random.uniform(-3.5, -2, 25), 10 ** random.uniform(-2, -0.5, 25)
    loss = 3 + np.log(lr / 2e-3) ** 2 / 30 + random.normal(0, 0.01, 25)
    found = losscast.tune(pd.DataFrame({"lr": lr, "wd": decay, "loss": loss}))
    assert (found.settings["weight_decay"].next, found.weight_decay_high > 5 * found.weight_decay_low) == (
        None,
        True,
    )


@pytest.mark.cautions("stopped-early")
def test_a_run_that_crashed_as_it_blew_up_counts_and_one_that_was_killed_does_not():
    table = pd.DataFrame(
        {"params": 1e8, "tokens": 2e9, "lr": 2.0**POWERS, "loss": LOSSES, "state": "finished"}
    )
    table.loc[4, ["tokens", "loss", "state"]] = 4e8, 7.5, "crashed"
    table.loc[5, ["tokens", "loss", "state"]] = 4e8, 3.9, "killed"
    found = losscast.tune(table[:6])
    assert ([each.runs for each in found.cautions], found.lr < 2e-3) == ([("row 6",)], True)


@pytest.mark.parametrize(
    "end",
    [
        "step 510/2000 | loss nan\n",
        "Traceback (most recent call last):\nAssertionError: found NaN in local forward loss\n",
    ],
)
def test_a_log_that_blew_up_after_its_last_evaluation_counts(tmp_path, end):
    for rate, final in ((1e-3, 3.1), (2e-3, 3.0), (4e-3, 2.98), (8e-3, None)):
        rows = [
            f"number of parameters: 100M\nlearning_rate: {rate}\ntokens per iteration will be: 1,000,000\n"
        ]
        for step in range(10, 2001 if final else 501, 10):
            loss = (final or 3) * (step / 2000) ** -0.1
            rows.append(f"step {step}/2000 | loss {loss:.4f}\n")
            rows.append(f"step {step}/2000 | val_loss {loss:.4f}\n" * (step % 500 == 0))
        (tmp_path / f"{rate}.log").write_text("".join(rows) + ("" if final else end))
    found = losscast.tune(tmp_path)
    assert not {"grid-edge", "trial-blank", "stopped-early"} & {each.code for each in found.cautions}
    assert (len(found.runs), found.lr < 4e-3) == (4, True)


@pytest.mark.parametrize(("cell", "mup"), [(256, True), ("none", False)])
def test_a_column_for_one_of_mups_settings_says_mup(cell, mup):
    table = pd.DataFrame({"params": 1e8, "lr": 2.0**POWERS, "loss": LOSSES, "mup_base_width": cell})
    assert losscast.tune(table).mup == mup


@pytest.mark.cautions("as-baseline", "no-difference")
def test_a_sheet_that_fills_in_only_what_changed():
    rows = [
        (1e-3, 1000, 1.0, 3.30),
        (5e-4, None, None, 3.34),
        (2e-3, None, None, 3.28),
        (4e-3, None, None, 3.30),
    ]
    rows += [(None, 100, None, 3.34), (None, 4000, None, 3.32), (None, None, 0.5, 3.299)]
    found = losscast.tune(pd.DataFrame(rows, columns=["lr", "warmup_steps", "grad_clip", "loss"]))
    assert (found.lr, found.warmup_steps) == pytest.approx((2e-3, 1000), rel=0.35)
    assert found.clip in (0.5, 1)
    assert (found.clip_low <= 0.5, found.clip_high >= 0.95, "grid-edge" in codes(found)) == (
        True,
        True,
        False,
    )


@pytest.mark.cautions("batch-not-in-tokens")
def test_settings_that_only_the_names_hold():
    rows = [
        (f"gpt_lr{2.0**power:.1e}_wd{decay}_bs{batch}", loss + np.log(decay * batch / 25.6) ** 2 / 50)
        for power, loss in zip(POWERS, LOSSES, strict=True)
        for decay, batch in ((0.05, 256), (0.1, 256), (0.2, 256), (0.1, 128), (0.1, 512))
    ]
    found = losscast.tune(pd.DataFrame(rows, columns=["run", "val_loss"]))
    assert (found.lr, found.weight_decay, found.batch_size) == pytest.approx((2e-3, 0.1, 256), rel=0.2)


@pytest.mark.cautions("not-compared")
def test_optimisers_that_never_met_are_not_ranked():
    one = pd.DataFrame({"params": 1e8, "tokens": 2e9, "lr": 2.0**POWERS, "loss": LOSSES, "optimizer": "muon"})
    found = losscast.tune(pd.concat([one, one.assign(params=4e8, loss=LOSSES - 0.3, optimizer="adamw")]))
    assert ("did worse" in repr(found), found.others[0].params) == (False, found.params)


@pytest.mark.parametrize(
    ("note", "apart"),
    [("2x tokens (4B)", True), ("4B tokens", True), ("2x longer", True), ("half the steps", True)]
    + [(each, False) for each in ("2B tokens", "2x batch, half the steps", "spike at 1B tokens")],
)
def test_a_run_of_another_length_by_its_note_is_no_trial(note, apart):
    table = pd.DataFrame({"params": 1e8, "tokens": 2e9, "lr": 2.0**POWERS, "loss": LOSSES, "notes": ""})
    other = table[:1].assign(loss=min(LOSSES) - 0.1, notes=note)
    assert (losscast.tune(pd.concat([table, other])).lr == losscast.tune(table).lr) == apart


@pytest.mark.cautions("one-parametrization")
def test_of_two_parametrizations_the_best_keeps_its_kind_of_rate():
    one = pd.DataFrame({"params": 1e8, "tokens": 2e9, "lr": 2.0**POWERS, "loss": LOSSES})
    table = pd.concat(
        [one.assign(parametrization="muP"), one.assign(parametrization="sp", loss=LOSSES + 0.1)]
    )
    found = losscast.tune(table, "7B", "2B")
    assert (found.mup, found.lr) == (True, pytest.approx(2e-3, rel=0.4))


def test_a_momentum_stays_under_one_and_within_what_was_tried():
    table = pd.DataFrame({"lr": 0.02, "muon_momentum": [0.9, 0.95, 0.98], "loss": [3.31, 3.29, 3.28]})
    found = losscast.tune(table)
    assert found.muon_momentum <= 0.98 < found.muon_momentum_high < 1


@pytest.mark.cautions("batch-not-in-tokens")
def test_a_batch_by_its_accumulation_and_a_column_that_was_not_swept():
    rows = [
        (2.0**power, 8, times, 16_000 // times, "ab"[(power + at) % 2], loss + np.log(times / 4) ** 2 / 50)
        for power, loss in zip(POWERS, LOSSES, strict=True)
        for at, times in enumerate((2, 4, 8))
    ]
    names = ["lr", "per_device_train_batch_size", "gradient_accumulation_steps", "max_steps", "rack", "loss"]
    found = losscast.tune(pd.DataFrame(rows, columns=names))
    assert (found.batch_size, dict(found.choices)) == (pytest.approx(32, rel=0.1), {})


def test_the_trend_is_that_of_the_choice_that_wins_at_scale():
    table = sweep(batches=[18]).dropna()
    other = table.assign(lr=table["lr"] / 4, loss=table["loss"] * np.where(table["params"] < 2e8, 0.99, 1.01))
    both = pd.concat([table.assign(qk_norm="on"), other.assign(qk_norm="off")])
    assert losscast.tune(both, "7B", "2T").lr == pytest.approx(losscast.tune(table, "7B", "2T").lr, rel=0.05)


def test_a_titled_grid_of_perplexities_is_as_its_losses(tmp_path):
    rates, sizes = 2.5e-4 * 2.0 ** np.arange(6), {"70M / 1.4B tok": 3.7, "280M / 5.6B tok": 3.0}
    losses = {size: level + 0.02 * np.log(rates * level**2 / 0.02) ** 2 for size, level in sizes.items()}
    grid = pd.DataFrame(losses, pd.Index(rates, name="LR"))
    grid.to_csv(plain := tmp_path / "plain.csv")
    (titled := tmp_path / "titled.csv").write_text(
        "Validation perplexity\n" + np.exp(grid).to_csv(sep=";", decimal=",")
    )
    assert losscast.tune(titled, "1B", "20B").lr == pytest.approx(losscast.tune(plain, "1B", "20B").lr)


def test_a_trials_progress_is_no_setting():
    rates = 2.5e-4 * 2.0 ** np.arange(8)
    done = np.where(np.abs(np.log(rates / 2e-3)) < 1.5, 16, 4)
    loss = 3.3 + 0.02 * np.log(rates / 2e-3) ** 2 + 0.5 * (done < 16)
    tuned = losscast.tune(pd.DataFrame({"config/lr": rates, "val_loss": loss, "training_iteration": done}))
    assert (list(tuned.settings), dict(tuned.choices), 1e-3 < tuned.lr < 3e-3) == (["lr"], {}, True)


def test_a_warm_up_that_is_one_share_of_every_run_was_not_swept():
    rate, batch = (each.ravel() for each in np.meshgrid(5e-4 * 2.0 ** np.arange(5), 2.0 ** np.arange(17, 21)))
    loss = 3.3 + 0.02 * np.log(rate / 2e-3) ** 2 + 0.01 * np.log(batch / 3e5) ** 2
    sweep = pd.DataFrame({"params": 1e8, "tokens": 2e9, "lr": rate, "batch_tokens": batch, "loss": loss})
    tuned = losscast.tune(sweep.assign(warmup_steps=2e9 // batch // 20), "7B", "1T")
    assert (list(tuned.settings), tuned.used("warmup_ratio")) == (["lr", "batch_tokens"], 0.05)


def test_an_unknown_setting_at_the_edge_of_its_grid_is_said_to_be():
    rate, times = (each.ravel() for each in np.meshgrid(5e-4 * 2.0 ** np.arange(5), [0.25, 1, 4]))
    loss = 3.3 + 0.02 * np.log(rate / 2e-3) ** 2 - 0.02 * np.log(times)
    tuned = losscast.tune(pd.DataFrame({"lr": rate, "output_mult": times, "loss": loss}))
    assert any("Try 16 next" in each.message for each in tuned.cautions)


@pytest.mark.cautions("ranking-flips")
def test_optimisers_are_ranked_at_the_scale_nearest_the_target():
    rows = [
        {
            "optimizer": name,
            "params": size,
            "tokens": 20 * size,
            "lr": rate,
            "loss": loss + np.log(rate / 2e-3) ** 2 / 50,
        }
        for name, losses in (("adamw", (4.0, 2.8)), ("lion", (3.95, 2.84)))
        for size, loss in zip((6e7, 6e8), losses, strict=True)
        for rate in 5e-4 * 2.0 ** np.arange(5)
    ]
    assert [losscast.tune(pd.DataFrame(rows), each).optimizer for each in ("60M", "7B", None)] == [
        "lion",
        "adamw",
        "adamw",
    ]


def test_a_last_rate_that_was_swept_as_a_share_is_answered_as_one():
    rows = [
        (lr, lr * share, 3 + 0.02 * np.log(lr / 1e-3) ** 2 + share / 10)
        for lr in (2.5e-4, 5e-4, 1e-3, 2e-3, 4e-3)
        for share in (0.01, 0.1, 0.3)
    ]
    found = losscast.tune(pd.DataFrame(rows, columns=["lr", "min_lr", "loss"]))
    assert "min_lr" not in found.settings and found.settings["min_lr_ratio"].value < 0.05


def test_a_batch_in_the_title_is_not_the_tokens(tmp_path):
    rows = "".join(f"| {lr} | {3 + 0.02 * np.log(lr / 1e-3) ** 2} |\n" for lr in (2.5e-4, 5e-4, 1e-3, 2e-3))
    (path := tmp_path / "sweep.md").write_text(
        f"# 300M, 6B tokens, batch 0.5M tokens\n\n| lr | loss |\n|---|---|\n{rows}"
    )
    assert losscast.tune(path).tokens == 6e9


@pytest.mark.cautions("grid-gap")
def test_a_blow_up_far_over_the_best_rate_leaves_the_gap_open():
    rates, losses = [3e-4, 6e-4, 1e-3, 1.8e-3, 6e-3, 1.2e-2], [3.397, 3.351, 3.325, 3.315, 3.87, np.nan]
    found = losscast.tune(pd.DataFrame({"lr": rates, "loss": losses}))
    assert found.lr < 1.8e-3 < 2.2e-3 < found.lr_high < 6e-3
    assert "Try 0.0033 next" in " ".join(repr(found).split())


def test_the_range_at_an_edge_reaches_where_the_loss_would_turn():
    rates = np.array([1e-4, 3e-4, 6e-4, 1e-3])
    found = losscast.tune(pd.DataFrame({"lr": rates, "loss": 2.85 + 0.025 * np.log(rates / 3e-3) ** 2}))
    assert found.lr_low < 1e-3 < 3e-3 < found.lr_high


def tracker_export():
    return pd.DataFrame(
        {
            "learning_rate": lr,
            "per_device_train_batch_size": batch,
            "gradient_accumulation_steps": 4,
            "world_size": 8,
            "_n_gpu": 1,
            "block_size": 2048,
            "model/num_parameters": 1.6e8,
            "train/global_step": 80_000 // batch,
            "eval/loss": 3 + 0.02 * np.log(lr / 1e-3) ** 2 + 0.02 * np.log(batch / 8) ** 2,
        }
        for lr in (2.5e-4, 5e-4, 1e-3, 2e-3, 4e-3)
        for batch in (4, 8, 16)
    )


def test_a_trainers_export_gives_its_tokens_only_if_it_counts_the_processes():
    found = losscast.tune(tracker_export())
    assert (found.tokens, found.batch_tokens) == pytest.approx((10_000 * 2**19, 2**19), rel=0.01)
    assert losscast.tune(tracker_export().drop(columns="world_size")).tokens is None


def test_one_batch_for_all_does_not_hide_a_swept_batch():
    with pytest.raises(LosscastError, match="add a batch_tokens column"):
        losscast.tune(tracker_export(), reading={"batch_tokens": 5e5})


def test_mup_is_known_by_its_cells_under_any_header():
    one = sweep(batches=[18]).query("params == 1e8 and tokens == 4e9")
    table = pd.concat([one.assign(kind="muP"), one.assign(kind="SP", loss=one["loss"] + 0.05)])
    assert losscast.tune(table, "7B", "4B").lr == pytest.approx(losscast.tune(one, "7B", "4B", mup=True).lr)
    named = one.assign(name=[f"mup-{at}" for at in range(len(one))])
    assert losscast.tune(named, "7B").mup
    assert not losscast.tune(named.assign(name="no-" + named["name"]), "7B").mup


@pytest.mark.cautions("unread-in-names")
def test_names_hold_settings_beside_a_column_of_rates():
    def table(names):
        rates = 2.0 ** np.arange(-12, -7)
        return pd.DataFrame(
            {"name": f"llama-lr{lr}-{name}", "lr": lr, "loss": 3 + np.log(lr / 1e-3) ** 2 / 50 + worse}
            for lr in rates
            for name, worse in zip(names, (0.03, 0), strict=True)
        )

    assert losscast.tune(table(["warmup0.01", "warmup0.05"])).warmup == pytest.approx(0.05)
    assert "unread-in-names" in codes(losscast.tune(table(["alibi", "rope"])))
    assert "unread-in-names" not in codes(losscast.tune(table(["seed1", "seed2"])))


def test_a_searchs_export_is_read_with_pandas_index(tmp_path):
    rates = 2.0 ** np.arange(-13, -6)
    table = pd.DataFrame({"number": range(7), "value": 3 + np.log(rates / 1e-3) ** 2 / 50})
    table.assign(params_learning_rate=rates).to_csv(tmp_path / "study.csv")
    assert losscast.tune(tmp_path / "study.csv").lr == pytest.approx(1e-3, rel=0.25)


def test_a_warmup_is_swept_though_only_the_baseline_gives_its_batch():
    first = {"lr": 6e-4, "warmup_steps": 250, "batch_tokens": 2**19, "loss": 3.1715}
    rates = [{"lr": lr, "loss": loss} for lr, loss in {3e-4: 3.199, 1.2e-3: 3.163, 2.4e-3: 3.176}.items()]
    warmups = {500: 3.1626, 1000: 3.1594, 2000: 3.1636, 4000: 3.1716}
    rows = [first, *rates, *({"warmup_steps": steps, "loss": loss} for steps, loss in warmups.items())]
    found = losscast.tune(pd.DataFrame(rows).assign(params=3.5e8, tokens=7e9))
    assert found.settings["warmup_steps"].value == pytest.approx(1000, rel=0.2)


def test_names_give_sizes_and_batches_as_columns_do():
    grid = [
        (size, lr, batch) for size in (160, 410) for lr in (5e-4, 1e-3, 2e-3, 4e-3) for batch in (128, 256)
    ]
    table = pd.DataFrame(grid, columns=["params", "lr", "batch_size"]).assign(tokens=8e9, seq_len=2048)
    table["loss"] = 9 * table["params"] ** -0.2 + np.log(table["lr"] * table["params"] / 0.4) ** 2 / 50
    table["loss"] += 2 / table["batch_size"]
    table.loc[15, "loss"] = np.nan
    named = table[["tokens", "seq_len", "loss"]].assign(
        name=["pythia-{}m_lr{}_bs{}".format(*each) for each in grid]
    )
    found, plain = (losscast.tune(each, "1B", "30B") for each in (named, table.eval("params = params * 1e6")))
    assert (found.lr, found.batch_tokens) == pytest.approx((plain.lr, plain.batch_tokens))


def blocks():
    bests = {"AdamW": 1.5e-3, "Lion": 2e-4, "SOAP": 3e-3}
    rows = [
        (
            name,
            rate * 2.0**step,
            1.0 if name == "Lion" else 0.1,
            2.92 - 0.02 * (name == "SOAP") + step**2 / 80,
        )
        for name, rate in bests.items()
        for step in range(-2, 3)
    ]
    return pd.DataFrame(rows, columns=["optimizer", "lr", "wd", "val_loss"])


@pytest.mark.cautions("merged-cells")
@pytest.mark.parametrize("merged", [["optimizer"], ["optimizer", "wd"]])
def test_merged_cells_read_as_filled_ones(merged):
    sheet, wanted = blocks(), losscast.tune(blocks())
    sheet.loc[sheet.index % 5 > 0, merged] = None
    found = losscast.tune(sheet)
    assert [(each.optimizer, each.lr) for each in (found, *found.others)] == [
        (each.optimizer, each.lr) for each in (wanted, *wanted.others)
    ]


def test_runs_of_no_optimiser_are_not_pooled_beside_several():
    sheet = blocks()
    sheet.loc[[0, 1, 6, 7, 11], "optimizer"] = None
    with pytest.raises(LosscastError, match="name no optimiser"):
        losscast.tune(sheet)


@pytest.mark.parametrize("context", ["seq len 2048", "2k context", "ctx=2,048"])
def test_a_title_gives_the_context_of_a_batch_in_sequences(tmp_path, context):
    rows = [f"0.001,{batch},{3 + np.log(batch / 256) ** 2 / 50:.4f}" for batch in (64, 128, 256, 512, 1024)]
    (tmp_path / "s.csv").write_text("\n".join([f'"410M, 8B tokens, {context}",,', "lr,bs,val loss", *rows]))
    assert losscast.tune(tmp_path / "s.csv").batch_tokens == pytest.approx(256 * 2048, rel=0.02)


def test_a_semicolon_in_a_title_is_no_separator_and_a_blank_low_rate_no_blow_up(tmp_path):
    rows = ["lr,params,val loss", "0.0003,125M,-", "0.001,125M,3.1", "0.002,125M,3.05", "0.004,125M,3.09"]
    (tmp_path / "s.csv").write_text("\n".join(["Val loss by peak LR (AdamW; 20 tokens/param),,", *rows]))
    result = losscast.tune(tmp_path / "s.csv")
    assert (1e-3 < result.lr < 2.1e-3, codes(result) & {"trial-blank", "trial-unfinished"}) == (
        True,
        {"trial-unfinished"},
    )


def test_a_workbooks_grid_with_numbers_for_headers_under_a_title(tmp_path):
    pytest.importorskip("openpyxl")
    batches, rates = [128, 256, 512], [5e-4, 1e-3, 2e-3]
    rows = [["350M, 7B tokens, seq len 2048", *[None] * 3], [None] * 4, ["LR \\ batch size (seqs)", *batches]]
    rows += [[lr, *(3 + sum(np.log([lr / 1e-3, each / 256]) ** 2) / 50 for each in batches)] for lr in rates]
    pd.DataFrame(rows).to_excel(tmp_path / "grid.xlsx", header=False, index=False)
    assert losscast.tune(tmp_path / "grid.xlsx").batch_tokens == pytest.approx(256 * 2048, rel=0.02)
