"""What a reader is told, and what is held back."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from simulated import Planted, curve, grid, ladder, ladder_curves, swarm
from test_jobs import lines

import losscast
from losscast import cautions
from losscast.cautions import WEIGHTS, Caution
from losscast.report import sections
from losscast.report.labels import labels
from losscast.report.page import Fold, Text
from losscast.report.words import brief

WORDS = st.sampled_from(
    ["cosine", "wsd", "warmup2000", "lr6e-4", "lr1.2e-3", "wd0.1", "muon", "a" * 40, "v2"]
)


def said(result):
    return " ".join(repr(result).split())


def week(*gains, seeds=3):
    rows = [("baseline", 3 + 0.002 * at) for at in range(seeds)]
    rows += [(f"change{at}", 3.002 * (1 - each)) for at, each in enumerate(gains)]
    return pd.DataFrame(rows, columns=["recipe", "val_loss"]).assign(params=3e8, tokens=6e9)


@given(st.lists(st.lists(WORDS, min_size=1, max_size=6).map("-".join), min_size=1, max_size=8, unique=True))
def test_labels_fit_and_never_read_alike(names):
    found = labels(names, 16)
    assert max(len(line) for each in found for line in each.splitlines()) <= 16
    assert len({each.replace("\n", "") for each in found}) == len(names)


def test_a_long_name_is_whole_in_a_list():
    names = ["x" * 90 + each for each in ("-lr6e-4", "-lr1.2e-3")]
    assert cautions.listing(names) == ", ".join(names)


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ({"flops": 1e22}, "At 1e22 FLOPs it"),
        ({"params": "7B"}, "At 7B parameters it"),
        ({}, "As measured it"),
    ],
)
def test_two_recipes_get_a_chance_at_the_target_as_it_was_asked(target, words):
    result = losscast.compare(week(0.02), by="recipe", **target)
    assert re.match(rf"Adopt change0\. {words} is >?\d+% likely to win, and worth about", said(result))


def test_the_winner_is_the_subject():
    found = said(losscast.compare(week(-0.02), by="recipe"))
    assert re.match(r"Drop change0\. As measured baseline is >?99% likely to win, and worth about 1\.", found)


def test_advice_agrees_with_the_chance_beside_it():
    result = losscast.compare(week(*np.linspace(0, 0.02, 12)), by="recipe", params="3B", tokens="60B")
    rows = re.findall(r"change\d+ +(adopt|unclear).* >?(\d+)%$", repr(result), re.MULTILINE)
    assert {(advice, int(chance) >= 80) for advice, chance in rows} == {("adopt", True), ("unclear", False)}
    assert "Adopting takes a chance of 80%" in said(result)


def test_a_price_adds_money_though_the_range_holds_a_loss(cli):
    typed = "compare --example ablations.csv --by recipe --params 7B --tokens 400B --price-per-exaflop 2"
    worth = next(each for each in cli(*typed.split(), "--json").json["rivals"] if each["name"] == "muon")
    assert (
        f"muon saves about {round(worth['target']['worth'], -3):,.0f} (anything from a cost"
        in cli(*typed.split()).words
    )


def test_small_models_are_said_to_rank_as_they_do():
    table = swarm(3, 16)
    assert "rank them much as the largest does" in losscast.mix(table).check.reason
    largest, losses = table["params"] == table["params"].max(), table.filter(like="loss_").columns
    table.loc[largest, losses] = 2 * table.loc[largest, losses].mean() - table.loc[largest, losses]
    assert "do not rank them as the largest does (correlation -" in losscast.mix(table).check.reason


def test_a_mix_says_when_nothing_gets_worse():
    result = losscast.mix(swarm(), baseline="web=.1,code=.1,wiki=.1,books=.7")
    assert (min(result.gains.values()) > 0, "No loss is expected to get worse" in said(result)) == (
        True,
        True,
    )


def test_a_console_log_ends_with_no_word_on_its_lines(cli, tmp_path):
    (tmp_path / "job.log").write_text("".join(lines()))
    plain, verbose = (cli("watch", "job.log", *flags).words for flags in ([], ["--verbose"]))
    assert ("are read as" in plain, "more note" in plain, "are read as" in verbose) == (False, False, True)


def test_cautions_rank_by_what_they_could_change():
    codes = [
        "text-log",
        "leans-on-prior",
        "duplicates",
        "far-ratio",
        "far-reach",
        "of-an-old-law",
        "crashed-at-end",
    ]
    *shown, fold = brief([Caution(each, each) for each in codes])
    assert [each.code for each in shown] == ["crashed-at-end", "far-reach", "duplicates"]
    assert (fold.title, fold.blocks[0].code, fold.blocks[-1].code) == (
        "4 more notes",
        "far-ratio",
        "text-log",
    )


def test_each_caution_has_one_weight():
    every = [
        Caution(code, "") for code in {entry.partition("/")[0] for entry in cautions.table()} - {"reason"}
    ]
    assert sum(len(cautions.ranked(every, each)) for each in WEIGHTS) == len(every)


def test_many_files_are_one_line_of_the_input(tmp_path):
    for at in range(16):
        Planted().runs(*ladder(3)).eval(f"loss = loss + {at / 100}").to_csv(tmp_path / f"r{at}.csv")
    blocks = sections(losscast.compare(*sorted(tmp_path.iterdir())))[-1].blocks
    assert [each.text[:14] for each in blocks if isinstance(each, Text)] == [
        "Runs: 48 from ",
        "Columns: param",
    ]
    assert isinstance(blocks[-1], Fold)


def test_a_diverged_run_has_no_doubts_about_an_interval():
    log, smaller = curve(1e11, 2e12)[:40], ladder_curves()
    healthy = {each.code for each in losscast.watch(log, smaller).cautions}
    log.loc[30:, "loss"] = 9.0
    result = losscast.watch(log, smaller)
    assert ("far-reach" in healthy, result.status, "interval" in said(result)) == (True, "diverged", False)


def test_an_interval_that_leaves_the_checks_plot_is_marked():
    runs = Planted().runs(*grid(5, (1, 20, 40)), 0.002)
    check = losscast.check(runs, level=0.9999)
    (axes,) = check.figures()["check"].axes
    cut = [each for each in check.held_out if 100 * (each.high / each.predicted - 1) > axes.get_ylim()[1]]
    assert [len(each.get_xdata()) for each in axes.lines if each.get_marker() == "^"] == [len(cut)]


def test_a_short_run_is_told_in_minutes_and_a_reach_of_one_not_at_all():
    runs = Planted().runs(*grid(), 0.002)
    found = said(losscast.plan(runs, flops=6 * (runs["params"] * runs["tokens"]).max(), gpu="h100", gpus=256))
    assert re.search(r"On 256 h100 it takes \d+ minutes\.", found)
    assert ("calendar days" in found, "times the largest" in found) == (False, False)


def test_a_label_keeps_the_word_that_names_the_recipe():
    names = ["baseline", "FP8 (TransformerEngine delayed scaling)", "Shampoo (precond every 10 steps)"]
    assert [each.split()[0] for each in labels(names, 24)] == ["baseline", "FP8", "Shampoo"]


def test_a_terminal_breaks_no_long_name():
    names = {
        each: f"{'kestrel-410m-dclm-' * 4}{each}-20250914" for each in ("baseline", "change0", "change1")
    }
    text = repr(losscast.compare(week(0.02, -0.02).replace(names), by="recipe", baseline=names["baseline"]))
    assert text.count("advice") == 1
    assert [text.count(names[each].removesuffix("-20250914")) for each in ("change0", "change1")] == [3, 2]
    assert text.count("kestrel") == 4 * len(re.findall(r"(kestrel-410m-dclm-){4}(baseline|change\d)", text))


def test_a_caution_names_its_target_among_several():
    result = losscast.forecast(Planted().runs(*grid(), 0.002), ["1B", "70B"], ["20B", "2T"])
    (far,) = (each.message for each in result.cautions if each.code == "far-reach")
    assert far.startswith("The target for 70B parameters on 2T tokens is")


def test_a_run_that_lags_is_ranked_by_where_it_stood_beside_the_others():
    random = np.random.default_rng(1)
    logs = [curve(1e9, 2e10)[: 25 if at == 3 else 50].assign(name=f"run{at}") for at in range(5)]
    for at, log in enumerate(logs):
        log["loss"] *= 1 + 0.006 * at + 0.001 * random.standard_normal(len(log))
    assert [each.name for each in losscast.watch(pd.concat(logs)).ranking] == [f"run{at}" for at in range(5)]


def test_a_step_in_the_largest_sizes_is_not_laid_to_a_middle_one():
    runs = Planted().runs(*grid(5, (10, 20, 60)), 0.002)
    runs["loss"] *= np.where(runs["params"] > runs["params"].median(), 1.05, 1)
    check = losscast.check(runs)
    assert (check.outliers, check.verdict == "pass") == ((), False)


def test_losses_that_do_not_compare_are_withheld_everywhere():
    table = week(-0.06).eval("code_loss = val_loss / 2").replace({"change0": "new 128k tokenizer"})
    result = losscast.compare(table, by="recipe", params="7B", tokens="2T")
    (rival,) = result.rivals
    assert (rival.advice, [(each.verdict, each.chance) for each in rival.metrics]) == (
        "unclear",
        [("cannot tell yet", 0.5)],
    )
    assert ("code_loss" in said(result), [*result.figures()]) == (False, ["forest", "curves"])
    assert not result.figures()["forest"].axes[0].collections


def test_a_prefix_that_every_name_has_is_no_change_of_tokenizer():
    names = {"baseline": "team-llama-370m-dedup-baseline", "change0": "team-llama-370m-dedup-rope-theta-500k"}
    assert losscast.compare(week(0.02).replace(names), by="recipe").advice == "adopt"


def test_odds_that_lie_far_past_the_runs_are_called_a_guess():
    plan = losscast.plan(Planted().runs(*grid(), 0.002), goal="loss=2.0", flops=1e21)
    assert plan.odds[0].reach > 300
    assert re.search(r"50% \S+ on \S+ a guess .* further than intervals are tested", said(plan))


def test_a_best_run_that_lags_has_one_forecast():
    logs = [curve(1e9, 2e10)[: 50 if at else 25].assign(name=f"run{at}") for at in range(3)]
    for at, log in enumerate(logs):
        log["loss"] *= 1 + 0.02 * at
    result, alone = losscast.watch(pd.concat(logs)), losscast.watch(logs[0])
    ends = [result.loss, result.endings[0].loss, result.curve.loss[-1]]
    assert (result.name, ends) == ("run0", pytest.approx([result.ranking[0].loss] * 3, rel=1e-4))
    assert result.loss != pytest.approx(alone.loss, rel=1e-3)
