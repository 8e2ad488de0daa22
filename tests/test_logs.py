"""What jobs print, and logs that were restarted or are still being written."""

import gzip
import io
import json
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from printed import BATCH, JOBS, PLAN, job, train, val

import losscast
from losscast import LosscastError
from losscast.runs.raw import SOURCE
from losscast.runs.read import EmptyLogError, read_live
from losscast.runs.sources.console import scanning


@pytest.fixture
def read(tmp_path):
    def written(text, name="job.out", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_live(tmp_path / name, **options)

    return written


def said(runs):
    return " ".join(each.message for each in runs.cautions)


def plain(steps, loss=train):
    return job("", lambda s: f"step {s} | loss {loss(s):.4f} | lr 1e-3", steps=steps)


@pytest.mark.cautions("text-log")
@pytest.mark.parametrize("trainer", JOBS)
def test_what_jobs_print(read, trainer):
    printed, text = JOBS[trainer]
    runs = read(text, **({} if "batch" in printed else {"batch_tokens": BATCH}))
    steps, loss = (range(50, 201, 50), val) if "val" in printed else (range(10, 201, 10), train)
    curve = runs.curves.query("tokens > 0")
    assert curve["tokens"].tolist() == pytest.approx([step * BATCH for step in steps], rel=5e-3)
    assert curve["loss"].tolist() == pytest.approx(list(map(loss, steps)))
    expected = [124e6 if "size" in printed else np.nan, PLAN * BATCH if "plan" in printed else np.nan]
    assert curve[["params", "planned_tokens"]].iloc[-1].tolist() == pytest.approx(expected, 5e-3, nan_ok=True)
    assert [each.code for each in runs.cautions] == ["text-log"]


@pytest.mark.parametrize(
    ("name", "batch", "plan", "tokens", "planned", "loss", "status"),
    [
        ("console-iter.log", None, "524M", 2000 * 131072, None, 3.4928, "on-track"),
        ("console-pipes.log", 131072, None, 2000 * 131072, 4000 * 131072, 3.456482, "on-track"),
        ("console-three-words.txt", 131072, "524M", 2000 * 131072, None, 3.5028, "on-track"),
        ("script-first.txt", 262144, None, 3000 * 262144, 6000 * 262144, 3.5515, "on-track"),
        ("colours-and-ranks.out", None, "2B", 629.1e6, None, 3.6624, "on-track"),
        ("current-steps.jsonl", 131072, None, 2400 * 131072, 4000 * 131072, 1.809, "on-track"),
        ("split-column.csv", 131072, "400M", 2000 * 131072, None, 3.9088, "behind"),
        ("batch-ramp.csv", None, "4B", 1835008000, None, 3.2265, "on-track"),
        ("requeued", None, "2B", 739246080, None, 3.5828, "on-track"),
        ("half-line.csv", None, "2B", 786432000, None, 3.5616, "on-track"),
    ],
)
def test_the_cases(cases, name, batch, plan, tokens, planned, loss, status):
    curve = read_live(cases / "logs" / name, batch_tokens=batch).curves
    assert (curve["name"].nunique(), curve["tokens"].is_unique, curve["loss"].notna().all()) == (
        1,
        True,
        True,
    )
    assert curve[["tokens", "planned_tokens", "loss"]].iloc[-1].tolist() == pytest.approx(
        [tokens, planned or np.nan, loss], nan_ok=True
    )
    assert (
        losscast.watch(cases / "logs" / name, tokens=plan, reading={"batch_tokens": batch}).status == status
    )


@pytest.mark.cautions("epochs-assumed")
def test_progress_from_the_plan_alone(cases, read):
    path = cases / "logs" / "console-dicts.log"
    last = read_live(path, batch_tokens=131072, planned_tokens="524M").curves.iloc[-1]
    assert (last["tokens"], last["loss"]) == (262e6, 3.4521)
    assert losscast.watch(path, reading={"planned_tokens": "524M"}).status == "on-track"
    with pytest.raises(LosscastError, match="counts epochs"):
        losscast.forecast(losscast.read_runs(path, batch_tokens=131072), "7B")
    assert read(JOBS["modded-nanogpt"][1], planned_tokens="2B").tokens.tolist() == [1e9]
    epochs = job("", lambda s: f"Epoch {s}/8: train loss {train(s)}, val loss {val(s)}", steps=range(1, 5))
    assert read(epochs, planned_tokens="8B").curves["tokens"].tolist() == [1e9, 2e9, 3e9, 4e9]


def test_rounded_epochs_and_tokens_are_evened_out(read):
    steps = range(1, 2001)
    text = job("", lambda s: str({"loss": train(s), "epoch": round(s / 4000, 2)}), steps=steps)
    assert read(text, planned_tokens=4e9).curves["tokens"].tolist()[100:] == pytest.approx(
        [1e6 * step for step in steps][100:], rel=0.01
    )
    text = job("", lambda s: f"step {s} loss {train(s)} tokens {s * 0.00123:.3g}B", steps=steps)
    assert read(text).curves["tokens"].tolist() == pytest.approx([1.23e6 * step for step in steps], rel=1e-3)


@pytest.mark.cautions("looks-like-sum", "looks-like-perplexity")
def test_a_sum_over_accumulation_steps_is_no_perplexity(cases):
    log = pd.read_csv(cases / "logs" / "loss-times-accumulation.csv")
    assert "8 times the log of a vocabulary" in said(read_live(log, batch_tokens=131072))
    assert "looks like perplexity" in said(read_live(log.eval("loss = exp(loss / 8)"), batch_tokens=131072))


def test_any_name_line_ending_and_route(read, monkeypatch):
    text = JOBS["nanoGPT"][1]
    expected = read(text).curves.drop(columns="name")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    monkeypatch.setattr(scanning, "_CHUNK", 100)
    for runs in (
        read_live("-"),
        read(text.replace("\n", "\r\n"), "stdout"),
        read(text.replace("val loss", "val\u00a0loss")),
        read(gzip.compress(text.encode()), "job.log.gz"),
        read(b"\xff\0\0 damaged\n" + text.encode(), "job.txt"),
    ):
        assert runs.curves.drop(columns="name").equals(expected)
    assert read(text, run_size="1B", batch_tokens="1M").frame[["params", "tokens"]].values.tolist() == [
        [1e9, 2e8]
    ]


@pytest.mark.cautions("skipped-files")
@pytest.mark.parametrize("layout", ["{}.log", "{}/log.txt", "{}/logs/stdout"])
def test_a_folder_of_printed_logs(tmp_path, layout):
    for name in ("a", "b", "queued"):
        (path := tmp_path / layout.format(name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text("starting\n" if name == "queued" else JOBS["llm.c"][1].replace("/400", "/200"))
    runs = losscast.read_runs(tmp_path, keep="duplicates")
    assert (runs.names, runs.loss.tolist(), said(runs).count("Lines such as")) == (
        ("a", "b"),
        [val(200)] * 2,
        1,
    )


def test_a_pattern_reads_what_the_words_do_not(read):
    text = job("number of parameters: 124M", lambda s: f"@{s} -> {train(s)}", lambda s: f"held {val(s)}")
    with pytest.raises(EmptyLogError, match="pattern") as refusal:
        read("[" + text)
    assert "JSON" not in str(refusal.value)
    runs = read(text, pattern=r"@(?P<step>\d+) -> (?P<loss>\S+)|held (?P<val_loss>\S+)", batch_tokens=BATCH)
    assert (runs.params[0], runs.tokens[0], runs.loss[0], len(runs.curves)) == (
        124e6,
        200 * BATCH,
        val(200),
        4,
    )
    for pattern, words in (
        ("(", "not a regular"),
        (r"(?P<loss>\S+)", "step or tokens"),
        ("(?P<step>x)(?P<loss>y)", "No whole"),
    ):
        with pytest.raises(LosscastError, match=words):
            read(text, pattern=pattern)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("job.out", ""),
        ("log.csv", "step,loss\n"),
        ("log.jsonl", '{"step": 1, "lo'),
        *(
            ("job.txt", JOBS[each][1].partition(start)[0])
            for each, start in (("llm.c", "val loss"), ("modded-nanogpt", "step:0"))
        ),
        ("job.log", "step 1 | loss 10."),
    ],
)
def test_a_log_with_no_rows_yet(read, name, text):
    with pytest.raises(EmptyLogError):
        read(text, name)


@pytest.mark.cautions("still-writing")
def test_a_half_written_line_is_never_data(read):
    steps = range(1, 20)
    table = "step,loss\n" + "".join(f"{step},{train(step):.4f}\n" for step in steps)
    printed = job("", lambda s: f"step {s} loss {train(s):.4f}", steps=steps)
    for name, text in (("log.csv", table), ("log.csv", table.replace("\n", "\r")), ("job.out", printed)):
        for cut in range(9):
            last = read(text[: len(text) - cut], name, batch_tokens=BATCH).loss[0]
            assert last == train(19 if cut < 2 else 18)


@pytest.mark.cautions("not-yet-validated")
def test_training_loss_serves_until_there_is_validation(read):
    text = JOBS["nanoGPT"][1]
    assert read(text[: text.index("iter 70")]).loss.tolist() == [train(60)]


@pytest.mark.parametrize("bad", [[30_000], range(30_000 - 4, 30_001), [20_000]])
def test_every_nan_reaches_the_curve(read, bad):
    steps = np.arange(1, 30_001)
    log = pd.DataFrame({"step": steps, "loss": np.where(np.isin(steps, bad), np.nan, 3 + 1 / steps)})
    text = "".join(f"step {step} loss {loss:.4f}\n" for step, loss in log.itertuples(index=False))
    for runs in (read(text, batch_tokens=1), read_live(log, batch_tokens=1)):
        curve = runs.curves
        assert curve["tokens"][curve["loss"].isna()].tolist() == list(bad)


@pytest.mark.cautions("restarted")
@pytest.mark.parametrize(
    ("again", "kept"),
    [
        (range(100, 151, 10), 90),  # on the old steps
        (range(103, 151, 10), 100),
        (range(10, 51, 10), 0),  # from the start
    ],
)
def test_a_restart_replaces_what_it_went_back_behind(read, again, kept):
    text = plain(range(10, 201, 10), lambda s: 9) + "resuming\n" + plain(again)
    log = pd.DataFrame(
        [line.split()[1:5:3] for line in text.splitlines() if "|" in line], columns=["step", "loss"]
    )
    for runs in (read(text, batch_tokens=BATCH), read_live(log, batch_tokens=BATCH)):
        assert runs.curves["loss"].tolist() == [9] * (kept // 10) + list(map(train, again))


def test_an_old_row_written_again_is_no_restart(read):
    for steps in ([*range(10, 201, 10), 50], [*range(10, 101, 10), 50, *range(110, 201, 10)]):
        assert read(plain(steps), batch_tokens=1).curves["tokens"].tolist() == list(range(10, 201, 10))
    checkpoints = [*range(0, 20_001, 1000), 1, 2, 4, 8]  # a second list, of early ones
    assert len(read(plain(checkpoints), batch_tokens=1).curves) == 25


@pytest.mark.cautions("requeued")
def test_job_files_of_one_run_in_a_sweep(tmp_path):
    whole = JOBS["llm.c"][1]
    start, rest = (
        whole[: whole.index("step  200")],
        whole[whole.index("step  160") : whole.index("step  190")],
    )
    files = {"a-98.out": start, "a-101.out": rest, "b-99.out": start, "cooldown.out": rest}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    for source in (tmp_path, sorted(tmp_path.iterdir())):
        runs = read_live(source, batch_tokens=BATCH)
        assert dict(zip(runs.names, runs.tokens / BATCH, strict=True)) == {
            "a-98": 180,
            "b-99": 190,
            "cooldown": 180,
        }
    runs = read_live([tmp_path / "a-101.out", tmp_path / "a-98.out"], batch_tokens=BATCH)
    assert (runs.columns["loss"], runs.params.tolist(), len(runs.curves)) == ("val_loss", [124e6], 4)
    assert set(runs._log.table[SOURCE]) == {str(tmp_path / "a-101.out")}  # the one that still grows


@pytest.mark.cautions("steps-by-epoch")
def test_records_whose_steps_are_not_plain(read):
    rows = [{"epoch": step // 5, "step": step % 5 + 1, "loss": train(step)} for step in range(15)]
    assert read_live(pd.DataFrame(rows), batch_tokens=1).curves["tokens"].tolist() == list(range(1, 16))
    rows = [{"loss": train(step), "global_step/max_steps": f"{step}/400"} for step in range(1, 16)]
    curve = read("\n".join(map(json.dumps, [*rows, {"memory": 1}])), "logging.jsonl", batch_tokens=1).curves
    assert curve[["tokens", "planned_tokens"]].iloc[-1].tolist() == [15, 400]


def test_a_file_of_endless_variety_is_refused(read, monkeypatch):
    monkeypatch.setattr(scanning, "MAX_SHAPES", 20)
    with pytest.raises(LosscastError, match="kinds of line"):
        read("".join(f"{'x' * step} step {step} loss 3.0\n" for step in range(30)))


@given(st.floats(1e-30, 1e30), st.sampled_from(["{:.4f}", "{:.6E}", "{!r}", "{:,.2f}", "{:.3g}"]))
def test_numbers_are_read_to_the_last_bit(value, shape):
    cells = [shape.format(each) for each in (value, 1.01 * value)]
    assume(max(map(len, cells)) < 24)
    rows = scanning.scan("".join(f"step 1 loss {cell}\n" for cell in cells).encode(), "log").rows
    assert rows["train_loss"].tolist() == [float(cell.replace(",", "")) for cell in cells]


def test_a_short_log_whose_loss_goes_nan_is_no_table(tmp_path):
    lines = ["Initializing a new model from scratch", "step 0: train loss 10.68, val loss 10.69"]
    losses = [*(f"{10.7 / (1 + at) ** 0.3:.4f}" for at in range(19)), *["nan"] * 3]
    lines += [f"iter {50 * at}: loss {loss}, time 413.23ms, mfu 38.20%" for at, loss in enumerate(losses)]
    (path := tmp_path / "job.out").write_text(
        "\n".join([*lines, "step 1050: train loss nan, val loss nan\n"])
    )
    found = losscast.watch(path)
    assert (found.status, found.last_good_step, found.ranking) == ("diverged", 900, ())
