import contextlib
import io
import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import losscast
from losscast import LosscastError, files
from losscast.runs import raw
from losscast.units import human, read_number

TRACKERS = Path(__file__).parent / "trackers"
CLEAN = pd.read_csv(Path(__file__).parent / "cases" / "clean.csv")


def numbers(runs):
    return np.array(sorted(zip(runs.params, runs.tokens, runs.loss, strict=True)))


def read(tmp_path, text, name="runs.csv", **options):
    (tmp_path / name).write_bytes(text.encode())
    return losscast.read_runs(tmp_path / name, **options)


SPELLINGS = {
    "tabs": CLEAN.to_csv(index=False, sep="\t"),
    "decimal commas": CLEAN.to_csv(index=False, sep=";", decimal=","),
    "windows": "\ufeff" + CLEAN.to_csv(index=False, lineterminator="\r\n"),
    "title and gaps": "My sweep\n\n" + CLEAN.to_csv(index=False).replace("\n", "\n,,,\n"),
    "upper case": CLEAN.rename(columns=str.upper).to_csv(index=False),
    "thousands": CLEAN.assign(tokens=CLEAN["tokens"].map("{:,}".format)).to_csv(index=False),
    "suffixes": CLEAN.assign(params=CLEAN["params"].map(human)).to_csv(index=False),
    "size written once": CLEAN.assign(params=CLEAN["params"].mask(CLEAN["params"].duplicated())).to_csv(
        index=False
    ),
    "flops for tokens": CLEAN.assign(C=6.0 * CLEAN["params"] * CLEAN["tokens"])
    .drop(columns="tokens")
    .to_csv(index=False),
    "steps times batch": CLEAN.assign(steps=CLEAN["tokens"] / 1e5, batch_tokens=1e5)
    .drop(columns="tokens")
    .to_csv(index=False),
    "json": CLEAN.to_json(orient="records"),
    "json columns": CLEAN.to_json(),
    "json lines": CLEAN.to_json(orient="records", lines=True),
}


@pytest.mark.parametrize("kind", SPELLINGS)
def test_spellings_agree(tmp_path, kind):
    assert numbers(read(tmp_path, SPELLINGS[kind], "runs.txt")) == pytest.approx(
        numbers(losscast.read_runs(CLEAN))
    )


def test_binary_formats_several_files_and_standard_input(tmp_path, monkeypatch):
    CLEAN[:7].to_parquet(tmp_path / "a.parquet")
    CLEAN[7:14].to_excel(tmp_path / "b.xlsx", index=False, startrow=2)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CLEAN[14:].to_csv(index=False).encode())))
    runs = losscast.read_runs([tmp_path / "a.parquet", tmp_path / "b.xlsx", "-"])
    assert numbers(runs) == pytest.approx(numbers(losscast.read_runs(CLEAN)))


@pytest.mark.cautions("summary-row")
def test_typeset_numbers_and_a_row_of_averages(tmp_path):
    text = "name,params,tokens,loss\na,\uff14e7,8\u00d710\u2078,4\nb,8e7,16e8,3.6\nAverage,6e7,12e8,3.8\n"
    (tmp_path / "runs.csv").write_text(text, encoding="utf-8")
    runs = losscast.read_runs(tmp_path / "runs.csv")
    assert numbers(runs).tolist() == [[4e7, 8e8, 4], [8e7, 16e8, 3.6]]
    assert [(each.name, each.code) for each in runs.excluded] == [("Average", "summary-row")]


@pytest.mark.cautions("duplicates", "no-size", "sizes-filled-down", "tokens-from-batch-size", "units")
def test_each_liberty_taken_with_a_table_is_named(tmp_path):
    stepped = CLEAN.drop(columns="tokens").assign(steps=CLEAN["tokens"] / 1e5, batch_size=100, seq_len=1000)
    for code, runs in {
        "duplicates": losscast.read_runs(pd.concat([CLEAN, CLEAN[:1]])),
        "no-size": losscast.read_runs(CLEAN.assign(params=CLEAN["params"].mask(CLEAN.index == 5))),
        "sizes-filled-down": read(tmp_path, SPELLINGS["size written once"]),
        "tokens-from-batch-size": losscast.read_runs(stepped),
        "units": losscast.read_runs(CLEAN.assign(params=CLEAN["params"] / 1e5, tokens=CLEAN["tokens"] / 1e5)),
    }.items():
        assert [each.code for each in runs.cautions] == [code]


def test_an_ambiguous_number_is_asked_about(tmp_path):
    text = 'Params (M);loss\n125;4\n350;3\n"1,300";2\n'
    with pytest.raises(LosscastError, match="decimal=','"):
        read(tmp_path, text)
    assert read(tmp_path, text, decimal=".").params.max() == 1.3e9


@pytest.mark.cautions("maybe-mixed")
def test_seeds_are_kept_and_mixed_corpora_refused():
    seeds = pd.concat([CLEAN.assign(seed=0), CLEAN.assign(seed=1)])
    assert len(losscast.read_runs(seeds)) == 40
    mixed = pd.concat([CLEAN.assign(corpus="a"), CLEAN.assign(corpus="b", loss=CLEAN["loss"] + 0.3)])
    with pytest.raises(LosscastError, match="where='corpus=a'"):
        losscast.read_runs(mixed)
    assert len(losscast.read_runs(mixed, where="corpus=b")) == 20
    assert len(losscast.read_runs(mixed, keep="mixed")) == 40
    assert "maybe-mixed" in {each.code for each in losscast.read_runs(mixed.drop(columns="corpus")).cautions}


def test_recipes_that_only_their_names_tell_apart():
    named = CLEAN.assign(name=[f"base-{row}M" for row in range(len(CLEAN))])
    other = named[::5].assign(name=lambda rows: "Muon_" + rows["name"].str[5:], loss=named["loss"] * 0.95)
    both = pd.concat([named, other])
    (doubt,) = (each for each in losscast.read_runs(both).cautions if each.code == "maybe-mixed")
    assert "--where 'name=base*'" in doubt.message
    assert losscast.read_runs(both, where="name=base*").names == tuple(named["name"])


def test_conventions_are_recorded_and_never_mixed():
    body = CLEAN.rename(columns={"params": "non_embedding_params"})
    assert losscast.read_runs(body).embeddings == "excluded"
    with pytest.raises(LosscastError, match="embeddings"):
        losscast.read_runs([body, CLEAN.rename(columns={"params": "total_params"})])


def test_short_runs_and_tiny_models_raise_no_alarm():
    short = pd.concat([CLEAN, pd.DataFrame([{"name": "short", "params": 6.4e8, "tokens": 5e7, "loss": 6.5}])])
    tiny = CLEAN.assign(params=CLEAN["params"] / 1e4, tokens=CLEAN["tokens"] / 1e4)
    assert not losscast.read_runs(short).cautions
    assert not losscast.read_runs(tiny).cautions


@pytest.mark.cautions("flops-mismatch")
def test_logged_flops_far_from_6nd():
    runs = losscast.read_runs(CLEAN.assign(flops=60.0 * CLEAN["params"] * CLEAN["tokens"]))
    assert [each.code for each in runs.cautions] == ["flops-mismatch"]


@pytest.mark.cautions("checkpoints", "stopped-early")
def test_checkpoints_and_early_stops():
    rows = [
        CLEAN.assign(step=step, tokens=CLEAN["tokens"] * step / 10, loss=CLEAN["loss"] * (2 - step / 10))
        for step in range(1, 11)
    ]
    table = pd.concat(rows).assign(max_steps=10, state="failed")
    runs = losscast.read_runs(table[(table["name"] != "80m-x20") | (table["step"] < 6)])
    assert [(each.name, each.code) for each in runs.excluded] == [("80m-x20", "stopped-early")]
    assert numbers(runs) == pytest.approx(numbers(losscast.read_runs(CLEAN[CLEAN["name"] != "80m-x20"])))


def test_a_chart_export_joined_to_its_sizes(tmp_path):
    header = ",".join(f'"{run} - val/loss{end}"' for run in "ab" for end in ("", "__MIN", "__MAX"))
    (tmp_path / "sizes.csv").write_text("name,params\na,10M\nb,30M\n")
    runs = read(
        tmp_path,
        f'"Step",{header}\n100,4,4,4,5,5,5\n200,,,,3,3,3\n',
        join=tmp_path / "sizes.csv",
        batch_tokens="2M",
    )
    assert numbers(runs).tolist() == [[1e7, 2e8, 4], [3e7, 4e8, 3]]


@pytest.mark.parametrize("log", ["tensorboard", "mlflow.csv", "lightning"])
def test_logs_that_the_libraries_wrote(log):
    expected = [[params, 20 * params, 2.25 + 100 / params**0.3] for params in (1e7, 1e8, 1e9)]
    assert numbers(losscast.read_runs(TRACKERS / log)) == pytest.approx(np.array(expected), rel=1e-6)


def test_hugging_face_trainer_states():
    runs = losscast.read_runs(TRACKERS / "hugging_face")
    assert [(each.name, each.code) for each in runs.excluded] == [("stopped", "stopped-early")]
    assert runs.tokens == pytest.approx([8 * 2 * 2 * 16] * 2)
    for name, loss in zip(runs.names, runs.loss, strict=True):
        state = json.loads(
            (TRACKERS / "hugging_face" / name / "checkpoint-8" / "trainer_state.json").read_text()
        )
        assert loss == state["log_history"][-1]["eval_loss"]


def test_the_tidy_table_reads_back_and_holds_no_formula(tmp_path):
    runs = losscast.read_runs(CLEAN.assign(name="=" + CLEAN["name"], note="@SUM(A1)"))
    runs.save(tmp_path / "tidy.csv")
    assert not pd.read_csv(tmp_path / "tidy.csv", dtype=str).stack().str.match("[=@]").any()
    assert losscast.read_runs(tmp_path / "tidy.csv").to_dict()["runs"] == runs.to_dict()["runs"]


def test_limits(tmp_path, monkeypatch):
    with pytest.raises(LosscastError, match="nests deeper"):
        read(tmp_path, "[" * 100_000 + "]" * 100_000, "runs.json")
    monkeypatch.setattr(raw, "MAX_ROWS", 10)
    with pytest.raises(LosscastError, match="limits"):
        read(tmp_path, CLEAN.to_csv())
    monkeypatch.setattr(files, "MAX_BYTES", 10)
    with pytest.raises(LosscastError, match="over the limit"):
        read(tmp_path, CLEAN.to_csv())


def test_a_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "yaml", None)
    with pytest.raises(LosscastError, match=r"pip install '\.\[formats\]'"):
        losscast.read_runs(TRACKERS / "lightning")


def test_real_exports(data):
    for corpus in ("dclm", "comma"):
        study = losscast.read_runs(data / "studies" / f"marin-{corpus}.csv")
        assert numbers(losscast.read_runs(data / "raw" / f"wandb-runs-{corpus}.csv")) == pytest.approx(
            numbers(study), rel=1e-5
        )
    figure, study = (
        losscast.read_runs(data / name) for name in ("raw/chinchilla-figure.csv", "studies/chinchilla.csv")
    )
    assert np.sort(figure.tokens) == pytest.approx(np.sort(study.tokens), rel=1e-5)
    assert numbers(losscast.read_runs(data / "sweeps" / "steplaw.csv")) == pytest.approx(
        numbers(losscast.read_runs(data / "studies" / "steplaw.csv"))
    )
    history = losscast.read_runs(
        data / "raw" / "olmo-history-190M-1xC.csv",
        loss="eval/c4_en-validation/CrossEntropyLoss",
        run_size=190354176,
    )
    assert numbers(history) == pytest.approx(np.array([[190354176, 3812622336, 3.600973]]), rel=1e-3)


def test_no_published_run_is_set_aside(data):
    assert [path.name for path in (data / "studies").glob("*.csv") if losscast.read_runs(path).excluded] == []


@given(st.floats(1e-3, 1e30))
def test_quantities_round_trip(value):
    assert read_number(human(value)) == pytest.approx(value, rel=6e-3)


PIECES = st.sampled_from(
    [
        *',;\t|"\n\r .-e{}[]:',
        "",
        "1,300",
        "1e999",
        "nan",
        "7B",
        "0",
        "step",
        "loss",
        "lr",
        "seed",
        "name",
        "\u0663",
        "null",
    ]
)
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | PIECES
KEYS = st.sampled_from(
    ["params", "tokens", "loss", "name", "step", "runs", "log_history", "eval_loss", "max_steps", "0", ""]
)


def survives(folder, text):
    with contextlib.suppress(LosscastError):
        runs = read(folder, text, "runs.txt")
        assert (runs.loss > 0).all()
        json.dumps(runs.to_dict(), allow_nan=False)


@settings(max_examples=250)
@given(
    st.sampled_from(list(SPELLINGS.values())),
    st.lists(st.tuples(st.integers(0, 300), st.integers(0, 9), PIECES), max_size=6),
)
def test_damaged_tables_give_runs_or_our_error(tmp_path_factory, text, edits):
    for start, length, piece in edits:
        text = text[:start] + piece + text[start + length :]
    survives(tmp_path_factory.getbasetemp(), text)


@settings(max_examples=250)
@given(
    st.recursive(
        SCALARS,
        lambda inner: st.lists(inner, max_size=4) | st.dictionaries(KEYS, inner, max_size=5),
        max_leaves=15,
    )
)
def test_any_json_gives_runs_or_our_error(tmp_path_factory, value):
    survives(tmp_path_factory.getbasetemp(), json.dumps(value))


@pytest.mark.parametrize(
    "text",
    [
        "name,params,tokens,loss,status\n,(M),billions,nats/token,-\na,50,1,4.0,done\nb,100,2,3.5,done\n",
        "```csv\nname,params,tokens,loss\na,50M,1B,4.0\nb,100M,2B,3.5\n```\n",
        "name,params,tokens,loss,status\na,50M,1B,4.0,\uff44\uff4f\uff4e\uff45\nb,100M,2B,3.5,done\n"
        "b,100M,2B,3.5,done\n",
    ],
)
def test_a_row_of_units_a_fence_and_wide_letters_change_nothing(tmp_path, text):
    (path := tmp_path / "runs.csv").write_text(text)
    runs = losscast.read_runs(path)
    assert (list(runs.params), list(runs.tokens), runs.to_dict()["states"]) == ([5e7, 1e8], [1e9, 2e9], {})


def test_one_cell_typed_with_the_other_decimal_mark_is_not_read_as_thousands(tmp_path):
    (path := tmp_path / "runs.csv").write_text("params;tokens;loss\n10M;1B;3,21\n20M;1B;3.112\n40M;1B;3,05\n")
    with pytest.raises(losscast.LosscastError, match=r"'loss': '3\.112' could be 3112"):
        losscast.read_runs(path)
