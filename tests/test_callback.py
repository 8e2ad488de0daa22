"""The callback, in the real Trainer."""

import json
import math
import shlex
from pathlib import Path

import numpy as np
import pytest
from test_jobs import falling
from test_watching import END, WHOLE

import losscast

transformers, torch = pytest.importorskip("transformers"), pytest.importorskip("torch")
pytest.importorskip("accelerate")

from losscast.huggingface import WatchCallback  # noqa: E402

HEALTHY = falling(10 * np.arange(1, 121)).tolist()
STORED = Path(__file__).parent / "cases" / "launch" / "run.toml"


class Scripted(torch.nn.Linear):
    """A model whose loss at each step is given, and whose gradient overflows at some."""

    def forward(self, input_ids, labels):
        step = min(self.state().global_step - (not self.training), len(self.losses) - 1)
        slope = math.inf if step in self.overflows else 1.0
        part = self.weight.sum()
        if self.training:
            part.register_hook(lambda gradient: gradient * slope)
        return {"loss": part.nan_to_num() - part.nan_to_num().detach() + self.losses[max(step, 0)]}


class Patient(transformers.TrainerCallback):
    def __init__(self, callback):
        self.callback = callback

    def on_log(self, *_, **__):
        self.callback._pool.submit(int).result()  # real steps take longer than a look

    def on_pre_optimizer_step(self, *_, model, **__):
        if not model.weight.grad.isfinite().all():  # as a loss scaler does
            model.zero_grad()


@pytest.fixture
def trainer(tmp_path):
    def make(losses, callback, overflows=(), **options):
        model, rows = Scripted(1, 1), [{"input_ids": [0] * 16, "labels": 0}] * 8
        model.losses, model.overflows = losses, overflows
        usual = {"logging_steps": 1, "save_strategy": "no", "max_steps": len(losses), "report_to": []}
        arguments = transformers.TrainingArguments(
            tmp_path,
            lr_scheduler_type="cosine_with_min_lr",
            lr_scheduler_kwargs={"min_lr_rate": 0.1},
            use_cpu=True,
            disable_tqdm=True,
            **usual | options,
        )
        made = transformers.Trainer(
            model, arguments, train_dataset=rows, eval_dataset=rows, callbacks=[Patient(callback)]
        )
        model.state = lambda: made.state
        callback.attach(made)
        return made

    return make


def trained(trainer):
    trainer.train()
    return trainer.state


def test_it_logs_the_forecast_and_stops_a_lasting_divergence(trainer):
    losses = WHOLE["loss"][1::2].tolist()
    state = trained(trainer([*losses[:30], *[50.0] * 20], callback := WatchCallback(stop_on_divergence=True)))
    assert state.log_history[28]["forecast_low"] < END < state.log_history[28]["forecast_high"]
    assert (callback.latest.status, 40 < state.global_step < 45) == ("diverged", True)


def test_first_steps_that_overflow_are_no_divergence(trainer):
    losses, callback = [*[math.inf] * 3, *[10.9] * 11, *HEALTHY[:46]], WatchCallback(stop_on_divergence=True)
    state = trained(trainer(losses, callback, overflows=range(14)))
    assert not math.isfinite(state.log_history[10]["grad_norm"])
    assert (state.global_step, any(row.get("forecast_alarm") for row in state.log_history)) == (60, False)


def test_a_spike_that_recovers_does_not_stop_it(trainer):
    losses = np.array(HEALTHY)
    losses[50:61] *= 2.5
    callback = WatchCallback(stop_on_divergence=True)
    state = trained(trainer(losses.tolist(), callback))
    assert (state.global_step, any(row.get("forecast_alarm") for row in state.log_history)) == (120, False)


@pytest.mark.parametrize("seed", range(3))
def test_easy_batches_are_no_level_to_rise_from(trainer, seed):
    random, callback = np.random.default_rng(seed), WatchCallback(stop_on_divergence=True)
    losses = (1.1 + 0.6 * np.exp(-np.arange(100) / 60)) * random.lognormal(0, 0.07, 100)
    losses *= np.where(random.random(100) < 0.2, random.uniform(0.02, 0.5, 100), 1)
    losses[70:] = random.normal(7, 0.3, 30)
    state = trained(trainer(losses.tolist(), callback))
    assert not any(row.get("forecast_alarm") for row in state.log_history[:70])
    assert 80 <= state.global_step <= 95


@pytest.mark.cautions("easy-stretch")
@pytest.mark.parametrize("dip", [[0.3, 0.05, 0.01], [0.7] * 12])
def test_the_way_back_from_easy_data_is_no_divergence(trainer, dip):
    losses, callback = np.array(HEALTHY), WatchCallback(stop_on_divergence=True)
    losses[60 : 63 + len(dip)] *= [*dip, 1.14, 1.08, 1.03]
    assert (trained(trainer(losses.tolist(), callback)).global_step, callback.latest.status) == (
        120,
        "on-track",
    )
    assert callback.latest.loss == pytest.approx(HEALTHY[-1], rel=0.01)


@pytest.mark.parametrize(("fall", "changes"), [(0.005, None), (0, [50])])
def test_harder_data_that_is_being_learnt_or_was_planned_stops_nothing(trainer, fall, changes):
    losses = np.array(HEALTHY)
    losses[50:] *= 2.5 * np.exp(-fall * np.arange(len(losses) - 50))
    callback = WatchCallback(stop_on_divergence=True, changes=changes)
    assert trained(trainer(losses.tolist(), callback)).global_step == 120


@pytest.mark.parametrize("floor", [11, 7])
def test_a_wrecked_run_is_stopped_though_its_loss_sinks(trainer, floor):
    losses = np.array(HEALTHY)
    losses[50:] = floor + 80 * np.exp(-np.arange(70) / 7)
    assert 70 < trained(trainer(losses.tolist(), WatchCallback(stop_on_divergence=True))).global_step < 80


def test_a_long_stretch_of_easy_data_stops_nothing(trainer):
    losses = np.array(HEALTHY)
    losses[50:80] *= 0.4
    assert trained(trainer(losses.tolist(), WatchCallback(stop_on_divergence=True))).global_step == 120


@pytest.mark.parametrize(("until", "saves"), [(120, [25]), (56, [25, 60, 75, 100, 120])])
def test_a_loss_that_is_far_up_pushes_out_no_sound_checkpoint(trainer, until, saves):
    class Saves(transformers.TrainerCallback):
        def on_save(self, args, state, control, **_):
            saved.append(state.global_step)

    losses, saved = np.array(HEALTHY), []
    losses[46:until] *= 3
    options = {"save_strategy": "steps", "save_steps": 25, "save_total_limit": 1}
    made = trainer(losses.tolist(), WatchCallback(stop_on_divergence=True), **options)
    made.add_callback(Saves())
    made.train()
    assert saved == pytest.approx(saves, abs=3)  # a look takes a line or two


def test_it_looks_again_before_it_stops(trainer):
    class Stale(transformers.TrainerCallback):
        def on_step_begin(self, args, state, control, **_):
            callback._hopeless = state.global_step == 29

    made = trainer(HEALTHY[:40], callback := WatchCallback(stop_on_divergence=True), logging_steps=4)
    made.add_callback(Stale())
    assert trained(made).global_step == 40


@pytest.mark.parametrize(("options", "tokens"), [({}, 40 * 128), ({"tokens": "4M"}, 4e6)])
def test_the_batch_comes_from_the_trainer_or_from_the_tokens(trainer, options, tokens):
    trained(trainer(HEALTHY[:40], callback := WatchCallback(**options)))
    assert (callback.latest.tokens_seen, callback.latest.status) == (tokens, "on-track")


def test_each_validation_set_counts(trainer):
    made = trainer(HEALTHY[:40], callback := WatchCallback(), eval_strategy="steps", eval_steps=4)
    made.eval_dataset = dict.fromkeys(["web", "code"], made.eval_dataset)
    made.train()
    assert {"val_web_loss", "val_code_loss"} < {each.name for each in callback.latest.series}
    assert callback.latest.loss == pytest.approx(HEALTHY[39], rel=1e-3)


def test_a_crash_that_the_script_catches_is_paged_with_its_checkpoint(trainer, tmp_path):
    callback = WatchCallback(on_alarm=shlex.join(["sh", "-c", f"cat > {tmp_path}/told"]))
    made = trainer([*HEALTHY[:25], None], callback, max_steps=100, save_strategy="steps", save_steps=10)
    with pytest.raises(TypeError):
        made.train()
    callback._watcher._at_exit()
    told = json.loads((tmp_path / "told").read_text())
    assert (told["alarm"]["status"], told["checkpoint_step"]) == ("crashed", 20)


@pytest.mark.parametrize(("every", "good"), [(500, None), (20, 40)])
def test_weights_that_are_no_number_are_seen_between_two_lines(trainer, tmp_path, every, good):
    class Spoil(transformers.TrainerCallback):
        def on_step_begin(self, args, state, control, model, **_):
            if state.global_step == 47:
                model.weight.data.fill_(math.nan)

    saves = {"save_strategy": "steps", "save_steps": 12, "save_total_limit": 1}
    made = trainer(HEALTHY, callback := WatchCallback(stop_on_divergence=True), logging_steps=every, **saves)
    made.model.bias = None
    made.add_callback(Spoil())
    assert (trained(made).global_step, callback.latest.status) == (50, "diverged")
    assert [each.name for each in tmp_path.glob("checkpoint-*")] == ["checkpoint-36"]
    assert callback.latest.last_good_step == good


def test_a_plan_is_checked_against_the_trainer(trainer):
    trained(trainer(HEALTHY[:10], callback := WatchCallback(plan=STORED)))
    assert (callback.latest.status, callback.latest.tokens_seen) == ("off-plan", 1280)
    assert {"batch_tokens", "steps"} <= {each.name for each in callback.latest.differences}


def test_an_opening_evaluation_changes_nothing(trainer):
    counted, said = {"include_num_input_tokens_seen": "all", "eval_strategy": "steps", "eval_steps": 10}, []
    for first in (False, True):
        state = trained(trainer(HEALTHY[:40], WatchCallback(), eval_on_start=first, **counted))
        said += [row for row in state.log_history if row["step"] == 25]
    assert said[0]["forecast_low"] == said[1]["forecast_low"] < said[1]["forecast_high"]


def test_a_nan_ends_the_forecast_and_pages_and_a_resume_starts_afresh(trainer, tmp_path):
    hook = shlex.join(["sh", "-c", f"(cat; echo) >> {tmp_path}/told"])
    callback = WatchCallback(stop_on_divergence=True, on_alarm=hook)
    made = trainer(
        [*HEALTHY[:30], *[math.nan] * 30], callback, range(30, 60), save_strategy="steps", save_steps=25
    )
    state = trained(made)
    assert (state.global_step < 50, "forecast_loss" in state.log_history[29]) == (True, True)
    assert not any("forecast_loss" in row for row in state.log_history[30:])

    made.model.losses, made.model.overflows = HEALTHY[:60], ()
    made.train(str(tmp_path / "checkpoint-25"))
    told = [json.loads(line)["alarm"]["status"] for line in (tmp_path / "told").read_text().splitlines()]
    assert (made.state.global_step, callback.latest.status, told) == (
        60,
        "on-track",
        ["diverged", "recovered"],
    )


def test_a_real_trainers_runtime_is_read(trainer, tmp_path):
    state = trained(trainer([9.0, 5.0, 4.0, 3.5, 3.2], WatchCallback()))
    state.save_to_json(tmp_path / "trainer_state.json")
    (run,) = losscast.read_runs(tmp_path / "trainer_state.json").records
    assert run.series["train_runtime"].values[-1] == state.log_history[-1]["train_runtime"]


def test_a_fault_in_it_never_stops_training(trainer, caplog):
    assert trained(trainer([3.0] * 5, WatchCallback(runs="missing.csv"))).global_step == 5
    assert caplog.text.count("training goes on") == 1


def test_a_logged_nan_beside_sound_gradients_stops_nothing(trainer, caplog):
    callback, losses = WatchCallback(stop_on_divergence=True), [*HEALTHY[:20], math.nan, *HEALTHY[21:80]]
    state = trained(trainer(losses, callback, logging_nan_inf_filter=False))
    assert math.isnan(state.log_history[-2]["loss"])
    assert (state.global_step, callback.latest.alarming) == (80, False)
    assert "gradients are sound" in caplog.text


def test_one_spoilt_weight_is_not_saved(trainer, tmp_path):
    class Spoil(transformers.TrainerCallback):
        def on_optimizer_step(self, args, state, control, model, **_):
            if state.global_step == 23:
                model.table.data[0] = math.nan

    saves = {"save_strategy": "steps", "save_steps": 12, "save_total_limit": 1}
    made = trainer(HEALTHY, WatchCallback(stop_on_divergence=True), **saves)
    made.model.table = torch.nn.Parameter(torch.zeros(5))
    made.add_callback(Spoil())
    made.train()
    assert [each.name for each in tmp_path.glob("checkpoint-*")] == ["checkpoint-12"]


def test_batches_that_are_sorted_by_length_are_no_alarm(trainer):
    losses = [(1.2 + 3 / (1 + step / 20)) * (1 + step % 50 / 50) for step in range(200)]
    made = trainer(losses, WatchCallback(stop_on_divergence=True), train_sampling_strategy="group_by_length")
    state = trained(made)
    assert (state.global_step, any(row.get("forecast_alarm") for row in state.log_history)) == (200, False)


def test_a_misspelt_option_is_refused_before_training():
    with pytest.raises(losscast.InputError, match="no option change"):
        WatchCallback(change=[300])
