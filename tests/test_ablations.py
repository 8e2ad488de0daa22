"""A lab's untidy week: every file in cases/ablations, and planted tables of the same kinds."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from test_comparing import advice, one_size

import losscast
from losscast import LosscastError

CASES = Path(__file__).parent / "cases" / "ablations"
HARNESS = Path(__file__).parent / "trackers" / "harness"
ADVICE = {
    "no-size.md": ({"by": "precision"}, {"fp8": "drop"}),
    "baseline-in-the-middle.csv": (
        {"by": "name"},
        {"4xl40s-small-cosine": "adopt", "4xl40s-small-weight-decay-low": "adopt"},
    ),
    "group-heading-row.md": ({"by": "Model"}, {"delta-gate": "adopt"}),
    "still-running.csv": ({}, {"muon": "unclear"}),
    "one-blown-seed.csv": ({}, {"muon": "adopt", "fp8": "drop"}),
    "noisy-recipe.csv": ({}, {"x": "unclear"}),
    "baseline-diverges-at-scale.csv": ({"params": "7B", "tokens": "140B"}, {"mup": "adopt"}),
    "same-tokens-smaller-model.md": ({"by": "Change"}, {"no-bias": "unclear"}),
    "stacked-changes.tsv": (
        {"by": "description"},
        {"smaller batch": "adopt", "longer cooldown": "adopt", "gelu": "drop", "no qk norm": "drop"},
    ),
    "plus-rows.md": (
        {"by": "Model"},
        {
            "+ SwiGLU": "adopt",
            "+ QK norm": "adopt",
            "+ tied embeddings": "unclear",
            "+ label smoothing": "drop",
        },
    ),
    "combinations.csv": ({}, {"qknorm": "adopt", "muon+qknorm": "unclear", "fp8": "adopt"}),
    "with-speeds.csv": ({"params": "7B", "tokens": "400B"}, {"fp8": "adopt"}),
    "scores-disagree.csv": ({}, {"dedup": "trade-off", "edu_filter": "trade-off"}),
    "scores-only.csv": ({}, {"edu_filter": "adopt", "dedup": "drop"}),
    "tokenizers.csv": ({"by": "tokenizer"}, {"ours128k": "adopt"}),
}


def case(name, **more):
    return losscast.compare(CASES / name, **{"by": "recipe"} | ADVICE[name][0] | more)


def rival(result, name):
    return next(each for each in result.rivals if each.name == name)


def said(result):
    return " ".join(repr(result).split())


def table(text):
    return pd.read_csv(
        io.StringIO(text), dtype=str, keep_default_na=False, na_values=[""], skipinitialspace=True
    )


def test_every_case_is_listed():
    assert {path.name for path in CASES.iterdir()} == {*ADVICE, "last-batch"}


@pytest.mark.parametrize("name", ADVICE)
def test_the_advice_for_a_case_follows_the_chance_shown(name):
    result = case(name)
    assert advice(result).items() >= ADVICE[name][1].items()
    for each in (each for each in result.rivals if each.advice != "trade-off"):
        assert each.advice == (
            "adopt" if each.chance >= 0.795 else "drop" if each.chance <= 0.205 else "unclear"
        )
    json.dumps(result.to_dict(), allow_nan=False)


@pytest.mark.parametrize(
    "name", ["no-size.md", "still-running.csv", "scores-only.csv", "baseline-diverges-at-scale.csv"]
)
def test_a_case_has_a_report(name, tmp_path):
    case(name).save_report(tmp_path / "page.html")
    assert next(iter(ADVICE[name][1])) in (tmp_path / "page.html").read_text()


@pytest.mark.cautions("assumed-equal", "not-runs")
def test_measured_is_the_plain_difference():
    assert rival(case("no-size.md"), "fp8").measured.gain == pytest.approx(1 - 2.649 / 2.604)
    assert rival(case("tokenizers.csv"), "ours128k").measured.gain == pytest.approx(0.010, abs=2e-4)
    assert case("group-heading-row.md").ranking == ("delta-gate", "decay-gate")
    smaller = rival(case("same-tokens-smaller-model.md"), "share-layers")
    assert smaller.measured.gain == pytest.approx(1 - 3.66 / 3.62)
    assert smaller.adjusted.gain > 0


@pytest.mark.cautions("no-result")
@pytest.mark.parametrize("cell", ["TBD", "", "running", "-"])
def test_a_run_with_no_result(cell):
    result = losscast.compare(
        table(f"recipe,loss\nbase,3.0\nmuon,{cell}\nfp8,3.05").assign(seed=1), by="recipe"
    )
    assert [(each.advice, each.remark) for each in result.rivals] == [
        ("unclear", "no-result"),
        ("drop", None),
    ]


def test_a_blown_seed_counts_against_its_own_recipe():
    result = case("one-blown-seed.csv")
    assert result.seed_noise < 0.002
    assert {each.name: each.diverged for each in result.rivals if each.diverged} == {"fp8": ("row 9",)}
    lucky = losscast.compare(one_size(base=[3.0, 3.001], new=[2.9, 2.901, 6.0]), by="recipe")
    assert (lucky.rivals[0].advice, lucky.rivals[0].remark) == ("unclear", "unstable")


@pytest.mark.cautions("crashed-run", "taken-as-finished")
def test_a_crash_is_no_seed_and_a_failed_run_of_full_length_is_finished():
    runs = table(
        "recipe,tokens,state,loss\nbase,6B,finished,3.0\nbase,6B,finished,3.002\n"
        "a,6B,finished,2.95\na,2B,crashed,3.4\nb,6B,failed,2.94"
    )
    result = losscast.compare(runs, by="recipe")
    assert (advice(result), result.run_count) == ({"a": "adopt", "b": "adopt"}, 4)


@pytest.mark.cautions("spellings", "recipes-from")
def test_spellings_and_seeds_in_names_are_one_recipe():
    runs = table("run,val_loss\nQK-Norm_s1,2.95\nqk_norm_s2,2.951\nControl seed 1,3.0\ncontrol seed 2,3.001")
    result = losscast.compare(runs)
    assert (result.baseline.lower(), len(result.rivals), result.repeats) == ("control", 1, 2)


@pytest.mark.cautions("training-loss")
def test_the_last_batch_is_not_the_final_loss():
    (new,) = losscast.compare(*sorted((CASES / "last-batch").iterdir())).rivals
    assert new.measured.gain == pytest.approx(-0.01, abs=0.003)
    assert new.advice != "adopt"


@pytest.mark.cautions("curve-ends")
def test_every_verb_reads_the_end_of_a_noisy_curve():
    random, share = np.random.default_rng(0), np.arange(1, 401) / 400
    logs = pd.concat(
        pd.DataFrame(
            {
                "run": run,
                "params": 1e8,
                "tokens": 2e9 * share,
                "train_loss": 3 * (0.8 + 0.2 * share**-0.35) * random.normal(1, 0.02, 400),
            }
        )
        for run in range(20)
    )
    errors = losscast.read_runs(logs).loss / 3 - 1
    assert abs(errors.mean()) < 0.002
    assert errors.std() < 0.006


@pytest.mark.cautions("stacked")
def test_parents():
    assert rival(case("stacked-changes.tsv"), "no qk norm").parent == "longer cooldown"
    assert "--stacked" in case("plus-rows.md").cautions[-1].message + said(case("plus-rows.md"))
    assert rival(case("plus-rows.md", stacked=True), "+ tied embeddings").advice == "drop"
    assert rival(case("plus-rows.md", stacked=False), "+ tied embeddings").advice == "adopt"
    runs = table("recipe,parent,loss\nbase,,3.0\na,base,2.9\nb,a,2.95\nc,a,2.85")
    result = losscast.compare(runs, by="recipe")
    assert (advice(result), result.next_recipe) == ({"a": "adopt", "b": "drop", "c": "adopt"}, ("a", "c"))
    assert result.confirming_run is None
    with pytest.raises(LosscastError, match="each other's parents"):
        losscast.compare(runs.assign(parent=["", "b", "a", "a"]), by="recipe")


@pytest.mark.cautions("unknown-parents")
def test_a_parent_column_about_something_else():
    runs = table("recipe,parent,loss\nbase,llama,3.0\na,llama,2.9")
    assert losscast.compare(runs, by="recipe").rivals[0].parent == "base"


def test_the_next_recipe():
    result = case("combinations.csv")
    assert {"muon", "fp8", "value_res"} <= set(result.next_recipe) <= {"muon", "fp8", "value_res", "swa"}
    assert rival(result, "deep_thin").advice != "adopt"
    assert "qknorm adds nothing on top of muon" in said(result)
    assert "assumed" in said(result)
    assert rival(case("with-speeds.csv"), "deep-thin").advice != "adopt"


@pytest.mark.parametrize(
    "names",
    [("muon", "soap"), ("fineweb-edu", "dclm"), ("lr=1e-3", "lr=2e-3"), ("WSD", "linear decay to zero")],
)
def test_alternatives_are_not_taken_together(names):
    result = losscast.compare(
        one_size(base=[3.0], **{names[0]: [2.9], names[1]: [2.93], "qk-norm": [2.95]}), by="recipe"
    )
    assert set(advice(result).values()) == {"adopt"}
    assert result.next_recipe == (names[0], "qk-norm")


def test_a_trade_off_shows_both_sides_first():
    first = said(case("scores-disagree.csv")).partition(" change advice")[0]
    assert "dedup is a trade-off: it gains on val_loss" in first
    assert "and loses on val_loss (-2.00%)" in first
    assert (
        advice(case("scores-disagree.csv", aim="*_acc")).items()
        >= {"edu_filter": "adopt", "dedup": "drop"}.items()
    )


def test_a_score_is_never_taken_for_a_loss():
    assert advice(case("scores-only.csv", reading={"loss": "hellaswag_acc"}))["edu_filter"] == "adopt"


@pytest.mark.cautions("assumed-score", "many-metrics")
def test_an_aim_that_is_not_recognised():
    runs = table("recipe,inhouse,wikitext\nbase,0.30,3.2\nnew,0.40,3.1")
    assert advice(losscast.compare(runs, by="recipe", aim="inhouse")) == {"new": "adopt"}
    with pytest.raises(LosscastError, match="whether a higher 'wikitext' is better"):
        losscast.compare(runs, by="recipe", aim="wikitext")
    wide = runs.assign(loss=[3, 2.9], **{f"task{at}_acc": 0.5 for at in range(45)})
    assert len(losscast.compare(wide, by="recipe").rivals[0].metrics) == 40


def test_a_scores_noise_is_its_test_sets():
    runs = table("recipe,hellaswag,copa\nbase,42.0,70\nnew,45.0,73")
    found = {
        aim: losscast.compare(runs, by="recipe", aim=aim).rivals[0].advice for aim in ("hellaswag", "copa")
    }
    assert found == {"hellaswag": "adopt", "copa": "unclear"}


def test_results_of_the_real_harness():
    for given in ([HARNESS], sorted(HARNESS.glob("*/*.json"))):
        result = losscast.compare(*given, aim="next_word")
        assert advice(result) == {"longer": "adopt", "untrained": "drop"}
        assert rival(result, "longer").measured.gain == pytest.approx(0.97 - 0.6533, abs=1e-4)
        assert result.seed_noise == pytest.approx(0.0242, rel=0.2)  # the middle one of their standard errors
        assert {"text_bpb", "quiz_acc"} < {each.name for each in result.rivals[0].metrics}


@pytest.mark.cautions("tokenizers")
def test_losses_per_token_become_bits_per_byte():
    runs = table("tokenizer,bytes_per_token,val_loss\nsmall,3.9,3.0\nlarge,4.4,3.3")
    (large,) = losscast.compare(runs, by="tokenizer").rivals
    assert large.measured.gain == pytest.approx(1 - 3.3 / 4.4 / (3.0 / 3.9))
    with pytest.raises(LosscastError, match="bits per byte"):
        losscast.compare(runs.drop(columns="bytes_per_token"), by="tokenizer")


@pytest.mark.cautions("speed-unknown")
def test_speeds_are_for_each_chip_of_one_kind():
    runs = table(
        "recipe,gpus,gpu_type,tokens_per_sec,loss\nbase,8,A100,100k,3.0\n"
        "more-chips,16,A100,196k,3.0\nnewer-chips,8,H100,250k,3.0\nfused,8,A100,150k,3.0"
    )
    result = losscast.compare(runs, by="recipe")
    assert advice(result) == {"more-chips": "unclear", "newer-chips": "unclear", "fused": "adopt"}


@pytest.mark.parametrize("seed", range(4))
def test_a_plain_gain_among_fifteen_changes_is_adopted(seed):
    random = np.random.default_rng(seed)
    idle = {f"idle {at}": [3 * random.normal(1, 0.001)] for at in range(14 * (seed > 0))}
    result = losscast.compare(one_size(base=[3.0], real=[3 * 0.986], **idle), by="recipe")
    assert result.next_recipe == ("real",)


@pytest.mark.parametrize(
    ("names", "baseline"),
    [
        (["w/o norm", "Full model (ours)", "twice as wide"], "Full model (ours)"),
        (["muon", "Current prod (seed 1)", "soap"], "Current prod"),
        (["muon", "mk2", "mk2", "soap"], "mk2"),
        (["no bias", "llama", "muon"], "llama"),
    ],
)
def test_a_baseline_by_another_name(names, baseline):
    runs = pd.DataFrame(
        {"Experiment": names, "Owner": "ana", "Delta": "-", "loss": 3 + np.arange(len(names)) / 1e3}
    )
    runs.loc[0, ["Owner", "Delta"]] = "raj", "+0.1"
    result = losscast.compare(runs)
    assert result.baseline == baseline
    assert ("assumed-baseline" in {each.code for each in result.cautions}) == (baseline in ("mk2", "llama"))


@pytest.mark.cautions("lone-baseline")
def test_an_unlucky_baseline_makes_no_winners():
    random = np.random.default_rng(0)
    idle = {f"idle {at}": [3 * random.normal(1, 0.002)] for at in range(20)}
    result = losscast.compare(one_size(base=[3.015], **idle), by="recipe")
    assert (result.next_recipe, result.seed_noise > 0.002) == ((), True)


@pytest.mark.cautions("assumed-baseline")
def test_with_nothing_to_go_by_the_first_is_the_baseline():
    assert losscast.compare(one_size(adam=[3.0], muon=[2.9], soap=[2.95]), by="recipe").baseline == "adam"


def test_corpora_named_by_their_folders_are_alternatives():
    losses = {"/ckpt/baseline/hf": [3.0], "/ckpt/dclm/hf": [2.93], "/ckpt/fineweb-edu/hf": [2.9]}
    assert losscast.compare(one_size(**losses), by="recipe").next_recipe == ("fineweb-edu",)


@pytest.mark.parametrize(
    "times",
    [("10:00:00", "20:05:00", "7:00:00"), ("10h", "1d 2h", "420m"), ("0-10:00:00", "1-00:00:00", "7:00:00")],
)
def test_wall_times_as_people_write_them(times):
    runs = one_size(base=[3.0], moe=[2.98], flash=[3.0]).assign(**{"Wall time": times})
    assert advice(losscast.compare(runs, by="recipe")) == {"moe": "drop", "flash": "adopt"}


def test_a_baseline_that_blows_up():
    fixes = {"qk-norm": [2.7, 2.701, 2.702], "softcap": [2.78, 2.781, 2.782], "warm-up": ["nan", 7.2]}
    never = losscast.compare(one_size(base=["nan", 8.1, "nan"], **fixes), by="recipe")
    assert (advice(never)["warm-up"], never.next_recipe) == ("drop", ("qk-norm",))
    seldom = losscast.compare(one_size(base=["nan", 2.701, "nan"], **fixes), by="recipe")
    assert advice(seldom) == {"qk-norm": "adopt", "softcap": "unclear", "warm-up": "drop"}


def test_a_note_may_say_that_a_run_is_still_going():
    notes = ["running mean of 3", "still running - step 6k of 20k", "fixes the run that diverged"]
    result = losscast.compare(one_size(base=[3.0], swiglu=[3.3], fix=[2.9]).assign(Notes=notes), by="recipe")
    assert advice(result) == {"swiglu": "unclear", "fix": "adopt"}


@pytest.mark.parametrize("by", [None, "optimizer,norm,activation", ["optimizer", "norm", "activation"]])
def test_a_grid_of_settings(by):
    grid = pd.MultiIndex.from_product([["adamw", "muon"], ["rms", "layer"], ["gelu", "swiglu"], [0, 1]])
    runs = grid.to_frame(index=False, name=["optimizer", "norm", "activation", "seed"])
    gains = 0.05 * (runs["optimizer"] == "muon") + 0.025 * (runs["activation"] == "swiglu")
    result = losscast.compare(
        runs.assign(loss=3 - gains + np.random.default_rng(0).normal(0, 0.002, 16)), by=by
    )
    assert set(result.next_recipe) == {"optimizer=muon", "activation=swiglu"}


def test_nan_in_a_frame_may_be_a_blow_up():
    runs = pd.DataFrame({"params": [1e8, 4e8] * 2, "tokens": [2e9, 8e9] * 2, "loss": [3.3, 2.9, 3.2, np.nan]})
    (rival,) = losscast.compare(runs.assign(recipe=["base", "base", "new", "new"]), by="recipe").rivals
    assert (rival.advice, rival.remark) == ("unclear", "blank")


def test_a_trackers_made_up_names_give_way_to_its_settings():
    runs = table(
        "Name,Tags,lr,weight_decay,seed,eval/loss\nvague-frog-6,,0.005,0.1,0,nan\nicy-wave-5,,0.0012,0.1,0,3.04\n"
        "calm-elk-4,,0.0006,0.1,0,3.06\nfine-dew-3,,0.0003,0,0,3.14\n"
        "soft-sky-2,baseline,0.0003,0.1,1,3.101\nold-oak-1,baseline,0.0003,0.1,0,3.1"
    )
    result = losscast.compare(runs)
    assert (result.next_recipe, advice(result)["weight_decay=0"], result.repeats) == (
        ("lr=0.0012",),
        "drop",
        1,
    )


def test_a_later_value_of_a_setting_replaces_an_earlier_one():
    runs = one_size(
        base=[3.0],
        **{"LR to 0.04": [2.95], "cosine attention": [2.9], "learning rate 0.06": [2.85], "WSD": [2.8]},
    )
    assert losscast.compare(runs, by="recipe", stacked=True).next_recipe == (
        "cosine attention",
        "learning rate 0.06",
        "WSD",
    )


@pytest.mark.parametrize("note", ["node died at 2k steps", "only 40% done", "stopped at step 300"])
def test_a_note_may_say_that_a_run_is_short(note):
    assert advice(
        losscast.compare(one_size(base=[3.0], mup=[3.6]).assign(Notes=["", note]), by="recipe")
    ) == {"mup": "unclear"}


def sweep_export(**columns):
    """Two seeds of a baseline and of each change, with a column for each setting and made-up names."""
    base = {"optimizer": "adamw", "norm": "layernorm", "schedule": "cosine"}
    changes = [({}, 3.0), ({}, 3.0), *(({key: value}, loss) for key, (value, loss) in columns.items())]
    rows = [base | own | {"val_loss": loss + noise} for own, loss in changes for noise in (-0.001, 0.001)]
    frame = pd.DataFrame(rows).assign(val_loss=lambda each: each["val_loss"] + 1e-4 * each.index)
    return frame.assign(Name=[f"brisk-sea-{number}" for number in frame.index])


@pytest.mark.cautions("unlike-seeds")
def test_every_setting_of_an_export_counts_and_each_has_its_own_place():
    export = sweep_export(optimizer=("muon", 2.95), norm=("rmsnorm", 3.06), schedule=("wsd", 2.97))
    found = losscast.compare(export)
    assert (found.next_recipe, advice(found)["norm=rmsnorm"]) == (("optimizer=muon", "schedule=wsd"), "drop")
    losscast.compare(sweep_export(optimizer=("muon", 2.95), norm=("rmsnorm", 3.0)), by="optimizer")


def test_a_gain_keeps_the_changes_that_it_was_measured_on():
    losses = {"baseline": 0.9975, "a": 0.9862, "b": 0.9929, "c": 0.9758, "d": 0.9833, "e": 0.9602}
    table = pd.DataFrame({"recipe": list(losses), "val_bpb": list(losses.values())})
    found = losscast.compare(table.assign(status=["keep", "keep", "discard", "keep", "discard", "keep"]))
    assert found.next_recipe == ("a", "c", "e")


@pytest.mark.parametrize("cell", ["{},0.003", "{} ± 0.003,"])
def test_a_stated_spread_measures_the_noise(cell):
    def read(spread):
        losses = {"baseline": 3.2, "rope": 3.159, "dropout": 3.175, "muon": 3.125}
        rows = (f"{name},{cell.format(loss).replace('0.003', spread)}" for name, loss in losses.items())
        table = pd.read_csv(io.StringIO("\n".join(["recipe,val_loss,std", *rows])))
        return losscast.compare(table, stacked=True)

    tight = read("0.003")
    assert (advice(tight)["dropout"], tight.next_recipe) == ("drop", ("rope", "muon"))
    assert [(each.name, each.why) for each in tight.left_out] == [("dropout", "under")]
    assert set(advice(read("0.06")).values()) == {"unclear"}


def test_unequal_tokens_are_settled_by_a_run_to_match():
    table = {"recipe": ["baseline", "new"], "params": 350e6, "tokens": [7e9, 14e9], "loss": [2.85, 2.75]}
    run = losscast.compare(pd.DataFrame(table)).rivals[0].next_run
    assert (run.kind, run.params, run.tokens) == ("match", pytest.approx(350e6), pytest.approx(7e9))


@pytest.mark.parametrize(
    ("names", "recipes"),
    [
        (["baseline", "baseline #2", "muon", "muon (2)"], {"baseline", "muon"}),
        (["baseline_1", "baseline_2", "muon_1", "muon_2"], {"baseline", "muon"}),
        (["baseline", "baseline 2", "topk 1", "topk 2"], {"baseline", "topk 1", "topk 2"}),
    ],
)
def test_numbered_runs_are_seeds(names, recipes):
    table = pd.DataFrame({"recipe": names, "loss": [3.0, 3.002, 2.95, 2.951]})
    assert set(losscast.compare(table).ranking) == recipes


def test_an_interval_reaches_zero_wherever_the_gap_may_be_luck():
    for gap in np.linspace(-0.05, 0.05, 11):
        found = losscast.compare(one_size(base=[3.0, 3.002], new=[3.001 - gap]), by="recipe").rivals[0]
        assert (found.adjusted.loss_gap_low * found.adjusted.loss_gap_high > 0) == (
            abs(found.chance - 0.5) > 0.45
        )


def typed(tmp_path, text, **options):
    (tmp_path / "week.csv").write_text(text.replace(" ; ", "\n") + "\n")
    return losscast.compare(tmp_path / "week.csv", **options)


@pytest.mark.parametrize(
    "text",
    [
        "recipe,seed 1,seed 2,mean ; baseline,3.001,3.003,3.002 ; muon,2.96,2.958,2.959 ; drop,3.04,,3.04",
        "recipe,loss_seed0,loss_seed1 ; baseline,3.001,3.003 ; muon,2.96,2.958 ; drop,3.04,3.041",
        "recipe,val_loss ; baseline,3.001 / 3.003 ; muon,2.96 / 2.958 ; drop,3.04",
        "metric,baseline,muon,drop ; val_loss,3.0,2.95,3.05 ; hellaswag,41.0,42.9,39.5",
        "model,task,acc ; baseline,hellaswag,0.45 ; baseline,piqa,0.7 ; muon,hellaswag,0.49 ; "
        "muon,piqa,0.74 ; drop,hellaswag,0.41 ; drop,piqa,0.66",
        "name,val_loss ; baseline-124M,3.2 ; baseline-350M,2.95 ; muon-124M,3.15 ; muon-350M,2.91 ; "
        "drop-124M,3.25 ; drop-350M,3.0",
        "name,val_loss ; base_42,3.0 ; base_1337,3.002 ; muon_42,2.96 ; muon_1337,2.961 ; drop_42,3.04 ; "
        "drop_1337,3.041",
        "name,loss ; 2026-12-10_baseline_run1,3.0 ; 2026-12-11_baseline_run2,3.002 ; muon ✅,2.96 ; "
        "~~best~~,2.9 ; drop,3.04",
        "recipe,hellaswag,arc_easy ; baseline,0.412,0.55 ; muon,44.5,59.1 ; drop,37.1%,51%",
        "recipe,loss,notes ; baseline,3.0, ; baseline,3.002, ; muon,2.96, ; drop,2.9,wrong data - ignore ; "
        "drop,3.04,rerun",
        "recipe,best_val_loss,final_val_loss ; baseline,3,3.001 ; muon,2.95,2.951 ; drop,2.95,3.1",
        "Week 41,,, ; Variant,Seed 1,Seed 2,Mean ; baseline,3.001,3.003,3 ; muon,2.96,2.958,3 ; drop,3.04,,3",
        "recipe,seed,loss ; baseline,0,3.001 ; ,1,3.003 ; muon,0,2.96 ; ,1,2.962 ; drop,0,3.04",
        "recipe,125M,350M ; baseline,3.3,3.0 ; muon,3.26,2.96 ; drop,3.35,3.04",
        "recipe,loss@5k,loss@20k ; baseline,3.3,3.0 ; baseline,3.3,3.002 ; muon,3.4,2.96 ; drop,3.2,3.04",
        "recipe,tok/s,loss ; baseline,99,3 ; baseline,99,3.002 ; muon,98,2.97 ; muon,45,2.97 ; drop,99,3.04",
        "recipe,status,loss ; baseline,ok,3 ; muon,OOM; resumed; done,2.95 ; drop,ok,3.05",
        "recipe,loss ; baseline,3.0 ; muon,2.95 ; drop,3.05 ; Average,3.0 ; Best,2.95",
        "recipe,loss ; muon,2.95 ; current mix,3.0 ; drop,3.05",
        "run,tokenizer,bytes/token,loss ; baseline,a,3.9,2.81 ; muon,b,4.5,3.18 ; drop,c,3.5,2.57",
        "recipe,loss ; baseline,3 ; baseline,3.002 ; baseline,3.001 ; muon,2.9 ; drop,3 ; drop,nan ; drop,7",
        "recipe,loss,tflops_per_sec ; baseline,3.0,100 ; baseline,3.002,101 ; muon,3.003,140 ; drop,2.985,50",
        "recipe,loss,cost_usd ; baseline,3.0,100 ; baseline,3.002,101 ; muon,3.003,70 ; drop,2.985,190",
        "recipe,loss,ms/step ; baseline,3.0,100 ; baseline,3.002,101 ; muon,3.003,70 ; drop,2.985,190",
    ],
)
def test_a_week_as_people_lay_it_out(tmp_path, text):
    assert advice(typed(tmp_path, text)) == {"muon": "adopt", "drop": "drop"}


@pytest.mark.cautions("assumed-loss")
def test_columns_of_held_out_sets_are_losses_if_nothing_else_is(tmp_path):
    text = "mix,val/c4,val/code ; baseline,3.0,1.6 ; baseline,3.002,1.601 ; code,3.04,1.45"
    assert advice(typed(tmp_path, text)) == {"code": "trade-off"}


@pytest.mark.cautions("unequal-steps", "tokenizers", "different-evaluations", "other-contexts")
def test_a_gain_that_is_not_the_recipes_is_not_adopted(tmp_path):
    rows = "baseline,20000,256,3.0 ; baseline,20000,256,3.002 ; muon,20000,256,2.96 ; longer,40000,256,2.9 ; "
    rows += "bs512,20000,512,2.91 ; tokenizer-32k,20000,256,2.75 ; new mask,20000,256,1.2"
    assert typed(tmp_path, f"recipe,steps,batch_size,loss ; {rows}").next_recipe == ("muon",)
    rows = "recipe,seq_len,loss ; baseline,2048,3.0 ; long,8192,2.93 ; short,512,3.1 ; longest,32768,3.1"
    assert advice(typed(tmp_path, rows)) == {"long": "unclear", "short": "unclear", "longest": "drop"}
    assert advice(typed(tmp_path, "recipe,loss ; baseline,3.0 ; ctx 8k,2.93")) == {"ctx 8k": "unclear"}
    rows = "recipe,seq_len,eval_seq_len,loss ; baseline,2048,2048,3.0 ; long,8192,2048,2.93"
    assert advice(typed(tmp_path, rows)) == {"long": "adopt"}


@pytest.mark.cautions("undertuned")
def test_a_change_is_not_dropped_while_its_next_rate_may_win(tmp_path):
    rows = "optimizer,lr,loss ; adamw,1e-3,3.31 ; adamw,3e-3,3.27 ; adamw,1e-2,3.29 ; lion,1e-3,3.33 ; "
    assert advice(typed(tmp_path, f"{rows}lion,3e-3,3.41")) == {"lion": "unclear"}
    assert advice(typed(tmp_path, f"{rows}lion,3e-3,3.41 ; lion,3e-4,3.35")) == {"lion": "drop"}


@pytest.mark.parametrize("note", ["inference 2x faster", "2x faster decoding", "converges 2x faster"])
def test_a_speed_that_is_not_of_training_steps_is_not_used(tmp_path, note):
    found = typed(tmp_path, f"recipe,loss,notes ; baseline,3.0, ; gqa,3.008,{note}")
    assert (found.rivals[0].speed, found.advice) == (None, "unclear")


def test_a_rank_is_no_repeat(tmp_path):
    rows = "recipe,loss ; baseline_r1,3.0 ; baseline_r2,3.002 ; lora r4,3.1 ; lora r64,2.9 ; galore_r128,3.1"
    assert advice(typed(tmp_path, rows)) == {"lora r4": "drop", "lora r64": "adopt", "galore_r128": "drop"}


def test_runs_of_two_kinds_are_not_taken_for_seeds(tmp_path):
    text = "recipe,scale,loss ; baseline,small,3.2 ; baseline,big,2.95 ; muon,small,3.15 ; muon,big,2.9"
    with pytest.raises(LosscastError, match="scale=big"):
        typed(tmp_path, text)


@pytest.mark.parametrize(
    ("losses", "taken"),
    [
        ({"muon": 2.96, "qk": 2.98, "muon_qk": 2.96, "muon_zloss": 2.959}, ("muon",)),
        ({"muon": 2.96, "muon with dropout": 2.98, "muon and qk": 2.94}, ("muon", "qk")),
        ({"A: baseline": 3.0, "B: A + muon": 2.96, "C: B + zloss": 2.96}, ("baseline + muon",)),
        ({"baseline v2": 2.96, "zloss": 2.96}, ("baseline v2",)),
        ({"tied": 2.98, "untied": 2.96}, ("untied",)),
        ({"muon lr0.04": 2.95, "distributed shampoo": 2.97, "qk": 2.98}, ("muon lr0.04", "qk")),
        (
            {"deep-narrow": 2.96, "wide-shallow": 2.98, "seq 4096": 2.985, "ctx 8192": 2.97},
            ("deep-narrow", "ctx 8192"),
        ),
    ],
)
def test_names_show_combinations_and_alternatives(losses, taken):
    seeds = {name: [loss, loss + 0.002] for name, loss in ({"baseline": 3.0} | losses).items()}
    assert losscast.compare(one_size(**seeds), by="recipe", aim="loss").next_recipe == taken


def test_a_lead_that_steadily_reverses_is_named():
    table = pd.DataFrame({"recipe": ["baseline"] * 3 + ["init"] * 3, "params": [125e6, 350e6, 1.3e9] * 2})
    table = table.assign(tokens=20 * table["params"], loss=[3.397, 3.051, 2.696, 3.349, 3.028, 2.710])
    found = losscast.compare(table, params="7B", tokens="140B")
    assert (found.rivals[0].adjusted.gain < 0, "reverses with size" in said(found)) == (True, True)


@pytest.mark.parametrize(("column", "cell"), [("notes", "on top of muon"), ("base", "muon")])
def test_a_parent_in_other_words(tmp_path, column, cell):
    found = typed(tmp_path, f"recipe,loss,{column} ; baseline,3.0, ; muon,2.95, ; zloss,2.95,{cell}")
    assert (rival(found, "zloss").parent, found.next_recipe) == ("muon", ("muon",))


@pytest.mark.parametrize("note", ["only 40% of steps", "eval at step 5k of 20k", "partial"])
def test_a_note_that_a_run_is_short(tmp_path, note):
    found = typed(tmp_path, f"recipe,loss,notes ; baseline,3.0,step 20k of 20k ; qk,3.2,{note}")
    assert found.rivals[0].remark == "no-result"


def test_a_name_that_happens_to_end_in_its_seed(tmp_path):
    rows = "baseline,0,3.0 ; baseline,1,3.002 ; decay to 0,0,2.96 ; decay to 0,1,2.961"
    assert typed(tmp_path, f"recipe,seed,loss ; {rows}").next_recipe == ("decay to 0",)


def test_gains_in_a_row_are_surer_than_gains_that_come_and_go():
    def chance(*losses):
        table = pd.DataFrame({"recipe": ["baseline", *"abcd"], "loss": losses})
        return losscast.compare(table, stacked=True).rivals[0].chance

    assert chance(3.0, 2.97, 2.94, 2.91, 2.88) > 0.8 > chance(3.0, 2.97, 3.0, 2.97, 3.0)


@pytest.mark.cautions("blocks")
def test_seeds_that_every_recipe_shares_are_paired():
    random, gains = np.random.default_rng(0), {"baseline": 0, "qk": 0.012, "zloss": 0, "lucky": 0}
    rows = [
        {"recipe": name, "seed": seed, "val_loss": 3.1 - gain + luck + random.normal(0, 0.0007)}
        for name, gain in gains.items()
        for seed, luck in enumerate([0, 0.025, -0.02])
        if name != "lucky" or luck < 0
    ]
    assert advice(losscast.compare(pd.DataFrame(rows))) == {
        "qk": "adopt",
        "zloss": "unclear",
        "lucky": "unclear",
    }


@pytest.mark.parametrize(("zloss", "paired"), [(3.031, True), (3.101, False)])
def test_a_commit_that_moves_the_baseline(tmp_path, zloss, paired):
    later = 3.03 if paired else 3.2  # or that one run went wrong
    rows = f"a,baseline,3.101 ; a,baseline,3.103 ; a,qk,3.07 ; b,baseline,{later} ; b,zloss,{zloss}"
    found = typed(tmp_path, f"commit,recipe,val_loss ; {rows}")
    assert "zloss" not in found.next_recipe
    assert ("blocks" in [each.code for each in found.cautions]) == paired


@pytest.mark.cautions("reseeded")
def test_a_new_seed_is_no_change(tmp_path):
    rows = "baseline,keep,3.1 ; muon,keep,3.04 ; change seed 42 to 137,keep,3.038 ; gelu,discard,3.09"
    found = typed(tmp_path, f"recipe,status,val_loss ; {rows}")
    assert (advice(found), found.repeats) == ({"muon": "adopt", "gelu": "drop"}, 1)


@pytest.mark.parametrize(
    "text",
    [
        "recipe,val_loss ; exp01_base,3.1 ; exp02_muon,3.05 ; exp03_qk,3.07 ; exp04_muon_qk,3.05",
        "recipe,val_loss ; baseline-48211,3.1 ; muon-48212,3.05 ; muon-48213,3.051",
        "recipe,val_loss ; 124m_baseline,3.1 ; 124m_muon,3.05 ; 124m_qk,3.07 ; 124m_muon_qk,3.05",
        "version,recipe,val_loss ; v1,baseline,3.1 ; v2,muon,3.05 ; v3,v2 + qk,3.05",
        "recipe,val_loss ; baseline,3.1 ; muon,3.05 ; previous + qk,3.05",
        "recipe,val_loss,notes ; baseline,3.1, ; muon,3.05, ; qk,3.05,uses muon too",
        "recipe,optimizer,val_loss ; baseline,adamw,3.1 ; muon,muon,3.05 ; qk,muon,3.05",
        "recipe,val_loss,notes ; baseline,3.1, ; muon,3.05, ; qk,2.95,eval bug",
        "recipe,val_loss,Runtime,notes ; baseline,3.1,9000, ; muon,3.05,9000, ; qk,3.1,4000,resumed",
        "recipe,val_loss,tok/s,notes ; baseline,3.1,9000, ; muon,3.05,4000,throttled node ; qk,3.1,9000,",
        "recipe,lr,val_loss ; baseline,1e-3,3.1 ; muon,0.02,3.05 ; muon,0.1,nan ; qk,1e-3,3.1",
        "recipe,epochs,val_loss ; baseline,1,3.1 ; muon,1,3.05 ; qk,2,3.02",
        "recipe,train_loss ; baseline,3.1 ; muon,3.05 ; more code,2.8 ; dropout 0.1,3.2",
    ],
)
def test_only_muon_has_earned_its_place(tmp_path, text):
    found = typed(tmp_path, text)
    assert [each[-4:] for each in found.next_recipe] == ["muon"]
    assert "drop" not in advice(found).values()


@pytest.mark.cautions("other-cost", "confounded")
def test_a_gain_that_may_be_the_computes_or_the_datas(tmp_path):
    rows = "baseline,12,c4,3.1 ; train 2x longer,12,c4,3.0 ; qk,24,c4,2.9 ; zloss,12,fineweb,2.9"
    found = typed(tmp_path, f"recipe,n_layer,dataset,val_loss ; {rows}")
    assert [each.remark for each in found.rivals] == ["other-cost", "other-cost", None]


def test_a_leave_one_out_study_is_judged_against_the_whole(tmp_path):
    found = typed(tmp_path, "recipe,loss ; ours,3.2 ; w/o qk,3.25 ; w/o muon,3.3 ; baseline,3.35")
    assert advice(found) == {"ours": "adopt", "w/o qk": "drop", "w/o muon": "drop"}


def test_other_metrics_decide_for_a_change_that_leaves_the_loss_alone(tmp_path):
    text = "recipe,val_loss,hellaswag ; baseline,3.1,42.1 ; baseline,3.102,42.3 ; edu,3.101,46.0"
    assert (advice(typed(tmp_path, text)), advice(typed(tmp_path, text, aim="val_loss"))) == (
        {"edu": "adopt"},
        {"edu": "unclear"},
    )


@pytest.mark.parametrize(
    ("status", "advised"),
    [("launched", "unclear"), ("60% done", "unclear"), ("on it", "unclear"), ("reverted", "drop")],
)
def test_a_status_in_other_words_beside_done(tmp_path, status, advised):
    found = typed(tmp_path, f"recipe,loss,status ; baseline,3.1,done ; muon,3.05,done ; qk,3.4,{status}")
    assert advice(found)["qk"] == advised


@pytest.mark.parametrize("headings", [("124M runs", "350M runs"), ("small", "medium"), None])
def test_sections_that_each_have_a_baseline(tmp_path, headings):
    first, second = (f"{each}, ; " for each in headings) if headings else ("", "")
    text = (
        f"recipe,loss ; {first}baseline,3.291 ; baseline,3.294 ; muon,3.25 ; geglu,3.292 ; "
        f"{second}baseline,2.981 ; muon,2.94 ; alibi,3.01"
    )
    if headings:
        assert advice(typed(tmp_path, text)) == {"muon": "adopt", "geglu": "unclear", "alibi": "drop"}
    else:
        with pytest.raises(LosscastError, match="add that as a column"):
            typed(tmp_path, text)


def test_another_metric_is_judged_at_the_largest_size():
    sizes = np.array([1e8, 3e8, 1e9, 2e9])
    base = pd.DataFrame({"params": sizes, "tokens": 20 * sizes, "loss": 2 + 300 * sizes**-0.3})
    base["val_code_loss"], base["val_loss"] = base["loss"] / 2, base.pop("loss")
    new = base.assign(val_code_loss=base["val_code_loss"] * [0.97, 0.985, 0.995, 1.0])
    assert losscast.compare(base, new).rivals[0].metrics[0].verdict == "cannot tell yet"


@pytest.mark.parametrize(
    ("cell", "note"),
    [
        ("3.3 @ 40%", ""),
        ("3.3", "only 2B of 6B tokens"),
        ("3.3", "no cooldown yet"),
        ("3.3*", "*at 50% of steps"),
        ("3.3", "only 3.5B tokens so far"),
        ("3.3", "cluster went down"),
        ("2.9", "trained 2x longer"),
        ("2.9", "new tokenizer"),
        ("2.9", "suspicious - double check"),
    ],
)
def test_a_result_that_its_own_row_doubts(tmp_path, cell, note):
    found = typed(tmp_path, f"recipe,loss,notes ; baseline,3.1, ; qk,{cell},{note}")
    assert advice(found) == {"qk": "unclear"}


@pytest.mark.cautions("noted")
def test_a_large_gain_is_shown_with_its_note(tmp_path):
    assert "on 4k" in str(typed(tmp_path, "recipe,loss,notes ; baseline,3.1, ; qk,2.9,scored on 4k").cautions)


@pytest.mark.parametrize(
    "speeds",
    [
        "speedup,1.00x,1.4x,0.5x",
        "overhead,,-30%,+100%",
        "throughput vs baseline,,+40%,-50%",
        "Wall-clock (8xA100),10h,420 min,1d",
        "notes,,40% faster,2x slower",
    ],
)
def test_speeds_as_people_note_them(tmp_path, speeds):
    text = "recipe,loss,{} ; baseline,3.3,{} ; fp8,3.303,{} ; soap,3.28,{}".format(*speeds.split(","))
    assert advice(typed(tmp_path, text)) == {"fp8": "adopt", "soap": "drop"}


@pytest.mark.parametrize(
    "marks", ["notes,,,current recipe,", "is_baseline,,,TRUE,", "delta,-0.05,-0.03,0,0.03"]
)
def test_a_baseline_in_a_table_that_is_sorted(tmp_path, marks):
    text = "recipe,loss,{} ; muon,3.05,{} ; qk,3.07,{} ; adamw,3.1,{} ; lion,3.13,{}"
    assert typed(tmp_path, text.format(*marks.split(","))).baseline == "adamw"
    with pytest.raises(LosscastError, match="best to worst"):
        typed(tmp_path, text.replace(",{}", ""))


@pytest.mark.cautions("paired-gap", "one-recipe")
def test_a_gap_is_set_beside_the_changes_own_forecast():
    size = np.repeat([5e7, 1e8, 2e8, 4e8, 8e8, 1.6e9], 2)
    tokens = size * np.tile([10, 40], 6)
    base = pd.DataFrame(
        {"params": size, "tokens": tokens, "loss": 1.8 + 480 / size**0.348 + 2085 / tokens**0.366}
    )
    table = pd.concat(
        [
            base.assign(recipe="base"),
            base[:6].assign(recipe="muon", loss=0.985 * base["loss"]),
        ]
    )
    found = losscast.compare(table, params="7B", tokens="400B")
    alone = losscast.forecast(losscast.read_runs(table, where="recipe=muon"), "7B", "400B").loss[0]
    assert f"alone gives {alone:.3f}" in str(found.cautions)


@pytest.mark.parametrize(("note", "advised"), [("one node had a bad NIC", "adopt"), ("new kernel", "drop")])
def test_a_slow_run_with_a_note(tmp_path, note, advised):
    found = typed(tmp_path, f"recipe,loss,hours,notes ; baseline,2.98,6, ; qk,2.96,12,{note}")
    assert (advice(found), note in str(found.cautions)) == ({"qk": advised}, advised == "drop")


def test_quiet_seeds_let_a_batch_of_modest_gains_through(tmp_path):
    changes = "a,3.073 ; b,3.082 ; c,3.084 ; d,3.088 ; e,3.121 ; f,3.106"
    found = typed(tmp_path, f"recipe,loss ; baseline,3.105 ; baseline,3.107 ; baseline,3.103 ; {changes}")
    assert list(advice(found).values()) == ["adopt"] * 4 + ["drop", "unclear"]


@pytest.mark.parametrize(
    ("rows", "taken"),
    [
        ("Muon,optimizer,3.15 ; Kestrel,optimizer,3.16 ; Wren,stability,3.17", ("Muon", "Wren")),
        ("Muon,optimizer,3.15 ; beta2 0.95,optimizer,3.16", ("Muon", "beta2 0.95")),
        ("xIELU,,3.15 ; SwiGLU,,3.16 ; AdaMuon,,3.165 ; Lion,,3.17", ("xIELU", "AdaMuon")),
    ],
)
def test_alternatives_by_their_category_or_their_family(tmp_path, rows, taken):
    base = "name,category,val_loss ; baseline,,3.201 ; baseline,,3.198 ; baseline,,3.2"
    assert typed(tmp_path, f"{base} ; {rows}").next_recipe == taken


@pytest.mark.parametrize(
    "rows",
    [
        "xavier init,3.15 ; kaiming init,3.16",
        "global batch 1M,3.15 ; batch size 2M,3.16",
        "n_heads 8,3.15 ; head dim 256,3.16",
        "70% web 30% code,3.15 ; 50% web 50% code,3.16",
    ],
)
def test_one_setting_under_two_names_is_taken_once(tmp_path, rows):
    found = typed(tmp_path, f"name,val_loss ; baseline,3.201 ; baseline,3.198 ; baseline,3.2 ; {rows}")
    assert found.next_recipe == (rows.split(",")[0],)


@pytest.mark.parametrize(
    ("column", "own", "other", "remark"),
    [
        ("eval_seq_len", 2048, 8192, "other-measure"),
        ("notes", "", "eval on a 10% subset", "other-measure"),
        ("notes", "", "best of 5 seeds", "other-measure"),
        ("init_from", "scratch", "ckpt/step_20000", "other-start"),
        ("init_from", "s3://base/step2000", "s3://base/step20000", "other-start"),
        ("base_model", "pythia-410m", "smollm-360m", "other-start"),
        ("flops_per_token", 7e8, 14e8, "other-cost"),
    ],
)
def test_a_gain_that_another_column_may_explain(tmp_path, column, own, other, remark):
    rows = f"baseline,3.2,{own} ; new,3.1,{other} ; qk,3.15,{own}"
    found = typed(tmp_path, f"name,val_loss,{column} ; {rows}")
    assert advice(found) == {"new": "unclear", "qk": "adopt"}
    assert [each.remark for each in found.rivals if each.name == "new"] == [remark]


def test_a_relative_step_time_is_a_speed(tmp_path):
    rows = "baseline,3.2,1 ; soap,3.18,2 ; qk,3.15,1"
    assert advice(typed(tmp_path, f"name,val_loss,rel_step_time ; {rows}")) == {"soap": "drop", "qk": "adopt"}


@pytest.mark.cautions("at-chance")
def test_a_score_at_chance_makes_no_trade_off(tmp_path):
    found = typed(tmp_path, "name,val_loss,mmlu ; baseline,3.2,0.268 ; muon,3.14,0.232")
    assert advice(found) == {"muon": "adopt"}
    assert advice(typed(tmp_path, "name,val_loss,mmlu ; baseline,3.2,0.468 ; muon,3.14,0.432")) == {
        "muon": "trade-off"
    }


def test_a_grid_of_ticks_names_its_rows(tmp_path):
    found = typed(tmp_path, "muon,qk,val_loss ; ,,3.2 ; \u2713,,3.14 ; ,\u2713,3.16 ; \u2713,\u2713,3.1")
    assert list(advice(found).values()) == ["adopt"] * 3
    assert all("muon" in name or "qk" in name for name in advice(found))


@pytest.mark.parametrize(
    "rows",
    [
        "baseline,3.2 ; baseline,3.202 ; idle,3.201 ; idle,3.199 ; idle,2.9",
        "baseline,3.2 ; baseline,3.202 ; baseline,3.201 ; baseline,3.3 ; idle,3.201",
    ],
)
def test_one_stray_seed_makes_no_gain(tmp_path, rows):
    found = typed(tmp_path, f"name,val_loss ; {rows} ; muon,3.15")
    assert advice(found) == {"idle": "unclear", "muon": "adopt"}


@pytest.mark.parametrize(
    ("column", "own", "first", "second"),
    [
        ("vocab_size", 32000, 128256, 50304),
        ("n_heads", 12, 16, 8),
        ("rope_theta", 1e4, 1e5, 5e5),
        ("seq_len", 1024, 2048, 4096),
        ("norm_type", "layer", "rms", "derf"),
    ],
)
def test_two_values_of_one_column_are_alternatives(tmp_path, column, own, first, second):
    rows = f"baseline,1,{own} ; anna,0.97,{first} ; bert,0.98,{second} ; muon,0.98,{own}"
    assert set(typed(tmp_path, f"name,val_bpb,{column} ; {rows}", aim="val_bpb").next_recipe) == {
        "anna",
        "muon",
    }


@pytest.mark.parametrize(
    ("note", "advised"),
    [
        ("first try diverged; this one ok", "unclear"),
        ("blew up once", "unclear"),
        ("first\u00a0try crashed", "adopt"),
        ("2 of 3 seeds diverged", "unclear"),
        ("had to restart after NaN", "unclear"),
        ("3 of 3 seeds diverged", "drop"),
        ("first try diverged from a data bug (fixed)", "adopt"),
        ("previous attempt crashed; this one ok", "adopt"),
        ("still running evals; training finished", "adopt"),
    ],
)
def test_a_note_on_another_attempt(tmp_path, note, advised):
    rows = f"baseline,3.001, ; baseline,2.998, ; new,2.95,{note.replace('; ', ' - ')}"
    assert advice(typed(tmp_path, f"name,val_loss,notes ; {rows}")) == {"new": advised}


def test_rows_that_differ_in_their_clock_are_no_copies(tmp_path):
    rows = "baseline,3.00,10.1 ; baseline,3.00,9.9 ; new,2.95,10"
    assert typed(tmp_path, f"recipe,val_loss,hours ; {rows}").repeats == 1


@pytest.mark.parametrize(
    ("first", "second"), [("wsd", "linear"), ("mup", "u-mup"), ("no bias", "qkv bias"), ("tok-a", "tok-b")]
)
def test_more_names_that_exclude_each_other(tmp_path, first, second):
    assert typed(tmp_path, f"name,val_bpb ; baseline,1 ; {first},0.97 ; {second},0.98").next_recipe == (
        first,
    )


def test_a_count_of_blow_ups_and_a_speed_with_its_unit(tmp_path):
    rows = (
        "baseline,3,0/3,410k tok/s ; a,2.95,2/3,410k tok/s ; b,2.95,0/3,0.4M tok/s ; c,2.985,0/3,200k tok/s"
    )
    found = typed(tmp_path, f"name,val_loss,diverged,speed ; {rows}")
    assert advice(found) == {"a": "unclear", "b": "adopt", "c": "drop"}


def test_a_table_of_winners_is_not_taken_for_noise(tmp_path):
    losses = [3.186, 3.178, 3.188, 3.183, 3.17, 3.176, 3.172, 3.18, 3.184, 3.187]
    rows = " ; ".join(f"{name},{loss}" for name, loss in zip("abcdefghij", losses, strict=True))
    found = advice(typed(tmp_path, f"name,val_loss ; base,3.201 ; base,3.203 ; base,3.199 ; {rows}"))
    assert {found[each] for each in "befgh"} == {"adopt"}


def test_a_change_on_the_other_optimiser_is_no_alternative(tmp_path):
    rows = "base,,3.12 ; base,,3.122 ; muon,base,3.07 ; soap,base,3.08 ; qk,muon,3.05 ; value,soap,3.02"
    found = typed(tmp_path, f"name,parent,val_loss ; {rows}")
    assert {each.name: each.why for each in found.left_out} == {"muon": "alternative", "qk": "over"}


@pytest.mark.parametrize(
    ("loss", "code"),
    [
        pytest.param(loss, code, marks=pytest.mark.cautions(code))
        for loss, code in ((2.435, "taken-as-finished"), (2.5, "crashed-run"), (2.9, "crashed-run"))
    ],
)
@pytest.mark.parametrize("crashed", ["muon", "baseline"])
def test_a_crash_whose_tokens_are_only_its_plan(loss, code, crashed):
    sizes, base = np.array([1.2e8, 2.5e8, 5e8, 1e9]), np.array([3.233, 2.907, 2.673, 2.484])
    runs = pd.DataFrame(
        {
            "recipe": ["baseline"] * 4 + ["muon"] * 4,
            "params": np.tile(sizes, 2),
            "loss": [*base, *0.98 * base],
        }
    ).assign(tokens=lambda runs: 30 * runs["params"], status="done")
    row, times = (7, 1) if crashed == "muon" else (3, 1 / 0.98)
    runs.loc[row, ["loss", "status"]] = loss * times, "crashed"
    result = losscast.compare(runs, by="recipe")
    measured = rival(result, "muon").measured
    assert measured.loss_gap / measured.baseline_loss == pytest.approx(0.02, abs=1e-3)
    assert {"crashed-run", "taken-as-finished"} & {each.code for each in result.cautions} == {code}


@pytest.mark.parametrize(
    ("header", "cell", "expected"),
    [
        *((each, "s3://ckpt/base", "unclear") for each in ("Init ckpt", "Start checkpoint", "warm_start")),
        *((each, "ckpt/baseline/final", "unclear") for each in ("checkpoint", "resume_from")),
        ("checkpoint", "ckpt/anneal/final", "adopt"),
        ("resume_from", "ckpt/step_4000", "adopt"),
        ("Init ckpt", "scratch", "adopt"),
    ],
)
def test_a_start_from_a_checkpoint_is_no_recipe(header, cell, expected):
    runs = table(f"name,seed,loss,{header}\nbaseline,0,3.012,\nbaseline,1,3.015,\nanneal,0,2.9,{cell}")
    assert advice(losscast.compare(runs)) == {"anneal": expected}


@pytest.mark.parametrize(
    ("banner", "fall", "expected"),
    [
        ("", 8, "adopt"),
        ("", 0.3, "unclear"),
        ("successfully loaded checkpoint from /ckpt/base\n", 8, "unclear"),
    ],
)
def test_a_log_that_begins_from_a_trained_model(tmp_path, banner, fall, expected):
    for name, head, floor, height in (("baseline", "", 2.9, 8), ("new", banner, 2.7, fall)):
        rows = (f"step {at}/4000 | loss {floor + height * at**-0.5:.4f}\n" for at in range(10, 4001, 10))
        (tmp_path / f"{name}.log").write_text(head + "".join(rows))
    assert advice(losscast.compare(tmp_path)) == {"new": expected}


def test_repeated_data_gives_the_baseline_the_loss_that_forecast_does():
    size, ratio = (each.ravel() for each in np.meshgrid([1.2e8, 2.5e8, 5e8, 1e9], [10, 30, 90]))
    runs = pd.DataFrame(
        {"params": size, "tokens": size * ratio, "epochs": np.maximum(size * ratio / 1.5e10, 1)}
    )
    runs["loss"] = (1.8 + 480 * size**-0.35 + 2100 * runs["tokens"] ** -0.37) * runs["epochs"] ** 0.01
    target = {"params": "7B", "tokens": "400B"}
    result = losscast.compare(runs, runs.assign(loss=0.98 * runs["loss"]), **target)
    assert result.frame["baseline_loss"].iloc[-1] == pytest.approx(
        losscast.forecast(runs, **target).loss, 1e-4
    )


@pytest.mark.parametrize(
    ("loss", "note", "expected"),
    [
        (3.41, "preempted at 8k/20k; requeued", "unclear"),
        (3.3, "number is from the 12k ckpt", "unclear"),
        (3.41, "preempted then resumed and finished", "drop"),
        (3.15, "preempted once; requeued", "adopt"),
    ],
)
def test_a_high_loss_beside_a_note_of_a_stop_is_no_result(loss, note, expected):
    runs = table(f"run,loss,notes\nbaseline,3.2,\nbaseline,3.203,\nsoap,{loss},{note}")
    assert advice(losscast.compare(runs)) == {"soap": expected}


@pytest.mark.parametrize(
    ("note", "speed"),
    [
        ("about half the throughput", 0.5),
        ("twice as slow", 0.5),
        ("2x step time", 0.5),
        ("30% lower tok/s", 0.7),
        ("25% overhead", 0.8),
        ("1.5x faster", 1.5),
        ("2x faster convergence", None),
    ],
)
def test_a_note_gives_the_speed_that_a_column_lacks(note, speed):
    runs = table(f"run,loss,tok/s,notes\nbaseline,3.2,400k,\nbaseline,3.203,401k,\nshampoo,3.172,,{note}")
    assert losscast.compare(runs).rivals[0].speed == pytest.approx(speed)


def test_treatments_of_a_corpus_combine():
    runs = table(
        "data,loss\nbaseline,3.2\nbaseline,3.203\nminhash-dedup,3.16\nexact-dedup,3.17\nquality-filter,3.15"
    )
    assert set(losscast.compare(runs).next_recipe) == {"minhash-dedup", "quality-filter"}


def test_bytes_per_token_from_the_validation_set():
    runs = table(
        "run,vocab,val_loss,val_tokens,val_bytes\nbaseline,50257,3.1,10M,43M\nbaseline,50257,3.104,10M,43M\n"
        "llama3,128256,3.373,9.05M,43M\nmistral,32000,2.831,11.17M,43M"
    )
    assert advice(losscast.compare(runs)) == {"llama3": "adopt", "mistral": "drop"}


def rates(header):
    rows = "baseline,55.1,12.1\nbaseline,55.4,11.8\nbaseline,54.9,12.4\nsafe,55.2,4.1\nraw,58.3,21.0"
    return table(f"recipe,mmlu,{header}\n{rows}")


@pytest.mark.parametrize("header", ["toxicity_rate", "eval/hallucination", "WER (%)"])
def test_a_share_of_faults_is_better_lower(header):
    assert advice(losscast.compare(rates(header), aim=header)) == {"safe": "adopt", "raw": "drop"}
    assert advice(losscast.compare(rates(header)))["raw"] == "trade-off"


@pytest.mark.cautions("unread-results")
@pytest.mark.parametrize("header", ["refusal_rate", "attack_success_rate", "gender gap (%)"])
def test_the_user_says_which_way_an_unknown_rate_is_better(header):
    assert "unread-results" in {each.code for each in losscast.compare(rates(header)).cautions}
    with pytest.raises(LosscastError, match="=-1"):
        losscast.compare(rates(header), aim=header)
    assert advice(losscast.compare(rates(header), aim=f"{header}=-1")) == {"safe": "adopt", "raw": "drop"}


@pytest.mark.parametrize("aim", ["code", "val/code", "val/code loss"])
def test_aiming_at_a_column_that_is_taken_for_a_loss(aim):
    runs = table("mix,val/web,val/code\ncurrent,2.901,1.402\ncurrent,2.904,1.404\nmore-code,2.95,1.281")
    assert advice(losscast.compare(runs, aim=aim)) == {"more-code": "adopt"}


@pytest.mark.parametrize(
    ("state", "trained", "expected"), [("running", 9.8, "unclear"), ("running", "NaN", "drop")]
)
def test_nan_before_the_first_evaluation(state, trained, expected):
    runs = table(f"name,state,train/loss,eval/loss\nbase,finished,2.9,3.0\nnew,{state},{trained},NaN")
    assert advice(losscast.compare(runs)) == {"new": expected}


def test_every_task_of_the_harness_is_read_or_named(tmp_path):
    for name, acc, bleu in (("base", 0.5, 18.0), ("new", 0.56, 0.9)):
        results = {
            "hellaswag": {"acc,none": acc, "acc_stderr,none": 0.005},
            "wmt16-de-en": {"bleu,none": bleu, "bleu_stderr,none": 0.3},
            "own": {"oddness,none": 3.0},
        }
        (tmp_path / f"{name}.json").write_text(json.dumps({"results": results}))
    result = losscast.compare(tmp_path)
    gains = {each.name: each.gain for each in result.rivals[0].metrics}
    assert gains["wmt16-de-en_bleu_score"] == pytest.approx(-0.171)
    assert result.next_recipe == ()
    assert "own: left out" in said(result)


@pytest.mark.parametrize("again", ["baseline-150M-seed2", "Baseline_150m_seed2", "BASELINE 150M"])
def test_a_spelling_does_not_hide_the_sizes_in_names(again):
    rows = "baseline-150M,3B,3.3\nbaseline-1B,20B,2.7\nMuon-150M,3B,3.25\nmuon_1b,20B,2.66"
    result = losscast.compare(table(f"model,tokens,loss\n{rows}\n{again},3B,3.303"))
    assert [(each.name.lower(), each.advice) for each in result.rivals] == [("muon", "adopt")]


def test_what_an_adopted_change_loses_is_said_first():
    result = losscast.compare(rates("toxicity_rate"), aim="mmlu")
    assert "raw wins on mmlu, but as measured it surely loses on" in said(result)[:400]


def test_unnamed_losses_beside_scores():
    rows = "current,2.801,1.502,52.1\ncurrent,2.804,1.499,51.8\ndedup,2.772,1.481,52.4"
    assert advice(losscast.compare(table(f"mix,val/web,val/code,hellaswag\n{rows}"))) == {"dedup": "adopt"}


@pytest.mark.parametrize(("change", "share"), [("more-github", 0.93), ("exp-b7", 0.88)])
def test_a_bare_loss_that_scatters_is_a_training_loss(change, share):
    step, random = np.arange(10, 3001, 10), np.random.default_rng(0)
    logs = (
        pd.DataFrame(
            {"recipe": name, "step": step, "loss": (2.5 + 8 * step**-0.4) * random.normal(times, 0.01, 300)}
        )
        for name, times in {"baseline": 1, "muon": 0.95, change: share}.items()
    )
    found = losscast.compare(pd.concat(logs), by="recipe")
    assert (found.next_recipe, rival(found, change).remark) == (("muon",), "other-data")
    assert "This is training loss" in said(found)


def test_a_treatment_of_the_data_goes_with_a_mixture():
    losses = {"current": 1.204, "code 40%": 1.1, "code 25%": 1.15, "dedup v2": 1.18}
    table = pd.DataFrame({"mix": losses.keys(), "val_loss": losses.values()})
    assert losscast.compare(table, by="mix").next_recipe == ("code 40%", "dedup v2")


def test_another_tokenizer_does_not_hold_up_the_other_changes():
    rows = [("baseline", "gpt2", 4.3, 3.012), ("muon", "gpt2", 4.3, 2.95), ("b", "llama", 3.8, 2.731)]
    table = pd.DataFrame(rows, columns=["run", "tokenizer", "chars/token", "val_loss"])
    assert advice(losscast.compare(table, by="run")) == {"muon": "adopt", "b": "drop"}
    found = losscast.compare(table.drop(columns="chars/token"), by="run")
    assert (found.next_recipe, rival(found, "b").remark) == (("muon",), "other-tokenizer")


def test_a_total_with_a_count_is_no_run_and_a_drop_is_never_cut_from_the_table():
    losses = {
        "baseline": 3.0,
        **{f"try-{each}x": 3.0 for each in "fghijklmnopqrstuv"},
        "tied": 3.2,
        "Total: 19 runs": None,
    }
    found = losscast.compare(
        pd.DataFrame({"run": losses.keys(), "loss": losses.values(), "note": "x"}), by="run"
    )
    assert len(found.rivals) == 18
    assert "tied drop" in said(found)


@pytest.mark.cautions("retried")
@pytest.mark.parametrize("way", ["parent", "blank parent", "kept"])
@pytest.mark.parametrize(("together", "expected"), [(3.075, ("muon",)), (3.03, ("muon", "swiglu"))])
def test_a_change_that_is_tried_again_on_another_parent(way, together, expected):
    table = pd.DataFrame(
        {
            "name": ["baseline"] * 3 + ["swiglu", "muon", "swiglu"],
            "val_loss": [3.102, 3.104, 3.1, 3.081, 3.06, together],
        }
    )
    more = {
        "parent": {"parent": [""] * 3 + ["baseline", "baseline", "muon"]},
        "blank parent": {"parent": [""] * 5 + ["muon"]},
        "kept": {"decision": ["keep"] * 3 + ["discard", "keep", "discard"]},
    }
    found = losscast.compare(table.assign(**more[way]), by="name")
    assert (rival(found, "muon + swiglu").parent, found.repeats) == ("muon", 2)
    assert tuple(sorted(found.next_recipe)) == expected


@pytest.mark.parametrize("baseline", [None, "old-sun-7"])
def test_the_baseline_among_settings_is_the_one_that_the_others_change(baseline):
    settings = [("muon", "gelu", 3.04)] * 3 + [
        ("adamw", "swiglu", 3.05),
        ("adamw", "relu2", 3.06),
        ("lion", "gelu", 3.2),
    ]
    table = pd.DataFrame(
        [*settings, *[("adamw", "gelu", 3.08)] * 2], columns=["optimizer", "act", "val_loss"]
    )
    table = table.assign(
        name=[f"old-sun-{at}" for at in table.index], val_loss=table["val_loss"] + table.index / 1e4
    )
    found = losscast.compare(table, by="optimizer,act", baseline=baseline)
    assert found.next_recipe == ("optimizer=muon", "act=swiglu")
    assert (
        losscast.compare(table, by="optimizer,act", baseline="optimizer=muon").baseline
        == "muon, gelu (baseline)"
    )


def test_one_score_that_surely_moves_decides_where_the_mean_leans_with_it():
    rows = [("base", 52.1, 22.0), ("base", 52.4, 23.2), ("base", 51.9, 21.3), ("no wiki", 49.5, 22.6)]
    table = pd.DataFrame(rows, columns=["run", "mmlu", "humaneval"])
    assert advice(losscast.compare(table, by="run")) == {"no wiki": "drop"}
    better = losscast.compare(table.replace({"no wiki": "more wiki", 49.5: 54.7}), by="run")
    assert better.next_recipe == ("more wiki",) and "surely gains on mmlu" in said(better)


def test_a_step_that_numbers_the_changes_is_no_length():
    table = pd.DataFrame(
        {"step": [1, 2, 3], "change": ["baseline", "+ muon", "+ rope"], "val_loss": [3.3, 3.24, 3.18]}
    )
    headed = pd.concat([pd.DataFrame({"change": ["Week 3"]}), table], ignore_index=True)
    for each in (table, headed):
        assert losscast.compare(each, stacked=True).next_recipe == ("+ muon", "+ rope")


def test_a_baseline_that_was_run_again_on_a_new_validation_set():
    losses = [("baseline", 3.2), ("muon", 3.15), ("baseline", 3.12), ("swiglu", 3.08), ("lion", 3.17)]
    table = pd.DataFrame(losses, columns=["run", "val_loss"]).assign(notes=[""] * 2 + ["new val set"] * 3)
    assert advice(losscast.compare(table)) == {"muon": "adopt", "swiglu": "adopt", "lion": "drop"}


@pytest.mark.parametrize("edit", [{"n-shot": {"next_word": 5}}, {"config": {"limit": 100}}])
def test_scores_that_the_harness_took_another_way_do_not_compare(tmp_path, edit):
    for name in ("untrained", "longer"):
        results = json.loads(next((HARNESS / name).iterdir()).read_text())
        (tmp_path / f"{name}.json").write_text(json.dumps(results | edit if name == "longer" else results))
    found = losscast.compare(tmp_path / "untrained.json", tmp_path / "longer.json", aim="next_word_acc")
    assert (found.advice, found.rivals[0].remark) == ("unclear", "other-measure")


def test_a_score_keeps_its_own_standard_error():
    rows = [("baseline", 0.5, 0.005), ("few questions", 0.55, 0.05), ("all questions", 0.55, 0.005)]
    found = losscast.compare(pd.DataFrame(rows, columns=["run", "hellaswag", "hellaswag_stderr"]))
    assert advice(found) == {"few questions": "unclear", "all questions": "adopt"}


def test_a_later_seed_of_a_kept_change_is_no_retry():
    rows = [("baseline", 3.1), ("muon s1", 3.05), ("rope s1", 3.0), ("muon s2", 3.051)]
    found = losscast.compare(pd.DataFrame(rows, columns=["name", "val_loss"]).assign(decision="keep"))
    assert (found.repeats, [each.name for each in found.rivals]) == (1, ["muon", "rope"])


@pytest.mark.parametrize(
    ("header", "few", "many"),
    [
        ("Cluster", "8x H100", "16x H100"),
        ("setup", "8 GPUs", "16 GPUs"),
        ("nodes x gpus", "1x8", "2x8"),
        ("machine", "lumi", "jupiter"),
        ("notes", "", "ran on 2 nodes"),
    ],
)
def test_more_chips_are_no_gain_whatever_column_tells_of_them(tmp_path, header, few, many):
    rows = f"baseline,{few},3.0,100 ; baseline,{few},3.002,100 ; z-loss,{many},3.001,198"
    assert advice(typed(tmp_path, f"recipe,{header},loss,tok/s ; {rows}")) == {"z-loss": "unclear"}


def test_speeds_are_not_used_if_the_baselines_own_lie_far_apart(tmp_path):
    rows = "baseline,3.0,100 ; baseline,3.002,440 ; swiglu,2.96,100"
    assert advice(typed(tmp_path, f"recipe,loss,tok/s ; {rows}")) == {"swiglu": "adopt"}


@pytest.mark.parametrize(
    "text",
    [
        "run,based on,loss ; B0 baseline,,3.0 ; E1 muon,B0,2.9 ; E2 smooth,E1,2.95",
        "run,based on,loss ; B0 baseline,,3.0 ; E1 muon,baseline,2.9 ; E2 smooth,muon,2.95",
        "#,change,parent,loss ; 1,baseline,,3.0 ; 2,muon,1,2.9 ; 3,smooth,2,2.95",
        "change,loss ; baseline,3.0 ; muon,2.9 ; muon no warmup,2.95",
        "change,loss ; baseline,3.0 ; \u21b3 muon,2.9 ; \u21b3\u21b3 smooth,2.95",
        "change,loss ; baseline,3.0 ; muon,2.9 ; same as muon but smooth,2.95",
        "id,change,loss ; v1,baseline,3.0 ; v2,v1 with muon,2.9 ; v3,v2 with smooth,2.95",
        "change,loss ; baseline,3.0 ; muon,2.9 ; Round 2 (base: muon), ; smooth,2.95",
        "change,loss ; baseline,3.0 ; muon,2.9 ; muon_no_warmup,2.95",
        "change,loss,outcome ; baseline,3.0, ; muon,2.9, ; lion,3.1,reverted ; smooth,2.95,",
    ],
)
def test_a_change_takes_no_credit_for_its_parent(tmp_path, text):
    last = typed(tmp_path, text).rivals[-1]
    assert (last.parent.endswith("muon"), last.advice) == (True, "drop")


def test_several_parents_that_are_not_in_the_table_are_refused(tmp_path):
    with pytest.raises(LosscastError, match="not in the table"):
        typed(tmp_path, "change,parent,loss ; baseline,,3.0 ; muon,x1,2.9 ; smooth,x2,2.95")


@pytest.mark.parametrize(
    "form", ["{} / {} tok", "{} ({} tokens)", "val loss {} on {}", "N={} D={}", "loss_{}_{}"]
)
def test_a_column_for_each_size_and_length(tmp_path, form):
    headers = ",".join(form.format(*each) for each in (("150M", "3B"), ("400M", "8B"), ("1.3B", "26B")))
    rows = "baseline,3.31,2.98,2.66 ; ngram,3.23,2.955,2.68 ; wild,3.30,2.97,diverged ; muon,3.24,2.92,2.61"
    found = typed(tmp_path, f"variant,{headers} ; {rows}", params="7B", tokens="140B")
    assert advice(found) == {"ngram": "drop", "wild": "drop", "muon": "adopt"}
    assert found.inputs[0].frame["tokens"].max() == 26e9


@pytest.mark.parametrize(("done", "going"), [("\u2705", "\U0001f3c3"), ("", "at 40%"), ("", "ETA Thursday")])
def test_other_ways_to_say_that_a_run_is_going(tmp_path, done, going):
    rows = f"baseline,3.0,{done} ; muon,2.95,{done} ; residual,3.2,{going}"
    found = typed(tmp_path, f"recipe,loss,{'status' if done else 'notes'} ; {rows}")
    assert rival(found, "residual").remark == "no-result"


@pytest.mark.parametrize(
    "header",
    [
        "Mix,Validation loss,,Benchmarks, ; ,Web,Code,HellaSwag,PIQA",
        ",Validation loss,,Benchmarks, ; Mix,Web,Code,HellaSwag,PIQA",
        "Mix,Web,,Code, ; ,val loss,HellaSwag,val loss,PIQA",
    ],
)
def test_a_header_of_two_rows(tmp_path, header):
    rows = [["baseline", "2.7", "1.3", "52", "70"], ["code", "2.75", "1.2", "52", "70"]]
    order = (0, 1, 3, 2, 4) if header.endswith("loss,PIQA") else range(5)
    found = typed(tmp_path, " ; ".join([header, *(",".join(row[at] for at in order) for row in rows)]))
    assert (found.aim, advice(found)) == ("the mean of 2 losses", {"code": "trade-off"})


def test_rates_in_names_show_a_change_that_is_still_improving(tmp_path):
    rows = "baseline,3.2 ; lion_lr1e-5,3.39 ; lion_lr3e-5,3.3 ; lion_lr1e-4,3.24"
    assert list(advice(typed(tmp_path, f"run,loss ; {rows}")).values()) == ["drop", "drop", "unclear"]


def test_tokens_a_word_compare_tokenizers(tmp_path):
    rows = "baseline,1.42,2.8 ; large,1.24,3.15 ; small,1.58,2.57"
    assert advice(typed(tmp_path, f"run,tokens/word,val loss ; {rows}")) == {
        "large": "adopt",
        "small": "drop",
    }


def test_a_fault_with_an_arrow_is_a_cross_check(tmp_path):
    rows = "baseline,3.0,18.0 ; forums,2.95,34.0"
    assert advice(typed(tmp_path, f"run,loss,ToxiGen (% toxic) \u2193 ; {rows}")) == {"forums": "trade-off"}


@pytest.mark.parametrize(
    "text",
    [
        "run,loss ; baseline,3.1 ; muon,3.0 ; + x,3.001",
        "run,tokens_at_eval,loss ; baseline,10B,3.1 ; baseline,10B,3.102 ; x,5B,3.2",
        "run,done?,loss ; baseline,yes,3.1 ; muon,yes,3.0 ; x,not yet,3.2",
        "run,notes,loss ; baseline,,3.1 ; x,the teacher adds 2x FLOPs,3.0",
        "run,notes,loss ; baseline,,3.1 ; x,loss includes the MTP term,3.6",
    ],
)
def test_a_gap_that_the_table_explains_otherwise_decides_nothing(tmp_path, text):
    assert typed(tmp_path, text).rivals[-1].advice == "unclear"


def test_each_week_has_its_own_baseline(tmp_path):
    rows = "1,baseline,3.10 ; 1,muon,3.05 ; 2,baseline,3.05 ; 2,dropout,3.08 ; 2,wsd,3.02"
    assert advice(typed(tmp_path, f"week,run,loss ; {rows}")) == {
        "muon": "adopt",
        "dropout": "drop",
        "wsd": "adopt",
    }


@pytest.mark.parametrize("note", ["new val set", "rerun after the val set was rebuilt", ""])
def test_rows_after_a_baseline_that_moved_are_judged_against_that_one(tmp_path, note):
    rows = (
        f"baseline,2.951, ; baseline,2.954, ; gated,2.92, ; baseline,2.871,{note} ; nope,2.9, ; smooth,2.872,"
    )
    found = advice(typed(tmp_path, f"run,loss,notes ; {rows}"))
    assert found == {"gated": "adopt", "nope": "drop", "smooth": "unclear"}


def test_a_new_validation_set_that_the_baseline_never_ran_on(tmp_path):
    rows = "baseline,2.951, ; gated,2.9, ; nope,2.9,new val set ; smooth,2.872,"
    found = advice(typed(tmp_path, f"run,loss,notes ; {rows}"))
    assert found == {"gated": "adopt", "nope": "unclear", "smooth": "unclear"}


def test_a_row_under_an_undecided_one_takes_no_credit_for_it(tmp_path):
    rows = "baseline,3.28, ; rope,3.24,kept ; dropout,3.27,rolled back ; untied,3.2,? ; window,3.201,?"
    found = advice(typed(tmp_path, f"change,loss,decision ; {rows}"))
    assert (found["untied"], found["window"]) == ("adopt", "unclear")


def test_more_rates_are_not_more_seeds(tmp_path):
    rows = "adamw,1e-3,3.05 ; muon,1e-2,2.99 ; muon,2e-2,2.98 ; lion,1e-4,3.11"
    assert typed(tmp_path, f"optimizer,lr,loss ; {rows}").baseline == "adamw"


def test_toxicity_is_not_taken_to_fall_with_time(tmp_path):
    rows = "baseline,10,2.551,0.121 ; baseline,10,2.554,0.118 ; moe,45,2.41,0.119"
    (moe,) = typed(tmp_path, f"run,hours,loss,toxicity ; {rows}").rivals
    assert abs(moe.metrics[0].gain) < 0.002


@pytest.mark.parametrize("form", ["10{}-{}", "exp-2{} {}"])
def test_a_day_or_a_number_before_a_name_is_no_part_of_it(tmp_path, form):
    rows = (("06", "base", 3.0), ("07", "base", 3.002), ("08", "muon", 2.95), ("09", "muon", 2.951))
    text = " ; ".join(f"{form.format(day, name)},{loss}" for day, name, loss in rows)
    assert advice(typed(tmp_path, f"run,loss ; {text}")) == {"muon": "adopt"}


def test_a_workbook_that_opens_with_a_page_of_notes_and_rows_chosen_by_date(tmp_path):
    with pd.ExcelWriter(tmp_path / "week.xlsx") as book:
        pd.DataFrame({"Data ablations": ["Ask Ana"]}).to_excel(book, sheet_name="README", index=False)
        runs = table("mix,day,loss\nold,2026-09-30,3.1\nbaseline,2026-10-06,3.0\ndedup,2026-10-07,2.9")
        runs.to_excel(book, sheet_name="week", index=False)
    found = losscast.compare(tmp_path / "week.xlsx", reading={"where": "day>=2026-10-06"})
    assert advice(found) == {"dedup": "adopt"}


@pytest.mark.parametrize("cell", ["#DIV/0!", "#N/A", "#VALUE!", "#NUM!"])
def test_a_formula_with_nothing_to_work_on_is_no_result(tmp_path, cell):
    found = typed(tmp_path, f"run,loss ; baseline,3.0 ; muon,2.9 ; rope,{cell}")
    assert rival(found, "rope").remark == "no-result"


LADDER = [("baseline", 3.281), ("rope", 3.24), ("rmsnorm", 3.239), ("swiglu", 3.2), ("dropout", 3.236)]


@pytest.mark.parametrize(
    ("title", "differences", "dropout"),
    [
        ("Each row builds on the previous one ; ", False, "drop"),
        ("Cumulative ablation ; ", False, "drop"),
        ("", True, "drop"),
        ("", False, "unclear"),
        ("Each change is made to the baseline (not cumulative) ; ", False, "adopt"),
    ],
)
def test_a_ladder_with_no_marks(tmp_path, title, differences, dropout):
    rows = (
        f"{name},{loss},{loss - LADDER[max(at - 1, 0) if differences else 0][1]:+.3f}"
        for at, (name, loss) in enumerate(LADDER)
    )
    found = advice(typed(tmp_path, f"{title}change,val loss,delta ; {' ; '.join(rows)}"))
    assert (found["swiglu"], found["dropout"]) == ("adopt", dropout)


@pytest.mark.parametrize(
    "rows",
    [
        "baseline-124M,3.28, ; swiglu-350M,3.0,",
        "baseline_10BT,3.1, ; qk_5BT,3.19,",
        "baseline,3.1, ; 12 -> 24 layers,3.0,",
        "baseline,3.1, ; wide,3.0,d_model 1024 -> 1536",
        "baseline,3.1, ; edu,2.9,loss on its own held-out split",
        "baseline,3.1, ; GPT-4 tok,3.2,",
        "baseline,3.1, ; llama3 128k,3.2,",
        "baseline,3.1, ; muon,3.2,forgot the warm-up",
        "baseline,3.1, ; wsd,3.2,not annealed",
    ],
)
def test_a_name_or_a_note_that_shows_unlike_runs(tmp_path, rows):
    assert typed(tmp_path, f"run,val_loss,notes ; {rows}").advice == "unclear"


@pytest.mark.parametrize(
    ("header", "own", "slow"),
    [("speed", "1.25 it/s", "1.6 s/it"), ("Speed (ms/step)", 400, 800), ("\u0394 throughput", "0%", "-50%")],
)
def test_more_ways_to_give_a_speed(tmp_path, header, own, slow):
    found = typed(tmp_path, f"run,val_loss,{header} ; baseline,3.1,{own} ; soap,3.09,{slow}")
    assert found.rivals[0].speed == pytest.approx(0.5)


def test_a_smaller_batch_takes_quicker_steps_and_is_no_faster(tmp_path):
    rows = "baseline,512,20000,3.1,400 ; small,256,40000,3.101,200"
    found = typed(tmp_path, f"run,batch size,steps,val_loss,step time (ms) ; {rows}")
    assert found.rivals[0].speed == pytest.approx(1)
    found = typed(tmp_path, "run,val_loss,step time (ms) ; baseline,3.1,400 ; half batch,3.101,200")
    assert found.advice == "unclear"


def test_each_family_has_its_baseline(tmp_path):
    rows = "dense baseline,3.1 ; dense + zloss,3.1 ; moe baseline,2.95 ; moe + muon,2.9"
    assert typed(tmp_path, f"run,loss ; {rows}", baseline="dense baseline").next_recipe == (
        "moe baseline",
        "muon",
    )


@pytest.mark.parametrize(
    ("header", "mark"),
    [("Keep?", "\u2705"), ("notes", "promoted to new baseline"), ("notes", "all runs below use muon")],
)
def test_other_ways_to_say_that_a_change_was_kept(tmp_path, header, mark):
    found = typed(tmp_path, f"run,loss,{header} ; baseline,3.1, ; muon,3.0,{mark} ; dropout,3.05,")
    assert advice(found) == {"muon": "adopt", "dropout": "drop"}


@pytest.mark.parametrize(
    "text",
    [
        "run,loss ; baseline,3.1 ; muon,3.0 ; new baseline (muon),3.001 ; x,3.05",
        "run,val_loss (mean \u00b1 std) ; baseline,3.1 \u00b1 0.04 ; x,3.07 \u00b1 0.04",
        "run,val_loss ; baseline,3.10 (0.04) ; x,3.07 (0.04)",
        'run,val_loss ; baseline,"3.10 [3.02, 3.18]" ; x,"3.07 [2.99, 3.15]"',
        "run,val_loss ; baseline,3.1 ; mask prompt tokens,2.6",
        "run,train_loss ; baseline,3.1 ; aux loss,3.16",
        "run,val_loss ; baseline,3.1 ; Llama (public),2.6",
        "run,state,runtime,val_loss ; baseline,finished,36000,3.1 ; x-resume,finished,16000,3.1",
    ],
)
def test_a_gap_that_may_be_nothing_of_the_changes_own(tmp_path, text):
    assert typed(tmp_path, text).rivals[-1].advice == "unclear"


def test_a_target_and_an_average_are_no_runs_and_long_context_scores_count(tmp_path):
    rows = "baseline s1,2.5,41 ; baseline s2,2.502,42 ; baseline avg,2.501,41.5 ; swa,2.47,12 ; Target,2.4,"
    assert advice(typed(tmp_path, f"run,val_loss,RULER-32k ; {rows}")) == {"swa": "trade-off"}


@pytest.mark.parametrize(
    ("hardware", "speed"),
    [
        *((each, 1) for each in ("2 nodes x 8 H100 SXM", "2 nodes (8x H100 each)", "8x H100 x 2 nodes")),
        *((each, 1) for each in ("2x8 H100", "2x8xH100", "16 H100", "16x H100 (2 nodes)")),
        *((each, None) for each in ("2 nodes H100", "8x H100 over 2 nodes")),
    ],
)
def test_nodes_are_not_taken_for_chips(tmp_path, hardware, speed):
    found = typed(tmp_path, f"run,hardware,loss,tok/s ; baseline,8x H100,3.0,400 ; fused,{hardware},3.0,800")
    assert (found.advice, found.rivals[0].speed) == ("unclear", speed and pytest.approx(speed))


def test_the_jitter_of_a_shared_cluster_adopts_nothing():
    random, names = np.random.default_rng(0), ["baseline", *(f"change {each}" for each in "abcdefghijklmn")]
    weeks = (
        pd.DataFrame({"run": names, "loss": random.normal(3, 0.003, 15), "hours": random.normal(41, 1.2, 15)})
        for _ in range(20)
    )
    assert sum(bool(losscast.compare(week).next_recipe) for week in weeks) <= 1


def test_a_failed_run_whose_note_says_that_it_blew_up(tmp_path):
    found = typed(tmp_path, "run,loss,status,notes ; baseline,3.0,done, ; post-ln,7.4,failed,blew up at 2k")
    assert (found.advice, found.rivals[0].remark) == ("drop", "diverged")


@pytest.mark.parametrize("cell", ["3.0 \u00b1 0.002", "nan"])
def test_a_first_run_is_not_taken_for_a_headers_second_row(tmp_path, cell):
    found = typed(tmp_path, f"run,loss,,notes ; baseline,{cell},a,b ; muon,2.9,c,d")
    assert advice(found) == {"muon": "adopt"}


@pytest.mark.parametrize(("speed", "advised"), [(400, "adopt"), (200, "drop")])
def test_a_speed_that_is_the_same_on_more_chips_was_each_chips(tmp_path, speed, advised):
    found = typed(tmp_path, f"run,hardware,loss,tok/s ; baseline,8x H100,3.0,400 ; moe,16x H100,2.96,{speed}")
    assert found.advice == advised


def test_changes_that_all_move_the_speed_are_no_jitter(tmp_path):
    rows = "baseline,3.0,100 ; baseline,3.002,101 ; a,3.0,112 ; b,3.0,130 ; c,3.0,75 ; d,3.0,60 ; e,3.0,145"
    assert advice(typed(tmp_path, f"run,loss,tok/s ; {rows}"))["a"] == "adopt"


@pytest.mark.parametrize("note", ["", "switched to the cleaned val split from here on"])
def test_the_losses_moved_before_the_baseline_was_rerun(tmp_path, note):
    rows = (
        "baseline,3.2014, ; baseline,3.1998, ; muon,3.1486, ; softcap,3.1999, ; "
        f"z-loss,3.1398,{note} ; tied,3.1405, ; baseline,3.141,rerun ; swiglu,3.1118, ; no-bias,3.1403,"
    )
    found = typed(tmp_path, f"run,val_loss,comment ; {rows}")
    assert set(found.next_recipe) == {"muon", "swiglu"}
    assert {each.parent for each in found.rivals} == {"baseline"}


@pytest.mark.cautions("lone-baseline")
def test_changes_do_not_take_the_gain_of_a_commit_that_the_baseline_never_ran(tmp_path):
    rows = (
        "baseline,a1f,3.2 ; baseline,a1f,3.202 ; softcap,b7c,3.152 ; z-loss,b7c,3.15 ; tied,b7c,3.153 ; "
        "muon,b7c,3.1 ; post-ln,b7c,3.26 ; no-bias,b7c,3.151 ; swiglu,a1f,3.16"
    )
    found = advice(typed(tmp_path, f"run,commit,val_loss ; {rows}"))
    assert {name: each for name, each in found.items() if each != "unclear"} == {
        "muon": "adopt",
        "swiglu": "adopt",
        "post-ln": "drop",
    }


@pytest.mark.parametrize(
    ("chips", "speed", "advised"),
    [("A100,H100", 70, "drop"), ("A100,H100", 230, "adopt"), ("H100,A100", 45, "adopt")],
)
def test_a_speed_that_no_other_chip_explains_counts(tmp_path, chips, speed, advised):
    text = "run,gpu_type,tok/s,loss ; baseline,{},100,3.0 ; soap,{},{},2.97".format(*chips.split(","), speed)
    assert typed(tmp_path, text).advice == advised


def test_seeds_as_s1_and_s2_and_an_aim_by_the_start_of_its_name(tmp_path):
    assert typed(tmp_path, "run,Loss s1,Loss s2 ; baseline,3.3,3.303 ; muon,3.251,3.249").repeats == 2
    scores = table("run,HumanEval pass@1,MBPP pass@1\nbaseline,0.2,0.3\ncode,0.4,0.45")
    assert losscast.compare(scores, aim="humaneval").aim == "HumanEval pass@1"


@pytest.mark.parametrize("status", ["running", "queued", "eval pending"])
def test_nan_beside_a_run_that_is_not_done_is_no_result(tmp_path, status):
    rows = f"baseline,done,3.012 ; muon,done,2.955 ; muon,{status},NaN ; soap,{status},NaN ; lion,done,NaN"
    found = typed(tmp_path, f"recipe,status,val_loss ; {rows}")
    assert advice(found) == {"muon": "adopt", "soap": "unclear", "lion": "drop"}


def test_a_running_job_whose_training_loss_is_nan_has_blown_up(tmp_path):
    rows = "baseline,finished,9000,3.0,3.01 ; soap,running,4000,NaN,NaN ; mup,running,NaN,NaN,NaN"
    found = typed(tmp_path, f"name,state,_step,train/loss,eval/loss ; {rows}")
    assert advice(found) == {"soap": "drop", "mup": "unclear"}


@pytest.mark.parametrize("marks", ["\U0001f4a5,", "running,blew up at 3k"])
def test_nan_beside_an_unknown_status_or_a_note_of_it_is_a_blow_up(tmp_path, marks):
    rows = f"baseline,done,,3.012 ; muon,done,,2.955 ; post-ln,{marks},NaN"
    assert advice(typed(tmp_path, f"recipe,status,notes,val_loss ; {rows}"))["post-ln"] == "drop"


@pytest.mark.parametrize(
    ("starts", "loss", "options", "expected"),
    [
        (("ckpt/step2000", "ckpt/step500"), 3.2, {}, "unclear"),
        (("ckpt/step2000", "scratch"), 3.2, {}, "unclear"),
        (("ckpt/step2000", "scratch"), 2.9, {}, "adopt"),
        (("ckpt/baseline/stable", "ckpt/qk/stable"), 2.9, {}, "adopt"),
        (("ckpt/step500", "ckpt/step2000"), 2.9, {"aim": "val_loss"}, "adopt"),
    ],
)
def test_a_head_start_on_either_side(tmp_path, starts, loss, options, expected):
    rows = f"name,val_loss,init_from\nbaseline,3.0,{starts[0]}\nqk,{loss},{starts[1]}\n"
    (path := tmp_path / "runs.csv").write_text(rows)
    assert advice(losscast.compare(path, **options)) == {"qk": expected}


def test_the_time_of_a_launch_is_no_duration(tmp_path):
    rows = "name,val_loss,time\nbaseline,3.0,2026-12-30 02:00:00\nqk,2.97,2026-12-30 23:00:00\n"
    (path := tmp_path / "runs.csv").write_text(rows)
    (found,) = losscast.compare(path).rivals
    assert (found.advice, found.speed) == ("adopt", None)


@pytest.mark.parametrize("header", ["time", "timestamp"])
@pytest.mark.parametrize(("seconds", "expected"), [(2.0, "drop"), (1.0, "adopt")])
def test_speed_comes_from_time_stamps(header, seconds, expected):
    step = np.arange(100, 2001, 100)

    def run(name, level, pace):
        stamps = 1.8e9 + pace * step + 9000 * (step > 1000) * (name == "soap")  # it waited in a queue once
        return pd.DataFrame({"name": name, "step": step, header: stamps, "val_loss": level + 50 / step})

    (found,) = losscast.compare(pd.concat([run("baseline", 3, 1), run("soap", 2.97, seconds)])).rivals
    assert (found.advice, found.speed) == (expected, pytest.approx(1 / seconds))


def test_two_records_name_their_own_recipes():
    runs = pd.DataFrame(
        {"name": ["small", "large"], "params": [1e8, 2e8], "tokens": [4e9, 2e9], "loss": [3.3, 3.2]}
    )
    assert losscast.compare(*losscast.read_runs(runs).records).best == "large"


@pytest.mark.parametrize(("resumed", "expected"), [(False, "adopt"), (True, "unclear")])
def test_a_trainers_runtime_is_its_speed_unless_it_resumed(tmp_path, resumed, expected):
    step = np.arange(100, 2001, 100)
    loss = 3 + 500 / step
    for name, seconds in (("baseline", 14_000), ("liger", 10_000)):
        mean = loss[6:].mean() if resumed and name == "liger" else loss.mean()
        history = [{"step": int(at), "loss": each} for at, each in zip(step, loss, strict=True)]
        history += [
            {"step": 2000, "eval_loss": 3.26},
            {"step": 2000, "train_runtime": seconds, "train_loss": mean},
        ]
        (tmp_path / name).mkdir()
        state = {"max_steps": 2000, "global_step": 2000, "log_history": history}
        (tmp_path / name / "trainer_state.json").write_text(json.dumps(state))
    assert advice(losscast.compare(tmp_path)) == {"liger": expected}


def test_shapes_of_a_cooldown_are_alternatives():
    names = ["baseline", "1-sqrt cooldown", "WSD", "linear cooldown", "cosine anneal", "longer cooldown"]
    runs = pd.DataFrame({"name": names, "val_loss": [3.3, 3.2, 3.21, 3.22, 3.23, 3.24]})
    assert losscast.compare(runs, stacked=False).next_recipe == ("1-sqrt cooldown", "longer cooldown")


def test_a_ladder_is_no_batch_of_changes():
    size = np.array([70e6, 160e6, 410e6, 700e6])
    runs = pd.DataFrame(
        {"name": list("abcd"), "params": size, "tokens": 20 * size, "loss": 1.7 + 800 * size**-0.33}
    )
    with pytest.raises(LosscastError, match="For a ladder"):
        losscast.compare(runs, by="name")


def hill_climb(gain, seed):
    """Every other try is real, and a try is kept if it is the best so far."""
    random = np.random.default_rng(seed)
    level, rows = 1.0, [("baseline", best := 1 + random.normal(0, 0.001), "keep")]
    for at, word in enumerate(["alpha", "bravo", "coco", "echo", "golf", "hotel", "india", "kilo", "lima"]):
        real = level * (1 - gain * (at % 2 == 0))
        kept = (loss := real + random.normal(0, 0.001)) < best
        rows.append((word, loss, "keep" if kept else "discard"))
        level, best = (real, loss) if kept else (level, best)
    return pd.DataFrame(rows, columns=["description", "val_bpb", "status"])


@pytest.mark.parametrize("seed", range(4))
def test_small_gains_in_a_line_are_adopted_together(seed):
    found = losscast.compare(hill_climb(0.004, seed))
    assert {"alpha", "coco", "golf", "india"} <= set(found.next_recipe)
    assert {"coco", "golf", "india"} <= set(found.stack.changes)
    assert str(found).startswith("Next recipe: ")
    assert losscast.compare(hill_climb(0, seed)).next_recipe == ()


@pytest.mark.parametrize(
    ("ended", "expected"),
    [
        ("OOM,died at step 0", "crashed"),
        ("cancelled,", "crashed"),
        ("failed,", "crashed"),
        ("failed,loss went to nan", "diverged"),
        ("done,", "diverged"),
    ],
)
def test_nan_beside_a_crash_is_no_blow_up(tmp_path, ended, expected):
    rows = f"name,val_loss,status,notes\nbaseline,3.0,done,\nqk,2.9,done,\nsoftcap,NaN,{ended}\n"
    (path := tmp_path / "runs.csv").write_text(rows)
    assert losscast.compare(path).rivals[-1].remark == expected
    assert losscast.read_runs(path).records[-1].state == expected
    assert {each.name: each.status for each in losscast.watch(path).ranking}["softcap"] == expected


@pytest.mark.parametrize("header", ["weight_decay", "rope_theta", "lr"])
def test_a_number_that_one_recipe_varies_is_a_change_and_no_sweep(header):
    rows = [("adamw", "gelu", 0.001, 3.1)] * 3 + [("adamw", "gelu", 0.002, 3.06)] * 2
    rows += [("muon", "gelu", 0.001, 3.04), ("soap", "gelu", 0.001, 3.05), ("adamw", "swiglu", 0.001, 3.075)]
    runs = pd.DataFrame(rows, columns=["optimizer", "activation", header, "val_loss"])
    found = advice(losscast.compare(runs.assign(val_loss=runs["val_loss"] + runs.index * 3e-4)))
    assert (found["activation=swiglu"], found[f"{header}=0.002"]) == ("adopt", "adopt")


def test_loss_beside_bits_per_byte_shows_the_tokenizers():
    bits, length = np.array([1.02, 0.99, 1.0, 1.04, 1.005]), np.array([4.3, 6.1, 4.7, 3.9, 4.3])
    names = ["baseline", "ours-200k", "theirs-128k", "small-32k", "qk-norm"]
    found = losscast.compare(
        pd.DataFrame({"run": names, "val_loss": bits * length * np.log(2), "val_bpb": bits})
    )
    assert (found.aim, advice(found)["small-32k"]) == ("val_bpb", "drop")
    assert found.next_recipe == ("ours-200k", "qk-norm")


@pytest.mark.parametrize("swap", ["swap SOAP for Muon", "replace SOAP with Muon", "Muon instead of SOAP"])
def test_a_swap_takes_the_old_choice_out(swap):
    runs = pd.DataFrame(
        {"change": ["baseline", "SOAP", "QK-norm", swap], "val_loss": [3.3, 3.24, 3.19, 3.13]}
    )
    assert losscast.compare(runs, stacked=True).next_recipe == ("QK-norm", swap)


@pytest.mark.parametrize("summary", ["Total,,0.9,24.5", "Average,,,3.07", ",mean,0.11,3.07", "best,,,3.04"])
def test_a_summary_under_columns_of_settings_is_no_recipe(tmp_path, summary):
    rows = ["adamw,gelu,0.1,3.101", "adamw,gelu,0.1,3.103", "adamw,gelu,0.2,3.061", "adamw,gelu,0.2,3.063"]
    rows += ["muon,gelu,0.1,3.041", "soap,gelu,0.1,3.052", "adamw,swiglu,0.1,3.075"]
    (path := tmp_path / "runs.csv").write_text(
        "\n".join(["optimizer,activation,weight_decay,val_loss", *rows])
    )
    clean = advice(losscast.compare(path))
    path.write_text(f"{path.read_text()}\n{summary}")
    found = losscast.compare(path)
    assert advice(found) == clean
    assert clean["weight_decay=0.2"] == "adopt"
    assert "not-runs" in {each.code for each in found.cautions}


def test_adamw_is_the_baseline_among_optimisers():
    assert losscast.compare(table("optimizer,loss\nmuon,3.20\nAdamW,3.26\nlion,3.31")).baseline == "AdamW"


@pytest.mark.parametrize("length", ["x{ratio}", "{ratio}tpp", "{tokens:g}B"])
def test_a_length_in_a_name_is_no_recipe(length):
    rows = [
        {
            "name": f"{recipe}-{size}M-" + length.format(ratio=ratio, tokens=size * ratio / 1e3),
            "params": size * 1e6,
            "tokens": size * ratio * 1e6,
            "loss": gain * (1.8 + 4 / size**0.35 + 12 / (size * ratio) ** 0.37),
        }
        for recipe, gain in (("base", 1), ("muon", 0.97))
        for size in (100, 400)
        for ratio in (20, 60)
    ]
    assert advice(losscast.compare(pd.DataFrame(rows), by="name")) == {"muon": "adopt"}


def test_a_second_baseline_is_not_adopted_under_the_changes(tmp_path):
    rows = "rope,3.07 ; baseline,3.101 ; baseline,3.102 ; baseline v1,3.096 ; wsd,3.075"
    assert typed(tmp_path, f"run,loss ; {rows}").next_recipe == ("rope", "wsd")


def test_a_row_under_the_baseline_is_not_stacked_on_one_above_it(tmp_path):
    found = typed(tmp_path, "run,loss ; + muon,3.0 ; baseline,3.1 ; baseline,3.101 ; + qk,3.05")
    assert advice(found) == {"+ muon": "adopt", "+ qk": "adopt"}


def test_an_alternative_that_is_left_out_says_so_in_its_row(tmp_path):
    assert "soap adopt second choice" in said(typed(tmp_path, "run,loss ; baseline,3.1 ; muon,3 ; soap,3.04"))


@pytest.mark.parametrize(
    ("rows", "taken"),
    [
        ("lr 1e-3,3.07 ; lr=2e-3,3.06 ; LR_4e-3,3.08 ; 2x learning rate,3.065", {"lr=2e-3"}),
        ("A: swiglu,3.07 ; B: rope,3.06 ; C: dropout,3.14 ; A+B,3.03 ; A+B+C,3.07", {"swiglu", "rope"}),
        ("8 experts top-2,3.02 ; moe-16e,3.00 ; shared expert,3.06", {"moe-16e", "shared expert"}),
        ("dpo,3.02 ; kto,3.04", {"dpo"}),
        ("sp-32k,2.9 ; muon,3.05", {"muon"}),
        ("lr x2,3.07 ; lr x2,3.068 ; lr x2,nan ; qk,3.099 ; lr x2 + qk,3.066", {"lr x2", "qk"}),
    ],
)
def test_the_next_recipe_of_a_typed_week(tmp_path, rows, taken):
    seeds = "baseline,3.100 ; baseline,3.103 ; baseline,3.098"
    assert set(typed(tmp_path, f"run,val_loss ; {seeds} ; {rows}").next_recipe) == taken


def test_numbered_rows_under_a_described_baseline(tmp_path):
    rows = '0,"Baseline (Llama, AdamW)",3.12 ; 0b,"Baseline, seed 1",3.123'
    rows += " ; 1,qk,3.1 ; 2,muon,3.07 ; 3,1 + 2,3.05"
    found = typed(tmp_path, f"exp,description,loss ; {rows}")
    assert (found.repeats, found.next_recipe) == (1, ("muon", "qk"))


def test_rates_in_names_are_a_sweep(tmp_path):
    rows = "base_lr1e-3,3.15 ; base_lr3e-3,3.1 ; base_lr9e-3,3.13"
    rows += " ; x_lr3e-3,3.1 ; qk_lr3e-3,3.1 ; qk_lr9e-3,3.04"
    assert advice(typed(tmp_path, f"run,loss ; {rows}")) == {"x": "unclear", "qk": "adopt"}


@pytest.mark.parametrize("note", ["bug: eval on train shard", "only 60% trained"])
def test_a_note_that_spoils_a_win(tmp_path, note):
    assert typed(tmp_path, f"run,loss,note ; baseline,3.1, ; fp8,3,{note} ; qk,3.02,").next_recipe == ("qk",)


@pytest.mark.parametrize(
    ("header", "verdict"), [("gsm8k_n", "unclear"), ("n_examples", "unclear"), ("n", "adopt")]
)
def test_a_score_on_a_few_questions(tmp_path, header, verdict):
    assert advice(typed(tmp_path, f"run,gsm8k,{header} ; baseline,30,50 ; a,38,50")) == {"a": verdict}


def test_a_tag_on_some_rows_does_not_name_the_recipes(tmp_path):
    found = typed(tmp_path, "Name,Tags,loss ; baseline,baseline,3.1 ; debug,debug,3.1 ; qk,,3.02")
    assert found.next_recipe == ("qk",)


def test_epochs_are_no_seeds(tmp_path):
    runs = [("baseline", 4, 0), ("qk", 4, -0.08), ("new", 2, 0)]
    rows = (f"{name},{at},{2 + gap + 1 / at}" for name, last, gap in runs for at in range(1, last + 1))
    found = typed(tmp_path, "model,epoch,val_loss ; " + " ; ".join(rows))
    assert {each.name: each.remark or each.advice for each in found.rivals} == {
        "qk": "adopt",
        "new": "no-result",
    }


@pytest.mark.parametrize(("both", "taken"), [(3.057, ("muon", "swiglu")), (3.075, ("muon",))])
def test_a_gain_that_shows_again_on_top_of_another_stays(tmp_path, both, taken):
    rows = "baseline,3.1257 ; baseline,3.1252 ; baseline,3.1185 ; swiglu,3.0954 ; muon,3.0783"
    rows += f" ; muon+swiglu,{both} ; wsd,3.113 ; lion,3.14"
    assert typed(tmp_path, f"run,loss ; {rows}").next_recipe == taken


@pytest.mark.parametrize(
    "text",
    [
        "run,loss seed 1,loss seed 2 ; Optimisers,, ; baseline,3.1,3.101 ; muon,3,3 ; soap,pending,",
        "run,mmlu,piqa ; Optimisers,, ; baseline,40,70 ; muon,46,75 ; soap,pending,pending",
    ],
)
def test_a_heading_is_no_run_and_a_pending_run_no_heading(tmp_path, text):
    assert advice(typed(tmp_path, text)) == {"muon": "adopt", "soap": "unclear"}
